"""A page as one file, fit to hand to someone else."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.evidence.errors import HeededError
from heeded.evidence.redaction import redact
from heeded.exchange.exporting import write_whole
from heeded.web.homes import without_homes
from heeded.web.rendering import View, render

_SUFFIXES = (".html", ".htm")


def write_page(file: Path, template: str, record: object, home: Path, other_homes: Iterable[str] = ()) -> None:
    """Secrets and homes are hidden in all of the record's text. Prompts and tool output are the caller's to leave out.

    `other_homes` is for those in unusual places; `/home/NAME` and its like are hidden anyway.
    """
    if file.is_dir():
        raise HeededError(f"{file} is a folder. Name a file, such as: --html {file / 'report.html'}")
    if file.is_file() and file.stat().st_size and file.suffix.lower() not in _SUFFIXES:
        raise HeededError(
            f"{file} exists and is not named as a page, so it was left alone. Give a name ending in .html"
        )
    hide = without_homes([str(home), str(home.resolve()), *other_homes])
    page = render(template, _each_text(record, lambda text: hide(redact(text))), View(home, served=False))
    try:
        write_whole(file, [page.encode(errors="backslashreplace")])
    except OSError as error:
        raise HeededError(f"Cannot write {file}: {error.strerror}. Give --html another place.") from error


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    """Before rendering, since a path that was cut short or escaped is no longer recognised."""
    if isinstance(value, str | PurePath):
        return type(value)(change(str(value)))
    if isinstance(value, Struct):
        return replace(value, **{name: _each_text(field, change) for name, field in asdict(value).items()})
    if isinstance(value, Mapping):
        return {_each_text(key, change): _each_text(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        make = getattr(value, "_make", type(value))
        return make(_each_text(each, change) for each in value)
    return value
