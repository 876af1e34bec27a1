"""The steps that a command line may take, grouped by how their exit statuses combine into that of the whole line.

The step for one simple command is built from its expanded words, and from what well-known programs do with their files.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Literal, NamedTuple

from msgspec import Struct

from heeded.shell import MAX_NESTING, MAX_PATH_CHARS
from heeded.shell.expansion import ShellScope
from heeded.shell.launchers import ParsedArguments, ProgramLaunch, get_launch_name, split_arguments
from heeded.shell.syntax import UNKNOWN_TEXT
from heeded.util.text import split_names

FileAction = Literal["read", "executed", "written"]


class StepStatus(NamedTuple):
    """How a step or a group ended. None means unknown."""

    failed: bool | None = None
    exit_code: int | None = None


class StepOutlook(IntEnum):
    """How likely a step is to have succeeded, judged without its exit status."""

    FAILED = 0
    UNKNOWN = 1
    LIKELY = 2
    """It would have printed an error if it had failed."""
    SURE = 3


class FileAccess(Struct, eq=False):
    """A file that a step reads, executes or writes. `path` is resolved, and `typed` is as the command gave it."""

    path: str
    typed: str
    action: FileAction
    by_shell: bool = False
    """The shell opens it for a redirection, before the program starts."""


class EchoedLine(Struct, eq=False):
    """One line that the command line itself prints.

    The exit codes of the `reported` plans go between the pieces of `text`.
    """

    text: tuple[str, ...]
    reported: Sequence[ShellPlan]
    conditions: Sequence[StepCondition]
    may_be_cut: bool = False
    """It passes through a pipe, so it may not reach the output."""


class ShellStep(Struct, eq=False):
    """One simple command in a plan."""

    program: str = ""
    wrappers: list[str] = []
    name: str = ""
    """The script's name, or else the program's."""
    accesses: list[FileAccess] = []
    outlook: StepOutlook = StepOutlook.UNKNOWN
    moves_to: FileAccess | None = None
    exits_with: str | None = None
    """For `exit`, its argument."""
    shows_stdin: bool = False
    runs_stdin: bool = False
    verbatim: bool = False
    silent: bool = False
    hides_errors: bool = False
    echoes: Sequence[EchoedLine] = ()
    launch: ProgramLaunch | None = None
    cwd: str | None = None
    is_captured: bool = False
    """It runs inside `$(...)`."""
    is_piped: bool = False
    """It reads the output of the step before it."""
    document: str = ""
    """The text on its input, where the command line gives it."""
    appends: bool = False


class StepGroup(Struct, eq=False):
    """Parts of a plan that ran, or may have run, in this order.

    `rule` says which parts decide its status: the `last` part; `all` parts, stopping at a failure; `any` part, stopping
    at a success; `every` part, without stopping; or `one` part or none. With `hidden` or `detached`, its status says
    nothing about its parts.
    """

    rule: Literal["last", "all", "any", "every", "one", "hidden", "detached"]
    parts: list[ShellPlan]
    required: Sequence[ShellPlan] = ()
    """Steps that must succeed for the group to succeed, such as the `x` of `x || exit 1`."""
    exits_as: ShellPlan | None = None
    """The step whose status it ends with, as in `x; code=$?; clean_up; exit $code`."""


ShellPlan = ShellStep | StepGroup
StepCondition = tuple[ShellPlan, bool]
"""A step runs only if this plan failed (True), or only if it succeeded (False)."""


class ProgramEffects(NamedTuple):
    shown: Sequence[str] = ()
    written: Sequence[str] = ()
    shows_stdin: bool = False
    verbatim: bool = False
    """It prints its input and nothing else, byte for byte."""


_VIEWERS = {
    "cat": split_names(""),
    "tac": split_names("-s"),
    "head": split_names("-n -c --lines --bytes"),
    "tail": split_names("-n -c -s --lines --bytes --pid"),
    "nl": split_names("-b -d -f -h -i -l -n -s -v -w"),
    "less": split_names("-p -x -P -j"),
    "more": split_names("-n"),
    "cut": split_names("-b -c -d -f --bytes --characters --delimiter --fields"),
    "fold": split_names("-w --width"),
    "column": split_names("-s -c -o"),
    **dict.fromkeys(
        ["bat", "batcat"], split_names("-l -r -H --language --line-range --style --theme --paging --color")
    ),
}
_FILTERS = split_names("tr sort uniq expand fmt select-object select out-string out-host write-output")
_CMDLET_VALUED = split_names(
    "-encoding -totalcount -head -first -tail -last -readcount -delimiter -erroraction -ea -value -width -inputobject"
)
_CMDLET_PATHS = ("-path", "-literalpath", "-filepath")
_PATCH_HEADER = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)
_AWK_SUMMARY = re.compile(r"\b(?:BEGIN|END)\s*\{[^{}]*\}")
_AWK_PRINTS = re.compile(r"\bprintf?\b(?!\s*[^;}>]{0,80}>)|[^\s};]\s*\Z")
_SED_PRINTS = re.compile(r"[pPl][gI]?\s*(?:[;}\n]|\Z)")


def find_program_effects(program: str, words: Sequence[str], document: str, *, on_windows: bool) -> ProgramEffects:
    """Return the files that a well-known program shows or writes.

    `document` is the here-document or here-string on its input.
    """
    if program in ("get-content", "gc") or (program == "cat" and on_windows):
        return ProgramEffects(shown=parse_cmdlet_paths(words), shows_stdin=True)
    if program in _VIEWERS:
        arguments = split_arguments(words, _VIEWERS[program])
        files = [word for word in arguments.operands if not word.startswith("+")]
        return (
            ProgramEffects()
            if arguments.has_option("--help", "--version")
            else _build_viewer_effects(files, program == "cat", arguments)
        )
    match program:
        case "type" if on_windows or any("\\" in word for word in words):
            return ProgramEffects(shown=parse_cmdlet_paths(words))
        case "sed" | "gsed":
            return _find_sed_effects(words)
        case "awk" | "gawk" | "mawk":
            return _find_awk_effects(words)
        case "jq":
            arguments = split_arguments(words, ("--indent",))
            return (
                _build_viewer_effects(arguments.operands[1:], False, arguments)
                if arguments.operands[:1] == ["."]
                else ProgramEffects()
            )
        case "tee":
            return ProgramEffects(written=split_arguments(words).operands, shows_stdin=True)
        case "touch":
            return ProgramEffects(written=split_arguments(words, ("-d", "-r", "-t", "--date", "--reference")).operands)
        case "cp" | "mv":
            return ProgramEffects(written=_find_copy_destinations(words))
        case "set-content" | "add-content" | "out-file":
            return ProgramEffects(written=parse_cmdlet_paths(words)[:1])
        case "apply_patch" | "applypatch":
            return ProgramEffects(
                written=[path.strip() for path in _PATCH_HEADER.findall("\n".join([*words, document]))]
            )
    return ProgramEffects(shows_stdin=program in _FILTERS)


def parse_cmdlet_paths(words: Sequence[str]) -> list[str]:
    named: list[str] = []
    positional: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word.lower() in _CMDLET_VALUED:
            next(remaining, None)
        elif word.lower() in _CMDLET_PATHS:
            named.append(next(remaining, ""))
        elif not word.startswith("-"):
            positional.append(word)
    return [path for word in named + positional for path in word.split(",") if path]


def _build_viewer_effects(operands: Sequence[str], copies: bool, arguments: ParsedArguments) -> ProgramEffects:
    return ProgramEffects(
        shown=[operand for operand in operands if operand != "-"],
        shows_stdin=not operands or "-" in operands,
        verbatim=copies and not arguments.options and "-" not in operands,
    )


def _find_sed_effects(words: Sequence[str]) -> ProgramEffects:
    # BSD's -i takes a suffix, usually an empty one; GNU's takes it attached.
    words = ["-i" if word.startswith("-i") else word for word in words if word and word != ".bak"]
    arguments = split_arguments(words, ("-e", "-f", "-l", "--expression", "--file"))
    has_script_option = arguments.has_option("-e", "-f", "--expression", "--file")
    files = arguments.operands if has_script_option else arguments.operands[1:]
    if arguments.has_option("-i", "--in-place"):
        return ProgramEffects(written=files)
    is_quiet = arguments.has_option("-n", "--quiet", "--silent")
    if is_quiet and not has_script_option and not _SED_PRINTS.search("".join(arguments.operands[:1])):
        return ProgramEffects()
    return _build_viewer_effects(files, False, arguments)


def _find_awk_effects(words: Sequence[str]) -> ProgramEffects:
    arguments = split_arguments(words, ("-F", "-v", "-f", "-i"), mixed=False)
    if arguments.has_option("-f") or not arguments.operands:
        return ProgramEffects()
    files = [operand for operand in arguments.operands[1:] if "=" not in operand]
    if arguments.get_option("-i") == "inplace":
        return ProgramEffects(written=files)
    prints_lines = _AWK_PRINTS.search(_AWK_SUMMARY.sub("", arguments.operands[0]))
    return _build_viewer_effects(files, False, arguments) if prints_lines else ProgramEffects()


def _find_copy_destinations(words: Sequence[str]) -> list[str]:
    arguments = split_arguments(words, ("-t", "-S", "--target-directory", "--suffix"))
    sources, folder = arguments.operands, arguments.get_option("-t", "--target-directory")
    if folder is None:
        if len(sources) < 2:
            return []
        *sources, folder = sources
        if len(sources) == 1 and not folder.endswith(("/", "\\", ".")):
            return [folder]
    return [f"{folder}/{source.rstrip('/').rpartition('/')[2]}" for source in sources]


DECLARATIONS = split_names("export declare typeset local readonly")
CD_COMMANDS = split_names("cd chdir pushd popd set-location sl push-location pop-location")
_SILENT = DECLARATIONS | split_names("true : set unset shopt umask sleep")
_INFALLIBLE = _SILENT | split_names("echo printf pwd date write-host write-output")
_PRINTS_ERROR_ON_FAILURE = split_names("cat head tail sed nl tee touch cp mv rm mkdir chmod ls wc")
_VISIBLE_TARGETS = split_names("1 2 /dev/stdout /dev/stderr /dev/tty")


class CommandStreams(Struct):
    """Where a command's redirections send its input and output."""

    input_file: str | None = None
    document: str = ""
    written: list[str] = []
    hides_output: bool = False
    hides_errors: bool = False
    appends: bool = False

    def redirect(self, descriptor: str, operator: str, target: str) -> None:
        if operator == "<":
            self.input_file = target if descriptor in ("", "0") else self.input_file
        elif operator.startswith("<<"):
            self.document = target
        elif operator != "<&":
            is_duplicate = operator == ">&" and target.isdigit()
            if is_duplicate:
                hidden = {"1": self.hides_output, "2": self.hides_errors}.get(target, True)
            else:
                hidden = target not in _VISIBLE_TARGETS or target.isdigit()
                self.written.append(target)
                self.appends = self.appends or operator.endswith(">>")
            takes_both = operator.startswith("&") or (operator == ">&" and not is_duplicate)
            if takes_both or descriptor in ("", "1"):
                self.hides_output = hidden
            if takes_both or descriptor == "2":
                self.hides_errors = hidden


def build_file_accesses(
    typed: Iterable[str], action: FileAction, scope: ShellScope, *, by_shell: bool = False
) -> list[FileAccess]:
    found = [FileAccess(scope.resolve(path), path, action, by_shell) for path in typed if _can_be_file(path)]
    return [access for access in found if not access.path.startswith("/dev/")]


def _can_be_file(path: str) -> bool:
    is_device = path.lower() == "nul"
    return 0 < len(path) <= MAX_PATH_CHARS and "\n" not in path and not is_device and not path.endswith(UNKNOWN_TEXT)


def build_program_step(launch: ProgramLaunch, streams: CommandStreams, scope: ShellScope) -> ShellStep:
    step = ShellStep(launch.program, launch.wrappers, get_launch_name(launch), launch=launch, cwd=scope.cwd)
    step.document, step.appends = streams.document, streams.appends
    if launch.script is not None:
        step.accesses = build_file_accesses([launch.script], "executed", scope)
        if launch.program in ("source", ".") and launch.script.endswith("/activate"):
            step.outlook, step.silent = StepOutlook.SURE, True
    elif launch.module is not None:
        if launch.module.startswith("scripts."):  # Any other module is more likely installed than a file here.
            step.accesses = build_file_accesses([launch.module.replace(".", "/") + ".py"], "executed", scope)
    elif launch.runs_stdin:
        step.accesses = build_file_accesses([streams.input_file or ""], "executed", scope, by_shell=True)
        step.runs_stdin = not (streams.input_file or streams.document)
    else:
        _describe_known_program(step, launch.arguments, streams, scope)
    return step


def _describe_known_program(
    step: ShellStep, arguments: Sequence[str], streams: CommandStreams, scope: ShellScope
) -> None:
    is_windows_type = step.program == "type" and (scope.cwd or "")[1:2] == ":" and "." in "".join(arguments)
    on_windows = scope.dialect != "posix" or is_windows_type
    effects = find_program_effects(step.program, arguments, streams.document, on_windows=on_windows)
    step.accesses = build_file_accesses(effects.shown, "read", scope) + build_file_accesses(
        effects.written, "written", scope
    )
    if effects.shows_stdin and streams.input_file:
        step.accesses += build_file_accesses([streams.input_file], "read", scope, by_shell=True)
    step.shows_stdin = effects.shows_stdin and not streams.input_file and not streams.document
    step.verbatim = effects.verbatim and len(effects.shown) <= 1
    step.silent = step.program in _SILENT
    if step.program in _INFALLIBLE:
        step.outlook = StepOutlook.SURE
    elif step.program in _PRINTS_ERROR_ON_FAILURE and not on_windows:
        step.outlook = StepOutlook.LIKELY
    elif step.program == "false":
        step.outlook = StepOutlook.FAILED
    elif step.program == "exit":
        step.exits_with = "".join(arguments[:1])
    if step.program == "set":
        _set_options(arguments, scope)


def find_printed_text(step: ShellStep) -> str | None:
    """Return what a step prints, where the command line itself holds that text."""
    words = list(step.launch.arguments) if step.launch else []
    if step.program == "tee" or (step.program == "cat" and not words):
        return step.document or None
    if step.program == "echo":
        options = words.pop(0) if words[:1] and words[0] in ("-e", "-n", "-ne", "-en") else ""
        text = " ".join(words)
        return (text.replace("\\n", "\n") if "e" in options else text) + "\n"
    if step.program == "printf" and words:
        layout = words[0].replace("\\n", "\n").replace("\\t", "\t")
        if layout.count("%") == 1 and "%s" in layout and len(layout) < 100:
            return "".join(layout.replace("%s", word) for word in words[1:])
        return None if words[1:] else layout
    return None


def _set_options(words: Sequence[str], scope: ShellScope) -> None:
    enables = True
    for word in words:
        is_flags = word.startswith(("-", "+"))
        enables = word.startswith("-") if is_flags else enables
        if word == "errexit" or (is_flags and "e" in word):
            scope.stops_on_error = enables
        elif word == "pipefail":
            scope.pipefail = enables


def build_cd_step(launch: ProgramLaunch, scope: ShellScope, unreachable: frozenset[str]) -> ShellStep:
    """Build the step for `cd` or a similar command, and change the scope's folder unless the target is known to be
    `unreachable`.
    """
    step = ShellStep(
        launch.program, outlook=StepOutlook.SURE, silent=launch.program == "cd" and "-" not in launch.arguments
    )
    if launch.program.startswith("pop"):
        if scope.pushed:
            scope.move(scope.pushed[-1])
            scope.pushed = scope.pushed[:-1]
    elif "-" in launch.arguments:
        scope.move(scope.previous_cwd)
    else:
        words = [word for word in launch.arguments if word.lower() != "/d" or len(launch.arguments) == 1]
        operands = (
            [word for word in words if word[:1] != "-"] if scope.dialect == "posix" else parse_cmdlet_paths(words)
        )
        typed = operands[0] if operands else "~"
        step.moves_to = FileAccess(scope.resolve(typed), typed, "read")
        if step.moves_to.path in unreachable:
            step.outlook = StepOutlook.FAILED
            return step
        if launch.program.startswith("push"):
            scope.pushed = (*scope.pushed[-MAX_NESTING:], scope.cwd)
        scope.move(step.moves_to.path)
    return step
