"""Says which commands a project's scripts, tasks and git hooks run."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

from heeded.rules import task_files
from heeded.rules.commands import NODE_MANAGERS
from heeded.rules.project import ProjectFiles
from heeded.rules.task_files import TaskTable, as_table, list_strings
from heeded.shell.launchers import POSIX_SHELLS, ProgramLaunch, split_arguments
from heeded.util.text import split_names

MAX_MANIFEST_CHARS = 200_000
MAX_SCRIPT_CHARS = 20_000
MAX_COMMANDS = 200
MAX_INCLUDES = 20

_MANIFESTS = {
    "package": ("package.json",),
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml", "taskfile.yml", "taskfile.yaml", "Taskfile.dist.yml"),
    "poe": ("pyproject.toml",),
    "composer": ("composer.json",),
    "deno": ("deno.json",),
}
_FOLDER_OPTIONS = {
    "npm": ("--prefix", "-C"),
    "pnpm": ("--dir", "-C"),
    "yarn": ("--cwd",),
    "bun": ("--cwd",),
    "make": ("-C", "--directory"),
    "just": ("-d", "--working-directory"),
    "task": ("-d", "--dir"),
    "poe": ("-C", "--directory", "--root"),
    "composer": ("-d", "--working-dir"),
    "deno": ("--cwd",),
}
_FILE_OPTIONS = ("-f", "--file", "--makefile", "--justfile", "-t", "--taskfile")
_LISTING_OPTIONS = ("-n", "--dry-run", "--dry", "--just-print", "--list", "--summary", "--show", "--help", "--version")
_NPM_SHORTHANDS = {"t": "test", "tst": "test", **{name: name for name in ("test", "start", "stop", "restart")}}
_MANAGER_COMMANDS = split_names(
    "add audit bin cache ci config create dedupe deploy dlx exec help i import info init install link list ls outdated "
    "pack patch pm prune publish rebuild remove rm run store uninstall unlink up update upgrade version why "
    "workspaces x"
)
_PRE_COMMIT_FILES = (".pre-commit-config.yaml", ".pre-commit-config.yml", "prek.toml")
_LEFTHOOK_FILES = ("lefthook.yml", "lefthook.yaml", ".lefthook.yml", "lefthook.toml", "lefthook.json")
_LINT_STAGED_FILES = (".lintstagedrc", ".lintstagedrc.json", ".lintstagedrc.yaml", ".lintstagedrc.yml")
_LINT_STAGED_SCRIPTS = [
    f"{name}.{end}" for name in ("lint-staged.config", ".lintstagedrc") for end in ("js", "mjs", "cjs")
]
_SHELL_SCRIPT = re.compile(r"#!.{0,80}\b(?:ba|z|da|k)?sh\b")
_QUOTED_COMMAND = re.compile(r"""(["'`])([a-z][^"'`\n]*)\1(?!\s*:)""")
_HOOK_MANAGER = re.compile(r"pre[-_]commit\.com|\bhook-impl\b|lefthook|husky\.sh|/h\"")


class _TaskCall(NamedTuple):
    """The tasks that a command names. `folder` is None if it is unknown whose tasks they are."""

    kind: str
    folder: str | None
    names: Sequence[str]
    arguments: Sequence[str] = ()
    file: str | None = None
    may_be_program: bool = False
    """Whether the runner also takes a program's name there, as in `yarn eslint`."""


class ProjectTasks:
    """Reads each of a project's files once. Folders are relative to its top, which is ""."""

    def __init__(self, files: ProjectFiles) -> None:
        self._files = files
        self._read: Callable[[str], str | None] = cache(self._read_file)
        self._load: Callable[[str], dict[str, Any] | None] = cache(self._load_data)
        self._find_table = cache(self._search_for_table)

    def expand(self, launch: ProgramLaunch, folder: str) -> list[str] | None:
        """Return the command lines that a runner starts, or None if it is no runner or they are unknown.

        One level is expanded: a prerequisite comes back as `make NAME`, and tasks can call each other in a circle.
        A line that runs in another folder begins with `cd`.
        """
        start = _join(folder, launch.folder)
        call = self._parse_call(launch, start)
        found = (self._expand_tasks(call) if call else None) or self._expand_tool(launch, start)
        if found is None:
            return None
        place, lines = found
        move = "" if place == _join(folder) else f"cd {shlex.quote(posixpath.relpath(f'/{place}', f'/{folder}'))} && "
        return [move + line for line in lines if line.strip() and not line.startswith("#")][:MAX_COMMANDS]

    def has_task(self, launch: ProgramLaunch, folder: str) -> bool | None:
        """Return whether the task that a command names exists. False means that its manifest surely lacks it."""
        call = self._parse_call(launch, _join(folder, launch.folder))
        found = self._find_table(call.kind, call.folder, call.file) if call else None
        if call is None or found is None or not call.names:
            return None
        place, table = found
        missing = [name for name in call.names if name not in table.tasks]
        if not missing:
            return True
        is_placeholder = any(not re.fullmatch(r"[\w:.-]+", name) or name.isupper() for name in missing)
        if call.may_be_program or is_placeholder or not table.is_complete:
            return None
        patterns = [name.replace("%", "*") for name in table.tasks if "%" in name]
        for name in missing if call.kind == "make" else ():  # A pattern or a built-in rule may make it.
            if "." in name or self._files.exists(_join(place, name)) or any(fnmatchcase(name, p) for p in patterns):
                return None
        return False

    def list_git_hook_commands(self, hook: str) -> list[str]:
        """Return the command lines that a git hook, such as `pre-commit`, is set up to run at the project's top."""
        package = self._load("package.json") or {}
        scripts = [self._read(f"{folder}/{hook}") for folder in (".husky", ".githooks", ".hooks", ".vite-hooks")]
        installed = self._files.read_git_hook(hook)
        scripts.append(None if _HOOK_MANAGER.search((installed or "")[:MAX_SCRIPT_CHARS]) else installed)
        small = [text for text in scripts if text and len(text) <= MAX_SCRIPT_CHARS]
        lines = [_drop_first_comments(text) for text in small if _SHELL_SCRIPT.match(text) or text[:2] != "#!"]
        tables = [package.get("simple-git-hooks"), as_table(package.get("husky")).get("hooks"), package.get("gitHooks")]
        for table in [*tables, self._load(".simple-git-hooks.json")]:
            lines += list_strings(as_table(table).get(hook))
        lines += task_files.list_lefthook_commands((self._load_first(_LEFTHOOK_FILES) or {}).get(hook))
        hooks = task_files.list_pre_commit_commands(self._load_first(_PRE_COMMIT_FILES) or {}, hook)
        runner = "pre-commit run" if hook == "pre-commit" else f"pre-commit run --hook-stage {hook}"
        return list(dict.fromkeys([*lines, *([runner] if hooks else []), *hooks]))[:MAX_COMMANDS]

    def _read_file(self, path: str) -> str | None:
        text = None if path.startswith(("/", "../")) else self._files.read_text(path)
        return text.removeprefix("\ufeff") if text is not None and len(text) <= MAX_MANIFEST_CHARS else None

    def _load_data(self, path: str) -> dict[str, Any] | None:
        text = self._read(path)
        return None if text is None else task_files.parse_data(path, text)

    def _load_first(self, paths: Sequence[str]) -> dict[str, Any] | None:
        return next(filter(None, map(self._load, paths)), None)

    def _parse_call(self, launch: ProgramLaunch, folder: str) -> _TaskCall | None:
        program = {"gmake": "make", "go-task": "task"}.get(launch.program, launch.program)
        if program in NODE_MANAGERS:
            return None if launch.script else self._parse_script_call(launch, folder)
        if program not in _FOLDER_OPTIONS:
            return None
        moves = _FOLDER_OPTIONS[program]
        takes_several = program in ("make", "task")
        own = list(takewhile(lambda word: word != "--", launch.arguments))
        arguments = split_arguments(own, moves + _FILE_OPTIONS, mixed=takes_several)
        words = [word for word in arguments.operands if not takes_several or not ("=" in word or word.isdigit())]
        if arguments.has_option(*_LISTING_OPTIONS) or (program == "deno" and words[:1] != ["task"]):
            return None
        is_named = program in ("composer", "deno") and words[:1] in (["run"], ["run-script"], ["task"])
        words = words[is_named:]
        return _TaskCall(
            program,
            _join(folder, arguments.get_option(*moves)),
            words if takes_several else words[:1],
            words[1:] if program in ("poe", "composer", "deno") else (),
            arguments.get_option(*_FILE_OPTIONS),
            program == "composer" and not is_named,
        )

    def _parse_script_call(self, launch: ProgramLaunch, folder: str) -> _TaskCall | None:
        manager, moves = launch.program, _FOLDER_OPTIONS[launch.program]
        selectors = ("-w", "--workspace") if manager == "npm" else ("--filter", "-F")
        arguments = split_arguments(launch.arguments, moves + selectors, mixed=manager == "npm")
        words, member = arguments.operands, arguments.get_option(*selectors)
        if manager == "yarn" and words[:1] == ["workspace"]:
            member, words = "".join(words[1:2]), words[2:]
        is_named = words[:1] in (["run"], ["run-script"])
        if is_named:
            rest = split_arguments(words[1:], moves + selectors, mixed=False)
            arguments.options.update(rest.options)
            words, member = rest.operands, member or rest.get_option(*selectors)
        elif words and manager in ("npm", "pnpm") and words[0] in _NPM_SHORTHANDS:
            words, is_named = [_NPM_SHORTHANDS[words[0]], *words[1:]], words[0] != "start"
        elif not words or manager == "npm" or words[0] in _MANAGER_COMMANDS:
            return None
        if not words or (manager == "bun" and not is_named and words[0] in ("test", "build")):
            return None
        place: str | None = _join(folder, arguments.get_option(*moves))
        if arguments.has_option("-r", "--recursive", "--workspaces", "--ws"):
            place = None
        elif member:
            place = self._find_member(member)
        elif manager == "pnpm" and arguments.has_option("-w", "--workspace-root"):
            place = ""
        may_be_program = not is_named or manager in ("yarn", "bun") or arguments.has_option("--if-present")
        may_be_program &= ":" not in words[0]
        return _TaskCall("package", place, words[:1], [w for w in words[1:] if w != "--"], None, may_be_program)

    def _find_member(self, name: str) -> str | None:
        """Return the folder of a workspace's package. Folders cannot be listed, so the likely ones are tried."""
        declared = (self._load("package.json") or {}).get("workspaces")
        patterns = list_strings(as_table(declared).get("packages", declared))
        patterns += list_strings((self._load("pnpm-workspace.yaml") or {}).get("packages"))
        name = name.strip(".^") if not name.startswith("./") else name
        likely = [pattern.replace("**", "*").replace("*", name.rpartition("/")[2]) for pattern in patterns]
        for folder in map(_join, [name, *likely]):
            package = self._load(_join(folder, "package.json"))
            if package and (folder == _join(name) or name in (package.get("name"), posixpath.basename(folder))):
                return folder
        return None

    def _search_for_table(self, kind: str, folder: str | None, file: str | None) -> tuple[str, TaskTable] | None:
        if folder is None:
            return None
        for place in [folder] if file or kind in ("make", "composer") else _iter_folders_upward(folder):
            for path in (_join(place, name) for name in ([file] if file else _MANIFESTS[kind])):
                text = self._read(path)
                if text is not None:
                    table = self._parse_table(kind, path, text)
                    return table and (place, table)
        return None

    def _parse_table(self, kind: str, path: str, text: str) -> TaskTable | None:
        if kind == "make":
            names = task_files.list_make_includes(text)[:MAX_INCLUDES]
            included = [self._read(_join(posixpath.dirname(path), name)) or "" for name in names]
            return task_files.parse_makefile("\n".join([text, *included]))
        if kind == "just":
            return task_files.parse_justfile(text)
        data = self._load(path)
        if data is None:
            return None
        if kind == "poe":
            settings = as_table(as_table(data.get("tool")).get("poe"))
            return task_files.parse_poe_tasks(settings) if settings else None
        if kind in ("task", "composer"):
            return (task_files.parse_taskfile if kind == "task" else task_files.parse_composer_scripts)(data)
        scripts = as_table(data.get("tasks" if kind == "deno" else "scripts"))
        tasks = {name: list_strings(as_table(each).get("command", each)) for name, each in scripts.items()}
        return TaskTable(tasks, is_complete=kind != "deno")

    def _expand_tasks(self, call: _TaskCall) -> tuple[str, list[str]] | None:
        found = self._find_table(call.kind, call.folder, call.file)
        if found is None:
            return None
        place, table = found
        lines = []
        for name in call.names or [table.default or ""]:
            if name not in table.tasks:
                return None
            own = list(table.tasks[name])
            if own and call.arguments:
                own[-1] += f" {shlex.join(call.arguments)}"
            if call.kind == "package":
                own = [*table.tasks.get(f"pre{name}", ()), *own, *table.tasks.get(f"post{name}", ())]
            lines += own
        return place, lines

    def _expand_tool(self, launch: ProgramLaunch, folder: str) -> tuple[str, list[str]] | None:
        if launch.script:
            text = self._read(_join(folder, launch.script.replace("\\", "/")))
            is_shell = launch.program in POSIX_SHELLS or launch.script.endswith((".sh", ".bash"))
            if text and len(text) <= MAX_SCRIPT_CHARS and (is_shell or _SHELL_SCRIPT.match(text)):
                return folder, [_drop_first_comments(text)]
        program, words = (launch.module or launch.program).partition("@")[0].replace("_", "-"), launch.arguments
        if launch.module:
            words = words[words.index(launch.module) + 1 :]
        elif program in ("pnpm", "yarn", "bun") and list(words) not in ([], ["run"]):
            program, *words = words[words[0] == "run" :]  # They start an installed program that no script is named for.
        lines = self._list_hook_manager_commands(program, words)
        if lines is not None:
            return "", lines
        lines = self._list_fanned_out_commands(program, words, folder)
        return (folder, lines) if lines else None

    def _list_hook_manager_commands(self, program: str, words: Sequence[str]) -> list[str] | None:
        valued = ("--hook-stage", "--stage", "--files", "--from-ref", "--to-ref", "-c", "--config", "--color")
        arguments = split_arguments(words, valued)
        action, name = [*arguments.operands, None, None][:2]
        if program in ("pre-commit", "prek") and action in ("run", None):
            data = self._load_first(_PRE_COMMIT_FILES)
            stage = arguments.get_option("--hook-stage", "--stage") or "pre-commit"
            hook = None if name is None or re.search(r"[./]", name) else name
            return None if data is None else task_files.list_pre_commit_commands(data, stage, hook)
        if program == "lefthook" and action == "run" and name:
            data = self._load_first(_LEFTHOOK_FILES)
            return None if data is None else task_files.list_lefthook_commands(data.get(name))
        if program != "lint-staged":
            return None
        table = as_table((self._load("package.json") or {}).get(program)) or self._load_first(_LINT_STAGED_FILES)
        if table:
            return [line for lines in table.values() for line in list_strings(lines)]
        script = next(filter(None, map(self._read, _LINT_STAGED_SCRIPTS)), "")[:MAX_SCRIPT_CHARS]
        return [match[2] for match in _QUOTED_COMMAND.finditer(script)] or None

    def _list_fanned_out_commands(self, program: str, words: Sequence[str], folder: str) -> list[str]:
        """Return the scripts that a tool starts together. Those of a whole workspace come as `pnpm -r run NAME`."""
        arguments = split_arguments(words, ("--filter", "-F", "--scope", "-n", "--names", "-c", "--concurrency"))
        operands = arguments.operands
        if program in ("npm-run-all", "npm-run-all2", "run-s", "run-p", "concurrently"):
            found = self._find_table("package", folder, None)
            lines = []
            for word in operands:
                prefix, _, name = word.partition(":") if program == "concurrently" else ("npm", "", word)
                if prefix in NODE_MANAGERS:
                    scripts = found[1].tasks if found else ()
                    lines += [f"npm run {shlex.quote(each)}" for each in scripts if fnmatchcase(each, name)]
                else:
                    lines.append(word)
            return lines
        member = arguments.get_option("--filter", "-F", "--scope")
        if program == "nx" and operands[:1] in (["run-many"], ["affected"]):
            targets = re.search(r"(?:-t|--targets?)[= ]((?:\w[\w:-]*[ ,]?)+)", " ".join(words))
            operands = targets[1].replace(",", " ").split() if targets else []
        elif program == "nx" and len(operands) > 1:
            member, _, target = operands[1].partition(":")
            operands = [target if operands[0] == "run" else operands[0]]
        elif program == "turbo" or (program == "lerna" and operands[:1] == ["run"]):
            operands = operands[operands[:1] == ["run"] :]
        else:
            return []
        scope = f"--filter {shlex.quote(member)}" if member else "-r"
        return [f"pnpm {scope} run {shlex.quote(name)}" for name in operands if name]


def _join(folder: str, path: str | None = None) -> str:
    joined = posixpath.normpath(posixpath.join(folder, path or ""))
    return "" if joined == "." else joined


def _iter_folders_upward(folder: str) -> Iterator[str]:
    yield folder
    while folder and not folder.startswith(("/", "..")):
        folder = posixpath.dirname(folder)
        yield folder


def _drop_first_comments(script: str) -> str:
    return re.sub(r"\A(?:#.*\n|\s)+", "", script)
