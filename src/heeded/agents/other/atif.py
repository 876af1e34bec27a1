"""An ATIF trajectory. A locator's line counts the file's steps."""

from collections.abc import Mapping
from typing import Any, get_args

from heeded.agents import agent_names
from heeded.agents.jsonl import seconds, text_of
from heeded.agents.other import tools
from heeded.agents.other.documents import BAD_SHAPE, first, mapping, token_count, whole_number, word
from heeded.agents.other.tools import ToolCall
from heeded.agents.reading import Reading
from heeded.agents.turns import Turns
from heeded.evidence.events import Compaction, Track, Usage
from heeded.evidence.versions import digest
from heeded.evidence.vocabulary import MAIN, AttemptStatus, Ending

_Fields = Mapping[str, Any]
_FINISHERS = ("finish", "mark_task_complete", "submit")
_STATUSES: tuple[AttemptStatus, ...] = ("ok", "failed", "denied", "unfinished")


def is_trajectory(document: Any) -> bool:
    return isinstance(document, dict) and word(document, "schema_version").startswith("ATIF-v1")


def agent_of(trajectory: _Fields) -> str | None:
    """The agent that made it, if heeded knows that one."""
    name = word(mapping(trajectory.get("agent")), "name")
    return name if name in agent_names() else None


def read_trajectory(trajectory: _Fields, path: str, reading: Reading) -> None:
    """A known agent's session keeps its id, and so joins that agent's other sources."""
    session = word(trajectory, "session_id", "trajectory_id") or digest(f"{path}:{reading.lines}")
    if not agent_of(trajectory):
        session = f"{word(mapping(trajectory.get('agent')), 'name') or 'agent'}:{session}"
    waiting = [(MAIN, trajectory)]
    while waiting:
        actor, own = waiting.pop(0)
        _Actor(own, reading.track(session, actor), reading).read()
        for inner in map(mapping, _listed(own, "subagent_trajectories", reading)):
            waiting.append((word(inner, "trajectory_id") or digest(repr(inner)), inner))


def _listed(trajectory: _Fields, name: str, reading: Reading) -> list[Any]:
    if isinstance(items := trajectory.get(name) or [], list):
        return items
    reading.unreadable(max(1, reading.lines))
    return []


class _Actor:
    def __init__(self, trajectory: _Fields, track: Track, reading: Reading) -> None:
        self._trajectory, self._track, self._reading = trajectory, track, reading
        self._turns = Turns(track)
        agent = mapping(trajectory.get("agent"))
        extra = mapping(agent.get("extra"))
        self._model = word(agent, "model_name")
        folders = extra.get("cwds")
        track.agent_version = word(agent, "version") or None
        track.project = word(extra, "cwd") or (str(folders[0]) if isinstance(folders, list) and folders else None)

    def read(self) -> None:
        reading, track = self._reading, self._track
        for step in _listed(self._trajectory, "steps", reading):
            reading.lines += 1
            try:
                self._step(reading.lines, step)
            except BAD_SHAPE:
                reading.unreadable(reading.lines)
        self._turns.end()
        if not any(isinstance(event, Usage) for event in track.events):
            totals = mapping(self._trajectory.get("final_metrics"))
            metrics = {name.removeprefix("total_"): value for name, value in totals.items()}
            self._usage(reading.lines, track.ended, digest(repr((track.session, track.actor, totals))), metrics, "")

    def _step(self, line: int, step: _Fields) -> None:
        time = seconds(step.get("timestamp"))
        track = self._reading.track_at(time, self._track.session, self._track.actor)
        if step.get("is_copied_context"):
            return
        said = step.get("step_id"), step.get("timestamp"), text_of(step.get("message"))
        key = digest(repr((track.session, track.actor, said)))
        track.has_messages = track.has_messages or step["source"] != "system"
        if step["source"] == "user":
            self._turns.begin(line, time, key)
        elif step["source"] == "agent":
            self._usage(line, time, key, mapping(step.get("metrics")), word(step, "model_name"))
            self._act(line, time, step)
        elif mapping(mapping(step.get("extra")).get("context_management")).get("type") == "compaction":
            track.events.append(Compaction(line, time))

    def _usage(self, line: int, time: float | None, key: str, metrics: _Fields, model: str) -> None:
        prompt, output = (token_count(metrics.get(name)) for name in ("prompt_tokens", "completion_tokens"))
        if prompt is None and output is None:
            return
        read = token_count(metrics.get("cached_tokens")) or 0
        written = token_count(mapping(metrics.get("extra")).get("cache_creation_input_tokens")) or 0
        fresh = max(0, (prompt or 0) - read - written)
        usage = Usage(line, time, f"{key}-usage", fresh, read, written, output or 0, model or self._model or None)
        self._track.events.append(usage)

    def _act(self, line: int, time: float | None, step: _Fields) -> None:
        calls = step.get("tool_calls") or []
        results = mapping(step.get("observation")).get("results") or []
        by_call = {word(result, "source_call_id"): result for result in results}
        for call in calls:
            name = word(call, "tool_call_id")
            # A terminal gives one result for all the calls of a step.
            result = by_call.get(name) or by_call.get("")
            facts = {**(mapping(step.get("extra")) if len(calls) == 1 else {}), **mapping(mapping(result).get("extra"))}
            tool = ToolCall(
                line=line,
                time=time,
                id=name,
                name=word(call, "function_name"),
                arguments=call.get("arguments"),
                output=result and result.get("content"),
                status=_status(facts) if result else "unfinished",
                exit_code=whole_number(facts.get("exit_code")),
                cwd=word(facts, "cwd") or self._track.project,
            )
            tools.take(tool, self._track, self._reading)
        self._turns.tool_calls += len(calls)
        finished = word(calls[-1], "function_name") in _FINISHERS if calls else not results
        stated: Any = mapping(step.get("extra")).get("heeded.ending")
        ending: Ending = "completed" if finished else "open"
        self._turns.state(line, time, stated if stated in get_args(Ending) else ending)


def _status(facts: _Fields) -> AttemptStatus | None:
    if (is_error := first(facts, "is_error", "tool_result_is_error")) is not None:
        return "failed" if is_error else "ok"
    return next((status for status in _STATUSES if status == facts.get("attempt_status")), None)
