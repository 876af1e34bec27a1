"""`heeded why`: everything known about one add-on."""

import shlex
from pathlib import Path
from typing import Any

import click

from heeded.cli.context import build_filter_options, complete_addon, json_option, open_history, study_option
from heeded.cli.output import STATUS_STYLES, TableCell, TerminalScreen, print_json
from heeded.document.formatting import format_day, format_minute
from heeded.reports.addons.why import AddonExplanation, explain_addons_by_name, format_addon_figures
from heeded.reports.filters import parse_filters
from heeded.reports.study_results import CitedStudyResult
from heeded.reports.wording import SHORT_ID, TRIGGER_PHRASES, format_why_command, shorten_line
from heeded.util.digests import shorten_version
from heeded.util.text import pluralize

_MAX_LISTED = 5
_MAX_DESCRIPTION_CHARS = 300


@click.command("why")
@click.argument("name", shell_complete=complete_addon)
@build_filter_options("addon")
@study_option
@json_option
def why_command(name: str, study: Path | None, as_json: bool, **given: Any) -> None:
    """Everything known about the skill, MCP server, hook, plugin, tool or instruction file NAME."""
    filters = parse_filters(**given)
    with open_history(study=study) as (place, store, _):
        answers = explain_addons_by_name(store, place.environment, filters, name)
    if as_json:
        print_json(answers)
        return
    screen = place.make_screen()
    for index, answer in enumerate(answers):
        if index:
            screen.print_line()
        _print_addon(screen, answer, study)


def _print_addon(screen: TerminalScreen, addon: AddonExplanation, study: Path | None) -> None:
    facts = [f"built-in {addon.kind}" if addon.built_in else addon.kind, *addon.agents]
    facts += [f"of the plugin {addon.plugin}"] if addon.plugin and addon.kind == "skill" else []
    facts += [pluralize(len(addon.versions), "version")] if addon.versions else []
    screen.print_line((addon.name, "bold"), f"  {', '.join(facts)}")
    if addon.description:
        screen.print_line((shorten_line(addon.description, _MAX_DESCRIPTION_CHARS), "dim"), indent=2)
    screen.print_line()
    rows = format_addon_figures(addon, study)
    screen.print_table([[(label, "bold"), figure, (note, "dim")] for label, figure, note in rows], shrink=2)
    if addon.findings:
        screen.print_line()
    for position, finding in enumerate(addon.findings, 1):
        screen.print_finding(position, finding.severity, finding.message, finding.grade, finding.next)
    _print_studies(screen, addon)
    _print_probes(screen, addon)
    _print_places(screen, addon)
    _print_versions(screen, addon)
    _print_recent_runs(screen, addon)
    if addon.steps:
        screen.print_heading(
            "The model has never chosen it", ("  after a fix, or if nothing above explains that", "dim")
        )
        screen.print_table([[(step.command, "cyan"), (step.purpose, "dim")] for step in addon.steps], shrink=1)


def _print_studies(screen: TerminalScreen, addon: AddonExplanation) -> None:
    if addon.studies:
        screen.print_heading("Studies", ("  their trials are in none of the figures above", "dim"))
    for each in addon.studies[:_MAX_LISTED]:
        version = f", version {shorten_version(each.version)}" if each.version else ""
        label = f"{format_day(each.time)}, {each.agent}{version}, {each.direction} in '{each.arm}'. "
        screen.print_line(label, each.sentence, (f"  [{each.grade}]" if each.grade else "", "dim"), indent=2, hang=2)
        if each.caveat:
            screen.print_line((each.caveat, "yellow"), indent=4)
        shares = {"offered": each.offered, "loaded": each.loaded, "followed": each.followed}
        uses = [f"{name} in {share.count:,} of {share.of:,}" for name, share in shares.items() if share]
        summary = f"{pluralize(each.trials, 'trial')} had it" + f": {', '.join(uses)}" * bool(uses)
        screen.print_line(
            (f"{summary}. ", "dim"), (f"heeded study report {shlex.quote(each.folder)}", "cyan"), indent=4
        )
        screen.print_line(("Its trials: ", "dim"), (_suggest_trials_command(addon, each), "cyan"), indent=4)
    _print_more_note(screen, len(addon.studies))


def _suggest_trials_command(addon: AddonExplanation, study: CitedStudyResult) -> str:
    folder = shlex.quote(study.folder)
    if study.agent == "command":  # It leaves no transcript.
        return f"heeded study report {folder} --csv"
    return format_why_command(addon.name).replace("heeded why", f"heeded why --study {folder}", 1)


def _print_probes(screen: TerminalScreen, addon: AddonExplanation) -> None:
    if addon.probes:
        screen.print_heading("Probed here")
    for probed in addon.probes:
        arrival, change = probed.arrival, probed.change
        label = f"{probed.agent} {probed.version or 'of unknown version'}, {format_day(probed.time)}"
        was = f" It was {change.before} in {change.since}." if change else ""
        screen.print_line(
            f"{label}{'' if probed.isolated else ', not isolated'}: ",
            (arrival.delivery, "bold"),
            f". {arrival.reason}{was}",
            indent=2,
            hang=2,
        )
        if arrival.fix:
            screen.print_line(("Fix: ", "dim"), (arrival.fix, "cyan"), indent=4, hang=5)


def _print_places(screen: TerminalScreen, addon: AddonExplanation) -> None:
    installed = list(dict.fromkeys(skill.path.rpartition("/")[0] for skill in addon.installed))
    places = [f"{path} (installed)" for path in installed] + [path for path in addon.places if path not in installed]
    if places and addon.kind != "plugin":
        screen.print_heading("Fired at" if addon.kind == "hook" else "Where")
        for place in places[:_MAX_LISTED]:
            screen.print_line(place, indent=2)
        _print_more_note(screen, len(places))


def _print_versions(screen: TerminalScreen, addon: AddonExplanation) -> None:
    if len(addon.versions) < 2:
        return
    screen.print_heading("Versions")
    unit = {"instructions": "sessions", "hook": "fired"}.get(addon.kind, "runs")
    rows: list[list[TableCell]] = [
        [shorten_version(v.version), format_day(v.first_seen), format_day(v.last_seen), f"{v.uses:,}", f"{v.broke:,}"]
        for v in addon.versions[:_MAX_LISTED]
    ]
    columns = 4 if addon.kind == "instructions" else 5
    header = ("version", "first seen", "last seen", unit, "broke")[:columns]
    screen.print_table([row[:columns] for row in rows], header=header, right="lllrr")
    _print_more_note(screen, len(addon.versions))


def _print_more_note(screen: TerminalScreen, total: int) -> None:
    screen.print_more_note(total - _MAX_LISTED, "with --json")


def _print_recent_runs(screen: TerminalScreen, addon: AddonExplanation) -> None:
    if not addon.recent_runs:
        return
    screen.print_heading("Latest runs", (screen.adapt_commands("  heeded show ID"), "dim"))
    rows: list[list[TableCell]] = [
        [
            (run.id[:SHORT_ID], "cyan"),
            format_minute(run.time),
            run.agent,
            run.addon if addon.kind == "plugin" else TRIGGER_PHRASES.get(run.trigger or "", "not activated"),
            (f"broke at {run.broke_at}" if run.broke_at else run.status, STATUS_STYLES[run.status]),
        ]
        for run in addon.recent_runs
    ]
    screen.print_table(rows, shrink=3)
