"""Names a hook after the script or program that its command runs, in the same way on disk and in history.

A name is stored, so it never includes an argument other than a file that is run or printed. The parser is imported on
first use, because most histories hold no hook.
"""

import re
from collections import ChainMap
from functools import lru_cache
from operator import itemgetter
from typing import TYPE_CHECKING

from heeded.shell import CommandTooComplexError
from heeded.util.digests import hash_text
from heeded.util.text import split_names

if TYPE_CHECKING:
    from heeded.shell.steps import ShellStep

MAX_LABEL_CHARS = 60
_UNNAMED = "hook"
_GENERAL = split_names("""
    afplay awk bash basename bun bunx cargo cmd curl cut date deno dirname docker find git go grep head jq just logger
    make node notify-send npm npx osascript paplay perl php pnpm powershell pwsh python python3 rg ruby say sed sh sort
    tail tee terminal-notifier touch tr uv uvx wc wget xargs yarn yq zsh
""")
"""Programs whose arguments decide what they do, so that their name does not tell two hooks apart."""
_PRINTING = split_names("cat echo printf")
_SUPPORTING = split_names("""
    . : [ break cd chmod command continue declare env eval exec exit export false hash local mkdir popd pushd pwd read
    return set shift sleep source test trap true type unset wait which
""")
_NEEDS_DIGEST = _GENERAL | _PRINTING | _SUPPORTING | {_UNNAMED}
_FILE_NAME = re.compile(r"[\w.+-]+|[\w.+ -]+\.(?:py|sh|[cm]?js|ts|ps1)")
_TEXT_FILE = re.compile(r"[\w.+-]+\.(?:md|txt|json)")
_WINDOWS_SEPARATOR = re.compile(r"(?<=[\w:}%])\\(?=[\w.])")
_SCRIPT, _PROGRAM, _GENERAL_PROGRAM, _CAPTURED, _PRINTED_FILE, _SOURCED, _PRINTER, _SUPPORT, _NOTHING = range(9)
_STATUS_MESSAGE = re.compile(r"(?!Rscript )[A-Z][a-z]+(?: [^\W_][\w'-]*,?)+(?:\.\.\.|[.…!])?")


@lru_cache(maxsize=256)  # The same few hooks fire in every session.
def build_command_label(command: str) -> str:
    """Return the name of the script that `command` runs, or else of its most telling program.

    A general program, such as `jq`, gets the start of the command's digest. Claude Code records a hook's
    `statusMessage` in place of its command, and such a phrase is the name as it stands.
    """
    if _STATUS_MESSAGE.fullmatch(command):
        return command.rstrip(".…!")[:MAX_LABEL_CHARS]
    _, name = min(map(_rank_step, _list_steps(command)), key=itemgetter(0), default=(_NOTHING, _UNNAMED))
    return distinguish_label(name[:MAX_LABEL_CHARS], hash_text(command))


def distinguish_label(name: str, digest: str) -> str:
    """Add the start of a command's digest to a name that unrelated hooks would share."""
    return f"{name}-{digest[:4]}" if name in _NEEDS_DIGEST else name


def _list_steps(command: str) -> list["ShellStep"]:
    from heeded.shell.expansion import ShellScope
    from heeded.shell.parser import parse_tree
    from heeded.shell.planner import CommandPlanner

    planner = CommandPlanner()
    try:
        planner.plan_command_line(_WINDOWS_SEPARATOR.sub("/", command), ShellScope(None, ChainMap()))
        # After a syntax error, an argument can pass for a command.
        return planner.steps[:1] if parse_tree(command.encode(errors="replace")).has_error else planner.steps
    except (CommandTooComplexError, RecursionError):
        return []


def _rank_step(step: "ShellStep") -> tuple[int, str]:
    """Return how little a step says about its hook, and the name that it would give."""
    from heeded.shell.launchers import find_xargs_launch, get_launch_name

    launch = step.launch and (find_xargs_launch(step.launch) or step.launch)
    name = (get_launch_name(launch) if launch else step.name).partition("@")[0]
    if launch is None or not _FILE_NAME.fullmatch(name):
        return _NOTHING, _UNNAMED
    if launch.program == "cat" and len(launch.arguments) == 1 and not step.is_captured:
        printed = launch.arguments[0].rpartition("/")[2]
        if _TEXT_FILE.fullmatch(printed):
            return _PRINTED_FILE, printed
    if name in _PRINTING or name in _SUPPORTING:
        return _PRINTER if name in _PRINTING else _SUPPORT, name
    if launch.script:
        return _SOURCED if launch.program in ("source", ".") else _SCRIPT, name
    return _CAPTURED if step.is_captured else _GENERAL_PROGRAM if name in _GENERAL else _PROGRAM, name
