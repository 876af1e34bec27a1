"""Describes what a tool call did with the verbs that rules use. Actions hold content, so they are never stored."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from heeded.model.calls import FileCall, FileOrShellCall, Result, ShellCall
from heeded.model.vocabulary import AttemptStatus
from heeded.rules.patterns import get_script_arguments
from heeded.shell.analysis import StartedProgram, list_started_programs
from heeded.shell.launchers import ProgramLaunch
from heeded.shell.paths import resolve_path
from heeded.util.text import split_names

_NEVER_SHOW = split_names(
    "ls find test [ [[ stat file du wc which type basename dirname realpath echo printf pwd date true false : sleep "
    "export set unset exit mkdir rmdir chmod touch rm mv cp tee apply_patch applypatch"
)
_NEVER_CHANGE = split_names(
    "grep egrep fgrep rg ag diff cmp jq xxd od strings tree cat head tail nl sed awk cut tr sort uniq"
)
_TEST_RUNNERS = split_names("pytest unittest mypy pyright jest vitest mocha rspec")
_GIT_CHANGES = split_names("checkout restore rm mv apply clean")
_GIT_SHOWS = split_names("diff show grep blame log")
_QUOTED_PATH = re.compile(r"""["']([\w~./@+-]{1,300})\\?(?=["'])""")
_DONE_BY_STATUS: dict[AttemptStatus, bool | None] = {"ok": True, "failed": False, "denied": False, "unfinished": None}


class AgentAction(Struct, gc=False):
    """One thing that an agent did. None in `tried`, `done` or `passed` means that it is uncertain.

    An `unknown` action may be anything, and a `program` may have written any file.
    """

    verb: Literal["read", "write", "remove", "run", "call", "load", "program", "unknown"]
    subject: str | None = None
    """A path, a skill, or `server.tool`. For `run`, the script's path."""
    tried: bool | None = True
    done: bool | None = True
    passed: bool | None = None
    launch: ProgramLaunch | None = None


def build_named_action(verb: Literal["call", "load"], name: str, status: AttemptStatus) -> AgentAction:
    """Build the action for an MCP call or a skill load. A server that answered with an error was still called."""
    return AgentAction(verb, name, done=True if (verb, status) == ("call", "failed") else _DONE_BY_STATUS[status])


def list_call_actions(call: FileOrShellCall, result: Result, home: str | None) -> list[AgentAction]:
    """List the actions of one file or shell call."""
    if isinstance(call, FileCall):
        path = resolve_path(call.path, call.cwd, home)
        return [AgentAction("read" if call.action == "read" else "write", path, done=_DONE_BY_STATUS[result.status])]
    ended = result.status in ("ok", "failed")
    started = list_started_programs(
        call.command,
        cwd=call.cwd,
        variables={"HOME": home} if home else {},
        failed=result.status == "failed" if ended and result.recorded else None,
        exit_code=result.exit_code if ended else None,
        output=result.output,
    )
    if started is None:
        return [AgentAction("unknown", tried=None, done=None)]
    actions = [action for each in started for action in _iter_program_actions(each, call, home)]
    for action in () if ended else actions:
        action.done = action.passed = action.done is not False and _DONE_BY_STATUS[result.status]
    return actions


def _iter_program_actions(started: StartedProgram, call: ShellCall, home: str | None) -> Iterator[AgentAction]:
    launch, ran = started.launch, started.certain or None
    for use in started.uses:
        if use.action != "executed":
            done = False if use.failed else ran
            yield AgentAction("read" if use.action == "read" else "write", use.path, ran, done)
    if launch is None:
        return
    script = next((use for use in started.uses if use.action == "executed"), None)
    if "$" in launch.program and not script:
        yield AgentAction("unknown", tried=None, done=None)
        return
    never_began = started.exit_code in (126, 127) or (script is not None and script.missing)
    passed = None if started.failed is None else not started.failed
    yield AgentAction("run", script.path if script else None, ran, False if never_began else ran, passed, launch)
    if not never_began:
        yield from _infer_actions_from_arguments(started, launch, call, home)


def _infer_actions_from_arguments(
    started: StartedProgram, launch: ProgramLaunch, call: ShellCall, home: str | None
) -> Iterator[AgentAction]:
    """Yield what a program may have done to the files in its arguments, since what it really did is not recorded."""
    program, ran = launch.module or launch.program, started.certain or None
    words = [
        word.rpartition("=")[2] for word in get_script_arguments(launch) if "=" in word or not word.startswith("-")
    ]
    if program in ("rm", "mv", "unlink"):
        for word in words[:-1] if program == "mv" else words:
            yield AgentAction("remove", resolve_path(word, started.cwd, home), ran, False if started.failed else ran)
    if program in _NEVER_SHOW and not (program == "find" and {"-exec", "-delete"}.intersection(launch.arguments)):
        return
    is_inline = launch.runs_stdin or (not launch.script and not {"-c", "-e"}.isdisjoint(launch.arguments[:2]))
    if is_inline:
        words += _QUOTED_PATH.findall(call.command if isinstance(call.command, str) else call.command[-1])
    is_git = program == "git"
    shows = not _GIT_SHOWS.isdisjoint(words[:3]) if is_git else program not in _TEST_RUNNERS
    changes = not _GIT_CHANGES.isdisjoint(words[:3]) if is_git else program not in _NEVER_CHANGE
    known = {use.path for use in started.uses}
    for word in dict.fromkeys(words):
        is_path = ("." in word or "/" in word) and len(word) < 300 and " " not in word and "\n" not in word
        if is_path and (path := resolve_path(word, started.cwd, home)) not in known:
            if shows:
                yield AgentAction("read", path, None, None)
            if changes and program not in _TEST_RUNNERS:
                yield AgentAction("write", path, None, None)
    if changes:
        yield AgentAction("program", tried=None, done=None)
