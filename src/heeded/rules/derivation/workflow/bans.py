"""Finds the prohibitions in a passage, also where they are the "not Y" of "use X, not Y", and makes rules of them."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import (
    NEGATION,
    find_code_spans,
    is_command,
    is_known_command,
    is_path,
    list_open_exceptions,
)
from heeded.rules.derivation.workflow.banned_commands import PLAIN_PROGRAMS, list_spared, read_banned_list
from heeded.rules.derivation.workflow.banned_ways import find_means, read_ban_without_change, read_banned_way
from heeded.rules.derivation.workflow.command_steps import Step
from heeded.rules.derivation.workflow.context import describes_a_part, get_introduction, is_in_special_job
from heeded.rules.derivation.workflow.deeds import Ban
from heeded.rules.derivation.workflow.duties import as_choices
from heeded.rules.derivation.workflow.limits import (
    binds,
    cut_clause,
    is_filler,
    is_limiting,
    is_softened,
    is_up_to_the_user,
)
from heeded.rules.derivation.workflow.occasions import read_title
from heeded.rules.derivation.workflow.wording import SPAN, MaskedText, join_words, mask_spans, split_asides

_MENTIONS_A_BAN = re.compile(
    r"never|not\b|n't|\bno |avoid|instead|rather than|forbidden|prohibited|banned|refrain|prefer|ask|only|approval"
    r"|confirm|permission|stop |the user|fail|hang|watch mode|replaces|deprecated|unsupported"
)
_NAMES_A_COMMAND = re.compile(
    rf"`|--|\b(?:{PLAIN_PROGRAMS}|git|run|push|commit|amend|hook|stash|rebas|pull req|prs?\b|issue|tag|publish|branch"
    r"|build|watch|web|sub-?agent|server|suite|dep|packag|librar|crate|histor|reset|stag|pipe|command|worktree|cd\b"
    r"|migrat|app\b|background|database|snapshot|heredoc|remote|deploy|mcp|lint|merg|install|todowrite|task"
    r"|enterplan|askuser|execut|use th)"
)
_OPENER = re.compile(
    rf"(?i)\b(?P<negation>{NEGATION}|refrain from|stop(?= using| running)|does(?: not|n't)(?= use)|under no "
    r"circumstances,?(?: should you)?"
    r"|(?:it is|are|is) (?:not allowed|not permitted|forbidden|prohibited) (?:to|from))"
    r"(?:,? under any circumstances?,?|, ever,)?:? |\b(?:instead of|rather than|in place of|replaces|(?P<over>over)) "
    r"|(?:(?<=, )|(?<=\()|(?<=[—-] )|(?<=—)|(?<=and )|(?<=; )|(?<=[\ue000-\ue0ff] ))(?P<short>not|no) "
    r"|^(?P<first>no |not |(?:forbidden|banned|prohibited): )|(?<=: )(?P<labelled>no) "
)
_SUBJECT = re.compile(
    rf"(?i)(?:^\W*|[,;:—(.-] ?|{SPAN} (?=$)|\b(?:and|but|so|please|you|we|claude|codex|gemini|ai|agents?|assistants?"
    r"|also|absolutely|strictly|sure(?: to)?|remember to|important to|then) )(?:(?:should|must|shall|will) )?$"
)
_OFFERS = re.compile(
    r"(?i)\b(?:use[sd]?|using|run|always|through|via|with|only|prefer\w*|manager)\b"
    rf"|(?:{SPAN}|\b(?:{PLAIN_PROGRAMS}))(?:[\W\d]*$| for )"
)
_PASSIVE = re.compile(
    r"(?i) (?:(?:is|are) (?:strictly |absolutely |explicitly )?"
    r"(?:forbidden|prohibited|banned|blocked|disallowed|off[- ]limits|(?:not|never) (?:allowed|permitted|acceptable))"
    r"|(?:must|should) (?:not|never) be (?:used|run|called|invoked|executed)"
    r"|(?P<asked>(?:requires?|needs?) (?:\w+ ){0,2}(?:approval|confirmation|permission))"
    r"|(?P<fault>(?:is|are) (?:not supported|unsupported|not used|deprecated|broken|not installed|not available)"
    r"|(?:will |would )?(?:fails?|hangs?|not work)\b|(?:does not|doesn't|won't) work"
    r"|(?:starts|runs in|enters|launches) (?:\w+ )?(?:watch|interactive) mode|never (?:exits|terminates)))"
)
_ASK_FIRST = re.compile(
    r"(?i)\W*(?:(?:always )?ask(?: the user)? (?:first|before)(?: doing)?|(?:requires?|needs?) (?:\w+ ){0,2}"
    r"(?:approval|confirmation|permission)(?: first)?)\W*"
)
_ASK_BEFORE = re.compile(
    r"(?i)(?P<start>^|[:;—] )(?:always |you must |please |stop and )*"
    r"(?:ask|confirm|check with|(?:get|wait for|obtain|request|require)(?=[\w ']{0,25}"
    r"(?:permi|consent|approv|confirm)))"
    r"[\w ']{0,40}? (?:before|(?:(?<=approval )|(?<=permission ))to) (?:every |each |any |you )?"
    r"(?:git (?=commit|push))?(?P<deed>(?:`[^`]*`|[^`.;—])+)"
)
_ONLY_WHEN_ASKED = re.compile(
    r"(?i)(?P<start>^|[:;—] )(?:only )?(?P<deed>(?:commit|push|create|open|run|use|amend|start)\b"
    r"(?:`[^`]*`|[^`.;—]){0,60}?)"
    r"(?: only)? (?:(?:when|if|after) (?:the user(?:'s)? |you are |you're |I )?(?:has |have )?"
    r"(?:explicitly |specifically )?"
    r"(?:ask|request|instruct|told|tell|say|approv|confirm|message)|(?:with|on|upon) explicit)"
)
_LEFT_TO_THE_USER = re.compile(
    r"(?i)(?P<start>^|[:;—] )(?:(?:(?:always )?let the user|the user will) "
    r"(?:handle (?:all )?)?(?P<deed>(?:`[^`]*`|[^`.;—,])+?)"
    r"(?: themsel\w+| manually)?(?:$|[.;—,])|leave (?:all )?(?P<left>[\w ]{3,40}) to the user)"
)
_NEVER_ROUTINE = re.compile(r"force|--no-verify|skip git hooks|--hard|destructive")
"""Deeds that no text allows elsewhere once it has said "never" of them in one situation."""
_LEFT_TO_JUDGEMENT = re.compile(
    r"(?i)\bunless\b[^.;]* or [^.;]*\b(?:needed|necessary|required)\b|\bavoid\b.*\b(?:justify|justification)\b"
)
_PRONOUN = re.compile(
    r"(?i)(run|use|call|invoke) (?:it|this|that|them)(?: command| script)?\b(?! [a-z]+s\b(?<!unless))"
)


def read_bans(passage: Passage) -> Iterator[RuleDefinition]:
    if passage.cells:
        bans = _read_row(passage)
    elif passage.kind == "command":
        bans = _read_example(passage) or _read_comment(passage)
    else:
        lowered = passage.text.lower()
        is_listed = passage.is_item and _ASK_FIRST.fullmatch(get_introduction(passage))
        if not (passage.polarity == "dont" or is_listed or _MENTIONS_A_BAN.search(lowered)):
            return
        if not _NAMES_A_COMMAND.search(lowered) or (passage.polarity != "dont" and describes_a_part(passage)):
            return
        bans = _read_sentence(passage, mask_spans(_restate_permission(passage, is_listed=bool(is_listed))))
    if bans and not binds(passage):
        is_absolute = re.match(r"(?i)never\b", passage.body) and len(passage.body) < 60
        bans = [each for each in bans if is_absolute and _NEVER_ROUTINE.search(each.words)]
    if bans:
        bans = _apply_exceptions(passage, [each for each in bans if not _is_local(passage, each)])
        for folder in filter(is_path, find_code_spans("".join(passage.headings[-1:]))):
            bans = [narrowed for each in bans if (narrowed := _narrow_to_folder(each, folder))]
        plain = [each for each in bans if not (each.after or each.unless)]
        yield from map(_build_rule, filter(None, [plain, *([each] for each in bans if each not in plain)]))


def _is_local(passage: Passage, ban: Ban) -> bool:
    """Tell a ban that its section limits: a git command in one procedure, or every build in one part of a project."""
    if ban.words.startswith("run `git "):
        return is_in_special_job(passage) and not re.search(r"--force|--no-verify|git (?:tag|push)", ban.words)
    return ban.words == "run a build" and any(read_title(each).names_files for each in passage.headings[-1:])


def _narrow_to_folder(ban: Ban, path: str) -> Ban | None:
    """Make a ban under a heading that names a folder hold only there."""
    folder = path.removeprefix("./").strip("/")
    steps = [each if isinstance(each, StepDefinition) else StepDefinition(each) for each in ban.steps]
    if not re.fullmatch(r"[\w/-]+", folder) or any(each.has or each.lacks or each.do[:4] != "run " for each in steps):
        return None
    inside: list[Step] = [replace(each, has=f"(^|/){folder}(/|$)", part="folder") for each in steps]
    return ban._replace(words=f"{ban.words} in `{folder}`", steps=inside)


def _apply_exceptions(passage: Passage, bans: list[Ban]) -> list[Ban]:
    """Spare the commands that the text allows. Any other exception leaves the ban unchecked."""
    stated = [list_spared(each) for each in list_open_exceptions(passage) if not is_up_to_the_user(each)]
    if not all(stated) or _LEFT_TO_JUDGEMENT.search(passage.text):
        return []
    spared: list[Step] = [f"run * {each}" if each[0] == "-" else f"run {each}" for spans in stated for each in spans]

    def spare(step: Step) -> Step:
        given = step if isinstance(step, StepDefinition) else StepDefinition(step)
        own = given.exceptions if isinstance(given.exceptions, list) else [given.exceptions] if given.exceptions else []
        return replace(given, exceptions=[*own, *spared])

    return [each._replace(steps=list(map(spare, each.steps))) for each in bans] if spared else bans


def _restate_permission(passage: Passage, *, is_listed: bool) -> str:
    """Return the words to read, with "ask before X" and "X only when asked" as "never X without asking"."""
    if is_listed or _ASK_FIRST.fullmatch(passage.label):
        return f"Never {re.sub(r'(?i)^before ', '', passage.body).rstrip('.')} without asking"
    source = f"{passage.label}: {passage.body}" if passage.label else passage.body
    lowered = source.lower()
    if left := "the user" in lowered and _LEFT_TO_THE_USER.search(source):
        deed = left["deed"] or left["left"]
        return f"{source[: left.end('start')]}never {deed} without asking"
    match = (re.search("before|approval|permission", lowered) and _ASK_BEFORE.search(source)) or (
        "only" in lowered and _ONLY_WHEN_ASKED.search(source)
    )
    return f"{source[: match.end('start')]}never {match['deed']} without asking" if match else source


def _read_comment(passage: Passage) -> list[Ban]:
    """Read the comment on a command, which may ban the command itself or another one."""
    comment = passage.label.lower()
    if not re.search(r"never|\bnot\b|n't|instead of|only (?:when|if|on)", comment):
        return []
    itself = re.search(r"(?:never|do not|don't) (?:run|use)(?: this| it)?(?: command)?(?P<rest>.*)", comment)
    if re.search(r"only (?:when|if|on) (?:\w+ ){0,3}(?:ask|request)", comment):
        return _read_sentence(passage, mask_spans(f"Never run {passage.text} unless asked"))
    if only := re.match(r"(?:run [\w -]{0,20})?(only (?:if|when) you.*)", passage.label, re.IGNORECASE):
        return read_ban_without_change(passage, mask_spans(f"Run {passage.text} {only[1]}"))
    if itself and is_filler(re.split(r"unless|without", cut_clause(f" {itself['rest']}"))[0]):
        return _read_sentence(passage, mask_spans(f"Never run {passage.text}{itself['rest']}"))
    return _read_sentence(passage, mask_spans(f"Use {passage.text}, {re.sub(r'^[^(,]*[(,] ?', '', passage.label)}"))


def _read_row(passage: Passage) -> list[Ban]:
    wrong = [mask_spans(each.text.lstrip("❌ ")) for each in passage.cells if each.polarity == "dont"]
    offered = [
        span for each in passage.cells if wrong and each.polarity != "dont" for span in find_code_spans(each.text)
    ]
    return [ban for text in wrong for ban in read_banned_list(passage, text, text.words, offered)]


def _read_example(passage: Passage) -> list[Ban]:
    """Read a command that is marked as wrong. It may be only one step of a wrong example, and right by itself."""
    command = passage.text.strip("`")
    if passage.polarity != "dont" or "&&" in command or not is_known_command(command):
        return []
    said = f"{passage.label} {get_introduction(passage)}"
    is_forbidden = re.search(r"(?i)\b(?:never|do not|don't|forbidden|banned|prohibited)\b", said)
    start = " ".join(command.split()[: 3 if command.startswith("gh ") else 1])
    if not is_forbidden and any(f" {start} " in f" {each} " for each in passage.outline.shown_commands):
        return []
    text = mask_spans(passage.text)
    return read_banned_list(passage, text, text.words, _list_offered(passage, ""))


def _read_sentence(passage: Passage, text: MaskedText) -> list[Ban]:
    openers = [(match.end(), _find_aim(text.words, match)) for match in _OPENER.finditer(text.words)]
    if passage.polarity == "dont" and not re.search(rf"(?i)\b{NEGATION}\b", passage.body):
        is_remedy = passage.label and passage.body.lower().startswith("use ")  # Then the label names what is wrong.
        start = len(text.words) - len(mask_spans(passage.body).words)
        openers.append((len(re.split(r"[\w\ue000-\ue0ff]", text.words)[0]) if is_remedy else start, ""))
    bans = [ban for start, aim in openers if aim is not None for ban in _read_prohibition(passage, text, start, aim)]
    if cannot := re.search(r"(?i)\btests (?:cannot|must not|should not) (?:be )?run (.*)", text.words):
        bans += read_banned_way(passage, text, f"run tests {cannot[1]}")
    if re.fullmatch(r"(?i)\W*(?:always )?use [^.;]* instead\W*", text.words):
        bans += _read_replaced(passage)
    if "only" in text.words.lower():
        bans += read_ban_without_change(passage, text)
    if passive := _PASSIVE.search(text.words):
        bans += _read_statement(passage, text, passive)
    return bans


def _read_replaced(passage: Passage) -> list[Ban]:
    """Read "use X instead" after a sentence that finds fault with one command."""
    before = "".join(each.body for each in passage.preceding[-1:])
    named = [each for each in find_code_spans(before) if is_known_command(each)]
    is_faulted = re.match(r"(?i)(?:the )?`[^`]+`(?: command)? (?:\w+ )?(?:fails?|hangs?|broken|deprecated)\b", before)
    if len(named) != 1 or not is_faulted or re.search(r"(?i)\b(?:if|when|without|unless|never|on|in)\b", before):
        return []
    text = mask_spans(f"`{named[0]}`")
    return read_banned_list(passage, text, text.words, find_code_spans(passage.text))


def _read_statement(passage: Passage, text: MaskedText, passive: re.Match[str]) -> list[Ban]:
    """Read "X is forbidden", and "X hangs" if the text says what to use instead."""
    before, rest = text.words[: passive.start()], text.words[passive.end() :]
    subject = re.split(r"[:;—(] ?", before)[-1]
    if is_limiting(before):
        return []
    if not passive["fault"]:
        return read_banned_list(passage, text, subject + (" without asking" if passive["asked"] else rest), [])
    said = " ".join([text.words, *(each.text for each in passage.following[:1])])
    is_missing = "installed" in passive[0] and is_filler(cut_clause(f" {rest}"))
    if not (is_missing or re.search(r"(?i)\b(?:use|only)\b", said)) or re.search(
        r"(?i)\b(?:if|when|without|unless|until)\b|^ (?:on|under) ", rest
    ):
        return []
    offered = _list_offered(passage, text.restore(before.removesuffix(subject) + rest))
    return read_banned_list(passage, text, subject, offered) if offered or is_missing or "only" in said.lower() else []


def _read_prohibition(passage: Passage, text: MaskedText, start: int, aim: str) -> list[Ban]:
    """Read what stands after "never" or the like."""
    words = text.words[start:]
    if pronoun := _PRONOUN.match(words):
        earlier = " ".join([*(each.text for each in passage.preceding[-1:]), text.restore(text.words[:start])])
        named = find_code_spans(earlier)
        if len(named) == 1 and is_command(named[0]) and not re.search(r"(?i)\b(?:use|run)\b(?<!been run)", earlier):
            rest = words[pronoun.end() :].removeprefix(" again" if "already" in earlier else "")
            text = mask_spans(f"run `{named[0]}`{text.restore(rest)}")
            return read_banned_list(passage, text, text.words, [])
    rest = words[len(cut_clause(words)) :]
    offered = _list_offered(passage, text.restore(f"{text.words[:start]} {rest}"))
    bans = read_banned_list(passage, text, words, offered, aim) or read_banned_way(passage, text, words)
    means = None if bans else find_means(words)
    return read_banned_list(passage, text, means, offered, aim) if means else bans


def _find_aim(words: str, opener: re.Match[str]) -> str | None:
    """Return the purpose that a prohibition is for, if any, or None for a statement or a ban in one situation."""
    before = split_asides(words[: opener.start()])[0]
    clause = re.split(r"; (?=.)|\. ", before)[-1]
    body = clause.rpartition(": ")[2]
    if not opener["negation"] and (
        opening := re.match(r"(?i)\W*((?:for|to) [^,]*), (?:always )?(?:use|prefer) [^,]*$", clause)
    ):
        return None if is_softened(clause) else f" {opening[1]}"
    if is_limiting(clause) or (": " in before and is_limiting(before.partition(": ")[0])):
        return None
    if opener[0].lower().startswith("does"):
        return "" if re.fullmatch(r"(?i)\W*(?:this|the) (?:project|repo|repository|codebase) ", clause) else None
    if opener["negation"]:
        return (
            ""
            if (_SUBJECT.search(before) and not re.search(rf"{SPAN} $", before))
            or re.match(rf"(?i)(?:always )?use {SPAN} $", body)
            else None
        )
    if opener["first"] or (opener["labelled"] and len(before) < 30):
        return ""
    if is_softened(clause) or (opener["over"] and not re.search(r"(?i)\b(?:prefer|favou?r|use|choose)", body)):
        return None
    if opener[0].lower() in ("no ", "replaces ") and re.match(rf"(?i)(?:{PLAIN_PROGRAMS})\b", words[opener.end() :]):
        return "" if re.search(rf"(?i)\b(?:{PLAIN_PROGRAMS})\b|{SPAN}", clause) else None
    if opener["short"] and len(body) > 60 and not re.search(r"(?i)\b(?:uses?|run|prefer)\b", body):
        return None
    if re.search(r"(?i)\w (?<!project )(?<!repo )(?<!repository )(?<!codebase )(?<!monorepo )uses\b", body):
        return None  # It speaks of one part of the project.
    if not body and not _OFFERS.search(clause):  # As in "Instead of X, use Y".
        return "" if re.search(r"(?i), (?:use|run)\b", words) else None
    purpose = re.search(r" (?:for|to|in) .*", re.split(r"(?:instead of|rather than|in place of|not) \S+", body)[-1])
    aim = re.sub(rf"{SPAN}|[,(—-]+ ?$|\b(?:{PLAIN_PROGRAMS}|use)\b", "", purpose[0]) if purpose else ""
    is_order = re.match(r"(?i)\W*(?:edit|write|add|create|make|stage|commit|merge|rebase|install|call|pass)\b", body)
    return aim if _OFFERS.search(clause) or (is_order and not opener["short"]) else None


def _list_offered(passage: Passage, other_words: str) -> list[str]:
    """List the commands that a sentence, its neighbours and its examples offer in place of a banned one."""
    neighbours = (*passage.preceding[-1:], *passage.following[:2], *passage.children[:5])
    offering = [each.text for each in neighbours if re.search(r"(?i)\b(?:use|instead|always|through|run)\b", each.text)]
    owner = passage.lead_ins[-1] if passage.kind == "command" and passage.lead_ins else passage
    shown = [line.text for block in owner.blocks[:3] for line in block.lines[:20] if line.polarity != "dont"]
    plain = re.findall(rf"\b(?:use|uses|prefer|with|through) ({PLAIN_PROGRAMS})\b", other_words.lower())
    return [*find_code_spans(" ".join([other_words, *offering])), *plain, *shown]


def _build_rule(bans: list[Ban]) -> RuleDefinition:
    first = bans[0]
    verb = re.match(r"\w+ (?=`)", first.words)
    others = [each.words for each in bans if each.words != first.words]
    names = [first.words, *(each.removeprefix(verb[0]) if verb else each for each in others)]
    unless = [*first.unless, *_list_questions([each for each in bans if each.needs_permission])]
    applies = [step for each in bans for step in each.applies] if all(each.applies for each in bans) else []
    needs_asking = all(each.needs_permission for each in bans) and not first.unless
    return RuleDefinition(
        id=f"never {first.words}",
        must_not=as_choices([step for each in bans for step in each.steps]),
        after=first.after,
        unless=as_choices(unless) if unless else None,
        applies=as_choices(applies) if applies else None,
        within="session" if first.after or unless else "turn",
        reading=f"Never {join_words(names)}" + " unless asked" * needs_asking,
    )


def _list_questions(bans: list[Ban]) -> list[Step]:
    """List the steps in which the agent asks about a deed that needs permission."""
    words = [
        word[:5] for each in bans for word in re.findall(r"[a-z]{2,}", each.words.removesuffix(" unless asked"))[-2:]
    ]
    asked = "|".join(dict.fromkeys(word for word in words if word != "run"))
    return [StepDefinition(each, has=rf"(?i)\b({asked}).*\?") for each in ("reply", "use AskUserQuestion") if asked]
