"""The folder where hooks and the OTLP receiver leave their input until a scan stores it.

A hook's file is `hooks/AGENT/NAME.SIZE`: one line with the event's name and the attempt token, then the payload. It is
complete once it has that size. The receiver's file is `otlp/NAME.KIND.json` or `.pb`, and its name starts with a dot
until it is complete.

Beside an agent's payloads, `.used` has one byte for each unit of space that they take, and `.dropped` one byte for each
payload that was lost. A hook that drops one also creates an empty file, `overflow`, which makes a scan recount the
units.

The spool has no format version, and installed hooks outlive an upgrade, so these forms may only be added to.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from heeded.util.atomic_writes import open_private
from heeded.util.digests import hash_token
from heeded.util.walking import walk_folders

ATTEMPT_VARIABLE = "HEEDED_ATTEMPT"
LIMITS = {"units": 16_384, "unit_bytes": 4096, "payload_bytes": 4 * 2**20}
"""The spool's limits for each agent.

A payload takes at least one unit, so the units limit both the count and the size.
"""

_WRITING_SECONDS, _WRITING_SECONDS_AT_REMOVAL = 60, 1


class SpooledFile(NamedTuple):
    time: float
    path: str
    size: int

    @property
    def is_incomplete(self) -> bool:
        promised = self.path.rpartition(".")[2]
        return promised.isdecimal() and self.size < int(promised)

    @property
    def is_overflow(self) -> bool:
        return os.path.basename(self.path) == "overflow"


class SpooledPayload(NamedTuple):
    agent: str
    event: str | None
    attempt: str | None
    body: bytes


class SpoolBacklog(NamedTuple):
    """An agent's payloads that wait for a scan, and those that were lost since its hook was installed."""

    waiting: int
    dropped: int
    last_drop: float | None


def get_hook_folder(data: Path, agent: str) -> Path:
    return data / "spool/hooks" / agent


def get_otlp_folder(data: Path) -> Path:
    return data / "spool/otlp"


def list_waiting_files(data: Path) -> list[SpooledFile]:
    """List the spooled files, oldest first.

    An incomplete file is listed once it is a minute old, so that it gets deleted.
    """
    settled = time.time() - _WRITING_SECONDS
    return sorted(file for file in _list_files(data / "spool") if not file.is_incomplete or file.time < settled)


def delete_partial_files(data: Path) -> None:
    """Delete the half-written files of a killed hook or server, since it is unknown whose history they hold."""
    drafts = list(get_otlp_folder(data).glob(".*"))
    if drafts or any(file.is_incomplete for file in _list_files(data / "spool")):
        began = time.time()
        time.sleep(_WRITING_SECONDS_AT_REMOVAL)  # One that is being written is whole by then.
        for draft in drafts:
            draft.unlink(missing_ok=True)
        for file in _list_files(data / "spool"):
            if file.is_incomplete and file.time < began:
                count_as_lost(file)
                os.unlink(file.path)


def _list_files(root: Path) -> list[SpooledFile]:
    found = []
    for folder in walk_folders(root):
        for entry in folder.entries:
            if not entry.name.startswith(".") and not entry.is_dir():
                with suppress(FileNotFoundError):  # Another scan has just taken it.
                    stat = entry.stat()
                    found.append(SpooledFile(stat.st_mtime, entry.path, stat.st_size))
    return found


def is_otlp(path: str) -> bool:
    return Path(path).parent.name == "otlp"


def read_spooled_payload(path: str) -> SpooledPayload:
    header, _, body = Path(path).read_bytes().partition(b"\n")
    event, _, token = header.decode(errors="replace").partition(" ")
    return SpooledPayload(Path(path).parent.name, event or None, hash_token(token) if token.strip() else None, body)


def count_as_lost(file: SpooledFile) -> None:
    with open(Path(file.path).with_name(".dropped"), "ab", opener=open_private) as tally:
        tally.write(b" ")


def recount_used_units(folder: Path) -> None:
    """Reset an agent's `.used` counter to the space that its remaining files take."""
    with suppress(FileNotFoundError):
        os.truncate(folder / ".used", sum(-(-file.size // LIMITS["unit_bytes"]) for file in _list_files(folder)))


def measure_backlog(data: Path, agent: str) -> SpoolBacklog:
    folder = get_hook_folder(data, agent)
    count = sum(not file.is_overflow for file in _list_files(folder))
    try:
        tally = (folder / ".dropped").stat()
    except FileNotFoundError:
        return SpoolBacklog(count, 0, None)
    return SpoolBacklog(count, tally.st_size, tally.st_mtime)


def reset_drop_count(data: Path, agent: str) -> None:
    (get_hook_folder(data, agent) / ".dropped").unlink(missing_ok=True)
