"""Finding the program behind a name, and pinning it by digest and version."""

import hashlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from heeded.evidence.bounded import file_digest
from heeded.evidence.errors import HeededError
from heeded.evidence.whole_files import replace_whole
from heeded.sandbox import packages, shims
from heeded.sandbox.backend import Executable

CACHE = "executables.cache"
_MOST_ENTRIES = 200
_WRITING = threading.Lock()


class NotInstalled(HeededError):
    """No file of that name is on `PATH`."""


def find_executable(name: str, variables: Mapping[str, str], data: Path | None = None) -> Executable:
    """`name` may be a path. Digests are remembered in `data`."""
    found = list(shims.candidates(name, variables))
    if not found:
        raise NotInstalled(f"{name} is not installed, or not on PATH. Install it, then try again.")
    path = next(filter(None, (shims.behind(candidate, variables) for candidate in found)), None)
    if path is None:
        raise HeededError(f"{found[0]} is a wrapper, and what it runs is unclear. Put the program itself on PATH.")
    try:
        digest = _pinned(path, data)
    except OSError as error:
        raise HeededError(f"Cannot read {error.filename}: {error.strerror}. Install {name} again.") from None
    return Executable(name=Path(name).name, found=found[0], path=path, digest=digest, root=_root(path))


def with_interpreter(program: Executable, variables: Mapping[str, str], data: Path | None = None) -> list[Executable]:
    """The program, and what its first line looks up on `PATH`."""
    name = shims.interpreter(program.path)
    return [program, find_executable(name, variables, data)] if name and os.sep not in name else [program]


def remembered(data: Path | None, what: str, path: Path, compute: Callable[[], str | None]) -> str | None:
    """A costly fact about a file, kept for as long as the file stays the same one."""
    if data is None:
        return compute()
    key = f"{what} {_identity(path)}"
    if (value := _entries(data).get(key)) is None and (value := compute()) is not None:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _WRITING:
            entries = dict([*_entries(data).items(), (key, value)][-_MOST_ENTRIES:])
            replace_whole(data / CACHE, [msgspec.json.encode(entries)])
    return value


def _entries(data: Path) -> dict[str, str]:
    try:
        return msgspec.json.decode((data / CACHE).read_bytes(), type=dict[str, str])
    except (OSError, ValueError, msgspec.DecodeError):
        return {}


def _identity(path: str | Path) -> str:
    stat = os.stat(path)
    return f"{stat.st_dev} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _pinned(path: Path, data: Path | None) -> str:
    """An npm package's command may be a loader of a few lines, so all that it can load is covered."""
    if (package := packages.package_of(path)) is None:
        return remembered(data, "sha256", path, lambda: file_digest(path)) or ""
    files = [(name, file, _identity(file)) for name, file in packages.files_of(package)]
    state = hashlib.sha256(ascii(files).encode()).hexdigest()
    return remembered(data, f"package {state}", path, lambda: _digest_of_all(files)) or ""


def _digest_of_all(files: Sequence[tuple[str, str, str]]) -> str:
    distinct = {identity: file for _, file, identity in files}  # Installers make hard links to large files.
    with ThreadPoolExecutor(4) as pool:
        digests = dict(zip(distinct, pool.map(file_digest, distinct.values()), strict=True))
    listing = "".join(f"{digests[identity]} {name}\0" for name, _, identity in files)
    return hashlib.sha256(os.fsencode(listing)).hexdigest()


def _root(path: Path) -> Path:
    """An npm package finds its native part among its neighbours, and a Python or conda program its libraries."""
    if around := [folder for folder in path.parents if folder.name == "node_modules"]:
        return around[-1]
    prefix = path.parent.parent
    is_python = path.name.startswith("python") and (prefix / "lib" / path.name / "os.py").exists()
    return prefix if is_python or (prefix / "conda-meta").is_dir() else path
