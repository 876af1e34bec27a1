"""`heeded probe`: run agents against a scripted model, and print what reaches it."""

from collections import defaultdict
from pathlib import Path

import click
from msgspec.structs import replace

from heeded.agents import list_agent_names
from heeded.cli.confirmation import confirm
from heeded.cli.context import get_current_place, json_option
from heeded.cli.output import TableCell, TerminalScreen, print_json
from heeded.cli.output_files import check_output, is_stream, write_outputs
from heeded.cli.sandbox import backend_option
from heeded.model.probe_records import AddonDelivery, ProbeResult
from heeded.probe.baseline import (
    ProbeBaseline,
    build_baseline,
    check_probes,
    encode_baseline,
    find_weakened_entries,
    read_baseline,
)
from heeded.probe.capture import DEFAULT_TIMEOUT_SECONDS
from heeded.probe.runner import ProbeOptions, probe_agents
from heeded.reports.probe_table import (
    describe_delivery_change,
    describe_failed_recheck,
    find_searched_paths,
    group_arrivals_by_addon,
    group_shortfalls,
)
from heeded.reports.wording import format_addon_command
from heeded.sandbox.backends import NOT_ISOLATED, open_backend
from heeded.util.atomic_writes import SHARED_MODE
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list, pluralize

_BASELINE = "heeded-baseline.json"
_DELIVERY_STYLES = {"full": "green", "truncated": "yellow", "name_only": "yellow", "absent": "red", "unknown": "dim"}
_MAX_NAMED = 4
_MAX_ALIKE_ROWS = 12
_MAX_PROBLEMS = 30


@click.command("probe")
@click.option(
    "--agent",
    "agents",
    multiple=True,
    type=click.Choice(list_agent_names(), case_sensitive=False),
    help="Only this agent; may be repeated. By default, all that are installed.",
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
    help="Exit 1 if an add-on reaches no agent, or arrives worse than in the baseline.",
)
@click.option(
    "--model", metavar="NAME", help="The model that the agent is told to use. Its budgets may depend on that."
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0.1, 3600),
    default=DEFAULT_TIMEOUT_SECONDS,
    help="The most time for one run of an agent.",
)
@click.option("--all", "in_full", is_flag=True, help="List every add-on, also where many had the same result.")
@backend_option
@click.option("--yes", "-y", is_flag=True, help="Save without asking, also where the baseline then expects less.")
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
    """Run your agents against a scripted model, and see what reaches it. No key, no cost."""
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
    if baseline and not agents and (gone := baseline.agents.keys() - {probe.agent for probe in probes}):
        probes[0].notes.append(f"In the baseline, but not installed and so not checked: {', '.join(sorted(gone))}.")
    failed = any(probe.problems for probe in probes)
    saves = save is not None and not errors and not (failed and check is not None)
    if saves:
        _save_baseline(to_save, probes, earlier, yes)
    if as_json:
        print_json(probes[0] if len(asked.agents) == 1 else probes)
    else:
        screen = place.make_screen()
        is_about_one = load and check is None and not in_full
        _print_probes(
            screen, [_filter_to_skill(probe, load) for probe in probes] if is_about_one else probes, in_full=in_full
        )
        if is_about_one and (loaded := next((p for p in probes if p.load and p.load.delivery == "full"), None)):
            _print_step_after_load(screen, loaded, failed)
        if check is not None and not (failed or errors):
            screen.print_heading("Check passed", f", against {to_check}." if baseline else ", with no baseline.")
        if save is not None:
            screen.print_heading("Saved" if saves else "Not saved", f" to {to_save}.")
    if errors:
        raise HeededError("\n".join(errors))
    if failed:
        raise SystemExit(1)


def _save_baseline(path: Path, probes: list[ProbeResult], earlier: ProbeBaseline | None, yes: bool) -> None:
    baseline = build_baseline(probes, earlier)
    if earlier and (weakened := find_weakened_entries(earlier, baseline)):
        confirm(f"This drops or lowers what {path} expects of {abbreviate_list(weakened)}.", yes)
    write_outputs([(path, [encode_baseline(baseline)])], yes or earlier is not None, SHARED_MODE)


def _filter_to_skill(probe: ProbeResult, skill: str | None) -> ProbeResult:
    return replace(probe, addons=[addon for addon in probe.addons if (addon.kind, addon.name) == ("skill", skill)])


def _print_step_after_load(screen: TerminalScreen, probe: ProbeResult, failed: bool) -> None:
    if probe.load and not failed:
        step = f"{format_addon_command('triggers', probe.load.name)} --agent {probe.agent}"
        screen.print_line()
        screen.print_line(("The scripted model was told to load it. Whether a real one would: ", "dim"), (step, "cyan"))


def _format_size_change(probe: ProbeResult) -> str:
    if not (probe.request_chars and probe.earlier_chars and (grown := probe.request_chars - probe.earlier_chars)):
        return ""
    share = f" ({abs(grown) / probe.earlier_chars:.1%})"
    return f", {abs(grown):,} {'more' if grown > 0 else 'fewer'}{share} than at the last probe"


def _print_probes(screen: TerminalScreen, probes: list[ProbeResult], *, in_full: bool) -> None:
    if not probes[0].isolated:
        screen.print_line((NOT_ISOLATED, "yellow"))
    for probe in probes:
        size = f"{probe.request_chars:,} characters to {probe.model}" if probe.request_chars else "no request"
        version = f" {probe.version or 'of unknown version'}"
        screen.print_line((probe.agent, "bold"), version, (f"  {size}", "dim"), _format_size_change(probe))
    screen.print_line()
    if any(probe.addons for probe in probes):
        _print_delivery_table(screen, probes, in_full=in_full)
    elif not any(probe.load for probe in probes):
        screen.print_line("There is no add-on here or in your home. Run it in a project that has some.")
    served = set() if in_full else find_searched_paths(probes)
    for probe in probes:
        _print_probe_details(screen, probe, served, in_full=in_full)
    if any(not a.looked_for and a.path in served for probe in probes for a in probe.addons):
        screen.print_line()
        screen.print_line(
            ("The rest is absent because it lies where only other agents look. For fixes, add --all.", "dim")
        )
    problems = list(dict.fromkeys(problem for probe in probes for problem in probe.problems))
    if problems:
        screen.print_heading(pluralize(len(problems), "problem"))
        for problem in problems if in_full else problems[:_MAX_PROBLEMS]:
            screen.print_line((problem, "red"), indent=2, hang=2)
        if not in_full:
            screen.print_more_note(len(problems) - _MAX_PROBLEMS, "with --all")


def _print_delivery_table(screen: TerminalScreen, probes: list[ProbeResult], *, in_full: bool) -> None:
    alike: defaultdict[tuple[str, ...], list[dict[str, AddonDelivery]]] = defaultdict(list)
    for row in group_arrivals_by_addon(probes):
        kind: str = next(iter(row.values())).kind
        alike[kind, *(f"{agent} {addon.delivery}" for agent, addon in row.items())].append(row)
    rows: list[list[TableCell]] = []
    for (kind, *_), group in alike.items():
        many = len(group) > _MAX_ALIKE_ROWS and not in_full
        for members in [group] if many else [[row] for row in group]:
            first = next(iter(members[0].values()))
            paths = ", ".join(dict.fromkeys(addon.path for addon in members[0].values()))
            name, path = (f"{len(members):,} alike", "list them with --all") if many else (first.name, paths)
            cells = [
                _format_delivery_cell([row[probe.agent] for row in members if probe.agent in row]) for probe in probes
            ]
            rows.append([(kind, "dim"), name, *cells, (path.removesuffix("/SKILL.md"), "dim")])
    screen.print_table(
        rows, header=("kind", "add-on", *(probe.agent for probe in probes), "where"), shrink=len(probes) + 2
    )


def _format_delivery_cell(addons: list[AddonDelivery]) -> TableCell:
    if not addons:
        return ("-", "dim")
    share = sum(addon.share or 0 for addon in addons)
    figure = "" if not share else " <0.1%" if share < 0.001 else f" {share:.1%}"
    return [(addons[0].delivery, _DELIVERY_STYLES[addons[0].delivery]), (figure, "dim")]


def _print_probe_details(screen: TerminalScreen, probe: ProbeResult, served: set[str], *, in_full: bool) -> None:
    groups = group_shortfalls(probe, served)
    disagreements = [recheck for recheck in probe.rechecks if not recheck.agrees]
    if groups or probe.load or probe.changes or probe.notes or disagreements:
        screen.print_heading(probe.agent)
    for group in groups:
        listed = abbreviate_list(group.names, len(group.names) if in_full else _MAX_NAMED)
        screen.print_line(
            (group.delivery, _DELIVERY_STYLES[group.delivery]), f"  {listed}: {group.reason}", indent=2, hang=2
        )
        if group.fix:
            screen.print_line(
                ("If you want it: " if group.intended else "Fix: ", "dim"), (group.fix, "cyan"), indent=4, hang=5
            )
    load = probe.load
    if load:
        files = (
            f" Missing: {', '.join(load.missing_files)}."
            if load.missing_files
            else " No file that it names is missing."
        )
        text = f"  loading {load.name}: {load.reason}{files * bool(load.path)}"
        screen.print_line((load.delivery, _DELIVERY_STYLES[load.delivery]), text, indent=2, hang=2)
    for change in probe.changes:
        text = f"  {describe_delivery_change(change, probe)}"
        screen.print_line(("changed", "bold yellow"), text, indent=2, hang=2)
    for recheck in disagreements:
        screen.print_line((describe_failed_recheck(recheck), "yellow"), indent=2, hang=2)
    for note in probe.notes:
        screen.print_line((note, "yellow"), indent=2, hang=2)
