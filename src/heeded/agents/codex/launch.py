"""Start Codex for a headless run, and parse the requests that it sends to its model."""

import json
import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from heeded.agents.codex.context import parse_skill_catalog
from heeded.agents.launch import (
    KEY_VARIABLE,
    SERVER_WAIT_MS,
    AgentInvocation,
    AgentLauncher,
    AgentToolUse,
    CallMcpAction,
    HeadlessRunSpec,
    LoadSkillAction,
    ModelToolContext,
    ReadFileAction,
    RunCommandAction,
    ScriptedAction,
    format_option,
)
from heeded.agents.request import (
    FirstRequest,
    InstructionBlock,
    ListedSkill,
    RequestReader,
    find_text_after,
    iter_tag_contents,
)
from heeded.agents.settings_files import as_strings, get_nested

_PROFILE = "heeded"
PROFILE_FILE = f"{_PROFILE}.config.toml"
_SKILLS_FOLDER = ".agents/skills"


def _build_invocation(job: HeadlessRunSpec) -> AgentInvocation:
    import tomlkit  # Slow to import, and not needed by reports that only look for `REQUEST_READER`.

    provider: dict[str, Any] = {
        "name": _PROFILE,
        "base_url": f"{job.base_url}/v1",
        "env_key": KEY_VARIABLE,
        "wire_api": "responses",
        "supports_standalone_web_search": True,  # Without it, the request lacks the tool `web__run`.
    }
    profile: dict[str, Any] = {
        "model_provider": _PROFILE,
        "check_for_update_on_startup": False,
        **({"mcp_optional_startup_grace_ms": SERVER_WAIT_MS} if job.wait_for_servers else {}),
        **({"model_reasoning_effort": job.effort} if job.effort else {}),
        "model_providers": {_PROFILE: provider},
        "features": {"apps": False},
        "analytics": {"enabled": False},
        "feedback": {"enabled": False},
        "otel": {"exporter": "none", "trace_exporter": "none", "metrics_exporter": "none"},
    }
    files, variables = {}, {"HOME": str(job.home), KEY_VARIABLE: job.key}
    if job.subscription:
        from heeded.agents.codex.login import format_stand_in_login

        del provider["env_key"]
        # Codex builds the requests of its ChatGPT mode only for a provider of this name.
        provider |= {"name": "OpenAI", "requires_openai_auth": True}
        profile["chatgpt_base_url"] = f"{job.base_url}/backend-api"
        profile["features"]["enable_request_compression"] = False
        files[".codex/auth.json"] = format_stand_in_login(job.key)
        variables["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{job.base_url}/renew"  # After a 401, it must not ask OpenAI.
    return AgentInvocation(
        arguments=[
            "exec",
            "--json",
            f"--profile={_PROFILE}",
            "--dangerously-bypass-approvals-and-sandbox",
            "--skip-git-repo-check",
            "--trust",
            *(["--dangerously-bypass-hook-trust"] if job.trust_hooks else []),
            *format_option("--model", job.model),
            "-",
        ],
        variables=variables,
        stdin=job.prompt,
        files={**files, f".codex/{PROFILE_FILE}": tomlkit.dumps(profile)},
    )


def _build_tool_use(action: ScriptedAction, offer: ModelToolContext) -> AgentToolUse:
    direct = _build_direct_tool_use(action, offer)
    if "exec_command" in offer.tools:
        return direct
    # In code mode the model reaches every tool through JavaScript.
    name = f"{direct.namespace}__{direct.name}" if direct.namespace else direct.name
    shown = "" if direct.namespace else ".output"
    return AgentToolUse("exec", f"text((await tools.{name}({json.dumps(direct.input)})){shown});")


def _build_direct_tool_use(action: ScriptedAction, offer: ModelToolContext) -> AgentToolUse:
    match action:
        case RunCommandAction(command):
            return AgentToolUse("exec_command", {"cmd": command})
        case ReadFileAction(path):
            return _build_direct_tool_use(RunCommandAction(f"cat -- {shlex.quote(path)}"), offer)
        case LoadSkillAction(name):
            return _build_direct_tool_use(ReadFileAction(_find_skill_file(name, offer.text)), offer)
        case CallMcpAction(server, tool, arguments):
            return AgentToolUse(re.sub(r"\W", "_", tool), arguments, re.sub(r"\W", "_", f"mcp__{server}"))


def _find_skill_file(name: str, text: str) -> str:
    """Find the path of a skill's file in the catalog. Codex has no skill tool, so the model reads this file instead."""
    entry = re.search(rf"^- {re.escape(name)}: .*\(file: (.+)\)$", text, re.MULTILINE)
    if not entry:
        return f"{_SKILLS_FOLDER}/{name}/SKILL.md"
    alias, _, rest = entry[1].partition("/")
    root = re.search(rf"^- `{re.escape(alias)}` = `(.+)`$", text, re.MULTILINE)
    return f"{root[1]}/{rest}" if root else entry[1]


LAUNCH = AgentLauncher(
    executable="codex",
    api_format="openai-responses",
    invocation=_build_invocation,
    tool_for=_build_tool_use,
    skills_folder=_SKILLS_FOLDER,
    instruction_file="AGENTS.md",
    version_line="codex-cli {}",
)


_INSTRUCTIONS = re.compile(r"^# AGENTS\.md instructions.*\n+<INSTRUCTIONS>\n((?s:.*))\n</INSTRUCTIONS>", re.MULTILINE)
_PROJECT_FILES_SEPARATOR = "\n\n--- project-doc ---\n\n"
_NAMESPACE = re.compile(r"^- (mcp__\w+?)(?:__)?(?::.*)?$", re.MULTILINE)
_CODE_MODE_TOOL = re.compile(r"^#+ `(mcp__\w+)`", re.MULTILINE)


def _parse_skills(sent: FirstRequest, known: Mapping[str, Sequence[str]]) -> list[ListedSkill] | None:
    listing = next((inner for text in sent.system for inner in iter_tag_contents(text, "skills_instructions")), None)
    if listing is None:
        return None
    catalog = parse_skill_catalog(listing)
    return [
        ListedSkill(e.name, catalog.texts.get(e.version or "", ""), e.chars, posixpath.join(e.folder or "", "SKILL.md"))
        for e in catalog.entries
    ]


def _find_instruction_blocks(sent: FirstRequest) -> list[InstructionBlock]:
    joined = (found[1] for text in sent.user for found in _INSTRUCTIONS.finditer(text))
    return [InstructionBlock(part) for text in joined for part in text.split(_PROJECT_FILES_SEPARATOR, 1)]


def _find_subagents(sent: FirstRequest) -> str | None:
    """Find the roles that `spawn_agent` takes. For some models, that tool appears only after a search."""
    schemas = [schema for name, schema in sent.parameters.items() if name.endswith("spawn_agent")]
    texts = as_strings([get_nested(schema, "properties", "agent_type", "description") for schema in schemas])
    listing = find_text_after([*texts, *sent.tools.values()], "Available roles:")
    is_deferred = not schemas and any(name.endswith("tool_search") for name in sent.tools)
    return listing or (None if is_deferred else "")


def _find_deferred_tools(sent: FirstRequest) -> dict[str, int]:
    lists = [inner for text in sent.system for inner in iter_tag_contents(text, "tools")]
    lists += [description for name, description in sent.tools.items() if name.endswith("tool_search")]
    return {f"{found[1]}__": len(found[0]) + 1 for text in lists for found in _NAMESPACE.finditer(text)}


def _find_inner_tools(sent: FirstRequest) -> dict[str, int]:
    """Find the MCP tools that code mode defines inside the description of `exec`."""
    text = next((description for name, description in sent.tools.items() if name.rpartition("__")[2] == "exec"), "")
    pieces = _CODE_MODE_TOOL.split(text)
    return {name: len(name) + len(rest) for name, rest in zip(pieces[1::2], pieces[2::2], strict=True)}


REQUEST_READER = RequestReader(
    skills=_parse_skills,
    blocks=_find_instruction_blocks,
    subagents=_find_subagents,
    subagent_entry="\n{name}: {{",
    tool_prefix=lambda server: re.sub(r"\W", "_", f"mcp__{server}__"),
    deferred=_find_deferred_tools,
    inner_tools=_find_inner_tools,
    hook_events={
        "sessionstart": "always",
        "userpromptsubmit": "always",
        "stop": "always",
        "pretooluse": "tool",
        "posttooluse": "tool",
    },
    shell_tools=("Bash",),
)
