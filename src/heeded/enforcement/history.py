"""Judge a rule against the session so far, with the pending call added as if it had succeeded."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from heeded.addons.worktrees import CheckoutFinder
from heeded.agents import get_agent
from heeded.agents.blocking import PENDING_CALL, CallBlocker, HookQuestion
from heeded.agents.environment import UserEnvironment
from heeded.agents.formats import split_mcp_tool
from heeded.agents.reading import find_turn_end, set_turn_ending
from heeded.enforcement.records import EnforcedRule
from heeded.ingest.project_files import FileHistory, SessionProjectFiles
from heeded.model.calls import CurrentBranch, FileCall, FileOrShellCall, Result, ShellCall, ToolUse
from heeded.model.events import McpCall
from heeded.rules.evaluation import RuleScope
from heeded.rules.parsing import ParsedRule
from heeded.rules.recording import CallRecorder, SessionRecording
from heeded.rules.timeline import SessionTimeline
from heeded.run_analysis.skill_folders import DiskContext
from heeded.util.walking import walk_folders

MAX_WAIT_SECONDS = 1.5
_POLL_SECONDS = 0.02
_SAME_MOMENT_SECONDS = 0.025
_LONGEST_LAG_SECONDS = 0.5
"""A transcript that has not been written for this long after a payload's time has no more to come."""


class SessionSoFar:
    """A running session's transcript. If it cannot be read, or is not up to date, nothing counts as broken."""

    def __init__(
        self,
        agent: str,
        blocker: CallBlocker,
        asked: HookQuestion,
        calls: Sequence[FileOrShellCall | ToolUse],
        branch: str | None,
        variables: Mapping[str, str],
    ) -> None:
        self._agent, self._blocker, self._asked, self._calls = get_agent(agent), blocker, asked, calls
        self._environment = UserEnvironment(Path(variables.get("HOME") or Path.home()), Path(asked.cwd), variables)
        self._history = FileHistory(CheckoutFinder())
        self._timeline = self._build_timeline(branch) if self._read_when_current() else None

    def is_broken(self, parsed: ParsedRule, rule: EnforcedRule, file: str) -> bool:
        scope = self._find_scope(self._timeline, rule, file) if self._timeline else None
        if not (self._timeline and scope):
            return False
        with closing(self._history):
            (checks,) = self._timeline.check([parsed], [scope], rule.name if rule.kind == "skill" else file)
        return checks[parsed.id].verdict == "broken"

    def _find_scope(self, timeline: SessionTimeline, rule: EnforcedRule, file: str) -> RuleScope | None:
        turns = [scope for _, scope in timeline.iter_assumed_turns()]
        if not turns:
            return None
        covered = turns
        if rule.kind == "skill":
            runs = timeline.iter_skill_runs(rule.name)
            covered = [scope for draft, scope in runs if draft.loads or draft.loaded_earlier]
        elif rule.needs_load:
            covered = [scope for *_, scope in timeline.iter_instruction_turns(file)]
        current = next((scope for scope in covered if scope.turn == turns[-1].turn), None)
        if current is None:
            return None
        return timeline.build_pending_scope(PENDING_CALL) if self._calls else current._replace(ended=True)

    def _read_when_current(self) -> bool:
        """Wait a little for the transcript to reach the pending step, and return whether it was then read.

        Without its latest lines, a check that the agent has just run would seem to be missing.
        """
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        while not self._read_if_current(list(self._iter_transcripts())):
            if not self._blocker.writes_late or time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _read_if_current(self, paths: Sequence[str]) -> bool:
        asked, is_late = self._asked, self._blocker.writes_late
        if is_late and asked.call and not any(asked.call.encode() in Path(path).read_bytes() for path in paths):
            return False
        if is_late and asked.time:
            written = max(map(os.path.getmtime, paths), default=0)
            if written < asked.time - _SAME_MOMENT_SECONDS and time.time() < asked.time + _LONGEST_LAG_SECONDS:
                return False
        self._read(paths)
        main = self._recording.main
        if main is None or self._calls or asked.time or not is_late:
            return main is not None
        end = find_turn_end(main)
        return bool(end and end.ending == "completed")

    def _iter_transcripts(self) -> Iterator[str]:
        asked = self._asked
        named = [Path(asked.transcript)] if asked.transcript else []
        for path in named or self._blocker.locate_transcripts(self._environment, asked.session):
            if path.is_file():
                yield str(path)
            # Subagents' transcripts lie in a folder that is named after the session.
            if session := os.path.basename(asked.session).strip("."):
                below = (entry.path for folder in walk_folders(path.parent / session) for entry in folder.entries)
                yield from filter(self._agent.is_transcript, sorted(below))

    def _read(self, paths: Sequence[str]) -> None:
        reader, self._recording = self._agent.file_reader("transcript"), SessionRecording(CallRecorder(DiskContext()))
        assert reader
        for path in paths:
            self._recording.add(path, self._recording.read(reader, path, self._asked.session))

    def _build_timeline(self, branch: str | None) -> SessionTimeline | None:
        main, recorder, now = self._recording.main, self._recording.recorder, time.time()
        if main is None:
            return None
        recorded = (each.item for kept in (recorder.items, recorder.tool_uses) for each in kept.get(main, ()))
        line = 1 + max((each.line for each in (*main.events, *recorded)), default=0)
        self._drop_recorded_copy()
        if branch:
            recorder.add_detail(main, CurrentBranch(line, now, branch))
        for call in (replace(each, line=line, time=now) for each in self._calls):
            if not isinstance(call, ToolUse):
                recorder(main, call, Result("ok", line, 0))
                continue
            recorder.add_detail(main, call)
            if call.name.startswith("mcp__"):
                main.events.append(McpCall(line + 1, now, *split_mcp_tool(call.name), "ok", PENDING_CALL))
        if not self._calls:
            set_turn_ending(main, line, now, "completed")
        project = SessionProjectFiles(self._history, main.project or self._asked.cwd, main.started or now)
        return SessionTimeline.from_recording(self._recording, project)

    def _drop_recorded_copy(self) -> None:
        """Take out the pending call where the transcript already has it, so that it does not also precede itself."""
        own = list(map(_get_target, self._calls))
        for items in self._recording.recorder.items.values():
            items[:] = [
                each
                for each in items
                if not (each.result and each.result.status == "unfinished" and each.result.line is None)
                or _get_target(each.item) not in own
            ]


def _get_target(call: object) -> object:
    if isinstance(call, FileCall):
        return call.path, call.action
    return call.command if isinstance(call, ShellCall) else None
