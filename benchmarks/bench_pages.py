"""How long each page takes on the 1 GB history: at first, at rest, and while a scan reads all of it again."""

import html
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import httpx
import inputs
from measure import Row, report

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from support import Claude, Heeded
from support.live import serving

from heeded.store.database import open_store
from heeded.web.rendering import SECTIONS

TARGET_MS, ROUNDS, EVENTS = 300, 20, 20_000


def milliseconds(http: httpx.Client, address: str) -> float:
    began = time.perf_counter()
    http.get(address).raise_for_status()
    return (time.perf_counter() - began) * 1000


def p95(what: str, times: list[float]) -> Row:
    figures = f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms, of {len(times)}"
    return Row(what, figures, statistics.quantiles(times, n=20, method="inclusive")[-1], TARGET_MS, " ms")


def addresses(http: httpx.Client) -> dict[str, str]:
    """Found through the JSON API, so that each page's first request is still to come."""
    first, second, *_ = http.get("/api/runs?status=failed").json()
    source = httpx.QueryParams({key: first["findings"][0]["evidence"][0][key] for key in ("source", "line")})
    return SECTIONS | {
        "Search": "/runs?q=skill&page=2",
        "Add-on": f"/addon?{httpx.QueryParams(name=first['addon'])}",
        "Run": f"/runs/{first['id']}",
        "Compare": f"/compare?a={first['id']}&b={second['id']}",
        "Source": f"/source?{source}",
    }


def large_history(folder: Path) -> list[Row]:
    heeded = Heeded(folder)
    heeded.env["HOME"] = str(inputs.history(1000))
    with serving(heeded) as (http, _):
        http.timeout, early = None, []
        while "A scan is under way" in http.get("/").text:
            early.append(milliseconds(http, "/"))
            time.sleep(0.2)
        pages = addresses(http)
        rows = [p95("Overview, in the first scan", early)]
        rows += [
            Row(f"{name}, first visit", "", milliseconds(http, at), unit=" ms") for name, at in list(pages.items())[1:]
        ]
        resting = [[milliseconds(http, address) for address in pages.values()] for _ in range(ROUNDS)]
        rows += [p95(f"{name}, at rest", list(times)) for name, *times in zip(pages, *resting, strict=True)]
        with open_store(heeded.data) as store:
            store.set_meta("rules", 0)  # As after an upgrade, every source is read again.
        scanning, scan = defaultdict(list), heeded.start("scan")
        while scan.poll() is None:
            for name, address in pages.items():
                scanning[name].append(milliseconds(http, address))
        return rows + [p95(f"{name}, during a scan", times) for name, times in scanning.items()]


def long_session(folder: Path) -> list[Row]:
    heeded, session = Heeded(folder), Claude().offer("pdf").prompt().load("pdf")
    while len(session.rows) < EVENTS:
        session.script("pdf", int(len(session.rows) % 7 == 0))
    heeded.add(session.reply())
    heeded("scan")
    with serving(heeded) as (http, _):
        run = re.findall(r'href="(/runs/\w+)', http.get("/runs").text)[0]
        what, first = f"A run of {EVENTS:,} events", milliseconds(http, run)
        last = html.unescape(re.findall(r'href="(/source[^"]+)', page := http.get(run).text)[-1])
        return [
            Row(f"{what}, first visit", f"{len(page) // 1000} kB", first, unit=" ms"),
            p95(what, [milliseconds(http, run) for _ in range(ROUNDS)]),
            p95(f"{what}, its source", [milliseconds(http, last) for _ in range(ROUNDS)]),
        ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = large_history(Path(scratch, "large")) + long_session(Path(scratch, "long"))
    sys.exit(report("Pages on 1 GB of history, at the 95th percentile", rows))
