"""Start Copilot CLI for a headless run, and parse the requests that it sends to its model."""

import posixpath
import re
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from heeded.agents.copilot_cli.parsing import find_untagged_instructions
from heeded.agents.launch import (
    UNNAMED_MODEL,
    AgentInvocation,
    AgentLauncher,
    AgentToolNames,
    AgentToolUse,
    ApiFormatName,
    HeadlessRunSpec,
    ModelToolContext,
    ReadFileAction,
    ScriptedAction,
    VendorName,
    format_option,
)
from heeded.agents.request import (
    FirstRequest,
    InstructionBlock,
    ListedSkill,
    RequestReader,
    find_blocks_by_header,
    iter_tag_contents,
    parse_available_skills,
)

_TOOLS = AgentToolNames(
    run=("bash", "command"),
    read=("view", "path"),
    skill=("skill", "skill"),
    mcp="{server}-{tool}",
    replaced=(r"[^\w-]", "-"),
    describes_commands=True,
)
_WORKING_FOLDER = re.compile(r"Current working directory: (.+)")
_BEFORE_GPT_5 = re.compile(r"(?:ft:)?(?:chat)?gpt-[34](?!\d)")


def _choose_api_format(vendor: VendorName, model: str) -> ApiFormatName:
    """Choose the API format as `copilot help providers` describes. Copilot CLI has no client for Gemini's own API."""
    if vendor == "anthropic":
        return "anthropic"
    return "openai-responses" if vendor == "openai" and not _BEFORE_GPT_5.match(model) else "openai-chat"


def _build_invocation(job: HeadlessRunSpec) -> AgentInvocation:
    is_anthropic = job.api_format == "anthropic"
    return AgentInvocation(
        arguments=[
            "--allow-all",
            "--trust-folder",
            "--no-ask-user",
            "--no-auto-update",
            "--output-format=json",
            f"--model={job.model or UNNAMED_MODEL}",
            *format_option("--reasoning-effort", job.effort),
        ],
        variables={
            "HOME": str(job.home),
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_TYPE": "anthropic" if is_anthropic else "openai",
            "COPILOT_PROVIDER_BASE_URL": job.base_url if is_anthropic else f"{job.base_url}/v1",
            **({"COPILOT_PROVIDER_WIRE_API": "responses"} if job.api_format == "openai-responses" else {}),
            "COPILOT_PROVIDER_API_KEY": job.key,
        },
        stdin=job.prompt,
    )


def _build_tool_use(action: ScriptedAction, offer: ModelToolContext) -> AgentToolUse:
    if isinstance(action, ReadFileAction) and (folder := _WORKING_FOLDER.search(offer.text)):
        action = ReadFileAction(posixpath.join(folder[1], action.path))  # The tool takes only absolute paths.
    return _TOOLS(action, offer)


LAUNCH = AgentLauncher(
    executable="copilot",
    api_format="openai-chat",
    invocation=_build_invocation,
    tool_for=_build_tool_use,
    skills_folder=".github/skills",
    instruction_file="AGENTS.md",
    version_line=r"GitHub Copilot CLI {}\.?",
    vendor_api_format=_choose_api_format,
)


_IMPORT = re.compile(r'^<imported_custom_instruction source="(.+)">\n', re.MULTILINE)
_POINTER = re.compile(r"^\|.*?\| *'?([^|'\n]+\.md)'? *\|.*$", re.MULTILINE)


class _CopilotServerStatus(Struct, rename="camel"):
    server_name: str
    error: str


class _CopilotServerStatusEvent(Struct):
    data: _CopilotServerStatus


def _parse_skills(sent: FirstRequest, known: Mapping[str, Sequence[str]]) -> list[ListedSkill] | None:
    """Parse the skill catalog. Only the text before the instruction files is searched, as they may quote a catalog."""
    before_instructions = [text.partition("<custom_instruction>")[0] for text in sent.system]
    return parse_available_skills([*before_instructions, sent.tools.get("skill", "")], escaped=True)


def _find_instruction_blocks(sent: FirstRequest) -> list[InstructionBlock]:
    whole = [InstructionBlock(inner) for text in sent.system for inner in iter_tag_contents(text, "custom_instruction")]
    whole += [InstructionBlock(text) for text in map(find_untagged_instructions, sent.system) if text]
    return whole + find_blocks_by_header(sent.system, _IMPORT)


def _find_instruction_pointers(sent: FirstRequest) -> dict[str, int]:
    tables = (text.partition("| Pattern | File Path |")[2].partition("\n\n")[0] for text in sent.system)
    return {row[1].strip(): len(row[0]) for table in tables for row in _POINTER.finditer(table)}


def _find_server_errors(sent: FirstRequest, output: str) -> dict[str, str]:
    errors = {}
    for line in output.splitlines():
        if "session.mcp_server_status_changed" in line:
            try:
                status = msgspec.json.decode(line, type=_CopilotServerStatusEvent).data
            except msgspec.DecodeError:
                continue
            errors[status.server_name] = status.error
    return errors


REQUEST_READER = RequestReader(
    skills=_parse_skills,
    blocks=_find_instruction_blocks,
    subagents=lambda sent: sent.tools.get("task", "").partition("User-provided custom agents:")[2],
    subagent_entry="\n- **{name}**: ",
    tool_prefix=lambda server: re.sub(r"[^\w-]", "-", f"{server}-"),
    pointers=_find_instruction_pointers,
    server_errors=_find_server_errors,
    hook_events={
        "sessionstart": "always",
        "userpromptsubmitted": "always",
        "userpromptsubmit": "always",
        "agentstop": "always",
        "stop": "always",
        "pretooluse": "tool",
        "posttooluse": "tool",
    },
    shell_tools=("bash", "Bash"),
)
