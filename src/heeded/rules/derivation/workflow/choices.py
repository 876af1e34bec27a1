"""Reads orders about how to run things, and among them which of several rival tools to use."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import NEGATION, is_hedged
from heeded.rules.derivation.workflow.command_steps import NODE_MANAGERS, Step, build_ban_steps, list_programs
from heeded.rules.derivation.workflow.context import binds_everywhere, has_open_exception, is_plain_opening
from heeded.rules.derivation.workflow.duties import as_choices
from heeded.rules.derivation.workflow.entry_points import read_container, read_entry_point, read_task_runner
from heeded.rules.derivation.workflow.settings import (
    read_environment,
    read_folder,
    read_prefix,
    read_setting,
    read_wrapper,
)
from heeded.rules.derivation.workflow.wording import GENERAL_JOB, SPAN, MaskedText, join_commands, mask_spans

_PYTHON_MANAGERS = ("pip", "poetry", "pipenv", "conda", "pdm")
_RIVALS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(NODE_MANAGERS, NODE_MANAGERS),
    **dict.fromkeys(("uv", "poetry", "pdm", "pipenv", "pixi"), _PYTHON_MANAGERS),
    **dict.fromkeys(("ruff", "black"), ("black", "autopep8", "yapf")),
    **dict.fromkeys(("biome", "prettier", "oxfmt", "dprint"), ("prettier", "biome", "dprint")),
    **dict.fromkeys(("vitest", "jest"), ("jest", "vitest", "mocha")),
    "pytest": ("python -m unittest",),
}
_TOOL = rf"(?:(?P<span>{SPAN})|\b(?P<name>{'|'.join(_RIVALS)})\b(?![.+-]\w))(?: v?[\d.+]+)?"
_CHOICES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?:^|[:;—] ?|\b(?:always|only|must|please|we|default to) )us(?:e|ing) (?:only )?{_TOOL}(?: \([^()]*\))?"
        rf"(?: (?:exclusively|only|everywhere|throughout)| (?:for|to|as) {GENERAL_JOB}|[.!]?$"
        r"|,? (?:not|never|instead)\b| [—-] )",
        rf"^(?:this|the) (?:\w+ )?(?:project|repo|repository|monorepo|codebase) (?:uses|requires) {_TOOL}"
        r"(?: exclusively| (?:for|as) (?:the |its |all |a )?(?:python )?(?:package|dependency) manage"
        r"|,? \(?(?:not|never))",
        rf"^package manager(?::| is) (?:always )?{_TOOL}(?![^.;]*(?:\bor\b|\bfor\b|/|,))",
        rf"^(?:stick to|(?:all )?dependenc\w+ (?:changes )?(?:must )?(?:be managed with|go through)) {_TOOL}",
        rf"^{_TOOL} (?:only|exclusively|is required)\b",
        rf"^(?:always )?(?:install|manage|add) (?:all )?(?:dependencies|packages) (?:only )?(?:with|using|via) {_TOOL}",
    )
]
_STANDS_FOR_TOOL = re.compile(r"(?P<tool>[a-z]+)(?:@\S+| (?:add|install|sync|format|pip(?: install)?)(?: <.*)?)?")
_SET_PHRASES = [
    (re.compile(pattern, re.IGNORECASE), rule)
    for pattern, rule in (
        (
            r"\bstage (?:(?:only )?(?:explicit|specific|individual|named) (?:paths|files)"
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
            r"^(?:always )?use (?:the )?(?:`gh`|gh\b|github cli)[^.;]{0,30}\b(?:for|to) [\w ]{0,25}"
            r"(?:github|issues|prs|pull requests)",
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
    )
]
_MENTIONS_A_WAY = re.compile(
    r"\b(?:use|using|prefix|with\b|via|through|activate|set\b|pass\b|stick|stage|draft|inside|root|container|only"
    r"|manager"
    r"|is required|always|must)"
)


def _read_rivals(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "use pnpm"."""
    match = next((found for pattern in _CHOICES if (found := pattern.search(text.words))), None)
    if not match or not is_plain_opening(text.words[: match.start()]) or re.search(r"(?i)\b(?:if|when)\b", text.words):
        return None
    named = _STANDS_FOR_TOOL.fullmatch((match["name"] or text.list_spans(match["span"])[0]).lower())
    tool = named["tool"] if named else ""
    rivals = _list_rivals(passage, tool) if tool in _RIVALS else []
    if not rivals:
        return None
    steps = as_choices([step for each in rivals for step in _build_rival_steps(each, tool)])
    reading = f"Use `{tool}`, not {join_commands(rivals)}"
    return RuleDefinition(id=f"use {tool}", must_not=steps, applies=f"run {tool}", reading=reading)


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
    return [each for each in rivals if each not in shown and f"{each}3" not in shown]


def _build_rival_steps(rival: str, tool: str) -> list[Step]:
    if rival == "pip":
        return [StepDefinition("run pip install", lacks=rf" {tool}$", exceptions=f"run {tool}")]
    if rival == "bun":  # It is also a runtime.
        return ["run bun install", "run bun add"]
    return build_ban_steps(rival)


_READERS = (
    _read_rivals,
    read_wrapper,
    read_entry_point,
    read_task_runner,
    read_container,
    read_folder,
    read_prefix,
    read_environment,
    read_setting,
)
_NAMES_A_WAY = re.compile(rf"`|env|docker|container|root|{'|'.join(_RIVALS)}")


def read_choices(passage: Passage) -> Iterator[RuleDefinition]:
    lowered = passage.text.lower()
    if passage.kind in ("row", "command") or passage.polarity == "dont" or not _MENTIONS_A_WAY.search(lowered):
        return
    rules = [rule for pattern, rule in _SET_PHRASES if pattern.search(passage.body)]
    if _NAMES_A_WAY.search(lowered):
        text = mask_spans(f"{passage.label}: {passage.body}" if passage.label else passage.body)
        rules += [rule for reader in _READERS if (rule := reader(passage, text))]
    is_firm = rules and not is_hedged(re.split(r"[;—]| - ", passage.text)[0]) and not has_open_exception(passage)
    if is_firm and binds_everywhere(passage):
        yield from rules
