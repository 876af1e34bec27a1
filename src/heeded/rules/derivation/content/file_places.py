"""Reads orders about new files: where they go, how they are named, and which must not be made."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import Clause, Phrase, Prohibition, Statement, is_softened, list_words, mask_spans
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.scopes import (
    COMPONENTS,
    MARKDOWN,
    PYTHON,
    RUST,
    SCRIPT,
    FileScope,
    apply_wording,
    build_ban,
    find_paths,
    find_suffixes,
    has_only_filler,
    infer_scope,
    is_folder,
    remove_paths,
    to_path_pattern,
)
from heeded.rules.derivation.vocabulary import find_code_spans
from heeded.util.text import split_names

_TEST_FILE = r"(?:^|/)test_[^/]*\.py$|_test\.py$|\.(?:test|spec|cy)\.[cm]?[jt]sx?$"
_TEST_FOLDER = r"(?i)(?:^|/)(?:_*tests?_*|specs?|e2e|cypress|playwright|testing)/"
_OTHER_TESTS = r"(?i)e2e|integration|playwright|cypress|smoke|acceptance|bench|\.cy\."
_STANDARD_DOCS = r"(?:^|/)(?:\.|[A-Z][A-Z_]+(?:[.-][\w-]+)?\.md$|(?:skills|agents|commands|changelog\.d|plans?|specs|tests?|fixtures|examples|content|blog)/)"
_SPECIAL_NAME = r"^[\[_.$(+]|^[A-Z][A-Z_\d]+\.|^App\.|\.d\.ts$"
_JAVASCRIPT = FileScope(split_names("js jsx"), exempt=("*.config.js", ".*"), exempt_paths=(r"(?:^|/)(?:scripts|public|dist|bin|vendor|fixtures)/",))


class _FileKind(NamedTuple):
    name: str
    wording: Phrase
    pattern: str
    """Matches the path of a file that is surely of this kind."""
    exempt: str = ""


_KINDS = (
    _FileKind("end-to-end tests", Phrase(r"\b(?:e2e|end-to-end|playwright|cypress)(?: \w+)? (?:tests?|specs?)\b"), r"(?i)(?:e2e|cypress).*(?:test|spec|cy)[^/]*$|(?:test_|\.)e2e[^/]*$|\.cy\.\w+$"),
    _FileKind("integration tests", Phrase(r"\bintegration tests?\b"), r"(?i)test_[^/]*integration[^/]*$|integration[._-](?:test|spec)[^/]*$"),
    _FileKind("unit tests", Phrase(r"\bunit tests?\b"), _TEST_FILE, _OTHER_TESTS),
    _FileKind("tests", Phrase(r"\btests?\b"), _TEST_FILE, _OTHER_TESTS),
    _FileKind("documents", Phrase(r"\b(?:documentation|docs|markdown)\b"), r"\.mdx?$", _STANDARD_DOCS),
    _FileKind("benchmarks", Phrase(r"\bbenchmarks?\b"), r"(?:^|/)bench(?:mark)?_[^/]*$|[._]bench\.\w+$"),
    _FileKind("migrations", Phrase(r"\bmigrations?\b"), r"(?:^|/)\d{3,}[_-][^/]*\.sql$"),
    _FileKind("scripts", Phrase(r"\bscripts?\b"), r"^[^/]*\.sh$"),
    _FileKind("plans", Phrase(r"\bplans?(?: documents?)?\b"), r"(?i)(?:^|[/_-])plans?(?:[/_-].*)?\.md$", r"(?:^|/)\."),
    _FileKind("hooks", Phrase(r"\b(?:custom |react )hooks\b"), r"(?:^|/)use(?:[A-Z]|-)[\w-]*\.tsx?$"),
)  # fmt: skip
_PLACEMENT = Phrase(
    r"^(?:always )?(?:put|place|add|create|write|keep|store|save|co-?locate) (?P<object>[^`]{1,60}?) (?:in|under|into|to) (?P<place>.+)"
    r"|^(?P<subject>[^`]{1,60}?) (?:(?:must|should|always|are|is|be|all) )*(?:go(?:es)?|lives?|belongs?|placed|located|added|kept|stored|created|reside)"
    r" (?:in|under|into|to) (?P<home>.+)"
)
_BESIDE = Phrase(r"\bco-?located?\b|\b(?:next to|alongside|beside|same (?:directory|folder) as)\b")
_PLACE_WORDS = split_names(
    "top level root dedicated mirroring mirror structure subdirectories subdirectory their its respective package packages "
    "changes corresponding matching named as next alongside beside sibling organized module pytest related they test unit "
    "utility helper shell database db schema canonical sources"
)
_CASES = (
    ("kebab-case", Phrase(r"kebab|dash-case|lower-?case(?:,| and| with)? (?:hyphen|dash)"), r"[a-z\d]+(?:-[a-z\d]+)*"),
    ("snake_case", Phrase(r"snake[_ -]?case|lower-?case(?:,| and| with)? underscores"), r"[a-z\d]+(?:_[a-z\d]*)*"),
    ("PascalCase", Phrase(r"pascal[ -]?case"), r"[A-Z][A-Za-z\d]*|index|main|page|layout|use[A-Z]\w*"),
    ("camelCase", Phrase(r"camel[ -]?case"), r"[a-z][A-Za-z\d]*"),
)
_CASE_WORDS = split_names(
    "kebab dash snake pascal camel case pascalcase camelcase lowercase lower hyphens hyphenated dashes underscores name "
    "names naming named filenames filename convention conventions component components modules module"
)
_FILES = Phrase(r"\bfile(?:s|names?)?\b")
_ITEM = Phrase(r", (?!hyphen)|; ")
_TEST_NAMES = {".test.": r"\.test\.", ".spec.": r"\.spec\.", "test_": r"^test_.*\.py$", "_test.py": r"_test\.py$"}
_NAMING = Phrase(r"\b(?:name[ds]?|naming|suffix|extension|pattern|convention)\b|test files?:|tests? as\b")
_NEW_CODE = Phrase(
    r"\bnew (?:\w+ ){1,2}(?:(?:must|should|always|are|is|be|written) )*(?:in |use )?typescript\b|^typescript (?:only|required)\b"
    r"|\b(?:use|write) typescript (?:only|for (?:all|new|every))|\ball (?P<kind>code|files|tests) (?:must|should) be (?:written )?(?:in )?typescript\b"
)
_ROOT = Phrase(r"\b(?:to|in|at|into) (?:the )?(?:(?:project|repo|repository)(?:'s)? )?root(?: (?:folder|directory))?$")
_ROOT_FILES = r"^(?:README|CLAUDE|AGENTS|GEMINI|CHANGELOG|CONTRIBUTING|LICENSE|SECURITY|requirements|setup|conftest|\.)|\.config\."
_DOCUMENTS = split_names("markdown md documentation docs doc readme summary report")


def read_file_places(statement: Statement) -> Iterator[RuleDefinition]:
    for ban in statement.prohibitions:
        yield from _forbid_new_files(statement, ban)
    if statement.passage.kind == "heading":
        return
    for clause in statement.demands:
        if not is_softened(clause.text, clause):
            yield from _require_place(statement, clause)
            yield from _require_typescript(statement, clause)
        yield from _require_case(statement, clause)
    yield from _require_test_names(statement)


def _build_rule(name: str, reading: str, pattern: str, *exempt: str, within: str = "*") -> RuleDefinition:
    step = StepDefinition(f"create {within}", has=pattern, lacks="|".join(filter(None, exempt)) or None, part="path")
    applies = StepDefinition(f"create {within}", has=pattern, part="path")
    return RuleDefinition(id=name, must_not=step, applies=applies, reading=reading)


def _forbid_new_files(statement: Statement, ban: Prohibition) -> Iterator[RuleDefinition]:
    objects, words = ban.objects, frozenset(list_words(remove_paths(ban.objects)))
    makes = bool(ban.verbs & {"create", "add", "write", "generate", "put", "place", "save", "introduce"}) or ban.form == "no"
    scope = infer_scope(statement, ban.clause) if makes or "use" in ban.verbs else None
    if not scope:
        return
    if re.search(r"\bnames? (?:like|such as) `", objects) and _FILES.search(objects):
        names = [each for each in find_code_spans(objects) if re.fullmatch(r"[\w-]+", each)]
        pattern = rf"(?:^|[/_-])(?:{'|'.join(names)})\.\w+$"
        yield from [_build_rule("no vague names", f"Never name a new file {', '.join(names)}", pattern)] * bool(names)
    if not makes:
        return
    if _ROOT.search(f" {objects}") and ban.verbs and has_only_filler(objects, split_names("root working text mds tests test temporary temp scratch scripts") | _DOCUMENTS):
        kinds = [pattern for word, pattern in (("test", "test[^/]*"), ("script", r"\.(?:sh|py|js)"), ("md", r"\.md"), ("doc", r"\.md"), ("markdown", r"\.md")) if word in objects.lower()]
        ending = "|".join(kinds) if kinds and "working" not in words else r"\.(?:md|txt|py|sh|[jt]s|log)"
        yield _build_rule("nothing in root", "Never create notes, scripts or tests in the top folder", rf"^[^/]*(?:{ending})$", _ROOT_FILES)
        return
    what, place = Phrase(r" (?:in|under|to|inside|into) ").cut(objects)
    paths, folders = find_paths(what), find_paths(place)
    names_files = bool(_FILES.search(what)) or (bool(paths) and bool(ban.verbs & {"create"}))
    kind = next((each for each in _KINDS if each.wording.search(what)), None)
    if kind and kind.name in ("tests", "benchmarks") and folders and has_only_filler(remove_paths(place)):
        if kind.name == "benchmarks" or has_only_filler(kind.wording.remove(remove_paths(what))):
            reading = f"Never create {kind.name} in {folders[0]}"
            yield _build_rule(f"no {kind.name} there", reading, kind.pattern, within=to_path_pattern(folders[0]))
        return
    scope = apply_wording(scope._replace(only_tests=False), place or "".join(Phrase(r" (?:unless|without) ").cut(what)[1:]))
    what = Phrase(r" (?:unless|without) ").cut(what)[0]
    words = frozenset(list_words(remove_paths(what)))
    if not scope or not names_files or not has_only_filler(remove_paths(what), _DOCUMENTS | {"additional", "extra", "plain"}):
        return
    if paths:
        patterns = [to_path_pattern(each) for each in paths]
        if scope.places:
            patterns = [f"{scope.places[0]}/{each}" for each in patterns]
        scope = scope._replace(suffixes=frozenset(), places=tuple(patterns))
    elif words & {"javascript", "js"}:
        scope = _JAVASCRIPT._replace(places=scope.places)
    elif words & {"markdown", "md", "documentation"} and not words & {"summary", "report"}:
        scope = scope._replace(suffixes=MARKDOWN, exempt=(".*/", "SKILL.md"))
    elif not (scope.places and has_only_filler(what)):
        return
    else:
        scope = scope._replace(suffixes=find_suffixes(what))
    shown = ", ".join(scope.places) if paths else scope._replace(exempt=()).describe()
    yield RuleDefinition(id="no new files", must_not=list(scope.build_steps("create")), applies="write *", reading=f"Never create {shown}")


def _require_place(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    match, nearby = _PLACEMENT.match(clause.text), " ".join(each.text for each in statement.passage.paragraph)
    if match is None:
        yield from _require_tests_beside_source(statement, clause, nearby)
        return
    what, place = match["object"] or match["subject"], match["place"] or match["home"]
    kind = next((each for each in _KINDS if each.wording.search(what)), None)
    place = Phrase(r",| and (?!`)| with | using | following | named | for ").cut(place)[0]
    place = re.sub(r"`(__tests__|tests?|spec)`", r"`\1/`", place)
    folders = [each if is_folder(each) else each.rpartition("/")[0] for each in find_paths(place)]
    folders = [each for folder in folders if (each := re.sub(r"^\.?/|/?\*.*|/$", "", folder))]
    if not kind or not folders or not has_only_filler(remove_paths(place), _PLACE_WORDS):
        return
    # In "frontend tests live in `frontend/tests/`", the first word names a folder.
    area = next((each for each in list_words(kind.wording.remove(what)) if folders[0].startswith(f"{each}/")), "")
    scope = infer_scope(statement, clause)
    if not scope or not has_only_filler(kind.wording.remove(what), _PLACE_WORDS | {area}) or (statement.passage.is_numbered and "all" not in what):
        return
    named = [re.sub(r"^\.?/|/?\*.*|/$", "", each) for each in find_paths(nearby) if is_folder(each) and re.search(r"test|doc|spec", each)]
    homes = rf"(?:^|/)(?:{'|'.join(escape(each) for each in dict.fromkeys([*folders, *filter(None, named)]))})/"
    pattern, exempt = kind.pattern, [homes, kind.exempt]
    if kind.pattern == _TEST_FILE:
        if _BESIDE.search(nearby) and "__tests__" not in folders[0]:
            return
        # Other lines may name other test folders, so only a test outside all of them is surely misplaced.
        is_within = re.fullmatch(r"(.*tests?)/unit", folders[0])
        exempt.append(r"(?:^|/)tests?/[^/]+/" if is_within else _TEST_FOLDER)
    elif kind.name == "documents":
        exempt.append(r"(?i)(?:^|/)[\w-]*(?:docs?|website|wiki)/")
    top = folders[0].partition("/")[0]
    area = area or (top if "/" in folders[0] and not re.search(r"test|doc|spec|e2e", top) and kind.pattern == _TEST_FILE else "")
    reading = f"Create {kind.name}{f' of {area}/' if area else ''} in {' or '.join(f'{each}/' for each in folders)}"
    yield _build_rule(f"place of {kind.name}", reading, pattern, *exempt, within=f"{area}/**" if area else "*")


def _require_tests_beside_source(statement: Statement, clause: Clause, nearby: str) -> Iterator[RuleDefinition]:
    about = f"{clause.text} {' '.join(statement.passage.context[:2])}"
    if not _BESIDE.search(clause.text) or not re.search(r"(?i)\btest", about) or re.search(r"tests?/", nearby.replace("__tests__/", "")):
        return
    rest = remove_paths(_BESIDE.remove(clause.text))
    if has_only_filler(rest, _PLACE_WORDS | split_names("tests go live place placed put located sit")) and infer_scope(statement, clause):
        pattern = r"(?:^|/)tests?/(?:.*/)?[^/]*\.(?:test|spec)\.[jt]sx?$"
        step = StepDefinition("create *", has=pattern, lacks=rf"{_OTHER_TESTS}|(?:^|/)src/", part="path")
        yield RuleDefinition(id="tests beside source", must_not=step, applies="create @tests", reading="Create unit tests beside their source, not in a tests/ folder")


def _require_typescript(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    match = _NEW_CODE.search(clause.text)
    scope = match and infer_scope(statement, clause)
    if match and scope and has_only_filler(clause.text[match.end() :], ("tests", "components", "features")):
        is_tests = match["kind"] == "tests" or "new tests" in match[0]
        scope = _JAVASCRIPT._replace(places=scope.places, only_tests=is_tests, exempt_paths=(*_JAVASCRIPT.exempt_paths, *scope.exempt_paths))
        reading = f"Write new {'tests' if is_tests else 'files'} in TypeScript, not JavaScript"
        yield RuleDefinition(id="new code in typescript", must_not=list(scope.build_steps("create")), applies="create @code", reading=reading)


def _require_case(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    passage = statement.passage
    for index, item in enumerate(_ITEM.split(clause.text)):
        cases = [(name, shape) for name, wording, shape in _CASES if wording.search(item)]
        label = " ".join(clause.earlier[-1:]) if not index else ""
        examples = [each for each in find_paths(" ".join([item, *clause.asides, clause.later if passage.kind == "row" else ""])) if "." in each]
        above = passage.context[bool(passage.label) :][:1]
        is_about_files = _FILES.search(f"{label} {item}") or examples or (label and any(re.search(r"(?i)file nam", each) for each in above))
        if not cases or not is_about_files or is_softened(item, clause):
            continue
        shapes = "|".join(shape for _, shape in cases)
        names = [each.rpartition("/")[2] for each in examples if "*" not in each]
        if not all(re.match(rf"(?:{shapes})\.", each) for each in names) or re.fullmatch(r"(?i)(?:folder|director)\w*", label):
            continue
        scope = infer_scope(statement, clause)
        scope = scope and apply_wording(scope, f"{label} {remove_paths(item).replace('`', '')}", _CASE_WORDS)
        if not scope:
            continue
        shown = frozenset(each.rpartition(".")[2] for each in examples)
        usual = PYTHON | RUST if cases[0][0] == "snake_case" else SCRIPT
        suffixes = scope.suffixes if scope.suffixes and not shown else shown | (SCRIPT if shown & SCRIPT and scope.suffixes != COMPONENTS else frozenset()) or usual
        is_general = scope.suffixes != COMPONENTS
        if is_general and (cases[0][0] == "camelCase" or "pascalcase" in statement.words) and not shown & COMPONENTS:
            suffixes -= COMPONENTS  # Components are usually named after what they export.
        if (is_general and cases[0][0] == "PascalCase" and suffixes & SCRIPT) or not suffixes:
            continue
        scope = scope._replace(suffixes=suffixes)
        steps = (scope if shown & MARKDOWN else scope.without_tests()).build_steps("create", lacks=rf"^(?:{shapes})\.|{_SPECIAL_NAME}", part="name")
        case = " or ".join(name for name, _ in cases)
        yield build_ban(f"{case} file names", f"Name new {scope.describe()} in {case}", steps)


def _require_test_names(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    clause = next((each for each in statement.demands if re.search(r"`[^`]*[*<>}][^`]*`|`\.(?:test|spec)\.", each.full_text)), None)
    if not clause or not re.search(r"(?i)\btests?\b", mask_spans(passage.text)) or re.search(r" but |\(or ", passage.text) or not _NAMING.search(passage.text) or is_softened(clause.text, clause):
        return
    siblings = passage.lead_ins[-1].children if passage.lead_ins else passage.paragraph
    nearby = " ".join([passage.text, *(each.text for each in siblings[:20])])
    spans = [each for each in find_code_spans(clause.full_text) if re.fullmatch(r"(?:\S*/)?(?:(?:\*|<.+>|\{.+\})?(?:\.(?:test|spec)\.\S+|_test\.py)|test_(?:\*|<.+>|\{.+\})\.py)", each)]
    own = [name for name in _TEST_NAMES if any(name in each for each in spans)]
    rival = {".test.": ".spec.", ".spec.": ".test.", "test_": "_test.py", "_test.py": "test_"}[own[0]] if own else ""
    if rival and rival not in nearby and not re.search(_OTHER_TESTS, passage.text) and infer_scope(statement, clause):
        pattern = _TEST_NAMES[rival].replace("^", "(?:^|/)")
        step = StepDefinition("create @code", has=pattern, lacks=_OTHER_TESTS, part="path")
        yield RuleDefinition(id="test file names", must_not=step, applies="create @tests", reading=f"Name new unit tests like {spans[0]}")
