"""Build the documents of `heeded show` and `compare`: one run or two, stage by stage."""

from heeded.document import STATUS_STYLES, Document, TableCell, TextSpan, TextStyle
from heeded.document.formatting import format_minute
from heeded.reports.runs.comparison import ComparedRun, RunComparison, format_comparison_headline
from heeded.reports.runs.detail import RunDetail, describe_stage, explain_missing_quote
from heeded.reports.wording import describe_provenance, format_locator, format_run_verdict, get_feed_name
from heeded.util.digests import shorten_version

_STATE_STYLES: dict[str, TextStyle] = {"seen": "good", "failed": "strong bad"}
_COMPARISON_STYLES: dict[str, TextStyle] = {
    "comparable": "good",
    "partly_comparable": "warning",
    "not_comparable": "bad",
    "different": "strong bad",
}


def build_run_document(run: RunDetail) -> Document:
    document = Document()
    version = f", version {shorten_version(run.version)}" if run.version else ""
    document.add_line(
        (run.addon, "strong"), f"  {run.kind}{version}  ", (format_run_verdict(run), STATUS_STYLES[run.status])
    )
    actor = ", in a subagent" if run.actor == "subagent" else ""
    when = format_minute(run.time) if run.time else "time unknown"
    document.add_line((f"run {run.id}, {when}, {run.agent}, turn {run.turn}{actor}", "muted"), indent=2)
    document.add_line((f"session {run.session}" + (f" in {run.project}" if run.project else ""), "muted"), indent=2)
    if run.task:
        document.add_line((f"task {run.task}", "muted"), indent=2)
    _add_quotes(document, run)
    grade = f"  [{run.direction.grade}]" if run.direction else ""
    document.add_item(("Provenance: ", "strong"), describe_provenance(run), (grade, "muted"))
    document.add_heading("Stages")
    rows: list[list[TableCell]] = [
        [s.stage, (s.state, _STATE_STYLES.get(s.state, "muted")), (s.grade, "muted"), describe_stage(run, s)]
        for s in run.stages
    ]
    document.add_table(rows, shrink=3)
    _add_sources(document, run)
    _add_timeline(document, run)
    if run.findings:
        document.add_heading("Findings")
    document.add_findings(run.findings)
    return document


def _add_quotes(document: Document, run: RunDetail) -> None:
    document.add_gap()
    reason = explain_missing_quote(run)
    if reason:
        document.add_line((reason, "muted"), indent=2)
    if run.asked:
        document.add_item(("Asked: ", "strong"), " ".join(run.asked.split()))
    if run.reported:
        label = "Reported: " if run.outcomes else "Reported, not verified: "
        document.add_item((label, "strong"), " ".join(run.reported.split()))
    for outcome in run.outcomes:
        verdict: TextSpan = outcome.verdict, "good" if outcome.result == "passed" else "bad"
        document.add_item(("Verified: ", "strong"), verdict, f", according to {outcome.verifier}")


def _add_sources(document: Document, run: RunDetail) -> None:
    if all(account.channel == "transcript" for account in run.accounts):
        return
    document.add_heading("Sources", ("  each judged alone" * (len(run.accounts) > 1), "muted"))
    rows: list[list[TableCell]] = [
        [
            account.channel,
            (f"failed at {account.broke_at}" if account.broke_at else account.status, STATUS_STYLES[account.status]),
            (format_locator(account.evidence), "muted"),
        ]
        for account in run.accounts
    ]
    document.add_table(rows, shrink=2)


def _add_timeline(document: Document, run: RunDetail) -> None:
    document.add_heading("Timeline")
    sources = list(dict.fromkeys(step.evidence.source for step in run.timeline))
    rows: list[list[TableCell]] = [
        [
            (step.evidence.time.astimezone().strftime("%H:%M:%S") if step.evidence.time else "unknown", "muted"),
            [(step.text, "bad" if step.failed else ""), (" (inferred)" * (step.grade == "inferred"), "muted")],
            (f"[{sources.index(step.evidence.source) + 1}]:{step.evidence.line}", "muted"),
        ]
        for step in run.timeline
    ]
    document.add_table(rows, shrink=1)
    for position, source in enumerate(sources, 1):
        document.add_line((f"[{position}] ", "muted"), (get_feed_name(source) or source, "muted"), indent=2)


def build_run_comparison_document(answer: RunComparison) -> Document:
    document = Document()
    verdict, difference = format_comparison_headline(answer)
    document.add_line((verdict, _COMPARISON_STYLES[answer.verdict]), difference and f" {difference}")
    for reason in answer.reasons:
        document.add_item(reason)
    document.add_gap()
    header = "run", "agent", "add-on", "status", "task", "time", "turn took", "verified"
    document.add_table([_format_side_row(answer.left), _format_side_row(answer.right)], header=header, shrink=2)
    if answer.clocks == "unsynchronised":
        document.add_line(("Their times come from different clocks, so only the durations compare.", "muted"), indent=2)
    document.add_heading("Stages")
    rows: list[list[TableCell]] = [
        [s.stage, s.left, s.right, (s.verdict, _COMPARISON_STYLES.get(s.verdict, "muted")), s.note or ""]
        for s in answer.stages
    ]
    document.add_table(rows, header=("", answer.left.id, answer.right.id, "", ""), shrink=4)
    return document


def _format_side_row(side: ComparedRun) -> list[TableCell]:
    return [
        (side.id, "id"),
        side.agent,
        side.addon,
        (side.status, STATUS_STYLES[side.status]),
        side.task or ("-", "muted"),
        format_minute(side.time),
        "unknown" if side.seconds is None else f"{side.seconds:,.1f} s",
        ", ".join(sorted({outcome.result for outcome in side.outcomes})) or ("-", "muted"),
    ]
