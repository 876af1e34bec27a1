"""Turn spans that follow the GenAI or OpenInference conventions into events. They come from OTLP or from a product's
export.

One trace is one turn. A trace may arrive in pieces and in any order, so its events are filed under the trace's id until
a span names the session.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from heeded.agents.other.parsing import (
    BAD_SHAPE_ERRORS,
    GenericToolCall,
    coerce_integer,
    coerce_mapping,
    coerce_token_count,
    get_first_text,
    get_first_value,
    record_tool_call,
)
from heeded.agents.readers import TelemetryReader, TelemetrySignal
from heeded.agents.reading import SourceReading
from heeded.model.events import SKILL_FILE, Activation, ActorEvents, Prompt, SkillFileUse, TurnEnd, Usage
from heeded.model.vocabulary import AttemptStatus, TurnEnding

_SKILL_ATTRIBUTES = ("gen_ai.skill.name", "skill.runtime.name", "agent.skill.name", "skill.name", "skill_name")
_RESOURCE_ATTRIBUTES = ("gen_ai.skill.resource.name", "gen_ai.skill.script.path", "gen_ai.skill.resource.path")
_COMMAND_ATTRIBUTES = ("gen_ai.skill.script.path", "process.executable.name", "process.exit.code")
_SESSION_ATTRIBUTES = ("gen_ai.conversation.id", "session.id", "session_id", "thread_id", "conversation_id")
_KIND_ATTRIBUTES = ("gen_ai.operation.name", "openinference.span.kind")
_KIND_ALIASES = {"execute_tool": "tool", "invoke_agent": "agent", "generation": "llm", "chat": "llm"}
_KIND_ALIASES |= {"generate_content": "llm", "text_completion": "llm"}
_MODEL_ATTRIBUTES = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "ls_model_name", "model_name")
_TOKEN_ATTRIBUTES = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read"),
    (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_write.input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
)
TOKEN_NAMES = tuple(names[0] for names in _TOKEN_ATTRIBUTES)
"""The attribute names for input (which includes both cache counts), cache read, cache write and output tokens."""
_CUT_SHORT: dict[str, AttemptStatus] = {"denied": "denied", "unfinished": "unfinished"}
_ENDINGS: dict[str, TurnEnding] = {"interrupted": "interrupted", "provider_error": "provider_error"}


class GenericSpan(Struct, kw_only=True, eq=False):
    """A span from any product. `attributes` is flat, and uses GenAI or OpenInference names."""

    line: int
    trace: str
    id: str
    parent: str
    name: str
    start: float | None
    end: float | None
    failed: bool
    attributes: Mapping[str, Any]

    @property
    def kind(self) -> str:
        kind = get_first_text(self.attributes, *_KIND_ATTRIBUTES).lower()
        return _KIND_ALIASES.get(kind, kind)

    @property
    def status(self) -> AttemptStatus:
        error = get_first_text(self.attributes, "error.type")
        return _CUT_SHORT.get(error) or ("failed" if self.failed or error else "ok" if self.end else "unfinished")

    @property
    def tokens(self) -> list[int] | None:
        counts = [coerce_token_count(get_first_value(self.attributes, *names)) for names in _TOKEN_ATTRIBUTES]
        return [count or 0 for count in counts] if any(counts) else None


def read_spans(spans: Iterable[GenericSpan], reading: SourceReading, *, whole: bool) -> None:
    """Group spans by trace and turn them into events.

    Unless the traces are `whole`, only model spans count for tokens, because a parent's tokens may repeat those of
    children that arrived earlier.
    """
    traces: defaultdict[str, dict[str, GenericSpan]] = defaultdict(dict)
    for span in spans:
        traces[span.trace or span.id][span.id or str(span.line)] = span
    for name, trace_spans in traces.items():
        _SpanTraceReader(name, trace_spans, reading, whole).read()


class _SpanTraceReader:
    """Turns the spans of one trace into the events of one turn."""

    def __init__(self, name: str, spans: dict[str, GenericSpan], reading: SourceReading, whole: bool) -> None:
        self._name, self._by_id, self._reading, self._whole = name, spans, reading, whole
        self._spans = sorted(spans.values(), key=lambda span: span.start or 0)
        self._children: defaultdict[str, list[GenericSpan]] = defaultdict(list)
        for span in self._spans:
            self._children[span.parent].append(span)
        self._skills = self._assign_skills()
        self._ancestors_of_usage = self._find_ancestors(span for span in self._spans if span.tokens)
        self._ancestors_of_failures = self._find_ancestors(span for span in self._spans if span.status == "failed")
        self._track: ActorEvents = reading.get_track(name)

    def _assign_skills(self) -> dict[str, str]:
        """Map each span to the skill that it names, or else to that of its nearest ancestor that names one."""
        skills = {
            span.id: name for span in self._spans if (name := get_first_text(span.attributes, *_SKILL_ATTRIBUTES))
        }
        waiting = list(skills)
        while waiting:
            parent = waiting.pop()
            for child in self._children.get(parent, ()):
                if child.id not in skills:
                    skills[child.id] = skills[parent]
                    waiting.append(child.id)
        return skills

    def _find_ancestors(self, spans: Iterable[GenericSpan]) -> set[str]:
        found: set[str] = set()
        for span in spans:
            while span.parent in self._by_id and span.parent not in found:
                found.add(span.parent)
                span = self._by_id[span.parent]
        return found

    def read(self) -> None:
        track, spans = self._track, self._spans
        track.unordered = True
        track.has_messages = track.has_messages or bool(self._skills) or any(span.kind for span in spans)
        session = next(filter(None, (get_first_text(span.attributes, *_SESSION_ATTRIBUTES) for span in spans)), None)
        if session:
            self._reading.add_alias(self._name, session)
        root = next((span for span in spans if not span.parent), None)
        if root:
            track.events.append(Prompt(root.line, root.start, self._name))
        for span in spans:
            for time in (span.start, span.end):
                self._reading.track_at(time, self._name)
            try:
                self._read_span(span)
            except BAD_SHAPE_ERRORS:
                self._reading.count_unreadable(span.line)
        # An agent that a service called has a parent in that service, which may never be seen.
        tops = (span for span in reversed(spans) if span.kind == "agent" and span.parent not in self._by_id)
        self._end_turn(root or next(tops, None))

    def _end_turn(self, top: GenericSpan | None) -> None:
        calls = sum(span.kind == "tool" for span in self._spans)
        last = self._spans[-1]
        if top:
            ending: TurnEnding = "completed" if top.status == "ok" else "open"
            if top.status == "failed" and last.kind == "llm" and last.failed:
                ending = "provider_error"
            ending = _ENDINGS.get(get_first_text(top.attributes, "error.type"), ending)
            self._track.events.append(TurnEnd(top.line, max(top.end or 0, last.start or 0) or None, ending, calls))
        elif calls:
            self._track.events.append(TurnEnd(last.line, last.start, "open", calls))

    def _read_span(self, span: GenericSpan) -> None:
        events, attributes = self._track.events, span.attributes
        tokens = span.tokens
        if tokens and span.id not in self._ancestors_of_usage and (self._whole or span.kind == "llm"):
            total, read, written, output = tokens
            fresh, model = max(0, total - read - written), get_first_text(attributes, *_MODEL_ATTRIBUTES) or None
            events.append(Usage(span.line, span.start, span.id, fresh, read, written, output, model))
        call = GenericToolCall(
            line=span.line,
            time=span.start,
            id=get_first_text(attributes, "gen_ai.tool.call.id", "tool_call.id", "tool_call_id") or span.id,
            name=get_first_text(attributes, "gen_ai.tool.name", "tool.name") or span.name.removeprefix("execute_tool "),
            arguments=get_first_value(attributes, "gen_ai.tool.call.arguments", "input.value"),
            output=get_first_value(attributes, "gen_ai.tool.call.result", "output.value"),
            status=span.status,
            exit_code=coerce_integer(attributes.get("process.exit.code")),
        )
        before = len(events)
        is_common_tool = span.kind in ("tool", "") and record_tool_call(
            call, self._track, self._reading, is_tool=span.kind == "tool"
        )
        skill = self._skills.get(span.id)
        if skill and len(events) == before:
            self._record_skill_span(span, call, skill, is_common_tool)

    def _record_skill_span(self, span: GenericSpan, call: GenericToolCall, skill: str, is_common_tool: bool) -> None:
        """Record a skill's span from its own attributes, when its arguments produced no event.

        Shell and file tools are general-purpose, so being below a skill's span does not make them part of that skill.
        """
        events, status = self._track.events, span.status
        path = get_first_text(span.attributes, *_RESOURCE_ATTRIBUTES)
        if path:
            use = SkillFileUse(span.line, span.start, skill, path, "read", status, call.id, exit_code=call.exit_code)
            if get_first_value(span.attributes, *_COMMAND_ATTRIBUTES) is not None or call.name == "execute":
                use.action, use.status = "executed", "failed" if call.exit_code and status == "ok" else status
            use.path = SKILL_FILE if path.lower() == SKILL_FILE.lower() else path
            events.append(use)
        elif self._skills.get(span.parent) != skill:
            wraps = span.id in self._children
            by_user = span.attributes.get("heeded.trigger") == "user"
            asked = "ok" if wraps else status
            events.append(Activation(span.line, span.start, skill, "user" if by_user else "model", asked, call.id))
            if wraps and status == "failed" and span.id not in self._ancestors_of_failures:
                events.append(SkillFileUse(span.line, span.end, skill, call.name, "executed", status, call.id))
        elif span.kind == "tool" and not is_common_tool:
            events.append(SkillFileUse(span.line, span.start, skill, call.name, "executed", status, call.id))


OWN_SERVICE = "heeded"
"""The service name in heeded's own export, which always sends each trace whole."""


def read_signals(signals: Sequence[TelemetrySignal], reading: SourceReading) -> None:
    for whole in (True, False):
        selected = (signal for signal in signals if (signal.resource.get("service.name") == OWN_SERVICE) == whole)
        read_spans((_convert_signal(signal) for signal in selected if signal.kind == "span"), reading, whole=whole)


def _convert_signal(signal: TelemetrySignal) -> GenericSpan:
    return GenericSpan(
        line=signal.line,
        trace=signal.trace,
        id=signal.span,
        parent=signal.parent,
        name=signal.name,
        start=signal.time,
        end=signal.end,
        failed=signal.failed,
        attributes={**signal.resource, **coerce_mapping(signal.attributes.get("metadata")), **signal.attributes},
    )


READER = TelemetryReader(claims=lambda resource: True, read=read_signals)
