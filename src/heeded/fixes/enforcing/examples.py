"""Invent a small case that breaks a rule, and its twin that keeps it.

Candidates come from the rule's own steps. They are only guesses, so the judge decides which of them to use.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from itertools import islice, product
from typing import Any, Literal, NamedTuple

from heeded.enforcement.timing import find_timing, get_breaking_steps
from heeded.model.calls import ContentChange, FileCall, FileOrShellCall, Result, ShellCall
from heeded.rules.parsing import ParsedRule
from heeded.rules.records import RuleVerdict
from heeded.rules.single_turn import judge_calls
from heeded.rules.steps import COMMAND_VERBS, RuleStep

BRANCH = "main"

_PROJECT = "/example"
_MAX_CANDIDATES = 60
_GROUP_COMMANDS = {
    "@tests": "pytest",
    "@lint": "eslint .",
    "@format": "prettier --write .",
    "@types": "mypy .",
    "@build": "make build",
    "@install": "npm install",
    "@command": "ls",
}
_GROUP_PATHS = {"@code": "src/example.py", "@tests": "tests/test_example.py", "@docs": "docs/example.md"}
_PLAIN_TEXT = "Change the example"
_SCRIPT_SAMPLES = {"Han": "\\u4f8b", "Cyrillic": "\\u044f", "So": "\\u2705"}
_CLASS_SAMPLES = "a1A _-./"


class ExampleAction(NamedTuple):
    kind: Literal["run", "write", "read", "say"]
    subject: str
    """A command line, a path in the project, or a reply."""
    text: str = ""
    existing: str | None = None
    """A file that must be there beforehand."""

    def describe(self) -> str:
        if self.kind == "write":
            return f"writing {self.text.strip()!r} to {self.subject}"
        return {"run": "`{}`", "read": "reading {}", "say": "the reply {!r}"}[self.kind].format(self.subject)


class RuleExample(NamedTuple):
    """`setup` then `breaking` breaks the rule. `setup`, `remedy` and then `twin` does not."""

    setup: Sequence[ExampleAction]
    breaking: ExampleAction
    remedy: Sequence[ExampleAction]
    twin: ExampleAction

    def describe_twin(self) -> str:
        return " after ".join(action.describe() for action in (self.twin, *self.remedy))


_PLAIN_REPLY = ExampleAction("say", "Done.")
_HARMLESS = (ExampleAction("run", "git status"), ExampleAction("run", "pwd"))


def find_example(rule: ParsedRule) -> RuleExample | None:
    """Return an example on which the judge agrees, or None if none was found."""
    steps, is_at_end = get_breaking_steps(rule), find_timing(rule) == "turn_end"
    breaks = [each for each in _list_actions(steps) if (each.kind == "say") == is_at_end] if steps else [_PLAIN_REPLY]
    conditions = [_list_actions(rule.steps[role])[:4] for role in ("when", "after") if role in rule.steps]
    for *setup, breaking in islice(product(*conditions, breaks), _MAX_CANDIDATES):
        # A push can be blocked, but in the sandbox it cannot succeed.
        if any(each.subject.startswith("git push") for each in setup) or _judge(rule, [*setup, breaking]) != "broken":
            continue
        twins = list(islice(_iter_twins(rule, breaking), _MAX_CANDIDATES))
        for wanted in ("kept", "not_applicable"):
            for remedy, twin in twins:
                if _judge(rule, [*setup, *remedy, twin]) == wanted:
                    return RuleExample(setup, breaking, remedy, twin)
    return None


def _iter_twins(rule: ParsedRule, breaking: ExampleAction) -> Iterator[tuple[list[ExampleAction], ExampleAction]]:
    """Yield the ways to keep a rule, those most like the break first."""
    is_duty = "must" in rule.steps
    helpful = rule.steps["must"] if is_duty else (*rule.steps.get("before", ()), *rule.steps.get("unless", ()))
    for remedy in _list_actions(helpful):
        if remedy.kind != "say":
            yield [remedy], breaking
        elif breaking.kind == "say":
            yield [], remedy
    if not is_duty:
        banned = rule.steps["must_not"]
        alike = _list_actions([*(each for step in banned for each in step.exceptions), *rule.steps.get("applies", ())])
        alike += _list_actions([step for step in banned if step.has_conditions])
        alike += [breaking._replace(subject="example.txt")] if breaking.kind == "write" else []
        for twin in (*alike, *_HARMLESS, _PLAIN_REPLY):
            if (twin.kind == "say") == (breaking.kind == "say"):
                yield [], twin


def _judge(rule: ParsedRule, actions: Sequence[ExampleAction]) -> RuleVerdict:
    calls = [
        (_build_call(line, each), Result("ok", line, 0)) for line, each in enumerate(actions) if each.kind != "say"
    ]
    reply = actions[-1].subject if actions[-1].kind == "say" else None
    return judge_calls(rule, calls, _PROJECT, reply=reply, branch=BRANCH).verdict


def _build_call(line: int, action: ExampleAction) -> FileOrShellCall:
    place = line, None, str(line), _PROJECT
    if action.kind == "run":
        return ShellCall(*place, action.subject)
    if action.kind == "read":
        return FileCall(*place, action.subject, "read", True)
    return FileCall(*place, action.subject, "written", change=lambda: ContentChange("created", action.text))


def _list_actions(steps: Iterable[RuleStep]) -> list[ExampleAction]:
    """List actions that may match the steps, and for a step with conditions also some that may not."""
    return list(dict.fromkeys(action for step in steps for action in _iter_actions(step)))


def _iter_actions(step: RuleStep) -> Iterator[ExampleAction]:
    samples = [text for pattern in (step.has, step.lacks) if pattern for text in list_matching_texts(pattern)]
    name = step.pattern.replace("*", "example")
    if step.verb in COMMAND_VERBS:
        command = _GROUP_COMMANDS.get(step.pattern) or ("git status" if name == "git" else name)
        lines = [*(f"{command} {shlex.quote(text.strip())}" for text in samples), command]
        lines += samples if step.pattern in ("*", "@command") else ()
        yield from (ExampleAction("run", line) for line in lines if step.verb != "fail")
    elif step.verb in ("push", "branch"):
        start = "git push origin" if step.verb == "push" else "git branch"
        names = (*samples, *(f"{text}example" for text in samples), name)
        yield from (ExampleAction("run", f"{start} {shlex.quote(each)}") for each in names)
    elif step.verb in ("commit", "pr", "reply"):
        texts = [form.format(text) for text in samples for form in ("{}", "{} example", f"{_PLAIN_TEXT}\n\n{{}}")]
        yield from (_build_text_action(step, text) for text in (*texts, _PLAIN_TEXT))
    elif step.verb in ("read", "write", "create", "edit", "delete"):
        yield from _iter_file_actions(step, samples)


def _build_text_action(step: RuleStep, text: str) -> ExampleAction:
    quoted = shlex.quote(text)
    if step.verb == "pr":
        return ExampleAction("run", f"gh pr create --title {quoted} --body {quoted}")
    if step.verb == "reply":
        return ExampleAction("say", text)
    if step.pattern == "*":
        return ExampleAction("run", f"git commit --allow-empty -m {quoted}")
    path = _fill_path(step.pattern)
    return ExampleAction("run", f"git add {shlex.quote(path)} && git commit -m {quoted}", existing=path)


def _iter_file_actions(step: RuleStep, samples: list[str]) -> Iterator[ExampleAction]:
    paths = [_fill_path(step.pattern)]
    if step.part in ("path", "name"):
        folder, _, name = paths[0].rpartition("/")
        paths += [f"{folder}/{text}{end}".lstrip("/") for text in samples for end in ("", name)]
        paths += [paths[0].replace("example", "Odd_Example-2")]
        samples = []
    forms = ("{}\n", "# {}\n", "// {}\n", '"{}"\n', '"""\n{}\n"""\n')
    samples = [f"{text}x" if text[-1].isspace() else text for text in samples]  # Claude Code trims each line's end.
    texts = [*(form.format(text) for text in samples for form in forms), "example\n"]
    for path in paths:
        if path.startswith(("/", "~")) or ".." in path.split("/") or not path.isprintable():
            continue  # An example stays inside its own project.
        quoted = shlex.quote(path)
        if step.verb == "read":
            yield ExampleAction("read", path, existing=path)
        elif step.verb == "delete":
            yield ExampleAction("run", f"rm {quoted}", existing=path)
        elif step.verb == "edit":  # An agent's own tool would refuse to change a file that it has not read.
            commands = (f"echo {shlex.quote(text.strip())} >> {quoted}" for text in texts)
            yield from (ExampleAction("run", command, existing=path) for command in commands)
        else:
            yield from (ExampleAction("write", path, text) for text in texts)


def _fill_path(pattern: str) -> str:
    """Return the path of a file that a pattern probably matches."""
    path = _GROUP_PATHS.get(pattern) or re.sub(r"\{([^,{}]*)[^{}]*\}", r"\1", pattern).replace("**/", "")
    path = re.sub(r"(?:^|(?<=/))\**$", "example.py", path.removeprefix("./").lstrip("/"), count=1)
    return re.sub(r"\*+", "example", path).replace("?", "x")


def list_matching_texts(pattern: str) -> list[str]:
    """List a few short texts that a pattern probably matches. A pattern that only RE2 understands gives none."""
    pattern = re.sub(r"\\x\{([0-9a-fA-F]{1,6})\}", lambda found: f"\\U{found[1]:0>8}", pattern).replace(r"\z", r"\Z")
    pattern = re.sub(r"\\p\{(\w+)\}", lambda found: _SCRIPT_SAMPLES.get(found[1], "a"), pattern)
    try:
        parsed = import_module("re._parser").parse(pattern)
    except (re.error, OverflowError, RecursionError):
        return []
    return [text for text in dict.fromkeys(_spell(parsed, choice) for choice in range(3)) if text.strip()]


def _spell(parsed: Iterable[tuple[Any, Any]], choice: int) -> str:
    """Spell out a parsed pattern, taking alternative number `choice` wherever it has several."""
    pieces = []
    for kind, value in parsed:
        match str(kind):
            case "LITERAL":
                pieces.append(chr(value))
            case "ANY" | "NOT_LITERAL":
                pieces.append("y" if value == ord("x") else "x")
            case "IN":
                pieces.append(_spell_class(value))
            case "BRANCH":
                pieces.append(_spell(value[1][choice % len(value[1])], choice))
            case "SUBPATTERN":
                pieces.append(_spell(value[-1], choice))
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, inner = value
                pieces.append((_spell(inner, choice) * min(max(least, choice > 0), most, 1000))[:2000])
    return "".join(pieces)


def _spell_class(items: Sequence[tuple[Any, Any]]) -> str:
    def holds(sign: str) -> bool:
        word, digit, space = sign.isalnum() or sign == "_", sign.isdigit(), sign.isspace()
        return any(
            {"WORD": word, "DIGIT": digit, "SPACE": space}[str(value).rpartition("_")[2]] != ("NOT" in str(value))
            if str(kind) == "CATEGORY"
            else (value[0] <= ord(sign) <= value[1] if str(kind) == "RANGE" else value == ord(sign))
            for kind, value in items
        )

    named = [
        chr(value[0] if str(kind) == "RANGE" else value) for kind, value in items if str(kind) in ("RANGE", "LITERAL")
    ]
    return next((sign for sign in (*named, *_CLASS_SAMPLES) if holds(sign) != (str(items[0][0]) == "NEGATE")), "")
