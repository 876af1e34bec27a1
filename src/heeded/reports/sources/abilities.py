"""Report what each agent's sources can show, and whether that was verified for the versions in the history."""

import re
from collections import defaultdict
from datetime import datetime
from typing import Literal

from msgspec import Struct

from heeded.agents import OTHER, get_stored_agent, list_agent_names
from heeded.agents.agent import Ability, Agent
from heeded.document import Document, TableCell
from heeded.model.records import Session
from heeded.model.results import ProbeResult, TranscriptCheck
from heeded.model.vocabulary import RunStage, SourceChannel
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.store.results import list_probes
from heeded.util.text import pluralize

VerificationBasis = Literal["verified", "probed", "assumed"]
"""How a version was checked. `probed`: on this machine, its transcript agreed with its request to the model."""
_MAX_VERSIONS_NAMED = 3


class SeenAgentVersion(Struct):
    """One version of an agent, in one kind of source. `version` is null where the source does not record it."""

    version: str | None
    basis: VerificationBasis
    sessions: int
    last_seen: datetime | None


class SourceAbilitySummary(Struct):
    source: SourceChannel
    shows: tuple[RunStage, ...]
    cannot_show: tuple[RunStage, ...]
    may_miss: tuple[RunStage, ...]
    """The stages that it can show but may miss, so that their absence proves nothing."""
    blind_spots: tuple[str, ...]
    verified_on: tuple[str, ...]
    sessions: int
    versions: list[SeenAgentVersion]


class ProbedAgentVersion(Struct):
    version: str
    time: datetime
    isolated: bool
    agrees: bool
    rechecks: list[TranscriptCheck]

    def sentence(self) -> str:
        subjects = ", ".join(recheck.subject for recheck in self.rechecks if recheck.agrees == self.agrees)
        verdict, isolation = "agrees with" if self.agrees else "differs from", "" if self.isolated else ", not isolated"
        return f"Probed {self.version}{isolation}: its transcript {verdict} the request on {subjects}."


class AgentAbilities(Struct):
    agent: str
    title: str
    sessions: int
    current_version: str | None
    """The version of the latest session that records one."""
    unseen_versions: list[str]
    """Versions in the history that no reader of this agent was checked against."""
    sources: list[SourceAbilitySummary]
    probed: list[ProbedAgentVersion]


def list_agent_abilities(store: HistoryStore, only: str | None = None) -> list[AgentAbilities]:
    sessions = defaultdict(list)
    for session in queries.list_sessions(store, HistoryFilters(agent=only)):
        sessions[session.agent].append(session)
    return [
        _summarise_agent(agent, sessions[agent.name], _summarise_probes(list_probes(store, agent.name)))
        for agent in map(get_stored_agent, dict.fromkeys([*list_agent_names(), *sessions]))
        if agent.name == only or (only is None and (agent.name != OTHER or sessions[OTHER]))
    ]


def suggest_recheck(agent: str) -> str:
    """Suggest how to verify an agent version that no reader was checked against."""
    if get_stored_agent(agent).part("launch", "REQUEST_READER"):
        return f"heeded probe --agent {agent}"
    return f"use a skill that runs a script, and check that the run is correct: heeded runs --agent {agent}"


def make_version_sort_key(version: str) -> tuple[list[int], str]:
    return [int(part) for part in re.findall(r"\d{1,9}", version)], version


def _summarise_probes(newest_first: list[ProbeResult]) -> list[ProbedAgentVersion]:
    """Collect, for each version, the latest recheck of each subject."""
    versions: dict[str, ProbedAgentVersion] = {}
    for probe in newest_first:
        if probe.version and probe.rechecks:
            each = versions.setdefault(
                probe.version, ProbedAgentVersion(probe.version, probe.time, probe.isolated, True, [])
            )
            each.rechecks += [new for new in probe.rechecks if all(new.subject != old.subject for old in each.rechecks)]
            each.agrees = all(recheck.agrees for recheck in each.rechecks)
    return list(versions.values())


def _summarise_agent(agent: Agent, newest_first: list[Session], probed: list[ProbedAgentVersion]) -> AgentAbilities:
    agreeing = {each.version for each in probed if each.agrees}
    versions = [session.agent_version for session in newest_first if session.agent_version]
    verified = {version for ability in agent.abilities.values() for version in ability.verified}
    return AgentAbilities(
        agent=agent.name,
        title=agent.title,
        sessions=len(newest_first),
        current_version=next(iter(versions), None),
        unseen_versions=sorted(set(versions) - verified - agreeing, key=make_version_sort_key),
        probed=probed,
        sources=[
            _summarise_source(
                channel, ability, [session for session in newest_first if channel in session.channels], agreeing
            )
            for channel, ability in agent.abilities.items()
        ],
    )


def _summarise_source(
    channel: SourceChannel, ability: Ability, newest_first: list[Session], agreeing: set[str]
) -> SourceAbilitySummary:
    seen: dict[str | None, SeenAgentVersion] = {}
    for session in newest_first:
        version = session.agent_version
        was_probed = channel == "transcript" and version in agreeing
        basis: VerificationBasis = "verified" if version in ability.verified else "probed" if was_probed else "assumed"
        seen.setdefault(version, SeenAgentVersion(version, basis, 0, session.ended)).sessions += 1
    return SourceAbilitySummary(
        source=channel,
        shows=ability.shows,
        cannot_show=ability.cannot_show,
        may_miss=ability.may_miss,
        blind_spots=ability.blind_spots,
        verified_on=ability.verified,
        sessions=len(newest_first),
        versions=sorted(seen.values(), key=lambda each: make_version_sort_key(each.version or "")),
    )


def build_agents_document(answer: list[AgentAbilities], in_detail: bool) -> Document:
    document = Document()
    document.add_line(("Verified: checked against real output of that version. Assumed: not checked.", "muted"))
    for each in answer:
        _add_abilities(document, each, in_detail=in_detail)
        if in_detail:
            _add_versions(document, each)
    if not in_detail:
        document.add_gap()
        document.add_line(
            ("For every blind spot, and each version in your history: heeded agents --agent NAME", "muted")
        )
    return document


def _add_abilities(document: Document, agent: AgentAbilities, *, in_detail: bool) -> None:
    document.add_heading(agent.title, (f"  {agent.agent}, {pluralize(agent.sessions, 'session')}", "muted"))
    document.add_table(
        [_format_source_row(source) for source in agent.sources],
        header=("source", "sessions", "basis", "stages"),
        right="lr",
        shrink=3,
    )
    for source in agent.sources:
        if source.blind_spots and (in_detail or source.sessions):
            document.add_item((f"Not in {source.source}: {'; '.join(source.blind_spots)}.", "muted"))
        if source.may_miss and (in_detail or source.sessions):
            document.add_item((f"Only at times in {source.source}: {', '.join(source.may_miss)}.", "muted"))
    for probed in agent.probed if in_detail else agent.probed[:1]:
        document.add_item((probed.sentence(), "" if probed.agrees else "warning"))
    unseen = agent.unseen_versions
    if unseen:
        span = ", ".join(unseen) if len(unseen) <= _MAX_VERSIONS_NAMED else f"{unseen[0]} to {unseen[-1]}"
        flag = f"{pluralize(len(unseen), 'unseen version')} in your history ({span})"
        document.add_item(
            (flag, "warning"), ", so the above is assumed. To re-check: ", (suggest_recheck(agent.agent), "command")
        )


def _format_source_row(source: SourceAbilitySummary) -> list[TableCell]:
    basis: TableCell = f"verified on {', '.join(source.verified_on)}" if source.verified_on else ("assumed", "warning")
    stages = f"all but {', '.join(source.cannot_show)}" if source.cannot_show else "all eight"
    gaps = f", {len(source.may_miss)} only at times" if source.may_miss else ""
    return [source.source, f"{source.sessions:,}", basis, stages + gaps]


def _add_versions(document: Document, agent: AgentAbilities) -> None:
    rows: list[list[TableCell]] = [
        [source.source, seen.version or "unknown", f"{seen.sessions:,}", seen.basis]
        for source in agent.sources
        for seen in source.versions
    ]
    if rows:
        document.add_heading("In your history")
        document.add_table(rows, header=("source", "version", "sessions", "basis"), right="llr")
