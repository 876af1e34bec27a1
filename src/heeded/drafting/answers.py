"""Reads a model's answer, which is untrusted, and keeps the drafts whose two examples the judge agrees with.

An example is only judged. Its commands are never run, and its files are never written.
"""

import json
import posixpath
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct, field

from heeded.addons.rulebook import identify_order
from heeded.model.calls import ContentChange, FileCall, Result, ShellCall, TextReplacement, ToolUse
from heeded.rules.definitions import OrderLine, RuleDefinition
from heeded.rules.parsing import ROLES, ParsedRule, RuleError, parse_rule
from heeded.rules.single_turn import judge_calls
from heeded.study.trial.model_client import NoAnswerError
from heeded.util.redaction import redact

MAX_RULES_PER_ORDER = 3
MAX_RULE_BYTES = 2000
MAX_DRAFT_BYTES = 20_000
MAX_READING_CHARS = 200
_MAX_OBJECT_STARTS = 20
_PROJECT = "/project"


class _ExampleAction(Struct):
    run: str | None = None
    exit: int = 0
    output: str = ""
    read: str | None = None
    write: str | None = None
    text: str = ""
    edit: str | None = None
    old: str = ""
    new: str = ""
    tool: str | None = None
    input: dict[str, Any] = {}
    say: str | None = None

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.run, self.read, self.write, self.edit, self.tool, self.say)) != 1:
            raise ValueError("an action does one thing")


_Example = Annotated[list[_ExampleAction], Meta(min_length=1, max_length=20)]


class _Draft(Struct):
    reading: str
    rule: dict[str, Any]
    breaking: _Example = field(name="break")
    keeping: _Example = field(name="keep")


class OrderOutcome(NamedTuple):
    """What came of one order. With neither rules nor a fault, the model left it out."""

    order: OrderLine
    rules: list[RuleDefinition]
    faults: list[str]
    """Why each dropped draft was dropped."""


def read_answer(answer: str, orders: Sequence[OrderLine]) -> list[OrderOutcome]:
    """Return the outcome of each order, or raise `NoAnswerError` if the answer holds no list of drafts."""
    outcomes = [OrderOutcome(order, [], []) for order in orders]
    for given in _find_drafts(answer):
        number = given.get("order") if isinstance(given, dict) else None
        if type(number) is not int or not 0 < number <= len(orders):
            continue
        order, rules, faults = outcomes[number - 1]
        if len(rules) + len(faults) < MAX_RULES_PER_ORDER:
            try:
                rules.append(_validate_draft(given, order, f"{identify_order(order)}.{len(rules) + 1}"))
            except _DraftError as error:
                faults.append(str(error))
    return outcomes


def _find_drafts(answer: str) -> list[object]:
    """Return the list of drafts, past any words or code fence around its object."""
    start = -1
    for _ in range(_MAX_OBJECT_STARTS):
        start = answer.find("{", start + 1)
        if start < 0:
            break
        try:
            drafts = json.JSONDecoder().raw_decode(answer, start)[0].get("drafts")
        except (ValueError, RecursionError):
            continue
        if isinstance(drafts, list):
            return drafts
    raise NoAnswerError("the answer is not in the form that was asked for")


class _DraftError(Exception):
    """Why a draft is dropped. It never quotes the model."""


def _validate_draft(given: object, order: OrderLine, name: str) -> RuleDefinition:
    try:
        encoded = msgspec.json.encode(given)
        draft = msgspec.json.decode(encoded, type=_Draft)
    except (msgspec.MsgspecError, ValueError, OverflowError, RecursionError):
        raise _DraftError("it lacks a rule, a reading or an example") from None
    if len(encoded) > MAX_DRAFT_BYTES or len(msgspec.json.encode(draft.rule)) > MAX_RULE_BYTES:
        raise _DraftError("it is too large")
    reading = "".join(filter(str.isprintable, " ".join(redact(draft.reading).split())))[:MAX_READING_CHARS]
    try:
        if not draft.rule.keys() <= {*ROLES, "within"}:
            raise RuleError("only steps can be drafted")
        fields = {**draft.rule, "id": name, "quote": order.text, "reading": reading or None}
        rule = parse_rule(msgspec.convert(fields, RuleDefinition))
    except (msgspec.ValidationError, RuleError):
        raise _DraftError("its rule is not valid") from None
    if not _is_broken(rule, draft.breaking):
        raise _DraftError("its breaking example does not break it")
    if _is_broken(rule, draft.keeping):
        raise _DraftError("its keeping example breaks it")
    return rule.stated


def _is_broken(rule: ParsedRule, actions: Sequence[_ExampleAction]) -> bool:
    calls = [_build_call(line, action) for line, action in enumerate(actions, 1) if action.say is None]
    reply = next((action.say for action in reversed(actions) if action.say is not None), None)
    return judge_calls(rule, calls, _PROJECT, reply).verdict == "broken"


def _build_call(line: int, action: _ExampleAction) -> tuple[ShellCall | FileCall | ToolUse, Result]:
    result = Result("failed" if action.exit else "ok", line, action.exit, lambda: action.output)
    place = line, None, str(line)
    if action.run is not None:
        return ShellCall(*place, _PROJECT, action.run), result
    if action.tool is not None:
        return ToolUse(*place, action.tool, lambda: json.dumps(action.input), result.status), result
    path = posixpath.join(_PROJECT, action.read or action.write or action.edit or "")
    if action.read is not None:
        return FileCall(*place, _PROJECT, path, "read"), result
    edited = ContentChange("edited", replacements=[TextReplacement(action.old, action.new)])
    change = edited if action.write is None else ContentChange("created", action.text)
    return FileCall(*place, _PROJECT, path, "written", change=lambda: change), result
