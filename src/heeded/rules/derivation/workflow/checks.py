"""Reads orders to run something: before a commit or finishing, after a change or another command, or at the start."""

import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import NEGATION, is_hedged
from heeded.rules.derivation.workflow.changed_files import resolve_files
from heeded.rules.derivation.workflow.check_duties import OPTIONAL_NOTE, list_block_duties, list_duties
from heeded.rules.derivation.workflow.clauses import REFUSAL, RUN, TimedClause, gives_order, iter_clauses
from heeded.rules.derivation.workflow.context import has_open_exception, inherit_occasion, is_set_up
from heeded.rules.derivation.workflow.duties import Duty, build_duty_rule
from heeded.rules.derivation.workflow.occasions import ANY_WORK, MAIN_VERBS, Occasion, read_title
from heeded.rules.derivation.workflow.wording import SPAN, MaskedText, has_span, mask_spans

_MENTIONS_A_CHECK = re.compile(r"`|run|pass|without|test|lint|format|type|green|succeed")
_MENTIONS_A_TIME = re.compile(
    r"before|after|prior|ahead|when|\bif |once|until|without|start|begin|end of|every|each|chang|edit|pre-?[cps]|done"
    r"|complet|finish|final|last|end |skip|without|valid|verif|pull req|\bprs?\b|quality"
    r"|checklist|always|must|mandatory|required|sure|critical|forget|keep|fails|and fix|your|the code"
)
_MAY_DEMAND = re.compile(
    r"\b(?:(?:re-?)?run|execut|pass|succe|green|clean\b|exit|before|after|prior|ahead|when|if\b|once\b|always|must|should"
    r"|sure\b|ensure|verify|validate|confirm|until|without|skip|forget|requir|mandatory|pre-|keep|change|every|each"
    r"|(?:the|your) code)"
)
_AREA = re.compile(
    r"(?i)\b(?:front-?end|back-?end|web|python|rust|typescript)\b(?=[\w ]{0,12}:| (?:tests|lint|code|files|checks))"
)
_EMPHASIS = re.compile(r"(?i)\b(?:always|must|mandatory|required|make sure|ensure|be sure|critical)\b")
_SAYS_HOW = re.compile(r"(?i)\b(?:use|with|from|inside|in|via|through|using)\b")
_FORMATS = re.compile(r"(?i)\b(?:format|lint) .*\b(?:changed?|changes|modified|touch(?:ed)?)\b.*")
_CHECKS_HEADING = re.compile(
    r"(?i)\W*(?:(?P<pr>(?:PR|pull request)s?(?: guidelines| reminders| rules| process| instructions)?)"
    r"|validation|verification|quality (?:gates?|checks)|(?:review|validation|verification) checklist.*)\W*"
)
_OF_CHANGES = re.compile(r"(?i)\b(?:your|the|all) (?:code|changes?|work|edits)\b|\bchanges\b|\bchanged files\b")
_ASSURES = re.compile(
    rf"(?i)run {SPAN}(?!.*\b(?:single|specific|individual|one)\b).*\b(?:to (?:ensure|make sure)|and fix)\b"
)
_SETS_UP = re.compile(
    r"\w+ (?:(?!make |just |\S+ run ).* (?:install|ci|i|login)|(?:uv|poetry|pdm|rye) sync|.*\b(?:setup|bootstrap)\b.*)"
)
_MANIFEST = re.compile(r"dep|lock|\.json|\.toml|require|Gemfile")
_GIVES_A_REASON = re.compile(
    r"(?i)^(?!if|when|to|for|or)\w.*\b(?:these|the following|required|mandatory|must|enforce[sd]?)\b"
)
_COMMENTED_TIME = re.compile(r"(?i)\b(?:(?:always|must|required|mandatory|run|pass|this|it) )*(?:before|after) [^()]*")
_SUBMISSION = re.compile(r"(?i)(commit|push)\b|(?:open|create|submit) (?:a |the |your )?(?:PR|pull request)\b")
_MAKES_CHANGES = re.compile(
    r"(?i)(?:make|implement|write|edit) (?:(?:your|the|code|minimal|focused) )*(?:changes?|code)\W*"
)
_MAX_LATER_STEPS = 6
_STEPS_HEADING = re.compile(r"(?i)\W*(?:steps|workflow|instructions|process|procedure|rules)\W*")
_TESTS_FAIL = r"(?:(?:any |the |a )?tests? (?:fails?|are failing))"
_FAILING_TESTS = re.compile(
    rf"(?i)(?:if|when) {_TESTS_FAIL}\W+(?:you must |always |please )?fix\b.{{0,30}}\b(?:before|first)\b"
    rf"|{NEGATION} (?:proceed|continue|move on|finish|stop|consider|mark|declare|(?P<deed>commit|push))\b.{{0,60}}"
    rf"\b(?:(?(deed)(?!))until (?:all |the )*tests pass|(?:while|if|when) {_TESTS_FAIL}|with failing tests)"
    r"|fix (?:all |any )?(?:failing tests|test failures) before "
    r"(?:finish|complet|proceed|continu|moving on|commit|push)"
)


def read_checks(passage: Passage) -> Iterator[RuleDefinition]:
    source = _get_source(passage)
    if source and _may_order_check(passage, source.lower()):
        yield from list(_read_clauses(passage, mask_spans(source))) or _read_checklist(passage)


def _read_checklist(passage: Passage) -> list[RuleDefinition]:
    """Read the checks in a code block under a heading that names their time, where the lead-in only gives a reason."""
    if not (passage.blocks and passage.blocks[0].is_shell and _GIVES_A_REASON.search(passage.text)):
        return []
    occasion = inherit_occasion(passage, Occasion())
    if occasion.is_unknown or not occasion.is_timed or is_hedged(passage.text):
        return []
    return [
        build_duty_rule(each, occasion)
        for each in list_block_duties(passage.blocks[0].lines, "run", [])
        if each.is_check
    ]


def _read_clauses(passage: Passage, text: MaskedText) -> Iterator[RuleDefinition]:
    for clause in iter_clauses(text):
        if not gives_order(passage, clause):
            continue
        titled = read_title(passage.text) if passage.kind == "heading" else Occasion()
        occasion = inherit_occasion(passage, clause.occasion.merge(titled))
        if area := _AREA.search(clause.words):
            occasion = occasion.merge(Occasion(files=read_title(area[0]).files))
        for duty in () if occasion.is_unknown else list_duties(passage, text, clause, occasion.is_timed):
            timed = occasion if occasion.is_timed else _assume_occasion(passage, clause, occasion, duty)
            files = resolve_files(timed.files, duty.name.partition(" ")[2], passage.outline.lowered) if timed else None
            if timed and files is not None and _fits(passage, clause, timed, duty):
                yield build_duty_rule(duty, replace(timed, files=files))


def read_failing_tests(passage: Passage) -> Iterator[RuleDefinition]:
    """Read "do not finish while tests fail"."""
    match = _FAILING_TESTS.search(passage.body) if "test" in passage.body else None
    if not match or is_hedged(passage.body) or has_open_exception(passage):
        return
    if inherit_occasion(passage, Occasion()).is_unknown:
        return
    named = re.search(r"before (commit|push)", passage.body)
    deed = (match["deed"] or (named[1] if named else "")).lower() or None
    yield RuleDefinition(
        id="fix failing tests",
        must="pass @tests",
        after="fail @tests",
        before=deed,
        when=None if deed else "write @code",
        within="session",
        reading=f"After tests fail, they pass before {f'a {deed}' if deed else 'the work ends'}",
    )


def _get_source(passage: Passage) -> str:
    """Return the words to read. A command is read with its comment, and a label that is a whole order with the rest."""
    if passage.kind == "command":
        time = _COMMENTED_TIME.search(passage.label)
        return f"{passage.text} - {time[0]}" if time and not is_hedged(passage.label) else ""
    if passage.cells:
        return _restate_row([each.text for each in passage.cells])
    if passage.label and ("`" in passage.label or re.match(rf"(?i)(?:always|{MAIN_VERBS}) \w+ \w", passage.label)):
        return f"{passage.label}: {passage.body}"
    return passage.body


def _restate_row(cells: list[str]) -> str:
    """Restate a row that has one command, and no condition other than a time."""
    commands = [each for each in cells if re.fullmatch(r"`[^`]+`", each)]
    times = [each for each in cells if re.match(r"(?i)(?:before|after) ", each)]
    if len(commands) != 1 or any(OPTIONAL_NOTE.search(each) for each in cells if each not in (*commands, *times)):
        return ""
    return f"{times[0]}, run {commands[0]}" if times else commands[0]


def _may_order_check(passage: Passage, lowered: str) -> bool:
    """Rule out most passages cheaply, before any grammar is read."""
    if not (passage.blocks or _MENTIONS_A_CHECK.search(lowered)) or lowered.startswith(
        ("for example", "or ", "alternativ")
    ):
        return False
    if passage.polarity == "dont" and not REFUSAL.search(lowered) and "skip" not in lowered:
        return False
    if not (passage.blocks or passage.is_numbered or passage.is_checkbox or _MAY_DEMAND.search(lowered)):
        # Only a bare command is left, which is due if what stands above it names a time.
        is_bare = "`" in lowered[:36] and (passage.polarity or any(map(_mentions_a_time, passage.context)))
        if not is_bare or not (passage.polarity or inherit_occasion(passage, Occasion()).is_timed):
            return False
    may_be_due = (
        passage.is_numbered
        or passage.outline.is_skill
        or passage.is_checkbox
        or passage.polarity
        or _MENTIONS_A_TIME.search(lowered)
    )
    return bool(may_be_due or any(map(_mentions_a_time, passage.context))) and not has_open_exception(passage)


@lru_cache(maxsize=64)
def _mentions_a_time(text: str) -> bool:
    return bool(_MENTIONS_A_TIME.search(text.lower()))


def _assume_occasion(passage: Passage, clause: TimedClause, occasion: Occasion, duty: Duty) -> Occasion | None:
    """Read an order that names no time.

    A check that is stressed, or is meant for the changes, is due at the end. A skill's plain step is due in each run.
    """
    if passage.kind != "sentence" or is_set_up(passage) or _SAYS_HOW.search(_FORMATS.sub("", clause.words)):
        return None
    is_marked = passage.polarity == "do" and RUN.search(clause.words)
    is_stressed = is_marked or _EMPHASIS.search(f"{passage.label} {clause.words}")
    is_for_changes = has_span(clause.words) and (_OF_CHANGES.search(clause.whole) or _ASSURES.match(clause.whole))
    if duty.is_check and (is_stressed or passage.is_checkbox or is_for_changes):
        return occasion.merge(Occasion(is_end=True))
    section = _CHECKS_HEADING.fullmatch("".join(passage.headings[-1:]))
    is_plain = clause.whole == clause.words and re.match(r"(?i)(?:run|confirm|verify) ", clause.words)
    if duty.is_check and section and is_plain and passage.is_item and not (passage.label or passage.lead_ins):
        return occasion.merge(read_title("before PR") if section["pr"] else Occasion(is_end=True))
    is_step = RUN.search(clause.words) or re.fullmatch(rf"(?:[\w ]{{1,20}}: )?{SPAN}\W*", clause.words)
    if duty.is_check and is_step and (later := _find_later_submission(passage)):
        return occasion.merge(read_title(f"before {later}"))
    if duty.is_check and is_step and _follows_changes(passage):
        return occasion.merge(Occasion(is_end=True))
    if "build" in duty.name and is_for_changes and (is_stressed or "your changes" in clause.whole):
        return occasion.merge(Occasion(is_end=True))
    is_ordered = passage.is_numbered or re.match(r"(?:First|Then|Finally)\b", passage.body)
    is_own_step = is_ordered and all(_STEPS_HEADING.fullmatch(each) for each in passage.headings[1:])
    if passage.outline.is_skill and (is_own_step or is_stressed) and not passage.lead_ins and RUN.search(clause.words):
        return occasion.merge(Occasion(during=ANY_WORK))
    return None


def _follows_changes(passage: Passage) -> bool:
    """Tell whether an earlier step of the same numbered list is to make the changes, whatever they are."""
    step = passage.first_step
    for _ in range(_MAX_LATER_STEPS):
        if step is None or step.line >= passage.line:
            break
        if _MAKES_CHANGES.fullmatch(step.body):
            return True
        step = step.next_item
    return False


def _find_later_submission(passage: Passage) -> str | None:
    """Return the commit, push or pull request that a later step of the same numbered list calls for."""
    step = passage.next_item if passage.is_numbered else None
    for _ in range(_MAX_LATER_STEPS):
        if step is None:
            break
        if match := _SUBMISSION.match(step.text):
            return match[1] or "PR"
        step = step.next_item
    return None


def _fits(passage: Passage, clause: TimedClause, occasion: Occasion, duty: Duty) -> bool:
    """Tell whether a duty belongs to its occasion. One that is only inherited needs firmer wording."""
    own = clause.occasion
    is_outdated = occasion.after or any(_MANIFEST.search(name) for _, name in own.files)
    if _SETS_UP.fullmatch(duty.name) and not is_outdated:
        return False  # It is done once, maybe long before the session.
    if occasion.is_start and not occasion.names_files and "<" in passage.text:
        return False  # It is about a thing that the work may not touch.
    if re.search(r"(?i)\buse\b", clause.words) and not (own.is_timed and duty.is_check):
        return False  # It says how to do something, not that it has to be done.
    if own.after and re.search(r"(?i)\brun (?:it|them)\b", clause.words):
        return False  # It says how to try the result.
    if any(step == "run @tests" for step, _ in occasion.during):
        return False  # It says how to run them.
    if (
        re.search(r"(?i)\b(?:after|when|if) (?:you )?(?:updat|chang|modify|edit|add)(?:e|ing)?:$", passage.text)
        and not passage.blocks
    ):
        return False  # The list below says when.
    if passage.kind == "command":
        return own.is_timed and bool(own.names_files or _EMPHASIS.search(clause.words) or RUN.search(clause.words))
    if own.is_timed and (has_span(clause.words) or own.files or own.after):
        return True
    if occasion.is_start and "@" in duty.name and not own.is_timed:
        return False
    is_told = any(RUN.search(each) for each in (clause.words, *(each.text for each in passage.lead_ins[-1:])))
    is_told = is_told or (own.is_timed and bool(re.search(r"(?i)\b(?:check|confirm|verify)\b", clause.words)))
    return is_told or duty.is_check or "build" in duty.name
