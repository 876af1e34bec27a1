"""Reads the list after a prohibition, as in "run `npm`, yarn or `--force`", into the commands that it bans."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from heeded.rules.commands import NODE_MANAGERS
from heeded.rules.definitions import StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import is_command, is_known_command
from heeded.rules.derivation.workflow.command_steps import (
    NODE_TOOLS,
    PACKAGE_PROGRAMS,
    Step,
    build_ban_steps,
    build_replaced_steps,
    is_runnable,
    is_script_name,
    list_programs,
)
from heeded.rules.derivation.workflow.deeds import Ban, ban_packages, find_deed, match_deed
from heeded.rules.derivation.workflow.limits import cut_clause, is_filler, is_general, is_softened, is_up_to_the_user
from heeded.rules.derivation.workflow.wording import SPAN, MaskedText, has_span, split_asides
from heeded.util.text import split_names

PLAIN_PROGRAMS = (
    "npm|npx|pnpm|yarn|bun|pip3?|poetry|conda|pipenv|uv|python3?|pytest|jest|vitest|eslint|prettier|biome|black|isort"
    "|flake8|pylint|ruff|mypy|pyright|sudo|sed|awk|grep|curl|wget|cargo|gradle|mvn|xcodebuild|tsc|docker-compose"
    "|docker|webpack|mocha|bunx|ripgrep|rg|podman"
)
"""A pattern for the programs that are recognised without backticks."""
FILTERS = split_names("grep egrep cat head tail sed awk")

_PLAIN_TOOLS = (
    "WebFetch|WebSearch|TodoWrite|TaskCreate|EnterPlanMode|AskUserQuestion|NotebookEdit|Grep|Glob|Task(?= tool)"
)
_AGENT_TOOLS = frozenset(re.findall(r"[A-Z]\w+", _PLAIN_TOOLS))
_ADVERBS = re.compile(
    r"(?i)(?:(?:ever|manually|directly|automatically|proactively|just|simply|also|otherwise|even|blindly)\b ?"
    r"|(?:attempt|try|need) to |try )*"
)
_VERB = re.compile(
    r"(?i)(?:(?:suggest|recommend|introduce|mix) or )?"
    r"(?:(?P<run>(?:re-?)?run(?:ning)?|execut(?:e|ing)|invok(?:e|ing)|start(?:ing)?|launch(?:ing)?)"
    r"|us(?:e|ing)|call(?:ing)?|pass(?:ing)?|do(?:ing)?|perform(?:ing)?|typ(?:e|ing)|issue|with|via|through|by "
    r"(?:invoking|running|calling|using)"
    r"|(?:default|fall(?:ing)? back|resort|switch|shell(?:ing)? out) to|reach(?:ing)? for|rely(?:ing)? on"
    r"|(?:writing|hand-rolling)(?= \S+ (?:invocations|commands)))(?::? |$)(?:or \w+ )?"
)
_NOT_ADJECTIVES = (
    "to|for|in|on|of|with|from|by|at|as|into|that|this|these|those|it|them|if|when|without|is|are|via|after|before"
    "|while|tests"
)
_OBJECT = (
    rf"(?:(?P<span>{SPAN})|(?P<tool>(?-i:{_PLAIN_TOOLS}))\b|(?P<server>[a-z][\w-]+) MCP(?: server)?"
    rf"|(?P<program>(?:{PLAIN_PROGRAMS})(?![\w+-]|\.\w)|(?:find|cat|head|tail|node\.js)$))(?P<tail>.*)"
)
_EXAMPLES = r"(?:[\w -]{0,40}\b(?:commands?|operations|flags|options|tools|managers),? (?:like|such as|e\.g\.,?) )?"
_AFTER_VERB = re.compile(rf"(?i){_EXAMPLES}(?P<adjectives>(?:(?!(?:{_NOT_ADJECTIVES}) )[a-z'-]+ ){{0,3}}?){_OBJECT}")
_WITHOUT_VERB = re.compile(
    rf"(?i){_EXAMPLES}(?P<adjectives>(?:(?:the|a|an|any|bare|raw|plain|naked|system|system-wide|global|direct|full"
    r"|built-in|native|standard|legacy|old|deprecated|manual|ad-hoc|regular|bash|shell|underlying|[a-z-]+-specific) )*)"
    + _OBJECT
)
_SEPARATOR = re.compile(r"(?i),? (?:or|and|nor|and/or) |, (?:not? )?|(?<![\w.]{12}) ?/ ?(?!master)")
_EXCEPTION = re.compile(r"(?i),? (?=(?:unless|without|until|except|other than)\b)")
_LISTED = re.compile(
    r"(?i)((?:run|use|execute) )?[\w ,-]{0,40}\b(?:commands?|operations|git|flags|managers?|tools)"
    r"(?: without [\w ]{1,40})?(?: \((?:e\.g\.,? |like |such as )?([^()]*)\)|(?::| —) (?=\W)(.*))"
)
_NARROWING_ASIDE = re.compile(r"(?i)(?:only|except|unless|if|when|in|on|for)\b")
_PLACE_OR_TIME = re.compile(
    r"(?i)\b(?:in|on|if|when|while|during|against|after|before|inside|outside|that|from|as)\b.*"
)
_MOTIVE = re.compile(r"(?i)\W*(?:just |merely )?(?:to|for|as a (?:shortcut|workaround))\b")
_HAS_ONE_USE = re.compile(r"--no-verify|--force|--hard|git (?:stash|clean|checkout (?:--|\.))|^(?:sudo|sleep)$")
"""Commands that a text does not allow for any other purpose when it bans them for one."""
_HAVE_ONE_JOB = split_names(
    "sqlite3 psql mysql tsx ts-node npx pnpx bunx pip conda poetry pipenv virtualenv black isort flake8 pylint "
    "prettier "
    "eslint gofmt rustfmt mypy pyright tsc docker-compose xcodebuild gradle mvn pkill killall"
)
"""Programs whose whole use is what a text replaces, whichever words it has for that use."""
_SHELL_SIGNS = {
    "&": r"[^&>] &\s*($|\w)",
    "2>&1": "2>&1",
    "2>/dev/null": "2> ?/dev/null",
    "$(...)": r"\$\(",
    "$()": r"\$\(",
}
_WRITING_FILTERS = {
    "sed": r"\bsed (-\w+ )*(-\w*i|--in-place)",
    "cat": r"\bcat (<<\S+ )?>+ *[^/ &]",
    "echo": r">+ *\w",
    "awk": r"inplace|' \S+ >+ *\w",
}
_WITHOUT = re.compile(
    rf"(?i)without (?:(?:passing |using |adding )?(?:the |an? )?{SPAN}(?: flags?| option| filter)?|"
    r"(?:specifying |passing )?(?:an? |any )?(?:test |file )?"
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
    "--admin": ["gh pr merge"],
    "--release": ["cargo build", "cargo test", "cargo run"],
}
_GIT_SUBCOMMANDS = split_names("reset clean checkout push stash rebase branch commit add restore revert merge switch")
_PACKAGE_NAME = re.compile(r"@[a-z][\w-]+/[\w.-]+|[a-z]+(?:-[a-z\d]+)+")
_ABOUT_PACKAGES = re.compile(r"(?i)\b(?:package|librar|dependenc|crate|bindings)|`@[\w-]+/")


class _Item(NamedTuple):
    """One thing in a banned list: a deed, or else a match with a command."""

    deed: str
    command: re.Match[str] | None
    verb: str
    tail: str


def read_banned_list(passage: Passage, text: MaskedText, words: str, offered: list[str], aim: str = "") -> list[Ban]:
    """Read "run X, Y or Z". `aim` is the purpose that the sentence gave before, as in "for tests, use W, not X"."""
    listed = _LISTED.match(words)
    if listed and not _PLACE_OR_TIME.search(re.split(r"[(:—]", words)[0]):
        examples = f"run {listed[2] or listed[3]}{words[listed.end() :]}"
        if bans := _read_list(passage, text, examples, offered, aim):
            return bans
    return _read_list(passage, text, words, offered, aim)


def _read_list(passage: Passage, text: MaskedText, words: str, offered: list[str], aim: str) -> list[Ban]:
    words, asides = split_asides(words)
    clause, exception = [*_EXCEPTION.split(cut_clause(words), 1), ""][:2]
    items = _split_items(clause, is_asked_for=is_up_to_the_user(exception))
    if not items or any(_NARROWING_ASIDE.match(each) and not is_up_to_the_user(each) for each in asides):
        return []
    own = text.list_spans(clause)
    if len(items) == 1 and items[0].command and is_filler(items[0].tail) and (lacking := _WITHOUT.match(exception)):
        command = own[0] if own else (items[0].command["program"] or "").lower()
        flags = [each.split()[0] for each in text.list_spans(lacking[0]) if each]
        return _read_lacking(passage, "docker run" if command == "docker" else command, flags)
    if exception and not is_up_to_the_user(exception) and not list_spared(text.restore(exception)):
        return []
    offered = [each for each in offered if each.strip() and each not in own]
    bans = [_read_item(passage, text, item, offered, aim) for item in items]
    return [_allow_when_asked(each) if is_up_to_the_user(exception) else each for each in bans if each]


def list_spared(exception: str) -> list[str]:
    """List the commands that an exception allows, if it names nothing else."""
    spans = re.findall(r"`([^`]+)`", exception)
    rest = re.sub(
        r"(?i)`[^`]+`|\b(?:except\w*|other than|is|fine|ok|okay|allowed|acceptable|still|but)\b", "", exception
    )
    return spans if is_filler(rest) and all(is_command(each) or each.startswith("--") for each in spans) else []


def _split_items(clause: str, *, is_asked_for: bool) -> list[_Item]:
    """Find the known things in a list. What follows one of them also holds for the bare ones before it."""
    items: list[_Item] = []
    verb: str | None = ""
    at = 0
    while at < len(clause) and len(items) < 20:
        at = adverbs.end() if (adverbs := _ADVERBS.match(clause, at)) else at
        deed = match_deed(clause[at:]) or ""
        separator = _SEPARATOR.search(clause, at + len(deed))
        part = clause[at : separator.start() if separator else None]
        own = None if deed else _VERB.match(clause, at)
        if own and own.end() >= at + len(part) and separator and separator.end() <= own.end():  # "use or suggest X"
            separator = _SEPARATOR.search(clause, own.end())
            part = clause[at : separator.start() if separator else None]
        verb = ("run" if own["run"] else own[0].strip().lower()) if own else verb
        command = _AFTER_VERB.match(part, own.end() - at) if own else _WITHOUT_VERB.match(part)
        if deed or (command and verb is not None):
            tail = command["tail"] if command and not deed else part[len(deed) :]
            items = [
                each._replace(tail=each.tail or tail) for each in items if not (deed and tail and each.command)
            ] + [each for each in items if deed and tail and each.command]
            items.append(_Item(deed, None if deed else command, verb or "", tail))
            verb = verb if is_general(tail) else None
        elif not is_filler(part):
            if (place := _PLACE_OR_TIME.search(part)) and not is_general(place[0]):
                items = [each for each in items if each.tail not in ("", " command", " commands")]
            elif " " in part and not is_asked_for:  # As in "commit or print secrets".
                items = [each for each in items if each.command or each.tail or not each.deed.isalpha()]
            verb = verb if not place and (own or (at and " " not in part)) else None
        at = separator.end() if separator else len(clause)
    return items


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


def _read_item(passage: Passage, text: MaskedText, item: _Item, offered: list[str], aim: str) -> Ban | None:
    found = item.command
    if not found:
        is_whole = is_filler(item.tail) and not re.match(
            r"(?i) (?:the|this|an?|any|to|new|tool\w*)\b(?! remote)", item.tail
        )
        is_whole = is_whole or (
            " " in item.deed and is_general(item.tail) and not re.search(r"\b(?:for|on) ", item.tail)
        )
        is_whole = is_whole and not passage.text.lower().endswith(f"{item.deed.lower()}:")
        return find_deed(item.deed, passage.text) if is_whole and is_general(aim) else None
    if server := (found["server"] or "").lower():
        is_named = server not in ("the", "any", "other", "raw") and is_filler(f"{item.tail} {aim}")
        return Ban(f"call the MCP server `{server}`", [f"call *{server}*.*"]) if is_named else None
    span = found["tool"] or (found["program"] or "").lower() or text.list_spans(found["span"])[0]
    purpose = f"{item.tail} {aim}"
    if span == "node.js":  # It names the runtime. Only a text that chooses Bun means the command.
        return (
            Ban("run `node`", [StepDefinition("run node", lacks=r"^node -")], ["run bun"]) if "bun" in offered else None
        )
    if span.partition(" ")[0] in _GIT_SUBCOMMANDS and (" -" in span or re.search(r"(?i)\bgit\b", passage.text)):
        span = f"git {span}"
    if _PACKAGE_NAME.fullmatch(span) and not is_known_command(span) and _ABOUT_PACKAGES.search(passage.text):
        return None if "import" in passage.text else ban_packages([span])
    if item.verb.startswith("rely") and item.tail:
        return None
    if span.startswith("Web") and re.match(r"(?i)\W*(?:for|to) [\w ]{0,25}\bdoc", purpose):
        return Ban(f"use `{span}` for documentation", [StepDefinition(f"use {span}", has=r"(?i)\bdoc(s|umentation)\b")])
    if span in _SHELL_SIGNS and is_general(purpose.replace("background processes", "")):
        return Ban(f"use `{span}` in a command", [StepDefinition("run *", has=_SHELL_SIGNS[span], part="line")])
    if span.startswith(("python", "node", "perl")) and re.search(r"(?i)\b(?:edit|modif|writ|read)", purpose):
        return None  # What a script does is not in its command.
    is_replaced = bool(offered) and span in _HAVE_ONE_JOB and span not in list_programs(offered)
    if not all(_leaves_whole(span, each, is_replaced=is_replaced) for each in (item.tail, aim)):
        return None
    if span in _WRITING_FILTERS and re.search(r"(?i)\b(?:edit|modif|writ|creat)", purpose) and "read" not in purpose:
        step = StepDefinition(f"run {span}", has=_WRITING_FILTERS[span], part="line")
        return Ban(f"change files with `{span}`", [step])
    if span in PACKAGE_PROGRAMS and (job := re.search(r"(?i)\b(test|build|lint)", purpose)):
        span = span if re.search(r"(?i)depend|package|install|\ball\b", purpose) else f"{span} {job[1].lower()}"
    is_run = item.verb == "run" or (item.verb.startswith("call") and "directly" in item.tail)
    has_noun = bool(re.match(r"(?i) (?:commands?|CLI|tools?|binary|scripts?|invocations?)\b", item.tail))
    if span == "mv":  # What replaces it is for the project's own files.
        return (
            Ban("run `mv`", [StepDefinition("run mv", lacks=r" [/~$]")], ["run git mv"])
            if "git mv" in offered
            else None
        )
    is_run = is_run or bool(
        re.search(r"\b(?:Read|Grep|Glob|Edit|Write) tools?\b|(?i:shell|bash) commands", passage.text)
        and is_known_command(span)
    )
    adjectives = "full " if re.match(r" (?:by itself|on its own|alone)", item.tail) else found["adjectives"]
    return _read_command(passage, span, offered, adjectives, is_run=is_run or (has_noun and is_known_command(span)))


def _leaves_whole(span: str, words: str, *, is_replaced: bool) -> bool:
    """Tell whether a ban on a command holds in every case in spite of the words that go with it."""
    if is_general(words):
        return not re.match(r"(?i) (?:the|an?|any|new|all) (?!time)|\W*files\b|.*\bthis\W*$", words)
    if is_replaced and _MOTIVE.match(words):
        return not (is_softened(words) or has_span(words))
    is_motive = _MOTIVE.match(words) and not _PLACE_OR_TIME.search(words) and not is_softened(words)
    return bool(is_motive and _HAS_ONE_USE.search(span) and not re.search(r"(?i)branch|main|master", words))


def _read_command(passage: Passage, span: str, offered: list[str], adjectives: str, *, is_run: bool) -> Ban | None:
    if "node_modules/.bin" in span and span.rstrip("*/").endswith(".bin"):
        step = StepDefinition("run *", has=r"(^|&& |; )\S*node_modules/\.bin/", part="line")
        return Ban("run programs from `node_modules/.bin`", [step])
    if span in _AGENT_TOOLS or span.startswith("mcp__"):
        return Ban(f"use `{span}`", [f"{'call' if span.startswith('mcp__') else 'use'} {span}"])
    if span.startswith("-"):
        return _read_flag(span, passage.text)
    if is_script_name(span) and (is_run or not PACKAGE_PROGRAMS.isdisjoint(list_programs(offered))):
        return Ban(f"run `{span}`", [f"run {each} run {span}" for each in NODE_MANAGERS])
    if not _is_meant_as_command(passage, span, offered, is_run):
        return None
    twins = [each for each in offered if is_runnable(each, passage.outline) or is_command(each) or each.isalpha()]
    program = span.split()[0]
    is_bare = bool(re.search(r"(?i)bare|plain|full|naked", adjectives))
    is_exact = is_bare and " " in span and program != "pip" and set(list_programs(twins)) <= {program}
    is_exact = is_exact or bool(re.search(r"(?i)full|entire|whole", adjectives))
    applies: list[Step] = [
        f"run {each}" for each in list_programs([*twins[:3], span]) if re.fullmatch(r"[\w./-]+", each)
    ]
    if is_bare or "directly" in passage.text:  # The text's own way to wrap it is no direct use.
        twins += [each for each in passage.outline.shown_commands if program in each.split()[1:3]]
    if not is_known_command(span):  # A longer form that the text shows elsewhere is its right use.
        twins += re.findall(rf"`({re.escape(span)} [^`]{{1,200}})`", passage.outline.lowered)[:5]
    steps = [
        _spare_other_uses(each, span, twins, adjectives) for each in build_ban_steps(span, twins, is_exact=is_exact)
    ]
    if (
        steps
        and any(each != span and each in passage.text.lower() for each in NODE_TOOLS)
        and "direct" not in passage.text
    ):
        steps += build_replaced_steps(span) if not any(span in each for each in twins) else []
    return Ban(f"run `{span}`" + " without arguments" * is_exact, steps, applies) if steps else None


def _is_meant_as_command(passage: Passage, span: str, offered: list[str], is_run: bool) -> bool:
    """Tell a command from a name in the project's code, such as `sleep` in "do not use `sleep`"."""
    if not is_runnable(span, passage.outline):
        is_shown_again = passage.outline.lowered.count(f"`{span.partition(' ')[0]} ") > 1
        return (is_command(span) and (is_run or is_shown_again or " --" in span)) or (
            is_run and span.isalpha() and span.islower()
        )
    if is_run or " " in span or span in PACKAGE_PROGRAMS:
        return True
    if any(_ABOUT_CODE.search(re.sub(r"`[^`]*`", "", each)) for each in (passage.text, *passage.context[:2])):
        return False
    has_twin = any(is_known_command(each) or each in _AGENT_TOOLS for each in offered)
    return has_twin or (is_known_command(span) and span not in _ALSO_CODE)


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
    if flag == "--force" and re.search(r"(?i)\bgit\b|--no-verify", sentence):
        return Ban("pass `--force` to git", [StepDefinition("run git", has=r" (--force|push.* -f)( |$)")], ["run git"])
    if re.fullmatch(r"--[a-z]+(?:-[a-z]+)+", flag):  # A name of several words belongs to one program.
        return Ban(f"pass `{flag}`", [StepDefinition(f"run * {flag}", lacks=r"^(git|grep|rg|echo) ")])
    return None
