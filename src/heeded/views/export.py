"""Which sessions and runs an export holds."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from heeded.evidence.records import Session
from heeded.exchange.aliases import Aliases
from heeded.exchange.exporting import Format
from heeded.exchange.outline import Outline
from heeded.store import queries
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.views.history import list_sessions
from heeded.views.quotes import quote
from heeded.views.wording import worded


class Selection(NamedTuple):
    """Each session with the ids of its runs."""

    sessions: list[tuple[Session, list[str]]]

    @property
    def runs(self) -> int:
        return sum(len(runs) for _, runs in self.sessions)

    def outlines(self, store: Store, aliases: Aliases | None, content: bool) -> Iterator[Outline]:
        for session, names in self.sessions:
            runs = [worded(queries.run(store, name)) for name in names]
            yield Outline(store, session, runs, aliases, partial(quote, store) if content else None)


def select(store: Store, kind: Format, filters: Filters, session: str | None) -> Selection:
    """A table holds the runs that `heeded runs` lists, and the other formats the sessions of `heeded sessions`."""
    is_table = kind in ("csv", "jsonl")
    place = Filters(agent=filters.agent, project=filters.project)
    runs: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for run in queries.run_rows(store, filters if is_table else place):
        runs[run.agent, run.session].append(run.id)
    found = queries.sessions(store, place) if is_table else list_sessions(store, filters)
    pairs = ((each, runs[each.agent, each.id]) for each in found if each.id.startswith(session or ""))
    return Selection([pair for pair in pairs if pair[1] or not is_table])
