"""Talk to the user: print answers on stdout and notices on stderr, and ask before anything is deleted or replaced."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click
import msgspec

from heeded.document import Document
from heeded.document.formatting import escape_controls
from heeded.document.terminal import TerminalRenderer
from heeded.util.errors import HeededError
from heeded.util.text import to_storable_text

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


def print_document(document: Document, place: "HistoryPlace | None" = None, *, to_stderr: bool = False) -> None:
    """Print a document. With a `place`, its home is shortened to `~`, and suggested commands stay within it."""
    TerminalRenderer(sys.stderr if to_stderr else sys.stdout, place.build_text_adapter() if place else None).print(
        document
    )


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


if TYPE_CHECKING:
    from heeded.ingest.hooks.installation import HookPlan
    from heeded.util.file_changes import FileChange

_DECLINED = "Nothing was changed."
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def confirm(consequence: str, yes: bool, declined: str = _DECLINED) -> None:
    """Return only if the user accepts the consequence. Exit with 1 on a no, and with 2 without a terminal to ask on."""
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        step = "There is no terminal to ask on, so nothing was changed. To go ahead, add --yes."
        raise HeededError(f"{consequence} {step}".lstrip())
    if not click.confirm(escape_controls(f"{consequence} Go ahead?".lstrip()), err=True):
        click.echo(declined, err=True)
        raise click.exceptions.Exit(1)


def recover_interrupted_edits(place: "HistoryPlace") -> None:
    """Take back an edit of the set-up that was cut short. A command calls this before it plans its own."""
    from heeded.fixes.transaction import recover_interrupted

    notice = recover_interrupted(place.data)
    if notice:
        print_notice(notice)


def describe_plan(plan: "HookPlan") -> dict[str, object]:
    """Return a plan's agent and diffs, for JSON output."""
    return {"agent": plan.agent.name, "edits": describe_changes(plan.edits)}


def describe_changes(changes: Iterable["FileChange"]) -> list[dict[str, str]]:
    from heeded.fixes.diffs import format_change

    return [{"path": to_storable_text(change.path), "diff": "\n".join(format_change(change))} for change in changes]


def confirm_plans(plans: list["HookPlan"], notes: Sequence[str], yes: bool, as_json: bool) -> None:
    confirm_changes([edit for plan in plans for edit in plan.edits], notes, yes, as_json)


def confirm_changes(
    changes: Iterable["FileChange"], notes: Sequence[str], yes: bool, as_json: bool, declined: str = _DECLINED
) -> None:
    """Show the changes as a diff, and return only if the user accepts them."""
    from heeded.fixes.diffs import format_change

    if not (yes and as_json):
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            for line in (line for change in changes for line in (*format_change(change), "")):
                click.secho("\t".join(map(escape_controls, line.split("\t"))), fg=_DIFF_COLOURS.get(line[:1]))
            for note in notes:
                print_document(Document.from_line(note))
    confirm("", yes, declined)
