"""Runs replays with the agents' real CLIs, in a network that has only loopback, against a model that is a function.

    rig = ReplayRig(heeded, lambda request: ScriptStep(run="uv sync" if "Use uv" in request.text else "pip install"))
    session = rig.record("claude-code", '[[step]]\\nrun = "pip install"', "Set it up.")
    clone_session(session, 11)
    result = rig.json("replay", "CLAUDE.md", "--with", "new.md", "--yes", *rig.route)

The model runs in the test's own process, so it may be any closure, and `rig.exchanges` has all that it was sent.
"""

import inspect
import json
import pickle
import re
import select
import socket
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from heeded.agents import get_agent
from heeded.agents.launch import get_launcher
from heeded.sandbox.api_formats import find_api_format
from heeded.sandbox.api_formats.conversation import ApiRequest, ApiResponse
from heeded.sandbox.http_server import LocalHttpServer
from heeded.sandbox.script import ScriptStep, parse_script
from heeded.sandbox.scripted_model import ScriptedModelServer, build_step_response
from heeded.sandbox.supervisor import ConnectionForwarder
from support.command import EXECUTABLE, Heeded
from support.real_agents import AGENTS_PATH, REPOSITORY, Played, RealAgent, bubblewrap_program

PORT = 4010
UPSTREAM = f"http://127.0.0.1:{PORT}"
KEY_VARIABLE, KEY = "REPLAY_KEY", "made-up-upstream-key"

Answer = Callable[[ApiRequest], ScriptStep | ApiResponse | str]
"""A step says, runs, loads a skill, fails, or sets headers and usage, as in a script. A string is only said."""

_AGENTS = {"anthropic": "claude-code", "openai-responses": "codex"}
_TRANSCRIPTS = {"claude-code": ".claude/projects/*/*.jsonl", "codex": ".codex/sessions/**/*.jsonl"}
_CONTINUE = {"claude-code": ["--continue"], "codex": ["resume", "--last"]}

# It opens the model's port inside the namespace, hands it to the test, and becomes the command.
_OPEN_PORT = f"""
import os, socket, sys
with socket.socket(fileno=int(sys.argv[1])) as test, socket.create_server(("127.0.0.1", {PORT})) as port:
    socket.send_fds(test, [b"+"], [port.fileno()])
os.execv(sys.argv[2], sys.argv[2:])
"""
_CALL = """
import pathlib, pickle, runpy, sys
sys.path.insert(0, sys.argv[1])
function, exchange = runpy.run_path(sys.argv[2])[sys.argv[3]], pathlib.Path(sys.argv[4])
exchange.write_bytes(pickle.dumps(function(*pickle.loads(exchange.read_bytes()))))
"""


@dataclass
class UpstreamExchange:
    path: str
    headers: dict[str, str]
    body: bytes
    request: ApiRequest


class MockUpstream(LocalHttpServer):
    """A provider, inside a `with` block. `answer` is called on each connection's own thread."""

    def __init__(self, answer: Answer, at: Path | int = 0, exchanges: list[UpstreamExchange] | None = None) -> None:
        self.exchanges, self._choose = [] if exchanges is None else exchanges, answer
        super().__init__("The mock provider", at, self._handle_request)

    def _handle_request(self, client) -> None:
        body, api_format = client.read_body(), find_api_format(client.path)
        request = api_format.parse(client.path, body)
        headers = {name.lower(): value for name, value in client.headers.items()}
        self.exchanges.append(UpstreamExchange(client.path, headers, body, request))
        response = self._choose(request)
        if not isinstance(response, ApiResponse):
            step = ScriptStep(say=response) if isinstance(response, str) else response
            launch = get_launcher(get_agent(_AGENTS[api_format.name])) if api_format.name in _AGENTS else None
            response = build_step_response(step, request, api_format, launch)
        client.close_connection = self.closing.wait(response.delay) or response.dropped
        client.send(response.status, response.headers, response.body)


class ReplayRig:
    route = ("--upstream", UPSTREAM, "--key-env", KEY_VARIABLE)

    def __init__(self, heeded: Heeded, answer: Answer = lambda request: "Done.") -> None:
        self.heeded, self.answer = heeded, answer
        self.exchanges: list[UpstreamExchange] = []
        self.recorded: list[Played] = []
        """What each turn that `record` played sent to its model."""
        self.env = heeded.env | {"PATH": AGENTS_PATH, KEY_VARIABLE: KEY}

    def record(self, agent: str, script: str, *prompts: str, **fields) -> Path:
        """Play one session in the home and the project, a turn for each prompt, and return its transcript.

        `script` is the scripted model's TOML for all the turns, and `fields` are those of `AgentRunSpec`.
        """
        cli, home = RealAgent(agent, self.heeded), self.heeded.home
        before = set(home.glob(_TRANSCRIPTS[agent]))
        for number, prompt in enumerate(prompts or ["Do the task."]):
            exchanges = []
            status, output = cli.run(
                lambda at, keep=exchanges.append: ScriptedModelServer(parse_script(script), cli.launch, at, keep),
                prompt,
                _CONTINUE[agent] if number else (),
                **fields,
            )
            assert status == 0, output
            self.recorded.append(Played(status, output, exchanges))
        (transcript,) = set(home.glob(_TRANSCRIPTS[agent])) - before
        return transcript

    def __call__(self, *args: str | Path, status: int = 0, **env: str) -> subprocess.CompletedProcess[str]:
        """Run `heeded` in the project. The provider is at `UPSTREAM`, and `route` has the options that name it."""
        return self.program(EXECUTABLE, *args, status=status, **env)

    def json(self, *args: str | Path, status: int = 0, **env: str):
        return json.loads(self(*args, "--json", status=status, **env).stdout)

    def call(self, function: Callable, *args, **env: str):
        """Run a module's top-level function in the same way. Its arguments and its result are pickled."""
        with tempfile.NamedTemporaryFile() as exchange:
            Path(exchange.name).write_bytes(pickle.dumps(args))
            where = REPOSITORY / "tests", inspect.getfile(function), function.__name__, exchange.name
            self.program(sys.executable, "-P", "-c", _CALL, *where, **env)
            return pickle.loads(Path(exchange.name).read_bytes())

    def program(
        self, *argv: str | Path, status: int = 0, timeout: float = 1800, **env: str
    ) -> subprocess.CompletedProcess[str]:
        offline = bubblewrap_program(), "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"
        with self._serve() as handover:
            done = subprocess.run(
                [*offline, sys.executable, "-I", "-S", "-c", _OPEN_PORT, str(handover), *argv],
                env=self.env | env,
                cwd=self.heeded.project,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=timeout,
                pass_fds=[handover],
            )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stderr or done.stdout
        return done

    @contextmanager
    def _serve(self) -> Iterator[int]:
        """Yield the descriptor over which the namespace hands over its port, and answer the calls to that port."""
        ours, theirs = socket.socketpair()
        with ours, tempfile.TemporaryDirectory() as short, MockUpstream(self.answer, Path(short, "m"), self.exchanges):
            thread = threading.Thread(target=_forward_port, args=(ours, Path(short, "m")), daemon=True)
            thread.start()
            with theirs:
                yield theirs.fileno()
            ours.shutdown(socket.SHUT_RD)
            thread.join()


def _forward_port(handover: socket.socket, path: Path) -> None:
    forwarder = ConnectionForwarder(None)
    for descriptor in socket.recv_fds(handover, 1, 1)[1]:
        with socket.socket(fileno=descriptor) as port:
            while handover not in select.select([port, handover], [], [])[0]:
                forwarder.accept(port, path)
    forwarder.close()


_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_API_ID = re.compile(r"\b(msg|resp|req|toolu|call|fc|ctc|rs)_[0-9A-Za-z]{16,}")


def clone_session(
    transcript: Path, copies: int, edit: Callable[[str, int], str] = lambda text, number: text
) -> list[Path]:
    """Write copies beside a transcript, under new ids. `edit` may change the text of each, counted from 1."""
    text, written = transcript.read_text(), []
    first = len(list(transcript.parent.iterdir()))  # A second call then makes other ids.
    for number in range(1, copies + 1):
        path = transcript.with_name(_renew_ids(transcript.name, first + number))
        path.write_text(edit(_renew_ids(text, first + number), number))
        written.append(path)
    return written


def _renew_ids(text: str, salt: int) -> str:
    def digest(found: re.Match) -> str:
        return sha256(f"{salt} {found[0]}".encode()).hexdigest()

    # The start of an id holds its time and its version.
    text = _UUID.sub(lambda found: found[0][:20] + str(uuid.UUID(digest(found)[:32]))[20:], text)
    return _API_ID.sub(lambda found: f"{found[1]}_{digest(found)[:24]}", text)
