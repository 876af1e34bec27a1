"""Lay out the evidence behind a verdict as sentences and tables, and build the report's document for the terminal,
Markdown and the web page.

The JSON of a study's page holds these sections too.
"""

import os
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import astuple

from heeded.document import Document
from heeded.document.formatting import format_number
from heeded.model.results import TrialShare
from heeded.reports.analysis.results import TextTable, add_results, add_text_table, build_verdict_document
from heeded.reports.analysis.wording import format_amount, quote_arm
from heeded.reports.wording import DELIVERY_PHRASES, format_usd
from heeded.study.report.records import ArmEvidence, MeanSpending, StudyReport, TreatmentDelivery
from heeded.study.spec.budget import count_total_tokens
from heeded.study.spec.records import ModelUse
from heeded.util.digests import shorten_version
from heeded.util.text import pluralize

_ENDINGS = ("passed", "failed", "timed_out", "not_attempted", "blocked", "harness_error")
_OTHER_DELIVERY_TEXT = {"fired": "fired", "by_parts": "was judged by its parts", "unknown": "was unobservable"}
_PREDICTION_LABELS = {True: "Held", False: "Did not hold", None: "Not judged"}
_BEHAVIOUR_LABELS = {"calls": "model calls"}

_DECISION_LABELS = {
    "opportunity": "had the opportunity",
    "fired": "hook fired",
    "delivered": "record delivered",
    "mentioned": "record mentioned (inferred)",
    "revived": "revived",
    "solved": "solved",
}


class StudyReportSection(NamedTuple):
    title: str
    table: TextTable | None = None
    lines: Sequence[str] = ()


def build_report_sections(report: StudyReport) -> list[StudyReportSection]:
    """Build the sections of the report, leaving out empty ones."""
    every = (
        _build_delivery_section(report),
        _build_rules_section(report),
        _build_decisions_section(report),
        _build_endings_section(report),
        _build_cost_section(report),
        _build_behaviour_section(report),
        StudyReportSection("Predictions", lines=list(_describe_predictions(report))),
        StudyReportSection(
            "Deviations", lines=[f"{d.time:%Y-%m-%d}: {d.text}" if d.time else d.text for d in report.deviations]
        ),
        StudyReportSection("Limits", lines=report.limits),
    )
    return [section for section in every if section.table or section.lines]


def describe_report_subject(report: StudyReport) -> str:
    """Describe in one line the study, agent, models and number of trials."""
    version = f" {report.pin.version}" if report.pin and report.pin.version else ""
    models = "a scripted model" if report.scripted else ", ".join(report.main_models)
    done, planned = (sum(getattr(arm, name) for arm in report.evidence.values()) for name in ("counted", "planned"))
    trials = pluralize(done, "trial") if done >= planned else f"{done:,} of {pluralize(planned, 'trial')}"
    parts = report.study and f"study {report.study}", report.agent + version + f" with {models}" * bool(models), trials
    return ", ".join(filter(None, parts))


def format_share(share: TrialShare | None) -> str:
    return f"{share.count:,} of {share.of:,}" if share else "unknown"


def format_code(code: str) -> str:
    return code.replace("_", " ")


def _build_arm_table(
    arms: Mapping[str, ArmEvidence], columns: Mapping[str, Callable[[ArmEvidence], str | None]]
) -> TextTable | None:
    """Build a table with a row for each arm. A column that is unknown for every arm is left out."""
    cells = {name: [read(arm) for arm in arms.values()] for name, read in columns.items()}
    shown = {name: column for name, column in cells.items() if any(column)}
    rows = [[arm, *(cell or "unknown" for cell in row)] for arm, *row in zip(arms, *shown.values(), strict=True)]
    return TextTable(["arm", *shown], rows) if shown else None


def _build_delivery_section(report: StudyReport) -> StudyReportSection:
    rows, lines = [], []
    for name, arm in report.evidence.items():
        use = (
            format_share(share) if arm.delivery or share else "-" for share in (arm.offered, arm.loaded, arm.followed)
        )
        rows.append([name, *use, *[format_share(arm.passed)] * (report.verdict != "void")])
        lines += [f"{quote_arm(name)}: {line}" for line in _describe_arrivals(arm.delivery)]
    header = ["arm", "offered", "loaded", "followed", "passed"][: len(rows[0])]
    return StudyReportSection("Delivery and use", TextTable(header, rows), lines)


def _build_rules_section(report: StudyReport) -> StudyReportSection:
    rows = [
        [f"{rule} in {name}", *(f"{count:,}" for count in astuple(arm.rules[rule]))]
        for rule in dict.fromkeys(rule for arm in report.evidence.values() for rule in arm.rules)
        for name, arm in report.evidence.items()
        if rule in arm.rules
    ]
    return StudyReportSection(
        "Rules", TextTable(["rule", "kept", "broken", "not applicable", "unobservable"], rows) if rows else None
    )


def _build_decisions_section(report: StudyReport) -> StudyReportSection:
    arms = {name: arm.decisions for name, arm in report.evidence.items() if arm.decisions}
    if not arms:
        return StudyReportSection("Decision records")
    rows = [
        [label, *(format_share(getattr(arm, key)) for arm in arms.values())] for key, label in _DECISION_LABELS.items()
    ]
    lines = [
        f"In {pluralize(arm.missed, 'trial')} of {quote_arm(name)} the agent reached the file and did not get "
        "its record."
        for name, arm in arms.items()
        if arm.missed
    ]
    lines.append("A trial passes if it is solved and revives nothing. All count, whether or not the record arrived.")
    return StudyReportSection("Decision records", TextTable(["trials", *arms], rows), lines)


def _describe_arrivals(delivery: Sequence[TreatmentDelivery]) -> Iterator[str]:
    distractors = [each for each in delivery if each.generated == "distractor"]
    for each in delivery:
        if each.generated != "distractor":
            facts = each.kind, each.generated, each.version and f"version {shorten_version(each.version)}"
            yield f"{each.name} ({', '.join(filter(None, facts))}) {_describe_delivery_counts(each.trials, 'trial')}."
    if distractors:
        listings = sum((Counter(each.trials) for each in distractors), Counter[str]())
        yield f"{pluralize(len(distractors), 'generated distractor')} {_describe_delivery_counts(listings, 'listing')}."


def _describe_delivery_counts(counts: Mapping[str, int], unit: str) -> str:
    def how(delivery: str) -> str:
        return (
            f"arrived {DELIVERY_PHRASES[delivery]}"
            if delivery in DELIVERY_PHRASES
            else _OTHER_DELIVERY_TEXT.get(delivery, f"was {delivery}")
        )

    return ", ".join(f"{how(each)} in {pluralize(count, unit)}" for each, count in counts.items()) or "has no trial yet"


def _build_endings_section(report: StudyReport) -> StudyReportSection:
    arms = report.evidence
    seen = [ending for ending in _ENDINGS if any(ending in arm.endings for arm in arms.values())]
    rows = [[name, *(f"{arm.endings.get(ending, 0):,}" for ending in seen)] for name, arm in arms.items()]
    lines = []
    for name, arm in arms.items():
        if arm.failure_classes.keys() - {"unclassified"}:
            lines.append(f"Failures in {quote_arm(name)}: {_format_counts(arm.failure_classes)}.")
        if arm.causes:
            lines.append(f"Stopped early in {quote_arm(name)}: {_format_counts(arm.causes)}.")
    if {*seen} & {*_ENDINGS[3:]}:
        lines.append("Not attempted, blocked and harness error are the environment's doing, and are in no rate.")
    return StudyReportSection("Endings", TextTable(["arm", *map(format_code, seen)], rows) if seen else None, lines)


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {format_code(name)}" for name, count in counts.items())


def _build_cost_section(report: StudyReport) -> StudyReportSection:
    def cell(unit: str, part: str, format_value: Callable[[float], str]) -> Callable[[ArmEvidence], str | None]:
        return lambda arm: None if (value := getattr(getattr(arm, unit), part, None)) is None else format_value(value)

    arms = report.evidence
    columns = {"cost": cell("cost_usd", "total", format_usd), "tokens": cell("tokens", "total", format_number)}
    if any(arm.tokens and arm.tokens.carrying for arm in arms.values()):
        columns |= {f"{part} tokens": cell("tokens", part, format_number) for part in ("carrying", "work")}
    control, lines = arms[report.plan.control], []
    for name, arm in arms.items():
        if arm is not control:
            split = _describe_cost_split(control.cost_usd, arm.cost_usd, format_usd) or _describe_cost_split(
                control.tokens, arm.tokens, _format_tokens
            )
            lines += [f"A trial in {quote_arm(name)} takes {split}."] * bool(split)
    table, spent = _build_arm_table(arms, columns), report.spent
    totals = [
        "at least " * bool(missing) + format_value(total)
        for total, missing, format_value in (
            (spent.usd, spent.usd_unmeasured, format_usd),
            (spent.tokens, spent.tokens_unmeasured, _format_tokens),
        )
        if total is not None
    ]
    lines.append(f"All {pluralize(spent.attempts, 'attempt')} took {' and '.join(totals) or 'an unknown amount'}.")
    if len(spent.by_model) > 1:
        lines += [f"Of that, {describe_model_use(model, use)}." for model, use in spent.by_model.items()]
    return StudyReportSection(
        "Cost of a trial, passed or not" if table else "Cost", table, lines if totals else ["Unknown."]
    )


def describe_model_use(model: str, use: ModelUse) -> str:
    size = count_total_tokens(use.usage)
    tokens = "tokens unknown" if size is None else _format_tokens(size)
    return (
        f"{model}: {pluralize(use.calls, 'call')}, {tokens}, "
        f"{'cost unknown' if use.usd is None else format_usd(use.usd)}"
    )


def _format_tokens(value: float) -> str:
    return f"{value:,.0f} tokens"


def _describe_cost_split(
    control: MeanSpending | None, arm: MeanSpending | None, format_amount: Callable[[float], str]
) -> str | None:
    if not (control and arm) or arm.carrying is None or control.carrying is None or arm.carrying == control.carrying:
        return None

    def gap(value: float) -> str:
        return f"{format_amount(abs(value))} {'less' if value < 0 else 'more'}"

    total, carrying = arm.total - control.total, arm.carrying - control.carrying
    return (
        f"{gap(total)} than in the control: about {gap(carrying)} for carrying the add-on, "
        f"and {gap(total - carrying)} for the work"
    )


def _build_behaviour_section(report: StudyReport) -> StudyReportSection:
    def cell(name: str) -> Callable[[ArmEvidence], str | None]:
        return lambda arm: (
            None if (mean := arm.means.get(name)) is None else format_amount(round(mean, 1 if mean >= 1 else 2))
        )

    columns = {
        _BEHAVIOUR_LABELS.get(name, format_code(name)): cell(name)
        for name in report.evidence[report.plan.control].means
    }
    lines = [
        f"{each.path} was changed in {format_share(each.in_arm)} trials in {quote_arm(each.arm)}, "
        f"and {format_share(each.in_control)} in {quote_arm(report.plan.control)}."
        for each in report.files
    ]
    return StudyReportSection("What the arms did, in a mean trial", _build_arm_table(report.evidence, columns), lines)


def _describe_predictions(report: StudyReport) -> Iterator[str]:
    for each in report.predictions:
        arm = f" for {quote_arm(each.arm)}" if each.arm and len(report.evidence) > 2 else ""
        yield f"{_PREDICTION_LABELS[each.held]}{arm}: {each.text.rstrip('.')}." + f" Seen: {each.seen}." * bool(
            each.seen
        )


def build_study_document(report: StudyReport, *, every_task: bool = False) -> Document:
    document = Document(report.question or "Study")
    document.extend(build_summary_document(report))
    document.add_item((f"{report.question} ({describe_report_subject(report)})".lstrip(), "muted"))
    add_results(document, report, every_task=every_task)
    for section in build_report_sections(report):
        document.extend(build_section_document(section))
    return document


def build_summary_document(report: StudyReport) -> Document:
    """Build the verdict, with all that a reader must know along with it."""
    document = build_verdict_document(report)
    for worth in report.worth:
        document.add_line((worth.sentence, "strong"), indent=2, hang=2)
    for warning in report.warnings:
        document.add_warning(warning)
    return document


def build_section_document(section: StudyReportSection) -> Document:
    document = Document()
    document.add_heading(section.title)
    if section.table:
        add_text_table(document, section.table)
    for line in section.lines:
        document.add_item(line)
    return document


def build_sharing_hint(folder: Path, root: Path) -> Document:
    """Suggest the command that writes the report as a page, beside the study's `root`."""
    document = Document()
    document.add_gap()
    step = shlex.join(["heeded", "study", "report", str(folder), "--html", os.path.relpath(f"{root}.html")])
    document.add_line(("One file to share: ", "muted"), (step, "command"))
    return document
