"""Reads orders not to run a command, pass a flag or use a tool, also where they are the "not Y" of "use X, not Y"."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import (
    NEGATION,
    find_code_spans,
    is_command,
    is_hedged,
    is_known_command,
    is_path,
    is_user_permission,
)
from heeded.rules.derivation.workflow.command_steps import (
    PACKAGE_PROGRAMS,
    Step,
    build_ban_steps,
    is_runnable,
    is_script_name,
    list_programs,
)
from heeded.rules.derivation.workflow.context import binds_everywhere, has_open_exception, is_limited
from heeded.rules.derivation.workflow.deeds import DEED, Ban, allow_after_asking, find_deed
from heeded.rules.derivation.workflow.duties import as_choices
from heeded.rules.derivation.workflow.wording import REASON, SPAN, MaskedText, join_words, mask_spans, split_asides
from heeded.util.text import split_names

PLAIN_PROGRAMS = (
    "npm|npx|pnpm|yarn|bun|pip3?|poetry|conda|pipenv|uv|python3?|pytest|jest|vitest|eslint|prettier|biome|black|isort"
    "|flake8|pylint|ruff|mypy|pyright|sudo|sed|awk|grep|curl|wget|cargo|gradle|mvn|xcodebuild|tsc|docker-compose"
)
_MENTIONS_A_BAN = re.compile(
    r"\b(?:never|not|cannot|no|avoid|instead of|rather than|forbidden|prohibited|banned)\b|n't\b", re.IGNORECASE
)
_OPENER = re.compile(
    rf"\b(?P<negation>{NEGATION})(?:,? under any circumstances?,?)?:? |\b(?P<contrast>instead of|rather than) "
    r"|(?:(?<=, )|(?<=\()|(?<=— )|(?<=- )|(?<=and ))(?P<short>not|no) |^(?P<first>no) |(?<=: )(?P<labelled>no) |^(?P<noun>forbidden|banned|prohibited): ",
    re.IGNORECASE,
)
_VERB = re.compile(
    r"(?:(?:ever|manually|directly|automatically|attempt to|try to|default to|fall back to|with|via|through) )*"
    r"(?:(?:(?P<run>run(?:ning)?|execut(?:e|ing)|invok(?:e|ing))|us(?:e|ing)|call(?:ing)?|pass(?:ing)?|do|bypass [\w -]{0,20}with)"
    r"(?::? | or \w+ ))?",
    re.IGNORECASE,
)
_ITEM = re.compile(
    r"(?P<adjectives>(?:(?:the|a|any|bare|raw|plain|system|system-wide|global|direct|full|built-in|native|standard|bash|shell"
    r"|destructive|dangerous|other|[a-z-]+-specific|(?:git )?(?:commands|operations|flags) (?:like|such as)) )*)"
    rf"(?:(?P<span>{SPAN})|(?P<program>{PLAIN_PROGRAMS})(?![\w+-]|\.\w)|(?P<tool>(?-i:{{tools}}))\b|(?P<deed>{DEED})(?![\w-]))"
    r"(?P<noun> (?:commands?|flags?|options?|CLI|tools?|binary|scripts?))?".replace(
        "{tools}", "WebFetch|WebSearch|TodoWrite|TaskCreate|EnterPlanMode|AskUserQuestion"
    ),
    re.IGNORECASE,
)
_SEPARATOR = re.compile(r",? (?:or|and|nor) (?:run |use )?|, (?:not? )?| ?/ ?")
_UNKNOWN_PROGRAM = re.compile(r"[a-z][a-z-]+ commands\b")
_HARMLESS_TAIL = re.compile(
    r"(?:,? (?:directly|manually|yourself|ever|at all|anywhere|here|locally|alone|separately|automatically|by hand|etc"
    r"|on your own|during (?:development|agent|interactive)(?: sessions)?|syntax|as part of any \w+|in any (?:form|case)|(?:git )?commands?|on the host|on the user's behalf|under any circumstances?|for any reason|for anything"
    r"|(?:in|for|on) (?:this|the) (?:repo|repository|project|codebase|monorepo|workspace)|(?:in|from|via) (?:bash|the shell|the terminal)"
    r"|(?:when|while) (?:committing|pushing|staging)|(?:on|for|with) (?:git )?(?:commits?|push(?:es)?)"
    r"|(?:for|to) (?:all |any )?(?:(?:python |js |node |project )?(?:package|dependency|dependencies|packages|deps)\b[\w ]{0,30}"
    r"|(?:(?:install|manag|add|run|execut|format|lint|test|bypass|skip|stag|search|build|edit|read|modify)\w*"
    r"(?:,? (?:and|or|the|any|all|new|project|python|packages?|dependencies|scripts|tests|code|files|hooks|checks|changes|pre-commit|commands))*))))*"
    rf"(?:\s*(?:$|\.(?!\w)|[;:!—–)·]|-{{1,2}} |→)|,? (?:{REASON}|(?:and |but )?(?:always |just |only |simply )?(?:use|ask|run|let|prefer)\b"
    rf"|(?:and |or )?{NEGATION}|even\b|it\b|they\b|this\b)|,? (?P<permission>(?:unless|without|until|except)\b.*))",
    re.IGNORECASE,
)
_POINTS_AT_BLOCK = re.compile(r"(?i)(?:run|use|execute) (?:any of )?(?:this|these|the following)(?: commands?)?")
_PLACE = re.compile(
    rf"(?i)run (?:{SPAN}|(?P<tests>(?:the )?tests)) (?:directly )?(?:from|in|at|inside)(?: within)? (?:the |a |any )?"
    r"(?:(?P<root>(?:(?:repo|repository|project|monorepo|workspace) )?root)|sub-?(?:packages?|director\w+|folders?))(?: directory)?(?:$|[.;:(]| [—–(-])"
)
_PACKAGES = re.compile(
    rf"(?i)install (?P<names>(?:[\w-]+|{SPAN})(?:(?:,? or |, )(?:[\w-]+|{SPAN}))*)(?: directly)?(?:$|[.;:]| [—–-])"
)
_ASK_FIRST = re.compile(r"(?i)\W*(?:always )?ask (?:the user )?(?:first|before)\W*")
_ASK_BEFORE = re.compile(
        r"(?i)(?P<start>^|: )(?:always |you must )?(?:ask|confirm|check|get)(?: with)?(?: the user| me)?(?: for)?(?: explicit)?"
        r"(?: (?:permission|consent|approval|confirmation))?(?: first)? before (?:every |each |any )?(?:git )?(?P<deed>(?:`[^`]*`|[^`.;—])+)"
)
_ONLY_WHEN_ASKED = re.compile(
        r"(?i)(?P<start>^|: )(?:only )?(?P<deed>(?:commit|push|create|open|run)\b(?:`[^`]*`|[^`.;—,]){0,40}?)(?: only)? "
        r"(?:when|if) (?:the user |you are |I )?(?:explicitly )?(?:asks?|asked|requests?|requested)(?: (?:you )?to(?: do so)?| for it| it| by the user)?"
)
_WITHOUT = re.compile(
    rf"(?i)without (?:(?:the )?{SPAN}(?: flag)?|(?:specifying |passing )?(?:an? |any )?(?:test |file )?(?:arguments|args|filters?|paths?|files?|targets?))(?:$|[.;:,]| [—–(-])"
)
_PIPE = re.compile(rf"(?i)pipe (?:the )?(?:(?:test|build|command) )?(?:output|commands?|tests) (?:through|to|into) (?:{SPAN}(?:,? (?:or )?|/)?)+(?:$|[.;:]| ?[—–(-])")
_PASSIVE = re.compile(
    r" (?:(?:is|are) (?:strictly |absolutely )?(?:forbidden|prohibited|banned|not allowed|not permitted)"
    r"|(?:must|should) (?:not|never) be (?:used|run))",
    re.IGNORECASE,
)
_OFFERS = re.compile(rf"(?i)\b(?:use|uses|using|run|always|through|via|with|only)\b|{SPAN}\W*$|\b(?:{PLAIN_PROGRAMS})\W*$")
_SUBJECT = re.compile(
    r"(?:^\W*|[,;:—–(.-] ?|\b(?:and|but|so|please|you|we|claude|agents?|assistants?|also|absolutely) )$", re.IGNORECASE
)
_ABOUT_CODE = re.compile(
    r"(?i)\b(?:shell scripts?|scripts|portab\w+|posix|dockerfiles?|makefiles?|workflows|code style|coding|imports?|docs|"
    r"documentation|readme|examples?|in tests|subprocess\w*|CI)\b"
)
_ALSO_CODE = split_names(
    "sleep timeout find echo source kill touch next task head tail tree cat ls cd node go make just fd tee bundle "
    "stack mix prisma supabase firebase expo vite webpack playwright cypress bash sh zsh ag gem rails"
)
_FILTERS = split_names("grep egrep cat head tail sed awk")
_FLAGS = {
    "--no-verify": ["git commit", "git push"],
    "--no-gpg-sign": ["git commit"],
    "--amend": ["git commit"],
    "--force-with-lease": ["git push"],
    "--hard": ["git reset"],
}
_GIT_WORDS = re.compile(r"(?:reset|clean|checkout|push|stash|rebase|branch|commit|add) -")
AGENT_TOOLS = split_names("WebFetch WebSearch TodoWrite TaskCreate EnterPlanMode AskUserQuestion Grep Glob")


def read_bans(passage: Passage) -> Iterator[RuleDefinition]:
    source = f"{passage.label}: {passage.body}" if passage.label and passage.kind != "command" else passage.body
    source = _restate_as_ban(passage, source)
    if not (passage.polarity == "dont" or passage.cells or _MENTIONS_A_BAN.search(source)):
        return
    bans = _read_row(passage) if passage.cells else _read_sentence(passage, mask_spans(source))
    is_of_one_part = any(is_path(span) for each in passage.headings[-1:] for span in find_code_spans(each))
    if bans and not is_of_one_part and binds_everywhere(passage) and not has_open_exception(passage):
        yield from _build_rules(passage, bans)


def _restate_as_ban(passage: Passage, source: str) -> str:
    """Restate "ask before X" and "X only when asked" as "never X without asking"."""
    nearest = passage.lead_ins[-1].text if passage.lead_ins else "".join(passage.headings[-1:])
    if passage.is_item and _ASK_FIRST.fullmatch(nearest):
        return f"Never {source.rstrip('.')} without asking"
    if _ASK_FIRST.fullmatch(passage.label):
        return f"Never {passage.body.rstrip('.')} without asking"
    match = _ASK_BEFORE.search(source) or ("only" in source.lower() and _ONLY_WHEN_ASKED.search(source))
    return f"{source[: match.start()]}{match['start']}never {match['deed']} without asking" if match else source


def _read_row(passage: Passage) -> list[Ban]:
    wrong = [each.text for each in passage.cells if each.polarity == "dont"]
    offered = [span for each in passage.cells if each.polarity != "dont" for span in find_code_spans(each.text)]
    return [ban for text in map(mask_spans, wrong) for ban in _read_list(passage, text, text.words.lstrip("❌ "), offered)]


def _read_sentence(passage: Passage, text: MaskedText) -> list[Ban]:
    if passage.kind == "command":
        return _read_list(passage, text, text.words, _list_offered(passage, "")) if _is_banned_example(passage) else []
    bans = []
    starts = [match.end() for match in _OPENER.finditer(text.words) if _is_prohibition(text.words, match)]
    if passage.polarity == "dont" and not re.search(rf"(?i)\b{NEGATION}\b", passage.body):
        starts.append(len(text.words) - len(mask_spans(passage.body).words))
    for start in starts:
        rest = text.words[start:]
        end = re.search(r"[;:—–]| - |, (?:always |just |simply )?(?:use|run)\b|\. |\((?:always )?use\b|$", rest[4:])
        others = text.restore(text.words[:start] + " " + rest[4 + (end.start() if end else 0) :])
        offered = _list_offered(passage, others)
        means = re.match(rf"[\w ,-]{{1,60}} (?:by running|by using|via|with) (?={SPAN})", rest)
        found = _read_list(passage, text, rest, offered) or _read_place(passage, text, rest) or _read_packages(text, rest) or _read_pipe(text, rest)
        bans += found or (_read_list(passage, text, f"run {rest[means.end() :]}", offered) if means and not is_limited(means[0]) and "run" in means[0] else [])
        if _POINTS_AT_BLOCK.match(rest) and passage.polarity != "do":
            bans += _read_block(passage, rest)
    if cannot := re.search(r"(?i)\btests (?:cannot|must not|should not) (?:be )?run (.*)", text.words):
        bans += _read_place(passage, text, f"run tests {cannot[1]}")
    if passive := _PASSIVE.search(text.words):
        subject = re.split(r"[:;—] ?", text.words[: passive.start()])[-1]
        bans += _read_list(passage, text, subject + text.words[passive.end() :], [])
    return bans


def _read_block(passage: Passage, words: str) -> list[Ban]:
    """Read "never run these commands", said above a code block or in a comment inside one."""
    pointer = _POINTS_AT_BLOCK.match(words)
    tail = _HARMLESS_TAIL.match(words, pointer.end()) if pointer else None
    if not tail or (tail["permission"] and not is_user_permission(tail["permission"])):
        return []
    lines = [each.text for block in passage.blocks[:1] if block.is_shell for each in block.lines[:12] if each.polarity is None]
    return [Ban(f"run `{each}`", steps) for each in lines if is_command(each) and (steps := build_ban_steps(each))]


def _read_place(passage: Passage, text: MaskedText, words: str) -> list[Ban]:
    """Read "run tests from the root" and "run `yarn` in a subfolder"."""
    match = _PLACE.match(words)
    spans = [each for each in text.list_spans(match[0]) if is_runnable(each, passage.outline)] if match else []
    if not match or not (spans or match["tests"]):
        return []
    command, place = spans[0] if spans else "@tests", "the top folder" if match["root"] else "a subfolder"
    moved = StepDefinition("run *", has=r" (--filter|-F|-C|--cwd|--prefix|--dir|-w|workspace|-p)\b")
    step = StepDefinition(f"run {command}", has=r"\A\z" if match["root"] else ".", part="folder", exceptions=moved)
    return [Ban(f"run {f'`{command}`' if spans else 'tests'} from {place}", [step], [f"run {command}"])]


def _read_pipe(text: MaskedText, words: str) -> list[Ban]:
    """Read "pipe test output through `tail`"."""
    match = _PIPE.match(words)
    filters = [each.lstrip("| ").split()[0] for each in text.list_spans(match[0]) if each.strip("| ")] if match else []
    if not match or not filters or not all(each in _FILTERS for each in filters):
        return []
    groups = ["@tests"] if "test" in match[0] else ["@build"] if "build" in match[0] else ["@tests", "@build", "@lint"]
    steps: list[Step] = [StepDefinition(f"run {each}", has=rf"\A[^;&|]*(2>&1 )?\| *({'|'.join(filters)})\b", part="line") for each in groups]
    return [Ban(f"pipe a check's output into {join_words([f'`{each}`' for each in filters])}", steps, [f"run {each}" for each in groups])]


def _read_packages(text: MaskedText, words: str) -> list[Ban]:
    """Read "install `left-pad` or lodash"."""
    match = _PACKAGES.match(words)
    names = re.split(r",? or |, ", text.restore(match["names"]).replace("`", "").lower()) if match else []
    if not names or not (len(names) > 1 or text.list_spans(match["names"] if match else "")):
        return []
    if not all(re.fullmatch(r"[@a-z][\w./-]*", each) and each not in ("packages", "dependencies", "tools") for each in names):
        return []
    has = rf"^\S+( pip| workspace \S+| -\S+( \S+)?)* (add|install|i)( \S+)* ({'|'.join(map(re.escape, names))})([@= ]|$)"
    return [Ban(f"install {join_words([f'`{each}`' for each in names])}", [StepDefinition("run *", has=has)])]


def _is_banned_example(passage: Passage) -> bool:
    """Tell a banned command from one step of a wrong example, which may be right by itself."""
    if passage.polarity != "dont" or "&&" in passage.text or not is_known_command(passage.text.strip("`")):
        return False
    nearest = passage.lead_ins[-1].text if passage.lead_ins else "".join(passage.headings[-1:])
    if any(re.search(r"(?i)\b(?:never|do not|don't|forbidden|banned|prohibited)\b", each) for each in (passage.label, nearest)):
        return True
    program = list_programs([passage.text.strip("`")])
    return bool(program) and program[0] not in list_programs(passage.outline.shown_commands[:300])


def _is_prohibition(words: str, opener: re.Match[str]) -> bool:
    """Tell an order to the agent from a statement, and from one that holds only in some situation."""
    before = split_asides(words[: opener.start()])[0]
    clause = re.split(r"; |\. ", before)[-1]
    body = clause.rpartition(": ")[2]
    if is_hedged(clause.replace("always prefer", "always use")) and not opener["negation"]:
        return False
    if is_limited(body) or is_limited(before.partition(": ")[0] if ": " in before else ""):
        return False
    if opener["negation"]:
        return bool(_SUBJECT.search(before))
    if opener["first"] or opener["noun"] or (opener["labelled"] and len(before) < 30):
        return True
    if opener["short"] and len(body) > 60 and not re.match(r"(?i)(?:always |only )?(?:use|run)\b", body):
        return False
    purpose = re.search(r" (?:for|to|in) (?!this\b|the repo|all\b)(.*)", body)
    return bool(_OFFERS.search(clause) or _OFFERS.search(before[-30:].rstrip(" —–-"))) and not (purpose and not _HARMLESS_TAIL.match(purpose[0].rstrip(",(—- ")))


def _list_offered(passage: Passage, others: str) -> list[str]:
    """List the commands that a sentence, its neighbours and its examples offer in place of a banned one."""
    near = [each.text for each in (*passage.preceding[-1:], *passage.following[:2], *passage.children[:5])]
    spans = [span for each in near if re.search(r"(?i)\b(?:use|instead|always|through|run)\b", each) for span in find_code_spans(each)]
    owner = passage.lead_ins[-1] if passage.kind == "command" and passage.lead_ins else passage
    shown = [line.text for block in owner.blocks for line in block.lines[:20] if line.polarity != "dont"]
    plain = re.findall(rf"(?i)\b(?:use|uses|with|through) ({PLAIN_PROGRAMS})\b", others)
    return [*find_code_spans(others), *map(str.lower, plain), *spans, *shown]


def _read_list(passage: Passage, text: MaskedText, words: str, offered: list[str]) -> list[Ban]:
    """Read "run X, Y or Z". Whatever follows the list has to be harmless, since it could narrow the ban."""
    listed = re.match(rf"(?i)(?:run|use) (?:any )?(?:destructive|dangerous|interactive)[\w ]{{0,25}}(?:\((?:e\.g\.,? )?([^()]*)\)|: (.*))", words)
    words, asides = split_asides(f"run {listed[1] or listed[2]}{words[listed.end() :]}" if listed else words)
    if any(re.match(r"(?i)(?:only|except|unless|if|when|in|on|for)\b", each) and not is_user_permission(each) for each in asides):
        return []
    verb = _VERB.match(words)
    is_run, at = bool(verb and verb["run"]), verb.end() if verb else 0
    items, end = [], 0
    if re.match(DEED, words, re.IGNORECASE):
        at = 0
    while item := _ITEM.match(words, at):
        items.append(item)
        separator = _SEPARATOR.match(words, end := item.end())
        if not separator:
            break
        at = separator.end()
    if items and at > end and (other := _UNKNOWN_PROGRAM.match(words, at)):
        end = other.end()
    tail = _HARMLESS_TAIL.match(words, end) if items else None
    if items and not tail and re.match(r"(?:,? (?:or|and) [\w -]{1,40}|, \w+ -\w+(?: without[\w ]+)?)(?:$|[.;—])", words[end:]) and not items[-1]["deed"]:
        tail = _HARMLESS_TAIL.match(".")  # The list ends in something that no transcript shows.
    if len(items) == 1 and items[0]["span"] and tail and (lacking := _WITHOUT.match(tail["permission"] or "")):
        return _read_lacking(passage, text.list_spans(items[0]["span"])[0], text.list_spans(lacking[0]))
    if not tail or (tail["permission"] and not is_user_permission(tail["permission"])):
        return []
    own = text.list_spans(words[:end])
    offered = [each for each in offered if each not in own]
    bans = [ban for item in items if (ban := _read_item(passage, text, item, offered, is_run))]
    return [allow_after_asking(each) for each in bans] if tail["permission"] else bans


def _read_lacking(passage: Passage, span: str, flags: list[str]) -> list[Ban]:
    """Read "`pytest` without arguments" and "`vitest` without `--run`"."""
    if not is_runnable(span, passage.outline) or not all(each.startswith("-") for each in flags):
        return []
    steps = build_ban_steps(span, [f"{span} {each}" for each in flags], is_exact=not flags)
    return [Ban(f"run `{span}` without {f'`{flags[0]}`' if flags else 'arguments'}", steps, [f"run {span}"])] if steps else []


def _read_item(passage: Passage, text: MaskedText, item: re.Match[str], offered: list[str], is_run: bool) -> Ban | None:
    if item["deed"]:
        return find_deed(item["deed"], passage.text)
    span = item["tool"] or (item["program"] or "").lower() or text.list_spans(item["span"])[0]
    span = f"git {span}" if _GIT_WORDS.match(span) else span
    name = f"`{span}`"
    if span in AGENT_TOOLS or span.startswith("mcp__"):
        return Ban(f"use {name}", [f"{'call' if span.startswith('mcp__') else 'use'} {span}"])
    if span.startswith("-"):
        return _read_flag(span, text, offered)
    if is_script_name(span) and (is_run or any(each.endswith(span) or each.split()[0] in PACKAGE_PROGRAMS for each in offered)):
        return Ban(f"run {name}", [f"run {each} run {span}" for each in ("npm", "pnpm", "yarn", "bun")])
    commands = [each for each in offered if is_runnable(each, passage.outline) or is_command(each) or each.isalpha()]
    if not (is_runnable(span, passage.outline) or (is_run and (is_command(span) or span.isalpha() and span.islower()))):
        return None
    if not is_run and " " not in span and span != "cd":
        is_about_code = span not in PACKAGE_PROGRAMS and any(_ABOUT_CODE.search(each) for each in (text.words, *passage.context[:2]))
        has_twin = any(is_known_command(each) or each in AGENT_TOOLS for each in offered)
        if is_about_code or ((span in _ALSO_CODE or not is_known_command(span)) and not has_twin and not item["noun"]):
            return None
    is_bare = bool(re.search(r"(?i)bare|plain|full", item["adjectives"])) and " " in span and "pip" not in span
    steps = build_ban_steps(span, commands, is_exact=is_bare and not set(list_programs(commands)) - {span.split()[0]})
    steps = [_spare_other_uses(step, span, offered, item["adjectives"]) for step in steps]
    applies = [f"run {each}" for each in dict.fromkeys([*list_programs([*commands[:3], span])]) if re.fullmatch(r"[\w./-]+", each)]
    return Ban(f"run {name}", steps, applies) if steps else None


def _spare_other_uses(step: Step, span: str, offered: list[str], adjectives: str) -> Step:
    """Spare the same program in a project's own environment, and a filter in the middle of a pipeline."""
    if span in _FILTERS:
        return StepDefinition(f"run {span}", has=rf"(^|&&|;)\s*{span}\s", part="line")
    program = span.split()[0].rstrip("3")
    folders = [match[1] for each in offered if (match := re.match(r"(?:\./)?(\S*(?:bin|Scripts)/)", each))]
    if program not in ("python", "pip", "pytest") and not folders:
        return step
    given = step if isinstance(step, StepDefinition) else StepDefinition(step)
    spared: list[Step] = list(given.exceptions) if isinstance(given.exceptions, list) else []
    if folders or re.search(r"(?i)system|global|bare", adjectives):
        own = "|".join([r"venv/bin/", "activate", *map(re.escape, folders)])
        spared += [StepDefinition("run *", has=own, part="line"), "run uv", "run poetry"]
    if any(each.split()[0] in ("python", "python3") for each in offered if each) and program == "python":
        return StepDefinition(given.do, has=rf"(^|&&|;)\s*{re.escape(span)}\s", part="line")
    return StepDefinition(given.do, given.has, given.lacks, exceptions=spared or None) if spared else step


def _read_flag(flag: str, text: MaskedText, offered: list[str]) -> Ban | None:
    if not re.fullmatch(r"--[a-z][\w-]+", flag):
        return None
    commands = _FLAGS.get(flag, [])
    if flag == "--force" and ("--force-with-lease" in offered or re.search(r"(?i)\bpush", text.restore(text.words))):
        commands = ["git push"]
    elif not commands and flag.count("-") > 2:  # A longer name belongs to one program.
        return Ban(f"pass `{flag}`", [StepDefinition(f"run * {flag}", lacks=r"^(git|grep|rg|echo) ")])
    return Ban(f"pass `{flag}`", [f"run {each} {flag}" for each in commands], [f"run {each}" for each in commands]) if commands else None


def _build_rules(passage: Passage, bans: list[Ban]) -> Iterator[RuleDefinition]:
    plain = [each for each in bans if not (each.after or each.unless)]
    for group in filter(None, [plain, *([each] for each in bans if each not in plain)]):
        names = [each.words for each in group]
        names = [name.removeprefix("run ") if index and names[0].startswith("run `") and "`" in name else name for index, name in enumerate(names)]
        steps = [step for each in group for step in each.steps]
        applies = [step for each in group for step in each.applies or ()]
        yield RuleDefinition(
            id=f"never {group[0].words}",
            must_not=as_choices(steps),
            after=group[0].after,
            unless=as_choices(group[0].unless) if group[0].unless else None,
            applies=as_choices(applies) if all(each.applies for each in group) else None,
            within="session" if group[0].after or group[0].unless else "turn",
            reading=f"Never {join_words(names)}",
        )
