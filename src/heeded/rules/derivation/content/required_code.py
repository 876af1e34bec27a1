"""Reads orders that name code which must be there: "every job needs `timeout-minutes`", "give `<img>` an `alt`"."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import Clause, Phrase, Statement, mask_spans, remove_reason
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.scopes import (
    COMPONENTS,
    SOURCE,
    FileScope,
    apply_wording,
    build_ban,
    infer_scope,
    list_exceptions,
    parse_languages,
)
from heeded.rules.derivation.vocabulary import find_code_spans, is_known_command, is_path
from heeded.util.text import split_names

_WHAT = (
    r"(?:(?:an?|the|its own|explicit|proper|valid|meaningful|descriptive) )*(?P<what>`[^`]+`(?:(?:,? (?:and|or)"
    r"|,) `[^`]+`)*)"
)
_NOUN = (
    r"(?: (?:attributes?|props?|text|directive|decorator|annotation|marker|pragma|field|key|comment|methods?|header"
    r"|class|interface|trait))*"
)
_ORDERS = (
    Phrase(
        r"(?P<holder>.{3,90}?) (?:(?:must|should|always|needs? to|ha(?:s|ve) to) )*"
        r"(?:ha(?:ve|s)|includes?|contains?|carr(?:y|ies)|needs?|requires?|declares?|sets?|specify"
        r"|(?<=must )(?:call|export|define)|(?:extend|inherit|implement|subclass)s?(?: from)?"
        rf"|(?:be|are|is) (?:marked|annotated|decorated|tagged)(?: with)?) {_WHAT}{_NOUN}(?P<rest>.*)"
    ),
    Phrase(
        rf"(?:always )?(?:add|include|set|specify|provide|put|declare|(?<=always )use) {_WHAT}{_NOUN} "
        r"(?:to|on|for|in) (?P<holder>.{3,90})(?P<rest>)"
    ),
    Phrase(rf"(?:always )?(?:mark|annotate|decorate) (?P<holder>.{{3,90}}?) with {_WHAT}{_NOUN}(?P<rest>.*)"),
)
_HAS_NO_HOLDER = Phrase(r"(?:always|must) (?:extend|inherit|implement) ")
_MAY_REQUIRE = Phrase(
    r"\b(?:ha[vs]|includ|contain|carr|need|requir|declar|set|specif|call|export|defin|extend|inherit|implement|subclass"
    r"|mark|annotat|decorat|tag|add|provid|put|always)[^`]{1,95}`"
)
_EVERY = Phrase(r"\b(?:all|every|each|always|must|new)\b")
_ELEMENT = Phrase(
    r"`<(?P<tag>[A-Za-z]\w*) ?/?>`|`?\b(?P<word>button|image|img|iframe|textarea|svg)s?\b`?"
    r"|`(?P<named>\w+)`(?= (?:element|tag))"
)
_UNITS = {
    "job": ("yml yaml", r"^\s+runs-on:"),
    "workflow": ("yml yaml", r"^jobs:"),
    "test": ("source", r"^func Test[^M]|^\s*(?:async )?def test_|^\s*(?:it|test)\(|@Test\b|#\[(?:\w+::)?test\b"),
    "class": ("source", r"^(?:export |public |default |final )*class [A-Z]"),
    "script": ("sh bash", r"\A#!"),
}
"""What the start of a thing looks like, and in which files."""
_UNIT = Phrase(
    r"\b(job|workflow|test|class|(?:(?<=shell )|(?<=bash ))script)(?:e?s)?(?: (?:functions?|cases?"
    r"|methods?))?\b(?! files?)"
)
_BY_ITSELF = ("README.md", "__init__.py", "index.*", "mod.rs", "conftest.py", "types.*", "*.d.ts", "*.stories.*")
"""Files that stand among those of a kind without being one."""
_WORDS = split_names("top level element elements tag tags html accessibility github actions")


def read_required_code(statement: Statement) -> Iterator[RuleDefinition]:
    for clause in statement.firm_demands if _MAY_REQUIRE.search(statement.passage.text) else ():
        text = remove_reason(clause.text)
        if _HAS_NO_HOLDER.match(text) and statement.passage.context:  # As under the heading "Controllers".
            text = f"{statement.passage.context[0]} {text}"
        match = next(filter(None, (each.match(mask_spans(text)) for each in _ORDERS)), None)
        if not match or not _EVERY.search(mask_spans(text)):
            continue
        holder, what, rest = (text[slice(*match.span(each))] for each in ("holder", "what", "rest"))
        spans = find_code_spans(what)
        scope = infer_scope(statement, clause, _WORDS)
        scope = scope and apply_wording(scope, "" if rest.startswith(" and ") else rest, _WORDS)
        if scope and spans and not any(is_path(each) or is_known_command(each) for each in spans):
            rule = _require_attribute(scope, holder, spans) or _require_in_files(scope, clause, holder, what)
            if rule:
                yield rule


def _require_attribute(scope: FileScope, holder: str, spans: list[str]) -> RuleDefinition | None:
    element = _ELEMENT.search(holder)
    names = [match[1] for each in spans if (match := re.fullmatch(r"([a-z][\w-]*)(?:=.*)?", each))]
    narrowed = element and names and apply_wording(scope, _ELEMENT.remove(holder), _WORDS)
    if not element or not narrowed or not (narrowed := narrowed.narrow(COMPONENTS | {"html"})):
        return None
    tag = element["tag"] or element["named"] or element["word"].lower().replace("image", "img")
    # Spread properties may hold the attribute.
    steps = _build_steps(
        narrowed.without_tests(), rf"<{tag}\s[^>]*>|<{tag}>", rf"\b(?:{'|'.join(names)})\b|\{{\s*\.\.\."
    )
    return build_ban(f"{tag} {names[0]}", f"Give each new `<{tag}>` the attribute `{'` or `'.join(names)}`", steps)


def _require_in_files(scope: FileScope, clause: Clause, holder: str, what: str) -> RuleDefinition | None:
    spans = find_code_spans(what)
    # Arguments and values are only shown by way of example.
    names = [
        re.split(r"(?<=\w)[(<\[]|: | ?= ?", re.sub(r"^(['\"])(.*)\1$", r"\2", each.rstrip(";")))[0].strip()
        for each in spans
    ]
    is_base = re.search(r"\b(?:extend|inherit|implement|subclass)", mask_spans(clause.text))
    unit = None if is_base else _UNIT.search(mask_spans(holder))
    kind = unit[1].lower() if unit else ""
    words = _UNIT.remove(holder) if unit and kind != "test" and "`" not in holder else holder
    # In "every widget in `ui/`", the folder says what is meant.
    noun = re.match(r"(?i)(?:all|every|each)(?: new)? ([a-z]+) (?:in|under) `", holder)
    narrowed = apply_wording(scope, words, _WORDS | {kind, f"{kind}s", noun[1] if noun and not is_base else "classes"})
    narrowed = narrowed or apply_wording(scope, "in " + re.sub(r"(?i)^(?:all|every|each|new| )+", "", words), _WORDS)
    if not narrowed or any(len(each) < 4 or re.search(r"[{<…]|\.\.\.", each) for each in names):
        return None
    if "README" in holder or (narrowed.only_tests and not re.search(r"(?i)test|spec", holder)):
        return None
    is_placed = narrowed.places or narrowed.area
    is_kind = re.search(r"(?i)\bfiles?\b", holder) and (narrowed.only_tests or narrowed.suffixes != scope.suffixes)
    if not (is_placed or is_kind or kind not in ("", "class")):
        return None
    pattern = "|".join(re.sub("['\"]", ".", escape(each)).replace(" ", r"\s*") for each in names)
    narrowed = narrowed._replace(exempt=(*narrowed.exempt, *_BY_ITSELF))
    if is_base and narrowed.area:
        # Other classes may share its file, so only one that is named for its kind counts.
        found = narrowed._replace(area="").narrow(SOURCE)
        start = rf"\bclass [A-Z]\w*(?:{narrowed.area.title()}) ?[:{{]"
        if narrowed.area == "entit":
            start = r"@Entity\b"
        steps = _build_steps(found.without_tests(), start, pattern) if found else []
        reading = f"Derive each new {narrowed.area.replace('entit', 'entity')} class from `{'` or `'.join(names)}`"
        return build_ban(names[0], reading, steps) if steps and narrowed.area != "model" else None
    if kind:
        own = narrowed._replace(suffixes=frozenset()) if kind in ("job", "workflow") else narrowed
        if not (found := own.narrow(parse_languages(_UNITS[kind][0]))):
            return None
        steps = _build_steps(found.without_tests(), _UNITS[kind][1], pattern, "write" if kind == "job" else "create")
    else:
        found = narrowed._replace(suffixes=narrowed.suffixes or SOURCE)
        if narrowed.places and not narrowed.places[0].endswith("**"):
            found = narrowed
        steps = found.without_tests().build_steps("create", has=r"\S", lacks=pattern, part="file")
    reading = f"Put `{'` or `'.join(names)}` in {f'each new {kind} in' if kind else 'new'} "
    return build_ban(names[0], reading + found._replace(exempt=()).describe(), steps)


def _build_steps(scope: FileScope, start: str, required: str, verb: str = "write") -> list[StepDefinition]:
    """Forbid a change that adds the start of a thing and nowhere what it requires."""
    met = StepDefinition(f"{verb} *", has=required, part="added")
    steps = scope.build_steps(verb, has=start, part="added")
    return [replace(each, exceptions=[*list_exceptions(each), met]) for each in steps]
