"""Copies one agent's set-up for a probe: the user's and the organisation's files, and all that they refer to.

Settings are copied by allowlist and without credentials, but with their mistakes. A folder that a variable such as
`CODEX_HOME` moves is staged at its usual place, so the agent is started without that variable.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from heeded.addons.inventory import inventory
from heeded.addons.kinds import KINDS
from heeded.addons.kinds.hook import is_own_hook
from heeded.addons.kinds.mcp import SERVER_TABLES
from heeded.addons.secrets import strip_secrets, strip_variable
from heeded.addons.settings_copies import pick_keys, restore_mistake, rewrite_settings_file
from heeded.addons.staging import SECRET_PLACEHOLDER, create_empty_repository, is_private_path
from heeded.agents import list_agents
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AddonLocation, AgentLayout, get_layout
from heeded.agents.settings_files import as_dict, as_list, as_strings, get_nested, load_settings
from heeded.agents.settings_review import SettingsFormat, review_settings
from heeded.model.addon import Addon
from heeded.probe.mirror import SetupMirror
from heeded.util.errors import HeededError

_COMMAND_KEYS = ("command", "bash")
"""Without isolation, the real files that commands name are reachable, so these values are not rewritten."""
_SETTINGS_SUFFIXES = (".json", ".jsonc", ".toml")
_CONNECTION = re.compile(
    r"helper|login|auth(?!or)|credential|provider|base_?url|otel|telemetry|sandbox|^env$|^forceRemote|statusLine"
    r"|^disable(?:BypassPermissions|Yolo)Mode$|^secureModeEnabled$|approval_polic|^shell_environment",
    re.IGNORECASE,
)
"""An organisation's settings that would keep the agent from the scripted model, or from running without questions."""
_MARKETPLACE_FILES = tuple(
    f"{folder}/marketplace.json" for folder in (".", ".claude-plugin", ".agents/plugins", ".github/plugin", ".plugin")
)
_SET_BY_THE_PROBE = re.compile(
    r"HOME|PATH|PWD|SHELL|TMPDIR|LANG|BASH_ENV|NODE_OPTIONS|LD_\w+|\w+_PROXY"
    r"|(?:CLAUDE|ANTHROPIC|CODEX|OPENAI|GEMINI|GOOGLE|COPILOT|OPENCODE|XDG|HEEDED)_\w+"
)
_FILE_REFERENCE = re.compile(r"\{file:([^}]+)\}")


class StagedHome(Struct, frozen=True):
    """The result of staging."""

    mirror: SetupMirror
    variables: dict[str, str]
    """The user's environment variables that affect delivery."""
    moved: dict[str, str]
    """Maps real paths to where the agent will see them, if the two differ."""
    settings_variables: frozenset[str]
    """The names of the variables that settings files set, most of which stay outside."""

    def to_agent_path(self, path: str) -> str:
        return _relocate_paths(path, self.moved)


def stage_home(
    agent: Agent,
    environment: UserEnvironment,
    top: Path,
    *,
    addons: list[Addon] | None = None,
    copies: Mapping[str, str] | None = None,
) -> StagedHome:
    """Copy one agent's set-up into the empty folder `top`, each file at its full path.

    Pass `addons` to avoid taking the inventory again. `copies` is for a backend without mounts: it maps a folder to the
    copy in which the agent will run, so that settings which name the folder still apply.
    """
    layout, home = get_layout(agent), environment.home
    if layout is None:
        raise HeededError(f"heeded does not know where {agent.title} keeps its set-up. Name another agent.")
    if os.path.isdir(top) and any(top.iterdir()):
        raise HeededError(f"{top} is not empty, so it cannot hold a fresh home. Name an empty folder.")
    kept = layout.user_setup(environment)
    # Without mounts, the agent reads the organisation's own files.
    system = {environment.system / name: Path("/", name) for name in layout.system_setup if copies is None}
    places = {one.source: home / one.target for one in kept} | system
    moved = {str(source): str(target) for source, target in places.items() if source != target}
    if copies is None:
        clean = partial(_clean_settings, moved=moved, spared=())
    else:
        in_top = {source: f"{top}{target}" for source, target in moved.items()}
        clean = partial(_clean_settings, moved={**copies, **in_top}, spared=_COMMAND_KEYS)
    history = [root for other in list_agents() for root in other.history_roots(environment)]
    mirror = SetupMirror(top, environment, clean, history, mount=copies is None)
    own = [addon for addon in addons or inventory(environment, [agent]) if agent.name in addon.readers]
    settings = _SettingsCopier(mirror, layout, environment, clean)
    # Settings come first, so that a link to one of them cannot bring in an unfiltered copy.
    for one in kept:
        if one.keys is not None:
            settings.place(one.source, home / one.target, partial(_select_user_settings, one.keys, environment))
    for folder, target in system.items():
        for file in _list_settings_files(folder):
            settings.place(file, target / file.relative_to(folder), partial(_select_organisation_settings, layout))
    settings.add_others([key for one in kept for key in one.keys or () if key != "*"], own, list(places))
    for source, target in ({one.source: home / one.target for one in kept if one.keys is None} | system).items():
        mirror.place(source, target)
    for folder, target in system.items():
        mirror.keep_untrusted(folder, target)
    for addon in own:
        _add_addon(mirror, addon, Path(addon.readers[agent.name].path), moved)
    settings.add_references()
    plugins = (addon for addon in own if addon.kind == "plugin")
    settings.drop_content_digests([p.name for p in plugins if any(a.is_relative_to(p.path) for a in mirror.altered)])
    root = environment.list_repository_folders()[-1]
    if root == home and os.path.exists(home / ".git"):
        create_empty_repository(mirror.to_fresh_path(home / ".git"))
    variables = {name: environment.variables[name] for name in layout.variables if name in environment.variables}
    variables = select_variables(settings.referred, environment) | variables
    return StagedHome(mirror, variables, moved, frozenset(settings.variables))


def select_variables(names: Iterable[str], environment: UserEnvironment) -> dict[str, str]:
    """Return those of the user's variables that a probe may pass on, with stand-ins for all but paths and switches."""
    return {
        name: strip_variable(name, environment.variables[name], SECRET_PLACEHOLDER)
        for name in names
        if name in environment.variables and not _SET_BY_THE_PROBE.fullmatch(name)
    }


class _SettingsCopier:
    """Copies settings files, and then the files and marketplaces that they name."""

    def __init__(
        self, mirror: SetupMirror, layout: AgentLayout, environment: UserEnvironment, clean: Callable[[Any], Any]
    ) -> None:
        self._mirror, self._environment, self._clean = mirror, environment, clean
        self._locations: list[AddonLocation] = [
            *layout.settings(environment),
            *layout.hooks(environment),
            *layout.servers(environment),
        ]
        self._copied: list[tuple[Path, Path, dict[str, Any]]] = []
        self.variables: set[str] = set()
        self.referred: set[str] = set()

    def place(self, source: Path, target: Path, select: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        def filter_values(written: dict[str, Any]) -> Any:
            selected = select(written)
            self._copied.append((source, target, strip_secrets(selected, SECRET_PLACEHOLDER)))
            self.variables.update(as_dict(written.get("env")))
            cleaned = self._clean(selected)
            for fault in (
                fault for form in self._list_formats(source) for fault in review_settings(source, form).faults
            ):
                if fault.drops is not None:
                    restore_mistake(cleaned, written, fault.rule.keys)
            return cleaned

        self._mirror.place(source, target, filter_values)

    def add_others(self, keys: Sequence[str], addons: Sequence[Addon], placed: Sequence[Path]) -> None:
        """Copy the settings files above the project, and those that it links to."""
        defining = (Path(each.path) for each in addons if each.keys and not each.plugin)
        for path in dict.fromkeys([*(each.path for each in self._locations), *defining]):
            if any(map(path.is_relative_to, placed)) or not os.path.isfile(path):
                continue
            real = self._mirror.add_links(path)
            if real and self._mirror.is_shown(real):
                form = next(iter(self._list_formats(path)), SettingsFormat(title=""))
                self._copied.append((path, path, review_settings(path, form).written))
            elif real:
                self.place(path, real, partial(pick_keys, keys=[*keys, "version", "hooks", *SERVER_TABLES]))

    def add_references(self) -> None:
        for source, target, values in self._copied:
            for key, text in iter_strings(values):
                self.referred.update(re.findall(r"\{env:(\w+)\}", text))
                for name in _FILE_REFERENCE.findall(text) or ([text] if key.endswith("_file") else ()):
                    self._add_file(self._locate(name, source), self._locate(name, target), is_secret=key != "prompt")
                if text.startswith(("/", "~/", ".")) and os.path.isdir(folder := self._locate(text, source)):
                    _add_marketplace(self._mirror, folder)

    def drop_content_digests(self, plugins: Sequence[str]) -> None:
        """Keep the hooks of these plugins trusted, although their copies differ from what the user approved.

        Codex checks a digest of all of a plugin's files only if its settings have one.
        """

        def drop(values: dict[str, Any]) -> dict[str, Any]:
            for key, state in as_dict(get_nested(values, "hooks", "state")).items():
                if key.partition("@")[0] in plugins:
                    as_dict(state).pop("trusted_content_hash", None)
            return values

        for _, target, values in self._copied:
            copy = self._mirror.to_fresh_path(target)
            if plugins and get_nested(values, "hooks", "state") and self._mirror.is_copy(copy):
                copy.write_bytes(rewrite_settings_file(copy, drop))

    def _list_formats(self, path: Path) -> set[SettingsFormat]:
        return {each.format for each in self._locations if each.path == path and each.format}

    def _locate(self, name: str, settings: Path) -> Path:
        return self._environment.home / name[2:] if name.startswith("~/") else settings.parent / name

    def _add_file(self, source: Path, target: Path, is_secret: bool) -> None:
        """Copy a file that settings include. An agent may not start without it, so a key's file gets a stand-in."""
        if os.path.isfile(source):
            if source.suffix == ".toml":
                self._mirror.place(source, Path(os.path.normpath(target)), self._clean)
            elif source.suffix == ".md" or not is_secret:
                self._mirror.place(source, Path(os.path.normpath(target)))
            self._mirror.add_text(target, SECRET_PLACEHOLDER)


def iter_strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each text in a settings value, with the nearest key above it."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from iter_strings(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from iter_strings(item, key)
    else:
        yield from ((key, text) for text in as_strings(value))


def _add_addon(mirror: SetupMirror, addon: Addon, path: Path, moved: Mapping[str, str]) -> None:
    """Copy an add-on that lies outside the agent's own folders, and what the links in a project's add-on lead to."""
    if _relocate_paths(str(path), moved) != str(path) or addon.scope == "built-in":
        return
    if addon.scope == "user" and KINDS[addon.kind].has_own_file and mirror.is_copy(mirror.to_fresh_path(path)):
        return
    if addon.kind == "marketplace":
        for folder in (path, *path.parents[:3]) if os.path.isfile(path) else (path,):
            _add_marketplace(mirror, folder)
    elif addon.kind == "plugin" or (KINDS[addon.kind].has_own_file and not addon.keys):
        is_project = mirror.resolve(path) == mirror.shown
        if not is_project and not (addon.kind == "plugin" and path.suffix in _SETTINGS_SUFFIXES):
            mirror.add(path.parent if addon.is_skill_folder else path)


def _add_marketplace(mirror: SetupMirror, folder: Path) -> None:
    """Copy a local marketplace's list and its plugins, but not the rest of the checkout that holds them."""
    for file in filter(os.path.isfile, (folder / name for name in _MARKETPLACE_FILES)):
        mirror.add(file)
        with suppress(ValueError):
            listing = load_settings(file)
            bases = [folder, *(folder / name for name in as_strings(get_nested(listing, "metadata", "pluginRoot")))]
            for source in (get_nested(entry, "source") for entry in as_list(listing.get("plugins"))):
                for name in as_strings([source, get_nested(source, "path")]):
                    for plugin in (Path(os.path.normpath(base / name)) for base in bases):
                        if plugin.is_relative_to(os.path.normpath(folder)) and mirror.resolve(plugin) != mirror.shown:
                            mirror.add(plugin)


def _list_settings_files(folder: Path) -> list[Path]:
    """List the settings files of an organisation's folder, including those in a folder such as `managed-settings.d`."""
    files = (file for top in (folder, *folder.glob("*.d")) for file in top.glob("*"))
    return sorted(file for file in files if file.suffix in _SETTINGS_SUFFIXES and not is_private_path(file))


def _select_user_settings(keys: Sequence[str], environment: UserEnvironment, values: dict[str, Any]) -> dict[str, Any]:
    chosen = pick_keys(values, keys)
    if isinstance(chosen.get("projects"), dict):
        chosen["projects"] = {
            path: one for path, one in chosen["projects"].items() if environment.project.is_relative_to(path)
        }
    return chosen


def _select_organisation_settings(layout: AgentLayout, values: dict[str, Any]) -> dict[str, Any]:
    """Keep every policy, since any of them may switch add-ons off."""
    chosen = pick_keys(values, [f"env.{name}" for name in layout.variables])
    for key, value in values.items():
        if key in ("permissions", "security", "tools", "admin") and isinstance(value, dict):
            chosen[key] = {name: inner for name, inner in value.items() if not _CONNECTION.search(name)}
        elif not _CONNECTION.search(key):
            chosen[key] = value
    return chosen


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
