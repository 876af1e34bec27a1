"""The record of the Advisor page. It writes nothing, so a question that is asked here leaves no match."""

import shlex
from collections import Counter
from datetime import UTC, datetime
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from heeded.advisor import observers
from heeded.advisor.asking import Advisor
from heeded.advisor.installed import Installed, installed
from heeded.advisor.log_reading import AdviceLog, advice_log
from heeded.advisor.propensity import propensity
from heeded.advisor.records import Advice, Note, Propensity
from heeded.advisor.review import TITLES, review
from heeded.advisor.surfaces import Binding, binding_of, lineage
from heeded.agents.environment import Environment
from heeded.evidence.errors import HeededError
from heeded.evidence.text import storable
from heeded.store.database import Store
from heeded.store.settings import Observer, settings_path

MOST_LISTED = 20


class DeclaredSurface(Struct):
    name: str
    binding: Binding
    asked: int
    """Consultations on it or below it, without the tick's."""


class DeclaredObserver(Struct):
    """`reported` and `findings` are null until a tick has read a report."""

    name: str
    report: str
    cadence: str
    reported: datetime | None
    findings: int | None
    late: str | None
    propensity: Propensity


class Topic(Struct):
    title: str
    notes: list[Note]
    total: int


class AdvisorOverview(Struct, kw_only=True):
    advice: Advice | None = None
    refusal: str | None = None
    """Why the question has no answer."""
    to_record: str | None = None
    """The command that asks the same, and records it."""
    settings: str
    surfaces: list[DeclaredSurface]
    observers: list[DeclaredObserver]
    review: str
    topics: list[Topic]
    log: AdviceLog
    """Its two lists are cut short. `matches` and `compared` are their whole lengths."""
    matches: int
    compared: int


class Background(Struct):
    """What is the same whatever the question, and slow to make."""

    overview: AdvisorOverview
    addons: dict[str, Installed]


def with_answer(
    store: Store,
    environment: Environment,
    background: Background,
    now: datetime,
    text: str = "",
    surface: str | None = None,
) -> AdvisorOverview:
    if not (text or surface):
        return background.overview
    try:
        advice = Advisor(store, environment, background.addons).ask(text, surface=surface, record=False, now=now)
    except HeededError as error:
        return replace(background.overview, refusal=str(error))
    return replace(background.overview, advice=advice, to_record=_command(text, advice.surface))


def background_of(store: Store, environment: Environment, now: datetime) -> Background:
    addons = installed(store, environment, remember=False)
    advisor, log = Advisor(store, environment, addons), advice_log(store, now)
    settings = advisor.settings
    reviewed = review(store, advisor, now, log.matches)
    asked = Counter(
        name for match in log.matches if match.surface and match.origin == "ask" for name in lineage(match.surface)
    )
    topics = [(TITLES[code], list(notes)) for code, notes in groupby(reviewed.notes, key=lambda note: note.code)]
    overview = AdvisorOverview(
        settings=storable(settings_path(store.folder)),
        surfaces=[
            DeclaredSurface(name, binding_of(settings.surfaces, name), asked[name])
            for name in sorted(settings.surfaces)
        ],
        observers=[_observer(store, name, observer, now) for name, observer in sorted(settings.observers.items())],
        review=reviewed.summary,
        topics=[Topic(title, notes[:MOST_LISTED], len(notes)) for title, notes in topics],
        log=replace(log, matches=log.matches[:MOST_LISTED], comparison=log.comparison[:MOST_LISTED]),
        matches=len(log.matches),
        compared=len(log.comparison),
    )
    return Background(overview, addons)


def _command(text: str, surface: str | None) -> str:
    options = [f"--surface={surface}"] if surface else []
    return shlex.join(["heeded", "advisor", "ask", *options, *(["--"] if text.startswith("-") else []), text])


def _observer(store: Store, name: str, observer: Observer, now: datetime) -> DeclaredObserver:
    kept = observers.state_of(store, name)
    return DeclaredObserver(
        name,
        observer.report,
        observer.cadence,
        datetime.fromtimestamp(kept.last.modified, UTC) if kept else None,
        kept.last.count if kept else None,
        observers.lateness(observer, kept.last, now.timestamp()) if kept else None,
        propensity(store, name, "observer", now),
    )
