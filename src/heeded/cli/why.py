"""`heeded why`."""

import shlex
from pathlib import Path
from typing import Any

import click

from heeded.cli.context import complete_addon, filters_except, history, json_option, study_option
from heeded.cli.output import STATUS_STYLES, Cell, Screen, day, minute, print_json
from heeded.evidence.counting import counted
from heeded.evidence.versions import short_version
from heeded.views.addons.figures import figures
from heeded.views.addons.why import Explanation, why
from heeded.views.filters import filters_from
from heeded.views.studies import Studied
from heeded.views.wording import SHORT_ID, TRIGGERS, shortened, why_command

_MOST_LISTED = 5
_LONGEST_DESCRIPTION = 300


@click.command("why")
@click.argument("name", shell_complete=complete_addon)
@filters_except("addon")
@study_option
@json_option
def command(name: str, study: Path | None, as_json: bool, **given: Any) -> None:
    """Everything known about the skill, MCP server, hook, plugin, tool or instruction file NAME."""
    filters = filters_from(**given)
    with history(study=study) as (place, store, _):
        answers = why(store, place.environment, filters, name)
    if as_json:
        print_json(answers)
        return
    screen = place.screen()
    for index, answer in enumerate(answers):
        if index:
            screen.line()
        _render(screen, answer, study)


def _render(screen: Screen, addon: Explanation, study: Path | None) -> None:
    facts = [f"built-in {addon.kind}" if addon.built_in else addon.kind, *addon.agents]
    facts += [f"of the plugin {addon.plugin}"] if addon.plugin and addon.kind == "skill" else []
    facts += [counted(len(addon.versions), "version")] if addon.versions else []
    screen.line((addon.name, "bold"), f"  {', '.join(facts)}")
    if addon.description:
        screen.line((shortened(addon.description, _LONGEST_DESCRIPTION), "dim"), indent=2)
    screen.line()
    rows = figures(addon, study)
    screen.table([[(label, "bold"), figure, (note, "dim")] for label, figure, note in rows], give=2)
    if addon.findings:
        screen.line()
    for position, finding in enumerate(addon.findings, 1):
        screen.finding(position, finding.severity, finding.message, finding.grade, finding.next)
    _studies(screen, addon)
    _probes(screen, addon)
    _places(screen, addon)
    _versions(screen, addon)
    _recent_runs(screen, addon)
    if addon.steps:
        screen.heading("The model has never chosen it", ("  after a fix, or if nothing above explains that", "dim"))
        screen.table([[(step.command, "cyan"), (step.purpose, "dim")] for step in addon.steps], give=1)


def _studies(screen: Screen, addon: Explanation) -> None:
    if addon.studies:
        screen.heading("Studies", ("  their trials are in none of the figures above", "dim"))
    for each in addon.studies[:_MOST_LISTED]:
        version = f", version {short_version(each.version)}" if each.version else ""
        label = f"{day(each.time)}, {each.agent}{version}, {each.direction} in '{each.arm}'. "
        screen.line(label, each.sentence, (f"  [{each.grade}]" if each.grade else "", "dim"), indent=2, hang=2)
        if each.caveat:
            screen.line((each.caveat, "yellow"), indent=4)
        shares = {"offered": each.offered, "loaded": each.loaded, "followed": each.followed}
        uses = [f"{name} in {share.count:,} of {share.of:,}" for name, share in shares.items() if share]
        told = f"{counted(each.trials, 'trial')} had it" + f": {', '.join(uses)}" * bool(uses)
        screen.line((f"{told}. ", "dim"), (f"heeded study report {shlex.quote(each.folder)}", "cyan"), indent=4)
        screen.line(("Its trials: ", "dim"), (_trials_command(addon, each), "cyan"), indent=4)
    _more(screen, len(addon.studies))


def _trials_command(addon: Explanation, study: Studied) -> str:
    folder = shlex.quote(study.folder)
    if study.agent == "command":  # It leaves no transcript.
        return f"heeded study report {folder} --csv"
    return why_command(addon.name).replace("heeded why", f"heeded why --study {folder}", 1)


def _probes(screen: Screen, addon: Explanation) -> None:
    if addon.probes:
        screen.heading("Probed here")
    for probed in addon.probes:
        arrival, change = probed.arrival, probed.change
        label = f"{probed.agent} {probed.version or 'of unknown version'}, {day(probed.time)}"
        was = f" It was {change.before} in {change.since}." if change else ""
        screen.line(
            f"{label}{'' if probed.isolated else ', not isolated'}: ",
            (arrival.delivery, "bold"),
            f". {arrival.reason}{was}",
            indent=2,
            hang=2,
        )
        if arrival.fix:
            screen.line(("Fix: ", "dim"), (arrival.fix, "cyan"), indent=4, hang=5)


def _places(screen: Screen, addon: Explanation) -> None:
    installed = list(dict.fromkeys(skill.path.rpartition("/")[0] for skill in addon.installed))
    places = [f"{path} (installed)" for path in installed] + [path for path in addon.places if path not in installed]
    if places and addon.kind != "plugin":
        screen.heading("Fired at" if addon.kind == "hook" else "Where")
        for place in places[:_MOST_LISTED]:
            screen.line(place, indent=2)
        _more(screen, len(places))


def _versions(screen: Screen, addon: Explanation) -> None:
    if len(addon.versions) < 2:
        return
    screen.heading("Versions")
    unit = {"instructions": "sessions", "hook": "fired"}.get(addon.kind, "runs")
    rows: list[list[Cell]] = [
        [short_version(v.version), day(v.first_seen), day(v.last_seen), f"{v.uses:,}", f"{v.broke:,}"]
        for v in addon.versions[:_MOST_LISTED]
    ]
    columns = 4 if addon.kind == "instructions" else 5
    header = ("version", "first seen", "last seen", unit, "broke")[:columns]
    screen.table([row[:columns] for row in rows], header=header, right="lllrr")
    _more(screen, len(addon.versions))


def _more(screen: Screen, total: int) -> None:
    screen.more(total - _MOST_LISTED, "with --json")


def _recent_runs(screen: Screen, addon: Explanation) -> None:
    if not addon.recent_runs:
        return
    screen.heading("Latest runs", (screen.command("  heeded show ID"), "dim"))
    rows: list[list[Cell]] = [
        [
            (run.id[:SHORT_ID], "cyan"),
            minute(run.time),
            run.agent,
            run.addon if addon.kind == "plugin" else TRIGGERS.get(run.trigger or "", "not activated"),
            (f"broke at {run.broke_at}" if run.broke_at else run.status, STATUS_STYLES[run.status]),
        ]
        for run in addon.recent_runs
    ]
    screen.table(rows, give=3)
