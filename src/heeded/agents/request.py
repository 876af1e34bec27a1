"""Types and helpers for finding add-ons in a request that an agent sends to its model.

An agent's `launch.py` defines a `RequestReader` as `REQUEST_READER`. It only parses the request; the probe judges what
was delivered.
"""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct

HookEventTiming = Literal["always", "tool"]
"""When a hook event occurs: in every headless run, or around a shell command that succeeds."""

_SKILL_FIELDS = {tag: re.compile(rf"<{tag}>(.*?)</{tag}>", re.DOTALL) for tag in ("name", "description", "location")}


class FirstRequest(NamedTuple):
    """The text and tools in the first request of a conversation."""

    system: Sequence[str]
    """The system prompt, and each system or developer message."""
    user: Sequence[str]
    tools: Mapping[str, str]
    """Each tool's description, by name. A tool's namespace is prefixed to its name with two underscores."""
    parameters: Mapping[str, Any] = {}
    """Each tool's schema, by the same names."""


class ListedSkill(NamedTuple):
    """A skill as it appears in a request's catalog."""

    name: str
    description: str
    chars: int
    path: str | None = None
    in_project: bool | None = None


class InstructionBlock(NamedTuple):
    """Text that the agent presents as instructions. Without a path, it may be several files joined together."""

    text: str
    path: str | None = None


class RequestReader(Struct, frozen=True, kw_only=True):
    """The functions and facts needed to find add-ons in one agent's requests."""

    skills: Callable[[FirstRequest, Mapping[str, Sequence[str]]], list[ListedSkill] | None]
    """Returns the request's skill catalog, or None if it has none.

    The second argument holds the descriptions on disk, by name.
    """
    blocks: Callable[[FirstRequest], list[InstructionBlock]]
    subagents: Callable[[FirstRequest], str | None] = lambda sent: None
    """Returns the text that lists the subagents. It is empty if none is offered, and None if that cannot be told."""
    subagent_entry: str = "\n- {name}: "
    """The text that comes before a subagent's description in that list."""
    tool_prefix: Callable[[str], str]
    """Returns the prefix of the names of an MCP server's tools."""
    built_in_tools: tuple[str, ...] = ()
    """The agent's own tools whose names could be mistaken for a server's."""
    deferred: Callable[[FirstRequest], Mapping[str, int]] = lambda sent: {}
    """Returns the tools, or tool prefixes, that are named without their definitions, with the size of each mention."""
    inner_tools: Callable[[FirstRequest], Mapping[str, int]] = lambda sent: {}
    """Returns the tools that are defined inside another tool's description, with the size of each definition."""
    pointers: Callable[[FirstRequest], Mapping[str, int]] = lambda sent: {}
    """Returns the instruction files that are only named for the model to read, with the size of each mention."""
    server_errors: Callable[[FirstRequest, str], Mapping[str, str]] = lambda sent, output: {}
    """Returns why each server failed to start, given the request and the agent's output."""
    runs_typed_commands: bool = False
    """Whether a headless run takes the prompt `/NAME` as that slash command."""
    hook_events: Mapping[str, HookEventTiming] = {}
    """When each hook event occurs, by its name in lower case."""
    shell_tools: tuple[str, ...] = ()
    """The names by which a hook's matcher selects the shell."""
    hook_watch_variable: str = "BASH_ENV"
    """The variable through which the agent's hooks can be watched: `BASH_ENV`, `PATH`, or one that names a shell
    prefix.
    """


def count_common_prefix(one: str, other: str) -> int:
    """Return the length of the prefix that two texts have in common."""
    return next(
        (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other))
    )


def parse_available_skills(texts: Sequence[str], *, escaped: bool = False) -> list[ListedSkill] | None:
    """Parse the entries of the first `<available_skills>` element whose tags are on lines of their own."""
    listing = next((inner for text in texts for inner in iter_tag_contents(text, "available_skills")), None)
    if listing is None:
        return None
    listed = []
    for item in iter_tag_contents(listing, "skill"):
        name, description, place = (
            found[1] if (found := field.search(item)) else "" for field in _SKILL_FIELDS.values()
        )
        if escaped:
            name, description = html.unescape(name), html.unescape(description)
        path = html.unescape(place) if place.startswith("/") else None
        in_project = place in ("project", "inherited") if place and not path else None
        listed.append(ListedSkill(name.strip(), description, len(item), path, in_project))
    return listed


def iter_tag_contents(text: str, tag: str) -> Iterator[str]:
    """Yield the text inside each `tag` element.

    The tags must be on lines of their own, so prose that mentions one is ignored.
    """
    start = None
    for mark in re.finditer(rf"^[ \t]*<(/?){tag}>[ \t]*$", text, re.MULTILINE):
        if not mark[1] and start is None:
            start = mark.end()
        elif mark[1] and start is not None:
            yield text[start : mark.start()]
            start = None


def find_text_after(texts: Iterable[str], heading: str) -> str | None:
    """Return all that follows a heading, in the first text that has it."""
    return next((text.partition(heading)[2] for text in texts if heading in text), None)


def find_blocks_by_header(texts: Sequence[str], header: re.Pattern[str]) -> list[InstructionBlock]:
    """Return a block for each match of `header`, whose first group is the path.

    Each block runs to the end of its message, because a file may itself quote a header.
    """
    return [InstructionBlock(text[found.end() :], found[1]) for text in texts for found in header.finditer(text)]
