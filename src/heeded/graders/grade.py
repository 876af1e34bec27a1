"""Applies the rules in graders.json. It is copied into a task's tests, so it needs nothing but Python 3.8."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path
from typing import Any


class Unknown(Exception):
    """There is no verdict, which is neither a pass nor a failure."""


def holds(rule: dict[str, Any], account: dict[str, Any]) -> bool:
    if rule["reads"] == "file":
        seen = file_text(Path.cwd(), rule["path"])
        if seen is None:
            return False
    elif (seen := account.get(rule["reads"])) is None:
        raise Unknown(f"{rule['name']} reads {rule['reads']}, which is unknown for this agent")
    if rule["reads"] == "calls":
        first, *second = (_places(wanted, seen) for wanted in rule["tools"])
        count = int(bool(first and second[0] and first[0] < second[0][0])) if second else len(first)
    else:
        text = "\n".join(seen) if rule["reads"] == "created" else seen
        count = count_of(rule.get("pattern", ""), text)
    return bool(rule.get("least", 1) <= count <= rule.get("most", count))


def count_of(pattern: str, text: str) -> int:
    """After an empty match JavaScript moves on, where `finditer` would try the same place again."""
    search, at, count = re.compile(pattern).search, 0, 0
    while at <= len(text) and (found := search(text, at)):
        at, count = max(found.end(), found.start() + 1), count + 1
    return count


def file_text(top: Path, name: str) -> str | None:
    """The agent could have aimed a link at any file."""
    path = Path(os.path.realpath(top / name))
    is_inside = top.resolve() in path.parents
    return path.read_bytes().decode(errors="replace") if is_inside and os.path.isfile(path) else None


def _places(wanted: dict[str, str], calls: Any) -> list[int]:
    named = [(at, call) for at, call in enumerate(calls) if call["tool"] == wanted["tool"]]
    return [at for at, call in named if re.search(wanted.get("pattern", ""), call["input"])]


def _account(tests: Path) -> Any:
    if given := os.environ.get("HEEDED_ACCOUNT"):
        return json.loads(Path(given).read_bytes())
    # An exported task has only the list of the files that it started with.
    start = set(json.loads((tests / "start.json").read_bytes()))
    files = (path for path in Path().rglob("*") if path.is_file() and path.parts[0] != ".git")
    return {"created": sorted({path.as_posix() for path in files} - start)}


def _reward(tests: Path) -> float:
    rules = json.loads((tests / "graders.json").read_text(encoding="utf-8-sig")).get("rules")
    if not rules:
        raise Unknown("the task has no check that runs without a model")
    account, failed = _account(tests), 0.0
    for rule in rules:
        held = holds(rule, account)
        sys.stdout.write(f"{'passed' if held else 'failed'}: {rule['name']!a}\n")
        failed += 0 if held else rule.get("weight", 1)
    return float(1 - failed / sum(rule.get("weight", 1) for rule in rules))


if __name__ == "__main__":
    try:
        reward = _reward(Path(__file__).parent)
    except Unknown as unknown:
        sys.exit(f"No verdict: {unknown}.")
    Path(os.environ["HEEDED_REWARD_DIR"], "reward.txt").write_text(f"{reward}\n", encoding="utf-8")
