"""Finds the prohibitions in a passage, also where they are the "not Y" of "use X, not Y", and makes rules of them."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import NEGATION, find_code_spans, is_hedged, is_known_command, is_path
from heeded.rules.derivation.workflow.banned_commands import HARMLESS_TAIL, PLAIN_PROGRAMS, read_banned_list
from heeded.rules.derivation.workflow.banned_ways import read_banned_way
from heeded.rules.derivation.workflow.command_steps import Step, list_programs
from heeded.rules.derivation.workflow.context import binds_everywhere, get_introduction, has_open_exception, is_limited
from heeded.rules.derivation.workflow.deeds import Ban
from heeded.rules.derivation.workflow.duties import as_choices
from heeded.rules.derivation.workflow.wording import SPAN, MaskedText, join_words, mask_spans, split_asides

_MENTIONS_A_BAN = re.compile(r"never|not\b|n't|\bno |avoid|instead of|rather than|forbidden|prohibited|banned|refrain")
_OPENER = re.compile(
    rf"(?i)\b(?P<negation>{NEGATION}|refrain from|under no circumstances,?)(?:,? under any circumstances?,?)?:? |\b"
    r"(?:instead of|rather than) "
    r"|(?:(?<=, )|(?<=\()|(?<=[—-] )|(?<=and ))(?P<short>not|no) "
    r"|^(?P<first>no |(?:forbidden|banned|prohibited): )|(?<=: )(?P<labelled>no) "
)
_SUBJECT = re.compile(
    r"(?i)(?:^\W*|[,;:—(.-] ?|\b(?:and|but|so|please|you|we|claude|agents?|assistants?|also|absolutely) )"
    r"(?:(?:should|must|shall|will) )?$"
)
_OFFERS = re.compile(
    rf"(?i)\b(?:use|uses|using|run|always|through|via|with|only)\b|(?:{SPAN}|\b(?:{PLAIN_PROGRAMS}))\W*$"
)
_END_OF_BAN = re.compile(r"[;:—]| - |, (?:always |just |simply )?(?:use|run)\b|\. |\((?:always )?use\b")
_PASSIVE = re.compile(
    r"(?i) (?:(?:is|are) (?:strictly |absolutely )?(?:forbidden|prohibited|banned|not allowed|not permitted)"
    r"|(?:must|should) (?:not|never) be (?:used|run))"
)
_BY_RUNNING = re.compile(
    rf"[\w ,-]{{0,60}}\b(?:run|kill)[\w ,-]{{0,60}} (?:by using|via|with) (?={SPAN})|[\w ,-]{{1,60}} by running "
)
_ASK_FIRST = re.compile(r"(?i)\W*(?:always )?ask (?:the user )?(?:first|before)\W*")
_ASK_BEFORE = re.compile(
    r"(?i)(?P<start>^|: )(?:always |you must )?(?:ask|confirm|check|get)(?: with)?(?: the user| me)?(?: for)?"
    r"(?: explicit)?(?: (?:permission|consent|approval|confirmation))?(?: first)? before (?:every |each |any )?"
    r"(?:git )?(?P<deed>(?:`[^`]*`|[^`.;—])+)"
)
_ONLY_WHEN_ASKED = re.compile(
    r"(?i)(?P<start>^|: )(?:only )?(?P<deed>(?:commit|push|create|open|run)\b(?:`[^`]*`|[^`.;—,]){0,40}?)(?: only)? "
    r"(?:when|if) (?:the user |you are |I )?(?:explicitly )?(?:ask|request)"
)


def read_bans(passage: Passage) -> Iterator[RuleDefinition]:
    source = _restate_permission(passage)
    if passage.cells:
        bans = _read_row(passage)
    elif passage.kind == "command":
        bans = _read_example(passage)
    elif passage.polarity == "dont" or _MENTIONS_A_BAN.search(source.lower()):
        bans = _read_sentence(passage, mask_spans(source))
    else:
        return
    is_about_one_folder = bans and any(map(is_path, find_code_spans("".join(passage.headings[-1:]))))
    if bans and not is_about_one_folder and binds_everywhere(passage) and not has_open_exception(passage):
        plain = [each for each in bans if not (each.after or each.unless)]
        yield from map(_build_rule, filter(None, [plain, *([each] for each in bans if each not in plain)]))


def _restate_permission(passage: Passage) -> str:
    """Return the words to read, with "ask before X" and "X only when asked" as "never X without asking"."""
    if _ASK_FIRST.fullmatch(passage.label) or (passage.is_item and _ASK_FIRST.fullmatch(get_introduction(passage))):
        return f"Never {passage.body.rstrip('.')} without asking"
    source = f"{passage.label}: {passage.body}" if passage.label else passage.body
    lowered = source.lower()
    match = ("before" in lowered and _ASK_BEFORE.search(source)) or (
        "only" in lowered and _ONLY_WHEN_ASKED.search(source)
    )
    return f"{source[: match.end('start')]}never {match['deed']} without asking" if match else source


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
    if not is_forbidden and set(list_programs([command])) & set(list_programs(passage.outline.shown_commands)):
        return []
    text = mask_spans(passage.text)
    return read_banned_list(passage, text, text.words, _list_offered(passage, ""))


def _read_sentence(passage: Passage, text: MaskedText) -> list[Ban]:
    starts = [match.end() for match in _OPENER.finditer(text.words) if _is_prohibition(text.words, match)]
    if passage.polarity == "dont" and not re.search(rf"(?i)\b{NEGATION}\b", passage.body):
        starts.append(len(text.words) - len(mask_spans(passage.body).words))
    bans = [ban for start in starts for ban in _read_prohibition(passage, text, start)]
    if cannot := re.search(r"(?i)\btests (?:cannot|must not|should not) (?:be )?run (.*)", text.words):
        bans += read_banned_way(passage, text, f"run tests {cannot[1]}")
    if passive := _PASSIVE.search(text.words):
        subject = re.split(r"[:;—] ?", text.words[: passive.start()])[-1]
        bans += read_banned_list(passage, text, subject + text.words[passive.end() :], [])
    return bans


def _read_prohibition(passage: Passage, text: MaskedText, start: int) -> list[Ban]:
    """Read what stands after "never" or the like."""
    words = text.words[start:]
    end = _END_OF_BAN.search(words, 4)
    offered = _list_offered(passage, text.restore(f"{text.words[:start]} {words[end.start() :] if end else ''}"))
    bans = read_banned_list(passage, text, words, offered) or read_banned_way(passage, text, words)
    means = None if bans else _BY_RUNNING.match(words)
    if means and not is_limited(means[0]):
        return read_banned_list(passage, text, f"run {words[means.end() :]}", offered)
    return bans


def _is_prohibition(words: str, opener: re.Match[str]) -> bool:
    """Tell an order to the agent from a statement, and from one that holds only in some situation."""
    before = split_asides(words[: opener.start()])[0]
    clause = re.split(r"; |\. ", before)[-1]
    body = clause.rpartition(": ")[2]
    if is_limited(body) or (": " in before and is_limited(before.partition(": ")[0])):
        return False
    if opener["negation"]:
        return bool(_SUBJECT.search(before))
    if opener["first"] or (opener["labelled"] and len(before) < 30):
        return True
    if is_hedged(clause) or (
        opener["short"] and len(body) > 60 and not re.match(r"(?i)(?:always |only )?(?:use|run)\b", body)
    ):
        return False
    purpose = re.search(r" (?:for|to|in) (?!this\b|the repo|all\b).*", body)
    if purpose and not HARMLESS_TAIL.match(purpose[0].rstrip(",(—- ")):
        return False
    return bool(_OFFERS.search(clause))


def _list_offered(passage: Passage, other_words: str) -> list[str]:
    """List the commands that a sentence, its neighbours and its examples offer in place of a banned one."""
    neighbours = (*passage.preceding[-1:], *passage.following[:2], *passage.children[:5])
    offering = [each.text for each in neighbours if re.search(r"(?i)\b(?:use|instead|always|through|run)\b", each.text)]
    owner = passage.lead_ins[-1] if passage.kind == "command" and passage.lead_ins else passage
    shown = [line.text for block in owner.blocks[:3] for line in block.lines[:20] if line.polarity != "dont"]
    plain = re.findall(rf"\b(?:use|uses|with|through) ({PLAIN_PROGRAMS})\b", other_words.lower())
    return [*find_code_spans(" ".join([other_words, *offering])), *plain, *shown]


def _build_rule(bans: list[Ban]) -> RuleDefinition:
    first = bans[0]
    verb = re.match(r"\w+ (?=`)", first.words)
    names = [first.words, *(each.words.removeprefix(verb[0]) if verb else each.words for each in bans[1:])]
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
