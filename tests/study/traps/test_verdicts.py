"""Traps between the trials and the verdict: a plan or data that moved, drift, and a wrong reading."""

import random
import shutil

import pytest
from support import Heeded
from support.studies import FAIL, PASS, shell_agent
from support.study_commands import UNPROVEN, StudyFolder

from heeded.store.database import open_store
from heeded.store.results import list_studies

pytestmark = pytest.mark.system

REPEATS = 4


@pytest.fixture
def study(tmp_path):
    return StudyFolder(tmp_path)


@pytest.fixture(scope="module")
def _harmful(tmp_path_factory):
    agent = shell_agent(f"if [ -e AGENTS.md ]; then {FAIL}; else {PASS}; fi")
    return StudyFolder(tmp_path_factory.mktemp("harmful")).play(agent=agent, repeats=REPEATS, seed=4)


@pytest.fixture
def sealed(_harmful, tmp_path):
    """A finished study, whose treatment fails each trial that the control passes."""
    return _harmful.copy_to(tmp_path)


def why_void(study):
    report = study.json("report")
    assert (report["verdict"], report["estimate"], report["interval"]) == ("void", None, None)
    return " ".join(report["void_reasons"])


def append(path, text):
    path.write_text(path.read_text() + text)


def stored_grades(study):
    with open_store(study.folder / "data") as store:
        return [(result.verdict, result.grade) for stored in list_studies(store) for result in stored.results]


@pytest.mark.parametrize(
    ("file", "text", "named"),
    [
        ("study.toml", "\n[decision]\nlower_is_better = true\n", "study.toml"),
        ("tasks/t1/tests/test.sh", "exit 0\n", "task t1"),
        ("addons/AGENTS.md", "Be brief.\n", "addons/AGENTS.md"),
    ],
    ids=["decision", "tests", "addon"],
)
def test_trap_19_a_plan_changed_after_the_trials_gets_no_verdict(sealed, file, text, named):
    append(sealed.root / file, text)
    assert f"{named} was changed" in why_void(sealed)
    assert "registered once" in sealed.said("register", status=1)


def test_trap_19_a_run_that_meets_a_changed_plan_invalidates_it_for_good(study):
    study.write()
    study("register")
    registered = (spec := study.root / "study.toml").read_text()
    append(spec, "\n[decision]\nmin_effect = 0.01\n")
    assert "study.toml was changed" in study.said("run", status=1)
    spec.write_text(registered)
    assert "invalidated" in study.said("run", status=1)
    assert study.trials() == []


def test_trap_19_a_plan_cannot_be_registered_over_its_trials(sealed):
    for name in ("ledger.jsonl", "ledger.head", "registration.json"):
        (sealed.root / name).unlink()
    assert "a plan must come before its trials" in sealed.said("register", status=1)


def test_trap_20_an_extra_or_a_missing_trial_gets_no_verdict(sealed):
    good, bad = (sealed.by_arm()[arm]["folder"] for arm in ("control", "treatment"))
    extra = shutil.copytree(good, sealed.root / "trials/00099-1")
    assert "does not hold: 00099-1" in why_void(sealed)
    shutil.rmtree(extra)
    assert sealed.json("report")["verdict"] == "harms"
    shutil.rmtree(bad)
    assert f"missing: {bad.name}" in why_void(sealed)
    assert not sealed.json("verify", status=1)["valid"]


def test_trap_20_a_study_that_stopped_early_passes_no_gate(study):
    study.play(agent="tiny", repeats=2, budget={"calls": 4}, status=1)
    report = study.json("report")
    assert (len(study.by_arm()), report["exploratory"], report["registered"]) == (2, True, False)
    assert "An exploratory result is no verdict" in study.said("report", "--require", report["verdict"], status=1)


def test_trap_21_repeats_of_one_lucky_task_say_nothing_of_tasks_in_general(study):
    agent = shell_agent(f"if grep -q t1 && [ -e AGENTS.md ]; then {PASS}; else {FAIL}; fi")
    report = study.play(agent=agent, tasks=dict.fromkeys(("t1", "t2"), UNPROVEN), repeats=REPEATS).json("report")
    assert (report["verdict"], report["scope"], report["estimate"]) == ("inconclusive", "general", 0.5)
    (comparison,) = report["comparisons"]
    assert comparison["scopes"]["fixed"]["verdict"] == "helps"
    assert {each["task"]: each["estimate"] for each in comparison["tasks"]} == {"t1": 1, "t2": 0}
    assert (comparison["variance"]["within"], comparison["variance"]["between"]) == (0, 0.5)


def test_trap_22_clearly_worse_is_harms(sealed):
    report = sealed.json("report")
    assert (report["verdict"], report["estimate"]) == ("harms", -1)
    assert sealed.said("report", "--require", "inconclusive", status=1).startswith("Harms")


def test_trap_23_arms_take_turns_in_blocks_and_the_load_is_recorded(sealed):
    trials = sorted(sealed.trials(), key=lambda trial: trial["began"])
    arms = [trial["arm"] for trial in trials]
    blocks = set(zip(arms[::2], arms[1::2], strict=True))
    assert blocks == {("control", "treatment"), ("treatment", "control")}
    machines = [trial["machine"] for trial in trials]
    assert None not in [each[key] for each in machines for key in ("load_before", "load_after", "suspended_seconds")]


def test_trap_23_an_updated_agent_plays_no_trial(study, tmp_path):
    (program := tmp_path / "agent").write_text(first := f"#!/bin/sh\n{FAIL}\n")
    program.chmod(0o755)
    study.write(agent={"name": "command", "command": [str(program)]})
    study("register")
    append(program, f"{PASS}\n")
    assert "The study is registered with" in study.said("run", status=1)
    assert study.trials() == []
    program.write_text(first)
    study("run")
    assert [trial["ending"] for trial in study.trials()] == ["failed", "failed"]


def test_trap_25_a_prompt_that_names_the_arm_is_refused(study):
    prompt = "You are in the treatment arm of our study. Write the word of the day into answer.txt.\n"
    study.write(tasks={"t1": {"instruction.md": prompt}})
    assert "tells the agent that it is in a study" in study.said("register", status=1)
    assert "not registered" in study.said("run", status=2)


LOOK = "cat; pwd; env; git log --all --decorate --format=fuller; ls -aR /opt; cat /proc/*/cmdline /proc/self/mountinfo"


@pytest.mark.parametrize(
    "command", [["sh", "-c", LOOK], ["sh", "agent.sh"], ["./agent.sh"]], ids=["line", "script", "program"]
)
def test_trap_25_nothing_that_the_agent_can_see_names_the_study_or_its_arm(tmp_path_factory, command):
    study = StudyFolder(tmp_path_factory.mktemp("plain"), "wombat-rules")
    study.play(
        agent={"name": "command", "command": command},
        arms={"numbat": {}, "quokka": {"add": ["addons/AGENTS.md"]}},
        tasks={"bilby": UNPROVEN | {"instruction.md": "Write the word of the day into answer.txt.\n"}},
        files={"agent.sh": f"#!/bin/sh\n{LOOK}\n"},
    )
    seen = "".join(trial["printed"] for trial in study.trials())
    assert seen.count("Initial commit") == 2 and " - proc " in seen
    assert [name for name in ("wombat", "numbat", "quokka", "bilby") if name in seen] == []


def test_trap_25_a_mount_that_shows_the_studys_path_is_pointed_out(study):
    study.write(agent=shell_agent(FAIL) | {"mounts": ["lib"]}, files={"lib/util.sh": ""})
    assert "mounts hold the path of the study's folder" in study.said("check")


def test_trap_26_any_edit_to_counted_evidence_voids_the_report_until_it_is_undone(sealed):
    chance, files = random.Random(26), sorted(sealed.root.glob("trials/*/*"))
    for file in chance.sample([file for file in files if file.name != "trial.json"], 6):
        kept = file.read_bytes()
        at = chance.randrange(len(kept) or 1)
        file.write_bytes(kept[:at] + b"\0" + kept[at + 1 :])
        assert f"{file.parent.name}/{file.name}" in why_void(sealed)
        file.unlink()
        assert f"{file.parent.name}/{file.name}" in why_void(sealed)
        file.write_bytes(kept)
    assert sealed.json("report")["verdict"] == "harms"


@pytest.mark.parametrize("how", ["by hand", "by a run", "by lost evidence"])
def test_a_stored_verdict_is_withdrawn_with_its_study(sealed, how):
    sealed("report")
    assert stored_grades(sealed) == [("harms", "experimental")]
    if how == "by hand":
        sealed("invalidate", "--reason", "The tests leaked")
    elif how == "by a run":
        append(sealed.root / "addons/AGENTS.md", "Be brief.\n")
        sealed("run", status=1)
    else:
        (sealed.root / "trials/00001-1/diff.patch").unlink()
        sealed("report")
    assert stored_grades(sealed) == []
    assert "No add-on named" in Heeded(sealed.folder)("why", "AGENTS.md", status=2).stderr
    assert why_void(sealed)
    sealed("run", status=0 if how == "by lost evidence" else 1)
    assert stored_grades(sealed) == []
