"""Each check yields a sentence for each fault that it finds. Its name is the one that a violation gives."""

import json
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from heeded.agents.agent import Agent
from heeded.agents.environment import Environment
from heeded.agents.jsonl import HEAD_BYTES
from heeded.agents.reading import Reading
from heeded.collect import spool
from heeded.conformance.sample_scan import Sample, SampleScan, Stored
from heeded.evidence.records import Locator
from heeded.evidence.vocabulary import CHANNELS

_FOREIGN = (b"", b"plain text\n", b"[]\n", b'{"type": "message", "id": "1", "role": "user", "content": "hello"}\n')
_SQLITE_SIDE_FILES = ("-shm", "-wal")
_DELIVERIES = 6


def declaration(agent: Agent, samples: Sequence[Sample], private: Sequence[str]) -> Iterator[str]:
    readers = {"hooks": agent.hook_reader(), "otlp": agent.telemetry_reader()}
    for channel in CHANNELS:
        has_reader = bool(readers.get(channel) or agent.file_reader(channel))
        if has_reader != (channel in agent.abilities):
            yield f"For {channel} it has {'a reader and no ability' if has_reader else 'an ability and no reader'}."
        elif has_reader and channel != "trace" and all(sample.channel != channel for sample in samples):
            yield f"It reads {channel}, and no sample of that was given."
    elsewhere = Path("/elsewhere").absolute()
    environment = Environment(elsewhere, elsewhere / "project", parents=False)
    for root in agent.history_roots(environment):
        if not root.is_relative_to(elsewhere):
            yield f"It looks for history in {root}, outside the home that it was given."
    contents = [file.read_bytes() for sample in samples for file in sample.files()]
    if not any(phrase.encode() in content for phrase in private for content in contents):
        yield "No sample holds any of the private words, so a leak could not be seen."


def readable(scan: SampleScan) -> Iterator[str]:
    found = {(session.agent, *session.channels) for session in scan.seen.sessions}
    if found != {(scan.agent.name, scan.channel)}:
        yield f"It was read as {sorted(found)}." if found else "It gave no session."
    for source in scan.seen.sources:
        name = Path(source.path).name
        if source.error:
            yield f"{name}: {_raised(scan, source.path) or source.error}."
        elif source.unreadable_lines:
            yield f"{name}: unreadable lines: {source.unreadable_lines}, from line {source.first_unreadable_line}."


def detection(scan: SampleScan) -> Iterator[str]:
    if reader := scan.agent.file_reader(scan.channel):
        for file in scan.sources():
            if not reader.recognises(str(file), file.read_bytes()[:HEAD_BYTES]):
                yield f"Its reader does not recognise {file.name}."
        if any(reader.recognises("/downloads/notes.jsonl", head) for head in _FOREIGN):
            yield "Its reader recognises a file that is not this agent's."


def sources_unchanged(scan: SampleScan) -> Iterator[str]:
    for file in sorted(scan.original.keys() | scan.after_reading.keys()):
        if scan.original.get(file) != scan.after_reading.get(file) and not file.name.endswith(_SQLITE_SIDE_FILES):
            yield f"Reading changed {file.name}."


def repeatable(scan: SampleScan) -> Iterator[str]:
    for file in scan.sources():
        os.utime(file)
    if scan.observe(scan.data) != scan.seen or scan.observe() != scan.seen:
        yield "Reading it again gave other events."


def damaged_line(scan: SampleScan) -> Iterator[str]:
    if files := scan.line_files():
        seen = scan.observe_edited(files, partial(_with_line, b'{"broken \xff\x00'))
        if seen.answers() != scan.seen.answers():
            yield "A damaged line changed what the other lines gave."
        elif not any(source.unreadable_lines for source in seen.sources):
            yield "A damaged line was not counted."


def unknown_record(scan: SampleScan) -> Iterator[str]:
    if files := scan.line_files():
        seen = scan.observe_edited(files, partial(_with_line, json.dumps({"type": "from-a-later-version"}).encode()))
        if seen.answers() != scan.seen.answers():
            yield "A record of an unknown type changed what the others gave."
        elif scan.channel == "transcript" and _passed_over(seen) == _passed_over(scan.seen):
            yield "A record of an unknown type was not counted."


def half_written(scan: SampleScan) -> Iterator[str]:
    if files := scan.line_files():
        cut = scan.observe_edited(files, lambda content: content.rstrip()[:-2])
        whole_lines = scan.observe_edited(files, lambda content: b"".join(content.rstrip().rpartition(b"\n")[:2]))
        if cut.answers() != whole_lines.answers() or (cut.sessions and any(source.error for source in cut.sources)):
            yield "Half a line at the end, as an agent leaves it while writing, cost more than itself."


def no_content(scan: SampleScan) -> Iterator[str]:
    stored = b"".join(file.read_bytes() for file in scan.data.rglob("*") if file.is_file())
    yield from (f"The store holds {phrase!r}." for phrase in scan.private if phrase.encode() in stored)


def locators(scan: SampleScan) -> Iterator[str]:
    for run in scan.seen.runs:
        cited = [stage.evidence for stage in run.stages] + [resource.evidence for resource in run.resources]
        cited += [locator for finding in run.findings for locator in finding.evidence]
        for line in sorted({locator.line for locator in cited if locator and not _resolves(scan, locator)}):
            yield f"The run of {run.addon} cites line {line}, which holds no record."


def within_ability(scan: SampleScan) -> Iterator[str]:
    ability = scan.agent.abilities.get(scan.channel)
    stages = (stage for run in scan.seen.runs for stage in run.stages)
    shown = {stage.stage for stage in stages if stage.state in ("seen", "failed") and stage.grade == "observed"}
    for stage in ability.cannot_show if ability else ():
        if stage in shown or (stage == "offer" and any(session.listings for session in scan.seen.sessions)):
            yield f"It shows {stage}, which its ability says that it cannot."


def live(scan: SampleScan) -> Iterator[str]:
    """A feed is read over many scans, and an exporter may send its requests late and twice."""
    if scan.channel == "hooks":
        payloads = list(enumerate(line for line in scan.original[scan.copy.path].split(b"\n") if line.strip()))
        size = len(payloads) // _DELIVERIES + 1
        parts = [payloads[start : start + size] for start in range(0, len(payloads), size)]
        seen = scan.observe_live(partial(_drop_payloads, scan.agent.name, part) for part in parts)
    elif scan.channel == "otlp":
        files = scan.sources()
        seen = scan.observe_live(partial(_drop_request, *each) for each in enumerate(files[::-1] + files))
    else:
        return
    if seen.answers() != scan.seen.answers():
        yield "Delivered in parts, it gave other answers than as a whole."


def _raised(scan: SampleScan, path: str) -> str | None:
    """The store keeps only the kind of a reader's error, as its words may quote content. An author needs them."""
    try:
        if reader := scan.agent.file_reader(scan.channel):
            reader.read(path, Reading(lambda track, call, result: None))
    except Exception as error:  # The reader under test may fail in any way.
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"its reader raised {error!r} at {place.filename}:{place.lineno}"
    return None


def _passed_over(seen: Stored) -> list[tuple[str | None, int]]:
    return [(source.unknown_records, source.unreadable_lines) for source in seen.sources]


def _with_line(line: bytes, content: bytes) -> bytes:
    lines = content.rstrip(b"\n").split(b"\n")
    lines.insert(len(lines) // 2 + 1, line)
    return b"\n".join(lines) + b"\n"


def _resolves(scan: SampleScan, locator: Locator) -> bool:
    reader = scan.agent.file_reader(scan.channel)
    if reader is None:
        return any(each.path == locator.source and 1 <= locator.line <= each.lines for each in scan.seen.sources)
    try:
        record = reader.record(locator.source, locator.line)
        reader.quote(record)
    except Exception:  # The reader under test may fail in any way.
        return False
    return bool(record.strip())


def _drop_payloads(agent: str, payloads: Sequence[tuple[int, bytes]], data: Path) -> None:
    for number, body in payloads:
        _drop(spool.hook_folder(data, agent) / f"{number:09}.{len(body) + 1}", b"\n" + body)


def _drop_request(number: int, file: Path, data: Path) -> None:
    content = file.read_bytes()
    kind = "logs" if "logs" in file.name else "traces"
    _drop(spool.otlp_folder(data) / f"{number:09}.{kind}.{'pb' if file.suffix == '.pb' else 'json'}", content)


def _drop(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


OF_A_SAMPLE: tuple[Callable[[SampleScan], Iterator[str]], ...] = (
    readable,
    detection,
    sources_unchanged,
    no_content,
    locators,
    within_ability,
    repeatable,
    damaged_line,
    unknown_record,
    half_written,
    live,
)
