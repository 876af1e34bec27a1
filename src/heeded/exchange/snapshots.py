"""A snapshot on disk: files of JSON Lines and a manifest of their digests. It is written once, whole or not at all."""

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

from heeded.evidence.bounded import file_digest, read_bytes
from heeded.evidence.errors import HeededError, PastLimit
from heeded.evidence.formats import SNAPSHOT_FORMAT, check_format, read_format
from heeded.evidence.whole_files import sync
from heeded.store.queries import Filters
from heeded.store.scans import ScanRecord

_MOST_MANIFEST_BYTES = 16 * 2**20
MANIFEST = "manifest.json"


class Part(Struct):
    sha256: str
    records: int


class LeftOut(Struct):
    agent: str
    session: str
    reason: str


class Manifest(Struct, kw_only=True):
    """`digest` covers the files alone, so the same dataset has the same digest whenever it is frozen."""

    format: Literal["heeded-snapshot-1"] = "heeded-snapshot-1"
    digest: str = ""
    created: datetime
    heeded: str
    rules: int
    filters: Filters
    files: dict[str, Part] = {}
    left_out: list[LeftOut]
    scan: ScanRecord | None


def check_free(folder: Path) -> None:
    if os.path.lexists(folder) and (folder.is_symlink() or not folder.is_dir() or any(folder.iterdir())):
        raise HeededError(f"{folder} already exists, and a snapshot is never rewritten. Name another folder.")


def write_snapshot(folder: Path, manifest: Manifest, files: Mapping[str, Iterable[object]]) -> None:
    """Fills in the manifest's digests."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".snapshot-", dir=folder.parent))
    try:
        for name, records in files.items():
            manifest.files[name] = _write(draft / name, map(msgspec.json.encode, records))
        manifest.digest = _digest_of(manifest.files)
        _write(draft / MANIFEST, [msgspec.json.format(msgspec.json.encode(manifest))])
        sync(draft)
        check_free(folder)
        if folder.exists():
            folder.rmdir()
        draft.rename(folder)
        sync(folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write(path: Path, lines: Iterable[bytes]) -> Part:
    digest, count = hashlib.sha256(), 0
    with path.open("wb") as file:
        for line in lines:
            file.write(line + b"\n")
            digest.update(line + b"\n")
            count += 1
        file.flush()
        os.fsync(file.fileno())
    path.chmod(0o400)
    return Part(digest.hexdigest(), count)


def _digest_of(files: Mapping[str, Part]) -> str:
    """That of the output of `sha256sum *.jsonl`."""
    listing = "".join(f"{files[name].sha256}  {name}\n" for name in sorted(files))
    return hashlib.sha256(listing.encode()).hexdigest()


def verify_snapshot(folder: Path) -> tuple[Manifest, list[str]]:
    """The manifest, and each way in which the folder departs from it."""
    try:
        data = read_bytes(folder / MANIFEST, _MOST_MANIFEST_BYTES)
        check_format(folder, read_format(data), SNAPSHOT_FORMAT)
        manifest = msgspec.json.decode(data, type=Manifest)
    except PastLimit as error:
        raise HeededError(f"{error}. Name a folder that heeded snapshot wrote.") from error
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise HeededError(f"{folder} has no readable {MANIFEST}. Name a folder that heeded snapshot wrote.") from error
    present = {path.name: path for path in folder.iterdir() if path.name != MANIFEST and path.name[0] != "."}
    faults = [f"{name} was added." for name in sorted(present.keys() - manifest.files.keys())]
    for name, part in manifest.files.items():
        if name not in present or not present[name].is_file():
            faults.append(f"{name} is missing.")
        elif file_digest(present[name], None) != part.sha256:
            faults.append(f"{name} was changed.")
    if manifest.digest != _digest_of(manifest.files):
        faults.append(f"{MANIFEST} was changed.")
    return manifest, faults
