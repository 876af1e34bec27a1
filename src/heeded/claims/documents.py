"""Build the documents of a claim's ruling and of a run's explanation."""

from heeded.claims.explanation import RunExplanation
from heeded.claims.records import ClaimRuling
from heeded.document import Document, TextSpan
from heeded.document.formatting import format_minute
from heeded.reports.wording import SHORT_ID, format_locator
from heeded.util.text import pluralize


def build_ruling_document(ruling: ClaimRuling) -> Document:
    document = Document()
    answer: TextSpan = ("Allowed", "strong good") if ruling.allowed else ("Denied", "strong bad")
    fields = filter(
        None, (ruling.kind, ruling.effect.direction if ruling.effect else None, f"evidence: {ruling.scope}")
    )
    document.add_line(answer, (f"  {', '.join(fields)}", "muted"))
    document.add_line(ruling.reason, indent=2)
    review = ruling.review
    if review:
        rate = f" It agreed with {review.agreed:,} of {review.of:,} {review.route} claims." * bool(review.of)
        document.add_line(review.note, rate, ("  [inferred]", "muted"), indent=2)
    elif ruling.fragile:
        document.add_line("Fragile: any other kind would be denied. For a second review, give --endpoint.", indent=2)
    document.add_heading("You may say")
    document.add_line(ruling.strongest, indent=2)
    if ruling.set_aside:
        document.add_heading("Studies that do not count")
    for study in ruling.set_aside:
        document.add_item((f"{study.folder}: ", "muted"), study.reason)
    if ruling.next:
        document.add_gap()
        document.add_step(ruling.next)
    return document


def build_explanation_document(found: RunExplanation) -> Document:
    document = Document()
    document.add_line((found.addon, "strong"), f"  run {found.run[:SHORT_ID]}, {found.verdict}")
    document.add_findings(found.findings)
    if found.failure:
        document.add_gap()
        document.add_line((found.failure, "warning"), " The diagnosis above stands.")
    explanation = found.explanation
    if not explanation:
        if not found.failure:
            document.add_gap()
            document.add_line("No model has explained this run. To ask one, give --endpoint URL and --model NAME.")
        return document
    document.add_heading(
        f"According to {explanation.model}", (f"  {format_minute(explanation.time)} [inferred]", "muted")
    )
    for each in explanation.sentences:
        label = f"  [{each.kind}; {each.stage} {each.state}; {', '.join(each.citations)}]"
        document.add_item(each.text, (label, "muted"))
    if explanation.dropped:
        reasons = "; ".join(dict.fromkeys(explanation.dropped))
        document.add_item((f"Dropped {pluralize(len(explanation.dropped), 'sentence')}: {reasons}.", "muted"))
    document.add_heading("Cited")
    cited = [fact for fact in found.facts if any(fact.id in each.citations for each in explanation.sentences)]
    for fact in cited:
        where = f"  {format_locator(fact.evidence)}" if fact.evidence else ""
        document.add_line(f"{fact.id}  {fact.text or f'{fact.stage} {fact.state}'}", (where, "muted"), indent=2, hang=4)
    return document


def build_question_document(found: RunExplanation) -> Document:
    """Build the text that a model would be sent."""
    document = Document()
    for line in found.question.split("\n"):
        document.add_line(line)
    return document
