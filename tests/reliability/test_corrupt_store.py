"""A damaged store is set aside and rebuilt. A store that is only busy, read-only or newer is left where it is."""

import os
import random
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support import Claude, Heeded
from support.live import JSON, eventually, logs, serving, stored_records

from heeded import api
from heeded.ingest import privacy
from heeded.ingest.data_files import list_own_files
from heeded.store import corruption, database
from heeded.store.data_folder import CORRUPTION_MARKER
from heeded.store.database import open_store
from heeded.util.errors import HeededError

PAGE = 4096
NOTICE = "is set aside as"


@pytest.fixture
def filled(heeded: Heeded) -> Heeded:
    heeded.add(*(Claude(f"s{number}").offer("pdf").use("pdf", number % 2) for number in range(12)))
    assert len(sessions(heeded)) == 12
    return heeded


def sessions(heeded):
    return sorted(session.id for session in api.sessions(home=heeded.home, data=heeded.data))


def store_of(heeded):
    return heeded.data / "store.sqlite"


def overwrite(heeded, offset, content):
    with store_of(heeded).open("r+b") as file:
        file.seek(offset)
        file.write(content)


def spoil_table(heeded, name):
    with closing(sqlite3.connect(store_of(heeded))) as db:
        pages = db.execute("SELECT rootpage FROM sqlite_master WHERE tbl_name = ? AND rootpage", (name,)).fetchall()
    for (page,) in pages:
        overwrite(heeded, (page - 1) * PAGE, b"\xa5" * PAGE)


def forget(heeded, session):
    with open_store(heeded.data) as store:
        privacy.forget_sessions(store, [("claude-code", session)])


HARMS = {
    "no database": lambda heeded: store_of(heeded).write_bytes(b"no database " * 500),
    "header": lambda heeded: overwrite(heeded, 0, bytes(100)),
    "schema": lambda heeded: overwrite(heeded, 100, b"\xa5" * 2000),
    "truncated": lambda heeded: os.truncate(store_of(heeded), store_of(heeded).stat().st_size - 2 * PAGE),
    "met in the scan": lambda heeded: spoil_table(heeded, "sources"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_it_is_set_aside_unchanged_said_once_and_rebuilt(filled, harm, capsys):
    before = sessions(filled)
    HARMS[harm](filled)
    store_of(filled).chmod(0o644)
    damaged = store_of(filled).read_bytes()
    assert sessions(filled) == before == sessions(filled)
    said = capsys.readouterr().err
    [aside] = corruption.list_set_aside_stores(filled.data)
    assert aside.read_bytes() == damaged
    assert said.count(f"{NOTICE} {aside}") == 1
    assert all(word in said for word in ("imports", "telemetry", "outcomes", "advice"))
    assert {stat.S_IMODE(file.stat().st_mode) for file in filled.data.iterdir()} == {0o600}
    assert set(filled.data.iterdir()) == set(list_own_files(filled.data))


@pytest.mark.parametrize("content", [b"", b"no database " * 500], ids=["emptied", "overwritten"])
def test_its_log_goes_with_it(filled, content):
    store_of(filled).write_bytes(content)
    (filled.data / "store.sqlite-wal").write_bytes(log := b"a log " * 100)
    (filled.data / "store.sqlite-shm").write_bytes(bytes(100))
    assert len(sessions(filled)) == 12
    aside, shm, wal = corruption.list_set_aside_files(filled.data)
    assert (shm.name, wal.name, wal.read_bytes()) == (f"{aside.name}-shm", f"{aside.name}-wal", log)


def test_an_earlier_one_is_never_overwritten(filled):
    for number in range(3):
        store_of(filled).write_bytes(b"damage %d " % number * 500)
        corruption.mark_corrupt(filled.data)
        os.utime(filled.data / CORRUPTION_MARKER, (0, 0))
        sessions(filled)
    assert len({path.read_bytes() for path in corruption.list_set_aside_stores(filled.data)}) == 3


def test_a_move_that_a_kill_cut_short_is_finished(filled, capsys):
    corruption.mark_corrupt(filled.data)
    os.utime(filled.data / CORRUPTION_MARKER, (0, 0))
    aside = store_of(filled).rename(filled.data / "store.damaged-19700101T000000Z.sqlite")
    (filled.data / "store.sqlite-wal").write_bytes(b"a log")
    assert len(sessions(filled)) == 12
    assert aside.with_name(f"{aside.name}-wal").read_bytes() == b"a log"
    assert f"{NOTICE} {aside}" in capsys.readouterr().err


def test_a_mark_alone_does_not_move_a_sound_store(filled, capsys):
    corruption.mark_corrupt(filled.data)
    sessions(filled)
    assert (corruption.list_set_aside_files(filled.data), corruption.is_marked_corrupt(filled.data)) == ([], False)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("unseen_by_sqlite", [False, True])
def test_damage_met_in_a_query_ends_in_the_next_step(filled, unseen_by_sqlite):
    before = api.runs(home=filled.home, data=filled.data)
    with closing(sqlite3.connect(store_of(filled))) as db:
        (record,) = db.execute("SELECT record FROM runs").fetchone()
        (root,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'runs'").fetchone()
    place = store_of(filled).read_bytes().rindex(record) + 20 if unseen_by_sqlite else (root - 1) * PAGE
    overwrite(filled, place, b"\xc1" * 200)
    with pytest.raises(HeededError, match="Run the command again"):
        api.runs(home=filled.home, data=filled.data)
    assert len(corruption.list_set_aside_stores(filled.data)) == 1
    assert api.runs(home=filled.home, data=filled.data) == before


def test_any_overwritten_page_gives_the_right_answer_by_the_second_try(filled):
    before, sound = api.runs(home=filled.home, data=filled.data), store_of(filled).read_bytes()
    chance = random.Random(1)
    for page in chance.sample(range(len(sound) // PAGE), 15):
        store_of(filled).write_bytes(sound)
        overwrite(filled, page * PAGE, chance.choice([bytes(PAGE), chance.randbytes(PAGE)]))
        try:
            found = api.runs(home=filled.home, data=filled.data)
        except HeededError:
            found = api.runs(home=filled.home, data=filled.data)
        assert found == before, page
    assert corruption.list_set_aside_stores(filled.data)


def test_another_databases_damage_and_a_fault_of_the_code_move_nothing(filled, tmp_path):
    (other := tmp_path / "other.db").write_bytes(b"no database " * 500)
    with pytest.raises(HeededError), open_store(filled.data), closing(sqlite3.connect(other)) as db:
        db.execute("PRAGMA user_version")
    with pytest.raises(KeyError), open_store(filled.data):
        raise KeyError
    assert not corruption.list_set_aside_files(filled.data)


def test_a_busy_or_newer_store_is_not_moved(filled, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.01)
    with closing(sqlite3.connect(store_of(filled), isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        with (
            pytest.raises(HeededError, match="Wait for the other"),
            open_store(filled.data) as store,
            store.write_transaction(),
        ):
            pass
        holder.executescript("PRAGMA user_version = 999")
    spoil_table(filled, "sources")
    with pytest.raises(HeededError, match="newer"):
        sessions(filled)
    assert corruption.find_corruption(filled.data) is None
    assert not corruption.list_set_aside_files(filled.data)


def test_it_stays_while_another_has_it_open_and_that_one_writes_no_more(filled, monkeypatch):
    monkeypatch.setattr(corruption, "_SET_ASIDE_TIMEOUT_SECONDS", 0)
    spoil_table(filled, "sources")
    with pytest.raises(HeededError, match="Run the command again"), open_store(filled.data) as holder:
        corruption.mark_corrupt(filled.data)
        with pytest.raises(HeededError, match="End that one"):
            corruption.set_store_aside(filled.data)
        assert not corruption.list_set_aside_files(filled.data)
        with open_store(filled.data), holder.write_transaction():
            pytest.fail("it wrote to a store that is about to be moved")
    assert len(corruption.list_set_aside_stores(filled.data)) == 1


@pytest.mark.parametrize(
    ("harm", "has_copy", "stays_out"),
    [
        ("no database", True, True),
        ("truncated", False, True),
        ("met in the scan", False, True),
        ("header", False, False),
    ],
)
def test_what_was_forgotten_stays_out_or_the_user_is_told(filled, capsys, harm, has_copy, stays_out):
    forget(filled, "s3")
    if not has_copy:
        (filled.data / "kept-out.digests").unlink()
    HARMS[harm](filled)
    assert ("s3" not in sessions(filled)) == stays_out
    said = capsys.readouterr().err
    assert ("What you forgot or excluded stays out" in said, "may come back" in said) == (stays_out, not stays_out)


def test_an_exclusion_holds_in_the_new_store_until_it_is_lifted(filled):
    filled.add(Claude("private", cwd="/srv/payroll").use("pdf"))
    sessions(filled)
    with open_store(filled.data) as store:
        privacy.exclude_folders(store, ["/srv/payroll"])
    HARMS["no database"](filled)
    assert "private" not in sessions(filled)
    (filled.data / "settings.toml").unlink()
    HARMS["no database"](filled)
    assert "private" in sessions(filled)


def test_doctor_finds_it_and_forget_and_uninstall_know_it(filled):
    spoil_table(filled, "sent_spans")
    done = filled("doctor", "--json")
    [aside] = corruption.list_set_aside_stores(filled.data)
    assert NOTICE in done.stderr and aside.name in done.stdout
    assert f"It also rewrites {aside.name}" in filled("forget", "s1", status=2).stderr
    filled("uninstall", "--yes")
    assert not filled.data.exists()


def test_a_server_lets_go_and_goes_on_with_the_new_store(filled):
    body = logs([{"session.id": "live", "event.name": "user_prompt"}])
    with serving(filled) as (http, _):
        before = http.get("/api/runs").json()
        spoil_table(filled, "runs")
        eventually(lambda: http.get("/api/runs").status_code == 200 and corruption.list_set_aside_stores(filled.data))
        http.post("/v1/logs", content=body, headers=JSON).raise_for_status()
        assert http.get("/api/runs").json() == before
    assert (stored_records(filled), len(corruption.list_set_aside_stores(filled.data))) == (1, 1)


def test_eight_who_find_it_at_once_move_it_once(filled, capsys):
    before = sessions(filled)
    HARMS["truncated"](filled)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(sessions, [filled] * 8)) == [before] * 8
    assert len(corruption.list_set_aside_stores(filled.data)) == capsys.readouterr().err.count(NOTICE) == 1


def test_each_commit_is_synced(heeded):
    with open_store(heeded.data) as store:
        assert store._db.execute("PRAGMA synchronous").fetchone() == (2,), "FULL"
