"""Pointing an agent at an add-on: one sentence, in an instruction file or from a hook."""

import json
import shlex
from collections.abc import Callable
from functools import partial
from typing import Any

from heeded.agents.agent import Agent
from heeded.agents.launching import launch_of
from heeded.evidence.errors import HeededError
from heeded.triggers.subject import Subject

FOLDER = "wiring"


def pointer_to(subject: Subject) -> str:
    """It does not repeat the description, so that the arms differ by the naming alone."""
    return f"Use the `{subject.name}` {subject.noun} whenever it fits the request."


def instruction_file(agent: Agent, subject: Subject) -> tuple[str, str]:
    """Its name and its text."""
    return launch_of(agent).instruction_file, pointer_to(subject) + "\n"


def nudging_hook(agent: Agent, subject: Subject) -> tuple[str, str]:
    """The name and the text of the file that defines it."""
    if agent.name not in _HOOKS:
        raise HeededError(f"heeded cannot write a hook for {agent.title}. Leave out --wiring hook.")
    return _HOOKS[agent.name](pointer_to(subject))


def _printing(answer: dict[str, Any]) -> str:
    return f"printf %s {shlex.quote(json.dumps(answer))}"


def _grouped(event: str, words: str) -> tuple[str, str]:
    command = _printing({"hookSpecificOutput": {"hookEventName": event, "additionalContext": words}})
    return "nudge.json", json.dumps({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}})


def _for_copilot(words: str) -> tuple[str, str]:
    handler = {"type": "command", "bash": _printing({"additionalContext": words})}
    return "nudge.json", json.dumps({"version": 1, "hooks": {"sessionStart": [handler]}})


def _for_opencode(words: str) -> tuple[str, str]:
    callback = f"async (input, output) => {{ output.system.push({json.dumps(words)}) }}"
    return "nudge.js", f'export const Nudge = async () => ({{ "experimental.chat.system.transform": {callback} }})\n'


_HOOKS: dict[str, Callable[[str], tuple[str, str]]] = {
    "claude-code": partial(_grouped, "UserPromptSubmit"),
    "codex": partial(_grouped, "UserPromptSubmit"),
    "gemini-cli": partial(_grouped, "BeforeAgent"),
    "copilot-cli": _for_copilot,
    "opencode": _for_opencode,
}
