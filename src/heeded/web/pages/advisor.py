"""The advisor. A question that is asked here is not recorded."""

from datetime import UTC, datetime

from heeded.advisor.overview import AdvisorOverview, background_of, with_answer
from heeded.web.pages.page import Page, Question


def _answer(question: Question) -> AdvisorOverview:
    now = datetime.now(UTC)
    background = question.shared("advisor", lambda store: background_of(store, question.environment, now))
    return with_answer(question.store, question.environment, background, now, **question.given)


PAGES = [
    Page(
        "/advisor",
        "Advisor",
        "The add-ons that fit a piece of work, with the surfaces, observers, review and advice log.",
        "advisor.html",
        AdvisorOverview,
        _answer,
        {"text": "The work to be done. It is not recorded.", "surface": "Where the work happens."},
    )
]
