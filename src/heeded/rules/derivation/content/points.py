"""Finds a subject matter anywhere in a clause, and tells whether the clause asks for it, forbids it or leaves it open.

Orders about commits, branches and replies draw on few matters, but come in every grammar: as commands, as facts, as
lists of keywords. So their readers look for the matter first, and then at the words around it.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from heeded.rules.derivation.content.clauses import Clause, Phrase, Statement, find_quoted, list_words, mask_spans
from heeded.rules.derivation.content.scopes import list_conditions
from heeded.rules.derivation.vocabulary import is_hedged, is_user_permission, list_open_exceptions
from heeded.util.text import split_names

QUOTATION = Phrase(r'`[^`]+`|["“][^"“”`]{1,80}["”]')

_TURN = Phrase(
    r"(?P<twice>(?:\b(?:never|not|without)|n't) (?:ever )?(?:forget|omit|skip|remove|strip|drop|hide|delete|leave out"
    r"|bypass|ignore)\w*)"
    r"|(?P<ban>\b(?:never|not|dont|cannot|nor|avoid\w*|without|omit|skip|strip|remove|drop|exclude|leave out|disable"
    r"|free of|instead of|rather than|zero|forbids?|prohibits?|blocks?|rejects?|no)\b(?!-)|n't\b|\bnon-(?=conv)"
    r"|不要|不得|不添加|不加|不包含|禁止)"
    r"|\b(?:but|always|instead|just|hides?|conceals?|replacement for)\b"
    r"|(?:,| and| so| then) (?:use|keep|write|follow|start|create|open|make|go|work|branch|target|prefix|all|submit)\b"
    r"| and (?:includes|has|ends|starts|follows|uses|is|carries|must|should)\b"
)
_BANNED_AFTERWARDS = Phrase(
    r"\b(?:(?:is|are|gets?|will be) (?:\w+ly )?(?:banned|forbidden|prohibited|disallowed|rejected|blocked|disabled"
    r"|closed"
    r"|(?:not|never) (?:allowed|permitted|accepted|used|wanted))|(?:must|should|may)(?: not| never|n't) (?:be|appear)\b"
    r"|(?:must|should) be (?:avoided|removed|omitted)|(?:will )?fails? (?:ci|the|lint))|^ (?:\w+ )?"
    r"(?:forbidden|prohibited|banned|not allowed)$"
)
_LACKING = Phrase(
    r"(?:\bwithout|\bnon-|\bwith no|\b(?:that|which) (?:do|does|is|are)(?: not|n't)|\b(?:commits|titles|prs) not)$"
)
_WAIVED = Phrase(
    r"\b(?:no need|need not|not (?:need|have to|require|necessar|enforc|mandat)|don't (?:need|have to|require|enforce)"
    r"|doesn't (?:need|have to|require|enforce)|worry|hesitate|afraid"
    r"|(?:is|are) (?:fine|ok|okay|acceptable|exempt|welcome)\b|in most cases|loosely|often|mostly|sometimes|aim for"
    r"|suggest|allowed to)"
)
_ITEM_END = re.compile(r", (?![`\"])| but ")
_CONDITION = Phrase(
    r"\b(?:if|when(?:ever)?|where(?= (?!`|the `|scope|type)\w)|while|during|until|only for|in case)\b[^,]*"
)
_SPECIAL_WORK = Phrase(
    r"\b(?:(?:for|in|on) (?:an? |the )?(?:[\w-]+ )?(?:releases?|hotfix\w*|backports?|bug\w*|issues?(?= fix)|breaking"
    r"|dependenc\w+|large|major|complex|significant|substant\w+|risky|broad|small|trivial|external|forks?)\b(?! notes)"
    r"|(?:release|hotfix|backport|revert|(?<!non-)merge(?= commit)|squash|fixup|breaking|dependency|bump|sync"
    r"|docs-only|fork"
    r"|upgrade|security|non-(?:trivial|main|draft)"
    r"|subsequent|bug-?fix|bot|automated)(?: change)? (?:commits?|prs?|pull requests?|branch)"
    r"|(?:codex|copilot|gemini|cursor|human)(?:-\w+ed)? (?:commits?|prs?)\b)"
)
_EVERYDAY_WORDS = split_names(
    "when whenever if while for in on before after to you your we i me are is re a an the any all every each and or of "
    "new this that it its with as ever be being been have has commit commits committing committed pr prs mr mrs pull "
    "merge request requests open opening opened submit submitting submitted make makes making made create creates "
    "creating created write writes writing written draft drafting prepare preparing generate generating push pushing "
    "start starting begin work working message messages git gh github gitlab ai llm claude code agent agents assisted "
    "assistant title titles description descriptions body change changes issue issues comment comments public facing "
    "etc branch branches branching naming task tasks feature features fix fixes repo repository project here asked "
    "asks user done ready contributing contributions using use via respond responding reply replying responses "
    "replies answering communicating talking finishing finished complete convention conventions rules "
    "checks run final response summary end guidelines changing editing updating update implementing coding"
)


class Point:
    """A clause that binds the agent's everyday work."""

    def __init__(self, clause: Clause, *, is_marked_wrong: bool) -> None:
        self.clause = clause
        self.text = clause.text
        self.words = mask_spans(clause.text)
        """`text` with its code spans and quotations blanked."""
        self._is_marked_wrong = is_marked_wrong

    def asks(self, matter: Phrase) -> re.Match[str] | None:
        return next((each for each in self.find(matter) if not self.is_banned(each.start())), None)

    def bans(self, matter: Phrase) -> re.Match[str] | None:
        return next((each for each in self.find(matter) if self.is_banned(each.start())), None)

    def find(self, matter: Phrase) -> Iterator[re.Match[str]]:
        """Yield the mentions of a matter that no hedge or condition touches."""
        return (each for each in matter.regex.finditer(self.text) if self.is_firm(each.start()))

    def list_quoted(self, *, banned: bool = False) -> list[str]:
        """List the code spans and quotations that it asks for, or those that it forbids."""
        found = [each[0][1:-1] for each in self.find(QUOTATION) if self.is_banned(each.start()) == banned]
        end = len(self.text) - 1
        has_examples = not banned and self.is_firm(end) and not self.is_banned(end)
        return found + (find_quoted(" ".join(self.clause.asides)) if has_examples else [])

    def is_banned(self, position: int) -> bool:
        turns = list(_TURN.regex.finditer(self.words, 0, position))
        is_rejected = bool(_BANNED_AFTERWARDS.search(self.words[position:].partition(", ")[0]))
        if turns and turns[-1]["ban"] and _LACKING.search(self.words[: turns[-1].end()]):
            # "Never commit without X" and "commits that do not have X are rejected" ask for X.
            item = self.words.rfind(", ", 0, turns[-1].start()) + 1
            if is_rejected or self._is_marked_wrong or any(each["ban"] and each.start() >= item for each in turns[:-1]):
                return False
        if turns and turns[-1]["ban"]:
            # In "no period, lower case", "no" reaches one item. In "no emoji, links, or footers" it reaches all.
            rest = self.words[turns[-1].end() :]
            is_short = turns[-1]["ban"].lower() in ("no", "without", "not") and not self._follows_verb(turns[-1])
            return not (is_short and ", " in rest[: position - turns[-1].end()] and " or " not in rest)
        return is_rejected or (self._is_marked_wrong and not turns)

    def _follows_verb(self, turn: re.Match[str]) -> bool:
        return self.words[: turn.start()].lower().endswith(("do ", "must ", "should "))

    def is_firm(self, position: int) -> bool:
        """A hedge softens its own item of a list, and all of them if it opens or closes the clause."""
        edges = [0, *(each.end() for each in _ITEM_END.finditer(self.words)), len(self.words)]
        start = max((each for each in edges[:-1] if each <= position), default=0)
        end = min((each for each in edges if each > position), default=len(self.words))
        own = _cut_purpose(self.words[start:end], position - start)
        if start and not _TURN.match(own) and is_hedged(" ".join(self.words.split()[:2])):
            return False
        last = self.words[edges[-2] :]
        return not any(map(_leaves_open, [own, last] if _CONDITION.match(last) else [own]))


def _cut_purpose(item: str, position: int) -> str:
    purpose = re.search(r" (?:so|because|since|which|to (?:keep|avoid|ensure|help|allow))\b", item[position:])
    return item[: position + purpose.start()] if purpose else item


def _leaves_open(words: str) -> bool:
    conditions = (each[0] for each in _CONDITION.regex.finditer(re.sub(r"\beven (?:if|when|for)\b.*", "", words)))
    is_limited = _WAIVED.search(words) or _SPECIAL_WORK.search(words.partition("even ")[0])
    return bool(is_limited) or is_hedged(words) or not all(map(is_everyday, conditions))


def is_everyday(condition: str) -> bool:
    """Tell whether a condition holds for any commit, branch or reply, as "when you open a pull request" does."""
    words = list_words(re.sub(r"\([^()]*\)|`g(?:it|h) [^`]*`|(?<=re on )`?(?:main|master)\b", "", condition))
    is_about_issue = "issue" in words and "comment" not in words
    return (_EVERYDAY_WORDS.issuperset(words) and not is_about_issue) or is_user_permission(condition)


@lru_cache(maxsize=1)
def list_points(statement: Statement) -> list[Point]:
    passage = statement.passage
    if list_open_exceptions(passage) or any(map(_SPECIAL_WORK.search, passage.context[:2])):
        return []
    if passage.kind == "row" and (len(passage.cells) > 3 or "`" in passage.cells[0].text):
        return []
    wrong = {cell.text for cell in passage.cells if cell.polarity == "dont"}
    first = next((each for each in statement.clauses if each.text != passage.label), None)
    points = []
    for clause in statement.clauses:
        remarks = [each for each in (*clause.asides, *clause.earlier[-1:], clause.later) if each.count(" ") < 3]
        is_soft = any(is_hedged(each) and not re.search(r"(?i)^prefer |scope|body", each) for each in remarks)
        is_special = any(map(_SPECIAL_WORK.search, clause.earlier))
        if not is_soft and not is_special and all(map(is_everyday, list_conditions(statement, clause))):
            is_wrong = clause.text in wrong or (passage.polarity == "dont" and clause is first)
            if is_wrong or passage.polarity != "dont" or _TURN.match(clause.text):
                points.append(Point(clause, is_marked_wrong=is_wrong))
    return points


def list_surroundings(statement: Statement, point: Point | None = None) -> list[str]:
    """List the texts that may say what a clause is about, nearest first."""
    passage = statement.passage
    own = [point.text, *point.clause.earlier[::-1]] if point else []
    return [*own, passage.text, *(each.text for each in passage.preceding[-1:]), *passage.context[:3]]
