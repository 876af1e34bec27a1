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
    PYTHON,
    RUST,
    SCRIPT,
    SOURCE,
    FileScope,
    Suffixes,
    apply_wording,
    build_ban,
    find_paths,
    infer_scope,
    remove_elaboration,
    remove_paths,
)
from heeded.rules.derivation.vocabulary import find_code_spans
from heeded.util.text import split_names

_SPECIAL_NAME = r"^[\[_.$(+]|^[A-Z][A-Z_\d]+\.|^App\.|\.d\.ts$"
_CASES = (
    (
        "kebab-case",
        Phrase(r"kebab|dash-case|lower-?case(?:,| and|[ -]with)?[ -](?:hyphen|dash)"),
        r"[a-z\d]+(?:-[a-z\d]+)*",
    ),
    ("snake_case", Phrase(r"snake[_ -]?case|lower-?case(?:,| and| with)? underscores"), r"[a-z\d]+(?:_[a-z\d]*)*"),
    ("PascalCase", Phrase(r"pascal[ -]?case"), r"[A-Z][A-Za-z\d]*|index|main|page|layout|use[A-Z]\w*"),
    ("camelCase", Phrase(r"camel[ -]?case"), r"[a-z][A-Za-z\d]*"),
)
_CASE_WORDS = split_names(
    "kebab dash snake pascal camel case pascalcase camelcase lowercase lower hyphens hyphenated dashes underscores "
    "name names naming named filenames filename convention conventions component components modules module"
)
_ROLES = {"hook": "use*.{ts,tsx}", "util": "**/utils/**", "service": "**/services/**", "store": "**/stores/**"}
"""The files that a label such as "Hooks:" stands for."""
_TEMPLATE = Phrase(r"`(?P<folder>[\w./-]+/)(?P<name>[\w.-]*(?:[<{]|YYYY-MM-DD)[^` ]*\.(?P<suffix>\w+))`")
_CREATES = Phrase(
    r"^(?:always )?(?:create|name|save|put|place|add|write)\b|\b(?:lives? at|named|must be|should be|go in|belong in)\b"
)
_SKILL_NAMES = Phrase(r"\bskill (?:ids|names?|director(?:y|ies)|folders?)\b")
_FILES = Phrase(r"\bfile(?:s|names?)?\b")
_ITEM = Phrase(r", (?!hyphen)|; ")
_RIVAL_TEST_NAMES = {".test.": ".spec.", ".spec.": ".test.", "test_": "_test.py", "_test.py": "test_"}
_TEST_TEMPLATE = Phrase(r"(?:\S*/)?(?:(?:\*|[<{].+[>}])?(?:\.(?:test|spec)\.\S+|_test\.py)|test_[*<{].*\.py)$")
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
        if suffix in SOURCE or name.count("/") > 1 or sum(each["folder"] == folder for each in matches) > 1:
            continue  # Code has helpers beside it, and a deep template says nothing about the top of its folder.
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
    remarks = " ".join([*clause.asides, clause.later if passage.kind == "row" else ""])
    is_under_file_names = any("file nam" in each.lower() for each in passage.context[bool(passage.label) :][:1])
    for index, item in enumerate(_ITEM.split(clause.text)):
        cases = {name: shape for name, wording, shape in _CASES if wording.search(item)}
        label = "" if index else "".join(clause.earlier[-1:])
        if not cases or is_softened(item, clause) or label.lower().startswith(("folder", "director")):
            continue
        examples = [each.rpartition("/")[2] for each in find_paths(f"{item} {remarks}") if "." in each]
        shape = rf"^(?:{'|'.join(cases.values())})\."
        is_about_files = _FILES.search(f"{label} {item}") or examples or (label and is_under_file_names)
        # An example of another shape shows that the order allows more than its words say.
        if not is_about_files or not all(re.match(shape, each) for each in examples if "*" not in each):
            continue
        scope = _find_named_files(statement, clause, label, item)
        suffixes = scope and _choose_suffixes(statement, scope.suffixes, next(iter(cases)), examples)
        if scope and suffixes:
            scope, case = scope._replace(suffixes=suffixes), " or ".join(cases)
            steps = scope.without_tests().build_steps("create", lacks=f"{shape}|{_SPECIAL_NAME}", part="name")
            yield build_ban(f"{case} file names", f"Name new {scope.describe()} in {case}", steps)


def _find_named_files(statement: Statement, clause: Clause, label: str, item: str) -> FileScope | None:
    scope = infer_scope(statement, clause)
    role = next((pattern for name, pattern in _ROLES.items() if label.lower().startswith(name)), None)
    if scope and role:
        scope, label = scope._replace(places=(role,)), ""
    words = remove_elaboration(remove_paths(item)).replace("`", "")
    return scope and apply_wording(scope, f"{label} {words}", _CASE_WORDS)


def _choose_suffixes(statement: Statement, named: Suffixes, case: str, examples: list[str]) -> Suffixes:
    """Take the types of the examples, else the named languages, else those in which the case is usual."""
    shown = frozenset(each.rpartition(".")[2] for each in examples)
    if named == COMPONENTS:
        return shown or named
    suffixes = (shown | SCRIPT if shown & SCRIPT else shown) or named or (PYTHON | RUST if "_" in case else SCRIPT)
    if case == "PascalCase" and suffixes & SCRIPT:
        return frozenset()
    # Components are usually named after what they export.
    spares_components = (case == "camelCase" or "pascalcase" in statement.words) and not shown & COMPONENTS
    return suffixes - COMPONENTS if spares_components else suffixes


def _require_skill_names(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    if _SKILL_NAMES.search(clause.text) and _CASES[0][1].search(clause.text) and infer_scope(statement, clause):
        step = StepDefinition("create SKILL.md", has=r"[A-Z_ ][^/]*/SKILL\.md$", part="path")
        yield RuleDefinition(id="skill names", must_not=step, reading="Name the folder of a new skill in kebab-case")


def read_test_names(statement: Statement) -> Iterator[RuleDefinition]:
    """Read "name tests `*.test.ts`" as a ban on the other usual name."""
    passage = statement.passage
    is_about_tests = re.search(r"(?i)\btests?\b", mask_spans(passage.text)) and _NAMING.search(passage.text)
    if not is_about_tests or re.search(rf"{OTHER_TESTS}| but |\(or ", passage.text):
        return
    siblings = passage.lead_ins[-1].children if passage.lead_ins else passage.paragraph
    nearby = " ".join([passage.text, *(each.text for each in siblings[:20])])
    for clause in statement.firm_demands:
        shown = next(filter(_TEST_TEMPLATE.match, find_code_spans(clause.full_text)), "")
        rivals = [rival for own, rival in _RIVAL_TEST_NAMES.items() if own in shown and rival not in nearby]
        if rivals and infer_scope(statement, clause):
            pattern = r"(?:^|/)test_[^/]*\.py$" if rivals[0] == "test_" else escape(rivals[0])
            step = StepDefinition("create @code", has=pattern, lacks=OTHER_TESTS, part="path")
            reading = f"Name new unit tests like {shown}"
            yield RuleDefinition(id="test file names", must_not=step, applies="create @tests", reading=reading)
