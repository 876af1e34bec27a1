"""Print answers as JSON or as terminal text. `TerminalScreen` escapes control characters in all that it prints."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from heeded.document import Document
from heeded.document.formatting import escape_controls
from heeded.document.terminal import TerminalRenderer
from heeded.reports.wording import rewrite_commands

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

    from heeded.cli.context import HistoryPlace

TextSpan = str | tuple[str, str]
TableCell = TextSpan | list[TextSpan]

SEVERITY_STYLES = {"error": "bold red", "warning": "yellow", "info": "dim"}
STATUS_STYLES = {"ok": "green", "failed": "red", "incomplete": "yellow", "unknown": "dim"}

_PIPE_WIDTH = 100_000
_COLUMN_GAP = 2
_MIN_COLUMN_WIDTH = 12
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
        print_json_list(record)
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


def print_json_list(records: Iterable[object]) -> None:
    """Print a JSON array with one record a line, so that a long list is never held in memory whole."""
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


class TerminalScreen:
    """Prints to standard output: wrapped and coloured on a terminal, and as plain unwrapped lines in a pipe."""

    def __init__(self, home: Path | None = None, *, command: str = "heeded", option: str = "") -> None:
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        self.is_terminal = sys.stdout.isatty()
        self.width = self._console.width if self.is_terminal else _PIPE_WIDTH
        self._home = re.compile(rf"(?<![^\s(]){re.escape(str(home))}(?=/)") if home and home.name else None
        self._command, self._option = command, option

    @cached_property
    def _console(self) -> "Console":
        from rich.console import Console

        console = Console(highlight=False, force_terminal=True, soft_wrap=True)
        return Console(highlight=False, color_system=None, soft_wrap=True) if console.no_color else console

    def _print(self, text: "Text") -> None:
        if self.is_terminal:
            self._console.print(text)
        else:
            print(text.plain, flush=True)

    def _build_text(self, cell: TableCell) -> "Text":
        """Build styled text from a cell, with control characters escaped and the home folder shortened to `~`."""
        from rich.text import Text

        text = Text()
        for span in cell if isinstance(cell, list) else [cell]:
            content, style = (span, "") if isinstance(span, str) else span
            text.append(escape_controls(self._home.sub("~", content) if self._home else content), style)
        return text

    def adapt_commands(self, text: str) -> str:
        """Rewrite the commands suggested in `text` so that they stay within the demo or the study being shown."""
        text = re.sub(r"\bheeded (?:show|why|runs|sessions)\b", lambda match: match[0] + self._option, text)
        return rewrite_commands(self._command, text)

    def print_line(self, *spans: TextSpan, indent: int = 0, hang: int = 0) -> None:
        """Print one line, wrapped on a terminal. `hang` is the extra indent of the continuation lines."""
        text = self._build_text(list(spans))
        room = max(_MIN_COLUMN_WIDTH, self.width - indent - hang)
        lines: Any = text.wrap(self._console, room) if self.is_terminal and text.cell_len > room + hang else [text]
        for index, part in enumerate(lines):
            part.rstrip()
            part.pad_left(indent + (hang if index else 0))
            self._print(part)

    def print_heading(self, title: str, *rest: TextSpan) -> None:
        self.print_line()
        self.print_line((title, "bold"), *rest)

    def print_table(
        self, rows: Sequence[Sequence[TableCell]], *, header: Sequence[str] = (), right: str = "", shrink: int = 0
    ) -> None:
        """Print aligned columns.

        `right` marks right-aligned ones with `r`. Column `shrink` is cut on a narrow terminal.
        """
        from rich.text import Text

        heads: list[Sequence[TableCell]] = [[(name, "dim") for name in header]] if header else []
        cells = [[self._build_text(cell) for cell in row] for row in (*heads, *rows)]
        if not cells:
            return
        widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
        excess = sum(widths) + _COLUMN_GAP * len(widths) - self.width
        widths[shrink] = min(widths[shrink], max(_MIN_COLUMN_WIDTH, widths[shrink] - excess))
        lines = []
        for row in cells:
            for index, cell in enumerate(row):
                cell.truncate(widths[index], overflow="ellipsis")
                (cell.pad_left if right[index : index + 1] == "r" else cell.pad_right)(widths[index] - cell.cell_len)
            lines.append(Text(" " * _COLUMN_GAP).join([Text(), *row]))
            lines[-1].rstrip()
        self._print(Text("\n").join(lines))

    def print_more_note(self, count: int, how: str, *, indent: int = 2) -> None:
        """Print below a list that `count` of its rows were left out, if any were."""
        if count > 0:
            self.print_line((f"and {count:,} more, {how}", "dim"), indent=indent)

    def print_limit_note(self, limit: int, total: int | None = None, which: str = "latest") -> None:
        """Print below a list that `--limit` has cut it."""
        of = f" of {total:,}" if total else ""
        self.print_line((f"These are the {which} {limit:,}{of}. For all of them, add --limit 0", "dim"), indent=2)

    def print_finding(self, position: int, severity: str, message: str, grade: str, step: str) -> None:
        label = (f"{position}. ", SEVERITY_STYLES[severity])
        self.print_line(label, message, (f"  [{severity}, {grade}]", "dim"), indent=2, hang=3)
        self.print_line(("Next: ", "dim"), (self.adapt_commands(step), "cyan"), indent=5, hang=6)
