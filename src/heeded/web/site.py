"""Serve each page as HTML, and its record as JSON. Start at `PageServer`.

Records that are slow to build are cached and refreshed in the background, so that a page is slow only once.
"""

import hashlib
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, wait
from functools import lru_cache, partial
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from heeded.agents.environment import UserEnvironment
from heeded.store.database import HistoryStore, open_store, read_revision
from heeded.store.queries import has_sessions
from heeded.util.errors import HeededError
from heeded.web import api
from heeded.web.api import read_last_removal, retry_if_history_removed, validate_query
from heeded.web.background_scanner import BackgroundScanner
from heeded.web.pages import PageQuery, PageSpec, PartCache, list_pages, make_json_path
from heeded.web.rendering import SECTIONS, RenderContext, load_static_bundle, render_template
from heeded.web.responses import build_json_response

_SLOW_SECONDS, _SLOW_IN_A_SCAN_SECONDS = 0.08, 0.015
"""The CPU time above which a record is cached. It is lower during a scan, which leaves little CPU time free."""
_REFRESH_WAIT_SECONDS = 0.05
_REST_WHILE_CHANGING, _REST_WHILE_STILL = 5, 30
"""The age at which a record is refreshed, as a multiple of its build time.

Records are refreshed even if the store is unchanged, because pages such as the catalog also read files.
"""
_MAX_ENTRIES = 64


class CachedRecord(NamedTuple):
    record: object
    digest: str
    behind: bool = False
    """Whether the store has changed since the record was built. If so, a newer record will follow."""


def _add_digest(record: object) -> CachedRecord:
    return CachedRecord(record, hashlib.blake2b(msgspec.json.encode(record), digest_size=12).hexdigest())


class _RecordCacheEntry(NamedTuple):
    answer: CachedRecord
    revision: object
    made: float
    cost: float


class RecordCache:
    """A least-recently-used cache of slow records, which serves a stale record while it builds a new one."""

    def __init__(self, revision: Callable[[], object]) -> None:
        self._revision = revision
        self._kept: dict[Hashable, _RecordCacheEntry] = {}
        self._renewals: dict[Hashable, Future[CachedRecord]] = {}
        self._lock, self._renewing = threading.Lock(), threading.Lock()

    def get(self, key: Hashable, make: Callable[[], object], *, fresh: bool = False) -> CachedRecord:
        if fresh:
            return _add_digest(make())
        with self._lock:
            kept = self._kept.pop(key, None)
            if kept:
                self._kept[key] = kept
        if kept is None:
            return self._make(key, make)
        behind = kept.revision != self._revision()
        if time.monotonic() - kept.made > kept.cost * (_REST_WHILE_CHANGING if behind else _REST_WHILE_STILL):
            renewal = self._start_renewal(key, make)
            if wait([renewal], _REFRESH_WAIT_SECONDS).done:
                return renewal.result()
        return kept.answer._replace(behind=behind)

    def _start_renewal(self, key: Hashable, make: Callable[[], object]) -> Future[CachedRecord]:
        with self._lock:
            if key not in self._renewals:
                self._renewals[key] = Future()
                threading.Thread(target=self._renew, args=(key, make, self._renewals[key]), daemon=True).start()
            return self._renewals[key]

    def _renew(self, key: Hashable, make: Callable[[], object], renewal: Future[CachedRecord]) -> None:
        try:
            with self._renewing:  # One at a time, since they share the interpreter with every request.
                renewal.set_result(self._make(key, make))
        except Exception as error:
            with self._lock:
                self._kept.pop(key, None)  # The next request then raises the error itself.
            renewal.set_exception(error)
        finally:
            with self._lock:
                del self._renewals[key]

    def _make(self, key: Hashable, make: Callable[[], object]) -> CachedRecord:
        revision, began = self._revision(), time.thread_time()
        answer = _add_digest(make())
        cost = time.thread_time() - began
        slow = _SLOW_SECONDS if revision == self._revision() else _SLOW_IN_A_SCAN_SECONDS
        with self._lock:
            self._kept.pop(key, None)
            if cost > slow:
                self._kept[key] = _RecordCacheEntry(answer, revision, time.monotonic(), cost)
            if len(self._kept) > _MAX_ENTRIES:
                del self._kept[next(iter(self._kept))]
        return answer


_ERROR_TITLES = {400: "That address cannot be used", 404: "Not found", 503: "heeded cannot answer now"}
_DEMO_NOTICE = "Demo: real agents, recorded against a scripted model. None of this is your history."
_SCANNING_NOTICE = "A scan is under way. What you see is incomplete, and fills in by itself."


class _PageMessage(NamedTuple):
    title: str
    message: str
    instead: tuple[str, str] | None = None
    """A link's text and address."""


class _PageError(NamedTuple):
    """An error that is cached like a record, since finding that there is no answer can take as long as an answer."""

    status: int
    message: str


_FIRST_SCAN = _PageMessage("Reading your history", "A scan is under way. This page appears when it has results.")


class PageServer:
    """Serves the pages, their JSON records and the static files."""

    def __init__(self, data: Path, environment: UserEnvironment, scanner: BackgroundScanner, *, is_demo: bool) -> None:
        self._data, self._environment, self._scanner, self._is_demo = data, environment, scanner, is_demo
        # Each removal starts an empty cache. Records that are still being built are discarded with the old one.
        self._cache_after = lru_cache(1)(lambda removal: RecordCache(partial(read_revision, data)))

    def build_routes(self) -> list[Route]:
        icon = files("heeded.web").joinpath("static/icon.svg").read_text("utf-8")
        return [
            *(Route(page.path, partial(self._serve_html, page)) for page in list_pages()),
            *(Route(page.json_path, partial(self._serve_json, page)) for page in list_pages()),
            Route(api.PATH, lambda _: build_json_response(api.build_openapi_document())),
            Route("/last-removal", self._serve_last_removal),
            Route("/static/site.css", lambda _: Response(load_static_bundle(".css"), media_type="text/css")),
            Route("/static/site.js", lambda _: Response(load_static_bundle(".js"), media_type="text/javascript")),
            Route("/static/icon.svg", lambda _: Response(icon, media_type="image/svg+xml")),
        ]

    def render_error(self, status: int, message: str, headers: Mapping[str, str] | None) -> Response:
        """Render the error page for a URL that is not a page, or for an internal error."""
        text = "There is no page at this address." if status == 404 else message
        view = RenderContext(self._environment.home)
        return HTMLResponse(
            render_template("error.html", _build_error_message(status, text, "Overview"), view), status, headers
        )

    def _serve_last_removal(self, request: Request) -> Response:
        """Serve the stamp of the last removal, which open tabs poll. This never waits for a record."""
        removal = read_last_removal(self._data)
        self._cache_after(removal)
        return PlainTextResponse(removal)

    def _serve_json(self, page: PageSpec, request: Request) -> Response:
        given = _read_parameters(page, request)
        self._scanner.wait_for_first_scan()
        record = retry_if_history_removed(self._data, lambda _: self._build_record(page, given))
        _raise_if_refused(record)
        return build_json_response(record)

    def _serve_html(self, page: PageSpec, request: Request) -> Response:
        try:
            return retry_if_history_removed(self._data, partial(self._render_page, page, request))
        except HTTPException as error:
            return self._render_message(
                page, request, "", _build_error_message(error.status_code, error.detail, page.section), 503
            )

    def _render_page(self, page: PageSpec, request: Request, removal: str) -> Response:
        reading, cache = self._scanner.is_first_scan_running(), self._cache_after(removal)
        show_message = partial(self._render_message, page, request, removal)
        try:
            given = _read_parameters(page, request)
            if reading and not self._has_sessions():
                return show_message(_FIRST_SCAN, 200)
            make = partial(self._build_record, page, given, partial(self._get_shared_part, cache))
            answer = cache.get((page.path, *sorted(given.items())), make, fresh=page.always_fresh)
            _raise_if_refused(answer.record)
        except HTTPException as error:
            if reading and error.status_code == 404:
                return show_message(_FIRST_SCAN, 200)
            return show_message(_build_error_message(error.status_code, error.detail, page.section), error.status_code)
        fault = self._scanner.fault and f"The latest scan failed, so this may be out of date. {self._scanner.fault}"
        notice = fault or _SCANNING_NOTICE * reading or _DEMO_NOTICE * self._is_demo
        as_json = make_json_path(request.url.path) + (request.url.query and f"?{request.url.query}")
        view = self._build_context(page, request, answer.digest + notice)._replace(
            json=as_json, notice=notice, removal=removal
        )
        if answer.behind:
            view = view._replace(state="Updating")
        return _build_html_response(request, view, partial(render_template, page.template, answer.record), 200)

    def _render_message(
        self, page: PageSpec, request: Request, removal: str, message: _PageMessage, status: int
    ) -> Response:
        view = self._build_context(page, request, repr(message))._replace(removal=removal)
        return _build_html_response(request, view, partial(render_template, "error.html", message), status)

    def _build_context(self, page: PageSpec, request: Request, content: str) -> RenderContext:
        digest = hashlib.blake2b(content.encode(errors="replace"), digest_size=12).hexdigest()
        path, query = request.url.path, dict(request.query_params)
        return RenderContext(
            self._environment.home, True, path, query, page.section, "", digest, "Live", is_demo=self._is_demo
        )

    def _has_sessions(self) -> bool:
        try:
            with open_store(self._data) as store:
                return has_sessions(store)
        except HeededError as error:
            raise HTTPException(503, str(error)) from error

    def _get_shared_part(self, cache: RecordCache, key: Hashable, make: Callable[[HistoryStore], object]) -> object:
        def made() -> object:
            with open_store(self._data) as store, store.read_transaction():
                return make(store)

        return cache.get(("part", key), made).record

    def _build_record(self, page: PageSpec, given: Mapping[str, str], cache: PartCache | None = None) -> object:
        try:
            with open_store(self._data) as store, store.read_transaction():
                question = PageQuery(store, self._environment, given, cache)
                try:
                    return page.answer(question)
                except HeededError as error:
                    return _PageError(_choose_error_status(page, question), str(error))
        except (HeededError, OSError) as error:
            raise HTTPException(503, str(error)) from error


def _read_parameters(page: PageSpec, request: Request) -> dict[str, str]:
    query = validate_query(request, page.parameters)
    return {name: value for name, value in query.items() if value} | request.path_params


def _raise_if_refused(record: object) -> None:
    if isinstance(record, _PageError):
        raise HTTPException(record.status, record.message)


def _choose_error_status(page: PageSpec, question: PageQuery) -> int:
    """Choose the HTTP status for a page's error.

    If the page works without its optional parameters, one of them is bad.
    """
    if page.subject and question.given.keys().isdisjoint(page.subject):
        return 400
    subject = {
        name: value for name, value in question.given.items() if name in page.subject or f"{{{name}" in page.path
    }
    if subject != question.given:
        try:
            page.answer(question._replace(given=subject))
        except HeededError:
            pass
        else:
            return 400
    return 404 if subject else 503


def _build_error_message(status: int, message: str, section: str) -> _PageMessage:
    section = section if section in SECTIONS else "Overview"
    return _PageMessage(
        _ERROR_TITLES.get(status, "That did not work"), message, (f"Go to {section}", SECTIONS[section])
    )


def _build_html_response(
    request: Request, view: RenderContext, shown: Callable[[RenderContext], str], status: int
) -> Response:
    headers = {"ETag": f'"{view.revision}"', "Heeded-State": view.state}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return HTMLResponse(shown(view), status, headers)
