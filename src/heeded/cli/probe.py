"""`heeded probe`: run agents against a scripted model, and print what reaches it."""

from pathlib import Path

import click

from heeded.cli.context import AGENT_CHOICE, get_current_place
from heeded.cli.options import json_option, make_yes_option
from heeded.cli.output import confirm, print_answer
from heeded.cli.output_files import check_output, is_stream, write_outputs
from heeded.cli.sandbox import backend_option
from heeded.document import Document
from heeded.model.results import ProbeResult
from heeded.probe.baseline import (
    ProbeBaseline,
    build_baseline,
    check_descriptions,
    check_probes,
    encode_baseline,
    find_weakened_entries,
    read_baseline,
)
from heeded.probe.capture import DEFAULT_TIMEOUT_SECONDS
from heeded.probe.runner import ProbeOptions, probe_agents
from heeded.reports.probe_documents import build_probe_document, build_skill_probe_document
from heeded.sandbox.backends import open_backend
from heeded.util.atomic_writes import SHARED_MODE
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list

_BASELINE = "heeded-baseline.json"


@click.command("probe")
@click.option(
    "--agent",
    "agents",
    multiple=True,
    type=AGENT_CHOICE,
    help="Probe only this agent. Repeatable. By default, all installed agents.",
)
@click.option("--load", metavar="NAME", help="Also activate this skill, and check its body and the files it names.")
@click.option(
    "--save", metavar="[FILE]", is_flag=False, flag_value="", help=f"Write a baseline, by default {_BASELINE}."
)
@click.option(
    "--check",
    metavar="[FILE]",
    is_flag=False,
    flag_value="",
    help="Exit 1 if an add-on reaches no agent or arrives worse than in the baseline, or if a skill's description "
    "does not fit its own cases.",
)
@click.option(
    "--model", metavar="NAME", help="The model name to give the agent. The agent's context budgets may depend on it."
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0.1, 3600),
    default=DEFAULT_TIMEOUT_SECONDS,
    help="Time limit for one run of an agent.",
)
@click.option("--all", "in_full", is_flag=True, help="List every add-on, even when many had the same result.")
@backend_option
@make_yes_option("Save without asking, even if that weakens the baseline.")
@json_option
def probe_command(
    agents: tuple[str, ...],
    load: str | None,
    save: str | None,
    check: str | None,
    model: str | None,
    timeout: float,
    in_full: bool,
    backend: str,
    yes: bool,
    as_json: bool,
) -> None:
    """Run your agents against a scripted model, and see which add-ons reach it. Needs no key, and costs nothing."""
    place = get_current_place()
    to_check, to_save = Path(check or _BASELINE), Path(save or _BASELINE)
    baseline = read_baseline(to_check) if check or (check is not None and to_check.exists()) else None
    if save is not None:
        check_output(to_save)
    has_earlier = save is not None and to_save.exists() and not is_stream(to_save) and to_save.stat().st_size
    earlier = read_baseline(to_save) if has_earlier else None
    asked = ProbeOptions(agents=list(dict.fromkeys(agents)), load=load, model=model, seconds=timeout)
    probes = probe_agents(open_backend(backend, place.environment.variables), place.environment, place.data, asked)
    errors = [probe.error for probe in probes if probe.error]
    if check is not None:
        check_probes(probes, baseline)
        check_descriptions(probes, place.environment)
    if baseline and not agents and (gone := baseline.agents.keys() - {probe.agent for probe in probes}):
        probes[0].notes.append(f"In the baseline, but not installed and so not checked: {', '.join(sorted(gone))}.")
    failed = any(probe.problems for probe in probes)
    saves = save is not None and not errors and not (failed and check is not None)
    if saves:
        _save_baseline(to_save, probes, earlier, yes)

    def build() -> Document:
        if load and check is None and not in_full:
            document = build_skill_probe_document(probes, load)
        else:
            document = build_probe_document(probes, in_full=in_full)
        if check is not None and not (failed or errors):
            document.add_heading("Check passed", f", against {to_check}." if baseline else ", with no baseline.")
        if save is not None:
            document.add_heading("Saved" if saves else "Not saved", f" to {to_save}.")
        return document

    print_answer(as_json, probes[0] if len(asked.agents) == 1 else probes, build, place)
    if errors:
        raise HeededError("\n".join(errors))
    if failed:
        raise SystemExit(1)


def _save_baseline(path: Path, probes: list[ProbeResult], earlier: ProbeBaseline | None, yes: bool) -> None:
    baseline = build_baseline(probes, earlier)
    if earlier and (weakened := find_weakened_entries(earlier, baseline)):
        confirm(f"This drops or lowers what {path} expects of {abbreviate_list(weakened)}.", yes)
    write_outputs([(path, [encode_baseline(baseline)])], yes or earlier is not None, SHARED_MODE)
