"""A real Chromium that can reach only loopback, and a walk through the pages by their own links."""

import html
import os
import re
import shutil
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from playwright.sync_api import Browser, sync_playwright
from playwright.sync_api import Page as Tab
from starlette.routing import compile_path

from heeded.web.pages import list_pages
from support.prerequisites import unavailable

_AXE = Path(__file__).resolve().parents[2] / ".cache/axe/node_modules/axe-core/axe.min.js"
_PATIENCE_MS = 45_000


@contextmanager
def chromium(home: Path) -> Iterator[Browser]:
    if not (program := shutil.which("chromium")):
        unavailable("no Chromium; install the chromium package")
    nowhere = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[nowhere, "--disable-gpu"], env={"HOME": str(home), "PATH": os.defpath}
        )


@contextmanager
def watched_tab(browser: Browser, http: httpx.Client, **options: Any) -> Iterator[tuple[Tab, list[str]]]:
    """The list gathers console errors, uncaught errors, dialogs and requests to any other server."""
    own, faults = f"http://{http.base_url.netloc.decode()}/", []
    with browser.new_context(base_url=own, **options) as context:
        tab = context.new_page()
        tab.set_default_timeout(_PATIENCE_MS)
        tab.on("console", lambda said: faults.append(f"{tab.url}: {said.text}") if said.type == "error" else None)
        tab.on("pageerror", lambda error: faults.append(f"{tab.url}: {error}"))
        tab.on("dialog", lambda dialog: (faults.append(f"{tab.url}: a dialog"), dialog.dismiss()))
        tab.on("request", lambda sent: None if sent.url.startswith(own) else faults.append(f"outside: {sent.url}"))
        yield tab, faults


def serious_violations(tab: Tab, *only: str) -> list[str]:
    if not _AXE.is_file():
        unavailable("no axe-core; run: make test-prerequisites")
    if not tab.evaluate("'axe' in window"):
        tab.evaluate(_AXE.read_text("utf-8") + "; null")
    options = {"resultTypes": ["violations"], "preload": False} | ({"runOnly": only} if only else {})
    found = tab.evaluate("async options => (await axe.run(document, options)).violations", options)
    serious = (each for each in found if each["impact"] in ("serious", "critical"))
    return [f"{tab.url}: {each['id']}: {node['html']}" for each in serious for node in each["nodes"][:2]]


def walk(http: httpx.Client, each: int = 1) -> dict[str, str]:
    """Up to `each` addresses of every kind of page that links lead to, with the path of their kind."""
    kinds = {page.path: compile_path(page.path)[0] for page in list_pages()}
    found: dict[str, str] = {}
    queue, read, seen = deque(["/"]), Counter[str](), {"/"}
    while queue:
        address = queue.popleft()
        kind = next((path for path, form in kinds.items() if form.match(urlsplit(address).path)), None)
        if kind is None or read[kind] >= max(each, 3):
            continue
        read[kind] += 1
        if read[kind] <= each:
            found[address] = kind
        reply = http.get(address)
        assert reply.status_code == 200, (address, reply.text)
        links = [html.unescape(link) for link in re.findall(r'<a [^>]*href="(/[^"#]*)', reply.text)]
        queue.extend(link for link in dict.fromkeys(links) if link not in seen)
        seen.update(links)
    return found
