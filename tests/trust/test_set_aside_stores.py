"""What is removed also leaves the stores that were set aside as damaged, and their other history stays."""

import os
import random
import shutil
import sqlite3
from contextlib import closing
from datetime import date

import pytest
from support import Claude
from support.launched import launched, stored_bytes

from heeded import api
from heeded.ingest import privacy
from heeded.ingest.data_files import list_own_files
from heeded.store import advice, corruption, outcomes, recovery
from heeded.store.data_folder import STORE_FILE
from heeded.store.database import open_store
from heeded.store.recovery import read_records
from heeded.util.errors import HeededError

PAGE = 4096
HUSHED = "/home/kim/hushproject"
BOOKKEEPING = {"meta", "stale_sessions", "drained", "sent_spans", "barred"}


def scanned(heeded):
    return sorted(session.id for session in api.sessions(home=heeded.home, data=heeded.data))


@pytest.fixture
def filled(heeded):
    """A store whose history has no transcripts left, so that nothing else holds it."""
    session = Claude("hushsession", HUSHED).offer("pdf", described={"hushskill": "Does hushdescription."})
    launched(heeded, session.instructions("Mind the hushrules. " * 600).use("hushskill"), "t")
    today = date.today().isoformat()
    heeded.add(
        *(Claude(f"kept{n}", day=today).offer("pdf").instructions("Be brief. " * 900).use("pdf") for n in range(6))
    )
    with open_store(heeded.data) as store:
        outcomes.add_outcome(store, outcomes.build_outcome_from_token("t", "passed", "hushverifier", task="hushtask"))
        advice.save_entries(
            store, [advice.AdviceEntry(key="m", kind="match", match="m", time=4e9, project="/srv/other")]
        )
    assert len(scanned(heeded)) == 7
    shutil.rmtree(heeded.home / ".claude")
    return heeded


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def set_aside(heeded, harm=lambda path: overwrite(path, 0, b"\xa5" * PAGE)):
    harm(heeded.data / STORE_FILE)
    corruption.mark_corrupt(heeded.data)
    scanned(heeded)
    [aside] = corruption.list_set_aside_stores(heeded.data)
    return aside


def tables(db):
    names = {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")} - BOOKKEEPING
    return {name: set(db.execute(f"SELECT * FROM {name}")) for name in names}


def read_by_sqlite(path):
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return tables(db)


def test_every_row_is_recovered_without_the_header_and_the_schema(filled):
    before = read_by_sqlite(filled.data / STORE_FILE)
    assert all(before[name] for name in ("tracks", "texts", "runs", "outcomes", "task_keys", "attempt_tasks", "advice"))
    with recovery.open_recovered_store(set_aside(filled)) as copy:
        assert tables(copy._db) == before


def test_records_are_read_as_sqlite_reads_them(tmp_path):
    chance, path = random.Random(3), tmp_path / "any.sqlite"

    def value():
        size = chance.choice([0, 5, 1000, 4060, 4090, 9000]) + chance.randrange(4)
        whole = chance.randrange(-(2 ** (bits := chance.randrange(1, 64))), 2**bits)
        return chance.choice([None, 0, 1, whole, chance.random(), "é" * (size // 2), chance.randbytes(size)])

    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(
            """PRAGMA secure_delete = OFF; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
            CREATE TABLE plain (a, b, c); CREATE TABLE keyed (a PRIMARY KEY, b, c) WITHOUT ROWID"""
        )
        for step in range(400):
            db.execute(f"INSERT INTO {chance.choice(['plain', 'keyed'])} VALUES (?, ?, ?)", (step, value(), value()))
            if step % 150 == 149:
                db.executescript(f"DELETE FROM plain WHERE a > {step - 60}; DELETE FROM keyed WHERE a % 3 = 0")
            if step == 250:
                db.execute("PRAGMA wal_checkpoint(RESTART)")
        expected = db.execute("SELECT * FROM plain UNION ALL SELECT * FROM keyed ORDER BY a").fetchall()
        db.executescript("PRAGMA cache_size = 1; BEGIN; UPDATE plain SET b = zeroblob(5000)")
        found = read_records(path.read_bytes(), path.with_name("any.sqlite-wal").read_bytes())
        assert sorted(tuple(record.values) for record in found if len(record.values) == 3) == expected


@pytest.mark.parametrize(
    "command",
    [("forget", "hushs"), ("privacy", "exclude", HUSHED), ("privacy", "retain", "30")],
    ids=["forget", "exclude", "retain"],
)
def test_it_leaves_after_asking_and_the_other_history_stays(filled, command):
    aside = set_aside(filled)
    damaged = aside.read_bytes()
    assert f"It also rewrites {aside.name}" in filled(*command, status=2).stderr
    assert (scanned(filled), aside.read_bytes()) == ([], damaged)
    filled(*command, "--yes")
    assert b"hush" not in stored_bytes(filled)
    assert set(filter(os.path.isfile, filled.data.iterdir())) <= set(list_own_files(filled.data))
    assert aside.stat().st_mode & 0o077 == 0
    left = read_by_sqlite(aside)
    assert (len(left["tracks"]), len(left["runs"]), len(left["advice"])) == (6, 6, 1)
    aside.replace(filled.data / STORE_FILE)
    assert scanned(filled) == [f"kept{n}" for n in range(6)]


def test_nothing_of_it_stays_whichever_pages_are_spoiled(filled):
    chance, store = random.Random(5), filled.data / STORE_FILE
    sound, rows = store.read_bytes(), read_by_sqlite(store)
    store.unlink()
    assert scanned(filled) == []
    for number in range(20):
        aside = filled.data / f"store.damaged-20260302T120000Z-{number}.sqlite"
        aside.write_bytes(sound[: chance.randrange(len(sound))] if number % 5 == 0 else sound)
        for _ in range(chance.randrange(1, 12)):
            size = chance.choice([1, 100, PAGE])
            overwrite(aside, chance.randrange(len(sound) - size), chance.choice([bytes(size), chance.randbytes(size)]))
    with open_store(filled.data) as opened:
        privacy.forget_sessions(opened, [("claude-code", "hushsession")])
    assert b"hush" not in stored_bytes(filled)
    kept = [
        len(read_by_sqlite(aside)["runs"] & rows["runs"]) for aside in corruption.list_set_aside_stores(filled.data)
    ]
    assert sum(kept) > 0.6 * 6 * len(kept)


def test_what_only_its_log_holds_is_sorted_too(filled):
    aside = filled.data / "store.damaged-20260302T120000Z.sqlite"
    with open_store(filled.data):  # The log stays while the store is open.
        filled.add(Claude("hushlater").use("hushskill"), Claude("keptlater").use("pdf"))
        scanned(filled)
        for ending in ("", "-wal", "-shm"):
            filled.program("cp", filled.data / f"{STORE_FILE}{ending}", f"{aside}{ending}")
    assert b"keptlater" not in aside.read_bytes()
    filled("forget", "hushlater", "hushsession", "--yes")
    assert (b"hush" in stored_bytes(filled), corruption.list_set_aside_files(filled.data)) == (False, [aside])
    assert b"keptlater" in aside.read_bytes()


def test_a_removal_that_meets_the_damage_is_finished_in_the_set_aside_store(filled):
    with closing(sqlite3.connect(store := filled.data / STORE_FILE)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'sent_spans'").fetchone()
    overwrite(store, (page - 1) * PAGE, b"\xa5" * PAGE)
    assert "Run the command again" in filled("forget", "hushsession", "--yes", status=2).stderr
    scanned(filled)
    assert b"hush" not in stored_bytes(filled)
    assert len(read_by_sqlite(*corruption.list_set_aside_stores(filled.data))["runs"]) == 6


def test_one_that_holds_nothing_barred_stays_as_it_is(filled):
    with open_store(filled.data) as store:
        privacy.exclude_folders(store, [HUSHED])
    aside = set_aside(filled)
    assert aside.read_bytes().startswith(b"\xa5" * PAGE)


def test_an_edit_by_hand_waits_for_agreement(filled):
    set_aside(filled)
    (filled.data / "settings.toml").write_text(f'[privacy]\nexcluded_projects = ["{HUSHED}"]\n')
    with pytest.raises(HeededError, match=r"1 session \(set aside as damaged\)"):
        scanned(filled)
    assert b"hush" in stored_bytes(filled)
    filled("privacy", "apply", "--yes")
    assert b"hush" not in stored_bytes(filled)


def test_forgetting_all_empties_one_that_cannot_be_read(filled):
    set_aside(filled, lambda path: path.write_bytes(b"?" + path.read_bytes()))
    filled("forget", "--all", "--yes")
    assert b"hush" not in stored_bytes(filled)


def test_a_secret_that_an_earlier_release_stored_is_hidden_there_too(filled):
    with open_store(filled.data) as store:
        store._db.execute("UPDATE texts SET text = text || ' password=hunter2hunter2'")
    aside = set_aside(filled)
    assert (b"hunter2" in stored_bytes(filled), len(read_by_sqlite(aside)["runs"])) == (False, 7)
