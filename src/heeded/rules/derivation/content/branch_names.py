"""Reads orders about the names of new branches."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.branches import LONG_LIVED
from heeded.rules.derivation.content.clauses import Phrase, Statement, find_quoted
from heeded.rules.derivation.content.points import Point, list_points
from heeded.rules.derivation.content.subjects import OPEN_LIST, TYPES

_NAMING = Phrase(
    r"\bbranch(?:es)?\b[^.;]{0,30}\b(?:nam\w+|prefix\w*|format|pattern|convention|follow|use|start with|like|as\b)"
    r"|\b(?:name|prefix(?:es)?)\b[^.;]{0,16}\bbranch|^(?:\w+ )?branch(?:es|ing)?(?::|$)"
    r"|\b(?:create|use|on) (?:an? )?(?:new |feature |topic )*branch(?:es)?(?: (?:from|off) \S+)?(?::| \(| `)"
)
_NOT_NAMING = Phrase(
    r"release|backport|hotfix|default|\bbase\b|current|protected|delet|deploy|\bci\b|trigger|main branch"
)
_CREATES = re.compile(r"git (?:checkout -b|switch -c|worktree add .*-b) (\S+)")
_VARIABLE = re.compile(r"[<{\[$]|\b(?:user(?:name)?|type|your|initials|author|scope|name|category|prefix)")
_NUMBERED = re.compile(r"(?:[A-Z]{2,}|issue)-(?:\d+|<[\w-]+>|X+)-[^/]+$|<(?:issue|ticket)[\w-]*>-[^/]+$")
_KINDS = TYPES | {"feature", "bugfix", "hotfix"}
_SLASH = Phrase(r"\bslash|(?<=a )/(?= in)|(?<=have )/(?= in)")
_PREFIX = Phrase(r"(?<![\w/-])([a-z][\w-]*/)(?=[`\"*<,]| |$)")
_NAME_STYLES = (
    (
        Phrase(r"kebab|(?:separated (?:by|with)|use) (?:hyphens|dashes)|hyphen(?:ated|-separated)"),
        "with hyphens",
        r"_|[a-z][A-Z]",
    ),
    (Phrase(r"lower-?case"), "in lower case", r"[A-Z][a-z]"),
)
_NAMING_TITLE = Phrase(r"branch(?:es)? (?:nam|conv|prefix)")
_TIDIES_UP = Phrase(r"delet|tear down|clean ?up|\bis a fork")
_LENGTH = Phrase(r"(?:under|max\w*|at most|≤|<=?) ?(\d\d) char")
_BARE_FORM = re.compile(r"(?<![\w/])[a-z]+/[\w<{*.-]\S*|(?<![\w/])[a-z]+/(?=[ ,]|$)")
_STATES_FORM = Phrase(r"nam|prefix|start with|format")
_INSISTS = Phrase(r"\b(?:must|always|only|all)\b")


def _restrict_names(reading: str, *, has: str | None = None, lacks: str | None = None) -> RuleDefinition:
    lacks = lacks and rf"{lacks}|\A(?:{LONG_LIVED})\z|\A(?:release|backup|pr-?\d)"
    return RuleDefinition(id="branch names", must_not=StepDefinition("branch", has, lacks), reading=reading)


def read_branch_names(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    above = "".join(passage.context[:1])
    if passage.kind == "row" or "branch" not in f"{passage.text} {above}".lower():
        return
    is_inherited = "branch" not in passage.text.lower() and bool(_NAMING_TITLE.search(above))
    if not (is_inherited or _NAMING.search(passage.text)) or _TIDIES_UP.search(passage.text):
        return
    points = list_points(statement)
    for point in points:
        prefixes = [each[1] for each in point.find(_PREFIX) if point.is_banned(each.start())]
        if point.bans(_SLASH) or "/" in point.list_quoted(banned=True):
            yield _restrict_names("Never put a slash in a branch name", has="/")
        elif prefixes:
            yield _restrict_names(
                f"Never start a branch name with {' or '.join(prefixes)}", has=rf"\A(?:{'|'.join(prefixes)})"
            )
        for matter, name, pattern in _NAME_STYLES:
            if point.asks(matter):
                yield _restrict_names(f"Write branch names {name}", has=pattern)
        if (length := _LENGTH.search(point.text)) and point.is_firm(length.start()):
            yield _restrict_names(
                f"Keep branch names within {length[1]} characters", has=rf"\A.{{{int(length[1]) + 1}}}"
            )
    asked = [each for each in points if each.is_firm(0) and not each.is_banned(len(each.text) - 1)]
    is_one_of_list = is_inherited and passage.is_item and passage.body.startswith("`")
    if asked and not is_one_of_list and not _NOT_NAMING.search(" ".join(each.words for each in asked)):
        yield from _require_prefix(statement, asked, is_partial=is_inherited and passage.is_item)


def _require_prefix(statement: Statement, points: list[Point], *, is_partial: bool) -> Iterator[RuleDefinition]:
    passage = statement.passage
    own = " ".join(each.clause.full_text for each in points)
    forms = [form for each in points for form in each.list_quoted()] or _BARE_FORM.findall(own)
    forms += [
        form
        for each in passage.children[:20]
        if each.kind != "command" and each.polarity != "dont"
        for form in find_quoted(each.body)[:1]
        if each.body[0] == "`"
    ]
    lines = [line.text for block in passage.blocks[:1] for line in block.lines if line.polarity != "dont"]
    forms += [each for each in lines if _CREATES.match(each)] or [
        each.split()[0] for each in lines if "/" in each.split()[0]
    ]
    forms = [match[1] if (match := _CREATES.match(each)) else each for each in forms]
    forms = [each for each in forms if re.fullmatch(r"\S+[/_-]\S*", re.sub(r"<[^<>]+>", "x", each))]
    heads = [
        each.partition("/")[0]
        for each in dict.fromkeys(forms)
        if "/" in each and not each.startswith(("origin/", "upstream/"))
    ]
    if forms and all(_NUMBERED.match(each) for each in forms):
        yield _restrict_names(f"Put an issue number in branch names, as in {forms[0]}", lacks=r"\d")
    if not heads or any("/" not in each for each in forms) or any("." in each or ":" in each for each in heads):
        return
    is_variable = any(_VARIABLE.search(each) or not re.fullmatch(r"[\w-]+", each) for each in heads)
    if (
        not is_variable
        and _KINDS.isdisjoint(heads)
        and not _STATES_FORM.search(passage.text + "".join(passage.context[:1]))
    ):
        return
    if (
        OPEN_LIST.search(passage.text)
        and len(heads) < 2
        and not _STATES_FORM.search(f"{passage.context[:1]} {passage.text}".partition("`")[0])
    ):
        return  # A single example shows a name and demands no form.
    # A short list of prefixes is rarely complete, so then only a name without any prefix is surely wrong.
    is_insisted = _INSISTS.search(own) and (len(set(heads)) > 1 or _KINDS.isdisjoint(heads))
    is_closed = not (is_variable or is_partial or OPEN_LIST.search(passage.text)) and (
        len(set(heads)) > 3 or is_insisted
    )
    reading = f"Name new branches like {' or '.join(list(dict.fromkeys(forms))[:6])}"
    if is_closed:
        yield _restrict_names(reading, lacks=rf"\A(?:{'|'.join(dict.fromkeys(heads))})/")
    else:
        yield _restrict_names(f"Give new branch names a prefix and a slash, as in {forms[0]}", lacks="/")
