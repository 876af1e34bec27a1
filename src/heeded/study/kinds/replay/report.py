"""The answer of `heeded replay`, as a record and as a document."""

import shlex
from collections.abc import Mapping

from msgspec.structs import asdict

from heeded.document import Document
from heeded.model.vocabulary import AddonKind
from heeded.reports.wording import format_addon_command
from heeded.study.kinds.replay.comparison import ReplayRequirement, ReplayResult
from heeded.study.kinds.replay.documents import add_result, add_verdict, format_spending, summarize_result
from heeded.study.kinds.replay.question import ReplayArms, ReplayCriterion, RequestedChange
from heeded.study.kinds.replay.records import ReplaySpending, ReplaySubject
from heeded.study.kinds.replay.sampling import DEFAULT_MOMENTS
from heeded.util.text import pluralize


class ReplayReport(ReplayResult, kw_only=True):
    addon: str
    kind: AddonKind
    file: str | None
    lines: tuple[int, ...] | None
    """The lines that answers were judged by. Null if they were judged by whether they chose the add-on."""
    summary: str
    spent: ReplaySpending
    left_out: dict[str, int]
    """Numbers of sessions, by the reason."""
    required: ReplayRequirement | None
    passed: bool | None


def build_report(
    result: ReplayResult,
    subject: ReplaySubject,
    criterion: ReplayCriterion,
    arms: ReplayArms,
    spent: ReplaySpending,
    left_out: Mapping[str, int],
    required: ReplayRequirement | None,
) -> ReplayReport:
    return ReplayReport(
        **asdict(result),
        addon=subject.name,
        kind=subject.kind,
        file=str(subject.file) if subject.file else None,
        lines=criterion.lines,
        summary=summarize_result(result, criterion.describe(subject.name), arms.names),
        spent=spent,
        left_out=dict(left_out),
        required=required,
        passed=result.meets(required) if required else None,
    )


def build_replay_document(report: ReplayReport, name: str, change: RequestedChange, arms: ReplayArms) -> Document:
    """`name` is what the user called the add-on."""
    document = Document(f"Replay of {report.addon}")
    add_verdict(document, report, report.summary)
    add_result(document, report, arms.names, has_many_lines=len(report.lines or ()) > 1)
    document.add_gap()
    sessions = pluralize(len({each.session for each in report.replayed}), "session")
    size = f"{pluralize(report.moments, 'moment')} of {sessions}; {format_spending(report.spent)}."
    document.add_line((f"{size} This is the model's next step, not whether the task goes better.", "muted"))
    if report.required:
        document.add_line(("Passed", "good") if report.passed else ("Failed", "bad"), f": --require {report.required}")
    _add_next_step(document, report, name, change)
    return document


def _add_next_step(document: Document, report: ReplayReport, name: str, change: RequestedChange) -> None:
    if report.verdict == "better" and change.file and report.file:
        document.add_step(shlex.join(["cp", "--", str(change.file), report.file]), label="To adopt it: ")
    elif report.verdict == "inconclusive" and report.moments >= DEFAULT_MOMENTS:
        document.add_line((f"For a narrower interval, add --moments {2 * report.moments}.", "muted"))
    elif report.verdict == "inconclusive" and not report.stopped:
        document.add_line(("More sessions would narrow the interval. More --repeats help less.", "muted"))
    elif report.verdict == "same" and report.kind != "mcp" and not change.revision:
        document.add_step(format_addon_command("improve", name))
