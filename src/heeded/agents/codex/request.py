"""Reading what Codex sends to its model."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from heeded.agents.codex.context import skill_catalog
from heeded.agents.request import Block, ListedSkill, RequestReader, Sent, elements

_INSTRUCTIONS = re.compile(r"^# AGENTS\.md instructions.*\n+<INSTRUCTIONS>\n((?s:.*))\n</INSTRUCTIONS>", re.MULTILINE)
_PROJECT_FILES = "\n\n--- project-doc ---\n\n"
_NAMESPACE = re.compile(r"^- (mcp__\w+?)(?:__)?(?::.*)?$", re.MULTILINE)
_CODE_MODE_TOOL = re.compile(r"^#+ `(mcp__\w+)`", re.MULTILINE)


def _skills(sent: Sent, known: Mapping[str, Sequence[str]]) -> list[ListedSkill] | None:
    listing = next((inner for text in sent.system for inner in elements(text, "skills_instructions")), None)
    if listing is None:
        return None
    catalog = skill_catalog(listing)
    return [
        ListedSkill(e.name, catalog.texts.get(e.version or "", ""), e.chars, posixpath.join(e.folder or "", "SKILL.md"))
        for e in catalog.entries
    ]


def _blocks(sent: Sent) -> list[Block]:
    joined = (found[1] for text in sent.user for found in _INSTRUCTIONS.finditer(text))
    return [Block(part) for text in joined for part in text.split(_PROJECT_FILES, 1)]


def _deferred(sent: Sent) -> dict[str, int]:
    lists = [inner for text in sent.system for inner in elements(text, "tools")]
    lists += [description for name, description in sent.tools.items() if name.endswith("tool_search")]
    return {f"{found[1]}__": len(found[0]) + 1 for text in lists for found in _NAMESPACE.finditer(text)}


def _inner_tools(sent: Sent) -> dict[str, int]:
    """In code mode, tools are defined inside the description of `exec`."""
    text = next((description for name, description in sent.tools.items() if name.rpartition("__")[2] == "exec"), "")
    pieces = _CODE_MODE_TOOL.split(text)
    return {name: len(name) + len(rest) for name, rest in zip(pieces[1::2], pieces[2::2], strict=True)}


READER = RequestReader(
    skills=_skills,
    blocks=_blocks,
    tool_prefix=lambda server: re.sub(r"\W", "_", f"mcp__{server}__"),
    deferred=_deferred,
    inner_tools=_inner_tools,
    hook_events={
        "sessionstart": "always",
        "userpromptsubmit": "always",
        "stop": "always",
        "pretooluse": "tool",
        "posttooluse": "tool",
    },
    shell_tools=("Bash",),
)
