"""Rejects, corrects and confirms the readings of an add-on's lines, by writing rules to its rules file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.rule_files import RuleDraft, format_drafts_as_toml, replace_rules
from heeded.addons.rulebook import Rulebook
from heeded.document import Document
from heeded.document.formatting import escape_controls
from heeded.reports.followed.lines import list_selectors
from heeded.reports.wording import format_line_command, shorten_line
from heeded.rules.definitions import OrderLine, RuleDefinition
from heeded.rules.parsing import RuleError, parse_rule
from heeded.util.digests import hash_text
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_MAX_QUOTE_CHARS = 110


class ReadingChange(Struct):
    """The rules that were written for a line."""

    file: str
    line: int
    text: str
    rules: list[RuleDefinition]


def reject_reading(book: Rulebook, rules_file: Path, label: str, selector: str) -> ReadingChange:
    """Leave a line unchecked from now on."""
    index, order = _find_order(book, label, selector)
    _refuse_written_rules(book, index, rules_file)
    rule = RuleDefinition(id=_name_rules(order), quote=order.text, off=True)
    return _write(book, rules_file, order, [rule])


def correct_reading(
    book: Rulebook, rules_file: Path, label: str, selector: str, steps: Mapping[str, Sequence[str]], within: str | None
) -> ReadingChange:
    """Give a line the rule that `steps` state by role. Without any, write out its present rules for editing."""
    index, order = _find_order(book, label, selector)
    _refuse_written_rules(book, index, rules_file)
    name, roles = _name_rules(order), {role: own[0] if len(own) == 1 else [*own] for role, own in steps.items() if own}
    if roles:
        rule = RuleDefinition(id=name, quote=order.text, within=within or "turn", **roles)  # type: ignore[arg-type]
        try:
            parse_rule(rule)
        except RuleError as error:
            option = f"--{str(error.key[0]).replace('_', '-')}: " if error.key else ""
            raise HeededError(f"Nothing was written. {option}{error}") from None
        return _write(book, rules_file, order, [rule])
    rules = [  # A reading in words would go on describing the old steps after an edit.
        replace(each.stated, id=f"{name}-{number}", quote=order.text, within=within or each.stated.within, reading=None)
        for number, each in enumerate(book.list_rules(index), 1)
    ]
    if not rules:
        example = format_line_command("followed", label, "--correct", selector, "--must-not", "run COMMAND")
        raise HeededError(f"Line {order.line} has no reading to write out. State its rule, as in: {example}")
    return _write(book, rules_file, order, rules)


def _find_order(book: Rulebook, label: str, selector: str) -> tuple[int, OrderLine]:
    """Find the order that a line number, or a selector such as `41.2`, means. One with a reading is preferred."""
    selectors, number = list_selectors(book.lines), int(selector) if selector.isdecimal() and len(selector) < 9 else 0
    found = [index for index, each in enumerate(selectors) if each == selector or book.lines[index].line == number]
    found = found or [index for index, order in enumerate(book.lines) if order.line < number <= order.end_line]
    found = [index for index in found if book.list_rules(index) or index in book.off] or found
    if not found:
        step = format_line_command("followed", label, "--all")
        raise HeededError(f"No order was found on line {selector} of {label}. See the lines with: {step}")
    if len(found) > 1:
        choices = "".join(f"\n  {selectors[i]}  {shorten_line(book.lines[i].text, _MAX_QUOTE_CHARS)}" for i in found)
        raise HeededError(f"Line {selector} has {len(found)} orders. Give one of these instead:{choices}")
    return found[0], book.lines[found[0]]


def _name_rules(order: OrderLine) -> str:
    """Return the id, or the start of the ids, of the rules written here. A later command finds them again by it."""
    return f"line-{hash_text(order.text)[:6]}"


def _refuse_written_rules(book: Rulebook, index: int, rules_file: Path) -> None:
    for rule in book.list_rules(index):
        if rule.origin == "file" and not rule.id.startswith(_name_rules(book.lines[index])):
            where = f"{rules_file}:{rule.file_line}" if rule.file_line else rules_file
            raise HeededError(f"That line is checked by your own rule {rule.id}. Edit or remove it in {where}")


def _write(book: Rulebook, rules_file: Path, order: OrderLine, rules: list[RuleDefinition]) -> ReadingChange:
    replace_rules(rules_file, _name_rules(order), [RuleDraft(order.line, rule) for rule in rules], book.file or "text")
    return ReadingChange(str(rules_file), order.line, order.text, rules)


def build_change_document(change: ReadingChange, label: str) -> Document:
    document, first = Document(), change.rules[0]
    document.add_line((f"{label}:{change.line}", "strong"), f"  {shorten_line(change.text, _MAX_QUOTE_CHARS)}")
    if first.off:
        document.add_line(f"It is now unchecked. To undo that, remove the rule {first.id} from {change.file}")
        return document
    for rule in change.rules:
        document.add_line(f"{rule.id}: {parse_rule(rule).description}", indent=2, hang=2)
    document.add_line(f"This now counts in place of any reading. You can edit it in {change.file}")
    document.add_step(format_line_command("followed", label, "--line", str(change.line)))
    return document


def list_drafts(book: Rulebook) -> list[RuleDraft]:
    """List the rules that were derived or drafted, in the form that a rules file would hold them."""
    return [
        RuleDraft(rule.line, replace(rule.stated, draft=True))
        for rule in book.rules
        if rule.origin != "file" and rule.line and not any(rule.id.startswith(f"{name}-") for name in book.drafts)
    ]


def build_drafts_document(
    label: str, source: str, drafts: list[RuleDraft], unchecked: Sequence[OrderLine], warnings: list[str]
) -> Document:
    """Build the drafts as a file of rules. All else is in comments, so that the output is valid TOML."""
    lines = ["# No line gave a draft."]
    if drafts:
        lines = [
            f"# {pluralize(len(drafts), 'rule')} read from the wording. They count as inferred. To make them your own:",
            f"#   {escape_controls(format_line_command('followed', label, '--accept', 'all'))}",
        ]
    lines += (f"# {escape_controls(warning)}" for warning in warnings)
    lines.append(format_drafts_as_toml(drafts, source))
    if unchecked:
        lines.append(f"# Unchecked: {pluralize(len(unchecked), 'order')}.")
        lines += (
            f"#   {each.line}: {escape_controls(shorten_line(each.text, _MAX_QUOTE_CHARS))}" for each in unchecked
        )
    return Document.from_verbatim("\n".join(lines))
