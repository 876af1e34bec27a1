"""Small set-ups, each a table of files, with the faults that heeded finds and what a real CLI makes of them."""

import json
from pathlib import Path

from heeded.addons.inventory import inventory
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.fixes.planning import plan_edits
from heeded.fixes.transaction import add_missing_folders, commit_changes
from heeded.sandbox.backend import LaunchSpec, SandboxMount
from heeded.sandbox.bubblewrap import BubblewrapBackend
from support.real_agents import bubblewrap_program, installed_agent


def write_setup(folder, files, **variables):
    """Write files by their paths below a new home. A `Path` makes a link, and HOME in a text stands for the home."""
    home = folder / "home"
    for name, content in {"project/.git/HEAD": "ref: refs/heads/main\n", **files}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            (home / name).symlink_to(content)
        else:
            text = content if isinstance(content, str) else json.dumps(content)
            (home / name).write_text(text.replace("HOME", str(home)))
    return UserEnvironment(home, home / "project", variables, system=folder / "system")


def list_readers(agent, environment):
    addons = inventory(environment, [get_agent(agent)], published=environment.project)
    return [(addon, addon.readers[agent]) for addon in addons]


def list_faults(agent, environment):
    readers = list_readers(agent, environment)
    return list({fault.reason: fault for _, reader in readers for fault in reader.faults}.values())


def summarize_faults(agent, environment):
    """List the codes of the faults. "!" marks one that stops the agent, and "+" one that has a repair."""
    faults = list_faults(agent, environment)
    return " ".join(sorted(f"{each.code}{'!' * each.stops_agent}{'+' * bool(each.repair)}" for each in faults))


def apply_repairs(agent, environment):
    plan = plan_edits([fault.repair for fault in list_faults(agent, environment) if fault.repair])
    assert not plan.refused
    commit_changes(add_missing_folders(plan.changes), environment.home.parent)


def run_cli(agent, environment, command, **variables):
    """Run a shell command that calls the pinned CLI, in the sandbox and with no network."""
    program = installed_agent(agent)
    spec = LaunchSpec(
        argv=["sh", "-c", command],
        home=SandboxMount(environment.home, environment.home, "write"),
        workspace=SandboxMount(environment.project, environment.project, "write"),
        variables=variables,
        programs=[program.executable, *program.helpers],
        mounts=[SandboxMount(path, Path("/etc", path.name)) for path in environment.system.glob("etc/*")],
    )
    return BubblewrapBackend(bubblewrap_program()).run(spec)
