"""What each agent's sources can show, and whether that was checked for the versions in the history."""

import re
from collections import defaultdict
from datetime import datetime
from typing import Literal

from msgspec import Struct

from heeded.agents import OTHER, agent_names, stored_agent
from heeded.agents.agent import Ability, Agent
from heeded.evidence.probes import Probe, Recheck
from heeded.evidence.records import Session
from heeded.evidence.vocabulary import Channel, Stage
from heeded.store import queries
from heeded.store.database import Store
from heeded.store.probes import probes
from heeded.store.queries import Filters

Basis = Literal["verified", "probed", "assumed"]
"""`probed`: on this machine, that version's transcript agreed with its request to the model."""


class SeenVersion(Struct):
    """One version of an agent, in one kind of source. `version` is null where the source does not record it."""

    version: str | None
    basis: Basis
    sessions: int
    last_seen: datetime | None


class SourceAbility(Struct):
    source: Channel
    shows: tuple[Stage, ...]
    cannot_show: tuple[Stage, ...]
    may_miss: tuple[Stage, ...]
    """Of those that it shows, the ones whose absence proves nothing."""
    blind_spots: tuple[str, ...]
    verified_on: tuple[str, ...]
    sessions: int
    versions: list[SeenVersion]


class ProbedVersion(Struct):
    version: str
    time: datetime
    isolated: bool
    agrees: bool
    rechecks: list[Recheck]

    def sentence(self) -> str:
        told = ", ".join(recheck.subject for recheck in self.rechecks if recheck.agrees == self.agrees)
        verdict, walls = "agrees with" if self.agrees else "differs from", "" if self.isolated else ", not isolated"
        return f"Probed {self.version}{walls}: its transcript {verdict} the request on {told}."


class AgentAbilities(Struct):
    agent: str
    title: str
    sessions: int
    current_version: str | None
    """That of the latest session which records one."""
    unseen_versions: list[str]
    """Versions in the history that no reader of this agent was checked against."""
    sources: list[SourceAbility]
    probed: list[ProbedVersion]


def abilities(store: Store, only: str | None = None) -> list[AgentAbilities]:
    sessions = defaultdict(list)
    for session in queries.sessions(store, Filters(agent=only)):
        sessions[session.agent].append(session)
    return [
        _agent(agent, sessions[agent.name], _probed(probes(store, agent.name)))
        for agent in map(stored_agent, dict.fromkeys([*agent_names(), *sessions]))
        if agent.name == only or (only is None and (agent.name != OTHER or sessions[OTHER]))
    ]


def recheck_step(agent: str) -> str:
    """For a version that no reader was checked against."""
    if stored_agent(agent).part("request", "READER"):
        return f"heeded probe --agent {agent}"
    return f"use a skill that runs a script, and see that it is told rightly: heeded runs --agent {agent}"


def version_order(version: str) -> tuple[list[int], str]:
    return [int(part) for part in re.findall(r"\d{1,9}", version)], version


def _probed(newest_first: list[Probe]) -> list[ProbedVersion]:
    """For each version, the latest recheck of each subject."""
    versions: dict[str, ProbedVersion] = {}
    for probe in newest_first:
        if probe.version and probe.rechecks:
            each = versions.setdefault(
                probe.version, ProbedVersion(probe.version, probe.time, probe.isolated, True, [])
            )
            each.rechecks += [new for new in probe.rechecks if all(new.subject != old.subject for old in each.rechecks)]
            each.agrees = all(recheck.agrees for recheck in each.rechecks)
    return list(versions.values())


def _agent(agent: Agent, newest_first: list[Session], probed: list[ProbedVersion]) -> AgentAbilities:
    agreeing = {each.version for each in probed if each.agrees}
    versions = [session.agent_version for session in newest_first if session.agent_version]
    verified = {version for ability in agent.abilities.values() for version in ability.verified}
    return AgentAbilities(
        agent=agent.name,
        title=agent.title,
        sessions=len(newest_first),
        current_version=next(iter(versions), None),
        unseen_versions=sorted(set(versions) - verified - agreeing, key=version_order),
        probed=probed,
        sources=[
            _source(channel, ability, [session for session in newest_first if channel in session.channels], agreeing)
            for channel, ability in agent.abilities.items()
        ],
    )


def _source(channel: Channel, ability: Ability, newest_first: list[Session], agreeing: set[str]) -> SourceAbility:
    seen: dict[str | None, SeenVersion] = {}
    for session in newest_first:
        version = session.agent_version
        was_probed = channel == "transcript" and version in agreeing
        basis: Basis = "verified" if version in ability.verified else "probed" if was_probed else "assumed"
        seen.setdefault(version, SeenVersion(version, basis, 0, session.ended)).sessions += 1
    return SourceAbility(
        source=channel,
        shows=ability.shows,
        cannot_show=ability.cannot_show,
        may_miss=ability.may_miss,
        blind_spots=ability.blind_spots,
        verified_on=ability.verified,
        sessions=len(newest_first),
        versions=sorted(seen.values(), key=lambda each: version_order(each.version or "")),
    )
