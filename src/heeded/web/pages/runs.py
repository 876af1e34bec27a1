"""Runs, one run, two runs, and the source lines behind them."""

from heeded.views.paging import ordinal
from heeded.views.runs.inspector import Inspection, inspect
from heeded.views.runs.page import RunPage, run_page
from heeded.views.runs.search import Pair, RunList, pair, run_list
from heeded.web.pages.page import FILTERS, Page, Question


def _runs(question: Question) -> RunList:
    given = question.given.get
    return run_list(
        question.store, question.filters(), given("q", ""), ordinal("page", given("page")), given("against")
    )


def _run(question: Question) -> RunPage:
    return run_page(question.store, question.given["id"], ordinal("page", question.given.get("page")))


def _pair(question: Question) -> Pair:
    return pair(question.store, question.given.get("a"), question.given.get("b"))


def _source(question: Question) -> Inspection:
    return inspect(question.store, question.given.get("source", ""), ordinal("line", question.given.get("line")))


_LIST = {
    "q": "Words that a run's add-on, kind, agent, project, session, version, broken stage or id must hold.",
    "addon": "Only this add-on or plugin.",
    "status": "Only this status: ok, failed or incomplete.",
    **FILTERS,
    "page": "The page, from 1.",
    "against": "A run to compare the listed ones with.",
}
_RUN = {"page": "The page of the timeline's steps, from 1."}
_PAIR = {"a": "A run's id, or the start of one.", "b": "The run to compare it with."}
_LOCATOR = {"source": "The source of a locator.", "line": "Its line."}

# A page that quotes a source is always fresh: the source may be gone or excluded by now.
PAGES = [
    Page("/runs", "Runs", "Runs, newest first.", "runs.html", RunList, _runs, _LIST),
    Page("/runs/{id}", "Runs", "One run, from request to outcome.", "run.html", RunPage, _run, _RUN, always_fresh=True),
    Page("/compare", "Runs", "Two runs, stage by stage.", "compare.html", Pair, _pair, _PAIR, subject=("a", "b")),
    Page(
        "/source",
        "Runs",
        "The redacted source lines at a locator.",
        "source.html",
        Inspection,
        _source,
        _LOCATOR,
        subject=("source",),
        always_fresh=True,
    ),
]
