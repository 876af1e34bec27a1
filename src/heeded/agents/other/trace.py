"""ATIF, and the exports of observability products. A locator's line counts the file's steps or spans."""

import re
from itertools import islice

from heeded.agents.other import atif, products
from heeded.agents.other.documents import BAD_SHAPE, documents
from heeded.agents.other.spans import read_spans
from heeded.agents.readers import FileReader
from heeded.agents.reading import Reading

_ATIF = re.compile(rb'"schema_version"\s*:\s*"ATIF-|"step_id"\s*:')
_SPANS = re.compile(
    rb'"(?:run_type|parent_run_id|op_name|start_ns|context\.span_id|parent_?[oO]bservation_?[iI]d|observations|calls)"'
    rb'\s*:|"context"\s*:\s*\{\s*"(?:trace|span)_id"|"type"\s*:\s*"(?:GENERATION|SPAN|TOOL|AGENT|CHAIN)"'
)
_LATER_RECORD = re.compile(rb'\A(?:.*\n){1,9}\{".*\}\r?$', re.MULTILINE)
"""Follows a damaged start, as in the tail of a file."""


def read(path: str, reading: Reading) -> None:
    spans = []
    for line, document in documents(path):
        if document is None:
            reading.unreadable(line)
        elif atif.is_trajectory(document):
            atif.read_trajectory(document, path, reading)
        else:
            for record in products.records_in(document):
                reading.lines += 1
                try:
                    spans.append(products.span_of(reading.lines, record))
                except BAD_SHAPE:
                    reading.unreadable(reading.lines)
    read_spans(spans, reading, whole=True)


def named_agent(path: str, head: bytes) -> str | None:
    """The known agent that a trajectory says it came from."""
    found = islice(documents(path), 1) if _ATIF.search(head) else ()
    return next((atif.agent_of(document) for _, document in found if atif.is_trajectory(document)), None)


def recognises(path: str, head: bytes) -> bool:
    is_json = head.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"[") or _LATER_RECORD.search(head) is not None
    return is_json and bool(_ATIF.search(head) or _SPANS.search(head))


READER = FileReader(read=read, recognises=recognises)
