"""Read prompts and replies from their source on demand, because the store holds no content."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from heeded.agents import get_stored_agent
from heeded.model.records import Locator
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.util.redaction import redact

if TYPE_CHECKING:
    from heeded.agents.readers import FileReader

_LONGEST_QUOTE = 600
_REDACTION_MARGIN = 4000
"""Characters read past the end of a quote, so that a secret which crosses the end is still recognised and redacted."""


def read_quote(store: HistoryStore, locator: Locator | None) -> str | None:
    """Read the redacted text of a prompt or reply. Return None if its source is gone."""
    reader = locator and find_source_reader(store, locator.source)
    if not (locator and reader):
        return None
    try:
        text = reader.quote(reader.record(locator.source, locator.line))
    except Exception:  # The file changed since the scan, in any of many ways.
        return None
    text = redact(text[: _LONGEST_QUOTE + _REDACTION_MARGIN]).strip()
    return (text or None) if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…"


def read_unredacted_texts(store: HistoryStore, source: str, lines: Collection[int]) -> dict[int, str]:
    """Read the full text of many records in one pass, by line. Records that can no longer be read are left out."""
    texts: dict[int, str] = {}
    reader = find_source_reader(store, source)
    if reader:
        with suppress(Exception):  # The file changed since the scan, in any of many ways.
            for line, record in iter_source_records(reader, source, lines):
                with suppress(Exception):
                    texts[line] = reader.quote(record).strip()
    return texts


def find_source_reader(store: HistoryStore, path: str) -> "FileReader | None":
    source = queries.find_file_source(store, path)
    return get_stored_agent(source[0]).file_reader(source[1]) if source else None


def iter_source_records(reader: "FileReader", source: str, lines: Collection[int]) -> Iterator[tuple[int, bytes]]:
    """Yield the line number and raw record for each of `lines`. A line-based source is read in a single pass."""
    from heeded.agents.jsonl import iter_lines, open_source, read_line_number

    if reader.record is not read_line_number:
        yield from ((line, reader.record(source, line)) for line in lines)
        return
    with open_source(source) as file:
        yield from (each for each in enumerate(islice(iter_lines(file), max(lines)), 1) if each[0] in lines)
