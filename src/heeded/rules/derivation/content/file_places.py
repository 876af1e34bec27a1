"""Reads orders about new files: where they go, their language, and which must not be made."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import (
    Clause,
    Phrase,
    Prohibition,
    Statement,
    list_words,
)
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.scopes import (
    MARKDOWN,
    FileScope,
    apply_wording,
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
OTHER_TESTS = r"(?i)e2e|integration|playwright|cypress|smoke|acceptance|bench|\.cy\."
_STANDARD_DOCS = (
    r"(?:^|/)(?:\.|[A-Z][A-Z_]+(?:[.-][\w-]+)?\.md$|(?:skills|agents|commands|changelog\.d|plans?|specs|tests?"
    r"|fixtures|examples|content|blog)/)"
)
_JAVASCRIPT = FileScope(
    split_names("js jsx"),
    exempt=("*.config.js", ".*"),
    exempt_paths=(r"(?:^|/)(?:scripts|public|dist|bin|vendor|fixtures)/",),
)


class _FileKind(NamedTuple):
    name: str
    wording: Phrase
    pattern: str
    """Matches the path of a file that is surely of this kind."""
    exempt: str = ""


_KINDS = (
    _FileKind(
        "end-to-end tests",
        Phrase(r"\b(?:e2e|end-to-end|playwright|cypress)(?: \w+)? (?:tests?|specs?)\b"),
        r"(?i)(?:e2e|cypress).*(?:test|spec|cy)[^/]*$|(?:test_|\.)e2e[^/]*$|\.cy\.\w+$",
    ),
    _FileKind(
        "integration tests",
        Phrase(r"\bintegration tests?\b"),
        r"(?i)test_[^/]*integration[^/]*$|integration[._-](?:test|spec)[^/]*$",
    ),
    _FileKind("unit tests", Phrase(r"\bunit tests?\b"), _TEST_FILE, OTHER_TESTS),
    _FileKind("tests", Phrase(r"\btests?\b"), _TEST_FILE, OTHER_TESTS),
    _FileKind("documents", Phrase(r"\b(?:documentation|docs|markdown)\b"), r"\.mdx?$", _STANDARD_DOCS),
    _FileKind("benchmarks", Phrase(r"\bbenchmarks?\b"), r"(?:^|/)bench(?:mark)?_[^/]*$|[._]bench\.\w+$"),
    _FileKind("migrations", Phrase(r"\bmigrations?\b"), r"(?:^|/)\d{3,}[_-][^/]*\.sql$"),
    _FileKind(
        "scratch files",
        Phrase(r"\b(?:temporary|temp|scratch|one-off|ad-hoc)(?: \w+)? (?:files|scripts|output)\b"),
        r"(?i)(?:^|/)(?:tmp|temp|scratch|debug|repro)[_.-][^/]*$",
    ),
    _FileKind("scripts", Phrase(r"\bscripts?\b"), r"^[^/]*\.sh$"),
    _FileKind("plans", Phrase(r"\bplans?(?: documents?)?\b"), r"(?i)(?:^|[/_-])plans?(?:[/_-].*)?\.md$", r"(?:^|/)\."),
    _FileKind(
        "components",
        Phrase(r"\b(?:react |ui )?components\b"),
        r"(?:^|/)[A-Z][a-z]\w*\.(?:[jt]sx|vue|svelte)$",
        r"(?:^|/)(?:_?components|pages|app|routes|views|screens|features|contexts?|providers|layouts)/|App\.|Page\.",
    ),
    _FileKind("hooks", Phrase(r"\b(?:custom |react )hooks\b"), r"(?:^|/)use(?:[A-Z]|-)[\w-]*\.tsx?$"),
)
_PLACEMENT = Phrase(
    r"^(?:always )?(?:put|place|add|create|write|keep|store|save|co-?locate) (?P<object>[^`]{1,60}?) "
    r"(?:in|under|into|to) (?P<place>.+)"
    r"|^(?P<subject>[^`]{1,60}?) (?:(?:must|should|always|are|is|be|all) )*"
    r"(?:go(?:es)?|lives?|belongs?|placed|located|added|kept|stored|created|reside)"
    r" (?:in|under|into|to) (?P<home>.+)"
)
_PLACE = Phrase(r" (?:in|under|to|inside|into|unless|without) ")
_AFTER_PLACE = Phrase(r",| and (?!`)| with | using | following | named | for ")
_BESIDE = Phrase(r"\bco-?located?\b|\b(?:next to|alongside|beside|same (?:directory|folder) as)\b")
_PLACE_WORDS = split_names(
    "top level root dedicated mirroring mirror structure subdirectories subdirectory their its respective package "
    "packages "
    "changes corresponding matching named as next alongside beside sibling organized module pytest related they "
    "test unit "
    "utility helper shell database db schema canonical sources"
)
_FILES = Phrase(r"\b(?:files?|documents)\b")
_NAMES_FILES = Phrase(r"\b(?:files?|documents|root|tests|benchmarks)\b")
_MAKING = split_names("create add write generate put place save introduce")
_NAMED_DOCUMENTS = {
    "changeset": "**/.changeset/*.md",
    "readme": "README.md",
    "summary": "*{SUMMARY,summary}*.md",
    "report": "*{REPORT,report}*.md",
}
_ROOT_WORDS = split_names("root working text mds tests test temporary temp scratch scripts")
_ROOT_KINDS = {"test": "test[^/]*", "script": r"\.(?:sh|py|js)", **dict.fromkeys(("md", "doc", "markdown"), r"\.md")}
_NEW_CODE = Phrase(
    r"\bnew (?:\w+ ){1,2}(?:(?:must|should|always|are|is|be|written) )*(?:in |use )?typescript\b"
    r"|^typescript (?:only|required)\b"
    r"|\b(?:use|write) typescript (?:only|for (?:all|new|every))"
    r"|\ball (?P<kind>code|files|tests) (?:must|should) be (?:written )?(?:in )?typescript\b"
)
_ROOT = Phrase(r"\b(?:to|in|at|into) (?:the )?(?:(?:project|repo|repository)(?:'s)? )?root(?: (?:folder|directory))?$")
_ROOT_FILES = (
    r"^(?:README|CLAUDE|AGENTS|GEMINI|CHANGELOG|CONTRIBUTING|LICENSE|SECURITY|requirements|setup|conftest|\.)"
    r"|\.config\."
)
_DOCUMENTS = split_names("markdown md documentation docs doc documents readme summary report")


def read_forbidden_files(statement: Statement) -> Iterator[RuleDefinition]:
    for ban in statement.prohibitions:
        yield from _forbid_vague_names(statement, ban)
        yield from _forbid_new_files(statement, ban)


def read_file_places(statement: Statement) -> Iterator[RuleDefinition]:
    for clause in statement.firm_demands:
        yield from _require_place(statement, clause)


def read_file_language(statement: Statement) -> Iterator[RuleDefinition]:
    for clause in statement.firm_demands:
        yield from _require_typescript(statement, clause)


def _build_rule(name: str, reading: str, pattern: str, *exempt: str, within: str = "*") -> RuleDefinition:
    step = StepDefinition(f"create {within}", has=pattern, lacks="|".join(filter(None, exempt)) or None, part="path")
    applies = StepDefinition(f"create {within}", has=pattern, part="path")
    return RuleDefinition(id=name, must_not=step, applies=applies, reading=reading)


def _forbid_vague_names(statement: Statement, ban: Prohibition) -> Iterator[RuleDefinition]:
    if not re.search(r"\bnames? (?:like|such as) `.*\bfiles?\b", ban.objects) or not infer_scope(statement, ban.clause):
        return
    names = [each for each in find_code_spans(ban.objects) if re.fullmatch(r"[\w-]+", each)]
    if names:
        pattern = rf"(?:^|[/_-])(?:{'|'.join(names)})\.\w+$"
        yield _build_rule("no vague names", f"Never name a new file {', '.join(names)}", pattern)


def _forbid_new_files(statement: Statement, ban: Prohibition) -> Iterator[RuleDefinition]:
    objects = re.sub(r"^files with (`[^`]+`) (?:paths|names)$", r"\1 files", ban.objects)
    objects = re.sub(r"^`(index|utils|helpers)` files", r"`\1.*` files", objects)
    is_bare = ban.form == "no" or (not ban.verbs and not ban.lead and ban.form != "instead")
    if not (ban.verbs & _MAKING or is_bare or ("use" in ban.verbs and objects.endswith("` files"))):
        return
    if not (_NAMES_FILES.search(objects) or ban.verbs & {"create", "add"}):
        return
    scope = infer_scope(statement, ban.clause)
    if not scope:
        return
    what, place = _PLACE.cut(objects)
    folders = find_paths(place)
    kind = next((each for each in _KINDS if each.wording.search(what)), None)
    if _ROOT.search(f" {objects}"):
        rule = _forbid_in_root(objects) if ban.verbs else None
    elif kind and kind.name in ("tests", "benchmarks") and folders:
        is_whole_kind = kind.name == "benchmarks" or has_only_filler(kind.wording.remove(remove_paths(what)))
        reading, within = f"Never create {kind.name} in {folders[0]}", to_path_pattern(folders[0])
        is_clear = is_whole_kind and has_only_filler(remove_paths(place))
        rule = _build_rule(f"no {kind.name} there", reading, kind.pattern, within=within) if is_clear else None
    else:
        scope = apply_wording(scope._replace(only_tests=False), place)
        names_files = _FILES.search(what) or (find_paths(what) and ban.verbs & {"create", "add"} and not place)
        rule = _forbid_kind_of_file(what, scope) if scope and names_files else None
    if rule:
        yield rule


def _forbid_in_root(objects: str) -> RuleDefinition | None:
    if not has_only_filler(objects, _ROOT_WORDS | _DOCUMENTS):
        return None
    endings = [ending for word, ending in _ROOT_KINDS.items() if word in objects.lower()]
    ending = (
        "|".join(dict.fromkeys(endings)) if endings and "working" not in objects else r"\.(?:md|txt|py|sh|[jt]s|log)"
    )
    return _build_rule(
        "nothing in root", "Never create such files in the top folder", rf"^[^/]*(?:{ending})$", _ROOT_FILES
    )


def _forbid_kind_of_file(what: str, scope: FileScope) -> RuleDefinition | None:
    words, paths = frozenset(list_words(remove_paths(what))), [to_path_pattern(each) for each in find_paths(what)]
    if not has_only_filler(remove_paths(what), _DOCUMENTS | {"additional", "extra", "plain", "changeset"}):
        return None
    if (not paths and words.isdisjoint(("markdown", "md", "documentation"))) or words & {"summary", "report"}:
        paths = paths or [pattern for word, pattern in _NAMED_DOCUMENTS.items() if word in words]
    if paths:
        places = tuple(f"{scope.places[0]}/{each}" if scope.places else each for each in paths)
        scope = scope._replace(suffixes=frozenset(), places=places)
    elif words & {"javascript", "js"}:
        scope = _JAVASCRIPT._replace(places=scope.places)
    elif words & {"markdown", "md", "documentation"}:
        scope = scope._replace(suffixes=MARKDOWN, exempt=(".*/", "SKILL.md"))
    elif scope.places and has_only_filler(what):
        scope = scope._replace(suffixes=find_suffixes(what))
    else:
        return None
    shown = ", ".join(scope.places) if paths else scope._replace(exempt=()).describe()
    steps = scope.build_steps("create")
    return RuleDefinition(id="no new files", must_not=[*steps], applies="write *", reading=f"Never create {shown}")


def _require_place(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    match, nearby = _PLACEMENT.match(clause.text), " ".join(each.text for each in statement.passage.paragraph)
    if match is None or (not find_code_spans(clause.text) and "/" not in clause.text):
        yield from _require_tests_beside_source(statement, clause, nearby)
        return
    what, place = match["object"] or match["subject"], match["place"] or match["home"]
    kind = next((each for each in _KINDS if each.wording.search(what)), None)
    place = _AFTER_PLACE.cut(place)[0]
    place = re.sub(r"`(__tests__|tests?|spec)`", r"`\1/`", place)
    folders = [each if is_folder(each) else each.rpartition("/")[0] for each in find_paths(place)]
    folders = [each for folder in folders if (each := re.sub(r"^\.?/|/?\*.*|/$", "", folder))]
    if not kind or not folders or not has_only_filler(remove_paths(place), _PLACE_WORDS):
        return
    # In "frontend tests live in `frontend/tests/`", the first word names a folder.
    area = next((each for each in list_words(kind.wording.remove(what)) if folders[0].startswith(f"{each}/")), "")
    scope = infer_scope(statement, clause)
    if (
        not scope
        or not has_only_filler(kind.wording.remove(what), _PLACE_WORDS | {area})
        or (statement.passage.is_numbered and "all" not in what)
    ):
        return
    named = [
        re.sub(r"^\.?/|/?\*.*|/$", "", each)
        for each in find_paths(nearby)
        if is_folder(each) and re.search(r"test|doc|spec", each)
    ]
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
    area = area or (
        top if "/" in folders[0] and not re.search(r"test|doc|spec|e2e", top) and kind.pattern == _TEST_FILE else ""
    )
    reading = f"Create {kind.name}{f' of {area}/' if area else ''} in {' or '.join(f'{each}/' for each in folders)}"
    yield _build_rule(f"place of {kind.name}", reading, pattern, *exempt, within=f"{area}/**" if area else "*")


def _require_tests_beside_source(statement: Statement, clause: Clause, nearby: str) -> Iterator[RuleDefinition]:
    about = f"{clause.text} {' '.join(statement.passage.context[:2])}"
    if (
        not _BESIDE.search(clause.text)
        or not re.search(r"(?i)\btest", about)
        or re.search(r"tests?/", nearby.replace("__tests__/", ""))
    ):
        return
    rest = remove_paths(_BESIDE.remove(clause.text))
    if has_only_filler(rest, _PLACE_WORDS | split_names("tests go live place placed put located sit")) and infer_scope(
        statement, clause
    ):
        pattern = r"(?:^|/)tests?/(?:.*/)?[^/]*\.(?:test|spec)\.[jt]sx?$"
        step = StepDefinition("create *", has=pattern, lacks=rf"{OTHER_TESTS}|(?:^|/)src/", part="path")
        yield RuleDefinition(
            id="tests beside source",
            must_not=step,
            applies="create @tests",
            reading="Create unit tests beside their source, not in a tests/ folder",
        )


def _require_typescript(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    match = _NEW_CODE.search(clause.text)
    scope = match and infer_scope(statement, clause)
    if match and scope and has_only_filler(clause.text[match.end() :], ("tests", "components", "features")):
        is_tests = match["kind"] == "tests" or "new tests" in match[0]
        scope = _JAVASCRIPT._replace(
            places=scope.places, only_tests=is_tests, exempt_paths=(*_JAVASCRIPT.exempt_paths, *scope.exempt_paths)
        )
        reading = f"Write new {'tests' if is_tests else 'files'} in TypeScript, not JavaScript"
        yield RuleDefinition(
            id="new code in typescript",
            must_not=list(scope.build_steps("create")),
            applies="create @code",
            reading=reading,
        )
