"""The store under crashes, races and other versions."""

import os
import random
import signal
import sqlite3
import time
from contextlib import closing

import pytest
from support import Claude, Codex, Heeded, one

SESSIONS = 120


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A home that is large enough to interrupt, what a calm scan finds in it, and how long the scan took."""
    heeded = Heeded(tmp_path_factory.mktemp("busy"))
    for number in range(SESSIONS):
        session = (Claude, Codex)[number % 2](f"s{number}").offer("pdf", "maps").use("pdf", number % 3)
        heeded.add(
            session.prompt().shell("make", output="x" * 200_000).reply(), session.subagent(f"h{number}").use("maps")
        )
    began = time.monotonic()
    heeded("scan")
    seconds = time.monotonic() - began
    runs, sessions = heeded.history()
    assert (len(runs), len(sessions)) == (2 * SESSIONS, SESSIONS)
    return heeded, (runs, sessions), seconds


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "kill"), [(0, os.kill), (1, os.kill), (2, os.killpg)])
def test_kill_9_loses_and_doubles_nothing(busy, seed, kill):
    calm, expected, seconds = busy
    heeded, chance = calm.from_nothing(), random.Random(seed)
    for share in sorted(chance.random() for _ in range(4)):
        process = heeded.start("scan")
        time.sleep(share * seconds)
        kill(process.pid, signal.SIGKILL)
        # This returns only when every worker has let go of the pipes, so none may outlive the scan.
        process.communicate(timeout=30)
    assert heeded.history() == expected
    with closing(sqlite3.connect(heeded.data / "store.sqlite")) as store:
        assert store.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_scans_at_once_lose_and_double_nothing(busy):
    calm, expected, _ = busy
    heeded = calm.from_nothing()
    for process in [heeded.start("scan") for _ in range(3)]:
        _, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
    assert heeded.history() == expected


def test_a_newer_store_is_refused_untouched(heeded):
    heeded.add(Claude().use("pdf"))
    heeded("scan")
    path = heeded.data / "store.sqlite"
    with closing(sqlite3.connect(path)) as store:
        [version] = store.execute("PRAGMA user_version").fetchone()
        store.execute(f"PRAGMA user_version = {version + 1}")
    before = path.read_bytes()
    heeded.add(Claude("later").use("pdf"))
    for command in ("scan", "report"):
        assert "newer" in heeded(command, status=2).stderr
    assert path.read_bytes() == before


def test_a_data_folder_that_cannot_be_made_is_a_plain_error(heeded):
    heeded.data.write_text("a file")
    assert str(heeded.data) in heeded(status=2).stderr


def test_without_heeded_data_the_store_is_below_the_home(heeded):
    del heeded.env["HEEDED_DATA"]
    heeded.add(Claude().use("pdf"))
    assert one(heeded.runs())["addon"] == "pdf"
    assert len(list(heeded.home.rglob("store.sqlite"))) == 1
