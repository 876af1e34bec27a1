"""Splits a command's arguments, and finds the program or script that it really starts behind any wrappers and
interpreters.
"""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct

from heeded.shell import MAX_NESTING, CommandTooComplexError
from heeded.shell.syntax import ShellDialect
from heeded.util.text import split_names


class ParsedArguments(NamedTuple):
    options: dict[str, str]
    operands: list[str]

    def has_option(self, *names: str) -> bool:
        return any(name in self.options for name in names)

    def get_option(self, *names: str) -> str | None:
        return next((self.options[name] for name in names if name in self.options), None)


def split_arguments(words: Sequence[str], valued: Collection[str] = (), *, mixed: bool = True) -> ParsedArguments:
    """Split arguments into options and operands, as getopt does.

    `valued` options take a value. Unless `mixed` is set, the first operand ends the options.
    """
    options: dict[str, str] = {}
    operands: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            break
        if word == "-" or not word.startswith("-"):
            operands.append(word)
            if not mixed:
                break
        elif word.startswith("--"):
            name, equals, value = word.partition("=")
            options[name] = next(remaining, "") if name in valued and not equals else value
        else:
            for end, letter in enumerate(word[1:], 2):
                if f"-{letter}" in valued:
                    options[f"-{letter}"] = word[end:] or next(remaining, "")
                    break
                options[f"-{letter}"] = ""
    return ParsedArguments(options, [*operands, *remaining])


class ProgramLaunch(Struct):
    """What a command starts, once its wrappers and interpreter are recognised."""

    program: str = ""
    arguments: Sequence[str] = ()
    wrappers: list[str] = []
    variables: dict[str, str] = {}
    folder: str | None = None
    """The folder that a wrapper changes to before it starts the program."""
    script: str | None = None
    module: str | None = None
    inline: str | None = None
    """A command line for a nested shell of this `dialect`."""
    dialect: ShellDialect = "posix"
    shell_options: frozenset[str] = frozenset()
    runs_stdin: bool = False
    last_sure_name: str | None = None
    """The last name that is certain.

    It is set when an unknown option comes before an operand, which could then be that option's value.
    """


class _WrapperSyntax(NamedTuple):
    valued: frozenset[str] = frozenset()
    own_operands: int = 0
    inert: frozenset[str] = frozenset()
    """Options with which it starts nothing."""
    moves: tuple[str, ...] = ()


class _InterpreterSyntax(NamedTuple):
    valued: frozenset[str]
    inert: frozenset[str]
    """Options with which it runs no file."""
    switches: frozenset[str] = frozenset()
    """Options that take no value."""


_UV = _WrapperSyntax(
    split_names(
        "--with -w --with-requirements --with-editable --python -p --project --directory --package --extra --group "
        "--env-file --from --index --index-url --extra-index-url --default-index --cache-dir --config-file --only-group"
    ),
    moves=("--directory",),
)
_NPX = _WrapperSyntax(split_names("-p --package --prefix -w --workspace"), inert=split_names("-c --call"))
_CONDA = _WrapperSyntax(split_names("-n --name -p --prefix --cwd"), moves=("--cwd",))
_WRAPPERS = {
    "env": _WrapperSyntax(split_names("-u --unset -C --chdir"), moves=("-C", "--chdir")),
    "sudo": _WrapperSyntax(
        split_names("-u -g -h -p -C -D -R -T -U --user --group --chdir"), 0, split_names("-l -e"), ("-D", "--chdir")
    ),
    "time": _WrapperSyntax(split_names("-f -o --format --output")),
    "nice": _WrapperSyntax(split_names("-n --adjustment")),
    "command": _WrapperSyntax(inert=split_names("-v -V")),
    "exec": _WrapperSyntax(split_names("-a")),
    "stdbuf": _WrapperSyntax(split_names("-i -o -e")),
    "xvfb-run": _WrapperSyntax(split_names("-n -s -e -f -p -w --server-num --server-args --error-file --auth-file")),
    "pipx run": _WrapperSyntax(split_names("--spec --python --pip-args --index-url")),
    **dict.fromkeys(
        ["timeout", "gtimeout"], _WrapperSyntax(split_names("-s -k --signal --kill-after"), own_operands=1)
    ),
    **dict.fromkeys(["nohup", "setsid", "builtin", "caffeinate", "call", "bundle exec"], _WrapperSyntax()),
    **dict.fromkeys(["poetry run", "pipenv run", "pdm run", "hatch run", "pixi run"], _WrapperSyntax()),
    **dict.fromkeys(["uv run", "uvx"], _UV),
    **dict.fromkeys(["npx", "bunx", "bun x", "npm exec", "pnpm exec", "pnpm dlx", "yarn exec", "yarn dlx"], _NPX),
    **dict.fromkeys(["conda run", "mamba run", "micromamba run"], _CONDA),
}
_NODE = _InterpreterSyntax(
    split_names(
        "-r --require --import --loader --experimental-loader --env-file -C --conditions --tsconfig -P --project"
    ),
    split_names("-e --eval -p --print -c --check -v --version -h --help --run"),
)
_INTERPRETERS = {
    "python": _InterpreterSyntax(
        split_names("-W -X"), split_names("-c -V --version -h --help"), split_names("-b -B -E -I -O -P -q -s -S")
    ),
    "ruby": _InterpreterSyntax(split_names("-I -r -E -C"), split_names("-e -c --version")),
    "perl": _InterpreterSyntax(split_names("-I -M -m"), split_names("-e -E -c -v")),
    "php": _InterpreterSyntax(split_names("-d -c"), split_names("-r -l -v")),
    "rscript": _InterpreterSyntax(split_names(""), split_names("-e --version")),
    "deno": _InterpreterSyntax(
        split_names("-c --config --import-map --lock --cert --location --seed"), split_names("-V --version")
    ),
    "bun": _InterpreterSyntax(
        split_names("-r --preload --env-file --cwd"), split_names("-e --eval -p --print -v --version")
    ),
    **dict.fromkeys(["node", "nodejs", "tsx", "ts-node"], _NODE),
    **dict.fromkeys(["lua", "luajit"], _InterpreterSyntax(split_names("-l"), split_names("-e -v"))),
    "osascript": _InterpreterSyntax(split_names("-l -s"), split_names("-e")),
    "julia": _InterpreterSyntax(split_names("-t -p --threads"), split_names("-e -E --eval -v --version")),
    "fish": _InterpreterSyntax(split_names(""), split_names("-c --command -n --no-execute -v --version")),
}
_SOURCE_RUNNERS = {"go": ".go", "java": ".java", "swift": ".swift", "dotnet": ".cs", "dart": ".dart"}
"""Toolchains that run a source file, given as their first operand or after `run`."""
POSIX_SHELLS = split_names("bash sh zsh dash ksh ash")
_XARGS_VALUED = split_names("-I -n -P -L -d -s -E -a --max-args --max-procs --delimiter --arg-file")
_SHELL_VALUED = split_names("-o -O --rcfile --init-file")
_KNOWN_SWITCHES = split_names(
    "-c -e -i -l -m -q -u -x -y -A -B -E -I --yes --quiet --silent --no-install --script --frozen --locked --no-sync "
    "--no-project --offline --no-warnings --experimental-strip-types --allow-all --bun --login --norc --noprofile"
)
_POWERSHELL_VALUED = split_names(
    "-executionpolicy -ep -ex -windowstyle -outputformat -inputformat -workingdirectory -wd"
)
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*w?|py")
SCRIPT_NAME = re.compile(r"\.(?:py|[cm]?[jt]sx?|sh|bash|rb|pl|ps1|bat|cmd)\Z", re.IGNORECASE)
_SYSTEM_FOLDER = re.compile(r"(?:/usr(?:/local)?|/opt/homebrew|/nix/store/[^/]+)?/s?bin|.*/system32", re.IGNORECASE)


def normalize_program_name(word: str) -> str:
    return word.replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")


def identify_launch(argv: Sequence[str]) -> ProgramLaunch:
    """Work out what a list of arguments starts."""
    launch = ProgramLaunch()
    argv = _strip_wrappers(argv, launch)
    if not argv:
        return launch
    launch.program, launch.arguments = normalize_program_name(argv[0]), argv[1:]
    folder, separator, _ = argv[0].replace("\\", "/").rpartition("/")
    is_own_file = separator and not _SYSTEM_FOLDER.fullmatch(folder)
    if launch.program in POSIX_SHELLS:
        _parse_posix_shell_arguments(launch)
    elif launch.program in ("powershell", "pwsh"):
        _parse_powershell_arguments(launch)
    elif launch.program == "cmd":
        start = next((index for index, word in enumerate(argv) if word.lower() in ("/c", "/k")), len(argv))
        launch.inline, launch.dialect = _join_cmd_words(argv[start + 1 :]), "cmd"
    elif _PYTHON.fullmatch(launch.program):
        _parse_interpreter_arguments(launch, _INTERPRETERS["python"], is_python=True)
    elif launch.program in _INTERPRETERS:
        _parse_interpreter_arguments(launch, _INTERPRETERS[launch.program], is_python=False)
    elif launch.program in _SOURCE_RUNNERS:
        operands = [word for word in launch.arguments if not word.startswith("-")]
        source = "".join(operands[1:2] if operands[:1] == ["run"] else operands[:1])
        launch.script = source if source.endswith(_SOURCE_RUNNERS[launch.program]) else None
    elif launch.program in ("awk", "gawk", "mawk"):
        launch.script = split_arguments(launch.arguments, ("-F", "-v", "-f", "-i"), mixed=False).get_option("-f")
    elif argv[0] in ("source", ".") and launch.arguments:
        launch.script = argv[1]
    elif is_own_file or (launch.wrappers[-1:] in (["uv"], ["pipx"], ["call"]) and SCRIPT_NAME.search(argv[0])):
        launch.script = argv[0]
    elif argv[0].startswith("$") and launch.arguments and SCRIPT_NAME.search(argv[1]):
        launch.script = argv[1]  # "$PYTHON" x.py
    return launch


def find_xargs_launch(launch: ProgramLaunch) -> ProgramLaunch | None:
    """Return what `xargs` starts, or None for any other program."""
    words = split_arguments(launch.arguments, _XARGS_VALUED, mixed=False).operands if launch.program == "xargs" else []
    try:
        return identify_launch(words) if words else None
    except CommandTooComplexError:
        return None


def find_repeated_command(launch: ProgramLaunch) -> Sequence[str]:
    """Return the command that `xargs` or `find -exec` starts for each item, if it runs one fixed script."""
    words = launch.arguments
    placeholder = "{}"
    if launch.program == "xargs":
        arguments = split_arguments(words, _XARGS_VALUED, mixed=False)
        words, placeholder = arguments.operands, arguments.get_option("-I") or placeholder
    elif launch.program == "find" and "-exec" in words:
        words = list(takewhile(lambda word: word not in (";", "+"), words[words.index("-exec") + 1 :]))
    else:
        return ()
    script = identify_launch(words).script
    return words if script and placeholder not in script else ()


def get_launch_name(launch: ProgramLaunch) -> str:
    """Return the name of what is started, without revealing an argument."""
    if launch.last_sure_name:
        return launch.last_sure_name
    if launch.script:
        return launch.script.replace("\\", "/").rpartition("/")[2]
    return launch.module or launch.program.partition("@")[0] or "".join(launch.wrappers[-1:])


def _strip_wrappers(argv: Sequence[str], launch: ProgramLaunch) -> Sequence[str]:
    while argv:
        name = normalize_program_name(argv[0])
        argv = _normalize_wrapper_call(name, argv)
        pair = _WRAPPERS.get(f"{name} {argv[1]}") if len(argv) > 1 else None
        wrapper = pair or _WRAPPERS.get(name)
        if wrapper is None:
            break
        if len(launch.wrappers) >= MAX_NESTING:
            raise CommandTooComplexError
        launch.wrappers.append(name)
        arguments = split_arguments(argv[2 if pair else 1 :], wrapper.valued, mixed=False)
        if arguments.has_option(*wrapper.inert):
            return ()
        launch.folder = arguments.get_option(*wrapper.moves) or launch.folder
        _note_unknown_option(launch, name, arguments, wrapper.valued)
        start = wrapper.own_operands
        for operand in arguments.operands[start:]:
            variable, equals, value = operand.partition("=")
            if not (equals and variable.isidentifier()):
                break
            launch.variables[variable] = value
            start += 1
        argv = arguments.operands[start:]
        if name == "uv" and arguments.has_option("-m", "--module"):
            argv = ["python", "-m", *argv]
    return argv


def _normalize_wrapper_call(name: str, argv: Sequence[str]) -> Sequence[str]:
    """Rewrite a wrapper's arguments in their usual form: `uv` also takes options before `run`, and `yarn` and `pnpm`
    let `exec` be left out.
    """
    if name == "uv":
        rest = split_arguments(argv[1:], _UV.valued, mixed=False).operands
        if rest[:1] == ["run"]:
            return [argv[0], "run", *argv[1 : len(argv) - len(rest)], *rest[1:]]
    elif name in ("yarn", "pnpm") and "".join(argv[1:2]) in _INTERPRETERS:
        return [argv[0], "exec", *argv[1:]]
    return argv


def _note_unknown_option(launch: ProgramLaunch, name: str, arguments: ParsedArguments, valued: frozenset[str]) -> None:
    last = next(reversed(arguments.options), None)
    if last is not None and not arguments.options[last] and last not in valued | _KNOWN_SWITCHES:
        launch.last_sure_name = launch.last_sure_name or name


def _parse_interpreter_arguments(launch: ProgramLaunch, interpreter: _InterpreterSyntax, *, is_python: bool) -> None:
    words = launch.arguments
    needs_file_name = launch.program in ("deno", "bun")  # Their other operands are subcommands and tasks.
    if needs_file_name and "run" in words[:3]:
        words = words[words.index("run") + 1 :]
    arguments = split_arguments(words, interpreter.valued, mixed=False)
    operand = arguments.operands[0] if arguments.operands else "-"
    if arguments.has_option(*interpreter.inert):
        return
    _note_unknown_option(launch, launch.program, arguments, interpreter.valued | interpreter.switches)
    if operand == "-":
        launch.runs_stdin = True
    elif is_python and arguments.has_option("-m"):
        launch.module = operand
    elif not needs_file_name or SCRIPT_NAME.search(operand):
        launch.script = operand


def _parse_posix_shell_arguments(launch: ProgramLaunch) -> None:
    arguments = split_arguments(launch.arguments, _SHELL_VALUED, mixed=False)
    if arguments.has_option("-n", "--version", "--help"):
        return
    _note_unknown_option(launch, launch.program, arguments, _SHELL_VALUED)
    launch.shell_options = frozenset([*arguments.options, *arguments.options.values()])
    if arguments.has_option("-c"):
        launch.inline, launch.arguments = "".join(arguments.operands[:1]), arguments.operands[2:]
    elif arguments.has_option("-s") or arguments.operands[:1] in ([], ["-"]):
        launch.runs_stdin, launch.arguments = True, arguments.operands
    else:
        launch.script = arguments.operands[0]


def _parse_powershell_arguments(launch: ProgramLaunch) -> None:
    launch.dialect = "powershell"
    remaining = iter(launch.arguments)
    for word in remaining:
        option = word.lower()
        if option in _POWERSHELL_VALUED:
            next(remaining, None)
        elif option in ("-file", "-f"):
            launch.script = next(remaining, None)
            return
        elif option in ("-e", "-ec", "-enc", "-encodedcommand"):
            return
        elif option.endswith(".ps1") and " " not in option:
            launch.script = word
            return
        elif option in ("-command", "-c"):
            launch.inline = " ".join(remaining)
        elif not option.startswith("-"):
            launch.inline = " ".join([word, *remaining])


def _join_cmd_words(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else " ".join(f'"{word}"' if " " in word else word for word in words)
