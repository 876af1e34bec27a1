"""Reads orders about commit messages and the text of pull requests."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Literal

from heeded.rules.definitions import RuleDefinition, StepDefinition, TextPart
from heeded.rules.derivation.content.catalogue import EMOJI
from heeded.rules.derivation.content.clauses import (
    Clause,
    Phrase,
    Prohibition,
    Statement,
    find_quoted,
    is_softened,
    mask_spans,
)
from heeded.rules.derivation.content.named_code import escape
from heeded.rules.derivation.content.scopes import has_only_filler, list_conditions
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import find_code_spans, is_hedged, list_open_exceptions
from heeded.util.text import split_names

Target = Literal["commit", "pr"]
_COMMITS = Phrase(r"(?<!-)(?<!conventional )\bcommit(?:s|ting)?\b|\bsubject lines?\b|\bgit messages?\b")
_PULL_REQUESTS = Phrase(r"\b(?:prs?|mrs?|(?:pull|merge)[- ]requests?)\b")
_PR_TITLES = Phrase(r"\b(?:pr|mr|(?:pull|merge)[- ]request)s? titles?\b")
_ITEM = Phrase(", ")
_ABOUT_MESSAGES = re.compile(
    r"commit|\b[pm]rs?\b|pull.request|merge request|git message|subject line|co-?auth|attribution"
)
_GIT_WORDS = split_names(
    "commit commits committing pr prs pull request requests opening open submitting submit making create message "
    "messages "
    "git before after ai assisted agent agents llm work title description descriptions changes github issue comment "
    "comments issues if public facing"
)
_AUTOMATIC = r"^(?:Merge|Revert|fixup!|squash!|amend!|Initial commit|Release |v?\d+\.\d+)"
_PREFIXED = r"\A(?:\S{1,12} )?[a-z]+(?:\([^()]+\))?!?: \S"
_SHAPES = (r"^\[[^\]]+\]", r"^<?[\w-]+>?(?:\([^()]+\))?!?: ", r"^[a-z]+(?:-\w+)+")
_LISTS_PREFIXES = Phrase(r"\b(?:prefix\w*|start)\b[^`]{0,40}`feat:`, `fix:`")
_NAMES_FORMAT = Phrase(
    r"\b(?:commit|title|subject)\w*\b.{0,30}\b(?:format|pattern|form|style|convention|prefix\w*|start)|^format\b"
)
_OPENINGS = (
    (Phrase(r"\[[^\]]{1,30}\]:? \S"), r"\A\[[^\]]+\]"),
    (Phrase(r"[<{]?(?:area|component|package|pkg|module|scope|subsystem|crate)[\w-]*[>}]?: \S"), r"\A[^:]{1,60}: \S"),
    (Phrase(r"(?-i:[A-Z]{2,}-)(?:\d+|X+|N+|<\w+>):? \S"), r"\A\[?[A-Z]{2,}-\d+"),
)
_CONVENTIONAL = Phrase(r"\b(?:conventional|semantic)[- ](?:commits?|(?:pr )?titles?|format|style)|\bangular commit")
_DESCRIBES_OTHERS = Phrase(
    r"\b(?:history|generated|based on|parses?|derived|changelogs?|release-please|skill|hook|used in|sha|id|rejects?"
    r"|guard|loosely|often|mostly)\b"
)
_TEMPLATE = re.compile(
    r"<?(?:type|label|kind|prefix)>?(?P<scope>\[?\([^()]+\)\]?|\[[^\]]+\])?!?: \S.*|[({][a-z]+(?:[|,][a-z]+)+[)}].*: .*"
)
_SCOPE_REQUIRED = Phrase(
    r"mandatory scopes?|scopes? (?:is |are )?(?:required|mandatory)|must (?:include|have) a scope|with (?:a )?scopes?\b"
)
_LENGTH = Phrase(
    r"(?:under|below|max(?:imum)?(?: of)?|at most|within|less than|no (?:more|longer) than|exceed|limit\D{0,25}|to"
    r"|[≤<]=?) ?(\d{2,3})[- ]?char|\b(\d{2,3}) char\w* (?:or (?:less|fewer)|max)"
)
_SINGLE_LINE = Phrase(
    r"commit messages? (?:(?:must|should) be |to )(?:a )?(?:single|one)[- ]line|(?:single|one)[- ]line commit messages"
)
_AGENTS = r"claude|anthropic|codex|openai|copilot|gemini|cursor|opencode|\bai\b|\[bot\]"
_NOT_IMPERATIVE = (
    r"(?i)\A(?:\w+(?:\([^()]*\))?!?: |\[[^\]]*\] )?(?:(?:add|fix|refactor|implement|correct|document|clean|revert)"
    r"(?:ed|ing)"
    r"|(?:updat|remov|chang|improv|creat|renam|mov|rais|delet|replac|increas|enabl|disabl)(?:ed|ing)|adds|fixes"
    r"|updates|removes|bumped) "
)
_SUBJECT_STYLES = (
    (Phrase(r"\bimperative\b"), "in the imperative mood", _NOT_IMPERATIVE),
    (Phrase(r"\blower-?case\b"), "in lower case", r"\A(?:[a-z]+(?:\([^()]*\))?!?: )?[A-Z][a-z]+ "),
    (Phrase(r"\bcapitali[sz]e|\bcapital letter"), "with a capital first letter", r"\A[a-z]+ "),
    (Phrase(r"\benglish\b"), "in English", r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Cyrillic}\p{Arabic}]{4}"),
)
_BANNED_TEXTS = (
    (Phrase(r"\bemojis?\b|gitmoji"), "emoji", EMOJI, False),
    (Phrase(r"\bem[- ]?dash|—"), "em dashes", "—", False),
    (Phrase(r"\bperiod\b|full stop"), "a full stop at the end of the subject", r"[^.]\.\s*\z", True),
    (
        Phrase(r"conventional[- ]commits?"),
        "a Conventional Commits prefix",
        r"\A(?:feat|fix|chore|refactor)(?:\([^()]*\))?!?: ",
        True,
    ),
    (Phrase(r"\btest[- ]plan\b"), "a test plan", r"(?i)^[#* ]*test(?:ing)? plan\b", False),
    (
        Phrase(r"closing keywords|`(?:fixes|closes) #"),
        "keywords that close an issue",
        r"(?i)\b(?:fix(?:es)?|closes?|resolves?) #\d",
        False,
    ),
    (Phrase(r"`?@`?[- ]?mentions"), "@-mentions", r"(?:^|\s)@[a-z\d-]+(?:\s|$)", False),
)
_ATTRIBUTION = Phrase(
    r"co-?auth|generated (?:with|by)|\b(?:ai|claude|agent|llm|tool|assistant)(?: code)?[- ]"
    r"(?:attribution|signatures?|branding|mentions?|references?|footers?)"
    r"|attribution (?:footer|line|trailer)|^(?:claude|ai)(?: code)? (?:in|or)\b"
)
_TRAILER = re.compile(r"([A-Z][a-z]+(?:-[A-Za-z]+)*-[Bb]y):?.*")
_REQUIRED = Phrase(r"\b(?:must|always|requires?|required|include|add|use|need|needs|should|mandatory|end|sign|carry)\b")
_SIGN_OFF = Phrase(
    r"signed-off-by|\bdco\b|--signoff|sign[- ]off (?:all|every|your)? ?commits"
    r"|commits? (?:must|should) be signed[- ]off"
)
_USES_TEMPLATE = Phrase(
    r"\b(?:use|uses|using|follow|follows|fill(?: in| out)?)\b.{0,60}"
    r"(?:\b(?:pr|pull request|default) template|pull_request_template)"
)
_PR_CONTENTS = (
    (
        Phrase(r"\bai\b.{0,30}\b(?:used|disclos\w+)|\bdisclos\w+.{0,30}\b(?:ai|llm|agent)\b"),
        "that AI was used",
        r"(?i)\b(?:ai|llm|agent|assistant|model)\b|claude|codex|copilot|gemini|gpt|cursor",
    ),
    (
        Phrase(r"^test(?:ing| commands| plan| results)|\btest plan\b|how (?:it was|you) tested"),
        "how it was tested",
        r"(?i)test|verif|validat|check|\bran\b",
    ),
    (
        Phrase(r"`?\"?(?:fixes|closes) #|\b(?:link|reference) (?:to )?(?:the|an|a related) issue"),
        "an issue",
        r"#\d|/issues/\d|\b[A-Z]+-\d+",
    ),
)


def read_messages(statement: Statement) -> Iterator[RuleDefinition]:
    passage = statement.passage
    if passage.kind == "heading" or list_open_exceptions(passage):
        return
    nearby = " ".join([passage.text, *(each.text for each in passage.preceding[-1:]), *passage.context[:2]]).lower()
    if not _ABOUT_MESSAGES.search(nearby):
        return
    for ban in statement.prohibitions:
        if _is_unconditional(statement, ban.clause):
            yield from _forbid_text(statement, ban)
    firm = (each._replace(text=_drop_soft_items(each.text)) for each in statement.demands)
    clauses = [each for each in firm if _is_unconditional(statement, each) and not is_softened(each.text, each)]
    if not clauses or passage.kind == "row":
        return
    yield from _require_format(statement, clauses)
    for clause in clauses:
        yield from _require_subject_style(statement, clause)
        yield from _require_trailer(statement, clause)
        yield from _require_description(statement, clause)


def _drop_soft_items(text: str) -> str:
    """In "use the template, and link an issue if possible", only the second item is soft."""
    first, *rest = _ITEM.split(text)
    return ", ".join(
        [
            first,
            *(
                each
                for each in rest
                if not (is_hedged(each) and re.match("(?:and )?(?:link|include|add|mention) ", each))
            ),
        ]
    )


def _is_unconditional(statement: Statement, clause: Clause) -> bool:
    return all(has_only_filler(each, _GIT_WORDS) for each in list_conditions(statement, clause))


def _is_deep_in_sentence(clause: Clause) -> bool:
    """Tell whether a clause hangs on a long account of something else."""
    opening = "".join(clause.earlier[:1])
    return len(opening) > 70 and not (_COMMITS.search(opening) or _PULL_REQUESTS.search(opening))


def _find_targets(statement: Statement, text: str, *, titles: bool = False) -> list[Target]:
    """Tell whether an order is about commits, pull requests or both, from the nearest words that name one."""
    pull_requests = _PR_TITLES if titles else _PULL_REQUESTS
    earlier = [each.text for each in statement.passage.preceding[-1:]]
    context = takewhile(lambda each: not re.fullmatch(r"(?i)(?:\w+ )?comments:?", each), statement.passage.context[:2])
    for each in (text, statement.passage.text, *earlier, *context):
        found: list[Target] = ["commit"] if _COMMITS.search(each) else []
        if pull_requests.search(each) or (
            titles and not found and _PULL_REQUESTS.search(each) and "title" in statement.words
        ):
            found.append("pr")
        if found:
            return found
    return []


def _build_rule(
    name: str,
    reading: str,
    targets: list[Target],
    *,
    has: str | None = None,
    lacks: str | None = None,
    is_subject: bool = False,
) -> RuleDefinition:
    """`reading` has `{}` where the kinds of text are named."""
    parts: dict[Target, TextPart] = (
        {"commit": "subject", "pr": "title"} if is_subject else {"commit": "message", "pr": "text"}
    )
    names = {"commit": f"commit {parts['commit']}s", "pr": "pull request titles" if is_subject else "pull requests"}
    steps: list[str | StepDefinition] = [StepDefinition(each, has, lacks, parts[each]) for each in targets]
    return RuleDefinition(
        id=name, must_not=steps, reading=reading.replace("{}", " and ".join(names[each] for each in targets))
    )


def _forbid_text(statement: Statement, ban: Prohibition) -> Iterator[RuleDefinition]:
    objects = " ".join([ban.objects, *ban.clause.asides])
    targets = _find_targets(statement, ban.objects)
    if ban.verbs & {"remove", "delete", "change", "edit", "modify"} or re.match(
        r"strip|drop|omit|forget|skip|push|hide", ban.objects
    ):
        return
    if (_ATTRIBUTION.search(objects) and ban.form != "instead") or re.match(
        r'[`"]?co-authored-by', ban.objects, re.IGNORECASE
    ):
        is_coauthor, is_general = (
            "auth" in objects.lower(),
            not re.search(rf"(?i){_AGENTS}|agent|yourself|llm|\bbot", objects),
        )
        patterns = (
            [r"^co-authored-by:" + ("" if is_general else f".*(?:{_AGENTS})")]
            if is_coauthor or "generated" not in objects.lower() or "attribution" in objects
            else []
        )
        patterns += [rf"generated (?:with|by) \[?(?:{_AGENTS})"] * bool(
            not is_coauthor or re.search(r"(?i)generated|attribution", objects)
        )
        if is_general and not is_coauthor:
            patterns = [each + f".*(?:{_AGENTS})" * each.endswith(":") for each in patterns]
        what = "a co-author" if is_general and is_coauthor else "credit to an AI tool"
        if targets or is_coauthor or "attribution" in objects.lower():
            yield _build_rule(
                "no attribution", f"Never put {what} in {{}}", targets or ["commit"], has=f"(?i){'|'.join(patterns)}"
            )
        return
    known = [each for each in _BANNED_TEXTS if each[0].search(ban.objects)]
    if not targets and any(name.startswith("a Conventional") for _, name, _, _ in known):
        targets = ["commit"]
    if re.search(r"\b(?:code|files?|docs|documentation|ui)\b", ban.objects) and not (
        _COMMITS.search(ban.objects) or _PULL_REQUESTS.search(ban.objects)
    ):
        return
    for _, name, pattern, is_subject in known if targets else ():
        yield _build_rule(f"no {name}", f"Never put {name} in {{}}", targets, has=pattern, is_subject=is_subject)
    is_placed = re.search(
        r"(?i)\b(?:in|to) (?:the |any |a |your )?(?:commit messages?|pr (?:titles?|descriptions?|body))", ban.objects
    )
    for text in find_quoted(ban.objects) if is_placed and not known and ban.verbs else ():
        if len(text) > 3 and not re.search(r"[<{]|\.\.\.", text):
            yield _build_rule(
                f"no {text}",
                f'Never put "{text}" in {{}}',
                targets,
                has=rf"(?i)(?:^|\W){escape(text)}(?:\W|$)",
                is_subject=" title" in ban.objects,
            )


def _require_format(statement: Statement, clauses: list[Clause]) -> Iterator[RuleDefinition]:
    passage = statement.passage
    text = " ".join(each.full_text for each in clauses)
    if any(" one of " in each.text for each in passage.lead_ins[-1:]):
        return
    if " one of " in text and passage.children and (targets := _find_targets(statement, text, titles=True)):
        yield from _require_one_format(passage.children, targets)
    spans = find_code_spans(text) + [
        line.text for block in passage.blocks[:1] for line in block.lines[:1] if "format" in statement.words
    ]
    template = next((match for each in spans if (match := _TEMPLATE.fullmatch(each))), None)
    named = _CONVENTIONAL.search(text) or _LISTS_PREFIXES.search(text)
    yield from _require_opening(statement, text, spans)
    if (
        not (named or template)
        or _DESCRIBES_OTHERS.search(text[: named.start()] if named else text)
        or any(_CONVENTIONAL.search(each.objects) for each in statement.prohibitions)
    ):
        return
    if named and _is_deep_in_sentence(next((each for each in clauses if named[0] in each.full_text), clauses[0])):
        return
    targets = _find_targets(
        statement,
        re.sub(r"(?i)commit-style", "commit style", text).replace("onventional commit style messages", " commits"),
        titles=True,
    )
    is_stated = _REQUIRED.search(text) or re.search(r"(?i)\bfollows?\b|\bformat\b|\benforced\b", text)
    if not is_stated and not re.search(
        r"(?i)commit|git|convention|rule|pull request|\bprs?\b|style|guideline|contribut",
        f"{statement.context} {' '.join(clauses[-1].earlier)}",
    ):
        return
    targets = targets or (["commit"] if named else [])
    nearby = " ".join(each.text for each in (*passage.paragraph, *passage.children[:12]))
    has_bare_example = re.search(r"(?i)optional|`(?:feat|fix|docs|chore|test|refactor):|omit", nearby)
    is_scoped = not has_bare_example and (
        _SCOPE_REQUIRED.search(text) or (not named and template and "scope` matches" in text)
    )
    pattern = _PREFIXED.replace("))?!", "))!") if is_scoped else _PREFIXED
    form = "type(scope): summary" if is_scoped else "type: summary"
    if targets:
        yield _build_rule(
            "conventional commits", f'Write {{}} as "{form}"', targets, lacks=f"{pattern}|{_AUTOMATIC}", is_subject=True
        )


def _require_opening(statement: Statement, text: str, spans: list[str]) -> Iterator[RuleDefinition]:
    """Read a format such as `[area] summary` or `package: summary`."""
    if not _NAMES_FORMAT.search(mask_spans(text)) or re.search(r"(?i)\b(?:or|body|if|when)\b", mask_spans(text)):
        return
    targets = _find_targets(statement, text, titles=True)
    for template, shape in _OPENINGS:
        shown = next((each for each in spans[:1] if template.match(each)), None)
        if shown and targets:
            reading = f'Write {{}} like "{shown}"'
            yield _build_rule("subject format", reading, targets, lacks=f"{shape}|{_AUTOMATIC}", is_subject=True)


def _require_one_format(choices: list[Passage], targets: list[Target]) -> Iterator[RuleDefinition]:
    shapes = [next((each for each in _SHAPES if re.match(each, child.body.lstrip("`"))), "") for child in choices]
    if all(shapes) and any(child.body.startswith("`") for child in choices):
        allowed = "|".join(dict.fromkeys([*shapes, _AUTOMATIC]))
        yield _build_rule(
            "subject format", "Start {} in one of the listed ways", targets, lacks=allowed, is_subject=True
        )


def _require_subject_style(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    text = " ".join([*clause.earlier[-1:], clause.full_text])
    if _SINGLE_LINE.search(text):
        step = StepDefinition("commit", has=r"\S", lacks=r"(?i)\A(?:\W*generated with|[\w-]+: |\z)", part="body")
        yield RuleDefinition(
            id="one-line commits", must_not=step, reading="Write commit messages of one line, apart from trailers"
        )
    length, styles = _LENGTH.search(clause.full_text), [each for each in _SUBJECT_STYLES if each[0].search(clause.text)]
    if not (length or styles) or _DESCRIBES_OTHERS.search(text) or _is_deep_in_sentence(clause):
        return
    targets = _find_targets(statement, text, titles=True)
    is_about_subject = re.search(
        r"(?i)subject|title|first line|summary|header|description\b.{0,20}(?:imperative|lower)|commit", text
    )
    if (
        not targets
        or re.search(r"(?i)\b(?:branch|scope|type)s?\b(?!\()", clause.text)
        or not (is_about_subject or len(clause.text) < 60)
    ):
        return
    if length and not re.search(r"(?i)\b(?:body|wrap)", clause.text):
        limit = int(length[1] or length[2])
        yield _build_rule(
            "subject length",
            f"Keep {{}} within {limit} characters",
            targets,
            has=rf"\A.{{{limit + 1}}}",
            lacks=_AUTOMATIC,
            is_subject=True,
        )
    for _, name, pattern in styles:
        yield _build_rule(
            f"subject {name}", f"Write {{}} {name}", targets, has=pattern, lacks=_AUTOMATIC, is_subject=True
        )


def _require_trailer(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    text = clause.full_text
    if not _REQUIRED.search(text) or re.search(
        r"(?i)\b(?:preserve|keep|if|when|human|maintainer|declaration)\b", clause.text.partition("`")[0]
    ):
        return
    examples = [line.text for block in statement.passage.blocks[:1] for line in block.lines] * (
        "trailer" in statement.words
    )
    trailers = [match[1] for each in (*find_quoted(text), *examples) if (match := _TRAILER.fullmatch(each))]
    names = trailers or ["Signed-off-by"] * bool(_SIGN_OFF.search(text))
    if (
        names
        and _find_targets(statement, clause.text)[:1] == ["commit"]
        and not re.search(r"(?i)\bpr (?:description|body)", text)
    ):
        pattern = rf"(?i)^(?:{'|'.join(dict.fromkeys(names))}): \S"
        yield _build_rule(names[0], f"End {{}} with the trailer {names[0]}", ["commit"], lacks=pattern)


def _require_description(statement: Statement, clause: Clause) -> Iterator[RuleDefinition]:
    passage, text = statement.passage, clause.full_text
    if _USES_TEMPLATE.search(text) or (
        _USES_TEMPLATE.search(f"{text} {' '.join(passage.links)}") and "template" in text
    ):
        yield RuleDefinition(
            id="pull request template",
            must_not=StepDefinition("pr", lacks=r"^#|^\s*[-*] \[|^\*\*|<!--", part="body"),
            unless=["read {pull_request_template,PULL_REQUEST_TEMPLATE}*"],
            within="session",
            reading=(
                "Write pull request descriptions from the template: one without any section or checklist breaks this"
            ),
        )
        return
    lead_in = passage.lead_ins[-1].text if passage.lead_ins and passage.lead_ins[-1].text.endswith(":") else ""
    demand = next((each for each in (f"{clause.condition} {clause.text}", lead_in) if _PULL_REQUESTS.search(each)), "")
    if not re.search(r"(?i)\b(?:must|always|include|disclose|required?)\b", demand) or re.search(
        r"(?i)\b(?:when|if|where) (?!you are|\w+ing)|related|relevant|\bany\b", f"{demand} {text}"
    ):
        return
    for wording, name, pattern in _PR_CONTENTS:
        if wording.search(text) and (name != "how it was tested" or re.search(r"(?i)description|body", demand)):
            step = StepDefinition("pr", lacks=pattern, part="body")
            yield RuleDefinition(
                id=f"pull request {name}",
                must_not=step,
                reading=f"{'Name' if name == 'an issue' else 'Say'} {name} in each pull request description",
            )
    marker = re.search(
        r"(?i)\binclude (?:the )?`([^`<{#]{3,40})`[\w ]{0,12} in the (?:pr )?(?:body|description)", clause.text
    )
    if marker:
        step = StepDefinition("pr", lacks=escape(marker[1]), part="body")
        yield RuleDefinition(
            id="pull request marker", must_not=step, reading=f'Put "{marker[1]}" in each pull request description'
        )
