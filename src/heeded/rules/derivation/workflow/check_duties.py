"""Finds what a clause orders to be run: the commands in it, those in the code block after it, or a kind of check."""

import re

from heeded.rules.definitions import StepDefinition
from heeded.rules.derivation.passages import CodeLine, Passage
from heeded.rules.derivation.vocabulary import is_command, is_known_command
from heeded.rules.derivation.workflow.changed_files import Named
from heeded.rules.derivation.workflow.clauses import PASSES, RUN, TimedClause
from heeded.rules.derivation.workflow.command_steps import (
    Step,
    find_checked_files,
    find_folder,
    is_check,
    is_runnable,
    is_script_name,
    list_accepted_spellings,
    list_groups,
    list_required_commands,
)
from heeded.rules.derivation.workflow.duties import Duty
from heeded.rules.derivation.workflow.occasions import read_title
from heeded.rules.derivation.workflow.wording import SPAN, MaskedText, has_span, join_commands, split_asides

OPTIONAL_NOTE = re.compile(
    r"(?i)\b(?:optional\w*|if|when|only|or|(?<!check )(?<!scan )for|alternative\w*|single|specific|individual\w*|watch"
    r"|once|first time|advisory|informational|e\.g|after)\b"
)

_MAX_BLOCK_COMMANDS = 12
_ONLY_LOOKS = r"^(git|gh|ls|cat|cd|grep|rg|find|mkdir|echo|rm|sed|head|tail)( |$)"
_ACTIVITIES = {
    "@tests": (r"(?<!e2e )(?<!integration )(?<!new )(?:tests|test suites?|test files|specs)", "test|spec", "the tests"),
    "@lint": (r"lint|linters?|linting|clippy|eslint", "lint", "the linter"),
    "@format": (r"format|formatters?|formatting|prettier", "format|fmt", "the formatter"),
    "@types": (r"type[- ]?check(?:s|er|ing)?|mypy|pyright", "type", "the type checker"),
    "@build": (r"(?:the|a) build|build(?= passes| succeeds| must)", "build", "the build"),
}
"""For each group of commands: its words in a text, its words in a command, and its name."""
_ACTIVITY = re.compile("(?i)" + "|".join(rf"\b(?P<{group[1:]}>{each[0]})\b" for group, each in _ACTIVITIES.items()))
_ORDERS_ACTIVITY = re.compile(
    rf"{RUN.pattern}|(?i:^|, ?|always |sure to |must |please |then )(?:format|lint|type-?check)\b"
)
_ORDERS_ANY_CHECK = re.compile(
    r"(?i)\brun (?:(?:all|the|full|relevant|narrowest|smallest|targeted|appropriate|local|quality|project's) )*"
    r"(?:checks|gates|CI|verification|validation|(?:tests?|lint|build)"
    r"(?:,? (?:or )?(?:tests?|lint|build|type-?check|checks?))+)"
    r"(?: commands?| locally)?\W*$"
)
_ANY_CHECK = Duty(
    "run a check",
    [
        *(f"run {group}" for group in _ACTIVITIES),
        StepDefinition("run *", has=r"test|lint|check|verif|valid|compile|\b(ci|qa)\b", lacks=_ONLY_LOOKS),
    ],
    "Run a test, a linter, a build or another check",
    is_check=True,
)
_ORDERS_A_TRIAL = re.compile(r"run (?:proving|verifying|testing|demonstrating)(?: (?:that )?it(?: works)?)?\W*$")
_ANY_TRIAL = Duty(
    "try the change",
    [StepDefinition("run @command", lacks=_ONLY_LOOKS), "call *"],
    "Try the change with a command or a tool",
    is_check=True,
)
_TOOL_COMMANDS = {"pre-commit": "pre-commit run", "clippy": "cargo clippy", "rustfmt": "cargo fmt"}
_NAMED_TOOL = re.compile(
    r"\b(?:run|with|using|and|,) ?(?:the )?(pre-commit(?= hooks| *,| *$)|ruff|black|isort|flake8|pylint|clippy|rustfmt"
    r"|gofmt|golangci-lint|biome|swiftlint|shellcheck|clang-format|phpstan|tsc)\b"
)
_PLAIN_SUBJECT = re.compile(
    r"(?i)(?:^\W*|, |\b(?:all|the|that|ensure|sure|and|existing|unit|relevant|pass|verify|confirm) )"
    r"(?:tests|lint|type|build|format)"
)
_EXAMPLE = re.compile(r"(?i)\b(?:e\.g|for example|such as|like|equivalent|similar|appropriate|relevant|matching)\b")
_SAYS_WHERE = re.compile(r"\b(?:is|are|lives?)(?: defined| listed)? (?:in|under)\b")
_POINTS_AHEAD = re.compile(r"(?i):$|\b(?:these|the following|below|run this)\b")
_SPAN_WITH_LEAD = re.compile(rf"(?P<lead>.*?)(?P<span>{SPAN})(?P<noun> (?:skill|sub-?agent|agent|job))?")
_RUN_LEAD = re.compile(r"(?i)\b(?:run|running|execute|call)(?: the| both| at least| a full)?:? $")
_PLACE_LEAD = re.compile(r"\b(?:in|from|under|on|of|into|to|at) (?:the )?$")
_TOOL_NAME = re.compile(r"(?:mcp__[\w-]+__)?(?P<name>[a-z]+(?:_[a-z]+)+)(?:\(.*\))?")
_MAY_BE_RUN = re.compile(r"[a-z][a-z-]+|[a-z][\w-]* [^=].*|[\w./${}-]+\.(?:py|[cm]?js|ts)(?: .*)?")
_NO_DUTY = re.compile(
    r"git (?:add|commit|push|checkout|switch|branch)|gh pr create|(?:grep|rg|find|tree)\b|.* (?:dev|start|serve|watch)$"
)


def list_duties(passage: Passage, text: MaskedText, clause: TimedClause, is_timed: bool) -> list[Duty]:
    words, asides = split_asides(clause.words)
    if re.search(r"(?i)\b(?:choose|pick|whichever)\b", clause.words):
        return []
    verb = "pass" if PASSES.search(words) or "must pass" in clause.words else "run"
    unlabelled = re.sub(r"^[\w -]{1,30}: (?=.*\brun )", "", words)
    groups = [f"@{match.lastgroup}" for match in _ACTIVITY.finditer(unlabelled)]
    around = " ".join([re.split(SPAN, words)[0], *re.findall(r"or (?:an? )?\w+", words)])
    if has_span(words) and _EXAMPLE.search(around):
        return _list_group_duties(groups, verb) if _ORDERS_ACTIVITY.search(words) else []
    if choices := _list_all_choices(passage, text, words, asides) or _list_named_tools(words, groups):
        return [duty for choice in choices for duty in _build_duties(choice, verb, groups)]
    points_ahead = _POINTS_AHEAD.search(passage.text)
    blocks = passage.blocks or (passage.paragraph[-1].blocks if passage.paragraph and points_ahead else [])
    if blocks and blocks[0].is_shell and (points_ahead or is_timed):
        if _SAYS_WHERE.search(words) and not RUN.search(words):
            return []
        duties = list_block_duties(blocks[0].lines, verb, groups)
        # Of "the relevant commands", only those that bear on known files can be required.
        return [each for each in duties if each.files or len(duties) == 1 or not _EXAMPLE.search(words)]
    if any(each.kind != "command" for each in passage.children) or has_span(words):
        return []
    if is_timed and _ORDERS_A_TRIAL.search(words):
        return [_ANY_TRIAL]
    if re.search(r"\bor\b", words) or not groups:
        return [_ANY_CHECK] if is_timed and _ORDERS_ANY_CHECK.search(words) and not passage.blocks else []
    is_ordered = _ORDERS_ACTIVITY.search(words) or (verb == "pass" and _PLAIN_SUBJECT.search(words))
    return _list_group_duties(groups, verb) if is_ordered else []


def _list_named_tools(words: str, groups: list[str]) -> list[list[str]]:
    """List the well-known checking tools that are named without backticks, as in "format with Black"."""
    if has_span(words) or re.search(r"\bor\b", words) or not _ORDERS_ACTIVITY.search(words):
        return []
    names = _NAMED_TOOL.findall(words.lower())
    return [[_TOOL_COMMANDS.get(each, each)] for each in dict.fromkeys(names)] if len(names) >= len(groups) else []


def _list_all_choices(passage: Passage, text: MaskedText, words: str, asides: list[str]) -> list[list[str]]:
    """Parentheses add a choice, as in "(or `make check`)", or give the command for what the words describe."""
    choices = _list_choices(passage, text, words)
    for aside in asides:
        more = _list_choices(passage, text, aside)
        if choices and re.match(r"or\b", aside):
            choices[-1] += [each for choice in more for each in choice]
        elif not choices and not re.sub(rf"{SPAN}|\W|\b(?:and|or|run|via|using)\b", "", aside):
            choices = more
    return choices


def _list_choices(passage: Passage, text: MaskedText, words: str) -> list[list[str]]:
    """List the commands that some words call for. Those joined by "or" form one choice."""
    spans, is_run = [], False
    for match in _SPAN_WITH_LEAD.finditer(words) if has_span(words) else ():
        span, lead = text.list_spans(match["span"])[0], match["lead"]
        is_listed = not re.sub(r"\W|\b(?:and|or|then|followed by|plus)\b", "", lead)
        is_run = bool(_RUN_LEAD.search(lead)) or (is_run and is_listed)
        has_shape = _MAY_BE_RUN.fullmatch(span) or _TOOL_NAME.fullmatch(span) or is_script_name(span)
        if not (match["noun"] or _PLACE_LEAD.search(lead)) and (
            is_runnable(span, passage.outline) or (is_run and has_shape)
        ):
            spans.append(span)
    if spans and re.search(rf"{SPAN}[^:]*\bor\b|\bone of\b|{SPAN} ?/ ?{SPAN}", words):
        return [spans if len(spans) > 1 else []]  # If the other choice is no command, nothing can be required.
    return [[each] for each in spans]


def _build_duties(choice: list[str], verb: str, groups: list[str], files: Named = ()) -> list[Duty]:
    """Build a duty for each command of a chain, or one for a choice between commands."""
    tool = _TOOL_NAME.fullmatch(choice[0]) if len(choice) == 1 and not is_known_command(choice[0]) else None
    if tool:  # A text may put the server's name before the tool's, or mean a task of that name.
        name = tool["name"]
        steps: list[Step] = [f"call *{name.partition('_')[2]}", f"use {name}", f"run * * {name}"]
        return [Duty(f"call {name}", steps, f"Call `{name}`")]
    lines = [[span] if is_script_name(span) else list_required_commands(span) for span in choice]
    if not lines or not all(lines):
        return []
    alternatives = [[each] for each in lines[0]] if len(lines) == 1 else [[each for line in lines for each in line]]
    return [
        _build_command_duty(commands, verb, groups, files or _find_scope(choice[0], commands))
        for commands in alternatives
        if not _NO_DUTY.match(commands[0]) or (verb, commands[0]) == ("pass", "git push")
    ]


def _build_command_duty(commands: list[str], verb: str, groups: list[str], files: Named) -> Duty:
    accepted = [each for command in commands for each in list_accepted_spellings(command)]
    if not re.search(r"[:_-]\w+$", commands[0]):  # "Run the tests: `npm test`" is met by any run of the tests.
        accepted += [each for each in groups if each in list_groups(commands[0])]
    names = join_commands(commands)
    return Duty(
        f"{verb} {commands[0]}",
        [f"{verb} {each}" for each in accepted],
        f"Run {names}" if verb == "run" else f"{names} {'passes' if is_check(commands[0]) else 'succeeds'}",
        is_check=all(map(is_check, commands)),
        files=files,
    )


def _find_scope(span: str, commands: list[str]) -> Named:
    """Return the files that a command has a bearing on: those of its folder and of its tool's language."""
    folder, glob = find_folder(span), find_checked_files(commands[0]) if len(commands) == 1 else None
    if folder:
        path = f"{folder}/**/{glob}" if glob else f"{folder}/**"
        return ((f"write **/{path}", f"`{path}`"),)
    return ((f"write {glob}", f"`{glob}`"),) if glob else ()


def list_block_duties(lines: list[CodeLine], verb: str, groups: list[str]) -> list[Duty]:
    """Read a code block. Variants of one command are a choice, and lines with a condition are left out."""
    commands = [each for each in lines[:100] if is_command(each.text) and each.polarity != "dont"]
    if len(commands) > _MAX_BLOCK_COMMANDS:
        return []  # It is a reference.
    choices: dict[str, tuple[CodeLine, dict[str, str]]] = {}
    stem = move = ""
    for line in commands:
        move = f"{line.text} && " if re.fullmatch(r"cd \S+", line.text) else move
        if required := " ".join(list_required_commands(line.text)):
            if not (stem and re.match(r"(?i)or\b|alternative", line.caption)):
                stem = re.sub(r"[:-](?:fix|check|all|changed)$", "", required)
            choices.setdefault(stem, (line, {}))[1].setdefault(required, move + line.text)
    captions = {first.caption for first, _ in choices.values()}
    if groups == ["@tests"] and len(captions) == len(choices) > 1:  # Each caption names one way to run the tests.
        ways = [each for _, variants in choices.values() for each in variants.values()]
        return _build_duties(ways, verb, groups)
    return [
        duty._replace(source=first.text)
        for first, variants in choices.values()
        if not OPTIONAL_NOTE.search(f"{first.caption} {first.comment.removeprefix('or')}")
        for duty in _build_duties(list(variants.values()), verb, groups, read_title(first.caption[:100]).files)
    ]


def _list_group_duties(groups: list[str], verb: str) -> list[Duty]:
    """Build duties for checks that are named without a command. A project's own runner may do any of them."""
    duties = []
    for group in dict.fromkeys(groups):
        _, stem, name = _ACTIVITIES[group]
        own_runner = StepDefinition(
            f"{verb} *",
            has=rf"^\S+( run| -\S+)* [\w:-]*({stem})[\w:-]*( |$)",
            lacks=_ONLY_LOOKS,
        )
        passes = f"{name.capitalize()} {'pass' if group == '@tests' else 'passes'}"
        words = f"Run {name}" if verb == "run" else passes
        duties.append(Duty(f"{verb} {group}", [f"{verb} {group}", own_runner], words, is_check=True))
    return duties
