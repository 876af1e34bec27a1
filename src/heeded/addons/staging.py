"""Copies the user's add-ons and settings into a fresh home, by allowlist, within limits and without credentials.

The fresh home is meant to be mounted at the real home's path. A folder that a variable such as `CODEX_HOME` moves is
staged at its usual place, so the agent is started without that variable.
"""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit
from msgspec import Struct

from heeded.addons.inventory import inventory
from heeded.addons.kinds import KINDS
from heeded.addons.kinds.hook import is_own_hook
from heeded.addons.secrets import strip_secrets
from heeded.agents import list_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import UserSetupPath, get_layout
from heeded.agents.settings_files import as_dict, load_settings
from heeded.model.addon import Addon
from heeded.util.errors import HeededError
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
_SETTINGS = re.compile(r"(?:\.?mcp|hooks|plugin|marketplace|gemini-extension|config|settings(?:\.local)?)\.json")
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
    """Copies files into a fresh home.

    Targets are paths as the agent will see them, and one outside `home` can only be mounted.
    """

    def __init__(
        self, home: Path, fresh: Path, clean: Callable[[Any], Any], forbidden: Iterable[Path], mount: bool
    ) -> None:
        self.mounts: list[StagedMount] = []
        self.left_out: list[SkippedPath] = []
        self._home, self._fresh, self._clean, self._may_mount = home, fresh, clean, mount
        self._forbidden = [Path(os.path.realpath(path)) for path in forbidden]
        self._files = self._bytes = 0

    def has_target(self, target: Path) -> bool:
        is_mounted = any(target.is_relative_to(mount.target) for mount in self.mounts)
        return is_mounted or (target.is_relative_to(self._home) and os.path.lexists(self.to_fresh_path(target)))

    def to_fresh_path(self, target: Path) -> Path:
        return self._fresh / target.relative_to(self._home)

    def copy_settings(
        self, source: Path, target: Path, choose: Callable[[dict[str, Any]], dict[str, Any]] = dict
    ) -> None:
        if not os.path.isfile(source):
            return
        if not target.is_relative_to(self._home):
            self._skip(source, "it is a settings file outside the home and the project")
            return
        try:
            text = serialize_settings(self._clean(choose(load_settings(source))), target)
        except (ValueError, RecursionError) as error:
            self._skip(source, f"it cannot be read: {error}")
            return
        self.to_fresh_path(target).parent.mkdir(parents=True, exist_ok=True)
        self.to_fresh_path(target).write_text(text, encoding="utf-8")

    def copy(self, source: Path, target: Path, above: tuple[str, ...] = ()) -> None:
        real = os.path.realpath(source) if not above or source.is_symlink() else os.path.join(above[-1], source.name)
        is_folder = os.path.isdir(real)
        if not is_folder and not os.path.isfile(real):
            return
        if is_private_path(source) or (real != os.path.join(*above[-1:], source.name) and self._leads_to_private(real)):
            self._skip(source, "it may hold credentials or history")
            return
        if real in above or len(above) > MAX_DEPTH:
            self._skip(source, "it is a loop of links, or nested too deeply")
            return
        try:
            if not target.is_relative_to(self._home):
                self._mount_outside_home(source, real, target, above)
            elif is_folder:
                self._copy_folder(source, real, target, above)
            elif _SETTINGS.fullmatch(source.name):
                self.copy_settings(source, target)
            else:
                self._copy_file(source, real, self.to_fresh_path(target), target)
        except OSError as error:
            self._skip(source, error.strerror or "it cannot be read")

    def _leads_to_private(self, real: str) -> bool:
        path = Path(real)
        is_in_vault = any(part in (".ssh", ".aws", ".gnupg", ".kube") for part in path.parts)
        is_around = any(one.is_relative_to(path) for one in (*self._forbidden, self._home.resolve()))
        return (
            is_private_path(real)
            or is_in_vault
            or is_around
            or any(path.is_relative_to(one) for one in self._forbidden)
        )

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

    def _copy_file(self, source: Path, real: str, copy: Path, target: Path) -> None:
        status = os.stat(real)
        if status.st_size >= MIN_BYTES_TO_MOUNT and self._try_mount(real, target):
            return
        if self._files > MAX_FILES or self._bytes + status.st_size > MAX_BYTES:
            self._skip(source, f"the set-up has more than {MAX_FILES:,} files or {MAX_BYTES // 2**30} GiB")
            return
        self._files, self._bytes = self._files + 1, self._bytes + status.st_size
        os.makedirs(copy.parent, exist_ok=True)
        shutil.copyfile(real, copy)
        os.chmod(copy, status.st_mode & 0o777 | 0o600)

    def _mount_outside_home(self, source: Path, real: str, target: Path, above: tuple[str, ...]) -> None:
        if os.path.isdir(real) and source.name not in PACKAGE_FOLDERS and _count_mountable_files(real) is None:
            for name in sorted(os.listdir(real)):
                self.copy(source / name, target / name, (*above, real))
        elif _SETTINGS.fullmatch(source.name):
            self.copy_settings(source, target)
        elif self._may_mount and not self._try_mount(real, target):
            self._skip(source, f"the set-up needs more than {MAX_MOUNTS} mounts")

    def _try_mount(self, real: str, target: Path) -> bool:
        if not self._may_mount or len(self.mounts) >= MAX_MOUNTS:
            return False
        self.mounts.append(StagedMount(Path(real), target))
        return True

    def _skip(self, path: Path, reason: str) -> None:
        self.left_out.append(SkippedPath(path, reason))


SECRET_PLACEHOLDER = "made-up"

_SCRIPTS = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".jar", ".ps1")
_COMMAND_KEYS = ("command", "bash")
"""Without isolation, the real files that commands name are reachable, so these values are not rewritten."""
_WORD = re.compile(r"""(?=["']([^"'\n]+)["'])|((?:\\ |[^\s"'=;|&()<>])+)""")
_HOME = re.compile(r"""(?:(?<![\w/])~|"\$\{?HOME\}?"|\$\{?HOME\}?)(?=/)""")


class StagedHome(Struct, frozen=True):
    """The result of staging: what an agent needs besides the fresh home, and what was left out."""

    variables: dict[str, str]
    """The user's environment variables that affect delivery."""
    mounts: list[StagedMount]
    """To be mounted read-only, after the fresh home."""
    left_out: list[SkippedPath]
    moved: dict[str, str]
    """Maps real paths to where the agent will see them, if the two differ."""

    def to_agent_path(self, path: str) -> str:
        return _relocate_paths(path, self.moved)


def _count_mountable_files(top: str) -> int | None:
    """Count the files in a folder, or return None if something in it must not be mounted unchanged."""
    total = 0
    for folder in walk_folders(top, strict=True):
        for entry in folder.entries:
            is_unsafe = entry.is_symlink() or is_private_path(entry.path) or _SETTINGS.fullmatch(entry.name)
            if is_unsafe or folder.depth > MAX_DEPTH:
                return None
        folder.subfolders = [entry for entry in folder.subfolders if entry.name not in PACKAGE_FOLDERS]
        total += len(folder.entries) - len(folder.subfolders)
    return total


def stage_home(
    agent: Agent,
    environment: UserEnvironment,
    fresh_home: Path,
    *,
    mount: bool = True,
    addons: list[Addon] | None = None,
    copies: Mapping[str, str] = {},
) -> StagedHome:
    """Fill a fresh home with the user's set-up for one agent.

    Without `mount`, large folders are copied too. Pass `addons` to avoid taking the inventory again. `copies` maps a
    folder to the copy in which the agent will run, so that settings which name the folder still apply.
    """
    layout, home = get_layout(agent), environment.home
    if layout is None:
        raise HeededError(f"heeded does not know where {agent.title} keeps its set-up. Name another agent.")
    if os.path.isdir(fresh_home) and any(fresh_home.iterdir()):
        raise HeededError(f"{fresh_home} is not empty, so it cannot be a fresh home. Name an empty folder.")
    fresh_home.mkdir(parents=True, exist_ok=True)
    kept = layout.user_setup(environment)
    moved = {str(one.source): str(home / one.target) for one in kept if one.source != home / one.target}
    history = [root for other in list_agents() for root in other.history_roots(environment)]
    if copies:
        in_fresh = {source: str(fresh_home / Path(target).relative_to(home)) for source, target in moved.items()}
        clean = partial(_clean_settings, moved={**copies, **in_fresh}, spared=_COMMAND_KEYS)
    else:
        clean = partial(_clean_settings, moved=moved, spared=())
    copier = HomeCopier(home, fresh_home, clean, [*history, fresh_home], mount)
    for one in kept:
        if one.keys is None:
            copier.copy(one.source, home / one.target)
        else:
            copier.copy_settings(
                one.source, home / one.target, partial(_select_settings, kept=one, project=environment.project)
            )
    own = [addon for addon in addons or inventory(environment, [agent]) if agent.name in addon.readers]
    _stage_dependencies(agent, own, environment, copier, moved)
    variables = {name: environment.variables[name] for name in layout.variables if name in environment.variables}
    return StagedHome(variables, copier.mounts, copier.left_out, moved)


def _stage_dependencies(
    agent: Agent, addons: list[Addon], environment: UserEnvironment, copier: HomeCopier, moved: Mapping[str, str]
) -> None:
    """Stage the add-ons above the project, the files that instruction files import, and the programs that hooks and
    servers run.
    """

    def is_missing(path: Path) -> bool:
        is_shown = path.is_relative_to(environment.project) and path.resolve().is_relative_to(
            environment.project.resolve()
        )
        return not is_shown and not copier.has_target(Path(_relocate_paths(str(path), moved)))

    def stage_path(path: Path) -> None:
        # A link in the project stays a link there, so what it leads to is needed at its own place.
        path = path.resolve() if path.is_relative_to(environment.project) else path
        if is_missing(path):
            copier.copy(path, Path(_relocate_paths(str(path), moved)))

    for addon in addons:
        path = Path(addon.readers[agent.name].path)
        if not KINDS[addon.kind].is_probed:
            continue
        if KINDS[addon.kind].has_own_file:
            stage_path(path.parent if addon.is_skill_folder else path)
        elif addon.scope == "project" and is_missing(path):
            copier.copy_settings(
                path, path, lambda values: _pick_keys(values, ("hooks", "mcp", "mcpServers", "mcp_servers"))
            )
        for script in _iter_command_files(addon.command or "", environment.home):
            stage_path(script)
    root = environment.list_repository_folders()[-1]
    if root != environment.project and root.is_relative_to(environment.home):
        create_empty_repository(copier.to_fresh_path(root / ".git"))


def _iter_command_files(command: str, home: Path) -> Iterator[Path]:
    """Yield the programs below the home that a command names, with the modules and packages beside them."""
    for quoted, bare in _WORD.findall(_HOME.sub(lambda found: str(home), command)):
        path = Path(os.path.normpath(quoted or bare.replace("\\ ", " ")))
        if not path.is_relative_to(home) or path.name.startswith(".") or not os.path.isfile(path):
            continue
        folders = [folder for folder in path.parents if folder.is_relative_to(home) and folder != home]
        yield from (folder for folder in folders[1:2] if os.path.isfile(folder / "pyvenv.cfg"))
        if path.suffix in _SCRIPTS and folders:
            neighbours = sorted(path.parent.glob(f"[!.]*{path.suffix}"))
            yield from (*neighbours, *(f / name for f in folders[:2] for name in ("package.json", "node_modules")))
        if path.suffix in _SCRIPTS or (not path.suffix and os.access(path, os.X_OK)):
            yield path


def _select_settings(values: dict[str, Any], kept: UserSetupPath, project: Path) -> dict[str, Any]:
    chosen = _pick_keys(values, kept.keys or ())
    if "projects" in chosen:
        chosen["projects"] = {
            path: one for path, one in as_dict(chosen["projects"]).items() if project.is_relative_to(path)
        }
    return chosen


def _pick_keys(values: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    steps = [key.partition(".") for key in keys]
    picked = {}
    for name, value in values.items():
        rests = [rest for first, _, rest in steps if first in (name, "*")]
        if "" in rests:
            picked[name] = value
        elif rests and isinstance(value, dict):
            picked[name] = _pick_keys(value, rests)
    return picked


def _clean_settings(values: dict[str, Any], moved: Mapping[str, str], spared: tuple[str, ...]) -> dict[str, Any]:
    cleaned: dict[str, Any] = strip_secrets(_rewrite_settings(values, moved, spared), SECRET_PLACEHOLDER)
    # These are the variables that change delivery, which must keep their values.
    delivery = {name for agent in list_agents() if (layout := get_layout(agent)) for name in layout.variables}
    as_dict(cleaned.get("env")).update((k, v) for k, v in as_dict(values.get("env")).items() if k in delivery)
    return cleaned


def _rewrite_settings(value: Any, moved: Mapping[str, str], spared: tuple[str, ...]) -> Any:
    """Relocate the paths in settings, and remove heeded's own hook.

    Its group stays, empty, since Codex trusts hooks by their position.
    """
    if isinstance(value, dict):
        return {
            _relocate_paths(key, moved): item if key in spared else _rewrite_settings(item, moved, spared)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_rewrite_settings(item, moved, spared) for item in value if not is_own_hook(item)]
    return _relocate_paths(value, moved) if isinstance(value, str) else value


def _relocate_paths(text: str, moved: Mapping[str, str]) -> str:
    if not any(source in text for source in moved):
        return text
    sources = "|".join(map(re.escape, sorted(moved, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.-])(?:{sources})(?![\w.-])", lambda found: moved[found[0]], text)
