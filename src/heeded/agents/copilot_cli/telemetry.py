"""Read Copilot CLI's OTLP spans, and find where it is configured to send them.

An actor's turn is one `invoke_agent` span, which is the parent of the spans of its model and tool calls.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import convert

from heeded.agents.copilot_cli.parsing import CopilotTokenUsage, classify_failure
from heeded.agents.environment import UserEnvironment
from heeded.agents.jsonl import ExitCode
from heeded.agents.otlp import ENDPOINT_VARIABLE, TelemetryDestination, TelemetryDestinationFinder
from heeded.agents.readers import TelemetryReader, TelemetrySignal
from heeded.agents.reading import SourceReading
from heeded.model.events import Activation, ActorEvents, Loaded, Prompt, SkillFileUse, TurnEnd, Usage
from heeded.model.vocabulary import MAIN_ACTOR, AttemptStatus, TurnEnding

_TOKEN_ATTRIBUTES = {
    "gen_ai.usage.input_tokens": "inputTokens",
    "gen_ai.usage.cache_read.input_tokens": "cacheReadTokens",
    "gen_ai.usage.cache_creation.input_tokens": "cacheWriteTokens",
    "gen_ai.usage.cache_write.input_tokens": "cacheWriteTokens",
    "gen_ai.usage.output_tokens": "outputTokens",
}
_ENDINGS: dict[str, TurnEnding] = {"stop": "completed", "error": "provider_error"}


def _get_first_text(signal: TelemetrySignal, *names: str) -> str:
    return next((value for name in names if isinstance(value := signal.attributes.get(name), str) and value), "")


def _get_skill_name(signal: TelemetrySignal) -> str:
    return _get_first_text(
        signal, "gen_ai.skill.name", "github.copilot.skill.name", "github.copilot.tool.parameters.skill_name"
    )


def _get_operation(span: TelemetrySignal) -> str:
    return _get_first_text(span, "gen_ai.operation.name") or span.name.partition(" ")[0]


def read_signals(signals: Sequence[TelemetrySignal], reading: SourceReading) -> None:
    events: dict[str, list[TelemetrySignal]] = {}
    for signal in signals:
        if signal.kind == "event":
            events.setdefault(signal.parent, []).append(signal)
    # Tool calls are read last, because the other spans show which actor they belong to.
    for span in sorted(
        (s for s in signals if s.kind == "span"), key=lambda span: _get_operation(span) == "execute_tool"
    ):
        session, operation = _get_first_text(span, "gen_ai.conversation.id"), _get_operation(span)
        if session and operation in _OPERATIONS:
            actor = _identify_actor(span, operation, reading.get_track(session))
            reading.track_at(span.end, session, actor)
            track = reading.track_at(span.time, session, actor)
            version = span.resource.get("service.version")
            track.has_messages, track.agent_version = True, version if isinstance(version, str) else None
            _OPERATIONS[operation](span, events.get(span.span, []), track)


def _identify_actor(span: TelemetrySignal, operation: str, main: ActorEvents) -> str:
    """Return the actor that a span belongs to.

    A subagent is identified by its span id. An agent name is not enough, because the main actor has one too if the user
    chose a custom agent.
    """
    if operation == "chat":
        return span.parent if _get_first_text(span, "github.copilot.initiator") == "sub-agent" else MAIN_ACTOR
    if (
        not (span.parent and _get_first_text(span, "gen_ai.agent.name"))
        or "github.copilot.turn_count" in span.attributes
    ):
        return MAIN_ACTOR
    if operation == "invoke_agent":
        return span.span
    keys = (event.key for event in reversed(main.events) if isinstance(event, Prompt | Usage))
    return MAIN_ACTOR if any(key.startswith(span.parent) for key in keys) else span.parent


def _read_turn_span(span: TelemetrySignal, events: list[TelemetrySignal], track: ActorEvents) -> None:
    track.events.append(Prompt(span.line, span.time, span.span))
    for event in events:
        if event.name == "github.copilot.skill.invoked" and (name := _get_skill_name(event)):
            # A typed skill is noted just before its turn begins.
            time = max(event.time or 0, span.time or 0) or None
            trigger = _get_first_text(event, "github.copilot.skill.invocation_trigger")
            if trigger != "context-load":
                track.events.append(Activation(span.line, time, name, "user" if trigger == "user-invoked" else "model"))
            track.events.append(Loaded(span.line, time, name, None, None, None, trigger == "context-load"))
    reasons = span.attributes.get("gen_ai.response.finish_reasons")
    ending = _ENDINGS.get(str(reasons[-1]), "open") if isinstance(reasons, list) and reasons else "open"
    if any(event.name == "github.copilot.session.abort" for event in events):
        ending = "interrupted"
    track.events.append(TurnEnd(span.line, span.end, ending))


def _read_model_span(span: TelemetrySignal, events: list[TelemetrySignal], track: ActorEvents) -> None:
    given = {field: span.attributes[name] for name, field in _TOKEN_ATTRIBUTES.items() if name in span.attributes}
    if given:
        fresh, read, written, output = convert(given, CopilotTokenUsage, strict=False).split_counts()
        model = _get_first_text(span, "gen_ai.response.model", "gen_ai.request.model") or None
        track.events.append(Usage(span.line, span.time, span.parent + span.span, fresh, read, written, output, model))


def _read_tool_span(span: TelemetrySignal, events: list[TelemetrySignal], track: ActorEvents) -> None:
    skill, path = _get_skill_name(span), _get_first_text(span, "gen_ai.skill.resource.name")
    tool, call = _get_first_text(span, "gen_ai.tool.name"), _get_first_text(span, "gen_ai.tool.call.id") or None
    codes = filter(None, (_get_first_text(event, "github.copilot.error_code") for event in events))
    status: AttemptStatus = classify_failure(span.line, "", next(codes, None)).status if span.failed else "ok"
    if skill and tool == "skill":
        track.events.append(Activation(span.line, span.time, skill, "model", status, call))
    elif skill and path and tool == "view":
        track.events.append(SkillFileUse(span.line, span.time, skill, path, "read", status, call))
    elif skill and path and tool in ("bash", "powershell"):
        code = convert(span.attributes.get("process.exit.code"), ExitCode | None, strict=False)
        if status == "ok" and code != 0:
            status = "failed" if code else "unfinished"
        # The exit code is that of the whole command line, which the span does not give.
        track.events.append(
            SkillFileUse(span.line, span.time, skill, path, "executed", status, call, None, code, certain=False)
        )


def _is_copilot_resource(resource: Mapping[str, Any]) -> bool:
    return resource.get("service.name") == "github-copilot" or str(resource.get("service.instance.id")).startswith(
        "copilot-otel-"
    )


_OPERATIONS = {"invoke_agent": _read_turn_span, "chat": _read_model_span, "execute_tool": _read_tool_span}
READER = TelemetryReader(claims=_is_copilot_resource, read=read_signals)


def _find_destination(environment: UserEnvironment) -> TelemetryDestination | None:
    url = environment.variables.get(ENDPOINT_VARIABLE)
    return TelemetryDestination(url) if url else None


EXPORTER: TelemetryDestinationFinder = _find_destination
