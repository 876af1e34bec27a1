"""The Advisor page. A question that is asked here is not recorded."""

from datetime import UTC, datetime

from heeded.advisor.page import AdvisorPage, build_advisor_page, build_advisor_page_base
from heeded.web.pages import PageQuery, PageSpec


def _answer_advisor(question: PageQuery) -> AdvisorPage:
    now = datetime.now(UTC)
    background = question.get_shared_part(
        "advisor", lambda store: build_advisor_page_base(store, question.environment, now)
    )
    return build_advisor_page(question.store, question.environment, background, now, **question.given)


PAGES = [
    PageSpec(
        "/advisor",
        "Advisor",
        "The add-ons that fit a piece of work, with the surfaces, observers, review and advice log.",
        "advisor.html",
        AdvisorPage,
        _answer_advisor,
        {"text": "The work to be done. It is not recorded.", "surface": "Where the work happens."},
    )
]
