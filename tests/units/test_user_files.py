"""A change to a user's files is whole or absent, and keeps what makes each file theirs."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support import unavailable
from support.hooks import tree

from heeded.util.atomic_writes import FileTransaction, write_files
from heeded.util.errors import HeededError

_WRITE = """
import pathlib, sys
from heeded.util.atomic_writes import write_files
write_files({pathlib.Path(name): "new" * 9000 for name in sys.argv[1:]})
"""


@contextmanager
def files_end_at(size):
    """Any write past this offset fails, as on a full disk. Python ignores the signal."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def write_confined(folder, walls, *names, script='exec "$@"'):
    """Writes the files as a user without privileges."""
    if not shutil.which("bwrap"):
        unavailable("this needs bubblewrap")
    argv = ["bwrap", "--unshare-user", "--uid", "1000", "--cap-drop", "ALL", "--dev-bind", "/", "/", *walls]
    argv += ["sh", "-c", script, "sh", sys.executable, "-c", _WRITE, *names]
    return subprocess.run(argv, cwd=folder, capture_output=True, text=True)


def test_any_mix_of_files_changes_as_one_whatever_room_is_left(tmp_path):
    chance, endings = random.Random(1), set()
    for case in range(120):
        (folder := tmp_path / str(case)).mkdir()
        texts = {}
        for name in "abc":
            path, kind = folder / name, chance.choice(["new", "nested", "plain", "hard", "soft", "deleted"])
            if kind not in ("new", "nested"):
                path.write_text("o" * chance.choice([0, 100, 5000, 12000]))
                path.chmod(chance.choice([0o600, 0o640, 0o755]))
            if kind in ("hard", "soft"):
                (os.link if kind == "hard" else os.symlink)(path, path := folder / f"{name}.link")
            size = chance.choice([0, 50, 7000, 20000])
            texts[path / "x/y" if kind == "nested" else path] = None if kind == "deleted" else "n" * size
        before = tree(folder)
        try:
            with files_end_at(chance.choice([0, 4096, 8192, 30000])):
                write_files(texts)
        except HeededError:
            assert tree(folder) == before
            endings.add("absent")
            continue
        endings.add("whole")
        after = tree(folder)
        assert {path: path.read_text() if path.exists() else None for path in texts} == texts
        assert all(link.samefile(link.with_suffix("")) for link in folder.glob("*.link"))
        assert all(after[name][0] == mode for name, (mode, _) in before.items() if name in after)
        assert not list(folder.rglob(".heeded-*"))
    assert endings == {"whole", "absent"}


def test_a_signal_waits_until_every_file_is_written(tmp_path):
    hasty = "import os\nreplace = os.replace\nos.replace = lambda *paths: (replace(*paths), os.kill(os.getpid(), 15))"
    done = subprocess.run([sys.executable, "-c", hasty + _WRITE, "a", "b"], cwd=tmp_path)
    assert (done.returncode, sorted(os.listdir(tmp_path))) == (-signal.SIGTERM, ["a", "b"])


@pytest.mark.system
def test_a_full_disk_leaves_a_hard_linked_file_as_it_was(tmp_path):
    script = 'cd small; echo old > a; ln a b; head -c 99999 /dev/zero > fill; "$@"; cat a b; ls -A'
    done = write_confined(tmp_path, ["--size", "65536", "--tmpfs", str(tmp_path / "small")], "a", script=script)
    assert "No space left on device. It is unchanged" in done.stderr
    assert done.stdout.split() == ["old", "old", "a", "b", "fill"]


@pytest.mark.system
def test_a_file_that_cannot_be_renamed_over_is_written_in_place(tmp_path):
    (tmp_path / "closed").mkdir()
    for name in ("closed/file", "mounted", "outside"):
        (tmp_path / name).write_text("old")
    (tmp_path / "closed").chmod(0o555)
    walls = ["--bind", str(tmp_path / "outside"), str(tmp_path / "mounted")]
    assert write_confined(tmp_path, walls, "closed/file", "mounted").stderr == ""
    assert (tmp_path / "closed/file").read_text() == (tmp_path / "outside").read_text() == "new" * 9000
    assert sorted(os.listdir(tmp_path)) == ["closed", "mounted", "outside"]


@pytest.mark.system
def test_one_read_only_file_stops_the_whole_change(tmp_path):
    for name in ("open", "locked"):
        (tmp_path / name).write_text("old")
    (tmp_path / "locked").chmod(0o444)
    before = tree(tmp_path)
    assert "locked is read-only" in write_confined(tmp_path, [], "open", "locked").stderr
    assert tree(tmp_path) == before


@pytest.mark.parametrize("existed", [True, False])
def test_what_was_saved_while_the_question_stood_is_kept(tmp_path, existed):
    path = tmp_path / "file"
    if existed:
        path.write_text("old")
    with FileTransaction() as drafts:
        drafts.add(tmp_path / "other", [b"new"])
        drafts.add(path, [b"new"])
        assert drafts.list_overwritten() == [path] * existed
        path.write_text("saved meanwhile")
        with pytest.raises(HeededError, match="changed meanwhile"):
            drafts.commit()
    assert (os.listdir(tmp_path), path.read_text()) == (["file"], "saved meanwhile")
