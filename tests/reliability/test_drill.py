"""A slice of the drill, and each of its oracles shown a fault."""

import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from drills import oracles
from drills.processes import Ended

BENCHMARKS = Path(oracles.__file__).parents[1]


@pytest.mark.parametrize(
    ("options", "troubles"),
    [
        ("--work import --kills 1 --levels 1 --parts kills full read-only", 3),
        ("--work study --kills 1 --parts kills", 1),
    ],
)
def test_a_slice_finds_no_fault(heeded, unshare, options, troubles):
    shown = heeded.program(sys.executable, BENCHMARKS / "drill.py", "--small", *options.split()).stdout
    rows = [line.strip("| ").split(" | ") for line in shown.splitlines()[2:] if line.startswith("|")]
    assert [(int(hits) > 0, faults) for *_, hits, faults in rows] == [(True, "0")] * troubles


@pytest.mark.parametrize(("found", "word"), [("a", "lost"), ("abb", "doubled"), ("abc", "unexpected")])
def test_a_result_that_differs_is_a_fault(found, word):
    assert oracles.differences(Counter("ab"), Counter("ba")) == []
    [fault] = oracles.differences(Counter("ab"), Counter(found))
    assert word in fault


def test_a_promise_may_be_added_to_but_not_lost_or_doubled():
    faults = [len(oracles.broken_promises(Counter("ab"), Counter(found))) for found in ("abc", "ac", "aab")]
    assert faults == [0, 1, 1]


@pytest.mark.parametrize(
    ("harm", "word"),
    [
        ("INSERT INTO child VALUES (7)", "foreign_key_check"),
        ("PRAGMA ignore_check_constraints = ON; INSERT INTO parent VALUES (-1)", "integrity_check"),
        ("PRAGMA writable_schema = ON; UPDATE sqlite_master SET rootpage = 99", "integrity_check"),
    ],
)
def test_an_unsound_store_is_a_fault(tmp_path, harm, word):
    with closing(sqlite3.connect(tmp_path / "store.sqlite", isolation_level=None)) as db:
        db.executescript(
            """PRAGMA journal_mode = WAL; CREATE TABLE parent (id INTEGER PRIMARY KEY CHECK (id > 0));
            CREATE TABLE child (id REFERENCES parent)"""
        )
        assert oracles.unsound(tmp_path) == []
        db.executescript(harm)
        [fault] = oracles.unsound(tmp_path)
    assert word in fault


def test_a_store_that_was_set_aside_is_a_fault_unless_that_was_due(tmp_path):
    assert oracles.unsound(tmp_path, set_aside=1)
    (tmp_path / "store.damaged-20260302T120000Z.sqlite").touch()
    assert oracles.unsound(tmp_path)
    assert not oracles.unsound(tmp_path, set_aside=1)


@pytest.mark.parametrize(
    ("status", "errors", "is_fault"),
    [
        (2, "Error: The disk is full. Free some space, then run the command again.\n", False),
        (2, "Error: database or disk is full\n", True),
        (2, "Run it again.\nError: disk I/O error\n", True),
        (0, "Traceback (most recent call last):\n", True),
        (-11, "Try again.", True),
    ],
)
def test_an_error_ends_in_the_next_step(status, errors, is_fault):
    assert bool(oracles.badly_told(Ended(status, errors))) == is_fault


CARELESS = """
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from random import Random
from drills import kills, processes, rounds

class Careless(rounds.Work):
    "It is never under way, each run adds a line, and each leaves a process behind."
    name = "careless"
    def prepare(self, chance, small):
        (self.place / "log").touch()
    def start(self):
        return self.heeded("-c", f"echo done >> {self.place}/log; /bin/sleep 30 &")
    def is_under_way(self):
        return False
    def result(self):
        return Counter(zip((self.place / "log").read_text().split()))

processes.HEEDED, rounds.orphans = "/bin/sh", partial(processes.orphans, 0.02)
processes.adopt_orphans()
print(*kills.killed(Careless(Path(sys.argv[1]), Random(), small=True), Random(1), 1).faults, sep="\\n")
"""


@pytest.mark.system
def test_orphans_doubled_work_and_kills_that_miss_fail_the_drill(tmp_path, unshare):
    done = subprocess.run([sys.executable, "-c", CARELESS, tmp_path], cwd=BENCHMARKS, capture_output=True, text=True)
    for fault in ("an orphan: /bin/sleep 30", "doubled, such as ('done',)", "only 0 of 1 kills landed"):
        assert fault in done.stdout, done.stderr
