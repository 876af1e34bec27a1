"""The work that writes to the store alone: a scan, an import and a migration."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from random import Random

from support import Claude, Codex

from drills.oracles import Facts
from drills.processes import Command, is_locked
from drills.rounds import Work
from heeded.store.migrations import MIGRATIONS

HISTORY = (
    "SELECT 'session', agent, id, record FROM sessions",
    "SELECT 'run', id, record FROM runs",
    "SELECT 'track', path, session, actor, record FROM tracks JOIN sources ON sources.id = source",
    "SELECT 'source', path, lines FROM sources",
    "SELECT 'unexplained', session FROM stale_sessions",
)
OUTCOMES = "SELECT 'outcome', attempt, verifier, result FROM outcomes"
_SKILLS = ("pdf", "maps", "charts", "ledger")
# Where SQLite keeps its locks, by its documented file formats.
_PENDING_BYTE, _WAL_WRITE_BYTE, _WAL_RECOVERY_BYTE = 2**30, 120, 122


def facts_in(data: Path, queries: Iterable[str]) -> Facts:
    with closing(sqlite3.connect(data / "store.sqlite")) as db:
        rows = (row for query in queries for row in db.execute(query))
        return Counter(tuple(hash(value) if type(value) is bytes else value for value in row) for row in rows)


def write_history(folder: Path, chance: Random, sessions: int, turns: int = 4, name: str = "s") -> None:
    for number in range(sessions):
        session = chance.choice((Claude, Codex))(f"{name}{number}").offer(*_SKILLS)
        for _ in range(chance.randint(1, 2 * turns - 1)):
            session.use(chance.choice(_SKILLS), chance.choice((0, 0, 1)))
        session.write(folder)
        if chance.random() < 0.2:
            session.subagent(f"{name}{number}-helper").use(chance.choice(_SKILLS)).write(folder)


class _Storing(Work):
    def acknowledge_earlier_work(self, chance: Random) -> None:
        """No rerun makes these again, so the result shows it if they are lost."""
        write_history(self.inputs / "earlier", chance, 5, name="earlier")
        self.must("import", self.inputs / "earlier")
        self.must("outcome", "add", "passed", "--token", self.must("outcome", "token"))

    def is_under_way(self) -> bool:
        return is_locked(self.place / "data/scan.lock", _PENDING_BYTE)

    def result(self) -> Facts:
        return facts_in(self.place / "data", (*HISTORY, OUTCOMES))


class Scan(_Storing):
    """More than 400 sessions, so that both steps use workers."""

    name = "scan"

    def prepare(self, chance: Random, small: bool) -> None:
        self.acknowledge_earlier_work(chance)
        write_history(self.home, chance, 60 if small else 410, turns=1)

    def start(self) -> Command:
        return self.heeded("scan")


class Import(_Storing):
    name = "import"

    def prepare(self, chance: Random, small: bool) -> None:
        self.acknowledge_earlier_work(chance)
        write_history(self.inputs / "files", chance, 30 if small else 60, turns=2)

    def start(self) -> Command:
        return self.heeded("import", self.inputs / "files")


class Migration(_Storing):
    """From the first format to the current one, by a command that does nothing else to the store."""

    name = "migration"

    def prepare(self, chance: Random, small: bool) -> None:
        write_history(self.home, chance, 100 if small else 200, turns=4)
        self.must("scan")
        data = self.place / "data"
        self.history = facts_in(data, HISTORY)
        shutil.move(data / "store.sqlite", current := self.inputs / "current.sqlite")
        _write_first_format(current, data / "store.sqlite", copies=40)
        _write_first_format(current, self.inputs / "first-format.sqlite", copies=0)

    def start(self) -> Command:
        return self.heeded("outcome", "token")

    def is_under_way(self) -> bool:
        index = self.place / "data/store.sqlite-shm"
        return is_locked(index, _WAL_WRITE_BYTE) and not is_locked(index, _WAL_RECOVERY_BYTE)

    def result(self) -> Facts:
        format_ = ("PRAGMA user_version", "SELECT sql FROM sqlite_master")
        return facts_in(self.place / "data", (*format_, *HISTORY))


def _write_first_format(current: Path, target: Path, copies: int) -> None:
    """Each run is there `copies` more times, which lengthens the migration at less cost than more transcripts."""
    target.touch(mode=0o600)
    with closing(sqlite3.connect(target, isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL;" + MIGRATIONS[0][1].replace("\n\n", ";"))
        db.execute("ATTACH ? AS current", (str(current),))
        for (table,) in db.execute("SELECT name FROM main.sqlite_master WHERE type = 'table'").fetchall():
            columns = [column[1] for column in db.execute(f"PRAGMA main.table_info({table})")]
            db.execute(f"INSERT INTO main.{table} SELECT {', '.join(columns)} FROM current.{table}")
            for copy in range(copies * (table == "runs")):
                changed = {"id": f"id || '-{copy}'", "session": f"session || '-{copy}'", "record": "x'c0'"}
                db.execute(f"INSERT INTO runs SELECT {', '.join(changed.get(c, c) for c in columns)} FROM current.runs")
        db.execute("PRAGMA main.user_version = 1")
