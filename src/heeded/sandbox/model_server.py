"""The scripted model over HTTP, on loopback or a Unix socket."""

from collections.abc import Callable
from pathlib import Path

from heeded.agents.launching import Launch
from heeded.sandbox.conversation import Failure
from heeded.sandbox.listening import Connection, Listener
from heeded.sandbox.script import Script
from heeded.sandbox.scripted_model import Exchange, Playback, respond


class ModelServer(Listener):
    """`capture` gets each exchange before its answer is sent, from the thread of that connection."""

    def __init__(
        self,
        script: Script,
        launch: Launch | None,
        at: Path | int = 0,
        capture: Callable[[Exchange], object] = lambda exchange: None,
        seed: int | str = 0,
    ) -> None:
        self._script, self._launch, self._capture, self._playback = script, launch, capture, Playback(seed)
        super().__init__("The scripted model", at, self._answer)

    def _answer(self, agent: Connection) -> None:
        if isinstance(body := agent.body(), Failure):
            agent.send_error(body.status, body.message)
            return
        exchange = respond(self._script, self._launch, agent.command, agent.path, body, self._playback)
        self._capture(exchange)
        response = exchange.response
        if self.closing.wait(response.delay) or (response.dropped and not response.body):
            agent.close_connection = True
        elif response.dropped:
            agent.begin(response.status, {**response.headers, "transfer-encoding": "chunked"})
            agent.wfile.write(b"%x\r\n%b\r\n" % (len(response.body), response.body))
            agent.close_connection = True
        else:
            agent.send(response.status, response.headers, response.body)
