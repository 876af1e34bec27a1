"""Reads orders that forbid something in written code: "no `any`", "use `Path` instead of `os.path`"."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.banned_items import RESTRICTIVE, TAIL, BannedItem, list_examples, list_items
from heeded.rules.derivation.content.catalogue import CatalogueEntry, build_text_ban, load_constructs, merge_bans
from heeded.rules.derivation.content.clauses import Phrase, Prohibition, Statement, list_words, mask_spans
from heeded.rules.derivation.content.named_code import (
    LIBRARIES,
    CodePattern,
    build_code_pattern,
    build_library_pattern,
    escape,
    find_imported_folder,
)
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
    r"|prettier|ruff|biome|coding|contributing|writing code|comments|mandate|invariant|polic|boundar"
)
_WRITING = split_names(
    "use call import add write introduce include leave access invoke throw raise hardcode define declare insert put "
    "commit create modify mutate read"
)
_LINT_RULE = Phrase(r"`(?:[@\w-]+[/:]+)?([\w-]+)`(?::| is| =| [—-])(?: an)? `?(?:error|enforced)\b")
_ADVICE = Phrase(
    r"(?:(?:always|only|must|should|you|we|please|instead) )*(?:(?:uses?|import|call|throw|raise|write|prefer"
    r"|go through)\b"
    r"|[a-z]+ (?:[\w-]+ ){0,4}(?:using|via|through|with|from) (?:the )?`)|`[^`]+`$"
)
_SUBJECT = Phrase(
    r"(?P<subject>[^,]{2,60}?) (?:(?:always|only|must|should|all) )*(?:uses?|go(?:es)? through|imports?|(?<=must )\w+) "
)
_ACTIVITY = Phrase(
    r"(?:all )?(?:\S+ )?(?:[a-z]+ing|i/o|access|validation|requests|calls|imports|dates|icons|forms)$|all \w+$"
)
"""A subject that is a kind of work, and no part of the project."""
_JOB = Phrase(r"(?:for|to) (?:(?! (?:in|that|which|where|with|on) )[^`])+$")
_ONLY_PURPOSE = Phrase(r"\b(?:just|only|merely|solely|purely) to\b")
_CONTRAST = Phrase(r"(?<=`) (?:over|instead of) (?=`)")
_STATES = Phrase(
    r"\b(?:is|are|has|have|was|returns|runs|does|it|they|takes|gives|means|lives?)\b|^\W*\w+ (?!uses)[a-z]+es `"
)
_MANY_USES = Phrase(
    r"^`?(?:new )?(?:time\.|Date\b|datetime(?!\.utc)|Math\.|random|use(?:State|Effect|Memo|Callback|Ref|Context)\b"
    r"|JSON\.|json"
    r"|setTimeout|os\.|fs\b|subprocess|\.?(?:map|filter|get|find|push|clone|to_string|toString)\b|<(?:div|span|p|a)>"
    r"|localStorage|String\b|re`?$|for`?$|while|null|async|switch|unknown|window|document)"
)
"""Things with so many uses that "not for this" leaves the others open."""
_WRAPPED = Phrase(r"\b(?:fetch|axios|env|environ|getenv|localStorage)\b")
_WRAPPER_FILES = r"(?i)(?:env|config|settings|client|http|fetch|storage)\w*(?:\.\w+|/\w+\.\w+)$|(?:^|/)api\.\w+$"
_SETTINGS_FILES = r"(?i)config|const|settings|defaults|env|theme|tokens|paths"
_OWN_NAME = re.compile(r"(?:<|[@~#]\w*/(?:[\w-]+/)*)?([A-Za-z][A-Za-z_-]{2,})(?: ?/?>|\(.*)?")
_FROM_LIBRARY = Phrase(r" from (?:`[^`]+`|(?-i:[A-Z]\w+))(?! code)")
_PURPOSE = Phrase(
    r" (?:for|to|with|as)\b(?! (?:tests?|new|production|`)) ?"
    r"(?:(?! (?:in|inside|within|under|when|if|that|which|where|unless|except|outside) ).)*"
)
_ORIGIN = Phrase(r" (?:from|in|of|at) (?:the )?`[^`]+`(?: (?:module|package|crate))?| \([^()]*\)")
_TEST_API = Phrase(
    r"\b(?:vi|jest|cy|page|pytest|unittest|fixture|expect|describe|screen|sinon|t)\b|mock|test|waitfor|assert"
    r"|fireevent|sys\.path"
)
_CONVERSATION = Phrase(
    r"\b(?:communicat\w+|responses?|replies|tone|conversation\w*|commits?|pull requests?|prs?|issues?|git|review\w*)\b"
)
_NAMED_PURPOSES = split_names(
    "logging output debugging suppress silence bypass hide errors warnings type lint manually inline decoration "
    "imports "
    "import from styling http requests calls html element elements markup api fetching network access"
)
_IN_CODE, _IN_DOCS = split_names("code comments strings"), split_names("documentation docs markdown")


def read_banned_text(statement: Statement) -> Iterator[RuleDefinition]:
    for ban in statement.prohibitions:
        if not ban.verbs <= _WRITING or _is_partial(ban):
            continue
        items, tail = list_items(ban)
        is_description = _is_description(statement, ban)
        if is_description:  # To say that there is "no `as any`" is to ask for none.
            is_listed = ban.form == "no" and not ban.lead and RULES_TOPIC.search(statement.context)
            items = [each for each in items if is_listed and "`" in each.span and each.construct]
        rules = list(_ban_items(statement, ban, items, tail))
        if not rules and not is_description:
            rules = list(_ban_items(statement, ban, list_examples(ban), TAIL.cut(ban.objects)[1]))
        yield from merge_bans(rules)


def _is_partial(ban: Prohibition) -> bool:
    """Tell whether a ban spares something unnamed, or runs on into the next of several pairs of right and wrong."""
    is_rest = ban.form == "no" and ban.objects.lower().startswith("other ")
    return is_rest or ("`, `" in ban.objects and len(_CONTRAST.split(ban.clause.text)) > 2)


def _ban_items(statement: Statement, ban: Prohibition, items: list[BannedItem], tail: str) -> Iterator[RuleDefinition]:
    for item in items:
        if item.construct and _FROM_LIBRARY.match(tail):  # Another thing of the same name.
            rule = _ban_named_code(statement, ban, BannedItem(None, f"{item.span.strip('`()')}()"), tail)
        elif item.construct:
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


def _find_advice(ban: Prohibition) -> str:
    """Return the words that say what to write instead, if the ban hangs on them."""
    earlier = (each for each in ban.clause.earlier[-1:] if _ADVICE.match(each) or _SUBJECT.match(each))
    return ban.lead or ("" if ban.verbs else next(earlier, ""))


def _resolve_scope(
    statement: Statement, ban: Prohibition, tail: str, purposes: frozenset[str], has_one_use: bool
) -> FileScope | None:
    """Work out where a ban holds. In "use X in tests, never Y", it reaches no further than the advice."""
    clause, advice = ban.clause, _find_advice(ban)
    scope = infer_scope(statement, clause, purposes)
    # A job named beside the right way to do it is the only job of a thing that has one use.
    has_one_use = has_one_use and not RESTRICTIVE.search(mask_spans(f"{clause.condition} {advice} {tail}"))
    if not scope and has_one_use and advice and _JOB.match(clause.condition):
        scope = infer_scope(statement, clause._replace(condition=""), purposes)
    is_own_order = ban.form != "instead" and advice.lower().startswith("prefer")
    subject = None if _ADVICE.match(advice) else _SUBJECT.match(advice)
    limit = ""
    if not is_own_order and (ban.form != "no" or _ADVICE.match(advice)):
        limit = TAIL.cut(_ORIGIN.regex.sub(_keep_place, advice[subject.end() - 1 if subject else 0 :]))[1]
        limit = re.sub(r"^ (?:via|with|from) (?:the )?`[^`]+`", "", limit)
    topic = subject["subject"] if subject else ""
    if has_one_use and _ACTIVITY.match(topic) and not apply_wording(FileScope(), topic):
        topic = ""
    for text, is_advice in ((topic, False), (limit, True), (tail, ban.form == "instead")):
        narrowed = scope and apply_wording(scope, text, purposes)
        if scope and not narrowed and is_advice and has_one_use:
            narrowed = apply_wording(scope, _PURPOSE.remove(text), purposes)
        scope = narrowed
    return scope


def _keep_place(origin: re.Match[str]) -> str:
    """Tell "in `src/api/`", where an order holds, from "in `src/log.ts`", where the right thing is."""
    return origin[0] if re.match(r" in .*(?:/|\*[\w.]*|`\w+|\(\))`", origin[0]) else ""


def _is_description(statement: Statement, ban: Prohibition) -> bool:
    """Tell "X, not Y" and "no Y" in an account of how things are from the same words in an order."""
    passage, clause = statement.passage, ban.clause
    if ban.form == "listed" or (ban.form == "never" and (ban.verbs or not (ban.lead or clause.earlier))):
        return False
    advice = [ban.lead, *clause.earlier[-1:], ban.remedy.strip(" ,")]
    if "import" in ban.verbs or any(_ADVICE.match(each) and not each.startswith("`") for each in advice):
        return False
    before = mask_spans(" ".join([ban.lead, *(each for each in clause.earlier if each != passage.label)]))
    if ban.form == "no" and not clause.source and "".join(clause.earlier[-1:]).count(" ") > 4:
        return True  # A remark in parentheses on what happens.
    is_opening = ban.form == "no" and not before.strip() and passage.kind != "heading"
    is_order = (
        is_opening or ban.form == "never" or _SUBJECT.match(_find_advice(ban)) or RULES_TOPIC.search(statement.context)
    )
    return bool(_STATES.search(before)) or not is_order


def _ban_construct(
    statement: Statement, ban: Prohibition, construct: CatalogueEntry, tail: str
) -> RuleDefinition | None:
    words = frozenset(list_words(tail))
    if ban.verbs & {"modify", "mutate", "throw", "raise", "read"} or (
        construct.name in ("`let`", "`else`") and ban.form == "instead"
    ):
        return None
    is_conversation = _CONVERSATION.search(" ".join([tail, *statement.passage.context[:2]]))
    if construct.is_prose and is_conversation and words.isdisjoint(_IN_CODE | _IN_DOCS | {"anywhere", "files"}):
        return None
    if construct.name in ("comments", "docstrings") and (
        ban.form == "instead" or ban.lead or _has_restriction(statement, ban)
    ):
        return None
    has_one_use = bool(re.search(r"`[^`]*\w`|`\w", construct.name))  # An operator has many.
    scope = _resolve_scope(statement, ban, tail, split_names(construct.allowed), has_one_use)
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


def _ban_named_code(statement: Statement, ban: Prohibition, item: BannedItem, tail: str) -> RuleDefinition | None:
    if ban.verbs & {"define", "declare"} or (ban.verbs & {"create", "read"} and not _is_call(ban, item)):
        return None
    if not _is_about_code(statement, ban, item):
        return None
    advice = _find_advice(ban).lower()
    verbs = ban.verbs - {"create", "read"} or frozenset(re.findall(r"^(?:always )?(import|throw|raise)\b", advice))
    if re.fullmatch(r"(?:[A-Z]\w*)?(?:Error|Exception)", item.span) and verbs <= {"use"}:
        verbs = frozenset({"throw"})
    if item.kind == "name":
        code: CodePattern | None = build_library_pattern(item.span)
    else:
        code = build_code_pattern(item.span, verbs, item.kind)
    if not code or ("commit" in verbs and code.part != "comments" and "(" not in item.span):
        return None
    if (
        item.is_example
        and re.fullmatch(r"\w+(?:[/-]\w+)+|[A-Z]\w+", item.span)
        and item.span not in LIBRARIES
        and code.part != "comments"
    ):
        return None  # It may be a lint rule's name, or a name that only shows a kind.
    if code.is_import and not (verbs or advice or item.kind or item.span in LIBRARIES or "/" in item.span):
        return None
    if code.part != "comments" and _ONLY_PURPOSE.search(tail):
        return None
    if advice.startswith("uses ") and not code.is_import:
        return None  # It describes one part.
    has_one_use = not _MANY_USES.search(item.span)
    origin = None if code.is_import else _FROM_LIBRARY.match(tail)
    what = f"`{item.span}`"
    if origin and not origin[0].endswith(("/`", "*`")):
        tail, what = tail[origin.end() :], what + origin[0]
        code = _require_origin(code, item.span, origin[0], ban)
    elif code.is_import and (member := re.match(r"(?i)(?:always )?import `(\w+)` from", _find_advice(ban))):
        what = f"`{member[1]}` from {what}"
        code = _require_origin(code, member[1], f" from {item.span}", ban)
    code = _spare_replacement(code, item.span, _list_replacements(statement, ban))
    if not code:
        return None
    if code.is_import and has_one_use and not apply_wording(FileScope(), tail):
        tail = _PURPOSE.remove(tail) if tail.startswith(" for ") and tail in ban.clause.text else tail
    scope = _resolve_scope(statement, ban, tail, _NAMED_PURPOSES, has_one_use)
    if not scope or (item.kind == "layer" and not (scope.places or scope.area or scope.exempt_paths)):
        return None
    if code.is_import and (folder := find_imported_folder(item.span)):
        scope = scope._replace(exempt_paths=(*scope.exempt_paths, f"(?:^|/){folder}/"))
    if code.part != "comments" and not _TEST_API.search(f"{item.span} {ban.lead}"):
        scope = scope.without_tests()
    if "hardcode" in verbs:
        scope = scope._replace(exempt_paths=(*scope.exempt_paths, _SETTINGS_FILES))
    what = (
        "a class like " * bool(re.search(r"-\[|-X", item.span))
        + "an import of " * code.is_import
        + "a throw of " * ("|raise)" in code.pattern)
        + what
    )
    # Under "CSS" or "Shell", the span is code in that language.
    is_foreign = code.suffixes == SOURCE and not code.is_import and scope.suffixes.isdisjoint(SOURCE | MARKDOWN)
    suffixes = scope.suffixes if is_foreign and scope.suffixes else code.suffixes
    reading = f"Never add {what} to {{files}}"
    return build_text_ban(_exempt_replacement(scope, ban), {suffixes: code.pattern}, code.part, reading)


def _is_call(ban: Prohibition, item: BannedItem) -> bool:
    """Tell code that creates or reads something from a file or a thing that is created or read."""
    return "(" in item.span or "instance" in item.kind or ("read" in ban.verbs and bool(_WRAPPED.search(item.span)))


def _require_origin(code: CodePattern, span: str, origin: str, ban: Prohibition) -> CodePattern:
    """In "`Link` from `a`, not `Link` from `b`", only the import tells the two apart."""
    name, module = span.removesuffix("()"), origin.removeprefix(" from ").strip("`")
    if not name.isidentifier() or (span.endswith("()") and f"`{name}" not in f"{ban.lead} {ban.remedy}"):
        return code
    source = f"(?i:{escape(module)})"
    pattern = rf"\bimport [^;'\"]*\b{name}\b[^;'\"]*['\"]{source}['\"]|^\s*from {source} import .*\b{name}\b"
    return CodePattern(pattern, "uncommented")


def _is_about_code(statement: Statement, ban: Prohibition, item: BannedItem) -> bool:
    """Tell whether a span is forbidden as code in general, and not in a message or for one job."""
    context = statement.passage.context
    if any(_CONVERSATION.search(each) for each in context[:1]) or statement.passage.label.lower() in ("example", "bad"):
        return False
    if re.match(r"(?i)for (?:example|instance)|e\.g", ban.clause.condition or "".join(ban.clause.earlier[-1:])):
        return False
    has_one_use = not _MANY_USES.search(item.span)
    if ban.form == "instead" or (ban.lead and not ban.verbs):
        lead = ban.lead or "".join(ban.clause.earlier[-1:]) or ban.remedy.strip(" ,")
        is_advice = _ADVICE.match(lead) or _SUBJECT.match(lead) or (has_one_use and lead.startswith("`"))
        is_advice = is_advice or (item.span in LIBRARIES and lead.count(" ") < 3)
        return "import" in ban.verbs or bool(is_advice) or lead.lower().startswith("no ")
    topics = [each for each in ban.clause.earlier[:1] if not each.lower().startswith("no ")]
    is_general = all(RULES_TOPIC.search(each) or find_suffixes(each) or _ADVICE.match(each) for each in topics)
    return ban.form != "no" or is_general or (has_one_use and bool(RULES_TOPIC.search(statement.context)))


def _list_replacements(statement: Statement, ban: Prohibition) -> list[str]:
    advice = [ban.lead, ban.remedy, *ban.clause.earlier[-1:], *ban.clause.asides]
    advice += [each.body for each in statement.passage.paragraph if each is not statement.passage]
    stated = (each.strip(" ,") for each in advice)
    kept = (re.split(r"\b(?:instead of|rather than|over|not|never)\b", each)[0] for each in stated)
    spans = [
        span for each in kept if _ADVICE.match(each.strip(" ,")) or each == ban.lead for span in find_code_spans(each)
    ]
    return [each for each in spans if f"`{each}`" not in ban.objects and f"`{each.lstrip('.')}`" not in ban.objects]


def _spare_replacement(code: CodePattern, span: str, replacements: list[str]) -> CodePattern | None:
    """Make sure that a pattern does not match what the order asks for, as `now()` would match `now(UTC)`."""
    exact = code._replace(pattern=rf"\b{escape(span)}") if span.endswith("()") else None
    if code.is_import:  # A module's parts may be what is asked for.
        exact = code._replace(pattern=code.pattern.replace("/]", "]"))
    samples = [*replacements, *(f"import x from '{each}'" for each in replacements)]
    for each in (code, exact):
        if each and not any(map(compile_text_pattern(each.pattern).search, samples)):
            return each
    return None


def _exempt_replacement(scope: FileScope, ban: Prohibition) -> FileScope:
    if _WRAPPED.search(ban.objects):
        scope = scope._replace(exempt_paths=(*scope.exempt_paths, _WRAPPER_FILES))
    return exempt_wrappers(scope, f"{ban.lead} {ban.remedy}")


def exempt_wrappers(scope: FileScope, advice: str) -> FileScope:
    """Leave out the module that is recommended instead, since it has to wrap the forbidden thing."""
    files = [
        to_path_pattern(each)
        for each in find_paths(advice)
        if each.rpartition(".")[2] in SOURCE or each.endswith("/") or each.startswith("src/")
    ]
    if re.search(r"(?i)logger", advice):
        files += ["logger.*", "Logger.*"]
    # The file that defines the right thing is likely to be named after it.
    names = {match[1] for each in find_code_spans(advice) if (match := _OWN_NAME.fullmatch(each))}
    own = sorted("[_-]?".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", each)) for each in names)
    if own:
        scope = scope._replace(exempt_paths=(*scope.exempt_paths, rf"(?i)(?:^|/)(?:{'|'.join(own)})(?:/index)?\.\w+$"))
    return scope._replace(exempt=tuple(dict.fromkeys((*scope.exempt, *(e for e in files if e not in scope.places)))))
