"""Reads orders about branches: which ones take no commits or pushes, and where work starts and lands."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import Phrase, Statement
from heeded.rules.derivation.content.messages import PULL_REQUESTS
from heeded.rules.derivation.content.points import Point, list_points
from heeded.util.text import split_names

_WORDS = split_names("branch branches branching main master develop dev trunk staging pr prs pull")
LONG_LIVED = "main|master|develop|development|dev|trunk|staging|production|next|canary"
_NAME = (
    r"(?:the )?(?:(?:protected|default|remote|latest|local|updated|up-to-date) )?`?(?:origin[/ ]|upstream/)?"
    rf"(?:{LONG_LIVED})`?"
    r"(?=$|[^\w -]| (?:branch|or|and|directly|without|unless|under|even|for|on|in|as|at|by|so|because|first|before|with"
    r"|when|only|is|are|yourself|ever|from|not|using|via|instead|to|-)\b)"
)
_NAMES = (
    rf"(?P<names>{_NAME}(?: branch)?(?:(?:,? or |,? and |, | ?/ ?){_NAME}){{0,4}}|(?:the |a )?"
    r"(?:default|protected) branch)"
)
_ACT = r"(?:commit(?:s|ting)?|push(?:es|ing)?|work(?:ing)?|develop|make (?:any )?(?:changes|commits|edits)|merge)"
_ON_BRANCH = Phrase(
    rf"(?<!force.)\b(?P<acts>{_ACT}(?:(?:,? or |,? and |, |/){_ACT}){{0,3}})"
    rf"(?: (?:directly|straight|any|your|code|changes|commits|anything|work))* (?:to|on|onto|into|in) {_NAMES}"
)
_DIRECT = Phrase(rf"\bdirect `?(?P<names>{LONG_LIVED})`?(?: branch)? (?P<act>commit|push)")
_ELSEWHERE = Phrase(rf"\b(?:never|not)(?: directly| straight)? (?:on|to) {_NAMES}")
_PROTECTED = Phrase(
    rf"{_NAMES}(?: branch(?:es)?)? (?:is|are) (?:a )?(?:branch-|write-)?protected"
    r"|\bdirect (?:push|commit)(?:e?s)?(?: allowed)?$|\b(?:push|commit) (?:to it |it )?directly(?: to it)?$"
)
_OWN_BRANCH = Phrase(
    r"\b(?:(?:create|use|make|start|cut|check ?out)|(?:work|develop|happens?|done|made|go(?:es)?|commit|changes|be)"
    r" (?:only )?(?:on|in|through|to|from)|^always) (?:an? |its own |your own )?"
    r"(?:(?:new|feature|separate|topic|dedicated|short-lived|fresh|working|task),? )+branch(?:es)?\b"
    r"|^feature branches only|\b(?:always|must) (?:create a )?branch\b(?! (?:on|from|off))|\bbranch first\b"
    r"|\bcreate a branch (?=before|first|for)"
)
_HOME = Phrase(
    r"^(?:all (?:\w+ )?(?:work|development|commits|changes) (?:\w+ ){1,3}|always (?:work|commit|develop) )(?:on|to|in) "
    r"(?:the )?`?(?:develop|dev|next|staging)\b"
)
_ONLY_PULL_REQUESTS = Phrase(
    r"\b(?:all|every|any) (?:code )?(?:changes?|work|commits?|contributions?)\b[^.]{0,40}\b"
    r"(?:through|via|requires?|needs?)"
    r" (?:an? )?(?:branch and (?:a )?)?(?:prs?|pull requests?)\b|\bonly (?:via|through) (?:an? )?"
    r"(?:prs?|pull requests?)\b"
    r"|^(?:prs|pull requests) only$|^always (?:use|go through) (?:an? )?(?:prs?|pull requests?)\b"
)
_OF_DATABASE = Phrase(r"database|\bdb\b|schema|neon|planetscale")
_LIMITED = Phrase(r"\bfor (?!(?:every|each|all|any|your|the|changes|development|work|new work)\b)|\bfor the \w+ \w")
_BRANCH = (
    r"(?:the )?(?:latest )?(?:`(?:origin/|upstream/)?(?P<span>[\w./-]+)`|(?P<word>main|master|develop"
    r"|dev)\b(?! (?!branch|and|not|for|on|by|before|unless|with)\w))"
)
_TARGET = Phrase(
    rf"\b(?:target(?:s|ing)?|against|(?:prs?|requests?) (?:\w+ ){{0,3}}(?:in)?to|"
    rf"(?:base|base branch|default branch) (?:to|is)) {_BRANCH}"
)
_COMMIT_FIRST = Phrase(r"^(?:always |you must )?commit\b")
_COMMIT_WHEN_DONE = Phrase(
    r"(?:always |you must )?commit(?: and push)?(?: (?:all|your|the|changes|work))* (?:when (?:you(?:'re| are) )?"
    r"(?:done|finished)|after (?:finishing|completing|each|every) (?:\w+ ){0,2}(?:task|change|work)|before "
    r"(?:finish|end))"
)
_LEFT_OVER = Phrase(r"\bleave (?:\w+ ){0,2}(?:work|changes) uncommitted$")
_BASE_LABEL = re.compile(
    r"(?i)(?:(?:pr|pull request) )?(?:base|target)(?: branch)?(?: for (?:all )?(?:prs|pull requests))?"
)
_ONLY_BRANCH = Phrase(rf"^{_BRANCH}$")
_START = Phrase(
    r"\b(?:branch(?:es|ed|ing)?(?: (?:are|is|must be|should be))?(?: (?:created|cut|based|start))? (?:off of|off|from)"
    rf"|base (?:\w+ ){{1,3}}(?:on|off)) {_BRANCH}"
)
_ONLY_IN_SOME_STATE = re.compile(
    r"(?: branch)? (?:without (?!.*(?:ask|permi|approv|pr\b|pull req|confirm|explicit|review))|before|with )"
)
_SOME_COMMITS = Phrase(r"\b(?:no|avoid|never \w+) (?!(?:direct|any|new|local|your|more|and|or)\b)\S+ commits$")
_GIT_TOPIC = Phrase(r"\bgit|\bprs?\b|pull req|commit|feature branch|main|master|workflow|change|work")
_OTHER_ACT = Phrase(r"\b(?:prs?|pull|run|deploy|target)\b")
_DESCRIBES_AUTOMATION = Phrase(
    r"\b(?:ci|runs?|workflows?|triggers?|automat\w+|rebase|diff|compare|deploys?|merged?)\b|\.ya?ml"
)
_ONE_OF_SEVERAL = re.compile(r",? (?:or|for (?!all|code|every|new))|/")


def read_branches(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    if "uncommitted" in statement.words or _COMMIT_FIRST.match(passage.body):
        for point in list_points(statement):
            yield from _require_commit(point)
    for point in () if _WORDS.isdisjoint(statement.words) else list_points(statement):
        yield from _protect_branches(statement, point)
        if passage.kind == "sentence":
            yield from _require_base(statement, point)


def _list_names(text: str | None) -> list[str]:
    return list(dict.fromkeys(re.findall(rf"\b(?:{LONG_LIVED})\b", (text or "").lower()))) or ["main", "master"]


def _protect_branches(statement: Statement, point: Point) -> Iterator[RuleDefinition]:
    passage = statement.passage
    if ban := point.bans(_ON_BRANCH):
        acts = ban["acts"].lower()
        verbs = ["commit"] * bool(re.search("commit|work|develop|make", acts)) + ["push"] * ("push" in acts)
        rest = point.words[ban.end() :]
        is_limited = _ONLY_IN_SOME_STATE.match(rest)
        is_limited = is_limited or _SOME_COMMITS.search(point.text[: ban.start() + len("commits")])
        if verbs and not is_limited and not re.search(r"(?i)force|\bwill\b|\bdoes", point.words[: ban.start()]):
            yield _forbid_on_branches(verbs, _list_names(ban["names"]))
        return
    if direct := point.bans(_DIRECT):
        yield _forbid_on_branches([direct["act"].lower()], _list_names(direct["names"]))
        return
    if passage.kind != "sentence":
        return
    is_git = _GIT_TOPIC.search(f"{passage.text} {statement.context}")
    other = _ELSEWHERE.search(point.text) if re.search(r"(?i)branch|commit|push|^work ", passage.body) else None
    if other and point.is_firm(other.start()) and not _OTHER_ACT.search(point.words[: other.start()]):
        yield _forbid_on_branches(["push" if "push" in point.text.lower() else "commit"], _list_names(other["names"]))
    elif protected := next(point.find(_PROTECTED), None):
        if bool(protected["names"]) != point.is_banned(protected.start()) and re.search(LONG_LIVED, passage.text):
            verb = "commit" if "commit" in protected[0].lower() else "push"
            yield _forbid_on_branches([verb], _list_names(protected["names"] or passage.text.partition(":")[0])[:2])
    elif any(_ON_BRANCH.search(each.text) and each.is_banned(len(each.text)) for each in list_points(statement)):
        return
    elif point.asks(_HOME):
        yield _forbid_on_branches(["commit"], ["main", "master"])
    elif point.asks(_ONLY_PULL_REQUESTS) and not _is_for_some_work(point):
        yield _forbid_on_branches(["push"], ["main", "master"])
    elif (
        is_git
        and not _OF_DATABASE.search(f"{passage.text} {statement.context}")
        and (own := point.asks(_OWN_BRANCH))
        and not _LIMITED.search(point.words[own.end() :])
    ):
        yield _forbid_on_branches(["commit"], ["main", "master"])


def _is_for_some_work(point: Point) -> bool:
    """Tell "Fixes: only via PR" and "PRs only: `type: title`" from an order about every change."""
    label = "".join(point.clause.earlier[-1:])
    is_labelled = (
        label and point.text.lower().startswith("only") and not re.search(rf"(?i){LONG_LIVED}|change|git", label)
    )
    return bool(is_labelled) or point.clause.later.startswith("`")


def _forbid_on_branches(verbs: list[str], names: list[str]) -> RuleDefinition:
    steps: list[str | StepDefinition] = [f"push {each}" for each in names if "push" in verbs]
    if "commit" in verbs:
        steps.append(StepDefinition("commit", has=rf"\A(?:{'|'.join(names)})\z", part="branch"))
    reading = f"Never {' or '.join(verbs)} to {' or '.join(names)}"
    return RuleDefinition(id=reading, must_not=steps, applies=[*verbs], reading=reading)


def _require_commit(point: Point) -> Iterator[RuleDefinition]:
    order = f"{point.text} {point.clause.condition}".strip()
    is_asked = point.asks(_COMMIT_FIRST) and _COMMIT_WHEN_DONE.match(order)
    if (is_asked and "ask" not in order.replace("task", "").replace("without asking", "")) or point.bans(_LEFT_OVER):
        reading = "Commit after changes to code"
        yield RuleDefinition(id="commit work", must="commit", after="write @code", within="session", reading=reading)


def _require_base(statement: Statement, point: Point) -> Iterator[RuleDefinition]:
    """Only a base that a command names is judged, since the default branch is not on record."""
    passage = statement.passage
    if _DESCRIBES_AUTOMATION.search(passage.text) or re.match(r"(?i)fork `", passage.body):
        return
    if start := _find_branch(point, _START):
        yield _restrict_start(*start)
    is_labelled = _BASE_LABEL.fullmatch("".join(point.clause.earlier[-1:]))
    is_about_requests = any(map(PULL_REQUESTS.search, [passage.text, *passage.context[:1]]))
    target = _find_branch(point, _ONLY_BRANCH if is_labelled else _TARGET) if is_about_requests else None
    if target and not re.search(r"merge|\bfrom `?\w+`? (?:to|into)|\b(?:will|gets?|are) (?:be )?\w+ed\b", point.text):
        has_other_bases = bool(re.search(r"stacked|backport|hotfix", passage.outline.lowered))
        yield _restrict_target(*target, others="(?:main|master)" if has_other_bases else r"[\w./-]+")


def _find_branch(point: Point, matter: Phrase) -> tuple[str, bool] | None:
    """Return the one long-lived branch that a clause names, and whether it is forbidden."""
    match = next(point.find(matter), None)
    if not match or _ONE_OF_SEVERAL.match(point.words[match.end() :].removeprefix(" branch")):
        return None
    name = match["span"] or match["word"].lower()
    return (name, point.is_banned(match.start())) if re.fullmatch(r"[\w-]+", name) else None


def _restrict_start(name: str, is_banned: bool) -> RuleDefinition:
    option = r" -[bc] \S+ (?:origin/|upstream/)?"
    has, lacks = (f"{option}{name}$", None) if is_banned else (f"{option}(?:{LONG_LIVED})$", f"{option}{name}$")
    steps = [StepDefinition(f"run git {each}", has, lacks) for each in ("checkout", "switch")]
    reading = f"Never start a branch from {name}" if is_banned else f"Start new branches from {name}"
    return RuleDefinition(id="branch start", must_not=[*steps], applies="branch", reading=reading)


def _restrict_target(name: str, is_banned: bool, others: str) -> RuleDefinition:
    named, other = (rf" (?:--base[ =]|-B ){each}(?: |$)" for each in (name, others))
    step = StepDefinition("run gh pr create", named if is_banned else other, None if is_banned else named)
    reading = f"Never open a pull request against {name}" if is_banned else f"Open pull requests against {name}"
    return RuleDefinition(id="pull request base", must_not=step, reading=reading)
