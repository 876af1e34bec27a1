"""The rule results that came in bundles. They name a rule by its digest and line, and hold none of its text."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, msgpack

from heeded.store.database import HistoryStore
from heeded.store.rule_results import PlaceResults

IMPORTED_PLACE = "imported"
"""What imported results have in place of a file or folder."""


class RuleOutline(Struct, array_like=True, frozen=True):
    digest: str
    origin: Literal["file", "text", "model"]
    line: int | None
    end_line: int | None


class PortableResults(Struct):
    """One session's results under one skill or instruction file."""

    kind: Literal["skill", "instructions"]
    name: str
    rules: tuple[RuleOutline, ...]
    results: PlaceResults


class ImportedResults(NamedTuple):
    """A row of imported results. Sessions with the same rules have the same bytes in `rules`."""

    agent: str
    session: str
    kind: Literal["skill", "instructions"]
    name: str
    rules: bytes
    record: bytes

    def decode_rules(self) -> tuple[RuleOutline, ...]:
        return msgpack.decode(self.rules, type=tuple[RuleOutline, ...])

    def decode_results(self) -> PlaceResults:
        return msgpack.decode(self.record, type=PlaceResults)


def load_imported_results(store: HistoryStore) -> list[ImportedResults]:
    return list(map(ImportedResults._make, store._db.execute("SELECT * FROM imported_checks ORDER BY rowid")))


def replace_imported_results(store: HistoryStore, agent: str, session: str, every: Sequence[PortableResults]) -> bool:
    """Replace a session's imported results, and return whether that changed them."""
    rows = [(agent, session, e.kind, e.name, msgpack.encode(e.rules), msgpack.encode(e.results)) for e in every]
    old = store._db.execute("DELETE FROM imported_checks WHERE agent = ? AND session = ? RETURNING *", (agent, session))
    has_changed = set(old) != set(rows)
    store._db.executemany("INSERT INTO imported_checks VALUES (?, ?, ?, ?, ?, ?)", rows)
    return has_changed
