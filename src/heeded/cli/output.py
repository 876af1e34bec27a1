"""Print an answer on stdout, as JSON or as a document, and notices and progress on stderr."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import click
import msgspec

from heeded.document import Document
from heeded.document.formatting import escape_controls
from heeded.document.terminal import TerminalRenderer

if TYPE_CHECKING:
    from heeded.cli.context import HistoryPlace


_RAW_CONTROLS = re.compile(rb"\x7f|\xc2[\x80-\x9f]")


def print_answer(
    as_json: bool, record: object, build: Callable[[], Document], place: "HistoryPlace | None" = None
) -> None:
    """Print a command's answer: its record as JSON, or else the document that `build` makes of it.

    An iterator becomes a JSON array with one record a line, so that a long list is never held in memory whole.
    """
    if not as_json:
        print_document(build(), place)
    elif isinstance(record, Iterator):
        _print_json_list(record)
    else:
        print_json(record)


def print_document(document: Document, place: "HistoryPlace | None" = None) -> None:
    """Print a document. With a `place`, its home is shortened to `~`, and suggested commands stay within it."""
    TerminalRenderer(sys.stdout, place.build_text_adapter() if place else None).print(document)


def print_notice(text: str) -> None:
    """Print one line on stderr, with its control characters escaped."""
    click.echo(escape_controls(text), err=True)


def show_progress(text: str) -> None:
    """Show one line of progress on a terminal, in place of the last. Empty text clears it."""
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{escape_controls(text)}", err=True, nl=False)


def print_json(record: object) -> None:
    sys.stdout.buffer.write(_encode_json(record) + b"\n")
    sys.stdout.buffer.flush()


def print_json_line(record: object) -> None:
    sys.stdout.buffer.write(_encode_json(record, indent=-1) + b"\n")
    sys.stdout.buffer.flush()


def _print_json_list(records: Iterable[object]) -> None:

    write, separator = sys.stdout.buffer.write, b"\n"
    write(b"[")
    for record in records:
        write(separator + _encode_json(record, indent=-1))
        separator = b",\n"
    write(b"\n]\n")
    sys.stdout.buffer.flush()


def _encode_json(record: object, indent: int = 2) -> bytes:
    data = msgspec.json.encode(record)
    data = msgspec.json.format(data, indent=indent) if indent > 0 else data
    # JSON allows DEL and the C1 controls unescaped, and some terminals obey them.
    return data if data.isascii() and b"\x7f" not in data else _RAW_CONTROLS.sub(_escape_json_control, data)


def _escape_json_control(match: re.Match[bytes]) -> bytes:
    return b"\\u%04x" % match[0][-1]
