"""Reads orders about how to run things: which of several rival tools, behind which wrapper, and with which flag."""

import re
from collections.abc import Iterator

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import NEGATION, is_hedged
from heeded.rules.derivation.workflow.command_steps import (
    Step,
    build_ban_steps,
    is_runnable,
    list_groups,
    list_programs,
    list_required_commands,
    parse_launch,
)
from heeded.rules.derivation.workflow.context import binds_everywhere, has_open_exception, is_limited
from heeded.rules.derivation.workflow.duties import as_choices
from heeded.rules.derivation.workflow.entry_points import read_container, read_entry_point, read_task_runner
from heeded.rules.derivation.workflow.wording import SPAN, MaskedText, join_words, mask_spans

_PYTHON_MANAGERS = ["pip", "poetry", "pipenv", "conda", "pdm"]
_NODE_MANAGERS = ["npm", "pnpm", "yarn", "bun"]
_RIVALS = {
    **dict.fromkeys(_NODE_MANAGERS, _NODE_MANAGERS),
    **dict.fromkeys(("uv", "poetry", "pdm", "pipenv", "pixi"), _PYTHON_MANAGERS),
    **dict.fromkeys(("ruff", "black"), ["black", "autopep8", "yapf"]),
    **dict.fromkeys(("biome", "prettier", "oxfmt", "dprint"), ["prettier", "biome", "dprint"]),
    **dict.fromkeys(("vitest", "jest"), ["jest", "vitest", "mocha"]),
    "pytest": ["python -m unittest"],
}
_TOOL = rf"(?:(?P<span>{SPAN})|\b(?P<name>{'|'.join(_RIVALS)})\b(?![.+-]\w))"
_JOB = (
    r"(?:(?:all|any|every|the|our|its|a|python|js|javascript|node|node\.js|code|unit|and|or|&|running|managing|installing"
    r"|adding|manage|install|run|add)[ ,/]+)*"
    r"(?:packages?|dependenc|deps|environment|env\b|scripts?|commands|everything|operations|format|lint|test|workspaces)"
)
_MENTIONS_A_TOOL = re.compile(rf"(?i)\b(?:{'|'.join(_RIVALS)})\b")
_CHOICE = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?:^|[:;—] ?|\b(?:always|only|must|please|we|default to) )us(?:e|ing) (?:only )?{_TOOL}(?: v?[\d.+]+)?(?: \([^()]*\))?"
        rf"(?: (?:exclusively|only|everywhere|throughout)| (?:for|to|as) {_JOB}|[.!]?$|,? (?:not|never|instead)\b| [—–-] )",
        rf"^(?:this|the) (?:\w+ )?(?:project|repo|repository|monorepo|codebase) (?:uses|requires) {_TOOL}(?: v?[\d.+]+)?"
        r"(?: exclusively| (?:for|as) (?:the |its |all |a )?(?:python )?(?:package|dependency) manage|,? \(?(?:not|never))",
        rf"^package manager(?::| is) (?:always )?{_TOOL}(?![^.;]*(?:\bor\b|\bfor\b|/|,))",
        rf"^{_TOOL} (?:only|exclusively|is required)\b",
        rf"^(?:always )?(?:install|manage|add) (?:all )?(?:dependencies|packages) (?:only )?(?:with|using|via|through) {_TOOL}",
    )
]
_ENVIRONMENTS = ("uv run", "poetry run", "pdm run", "pipenv run", "pixi run", "hatch run", "bundle exec")
_PYTHON_TOOLS = ["python", "pytest", "ruff", "mypy"]
_RUBY_TOOLS = ["rspec", "rubocop", "rake"]
_STRESS = re.compile(r"(?i)\b(?:always|must|only|all|every|any|required|mandatory)\b")
_USE = re.compile(
    rf"(?:^|[:;,—] ?|\b(?:always|only|must|should|please) )(?:use|(?:run|execute) [\w ]{{0,25}}(?:with|via|through|using)"
    rf"|(?:be run|be executed|go|run) (?:with|via|through|using)|(?:be )?prefix(?:ed)? [\w ]{{0,25}}with) (?:the )?(?P<span>{SPAN})(?P<rest>[^;—]*)",
    re.IGNORECASE,
)
_PREFIX = re.compile(
    rf"\bprefix (?:all |every |each |your )?(?:shell |bash |terminal )?commands? with (?P<all>{SPAN})"
    rf"|\b(?:all|every) (?:shell |bash )?commands? must be prefixed with (?P<passive>{SPAN})"
    rf"|\b(?:even )?in (?:command )?chains\b[^.;]{{0,20}}, (?:use|prefix \w+ \w+ with) (?P<chain>{SPAN})",
    re.IGNORECASE,
)
_FROM_ROOT = re.compile(
    rf"(?i)(?:(?:always |must )?run (?:all )?|(?:all )?(?={SPAN} (?:commands )?must))(?:{SPAN}(?: commands)?|(?P<tests>(?:the )?tests))(?: must be run)?"
    r" from (?:the )?(?:repo|repository|project|monorepo|workspace)? ?root\b(?! or)"
)
_ACTIVATE = re.compile(
    rf"(?i)\b(?:activate|use|source) (?:the |your |a |this )?(?:[\w']+ ){{0,2}}(?:virtual ?env(?:ironment)?|venv|{SPAN})"
    r"[^.;]{0,30}\b(?:before (?:running|executing|any)|for (?:all |any )?python|when running|first)"
)
_SETTING = re.compile(
    rf"(?i)(?:^|\balways |\bmust |, )(?:(?:set|pass|use|add|include|specify)|(?:run )?(?P<deed>commit|tests|{SPAN}) with) "
    rf"(?:the )?(?P<span>{SPAN})(?: (?:flag|option|env(?:ironment)? var(?:iable)?))?(?P<rest>[^.;—(]*)"
)
_SETTING_TARGET = re.compile(
    rf"(?i)(?:when|for|with|on|to|before) (?:(?:you|running|run|calling|using|all|any|every|the|creating|making|a) )*"
    rf"(?:(?P<span>{SPAN})|(?P<tests>tests)|(?P<commit>commit(?:s|ting)?))(?: commands?)?(?:\W*$|,| to | so )"
)
_FIXED_RULES = [
    (
        r"(?i)\bstage (?:only )?(?:explicit|specific|individual|named) (?:paths|files)|\bstage files (?:explicitly|by name|individually)",
        RuleDefinition(
            id="stage named paths",
            must_not=["run git add --all", "run git add .", "run git commit --all"],
            applies=["run git add", "commit"],
            reading="Never stage everything at once",
        ),
    ),
    (
        r"(?i)^(?:always )?sign[- ]off (?:on )?(?:all |every |your )?commits?|\bcommits? (?:must|should) (?:be signed[- ]off|(?:have|include|carry) an? (?:DCO )?`?signed-off-by)",
        RuleDefinition(
            id="sign off commits",
            must_not=StepDefinition("run git commit", lacks=r"Signed-off-by|--amend|--no-edit| -F |--file", exceptions="run git commit --signoff"),
            reading="Sign off every commit",
        ),
    ),
    (
        r"(?i)^(?:always )?use (?:the )?(?:gradle|maven) wrapper|^(?:always )?use `\./(?:gradlew|mvnw)`(?:$|[.,]| for (?:all|every))",
        RuleDefinition(id="use the wrapper", must_not=["run gradle", "run mvn"], applies=["run ./gradlew", "run ./mvnw"], reading="Use the project's wrapper, not `gradle` or `mvn`"),
    ),
    (
        r"(?i)^(?:always )?(?:create|open) (?:all |new )?(?:PRs|pull requests|the PR) (?:as|in) (?:a )?draft"
        r"|^(?:always )?(?:create|open) (?:a )?draft (?:PRs?|pull requests?)\W*$",
        RuleDefinition(
            id="open drafts",
            must_not=StepDefinition("run gh pr create", lacks=r" (--draft|-d)\b"),
            reading="Open pull requests as drafts",
        ),
    ),
    (
        r"(?i)^(?:always )?use (?:the )?(?:`gh`|gh|github cli)(?: cli)?[^.;]{0,30}\b(?:for|to) [\w ]{0,25}(?:github|issues|prs|pull requests)",
        RuleDefinition(
            id="use gh",
            must_not=[
                StepDefinition("use WebFetch", has=r"github\.com/[^/\s]+/[^/\s]+/(issues|pull|actions)/|api\.github\.com"),
                StepDefinition("run curl", has=r"api\.github\.com"),
                "call *github*.*",
            ],
            applies="run gh",
            reading="Use `gh` for GitHub, not a web request or an MCP server",
        ),
    ),
]
_FIXED = [(re.compile(pattern), rule) for pattern, rule in _FIXED_RULES]
_MENTIONS_A_WAY = re.compile(
    r"(?i)\b(?:use|uses|prefix\w*|with|via|through|using|activate|set|pass|stage|draft|inside|root|container|sign\w*|only|manager|required|include|add)\b"
)


def read_choices(passage: Passage) -> Iterator[RuleDefinition]:
    if passage.kind not in ("sentence", "heading") or passage.polarity == "dont" or not _MENTIONS_A_WAY.search(passage.text):
        return
    text = mask_spans(f"{passage.label}: {passage.body}" if passage.label else passage.body)
    rules = [rule for pattern, rule in _FIXED if pattern.search(passage.body)]
    if text.spans or _MENTIONS_A_TOOL.search(text.words) or re.search(r"env|ocker|container|root", text.words):
        readers = (_read_rivals, _read_wrapper, read_entry_point, read_task_runner, read_container, _read_folder, _read_prefix, _read_environment, _read_setting)
        rules += [rule for reader in readers if (rule := reader(passage, text))]
    is_firm = rules and not is_hedged(re.split(r"[;—]| - ", re.sub(r"(?i)always prefer", "always use", passage.text))[0]) and not has_open_exception(passage)
    if is_firm and binds_everywhere(passage):
        yield from rules


def _is_unconditional(words: str, at: int) -> bool:
    before = words[:at]
    return not (is_limited(before) or is_limited(before.rpartition(": ")[2]) or re.search(rf"(?i)\b{NEGATION}\b[^;—]*$", before))


def _read_rivals(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "use pnpm". A rival that the text itself runs somewhere is not banned by it."""
    match = next((found for pattern in _CHOICE if (found := pattern.search(text.words))), None)
    if not match or not _is_unconditional(text.words, match.start()) or re.search(r"(?i)\b(?:if|when)\b", text.words):
        return None
    named = (match["name"] or text.list_spans(match["span"])[0]).lower()
    tool = named.split()[0].partition("@")[0]
    if tool not in _RIVALS or (" " in named and not re.fullmatch(r"\S+ (?:add|install|sync|format|pip(?: install)?)(?: <.*)?", named)):
        return None
    shown = {each.rstrip("3") for each in list_programs([each for each in passage.outline.shown_commands if " -g " not in each])}
    rivals = [each for each in _RIVALS[tool] if each != tool and each.split()[-1] not in shown]
    if tool not in _NODE_MANAGERS and _RIVALS[tool] is not _PYTHON_MANAGERS:
        rivals = [each for each in rivals if each.split()[-1] not in passage.outline.source.lower()]
    if re.search(rf"(?i)\b(?:{NEGATION}|not|no|instead of|rather than)\b", text.words):
        rivals = [each for each in rivals if not re.search(rf"(?i)\b{each}\b", passage.text)]  # Those are read as bans.
        is_named = any(re.search(rf"(?i)\b{each}\b", passage.text) for each in _RIVALS[tool] if each != tool)
        rivals = [each for each in rivals if not is_named or each in ("npm", "yarn", "pnpm", "pip")]
    steps = [step for each in rivals for step in _build_rival_steps(each, tool)]
    if not steps:
        return None
    reading = f"Use `{tool}`, not {join_words([f'`{each}`' for each in rivals])}"
    return RuleDefinition(id=f"use {tool}", must_not=as_choices(steps), applies=f"run {tool}", reading=reading)


def _build_rival_steps(rival: str, tool: str) -> list[Step]:
    if rival == "pip":
        return [StepDefinition("run pip install", lacks=rf" {tool}$", exceptions=f"run {tool}")]
    if rival == "bun":  # It is also a runtime.
        return ["run bun install", "run bun add"]
    return build_ban_steps(rival)


def _read_wrapper(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "use `uv run` for Python commands" and "always use `make test` to run tests"."""
    match = _USE.search(text.words)
    if not match or not _is_unconditional(text.words, match.start()):
        return None
    span, said = text.list_spans(match["span"])[0], text.words[: match.end()]
    job = re.split(r"\(|, |: | - |\. ", match["rest"])[0].strip(" .:")
    is_general = not job or re.match(rf"(?i)(?:prefix )?(?:for|to|when|before) (?:execute )?{_JOB}|instead|rather|prefix$|to run\b.*python", job)
    wrapper = next((each for each in _ENVIRONMENTS if f"{span} ".startswith(f"{each} ")), None)
    if is_general and wrapper and not re.search(r"(?i)\b(?:if|single|specific|individual|one)\b", said):
        inner = span.removeprefix(wrapper).split()[:1]
        tools = inner if inner and inner[0] in _PYTHON_TOOLS + _RUBY_TOOLS else []
        if not inner or inner[0][0] in "<.…":
            tools = _RUBY_TOOLS if wrapper == "bundle exec" else ["pytest"] if "test" in job else _PYTHON_TOOLS
        program = wrapper.split()[0]
        steps: list[Step] = [
            StepDefinition(f"run {each}", lacks=r"^\S+( -c | -$| - |$| -m (json\.tool|venv)\b)" if each == "python" else None, exceptions=f"run {program}")
            for each in tools
        ]
        reading = f"Run {join_words([f'`{each}`' for each in tools], 'and')} only through `{wrapper}`"
        return RuleDefinition(id=f"use {wrapper}", must_not=as_choices(steps), applies=f"run {program}", reading=reading) if steps else None
    return None


def _read_folder(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "always run `pnpm` from the repository's root"."""
    match = _FROM_ROOT.search(text.words)
    if not match or not _STRESS.search(match[0]) or not _is_unconditional(text.words, match.start()):
        return None
    spans = [each for each in text.list_spans(match[0]) if is_runnable(each, passage.outline)]
    if not (spans or match["tests"]):
        return None
    command, name = (spans[0], f"`{spans[0]}`") if spans else ("@tests", "tests")
    step = StepDefinition(f"run {command}", has=".", part="folder")
    return RuleDefinition(id=f"{command} from the top", must_not=step, reading=f"Run {name} only from the top folder")


def _read_prefix(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    match = _PREFIX.search(text.words)
    prefix = text.list_spans(match[match.lastgroup or 0])[0] if match else ""
    if not match or not re.fullmatch(r"[a-z][\w-]*", prefix) or not (match["chain"] or _is_unconditional(text.words, match.start())):
        return None
    if re.match(r" (?:if|when|for|in|on)\b", text.words[match.end() :]):
        return None
    has = "&&" if match["chain"] else None
    return RuleDefinition(
        id=f"prefix {'chains' if has else 'commands'} {prefix}",
        must_not=StepDefinition("run @command", has=has, part="line" if has else None, exceptions=f"run {prefix}"),
        reading=f"Start every command{' of a chain' * bool(has)} with `{prefix}`",
    )


def _read_environment(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "activate the virtual environment before running Python"."""
    match = _ACTIVATE.search(text.words)
    if not match or not re.search(r"(?i)venv|virtual ?env", text.restore(match[0])) or not _is_unconditional(text.words, match.start()):
        return None
    if not re.search(r"(?i)(?:running|executing|for|before) (?:all |any |the )*(?:python|tests|commands|scripts|anything)|first\W*$", text.words):
        return None
    inside = StepDefinition("run *", has=r"activate|env[\w.-]*/(bin|Scripts)/|\b(uv|poetry|pdm|pipenv|pixi|hatch|conda) (run|shell)", part="line")
    return RuleDefinition(
        id="use the virtual environment",
        must_not=[StepDefinition("run python", lacks=r"^\S+( -c | -$| - |$| -m (json\.tool|venv)\b)", exceptions=inside), StepDefinition("run pytest", exceptions=inside)],
        unless=StepDefinition("run *", has=r"bin/activate", part="line"),
        within="session",
        reading="Run Python only in the project's virtual environment",
    )


def _read_setting(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "always set `CI=1` when running tests" and "always commit with `-s`"."""
    match = _SETTING.search(text.words)
    if not match or not (_STRESS.search(text.words) or passage.polarity == "do") or re.search(rf"(?i)\b(?:{NEGATION}|if)\b", text.words[: match.end()]):
        return None
    setting = text.list_spans(match["span"])[0]
    target = _SETTING_TARGET.match(match["rest"].strip()) or _SETTING_TARGET.match(text.words)
    named = match["deed"] or (target[target.lastgroup or 0] if target else "commit" if setting == "--signoff" else "")
    if match["deed"] and re.match(r" (?:when|for|in|on)\b", match["rest"]):
        return None
    spans = [each for each in text.list_spans(named) if is_runnable(each, passage.outline)]
    commands = list_required_commands(spans[0]) if spans else ["@tests"] if named == "tests" else ["git commit"] if named.lower().startswith("commit") else []
    if commands == ["@tests"] and setting.startswith("-"):  # The flag belongs to the runner that the text shows it with.
        shown = [each for each in passage.outline.shown_commands[:300] if setting in each.split()]
        commands = [each for line in shown[:1] for each in list_required_commands(line) if "@tests" in list_groups(each)]
    if len(commands) != 1:
        return None
    step: Step
    if variable := re.fullmatch(r"([A-Z][A-Z\d_]+)=\S+", setting):
        step = StepDefinition(f"run {commands[0]}", lacks=rf"\b{variable[1]}=", part="line", exceptions=["run make", "run just"])
    elif re.fullmatch(r"--?[a-zA-Z][\w-]*(?:[= ]\S+)?", setting) and commands[0] != "@tests":
        step = StepDefinition(f"run {commands[0]}", exceptions=f"run {commands[0]} {re.split('[= ]', setting)[0]}")
    else:
        return None
    name = "the tests" if commands[0] == "@tests" else f"`{commands[0]}`"
    return RuleDefinition(id=f"{commands[0]} with {setting}", must_not=step, reading=f"Run {name} only with `{setting}`")
