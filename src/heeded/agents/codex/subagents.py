"""Codex's subagents, which are TOML files in an `agents` folder, or entries under [agents] in config.toml."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.codex import read_values
from heeded.agents.codex.config_checks import CONFIG_KEYS, check_transport, check_types
from heeded.agents.codex.settings import locate_config_folders, locate_config_tables, resolve_setting_path
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import AddonLocation, DeliveryRuleInput, SubagentLayout, locate_misplaced
from heeded.agents.settings_files import as_dict, as_strings, load_settings
from heeded.agents.settings_review import build_rename, find_meant_name
from heeded.model.addon import DeliveryRule
from heeded.util.bounded_reads import read_text_prefix

_REQUIRED_FIELDS = ("name", "description", "developer_instructions")
_KNOWN_FIELDS = CONFIG_KEYS | {"name", "description", "nickname_candidates"}
_FOREIGN_FIELDS = {
    "prompt": "developer_instructions",
    "system_prompt": "developer_instructions",
    "reasoning_effort": "model_reasoning_effort",
}


def _locate_folders(environment: UserEnvironment) -> list[AddonLocation]:
    locations = []
    for folder in locate_config_folders(environment):
        right, singular = (replace(folder, path=folder.path / name) for name in ("agents", "agent"))
        locations.append(right)
        if os.path.isdir(singular.path) and not os.path.islink(singular.path):
            locations.append(locate_misplaced("Codex", "subagents", singular, right))
        reason = "Codex reads subagents only from TOML files"
        rule = DeliveryRule(reason, f"write it as TOML, with {', '.join(_REQUIRED_FIELDS)}", code="misplaced")
        files = filter(_is_markdown_definition, sorted(right.path.glob("*.md")))
        locations += [AddonLocation(path, folder.scope, rule=rule) for path in files]
    return locations


def _is_markdown_definition(path: Path) -> bool:
    """Return whether a file has front matter, and is not the source of a TOML file next to it."""
    try:
        return not os.path.exists(path.with_suffix(".toml")) and read_text_prefix(path, 3) == "---"
    except OSError:
        return False


def _check_fields(path: Path, fields: Mapping[str, Any]) -> DeliveryRule | None:
    """Return a rule if Codex cannot load a subagent's file. Unlike in config.toml, an unknown key is enough."""
    for key in (key for key in fields if key not in _KNOWN_FIELDS):
        meant = _FOREIGN_FIELDS.get(key) or find_meant_name(key, _KNOWN_FIELDS)
        repair = (build_rename(path, (key,), meant),) if meant and meant not in fields else ()
        reason = f"Codex skips a subagent that has the unknown key {key}"
        fix = f"rename it to {meant}" if repair else f"remove {key} from it"
        return DeliveryRule(reason, fix, code="wrong_shape", source=path, keys=(key,), repair=repair)
    faults = [fault for fault in check_types(path, fields) if fault.drops == ()]
    for name, server in as_dict(fields.get("mcp_servers")).items():
        faults += check_transport(path, ("mcp_servers", name), as_dict(server), drops=())
    if faults:
        return replace(faults[0].rule, reason=f"Codex skips the subagent, because {faults[0].rule.reason}")
    if fields.get("nickname_candidates") == []:
        reason = "Codex skips a subagent whose nickname_candidates is empty"
        return DeliveryRule(reason, "remove that key", code="wrong_shape", source=path, keys=("nickname_candidates",))
    return None


def _check_file(entry: DeliveryRuleInput) -> DeliveryRule | None:
    return _check_fields(entry.path, entry.fields) if entry.path.suffix == ".toml" and not entry.keys else None


def _find_config_file(environment: UserEnvironment, config: Path, fields: Any) -> Path | None:
    written = as_strings([as_dict(fields).get("config_file")])
    return resolve_setting_path(environment, config, written[0]) if written else None


def _report_missing_field(field: str) -> DeliveryRule:
    return DeliveryRule(f"Codex skips a subagent that has no {field}", f'add {field} = "…" to it', code="wrong_shape")


def _check_entry(environment: UserEnvironment, entry: DeliveryRuleInput) -> DeliveryRule | None:
    """Check an entry of config.toml, together with the file that it names."""
    file = _find_config_file(environment, entry.path, entry.fields)
    if file and not os.path.isfile(file):
        reason = f"Codex skips the subagent, because its config_file, {file}, does not exist"
        fix = f"correct the path, which starts from {entry.path.parent}"
        return DeliveryRule(reason, fix, code="dead_path", keys=(*entry.keys, "config_file"))
    try:
        fields = load_settings(file) if file else {}
    except ValueError as error:
        reason = f"Codex skips the subagent, because it cannot read its config_file: {error}"
        return DeliveryRule(reason, f"correct {file}", code="unreadable", source=file)
    has_description = fields.get("description") or entry.fields.get("description")
    return _check_fields(file or entry.path, fields) or (
        None if has_description else _report_missing_field("description")
    )


def build_subagent_check(environment: UserEnvironment) -> Callable[[DeliveryRuleInput], DeliveryRule | None]:
    """Return the check of what a subagent needs from other files."""
    named = {
        _find_config_file(environment, table.path, fields): name
        for table in locate_config_tables(environment)
        for name, fields in as_dict(read_values(table.path).get("agents")).items()
    }

    def check(entry: DeliveryRuleInput) -> DeliveryRule | None:
        if entry.keys:
            return _check_entry(environment, entry)
        if entry.path in named and entry.fields.get("name", named[entry.path]) == named[entry.path]:
            reason = f"it holds the settings of {named[entry.path]}, which config.toml defines"
            return DeliveryRule(reason, "see that entry under [agents]", intended=True)
        # A file that could not be parsed has no fields, and a fault of its own.
        is_parsed = entry.path.suffix == ".toml" and (entry.fields or not os.path.getsize(entry.path))
        missing = [field for field in _REQUIRED_FIELDS if not str(entry.fields.get(field, "")).strip()]
        is_judged = is_parsed and entry.path not in named and not _check_file(entry)
        return _report_missing_field(missing[0]) if is_judged and missing else None

    return check


SUBAGENTS = SubagentLayout(
    folders=_locate_folders,
    pattern="*.toml",
    recursive=True,
    tables=lambda environment: locate_config_tables(environment, "agents"),
    check=_check_file,
)
