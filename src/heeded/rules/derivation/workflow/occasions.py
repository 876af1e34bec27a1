"""Reads when an order applies: before or after what, and to changes of which files.

A phrase counts only if all of its words are understood. One that is not makes the occasion unknown, and no rule is made.
"""

import re
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from heeded.rules.definitions import StepDefinition
from heeded.rules.derivation.vocabulary import LANGUAGE_GLOBS, PLACEHOLDER, is_known_command, is_path
from heeded.rules.derivation.workflow.command_steps import Step, list_required_commands
from heeded.rules.derivation.workflow.wording import REASON, SPAN, MaskedText, has_span, mask_spans, split_asides
from heeded.util.text import split_names

Named = tuple[tuple[Step, str], ...]
"""Steps, each with its name in plain words."""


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

    def merge(self, other: "Occasion") -> "Occasion":
        return Occasion(
            self.before or other.before,
            self.after or other.after,
            other.files if self.files in ((), ANY_FILE) and other.files else self.files,
            self.during or other.during,
            self.is_start or other.is_start,
            self.is_end or other.is_end,
            self.is_unknown or other.is_unknown,
        )


ANY_FILE: Named = (("write *", "any file"),)
UNKNOWN = Occasion(is_unknown=True)
MAIN_VERBS = (
    "(?:re-?)?run|execute|use|call|invoke|load|activate|ensure|make sure|be sure|remember|verify|validate|confirm|check"
    "|(?:re-?)?read|consult|see|follow|format|lint|(?:re)?generate|(?:re)?build|install|test|perform|start|do|look|refresh|sync|fetch|keep"
)
_MAIN_CLAUSE = rf"(?:always|first|then|please|also|immediately|you (?:must|should|need|have to|MUST)|{MAIN_VERBS})\b"
_OPENERS = (
    r"before|prior to|ahead of|after|once|whenever|when|if|while|during|until|(?:any|every|each) ?time"
    r"|at the (?:very )?(?:end|start|beginning) of|for|(?:on|with) (?=every|each|PRs)"
)
_PHRASE = re.compile(
    rf"\b(?P<opener>{_OPENERS}) ?\b(?P<rest>(?:\([^()]*\)|[^()])*?)"
    rf"(?=[;:!—–→]|\.(?: |$)| -{{1,2}} |$|\)|,? {REASON}|,? (?:and )?(?:before|prior to|after|unless|but|if)\b"
    rf"|, (?:and |then )?(?!edit, |review\b){_MAIN_CLAUSE}|,? (?:and )?(?:always |please |you must |you should )?run\b"
    rf"| to (?:{MAIN_VERBS}|catch|avoid|keep|prevent|get|update|sync|make|refresh|understand|learn|fix|match|export|pick)\b"
    rf"|,? and (?:fix|resolve|address|commit the|include|report|make sure|ensure|verify)\b|,? (?:with|via|using|by running) {SPAN}"
    rf"|, (?:(?:add|create|update) an? |all |the |{SPAN}(?:,? (?:and )?{SPAN})*,? (?:and [\w ]+ )?(?:must|should)))",
    re.IGNORECASE,
)
_WORD = re.compile(rf"{SPAN}|[\w+#']+(?:-\w+)*")
_ALTERNATIVES = re.compile(r",? (?:or|and|and/or|&) |, | ?/ ?")
_FILLERS = split_names(
    "a an the any all every each your you you're you've we i it it's its they them this that these those is are am be "
    "being been was were have has had to of in on under inside within into for with as up out off at by from own such "
    "anything something anywhere code codebase source sources file files project repo repository directory folder "
    "actual actually even ever just really also first always locally here work task tasks job session turn user "
    "make making made makes do doing does get getting set batch round step regular related affecting affect affects "
    "workspace monorepo library libraries conversation series immediately tree state one more now then please involving touching content contents logic mandatory required critical important"
)
_CHANGES = split_names(
    "change changes changed changing edit edits edited editing modify modifies modified modifying modification "
    "modifications touch touches touched update updates updated updating write writes writing written wrote working "
    "implement implementing implemented implementation coding remove removing removed rename renaming deleting "
    "refactoring altering fixing fix fixes feature features development contributing bumping"
)
_CREATIONS = split_names("add adds added adding create creates created creating new")
_OPENINGS = _CREATIONS | split_names("open opening opened raising raise proposing sending filing requesting preparing")
_ENDINGS = split_names(
    "finish finishing finished finalize finalizing finalising complete completing completed completion done consider "
    "considering considered declare declaring claim claiming calling mark marking report reporting saying ending end "
    "stopping stop concluding wrapping handing hand handoff hand-off returning responding replying yielding delivering "
    "presenting ready success back over final response answer control results"
)
_SURE_ENDINGS = _ENDINGS - split_names("consider considering calling mark marking back over final control results success")
_STARTS = split_names("start starting started begin beginning proceeding else")
_COMMIT: Named = (("commit", "a commit"),)
_PUSH: Named = (("push", "a push"),)
_PULL_REQUEST: Named = (("pr", "a pull request"),)
_EVENTS = {
    **dict.fromkeys(("commit", "commits", "committing", "commiting", "committed"), _COMMIT),
    **dict.fromkeys(("push", "pushes", "pushing", "pushed"), _PUSH),
    **dict.fromkeys(("submit", "submitting", "submission", "submitted"), _PUSH + _PULL_REQUEST),
    **dict.fromkeys(("pr", "prs", "pr's", "mr", "mrs"), _PULL_REQUEST),
}
_EVENT_FILLERS = _OPENINGS | _CHANGES | split_names("git github remote branch review upstream body description merge-ready")
_TOPIC = re.compile(
    r"(?i)(?:you )?(?:(?:chang|edit|modify|touch|updat|add|remov|renam|creat)(?:e|ing)?(?:,? or |,? and |, | ))+"
    r"(?:(?:an?|any|the|new) )*(?P<noun>[a-z]+)(?: files?| code)?"
)
_PULL_REQUEST_WORDS = re.compile(r"\b(?:pull|merge)[ -]requests?\b", re.IGNORECASE)
_DEEDS = [
    (r"(?:running |run )?(?:the |any )?tests|testing", "run @tests", "the tests"),
    (r"building|(?:a|the|each|every) build", "run @build", "a build"),
    (r"pulling(?: (?:the |new |remote |latest |upstream )*changes)?|(?:a|every|each) pull", "run git pull", "a pull"),
    (r"rebasing", "run git rebase", "a rebase"),
    (r"switching branches", "run git switch", "a switch of branches"),
    (r"(?:creating|entering|adding) a (?:new |fresh )?worktree", "run git worktree add", "a new worktree"),
    (r"publishing", "run npm publish", "publishing"),
    (r"(?:creating|making) a (?:new )?branch|branching", "branch", "a new branch"),
]
_MANIFEST_ENTRY = r'"(@[\w.-]+/[\w.-]+|[\w.-]{1,6}|[\w.-]{8,}|[^v"][\w.-]{6})":\s*"[\^~]?\d'
_AREA_FOLDERS = {
    **dict.fromkeys(("frontend", "front-end", "web", "ui", "client"), "front-?end|web|ui|client"),
    **dict.fromkeys(("backend", "back-end", "server"), "back-?end|server"),
    **dict.fromkeys(("migration", "migrations"), "migrations?"),
    **dict.fromkeys(("schema", "schemas"), "schemas?"),
}
_AREAS: dict[str, Step] = {
    **{name: f"write {glob}" for name, glob in LANGUAGE_GLOBS.items()},
    **{
        name: StepDefinition("write @code", has=rf"(?i)(^|[/_-])({folders})([/_.-])", part="path")
        for name, folders in _AREA_FOLDERS.items()
    },
    **dict.fromkeys(("test", "tests"), "write @tests"),
    **dict.fromkeys(("doc", "docs", "documentation"), "write **/docs/**"),
    **dict.fromkeys(("protos", "protobufs"), "write *.proto"),
    **dict.fromkeys(("ts", "js"), "write *.{ts,tsx,js,jsx}"),
    **dict.fromkeys(("dependency", "dependencies", "dep", "deps"), StepDefinition("write package.json", has=_MANIFEST_ENTRY)),
    **dict.fromkeys(
        ("translation", "translations"),
        StepDefinition("write *", has=r"(?i)(^|/)(locales?|translations?|i18n|l10n)/", part="path"),
    ),
}
_AREA_FILLERS = split_names("app apps side package packages crate crates module modules database db version versions unit")
_NO_PLACES = split_names(
    "bug bugs issue issues behavior behaviour api apis major minor large big small complex risky core public shared "
    "many several multiple both other others main types type function functions class classes method methods name names "
    "imports output errors error plan problem thing things not yet few some similar broad heavy nontrivial"
)
_PATH_FILLERS = split_names("schema schemas models model types definitions config configuration templates components")


def split_occasion(text: MaskedText, words: str) -> tuple[Occasion, str]:
    """Return the occasion that some words state, and the words that are left without it."""
    occasion = Occasion()

    def take(match: re.Match[str]) -> str:
        nonlocal occasion
        opener, rest = match["opener"].lower().strip(), match["rest"].strip(" ,")
        found = _read_phrase(text, opener, rest)
        if found.is_unknown and opener == "for" and re.search(r"(?:check|look|scan)\w* $", words[: match.start()]):
            return match[0]
        if not (found.is_unknown and opener in ("before", "after") and _continues(words, match, occasion)):
            occasion = occasion.merge(found)
        return ","

    remainder = _PHRASE.sub(take, words)
    return occasion, remainder


def _continues(words: str, match: re.Match[str], occasion: Occasion) -> bool:
    """Tell whether a phrase only adds one more time to one that is known, as in "before committing and after lunch"."""
    return occasion.is_timed and words[: match.start()].endswith((" and ", " or "))


def _read_phrase(text: MaskedText, opener: str, phrase: str) -> Occasion:
    phrase, asides = split_asides(_PULL_REQUEST_WORDS.sub("PR", phrase))
    phrase = re.sub(r"\s+(?:or|and)$|,? (?:or|and) review(?:ing)?\b", "", phrase)
    is_before = opener in ("before", "prior to", "ahead of") or opener.endswith(("start of", "beginning of"))
    is_after = opener in ("after", "once") or opener.endswith("end of")
    if not phrase or opener in ("while", "during", "until"):
        return UNKNOWN
    if opener == "if" and re.match(r"(?i)(?:you(?:'re| are) )?(?:asked|told|unsure|needed)", phrase):
        return UNKNOWN
    if deeds := _read_deeds(text, phrase):
        return Occasion(before=deeds) if is_before else Occasion(after=deeds) if is_after else Occasion(during=deeds)
    alternatives = [_WORD.findall(each.lower()) for each in _ALTERNATIVES.split(phrase)]
    alternatives = [[word for word in each if word not in _FILLERS] for each in alternatives]
    words = {word for each in alternatives for word in each}
    is_event = not words.isdisjoint(_EVENTS) or (is_before and not words.isdisjoint(_SURE_ENDINGS))
    if is_event and (found := _read_events(text, alternatives)) != UNKNOWN:
        if is_after:
            return UNKNOWN if found.is_end else replace(found, before=(), after=found.before)
        if is_before or "review" in words:
            return found if is_before else UNKNOWN
        return replace(found, before=(), during=found.before)
    if opener == "for" and words <= _CHANGES | {"code"} and not re.search(r"\b(?:every|each|any|all)\b", phrase, re.IGNORECASE):
        return UNKNOWN
    ignored = _STARTS if is_before else _SURE_ENDINGS
    files = _read_files(text, [[word for word in each if word not in ignored] for each in alternatives])
    if files is None and asides and not re.search(r"e\.g|example|such as|like", asides[0]):
        files = _read_files(text, [[each] for each in re.findall(SPAN, asides[0])]) or None
    if files is None and opener != "for" and (topic := _TOPIC.fullmatch(phrase)):
        files = _read_topic(topic["noun"].lower(), "write" if words & _CHANGES else "create") or None
    if files is None or (is_before and re.search(r"(?i)ing (?:it|its|them)\b", phrase)):
        return UNKNOWN
    is_change = is_after or not words.isdisjoint(_CHANGES | _CREATIONS | _SURE_ENDINGS)
    if not (is_before or is_change or files):
        return Occasion() if opener == "for" or opener in ("on", "with") else UNKNOWN
    if is_before and not files and not re.search(r"(?i)\bcod(?:e|ing)\b|implement", phrase):
        files = ANY_FILE
    return Occasion(files=files, is_start=is_before, is_end=is_change and not is_before)


def _read_deeds(text: MaskedText, phrase: str) -> Named:
    if re.fullmatch(rf"(?:(?:you |every |each |any )?(?:run|running|calling|using)? ?){SPAN}(?:,? (?:or |and )?{SPAN})*", phrase):
        spans = [each for each in text.list_spans(phrase) if is_known_command(each)]
        commands = [command for each in spans for command in list_required_commands(each)[-1:]]
        return tuple((f"run {each}", f"`{each}`") for each in commands)
    return tuple((step, name) for pattern, step, name in _DEEDS if re.fullmatch(pattern, phrase, re.IGNORECASE))


def _read_events(text: MaskedText, alternatives: list[list[str]]) -> Occasion:
    """Read "committing or pushing Rust changes". An alternative that is not understood is left out."""
    occasion = Occasion()
    events: list[tuple[Step, str]] = []
    for words in alternatives:
        named = [_EVENTS[word] for word in words if word in _EVENTS]
        is_end = not _SURE_ENDINGS.isdisjoint(words)
        rest = [word for word in words if word not in _EVENTS and word not in _EVENT_FILLERS and word not in _ENDINGS]
        if not (named or is_end):
            continue
        files = _read_files(text, [rest])
        if files is None:
            return UNKNOWN
        events += _PULL_REQUEST if _PULL_REQUEST in named else named[0] if named else ()
        occasion = occasion.merge(Occasion(files=files, is_end=is_end and not named))
    # What is due before finishing is due whether or not a commit follows.
    return occasion if occasion.is_end else replace(occasion, before=tuple(dict.fromkeys(events)))


def _read_files(text: MaskedText, alternatives: list[list[str]]) -> Named | None:
    """Return the changes that some words name: none for any change, and None if the words are not understood."""
    words = {word for each in alternatives for word in each}
    verb = "create" if words & _CREATIONS and not words & (_CHANGES - {"changes", "features", "feature"}) else "write"
    objects = [[word for word in each if word not in _CHANGES and word not in _CREATIONS] for each in alternatives]
    found: list[tuple[Step, str]] = []
    for each in filter(None, objects):
        steps = _read_object(text, each, verb)
        if not steps and has_span("".join(each)):
            break  # The words before this path may also govern the paths after it.
        found += steps
    if any(word not in _AREA_FILLERS or word in ("version", "versions", "database", "db", "unit") for each in objects for word in each):
        return tuple(dict.fromkeys(found)) or None
    return (("create @code", "new files"),) if verb == "create" and words & (_CREATIONS - {"new"}) else ()


def _read_object(text: MaskedText, words: list[str], verb: str) -> Named:
    spans = text.list_spans("".join(words))
    names = [word for word in words if not has_span(word) and word not in _AREA_FILLERS]
    if spans:
        patterns = [build_path_pattern(each) for each in spans]
        unknown = [word for word in names if word not in _AREAS and word not in _PATH_FILLERS]
        if not all(patterns) or (unknown and not (len(unknown) == 1 and has_span(words[0]) and _is_topic(unknown[0]))):
            return ()
        if len(spans) == 2 and str(patterns[0]).startswith("*.") and str(patterns[1]).endswith("/**"):
            patterns = [f"{patterns[1]}/{patterns[0]}"]
        return tuple((f"{verb} {each}", f"`{str(each).removeprefix('**/')}`") for each in patterns)
    steps = [_AREAS.get(word) for word in names]
    if names == ["prisma"] or (names[:1] == ["prisma"] and "schema" in names):
        return (("write *.prisma", "`*.prisma`"),)
    if not steps or not all(steps) or len(set(steps)) > 1:
        return ()
    step = _AREAS[names[0]]
    if verb == "create" and not names[0].startswith("dep"):
        step = f"create{step[5:]}" if isinstance(step, str) else replace(step, do=f"create{step.do[5:]}")
    return ((step, names[0] if names[0].endswith("s") else f"{names[0]} files"),)


def _is_topic(word: str) -> bool:
    """Tell a noun that may name a part of a project from a word that judges a change, such as "significant"."""
    is_adjective = word.endswith(("ed", "ing", "ant", "ial", "ive", "able", "ly", "ous", "al", "ic", "ful"))
    return bool(re.fullmatch(r"[a-z]{3,20}", word)) and not is_adjective and word not in _NO_PLACES


def _read_topic(word: str, verb: str) -> Named:
    """Read "the parser" as the files that have that word as a name in their path."""
    if not _is_topic(word) or word in _AREA_FILLERS:
        return ()
    stem = re.sub(r"(?<=[hx])es$|s$", "", word)
    return ((StepDefinition(f"{verb} *", has=rf"(?i)(^|/){stem}(e?s)?[/.]", part="path"), f"paths named `{stem}`"),)


def build_path_pattern(span: str) -> str | None:
    """Turn a path, a folder or an extension into a pattern for the files that it stands for."""
    path = re.sub(r"<[\w-]+>|\{[\w-]+\}", "*", span).removeprefix("./").lstrip("/")
    if not is_path(path) or PLACEHOLDER.search(path.replace("{", "")) or path.startswith(("~", "..")):
        return None
    if re.fullmatch(r"\.[a-z]{1,6}", path) and path not in (".env", ".github"):
        return f"*{path}"
    last = path.rpartition("/")[2]
    if not last or ("/" in path and "." not in last and "*" not in last):
        path = f"{path.rstrip('/')}/**"
    return f"**/{path}" if "/" in path and not path.startswith("**/") else path


@lru_cache(maxsize=256)
def read_title(title: str) -> Occasion:
    """Read the occasion that a heading or a label gives to what stands under it."""
    text = mask_spans(title)
    words = re.sub(r"(?i)\bpre-?(commit|push|pr|submission)\b(?! hook)[\w -]*", r"before \1", text.words)
    words = re.sub(r"(?i)^(?!before|after|when|\w+ing |\w+ your )([\w .-]{1,30}|\S) (?:changes|edits)\W*$", r"for \1 changes", words)
    words = re.sub(r"(?i)^\W*(?:definition of done|(?:task )?completion (?:checklist|criteria|requirements)|finishing(?: up| a task)?)\W*$", "before finishing", words)
    words = re.sub(r"(?i)^\W*(?:PR|pull request) checklist\W*$", "before PR", words)
    words = re.sub(r"(?i)^\W*(?:session start|(?:at )?(?:the )?start of (?:a |each |every )?(?:session|task))\W*$", "before starting", words)
    occasion, _ = split_occasion(text, words)
    if occasion != Occasion():
        return occasion
    plain, asides = split_asides(words.lower())
    areas = [word for word in _WORD.findall(plain) if word in _AREAS and not word.startswith(("test", "dep", "js"))]
    areas = areas if plain.count(" ") < 5 else []
    paths = [each for part in (*asides, plain) for each in re.findall(SPAN, part)]
    files = (_read_object(text, paths[:1], "write") if paths else ()) or _read_object(text, areas[:1], "write")
    return Occasion(files=files)
