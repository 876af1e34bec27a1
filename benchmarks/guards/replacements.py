"""General replacements for a function, and changes to the values that pass through it.

Arguments are given by position, where `self` is 0, and fields by reference, as in `Delivery.short`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import Struct, structs

from guards.swapping import Replacement

Change = Callable[[Any], Any]


def returns(value: object) -> Replacement:
    return lambda _original, *_args, **_kwargs: value


def returns_argument(position: int) -> Replacement:
    return lambda _original, *args, **_kwargs: args[position]


def changes_argument(position: int, change: Change) -> Replacement:
    def replacement(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return original(*args[:position], change(args[position]), *args[position + 1 :], **kwargs)

    return replacement


def changes_result(change: Change) -> Replacement:
    return lambda original, *args, **kwargs: change(original(*args, **kwargs))


def drops_results(field: object, value: object) -> Replacement:
    """Leave out the records in the result whose field has this value."""
    return changes_result(lambda records: [one for one in records if getattr(one, _find_name(one, field)) != value])


def change_field(field: object, change: Change) -> Change:
    """Return a change that copies a struct or a named tuple with one field changed. None stays None."""

    def copy(record: Any) -> Any:
        if record is None:
            return None
        name = _find_name(record, field)
        changed = {name: change(getattr(record, name))}
        return structs.replace(record, **changed) if isinstance(record, Struct) else record._replace(**changed)

    return copy


def set_field(field: object, value: object) -> Change:
    return change_field(field, lambda _: value)


def remove_item(item: object) -> Change:
    return lambda items: [each for each in items if each != item]


@contextmanager
def hide_folder(folder: Path) -> Iterator[None]:
    """Move the folder away, if it exists, and then put it back over whatever took its place."""
    if not folder.exists():
        yield
        return
    with TemporaryDirectory() as aside:
        hidden = folder.rename(Path(aside, folder.name))
        try:
            yield
        finally:
            rmtree(folder, ignore_errors=True)
            hidden.rename(folder)


def _find_name(record: object, field: object) -> str:
    for name in dir(type(record)):
        if getattr(type(record), name, None) is field:
            return name
    raise LookupError(f"{type(record).__name__} has no field {field!r}.")
