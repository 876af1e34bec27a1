"""No copy of the user's source outlasts a command, however the command ends."""

import os
import signal
import tempfile
from pathlib import Path

import pytest
from support.histories import History
from support.live import eventually
from support.studies import shell_agent, write_study

from heeded.sandbox.temp_folders import create_socket_folder, preserve_folder, use_private_temp_folder

STALL = "mkdir -p locked/in; chmod 0 locked/in; touch begun; sleep 100"


@pytest.fixture
def shared(tmp_path, heeded):
    (folder := tmp_path / "t").mkdir()
    heeded.env["TMPDIR"] = str(folder)
    return folder


def start_and_stall(heeded, shared, *arguments):
    process = heeded.start(*map(str, arguments))
    eventually(lambda: process.poll() is not None or any("begun" in names for _, _, names in os.walk(shared)))
    assert process.poll() is None, process.communicate()
    return process


def stalling_command(heeded, folder, stage):
    if stage == "mining":
        history = History(folder / "repository")
        history.commit("Start", {"a.sh": "1"})
        history.commit("Go on", {"a.sh": "2", "tests/test_a.sh": "2"})
        return ("study", "tasks", folder / "repository", "--out", folder / "tasks", "--test-command", STALL)
    files = {"trial": {}, "check": {"tests/test.sh": STALL}, "setup": {"task.toml": f'setup = "{STALL}"'}}[stage]
    study = write_study(folder / "study", tasks={"t": files}, agent=shell_agent(STALL))
    return ("study", "pilot" if stage == "trial" else "register", study)


@pytest.mark.parametrize("stage", ["trial", "check", "setup", "mining"])
def test_a_killed_command_leaves_nothing_without_being_run_again(heeded, shared, tmp_path, stage):
    with start_and_stall(heeded, shared, *stalling_command(heeded, tmp_path, stage)) as process:
        os.killpg(process.pid, signal.SIGKILL)
    eventually(lambda: not any(shared.iterdir()))
    assert not list(heeded.data.rglob("README.md"))


def test_the_next_command_deletes_only_what_a_dead_one_left(heeded, shared, tmp_path, monkeypatch):
    (tmp_path / "outside").mkdir()
    (shared / "source").mkdir()
    (shared / "linked").symlink_to(tmp_path / "outside")
    (tmp_path / "outside/.heeded-temporary").touch()
    with start_and_stall(heeded, shared, *stalling_command(heeded, tmp_path, "check")) as process:
        before = set(shared.iterdir())
        monkeypatch.setattr(tempfile, "tempdir", str(shared))
        with use_private_temp_folder():
            pass
        assert set(shared.iterdir()) == before and len(before) == 3
        deleter = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[0]
        os.kill(int(deleter), signal.SIGKILL)
        process.kill()
    with monkeypatch.context() as as_another:
        as_another.setattr(os, "getuid", lambda: os.geteuid() + 1)
        with use_private_temp_folder():
            pass
    assert set(shared.iterdir()) == before
    with use_private_temp_folder():
        pass
    assert sorted(path.name for path in shared.iterdir()) == ["linked", "source"]


def test_sockets_keep_their_room_and_a_folder_can_be_made_to_last(shared, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(shared))
    with tempfile.TemporaryDirectory() as usual, use_private_temp_folder(), create_socket_folder() as sockets:
        assert len(str(sockets)) <= len(usual)
        (folder := Path(tempfile.mkdtemp(), "paid")).touch()
        kept = preserve_folder(folder.parent)
    assert list(shared.iterdir()) == [kept] and (kept / "paid").exists()
