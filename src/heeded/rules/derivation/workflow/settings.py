"""Reads what a command has to be run with: a wrapper, a prefix, an environment, a folder, a flag or a variable."""

import re

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import NEGATION
from heeded.rules.derivation.workflow.command_steps import Step, is_runnable, list_groups, list_required_commands
from heeded.rules.derivation.workflow.context import is_plain_opening
from heeded.rules.derivation.workflow.duties import as_choices
from heeded.rules.derivation.workflow.wording import GENERAL_JOB, SPAN, MaskedText, join_commands

_PYTHON_TOOLS = ["python", "pytest", "ruff", "mypy"]
_TOOLS_BY_WRAPPER = {
    **dict.fromkeys(("uv run", "poetry run", "pdm run", "pipenv run", "pixi run", "hatch run"), _PYTHON_TOOLS),
    "bundle exec": ["rspec", "rubocop", "rake"],
}
_NEEDS_NO_PROJECT = r"^\S+( -c | -$| - |$| -m (json\.tool|venv)\b)"
"""Python that is run for a one-liner, which an order about the project's environment is not sure to mean."""
_STRESS = re.compile(r"(?i)\b(?:always|must|only|all|every|any|required|mandatory)\b")
_THROUGH = re.compile(
    r"(?i)(?:^|[:;,—] ?|\b(?:always|only|must|should|please) )"
    r"(?:use|(?:(?:run|execute) [\w ]{0,25}|be run |be executed |go )(?:with|via|through|using)"
    rf"|(?:be )?prefix(?:ed)? [\w ]{{0,25}}with) (?:the )?(?P<span>{SPAN})(?P<rest>[^;—]*)"
)
_FOR_ANY_JOB = re.compile(
    rf"(?i)$|(?:prefix )?(?:for|to|when|before) (?:execute )?{GENERAL_JOB}|instead|rather|prefix$|to run\b.*python"
)
_PREFIX = re.compile(
    rf"(?i)\b(?:prefix (?:all |every |each |your )?(?:shell |bash |terminal )?commands? with"
    r"|(?:all|every) (?:shell |bash )?commands? must be prefixed with"
    rf"|(?P<chain>in (?:command )?chains)\b[^.;]{{0,20}}, (?:use|prefix \w+ \w+ with)) (?P<span>{SPAN})"
    r"(?! (?:if|when|for|in|on)\b)"
)
_FROM_ROOT = re.compile(
    rf"(?i)(?:(?:always |must )?run (?:all )?|(?:all )?(?={SPAN} (?:commands )?must))"
    rf"(?:{SPAN}(?: commands)?|(?P<tests>(?:the )?tests))(?: must be run)?"
    r" from (?:the )?(?:repo|repository|project|monorepo|workspace)? ?root\b(?! or)"
)
_ACTIVATE = re.compile(
    r"(?i)\b(?:activate|use|source) (?:the |your |a |this )?(?:[\w']+ ){0,2}"
    rf"(?:virtual ?env(?:ironment)?|venv|{SPAN})"
    r"[^.;]{0,30}\b(?:(?:before|for|when) (?:running |executing |all |any |the )*"
    r"(?:python|tests|commands|scripts|anything)"
    r"|first\W*$)"
)
_SETTING = re.compile(
    r"(?i)(?:^|\balways |\bmust |, )(?:set|pass|use|add|include|specify|"
    rf"(?:run )?(?P<target>commit|tests|{SPAN}) with) "
    rf"(?:the )?(?P<span>{SPAN})(?: (?:flag|option|env(?:ironment)? var(?:iable)?))?(?P<rest>[^.;—(]*)"
)
_SETTING_TARGET = re.compile(
    r"(?i) ?(?:when|for|with|on|to|before) (?:(?:you|running|run|calling|using|all|any|every|the|creating|making|a) )*"
    rf"(?P<target>{SPAN}|tests|commit)(?:s|ting)?(?: commands?)?(?:\W*$|,| to | so )"
)


def read_wrapper(_passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "use `uv run` for Python commands"."""
    match = _THROUGH.search(text.words)
    span = text.list_spans(match["span"])[0] if match else ""
    wrapper = next((each for each in _TOOLS_BY_WRAPPER if f"{span} ".startswith(f"{each} ")), None)
    if not (match and wrapper and is_plain_opening(text.words[: match.start()])):
        return None
    job = re.split(r"\(|, |: | - |\. ", match["rest"])[0].strip(" .:")
    if not _FOR_ANY_JOB.match(job) or re.search(r"(?i)\b(?:if|single|specific|individual|one)\b", match[0]):
        return None
    inner, tools = span.removeprefix(wrapper).split(), _TOOLS_BY_WRAPPER[wrapper]
    if inner and inner[0][0] not in "<.…":
        tools = [each for each in tools if each == inner[0]]
    elif "test" in job:
        tools = [each for each in tools if each in ("pytest", "rspec")]
    outer = f"run {wrapper.split()[0]}"
    steps: list[Step] = [
        StepDefinition(f"run {each}", lacks=_NEEDS_NO_PROJECT if each == "python" else None, exceptions=outer)
        for each in tools
    ]
    reading = f"Run {join_commands(tools, 'and')} only through `{wrapper}`"
    return (
        RuleDefinition(id=f"use {wrapper}", must_not=as_choices(steps), applies=outer, reading=reading)
        if steps
        else None
    )


def read_prefix(_passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "prefix every command with `x`", and its twin about chains."""
    match = _PREFIX.search(text.words)
    prefix = text.list_spans(match["span"])[0] if match else ""
    if not (match and re.fullmatch(r"[a-z][\w-]*", prefix) and is_plain_opening(text.words[: match.start()])):
        return None
    if match["chain"]:
        step = StepDefinition("run @command", has="&&", part="line", exceptions=f"run {prefix}")
        return RuleDefinition(
            id=f"prefix chains {prefix}", must_not=step, reading=f"Start each part of a chain with `{prefix}`"
        )
    step = StepDefinition("run @command", exceptions=f"run {prefix}")
    return RuleDefinition(id=f"prefix commands {prefix}", must_not=step, reading=f"Start every command with `{prefix}`")


def read_folder(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "always run `pnpm` from the repository's root"."""
    match = _FROM_ROOT.search(text.words) if "root" in text.words else None
    if not (match and _STRESS.search(match[0]) and is_plain_opening(text.words[: match.start()])):
        return None
    spans = [each for each in text.list_spans(match[0]) if is_runnable(each, passage.outline)]
    if not (spans or match["tests"]):
        return None
    command, name = (spans[0], f"`{spans[0]}`") if spans else ("@tests", "tests")
    step = StepDefinition(f"run {command}", has=".", part="folder")
    return RuleDefinition(id=f"{command} from the top", must_not=step, reading=f"Run {name} only from the top folder")


def read_environment(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "activate the virtual environment before running Python"."""
    match = _ACTIVATE.search(text.words) if "env" in passage.text else None
    if not (match and re.search(r"(?i)venv|virtual ?env", text.restore(match[0]))):
        return None
    if not is_plain_opening(text.words[: match.start()]):
        return None
    inside = r"activate|env[\w.-]*/(bin|Scripts)/|\b(uv|poetry|pdm|pipenv|pixi|hatch|conda) (run|shell)"
    spared = StepDefinition("run *", has=inside, part="line")
    return RuleDefinition(
        id="use the virtual environment",
        must_not=[
            StepDefinition("run python", lacks=_NEEDS_NO_PROJECT, exceptions=spared),
            StepDefinition("run pytest", exceptions=spared),
        ],
        unless=StepDefinition("run *", has="bin/activate", part="line"),
        within="session",
        reading="Run Python only in the project's virtual environment",
    )


def read_setting(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "always set `CI=1` when running tests" and "always commit with `-s`"."""
    match = _SETTING.search(text.words)
    if not (match and (_STRESS.search(text.words) or passage.polarity == "do")):
        return None
    setting = text.list_spans(match["span"])[0]
    command = _find_target(passage, text, match, setting)
    if not command or re.search(rf"(?i)\b(?:{NEGATION}|if)\b", text.words[: match.end()]):
        return None
    if variable := re.fullmatch(r"([A-Z][A-Z\d_]+)=\S+", setting):
        may_set_it: list[Step] = ["run make", "run just"]
        step = StepDefinition(f"run {command}", lacks=rf"\b{variable[1]}=", part="line", exceptions=may_set_it)
    elif flag := re.fullmatch(r"(--?[a-zA-Z][\w-]*)(?:[= ]\S+)?", setting):
        step = StepDefinition(f"run {command}", exceptions=f"run {command} {flag[1]}")
    else:
        return None
    name = "the tests" if command == "@tests" else f"`{command}`"
    return RuleDefinition(id=f"{command} with {setting}", must_not=step, reading=f"Run {name} only with `{setting}`")


def _find_target(passage: Passage, text: MaskedText, match: re.Match[str], setting: str) -> str | None:
    """Return the command that a flag or a variable is meant for."""
    if match["target"] and re.match(r" (?:when|for|in|on)\b", match["rest"]):
        return None
    named = match if match["target"] else _SETTING_TARGET.match(match["rest"]) or _SETTING_TARGET.match(text.words)
    target = named["target"].lower() if named else ""
    if target == "commit":
        return "git commit"
    if target == "tests" and not setting.startswith("-"):
        return "@tests"
    if target == "tests":  # The flag belongs to the runner that the text shows it with.
        lines = [each for each in passage.outline.shown_commands if setting in each.split()][:1]
        return next(
            (each for line in lines for each in list_required_commands(line) if "@tests" in list_groups(each)), None
        )
    spans = [each for each in text.list_spans(target) if is_runnable(each, passage.outline)]
    commands = list_required_commands(spans[0]) if spans else []
    return commands[0] if len(commands) == 1 else None
