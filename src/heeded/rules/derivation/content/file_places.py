"""Reads orders about the folders that new files go in."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import Phrase, Statement, list_words, mask_spans
from heeded.rules.derivation.content.file_kinds import (
    DEFINITIONS,
    DOCS_FOLDER,
    KINDS,
    OTHER_TESTS,
    TEST_FILE,
    TEST_FOLDER,
    FileKind,
    name_role,
)
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.scopes import (
    find_paths,
    find_suffixes,
    has_only_filler,
    is_folder,
    remove_paths,
    to_path_pattern,
)
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import is_hedged, list_open_exceptions
from heeded.util.text import split_names

_SHARED_KINDS = (
    "end-to-end tests",
    "documents",
    "plans",
    "decision records",
    "designs",
    "scratch files",
    "pages",
    "source files",
    "translations",
)
"""Kinds that have one home in the whole project."""
_ROLE = Phrase(r"\w{3,}[eo]rs$|(?:view|action|job|event|task|screen|widget|dto|tool|entitie|policie|querie|util)s$")
"""Kinds of code whose files are usually named after them."""
_OWN_VERB = Phrase(r"` (?:is|are|should|must|can|may|have|has|use|run)\b")
_FIRM = Phrase(r"^(?:all|keep|put|place|define)\b|\b(?:must|always|should|belong)\b")
_ORDER = Phrase(
    r"^\W*(?:put|place|add|create|write|keep|store|save|define|use|co-?locate)\b"
    r"|\b(?:all|each|every|new|must|always|should|only|belongs?|go(?:es)?)\b"
)
_WITHOUT_SLASH = split_names(
    "test tests located directory folder types interfaces errors exceptions classes models ipc"
)
"""Words of the orders that can name their place without a slash."""
_PUT = r"put|place|add|create|write|keep|store|save|co-?locate|define|organi[sz]e|edit"
_PREPOSITION = r"(?:in|under|into|to|inside|within|at)"
_PLACEMENT = Phrase(
    rf"^(?:(?:always|only|please) )*(?:{_PUT})\b(?:(?:/| or )(?:modify"
    rf"|update))?(?P<object>.{{0,80}}?) {_PREPOSITION} (?P<place>.+)"
    r"|^(?P<subject>.{0,80}?)\b(?:(?:must|should|always|are|is|be|all|only|also) )*"
    r"(?:go(?:es)?|lives?|belongs?|placed|(?:co-?)?located|added|kept|stored|saved|created|written|defined|resides?"
    r"|sits?|are|be)"
    rf"(?: only| exclusively| directly)? {_PREPOSITION} (?P<home>.+)"
    r"|^(?P<topic>[\w /-]{3,40}?)(?: locations?| director(?:y|ies)| folder)?(?:: | → | in "
    r"| under )(?P<bare>(?:the )?`.+)"
    r"|^use (?P<used>(?:the )?`[^`]+`)(?: \w+)? for (?P<purpose>.+)"
)
_CLAUSE_END = Phrase(
    r"; | ?— ?| - |, (?:and |while )?(?!not |never |rather |instead )(?=(?:\w+ ){1,3}(?:in|under) `)"
    r"|(?<=`) and (?=(?:\w+ ){1,4}(?:in|under) `)"
)
_AFTER_PLACE = Phrase(
    r",(?! (?:or |and )?`)| and (?!`)| (?:with|using|following|named|as|so|mirroring|not|never|instead|rather)\b| \("
)
_ELSEWHERE = Phrase(r"\b(?:not|never|instead of|rather than) (?:directly )?(?:in|under|inside|at) ")
_LIMIT = Phrase(
    r"\b(?:if|when|unless|that|which|for(?! (?:new|all|each|every))|also|some|most|many|legacy|existing|old|other"
    r"|additional|more|see|future)\b"
)
_BESIDE = Phrase(r"\bco-?locat\w+|\b(?:next to|alongside|beside|adjacent|same (?:directory|folder))\b")
_TESTS_BESIDE = Phrase(
    rf"(?:\btests\b|\btest files?|\ba unit test|\.(?:test|spec)\.\S+)\W+(?:\S+ ){{0,5}}(?:{_BESIDE.source})"
    r"|\bco-?locat\w+ (?:\S+ ){0,2}(?:tests?\b|\S+\.(?:test|spec)\.)"
)
_REFUSED = Phrase(r"\b(?:not|never|no|rather than|instead of) [^.;]*")
_PLAIN_WORDS = split_names(
    "top level root dedicated their its respective package packages changes corresponding matching related they test "
    "unit utility helper shell database db canonical sources definitions classes content custom cases suite suites "
    "location locations automated development only dev business comprehensive agent ai current external "
    "functionality update"
)


def build_creation_ban(name: str, reading: str, pattern: str, *exempt: str, within: str = "*") -> RuleDefinition:
    step = StepDefinition(
        f"create {within}", has=pattern, lacks="|".join(f"(?:{each})" for each in exempt if each) or None, part="path"
    )
    applies = StepDefinition(f"create {within}", has=pattern, part="path")
    return RuleDefinition(id=name, must_not=step, applies=applies, reading=reading)


def read_file_places(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    if (
        passage.kind != "sentence"
        or ("/" not in passage.text and statement.words.isdisjoint(_WITHOUT_SLASH))
        or passage.polarity == "dont"
        or list_open_exceptions(passage)
        or _is_step_of_task(passage)
    ):
        return
    if "`" not in passage.text and "/" not in passage.text and not _BESIDE.search(passage.text):
        return
    for clause in _CLAUSE_END.split(passage.body.rstrip(".:")):
        rules = list(_require_place(passage, clause)) if "/" in clause or "`" in clause else []
        rules = rules or (list(_require_tests_beside_source(passage, clause)) if _BESIDE.search(clause) else [])
        if rules and not is_hedged(_AFTER_PLACE.cut(clause)[0]):
            yield from rules


def _join_nearby(passage: Passage) -> str:
    siblings = passage.lead_ins[-1].children[:20] if passage.lead_ins else []
    return " ".join(each.text for each in (*passage.paragraph[:20], *siblings)) or passage.text


def _is_step_of_task(passage: Passage) -> bool:
    above = [*passage.headings[-1:], *(each.body for each in passage.lead_ins)]
    task = (
        r"(?i)\W*(?:\d+\W+)?(?:(?:adding|creating|add|create) (?:an?|new) (?!tests?\b)|(?:how )?to |if "
        r"|adding (?!(?:an? |new )*(?:tests?|migrations?)\b)|when (?!\w+ (?:new )?tests))"
    )
    return any(re.match(task, each) for each in above)


def _list_folders(text: str) -> list[str]:
    text = re.sub(
        r"`([\w.-]+)`(?= (?:sub)?(?:director|folder))|`(__tests__|tests?|spec|docs|scripts)`", r"`\1\2/`", text
    )
    text = re.sub(r"\[[\w-]+\]|\bXxx", "*", text)
    folders = [
        each if is_folder(each) else each.rpartition("/")[0]
        for each in find_paths(text)
        if is_folder(each) or "*" in each
    ]
    return [
        each for folder in folders if (each := re.sub(r"^(?:\.?/|\*+/)+|/?\*\*.*|(?:/[^/]*\*[^/]*)*/?$", "", folder))
    ]


def _require_place(passage: Passage, clause: str) -> Iterator[RuleDefinition]:
    clause = re.sub(r"(?i)^when (?:writing|adding|creating) ([\w ]{3,30}), (\w+) them", r"\2 \1", clause)
    clause = re.sub(r"(?i)^(?:when working on|for) [^,`]{3,40}, (?=all |new |\w+ a temporary)", "", clause)
    clause = re.sub(r"^[\w ]{3,25}: (?=\w+ \w)", "", clause)
    clause = f"{passage.label}: {clause}" if passage.label and clause.startswith("`") else clause
    match = _PLACEMENT.match(mask_spans(clause))
    if match is None:
        return
    groups = {name: clause[slice(*match.span(name))] for name, words in match.groupdict().items() if words}
    what = next(
        (groups[each] for each in ("object", "subject", "topic", "purpose") if groups.get(each, "").strip()),
        passage.label,
    )
    place, rest = _AFTER_PLACE.cut(next(groups[each] for each in ("place", "home", "bare", "used") if each in groups))
    what = re.sub(r" ?\([^()]*\)", "", what)
    if "topic" not in groups or what.lower().startswith("all "):
        yield from _require_home_of_code(clause, what, place)
    folders = _list_folders(place)
    if not folders:
        return
    kind = next((each for each in KINDS if each.wording.search(remove_paths(what))), None)
    noun = "".join(list_words(remove_paths(what))[-1:])
    if not kind and _ROLE.match(noun) and folders[0].rpartition("/")[2] == noun:
        kind = name_role(re.sub("ies$", "y", noun).removesuffix("s"))
    if globs := [each for each in find_paths(what) if re.fullmatch(r"\*?(?:\.\w+)+", each)]:
        kind, what = (
            FileKind(f"{globs[0]} files", Phrase("^$"), rf"{escape(globs[0].lstrip('*'))}$"),
            remove_paths(what),
        )
    words = f"{what} {remove_paths(place)}"
    if not kind or "`" in what or _LIMIT.search(words) or re.search(r"(?i)\b(?:not|never|no)\b|n't", words):
        return
    is_named_after_kind = kind.wording.search(folders[0]) or re.search("spec|test", folders[0])
    is_remark = _OWN_VERB.search(mask_spans(place)) or re.search(r"(?i)\b(?:use|how|an?|the|\d+)\b", what)
    if "topic" in groups and (kind.name == "documents" or is_remark or not is_named_after_kind):
        return  # A bare "Docs: `docs/`" points the way and orders nothing.
    if _describes_one_part(passage, clause, kind, folders[0]) or (kind.name == "scripts" and find_suffixes(what)):
        return
    nearby = _join_nearby(passage)
    is_beside = _BESIDE.search(nearby) or re.search(
        r"co-?locat\w+ (?:\w+ )?tests|tests? [^.\n]{0,30}co-?locat", passage.outline.lowered
    )
    if kind.pattern == TEST_FILE and is_beside and "__tests__" not in folders[0] and not _BESIDE.search(clause):
        return
    if re.search(r"\bor (?:next to|alongside|beside|co-?located|inline)|\bare saved\b", clause):
        return
    # In "CLI tests live in `tests/cli/`", only a test with that word in its path is known to be one.
    areas = [each for each in list_words(kind.wording.remove(what)) if not has_only_filler(each, _PLAIN_WORDS)]
    areas = [each for each in areas if not any(other.wording.match(each) for other in KINDS)]
    areas = areas or _list_areas_of_heading(passage, kind, folders[0])
    if len(areas) > 1 or (areas and areas[0] not in [*re.split("[/_-]", folders[0]), "frontend", "backend"]):
        return
    named = [
        each
        for each in _list_folders(nearby)
        if (re.search(r"test|doc|spec", each) or kind.wording.search(each)) and each not in _list_folders(rest)
    ]
    homes = "|".join("[^/]+".join(map(escape, each.split("*"))) for each in dict.fromkeys([*folders, *named]))
    exempt = [rf"(?:^|/)(?:{homes})/", kind.exempt]
    wrong = _list_folders(_ELSEWHERE.cut(rest)[1].partition(",")[0])
    where = " or ".join(f"{each}/" for each in folders)
    if kind.pattern == TEST_FILE and not wrong:
        # Other lines may name other test folders, so only a test outside all of them is surely misplaced.
        is_within = re.fullmatch(r"(.*tests?)/unit", folders[0])
        exempt.append(r"(?:^|/)tests?/[^/]+/" if is_within else TEST_FOLDER)
        where += " or another folder for tests"
    elif kind.name == "documents" and not wrong:
        exempt.append(DOCS_FOLDER)
    elif kind.name == "scripts" and wrong:
        kind = kind._replace(pattern=rf"{kind.pattern}|(?:^|/){escape(wrong[0])}/(?:.*/)?scripts/")
    # A folder inside one part of the project says nothing about the other parts.
    part = re.match(
        r"((?:(?:src(?=/(?:back|front)end/)|apps|packages|crates|services)/)?(?!src/|[\w-]*(?:test|spec"
        r"|e2e))[\w-]+)/(?!$)",
        folders[0],
    )
    is_local = (
        part
        and len(folders) == 1
        and kind.name not in _SHARED_KINDS
        and (kind.pattern == TEST_FILE or re.search("/|end$", part[1]))
    )
    area = areas[0] if areas else part[1] if part and is_local else ""
    reading = f"Create {kind.name}{f' for {area}' * bool(area)} in {where}"
    rule = build_creation_ban(f"place of {kind.name}", reading, kind.pattern, *exempt)
    yield _narrow(rule, area, find_suffixes(what) or _find_heading_language(passage), kind.code)


def _describes_one_part(passage: Passage, clause: str, kind: FileKind, folder: str) -> bool:
    """Tell a tour of one package or feature from an order for the whole project."""
    if kind.name == "scripts" and re.search(r"(?i)\b(?:skill|plugin)s?\b", " ".join(passage.context[:2])):
        return True  # Each of them has its own folder for scripts.
    if kind.pattern == TEST_FILE or kind.name == "migrations" or _ORDER.search(mask_spans(clause)):
        return False
    opening, _, rest = passage.text.partition(clause.removeprefix(f"{passage.label}: "))
    is_inside = any(
        is_folder(path) or "/" in path for each in (opening, *passage.context[:1]) for path in find_paths(each)
    )
    has_other_homes = any(kind.wording.search(each) and each != folder for each in _list_folders(rest))
    return is_inside or has_other_homes or kind.name == "documents" or _is_in_feature(folder, kind)


def _is_in_feature(folder: str, kind: FileKind) -> bool:
    """`src/features/cart/` holds the components of one feature, and `src/components/` those of all."""
    is_code = kind.name in ("components", "hooks", "pages", "services") or _ROLE.match(kind.name)
    return bool(is_code) and not kind.wording.search(folder.rpartition("/")[2])


def _list_areas_of_heading(passage: Passage, kind: FileKind, folder: str) -> list[str]:
    """Under "Billing tests", "tests live in `tests/billing/`" is about billing alone."""
    heading = "".join(passage.headings[-1:])
    words = list_words(kind.wording.cut(heading)[0]) if "tests" in kind.name and kind.wording.search(heading) else []
    return [each for each in words[-1:] if each == folder.rpartition("/")[2] and each not in _PLAIN_WORDS]


def _require_home_of_code(clause: str, what: str, place: str) -> Iterator[RuleDefinition]:
    """Read "all error types live in `errors.py`". Without "all" or an order, only most of them may be there."""
    kind = next((each for each in DEFINITIONS if each.wording.search(what)), None)
    homes = find_paths(place) if kind and _FIRM.search(mask_spans(clause)) else []
    if kind and homes and has_only_filler(kind.wording.remove(what)) and not _LIMIT.search(remove_paths(place)):
        exempt: list[str | StepDefinition] = ["write @tests", "write *.d.ts"]
        exempt += [f"write **/{to_path_pattern(each).removeprefix('**/').removeprefix('./')}" for each in homes]
        step = StepDefinition(f"write {kind.pattern}", has=kind.code, part="code", exceptions=exempt)
        reading = f"Define {kind.name} only in {' or '.join(homes)}"
        yield RuleDefinition(
            id=f"place of {kind.name}", must_not=step, applies=replace(step, exceptions=None), reading=reading
        )


def _find_heading_language(passage: Passage) -> frozenset[str]:
    return next(
        (found for each in passage.context[:3] if len(each) < 60 and (found := find_suffixes(each))), frozenset()
    )


def _narrow(rule: RuleDefinition, area: str, suffixes: frozenset[str], code: str) -> RuleDefinition:
    """Leave out the files of other languages and of other parts of the project."""
    is_code = isinstance(rule.must_not, StepDefinition) and rule.must_not.has == TEST_FILE
    patterns = [rf"(?i)(?:^|[/_.-]){area}[/_.-]"] * bool(area)
    patterns += [rf"\.(?:{'|'.join(sorted(suffixes))})$"] * bool(suffixes and is_code)
    if not (patterns or code) or not isinstance(rule.must_not, StepDefinition):
        return rule
    others: list[str | StepDefinition] = [StepDefinition("create *", lacks=each, part="path") for each in patterns]
    others += [StepDefinition("create *", lacks=code, part="file")] * bool(code)
    applies = replace(rule.must_not, lacks=None, exceptions=others)
    return replace(rule, must_not=replace(rule.must_not, exceptions=others), applies=applies)


def _is_one_kind_of_test(subject: str) -> bool:
    match = re.search(r"(?i)(?:^|— )(\w+) (?:unit )?tests\b", subject)
    return bool(match and not (_ORDER.match(match[1]) or has_only_filler(match[1], _PLAIN_WORDS)))


def _require_tests_beside_source(passage: Passage, clause: str) -> Iterator[RuleDefinition]:
    own = " ".join(each.text for each in passage.paragraph) or passage.text
    subject = _BESIDE.cut(clause)[0]
    is_about_tests = _TESTS_BESIDE.search(f"{passage.label} {clause}") or (
        len(subject) < 15
        and re.search(r"(?i)\btest", f"{passage.label} {passage.context[:2]}")
        and _BESIDE.match(clause)
    )
    if (
        not is_about_tests
        or "`" in passage.label
        or _is_one_kind_of_test(subject)
        or re.search(r"\btests?/|/tests?\b|cfg\(test|_test\.(?:go|py)", _REFUSED.remove(own))
        or re.search(
            rf"{OTHER_TESTS}|\b(?:or|not|never|if|when|some|most|fixtures?|mocks?|helpers?)\b", remove_paths(subject)
        )
    ):
        return
    is_flat = any("__tests__" in each for each in _REFUSED.regex.findall(own))
    pattern = rf"(?:^|/)(?:tests?{'|__tests__' * is_flat})/(?:.*/)?[^/]*\.(?:test|spec)\.[jt]sx?$"
    named = [
        f"(?:^|/){escape(each)}/"
        for each in _list_folders(_REFUSED.remove(_join_nearby(passage)))
        if re.search(r"\btests?\b", each)
    ]
    step = StepDefinition(
        "create *", has=pattern, lacks="|".join([OTHER_TESTS, *named, *["(?:^|/)src/"] * (not is_flat)]), part="path"
    )
    reading = "Create unit tests beside their source, not in a tests/ folder"
    yield RuleDefinition(id="tests beside source", must_not=step, applies="create @tests", reading=reading)
