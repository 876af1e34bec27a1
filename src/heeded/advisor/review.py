"""Review the advisor's settings: find gaps between them and actual use, and propose add-ons to bind, unbind or study.

The review only reads, and claims no effect from what it observes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby

from msgspec import Struct

from heeded.advisor import observers
from heeded.advisor.installed import AdvisableAddon
from heeded.advisor.log import (
    LOG_WINDOW,
    AdviceMatch,
    LoggedCandidate,
    get_addon_role,
    load_propensity,
    read_advice_log,
)
from heeded.advisor.ranking import AddonAdvisor, find_unfilled_template, list_surface_lineage, resolve_binding
from heeded.document import Document
from heeded.reports.finding_table import FINDINGS, build_finding
from heeded.reports.finding_table.advisor import MAX_SURFACE_ADDONS
from heeded.reports.study_results import CitedStudyResult
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.store.settings import HeededSettings
from heeded.util.text import pluralize

_MIN_SILENCE = timedelta(days=14)
_FIRED_SESSIONS, _BY_CHANCE = 3, 0.05
_MAX_MATCHES_CITED = 5

AdviceOccurrences = list[tuple[str, LoggedCandidate]]
"""The times that one add-on was a candidate, each with its match's id."""


class ReviewNote(Struct, frozen=True):
    """A finding in the JSON form of `heeded advisor review`, where `evidence` is the finding's message."""

    code: str
    addon: str | None
    surface: str | None
    evidence: str
    next: str
    matches: tuple[str, ...] = ()
    """The ids of some matches in the advice log that support the note."""


class AdvisorReview(Struct, frozen=True):
    summary: str
    notes: list[ReviewNote]


def _build_note(
    code: str,
    addon: str | None,
    surface: str | None,
    case: str | None = None,
    cited: AdviceOccurrences | None = None,
    **arguments: object,
) -> ReviewNote:
    finding = build_finding(code, addon or surface, (), case, days=LOG_WINDOW.days, **arguments)
    matches = tuple(match for match, _ in (cited or [])[:_MAX_MATCHES_CITED])
    return ReviewNote(finding.code, addon, surface, finding.message, finding.next, matches)


def iter_gaps(
    store: HistoryStore, advisor: AddonAdvisor, matches: Sequence[AdviceMatch], now: datetime
) -> Iterator[ReviewNote]:
    """Yield a note wherever the settings and actual use have drifted apart."""
    yield from _find_late_observers(store, advisor.settings, now)
    yield from _find_stopped_addons(store, advisor.addons, now)
    yield from _find_surface_gaps(advisor.settings, matches)
    yield from _find_unreachable_addons(advisor, matches, now)


def _find_late_observers(store: HistoryStore, settings: HeededSettings, now: datetime) -> Iterator[ReviewNote]:
    for name, observer in settings.observers.items():
        state = observers.load_state(store, name)
        lateness = state and observers.describe_lateness(observer, state.last, now.timestamp())
        if lateness:
            yield _build_note("stopped", name, None, "observer", lateness=lateness)


def _find_stopped_addons(
    store: HistoryStore, addons: Mapping[str, AdvisableAddon], now: datetime
) -> Iterator[ReviewNote]:
    """Find add-ons that stopped running while their agent kept working in their projects, for longer than chance
    explains.
    """
    sessions = {(each.agent, each.id): each for each in queries.list_session_columns(store, HistoryFilters())}
    starts: defaultdict[tuple[str, str | None], list[float]] = defaultdict(list)
    for session in sessions.values():
        if session.started:
            starts[session.agent, session.project].append(session.started)
    fired: defaultdict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for run in queries.list_run_columns(store, HistoryFilters()):
        if run.time and run.addon in addons and (run.agent, run.session) in sessions:
            fired[run.addon].setdefault((run.agent, run.session), run.time)
    for name, times in fired.items():
        last = max(times.values())
        if len(times) < _FIRED_SESSIONS or last > (now - _MIN_SILENCE).timestamp():
            continue
        places = {(sessions[key].agent, sessions[key].project) for key in times}
        first = min(sessions[key].started or times[key] for key in times)
        chances = [start for place in places for start in starts[place] if start >= first]
        since = sum(start > last for start in chances)
        before = max(len(times), len(chances) - since)
        # Smoothed, so that three of three is no certainty.
        if (1 - (len(times) + 1) / (before + 2)) ** since < _BY_CHANCE:
            day = datetime.fromtimestamp(last, UTC)
            yield _build_note("stopped", name, None, ran=len(times), sessions=before, day=day, since=since)


def _find_surface_gaps(settings: HeededSettings, matches: Sequence[AdviceMatch]) -> Iterator[ReviewNote]:
    consulted = Counter(
        (above, each.origin) for each in matches if each.surface for above in list_surface_lineage(each.surface)
    )
    for name in {*settings.surfaces, *(match.surface for match in matches if match.surface)}:
        template = find_unfilled_template(name)
        if template:
            yield _build_note("template", None, name, template=template)
    for name, surface in settings.surfaces.items():
        if not surface.none and not consulted[name, "ask"]:
            yield _build_note("unconsulted", None, name, "only_ticks" if consulted[name, "tick"] else None)
        bound = resolve_binding(settings.surfaces, name).addons
        if len(bound) > MAX_SURFACE_ADDONS:
            inherited = sum(source != name for source in bound.values())
            yield _build_note("crowded", None, name, count=len(bound), inherited=inherited)


def _find_unreachable_addons(
    advisor: AddonAdvisor, matches: Sequence[AdviceMatch], now: datetime
) -> Iterator[ReviewNote]:
    if not advisor.settings.surfaces:
        return
    offered = {offer.addon for each in matches if each.surface and each.origin == "ask" for offer in each.candidates}
    for name, surface in advisor.settings.surfaces.items():
        offered.update(each.addon for each in advisor.ask(surface.text, surface=name, record=False, now=now).candidates)
    for name in advisor.addons.keys() - offered:
        yield _build_note("unreachable", name, None)


_TO_BIND, _TO_STUDY, _UNUSED_TO_UNBIND = 3, 5, 10
_JUDGED_TO_UNBIND = {"worker": 5, "observer": 14}


def iter_proposals(
    store: HistoryStore, advisor: AddonAdvisor, matches: Sequence[AdviceMatch], now: datetime
) -> Iterator[ReviewNote]:
    """Yield what the advice log and the studies suggest: to bind an add-on, to unbind it, or to study it."""
    addons, asked = advisor.addons, [match for match in matches if match.origin == "ask"]
    verdicts = {
        name: [each for each in results if each.grade and each.version in (None, addons[name].version)]
        for (kind, name), results in advisor.results.items()
        if name in addons and addons[name].id.kind == kind
    }
    yield from _propose_bindings(advisor.settings, addons, asked, verdicts)
    yield from _propose_unbindings(store, advisor.settings, addons, matches, verdicts, now)
    yield from _propose_studies(addons, asked, verdicts)


def _group_by_surface(matches: Sequence[AdviceMatch]) -> dict[tuple[str | None, str], AdviceOccurrences]:
    found: defaultdict[tuple[str | None, str], AdviceOccurrences] = defaultdict(list)
    for match in matches:
        for offer in match.candidates:
            found[match.surface, offer.addon].append((match.id, offer))
    return found


def _was_adopted(offer: LoggedCandidate) -> bool:
    """Return whether most feedback on a candidate was favourable or, without feedback, whether it was used."""
    votes = [each.useful for each in offer.feedback]
    return 2 * sum(votes) > len(votes) if votes else offer.use == "used"


def _find_harm(results: Sequence[CitedStudyResult]) -> CitedStudyResult | None:
    """Find a study in which adding the add-on harmed, unless another study of this version says that it helps."""
    added = [each for each in results if each.direction == "added"]
    if any(each.verdict == "helps" for each in added):
        return None
    return next((each for each in added if each.verdict == "harms"), None)


def _propose_bindings(
    settings: HeededSettings,
    addons: Mapping[str, AdvisableAddon],
    asked: Sequence[AdviceMatch],
    verdicts: Mapping[str, list[CitedStudyResult]],
) -> Iterator[ReviewNote]:
    for (surface, name), advised in _group_by_surface(asked).items():
        if not surface or find_unfilled_template(surface) or name not in addons or _find_harm(verdicts.get(name, ())):
            continue
        binding = resolve_binding(settings.surfaces, surface)
        taken = [each for each in advised if _was_adopted(each[1])]
        if name not in binding.addons and not binding.none and len(taken) >= max(_TO_BIND, len(advised) / 2):
            yield _build_note("bind", name, surface, cited=taken, advised=len(advised), adopted=len(taken))


def _propose_unbindings(
    store: HistoryStore,
    settings: HeededSettings,
    addons: Mapping[str, AdvisableAddon],
    matches: Sequence[AdviceMatch],
    verdicts: Mapping[str, list[CitedStudyResult]],
    now: datetime,
) -> Iterator[ReviewNote]:
    """Propose bindings to remove. A binding is also judged by the matches of the surfaces that inherit it."""
    under: defaultdict[tuple[str | None, str], AdviceOccurrences] = defaultdict(list)
    for (place, name), advised in _group_by_surface(matches).items():
        under[place and resolve_binding(settings.surfaces, place).addons.get(name), name] += advised
    for surface, declared in settings.surfaces.items():
        for name in dict.fromkeys(declared.addons):
            role = get_addon_role(settings, name)
            advised = [each for each in under[surface, name] if each[1].role == role]
            judged = [each for each in advised if each[1].feedback]
            unused = [each for each in advised if each[1].use == "unused"]
            harm = _find_harm(verdicts.get(name, ()))
            if harm:
                yield _build_note("unbind", name, surface, "harmful", study=harm.study, result=harm.sentence)
            elif any(_was_adopted(offer) for _, offer in advised):
                continue
            elif len(judged) >= _JUDGED_TO_UNBIND[role]:
                rate = load_propensity(store, name, role, now).value
                yield _build_note("unbind", name, surface, "not_useful", judged, count=len(judged), propensity=rate)
            elif role == "observer" or any(offer.use == "used" for _, offer in advised):
                continue
            elif name not in addons:
                yield _build_note("unbind", name, surface, "not_installed")
            elif len(unused) >= _UNUSED_TO_UNBIND:
                yield _build_note("unbind", name, surface, cited=unused, count=len(unused))


def _propose_studies(
    addons: Mapping[str, AdvisableAddon], asked: Sequence[AdviceMatch], verdicts: Mapping[str, list[CitedStudyResult]]
) -> Iterator[ReviewNote]:
    relied: defaultdict[str, AdviceOccurrences] = defaultdict(list)
    for (_, name), advised in _group_by_surface(asked).items():
        relied[name] += [each for each in advised if each[1].role == "worker" and _was_adopted(each[1])]
    for name, taken in relied.items():
        if len(taken) >= _TO_STUDY and name in addons and addons[name].id.kind != "tool" and not verdicts.get(name):
            yield _build_note("study", name, None, cited=taken, count=len(taken))


def build_review(
    store: HistoryStore, advisor: AddonAdvisor, now: datetime, matches: Sequence[AdviceMatch] | None = None
) -> AdvisorReview:
    """Collect the gaps and proposals. A caller that has already read the log can pass its `matches`."""
    matches = read_advice_log(store, now).matches if matches is None else matches
    notes = [*iter_gaps(store, advisor, matches, now), *iter_proposals(store, advisor, matches, now)]
    notes.sort(key=lambda note: (list(FINDINGS).index(note.code), note.surface or "", note.addon or ""))
    surfaces, asked = advisor.settings.surfaces, sum(match.origin == "ask" for match in matches)
    summary = (
        f"{pluralize(len(notes), 'note') if notes else 'Nothing to note'} on "
        f"{pluralize(len(advisor.addons), 'add-on')} "
        f"and {pluralize(len(surfaces), 'surface')}, from {pluralize(asked, 'consultation')} in {LOG_WINDOW.days} days."
    )
    if not surfaces:
        summary += " No surface is declared, so none offers anything. Declare one under [surfaces] in settings.toml."
    return AdvisorReview(summary, notes)


def build_review_document(answer: AdvisorReview, limit: int) -> Document:
    document = Document()
    document.add_line((answer.summary, "strong"))
    for code, group in groupby(answer.notes, key=lambda note: note.code):
        document.add_heading(FINDINGS[code].title)
        notes = list(group)
        _add_notes(document, notes[: limit or None])
        if 0 < limit < len(notes):
            document.add_line((f"{len(notes) - limit:,} more: heeded advisor review --limit 0", "muted"), indent=2)
    return document


def _add_notes(document: Document, notes: list[ReviewNote]) -> None:
    for (evidence, step, matches), alike in groupby(notes, key=lambda note: (note.evidence, note.next, note.matches)):
        subjects = (" on ".join(filter(None, (note.addon, note.surface))) for note in alike)
        document.add_line((", ".join(subjects), "strong"), indent=2)
        document.add_line(evidence, (f" Matches: {', '.join(matches)}" if matches else "", "muted"), indent=4)
        document.add_step(step, indent=4)
