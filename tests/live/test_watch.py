"""`heeded watch`."""

import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
from support import Claude, Codex
from support.live import eventually, live

from heeded.ingest import feeds, spool


def test_a_run_is_printed_as_it_grows_and_history_is_not(heeded):
    heeded.add(Claude("old").use("ancient"))
    with live(heeded, "watch") as watch:
        watch.line("stderr")
        heeded.add(session := Claude("now", cwd="/work/elsewhere").prompt().load("pdf"))
        assert watch.line().endswith("claude-code  pdf  under way  chosen by the model")
        heeded.add(session.script("pdf", 3))
        assert watch.line().endswith("pdf  failed at execution  ran scripts/run.py, exit 3")
        heeded.add(session.script("pdf").reply())
        heeded("scan")  # Whoever scans first, the change is shown.
        assert watch.line().endswith("pdf  ok  ran scripts/run.py (2 attempts in all)")
        assert watch.end(signal.SIGINT) == ""


def test_roots_may_come_late_be_replaced_and_hold_odd_files(heeded):
    with live(heeded, "watch", "--json", "--agent", "codex") as watch:

        def shown(name):
            heeded.add(Claude(name).use(name), Codex(name).use(name))
            run = json.loads(watch.line())
            return run["agent"], run["addon"]

        watch.line("stderr")
        assert shown("first") == ("codex", "first")
        shutil.rmtree(heeded.home / ".codex")
        assert shown("second") == ("codex", "second")
        root = heeded.home / ".codex/sessions"
        (root / "loop").symlink_to(root)
        (root / "dangling").symlink_to(root / "nothing")
        (root / os.fsdecode(b"caf\xe9")).mkdir()
        assert shown("third") == ("codex", "third")
        assert shown("fourth") == ("codex", "fourth")


@pytest.mark.parametrize("named", [False, True], ids=["default", "OPENCODE_DB"])
def test_a_commit_to_the_log_of_a_database_in_use_is_seen(heeded, recordings, named):
    recorded = recordings / "opencode/a-clean/home/.local/share/opencode/opencode.db"
    file = heeded.folder / "own.db" if named else heeded.home / ".local/share/opencode/opencode.db"
    file.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(recorded, file)
    heeded.env |= {"OPENCODE_DB": str(file)} if named else {}
    with closing(sqlite3.connect(file, isolation_level=None)) as agent:
        agent.executescript("PRAGMA journal_mode = WAL; CREATE TEMP TABLE held AS SELECT * FROM part; DELETE FROM part")
        with live(heeded, "watch") as watch:
            watch.line("stderr")
            # Once this is shown, the watcher is past its first scan.
            heeded.add(Claude().use("pdf"))
            assert "pdf" in watch.line()
            agent.execute("INSERT INTO part SELECT * FROM held")
            assert "opencode  pdf  ok" in watch.line()


def test_what_is_dropped_into_the_spool_is_taken_and_shown(heeded, recordings):
    request = (recordings / "claude-code/a-clean/otlp/02-logs.json").read_bytes()
    with live(heeded, "watch") as watch:
        watch.line("stderr")
        feeds.spool_request(heeded.data, "logs", request, protobuf=False)
        assert "claude-code  checksum" in watch.line()
        feeds.spool_request(heeded.data, "logs", request, protobuf=False)
        eventually(lambda: not spool.list_waiting_files(heeded.data))
