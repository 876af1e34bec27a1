"""Reads what a command has to be run with: a wrapper, a prefix, an environment, a folder, a flag or a variable."""

import re
from itertools import takewhile

from heeded.rules.definitions import RuleDefinition, StepDefinition
from heeded.rules.derivation.passages import Passage
from heeded.rules.derivation.vocabulary import NEGATION
from heeded.rules.derivation.workflow.command_steps import (
    Step,
    ban_in_top_folder,
    is_runnable,
    list_groups,
    list_required_commands,
)
from heeded.rules.derivation.workflow.context import is_plain_opening
from heeded.rules.derivation.workflow.duties import as_choices
from heeded.rules.derivation.workflow.limits import cut_clause, is_general, is_limiting
from heeded.rules.derivation.workflow.wording import SPAN, MaskedText, join_commands, split_asides
from heeded.util.text import split_names

_PYTHON_TOOLS = ["python", "pytest", "ruff", "mypy"]
_TOOLS_BY_WRAPPER = {
    **dict.fromkeys(("uv run", "poetry run", "pdm run", "pipenv run", "pixi run", "hatch run"), _PYTHON_TOOLS),
    "bundle exec": ["rspec", "rubocop", "rake"],
}
_NEEDS_NO_PROJECT = r"^\S+( -c | -$| - |$| -m (json\.tool|venv)\b)"
"""Python that is run for a one-liner, which an order about the project's environment is not sure to mean."""
_STRESS = re.compile(r"(?i)\b(?:always|must|only|all|every|any|require[sd]?|mandatory)\b")
_THROUGH = re.compile(
    r"(?i)(?:\b(?:use|using|prefer|requires?)|(?P<job>\b(?:run|execut|invok|prefix|go)\w*"
    r"(?: [\w`/,()-]+| [\ue000-\ue0ff],?){0,7}?) "
    r"(?:with|via|through|using|under)|(?:make sure (?:you|to)|always|must) run|^(?:run(?:ning)? )?"
    r"(?:python|commands|scripts|tools):) "
    rf"(?:the |only )?(?P<span>{SPAN}|uv\b|poetry\b)"
)
_RUNS_THINGS = re.compile(r"(?i)\b(?:run\w*|execut\w+|invo\w+|commands?|scripts?|everything|all python)\b")
_REQUIRED_FLAG = re.compile(rf"(?i)(?:\b(?:use|with|via|using)|always (?:run|call)) (?P<span>{SPAN})")
_SAFETY_FLAGS = split_names(
    "--ignore-scripts --legacy-peer-deps --signoff --no-pager --precise --force-with-lease --run"
)
_SAME_FLAGS = (("-s", "--signoff"), ("-S", "--gpg-sign"), ("--run", "run"), ("-y", "--yes"), ("-n", "--no-interaction"))
_LEASE = RuleDefinition(
    id="force with a lease", must_not="run git push --force", reading="Force-push only with a lease"
)
_NO_PAGER = RuleDefinition(
    id="git without a pager",
    must_not=[
        StepDefinition(f"run git {each}", lacks=r"--no-pager|PAGER=|\|", part="line")
        for each in ("log", "diff", "show")
    ],
    reading="Run `git log`, `git diff` and `git show` only with `--no-pager`",
)
_PREFIX = re.compile(rf"(?i)\b(?:prefix|wrap)\w* (?P<what>[\w ,/\ue000-\ue0ff-]{{0,50}}?)(?:with|in) (?P<span>{SPAN})")
_PREFIX = re.compile(
    rf"(?i)\b(?:prefix (?:all |every |each |your )?(?:shell |bash |terminal )?commands? with"
    r"|(?:all|every) (?:shell |bash )?commands? must be prefixed with"
    rf"|(?P<chain>in (?:command )?chains)\b[^.;]{{0,20}}, (?:use|prefix \w+ \w+ with)) (?P<span>{SPAN})"
    r"(?! (?:if|when|for|in|on)\b)"
)
_FROM_FOLDER = re.compile(
    rf"(?i)(?:\brun (?:all |the |any )*|^(?:all )?(?=.* be run))(?P<what>{SPAN}(?: commands)?|tests|"
    r"(?:npm|pnpm|yarn|cargo|make) commands)"
    r"(?: (?:must|should|need to|have to) (?:always )?(?:be )?(?:run|executed))? (?:only )?(?:from|in|inside)"
    r"(?: within)? (?:the )?"
    rf"(?:(?:repo|repository|project|monorepo|workspace)? ?root\b|(?P<folder>{SPAN}))(?!(?: directory)?"
    rf"(?: or|, {SPAN}))"
)
_ACTIVATE = re.compile(
    r"(?i)\b(?:activate|use|source) (?:the |your |a |this )?(?:[\w']+ ){0,2}"
    rf"(?:virtual ?env(?:ironment)?|venv|{SPAN})"
    r"[^.;]{0,30}\b(?:(?:before|for|when|to) (?:run |running |executing |all |any |the )*"
    r"(?:python|tests|commands|scripts|anything|code)"
    r"|first\W*$)|\b(?:always|must) (?:activate|use|be run in|run in) (?:the |your |a |this )?(?:[\w']+ ){0,2}"
    r"(?:virtual ?env(?:ironment)?|venv)\b(?! for)"
)
_SETTING = re.compile(
    r"(?i)(?:^|\balways |\bmust |, )(?:(?:run |use |call |invoke )?"
    rf"(?P<target>commits?|tests|pytest|build(?: and test)?(?: it)?|{SPAN})(?: commands)? (?:with|using)"
    r"|set|pass|use|add|include|specify) "
    rf"(?:the )?(?P<span>{SPAN})(?: (?:flag|option|env(?:ironment)? var(?:iable)?))?(?P<rest>[^.;—(]*)"
)
_SETTING_TARGET = re.compile(
    r"(?i) ?(?:when|for|with|on|to|before) (?:(?:you|running|run|calling|go|using|all|any|every|the|creating|making"
    r"|a) )*"
    rf"(?P<target>{SPAN}|tests|commit|vitest|jest|pytest|git)(?:s|ting)?(?: commands?)?(?:\W*$|,| to | so )"
)


def read_wrapper(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "use `uv run` for Python commands"."""
    words = split_asides(text.words)[0]
    found = (_read_wrapping(passage, text, words, match) for match in _THROUGH.finditer(words))
    return next(filter(None, found), None)


def _read_wrapping(passage: Passage, text: MaskedText, words: str, match: re.Match[str]) -> RuleDefinition | None:
    span, before = "".join(text.list_spans(match["span"])) or match["span"].lower(), words[: match.start()]
    job = f"{match['job'] or ''} {re.split(r', |[(]', cut_clause(' ' + words[match.end() :]))[0]}"
    if span in ("uv", "poetry") and _RUNS_THINGS.search(job):
        span = f"{span} run"
    wrapper = next((each for each in _TOOLS_BY_WRAPPER if f"{span} ".startswith(f"{each} ")), None)
    if not wrapper or is_limiting(before) or not is_plain_opening(before.rpartition(", ")[2]):
        return None
    inner, tools = span.removeprefix(wrapper).split(), _TOOLS_BY_WRAPPER[wrapper]
    if inner[:1] and inner[0].startswith("--"):  # Its own options may hide which tool is meant.
        tools = [each for each in tools if each in inner] or tools
    is_inner = inner and inner[0][0] not in "<.…[-"
    job = re.sub(rf"(?i)\b(?:prefix\w*|go|execut\w+|invok\w+|ruby|{'|'.join(tools)})\b|{SPAN}|\bwhile also .*", "", job)
    shown = [each.removeprefix(wrapper).split() for each in text.spans if each.startswith(f"{wrapper} git ")]
    if re.search(r"(?i)\bgit\b", job) and shown and _STRESS.search(words):
        return _build_wrapping(wrapper, [" ".join(each[:2]) for each in shown])
    if not is_general(job) or (not _STRESS.search(words) and re.search(r"(?i)\b(?:can|prefer)\b", before + match[0])):
        return None
    if is_inner:
        is_meant = inner[0] in tools or (_STRESS.search(words) and is_runnable(inner[0], passage.outline))
        tools = [" ".join(inner[: 2 if inner[0] == "git" else 1])] if is_meant else []
    elif re.search(r"(?i)\bgit\b", job):
        return None
    elif "test" in job and not re.search(r"(?i)script|command|python|tool", job):
        tools = [each for each in tools if each in ("pytest", "rspec")]
    return _build_wrapping(wrapper, tools)


def _build_wrapping(wrapper: str, tools: list[str]) -> RuleDefinition | None:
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


def read_required_flag(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "always use `git commit -s`": the command is wrong without its one flag."""
    match = _REQUIRED_FLAG.search(text.words) if " -" in passage.text or "=" in passage.text else None
    words = text.list_spans(match["span"])[0].split() if match else []
    flags = [each.partition("=")[0] for each in words if re.match(r"--?[a-zA-Z]", each)]
    variable = re.fullmatch(r"([A-Z][A-Z\d_]+)=\S+", words[0]) if len(words) > 1 else None
    if (
        not match
        or not (variable or len(flags) == 1)
        or not is_runnable(" ".join(words), passage.outline)
        or {"&&", "|"} & set(words)
    ):
        return None
    before, rest = text.words[: match.start()], split_asides(cut_clause(f" {text.words[match.end() :]}"))[0]
    is_firm = re.search(r"(?i)\b(?:always|must)\b[\w ]{0,25}$", before + match[0][:-1]) or not _SAFETY_FLAGS.isdisjoint(
        flags
    )
    command = " ".join(takewhile(lambda word: re.fullmatch(r"[a-z][\w:-]*", word), words[bool(variable) :]))
    if not (is_firm and command and is_general(rest) and is_plain_opening(before)):
        return None
    if variable:
        command = " ".join([command, *flags])
        step = StepDefinition(f"run {command}", lacks=rf"\b{variable[1]}=", part="line")
        return RuleDefinition(
            id=f"{command} with {variable[1]}", must_not=step, reading=f"Run `{command}` only with `{words[0]}`"
        )
    if flags[0] == "--no-pager":
        return _NO_PAGER
    if flags[0] == "--force-with-lease":
        return _LEASE
    if not (" " in command or list_groups(command)) or flags[0] in ("-m", "-c", "-e", "--fix", "--check", "--write"):
        return None
    step = _build_lacking_step(command, flags[0])
    return RuleDefinition(
        id=f"{command} with {flags[0]}", must_not=step, reading=f"Run `{command}` only with `{flags[0]}`"
    )


def _build_lacking_step(command: str, flag: str) -> StepDefinition:
    spellings = next((each for each in _SAME_FLAGS if flag in each), (flag,))
    return StepDefinition(f"run {command}", exceptions=as_choices([f"run {command} {each}" for each in spellings]))


def _read_named_prefix(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "prefix `pytest` and `mypy` with `x`"."""
    match = re.search(rf"(?i)\bprefix (?:all )?((?:{SPAN}(?:,? and |, |/)?)+)(?: commands)? with ({SPAN})", text.words)
    if not (
        match
        and is_plain_opening(text.words[: match.start()])
        and is_general(cut_clause(f" {text.words[match.end() :]}"))
    ):
        return None
    prefix = text.list_spans(match[2])[0].partition(" ")[0]
    named = [each for each in text.list_spans(match[1]) if is_runnable(each, passage.outline)]
    steps: list[Step] = [
        StepDefinition(f"run {each}", lacks=re.escape(prefix.partition("=")[0]), part="line") for each in named
    ]
    reading = f"Run {join_commands(named, 'and')} only through `{prefix}`"
    return RuleDefinition(id=f"prefix with {prefix}", must_not=as_choices(steps), reading=reading) if steps else None


def read_prefix(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "prefix every command with `x`", and its twin about chains."""
    match = _PREFIX.search(text.words)
    if not match:
        return _read_named_prefix(passage, text)
    prefix = text.list_spans(match["span"])[0]
    if not (re.fullmatch(r"[a-z][\w-]*", prefix) and is_plain_opening(text.words[: match.start()])):
        return None
    if match["chain"]:
        step = StepDefinition("run @command", has="&&", part="line", exceptions=f"run {prefix}")
        return RuleDefinition(
            id=f"prefix chains {prefix}", must_not=step, reading=f"Start each part of a chain with `{prefix}`"
        )
    step = StepDefinition("run @command", exceptions=f"run {prefix}")
    return RuleDefinition(id=f"prefix commands {prefix}", must_not=step, reading=f"Start every command with `{prefix}`")


def read_folder(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "always run `pnpm` from the repository's root" and "tests must be run in `api/`"."""
    match = _FROM_FOLDER.search(text.words) if "run" in passage.text.lower() else None
    is_firm = match and (
        re.search(r"(?i)\b(?:always|must|only|all|need to|have to)\b", text.words[: match.end()])
        or re.match(r"(?i)[\w ]{0,12}\W+(?:not|never) (?:from|in|the)\b", text.words[match.end() :])
    )
    if not (match and is_firm and is_plain_opening(text.words[: match.start()])) or is_limiting(
        text.words[match.end() :].lstrip(" ,")
    ):
        return None
    named = "".join(text.list_spans(match["what"])) or match["what"].lower().split()[0]
    folder = "".join(text.list_spans(match["folder"] or "")).removeprefix("./").strip("/")
    if not (named == "tests" or is_runnable(named, passage.outline)) or not re.fullmatch(r"[\w/-]*", folder):
        return None
    command, name = ("@tests", "tests") if named == "tests" else (named, f"`{named}`")
    if not match["folder"]:
        step = StepDefinition(f"run {command}", has=".", part="folder")
        return RuleDefinition(
            id=f"{command} from the top", must_not=step, reading=f"Run {name} only from the top folder"
        )
    step = ban_in_top_folder(command)
    reading = f"Run {name} in `{folder}`, not in the top folder"
    return RuleDefinition(id=f"{command} from {folder}", must_not=step, reading=reading) if folder else None


def read_environment(passage: Passage, text: MaskedText) -> RuleDefinition | None:
    """Read "activate the virtual environment before running Python"."""
    match = _ACTIVATE.search(text.words) if "env" in passage.text else None
    if not (match and re.search(r"(?i)venv|virtual ?env", text.restore(match[0]))):
        return None
    opening = split_asides(text.words[: match.start()])[0]
    if is_limiting(re.sub(r"(?i)\bbefore\b", "when", opening)) or not is_plain_opening(opening.rpartition(", ")[2]):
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
    setting = text.list_spans(match["span"])[0] if match else ""
    is_variable = match and not match["target"] and re.match(r"[A-Z]\w+=", setting) and " when " in match["rest"]
    if not (match and (_STRESS.search(text.words) or passage.polarity == "do" or is_variable)):
        return None
    if setting == "--force-with-lease" and is_plain_opening(text.words[: match.start()]):
        return _LEASE
    if setting == "--no-pager" and is_plain_opening(text.words[: match.start()]):
        return _NO_PAGER
    command = _find_target(passage, text, match, setting)
    if not command or re.search(
        rf"(?i)\b(?:{NEGATION}|if)\b", text.words[: match.start("rest")] + cut_clause(f" {match['rest']}")
    ):
        return None
    if variable := re.fullmatch(r"([A-Z][A-Z\d_]+)=\S+", setting):
        may_set_it: list[Step] = ["run make", "run just"]
        step = StepDefinition(f"run {command}", lacks=rf"\b{variable[1]}=", part="line", exceptions=may_set_it)
    elif flag := re.fullmatch(r"(--?[a-zA-Z][\w-]*)(?:[= ]\S+)?", setting):
        step = _build_lacking_step(command, flag[1])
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
    if target in ("vitest", "jest", "pytest"):
        return target
    if target.startswith("commit"):
        return "git commit"
    if target.startswith("build"):
        return "cargo test" if setting.startswith(("--features", "--all-features")) and "test" in target else None
    if target == "tests" and not setting.startswith("-"):
        return "@tests"
    if target == "tests" and setting == "-race":
        return "go test"
    if target == "tests":  # The flag belongs to the runner that the text shows it with.
        lines = [each for each in passage.outline.shown_commands if setting in each.split()][:1]
        return next(
            (each for line in lines for each in list_required_commands(line) if "@tests" in list_groups(each)), None
        )
    spans = [each for each in text.list_spans(target) if is_runnable(each, passage.outline)]
    if spans and re.fullmatch(r"[a-z][\w :-]+\*?", spans[0]):
        return spans[0]
    commands = list_required_commands(spans[0]) if spans else []
    return commands[0] if len(commands) == 1 else None
