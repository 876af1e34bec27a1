"""Parse the messages that Codex injects into the conversation: catalogs, instruction files, skills and hook output."""

import json
import posixpath
import re
from functools import lru_cache

from heeded.agents.codex.parsing import BUILT_IN_ROLES
from heeded.agents.formats import Described, OfferedCatalog, catalog_of
from heeded.agents.reading import SourceReading
from heeded.model.calls import ContextPassage
from heeded.model.events import Activation, ActorEvents, HookRun, Loaded
from heeded.shell.paths import resolve_path
from heeded.util.digests import skill_version

_SKILL_ROOT_LINE = re.compile(r"^- `(\w+)` = `(.+)`$", re.MULTILINE)
_SKILL_LINE = re.compile(r"^- (?=.*\)$)(?>(.+?):(?= ))(?: (.*?))? \((?:file|[\w ]+ resource): (.+)\)$", re.MULTILINE)
_SERVER_LINE = re.compile(r"^- mcp__(\S+?)(?:__)?(?::[ \t]*(.*))?$", re.MULTILINE)
_PLUGIN_LINE = re.compile(r"^- `([^`\n]+)`(?::[ \t]*(.*))?$", re.MULTILINE)
_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+')
_ROLE = re.compile(r"^([^\n:]{1,200}): (?:no description$|\{\n(.*?)(?:\n\}$|\Z))", re.MULTILINE | re.DOTALL)
_TYPED_SKILL = re.compile(r"<skill>\s*<name>(.{1,300}?)</name>\s*<path>(.{1,4000}?)</path>\n?")
_AGENTS_MD = "# AGENTS.md instructions"
_SKILLS_SECTION = "## Skills\nA skill is"
_MAX_DESCRIPTION_CHARS = 1024
_OTHER_INJECTIONS = re.compile(
    r"<(?:environment_context|turn_aborted|subagent_notification|user_shell_command|user_action|hook_prompt"
    r"|recommended_plugins|goal_context|codex_internal_context|permissions)\b|Warning: apply_patch was requested"
)


def record_injected_text(
    text: str,
    label: str | None,
    line: int,
    time: float | None,
    track: ActorEvents,
    reading: SourceReading,
    hook_event: str | None = None,
) -> bool:
    """Record what one part of a message delivers.

    Return True if the agent injected it, and False if the user wrote it. Codex does not say which hook added a text, so
    `hook_event` is the event that its place in the conversation implies, if any.
    """
    if label and label.startswith("user."):
        return False
    catalog = None
    if label == "hooks.additional_context":
        name = f"{hook_event} hook" if hook_event else "hook context"
        track.events.append(HookRun(line, time, name, None, hook_event or "unknown", chars=len(text)))
        reading.on_passage(track, ContextPassage(line, time, "hook", text))
    elif text.startswith("<skills_instructions>") or label == "host_skills.instructions":
        catalog = parse_skill_catalog(text)
    elif text.startswith("<tools>") or label == "tools.deferred_namespaces":
        catalog = _parse_server_catalog(text)
    elif text.startswith("<plugins_instructions>"):
        catalog = _parse_plugin_catalog(text)
    elif text.startswith((_AGENTS_MD, "<user_instructions>")):
        catalog = _record_instructions(text, line, time, track, reading)
    elif selected := _TYPED_SKILL.match(text):
        body = text[selected.end() :].rstrip().removesuffix("</skill>")
        folder = posixpath.dirname(resolve_path(selected[2], track.project, None))
        track.events.append(Activation(line, time, selected[1], "user"))
        track.events.append(Loaded(line, time, selected[1], folder, skill_version(body), len(text)))
        reading.on_passage(track, ContextPassage(line, time, "skill", body, folder))
    else:
        if text.startswith("<hook_prompt"):
            reading.on_passage(track, ContextPassage(line, time, "hook", text))
        return label not in (None, "unknown") or _OTHER_INJECTIONS.match(text) is not None
    # Codex sends no catalog when it has nothing to list, so an empty one means that its format was not understood.
    if catalog and catalog.entries:
        reading.offer(track, line, time, catalog, replaces=catalog.kind == "skill")
    return True


def _record_instructions(
    text: str, line: int, time: float | None, track: ActorEvents, reading: SourceReading
) -> OfferedCatalog | None:
    """Record the AGENTS.md message, and return the skill catalog that older versions append to it.

    Codex joins every AGENTS.md that applies into this one message.
    """
    header, _, rest = text.partition("\n")
    folder = header.removeprefix(_AGENTS_MD).removeprefix(" for ") if header.startswith(_AGENTS_MD) else ""
    rest = rest.strip().removeprefix("<INSTRUCTIONS>").removesuffix("</INSTRUCTIONS>")
    body, section, listing = rest.removesuffix("</user_instructions>").partition(_SKILLS_SECTION)
    body = body.strip()
    if body:
        reading.instructions(track, line, time, resolve_path("AGENTS.md", folder or track.project, None), body)
    return parse_skill_catalog(listing) if section else None


@lru_cache(maxsize=64)
def parse_skill_catalog(text: str) -> OfferedCatalog:
    roots = dict(_SKILL_ROOT_LINE.findall(text))
    described = []
    for item in _SKILL_LINE.finditer(text):
        description = item[2] or ""
        alias, _, below = item[3].replace("\\", "/").partition("/")
        path = resolve_path(f"{roots[alias]}/{below}" if alias in roots else item[3], None, None)
        cut = len(description) >= _MAX_DESCRIPTION_CHARS or description.endswith(("…", "..."))
        described.append(Described(item[1], description, len(item[0]) + 1, posixpath.dirname(path), cut))
    return catalog_of("skill", described)


def find_role_catalog(tools: bytes) -> OfferedCatalog | None:
    """Find the subagents in the JSON of a request's tools, where `spawn_agent` describes them.

    Codex lists none unless the user has defined one.
    """
    start = tools.find(b"Available roles:")
    listed = _REST_OF_STRING.match(tools, start) if start >= 0 else None
    return _parse_role_catalog(listed[0] if listed else b"") if listed or b'"spawn_agent"' in tools else None


@lru_cache(maxsize=64)
def _parse_role_catalog(encoded: bytes) -> OfferedCatalog:
    roles = _ROLE.finditer(json.loads(b'"%s"' % encoded))
    return catalog_of(
        "subagent", (Described(m[1], m[2] or "", len(m[0]) + 1) for m in roles if m[1] not in BUILT_IN_ROLES)
    )


@lru_cache(maxsize=64)
def _parse_server_catalog(text: str) -> OfferedCatalog:
    return catalog_of("mcp", (Described(m[1], m[2] or "", len(m[0]) + 1) for m in _SERVER_LINE.finditer(text)))


@lru_cache(maxsize=64)
def _parse_plugin_catalog(text: str) -> OfferedCatalog:
    return catalog_of("plugin", (Described(m[1], m[2] or "", len(m[0]) + 1) for m in _PLUGIN_LINE.finditer(text)))
