"""Build the document of how a run of trials ended."""

from heeded.document import Document, TextSpan
from heeded.reports.wording import format_usd
from heeded.study.runner.records import RunOutcome, RunProgress
from heeded.study.runner.spending import iter_spend_notes
from heeded.util.text import pluralize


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
