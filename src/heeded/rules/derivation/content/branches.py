"""Reads orders about branches: which ones take no commits or pushes, and how new ones are named."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import Phrase, Prohibition, Statement, is_softened
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.scopes import has_only_filler, list_conditions, remove_permission
from heeded.rules.derivation.vocabulary import find_code_spans, list_open_exceptions
from heeded.util.text import split_names

_LONG_LIVED = Phrase(
    r"(?<![\w/-])`?(?:origin/)?(main|master|develop|dev|trunk|staging|production|next|canary)`?(?![\w-])"
)
_DIRECT = Phrase(r"(?:direct )?(?:(?:commits?|push(?:es)?|work)(?: or | and |/)?){1,2} ")
_BRANCH_WORDS = split_names(
    "branch branches straight onto into changes either remote origin upstream protected default commits commit "
    "push pushes "
    "first work task tasks change feature create pr prs pull request requests"
)
_FEATURE_BRANCH = Phrase(
    r"^(?:(?:create|use)(?= .* for (?:every|each|all) )|always (?:work|develop) (?:on|in)|always (?:create|use)"
    r"|all (?:work|changes|commits) (?:must|should) (?:(?:be \w+|happen) (?:on|in)|go through)) (?:an? )?"
    r"(?:new |feature |separate |topic |dedicated )+branch(?:es)?\b|^feature branches only$"
)
_NAMING = Phrase(
    r"\bbranch(?:es)?\b[^.;]{0,30}\b(?:nam\w+|prefix\w*|format|pattern|convention)"
    r"|\b(?:name|prefix)\b[^.;]{0,12}\bbranch|^(?:feature )?branch(?:es)?:"
)
_NARROWED = Phrase(r"\b(?:for (?:issue|release|bug|hotfix)|release|backport|e\.g|such as|for example|like|etc)\b")
_VARIABLE = re.compile(r"<[^<>]+>|\{[^{}]+\}|\[[^\][]+\]|\b(?:user(?:name)?|type|your-?name|initials|author|scope)\b")
_BASE = Phrase(r"(?:set (?:the )?base to|target|open (?:prs|pull requests|a pr) (?:to|against)) `?(main|master)\b")
_TARGET = Phrase(
    r"\b(?:prs?|pull requests?) (?:(?:must|should|always) )*"
    r"(?:target|against|go (?:to|against)|be (?:opened|made) against) (?:the )?`([\w./-]+)`(?: branch)?$"
)


def read_branches(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    conditions = [each for clause in statement.clauses for each in list_conditions(statement, clause)]
    if list_open_exceptions(passage) or not all(has_only_filler(each, _BRANCH_WORDS) for each in conditions):
        return
    for ban in statement.prohibitions:
        yield from _protect_branch(ban)
        yield from _forbid_names(statement, ban)
        if base := _BASE.match(ban.objects):
            yield _forbid_base(f"Never open a pull request against {base[1]}", escape(base[1]), None)
    for clause in statement.firm_demands:
        if _FEATURE_BRANCH.match(clause.text) and has_only_filler(_FEATURE_BRANCH.remove(clause.text), _BRANCH_WORDS):
            yield _forbid_on_branches(["commit"], ["main", "master"])
        if target := _TARGET.search(clause.text):
            yield _forbid_base(f"Open pull requests against {target[1]}", "(?:main|master|develop)", escape(target[1]))
    yield from _require_names(statement)


def _protect_branch(ban: Prohibition) -> Iterator[RuleDefinition]:
    direct = _DIRECT.match(ban.objects) if not ban.verbs else None
    verbs = [
        each
        for each in ("commit", "push")
        if each in ban.verbs or (direct and each in direct[0].replace("work", "commit"))
    ]
    objects = remove_permission(ban.objects[direct.end() if direct else 0 :])
    names = [
        each.lower()
        for each in _LONG_LIVED.regex.findall(objects.replace("main/master", "main or master").replace("`/`", "` or `"))
    ]
    if verbs and names and has_only_filler(_LONG_LIVED.remove(objects.replace("/", " ")), _BRANCH_WORDS):
        yield _forbid_on_branches(verbs, names)


def _forbid_on_branches(verbs: list[str], names: list[str]) -> RuleDefinition:
    steps: list[str | StepDefinition] = [f"push {each}" for each in names if "push" in verbs]
    if "commit" in verbs:
        steps.append(StepDefinition("commit", has=rf"\A(?:{'|'.join(names)})\z", part="branch"))
    reading = f"Never {' or '.join(verbs)} to {' or '.join(names)}"
    return RuleDefinition(id=reading, must_not=steps, applies=[*verbs], reading=reading)


def _forbid_base(reading: str, banned: str, allowed: str | None) -> RuleDefinition:
    option = r" (?:--base[ =]|-B )"
    step = StepDefinition(
        "run gh pr create", has=rf"{option}{banned}(?: |$)", lacks=allowed and rf"{option}{allowed}(?: |$)"
    )
    return RuleDefinition(id="pull request base", must_not=step, reading=reading)


def _forbid_names(statement: Statement, ban: Prohibition) -> Iterator[RuleDefinition]:
    if not re.search(r"(?i)\bbranch nam|branch prefix", f"{ban.objects} {' '.join(statement.passage.context[:1])}"):
        return
    prefixes = [each for each in ban.objects.replace("`", "").split() if re.fullmatch(r"[\w-]*/", each)]
    if "/" in prefixes or "slashes" in ban.objects:
        yield RuleDefinition(
            id="branch names", must_not=StepDefinition("branch", has="/"), reading="Never put a slash in a branch name"
        )
    elif prefixes and "prefix" in ban.objects:
        step = StepDefinition("branch", has=rf"\A(?:{'|'.join(prefixes)})")
        yield RuleDefinition(
            id="branch names", must_not=step, reading=f"Never start a branch name with {' or '.join(prefixes)}"
        )


def _require_names(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    own = " ".join(each.text for each in statement.demands)
    is_named = _NAMING.search(passage.text) or (
        passage.body.startswith(("`", "Format", "Use `"))
        and not passage.is_item
        and _NAMING.search(" ".join(passage.context[:1]))
    )
    if (
        not is_named
        or statement.prohibitions
        or passage.kind == "row"
        or not statement.demands
        or is_softened(own, statement.demands[-1])
    ):
        return
    listed = [each.body.partition(" ")[0] for each in passage.children[:20] if each.body.startswith("`")]
    spans = [
        each
        for each in find_code_spans(" ".join([own, *listed]))
        if re.fullmatch(r"\S+[/_-]\S*", re.sub(r"<[^<>]+>", "x", each))
    ]
    spans += [
        line.text.split()[0] for block in passage.blocks[:1] for line in block.lines if "/" in line.text.split()[0]
    ]
    if (
        not spans
        or (passage.kind == "heading" and not listed)
        or re.search(r"(?i)for (?:issue|release|bug|hotfix)|release|backport", own)
    ):
        return
    heads = [each.partition("/")[0] for each in spans if "/" in each]
    if len(heads) < len(spans) or any(each in ("origin", "upstream") or "." in each for each in heads):
        return
    is_open = _NARROWED.search(passage.text) or any(
        _VARIABLE.search(each) or not re.fullmatch(r"[\w-]+", each) for each in heads
    )
    # A short list of prefixes is rarely complete, so then only a name without any prefix is surely wrong.
    is_closed = not is_open and (len(set(heads)) > 3 or re.search(r"(?i)\b(?:must|always|only)\b", own))
    pattern = rf"\A(?:{'|'.join(dict.fromkeys(heads))})/" if is_closed else "/"
    reading = f"Name new branches like {' or '.join(spans[:6])}" + (
        "" if is_closed else ": one without a prefix breaks this"
    )
    yield RuleDefinition(
        id="branch names",
        must_not=StepDefinition("branch", lacks=rf"{pattern}|\A(?:main|master|develop)\z"),
        reading=reading,
    )
