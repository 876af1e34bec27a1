"""Reading the probe's own transcript as history is read, and holding it against the request."""

from collections.abc import Iterator, Sequence

from heeded.agents.agent import Agent
from heeded.agents.environment import Environment
from heeded.agents.reading import Reading
from heeded.agents.request import ListedSkill
from heeded.chain.actors import Strand
from heeded.chain.attribution import Attribution
from heeded.chain.skill_folders import Disk
from heeded.collect.discovery import find_sources
from heeded.evidence.counting import counted
from heeded.evidence.events import Event, Instructions, Loaded, Offer, Prompt, Use
from heeded.evidence.probes import Arrival, Load, Recheck


def read_transcript(agent: Agent, environment: Environment) -> list[Event]:
    return [event for strand in read_strands(agent, environment) for event in strand.track.events]


def read_strands(agent: Agent, environment: Environment, attribution: Attribution | None = None) -> list[Strand]:
    """Nothing is stored. A transcript that cannot be read gives nothing, and so disagrees."""
    strands, reader = list[Strand](), agent.file_reader("transcript")
    for found in find_sources(environment):
        if reader and found.agent == agent.name:
            reading = Reading(taker := attribution or Attribution(Disk()))
            reading.tell = taker.tell
            try:
                reader.read(found.path, reading)
                taker.close()
            except Exception:
                return []
            strands += (Strand(found.path, track) for track in reading.tracks.values())
    return strands


def rechecks(
    agent: Agent,
    events: Sequence[Event],
    catalog: Sequence[ListedSkill] | None,
    arrivals: Sequence[Arrival],
    load: Load | None,
) -> Iterator[Recheck]:
    ability = agent.abilities["transcript"]
    prompted = any(isinstance(event, Prompt) for event in events)
    yield Recheck("request", "the prompt", prompted, f"the transcript {'shows' if prompted else 'lacks'} it")
    if catalog and "offer" not in ability.cannot_show + ability.may_miss:
        offers = [event for event in events if isinstance(event, Offer) and event.kind == "skill"]
        shown = {(entry.name, entry.delivery != "name_only") for offer in offers for entry in offer.entries}
        sent = {(entry.name, bool(entry.description.strip())) for entry in catalog}
        differing = sorted({name for name, _ in shown ^ sent})
        detail = f"it differs in {counted(len(differing), 'skill')}, such as {differing[0]}" if differing else ""
        yield Recheck("offer", "the catalog", not differing, detail or f"{counted(len(sent), 'skill')} alike")
    files = [a for a in arrivals if a.kind == "instructions" and a.delivery in ("full", "truncated")]
    if files and "offer" not in ability.cannot_show:
        loaded = any(isinstance(event, Instructions) for event in events)
        yield Recheck("offer", "instruction files", loaded, f"the transcript shows {'some' if loaded else 'none'}")
    if load and load.delivery == "full":
        loaded = any(isinstance(event, Loaded | Use) for event in events)
        yield Recheck("instructions", "a skill's body", loaded, f"the transcript {'shows' if loaded else 'lacks'} it")
