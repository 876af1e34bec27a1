"""A full disk is never counted against an agent."""

import shutil
from types import SimpleNamespace

import pytest
from support.command import EXECUTABLE
from support.studies import PASS, shell_agent, write_study

from heeded.study.ledger.dataset import read_dataset, uses_replacement
from heeded.study.trial.execution import DiskFullError, require_disk_space


def test_trials_whose_workspace_filled_up_are_played_again(heeded, unshare, tmp_path):
    (small := tmp_path / "small").mkdir()
    agent = shell_agent(f"head -c 3000000 /dev/zero > build.bin && rm build.bin && {PASS}")
    root = write_study(tmp_path / "study", tasks=1, agent=agent)
    heeded("study", "register", str(root))
    mounted = ("sh", "-c", 'mount -t tmpfs -o size=2m small "$TMPDIR" && exec "$@"', "sh")
    refused = heeded.program(*unshare, *mounted, EXECUTABLE, "study", "run", root, status=2, TMPDIR=str(small))
    assert f"{small} is full" in refused.stderr
    heeded("study", "run", str(root))
    dataset = read_dataset(root)
    assert [trial.ending for trial in dataset.counted.values()] == ["passed", "passed"]
    assert not any(map(uses_replacement, dataset.attempts))


def test_room_that_one_trial_frees_does_not_clear_the_one_beside_it(tmp_path, monkeypatch):
    disk = SimpleNamespace(total=2**30, free=2**30)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    with pytest.raises(DiskFullError), require_disk_space(tmp_path):
        with pytest.raises(DiskFullError), require_disk_space(tmp_path):
            disk.free = 0
        disk.free = 2**30
    with require_disk_space(tmp_path):
        pass
