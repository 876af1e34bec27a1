"""A page is a question, the record that answers it, and a template that shows the record."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeVar

from starlette.exceptions import HTTPException

from heeded.agents.environment import Environment
from heeded.evidence.errors import HeededError
from heeded.store.database import Store
from heeded.views.filters import Filters, filters_from

Part = TypeVar("Part")
PartCache = Callable[[Hashable, Callable[[Store], Any]], Any]

FILTERS = {
    "agent": "Only this agent.",
    "project": "Only this folder and those below it, or a folder's name.",
    "since": "From this day or time, such as 2026-03-01 or 7d.",
    "until": "Through this day, or up to this time.",
}


class Question(NamedTuple):
    store: Store
    environment: Environment
    given: Mapping[str, str]
    """The parts of the path, and the query's parameters. A page gets none that is empty."""
    cache: PartCache | None = None

    def shared(self, key: Hashable, make: Callable[[Store], Part]) -> Part:
        """A slow part that many addresses need. It is kept as a page's record is, so nobody may change it."""
        part: Part = self.cache(key, make) if self.cache else make(self.store)
        return part

    def filters(self) -> Filters:
        try:
            return filters_from(**{name: self.given.get(name) for name in (*FILTERS, "addon", "status")})
        except HeededError as error:
            raise HTTPException(400, str(error)) from error


class Page(NamedTuple):
    path: str
    section: str
    summary: str
    template: str
    record: type
    answer: Callable[[Question], object]
    parameters: Mapping[str, str] = {}
    """The query's parameters, each with its description."""
    subject: tuple[str, ...] = ()
    """Those of them that name what the page is about, as the parts of a path do."""
    always_fresh: bool = False
    """The record is made for each request, however slow, since one that is behind would mislead."""

    @property
    def json_path(self) -> str:
        return json_path(self.path)


def json_path(path: str) -> str:
    return "/api/pages" + ("/overview" if path == "/" else path)
