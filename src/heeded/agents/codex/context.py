"""What Codex injects as messages: catalogs, instruction files, skills and hook output."""

import posixpath
import re
from functools import lru_cache

from heeded.agents.listings import Catalog, Described, catalog_of
from heeded.agents.reading import Reading
from heeded.evidence.calls import Passage
from heeded.evidence.events import Activation, HookRun, Loaded, Track
from heeded.evidence.versions import skill_version
from heeded.shell.paths import resolve

_ROOT = re.compile(r"^- `(\w+)` = `(.+)`$", re.MULTILINE)
_SKILL_LINE = re.compile(r"^- (?=.*\)$)(?>(.+?):(?= ))(?: (.*?))? \((?:file|[\w ]+ resource): (.+)\)$", re.MULTILINE)
_SERVER_LINE = re.compile(r"^- mcp__(\S+?)(?:__)?(?::[ \t]*(.*))?$", re.MULTILINE)
_PLUGIN_LINE = re.compile(r"^- `([^`\n]+)`(?::[ \t]*(.*))?$", re.MULTILINE)
_SELECTED = re.compile(r"<skill>\s*<name>(.{1,300}?)</name>\s*<path>(.{1,4000}?)</path>\n?")
_AGENTS_MD = "# AGENTS.md instructions"
_SKILLS_SECTION = "## Skills\nA skill is"
_LONGEST_DESCRIPTION = 1024
_OTHER_INJECTIONS = re.compile(
    r"<(?:environment_context|turn_aborted|subagent_notification|user_shell_command|user_action|hook_prompt"
    r"|recommended_plugins|goal_context|codex_internal_context|permissions)\b|Warning: apply_patch was requested"
)


def take_injected(text: str, label: str | None, line: int, time: float | None, track: Track, reading: Reading) -> bool:
    """Record what one part of a message delivers. Say whether the agent, and not the user, wrote it."""
    if label and label.startswith("user."):
        return False
    catalog = None
    if label == "hooks.additional_context":
        track.events.append(HookRun(line, time, "hook context", None, "unknown", chars=len(text)))
        reading.tell(track, Passage(line, time, "hook", text))
    elif text.startswith("<skills_instructions>") or label == "host_skills.instructions":
        catalog = skill_catalog(text)
    elif text.startswith("<tools>") or label == "tools.deferred_namespaces":
        catalog = _server_catalog(text)
    elif text.startswith("<plugins_instructions>"):
        catalog = _plugin_catalog(text)
    elif text.startswith((_AGENTS_MD, "<user_instructions>")):
        catalog = _instructions(text, line, time, track, reading)
    elif selected := _SELECTED.match(text):
        body = text[selected.end() :].rstrip().removesuffix("</skill>")
        folder = posixpath.dirname(resolve(selected[2], track.project, None))
        track.events.append(Activation(line, time, selected[1], "user"))
        track.events.append(Loaded(line, time, selected[1], folder, skill_version(body), len(text)))
        reading.tell(track, Passage(line, time, "skill", body, folder))
    else:
        if text.startswith("<hook_prompt"):
            reading.tell(track, Passage(line, time, "hook", text))
        return label not in (None, "unknown") or _OTHER_INJECTIONS.match(text) is not None
    # Codex sends no catalog when it has nothing to list, so one without entries is in a form that was not understood.
    if catalog and catalog.entries:
        reading.offer(track, line, time, catalog, replaces=catalog.kind == "skill")
    return True


def _instructions(text: str, line: int, time: float | None, track: Track, reading: Reading) -> Catalog | None:
    """Codex joins every AGENTS.md that applies into one message, and older versions append the skill catalog."""
    header, _, rest = text.partition("\n")
    folder = header.removeprefix(_AGENTS_MD).removeprefix(" for ") if header.startswith(_AGENTS_MD) else ""
    rest = rest.strip().removeprefix("<INSTRUCTIONS>").removesuffix("</INSTRUCTIONS>")
    own, section, listing = rest.removesuffix("</user_instructions>").partition(_SKILLS_SECTION)
    if own := own.strip():
        reading.instructions(track, line, time, resolve("AGENTS.md", folder or track.project, None), own)
    return skill_catalog(listing) if section else None


@lru_cache(maxsize=64)
def skill_catalog(text: str) -> Catalog:
    roots = dict(_ROOT.findall(text))
    described = []
    for item in _SKILL_LINE.finditer(text):
        description = item[2] or ""
        alias, _, below = item[3].replace("\\", "/").partition("/")
        path = resolve(f"{roots[alias]}/{below}" if alias in roots else item[3], None, None)
        cut = len(description) >= _LONGEST_DESCRIPTION or description.endswith(("…", "..."))
        described.append(Described(item[1], description, len(item[0]) + 1, posixpath.dirname(path), cut))
    return catalog_of("skill", described)


@lru_cache(maxsize=64)
def _server_catalog(text: str) -> Catalog:
    return catalog_of("mcp", (Described(m[1], m[2] or "", len(m[0]) + 1) for m in _SERVER_LINE.finditer(text)))


@lru_cache(maxsize=64)
def _plugin_catalog(text: str) -> Catalog:
    return catalog_of("plugin", (Described(m[1], m[2] or "", len(m[0]) + 1) for m in _PLUGIN_LINE.finditer(text)))
