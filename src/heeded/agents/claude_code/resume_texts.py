"""Render an add-on's text as Claude Code does, and read and write the text of a transcript's attachments."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from heeded.agents.claude_code.context import wrap_in_reminder
from heeded.agents.claude_code.launch import NO_HEADING
from heeded.agents.claude_code.resume_copy import list_blocks
from heeded.agents.claude_code.resume_rows import JsonObject
from heeded.agents.jsonl import extract_text
from heeded.agents.settings_files import as_dict, as_list, as_strings

SKILLS_HEADING = "The following skills are available for use with the Skill tool:\n"
SUBAGENTS_HEADING = "Available agent types for the Agent tool:"
TOOLS_HEADING = "The following deferred tools are now available via ToolSearch"
INSTRUCTIONS_PREAMBLE = (
    "Codebase and user instructions are shown below. Be sure to adhere to these instructions. IMPORTANT: These "
    "instructions OVERRIDE any default behavior and you MUST follow them exactly as written."
)
FILE_LABELS = {
    "Managed": "organization-managed policy instructions",
    "User": "user's private global instructions for all projects",
    "Project": "project instructions, checked into the codebase",
    "Local": "user's private project instructions, not checked in",
}

_FRONT_MATTER = re.compile(r"\A\ufeff?(?:---\s*\n.*?---\s*)?", re.DOTALL)
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_LIKE_A_HEADING = re.compile(r"^(?=(?:</?\w+>|[^\w\n]|[\d_])*+contents(?:[^\w\n]|_)+of)", re.IGNORECASE | re.MULTILINE)
_REMINDER = re.compile(r"<system-reminder>\n(.*)\n</system-reminder>", re.DOTALL)
_MAX_DESCRIPTION_UNITS = 1_536


def render_instructions(text: str) -> str:
    """Drop the front matter, and the comments that are blocks of their own."""
    body = _FRONT_MATTER.sub("", text, count=1)
    if "<!--" not in body:
        return body
    from markdown_it import MarkdownIt

    whole = re.sub(r"\r\n?", "\n", body)
    lines = whole.split("\n")
    comments, paragraph_end = [], None
    for token in MarkdownIt().disable("inline").parse(whole):
        if token.level or not token.map:
            continue
        # The CLI's parser takes an indented comment for more of the paragraph above it.
        if token.type == "paragraph_open" or (token.map[0] == paragraph_end and token.content.startswith(" ")):
            paragraph_end = token.map[1]
        elif token.type == "html_block" and token.content.lstrip().startswith("<!--"):
            comments.append((token.map[0], token.map[1], _COMMENT.sub("", token.content)))
    for start, end, rest in reversed(comments):
        while not rest.strip() and end < len(lines) - 1 and not lines[end]:
            end += 1
        lines[start:end] = rest.removesuffix("\n").split("\n") if rest.strip() else []
    stripped = "\n".join(lines)
    return body if stripped == whole else stripped


def mark_false_headings(text: str) -> str:
    return _LIKE_A_HEADING.sub(NO_HEADING, text)


def format_section(path: str, kind: str, text: str) -> str:
    """Format one file of the opening instructions, with the blank line before it."""
    label = FILE_LABELS.get(kind, FILE_LABELS["Project"])
    return f"\n\nContents of {path} ({label}):\n\n{mark_false_headings(text)}"


def render_description(description: str, when_to_use: Any = None) -> str:
    """Render what follows a skill's name in the catalog."""
    text = f"{description} - {when_to_use}" if when_to_use and isinstance(when_to_use, str) else description
    units = " ".join(text.split()).replace("<", "&lt;").replace(">", "&gt;").encode("utf-16-le", "replace")
    if len(units) > 2 * _MAX_DESCRIPTION_UNITS:
        return units[: 2 * _MAX_DESCRIPTION_UNITS - 2].decode("utf-16-le", "ignore") + "…"
    return units.decode("utf-16-le")


def render_skill_body(text: str, arguments: str, names: Any, variables: Mapping[str, str]) -> str:
    """Fill in a skill's arguments and variables. An inline command stays as it is written, since nothing may run."""
    try:
        words = shlex.split(arguments)
    except ValueError:
        words = arguments.split()
    named = names.split() if isinstance(names, str) else as_strings(names)
    is_used = False

    def fill(found: re.Match[str]) -> str:
        nonlocal is_used
        escape, name = found[1], found[2]
        if escape:
            return f"${name}"
        if name == "ARGUMENTS":
            value = arguments
        else:
            place = named.index(name) if name in named else int(name.removeprefix("ARGUMENTS").strip("[]"))
            if place >= len(words) and name not in named:
                return found[0]
            value = words[place] if place < len(words) else ""
        is_used = True
        return value

    choices = [r"ARGUMENTS\[\d{1,9}\]", "ARGUMENTS", r"\d{1,9}\b", *(rf"{re.escape(name)}\b" for name in named if name)]
    body = re.sub(rf"(\\?)\$({'|'.join(choices)})", fill, _FRONT_MATTER.sub("", text, count=1))
    body = re.sub(r"\$\{(\w+)\}", lambda found: variables.get(found[1], found[0]), body)
    return f"{body}\n\nARGUMENTS: {arguments}" if arguments and not is_used else body


def build_attachment(text: str, role: str, attachment: JsonObject | None = None) -> JsonObject:
    """Build a row that adds a reminder. Without `attachment`, the CLI learns nothing from it of what was announced."""
    fields = attachment or {"type": "hook_additional_context", "content": [text], "hookName": "", "hookEvent": ""}
    rendered = [{"content": wrap_in_reminder(text)}]
    return {"type": "attachment", "attachment": fields, "rendered": rendered, "renderedRole": role}


class ShownText:
    """One text that a row gives the model, without the reminder around it. It can be changed in place."""

    def __init__(self, holder: JsonObject, key: str) -> None:
        self._holder, self._key = holder, key
        found = _REMINDER.fullmatch(holder[key])
        self._is_wrapped = found is not None
        self.text: str = found[1] if found else holder[key]

    def splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]
        self._holder[self._key] = wrap_in_reminder(self.text) if self._is_wrapped else self.text


def list_shown_texts(row: JsonObject) -> list[ShownText]:
    if "rendered" not in row and (text := _render_older(as_dict(row.get("attachment")))):
        is_users = row["attachment"]["type"] in ("instructions", "nested_memory")
        row |= build_attachment(text, "user" if is_users else "system", row["attachment"])
    texts = []
    for message in map(as_dict, as_list(row.get("rendered")) or [row.get("message")]):
        if isinstance(message.get("content"), str):
            texts.append(ShownText(message, "content"))
        texts += [ShownText(block, "text") for block in list_blocks(message) if isinstance(block.get("text"), str)]
    return texts


def _render_older(attachment: JsonObject) -> str | None:
    """Render an attachment of a version that did not record what the model saw of it."""
    match attachment.get("type"):
        case "skill_listing":
            return f"{SKILLS_HEADING}\n{extract_text(attachment.get('content'))}"
        case "instructions":
            files = map(as_dict, as_list(attachment.get("files")))
            return INSTRUCTIONS_PREAMBLE + "".join(
                format_section(str(file.get("path")), str(file.get("type")), extract_text(file.get("content")))
                for file in files
            )
        case "nested_memory":
            return f"Contents of {attachment.get('path')}:\n\n{extract_text(attachment.get('content'))}"
        case "agent_listing_delta" if lines := as_strings(attachment.get("addedLines")):
            return "\n".join([SUBAGENTS_HEADING, *lines])
        case "deferred_tools_delta" if lines := as_strings(attachment.get("addedNames")):
            return "\n".join([f"{TOOLS_HEADING}:", *lines])
        case "mcp_instructions_delta" if blocks := as_strings(attachment.get("addedBlocks")):
            return "\n\n".join(["# MCP Server Instructions", *blocks])
    return None
