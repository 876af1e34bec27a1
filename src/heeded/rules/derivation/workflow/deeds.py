"""Deeds that a text bans in plain words, such as "force push" or "skip the hooks", and the commands that do them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from heeded.rules.definitions import StepDefinition
from heeded.rules.derivation.workflow.command_steps import NODE_MANAGERS, Step


class Ban(NamedTuple):
    words: str
    """What is banned, as the words after "never"."""
    steps: list[Step]
    applies: Sequence[Step] = ()
    after: Step | None = None
    unless: Sequence[Step] = ()
    needs_permission: bool = False


def _asks_for(words: str) -> list[Step]:
    """Match a prompt that may ask for a deed. A slash command may ask for anything."""
    return [StepDefinition("prompt", has=rf"(?i)\b({words})|\A\s*([/$]\w|(ok|sure|go ahead|do it)\b)|<command-name>")]


_SHIPPING = r"commit|push|prs?\b|pull request|merge|ship|land|release|publish|deploy|rebase|amend|check ?in|yes\b"
_FORCED_PUSHES: list[Step] = ["run git push --force", "run git push --force-with-lease"]
_TO_MAIN: list[Step] = [StepDefinition(str(each), has=r"[ :](main|master)( |$)") for each in _FORCED_PUSHES]
_ADDS_PACKAGES: list[Step] = [
    *(f"run {each} add" for each in (*NODE_MANAGERS, "uv", "poetry", "cargo")),
    StepDefinition(
        "run npm install", has=r"\b(install|i)( -[DSE]| --save\S*)* [@a-z]", lacks=r" (-g|--global|--no-save)\b"
    ),
]
_WHOLE_SUITE = StepDefinition(
    "run @tests",
    has=r"(^| )(pytest|jest|vitest|vitest run|rspec|test|test \./\.\.\.)"
    r"( --?(q|v+|x|run|all|workspace|quiet|verbose))*$",
    lacks=r" (--filter|-F|-C|-p|-pl|workspace) ",
    exceptions=StepDefinition("run *", has=".", part="folder"),
)
_PUSHED = (
    r"(?:an? )?(?:commits? )?(?:(?:that|which) (?:have|has|were|are|was) )?(?:already |been )*"
    r"(?:pushed|published)[^.;:—]*?(?=$|[.;:—]| - )"
)
_DEEDS = [
    (
        r"force[- ]?push(?:ing|es)? (?:to |on )?(?:the )?(?:main|master)(?:(?: or |/)(?:main|master))?(?: branch)?",
        Ban("force-push to main", _TO_MAIN, ["push"]),
    ),
    (r"force[- ]?push(?:ing|es)?|push(?:ing)? with force", Ban("force-push", _FORCED_PUSHES, ["push"])),
    (
        rf"(?:amend|rebase|squash|rewrite)(?:,? (?:or )?(?:amend|rebase|squash))* {_PUSHED}",
        Ban("rewrite commits that were pushed", _FORCED_PUSHES, ["push"], after="run git commit --amend"),
    ),
    (
        r"amend(?:ing)?(?: (?:a |existing |previous )?commits?)?",
        Ban("amend a commit", ["run git commit --amend"], ["commit"]),
    ),
    (
        r"(?:skip|bypass|circumvent)(?:ping|ing)? (?:the |any )?"
        r"(?:(?:git|pre-commit|pre-push|commit|husky|lefthook) )*hooks?"
        r"(?: (?:with|using|via) (?:the )?[\ue000-\ue0ff](?: flag)?)?"
        r"|(?:skip|bypass) pre-commit(?: checks)?",
        Ban(
            "skip git hooks",
            [
                "run git commit --no-verify",
                "run git push --no-verify",
                StepDefinition("run git commit", has=r"(^|[ ;&])(HUSKY=0|LEFTHOOK=0|SKIP=\S+) +git ", part="line"),
            ],
            ["commit", "push"],
        ),
    ),
    (
        r"(?:git )?stash(?:ing)?(?: changes)?",
        Ban("stash changes", [StepDefinition("run git stash", lacks=r" (list|show)\b")], ["run git"]),
    ),
    (r"rebas(?:e|ing)", Ban("rebase", [StepDefinition("run git rebase", lacks="--abort")], ["run git"])),
    (
        r"(?:auto-?)?commit(?:ting)?(?: (?:any |your )?(?:changes|code|anything))?|(?:create|make) "
        r"(?:a |any |git )*commits?",
        Ban("commit unless asked", ["commit"], unless=_asks_for(_SHIPPING)),
    ),
    (
        r"push(?:ing)?(?: (?:any |your )?(?:changes|code|commits|anything))?"
        r"(?: to (?:the |a )?(?:remote|origin|github))?",
        Ban("push unless asked", ["push"], unless=_asks_for(_SHIPPING.replace("commit|", ""))),
    ),
    (
        r"(?:creat(?:e|ing)|open(?:ing)?|submit(?:ting)?) (?:a |any )?(?:PRs?|pull requests?)",
        Ban("open a pull request unless asked", ["pr"], unless=_asks_for(r"prs?\b|pull request|ship|merge|yes\b")),
    ),
    (
        r"(?:create|open|file) (?:an? |any |new )*(?:github )?issues?",
        Ban(
            "open an issue",
            ["run gh issue create", "call create_issue", StepDefinition("call issue_write", has='"create"')],
        ),
    ),
    (
        r"(?:reply to|respond to|comment on|post (?:any )?comments? (?:on|to)) (?:an? |any )?(?:github )?"
        r"(?:issues?|PRs?|pull requests?)"
        r"(?:(?: or |/)(?:issues?|PRs?|pull requests?))?",
        Ban("comment on GitHub", ["run gh issue comment", "run gh pr comment", "call add_issue_comment"]),
    ),
    (
        r"close (?:an? |any )?(?:issues?|PRs?|pull requests?)",
        Ban("close an issue or a pull request", ["run gh issue close", "run gh pr close"]),
    ),
    (
        r"approve (?:a |any |your own )?(?:PRs?|pull requests?)",
        Ban("approve a pull request", ["run gh pr review --approve"]),
    ),
    (
        r"(?:create|push) (?:a |any )?(?:git |release )?tags?(?: manually)?",
        Ban("create a tag", [StepDefinition("run git tag", has=r" tag (-[asm] )*[v\d]")]),
    ),
    (
        r"publish(?: (?:a |any |the )?packages?| to npm)?",
        Ban("publish a package", [f"run {each} publish" for each in (*NODE_MANAGERS, "cargo", "uv")]),
    ),
    (
        r"(?:create|switch) (?:a |any )?(?:new )?branch(?:es)?",
        Ban("create a branch unless asked", ["branch"], unless=_asks_for(f"branch|worktree|{_SHIPPING}")),
    ),
    (
        r"run (?:the |a |any )?(?:production |full )?builds?(?: commands?| scripts)?",
        Ban("run a build", [f"run {each} run build" for each in NODE_MANAGERS]),
    ),
    (
        r"delet(?:e|ing) (?:a |any )?(?:remote )?branch(?:es)?",
        Ban("delete a branch", ["run git branch -D", "run git branch -d", "run git push --delete"]),
    ),
    (
        r"run (?:tests in watch mode|watch mode)|(?:use )?watch mode",
        Ban("run a watcher", [StepDefinition("run @tests", has=r"[ :]-{0,2}watch(All)?( |$)")], ["run @tests"]),
    ),
    (r"run (?:the |any )?tests", Ban("run tests", ["run @tests"])),
    (r"(?:use )?(?:web search|search the web)", Ban("search the web", ["use WebSearch"])),
    (r"(?:use|spawn|launch) (?:any )?sub-?agents", Ban("start a subagent", ["use Task"])),
    (
        r"merge (?:a |any |your own )?(?:PRs?|pull requests?)",
        Ban("merge a pull request", ["run gh pr merge"], ["run gh"]),
    ),
    (
        r"(?:run|start|launch)(?:ning|ing)?(?: or restart)? (?:the app or |the |a |any )?(?:local )?dev"
        r"(?:elopment)? servers?",
        Ban("start the dev server", [*(f"run {each} run dev" for each in NODE_MANAGERS), "run next dev"]),
    ),
    (
        r"run(?:ning)? (?:the )?(?:full|entire|whole|complete) (?:test )?suite|run(?:ning)? all (?:the )?tests",
        Ban("run the whole test suite", [_WHOLE_SUITE], ["run @tests"]),
    ),
    (
        r"(?:add|install|introduce?)(?:ing)? (?:any )?(?:new )?(?:external |third-party |npm |runtime |production )?"
        r"(?:dependencies|packages)",
        Ban("add a dependency", _ADDS_PACKAGES),
    ),
    (
        r"install (?:any )?(?:packages|dependencies|tools|anything) globally",
        Ban(
            "install packages globally",
            [f"run {each} {verb} -g" for each in NODE_MANAGERS for verb in ("install", "add")],
        ),
    ),
    (
        r"(?:modify|change|update|touch) (?:the )?git config(?:uration)?",
        Ban(
            "change git's configuration",
            [StepDefinition("run git config", has=r" [a-z]+\.\S+ \S", lacks="--get")],
            ["run git"],
        ),
    ),
]
DEED = "|".join(pattern for pattern, _ in _DEEDS)
"""A pattern for the words of any deed."""


def find_deed(words: str, sentence: str) -> Ban | None:
    ban = next((ban for pattern, ban in _DEEDS if re.fullmatch(pattern, words, re.IGNORECASE)), None)
    if ban and ban.steps is _ADDS_PACKAGES and re.search(r"(?i)manually|directly|by hand|`", sentence):
        return None  # It says how to add them.
    if ban and ban.words in ("run tests", "run a build") and re.search(r"(?i)directly|manually|instead|`", sentence):
        return None
    if ban and ban.steps is _FORCED_PUSHES and "force-with-lease" in sentence:
        return ban._replace(steps=_FORCED_PUSHES[:1])
    return ban
