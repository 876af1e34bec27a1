"""The advisor. A question that is asked here is not recorded."""

from datetime import UTC, datetime

from heeded.advisor.overview import AdvisorOverview, background_of, with_answer
from heeded.web.pages.page import Asked, Page


def _answer(asked: Asked) -> AdvisorOverview:
    now = datetime.now(UTC)
    background = asked.shared("advisor", lambda store: background_of(store, asked.environment, now))
    return with_answer(asked.store, asked.environment, background, now, **asked.given)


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
