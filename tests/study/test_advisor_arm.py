"""The advisor as an arm, from the check to the report."""

import json
from unittest import mock

import pytest
from support.studies import FAIL, PASS, run_step
from support.study_commands import UNPROVEN, StudyFolder, tiny_after

from heeded.advisor.ranking import AddonAdvisor
from heeded.store.database import open_store
from heeded.study.workspace.addons import ADVICE_HEADING

pytestmark = pytest.mark.system

SKILLS = {"ledger": "Balances the columns of a shop's books.", "almanac": "Finds tide tables for a harbour."}
PROMPTS = {"books": "Balance the books of the shop.", "tides": "Find the harbour's tide tables.", "odd": "Hum a tune."}
TOLD = {"contains": "1. ledger"}


def planned(tmp_path, prompts, **options):
    study = StudyFolder(tmp_path)
    plan = {
        "agent": "tiny",
        "steps": [run_step(PASS, when=TOLD), run_step(FAIL, unless=TOLD)],
        "tasks": {name: UNPROVEN | {"instruction.md": prompt} for name, prompt in prompts.items()},
        "files": {f"{n}/SKILL.md": f"---\nname: {n}\ndescription: {d}\n---\nDo it.\n" for n, d in SKILLS.items()},
        "common": list(SKILLS),
        "arms": {"control": {}, "advised": {"advisor": {"top": 1}}},
    }
    study.write(**plan | options)
    return study


def test_each_tasks_registered_advice_reaches_the_model_in_that_arm_alone(tmp_path):
    study = planned(tmp_path, PROMPTS)
    assert "names a skill for 2 of 3 tasks" in study.said("register")
    with mock.patch.object(AddonAdvisor, "ask", side_effect=AssertionError("asked after registration")):
        study("run")

    expected = {"books": "1. ledger", "tides": "1. almanac", "odd": "None of them fits."}
    trials = study.trials()
    assert len(trials) == 6
    for trial in trials:
        sent = json.loads((trial["folder"] / "request.json").read_text())["messages"][-1]["content"]
        prompt, advised = PROMPTS[trial["task"]], trial["arm"] == "advised"
        if advised:
            assert sent.startswith(f"{prompt}\n\n{ADVICE_HEADING}\n{expected[trial['task']]}")
        else:
            assert sent.strip() == prompt
        assert [each["delivery"] for each in trial["arrivals"]] == ["full"] * advised
        assert (trial["ending"] == "passed", trial["codes"]) == (advised and trial["task"] == "books", set())
    assert "arrived in full in 3 trials" in study.said("report")
    with open_store(tmp_path / "data") as store:
        assert store._db.execute("SELECT count(*) FROM advice").fetchone()[0] == 0


def test_an_agent_that_drops_the_advice_is_refused(tmp_path):
    study = planned(tmp_path, {"books": PROMPTS["books"]}, agent=tiny_after("exec </dev/null"))
    assert "never reaches the model" in study.refused()["delivery", "advised"]


def test_advice_in_the_control_is_refused(tmp_path):
    study = planned(tmp_path, {"books": f"{PROMPTS['books']}\n{ADVICE_HEADING}\n1. ledger"})
    assert "advisor's answer" in study.refused()["contamination", "control"]


def test_a_trial_that_loses_its_advice_voids_the_study(tmp_path):
    """The agent starts to drop its input only after the check."""
    (shared := tmp_path / "shared").mkdir()
    tasks = {
        name: UNPROVEN | {"instruction.md": PROMPTS[name], f"workspace/{name}": "."} for name in ("books", "tides")
    }
    agent = tiny_after(f"[ -e tides -a -e {shared}/go ] && exec </dev/null") | {"mounts": [str(shared)]}
    study = planned(tmp_path, {}, tasks=tasks, agent=agent)
    study("register")
    (shared / "go").touch()
    study("run", status=None)
    marked = [(trial["task"], trial["arm"]) for trial in study.trials() if "not_delivered" in trial["codes"]]
    assert marked == [("tides", "advised")]
    assert study.report()["verdict"] == "void"


@pytest.mark.parametrize("top", [0, 9])
def test_top_has_a_range(tmp_path, top):
    study = planned(tmp_path, PROMPTS, arms={"control": {}, "advised": {"advisor": {"top": top}}})
    assert "top" in study.said("check", status=2)
