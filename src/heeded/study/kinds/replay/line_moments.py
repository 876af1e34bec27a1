"""Finds the moments at which a line of an instruction file, or of a loaded skill, was kept or broken."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from math import ceil
from typing import NamedTuple

from heeded.addons.kinds.instructions import identify_instruction_file
from heeded.agents import get_stored_agent
from heeded.agents.resume import RecordedAnswer
from heeded.ingest.assumed_files import AssumedFile, AssumedFileFinder, choose_places, find_past_text
from heeded.model.addon import AddonId
from heeded.model.events import SKILL_FILE, InstructionsLoaded
from heeded.model.records import Session
from heeded.reports.followed.results import SavedResults
from heeded.reports.followed.subjects import AddonUse
from heeded.rules.answers import AnswerCheck
from heeded.rules.evaluation import RuleScope
from heeded.rules.records import RuleCheck
from heeded.rules.timeline import SessionTimeline
from heeded.run_analysis.skill_folders import parse_plugin_name
from heeded.study.kinds.replay.line_judge import LineJudge, build_line_judge, list_checkable_lines
from heeded.study.kinds.replay.reading import ONLY_SUBAGENTS, ReplayableSession, TranscriptFinder
from heeded.study.kinds.replay.records import FoundMoments, Moment, ReplaySubject
from heeded.study.kinds.replay.subject import ReplayHistory

__all__ = ["build_line_judge", "find_line_moments", "list_checkable_lines"]

MAX_SESSIONS = 150
"""The newest sessions that give moments, whatever their labels, so that the shares of kept and broken stay true."""
MAX_SESSIONS_READ = 600
MAX_CHECKS = 100_000
"""Of one rule against one answer. They take up to 20 seconds."""
MAX_SESSION_MOMENTS = 40

_TOO_OLD = "newer sessions were used instead"
_SUBAGENT_EVIDENCE = "only a subagent's work shows whether the lines were kept"


class _SubjectUse(NamedTuple):
    """A session to which the subject applies."""

    session: Session
    places: Sequence[str | None]
    """The skill's folders, or the one path of the file in the session."""
    assumed: AssumedFile | None = None
    """The file, if the transcript does not hold it under its own path."""


class _CoveredTurn(NamedTuple):
    scope: RuleScope
    after: int
    """The line at which the text arrived."""
    text: str | None = None
    """A skill's instructions, as they were recorded."""


def find_line_moments(history: ReplayHistory, subject: ReplaySubject, lines: Collection[int] | None) -> FoundMoments:
    """Find the answers that kept or broke some lines, or any line, newest session first."""
    judge = LineJudge(subject, lines, history.environment)
    finder = TranscriptFinder(history.store, history.environment)
    search, moments = _LineMomentSearch(history, subject, judge), []
    used = read = checks = 0
    with closing(judge.files):
        for use in search.iter_uses():
            stored = search.list_stored_checks(use)
            if stored is not None and all(check.reason == "condition" for check in stored):
                continue
            if not finder.accepts(use.session):
                continue
            if used == MAX_SESSIONS or read == MAX_SESSIONS_READ or checks >= MAX_CHECKS:
                finder.leave_out(use.session, _TOO_OLD)
            elif opened := finder.open(use.session):
                found = search.list_moments(use, opened)
                moments += found
                used, read, checks = used + bool(found), read + 1, checks + len(opened.answers) * len(judge.rules)
                if not found and (reason := search.explain_absence(opened, stored or ())):
                    finder.leave_out(use.session, reason)
    return FoundMoments(moments, judge.judge_reply, finder.left_out)


class _LineMomentSearch:
    def __init__(self, history: ReplayHistory, subject: ReplaySubject, judge: LineJudge) -> None:
        self._history, self._subject, self._judge = history, subject, judge
        self._checkouts = history.tallies.checkouts
        self._assumed = AssumedFileFinder(history.environment, self._checkouts)
        self._load_results = cache(lambda name: SavedResults(history.store, subject.kind, name))
        self._is_subject = cache(self._is_same_file)
        self._past_texts: dict[tuple[str, str], str | None] = {}
        wanted = {rule.id for rule in judge.rules}
        self._digests = {rule.digest for rule in judge.book.rules if rule.id in wanted}

    def iter_uses(self) -> Iterator[_SubjectUse]:
        tallies = self._history.tallies
        if self._subject.kind != "skill":
            yield from filter(None, map(self._find_file_use, tallies.sessions))
            return
        skill = tallies.addons.get(AddonId("skill", self._subject.name))
        folders: dict[tuple[str, str], list[str | None]] = {}
        for run in skill.runs if skill else ():
            if run.loaded and not self._is_namesake(run.folder):
                folders.setdefault((run.agent, run.session), []).append(run.folder)
        yield from (_SubjectUse(e, folders[e.agent, e.id]) for e in tallies.sessions if (e.agent, e.id) in folders)

    def _is_namesake(self, folder: str | None) -> bool:
        """Return whether a skill's folder holds another project's skill of the same name."""
        skill = self._history.tallies.addons[AddonId("skill", self._subject.name)]
        file = f"{folder}/{SKILL_FILE}"
        is_installed = any(file == each.path for each in skill.installed)
        is_elsewhere = folder and os.path.isfile(file) and not (is_installed or parse_plugin_name(folder))
        return bool(is_elsewhere and not self._is_subject(file))

    def _find_file_use(self, session: Session) -> _SubjectUse | None:
        """Find the path by which a session had the file, or would have it if it began today."""
        agent = get_stored_agent(session.agent)
        files = self._assumed.list_files(session)
        if not agent.joins_instructions or not files:
            recorded = [e.place for e in session.activity if e.kind == "instructions" and e.turns and e.place]
            for place in choose_places(recorded, self._checkouts):
                if self._is_subject(place):
                    return _SubjectUse(session, [place])
        if session.project and session.turns and self._assumed.is_local(session):
            files = [*files, *self._assumed.list_all_files(agent, session.project)]
        file = next((each for each in files if self._is_subject(each.path)), None)
        return _SubjectUse(session, [file.path], file) if file else None

    def _is_same_file(self, path: str) -> bool:
        """Return whether a session's path is the subject's file, perhaps in a worktree or through a link."""
        own, other = (
            identify_instruction_file(each, self._checkouts).place for each in (str(self._subject.file), path)
        )
        return bool(own and other and os.path.realpath(own) == os.path.realpath(other))

    def list_stored_checks(self, use: _SubjectUse) -> list[RuleCheck] | None:
        """List what `heeded followed` has stored about the rules in a session, or None unless it has all of them."""
        session, checks = use.session, []
        for place in dict.fromkeys(use.places):
            name = self._subject.name if self._subject.kind == "skill" else identify_instruction_file(place or "").name
            results = self._load_results(name).get(AddonUse(session.agent, session.id, place), {})
            if not (results and results.units) or results.is_stale or not self._digests.issubset(results.rules):
                return None
            units = results.unpack(session.agent, session.id)
            checks += [unit.checks[digest] for unit in units for digest in self._digests]
        return checks

    def explain_absence(self, opened: ReplayableSession, stored: Sequence[RuleCheck]) -> str | None:
        """Say why a session has no moment, unless that is because the lines never came up."""
        if not opened.session.subagents:
            return None
        if self._subject.kind == "skill":
            runs = self._judge.build_timeline(opened.transcript).iter_skill_runs(self._subject.name)
            if all(scope.actor for _, scope in runs):
                return ONLY_SUBAGENTS
        cited = (check.evidence for check in stored if check.verdict == "broken" or check.reason == "done")
        return _SUBAGENT_EVIDENCE if any(each and each.source != opened.path for each in cited) else None

    def list_moments(self, use: _SubjectUse, opened: ReplayableSession) -> list[Moment]:
        judge, timeline = self._judge, self._judge.build_timeline(opened.transcript)
        place, turns = use.places[0], self._map_covered_turns(use, opened, timeline)
        path = f"{place}/{SKILL_FILE}" if place and self._subject.kind == "skill" else place
        if not turns:
            return []
        check_turn = cache(lambda number: judge.check_turn(timeline, turns[number].scope, path))
        answers = [*opened.copied_answers, *opened.answers]
        checks = [judge.check_answer(timeline, opened.read(answer), path) for answer in answers]
        telling = {rule.id: _find_telling_answers([each[rule.id] for each in checks]) for rule in judge.rules}
        moments, settled = [], set[int]()
        for index, (answer, own) in enumerate(zip(answers, checks, strict=True)):
            decided = {name: each for name, each in own.items() if each.verdict and not each.is_incidental}
            number, earlier = timeline.find_turn(answer.line).number, set(settled)
            settled.update(judge.map_to_lines(dict.fromkeys(decided, True)))
            if number not in turns or answer.line <= max(turns[number].after, opened.copied_until):
                continue
            borne_on = {name: each for name, each in decided.items() if index in telling[name]}
            if lines := judge.map_to_lines(_confirm(borne_on, partial(check_turn, number))):
                moment = opened.build_moment(
                    answer,
                    "kept" if all(lines.values()) else "broken",
                    path=path,
                    recorded_text=turns[number].text or self._find_recorded_text(use, opened, answer),
                    lines=lines,
                    first_for=tuple(line for line in lines if line not in earlier),
                )
                moments.append(moment)
        return _thin_out(moments)

    def _map_covered_turns(
        self, use: _SubjectUse, opened: ReplayableSession, timeline: SessionTimeline
    ) -> dict[int | None, _CoveredTurn]:
        """Find the main agent's turns that the subject covers, by their numbers."""
        if self._subject.kind == "skill":
            return {
                scope.turn: _CoveredTurn(
                    scope, (run.loads or [run.first])[0].event.line, timeline.get_instruction_text(run)
                )
                for run, scope in timeline.iter_skill_runs(self._subject.name)
                if not scope.actor and (run.loads or run.loaded_earlier)
            }
        if use.assumed:
            return {scope.turn: _CoveredTurn(scope, 0) for _, scope in timeline.iter_assumed_turns()}
        loads, turns = _list_loads(use, opened), timeline.iter_instruction_turns(use.places[0] or "")
        return {scope.turn: _CoveredTurn(scope, loads[0].line) for *_, scope in turns}

    def _find_recorded_text(self, use: _SubjectUse, opened: ReplayableSession, answer: RecordedAnswer) -> str | None:
        if use.assumed:
            key = use.session.agent, use.session.id
            if key not in self._past_texts:
                past = find_past_text(self._judge.files, self._history.environment.home, use.session, use.assumed)
                self._past_texts[key] = past and past.text
            return self._past_texts[key]
        versions = [each.version for each in _list_loads(use, opened) if each.line < answer.line]
        return opened.transcript.reading.texts.get(versions[-1]) if versions else None


def _list_loads(use: _SubjectUse, opened: ReplayableSession) -> list[InstructionsLoaded]:
    events = opened.transcript.track.events
    return [each for each in events if isinstance(each, InstructionsLoaded) and each.path == use.places[0]]


def _find_telling_answers(checks: Sequence[AnswerCheck]) -> set[int]:
    """Return the indexes of the answers that one rule bore on.

    An agent runs its tests many times as it works. Only the run that met the duty counts, and the session's first.
    """
    telling, paid, is_first = set(), list[int](), True
    for index, check in enumerate(checks):
        if check.is_owed_step:
            paid.append(index)
        elif check.verdict:
            telling.add(index)
        if check.is_due:
            telling.update(paid[:1] if is_first else (), paid[-1:] if check.verdict != "broken" else ())
            paid, is_first = [], is_first and not (paid or check.verdict)
    return telling


def _confirm(checks: Mapping[str, AnswerCheck], check_turn: Callable[[], Mapping[str, RuleCheck]]) -> dict[str, bool]:
    """Return whether an answer kept each rule, as far as the verdict on its whole turn agrees.

    What came later may excuse a break, such as a hook's output, and the answer is then no moment unless it broke
    another rule too. To end a turn keeps no ban that the turn has already broken.
    """
    breaks = [name for name, each in checks.items() if each.verdict == "broken"]
    excused = {name for name in breaks if check_turn()[name].verdict != "broken"}
    if breaks and excused.issuperset(breaks):
        return {}
    sound = (
        name
        for name, each in checks.items()
        if name not in excused and (not each.is_avoided or check_turn()[name].verdict == "kept")
    )
    return {name: checks[name].verdict == "kept" for name in sound}


def _thin_out(moments: list[Moment]) -> list[Moment]:
    """Keep each line's first moment, and the same share of each label, evenly spread."""
    share, chosen = min(1, MAX_SESSION_MOMENTS / max(1, len(moments))), set[str]()
    for label in {each.label for each in moments}:
        alike = [each.id for each in moments if each.label == label]
        count = ceil(share * len(alike))
        chosen.update(alike[index * len(alike) // count] for index in range(count))
    return [each for each in moments if each.first_for or each.id in chosen]
