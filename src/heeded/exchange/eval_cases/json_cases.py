"""Cases in JSON: a bare array, an object with a list of them, or one case a line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from heeded.evidence.errors import HeededError
from heeded.exchange.eval_cases.fields import case_from, field_of
from heeded.exchange.eval_cases.records import EvalCase, EvalSet, check_count
from heeded.exchange.sheets import column_key, without_remarks

_LISTS = ("evals", "cases", "queries", "results")
_BETWEEN = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


def read_json_cases(text: str, path: Path) -> EvalSet:
    text = without_remarks(text)
    try:
        items, around = _located(text)
    except json.JSONDecodeError as error:
        problem = f"this is not valid JSON ({error.msg.removesuffix(' at')})"
        raise HeededError(f"{path}, line {error.lineno}: {problem}. Correct it, then try again.") from None
    except (ValueError, RecursionError):
        raise HeededError(f"{path} nests too deeply or holds too long a number. Simplify it.") from None
    check_count(len(items), path)
    cases, line, counted = [], 1, 0
    for start, item in items:
        line, counted = line + text.count("\n", counted, start), start
        cases.append(_case(item, f"{path}, line {line}", path.parent))
    name = around.pop("skill_name", None)
    return EvalSet(tuple(cases), name if isinstance(name, str) else None, around)


def _case(item: Any, place: str, folder: Path) -> EvalCase:
    if not isinstance(item, dict):
        raise HeededError(f'{place}: a case is an object. Write it as {{"query": "...", "should_trigger": true}}.')
    case = case_from(item.items(), place, folder)
    # A task for the skill needs no label. In a trigger set, or where the label is empty, it was forgotten.
    wants_label = any(column_key(key) == "query" or field_of(key) == "expect" for key in item)
    if case.expect is None and wants_label and not any(field_of(key) == "expected_skill" for key in item):
        raise HeededError(f"{place}: the case does not say what to expect. Set `should_trigger` to true or false.")
    return case


def _located(text: str) -> tuple[list[tuple[int, Any]], dict[str, Any]]:
    """Each case with its offset, and what stands around them."""
    documents = list(_values(text, 0, ends=""))
    if len(documents) != 1:
        return documents, {}
    start, whole = documents[0]
    if isinstance(whole, list):
        return list(_values(text, start + 1)), {}
    if isinstance(whole, dict):
        members = list(_values(text, start + 1))
        starts = {key: at for (_, key), (at, _) in zip(members[::2], members[1::2], strict=True)}
        lists = {column_key(key): key for key, value in whole.items() if isinstance(value, list)}
        if key := next((lists[name] for name in _LISTS if name in lists), None):
            del whole[key]
            return list(_values(text, starts[key] + 1)), whole
    return documents, {}


def _values(text: str, at: int, ends: str = "]}") -> Iterator[tuple[int, Any]]:
    """The values from `at` to the end of their array or object, whose keys count as values."""
    while gap := _BETWEEN.match(text, at):
        if text[gap.end() : gap.end() + 1] in ("", *ends):
            return
        value, at = _DECODER.raw_decode(text, gap.end())
        yield gap.end(), value
