"""Start OpenCode for a headless run, and parse the requests that it sends to its model."""

import json
import re
from typing import Any

from heeded.agents.formats import sanitize_server_name
from heeded.agents.launch import (
    KEY_VARIABLE,
    UNNAMED_MODEL,
    AgentInvocation,
    AgentLauncher,
    AgentToolNames,
    ApiFormatName,
    HeadlessRunSpec,
    VendorName,
    format_option,
)
from heeded.agents.request import RequestReader, find_blocks_by_header, find_text_after, parse_available_skills

_GENERIC_PROVIDER = "heeded"
# Its built-in providers have the vendors' names, and know each model's limits, caching and levels of effort.
_API_FORMATS: dict[VendorName, ApiFormatName] = {
    "anthropic": "anthropic",
    "openai": "openai-responses",
    "google": "gemini",
}
_DISABLED_FEATURES = ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE")


def _build_invocation(job: HeadlessRunSpec) -> AgentInvocation:
    model = job.model or UNNAMED_MODEL
    name = next(
        (vendor for vendor, api_format in _API_FORMATS.items() if api_format == job.api_format), _GENERIC_PROVIDER
    )
    version = "v1beta" if name == "google" else "v1"
    provider = {
        **({"npm": "@ai-sdk/openai-compatible"} if name == _GENERIC_PROVIDER else {}),
        "options": {"baseURL": f"{job.base_url}/{version}", "apiKey": f"{{env:{KEY_VARIABLE}}}"},
        "models": {model: {"options": _build_effort_options(name, job.effort)}},
    }
    config = {"provider": {name: provider}, "enabled_providers": [name]}
    variant = format_option("--variant", None if name == _GENERIC_PROVIDER else job.effort)
    command = job.prompt[1:] if re.fullmatch(r"/[\w:/-]+", job.prompt) else None
    options = [*variant, *format_option("--command", command)]
    return AgentInvocation(
        # A title saves the request that would ask the model for one.
        arguments=["run", "--format=json", "--auto", "--title=heeded", f"--model={name}/{model}", *options],
        variables={
            "HOME": str(job.home),
            "PWD": str(job.workspace),
            "OPENCODE_CONFIG_CONTENT": json.dumps(config),
            KEY_VARIABLE: job.key,
            **{f"OPENCODE_DISABLE_{feature}": "1" for feature in _DISABLED_FEATURES},
            "npm_config_offline": "true",  # With a plugin present, it would wait a minute for the registry.
        },
        stdin="" if command else job.prompt,
    )


def _build_effort_options(provider: str, effort: str | None) -> dict[str, Any]:
    """Set the effort for a model that OpenCode does not know, and for which it ignores `--variant`."""
    return {"reasoningEffort": effort} if effort and provider in (_GENERIC_PROVIDER, "openai") else {}


LAUNCH = AgentLauncher(
    executable="opencode",
    api_format="openai-chat",
    invocation=_build_invocation,
    tool_for=AgentToolNames(
        run=("bash", "command"),
        read=("read", "filePath"),
        skill=("skill", "name"),
        mcp="{server}_{tool}",
        describes_commands=True,
    ),
    skills_folder=".opencode/skills",
    instruction_file="AGENTS.md",
    version_line="{}",
    needs=("rg",),  # Its skill tool fails without ripgrep, which it would otherwise download.
    vendor_api_format=lambda vendor, model: _API_FORMATS[vendor],
)


_FILE_HEADER = re.compile(r"^Instructions from: (/.+)\n", re.MULTILINE)
_CATALOG_INTRO = "Use the skill tool to load a skill"

REQUEST_READER = RequestReader(
    # The catalog comes after the instruction files, which may quote one.
    skills=lambda sent, known: parse_available_skills([text.rpartition(_CATALOG_INTRO)[2] for text in sent.system]),
    blocks=lambda sent: find_blocks_by_header(sent.system, _FILE_HEADER),
    subagents=lambda sent: (
        find_text_after([sent.tools["task"]], "Available agent types") if "task" in sent.tools else ""
    ),
    runs_typed_commands=True,
    tool_prefix=lambda server: f"{sanitize_server_name(server)}_",
    built_in_tools=("apply_patch", "plan_enter", "plan_exit"),
)
