"""Finds when each rule's line took its present wording, from git history and the texts that sessions were given."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import chain

from heeded.addons.rulebook import Rulebook
from heeded.addons.worktrees import CheckoutFinder
from heeded.ingest.project_files import FileHistory
from heeded.ingest.rule_versions import RuleVersions
from heeded.reports.followed.results import AddonCheckResults
from heeded.store import queries
from heeded.store.database import HistoryStore

_DatedText = tuple[float, str]


def find_last_edits(store: HistoryStore, results: AddonCheckResults) -> dict[str, datetime]:
    """Return, by rule id, the earliest time since which the line is known to have stood as it does now."""
    book, versions = results.rulebook, RuleVersions()
    with closing(FileHistory(CheckoutFinder())) as history:
        committed = _find_arrivals(book, history.iter_versions(book.file), versions) if book.file else {}
    seen = _find_arrivals(book, _iter_seen_texts(store, results), versions)
    edits = {}
    for rule in book.rules:
        times = [each[rule.digest] for each in (committed, seen) if rule.digest in each]
        if rule.line and book.file and not times:
            with suppress(OSError):
                times.append(os.stat(book.file).st_mtime)
        if rule.line and times:
            with suppress(OverflowError, OSError, ValueError):
                edits[rule.id] = datetime.fromtimestamp(min(times), UTC)
    return edits


def _find_arrivals(book: Rulebook, texts: Iterable[_DatedText], versions: RuleVersions) -> dict[str, float]:
    """Go back through texts, newest first, and return by digest the time of the last one before a line is missing."""
    standing, arrivals = {rule.digest for rule in book.rules if rule.line}, dict[str, float]()
    for time, text in texts:
        standing -= versions.find_absent(book, text)
        if not standing:
            break
        arrivals |= dict.fromkeys(standing, time)
    return arrivals


def _iter_seen_texts(store: HistoryStore, results: AddonCheckResults) -> Iterator[_DatedText]:
    """Yield each version that sessions were given, with the time of its first use, newest first."""
    addon, first = results.addon, dict[str | None, float]()
    loads = ((each.version, each.evidence.time or session.started) for session, each in addon.activity)
    times = ((version, time.timestamp() if time else None) for version, time in loads)
    for version, time in chain(times, ((run.version, run.time) for run in addon.runs)):
        if version and time:
            first[version] = min(time, first.get(version, time))
    for version, time in sorted(first.items(), key=lambda entry: -entry[1]):
        if version == results.rulebook.version:
            yield time, "\n".join(rule.stated.quote or "" for rule in results.rulebook.rules)
        elif text := queries.get_addon_text(store, version):
            yield time, text
