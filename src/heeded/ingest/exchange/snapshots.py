"""Write and verify snapshots: JSON Lines files with a manifest of their digests.

A snapshot is written once, atomically.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from heeded.document import Document
from heeded.store.queries import HistoryFilters
from heeded.store.scan_log import ScanRecord
from heeded.util.atomic_writes import sync_to_disk
from heeded.util.bounded_reads import hash_file, read_bytes
from heeded.util.errors import HeededError, SizeLimitError
from heeded.util.formats import SNAPSHOT_FORMAT, check_format, read_format
from heeded.util.text import pluralize

_MAX_MANIFEST_BYTES = 16 * 2**20
_MAX_CHANGING_LISTED = 20
MANIFEST = "manifest.json"


class SnapshotFile(Struct):
    sha256: str
    records: int


class OmittedSession(Struct):
    agent: str
    session: str
    reason: str


class SnapshotManifest(Struct, kw_only=True):
    """The manifest of a snapshot. `digest` covers only the files, so the same data always has the same digest."""

    format: Literal["heeded-snapshot-1"] = "heeded-snapshot-1"
    digest: str = ""
    created: datetime
    heeded: str
    rules: int
    filters: HistoryFilters
    files: dict[str, SnapshotFile] = {}
    left_out: list[OmittedSession]
    scan: ScanRecord | None


def check_folder_unused(folder: Path) -> None:
    if os.path.lexists(folder) and (folder.is_symlink() or not folder.is_dir() or any(folder.iterdir())):
        raise HeededError(f"{folder} already exists, and a snapshot is never rewritten. Name another folder.")


def write_snapshot(folder: Path, manifest: SnapshotManifest, files: Mapping[str, Iterable[object]]) -> None:
    """Write the files and the manifest to a new folder, filling in the manifest's digests."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".snapshot-", dir=folder.parent))
    try:
        for name, records in files.items():
            manifest.files[name] = _write_lines(draft / name, map(msgspec.json.encode, records))
        manifest.digest = _digest_file_list(manifest.files)
        _write_lines(draft / MANIFEST, [msgspec.json.format(msgspec.json.encode(manifest))])
        sync_to_disk(draft)
        check_folder_unused(folder)
        if folder.exists():
            folder.rmdir()
        draft.rename(folder)
        sync_to_disk(folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write_lines(path: Path, lines: Iterable[bytes]) -> SnapshotFile:
    digest, count = hashlib.sha256(), 0
    with path.open("wb") as file:
        for line in lines:
            file.write(line + b"\n")
            digest.update(line + b"\n")
            count += 1
        file.flush()
        os.fsync(file.fileno())
    path.chmod(0o400)
    return SnapshotFile(digest.hexdigest(), count)


def _digest_file_list(files: Mapping[str, SnapshotFile]) -> str:
    """Return the digest of what `sha256sum *.jsonl` would print."""
    listing = "".join(f"{files[name].sha256}  {name}\n" for name in sorted(files))
    return hashlib.sha256(listing.encode()).hexdigest()


def verify_snapshot(folder: Path) -> tuple[SnapshotManifest, list[str]]:
    """Return the manifest, and a message for each way in which the folder differs from it."""
    try:
        data = read_bytes(folder / MANIFEST, _MAX_MANIFEST_BYTES)
        check_format(folder, read_format(data), SNAPSHOT_FORMAT)
        manifest = msgspec.json.decode(data, type=SnapshotManifest)
    except SizeLimitError as error:
        raise HeededError(f"{error}. Name a folder that heeded snapshot wrote.") from error
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise HeededError(f"{folder} has no readable {MANIFEST}. Name a folder that heeded snapshot wrote.") from error
    present = {path.name: path for path in folder.iterdir() if path.name != MANIFEST and path.name[0] != "."}
    problems = [f"{name} was added." for name in sorted(present.keys() - manifest.files.keys())]
    for name, part in manifest.files.items():
        if name not in present or not present[name].is_file():
            problems.append(f"{name} is missing.")
        elif hash_file(present[name], None) != part.sha256:
            problems.append(f"{name} was changed.")
    if manifest.digest != _digest_file_list(manifest.files):
        problems.append(f"{MANIFEST} was changed.")
    return manifest, problems


def build_snapshot_document(
    folder: Path, manifest: SnapshotManifest | None, changing: list[OmittedSession]
) -> Document:
    document = Document()
    if manifest:
        counts = [pluralize(manifest.files[f"{noun}s.jsonl"].records, noun) for noun in ("session", "run", "outcome")]
        document.add_line(f"Froze {counts[0]}, {counts[1]} and {counts[2]} in {folder}")
        document.add_line(("digest ", "muted"), manifest.digest, indent=2)
    if changing:
        opening = "Left out" if manifest else "Nothing was frozen, because of"
        document.add_line(f"{opening} {pluralize(len(changing), 'changing session')}:")
        document.add_table(
            [[each.agent, each.session, each.reason] for each in changing[:_MAX_CHANGING_LISTED]], shrink=2
        )
    if not manifest:
        document.add_line("Try again when the agents have finished, or add --leave-out-changing")
    return document


def build_verification_document(manifest: SnapshotManifest, problems: list[str]) -> Document:
    document = Document()
    document.add_line("It does not match its manifest." if problems else f"Intact, with digest {manifest.digest}")
    for problem in problems:
        document.add_line(problem, indent=2)
    return document
