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
from heeded.rules.derivation.content.file_kinds import OTHER_TESTS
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
from heeded.rules.derivation.vocabulary import find_code_spans, is_hedged, list_open_exceptions
from heeded.util.text import split_names

_SPECIAL_NAME = r"^[\[_.$(+]|^[A-Z][A-Z_\d]+\.|^App\.|\.d\.ts$"
_CASES = (
    (
        "kebab-case",
        Phrase(r"kebab|dash-case|lower[ -]?case\b[^;]{0,30}?\b(?:hyphen|dash)(?!\S*or)"),
        r"[a-z\d]+(?:-[a-z\d]+)*",
    ),
    ("snake_case", Phrase(r"snake[_ -]?case|lower-?case(?:,| and| with)? underscores"), r"[a-z\d]+(?:_[a-z\d]*)*"),
    ("PascalCase", Phrase(r"pascal[ -]?case"), r"[A-Z][A-Za-z\d]*|index|main|page|layout|use[A-Z]\w*"),
    ("camelCase", Phrase(r"camel[ -]?case"), r"[a-z][A-Za-z\d]*"),
)
_CASE_WORDS = split_names(
    "kebab dash snake pascal camel case pascalcase camelcase lowercase lower hyphens hyphenated dashes underscores "
    "words separated keep name names naming named filenames filename convention conventions component components "
    "modules module"
)
_ROLES = {"hook": "use*.{ts,tsx}", "util": "**/utils/**", "service": "**/services/**", "store": "**/stores/**"}
"""The files that a label such as "Hooks:" stands for."""
_TEMPLATE = Phrase(r"`(?P<folder>[\w./-]+/)(?P<name>[\w.-]*(?:[<{]|YYYY|NNN)[^` ]*\.(?P<suffix>\w+))`")
_CREATES = Phrase(
    r"^(?:always )?(?:create|name|save|put|place|add|write)\b|\b(?:lives? (?:at|in)|named|naming|filenames?|format"
    r"|must be|should be|go in|belong in|saved|stored)\b"
)
_SKILL_NAMES = Phrase(r"\bskill (?:ids|names?|director(?:y|ies)|folders?)\b")
_COMPONENT_FILES = Phrase(r"component[^\n]{0,30}pascal ?case[^\n]{0,30}\.(?:[jt]sx|vue|svelte)")
_FILES = Phrase(r"\bfile(?:s|names?)?\b")
_ITEM = Phrase(r", (?!hyphen|with|dash)|; |(?<=case) and (?!hyphen|dash|under)")
_NAMING = Phrase(
    r"\b(?:nam(?:e[ds]?|ing)|suffix(?:ed)?|prefix(?:ed)?|ends? (?:in|with)|extensions?|pattern|conventions?|as|use"
    r"|follows?|files?|are|go"
    r"|lives?|co-?located?|next to|alongside|beside)\b|tests?:"
)
_REFUSAL = Phrase(r"\b(?:not|never|instead of|rather than)\b")
_TEST_NAMES = {
    r"\.test\.": r"\.test\.[cm]?[jt]sx?$",
    r"\.spec\.": r"\.spec\.[cm]?[jt]sx?$",
    r"_test\.[{cmjt]": r"_test\.[cm]?[jt]sx?$",
    r"-spec\.": r"-spec\.[cm]?[jt]sx?$",
    r"-test\.": r"-test\.[cm]?[jt]sx?$",
    r"\btest_(?:[^` ]*\.py|`|$)": r"(?:^|/)test_[^/]*\.py$",
    r"_test\.py": r"_test\.py$",
}
"""How a text shows each usual way to name a test file, and the paths that follow it."""
_TEST_TEMPLATE = Phrase(
    r"test_$|\S*[*<{\[]\S*$|[._-]\S+$|(?:\S*/)?(?:foo|name|component\w*|filename|module|feature)[._-]\S+$"
)


def read_name_templates(statement: Statement) -> Iterator[RuleDefinition]:
    text = statement.passage.text
    for clause in statement.firm_demands if "/" in text and re.search("[<{]|YYYY|NNN", text) else ():
        yield from _require_template(statement, clause)


def read_name_cases(statement: Statement) -> Iterator[RuleDefinition]:
    for clause in statement.demands if statement.passage.kind != "heading" else ():
        yield from _require_case(statement, clause)
        yield from _require_skill_names(statement, clause)


def _require_template(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    """Read "create `notes/<date>-<topic>.md`" as the shape of every new file of that type in that folder."""
    text, paths = clause.full_text, find_paths(statement.passage.text)
    folders = [each for each in paths if each.endswith("/") and "*" not in each]
    if len(folders) == 1:  # As in "plans go in `plans/` and are named `<date>.md`".
        text = re.sub(r"`(?=[^`/]*(?:[<{]|YYYY|NNN)[^`/]*\.\w+`)", lambda _: f"`{folders[0]}", text)
    matches = list(_TEMPLATE.regex.finditer(text))
    if (
        not matches
        or not _CREATES.search(f"{clause.text} {statement.passage.label}")
        or " or " in mask_spans(clause.text)
    ):
        return
    for match in matches:
        folder, name, suffix = match.group("folder", "name", "suffix")
        if suffix in SOURCE or "/" in name or sum(each["folder"] == folder for each in matches) > 1:
            continue  # Code has helpers beside it, and so has the main file of a folder.
        pieces = re.split(r"<[^<>]+>|\{[^{}]+\}|(?<=[-_])[a-z][a-z_-]*(?=\.)(?<![-_]test)", name)
        if pieces == ["", f".{suffix}"]:
            continue
        shape = "[^/]+".join(map(escape, pieces))
        shape = re.sub("YYYY|MM|DD|HH|SS|(?<=HH)mm(?:ss)?|N{3,}", lambda each: r"\d" * len(each[0]), shape)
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
    heading = "".join(passage.headings[-1:])
    is_under_files = "files" in heading.lower()
    for index, item in enumerate(_ITEM.split(clause.text)):
        cases = {name: shape for name, wording, shape in _CASES if wording.search(item)}
        label = "" if index else "".join(clause.earlier[-1:])
        if not cases or is_softened(item, clause) or label.lower().startswith(("folder", "director")):
            continue
        examples = [each.rpartition("/")[2] for each in find_paths(f"{item} {remarks}") if "." in each]
        examples = [f"*{each}" if each.startswith(".") else each for each in examples]
        globs = tuple(each for each in find_paths(heading) if "*." in each and is_under_files and not examples)
        examples = examples or [each.rpartition("/")[2] for each in globs]
        shape = rf"^(?:{'|'.join(cases.values())})\."
        if len(clause.asides) > 1 and _ITEM.search(clause.text):  # Each item has its own example.
            examples = [each for each in examples if re.match(shape, each)]
        is_about_files = _FILES.search(f"{label} {item}") or examples or (label and is_under_file_names)
        # An example of another shape shows that the order allows more than its words say.
        if not is_about_files or not all(re.match(shape, each) for each in examples if "*" not in each):
            continue
        scope = _find_named_files(statement, clause, label, item)
        suffixes = scope and _choose_suffixes(statement, scope.suffixes, next(iter(cases)), examples)
        if scope and suffixes:
            scope, case = scope._replace(suffixes=suffixes, places=globs or scope.places), " or ".join(cases)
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
    if named == COMPONENTS or (case == "PascalCase" and shown and shown <= COMPONENTS):
        return shown or named
    suffixes = (shown | SCRIPT if shown & SCRIPT else shown) or named or (PYTHON | RUST if "_" in case else SCRIPT)
    suffixes = suffixes & named or suffixes
    if case == "PascalCase" and suffixes & SCRIPT:
        return frozenset()
    # Components are usually named after what they export.
    passage = statement.passage
    has_own_case = "pascalcase" in statement.words or _COMPONENT_FILES.search(passage.outline.lowered)
    spares_components = (case == "camelCase" or has_own_case) and not shown & COMPONENTS
    return suffixes - COMPONENTS if spares_components else suffixes


def _require_skill_names(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    if _SKILL_NAMES.search(clause.text) and _CASES[0][1].search(clause.text) and infer_scope(statement, clause):
        step = StepDefinition("create SKILL.md", has=r"[A-Z_ ][^/]*/SKILL\.md$", part="path")
        yield RuleDefinition(id="skill names", must_not=step, reading="Name the folder of a new skill in kebab-case")


def read_test_names(statement: Statement) -> Iterator[RuleDefinition]:
    """Read "name tests `*.test.ts`" as a ban on the other usual name."""
    passage = statement.passage
    shown = [
        each
        for each in find_code_spans(passage.text)
        if _TEST_TEMPLATE.match(each) and any(re.search(name, each) for name in _TEST_NAMES)
    ]
    words = f"{passage.label} {mask_spans(passage.body)}"
    if (
        not shown
        or passage.kind != "sentence"
        or "`" in passage.label
        or passage.polarity == "dont"
        or is_hedged(words)
        or list_open_exceptions(passage)
    ):
        return
    is_naming = _NAMING.search(words) and re.search(r"(?i)\b(?:test|naming)", f"{words} {passage.context[:2]}")
    first = re.split(r"`[^`]*(?:test|spec)[^`]*`", passage.text)[0]
    if not is_naming or re.search(OTHER_TESTS, first + shown[0]) or re.search(r"(?i)\b(?:if|when|some|run)\b", first):
        return
    if re.search(r"(?i)\b(?:exclud|ignor|load)", words) or re.search(r"[*>}]\.\w+\.(?:test|spec)", shown[0]):
        return
    wanted, refused = _REFUSAL.cut(passage.text)
    is_python = shown[0].endswith((".py", "test_"))
    rivals = [
        pattern
        for name, pattern in _TEST_NAMES.items()
        if (".py" in pattern) == is_python
        and not re.search(name, wanted)
        and (re.search(name, refused) or not re.search(name, passage.outline.lowered))
    ]
    if rivals and shown[0] in wanted:
        step = StepDefinition("create @code", has="|".join(rivals), lacks=OTHER_TESTS, part="path")
        names = dict.fromkeys(
            each.rpartition("/")[2] for each in shown if each in wanted and not re.search(OTHER_TESTS, each)
        )
        reading = f"Name new unit tests like {' or '.join(names)}"
        yield RuleDefinition(id="test file names", must_not=step, applies="create @tests", reading=reading)
