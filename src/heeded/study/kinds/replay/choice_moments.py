"""Finds the moments at which a skill, subagent or MCP server was chosen, probably missed, or rightly left alone.

Every moment comes before the add-on's first use in its session. After that, the model has its text or its own example.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import inf
from typing import NamedTuple

from heeded.addons.skill_file import parse_front_matter
from heeded.agents.resume import RecordedAnswer
from heeded.model.addon import AddonId
from heeded.model.events import SKILL_FILE, Activation, ListingEntry, ListingOffer, Prompt
from heeded.model.records import Session
from heeded.model.vocabulary import AddonKind, UseProvenance
from heeded.reports.missed import JudgedTurn, sort_candidate_turns
from heeded.reports.missed.candidates import list_unrecorded_sessions
from heeded.reports.missed.sorting import LONGEST_PROMPT
from heeded.reports.missed.subjects import SubjectMatcher, extract_asked_terms
from heeded.reports.quotes import read_unredacted_texts
from heeded.reports.tally import AddonTally, normalize_id
from heeded.store import queries
from heeded.study.kinds.replay.choice_judge import TranscriptUse, build_choice_judge, list_uses
from heeded.study.kinds.replay.reading import ONLY_SUBAGENTS, ReplayableSession, TranscriptFinder
from heeded.study.kinds.replay.records import FoundMoments, Moment, MomentLabel, ReplaySubject
from heeded.study.kinds.replay.subject import ReplayHistory
from heeded.util.ranking import Ranker, build_text, extract_terms

MAX_SESSIONS = 80
MAX_QUIET_MOMENTS = 20
"""Of rivals' turns, and again of unrelated requests. Each may cost the reading of a transcript."""
NOT_CHOSEN = "the model did not choose it by itself there"
CONTINUED = "they continue another session, in which it may have been loaded"
TOO_OLD = f"only the newest {MAX_SESSIONS} that bear on it are read"

_CHOSEN_KINDS: tuple[AddonKind, ...] = ("skill", "subagent", "mcp")
_ORDERS: tuple[UseProvenance, ...] = ("hook_directed", "hook_nudged", "skill_directed", "delegated")
_MOMENTS_PER_RIVAL = 8
_UNRELATED_PER_SESSION = 2
_MAX_EVIDENCE_AT_RIVAL = 0.3
"""With more evidence that the request is about the add-on, the rival may have taken one of its turns."""

_SessionKey = tuple[str, str]


class Rival(NamedTuple):
    tally: AddonTally
    description: str


def list_rivals(history: ReplayHistory, subject: ReplaySubject) -> list[Rival]:
    """List the other add-ons that a model can choose, with those most like the subject first."""
    own = normalize_id(AddonId(subject.kind, subject.name))
    rivals = []
    for tally in history.tallies.addons.values():
        if tally.kind in _CHOSEN_KINDS and normalize_id(tally.id) != own:
            recorded = (queries.get_addon_text(history.store, each.entry.version) for each in tally.offers[:1])
            rivals.append(Rival(tally, next(filter(None, (*(a.description for a in tally.on_disk), *recorded)), "")))
    body = parse_front_matter(subject.text or "").body
    texts = [build_text(each.tally.name, extract_terms(each.description)) for each in rivals]
    ranker = Ranker([*texts, build_text(subject.name, extract_terms(subject.description or ""), body)])
    nearness = {each.tally.id: ranker.compare(at, len(rivals))[0] for at, each in enumerate(rivals)}
    return sorted(rivals, key=lambda each: (-nearness[each.tally.id], each.tally.kind != subject.kind))


def find_choice_moments(
    history: ReplayHistory, subject: ReplaySubject, other_descriptions: Sequence[str] = ()
) -> FoundMoments:
    """Find the moments, with the nearest rivals' first among the quiet ones.

    `other_descriptions`, such as a rewrite under test, find misses too. They cannot claim a rival's turn.
    """
    finder, rivals = _MomentFinder(history, subject, other_descriptions), list_rivals(history, subject)
    transcripts, sessions = finder.transcripts, history.tallies.sessions
    bearing = [each for each in sessions if finder.may_need_addon(each) and transcripts.accepts(each)]
    for session in bearing[MAX_SESSIONS:]:
        transcripts.leave_out(session, TOO_OLD)
    others = {_get_key(each): each for each in sessions if finder.is_offered(each) and not finder.may_need_addon(each)}
    used_rival = (
        others[key]
        for rival in rivals
        for key in [key for key in _list_choosing_sessions(rival.tally) if key in others][:_MOMENTS_PER_RIVAL]
    )
    # The earlier a turn, the shorter its context.
    unrelated = sorted(others.keys() & finder.unrelated, key=lambda key: (min(finder.unrelated[key]), key))
    wanted = bearing[:MAX_SESSIONS]
    for candidates in (used_rival, map(others.__getitem__, unrelated)):
        wanted += islice(filter(transcripts.accepts, candidates), MAX_QUIET_MOMENTS)
    moments = [each for session in {_get_key(s): s for s in wanted}.values() for each in finder.read(session)]
    loud = [each for each in moments if each.label != "quiet"]
    quiet = _select_quiet([each for each in moments if each.label == "quiet"], [each.tally.name for each in rivals])
    return FoundMoments(loud + quiet, build_choice_judge(subject, history.environment), transcripts.left_out)


def _get_key(session: Session) -> _SessionKey:
    return session.agent, session.id


def _list_choosing_sessions(rival: AddonTally) -> list[_SessionKey]:
    chosen = (run for run in rival.runs if run.trigger == "model" and run.provenance not in _ORDERS)
    return list(dict.fromkeys((run.agent, run.session) for run in chosen))


def _select_quiet(moments: Sequence[Moment], rivals: Sequence[str]) -> list[Moment]:
    """Keep the nearest rivals' turns, and as many unrelated requests. Among equals, short contexts come first."""
    by_rival: defaultdict[str | None, list[Moment]] = defaultdict(list)
    for moment in sorted(moments, key=lambda each: each.answer.context_tokens):
        by_rival[moment.rival].append(moment)
    unrelated = by_rival.pop(None, [])
    taken = [each for name in dict.fromkeys((*rivals, *by_rival)) for each in by_rival[name][:_MOMENTS_PER_RIVAL]]
    return taken[:MAX_QUIET_MOMENTS] + unrelated[:MAX_QUIET_MOMENTS]


def _is_own_choice(use: TranscriptUse) -> bool:
    """Return whether the model chose an add-on unasked. A name that may be an everyday word is no request for it."""
    cause = use.cause
    is_named = cause and cause.provenance == "explicit" and cause.grade != "inferred"
    return use.is_choice and not is_named and not (cause and cause.provenance in _ORDERS)


def _group_turns(turns: Iterable[JudgedTurn]) -> dict[_SessionKey, set[int]]:
    grouped = defaultdict(set)
    for each in turns:
        grouped[_get_key(each.turn.session)].add(each.turn.turn)
    return dict(grouped)


class _MomentFinder:
    """Reads the moments of one session at a time."""

    def __init__(self, history: ReplayHistory, subject: ReplaySubject, other_descriptions: Sequence[str]) -> None:
        store, tallies, environment, filters = history.store, history.tallies, history.environment, history.filters
        self._store, self._subject, self._id = store, subject, AddonId(subject.kind, subject.name)
        self._tally = tallies.addons.get(self._id) or AddonTally(self._id)
        self.transcripts = TranscriptFinder(store, environment)
        stated = [subject.description] if subject.description else []
        turns = sort_candidate_turns(store, environment, tallies, filters, self._id, [*stated, *other_descriptions])
        self._missed, self.unrelated = _group_turns(turns.missed), _group_turns(turns.unrelated)
        # History's own signs of a miss. Those from words alone may be a rewrite's claim on another add-on's turn.
        self._shown_missed = _group_turns(
            each for each in turns.missed if any(reason.code != "fits_description" for reason in each.reasons)
        )
        self._matcher = SubjectMatcher(store, tallies, self._tally, stated)
        self._used = {(run.agent, run.session) for run in self._tally.runs}
        self._offered = {_get_key(each) for group in self._tally.offers for each in group.sessions}
        self._assumed = set(map(_get_key, list_unrecorded_sessions(tallies, self._tally, environment)))

    def may_need_addon(self, session: Session) -> bool:
        return _get_key(session) in self._used or _get_key(session) in self._missed

    def is_offered(self, session: Session) -> bool:
        return _get_key(session) in self._offered or _get_key(session) in self._assumed

    def read(self, session: Session) -> list[Moment]:
        opened = self.transcripts.open(session)
        if opened is None:
            return []
        if opened.transcript.track.continued:
            self.transcripts.leave_out(session, CONTINUED)
            return []
        uses = list_uses(opened.transcript.track, self._subject)
        first = next((use for use in uses if use.addon == self._id), None)
        moments = list(self._iter_moments(opened, uses, first))
        if not moments and _get_key(session) in self._used:
            self.transcripts.leave_out(session, NOT_CHOSEN if first else ONLY_SUBAGENTS)
        return moments

    def _iter_moments(
        self, opened: ReplayableSession, uses: Sequence[TranscriptUse], first: TranscriptUse | None
    ) -> Iterator[Moment]:
        key, turns = _get_key(opened.session), defaultdict[int, list[RecordedAnswer]](list)
        for answer in opened.answers:
            if first is None or answer.line <= first.line:
                turns[opened.find_turn(answer)].append(answer)
        events = opened.transcript.track.events
        prompts = [event.line for event in events if isinstance(event, Prompt)]
        # A typed command's text may order any add-on, and older transcripts do not show that it did.
        typed = (e for e in events if isinstance(e, Activation) and e.trigger == "user")
        commanded = {bisect_right(prompts, event.line) for event in typed}
        firsts = sorted({use.addon: use for use in reversed(uses)}.values(), key=lambda use: use.line)
        choices = [use for use in firsts if _is_own_choice(use) and bisect_right(prompts, use.line) not in commanded]
        unrelated = 0
        for turn, answers in turns.items():
            later = bisect_right(prompts, answers[0].line)
            end, next_end = [*prompts[later : later + 2], inf, inf][:2]
            if first and first.line < end:
                choosing = _find_answer(answers, first)
                if choosing and first in choices:
                    yield self._build(opened, choosing, "chosen")
                continue
            is_asked_next = first and first.line < next_end and not _is_own_choice(first)
            rivals = [(found, use) for use in choices if (found := _find_answer(answers, use))]
            if rivals and not is_asked_next and self._belongs_to_rival(opened, turn, prompts[later - 1], answers[0]):
                yield self._build(opened, rivals[0][0], "quiet", rivals[0][1].addon.name)
            elif answers[0].opens_turn and turn in self._missed.get(key, ()):
                yield self._build(opened, answers[0], "missed")
            elif answers[0].opens_turn and turn in self.unrelated.get(key, ()) and unrelated < _UNRELATED_PER_SESSION:
                unrelated += 1
                yield self._build(opened, answers[0], "quiet")

    def _belongs_to_rival(self, opened: ReplayableSession, turn: int, prompt_line: int, answer: RecordedAnswer) -> bool:
        """Return whether the add-on was on offer in a turn, and its own words show that the turn was not for it."""
        key = _get_key(opened.session)
        if turn in self._shown_missed.get(key, ()) or not (key in self._assumed or self._find_entry(opened, answer)):
            return False
        request = read_unredacted_texts(self._store, opened.path, {prompt_line}).get(prompt_line, "")
        terms = extract_asked_terms(request[:LONGEST_PROMPT])
        return bool(terms) and self._matcher.measure(opened.session, terms).evidence < _MAX_EVIDENCE_AT_RIVAL

    def _find_entry(self, opened: ReplayableSession, answer: RecordedAnswer) -> ListingEntry | None:
        entry = None
        for event in opened.transcript.track.events:
            if isinstance(event, ListingOffer) and event.kind == self._id.kind and event.line < answer.line:
                listed = (each for each in event.entries if each.name == self._id.name)
                entry = next(listed, None if event.replaces else entry)
        return entry

    def _build(
        self, opened: ReplayableSession, answer: RecordedAnswer, label: MomentLabel, rival: str | None = None
    ) -> Moment:
        entry = self._find_entry(opened, answer)
        paths = [f"{entry.folder}/{SKILL_FILE}"] if entry and entry.folder else []
        paths += [copy.path for copy in self._tally.list_copies() if copy.agent == opened.session.agent]
        return opened.build_moment(
            answer,
            label,
            rival=rival,
            path=next(iter(paths), None) if self._subject.file else None,
            is_name_only=bool(entry and entry.delivery == "name_only"),
        )


def _find_answer(answers: Sequence[RecordedAnswer], use: TranscriptUse) -> RecordedAnswer | None:
    return next((each for each in answers if each.line <= use.line <= each.end_line), None)
