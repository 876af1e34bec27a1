"""The archives themselves: unchanged, complete, and naming no machine."""

import hashlib
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from compatibility.answers import lost_fields
from compatibility.freeze import DIGESTS, FROZEN, freeze
from support.real_agents import REPOSITORY

from heeded.store.database import open_store
from heeded.store.migrations import MIGRATIONS

STORE = ".local/share/heeded/store.sqlite"
EMPTY_BETWEEN_SCANS = {"drained", "stale_sessions"}
COMPRESSED = re.compile(rb"\x28\xb5\x2f\xfd|\x1f\x8b\x08\x00|\xfd7zXZ|PK\x03\x04")


def test_no_archive_was_made_again_or_removed():
    digests = {name: digest for digest, name in map(str.split, DIGESTS.read_text().splitlines())}
    found = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in FROZEN.glob("*.tar.xz")}
    assert found == digests, "Restore the archive from git, and mend the code that cannot open it."
    assert "0.1.0.tar.xz" in found


def test_a_name_is_frozen_once():
    with pytest.raises(SystemExit, match="never made again"):
        freeze("0.1.0")


def test_it_names_no_home_but_its_own_and_hides_nothing_by_compression(home):
    here = [str(path).encode() for path in (REPOSITORY, Path(sys.prefix, "bin"), Path(sys.base_prefix, "bin/python"))]
    for file in filter(Path.is_file, home.rglob("*")):
        content = file.read_bytes()
        assert not COMPRESSED.search(content), file
        assert not re.search(rb"/home/(?!user)|/Users/|/root/\.", content), file
        assert not [path for path in here if path in content and not path.startswith((b"/usr/", b"/home/user/"))], file


def test_every_table_has_rows(home):
    with closing(sqlite3.connect(home / STORE)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()]
        assert {name for name in tables if not db.execute(f"SELECT 1 FROM {name}").fetchone()} == EMPTY_BETWEEN_SCANS


def test_migrating_it_keeps_every_row_and_gives_the_schema_of_a_new_store(home, tmp_path):
    """The schemas differ if a released migration is edited, since only new stores get the edit."""

    def schema(db):
        return sorted(db.execute("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL"))

    def sizes(db):
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {name: db.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for (name,) in tables}

    with closing(sqlite3.connect(home / STORE)) as db:
        before = sizes(db)
    with open_store((home / STORE).parent) as migrated, open_store(tmp_path / "new") as new:
        assert migrated._db.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS),)
        assert migrated._db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert schema(migrated._db) == schema(new._db)
        assert not [name for name, size in sizes(migrated._db).items() if size < before.get(name, 0)]


def test_a_lost_field_is_noticed_at_any_depth_and_a_new_one_is_not():
    then = [{"id": "a", "findings": [{"code": "x", "grade": None}], "by_agent": {"codex": 2}}]
    now = [{"id": "b", "new": 1, "findings": [{"code": "x"}], "by_agent": {}}]
    assert lost_fields(then, now) == {"[].findings[].grade"}
