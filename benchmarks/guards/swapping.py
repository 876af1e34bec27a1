"""Replacing functions of the product in a running process.

A target is the imported object itself, so a tool that renames or moves it also updates the guard.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import wraps
from inspect import isfunction, signature, unwrap
from pathlib import Path
from typing import Any, NamedTuple

Target = Callable[..., Any] | property
Replacement = Callable[..., Any]
"""Is called with the original function, then its arguments: by position, unless they are keyword-only."""

_RAN, _CRASHED = "ran ", "crashed "
_running_calls: ContextVar[tuple[tuple[Target, tuple[Any, ...]], ...]] = ContextVar("running_calls", default=())


class Swap(NamedTuple):
    target: Target
    replacement: Replacement
    inside: Target | None = None
    """If given, the target is replaced only during a call of this function."""


class Guard:
    """A trap's test, and the swaps that switch off one guard on which it depends."""

    def __init__(self, trap: int, test: str, *swaps: Swap) -> None:
        self.trap, self.swaps = trap, swaps
        self.test = f"test_trap_{trap:02}_{test}"


def describe(target: Target) -> str:
    function = _unwrap_property(target)
    return f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}"


def get_running_arguments(caller: Target) -> tuple[Any, ...] | None:
    """Return the arguments of the call of `caller` that is under way. It must be some swap's `inside`."""
    # Once the swaps are installed, `SomeClass.method` is a wrapper of the function that the guard named.
    return dict(_running_calls.get()).get(unwrap(caller))


def find_bindings(target: Target) -> list[tuple[object, str]]:
    """Find each name for the target in the loaded modules of its package, and in their classes."""
    function = _unwrap_property(target)
    if not isfunction(function):
        raise LookupError(f"{target!r} is no function, method or property.")
    owners = _list_namespaces(function.__module__.partition(".")[0])
    if bindings := [(owner, name) for owner in owners for name, value in vars(owner).items() if value is target]:
        return bindings
    raise LookupError(f"No module or class holds {describe(target)}.")


def install(swaps: Sequence[Swap], journal: Path) -> None:
    """Apply the swaps for the rest of this process. A module that is imported later gets the replacements too."""
    layers: dict[Target, list[Replacement]] = defaultdict(list)
    for number, swap in enumerate(swaps):
        layers[swap.target].append(_record_outcome(swap, number, journal))
    for caller in {swap.inside for swap in swaps if swap.inside}:
        layers[caller].append(_track_calls(caller))
    for target, replacements in layers.items():
        function = _unwrap_property(target)
        for replacement in replacements:
            function = _wrap(function, replacement)
        for owner, name in find_bindings(target):
            setattr(owner, name, property(function) if isinstance(target, property) else function)


def find_fault(swaps: Sequence[Swap], journal: Path) -> str | None:
    """Say why a test's result proves nothing about these swaps: one of them crashed, or never ran."""
    lines = journal.read_text(encoding="utf-8").splitlines()
    if crashes := [line for line in lines if line.startswith(_CRASHED)]:
        return f"a replacement {crashes[0]}"
    unused = [describe(swap.target) for number, swap in enumerate(swaps) if f"{_RAN}{number}" not in lines]
    return f"the replacement never ran for {', '.join(unused)}" if unused else None


def _unwrap_property(target: Target) -> Any:
    return target.fget if isinstance(target, property) else target


def _list_namespaces(package: str) -> Iterator[object]:
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == package:
            yield module
            yield from (each for each in vars(module).values() if isinstance(each, type) and each.__module__ == name)


def _wrap(original: Callable[..., Any], replacement: Replacement) -> Callable[..., Any]:
    parameters = signature(original)

    @wraps(original)
    def swapped(*args: Any, **kwargs: Any) -> Any:
        bound = parameters.bind(*args, **kwargs)
        bound.apply_defaults()
        return replacement(original, *bound.args, **bound.kwargs)

    return swapped


def _track_calls(caller: Target) -> Replacement:
    def tracked(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        token = _running_calls.set((*_running_calls.get(), (unwrap(caller), args)))
        try:
            return original(*args, **kwargs)
        finally:
            _running_calls.reset(token)

    return tracked


def _record_outcome(swap: Swap, number: int, journal: Path) -> Replacement:
    """Note runs and crashes in a file, because the product may catch a crash and report it as a trial's ending."""
    package = _unwrap_property(swap.target).__module__.partition(".")[0]

    def note(line: str) -> None:
        with journal.open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")

    def recorded(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if swap.inside and get_running_arguments(swap.inside) is None:
            return original(*args, **kwargs)
        note(f"{_RAN}{number}")
        try:
            return swap.replacement(original, *args, **kwargs)
        except Exception as error:
            if type(error).__module__.partition(".")[0] != package:  # The product's own errors are its answers.
                note(f"{_CRASHED}in {describe(swap.target)}: {error!r}")
            raise

    return recorded
