"""Reads orders that tie one change to another: "when you change the schema, update the docs"."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import Clause, Phrase, Statement, remove_reason
from heeded.rules.derivation.content.scopes import find_paths, has_only_filler, remove_paths, to_path_pattern
from heeded.rules.derivation.vocabulary import list_open_exceptions
from heeded.util.text import split_names

_Steps = list[str | StepDefinition]
_TRIGGER_WORDS = split_names(
    "if whenever after change changes changed modify modified edit edited touch touching update updating updated "
    "anything "
    "pr public package packages production made making that affect published version"
)
_DUTY_WORDS = split_names(
    "also too accordingly as well same pr commit change match reflect entry corresponding matching relevant remember"
)
_UPDATE = Phrase(
    r"(?:(?:you|it|must|should|always|also|please|remember to|make sure to|be sure to) )*"
    r"(?:update|bump|add|include|create|write|edit)(?: or \w+)? "
)
_ACCOMPANIED = Phrase(
    r"^(?P<trigger>(?:any|all|every) changes? (?:to|in|under|that affect) .+?) (?:must|should) (?:also )?"
    r"(?:be accompanied by|include|come with|update|be (?:reflected|mirrored) in) (?P<duty>.+)"
)
_TRAILING = Phrase(r" (?:when(?:ever)?|if|after) ")
_IN_SYNC = Phrase(
    r"^(?:always )?keep (?P<files>.+) in sync(?P<rest>.*)"
    r"|^(?P<subject>.+) must (?:always )?(?:stay|be kept|remain|be) (?:in sync|identical)$"
)
_TESTS = Phrase(
    r"\b(?:(?:unit|regression|automated|corresponding|comprehensive|meaningful|accompanying|appropriate) )*"
    r"(?:tests?|test coverage)\b"
)
_WORK = Phrase(
    r"\b(?:(?P<feature>(?:new )?features?|new (?:functionality|behaviou?r))|(?P<fix>bug ?fix(?:es)?|fixes)"
    r"|(?P<visible>user[- ](?:facing|visible) changes?|notable changes?)"
    r"|(?P<any>(?:every|all|any|each) (?:code )?(?:changes?|prs?)"
    r"|code (?:changes?|modifications?)|production code|new code))\b"
)
_WORK_WORDS = split_names(
    "update updated come comes ship accompanied covered entry fixing prevent regressions pattern same pr "
    "documentation updates corresponding"
)
_DEMAND = Phrase(r"^(?:always )?(?:add|write|include|update|create)\b|\b(?:must|should|needs?|requires?|ships? with)\b")
_DUTIES: tuple[tuple[Phrase, str, _Steps], ...] = (
    (
        _TESTS,
        "a test",
        [
            "write @tests",
            StepDefinition("write *.{rs,zig}", has=r"#\[(?:\w+::)?test\]|\bassert|^test \""),
            StepDefinition("write *", has=r"(?i)test|spec|fixture|snap", part="path"),
        ],
    ),
    (
        Phrase(r"\bmigrations?\b"),
        "a migration",
        [
            StepDefinition("write *", has="(?i)migrat|alembic", part="path"),
            StepDefinition("run *", has=r"migrat|revision|generate|db[: ]"),
        ],
    ),
    (Phrase(r"\bchangesets?\b"), "a changeset", ["write **/.changeset/**", "run changeset", "run * changeset*"]),
    (
        Phrase(r"`?[\w/]*\bchangelog(?:\.md)?`?"),
        "a changelog entry",
        ["write {CHANGELOG,Changelog,changelog,CHANGES}*"],
    ),
)


def read_co_changes(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    if (
        passage.kind != "sentence"
        or list_open_exceptions(passage)
        or any(each.text.endswith(":") and re.match(r"(?i)when|if|to |for ", each.text) for each in passage.lead_ins)
    ):
        return
    for clause in statement.firm_demands:
        rule = _tie_to_paths(clause) or _tie_both_ways(clause) or _tie_to_kind_of_work(clause)
        if rule:
            yield rule


def _tie_to_paths(clause: Clause) -> RuleDefinition | None:
    text = remove_reason(clause.text)
    accompanied, update = _ACCOMPANIED.match(text), _UPDATE.match(text)
    if accompanied:
        trigger, duty = accompanied["trigger"], accompanied["duty"]
    elif update:
        duty, trigger = _TRAILING.cut(text[update.end() :])
        trigger = trigger or " ".join([clause.condition, *(each for each in clause.asides if each.startswith("`"))])
    else:
        return None
    sources = [to_path_pattern(each) for each in find_paths(trigger)]
    if not sources or not has_only_filler(remove_paths(trigger), _TRIGGER_WORDS):
        return None
    targets = find_paths(duty)
    kind = next((each for each in _DUTIES if each[0].search(duty)), None)
    steps: _Steps
    if targets and has_only_filler(remove_paths(duty), _DUTY_WORDS | {"version", "bump"}):
        name, steps = " or ".join(targets), [*(f"write {to_path_pattern(each)}" for each in targets)]
    elif kind and has_only_filler(kind[0].remove(duty), _DUTY_WORDS):
        _, name, steps = kind
    else:
        return None
    verb = "create" if re.search(r"(?i)\b(?:add|creat)\w*\b(?! or)", trigger) else "write"
    sources = [f"{each[2:]}/**" if re.fullmatch(r"\./[\w-]+", each) else each for each in sources]
    left_out: _Steps = [f"{verb} @tests", f"{verb} @docs"]
    when: _Steps = [
        StepDefinition(f"{verb} {each}", exceptions=left_out)
        if each.endswith("**") and "doc" not in each
        else f"{verb} {each}"
        for each in sources
    ]
    shown = ", ".join(each.removeprefix("**/").removesuffix("**") for each in sources)
    return RuleDefinition(
        id=f"with {name}",
        must=[*steps],
        when=when,
        within="session",
        reading=f"A change to {shown} comes with {'a change to ' * bool(targets)}{name}",
    )


def _tie_both_ways(clause: Clause) -> RuleDefinition | None:
    match = _IN_SYNC.match(clause.text)
    files = find_paths(match["files"] or match["subject"]) if match else []
    if (
        not match
        or len(files) != 2
        or not has_only_filler(
            remove_paths(clause.text), split_names("sync stay kept remain identical public runtime exports api changes")
        )
    ):
        return None
    first, second = (f"write {to_path_pattern(each)}" for each in files)
    if files[0].rpartition(".")[2][-2:] != files[1].rpartition(".")[2][-2:]:
        return None  # Files of different kinds share only a part, so one can change alone.
    return RuleDefinition(
        id="in sync",
        must=second,
        when=first,
        within="session",
        reading=f"A change to {files[0]} comes with a change to {files[1]}",
    )


def _tie_to_kind_of_work(clause: Clause) -> RuleDefinition | None:
    """A transcript shows a feature or a fix only by the commit that calls it one."""
    text = f"{clause.condition} {remove_reason(clause.text)}"
    kinds = {name for match in _WORK.regex.finditer(text) for name, words in match.groupdict().items() if words}
    duty = next((each for each in _DUTIES if each[0].search(text)), None)
    if (
        not kinds
        or not duty
        or not _DEMAND.search(clause.text)
        or not has_only_filler(duty[0].remove(_WORK.remove(text)), _WORK_WORDS)
    ):
        return None
    _, name, steps = duty
    prefixes = ["feat"] * bool(kinds - {"fix"}) + ["fix"] * bool(kinds & {"fix", "any"})
    when: _Steps = [StepDefinition("commit", has=rf"(?i)\A(?:{'|'.join(prefixes)})\b", part="subject")]
    occasion = f"A commit that starts with {' or '.join(prefixes)}"
    if "any" in kinds or ("feature" in kinds and name == "a test"):
        is_new_logic = r"^\s*(?:export (?:async )?function|(?:async )?def|pub fn|func|(?:public )?class) \w"
        when.append(
            StepDefinition(
                "create @code", has=is_new_logic, exceptions=["create @tests", "create {scripts,examples,tools,docs}/"]
            )
        )
        occasion = f"A new source file, or a commit that starts with {' or '.join(prefixes)},"
    return RuleDefinition(
        id=f"with {name}", must=steps, when=when, within="session", reading=f"{occasion} comes with {name}"
    )
