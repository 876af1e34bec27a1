"""Read ATIF trajectories and the exports of observability products.

A locator's line counts the file's steps or spans.
"""

import re
from collections.abc import Mapping
from itertools import islice
from typing import Any, get_args

from heeded.agents import list_agent_names
from heeded.agents.jsonl import extract_text, seconds
from heeded.agents.other import products, tools
from heeded.agents.other.documents import (
    BAD_SHAPE_ERRORS,
    coerce_integer,
    coerce_mapping,
    coerce_token_count,
    get_first_text,
    get_first_value,
    iter_documents,
)
from heeded.agents.other.telemetry import read_spans
from heeded.agents.other.tools import GenericToolCall
from heeded.agents.readers import FileReader
from heeded.agents.reading import SourceReading, TurnTracker
from heeded.model.events import ActorEvents, ContextCompaction, Usage
from heeded.model.vocabulary import MAIN_ACTOR, AttemptStatus, TurnEnding
from heeded.util.digests import hash_text

_AtifObject = Mapping[str, Any]
_FINISHING_TOOLS = ("finish", "mark_task_complete", "submit")
_STATUSES: tuple[AttemptStatus, ...] = ("ok", "failed", "denied", "unfinished")


def is_trajectory(document: Any) -> bool:
    return isinstance(document, dict) and get_first_text(document, "schema_version").startswith("ATIF-v1")


def find_known_agent(trajectory: _AtifObject) -> str | None:
    """Return the name of the agent that produced a trajectory, if heeded knows that agent."""
    name = get_first_text(coerce_mapping(trajectory.get("agent")), "name")
    return name if name in list_agent_names() else None


def read_trajectory(trajectory: _AtifObject, path: str, reading: SourceReading) -> None:
    """Read a trajectory and those of its subagents.

    A known agent's session keeps its id, so that it merges with that agent's other sources.
    """
    session = get_first_text(trajectory, "session_id", "trajectory_id") or hash_text(f"{path}:{reading.lines}")
    if not find_known_agent(trajectory):
        session = f"{get_first_text(coerce_mapping(trajectory.get('agent')), 'name') or 'agent'}:{session}"
    waiting = [(MAIN_ACTOR, trajectory)]
    while waiting:
        actor, current = waiting.pop(0)
        _AtifActorReader(current, reading.get_track(session, actor), reading).read()
        for inner in map(coerce_mapping, _get_list(current, "subagent_trajectories", reading)):
            waiting.append((get_first_text(inner, "trajectory_id") or hash_text(repr(inner)), inner))


def _get_list(trajectory: _AtifObject, name: str, reading: SourceReading) -> list[Any]:
    items = trajectory.get(name) or []
    if isinstance(items, list):
        return items
    reading.count_unreadable(max(1, reading.lines))
    return []


class _AtifActorReader:
    """Turns the steps of one trajectory into events."""

    def __init__(self, trajectory: _AtifObject, track: ActorEvents, reading: SourceReading) -> None:
        self._trajectory, self._track, self._reading = trajectory, track, reading
        self._turns = TurnTracker(track)
        agent = coerce_mapping(trajectory.get("agent"))
        extra = coerce_mapping(agent.get("extra"))
        self._model = get_first_text(agent, "model_name")
        folders = extra.get("cwds")
        track.agent_version = get_first_text(agent, "version") or None
        track.project = get_first_text(extra, "cwd") or (
            str(folders[0]) if isinstance(folders, list) and folders else None
        )

    def read(self) -> None:
        reading, track = self._reading, self._track
        for step in _get_list(self._trajectory, "steps", reading):
            reading.lines += 1
            try:
                self._read_step(reading.lines, step)
            except BAD_SHAPE_ERRORS:
                reading.count_unreadable(reading.lines)
        self._turns.end()
        if not any(isinstance(event, Usage) for event in track.events):
            totals = coerce_mapping(self._trajectory.get("final_metrics"))
            metrics = {name.removeprefix("total_"): value for name, value in totals.items()}
            self._record_usage(
                reading.lines, track.ended, hash_text(repr((track.session, track.actor, totals))), metrics, ""
            )

    def _read_step(self, line: int, step: _AtifObject) -> None:
        time = seconds(step.get("timestamp"))
        track = self._reading.track_at(time, self._track.session, self._track.actor)
        if step.get("is_copied_context"):
            return
        identity = step.get("step_id"), step.get("timestamp"), extract_text(step.get("message"))
        key = hash_text(repr((track.session, track.actor, identity)))
        track.has_messages = track.has_messages or step["source"] != "system"
        if step["source"] == "user":
            self._turns.begin(line, time, key)
        elif step["source"] == "agent":
            self._record_usage(line, time, key, coerce_mapping(step.get("metrics")), get_first_text(step, "model_name"))
            self._read_tool_calls(line, time, step)
        elif coerce_mapping(coerce_mapping(step.get("extra")).get("context_management")).get("type") == "compaction":
            track.events.append(ContextCompaction(line, time))

    def _record_usage(self, line: int, time: float | None, key: str, metrics: _AtifObject, model: str) -> None:
        prompt, output = (coerce_token_count(metrics.get(name)) for name in ("prompt_tokens", "completion_tokens"))
        if prompt is None and output is None:
            return
        read = coerce_token_count(metrics.get("cached_tokens")) or 0
        written = coerce_token_count(coerce_mapping(metrics.get("extra")).get("cache_creation_input_tokens")) or 0
        fresh = max(0, (prompt or 0) - read - written)
        usage = Usage(line, time, f"{key}-usage", fresh, read, written, output or 0, model or self._model or None)
        self._track.events.append(usage)

    def _read_tool_calls(self, line: int, time: float | None, step: _AtifObject) -> None:
        calls = step.get("tool_calls") or []
        results = coerce_mapping(step.get("observation")).get("results") or []
        by_call = {get_first_text(result, "source_call_id"): result for result in results}
        for call in calls:
            name = get_first_text(call, "tool_call_id")
            # A terminal gives one result for all the calls of a step.
            result = by_call.get(name) or by_call.get("")
            facts = {
                **(coerce_mapping(step.get("extra")) if len(calls) == 1 else {}),
                **coerce_mapping(coerce_mapping(result).get("extra")),
            }
            tool = GenericToolCall(
                line=line,
                time=time,
                id=name,
                name=get_first_text(call, "function_name"),
                arguments=call.get("arguments"),
                output=result and result.get("content"),
                status=_parse_status(facts) if result else "unfinished",
                exit_code=coerce_integer(facts.get("exit_code")),
                cwd=get_first_text(facts, "cwd") or self._track.project,
            )
            tools.record_tool_call(tool, self._track, self._reading)
        self._turns.tool_calls += len(calls)
        finished = get_first_text(calls[-1], "function_name") in _FINISHING_TOOLS if calls else not results
        stated: Any = coerce_mapping(step.get("extra")).get("heeded.ending")
        ending: TurnEnding = "completed" if finished else "open"
        self._turns.set_ending(line, time, stated if stated in get_args(TurnEnding) else ending)


def _parse_status(facts: _AtifObject) -> AttemptStatus | None:
    is_error = get_first_value(facts, "is_error", "tool_result_is_error")
    if is_error is not None:
        return "failed" if is_error else "ok"
    return next((status for status in _STATUSES if status == facts.get("attempt_status")), None)


_ATIF_MARKER = re.compile(rb'"schema_version"\s*:\s*"ATIF-|"step_id"\s*:')
_SPAN_MARKER = re.compile(
    rb'"(?:run_type|parent_run_id|op_name|start_ns|context\.span_id|parent_?[oO]bservation_?[iI]d|observations|calls)"'
    rb'\s*:|"context"\s*:\s*\{\s*"(?:trace|span)_id"|"type"\s*:\s*"(?:GENERATION|SPAN|TOOL|AGENT|CHAIN)"'
)
_LATER_RECORD = re.compile(rb'\A(?:.*\n){1,9}\{".*\}\r?$', re.MULTILINE)
"""Matches a record that follows a corrupt start, as in a file cut from the end of a larger one."""


def read_trace_file(path: str, reading: SourceReading) -> None:
    spans = []
    for line, document in iter_documents(path):
        if document is None:
            reading.count_unreadable(line)
        elif is_trajectory(document):
            read_trajectory(document, path, reading)
        else:
            for record in products.iter_span_records(document):
                reading.lines += 1
                try:
                    spans.append(products.convert_record(reading.lines, record))
                except BAD_SHAPE_ERRORS:
                    reading.count_unreadable(reading.lines)
    read_spans(spans, reading, whole=True)


def detect_agent(path: str, head: bytes) -> str | None:
    """Return the known agent that an ATIF file says it came from."""
    found = islice(iter_documents(path), 1) if _ATIF_MARKER.search(head) else ()
    return next((find_known_agent(document) for _, document in found if is_trajectory(document)), None)


def is_trace_file(path: str, head: bytes) -> bool:
    is_json = head.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"[") or _LATER_RECORD.search(head) is not None
    return is_json and bool(_ATIF_MARKER.search(head) or _SPAN_MARKER.search(head))


READER = FileReader(read=read_trace_file, recognises=is_trace_file)
