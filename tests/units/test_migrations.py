import sqlite3

import pytest

from heeded.store import migrations
from heeded.store.database import open_store
from heeded.util.errors import HeededError


@pytest.fixture
def later(tmp_path):
    """Adds migrations, as a later release would, to a store made by this one."""
    with open_store(tmp_path) as store:
        store.set_meta("kept", "yes")
    released = len(migrations.MIGRATIONS)
    yield migrations.MIGRATIONS
    del migrations.MIGRATIONS[released:]


def version(folder):
    with sqlite3.connect(folder / "store.sqlite") as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def test_migrations_run_in_order_and_keep_what_was_stored(tmp_path, later):
    later += [("notes", "CREATE TABLE notes (a)"), ("fill", "INSERT INTO notes VALUES (1)")]
    with open_store(tmp_path) as store:
        assert store._db.execute("SELECT * FROM notes").fetchall() == [(1,)]
        assert store.get_meta("kept") == "yes"
    assert version(tmp_path) == len(later)


def test_a_migration_that_fails_changes_nothing(tmp_path, later):
    before = version(tmp_path)
    later.append(("broken", "DELETE FROM meta\n\nINSERT INTO nowhere VALUES (1)"))
    with pytest.raises(HeededError), open_store(tmp_path):
        pass
    later.pop()
    assert version(tmp_path) == before
    with open_store(tmp_path) as store:
        assert store.get_meta("kept") == "yes"
