"""Find the files that an installed program needs, so that a sandbox can mount those and nothing around them."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from msgspec import Struct

from heeded.sandbox import filesystem
from heeded.sandbox.backend import SYSTEM_PATH
from heeded.util.redaction import redact

_COMMAND_FOLDERS = ("bin", "sbin", "libexec")
# Settings and state, which may hold keys, lie elsewhere in a prefix: in `etc`, `var`, `conf` or at its top.
_SOFTWARE = ("lib", "lib32", "lib64", "libexec", "include", "share", "boot", "pyvenv.cfg", "conda-meta", "*-conda*-gnu")
_HOMEBREW = ("Cellar", "opt", "bin", "lib", "include", "share", "Frameworks")
_SELF_CONTAINED_MARKERS = ("pyvenv.cfg", "conda-meta", "INSTALL_RECEIPT.json")
_WHOLE_PREFIX_MARKERS = ("pkg/tool", "lib/modules")  # Go and a JDK use their whole folder.
_CODE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".rb", ".pl", ".jar", ".so")
_AGENT_FOLDER = re.compile(r"/\.(?:claude|codex|gemini|copilot|agents|qoder|opencode|config/opencode)(?:/|$)")
_ADDON_MARKS = ("SKILL.md", ".claude-plugin", "gemini-extension.json")
_DAEMON_CLIENTS = ("snap", "flatpak")
_SCRIPT_BYTES = 2**20

_NAME = r"[\w.+@-]+"
_ABSOLUTE_PATH = re.compile(rf"""(?<![\w$)}}~./:*-])(?<![\w)}}]["'])((?:/{_NAME}){{2,}})""")
_HOME_PATH = re.compile(rf'(?:\$HOME|\$\{{HOME\}}|~)"?/({_NAME}(?:/{_NAME})*)')
_RELATIVE_PATH = re.compile(rf"""[/"']({_NAME}(?:/{_NAME})*)""")
_FINDS_ITSELF = re.compile(r"dirname|\$\{0%|BASH_SOURCE|__file__|__dir|FindBin|import\.meta|require_relative|\(.\.\.?/")
_IMPORT = re.compile(r"^\s*(?:from|import) (\w+)", re.MULTILINE)
_HOST_STATE = re.compile(r"/(?:dev|proc|sys|etc|run|var/(?:run|log|tmp))(?:/|$)")


class ToolUnavailableError(Exception):
    """A program cannot be made available in the sandbox. The message completes the sentence "It ..."."""


class ToolBoundaries(Struct, frozen=True, kw_only=True):
    """The paths and names that must stay out of a sandbox. All paths have their links resolved."""

    home: Path
    private: frozenset[Path] = frozenset()
    declared: tuple[Path, ...] = ()
    """Folders that the user chose to show, even inside a private one."""
    project_names: frozenset[str] = frozenset()
    """The names of the project's own packages and scripts. An installed copy of one may hold a task's answer."""
    allows_addons: bool = False
    """Whether a program may belong to the user's own add-ons, as in a probe."""


@dataclass
class ToolFootprint:
    """The files, links and variables that a sandbox needs in order to run some programs, and the paths to hide among
    them.
    """

    paths: set[Path] = field(default_factory=set)
    links: dict[Path, str] = field(default_factory=dict)
    hidden: set[Path] = field(default_factory=set)
    variables: dict[str, str] = field(default_factory=dict)

    def include(self, other: "ToolFootprint") -> None:
        self.paths |= other.paths
        self.links |= other.links
        self.hidden |= other.hidden
        self.variables |= other.variables

    def is_visible(self, real: Path) -> bool:
        return filesystem.is_always_mounted(real) or not self.paths.isdisjoint((real, *real.parents))


class FootprintFinder:
    """Finds the footprints of programs within one set of boundaries.

    Without `isolated`, everything but the home is already visible.
    """

    def __init__(self, boundaries: ToolBoundaries, variables: Mapping[str, str], *, isolated: bool) -> None:
        self._bounds, self._variables, self._isolated = boundaries, variables, isolated
        self._installation = cache(self._find_installation)
        self._is_addon = cache(_is_in_addon)

    def find_footprint(self, program: Path) -> ToolFootprint:
        """Return what `program` needs, or raise `ToolUnavailableError`."""
        footprint = ToolFootprint()
        self._refuse_private(program.parent.resolve())
        self._add_program(program, footprint, set())
        return footprint

    def _add_program(self, program: Path, footprint: ToolFootprint, visited: set[Path]) -> None:
        if program in visited:
            return
        visited.add(program)
        *steps, real = _follow_links(program, footprint.links)
        self._refuse_private(real)
        for step in steps:  # A virtual environment's Python is a link, and finds its packages from there.
            if (step.parent.parent / "pyvenv.cfg").is_file():
                footprint.include(self._installation(step.parent) or ToolFootprint())
        if self._isolated and real.name in _DAEMON_CLIENTS and len(visited) + len(steps) > 1:
            raise ToolUnavailableError(f"is started by {real.name}, which does not run in the sandbox")
        is_system = filesystem.is_always_mounted(real)
        if is_system and not real.is_relative_to("/usr/local/bin"):
            return
        installation = ToolFootprint() if is_system else self._installation(real.parent)
        if installation is None and real.name in self._bounds.project_names:
            raise ToolUnavailableError("has the name of one of the project's own files, and may be a copy of it")
        footprint.include(installation or ToolFootprint())
        footprint.paths.add(real)
        if "node_modules" in real.parts:
            return
        start = _read_start(real)
        if b"\0" in start and not start.startswith(b"#!"):
            self._add_libraries(real, start, footprint)
            return
        text = start.partition(b"\0")[0].decode(errors="replace")
        if installation is None:
            self._check_lone_script(real, text, footprint)
        for needed in self._find_named_paths(real, text):
            self._add_named_path(needed, footprint, visited)

    def _add_named_path(self, path: Path, footprint: ToolFootprint, visited: set[Path]) -> None:
        if path.is_file() and os.access(path, os.X_OK):
            self._add_program(path, footprint, visited)
            return
        real = _follow_links(path, footprint.links)[-1]
        if self._isolated and not (footprint.is_visible(real) or any(real in own.parents for own in footprint.paths)):
            raise ToolUnavailableError(f"uses {path}, which stays outside the sandbox")

    def _find_named_paths(self, script: Path, text: str) -> Iterator[Path]:
        """Yield the existing files that a script names: its interpreter, the programs that it starts, and its data."""
        first, _, rest = text.partition("\n")
        code = re.sub(r"(?m)^\s*#.*", "", rest if first.startswith("#!") else text)
        for name in _HOME_PATH.findall(code):
            if os.path.exists(self._bounds.home / name):
                raise ToolUnavailableError(f"uses ~/{name}, and a trial has a fresh home")
        paths = [Path(name) for name in _ABSOLUTE_PATH.findall(f"{first}\n{code}") if not _HOST_STATE.match(name)]
        if _FINDS_ITSELF.search(code):
            names = _RELATIVE_PATH.findall(_ABSOLUTE_PATH.sub("", code))
            paths += [folder / name for name in names for folder in script.parents[:2]]
        if "python" in first:
            paths += [script.with_name(name + end) for name in _IMPORT.findall(code) for end in ("", ".py")]
        return filter(os.path.exists, dict.fromkeys(paths))

    def _check_lone_script(self, script: Path, text: str, footprint: ToolFootprint) -> None:
        if self._isolated and redact(text) != text:
            raise ToolUnavailableError("seems to hold a secret")
        if "Gem.activate_bin_path" in text:
            raise ToolUnavailableError("needs gems that lie apart from it")
        user_base = self._bounds.home / ".local"
        if script.parent == user_base / "bin" and "python" in text.partition("\n")[0]:  # From `pip install --user`.
            footprint.variables["PYTHONUSERBASE"] = str(user_base)
            for folder in user_base.glob("lib/python*/site-packages"):
                self._add_folder(folder, footprint)
            footprint.hidden.update(self._find_project_copies(user_base / "lib"))

    def _add_libraries(self, binary: Path, start: bytes, footprint: ToolFootprint) -> None:
        if not self._isolated or any((binary.parent.parent / mark).exists() for mark in _SELF_CONTAINED_MARKERS):
            return
        if start.startswith(b"MZ"):
            raise ToolUnavailableError("is a Windows program")
        search = self._variables.get("LD_LIBRARY_PATH", "")
        for library in _list_libraries(binary, search):
            real = _follow_links(library, footprint.links)[-1]
            if str(library.parent) in map(os.path.normpath, search.split(os.pathsep)):
                footprint.variables["LD_LIBRARY_PATH"] = search
            if not footprint.is_visible(real):
                self._refuse_private(real)
                footprint.paths.add(real)

    def _find_installation(self, folder: Path) -> ToolFootprint | None:
        """Return the software around a program's folder, or None if its programs stand alone."""
        footprint, upward = ToolFootprint(), [folder, *folder.parents]
        packages = [each for each in upward if each.name == "node_modules"]
        cellars = [each for each in upward if each.name == "Cellar"]
        prefix = folder.parent if folder.name in _COMMAND_FOLDERS else folder
        if packages:
            parts = packages[-1:]
        elif cellars:
            parts = [cellars[-1].with_name(name) for name in _HOMEBREW]
        elif self._is_shared(prefix):
            return None
        elif any((prefix / mark).exists() for mark in _WHOLE_PREFIX_MARKERS):
            parts = [prefix]
        else:
            parts = [part for pattern in _SOFTWARE for part in prefix.glob(pattern)]
            if not parts:
                return None
            if folder != prefix:
                parts.append(folder)
                footprint.hidden.update(_find_non_programs(folder))
        for part in filter(os.path.exists, parts):
            self._add_folder(part, footprint)
        footprint.hidden.update(self._find_project_copies(parts[0] if packages else prefix / "lib"))
        return footprint

    def _is_shared(self, prefix: Path) -> bool:
        """Return whether a folder holds the user's own files beside its `bin`."""
        home = self._bounds.home
        if home.is_relative_to(prefix) or prefix == home / ".local" or str(prefix) in ("/opt", "/tmp", "/mnt"):
            return True
        if any((prefix / mark).exists() for mark in (*_SELF_CONTAINED_MARKERS, *_WHOLE_PREFIX_MARKERS)):
            return False
        return (prefix / ".git").exists() or (prefix.parent == home and not re.search(r"^\.|\d", prefix.name))

    def _add_folder(self, folder: Path, footprint: ToolFootprint) -> None:
        real = _follow_links(folder, footprint.links)[-1]
        self._refuse_private(real)
        if self._bounds.home.is_relative_to(real):
            raise ToolUnavailableError("needs your home folder")
        footprint.paths.add(real)

    def _find_project_copies(self, library: Path) -> Iterator[Path]:
        for folder in (library, library / "node_modules", *library.glob("python*/site-packages")):
            if folder.name in ("node_modules", "site-packages"):
                copies = (folder / name for name in self._bounds.project_names)
                yield from (copy for copy in copies if os.path.exists(copy) and not copy.is_symlink())

    def _refuse_private(self, real: Path) -> None:
        if any(map(real.is_relative_to, self._bounds.declared)):
            return
        for private in filter(self._bounds.private.__contains__, (*reversed(real.parents), real)):
            raise ToolUnavailableError(f"lies in {private}, which a trial must not see")
        if not self._bounds.allows_addons and (self._is_addon(real.parent) or self._is_addon(real)):
            raise ToolUnavailableError("belongs to one of your own agents or add-ons")
        if self._isolated and any(map(real.is_relative_to, filesystem.RESERVED)):
            raise ToolUnavailableError("lies at a path that the sandbox uses for itself")


def _is_in_addon(path: Path) -> bool:
    if _AGENT_FOLDER.search(str(path)):
        return True
    is_package = "node_modules" in path.parts  # Many a package ships a skill beside its command.
    near = (path, *path.parents[:1])
    return not is_package and any(os.path.exists(folder / mark) for folder in near for mark in _ADDON_MARKS)


def _follow_links(path: Path, links: dict[Path, str]) -> list[Path]:
    """Resolve an existing path, and add each link on the way to `links`.

    Return the links to the file, then the file.
    """
    reached, ahead, steps = Path("/"), list(path.parts[1:]), []
    while ahead:
        name = ahead.pop(0)
        step = reached.parent if name == ".." else reached / name
        if not step.is_symlink():
            reached = step
            continue
        steps += [] if ahead else [step]
        links[step] = os.readlink(step)
        ahead[:0] = Path(links[step]).parts  # A leading "/" starts again at the root.
    return [*steps, reached]


def _read_start(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            start = stream.read(512)
            return start if b"\0" in start else start + stream.read(_SCRIPT_BYTES)
    except OSError as error:
        raise ToolUnavailableError(f"cannot be read ({error.strerror})") from None


def _find_non_programs(folder: Path) -> Iterator[Path]:
    """Yield files such as a virtual environment's `activate`, to which people add keys."""
    with suppress(OSError):
        for entry in os.scandir(folder):
            is_code = entry.name.endswith(_CODE_SUFFIXES) or entry.name == "m2.conf" or os.access(entry, os.X_OK)
            if entry.is_file(follow_symlinks=False) and not is_code:
                yield Path(entry)


def _list_libraries(binary: Path, search: str) -> list[Path]:
    ldd = shutil.which("ldd", path=SYSTEM_PATH)
    if ldd is None:
        return []
    done = subprocess.run([ldd, binary], env={"LD_LIBRARY_PATH": search}, stdin=subprocess.DEVNULL, capture_output=True)
    names = re.findall(r"(?m)(?:=> |^\s+)(/.*?) (?:\(0x|(?==>))", os.fsdecode(done.stdout))
    return [Path(name) for name in names if os.path.exists(name)]
