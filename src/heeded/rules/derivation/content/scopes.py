"""Works out which files an order is about. A limit that no path can express gives no scope, and so no rule."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from heeded.rules.definitions import RuleDefinition, StepDefinition, TextPart
from heeded.rules.derivation.content.clauses import Clause, Phrase, Statement, list_words, mask_spans, remove_reason
from heeded.rules.derivation.vocabulary import (
    LANGUAGE_GLOBS,
    find_code_spans,
    find_language_globs,
    is_hedged,
    is_path,
    is_user_permission,
    list_open_exceptions,
)
from heeded.util.text import split_names

Suffixes = frozenset[str]


def _list_suffixes(glob: str) -> Suffixes:
    return frozenset(list_words(glob))


TYPESCRIPT = _list_suffixes(LANGUAGE_GLOBS["typescript"])
SCRIPT = TYPESCRIPT | _list_suffixes(LANGUAGE_GLOBS["javascript"])
COMPONENTS = split_names("jsx tsx vue svelte")
STYLES = _list_suffixes(LANGUAGE_GLOBS["css"])
PYTHON, RUST, GO = split_names("py"), split_names("rs"), split_names("go")
MARKDOWN = split_names("md mdx")
SOURCE = SCRIPT | COMPONENTS | split_names("py rs go java kt swift rb php cs c h cc cpp hpp dart ex exs scala lua zig")

_GROUPS = {
    "source": SOURCE,
    "script": SCRIPT,
    "typescript": TYPESCRIPT,
    "components": COMPONENTS,
    "styles": STYLES,
    "markdown": MARKDOWN,
}
_TOOL_LANGUAGES = {
    **dict.fromkeys(("js", "prettier", "eslint", "biome", "oxfmt", "oxlint", "react", "jest", "vitest"), SCRIPT),
    **dict.fromkeys(("ruff", "pep", "pytest", "mypy", "django"), PYTHON),
    **dict.fromkeys(("rustfmt", "clippy"), RUST),
    "ts": TYPESCRIPT,
    "gofmt": GO,
}
_FILLER = frozenset(
    {*_TOOL_LANGUAGES, *(word for each in LANGUAGE_GLOBS for word in list_words(each))}
    | split_names(
        "the a an all any every each in on of for to and or is are be must should always use used uses using with code "
        "codebase project repo repository file files new directly direct ever anywhere everywhere entirely at costs it "
        "instead please only this our your we you source throughout across consistently consistent strictly required "
        "mandatory enforced write written writing when modifying editing working changing adding creating or have has "
        "include includes add ensure make sure keep maintain follow follows need needs require requires under inside "
        "within directory directories folder folders etc whatsoever circumstances absolutely standard proper by via "
        "style rules following these also either both even s statements exclusively generating generate text "
        "specific usage usages going forward "
        "ones format ever just again yourself own good clear clean modern simple plain explicit correct appropriate "
        "idiomatic strict real actual whole entire full future now here there them they their its that those such "
        "kind sort form way reason reasons case cases time times place places part parts thing things anything work "
        "implementing developing making doing contributing coding authoring refactoring generated modified changed "
        "added touched edited feature features development implementation logic do does get apply "
        "stick adopt employ conventions convention guidelines standards syntax approach practice "
        "important critical rule policy before committing submitting finishing monorepo workspace will shall has been"
    )
)
_REMARK = Phrase(
    r"\([^()]*\)|\b(?:even (?:if|when|in|for|as|though)|regardless|no matter|including|especially|such as|e\.g\."
    r"|for (?:example|instance)|(?:as )?per|according to|as (?:an?|described|shown|defined|configured|documented)"
    r"|(?:enforced|checked|configured|required|caught|flagged) (?:by|in|via|with)|via|through|by [a-z]+ing"
    r"|(?:just )?to (?:[a-z]+ly )?(?:make|get|fix|silence|suppress|bypass|hide|force|satisfy|work|help|match|enable"
    r"|allow|avoid|keep"
    r"|ensure|prevent|follow|catch|document|pass|trigger|wait|skip|paper|shut))\b"
    r"(?:(?! (?:in|inside|within|under|outside|when|if|unless|except|only) ).)*"
    r"|^\W*in (?:particular|short|summary|addition|practice|other words)\b|\bwhere (?:the )?(?:\w+ ){1,2}lives\b"
    r"|\bexisting code\b|^\W*(?:for (?:all )?(?:ai |coding )*(?:agents|assistants)|during (?:work|development))\b"
    r"|\bmaking (?:\w+ )?changes\b|\b(?:accidental|explicit|actual|real|simp|complete|total|proper|correct|uniform"
    r"|universal|rigorous|careful|active|proactive|reliab|definite|serious|literal|religious|new)ly\b"
)
"""Purposes, means, examples and emphasis, which leave an order as wide as it was."""
_AREA = Phrase(
    r"\b(?:in|inside|within|from|for|under|on|writing|editing|modifying) (?:(?:the|any|all|an?|our|new|your) )*"
    r"(?:`(?P<span>(?-i:[a-z][a-z\d_-]{1,40}))`(?: (?:package|crate|module|app|folder|directory))?"
    r"|(?!(?:this|that|the|any|all|an?|our|new|your|same|other|one|each|every|existing|public|shared|async)\b)"
    r"(?P<named>[a-z][\w-]{1,30}) (?:packages?|crates?|layer|app|folder|directory|process)"
    r"|(?:api |route |http )?(?P<kind>controller|service|handler|model|route|router|migration|hook|renderer|worker|view"
    r"|page|template|reducer|store|resolver|middleware|plugin|adapter|provider|schema|domain|core|server|client|sdk"
    r"|config|engine|feature|entit(?=ies)|action|command|endpoint|tool|staging|shared"
    r"|cli|script|example|util|helper|job|stor(?=ies)|repositor(?=ies))(?:ie)?s?(?: (?:code|files?|modules?|classes))?)"
    r"(?=$|[,.]| (?:directly|anywhere)\b| *$)"
)
"""A part of the project that is named by a word which its paths have too."""
_PERMISSION = Phrase(r",? ?\b(?:unless|without|until)\b.*")
_EXPLAINED = Phrase(
    r"\b(?:without|unless)\b(?! (?:absolutely |strictly )?(?:necessary|needed))[^.;]{0,40}?"
    r"\b(?:comments?|justif\w+|expla[in]\w+|documented)\b[^;]*"
)
_EXCLUSION = Phrase(r"\b(?:except|excluding|outside|other than|apart from|exceptions?)\b")
_PRODUCTION = Phrase(
    r"\b(?:production|prod|library|application|app|non-test|runtime|shipped|committed)(?: (?:or|and) \w+)?"
    r"(?: (?:code|paths?|builds?))?\b"
)
_TESTS = Phrase(r"\b(?:unit )?(?:tests?|testing|specs?)(?: (?:code|cases|suites?|functions?))?\b")
_KIND_OF_TESTS = Phrase(r"\b(?:e2e|integration)(?= (?:tests?|specs?)\b)")
_ASYNC = Phrase(
    r"\b(?:in|inside|within) (?:an )?async(?:hronous)?(?: (?:code|functions?|contexts?|handlers?|paths?))?\b"
)
_CONTAINER = Phrase(r"\b(?:layers?|packages?|modules?|crates?|tree|workspaces?|anything|nothing)\b")
_HEADERS = Phrase(r"\bheader files\b")
_UI_COMPONENTS = Phrase(r"\b(?:ui )?(?:components?|jsx|tsx)\b")
_SIDES = {
    "frontend": r"(?:^|/)(?:backend|server|api)/|^(?:services|workers|functions)/|\.controller\."
    r"|\.(?:py|rs|go|java|rb|php|cs)$",
    "backend": r"(?:^|/)(?:frontend|web|webapp|client|ui|components)/|\.(?:[jt]sx|vue|svelte)$",
}
_NO_LANGUAGE = Phrase(r"tailwind css|css (?:variables|modules)|sql (?:quer|inj)|html (?:content|elements?|tags?)")
_ELABORATION = Phrase(r" (?:with|via|and|including|enforced|checked) ")
_LIMIT = Phrase(r"\b(?:in|inside|under|on|when|where|if|only|unless|except|that|for(?! all| every| public))\b")
_SIDE = Phrase(r"\b(?:front|back)-?end\b")
_INNER_FOLDER = re.compile(r"^(?!(?:src|lib|apps?|packages|scripts|docs|tests?|bin|tools)/)\w[\w-]*/\*\*$")
"""A folder that is named by its last part alone, and need not be at the top of the project."""
_SUFFIX = re.compile(r"\*?\.([a-z]{1,6})")
_PLACEHOLDER = re.compile(r"<[^<>]*>|\{[^{},]*\}|\.\.\.|…")
_BARE_PATH = re.compile(r"`([^`]+)`|(?<![\w/:.@-])((?:[\w.*-]+/)+[\w.*-]*|[\w*-]*(?:\.[A-Za-z][\w*-]*)+)")
_NOT_ABOUT_OWN_WORK = Phrase(
    r"\b(?:(?:do not|don't|never) (?:comment|flag|report|suggest)|when reviewing|what to (?:flag|skip|ignore)"
    r"|(?:for|to) (?:humans|maintainers)|humans? only|maintainers? only|false positives?|troubleshooting"
    r"|changelog history"
    r"|remind the user|recent changes|known issues|(?:old|legacy|previous|outdated) (?:rules|conventions|guidelines))\b"
)
_OPENS_CONDITION = Phrase(
    r"\W*(?:(?:when(?:ever)?|if|while|during|for|in|inside|within|only (?:for|in|when))\b|[a-z]+ing an? )"
)
_TASK_HEADING = Phrase(
    r"\W*(?:\d+\W+)?(?:(?:adding|creating|add|create) (?:an?|new)|how (?:to|it works)|migrating|porting"
    r"|releas(?:e|es|ing)|upgrading)\b"
)
_OTHER_TEXT = Phrase(
    r"(?!.*\bcod(?:e|ing)\b)(?:\S+ ){0,2}(?:commit (?:messages?|format|subjects?|body)|changelogs?|release notes"
    r"|(?:pr|pull request|issue) (?:titles?|descriptions?|body)|(?:reply|response|output) (?:format|style))\b"
)
"""A topic under which the words of a code style are about something else."""
_PART_LABEL = Phrase(
    r"(?!(?:no|never|do|don't|avoid|use|always|prefer|keep|es)\b)(?:[\w-]+ ){1,2}"
    r"(?:apps?|modules|clients|packages?|scripts|services|screens|pages|layer)$"
)
"""A label that names one part of the project, such as "Admin pages"."""
_ESCAPE = Phrase(
    r"(?:(?:if|when|where) (?:you (?:must|have to|really|need)|(?:\S+ ){0,3}(?:necessary|unavoidable|needed|required))"
    r"|only (?:use|add|when|if|in|for)|use (?:it|them) only|(?:it|they|this) (?:is|are) (?:fine|ok|allowed)"
    r"|.{0,80}(?<!not )(?<!never )\b(?:relaxed|allowed|permitted|fine|acceptable) (?:in|for)"
    r"|.{0,80}\b(?:(?:is|are) an|valid|allowed|legitimate) exceptions?|\S+ only (?:when|if|for|where))\b"
)
_RUST_TESTS = r"(?s)#\[cfg\(test\)\].*|#\[(?:\w+::)?test\b|\bassert(?:_eq|_ne)?!"
"""Rust keeps unit tests in the file that they test."""
_NOT_PRODUCTION = (
    r"(?:^|/)(?:scripts?|examples?|benches|benchmarks?|bin|tools|cmd|cli|demos?|playground|scratch|tmp)/"
    r"|(?:^|/)(?:build|cli|__main__|play|scratch)\.\w+$"
)
"""Programs for people and builds, in which printing and panicking are usual."""


class FileScope(NamedTuple):
    suffixes: Suffixes = frozenset()
    """Empty for any language."""
    places: tuple[str, ...] = ()
    only_tests: bool = False
    skips_tests: bool = False
    exempt: tuple[str, ...] = ()
    """Path patterns that are left out."""
    exempt_paths: tuple[str, ...] = ()
    """Regular expressions for paths that are left out."""
    area: str = ""
    """A word that a path must have, such as "controller"."""
    only_async: bool = False
    allows_explained: bool = False
    """Whether a change that comes with a comment is left out."""

    def without_tests(self) -> "FileScope":
        return self if self.only_tests else self._replace(skips_tests=True)

    def in_production(self) -> "FileScope":
        if self.only_tests or self.places or _NOT_PRODUCTION in self.exempt_paths:
            return self.without_tests()
        return self._replace(skips_tests=True, exempt_paths=(*self.exempt_paths, _NOT_PRODUCTION))

    def narrow(self, suffixes: Suffixes) -> "FileScope | None":
        """Keep to the languages that a construct exists in, or return None if the order is about others."""
        common = self.suffixes & suffixes if self.suffixes and suffixes else self.suffixes or suffixes
        return self._replace(suffixes=common) if common or not suffixes else None

    def build_steps(
        self, verb: str = "write", has: str | None = None, lacks: str | None = None, part: TextPart | None = None
    ) -> list[StepDefinition]:
        names = sorted(self.suffixes)
        glob = "*" if not names else f"*.{names[0]}" if len(names) == 1 else f"*.{{{','.join(names)}}}"
        exceptions: list[str | StepDefinition] = [f"{verb} {each}" for each in self.exempt]
        exceptions += [f"{verb} @tests"] * self.skips_tests
        if self.skips_tests and has and "rs" in self.suffixes:
            exceptions.append(StepDefinition(f"{verb} *.rs", has=_RUST_TESTS, part="uncommented"))
        if self.exempt_paths:
            exceptions.append(StepDefinition(f"{verb} *", has="|".join(self.exempt_paths), part="path"))
        if self.only_async:
            exceptions.append(StepDefinition(f"{verb} *", lacks=r"\b(?:async|await)\b", part="code"))
        if self.allows_explained:
            words = r"[A-Za-z] [A-Za-z]+ [A-Za-z]|-- ?\w" if part == "comments" else r"\w"
            exceptions.append(StepDefinition(f"{verb} *", has=words, part="comments"))
        if self.area:
            word = rf"(?:^|[/_.-])(?i:{self.area})(?:s|ies)?(?:[/_.-]|[A-Z])|[a-z](?:{self.area.title()})s?\."
            exceptions.append(StepDefinition(f"{verb} *", lacks=word, part="path"))
        if self.only_tests and not self.places:
            targets = ["@tests"]
            if names:
                exceptions.append(StepDefinition(f"{verb} *", lacks=rf"\.(?:{'|'.join(names)})$", part="name"))
        else:
            targets = [f"{each}/{glob}" if each.endswith("**") else each for each in self.places] or [glob]
            if self.only_tests:
                exceptions.append(StepDefinition(f"{verb} *", lacks=r"(?i)test|spec", part="path"))
        return [StepDefinition(f"{verb} {each}", has, lacks, part, exceptions or None) for each in targets]

    def describe(self) -> str:
        names = [each for each in sorted(self.suffixes) if each not in ("cjs", "cts", "mjs", "mts", "pyi")]
        kinds = "/".join(f".{each}" for each in names) + " " * bool(names)
        kinds = "source " * (not self.only_tests) if len(names) > 6 else kinds
        places = ", ".join(each.removeprefix("**/").removesuffix("**") for each in self.places)
        skips_tests = self.skips_tests and self.suffixes != MARKDOWN
        left_out = ["tests"] * skips_tests + ["scripts"] * (_NOT_PRODUCTION in self.exempt_paths)
        left_out += [each.removeprefix("**/") for each in self.exempt]
        left_out += [f"{'back' if side == 'frontend' else 'front'}-end code" for side in self._list_sides()]
        left_out += [f"{each[4:]} files" for each in self.exempt_paths if re.fullmatch(r"\(\?i\)\w+", each)]
        left_out += ["synchronous code"] * self.only_async + ["where a comment explains it"] * self.allows_explained
        files = f"{kinds}{'test ' * self.only_tests}files" + (f" in {places}" if places else "")
        if self.places and not self.places[0].endswith("**"):
            files = f"{places} files"
        files += ' with "{}" in their path'.format(self.area.replace("|", '" or "')) * bool(self.area)
        return files + (f", except {', '.join(left_out)}" if left_out else "")

    def _list_sides(self) -> list[str]:
        return [side for side, other in _SIDES.items() if other in self.exempt_paths]


def parse_languages(names: str) -> Suffixes:
    """Parse a list of groups and suffixes, such as "script py". A suffix after a minus sign is left out."""
    words = names.split()
    named = frozenset[str]().union(*(_GROUPS.get(each, {each}) for each in words if each[0] != "-"))
    return named - {each[1:] for each in words if each[0] == "-"}


def build_ban(name: str, reading: str, steps: Sequence[StepDefinition]) -> RuleDefinition:
    """Forbid some steps. The rule applies wherever a file of their scope is changed."""
    applies = dict.fromkeys((each.do, tuple(list_exceptions(each))) for each in steps)
    return RuleDefinition(
        id=name,
        must_not=list(steps),
        applies=[StepDefinition(do, exceptions=list(left_out)) if left_out else do for do, left_out in applies],
        reading=reading,
    )


def list_exceptions(step: StepDefinition) -> list[str | StepDefinition]:
    return step.exceptions if isinstance(step.exceptions, list) else []


def find_paths(text: str) -> list[str]:
    """List the paths that a text names, in code spans or bare, with `*` for their placeholders."""
    found = []
    for span, bare in _BARE_PATH.findall(text):
        path = _PLACEHOLDER.sub("*", span or bare.rstrip("."))
        is_words = bool(bare) and "/" in path and not re.search(r"[.*]|/$|^/|^src/", path)  # As in "and/or".
        is_name = bool(bare) and bool(re.fullmatch(r"[A-Z][a-z]+\.js|\.NET|e\.g|i\.e", path))
        if (
            (is_path(re.sub("[()]", "", path)) or re.fullmatch(r"[\w-]+\.\*", span))
            and not is_words
            and not is_name
            and "../" not in path
        ):
            found.append(path)
    return found


def remove_paths(text: str) -> str:
    return _BARE_PATH.sub(lambda match: " " if find_paths(match[0]) else match[0], text)


def is_folder(path: str) -> bool:
    name = path.rpartition("/")[2]
    return "/" in path and "." not in name.lstrip(".") and not name.startswith(".env") and not name.endswith("file")


def to_path_pattern(path: str) -> str:
    """Return the pattern for a path. One with several parts may start in any package of the project."""
    if _SUFFIX.fullmatch(path) and path.lstrip("*.") in SOURCE | MARKDOWN | STYLES:
        return "*" + path.lstrip("*")
    if path.startswith("~"):
        return path
    is_anchored = path.startswith(("/", "./"))
    inner = re.sub(r"^\.?/|(?:/\*{0,2})+$", "", path)
    start = "**/" if "/" in inner and not is_anchored and not inner.startswith("*") else ""
    return f"{start}{inner}/**" if is_folder(path) and path != f"/{inner}" else "./" * is_anchored + start + inner


def find_suffixes(text: str) -> Suffixes:
    """Return the suffixes of the languages that a text names, also by their tools."""
    text = _NO_LANGUAGE.remove(text)
    named = [_list_suffixes(each) for each in find_language_globs(text)]
    words = list_words(remove_paths(text) if "." in text else text)
    tools = [_TOOL_LANGUAGES[each] for each in words if each in _TOOL_LANGUAGES and (not named or len(each) == 2)]
    return frozenset().union(*named, *tools)


def has_only_filler(text: str, allowed: Iterable[str] = ()) -> bool:
    """Tell whether a text limits nothing: it has only common or `allowed` words, reasons and remarks."""

    def is_plain(words: str) -> bool:
        return "`" not in words and not words.endswith(" when") and known.issuperset(list_words(words))

    known = _FILLER.union(allowed) if allowed else _FILLER
    return is_plain(text) or is_plain(remove_remarks(text))


def remove_remarks(text: str) -> str:
    """Drop reasons, purposes, means, examples and emphasis."""
    kept = remove_reason(remove_permission(text))
    pieces = _REMARK.split(kept)
    return " ".join(filter(None, pieces)) if len(pieces) > 1 else kept


def remove_permission(text: str) -> str:
    """Drop "unless the user asks", which the judge allows for."""
    rest, permission = _PERMISSION.cut(text)
    return rest if is_user_permission(permission) else text


def remove_elaboration(text: str) -> str:
    """Drop a closing "with examples" or "and tool names", which asks for more and limits nothing."""
    kept, rest = _ELABORATION.cut(text)
    return text if _LIMIT.search(rest) else kept


def apply_wording(scope: FileScope, text: str, allowed: Iterable[str] = ()) -> FileScope | None:
    """Narrow a scope by words such as "in tests under `api/`". Return None for a limit that no path can express."""
    if not text:
        return scope
    if _EXPLAINED.search(text):
        scope, text = scope._replace(allows_explained=True), _EXPLAINED.remove(text)
    text, exclusion = _EXCLUSION.cut(remove_permission(text))
    text = remove_remarks(text)
    if _ASYNC.search(text):
        scope, text = scope._replace(only_async=True), _ASYNC.remove(text)
    scope, text = _apply_area(scope, text, allowed)
    paths = find_paths(text)
    suffixes = frozenset(match[1] for each in paths if (match := _SUFFIX.fullmatch(each)))
    places = tuple(to_path_pattern(each) for each in paths if not _SUFFIX.fullmatch(each))
    places = tuple(_INNER_FOLDER.sub(r"**/\g<0>", each) for each in places)
    text = remove_paths(text)
    text = _CONTAINER.remove(text) if places else text
    if _HEADERS.search(text) and "cpp" in (scope.suffixes or SOURCE):
        suffixes, text = split_names("h hpp"), _HEADERS.remove(text)
    if _UI_COMPONENTS.search(text):
        suffixes = suffixes or COMPONENTS
    scope = scope._replace(suffixes=suffixes or find_suffixes(text) or scope.suffixes, places=places or scope.places)
    if _PRODUCTION.search(text) and _TESTS.search(_PRODUCTION.remove(text)):
        text = _TESTS.remove(_PRODUCTION.remove(text))  # As in "in tests or production code".
    elif _PRODUCTION.search(text):
        scope, text = scope._replace(only_tests=False).in_production(), _PRODUCTION.remove(text)
    if kind := _KIND_OF_TESTS.search(text):
        scope, text = scope._replace(area=kind[0].lower()), _KIND_OF_TESTS.remove(text)
    if _TESTS.search(text):
        scope = scope._replace(only_tests=True, skips_tests=False, exempt_paths=())
    scope = _apply_side(scope, text)
    if not has_only_filler(_SIDE.remove(_UI_COMPONENTS.remove(_TESTS.remove(text))), allowed):
        return None
    return _apply_exception(scope, exclusion) if exclusion else scope


def _apply_area(scope: FileScope, text: str, allowed: Iterable[str]) -> tuple[FileScope, str]:
    """Narrow a scope by words such as "in services and controllers", and return the other words."""
    opening, _, last = re.sub(r",? or ", " and ", text).rpartition(" and ")
    matches = [_AREA.search(opening), _AREA.match(f"in {last}")]
    if not all(matches):
        opening, matches = text, [_AREA.search(text)]
    areas = [each for each in matches if each]
    words = [(each["span"] or each["named"] or each["kind"]).lower() for each in areas]
    if not areas or words[0] in allowed or has_only_filler(areas[0][0], allowed):
        return scope, text
    if _TESTS.search(areas[0][0]) or _SIDE.search(areas[0][0]) or _PRODUCTION.match(words[0]):
        return scope, text
    return scope._replace(area="|".join(words)), opening.replace(areas[0][0], " ")


def _apply_exception(scope: FileScope, text: str) -> FileScope | None:
    if re.search(r"(?i)\b(?:stated|specified|noted) otherwise|otherwise (?:stated|specified|noted)", text):
        return scope
    if _EXPLAINED.match(text.strip()):
        return scope._replace(allows_explained=True)
    paths, words = find_paths(text), _EXCLUSION.remove(remove_paths(text))
    has_tests, has_scripts = bool(_TESTS.search(words)), bool({"scripts", "examples"} & set(list_words(words)))
    if area := _AREA.search(f"in {words.strip()}"):
        word = area["kind"] or area["named"] or area["span"]
        if not (paths or has_tests or has_scripts) and has_only_filler(words.replace(area[0].removeprefix("in "), "")):
            return scope._replace(exempt_paths=(*scope.exempt_paths, f"(?i){word}"))
    allowed = split_names("fine ok okay allowed acceptable permitted exempt scripts examples but however they")
    if not (paths or has_tests or has_scripts) or not has_only_filler(_TESTS.remove(words), allowed):
        return None
    exempt = tuple(dict.fromkeys((*scope.exempt, *map(to_path_pattern, paths))))
    scope = scope._replace(exempt=exempt, only_tests=scope.only_tests and not has_tests)
    return scope.in_production() if has_scripts else scope.without_tests() if has_tests else scope


def _apply_side(scope: FileScope, text: str) -> FileScope:
    sides = {each.lower().replace("-", "") for each in _SIDE.regex.findall(text)}
    other = [_SIDES[each] for each in sides if len(sides) == 1 and _SIDES[each] not in scope.exempt_paths]
    return scope._replace(exempt_paths=(*scope.exempt_paths, *other))


def is_about_own_work(statement: Statement) -> bool:
    """Tell whether a passage can bind the agent: it is no advice for reviews, and no lead-in makes it optional."""
    passage = statement.passage
    is_optional = any(each.text.endswith(":") and is_hedged(each.text) for each in passage.lead_ins)
    return not is_optional and not _NOT_ABOUT_OWN_WORK.search(statement.context)


def list_conditions(statement: Statement, clause: Clause) -> list[str]:
    """List the conditions that a clause stands under, in its sentence, its lead-ins and its nearest heading."""
    passage = statement.passage
    above = [*clause.earlier, *(each.body for each in passage.lead_ins), *passage.headings[-1:]]
    above += [each.body for each in passage.preceding[-1:] if each.body.startswith("If ")]
    opened = [re.split(r", (?!`)|: ", each)[0] for each in above if _OPENS_CONDITION.match(each)]
    remarks = [each for each in clause.asides if _OPENS_CONDITION.match(each) or each.endswith(" only")]
    parts = [f"in {each}" for each in clause.earlier[:1] if _PART_LABEL.match(each)]
    conditions = [clause.condition, *opened, *remarks, *parts]
    return [each for each in conditions if each and not each.lower().startswith(("for example", "for instance"))]


def has_escape(statement: Statement, clause: Clause) -> bool:
    """Tell whether the words after an order let it be set aside, as in "If you must, say why"."""
    later = [clause.later, *clause.asides, *(each.body for each in statement.passage.following[:2])]
    is_summary = not clause.earlier and bool(re.search(r"\b(?:when|where)(?:e?ver)? possible$", clause.later))
    return is_summary or any(_ESCAPE.match(each) for each in later)


def infer_scope(statement: Statement, clause: Clause, allowed: Iterable[str] = ()) -> FileScope | None:
    """Return the scope that a clause inherits from its sentence and from what stands above it."""
    passage = statement.passage
    tasks = [*passage.headings[-1:], *(each.text for each in passage.lead_ins)]
    if has_escape(statement, clause) or any(_TASK_HEADING.match(each) or _OTHER_TEXT.match(each) for each in tasks):
        return None
    topics = [*passage.headings, *(each.label or each.text for each in passage.lead_ins)]
    topics += [each.label for each in passage.preceding if each.label]
    topics += [each for each in clause.earlier[:1] if len(each) < 40 or _OPENS_CONDITION.match(each)]
    inherited = FileScope()
    for index, topic in enumerate(topics):
        inherited = _apply_topic(inherited, topic, is_title=not index and len(passage.headings) > 1)
    files = [each for each in find_paths("".join(passage.headings[1:][-1:])) if each.rpartition(".")[2] in SOURCE]
    scope: FileScope | None = inherited._replace(places=tuple(map(to_path_pattern, files)) or inherited.places)
    for condition in list_conditions(statement, clause):
        scope = scope and apply_wording(scope, condition, allowed)
    for exception in list_open_exceptions(passage):
        scope = scope and _apply_exception(scope, exception)
    return scope


def _apply_topic(scope: FileScope, topic: str, is_title: bool) -> FileScope:
    """Narrow a scope by a heading or a label. The title names the project, so only its language counts."""
    scope = scope._replace(suffixes=find_suffixes(topic) or scope.suffixes)
    if is_title or len(topic) > 80:
        return scope
    folders = [each for each in find_paths(topic) if is_folder(each) and each.endswith(("/", "*"))]
    is_ban = bool(re.match(r"(?i)no |never |do|avoid |use |always ", topic))
    if folders and not is_ban:
        scope = scope._replace(places=tuple(map(to_path_pattern, folders)))
    words = mask_spans(topic) if find_code_spans(topic) else topic
    if re.search(r"(?i)\bnon-test", words):
        scope = scope._replace(only_tests=False, skips_tests=True)
    elif _TESTS.search(words) and not re.search(
        r"(?i)(?:style|lint\w*|build|quality|code|development)\b.*(?:,|&|and)", words
    ):
        scope = scope._replace(only_tests=True)
    return _apply_side(scope, words)
