"""`start`, `status` and `stop`."""

import json
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest
from support import Claude, one
from support.live import client, eventually, serving

from heeded.ingest import daemon
from heeded.util.errors import HeededError


def stored_runs(heeded):
    with closing(sqlite3.connect(heeded.data / "store.sqlite")) as db:
        return db.execute("SELECT count(*) FROM runs").fetchone()[0]


def test_start_serves_and_watches_until_stop(heeded):
    assert heeded.json("stop") == {"stopped": False, "server": None}
    assert not heeded.data.exists()
    (heeded.project / "click.py").write_text("raise SystemExit('the project was imported')")
    try:
        server = heeded.json("start", "--port", "0")
        assert heeded.json("start") == server
        assert "heeded stop" in heeded("start", "--require-tokens", status=2).stderr
        assert server["url"] in heeded("serve", "--port", "0", status=2).stderr
        heeded.add(Claude().use("pdf"))
        eventually(lambda: stored_runs(heeded))
        with client(server["url"]) as http:
            status = http.get("/api/status").json()
        assert (status["running"], status["server"], status["runs"]) == (True, server, 1)
        assert one(status["sources"], agent="claude-code", channel="transcript")["sessions"] == 1
        assert server["url"] in heeded("status").stdout
        assert heeded.json("stop") == {"stopped": True, "server": server}
    finally:
        daemon.stop_server(heeded.data)
    assert "Not running" in heeded("status").stdout
    assert "Traceback" not in daemon.get_log_path(heeded.data).read_text()


def test_stop_spares_a_process_that_took_over_the_id(heeded):
    with serving(heeded) as (_, server):
        server.end(signal.SIGKILL)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        record = json.loads((file := heeded.data / "server.json").read_text())
        record["server"]["pid"] = bystander.pid
        file.write_text(json.dumps(record))
        assert daemon.find_running_server(heeded.data) is None
        assert "not running" in heeded("stop").stdout
        assert bystander.poll() is None


def test_stop_refuses_an_id_from_another_machine_and_kills_a_server_that_hangs(heeded, monkeypatch):
    with serving(heeded) as (http, server):
        record = (file := heeded.data / "server.json").read_text()
        file.write_text(json.dumps(json.loads(record) | {"pid_space": "elsewhere"}))
        with pytest.raises(HeededError, match="another machine"):
            daemon.stop_server(heeded.data)
        assert http.get("/").status_code == 200
        file.write_text(record)
        server.process.send_signal(signal.SIGSTOP)
        monkeypatch.setattr(daemon, "_STOP_SECONDS", 1)
        assert daemon.stop_server(heeded.data).pid == server.process.pid
        assert server.process.wait() == -signal.SIGKILL
