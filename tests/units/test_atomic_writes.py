"""A file is replaced whole or not at all, and no draft stays."""

import os

import pytest

from heeded.util.atomic_writes import PRIVATE_MODE, SHARED_MODE, format_temp_name, replace_atomically


def test_a_failure_partway_keeps_the_old_content(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("the disk is full")

    (path := tmp_path / "file").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        replace_atomically(path, b"new", durable=True)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_a_draft_that_a_kill_left_lends_neither_its_content_nor_its_mode(tmp_path):
    (left := tmp_path / format_temp_name("file")).write_bytes(b"longer than the new")
    left.chmod(0o644)
    replace_atomically(path := tmp_path / "file", b"new", durable=True)
    assert (list(tmp_path.iterdir()), path.read_bytes(), path.stat().st_mode & 0o777) == ([path], b"new", PRIVATE_MODE)


def test_a_shared_file_has_the_mode_of_any_other(tmp_path):
    (tmp_path / "other").touch()
    replace_atomically(tmp_path / "file", b"new", SHARED_MODE)
    assert (tmp_path / "file").stat().st_mode == (tmp_path / "other").stat().st_mode


def test_the_content_is_on_the_disk_before_its_name_and_the_name_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "file", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, path.exists())))
    replace_atomically(path, b"new", durable=True)
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
