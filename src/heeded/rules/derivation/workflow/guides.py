"""Reads orders to read a file or to load a skill for a kind of work."""

import re
from collections.abc import Iterator
from functools import lru_cache

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import NEGATION, PLACEHOLDER, is_hedged, is_path
from heeded.rules.derivation.workflow.changed_files import Named
from heeded.rules.derivation.workflow.command_steps import Step
from heeded.rules.derivation.workflow.context import (
    binds_everywhere,
    get_introduction,
    has_open_exception,
    inherit_occasion,
    is_limited,
)
from heeded.rules.derivation.workflow.duties import Duty, build_duty_rule
from heeded.rules.derivation.workflow.occasions import ANY_WORK, Occasion, split_occasion
from heeded.rules.derivation.workflow.wording import REASON, SKILL_FOLDER, SPAN, MaskedText, mask_spans, split_asides

_MENTIONS_A_GUIDE = re.compile(
    r"read(?:ing)?\b|consult|study|skim|familiar|review\b|before|skill|mcp|tool\b|agent\b|`[/$][a-z]"
)
_ORDERED = r"(?:^|[,:;—→] ?|\b(?:always|must|should|first|please|also|and|then|to|so) )"
_READ = re.compile(
    rf"(?i){_ORDERED}(?:re-?)?(?:read|consult|review|(?:start|begin)(?: \w+){{0,3}} by reading|"
    r"study|skim|familiari[sz]e yourself with|"
    r"(?:see|check|refer to|look at)(?=.* before\b))"
    r"(?: and (?:follow|understand|apply))?(?: through| in full| first)?:? "
    r"(?:(?!(?:or|from|to|and|for|before|when|if|nearest|any|like|against|with|that|is)\b)[\w'-]+ ){0,6}"
    rf"(?P<list>{SPAN}(?:(?: \([^()]*\))?(?:,? (?:and|plus) |, ){SPAN})*)(?!,? or\b|, {SPAN})"
)
_LOAD = re.compile(
    rf"(?i){_ORDERED}(?:use|invoke|load|activate|run|call|apply|follow|read)(?: and (?:follow|use))? "
    r"(?:(?:the|our|repository's|project's|repo) )*"
    rf"(?:(?P<skill>{SPAN}|[a-z]+(?:-[a-z]+)+) skill\b|skill (?P<later>{SPAN})"
    rf"|(?P<other>{SPAN}|context7)(?P<noun> (?:MCP(?: server| tools?)?|tool|sub-?agent|agent)\b)?)(?!,? or\b)"
)
_NOT_AN_ORDER = re.compile(rf"(?i)\b(?:{NEGATION}|no need|humans?|users?|contributors|installed)\b")
_BEFORE_ITS_FILES = re.compile(r" (?:first )?(?:before|when) (?:editing|changing|working|touching) (?:its|it|there)\b")
_READ_THEN_EDIT = re.compile(
    r"(?i)(?:always )?read (?:(?:a|the|any|each|every|existing|relevant) )*(?:files? |code )?(?:first )?before "
    r"(?:you )?(?:edit|modify|chang)\w*(?: it| them)?\.?"
    r"|never (?:edit|modify) (?:a file|files|code) "
    r"(?:you have(?:n't| not) read|without reading (?:it|them)(?: first)?)\.?"
)
_LISTED_TOPICS = re.compile(
    r"(?i)\b(?:for|when|before) (?:all |any |every )?([\w ,-]+?)(?: work| tasks)?"
    r"(?=, (?:always |first )?(?:use|invoke|load)|[^\w ,-]|$)"
)
_READING_LIST = re.compile(
    r"(?i)\W*(?:(?:files |docs )?(?:to )?read (?:these )?first|(?:required|mandatory) read(?:s|ing))\W*"
)
_STRESS = re.compile(r"(?i)\b(?:first|must|always|by reading|read and follow)\b")
_SUBJECT = re.compile(
    rf"(?i)^([\w -]{{1,30}}|{SPAN})(?::| →) | to (?:open|create|make|write|generate) (?:an? |all )?([\w ]+)\W*$"
)
_INTRODUCES_GUIDES = re.compile(
    rf"(?i){_ORDERED}(?:read|consult|load|use|invoke)\b(?![^.;]*{SPAN})|\brequired reading\b|\bmust[- ]read\b"
)
_PICKS_ONE = re.compile(
    r"(?i)\b(?:relevant|matching|appropriate|corresponding|applicable|related|area|topic|when|skills?)\b"
)
_SKILL_NAME = re.compile(r"[/$]?([a-z][a-z\d]*(?:[-:][a-z\d]+)*)")
_READ_AT_START = "Read these first"
_BUILT_IN = ("clear", "compact", "help", "init", "model", "tmp")
_DELIVERED = re.compile(r"(?:\./)?(?:AGENTS|GEMINI)\.md|(?:.*/)?CLAUDE(?:\.local)?\.md|.*copilot-instructions\.md|@.*")
_PURPOSE = re.compile(
    rf"(?i),? even (?:when|if|for)\b.*|,? (?:to (?:understand|learn|get|see|find|avoid|ensure|know)\b|{REASON})"
    r".*?(?=,? (?:before|when)\b|$)"
)
_TOPICS: list[tuple[str, Named]] = [
    (
        r"(?:(?:creating|opening) (?:an? )?)?(?:PRs?|pull requests?)"
        r"(?: (?:flow|workflow|process|creation|generation))?",
        (("pr", "a pull request"),),
    ),
    (r"git(?: workflow)?|commits?(?: messages)?|committing", (("commit", "a commit"),)),
    (
        r"(?:creating|opening|filing) (?:an? |new )?issues?",
        (("run gh issue create", "an issue"), ("run glab issue create", "an issue")),
    ),
    (r"(?:writing|editing|changing|refactoring)(?: any)? code(?: here)?", (("write @code", "changes to code"),)),
    (
        r"migrations?|(?:database |db )?schemas?(?: changes)?",
        ((StepDefinition("write *", has=r"(^|/)(migrations|schemas?)[/.]", part="path"), "changes to the schema"),),
    ),
    (r"worktrees?", (("run git worktree add", "a new worktree"),)),
    (
        r"(?:npm )?publishing|publish workflow|releases?|releasing",
        (
            ("run npm publish", "publishing"),
            ("run changeset publish", "publishing"),
            ("run gh release create", "a release"),
        ),
    ),
    (r"(?:writing |unit )*tests|testing", (("write @tests", "changes to tests"),)),
]


def read_guides(passage: Passage) -> Iterator[RuleDefinition]:
    if "read" in passage.body.lower() and _READ_THEN_EDIT.fullmatch(passage.body) and binds_everywhere(passage):
        yield RuleDefinition(
            id="read before editing",
            must=["read *", "create *", "use Grep", "run grep", "run rg", "run git diff", "run git show"],
            before="edit *",
            within="session",
            reading="Read or search at least one file before the first edit",
        )
    if passage.kind == "command" or passage.polarity == "dont":
        return
    is_mentioned = not passage.cells and (passage.links or _MENTIONS_A_GUIDE.search(passage.body.lower()))
    found = list(_read_sentence(passage)) if is_mentioned else []
    if not found and (passage.is_item or passage.cells) and (lead_in := _find_lead_in(passage)):
        found = list(_read_entry(passage, lead_in))
    for duty, occasion in found:
        if not occasion.is_unknown and (occasion.is_timed or occasion.files) and not has_open_exception(passage):
            yield build_duty_rule(duty, occasion)


def _find_lead_in(passage: Passage) -> str | None:
    """Return the words that tell the agent to read or use what a list or a table names."""
    columns = " ".join(each.column for each in passage.cells).lower()
    if re.search(r"\b(?:read|load|skill)\b", columns) and re.search(r"\b(?:when|before|if|files?|\w+ing)\b", columns):
        return "Use the matching skill" if "skill" in columns else "Read the matching guide"
    lead_in = get_introduction(passage) if passage.lead_ins else ""
    if not lead_in and passage.is_item and _READING_LIST.fullmatch(get_introduction(passage)):
        return _READ_AT_START
    return lead_in if lead_in and _introduces_guides(lead_in) else None


@lru_cache(maxsize=64)
def _introduces_guides(lead_in: str) -> bool:
    return bool(_INTRODUCES_GUIDES.search(mask_spans(lead_in).words)) and not is_hedged(lead_in)


def _mask_with_links(passage: Passage, words: str) -> MaskedText:
    """Mask some of a passage's words, with each link to a file in place of its title."""
    for title, target in re.findall(r"\[([^\][]{1,100})\]\(([^()\s#:]{1,200})\)", passage.quote):
        title = title.replace("**", "")
        words = words.replace(title, f"`{target}`", 1) if is_path(target) and f"`{target}`" not in words else words
    return mask_spans(words)


def _read_sentence(passage: Passage) -> Iterator[tuple[Duty, Occasion]]:
    text = _mask_with_links(passage, passage.body)
    clauses = re.split(r"; | [—-]{1,2} |, so ", re.sub(r"(?i)(?:you are|you're) asked to ", "", text.words))
    for words in clauses[:1] if is_limited(clauses[0]) else clauses:
        match = _READ.search(words) or _LOAD.search(words)
        if not match or is_hedged(words) or _NOT_AN_ORDER.search(words, 0, match.end()):
            continue
        if match.re is _READ:
            paths = text.list_spans(split_asides(match["list"])[0])
            duties = [_build_reading(each, is_shared_file_unseen=_is_only_for_claude(passage)) for each in paths]
        else:
            duties = [_read_loading(text, match)]
        occasion = _find_occasion(passage, text, match) if any(duties) else None
        if match.re is _READ and len(paths) == 1 and _BEFORE_ITS_FILES.match(words, match.end()):
            occasion = _read_own_folder(paths[0]) or occasion
        if occasion:
            lasts = not re.search(r"(?i)\bafter\b", words)
            yield from ((each._replace(lasts=lasts), occasion) for each in duties if each)


def _is_only_for_claude(passage: Passage) -> bool:
    """Tell a CLAUDE.md that does not import AGENTS.md, which the agent then has to read itself."""
    return (passage.outline.title or "").startswith("CLAUDE.md") and not re.search(
        r"@(?:\./)?agents\.md|symlink", passage.outline.lowered
    )


def _read_own_folder(path: str) -> Occasion | None:
    """A folder's own AGENTS.md is about the changes in that folder."""
    folder, _, name = path.removeprefix("./").rpartition("/")
    is_own = folder and name == "AGENTS.md" and folder[0] != "."
    return Occasion(files=((f"write {folder}/**", f"`{folder}/**`"),)) if is_own else None


def _read_loading(text: MaskedText, match: re.Match[str]) -> Duty | None:
    named = match["skill"] or match["later"] or match["other"]
    name = "".join(text.list_spans(named)) or named
    if name.endswith("/SKILL.md"):
        return _build_reading(name.rpartition("../")[2])
    if match["noun"]:
        return _build_call(name, match["noun"])
    is_invoked = name.startswith(("/", "$")) and ("-" in name or re.search(r"(?i)run|invoke|call", match[0]))
    return _build_loading(name) if is_invoked or not match["other"] else None


def _find_occasion(passage: Passage, text: MaskedText, order: re.Match[str]) -> Occasion | None:
    """Return when a guide or a skill is due, or None if the clause only says what it is good for."""
    words, is_reading = order.string, order.re is _READ
    is_labelled = passage.label.lower() not in ("", "important", "required", "critical", "mandatory")
    opening, _ = split_occasion(text, words[: order.start() + 1])
    rest = _PURPOSE.sub("", words[order.end() :])
    if opening.is_timed or re.search(r" (?:before|when)\b", rest):  # Then "for" says what the guide holds.
        rest = re.sub(r" for .*?(?= (?:before|when)\b|$)", "", rest)
    own, _ = split_occasion(text, words[: order.end()] + rest)
    if own.is_unknown and not is_reading and (topic := _LISTED_TOPICS.search(split_asides(words)[0])):
        own = _read_topics(text, topic[1]) or own
    elif own == Occasion() and not is_reading and _is_bare(order):
        own = _read_topics(text, passage.label or "".join(passage.headings[-1:])) or own
        if own.is_timed:
            return own
    elif own == Occasion() and (topic := _SUBJECT.search(words)):
        own = _read_topics(text, topic[1] or topic[2]) or own
    elif own == Occasion() and is_reading and _STRESS.search(words) and not (is_labelled or passage.lead_ins):
        own = Occasion(during=ANY_WORK) if passage.outline.is_skill else Occasion(is_start=True)
    occasion = inherit_occasion(passage, own)
    is_inherited = occasion.is_timed and not re.search(r"(?i)\bfor\b(?! (?:the|an?) (?:full|complete|overview))", words)
    return occasion if own.is_timed or is_inherited or (own.files and (opening.files or not is_reading)) else None


def _is_bare(order: re.Match[str]) -> bool:
    """Tell whether a clause only says to use something, so that its label or heading says what for."""
    return order.start() == 0 and not re.search(r"\w", split_asides(order.string[order.end() :])[0])


def _read_entry(passage: Passage, lead_in: str) -> Iterator[tuple[Duty, Occasion]]:
    """Read an item or a row that names one guide or skill, under a lead-in that says to read or use them."""
    text = _mask_with_links(passage, passage.text)
    parts = re.split(r" \| |: | [—→-]{1,2} ", text.words)
    names_skills = "skill" in lead_in.lower()
    for index, part in enumerate(parts):
        spans = text.list_spans(part)
        if not spans or re.sub(rf"{SPAN}|\W", "", split_asides(part)[0]):
            continue
        duties = [_build_loading(each) if names_skills else _build_reading(each) for each in spans]
        if not all(duties) or not (names_skills or all(each.endswith((".md", ".mdx", ".mdc")) for each in spans)):
            continue
        topics = ", ".join(parts[:index] + parts[index + 1 :])
        occasion = _read_own_folder(spans[0])
        if not occasion and (_PICKS_ONE.search(lead_in) or passage.cells):
            occasion = _read_topics(text, topics)
        elif not occasion:
            is_optional = is_hedged(text.words) or re.search(r"(?i)\b(?:if|when|for|only)\b", text.words)
            occasion = None if is_optional else inherit_occasion(passage, Occasion(is_start=lead_in == _READ_AT_START))
            occasion = occasion if occasion and occasion.is_timed else None
        if occasion and duties[0]:
            either = [step for each in duties if each for step in each.steps]
            yield duties[0]._replace(steps=either), occasion
            return


def _read_topics(text: MaskedText, words: str) -> Occasion | None:
    """Read a list of topics, keeping those that a transcript shows."""
    deeds: list[tuple[Step, str]] = []
    for topic in re.split(r",? (?:and|or) |, ", words.strip(" .")):
        deeds += [each for pattern, named in _TOPICS if re.fullmatch(pattern, topic, re.IGNORECASE) for each in named]
        if re.search(rf"{SPAN}|(?i:^(?:when|before) |ing )", topic):
            occasion, _ = split_occasion(text, "when changing " + re.sub(r"(?i)^(?:when|before) ", "", topic))
            deeds += [*occasion.during, *((step, f"changes to {name}") for step, name in occasion.files)]
    return Occasion(during=tuple(dict.fromkeys(deeds))) if deeds else None


def _build_reading(span: str, *, is_shared_file_unseen: bool = False) -> Duty | None:
    """A file that the agent is given anyway leaves no trace of being read."""
    path = SKILL_FOLDER.sub("", span).removeprefix("./").lstrip("/")
    is_file = is_path(path) and "." in path.rpartition("/")[2] and not re.search(r"[*~]|\.\./", path)
    if path.endswith("/") and is_path(path) and not re.search(r"[*~<]|\.\./", path):
        return Duty(f"read {path}", [f"read **/{path}**"], f"Read a file in `{path}`", lasts=True)
    is_delivered = _DELIVERED.fullmatch(path) and not (is_shared_file_unseen and path == "AGENTS.md")
    if not is_file or PLACEHOLDER.search(path) or is_delivered:
        return None
    steps: list[Step] = [f"read **/{path}" if "/" in path else f"read {path}"]
    if path.endswith("/SKILL.md"):
        steps.append(f"load {path.split('/')[-2]}")
    return Duty(f"read {path.rpartition('/')[2]}", steps, f"Read `{path}`", lasts=True)


def _build_call(name: str, noun: str) -> Duty | None:
    """Build the duty to call an MCP tool or server, or to start a subagent."""
    name = name.removesuffix("()").removeprefix("@")
    if not re.fullmatch(r"[a-z][\w-]+", name):
        return None
    if "agent" in noun.lower():
        return Duty(
            f"start {name}",
            [StepDefinition("use Task", has=re.escape(name))],
            f"Start the subagent `{name}`",
            lasts=True,
        )
    if "_" not in name and "mcp" not in noun.lower():
        return None
    return Duty(
        f"call {name}", [f"call {name}" if name.startswith("mcp__") else f"call *{name}*"], f"Call `{name}`", lasts=True
    )


def _build_loading(span: str) -> Duty | None:
    match = _SKILL_NAME.fullmatch(span)
    if not match or match[1] in _BUILT_IN:
        return None
    name = match[1].rpartition(":")[2]
    return Duty(f"load {name}", [f"load {name}", f"read **/{name}/SKILL.md"], f"Load the skill `{name}`", lasts=True)
