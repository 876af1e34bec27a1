"""Reads when an order applies: before or after what, and to changes of which files.

A commit, a push, a pull request or the end of the work is recognised whatever words surround it, unless they limit it.
Changed files count only if their words are understood. Otherwise the occasion is unknown, and no rule is made.
"""

import re
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from heeded.rules.derivation.vocabulary import is_known_command
from heeded.rules.derivation.workflow.changed_files import CHANGES, CREATIONS, WORD, Named, read_files, read_title_files
from heeded.rules.derivation.workflow.command_steps import Step, list_required_commands
from heeded.rules.derivation.workflow.wording import REASON, SPAN, MaskedText, mask_spans, split_asides
from heeded.util.text import split_names

ANY_FILE: Named = (("write *", "any file"),)
ANY_WORK: Named = (("write *", "any work"), ("run @command", "any work"))


class Occasion(Struct, frozen=True):
    before: Named = ()
    after: Named = ()
    files: Named = ()
    """The changes that it is limited to."""
    during: Named = ()
    """The deeds that call for it, in either order."""
    is_start: bool = False
    """Whether it comes before the first change."""
    is_end: bool = False
    """Whether it comes after the last change."""
    is_unknown: bool = False

    @property
    def is_timed(self) -> bool:
        return bool(self.before or self.after or self.during or self.is_start or self.is_end)

    @property
    def names_files(self) -> bool:
        return self.files not in ((), ANY_FILE)

    def merge(self, other: "Occasion") -> "Occasion":
        return Occasion(
            self.before or other.before,
            self.after or other.after,
            self.files if self.names_files else other.files or self.files,
            self.during or other.during,
            self.is_start or other.is_start,
            self.is_end or other.is_end,
            self.is_unknown or other.is_unknown,
        )


UNKNOWN = Occasion(is_unknown=True)
MAIN_VERBS = (
    "(?:re-?)?run|execute|use|call|invoke|load|activate|ensure|make sure|be sure|remember|verify|validate|confirm|check"
    "|(?:re-?)?read|consult|see|follow|format|lint|(?:re)?generate|(?:re)?build|install|test|perform|start|do|look"
    "|refresh|sync|fetch|keep|type-?check"
)

_OPENERS = (
    r"before|prior to|ahead of|after|once(?! (?:on|per|before|at|after|in|more)\b)"
    r"|whenever|when|if|while|during|until|(?:any|every|each) ?time"
    r"|at the (?:very )?(?:end|start|beginning) of|for|(?:on|with) (?=every|each|PRs)"
)
_PHRASE_ENDS = (
    r"[;:!—→)]|\.(?: |$)| -{1,2} |$",
    rf",? {REASON}|, (?:as|even|not just|not only|no matter|regardless)\b",
    r",? (?:and )?(?:before|prior to|after|unless|but|if)\b",
    rf", (?:and |then )?(?:always|first|then|please|also|immediately|you (?:must|should|need|have to)|{MAIN_VERBS})\b",
    r", (?:\w+ ){1,2}(?:must|should) ",
    r",? (?:and )?(?:always |please |you must |you should )?run\b",
    rf" to (?:{MAIN_VERBS}|catch|avoid|prevent|get|update|make|understand|learn|fix|match|export|pick)\b",
    r",? and (?:fix|resolve|address|commit the|include|report|make sure|ensure|verify)\b",
    rf",? (?:with|via|using|by running) {SPAN}",
    rf", (?:(?:add|create|update) an? |all |the |it |{SPAN}(?:,? (?:and )?{SPAN})*,? (?:and [\w ]+ )?(?:must|should))",
)
_PHRASE = re.compile(rf"(?i)\b(?P<opener>{_OPENERS}) ?\b(?P<rest>(?:\([^()]*\)|[^()])*?)(?={'|'.join(_PHRASE_ENDS)})")
_ALTERNATIVES = re.compile(r",? (?:or|and|and/or|&) |, | ?/ ?")
_FILLERS = split_names(
    "a an the any all every each your you you're you've we i it it's its they them this that these those is are am be "
    "being been was were have has had to of in on under inside within into for with as up out off at by from own such "
    "anything something anywhere code codebase source sources file files project repo repository directory folder "
    "actual actually even ever just really also first always locally here work task tasks job session turn user "
    "make making made makes do doing does get getting set batch round step regular related affecting affect affects "
    "workspace monorepo library libraries conversation series immediately tree state one more now then please "
    "diff unit logical piece chunk cycle iteration request requested given current finally "
    "involving touching content contents logic mandatory required critical important"
)
_SURE_ENDINGS = split_names(
    "finish finishing finished finalize finalizing finalising complete completing completed completion done considered "
    "declare declaring claim claiming report reporting saying ending end stopping stop concluding wrapping handing "
    "hand handoff hand-off returning responding replying yielding delivering presenting ready response answer telling"
)
_DONE = split_names("done finished complete completed finishing finalizing handing handoff hand-off")
_READERS = split_names("agent agents ai assistant assistants claude codex copilot coding llm llms")
_STARTS = split_names("start starting started begin beginning proceeding else acting")
_COMMIT: Named = (("commit", "a commit"),)
_PUSH: Named = (("push", "a push"),)
_PULL_REQUEST: Named = (("pr", "a pull request"),)
_EVENTS = {
    **dict.fromkeys(("commit", "commits", "committing", "commiting", "committed"), _COMMIT),
    **dict.fromkeys(("push", "pushes", "pushing", "pushed"), _PUSH),
    **dict.fromkeys(("submit", "submitting", "submission", "submitted"), _PUSH + _PULL_REQUEST),
    **dict.fromkeys(("pr", "prs", "pr's", "mr", "mrs"), _PULL_REQUEST),
}
_EVENT_WORDS = frozenset((*_EVENTS, *CHANGES, *CREATIONS, *_SURE_ENDINGS)) | split_names(
    "open opening opened raising raise proposing sending filing requesting preparing git github remote branch review "
    "upstream body description merge-ready consider considering calling mark marking back over final control results "
    "success"
)
_OTHER_EVENT = re.compile(
    r"\b(?:releas\w+|deploy\w*|publish\w*|tags?|issues?|bug|comments?"
    r"|questions?|feedback|plans?|design|approach|forms?"
    r"|images?|migrations?|existing|another|someone|not|reviewing|merging|merged"
    r"|closing|approving|rebasing|amending"
    r"|that(?! you| it)|which|with|when|where|phases?|milestones?|jobs|server|process|blocked|failures?"
    r"|large|major|big|risky|breaking)\b"
)
"""Words that make an event another one, or only some of its kind."""
_MODIFIED = re.compile(r"(\S+) (?:(?:file|code) )?(?:changes?|edits?|files?|code|updates?|work)\b")
_DEEDS = [
    (r"merg(?:e|ing)(?: (?:a |any |the |your )?(?:PRs?|changes|code))?", "run gh pr merge", "a merge"),
    (r"(?:requesting |asking for |submitting for )?(?:a )?(?:code )?review", "pr", "a pull request"),
    (r"(?:sending|submitting) (?:a |your )?patch(?:es)?", "push", "a push"),
    (r"releasing|(?:cutting |creating )?(?:a |each |every |any )?release", "run gh release create", "a release"),
    (r"(?:running |run )?(?:the |any )?tests|testing", "run @tests", "the tests"),
    (r"building|(?:a|the|each|every) build", "run @build", "a build"),
    (r"pulling(?: (?:the |new |remote |latest |upstream )*changes)?|(?:a|every|each) pull", "run git pull", "a pull"),
    (r"rebasing", "run git rebase", "a rebase"),
    (r"switching branches", "run git switch", "a switch of branches"),
    (r"(?:creating|entering|adding) a (?:new |fresh )?worktree", "run git worktree add", "a new worktree"),
    (r"publishing|releasing|(?:a |each |every |any )?release", "run npm publish", "publishing"),
    (r"(?:creating|making) a (?:new )?branch|branching", "branch", "a new branch"),
]
_COMMANDS = re.compile(rf"(?:you |every |each |any )?(?:run|running|calling|using)? ?{SPAN}(?:,? (?:or |and )?{SPAN})*")
_CHANGING = re.compile(
    r"(?i)(?:you(?:'ve| have)? )?(?:chang|edit|modify|touch|updat|add|remov|renam|creat|work)(?:e|ed|ing)?\b"
)
_TITLES = [
    (re.compile(pattern, re.IGNORECASE), plain)
    for pattern, plain in (
        (
            # "Pre-commit" alone is the name of a tool.
            r"\bpre-?(commit|push|pr|submission)\b"
            r"(?! hook|(?<=commit)(?: \((?!run|must|before|req|mand)[^()]*\))?$)[\w -]*",
            r"before \1",
        ),
        (r"^(?!before|after|when|\w+ing |\w+ your )([\w .-]{1,30}|\S) (?:changes|edits)\W*$", r"for \1 changes"),
        (
            r"^\W*(?:definition of done|(?:task )?completion (?:checklist|criteria)|finishing up"
            r"|(?:.*\()?(?:session|task) completion)\W*$",
            "before finishing",
        ),
        (r"^\W*(?:required|mandatory) (?:checks|validation|verification)\W*$", "before submitting"),
        (r"^\W*(?:PR|pull request) (?:checklist|requirements|checks)\W*$", "before PR"),
        (r"^.{0,20}\bpre-(?:development|work|task|implementation)\b.*", "before starting"),
        (r"^\W*(commit|push) (?:checklist|checks|gate)\W*$", r"before \1"),
        (
            r"^\W*(?:final (?:checks?|steps?|verification|validation)|post-(?:change|edit|task) \w+)\W*$",
            "before finishing",
        ),
        (r"^\W*(?:session start|start of (?:a |each |every )?(?:session|task))\W*$", "before starting"),
    )
]


def split_occasion(text: MaskedText, words: str) -> tuple[Occasion, str]:
    """Return the occasion that some words state, and the words that are left without it."""
    occasion = Occasion()

    def take(match: re.Match[str]) -> str:
        nonlocal occasion
        opener, earlier = match["opener"].lower().strip(), words[: match.start()]
        found = _read_phrase(text, opener, match["rest"].strip(" ,"))
        if found.is_unknown and opener == "for" and re.search(r"(?:check|look|scan)\w* $", earlier):
            return match[0]
        # In "before committing and after lunch", the second time takes nothing from the first.
        is_further_time = opener in ("before", "after") and occasion.is_timed and earlier.endswith((" and ", " or "))
        if not (found.is_unknown and is_further_time):
            occasion = occasion.merge(found)
        return ","

    remainder = _PHRASE.sub(take, words)
    return occasion, remainder


@lru_cache(maxsize=256)
def read_title(title: str) -> Occasion:
    """Read the occasion that a heading or a label gives to what stands under it."""
    text = mask_spans(title)
    words = text.words
    for pattern, plain in _TITLES:
        words = pattern.sub(plain, words)
    occasion, _ = split_occasion(text, words)
    return Occasion(files=read_title_files(text, words)) if occasion == Occasion() else occasion


def _read_phrase(text: MaskedText, opener: str, whole: str) -> Occasion:
    phrase, asides = split_asides(re.sub(r"(?i)\b(?:pull|merge)[ -]requests?\b", "PR", whole))
    phrase = re.sub(r"\s+(?:or|and)$|,? (?:or|and) review(?:ing)?\b", "", phrase)
    is_before = opener in ("before", "prior to", "ahead of") or opener.endswith(("start of", "beginning of"))
    is_after = opener in ("after", "once") or opener.endswith("end of")
    role = "before" if is_before else "after" if is_after else "during"
    has_pronoun = re.search(r"(?i)ing (?:it|its|them)\b" if is_before else r"with (?:it|them)\b", phrase)
    is_other_form = re.search(r"(?i)\b(?:bug|feature) (?:report|request)|^creating .* from ", phrase)
    if not phrase or has_pronoun or is_other_form or opener in ("while", "during", "until"):
        return UNKNOWN
    if deeds := _read_deeds(text, phrase):
        return _place(Occasion(), role, deeds)
    parts = [
        [word for word in WORD.findall(each) if word not in _FILLERS] for each in _ALTERNATIVES.split(phrase.lower())
    ]
    words = {word for each in parts for word in each}
    if not words.isdisjoint(_EVENTS) or (is_before and not words.isdisjoint(_SURE_ENDINGS)):
        found, events = _read_events(text, parts)
        if found.is_unknown and is_before:
            found, events = _read_loose_events(text, phrase.lower(), words)
        if not found.is_unknown:
            is_qualified = opener == "for" and _EVENTS.keys().isdisjoint(parts[0])
            is_plain = is_before or not (found.is_end or "review" in words or is_qualified)
            return _place(found, role, events) if is_plain else UNKNOWN
    if opener == "for" and words and words <= _READERS:
        return Occasion()
    if opener == "for" and words <= CHANGES and not re.search(r"(?i)\b(?:every|each|any|all)\b", phrase):
        return UNKNOWN
    parts = [[word for word in each if word not in (_STARTS if is_before else _SURE_ENDINGS)] for each in parts]
    files = _read_changes(text, parts, asides, by_name=opener != "for" and bool(_CHANGING.match(phrase)))
    is_change = is_after or not words.isdisjoint(CHANGES | CREATIONS | _SURE_ENDINGS)
    if files is None or not (is_before or is_change or files or opener in ("for", "on", "with")):
        return UNKNOWN
    if is_before and not files and not re.search(r"(?i)\bcod(?:e|ing)\b|implement", phrase):
        files = ANY_FILE
    return Occasion(files=files, is_start=is_before, is_end=is_change and not is_before)


def _place(occasion: Occasion, role: str, deeds: Named) -> Occasion:
    return replace(occasion, **{role: deeds})


def _read_changes(text: MaskedText, parts: list[list[str]], asides: list[str], *, by_name: bool) -> Named | None:
    """Paths in parentheses say what the words before them mean, unless they are only examples."""
    files = read_files(text, parts)
    if files is None and asides and not re.search(r"e\.g|example|such as|like", asides[0]):
        files = read_files(text, [[each] for each in re.findall(SPAN, asides[0])]) or None
        if files:
            return files
    return read_files(text, parts, by_name=True) if by_name else files


def _read_deeds(text: MaskedText, phrase: str) -> Named:
    if _COMMANDS.fullmatch(phrase):
        spans = filter(is_known_command, text.list_spans(phrase))
        return tuple((f"run {each}", f"`{each}`") for span in spans for each in list_required_commands(span)[-1:])
    return tuple((step, name) for pattern, step, name in _DEEDS if re.fullmatch(pattern, phrase, re.IGNORECASE))


def _read_loose_events(text: MaskedText, phrase: str, words: set[str]) -> tuple[Occasion, Named]:
    """Read an event among unknown words. One that qualifies "changes" names the files, and the others are ignored."""
    named = [each for each in _MODIFIED.findall(phrase) if each not in _FILLERS and each not in _EVENT_WORDS]
    named = [each for each in named if not each.endswith("ing")]
    if touched := re.search(r" (?:touching|changing|affecting) (.+)", phrase):
        parts = [
            [word for word in WORD.findall(each) if word not in _FILLERS] for each in _ALTERNATIVES.split(touched[1])
        ]
        occasion, events = _read_events(text, [[word] for word in sorted(words) if word in _EVENTS])
        files = read_files(text, parts, by_name=True)
        return (replace(occasion, files=files), events) if files and events else (UNKNOWN, ())
    if _OTHER_EVENT.search(phrase) or re.search(rf"{SPAN}|(?:changes?|edits?|push\w*|commit\w*) (?:to|in|of) ", phrase):
        return UNKNOWN, ()
    files = read_files(text, [named], by_name=True) if named else ()
    occasion, events = _read_events(text, [[word] for word in sorted(words) if word in _EVENTS or word in _DONE])
    if files is None or not (events or occasion.is_end):
        return UNKNOWN, ()
    return replace(occasion, files=files), events


def _read_events(text: MaskedText, alternatives: list[list[str]]) -> tuple[Occasion, Named]:
    """Read "committing or pushing Rust changes". An alternative that names no such event is left out."""
    occasion = Occasion()
    events: list[tuple[Step, str]] = []
    for words in alternatives:
        named = [_EVENTS[word] for word in words if word in _EVENTS]
        if named or not _SURE_ENDINGS.isdisjoint(words):
            files = read_files(text, [[word for word in words if word not in _EVENT_WORDS]])
            if files is None:
                return UNKNOWN, ()
            events += _PULL_REQUEST if _PULL_REQUEST in named else named[0] if named else ()
            occasion = occasion.merge(Occasion(files=files, is_end=not named))
    # What is due before finishing is due whether or not a commit follows.
    return occasion, () if occasion.is_end else tuple(dict.fromkeys(events))
