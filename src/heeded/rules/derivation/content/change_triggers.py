"""Works out which recorded actions show that the occasion for an accompanying change has come."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.content.clauses import Phrase, list_words
from heeded.rules.derivation.content.scopes import SOURCE, find_paths, is_folder, remove_paths, to_path_pattern
from heeded.rules.derivation.passages import Passage
from heeded.util.text import split_names

Steps = list[str | StepDefinition]
_CHANGE = Phrase(r"\b(?:chang|modif|edit|touch|updat)\w*")
_CREATION = Phrase(r"\b(?:add(?:s|ed|ing)?|creat(?:e|es|ed|ing)|new|introduc\w+|every(?! change| pr| commit))\b")
NEW_THING = Phrase(
    r"\b(?:(?:add(?:s|ing)?|creat(?:e|es|ing)|introduc(?:e|ing))(?: or \w+)? (?:an? |any )?(?:new )?|new )"
    r"(?P<words>[a-z]+(?: [a-z]+){0,2}?)(?= files?\b| (?:in|to|under|or|and|is|are|requires|involves|needs)\b"
    r"|\s*(?:[^\w\s-]|$))"
)
_NAMED_FILES = Phrase(r"^\W*(?:(?:all|any|every|database|db) )*(schema) changes?\W*$")
_GENERAL = split_names(
    "if when whenever after before for you a an the any all every each it is are to in under inside of or and that "
    "this "
    "file files code anything pr prs pull request commit public package packages production made make making affect "
    "affects published version directory directories folder source src must should also always with on we new"
)
_COMMON_FOLDERS = split_names("test doc type change one lib util helper script component hook enum content scope")
_WORK = Phrase(
    r"\b(?:(?P<feature>features?|functionality|(?:every|each) (?:module|function|class))|(?P<fix>bug ?fix(?:es)?"
    r"|fix(?:es|ing)?|bugs?)"
    r"|(?P<behaviour>behaviou?r(?:al|s)?(?:(?: or |/| and |, )\w+){0,3} chang\w+|(?:new|chang\w+"
    r"|modif\w+)(?: \w+)? behaviou?rs?"
    r"|user[- ](?:facing|visible)|public-facing|notable|affects? users)"
    r"|(?P<any>(?:every|all|any|each) (?:code )?(?:changes?|prs?|pull requests?|commits?)"
    r"|code (?:changes?|modifications?)|production (?:code|files?)|(?:new|changed) (?:code|logic|functions?"
    r"|modules?)))\b"
)
_NARROW_WORK = Phrase(
    r"\b(?:most|major|significant|large|big|complex|breaking|non-trivial|substantial|important|critical|flags?"
    r"|security|ui|(?:features?|fix(?:es)?|functionality) (?:that|which|affecting|touching)|needs? doc\w*)\b"
)
_SOURCE_CHANGE = StepDefinition("write @code", exceptions=["write @tests", "write {examples,docs,.github}/"])
_NEW_LOGIC = StepDefinition(
    "create @code",
    has=r"^\s*(?:export (?:async )?function|(?:async )?def|pub fn|func|(?:public )?class) \w",
    exceptions=["create @tests", "create {scripts,examples,tools,docs}/"],
)
_REPLY_OPENING = r"(?i)\A\W*(?:done\W+)?(?:I(?:'ve| have)? )?"
_UPKEEP = (
    r"(?i)\A[^\n]{0,200}\b(?:refactor|renam|typo|lint|format|type (?:error|hint|annot)|comment|docstring|logging|import"
    r"|internal|conflict|behaviou?r|(?:tests?|checks?|build|CI|suite|everything) (?:\w+ )?now)"
)
"""Words in the first line of a reply which show that what it announces may be no change of behaviour."""
_MOVES_CODE = r"(?i)\A[^\n]{0,200}\b(?:refactor|renam|extracted|moved|split)"
_HELPER_FILE = r"(?i)(?:^|/)(?:_[a-z]|(?:utils?|helpers?|types?|base|common|shared|constants?|template)[./])"
_ENTRY_FILE = r"(?:SKILL\.md|README\.md|package\.json|Cargo\.toml|pyproject\.toml|(?:index|__init__|mod|main)\.\w+)"
_PLACEHOLDER = Phrase(r"(?-i:\b(?:[Yy]our|[Mm]y|Xxx|[Ff]oo|[Nn]ew[-_A-Z])[\w-]*(?=[./]))|\[\w[\w-]*\]")


class Companion(NamedTuple):
    """What has to come with a change."""

    name: str
    steps: Steps
    paths: list[str]


def build_tie(
    duty: Companion, when: Steps, occasion: str, unless: Steps | None = None, before: str | None = None
) -> RuleDefinition:
    return RuleDefinition(
        id=f"with {duty.paths[0] if duty.paths else duty.name}",
        must=[*duty.steps],
        when=when,
        unless=unless,
        before=before,
        within="session",
        reading=f"{occasion} comes with {duty.name}",
    )


def tie_to_occasion(passage: Passage, duty: Companion, occasion: str) -> Iterator[RuleDefinition]:
    sources = [each for each in find_paths(occasion) if each not in duty.paths]
    sources = [each for each in sources if duty.name != "a test" or not re.search("test|spec", each)]
    words = remove_paths(occasion)
    thing = NEW_THING.search(words)
    if re.fullmatch(r"(?i)\W*(?:when(?:ever)?|if|after) (?:you )?\w+ (?:it|this file)\W*", occasion):
        sources = [
            path for each in passage.preceding[-1:] if each.body.startswith("`") for path in find_paths(each.body)[:1]
        ]
    nouns = [each for each in list_words(_CREATION.remove(_CHANGE.remove(words))) if each not in _GENERAL]
    is_general = "`" not in words and not nouns
    if sources and _CHANGE.search(words) and (is_general or _is_named_by(words, sources)):
        yield _tie_to_paths(duty, sources, "write")
    elif len(sources) == len(nouns) == 1 and is_folder(sources[0]) and _CHANGE.search(words) and nouns[0].endswith("s"):
        yield _tie_to_paths(duty, [f"{sources[0].rstrip('/*')}/**/{nouns[0]}/"], "write")
    elif sources and _CREATION.search(words) and all(is_folder(each) or "*" in each for each in sources):
        if is_general or _is_named_by(words, sources):
            yield _tie_to_paths(duty, sources, "create")
        elif re.match(r"(?i)\W*every skill (?:in|under)\b", words):
            yield _tie_to_paths(duty, [f"{each.rstrip('/*')}/*/SKILL.md" for each in sources], "create")
    elif not sources and _WORK.search(words) and not (thing and passage.first_step and duty.paths):
        yield from _tie_to_kind_of_work(duty, occasion)
    elif not sources and (named := _NAMED_FILES.search(words)) and not passage.first_step:
        noun = named[1].lower()
        step = StepDefinition("write @code", rf"(?i)(?:^|/){noun}s?[./]", None, "path", ["write @tests"])
        yield build_tie(
            duty, [step, *["write *.prisma"] * (noun == "schema")], f"A change to a file or folder called {noun}"
        )
    elif not sources and thing and not re.search(r"(?i)\bbefore\b|\bin the (?:example|demo|sample)", words):
        yield from _tie_to_new_thing(passage, duty, thing["words"].lower().split())


def _is_named_by(words: str, paths: list[str]) -> bool:
    """Tell whether the nouns of "the schema in `schema.sql`" only repeat what the paths say."""
    nouns = set(list_words(_CREATION.remove(_CHANGE.remove(words)))) - _GENERAL - {"database", "db"}
    return "`" not in words and all(each.removesuffix("s") in " ".join(paths).lower() for each in nouns)


def _tie_to_paths(duty: Companion, sources: list[str], verb: str) -> RuleDefinition:
    patterns = [to_path_pattern(each) for each in sources]
    patterns = [f"{each[2:]}/**" if re.fullmatch(r"\./[\w-]+", each) else each for each in patterns]
    if verb == "create":
        patterns = [f"**/{each.removeprefix('**/')}" for each in patterns]
    left_out: Steps = [f"{verb} @tests", *[f"{verb} @docs"] * (verb == "write")]
    when: Steps = [
        StepDefinition(f"{verb} {each}", exceptions=left_out)
        if each.endswith("**") and "doc" not in each
        else f"{verb} {each}"
        for each in patterns
    ]
    shown = ", ".join(each.removeprefix("**/").removesuffix("**") for each in patterns)
    return build_tie(duty, when, f"A change to {shown}" if verb == "write" else f"A new file in {shown}")


def _list_unannounced(pattern: str) -> Steps:
    """List the replies that do not show the occasion, so that a change to source code is not held against them."""
    return [StepDefinition("reply", lacks=pattern), StepDefinition("reply", has=_UPKEEP)]


def _tie_to_new_thing(passage: Passage, duty: Companion, words: list[str]) -> Iterator[RuleDefinition]:
    noun = re.sub(r"(?<!s)s$", "", re.sub("ies$", "y", words[-1]))
    plural = re.sub(r"(?<![aeiou])y$", "ie", noun) + "s"
    if noun in duty.name.split()[1:2] or any(not re.search(r"\w[./]", each) for each in duty.paths):
        return
    template = _find_first_file(passage)
    if noun in template.lower() or re.search(r"(?<!example)s/[^/]*$", template):
        step = StepDefinition(f"create {to_path_pattern(template)}", None, _HELPER_FILE, "path", ["create @tests"])
        yield build_tie(duty, [step], f"A new file like {template}")
        return
    if not _GENERAL.isdisjoint(words) or words[0] in ("its", "one", "their"):
        return
    if noun not in _COMMON_FOLDERS and len(words) == 1:
        yield build_tie(duty, [_build_new_entry(duty, noun, plural)], f"A new file in a folder called {plural}/")
    name = " ".join([*words[:-1], noun])
    announces = (
        rf"{_REPLY_OPENING}(?:added|created|implemented) (?:an?|the|new) (?:\S+ ){{0,3}}{name}(?:[.,:]| (?:to|that"
        rf"|for|in) |$)"
    )
    yield build_tie(duty, [_SOURCE_CHANGE], f"Work that the reply calls a new {name}", _list_unannounced(announces))


def _build_new_entry(duty: Companion, noun: str, plural: str) -> StepDefinition:
    """A new plugin is a new file, or a folder with its entry file, directly in a folder called `plugins`."""
    folder = f"(?:{noun}|{plural})"
    has = rf"(?i)(?:^|/){folder}/(?:[^/]+|[^/]+/{_ENTRY_FILE})$"
    if any(re.search(rf"(?i)(?:^|/){noun}/[^/]+$", each) for each in duty.paths):
        has = rf"(?i)(?:^|/){noun}/(?:[^/]+/)?[^/]+$"  # The list of them lies in their own folder.
    suffix = duty.paths[0].rpartition(".")[2] if duty.paths else ""
    glob = f"*.{suffix}" if suffix in SOURCE else "*"  # Code lists only files of its own language.
    return StepDefinition(
        f"create {glob}", has, rf"{_HELPER_FILE}|(?:^|/)\.|{folder}/{_ENTRY_FILE}$", "path", ["create @tests"]
    )


def _find_first_file(passage: Passage) -> str:
    """Return the file that a recipe starts by making, as in "1. Create `commands/<name>.ts`"."""
    first = passage.first_step
    if not first or not re.search(r"(?i)^\W*(?:create|add|`)|— (?:create|add)", first.text):
        return ""
    paths = find_paths(_PLACEHOLDER.regex.sub("*", first.text))
    if len(paths) > 1 and "/" not in paths[0] and is_folder(paths[1]):
        paths = [f"{paths[1].rstrip('/')}/{paths[0]}"]
    elif paths and paths[0].endswith("/") and "*" not in paths[0] and first.text.lower().startswith("create"):
        paths = [f"{paths[0]}*.*"]
    is_template = paths and "/" in paths[0] and "*" in paths[0] and not is_folder(paths[0])
    return paths[0] if is_template else ""


def _tie_to_kind_of_work(duty: Companion, occasion: str) -> Iterator[RuleDefinition]:
    """A transcript shows a feature or a fix only by the commit or the reply that calls it one."""
    kinds = {name for match in _WORK.regex.finditer(occasion) for name, words in match.groupdict().items() if words}
    name = " ".join(duty.paths) or duty.name.removeprefix("a change to")
    is_record = re.search(r"(?i)change|news|release|history|readme|\bdoc|pyproject|package\.json|version", name)
    if (
        _NARROW_WORK.search(occasion)
        or (name != "a test" and not is_record)
        or len(re.findall(r"(?i)\b(?:when|if|for)\b", occasion)) > 1
    ):
        return
    if (
        "any" in kinds
        and re.search(r"(?i)\b(?:that|which|affecting|to|touching)\b", occasion)
        and "production" not in occasion
    ):
        kinds.remove("any")
    is_docs = re.search(r"(?i)readme|doc", name) and "change" not in name.lower()
    prefixes = ["feat"] * bool(kinds - {"fix"}) + ["fix"] * bool(kinds - {"feature"} and not is_docs)
    if re.search(r"(?i)\bnotable\b", occasion) and "fix" not in kinds:
        prefixes = ["feat"]  # Whether a fix is notable is a matter of judgement.
    if not prefixes:
        return
    subject = rf"(?i)\A(?:{'|'.join(prefixes)})\b"
    commit = StepDefinition(
        "commit", has=subject, lacks=r"(?i)\((?:ci|tests?|docs?|deps|build|lint|e2e)\)|typo|lint", part="subject"
    )
    when: Steps = [commit]
    shown = f"A commit that starts with {' or '.join(prefixes)}"
    unless: Steps | None = None
    if duty.name == "a test" and kinds - {"fix"}:
        when.append(_NEW_LOGIC)
        unless = None if "any" in kinds else [StepDefinition("reply", has=_MOVES_CODE)]
        shown = f"A new source file, or a{shown[1:]},"
    yield build_tie(duty, when, shown, unless)
    if "any" in kinds and (match := re.search(r"(?i)\b(?:(commit)|pr|pull request)s?\b", occasion)):
        moment = "commit" if match[1] else "pr"
        yield build_tie(
            duty,
            [_SOURCE_CHANGE],
            f"A {'commit' if match[1] else 'pull request'} of changed source code",
            before=moment,
        )
        return
    is_wide = kinds & {"behaviour", "any"} and not is_docs
    verbs = "|".join(["added|implemented"] * ("feat" in prefixes) + ["fixed"] * ("fix" in prefixes))
    announces = rf"{_REPLY_OPENING}(?:{verbs})\b"
    announces += r"|\A[^\n]{0,200}\b" + (r"now \w" if is_wide else r"users can now\b")
    shown = "A change to source code that the reply announces as new behaviour"
    yield build_tie(duty, [_SOURCE_CHANGE], shown, _list_unannounced(announces))
