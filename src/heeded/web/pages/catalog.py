"""The catalog, with the stored probes. It launches none."""

from functools import partial

from heeded.views.catalog.answer import Catalog, catalog
from heeded.views.catalog.page import CatalogPage, browse
from heeded.web.pages.page import Page, Question


def _answer(question: Question) -> CatalogPage:
    def whole(agent: str | None) -> Catalog:
        return question.shared(("catalog", agent), partial(catalog, question.environment, None, agent))

    return browse(question.store, question.environment, whole, **question.given)


PAGES = [
    Page(
        "/catalog",
        "Catalog",
        "Every add-on on disk, and how the latest probes saw each arrive.",
        "catalog.html",
        CatalogPage,
        _answer,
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
