"""`heeded triggers`: measure how often a model chooses an add-on, and print the result."""

import functools
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast, get_args

import click
import msgspec
from msgspec.structs import replace

from heeded.addons.inventory import inventory_for_history
from heeded.addons.kinds.plugin import is_plugin
from heeded.cli.context import get_current_place
from heeded.cli.options import F, combine_options, json_option, replace_option
from heeded.cli.output import print_answer
from heeded.cli.output_files import confirm_output, write_outputs
from heeded.cli.study.run import INTERRUPTED_STATUS, extra_usage_option, watch_run
from heeded.document.formatting import escape_controls
from heeded.sandbox.temp_folders import preserve_folder
from heeded.study.folder import TRIGGER_RESULT, check_folder_format
from heeded.study.kinds.trigger.arms import SkillBodyForm, TriggerVariants, WiringMode
from heeded.study.kinds.trigger.cases import TriggerCase, assign_splits, read_cases
from heeded.study.kinds.trigger.measurement import measure_triggers
from heeded.study.kinds.trigger.plan import TriggerQuestion
from heeded.study.kinds.trigger.rates import build_skill_creator_results
from heeded.study.kinds.trigger.records import TriggerMeasurement, TriggerThresholds, build_trigger_document
from heeded.study.kinds.trigger.subject import TriggerSubject, identify_subject
from heeded.study.report.publishing import remember_study_folder
from heeded.study.runner.records import RunOptions
from heeded.study.spec.budget import DEFAULT_USD
from heeded.study.spec.schema import COMMAND_AGENT, AgentSpec, ModelSpec, StudyBudget
from heeded.study.spec.validation import list_startable_agents
from heeded.study.workspace.addons import find_skill_file
from heeded.util.atomic_writes import SHARED_MODE
from heeded.util.errors import HeededError

_variant_flags = combine_options(
    click.option(
        "--description", "descriptions", multiple=True, metavar="TEXT", help="Add an arm that uses this description."
    ),
    click.option(
        "--catalog-size",
        "catalog_sizes",
        multiple=True,
        type=int,
        metavar="N",
        help="Add an arm with N generated skills beside the add-on.",
    ),
    click.option(
        "--body",
        "bodies",
        multiple=True,
        type=click.Choice(get_args(SkillBodyForm), case_sensitive=False),
        help="Add an arm with the skill in one file, or split into references.",
    ),
    click.option(
        "--wiring",
        "wirings",
        multiple=True,
        type=click.Choice(get_args(WiringMode), case_sensitive=False),
        help="Add an arm in which nothing, an instruction file or a hook points the model to the add-on.",
    ),
    click.option("--own-skills", is_flag=True, help="Put your other skills into every arm."),
)


def add_variant_options(command: F) -> F:
    """Add the options that create more arms. The command gets them as one argument, `variants`."""

    @functools.wraps(command)
    def call_with_variants(*arguments: Any, **named: Any) -> Any:
        variants = TriggerVariants(**{field: named.pop(field) for field in TriggerVariants.__struct_fields__})
        return command(*arguments, variants=variants, **named)

    return cast(F, _variant_flags(call_with_variants))


_PATH = click.Path(path_type=Path)
_SHARE = click.FloatRange(0, 1)
_AGENTS = click.Choice([name for name in list_startable_agents() if name != COMMAND_AGENT], case_sensitive=False)
_EXAMPLE_ENDPOINTS = {
    "claude-code": "--upstream https://api.anthropic.com --key-env ANTHROPIC_API_KEY",
    "codex": "--upstream https://api.openai.com --key-env OPENAI_API_KEY",
}
_CASE_FILE_ADVICE = """Write a few prompts into a CSV file like this, and name it with --cases FILE:
  prompt,expect
  A request that it is for,should
  A request that it is not for,should_not"""


@click.command("triggers")
@click.argument("addon", type=_PATH)
@click.option(
    "--cases",
    "case_file",
    type=_PATH,
    help="A file of prompts, each marked with whether it should use the add-on. By default the add-on's evals.",
)
@click.option(
    "--agent", multiple=True, type=_AGENTS, default=["claude-code"], help="The agent to measure in. Repeatable."
)
@click.option(
    "--upstream", multiple=True, metavar="URL", help="The model's endpoint. Give one for all agents, or one for each."
)
@click.option(
    "--key-env",
    multiple=True,
    metavar="VAR",
    help="The environment variable that holds the API key. Give one for all agents, or one for each.",
)
@click.option(
    "--model",
    multiple=True,
    metavar="NAME",
    help="The model that the agent asks for. Give one for all agents, or one for each.",
)
@click.option("--bearer", is_flag=True, help="Send the key as a bearer token.")
@click.option("--script", type=_PATH, help="Use this scripted model instead of --upstream, for a dry run at no cost.")
@click.option("--repeats", metavar="K", type=click.IntRange(1), default=3, help="Trials of each case in each arm.")
@click.option("--split", type=click.Choice(["all", "tuning", "held-out"]), default="all", help="Run only these cases.")
@add_variant_options
@click.option(
    "--min-should",
    type=_SHARE,
    metavar="RATE",
    help="Exit 1 if the `should` cases use the add-on less often than this.",
)
@click.option(
    "--max-should-not",
    type=_SHARE,
    metavar="RATE",
    help="Exit 1 if the `should_not` cases use the add-on more often than this.",
)
@click.option(
    "--gate-on",
    type=click.Choice(["estimate", "interval"]),
    default="estimate",
    help="Compare the thresholds with the rate itself, or with its whole interval.",
)
@click.option(
    "--max-usd",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help=f"Budget for each agent, in US dollars. It is {DEFAULT_USD:g} if no --max option is given.",
)
@click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="Token budget for each agent.")
@click.option("--max-calls", type=click.IntRange(1), metavar="N", help="Limit on model calls for each agent.")
@extra_usage_option
@click.option("--timeout", type=float, default=300, metavar="SECONDS", help="Time limit for one trial.")
@click.option("--whole-turns", is_flag=True, help="Let a trial continue after the add-on was chosen.")
@click.option("--no-lint", is_flag=True, help="Also run cases whose prompt points at the add-on.")
@click.option("--program", multiple=True, metavar="NAME", help="A program that the add-on needs in the sandbox.")
@click.option(
    "--mount",
    multiple=True,
    type=click.Path(exists=True),
    help="A folder that the add-on needs to read in the sandbox.",
)
@click.option(
    "--smoke-with",
    metavar="USE",
    help="A working example to test the add-on with first: a command, or an MCP tool's name and JSON arguments.",
)
@click.option(
    "--jobs", "-j", type=click.IntRange(1, 256), default=1, metavar="N", help="How many trials to run in parallel."
)
@click.option(
    "--out",
    type=_PATH,
    metavar="DIR",
    help="Save the plan and every trial in this folder, or resume those that it has.",
)
@click.option(
    "--skill-creator", "exported", type=_PATH, metavar="FILE", help="Also write the results in skill-creator's format."
)
@replace_option
@json_option
def triggers_command(
    addon: Path, case_file: Path | None, out: Path | None, exported: Path | None, as_json: bool, **given: Any
) -> None:
    """Measure how often a model chooses an add-on unprompted.

    ADDON is a skill's name or folder, a plugin, a file that defines an MCP server or hooks, or a command-line tool. An
    arm is one variant of it to compare. Exits 1 if an arm could not be measured, or a rate misses its threshold.
    """
    subject = replace(identify_subject(_resolve_addon_path(addon, given["agent"])), example=given["smoke_with"])
    if case_file is None and not (subject.path / "evals").is_dir():
        raise HeededError(f"{subject.name} has no evals folder. {_CASE_FILE_ADVICE}")
    read = read_cases(case_file or subject.path, subject.name)
    cases = [case for case in assign_splits(read.cases) if given["split"].replace("-", "_") in ("all", case.split)]
    if not cases:
        raise HeededError(f"No case is {given['split']}. Give some a `split` in their file, or leave out --split.")
    questions = _build_questions(subject, cases, (case_file or subject.path / "evals").resolve(), given)
    if exported and (exported.is_dir() or not exported.absolute().parent.is_dir()):
        raise HeededError(f"Cannot write {exported}. Name a file in a folder that exists.")
    if exported:
        confirm_output(exported, given["yes"])
    limits = StudyBudget(usd=given["max_usd"], tokens=given["max_tokens"], calls=given["max_calls"])
    place, folder, is_kept = get_current_place(), _prepare_output_folder(out, subject), out is not None
    if is_kept:
        remember_study_folder(folder, os.environ)
    try:
        with watch_run() as (progress, stop):
            options = RunOptions(given["jobs"], progress=progress, stop=stop, forget_usage=True)
            options = options._replace(allow_extra_usage=given["allow_extra_usage"])
            result = measure_triggers(questions, folder, place.environment, limits, options, _print_notice, read.notes)
        # If the run stopped early, keep the trials that were paid for, so that it can be resumed.
        is_kept = is_kept or any(agent.stopped and any(folder.glob("*/trials/*")) for agent in result.agents)
    finally:
        if not is_kept:
            shutil.rmtree(folder, ignore_errors=True)
    if is_kept:
        folder = folder if out else preserve_folder(folder)
        result = replace(result, folder=str(folder))
        _write_json(folder / TRIGGER_RESULT, result)
        remember_study_folder(folder, os.environ)
    if is_kept and not out:
        result = replace(result, notes=(*result.notes, f"To go on, add: --out {shlex.quote(str(folder))}"))
    if exported and result.status == "measured":
        by_id = {case.id: case for case in cases}
        rows = [(by_id[case.id], case.used, case.valid) for case in result.arms[0].cases]
        _write_json(exported, build_skill_creator_results(subject.name, subject.addon.description, rows))
    print_answer(as_json, result, lambda: build_trigger_document(result), place)
    sys.exit(INTERRUPTED_STATUS if stop.is_set() else _choose_exit_status(result))


def _resolve_addon_path(addon: Path, agents: Sequence[str]) -> Path:
    """Resolve a skill's name to the installed copy that the agent would offer. A path to an add-on takes priority."""
    if len(addon.parts) != 1 or os.path.isfile(addon) or find_skill_file(addon) or is_plugin(addon):
        return addon
    on_disk = inventory_for_history(get_current_place().environment)
    skills = [copy for each in on_disk if each.is_skill_folder for copy in each.list_copies()]
    copies = [skill for skill in skills if skill.name == addon.name]
    if copies:
        return Path(min(copies, key=lambda skill: (skill.agent not in agents, skill.reader.is_withheld())).path).parent
    if not os.path.lexists(addon) and (near := get_close_matches(addon.name, {skill.name for skill in skills}, 1)):
        raise HeededError(f"{addon} is no file or folder, and no installed skill. Did you mean {near[0]}?")
    return addon


def _build_questions(
    subject: TriggerSubject, cases: Sequence[TriggerCase], source: Path, options: dict[str, Any]
) -> list[TriggerQuestion]:
    """Build one question for each agent, from the command's options."""
    agents, script = options["agent"], options["script"]
    if len(set(agents)) < len(agents):
        raise HeededError("An agent is named twice. Name each once.")
    if bool(script) == bool(options["upstream"]):
        example = _EXAMPLE_ENDPOINTS.get(agents[0], "--upstream URL --key-env VAR")
        raise HeededError(f"Name the model with {example}, or else rehearse at no cost with --script FILE.")
    thresholds = TriggerThresholds(
        min_should=options["min_should"], max_should_not=options["max_should_not"], on=options["gate_on"]
    )
    if any(value != value for value in (thresholds.min_should, thresholds.max_should_not, options["max_usd"])):
        raise HeededError("A threshold or a limit is not a number. Give one such as 0.8.")
    variants: TriggerVariants = options["variants"]
    models = zip(*(_expand_per_agent(agents, options, key) for key in ("upstream", "key_env", "model")), strict=True)
    mounts = tuple(os.path.abspath(path) for path in options["mount"])
    return [
        TriggerQuestion(
            subject=subject,
            cases=cases,
            agent=AgentSpec(name=agent, timeout=options["timeout"], programs=options["program"], mounts=mounts),
            model=ModelSpec(
                upstream=url,
                key_env=key,
                name=name,
                bearer=options["bearer"],
                script=script and os.path.abspath(script),
            ),
            variants=variants,
            repeats=options["repeats"],
            thresholds=thresholds,
            lint=not options["no_lint"],
            whole_turns=options["whole_turns"],
            withheld=(source, *(case.verifier for case in cases if case.verifier)),
        )
        for agent, (url, key, name) in zip(agents, models, strict=True)
    ]


def _expand_per_agent(agents: Sequence[str], options: dict[str, Any], key: str) -> Sequence[str | None]:
    """Return an option's value for each agent. It may be given once for all, or once for each."""
    values: Sequence[str | None] = options[key] or [None]
    if len(values) not in (1, len(agents)):
        raise HeededError(f"Give --{key.replace('_', '-')} once, or once for each --agent in the same order.")
    return [*values] * (len(agents) // len(values))


def _prepare_output_folder(out: Path | None, subject: TriggerSubject) -> Path:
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
        raise HeededError(f"{out / TRIGGER_RESULT} belongs to no measurement in this folder. Give --out a new folder.")
    if foreign:
        raise HeededError(f"{foreign[0]} holds other files. Give --out a new folder.")
    return out.resolve()


def _write_json(path: Path, record: object) -> None:
    try:
        write_outputs([(path, [msgspec.json.format(msgspec.json.encode(record)), b"\n"])], yes=True, mode=SHARED_MODE)
    except (HeededError, OSError) as error:
        _print_notice(f"{error} The results follow.")


def _print_notice(text: str) -> None:
    click.echo("\r\x1b[K" * sys.stderr.isatty() + escape_controls(text), err=True)


def _choose_exit_status(result: TriggerMeasurement) -> int:
    return int(any(arm.status != "measured" for arm in result.arms) or bool(result.gate and not result.gate.passed))
