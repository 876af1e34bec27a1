"""Build the documents of a study's status, and of how a run of its trials ended."""

from collections.abc import Iterator

from heeded.document import Document, TextSpan
from heeded.document.formatting import format_minute
from heeded.reports.wording import format_usd
from heeded.study.runner.records import RunOutcome, RunProgress
from heeded.study.runner.spending import iter_spend_notes
from heeded.study.runner.status import StudyStatus, format_money_spent
from heeded.study.spec.budget import describe_limits, format_extra_usage_note
from heeded.util.text import pluralize

_LABEL_WIDTH = 14


def build_study_status_document(found: StudyStatus) -> Document:
    document = Document()
    if found.question:
        document.add_line((found.question, "strong"))
    rows = _iter_status_rows(found)
    document.add_figures((((label, "bad" if label == "void" else "muted"), text) for label, text in rows), _LABEL_WIDTH)
    document.add_step(found.next)
    return document


def _iter_status_rows(found: StudyStatus) -> Iterator[tuple[str, str]]:
    yield "phase", found.phase
    if found.id:
        successor = f", as a successor of {found.predecessor}" if found.predecessor else ""
        yield "registration", f"{found.id} on {format_minute(found.registered)}{successor}"
        empty = f", {found.exhausted:,} left empty" if found.exhausted else ""
        yield "trials", f"{found.done:,} of {found.planned:,} done{empty}"
    elif found.planned is not None:
        yield "trials", f"{found.planned:,} planned"
    if found.uncounted:
        yield "not counted", ", ".join(f"{count:,} {ending}" for ending, count in sorted(found.uncounted.items()))
    if found.pilot:
        yield "pilot", pluralize(found.pilot, "trial")
    if found.done or found.uncounted or found.pilot:
        yield "spent", "; ".join(_iter_spending(found))
    elif limits := describe_limits(found.budget):
        yield "budget", limits
    if found.spent.extra_usage_calls:
        yield "extra usage", format_extra_usage_note(found.spent.extra_usage_calls)
    yield from (("deviation", text) for text in found.deviations)
    yield from (("void", text) for text in found.faults)


def _iter_spending(found: StudyStatus) -> Iterator[str]:
    spent, budget = found.spent, found.budget
    yield "no cost (scripted model)" if found.scripted else format_money_spent(found)
    for used, limit, unit in ((spent.tokens, budget.tokens, "token"), (spent.calls, budget.calls, "call")):
        if used is not None:
            at_least = "at least " if unit == "token" and spent.tokens_unmeasured else ""
            yield at_least + pluralize(used, unit) + ("" if limit is None else f" of {limit:,}")


def build_outcome_document(outcome: RunOutcome, step: str | None = None) -> Document:
    document = Document()
    title: TextSpan = ("Stopped: ", "strong warning") if outcome.stop else ("Finished: ", "strong")
    document.add_line(title, ", ".join(format_progress_amounts(outcome)), ".")
    if outcome.uncounted:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in sorted(outcome.uncounted.items()))
        document.add_line(f"{pluralize(sum(outcome.uncounted.values()), 'attempt')} did not count: {causes}.", indent=2)
    if outcome.exhausted:
        document.add_line((f"{pluralize(outcome.exhausted, 'trial')} ran out of replacements.", "warning"), indent=2)
    for note in iter_spend_notes(outcome.spend, scripted=outcome.scripted):
        document.add_line(note, indent=2)
    if outcome.stop:
        document.add_line(outcome.stop.reason, indent=2)
    if step:
        document.add_step(step)
    return document


def format_progress_amounts(progress: RunProgress) -> list[str]:
    spend, parts = progress.spend, [f"{progress.filled:,} of {pluralize(progress.total, 'trial')}"]
    if spend.calls:
        parts.append(pluralize(spend.calls, "call"))
        parts += [] if spend.tokens is None else [pluralize(spend.tokens, "token")]
        cost = "cost unknown" if spend.usd is None else format_usd(spend.usd)
        parts.append("no cost (scripted model)" if progress.scripted else cost)
    return parts
