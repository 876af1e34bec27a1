"""Splits an add-on's text into sentences, finds those that no rule checks, and drafts rules from those that plainly
name a file, a command or a tool.
"""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile

from msgspec import Struct

from heeded.rules.definitions import RuleDefinition
from heeded.rules.parsing import ParsedRule
from heeded.rules.patterns import get_script_arguments
from heeded.rules.steps import parse_step
from heeded.util.digests import FRONT_MATTER
from heeded.util.redaction import redact
from heeded.util.text import split_names

_QUOTATION_MARKS = "'\"\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u2032\u2033\u00ab\u00bb\u2039\u203a\u00b4\u02bc"
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufe0f\ufeff"
_DASHES = "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
_TYPOGRAPHY = str.maketrans(_DASHES, " " * len(_DASHES), f"`*_>\\{_QUOTATION_MARKS}{_INVISIBLE}")
_LINK = re.compile(r"\[([^\][]{1,500})\]\([^()\s]{0,2000}\)")
_FENCE = re.compile(r"```|~~~")
_ITEM = re.compile(r"(?:[-*+>]|\d{1,3}[.)])\s+(?:\[[ xX]\]\s+)?|(?=\|)")
_END = re.compile(r"`[^`]{0,300}`|(?<!\be\.g)(?<!\bi\.e)[.!?][*_]{0,2}\s+(?=[A-Z*`\[])")


class ProseSentence(Struct, frozen=True):
    line: int
    text: str
    code: str | None = None
    """The command in a code block that directly follows the sentence, if the block holds only one."""


def split_sentences(text: str) -> list[ProseSentence]:
    """Split Markdown into sentences, leaving out front matter, headings and code blocks."""
    text = FRONT_MATTER.sub(lambda match: "\n" * match[0].count("\n"), text, count=1)
    found: list[ProseSentence] = []
    paragraph: list[tuple[int, str]] = []
    block: list[str] | None = None
    for number, line in enumerate((*map(str.strip, text.split("\n")), ""), 1):
        is_fence, item = _FENCE.match(line), _ITEM.match(line)
        if block is not None:
            if is_fence:
                if len(block) == 1 and found and found[-1].text.endswith(":") and not found[-1].code:
                    found[-1] = ProseSentence(found[-1].line, found[-1].text, block[0].removeprefix("$ "))
                block = None
            elif line and not line.startswith("#"):
                block.append(line)
            continue
        is_prose = not is_fence and not line.startswith(("#", "<!--")) and any(map(str.isalpha, line))
        if item or not is_prose:
            found += _split_paragraph(paragraph)
            paragraph = []
        if is_prose:
            paragraph.append((number, collapse_whitespace(line[item.end() if item else 0 :])))
        block = [] if is_fence else None
    return found


def _split_paragraph(paragraph: Sequence[tuple[int, str]]) -> Iterator[ProseSentence]:
    text = " ".join(words for _, words in paragraph)
    starts = [0, *(match.end() for match in _END.finditer(text) if match[0][0] != "`")] if text else []
    lines, line, passed = iter(paragraph), 0, 0
    for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
        while passed <= start:
            line, words = next(lines)
            passed += len(words) + 1
        yield ProseSentence(line, text[start:end].strip())


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def normalize_quote(text: str) -> str:
    """Remove what may differ between a sentence and a typed copy of it: spacing, case, markup and typography."""
    plain = html.unescape(_LINK.sub(r"\1", text)).translate(_TYPOGRAPHY)
    return collapse_whitespace(unicodedata.normalize("NFKC", plain).translate(_TYPOGRAPHY)).casefold()


def find_rules_with_missing_quotes(text: str, rules: Sequence[ParsedRule]) -> list[ParsedRule]:
    """List the rules whose quotes are not in the text.

    A quote that was drafted with its secrets redacted still matches.
    """
    quoting = [(rule, rule.stated.quote) for rule in rules if rule.stated.quote]
    plain = normalize_quote(text) if quoting else ""
    missing = [(rule, quote) for rule, quote in quoting if normalize_quote(quote) not in plain]
    redacted = normalize_quote(redact(text)) if missing else ""
    return [rule for rule, quote in missing if normalize_quote(redact(quote)) not in redacted]


def find_undelivered_rules(text: str, rules: Sequence[ParsedRule]) -> list[str]:
    """Return the ids of the rules whose quotes are missing from a delivered text.

    Agents fill in variables, so a missing quote that contains `$` proves nothing and is left out.
    """
    missing = find_rules_with_missing_quotes(text, rules) if text.strip() else []
    return [rule.id for rule in missing if "$" not in (rule.stated.quote or "")]


def find_unchecked_sentences(text: str, rules: Sequence[ParsedRule]) -> list[ProseSentence]:
    """List the sentences of a redacted text that no accepted rule quotes."""
    quotes = [
        normalize_quote(redact(rule.stated.quote)) for rule in rules if rule.stated.quote and not rule.stated.draft
    ]
    plain = ((each, normalize_quote(each.text)) for each in split_sentences(text))
    return [each for each, words in plain if not any(quote in words or words in quote for quote in quotes if quote)]


_MAX_SENTENCE_CHARS = 500
_NAMED = r"`(?P<code>[^`]+)`|\[[^\]]*\]\((?P<link>[^)#:\s]+)\)|(?P<bare>(?:[\w.-]+/)*[\w-]+\.[a-z]{2,5}\b(?!`))"
_IMPERATIVE = re.compile(
    r"(?:(?P<never>\b(?:never|do not|don.t|must not|mustn.t|should not|avoid)(?: ever| manually| directly)?)"
    r"|(?:^|[,:;]|\b(?:always|must|first|then|and|please|sure to|finally)))"
    r" ?\b(?P<verb>run|execute|use|call|read|open|consult|edit|modify|change|touch|delete|overwrite|write|create|save"
    r"|produce|update)(?(never)(?:ning|ing)?):?"
    r"(?: (?:the|a|an|any|anything|all|its|your|files?|in|under|to|into|with|results?"
    rf"|output|report|script|command|tool|tests?|it|as|using|via):?)* (?:{_NAMED})",
    re.IGNORECASE,
)
_VERBS = {
    **dict.fromkeys(("run", "execute", "use", "call"), "run"),
    **dict.fromkeys(("read", "open", "consult"), "read"),
}
_CONDITION = re.compile(
    r"\b(?:if|when|whenever|unless|except|without|only|optional(?:ly)?|may|can|for|needed)\b|^to ", re.I
)
_TIMING = re.compile(r"\b(before|after)\b([^,;]*)", re.IGNORECASE)
_STEPS_BY_TIMING = (
    (r"commit", "run git commit"),
    (r"push", "run git push"),
    (r"edit|chang|writ(?:e|ing)|modif", "write *"),
)
_ANY_TIME = re.compile(r"finish|\bdone\b|answer|repl(?:y|ying)|respond|start|begin|anything", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"[<{\[$]|\.\.\.|…|^[A-Z_]{3,}$")
_SKILL_FOLDER = re.compile(r"(?:\$?\{\w+\}|\$\w+|<[\w -]+>)/")
_SLASH_COMMAND = re.compile(r"/[^/]+")
_PROGRAM = re.compile(r"[a-z][a-z\d.+-]*")
_TOOLS = split_names(
    "git npm npx yarn pnpm bun pip pip3 uv poetry cargo go make docker kubectl curl wget sudo rm python python3 node "
    "gh pytest ruff mypy black eslint prettier tsc jest grep find sed"
)


class RuleDraft(Struct, frozen=True):
    line: int
    rule: RuleDefinition


def suggest_rules(text: str, existing: Sequence[ParsedRule] = ()) -> list[RuleDraft]:
    """Draft rules from a text.

    It skips what an existing rule already states, and sentences with a condition that a rule cannot express.
    """
    quoted = Counter(collapse_whitespace(rule.stated.quote or "") for rule in existing)
    written = [(rule.stated.must, rule.stated.must_not) for rule in existing]
    taken = {rule.id for rule in existing}
    counts: Counter[str] = Counter()
    drafts: dict[object, RuleDraft] = {}
    for sentence in split_sentences(text):
        found = list(_iter_sentence_steps(sentence)) if len(sentence.text) <= _MAX_SENTENCE_CHARS else []
        for steps in found if len(found) > quoted[sentence.text] else ():
            is_written = (steps.get("must"), steps.get("must_not")) in written
            if not is_written and (key := tuple(steps.items())) not in drafts:
                name = _generate_rule_id(steps, taken, counts)
                taken.add(name)
                stated = RuleDefinition(id=name, quote=sentence.text, draft=True, **steps)  # type: ignore[arg-type]
                drafts[key] = RuleDraft(sentence.line, stated)
    return list(drafts.values())


def _iter_sentence_steps(sentence: ProseSentence) -> Iterator[dict[str, str]]:
    words = sentence.text.replace("**", "") if "/**" not in sentence.text else sentence.text
    words += f" `{sentence.code}`" if sentence.code else ""
    plain = re.sub(r"`[^`]*`", "", words)
    timing = _parse_timing(words)
    if _CONDITION.search(plain) or timing is None:
        return
    is_ban = False
    for match in _IMPERATIVE.finditer(words):
        if not match["never"] and (is_ban or re.search(r"\b(?:never|not|no)\b|n\Wt\b", words[: match.start()], re.I)):
            continue
        is_ban = bool(match["never"])
        if not is_ban and (match["verb"].lower() == "use" or re.search(r"\bor\b", plain)):
            continue  # It says how to do something, or leaves a choice.
        step = _build_step(match, is_ban)
        if step:
            yield {"must_not" if is_ban else "must": step, **timing}


def _parse_timing(words: str) -> dict[str, str] | None:
    """Return a sentence's `before` and `after` steps, or None if it names a point in time that no step stands for."""
    found = {}
    for role, rest in _TIMING.findall(words):
        named = re.match(r" (?:you run |running )?`([^`]+)`", rest)
        step = (
            _build_run_step(named[1], True)
            if named
            else next((s for sign, s in _STEPS_BY_TIMING if re.search(sign, rest)), None)
        )
        if step:
            found[role.lower()] = step
        elif role.lower() == "after" or not _ANY_TIME.search(rest):
            return None
    return found


def _build_step(match: re.Match[str], is_ban: bool) -> str | None:
    written_verb, named = match["verb"].lower(), _SKILL_FOLDER.sub("", match["code"] or match["link"] or match["bare"])
    verb = _VERBS.get(written_verb, "write")
    if named.startswith("mcp__"):
        return _validate_step(f"call {named}")
    if verb == "run":
        is_command = (
            written_verb in ("run", "execute") or named.split(" ")[0] in _TOOLS or named.endswith((".sh", ".py"))
        )
        return _build_run_step(named, is_ban) if is_command else None
    is_path = ("." in named or "/" in named) and not re.search(r"[\s(]", named) and not _PLACEHOLDER.search(named)
    return _validate_step(f"{verb} {named.removeprefix('./')}") if is_path else None


def _build_run_step(text: str, is_exact: bool) -> str | None:
    """Build a `run` step.

    A prohibition keeps all of its words, since they narrow it. A requirement keeps only the program and its subcommand.
    """
    words = list(takewhile(lambda word: not _PLACEHOLDER.search(word), text.split()))
    launch = parse_step(step).command if (step := _validate_step(f"run {' '.join(words)}")) else None
    if (
        launch is None
        or _SLASH_COMMAND.fullmatch(words[0])
        or not (launch.script or _PROGRAM.fullmatch(launch.program or words[0]))
    ):
        return None
    if not is_exact and (own := get_script_arguments(launch)):
        subcommands = [] if launch.script else list(takewhile(re.compile(r"[a-z][a-z:-]*").fullmatch, own[:2]))
        words = words[: len(words) - len(own)] + subcommands
    return _validate_step(f"run {' '.join(words)}")


def _validate_step(step: str) -> str | None:
    try:
        parse_step(step)
    except ValueError:
        return None
    return step


def _generate_rule_id(steps: dict[str, str], taken: set[str], counts: Counter[str]) -> str:
    """Return an unused rule id.

    `counts` holds the last number given to each stem, so that the search never starts over.
    """
    verb, _, pattern = (steps.get("must") or steps["must_not"]).partition(" ")
    words = [word.rstrip("/*").rpartition("/")[2] for word in pattern.split() if not word.startswith("python")]
    stem = "-".join(re.findall(r"[a-z\d]+", f"{'never ' * ('must_not' in steps)}{verb} {' '.join(words)}".lower()))[:50]
    while True:
        counts[stem] += 1
        name = stem + f"-{counts[stem]}" * (counts[stem] > 1)
        if name not in taken:
            return name
