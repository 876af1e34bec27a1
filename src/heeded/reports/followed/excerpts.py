"""Reads the call or the reply that broke a line from its transcript, on demand and redacted."""

import re
from collections.abc import Iterable
from contextlib import suppress

from heeded.model.records import Locator
from heeded.reports.runs.inspector import ExcerptField, inspect_source_line
from heeded.store.database import HistoryStore
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_MAX_FIELDS, _MAX_FIELD_LINES, _MAX_LINE_CHARS = 3, 8, 200
_ARGUMENT = re.compile(r"(?:^|\.)(?:input|arguments|args|action)(?:\.|$)")
_ASIDE = re.compile(r"\.(?:description|old_?string|replace_?all|timeout\w*|workdir|yield\w*|max_\w+|type)$", re.I)


def read_excerpts(store: HistoryStore, places: Iterable[Locator | None]) -> dict[Locator, list[str]]:
    """Return a few lines for each place, or else a note that says why it cannot be shown."""
    excerpts = {}
    for place in dict.fromkeys(filter(None, places)):
        with suppress(HeededError):
            found = inspect_source_line(store, place.source, place.line)
            fields = next((each.fields for each in found.excerpts if each.line == place.line), [])
            excerpts[place] = _format_fields(fields) or [found.note or "The record holds no text."]
    return excerpts


def _format_fields(fields: list[ExcerptField]) -> list[str]:
    arguments = [each for each in fields if _ARGUMENT.search(each.name) and not _ASIDE.search(each.name)]
    lines = []
    for field in (arguments or [each for each in fields if each.telling])[:_MAX_FIELDS]:
        own = f"{field.name.rpartition('.')[2]}: {field.text.strip()}".expandtabs(4).split("\n")
        lines += [line[:_MAX_LINE_CHARS] + "…" * (len(line) > _MAX_LINE_CHARS) for line in own[:_MAX_FIELD_LINES]]
        lines += [f"… {pluralize(len(own) - _MAX_FIELD_LINES, 'more line')}"] * (len(own) > _MAX_FIELD_LINES)
    return lines
