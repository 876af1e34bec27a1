"""The pages of the Overview, Runs, Catalog and Sources sections. The catalog shows saved probes, and launches none."""

from functools import partial

from heeded.reports.addons.page import AddonPageSet, build_addon_pages
from heeded.reports.addons.why import gather_addon_evidence
from heeded.reports.catalog.page import CatalogPage, build_catalog_page
from heeded.reports.catalog.report import CatalogReport, build_catalog
from heeded.reports.filters import parse_positive_int
from heeded.reports.overview import OverviewPage, build_overview
from heeded.reports.runs.inspector import SourceInspection, inspect_source_line
from heeded.reports.runs.pages import (
    RunComparisonPage,
    RunListPage,
    RunPage,
    build_comparison_page,
    build_run_list_page,
    build_run_page,
)
from heeded.reports.sources.health import SourcesPage, build_sources_page
from heeded.web.pages import FILTER_PARAMETERS, PageQuery, PageSpec


def _answer_overview(question: PageQuery) -> OverviewPage:
    return build_overview(
        question.store, question.environment, question.read_filters(), everything="all" in question.given
    )


def _answer_addon(question: PageQuery) -> AddonPageSet:
    name = question.given.get("name", "")
    known = gather_addon_evidence(question.store, question.environment, question.read_filters())
    return build_addon_pages(question.store, question.environment, known, name, read_all="missed" in question.given)


_OVERVIEW_PAGES = [
    PageSpec(
        "/",
        "Overview",
        "What needs attention, the funnel, context cost against use, and the trend.",
        "overview.html",
        OverviewPage,
        _answer_overview,
        FILTER_PARAMETERS | {"all": "With any value, list every add-on."},
    ),
    PageSpec(
        "/addon",
        "Overview",
        "One add-on: its versions, delivery, rules, missed uses and studies.",
        "addon.html",
        AddonPageSet,
        _answer_addon,
        {
            "name": "The add-on.",
            **FILTER_PARAMETERS,
            "missed": "With any value, look for missed uses in a long history too.",
        },
        subject=("name",),
    ),
]


def _answer_run_list(question: PageQuery) -> RunListPage:
    given = question.given.get
    return build_run_list_page(
        question.store,
        question.read_filters(),
        given("q", ""),
        parse_positive_int("page", given("page")),
        given("against"),
    )


def _answer_run(question: PageQuery) -> RunPage:
    return build_run_page(question.store, question.given["id"], parse_positive_int("page", question.given.get("page")))


def _answer_comparison(question: PageQuery) -> RunComparisonPage:
    return build_comparison_page(question.store, question.given.get("a"), question.given.get("b"))


def _answer_source_line(question: PageQuery) -> SourceInspection:
    return inspect_source_line(
        question.store, question.given.get("source", ""), parse_positive_int("line", question.given.get("line"))
    )


_RUN_LIST_PARAMETERS = {
    "q": "Words that a run's add-on, kind, agent, project, session, version, broken stage or id must hold.",
    "addon": "Only this add-on or plugin.",
    "status": "Only this status: ok, failed or incomplete.",
    **FILTER_PARAMETERS,
    "page": "The page, from 1.",
    "against": "A run to compare the listed ones with.",
}
_RUN_PARAMETERS = {"page": "The page of the timeline's steps, from 1."}
_COMPARISON_PARAMETERS = {"a": "A run's id, or the start of one.", "b": "The run to compare it with."}
_LOCATOR_PARAMETERS = {"source": "The source of a locator.", "line": "Its line."}

# A page that quotes a source is always fresh: the source may be gone or excluded by now.
_RUN_PAGES = [
    PageSpec("/runs", "Runs", "Runs, newest first.", "runs.html", RunListPage, _answer_run_list, _RUN_LIST_PARAMETERS),
    PageSpec(
        "/runs/{id}",
        "Runs",
        "One run, from request to outcome.",
        "run.html",
        RunPage,
        _answer_run,
        _RUN_PARAMETERS,
        always_fresh=True,
    ),
    PageSpec(
        "/compare",
        "Runs",
        "Two runs, stage by stage.",
        "compare.html",
        RunComparisonPage,
        _answer_comparison,
        _COMPARISON_PARAMETERS,
        subject=("a", "b"),
    ),
    PageSpec(
        "/source",
        "Runs",
        "The redacted source lines at a locator.",
        "source.html",
        SourceInspection,
        _answer_source_line,
        _LOCATOR_PARAMETERS,
        subject=("source",),
        always_fresh=True,
    ),
]


def _answer_catalog(question: PageQuery) -> CatalogPage:
    def whole(agent: str | None) -> CatalogReport:
        return question.get_shared_part(("catalog", agent), partial(build_catalog, question.environment, None, agent))

    return build_catalog_page(question.store, question.environment, whole, **question.given)


_CATALOG_PAGES = [
    PageSpec(
        "/catalog",
        "Catalog",
        "Every add-on on disk, and how the latest probes saw each arrive.",
        "catalog.html",
        CatalogPage,
        _answer_catalog,
        {
            "q": "Words that the name, description or path must hold.",
            "kind": "Only this kind of add-on.",
            "agent": "Judge for this agent alone.",
            "finding": "Only add-ons with a finding of this code.",
            "page": "The page of add-ons, from 1.",
            "probe_page": "The page of the probe table, from 1.",
        },
    )
]


PAGES = [
    *_OVERVIEW_PAGES,
    *_RUN_PAGES,
    *_CATALOG_PAGES,
    PageSpec(
        "/sources",
        "Sources",
        "Each source's health, what it can show, and what may be stored.",
        "sources.html",
        SourcesPage,
        lambda question: build_sources_page(question.store, question.environment),
    ),
]
