"""Sources: their health, their blind spots, and the privacy settings."""

from heeded.views.sources.page import Sources, sources
from heeded.web.pages.page import Page

PAGES = [
    Page(
        "/sources",
        "Sources",
        "Each source's health, what it can show, and what may be stored.",
        "sources.html",
        Sources,
        lambda question: sources(question.store, question.environment),
    )
]
