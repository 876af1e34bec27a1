"""The subagent definitions that Claude Code finds, but never offers."""

import re

from msgspec.structs import replace

from heeded.agents.claude_code import TITLE
from heeded.agents.layout import DeliveryRuleInput, check_required_fields
from heeded.model.addon import DeliveryRule
from heeded.util.bounded_reads import decode_text, read_bytes
from heeded.util.digests import FRONT_MATTER

_MAX_BYTES = 2**20
_MAX_HEADER_CHARS, _MAX_BRACKETS = 2**16, 200
_FIELD = re.compile(r"^([A-Za-z_-]+):[ \t]+(\S.*?)[ \t]*$", re.M)
_NEEDS_QUOTES = re.compile(r"[{}\[\]*&#!|>%@`]|: ")
_PLAIN_HEADER = re.compile(r"(?:[A-Za-z_-]+:[ \t]+\w.*\n|\n)*")


def check_subagent(entry: DeliveryRuleInput) -> DeliveryRule | None:
    if entry.scope != "plugin":
        return _check_header(entry, "skips") or _check_fields(entry)
    # In a plugin, the file's name and a stock description stand in for what is missing or cannot be read.
    rule = _check_header(entry, "ignores the description and the tools of")
    return rule and replace(rule, delivery="name_only")


def _check_fields(entry: DeliveryRuleInput) -> DeliveryRule | None:
    missing = check_required_fields(entry, TITLE, "name", "description", kind="subagent")
    if missing:  # A file without any front matter may be a note that lies among the definitions.
        return replace(missing, code="wrong_shape" if entry.fields else None)
    for key in ("name", "description"):
        if not isinstance(entry.fields[key], str):
            return DeliveryRule(f"{TITLE} skips a subagent whose {key} is not a text", "quote it", code="wrong_shape")
    name = entry.fields["name"]
    if ":" in name or name.startswith("-"):
        reason = f"{TITLE} skips a subagent whose name has a colon or starts with a hyphen"
        return DeliveryRule(reason, "rename it in its front matter", code="wrong_shape")
    return None


def _check_header(entry: DeliveryRuleInput, effect: str) -> DeliveryRule | None:
    try:
        text = decode_text(read_bytes(entry.path, _MAX_BYTES), "replace").removeprefix("\ufeff")
    except OSError:
        return None
    found = FRONT_MATTER.match(text)
    if found is None:
        return None
    if not text.startswith("---"):
        reason = f"{TITLE} {effect} a subagent whose front matter begins after the first line"
        return DeliveryRule(reason, "remove what stands before ---", code="unreadable")
    line = _find_broken_line(found[1].replace("\r\n", "\n"))
    if line is None:
        return None
    reason = f"{TITLE} {effect} a subagent whose front matter is not YAML"
    fix = f"correct line {line}; a description of several lines needs description: | and indented lines"
    return DeliveryRule(reason, fix, code="unreadable", line=line)


def _find_broken_line(header: str) -> int | None:
    """Return the line at which the YAML fails, even after Claude Code has quoted its values and replaced its tabs."""
    is_huge = len(header) > _MAX_HEADER_CHARS or len(re.findall(r"[\[{]|[-?] [-?]", header)) > _MAX_BRACKETS
    if is_huge or _PLAIN_HEADER.fullmatch(header):
        return None
    import yaml

    line = None
    for text in (header, _FIELD.sub(_quote_value, header.replace("\t", "  "))):
        try:
            yaml.compose(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
            return None
        except yaml.MarkedYAMLError as error:
            mark = error.context_mark or error.problem_mark
            line = mark.line + 2 if mark else 1
        except (yaml.YAMLError, RecursionError):
            return None
    return line


def _quote_value(field: re.Match[str]) -> str:
    value = field[2]
    is_quoted = value[0] in "\"'" and value[-1] == value[0]
    return field[0] if is_quoted or not _NEEDS_QUOTES.search(value) else f'{field[1]}: "text"'
