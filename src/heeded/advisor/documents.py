"""Build the documents of `heeded advisor ask` and `log`."""

import shlex

from heeded.advisor.log import AdviceLog, AdviceMatch, FeedbackCounts, LoggedCandidate
from heeded.advisor.records import AdviceResult
from heeded.document import Document, TableCell
from heeded.document.formatting import format_minute
from heeded.util.text import pluralize


def build_advice_document(answer: AdviceResult) -> Document:
    document = Document()
    document.add_line(answer.summary)
    for rank, each in enumerate(answer.candidates, 1):
        figures = f"relevance {each.relevance:.1f}, propensity {each.propensity:.3f}"
        kind = "observer" if each.role == "observer" else each.kind or "not installed"
        document.add_heading(f"{rank}. {each.addon}", f"  {kind}, {figures}", "" if each.study else ", helped unknown")
        for reason in each.reasons:
            document.add_line((reason, "muted"), indent=3)
    if answer.id and answer.candidates:
        step = f"heeded advisor outcome {answer.id} {shlex.quote(answer.candidates[0].addon)} --useful --evidence TEXT"
        document.add_gap()
        document.add_line(("Afterwards, --useful or --not-useful: ", "muted"), (step, "command"))
    return document


def build_log_document(log: AdviceLog, limit: int | None) -> Document:
    if not log.matches:
        return Document.from_line(
            f"No such advice was recorded in {log.days} days. Ask for some: heeded advisor ask TEXT"
        )
    document = Document()
    shown = log.matches[:limit]
    document.add_line(
        (f"Matches in {log.days} days", "strong"), f": {len(shown):,} of {len(log.matches):,}, newest first"
    )
    document.add_table(
        [_format_match_row(match) for match in shown], header=("id", "time", "surface", "candidates"), shrink=3
    )
    for role in ("worker", "observer"):
        rows = [row for row in log.comparison if row.role == role]
        if rows:
            document.add_heading(f"Used and unused candidates: {pluralize(len(rows), role)}")
            table: list[list[TableCell]] = [
                [
                    row.addon,
                    f"{row.advised:,}",
                    *map(_format_group, (row.used, row.unused, row.waiting, row.unknown)),
                    f"{row.propensity:.3f}{' prior-only' if row.prior_only else ''}",
                ]
                for row in rows[:limit]
            ]
            document.add_table(
                table, header=("add-on", "advised", "used", "unused", "waiting", "unknown", "propensity")
            )
    if log.comparison:
        document.add_line((log.caveat, "muted"), indent=2)
    return document


def _format_match_row(match: AdviceMatch) -> list[TableCell]:
    surface = (match.surface or "-") + (" (tick)" if match.origin == "tick" else "")
    return [
        match.id,
        format_minute(match.time),
        surface,
        ", ".join(map(_format_offer, match.candidates)) or ("nothing fit", "muted"),
    ]


def _format_offer(offer: LoggedCandidate) -> str:
    marks = {"useful" if each.useful else "not useful" for each in offer.feedback} | ({"used"} if offer.runs else set())
    return f"{offer.addon} ({'; '.join(sorted(marks))})" if marks else offer.addon


def _format_group(group: FeedbackCounts) -> str:
    return f"{group.candidates:,}" + (f" ({group.useful:,} of {group.judged:,} judged useful)" if group.judged else "")
