"""Start Claude Code for a headless run, and parse the requests that it sends to its model."""

import re
from collections.abc import Mapping, Sequence

from heeded.agents.formats import sanitize_server_name
from heeded.agents.launch import (
    SERVER_WAIT_MS,
    AgentInvocation,
    AgentLauncher,
    AgentToolNames,
    HeadlessRunSpec,
    format_option,
)
from heeded.agents.request import (
    FirstRequest,
    InstructionBlock,
    ListedSkill,
    RequestReader,
    count_common_prefix,
    find_blocks_by_header,
    find_text_after,
)

_PLATFORMS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")


def _build_invocation(job: HeadlessRunSpec) -> AgentInvocation:
    return AgentInvocation(
        arguments=[
            "--print",
            "--output-format=stream-json",
            "--verbose",
            "--permission-mode=bypassPermissions",
            *format_option("--model", job.model),
            *format_option("--effort", job.effort),
        ],
        variables={
            "HOME": str(job.home),
            "ANTHROPIC_BASE_URL": job.base_url,
            # The variable sets the mode, and with it the default model and how long the cache lasts.
            "CLAUDE_CODE_OAUTH_TOKEN" if job.subscription else "ANTHROPIC_API_KEY": job.key,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            **({"CLAUDE_CODE_MCP_STARTUP_WAIT_MS": str(SERVER_WAIT_MS)} if job.wait_for_servers else {}),
            "DISABLE_AUTOUPDATER": "1",
            "IS_SANDBOX": "1",  # Without it, root may not allow every tool.
        },
        stdin=job.prompt,
    )


LAUNCH = AgentLauncher(
    executable="claude",
    api_format="anthropic",
    invocation=_build_invocation,
    tool_for=AgentToolNames(
        run=("Bash", "command"), read=("Read", "file_path"), skill=("Skill", "skill"), mcp="mcp__{server}__{tool}"
    ),
    skills_folder=".claude/skills",
    instruction_file="CLAUDE.md",
    version_line=r"{} \(Claude Code\)",
    takes_claude_subscription=True,
    rerouting_variables=tuple(f"CLAUDE_CODE_USE_{platform}" for platform in _PLATFORMS),
    variable_files=(".claude/settings.json", ".claude/settings.local.json"),
)


_CATALOG_HEADER = re.compile(r"^The following skills are available for use with the Skill tool:\n+", re.MULTILINE)
_CATALOG_ITEM = re.compile(r"- ([^\n]+?)(?: \([^\n()]*\))?(?:: |:?(?=\n)|:?\Z)")
_ENTRY_END = re.compile(r"\n+(?=- )|\n\n|\n</system-reminder>|\Z")
NO_HEADING = "[text of this file, not a heading from Claude Code] "
"""The marker that Claude Code puts before a line of a file that itself starts with `Contents of`."""
_FILE_HEADER = re.compile(r"^Contents of (/.+?)(?: \([^\n()]*\))?:\n\n", re.MULTILINE)
_DEFERRED = re.compile(r"^The following deferred tools are .*\n((?:\S+\n?)+)", re.MULTILINE)
_FAILED = re.compile(r"^The following MCP servers are configured but failed .*\n((?:.+\n?)+)", re.MULTILINE)
_FAILURE = re.compile(r'^(.+?)(?: \(\w+\))?: "(.*)"$', re.MULTILINE)


def _parse_skills(sent: FirstRequest, known: Mapping[str, Sequence[str]]) -> list[ListedSkill] | None:
    """Parse the skill catalog.

    A description may contain blank lines and a list, so the text on disk shows where it ends.
    """
    header = next(filter(None, map(_CATALOG_HEADER.search, (*sent.system, *sent.user))), None)
    if header is None:
        return None
    text, at, listed = header.string, header.end(), []
    while item := _CATALOG_ITEM.match(text, at):
        start = item.end()
        descriptions = known.get(item[1], ()) if item[0].endswith(" ") else ()
        reach = max(
            (len(each[: count_common_prefix(each, text[start : start + len(each)])].rstrip()) for each in descriptions),
            default=0,
        )
        end = _ENTRY_END.search(text, start + reach)
        assert end  # The pattern matches at the end of any text.
        listed.append(ListedSkill(item[1], text[start : end.start()], end.end() - at))
        at = end.end()
    return listed


def _find_instruction_blocks(sent: FirstRequest) -> list[InstructionBlock]:
    blocks = find_blocks_by_header([*sent.user, *sent.system], _FILE_HEADER)
    return [InstructionBlock(block.text.replace(NO_HEADING, ""), block.path) for block in blocks]


def _find_subagents(sent: FirstRequest) -> str | None:
    listing = find_text_after(
        [*sent.system, *sent.user, *sent.tools.values()], "Available agent types for the Agent tool:"
    )
    if listing is None:
        return None if "Agent" in sent.tools else ""
    return _CATALOG_HEADER.split(listing)[0]


def _find_deferred_tools(sent: FirstRequest) -> dict[str, int]:
    lists = (found[1] for text in (*sent.system, *sent.user) for found in _DEFERRED.finditer(text))
    return {name: len(name) + 1 for names in lists for name in names.split()}


def _find_server_errors(sent: FirstRequest, output: str) -> dict[str, str]:
    lists = (found[1] for text in (*sent.system, *sent.user) for found in _FAILED.finditer(text))
    return {name: error for lines in lists for name, error in _FAILURE.findall(lines)}


REQUEST_READER = RequestReader(
    skills=_parse_skills,
    blocks=_find_instruction_blocks,
    subagents=_find_subagents,
    runs_typed_commands=True,
    tool_prefix=lambda server: f"mcp__{sanitize_server_name(server)}__",
    deferred=_find_deferred_tools,
    server_errors=_find_server_errors,
    hook_events={
        "sessionstart": "always",
        "userpromptsubmit": "always",
        "stop": "always",
        "pretooluse": "tool",
        "posttooluse": "tool",
    },
    shell_tools=("Bash",),
    hook_watch_variable="CLAUDE_CODE_SHELL_PREFIX",
)
