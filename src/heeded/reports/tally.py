"""Gather the history of each add-on once for all reports, and look an add-on up by the name that a user typed."""

from collections import Counter, defaultdict
from difflib import get_close_matches
from functools import cache, partial
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from heeded.addons.skills import InstalledSkill
from heeded.agents import get_stored_agent
from heeded.model.events import SKILL_FILE, ListingEntry
from heeded.model.records import AddonActivity, Session, SessionListing
from heeded.model.vocabulary import DELIVERIES, AddonKind
from heeded.reports.wording import format_why_command
from heeded.run_analysis.skill_folders import parse_plugin_name
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters, RunColumns
from heeded.util.errors import HeededError


class OfferGroup(NamedTuple):
    """A catalog entry and the sessions that were shown it in that form, newest first. `listing` is from the newest."""

    entry: ListingEntry
    sessions: list[Session]
    listing: SessionListing


class AddonTally(Struct):
    """Everything that the history and the disk show about one add-on. Each list is newest first."""

    kind: AddonKind
    name: str
    offers: list[OfferGroup] = []
    runs: list[RunColumns] = []
    activity: list[tuple[Session, AddonActivity]] = []
    installed: list[InstalledSkill] = []
    typed: int = 0
    """The number of sessions in which it was typed as a command that loads no skill folder."""

    def list_agents(self) -> list[str]:
        names = {offered.sessions[0].agent for offered in self.offers} | {run.agent for run in self.runs}
        return sorted(names | {session.agent for session, _ in self.activity})

    def list_offers(self, agent: str) -> list[OfferGroup]:
        return [offered for offered in self.offers if offered.sessions[0].agent == agent]

    def list_folders(self) -> list[str]:
        found = [run.folder for run in self.runs] + [offered.entry.folder for offered in self.offers]
        return [folder for folder in dict.fromkeys(found) if folder]

    def find_plugin(self) -> str | None:
        """Find the owning plugin from the add-on's location.

        A name prefix proves nothing: a folder name may contain a colon.
        """
        owners = [*map(parse_plugin_name, self.list_folders()), *(skill.plugin for skill in self.installed)]
        return next(filter(None, owners), None)

    def is_built_in(self) -> bool:
        if self.kind != "skill":
            return False
        places = self.list_folders() + [skill.path for skill in self.installed]
        if places:
            return all("/.system/" in place or "/bundled-skills/" in place for place in places)
        agents = self.list_agents()
        return bool(agents) and all(self.name in get_stored_agent(agent).built_in_skills for agent in agents)


class HistoryTally(Struct):
    """The tallies of all add-ons, and the sessions that they were counted from."""

    sessions: list[Session]
    addons: dict[tuple[AddonKind, str], AddonTally] = {}
    listed: Counter[tuple[str, AddonKind]] = field(default_factory=Counter)
    """For each agent and kind, the number of sessions whose source shows what was offered."""
    in_use: Counter[str] = field(default_factory=Counter)
    """The number of sessions of each agent."""
    latest: dict[tuple[str, str | None], Session] = {}
    """For each agent and project, the newest session that shows a catalog."""

    def count_listed_sessions(self, agent: str, kind: AddonKind) -> int:
        """Count the agent's sessions that show which add-ons of this kind were offered.

        Plugins show through their skills.
        """
        return max(self.listed[agent, kind], self.listed[agent, "skill"] if kind == "plugin" else 0)

    def get_or_create(self, kind: AddonKind, name: str) -> AddonTally:
        if (kind, name) not in self.addons:
            self.addons[kind, name] = AddonTally(kind, name)
        return self.addons[kind, name]


def count_offered_sessions(offers: list[OfferGroup]) -> int:
    return sum(len(offered.sessions) for offered in offers)


def tally_history(store: HistoryStore, filters: HistoryFilters, installed: list[InstalledSkill]) -> HistoryTally:
    """Gather each add-on's offers, runs and activity.

    The add-on and status filters are ignored, so rates stay correct.
    """
    tallies = HistoryTally(queries.list_sessions(store, filters))
    _add_offers(store, tallies)
    for run in queries.list_run_columns(store, replace(filters, addon=None, status=None)):
        tallies.get_or_create(run.kind, run.addon).runs.append(run)
    for session in tallies.sessions:
        tallies.in_use[session.agent] += 1
        key = (session.agent, session.project)
        if key not in tallies.latest and _shows_catalog(session):
            tallies.latest[key] = session
        for activity in session.activity:
            tallies.get_or_create(activity.kind, activity.name).activity.append((session, activity))
        for name in session.commands:
            if ("skill", name) in tallies.addons:
                tallies.addons["skill", name].typed += 1
    for skill in installed:
        if filters.agent in (None, skill.agent):
            tallies.get_or_create("skill", skill.name).installed.append(skill)
    return tallies


def _shows_catalog(session: Session) -> bool:
    return any(listing.kind == "skill" for listing in session.listings)


def _add_offers(store: HistoryStore, tallies: HistoryTally) -> None:
    """Add the offers to the tallies. Many sessions have identical listings, so each such group is processed once."""
    groups: defaultdict[tuple[object, ...], list[Session]] = defaultdict(list)
    for session in tallies.sessions:
        if session.listings:
            groups[session.agent, *((listing.digest, listing.main) for listing in session.listings)].append(session)
    entries = cache(partial(queries.get_listing_entries, store))
    for sessions in groups.values():
        newest = sessions[0]
        for kind in {listing.kind for listing in newest.listings}:
            tallies.listed[newest.agent, kind] += len(sessions)
        shown: dict[tuple[AddonKind, str], OfferGroup] = {}
        for listing in newest.listings:
            for entry in entries(listing.digest):
                earlier = shown.get((listing.kind, entry.name))
                shown[listing.kind, entry.name] = _merge_offers(earlier, OfferGroup(entry, sessions, listing))
        for (kind, name), offered in shown.items():
            tallies.get_or_create(kind, name).offers.append(offered)


def _merge_offers(earlier: OfferGroup | None, later: OfferGroup) -> OfferGroup:
    """Merge two offers of one add-on: a skill takes the worst form that the main actor saw, and a server's sizes add
    up.
    """
    if earlier is None:
        return later
    if earlier.listing.main and not later.listing.main:
        return earlier
    if later.listing.kind == "mcp":
        return earlier._replace(entry=replace(earlier.entry, chars=earlier.entry.chars + later.entry.chars))
    return max(earlier, later, key=lambda offered: DELIVERIES.index(offered.entry.delivery))


def extract_skill_name(name: str) -> str:
    """Extract the name from a skill given as a path, or as it is typed to an agent (`/name` or `$name`)."""
    return name.strip().removesuffix(f"/{SKILL_FILE}").rstrip("/").rpartition("/")[2].lstrip("$")


def find_addons_by_name(known: list[AddonTally], name: str, filters: HistoryFilters) -> list[AddonTally]:
    """Find the add-ons that a typed name refers to, or raise an error that suggests similar names."""
    loose = name.strip().lstrip("/$").rstrip("/").lower()
    found = [addon for addon in known if addon.name == name] or [a for a in known if a.name.lower() == loose]
    found = found or [addon for addon in known if addon.name == extract_skill_name(name)]
    if found:
        return found
    unprefixed = [addon for addon in known if addon.name.lower().endswith(f":{loose}")]
    if len(unprefixed) == 1:
        return unprefixed
    names = {addon.name.lower(): addon.name for addon in known}
    near = get_close_matches(loose, names, 3, 0.7) + sorted(n for n in names if len(loose) > 2 and loose in n)
    scope = "" if filters == HistoryFilters() else " within these filters"
    problem = f"No add-on named {name!r} is installed here or appears in your history{scope}."
    if not near:
        raise HeededError(f"{problem} List them with: heeded --all")
    suggestions = [names[key] for key in dict.fromkeys(near)][:3]
    raise HeededError(f"{problem} Did you mean {' or '.join(suggestions)}? Try: {format_why_command(suggestions[0])}")
