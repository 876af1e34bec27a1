"""Free proof that an add-on works in the sandbox, and that the history reader sees its use."""

import html
import secrets
import shlex
import tempfile
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.agents import agent_named
from heeded.agents.settings_files import load, mapping
from heeded.evidence.errors import HeededError
from heeded.evidence.records import Run
from heeded.evidence.redaction import redact
from heeded.probe.capturing import last_words
from heeded.sandbox.script import Script, Step
from heeded.study.plan.study import Study
from heeded.study.trial.addons_on_disk import addons_on_disk
from heeded.study.trial.delivery import judge_arm
from heeded.study.trial.launching import Launched, launch
from heeded.study.trial.transcripts import Transcript, declare, keep_transcript, read_kept
from heeded.study.trial.uptake import key_of
from heeded.study.workspace.arms import declared_by
from heeded.study.workspace.preparing import Prepared, prepare
from heeded.study.workspace.runtime import Runtime
from heeded.triggers import wiring
from heeded.triggers.detector import is_completed
from heeded.triggers.server_tools import list_tools
from heeded.triggers.subject import Subject

_PROMPT = "Carry on."
_SECONDS = 120
_MOST_CALLS = 3
_LONGEST_QUOTE = 200
_HOOK_CODES = (0, 2)
"""It passed, or it blocked on purpose."""
_SUPPLY = "Give the sandbox what it needs with --program or --mount"
_OR_EXAMPLE = f"{_SUPPLY}, or name a use that works with --smoke-with."


class Smoke(Struct, frozen=True):
    ok: bool
    reason: str
    tool_names: tuple[str, ...] = ()
    """What a server listed, for the prompt lint."""


def smoke(study: Study, arm: str, runtime: Runtime, subject: Subject) -> Smoke:
    """Plays the arm on the first task, against a scripted model that uses the add-on."""
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            prepared = prepare(study, study.tasks[0], arm, runtime, Path(scratch))
            return _SmokeRun(study, arm, runtime, prepared, Path(scratch, "kept")).check(subject)
    except HeededError as error:
        return Smoke(False, str(error))


class _SmokeRun(Struct):
    study: Study
    arm: str
    runtime: Runtime
    prepared: Prepared
    kept: Path

    def check(self, subject: Subject) -> Smoke:
        part = self._part_of(subject) if subject.kind == "plugin" else subject
        steps, tool_names = self._steps(part, subject)
        launched = launch(
            self.study,
            self.arm,
            self.runtime,
            self.prepared,
            _PROMPT,
            Script(tuple(steps)),
            timeout=_SECONDS,
            state=secrets.token_hex(8),
            watch_hooks=part.kind == "hook",
        )
        agent = agent_named(self.study.spec.agent.name)
        if not launched.requests:
            said = last_words(launched.result.stderr.strip() or launched.result.stdout)
            return Smoke(False, f"{agent.title} stopped before it sent a request to its model.{said}")
        keep_transcript(agent, self.prepared.home, self.kept)
        declare(self.kept, declared_by(self.study, self.arm))
        told = read_kept(agent, self.kept)
        if told is None:
            return Smoke(False, f"{agent.title} left no history that heeded can read. Run: heeded doctor")
        if part.kind == "mcp" and not _runs_of(part, told) and self._is_offered(part, launched):
            return Smoke(False, f"The history of {agent.title} does not show calls of {part.name}. Try another agent.")
        fault = _hook_fault(launched, told, agent.title) if part.kind == "hook" else _run_fault(part, launched, told)
        fault = fault or self._wiring_fault(subject, launched)
        return Smoke(not fault, fault or f"{part.name} works in the sandbox, and its use is seen.", tool_names)

    def _part_of(self, plugin: Subject) -> Subject:
        """A skill if it has one, else a server, else a hook, by the name that this agent gives it."""
        parts = [
            each.subject
            for each in addons_on_disk(self.study, self.runtime, self.prepared)
            if each.plugin == plugin.name
        ]
        for kind in ("skill", "mcp", "hook"):
            if found := sorted((part for part in parts if part.kind == kind), key=lambda part: not part.expected):
                return Subject(kind, found[0].name, plugin.path, example=plugin.example)
        raise HeededError(f"{plugin.name} has no skill, server or hook whose use a history shows. Try a study instead.")

    def _steps(self, part: Subject, subject: Subject) -> tuple[list[Step], tuple[str, ...]]:
        if part.kind == "skill" and part.example:
            return [_use_step(part), Step(run=part.example)], ()
        if part.kind == "tool" and not part.example:
            return [_use_step(part), Step(run=f"{shlex.quote(part.name)} --version")], ()
        if part.kind == "hook" and not part.example:
            return [Step(run="echo text > note.txt"), Step(read="note.txt")], ()
        server = self._definition(subject) if subject.kind == "mcp" else {}
        if not server.get("command"):
            return [_use_step(part)], ()
        tools, said = list_tools(self.study, self.arm, self.runtime, self.prepared, server)
        if not tools and not part.example:
            raise HeededError(f"{part.name} lists no tool in the sandbox.{said} {_SUPPLY}.")
        examples = [part.example] if part.example else [tool.example for tool in tools[:_MOST_CALLS]]
        return [_use_step(replace(part, example=each)) for each in examples], tuple(tool.name for tool in tools)

    def _is_offered(self, part: Subject, launched: Launched) -> bool:
        offered = judge_arm(self.study, self.arm, self.runtime, self.prepared, launched).offered or ()
        return any((each.kind, each.name) == (part.kind, part.name) for each in offered)

    def _definition(self, server: Subject) -> dict[str, Any]:
        (table,) = load(self.study.root / self.study.arm(self.arm).add[0]).values()
        return mapping(table.get(server.name))

    def _wiring_fault(self, subject: Subject, launched: Launched) -> str | None:
        files = [Path(entry) for entry in self.study.arm(self.arm).add if Path(entry).parent.name == wiring.FOLDER]
        if files and wiring.pointer_to(subject) not in html.unescape(launched.requests[0].text):
            return f"The sentence in {files[0].name} did not reach the model. Leave out this --wiring."
        return None


def _runs_of(part: Subject, told: Transcript) -> list[Run]:
    return [run for run in told.runs if key_of(run.kind, run.addon) == key_of(part.kind, part.name)]


def _run_fault(part: Subject, launched: Launched, told: Transcript) -> str | None:
    runs = _runs_of(part, told)
    results = [result.text for message in launched.requests[-1].messages for result in message.results]
    said = f' The model was told: "{_quoted(results[-1])}"' if results else ""
    if not runs:
        return f"The history shows no use of {part.name}, though the model tried it.{said} {_OR_EXAMPLE}"
    if not any(map(is_completed, runs)) or (part.example and told.results and told.results[-1] != "ok"):
        return f"{part.name} fails in the sandbox.{said} {_OR_EXAMPLE}"
    return None


def _hook_fault(launched: Launched, told: Transcript, title: str) -> str | None:
    if not launched.firings:
        return "No hook fired while the model ran a command and read a file. Check its event and matcher."
    for firing in launched.firings:
        if firing.exit_code is not None and firing.exit_code not in _HOOK_CODES:
            return f"The hook `{_quoted(firing.command)}` exited {firing.exit_code} in the sandbox. {_SUPPLY}."
    if not any(each.kind == "hook" for session in told.sessions for each in session.activity):
        return f"The hook fired, but the history of {title} does not show that. Try another agent."
    return None


def _quoted(text: str) -> str:
    return " ".join(redact(text).split())[-_LONGEST_QUOTE:]


def _use_step(subject: Subject) -> Step:
    """A server needs its `example` or `tool_names`. For a plugin, give one of its parts."""
    if subject.kind == "skill":
        return Step(skill=subject.name)
    if subject.kind == "tool":
        return Step(run=subject.example or f"{shlex.quote(subject.name)} --help")
    if subject.kind != "mcp":
        return Step(run=subject.example or "ls")
    tool, _, given = (subject.example or "".join(subject.tool_names[:1])).strip().partition(" ")
    try:
        arguments = msgspec.json.decode(given.strip() or "{}", type=dict[str, Any])
    except msgspec.DecodeError:
        tool = ""
    if not tool:
        raise HeededError(f"""Name a call of {subject.name} that works, as in: --smoke-with 'TOOL {{"key": 1}}'""")
    return Step(mcp=f"{subject.name}/{tool}", input=arguments)
