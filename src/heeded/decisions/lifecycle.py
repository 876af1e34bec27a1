"""Which records are directives, which restate another, and which were superseded. Pure."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from heeded.decisions.reading import SHORT_ID
from heeded.decisions.records import Record

_SHORTEST_HASH = 7


class Lifecycle:
    """Takes records oldest first, each with the doubt about its writer. Only a trusted writer can end a directive."""

    def __init__(self, written: Iterable[tuple[Record, str | None]]) -> None:
        self.problems: list[str] = []
        self._records: dict[str, Record] = {}
        self._superseding: list[tuple[Record, bool]] = []
        self._by_commit: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for record, doubt in written:
            self._add(record, doubt)
        # The newest goes first, so that of two records that supersede each other it is the one that stands.
        for record, is_trusted in reversed(self._superseding):
            for name in (name for written in record.supersedes for name in self._names_in(written)):
                self._supersede(name, record, is_trusted)

    def newest_first(self) -> tuple[Record, ...]:
        return tuple(each for each in reversed(self._records.values()) if _content(each) != ((), (), ()))

    def _add(self, record: Record, doubt: str | None) -> None:
        why = doubt or (None if record.provenance == "authored" else "it lacks `Provenance: authored`")
        record = replace(record, trust="information" if why else "directive", why_information=why)
        if earlier := self._records.get(record.id.casefold()):
            is_named, is_barred = record.id != record.commit[:SHORT_ID], bool(doubt) and earlier.trust == "directive"
            is_copy = (_content(earlier), earlier.supersedes) == (_content(record), record.supersedes)
            if is_copy and (is_barred or (earlier.commit == record.commit and why and not is_named)):
                return
            if is_barred or not (is_named or is_copy):
                record = replace(record, id=self._free_id(record.commit[:SHORT_ID]))
            else:
                del self._records[record.id.casefold()]
                record = replace(record, paths=tuple(sorted({*earlier.paths, *record.paths})))
        self._records[record.id.casefold()] = record
        self._by_commit[record.commit[:_SHORTEST_HASH]].append((record.commit, record.id.casefold()))
        if record.supersedes:
            self._superseding.append((record, doubt is None))

    def _free_id(self, stem: str) -> str:
        name, number = stem, 1
        while name in self._records:
            name = f"{stem}-{(number := number + 1)}"
        return name

    def _supersede(self, name: str, by: Record, is_trusted: bool) -> None:
        own, keys = by.id.casefold(), self._named(name.casefold())
        if not keys:
            self.problems.append(f"{by.id} supersedes {name}, which is no record in this history.")
        for key in keys:
            old = self._records[key]
            if key == own or old.state != "active" or self._records[own].superseded_by == old.id:
                continue
            if old.trust == "directive" and not is_trusted:
                self.problems.append(f"{by.id} cannot supersede the directive {old.id}: {by.why_information}.")
                continue
            self._records[key] = replace(
                old, state="superseded", superseded_by=by.id, trust="information", why_information="it was superseded"
            )

    def _names_in(self, written: str) -> list[str]:
        """A name may hold spaces or commas, so they part names only where the whole names no record."""
        if self._named(written.casefold()):
            return [written]
        if "," in written:
            return [name for part in written.split(",") for name in self._names_in(part.strip())]
        return written.split()

    def _named(self, name: str) -> list[str]:
        if name in self._records:
            return [name]
        return [key for commit, key in self._by_commit.get(name[:_SHORTEST_HASH], ()) if commit.startswith(name)]


def _content(record: Record) -> tuple[tuple[str, ...], ...]:
    return record.ruled_out, record.limits, record.warnings
