"""Put slots for a skill, a subagent or an MCP server into the copy of a conversation."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from heeded.agents.claude_code.actor import SKILL_BODY_PREFIX, restore_typed_command
from heeded.agents.claude_code.resume_copy import ConversationCopy
from heeded.agents.claude_code.resume_reads import edit_file_reads
from heeded.agents.claude_code.resume_texts import (
    SKILLS_HEADING,
    SUBAGENTS_HEADING,
    ShownText,
    build_attachment,
    list_shown_texts,
    render_description,
    render_skill_body,
)
from heeded.agents.formats import sanitize_server_name
from heeded.agents.jsonl import extract_text
from heeded.agents.resume import AddonContent, ResumeError
from heeded.agents.settings_files import as_dict, as_list, as_strings
from heeded.shell.paths import guess_home, resolve_path

_NO_BODY = re.compile(r"Skill \S+ is already loaded above|<system-reminder>|<local-command-|<command-|\[Image|Caveat: ")
_TOOLS = re.compile(r" \(Tools: [^\n]*\)\Z")
_ALL_TOOLS = "All tools"


def format_skill(name: str, description: str | None, when_to_use: Any = None) -> str:
    """Format an entry of the catalog, with the line break before it."""
    text = render_description(description or "", when_to_use)
    return f"\n- {name}: {text}" if text else f"\n- {name}"


def format_subagent(name: str, description: str | None, tools: Any = None) -> str:
    listed = re.split(r"\s*,\s*", tools.strip()) if isinstance(tools, str) else as_strings(tools)
    return f"\n- {name}: {description or ''} (Tools: {', '.join(listed) or _ALL_TOOLS})"


def edit_skill(copy: ConversationCopy, edit: AddonContent, fields: Mapping[str, Any]) -> None:
    is_hidden = edit.is_removed or str(fields.get("disable-model-invocation")).lower() == "true"
    is_found = False
    for row in copy.list_attachments("skill_listing"):
        names = as_strings(row["attachment"].get("names"))
        for shown in list_shown_texts(row):
            starts = list(_iter_entries(shown.text, names))
            for start, end in zip(starts, [*(each.start() for each in starts[1:]), len(shown.text)], strict=False):
                if start["name"] == edit.name:
                    entry = None
                    if is_hidden or (is_found and edit.description):  # A later entry is the news of a change.
                        entry = ""
                    elif edit.description:
                        entry = format_skill(start["title"], edit.description, fields.get("when_to_use"))
                    _replace_entry(copy, shown, start.start(), end, entry, len(starts) == 1)
                    is_found = True
                    break
    if not is_found:
        is_listed = edit.description is not None and not is_hidden
        entry = format_skill(edit.name, edit.description, fields.get("when_to_use")) if is_listed else ""
        _insert_entry(copy, SKILLS_HEADING, edit.name, entry)
    bodies = _edit_bodies(copy, edit, fields)
    if edit.path:
        edit_file_reads(copy, edit, resolve_path(edit.path, copy.project, guess_home(copy.project)), bodies)


def _iter_entries(text: str, names: list[str]) -> Iterator[re.Match[str]]:
    """Find the starts of a catalog's entries. In older versions a description can hold a list of its own."""
    name = "|".join(map(re.escape, names)) or r"[^\s`*\"'()]+?"
    return re.finditer(rf"\n- (?P<title>(?P<name>{name})(?: \([^\n()]*\))?)(?=:\s|:?(?:\n|\Z))", text)


def _replace_entry(
    copy: ConversationCopy, shown: ShownText, start: int, end: int, entry: str | None, is_alone: bool
) -> None:
    """Replace one entry of a list. Its heading goes with the only one."""
    if is_alone:
        start, end, entry = 0, len(shown.text), entry and shown.text[:start] + entry + shown.text[end:]
    shown.splice(start, end, copy.add_slot(shown.text[start:end], entry, is_alone))


def _insert_entry(copy: ConversationCopy, heading: str, name: str, entry: str) -> None:
    """Add an entry that the catalog lacks, among the leading ones that are in alphabetical order."""
    rows = copy.list_attachments("skill_listing", "agent_listing_delta", "hook_additional_context")
    shown = next((each for row in rows for each in list_shown_texts(row) if each.text.startswith(heading)), None)
    if shown is None:
        copy.insert(build_attachment(copy.add_slot("", entry and heading + entry, is_whole=True), "system"))
        return
    at, previous = len(heading), ""
    for found in _iter_entries(shown.text, []):
        at = found.start()
        if not previous <= (previous := found["name"].lower()) < name.lower():
            break
    shown.splice(at, at, copy.add_slot("", entry))


def _edit_bodies(copy: ConversationCopy, edit: AddonContent, fields: Mapping[str, Any]) -> list[str]:
    """Replace the skill's text wherever it was loaded, and return the recorded texts."""
    recorded = []
    for shown, start, end, arguments in list(_iter_bodies(copy, edit.name)):
        old, new = shown.text[start:end], "" if edit.is_removed else None
        first = old.partition("\n")[0] if old.startswith(SKILL_BODY_PREFIX) else ""
        if edit.text is not None and not edit.is_removed:
            variables = {"CLAUDE_SESSION_ID": copy.recorded_session, "CLAUDE_PROJECT_DIR": copy.project}
            if folder := first.removeprefix(SKILL_BODY_PREFIX):
                variables |= {"CLAUDE_SKILL_DIR": folder, "CLAUDE_PLUGIN_ROOT": folder.rpartition("/skills/")[0]}
            new = (first and f"{first}\n\n") + render_skill_body(
                edit.text, arguments, fields.get("arguments"), variables
            )
        shown.splice(start, end, copy.add_slot(old, new, is_whole=end - start == len(shown.text)))
        recorded.append(old.removeprefix(first))
    return recorded


def _iter_bodies(copy: ConversationCopy, name: str) -> Iterator[tuple[ShownText, int, int, str]]:
    """Yield each text that holds the skill's body, the body's start and end, and the arguments that it was given."""
    calls = {
        block.get("id"): as_dict(block.get("input"))
        for _, block in copy.iter_blocks("tool_use")
        if block.get("name") == "Skill"
    }
    waiting: dict[Any, str] = {}
    """The arguments of each request for the skill that has no body yet, by its call, or by None if it was typed."""
    for row in copy.rows:
        message, attachment = as_dict(row.get("message")), as_dict(row.get("attachment"))
        if row["type"] == "assistant":
            waiting.pop(None, None)
            for key in (as_dict(block).get("id") for block in as_list(message.get("content"))):
                given = calls.get(key, {})
                if str(given.get("skill") or given.get("command")).strip().removeprefix("/") == name:
                    waiting[key] = str(given.get("args") or "")
        elif attachment.get("type") == "invoked_skills":
            for skill in map(as_dict, as_list(attachment.get("skills"))):
                if skill.get("name") == name and (body := extract_text(skill.get("content"))):
                    shown = next(iter(list_shown_texts(row)), None) or ShownText(skill, "content")
                    start = shown.text.find(body, max(shown.text.find(f"### Skill: {name}\n"), 0))
                    if start < 0:
                        raise ResumeError("the skill's text was not found where the session recorded it")
                    yield shown, start, start + len(body), body.partition("\n\nARGUMENTS: ")[2]
        elif row["type"] == "user":
            for shown in list_shown_texts(row):
                typed, key = restore_typed_command(shown.text), row.get("sourceToolUseID")
                if typed != shown.text:
                    command, _, arguments = typed.partition(" ")
                    waiting.pop(None, None)
                    waiting |= {None: arguments} if command == f"/{name}" else {}
                    continue
                first = shown.text.partition("\n")[0].replace("\\", "/")
                if first.startswith(SKILL_BODY_PREFIX) and first.endswith(f"/{name.rpartition(':')[2]}") and not key:
                    key = next(reversed(waiting), None)  # Older versions do not say which call a body answers.
                if key in waiting and row.get("isMeta") and not _NO_BODY.match(shown.text):
                    yield shown, 0, len(shown.text), waiting.pop(key)


def edit_subagent(copy: ConversationCopy, edit: AddonContent, fields: Mapping[str, Any]) -> None:
    is_found = False
    for row in copy.list_attachments("agent_listing_delta"):
        names, lines = (as_strings(row["attachment"].get(key)) for key in ("addedTypes", "addedLines"))
        if edit.name in as_strings(row["attachment"].get("removedTypes")):
            raise ResumeError("the session was told that the subagent had been removed")
        if line := dict(zip(names, lines, strict=False)).get(edit.name):
            entry, tools = "" if edit.is_removed else None, _TOOLS.search(line)
            if edit.description is not None and not edit.is_removed:
                entry = f"\n- {edit.name}: {edit.description}{tools[0] if tools else ''}"
            _replace_recorded(
                copy, row, f"\n{line}", entry, len(names) == 1 and not row["attachment"].get("removedTypes")
            )
            is_found = True
    if not is_found:
        is_listed = edit.description is not None and not edit.is_removed
        entry = format_subagent(edit.name, edit.description, fields.get("tools")) if is_listed else ""
        _insert_entry(copy, SUBAGENTS_HEADING, edit.name, entry)


def _replace_recorded(copy: ConversationCopy, row: dict[str, Any], old: str, new: str | None, is_alone: bool) -> None:
    for shown in list_shown_texts(row):
        if (start := shown.text.find(old)) >= 0:
            _replace_entry(copy, shown, start, start + len(old), new, is_alone)
            return
    raise ResumeError("the add-on's entry was not found where the session recorded it")


def name_server_tools(server: str) -> str:
    """Return how the names of a server's tools start."""
    return f"mcp__{sanitize_server_name(server)}__"


def edit_server(copy: ConversationCopy, edit: AddonContent) -> None:
    """Put slots for the server's instructions and for the names of its deferred tools. Its schemas are elsewhere."""
    prefix, new = name_server_tools(edit.name), "" if edit.is_removed else None
    is_found = any(tool["name"].startswith(prefix) for tool in copy.list_server_tools())
    for row in copy.list_attachments("deferred_tools_delta"):
        names = as_strings(row["attachment"].get("addedNames"))
        for shown in list_shown_texts(row):
            for found in reversed(list(re.finditer(rf"(?:\n{re.escape(prefix)}[^\n]*)+", shown.text))):
                is_alone = "\n" not in shown.text.replace(found[0], "")
                _replace_entry(copy, shown, found.start(), found.end(), new, is_alone)
                is_found = is_found or any(name.startswith(prefix) for name in names)
    if not is_found:
        raise ResumeError("the transcript does not record the server's tools")
    for row in copy.list_attachments("mcp_instructions_delta"):
        names, blocks = (as_strings(row["attachment"].get(key)) for key in ("addedNames", "addedBlocks"))
        for name, block in zip(names, blocks, strict=False):
            if name_server_tools(name) == prefix:
                _replace_recorded(
                    copy, row, f"\n\n{block}", new, len(names) == 1 and not row["attachment"].get("removedNames")
                )
