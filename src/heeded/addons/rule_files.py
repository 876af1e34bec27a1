"""Reads and edits the rules file beside an add-on."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from heeded.rules.definitions import RuleDefinition
from heeded.rules.parsing import MAX_BYTES, ParsedRule, parse_rules
from heeded.util.atomic_writes import SHARED_MODE, write_files
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError
from heeded.util.text import format_spelling_hint


class RuleDraft(msgspec.Struct, frozen=True):
    """A rule to be written to a rules file, with its line in the add-on's text."""

    line: int
    rule: RuleDefinition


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


def format_drafts_as_toml(drafts: Sequence[RuleDraft], source: str) -> str:
    name = ascii(os.path.basename(source))[1:-1]
    return "".join(
        f"\n[[rule]]  # {name}, line {each.line}\n"
        + "".join(f"{key} = {_format_value(value)}\n" for key, value in msgspec.to_builtins(each.rule).items())
        for each in drafts
    )


def _format_value(value: object) -> str:
    """Format a value on one line. A pattern goes between single quotes, where its backslashes need no escape."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_format_value(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, str) and "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return msgspec.json.encode(value).decode().replace("\x7f", "\\u007f")


def accept_drafts(path: Path, ids: Sequence[str], drafts: Sequence[RuleDraft], source: str) -> list[str]:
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


def replace_rules(path: Path, prefix: str, rules: Sequence[RuleDraft], source: str) -> None:
    """Write rules in place of those whose ids start with `prefix`. The rest of the file is preserved."""
    text = read_text(path, MAX_BYTES) if path.exists() else ""
    lines, end = text.split("\n"), None
    for rule in reversed(parse_rules(text, path)):
        start = (rule.line or 0) - 1
        if rule.line and rule.id.startswith(prefix):
            own = lines[start:end]
            # The comments at its end introduce the next rule.
            last = max(index for index, line in enumerate(own) if line.strip() and not line.lstrip().startswith("#"))
            del lines[start : start + last + 1 + (own[last + 1 : last + 2] == [""])]
        end = start
    text = ("\n".join(lines).rstrip() + "\n" + format_drafts_as_toml(rules, source)).lstrip("\n")
    parse_rules(text, path)
    write_files({path: text}, SHARED_MODE)
