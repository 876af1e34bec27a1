"""The types of values that Claude Code's schemas ask for, and the faults of a table whose values lack them."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from heeded.agents.settings_review import SettingsFault, build_fault
from heeded.model.edits import KeyPath, SetValue

TITLE = "Claude Code"


class ValueType(NamedTuple):
    accepts: Callable[[Any], bool]
    noun: str
    """It completes "... is not"."""


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _are_texts(values: Any) -> bool:
    return all(isinstance(value, str) for value in values)


TEXT = ValueType(lambda value: isinstance(value, str), "a text")
SWITCH = ValueType(lambda value: isinstance(value, bool), "true or false")
NUMBER = ValueType(_is_number, "a number")
POSITIVE = ValueType(lambda value: _is_number(value) and value > 0, "a number above 0")
COUNT = ValueType(lambda value: POSITIVE.accepts(value) and value % 1 == 0, "a whole number above 0")
FRACTION = ValueType(lambda value: _is_number(value) and 0 < value <= 1, "a number above 0 and at most 1")
LIST = ValueType(lambda value: isinstance(value, list), "a list")
TEXTS = ValueType(lambda value: isinstance(value, list) and _are_texts(value), "a list of texts")
TABLE = ValueType(lambda value: isinstance(value, dict), "an object")
TEXT_TABLE = ValueType(lambda value: isinstance(value, dict) and _are_texts(value.values()), "an object of texts")


def build_choice(*words: str) -> ValueType:
    return ValueType(lambda value: value in words, f"one of {', '.join(words)}")


def assign_type(wanted: ValueType, names: str) -> dict[str, ValueType]:
    return dict.fromkeys(names.split(), wanted)


def _find_meant_value(value: Any, wanted: ValueType) -> Any:
    """Return the one way to write the same value in the wanted type, or None."""
    options: list[Any]
    if isinstance(value, str):
        number = int(value) if value.isdecimal() and len(value) < 19 else None
        # A text with spaces may stand for one item or for several.
        options = [{"true": True, "false": False}.get(value), number, None if " " in value else [value]]
    elif isinstance(value, list):
        options = [[_format_scalar(item) for item in value]]
    elif isinstance(value, dict):
        options = [{key: _format_scalar(item) for key, item in value.items()}]
    else:
        return None
    return next((option for option in options if option is not None and wanted.accepts(option)), None)


def _format_scalar(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


def check_values(
    path: Path, keys: KeyPath, table: Mapping[str, Any], types: Mapping[str, ValueType], drops: KeyPath | None
) -> Iterator[SettingsFault]:
    """Yield a fault for each value of the table at `keys` that lacks its type. Unknown keys are allowed."""
    for key, value in table.items():
        wanted = types.get(key)
        if wanted and not wanted.accepts(value):
            meant = _find_meant_value(value, wanted)
            repair = [] if meant is None else [SetValue(path, (*keys, key), meant)]
            owner = f' of "{keys[-1]}"' if keys and isinstance(keys[-1], str) else ""
            reason, fix = f'"{key}"{owner} is not {wanted.noun}', f"make it {wanted.noun}"
            yield build_fault("wrong_shape", path, (*keys, key), reason, fix, *repair, drops=drops)
