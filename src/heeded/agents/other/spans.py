"""Spans, from any product, as events. A trace is one turn.

A trace may come in pieces and in any order, so its events are filed under its own id until a span names the session.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from heeded.agents.other import tools
from heeded.agents.other.documents import BAD_SHAPE, first, token_count, whole_number, word
from heeded.agents.other.tools import ToolCall
from heeded.agents.reading import Reading
from heeded.evidence.events import SKILL_FILE, Activation, Prompt, Track, TurnEnd, Usage, Use
from heeded.evidence.vocabulary import AttemptStatus, Ending

_SKILL = ("gen_ai.skill.name", "skill.runtime.name", "agent.skill.name", "skill.name", "skill_name")
_RESOURCE = ("gen_ai.skill.resource.name", "gen_ai.skill.script.path", "gen_ai.skill.resource.path")
_A_COMMAND = ("gen_ai.skill.script.path", "process.executable.name", "process.exit.code")
_SESSION = ("gen_ai.conversation.id", "session.id", "session_id", "thread_id", "conversation_id")
_KIND = ("gen_ai.operation.name", "openinference.span.kind")
_KINDS = {"execute_tool": "tool", "invoke_agent": "agent", "generation": "llm", "chat": "llm"}
_KINDS |= {"generate_content": "llm", "text_completion": "llm"}
_MODEL = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "ls_model_name", "model_name")
_TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read"),
    ("gen_ai.usage.cache_creation.input_tokens", "llm.token_count.prompt_details.cache_write"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
)
TOKEN_NAMES = tuple(names[0] for names in _TOKENS)
"""Input, which includes both cache fields; cache read; cache write; output."""
_CUT_SHORT: dict[str, AttemptStatus] = {"denied": "denied", "unfinished": "unfinished"}
_ENDINGS: dict[str, Ending] = {"interrupted": "interrupted", "provider_error": "provider_error"}


class Span(Struct, kw_only=True, eq=False):
    """`attributes` are flat, under their GenAI or OpenInference names."""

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
        kind = word(self.attributes, *_KIND).lower()
        return _KINDS.get(kind, kind)

    @property
    def status(self) -> AttemptStatus:
        error = word(self.attributes, "error.type")
        return _CUT_SHORT.get(error) or ("failed" if self.failed or error else "ok" if self.end else "unfinished")

    @property
    def tokens(self) -> list[int] | None:
        counts = [token_count(first(self.attributes, *names)) for names in _TOKENS]
        return [count or 0 for count in counts] if any(counts) else None


def read_spans(spans: Iterable[Span], reading: Reading, *, whole: bool) -> None:
    """Unless the traces are `whole`, a parent's tokens may repeat those of children that came earlier."""
    traces: defaultdict[str, dict[str, Span]] = defaultdict(dict)
    for span in spans:
        traces[span.trace or span.id][span.id or str(span.line)] = span
    for name, own in traces.items():
        _Trace(name, own, reading, whole).read()


class _Trace:
    def __init__(self, name: str, spans: dict[str, Span], reading: Reading, whole: bool) -> None:
        self._name, self._by_id, self._reading, self._whole = name, spans, reading, whole
        self._spans = sorted(spans.values(), key=lambda span: span.start or 0)
        self._children: defaultdict[str, list[Span]] = defaultdict(list)
        for span in self._spans:
            self._children[span.parent].append(span)
        self._skills = self._inherited_skills()
        self._above_tokens = self._ancestors(span for span in self._spans if span.tokens)
        self._above_failure = self._ancestors(span for span in self._spans if span.status == "failed")
        self._track: Track = reading.track(name)

    def _inherited_skills(self) -> dict[str, str]:
        skills = {span.id: name for span in self._spans if (name := word(span.attributes, *_SKILL))}
        waiting = list(skills)
        while waiting:
            for child in self._children.get(parent := waiting.pop(), ()):
                if child.id not in skills:
                    skills[child.id] = skills[parent]
                    waiting.append(child.id)
        return skills

    def _ancestors(self, spans: Iterable[Span]) -> set[str]:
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
        if session := next(filter(None, (word(span.attributes, *_SESSION) for span in spans)), None):
            self._reading.alias(self._name, session)
        root = next((span for span in spans if not span.parent), None)
        if root:
            track.events.append(Prompt(root.line, root.start, self._name))
        for span in spans:
            for time in (span.start, span.end):
                self._reading.track_at(time, self._name)
            try:
                self._take(span)
            except BAD_SHAPE:
                self._reading.unreadable(span.line)
        # An agent that a service called has a parent in that service, which may never be seen.
        tops = (span for span in reversed(spans) if span.kind == "agent" and span.parent not in self._by_id)
        self._end(root or next(tops, None))

    def _end(self, top: Span | None) -> None:
        calls = sum(span.kind == "tool" for span in self._spans)
        last = self._spans[-1]
        if top:
            ending: Ending = "completed" if top.status == "ok" else "open"
            if top.status == "failed" and last.kind == "llm" and last.failed:
                ending = "provider_error"
            ending = _ENDINGS.get(word(top.attributes, "error.type"), ending)
            self._track.events.append(TurnEnd(top.line, max(top.end or 0, last.start or 0) or None, ending, calls))
        elif calls:
            self._track.events.append(TurnEnd(last.line, last.start, "open", calls))

    def _take(self, span: Span) -> None:
        events, given = self._track.events, span.attributes
        if (tokens := span.tokens) and span.id not in self._above_tokens and (self._whole or span.kind == "llm"):
            total, read, written, output = tokens
            fresh, model = max(0, total - read - written), word(given, *_MODEL) or None
            events.append(Usage(span.line, span.start, span.id, fresh, read, written, output, model))
        call = ToolCall(
            line=span.line,
            time=span.start,
            id=word(given, "gen_ai.tool.call.id", "tool_call.id", "tool_call_id") or span.id,
            name=word(given, "gen_ai.tool.name", "tool.name") or span.name.removeprefix("execute_tool "),
            arguments=first(given, "gen_ai.tool.call.arguments", "input.value"),
            output=first(given, "gen_ai.tool.call.result", "output.value"),
            status=span.status,
            exit_code=whole_number(given.get("process.exit.code")),
        )
        before = len(events)
        common = span.kind in ("tool", "") and tools.take(call, self._track, self._reading)
        if (skill := self._skills.get(span.id)) and len(events) == before:
            self._of_a_skill(span, call, skill, common)

    def _of_a_skill(self, span: Span, call: ToolCall, skill: str, common: bool) -> None:
        """What the span's own attributes say, where its arguments showed nothing. Shells and file tools serve
        anything, so a skill's span above them does not make them the skill's."""
        events, status = self._track.events, span.status
        if path := word(span.attributes, *_RESOURCE):
            use = Use(span.line, span.start, skill, path, "read", status, call.id, exit_code=call.exit_code)
            if first(span.attributes, *_A_COMMAND) is not None or call.name == "execute":
                use.action, use.status = "executed", "failed" if call.exit_code and status == "ok" else status
            use.path = SKILL_FILE if path.lower() == SKILL_FILE.lower() else path
            events.append(use)
        elif self._skills.get(span.parent) != skill:
            wraps = span.id in self._children
            by_user = span.attributes.get("heeded.trigger") == "user"
            asked = "ok" if wraps else status
            events.append(Activation(span.line, span.start, skill, "user" if by_user else "model", asked, call.id))
            if wraps and status == "failed" and span.id not in self._above_failure:
                events.append(Use(span.line, span.end, skill, call.name, "executed", status, call.id))
        elif span.kind == "tool" and not common:
            events.append(Use(span.line, span.start, skill, call.name, "executed", status, call.id))
