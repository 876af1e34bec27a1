"""The events of one session, which the transcript and the headless stream share."""

import hashlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.json import Decoder

from heeded.agents.copilot_cli import context, rows
from heeded.agents.copilot_cli.actor import Actor
from heeded.agents.copilot_cli.rows import Row
from heeded.agents.jsonl import decode, seconds
from heeded.agents.reading import Reading
from heeded.evidence.events import Compaction, HookRun, Loaded, ServerFailure, Usage
from heeded.evidence.versions import digest, skill_version
from heeded.evidence.vocabulary import MAIN, Ending

ROW = Decoder(Row)
_MESSAGE = Decoder(rows.Message)
_HOOK_EXIT = re.compile(r"failed with code (-?\d{1,9})")


class _At(NamedTuple):
    line: int
    time: float | None
    key: str
    actor: Actor


class Session:
    def __init__(self, name: str, reading: Reading) -> None:
        self._name, self._reading = name, reading
        self._actors: dict[str, Actor] = {}
        self._by_task: dict[str | None, str] = {}
        self._bodies: dict[str | None, tuple[str, int]] = {}
        self._totals: dict[str, tuple[int, ...]] = {}
        self._seen: set[str] = set()
        self._cwd: str | None = None
        self._version: str | None = None
        self._itemised = self._awaits_prompt = False

    def row(self, line: int, row: Row) -> None:
        if row.type not in _TYPES:
            if not (row.ephemeral or row.type in rows.IGNORED_TYPES or row.type.startswith(rows.IGNORED_FAMILIES)):
                self._reading.unknown(row.type)
            return
        decoder, handle = _TYPES[row.type]
        data = decode(decoder, row.data)
        key = row.id or digest(f"{self._name}:{line}")
        if key in self._seen:
            return
        self._seen.add(key)
        if isinstance(data, rows.Start):
            self._name = data.session_id if data.session_id and not self._actors else self._name
            self._version = self._version or data.copilot_version
            self._cwd = (data.context and data.context.cwd) or self._cwd
        # Earlier versions know a subagent only by the call that started it.
        name = row.agent_id or self._by_task.get(data.parent_tool_call_id) or data.parent_tool_call_id or MAIN
        time = seconds(row.timestamp)
        track = self._reading.track_at(time, self._name, name)
        if name not in self._actors:
            self._actors[name] = Actor(track, self._reading)
            track.project, track.agent_version = self._cwd, self._version
        handle(self, _At(line, time, key, self._actors[name]), data)

    def close(self) -> None:
        for actor in self._actors.values():
            actor.close()

    def started(self, at: _At, data: rows.Start) -> None:
        self._awaits_prompt = True

    def moved(self, at: _At, data: rows.Context) -> None:
        self._cwd = data.cwd or self._cwd

    def user(self, at: _At, data: rows.Message) -> None:
        if self._awaits_prompt:
            # The stream of a killed run never names its session, and is filed under its first prompt.
            self._reading.alias(at.key, self._name)
            self._awaits_prompt = False
        at.actor.user(at.line, at.time, at.key, data)

    def subagent(self, at: _At, data: rows.Data) -> None:
        if at.actor.track.actor and data.tool_call_id:
            self._by_task[data.tool_call_id] = at.actor.track.actor
            self._reading.alias(at.actor.track.actor, self._name, at.actor.track.actor)

    def skill(self, at: _At, data: rows.Skill) -> None:
        """A skill that is loaded again refers to its first text by digest."""
        if not data.name:
            raise ValueError("a skill without a name")
        if data.content is not None:
            data.content_id = "sha256:" + hashlib.sha256(data.content.encode(errors="replace")).hexdigest()
            self._bodies[data.content_id] = skill_version(data.content), len(data.content)
        version, chars = self._bodies.get(data.content_id, (None, None))
        askers = (actor for actor in (at.actor, *reversed(self._actors.values())) if data.name in actor.asked)
        # Only versions that name no trigger leave out the actor too.
        actor = at.actor if data.trigger else next(askers, at.actor)
        actor.skill(Loaded(at.line, at.time, data.name, context.folder_of(data), version, chars), data.trigger)
        actor.tell(at.line, at.time, "skill", data.content or "", data.name)

    def inventory(self, at: _At, data: rows.Inventory) -> None:
        events = at.actor.track.events
        events += [
            ServerFailure(at.line, at.time, s.name) for s in data.servers if s.status in ("failed", "needs-auth")
        ]
        if data.skills:
            catalog = context.inventory_catalog(data.skills)
            self._reading.offer(at.actor.track, at.line, at.time, catalog, replaces=True)

    def tool(self, at: _At, data: rows.ToolStart) -> None:
        at.actor.start(at.line, at.time, self._cwd, data)

    def notified(self, at: _At, data: rows.Notification) -> None:
        if data.kind and data.kind.exit_code is not None:
            at.actor.shell_ended(at.line, data.kind.shell_id, data.kind.exit_code)

    def usage(self, at: _At, data: rows.Accounting) -> None:
        if data.usage:
            self._itemised = True
            _count(at, data.usage.counts(), data.usage.model)

    def shutdown(self, at: _At, data: rows.Shutdown) -> None:
        """Earlier versions give only totals. These run on over a resume, unless they start again from less."""
        for model, metrics in () if self._itemised else data.model_metrics.items():
            if metrics.usage:
                total = metrics.usage.counts()
                added = tuple(
                    now - before for now, before in zip(total, self._totals.get(model, (0,) * 4), strict=True)
                )
                self._totals[model] = total
                _count(at._replace(key=f"{at.key}:{model}"), total if min(added) < 0 else added, model)

    def compacted(self, at: _At, data: rows.Compacted) -> None:
        if data.success:
            at.actor.track.events.append(Compaction(at.line, at.time))
        if (tokens := data.compaction_tokens_used) and any(tokens.counts()):
            _count(at, tokens.counts(), tokens.model)

    def hook(self, at: _At, data: rows.HookEnd) -> None:
        """One record stands for all the hooks of an event, and only a failure names a file."""
        added = data.output.get("additionalContext") if isinstance(data.output, dict) else None
        run = HookRun(at.line, at.time, f"{data.hook_type} hook", None, data.hook_type)
        if isinstance(added, str):
            run.chars = len(added)
            at.actor.tell(at.line, at.time, "hook", added)
        if not data.success:
            error = data.error or rows.Failure()
            run.name = (error.source or "").replace("\\", "/").rpartition("/")[2] or run.name
            code = _HOOK_EXIT.search(error.message or "")
            run.status, run.exit_code = "failed", int(code[1]) if code else None
        if data.output or not data.success:
            at.actor.track.events.append(run)

    def stopped(self, at: _At, ending: Ending) -> None:
        if at.actor.turns.ending == "open":
            at.actor.turns.state(at.line, at.time, ending)


def _count(at: _At, counts: tuple[int, ...], model: str | None) -> None:
    fresh, read, written, output = counts
    at.actor.track.events.append(Usage(at.line, at.time, at.key, fresh, read, written, output, model))


def quote(line: bytes) -> str:
    row = decode(ROW, line)
    return (decode(_MESSAGE, row.data).content or "") if row.type in ("user.message", "assistant.message") else ""


_HANDLERS: dict[str, tuple[type[rows.Data], Callable[[Session, _At, Any], None]]] = {
    "abort": (rows.Data, lambda session, at, data: session.stopped(at, "interrupted")),
    "assistant.message": (rows.Message, lambda _, at, data: at.actor.assistant(at.line, at.time, data)),
    "assistant.turn_start": (rows.Data, lambda _, at, data: at.actor.turns.state(at.line, at.time, "open")),
    "hook.end": (rows.HookEnd, Session.hook),
    "session.compaction_complete": (rows.Compacted, Session.compacted),
    "session.context_changed": (rows.Context, Session.moved),
    "session.error": (rows.Data, lambda session, at, data: session.stopped(at, "provider_error")),
    "session.mcp_servers_loaded": (rows.Inventory, Session.inventory),
    "session.resume": (rows.Start, Session.started),
    "session.shutdown": (rows.Shutdown, Session.shutdown),
    "session.skills_loaded": (rows.Inventory, Session.inventory),
    "session.start": (rows.Start, Session.started),
    "session.task_complete": (rows.Data, lambda session, at, data: session.stopped(at, "completed")),
    "session.usage_record": (rows.Accounting, Session.usage),
    "skill.invoked": (rows.Skill, Session.skill),
    "skill.invoked_ref": (rows.Skill, Session.skill),
    "subagent.started": (rows.Data, Session.subagent),
    "system.message": (rows.Message, lambda _, at, data: at.actor.system(at.line, at.time, data.content or "")),
    "system.notification": (rows.Notification, Session.notified),
    "tool.execution_complete": (rows.ToolEnd, lambda _, at, data: at.actor.finish(at.line, data)),
    "tool.execution_start": (rows.ToolStart, Session.tool),
    "user.message": (rows.Message, Session.user),
}
_TYPES = {name: (Decoder(shape), handle) for name, (shape, handle) in _HANDLERS.items()}
KNOWN_TYPES = frozenset(_TYPES)
