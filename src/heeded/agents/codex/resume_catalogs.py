"""Change one entry in the lists that Codex gives its model: a skill, a subagent's role, or an MCP server."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from heeded.agents.codex.parsing import BUILT_IN_ROLES
from heeded.agents.codex.resume_copy import INSTRUCTIONS_STARTS
from heeded.agents.codex.resume_requests import MessagePart, MomentRequest
from heeded.agents.codex.resume_rollouts import JsonObject
from heeded.agents.resume import AddonContent, ResumeError
from heeded.agents.settings_files import as_dict, as_list, get_nested
from heeded.model.events import SKILL_FILE
from heeded.shell.paths import resolve_path

_CATALOG_START = "<skills_instructions>"
_SKILL_ENTRY = re.compile(
    r"^- (?>(?P<name>.+?):(?= ))(?: (?P<description>.*?))? \(file: (?P<path>.+)\)\n", re.MULTILINE
)
_SKILL_ROOT = re.compile(r"^- `(r\d+)` = `(.+)`\n", re.MULTILINE)
_SKILLS_HEADING = "### Available skills\n"
_MAX_DESCRIPTION_CHARS = 1024
_FULL_SHARE = 0.35
"""A catalog below this share of today's room was not shortened, not even for a model with a smaller window."""
_ROLES_HEADING = "Available roles:\n"
_ROLE_ENTRY = re.compile(
    r"(?P<name>[^\n:]+): (?:no description|\{\n.*?(?P<locks>\n- This role's [^\n]*)*\n\})"
    r"(?:\Z|\n(?=[^\n:]+: (?:\{\n|no description)))",
    re.DOTALL,
)
_ROLE_LOCKS = re.compile(r"(?:\n- This role's [^\n]*)+(?=\n\}\Z)")
_SERVERS_START = "<tools>"
_SCRIPT_SECTION = r"^#+ (?:{0}\n(?:(?!#+ ).*\n)*|`{0}__\w+`\n(?:(?!declare const tools).*\n)*?declare (?:.*\n)+?```\n*)"


class SkillEntry(Struct):
    name: str
    description: str
    path: str


class SkillCatalog:
    """The entries of one list of skills, each with the full path for which it may use a root's alias."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._roots: dict[str, str] = dict(_SKILL_ROOT.findall(text))
        self._has_aliases = bool(self._roots)

    def list_entries(self) -> list[tuple[re.Match[str], SkillEntry]]:
        entries = []
        for found in _SKILL_ENTRY.finditer(self.text, max(0, self.text.find(_SKILLS_HEADING))):
            alias, _, below = found["path"].partition("/")
            path = resolve_path(f"{self._roots[alias]}/{below}" if alias in self._roots else found["path"], None, None)
            entries.append((found, SkillEntry(found["name"], found["description"] or "", path)))
        return entries

    def find_entry(self, name: str, path: str | None) -> tuple[re.Match[str], SkillEntry] | None:
        named = [each for each in self.list_entries() if each[1].name == name]
        if len(named) > 1 and not (named := [each for each in named if each[1].path == path]):
            raise ResumeError("Codex listed several skills of that name, and none of them is at that path")
        return named[0] if named else None

    def fit_description(self, description: str, room: int) -> str:
        """Return as much of a description as this catalog would show."""
        entries = self.list_entries()
        lengths = [len(entry.description) for _, entry in entries]
        text, longest = " ".join(description.split()), max(lengths, default=0)
        if len(text) > _MAX_DESCRIPTION_CHARS:
            text = text[: _MAX_DESCRIPTION_CHARS - 3] + "..."
        # To fit its room, Codex cuts all the long descriptions to one length, give or take a character.
        is_full = sum(len(found[0].encode()) for found, _ in entries) >= room * _FULL_SHARE
        cut = [each for _, each in entries if len(each.description) >= longest - 1 and each.description[-1:] != "."]
        return text[:longest] if not longest or (is_full and len(cut) > 1) else text

    def set_description(self, found: re.Match[str], description: str) -> None:
        self._splice(found.start(), found.end(), _format_skill(found["name"], description, found["path"]))

    def remove(self, found: re.Match[str]) -> None:
        self._splice(found.start(), found.end(), "")
        alias = found["path"].partition("/")[0]
        if alias in self._roots and f"(file: {alias}/" not in self.text:
            self.text = self.text.replace(f"- `{alias}` = `{self._roots.pop(alias)}`\n", "", 1)

    def add(self, entry: SkillEntry) -> None:
        """Add an entry among those of its own folder, in the order of their names, or else at the end."""
        root = posixpath.dirname(posixpath.dirname(entry.path))
        shown = self._shorten(entry.path, root)
        entries = self.list_entries()
        siblings = [(found, each) for found, each in entries if each.path.startswith(f"{root}/")]
        later = [found.start() for found, each in siblings if each.name > entry.name]
        last = (siblings or entries)[-1][0].end() if entries else self.text.find(_SKILLS_HEADING) + len(_SKILLS_HEADING)
        place = later[0] if later else last
        self._splice(place, place, _format_skill(entry.name, entry.description, shown))

    def _shorten(self, path: str, root: str) -> str:
        if not self._has_aliases:
            return path
        above = [alias for alias, folder in self._roots.items() if path.startswith(f"{folder}/")]
        if not above:
            above = [f"r{max((int(alias[1:]) + 1 for alias in self._roots), default=0)}"]
            self._roots[above[0]] = root
            self.text = self.text.replace(_SKILLS_HEADING, f"- `{above[0]}` = `{root}`\n{_SKILLS_HEADING}", 1)
        alias = max(above, key=lambda each: len(self._roots[each]))
        return alias + path.removeprefix(self._roots[alias])

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]


def _format_skill(name: str, description: str, path: str) -> str:
    return f"- {name}: {description + ' ' if description else ''}(file: {path})\n"


def _find_catalogs(request: MomentRequest) -> list[MessagePart]:
    """Find the lists of skills on disk. Older versions append theirs to the instruction files."""
    parts = request.find_parts(_CATALOG_START, *INSTRUCTIONS_STARTS)
    is_list = (part.text.startswith(_CATALOG_START) or "## Skills\n" in part.text for part in parts)
    return [part for part, holds in zip(parts, is_list, strict=True) if holds and _SKILL_ENTRY.search(part.text)]


def get_skill_path(skill: AddonContent, cwd: str) -> str:
    return resolve_path(skill.path or f".agents/skills/{skill.name}/{SKILL_FILE}", cwd, None)


def complete_catalog(request: MomentRequest, stand_ins: Sequence[AddonContent], cwd: str) -> None:
    """Give a request without a catalog the one that Codex made of the stand-ins, whose folders are their indexes."""
    supplied = request.find_opening_part(_CATALOG_START)
    if not supplied or _find_catalogs(request):
        return
    if any("…" in part.text[-40:] or not part.text.endswith(">") for part in request.find_parts(_CATALOG_START)):
        return  # The recorded one was cut short.
    catalog = SkillCatalog(supplied.text)
    entries = catalog.list_entries()
    for found, _ in reversed(entries):
        catalog.remove(found)
    by_index = {str(index): skill for index, skill in enumerate(stand_ins)}
    for _, entry in entries:
        if skill := by_index.get(posixpath.basename(posixpath.dirname(entry.path))):
            catalog.add(SkillEntry(skill.name, entry.description, get_skill_path(skill, cwd)))
    if catalog.list_entries():
        request.add_part("developer", catalog.text, "host_skills.instructions", ("<permissions", _SERVERS_START))


def edit_skill_entry(request: MomentRequest, edit: AddonContent, cwd: str, room: int) -> str:
    """Edit the skill in each catalog, and return the path by which the session knew it."""
    parts, path = _find_catalogs(request), get_skill_path(edit, cwd)
    if not parts:
        raise ResumeError("its list of skills is switched off, or was recorded incompletely")
    for part in parts:
        catalog = SkillCatalog(part.text)
        found, entry = catalog.find_entry(edit.name, path) or (None, None)
        description = catalog.fit_description(edit.description or "", room)
        path = entry.path if entry else path
        if found and edit.is_removed:
            catalog.remove(found)
        elif found and edit.description is not None:
            catalog.set_description(found, description)
        elif not (found or edit.is_removed):
            catalog.add(SkillEntry(edit.name, description, path))
        is_empty = part.text.startswith(_CATALOG_START) and not catalog.list_entries()
        request.replace_part(part, None if is_empty else catalog.text)
    return path


def edit_role(request: MomentRequest, edit: AddonContent) -> None:
    """Edit a role in each definition of `spawn_agent`, which lists the roles once the user has defined one."""
    supplied = next(_iter_spawn_parameters([item.get("tools") for item in request.opening]), {})
    is_listed = False
    for parameters in _iter_spawn_parameters(request.list_tool_lists()):
        role = parameters.get("agent_type") or supplied.get("agent_type")
        start, heading, listing = str(as_dict(role).get("description")).partition(_ROLES_HEADING)
        entries = {found["name"]: found[0].rstrip("\n") for found in _ROLE_ENTRY.finditer(listing)}
        if "\n".join(entries.values()) != listing or not heading:
            raise ResumeError("its list of subagents is missing, or has an unknown form")
        if "agent_type" not in parameters:
            entries = {name: text for name, text in entries.items() if name in BUILT_IN_ROLES}
        entries, is_listed = _edit_role_entries(entries, edit), True
        others = {key: value for key, value in parameters.items() if key != "agent_type"}
        if not BUILT_IN_ROLES.issuperset(entries) or edit.name in entries:
            others["agent_type"] = as_dict(role) | {"description": start + heading + "\n".join(entries.values())}
        parameters.clear()
        parameters.update(sorted(others.items()))
    if not is_listed:
        raise ResumeError("Codex shows this model the subagents only after it has searched for tools")


def _edit_role_entries(entries: dict[str, str], edit: AddonContent) -> dict[str, str]:
    if edit.is_removed:
        return {name: text for name, text in entries.items() if name != edit.name}
    if edit.description is None and edit.name in entries:
        return entries
    locks = _ROLE_LOCKS.search(entries.get(edit.name, ""))
    text = f"{edit.name}: {{\n{(edit.description or '').strip()}{locks[0] if locks else ''}\n}}"
    if edit.name in entries:
        return entries | {edit.name: text}
    own = {name: each for name, each in entries.items() if name not in BUILT_IN_ROLES} | {edit.name: text}
    return dict(sorted(own.items())) | {name: each for name, each in entries.items() if name not in own}


def _iter_tools(tool_lists: Sequence[Any]) -> Iterator[JsonObject]:
    for tools in tool_lists:
        for tool in map(as_dict, as_list(tools)):
            yield tool
            yield from _iter_tools([tool.get("tools")])


def _iter_spawn_parameters(tool_lists: Sequence[Any]) -> Iterator[JsonObject]:
    for tool in _iter_tools(tool_lists):
        if tool.get("name") == "spawn_agent":
            yield as_dict(get_nested(tool, "parameters", "properties"))


def name_server(name: str) -> str:
    return re.sub(r"\W", "_", f"mcp__{name}", flags=re.ASCII)


def add_server(request: MomentRequest, server: str) -> bool:
    """Name a server among the tools that the model can search for, unless it is offered. Return whether it now is."""
    parts = request.find_parts(_SERVERS_START)
    tools = list(_iter_tools(request.list_tool_lists()))
    mention = re.compile(rf"^(?:- |#+ `?)?{server}(?:__|:|$)", re.MULTILINE)
    texts = [
        *(part.text for part in parts),
        *(str(tool.get("name")) for tool in tools if not tool.get("defer_loading") and "tools" not in tool),
        *(str(tool.get("description")) for tool in tools if tool.get("name") == "exec"),
    ]
    if any(map(mention.search, texts)) or (not parts and any(mention.match(str(tool.get("name"))) for tool in tools)):
        return True
    if parts:
        lines = parts[0].text.split("\n")
        later = (index for index, line in enumerate(lines) if line.startswith("- ") and line > f"- {server}")
        lines.insert(next(later, len(lines) - 1), f"- {server}")
        request.replace_part(parts[0], "\n".join(lines))
    return bool(parts)


def remove_server(request: MomentRequest, server: str) -> None:
    """Remove a server's tools from all that is offered. Its earlier calls and their results stay."""
    for part in request.find_parts(_SERVERS_START):
        text = re.sub(rf"^- {server}(?:__)?(?::.*)?\n", "", part.text, flags=re.MULTILINE)
        request.replace_part(part, text if "\n- " in text else None)
    lists = request.list_tool_lists()
    for tools in [*lists, *(tool["tools"] for tool in _iter_tools(lists) if isinstance(tool.get("tools"), list))]:
        tools[:] = [tool for tool in tools if not f"{as_dict(tool).get('name')}__".startswith(f"{server}__")]
    for tool in _iter_tools(lists):
        if tool.get("name") == "exec":
            text = re.sub(_SCRIPT_SECTION.format(server), "", f"{tool.get('description')}\n", flags=re.MULTILINE)
            if f"`{server}__" in text:
                raise ResumeError("the server's tools cannot be told apart from the others")
            tool["description"] = text.rstrip("\n") if len(text) <= len(tool["description"]) else tool["description"]
