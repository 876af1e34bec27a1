"""Reads orders to read a file or to load a skill for a kind of work."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import NEGATION, PLACEHOLDER, is_hedged, is_path
from heeded.rules.derivation.workflow.command_steps import Step
from heeded.rules.derivation.workflow.context import has_open_exception, inherit_occasion, is_limited
from heeded.rules.derivation.workflow.duties import Duty, build_duty_rule
from heeded.rules.derivation.workflow.occasions import Named, Occasion, split_occasion
from heeded.rules.derivation.workflow.wording import REASON, SPAN, MaskedText, mask_spans, split_asides

_MENTIONS_A_GUIDE = re.compile(r"(?i)\b(?:read|consult|review|before|first|skills?|mcp|tool|(?:sub-?)?agent)\b|`/[a-z]")
_ORDERED = r"(?:^|[,:;—→] ?|\b(?:always|must|should|first|please|also|and|then|to|so) )"
_READ = re.compile(
    rf"{_ORDERED}(?:re-?)?(?:read|consult|review|(?:see|check|refer to|look at)(?=.* before\b))(?: and (?:follow|understand|apply))?(?: through| in full| first)?:? "
    rf"(?:(?:the|both|our|root|file|in|at|under|project's|repo's|full|entire|(?:[\w-]+ ){{0,2}}(?:guides?|guidelines|docs?|documentation|rules|conventions|template) (?:in|at|under)) )*"
    rf"(?P<list>{SPAN}(?:(?: \([^()]*\))?(?:,? (?:and|plus) |, ){SPAN})*)(?!,? or\b)",
    re.IGNORECASE,
)
_LOAD = re.compile(
    rf"{_ORDERED}(?:use|invoke|load|activate|run|call|apply|follow|read)(?: and (?:follow|use))? "
    rf"(?:(?:the|our|repository's|project's|repo) )*(?:(?P<named>{SPAN}|[a-z]+(?:-[a-z]+)+) skill\b|skill (?P<after>{SPAN})|(?P<slash>{SPAN}|context7)(?P<tool> (?:MCP(?: server| tools?)?|tool|sub-?agent|agent)\b)?)(?!,? or\b)",
    re.IGNORECASE,
)
_INTRODUCES_GUIDES = re.compile(rf"(?i){_ORDERED}(?:read|consult|load|use|invoke)\b(?![^.;]*{SPAN})|\brequired reading\b|\bmust[- ]read\b")
_PICKS_ONE = re.compile(r"(?i)\b(?:relevant|matching|appropriate|corresponding|applicable|related|area|topic|when|skills?)\b")
_SKILL_NAME = re.compile(r"[/$]?([a-z][a-z\d]*(?:[-:][a-z\d]+)*)")
_BUILT_IN = ("clear", "compact", "help", "init", "model", "tmp")
_DELIVERED = re.compile(r"(?:\./)?(?:AGENTS|GEMINI)\.md|(?:.*/)?CLAUDE(?:\.local)?\.md|.*copilot-instructions\.md|@.*")
_SKILL_FOLDER = re.compile(r"^(?:\$?\{\w+\}|\$\w+|<[\w -]+>)/")
_PURPOSE = re.compile(rf",? (?:to (?:understand|learn|get|see|find|avoid|ensure|know)\b|{REASON}).*?(?=,? (?:before|when)\b|$)")
_TOPICS: list[tuple[str, Named]] = [
    (r"(?:PRs?|pull requests?)(?: (?:flow|workflow|process|creation|generation))?", (("pr", "a pull request"),)),
    (r"git(?: workflow)?|commits?(?: messages)?|committing", (("commit", "a commit"),)),
    (r"worktrees?", (("run git worktree add", "a new worktree"),)),
    (r"(?:npm )?publishing|publish workflow|releases?|releasing", (("run npm publish", "publishing"), ("run gh release create", "a release"))),
    (r"(?:writing |unit )*tests|testing", (("write @tests", "changes to tests"),)),
]


def read_guides(passage: Passage) -> Iterator[RuleDefinition]:
    lead_in = passage.lead_ins[-1].text[:400] if passage.lead_ins else ""
    is_listed = (passage.is_item or passage.cells) and ("`" in passage.text or "." in passage.text or passage.links)
    if passage.kind == "command" or passage.polarity == "dont":
        return
    found = list(_read_sentence(passage)) if not passage.cells and _MENTIONS_A_GUIDE.search(passage.body) else []
    columns = " ".join(each.column for each in passage.cells).lower()
    if re.search(r"\b(?:read|load|skill)\b", columns) and re.search(r"\b(?:when|before|if|files?|working|touching|editing)\b", columns):
        lead_in = f"Read the matching {'skill' if 'skill' in columns else 'guide'}: {lead_in}"
    if not found and is_listed and _INTRODUCES_GUIDES.search(mask_spans(lead_in).words) and not is_hedged(lead_in):
        found = list(_read_entry(passage, lead_in))
    for duty, occasion in found:
        if not occasion.is_unknown and (occasion.is_timed or occasion.files) and not has_open_exception(passage):
            yield build_duty_rule(duty, occasion)


def _mask_with_links(passage: Passage, words: str) -> MaskedText:
    """Mask some of a passage's words, with each link to a file in place of its title."""
    for title, target in re.findall(r"\[([^\][]{1,100})\]\(([^()\s#:]{1,200})\)", passage.quote):
        title = title.replace("**", "")
        words = words.replace(title, f"`{target}`", 1) if is_path(target) and f"`{target}`" not in words else words
    return mask_spans(words)


def _read_sentence(passage: Passage) -> Iterator[tuple[Duty, Occasion]]:
    text = _mask_with_links(passage, passage.body)
    clauses = re.split(r"; | [—–-]{1,2} |, so ", re.sub(r"(?i)(?:you are|you're) asked to ", "", text.words))
    for words in clauses[:1] if is_limited(clauses[0]) else clauses:
        reading, loading = _READ.search(words), _LOAD.search(words)
        match = reading or loading
        if not match or is_hedged(words) or re.search(rf"(?i)\b(?:{NEGATION}|humans?|users?|contributors|installed)\b", words[: match.end()]):
            continue
        if reading:
            duties = [_build_reading(each) for each in text.list_spans(split_asides(reading["list"])[0])]
        else:
            named = match["named"] or match["after"] or match["slash"]
            name = "".join(text.list_spans(named)) or named
            is_called = name.startswith(("/", "$")) and bool(re.search(r"(?i)run|invoke|call", match[0]) or "-" in name)
            duties = [_build_loading(name)] if is_called or not match["slash"] else []
            duties = [_build_call(name, match["tool"])] if match["tool"] else duties
        rest = _PURPOSE.sub("", re.sub(r"(?i),? even (?:when|if|for)\b.*", "", words))
        opening, _ = split_occasion(text, words[: match.start() + 1])
        if opening.is_timed or re.search(r" (?:before|when)\b", rest[match.end() :]):  # Then "for" says what it holds.
            rest = rest[: match.end()] + re.sub(r" for .*?(?= (?:before|when)\b|$)", "", rest[match.end() :])
        own, _ = split_occasion(text, rest)
        if own.is_unknown and (topic := re.search(r"(?i)\bfor (?:all |any |every )?([\w ]+)", rest)) and not reading:
            own = _read_topics(text, topic[1]) or own
        subject = re.match(rf"([\w -]{{1,30}}|{SPAN})(?::| →) ", words)
        if own == Occasion() and subject:
            own = _read_topics(text, subject[1]) or own
        elif own == Occasion() and re.search(r"(?i)\b(?:first|must|always)\b", words) and reading:
            own = Occasion(is_start=not passage.label and not passage.lead_ins)
        elif own == Occasion() and (purpose := re.search(r"(?i) to (?:open|create|make|write|generate) (?:an? |all )?([\w ]+)\W*$", words)):
            own = _read_topics(text, purpose[1]) or own
        occasion = inherit_occasion(passage, own)
        is_after = bool(re.search(r"(?i)\bafter\b", words))
        if own.is_timed or (occasion.is_timed and not re.search(r"(?i)\bfor\b", words)) or (own.files and (not reading or opening.files)):
            yield from ((each._replace(lasts=not is_after), occasion) for each in duties if each)


def _read_entry(passage: Passage, lead_in: str) -> Iterator[tuple[Duty, Occasion]]:
    """Read an item or a row that names one guide or skill, under a lead-in that says to read or use them."""
    text = _mask_with_links(passage, passage.text)
    parts = re.split(r" \| |: | [—–→-]{1,2} ", text.words)
    names_skills = "skill" in lead_in.lower()
    for index, part in enumerate(parts):
        spans = text.list_spans(part)
        if not spans or re.sub(rf"{SPAN}|\W", "", split_asides(part)[0]):
            continue
        duties = [_build_loading(each) if names_skills else _build_reading(each) for each in spans]
        if not all(duties) or not (names_skills or all(each.endswith((".md", ".mdx", ".mdc")) for each in spans)):
            continue
        topics = ", ".join(parts[:index] + parts[index + 1 :])
        folder, _, name = spans[0].removeprefix("./").rpartition("/")
        if folder and name == "AGENTS.md" and folder[0] != ".":
            occasion: Occasion | None = Occasion(files=((f"write {folder}/**", f"`{folder}/**`"),))
        elif _PICKS_ONE.search(lead_in) or passage.cells:
            occasion = _read_topics(text, topics)
        else:
            is_optional = is_hedged(text.words) or re.search(r"(?i)\b(?:if|when|for|only)\b", text.words)
            occasion = None if is_optional else inherit_occasion(passage, Occasion())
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
    return replace(Occasion(), during=tuple(dict.fromkeys(deeds))) if deeds else None


def _build_reading(span: str) -> Duty | None:
    """A file that the agent is given anyway leaves no trace of being read."""
    path = _SKILL_FOLDER.sub("", span).removeprefix("./").lstrip("/")
    is_file = is_path(path) and "." in path.rpartition("/")[2] and not re.search(r"[*~]|\.\./", path)
    if path.endswith("/") and is_path(path) and not re.search(r"[*~<]|\.\./", path):
        return Duty(f"read {path}", [f"read **/{path}**"], f"Read a file in `{path}`", lasts=True)
    if not is_file or PLACEHOLDER.search(path) or _DELIVERED.fullmatch(path):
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
        return Duty(f"start {name}", [StepDefinition("use Task", has=re.escape(name))], f"Start the subagent `{name}`", lasts=True)
    if "_" not in name and "mcp" not in noun.lower():
        return None
    return Duty(f"call {name}", [f"call {name}" if name.startswith("mcp__") else f"call *{name}*"], f"Call `{name}`", lasts=True)


def _build_loading(span: str) -> Duty | None:
    match = _SKILL_NAME.fullmatch(span)
    if not match or match[1] in _BUILT_IN:
        return None
    name = match[1].rpartition(":")[2]
    return Duty(f"load {name}", [f"load {name}", f"read **/{name}/SKILL.md"], f"Load the skill `{name}`", lasts=True)
