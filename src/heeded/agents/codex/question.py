"""Ask a model one question through Codex, under the user's login.

No option keeps Codex from reading the `AGENTS.md` in its home, so it gets a fresh home that links to the login.
"""

import json
from pathlib import Path
from typing import Any

from heeded.agents.codex.launch import PROFILE_FILE
from heeded.agents.launch import format_option
from heeded.agents.question import AgentAsker, AgentQuestion
from heeded.agents.settings_files import MAX_BYTES, as_dict, as_list, load_settings
from heeded.util.atomic_writes import replace_atomically
from heeded.util.bounded_reads import read_bytes
from heeded.util.errors import HeededError
from heeded.util.text import split_names

_ACCESS_SETTINGS = split_names(
    "model model_provider model_providers model_reasoning_effort oss_provider openai_base_url chatgpt_base_url "
    "forced_login_method forced_chatgpt_workspace_id"
)
_FEATURES = split_names(
    "apps browser_use code_mode_host computer_use daemon_auto_start goals hooks image_generation memories "
    "model_catalog_in_context model_catalog_lookup multi_agent_v2 plugins shell_snapshot shell_tool sleep_tool "
    "enable_request_compression tool_suggest unbounded_connection_retries unified_exec view_image"
)
_OFF = {"enabled": False}
_SETTINGS = {
    "approval_policy": "never",
    "check_for_update_on_startup": False,
    "include_environment_context": False,
    "include_permissions_instructions": False,
    "project_doc_max_bytes": 0,
    "web_search": "disabled",
    "agents": _OFF,
    "analytics": _OFF,
    "cloud": {"skills": _OFF},
    "features": dict.fromkeys(sorted(_FEATURES), False),
    "skills": {"include_instructions": False, "bundled": _OFF},
    "tools": {"experimental_request_user_input": _OFF, "update_plan": _OFF},
}
_WITHOUT_TOOLS: dict[str, Any] = {
    "apply_patch_tool_type": None,
    "experimental_supported_tools": [],
    "multi_agent_version": None,
    "supports_search_tool": False,
    "tool_mode": None,
}
"""A model's entry in the catalog brings tools that no setting removes."""


def _ask(question: AgentQuestion) -> str:
    import tomlkit

    home, own_home = question.folder, question.environment.folder("CODEX_HOME", ".codex")
    variables = {**question.environment.variables, "CODEX_HOME": str(home), "CODEX_SQLITE_HOME": str(home)}
    # A home that heeded made has its route in a profile.
    access = _load_access_settings(own_home / "config.toml") | _load_access_settings(own_home / PROFILE_FILE)
    catalog = home / "models.json"
    catalog.write_text(_remove_tools(question.run(["debug", "models", "--bundled"], variables)), encoding="utf-8")
    settings = {**access, **_SETTINGS, "model_catalog_json": str(catalog), "developer_instructions": question.text}
    (home / "config.toml").write_text(tomlkit.dumps(settings), encoding="utf-8")
    for name in ("auth.json", ".env"):
        if (own_home / name).is_file():
            (home / name).symlink_to(own_home / name)
    arguments = ["exec", "--ephemeral", "--skip-git-repo-check", "--sandbox=read-only", "--color=never"]
    try:
        return question.run([*arguments, *format_option("--model", question.model), "-"], variables)
    finally:
        _keep_renewed_login(home / "auth.json", own_home / "auth.json")


def _load_access_settings(path: Path) -> dict[str, Any]:
    """Return the user's settings that say which model is asked, and where."""
    try:
        settings = load_settings(path)
    except ValueError:
        raise HeededError(f"{path} cannot be read. Correct it, then try again.") from None
    if settings.get("cli_auth_credentials_store") == "keyring":
        raise HeededError(
            "Codex keeps its login in the keyring, where a fresh home cannot reach it. Give --upstream URL instead."
        )
    return {key: value for key, value in settings.items() if key in _ACCESS_SETTINGS}


def _remove_tools(catalog: str) -> str:
    try:
        models = as_list(as_dict(json.loads(catalog)).get("models"))
    except ValueError:
        models = []
    if not models:
        raise HeededError("This release of Codex cannot be started without tools. Update it, or give --upstream URL.")
    return json.dumps({"models": [as_dict(model) | _WITHOUT_TOOLS for model in models]})


def _keep_renewed_login(link: Path, login: Path) -> None:
    """Copy the login back if Codex replaced the link. Renewing a login makes the earlier one invalid."""
    if login.is_file() and link.is_file() and not link.is_symlink():
        replace_atomically(login.resolve(), read_bytes(link, MAX_BYTES))


ASKER = AgentAsker("codex", _ask)
