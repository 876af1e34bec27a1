"""Checks add-ons' rules against a session's tool calls, which the store does not hold.

`SessionChecker.check` does so for transcripts that have just been read. A scan calls it through `scan_checks.py`, and
`check_sessions` reads the transcripts again for whatever the scan left.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from heeded.addons.kinds.instructions import get_governed_folder
from heeded.addons.rulebook import Rulebook
from heeded.addons.worktrees import CheckoutFinder, is_local_path
from heeded.agents import get_stored_agent
from heeded.agents.reading import SourceReading
from heeded.ingest.assumed_files import AssumedFile, find_past_text
from heeded.ingest.discovery import DiscoveredSource
from heeded.ingest.project_files import FileHistory, PastText, SessionProjectFiles
from heeded.ingest.reading import list_tracks, read_file
from heeded.ingest.rule_versions import RuleVersions
from heeded.model.records import AddonActivity, Run, Session, to_datetime
from heeded.rules.evaluation import RuleScope
from heeded.rules.parsing import ParsedRule
from heeded.rules.recording import CallRecorder, SessionRecording
from heeded.rules.records import NO_CONDITION, CheckedUnit, RuleCheck
from heeded.rules.timeline import ChangedWorkspaceFiles, SessionTimeline
from heeded.run_analysis.actors import ActorTurn
from heeded.run_analysis.skill_folders import DiskContext
from heeded.store.rule_results import PlaceResults

_FOLDER_FILES = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md")
"""The files that speak for the folder that they are in. Others, such as imported guides, may be anywhere."""


class RuleTarget(NamedTuple):
    """The rules to check for one skill folder or instruction file in one session."""

    name: str
    place: str | None
    book: Rulebook
    runs: Sequence[Run] = ()
    assumed: AssumedFile | None = None
    earlier_text: PastText | None = None
    """The text that an assumed file was found to have when the session was last checked."""


class RuleCheckJob(NamedTuple):
    session: Session
    targets: Sequence[RuleTarget]
    files: Mapping[str, Mapping[str, bytes]]
    """The session's transcripts, each with the message keys that its actors inherited."""
    workspace: ChangedWorkspaceFiles | None = None
    texts: Mapping[str, str] = {}
    """The stored texts of its instruction files, by version, which stand in if its transcripts are gone."""


class RuleCheckJobResult(NamedTuple):
    results: list[PlaceResults]
    """One for each target."""
    was_read: bool
    assumed_texts: dict[str, str]


class _TextInForce(NamedTuple):
    version: str | None
    text: str | None


class SessionChecker:
    """Checks sessions, and keeps what they have in common: parsed rules, versions of texts, and git history."""

    def __init__(self, home: Path, checkouts: CheckoutFinder) -> None:
        self._home, self._history, self._versions = home, FileHistory(checkouts), RuleVersions()
        self._find_past_text = partial(find_past_text, self._history, home)
        self._parsed: dict[str, list[ParsedRule]] = {}

    def check(
        self, job: RuleCheckJob, readings: Mapping[str, SourceReading | None], recorder: CallRecorder
    ) -> RuleCheckJobResult:
        """Check a job against the readings of its transcripts. A transcript that could not be read has None."""
        session, timeline = job.session, self._build_timeline(job, readings, recorder)
        texts = dict(job.texts)
        for reading in filter(None, readings.values()):
            texts.update(reading.texts)
        results, assumed_texts = [], {}
        for target in job.targets:
            if target.runs:
                units = self._check_runs(target, timeline)
            elif target.assumed and not target.assumed.label:
                past = target.earlier_text or self._find_past_text(session, target.assumed)
                units = self._check_assumed_turns(session, target, timeline, past) if past else []
                if past and units and not target.earlier_text:
                    assumed_texts[past.version] = past.text
            else:
                units = self._check_recorded_turns(session, target, timeline, texts)
            results.append(PlaceResults.pack(target.place, [rule.digest for rule in target.book.rules], units))
        return RuleCheckJobResult(results, timeline is not None, assumed_texts)

    def has_any_text(self, job: RuleCheckJob) -> bool:
        """Return whether the text of any target is known, without which reading the transcripts is of no use."""
        return any(
            not each.assumed
            or each.assumed.label
            or each.earlier_text
            or self._find_past_text(job.session, each.assumed)
            for each in job.targets
        )

    def close(self) -> None:
        """End the git processes. The checker can still be used."""
        self._history.close()

    def _build_timeline(
        self, job: RuleCheckJob, readings: Mapping[str, SourceReading | None], recorder: CallRecorder
    ) -> SessionTimeline | None:
        session, recording = job.session, SessionRecording(recorder)
        for path, reading in readings.items():
            recording.add(path, reading, session.id, job.files[path])
        # A trial's workspace is gone, and what has its path on this machine is another folder.
        started = session.started.timestamp() if session.started and not job.workspace else None
        project = open_project_files(self._history, session.project, started)
        return SessionTimeline.from_recording(recording, project, job.workspace) if recording.sources else None

    def _judge(
        self,
        book: Rulebook,
        timeline: SessionTimeline,
        scopes: Sequence[RuleScope],
        addon: str | None,
        texts: Iterable[_TextInForce],
    ) -> list[dict[str, RuleCheck]]:
        """Return each scope's checks, by rule digest. A rule that is in none of the `texts` is not evaluated."""
        if book.key not in self._parsed:
            self._parsed[book.key] = book.parse_rules()
        absent = [self._versions.find_absent_in(book, *given) for given in set(texts)]
        lacking = frozenset.intersection(*absent) if absent else frozenset()
        digests = {rule.id: rule.digest for rule in book.rules if rule.digest not in lacking}
        rules = [rule for rule in self._parsed[book.key] if rule.id in digests]
        governed = map_governed_files(book, self._home, self._history.checkouts)
        try:
            every = timeline.check(rules, scopes, addon, governed) if rules and scopes else [{}] * len(scopes)
        except Exception:  # A call's content is decoded only now, and one bad call must not stop every report.
            every = [dict.fromkeys(digests, RuleCheck("unobservable", "unreadable", scope.at)) for scope in scopes]
        blank = _assign_to_all(book, NO_CONDITION)
        return [blank | {digests[name]: check for name, check in checks.items()} for checks in every]

    def _restrict(self, book: Rulebook, units: Sequence[tuple[CheckedUnit, _TextInForce]]) -> list[CheckedUnit]:
        by_text = defaultdict(list)
        for unit, given in units:
            by_text[given].append(unit)
        for given, same in by_text.items():
            self._versions.restrict(book, same, *given)
        return [unit for unit, _ in units]

    def _check_runs(self, target: RuleTarget, timeline: SessionTimeline | None) -> list[CheckedUnit]:
        """Check the rules in each run. A stored run is matched to the transcript by the line at which it began."""
        skill, book = target.runs[0].addon, target.book
        drafts = timeline.iter_skill_runs(skill) if timeline else ()
        found = {draft.first.locate(): (draft, scope) for draft, scope in drafts}
        units, seen = [], []
        for run in target.runs:
            at = run.accounts[0].evidence if run.accounts else None
            check = RuleCheck("unobservable", "began_earlier" if at in found else "no_transcript", at)
            if run.loaded is False:
                check = RuleCheck("not_applicable", "not_loaded", at)
            unit = CheckedUnit(
                agent=run.agent,
                session=run.session,
                turn=run.turn,
                run=run.id,
                place=target.place,
                version=run.version,
                time=run.time,
                checks=_assign_to_all(book, check),
            )
            units.append(unit)
            if run.loaded and at and at in found:
                seen.append((unit, *found[at]))
        if timeline:
            given = [
                (unit, _TextInForce(unit.version, timeline.get_instruction_text(draft))) for unit, draft, _ in seen
            ]
            every = self._judge(book, timeline, [scope for *_, scope in seen], skill, (text for _, text in given))
            for (unit, _, scope), checks in zip(seen, every, strict=True):
                unit.checks = checks
                unit.model, unit.compacted = timeline.describe_turn(scope.turn or 0)
            self._restrict(book, given)
        return units

    def _check_recorded_turns(
        self, session: Session, target: RuleTarget, timeline: SessionTimeline | None, texts: Mapping[str, str]
    ) -> list[CheckedUnit]:
        label = (target.assumed.label if target.assumed else target.place) or ""
        loads = [each for each in session.activity if (each.kind, each.place) == ("instructions", label)]

        def find_text(turn: int, version: str | None) -> _TextInForce:
            if len(loads) == 1 or os.path.basename(label.replace("\\", "/")) != label:
                return _TextInForce(version, texts.get(version or ""))
            # Several files were recorded without their paths, so a later text does not replace an earlier one.
            arrived = (texts.get(each.version or "", "") for each in _list_arrived(session, loads, turn))
            return _TextInForce(None, "\n\n".join(arrived))

        if target.assumed and not any(
            self._holds_file(session, target, find_text(session.turns, e.version)) for e in loads
        ):
            return []
        under = list(timeline.iter_instruction_turns(label)) if timeline else []
        if timeline and under:
            given = {find_text(turn.number, version) for turn, version, _ in under}
            units = self._check_turns(session, target, timeline, [(turn, scope) for turn, _, scope in under], given)
            for unit, (_, version, _) in zip(units, under, strict=True):
                unit.version = version
        else:
            units = list(_iter_unobservable_turns(session, target, loads))
        return self._restrict(target.book, [(unit, find_text(unit.turn or 0, unit.version)) for unit in units])

    def _holds_file(self, session: Session, target: RuleTarget, given: _TextInForce) -> bool:
        """Return whether a recorded text, which may join several files, shows any sign of the target's."""
        if given.version == target.book.version or self._versions.shares_a_line(target.book, given.text or ""):
            return True
        past = target.assumed and self._find_past_text(session, target.assumed)
        return bool(past and past.text.strip() and past.text.strip() in (given.text or ""))

    def _check_assumed_turns(
        self, session: Session, target: RuleTarget, timeline: SessionTimeline | None, past: PastText
    ) -> list[CheckedUnit]:
        given = _TextInForce(past.version, past.text)
        if timeline:
            units = self._check_turns(session, target, timeline, list(timeline.iter_assumed_turns()), [given])
        else:
            unjudged = RuleCheck("unobservable", "no_transcript")
            units = [_build_unjudged_turn(session, target, number + 1, unjudged) for number in range(session.turns)]
        for unit in units:
            unit.version, unit.text_source = past.version, past.source
        return self._restrict(target.book, [(unit, given) for unit in units])

    def _check_turns(
        self,
        session: Session,
        target: RuleTarget,
        timeline: SessionTimeline,
        turns: Sequence[tuple[ActorTurn, RuleScope]],
        texts: Iterable[_TextInForce],
    ) -> list[CheckedUnit]:
        every = self._judge(target.book, timeline, [scope for _, scope in turns], target.place, texts)
        build = partial(
            CheckedUnit, agent=session.agent, session=session.id, run=None, place=target.place, version=None
        )
        units = []
        for (turn, _), checks in zip(turns, every, strict=True):
            model, compacted = timeline.describe_turn(turn.number)
            time = to_datetime(turn.time)
            units.append(build(turn=turn.number, time=time, checks=checks, model=model, compacted=compacted))
        return units


def open_project_files(history: FileHistory, folder: str | None, started: float | None) -> SessionProjectFiles | None:
    """Return a project's files as a session found them, if its folder can be on this machine."""
    return SessionProjectFiles(history, folder, started) if folder and is_local_path(folder) and started else None


def map_governed_files(book: Rulebook, home: Path, checkouts: CheckoutFinder) -> dict[str, Sequence[str]]:
    """Give, by a rule's id, the patterns of the only files that it is about. A written rule says so itself."""
    patterns = book.paths
    if not patterns and book.file and os.path.basename(book.file) in _FOLDER_FILES:
        folder = get_governed_folder(book.file)
        checkout = checkouts.find(folder)
        below = folder[len(checkout.top) :] if checkout and checkout.top != str(home) else ""
        patterns = [f"{below}/**"] if below else []
    return {rule.id: patterns for rule in book.rules if rule.origin != "file"}


def _assign_to_all(book: Rulebook, check: RuleCheck) -> dict[str, RuleCheck]:
    return {rule.digest: check for rule in book.rules}


def _list_arrived(session: Session, loads: Sequence[AddonActivity], turn: int) -> list[AddonActivity]:
    return [each for each in loads if turn > session.turns - each.turns]


def _iter_unobservable_turns(
    session: Session, target: RuleTarget, loads: Sequence[AddonActivity]
) -> Iterator[CheckedUnit]:
    """Yield the turns that an instruction file applied to, from stored data alone.

    Each version applies until a later one is loaded.
    """
    for number in range(1, session.turns + 1):
        arrived = _list_arrived(session, loads, number)
        if arrived:
            latest = min(arrived, key=lambda each: each.turns)
            check = RuleCheck("unobservable", "no_transcript", latest.evidence)
            yield _build_unjudged_turn(session, target, number, check, latest.version)


def _build_unjudged_turn(
    session: Session, target: RuleTarget, number: int, check: RuleCheck, version: str | None = None
) -> CheckedUnit:
    return CheckedUnit(
        agent=session.agent,
        session=session.id,
        turn=number,
        run=None,
        place=target.place,
        version=version,
        time=session.ended,
        checks=_assign_to_all(target.book, check),
    )


def check_sessions(
    checker: SessionChecker, disk: DiskContext, stamps: Mapping[str, Mapping[str, str]], batch: Sequence[RuleCheckJob]
) -> list[RuleCheckJobResult]:
    """Read the transcripts of a batch of jobs, and check them.

    `stamps` holds each database's session stamps, with which its reader skips the sessions outside the batch.
    """
    wanted = {job.session.id for job in batch}

    def read(agent: str, path: str, recorder: CallRecorder) -> SourceReading | None:
        others = {name: stamp for name, stamp in stamps.get(path, {}).items() if name not in wanted}
        reading = recorder.attach(SourceReading(recorder))
        if read_file(DiscoveredSource(agent, path, "", 0, others), "transcript", reading, recorder):
            return None
        list_tracks(agent, "transcript", reading)
        return reading

    shared, read_once = CallRecorder(disk), cache(read)
    done = []
    try:
        for job in batch:
            agent = get_stored_agent(job.session.agent)
            recorder, reader = (shared, read_once) if agent.keeps_a_database else (CallRecorder(disk), read)
            paths = job.files if checker.has_any_text(job) else ()
            readings = {path: reader(agent.name, path, recorder) for path in paths}
            done.append(checker.check(job, readings, recorder))
    finally:
        checker.close()
    return done
