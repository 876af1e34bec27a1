"""An add-on's page: what `why`, `followed` and `missed` say of it, with its versions' diffs."""

import shlex
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.agents.environment import Environment
from heeded.evidence.errors import HeededError
from heeded.evidence.records import Locator
from heeded.store.database import Store
from heeded.views.addons.figures import figures
from heeded.views.addons.rule_rates import Followed, rule_rates
from heeded.views.addons.versions import Description, VersionChange, descriptions, version_changes
from heeded.views.addons.why import Explanation, Known, explain, find
from heeded.views.followed.answer import REASONS, Following, following, subject_of
from heeded.views.missed.answer import Missed, missed
from heeded.views.overview.page import agent_titles
from heeded.views.overview.trend import Trend, trend
from heeded.views.tally import Tallies, Tally, sessions_in
from heeded.views.wording import TRIGGERS

_MOST_LISTED = 5
_READ_UNASKED = 40
"""Sessions. Looking for misses reads the transcript of each that offered the skill."""


class Delivered(Struct):
    """Of one agent's sessions that show a catalog, those that had it in each form."""

    agent: str
    sessions: int
    full: int
    truncated: int
    name_only: int
    absent: int
    runs: int
    broke: int


class Break(Struct):
    rule: str
    reason: str
    time: datetime | None
    run: str | None
    evidence: Locator | None


class AddonPage(Struct, kw_only=True):
    addon: Explanation
    quoted: str
    """Its name, as a word of a command."""
    figures: list[tuple[str, str, str]]
    versions: list[VersionChange]
    descriptions: list[Description]
    delivery: list[Delivered]
    trend: Trend
    rules: Following | None = None
    """Its `units` are left out. `breaks` has the latest that matter."""
    breaks: list[Break] = []
    missed: Missed | None = None
    """Null for other kinds than skills, and for a long history unless asked for. Its list is cut short."""
    miss_count: int | None = None


class AddonPages(Struct):
    name: str
    kinds: list[AddonPage]
    """One for each kind of add-on with that name."""
    agents: dict[str, str]
    triggers: dict[str, str]


def addon_pages(
    store: Store, environment: Environment, known: Known, name: str, *, read_all: bool = False, content: bool = True
) -> AddonPages:
    """Without `content` it holds no request, and no delivered instructions, into which agents paste requests."""
    if not name:
        raise HeededError("No add-on is named. Choose one on the overview, or list them with: heeded --all")
    kinds = []
    for named in find(known, environment, name):
        addon = explain(store, environment, known, named)
        seen = known.tallies.addons.get((addon.kind, addon.name)) or Tally(addon.kind, addon.name)
        addon.followed, rules = _rules(store, environment, seen)
        by_version = rules.versions if rules else {}
        page = AddonPage(
            addon=addon,
            quoted=shlex.quote(addon.name),
            figures=figures(addon),
            versions=version_changes(store, environment, seen, addon.versions, by_version, content=content),
            descriptions=descriptions(store, seen),
            delivery=[_delivered(known.tallies, seen, agent) for agent in seen.agents()],
            trend=trend(seen.runs),
        )
        if rules:
            page.rules, page.breaks = rules, _breaks(rules)
            rules.units, rules.unchecked = [], rules.unchecked if content else None
        if addon.kind == "skill" and seen.offers and (read_all or sessions_in(seen.offers) <= _READ_UNASKED):
            page.missed = missed(store, environment, known.filters, addon.name, known.tallies)
            page.miss_count = len(page.missed.misses)
            page.missed.misses = page.missed.misses[: _MOST_LISTED * content]
        kinds.append(page)
    return AddonPages(kinds[0].addon.name, kinds, agent_titles(), TRIGGERS)


def _rules(store: Store, environment: Environment, addon: Tally) -> tuple[Followed | None, Following | None]:
    """The rate and the details, from one check."""
    subject = subject_of(addon, environment)
    if not subject.files:
        return None, None
    try:
        rules = following(store, environment, subject, keep=True)
    except HeededError as error:
        # The fault may be in a copy that no run used, and then the rate stands.
        [rate] = rule_rates(store, environment, [addon])
        return rate and replace(rate, fault=str(error)), None
    return (Followed(**asdict(rules.followed)), rules) if rules.followed and rules.units else (None, None)


def _breaks(rules: Following) -> list[Break]:
    return [
        Break(rule, REASONS[check.reason or "done"], unit.time, unit.run, check.evidence)
        for unit in rules.units
        for rule, check in unit.checks.items()
        if check.verdict == "broken"
    ][:_MOST_LISTED]


def _delivered(tallies: Tallies, addon: Tally, agent: str) -> Delivered:
    offers, runs = addon.offers_by(agent), [run for run in addon.runs if run.agent == agent]
    sessions, offered = tallies.showing(agent, addon.kind), sessions_in(offers)
    cut, bare = (
        sessions_in([each for each in offers if addon.kind == "skill" and each.entry.delivery == form])
        for form in ("truncated", "name_only")
    )
    if addon.kind in ("instructions", "hook"):
        sessions = sum(session.agent == agent for session in tallies.sessions)
        offered = len({session.id for session, _ in addon.activity if session.agent == agent})
    elif addon.kind != "skill" and runs and not offered:
        sessions = 0  # It was at work, so it was offered in some way that the source does not show.
    broke = sum(run.status == "failed" for run in runs)
    return Delivered(agent, sessions, offered - cut - bare, cut, bare, sessions - offered, len(runs), broke)
