"""Rewrites a settings file without its secrets, but with its mistakes, so that an agent treats the copy as it does the
original.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from heeded.addons.secrets import mask_value
from heeded.agents.settings_files import (
    JSON_STRING,
    JSONC_TRAILING_COMMA,
    MAX_BYTES,
    is_blank_jsonc,
    parse_jsonc,
    parse_toml,
)
from heeded.model.edits import KeyPath
from heeded.util.bounded_reads import decode_text, read_bytes

_MASK = "made-up"
_JSON_EXTENSIONS = re.compile(
    rf"{JSON_STRING}|(?P<line>//[^\r\n]*+)|(?P<block>/\*.*?\*/)|(?P<comma>{JSONC_TRAILING_COMMA})"
    r'|(?P<bare>\{(?:env|file):[^}"\n]+\})',
    re.S,
)


def rewrite_settings_file(source: Path, clean: Callable[[Any], Any]) -> bytes:
    """Return a file that has the cleaned values of `source`, with the same kinds of bad syntax.

    Comments and the text of a file that cannot be parsed are never copied, since they may hold secrets.
    """
    data = read_bytes(source, MAX_BYTES)
    try:
        text = decode_text(data, "replace")
        copy = _rewrite_toml(text, clean) if source.suffix == ".toml" else _rewrite_json(text, clean)
        if _has_same_values(text, copy, source.suffix):
            return data  # An agent may trust a file by the digest of its bytes.
    except (ValueError, RecursionError) as error:
        # The agent's own message then names the right line.
        line = re.search(r"line (\d+)", str(error))
        copy = "\n" * (int(line[1]) - 1 if line else 0) + "]\n"
    return copy.encode("utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8", errors="replace")


def _has_same_values(text: str, copy: str, suffix: str) -> bool:
    """Return whether a text holds nothing that its copy lacks: no other value, no comment and no repeated key."""
    with suppress(ValueError):
        if suffix == ".toml":
            return "#" not in text and parse_toml(text) == parse_toml(copy)
        return bool(json.loads(text, object_pairs_hook=list) == json.loads(copy, object_pairs_hook=list))
    return False


def _rewrite_toml(text: str, clean: Callable[[Any], Any]) -> str:
    return tomlkit.dumps(clean(parse_toml(text)))


def _rewrite_json(text: str, clean: Callable[[Any], Any]) -> str:
    # OpenCode fills in a placeholder before it parses the file, so one may stand without quotes.
    bare = (
        {found["bare"] for found in _JSON_EXTENSIONS.finditer(text) if found["bare"]}
        if "{env:" in text or "{file:" in text
        else ()
    )
    if bare:
        copy = _rewrite_json(_JSON_EXTENSIONS.sub(lambda m: f'"{m[0]}"' if m["bare"] else m[0], text), clean)
        return re.sub("|".join(re.escape(f'"{each}"') for each in bare), lambda found: found[0][1:-1], copy)
    try:
        values, extensions = json.loads(text), set[str | None]()
    except ValueError:
        if is_blank_jsonc(text):
            return "//\n" if text.strip() else text
        values, extensions = parse_jsonc(text).value, {found.lastgroup for found in _JSON_EXTENSIONS.finditer(text)}
    if not isinstance(values, dict):
        return json.dumps(mask_value(values, _MASK))
    cleaned = clean(values)
    if "comma" in extensions:
        # A trailing comma needs a member before it, and agents ignore this one.
        copy = json.dumps(cleaned or {"$schema": _MASK}, indent=2).removesuffix("\n}") + ",\n}"
    else:
        copy = json.dumps(cleaned, indent=2)
    comments = "/* */" * ("block" in extensions) + "//\n" * ("line" in extensions)
    return f"{{{comments}{copy[1:]}\n"


def pick_keys(values: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Keep only the listed keys. `a.b` means a key in a table, and `*` means any key."""
    steps = [key.partition(".") for key in keys]
    picked = {}
    for name, value in values.items():
        rests = [rest for first, _, rest in steps if first in (name, "*")]
        if "" in rests:
            picked[name] = value
        elif rests:
            picked[name] = pick_keys(value, rests) if isinstance(value, dict) else mask_value(value, _MASK)
    return picked


def restore_mistake(cleaned: Any, written: Any, keys: KeyPath) -> None:
    """Put the faulty value at `keys` back into cleaned settings that lack it, with its text masked."""
    for index, key in enumerate(keys):
        if isinstance(written, list) and isinstance(cleaned, list) and isinstance(key, int):
            if len(cleaned) != len(written) or key >= len(written):
                return
        elif not (isinstance(written, dict) and isinstance(cleaned, dict) and key in written):
            return
        elif key not in cleaned:
            is_on_the_way = isinstance(written[key], dict) and any(
                below in written[key] for below in keys[index + 1 :][:1]
            )
            cleaned[key] = {} if is_on_the_way else mask_value(written[key], _MASK)
        cleaned, written = cleaned[key], written[key]
