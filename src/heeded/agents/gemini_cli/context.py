"""What Gemini CLI tells its model unasked: instruction files, the skills on offer, and where it works."""

import re

from heeded.agents.reading import Reading
from heeded.evidence.calls import Passage
from heeded.evidence.events import Entry, Offer, Track, listing_digest

DISCOVERED = "\n\n--- Newly Discovered Project Context ---\n"
"""Ends a tool's output, and begins the instruction files that the call came across."""

_MEMORIES = "## Gemini Added Memories"
_FILE = re.compile(r"^--- Context from: (.+) ---\n", re.MULTILINE)
_AVAILABLE = re.compile(r"Activates a specialized agent skill by name \(Available: ('.*?')\)\.")
_WORKSPACE = re.compile(r"\*\*Workspace Directories:\*\*\n +- (.+)|I'm currently working in the directory: (.+)")


def take_instructions(reading: Reading, track: Track, line: int, time: float | None, context: str) -> None:
    pieces = _FILE.split(context)
    for path, rest in zip(pieces[1::2], pieces[2::2], strict=True):
        text, ended, _ = rest.partition(f"\n--- End of Context from: {path} ---")
        if ended:
            reading.instructions(track, line, time, path, text)
            if saved := text.partition(_MEMORIES)[2].partition("\n## ")[0]:
                reading.tell(track, Passage(line, time, "memory", saved, path))


def take_hook_context(reading: Reading, track: Track, line: int, time: float | None, text: str) -> None:
    for part in text.split("<hook_context>")[1:]:
        reading.tell(track, Passage(line, time, "hook", part.partition("</hook_context>")[0]))


def offer_in(description: str, line: int, time: float | None) -> list[Offer]:
    """The skill tool's description names the skills. The agent sends their descriptions whole, but records none."""
    if not (available := _AVAILABLE.match(description)):
        return []
    entries = tuple(Entry(name, "full", 0) for name in sorted(available[1][1:-1].split("', '")))
    return [Offer(line, time, "skill", listing_digest(entries), entries, replaces=True)]


def workspace_in(context: str) -> str | None:
    match = _WORKSPACE.search(context)
    return (match[1] or match[2]).strip() if match else None
