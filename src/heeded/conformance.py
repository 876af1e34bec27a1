"""The conformance suite: checks that every agent must pass, run on samples of its real output.

Start with `check`, at the end of this file. It runs a copy of each sample through heeded's real scan, import and store.
Each check yields one message for each problem that it finds. A violation reports the check under its function's name,
so those names are part of the public interface. `docs/extending.md` lists them.
"""

import json
import os
import shutil
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar

from heeded.agents import get_agent
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.jsonl import HEAD_BYTES
from heeded.agents.reading import SourceReading
from heeded.ingest import spool
from heeded.ingest.discovery import find_sources
from heeded.ingest.exchange.importer import import_paths
from heeded.ingest.scan import scan
from heeded.model.records import Locator, Run, Session
from heeded.model.vocabulary import CHANNELS, SourceChannel
from heeded.store import queries
from heeded.store.database import HistoryStore, open_store
from heeded.store.queries import HistoryFilters
from heeded.store.rows import encode_record
from heeded.util.errors import HeededError
from heeded.util.walking import iter_files


class ConformanceSample(NamedTuple):
    """A file or folder of an agent's real output, and the channel that it belongs to."""

    channel: SourceChannel
    path: Path

    def list_files(self) -> list[Path]:
        return [self.path] if self.path.is_file() else sorted(iter_files(self.path))


class StoreContents(NamedTuple):
    """Everything that a store holds after a sample has been read."""

    sessions: list[Session]
    runs: list[Run]
    sources: list[queries.SourceColumns]
    tracks: list[bytes]

    def summarize_results(self) -> list[str]:
        """Summarize what a user would see, without the ids, lines and times that depend on how the sample arrived."""
        results: list[Any] = [(s.agent, s.ending, s.turns, s.tokens) for s in self.sessions]
        for run in self.runs:
            tried = sorted((each.path, each.action, each.status) for each in run.resources)
            results.append((run.kind, run.addon, run.trigger, run.actor, run.loaded, run.status, run.broke_at, tried))
        return sorted(map(repr, results))


class SampleScan:
    """A copy of one sample, scanned into a fresh store.

    `baseline` is the result for the unmodified sample. The methods read the sample again in the ways that the checks
    need.
    """

    def __init__(self, agent: Agent, sample: ConformanceSample, private: tuple[str, ...], scratch: Path) -> None:
        self.agent, self.private, self.channel = agent, private, sample.channel
        self._scratch, self._numbers = scratch, count()
        self.environment = UserEnvironment(scratch / "home", scratch / "home", parents=False)
        self.copy = ConformanceSample(sample.channel, scratch / ("home" if self.channel == "transcript" else "sample"))
        self.original = self._copy_sample(sample)
        self.data = self.allocate_data_folder()
        self.baseline = self.read_sample(self.data)
        self.after_reading = {file: file.read_bytes() for file in self.copy.list_files()}

    def _copy_sample(self, sample: ConformanceSample) -> dict[Path, bytes]:
        """Copy the sample into the scratch folder, and return the content of each copied file."""
        if sample.path.is_dir():
            # Copy contents without permissions: a sample may be read-only, and the checks edit the copy.
            for file in sample.list_files():
                target = self.copy.path / file.relative_to(sample.path)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
        else:
            shutil.copyfile(sample.path, self.copy.path)
        self.environment.home.mkdir(exist_ok=True)
        return {file: file.read_bytes() for file in self.copy.list_files()}

    def list_sources(self) -> list[Path]:
        if self.channel != "transcript":
            return list(self.original)
        return [Path(found.path) for found in find_sources(self.environment) if found.agent == self.agent.name]

    def list_jsonl_sources(self) -> list[Path]:
        """List the sources that hold one JSON record on each line.

        OTLP is left out, as one decoder serves all agents.
        """
        files = (file for file in self.list_sources() if file in self.original and self.channel != "otlp")
        return [file for file in files if self.original[file].partition(b"\n")[0].rstrip().endswith(b"}")]

    def allocate_data_folder(self) -> Path:
        return self._scratch / f"data-{next(self._numbers)}"

    def read_sample(self, data: Path | None = None) -> StoreContents:
        """Scan or import the sample into the store at `data`, or into a new store."""
        with open_store(data or self.allocate_data_folder()) as store:
            scan(store, self.environment)
            if self.channel != "transcript":
                # Only hook payloads may need their agent named; other formats are detected.
                name = self.agent.name if self.channel == "hooks" else None
                import_paths(store, self.environment, [self.copy.path], name)
            return _load_store_contents(store)

    def read_edited_sample(self, files: Iterable[Path], edit: Callable[[bytes], bytes]) -> StoreContents:
        """Read the sample with `edit` applied to each of `files`, then restore them."""
        edited = {file: self.original[file] for file in files}
        for file, content in edited.items():
            file.write_bytes(edit(content))
        try:
            return self.read_sample()
        finally:
            for file, content in edited.items():
                file.write_bytes(content)

    def read_deliveries(self, deliveries: Iterable[Callable[[Path], None]]) -> StoreContents:
        """Call each delivery to fill the spool of a new data folder, and scan after each one."""
        with open_store(self.allocate_data_folder()) as store:
            for deliver in deliveries:
                deliver(store.folder)
                scan(store, self.environment)
            return _load_store_contents(store)


def _load_store_contents(store: HistoryStore) -> StoreContents:
    return StoreContents(
        queries.list_sessions(store, HistoryFilters()),
        list(queries.iter_runs(store, HistoryFilters())),
        # The id and the fingerprint differ between two readings of one sample.
        [source._replace(id=0, fingerprint="") for source in queries.list_sources(store)],
        sorted(encode_record(events) for *_, events in queries.iter_actor_events(store)),
    )


_FOREIGN_FILE_HEADS = (
    b"",
    b"plain text\n",
    b"[]\n",
    b'{"type": "message", "id": "1", "role": "user", "content": "hello"}\n',
)
_SQLITE_SIDE_FILES = ("-shm", "-wal")
_HOOK_DELIVERY_COUNT = 6


def declaration(agent: Agent, samples: Sequence[ConformanceSample], private: Sequence[str]) -> Iterator[str]:
    """Check that readers, abilities and samples match, that history is searched for only inside the given home, and
    that a sample contains a private phrase.
    """
    readers = {"hooks": agent.hook_reader(), "otlp": agent.telemetry_reader()}
    for channel in CHANNELS:
        has_reader = bool(readers.get(channel) or agent.file_reader(channel))
        if has_reader != (channel in agent.abilities):
            yield f"For {channel} it has {'a reader and no ability' if has_reader else 'an ability and no reader'}."
        elif has_reader and channel != "trace" and all(sample.channel != channel for sample in samples):
            yield f"It reads {channel}, and no sample of that was given."
    elsewhere = Path("/elsewhere").absolute()
    environment = UserEnvironment(elsewhere, elsewhere / "project", parents=False)
    for root in agent.history_roots(environment):
        if not root.is_relative_to(elsewhere):
            yield f"It looks for history in {root}, outside the home that it was given."
    contents = [file.read_bytes() for sample in samples for file in sample.list_files()]
    if not any(phrase.encode() in content for phrase in private for content in contents):
        yield "No sample holds any of the private words, so a leak could not be seen."


def readable(scan: SampleScan) -> Iterator[str]:
    """Check that the sample gives sessions of this agent and channel, with no error and no unreadable line."""
    found = {(session.agent, *session.channels) for session in scan.baseline.sessions}
    if found != {(scan.agent.name, scan.channel)}:
        yield f"It was read as {sorted(found)}." if found else "It gave no session."
    for source in scan.baseline.sources:
        name = Path(source.path).name
        if source.error:
            yield f"{name}: {_describe_reader_error(scan, source.path) or source.error}."
        elif source.unreadable_lines:
            yield f"{name}: unreadable lines: {source.unreadable_lines}, from line {source.first_unreadable_line}."


def detection(scan: SampleScan) -> Iterator[str]:
    """Check that the reader recognises the sample's files, and rejects empty, plain and generic ones."""
    reader = scan.agent.file_reader(scan.channel)
    if reader:
        for file in scan.list_sources():
            if not reader.recognises(str(file), file.read_bytes()[:HEAD_BYTES]):
                yield f"Its reader does not recognise {file.name}."
        if any(reader.recognises("/downloads/notes.jsonl", head) for head in _FOREIGN_FILE_HEADS):
            yield "Its reader recognises a file that is not this agent's."


def sources_unchanged(scan: SampleScan) -> Iterator[str]:
    """Check that reading changes no file and creates none, apart from SQLite's side files."""
    for file in sorted(scan.original.keys() | scan.after_reading.keys()):
        if scan.original.get(file) != scan.after_reading.get(file) and not file.name.endswith(_SQLITE_SIDE_FILES):
            yield f"Reading changed {file.name}."


def repeatable(scan: SampleScan) -> Iterator[str]:
    """Check that a rescan and a fresh scan give the same result as the first scan."""
    for file in scan.list_sources():
        os.utime(file)
    if scan.read_sample(scan.data) != scan.baseline or scan.read_sample() != scan.baseline:
        yield "Reading it again gave different events."


def damaged_line(scan: SampleScan) -> Iterator[str]:
    """Check that a corrupt line is counted and does not affect the other lines."""
    files = scan.list_jsonl_sources()
    if files:
        contents = scan.read_edited_sample(files, partial(_insert_middle_line, b'{"broken \xff\x00'))
        if contents.summarize_results() != scan.baseline.summarize_results():
            yield "A damaged line changed what the other lines gave."
        elif not any(source.unreadable_lines for source in contents.sources):
            yield "A damaged line was not counted."


def unknown_record(scan: SampleScan) -> Iterator[str]:
    """Check that a record of an unknown type does not affect the others, and is counted in a transcript."""
    files = scan.list_jsonl_sources()
    if files:
        contents = scan.read_edited_sample(
            files, partial(_insert_middle_line, json.dumps({"type": "from-a-later-version"}).encode())
        )
        if contents.summarize_results() != scan.baseline.summarize_results():
            yield "A record of an unknown type changed what the others gave."
        elif scan.channel == "transcript" and _list_skipped_counts(contents) == _list_skipped_counts(scan.baseline):
            yield "A record of an unknown type was not counted."


def half_written(scan: SampleScan) -> Iterator[str]:
    """Check that a truncated last line loses nothing but that line."""
    files = scan.list_jsonl_sources()
    if files:
        cut = scan.read_edited_sample(files, lambda content: content.rstrip()[:-2])
        whole_lines = scan.read_edited_sample(files, lambda content: b"".join(content.rstrip().rpartition(b"\n")[:2]))
        if cut.summarize_results() != whole_lines.summarize_results() or (
            cut.sessions and any(source.error for source in cut.sources)
        ):
            yield "A truncated last line, as an agent leaves it while writing, affected the other lines."


def no_content(scan: SampleScan) -> Iterator[str]:
    """Check that no private phrase appears in any file of the store."""
    stored = b"".join(file.read_bytes() for file in iter_files(scan.data))
    yield from (f"The store holds {phrase!r}." for phrase in scan.private if phrase.encode() in stored)


def locators(scan: SampleScan) -> Iterator[str]:
    """Check that every line that a run cites holds a record."""
    for run in scan.baseline.runs:
        cited = [stage.evidence for stage in run.stages] + [resource.evidence for resource in run.resources]
        cited += [locator for finding in run.findings for locator in finding.evidence]
        for line in sorted({locator.line for locator in cited if locator and not _points_to_record(scan, locator)}):
            yield f"The run of {run.addon} cites line {line}, which holds no record."


def within_ability(scan: SampleScan) -> Iterator[str]:
    """Check that no stage is observed that the agent's ability says this channel cannot show."""
    ability = scan.agent.abilities.get(scan.channel)
    stages = (stage for run in scan.baseline.runs for stage in run.stages)
    shown = {stage.stage for stage in stages if stage.state in ("seen", "failed") and stage.grade == "observed"}
    for stage in ability.cannot_show if ability else ():
        if stage in shown or (stage == "offer" and any(session.listings for session in scan.baseline.sessions)):
            yield f"It shows {stage}, which its ability says that it cannot."


def live(scan: SampleScan) -> Iterator[str]:
    """Check that a live feed gives the same results when delivered in parts.

    Hook payloads are read over several scans. OTLP requests are sent in reverse order and then again, as an exporter
    may send them late and twice.
    """
    if scan.channel == "hooks":
        payloads = list(enumerate(line for line in scan.original[scan.copy.path].split(b"\n") if line.strip()))
        size = len(payloads) // _HOOK_DELIVERY_COUNT + 1
        parts = [payloads[start : start + size] for start in range(0, len(payloads), size)]
        contents = scan.read_deliveries(partial(_spool_hook_payloads, scan.agent.name, part) for part in parts)
    elif scan.channel == "otlp":
        files = scan.list_sources()
        contents = scan.read_deliveries(partial(_spool_otlp_request, *each) for each in enumerate(files[::-1] + files))
    else:
        return
    if contents.summarize_results() != scan.baseline.summarize_results():
        yield "It gave different results when delivered in parts than when read whole."


def _describe_reader_error(scan: SampleScan, path: str) -> str | None:
    """Run the reader again and describe the exception that it raises, if any.

    The store saves only the type of a reader's error, because the message may quote content. The reader's author needs
    the message.
    """
    try:
        reader = scan.agent.file_reader(scan.channel)
        if reader:
            reader.read(path, SourceReading(lambda track, call, result: None))
    except Exception as error:  # The reader under test may fail in any way.
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"its reader raised {error!r} at {place.filename}:{place.lineno}"
    return None


def _list_skipped_counts(contents: StoreContents) -> list[tuple[str | None, int]]:
    return [(source.unknown_records, source.unreadable_lines) for source in contents.sources]


def _insert_middle_line(line: bytes, content: bytes) -> bytes:
    lines = content.rstrip(b"\n").split(b"\n")
    lines.insert(len(lines) // 2 + 1, line)
    return b"\n".join(lines) + b"\n"


def _points_to_record(scan: SampleScan, locator: Locator) -> bool:
    reader = scan.agent.file_reader(scan.channel)
    if reader is None:
        return any(each.path == locator.source and 1 <= locator.line <= each.lines for each in scan.baseline.sources)
    try:
        record = reader.record(locator.source, locator.line)
        reader.quote(record)
    except Exception:  # The reader under test may fail in any way.
        return False
    return bool(record.strip())


def _spool_hook_payloads(agent: str, payloads: Sequence[tuple[int, bytes]], data: Path) -> None:
    for number, body in payloads:
        _write_spool_file(spool.get_hook_folder(data, agent) / f"{number:09}.{len(body) + 1}", b"\n" + body)


def _spool_otlp_request(number: int, file: Path, data: Path) -> None:
    content = file.read_bytes()
    kind = "logs" if "logs" in file.name else "traces"
    _write_spool_file(
        spool.get_otlp_folder(data) / f"{number:09}.{kind}.{'pb' if file.suffix == '.pb' else 'json'}", content
    )


def _write_spool_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


SAMPLE_CHECKS: tuple[Callable[[SampleScan], Iterator[str]], ...] = (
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


__all__ = ["ConformanceViolation", "check"]

_T = TypeVar("_T")
_SamplePaths = Iterable[str | os.PathLike[str]]


class ConformanceViolation(NamedTuple):
    """One problem found by a check. `sample` is None for a problem with the agent's declaration."""

    check: str
    sample: str | None
    message: str


def check(
    agent: str,
    *,
    private: Iterable[str],
    homes: _SamplePaths = (),
    streams: _SamplePaths = (),
    hooks: _SamplePaths = (),
    otlp: _SamplePaths = (),
) -> list[ConformanceViolation]:
    """Run the conformance checks on an agent and return the violations. An empty list is a pass.

    The samples are copied, and no other folder is read. Each of `homes` is a folder laid out as a user's home. Each of
    `streams` is a file. Each of `hooks` is a file with one payload on each line. Each of `otlp` is a folder of
    requests. `private` lists phrases from the samples' prompts, replies or tool output, which must not reach the store.
    """
    definition, phrases = get_agent(agent), tuple(_as_iterable(private))
    paths_by_channel: dict[SourceChannel, _SamplePaths] = {
        "transcript": homes,
        "stream": streams,
        "hooks": hooks,
        "otlp": otlp,
    }
    samples = [
        ConformanceSample(channel, Path(path))
        for channel, paths in paths_by_channel.items()
        for path in _as_iterable(paths)
    ]
    for sample in samples:
        if not (sample.path.is_dir() if sample.channel in ("transcript", "otlp") else sample.path.is_file()):
            raise HeededError(
                f"There is no sample at {sample.path}. Give homes and OTLP as folders, the rest as files."
            )
    violations = [
        ConformanceViolation("declaration", None, message) for message in declaration(definition, samples, phrases)
    ]
    for sample in samples:
        with TemporaryDirectory() as scratch:
            scan = SampleScan(definition, sample, phrases, Path(scratch))
            for each in SAMPLE_CHECKS:
                violations += (ConformanceViolation(each.__name__, str(sample.path), message) for message in each(scan))
    return violations


def _as_iterable(given: Iterable[_T]) -> Iterable[_T | str]:
    """Wrap a single string or path in a list, so that it is not iterated character by character."""
    return [os.fspath(given)] if isinstance(given, str | os.PathLike) else given
