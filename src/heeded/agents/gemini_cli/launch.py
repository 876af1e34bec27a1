"""Start Gemini CLI for a headless run, and parse the requests that it sends to its model."""

import posixpath
import re
from typing import Any

from heeded.agents.launch import AgentInvocation, AgentLauncher, AgentToolNames, HeadlessRunSpec, format_option
from heeded.agents.request import (
    FirstRequest,
    InstructionBlock,
    RequestReader,
    iter_tag_contents,
    parse_available_skills,
)


def _build_invocation(job: HeadlessRunSpec) -> AgentInvocation:
    # No variable chooses the kind of sign-in, and a system settings file counts only if root owns it.
    settings: dict[str, Any] = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    if job.effort:
        thinking = {"generateContentConfig": {"thinkingConfig": {"thinkingLevel": job.effort.upper()}}}
        settings["modelConfigs"] = {"customOverrides": [{"match": {"isChatModel": True}, "modelConfig": thinking}]}
    return AgentInvocation(
        arguments=["--approval-mode=yolo", "--output-format=stream-json", *format_option("--model", job.model)],
        variables={
            "HOME": str(job.home),
            "GOOGLE_GEMINI_BASE_URL": job.base_url,
            "GEMINI_API_KEY": job.key,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "GEMINI_TELEMETRY_ENABLED": "false",
            "METADATA_SERVER_DETECTION": "none",
        },
        stdin=job.prompt,
        settings={".gemini/settings.json": settings},
    )


LAUNCH = AgentLauncher(
    executable="gemini",
    api_format="gemini",
    invocation=_build_invocation,
    tool_for=AgentToolNames(
        run=("run_shell_command", "command"),
        read=("read_file", "file_path"),
        skill=("activate_skill", "name"),
        mcp="mcp_{server}_{tool}",
        replaced=(r"[^\w.:-]", "_"),
    ),
    skills_folder=".gemini/skills",
    instruction_file="GEMINI.md",
    version_line="{}",
    needs=("node",),
    rerouting_variables=("GOOGLE_GENAI_USE_VERTEXAI",),
)


_CONTEXT_MARKER = re.compile(
    r"^--- Context from: (?P<file>.+) ---\n"
    # Matching an unclosed marker stops at the next one, so a line full of them is scanned only once.
    r"|<!-- Imported from: (?P<inner>(?:(?!<!--).)+?) -->\n|<!-- End of import from: (?:(?!<!--).)+? -->",
    re.MULTILINE,
)


def _find_instruction_blocks(sent: FirstRequest) -> list[InstructionBlock]:
    """Find the instruction files and their imports.

    An import is expanded in place, and named relative to the file that imports it.
    """
    blocks: list[InstructionBlock] = []
    for text in (*sent.system, *sent.user):
        within: list[str] = []
        for mark in _CONTEXT_MARKER.finditer(text):
            if mark["file"]:
                within = [mark["file"]]
            elif mark["inner"] and within:
                within.append(posixpath.normpath(posixpath.join(posixpath.dirname(within[-1]), mark["inner"])))
            else:
                within = within[:-1] or within
                continue
            blocks.append(InstructionBlock(text[mark.end() :], within[-1]))
    return blocks


def _find_subagents(sent: FirstRequest) -> str | None:
    listing = next((inner for text in sent.system for inner in iter_tag_contents(text, "available_subagents")), None)
    return re.sub(r"</name>\s+", "</name>", listing) if listing else None if "invoke_agent" in sent.tools else ""


REQUEST_READER = RequestReader(
    skills=lambda sent, known: parse_available_skills(sent.system),
    blocks=_find_instruction_blocks,
    subagents=_find_subagents,
    subagent_entry="<name>{name}</name><description>",
    runs_typed_commands=True,
    tool_prefix=lambda server: re.sub(r"[^\w.:-]", "_", f"mcp_{server}_"),
    hook_events={
        "sessionstart": "always",
        "beforeagent": "always",
        "afteragent": "always",
        "beforemodel": "always",
        "aftermodel": "always",
        "beforetool": "tool",
        "aftertool": "tool",
    },
    shell_tools=("run_shell_command",),
    hook_watch_variable="PATH",  # It removes BASH_ENV.
)
