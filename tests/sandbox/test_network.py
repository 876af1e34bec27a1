"""Certificates and proxies, with a made-up authority, a TLS server and a SOCKS server on loopback."""

import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
from support import Claude
from support.model_calls import model_call
from support.real_agents import bubblewrap_program

from heeded.sandbox.bubblewrap import advise_on_namespaces
from heeded.sandbox.gateway import ModelEndpoint, ModelGateway, ServiceGateway, UpstreamService
from heeded.util import http_client
from heeded.util.errors import HeededError
from heeded.util.http_client import open_client


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A folder with `ca.pem` and its hashed link, and the server's certificate and key."""
    folder = tmp_path_factory.mktemp("authority")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    commands = (
        f"{new} -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign && openssl rehash . && "
        f"{new} -subj /CN=server -keyout server.key -out server.chain -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=DNS:model.test,DNS:localhost -addext basicConstraints=CA:FALSE"
    )
    subprocess.run(commands, shell=True, cwd=folder, env={"PATH": os.defpath}, check=True, capture_output=True)
    return folder


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


class Answering(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *words):
        pass


def tls_server(folder):
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), HTTPServer(("127.0.0.1", 0), Answering)
    context.load_cert_chain(folder / "server.chain", folder / "server.key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    return serving(server)


def tcp_server(handle):
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda caller, *_: handle(caller))
    server.daemon_threads = True
    return serving(server)


def socks_server(asked):
    """Notes each host that it is asked for, and connects to loopback instead."""

    def handle(caller):
        caller.recv(16)
        caller.sendall(b"\5\0")
        request = caller.recv(512)
        asked.append(request[5:-2].decode())
        with socket.create_connection(("127.0.0.1", int.from_bytes(request[-2:]))) as target, suppress(OSError):
            caller.sendall(b"\5\0\0\1" + bytes(6))
            while True:
                source = select.select([caller, target], [], [])[0][0]
                data = source.recv(2**16)
                if not data:
                    break
                (target if source is caller else caller).sendall(data)

    return tcp_server(handle)


def call_through(gateway):
    path, body = model_call("anthropic")
    with gateway:
        httpx.post(gateway.url + path, content=body, trust_env=False, verify=False)
    return gateway.calls[0]


@pytest.mark.parametrize(
    ("name", "scheme"), [("ALL_PROXY", "socks5"), ("https_proxy", "socks5h"), ("all_proxy", "socks")]
)
def test_models_and_services_are_reached_through_a_socks_proxy(name, scheme, authority, monkeypatch):
    asked = []
    with tls_server(authority) as port, socks_server(asked) as proxy:
        monkeypatch.setenv(name, f"{scheme}://127.0.0.1:{proxy}/")
        monkeypatch.setenv("HTTP_PROXY", "socks4://not-for-this-host")
        monkeypatch.setenv("NO_PROXY", "fc00::/7,[::1],del.test")
        monkeypatch.setenv("SSL_CERT_FILE", str(authority / "ca.pem"))
        url = f"https://model.test:{port}"
        gateways = (
            ModelGateway(ModelEndpoint(url), None, 0),
            ServiceGateway(UpstreamService(url, ("POST /**",)), "state", 0),
        )
        assert [call_through(gateway).status for gateway in gateways] == [200, 200]
    assert asked == ["model.test"] * 2


def test_spans_are_sent_through_a_socks_proxy(heeded, authority):
    asked = []
    heeded.add(Claude().prompt().reply())
    with tls_server(authority) as port, socks_server(asked) as proxy:
        settings = {"ALL_PROXY": f"socks5://127.0.0.1:{proxy}", "SSL_CERT_DIR": str(authority)}
        heeded("export", "otlp", "--endpoint", f"https://model.test:{port}", **settings)
    assert asked == ["model.test"]


def test_an_unknown_authority_is_refused_with_the_next_step(authority):
    with tls_server(authority) as port:
        call = call_through(ModelGateway(ModelEndpoint(f"https://localhost:{port}"), None, 0))
    assert call.ending == "unreachable" and "SSL_CERT_FILE" in call.message


@pytest.mark.system
def test_an_authority_in_the_systems_store_is_trusted(authority):
    code = (
        "import sys, pathlib, test_network as t\n"
        "with t.tls_server(pathlib.Path(sys.argv[1])) as port:\n"
        "    print(t.call_through(t.ModelGateway(t.ModelEndpoint(f'https://localhost:{port}'), None, 0)).status)"
    )
    store = ["--tmpfs", "/etc/ssl/certs", "--ro-bind", authority / "ca.pem", "/etc/ssl/certs/ca-certificates.crt"]
    private = [bubblewrap_program(), "--unshare-user", "--unshare-net", "--dev-bind", "/", "/", *store]
    variables = {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:2]))}
    done = subprocess.run([*private, sys.executable, "-c", code, authority], env=variables, capture_output=True)
    assert done.stdout.split() == [b"200"], done.stderr


@pytest.mark.parametrize(
    ("entries", "url", "is_direct"),
    [
        ("a.test, model.test", "https://api.model.test", True),
        (".Model.test", "https://api.model.test", True),
        ("*.model.test", "https://api.model.test", True),
        ("a.test,*", "https://model.test", True),
        ("model.test:443", "https://model.test", True),
        ("http://model.test", "http://model.test", True),
        ("10.0.0.0/8", "http://10.1.2.3:8000", True),
        ("fd00::1", "http://[fd00::1]:8000", True),
        ("", "http://localhost:8000", True),
        ("del.test,.,a:b", "https://model.test", False),
        ("model.test:8000", "https://model.test", False),
        ("10.0.0.0/8", "http://11.1.2.3", False),
    ],
)
def test_no_proxy_exempts_a_host(entries, url, is_direct, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", entries)
    assert (http_client._find_proxy(httpx.URL(url)) is None) == is_direct


@pytest.mark.parametrize(
    "value", ["socks4://h:1080", "ftp://h", "socks5://", "http://me:hunter2@h:port", "http://h:99999", "not a url"]
)
def test_a_bad_proxy_is_named_without_its_password(value, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", value)
    with pytest.raises(HeededError, match=r"^HTTPS_PROXY is not") as raised:
        open_client("https://model.test")
    assert "hunter2" not in str(raised.value)


def test_a_bad_certificate_file_is_named(authority, monkeypatch):
    for file in ("missing.pem", "ca.key"):
        monkeypatch.setenv("SSL_CERT_FILE", str(authority / file))
        with pytest.raises(HeededError, match=r"^SSL_CERT_FILE does not"):
            open_client("https://model.test")


@pytest.mark.parametrize("reply", [b"HTTP/1.1 400 Bad Request\r\n\r\n", b""])
def test_a_proxy_that_does_not_speak_socks_leaves_the_call_unsent(reply, monkeypatch):
    monkeypatch.setattr(http_client, "_SOCKS_GREETING_SECONDS", 0.2)
    with tcp_server(lambda caller: (caller.recv(16), caller.sendall(reply), caller.recv(16))) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy}")
        call = call_through(ModelGateway(ModelEndpoint("http://model.test"), None, 0))
    assert call.ending == "unreachable" and "SOCKS5" in call.message


@pytest.mark.parametrize(
    ("setting", "value", "command"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", 1, "sudo apparmor_parser -r /etc/apparmor.d/heeded-bwrap"),
        ("kernel/unprivileged_userns_clone", 0, "sudo sysctl -w kernel.unprivileged_userns_clone=1"),
        ("user/max_user_namespaces", 63000, "--security-opt seccomp=unconfined"),
    ],
)
def test_forbidden_namespaces_come_with_the_command_that_allows_them(setting, value, command, tmp_path):
    (tmp_path / setting).parent.mkdir()
    (tmp_path / setting).write_text(f"{value}\n")
    assert command in advise_on_namespaces(Path("/usr/bin/bwrap"), tmp_path)
