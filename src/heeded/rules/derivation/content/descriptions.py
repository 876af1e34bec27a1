"""Reads what the description of a pull request must hold: a template, sections, an issue, a label."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import Phrase, Statement
from heeded.rules.derivation.content.messages import (
    EVERY_TIME,
    INSISTS,
    ISSUE,
    NAMES_ISSUE,
    PULL_REQUESTS,
    SOMETIMES,
    find_targets,
    is_about_messages,
)
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.points import QUOTATION, Point, list_points
from heeded.util.text import split_names

_WORDS = split_names(
    "template ai disclose disclosure test tests tested testing verification verified validation validated commands "
    "section sections heading header line block body description descriptions issue ticket fixes closes resolves refs "
    "label labels labeled labelled"
)
_TEMPLATE = Phrase(r"\b(?:pr|pull.request|default|repo(?:sitory)?(?:'s)?) template|pull_request_template")
_USES_TEMPLATE = Phrase(
    r"(?<!-)\b(?:us(?:es?|ing)|follow\w*|fill\w*|complete|match|based? on|adhere|conform|stick|(?<!are )read)\b"
)
_HOLDS = Phrase(
    r"\b(?:includ\w+|contains?|ha(?:ve|s)|add|append|state|ends? with|needs?|requires?|list|describe|explain|document"
    r"|mention|provide|with|note|put)\b"
)
_DESCRIPTION = Phrase(
    r"\b(?:descriptions?|bod(?:y|ies)|summar(?:y|ies))\b|\b(?:prs?|pull requests?) (?:must|should|need)|\bin "
    r"(?:every|each|all|the) (?:pr|pull request)s?\b"
)
_PR_CONTENTS = (
    (
        Phrase(r"\bai\b.{0,30}\b(?:used|disclos\w+|involvement)|\bdisclos\w+.{0,30}\b(?:ai|llm|agent)\b"),
        "Say that AI was used",
        r"(?i)\b(?:ai|llm|agent|assistant|model)\b|claude|codex|copilot|gemini|gpt|cursor",
    ),
    (
        Phrase(
            r"\b(?:test(?:ing)?|verification|validation) (?:plan|commands|results|steps|evidence|notes|performed|done)"
            r"|\bhow\b.{0,25}\b(?:test|verif|validat)|\b(?:tests|commands) (?:you )?r[ua]n\b|^testing\b|steps to test"
        ),
        "Say how it was tested",
        r"(?i)test|verif|validat|check|\bran\b|lint|build|pass",
    ),
)
_SECTIONS = Phrase(
    r"(?<= )(?-i:(?:[A-Z][a-z]+(?: [A-Za-z]{4,})?(?:,| and|, and)(?: an?)? ){0,5}[A-Z][a-z]+"
    r"(?: [A-Za-z]{4,})?) sections?\b"
)
_LABEL = Phrase(r"\b(?:appl(?:y|ied)|add|have|needs?|requires?|carry|set)\b[^.]{0,50}\blabels?\b|\bbe labell?ed\b")
_NAMED_AS_PART = re.compile(r"(?:(?:,| and|, and) `_+`)* (?:section|heading|header|line|block|emoji|marker)")
_PLACED_IN_BODY = re.compile(r" (?:in|to|at the \w+ of) (?:the |every |each )?(?:PR |pull request )?(?:body|descr)")
_NO_LITERAL = re.compile(r"[<{/]|#\w|\.\.\.")


def read_descriptions(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    if (
        passage.kind != "heading"
        and (passage.links or not _WORDS.isdisjoint(statement.words))
        and is_about_messages(statement)
    ):
        for point in list_points(statement):
            if "template" in statement.words or "pr" in find_targets(statement, point):
                yield from _require_contents(statement, point)


def _require_contents(statement: Statement, point: Point) -> Iterator[RuleDefinition]:
    passage, text = statement.passage, point.clause.full_text
    is_linked = any(map(_TEMPLATE.search, passage.links)) and point.asks(_USES_TEMPLATE)
    if is_linked or (_TEMPLATE.search(text) and point.asks(_USES_TEMPLATE)):
        yield RuleDefinition(
            id="pull request template",
            must_not=StepDefinition("pr", lacks=r"^#|^\s*[-*] \[|^\*\*|<!--", part="body"),
            unless="read {pull_request_template,PULL_REQUEST_TEMPLATE}*",
            within="session",
            reading="Read the pull request template, or give the description sections or a checklist",
        )
        return
    lead_in = "".join(each.text for each in passage.lead_ins[-1:] if each.text.endswith(":"))
    demand = f"{lead_in} {point.clause.condition} {' '.join(point.clause.earlier[-1:])} {point.text}"
    if not INSISTS.search(demand) or re.search(r"(?i)review|\bcomments?\b(?<!or comment)", lead_in):
        return
    wanted = []
    if _DESCRIPTION.search(f"{demand} {passage.text}") or re.search(r"(?i)disclos", demand):
        is_held = _HOLDS.search(demand) or "disclos" in demand.lower()
        wanted = [(name, pattern) for matter, name, pattern in _PR_CONTENTS if is_held and point.asks(matter)]
        wanted += _list_required_marks(point) if _HOLDS.search(point.words) else []
    is_always = PULL_REQUESTS.search(demand) and EVERY_TIME.search(demand)
    if is_always and point.asks(NAMES_ISSUE) and not SOMETIMES.search(point.words):
        wanted.append(("Name an issue", ISSUE))
    for name, pattern in wanted:
        step = StepDefinition("pr", lacks=pattern, part="body")
        yield RuleDefinition(id=name, must_not=step, reading=f"{name} in each pull request description")
    if is_always and point.asks(_LABEL):
        yield RuleDefinition(
            id="pull request label",
            must_not=StepDefinition("run gh pr create", lacks=r" (?:--label|-l)\b"),
            unless=["run gh pr edit --add-label", "run gh issue edit --add-label", "run gh api"],
            reading="Give each new pull request a label",
        )


def _list_required_marks(point: Point) -> list[tuple[str, str]]:
    """List the headings and markers that a description has to hold, as in "include a `## Risks` section"."""
    marks = []
    for match in point.find(QUOTATION):
        mark, after = match[0][1:-1], point.words[match.end() :]
        is_named = _NAMED_AS_PART.match(after)
        is_placed = _PLACED_IN_BODY.match(after)
        if (
            (is_named or is_placed or mark.startswith("## "))
            and not point.is_banned(match.start())
            and not _NO_LITERAL.search(mark)
            and not re.search(" or | for ", point.words[match.start() :])
        ):
            marks.append((f'Put "{mark}"', f"(?i){escape(mark.lstrip('# '))}"))
    if named := point.asks(_SECTIONS):
        names = re.findall(r"[A-Z][a-z]+(?: [A-Za-z]{4,})?", named[0].rpartition(" ")[0])
        marks += [(f'Put "{each}"', f"(?i){each}") for each in names if named.start()]
    return marks[:5]
