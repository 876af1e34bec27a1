"""An agent whose CLI starts in milliseconds, for tests of the replayer that need dozens of trials.

Its transcript is plain text with a message on each line, and its request is the edit's text and those messages.
"""

import json
import sys
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

from msgspec.structs import replace

from heeded.agents import get_agent
from heeded.agents.launch import AgentInvocation, get_launcher
from heeded.agents.resume import AgentResumer, PreparedResume, RestoredRequest, ResumeSpec
from heeded.sandbox.agent_run import InstalledAgent
from heeded.sandbox.backend import PinnedExecutable

# After its request it would wait for ever, as a real CLI does.
_PROGRAM = r"""
import _socket, os, sys
body = sys.stdin.buffer.read()
exec(os.environ["FIRST"])
server = _socket.socket()
server.connect(("127.0.0.1", int(os.environ["PORT"])))
server.sendall(b"POST %b HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (os.environb[b"ROUTE"], len(body), body))
while server.recv(1):
    pass
"""


def build_stand_in(
    agent: str = "claude-code",
    restore: Callable[[ResumeSpec, RestoredRequest], RestoredRequest] = lambda spec, restored: restored,
    first: Callable[[ResumeSpec], str] = lambda spec: "",
) -> tuple[InstalledAgent, AgentResumer]:
    """It uses the API of `agent`. `restore` may change the result, and `first` gives Python that the CLI runs first."""
    is_claude = agent == "claude-code"

    def prepare(spec: ResumeSpec) -> PreparedResume:
        system, conversation = ("system", "messages") if is_claude else ("instructions", "input")
        said = [{"role": "user", "content": line} for line in [*spec.transcript.decode().splitlines(), spec.run.prompt]]
        request = {"model": spec.run.model, "stream": True, "tools": [{"name": "Bash"}], system: spec.edit.text}

        def take_filler_off(body: bytes) -> RestoredRequest:
            sent = json.loads(body)
            sent[conversation].pop()
            fingerprint = sha256(json.dumps(sent[conversation]).encode()).hexdigest()
            return restore(spec, RestoredRequest(json.dumps(sent).encode(), fingerprint))

        (spec.run.home / "copy").write_bytes(spec.transcript)
        route, port = "/v1/messages" if is_claude else "/v1/responses", spec.run.base_url.rpartition(":")[2]
        invocation = AgentInvocation(
            arguments=["-I", "-S", "-c", _PROGRAM],
            variables={"ROUTE": route, "PORT": port, "FIRST": first(spec)},
            stdin=json.dumps(request | {conversation: said}),
        )
        return PreparedResume(invocation, take_filler_off)

    def cut(source: Path, line: int) -> bytes:
        return b"".join(source.read_bytes().splitlines(keepends=True)[: line - 1])

    python, real = Path(sys.executable).resolve(), get_agent(agent)
    program = PinnedExecutable(name="stand-in", found=python, path=python, digest="", root=python)
    resumer = replace(real.part("resume", "RESUMER"), cut=cut, prepare=prepare)
    return InstalledAgent(get_launcher(real), program, ()), resumer
