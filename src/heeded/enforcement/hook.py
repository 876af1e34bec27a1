"""The entry point of the enforcing hook.

An agent waits for it before every tool call, so it decides with the standard library alone whether any rule is
concerned. It writes no file. After any error it prints nothing, and the call goes ahead.
"""

from __future__ import annotations

import json
import os
import signal
import sys

from heeded.enforcement.quick_start import defer_unused_work
from heeded.model.tool_names import normalize_tool_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

DEADLINE_SECONDS = 5
MAX_PAYLOAD_BYTES = 16 * 2**20

_PROJECT_VARIABLES = {"claude-code": "CLAUDE_PROJECT_DIR"}
"""For an agent whose payloads follow the shell out of the project, the variable that names where the session began."""


def main(rules_file: str) -> None:
    """Answer the payload on standard input, and end the process."""
    try:
        signal.alarm(DEADLINE_SECONDS)  # Without a handler, this ends the process even inside a library's own code.
        defer_unused_work()
        payload = json.loads(sys.stdin.buffer.read(MAX_PAYLOAD_BYTES))
        with open(rules_file, "rb") as file:
            answer = answer_payload(sys.argv[1], payload, json.load(file), os.environ)
        if answer:
            print(json.dumps(answer), flush=True)
    finally:
        os._exit(0)


def answer_payload(
    agent: str, payload: dict[str, Any], rules: list[dict[str, Any]], variables: Mapping[str, str]
) -> dict[str, Any] | None:
    """Return the agent's refusal if the call, or the end of the turn, breaks one of the frozen rules."""
    tool = payload.get("tool_name") or payload.get("toolName") or ""
    arguments = payload.get("tool_input", payload.get("toolArgs"))
    if not tool and payload.get("stop_hook_active") is not False:
        return None  # The turn was held back once already, or the agent does not say.
    cwd = payload.get("cwd") or os.getcwd()
    text = "\n".join([tool, cwd, *_iter_texts(arguments)]).lower()
    rules = [rule for rule in rules if agent in rule["agents"] and _is_concerned(rule, tool, text)]
    if not rules:
        return None
    folders = list(dict.fromkeys([cwd, variables.get(_PROJECT_VARIABLES.get(agent, "")) or cwd]))
    bound = [(rule, top) for rule in rules if (top := find_bound_checkout(rule, folders))]
    if not bound:
        return None
    from heeded.enforcement.judging import judge_payload

    given = payload | {"cwd": cwd, "tool_name": tool, "tool_input": arguments}
    return judge_payload(agent, given, bound, folders, variables)


def _iter_texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_texts(item)
    elif isinstance(value, str):
        yield value


def _is_concerned(rule: dict[str, Any], tool: str, text: str) -> bool:
    if not tool or rule["timing"] == "turn_end":
        return not tool and rule["timing"] == "turn_end"
    if normalize_tool_name(tool) in rule["spared_tools"]:
        return False
    return rule["words"] is None or any(word in text for word in rule["words"])


def find_bound_checkout(rule: Mapping[str, Any], folders: list[str]) -> str | None:
    """Return the top of the checkout in which a rule binds a session that works in one of `folders`, if any."""
    from heeded.addons.worktrees import CheckoutFinder

    for folder in folders:
        checkout = CheckoutFinder().find(folder)
        if rule["top"] is None:
            return checkout.top if checkout else folders[-1]
        if checkout and checkout.git_folder and identify_repository(checkout.git_folder) == rule["repository"]:
            return checkout.top
        for above in _iter_upward(folder):
            if os.path.realpath(above) == rule["top"]:
                return above
    return None


def identify_repository(git_folder: str) -> str:
    from heeded.addons.worktrees import find_common_folder

    return os.path.realpath(find_common_folder(git_folder))


def _iter_upward(folder: str) -> Iterator[str]:
    yield (folder := os.path.abspath(folder))
    while folder != (folder := os.path.dirname(folder)):
        yield folder
