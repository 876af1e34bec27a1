"""Read a settings file as its agent does: what the agent takes from it, and each fault that it rejects or ignores.

An agent describes each of its files with a `SettingsFormat`. `review_settings` also reads what the user meant by a file
that the agent rejects, so that the add-ons in it can be listed with the cause.
"""

import json
import re
import tomllib
from collections.abc import Callable, Iterable
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from heeded.agents.settings_files import (
    JSON_STRING,
    JSONC_COMMENT,
    JSONC_TRAILING_COMMA,
    MAX_BYTES,
    JsoncNode,
    as_dict,
    as_list,
    is_blank_jsonc,
    parse_jsonc,
    parse_toml,
    replace_lone_surrogates,
)
from heeded.model.addon import DeliveryRule, SetupFault
from heeded.model.edits import KeyPath, MakeStrictJson, MoveValue, SetupEdit
from heeded.util.bounded_reads import check_toml_key_depth, decode_text, read_bytes

_MAX_SALVAGED_CHARS = 2**18
_EXTENSIONS = re.compile(rf"{JSON_STRING}|(?P<comment>{JSONC_COMMENT})|(?P<comma>{JSONC_TRAILING_COMMA})", re.S)
_TOML_TABLE = re.compile(r"^(?=[ \t]*\[)", re.M)


class SettingsFault(Struct, frozen=True):
    """One fault of a settings file."""

    rule: DeliveryRule
    """Its `keys` say where the fault is."""
    drops: KeyPath | None
    """The value that the agent discards because of it: `()` for the whole file, or None if it discards nothing."""


class SettingsFormat(Struct, frozen=True, kw_only=True):
    """How one agent reads one kind of settings file. A name that ends in `.toml` is read as TOML, any other as JSON."""

    title: str
    """The agent's name in messages."""
    allows_comments: bool = False
    allows_trailing_commas: bool = False
    allows_byte_order_mark: bool = True
    allows_utf16: bool = False
    stops_agent: bool = False
    """Whether the agent refuses to start if it rejects the whole file."""
    prepare: Callable[[str], str] = str
    """Does to the text what the agent does before it parses it."""
    check: Callable[[Path, dict[str, Any]], Iterable[SettingsFault]] = lambda path, values: ()
    """Finds the faults in the file's values. Its answer is cached, so it may not depend on any other file."""


class SettingsReview(NamedTuple):
    """A settings file as written, and as its agent takes it. The values are shared, so do not change them."""

    written: dict[str, Any]
    accepted: dict[str, Any]
    faults: tuple[SettingsFault, ...] = ()

    def list_rules(self, keys: KeyPath) -> list[DeliveryRule]:
        """List the faults that concern the entry at `keys`: its own, and the first other one that drops it."""
        own = [fault.rule for fault in self.faults if _overlaps(fault.rule.keys, keys)]
        others = (
            fault.rule
            for fault in self.faults
            if fault.drops is not None and keys[: len(fault.drops)] == fault.drops
            if not _overlaps(fault.rule.keys, keys)
        )
        other = None if any(rule.delivery == "absent" for rule in own) else next(others, None)
        return [*own, replace(other, is_side_effect=True)] if other else own


def _overlaps(one: KeyPath, other: KeyPath) -> bool:
    return one[: len(other)] == other[: len(one)]


def build_fault(
    code: SetupFault,
    path: Path,
    keys: KeyPath,
    reason: str,
    fix: str,
    *repair: SetupEdit,
    drops: KeyPath | None,
    is_guess: bool = False,
) -> SettingsFault:
    """Build a fault of the value at `keys`. `review_settings` adds to its reason what else fails with it."""
    delivery: Literal["full", "absent"] = "full" if drops is None else "absent"
    rule = DeliveryRule(reason, fix, delivery, code=code, source=path, keys=keys, repair=repair, is_guess=is_guess)
    return SettingsFault(rule, drops)


def find_respelling(name: str, known: Iterable[str]) -> str | None:
    """Find the known name that differs from this one only in letter case and punctuation."""

    def reduce(text: str) -> str:
        return re.sub(r"[\W_]", "", text).lower()

    return next((each for each in known if reduce(each) == reduce(name)), None)


def find_meant_name(name: str, known: Iterable[str]) -> str | None:
    """Find the one known name of which this is a respelling or a slip of the keyboard."""
    names = {each.lower(): each for each in known}
    close = get_close_matches(name.lower(), names, 2, 0.88)
    return find_respelling(name, names.values()) or (names[close[0]] if len(close) == 1 else None)


def build_rename(path: Path, keys: KeyPath, name: str) -> MoveValue:
    return MoveValue(path, keys, path, (*keys[:-1], name))


def review_settings(path: Path, form: SettingsFormat) -> SettingsReview:
    """Review a settings file. One that does not exist is empty."""
    try:
        return _review_bytes(path, form, read_bytes(path, MAX_BYTES)) if path.is_file() else SettingsReview({}, {})
    except OSError as error:
        reason = f"{path.name} cannot be read: {error.strerror or 'it is not a plain file'}"
        return SettingsReview({}, {}, (build_fault("unreadable", path, (), reason, "fix the file", drops=()),))


def read_written_values(path: Path, text: str) -> dict[str, Any]:
    """Return what the text of a settings file was meant to hold, even if it is broken."""
    return _review_bytes(path, SettingsFormat(title=""), text.encode(errors="replace")).written


@lru_cache(maxsize=256)
def _review_bytes(path: Path, form: SettingsFormat, data: bytes) -> SettingsReview:
    text = form.prepare(decode_text(data, "replace"))
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        review = _review_bytes(path, form, data.decode("utf-16", "replace").encode())
        fault = _add_consequence(_build_syntax_fault(path, "it is saved as UTF-16", 1, "save it as UTF-8"), path, form)
        return review if form.allows_utf16 else SettingsReview(review.written, {}, (fault,))
    try:
        written, faults = _parse_toml(path, text) if path.suffix == ".toml" else _parse_json(path, form, text, data)
        faults += form.check(path, written)
    except RecursionError:
        written, faults = {}, [_build_syntax_fault(path, "it is nested too deeply", 1)]
    accepted = written
    for keys in sorted({fault.drops for fault in faults if fault.drops is not None}, key=_rank_keys, reverse=True):
        accepted = _drop_value(accepted, keys)
    return SettingsReview(written, accepted, tuple(_add_consequence(fault, path, form) for fault in faults))


def _rank_keys(keys: KeyPath) -> list[tuple[int, str]]:
    return [(key, "") if isinstance(key, int) else (-1, key) for key in keys]


def _drop_value(value: Any, keys: KeyPath) -> Any:
    """Return a copy of a value without the part at `keys`."""
    if not keys:
        return {}
    copy: Any = value.copy() if isinstance(value, dict | list) else value
    with suppress(LookupError, TypeError):
        if len(keys) == 1:
            del copy[keys[0]]
        else:
            copy[keys[0]] = _drop_value(copy[keys[0]], keys[1:])
    return copy


def _add_consequence(fault: SettingsFault, path: Path, form: SettingsFormat) -> SettingsFault:
    """Say in a fault's reason what the agent drops, if that is more than the faulty entry."""
    rule, drops = fault.rule, fault.drops
    if drops == ():
        effect = "does not start" if form.stops_agent else f"ignores all of {path.name}"
    elif drops and isinstance(drops[-1], str) and len(drops) + 1 < len(rule.keys):
        effect = f'ignores all of "{drops[-1]}" in {path.name}'
    else:
        return fault
    reason = f"{form.title} {effect}, because {rule.reason}"
    return replace(
        fault,
        rule=replace(
            rule, reason=reason, drops_others=True, stops_agent=rule.stops_agent or (drops == () and form.stops_agent)
        ),
    )


def _build_syntax_fault(path: Path, reason: str, line: int, fix: str = "", *repair: SetupEdit) -> SettingsFault:
    fault = build_fault("unreadable", path, (), reason, fix or f"correct line {line} of {path}", *repair, drops=())
    return replace(fault, rule=replace(fault.rule, line=line))


def _parse_json(path: Path, form: SettingsFormat, text: str, data: bytes) -> tuple[dict[str, Any], list[SettingsFault]]:
    faults, text = [], replace_lone_surrogates(text.removeprefix("\ufeff"))
    if data.startswith(b"\xef\xbb\xbf") and not form.allows_byte_order_mark:
        reason, fix = "it starts with a byte order mark", "save it as UTF-8 without that mark"
        faults.append(_build_syntax_fault(path, reason, 1, fix, MakeStrictJson(path)))
    try:
        values = json.loads(text) if text.strip() else {}
    except ValueError:
        try:
            values = {} if is_blank_jsonc(text) else parse_jsonc(text).value
            faults += _check_extensions(path, form, text)
        except ValueError as error:
            line, problem = getattr(error, "lineno", 1), getattr(error, "msg", str(error))
            faults.append(_build_syntax_fault(path, f"it is not valid JSON at line {line} ({problem})", line))
            return _salvage_json(text), faults
    if not isinstance(values, dict):
        faults.append(build_fault("wrong_shape", path, (), "it does not hold an object", "start it with {", drops=()))
    return as_dict(values), faults


def _check_extensions(path: Path, form: SettingsFormat, text: str) -> Iterable[SettingsFault]:
    """Yield the first comment and the first trailing comma, where the agent allows none."""
    first: dict[str | None, int] = {}
    for found in _EXTENSIONS.finditer(text):
        first.setdefault(found.lastgroup, found.start())
    lines = {name: text.count("\n", 0, at) + 1 for name, at in first.items()}
    if "comment" in lines and not form.allows_comments:
        # Only the user knows where the text of a comment should go, so there is no repair.
        fix = f"remove the comments from {path}, or move their text elsewhere"
        yield _build_syntax_fault(path, f"line {lines['comment']} has a comment", lines["comment"], fix)
    if "comma" in lines and not form.allows_trailing_commas:
        reason = f"line {lines['comma']} has a trailing comma"
        yield _build_syntax_fault(path, reason, lines["comma"], "remove that comma", MakeStrictJson(path))


def _salvage_json(text: str) -> dict[str, Any]:
    """Guess the values of broken JSON. They only serve to name the add-ons that fail with it."""
    import json_repair

    with suppress(ValueError):
        return as_dict(json_repair.loads(text, skip_json_loads=True)) if len(text) <= _MAX_SALVAGED_CHARS else {}
    return {}


def _parse_toml(path: Path, text: str) -> tuple[dict[str, Any], list[SettingsFault]]:
    try:
        return parse_toml(text), []
    except ValueError as error:
        place = re.search(r"line (\d+)", str(error))
        line = int(place[1]) if place else text.rstrip().count("\n") + 1
        return _salvage_toml(text), [_build_syntax_fault(path, f"it is not valid TOML ({error})", line)]


def _salvage_toml(text: str) -> dict[str, Any]:
    """Read the tables of broken TOML one by one. Of a broken table, keep the lines before the fault."""
    values: dict[str, Any] = {}
    for table in _TOML_TABLE.split(text) if len(text) <= _MAX_SALVAGED_CHARS else ():
        for part in (table, table.partition("\n")[0]):
            with suppress(ValueError):
                _merge_tables(values, tomllib.loads(check_toml_key_depth(part)))
                break
    return values


def _merge_tables(values: dict[str, Any], more: dict[str, Any]) -> None:
    for key, value in more.items():
        if isinstance(value, dict) and isinstance(values.get(key), dict):
            _merge_tables(values[key], value)
        else:
            values.setdefault(key, value)


def find_value_line(path: Path, keys: KeyPath) -> int:
    """Return the line of the value at `keys`, or of the nearest value above it that the file has."""
    try:
        text, node = _parse_positions(read_bytes(path, MAX_BYTES), path.suffix)
    except OSError:
        return 1
    if node is None:
        return _find_key_line(text, keys)
    at = 0
    for key in keys:
        member = node.find_member(key) if isinstance(key, str) else next(iter(node.members[key:]), None)
        if member is None:
            break
        node, at = member.node, member.start
    return text.count("\n", 0, at) + 1


@lru_cache(maxsize=16)  # One file often has many findings.
def _parse_positions(data: bytes, suffix: str) -> tuple[str, JsoncNode | None]:
    text = decode_text(data, "replace")
    with suppress(ValueError, RecursionError):
        return text, parse_jsonc(text) if suffix != ".toml" and len(text) <= _MAX_SALVAGED_CHARS else None
    return text, None


def _find_key_line(text: str, keys: KeyPath) -> int:
    """Find a value's line by searching for its keys in turn, for TOML and for JSON that is broken or very large."""
    at = 0
    for key in keys:
        found = re.compile(rf"(?<![\w-]){re.escape(str(key))}[\"']?[ \t]*[.=:\]]").search(text, at)
        at = found.start() if found and isinstance(key, str) else at
    return text.count("\n", 0, at) + 1


def get_table(values: Any, keys: KeyPath) -> dict[str, Any]:
    """Return the table at `keys`, or an empty one."""
    for key in keys:
        values = as_dict(values).get(key) if isinstance(key, str) else next(iter(as_list(values)[key:]), None)
    return as_dict(values)
