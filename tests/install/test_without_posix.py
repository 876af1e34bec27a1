"""A Python from which what Windows lacks is taken away. This is no run on Windows: paths and files stay Linux's."""

import signal
import subprocess
import sys

import httpx
import pytest
from support import Claude, Codex, Heeded, install_skill
from support.browser import walk
from support.command import EXECUTABLE
from support.live import JSON, eventually, logs, serving, stored_records
from support.made_up_studies import played

# The standard library is imported first, since on Linux it needs what heeded must do without.
_SITE = """
import asyncio, mimetypes, multiprocessing.popen_spawn_posix, multiprocessing.synchronize, os, pathlib, shutil
import signal, socket, subprocess, sys, sysconfig, tempfile, uuid, warnings
import concurrent.futures.process, encodings.idna, ssl, urllib.request
sysconfig.get_config_vars()
for name in "fcntl grp pty pwd resource termios tty".split():
    sys.modules[name] = None
for name in "chown fork fstatvfs getegid geteuid getgid getuid killpg mkfifo pread sched_getaffinity setsid".split():
    delattr(os, name)
del os.statvfs, signal.SIGHUP, signal.SIGKILL
os.cpu_count = lambda: 2
sys.platform = "unknown"
warnings.filterwarnings("error", category=EncodingWarning, module="heeded")
if "--multiprocessing-fork" in sys.orig_argv:
    pathlib.Path(__file__).with_name("spawned").touch()
"""


@pytest.fixture
def bare(heeded, tmp_path):
    """The same home as `heeded`. Text that is opened without an encoding is an error."""
    bare, site = heeded.from_nothing(), tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(_SITE)
    bare.env |= {
        "PYTHONPATH": ":".join(filter(None, [str(site), heeded.env.get("PYTHONPATH")])),
        "PYTHONWARNDEFAULTENCODING": "1",
    }
    return bare


def add_history(heeded):
    install_skill(heeded.home / ".claude/skills", "größe")
    heeded.add(
        *(agent().offer("größe").prompt("Miss 漢字 → nach.").use("größe", 3).reply() for agent in (Claude, Codex))
    )


def test_the_stand_in_takes_posix_away(bare):
    for code in ("import fcntl", "import os; os.fork", "__name__ = 'heeded.x'; open('/dev/null')"):
        bare.program(sys.executable, "-c", f"try: exec({code!r})\nexcept Exception: raise SystemExit(7)", status=7)


def test_observing_gives_the_same_answers(heeded, bare):
    add_history(heeded)
    runs = heeded.runs()
    assert [run["status"] for run in runs] == ["failed", "failed"]
    assert bare.history() == (runs, heeded.sessions())
    text = bare.env | {"PYTHONIOENCODING": "cp1252"}
    for line in (["report"], ["why", "größe"], ["show", runs[0]["id"]], ["catalog", "--all"]):
        done = subprocess.run([EXECUTABLE, *line], env=text, cwd=bare.project, capture_output=True, check=True)
        assert "größe" in done.stdout.decode("cp1252")
    assert "checksum" in bare("demo").stdout
    bare("report", "--html", "report.html")
    assert "größe" in (bare.project / "report.html").read_text("utf-8")


def test_a_scan_spawns_its_workers(heeded, bare, tmp_path):
    heeded.add(*(Claude(f"session-{number}").prompt().use("pdf").reply() for number in range(450)))
    assert len(bare.runs()) == 450
    assert (tmp_path / "site/spawned").exists()


def test_what_is_exported_comes_back(heeded, bare, tmp_path):
    add_history(heeded)
    other = Heeded(tmp_path / "other")
    other.env = bare.env | other.env
    for form in ("atif", "csv", "bundle"):
        bare("export", form, "--out", str(tmp_path / form))
    other("import", str(tmp_path / "atif"))
    assert [(run["addon"], run["status"]) for run in other.runs()] == [("größe", "failed")] * 2


def test_the_server_shows_its_pages_and_receives(heeded, bare, tmp_path):
    add_history(heeded)
    with serving(bare, "--study", str(played(tmp_path / "study", tasks=2))) as (http, server):
        eventually(lambda: len(http.get("/api/runs").json()) == 2)
        assert any("stud" in kind and "{" in kind for kind in walk(http).values())
        record = {"event.name": "user_prompt", "session.id": "s"}
        owner = {"Authorization": f"Bearer {http.base_url.password}"}
        assert httpx.get(f"http://{http.base_url.netloc.decode()}/api/runs", trust_env=False).status_code == 401
        http.base_url = http.base_url.copy_with(userinfo=b"")
        http.headers.update(owner)
        assert http.post("/v1/logs", content=logs([record]), headers=JSON).status_code == 200
        assert bare.json("status")["server"]["pid"] == server.process.pid
        assert "already serving at" in bare("serve", "--port", "0", status=2).stderr
        assert "needs Linux" in bare("stop", status=2).stderr
        server.end(signal.SIGKILL)
    assert bare.json("status")["server"] is None
    assert eventually(lambda: stored_records(bare)) == 1


@pytest.mark.parametrize(
    ("line", "needed"),
    [
        ("probe --backend plain", "WSL"),
        ("sandbox check", "WSL"),
        ("study demo", "WSL"),
        ("start", "WSL"),
        ("hooks install --agent codex --yes", "/bin/sh"),
    ],
)
def test_a_command_that_needs_posix_says_so(bare, line, needed):
    assert needed in bare(*line.split(), status=2).stderr


def test_every_command_loads(bare):
    code = (
        "import heeded.cli, heeded.api, importlib, pkgutil\n"
        "found = pkgutil.walk_packages(heeded.cli.__path__, 'heeded.cli.')\n"
        "print(len([importlib.import_module(each.name) for each in found]))"
    )
    assert int(bare.program(sys.executable, "-c", code).stdout) > 30
