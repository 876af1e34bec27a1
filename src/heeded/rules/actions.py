"""Describes what a tool call did with the verbs that rules use. Actions hold content, so they are never stored."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from heeded.model.calls import ContentChange, FileCall, FileOrShellCall, Result, ShellCall, TextReplacement, ToolUse
from heeded.model.tool_names import normalize_tool_name
from heeded.rules.agent_action import DONE_BY_STATUS, ActionVerb, AgentAction, build_named_action
from heeded.rules.commands import classify_command, is_inert, is_refusal, read_check_result, unwrap_launch
from heeded.rules.git_actions import iter_git_actions
from heeded.rules.patterns import get_script_arguments
from heeded.shell.launchers import ProgramLaunch, find_xargs_launch
from heeded.shell.patches import parse_patch
from heeded.shell.paths import resolve_path
from heeded.util.text import split_names

if TYPE_CHECKING:
    from heeded.shell.analysis import StartedProgram
    from heeded.shell.steps import ShellStep

_BUILT_IN = split_names("test [ [[ which type echo printf pwd true false : sleep export set unset exit source . wait")
_NEVER_SHOW = _BUILT_IN | split_names(
    "ls find stat file du wc basename dirname realpath date mkdir rmdir chmod touch rm mv cp tee apply_patch applypatch"
)
_NEVER_CHANGE = split_names(
    "grep egrep fgrep rg ag diff cmp jq xxd od strings tree cat head tail nl sed awk cut tr sort uniq gh read"
)
_GIT_CHANGES = split_names("checkout restore rm mv apply clean")
_GIT_SHOWS = split_names("diff show grep blame log")
_QUOTED_PATH = re.compile(r"""["']([\w~./@+-]{1,300})\\?(?=["'])""")
_FILE_NAME = re.compile(r"\w\.[a-z]{1,5}\Z")
_WRITES_A_FILE = re.compile(r"""\bopen\((?:\w+|['"][^'"]+['"]), *['"]w|\.write_text\(|\bwriteFileSync\(""")
_SUBSTITUTION = re.compile(r"s([/|#,@])((?:(?!\1)[^\\]|\\.)*+)\1((?:(?!\1)[^\\]|\\.)*+)\1\w*")


class _ToolArguments(msgspec.Struct):
    skill: str | None = None
    name: str | None = None
    title: str | None = None
    body: str | None = None
    description: str | None = None


def list_call_actions(call: FileOrShellCall, result: Result, home: str | None) -> list[AgentAction]:
    """List the actions of one file or shell call."""
    if isinstance(call, FileCall):
        return [_build_file_action(call, result, home)]
    from heeded.shell.analysis import list_started_programs  # A hook that judges an edit needs no shell parser.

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
    actions = [action for each in started for action in _iter_program_actions(each, call, result, home)]
    _settle_hidden_check(actions, result)
    for action in actions:
        action.call, action.result = call, result
        if not ended:
            action.done = action.done is not False and DONE_BY_STATUS[result.status]
            action.passed = None
    return actions


@lru_cache(maxsize=1024)
def find_tool_verbs(name: str) -> tuple[ActionVerb, ...]:
    """Return what a use of a tool is besides: an MCP call, a pull request or the loading of a skill."""
    if not name.startswith("mcp__"):
        return ("load",) if normalize_tool_name(name) == "Skill" else ()
    return ("call", "pr") if name.endswith(("create_pull_request", "create_merge_request")) else ("call",)


def iter_tool_actions(use: ToolUse) -> Iterator[AgentAction]:
    """Yield the actions of a call of any tool, as far as its name and arguments show them."""
    action, verbs = build_named_action("use", use.name, use.status), find_tool_verbs(use.name)
    action.text = use.arguments
    yield action
    if "call" in verbs:
        yield replace(action, verb="call", subject=use.name.removeprefix("mcp__").replace("__", ".", 1))
    if "load" in verbs or ("pr" in verbs and use.status != "failed"):
        try:
            given = msgspec.json.decode(use.arguments(), type=_ToolArguments)
        except msgspec.MsgspecError:
            given = _ToolArguments()
        texts = {"title": given.title, "body": given.body or given.description}
        if "pr" in verbs:
            yield replace(action, verb="pr", texts={part: text for part, text in texts.items() if text})
        elif skill := given.skill or given.name:
            yield build_named_action("load", skill, use.status)


def _build_file_action(call: FileCall, result: Result, home: str | None) -> AgentAction:
    action = AgentAction("read", resolve_path(call.path, call.cwd, home), True, DONE_BY_STATUS[result.status])
    action.call, action.result = call, result
    if call.action == "written":
        action.verb, action.tried, action.change = "write", result.status != "failed", call.change
    return action


def _settle_hidden_check(actions: list[AgentAction], result: Result) -> None:
    """Read the result of a line's only check from its output, where a pipe hid the exit status."""
    hidden = [each for each in actions if each.verb == "run" and each.passed is None and each.launch]
    checks = [each for each in hidden if each.launch and classify_command(each.launch)]
    if len(checks) == 1 and result.status in ("ok", "failed"):
        checks[0].passed = read_check_result(result.output())
        if checks[0].passed is not None:
            checks[0].tried = checks[0].done = True
        elif is_refusal(result.output()):
            checks[0].done, checks[0].is_unavailable = None, True


def _iter_program_actions(
    started: "StartedProgram", call: ShellCall, result: Result, home: str | None
) -> Iterator[AgentAction]:
    step, ran = started.step, started.certain or None
    if step.program in ("apply_patch", "applypatch") and step.launch:
        patch, status = "\n".join([*step.launch.arguments, step.document]), Result("failed" if started.failed else "ok")
        yield from (_build_file_action(each, status, home) for each in parse_patch(patch, 0, None, None, step.cwd))
        return
    for use in started.uses:
        if use.action == "read":
            yield AgentAction("read", use.path, ran, False if use.failed else ran)
        elif use.action == "written":
            done = False if use.failed else ran
            yield AgentAction("write", use.path, done, done, change=partial(_describe_shell_write, step))
    if step.launch is None:
        return
    launch = unwrap_launch(step.launch)
    script = next((use for use in started.uses if use.action == "executed"), None)
    if "$" in launch.program and not script:
        yield AgentAction("unknown", tried=None, done=None)
        return
    never_began = started.exit_code in (126, 127) or (script is not None and script.missing)
    passed = None if started.failed is None else not started.failed
    path = script.path if script else launch.script and resolve_path(launch.script, step.cwd, home)
    run = AgentAction("run", path, ran, False if never_began else ran, passed, launch, step.cwd)
    run.leads = not (step.is_piped or step.is_captured or launch.program in _BUILT_IN)
    if started.failed and run.done and is_refusal(result.output()):
        run.done = run.passed = None
    run.is_unavailable = never_began or bool(started.failed and run.done is None)
    yield run
    if repeated := find_xargs_launch(launch):
        yield AgentAction("run", None, ran, None, None, repeated, step.cwd)
    if not (never_began or is_inert(launch)):
        yield from iter_git_actions(run, launch, step.document, result, home)
        yield from _infer_actions_from_arguments(started, launch, call, home)


def _describe_shell_write(step: "ShellStep") -> ContentChange | None:
    from heeded.shell.steps import find_printed_text

    words = step.launch.arguments if step.launch else ()
    if (text := find_printed_text(step)) is not None:
        appends = step.appends or (step.program == "tee" and "-a" in words)
        return ContentChange("edited", None, [TextReplacement("", text)]) if appends else ContentChange("written", text)
    if step.program in ("sed", "gsed"):
        found = filter(None, map(_SUBSTITUTION.fullmatch, words))
        edits = [TextReplacement(*(re.sub(r"\\(\W)", r"\1", each[side]) for side in (2, 3))) for each in found]
        return ContentChange("edited", None, edits) if edits else None
    return None


def _infer_actions_from_arguments(
    started: "StartedProgram", launch: ProgramLaunch, call: ShellCall, home: str | None
) -> Iterator[AgentAction]:
    """Yield what a program may have done to the files in its arguments, since what it really did is not recorded."""
    program, ran, cwd = launch.module or launch.program, started.certain or None, started.step.cwd
    words = [
        word.rpartition("=")[2] for word in get_script_arguments(launch) if "=" in word or not word.startswith("-")
    ]
    if program in ("rm", "mv", "unlink"):
        done = False if started.failed else ran
        for word in words[:-1] if program == "mv" else words:
            yield AgentAction("remove", resolve_path(word, cwd, home), done, done)
    if program in _NEVER_SHOW and not (program == "find" and {"-exec", "-delete"}.intersection(launch.arguments)):
        return
    is_inline = launch.runs_stdin or (not launch.script and not {"-c", "-e"}.isdisjoint(launch.arguments[:2]))
    if is_inline:
        script = call.command if isinstance(call.command, str) else call.command[-1]
        named = {word for word in _QUOTED_PATH.findall(script) if _FILE_NAME.search(word)}
        if len(named) == 1 and started.failed is False and _WRITES_A_FILE.search(script):
            yield AgentAction("write", resolve_path(named.pop(), cwd, home))
            return
        words += _QUOTED_PATH.findall(script)
    is_git, groups = program == "git", classify_command(launch)
    only_checks = any(map(groups.get, ("@tests", "@types", "@lint"))) and not {"--fix", "--write"} & {*launch.arguments}
    shows = not _GIT_SHOWS.isdisjoint(words[:3]) if is_git else not only_checks
    changes = not _GIT_CHANGES.isdisjoint(words[:3]) if is_git else not (program in _NEVER_CHANGE or only_checks)
    known = {use.path for use in started.uses}
    for word in dict.fromkeys(words):
        is_path = ("." in word or "/" in word) and len(word) < 300 and " " not in word and "\n" not in word
        if is_path and (path := resolve_path(word, cwd, home)) not in known:
            if shows:
                yield AgentAction("read", path, None, None)
            if changes:
                yield AgentAction("write", path, None, None)
    if changes and not (is_git and "-b" in launch.arguments):
        yield AgentAction("program", tried=None, done=None, launch=launch)
