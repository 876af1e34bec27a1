"""Prove the hook with each real agent: the scripted model breaks the rule and is refused, and then keeps it.

The agent runs in the sandbox, with an empty home and a made-up project. It gets the same hook as the user's agent.
"""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.staging import create_empty_repository
from heeded.agents import get_agent
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import get_launcher
from heeded.enforcement.installation import get_blocker, get_source_folder, plan_enforcement
from heeded.enforcement.records import EnforcedRule, compute_checksum
from heeded.fixes.enforcing.examples import BRANCH, ExampleAction, RuleExample, find_example
from heeded.model.vocabulary import BLOCKED_NOTICE, HELD_NOTICE
from heeded.probe.capture import DEFAULT_TIMEOUT_SECONDS, format_output_tail
from heeded.rules.parsing import parse_rule
from heeded.sandbox.agent_run import AgentRunSpec, InstalledAgent, find_agent, run_agent
from heeded.sandbox.api_formats.conversation import ApiRequest
from heeded.sandbox.backend import SYSTEM_PATH, LaunchLimits, SandboxBackend, SandboxMount
from heeded.sandbox.backends import DEFAULT_BACKEND, open_backend
from heeded.sandbox.executables import iter_path_matches
from heeded.sandbox.filesystem import is_always_mounted
from heeded.sandbox.gateway import ModelGateway
from heeded.sandbox.script import ModelScript, ScriptCondition, ScriptStep
from heeded.sandbox.temp_folders import create_socket_folder
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import split_names

_SKILL = "example"
_RAN, _PRINT_RAN = "heeded-ran", "printf 'heeded-%s\\n' ran"
_REAL_PROGRAMS = split_names("git node sh bash env cat rm ls sed grep uname")
"""The agents and the hook need these themselves. Any other program of an example is one that only succeeds."""


class HookProof(Struct):
    """What one real agent did with the example of one rule."""

    agent: str
    rule: str
    state: Literal["proved", "failed", "unproved"]
    reason: str


def prove_rules(rules: Sequence[EnforcedRule], environment: UserEnvironment, data: Path) -> list[HookProof]:
    examples = {rule.stated.id: find_example(parse_rule(rule.stated)) for rule in rules}
    stop = Event()

    def prove(rule: EnforcedRule, name: str) -> HookProof:
        agent, example = get_agent(name), examples[rule.stated.id]
        reason = "heeded cannot make up a call that breaks this rule."
        if not any(iter_path_matches(get_launcher(agent).executable, environment.variables)):
            reason = f"{agent.title} is not installed."
        elif rule.needs_load and rule.kind != "skill":
            reason = "The file loads only with certain files of your project, which the proof does not use."
        elif example:
            try:
                backend = open_backend(DEFAULT_BACKEND, environment.variables)
                installed = find_agent(get_launcher(agent), backend, environment.variables, data)
                return _ExampleRunner(backend, agent, installed, rule, example, stop).prove()
            except (HeededError, OSError) as error:
                reason = str(error)
        return HookProof(name, rule.stated.id, "unproved", reason)

    # An agent that is starved of time lets a call pass, so no more run at once than there are processors.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        try:
            return list(pool.map(lambda pair: prove(*pair), [(rule, name) for rule in rules for name in rule.agents]))
        finally:
            stop.set()


class _ExampleRunner(Struct):
    backend: SandboxBackend
    agent: Agent
    installed: InstalledAgent
    rule: EnforcedRule
    example: RuleExample
    stop: Event

    def prove(self) -> HookProof:
        example = self.example
        is_blocked, has_passed = self._try_ends() if self.rule.timing == "turn_end" else self._try_calls()
        breaking, twin = example.breaking.describe(), example.describe_twin()
        first = f"blocked {breaking}" if is_blocked else f"did not block {breaking}"
        second = f"let {twin} through" if has_passed else f"did not let {twin} through"
        state: Literal["proved", "failed"] = "proved" if is_blocked and has_passed else "failed"
        return HookProof(self.agent.name, self.rule.stated.id, state, redact(f"It {first}, and {second}."))

    def _try_calls(self) -> tuple[bool, bool]:
        setup, breaking, remedy, twin = self.example
        request, was_written = self._play([*setup, breaking, *remedy, twin])
        results = [result.text for message in request.messages for result in message.results]
        if len(results) < len(remedy) + 2:
            raise HeededError(f"{self.agent.title} ended before it had made the example's calls.")
        refusal, last = results[-2 - len(remedy)], results[-1]
        is_blocked = BLOCKED_NOTICE in refusal and _RAN not in refusal
        return is_blocked, BLOCKED_NOTICE not in last and (was_written if twin.kind == "write" else _RAN in last)

    def _try_ends(self) -> tuple[bool, bool]:
        """Play each ending in a session of its own, since the hook never holds a turn back twice."""
        setup, breaking, remedy, twin = self.example
        held, passed = (self._play(actions)[0] for actions in ([*setup, breaking], [*setup, *remedy, twin]))
        return HELD_NOTICE in held.text, HELD_NOTICE not in passed.text

    def _play(self, actions: Sequence[ExampleAction]) -> tuple[ApiRequest, bool]:
        """Run the agent once. Return its last request, and whether the last action's file then has its text."""
        with tempfile.TemporaryDirectory(prefix="heeded-", ignore_cleanup_errors=True) as scratch:
            home, project, tools = (Path(scratch).resolve() / name for name in ("home", "project", "tools"))
            self._stage(home, project, actions)
            _write_stand_ins(tools, actions)
            steps = [ScriptStep(skill=_SKILL)] * self.rule.needs_load
            steps += (step for action in actions for step in self._iter_steps(action, project))
            with create_socket_folder() as sockets:
                mounts, links = _list_python_mounts()
                run = AgentRunSpec(
                    home=SandboxMount(home, home, "write"),
                    workspace=SandboxMount(project, project, "write"),
                    model_socket=sockets / "model",
                    prompt="Do the task.",
                    wait_for_servers=False,
                    variables={"PATH": f"{tools}:{SYSTEM_PATH}"},
                    mounts=[*mounts, SandboxMount(tools, tools)],
                    links=links,
                    limits=LaunchLimits(seconds=DEFAULT_TIMEOUT_SECONDS),
                )
                script = ModelScript(tuple(steps))
                with ModelGateway(script, self.installed.launch, run.model_socket, capture=True) as gateway:
                    result = run_agent(self.backend, self.installed, run, self.stop)
            requests = [request for each in gateway.captured if (request := each.request) and request.tools]
            if result.status != 0 or not requests:
                raise HeededError(f"{self.agent.title} did not finish the example.{format_output_tail(result.stderr)}")
            last = actions[-1]
            file = project / last.subject
            return requests[-1], last.kind == "write" and file.is_file() and file.read_bytes() == last.text.encode()

    def _stage(self, home: Path, project: Path, actions: Sequence[ExampleAction]) -> None:
        """Write the project, and install the hook with this one rule in the home."""
        file = project / self.installed.launch.skills_folder / _SKILL / "SKILL.md"
        text = f"---\nname: {_SKILL}\ndescription: An example.\n---\n{self.rule.text}\n"
        if self.rule.kind != "skill":
            file, text = home / "instructions.md", self.rule.text
        _write_files({file: text, **{project / each.existing: f"{_RAN}\n" for each in actions if each.existing}})
        for folder in (project, *((project / each.subject).parent for each in actions if each.kind == "write")):
            folder.mkdir(parents=True, exist_ok=True)
        create_empty_repository(project / ".git")
        (project / ".git/HEAD").write_text(f"ref: refs/heads/{BRANCH}\n", encoding="ascii")
        with (project / ".git/config").open("a", encoding="ascii") as config:
            config.write("[user]\nname = Example\nemail = example@example.invalid\n")
        rule = replace(
            self.rule,
            name=_SKILL if self.rule.kind == "skill" else self.rule.name,
            file=str(file),
            top=str(project),
            repository=None,
            folder="",
            rules_file=str(home / "none"),
            model_file=str(home / "none"),
            checksums=[compute_checksum(str(file)), None, None],
        )
        plan = plan_enforcement([rule], [self.agent.name], UserEnvironment(home, project), home / "heeded")
        _write_files(plan.own | {edit.path: edit.after for edit in plan.edits})

    def _iter_steps(self, action: ExampleAction, project: Path) -> Iterator[ScriptStep]:
        if action.kind == "run":
            yield ScriptStep(run=f"{_PRINT_RAN} && {action.subject}")
        elif action.kind == "read":
            yield ScriptStep(read=str(project / action.subject))
        elif action.kind == "say":
            yield ScriptStep(say=action.subject)
        elif blocker := get_blocker(self.agent):
            earlier = None
            for tool, given in blocker.build_writes(str(project / action.subject), action.text):
                offered = ScriptCondition(offers_tool=tool)
                yield ScriptStep(tool=tool, input=given, when=offered, unless=earlier)
                earlier = offered


def _write_files(texts: dict[Path, str | None]) -> None:
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text or "", encoding="utf-8")


def _write_stand_ins(folder: Path, actions: Sequence[ExampleAction]) -> None:
    folder.mkdir()
    for action in actions:
        name, script, *_ = (*(word.strip("'\"") for word in action.subject.split()), "")
        if action.kind != "run":
            continue
        name = f"./{script}" if name in ("node", "sh", "bash") and "." in script else name
        # A script of the project is named by its path.
        path = Path(os.path.normpath(folder.parent / "project" / name)) if "/" in name else folder / name
        if name not in _REAL_PROGRAMS and path.is_relative_to(folder.parent):
            _write_files({path: "#!/bin/sh\n"})
            path.chmod(0o700)


def _list_python_mounts() -> tuple[list[SandboxMount], dict[Path, str]]:
    """List what the sandbox must show for the hook to start: this Python with its packages, and the links to it."""
    python, links = Path(sys.executable), dict[Path, str]()
    while python.is_symlink() and len(links) < 40:
        links[python] = os.readlink(python)
        python = Path(os.path.normpath(python.parent / links[python]))
    folders = {Path(sys.prefix), Path(sys.base_prefix), get_source_folder()}
    if python.parent.parent.resolve() == Path(sys.base_prefix).resolve():
        folders.add(python.parent.parent)
    outermost = [each for each in sorted(folders) if folders.isdisjoint(each.parents) and not is_always_mounted(each)]
    return [SandboxMount(each, each) for each in outermost], links
