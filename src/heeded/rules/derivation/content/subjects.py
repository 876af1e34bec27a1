"""Reads orders about the first line of a commit and the title of a pull request: format, length, mood."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import Clause, Phrase, Statement, mask_spans
from heeded.rules.derivation.content.messages import (
    COMMITS,
    PULL_REQUESTS,
    REQUIRED,
    Target,
    build_message_rule,
    find_targets,
    is_about_messages,
    list_message_demands,
)
from heeded.rules.derivation.vocabulary import find_code_spans

_AUTOMATIC = r"^(?:Merge|Revert|fixup!|squash!|amend!|Initial commit|Release |v?\d+\.\d+)"
"""Subjects that git or a release tool writes."""
_CONVENTIONAL = Phrase(
    r"\b(?:conventional|semantic)[- ](?:commits?|(?:pr )?titles?|format|style)|\bangular commit"
    r"|\b(?:prefix\w*|start)\b[^`]{0,40}`feat:`, `fix:`"
)
_TYPE_TEMPLATE = re.compile(
    r"<?(?:type|label|kind|prefix)>?(?:\[?\([^()]+\)\]?|\[[^\]]+\])?!?: \S|[({][a-z]+(?:[|,][a-z]+)+[)}].*: "
)
_SCOPE_REQUIRED = Phrase(
    r"mandatory scopes?|scopes? (?:is |are )?(?:required|mandatory)|must (?:include|have) a scope|with (?:a )?scopes?\b"
    r"|\bwhere (?:the )?`?<?scope>?`? \w"
)
_SCOPE_OPTIONAL = Phrase(r"optional|`(?:feat|fix|docs|chore|test|refactor):|omit")
_DESCRIBES_OTHERS = Phrase(
    r"\b(?:history|generated|based on|parses?|derived|changelogs?|release-please|skill|hook|used in|sha|id|rejects?"
    r"|guard|loosely|often|mostly)\b"
)
_PRESCRIBES = Phrase(rf"{REQUIRED.source}|\b(?:follows?|format|enforced)\b")
_GIT_TOPIC = Phrase(r"commit|git|convention|rule|pull request|\bprs?\b|style|guideline|contribut")
_NAMES_FORMAT = Phrase(
    r"\b(?:commit|title|subject)\w*\b.{0,30}\b(?:format|pattern|form|style|convention|prefix\w*|start)|^format\b"
)
_ONE_OF_SEVERAL = Phrase(r"\b(?:or|body|if|when)\b")
_OPENINGS = (
    (Phrase(r"\[[^\]]{1,30}\]:? \S"), r"\A\[[^\]]+\]"),
    (Phrase(r"[<{]?(?:area|component|package|pkg|module|scope|subsystem|crate)[\w-]*[>}]?: \S"), r"\A[^:]{1,60}: \S"),
    (Phrase(r"(?-i:[A-Z]{2,}-)(?:\d+|X+|N+|<\w+>):? \S"), r"\A\[?[A-Z]{2,}-\d+"),
)
"""A template for the subject, and how a subject that follows it starts."""
_SHAPES = (r"^\[[^\]]+\]", r"^<?[\w-]+>?(?:\([^()]+\))?!?: ", r"^[a-z]+(?:-\w+)+")

_LENGTH = Phrase(
    r"(?:under|below|max(?:imum)?(?: of)?|at most|within|less than|no (?:more|longer) than|limit\D{0,25}|to|[≤<]=?)"
    r" ?(\d{2,3})[- ]?char|\b(\d{2,3}) char\w* (?:or (?:less|fewer)|max)"
)
_SINGLE_LINE = Phrase(
    r"commit messages? (?:(?:must|should) be |to )(?:a )?(?:single|one)[- ]line|(?:single|one)[- ]line commit messages"
)
_NAMES_SUBJECT = Phrase(r"subject|title|first line|summary|header|description|commit")
_NAMES_OTHER_PART = Phrase(r"\b(?:branch|scope|type)s?\b(?!\()")
_NOT_IMPERATIVE = (
    r"(?i)\A(?:\w+(?:\([^()]*\))?!?: |\[[^\]]*\] )?(?:adds|fixes|updates|removes|(?:add|fix|refactor|implement|correct"
    r"|document|clean|revert|bump|updat|remov|chang|improv|creat|renam|mov|rais|delet|replac|increas|enabl|disabl)"
    r"(?:ed|ing)) "
)
_STYLES = (
    (Phrase(r"\bimperative\b"), "in the imperative mood", _NOT_IMPERATIVE),
    (Phrase(r"\blower-?case\b"), "in lower case", r"\A(?:[a-z]+(?:\([^()]*\))?!?: )?[A-Z][a-z]+ "),
    (Phrase(r"\bcapitali[sz]e|\bcapital letter"), "with a capital first letter", r"\A[a-z]+ "),
    (Phrase(r"\benglish\b"), "in English", r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Cyrillic}\p{Arabic}]{4}"),
)


def read_subjects(statement: Statement) -> Iterator[RuleDefinition]:
    demands = list_message_demands(statement) if is_about_messages(statement) else []
    clauses = [each for each in demands if not _is_deep_in_sentence(each)]
    if clauses and not any(" one of " in each.text for each in statement.passage.lead_ins[-1:]):
        yield from _require_format(statement, clauses)
    for clause in clauses:
        yield from _require_style(statement, clause)


def _is_deep_in_sentence(clause: Clause) -> bool:
    """Tell whether a clause hangs on a long account of something else."""
    opening = "".join(clause.earlier[:1])
    return len(opening) > 70 and not (COMMITS.search(opening) or PULL_REQUESTS.search(opening))


def _require_start(reading: str, targets: list[Target], pattern: str) -> RuleDefinition:
    return build_message_rule(reading, targets, lacks=f"{pattern}|{_AUTOMATIC}", is_subject=True)


def _require_format(statement: Statement, clauses: list[Clause]) -> Iterator[RuleDefinition]:
    passage = statement.passage
    text = " ".join(each.full_text for each in clauses)
    targets, words = find_targets(statement, text, titles=True), mask_spans(text)
    blocks = passage.blocks[:1] if "format" in statement.words else []
    spans = [*find_code_spans(text), *(line.text for block in blocks for line in block.lines[:1])]
    named = _CONVENTIONAL.search(text)
    if named or any(map(_TYPE_TEMPLATE.match, spans)):
        is_described = _DESCRIBES_OTHERS.search(text[: named.start()] if named else text)
        is_ordered = _PRESCRIBES.search(text) or _GIT_TOPIC.search(" ".join([statement.context, *clauses[-1].earlier]))
        if is_ordered and not is_described and (targets or named):
            yield _require_type(statement, text, targets or ["commit"])
    elif targets and " one of " in text:
        forms = [each.body[1:] for each in passage.children if each.body.startswith("`")]
        shapes = [next((each for each in _SHAPES if re.match(each, form)), "") for form in forms]
        if shapes and all(shapes) and len(forms) == len(passage.children):
            yield _require_start("Start {} in one of the listed ways", targets, "|".join(dict.fromkeys(shapes)))
    elif targets and spans and _NAMES_FORMAT.search(words) and not _ONE_OF_SEVERAL.search(words):
        for template, shape in _OPENINGS:
            if template.match(spans[0]):
                yield _require_start(f'Write {{}} like "{spans[0]}"', targets, shape)


def _require_type(statement: Statement, text: str, targets: list[Target]) -> RuleDefinition:
    """Any lower-case word counts as a type, since projects add their own."""
    passage = statement.passage
    nearby = " ".join(each.text for each in (*passage.paragraph, *passage.children[:12]))
    is_scoped = _SCOPE_REQUIRED.search(text) and not _SCOPE_OPTIONAL.search(nearby)
    form, scope = ("type(scope)", r"\([^()]+\)") if is_scoped else ("type", r"(?:\([^()]+\))?")
    return _require_start(f'Write {{}} as "{form}: summary"', targets, rf"\A(?:\S{{1,12}} )?[a-z]+{scope}!?: \S")


def _require_style(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    text = " ".join([*clause.earlier[-1:], clause.full_text])
    if _SINGLE_LINE.search(text):
        step = StepDefinition("commit", has=r"\S", lacks=r"(?i)\A(?:\W*generated with|[\w-]+: )", part="body")
        reading = "Write commit messages of one line, apart from trailers"
        yield RuleDefinition(id="one-line commits", must_not=step, reading=reading)
    breaks = [(f"Write {{}} {name}", pattern) for wording, name, pattern in _STYLES if wording.search(clause.text)]
    length = _LENGTH.search(clause.full_text)
    if length and not re.search(r"(?i)\b(?:body|wrap)", clause.text):
        limit = int(length[1] or length[2])
        breaks.append((f"Keep {{}} within {limit} characters", rf"\A.{{{limit + 1}}}"))
    if not breaks or _DESCRIBES_OTHERS.search(text) or _NAMES_OTHER_PART.search(clause.text.partition(" that ")[0]):
        return
    targets = find_targets(statement, text, titles=True)
    if targets and (_NAMES_SUBJECT.search(text) or len(clause.text) < 60):
        for reading, pattern in breaks:
            yield build_message_rule(reading, targets, has=pattern, lacks=_AUTOMATIC, is_subject=True)
