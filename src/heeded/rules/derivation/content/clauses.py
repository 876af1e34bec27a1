"""Splits a passage into clauses, and finds what each of them forbids."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import NEGATION, is_hedged
from heeded.util.text import split_names


class Phrase:
    """A pattern for wording, which ignores case. Most texts need few of them, so each is compiled at its first use."""

    def __init__(self, source: str) -> None:
        self.source = source

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.source, re.IGNORECASE)

    def search(self, text: str) -> re.Match[str] | None:
        return self.regex.search(text)

    def match(self, text: str, start: int = 0) -> re.Match[str] | None:
        return self.regex.match(text, start)

    def remove(self, text: str) -> str:
        return self.regex.sub(" ", text)

    def split(self, text: str) -> list[str]:
        """Split a text at the matches that lie outside code spans and quotations."""
        edges = [0, *(edge for each in self.regex.finditer(mask_spans(text)) for edge in each.span()), len(text)]
        return [text[start:end].strip() for start, end in zip(edges[::2], edges[1::2], strict=True)]

    def cut(self, text: str) -> tuple[str, str]:
        """Return what precedes the first match outside code spans and quotations, and the rest."""
        match = self.search(mask_spans(text))
        return (text[: match.start()], text[match.start() :]) if match else (text, "")


QUOTED = re.compile(r'`([^`]+)`|["“]([^"“”`]{1,80})["”]')
_WORD = re.compile(r"[a-z]+")
_ASIDE = re.compile(r"(?:^| )\(((?:[^()]|\([^()]{0,80}\)){1,300})\)")
_UNMARKED = re.compile(r"[^\0]+")
_CLAUSE_END = re.compile(r"; |: | ?— ?| (?:--?|\u2013|→) ")
_CONDITION = Phrase(
    r"(?:in|inside|within|under|for|on|when(?:ever)?|if|while|during|after|before|once|to|outside)\b[^,]{2,160}, "
)
_REWORDINGS = (
    (
        Phrase(
            r"^(?:(?:please|also|and|but|so|then|finally|additionally|again|importantly|note that|as a rule"
            r"|as (?:always|such)|therefore|remember(?: to| that)?|(?:make|be) sure (?:to|(?:that )?you)"
            r"|ensure (?:that )?you|(?:be careful|take care)(?: to)?|you (?:need|have|are required|are expected) to"
            r"|it(?:'s| is) (?:\w+ )?(?:important|critical|essential|crucial|mandatory) (?:to|that you)),? )+"
        ),
        "",
    ),
    (
        Phrase(
            r"^not(?: to)? (?=(?:use|add|edit|commit|push|modify|import|call|create|include|change|touch)\b)"
            r"|\b(?:refrain from|stay away from|steer clear of|under no circumstances?(?: (?:should|may) you)?"
            r"|you(?: are|'re) (?:not allowed|not permitted|never allowed|forbidden) (?:to|from)|you (?:cannot|can't)"
            r"|it(?: is|'s) (?:strictly )?(?:forbidden|prohibited|not allowed) to|stop(?= using)|no longer(?= use ))"
            r",? |^(?:ban|forbid|disallow) "
        ),
        "never ",
    ),
    (
        Phrase(
            r"^(?:(?:we|always|strongly|you should) )*(?:prefer|favou?r|choose)(?: using| to use)? "
            r"(?P<kept>.{1,160}?),? (?:over|instead of|rather than|not|to(?= `))(?: using)? (?!`?let\b)"
        ),
        r"use \g<kept> instead of ",
    ),
    (
        Phrase(
            r"^keep (?P<place>`[^`]+`)(?: [\w ]{1,30} and)? free (?:of|from) (?P<wrong>.+?)(?: dependencies| imports)?$"
        ),
        r"never import \g<wrong> in \g<place>",
    ),
    (
        Phrase(r"^replace (?P<wrong>`[\w.]*[a-z][\w.()]*`) with (?P<kept>`[^`]+`)$"),
        r"use \g<kept> instead of \g<wrong>",
    ),
    (Phrase(r"^skip (?=`[\w:!]+(?:\(\))?`(?:,| or|$))"), "never use "),
    (
        Phrase(r"^(?P<kept>.{1,80}?) (?:is|are) preferred (?:over|to) "),
        r"use \g<kept> instead of ",
    ),
    (
        Phrase(
            r"^(?:(?:every|each|any|all) )?(?P<thing>`[^`]+`(?: \w+)?) (?:always )?"
            r"(?:requires?|needs?|must (?:have|include|carry|come with|be accompanied by)) "
            r"(?:an? )?(?:\S+ ){0,2}(?:comment|justification|explanation)\b.*"
        ),
        r"never use \g<thing> without a comment",
    ),
    (
        Phrase(r"^(?:instead of|rather than)(?: using)? (?P<wrong>.{1,80}?),? (?:use|prefer) (?P<kept>.+)"),
        r"use \g<kept> instead of \g<wrong>",
    ),
)
"""Each turns the many ways to say one thing into the one that the readers know."""
_REWORDED_OPENINGS = split_names(
    "please also and but so then therefore finally additionally again importantly not note as remember make be ensure "
    "take ban forbid disallow instead rather skip replace keep it"
)
_REWORDED_WORDS = split_names(
    "you prefer preferred favor favour choose forbidden prohibited allowed refrain away steer circumstance "
    "circumstances stop longer comment justification explanation"
)
_NEXT_PAIR = Phrase(r".*(?:,(?: and| or)?| and) (?=\S)")
_NEGATIVE = Phrase(
    r"(?:^|, (?:and |but |so )?| (?:and|but|so) )"
    r"(?:(?:you|we|i|(?:ai |the )?agents?|claude|please|(?:new )?code|(?P<tests>tests)) )?"
    r"(?:absolutely |strictly |always |should |must |will |also |therefore |do(?= never) ){0,2}"
    rf"(?:(?P<negation>{NEGATION})|(?P<no>no|zero)|(?P<not>not))(?: |$)"
    r"| (?P<modal>(?:must|should|shall|may|can) (?:not|never)|(?:must|should)n't|can(?:not|'t)(?= import| depend| use)"
    r"|never(?= (?:use|import|call)s? )) "
    r"|^(?P<removal>remove (?:all |any )?)(?=.{3,40} before (?:committing|finishing|submitting)$)"
    r"|^(?P<leave>leave )(?=`[^`]+` (?:alone|untouched|unchanged)$)"
    r"|(?:,? |^)(?P<instead>instead of|rather than|in place of|as opposed to) "
    r"| over (?=`)|(?<=`) not (?=`)"
)
_WRONG_LABEL = Phrase(
    r"(?:forbidden|banned|prohibited|disallowed) (?:apis?|functions|imports|libraries|patterns|calls)$"
)
_FORBIDDING_WORDS = split_names(
    "never not t dont mustnt shouldnt cannot neither nor avoid avoided no zero remove leave instead rather place "
    "opposed over banned forbidden prohibited disallowed deprecated"
)
_ANY_NEGATION = Phrase(r"\b(?:not|never|cannot|neither|nor)\b|n't\b")
_SHORT_BAN = Phrase(r"(?:^|, )no [^,]{1,30}(?=, (?!`)(?:(?! or ).){1,120}$)")
_ONE_VERB = (
    r"(?:hand[- ]?)?(?:us(?:e|es|ing)|call(?:s|ing)?|import(?:s|ing)?|add(?:ing)?|writ(?:e|ing)|introduc(?:e|ing)"
    r"|includ(?:e|ing)"
    r"|leav(?:e|ing)|access(?:ing)?|invok(?:e|ing)|throw(?:ing)?|rais(?:e|ing)|edit(?:ing)?|modify(?:ing)?"
    r"|chang(?:e|ing)"
    r"|touch(?:ing)?|updat(?:e|ing)|alter(?:ing)?|overwrit(?:e|ing)|mutat(?:e|ing)|delet(?:e|ing)|remov(?:e|ing)"
    r"|renam(?:e|ing)|mov(?:e|ing)|commit(?:ting)?|stag(?:e|ing)|push(?:ing)?|read(?:ing)?|open(?:ing)?|creat(?:e|ing)"
    r"|generat(?:e|ing)|put(?:ting)?|plac(?:e|ing)|sav(?:e|ing)|hard[- ]?cod(?:e|ing)|defin(?:e|ing)|declar(?:e|ing)"
    r"|say(?:ing)?|mention(?:ing)?|insert(?:ing)?|append(?:ing)?|check(?:ing)? (?:in|files into)"
    r"|make (?:any |manual )?(?:changes|edits) to"
    r"|reach for|suppress (?:\w+ ){1,2}(?:with|using|via)|re-?introduce|cast|rely(?:ing)? on|resort to"
    r"|depend on|fall back (?:to|on)|pull in|bring in|mix in|utili[sz]e|instantiate|construct|emit|pass"
    r"|contain|reference)"
)
_VERBS = Phrase(
    r"(?:(?:ever|even|just|(?:direct|manual|proactive|simp|accidental|explicit|actual)ly|(?:try|attempt) to) )*"
    rf"(?P<verbs>{_ONE_VERB}(?:(?:,? or |,? and |, |/)(?:{_ONE_VERB}|widen|extend|expand|keep)){{0,4}})"
    r"(?: |$)"
)
_PASSIVE = Phrase(
    r" (?:(?:is|are) (?:strictly |completely )?"
    r"(?:banned|forbidden|prohibited|disallowed|(?:not|never) (?:allowed|permitted|accepted|acceptable|to be used))"
    r"|(?:must|should) be avoided|(?<=` )(?:is|are) deprecated(?=$|,| in favo)"
    r"|(?:must|should|may)(?: not| never|n't) be (?:manually |directly |hand-)?"
    r"(?P<verb>used|edited|modified|changed|touched|deleted|removed|committed|imported|called))\b"
)
_REASON = Phrase(
    r",? (?:and |but |so )?(?:because|since|so that|so (?:the|it|they|we)|otherwise|or else"
    r"|which (?:is|are|will|can|would|does|[a-z]+s)|in order to|so as to)\b"
    r"|,? as (?:it|they|this|these|that|those|(?:\w+ ){1,3}(?:will|are|is|would|still|reference))\b"
    r"| (?:to|which) (?:avoid|prevent|ensure|keep|maintain|reduce|improve|preserve|guarantee|stay|minimi[sz]e)s?\b"
    r"|(?:^| )for (?:(?:better|cleaner|clearer|safer|faster|easier|improved|proper|consistent|more)\b"
    r"|(?:[\w-]+ )?(?:consistency|[a-z]+[ai]bility|clarity|safety|security|performance|brevity|simplicity|reasons)\b)"
)
_REMEDY = Phrase(
    rf"{_REASON.source}| in favou?r of\b|(?:,| and| but) (?:and |but |so )?"
    r"(?:instead|always|just|only|used?|prefer|run|edit|import|regenerate|update|fix|it|it's|they|they're|this|all"
    r"|we|you|let|rely|go through|see|ask)\b"
)
_STEMS = split_names(
    "use call import add write introduce include leave access invoke throw raise edit modify change touch update alter "
    "overwrite mutate delete remove rename move commit stage push read open create generate put place save hardcode "
    "define declare say mention insert append"
)
_SYNONYMS = {
    **dict.fromkeys(("reach", "rely", "relying", "resort", "cast", "suppress", "depend", "fall", "mix"), "use"),
    **dict.fromkeys(("utilize", "utilise", "instantiate", "construct", "pass", "reference"), "use"),
    **dict.fromkeys(("re", "reintroduce", "pull", "bring", "emit", "contain"), "add"),
    "check": "commit",
    "checking": "commit",
    "make": "edit",
    "modified": "modify",
}


def mask_spans(text: str) -> str:
    """Blank the inside of code spans and quotations, keeping every position."""
    if "`" not in text and '"' not in text and "“" not in text:
        return text
    return QUOTED.sub(lambda match: f"`{'_' * (len(match[0]) - 2)}`", text)


def find_quoted(text: str) -> list[str]:
    return [code or quotation for code, quotation in QUOTED.findall(text)]


def list_words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


class Clause(NamedTuple):
    text: str
    """Its words, without parentheses and without its `condition`."""
    condition: str
    """What opens it or an earlier clause, such as "In tests" or "When you add a route"."""
    asides: tuple[str, ...]
    earlier: tuple[str, ...]
    """The clauses before it in the sentence, the label included."""
    later: str
    source: str = ""
    """Its words as they stand, with parentheses."""

    @property
    def full_text(self) -> str:
        return " ".join([self.text, *(f"({each})" for each in self.asides)])


class Prohibition(NamedTuple):
    clause: Clause
    form: Literal["never", "no", "instead", "listed"]
    """As in "never use X", "no X", "use Y instead of X", or a bare X in a list of wrong things."""
    verbs: frozenset[str]
    objects: str
    """What is forbidden and where, without the reason and the remedy."""
    lead: str
    """The words of the clause before it."""
    remedy: str


class Statement:
    """A passage with the analyses that several readers share."""

    def __init__(self, passage: Passage) -> None:
        self.passage = passage
        self.words = frozenset(list_words(passage.text))

    @cached_property
    def clauses(self) -> list[Clause]:
        passage = self.passage
        if passage.kind == "row":
            return [each for cell in passage.cells for each in _split_clauses(cell.text, (passage.cells[0].text,))]
        label = list(_split_clauses(passage.label, (), passage.body)) if passage.label else []
        return [*label, *_split_clauses(passage.body, (passage.label,) if passage.label else ())]

    @cached_property
    def prohibitions(self) -> list[Prohibition]:
        passage = self.passage
        found = [each for clause in self.clauses for each in _find_prohibitions(clause)]
        found += [
            _build(each, "listed", each.text, "")
            for each in self.clauses
            if each.earlier and each.text.startswith("`") and _WRONG_LABEL.match(each.earlier[-1])
        ]
        if passage.kind == "row":
            wrong = {
                cell.text for cell in passage.cells if cell.polarity == "dont" and "why" not in cell.column.lower()
            }
            right = " ".join(cell.text for cell in passage.cells if cell.polarity == "do")
            if not wrong and (passage.polarity == "dont" or "instead" in passage.cells[-1].column.lower()):
                wrong = {passage.cells[0].text} - {right}
            found = [_build(each, "listed", each.text, right) for each in self.clauses if each.text in wrong]
        elif passage.polarity == "dont" and self.clauses:
            first = next((each for each in self.clauses if each.text != passage.label), self.clauses[0])
            if not any(each.clause is first and not each.lead for each in found):
                # Under "Never:", "use X instead of Y" forbids X.
                text = _NEGATIVE.cut(first.text)[0]
                found = [_build(first, "listed", text, ""), *(each for each in found if each.clause is not first)]
        # In "prefer `const`, never `var`", only the advice is soft.
        stated = (
            (each, each.lead if each.form == "instead" or not each.lead.lower().startswith("prefer") else "")
            for each in found
        )
        return [each for each, lead in stated if not is_softened(f"{lead} {each.objects}", each.clause)]

    @cached_property
    def demands(self) -> list[Clause]:
        """The clauses that may ask for something, each up to its first negation."""
        if self.passage.polarity == "dont" or any(cell.polarity == "dont" for cell in self.passage.cells):
            return []
        kept = (each._replace(text=_remove_negations(each.text)) for each in self.clauses)
        return [each for each in kept if each.text]

    @cached_property
    def firm_demands(self) -> list[Clause]:
        demands = self.demands if self.passage.kind != "heading" else []
        return [each for each in demands if not is_softened(f"{each.condition} {each.text}", each)]

    @cached_property
    def context(self) -> str:
        return " | ".join(self.passage.context)


def is_softened(text: str, clause: Clause) -> bool:
    """Tell whether a text, or a short remark on its clause such as "(optional)", leaves a choice."""
    remarks = [each for each in (*clause.asides, *clause.earlier[-1:], clause.later) if each.count(" ") < 3]
    return is_hedged(text) or any(is_hedged(each) and not _names_remedy(each) for each in remarks)


def remove_reason(text: str) -> str:
    return _REASON.cut(text)[0]


def _remove_negations(text: str) -> str:
    """Keep what a clause asks for. In "no semicolons, single quotes" that comes after the ban."""
    if not _may_forbid(text):
        return text
    if _PASSIVE.search(text):
        return ""
    kept, rest = _NEGATIVE.cut(_SHORT_BAN.remove(text).strip(" ,") if "no " in text.lower() else text)
    return "" if _ANY_NEGATION.search(mask_spans(kept)) or rest.lower().startswith((" must", " sh", " may")) else kept


def _may_forbid(text: str) -> bool:
    return not _FORBIDDING_WORDS.isdisjoint(list_words(text))


def _names_remedy(text: str) -> bool:
    return text.lower().startswith("prefer ")


def _reword(text: str) -> str:
    words = list_words(text)
    if _REWORDED_OPENINGS.isdisjoint(words[:1]) and _REWORDED_WORDS.isdisjoint(words):
        return text
    for wording, plain in _REWORDINGS:
        text = wording.regex.sub(plain, text, count=1)
    return text


def _split_clauses(text: str, earlier: tuple[str, ...], after: str = "", condition: str = "") -> Iterator[Clause]:
    text = text.strip().rstrip(".!:")
    masked = mask_spans(text)
    asides = [each.span(1) for each in _ASIDE.finditer(masked)]
    flat = _ASIDE.sub(lambda match: "\0" * len(match[0]), masked)
    start = 0
    for end, next_start in [*(each.span() for each in _CLAUSE_END.finditer(flat)), (len(text), len(text))]:
        own = "".join(text[each.start() : each.end()] for each in _UNMARKED.finditer(flat, start, end))
        remarks = tuple(text[left:right] for left, right in asides if start <= left < end)
        own = _reword(own.strip())
        opening = _CONDITION.match(mask_spans(own))
        if opening:
            condition, own = own[: opening.end() - 2], _reword(own[opening.end() :])
        yield Clause(own.strip(), condition, remarks, earlier, text[next_start:] or after, text[start:end])
        for remark in remarks if remarks and not is_hedged(own) else ():
            if " " in remark and not remark.startswith(("e.g", "see ", "`")):
                yield Clause(_reword(remark), condition, (), (*earlier, own.strip()), "")
        earlier, start = (*earlier[-5:], text[start:end]), next_start


def _find_prohibitions(clause: Clause) -> Iterator[Prohibition]:
    if not _may_forbid(clause.text):
        return
    text, masked = clause.text, mask_spans(clause.text)
    passive = _PASSIVE.search(masked)
    if passive:
        objects = text[: passive.start()] + _REMEDY.cut(text[passive.end() :])[0]
        yield Prohibition(clause, "never", _stem_verbs(passive["verb"] or "use"), objects, "", clause.later)
        return
    matches = list(_NEGATIVE.regex.finditer(masked))
    next_lead = text[: matches[0].start()] if matches else ""
    for index, match in enumerate(matches):
        following = matches[index + 1] if index + 1 < len(matches) else None
        lead, end = next_lead, following.start() if following else len(text)
        # In "A instead of B, and C instead of D", C is asked for.
        pair = following and _is_contrast(following) and _NEXT_PAIR.match(masked[:end], match.end())
        if pair and not (match["not"] and following and following["not"]):
            next_lead = f"use {text[pair.end() : end].removeprefix('use ')}"
            end = match.end() + len(re.sub(r",?(?: and| or)? $", "", pair[0]))
        rest = text[match.end() : end]
        rest = _add_limit(rest, "in tests") if match["tests"] else rest
        if match["removal"]:
            yield _build(clause, "never", f"leave {rest.rpartition(' before ')[0]}", "")
        elif match["leave"]:
            yield _build(clause, "never", f"edit {rest.rpartition(' ')[0]}", "")
        elif match["modal"]:
            yield _build(clause, "never", _add_limit(rest, f"for {text[: match.start()]}") if not index else "", "")
        elif match["negation"] or match["no"]:
            yield _build(clause, "no" if match["no"] else "never", rest, lead)
        elif not index or matches[index - 1]["not"] or lead != text[: matches[0].start()]:
            yield _build(clause, "instead", rest, lead)


def _add_limit(text: str, limit: str) -> str:
    """Put a limit before the reason or the remedy, with which it would be cut off."""
    objects, remedy = _REMEDY.cut(text)
    return f"{objects} {limit}{remedy}"


def _is_contrast(match: re.Match[str]) -> bool:
    return not any(match[each] for each in ("negation", "no", "modal", "removal", "leave"))


def _build(clause: Clause, form: Literal["never", "no", "instead", "listed"], text: str, lead: str) -> Prohibition:
    verbs = _VERBS.match(text) if form != "no" else None
    objects, remedy = _REMEDY.cut(" " + text[verbs.end() if verbs else 0 :])
    return Prohibition(
        clause, form, _stem_verbs(verbs["verbs"] if verbs else ""), objects.strip(), lead, f"{remedy} {clause.later}"
    )


def _stem_verbs(text: str) -> frozenset[str]:
    words = list_words(re.sub(r"hand[- ]?|(?<=hard)[- ]|(?<=make) .*", "", text.lower()))
    stems = (_SYNONYMS.get(word) or next((s for s in _STEMS if word.startswith(s.rstrip("e"))), "") for word in words)
    return frozenset(filter(None, stems))
