"""The checks that cost nothing: each arm offers a working add-on, and no prompt points at that add-on.

The smoke test shows with a scripted model that the add-on works in the sandbox, and that the history reader sees its
use.
"""

import html
import json
import secrets
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.kinds import KINDS
from heeded.agents import get_agent
from heeded.agents.settings_files import as_dict, as_strings, load_settings
from heeded.model.addon import Addon
from heeded.model.results import DELIVERY_RANK, AddonDelivery
from heeded.model.vocabulary import AddonKind
from heeded.probe.capture import format_output_tail
from heeded.sandbox.script import ModelScript, ScriptStep
from heeded.sandbox.scripted_model import build_schema_value
from heeded.study.checks.probing import ArmProbeResult, probe_arm
from heeded.study.checks.prompt_lint import LintTarget, describe_lint_hit, lint_prompt
from heeded.study.kinds.trigger.arms import WIRING_FOLDER, format_pointer
from heeded.study.kinds.trigger.cases import TriggerCase
from heeded.study.kinds.trigger.rates import is_completed
from heeded.study.kinds.trigger.records import StoppedCase, TriggerObstacle
from heeded.study.kinds.trigger.subject import TriggerSubject
from heeded.study.spec.records import ArmProbe
from heeded.study.spec.schema import Study
from heeded.study.trial.delivery import find_addon_runs, judge_arm_delivery, normalize_addon_key
from heeded.study.trial.launch import (
    AgentLaunchRecord,
    LaunchRequest,
    WorkspaceAddon,
    launch_agent,
    list_workspace_addons,
)
from heeded.study.trial.transcripts import TrialTranscript, read_saved_transcript, save_declared_addons, save_transcript
from heeded.study.workspace.arms import list_declared_addons
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.records import PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime
from heeded.util.errors import HeededError
from heeded.util.redaction import redact

_LIST_TIMEOUT_SECONDS = 60
_GREETING = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "heeded", "version": "1"}}
_MESSAGES = (
    {"id": "hello", "method": "initialize", "params": _GREETING},
    {"method": "notifications/initialized"},
    {"id": "tools-wanted", "method": "tools/list"},
)
# A server may stop at the end of its input, so the input stays open until it has answered.
_CLIENT = """cd "$(mktemp -d)" && mkfifo in out && pipes=$PWD && cd "$OLDPWD" || exit
"$@" < "$pipes/in" > "$pipes/out" &
exec 3> "$pipes/in" 4< "$pipes/out"
ask() { IFS= read -r line; printf '%s\\n' "$line" >&3; }
await() { while IFS= read -r line <&4; do case $line in *\\"$1\\"*) return;; esac; done; exit 1; }
ask; await hello; ask; ask; await tools-wanted
printf '%s\\n' "$line"
kill $!"""


class ServerTool(Struct, rename="camel"):
    name: str
    input_schema: dict[str, Any] = {}
    annotations: dict[str, Any] | None = None

    @property
    def example(self) -> str:
        """A call of this tool, with a plain value for each required argument."""
        properties = as_dict(self.input_schema.get("properties"))
        required = as_strings(self.input_schema.get("required"))
        return (
            f"{self.name} {json.dumps({name: build_schema_value(properties.get(name), 'test') for name in required})}"
        )


class _ToolListResult(Struct):
    tools: list[ServerTool]


class _ToolListResponse(Struct):
    result: _ToolListResult


def _list_server_tools(
    study: Study, arm: str, runtime: StudyRuntime, prepared: PreparedWorkspace, server: Mapping[str, Any]
) -> tuple[Sequence[ServerTool], str]:
    """Ask an MCP server for its tools, inside the sandbox. On failure, also return the end of its error output.

    The tools likeliest to work with made-up arguments come first.
    """
    variables = {**as_dict(server.get("env")), **as_dict(server.get("environment"))}
    argv = [*(f"{name}={value}" for name, value in variables.items()), *as_strings(server.get("command"))]
    client = replace(
        runtime, agent=None, command=("sh", "-c", _CLIENT, "sh", "env", *argv, *as_strings(server.get("args")))
    )
    lines = "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in _MESSAGES)
    request = LaunchRequest(arm=arm, prepared=prepared, prompt=lines, upstream=None, timeout=_LIST_TIMEOUT_SECONDS)
    result = launch_agent(study, client, request).result
    try:
        tools = msgspec.json.decode(result.stdout, type=_ToolListResponse).result.tools
    except msgspec.DecodeError:
        return (), format_output_tail(result.stderr)
    return sorted(tools, key=_rank_by_risk), ""


def _rank_by_risk(tool: ServerTool) -> tuple[bool, int]:
    return not as_dict(tool.annotations).get("readOnlyHint"), len(as_strings(tool.input_schema.get("required")))


_PROMPT = "Carry on."
_SMOKE_TIMEOUT_SECONDS = 120
_MAX_CALLS = 3
_MAX_QUOTE_CHARS = 200
_HOOK_CODES = (0, 2)
"""The exit codes of a working hook: it passed, or it blocked on purpose."""
_SANDBOX_ADVICE = "Give the sandbox what it needs with --program or --mount"
_EXAMPLE_ADVICE = f"{_SANDBOX_ADVICE}, or name a use that works with --smoke-with."


class SmokeResult(Struct, frozen=True):
    ok: bool
    reason: str
    tool_names: tuple[str, ...] = ()
    """The tools that a server listed, for the prompt lint."""


def run_smoke_test(study: Study, arm: str, runtime: StudyRuntime, subject: TriggerSubject) -> SmokeResult:
    """Run an arm on the first task, against a scripted model that uses the add-on."""
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            prepared = prepare_workspace(study, study.tasks[0], arm, runtime, Path(scratch))
            return _SmokeRun(study, arm, runtime, prepared, Path(scratch, "kept")).check(subject)
    except HeededError as error:
        return SmokeResult(False, str(error))


class _SmokeRun(Struct):
    study: Study
    arm: str
    runtime: StudyRuntime
    prepared: PreparedWorkspace
    kept: Path

    def check(self, subject: TriggerSubject) -> SmokeResult:
        part = self._choose_plugin_part(subject) if subject.kind == "plugin" else subject
        steps, tool_names = self._build_steps(part, subject)
        request = LaunchRequest(
            arm=self.arm,
            prepared=self.prepared,
            prompt=_PROMPT,
            upstream=ModelScript(tuple(steps)),
            timeout=_SMOKE_TIMEOUT_SECONDS,
            state=secrets.token_hex(8),
            watch_hooks=part.kind == "hook",
        )
        launched = launch_agent(self.study, self.runtime, request)
        agent = get_agent(self.study.spec.agent.name)
        if not launched.requests:
            output = format_output_tail(launched.result.stderr.strip() or launched.result.stdout)
            return SmokeResult(False, f"{agent.title} stopped before it sent a request to its model.{output}")
        save_transcript(agent, self.prepared.home, self.kept)
        save_declared_addons(self.kept, list_declared_addons(self.study, self.arm))
        transcript = read_saved_transcript(agent, self.kept)
        if transcript is None:
            return SmokeResult(False, f"{agent.title} left no history that heeded can read. Run: heeded doctor")
        if (
            part.kind == "mcp"
            and not find_addon_runs(part.kind, part.name, transcript)
            and self._is_offered(part, launched)
        ):
            return SmokeResult(
                False, f"The history of {agent.title} does not show calls of {part.name}. Try another agent."
            )
        error = (
            _find_hook_error(launched, transcript, agent.title)
            if part.kind == "hook"
            else _find_run_error(part, launched, transcript)
        )
        error = error or self._find_wiring_error(subject, launched)
        return SmokeResult(not error, error or f"{part.name} works in the sandbox, and its use is seen.", tool_names)

    def _choose_plugin_part(self, plugin: TriggerSubject) -> TriggerSubject:
        """Choose a plugin's skill, or else its server, or else its hook, by the name that this agent gives it."""
        parts = [
            each.subject
            for each in list_workspace_addons(self.study, self.runtime, self.prepared)
            if each.plugin == plugin.name
        ]
        for kind in ("skill", "mcp", "hook"):
            found = sorted((part for part in parts if part.kind == kind), key=lambda part: not part.expected)
            if found:
                return TriggerSubject(
                    Addon(kind=found[0].kind, name=found[0].name, path=str(plugin.path)), example=plugin.example
                )
        raise HeededError(f"{plugin.name} has no skill, server or hook whose use a history shows. Try a study instead.")

    def _build_steps(self, part: TriggerSubject, subject: TriggerSubject) -> tuple[list[ScriptStep], tuple[str, ...]]:
        if part.kind == "skill" and part.example:
            return [_build_use_step(part), ScriptStep(run=part.example)], ()
        if part.kind == "tool" and not part.example:
            return [_build_use_step(part), ScriptStep(run=f"{shlex.quote(part.name)} --version")], ()
        if part.kind == "hook" and not part.example:
            return [ScriptStep(run="echo text > note.txt"), ScriptStep(read="note.txt")], ()
        server = self._read_server_definition(subject) if subject.kind == "mcp" else {}
        if not server.get("command"):
            return [_build_use_step(part)], ()
        tools, output = _list_server_tools(self.study, self.arm, self.runtime, self.prepared, server)
        if not tools and not part.example:
            raise HeededError(f"{part.name} lists no tool in the sandbox.{output} {_SANDBOX_ADVICE}.")
        examples = [part.example] if part.example else [tool.example for tool in tools[:_MAX_CALLS]]
        return [_build_use_step(replace(part, example=each)) for each in examples], tuple(tool.name for tool in tools)

    def _is_offered(self, part: TriggerSubject, launched: AgentLaunchRecord) -> bool:
        offered = judge_arm_delivery(self.study, self.arm, self.runtime, self.prepared, launched).offered or ()
        return any((each.kind, each.name) == (part.kind, part.name) for each in offered)

    def _read_server_definition(self, server: TriggerSubject) -> dict[str, Any]:
        (table,) = load_settings(self.study.root / self.study.arm(self.arm).add[0]).values()
        return as_dict(table.get(server.name))

    def _find_wiring_error(self, subject: TriggerSubject, launched: AgentLaunchRecord) -> str | None:
        files = [Path(entry) for entry in self.study.arm(self.arm).add if Path(entry).parent.name == WIRING_FOLDER]
        if files and format_pointer(subject) not in html.unescape(launched.requests[0].text):
            return f"The sentence in {files[0].name} did not reach the model. Leave out this --wiring."
        return None


def _find_run_error(part: TriggerSubject, launched: AgentLaunchRecord, transcript: TrialTranscript) -> str | None:
    runs = find_addon_runs(part.kind, part.name, transcript)
    results = [result.text for message in launched.requests[-1].messages for result in message.results]
    quote = f' The model was told: "{_format_excerpt(results[-1])}"' if results else ""
    if not runs:
        return f"The history shows no use of {part.name}, though the model tried it.{quote} {_EXAMPLE_ADVICE}"
    if not any(map(is_completed, runs)) or (part.example and transcript.results and transcript.results[-1] != "ok"):
        return f"{part.name} fails in the sandbox.{quote} {_EXAMPLE_ADVICE}"
    return None


def _find_hook_error(launched: AgentLaunchRecord, transcript: TrialTranscript, title: str) -> str | None:
    if not launched.firings:
        return "No hook fired while the model ran a command and read a file. Check its event and matcher."
    for firing in launched.firings:
        if firing.exit_code is not None and firing.exit_code not in _HOOK_CODES:
            command = _format_excerpt(firing.command)
            return f"The hook `{command}` exited {firing.exit_code} in the sandbox. {_SANDBOX_ADVICE}."
    if not any(each.kind == "hook" for session in transcript.sessions for each in session.activity):
        return f"The hook fired, but the history of {title} does not show that. Try another agent."
    return None


def _format_excerpt(text: str) -> str:
    return " ".join(redact(text).split())[-_MAX_QUOTE_CHARS:]


def _build_use_step(subject: TriggerSubject) -> ScriptStep:
    """Build the scripted step that uses an add-on.

    A server needs its `example` or `tool_names`. For a plugin, give one of its parts.
    """
    if subject.kind == "skill":
        return ScriptStep(skill=subject.name)
    if subject.kind == "tool":
        return ScriptStep(run=subject.example or f"{shlex.quote(subject.name)} --help")
    if subject.kind != "mcp":
        return ScriptStep(run=subject.example or "ls")
    tool, _, given = (subject.example or "".join(subject.tool_names[:1])).strip().partition(" ")
    try:
        arguments = msgspec.json.decode(given.strip() or "{}", type=dict[str, Any])
    except msgspec.DecodeError:
        tool = ""
    if not tool:
        raise HeededError(f"""Name a call of {subject.name} that works, as in: --smoke-with 'TOOL {{"key": 1}}'""")
    return ScriptStep(mcp=f"{subject.name}/{tool}", input=arguments)


_PARTIAL_DELIVERY_TEXT = {"truncated": "with its description cut", "name_only": "by name only"}


class TriggerArmCheck(NamedTuple):
    """The result of one arm's free checks."""

    obstacle: TriggerObstacle | None
    probe: ArmProbe | None = None
    delivery: str | None = None
    notes: tuple[str, ...] = ()
    parts: tuple[tuple[AddonKind, str], ...] = ()
    hooks: tuple[str | None, ...] = ()
    tool_names: tuple[str, ...] = ()


def check_arm(study: Study, arm: str, runtime: StudyRuntime, subject: TriggerSubject) -> TriggerArmCheck:
    """Check with a probe that an arm offers the add-on, and with a smoke test that it works in the sandbox."""
    probed = probe_arm(study, study.tasks[0], arm, runtime)
    if probed.trouble or probed.request is None:
        step = f"See that the agent works by itself: heeded probe --agent {study.spec.agent.name}"
        return TriggerArmCheck(TriggerObstacle("invalid", f"The probe failed. {probed.trouble}", step))
    subject_arrivals = _find_subject_arrivals(probed, subject)
    chosen = [arrival for addon, arrival in subject_arrivals if KINDS[addon.subject.kind].is_chosen]
    # A server that lists nothing may only lack something in the sandbox, which the smoke test finds.
    known = [arrival for arrival in chosen if arrival.delivery != "unknown"]
    best = max(known, key=lambda arrival: DELIVERY_RANK[arrival.delivery], default=None)
    if subject.kind == "skill" and not subject_arrivals:
        return TriggerArmCheck(
            TriggerObstacle("not_offered", f"The agent does not find {subject.name}.", "heeded catalog"), None
        )
    if best and len(known) == len(chosen) and DELIVERY_RANK[best.delivery] < DELIVERY_RANK[study.arm(arm).delivery]:
        return TriggerArmCheck(_build_not_offered_obstacle(subject, best), delivery=best.delivery)
    tried = run_smoke_test(study, arm, runtime, subject)
    if not tried.ok:
        return TriggerArmCheck(TriggerObstacle("not_testable", tried.reason), delivery=best.delivery if best else None)
    parts: list[tuple[AddonKind, str]] = [
        (addon.subject.kind, name)
        for addon, _ in subject_arrivals
        if KINDS[addon.subject.kind].is_chosen
        for name in addon.names
    ]
    if subject.kind in ("skill", "mcp", "tool"):
        parts += [(subject.kind, name) for name in (subject.name, *subject.aliases)]
    request, how = probed.request, _PARTIAL_DELIVERY_TEXT.get(best.delivery) if best else None
    return TriggerArmCheck(
        None,
        ArmProbe(treatments=probed.treatments, arrivals=None, model=request.model, effort=request.effort),
        best.delivery if best else None,
        (f"{subject.name} is offered {how}. {best.reason}".strip(),) if best and how else (),
        tuple(sorted(set(parts))),
        () if parts else tuple(arrival.version for _, arrival in subject_arrivals) or (None,),
        tried.tool_names,
    )


def _find_subject_arrivals(
    probed: ArmProbeResult, subject: TriggerSubject
) -> Sequence[tuple[WorkspaceAddon, AddonDelivery]]:
    wanted = {normalize_addon_key(subject.kind, name) for name in (subject.name, *subject.aliases)}

    def is_own(addon: WorkspaceAddon) -> bool:
        if subject.kind == "plugin":
            return addon.plugin == subject.name
        if subject.kind == "hook":
            return addon.subject.kind == "hook"
        return any(normalize_addon_key(addon.subject.kind, name) in wanted for name in addon.names)

    return [pair for pair in zip(probed.on_disk, probed.arrivals, strict=True) if is_own(pair[0])]


def _build_not_offered_obstacle(subject: TriggerSubject, arrival: AddonDelivery) -> TriggerObstacle:
    what = f"{subject.name} never" if arrival.delivery == "absent" else "This arm's description never"
    return TriggerObstacle("not_offered", f"{what} reaches the model. {arrival.reason}".strip(), arrival.fix)


def lint_cases(
    cases: Sequence[TriggerCase], subject: TriggerSubject, descriptions: Sequence[str] = ()
) -> tuple[list[TriggerCase], list[StoppedCase]]:
    """Split cases into those to run and those whose prompt points at the add-on.

    `descriptions` are those that other arms give the add-on.
    """
    named = LintTarget(
        name=subject.name,
        aliases=tuple(subject.aliases),
        tools=tuple(subject.tool_names),
        description=subject.addon.description,
    )
    targets = [named, *(replace(named, description=text) for text in descriptions)]
    kept, stopped = [], []
    for case in cases:
        hits = lint_prompt(case.prompt, targets)
        if hits:
            stopped.append(StoppedCase(id=case.id, place=case.place, reason=describe_lint_hit(hits[0])))
        else:
            kept.append(case)
    return kept, stopped


def find_lint_obstacle(given: Sequence[TriggerCase], kept: Sequence[TriggerCase]) -> TriggerObstacle | None:
    """Return an obstacle if the lint rejected every case, or every `should` case."""
    gone = {case.expect for case in given} - {case.expect for case in kept}
    if kept and "should" not in gone:
        return None
    reason = f"The prompt lint stopped every {'`should` ' * bool(kept)}case, so nothing was spent."
    return TriggerObstacle("invalid", reason, "Reword the prompts as a user would who does not know of the add-on.")
