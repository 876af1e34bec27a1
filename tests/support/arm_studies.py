"""An add-on of each kind, and a study of its trigger arms with a real agent."""

import json
import os
import shutil
from pathlib import Path

from heeded.agents.environment import UserEnvironment
from heeded.store.data_folder import EXECUTABLE_CACHE
from heeded.study.kinds.trigger.arms import TriggerVariants, find_sandbox_needs, write_arms
from heeded.study.kinds.trigger.subject import TriggerSubject
from heeded.study.spec.schema import AgentSpec, Study, StudySpec, StudyTask, TaskSpec
from heeded.study.workspace.runtime import open_runtime
from support.real_agents import INSTALLED, PROGRAMS, REPOSITORY, installed_agent
from support.studies import write_files

SKILL = "---\nname: ledger\ndescription: Balances a shop's books.\n---\nAdd up both columns.\n"
ADDONS = {
    "skill": "ledger",
    "tool": "bin/tally",
    "mcp": "shop/.mcp.json",
    "hook": "shop/.claude/settings.json",
    "plugin": "books",
}
_HOOK = {"type": "command", "command": 'sh "$CLAUDE_PROJECT_DIR"/.claude/greet.sh'}


def write_addons(folder: Path) -> None:
    server = {"command": "python3", "args": ["server.py"]}
    files = {
        "ledger/SKILL.md": SKILL,
        "bin/tally": "#!/bin/sh\necho 'tally FILE'\n",
        "shop/server.py": (REPOSITORY / "tests/real/stock_server.py").read_text(),
        "shop/.mcp.json": json.dumps({"mcpServers": {"stock-room": server}}),
        "shop/.claude/greet.sh": "echo The shop opens at nine.\n",
        "shop/.claude/settings.json": json.dumps({"hooks": {"UserPromptSubmit": [{"hooks": [_HOOK]}]}}),
        "books/.claude-plugin/plugin.json": json.dumps({"name": "books"}),
        "books/skills/ledger/SKILL.md": SKILL,
    }
    write_files(folder, files)


def arm_study(folder: Path, agent: str, subject: TriggerSubject, variants: TriggerVariants | None = None):
    """The study and its runtime."""
    installed_agent(agent)
    root, data = folder / "study", folder / "data"
    write_files(root, {"task/workspace/README.md": "A shop.\n"})
    data.mkdir(mode=0o700, exist_ok=True)
    shutil.copy(INSTALLED / EXECUTABLE_CACHE, data)
    helpers = [str(Path(found).parent) for program in ("node", "rg", "bwrap") if (found := shutil.which(program))]
    path = os.pathsep.join([str(PROGRAMS), *helpers, os.defpath])
    variables = {"HEEDED_SYSTEM_ROOT": os.devnull, "HOME": str(folder / "home"), "HEEDED_DATA": str(data), "PATH": path}
    environment = UserEnvironment(folder / "home", folder / "project", variables, parents=False)
    arms, needs = (
        write_arms(subject, variants or TriggerVariants(), agent, root, environment),
        find_sandbox_needs(subject, environment),
    )
    spec = StudySpec(
        agent=AgentSpec(name=agent, programs=needs.programs, mounts=needs.mounts),
        arms={name: arm.spec for name, arm in arms.items()},
    )
    task = StudyTask(name="task", folder=root / "task", instruction="Balance the books.", spec=TaskSpec())
    study = Study(root=root, spec=spec, tasks=(task,))
    return study, open_runtime(study, variables)
