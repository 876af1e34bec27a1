"""Reads orders that require a form of written code: quotes, indentation, type hints, names, headers."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from heeded.rules.definitions import RuleDefinition, TextPart
from heeded.rules.derivation.content.banned_text import RULES_TOPIC, build_text_steps, excuse_formatter
from heeded.rules.derivation.content.clauses import Clause, Phrase, Statement, is_softened, list_words, mask_spans, remove_reason
from heeded.rules.derivation.content.constructs import CONSTRUCTS, FOREIGN_SCRIPT, FRAMEWORK_FILES
from heeded.rules.derivation.content.scopes import (
    COMPONENTS,
    GO,
    MARKDOWN,
    PYTHON,
    RUST,
    SCRIPT,
    SOURCE,
    TYPESCRIPT,
    FileScope,
    Suffixes,
    apply_wording,
    build_ban,
    find_suffixes,
    infer_scope,
)
from heeded.rules.derivation.vocabulary import find_code_spans
from heeded.util.text import split_names

_BANNED = {each.name: each.patterns for each in CONSTRUCTS}
_BRACED = split_names("java kt cs php swift rs cpp cc c h")
_TOP_BLOCK = r"^(?:export|function|class|interface|describe\(|public|pub|impl)\b.*\{\n"
_TOP_DEF = r"^(?:class|def|async def) .*:\n"
_DEF = r"^[ \t]*(?:async )?def "
_UNTYPED = r"(?:[a-bd-rt-z]\w*|[cs]\w?|c[^l\W]\w+|cl[^s\W]\w*|s[^e\W]\w+|se[^l\W]\w*)"
"""A parameter's name other than `self` and `cls`."""
_UNTYPED_PARAMETER = rf"{_DEF}\w+\((?:(?:[^()\[\]]|\[[^\[\]]*\])*,)?\s*{_UNTYPED}\s*[,)=]"
_NO_RETURN_TYPE = rf"{_DEF}(?:_?[a-z])\w*\([^()]*\)\s*:"
_NO_TS_RETURN_TYPE = r"^export (?:async )?function [a-z]\w*\([^()]*\)\s*\{|^export const [a-z]\w* = (?:async )?\([^()]*\) =>"
_UNTYPED_TS_PARAMETER = r"^export (?:async )?function \w+\((?:\w+: \w+, )*\w+[,)]"
_NODE_MODULES = "fs|path|os|crypto|url|util|child_process|http|https|stream|events|assert|net|zlib|readline|worker_threads"
_TYPE_NAME = r"^\s*(?:export |pub |public )?(?:class|interface|struct|enum|trait) (?:[a-z]\w*|[A-Z][a-z]+_\w+)\s*[{(:<]"
_FUNCTION_WORDS = "function functions method methods signatures signature parameters parameter arguments args params return returns values"
_PUBLIC_WORDS = f"{_FUNCTION_WORDS} public exported apis api classes modules interfaces exports"
_NAMED_WORDS = "names naming name named variables vars functions methods classes types interfaces enums structs traits components modules properties parameters utils constants"


class Convention(NamedTuple):
    demand: str
    """What it asks for, as in "Use ...". `{n}` stands for the number in its wording."""
    keywords: str
    wording: Phrase
    breaks: dict[Suffixes, str]
    part: TextPart = "code"
    allowed: str = ""
    """Words beside it that do not narrow it."""
    is_formatted: bool = False
    usual: Suffixes = frozenset()
    """The languages that are meant when none is named, where that is not all of `breaks`."""
    skips_tests: bool = False


def _indentation(width: str) -> Phrase:
    return Phrase(rf"\b{width}[- ]spaces?(?: (?:indent\w*|tabs))?\b|\bindent\w* (?:of |is |with )?{width}\b(?: spaces)?")


_INDENTING = "indent indentation indents indented per level hanging"
_CONVENTIONS = (
    Convention(
        "single quotes", "single", Phrase(r"\bsingle[- ]quot(?:es|ed strings)"),
        {SCRIPT: r"(?:\bfrom |[(,\[] ?| = |\breturn |: )\"[^\"'\n]*\"(?:[,;)\]]| \+|$)", PYTHON: r"(?:[(,\[=] ?|\breturn )\"[^\"'\n]+\"(?:[,)\]]|$)"},
        "code", "strings string literals", True, SCRIPT,
    ),
    Convention(
        "double quotes", "double", Phrase(r"\bdouble[- ]quot(?:es|ed strings)"),
        {SCRIPT | PYTHON: r"^[^\"\n]*(?:\bfrom |[(,\[=] ?|\breturn |: )'[^\"'\n]*'(?:[,;)\]]| \+|$)"}, "uncommented", "strings string literals", True,
    ),
    Convention("semicolons", "semicolons", Phrase(r"\bsemicolons\b"), {SCRIPT: r"^(?:import .* from ['\"].*['\"]|\s*(?:export )?(?:const|let) \w+ = (?:\d+|true|false|['\"].*['\"])|\s*return [\w.]+)(?:\n\s*[\w}]|\n?\z)"}, "uncommented", "end statements statement", True),
    Convention("two spaces to indent", "space spaces indent indentation", _indentation("(?:2|two)"), {SCRIPT | _BRACED: rf"{_TOP_BLOCK}(?: {{3,}}|\t)[\w/]", PYTHON: rf"{_TOP_DEF}(?:    |\t)\S"}, "added", _INDENTING, True, SCRIPT),
    Convention("four spaces to indent", "space spaces indent indentation", _indentation("(?:4|four)"), {SCRIPT | _BRACED: rf"{_TOP_BLOCK}(?:  |\t)[a-z]\w*[ (.]", PYTHON: r"^[ \t]*(?:class|def|async def) .*:\n(?:  |\t+)\S"}, "added", _INDENTING, True, PYTHON | _BRACED),
    Convention("tabs to indent", "tabs tab", Phrase(r"(?<!space )\btabs\b|\btab[- ]indent\w*"), {SCRIPT | GO | _BRACED: rf"{_TOP_BLOCK}  +\w"}, "added", _INDENTING, True, SCRIPT | GO),
    Convention(
        "lines of at most {n} characters", "line lines col cols column columns char chars width",
        Phrase(
            r"\b(?:max(?:imum)? )?(?:line[- ](?:length|width)|print ?width|column limit)(?: limit)?(?=\D{0,30}?(?P<n>\d{2,3})\b)"
            r"|\blines? (?:(?:must|should) be )?(?:under|below|to|at most|within|shorter than|<=?|≤) ?(?P<m>\d{2,3})\b"
            r"|\b(?P<k>\d{2,3})[- ](?:col(?:umn)?s?\b|char(?:acter)?s?(?= (?:line|width|limit|max|per line|print)))"
        ),
        {SOURCE - GO: r"^[^/\n]{{n}}[^/\n]* [^/\n]+$|^[^/\n]* [^/\n]{{n},}$"}, "added",
        "line lines length width limit max maximum characters character chars char columns per print", True,
    ),
    Convention("return types", "return", Phrase(r"\b(?:explicit )?return type(?:s| annotations?| hints?)"), {PYTHON: _NO_RETURN_TYPE, TYPESCRIPT: _NO_TS_RETURN_TYPE}, allowed=f"{_PUBLIC_WORDS} explicit declare specify annotate", skips_tests=True),
    Convention(
        "type annotations", "hints hint annotations annotate typed typing types annotated",
        Phrase(r"(?<!return )\btype[- ](?:hints?|hinting|annotations?|annotated)|\b(?:fully|strongly) typed|\bannotate (?=all|every|function)|\bexplicit (?:typing|types)\b"),
        {PYTHON: _UNTYPED_PARAMETER, TYPESCRIPT: _UNTYPED_TS_PARAMETER}, allowed=f"{_PUBLIC_WORDS} full complete modern everything strict comprehensive", skips_tests=True,
    ),
    Convention(
        "Google-style docstrings", "google", Phrase(r"\bgoogle[- ]style(?: docstrings?)?(?! guide)"),
        {PYTHON: r"^\s*(?::param \w|:returns?:|Parameters\n\s*-----)"}, "comments", f"{_PUBLIC_WORDS} docstrings docstring",
    ),
    Convention("NumPy-style docstrings", "numpy numpydoc", Phrase(r"\bnumpy(?:doc)?[- ](?:style|format)(?: docstrings?)?"), {PYTHON: r"^\s*(?::param \w|Args:$)"}, "comments", f"{_PUBLIC_WORDS} docstrings docstring"),
    Convention(
        "a docstring on each public function", "docstrings docstring",
        Phrase(r"\bdocstrings? (?:are )?(?:required|mandatory|(?:for|on|to) (?:all|every|public))|(?:must|should) (?:have|include) (?:a )?docstrings?|\bneeds? (?:a )?docstrings?"),
        {PYTHON: r"^(?:async )?def [a-z]\w*\([^()]*\)(?: -> [^:\n]+)?:\n\s+(?:return|[a-z_]+ =|if|for|with|try|await|raise)\b"}, "added", _PUBLIC_WORDS, skips_tests=True,
    ),
    Convention(
        "a doc comment on each exported function", "jsdoc tsdoc", Phrase(r"\b[jt]sdoc(?: comments?)? (?:is |are )?(?:required )?(?:for|on|to) (?:all|every|public|exported)|(?:must|should) (?:have|include) [jt]sdoc(?: comments?)?"),
        {SCRIPT: r"(?:^$|[;}]$)\nexport (?:async )?function [a-z]"}, "added", _PUBLIC_WORDS, skips_tests=True,
    ),
    Convention("named exports", "named", Phrase(r"\bnamed exports?"), _BANNED["default exports"], allowed="explicit", skips_tests=True),
    Convention("absolute imports", "absolute", Phrase(r"\babsolute imports?"), _BANNED["relative imports"], "uncommented", skips_tests=True),
    Convention("imports at the top of the file", "top level", Phrase(r"\bimports? (?:\w+ ){0,3}at (?:the )?(?:top|module[- ]level)|\b(?:top|module)[- ]level imports"), {PYTHON: _BANNED["imports inside functions"][PYTHON]}, allowed="place put module go"),
    Convention("ES modules", "esm es", Phrase(r"\b(?:esm|es ?6? modules?)\b"), _BANNED["`require`"], allowed="syntax imports", skips_tests=True),
    Convention("the `node:` prefix for built-in modules", "node", Phrase(r"`?node:`? (?:protocol|prefix|scheme)"), {SCRIPT: rf"(?:\bfrom |\brequire\()['\"](?:{_NODE_MODULES})(?:/promises)?['\"]"}, "uncommented", "node built builtin builtins ins modules imports importing"),
    Convention("strict equality", "use equality", Phrase(r"(?<=use )`===`|\bstrict equality"), _BANNED["loose equality"], allowed="checks comparisons"),
    Convention("function components", "functional function", Phrase(r"\bfunction(?:al)? (?:react )?components"), _BANNED["class components"], allowed="hooks"),
    Convention(
        "function declarations for components", "declarations keyword", Phrase(r"\bfunction declarations|`function` (?:keyword|declarations)"),
        {COMPONENTS: r"^(?:export )?const [A-Z][a-z]\w*(?:: [^=]+)? = (?:async )?\([^()]*\)(?:: [^=]+)? =>"}, allowed="handlers top level functions",
    ),
    Convention("arrow functions", "arrow", Phrase(r"\barrow functions"), {SCRIPT: r"\(function ?\(|, function ?\("}, allowed="callbacks inline", skips_tests=True),
    Convention("template literals", "template", Phrase(r"\btemplate (?:literals|strings)"), {SCRIPT: r"['\"] \+ [a-z][\w.]*|[a-z] \+ ['\"]"}, allowed="string interpolation concatenation"),
    Convention("f-strings", "f", Phrase(r"\bf-strings"), {PYTHON: r"['\"]\.format\(|(?:= |return )['\"][^'\"\n]*['\"] % "}, allowed="string strings formatting interpolation"),
    Convention("`pathlib`", "pathlib", Phrase(r"(?<=use )`?pathlib(?:\.Path)?`?"), {PYTHON: r"\bos\.path\.(?:join|exists|dirname|basename)\("}, allowed="path paths operations handling manipulation system filesystem"),
    Convention(
        "braces around the body of an `if`", "braces", Phrase(r"\b(?:curly )?braces"),
        {SCRIPT | _BRACED - RUST - {"kt", "swift"}: r"^\s*(?:\} else )?if \((?:[^()\n]|\([^()\n]*\))*\)\s+(?:return|throw|continue|break|[\w.]+(?:\(| = ))"},
        allowed="if else statements control flow structures blocks loops conditionals single line one bodies while around",
    ),
    Convention("a language on each code fence", "fences fence blocks", Phrase(r"\bcode (?:fences?|blocks?) (?:\w+ ){1,3}(?:a |the )?language|\blanguage (?:\w+ ){1,3}code (?:fences?|blocks?)"), {MARKDOWN: r"(?:[:.]\n\n|^#.*\n\n)```\n[^\n]"}, "added", "specify declare fenced tag tags identifier"),
    Convention("English", "english", Phrase(r"\b(?:(?:american|us|british) )?english\b"), {SOURCE: FOREIGN_SCRIPT}, "comments", "comments documentation docs log messages commit identifiers names language git docstrings"),
    Convention("snake_case for functions", "snake", Phrase(r"`?snake_case`?"), {PYTHON: rf"{_DEF}_?(?:[a-rt-z]|s[a-df-z]|se[a-su-z]|set[a-z]|set[A-TV-Z])[a-z]*[A-Z]\w*\(\s*(?:[^s\s]|s[^e])", RUST: r"\bfn [a-z]+[A-Z]"}, allowed=_NAMED_WORDS),
    Convention("camelCase for functions", "camelcase", Phrase(r"`?(?-i:camelCase)`?"), {SCRIPT: r"\bfunction [a-z]+_[a-z]|^\s*(?:export )?(?:const|let) [a-z]+_[a-z_]+ ="}, allowed=_NAMED_WORDS),
    Convention("PascalCase for types", "pascalcase camelcase uppercamelcase", Phrase(r"`?(?-i:PascalCase|UpperCamelCase|CamelCase)`?"), {SCRIPT | PYTHON | RUST | split_names("java kt cs swift"): _TYPE_NAME}, allowed=_NAMED_WORDS),
)  # fmt: skip
_KEYWORDS = [(split_names(each.keywords), each) for each in _CONVENTIONS]
STYLE_KEYWORDS = frozenset().union(*(keywords for keywords, _ in _KEYWORDS))
_SUBJECTS = {
    "snake_case for functions": Phrase(r"\b(?:functions?|methods?|python)\b"),
    "camelCase for functions": Phrase(r"\b(?:functions?|variables?|vars)\b"),
    "PascalCase for types": Phrase(r"\b(?:class(?:es)?|types?|structs?|interfaces?)\b"),
    "tabs to indent": Phrase(r"\buse\b|indent|^ ?tabs(?: for code)?$"),
    "ES modules": Phrase(r"\b(?:use|only|must)\b"),
    "English": Phrase(r"\b(?:code|comments)\b"),
    "Google-style docstrings": Phrase("docstring"),
    "NumPy-style docstrings": Phrase("docstring"),
}
"""What must be named beside a convention for it to be about code."""
_ITEM = Phrase(r",? and (?!return|[a-z]+$)|, | \+ | with (?=type|\w+[- ]space)")
_VERB = Phrase(r"\b(?:use|must|always|ensure|required?|mandatory|should|add|include|keep|write|only)\b")
_LABEL_WORDS = split_names("formatting format naming conventions convention config configuration quotes typing type types checking hints imports exports docstrings formatter linting formatted core general safety")
_HEADER = Phrase(r"\b(?:licen[sc]e|copyright|spdx|asf)(?:[ /-](?:licen[sc]e|copyright|2\.0))* (?:headers?|notices?|boilerplate)")
_EVERY_FILE = Phrase(r"\b(?:all|every|each|new)\b[^.;]{0,40}\bfiles?\b")
_FRONT_MATTER = Phrase(
    r"(?:(?:all|every|each|new|start) )*(skill|agent|command)s?\b[^.]{0,120}?\b(?:with|include|have|requires?|needs?) "
    r"(?:\w+ ){0,2}front[- ]?matter\b"
)
_DOCUMENT_KINDS = {"skill": "SKILL.md", "agent": "**/agents/*.md", "command": "**/commands/*.md"}
_FIRST_LINE = Phrase(r"`(from __future__ import annotations|declare\(strict_types=1\);?|# frozen_string_literal: true|#pragma once|set -euo pipefail)`")
_FIRST_LINE_FILES = {"from": "py", "decl": "php", "# fr": "rb", "#pra": "h hpp", "set ": "sh"}
_LIBRARY = Phrase(r"\buse (?:the )?`?(?P<used>loguru|structlog|httpx|pytest|vitest|dayjs|date-fns|tracing|phosphor|lucide)\b|\b(?P<only>phosphor|lucide|heroicons)\b[\w ]{0,8} only\b")
_ICONS = ("lucide-react", "react-icons", "@heroicons", "@phosphor-icons", "@mui/icons-material")
_RIVALS = {
    **dict.fromkeys(("loguru", "structlog"), (PYTHON, r"\blogging\.getLogger\(")),
    "httpx": (PYTHON, r"^\s*(?:import|from) requests\b"),
    "pytest": (PYTHON, r"^class \w+\((?:unittest\.)?TestCase\)"),
    "vitest": (SCRIPT, r"\bjest\.(?:fn|mock|spyOn)\(|from ['\"]@jest/"),
    **dict.fromkeys(("dayjs", "date-fns"), (SCRIPT, r"from ['\"]moment['\"]")),
    "tracing": (RUST, r"\be?println!|\blog::\w+!"),
    **{
        name: (SCRIPT, rf"from ['\"](?:{'|'.join(each for each in _ICONS if name not in each)})")
        for name in ("phosphor", "lucide", "heroicons")
    },
}
"""The usual alternatives to a prescribed library."""
_LIBRARY_WORDS = split_names("logging logs structured http requests client testing framework date dates icons icon react handling")
HEADER_KEYWORDS = split_names("header headers notice notices boilerplate frontmatter matter future strict frozen pragma pipefail")
LIBRARY_KEYWORDS = frozenset(word for each in _RIVALS for word in list_words(each)[-1:])


def read_code_style(statement: Statement) -> Iterator[RuleDefinition]:
    if statement.passage.kind == "heading":
        return
    for clause in statement.demands:
        words = set(list_words(clause.text))
        for convention in (each for keywords, each in _KEYWORDS if not keywords.isdisjoint(words)):
            rule = _require_convention(statement, clause, convention) if convention.wording.search(clause.text) else None
            if rule:
                yield rule
        yield from _read_labelled_setting(statement, clause)


def _read_labelled_setting(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    """Read "Line length: 100", whose name and value are two clauses."""
    if clause.earlier and clause.text[:1].isdigit() and re.search(r"(?i)line[- ](?:length|width)$", clause.earlier[-1]):
        joined = clause._replace(text=f"line length {clause.text}", earlier=clause.earlier[:-1])
        rule = _require_convention(statement, joined, next(each for each in _CONVENTIONS if "{n}" in each.demand))
        yield from [rule] if rule else []


def _is_demand(statement: Statement, clause: Clause) -> bool:
    is_stated = _VERB.search(f"{clause.text} {clause.later[:20]}")
    return bool(is_stated or RULES_TOPIC.search(" ".join([statement.context, *clause.earlier])))


def _require_convention(statement: Statement, clause: Clause, convention: Convention) -> RuleDefinition | None:
    text = remove_reason(clause.text)
    item = next((each for each in _ITEM.split(text) if convention.wording.search(each)), None)
    if item is None or not _is_demand(statement, clause) or is_softened(text.partition(item)[0] + item, clause):
        return None
    # In "use `===` and semicolons in tests", the last words bind every item.
    after = text.partition(item)[2]
    shared = re.search(r" (?:in|when|where|if|unless)\b.*", after) if after.startswith(" and ") else None
    label = next((each for each in clause.earlier[-1:] if len(each) < 60 and item == _ITEM.split(text)[0]), "")
    subject = _SUBJECTS.get(convention.demand)
    if subject and (not subject.search(f"{label} {text if convention.part == 'comments' else item}") or "file" in f"{label} {item}".lower()):
        return None
    if clause.later == statement.passage.body and (not _VERB.search(item) and re.match(r"(?i)(?:only |for |in |when |not |no )", clause.later)):
        return None  # A label that its text narrows.
    allowed = split_names(convention.allowed) | _LABEL_WORDS
    if convention.is_formatted and label == "".join(clause.earlier) and not apply_wording(FileScope(), label, allowed) and not RULES_TOPIC.search(label):
        return None  # One part of the project, as in "Mobile app: tabs".
    scope = infer_scope(statement, clause, allowed)
    rest = convention.wording.remove(item) + (shared[0] if shared else "")
    scope = scope and apply_wording(scope._replace(suffixes=find_suffixes(text.partition(item)[0]) or scope.suffixes), rest, allowed)
    if not scope:
        return None
    scope = scope._replace(suffixes=scope.suffixes or convention.usual)
    if convention.demand == "named exports":
        scope = scope._replace(exempt_paths=(*scope.exempt_paths, FRAMEWORK_FILES))
    match = convention.wording.search(item)
    number = next((each for each in match.groupdict().values() if each), "") if match else ""
    if "{n}" in convention.demand and not 72 <= int(number) <= 200:
        return None
    breaks = {suffixes: each.replace("{n}", number) for suffixes, each in convention.breaks.items()}
    if re.search(r"(?i)\b(?:public|exported)\b", item):
        breaks = {suffixes: each.replace(r"def \w+", r"def [a-z]\w*").replace("_?[a-z]", "[a-z]") for suffixes, each in breaks.items()}
    steps, files = build_text_steps(scope.without_tests() if convention.skips_tests else scope, breaks, convention.part)
    if not steps:
        return None
    demand = convention.demand.replace("{n}", number)
    rule = build_ban(demand, f"Use {demand} in {files}", steps)
    return excuse_formatter(rule) if convention.is_formatted else rule


def read_file_openings(statement: Statement) -> Iterator[RuleDefinition]:
    """Read what every new file must hold: a licence header, front matter, or a well-known first line."""
    passage = statement.passage
    text = passage.text
    if not statement.demands or statement.prohibitions or passage.kind == "row" or is_softened(text, statement.demands[-1]):
        return
    if _HEADER.search(text) and _EVERY_FILE.search(text) and not re.search(r"(?i)auto|exclu|exempt", text):
        named = frozenset(each.lstrip("*.") for each in find_code_spans(text)) & SOURCE
        scope = FileScope(named or find_suffixes(text) or SOURCE, exempt=("__init__.py", "*.d.ts", "*.config.*"))
        yield _require_in_new_files("a licence header", scope, r"(?i)copyright|licen[sc]e|©")
    first_line = _FIRST_LINE.search(text)
    if first_line and re.search(r"(?i)\b(?:all|every|each|always)\b", text) and not passage.exceptions:
        scope = FileScope(split_names(_FIRST_LINE_FILES[first_line[1][:4].lower()]), exempt=("__init__.py",))
        yield _require_in_new_files(f"`{first_line[1]}`", scope, re.escape(first_line[1].rstrip(";")).replace("\\ ", " "))
    document = _FRONT_MATTER.match(mask_spans(text))
    if document and not passage.exceptions:
        scope = FileScope(places=(_DOCUMENT_KINDS[document[1].lower()],), exempt=("README.md",))
        yield _require_in_new_files("front matter", scope, r"\A\s*---\n")


def _require_in_new_files(what: str, scope: FileScope, pattern: str) -> RuleDefinition:
    steps = scope.build_steps("create", has=r"\S", lacks=pattern, part="file")
    return build_ban(what, f"Put {what} in new {scope._replace(exempt=()).describe()}", steps)


def read_prescribed_library(statement: Statement) -> Iterator[RuleDefinition]:
    """Read "use `loguru` for logging" as a ban on the library's usual alternative."""
    for clause in statement.demands:
        for item in _ITEM.split(remove_reason(clause.text)):
            match = _LIBRARY.search(item)
            if not match or is_softened(item, clause) or (match["used"] in ("pytest", "vitest") and "only" not in item):
                continue
            name = (match["used"] or match["only"]).lower()
            scope = infer_scope(statement, clause, _LIBRARY_WORDS)
            scope = scope and apply_wording(scope, _LIBRARY.remove(item).replace("`", ""), _LIBRARY_WORDS)
            if scope:
                suffixes, pattern = _RIVALS[name]
                scope = scope.in_production() if name == "tracing" else scope
                steps, files = build_text_steps(scope, {suffixes: pattern}, "uncommented")
                yield from [build_ban(f"use {name}", f"Use {name}, not its usual alternative, in {files}", steps)] * bool(steps)
