"""Reads "use `make test` to run the tests": an order that names the one way in to a job that has well-known others."""

import re

from heeded.rules.commands import PACKAGE_MANAGERS, TASK_RUNNERS, get_task_name, get_tool_name
from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.passages import MAX_OUTLINE_COMMANDS, Passage
from heeded.rules.derivation.workflow.command_steps import (
    Step,
    find_folder,
    is_runnable,
    list_groups,
    list_required_commands,
    parse_launch,
)
from heeded.rules.derivation.workflow.context import is_limited, is_plain_opening
from heeded.rules.derivation.workflow.duties import as_choices
from heeded.rules.derivation.workflow.limits import cut_clause, is_general, is_limiting
from heeded.rules.derivation.workflow.wording import SPAN, MaskedText, split_asides

_NODE, _PYTHON, _OTHER = "node", "python", "other"
_DIRECT = {
    "@tests": {
        _NODE: ["jest", "vitest", "mocha", "node --test"],
        _PYTHON: ["pytest", "python -m unittest"],
        _OTHER: ["cargo test", "go test", "rspec", "phpunit", "ctest", "cargo nextest", "dotnet test"],
    },
    "@lint": {
        _NODE: ["eslint", "oxlint"],
        _PYTHON: ["ruff check", "flake8", "pylint"],
        _OTHER: ["cargo clippy", "golangci-lint"],
    },
    "@format": {
        _NODE: ["prettier", "biome format"],
        _PYTHON: ["black", "autopep8", "yapf", "ruff format"],
        _OTHER: ["cargo fmt", "rustfmt", "gofmt", "go fmt", "clang-format"],
    },
    "@types": {_NODE: ["tsc"], _PYTHON: ["mypy", "pyright"]},
    "@build": {
        _NODE: ["tsc", "vite build", "next build"],
        _OTHER: ["cargo build", "go build", "xcodebuild", "dotnet build"],
    },
}
_JOBS = {
    "@tests": (r"\btest(?:s|ing| suite| files?)\b", "tests"),
    "@lint": (r"\blint", "linting"),
    "@format": (r"\bformat", "formatting"),
    "@types": (r"\btype[- ]?check|\btsc\b|\bcheck types", "type checks"),
    "@build": (r"\bbuild(?:s|ing)?\b|\bcompil", "builds"),
}
_ORDER = re.compile(
    r"(?:^|[:;—] ?| - |\b(?:always|only|must|please) )"
    rf"(?:use (?:the )?(?P<used>{SPAN})(?: script| wrapper| command)?(?P<purpose>[^;—]*)"
    r"|(?P<job>(?:run|format|lint|build|install|type-?check|(?:all )?tests (?:must|should) be)\b[\w -]{0,30}?) "
    rf"(?:with|via|through|using) (?P<means>{SPAN})(?P<rest>[^;—]*))",
    re.IGNORECASE,
)
_NARROW = re.compile(
    r"(?i)\b(?:e2e|end-to-end|integration|browser|watch|coverage|snapshots?|debug\w*|docs?|documentation|production"
    r"|release"
    r"|docker|ci|quick|fast\w*|slow|if|when|or|full|entire|whole|all packages|sequentially|parallel)\b"
)
_RUNNER = re.compile(
    r"(?i)\b(?:(?:run|go)\w*(?: \w+){0,3} (?:through|via|with)|use|prefer) (?:the )?(?:project's |provided |root )?"
    rf"(?P<runner>{SPAN}|(?:make|just|task)file|make|just)(?P<noun> (?:recipes|targets|tasks|commands))?"
)
_CONTAINER = re.compile(
    r"(?i)\b(?:run (?:all |the )?(?:commands|tests|everything)|(?:commands|tests) must (?:be )?run) "
    r"(?:in|inside|through|via|within) (?:the |a )?(?:docker|(?:dev ?)?container)"
    r"|\b(?:use|with|via|through) `(?P<program>docker[ -]compose (?:exec|run)|nix develop|nix-shell|flox activate"
    r"|devbox run|mise (?:exec|x)|fvm|ddev|lando)\b[^`]*`"
    r"(?P<purpose> (?:for|to) [\w ]+)?"
)
_STRESS = re.compile(r"(?i)\b(?:always|must|only)\b")
_PLAIN_TASK = re.compile(r"(?:run[_-]?)?(?:tests?|lint|format|fmt|type-?check|types|tsc|build)(?::fix)?(?:\.sh|\.py)?")


def read_entry_point(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Ban the job's other tools, except those that the text itself runs. Unless it is stressed, a turn may use both."""
    words = split_asides(text.words)[0]
    match = _ORDER.search(words)
    if (
        not match
        or not is_plain_opening(words[: match.start()])
        or (passage.is_numbered and not passage.outline.is_skill)
    ):
        return None
    span = text.list_spans(match["used"] or match["means"])[0]
    job = re.split(r", |\. ", match["job"] or match["purpose"])[0].strip(" .")
    commands = list_required_commands(span) if is_runnable(span, passage.outline) else []
    if len(commands) != 1 or find_folder(span) or _NARROW.search(f"{job} {match['rest'] or ''}"):
        return None
    command, is_stressed = commands[0], bool(_STRESS.search(words))
    if command == "npm ci" and is_general(job):
        step = StepDefinition("run npm install", has=r" (install|i)$")
        return RuleDefinition(
            id="use npm ci", must_not=step, applies="run npm", reading="Use `npm ci`, not `npm install`"
        )
    group = _find_group(span, job) if job or is_stressed else None
    steps = _list_other_ways(passage, command, group) if group else []
    if not (group and steps):
        return None
    return RuleDefinition(
        id=f"use {command}",
        must_not=as_choices(steps),
        unless=None if is_stressed else f"run {command}",
        applies=f"run {command}",
        reading=f"Use `{command}` for {_JOBS[group][1]}, not another tool" + " in its place" * (not is_stressed),
    )


def _find_group(command: str, job: str) -> str | None:
    """Return the kind of job that the words name, preferring one that the command is known for."""
    known = [each for each in list_groups(command) if each in _JOBS]
    named = [each for each, (pattern, _) in _JOBS.items() if re.search(pattern, job, re.IGNORECASE)] if job else known
    return next((each for each in named if each in known), named[0] if named else None)


def read_task_runner(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "run tasks through `just`, not the tools directly"."""
    match = _RUNNER.search(text.words)
    named = "".join(text.list_spans(match["runner"])) or match["runner"] if match else ""
    runner = re.sub(r"file$| [<.].*| run\b.*", "", named.lower())
    if not match or runner not in TASK_RUNNERS - PACKAGE_MANAGERS:
        return None
    rest = re.split(r" (?:over|instead|rather) ", cut_clause(f" {split_asides(text.words[match.end() :])[0]}"))[0]
    is_firm = re.search(r"(?i)\b(?:directly|always|all|only|must|instead of|rather than|over)\b", text.words)
    if not (is_firm and is_general(re.sub(r"\b(?:dev|common|by default)\b", "", rest))):
        return None
    tools = [tool for group in _DIRECT.values() for each in group.values() for tool in each]
    steps: list[Step] = [f"run {each}" for each in _drop_shown(passage, tools, runner)]
    opening = split_asides(text.words[: match.start()])[0]
    if not steps or is_limiting(opening) or not is_plain_opening(opening.rpartition(", ")[2]):
        return None
    reading = f"Test, lint, format and build through `{runner}`, not with the tools themselves"
    return RuleDefinition(id=f"use {runner}", must_not=as_choices(steps), applies=f"run {runner}", reading=reading)


def read_container(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "run all commands inside Docker" and "always use `nix develop -c`"."""
    words = text.restore(text.words)
    match = _CONTAINER.search(words)
    if (
        not match
        or not re.search(r"(?i)\b(?:always|all|must|every|everything|instead|never)\b|^run commands", words)
        or is_limited(words[: match.start()])
    ):
        return None
    if re.search(r"(?i)\b(?:not|never|if|when|or)\b|n't", words[: match.end()]):
        return None
    program = (match["program"] or "docker").split()[0]
    tools = ["flutter", "dart"] if program == "fvm" else [tool for each in _DIRECT["@tests"].values() for tool in each]
    steps: list[Step] = [
        StepDefinition(f"run {each}", lacks=rf"\b{program}\b", part="line")
        for each in (tools if program == "fvm" else _drop_shown(passage, tools, program))
    ]
    if not steps or (match["purpose"] and not re.search(r"(?i)commands|tests|everything", match["purpose"])):
        return None
    reading = f"Run {'`flutter` and `dart`' if program == 'fvm' else 'tests'} only through `{program}`"
    return RuleDefinition(id=f"use {program}", must_not=as_choices(steps), applies=f"run {program}", reading=reading)


def _drop_shown(passage: Passage, tools: list[str], wrapper: str | None = None) -> list[str]:
    """Leave out the tools that the text itself runs, since it cannot mean to ban them."""
    lines = [*passage.outline.shown_commands, *passage.outline.named_commands[:MAX_OUTLINE_COMMANDS]]
    shown = "".join(f"{each} \n" for each in lines if not (wrapper and wrapper in each))
    return [each for each in dict.fromkeys(tools) if f"{each.removeprefix('python -m ')} " not in shown]


def _list_other_ways(passage: Passage, command: str, group: str) -> list[Step]:
    launch = parse_launch(command)
    if launch is None:
        return []
    name, task = get_tool_name(launch), get_task_name(launch)
    first = command.split()[0]
    if launch.program in PACKAGE_MANAGERS and task and not _PLAIN_TASK.fullmatch(task):
        is_program = is_runnable(task, passage.outline)  # As in `pnpm bazel`.
        return [StepDefinition(f"run {task}", exceptions=f"run {first}")] if is_program else []
    is_runner = launch.program in TASK_RUNNERS or launch.script or _PLAIN_TASK.fullmatch(name)
    if is_runner and not (launch.script or _PLAIN_TASK.fullmatch(task or name)):
        return []
    tools = _DIRECT[group]
    own = next(
        (
            family
            for family, each in tools.items()
            if any(name == tool.split()[-1] or name == tool.split()[0] for tool in each)
        ),
        None,
    )
    own = _NODE if launch.program in PACKAGE_MANAGERS else _PYTHON if first in ("poetry", "uv", "pdm", "hatch") else own
    if (own == _OTHER and not is_runner) or not (own or is_runner):
        return []
    others = [tool for family, each in tools.items() if own in (None, family) for tool in each]
    return [f"run {each}" for each in _drop_shown(passage, others) if each.split()[-1] != name]
