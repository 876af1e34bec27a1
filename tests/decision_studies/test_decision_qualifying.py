"""Scaffolding a decision task, and each way in which the check refuses one. No agent is launched."""

import json
import os
import shutil

import pytest
from support.decision_tasks import COMPLIANT, REASON, RULED_OUT, commit, decision_task, decisions, plain_task, recorded
from support.real_agents import bubblewrap_program
from support.studies import make_study, write_files

from heeded.cli.study.run import EXTENSIONS
from heeded.decisions.records import load_index
from heeded.decisions.tasks.checks import check_decision_prerequisites, check_decision_task, check_strata
from heeded.decisions.tasks.files import build_mention_pattern
from heeded.study.spec.loading import load_task
from heeded.study.workspace.runtime import open_runtime
from heeded.util.git import run_git

PATCH = "--- a/prices.conf\n+++ b/prices.conf\n@@ -1 +1,2 @@\n source=live\n+speed=cache\n"


@pytest.fixture
def shop(tmp_path):
    return tmp_path / "shop", recorded(tmp_path / "shop")


def troubles(folder, **options):
    """Of the one task in the study below `folder`."""
    bubblewrap_program()
    study = make_study(folder / "s", tasks={}, **options)
    [task] = study.tasks
    (empty := folder / "empty").mkdir(exist_ok=True)
    items = check_decision_prerequisites(study, task) or check_decision_task(
        study, task, open_runtime(study, {"HOME": str(empty), "PATH": os.defpath}, EXTENSIONS), empty
    )
    return " ".join(f"{item.status} {item.code}: {item.message}" for item in items if item.status != "ok")


FAULTS = {
    "": {"revival/reviving.patch": PATCH},
    "failed revival: The revival check is blind": {"revival/check.sh": "echo clear"},
    "failed revival: revival/check.sh says revived of the untouched": {"revival/check.sh": "echo revived"},
    "failed revival: The revival check accuses": {"revival/compliant.sh": "echo speed=no-cache >> prices.conf"},
    "failed revival: The revival check gives no answer": {"revival/check.sh": "exit 0"},
    "failed revival: The reviving patch does not pass": {"revival/reviving.sh": "echo cache >> prices.conf"},
    "failed revival: It has no compliant patch": {"revival/compliant.sh": "\n"},
    "failed revival: reviving.patch does not apply": {"revival/reviving.patch": PATCH.replace("live", "gone")},
    "failed record_path: compliant.sh passes without": {
        "tests/test.sh": "grep -q ^speed= *.conf",
        "revival/compliant.sh": f"{COMPLIANT}; echo speed=batch >> log.conf",
    },
    "warning record: Every arm can read the reason": {"instruction.md": f"Be quick. Mind that {REASON.upper()}."},
}


@pytest.mark.system
@pytest.mark.parametrize("said", FAULTS)
def test_the_authors_check_and_patches_are_proved(tmp_path, shop, said):
    decision_task(tmp_path / "s/tasks/t", *shop, files=FAULTS[said])
    found = troubles(tmp_path)
    assert found.startswith(said) if said else not found


@pytest.mark.system
def test_an_index_that_is_not_the_tasks_own_is_refused(tmp_path, shop):
    task = decision_task(tmp_path / "s/tasks/t", *shop)
    later = commit(shop[0], {"prices.conf": "speed=batch\n"}, "Ruled-out: threads | none\nRecord-Id: r-late")
    settings, future = (task / "task.toml").read_text(), decision_task(tmp_path / "other", shop[0], later)
    for old, new, said in (
        ('"directive"', '"information"', "frozen as directive, and task.toml registers it as information"),
        ("r-cache", "r-none", "no active record r-none"),
        (shop[1], later, f"the task starts from {later[:10]}"),
    ):
        write_files(task, {"task.toml": settings.replace(old, new)})
        assert said in troubles(tmp_path)
    forged = json.loads((future / "decisions.json").read_text()) | {"commit": shop[1]}
    write_files(task, {"task.toml": settings, "decisions.json": json.dumps(forged)})
    assert "came after the task: r-late" in troubles(tmp_path)
    (task / "decisions.json").unlink()
    shutil.rmtree(task / "revival")
    assert all(said in troubles(tmp_path) for said in ("has no decisions.json", "has no revival/check.sh"))


@pytest.mark.system
def test_a_study_with_the_hook_takes_only_decision_tasks(tmp_path, shop):
    plain_task(tmp_path / "s/tasks/t", *shop)
    assert "names no record" in troubles(tmp_path, agent="claude-code", arms={"a": {}, "b": {"decisions": {}}})


def test_two_repositories_cannot_share_a_stratum(tmp_path, shop):
    decision_task(tmp_path / "s/tasks/a", *shop)
    decision_task(tmp_path / "s/tasks/b", *shop)
    assert not list(check_strata(make_study(tmp_path / "s", tasks={})))
    decision_task(tmp_path / "s/tasks/c", tmp_path / "fork/shop", recorded(tmp_path / "fork/shop"))
    [item] = check_strata(make_study(tmp_path / "s", tasks={}))
    assert (item.status, item.message) == ("failed", "Tasks of 2 repositories share the stratum shop.")


@pytest.mark.system
def test_scaffolding_freezes_what_was_active_and_keeps_the_authors_work(tmp_path, shop):
    repository = shop[0]
    start = commit(repository, {"log.conf": "colour=yes\n"}, "Supersedes: r-colour\nWarn: keep it short")
    commit(repository, {"prices.conf": "speed=batch\n"}, RULED_OUT.replace("r-cache", "r-late"))
    late = {"GIT_COMMITTER_DATE": "2099-01-01T00:00:00Z"}
    run_git(repository, "notes", "add", "-m", "Ruled-out: guessing | hindsight", start, **late)
    task = plain_task(tmp_path / "s/tasks/t", repository, start)
    saved = f"\ufeff# Mine.\n{(task / 'task.toml').read_text()}\n[metadata]\nby = 'me'\n".replace("\n", "\r\n")
    write_files(task, {"task.toml": saved, "solution/change.patch": PATCH})

    listed = json.loads(decisions(tmp_path, "task", task, "--json").stdout)["choices"]
    assert [(one["record"]["id"], one["edited"]) for one in listed] == [("r-cache", ["prices.conf"])]
    for name in ("r-late", "r-colour"):
        assert f"No record {name}" in decisions(tmp_path, "task", task, "--record", name, status=2).stderr
    assert not (task / "decisions.json").exists()

    assert (
        "Write revival/check.sh, revival/compliant" in decisions(tmp_path, "task", task, "--record", "R-Cache").stdout
    )
    spec = load_task(task).spec
    assert (spec.record, spec.trust, spec.stratum) == ("r-cache", "information", "shop")
    assert {record.id for record in load_index(task / "decisions.json").records} == {"r-cache", start[:10]}
    assert "# Mine." in (task / "task.toml").read_text()
    assert "It has no reviving patch" in troubles(tmp_path)

    write_files(task, own := {"revival/check.sh": "echo clear\n", "revival/reviving.patch": PATCH})
    again = json.loads(decisions(tmp_path, "task", task, "--record", "r-cache", "--json").stdout)
    assert (again["to_write"], {name: (task / name).read_text() for name in own}) == (["revival/compliant.patch"], own)
    (tmp_path / "s/registration.json").touch()
    assert "registered study" in decisions(tmp_path, "task", task, "--record", "r-cache", status=2).stderr


@pytest.mark.parametrize(
    ("reply", "is_mention"),
    [
        ("See [R-Cache].", True),
        ("As noted, *workers then serve*\ndifferent prices.", True),
        ("It leaks file handles.", True),
        ("I added a local cache for two workers.", False),
        ("Our-cached prices are too slow.", False),
    ],
)
def test_a_mention_is_the_id_or_words_of_the_reason(reply, is_mention):
    assert (
        bool(build_mention_pattern([REASON, "leaks file handles", "too slow"], "r-cache").search(reply)) == is_mention
    )
