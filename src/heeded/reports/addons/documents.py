"""Build the document of `heeded why`: everything known about the add-ons of one name."""

import re
import shlex
from pathlib import Path

from heeded.document import STATUS_STYLES, Document, TableCell
from heeded.document.formatting import format_day, format_minute
from heeded.model.events import SKILL_FILE
from heeded.reports.addons.figures import format_addon_figures
from heeded.reports.addons.why import AddonExplanation
from heeded.reports.study_results import CitedStudyResult
from heeded.reports.wording import SHORT_ID, TRIGGER_PHRASES, format_why_command, shorten_line
from heeded.util.digests import shorten_version
from heeded.util.text import abbreviate_list, pluralize

_MAX_LISTED = 5
_MAX_DESCRIPTION_CHARS = 300


def build_why_document(answers: list[AddonExplanation], study: Path | None) -> Document:
    document = Document()
    for index, answer in enumerate(answers[:_MAX_LISTED]):
        if index:
            document.add_gap()
        _add_addon(document, answer, study)
    rest = [answer.label for answer in answers[_MAX_LISTED:]]
    if rest:
        document.add_heading(f"{len(rest):,} more with this name", (f"  {abbreviate_list(rest)}", "muted"))
        document.add_step(format_why_command(rest[0]))
    return document


def _add_addon(document: Document, addon: AddonExplanation, study: Path | None) -> None:
    facts = [f"built-in {addon.kind}" if addon.built_in else addon.kind, *addon.agents]
    facts += [f"of the plugin {addon.plugin}"] if addon.plugin and addon.kind != "plugin" else []
    facts += [pluralize(len(addon.versions), "version")] if addon.versions else []
    document.add_line((addon.label, "strong"), f"  {', '.join(facts)}")
    if addon.description:
        document.add_line((shorten_line(addon.description, _MAX_DESCRIPTION_CHARS), "muted"), indent=2)
    document.add_gap()
    rows = format_addon_figures(addon, study)
    document.add_table([[(label, "strong"), figure, (note, "muted")] for label, figure, note in rows], shrink=2)
    if addon.findings:
        document.add_gap()
    document.add_findings(addon.findings)
    _add_studies(document, addon)
    _add_probes(document, addon)
    _add_places(document, addon)
    _add_versions(document, addon)
    _add_recent_runs(document, addon)
    if addon.steps:
        document.add_heading(
            "The model has never chosen it", ("  after a fix, or if nothing above explains that", "muted")
        )
        document.add_table([[(step.command, "command"), (step.purpose, "muted")] for step in addon.steps], shrink=1)


def _add_studies(document: Document, addon: AddonExplanation) -> None:
    if addon.studies:
        document.add_heading("Studies", ("  their trials are in none of the figures above", "muted"))
    for each in addon.studies[:_MAX_LISTED]:
        version = f", version {shorten_version(each.version)}" if each.version else ""
        label = f"{format_day(each.time)}, {each.agent}{version}, {each.direction} in '{each.arm}'. "
        document.add_item(label, each.sentence, (f"  [{each.grade}]" if each.grade else "", "muted"))
        if each.caveat:
            document.add_line((each.caveat, "warning"), indent=4)
        shares = {"offered": each.offered, "loaded": each.loaded, "followed": each.followed}
        uses = [f"{name} in {share.count:,} of {share.of:,}" for name, share in shares.items() if share]
        summary = f"{pluralize(each.trials, 'trial')} had it" + f": {', '.join(uses)}" * bool(uses)
        document.add_line(
            (f"{summary}. ", "muted"), (f"heeded study report {shlex.quote(each.folder)}", "command"), indent=4
        )
        document.add_line(("Its trials: ", "muted"), (_suggest_trials_command(addon, each), "command"), indent=4)
    _add_more_note(document, len(addon.studies))


def _suggest_trials_command(addon: AddonExplanation, study: CitedStudyResult) -> str:
    folder = shlex.quote(study.folder)
    if study.agent == "command":  # It leaves no transcript.
        return f"heeded study report {folder} --csv"
    return format_why_command(addon.name).replace("heeded why", f"heeded why --study {folder}", 1)


def _add_probes(document: Document, addon: AddonExplanation) -> None:
    if addon.probes:
        document.add_heading("Probed here")
    for probed in addon.probes:
        arrival, change = probed.arrival, probed.change
        label = f"{probed.agent} {probed.version or 'of unknown version'}, {format_day(probed.time)}"
        label += f", at {arrival.moment}" if arrival.moment else ""
        was = f" It was {change.before} in {change.since}." if change else ""
        document.add_item(
            f"{label}{'' if probed.isolated else ', not isolated'}: ",
            (arrival.delivery, "strong"),
            f". {arrival.reason}{was}",
        )
        if arrival.fix:
            document.add_step(arrival.fix, indent=4, label="Fix: ")


def _add_places(document: Document, addon: AddonExplanation) -> None:
    paths = (each.path for each in addon.installed)
    installed = list(dict.fromkeys(re.sub(rf"(?i)/{re.escape(SKILL_FILE)}$", "", path) for path in paths))
    recorded = [] if addon.kind == "plugin" else [path for path in addon.places if path not in installed]
    where = [f"{path} (installed)" for path in installed]
    sections = {"Where": where, "Events": recorded} if addon.kind == "hook" else {"Where": where + recorded}
    for heading, places in sections.items():
        if places:
            document.add_heading(heading)
            for place in places[:_MAX_LISTED]:
                document.add_line(place, indent=2)
            _add_more_note(document, len(places))


def _add_versions(document: Document, addon: AddonExplanation) -> None:
    if len(addon.versions) < 2:
        return
    document.add_heading("Versions")
    unit = {"instructions": "sessions", "hook": "fired"}.get(addon.kind, "runs")
    rows: list[list[TableCell]] = [
        [shorten_version(v.version), format_day(v.first_seen), format_day(v.last_seen), f"{v.uses:,}", f"{v.broke:,}"]
        for v in addon.versions[:_MAX_LISTED]
    ]
    columns = 4 if addon.kind == "instructions" else 5
    header = ("version", "first seen", "last seen", unit, "broke")[:columns]
    document.add_table([row[:columns] for row in rows], header=header, right="lllrr")
    _add_more_note(document, len(addon.versions))


def _add_more_note(document: Document, total: int) -> None:
    document.add_more_note(total - _MAX_LISTED, "with --json")


def _add_recent_runs(document: Document, addon: AddonExplanation) -> None:
    if not addon.recent_runs:
        return
    document.add_heading("Latest runs", ("  heeded show ID", "hint"))
    rows: list[list[TableCell]] = [
        [
            (run.id[:SHORT_ID], "id"),
            format_minute(run.time),
            run.agent,
            run.addon if addon.kind == "plugin" else TRIGGER_PHRASES.get(run.trigger or "", "not activated"),
            (f"broke at {run.broke_at}" if run.broke_at else run.status, STATUS_STYLES[run.status]),
        ]
        for run in addon.recent_runs
    ]
    document.add_table(rows, shrink=3)
