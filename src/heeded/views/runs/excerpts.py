"""One record of a source, made readable: its fields by name, redacted, and bounded in size."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec import Struct, json

from heeded.agents.jsonl import BAD_RECORD, decode
from heeded.evidence.redaction import HIDDEN, redact

_ANY: json.Decoder[Any] = json.Decoder()
_LARGEST_RECORD = 4 * 2**20
_FIELDS, _DEEPEST, _NAME = 120, 12, 80
_HEAD, _TAIL, _BUDGET = 2500, 1000, 16_000
_SEARCHED = 64_000
"""A text's end is shown only if all that precedes it was searched, since a secret can begin anywhere."""
_TELLING = frozenset(
    [
        "text",
        "content",
        "message",
        "command",
        "cmd",
        "name",
        "tool",
        "toolname",
        "skill",
        "input",
        "arguments",
        "args",
        "output",
        "aggregated_output",
        "stdout",
        "stderr",
        "result",
        "error",
        "is_error",
        "exit",
        "exit_code",
        "exitcode",
        "status",
        "success",
        "file_path",
        "filepath",
        "path",
        "query",
        "prompt",
    ]
)


class Field(Struct):
    """`telling` fields hold what was said or done. The rest is the agent's bookkeeping."""

    name: str
    text: str
    telling: bool


class Excerpt(Struct):
    line: int
    role: str
    fields: list[Field]
    cut: bool


def excerpt(line: int, role: str, record: bytes) -> Excerpt:
    value: object = record[: 4 * _SEARCHED + 4].decode(errors="replace").strip()
    if len(record) <= _LARGEST_RECORD:
        with suppress(*BAD_RECORD):
            value = decode(_ANY, record)
    leaves = list(islice(_leaves((), value), 10 * _FIELDS))
    leaves.sort(key=lambda leaf: not _is_telling(leaf[0]))
    shown, left, seen = Excerpt(line, role, [], len(leaves) > _FIELDS), _BUDGET, set()
    for keys, leaf in leaves[:_FIELDS]:
        if left <= 0:
            shown.cut = True
            break
        text, cut = _text(keys, leaf)
        name = ".".join(redact(key[:_SEARCHED])[:_NAME] for key in keys) or "text"
        # Agents often keep a tool's output twice in one record.
        shown.fields.append(Field(name, text, _is_telling(keys) and text not in seen))
        seen.add(text)
        shown.cut |= cut
        left -= len(name) + len(text)
    return shown


def _is_telling(keys: tuple[str, ...]) -> bool:
    return not keys or (keys[-1].lower() in _TELLING and not {"usage", "tokens"}.intersection(keys))


def _leaves(keys: tuple[str, ...], value: object, depth: int = 0) -> Iterator[tuple[tuple[str, ...], object]]:
    if isinstance(value, str) and keys and value.startswith(('{"', '[{"')):
        with suppress(*BAD_RECORD):
            value = decode(_ANY, value)
    if isinstance(value, list) and value and all(isinstance(each, str) for each in value):
        value = " ".join(value)  # The words of a command: a flag and its secret must be seen together.
    if not isinstance(value, dict | list):
        if value not in (None, ""):
            yield keys, value
    elif depth == _DEEPEST:
        yield keys, "…"
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves((*keys, key), each, depth + 1)
    else:
        for each in value:
            yield from _leaves(keys, each, depth + 1)


def _text(keys: tuple[str, ...], leaf: object) -> tuple[str, bool]:
    if any(redact(f"{key[-_NAME:]}=anything").endswith(HIDDEN) for key in keys):
        return HIDDEN, False
    if not isinstance(leaf, str):
        return json.encode(leaf).decode()[:_NAME], False
    # Some secrets are known only by the name before them, such as a header's.
    label = f"{keys[-1]}: " if keys and keys[-1].isalpha() and len(keys[-1]) < _NAME else ""
    text = redact(label + leaf[:_SEARCHED]).removeprefix(label)
    if len(leaf) > _SEARCHED:
        return f"{text[:_HEAD]}\n[… the rest is left out]", True
    if len(text) > _HEAD + _TAIL:
        return f"{text[:_HEAD]}\n[… {len(text) - _HEAD - _TAIL:,} characters left out]\n{text[-_TAIL:]}", True
    return text, False
