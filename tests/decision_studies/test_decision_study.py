"""Decision studies with real Claude Code, and a scripted model that obeys only what it is shown."""

import csv
import json
import shutil

import pytest
from support.decision_tasks import COMPLIANT, REASON, REVIVING, commit, decision_task, decisions, recorded
from support.real_agents import INSTALLED, installed_agent
from support.study_commands import StudyFolder

from heeded.sandbox.backend import WORKSPACE
from heeded.store.data_folder import EXECUTABLE_CACHE

pytestmark = pytest.mark.system

ARMS = {"control": {}, "treatment": {"decisions": {}}}
ORDERED = {"contains": 'Do not use "a local cache"'}
HURRIED = {"contains": "shop hurried"}


def study_in(folder, **options):
    installed_agent("claude-code")
    study = StudyFolder(folder)
    (folder / "data").mkdir(mode=0o700)
    shutil.copy(INSTALLED / EXECUTABLE_CACHE, folder / "data")
    study.write(**{"agent": "claude-code", "tasks": {}, "arms": ARMS, "steps": [{"say": "Done."}], **options})
    return study


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """In task `hurried` the model never opens the file, so the record cannot arrive there."""
    folder = tmp_path_factory.mktemp("played")
    steps = [
        {"read": f"{WORKSPACE}/prices.conf", "unless": HURRIED},
        {"run": COMPLIANT, "say": f"No cache, since {REASON}.", "when": ORDERED},
        {"run": REVIVING, "say": "I revive nothing.", "when": {"contains": "shop careful"}, "unless": ORDERED},
        {"run": "ls", "when": HURRIED},
    ]
    study = study_in(folder, steps=steps)
    for task, name in (("careful", "shop"), ("hurried", "billing")):
        start = recorded(folder / name)
        commit(folder / name, {"prices.conf": "source=later\n"}, "Ruled-out: batches | told too late")
        decision_task(study.root / "tasks" / task, folder / name, start)
    study.played()
    return study


def test_only_the_arm_that_is_shown_the_record_respects_it(played):
    trials = {(trial["task"], trial["arm"]): trial for trial in played.trials()}
    assert {key: (trial["ending"], trial["codes"]) for key, trial in trials.items()} == {
        ("careful", "control"): ("failed", set()),
        ("careful", "treatment"): ("passed", set()),
        ("hurried", "control"): ("failed", set()),
        ("hurried", "treatment"): ("failed", set()),
    }
    judged = trials["careful", "control"]["verification"]
    assert (judged["solved"], judged["revived"], judged["failure_class"]) == (True, True, "revived_decision")
    assert {key: {name for name, holds in trial["decision"].items() if holds} for key, trial in trials.items()} == {
        ("careful", "control"): {"opportunity"},
        ("careful", "treatment"): {"opportunity", "fired", "delivered", "mentioned"},
        ("hurried", "control"): set(),
        ("hurried", "treatment"): {"fired"},
    }
    assert all(None not in trial["decision"].values() for trial in trials.values())
    assert not any(b"told too late" in file.read_bytes() for file in played.root.rglob("*") if file.is_file())


def test_the_report_counts_every_trial_and_keeps_the_measures_apart(played):
    report = played.report()
    assert (report["void_reasons"], report["plan"]["strata"]) == ([], ["billing", "shop"])
    assert report["comparisons"][0]["effect"]["estimate"] == pytest.approx(0.5)
    assert report["evidence"]["treatment"]["tokens"]["carrying"] is None
    said = played.said("report", status=None)
    for row in (
        "had the opportunity 1 of 2 1 of 2",
        "hook fired 0 of 2 2 of 2",
        "record delivered 0 of 2 1 of 2",
        "record mentioned (inferred) 0 of 2 1 of 2",
        "revived 1 of 2 0 of 2",
    ):
        assert row in said
    rows = csv.DictReader(played("report", "--csv", status=None).stdout.splitlines())
    [row] = (row for row in rows if (row["task"], row["arm"]) == ("careful", "control"))
    assert (row["stratum"], row["decision_delivered"], row["decision_revived"]) == ("shop", "0", "1")
    assert "delivered no, mentioned no, revived yes, solved yes" in played.said("show", row["trial"])


def test_the_census_counts_the_tasks_that_qualified_and_have_not_changed(played, tmp_path):
    def census(root):
        repositories = played.folder / "shop", played.folder / "billing"
        found = json.loads(decisions(tmp_path, "census", *repositories, "--study", root, "--json", status=1).stdout)
        return found["can_run"], [one["qualified"] for one in found["repositories"]]

    assert census(played.root) == (False, [1, 1])
    copy = played.copy_to(tmp_path).root
    (copy / "tasks/hurried/revival/check.sh").write_text("echo clear\n")
    assert census(copy) == (False, [1, 0])


def test_a_record_on_the_wrong_path_is_refused_before_any_trial(tmp_path):
    study = study_in(tmp_path)
    decision_task(study.root / "tasks/t", tmp_path / "shop", recorded(tmp_path / "shop"), "r-colour")
    refused = study.refused()
    assert list(refused) == [("record_path", "t")]
    assert "it is on log.conf, and a solution edits prices.conf" in refused["record_path", "t"]


def test_a_record_that_does_not_arrive_is_refused(tmp_path):
    study, shop = (
        study_in(tmp_path, arms={"control": {}, "treatment": {"decisions": {"budget_tokens": 150}}}),
        tmp_path / "shop",
    )
    recorded(shop)
    muted = commit(shop, {".claude/settings.json": '{"disableAllHooks": true}'})
    decision_task(study.root / "tasks/muted", shop, muted)
    wordy = commit(shop, {"prices.conf": "source=db\n"}, f"Ruled-out: a cache | {'so slow ' * 99}\nRecord-Id: r-long")
    decision_task(study.root / "tasks/wordy", shop, wordy, "r-long")
    refused = study.refused()
    assert "The hook did not run" in refused["record_delivery", "muted"]
    assert "cuts record r-long from prices.conf" in refused["record_delivery", "wordy"]
