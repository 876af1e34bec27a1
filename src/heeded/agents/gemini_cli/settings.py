"""Which settings files Gemini CLI reads, the tables and files that it is wrongly expected to read, and folder trust."""

import os
import sys
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from heeded.agents.environment import UserEnvironment
from heeded.agents.gemini_cli import get_config_folder
from heeded.agents.gemini_cli.formats import MISPLACED_SERVER_TABLES, SETTINGS_FORMAT, TITLE, TRUSTED_FOLDERS_FORMAT
from heeded.agents.layout import AddonLocation, load_accepted_settings, locate_misplaced
from heeded.agents.scan_memory import once_per_scan
from heeded.agents.settings_files import LayeredSettings, as_dict
from heeded.model.addon import DeliveryRule

SYSTEM_FOLDER = "Library/Application Support/GeminiCli" if sys.platform == "darwin" else "etc/gemini-cli"
_UNREAD_FILES = {
    "mcpServers": ("settings.local.json", "mcp.json", ".mcp.json"),
    "hooks": ("settings.local.json", "hooks.json", "hooks/hooks.json"),
}


def find_insecure_path(environment: UserEnvironment, file: Path) -> Path | None:
    """Find the file itself, or a folder above it, that someone other than root may change."""
    for path in takewhile(lambda path: path != environment.system, (file, *file.parents)):
        with suppress(OSError):
            status = path.stat()
            if status.st_uid or status.st_mode & 0o022:
                return path
    return None


def _locate_system_file(environment: UserEnvironment, variable: str, usual: Path) -> AddonLocation:
    path = environment.project / (environment.variables.get(variable) or usual)
    insecure = find_insecure_path(environment, path) if os.path.isfile(path) else None
    if insecure is None:
        return AddonLocation(path, "organisation", format=SETTINGS_FORMAT)
    reason = f"{TITLE} ignores all of {path.name}, because someone other than root may change {insecure}"
    fix = f"give {insecure} to root, and let nobody else write to it"
    return AddonLocation(path, "organisation", rule=DeliveryRule(reason, fix, code="unreadable"))


@once_per_scan
def list_settings_files(environment: UserEnvironment) -> list[AddonLocation]:
    """List the settings files, highest priority first. Of a project it reads only the working folder's."""
    usual = environment.system / SYSTEM_FOLDER / "settings.json"
    system = _locate_system_file(environment, "GEMINI_CLI_SYSTEM_SETTINGS_PATH", usual)
    defaults = system.path.parent / "system-defaults.json"
    user = AddonLocation(get_config_folder(environment) / "settings.json", "user", format=SETTINGS_FORMAT)
    project = AddonLocation(environment.project / ".gemini/settings.json", "project", format=SETTINGS_FORMAT)
    own = [user] if project.path == user.path else [project, user]
    return [system, *own, _locate_system_file(environment, "GEMINI_CLI_SYSTEM_DEFAULTS_PATH", defaults)]


@once_per_scan
def load_gemini_settings(environment: UserEnvironment) -> LayeredSettings:
    return load_accepted_settings(list_settings_files(environment))


def is_switched_off(settings: LayeredSettings, *keys: str) -> bool:
    """Return whether a setting is false, which may also be written as a text."""
    return str(settings.get(*keys)).lower() == "false"


def locate_settings_tables(environment: UserEnvironment, key: str, noun: str) -> list[AddonLocation]:
    """Locate the tables of servers or of hooks, and after them the misplaced ones."""
    tables = [replace(file, keys=(key,)) for file in list_settings_files(environment)]
    misplaced = []
    for right in (table for table in tables if table.scope != "organisation" and os.path.isdir(table.path.parent)):
        files = filter(os.path.isfile, (right.path.parent / name for name in _UNREAD_FILES[key]))
        wrong = [AddonLocation(file, right.scope, (key,)) for file in files]
        wrong += [replace(right, keys=keys) for keys in MISPLACED_SERVER_TABLES if key == "mcpServers"]
        for location in wrong:
            found = locate_misplaced(TITLE, noun, location, right)
            # What was kept out of version control may hold a secret, so only the user can say where it should go.
            misplaced.append(replace(found, belongs_in=location) if ".local." in location.path.name else found)
    return tables + misplaced


def locate_trusted_folders(environment: UserEnvironment) -> AddonLocation:
    named = environment.variables.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
    path = environment.project / named if named else get_config_folder(environment) / "trustedFolders.json"
    return AddonLocation(path, "user", format=TRUSTED_FOLDERS_FORMAT)


def find_trust_override(environment: UserEnvironment) -> bool | None:
    """Return whether a variable or a setting trusts every folder or none. If so, it reads no list of folders."""
    variables = environment.variables
    if variables.get("GEMINI_RESTRICTED_MODE") == "true" or variables.get("GEMINI_CLI_TRUST_WORKSPACE") == "false":
        return False
    above = load_accepted_settings(file for file in list_settings_files(environment) if file.scope != "project")
    is_off = is_switched_off(above, "security", "folderTrust", "enabled")
    return True if is_off or variables.get("GEMINI_CLI_TRUST_WORKSPACE") == "true" else None


def is_trusted(environment: UserEnvironment) -> bool:
    override = find_trust_override(environment)
    if override is not None:
        return override
    levels, project = as_dict(load_accepted_settings([locate_trusted_folders(environment)]).get()), environment.project
    for path in sorted((path for path in levels if "\0" not in path), key=len, reverse=True):
        folder = os.path.dirname(path) if levels[path] == "TRUST_PARENT" else path
        if Path(os.path.realpath(project)).is_relative_to(os.path.realpath(project / folder)):
            return bool(levels[path] != "DO_NOT_TRUST")
    return False
