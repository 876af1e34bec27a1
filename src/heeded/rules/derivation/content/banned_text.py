"""Reads orders that forbid something in written code: "no `any`", "use `Path` instead of `os.path`"."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.catalogue import CatalogueEntry, build_text_ban, load_constructs, merge_bans
from heeded.rules.derivation.content.clauses import Phrase, Prohibition, Statement, list_words, mask_spans
from heeded.rules.derivation.content.named_code import LIBRARIES, CodePattern, build_code_pattern, escape
from heeded.rules.derivation.content.scopes import (
    MARKDOWN,
    SOURCE,
    FileScope,
    apply_wording,
    find_paths,
    find_suffixes,
    infer_scope,
    to_path_pattern,
)
from heeded.rules.derivation.vocabulary import find_code_spans
from heeded.rules.steps import compile_text_pattern
from heeded.util.text import split_names

RULES_TOPIC = Phrase(
    r"style|convention|standard|rule|guideline|guidance|format|practice|principle|constraint|requirement|naming|quality"
    r"|pattern|lint|typing|type safety|import|pitfall|gotcha|don't|do not|never|always|critical|important|checklist"
    r"|preferences"
    r"|prettier|ruff|biome|coding|contributing|writing code|comments"
)
_WRITING = split_names(
    "use call import add write introduce include leave access invoke throw raise hardcode define declare insert put "
    "commit create modify mutate"
)
_LINT_RULE = Phrase(r"`(?:[@\w-]+[/:]+)?([\w-]+)`(?::| is| =| [—-])(?: an)? `?(?:error|enforced)\b")
_ADJECTIVE = Phrase(
    r"(?:the|an?|any|new|raw|bare|direct|plain|generic|global|native|deprecated|legacy|built-in|standard|old|stdlib"
    r"|use of"
    r"|(?:python|node|react|typescript|rust|go)(?:'s)?|from|imports? (?:from|of)|directly|html|calls? to|leftover"
    r"|stray) "
)
_ALSO_WORDS = split_names("requests click logging mock express underscore attrs")
_SPAN = Phrase(
    r"(?:`(?P<span>[^`]+)`|(?P<bare>(?-i:[A-Za-z]\w+(?:\.[a-z]\w+)+(?:\(\))?|\w+\(\)|@ts-[a-z-]+|use[A-Z]\w+"
    rf"|(?i:{'|'.join(sorted(LIBRARIES - _ALSO_WORDS))})(?![\w-]))))"
    r"(?: (?P<noun>types?|keywords?|operators?|statements?|calls?|comments?|directives?|functions?"
    r"|methods?|macros?|hooks?|elements?|tags?|attributes?|decorators?|annotations?|class(?:es)?|syntax|object|api"
    r"|casts?"
    r"|variants?|utilities|clauses?|blocks?|packages?|library|modules?|imports?|crate)\b)?"
)
_EXAMPLES = Phrase(r"(?:[\w-]+ ){1,3}(?:like|such as) (?=`)|(?:separate|new|your own) \w+ (?:with|via) (?=`\w+\(\)`)")
_SEPARATOR = Phrase(r",? (?:or|and|nor) |, | ?/ ?")
_TAIL = Phrase(
    r" (?:in|inside|within|for|on|when|from|outside|under|to|with|without|as|at|unless|except|that|which|if|where"
    r"|across"
    r"|during|via|into|by|before|after|while|until|directly|manually|anywhere)\b"
)
_ADVICE = Phrase(r"(?:(?:always|only|must|should|you|we|please) )*(?:use|import|call|throw|raise|write)\b|`[^`]+`$")
_WRAPPED = Phrase(r"\b(?:fetch|axios|env|environ|getenv|localStorage)\b")
_WRAPPER_FILES = r"(?i)(?:env|config|settings|client|http|fetch|storage)\w*(?:\.\w+|/\w+\.\w+)$|(?:^|/)api\.\w+$"
_DISTINCTIVE = re.compile(r"[a-z][A-Z]|[a-z]_[a-z]|^[#@]|^//")
_PURPOSE = Phrase(
    r"^ (?:from `[^`]+`|to (?:manually |simply |just )?(?:trigger|force|silence|suppress|bypass|make|get|fix|hide"
    r"|work around|wait|skip)\b(?:(?! in | when | if ).)*)"
)
_TEST_API = Phrase(
    r"\b(?:vi|jest|cy|page|pytest|unittest|fixture|expect|describe|screen|sinon|t)\b|mock|test|waitfor|assert|fireevent"
)
_CONVERSATION = Phrase(
    r"\b(?:communicat\w+|responses?|replies|tone|conversation\w*|commits?|pull requests?|prs?|issues?|git|review\w*)\b"
)
_NAMED_PURPOSES = split_names(
    "logging output debugging suppress silence bypass hide errors warnings type lint manually inline decoration "
    "imports "
    "import from styling http requests calls"
)
_IN_CODE, _IN_DOCS = split_names("code comments strings"), split_names("documentation docs markdown")


class _Item(NamedTuple):
    construct: CatalogueEntry | None
    span: str
    is_module: bool = False


def read_banned_text(statement: Statement) -> Iterator[RuleDefinition]:
    for ban in statement.prohibitions:
        if not ban.verbs <= _WRITING or _is_description(statement, ban):
            continue
        items, tail = _parse_items(ban)
        rules = list(_ban_items(statement, ban, items, tail))
        if not rules and len(_TAIL.cut(ban.objects)[0]) < 40:  # As in "no debug output (`console.log`, `debugger`)".
            examples = [re.sub(r"^(?:e\.g\.|i\.e\.),? ", "", each) for each in ban.clause.asides]
            listed = next((each for each in examples if each.startswith("`")), "")
            items = [each for each in _parse_items(ban._replace(objects=listed))[0] if _is_unmistakable(each)]
            rules = list(_ban_items(statement, ban, items, _TAIL.cut(ban.objects)[1]))
        yield from merge_bans(rules)


def _ban_items(statement: Statement, ban: Prohibition, items: list[_Item], tail: str) -> Iterator[RuleDefinition]:
    for item in items:
        if item.construct:
            rule = _ban_construct(statement, ban, item.construct, tail)
        else:
            rule = _ban_named_code(statement, ban, item, tail)
        if rule:
            yield rule


def read_lint_rules(statement: Statement) -> Iterator[RuleDefinition]:
    """Read "`no-console`: error" as a ban on the construct behind the linter's rule."""
    match = _LINT_RULE.search(statement.passage.text)
    if match is None or re.search(
        r"(?i)\b(?:off|warn\w*|disabled?|in|except|allowed)\b", mask_spans(statement.passage.text)
    ):
        return
    scope = infer_scope(statement, statement.clauses[-1])
    for construct in load_constructs().entries.values():
        if scope and match[1] in construct.lint_rules.split():
            rule = construct.build_rule(
                scope._replace(suffixes=frozenset()), f"Never add {construct.name} to {{files}}"
            )
            if rule:
                yield rule


def _is_unmistakable(item: _Item) -> bool:
    return bool(item.construct) or "-disable " in item.span or item.span.startswith("@ts-")


def _parse_items(ban: Prohibition) -> tuple[list[_Item], str]:
    """Split "`a`, b or `c` in tests" into the things that are known, and the words that follow them."""
    # A construct's wording may look back at the verb, as in "hardcode colours".
    verb = "hardcode " if ban.verbs & {"hardcode", "commit"} else "import " if "import" in ban.verbs else ""
    text, position = verb + ban.objects, len(verb)
    candidates = load_constructs().list_candidates(frozenset(list_words(text)) | {"not"})
    masked = mask_spans(text)
    has_alternatives = ban.form != "no" or " or " in masked
    items = []
    while position < len(text):
        item, end = _match_item(text, position, candidates)
        separator = _SEPARATOR.match(masked, end)
        if item and (separator or end == len(text) or _TAIL.match(masked, end) or masked[end:].count(" ") < 3):
            items.append(item)
        else:
            stops = [each.regex.search(masked, position) for each in (_SEPARATOR, _TAIL)]
            end = min((each.start() for each in stops if each), default=len(text))
            separator = _SEPARATOR.match(masked, end)
        if not separator or _TAIL.match(masked, separator.end() - 1):
            return items, text[end:]
        if separator[0] == ", " and not has_alternatives and not text.startswith("`", separator.end()):
            break  # As in "no semicolons, single quotes".
        position = separator.end()
    return items, ""


def _match_item(text: str, position: int, candidates: list[CatalogueEntry]) -> tuple[_Item | None, int]:
    examples = _EXAMPLES.match(text, position)
    starts = [examples.end() if examples else position]
    while adjective := _ADJECTIVE.match(text, starts[-1]):
        starts.append(adjective.end())
    found = [
        (each, match) for start in reversed(starts) for each in candidates if (match := each.phrase.match(text, start))
    ]
    whole = [(each, match) for each, match in found if match[0].count("`") % 2 == 0]
    if whole:
        construct, match = max(whole, key=lambda pair: pair[1].end())
        span = _SPAN.match(text, match.start())
        return _Item(construct, match[0]), max(match.end(), span.end() if span and span["span"] else 0)
    span = _SPAN.match(text, starts[-1])
    if not span or (examples and re.search(r"['\"]|=>", span[0])):
        return None, position
    is_module = bool(
        re.search(r"import|from|package|library|module|crate", f"{text[position : span.start()]} {span['noun']}")
    )
    name = span["span"] or (
        span["bare"].lower().removesuffix(".js") if span["bare"].removesuffix(".js").istitle() else span["bare"]
    )
    return _Item(None, name, is_module), span.end()


def _resolve_scope(statement: Statement, ban: Prohibition, tail: str, purposes: frozenset[str]) -> FileScope | None:
    scope = infer_scope(statement, ban.clause, purposes)
    # In "use X in tests, never Y", the ban reaches no further than the advice.
    advice = (ban.lead if not ban.lead.lower().startswith("prefer") else "") or next(
        (each for each in ban.clause.earlier[-1:] if not ban.verbs and _ADVICE.match(each)), ""
    )
    limit = re.sub(r" from `[^`]+`| \([^()]*\)", "", advice)
    limit = _TAIL.cut(limit)[1] if ban.form != "no" or _ADVICE.match(advice) else ""
    scope = scope and apply_wording(scope, limit, purposes)
    return scope and apply_wording(scope, tail, purposes)


def _is_description(statement: Statement, ban: Prohibition) -> bool:
    """Tell "X, not Y" and "no Y" in an account of how things are from the same words in an order."""
    passage, clause = statement.passage, ban.clause
    if ban.form == "listed" or (ban.form == "never" and (ban.verbs or not (ban.lead or clause.earlier))):
        return False
    advice = [ban.lead, *clause.earlier[-1:], ban.remedy.strip(" ,")]
    if "import" in ban.verbs or any(_ADVICE.match(each) and not each.startswith("`") for each in advice):
        return False
    before = mask_spans(" ".join([ban.lead, *(each for each in clause.earlier if each != passage.label)]))
    has_subject = re.search(r"\b(?:is|are|has|have|was|returns|uses|runs|does|it|they)\b", before, re.IGNORECASE)
    is_opening = ban.form == "no" and not before.strip() and passage.kind != "heading"
    return bool(has_subject) or not (is_opening or RULES_TOPIC.search(statement.context))


def _ban_construct(
    statement: Statement, ban: Prohibition, construct: CatalogueEntry, tail: str
) -> RuleDefinition | None:
    words = frozenset(list_words(tail))
    if ban.verbs & {"modify", "mutate", "throw", "raise"}:
        return None
    is_conversation = _CONVERSATION.search(" ".join([tail, *statement.passage.context[:2]]))
    if construct.is_prose and is_conversation and words.isdisjoint(_IN_CODE | _IN_DOCS | {"anywhere", "files"}):
        return None
    if construct.name in ("comments", "docstrings") and (
        ban.form == "instead" or ban.lead or _has_restriction(statement, ban)
    ):
        return None
    scope = _resolve_scope(statement, ban, tail, split_names(construct.allowed))
    if not scope:
        return None
    if len(construct.patterns) == 1 and not scope.narrow(*construct.patterns) and not words:
        scope = scope._replace(suffixes=frozenset())  # The language of a distant heading.
    if construct.is_prose and not scope.suffixes:
        named = [suffixes for suffixes, places in ((MARKDOWN, _IN_DOCS), (SOURCE, _IN_CODE)) if words & places]
        scope = scope._replace(suffixes=frozenset[str]().union(*named))
    if construct.is_prose and words & (_IN_CODE | _IN_DOCS) == {"comments"}:
        construct = replace(construct, part="comments")
    return construct.build_rule(_exempt_replacement(scope, ban), f"Never add {construct.name} to {{files}}")


def _has_restriction(statement: Statement, ban: Prohibition) -> bool:
    """Tell whether nearby words let some comments through, as in "no comments; only explain why"."""
    nearby = " ".join([ban.remedy, *ban.clause.asides, *(each.text for each in statement.passage.following[:1])])
    return bool(re.search(r"(?i)\b(?:only|why|non-obvious|complex)\b", nearby))


def _ban_named_code(statement: Statement, ban: Prohibition, item: _Item, tail: str) -> RuleDefinition | None:
    if ban.verbs & {"hardcode", "define", "declare"} or ("create" in ban.verbs and "(" not in item.span):
        return None
    if not _is_about_code(statement, ban):
        return None
    is_module = item.is_module or "import" in ban.verbs or ban.lead.lower().startswith("import")
    code = build_code_pattern(item.span, ban.verbs, is_module)
    if not code or ("commit" in ban.verbs and code.part != "comments"):
        return None
    code = _spare_replacement(code, item.span, _list_replacements(statement, ban))
    if code and _DISTINCTIVE.search(item.span):
        tail = _PURPOSE.remove(tail)
    scope = code and _resolve_scope(statement, ban, tail, _NAMED_PURPOSES)
    if not code or not scope:
        return None
    if code.part != "comments" and not _TEST_API.search(f"{item.span} {ban.lead}"):
        scope = scope.without_tests()
    what = (
        "a class like " * bool(re.search(r"-\[|-X", item.span))
        + "an import of " * ("require|import" in code.pattern)
        + "a throw of " * ("|raise)" in code.pattern)
        + f"`{item.span}`"
    )
    reading = f"Never add {what} to {{files}}"
    return build_text_ban(_exempt_replacement(scope, ban), {code.suffixes: code.pattern}, code.part, reading)


def _is_about_code(statement: Statement, ban: Prohibition) -> bool:
    """Tell whether a span is forbidden as code in general, and not in a message or for one job."""
    context = statement.passage.context
    if any(_CONVERSATION.search(each) for each in context[:1]) or statement.passage.label.lower() in ("example", "bad"):
        return False
    if ban.form == "instead" or (ban.lead and not ban.verbs):
        if "import" in ban.verbs:
            return True
        lead = ban.lead or "".join(ban.clause.earlier[-1:]) or ban.remedy.strip(" ,")
        return (
            bool(_ADVICE.match(lead)) or (lead.startswith("`") and lead.endswith("`")) or lead.lower().startswith("no ")
        )
    topics = [each for each in ban.clause.earlier[:1] if not each.lower().startswith("no ")]
    return ban.form != "no" or all(RULES_TOPIC.search(each) or find_suffixes(each) for each in topics)


def _list_replacements(statement: Statement, ban: Prohibition) -> list[str]:
    advice = [ban.lead, ban.remedy, *ban.clause.earlier[-1:], *ban.clause.asides]
    advice += [each.body for each in statement.passage.paragraph if each is not statement.passage]
    stated = (each.strip(" ,") for each in advice)
    kept = (re.split(r"\b(?:instead of|not|never)\b", each)[0] for each in stated)
    spans = [
        span for each in kept if _ADVICE.match(each.strip(" ,")) or each == ban.lead for span in find_code_spans(each)
    ]
    return [each for each in spans if f"`{each}`" not in ban.objects]


def _spare_replacement(code: CodePattern, span: str, replacements: list[str]) -> CodePattern | None:
    """Make sure that a pattern does not match what the order asks for, as `now()` would match `now(UTC)`."""
    exact = code._replace(pattern=rf"\b{escape(span)}") if span.endswith("()") else None
    if "require|import" in code.pattern:  # A module's parts may be what is asked for.
        exact = code._replace(pattern=code.pattern.replace("/]", "]"))
    samples = [*replacements, *(f"import x from '{each}'" for each in replacements)]
    for each in (code, exact):
        if each and not any(map(compile_text_pattern(each.pattern).search, samples)):
            return each
    return None


def _exempt_replacement(scope: FileScope, ban: Prohibition) -> FileScope:
    """Leave out the module that is recommended instead, since it has to wrap the forbidden thing."""
    advice = f"{ban.lead} {ban.remedy}"
    files = [
        to_path_pattern(each)
        for each in find_paths(advice)
        if each.rpartition(".")[2] in SOURCE or each.endswith("/") or each.startswith("src/")
    ]
    if _WRAPPED.search(ban.objects):
        scope = scope._replace(exempt_paths=(*scope.exempt_paths, _WRAPPER_FILES))
    if re.search(r"(?i)logger", advice):
        files += ["logger.*", "Logger.*"]
    return scope._replace(exempt=tuple(dict.fromkeys((*scope.exempt, *(e for e in files if e not in scope.places)))))
