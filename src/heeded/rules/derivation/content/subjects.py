"""Reads orders about how a commit subject or a pull request title starts: a format, a type, a scope."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition
from heeded.rules.derivation.content.catalogue import EMOJI
from heeded.rules.derivation.content.clauses import Phrase, Statement, find_quoted, list_words
from heeded.rules.derivation.content.messages import (
    COMMITS,
    PULL_REQUESTS,
    Target,
    build_message_rule,
    find_targets,
    is_about_messages,
)
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.points import Point, list_points
from heeded.rules.derivation.passages import Passage
from heeded.util.text import split_names

TYPES = split_names("feat fix docs chore refactor test perf ci build style revert")
OPEN_LIST = Phrase(
    r"\b(?:e\.g|such as|for example|examples?|like|etc|common|typical|usual|others?|including)\b|…|, \.\.\."
)

_WORDS = split_names(
    "conventional conventionalcommits semantic angular feat scope scopes gitmoji emoji ticket jira colon"
)
AUTOMATIC = r"^(?:Merge|Revert|Reland|fixup!|squash!|amend!|Initial commit|Release |v?\d+\.\d+)"
"""Subjects that git or a release tool writes."""
CONVENTIONAL = Phrase(
    r"\b(?:conventional|semantic|angular)(?:[- ]style)?[- ](?:commits?|(?:pr )?titles?|format|style|prefix|messages?)"
    r"|conventionalcommits|config-conventional|\bangular convention|^conventional$|\bcommits? "
    r"(?:are|must be) conventional"
)
_DESCRIBES_OTHERS = Phrase(
    r"\b(?:generated|based on|parses?|derived|changelogs?|release-please|skills?|used in|sha|commit id|guard|warns"
    r"|generates"
    r"|creates|detects|analy[sz]es|supports?|only commits with|recogni[sz]e[sd]|triggers?|example of|automatically)\b"
    r"|^`[^` ]+`(?: \(\w+\))?(?: [—-]|:) .*commit"
)
_PRESCRIBES = Phrase(
    r"\b(?:must|always|requires?|required|uses?|using|needs?|should|mandatory|follow\w*|format\w*|enforc\w+|adhere"
    r"|conform|write|stick|style|convention|reject\w+)\b"
)
_GIT_TOPIC = Phrase(r"commit|git|convention|rule|pull request|\bprs?\b|style|guideline|contribut|workflow|standard")
_NAMES_FORMAT = Phrase(
    r"\b(?:format\w*|pattern|forms?|style|conventions?|prefix\w*|start\w*|begin\w*|template|structure\w*|consists?"
    r"|shape"
    r"|follow\w*|like)\b|\b(?:messages?|titles?|subjects?|commits)(?: as| are|:|$)"
)
_OTHER_PART = Phrase(r"\b(?:branch|bod(?:y|ies)|trailer|footer|tag|file|comment|changelog|changeset)")
_TYPED = r"\A(?:\S{1,12} )?[a-z]+(?:\([^()]+\))?!?: \S"
ANY_TYPE = "|".join(sorted(TYPES))
_OPENINGS = (
    (
        Phrase(
            rf"(?:\W{{1,3}} )?(?:[<\[{{]?(?:type|label|kind|prefix|{ANY_TYPE})[>\]}}]?"
            rf"|[({{]?[a-z]+(?:[|,][a-z]+)+[)}}]?)"
            r"(?:\[?\([^()]*\)\]?|\[[^\]]+\])?(?:!|\[!\])?:(?: |$)"
        ),
        _TYPED,
    ),
    (
        Phrase(r"[\[<]?(?-i:[A-Z]{2,}-)(?:\d+|X+|N+|#+|ID|<[\w -]+>)|[<\[{](?:ticket|jira)[\w -]*[>\]}]"),
        r"\A\[?[A-Z][A-Z\d]+-\d+",
    ),
    (Phrase(r"\[[^\]]{1,30}\]:?(?: \S|\[|$)"), r"\A\[[^\]]+\]"),
    (Phrase(r"<(?:git|e)moji> |:[a-z_]+: |[☀-➿\U0001f300-\U0001faff]️? "), rf"\A(?::\w+:|{EMOJI})"),
    (Phrase(r"[<{]?[\w/.,-]{2,30}[>}]?(?:\([^()]+\))? ?: \S"), r"\A[^:]{1,60}: \S"),
)
"""A template or an example for the subject, and how a subject that follows it starts."""
_ANY_AREA = Phrase(r"[<{]|area|component|package|pkg|module|scope|subsystem|crate|path|dir|topic|category")
_COMMAND = re.compile(r"""(?:git commit .*?-\w*m|gh pr create .*?(?:--title|-t)) ["']([^"'$]+)""")
_LITERAL_START = Phrase(r"\b(?:prefix\w*|start|begin)\b[^`\"]{0,40}\bwith [`\"]([^`\"<{]{2,20})[`\"]$")
_STARTS_WITH = r"\b(?:start|begin|prefix|prepend)\w*\b.{0,30}\bwith (?:an? |the |its )?(?:\w+ )?"
_NAMED_OPENINGS = (
    (Phrase(rf"\bgitmoji|{_STARTS_WITH}emoji"), "an emoji", _OPENINGS[3][1]),
    (Phrase(rf"{_STARTS_WITH}(?:ticket|jira)"), "a ticket", r"\A\W?(?:[A-Za-z][A-Za-z\d]+-\d|#?\d)"),
    (Phrase(rf"{_STARTS_WITH}.{{0,30}}\bcolon\b"), "a name and a colon", _OPENINGS[4][1]),
)
_SCOPE_REQUIRED = Phrase(
    r"(?:mandatory|required) scopes?|scopes?`? (?:is |are )?(?:always )?(?:required|mandatory|not optional)"
    r"|(?:must|always) (?:include|have|use|add|specify|provide) (?:an? |the )?(?:\w+ )?scope|with (?:a )?scopes?\b"
    r"|\bwhere (?:the )?`?<?scope>?`? \w"
)
_SCOPE_OPTIONAL = Phrase(r"(?<!not )optional|`(?:feat|fix|docs|chore|test|refactor): ?\w|omit")
_LISTS = Phrase(r"\b(?:(?P<scopes>scopes)|types?|prefix(?:es)?|labels)\b")
_CLOSES_LIST = Phrase(r"\b(?:allowed|valid|only|one of|must|permitted|accepted|available|supported)\b")
_NAMES_TOOL_FILE = re.compile(r"`[\w./-]+[-./][\w./-]+`.{0,16}")
_NO_SUBJECT = Phrase(r"[\w-]+-by:|https?:|breaking|(?:notes?|refs?|closes|fixes|examples?|format):")
_AGENT_MARK = re.compile(r"\[?(?:AI|WIP|[Bb]ot|[Aa]gent|[Cc]laude|[Cc]odex)\W+")
_TYPE_TEMPLATE = Phrase(r"\W?(?:type|label|kind)\b|\W?\w+[|,]\w+[|,]")


def read_subjects(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    has_forms = "`" in passage.text or '"' in passage.text or passage.blocks or passage.children
    points = list_message_points(statement) if has_forms or not _WORDS.isdisjoint(statement.words) else []
    if points and not any(" one of " in each.text for each in passage.lead_ins[-1:]):
        yield from _require_format(statement, points)


def list_message_points(statement: Statement) -> list[Point]:
    points = list_points(statement) if is_about_messages(statement) else []
    return [each for each in points if not _is_about_something_else(each)]


def _is_about_something_else(point: Point) -> bool:
    """Tell whether a clause hangs on an account of a tool, or on a long one of anything but commits."""
    opening = "".join(point.clause.earlier[:1])
    is_deep = len(opening) > 70 and not (COMMITS.search(opening) or PULL_REQUESTS.search(opening))
    lead = re.split(r"(?i)conventional| so | because ", ": ".join([*point.clause.earlier, point.text]))[0]
    return is_deep or bool(_DESCRIBES_OTHERS.search(lead)) or bool(_NAMES_TOOL_FILE.fullmatch(opening))


def _require_start(reading: str, targets: list[Target], pattern: str) -> RuleDefinition:
    return build_message_rule(reading, targets, lacks=f"{pattern}|{AUTOMATIC}", is_subject=True)


def _find_opening(form: str) -> str:
    if _NO_SUBJECT.match(form):
        return ""
    return next((pattern for template, pattern in _OPENINGS if template.match(form)), "")


def _list_forms(passage: Passage, points: list[Point]) -> list[str]:
    """List the templates and examples in a passage, or else in the block or the list below it."""
    asked = [each for each in points if not each.is_banned(len(each.text) - 1) and each.is_firm(0)]
    forms = [form for each in points for form in each.list_quoted()]
    forms = [each for each in forms if _COMMAND.match(each) or not re.match(r"(?:git|gh|npm|pnpm) |\S+\.\w+$", each)]
    if not forms and asked:
        lines = [line for block in passage.blocks[:1] for line in block.lines if line.polarity != "dont"]
        forms = [each.text for each in lines if _COMMAND.match(each.text)] or [each.text for each in lines[:1]]
    if not forms and asked and passage.kind != "heading" and all(each.body[:1] == "`" for each in passage.children):
        forms = [
            form for each in passage.children[:20] if each.polarity != "dont" for form in find_quoted(each.body)[:1]
        ]
    return [match[1] if (match := _COMMAND.match(each)) else each for each in forms]


def _require_format(statement: Statement, points: list[Point]) -> Iterator[RuleDefinition]:
    passage = statement.passage
    named = next((each for each in points if each.asks(CONVENTIONAL)), None) if passage.kind != "heading" else None
    targets = find_targets(statement, named, titles=True)
    words = ": ".join(each.words for each in points)
    if named and not (
        _PRESCRIBES.search(words) or _GIT_TOPIC.search(" ".join([statement.context, *points[-1].clause.earlier]))
    ):
        return
    targets = targets or (["commit"] if named else [])
    if not targets or (not named and _OTHER_PART.search(words)):
        return
    listed = list(_require_listed(passage, points, targets))
    nearby = " ".join(each.text for each in (*passage.paragraph, *passage.children[:12]))
    if any(each.asks(_SCOPE_REQUIRED) for each in points) and not _SCOPE_OPTIONAL.search(nearby):
        yield _require_start('Write {} as "type(scope): summary"', targets, _TYPED.replace(r"\))?", r"\))"))
    elif named and not listed:
        pattern = _TYPED.replace("[a-z]", "[A-Za-z]") if re.search(r"`<?(?:Type|Feat|Fix)", passage.text) else _TYPED
        yield _require_start('Write {} as "type: summary"', targets, pattern)
    elif not listed:
        yield from _require_opening(statement, points, targets)
    yield from listed


def _require_opening(statement: Statement, points: list[Point], targets: list[Target]) -> Iterator[RuleDefinition]:
    passage = statement.passage
    forms, words = _list_forms(passage, points), ": ".join(each.words for each in points)
    forms = [each for each in forms if " " in each or ":" in each or "[" in each or " one of " in words]
    for matter, name, pattern in _NAMED_OPENINGS if passage.kind != "heading" and not forms else ():
        if any(each.asks(matter) for each in points):
            yield _require_start(f"Start {{}} with {name}", targets, pattern)
            return
    literal = next(filter(None, (each.asks(_LITERAL_START) for each in points)), None)
    if literal and len(forms) == 1 and not OPEN_LIST.search(words) and _AGENT_MARK.fullmatch(literal[1]):
        yield _require_start(f'Start {{}} with "{literal[1]}"', targets, rf"\A{escape(literal[1].strip())}")
        return
    openings = [_find_opening(each) or (r"\A[a-z]+(?:-\w+)+" if " one of " in words else "") for each in forms]
    if (
        not forms
        or not openings[0]
        or any(" " in form and not each for form, each in zip(forms, openings, strict=True))
    ):
        return
    is_bare = not list_words(re.sub(r"(?i)examples?|e\.g|good|or\b", "", words))
    introduction = " ".join(passage.context[:1]) if is_bare else words
    is_template = bool(_TYPE_TEMPLATE.match(forms[0]))
    # A single sample of one type, such as "Use `chore:` for tooling", says nothing about other commits.
    is_sample = (
        openings[0] == _TYPED
        and not is_template
        and len(TYPES.intersection(re.split(r"\W", each)[0] for each in forms)) < 2
    )
    is_restated = is_bare and not is_template and "conventional commit" in passage.outline.lowered
    is_restated = is_restated or (passage.is_item and passage.body.startswith("`") and not is_template)
    if is_restated or (is_sample and not re.search(r"(?i)\b(?:format|convention|style)", introduction)):
        return
    # "Word: text" also describes what a tool writes, so it needs a placeholder, a second example or an order.
    is_one_word = len({each.partition(":")[0] for each in forms}) < 2 and not _ANY_AREA.match(forms[0])
    if openings[0] == _OPENINGS[4][1] and is_one_word and not re.search(r"(?i)prefix|start|must|should", words):
        return
    if is_template or _NAMES_FORMAT.search(introduction):
        shapes = list(dict.fromkeys(filter(None, openings)))
        reading = 'Write {} as "type: summary"' if shapes == [_TYPED] else f'Write {{}} like "{forms[0][:60]}"'
        reading = "Start {} in one of the listed ways" if len(shapes) > 1 else reading
        yield _require_start(reading, targets, "|".join(shapes))


def _require_listed(passage: Passage, points: list[Point], targets: list[Target]) -> Iterator[RuleDefinition]:
    """Hold subjects to a list of types or scopes that is given as complete."""
    kind = next(filter(None, (each.asks(_LISTS) for each in points)), None)
    if not kind or OPEN_LIST.search(passage.text) or not all(each.is_firm(0) for each in points):
        return
    rest = passage.text.partition(kind[0])[2]
    if re.search(r", |`[/ ]`|\|", rest):
        rest = re.sub(r" \([^()`]*\)", "", re.split(r"[.;] | — |\b[Ss]copes?:", rest)[0])
        names = re.findall(r"`([\w/-]+)(?:\(\w*\))?:? ?`", rest) or re.findall(r"([\w-]+)(?:,|`?\.?$| or | ?\|)", rest)
    else:
        items = [each for each in passage.children[:40] if each.kind != "command" and not each.preceding]
        names = [match[1] for each in items if (match := re.match(r"\W{0,4}([\w-]+)", each.text))]
    is_closed = _CLOSES_LIST.search(passage.text)
    either = "|".join(map(escape, dict.fromkeys(names)))
    if kind["scopes"]:
        if is_closed and len(names) > 2 and "`" in passage.text and "*" not in rest:
            allowed = rf"\A\w+\((?:{either}|deps|release)[,/)]"
            reading = f"Take the scope in {{}} from {', '.join(names)}"
            yield build_message_rule(reading, targets, has=r"\A\w+\([^()]+\)!?: ", lacks=allowed, is_subject=True)
    elif len(TYPES.intersection(names)) > 2 and (is_closed or len(names) > 4):
        pattern = _TYPED.replace("[a-z]+", f"(?:{either}|revert)")
        yield _require_start(f"Start {{}} with one of the types {', '.join(names)}", targets, pattern)
    elif len(TYPES.intersection(names)) > 2:
        yield _require_start('Write {} as "type: summary"', targets, _TYPED)
