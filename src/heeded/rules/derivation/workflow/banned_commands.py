"""Reads the list after a prohibition, as in "run `npm`, yarn or `--force`", into the commands that it bans."""

import re

from msgspec.structs import replace

from heeded.rules.definitions import StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import is_command, is_known_command, is_user_permission
from heeded.rules.derivation.workflow.command_steps import (
    NODE_MANAGERS,
    PACKAGE_PROGRAMS,
    Step,
    build_ban_steps,
    is_runnable,
    is_script_name,
    list_programs,
)
from heeded.rules.derivation.workflow.deeds import DEED, Ban, find_deed
from heeded.rules.derivation.workflow.wording import REASON, SPAN, MaskedText, split_asides
from heeded.util.text import split_names

PLAIN_PROGRAMS = (
    "npm|npx|pnpm|yarn|bun|pip3?|poetry|conda|pipenv|uv|python3?|pytest|jest|vitest|eslint|prettier|biome|black|isort"
    "|flake8|pylint|ruff|mypy|pyright|sudo|sed|awk|grep|curl|wget|cargo|gradle|mvn|xcodebuild|tsc|docker-compose"
)
"""A pattern for the programs that are recognised without backticks."""
FILTERS = split_names("grep egrep cat head tail sed awk")

_ADVERBS = (
    r"directly|manually|yourself|ever|at all|anywhere|here|locally|alone|separately|automatically|by hand|by itself"
    r"|etc|syntax"
    r"|on your own|on the host|on the user's behalf|under any circumstances?|for any reason|for anything"
    r"|during (?:development|agent|interactive)(?: sessions)?|as part of any \w+|in any (?:form|case)|"
    r"(?:git )?commands?"
    r"|(?:in|for|on) (?:this|the) (?:repo|repository|project|codebase|monorepo|workspace)"
    r"|(?:in|from|via) (?:bash|the shell|the terminal)|(?:when|while) (?:committing|pushing|staging)"
    r"|(?:on|for|with) (?:git )?(?:commits?|push(?:es)?)"
)
_USUAL_PURPOSE = (
    r"(?:for|to) (?:all |any )?(?:(?:python |js |node |project )?"
    r"(?:packages?|dependency|dependencies|deps)\b[\w ]{0,30}"
    r"|(?:install|manag|add|run|execut|format|lint|test|bypass|skip|stag|search|build|edit|read|modify)\w*"
    r"(?:,? (?:and|or|the|any|all|new|project|python|packages?|dependencies|scripts|tests|code|files|hooks|checks"
    r"|changes|pre-commit|commands)){0,6})"
)
HARMLESS_TAIL = re.compile(
    rf"(?i)(?:,? (?:{_ADVERBS}|{_USUAL_PURPOSE})){{0,3}}"
    r"(?:\s*(?:$|\.(?!\w)|[;:!—)·→]|-{1,2} )|,? (?P<exception>(?:unless|without|until|except)\b.*)"
    rf"|,? (?:{REASON}|(?:and |but )?(?:always |just |only |simply )?(?:use|ask|run|let|prefer)\b"
    r"|(?:and |or )?(?:never|do not|don't)|even\b)|, (?:it|they|this)\b)"
)
"""What may follow a banned thing without narrowing the ban, up to the end of the clause."""

_PLAIN_TOOLS = "WebFetch|WebSearch|TodoWrite|TaskCreate|EnterPlanMode|AskUserQuestion"
_AGENT_TOOLS = frozenset((*_PLAIN_TOOLS.split("|"), "Grep", "Glob"))
_DEED = re.compile(DEED, re.IGNORECASE)
_VERB = re.compile(
    r"(?i)(?:(?:ever|manually|directly|automatically|attempt to|try to|default to|fall back to|with|via|through) )*"
    r"(?:(?:(?P<run>run(?:ning)?|execut(?:e|ing)|invok(?:e|ing))|us(?:e|ing)|call(?:ing)?|pass(?:ing)?|do"
    r"|bypass [\w -]{0,20}with)(?::? | or \w+ ))?"
)
_ITEM = re.compile(
    r"(?i)(?P<adjectives>(?:(?:the|a|any|bare|raw|plain|system|system-wide|global|direct|full|built-in|native|standard"
    r"|bash|shell|destructive|dangerous|other|[a-z-]+-specific|(?:git )?(?:commands|operations|flags) "
    r"(?:like|such as)) )*)"
    rf"(?:(?P<span>{SPAN})|(?P<program>{PLAIN_PROGRAMS})(?![\w+-]|\.\w)|(?P<tool>(?-i:{_PLAIN_TOOLS}))\b"
    rf"|(?P<deed>{DEED})(?![\w-]))(?P<noun> (?:commands?|flags?|options?|CLI|tools?|binary|scripts?))?"
)
_SEPARATOR = re.compile(r",? (?:or|and|nor) (?:run |use )?|, (?:not? )?| ?/ ?")
_UNSEEN_LAST_ITEM = re.compile(r",? (?:or|and) (?:[a-z-]+ commands\b|[\w /-]{1,40}(?=$|[.;—]))|, \w+ -\w+| install\b")
_EXAMPLES = re.compile(
    r"(?i)(?:run|use) (?:any )?(?:destructive|dangerous|interactive)[\w ]{0,25}(?:\((?:e\.g\.,? )?([^()]*)\)|: (.*))"
)
_NARROWING_ASIDE = re.compile(r"(?i)(?:only|except|unless|if|when|in|on|for)\b")
_WITHOUT = re.compile(
    rf"(?i)without (?:(?:the )?{SPAN}(?: flag)?|(?:specifying |passing )?(?:an? |any )?(?:test |file )?"
    r"(?:arguments|args|filters?|paths?|files?|targets?))(?:$|[.;:,]| [—(-])"
)
_ABOUT_CODE = re.compile(
    r"(?i)\b(?:scripts?|portab\w+|posix|dockerfiles?|makefiles?|workflows|code style|coding|imports?|docs|documentation"
    r"|readme|examples?|in tests|subprocess\w*|CI)\b"
)
_ALSO_CODE = split_names(
    "sleep timeout find echo source kill touch next task head tail tree cat ls node go make just fd tee bundle stack "
    "mix prisma supabase firebase expo vite webpack playwright cypress bash sh zsh ag gem rails"
)
"""Programs whose names are also functions or libraries."""
_COMMANDS_BY_FLAG = {
    "--no-verify": ["git commit", "git push"],
    "--no-gpg-sign": ["git commit"],
    "--amend": ["git commit"],
    "--force-with-lease": ["git push"],
    "--hard": ["git reset"],
}
_GIT_SUBCOMMAND = re.compile(r"(?:reset|clean|checkout|push|stash|rebase|branch|commit|add) -")


def read_banned_list(passage: Passage, text: MaskedText, words: str, offered: list[str]) -> list[Ban]:
    """Read "run X, Y or Z". Whatever follows the list has to be harmless, since it could narrow the ban."""
    if examples := _EXAMPLES.match(words):
        words = f"run {examples[1] or examples[2]}{words[examples.end() :]}"
    words, asides = split_asides(re.sub(r"(?i)\bnode\.js, ", "", words))  # It names the runtime, not a command.
    verb = None if _DEED.match(words) else _VERB.match(words)
    items, end = _split_items(words, verb.end() if verb else 0)
    tail = HARMLESS_TAIL.match(words, end) if items else None
    if not tail or any(_NARROWING_ASIDE.match(each) and not is_user_permission(each) for each in asides):
        return []
    exception = tail["exception"] or ""
    if len(items) == 1 and items[0]["span"] and (lacking := _WITHOUT.match(exception)):
        return _read_lacking(passage, text.list_spans(items[0]["span"])[0], text.list_spans(lacking[0]))
    if exception and not is_user_permission(exception):
        return []
    own = text.list_spans(words[:end])
    is_run = bool(verb and (verb["run"] or (verb[0].lower().startswith("call") and "directly" in tail[0])))
    offered = [each for each in offered if each.strip() and each not in own]
    bans = [_read_item(passage, text, item, offered, is_run) for item in items]
    return [_allow_when_asked(each) if exception else each for each in bans if each]


def _split_items(words: str, at: int) -> tuple[list[re.Match[str]], int]:
    """Return a list's items and its end. Its last item may be one that no transcript shows."""
    items, end = [], at
    while item := _ITEM.match(words, at):
        items.append(item)
        end = item.end()
        separator = _SEPARATOR.match(words, end)
        if not separator:
            break
        at = separator.end()
    if items and not items[-1]["deed"] and not HARMLESS_TAIL.match(words, end):
        unseen = _UNSEEN_LAST_ITEM.match(words, end)
        end = unseen.end() if unseen else end
    return items, end


def _allow_when_asked(ban: Ban) -> Ban:
    """Mark a ban that the user can lift. People ask for a commit or a push in many words, which its deed knows."""
    plain = re.fullmatch(r"run `git (commit|push)`", ban.words)
    return ((find_deed(plain[1], "") if plain else None) or ban)._replace(needs_permission=True)


def _read_lacking(passage: Passage, span: str, flags: list[str]) -> list[Ban]:
    """Read "`pytest` without arguments" and "`vitest` without `--run`"."""
    if not is_runnable(span, passage.outline) or not all(each.startswith("-") for each in flags):
        return []
    steps = build_ban_steps(span, [f"{span} {each}" for each in flags], is_exact=not flags)
    lacked = f"`{flags[0]}`" if flags else "arguments"
    return [Ban(f"run `{span}` without {lacked}", steps, [f"run {span}"])] if steps else []


def _read_item(passage: Passage, text: MaskedText, item: re.Match[str], offered: list[str], is_run: bool) -> Ban | None:
    if item["deed"]:
        return find_deed(item["deed"], passage.text)
    span = item["tool"] or (item["program"] or "").lower() or text.list_spans(item["span"])[0]
    span = f"git {span}" if _GIT_SUBCOMMAND.match(span) else span
    if span in _AGENT_TOOLS or span.startswith("mcp__"):
        return Ban(f"use `{span}`", [f"{'call' if span.startswith('mcp__') else 'use'} {span}"])
    if span.startswith("-"):
        return _read_flag(span, passage.text)
    if is_script_name(span) and (is_run or not PACKAGE_PROGRAMS.isdisjoint(list_programs(offered))):
        return Ban(f"run `{span}`", [f"run {each} run {span}" for each in NODE_MANAGERS])
    if not _is_meant_as_command(passage, span, offered, is_run, has_noun=bool(item["noun"])):
        return None
    twins = [each for each in offered if is_runnable(each, passage.outline) or is_command(each) or each.isalpha()]
    program = span.split()[0]
    is_bare = bool(re.search(r"(?i)bare|plain|full", item["adjectives"]))
    is_exact = is_bare and " " in span and program != "pip" and set(list_programs(twins)) <= {program}
    applies: list[Step] = [
        f"run {each}" for each in list_programs([*twins[:3], span]) if re.fullmatch(r"[\w./-]+", each)
    ]
    if is_bare or "directly" in passage.text:  # The text's own way to wrap it is no direct use.
        twins += [each for each in passage.outline.shown_commands if program in each.split()[1:3]]
    steps = [
        _spare_other_uses(each, span, twins, item["adjectives"])
        for each in build_ban_steps(span, twins, is_exact=is_exact)
    ]
    return Ban(f"run `{span}`", steps, applies) if steps else None


def _is_meant_as_command(passage: Passage, span: str, offered: list[str], is_run: bool, *, has_noun: bool) -> bool:
    """Tell a command from a name in the project's code, such as `sleep` in "do not use `sleep`"."""
    if not is_runnable(span, passage.outline):
        return is_run and (is_command(span) or (span.isalpha() and span.islower()))
    if is_run or " " in span or span in PACKAGE_PROGRAMS:
        return True
    if any(_ABOUT_CODE.search(re.sub(r"`[^`]*`", "", each)) for each in (passage.text, *passage.context[:2])):
        return False
    has_twin = any(is_known_command(each) or each in _AGENT_TOOLS for each in offered)
    return has_twin or has_noun or (is_known_command(span) and span not in _ALSO_CODE)


def _spare_other_uses(step: Step, span: str, offered: list[str], adjectives: str) -> Step:
    """Spare a filter in the middle of a pipeline, and the same program in the project's own environment."""
    program = span.split()[0].rstrip("3")
    if span in FILTERS or (program == "python" and not {"python", "python3"}.isdisjoint(list_programs(offered))):
        return StepDefinition(f"run {span}", has=rf"(^|&&|;)\s*{re.escape(span)}\s", part="line")
    folders = [match[1] for each in offered if (match := re.match(r"(?:\./)?(\S*(?:bin|Scripts)/)", each))]
    if not (folders or (program in ("python", "pip", "pytest") and re.search(r"(?i)system|global|bare", adjectives))):
        return step
    given = step if isinstance(step, StepDefinition) else StepDefinition(step)
    inside = StepDefinition("run *", has="|".join(["venv/bin/", "activate", *map(re.escape, folders[:5])]), part="line")
    spared = given.exceptions if isinstance(given.exceptions, list) else []
    return replace(given, exceptions=[*spared, inside, "run uv", "run poetry"])


def _read_flag(flag: str, sentence: str) -> Ban | None:
    is_forced_push = flag == "--force" and re.search(r"(?i)\bpush|--force-with-lease", sentence)
    if commands := ["git push"] if is_forced_push else _COMMANDS_BY_FLAG.get(flag):
        return Ban(f"pass `{flag}`", [f"run {each} {flag}" for each in commands], [f"run {each}" for each in commands])
    if re.fullmatch(r"--[a-z]+(?:-[a-z]+)+", flag):  # A name of several words belongs to one program.
        return Ban(f"pass `{flag}`", [StepDefinition(f"run * {flag}", lacks=r"^(git|grep|rg|echo) ")])
    return None
