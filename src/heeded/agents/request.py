"""What an agent's `request.py` finds in a request to its model. It reads the wording, and judges nothing."""

import html
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

Moment = Literal["always", "tool"]
"""When a hook's event occurs: in every headless run, or around a shell command that succeeds."""

_FIELD = {tag: re.compile(rf"<{tag}>(.*?)</{tag}>", re.DOTALL) for tag in ("name", "description", "location")}


class Sent(NamedTuple):
    """The first request of a conversation."""

    system: Sequence[str]
    """The system prompt, and each system or developer message."""
    user: Sequence[str]
    tools: Mapping[str, str]
    """Each tool's description, by its name. A namespace comes first, joined by two underscores."""


class ListedSkill(NamedTuple):
    name: str
    description: str
    chars: int
    path: str | None = None
    in_project: bool | None = None


class Block(NamedTuple):
    """Text that the agent presents as instructions. Without a path, it may be several files in a row."""

    text: str
    path: str | None = None


class RequestReader(Struct, frozen=True, kw_only=True):
    skills: Callable[[Sent, Mapping[str, Sequence[str]]], list[ListedSkill] | None]
    """The catalog, or nothing if the request has none. It is given the descriptions on disk, by name."""
    blocks: Callable[[Sent], list[Block]]
    tool_prefix: Callable[[str], str]
    """How the names of a server's tools begin."""
    built_in_tools: tuple[str, ...] = ()
    """Those of the agent's own tools whose names could be taken for a server's."""
    deferred: Callable[[Sent], Mapping[str, int]] = lambda sent: {}
    """Tools, or prefixes of tools, that are named without their definitions, with the size of each mention."""
    inner_tools: Callable[[Sent], Mapping[str, int]] = lambda sent: {}
    """Tools that are defined inside another tool's description, with the size of each definition."""
    pointers: Callable[[Sent], Mapping[str, int]] = lambda sent: {}
    """Instruction files that are only named, for the model to read, with the size of each mention."""
    server_errors: Callable[[Sent, str], Mapping[str, str]] = lambda sent, output: {}
    """Why servers did not start, from the request and the agent's output."""
    hook_events: Mapping[str, Moment] = {}
    """By the event's name in lower case."""
    shell_tools: tuple[str, ...] = ()
    """The names by which a hook's matcher selects the shell."""
    hooks_follow: str = "BASH_ENV"
    """The variable through which its hooks can be watched: `BASH_ENV`, `PATH`, or one that names a shell prefix."""


def shared_length(one: str, other: str) -> int:
    """How far two texts are the same."""
    return next(
        (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other))
    )


def tagged_skills(texts: Sequence[str], *, escaped: bool = False) -> list[ListedSkill] | None:
    """The entries of the first `<available_skills>` element that stands on a line of its own."""
    listing = next((inner for text in texts for inner in elements(text, "available_skills")), None)
    if listing is None:
        return None
    listed = []
    for item in elements(listing, "skill"):
        name, description, place = (found[1] if (found := field.search(item)) else "" for field in _FIELD.values())
        if escaped:
            name, description = html.unescape(name), html.unescape(description)
        path = html.unescape(place) if place.startswith("/") else None
        in_project = place in ("project", "inherited") if place and not path else None
        listed.append(ListedSkill(name.strip(), description, len(item), path, in_project))
    return listed


def elements(text: str, tag: str) -> Iterator[str]:
    """What lies between tags that have their lines to themselves, so that prose about a tag does not count."""
    start = None
    for mark in re.finditer(rf"^[ \t]*<(/?){tag}>[ \t]*$", text, re.MULTILINE):
        if not mark[1] and start is None:
            start = mark.end()
        elif mark[1] and start is not None:
            yield text[start : mark.start()]
            start = None


def headed_blocks(texts: Sequence[str], header: re.Pattern[str]) -> list[Block]:
    """Each runs to the end of its message, since a file may quote a header. The pattern's group is the path."""
    return [Block(text[found.end() :], found[1]) for text in texts for found in header.finditer(text)]
