"""Write the files that options such as --out, --html and --plot name."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from heeded.cli.output import confirm
from heeded.ingest.data_files import check_not_own
from heeded.util.atomic_writes import PRIVATE_MODE, SHARED_MODE, FileTransaction, check_writable
from heeded.util.digests import hash_text
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list, pluralize

if TYPE_CHECKING:
    from heeded.reports.analysis.results import AnalysisView

_DESCRIPTORS = {"/dev/stdout": 1, "/dev/stderr": 2}
_SEAL = "<!-- Written by heeded: {} -->\n"
_MAX_SEALED_BYTES = 2**28


class _SealedMarkup(list[bytes]):
    """The bytes of a page or a plot that ends with its own digest."""


def write_outputs(files: Iterable[tuple[Path, Iterable[bytes]]], yes: bool, mode: int = PRIVATE_MODE) -> None:
    """Write all of the files or none, and ask before replacing what one holds. A stream is written at once."""
    redrawn = set()
    with FileTransaction(mode, keep_modes=mode != PRIVATE_MODE) as drafts:
        for path, parts in files:
            check_output(path)
            if is_stream(path):
                _write_stream(path, parts)
            else:
                drafts.add(path, parts)
            if isinstance(parts, _SealedMarkup):
                redrawn.add(path)
        _confirm_replacing(
            [path for path in drafts.list_overwritten() if not (path in redrawn and _is_sealed(path))], yes
        )
        drafts.commit()


def seal_markup(markup: str) -> list[bytes]:
    """Append its digest to HTML or SVG. Unless someone edits the file, the next page or plot replaces it unasked."""
    text = markup.encode(errors="backslashreplace").decode()
    return _SealedMarkup([(text + _SEAL.format(hash_text(text))).encode()])


def check_output(path: Path) -> None:
    """Refuse a path that must not be written even with --yes."""
    check_not_own(path, os.environ)
    if path.is_dir():
        raise HeededError(f"{path} is a folder. Name a file in it.")
    if not is_stream(path):
        check_writable(path)


def confirm_output(path: Path, yes: bool) -> None:
    """Ask about replacing `path` before work that costs money, so that the result can be written without asking."""
    check_output(path)
    if not is_stream(path) and path.exists() and path.stat().st_size:
        _confirm_replacing([path], yes)


def is_stream(path: Path) -> bool:
    return _find_descriptor(path) is not None or path.is_fifo() or path.is_char_device()


def _confirm_replacing(paths: list[Path], yes: bool) -> None:
    if paths:
        number = f"{pluralize(len(paths), 'file')}: " * (len(paths) > 1)
        confirm(f"This replaces {number}{abbreviate_list([str(path) for path in paths])}.", yes)


def _is_sealed(path: Path) -> bool:
    if path.stat().st_size > _MAX_SEALED_BYTES:
        return False
    text = path.read_bytes().decode(errors="replace")
    markup = text[: -len(_SEAL.format(hash_text("")))]
    return text == markup + _SEAL.format(hash_text(markup))


def _find_descriptor(path: Path) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout or /dev/fd/3 names."""
    name = os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", name)
    return int(numbered[1]) if numbered else _DESCRIPTORS.get(name)


def _write_stream(path: Path, parts: Iterable[bytes]) -> None:
    """Write to a stream. An open descriptor is reused, since reopening it would empty a file redirected with `>>`."""
    sys.stdout.flush()
    descriptor = _find_descriptor(path)
    with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
        stream.writelines(parts)


def write_plot(view: "AnalysisView", path: Path, yes: bool) -> None:
    from heeded.reports.analysis.results import render_analysis_svg

    if path.suffix.lower() != ".svg" and not is_stream(path):
        raise HeededError(f"The plot is an SVG, and {path} is not named as one. Give a name that ends in .svg.")
    write_outputs([(path, seal_markup(render_analysis_svg(view)))], yes, SHARED_MODE)
