"""Reads orders about which files must not be made, and about the language of new ones."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.clauses import Clause, Phrase, Prohibition, Statement, list_words
from heeded.rules.derivation.content.file_kinds import KINDS
from heeded.rules.derivation.content.file_places import build_creation_ban
from heeded.rules.derivation.content.scopes import (
    MARKDOWN,
    FileScope,
    apply_wording,
    find_paths,
    find_suffixes,
    has_only_filler,
    infer_scope,
    remove_paths,
    to_path_pattern,
)
from heeded.rules.derivation.vocabulary import find_code_spans
from heeded.util.text import split_names

_JAVASCRIPT = FileScope(
    split_names("js jsx"),
    exempt=("*.config.js", ".*"),
    exempt_paths=(r"(?:^|/)(?:scripts|public|dist|bin|vendor|fixtures)/",),
)
_PLACE = Phrase(r" (?:in|under|to|inside|into|unless|without) ")
_FILES = Phrase(r"\b(?:files?|documents)\b")
_NAMES_FILES = Phrase(r"\b(?:files?|documents|root|tests|benchmarks|scripts)\b")
_VAGUE_NAMES = split_names("util utils helper helpers common misc shared stuff lib")
_MIGRATION_WORDS = split_names("migration migrations sql")
_BY_HAND = split_names("manual manually hand raw database db")
_LOCK_FILES = {
    "npm": "package-lock.json",
    "yarn": "yarn.lock",
    "pnpm": "pnpm-lock.yaml",
    "bun": "bun.lock*",
}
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
    r"\b(?:new|all) (?P<kind>(?:\w+ ){1,3}?)(?:(?:must|should|always|are|is|be|written) )*(?:in |use )?typescript\b"
    r"|^(?:always use |only |strict )?typescript(?: only| required| everywhere| throughout| exclusively)\b"
    r"|\b(?:use|write(?: in)?) typescript (?:only|for (?:all|new|every)(?: \w+){0,2})|^always (?:use"
    r"|write(?: in)?) typescript\b"
)
_CODE_WORDS = split_names("implementations modules components features tests mode written")
_LANGUAGES = {
    "typescript": FileScope(split_names("ts tsx"), exempt=("*.config.ts", "*.d.ts")),
    "javascript": _JAVASCRIPT,
    "scss": FileScope(split_names("scss sass")),
}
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
        yield from _forbid_handmade_files(statement, ban)


def read_file_language(statement: Statement) -> Iterator[RuleDefinition]:
    for clause in statement.firm_demands:
        yield from _require_typescript(statement, clause)
    for ban in statement.prohibitions:
        name = re.sub(r"(?i)^(?:plain|vanilla|new) ", "", ban.objects).lower()
        other = _LANGUAGES.get(name)
        if (
            other
            and ban.verbs <= {"use", "write", "add", "introduce"}
            and ("css" in statement.words if name == "scss" else {"javascript", "typescript"} <= statement.words)
            and "tests" not in statement.words
        ):
            scope = infer_scope(statement, ban.clause)
            if scope:
                steps = other._replace(places=scope.places).build_steps("create")
                reading = f"Never create {other._replace(exempt=()).describe()}"
                yield RuleDefinition(id=f"no {name}", must_not=[*steps], applies="create @code", reading=reading)


def _forbid_vague_names(statement: Statement, ban: Prohibition) -> Iterator[RuleDefinition]:
    spans = find_code_spans(f"{ban.objects} {' '.join(ban.clause.asides)}")
    names = [match[1] for each in spans if (match := re.fullmatch(r"([\w-]+)(?:\.\w+|/)?", each))]
    is_about_files = "." in "".join(spans) or re.search(r"\b(?:files?|filenames?|modules?)\b", ban.objects)
    is_about_names = ban.verbs <= {"use", "create", "add"} and not re.search(r"\b(?:to|in|into|from) `", ban.objects)
    if (
        len(_VAGUE_NAMES.intersection(names)) > 1
        and is_about_files
        and is_about_names
        and infer_scope(statement, ban.clause)
    ):
        pattern = rf"(?:^|/{'|[_-]' * ('.' not in ''.join(spans))})(?:{'|'.join(names)})\.\w+$"
        yield build_creation_ban("no vague names", f"Never name a new file {', '.join(names)}", pattern)


def _forbid_handmade_files(statement: Statement, ban: Prohibition) -> Iterator[RuleDefinition]:
    """Read bans on files that only a tool should make: migrations, and the lock files of other package managers."""
    if not ban.verbs & {"write", "create", "add", "generate", "commit"} or not infer_scope(statement, ban.clause):
        return
    words = frozenset(list_words(ban.objects))
    is_by_hand = re.search(r"(?i)\bmanual|\bhand\b", ban.clause.text)
    if (
        is_by_hand
        and words & _MIGRATION_WORDS
        and has_only_filler(ban.objects.replace("`", ""), _MIGRATION_WORDS | _BY_HAND)
    ):
        pattern = r"(?:^|/)(?:migrations?|migrate|versions|drizzle)/(?:.*/)?(?:\w*\d{3}[^/]*\.\w+|migration\.sql)$"
        yield build_creation_ban("no handwritten migrations", "Never create a migration by hand", pattern)
    names = [name for tool, name in _LOCK_FILES.items() if tool in words]
    if names and re.search(r"lock ?files?", ban.objects):
        steps = [f"create {each}" for each in names]
        yield RuleDefinition(
            id="no other lock files", must_not=[*steps], applies="write *", reading=f"Never create {', '.join(names)}"
        )


def _forbid_new_files(statement: Statement, ban: Prohibition) -> Iterator[RuleDefinition]:
    objects = re.sub(r"^files with (`[^`]+`) (?:paths|names)$", r"\1 files", ban.objects)
    earlier = [path for each in statement.passage.preceding[-1:] for path in find_paths(each.text)]
    objects = re.sub(r" there$", lambda _: f" in `{earlier[0]}`", objects) if len(earlier) == 1 else objects
    objects = re.sub(r"^`(index|utils|helpers)` files", r"`\1.ts`, `\1.tsx`, `\1.js` or `\1.jsx` files", objects)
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
    kind = next((each for each in KINDS if each.wording.search(what)), None)
    if _ROOT.search(f" {objects}"):
        rule = _forbid_in_root(objects) if ban.verbs else None
    elif kind and kind.name not in ("documents", "source files") and not kind.code and folders:
        is_whole_kind = kind.name in ("benchmarks", "scratch files") or has_only_filler(
            kind.wording.remove(remove_paths(what))
        )
        reading, within = f"Never create {kind.name} in {folders[0]}", to_path_pattern(folders[0])
        within = f"**/{within}" if within == "src/**" else within
        is_clear = is_whole_kind and has_only_filler(remove_paths(place))
        rule = build_creation_ban(f"no {kind.name} there", reading, kind.pattern, within=within) if is_clear else None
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
    what = objects.partition("root")[0].strip().removesuffix(" the")
    what = re.sub(r" ?\b(?:to|in|at|into)\b.*", "", what) or "notes, scripts or logs"
    reading = f"Never create {what} in the top folder"
    return build_creation_ban("nothing in root", reading, rf"^[^/]*(?:{ending})$", _ROOT_FILES)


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


def _require_typescript(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    match = _NEW_CODE.search(clause.text)
    scope = match and infer_scope(statement, clause)
    if (
        match
        and scope
        and has_only_filler(remove_paths(clause.text[match.end() :]), ("tests", "components", "features", "mode"))
    ):
        is_tests = "test" in (match["kind"] or "") and "," not in match[0]
        scope = apply_wording(scope, f"{match['kind'] or ''}{clause.text[match.end() :]}", _CODE_WORDS)
        if not scope:
            return
        scope = _JAVASCRIPT._replace(
            places=scope.places, only_tests=is_tests, exempt_paths=(*_JAVASCRIPT.exempt_paths, *scope.exempt_paths)
        )
        where = f" under {', '.join(scope.places)}" * bool(scope.places)
        reading = f"Write new {'tests' if is_tests else 'files'}{where} in TypeScript, not JavaScript"
        yield RuleDefinition(
            id="new code in typescript",
            must_not=list(scope.build_steps("create")),
            applies="create @code",
            reading=reading,
        )
