"""Read the cells of an Excel or OpenDocument workbook.

A file of a few kilobytes can make the parser request more memory than exists, which aborts its process. So the parser
runs in a child process, with limits.
"""

import datetime
import io
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

import msgspec

from heeded.util.errors import HeededError

MAX_CELLS = 5_000_000
_MAX_MEMORY = 2 * 2**30
_MAX_SECONDS = 60
_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNREADABLE = 3


class WorkbookSheet(NamedTuple):
    title: str
    rows: list[list[str | float]]
    """The cells, starting at A1. A number stays a number, and any other value is text, as in a CSV file."""


def is_workbook(data: bytes) -> bool:
    return data.startswith(_SIGNATURES)


def read_workbook(data: bytes, name: str) -> list[WorkbookSheet]:
    """Read the visible sheets, in their order."""
    command = [sys.executable, "-P", "-m", __name__]
    status = None
    with suppress(subprocess.TimeoutExpired):
        child = subprocess.run(command, input=data, capture_output=True, timeout=_MAX_SECONDS, check=False)
        status = child.returncode
        if status == 0:
            return msgspec.msgpack.decode(child.stdout, type=list[WorkbookSheet])
    if status == _UNREADABLE:
        raise HeededError(
            f"{name} is no workbook, or is damaged or encrypted. Save it as .xlsx or CSV, with no password."
        )
    raise HeededError(
        f"{name} spans more than {MAX_CELLS:,} cells, or is too large to unpack. Save the table alone as CSV."
    )


def _convert_cell(value: object) -> str | float:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return float(value)
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else str(value)


def _parse_workbook(data: bytes) -> list[WorkbookSheet]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    workbook, sheets, cells = CalamineWorkbook.from_filelike(io.BytesIO(data)), [], 0
    for about in workbook.sheets_metadata:
        if about.typ != SheetTypeEnum.WorkSheet or about.visible != SheetVisibleEnum.Visible:
            continue
        sheet = workbook.get_sheet_by_name(about.name)
        last_row, last_column = sheet.end or (-1, -1)
        cells += (last_row + 1) * (last_column + 1)
        if cells > MAX_CELLS:
            raise MemoryError
        rows = [list(map(_convert_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
        # A label that is merged over several rows belongs to each of them.
        merged = None
        with suppress(CalamineError):  # The parser gives none for OpenDocument.
            merged = sheet.merged_cell_ranges
        for (top, left), (bottom, _) in merged or ():
            for row in rows[top + 1 : bottom + 1] if left <= last_column else ():
                row[left] = rows[top][left]
        sheets.append(WorkbookSheet(about.name, rows))
    return sheets


def _main() -> int:
    from python_calamine import CalamineError

    # Windows has no such limits, macOS has none for memory, and the user's own may be lower.
    with suppress(ImportError, ValueError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (_MAX_SECONDS, _MAX_SECONDS))
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    try:
        sys.stdout.buffer.write(msgspec.msgpack.encode(_parse_workbook(sys.stdin.buffer.read())))
    except (CalamineError, OSError) as error:
        return 1 if "limit exceeded" in str(error) else _UNREADABLE
    return 0


if __name__ == "__main__":
    sys.exit(_main())
