"""Build the document of a pilot: what its trials took, and what that predicts for the study."""

from heeded.document import Document
from heeded.reports.wording import format_usd
from heeded.study.checks.documents import add_forecast
from heeded.study.kinds.effect.kind import PilotSummary
from heeded.study.runner.documents import build_outcome_document
from heeded.study.spec.records import StudyForecast
from heeded.study.spec.schema import Study
from heeded.util.text import abbreviate_list, pluralize

_MAX_NAMED = 5


def build_pilot_document(study: Study, pilot: PilotSummary, expected: StudyForecast, step: str) -> Document:
    from heeded.study.checks.forecast import check_forecast  # It loads numpy.

    document = build_outcome_document(pilot.outcome)
    _add_pilot(document, pilot, by_success=study.spec.decision.metric == "success")
    if not pilot.outcome.stop:
        add_forecast(document, expected, " in the study itself")
        for caution in check_forecast(study, expected):
            document.add_line((caution.message, "warning"), f" {caution.next}", indent=2)
        document.add_gap()
    document.add_step(step)
    return document


def _add_pilot(document: Document, pilot: PilotSummary, *, by_success: bool) -> None:
    if pilot.median_seconds is None:
        return
    endings = ", ".join(f"{count:,} {ending}" for ending, count in pilot.endings.items())
    document.add_line(f"All arms together: {endings}. No pilot trial counts toward a verdict.", indent=2)
    cost = None if pilot.outcome.scripted else pilot.mean_usd
    takes = [f"{pilot.median_seconds:,.1f} s", *([] if cost is None else [format_usd(cost)])]
    takes += [f"up to {share:.1%} of the {name} window" for name, share in pilot.windows.items()]
    document.add_line(f"A trial takes {', '.join(takes)}.", indent=2)
    flagged = (("failed", pilot.always_failed, "easier"), ("passed", pilot.always_passed * by_success, "harder"))
    for ending, names, remedy in flagged:
        if names:
            listed = abbreviate_list(names, _MAX_NAMED)
            message = f"Every arm always {ending} {len(names):,} of {pluralize(pilot.tasks, 'task')}: {listed}."
            advice = f" Few trials can agree by chance. If more --repeats do too, make them {remedy} or replace them."
            document.add_line((message, "warning"), advice, indent=2)
