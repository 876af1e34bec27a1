"""What a launch does, on the real backends."""

import fcntl
import json
import random
import signal
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest
from support.real_agents import bubblewrap_program

from heeded.ingest.data_files import list_own_files
from heeded.sandbox.backend import HOME, WORKSPACE, LaunchLimits, LaunchSpec, PortForward, SandboxMount
from heeded.sandbox.backends import BACKENDS, BackendName, open_backend
from heeded.util.errors import HeededError

HOLDER = """
import sys
from pathlib import Path
import os
from heeded.sandbox.backend import *
from heeded.sandbox.backends import open_backend
here = SandboxMount(Path.cwd(), WORKSPACE, "write")
argv = ["sh", "-c", "flock lock sh -c 'touch held; sleep 60' & wait"]
open_backend(sys.argv[1], os.environ).run(LaunchSpec(argv=argv, home=here, workspace=here))
"""


class Launcher:
    def __init__(self, name, heeded):
        self.variables = heeded.env | {"PATH": str(bubblewrap_program().parent)}
        self.backend, self.project = open_backend(name, self.variables), heeded.project
        self.fresh = heeded.folder / "fresh"
        self.fresh.mkdir(exist_ok=True)

    def __call__(self, script, stop=None, **fields):
        places = {
            "home": SandboxMount(self.fresh, HOME, "write"),
            "workspace": SandboxMount(self.project, WORKSPACE, "write"),
        }
        return self.backend.run(LaunchSpec(**{"argv": ["bash", "-c", script], **places, **fields}), stop)


@pytest.fixture(params=BACKENDS)
def launch(request, heeded):
    return Launcher(request.param, heeded)


def test_each_backend_is_listed_under_its_own_name_and_only_those_can_be_named_in_a_file():
    assert [backend.name for backend in BACKENDS.values()] == list(BACKENDS)
    assert [msgspec.convert(name, BackendName) for name in BACKENDS] == list(BACKENDS)
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert("other", BackendName)


@pytest.fixture
def walled(heeded):
    return Launcher("bubblewrap", heeded)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_free(lock):
    with lock.open() as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def test_input_output_and_status(launch):
    given = random.Random(1).randbytes(2**20)
    result = launch("cat; yes | head -c 1 >&2; touch ~/made; exit 7", stdin=given)
    assert (result.ending, result.status, result.stdout, result.stderr) == ("exited", 7, given, b"y")
    assert (launch.fresh / "made").exists()
    assert launch("kill -9 $$").status == 137
    assert launch("", argv=["no-such-program"]).status == 127


def test_output_keeps_its_start_and_its_end(walled):
    chance = random.Random(2)
    for _ in range(8):
        given, most = chance.randbytes(chance.choice([0, 9, 300_000])), chance.choice([1, 10, 100_001])
        result = walled("cat", stdin=given, limits=LaunchLimits(output_bytes=most))
        kept = given if len(given) <= most else given[: most // 2] + given[most // 2 - most :]
        assert (result.stdout, result.dropped_bytes) == (kept, len(given) - len(kept))


def test_a_timeout_and_a_stop_end_the_launch(launch):
    result = launch("sleep 60", limits=LaunchLimits(seconds=0.1))
    assert (result.timed_out, result.status) == (True, None)
    assert result.ended >= result.started + 0.1
    stop = threading.Event()
    threading.Timer(0.1, stop.set).start()
    assert launch("sleep 60", stop).ending == "stopped"


def test_children_do_not_outlive_an_exit(launch):
    assert launch("flock lock sh -c 'touch held; sleep 60' & until [ -e held ]; do sleep 0.01; done").status == 0
    eventually(lambda: is_free(launch.project / "lock"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_children_do_not_outlive_heeded(launch, number):
    argv = [sys.executable, "-c", HOLDER, launch.backend.name]
    with subprocess.Popen(
        argv, env=launch.variables, cwd=launch.project, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as holder:
        eventually((launch.project / "held").exists)
        assert not is_free(launch.project / "lock")
        holder.send_signal(number)
    eventually(lambda: is_free(launch.project / "lock"))


def test_parallel_launches_each_reach_their_own_forward(launch):
    def one(number):
        class Answer(socketserver.StreamRequestHandler):
            def handle(self):
                self.wfile.write(b"%d:" % number + self.rfile.readline())

        with tempfile.TemporaryDirectory() as short, socketserver.UnixStreamServer(f"{short}/s", Answer) as server:
            threading.Thread(target=server.handle_request, daemon=True).start()
            forward = PortForward(launch.backend.find_free_port(), Path(short, "s"))
            return launch(f"exec 3<>/dev/tcp/127.0.0.1/{forward.port}; echo hi >&3; cat <&3", forwards=[forward]).stdout

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(one, range(8))) == [b"%d:hi\n" % number for number in range(8)]


@pytest.mark.parametrize("mode", ["read", "overlay"])
def test_a_project_shows_unchanged_inside_a_fresh_home_at_the_real_ones_path(walled, heeded, mode):
    for path in (heeded.home / "private", heeded.project / "notes", heeded.project / "key"):
        path.write_text(path.name)
    result = walled(
        "pwd; cat ~/private key notes; echo changed > notes",
        home=SandboxMount(walled.fresh, heeded.home, "write"),
        workspace=SandboxMount(heeded.project, heeded.project, mode),
        hidden=[heeded.project / "key"],
    )
    assert result.stdout.decode() == f"{heeded.project}\nnotes"
    assert (heeded.project / "notes").read_text() == "notes"
    assert (result.status == 0) == (result.receipt.mounts[-2].mode == "overlay")


def test_a_mount_above_the_home_shows_only_what_is_mounted_below_it(walled, heeded):
    (heeded.home / "private").touch()
    mounts = [SandboxMount(heeded.folder, Path("/all")), SandboxMount(heeded.project, Path("/all/home/project"))]
    assert walled("ls /all/home", mounts=mounts).stdout == b"project\n"
    with pytest.raises(HeededError, match="must stay hidden"):
        walled("ls", mounts=[SandboxMount(heeded.home, Path("/all"))])


def test_files_kept_in_memory_count_as_memory(walled):
    assert (
        walled("head -c 40M /dev/zero > /tmp/x; sleep 20", limits=LaunchLimits(memory_bytes=30 << 20)).ending
        == "memory"
    )


def test_the_host_network_is_open_only_when_asked_for(walled):
    with socketserver.TCPServer(("127.0.0.1", 0), socketserver.BaseRequestHandler) as server:
        script = f"exec 3<>/dev/tcp/127.0.0.1/{server.server_address[1]}"
        assert [walled(script, network=network).status for network in ("none", "host")] == [1, 0]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"argv": []}, "is empty"),
        ({"forwards": [PortForward(80, Path("/s"))]}, "port 80"),
        ({"forwards": [PortForward(8080, Path("/" + "s" * 120))]}, "too long"),
        ({"forwards": [PortForward(8080, Path("/s"))], "network": "host"}, "cannot have forwards"),
        ({"mounts": [SandboxMount(Path("/no/such/folder"), Path("/mnt"))]}, "does not exist"),
    ],
)
def test_an_unusable_launch_is_refused(walled, fields, said):
    with pytest.raises(HeededError, match=said):
        walled("true", **fields)


def test_each_launch_logs_a_receipt_without_secrets(launch, heeded):
    for _ in range(2):
        result = launch("true s3cret", stdin=b"s3cret", variables={"KEY": "s3cret"})
    (log,) = list_own_files(heeded.data)
    receipts = [json.loads(line) for line in log.read_text().splitlines()]
    assert "s3cret" not in log.read_text()
    assert [receipt["isolated"] for receipt in receipts] == [launch.backend.name == "bubblewrap"] * 2
    assert receipts[1]["argv_digest"] == result.receipt.argv_digest != launch("true").receipt.argv_digest
    assert "KEY" in receipts[1]["variables"]
    assert str(heeded.project) in [mount["source"] for mount in receipts[1]["mounts"]]
