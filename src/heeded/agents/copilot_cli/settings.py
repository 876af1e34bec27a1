"""Which files of settings, hooks and servers Copilot CLI reads, and those that it is wrongly expected to read."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from heeded.agents.copilot_cli import TITLE, formats, get_config_folder
from heeded.agents.copilot_cli.hook_formats import EVENTS, HOOK_FILE_FORMAT
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AddonLocation, build_disabled_rule, load_accepted_settings, locate_misplaced
from heeded.agents.scan_memory import once_per_scan
from heeded.agents.settings_files import LayeredSettings
from heeded.agents.settings_review import SettingsFormat, review_settings
from heeded.model.addon import AddonScope, DeliveryRule
from heeded.model.edits import MovePath
from heeded.util.walking import iter_files

POLICY_FOLDER = "etc/github-copilot"
MANAGED_FOLDER = "Library/Application Support/GitHubCopilot" if sys.platform == "darwin" else POLICY_FOLDER


@once_per_scan
def get_repository_top(environment: UserEnvironment) -> Path:
    return environment.list_repository_folders()[-1]


def locate_user_settings(environment: UserEnvironment) -> AddonLocation:
    path = get_config_folder(environment) / "settings.json"
    return AddonLocation(path, "user", ("hooks",), format=formats.USER_SETTINGS_FORMAT)


@once_per_scan
def list_settings_files(environment: UserEnvironment) -> list[AddonLocation]:
    """List the settings files of the repository and the user, highest priority first."""
    top = get_repository_top(environment)
    folders = {".github/copilot": formats.REPOSITORY_SETTINGS_FORMAT}
    folders |= {} if top == environment.home else {".claude": formats.CLAUDE_SETTINGS_FORMAT}
    project = (
        AddonLocation(top / folder / name, "project", ("hooks",), format=form)
        for folder, form in folders.items()
        for name in ("settings.local.json", "settings.json")
    )
    return [*project, locate_user_settings(environment)]


@once_per_scan
def load_state(environment: UserEnvironment) -> LayeredSettings:
    """Load config.json, in which it records trusted folders and installed plugins. It takes no setting from there."""
    path = get_config_folder(environment) / "config.json"
    return load_accepted_settings([AddonLocation(path, "user", format=formats.STATE_FORMAT)])


def locate_managed_settings(environment: UserEnvironment) -> AddonLocation:
    path = environment.system / MANAGED_FOLDER / "managed-settings.json"
    return AddonLocation(path, "organisation", format=formats.STATE_FORMAT)


def is_trusted(environment: UserEnvironment) -> bool:
    state = load_state(environment)
    folders = state.collect_strings("trustedFolders") + state.collect_strings("trusted_folders")
    is_allowed = environment.variables.get("COPILOT_ALLOW_ALL") == "true"
    return is_allowed or any(environment.project.is_relative_to(folder) for folder in folders)


def load_written_settings(files: Iterable[AddonLocation]) -> LayeredSettings:
    """Layer settings as they were meant, so that what a rejected file names is still listed, with the cause."""
    reviews = ((review_settings(file.path, file.format), file.path) for file in files if file.format)
    return LayeredSettings.from_values((review.written, path) for review, path in reviews)


def find_rejection(environment: UserEnvironment, path: Path | None) -> DeliveryRule | None:
    """Find why it ignores all of the settings file at `path`."""
    form = next((file.format for file in list_settings_files(environment) if file.path == path), None)
    faults = review_settings(path, form).faults if path and form else ()
    return next((replace(fault.rule, is_side_effect=True) for fault in faults if fault.drops == ()), None)


@once_per_scan
def _list_named_directories(environment: UserEnvironment) -> list[tuple[str, AddonLocation]]:
    found = []
    for file in (
        file for file in list_settings_files(environment) if file.format is not formats.CLAUDE_SETTINGS_FORMAT
    ):
        written, is_user = load_written_settings([file]), file.scope == "user"
        start = environment.project if is_user else get_repository_top(environment)
        for key in ("skillDirectories",) if is_user else ("skillDirectories", *formats.REPOSITORY_LISTS):
            for name in written.collect_strings(key):
                found.append(
                    (key, AddonLocation(start / name, file.scope, rule=find_rejection(environment, file.path)))
                )
    return found


def locate_named_directories(environment: UserEnvironment, key: str) -> list[AddonLocation]:
    """Locate the further folders that the settings name for one kind of add-on."""
    return [location for setting, location in _list_named_directories(environment) if setting == key]


def _locate_unread(noun: str, right: AddonLocation, *paths: Path, can_move: bool = True) -> Iterator[AddonLocation]:
    for path in filter(os.path.isfile, paths):
        wrong = AddonLocation(path, right.scope, right.keys)
        found = locate_misplaced(TITLE, noun, wrong, right)
        yield found if can_move else replace(found, belongs_in=wrong)


def locate_hooks(environment: UserEnvironment) -> list[AddonLocation]:
    top, config, settings = (
        get_repository_top(environment),
        get_config_folder(environment),
        list_settings_files(environment),
    )
    folders: list[tuple[Path, AddonScope]] = [(environment.system / POLICY_FOLDER / "policy.d", "organisation")]
    folders += [(top / ".github/hooks", "project"), (config / "hooks", "user")]
    locations = [each for folder, scope in folders for each in _locate_hook_files(folder, scope)] + settings
    for named in locate_named_directories(environment, "hookDirectories"):
        locations += [replace(file, rule=named.rule or file.rule) for file in _locate_hook_files(named.path, "project")]
    locations += _locate_unread_hook_files(config / "hooks", "user", config / "hooks.json")
    locations += _locate_unread("hooks", settings[-1], config / "config.json")
    unread = [top / ".github/hooks.json"]
    if top not in (environment.home, config.parent):
        unread += [top / ".copilot/hooks.json", *sorted(top.glob(".copilot/hooks/*.json"))]
        locations += _locate_unread("hooks", settings[1], top / ".copilot/settings.json")
    locations += _locate_unread("hooks", settings[1], top / ".github/copilot/config.json")
    return [*locations, *_locate_unread_hook_files(top / ".github/hooks", "project", *unread)]


def _locate_hook_files(folder: Path, scope: AddonScope) -> Iterator[AddonLocation]:
    """Locate the JSON files below a folder that were meant as hooks, unlike the data of a hook's script."""
    for path in sorted(iter_files(folder, skip=("node_modules", ".venv"))) if os.path.isdir(folder) else ():
        if path.suffix != ".json" or path.name.startswith("."):
            continue
        review = review_settings(path, HOOK_FILE_FORMAT)
        location = AddonLocation(path, scope, ("hooks",), format=HOOK_FILE_FORMAT)
        if scope == "organisation" and (path.stat().st_uid or path.stat().st_mode & 0o022):
            reason = f"{TITLE} ignores all of {path.name}, because someone other than root may change it"
            rule = DeliveryRule(reason, "give it to root, and let nobody else write to it", code="unreadable")
            yield replace(location, rule=rule)
        elif review.accepted.get("disableAllHooks") is True:
            yield replace(location, rule=build_disabled_rule(f"disableAllHooks in {path.name}"))
        elif "hooks" in review.written or (review.faults and not review.written):
            yield location
        elif not review.written.keys().isdisjoint(EVENTS):
            reason, fix = f'the events of {path.name} are not inside "hooks"', 'put "hooks": { } around them'
            yield AddonLocation(path, scope, rule=DeliveryRule(reason, fix, code="misplaced"), belongs_in=location)


def _locate_unread_hook_files(folder: Path, scope: AddonScope, *paths: Path) -> Iterator[AddonLocation]:
    for path in filter(os.path.isfile, paths):
        repair = () if os.path.lexists(folder / path.name) else (MovePath(path, folder / path.name),)
        rule = DeliveryRule(f"{TITLE} does not read hooks in {path}", f"move it into {folder}", code="misplaced")
        location = AddonLocation(path, scope, ("hooks",))
        yield replace(location, rule=replace(rule, repair=repair), belongs_in=location)


def locate_server_file(path: Path, scope: AddonScope, form: SettingsFormat) -> list[AddonLocation]:
    """Locate the servers of a file, also where they stand under VS Code's key, or lack the key that they need."""
    right, written = AddonLocation(path, scope, ("mcpServers",), format=form), review_settings(path, form).written
    if "mcpServers" in written or not written:
        return [right]
    if "servers" in written:
        return [right, locate_misplaced(TITLE, "servers", replace(right, keys=("servers",)), right)]
    if scope != "user":
        return [replace(right, keys=())]
    reason, fix = f'the servers of {path.name} are not inside "mcpServers"', 'put "mcpServers": { } around them'
    return [right, AddonLocation(path, scope, rule=DeliveryRule(reason, fix, code="misplaced"), belongs_in=right)]


def locate_servers(environment: UserEnvironment) -> list[AddonLocation]:
    """Locate the servers. For one name, the working folder's definition wins, then the user's, then one above."""
    top, config = get_repository_top(environment), get_config_folder(environment)
    user = locate_server_file(config / "mcp-config.json", "user", formats.USER_SERVERS_FORMAT)
    locations: list[AddonLocation] = []
    for folder in environment.list_repository_folders():
        shared, own = folder / ".mcp.json", folder / ".github/mcp.json"
        locations += locate_server_file(shared, "project", formats.SHARED_SERVERS_FORMAT)
        for location in locate_server_file(own, "project", formats.PROJECT_SERVERS_FORMAT):
            reason, fix = f"{TITLE} reads {shared} in place of {own}", f"move it to {shared}"
            rule = DeliveryRule(reason, fix, code="misplaced") if os.path.isfile(shared) else location.rule
            locations.append(replace(location, rule=rule))
        locations += user if folder == environment.project else []
    locations += _locate_unread(
        "servers", user[0], *(config / name for name in ("mcp.json", "settings.json", "config.json"))
    )
    unread = [".github/copilot/mcp.json", ".github/copilot/mcp-config.json", ".github/copilot/settings.json"]
    unread += [".github/mcp-config.json"]
    unread += [] if top in (environment.home, config.parent) else [".copilot/mcp-config.json", ".copilot/mcp.json"]
    # Either of two files would do, and .mcp.json would give the servers to Claude Code as well.
    right = AddonLocation(top / ".mcp.json", "project", ("mcpServers",))
    return [*locations, *_locate_unread("servers", right, *(top / name for name in unread), can_move=False)]
