"""Declare the web pages. A page is a query, the record that answers it, and a template that shows the record.

Each module here lists its pages in `PAGES`. Start at `reports.py`.
"""

from collections.abc import Callable, Hashable, Mapping
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from starlette.exceptions import HTTPException

from heeded.agents.environment import UserEnvironment
from heeded.reports.filters import parse_filters
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.util.errors import HeededError

Part = TypeVar("Part")
PartCache = Callable[[Hashable, Callable[[HistoryStore], Any]], Any]

FILTER_PARAMETERS = {
    "agent": "Only this agent.",
    "project": "Only this folder and those below it, or a folder's name.",
    "since": "From this day or time, such as 2026-03-01 or 7d.",
    "until": "Through this day, or up to this time.",
}


class PageQuery(NamedTuple):
    """Everything that a page or an API endpoint needs to build its record."""

    store: HistoryStore
    environment: UserEnvironment
    given: Mapping[str, str]
    """The path and query parameters. A page never gets an empty one."""
    cache: PartCache | None = None

    def get_shared_part(self, key: Hashable, make: Callable[[HistoryStore], Part]) -> Part:
        """Return a slow result that many URLs need.

        It is cached like a page's record, so callers must not modify it.
        """
        part: Part = self.cache(key, make) if self.cache else make(self.store)
        return part

    def read_filters(self) -> HistoryFilters:
        try:
            return parse_filters(**{name: self.given.get(name) for name in (*FILTER_PARAMETERS, "addon", "status")})
        except HeededError as error:
            raise HTTPException(400, str(error)) from error


class PageSpec(NamedTuple):
    """The declaration of one page. `answer` builds its record, and `template` renders that."""

    path: str
    section: str
    summary: str
    template: str
    record: type
    answer: Callable[[PageQuery], object]
    parameters: Mapping[str, str] = {}
    """The query's parameters, each with its description."""
    subject: tuple[str, ...] = ()
    """The query parameters that name what the page is about, as path parameters do."""
    always_fresh: bool = False
    """Whether to build the record for every request, however slow, because a stale one would mislead."""

    @property
    def json_path(self) -> str:
        return make_json_path(self.path)


def make_json_path(path: str) -> str:
    return "/api/pages" + ("/overview" if path == "/" else path)


SECTIONS = {
    "Overview": "/",
    "Runs": "/runs",
    "Studies": "/studies",
    "Catalog": "/catalog",
    "Advisor": "/advisor",
    "Sources": "/sources",
}
_MODULES: tuple[str, ...] = ("reports", "advisor", "studies")


def list_pages() -> list[PageSpec]:
    return [page for name in _MODULES for page in import_module(f"{__name__}.{name}").PAGES]
