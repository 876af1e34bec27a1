"""What well-known commands are for, the ways to spell the same one, and what their output says of their result."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from heeded.shell import CommandTooComplexError
from heeded.shell.launchers import ProgramLaunch, identify_launch, split_arguments
from heeded.util.text import split_names

NODE_MANAGERS = ("npm", "pnpm", "yarn", "bun")
PACKAGE_MANAGERS = frozenset((*NODE_MANAGERS, "vp"))
TASK_RUNNERS = PACKAGE_MANAGERS | split_names(
    "make gmake just task turbo nx lerna poe composer rake tox nox mise moon mage invoke deno hatch pdm pixi"
)
_TOOLS = {
    "@tests": "pytest unittest jest vitest mocha rspec phpunit pest ava tox nox ctest bats nextest gotestsum karma",
    "@lint": "eslint ruff flake8 pylint biome oxlint golangci-lint rubocop stylelint shellcheck swiftlint ktlint "
    "phpstan phpcs markdownlint staticcheck pre-commit prek lint-staged ultracite",
    "@format": "prettier black isort gofmt goimports gofumpt rustfmt biome oxfmt dprint clang-format swiftformat pint "
    "yapf autopep8 php-cs-fixer rubocop pre-commit prek lint-staged ultracite",
    "@types": "mypy pyright basedpyright tsc vue-tsc tsgo ty pyrefly svelte-check",
    "@build": "tsc webpack tsup rollup ninja cmake xcodebuild msbuild",
}
GROUP_TOOLS = {group: split_names(names) for group, names in _TOOLS.items()}
GROUP_TASKS = {
    "@tests": split_names("test tests spec specs pytest vitest jest nextest e2e coverage unittest"),
    "@lint": split_names("lint lints linter eslint clippy vet analyze ruff biome style fix"),
    "@format": split_names("format fmt prettier style fix spotless"),
    "@types": split_names("typecheck types type typing tsc mypy pyright"),
    "@build": split_names("build compile assemble package"),
    "@install": split_names("install sync add i"),
}
CHECK_TASKS = split_names("check checks ci verify validate all precommit pre prepush preflight qa quality")
"""Tasks that may run any of a project's checks."""
_ONE_CHECK = frozenset[str]().union(*GROUP_TASKS.values()) - {"fix"}
CHECK_GROUPS = frozenset(("@tests", "@lint", "@format", "@types"))
_TOOLCHAINS = split_names(
    "cargo go dotnet mvn mvnw gradle gradlew swift mix flutter dart zig bazel sbt rails playwright cypress ng next "
    "vite ruff uv pip poetry bundle manage.py artisan xcodebuild meson stack cabal"
)
_ALIASES = {"i": "install", "t": "test", "un": "uninstall", "rm": "remove", "run-script": "run"}
ALIASED_WORDS = frozenset(_ALIASES.values()) | split_names("force all message delete verify no")
"""Words of a pattern that a matching command need not contain."""
_MANAGER_COMMANDS = split_names(
    "install add remove uninstall ci update upgrade up view info why list ls outdated audit publish pack init create "
    "link exec dlx x config version run pm store cache dedupe prune workspace workspaces"
)
_MANAGER_VALUED = split_names("--filter -F -C --dir --cwd --prefix --workspace")
_GIT_VALUED = split_names("-C -c --git-dir --work-tree")
_SHORT_FORMS = {
    ("git", "push"): {"-f": "--force", "-d": "--delete", "-n": "--dry-run"},
    ("git", "commit"): {"-n": "--no-verify", "-a": "--all", "-s": "--signoff"},
    ("git", "add"): {"-A": "--all", "-f": "--force", "-u": "--update", "-n": "--dry-run"},
    ("git", "clean"): {"-f": "--force", "-n": "--dry-run"},
    ("git", "rebase"): {"-i": "--interactive"},
}
INERT_OPTIONS = split_names("--help --version --dry-run --collect-only")

# Each takes this many words of its own, unless `--` ends them.
_PASS_THROUGH = {"rtk proxy": 0, "rtk err": 0, "rtk test": 0, "rtk": 0, "corepack": 0, "cross-env": 0, "direnv exec": 1}
_ENDED_BY_DASHES = split_names("dotenv dotenvx doppler op mise infisical devbox aws-vault")
PASS_THROUGH_PROGRAMS = _ENDED_BY_DASHES | {name.split()[0] for name in _PASS_THROUGH}
_CONTAINER_VALUED = split_names(
    "-e --env -w --workdir -u --user -v --volume -p --name --network -f --file --entrypoint"
)

_SUMMARY_LINE = re.compile(
    r"^[ \t=]*(?:Tests?(?: Files| Suites)?:?[ \t]+|test result: \w+\. )?\d+ (?:fail(?:ed|ing)?|pass(?:ed|ing))\b.*"
    r"|^(?:FAILED \(|FAIL\b|Found [1-9]\d* errors?\.?$|OK\b|All checks passed|Success: no issues)",
    re.MULTILINE,
)
_FAILURE = re.compile(r"\b[1-9]\d* (?:fail|error)|\AFAIL")
_REFUSAL = re.compile(
    r"(?i)unrecognized subcommand|missing script|script not found|no rule to make target|unknown command"
)
_OWN_OUTPUT = {
    "git": re.compile(r"^\[[^\]\n]{1,200} [0-9a-f]{7,}\] |^On branch |^To \S+\n", re.MULTILINE),
    "npm": re.compile(r"^(?:added \d+ packages?|npm (?:warn|error|ERR!))", re.MULTILINE),
    "pip": re.compile(r"^(?:Successfully installed|Requirement already satisfied)", re.MULTILINE),
}
_SUMMARY_CHARS = 4000


def unwrap_launch(launch: ProgramLaunch) -> ProgramLaunch:
    """Look behind the wrappers that are also tools of their own, and which `shell/` therefore leaves in place."""
    words = list(launch.arguments)
    if launch.program not in PASS_THROUGH_PROGRAMS or not words:
        return launch
    if launch.program in _ENDED_BY_DASHES:
        rest = words[words.index("--") + 1 :] if "--" in words else []
    elif (own := _PASS_THROUGH.get(f"{launch.program} {words[0]}")) is not None:
        rest = words[1 + own :]
    else:
        rest = ["env", *words] if launch.program in _PASS_THROUGH else []
    inner = _identify(rest)
    if not (inner and inner.program):
        return launch
    return replace(inner, wrappers=[*launch.wrappers, launch.program, *inner.wrappers])


def find_contained_launch(launch: ProgramLaunch) -> ProgramLaunch | None:
    """Return what a command starts in a container, or through a package manager that takes a tool's name."""
    if launch.program in ("docker", "podman", "docker-compose"):
        start = next((index for index, word in enumerate(launch.arguments) if word in ("exec", "run")), None)
        if start is not None:
            return _identify(
                split_arguments(launch.arguments[start + 1 :], _CONTAINER_VALUED, mixed=False).operands[1:]
            )
    elif launch.program in PACKAGE_MANAGERS:
        words = _strip_manager_options(launch.arguments)
        words = words[1:] if words[:1] in (["run"], ["exec"]) else words
        return _identify(words) if words and words[0] not in _MANAGER_COMMANDS else None
    return None


def _identify(words: Sequence[str]) -> ProgramLaunch | None:
    try:
        return identify_launch(words) if words else None
    except CommandTooComplexError:
        return None


def _strip_manager_options(words: Sequence[str]) -> list[str]:
    rest = split_arguments(words, _MANAGER_VALUED, mixed=False).operands
    return rest[2:] if rest[:1] == ["workspace"] else rest


def split_git_command(launch: ProgramLaunch) -> tuple[str, list[str], str | None]:
    """Return a git command's name, its arguments, and the folder that `-C` names."""
    parsed = split_arguments(launch.arguments, _GIT_VALUED, mixed=False)
    return "".join(parsed.operands[:1]), parsed.operands[1:], parsed.get_option("-C")


def iter_spellings(launch: ProgramLaunch) -> Iterator[Sequence[str]]:
    """Yield the other arguments that mean the same, such as `run lint` for pnpm's `lint`."""
    if launch.program in PACKAGE_MANAGERS:
        first, *rest = _strip_manager_options(launch.arguments) or ["install" if launch.program == "yarn" else ""]
        first = _ALIASES.get(first, first)
        options = [word for word in launch.arguments if word.startswith("-") and word not in rest]
        is_own = first in _MANAGER_COMMANDS or (launch.program == "bun" and first in ("test", "build"))
        yield [first, *rest, *options]
        if first == "run":
            script = _strip_manager_options(rest)
            if script and script[0] not in _MANAGER_COMMANDS and (launch.program, script[0]) != ("bun", "test"):
                yield [*script, *options]
        elif first and not is_own:
            yield ["run", first, *rest, *options]
    elif launch.program == "git":
        name, words, _ = split_git_command(launch)
        if forms := _SHORT_FORMS.get(("git", name)):
            given = split_arguments(words, ("-m", "-F")).options
            same = [other for pair in forms.items() for one, other in (pair, pair[::-1]) if one in given]
            yield [name, *words, *same]
    elif launch.program in ("make", "gmake", "gradle", "gradlew", "mvn", "mvnw"):  # They take several targets.
        yield from (launch.arguments[index:] for index in range(1, min(len(launch.arguments), 10)))


def is_inert(launch: ProgramLaunch) -> bool:
    """Return whether the command only prints help, or what it would do."""
    return not INERT_OPTIONS.isdisjoint(launch.arguments)


def get_tool_name(launch: ProgramLaunch) -> str:
    name = launch.module or (launch.script or launch.program).replace("\\", "/").rpartition("/")[2]
    return name.partition("@")[0] or name


def get_task_name(launch: ProgramLaunch) -> str | None:
    """Return the script, target or recipe that a task runner was asked for."""
    if launch.program not in TASK_RUNNERS or launch.script:
        return None
    words = _strip_manager_options(launch.arguments)
    words = _strip_manager_options(words[1:]) if words[:1] in (["run"], ["run-script"], ["task"]) else words
    return _ALIASES.get(words[0], words[0]) if words else None


def list_task_words(launch: ProgramLaunch) -> list[str]:
    """List the words that say what a command is for: those of its task, its subcommand or its script's name."""
    name = get_tool_name(launch)
    if launch.program in ("make", "gmake") or name in ("gradle", "gradlew", "mvn", "mvnw"):
        named = " ".join(word for word in launch.arguments if not word.startswith("-") and "=" not in word)
    elif name in _TOOLCHAINS:
        own = [word for word in launch.arguments if word != launch.script and word[:1] not in "-+"]
        named = "".join([word for word in own if word not in ("run", name)][:1])
    elif launch.program == "node" and "--test" in launch.arguments:
        named = "test"
    else:
        named = get_task_name(launch) or (name if launch.script and not name.startswith("test_") else "")
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", named[:200]).lower())


def classify_command(launch: ProgramLaunch) -> Mapping[str, bool | None]:
    """Return the groups that a command belongs to, with None for those that it may belong to."""
    return _classify(launch.program, launch.script, launch.module, tuple(each[:200] for each in launch.arguments[:8]))


@lru_cache(maxsize=4096)
def _classify(
    program: str, script: str | None, module: str | None, arguments: tuple[str, ...]
) -> Mapping[str, bool | None]:
    launch = ProgramLaunch(program, arguments, script=script, module=module)
    name, words = get_tool_name(launch), list_task_words(launch)
    groups: dict[str, bool | None] = {}
    if not CHECK_TASKS.isdisjoint(words) and name != "ruff" and len(words) <= 2 and _ONE_CHECK.isdisjoint(words):
        groups = dict.fromkeys(CHECK_GROUPS if name != "cargo" else ["@types", "@build"])
    if name == "make" and not words:
        groups = {"@build": True}
    groups |= {group: True for group, tools in GROUP_TOOLS.items() if name in tools}
    words = [word for word in words if word != "fix"] or words  # `lint:fix` lints, and a bare `fix` may do both.
    groups |= {group: True for group, tasks in GROUP_TASKS.items() if not tasks.isdisjoint(words)}
    if "@types" in groups and "test" in words:  # As in `test:typecheck`.
        groups.pop("@tests", None)
    if "--noEmit" in arguments:
        groups.pop("@build", None)
    if name == "ruff" and "format" in words:
        del groups["@lint"]
    if groups.get("@build") or (name == "cargo" and groups):
        groups.setdefault("@types", None)
    if groups.get("@lint") and get_task_name(launch):
        groups.setdefault("@format", None)
    if name in ("mvn", "mvnw", "gradle", "gradlew") and groups.keys() & {"@build", "@install"}:
        groups.setdefault("@tests", None)
    return groups


def read_check_result(output: str) -> bool | None:
    """Return whether the last summary in a check's output says that it passed, or None if there is none."""
    lines = _SUMMARY_LINE.findall(re.sub(r"\x1b\[[\d;]*m", "", output[-_SUMMARY_CHARS:]))
    return not _FAILURE.search(lines[-1]) if lines else None


def is_refusal(output: str) -> bool:
    """Return whether a short output says that the program did not know the command."""
    return len(output) < _SUMMARY_CHARS and bool(_REFUSAL.search(output))


def shows_own_output(launch: ProgramLaunch, output: str) -> bool:
    """Return whether the output is recognisably this program's own, so that nothing was run in its place."""
    pattern = _OWN_OUTPUT.get(get_tool_name(launch).rstrip("3"))
    return bool(pattern and pattern.search(output))
