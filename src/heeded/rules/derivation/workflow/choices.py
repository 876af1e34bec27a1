"""Reads orders about how to run things, and among them which of several rival tools to use."""

import re
from collections.abc import Iterator
from typing import Literal

from heeded.rules.commands import NODE_MANAGERS
from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import NEGATION
from heeded.rules.derivation.workflow.command_steps import (
    Step,
    ban_in_top_folder,
    build_ban_steps,
    build_replaced_steps,
    list_programs,
)
from heeded.rules.derivation.workflow.context import describes_a_part, has_open_exception, is_plain_opening
from heeded.rules.derivation.workflow.duties import as_choices
from heeded.rules.derivation.workflow.entry_points import read_container, read_entry_point, read_task_runner
from heeded.rules.derivation.workflow.limits import binds, cut_clause, is_filler, is_general, is_limiting, is_softened
from heeded.rules.derivation.workflow.settings import (
    read_environment,
    read_folder,
    read_prefix,
    read_required_flag,
    read_setting,
    read_wrapper,
)
from heeded.rules.derivation.workflow.wording import SPAN, MaskedText, join_commands, mask_spans, split_asides

_PYTHON_MANAGERS = ("pip", "poetry", "pipenv", "conda", "pdm")
_RIVALS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(NODE_MANAGERS, NODE_MANAGERS),
    **dict.fromkeys(("uv", "poetry", "pdm", "pipenv", "pixi"), _PYTHON_MANAGERS),
    **dict.fromkeys(("ruff", "black"), ("black", "autopep8", "yapf")),
    **dict.fromkeys(("biome", "prettier", "oxfmt", "dprint"), ("prettier", "biome", "dprint")),
    **dict.fromkeys(("vitest", "jest"), ("jest", "vitest", "mocha")),
    "gofumpt": ("gofmt", "go fmt"),
    "pytest": ("python -m unittest",),
}
_TOOL = rf"(?:(?P<span>{SPAN})|\b(?P<name>{'|'.join(_RIVALS)})\b(?![.+-]\w))(?: v?[\d.+]+)?"
_ANY_TOOL = re.compile(_TOOL, re.IGNORECASE)
_CUE_BEFORE = re.compile(
    r"(?i)(?:(?:^|[:;,—(] ?|\b(?:always|only|must|should|please|we|and|to|so|you) )"
    r"(?:use|using|prefer|stick (?:to|with))(?: \S+(?: [\d.+v>=x]+)? (?:and|with|\+))?"
    r"|(?:^|: |\b(?:project|repo|repository|monorepo|codebase|workspace) )(?:\w+ly )?(?:uses|requires|is an?)|^this "
    r"is an?"
    r"|(?P<job>\b(?:install|manag|add|run|format|lint|test|go)\w*(?: [\w-]+){0,4}) (?:with|using|via|through|by)"
    r"|(?:package (?:manager|management)|install(?:ation|ing)?|dependency manage\w+|formatt\w+|test"
    r"(?:s|ing| runner| framework)?)(?::| is| —| -)"
    r"|^\W*only) (?:(?:only|always|exclusively|the) )*$"
)
_CUE_AFTER = re.compile(
    r"(?i) \(?(?:only|exclusively|is (?:required|mandatory|the (?:only |required )?package manager)|(?:for|as) \w"
    r"|(?P<weak>workspaces?|monorepo))"
)
_AREA = re.compile(
    r"(?i)\b(?:docs?|website|mobile|desktop|extension|sdk|cli|examples?|legacy|e2e|ci)\b|[\ue000-\ue0ff]"
)
_STANDS_FOR_TOOL = re.compile(
    r"(?P<tool>[a-z]+)(?:@\S+| (?:add|install|i|sync|format|pip(?: install)?)(?: (?:[<.\[].*|package\S*|pkg))?)?"
)
_JOBS_BY_RIVALS = {
    NODE_MANAGERS: r"pack|dep|install|script|command|everything|operation|workspace",
    _PYTHON_MANAGERS: r"pack|dep|install|env|command|everything|operation|python",
}
_SET_PHRASES = [
    (
        r"^(?:this \w+ )?uses? (?:`?bd`?|beads)(?: \([^()]*\))? for all (?:issue|task) tracking",
        RuleDefinition(
            id="use bd",
            must_not=["use TodoWrite", "use TaskCreate", "run gh issue create"],
            applies="run bd",
            reading="Track work with `bd`, not with the agent's own list or GitHub issues",
        ),
    ),
    (
        r"^(?:always )?run (?:the )?tests from (?:their|each|the) (?:own )?(?:workspace|package)(?:'s)? (?:dir|folder)",
        RuleDefinition(
            id="tests in their package",
            must_not=[ban_in_top_folder(each) for each in ("jest", "vitest", "pytest")],
            applies="run @tests",
            reading="Run tests in their package's folder, not in the top folder",
        ),
    ),
    (
        r"^(?:always |only )?(?:use )?squash[- ](?:and[- ])?merg\w+(?: only| (?:all )?(?:PRs|pull requests))?\W*$"
        r"|^(?:PRs|pull requests) (?:are|must be) (?:always )?squash[- ]merged|\bsquash\w* is the only merge",
        RuleDefinition(
            id="squash merges",
            must_not=["run gh pr merge --merge", "run gh pr merge --rebase"],
            applies="run gh pr merge",
            reading="Merge pull requests only by squashing",
        ),
    ),
    (
        r"^(?:always )?use `git mv` (?:to|for|when) (?:mov|renam)",
        RuleDefinition(
            id="use git mv",
            must_not=StepDefinition("run mv", lacks=r" [/~$]|\.(bak|tmp|new|orig)\b"),
            applies="run git mv",
            reading="Move the project's files with `git mv`, not `mv`",
        ),
    ),
    (
        r"^(?:always )?use `(?:npx )?expo install[^`]*` (?:to|for|when) (?:add|install)",
        RuleDefinition(
            id="use expo install",
            must_not=StepDefinition("run *", has=r"^(p?npm|yarn|bun) (add|install|i) (expo-|react-native-)"),
            applies="run expo",
            reading="Add Expo's packages with `expo install`",
        ),
    ),
    (
        r"^(?:always )?use (?:the )?(?:`rg`|rg\b|`?ripgrep`?)(?: \([^()]*\))?"
        r"(?: (?:for|to|when) [\w ]{0,15}search|\W*$)",
        RuleDefinition(
            id="use rg",
            must_not=StepDefinition("run grep", has=r"(^|&&|;)\s*grep\s+(-\w+ )*-\w*[rR]", part="line"),
            applies="run rg",
            reading="Search folders with `rg`, not `grep`",
        ),
    ),
    (
        r"\bstage (?:(?:only )?(?:explicit|specific|individual|named) (?:paths|files)|only (?:the |your )?"
        r"(?:own )?files"
        r"|files (?:explicitly|by name|individually))",
        RuleDefinition(
            id="stage named paths",
            must_not=["run git add --all", "run git add .", "run git commit --all"],
            applies=["run git add", "commit"],
            reading="Never stage everything at once",
        ),
    ),
    (
        r"^(?:always )?use (?:(?:the )?(?:gradle|maven) wrapper|`\./(?:gradlew|mvnw)`"
        r"(?:$|[.,]| for (?:all|every)))",
        RuleDefinition(
            id="use the wrapper",
            must_not=["run gradle", "run mvn"],
            applies=["run ./gradlew", "run ./mvnw"],
            reading="Use the project's wrapper, not `gradle` or `mvn`",
        ),
    ),
    (
        r"^(?:always )?(?:create|open) (?:(?:all |new )?(?:PRs|pull requests|the PR) (?:as|in) (?:a )?draft"
        r"|(?:a )?draft (?:PRs?|pull requests?)\W*$)",
        RuleDefinition(
            id="open drafts",
            must_not=StepDefinition("run gh pr create", lacks=r" (--draft|-d)\b"),
            reading="Open pull requests as drafts",
        ),
    ),
    (
        r"^(?:always )?(?:use|prefer) (?:the )?(?:`gh`|gh\b|github cli)[^.;]{0,30}\b(?:for|to|when|instead of) "
        r"[\w ,/]{0,35}"
        r"(?:github|issues|prs|pull requests)"
        r"|^(?:for|when|to) [\w ,/]{0,30}github[\w ,/-]{0,30}, (?:always )?use (?:the )?`?gh\b",
        RuleDefinition(
            id="use gh",
            must_not=[
                StepDefinition("use WebFetch", has=r"github\.com/\S+/(issues|pull|actions)/|api\.github\.com"),
                StepDefinition("run curl", has=r"api\.github\.com"),
                "call *github*.*",
            ],
            applies="run gh",
            reading="Use `gh` for GitHub, not a web request or an MCP server",
        ),
    ),
]
_MENTIONS_A_WAY = re.compile(
    r"\b(?:use|using|prefix|with\b|via|through|activate|set\b|pass\b|stick|stage|draft|inside|root|container|only"
    r"|manager"
    r"|required|always|must|prefer|for (?:\w+ )?(?:test|format|lint|pack|dep)|workspaces|monorepo|test\w*:"
    r"|format\w*:|management|require|squash|tests from|managed|install\w*:|tools:|sign)"
)


def _read_rivals(passage: Passage, text: MaskedText) -> list[RuleDefinition]:
    """Read "use pnpm", and statements of the same force such as "Vitest for tests"."""
    rules = []
    for match in list(_ANY_TOOL.finditer(text.words))[:10]:
        named = _STANDS_FOR_TOOL.fullmatch((match["name"] or text.list_spans(match["span"])[0]).lower())
        tool = named["tool"] if named and named["tool"] in _RIVALS else None
        force = _weigh_choice(passage, tool, text.words[: match.start()], text.words[match.end() :]) if tool else None
        if tool and force and (rivals := _list_rivals(passage, tool)):
            installs_only = force == "stated" or " " in text.restore(match[0]).partition("` ")[0].strip(
                " v.0123456789+"
            )
            steps = [step for each in rivals for step in _build_rival_steps(each, tool, installs_only=installs_only)]
            reading = f"Use `{tool}`, not {join_commands(rivals)}"
            reading += ", to install packages" * (installs_only and tool in NODE_MANAGERS)
            rules.append(
                RuleDefinition(id=f"use {tool}", must_not=as_choices(steps), applies=f"run {tool}", reading=reading)
            )
    return rules


def _weigh_choice(passage: Passage, tool: str, before: str, after: str) -> Literal["ordered", "stated"] | None:
    """Tell whether the words around a tool's name choose it for its whole job."""
    before, after = split_asides(before)[0], split_asides(after)[0]
    cue = _CUE_BEFORE.search(before)
    opens = re.fullmatch(r"(?i)\W*(?:[\w ]{1,25}: )?(?:an? )?", before) and _CUE_AFTER.match(after)
    opening = before[: cue.start()] if cue else ""
    if not (cue or opens) or is_limiting(opening) or not is_plain_opening(opening.rpartition(", ")[2] + " "):
        return None
    if cue and (cue["job"] or "").lower().startswith("installed"):
        return None  # It tells how one thing got there.
    label = before.rpartition(": ")[0]
    rest = re.split(r", | with | via | and (?=\S+ for )| \+ ", cut_clause(f" {after}"))[0]
    purpose = re.sub(
        r"(?i)\b(?:is|are|be|must|managed|installed|required|mandatory|supported|allowed)\b",
        "",
        f"{(cue and cue['job']) or ''} {rest}",
    )
    if not is_general(purpose) or _AREA.search(label) or re.match(r"(?:,? or |/)", after):
        return None
    job = _JOBS_BY_RIVALS.get(_RIVALS[tool]) or ("test" if tool in ("vitest", "jest", "pytest") else "format")
    if not (is_filler(purpose) or re.search(job, purpose, re.IGNORECASE)) or re.search(r"(?i)\b(?:if|when)\b", after):
        return None
    is_named_job = re.search(r"(?i)(?:test\w*|format\w*|runner|framework)(?::| is| —| -) $", before)
    if is_named_job and (_RIVALS[tool] in _JOBS_BY_RIVALS or job not in before.lower()):
        return None
    is_order = re.search(r"(?i)\b(?:use|using|only|always|must|exclusively|required|manage\w*)\b", f"{before} {rest}")
    return "ordered" if is_order else "stated"


def _list_rivals(passage: Passage, tool: str) -> list[str]:
    """List the rivals that choosing a tool bans. One that the text itself relies on somewhere is not among them."""
    rivals = [each for each in _RIVALS[tool] if each != tool]
    sentence = passage.text.lower()
    named = [each for each in rivals if re.search(rf"\b{each}\b", sentence)]
    if named and re.search(rf"\b(?:{NEGATION}|not|no|instead of|rather than)\b", sentence):  # Those are read as bans.
        rivals = [each for each in rivals if each not in named and each in ("npm", "yarn", "pnpm", "pip")]
    if _RIVALS[tool] not in (NODE_MANAGERS, _PYTHON_MANAGERS):
        return [each for each in rivals if each.split()[-1] not in passage.outline.lowered]
    shown = list_programs([each for each in passage.outline.shown_commands if " -g " not in each])
    chosen = re.findall(
        r"\b(?:uses?|manager\W+) [`*]*(\w+)", re.sub(r"(?:not|never|n't)\W+use", "", passage.outline.lowered)
    )
    rivals += ["npx"] * (
        tool == "bun" and "script" in sentence and " all " in sentence and "npx" not in passage.outline.lowered
    )
    return [each for each in rivals if {each, f"{each}3"}.isdisjoint([*shown, *chosen])]


def _build_rival_steps(rival: str, tool: str, *, installs_only: bool) -> list[Step]:
    if rival == "pip":
        return [StepDefinition("run pip install", lacks=rf" {tool}$", exceptions=f"run {tool}")]
    if rival == "bun" or (installs_only and rival in NODE_MANAGERS):  # Bun is also a runtime.
        return [StepDefinition(f"run {rival} {verb}", lacks=" (-g|--global)") for verb in ("install", "add")]
    return [*build_ban_steps(rival), *build_replaced_steps(rival)]


_READERS = (
    (read_wrapper, ("uv", "poetry", " run", "bundle")),
    (read_entry_point, ("`",)),
    (read_task_runner, ("make", "just", "task", "mise", "nx", "turbo", "poe", "rake", "tox", "nox")),
    (read_container, ("docker", "container", "nix", "flox", "devbox", "mise", "fvm", "ddev", "lando", "sail")),
    (read_folder, ("root", "from", " in `", " in the `", "inside")),
    (read_prefix, ("prefix", "chain")),
    (read_environment, ("env",)),
    (read_setting, ("`-", "=", " --")),
    (read_required_flag, (" -", "=")),
)
"""Each reader, with words of which a passage needs one to be worth its while."""
_NAMES_A_RIVAL = re.compile("|".join(_RIVALS))
_NAMES_A_PHRASE = re.compile(
    r"stage|tracking|tests from|squash|git mv|expo|rg\b|ripgrep|gradle|maven|mvnw|draft|github|`gh`"
)


def read_choices(passage: Passage) -> Iterator[RuleDefinition]:
    lowered = passage.text.lower()
    if passage.kind == "command" or passage.polarity == "dont" or not _MENTIONS_A_WAY.search(lowered):
        return
    if passage.links and re.fullmatch(r"\W*\[[^\]]*\]\([^()]*\)\W*", passage.quote):
        return  # The title of a link chooses nothing.
    source = f"{passage.label}: {passage.body}" if passage.label else passage.body
    if passage.cells:
        is_named = len(passage.cells) > 1 and passage.cells[0].text.lower() == "package manager"
        source = f"Package manager: {passage.cells[1].text}" if is_named else ""
    phrases = _SET_PHRASES if _NAMES_A_PHRASE.search(lowered) else ()
    rules = [rule for pattern, rule in phrases if re.search(pattern, passage.body, re.IGNORECASE)]
    if _NAMES_A_RIVAL.search(lowered):
        rules += _read_rivals(passage, mask_spans(source))
    for reader, words in _READERS:
        if any(map(lowered.__contains__, words)) and (rule := reader(passage, mask_spans(source))):
            rules.append(rule)
    is_firm = rules and not is_softened(re.split(r"[;—]| - ", passage.text)[0]) and not has_open_exception(passage)
    if is_firm and binds(passage) and not describes_a_part(passage):
        yield from rules
