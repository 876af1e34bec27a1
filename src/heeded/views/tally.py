"""What the history holds about each add-on, gathered once for all the views of it."""

from collections import Counter, defaultdict
from functools import cache, partial
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from heeded.agents import stored_agent
from heeded.catalog.skills import InstalledSkill
from heeded.chain.skill_folders import plugin_of
from heeded.evidence.events import Entry
from heeded.evidence.records import Activity, Listing, Session
from heeded.evidence.vocabulary import DELIVERIES, AddonKind
from heeded.store import queries
from heeded.store.database import Store
from heeded.store.queries import Filters, RunRow


class Offered(NamedTuple):
    """An entry, with the sessions that were shown it in that form, newest first. `listing` is from the newest."""

    entry: Entry
    sessions: list[Session]
    listing: Listing


class Tally(Struct):
    """Each list is newest first."""

    kind: AddonKind
    name: str
    offers: list[Offered] = []
    runs: list[RunRow] = []
    activity: list[tuple[Session, Activity]] = []
    installed: list[InstalledSkill] = []
    typed: int = 0
    """Sessions in which it was typed as a command that loads no skill folder."""

    def agents(self) -> list[str]:
        names = {offered.sessions[0].agent for offered in self.offers} | {run.agent for run in self.runs}
        return sorted(names | {session.agent for session, _ in self.activity})

    def offers_by(self, agent: str) -> list[Offered]:
        return [offered for offered in self.offers if offered.sessions[0].agent == agent]

    def folders(self) -> list[str]:
        found = [run.folder for run in self.runs] + [offered.entry.folder for offered in self.offers]
        return [folder for folder in dict.fromkeys(found) if folder]

    def plugin(self) -> str | None:
        """By its place alone: a prefix proves nothing, since a folder's own name may hold a colon."""
        owners = [*map(plugin_of, self.folders()), *(skill.plugin for skill in self.installed)]
        return next(filter(None, owners), None)

    def is_built_in(self) -> bool:
        if self.kind != "skill":
            return False
        if places := self.folders() + [skill.path for skill in self.installed]:
            return all("/.system/" in place or "/bundled-skills/" in place for place in places)
        agents = self.agents()
        return bool(agents) and all(self.name in stored_agent(agent).built_in_skills for agent in agents)


class Tallies(Struct):
    sessions: list[Session]
    addons: dict[tuple[AddonKind, str], Tally] = {}
    listed: Counter[tuple[str, AddonKind]] = field(default_factory=Counter)
    """For each agent and kind, the sessions whose source shows what was offered."""
    in_use: Counter[str] = field(default_factory=Counter)
    """Each agent's sessions."""
    latest: dict[tuple[str, str | None], Session] = {}
    """For each agent and project, the newest session that shows a catalog."""

    def showing(self, agent: str, kind: AddonKind) -> int:
        """Plugins are seen through their skills."""
        return max(self.listed[agent, kind], self.listed[agent, "skill"] if kind == "plugin" else 0)

    def of(self, kind: AddonKind, name: str) -> Tally:
        if (kind, name) not in self.addons:
            self.addons[kind, name] = Tally(kind, name)
        return self.addons[kind, name]


def sessions_in(offers: list[Offered]) -> int:
    return sum(len(offered.sessions) for offered in offers)


def tally(store: Store, filters: Filters, installed: list[InstalledSkill]) -> Tallies:
    """Counts every run in the period, whatever the filters say of add-on and status, so that rates stay true."""
    tallies = Tallies(queries.sessions(store, filters))
    _take_offers(store, tallies)
    for run in queries.run_rows(store, replace(filters, addon=None, status=None)):
        tallies.of(run.kind, run.addon).runs.append(run)
    for session in tallies.sessions:
        tallies.in_use[session.agent] += 1
        if (key := (session.agent, session.project)) not in tallies.latest and _shows_catalog(session):
            tallies.latest[key] = session
        for activity in session.activity:
            tallies.of(activity.kind, activity.name).activity.append((session, activity))
        for name in session.commands:
            if ("skill", name) in tallies.addons:
                tallies.addons["skill", name].typed += 1
    for skill in installed:
        if filters.agent in (None, skill.agent):
            tallies.of("skill", skill.name).installed.append(skill)
    return tallies


def _shows_catalog(session: Session) -> bool:
    return any(listing.kind == "skill" for listing in session.listings)


def _take_offers(store: Store, tallies: Tallies) -> None:
    """Most sessions are shown the same listings as many others, so the work is done once for each such group."""
    groups: defaultdict[tuple[object, ...], list[Session]] = defaultdict(list)
    for session in tallies.sessions:
        if session.listings:
            groups[session.agent, *((listing.digest, listing.main) for listing in session.listings)].append(session)
    entries = cache(partial(queries.entries, store))
    for sessions in groups.values():
        newest = sessions[0]
        for kind in {listing.kind for listing in newest.listings}:
            tallies.listed[newest.agent, kind] += len(sessions)
        shown: dict[tuple[AddonKind, str], Offered] = {}
        for listing in newest.listings:
            for entry in entries(listing.digest):
                earlier = shown.get((listing.kind, entry.name))
                shown[listing.kind, entry.name] = _merged(earlier, Offered(entry, sessions, listing))
        for (kind, name), offered in shown.items():
            tallies.of(kind, name).offers.append(offered)


def _merged(earlier: Offered | None, later: Offered) -> Offered:
    """A skill counts in the worst form that the main actor saw. A server's tools and instructions add up."""
    if earlier is None:
        return later
    if earlier.listing.main and not later.listing.main:
        return earlier
    if later.listing.kind == "mcp":
        return earlier._replace(entry=replace(earlier.entry, chars=earlier.entry.chars + later.entry.chars))
    return max(earlier, later, key=lambda offered: DELIVERIES.index(offered.entry.delivery))
