"""Find the real program behind a name on `PATH`, and pin it by digest and version.

What is on `PATH` may be a link, a shell wrapper or a version manager's shim, which are resolved to the program itself.
A program from an npm package is pinned together with every file that it may load.
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from heeded.sandbox.backend import PinnedExecutable
from heeded.store.data_folder import EXECUTABLE_CACHE
from heeded.util.atomic_writes import replace_atomically
from heeded.util.bounded_reads import hash_file
from heeded.util.errors import HeededError
from heeded.util.walking import walk_folders


class _NpmManifest(Struct, rename="camel"):
    version: str | None = None
    bin: str | dict[str, str] = {}
    dependencies: dict[str, Any] = {}
    optional_dependencies: dict[str, Any] = {}


def find_npm_package(path: Path) -> Path | None:
    """Return the folder of the npm package that contains `path`, if any."""
    for folder in path.parents:
        above = folder.parent.parent if folder.parent.name.startswith("@") else folder.parent
        if above.name == "node_modules":
            return folder if os.path.isfile(folder / "package.json") else None
    return None


def read_npm_version(path: Path) -> str | None:
    """Return the npm package's version if `path` is one of its commands.

    Any other program in it has its own version.
    """
    package = find_npm_package(path)
    if package is None:
        return None
    manifest = _read_npm_manifest(package)
    commands = [manifest.bin] if isinstance(manifest.bin, str) else manifest.bin.values()
    return manifest.version if any(Path(os.path.normpath(package / file)) == path for file in commands) else None


def iter_npm_files(package: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and path of each file in a package and its installed dependencies.

    The names do not depend on where npm installed the packages.
    """
    found = [("", package)]
    for name, folder in found:
        for inner in walk_folders(folder):
            inner.subfolders = [entry for entry in inner.subfolders if entry.name != "node_modules"]
            yield from ((f"{name}/{inner.prefix}{entry.name}", entry.path) for entry in inner.list_files())
        manifest = _read_npm_manifest(folder)
        for needed in sorted(manifest.dependencies | manifest.optional_dependencies):
            places = (above / "node_modules" / needed for above in (folder, *folder.parents))
            place = next((place.resolve() for place in places if os.path.isfile(place / "package.json")), None)
            if place and all(place != other for _, other in found):
                found.append((needed, place))


def _read_npm_manifest(package: Path) -> _NpmManifest:
    try:
        return msgspec.json.decode((package / "package.json").read_bytes(), type=_NpmManifest)
    except (OSError, ValueError, msgspec.DecodeError):
        return _NpmManifest()


_MANAGERS = ("asdf", "mise", "rtx", "volta", "nodenv", "pyenv", "rbenv", "goenv", "jenv", "plenv", "proto")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_MAX_WRAPPER_DEPTH = 8
_HEAD_BYTES = 2**14
_ALL_ARGUMENTS = re.compile(r'"?\$\{?[@*]\}?"?')
_OWN_FOLDER = re.compile(r"\$\(.*dirname.*(?:\$0|BASH_SOURCE).*\)|\$\{0%/\*\}")
_ASSIGNMENT = re.compile(r"^(?:export +)?(\w+)=(.*)$", re.MULTILINE)
_PLAIN_EXPORT = re.compile(r'^export (\w+)="?([^"$`\n]+)"?$', re.MULTILINE)
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


def is_executable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def iter_path_matches(name: str, variables: Mapping[str, str]) -> Iterator[Path]:
    """Yield each executable called `name` on `PATH`.

    Relative entries are skipped, so a project cannot supply the program.
    """
    folders = [folder for folder in variables.get("PATH", os.defpath).split(os.pathsep) if os.path.isabs(folder)]
    for path in [Path(name).absolute()] if os.sep in name else [Path(folder, name) for folder in folders]:
        if is_executable(path):
            yield path


def read_interpreter(path: Path) -> str | None:
    """Return the interpreter in a script's `#!` line: a name to look up, or a path."""
    first = _read_head(path).partition("\n")[0]
    words = first[2:].split() if first.startswith("#!") else []
    if words and Path(words[0]).name == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    return words[0] if words else None


def resolve_wrappers(found: Path, variables: Mapping[str, str]) -> Path | None:
    """Follow links, shell wrappers and shims to the real program, without running any wrapper.

    Return None if it is unclear.
    """
    path: Path | None = found
    for _ in range(_MAX_WRAPPER_DEPTH):
        if path is None:
            break
        real = path.resolve()
        manager = _find_manager(path, found.name)
        if manager:
            path = _query_manager(manager, found, variables)
        elif Path(read_interpreter(real) or "").name in _SHELLS and (line := _find_forwarding_command(real)):
            path = _find_wrapped_program(line, real, variables)
        else:
            return real
    return None


class ShimResolver:
    """Resolves the shims of version managers by querying each manager in the folder `project`."""

    def __init__(self, variables: Mapping[str, str], project: Path | None = None) -> None:
        self._variables, self._project = variables, project
        self._answers: dict[tuple[Path, ...], Path | None] = {}
        self._installed = cache(_list_installed)

    def find_program(self, found: Path) -> Path | None:
        """Return the program that a shim starts, or None if that is unknown.

        A file that is not a shim is returned as it is.
        """
        manager, real = _find_manager(found, found.name), found.resolve()
        is_shim = found.parent.name == "shims" and found.name not in _MANAGERS
        if manager is None and is_shim:
            line = _find_forwarding_command(real)
            starts = _find_wrapped_program(line, real, self._variables) if line else None
            manager = _find_manager(starts, found.name) if starts else None
        if manager is None:
            return None if is_shim else found
        # Asking is slow, so tools that are in the same versions share an answer.
        versions = self._find_versions(found)
        known = self._answers.get(versions)
        if versions and versions in self._answers and (known is None or known.parent in versions):
            return known and known.with_name(found.name)
        # A shim tells its manager where the versions are.
        exported = dict(_PLAIN_EXPORT.findall(_read_head(real))) if is_shim else {}
        answer = _query_manager(manager, found, {**self._variables, **exported}, self._project)
        self._answers[versions] = None if answer == found else answer
        return self._answers[versions]

    def belongs_to_unused_version(self, found: Path) -> bool:
        """Return whether a shim belongs only to versions that are not in use, like `python2` under pyenv."""
        own = self._find_versions(found)
        families = {folder.parents[1] for folder in own}
        others = [each for each in self._installed(found.parents[1]) if each.parents[1] in families and each not in own]
        shared = sorted(set.intersection(*(set(os.listdir(each)) for each in (*own, *others)))) if others else []
        return any(self.find_program(found.with_name(name)) for name in shared[:3])

    def _find_versions(self, found: Path) -> tuple[Path, ...]:
        return tuple(folder for folder in self._installed(found.parent.parent) if os.path.isfile(folder / found.name))


def _list_installed(root: Path) -> list[Path]:
    return [*root.glob("versions/*/bin"), *root.glob("installs/*/*/bin")]


def _find_manager(path: Path, name: str) -> Path | None:
    """Return the version manager that `path` is, when it is started under `name`."""
    real, rustup = path.resolve(), path.with_name("rustup")
    if name != rustup.name and os.path.exists(rustup) and os.path.exists(real) and rustup.samefile(real):
        return rustup
    manager = real.name.removesuffix("-shim")
    if manager not in _MANAGERS or manager == name:
        return None
    return path if path.name == manager else real.with_name(manager)


def _read_head(path: Path) -> str:
    with suppress(OSError), path.open("rb") as stream:
        return os.fsdecode(stream.read(_HEAD_BYTES))
    return ""


def _query_manager(manager: Path, found: Path, variables: Mapping[str, str], folder: Path | None = None) -> Path | None:
    with suppress(OSError, subprocess.SubprocessError):
        argv = [str(manager), "which", found.name]
        offline = {**variables, "RUSTUP_AUTO_INSTALL": "0"}
        done = subprocess.run(argv, env=offline, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
        answer = os.fsdecode(done.stdout.strip())
        if os.path.isfile(answer):
            return Path(answer)
    return None


def _find_forwarding_command(script: Path) -> str | None:
    """Return the script's last command that receives all of its arguments, cut off before those arguments."""
    lines = _read_head(script).replace("\\\n", " ").splitlines()
    passing = [line for line in lines if _ALL_ARGUMENTS.search(line) and not line.lstrip().startswith("#")]
    return _ALL_ARGUMENTS.split(passing[-1])[0] if passing else None


def _find_wrapped_program(line: str, script: Path, variables: Mapping[str, str]) -> Path | None:
    """Return the program that a wrapper's command line starts, or None if that is unclear."""
    known = dict(variables)

    def expand_words(text: str) -> list[str]:
        try:
            words = shlex.split(_OWN_FOLDER.sub(lambda match: "${0}" + "/.." * match[0].count("/.."), text))
        except ValueError:
            return []
        values = {**known, "0": str(script.parent)}
        homed = (re.sub(r"^~(?=/)", "$HOME", word) for word in words)
        return [_VARIABLE.sub(lambda match: values.get(match[1], match[0]), word) for word in homed]

    for name, value in _ASSIGNMENT.findall(_read_head(script)):
        known[name] = next(iter(expand_words(value)), "")
    words = [
        word for word in expand_words(line) if word not in ("exec", "env", "command") and not re.match(r"\w+=", word)
    ]
    if words and words[0] in _MANAGERS:
        words[0] = shutil.which(words[0], path=known.get("PATH")) or words[0]
    # In `node cli.js --config settings.json`, the program is the last file that could be run.
    for index in reversed(range(len(words))):
        file = Path(words[index])
        if file.is_absolute() and os.path.isfile(file) and (os.access(file, os.X_OK) or read_interpreter(file)):
            # In `/usr/bin/npx tool` or `/usr/bin/node $UNKNOWN`, the file only starts the program.
            only_options = all(word.startswith("-") for word in words[index + 1 :])
            return file if only_options or file.name in (script.name, *_MANAGERS) else None
    return None


_MAX_CACHE_ENTRIES = 200
_CACHE_LOCK = threading.Lock()


class NotInstalledError(HeededError):
    """No file of that name is on `PATH`."""


def find_executable(
    name: str, variables: Mapping[str, str], data: Path | None = None, *, pin: bool = True
) -> PinnedExecutable:
    """Find the real program behind `name`, which may be a path, and compute its digest.

    Digests are cached in `data`. Without `pin` the digest is empty, which spares reading the whole program.
    """
    found = list(iter_path_matches(name, variables))
    if not found:
        raise NotInstalledError(f"{name} is not installed, or not on PATH. Install it, then try again.")
    path = next(filter(None, (resolve_wrappers(candidate, variables) for candidate in found)), None)
    if path is None:
        raise HeededError(f"{found[0]} is a wrapper, and what it runs is unclear. Put the program itself on PATH.")
    try:
        digest = _digest_program(path, data) if pin else ""
    except OSError as error:
        raise HeededError(f"Cannot read {error.filename}: {error.strerror}. Install {name} again.") from None
    return PinnedExecutable(name=Path(name).name, found=found[0], path=path, digest=digest, root=_find_mount_root(path))


def add_interpreter(
    program: PinnedExecutable, variables: Mapping[str, str], data: Path | None = None, *, pin: bool = True
) -> list[PinnedExecutable]:
    """Return the program, followed by its interpreter if its `#!` line looks one up on `PATH`."""
    name = read_interpreter(program.path)
    return [program, find_executable(name, variables, data, pin=pin)] if name and os.sep not in name else [program]


def compute_cached(data: Path | None, what: str, path: Path, compute: Callable[[], str | None]) -> str | None:
    """Compute a costly fact about a file, and cache it in `data` for as long as the file is unchanged."""
    if data is None:
        return compute()
    key = f"{what} {_fingerprint_file(path)}"
    value = _load_cache(data).get(key)
    if value is None and (value := compute()) is not None:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _CACHE_LOCK:
            entries = dict([*_load_cache(data).items(), (key, value)][-_MAX_CACHE_ENTRIES:])
            replace_atomically(data / EXECUTABLE_CACHE, msgspec.json.encode(entries))
    return value


def _load_cache(data: Path) -> dict[str, str]:
    try:
        return msgspec.json.decode((data / EXECUTABLE_CACHE).read_bytes(), type=dict[str, str])
    except (OSError, ValueError, msgspec.DecodeError):
        return {}


def _fingerprint_file(path: str | Path) -> str:
    stat = os.stat(path)
    return f"{stat.st_dev} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _digest_program(path: Path, data: Path | None) -> str:
    """Return a program's digest.

    An npm command may be only a small loader, so every file that it can load is included.
    """
    package = find_npm_package(path)
    if package is None:
        return compute_cached(data, "sha256", path, lambda: hash_file(path)) or ""
    files = [(name, file, _fingerprint_file(file)) for name, file in iter_npm_files(package)]
    state = hashlib.sha256(ascii(files).encode()).hexdigest()
    return compute_cached(data, f"package {state}", path, lambda: _digest_files(files)) or ""


def _digest_files(files: Sequence[tuple[str, str, str]]) -> str:
    distinct = {identity: file for _, file, identity in files}  # Installers make hard links to large files.
    with ThreadPoolExecutor(4) as pool:
        digests = dict(zip(distinct, pool.map(hash_file, distinct.values()), strict=True))
    listing = "".join(f"{digests[identity]} {name}\0" for name, _, identity in files)
    return hashlib.sha256(os.fsencode(listing)).hexdigest()


def _find_mount_root(path: Path) -> Path:
    """Return what must be mounted for a program to run.

    An npm package finds its native binary in a neighbouring package, and a Python or conda program needs the libraries
    in its prefix.
    """
    around = [folder for folder in path.parents if folder.name == "node_modules"]
    if around:
        return around[-1]
    prefix = path.parent.parent
    is_python = path.name.startswith("python") and (prefix / "lib" / path.name / "os.py").exists()
    return prefix if is_python or (prefix / "conda-meta").is_dir() else path
