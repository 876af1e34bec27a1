"""Deeds that a text bans in plain words, such as "force push" or "skip the hooks", and the commands that do them."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from heeded.rules.commands import NODE_MANAGERS
from heeded.rules.definitions import StepDefinition
from heeded.rules.derivation.workflow.command_steps import Step
from heeded.rules.derivation.workflow.wording import join_commands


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
_DESTROYS: list[Step] = [
    "run git reset --hard",
    "run git clean -f",
    "run git push --force",
    "run git checkout .",
    "run git restore .",
]
_SERVES: list[Step] = [
    *(f"run {each} run {script}" for each in NODE_MANAGERS for script in ("dev", "start")),
    *(
        f"run {each}"
        for each in ("next dev", "uvicorn", "flask run", "rails server", "manage.py runserver", "make dev")
    ),
]
_ONLY_NAMES_IT = "^(git|grep|rg|ls|echo|cat|sed) "
_EDITS_DEPENDENCIES: list[Step] = [
    StepDefinition("edit package.json", has=r'^\s*"[@a-z][\w./-]*": "[~^]\d'),
    StepDefinition("edit pyproject.toml", has=r'"[A-Za-z][\w.\[\],-]* ?[>=~]=\s?\d|^[a-z][\w-]* = "\^\d'),
    StepDefinition("edit Cargo.toml", has=r'^[a-z][\w-]* = (\{ version = )?"\^?\d+\.', lacks=r"^\S*version = "),
]
_DEEDS = [
    (
        r"(?:destructive|dangerous|irreversible) git(?: commands?| operations?| actions)?",
        Ban("run destructive git commands", _DESTROYS, ["run git"]),
    ),
    (
        r"(?:rewrit|modify|alter|chang)(?:e|ing)? (?:the )?(?:git|commit|repository|repo) history",
        Ban(
            "rewrite history",
            [*_FORCED_PUSHES, "run git commit --amend", "run git rebase -i", "run git filter-branch"],
            ["run git"],
        ),
    ),
    (
        r"rewrit(?:e|ing) (?:the )?(?:shared (?:git )?history|(?:git )?history (?:of|on) shared branches)",
        Ban("force-push to main", _TO_MAIN, ["push"]),
    ),
    (
        r"rewrit(?:e|ing) (?:the )?(?:(?:published|pushed|public|remote) )?(?:git )?history"
        r"(?: (?:of|on) (?:public|pushed) branches)?",
        Ban("force-push", _FORCED_PUSHES, ["push"]),
    ),
    (
        r"(?:discard|revert|overwrite|destroy|wipe)(?: or \w+)? (?:the |any )?(?:user(?:'s)?|unrelated|uncommitted) "
        r"(?:changes|work)",
        Ban("discard all changes at once", [each for each in _DESTROYS if "push" not in str(each)], ["run git"]),
    ),
    (
        r"(?:run )?deploy(?:ing|ments?| commands| scripts)?(?: (?:anything )?to prod(?:uction)?)?",
        Ban(
            "deploy unless asked",
            [
                StepDefinition(
                    "run *",
                    has=r"^\S+( run)? deploy(:prod\w*)?( |$)|^vercel .*--prod",
                    lacks=r"^(git|grep|rg|ls|cat|echo|cd|find|mkdir) |stag|preview|dev\b",
                )
            ],
            unless=_asks_for("deploy|ship|release"),
        ),
    ),
    (
        r"run(?:ning)? (?:the |any )?(?:e2e|end-to-end|playwright|cypress) tests",
        Ban(
            "run end-to-end tests",
            ["run playwright test", "run cypress run", *(f"run {each} run *e2e*" for each in NODE_MANAGERS)],
        ),
    ),
    (r"run(?:ning)? (?:the |any )?lint(?:ers?|ing)?", Ban("run a linter", ["run @lint"])),
    (
        r"(?:switch|change|mutate|modify|add|rewrite) (?:the |any )?(?:git )?remote(?:s| URLs?)(?: to \w+)?",
        Ban("change git's remotes", [f"run git remote {each}" for each in ("set-url", "add", "remove")], ["run git"]),
    ),
    (r"hard[- ]resets?", Ban("run `git reset --hard`", ["run git reset --hard"], ["run git"])),
    (r"interactive rebases?", Ban("rebase interactively", ["run git rebase -i"], ["run git"])),
    (
        r"(?:(?:mutating |state-changing )?git (?:write )?(?:commands|operations)"
        r"(?: that (?:modify|change|mutate) [\w ]{1,25})?|git(?=$| directly))",
        Ban(
            "change anything with git unless asked",
            ["commit", "push", "run git add", "run git reset", "run git checkout"],
            unless=_asks_for(f"git|branch|{_SHIPPING}"),
        ),
    ),
    (
        r"(?:stag(?:e|ing)|add) (?:everything|all (?:files|changes))",
        Ban("stage everything at once", ["run git add --all", "run git add ."], ["run git add"]),
    ),
    (
        r"(?:builds?|building|compile) (?:with|in) (?:the )?release(?: profile| mode)?|release (?:builds?|mode)",
        Ban("build for release", [f"run cargo {v} {f}" for v in ("build", "run", "test") for f in ("--release", "-r")]),
    ),
    (
        r"(?:update|upgrade) all (?:the )?(?:dependencies|packages)(?: in the lock ?file| at once)?",
        Ban("update every dependency", [StepDefinition("run *", has=r"^(cargo|p?npm|yarn|poetry) up(date|grade)$")]),
    ),
    (
        r"(?:by )?(?:hand-)?edit(?:ing)? (?:the )?(?:dependenc\w+(?: entries| lists?| versions)?|[\ue000-\ue0ff])"
        r"(?: (?:directly|manually|by hand))?(?: (?:to add|for) (?:\w+ )?(?:dependenc\w+|packages))?",
        Ban("write a dependency into its manifest by hand", _EDITS_DEPENDENCIES),
    ),
    (
        r"pipe (?:an? |any )?(?:remote |downloaded )?(?:scripts?|curl|downloads?) (?:in)?to (?:a |the )?"
        r"(?:shell|bash|sh)",
        Ban(
            "pipe a download into a shell",
            [StepDefinition("run *", has=r"(curl|wget) [^|]*\| *(sudo )?(ba|z)?sh\b", part="line")],
        ),
    ),
    (
        r"chain(?:ing)? (?:shell |bash |multiple )*commands(?: with [\ue000-\ue0ff])?|compound "
        r"(?:shell |bash )?commands",
        Ban("chain commands", [StepDefinition("run *", has=r"\A[^\n'\"]* && ", part="line")]),
    ),
    (r"(?:create |use )?(?:git )?worktrees", Ban("add a worktree", ["run git worktree add"], ["run git"])),
    (
        r"(?:create |use )?merge commits|merging(?=\W*$)",
        Ban("merge a branch", [StepDefinition("run git merge", lacks="--(ff-only|abort|squash)")]),
    ),
    (
        r"(?:run|apply)(?:ning|ing)? (?:any |the )?(?:database |db )?migrations",
        Ban(
            "run migrations",
            [
                StepDefinition(
                    "run *",
                    has=r"^\S+( \S+){0,2} (db:)?migrate($| dev| deploy| up)|alembic upgrade",
                    lacks=_ONLY_NAMES_IT,
                )
            ],
        ),
    ),
    (
        r"force[- ]?push(?:ing|es)? (?:to |on )?(?:the |a )?(?:main|master|shared|protected)"
        r"(?:(?: or |/)(?:main|master|shared))?(?: branch(?:es)?)?",
        Ban("force-push to main", _TO_MAIN, ["push"]),
    ),
    (r"force[- ]?push(?:ing|es)?|push(?:ing)? with force", Ban("force-push", _FORCED_PUSHES, ["push"])),
    (
        rf"(?:amend|rebase|squash|rewrite)(?:,? (?:or )?(?:amend|rebase|squash))* {_PUSHED}",
        Ban("rewrite commits that were pushed", _FORCED_PUSHES, ["push"], after="run git commit --amend"),
    ),
    (
        r"amend(?:ing)?(?: (?:an? |the )?(?:existing |previous |last )?(?:commits?|ones?))?",
        Ban("amend a commit", ["run git commit --amend"], ["commit"]),
    ),
    (
        r"(?:skip|bypass|circumvent|disable)(?:ping|ing)?(?: or \w+)? (?:the |any )?"
        r"(?:(?:git|pre-commit|pre-push|commit|husky|lefthook) )*hooks?"
        r"(?: (?:with|using|via) (?:the )?[\ue000-\ue0ff](?: flag)?)?"
        r"|(?:skip|bypass) pre-commit(?: checks)?|bypass (?:failing |failed )?checks",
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
        r"(?:reply to|respond to|comment on|(?:post|leave|write|add) (?:any )?comments? (?:on|to)) (?:an? |any )?"
        r"(?:github )?"
        r"(?:issues?|PRs?|pull requests?)"
        r"(?:(?: or |/)(?:issues?|PRs?|pull requests?))?",
        Ban(
            "comment on GitHub",
            [
                "run glab mr note",
                "run gh issue comment",
                "run gh pr comment",
                "call add_issue_comment",
                StepDefinition("run gh api", has=r"/(comments|replies)\b.* -[fF] "),
            ],
        ),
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
        r"(?:create|push|cut|make) (?:a |any )?(?:git |github |release )?(?:tags?|releases?)"
        r"(?: or (?:tags?|releases?))?",
        Ban(
            "create a tag or a release",
            [StepDefinition("run git tag", has=r" tag (-[asf] )*\w"), "run gh release create"],
        ),
    ),
    (
        r"publish(?: (?:a |any |the )?packages?| to npm| releases?)?(?: from (?:a|your) (?:workstation|laptop))?",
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
    (r"run(?:ning)? (?:the |any )?tests", Ban("run tests", ["run @tests"])),
    (r"use web search|search the web", Ban("search the web", ["use WebSearch"])),
    (r"(?:use|spawn|launch) (?:any )?sub-?agents", Ban("start a subagent", ["use Task"])),
    (
        r"merge (?:a |any |your own )?(?:PRs?|pull requests?)",
        Ban("merge a pull request", ["run gh pr merge"], ["run gh"]),
    ),
    (
        r"(?:run|start|launch|restart|spin up)(?:ning|ing)?(?: or \w+)? (?:the app or |the |a |any |another )?"
        r"(?:(?:(?:local|new|dev|development) )*servers?|app(?:lication)?)",
        Ban("start the dev server", _SERVES),
    ),
    (
        r"run(?:ning)? (?:\w+ )?(?:commands|processes|tasks|anything) in the background",
        Ban(
            "run commands in the background",
            [
                StepDefinition("run *", has=r"[^&>] &\s*($|\w)", part="line"),
                StepDefinition("use Bash", has=r'"run_in_background": ?true'),
            ],
        ),
    ),
    (
        r"(?:upgrade|update|bump) (?:any )?(?:dependencies|packages)",
        Ban(
            "upgrade dependencies",
            [f"run {each} {verb}" for each in (*NODE_MANAGERS, "cargo", "poetry") for verb in ("update", "upgrade")],
        ),
    ),
    (
        r"(?:drop|reset|wipe)(?: or \w+)? the (?:local |dev )?(?:database|db)",
        Ban(
            "reset the database",
            [
                StepDefinition(
                    "run *", has=r"\b(db[: ](reset|drop)|migrate[: ](reset|fresh))\b|^dropdb ", lacks=_ONLY_NAMES_IT
                )
            ],
        ),
    ),
    (
        r"(?:update|regenerate) (?:the |test )?snapshots",
        Ban(
            "update snapshots",
            [StepDefinition("run @tests", has=r" (-u|--update-?[sS]napshots?|--snapshot-update)( |$)")],
            ["run @tests"],
        ),
    ),
    (
        r"run (?:the |any )?release(?:/[\w ]{1,15}?)? (?:scripts?|commands?)",
        Ban(
            "run a release script",
            [f"run {each} release*" for each in ("make", "just", "npm run", "pnpm run", "yarn run")],
        ),
    ),
    (
        r"install (?:\w+ )?(?:into|in|to) (?:the )?(?:system|global) (?:python|environment|interpreter)",
        Ban(
            "install into the system's Python",
            [
                StepDefinition(
                    "run *",
                    has=r"sudo pip|pip3? install.* --(system|user|break-system-packages)\b",
                    lacks=_ONLY_NAMES_IT,
                )
            ],
        ),
    ),
    (r"heredocs", Ban("use a heredoc", [StepDefinition("run *", has=r"<<-? ?['\"]?[A-Z]+", part="line")])),
    (
        r"(?:run(?:ning)? )?(?:the )?(?:full|entire|whole|complete) (?:test )?suites?|run(?:ning)? all (?:the )?tests",
        Ban("run the whole test suite", [_WHOLE_SUITE], ["run @tests"]),
    ),
    (
        r"(?:add|install|introduce?)(?:ing)?(?:(?: or |/)(?:remov|updat|upgrad|chang)\w+)? "
        r"(?:(?:any|an?|new|external|third-party|npm|python|runtime|production|additional|extra) )*"
        r"(?:dependenc(?:y|ies)|deps|packages|libraries|crates)(?! globally)|new (?:\w+ )?dependencies",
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


@cache
def _compile_deeds() -> re.Pattern[str]:
    choices = "|".join(f"({pattern})" for pattern, _ in _DEEDS)
    return re.compile(rf"(?:(?:do|use|using|perform|run) (?:an? |any )?)??(?:{choices})(?![\w-])", re.IGNORECASE)


def ban_packages(names: list[str]) -> Ban:
    installs = r"^\S+( pip| workspace \S+| -\S+( \S+)?)* (add|install|i)( \S+)* "
    step = StepDefinition("run *", has=f"{installs}({'|'.join(map(re.escape, names))})([@= ]|$)", lacks="^git ")
    return Ban(f"install {join_commands(names)}", [step])


def match_deed(words: str) -> str | None:
    """Return the deed that some words begin with."""
    match = _compile_deeds().match(words)
    return match[0] if match else None


def find_deed(words: str, sentence: str) -> Ban | None:
    match = _compile_deeds().fullmatch(words)
    ban = _DEEDS[match.lastindex - 1][1] if match and match.lastindex else None
    if ban and ban.steps is _EDITS_DEPENDENCIES and not re.search(r"`\w+ (?:add|install)\b|package manager", sentence):
        return None
    if ban and ban.steps is _ADDS_PACKAGES and re.search(r"(?i)manually|directly|by hand|justif|`", sentence):
        return None  # It says how to add them.
    if (
        ban
        and ban.words in ("run tests", "run a build", "run a linter")
        and re.search(r"(?i)directly|instead|`", sentence)
    ):
        return None
    if ban and ban.steps is _EDITS_DEPENDENCIES and not re.search(r"(?i)dependenc|package\.json|\.toml", sentence):
        return None
    if ban and words.lower() == "heredocs" and re.search(r"(?i)\b(?:scripts?|commit|body)", sentence):
        return None
    if (
        ban
        and ban.words in ("upgrade dependencies", "update snapshots")
        and re.search(r"(?i)manually|by hand", sentence)
    ):
        return None  # It asks for the very command that the ban would name.
    if ban and words.lower() == "merging" and "rebas" not in sentence.lower():
        return None
    if ban and ban.steps is _FORCED_PUSHES and "force-with-lease" in sentence:
        return ban._replace(steps=_FORCED_PUSHES[:1])
    return ban
