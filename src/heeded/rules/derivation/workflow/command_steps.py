"""Turns a command as a text shows it into steps: generous ones for a duty, and narrow ones for a ban."""

import re
from collections.abc import Sequence
from itertools import takewhile

from heeded.rules.commands import CHECK_GROUPS, CHECK_TASKS, classify_command, get_tool_name, list_task_words
from heeded.rules.definitions import StepDefinition
from heeded.rules.derivation.passages import Outline
from heeded.rules.derivation.vocabulary import PLACEHOLDER, is_command, is_known_command
from heeded.rules.derivation.workflow.wording import SKILL_FOLDER
from heeded.rules.patterns import get_script_arguments
from heeded.rules.steps import parse_step
from heeded.shell.launchers import ProgramLaunch
from heeded.util.text import split_names

Step = str | StepDefinition

_TOKEN = re.compile(r"""(?:<[^<>\s][^<>]*>|"[^"]*"|'[^']*'|[^\s;])+|;""")
_ASSIGNMENT = re.compile(r"[A-Z][A-Z\d_]*=")
_NAME = re.compile(r"[a-z][\w:.-]*")
_SCRIPT_NAME = re.compile(r"[a-z][\w-]*(?::[a-z][\w-]*)+")
_PREPARATION = split_names("cd pushd popd source . export set echo pwd ls cat if then fi for do done")
_VALUED = split_names("--filter -F -C --dir --cwd --prefix -w --workspace --project --directory -pl -f")
_TAKE_FILES = split_names(
    "pytest mypy pyright basedpyright black isort flake8 pylint eslint prettier tsc jest vitest gofmt goimports "
    "gofumpt "
    "rubocop rspec shellcheck oxlint swiftformat clang-format"
)
_TAKE_TWO_WORDS = split_names("gh glab docker pulumi aws gcloud az kubectl prisma mise deno nx turbo go dart flutter")
_LANGUAGE_TOOLS = {
    "*.rs": "cargo rustfmt",
    "*.go": "go gofmt goimports gofumpt golangci-lint",
    "*.{py,pyi}": "pytest mypy pyright basedpyright ty ruff black isort flake8 pylint tox nox",
    "*.{ts,tsx,mts,cts,vue}": "tsc",
    "*.{ts,tsx,js,jsx,mjs,cjs,vue,svelte}": "eslint oxlint jest vitest",
    "*.rb": "rubocop rspec",
    "*.php": "pint phpstan phpunit pest",
    "*.dart": "dart flutter",
    "*.swift": "swift swiftlint swiftformat",
    "*.{cs,fs}": "dotnet",
    "*.{ex,exs}": "mix",
    "*.{sh,bash}": "shellcheck",
}
_FILES_BY_TOOL = {tool: glob for glob, tools in _LANGUAGE_TOOLS.items() for tool in tools.split()}
_ONLY_LOOKS = (
    r"(^| )(view|info|show|ls|list|why|outdated|audit|search|whoami|config|help|pack|publish|dist-tags?|login|freeze|"
    r"index|cache|root|bin|prefix|explain|-v|-V|-g|--global)( |$)"
)
NODE_TOOLS = split_names("jest vitest mocha prettier eslint biome oxlint oxfmt dprint webpack")
PACKAGE_PROGRAMS = split_names("npm pnpm yarn bun pip poetry conda pipenv pdm uv")
_SPARED_WORDS = {
    "pip install": "uv|poetry|pdm|pipx",  # The way to get the tool that replaces it.
    "pip": "uv|poetry|pdm|pipx|list|show|freeze|index|config|help|cache|-V",
    "npm install": "-g|--global",
    "git config": "--get|--get-regexp|--list|-l",
    "git stash": "list|show",
    "git rebase": "--abort",
    "git merge": "--abort",
    "git tag": "-l|--list",
}


def split_chain(span: str) -> list[list[str]]:
    """Split a command line into the words of its commands, without pipes, redirections and variables."""
    commands: list[list[str]] = [[]]
    is_ignored = False
    for word in _TOKEN.findall(span.removeprefix("$ ").strip("()")):
        if word in ("&&", ";"):
            commands.append([])
            is_ignored = False
        elif word in ("|", "||", "&", "<", "#") or word.lstrip("12&").startswith((">", "<<")):
            is_ignored = True
        elif not is_ignored and (commands[-1] or not _ASSIGNMENT.match(word)):
            commands[-1].append(word)
    return [each for each in commands if each]


def parse_launch(command: str) -> ProgramLaunch | None:
    try:
        return parse_step(f"run {command}").command
    except ValueError:
        return None


def is_runnable(span: str, outline: Outline) -> bool:
    """Tell whether a span is surely a command: its program is well known, or the text shows it in a code block."""
    if is_known_command(span):
        return is_command(span)
    first = span.partition(" ")[0]
    return any(each.partition(" ")[0] == first for each in outline.shown_commands)


def is_script_name(span: str) -> bool:
    return bool(_SCRIPT_NAME.fullmatch(span)) and not span.startswith(("node:", "bun:", "npm:", "file:", "workspace:"))


def find_folder(span: str) -> str | None:
    """Return the folder that a command line changes to first."""
    match = re.match(r"\(?cd (?:\./)?([a-z][\w./-]*?)/? &&", span)
    return match[1] if match and not PLACEHOLDER.search(match[1]) else None


def list_required_commands(span: str) -> list[str]:
    """List the commands of a line, each cut to the words that say what it does. Other options may then differ."""
    found = [_shorten(words) for words in split_chain(SKILL_FOLDER.sub("", span)) if words[0] not in _PREPARATION]
    return [each for each in found if each]


def _shorten(words: list[str]) -> str | None:
    known = list(takewhile(lambda word: not PLACEHOLDER.search(word), _drop_selectors(words)))
    launch = parse_launch(" ".join(known)) if known else None
    if launch is None or not launch.program or known[0].startswith(("/", "-")):
        return None
    own = list(get_script_arguments(launch))
    start = known[: len(known) - len(own)]
    name = get_tool_name(launch)
    count = 0 if name in _TAKE_FILES else 2 if name in _TAKE_TWO_WORDS or own[:1] in (["run"], ["task"]) else 1
    count = 1 if name in ("pre-commit", "prek") else count
    kept = list(takewhile(lambda word: _NAME.fullmatch(word) and (launch.script or "." not in word), own))[:count]
    if name in ("make", "gradlew", "mvnw", "mvn", "gradle") and not kept:
        kept = [word for word in own if _NAME.fullmatch(word)][:1]
    if (
        not kept
        and not launch.script
        and name in PACKAGE_PROGRAMS | {"git", "gh", "cargo", "go", "python", "python3", "node"}
    ):
        return "yarn install" if words == ["yarn"] else None
    return None if kept == ["run"] and count == 2 else " ".join([*start, *kept])


def _drop_selectors(words: list[str]) -> list[str]:
    """Drop what picks a package of a workspace, as in `pnpm --filter web test`, and a toolchain."""
    rest = words[1:]
    if words[0] in PACKAGE_PROGRAMS | {"make", "git", "cargo"}:
        while rest and (rest[0].startswith(("-", "+")) or rest[0] == "workspace"):
            rest = rest[2:] if rest[0] in _VALUED or rest[0] == "workspace" else rest[1:]
    return [words[0], *rest]


def list_accepted_spellings(command: str) -> list[str]:
    """List the commands that do the job of a required one, itself first."""
    words = command.split()
    if len(words) == 1 and "/" not in command and "." not in command:
        return [command, *(f"{runner} {command}" for runner in ("npm run", "pnpm", "yarn", "bun run", "make", "just"))]
    if match := re.fullmatch(r"(.* (?:lint|format|fmt))[:-](?:fix|check)", command):
        return [command, match[1]]
    if words[-2:] == ["cargo", "test"]:
        return [command, "cargo nextest"]
    if words[-1] in ("install", "ci") and words[0] in PACKAGE_PROGRAMS:
        return [command, *(f"{words[0]} {each}" for each in ("install", "ci", "add") if each != words[-1])]
    if words[-2:] in (["pre-commit", "run"], ["prek", "run"]):
        return [command, "pre-commit run", "prek"]
    return [command]


def list_groups(command: str) -> list[str]:
    """List the groups, such as `@tests`, that a command surely belongs to."""
    launch = parse_launch(command)
    return [group for group, is_sure in classify_command(launch).items() if is_sure] if launch else []


def is_check(command: str) -> bool:
    """Tell whether a command tests, lints, formats or otherwise checks code."""
    launch = parse_launch(command)
    if launch is None or (launch.program in ("git", "gh")) or command.endswith(" install"):
        return False
    return not (CHECK_GROUPS.isdisjoint(list_groups(command)) and CHECK_TASKS.isdisjoint(list_task_words(launch)))


def find_checked_files(command: str) -> str | None:
    """Return the pattern of the files that a language's own tool looks at."""
    launch = parse_launch(command)
    return _FILES_BY_TOOL.get(get_tool_name(launch)) if launch else None


def build_ban_steps(span: str, allowed: Sequence[str] = (), *, is_exact: bool = False) -> list[Step]:
    """Build the steps that a banned command stands for. `allowed` are the commands that the text offers instead."""
    commands = split_chain(span)
    if len(commands) != 1 or re.search(r"[|>]|<<", re.sub(r"<[^<>]+>", "", span)) or _ASSIGNMENT.match(span):
        return []
    words = [word for word in commands[0] if not PLACEHOLDER.search(word)]
    if not words or words[0] != commands[0][0] or any(word[0] in "\"'" for word in words):
        return []
    command = " ".join("pip" if word == "pip3" else word for word in words)
    has_other_program = any(each.split()[:1] != words[:1] for each in allowed)
    is_narrowed = len(words) < len(commands[0])
    if is_narrowed and (
        (len(words) == 1 and not has_other_program) or any(_is_extension(words, each) for each in allowed)
    ):
        return []  # What is banned lies in the placeholder.
    if words[-1] == "*":
        return [StepDefinition(f"run {' '.join(words[:-1])}", has=r" \*( |$)")]
    exceptions: list[Step] = []
    for twin in (each for offered in allowed for each in split_chain(offered)):
        if twin == words:
            return []
        if _is_extension(twin, " ".join(words)):
            continue
        if _is_extension(words, " ".join(twin)):
            extra = twin[len(words) :]
            flags = [word.partition("=")[0] for word in extra if word.startswith("-") and word != "--"]
            exceptions += [f"run {command} {flag}" for flag in flags]
            is_exact = is_exact or not flags
        elif _may_wrap(twin, words[0]):
            exceptions.append(f"run {twin[0]}")
    spared = _SPARED_WORDS.get(command)
    lacks = f" ({spared})( |$)" if spared else _ONLY_LOOKS if command in PACKAGE_PROGRAMS else None
    has = rf"(^| ){re.escape(words[-1])}( --?(q|v+|x|run|quiet|verbose))*$" if is_exact else None
    if not (has or lacks or exceptions):
        return [f"run {command}"]
    return [StepDefinition(f"run {command}", has=has, lacks=lacks, exceptions=list(dict.fromkeys(exceptions)) or None)]


def is_plain_ban(step: Step) -> bool:
    """Return whether a step bans a command's ordinary use, and not just a flag, a folder or a missing wrapper."""
    return isinstance(step, str) or step == StepDefinition(step.do, lacks=_ONLY_LOOKS)


def ban_in_top_folder(command: str) -> StepDefinition:
    """Match a command that runs in the project's top folder, with no option that sends it elsewhere."""
    moved = r" (--filter|-F|-C|--cwd|--prefix|--dir|--directory|--manifest-path|-w|--workspace|workspace|-p)\b"
    return StepDefinition(f"run {command}", has=r"\A\z", part="folder", exceptions=StepDefinition("run *", has=moved))


def build_replaced_steps(tool: str) -> list[Step]:
    """Build the other ways to reach for a Node tool that the project has replaced by another."""
    ways = (f"run {each} {verb}{tool}" for each in ("pnpm", "yarn", "bun") for verb in ("", "add "))
    return [*ways, f"run npm install {tool}"] if tool in NODE_TOOLS else []


def _may_wrap(words: list[str], program: str) -> bool:
    """Tell whether a command starts a program in another way, as `uv run pytest` and `uv run` do."""
    is_other = words[0] != program and words[0] not in _PREPARATION and _NAME.fullmatch(words[0])
    return bool(is_other) and (
        program in words[1:] or all(each in ("run", "exec") or PLACEHOLDER.search(each) for each in words[1:])
    )


def _is_extension(words: list[str], command: str) -> bool:
    other = command.split()
    return len(other) > len(words) and other[: len(words)] == words


def list_programs(spans: Sequence[str]) -> list[str]:
    return [words[0] for span in spans for words in split_chain(span) if words[0] not in _PREPARATION]
