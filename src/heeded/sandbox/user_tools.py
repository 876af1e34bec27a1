"""Make the tools on the user's `PATH` available to trials.

A tool that cannot be made available is replaced by a stub that records when it was called.
"""

import filecmp
import os
import re
import shlex
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event

from msgspec import Struct
from msgspec.structs import replace

from heeded.sandbox import filesystem
from heeded.sandbox.backend import SYSTEM_PATH, LaunchSpec, SandboxBackend, SandboxMount, SandboxResult
from heeded.sandbox.executables import ShimResolver, is_executable
from heeded.sandbox.installations import FootprintFinder, ToolBoundaries, ToolFootprint, ToolUnavailableError

ToolFolders = Mapping[str, Sequence[str]]
"""The names of tools, by the folder that has them."""

_MAX_MOUNTS = 600  # Each slows every launch, and bubblewrap takes at most 9,000 arguments.
_WINDOWS_DRIVE = re.compile(r"/mnt/[a-z]/")
_SYSTEM_FOLDERS = SYSTEM_PATH.split(":")


class MissingTool(Struct, frozen=True):
    """A tool on the user's `PATH` that trials do not get."""

    name: str
    reason: str
    """Why it is missing, worded to complete the sentence "It ..."."""
    substitute: Path | None = None
    """A later program of the same name, which a trial gets instead."""
    is_treatment: bool = False
    """Whether it is part of a treatment, in which case its absence is what the study measures."""


class UserToolset(Struct, frozen=True, kw_only=True):
    """The user's tools that trials get, with what the sandbox needs to run them."""

    scripts: Mapping[str, str] = {}
    """By name, the shell lines that start each tool from outside the system's folders."""
    folders: ToolFolders = {}
    missing: Sequence[MissingTool] = ()
    relative_entries: Sequence[str] = ()
    """The relative entries of `PATH`, such as `node_modules/.bin`. In a trial they point into the workspace."""
    mounts: Sequence[SandboxMount] = ()
    links: Mapping[Path, str] = {}
    hidden: Sequence[Path] = ()


class TreatmentTools(Struct, frozen=True, kw_only=True):
    """The tools that only some arms have, and that the other arms must not get from the user's `PATH`."""

    names: frozenset[str] = frozenset()
    files: tuple[Path, ...] = ()
    """A copy of one of these is left out under any name."""
    paths: tuple[Path, ...] = ()

    def covers(self, program: Path) -> bool:
        real = program.resolve()
        if program.name in self.names:
            return True
        if any(place.is_relative_to(path) for place in (real, program.parent.resolve()) for path in self.paths):
            return True
        return os.access(real, os.R_OK) and any(filecmp.cmp(real, file, shallow=False) for file in self.files)


def find_user_tools(
    variables: Mapping[str, str],
    boundaries: ToolBoundaries,
    treatments: TreatmentTools,
    managers: ShimResolver,
    *,
    isolated: bool,
    checked: ToolFolders | None = None,
) -> UserToolset:
    """Find the program behind each name on `PATH`. The tools that a study was `checked` with take precedence."""
    entries = [
        re.sub(r"^~(?=/)", lambda _: str(boundaries.home), each) for each in variables.get("PATH", "").split(":")
    ]
    search = _UserToolSearch(FootprintFinder(boundaries, variables, isolated=isolated), managers, treatments, isolated)
    for name, candidates in sorted(_list_candidates(list(filter(os.path.isabs, entries)), checked).items()):
        search.choose(name, candidates)
    toolset = UserToolset(
        scripts=search.scripts,
        folders=dict(search.folders),
        missing=search.missing,
        relative_entries=[entry for entry in entries if entry and not os.path.isabs(entry)],
    )
    return add_mounts(toolset, search.footprint, boundaries) if isolated else toolset


class _TreatmentToolError(ToolUnavailableError):
    pass


class _UserToolSearch:
    """Collects, name by name, the tools that trials get and those that they lack."""

    def __init__(
        self, installations: FootprintFinder, managers: ShimResolver, treatments: TreatmentTools, isolated: bool
    ) -> None:
        self._installations, self._managers = installations, managers
        self._treatments, self._isolated = treatments, isolated
        self.footprint = ToolFootprint(hidden=set(treatments.paths))
        self.scripts: dict[str, str] = {}
        self.folders = defaultdict[str, list[str]](list)
        self.missing: list[MissingTool] = []

    def choose(self, name: str, candidates: Sequence[Path]) -> None:
        """Take the first candidate that can be made available, and record why an earlier one could not."""
        errors = [] if candidates else [ToolUnavailableError("was on PATH when the study was checked, and is gone")]
        chosen = None
        for found in candidates:
            try:
                chosen = found if _is_plain_system_tool(found) else self._add(found)
            except ToolUnavailableError as error:
                chosen = found if _is_on_system_path(found) else None
                errors += [] if chosen else [error]
            if chosen:
                break
        if not errors or name in self._treatments.names:
            return
        is_treatment = any(isinstance(error, _TreatmentToolError) for error in errors)
        self.missing.append(MissingTool(name, str(errors[0]), chosen, is_treatment))
        if candidates and not (chosen or is_treatment):  # A run from another shell then has its stand-in too.
            self.folders[str(candidates[0].parent)].append(name)

    def _add(self, found: Path) -> Path | None:
        """Add the program behind `found` and return it.

        Return None for a shim that does not run for the user either.
        """
        if self._isolated and _WINDOWS_DRIVE.match(str(found)):
            raise ToolUnavailableError("lies on a Windows drive")
        program = self._managers.find_program(found)
        if program is None and self._managers.belongs_to_unused_version(found):
            return None
        if program is None:
            raise ToolUnavailableError("is a shim, and its version manager names no program for it here")
        if self._treatments.covers(program):
            if program.resolve().name == found.name:  # Other tools may need a file that only shares a link with it.
                self.footprint.hidden.add(program.resolve())
            raise _TreatmentToolError("is part of a treatment, which the other arms must not get")
        needed = self._installations.find_footprint(program)
        if self._isolated and len(self.footprint.paths | needed.paths) > _MAX_MOUNTS:
            raise ToolUnavailableError(f"is past the limit of {_MAX_MOUNTS} mounted files")
        self.footprint.include(needed)
        if not _is_on_system_path(found):
            self.scripts[found.name] = _build_start_script(program, needed.variables)
            self.folders[str((program if program.name == found.name else found).parent)].append(found.name)
        return program


def _list_candidates(entries: Sequence[str], checked: ToolFolders | None) -> dict[str, list[Path]]:
    """List each name's programs, best first. After a check, a new entry of `PATH` adds tools and replaces none."""
    candidates: dict[str, list[Path]] = {}
    for folder, names in (checked or {}).items():
        candidates |= {name: list(filter(is_executable, [Path(folder, name)])) for name in names}
    order = [*entries, *_SYSTEM_FOLDERS] if checked is None else [*_SYSTEM_FOLDERS, *entries]
    seen = set()
    for folder in order:
        real = os.path.realpath(folder)
        if real not in seen:
            seen.add(real)
            for program in _list_programs(folder):
                candidates.setdefault(program.name, []).append(program)
    return candidates


def _list_programs(folder: str) -> Iterator[Path]:
    with suppress(OSError):
        names = [name for name in os.listdir(folder) if (folder + name).isprintable()]
        if _WINDOWS_DRIVE.match(folder):  # Under WSL every file there is executable, and each look at one is slow.
            names = [name for name in names if name.lower().endswith(".exe") or "." not in name]
        yield from filter(is_executable, (Path(folder, name) for name in names))


def _is_on_system_path(found: Path) -> bool:
    """Return whether every launch already has this exact file on its `PATH`."""
    if str(found.parent) not in _SYSTEM_FOLDERS:
        return False
    return not found.is_symlink() or filesystem.is_always_mounted(Path(os.path.realpath(found)))


def _is_plain_system_tool(found: Path) -> bool:
    """Return whether a tool needs no inspection.

    One in /usr/local/bin does, since it often starts a program from /opt.
    """
    return _is_on_system_path(found) and str(found.parent) != "/usr/local/bin"


def _build_start_script(program: Path, variables: Mapping[str, str]) -> str:
    """Build the shell lines that start a program.

    A link would not work, since many programs find their files by their own path.
    """
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    return f'{exports}exec {shlex.quote(str(program))} "$@"'


def add_mounts(toolset: UserToolset, whole: ToolFootprint, boundaries: ToolBoundaries) -> UserToolset:
    """Return the toolset with the mounts, links and hidden paths of a footprint."""

    def is_inside_another(path: Path) -> bool:
        return filesystem.is_always_mounted(path) or not whole.paths.isdisjoint(path.parents)

    mounts = [SandboxMount(path, path) for path in sorted(whole.paths) if not is_inside_another(path)]
    links = {link: text for link, text in whole.links.items() if not is_inside_another(link)}
    own = {mount.source for mount in mounts}
    hidden = [
        path
        for path in sorted(whole.hidden)
        if not own.isdisjoint(path.parents) and not any(map(path.is_relative_to, boundaries.declared))
    ]
    return replace(toolset, mounts=mounts, links=links, hidden=hidden)


class BackendWithTools:
    """A backend whose every launch has the user's tools on its `PATH`."""

    def __init__(self, backend: SandboxBackend, tools: UserToolset) -> None:
        self.base, self.tools = backend, tools
        self.name, self.isolated = backend.name, backend.isolated
        self.missed: dict[str, float] = {}
        """The missing tools that a launch called, each with the time of its last call."""

    def locate_mount(self, mount: SandboxMount) -> Path:
        return self.base.locate_mount(mount)

    def find_free_port(self) -> int:
        return self.base.find_free_port()

    def run(self, spec: LaunchSpec, stop: Event | None = None) -> SandboxResult:
        tools = self.tools
        absent = [tool.name for tool in tools.missing if not (tool.substitute or tool.is_treatment)]
        if not (tools.scripts or tools.mounts or tools.links or tools.relative_entries or absent):
            return self.base.run(spec, stop)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            folder = SandboxMount(Path(scratch), filesystem.USER_TOOLS, "write")
            self._write_scripts(folder, absent)
            own, given = str(self.locate_mount(folder) / "bin"), spec.variables.get("PATH") or SYSTEM_PATH
            # The user's tools come after a launch's own folders, and before the system's.
            search = (
                [given.removesuffix(SYSTEM_PATH) + own, SYSTEM_PATH] if given.endswith(SYSTEM_PATH) else [given, own]
            )
            equipped = replace(
                spec,
                variables={**spec.variables, "PATH": ":".join([*search, *tools.relative_entries])},
                mounts=[*tools.mounts, *spec.mounts, folder],
                links={**tools.links, **spec.links},
                hidden=[*spec.hidden, *tools.hidden],
            )
            result = self.base.run(equipped, stop)
            for name in absent:
                with suppress(OSError):
                    self.missed[name] = os.lstat(folder.source / "missed" / name).st_mtime
        return result

    def _write_scripts(self, folder: SandboxMount, absent: Sequence[str]) -> None:
        def build_stub(name: str) -> str:
            note, words = str(self.locate_mount(folder) / "missed" / name), f"{name}: not available here"
            return f"echo > {shlex.quote(note)}\necho {shlex.quote(words)} >&2\nexit 127"

        for name in ("bin", "missed"):
            (folder.source / name).mkdir()
        for name, lines in {**self.tools.scripts, **{name: build_stub(name) for name in absent}}.items():
            script = folder.source / "bin" / name
            script.write_bytes(os.fsencode(f"#!/bin/sh\n{lines}\n"))
            script.chmod(0o755)
