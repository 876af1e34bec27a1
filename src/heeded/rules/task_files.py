"""Parses the files in which a project names its tasks and git hooks. Text that is not valid gives no tasks."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

MAX_NESTING = 40
MAX_ITEMS = 500
MAX_LINE_CHARS = 10_000

_MAKE_ASSIGNMENT = re.compile(r"(?:export\s+|override\s+)?([\w.-]+)\s*(\?|\+|:{1,3})?=\s*(.*)")
_MAKE_VARIABLE = re.compile(r"\$\$|\$[({]([\w.-]+)[)}]")
_MAKE_INCLUDE = re.compile(r"[-s]?include\s+(.*)")
_JUST_RECIPE = re.compile(r"@?([A-Za-z_][\w-]*)(?:\s(?:\"[^\"]*\"|'[^']*'|[^:\"'])*)?:(?!=)(.*)")
_JUST_ASSIGNMENT = re.compile(r"(alias\s+|export\s+)?([\w-]+)\s*:=\s*(.*)")
_JUST_VARIABLE = re.compile(r"\{\{\s*([\w-]+)\s*\}\}")
_NESTING_SIGNS = re.compile(r"[\[\]{}]|(?:[-?] ){40}")


class TaskTable(NamedTuple):
    """The command lines of each task. A task that another depends on appears as the command that would start it."""

    tasks: dict[str, list[str]]
    default: str | None = None
    is_complete: bool = True
    """False if tasks may also come from elsewhere, such as an included file or a pattern."""


def as_table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def list_items(value: object) -> list[Any]:
    return value[:MAX_ITEMS] if isinstance(value, list) else [] if value is None else [value]


def list_strings(value: object) -> list[str]:
    return [each for each in list_items(value) if isinstance(each, str)]


def parse_data(path: str, text: str) -> dict[str, Any] | None:
    """Parse a TOML, JSON or YAML file. Every YAML scalar is read as text."""
    try:
        if path.endswith(".toml"):
            import tomllib

            return tomllib.loads(text)
        data = json.loads(text) if path.endswith(".json") else _parse_yaml(text)
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


def _parse_yaml(text: str) -> object:
    import yaml

    depth = 0
    for sign in _NESTING_SIGNS.findall(text):  # The C parser overflows its stack on deep nesting.
        depth = depth + 1 if sign in "[{" else max(0, depth - 1)
        if depth > MAX_NESTING or len(sign) > 1:
            return None
    try:
        return yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError:
        return None


def _iter_joined_lines(text: str) -> Iterator[str]:
    return (line[:MAX_LINE_CHARS] for line in re.sub(r"\\\r?\n[ \t]*", " ", text).splitlines())


def list_make_includes(text: str) -> list[str]:
    matches = map(_MAKE_INCLUDE.match, text.splitlines())
    return [name for match in matches if match for name in match[1].split() if not re.search(r"[$*]", name)]


def parse_makefile(text: str) -> TaskTable:
    variables = {"MAKE": "make"}
    recipes: dict[str, list[str]] = {}
    needs: dict[str, list[str]] = {}
    current: list[str] = []
    is_complete, is_defining = True, False
    for line in _iter_joined_lines(text):
        if is_defining or line.startswith("define "):
            is_defining = line.strip() != "endef"
            continue
        if line.startswith("\t"):
            for target in current:
                recipes[target].append(line)
            continue
        line = line.partition("#")[0].strip()
        assignment = _MAKE_ASSIGNMENT.fullmatch(line)
        if assignment:
            name, operator, value = assignment.groups()
            if operator == "+":
                variables[name] = f"{variables.get(name, '')} {value}"[:MAX_LINE_CHARS]
            elif operator != "?" or name not in variables:
                variables[name] = value
        elif _MAKE_INCLUDE.match(line) or (line.startswith("$(") and ":" not in line):
            is_complete = False
        elif ":" in line and not line.startswith(("ifeq", "ifneq")):
            names, _, rest = _substitute_make_variables(line, variables).partition(":")
            is_complete = is_complete and not ("$" in names or "%" in names.split() or ".DEFAULT" in names.split())
            prerequisites, _, inline = rest.lstrip(":").partition(";")
            current = [name for name in names.split()[:MAX_ITEMS] if not re.fullmatch(r"\.[A-Z_]+", name)]
            for target in current:
                recipes.setdefault(target, []).extend([inline] if inline.strip() else [])
                needs.setdefault(target, []).extend([] if "=" in prerequisites else prerequisites.split()[:MAX_ITEMS])
    tasks = {
        target: [f"make {shlex.quote(name)}" for name in needs[target] if name in recipes]
        + [_substitute_make_variables(line, variables).lstrip("@-+ \t").replace("$$", "$") for line in lines]
        for target, lines in recipes.items()
    }
    first = next((name for name in tasks if name[0] != "." and "%" not in name), None)
    return TaskTable(tasks, variables.get(".DEFAULT_GOAL", first), is_complete)


def _substitute_make_variables(line: str, variables: dict[str, str]) -> str:
    for _ in range(4):
        if "$" in line:
            line = _MAKE_VARIABLE.sub(lambda match: variables.get(match[1] or "", match[0]), line)[:MAX_LINE_CHARS]
    return line


def parse_justfile(text: str) -> TaskTable:
    variables: dict[str, str] = {}
    tasks: dict[str, list[str]] = {}
    aliases: dict[str, list[str]] = {}
    current: list[str] = []
    is_complete = True
    for line in _iter_joined_lines(text):
        assignment, recipe = _JUST_ASSIGNMENT.match(line), _JUST_RECIPE.match(line)
        if line[:1] in (" ", "\t"):
            current.append(line.lstrip("@- \t"))
        elif assignment and (assignment[1] or "").startswith("alias"):
            aliases[assignment[2]] = [f"just {assignment[3]}"]
        elif assignment:
            variables[assignment[2]] = assignment[3].strip("\"' ")
        elif re.match(r"(?:import|mod)\??\s|set fallback", line):
            is_complete = False
        elif recipe:
            needs = re.findall(r"\(\s*([\w-]+)[^()]*\)|([\w-]+)", recipe[2].partition("#")[0])
            current = tasks[recipe[1]] = [f"just {called or plain}" for called, plain in needs]
    for lines in tasks.values():
        lines[:] = [_JUST_VARIABLE.sub(lambda match: variables.get(match[1], ""), line) for line in lines]
    return TaskTable(tasks | aliases, next(iter(tasks), None), is_complete)


def parse_taskfile(data: dict[str, Any]) -> TaskTable:
    tasks: dict[str, list[str]] = {}
    for name, task in list(as_table(data.get("tasks")).items())[:MAX_ITEMS]:
        fields = task if isinstance(task, dict) else {"cmds": task}
        needs = [{"task": each} if isinstance(each, str) else each for each in list_items(fields.get("deps"))]
        lines = []
        for step in [*needs, *list_items(fields.get("cmds")), *list_items(fields.get("cmd"))]:
            lines += [f"task {each}" for each in list_strings(as_table(step).get("task"))]
            lines += list_strings(step.get("cmd") if isinstance(step, dict) else step)
        tasks |= dict.fromkeys([name, *list_strings(fields.get("aliases"))], lines)
    return TaskTable(tasks, "default", "includes" not in data and not any("*" in name for name in tasks))


def parse_poe_tasks(settings: dict[str, Any]) -> TaskTable:
    def list_lines(task: object, is_reference: bool, depth: int = 0) -> list[str]:
        if isinstance(task, str):
            return [f"poe {task}" if is_reference else task]
        fields = {"sequence": task} if isinstance(task, list) else as_table(task)
        lines = [f"poe {each}" for key in ("deps", "ref") for each in list_strings(fields.get(key))]
        steps = [*list_items(fields.get("sequence")), *list_items(fields.get("parallel"))] if depth < 3 else []
        is_reference = fields.get("default_item_type", "ref") == "ref"
        lines += [line for step in steps for line in list_lines(step, is_reference, depth + 1)]
        return lines + list_strings(fields.get("cmd")) + list_strings(fields.get("shell"))

    tasks = {name: list_lines(task, False) for name, task in as_table(settings.get("tasks")).items()}
    return TaskTable(tasks, is_complete=not any(key.startswith("include") for key in settings))


def parse_composer_scripts(data: dict[str, Any]) -> TaskTable:
    def spell_out(line: str) -> str:
        return line[1:] if line.startswith(("@php ", "@composer ")) else re.sub(r"\A@", "composer ", line)

    scripts = as_table(data.get("scripts"))
    return TaskTable({name: [spell_out(line) for line in list_strings(lines)] for name, lines in scripts.items()})


_KNOWN_HOOKS = {
    "ruff": "ruff check",
    "ruff-check": "ruff check",
    "ruff-format": "ruff format",
    "biome-check": "biome check",
    "biome-format": "biome format",
    "cargo-check": "cargo check",
    "clippy": "cargo clippy",
    "fmt": "cargo fmt",
    "go-fmt": "gofmt",
    "go-vet": "go vet",
    "go-mod-tidy": "go mod tidy",
    "go-unit-tests": "go test",
    "golangci-lint": "golangci-lint run",
    "golangci-lint-full": "golangci-lint run",
    "terraform_fmt": "terraform fmt",
    "uv-lock": "uv lock",
}
"""The commands of published hooks whose id is not their command."""


def list_pre_commit_commands(data: dict[str, Any], stage: str, only: str | None = None) -> list[str]:
    """Return the commands of the hooks in a pre-commit configuration that run at a stage."""
    lines = []
    for repository in list_items(data.get("repos")):
        for hook in map(as_table, list_items(as_table(repository).get("hooks"))):
            name = "".join(list_strings(hook.get("id")))
            stages = list_strings(hook.get("stages", data.get("default_stages"))) or ["pre-commit"]
            if only in (name, hook.get("alias")) if only else {stage, stage.removeprefix("pre-")}.intersection(stages):
                entry = "".join(list_strings(hook.get("entry"))) or _KNOWN_HOOKS.get(name, name)
                if hook.get("language") not in ("pygrep", "fail"):
                    lines.append(f"{entry} {shlex.join(list_strings(hook.get('args')))}".strip())
    return lines


def list_lefthook_commands(hook: object) -> list[str]:
    lines: list[str] = []
    jobs = [*as_table(as_table(hook).get("commands")).values(), *list_items(as_table(hook).get("jobs"))]
    for job in map(as_table, jobs):  # Groups add to the list while it is read.
        if len(jobs) < MAX_ITEMS:
            jobs += list_items(as_table(job.get("group")).get("jobs"))
        if job.get("skip") not in ("true", True):
            lines += [re.sub(r"\{\w+\}", ".", line) for line in list_strings(job.get("run"))]
    return lines
