"""Reads orders about the names of new files."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import (
    Clause,
    Phrase,
    Statement,
    is_softened,
    mask_spans,
)
from heeded.rules.derivation.content.file_places import OTHER_TESTS
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.scopes import (
    COMPONENTS,
    MARKDOWN,
    PYTHON,
    RUST,
    SCRIPT,
    SOURCE,
    apply_wording,
    build_ban,
    find_paths,
    infer_scope,
    remove_paths,
)
from heeded.rules.derivation.vocabulary import find_code_spans
from heeded.util.text import split_names

_SPECIAL_NAME = r"^[\[_.$(+]|^[A-Z][A-Z_\d]+\.|^App\.|\.d\.ts$"
_CASES = (
    ("kebab-case", Phrase(r"kebab|dash-case|lower-?case(?:,| and| with)? (?:hyphen|dash)"), r"[a-z\d]+(?:-[a-z\d]+)*"),
    ("snake_case", Phrase(r"snake[_ -]?case|lower-?case(?:,| and| with)? underscores"), r"[a-z\d]+(?:_[a-z\d]*)*"),
    ("PascalCase", Phrase(r"pascal[ -]?case"), r"[A-Z][A-Za-z\d]*|index|main|page|layout|use[A-Z]\w*"),
    ("camelCase", Phrase(r"camel[ -]?case"), r"[a-z][A-Za-z\d]*"),
)
_CASE_WORDS = split_names(
    "kebab dash snake pascal camel case pascalcase camelcase lowercase lower hyphens hyphenated dashes underscores "
    "name "
    "names naming named filenames filename convention conventions component components modules module"
)
_ROLES = {"hook": "use*.{ts,tsx}", "util": "**/utils/**", "service": "**/services/**", "store": "**/stores/**"}
"""The files that a label such as "Hooks:" stands for."""
_TEMPLATE = Phrase(
    r"`(?P<folder>(?:[\w.-]+/)+)(?P<name>(?:[\w.-]*(?:<[^<>`]+>|\{[^{}`]+\}|YYYY-MM-DD)[\w.-]*/?)+[\w.-]*\."
    r"(?P<suffix>\w+))`"
)
_CREATES = Phrase(
    r"^(?:always )?(?:create|name|save|put|place|add|write)\b|\b(?:lives? at|named|must be|should be|go in|belong in)\b"
)
_SKILL_NAMES = Phrase(r"\bskill (?:ids|names?|director(?:y|ies)|folders?)\b")
_FILES = Phrase(r"\bfile(?:s|names?)?\b")
_ITEM = Phrase(r", (?!hyphen)|; ")
_TEST_NAMES = {".test.": r"\.test\.", ".spec.": r"\.spec\.", "test_": r"^test_.*\.py$", "_test.py": r"_test\.py$"}
_NAMING = Phrase(
    r"\b(?:name[ds]?|naming|suffix|end (?:in|with)|extension|pattern|convention)\b|test files?:|tests? as\b"
)


def read_name_templates(statement: Statement) -> Iterator[RuleDefinition]:
    for clause in statement.firm_demands if "/" in statement.passage.text else ():
        yield from _require_template(statement, clause)


def read_name_cases(statement: Statement) -> Iterator[RuleDefinition]:
    for clause in statement.demands if statement.passage.kind != "heading" else ():
        yield from _require_case(statement, clause)
        yield from _require_skill_names(statement, clause)


def _require_template(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    """Read "create `notes/<date>-<topic>.md`" as the shape of every new file of that type in that folder."""
    matches = list(_TEMPLATE.regex.finditer(clause.full_text))
    if not matches or not _CREATES.search(clause.text) or " or " in mask_spans(clause.text):
        return
    for match in matches:
        folder, name, suffix = match.group("folder", "name", "suffix")
        if suffix in SOURCE or sum(each["folder"] == folder for each in matches) > 1:
            continue  # Code has helpers beside it.
        pieces = re.split(r"<[^<>]+>|\{[^{}]+\}|(?:slug|short-description|description|name)(?=\.)", name)
        shape = "[^/]+".join(map(escape, pieces)).replace("YYYY-MM-DD", r"\d{4}-\d\d-\d\d")
        step = StepDefinition(
            f"create {folder}*.{suffix}", lacks=rf"(?:^|/){shape}$|README|(?i:index|template)", part="path"
        )
        yield RuleDefinition(
            id=f"names in {folder}", must_not=step, reading=f"Name new .{suffix} files in {folder} like {name}"
        )


def _require_case(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    passage = statement.passage
    for index, item in enumerate(_ITEM.split(clause.text)):
        cases = [(name, shape) for name, wording, shape in _CASES if wording.search(item)]
        label = " ".join(clause.earlier[-1:]) if not index else ""
        examples = [
            each
            for each in find_paths(" ".join([item, *clause.asides, clause.later if passage.kind == "row" else ""]))
            if "." in each
        ]
        above = passage.context[bool(passage.label) :][:1]
        is_about_files = (
            _FILES.search(f"{label} {item}")
            or examples
            or (label and any(re.search(r"(?i)file nam", each) for each in above))
        )
        if not cases or not is_about_files or is_softened(item, clause):
            continue
        shapes = "|".join(shape for _, shape in cases)
        names = [each.rpartition("/")[2] for each in examples if "*" not in each]
        if not all(re.match(rf"(?:{shapes})\.", each) for each in names) or re.fullmatch(
            r"(?i)(?:folder|director)\w*", label
        ):
            continue
        scope = infer_scope(statement, clause)
        role = next((pattern for name, pattern in _ROLES.items() if label.lower().startswith(name)), None)
        if scope and role:
            scope, label = scope._replace(places=(role,)), ""
        scope = scope and apply_wording(scope, f"{label} {remove_paths(item).replace('`', '')}", _CASE_WORDS)
        if not scope:
            continue
        shown = frozenset(each.rpartition(".")[2] for each in examples)
        usual = PYTHON | RUST if cases[0][0] == "snake_case" else SCRIPT
        suffixes = (
            scope.suffixes
            if scope.suffixes and not shown
            else shown | (SCRIPT if shown & SCRIPT and scope.suffixes != COMPONENTS else frozenset()) or usual
        )
        is_general = scope.suffixes != COMPONENTS
        if is_general and (cases[0][0] == "camelCase" or "pascalcase" in statement.words) and not shown & COMPONENTS:
            suffixes -= COMPONENTS  # Components are usually named after what they export.
        if (is_general and cases[0][0] == "PascalCase" and suffixes & SCRIPT) or not suffixes:
            continue
        scope = scope._replace(suffixes=suffixes)
        steps = (scope if shown & MARKDOWN else scope.without_tests()).build_steps(
            "create", lacks=rf"^(?:{shapes})\.|{_SPECIAL_NAME}", part="name"
        )
        case = " or ".join(name for name, _ in cases)
        yield build_ban(f"{case} file names", f"Name new {scope.describe()} in {case}", steps)


def _require_skill_names(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    if _SKILL_NAMES.search(clause.text) and _CASES[0][1].search(clause.text) and infer_scope(statement, clause):
        step = StepDefinition("create SKILL.md", has=r"[A-Z_ ][^/]*/SKILL\.md$", part="path")
        yield RuleDefinition(id="skill names", must_not=step, reading="Name the folder of a new skill in kebab-case")


def read_test_names(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    clause = next(
        (each for each in statement.demands if re.search(r"`[^`]*[*<>}][^`]*`|`\.(?:test|spec)\.", each.full_text)),
        None,
    )
    if (
        not clause
        or not re.search(r"(?i)\btests?\b", mask_spans(passage.text))
        or re.search(r" but |\(or ", passage.text)
        or not _NAMING.search(passage.text)
        or is_softened(clause.text, clause)
    ):
        return
    siblings = passage.lead_ins[-1].children if passage.lead_ins else passage.paragraph
    nearby = " ".join([passage.text, *(each.text for each in siblings[:20])])
    spans = [
        each
        for each in find_code_spans(clause.full_text)
        if re.fullmatch(
            r"(?:\S*/)?(?:(?:\*|<.+>|\{.+\})?(?:\.(?:test|spec)\.\S+|_test\.py)|test_(?:\*|<.+>|\{.+\})\.py)", each
        )
    ]
    own = [name for name in _TEST_NAMES if any(name in each for each in spans)]
    rival = {".test.": ".spec.", ".spec.": ".test.", "test_": "_test.py", "_test.py": "test_"}[own[0]] if own else ""
    if rival and rival not in nearby and not re.search(OTHER_TESTS, passage.text) and infer_scope(statement, clause):
        pattern = _TEST_NAMES[rival].replace("^", "(?:^|/)")
        step = StepDefinition("create @code", has=pattern, lacks=OTHER_TESTS, part="path")
        yield RuleDefinition(
            id="test file names", must_not=step, applies="create @tests", reading=f"Name new unit tests like {spans[0]}"
        )
