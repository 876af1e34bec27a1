"""Reads the probed agent's own transcript the way history is read, and compares it with the captured request."""

from collections.abc import Iterator, Sequence

from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.reading import SourceReading
from heeded.agents.request import ListedSkill
from heeded.ingest.discovery import find_sources
from heeded.model.events import InstructionsLoaded, ListingOffer, Loaded, Prompt, SessionEvent, SkillFileUse
from heeded.model.results import AddonDelivery, SkillLoadResult, TranscriptCheck
from heeded.run_analysis.actors import SourceActorEvents
from heeded.run_analysis.attribution import CallAttributor
from heeded.run_analysis.skill_folders import DiskContext
from heeded.util.text import pluralize


def read_transcript(agent: Agent, environment: UserEnvironment) -> list[SessionEvent]:
    return [event for source in read_actor_events(agent, environment) for event in source.track.events]


def read_actor_events(
    agent: Agent, environment: UserEnvironment, attribution: CallAttributor | None = None
) -> list[SourceActorEvents]:
    """Read an agent's transcripts without storing anything.

    If one cannot be read, the result is empty, and so disagrees with the request.
    """
    sources, reader = list[SourceActorEvents](), agent.file_reader("transcript")
    for found in find_sources(environment):
        if reader and found.agent == agent.name:
            attributor = attribution or CallAttributor(DiskContext())
            reading = SourceReading(attributor)
            reading.on_passage = attributor.add_passage
            try:
                reader.read(found.path, reading)
                attributor.close()
            except Exception:
                return []
            sources += (SourceActorEvents(found.path, track) for track in reading.tracks.values())
    return sources


def check_transcript(
    agent: Agent,
    events: Sequence[SessionEvent],
    catalog: Sequence[ListedSkill] | None,
    deliveries: Sequence[AddonDelivery],
    load: SkillLoadResult | None,
) -> Iterator[TranscriptCheck]:
    """Compare the transcript's prompt, catalog, instruction files and skill body with what the request showed."""
    ability = agent.abilities["transcript"]
    prompted = any(isinstance(event, Prompt) for event in events)
    yield TranscriptCheck("request", "the prompt", prompted, f"the transcript {'shows' if prompted else 'lacks'} it")
    if catalog and "offer" not in ability.cannot_show + ability.may_miss:
        offers = [event for event in events if isinstance(event, ListingOffer) and event.kind == "skill"]
        shown = {(entry.name, entry.delivery != "name_only") for offer in offers for entry in offer.entries}
        sent = {(entry.name, bool(entry.description.strip())) for entry in catalog}
        differing = sorted({name for name, _ in shown ^ sent})
        detail = f"it differs in {pluralize(len(differing), 'skill')}, such as {differing[0]}" if differing else ""
        yield TranscriptCheck("offer", "the catalog", not differing, detail or f"{pluralize(len(sent), 'skill')} alike")
    files = [a for a in deliveries if a.kind == "instructions" and a.delivery in ("full", "truncated")]
    if files and "offer" not in ability.cannot_show:
        loaded = any(isinstance(event, InstructionsLoaded) for event in events)
        yield TranscriptCheck(
            "offer", "instruction files", loaded, f"the transcript shows {'some' if loaded else 'none'}"
        )
    if load and load.delivery == "full":
        loaded = any(isinstance(event, Loaded | SkillFileUse) for event in events)
        yield TranscriptCheck(
            "instructions", "a skill's body", loaded, f"the transcript {'shows' if loaded else 'lacks'} it"
        )
