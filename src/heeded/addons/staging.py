"""Copies add-ons and settings within limits, and without credentials or history."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tomlkit
from msgspec import Struct

from heeded.addons.settings_copies import rewrite_settings_file
from heeded.util.walking import walk_folders

MAX_FILES = 50_000
MAX_BYTES = 2**30
MAX_DEPTH = 16
MAX_MOUNTS = 200
MIN_FILES_TO_MOUNT = 100
MIN_BYTES_TO_MOUNT = 4 * 2**20

_PRIVATE = re.compile(
    r"\.(?:env(?!\.(?:example|sample|template)).*|git|git-credentials|ssh|aws|gnupg|kube|netrc|npmrc|pypirc|\w*_history)"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)|.*\.(?:env|pem|key|p12|pfx|log)|history\.jsonl|heeded\.js|\.claude\.json"
    r"|(?:.*[._-])?(?:credentials?|creds|secrets?|tokens?|auth|cookies|api[_-]?keys?)\.(?:json|ya?ml|toml|txt|ini)"
    r"|\.(?:credentials?|secrets?|tokens?)(?:\..*)?|.*service[_-]account.*\.json|client_secret.*\.json",
    re.IGNORECASE,
)
_BARE_SECRET = re.compile(r"credentials?|secrets?|token|api[_-]?key", re.IGNORECASE)
_SETTINGS = re.compile(
    r"/(?:(?:\.?mcp|mcp-config|hooks|plugin|marketplace|gemini-extension|config|settings(?:\.local)?|opencode)\.jsonc?"
    r"|(?:config|agents/[^/]+)\.toml|hooks/[^/]+\.json)\Z"
)
_VAULTS = (".ssh", ".aws", ".gnupg", ".kube")
SECRET_PLACEHOLDER = "made-up"
PRIVATE_REASON = "it may hold credentials or history"
PACKAGE_FOLDERS = ("node_modules", ".venv", "venv")


class StagedMount(Struct, frozen=True):
    """A path on the host that is to be mounted read-only where the agent looks for it."""

    source: Path
    target: Path


class SkippedPath(Struct, frozen=True):
    path: Path
    reason: str


def is_private_path(path: str | Path) -> bool:
    """Return whether a path's name suggests credentials or history."""
    name = os.path.basename(path)
    return bool(_PRIVATE.fullmatch(name) or (_BARE_SECRET.fullmatch(name) and os.path.isfile(path)))


def is_settings_path(path: str | Path) -> bool:
    """Return whether a file has the name of a settings file, which may hold secrets."""
    return bool(_SETTINGS.search(str(path)))


def create_empty_repository(git_folder: Path) -> None:
    """Create an empty `.git` folder.

    Agents search upward to a repository's root, so a copy of that root has to look like one.
    """
    for name in ("objects", "refs"):
        (git_folder / name).mkdir(parents=True, exist_ok=True)
    (git_folder / "HEAD").write_text("ref: refs/heads/main\n", encoding="utf-8")


def serialize_settings(values: dict[str, Any], path: Path) -> str:
    """Format settings as TOML or JSON, according to the suffix of `path`."""
    return tomlkit.dumps(values) if path.suffix == ".toml" else json.dumps(values, indent=2, default=str) + "\n"


class HomeCopier:
    """Copies files into a fresh home. Targets are paths as the agent will see them, and links become plain copies."""

    def __init__(
        self, home: Path, fresh: Path, clean: Callable[[Any], Any], forbidden: Iterable[Path], mount: bool
    ) -> None:
        self.mounts: list[StagedMount] = []
        self.left_out: list[SkippedPath] = []
        self.altered: list[Path] = []
        """The paths whose copies differ from them, or are missing."""
        self._home, self._fresh, self._clean, self._may_mount = home, fresh, clean, mount
        self._forbidden = [Path(os.path.realpath(path)) for path in forbidden]
        self._files = self._bytes = 0

    def to_fresh_path(self, target: Path) -> Path:
        return self._fresh / target.relative_to(self._home)

    def copy(self, source: Path, target: Path, above: tuple[str, ...] = ()) -> None:
        """Copy a file or a folder. `above` holds the real paths of the folders on the way to it."""
        is_followed = not above or source.is_symlink()
        real = os.path.realpath(source) if is_followed else os.path.join(above[-1], source.name)
        is_folder = os.path.isdir(real)
        if not is_folder and not os.path.isfile(real):
            return
        if is_private_path(source) or (is_followed and self.leads_to_private(real)):
            self._skip(source, PRIVATE_REASON)
            return
        if real in above or len(above) > MAX_DEPTH:
            self._skip(source, "it is a loop of links, or nested too deeply")
            return
        try:
            if is_folder:
                self._copy_folder(source, real, target, above)
            elif is_settings_path(source):
                self._write_settings(source, target, self._clean)
            else:
                self._copy_file(source, real, target)
        except OSError as error:
            self._skip(source, error.strerror or "it cannot be read")

    def leads_to_private(self, real: str) -> bool:
        """Return whether a resolved path is private, lies in a private folder, or holds the home or a history."""
        path = Path(real)
        return (
            is_private_path(real)
            or any(part in _VAULTS for part in path.parts)
            or any(one.is_relative_to(path) for one in (*self._forbidden, self._home.resolve()))
            or any(path.is_relative_to(one) for one in self._forbidden)
        )

    def _write_settings(self, source: Path, target: Path, clean: Callable[[Any], Any]) -> None:
        copy = self.to_fresh_path(target)
        copy.parent.mkdir(parents=True, exist_ok=True)
        data = rewrite_settings_file(source, clean)
        copy.write_bytes(data)
        self.altered += [source] if data != source.read_bytes() else []

    def _copy_folder(self, source: Path, real: str, target: Path, above: tuple[str, ...]) -> None:
        # The top folder stays writable: agents unpack their own skills there.
        is_bulky = source.name in PACKAGE_FOLDERS or (
            above and (_count_mountable_files(real) or 0) >= MIN_FILES_TO_MOUNT
        )
        if is_bulky and self._try_mount(real, target):
            return
        if self._files > MAX_FILES:
            self._skip(source, f"the set-up has more than {MAX_FILES:,} files")
            return
        self._files += 1
        self.to_fresh_path(target).mkdir(parents=True, exist_ok=True)
        for name in sorted(os.listdir(real)):
            if name != "__pycache__" and not (name.endswith(".jsonl") and source.name in ("hooks", "logs")):
                self.copy(source / name, target / name, (*above, real))
            else:
                self.altered.append(source / name)

    def _copy_file(self, source: Path, real: str, target: Path) -> None:
        status, copy = os.stat(real), self.to_fresh_path(target)
        if status.st_size >= MIN_BYTES_TO_MOUNT and self._try_mount(real, target):
            return
        if self._files > MAX_FILES or self._bytes + status.st_size > MAX_BYTES:
            self._skip(source, f"the set-up has more than {MAX_FILES:,} files or {MAX_BYTES // 2**30} GiB")
            return
        self._files, self._bytes = self._files + 1, self._bytes + status.st_size
        os.makedirs(copy.parent, exist_ok=True)
        shutil.copyfile(real, copy)
        # The copy belongs to this user, so its owner may run it only if this user may run the original.
        os.chmod(copy, status.st_mode & 0o677 | (0o700 if os.access(real, os.X_OK) else 0o600))

    def _try_mount(self, real: str, target: Path) -> bool:
        if not self._may_mount or len(self.mounts) >= MAX_MOUNTS:
            return False
        self.mounts.append(StagedMount(Path(real), target))
        return True

    def _skip(self, path: Path, reason: str) -> None:
        self.left_out.append(SkippedPath(path, reason))
        self.altered.append(path)


def _count_mountable_files(top: str) -> int | None:
    """Count the files in a folder, or return None if something in it must not be mounted unchanged."""
    total = 0
    for folder in walk_folders(top, strict=True):
        for entry in folder.entries:
            is_unsafe = entry.is_symlink() or is_private_path(entry.path) or is_settings_path(entry.path)
            if is_unsafe or folder.depth > MAX_DEPTH:
                return None
        folder.subfolders = [entry for entry in folder.subfolders if entry.name not in PACKAGE_FOLDERS]
        total += len(folder.entries) - len(folder.subfolders)
    return total
