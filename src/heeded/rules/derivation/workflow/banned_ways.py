"""Reads prohibitions that are no plain list: of a code block, a folder, a pipe, a command's flag or a package."""

import re

from heeded.rules.definitions import StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import is_command, is_user_permission
from heeded.rules.derivation.workflow.banned_commands import FILTERS, HARMLESS_TAIL
from heeded.rules.derivation.workflow.command_steps import Step, build_ban_steps, is_runnable
from heeded.rules.derivation.workflow.context import is_limited
from heeded.rules.derivation.workflow.deeds import Ban
from heeded.rules.derivation.workflow.wording import SPAN, MaskedText, has_span, join_commands

_END = r"(?:$|[.;:]| ?[—(]| - )"
_BLOCK = re.compile(r"(?i)(?:run|use|execute) (?:any of )?(?:this|these|the following)(?: commands?)?")
_PLACE = re.compile(
    rf"(?i)run (?:{SPAN}|(?P<tests>(?:the )?tests)) (?:directly )?(?:from|in|at|inside)(?: within)? (?:the |a |any )?"
    r"(?:(?P<root>(?:(?:repo|repository|project|monorepo|workspace) )?root)|sub-?(?:packages?|director\w+|folders?))"
    rf"(?: directory)?{_END}"
)
_PIPE = re.compile(
    r"(?i)pipe (?:the )?(?:(?:test|build|command) )?(?:output|commands?|tests) (?:through|to|into) "
    rf"{SPAN}(?:(?:,? or |, |/){SPAN})*{_END}"
)
_GLOSSED = re.compile(
    rf"(?P<deed>[\w \"'-]{{3,60}}) \((?:e\.g\.,? )?(?P<commands>{SPAN}(?:(?:,? or |, | ?/ ?){SPAN})*)"
    rf"(?:, etc\.?)?\){_END}"
)
_FLAG = re.compile(rf"(?i)(?:use|pass|add) (?:the )?{SPAN}(?: flag| option)? (?:with|to|on|when running) {SPAN}{_END}")
_PACKAGE = rf"(?:(?!packages|dependencies|tools)[\w-]+|{SPAN})"
_PACKAGES = re.compile(rf"(?i)install (?P<names>{_PACKAGE}(?:(?:,? or |, ){_PACKAGE})*)(?: directly)?{_END}")


def read_banned_way(passage: Passage, text: MaskedText, words: str) -> list[Ban]:
    if match := _BLOCK.match(words):
        return _read_block(passage, words[match.end() :])
    if match := _PLACE.match(words):
        return _read_place(passage, text, match)
    if match := _PIPE.match(words):
        return _read_pipe(text, match[0])
    if match := _FLAG.match(words):
        flag, command = text.list_spans(match[0])
        is_flag = re.fullmatch(r"--?[a-zA-Z][\w-]*", flag) and is_runnable(command, passage.outline)
        steps = build_ban_steps(f"{command} {flag}") if is_flag else []
        return [Ban(f"run `{command} {flag}`", steps, [f"run {command}"])] if steps else []
    if match := _PACKAGES.match(words):
        return _read_packages(text, match["names"])
    match = _GLOSSED.match(words)
    return _read_gloss(passage, text, match) if match else []


def _read_gloss(passage: Passage, text: MaskedText, match: re.Match[str]) -> list[Ban]:
    """Read "mark it as ready (`gh pr ready`)". The command has to repeat a word, or it may be the remedy instead."""
    deed = match["deed"].lower()
    if is_limited(deed) or re.search(r"\b(?:edit|manually|by hand|directly|without|forget|skip|for|in|to)\b", deed):
        return []
    stems = {word[:5] for word in re.findall(r"[a-z]{4,}", deed)}
    spans = [each for each in text.list_spans(match["commands"]) if is_runnable(each, passage.outline)]
    named = [
        each for each in spans if any(word[:5] in stems for word in re.findall(r"[a-z]{4,}", each.partition(" ")[2]))
    ]
    bans = [Ban(f"run `{each}`", build_ban_steps(each, passage.outline.shown_commands)) for each in named]
    return [each for each in bans if each.steps]


def _read_block(passage: Passage, rest: str) -> list[Ban]:
    """Read "never run these commands", said above a code block or in a comment inside one."""
    tail = HARMLESS_TAIL.match(rest)
    if not tail or (tail["exception"] and not is_user_permission(tail["exception"])):
        return []
    lines = passage.blocks[0].lines[:12] if passage.blocks and passage.blocks[0].is_shell else []
    commands = [each.text for each in lines if each.polarity is None and is_command(each.text)]
    bans = [Ban(f"run `{each}`", build_ban_steps(each), needs_permission=bool(tail["exception"])) for each in commands]
    return [each for each in bans if each.steps]


def _read_place(passage: Passage, text: MaskedText, match: re.Match[str]) -> list[Ban]:
    """Read "run tests from the root" and "run `yarn` in a subfolder"."""
    spans = [each for each in text.list_spans(match[0]) if is_runnable(each, passage.outline)]
    if not (spans or match["tests"]):
        return []
    command, name = (spans[0], f"`{spans[0]}`") if spans else ("@tests", "tests")
    folder, place = (r"\A\z", "the top folder") if match["root"] else (".", "a subfolder")
    moved = StepDefinition("run *", has=r" (--filter|-F|-C|--cwd|--prefix|--dir|-w|workspace|-p)\b")
    step = StepDefinition(f"run {command}", has=folder, part="folder", exceptions=moved)
    return [Ban(f"run {name} from {place}", [step], [f"run {command}"])]


def _read_pipe(text: MaskedText, words: str) -> list[Ban]:
    """Read "pipe test output through `tail`"."""
    filters = [each.lstrip("| ").partition(" ")[0] for each in text.list_spans(words)]
    if not FILTERS.issuperset(filters):
        return []
    groups = ["@tests"] if "test" in words else ["@build"] if "build" in words else ["@tests", "@build", "@lint"]
    piped = rf"\A(cd \S+ && )?[^;&|]*(2>&1 )?\| *({'|'.join(filters)})\b"
    steps: list[Step] = [StepDefinition(f"run {each}", has=piped, part="line") for each in groups]
    return [Ban(f"pipe a check's output into {join_commands(filters)}", steps, [f"run {each}" for each in groups])]


def _read_packages(text: MaskedText, words: str) -> list[Ban]:
    """Read "install `left-pad` or lodash". One plain word alone may be anything."""
    names = re.split(r",? or |, ", text.restore(words).replace("`", "").lower())
    if (len(names) == 1 and not has_span(words)) or not all(re.fullmatch(r"[@a-z][\w./-]*", each) for each in names):
        return []
    installs = r"^\S+( pip| workspace \S+| -\S+( \S+)?)* (add|install|i)( \S+)* "
    step = StepDefinition("run *", has=f"{installs}({'|'.join(map(re.escape, names))})([@= ]|$)")
    return [Ban(f"install {join_commands(names)}", [step])]
