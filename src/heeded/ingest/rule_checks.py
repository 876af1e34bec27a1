"""Check rules against a session's tool calls by reading its transcripts again, since the store does not hold their
content.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from math import inf
from typing import NamedTuple

from heeded.agents import get_stored_agent
from heeded.agents.reading import SourceReading
from heeded.model.records import Run, Session, to_datetime
from heeded.rules.parsing import ParsedRule
from heeded.rules.prose import find_undelivered_rules
from heeded.rules.records import CheckedUnit, RuleCheck
from heeded.rules.timeline import CallRecorder, ChangedWorkspaceFiles, SessionTimeline
from heeded.run_analysis.actors import SourceActorEvents, unpack_keys
from heeded.run_analysis.skill_folders import DiskContext


class RuleCheckJob(NamedTuple):
    """The rules of one add-on to check in one session. `rules` is keyed by a skill's folder or an instruction file."""

    session: Session
    runs: Sequence[Run]
    rules: Mapping[str | None, Sequence[ParsedRule]]
    files: Mapping[str, Mapping[str, bytes]]
    """The session's transcripts, each with the message keys that its actors inherited."""
    workspace: ChangedWorkspaceFiles | None = None


class RuleCheckJobResult(NamedTuple):
    units: list[CheckedUnit]
    was_read: bool


def check_sessions(
    disk: DiskContext, stamps: Mapping[str, Mapping[str, str]], batch: Sequence[RuleCheckJob]
) -> list[RuleCheckJobResult]:
    """Run a batch of jobs.

    `stamps` holds each database's session stamps, with which its reader skips the sessions outside the batch.
    """
    wanted = {job.session.id for job in batch}

    def read(agent: str, path: str, recorder: CallRecorder) -> SourceReading | None:
        reader, reading = get_stored_agent(agent).file_reader("transcript"), SourceReading(recorder)
        reading.on_passage = recorder.add_passage
        reading.stamps = {name: stamp for name, stamp in stamps.get(path, {}).items() if name not in wanted}
        try:
            if reader:
                reader.read(path, reading)
        except Exception:  # It is gone, or damaged in any of many ways.
            return None
        return reading

    shared, read_once = CallRecorder(disk), cache(read)
    done = []
    for job in batch:
        is_shared = get_stored_agent(job.session.agent).keeps_a_database
        recorder = shared if is_shared else CallRecorder(disk, finds_skills=_is_about_skills(job))
        readings = {path: (read_once if is_shared else read)(job.session.agent, path, recorder) for path in job.files}
        timeline = _build_timeline(job, readings, recorder)
        texts = {version: text for each in readings.values() if each for version, text in each.texts.items()}
        units = _check_runs(job, timeline) if job.runs else _check_turns(job, timeline, texts)
        done.append(RuleCheckJobResult(list(units), timeline is not None))
    return done


def _is_about_skills(job: RuleCheckJob) -> bool:
    steps = (step for rules in job.rules.values() for rule in rules for own in rule.steps.values() for step in own)
    return bool(job.runs) or any(step.verb == "load" for step in steps)


def _build_timeline(
    job: RuleCheckJob, readings: Mapping[str, SourceReading | None], recorder: CallRecorder
) -> SessionTimeline | None:
    sources, damaged = [], dict[str, tuple[int, float]]()
    for path, reading in readings.items():
        tracks = [track for track in (reading.tracks.values() if reading else ()) if track.session == job.session.id]
        if not (reading and tracks):
            damaged[path] = 0, inf
            continue
        first = reading.first_unreadable_line
        if first:
            last = first if reading.unreadable_lines == 1 else inf
            damaged[path] = (first, last) if reading.lines_are_ordered else (0, inf)
        for track in tracks:
            if reading.lines_are_ordered:
                track.events.sort(key=lambda event: event.line)
            if track.has_messages:
                sources.append(
                    SourceActorEvents(path, track, frozenset(unpack_keys(job.files[path].get(track.actor, b""))))
                )
    return SessionTimeline(sources, recorder, damaged, job.workspace) if sources else None


def _assign_to_all(rules: Sequence[ParsedRule], check: RuleCheck) -> dict[str, RuleCheck]:
    return {rule.id: check for rule in rules}


def _exempt_absent_rules(checks: dict[str, RuleCheck], rules: Sequence[ParsedRule], text: str) -> dict[str, RuleCheck]:
    """Mark the rules that this version of the add-on's text does not contain as not applicable."""
    return checks | dict.fromkeys(find_undelivered_rules(text, rules), RuleCheck("not_applicable", "not_in_version"))


def _check_runs(job: RuleCheckJob, timeline: SessionTimeline | None) -> Iterator[CheckedUnit]:
    """Check the rules in each run. A stored run is matched to the transcript by the line at which it began."""
    skill = job.runs[0].addon
    found = {
        draft.first.locate(): (draft, scope) for draft, scope in (timeline.iter_skill_runs(skill) if timeline else ())
    }
    for place, rules in job.rules.items():
        runs = [(run, run.accounts[0].evidence if run.accounts else None) for run in job.runs if run.folder == place]
        seen = {run.id: found[at] for run, at in runs if run.loaded and at and at in found}
        judged = {}
        if timeline:
            every = timeline.check(rules, [scope for _, scope in seen.values()], skill)
            for (name, (draft, _)), checks in zip(seen.items(), every, strict=True):
                judged[name] = _exempt_absent_rules(checks, rules, timeline.get_instruction_text(draft))
        for run, at in runs:
            unjudged = RuleCheck("unobservable", "began_earlier" if at in found else "no_transcript", at)
            if run.loaded is False:
                unjudged = RuleCheck("not_applicable", "not_loaded", at)
            yield CheckedUnit(
                agent=run.agent,
                session=run.session,
                turn=run.turn,
                run=run.id,
                place=place,
                version=run.version,
                time=run.time,
                checks=judged.get(run.id) or _assign_to_all(rules, unjudged),
            )


def _check_turns(
    job: RuleCheckJob, timeline: SessionTimeline | None, texts: Mapping[str, str]
) -> Iterator[CheckedUnit]:
    session = job.session
    for place, rules in job.rules.items():
        unit = partial(CheckedUnit, agent=session.agent, session=session.id, run=None, place=place)
        under = list(timeline.iter_instruction_turns(place or "")) if timeline else []
        if not (timeline and under):
            for number, last, check in _iter_unobservable_turns(session, place):
                yield unit(turn=number, version=last, time=session.ended, checks=_assign_to_all(rules, check))
            continue
        spared = {
            version: _exempt_absent_rules({}, rules, texts.get(version, "")) for version in {each[1] for each in under}
        }
        every = timeline.check(rules, [scope for *_, scope in under], place)
        for (turn, version, _), checks in zip(under, every, strict=True):
            yield unit(turn=turn.number, version=version, time=to_datetime(turn.time), checks=checks | spared[version])


def _iter_unobservable_turns(session: Session, place: str | None) -> Iterator[tuple[int, str | None, RuleCheck]]:
    """Yield the turns that an instruction file applied to, from stored data alone.

    Each version applies until a later one is loaded.
    """
    loads = [each for each in session.activity if (each.kind, each.place) == ("instructions", place)]
    for number in range(1, session.turns + 1):
        arrived = [each for each in loads if number > session.turns - each.turns]
        if arrived:
            latest = min(arrived, key=lambda each: each.turns)
            yield number, latest.version, RuleCheck("unobservable", "no_transcript", latest.evidence)
