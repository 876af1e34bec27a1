"""Check the values of a settings table against the shapes that an agent demands of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from heeded.agents.settings_review import SettingsFault, SettingsFormat, build_fault
from heeded.model.edits import KeyPath, SetValue


class ValueShape(NamedTuple):
    noun: str
    """It completes the sentence "It is not ..."."""
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: None
    """Returns the one thing that a wrong value can have meant. It is used only if the shape accepts it."""


def _parse_number(value: Any) -> int | None:
    if isinstance(value, float):
        return int(value) if value.is_integer() else None
    return int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 19 else None


def _quote_scalar(value: Any) -> Any:
    # A float is left alone, since 1.10 would lose its last digit.
    return str(value).lower() if isinstance(value, int) else value


def _convert_to_texts(value: Any) -> list[Any] | None:
    if isinstance(value, list):
        return list(map(_quote_scalar, value))
    is_one_word = isinstance(value, str) and len(value.replace(",", " ").split()) == 1
    return [value] if is_one_word else None


TEXT = ValueShape("a text", lambda value: isinstance(value, str))
FLAG = ValueShape(
    "true or false",
    lambda value: isinstance(value, bool),
    lambda value: {"true": True, "false": False}.get(value.lower()) if isinstance(value, str) else None,
)
NUMBER = ValueShape("a number", lambda value: type(value) in (int, float), _parse_number)
COUNT = ValueShape("a whole number", lambda value: type(value) is int and value >= 0, _parse_number)
POSITIVE = ValueShape("a number above 0", lambda value: NUMBER.accepts(value) and value > 0, _parse_number)
POSITIVE_COUNT = ValueShape(
    "a whole number above 0", lambda value: POSITIVE.accepts(value) and not value % 1, _parse_number
)
FRACTION = ValueShape("a number above 0 and at most 1", lambda value: POSITIVE.accepts(value) and value <= 1)
LIST = ValueShape("a list", lambda value: isinstance(value, list), _convert_to_texts)
TABLE = ValueShape("a table", lambda value: isinstance(value, dict))
TEXTS = ValueShape(
    "a list of texts", lambda value: isinstance(value, list) and all(map(TEXT.accepts, value)), _convert_to_texts
)
TEXT_TABLE = ValueShape(
    "a table of texts",
    lambda value: isinstance(value, dict) and all(map(TEXT.accepts, value.values())),
    lambda value: {key: _quote_scalar(item) for key, item in value.items()} if isinstance(value, dict) else None,
)


def build_choice(*choices: str) -> ValueShape:
    by_lower_case = {choice.lower(): choice for choice in choices}
    return ValueShape(
        f"one of {', '.join(choices)}",
        lambda value: value in choices,
        lambda value: by_lower_case.get(str(value).lower()),
    )


def assign_shape(shape: ValueShape, names: str) -> dict[str, ValueShape]:
    return dict.fromkeys(names.split(), shape)


def build_conversion(path: Path, keys: KeyPath, value: Any, shape: ValueShape) -> list[SetValue]:
    """Return the edit that gives a value its shape, if there is one way to do so."""
    meant = shape.convert(value)
    return [SetValue(path, keys, meant)] if meant is not None and shape.accepts(meant) else []


def format_keys(keys: KeyPath) -> str:
    return ".".join(key for key in keys if isinstance(key, str))


def check_shapes(
    path: Path, keys: KeyPath, table: Mapping[str, Any], shapes: Mapping[str, ValueShape], drops: KeyPath | None = ()
) -> Iterator[SettingsFault]:
    """Yield a fault for each value of the table at `keys` that does not have the shape given for its key."""
    for key, value in table.items():
        shape = shapes.get(key)
        if shape and not shape.accepts(value):
            at = (*keys, key)
            repair = build_conversion(path, at, value, shape)
            reason = f"{format_keys(at)} is not {shape.noun}"
            yield build_fault("wrong_shape", path, at, reason, f"make it {shape.noun}", *repair, drops=drops)


def add_faults(form: SettingsFormat, faults: Sequence[SettingsFault]) -> SettingsFormat:
    """Return a format that also reports faults which depend on other files, and so cannot come from its `check`."""
    return replace(form, check=_ExtendedCheck(form.check, tuple(faults))) if faults else form


class _ExtendedCheck(NamedTuple):
    """Unlike a closure, it equals another with the same faults, so the review of the file stays cached."""

    check: Callable[[Path, dict[str, Any]], Any]
    faults: tuple[SettingsFault, ...]

    def __call__(self, path: Path, values: dict[str, Any]) -> list[SettingsFault]:
        return [*self.check(path, values), *self.faults]
