"""Finds the hooks and MCP servers whose program or script cannot start. Nothing is run to find out."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from heeded.addons.discovery import AgentScan, DiscoveredAddon
from heeded.agents.settings_files import as_dict, as_strings
from heeded.model.addon import DeliveryRule, SetupFault
from heeded.model.edits import MakeExecutable, SetupEdit, SetValue
from heeded.shell import CommandTooComplexError

_BUILT_INS = """
    . : [ [[ alias break builtin case cd command continue declare echo eval exec exit export false for if kill let local
    printf pwd read return set shift source test trap true type ulimit umask unset wait while
"""
_COMMON_PROGRAMS = """
    afplay bash biome black bun bunx cargo cmd deno docker dotnet eslint gh git go gofmt java jq make mise node
    notify-send npm npx osascript php pipx pnpm podman poetry powershell prettier pwsh py python python3 ruby ruff say
    terminal-notifier tsx uv uvx yarn zsh
"""
"""Programs that the agent may well find where heeded does not: through a version manager, or on a teammate's system."""
_BUILT_FOLDERS = frozenset(("node_modules", ".venv", "venv", "dist", "build", "target", "out", "vendor"))
_CHANGES_LOOKUP = re.compile(r"\bPATH=|(?:^|[;&|]\s*)(?:source|\.|eval) |\(\)\s*\{|\bfunction ")
_VARIABLE = re.compile(r"\$\{([\w/]+)(?::-([^{}]*))?\}|\$(\w+)")
_UNRESOLVED = re.compile(r"[$*?{}%`<>\\\0]")


class _CommandCheck(NamedTuple):
    scan: AgentScan
    found: DiscoveredAddon
    is_optional: bool = False
    """Whether the command goes on if its program fails."""

    def report(
        self, code: SetupFault, reason: str, fix: str, *repair: SetupEdit, is_guess: bool = False
    ) -> DeliveryRule:
        is_guess = is_guess or (self.is_optional and not repair)
        return DeliveryRule(reason, fix, code=code, keys=self.found.addon.keys, repair=repair, is_guess=is_guess)

    def get_variables(self) -> dict[str, str]:
        environment, layout = self.scan.environment, self.scan.layout
        own = layout.command_variables(environment, self.found.plugin_root) if layout else {}
        return {"HOME": str(environment.home), **own}


def check_hook_command(scan: AgentScan, found: DiscoveredAddon) -> Iterator[DeliveryRule]:
    """Yield the first reason why a hook's shell command cannot start."""
    command = found.fields.get("bash") or found.fields.get("command")
    if not isinstance(command, str) or found.addon.transport != "command" or found.fields.get("shell") == "powershell":
        return
    check = _CommandCheck(scan, found, "||" in command)
    if "args" in found.fields:
        yield from _check_words(check, [command, *as_strings(found.fields["args"])])
        return
    if _has_open_quote(command):
        yield check._replace(is_optional=False).report(
            "wrong_shape", "its command has a quote that is never closed", "close it"
        )
        return
    variables = check.get_variables()
    # An agent replaces such a name in the text, so quotes do not keep it out.
    command = re.sub(r"\$\{(\w+Path|/|\w*PLUGIN_ROOT)\}", lambda name: variables.get(name[1], name[0]), command)
    yield from _check_programs(check, command, variables, may_search=not _CHANGES_LOOKUP.search(command))


def _has_open_quote(command: str) -> bool:
    """Return whether a quote is left open. Either parser alone rejects some commands that a shell takes."""
    from heeded.shell.parser import parse_tree

    try:
        shlex.split(command, comments=True)
    except ValueError:
        with suppress(CommandTooComplexError):
            return parse_tree(command.encode(errors="replace")).has_error
    return False


def check_server_command(scan: AgentScan, found: DiscoveredAddon) -> Iterator[DeliveryRule]:
    """Yield the first reason why a local server cannot start. Agents start it without a shell."""
    words = as_strings(found.fields.get("command")) + as_strings(found.fields.get("args"))
    if found.addon.transport == "stdio" and words:
        yield from _check_words(_CommandCheck(scan, found), words)


def _check_words(check: _CommandCheck, written: Sequence[str]) -> Iterator[DeliveryRule]:
    fields, variables = check.found.fields, check.get_variables()
    unexpanded = _find_unexpanded_home(check, written)
    if unexpanded:
        yield check.report(
            "missing_program",
            f"no shell starts it, so {unexpanded} does not stand for the home",
            "write the whole path",
        )
        return
    words = [_expand_variables(word, variables) for word in written]
    if _UNRESOLVED.search(words[0]):
        return
    if " " in words[0].strip() and not os.path.exists(check.scan.environment.project / words[0]):
        with suppress(ValueError):
            program, *arguments = shlex.split(written[0])
            if "/" not in program or os.path.isfile(_expand_variables(program, variables)):
                yield _report_joined_words(check, program, [*arguments, *written[1:]])
                return
    has_own_path = "PATH" in as_dict(fields.get("env")) | as_dict(fields.get("environment"))
    yield from _check_programs(check, words, {}, may_search=not has_own_path)


def _find_unexpanded_home(check: _CommandCheck, words: Sequence[str]) -> str | None:
    """Return how the program or its script spells the home, if the agent leaves that as it is."""
    from heeded.shell.launchers import identify_launch

    with suppress(CommandTooComplexError):
        launch, replaced = identify_launch(words), check.scan.layout.home_spellings if check.scan.layout else ()
        # A wrapper, such as uv, may replace it by itself.
        starts = (path.partition("/")[0] for path in (words[0], launch.script or "")[: 1 if launch.wrappers else 2])
        return next((each for each in starts if each in ("~", "$HOME", "${HOME}") and each not in replaced), None)
    return None


def _report_joined_words(check: _CommandCheck, program: str, arguments: list[str]) -> DeliveryRule:
    file, keys = Path(check.found.addon.path), check.found.addon.keys
    repair = SetValue(file, (*keys, "command"), program), SetValue(file, (*keys, "args"), arguments)
    reason = f"its command holds arguments, and all of it is taken as the name of the program {program}"
    is_text = isinstance(check.found.fields.get("command"), str)
    return check.report("missing_program", reason, "list the arguments apart", *(repair if is_text else ()))


def _expand_variables(word: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: variables.get(found[1] or found[3], found[0]), word)


def _check_programs(
    check: _CommandCheck, command: str | list[str], variables: Mapping[str, str], *, may_search: bool
) -> Iterator[DeliveryRule]:
    from heeded.shell.launchers import SCRIPT_NAME
    from heeded.shell.plans import iter_certain_steps, plan_command

    try:
        plan, steps = plan_command(command, _find_working_folder(check), variables, (), frozenset())
        certain = list(iter_certain_steps(plan, set(), True))
    except (CommandTooComplexError, RecursionError):
        return
    written = {access.path for step in steps for access in step.accesses if access.action == "written"}
    notes = []
    for step, launch in ((step, step.launch) for step in certain if step.launch):
        program = launch.wrappers[0] if launch.wrappers else launch.program
        typed = command[0] if isinstance(command, list) else _find_typed_word(command, program)
        rules = [_check_path_search(check, typed)] if may_search and typed and "/" not in typed else []
        scripts = [use.path for use in step.accesses if use.action == "executed" and use.path not in written]
        for script in () if launch.module else scripts:
            is_direct = not launch.wrappers and os.path.basename(script).lower() == launch.program
            if (is_direct or SCRIPT_NAME.search(script)) and script.startswith("/") and not _UNRESOLVED.search(script):
                rules.append(_check_file(check, Path(script), str(command), is_direct))
        for rule in filter(None, rules):
            if not rule.is_guess:
                yield rule
                return
            notes.append(rule)
    yield from notes[:1]


def _find_typed_word(command: str, program: str) -> str | None:
    """Return a program as the command line spells it, with any folder."""
    found = re.search(rf"[^\s;&|()]*?(?<![\w.-]){re.escape(program)}(?![\w/-])[\w.]*", command, re.IGNORECASE)
    return found[0].strip("\"'") if found and program else None


def _find_working_folder(check: _CommandCheck) -> str | None:
    project, folder = check.scan.environment.project, check.found.fields.get("cwd")
    if not isinstance(folder, str):
        return str(project)
    folder = _expand_variables(folder, check.get_variables())
    if _UNRESOLVED.search(folder) or folder.startswith("~"):
        return None
    return os.path.normpath((check.found.plugin_root or project) / folder)


def _check_path_search(check: _CommandCheck, program: str) -> DeliveryRule | None:
    search = check.scan.environment.variables.get("PATH")
    if not search or not re.fullmatch(r"[\w.+-]+", program) or program in _BUILT_INS.split():
        return None
    if shutil.which(program, path=search):
        return None
    is_common = program.removesuffix(".exe") in _COMMON_PROGRAMS.split()
    reason, fix = f"its program {program} is not on PATH", f"install {program}, or write its whole path"
    return check.report("missing_program", reason, fix, is_guess=is_common or check.scan.is_published)


def _check_file(check: _CommandCheck, script: Path, command: str, is_direct: bool) -> DeliveryRule | None:
    if not os.path.exists(script):
        return _explain_missing_file(check, script, command)
    if not is_direct or not os.path.isfile(script):
        return None
    if not script.stat().st_mode & 0o111:
        reason, fix = f"{script} lacks the execute bit", f"run chmod +x {shlex.quote(str(script))}"
        return check.report("not_executable", reason, fix, MakeExecutable(script))
    with suppress(OSError), script.open("rb") as file:
        first = file.readline(256)
        interpreter = os.fsdecode(next(iter(first[2:].split()), b""))
        if first.startswith(b"#!") and first.endswith(b"\r\n"):
            reason = f"{script} has Windows line ends, so the interpreter on its first line is not found"
            return check.report("missing_program", reason, "save it with LF line ends")
        if first.startswith(b"#!") and "\0" not in interpreter and interpreter and not os.path.exists(interpreter):
            reason = f"the first line of {script} names {interpreter}, which does not exist"
            return check.report("missing_program", reason, "correct that line", is_guess=check.scan.is_published)
    return None


def _explain_missing_file(check: _CommandCheck, script: Path, command: str) -> DeliveryRule | None:
    project, plugin = check.scan.environment.project, check.found.plugin_root
    top = check.scan.environment.list_repository_folders()[-1]
    relative = script.relative_to(project) if script.is_relative_to(project) else None
    if relative and os.path.exists(top / relative):  # Some agents start it at the top of the repository.
        return None
    if plugin and relative and not script.is_relative_to(plugin) and os.path.exists(plugin / relative):
        reason = f"it runs {relative} from the user's project, and that file is in the plugin"
        fix = "start the path with the variable for the plugin's folder"
        return check.report("missing_program", reason, fix, is_guess=check.scan.agent.name != "claude-code")
    if check.scan.is_published and not (plugin and script.is_relative_to(plugin)):
        return None  # It is a file of whoever installs the plugin.
    for name, folder in check.get_variables().items():
        if name in command and " " in folder and folder.partition(" ")[0] == str(script):
            return _report_split_path(check, name, folder)
    home = check.scan.environment.home
    if not relative and script.is_relative_to(home) and os.path.isfile(copy := project / script.relative_to(home)):
        return check.report(
            "missing_program", f"it runs {script}, which does not exist", f"copy {copy} there, or run that"
        )
    is_unbuilt = not _BUILT_FOLDERS.isdisjoint(script.parts)
    fix = "build or install it, or correct the path" if is_unbuilt else "correct the path, or remove the entry"
    return check.report(
        "missing_program",
        f"it runs {script}, which does not exist",
        fix,
        is_guess=is_unbuilt and check.scan.is_published,
    )


def _report_split_path(check: _CommandCheck, name: str, folder: str) -> DeliveryRule:
    addon, written = check.found.addon, check.found.fields.get("command")
    is_plain = isinstance(written, str) and not {'"', "'"} & set(written)
    quoted = re.sub(rf"\$\{{{name}\}}|\${name}\b", r'"\g<0>"', str(written))
    repair = [SetValue(Path(addon.path), (*addon.keys, "command"), quoted)] if is_plain else []
    return check.report(
        "missing_program", f"the shell splits {folder} at its space", f"put ${name} in double quotes", *repair
    )
