"""Loopback is open to every user of the machine, and heeded's ports are not."""

import os
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support import Claude, unavailable
from support.browser import chromium
from support.live import JSON, client, eventually, live, logs, serving, stored_records

from heeded.sandbox import socket_owner, supervisor
from heeded.sandbox.backend import HOME, WORKSPACE, LaunchLimits, LaunchSpec, PortForward, SandboxMount
from heeded.sandbox.plain import PlainBackend
from heeded.sandbox.script import ModelScript
from heeded.sandbox.scripted_model import ScriptedModelServer
from heeded.util.errors import HeededError

NOBODY = 65534
BODY = logs([{"session.id": "sent", "event.name": "user_prompt"}])
KERNEL_CHECKS = [socket_owner.check_by_netlink, socket_owner.check_by_proc]


def run_as_other_user(code, **options):
    if os.geteuid():
        pytest.skip("only root can act as a second user")
    # The imports come first, since this Python may lie where only root can read.
    code = f"import array, encodings.idna, os, socket, sys\nos.setuid({NOBODY})\n{code}"
    argv = [sys.executable, "-IS", "-c", code]
    return subprocess.run(argv, env={}, stdout=subprocess.PIPE, check=True, timeout=45, **options).stdout


def other_users_socket(family=socket.AF_INET):
    """The kernel names whoever made a socket, so a child makes one and hands it over."""
    code = f"made = socket.socket({int(family)}); socket.send_fds(socket.socket(fileno=0), [b'+'], [made.fileno()])"
    ours, theirs = socket.socketpair()
    with ours, theirs:
        run_as_other_user(code, stdin=theirs)
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


def request(path, *headers, body=b""):
    lines = [f"{'POST' if body else 'GET'} {path} HTTP/1.1", "Host: localhost", "Connection: close", *headers]
    lines += ["Content-Type: application/json", f"Content-Length: {len(body)}", "", ""]
    return "\r\n".join(lines).encode() + body


def as_other_user(url, sent):
    where = urlsplit(str(url))
    code = f"""
connection = socket.create_connection({(where.hostname, where.port)})
try:
    connection.sendall({sent})
    sys.stdout.buffer.write(connection.makefile("rb").read())
except ConnectionError:
    pass"""
    return run_as_other_user(code)


def need_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 on loopback")


@pytest.mark.parametrize("check", KERNEL_CHECKS)
@pytest.mark.parametrize(
    ("listens", "called"),
    [("127.0.0.1", "127.0.0.1"), ("127.0.0.2", "127.0.0.2"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")],
)
def test_the_kernel_tells_the_owners_open_socket_from_every_other(check, listens, called):
    if ":" in called:
        need_ipv6()
    listening, calling = (socket.AF_INET6 if ":" in host else socket.AF_INET for host in (listens, called))
    with socket.create_server((listens, 0), family=listening) as listener:
        server = listener.getsockname()[:2]

        def verdicts(connection):
            connection.connect((called, server[1]))
            accepted, address = listener.accept()
            with accepted:
                found = [check(address[:2], server)]
                connection.shutdown(socket.SHUT_WR)
                found.append(check(address[:2], server))
                connection.close()
                found.append(check(address[:2], server))
            return [*found, check(address[:2], server)]

        assert verdicts(socket.socket(calling)) == [True, True, False, False]
        assert not check(server, (listens, 1)), "a listener of the owner's vouches for nobody"
        with other_users_socket(calling) as other:
            assert verdicts(other) == [False] * 4


@pytest.mark.parametrize("command", [("serve",), ("serve", "--host", "::1"), ("demo", "serve")], ids=" ".join)
def test_another_user_reads_nothing(heeded, command):
    if "::1" in command:
        need_ipv6()
    heeded.add(Claude().use("pdf"))
    with live(heeded, *command, "--port", "0") as server, client(server.line().split()[-1]) as http:
        assert http.get("/api/runs").json()
        # The owner's connection is still open, so these headers name a socket that would pass.
        own = http.get("/runs").extensions["network_stream"].get_extra_info("client_addr")
        claims = [f"X-Forwarded-For: {own[0]}:{own[1]}", f'Forwarded: for="{own[0]}:{own[1]}"', "Authorization: Bearer"]
        for path in ("/", "/api/runs", "/api/pages/runs", "/nowhere"):
            assert as_other_user(http.base_url, request(path, *claims)).startswith(b"HTTP/1.1 401")
    assert not (heeded.data / "owner.token").exists()


def test_another_user_writes_nothing_without_a_token(heeded):
    url = heeded.json("start", "--port", "0")["url"]
    try:
        assert as_other_user(url, request("/v1/logs", body=BODY)).startswith(b"HTTP/1.1 401")
        for _ in range(3):  # A socket that was closed at once looks like root's.
            with other_users_socket() as hasty:
                hasty.connect(("127.0.0.1", urlsplit(url).port))
                hasty.sendall(request("/v1/logs", body=BODY))
        assert stored_records(heeded) == 0
        lent = f"Authorization: Bearer {heeded.json('serve', '--new-token', 'ingest')['token']}"
        assert as_other_user(url, request("/v1/logs", lent, body=BODY)).startswith(b"HTTP/1.1 200")
        assert as_other_user(url, request("/api/runs", lent)).startswith(b"HTTP/1.1 401")
        assert stored_records(heeded) == 1
    finally:
        heeded("stop")


def test_where_the_kernel_does_not_tell_the_printed_address_lets_the_owner_in(heeded, tmp_path):
    (patches := tmp_path / "patches").mkdir()
    (patches / "sitecustomize.py").write_text(
        "import heeded.sandbox.socket_owner as m\nm.find_kernel_check = lambda: None\n"
    )
    heeded.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(patches), heeded.env.get("PYTHONPATH")]))
    heeded.add(Claude().use("pdf", 2))
    with serving(heeded) as (http, _), client(f"http://{http.base_url.netloc.decode()}") as bare:
        token, run = http.base_url.password, http.get("/api/runs").json()[0]["id"]
        assert bare.get("/api/runs").status_code == 401
        assert bare.get("/api/runs", headers={"Authorization": f"Bearer {token[:-1]}"}).status_code == 401
        assert http.post("/v1/logs", content=BODY, headers=JSON).status_code == 401
        assert bare.post("/v1/logs", content=BODY, headers=JSON | {"Authorization": f"Bearer {token}"}).is_success
        assert (token in http.get("/api/status").text, f":{token}@" in heeded("start").stdout) == (False, True)
        with chromium(tmp_path) as browser:
            tab = browser.new_page()
            tab.goto(f"{str(http.base_url).rstrip('/')}/runs/{run}")
            tab.locator("main a[data-inspect]").first.click()
            assert "Source, line" in tab.inner_text("#inspector")
    assert (heeded.data / "owner.token").stat().st_mode & 0o077 == 0
    with serving(heeded) as (http, _):
        assert http.base_url.password == token
    heeded("serve", "--new-token", "read")
    with serving(heeded, "--require-tokens") as (http, _):
        assert http.get("/api/runs", headers={"Authorization": f"Bearer {token}"}).status_code == 401


def test_the_scripted_model_answers_only_its_owner():
    with ScriptedModelServer(ModelScript(()), None, 0) as server, client(server.url) as http:
        assert as_other_user(server.url, request("/v1/models")) == b""
        assert http.get("/v1/models").content


def plain_launch(folder, script, forward):
    home, workspace = SandboxMount(folder, HOME, "write"), SandboxMount(folder, WORKSPACE, "write")
    spec = LaunchSpec(
        argv=["bash", "-c", script], home=home, workspace=workspace, forwards=[forward], limits=LaunchLimits(seconds=60)
    )
    return PlainBackend().run(spec)


@pytest.mark.system
@pytest.mark.parametrize("by_lsof", [False, True])
def test_a_launch_without_a_sandbox_lends_its_model_to_nobody_else(tmp_path, monkeypatch, by_lsof):
    if by_lsof:
        if not shutil.which("lsof"):
            pytest.skip("no lsof")
        monkeypatch.setattr(socket_owner, "find_kernel_check", lambda: None)
        monkeypatch.setattr(supervisor, "find_owner_check", socket_owner.find_owner_check.__wrapped__)

    class Paid(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"paid for " + self.rfile.readline())

    with tempfile.TemporaryDirectory() as short, socketserver.UnixStreamServer(f"{short}/s", Paid) as model:
        threading.Thread(target=model.handle_request, daemon=True).start()
        forward = PortForward(PlainBackend().find_free_port(), Path(short, "s"))
        script = "touch began; until [ -e tried ]; do sleep 0.02; done; "
        script += f"exec 3<>/dev/tcp/127.0.0.1/{forward.port}; echo owner >&3; cat <&3"
        with ThreadPoolExecutor() as pool:
            launch = pool.submit(plain_launch, tmp_path, script, forward)
            try:
                eventually((tmp_path / "began").exists)
                assert as_other_user(f"http://127.0.0.1:{forward.port}", b"other\n") == b""
            finally:
                (tmp_path / "tried").touch()
        assert launch.result().stdout == b"paid for owner\n"


def test_a_launch_is_refused_where_nothing_tells_who_connects(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "find_owner_check", lambda: None)
    with pytest.raises(HeededError, match="Install lsof"):
        plain_launch(tmp_path, "true", PortForward(PlainBackend().find_free_port(), Path("s")))


def test_the_kernel_is_not_believed_where_all_outsiders_share_the_owners_id(heeded):
    code = "from heeded.sandbox.socket_owner import find_kernel_check as kernel_check; print(kernel_check())"
    unmapped = ["bwrap", "--unshare-user", "--uid", str(NOBODY), "--dev-bind", "/", "/"]
    if subprocess.run(["env", *unmapped, "true"], env=heeded.env, capture_output=True).returncode:
        unavailable("no user namespace; install bubblewrap")
    assert heeded.program(*unmapped, sys.executable, "-c", code).stdout == "None\n"
