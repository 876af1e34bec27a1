"""A server that is sent telemetry. As an exporter does, the sender repeats only what was not acknowledged."""

import http.client
import json
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from random import Random
from urllib.parse import urlsplit

from support import Claude
from support.feeds import records, request

from drills.oracles import Facts
from drills.processes import PATIENCE, Command, Ended
from drills.rounds import Work
from drills.storing import facts_in
from heeded.store import rows

_PAUSE_SECONDS = 0.02


class Receiver(Work):
    name = "receiver"
    kills_in_a_row = 2
    senders = 2

    def prepare(self, chance: Random, small: bool) -> None:
        self._requests: list[tuple[bytes, int]] = []
        for number in range(10 if small else 40):
            session = Claude(f"live{number}")
            for _ in range(chance.randint(1, 5)):
                session.use(chance.choice(("pdf", "maps")), chance.choice((0, 1)))
            logs = list(records(session))
            self._requests.append((json.dumps(request(logs)).encode(), len(logs)))
        self.must("scan")

    def reset(self) -> None:
        super().reset()
        self._acknowledged: set[int] = set()
        self._unanswered: list[int] = []

    def start(self) -> Command:
        command = self.heeded("serve", "--port", "0")
        self._refusals: list[str] = []
        self._has_begun, self._threads = False, []
        if command.until(lambda: "\n" in command.output()):
            self._address = urlsplit(command.output().split()[-1]).netloc
            due = [number for number in range(len(self._requests)) if number not in self._acknowledged]
            shares = (due[sender :: self.senders] for sender in range(self.senders))
            self._threads = [threading.Thread(target=self._send, args=(share,)) for share in shares]
            for thread in self._threads:
                thread.start()
        return command

    def _send(self, numbers: list[int]) -> None:
        with closing(http.client.HTTPConnection(self._address, timeout=PATIENCE)) as connection:
            for number in numbers:
                self._has_begun = True
                try:
                    connection.request(
                        "POST", "/v1/logs", self._requests[number][0], {"Content-Type": "application/json"}
                    )
                    reply = connection.getresponse()
                    body = reply.read()
                except (OSError, http.client.HTTPException):
                    self._unanswered.append(number)
                    return
                if reply.status == 200:
                    self._acknowledged.add(number)
                else:
                    self._refusals.append(json.loads(body)["message"] if reply.status == 503 else str(reply.status))
                time.sleep(_PAUSE_SECONDS)

    def sending(self) -> int:
        return sum(thread.is_alive() for thread in self._threads)

    def _is_waiting(self) -> bool:
        return any((self.place / "data/spool/otlp").glob("*"))

    def is_under_way(self) -> bool:
        return self._has_begun and (self.sending() > 0 or self._is_waiting())

    def is_over(self) -> bool:
        return not self.sending() and not self._is_waiting()

    def finish(self, command: Command) -> Ended:
        """The status is 2 if the server refused a request, or could not store what it had taken."""
        for thread in self._threads:
            thread.join()
        if self._threads:
            with suppress(OSError), closing(http.client.HTTPConnection(self._address, timeout=PATIENCE)) as connection:
                connection.request("GET", "/api/status")
                if (reply := connection.getresponse()).status != 200:
                    self._refusals.append(next(iter(json.loads(reply.read()).values())))
        command.process.terminate()
        ended = command.wait()
        return Ended(2, f"{ended.errors}\n{self._refusals[-1]}") if self._refusals and not ended.status else ended

    def result(self) -> Facts:
        """Line numbers follow the order of arrival, so they are left out."""
        data = self.place / "data"
        facts = facts_in(data, ("SELECT 'run', session, addon, status, time FROM runs", "SELECT * FROM stale_sessions"))
        with closing(sqlite3.connect(data / "store.sqlite")) as db:
            for session in (
                rows.SESSION_DECODER.decode(record) for (record,) in db.execute("SELECT record FROM sessions")
            ):
                facts["session", session.id, repr(session.tokens)] += 1
            (stored,) = db.execute("SELECT total(lines) FROM sources").fetchone()
        # A request whose answer the kill cut off may have been kept too, so it can have arrived twice.
        due = sum(count for _, count in self._requests)
        doubtful = sum(self._requests[number][1] for number in self._unanswered)
        return facts + Counter({("record",): int(stored if stored <= due else max(due, stored - doubtful))})
