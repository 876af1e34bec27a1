"""Reads and edits the rules file beside an add-on."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from heeded.rules.parsing import MAX_BYTES, ParsedRule, parse_rules
from heeded.util.atomic_writes import SHARED_MODE, write_files
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError
from heeded.util.text import format_spelling_hint

if TYPE_CHECKING:
    from heeded.rules.prose import RuleDraft


def load_rules(path: Path | str) -> list[ParsedRule]:
    """Read a rules file, including its drafts."""
    return parse_rules(read_text(Path(path), MAX_BYTES), path)


def load_model_rules(path: Path) -> list[ParsedRule]:
    """Read the rules that a model drafted. heeded wrote the file, so one that is missing or damaged counts as empty."""
    try:
        return load_rules(path) if os.path.isfile(path) else []
    except HeededError:
        return []


def filter_accepted_rules(rules: Sequence[ParsedRule]) -> list[ParsedRule]:
    return [rule for rule in rules if not (rule.stated.draft or rule.stated.off)]


def format_drafts_as_toml(drafts: Sequence["RuleDraft"], source: str) -> str:
    import tomlkit

    name = ascii(os.path.basename(source))[1:-1]
    tables = (
        f"\n# {name}, line {each.line}\n[[rule]]\n{tomlkit.dumps(msgspec.to_builtins(each.rule))}" for each in drafts
    )
    return "".join(tables)


def accept_drafts(path: Path, ids: Sequence[str], drafts: Sequence["RuleDraft"], source: str) -> list[str]:
    """Accept drafts into a rules file, and return their ids. The rest of the file is preserved.

    Each of `ids` names a draft in the file or in `drafts`, and `all` stands for every one.
    """
    import tomlkit

    text = read_text(path, MAX_BYTES) if path.exists() else ""
    written = parse_rules(text, path)
    known = [rule.id for rule in written if rule.stated.draft] + [each.rule.id for each in drafts]
    settled = {rule.id for rule in filter_accepted_rules(written)}
    for name in ids:
        if name not in (*known, *settled, "all"):
            step = format_spelling_hint(name, known) if known else f"Write the rule in {path}."
            raise HeededError(f"There is no draft {name!r}. {step}")
    chosen = [name for name in known if name in ids or "all" in ids]
    if chosen:
        text += format_drafts_as_toml([each for each in drafts if each.rule.id in chosen], source)
        parse_rules(text, path)
        document = tomlkit.parse(text)
        for table in document["rule"]:
            if table["id"] in chosen:
                del table["draft"]
        write_files({path: tomlkit.dumps(document).lstrip("\n")}, SHARED_MODE)
    return chosen
