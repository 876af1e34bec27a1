"""Turning the catalogs that agents show their models into entries."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from heeded.evidence.events import Entry, Offer, listing_digest
from heeded.evidence.versions import version_of
from heeded.evidence.vocabulary import AddonKind, Delivery


class Described(NamedTuple):
    name: str
    description: str
    chars: int
    folder: str | None = None
    cut: bool = False


class Catalog(NamedTuple):
    """A parsed listing. Readers cache these, since a catalog repeats in session after session."""

    kind: AddonKind
    digest: str
    entries: tuple[Entry, ...]
    texts: dict[str, str]

    def offer(self, line: int, time: float | None, *, replaces: bool = False) -> Offer:
        return Offer(line, time, self.kind, self.digest, self.entries, replaces)


def catalog_of(kind: AddonKind, items: Iterable[Described]) -> Catalog:
    entries, texts = [], {}
    for item in items:
        version = version_of(item.description) if item.description else None
        delivery: Delivery = "name_only" if version is None else "truncated" if item.cut else "full"
        entries.append(Entry(item.name, delivery, item.chars, version, item.folder))
        if version:
            texts[version] = item.description
    return Catalog(kind, listing_digest(entries, kind), tuple(entries), texts)


def split_mcp_tool(name: str) -> tuple[str, str]:
    """The server and tool in `mcp__server__tool`."""
    server, _, tool = name.removeprefix("mcp__").partition("__")
    return server, tool


def server_name(configured: str) -> str:
    """A server's name as it appears inside its tools' names."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", configured)
