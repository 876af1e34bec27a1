"""`heeded triggers`."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec.structs import replace

from heeded.catalog.placing import is_plugin
from heeded.catalog.skills import installed_skills
from heeded.cli.context import current_place, json_option
from heeded.cli.edits import replace_option
from heeded.cli.output import print_json
from heeded.cli.output_files import confirm_output, write_outputs
from heeded.cli.study.run import extra_usage_option, watching
from heeded.cli.text import printable
from heeded.cli.triggers.arms import variant_options
from heeded.cli.triggers.text import print_measurement
from heeded.evidence.errors import HeededError
from heeded.evidence.whole_files import SHARED
from heeded.sandbox.temporary import make_lasting
from heeded.study.folder import TRIGGER_RESULT, check_folder_format
from heeded.study.ledger.known_folders import remember
from heeded.study.plan.budgets import DEFAULT_USD
from heeded.study.plan.spec import COMMAND, AgentSpec, Budget, ModelSpec
from heeded.study.plan.spec_faults import startable_agents
from heeded.study.running.records import Options
from heeded.study.workspace.addons import skill_file_in
from heeded.triggers import skill_creator
from heeded.triggers.arms import Variants
from heeded.triggers.cases import Case, read_cases, with_splits
from heeded.triggers.measuring import measure
from heeded.triggers.plan import Question
from heeded.triggers.records import Measurement, Thresholds
from heeded.triggers.subject import Subject, subject_at

_PATH = click.Path(path_type=Path)
_SHARE = click.FloatRange(0, 1)
_AGENTS = click.Choice([name for name in startable_agents() if name != COMMAND], case_sensitive=False)
_INTERRUPTED = 130
_ENDPOINTS = {
    "claude-code": "--upstream https://api.anthropic.com --key-env ANTHROPIC_API_KEY",
    "codex": "--upstream https://api.openai.com --key-env OPENAI_API_KEY",
}
_WRITE_CASES = """Write a few prompts into a CSV file like this, and name it with --cases FILE:
  prompt,expect
  A request that it is for,should
  A request that it is not for,should_not"""


@click.command("triggers")
@click.argument("addon", type=_PATH)
@click.option("--cases", "case_file", type=_PATH, help="Prompts and what to expect. By default the add-on's evals.")
@click.option(
    "--agent", multiple=True, type=_AGENTS, default=["claude-code"], help="The agent to measure in. Repeatable."
)
@click.option("--upstream", multiple=True, metavar="URL", help="The model's endpoint. Once, or once for each agent.")
@click.option(
    "--key-env", multiple=True, metavar="VAR", help="The variable that holds its key. Once, or once for each agent."
)
@click.option(
    "--model", multiple=True, metavar="NAME", help="The model that the agent asks for. Once, or once for each agent."
)
@click.option("--bearer", is_flag=True, help="Send the key as a bearer token.")
@click.option("--script", type=_PATH, help="A scripted model in place of --upstream, to rehearse at no cost.")
@click.option("--repeats", metavar="K", type=click.IntRange(1), default=3, help="Trials of a case in each arm.")
@click.option("--split", type=click.Choice(["all", "tuning", "held-out"]), default="all", help="Play only these cases.")
@variant_options
@click.option("--min-should", type=_SHARE, metavar="RATE", help="Exit 1 if the rate of `should` is lower.")
@click.option("--max-should-not", type=_SHARE, metavar="RATE", help="Exit 1 if the rate of `should_not` is higher.")
@click.option(
    "--gate-on",
    type=click.Choice(["estimate", "interval"]),
    default="estimate",
    help="Hold the rate itself to the thresholds, or its whole interval.",
)
@click.option(
    "--max-usd",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help=f"The most US dollars to spend on each agent. With no --max option, {DEFAULT_USD:g}.",
)
@click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="The most tokens to spend on each agent.")
@click.option("--max-calls", type=click.IntRange(1), metavar="N", help="The most calls to the model for each agent.")
@extra_usage_option
@click.option("--timeout", type=float, default=300, metavar="SECONDS", help="The most time for one trial.")
@click.option("--whole-turns", is_flag=True, help="Let a trial go on after the add-on was chosen.")
@click.option("--no-lint", is_flag=True, help="Also play cases that give the add-on away.")
@click.option("--program", multiple=True, metavar="NAME", help="A program that the add-on needs in the sandbox.")
@click.option(
    "--mount",
    multiple=True,
    type=click.Path(exists=True),
    help="A folder that the add-on needs to read in the sandbox.",
)
@click.option("--smoke-with", metavar="USE", help="A use that works: a command, or a server's TOOL and JSON arguments.")
@click.option("--jobs", "-j", type=click.IntRange(1, 256), default=1, metavar="N", help="Trials at once.")
@click.option("--out", type=_PATH, metavar="DIR", help="Keep the frozen plan and every trial here, or resume them.")
@click.option("--skill-creator", "exported", type=_PATH, metavar="FILE", help="Write results in skill-creator's form.")
@replace_option
@json_option
def command(
    addon: Path, case_file: Path | None, out: Path | None, exported: Path | None, as_json: bool, **given: Any
) -> None:
    """Measure how often a model chooses an add-on unprompted.

    ADDON is a skill's name or folder, a plugin, a file that defines an MCP server or hooks, or a command-line tool.
    Exits 1 if an arm could not be measured, or the gate says no.
    """
    subject = replace(subject_at(_installed(addon, given["agent"])), example=given["smoke_with"])
    if case_file is None and not (subject.path / "evals").is_dir():
        raise HeededError(f"{subject.name} has no evals folder. {_WRITE_CASES}")
    read = read_cases(case_file or subject.path, subject.name)
    cases = [case for case in with_splits(read.cases) if given["split"].replace("-", "_") in ("all", case.split)]
    if not cases:
        raise HeededError(f"No case is {given['split']}. Give some a `split` in their file, or leave out --split.")
    questions = _questions(subject, cases, (case_file or subject.path / "evals").resolve(), given)
    if exported and (exported.is_dir() or not exported.absolute().parent.is_dir()):
        raise HeededError(f"Cannot write {exported}. Name a file in a folder that exists.")
    if exported:
        confirm_output(exported, given["yes"])
    limits = Budget(usd=given["max_usd"], tokens=given["max_tokens"], calls=given["max_calls"])
    place, folder, is_kept = current_place(), _folder(out, subject), out is not None
    if is_kept:
        remember(folder, os.environ)
    try:
        with watching() as (progress, stop):
            options = Options(given["jobs"], progress=progress, stop=stop, forget_usage=True)
            options = options._replace(allow_extra_usage=given["allow_extra_usage"])
            result = measure(questions, folder, place.environment, limits, options, _say, read.notes)
        # Trials that were paid for are not thrown away with a run that stopped.
        is_kept = is_kept or any(agent.stopped and any(folder.glob("*/trials/*")) for agent in result.agents)
    finally:
        if not is_kept:
            shutil.rmtree(folder, ignore_errors=True)
    if is_kept:
        folder = folder if out else make_lasting(folder)
        result = replace(result, folder=str(folder))
        _write(folder / TRIGGER_RESULT, result)
        remember(folder, os.environ)
    if is_kept and not out:
        result = replace(result, notes=(*result.notes, f"To go on, add: --out {shlex.quote(str(folder))}"))
    if exported and result.status == "measured":
        by_id = {case.id: case for case in cases}
        rows = [(by_id[case.id], case.used, case.valid) for case in result.arms[0].cases]
        _write(exported, skill_creator.results(subject.name, subject.description, rows))
    if as_json:
        print_json(result)
    else:
        print_measurement(place.screen(), result)
    sys.exit(_INTERRUPTED if stop.is_set() else _status(result))


def _installed(addon: Path, agents: Sequence[str]) -> Path:
    """A name stands for the copy that the agent would offer. A path that is an add-on goes first."""
    if len(addon.parts) != 1 or os.path.isfile(addon) or skill_file_in(addon) or is_plugin(addon):
        return addon
    skills = installed_skills(current_place().environment)
    if copies := [skill for skill in skills if skill.name == addon.name]:
        return Path(min(copies, key=lambda skill: (skill.agent not in agents, skill.is_kept_out())).path).parent
    if not os.path.lexists(addon) and (near := get_close_matches(addon.name, {skill.name for skill in skills}, 1)):
        raise HeededError(f"{addon} is no file or folder, and no installed skill. Did you mean {near[0]}?")
    return addon


def _questions(subject: Subject, cases: Sequence[Case], source: Path, given: dict[str, Any]) -> list[Question]:
    agents, script = given["agent"], given["script"]
    if len(set(agents)) < len(agents):
        raise HeededError("An agent is named twice. Name each once.")
    if bool(script) == bool(given["upstream"]):
        example = _ENDPOINTS.get(agents[0], "--upstream URL --key-env VAR")
        raise HeededError(f"Name the model with {example}, or else rehearse at no cost with --script FILE.")
    thresholds = Thresholds(min_should=given["min_should"], max_should_not=given["max_should_not"], on=given["gate_on"])
    if any(value != value for value in (thresholds.min_should, thresholds.max_should_not, given["max_usd"])):
        raise HeededError("A threshold or a limit is not a number. Give one such as 0.8.")
    variants: Variants = given["variants"]
    models = zip(*(_for_each(agents, given, key) for key in ("upstream", "key_env", "model")), strict=True)
    mounts = tuple(os.path.abspath(path) for path in given["mount"])
    return [
        Question(
            subject=subject,
            cases=cases,
            agent=AgentSpec(name=agent, timeout=given["timeout"], programs=given["program"], mounts=mounts),
            model=ModelSpec(
                upstream=url, key_env=key, name=name, bearer=given["bearer"], script=script and os.path.abspath(script)
            ),
            variants=variants,
            repeats=given["repeats"],
            thresholds=thresholds,
            lint=not given["no_lint"],
            whole_turns=given["whole_turns"],
            withheld=(source, *(case.verifier for case in cases if case.verifier)),
        )
        for agent, (url, key, name) in zip(agents, models, strict=True)
    ]


def _for_each(agents: Sequence[str], given: dict[str, Any], key: str) -> Sequence[str | None]:
    values: Sequence[str | None] = given[key] or [None]
    if len(values) not in (1, len(agents)):
        raise HeededError(f"Give --{key.replace('_', '-')} once, or once for each --agent in the same order.")
    return [*values] * (len(agents) // len(values))


def _folder(out: Path | None, subject: Subject) -> Path:
    if out is None:
        return Path(tempfile.mkdtemp()).resolve()
    if out.resolve().is_relative_to(subject.path.resolve()):
        raise HeededError(f"{out} lies inside the add-on, which the model reads. Give --out a folder elsewhere.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        foreign = [
            path
            for path in out.iterdir()
            if path.name in _AGENTS.choices and not (path / "addons" / path.name).is_dir() and any(path.iterdir())
        ]
    except OSError as error:
        raise HeededError(f"Cannot use {out}: {error.strerror}. Give --out another folder.") from None
    check_folder_format(out, (TRIGGER_RESULT,))
    if os.path.lexists(out / TRIGGER_RESULT) and not any(out.glob("*/addons")):
        raise HeededError(f"{out / TRIGGER_RESULT} is of no measurement kept here. Give --out a new folder.")
    if foreign:
        raise HeededError(f"{foreign[0]} holds other files. Give --out a new folder.")
    return out.resolve()


def _write(path: Path, record: object) -> None:
    try:
        write_outputs([(path, [msgspec.json.format(msgspec.json.encode(record)), b"\n"])], yes=True, mode=SHARED)
    except (HeededError, OSError) as error:
        _say(f"{error} The results follow.")


def _say(text: str) -> None:
    click.echo("\r\x1b[K" * sys.stderr.isatty() + printable(text), err=True)


def _status(result: Measurement) -> int:
    return int(any(arm.status != "measured" for arm in result.arms) or bool(result.gate and not result.gate.passed))
