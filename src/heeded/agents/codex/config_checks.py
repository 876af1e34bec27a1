"""What Codex rejects or ignores in a config.toml, and in a subagent's file, which takes the same keys.

A value of the wrong type stops Codex. A key that it does not know is ignored, so only a key that was meant as a real
one is a fault.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from heeded.agents.codex.hook_rules import check_hooks
from heeded.agents.settings_files import as_dict, as_list, get_nested
from heeded.agents.settings_review import SettingsFault, build_fault, build_rename, find_meant_name, find_respelling
from heeded.agents.value_shapes import (
    COUNT,
    FLAG,
    LIST,
    NUMBER,
    TABLE,
    TEXT,
    TEXT_TABLE,
    TEXTS,
    ValueShape,
    build_choice,
    check_shapes,
    format_keys,
)
from heeded.model.edits import KeyPath, MoveValue, RemoveValue, SetupEdit, SetValue

_SETTINGS = {
    **dict.fromkeys(("model", "model_provider", "model_reasoning_effort", "model_instructions_file"), TEXT),
    **dict.fromkeys(("developer_instructions", "personality"), TEXT),
    **dict.fromkeys(("project_doc_fallback_filenames", "project_root_markers", "notify"), TEXTS),
    **dict.fromkeys(("project_doc_max_bytes", "model_context_window"), COUNT),
    "sandbox_mode": build_choice("read-only", "workspace-write", "danger-full-access"),
    "web_search": TEXT,
    "approval_policy": ValueShape(
        "one of on-request, never",
        lambda value: isinstance(value, dict) or value in ("on-request", "on-failure", "never", "untrusted"),
    ),
}
"""The single values at the top that bear on add-ons, or that people often add at the end of the file."""
_TABLES = ("mcp_servers", "features", "agents", "skills", "plugins", "marketplaces", "projects", "tools")
_OTHER_KEYS = """
    allow_login_shell allow_symlinked_codex_home analytics approvals_reviewer apps apps_mcp_product_sku audio
    auto_review background_terminal_max_timeout browser_use chatgpt_base_url check_for_update_on_startup
    cli_auth_credentials_store cloud code_mode compact_prompt computer_use daybreak default_permissions desktop
    disable_paste_burst experimental_compact_prompt_file experimental_realtime_start_instructions
    experimental_realtime_webrtc_call_base_url experimental_realtime_ws_backend_prompt experimental_realtime_ws_base_url
    experimental_realtime_ws_model experimental_realtime_ws_startup_context experimental_thread_store
    experimental_thread_store_endpoint experimental_use_unified_exec_tool feedback file_opener
    forced_chatgpt_workspace_id forced_login_method ghost_snapshot goals hide_agent_reasoning history hooks
    include_apps_instructions include_collaboration_mode_instructions include_environment_context
    include_environment_context_time include_permissions_instructions instructions js_repl_node_module_dirs
    js_repl_node_path log_dir mcp_enterprise_managed_auth mcp_oauth_callback_port mcp_oauth_callback_url
    mcp_oauth_credentials_store mcp_optional_startup_grace_ms memories model_auto_compact_token_limit
    model_auto_compact_token_limit_scope model_catalog_json model_post_turn_compact_threshold_percent model_providers
    model_reasoning_summary model_verbosity notice openai_base_url orchestrator oss_provider otel permissions
    plan_mode_reasoning_effort profile profiles realtime responses responses_api_metadata review_model rollout_trace
    sandbox_workspace_write service_tier shell_environment_policy show_raw_agent_reasoning sqlite_home
    suppress_unstable_features_warning thread_unload_delay_secs tool_output_token_limit tool_suggest tui windows
"""
CONFIG_KEYS = frozenset((*_SETTINGS, *_TABLES, *_OTHER_KEYS.split()))
_TOP_SHAPES = _SETTINGS | dict.fromkeys(_TABLES, TABLE)
_FORMER_KEYS = {
    "experimental_instructions_file": "model_instructions_file",
    "reasoning_effort": "model_reasoning_effort",
}
_USER_ONLY_KEYS = ("notify", "model_provider", "model_providers", "profile", "profiles", "otel")
_TABLES_WITHOUT_SETTINGS = """
    features agents agents.* mcp_servers mcp_servers.* mcp_servers.*.env projects projects.* plugins plugins.*
    marketplaces.* skills tools tui tui.model_availability_nux notice notice.model_migrations history windows analytics
    sandbox_workspace_write shell_environment_policy model_providers.* hooks.state.*
"""
"""The tables in which none of `_SETTINGS` means anything."""

_LOCAL_FIELDS = {"command": TEXT, "args": TEXTS, "env": TEXT_TABLE, "env_vars": LIST, "cwd": TEXT}
_REMOTE_FIELDS = {"url": TEXT, "bearer_token_env_var": TEXT, "http_headers": TEXT_TABLE, "env_http_headers": TEXT_TABLE}
_SERVER_FIELDS = {
    **_LOCAL_FIELDS,
    **_REMOTE_FIELDS,
    **dict.fromkeys(("enabled", "required", "supports_parallel_tool_calls"), FLAG),
    **dict.fromkeys(("startup_timeout_sec", "tool_timeout_sec"), NUMBER),
    **dict.fromkeys(("enabled_tools", "disabled_tools", "scopes"), TEXTS),
    "startup_timeout_ms": COUNT,
    "name": TEXT,
    "tools": TABLE,
    "default_tools_approval_mode": build_choice("auto", "prompt", "writes", "approve"),
}
_FOREIGN_FIELDS = {
    "headers": "http_headers",
    "environment": "env",
    "arguments": "args",
    "cmd": "command",
    "serverUrl": "url",
    "httpUrl": "url",
}
_AGENT_SETTINGS = {
    "enabled": FLAG,
    "interrupt_message": FLAG,
    **dict.fromkeys(("max_threads", "max_depth", "max_concurrent_threads_per_session"), COUNT),
    "job_max_runtime_seconds": COUNT,
    **dict.fromkeys(("default_subagent_model", "default_subagent_reasoning_effort"), TEXT),
}
_FEATURE = FLAG._replace(accepts=lambda value: isinstance(value, bool | dict))
_ENTRY_SHAPES: dict[str, Mapping[str, ValueShape]] = {
    "agents": {"description": TEXT, "config_file": TEXT, "nickname_candidates": TEXTS},
    "plugins": {"enabled": FLAG},
    "marketplaces": {"source_type": build_choice("git", "local"), "source": TEXT},
    "projects": {"trust_level": build_choice("trusted", "untrusted")},
}


def check_config(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    """Yield the faults of a config.toml, except those that depend on other files."""
    strays = {fault.rule.keys: fault for fault in _find_stray_settings(path, values)}
    for fault in check_types(path, values):
        stray = strays.pop(fault.rule.keys, None)
        yield SettingsFault(replace(stray.rule, delivery="absent"), fault.drops) if stray else fault
    yield from strays.values()
    yield from _check_retired_values(path, values)
    for key in values:
        meant = None if key in CONFIG_KEYS else _FORMER_KEYS.get(key) or find_meant_name(key, CONFIG_KEYS)
        # Servers under a wrong key are listed as misplaced.
        if meant and meant != "mcp_servers":
            yield _report_misspelt_key(path, (), values, key, meant, _TOP_SHAPES)
    for name, server in as_dict(values.get("mcp_servers")).items():
        yield from check_ignored_server_fields(path, ("mcp_servers", name), as_dict(server))
    for name in as_dict(values.get("plugins")):
        if "@" not in name:
            keys, reason = ("plugins", name), f"Codex ignores the plugin {name}, which is named without its marketplace"
            yield build_fault("wrong_shape", path, keys, reason, f'write [plugins."{name}@MARKETPLACE"]', drops=keys)


def check_project_config(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    yield from check_config(path, {key: value for key, value in values.items() if key not in _USER_ONLY_KEYS})
    for key in filter(values.__contains__, _USER_ONLY_KEYS):
        reason = f"Codex ignores {key} in a project's config.toml"
        yield build_fault("misplaced", path, (key,), reason, "move it to your own config.toml", drops=(key,))


def check_types(path: Path, values: Mapping[str, Any]) -> Iterator[SettingsFault]:
    """Yield the faults for which Codex cannot load the values."""
    yield from check_shapes(path, (), values, _TOP_SHAPES)
    features, skills = as_dict(values.get("features")), as_dict(values.get("skills"))
    yield from check_shapes(path, ("features",), features, dict.fromkeys(features, _FEATURE))
    yield from check_shapes(path, ("skills",), skills, {"config": LIST, "max_context_tokens": COUNT, "bundled": TABLE})
    for index, entry in enumerate(as_list(skills.get("config"))):
        keys = ("skills", "config", index)
        yield from check_shapes(path, keys, as_dict(entry), {"enabled": FLAG, "path": TEXT, "name": TEXT})
        if "enabled" not in as_dict(entry):
            reason, fix = "an entry of skills.config does not set enabled", "add enabled = true or enabled = false"
            yield build_fault("wrong_shape", path, keys, reason, fix, drops=())
    for table in ("mcp_servers", *_ENTRY_SHAPES):
        entries = as_dict(values.get(table))
        shapes = dict.fromkeys(entries, TABLE) | (_AGENT_SETTINGS if table == "agents" else {})
        yield from check_shapes(path, (table,), entries, shapes)
        for name, entry in entries.items():
            if table == "mcp_servers":
                yield from check_server(path, (table, name), as_dict(entry), drops=())
            else:
                yield from check_shapes(path, (table, name), as_dict(entry), _ENTRY_SHAPES[table])
    yield from check_hooks(path, values.get("hooks"))


def _check_retired_values(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    def report(keys: KeyPath, fix: str) -> SettingsFault:
        reason = f'it no longer supports {keys[-1]} = "{get_nested(values, *map(str, keys))}"'
        return build_fault("wrong_shape", path, keys, reason, fix, drops=())

    if isinstance(values.get("profile"), str):
        yield report(("profile",), f"put that profile in {values['profile']}.config.toml, and pass it to --profile")
    if values.get("approval_policy") == "untrusted":
        yield report(("approval_policy",), "remove that line")
    for name, provider in as_dict(values.get("model_providers")).items():
        if get_nested(provider, "wire_api") == "chat":
            yield report(("model_providers", name, "wire_api"), 'set it to "responses", if the provider has that API')


def _find_stray_settings(path: Path, values: dict[str, Any]) -> Iterator[SettingsFault]:
    """Find the settings that were meant for the top, but follow a table's header and so belong to that table."""
    for pattern in _TABLES_WITHOUT_SETTINGS.split():
        tables: list[tuple[KeyPath, dict[str, Any]]] = [((), values)]
        for step in pattern.split("."):
            tables = [
                ((*keys, key), value)
                for keys, table in tables
                for key, value in table.items()
                if step in (key, "*") and isinstance(value, dict)
            ]
        for keys, table in tables:
            for key in (key for key in table if key in _SETTINGS and _SETTINGS[key].accepts(table[key])):
                # These tables may hold such a value on purpose, for one subagent, server or provider.
                is_local = keys[0] in ("agents", "model_providers") or keys[-1] == "env"
                if isinstance(table[key], dict) or (is_local and isinstance(table[key], str)):
                    continue
                is_meant_for_top = key not in values and keys[0] != "projects"
                repair = [MoveValue(path, (*keys, key), path, (key,))] if is_meant_for_top else []
                reason = f"{key} stands below [{format_keys(keys)}], so it is not read as a setting of Codex"
                fix = "move it above the first [table] of the file"
                yield build_fault("misplaced", path, (*keys, key), reason, fix, *repair, drops=None)


def _report_misspelt_key(
    path: Path, keys: KeyPath, table: Mapping[str, Any], key: str, meant: str, shapes: Mapping[str, ValueShape]
) -> SettingsFault:
    # Under its right name, a value of the wrong type would stop Codex.
    is_safe = meant not in table and meant in shapes and shapes[meant].accepts(table[key])
    repair = [build_rename(path, (*keys, key), meant)] if is_safe else []
    reason = f"Codex ignores {format_keys((*keys, key))}, since its name for that is {meant}"
    return build_fault("unknown_key", path, (*keys, key), reason, f"rename it to {meant}", *repair, drops=None)


def check_server(path: Path, keys: KeyPath, server: dict[str, Any], *, drops: KeyPath) -> Iterator[SettingsFault]:
    """Yield the faults for which Codex rejects a server's entry, except that it lacks a command and an address."""
    name, command = keys[-1], server.get("command")
    shapes = dict(_SERVER_FIELDS)
    if command and TEXTS.accepts(command) and TEXTS.accepts(server.get("args", [])):
        del shapes["command"]
        arguments = [*command[1:], *server.get("args", [])]
        split = SetValue(path, (*keys, "command"), command[0]), SetValue(path, (*keys, "args"), arguments)
        reason, fix = f"the command of {name} is a list", "keep the program in command, and put the rest in args"
        yield build_fault("wrong_shape", path, (*keys, "command"), reason, fix, *split, drops=drops)
    yield from check_shapes(path, keys, server, shapes, drops)
    own, others = ("command", _REMOTE_FIELDS) if "command" in server else ("url", _LOCAL_FIELDS)
    for field in (field for field in server if own in server and (field in others or field == "bearer_token")):
        reason = f"{name} has a {own}, which does not go with {field}"
        is_secret = own == "url" and field in ("env", "bearer_token")
        fix = f"remove {field}" + (", and name a token's variable in bearer_token_env_var" if is_secret else "")
        repair = [RemoveValue(path, (*keys, field))] if server[field] in ([], {}) else []
        yield build_fault("wrong_shape", path, (*keys, field), reason, fix, *repair, drops=drops)


def check_transport(path: Path, keys: KeyPath, server: dict[str, Any], *, drops: KeyPath) -> Iterator[SettingsFault]:
    """Yield a fault if a server has neither a command nor an address."""
    if "command" in server or "url" in server:
        return
    inner = next((key for key, value in server.items() if isinstance(value, dict) and "command" in value), None)
    fix = f'put its name in quotes, as "{keys[-1]}.{inner}"' if inner else "give it one of them"
    yield build_fault("wrong_shape", path, keys, f"the server {keys[-1]} has no command and no url", fix, drops=drops)


def check_ignored_server_fields(path: Path, keys: KeyPath, server: dict[str, Any]) -> Iterator[SettingsFault]:
    name = str(keys[-1])
    if re.search(r"[^!-~]", name):
        reason = f'Codex skips a server with a space or a letter outside ASCII in its name, as in "{name}"'
        yield build_fault("wrong_shape", path, keys, reason, "use letters, digits, - and _", drops=keys)
    other_transport = _REMOTE_FIELDS if "command" in server else _LOCAL_FIELDS if "url" in server else {}
    for field in (field for field in server if field not in _SERVER_FIELDS):
        meant = _FOREIGN_FIELDS.get(field) or find_respelling(field, _SERVER_FIELDS)
        if meant and meant not in other_transport and server[field] not in ([], {}):
            yield _report_misspelt_key(path, keys, server, field, meant, _SERVER_FIELDS)
    if server.get("disabled") is True and "enabled" not in server:
        repair: list[SetupEdit] = [RemoveValue(path, (*keys, "disabled")), SetValue(path, (*keys, "enabled"), False)]
        reason, fix = f"Codex ignores disabled = true, and starts {name}", "write enabled = false"
        yield build_fault("unknown_key", path, (*keys, "disabled"), reason, fix, *repair, drops=None)
