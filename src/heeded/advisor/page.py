"""Build the record of the Advisor web page. It writes nothing, so a question that is asked there is not logged."""

import shlex
from collections import Counter
from datetime import UTC, datetime
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from heeded.advisor import observers
from heeded.advisor.installed import AdvisableAddon, load_advisable_addons
from heeded.advisor.log import AddonPropensity, AdviceLog, load_propensity, read_advice_log
from heeded.advisor.ranking import AddonAdvisor, AdviceResult, SurfaceBinding, list_surface_lineage, resolve_binding
from heeded.advisor.review import ReviewNote, build_review
from heeded.agents.environment import UserEnvironment
from heeded.reports.finding_table import FINDINGS
from heeded.store.database import HistoryStore
from heeded.store.settings import ObserverSettings, get_settings_path
from heeded.util.errors import HeededError
from heeded.util.text import to_storable_text

MAX_LISTED = 20


class DeclaredSurface(Struct):
    name: str
    binding: SurfaceBinding
    asked: int
    """The number of consultations on it or below it, not counting the tick's."""


class DeclaredObserver(Struct):
    """An observer in the settings. `reported` and `findings` are null until a tick has read a report."""

    name: str
    report: str
    cadence: str
    reported: datetime | None
    findings: int | None
    late: str | None
    propensity: AddonPropensity


class ReviewTopic(Struct):
    title: str
    notes: list[ReviewNote]
    total: int


class AdvisorPage(Struct, kw_only=True):
    advice: AdviceResult | None = None
    refusal: str | None = None
    """Why the question has no answer."""
    to_record: str | None = None
    """The command that asks the same question and records it."""
    settings: str
    surfaces: list[DeclaredSurface]
    observers: list[DeclaredObserver]
    review: str
    topics: list[ReviewTopic]
    log: AdviceLog
    """The advice log, with both lists truncated. `matches` and `compared` are their full lengths."""
    matches: int
    compared: int


class AdvisorPageBase(Struct):
    """The part of the page that does not depend on the question, and is slow to build."""

    overview: AdvisorPage
    addons: dict[str, AdvisableAddon]


def build_advisor_page(
    store: HistoryStore,
    environment: UserEnvironment,
    background: AdvisorPageBase,
    now: datetime,
    text: str = "",
    surface: str | None = None,
) -> AdvisorPage:
    """Add the answer to a question, if one was asked, to the shared part of the page."""
    if not (text or surface):
        return background.overview
    try:
        advice = AddonAdvisor(store, environment, background.addons).ask(text, surface=surface, record=False, now=now)
    except HeededError as error:
        return replace(background.overview, refusal=str(error))
    return replace(background.overview, advice=advice, to_record=_format_ask_command(text, advice.surface))


def build_advisor_page_base(store: HistoryStore, environment: UserEnvironment, now: datetime) -> AdvisorPageBase:
    addons = load_advisable_addons(store, environment, remember=False)
    advisor, log = AddonAdvisor(store, environment, addons), read_advice_log(store, now)
    settings = advisor.settings
    reviewed = build_review(store, advisor, now, log.matches)
    asked = Counter(
        name
        for match in log.matches
        if match.surface and match.origin == "ask"
        for name in list_surface_lineage(match.surface)
    )
    topics = [
        (FINDINGS[code].title, list(notes)) for code, notes in groupby(reviewed.notes, key=lambda note: note.code)
    ]
    overview = AdvisorPage(
        settings=to_storable_text(get_settings_path(store.folder)),
        surfaces=[
            DeclaredSurface(name, resolve_binding(settings.surfaces, name), asked[name])
            for name in sorted(settings.surfaces)
        ],
        observers=[
            _summarise_observer(store, name, observer, now) for name, observer in sorted(settings.observers.items())
        ],
        review=reviewed.summary,
        topics=[ReviewTopic(title, notes[:MAX_LISTED], len(notes)) for title, notes in topics],
        log=replace(log, matches=log.matches[:MAX_LISTED], comparison=log.comparison[:MAX_LISTED]),
        matches=len(log.matches),
        compared=len(log.comparison),
    )
    return AdvisorPageBase(overview, addons)


def _format_ask_command(text: str, surface: str | None) -> str:
    options = [f"--surface={surface}"] if surface else []
    return shlex.join(["heeded", "advisor", "ask", *options, *(["--"] if text.startswith("-") else []), text])


def _summarise_observer(store: HistoryStore, name: str, observer: ObserverSettings, now: datetime) -> DeclaredObserver:
    state = observers.load_state(store, name)
    return DeclaredObserver(
        name,
        observer.report,
        observer.cadence,
        datetime.fromtimestamp(state.last.modified, UTC) if state else None,
        state.last.count if state else None,
        observers.describe_lateness(observer, state.last, now.timestamp()) if state else None,
        load_propensity(store, name, "observer", now),
    )
