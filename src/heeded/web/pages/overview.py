"""The overview, and the page of one add-on."""

from heeded.views.addons.page import AddonPages, addon_pages
from heeded.views.addons.why import gather
from heeded.views.overview.page import Overview, overview
from heeded.web.pages.page import FILTERS, Page, Question


def _overview(question: Question) -> Overview:
    return overview(question.store, question.environment, question.filters(), everything="all" in question.given)


def _addon(question: Question) -> AddonPages:
    name = question.given.get("name", "")
    known = gather(question.store, question.environment, question.filters())
    return addon_pages(question.store, question.environment, known, name, read_all="missed" in question.given)


PAGES = [
    Page(
        "/",
        "Overview",
        "What needs attention, the funnel, context cost against use, and the trend.",
        "overview.html",
        Overview,
        _overview,
        FILTERS | {"all": "With any value, list every add-on."},
    ),
    Page(
        "/addon",
        "Overview",
        "One add-on: its versions, delivery, rules, missed uses and studies.",
        "addon.html",
        AddonPages,
        _addon,
        {"name": "The add-on.", **FILTERS, "missed": "With any value, look for missed uses in a long history too."},
        subject=("name",),
    ),
]
