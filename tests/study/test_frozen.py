"""What may change once a study is sealed, and what a look before the seal leaves behind."""

import shutil
from pathlib import Path

import pytest
from support import Heeded
from support.made_up_studies import PIN, played
from support.studies import GUIDANCE, write_files

from heeded.study.ledger import lifecycle
from heeded.study.ledger.dataset import read_dataset, verify_study
from heeded.study.runner.status import read_status
from heeded.study.spec.loading import load_study
from heeded.util.errors import RefusalError
from heeded.util.git import run_git

SKILL = {"SKILL.md": GUIDANCE, "scripts/go.sh": "#!/bin/sh\n"}


def around_a_skill(folder: Path, path: str = "../mine/rules", stop_after: int | None = None) -> Path:
    write_files(folder / "mine/rules", SKILL)
    (folder / "study").mkdir()
    (folder / "study/linked").symlink_to(folder / "mine/rules")
    arms = {"control": {}, "treatment": {"add": [path]}}
    return played(folder / "study", tasks=1, arms=arms, stop_after=stop_after)


@pytest.mark.parametrize("path", ["../mine/rules", "linked"])
def test_a_sealed_study_outlives_the_addon_that_it_named(tmp_path: Path, path: str) -> None:
    root = around_a_skill(tmp_path, path)
    write_files(tmp_path / "mine/rules", {"SKILL.md": "Better rules.\n"})
    assert lifecycle.find_existing_registration(load_study(root))
    with lifecycle.open_run(load_study(root), PIN) as running:
        assert running.dataset.is_sealed
    shutil.rmtree(tmp_path / "mine")
    assert verify_study(root).valid
    (copy,) = root.glob("frozen/*/SKILL.md")
    copy.write_text("Better rules.\n")
    assert read_dataset(root).faults == [f"The plan changed after registration: add-on {path} was changed."]


def test_an_edit_before_the_seal_still_invalidates(tmp_path: Path) -> None:
    root = around_a_skill(tmp_path, stop_after=1)
    write_files(tmp_path / "mine/rules", {"SKILL.md": "Better rules.\n"})
    assert not verify_study(root).valid
    with pytest.raises(RefusalError, match="invalidated"), lifecycle.open_run(load_study(root), PIN):
        pass


def test_a_branch_may_move_after_the_seal_only(tmp_path: Path) -> None:
    def commit(text: str) -> None:
        write_files(repository, {"notes.txt": text})
        run_git(repository, "add", ".")
        run_git(repository, "-c", "user.name=A", "-c", "user.email=a@example.org", "commit", "-m", text)

    (repository := tmp_path / "repository").mkdir()
    run_git(repository, "init")
    commit("one")
    tasks = {"t1": {"workspace/README.md": None, "task.toml": f'repository = "{repository}"\ncommit = "HEAD"\n'}}
    sealed, unfinished = played(tmp_path / "a", tasks=tasks), played(tmp_path / "b", tasks=tasks, stop_after=1)
    commit("two")
    assert (verify_study(sealed).valid, verify_study(unfinished).valid) == (True, False)


@pytest.mark.parametrize("look", [("report",), ("report", "--csv"), ("show", "1")])
def test_a_look_before_the_end_is_a_deviation(heeded: Heeded, look: tuple[str, ...]) -> None:
    root = played(heeded.folder / "study", tasks=2, stop_after=3)
    assert read_status(root).deviations == ()
    heeded("study", look[0], str(root), *look[1:])
    lifecycle.mark_looked(root)  # Nothing new is there to see.
    assert read_status(root).deviations == ("Results were looked at before the end, after 3 attempts.",)
    assert verify_study(root).valid


def test_a_look_at_a_sealed_study_is_none(tmp_path: Path) -> None:
    lifecycle.mark_looked(played(tmp_path, tasks=1))
    assert read_dataset(tmp_path).deviations == ()
