"""Formats that several agents share: catalogs of add-ons shown to the model, names of MCP tools, and OpenAI's patch
format.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from heeded.model.events import ListingEntry, ListingOffer, digest_listing
from heeded.model.vocabulary import AddonKind, ListingDelivery
from heeded.util.digests import compute_version


class Described(NamedTuple):
    """One item of a catalog, as the model saw it.

    `chars` is the size of its entry, and `cut` marks a truncated description.
    """

    name: str
    description: str
    chars: int
    folder: str | None = None
    cut: bool = False


class OfferedCatalog(NamedTuple):
    """A parsed list of add-ons that was shown to the model.

    Readers cache these, because the same catalog appears in many sessions.
    """

    kind: AddonKind
    digest: str
    entries: tuple[ListingEntry, ...]
    texts: dict[str, str]

    def build_offer(self, line: int, time: float | None, *, replaces: bool = False) -> ListingOffer:
        return ListingOffer(line, time, self.kind, self.digest, self.entries, replaces)


def catalog_of(kind: AddonKind, items: Iterable[Described]) -> OfferedCatalog:
    """Build a catalog of add-ons of one kind from the items that were shown to the model."""
    entries, texts = [], {}
    for item in items:
        version = compute_version(item.description) if item.description else None
        delivery: ListingDelivery = "name_only" if version is None else "truncated" if item.cut else "full"
        entries.append(ListingEntry(item.name, delivery, item.chars, version, item.folder))
        if version:
            texts[version] = item.description
    return OfferedCatalog(kind, digest_listing(entries, kind), tuple(entries), texts)


def split_mcp_tool(name: str) -> tuple[str, str]:
    """Split `mcp__server__tool` into the server and the tool."""
    server, _, tool = name.removeprefix("mcp__").partition("__")
    return server, tool


_NO_ANSWER = re.compile(
    r"MCP error -3200[01]: (?:Connection closed|Request timed out)|: MCP request failed: "
    r'|(?:\A(?:Error: |<tool_use_error>)?|Caused by:\s{1,20}|"error":\{"message":")'
    r"(?:(?:Connection closed|Not connected|Request timed out)(?=[\"<\n]|\Z)|Transport (?:closed|send error)"
    r"|timed out awaiting tools/call|Streamable HTTP error|Error POSTing to endpoint"
    r"|MCP server \S{1,200} (?:is not connected|requires re-auth|session expired|tool \S{1,200} timed out))"
)


def is_unanswered(error: str) -> bool:
    """Return whether the error of an MCP call comes from the agent's own client, which got no answer from the server.

    A JSON-RPC error is an answer: many servers report even "not found" as an internal error. Gemini CLI puts the
    call's arguments first, so the end of the text is searched too.
    """
    return bool(_NO_ANSWER.search(error, 0, 500) or _NO_ANSWER.search(error, max(0, len(error) - 500)))


def sanitize_server_name(configured: str) -> str:
    """Return an MCP server's name as it appears inside the names of its tools."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", configured)


_PATCHED_PATH = re.compile(r"^\*\*\* (?:Add File|Update File|Move to): (.+)$", re.MULTILINE)


def list_patched_files(patch: str) -> list[str]:
    """List the files that a patch adds, updates or moves to.

    Codex, OpenCode and Copilot CLI all accept this format from OpenAI's models.
    """
    return [path.strip() for path in _PATCHED_PATH.findall(patch)]
