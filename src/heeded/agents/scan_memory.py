"""Lets a layout look at the disk once in one scan, although each kind of add-on asks it anew."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

from heeded.agents.environment import UserEnvironment

_Answer = TypeVar("_Answer")
_SCAN: ContextVar[tuple[UserEnvironment | None, dict[object, Any]]] = ContextVar("scan")


@contextmanager
def scanning(environment: UserEnvironment) -> Iterator[None]:
    """Remember the answers about this environment until the block ends. Nothing in it may change the disk."""
    token = _SCAN.set((environment, {}))
    try:
        yield
    finally:
        _SCAN.reset(token)


def once_per_scan(function: Callable[[UserEnvironment], _Answer]) -> Callable[[UserEnvironment], _Answer]:
    """Call a function only once inside `scanning`. Its callers share the answer, so they must not change it."""

    @wraps(function)
    def remember(environment: UserEnvironment) -> _Answer:
        scanned, answers = _SCAN.get((None, {}))
        if scanned is not environment:
            return function(environment)
        if function not in answers:
            answers[function] = function(environment)
        answer: _Answer = answers[function]
        return answer

    return remember
