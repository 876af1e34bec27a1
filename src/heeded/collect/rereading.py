"""Reading a session's transcripts again, to hold rules against calls whose content the store does not keep."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from math import inf
from typing import NamedTuple

from heeded.agents import stored_agent
from heeded.agents.reading import Reading
from heeded.chain.actors import Strand
from heeded.chain.copies import unpack
from heeded.chain.skill_folders import Disk
from heeded.evidence.records import Run, Session, moment
from heeded.rules.file import Rule
from heeded.rules.prose import never_asked
from heeded.rules.records import Check, Checked
from heeded.rules.timeline import KeptCalls, Timeline, Workspace


class Job(NamedTuple):
    """One add-on in one session. `rules` are by place: a skill's folder, or an instruction file."""

    session: Session
    runs: Sequence[Run]
    rules: Mapping[str | None, Sequence[Rule]]
    files: Mapping[str, Mapping[str, bytes]]
    """Its transcripts, each with what its actors inherited."""
    workspace: Workspace | None = None


class Done(NamedTuple):
    units: list[Checked]
    was_read: bool


def check_sessions(disk: Disk, stamps: Mapping[str, Mapping[str, str]], batch: Sequence[Job]) -> list[Done]:
    """`stamps` are those of each database's sessions, by which its reader passes over all but the batch's."""
    wanted = {job.session.id for job in batch}

    def read(agent: str, path: str, kept: KeptCalls) -> Reading | None:
        reader, reading = stored_agent(agent).file_reader("transcript"), Reading(kept)
        reading.tell = kept.tell
        reading.stamps = {name: stamp for name, stamp in stamps.get(path, {}).items() if name not in wanted}
        try:
            if reader:
                reader.read(path, reading)
        except Exception:  # It is gone, or damaged in any of many ways.
            return None
        return reading

    shared, read_once = KeptCalls(disk), cache(read)
    done = []
    for job in batch:
        is_shared = stored_agent(job.session.agent).keeps_a_database
        kept = shared if is_shared else KeptCalls(disk, finds_skills=_is_about_skills(job))
        readings = {path: (read_once if is_shared else read)(job.session.agent, path, kept) for path in job.files}
        timeline = _timeline(job, readings, kept)
        texts = {version: text for each in readings.values() if each for version, text in each.texts.items()}
        units = _of_runs(job, timeline) if job.runs else _of_turns(job, timeline, texts)
        done.append(Done(list(units), timeline is not None))
    return done


def _is_about_skills(job: Job) -> bool:
    steps = (step for rules in job.rules.values() for rule in rules for own in rule.steps.values() for step in own)
    return bool(job.runs) or any(step.verb == "load" for step in steps)


def _timeline(job: Job, readings: Mapping[str, Reading | None], kept: KeptCalls) -> Timeline | None:
    strands, damaged = [], dict[str, tuple[int, float]]()
    for path, reading in readings.items():
        tracks = [track for track in (reading.tracks.values() if reading else ()) if track.session == job.session.id]
        if not (reading and tracks):
            damaged[path] = 0, inf
            continue
        if first := reading.first_unreadable_line:
            last = first if reading.unreadable_lines == 1 else inf
            damaged[path] = (first, last) if reading.lines_are_ordered else (0, inf)
        for track in tracks:
            if reading.lines_are_ordered:
                track.events.sort(key=lambda event: event.line)
            if track.has_messages:
                strands.append(Strand(path, track, frozenset(unpack(job.files[path].get(track.actor, b"")))))
    return Timeline(strands, kept, damaged, job.workspace) if strands else None


def _alike(rules: Sequence[Rule], check: Check) -> dict[str, Check]:
    return {rule.id: check for rule in rules}


def _as_asked(checks: dict[str, Check], rules: Sequence[Rule], text: str) -> dict[str, Check]:
    return checks | dict.fromkeys(never_asked(text, rules), Check("not_applicable", "not_in_version"))


def _of_runs(job: Job, timeline: Timeline | None) -> Iterator[Checked]:
    """A stored run is found again by the line at which it began."""
    skill = job.runs[0].addon
    found = {draft.first.at(): (draft, scope) for draft, scope in (timeline.runs(skill) if timeline else ())}
    for place, rules in job.rules.items():
        runs = [(run, run.accounts[0].evidence if run.accounts else None) for run in job.runs if run.folder == place]
        seen = {run.id: found[at] for run, at in runs if run.loaded and at and at in found}
        judged = {}
        if timeline:
            every = timeline.check(rules, [scope for _, scope in seen.values()], skill)
            for (name, (draft, _)), checks in zip(seen.items(), every, strict=True):
                judged[name] = _as_asked(checks, rules, timeline.text_of(draft))
        for run, at in runs:
            unjudged = Check("unobservable", "began_earlier" if at in found else "no_transcript", at)
            if run.loaded is False:
                unjudged = Check("not_applicable", "not_loaded", at)
            yield Checked(
                agent=run.agent,
                session=run.session,
                turn=run.turn,
                run=run.id,
                place=place,
                version=run.version,
                time=run.time,
                checks=judged.get(run.id) or _alike(rules, unjudged),
            )


def _of_turns(job: Job, timeline: Timeline | None, texts: Mapping[str, str]) -> Iterator[Checked]:
    session = job.session
    for place, rules in job.rules.items():
        unit = partial(Checked, agent=session.agent, session=session.id, run=None, place=place)
        under = list(timeline.turns_under(place or "")) if timeline else []
        if not (timeline and under):
            for number, last, check in _unseen(session, place):
                yield unit(turn=number, version=last, time=session.ended, checks=_alike(rules, check))
            continue
        spared = {version: _as_asked({}, rules, texts.get(version, "")) for version in {each[1] for each in under}}
        every = timeline.check(rules, [scope for *_, scope in under], place)
        for (turn, version, _), checks in zip(under, every, strict=True):
            yield unit(turn=turn.number, version=version, time=moment(turn.time), checks=checks | spared[version])


def _unseen(session: Session, place: str | None) -> Iterator[tuple[int, str | None, Check]]:
    """The turns under a file, as the store knows them: each version lasts until a later one arrives."""
    loads = [each for each in session.activity if (each.kind, each.place) == ("instructions", place)]
    for number in range(1, session.turns + 1):
        if arrived := [each for each in loads if number > session.turns - each.turns]:
            latest = min(arrived, key=lambda each: each.turns)
            yield number, latest.version, Check("unobservable", "no_transcript", latest.evidence)
