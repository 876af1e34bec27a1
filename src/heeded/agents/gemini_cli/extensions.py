"""Gemini CLI's extensions: those that are installed or linked, those that a repository publishes, and their parts."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from heeded.agents.environment import UserEnvironment
from heeded.agents.gemini_cli import get_config_folder
from heeded.agents.gemini_cli.formats import (
    COMMAND_FORMAT,
    EXTENSION_HOOKS_FORMAT,
    EXTENSION_SERVERS_FORMAT,
    MANIFEST_FORMAT,
    SHARED_HOOKS_FORMAT,
    TITLE,
)
from heeded.agents.gemini_cli.settings import load_gemini_settings
from heeded.agents.layout import AddonLocation, PluginLocation, build_disabled_rule, locate_misplaced
from heeded.agents.scan_memory import once_per_scan
from heeded.agents.settings_files import LayeredSettings, as_strings
from heeded.agents.settings_review import review_settings
from heeded.model.addon import AddonScope, DeliveryRule
from heeded.util.walking import list_tree

MANIFEST = "gemini-extension.json"
_INSTALL_RECORD = ".gemini-extension-install.json"
_OTHER_MANIFESTS = (".claude-plugin", ".codex-plugin", ".cursor-plugin", ".plugin", ".github/plugin", "plugin.json")


@once_per_scan
def locate_extensions(environment: UserEnvironment) -> list[PluginLocation]:
    folder, unread = get_config_folder(environment) / "extensions", environment.project / ".gemini/extensions"
    settings, enablement = load_gemini_settings(environment), LayeredSettings(folder / "extension-enablement.json")
    extensions: list[PluginLocation] = []
    for installed in sorted(folder.glob("*/")):
        record = LayeredSettings(installed / _INSTALL_RECORD)
        source = next(iter(as_strings(record.get("source"))), None)
        root = environment.project / source if source and record.get("type") == "link" else installed
        if not os.path.isfile(root / MANIFEST):
            extensions += _explain_missing_manifest(installed, root)
            continue
        extension = _read_extension(root, "user")
        if _is_disabled(environment, enablement.collect_strings(extension.name, "overrides")):
            extension = replace(extension, rule=build_disabled_rule("extension-enablement.json"))
        extension = replace(extension, rule=_check_source(settings, record) or extension.rule)
        extensions.append(_check_name_clash(extension, extensions))
    for manifest in sorted(unread.glob(f"*/{MANIFEST}")) if unread != folder else ():
        if not any(os.path.realpath(each.path) == os.path.realpath(manifest.parent) for each in extensions):
            fix = f"run gemini extensions link {manifest.parent}"
            rule = DeliveryRule(f"{TITLE} loads extensions only from {folder}", fix, code="misplaced")
            extensions.append(replace(_read_extension(manifest.parent, "project"), rule=rule))
    return extensions


def locate_published_extensions(top: Path, folders: Sequence[Path]) -> list[PluginLocation]:
    return [_read_extension(folder, "project") for folder in folders if ".gemini" not in folder.relative_to(top).parts]


def _explain_missing_manifest(installed: Path, root: Path) -> list[PluginLocation]:
    if root != installed:
        reason, fix = f"it is linked to {root}, which has no {MANIFEST}", "uninstall it, and link it anew"
    elif any(os.path.exists(root / name) for name in ("skills", "commands", "GEMINI.md", *_OTHER_MANIFESTS)):
        reason, fix = f"{TITLE} skips an extension that has no {MANIFEST}", "add that file, with a name and a version"
    else:
        return []  # It holds only an extension's own data.
    return [PluginLocation(installed.name, installed, rule=DeliveryRule(reason, fix, code="dead_path"))]


def _is_disabled(environment: UserEnvironment, overrides: Sequence[str]) -> bool:
    """Return whether the last override that covers the working folder starts with `!`."""
    here = os.path.join(environment.project, "")
    for override in reversed(overrides):
        pattern = override.removeprefix("!")
        if here == pattern or (pattern.endswith("*") and here.startswith(pattern[:-1])):
            return override.startswith("!")
    return False


def _check_source(settings: LayeredSettings, record: LayeredSettings) -> DeliveryRule | None:
    """Return a rule if a setting forbids where the extension came from. The user's patterns are not run."""
    if settings.get("security", "allowedExtensions"):
        return None if record.get("source") else build_disabled_rule("security.allowedExtensions in settings.json")
    if settings.get("security", "blockGitExtensions") is True and record.get("type") in ("git", "github-release"):
        return build_disabled_rule("security.blockGitExtensions in settings.json")
    return None


def _check_name_clash(extension: PluginLocation, earlier: Sequence[PluginLocation]) -> PluginLocation:
    twin = next((each for each in earlier if each.name == extension.name and not each.rule), None)
    if twin is None or extension.rule:
        return extension
    reason = f"{TITLE} does not start, because the extension in {twin.path} has the same name"
    rule = DeliveryRule(reason, "remove one of them", code="wrong_shape", source=extension.manifest, stops_agent=True)
    return replace(extension, rule=rule)


def _read_extension(root: Path, scope: AddonScope) -> PluginLocation:
    manifest = root / MANIFEST
    review = review_settings(manifest, MANIFEST_FORMAT)
    rule = next((fault.rule for fault in review.faults if fault.drops == ()), None)
    faults = [fault.rule for fault in review.faults if fault.drops != ()]
    for name in as_strings(review.written.get("contextFileName")):
        if not os.path.exists(root / name) and "$" not in name:
            reason, fix = f"its contextFileName is {name}, which does not exist", "add that file, or correct the name"
            faults.append(
                DeliveryRule(reason, fix, "full", code="dead_path", source=manifest, keys=("contextFileName",))
            )
    is_shared = any(os.path.exists(root / name) for name in _OTHER_MANIFESTS)
    form = SHARED_HOOKS_FORMAT if is_shared else EXTENSION_HOOKS_FORMAT
    hooks = AddonLocation(root / "hooks/hooks.json", "plugin", ("hooks",), format=form)
    servers = AddonLocation(manifest, "plugin", ("mcpServers",), format=EXTENSION_SERVERS_FORMAT)
    parts = {
        "skills": [AddonLocation(root / "skills", "plugin")],
        "commands": [AddonLocation(root / "commands", "plugin", format=COMMAND_FORMAT)],
        "agents": [AddonLocation(root / "agents", "plugin")],
        "hooks": [hooks],
        "mcpServers": [servers] if review.written.get("mcpServers") else [],
    }
    # In a plugin for several agents, such files are another agent's.
    if not is_shared:
        parts["commands"] += locate_markdown_commands(root / "commands", "plugin")
        parts["hooks"] += _locate_unread(hooks, "hooks", root / "hooks.json", *[manifest] * ("hooks" in review.written))
        parts["mcpServers"] += [] if parts["mcpServers"] else _locate_unread(servers, "servers", root / ".mcp.json")
    name = next(iter(as_strings(review.written.get("name"))), root.name)
    return PluginLocation(name, root, scope, manifest, rule, tuple(faults), parts)


def _locate_unread(right: AddonLocation, noun: str, *files: Path) -> list[AddonLocation]:
    return [locate_misplaced(TITLE, noun, AddonLocation(file, "plugin", right.keys), right) for file in files]


def locate_markdown_commands(folder: Path, scope: AddonScope) -> Iterator[AddonLocation]:
    """Locate the Markdown files in a folder that has no real command. Beside one, they may be what it includes."""
    files = sorted(folder.glob("*.md"))
    for file in files if files and not list_tree(folder, ".toml") else ():
        if file.stem.upper() != "README":
            fix = f'write it as {file.stem}.toml, with its text in prompt = """…"""'
            rule = DeliveryRule(f"{TITLE} reads only TOML files as commands", fix, code="misplaced")
            yield AddonLocation(file, scope, rule=rule)


def locate_context_files(extension: PluginLocation) -> list[AddonLocation]:
    if extension.manifest is None:
        return []
    names = as_strings(review_settings(extension.manifest, MANIFEST_FORMAT).written.get("contextFileName"))
    rule = extension.rule and replace(extension.rule, is_side_effect=True)
    return [
        AddonLocation(extension.path / name, "plugin", rule=rule, plugin=extension.name)
        for name in names or ["GEMINI.md"]
    ]
