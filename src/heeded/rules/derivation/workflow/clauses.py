"""Splits a sentence into clauses that may each order something to be run, and tells those that do."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import NEGATION, is_hedged
from heeded.rules.derivation.workflow.occasions import UNKNOWN, Occasion, read_title, split_occasion
from heeded.rules.derivation.workflow.wording import REASON, SPAN, MaskedText, has_span, split_asides

RUN = re.compile(r"(?i)\b(?:(?:re-?)?run|execute)\b")
PASSES = re.compile(
    r"(?i)\b(?:pass(?! (?:counts?|rates?|a|an|the|it|them|over|through)\b|[/-])|passes|passing|succeeds?|green"
    r"|(?:is|are|be) clean|exits? (?:with )?(?:0|zero))\b"
)
REFUSAL = re.compile(
    rf"(?i){NEGATION} (?P<deed>(?:commit|push|submit|finish|open|create|mark|consider|declare|claim|report|end)\b"
    r"[^;.]{0,60}?) (?:without|until|unless|before) (?:first |you(?:'ve| have)? )?(?:running |run |having run )?"
)

_WITH_COMMAND = rf" (?:with|using|by|via) (?={SPAN})"
_RESTATEMENTS = [
    (re.compile(pattern, re.IGNORECASE), plain)
    for pattern, plain in (
        (r"(?:don't|do not|never) forget to |\bit(?:'s| is) (?:\w+ )?(?:important|essential|required) to ", "always "),
        (
            rf"^(?:don't|do not|never):? (?:skip|omit) (?:running )?"
            rf"(?={SPAN}\W*$|(?:{SPAN}|[\w -]{{3,30}}) (?:before|after))",
            "always run ",
        ),
        (
            rf"({SPAN}) (?:is|are|gets|has been|was|(?:must|should|needs to|has to) be) "
            r"(?:re-?)?(?:run|executed)\b(?! (?:by|in|on|as|auto))",
            r"run \1",
        ),
        (r"^no (commit|push|PR)(?:e?s)? (?=without)", r"never \1 "),
        (rf"(?:^|(?<=, ))do (?={SPAN})", "run "),
        (
            r"^[\w /-]{1,40} \((?:always |must )?(?:run|required|mandatory|pass)(?: these| all)? "
            r"((?:before|after) [^()]*)\):?$",
            r"\1, run:",
        ),
        (r" \((?:if|when) (?:any )?code (?:has )?changed\)", ""),
        (rf"^(?:re-?)?(?:generate|build|run) (after [^:]+): (?={SPAN})", r"\1, run "),
        (r"\bbefore and after\b", "after"),
        (r"^(?:as (?:a|the) (?:final|last) step|at the end|lastly),? ", "before finishing, "),
        (r"^(?:end|finish) (?:every|each|any|all|the) [\w ]{1,30}? (?:with|by running) ", "before finishing, run "),
        (r"^(?:pre-?|before )(commit|push|PR)(?: checks?| gate)?: ", r"before \1, run "),
        (r"^(?:always )?test (?:your|all|the) (?:changes|code|work)(?: locally| thoroughly)?(?= before)", "run tests"),
        (rf"^treat ({SPAN}) as (?:a |the )?(?:required|mandatory) \w+", r"always run \1"),
        (REFUSAL.pattern, r"before \g<deed>, run "),
        (
            rf"{NEGATION} (commit|push) (?:code|changes|anything) that "
            r"(?:fails?|breaks?|does(?: not|n't) pass) ([^.;]+)",
            r"before \1, \2 must pass",
        ),
        (
            r"^[\w ]{1,20} (?:is|are) (?:not|only) (?:considered )?(?:complete|done|finished) (?:until|unless|when) "
            r"(.+?) (?:pass(?:es)?|succeeds?)\b",
            r"before finishing, \1 must pass",
        ),
        (r"^[\w ]{1,20} (?:must|should) be (?:formatted|linted|checked|validated)" + _WITH_COMMAND, "always run "),
        (
            r"^(?:always )?(?:verify|validate|check|test) (?:your |all |the )*(?:changes|work)" + _WITH_COMMAND,
            "always run ",
        ),
        (
            r"^(?:always )?(?:fix|resolve) (?:all |any )?(lint|type)(?:ing|er)? (?:errors|warnings|issues)(?= before)",
            r"run the \1 checker",
        ),
        (rf"^({SPAN}) is (?:required|mandatory) (?=before|after)", r"always run \1 "),
        (
            r"^(?:any |every |all )?(?:(?:changes?|edits?) to (.{1,80}?)|(\S+) changes?) "
            r"(?:requires?|needs?|(?:must|should) be followed by) (?:running |an? )?",
            r"after changing \1\2, run ",
        ),
        (
            r"^(?:only )?(commit|push)(?: only)? (?:after|if|when|once) (.{1,60}?) (?:pass(?:es)?|succeeds?)\b",
            r"before \1, \2 must pass",
        ),
        (r",? (?:but )?only (?=if|when|after)", " "),
        (r" (?:during|while) [\w ]{1,20},? and (?:always )?(?=before)", " "),
        (r"\byou(?:'ve| have) run\b", "you run"),
        (r" as (?:a|the) (?:final|last) step(?: of [\w ]+)?", " before finishing"),
        (rf"^keep ({SPAN}) (?:green|passing|clean)", r"\1 must pass"),
        (r"^(?:start|begin) (?:every|each|any|all) [\w ]{1,30} (?:with|by running) ", "before starting, run "),
        (r"^(?:every|each|all) (commit|PR|pull request)s? (?=must|should)", r"before \1, it "),
    )
]
_CLAUSE_END = re.compile(
    r"; | ?[—] ?| -{1,2} |, (?:but|and then|then|so(?= (?:always |please )?(?:re-?)?run)) "
    r"|,? and (?=(?:always |also )?run )| → "
)
_REMARK = re.compile(r",? even (?:if|when|for)\b[^,;.]*| \((?:CI|otherwise|or (?:else|CI)|because|it|this) [\w ,'-]*\)")
_LABELLED_COMMAND = re.compile(rf"(?:[\w ]{{1,20}}: )?{SPAN}")
_PURPOSE = re.compile(
    r"(?i),? (?:(?<!sure )(?<!need )(?<!have )(?<!remember )(?<!prior )(?<!changes )(?<!edits )"
    rf"to (?!{SPAN}|(?:the|an?|any|your|this|run|main|master)\b)[a-z-]+\b"
    rf"|{REASON}|(?<=, )(?:as|even|not just|not only)\b)"
    r".*?(?=,? (?:before|after|if|when)\b(?! (?:applicable|needed))|, only\b"
    r"|, (?:always |please |you \w+ (?:to )?)?run\b|: |$)"
)
_CONDITIONAL_CHOICE = re.compile(rf"(\(or {SPAN}) [^()]*\)")
_AFTERTHOUGHT = re.compile(r",? (?:unless|and (?:verify|fix|check) (?:that |you |any ))[^\ue000-\ue0ff]*$")
_NEGATED = re.compile(rf"(?i)\b(?:{NEGATION}|not|no need|skip|only|cannot|won't|instead of|rather than)\b")
_OTHER_ACTOR = re.compile(
    r"(?i)\b(?:human|users?|maintainers?|reviewers?|CI|(?<!pre-commit )hooks?|husky|they|in the background"
    r"|runs|will|would)\b|(?:run|s|ed) automatically"
)
_OTHER_SUBJECT = re.compile(r"(?i)(?:\w+ ){0,2}(?:human|user|maintainer|reviewer)s? (?:must|should|will)\b")
_IMPERATIVE = re.compile(
    r"(?i)(?:^|[,:] ?|\b(?:always|must|should|to|please|then|and|also|first|you|immediately|finally|just) )"
    r"(?:(?:re-?)?run|execute|call|invoke|format|lint|type-?check|(?:re)?generate|(?:re)?build|install|verify|validate"
    rf"|ensure|make sure|confirm|check|test|start|use|keep)\b(?!: {SPAN}$)"
    rf"|\b(?:always|must) {SPAN}|\b(?:must|should) be (?:run|executed)\b"
)
_BY_COMMAND = re.compile(
    r"(?i)\W*(?:always )?(?:refresh|update|sync|fetch|pull|apply|compile|fix|add|create|record|review|inspect|look"
    rf"|search|rebase)\b[\w /-]{{0,50}}(?:with|via|using|by running|:) {SPAN}"
)
_UP_TO_COMMAND = re.compile(rf"(?i).*?\brun (?:the )?{SPAN}")
_BARE_COMMAND = re.compile(rf"\W*(?:[\w -]{{1,30}}: )?{SPAN}(?! [a-z]+s\b| (?:is|are)\b)")


class TimedClause(NamedTuple):
    occasion: Occasion
    words: str
    """What is left without the occasion and the purpose."""
    whole: str


def iter_clauses(text: MaskedText) -> Iterator[TimedClause]:
    """Split a sentence where another order may start. A condition at its start holds for all that follow."""
    words = _REMARK.sub("", text.words)
    for pattern, plain in _RESTATEMENTS:
        words = pattern.sub(plain, words)
    opening = previous = Occasion()
    for index, part in enumerate(_split_parts(words)):
        own, rest = split_occasion(text, _PURPOSE.sub("", _CONDITIONAL_CHOICE.sub(r"\1)", part)))
        if index == 0:
            label = re.match(rf"((?:[\w -]|{SPAN}){{1,30}} changes): ", part)
            own = own.merge(read_title(text.restore(label[1]))) if label else own
            if _OTHER_SUBJECT.match(part):
                return
            if rest.startswith(","):
                opening = own
            elif re.match(r"(?i)(?:to|in|on) ", part) or (words.startswith(f"{part} → ") and not RUN.search(part)):
                opening = UNKNOWN  # A purpose, a place or a symptom.
        elif not own.is_timed and PASSES.search(rest):
            own = own.merge(previous)
        if own.before and re.match(r"(?i)while|during", words):
            opening = Occasion()  # "While iterating, do X; before committing, do Y".
        previous = own
        yield TimedClause(own if own.is_timed and not opening.is_unknown else own.merge(opening), rest, part)


def _split_parts(words: str) -> list[str]:
    parts: list[str] = []
    for part in _CLAUSE_END.split(words):
        if parts and _belong_together(parts[-1], part):
            # A command's description counts only for its demand, as in "finds old usage (must pass before commit)".
            demand = re.search(r"\(((?:must|required|run|always)\b[^()]*)\)", part) if has_span(parts[-1]) else None
            parts[-1] = f"{parts[-1]}: {demand[1] if demand else part}"
        else:
            parts.append(part)
    return parts


def _belong_together(first: str, second: str) -> bool:
    """Tell whether one part holds only the commands that the other speaks of."""
    if first.count("(") > first.count(")"):
        return True
    if _LABELLED_COMMAND.fullmatch(first) and re.match(
        r"(?i)(?:always |must |required )?(?:run|before|after)\b", second
    ):
        return True
    commands = second if has_span(second) else first
    return has_span(first) != has_span(second) and not re.sub(rf"{SPAN}|\W|\b(?:and|or|then)\b", "", commands)


def gives_order(passage: Passage, clause: TimedClause) -> bool:
    """Tell whether a clause is a firm order to the agent, or is a bare command that a lead-in may make into one."""
    words, asides = split_asides(_AFTERTHOUGHT.sub("", clause.words))
    said = _UP_TO_COMMAND.match(words)  # What follows a plain order and its command only explains it.
    if _NEGATED.search(words) or _OTHER_ACTOR.search(said[0] if said and "background" not in words else words):
        return False
    if is_hedged(" ".join([passage.label, words, *(each for each in asides if len(each) < 25 and each[:3] != "or ")])):
        return False
    if _IMPERATIVE.search(words) or (clause.occasion.is_timed and _BY_COMMAND.match(words)):
        return True
    if PASSES.search(clause.words):
        return passage.is_item or bool(re.search(r"(?i)\b(?:must|should|needs? to|has to|have to)\b", clause.words))
    if clause.occasion.is_timed and has_span(clause.words) and len(re.findall(r"\w+", words)) < 3:
        return not re.search(r"\ws\b", words)  # "Full lint (`make lint`) before pushing", but not "Runs `make`".
    return bool(_BARE_COMMAND.match(words) or (passage.blocks and len(words) < 40))
