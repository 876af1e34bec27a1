"""A short name for a hook's command line. It is stored, so it never holds an argument."""

import re
from collections import ChainMap
from functools import lru_cache

from heeded.shell.limits import TooComplex
from heeded.shell.plan import Outlook, Step
from heeded.shell.scope import Scope
from heeded.shell.tree import tree_of
from heeded.shell.walk import Walk

MAX_LABEL_CHARS = 60
_FALLBACK = "command"
_FILE_NAME = re.compile(r"[\w.+-]+|[\w.+ -]+\.(?:py|sh|[cm]?js|ts|ps1)")
_SUPPORTING = frozenset(["test", "[", "exit", "source", ".", "read", "which", "cat"])


@lru_cache(maxsize=256)  # The same few hooks fire in every session.
def program_label(command: str) -> str:
    """Name the script that `command` runs, or else its first real program."""
    walk = Walk()
    try:
        walk.command_line(command, Scope(None, ChainMap()))
        # After a syntax error, an argument can pass for a command.
        steps = walk.steps[:1] if tree_of(command.encode(errors="replace")).has_error else walk.steps
    except (TooComplex, RecursionError):
        return _FALLBACK
    named = [step for step in steps if _FILE_NAME.fullmatch(step.name)]
    return min(named, key=_rank).name[:MAX_LABEL_CHARS] if named else _FALLBACK


def _rank(step: Step) -> tuple[bool, bool]:
    is_supporting = step.outlook is Outlook.SURE or step.program in _SUPPORTING
    return is_supporting, not any(touch.action == "executed" for touch in step.touches)
