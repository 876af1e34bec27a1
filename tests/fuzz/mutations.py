"""Ways to damage a text, and rows of JSON."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from fuzz.harness import Input

_LONG = 100_000
_SIGNS = [*"\0\ud800\udcff\r\n\t \x0b\x1b\x7f\x85\xa0\u2028\ufeff\u202e²٣İß😀\"'`\\/.,;:=#%$&*?!|<>()[]{}-~@0a", "\r\n"]
_NUMBERS = ["0", "-1", "0.5", "-0.0", "1e308", "-1e308", "1e999", "5e-324", "9" * 30, "9" * 400, "9" * 5000]
_NUMBERS += [str(2**31), str(2**48), str(2**53), str(2**63 - 1), str(2**63), str(2**64), str(-(2**63) - 1)]
_TIMES = ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "1969-12-31T23:59:59Z", "2026-02-30T25:61:00Z"]
_TIMES += ["2999-12-31T23:59:59Z", "1970-01-01T00:00:00.001Z", "2026-03-02", "20260302", "12:00:00"]
_PATHS = ["/", ".", "..", "../../..", "~", "~nobody/x", "C:\\", "file://[", "http://[::1", "//", "a" * 300, "a/" * 3000]
_WORDS = ["", " ", "\0", "a\0b", "\ud800", "nan", "inf", "²", "null", "{}", "[]", "[/red]", "%s{0}", "main", "__", ":"]
_STRINGS = [*_WORDS, *_PATHS, *_TIMES, *_NUMBERS]
_OTHER_TYPES = [None, True, False, 7, 1.5, "", "x", [], {}, [None], [[]], [{}], [7], ["x"], {"": None}, {"text": 7}]
_NESTS = ["[" * depth + "]" * depth for depth in (200, 900, 20_000)] + ['{"content":' * 450 + "1" + "}" * 450]
_LITERALS = [*_NUMBERS, "NaN", "-Infinity", *_NESTS]
_TEXT_VALUES = [*_NUMBERS, *_TIMES, *_NESTS, "", "nan", "inf", "-inf", "true", "[]", "{}", "[[]]", "[1]", "{a = 1}"]
_TEXT_VALUES += ['[""]', "[{}]", "0x" + "f" * 5000, "{" + "a = {" * 300 + "}" * 301]
_TOKEN = re.compile(r'"(?:\\.|[^"\\\n])*"|[\w./+-]+')
_VALUE = re.compile(r"(?<=[=:] ).+|(?<=,)[^,\n]*")
_LITERAL = re.compile(r'"literal number ([0-9]{1,2})"')


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def damaged_text(text: str, random: Random, words: Sequence[str]) -> str:
    """One change. `words` mean something to the parser."""
    start = random.randint(0, len(text))
    end = min(len(text), start + random.choice((1, 2, 5, 12, 40, 200)))
    word = random.choice(random.choice((words, words, _SIGNS, _STRINGS)))
    way = random.randrange(20)
    if way < 5:
        return text[:start] + word + text[start:]
    if way < 7:
        return text[:start] + text[end:]
    if way < 8:
        return random.choice((text[:start], text[start:]))
    if way < 10:  # A long run that never closes is what makes a regular expression or a grammar run away.
        unit = random.choice((text[start:end], text[:start], word, random.choice(_SIGNS))) or " "
        run = unit * (_LONG // len(unit))
        if random.random() < 0.25:  # Lines that all differ make a search through the earlier ones run away.
            start = text.rfind("\n", 0, start) + 1
            line = text[start:].partition("\n")[0]
            cut = random.randint(0, len(line))
            run = "".join(f"{line[:cut]}{number}{line[cut:]}\n" for number in range(3 * _LONG // (len(line) + 6)))
        return text[:start] + run + random.choice(("", "!", text[start:]))
    if way < 13:
        return "".join(reordered(text.splitlines(keepends=True), random))
    found = random.choice(list(_TOKEN.finditer(text[:5000]) if way < 17 else _VALUE.finditer(text[:5000])) or [None])
    if found is None:
        return word
    if found[0].startswith('"') and random.random() < 0.7:
        word = json.dumps(random.choice((word, damaged_text(found[0].strip('"'), random, words))))
    elif random.random() < 0.6:
        word = random.choice(_TEXT_VALUES)
    return text[: found.start()] + word + text[found.end() :]


def reordered(rows: list[Any], random: Random) -> list[Any]:
    start, end = sorted(random.randint(0, len(rows)) for _ in range(2))
    before, part, after = rows[:start], rows[start:end], rows[end:]
    middle = random.choice(([], part * 2, part[::-1], random.sample(part, len(part)), part[1:], part[1:] + part[:1]))
    return before + middle + after


@dataclass(frozen=True, eq=False)
class Text:
    name: str
    text: str
    words: Sequence[str] = tuple(_SIGNS)

    def whole(self) -> Input:
        return Input(self, encoded(self.text))

    def damaged(self, random: Random, novel: Any) -> Input:
        text = self.text
        if self.name.endswith(".toml") and random.random() < 0.6:
            # Few changes to its text leave TOML valid, and the checks of its values lie behind that.
            values = tomllib.loads(text)
            known = [value for _, value in _places(values) if isinstance(value, str)]
            values, note = damaged_value(values, random, known, novel)
            pairs = values.items() if isinstance(values, dict) else ()
            return Input(self, encoded("".join(f"{_toml(key)} = {_toml(value)}\n" for key, value in pairs)), note)
        for _ in range(random.choice((1, 1, 1, 2, 3))):
            text = damaged_text(text, random, [*self.words, str(novel)])[: 4 * _LONG]
        return Input(self, encoded(text), "as text")


def json_text(value: Any) -> str:
    """With what no encoder would write in place of each literal's marker. Bytes are a line that is already damaged."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return _LITERAL.sub(lambda found: _LITERALS[int(found[1]) % len(_LITERALS)], json.dumps(value))


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    text = json_text(value)
    return {"null": "2026-03-02", "NaN": "nan", "Infinity": "inf", "-Infinity": "-inf"}.get(text, text)


def json_lines(rows: Sequence[Any]) -> bytes:
    return "".join(f"{json_text(row)}\n" for row in rows).encode(errors="surrogateescape")


def _places(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    yield path, value
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, each in inner:
        yield from _places(each, (*path, key))


def _changed(value: Any, path: Sequence[Any], change: Callable[[Any], Any]) -> Any:
    """A copy. A change to `...` removes the field."""
    if not path:
        return change(value)
    copy = value.copy()
    copy[path[0]] = _changed(value[path[0]], path[1:], change)
    if copy[path[0]] is ...:
        del copy[path[0]]
    return copy


def _odd(value: Any, random: Random, known: Sequence[str], novel: Any) -> Any:
    """Mostly of the same type, which gets past a decoder. `known` texts make cycles of parents and twin ids."""
    way = random.random()
    if isinstance(value, dict) and len(value) == 1 and next(iter(value)).endswith("Value") and way < 0.8:
        numbers = [{"intValue": random.choice(_NUMBERS)}, {"doubleValue": random.choice(("NaN", "Infinity", 1e308))}]
        listed = {"arrayValue": {"values": [value, {}]}}
        table = {"kvlistValue": {"values": [{"key": "name", "value": value}]}}
        return random.choice((*numbers, listed, table, {"boolValue": True}, {"stringValue": "x"}, {}))
    if isinstance(value, str) and way < 0.75:
        if value.startswith(('{"', "[{")) and way < 0.5:
            try:
                return json_text(damaged_value(json.loads(value), random, known, novel)[0])
            except (ValueError, RecursionError):
                pass
        if way < 0.45:
            return random.choice(random.choice((known, _STRINGS)))
        return damaged_text(value, random, _SIGNS)
    if isinstance(value, list) and way < 0.3:
        return reordered(value, random)
    if way > 0.95 or (isinstance(value, int | float) and way < 0.75):
        return f"literal number {random.randrange(len(_LITERALS))}"
    return random.choice((..., ..., None, None, novel, [value], *random.sample(_OTHER_TYPES, 5)))


def damaged_value(value: Any, random: Random, known: Sequence[str], novel: Any) -> tuple[Any, str]:
    path, old = random.choice(list(_places(value)))
    new = _odd(old, random, known, novel)
    new = None if new is ... and not path else new
    return _changed(value, path, lambda _: new), f"{'.'.join(map(str, path))} = {new!a:.80}"


def _spread(rows: Sequence[Any], random: Random) -> tuple[list[Any], str]:
    """One odd value in a share of all fields, in every row alike, as from an agent whose format has changed."""
    kind, choices, shares = random.choice(
        (
            (_is_number, _NUMBERS, (0.1, 0.3, 1)),
            (_is_time, _TIMES, (0.3, 1)),
            (lambda value: isinstance(value, str), _STRINGS, (0.03, 0.1, 0.2)),
            (lambda value: True, [..., ..., None, *_OTHER_TYPES, *_NESTS], (0.01, 0.03, 0.08)),
        )
    )
    odd, share, chosen = random.choice(choices), random.choice(shares), {}

    def changed(value: Any, name: object) -> Any:
        if name and kind(value) and chosen.setdefault(name, random.random() < share):
            is_literal = odd in _NESTS or (choices is _NUMBERS and not isinstance(value, str))
            return f"literal number {_LITERALS.index(odd)}" if is_literal else odd
        if isinstance(value, dict):
            # An OTLP attribute has its name beside its value.
            name = value["key"] if value.keys() == {"key", "value"} else name
            pairs = ((key, changed(inner, f"{name}.{key}")) for key, inner in value.items())
            return {key: inner for key, inner in pairs if inner is not ...}
        if isinstance(value, list):
            return [each for inner in value if (each := changed(inner, f"{name}[]")) is not ...]
        return value

    rows = [changed(row, "") for row in rows]
    return rows, f"{odd!a:.80} in {', '.join(name for name, is_chosen in chosen.items() if is_chosen)}"


def _ids(row: Any) -> set[str]:
    texts = ((path, value) for path, value in _places(row) if path and isinstance(value, str))
    return {value for path, value in texts if str(path[-1]).lower().endswith("id")}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) or (isinstance(value, str) and value.isdecimal())


def _is_time(value: Any) -> bool:
    return isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value) is not None


@dataclass(frozen=True, eq=False)
class Rows:
    """A source as its records. `beside` holds the other files of its home."""

    name: str
    agent: str | None
    rows: Sequence[Any]
    pack: Callable[[Sequence[Any]], bytes] = json_lines
    beside: Sequence[tuple[str, bytes]] = ()
    is_one_document: bool = False
    """Damage to its syntax leaves nothing to read."""

    def whole(self) -> Input:
        return Input(self, self.pack(self.rows), touched=frozenset())

    def without(self, touched: frozenset[int]) -> Input:
        return Input(self, self.pack([row for index, row in enumerate(self.rows) if index not in touched]))

    def kin(self, touched: frozenset[int]) -> frozenset[int]:
        """With the rows that may tell of the same call: those next to them, and those that share a rare id."""
        ids = list(map(_ids, self.rows))
        holders = ({index for index, own in enumerate(ids) if each in own} for at in touched for each in ids[at])
        near = (at + step for at in touched for step in (-2, -1, 0, 1, 2))
        return frozenset(near).union(*(each for each in holders if len(each) <= 6))

    def damaged(self, random: Random, novel: Any) -> Input:
        if random.random() < 0.45:
            rows, note = _spread(self.rows, random)
            return Input(self, self.pack(rows), note)
        rows, notes, way = list(self.rows), [], random.random()
        touched = random.sample(range(len(rows)), min(len(rows), random.choice((1, 1, 2, 4))))
        for index in touched:
            near = (value for row in (rows[index], random.choice(self.rows)) for _, value in _places(row))
            known = [value for value in near if isinstance(value, str)] or [""]
            if way < 0.08 and not self.is_one_document:
                line = damaged_text(json_text(rows[index]), random, _SIGNS)
                rows[index] = encoded(line.replace("\n", ""))
                notes.append(f"row {index + 1} as text")
                continue
            for _ in range(random.choice((1, 1, 2, 4))):
                rows[index], note = damaged_value(rows[index], random, known, novel)
                notes.append(f"row {index + 1}: {note}")
        if way > 0.88:
            return Input(self, self.pack(reordered(rows, random)), "; ".join([*notes, "reordered"]))
        return Input(self, self.pack(rows), "; ".join(notes), frozenset(touched))


@dataclass(frozen=True, eq=False)
class Binary:
    name: str
    data: bytes
    agent: str | None = None
    beside: Sequence[tuple[str, bytes]] = ()
    is_one_document: bool = True

    def whole(self) -> Input:
        return Input(self, self.data)

    def damaged(self, random: Random, novel: Any) -> Input:
        data = bytearray(self.data)
        for _ in range(random.choice((1, 2, 8))):
            data[random.randrange(len(data))] = random.choice((0, 0x7F, 0x80, 0xFF, random.randrange(256)))
        return Input(self, bytes(data[: random.randrange(len(data))] if random.random() < 0.1 else data), "as bytes")
