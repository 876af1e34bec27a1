"""Plans which lines a model is asked about, and saves its drafts and the lines that it was asked."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import tomlkit
from filelock import FileLock

from heeded.addons.rule_files import load_model_rules
from heeded.addons.rulebook import Rulebook, identify_order
from heeded.drafting.answers import OrderOutcome, read_answer
from heeded.drafting.drafters import ModelDrafter
from heeded.drafting.question import MAX_ORDER_CHARS, MAX_TEXT_CHARS, build_question
from heeded.rules.definitions import OrderLine
from heeded.rules.parsing import MAX_BYTES, MAX_RULES
from heeded.util.atomic_writes import explain_write_errors, write_files
from heeded.util.bounded_reads import read_bytes
from heeded.util.redaction import redact

ORDERS_PER_QUESTION = 25
MAX_ORDERS = 200
MAX_REMEMBERED = 5000


class DraftQuestion(NamedTuple):
    text: str
    orders: Sequence[OrderLine]


class DraftPlan(NamedTuple):
    """What would be sent for one add-on. `path` is its file of model rules."""

    path: Path
    book: Rulebook
    questions: list[DraftQuestion]
    asked_before: int
    """The lines without a rule that a model has been asked about."""
    postponed: int
    """The lines past the limit of one command."""


def plan_drafts(text: str, book: Rulebook, path: Path, *, ask_again: bool = False) -> DraftPlan:
    """Plan the questions for the lines that have no rule, and that were not asked about in their present wording."""
    unchecked = {identify_order(order): order for order in book.list_unchecked() if len(order.text) <= MAX_ORDER_CHARS}
    asked = set() if ask_again else set(_load_asked(path))
    new = sorted((order for name, order in unchecked.items() if name not in asked), key=lambda order: order.line)
    room = max(0, min(MAX_ORDERS, MAX_RULES - sum(rule.origin == "model" for rule in book.rules)))
    shown = redact(text)
    questions = [DraftQuestion(build_question(shown, part), part) for part in _split_orders(shown, new[:room])]
    return DraftPlan(path, book, questions, len(unchecked) - len(new), len(new[room:]))


def _split_orders(text: str, orders: Sequence[OrderLine]) -> Iterator[list[OrderLine]]:
    """Yield groups that are small enough for one answer, and near enough for one part of the text to show them all."""
    lines = text.split("\n")
    group: list[OrderLine] = []
    for order in orders:
        span = sum(map(len, lines[group[0].line - 1 : order.end_line])) if group else 0
        if len(group) == ORDERS_PER_QUESTION or span > MAX_TEXT_CHARS * 3 // 4:
            yield group
            group = []
        group.append(order)
    if group:
        yield group


def request_drafts(plan: DraftPlan, drafter: ModelDrafter) -> Iterator[OrderOutcome]:
    """Ask each question, and yield each line's outcome once it is saved, so a later failure loses nothing."""
    with explain_write_errors(plan.path):
        plan.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for question in plan.questions:
        outcomes = read_answer(drafter.ask(question.text), question.orders)
        with explain_write_errors(plan.path), FileLock(plan.path.with_suffix(".lock")):
            _save_outcomes(plan, outcomes)
        yield from outcomes


def _save_outcomes(plan: DraftPlan, outcomes: Sequence[OrderOutcome]) -> None:
    """Add to the saved rules. Those of lines that are gone stay while there is room: a branch may need them."""
    answered = [identify_order(each.order) for each in outcomes]
    present = set(map(identify_order, plan.book.lines))
    rules = [rule.stated for rule in load_model_rules(plan.path) if rule.id.partition(".")[0] not in answered]
    rules += [rule for each in outcomes for rule in each.rules]
    rules.sort(key=lambda rule: rule.id.partition(".")[0] not in present)
    tables: list[str] = []
    size, lost = 0, set()
    for rule in rules:
        table = (
            f"[[rule]]\n{tomlkit.dumps({key: _inline(value) for key, value in msgspec.to_builtins(rule).items()})}\n"
        )
        size += len(table.encode())
        if len(tables) < MAX_RULES and size <= MAX_BYTES:
            tables.append(table)
        else:
            lost.add(rule.id.partition(".")[0])
    asked = [name for name in dict.fromkeys([*_load_asked(plan.path), *answered]) if name not in lost]
    write_files({plan.path: "".join(tables), _get_asked_path(plan.path): json.dumps(asked[-MAX_REMEMBERED:])})


def _inline(value: object) -> object:
    """Return a step in the form that stays on its key's line."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(each) for key, each in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    return value


def _get_asked_path(rules: Path) -> Path:
    return rules.with_suffix(".asked.json")


def _load_asked(rules: Path) -> list[str]:
    with suppress(OSError, msgspec.DecodeError, UnicodeError):
        return msgspec.json.decode(read_bytes(_get_asked_path(rules), MAX_BYTES), type=list[str])
    return []
