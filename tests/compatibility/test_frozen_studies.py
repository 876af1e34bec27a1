"""Studies that an earlier version registered, opened away from where it left them."""

import json
from collections import Counter

import pytest
from compatibility.answers import answer_then, lost_fields
from support import one
from support.hooks import tree
from support.real_agents import bubblewrap_program

from heeded.store.results import KnownStudyFolder
from heeded.study.kinds.trigger.saved_results import load_saved_measurement


def test_a_finished_study_verifies_and_gives_its_verdict(home, heeded):
    folder, then = str(home / "studies/finished"), answer_then(home, "study report")

    verified, report = heeded.json("study", "verify", folder), heeded.json("study", "report", folder)

    assert (verified["valid"], verified["id"], verified["trials"]) == (True, then["study"], 26)
    assert (report["verdict"], report["registered"], report["estimate"]) == ("helps", True, pytest.approx(10 / 12))
    assert report["interval"] == pytest.approx(then["interval"])
    assert {name: arm["passed"] for name, arm in report["arms"].items()} == {"control": 2, "treatment": 12}
    assert "A note after the seal." in str(report["deviations"])
    assert not lost_fields(then, report)


def test_a_study_that_was_killed_resumes_and_keeps_its_trials(home, heeded):
    bubblewrap_program()
    folder = home / "studies/half-run"
    before = tree(folder / "trials")
    assert 0 < len(list(folder.glob("trials/*"))) < 8

    ran, verified = heeded.json("study", "run", str(folder)), heeded.json("study", "verify", str(folder))

    assert (ran["finished"], ran["outcome"]["filled"], ran["outcome"]["uncounted"]) == (True, 8, {"interrupted": 1})
    assert before.items() <= tree(folder / "trials").items()
    assert (verified["valid"], verified["phase"]) == (True, "sealed")
    trials = [json.loads(file.read_text()) for file in folder.glob("trials/*/trial.json")]
    endings = Counter((trial["slot"]["arm"], trial["ending"]) for trial in trials)
    assert (endings["control", "failed"], endings["treatment", "passed"]) == (4, 4)


def test_a_trigger_measurement_verifies_and_gives_its_rates(home, heeded):
    """The rates as its page gets them: `heeded triggers` would need the very build of the agent that played it."""
    folder = home / "studies/triggers"
    assert heeded.json("study", "verify", str(folder / "codex"))["valid"]

    arm = one(one(load_saved_measurement(KnownStudyFolder("frozen", folder)).agents).arms)

    assert (arm.status, arm.should.used, arm.should.valid, arm.should_not.used) == ("measured", 1, 2, 0)
