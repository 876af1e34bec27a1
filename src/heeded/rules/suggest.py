"""Drafting rules from the sentences that name a file, a command or a tool in plain terms."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile

from msgspec import Struct

from heeded.rules.file import Rule, Stated, parse_step
from heeded.rules.patterns import own_arguments
from heeded.rules.prose import Sentence, sentences, squeezed
from heeded.shell.options import names

_LONGEST_SENTENCE = 500
_NAMED = r"`(?P<code>[^`]+)`|\[[^\]]*\]\((?P<link>[^)#:\s]+)\)|(?P<bare>(?:[\w.-]+/)*[\w-]+\.[a-z]{2,5}\b(?!`))"
_ORDER = re.compile(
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
_MOMENTS = (
    (r"commit", "run git commit"),
    (r"push", "run git push"),
    (r"edit|chang|writ(?:e|ing)|modif", "write *"),
)
_ANY_TIME = re.compile(r"finish|\bdone\b|answer|repl(?:y|ying)|respond|start|begin|anything", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"[<{\[$]|\.\.\.|…|^[A-Z_]{3,}$")
_SKILL_FOLDER = re.compile(r"(?:\$?\{\w+\}|\$\w+|<[\w -]+>)/")
_SLASH_COMMAND = re.compile(r"/[^/]+")
_PROGRAM = re.compile(r"[a-z][a-z\d.+-]*")
_TOOLS = names(
    "git npm npx yarn pnpm bun pip pip3 uv poetry cargo go make docker kubectl curl wget sudo rm python python3 node "
    "gh pytest ruff mypy black eslint prettier tsc jest grep find sed"
)


class Draft(Struct, frozen=True):
    line: int
    rule: Stated


def suggest(text: str, existing: Sequence[Rule] = ()) -> list[Draft]:
    """What a rule already states gets no draft, nor does a sentence with a condition that a rule cannot hold."""
    quoted = Counter(squeezed(rule.stated.quote or "") for rule in existing)
    written = [(rule.stated.must, rule.stated.must_not) for rule in existing]
    taken = {rule.id for rule in existing}
    counts: Counter[str] = Counter()
    drafts: dict[object, Draft] = {}
    for sentence in sentences(text):
        found = list(_steps_in(sentence)) if len(sentence.text) <= _LONGEST_SENTENCE else []
        for steps in found if len(found) > quoted[sentence.text] else ():
            is_written = (steps.get("must"), steps.get("must_not")) in written
            if not is_written and (key := tuple(steps.items())) not in drafts:
                taken.add(name := _name(steps, taken, counts))
                stated = Stated(id=name, quote=sentence.text, draft=True, **steps)  # type: ignore[arg-type]
                drafts[key] = Draft(sentence.line, stated)
    return list(drafts.values())


def _steps_in(sentence: Sentence) -> Iterator[dict[str, str]]:
    words = sentence.text.replace("**", "") if "/**" not in sentence.text else sentence.text
    words += f" `{sentence.code}`" if sentence.code else ""
    plain = re.sub(r"`[^`]*`", "", words)
    timing = _timing(words)
    if _CONDITION.search(plain) or timing is None:
        return
    is_ban = False
    for match in _ORDER.finditer(words):
        if not match["never"] and (is_ban or re.search(r"\b(?:never|not|no)\b|n\Wt\b", words[: match.start()], re.I)):
            continue
        is_ban = bool(match["never"])
        if not is_ban and (match["verb"].lower() == "use" or re.search(r"\bor\b", plain)):
            continue  # It says how to do something, or leaves a choice.
        if step := _step(match, is_ban):
            yield {"must_not" if is_ban else "must": step, **timing}


def _timing(words: str) -> dict[str, str] | None:
    """None if it names a moment that no step stands for."""
    found = {}
    for role, rest in _TIMING.findall(words):
        named = re.match(r" (?:you run |running )?`([^`]+)`", rest)
        step = _command(named[1], True) if named else next((s for sign, s in _MOMENTS if re.search(sign, rest)), None)
        if step:
            found[role.lower()] = step
        elif role.lower() == "after" or not _ANY_TIME.search(rest):
            return None
    return found


def _step(match: re.Match[str], is_ban: bool) -> str | None:
    said, named = match["verb"].lower(), _SKILL_FOLDER.sub("", match["code"] or match["link"] or match["bare"])
    verb = _VERBS.get(said, "write")
    if named.startswith("mcp__"):
        return _valid(f"call {named}")
    if verb == "run":
        is_command = said in ("run", "execute") or named.split(" ")[0] in _TOOLS or named.endswith((".sh", ".py"))
        return _command(named, is_ban) if is_command else None
    is_path = ("." in named or "/" in named) and not re.search(r"[\s(]", named) and not _PLACEHOLDER.search(named)
    return _valid(f"{verb} {named.removeprefix('./')}") if is_path else None


def _command(text: str, is_exact: bool) -> str | None:
    """A ban keeps its words, as they make it narrower. A duty keeps the program and its subcommand."""
    words = list(takewhile(lambda word: not _PLACEHOLDER.search(word), text.split()))
    launch = parse_step(step).command if (step := _valid(f"run {' '.join(words)}")) else None
    if (
        launch is None
        or _SLASH_COMMAND.fullmatch(words[0])
        or not (launch.script or _PROGRAM.fullmatch(launch.program or words[0]))
    ):
        return None
    if not is_exact and (own := own_arguments(launch)):
        subcommands = [] if launch.script else list(takewhile(re.compile(r"[a-z][a-z:-]*").fullmatch, own[:2]))
        words = words[: len(words) - len(own)] + subcommands
    return _valid(f"run {' '.join(words)}")


def _valid(step: str) -> str | None:
    try:
        parse_step(step)
    except ValueError:
        return None
    return step


def _name(steps: dict[str, str], taken: set[str], counts: Counter[str]) -> str:
    """`counts` holds the last number given to each stem, so that no search starts over."""
    verb, _, pattern = (steps.get("must") or steps["must_not"]).partition(" ")
    words = [word.rstrip("/*").rpartition("/")[2] for word in pattern.split() if not word.startswith("python")]
    stem = "-".join(re.findall(r"[a-z\d]+", f"{'never ' * ('must_not' in steps)}{verb} {' '.join(words)}".lower()))[:50]
    while True:
        counts[stem] += 1
        if (name := stem + f"-{counts[stem]}" * (counts[stem] > 1)) not in taken:
            return name
