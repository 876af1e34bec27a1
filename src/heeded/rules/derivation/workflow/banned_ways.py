"""Reads prohibitions that are no plain list: of a code block, a folder, a pipe, a command's flag or a package."""

import re

from msgspec.structs import replace

from heeded.rules.definitions import StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import find_language_globs, is_command, is_path
from heeded.rules.derivation.workflow.banned_commands import FILTERS
from heeded.rules.derivation.workflow.command_steps import Step, ban_in_top_folder, build_ban_steps, is_runnable
from heeded.rules.derivation.workflow.context import is_limited
from heeded.rules.derivation.workflow.deeds import Ban, ban_packages, find_deed
from heeded.rules.derivation.workflow.limits import cut_clause, is_filler, is_general, is_up_to_the_user
from heeded.rules.derivation.workflow.wording import SPAN, MaskedText, has_span, join_commands

_END = r"(?:$|[.;:]| ?[—(]| - )"
_BLOCK = re.compile(
    r"(?i)(?:run|use|execute) (?:any of )?(?:this|these|the following)(?: commands?)?(?! [a-z]+s\b(?<!unless))"
)
_PLACE = re.compile(
    rf"(?i)run (?:{SPAN}|(?P<tests>(?:the )?tests)) (?:directly )?(?:from|in|at|inside)(?: within)? (?:the |a |any )?"
    r"(?:(?P<root>(?:(?:repo|repository|project|monorepo|workspace) )?root)|sub-?(?:packages?|director\w+|folders?))"
    rf"(?: directory)?{_END}"
)
_PIPE = re.compile(
    r"(?i)pipe (?:the )?(?:(?:test|build|command) )?(?:(?:output|commands?|tests) )?(?:through|to|into) "
    rf"{SPAN}(?:(?:,? or |, |/){SPAN})*{_END}"
)
_GLOSSED = re.compile(
    rf"(?P<deed>[\w \"'-]{{3,60}}) \((?:e\.g\.,? )?(?P<commands>{SPAN}(?:(?:,? or |, | ?/ ?){SPAN})*)"
    rf"(?:, etc\.?)?\){_END}"
)
_FLAG = re.compile(rf"(?i)(?:use|pass|add) (?:the )?{SPAN}(?: flag| option)? (?:with|to|on|when running) {SPAN}{_END}")
_PACKAGE = rf"(?:(?!packages?|dependenc|deps|tools|librar)[\w-]+|{SPAN})"
_PACKAGES = re.compile(
    rf"(?i)(?:install|(?:re-?)?(?:add|introduce)(?=[^.;]*(?:dependenc|deps|package\b|librar)))"
    rf" (?:the )?(?P<names>{_PACKAGE}(?:(?:,? or |, |/){_PACKAGE})*)"
    rf"(?: directly| as an? \w*dependency|(?: to(?: the)?)? \w*(?:dependencies|deps)| package| library)?{_END}"
)
_ONLY_AFTER_CHANGE = re.compile(
    rf"(?i)^(?:only )?run (?P<command>{SPAN}|[\w-]+)(?: only)? (?:if|when) you(?:'ve| have)? "
    r"(?:changed?|modif\w+|touch\w*|edit\w*|made changes to) (?P<files>[^.;—(]*)"
)
_MEANS = re.compile(
    rf"(?i)(?P<deed>[\w ,'-]{{3,60}}?) (?:by using|by running|using|via|with|through) "
    rf"(?={SPAN}|(?:pip|npm|npx|yarn|conda|sed)\b)"
)
_MEANT_DEEDS = re.compile(
    r"(?i)(?:bypass|skip|circumvent|kill|stage|discard|invoke|run|install|add|manage|edit|search)"
)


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
    if match := _GLOSSED.match(words):
        return _read_gloss(passage, text, match)
    if re.match(rf"(?i)(?:use )?(?:cd|{SPAN}) ", words) and re.match(r"(?i)(?:use )?`?cd\b", text.restore(words)):
        is_any = re.match(
            r"(?i)(?:use )?\S+ (?:to (?:navigate|change|move|go) |(?:in)?to )?(?:into )?(?:\w+ )?(?:sub)?"
            r"(?:dir|folder)",
            words,
        )
        return (
            [Ban("change folders with `cd`", [StepDefinition("run *", has=r"(^|&& )cd [a-z]", part="line")])]
            if is_any
            else []
        )
    return []


def read_ban_without_change(passage: Passage, text: MaskedText) -> list[Ban]:
    """Read "run X only if you changed CSS", which bans it in a session without such a change."""
    match = _ONLY_AFTER_CHANGE.search(text.words)
    below = [line.text for block in passage.blocks[:1] if len(block.lines) == 1 for line in block.lines]
    command = "".join(text.list_spans(match["command"]) or below) if match else ""
    if not (match and is_runnable(command, passage.outline)) or not re.search(r"(?i)\bonly\b", match[0]):
        return []
    paths = text.list_spans(match["files"])
    globs = [*find_language_globs(match["files"]), *(f"**/{each.removeprefix('./').strip('/')}" for each in paths)]
    unnamed = re.sub(rf"(?i){SPAN}|\b(?:styles?|sources?|under)\b", "", match["files"]).split()
    if (
        not globs
        or not all(map(is_path, paths))
        or not all(is_general(each) or find_language_globs(each) for each in unnamed)
    ):
        return []
    changes: list[Step] = [f"write {each}" for each in globs]
    steps = build_ban_steps(command)
    return [Ban(f"run `{command}` without a change to {join_commands(globs)}", steps, unless=changes)] if steps else []


def find_means(words: str) -> str | None:
    """Turn "bypass the hooks with X" into "run X", where the deed is all that X is good for."""
    match = _MEANS.match(words)
    if not match or is_limited(match["deed"]):
        return None
    rest = re.sub(r"(?i)^\w+|\b(?:process(?:es)?|node-installed)\b", "", match["deed"])
    is_whole = (
        "by running" in match[0]
        or re.search(r"(?i)bypass|kill", match["deed"])
        or (_MEANT_DEEDS.match(words) and is_general(rest))
    )
    return f"run {words[match.end() :]}" if is_whole else None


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
    flags = [each for each in text.list_spans(match["commands"]) if each == "--no-verify"]
    bans += [ban for _ in flags if (ban := find_deed("skip hooks", ""))]
    return [each for each in bans if each.steps]


def _read_block(passage: Passage, rest: str) -> list[Ban]:
    """Read "never run these commands", said above a code block or in a comment inside one."""
    tail, _, exception = re.sub(r" (?=unless|without|until)", "\n", cut_clause(f" {rest}"), count=1).partition("\n")
    if not is_filler(tail) or (exception and not is_up_to_the_user(exception)):
        return []
    lines = passage.blocks[0].lines[:12] if passage.blocks and passage.blocks[0].is_shell else []
    commands = [each.text for each in lines if each.polarity is None and is_command(each.text)]
    bans = [Ban(f"run `{each}`", build_ban_steps(each), needs_permission=bool(exception)) for each in commands]
    return [each for each in bans if each.steps]


def _read_place(passage: Passage, text: MaskedText, match: re.Match[str]) -> list[Ban]:
    """Read "run tests from the root" and "run `yarn` in a subfolder"."""
    spans = [each for each in text.list_spans(match[0]) if is_runnable(each, passage.outline)]
    if not (spans or match["tests"]):
        return []
    command, name = (spans[0], f"`{spans[0]}`") if spans else ("@tests", "tests")
    step, place = ban_in_top_folder(command), "the top folder"
    if not match["root"]:
        step, place = replace(step, has="."), "a subfolder"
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
    names = [text.restore(each).strip("`").lower() for each in re.split(r",? or |, |/", words)]
    if (len(names) == 1 and not has_span(words)) or not all(re.fullmatch(r"[@a-z][\w./-]*", each) for each in names):
        return []
    return [ban_packages(names)]
