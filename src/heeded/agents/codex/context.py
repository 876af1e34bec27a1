"""Parse the messages that Codex injects into the conversation: catalogs, instruction files, skills and hook output."""

import posixpath
import re
from collections import Counter
from functools import lru_cache

from heeded.agents.formats import Described, OfferedCatalog, catalog_of
from heeded.agents.reading import SourceReading
from heeded.cost.sizes import measure_recurring_text
from heeded.model.calls import ContextPassage
from heeded.model.events import Activation, ActorEvents, HookRun, ListingOffer, Loaded
from heeded.shell.paths import resolve_path
from heeded.util.digests import skill_version

_SKILL_ROOT_LINE = re.compile(r"^- `(\w+)` = `(.+)`$", re.MULTILINE)
_SKILL_LINE = re.compile(r"^- (?=.*\)$)(?>(.+?):(?= ))(?: (.*?))? \((?:file|[\w ]+ resource): (.+)\)$", re.MULTILINE)
_SERVER_LINE = re.compile(r"^- mcp__(\S+?)(?:__)?(?::[ \t]*(.*))?$", re.MULTILINE)
_PLUGIN_LINE = re.compile(r"^- `([^`\n]+)`(?::[ \t]*(.*))?$", re.MULTILINE)
_PLUGIN_FOLDER = re.compile(r"/plugins/cache/[^/]+/([^/]+)/")
_TYPED_SKILL = re.compile(r"<skill>\s*<name>(.{1,300}?)</name>\s*<path>(.{1,4000}?)</path>\n?")
_AGENTS_MD = "# AGENTS.md instructions"
REPLACEMENT_NOTICE = "These AGENTS.md instructions replace all previously provided AGENTS.md instructions."
_SKILLS_SECTION = "## Skills\nA skill is"
_SKILL_FILE_EXTRA = 6
"""The `/SKILL.md)` that ends each entry takes a token and a half more than its size suggests."""
_MAX_DESCRIPTION_CHARS = 1024
_MESSAGE_SIZE = 17
"""The four tokens that the API puts around a message, as a size."""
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
    if label == "hooks.additional_context":
        name = f"{hook_event} hook" if hook_event else "hook context"
        size = measure_recurring_text(text) + _MESSAGE_SIZE
        track.events.append(HookRun(line, time, name, None, hook_event or "unknown", chars=len(text), size=size))
        reading.on_passage(track, ContextPassage(line, time, "hook", text))
    elif selected := _TYPED_SKILL.match(text):
        track.events.append(Activation(line, time, selected[1], "user"))
        _record_skill(selected, line, time, track, reading, carried=False)
    elif not _record_standing_text(text, label, line, time, track, reading):
        if text.startswith("<hook_prompt"):
            reading.on_passage(track, ContextPassage(line, time, "hook", text))
        return label not in (None, "unknown") or _OTHER_INJECTIONS.match(text) is not None
    return True


def record_kept_text(
    text: str, label: str | None, line: int, time: float | None, track: ActorEvents, reading: SourceReading
) -> None:
    """Record what one part of a message delivers, in the history with which a compaction replaced the context."""
    if label and label.startswith("user."):
        return
    if selected := _TYPED_SKILL.match(text):
        _record_skill(selected, line, time, track, reading, carried=True)
    else:
        _record_standing_text(text, label, line, time, track, reading)


def _record_skill(
    selected: re.Match[str], line: int, time: float | None, track: ActorEvents, reading: SourceReading, *, carried: bool
) -> None:
    text = selected.string
    body = text[selected.end() :].rstrip().removesuffix("</skill>")
    folder, size = posixpath.dirname(resolve_path(selected[2], track.project, None)), measure_recurring_text(text)
    track.events.append(Loaded(line, time, selected[1], folder, skill_version(body), len(text), carried, size=size))
    reading.on_passage(track, ContextPassage(line, time, "skill", body, folder))


def _record_standing_text(
    text: str, label: str | None, line: int, time: float | None, track: ActorEvents, reading: SourceReading
) -> bool:
    """Record a catalog or the instruction files, and return whether the text was one of those."""
    catalog: OfferedCatalog | None
    if text.startswith("<skills_instructions>") or label == "host_skills.instructions":
        catalog = parse_skill_catalog(text)
    elif text.startswith("<tools>") or label == "tools.deferred_namespaces":
        catalog = _parse_server_catalog(text)
    elif text.startswith("<plugins_instructions>"):
        catalog = _parse_plugin_catalog(text)
        catalog = catalog if catalog.entries else _find_sole_plugin(text, track)
    elif text.startswith((_AGENTS_MD, "<user_instructions>")):
        catalog = _record_instructions(text, line, time, track, reading)
    else:
        return False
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
    body = body.strip().removeprefix(REPLACEMENT_NOTICE).lstrip()
    if body:
        wrapper = "" if section else text.replace(body, "", 1)  # With a catalog, the message would be sent anyway.
        path = resolve_path("AGENTS.md", folder or track.project, None)
        reading.instructions(track, line, time, path, body, wrapper)
    return parse_skill_catalog(listing) if section else None


@lru_cache(maxsize=64)
def parse_skill_catalog(text: str) -> OfferedCatalog:
    roots = {root[1]: root for root in _SKILL_ROOT_LINE.finditer(text)}
    items = [(item, *item[3].replace("\\", "/").partition("/")[::2]) for item in _SKILL_LINE.finditer(text)]
    sharers = Counter(alias for _, alias, _ in items)
    described = []
    for item, alias, below in items:
        description, root = item[2] or "", roots.get(alias)
        path = resolve_path(f"{root[2]}/{below}" if root else item[3], None, None)
        cut = len(description) >= _MAX_DESCRIPTION_CHARS or description.endswith(("…", "..."))
        chars, size = len(item[0]) + 1, measure_recurring_text(f"{item[0]}\n") + _SKILL_FILE_EXTRA
        # A root's line goes with its only skill, or with the plugin that the root lies in.
        if root and (sharers[alias] == 1 or _PLUGIN_FOLDER.search(f"{root[2]}/")):
            chars += (len(root[0]) + 1) // sharers[alias]
            size += measure_recurring_text(f"{root[0]}\n") // sharers[alias]
        described.append(Described(item[1], description, chars, posixpath.dirname(path), cut, size))
    return catalog_of("skill", described)


@lru_cache(maxsize=64)
def _parse_server_catalog(text: str) -> OfferedCatalog:
    return catalog_of("mcp", map(_describe_line, _SERVER_LINE.finditer(text)))


@lru_cache(maxsize=64)
def _parse_plugin_catalog(text: str) -> OfferedCatalog:
    return catalog_of("plugin", map(_describe_line, _PLUGIN_LINE.finditer(text)))


def _find_sole_plugin(text: str, track: ActorEvents) -> OfferedCatalog | None:
    """Give the guide to plugins, which names none, to the only plugin with skills. Without plugins it is not sent."""
    offers = (event for event in reversed(track.events) if type(event) is ListingOffer and event.kind == "skill")
    entries = next((offer.entries for offer in offers), ())
    names = {found[1] for entry in entries if (found := _PLUGIN_FOLDER.search(entry.folder or ""))}
    if len(names) != 1:
        return None
    return catalog_of("plugin", [Described(names.pop(), "", len(text), size=measure_recurring_text(text))])


def _describe_line(line: re.Match[str]) -> Described:
    return Described(line[1], line[2] or "", len(line[0]) + 1, size=measure_recurring_text(f"{line[0]}\n"))
