"""A folder that holds copies of the user's files, each at its full path, and in which links are still links.

Each link is relative, so it leads to the copy of its target both in the sandbox and in that folder.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from heeded.addons.staging import PACKAGE_FOLDERS, PRIVATE_REASON, HomeCopier, is_private_path, is_settings_path
from heeded.agents.environment import UserEnvironment
from heeded.sandbox import filesystem
from heeded.sandbox.backend import SandboxMount
from heeded.util.walking import list_tree, walk_folders

_MAX_LINKS = 40
_SANDBOX_FOLDERS = frozenset(map(Path, ("/", "/etc", "/opt", "/run", "/tmp", "/var", "/var/tmp")))
"""The sandbox has things of its own in these, so only their entries can be mounted."""
_KERNEL_FOLDERS = (Path("/dev"), Path("/proc"), Path("/sys"))


def find_shown_folder(environment: UserEnvironment) -> Path | None:
    """Return the folder that a probe shows whole: the repository, or else the project. It never holds the home."""
    folders = (environment.list_repository_folders()[-1], environment.project)
    return next((folder for folder in folders if not environment.home.is_relative_to(folder)), None)


class SetupMirror(HomeCopier):
    """Copies files to their own paths below `top`. It skips what the sandbox shows anyway, and replaces no copy."""

    def __init__(
        self,
        top: Path,
        environment: UserEnvironment,
        clean: Callable[[Any], Any],
        forbidden: Iterable[Path],
        mount: bool,
    ) -> None:
        super().__init__(environment.home, top, clean, [*forbidden, top], mount)
        self._real_home, self.shown = environment.home.resolve(), find_shown_folder(environment)
        self._visited: set[Path] = set()
        self.to_fresh_path(environment.home).mkdir(parents=True, exist_ok=True)

    def to_fresh_path(self, target: Path) -> Path:
        return self._fresh / target.relative_to("/")

    def resolve(self, path: str | Path) -> Path:
        """Resolve a path as the sandbox will, where the home is no link."""
        real = Path(os.path.realpath(path))
        is_in_home = real.is_relative_to(self._real_home) and not self.is_shown(real)
        return self._home / real.relative_to(self._real_home) if is_in_home else real

    def is_shown(self, path: Path) -> bool:
        """Return whether the sandbox shows this resolved path without a copy."""
        return self._is_in_project(path) or filesystem.is_always_mounted(path)

    def is_copy(self, path: Path) -> bool:
        """Return whether a path below the top exists, and is no link to one of the system's own files."""
        return os.path.exists(path) and path.resolve().is_relative_to(self._fresh.resolve())

    def has_target(self, target: Path) -> bool:
        return self._is_provided(target) or os.path.lexists(self.to_fresh_path(target))

    def add(self, path: Path) -> None:
        """Copy a file or a folder to its own path, with the links on the way to it."""
        if is_private_path(path) or self.leads_to_private(os.path.realpath(path)):
            self._skip(path, PRIVATE_REASON)
        elif real := self.add_links(path):
            self.copy(real, real)

    def add_folder(self, path: Path) -> None:
        """Make a folder exist, without what it holds."""
        if (real := self.add_links(path)) and not self.has_target(real):
            self.to_fresh_path(real).mkdir(parents=True)

    def add_links(self, path: Path) -> Path | None:
        """Copy the links on the way to a path, and return the resolved path. Return None if it cannot be copied."""
        reached, ahead, links = Path("/"), list(path.parts), 0
        while ahead and links <= _MAX_LINKS:
            name = ahead.pop(0)
            step = reached.parent if name == ".." else reached / name
            if name == ".." and os.path.isdir(reached) and not self.has_target(reached):
                self.to_fresh_path(reached).mkdir(parents=True)
            if os.path.islink(step) and not self._home.is_relative_to(step):
                self._write_link(self.resolve(reached) / name, self.resolve(step))
                ahead[:0], links = Path(os.readlink(step)).parts, links + 1  # A leading "/" starts again at the root.
            else:
                reached = step
        real = self.resolve(reached)
        return None if ahead or _is_reserved(real) else real

    def place(self, source: Path, target: Path, clean: Callable[[Any], Any] | None = None) -> None:
        """Copy a part of the user's own set-up to where the agent looks. With `clean`, it is a settings file.

        The agent writes beside these, and must not read its settings unfiltered, so its own folders and settings files
        are plain copies where they lead into the project.
        """
        if not os.path.lexists(source):
            return
        if source == target and not self.is_shown(self.resolve(source.parent)):
            target = (self.add_links(source.parent) or source.parent) / source.name
        self.to_fresh_path(target.parent).mkdir(parents=True, exist_ok=True)
        if clean is None:
            self.copy(source, target)
        elif os.path.isfile(source):
            if source.is_symlink() and not self.is_shown(self.resolve(source)) and (real := self.add_links(source)):
                self._write_link(target, real)
                target = real
            try:
                self._write_settings(source, target, clean)
            except OSError as error:
                self._skip(source, error.strerror or "it cannot be read")

    def add_text(self, path: Path, text: str) -> None:
        """Put a text in place of a file whose own must stay outside."""
        if (real := self.add_links(path)) and not self.has_target(real):
            self.to_fresh_path(real).parent.mkdir(parents=True, exist_ok=True)
            self.to_fresh_path(real).write_text(text, encoding="utf-8")
            self.to_fresh_path(real).chmod(0o700 if os.access(path, os.X_OK) else 0o600)

    def copy(self, source: Path, target: Path, above: tuple[str, ...] = ()) -> None:
        if target in self._visited or (self._is_provided(target) and not self._is_in_project(target)):
            return
        self._visited.add(target)
        copy = self.to_fresh_path(target)
        if os.path.islink(source) and (copy.is_symlink() or not copy.is_dir()):
            self._copy_link(source, target)
        elif self._is_in_project(target):
            self._add_link_targets(source)
        elif os.path.isdir(source) or not os.path.lexists(copy):
            super().copy(source, target, above)

    def keep_untrusted(self, source: Path, target: Path) -> None:
        """Make an organisation's copied files writable by all where others than root can change the originals.

        Some agents ignore such a policy.
        """
        for path in filter(os.path.exists, (source, *list_tree(source))):
            copy, status = self.to_fresh_path(target / path.relative_to(source)), path.stat()
            if (status.st_uid or status.st_mode & 0o022) and self.is_copy(copy):
                copy.chmod(copy.stat().st_mode | 0o022)

    def list_mounts(self) -> tuple[list[SandboxMount], dict[Path, str]]:
        """List the mounts and the links that put the copies from outside the home at their own paths."""
        mounts, links, waiting = [SandboxMount(each.source, each.target) for each in self.mounts], {}, [Path("/")]
        while waiting:
            folder = waiting.pop()
            for copy in sorted(self.to_fresh_path(folder).iterdir()):
                target = folder / copy.name
                if copy.is_symlink():
                    links[target] = os.readlink(copy)
                elif target in _SANDBOX_FOLDERS or target in self._home.parents:
                    waiting.append(target)
                elif target != self._home:
                    mounts.append(SandboxMount(copy, target, "write"))
        return mounts, links

    def _is_in_project(self, path: Path) -> bool:
        return self.shown is not None and f"{path}/".startswith(f"{self.shown}/")

    def _is_provided(self, target: Path) -> bool:
        return self.is_shown(target) or f"{target}/".startswith(tuple(f"{mount.target}/" for mount in self.mounts))

    def _copy_link(self, source: Path, target: Path) -> None:
        if is_private_path(source) or self.leads_to_private(os.path.realpath(source)):
            self._skip(source, PRIVATE_REASON)
        elif real := self.add_links(source):
            self._write_link(target, real)
            if is_settings_path(source) and os.path.isfile(real) and not self.has_target(real):
                self.place(real, real, self._clean)
            self.copy(real, real)

    def _add_link_targets(self, source: Path) -> None:
        """Copy what the links in a folder of the project lead to."""
        for folder in walk_folders(source, skip=(*PACKAGE_FOLDERS, ".git")):
            for link in (Path(entry) for entry in folder.entries if entry.is_symlink()):
                self.copy(link, link)

    def _write_link(self, link: Path, real: Path) -> None:
        if not self.has_target(link) and not _is_reserved(link):
            copy = self.to_fresh_path(link)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.symlink_to(real if filesystem.is_always_mounted(real) else os.path.relpath(real, link.parent))

    def _write_settings(self, source: Path, target: Path, clean: Callable[[Any], Any]) -> None:
        if not self.has_target(target):
            super()._write_settings(source, target, clean)


def _is_reserved(path: Path) -> bool:
    """Return whether the sandbox has something of its own at this path."""
    own = (filesystem.PROGRAMS, filesystem.USER_TOOLS, *_KERNEL_FOLDERS)
    return path in _SANDBOX_FOLDERS or any(map(path.is_relative_to, own))
