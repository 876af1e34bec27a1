"""Reads orders that forbid something in written code: "no `any`", "use `Path` instead of `os.path`"."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from heeded.rules.definitions import RuleDefinition, StepDefinition, TextPart
from heeded.rules.derivation.content.clauses import Phrase, Prohibition, Statement, list_words, mask_spans
from heeded.rules.derivation.content.constructs import CONSTRUCTS, EMOJI, FORMATTED, FRAMEWORK_FILES, Construct
from heeded.rules.derivation.content.named_code import CodePattern, build_code_pattern, escape
from heeded.rules.derivation.content.scopes import (
    MARKDOWN,
    SOURCE,
    FileScope,
    Suffixes,
    apply_wording,
    build_ban,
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
    r"|pattern|lint|typing|type safety|import|pitfall|gotcha|don't|do not|never|always|critical|important|checklist|preferences"
    r"|prettier|ruff|biome|coding|contributing"
)
_WRITING = split_names(
    "use call import add write introduce include leave access invoke throw raise hardcode define declare insert put "
    "commit create modify mutate"
)
_KEYWORDS = [(split_names(each.keywords), each) for each in CONSTRUCTS]
_ADJECTIVE = Phrase(
    r"(?:the|an?|any|new|raw|bare|direct|plain|generic|global|native|deprecated|legacy|built-in|standard|old|stdlib|use of"
    r"|(?:python|node|react|typescript|rust|go)(?:'s)?|from|imports? (?:from|of)|directly|html|calls? to|leftover|stray) "
)
_SPAN = Phrase(
    r"(?:`(?P<span>[^`]+)`|(?P<bare>(?-i:[A-Za-z]\w+(?:\.[a-z]\w+)+(?:\(\))?|\w+\(\)|@ts-[a-z-]+|use[A-Z]\w+"
    r"|lodash|moment|axios|jquery)))(?: (?P<noun>types?|keywords?|operators?|statements?|calls?|comments?|directives?|functions?"
    r"|methods?|macros?|hooks?|elements?|tags?|attributes?|decorators?|annotations?|class(?:es)?|syntax|object|api|casts?"
    r"|packages?|library|modules?|imports?|crate)\b)?"
)
_EXAMPLES = Phrase(r"(?:[\w-]+ ){1,3}(?:like|such as) (?=`)")
_SEPARATOR = Phrase(r",? (?:or|and|nor) |, | ?/ ?")
_TAIL = Phrase(
    r" (?:in|inside|within|for|on|when|from|outside|under|to|with|without|as|at|unless|except|that|which|if|where|across"
    r"|during|via|into|by|before|after|while|until)\b"
)
_ADVICE = Phrase(r"(?:(?:always|only|must|should|you|we|please) )*(?:use|import|call|throw|raise|write)\b|`[^`]+`$")
_TEST_API = Phrase(r"\b(?:vi|jest|cy|page|pytest|unittest|fixture|expect|describe|screen|sinon|t)\b|mock|test|waitfor|assert|fireevent")
_CONVERSATION = Phrase(r"\b(?:communicat\w+|responses?|replies|tone|conversation\w*|commits?|pull requests?|prs?|issues?|git|review\w*)\b")
_NAMED_PURPOSES = split_names(
    "logging output debugging suppress silence bypass hide errors warnings type lint manually inline decoration imports "
    "import from styling http requests calls"
)
_FOR_CODE = split_names("code comments documentation docs strings file files anywhere everywhere print logs log output markdown examples")


class _Item(NamedTuple):
    construct: Construct | None
    span: str
    is_module: bool = False


def read_banned_text(statement: Statement) -> Iterator[RuleDefinition]:
    for ban in statement.prohibitions:
        if not ban.verbs <= _WRITING:
            continue
        items, tail = _parse_items(ban)
        for item in items:
            if item.construct:
                rule = _ban_construct(statement, ban, item.construct, tail)
            else:
                rule = _ban_named_code(statement, ban, item, tail)
            if rule:
                yield rule


def build_text_steps(scope: FileScope, patterns: dict[Suffixes, str], part: TextPart) -> tuple[list[StepDefinition], str]:
    """Return a step for each language of a scope that has a pattern, and the files that they cover in words."""
    narrowed = [(own, pattern) for suffixes, pattern in patterns.items() if (own := scope.narrow(suffixes))]
    steps = [step for own, pattern in narrowed for step in own.build_steps(has=pattern, part=part)]
    return steps, scope._replace(suffixes=frozenset().union(*(own.suffixes for own, _ in narrowed))).describe()


def excuse_formatter(rule: RuleDefinition) -> RuleDefinition:
    reading = f"{rule.reading}, unless a formatter runs"
    return replace(rule, unless=["run @format", "run * --fix", "run * --write"], within="session", reading=reading)


def _parse_items(ban: Prohibition) -> tuple[list[_Item], str]:
    """Split "`a`, b or `c` in tests" into the things that are known, and the words that follow them."""
    # A construct's wording may look back at the verb, as in "hardcode colours".
    verb = "hardcode " if ban.verbs & {"hardcode", "commit"} else "import " if "import" in ban.verbs else ""
    text, position = verb + ban.objects, len(verb)
    words = {*list_words(text), "not"}
    candidates = [each for keywords, each in _KEYWORDS if not keywords.isdisjoint(words)]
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
        if not separator:
            return items, text[end:]
        if separator[0] == ", " and not has_alternatives and not text.startswith("`", separator.end()):
            break  # As in "no semicolons, single quotes".
        position = separator.end()
    return items, ""


def _match_item(text: str, position: int, candidates: list[Construct]) -> tuple[_Item | None, int]:
    examples = _EXAMPLES.match(text, position)
    starts = [examples.end() if examples else position]
    while adjective := _ADJECTIVE.match(text, starts[-1]):
        starts.append(adjective.end())
    for start in reversed(starts):
        for construct in candidates:
            match = construct.wording.match(text, start)
            if match and match[0].count("`") % 2 == 0:
                span = _SPAN.match(text, start)
                return _Item(construct, match[0]), max(match.end(), span.end() if span and span["span"] else 0)
    span = _SPAN.match(text, starts[-1])
    if not span or (examples and re.search(r"['\"]|=>", span[0])):
        return None, position
    is_module = bool(re.search(r"import|from|package|library|module|crate", f"{text[position : span.start()]} {span['noun']}"))
    return _Item(None, span["span"] or span["bare"], is_module), span.end()


def _resolve_scope(statement: Statement, ban: Prohibition, tail: str, purposes: frozenset[str]) -> FileScope | None:
    scope = infer_scope(statement, ban.clause, purposes)
    # In "use X in tests, never Y", the ban reaches no further than the advice.
    advice = ban.lead or next((each for each in ban.clause.earlier[-1:] if not ban.verbs and _ADVICE.match(each)), "")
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
    if any(_ADVICE.match(each) and not each.startswith("`") for each in advice):
        return False
    before = mask_spans(" ".join([ban.lead, *(each for each in clause.earlier if each != passage.label)]))
    has_subject = re.search(r"\b(?:is|are|has|have|was|returns|uses|runs|does|it|they|prefer)\b", before, re.IGNORECASE)
    is_opening = ban.form == "no" and not before.strip() and passage.kind != "heading"
    return bool(has_subject) or not (is_opening or RULES_TOPIC.search(statement.context))


def _ban_construct(statement: Statement, ban: Prohibition, construct: Construct, tail: str) -> RuleDefinition | None:
    if _is_description(statement, ban) or ban.verbs & {"modify", "mutate", "throw", "raise"}:
        return None
    words = frozenset(list_words(tail))
    is_about_text = construct.part != "code" and construct.name in ("emoji", "em dashes", "comments")
    is_conversation = _CONVERSATION.search(" ".join([tail, *statement.passage.context[:2]]))
    if is_about_text and is_conversation and words.isdisjoint(_FOR_CODE):
        return None
    if construct.name == "comments" and (ban.form == "instead" or ban.lead or _has_restriction(statement, ban)):
        return None
    scope = _resolve_scope(statement, ban, tail, split_names(construct.purposes))
    if not scope:
        return None
    if len(construct.patterns) == 1 and not scope.narrow(*construct.patterns) and not words:
        scope = scope._replace(suffixes=frozenset())  # The language of a distant heading.
    part = construct.part
    if is_about_text and not words.isdisjoint(_FOR_CODE - {"anywhere", "everywhere", "file", "files"}):
        in_docs, in_code = words & {"documentation", "docs", "markdown"}, words & _FOR_CODE - {"documentation", "docs", "markdown"}
        scope = scope._replace(suffixes=scope.suffixes or (MARKDOWN if in_docs else frozenset()) | (SOURCE if in_code else frozenset()))
        part = "comments" if in_code == {"comments"} and not in_docs else part
    patterns = construct.patterns
    if construct.name == "emoji" and words & {"print", "log", "logs", "output"} and words.isdisjoint(("code", "comments")):
        patterns = {SOURCE: rf"(?i)\b(?:print\w*!?|console\.\w+|log\w*\.\w+)\(.*(?:{EMOJI})"}
    if construct.name == "default exports":
        scope = scope._replace(exempt_paths=(*scope.exempt_paths, FRAMEWORK_FILES))
    if construct.reach != "everywhere":
        scope = scope.in_production() if construct.reach == "production" else scope.without_tests()
    steps, files = build_text_steps(_exempt_replacement(scope, ban), patterns, part)
    if not steps:
        return None
    rule = build_ban(f"no {construct.name}", f"Never add {construct.name} to {files}", steps)
    return excuse_formatter(rule) if construct.name in FORMATTED else rule


def _has_restriction(statement: Statement, ban: Prohibition) -> bool:
    """Tell whether nearby words let some comments through, as in "no comments; only explain why"."""
    nearby = " ".join([ban.remedy, *ban.clause.asides, *(each.text for each in statement.passage.following[:1])])
    return bool(re.search(r"(?i)\b(?:only|why|non-obvious|complex)\b", nearby))


def _ban_named_code(statement: Statement, ban: Prohibition, item: _Item, tail: str) -> RuleDefinition | None:
    if _is_description(statement, ban) or ban.verbs & {"create", "hardcode", "define", "declare"}:
        return None
    if not _is_about_code(statement, ban):
        return None
    is_module = item.is_module or "import" in ban.verbs or ban.lead.lower().startswith("import")
    code = build_code_pattern(item.span, ban.verbs, is_module)
    if not code or ("commit" in ban.verbs and code.part != "comments"):
        return None
    code = _spare_replacement(code, item.span, _list_replacements(statement, ban))
    scope = code and _resolve_scope(statement, ban, tail, _NAMED_PURPOSES)
    if not code or not scope:
        return None
    if code.part != "comments" and not _TEST_API.search(f"{item.span} {ban.lead}"):
        scope = scope.without_tests()
    steps, files = build_text_steps(_exempt_replacement(scope, ban), {code.suffixes: code.pattern}, code.part)
    what = "an import of " * ("require|import" in code.pattern) + "a throw of " * ("|raise)" in code.pattern) + f"`{item.span}`"
    return build_ban(f"no {item.span}", f"Never add {what} to {files}", steps) if steps else None


def _is_about_code(statement: Statement, ban: Prohibition) -> bool:
    """Tell whether a span is forbidden as code in general, and not in a message or for one job."""
    context = statement.passage.context
    if any(_CONVERSATION.search(each) for each in context[:1]) or statement.passage.label.lower() in ("example", "bad"):
        return False
    if ban.form == "instead" or (ban.lead and not ban.verbs):
        lead = ban.lead or "".join(ban.clause.earlier[-1:]) or ban.remedy.strip(" ,")
        return bool(_ADVICE.match(lead)) or (lead.startswith("`") and lead.endswith("`")) or lead.lower().startswith("no ")
    topics = [each for each in ban.clause.earlier[:1] if not each.lower().startswith("no ")]
    return ban.form != "no" or all(RULES_TOPIC.search(each) or find_suffixes(each) for each in topics)


def _list_replacements(statement: Statement, ban: Prohibition) -> list[str]:
    advice = [ban.lead, ban.remedy, *ban.clause.earlier[-1:], *ban.clause.asides]
    advice += [each.body for each in statement.passage.paragraph if each is not statement.passage]
    stated = (each.strip(" ,") for each in advice)
    kept = (re.split(r"\b(?:instead of|not|never)\b", each)[0] for each in stated)
    return [span for each in kept if _ADVICE.match(each.strip(" ,")) or each == ban.lead for span in find_code_spans(each)]


def _spare_replacement(code: CodePattern, span: str, replacements: list[str]) -> CodePattern | None:
    """Make sure that a pattern does not match what the order asks for, as `now()` would match `now(UTC)`."""
    exact = code._replace(pattern=rf"\b{escape(span)}") if span.endswith("()") else None
    samples = [*replacements, *(f"import x from '{each}'" for each in replacements)]
    for each in (code, exact):
        if each and not any(map(compile_text_pattern(each.pattern).search, samples)):
            return each
    return None


def _exempt_replacement(scope: FileScope, ban: Prohibition) -> FileScope:
    """Leave out the module that is recommended instead, since it has to wrap the forbidden thing."""
    advice = f"{ban.lead} {ban.remedy}"
    files = [to_path_pattern(each) for each in find_paths(advice) if "/" in each and not each.endswith(".md")]
    if re.search(r"(?i)logger", advice):
        files += ["logger.*", "Logger.*"]
    return scope._replace(exempt=tuple(dict.fromkeys((*scope.exempt, *(e for e in files if e not in scope.places)))))
