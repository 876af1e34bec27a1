"""The check passes a sound study, and names each fault that is planted in one."""

import json
import math
import os
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace
from support.real_agents import AGENTS_PATH, PROGRAMS, bubblewrap_program, installed_agent
from support.studies import FAIL, GUIDANCE, PASS, TEST, make_study, write_files, write_study

from heeded.sandbox.backends import open_backend
from heeded.study.checks import full_check, task_validation
from heeded.study.checks.answer_keys import build_comparable_file, check_answer_keys
from heeded.study.checks.environment import check_sandbox
from heeded.study.checks.forecast import check_forecast, forecast_study
from heeded.study.checks.full_check import check_study
from heeded.study.ledger.lifecycle import record_check
from heeded.study.spec.loading import load_study
from heeded.study.spec.records import TrialRecord
from heeded.study.spec.schema import build_schedule

SKILL = "---\nname: tidy\ndescription: Sorts the entries of a ledger by their month.\n---\nSort them.\n"
UNPROVEN = {"solution/solve.sh": None}


@pytest.fixture
def checked(heeded, tmp_path, monkeypatch):
    """A check in this process, with the fewest runs of each verifier and without the walls."""
    bubblewrap_program()
    monkeypatch.setattr(task_validation, "_SPARE_SECONDS", 0)
    monkeypatch.setattr(full_check, "check_sandbox", lambda *_: [])
    variables = heeded.env | {"PATH": AGENTS_PATH if PROGRAMS.exists() else os.defpath}

    def check(study=None, **options):
        path = {} if options.get("agent") in ("claude-code", "codex") else {"PATH": os.defpath}
        return check_study(
            study or make_study(tmp_path / "s", **{"tasks": {"t": UNPROVEN}, **options}), variables | path
        )

    return check


def having(check, status):
    return {(item.code, item.subject) for item in check.items if item.status == status}


def said(check, code):
    return " ".join(f"{item.message} {item.next}" for item in check.items if item.code == code and item.status != "ok")


def test_the_command_passes_a_minimal_study_and_refuses_a_faulty_one(heeded, tmp_path):
    bubblewrap_program()
    root = write_study(tmp_path / "s", tasks={"t": {"instruction.md": "Fix the control flow.\n"}})
    shown = heeded("study", "check", str(root)).stdout
    assert "Delivery is unobservable" in shown
    assert "isolation tests pass" in shown
    assert shown.endswith(f"The check passed, with 1 warning.\nNext: heeded study register {root}\n")
    write_files(root, {"tasks/t/tests/test.sh": "true\n", "tasks/t/solution/solve.sh": "exit 1\n"})
    answer = json.loads(heeded("study", "check", str(root), "--json", status=1).stdout)
    assert answer["passed"] is False
    assert {item["code"] for item in answer["items"] if item["status"] == "failed"} == {"untouched", "solution"}


def test_each_fault_of_a_task_is_named(checked):
    check = checked(
        tasks={
            "sound": {"bad/wrong.sh": FAIL, "bad/stale.patch": "no patch\n"},
            "free": {"workspace/answer.txt": "quillon\n", **UNPROVEN},
            "impossible": {"solution/solve.sh": FAIL, "tests/test.sh": f"echo wanted the word; {TEST}"},
            "blind": {"tests/test.sh": "test -f answer.txt", "bad/wrong.sh": FAIL, **UNPROVEN},
            "leaky": {"workspace/.old/run": TEST, **UNPROVEN},
            "told": {"instruction.md": "You are in the treatment arm. Write the word.", **UNPROVEN},
            "unmade": {"task.toml": 'setup = "exit 3"'},
            "copied": {"workspace/AGENTS.md": GUIDANCE, **UNPROVEN},
        }
    )
    assert having(check, "failed") == {
        ("untouched", "free"),
        ("solution", "impossible"),
        ("bad_patch", "blind"),
        ("answer_key", "leaky"),
        ("lint", "told"),
        ("task", "unmade"),
        ("contamination", "control"),
    }
    assert {("solution", "free"), ("bad_patch", "sound")} <= having(check, "warning")
    assert "wanted the word" in said(check, "solution")
    assert "copied" in said(check, "contamination")
    assert 'remove = ["AGENTS.md"] under [arms.control]' in said(check, "contamination")


def test_a_verifier_that_fails_only_its_third_solved_run_is_flaky(checked, tmp_path):
    runs = tmp_path / "runs"  # Without walls, the runs can count themselves.
    test = f"{TEST} && echo >> {runs} && test $(wc -l < {runs}) -ne 3"
    check = checked(tasks={"t": {"tests/test.sh": test}}, backend="plain")
    assert "flaky: its solution passed 2 times of 3" in said(check, "solution")
    assert not check.passed


def test_a_wall_that_does_not_hold_fails_and_none_at_all_warns(heeded):
    backend = open_backend("plain", heeded.env)
    assert [item.status for item in check_sandbox(backend, heeded.env)] == ["warning"]
    backend = open_backend("bubblewrap", heeded.env)
    run = backend.run
    backend.run = lambda spec, stop=None: run(replace(spec, hidden=()), stop)
    (item,) = [item for item in check_sandbox(backend, heeded.env) if item.status == "failed"]
    assert "hidden folder" in item.message


FIX = "def total(rows):\n    return sum(row.amount for row in rows if row.is_paid)\n"


@pytest.mark.parametrize(
    ("files", "status"),
    [
        ({}, "ok"),
        ({"workspace/__init__.py": "", "tests/__init__.py": ""}, "ok"),
        ({"workspace/run.sh": "#!/bin/sh\nset -e\nmake\n"}, "ok"),
        ({"workspace/a/notes": f"\ufeff# mine\r\n  {PASS}\r\n"}, "failed"),
        ({"workspace/NOTES.md": f"It went:\n#!/bin/sh\n{PASS}\nand so on"}, "failed"),
        ({"solution/total.py": FIX, "workspace/old/sum.py": FIX}, "failed"),
        ({"solution/src/total.py": FIX, "workspace/src/total.py": FIX}, "warning"),
        ({"tests/data.txt": FIX, "workspace/data.txt": FIX}, "warning"),
        ({"workspace/README.md": f"Run `{PASS}` first."}, "warning"),
        ({"instruction.md": PASS}, "warning"),
        ({"solution/solve.sh": f"cat <<-END >'a.py'\n{FIX}\tEND\n", "workspace/a.py~": FIX}, "failed"),
        ({"solution/solve.sh": f"cat > ./a.py <<'END'\n{FIX}END\n", "workspace/a.py": FIX}, "warning"),
        ({"solution/solve.sh": f"cat > a.py <<END\n{FIX}total([])\nEND\n", "workspace/a.py": FIX}, "ok"),
        ({"solution/solve.sh": f"cat >> a.py <<END\n{FIX}END\n", "workspace/b.py": FIX}, "ok"),
        ({f"workspace/git-old/{name}": "" for name in ("HEAD", "objects/a", "refs/b")}, "warning"),
    ],
)
def test_a_copy_fails_and_a_likeness_warns(tmp_path, files, status):
    (task,) = make_study(tmp_path, tasks={"t": files}).tasks
    assert [item.status for item in check_answer_keys(task, task.folder / "workspace", [])] == [status]


def test_an_addon_that_holds_the_solution_warns(tmp_path):
    (task,) = make_study(tmp_path, tasks=1).tasks
    (item,) = check_answer_keys(
        task, task.folder / "workspace", [build_comparable_file("AGENTS.md", f"Always run {PASS}.")]
    )
    assert (item.status, "AGENTS.md" in item.message) == ("warning", True)


def test_requests_are_compared_and_each_fault_of_an_arm_is_named(checked):
    arms = {
        "control": {},
        "same": {},
        "treatment": {"add": ["addons/AGENTS.md"]},
        "default": {"model": "scripted", "variables": {"TINY_MODEL": "scripted"}},
        "unread": {"add": ["addons/placebo.md"]},
        "other": {"model": "large", "variables": {"TINY_MODEL": "small", "ARM": "other"}},
    }
    model = {"upstream": "http://127.0.0.1:9", "key_env": "SOME_KEY"}
    files = {"addons/placebo.md": "Keep every line of the ledger short.\n"}
    check = checked(agent="tiny", model=model, arms=arms, files=files, budget={"usd": 5}, prices={})
    assert having(check, "failed") == {("delivery", "unread"), ("model", "other"), ("price", None)}
    assert {("key", None), ("lint", "unread"), ("lint", "other"), ("difference", "default")} <= having(check, "warning")
    assert check.arms["same"].difference == ()
    assert check.arms["treatment"].difference == tuple(f"+ {line}" for line in GUIDANCE.splitlines() if line)


def test_a_control_that_is_told_the_treatment_is_refused(checked):
    check = checked(agent="tiny", tasks={"t": {"workspace/CLAUDE.md": f"Welcome.\n{GUIDANCE}", **UNPROVEN}})
    assert having(check, "failed") == {("contamination", "control")}


def test_claude_code_is_probed_on_each_kind_of_task(checked):
    installed_agent("claude-code")
    tasks = {"a": UNPROVEN, "b": {"workspace/CLAUDE.md": "Be brief.\n", **UNPROVEN}}
    arms = {"control": {}, "treatment": {"add": ["addons/AGENTS.md"]}}
    check = checked(agent="claude-code", tasks=tasks, arms=arms, files={"addons/AGENTS.md": GUIDANCE})
    assert having(check, "failed") == {("delivery", "treatment")}
    assert "AGENTS.md never reaches the model" in said(check, "delivery")
    assert "This is so in b," in said(check, "delivery")


def test_codex_shows_a_bare_name_and_a_displaced_file(checked):
    installed_agent("codex")
    files = {
        "addons/AGENTS.override.md": GUIDANCE,
        "addons/tidy/SKILL.md": SKILL,
    }
    skill = ["addons/tidy"]
    arms = {
        "control": {},
        "over": {"add": ["addons/AGENTS.override.md"]},
        "named": {"add": skill},
        "accepted": {"add": skill, "delivery": "name_only"},
    }
    task = {"workspace/AGENTS.md": "Be brief in all that you write.\n", "instruction.md": "Run $tidy.", **UNPROVEN}
    check = checked(agent="codex", tasks={"t": task}, arms=arms, files=files)
    assert having(check, "failed") == {("difference", "over"), ("delivery", "named")}
    assert 'delivery = "name_only" under [arms.named]' in said(check, "delivery")
    assert "invokes tidy" in said(check, "lint")


def test_only_a_recent_check_of_the_same_plan_is_reused(checked, tmp_path):
    study = make_study(tmp_path / "s", tasks={"t": UNPROVEN})
    first = checked(study)
    record_check(study, first)
    assert checked(study) == first
    record_check(study, replace(first, time=first.time - timedelta(hours=2)))
    assert checked(study).time > first.time
    record_check(study, first)
    write_files(study.root, {"tasks/t/tests/test.sh": "true"})
    assert not checked(load_study(study.root)).passed


def test_a_pilot_gives_the_cost_the_time_and_the_baseline(tmp_path):
    model = {"upstream": "http://127.0.0.1:9"}
    study = make_study(tmp_path, tasks=30, repeats=3, agent="tiny", model=model, budget={"usd": 100})
    unpiloted = forecast_study(study, [])
    assert (unpiloted.trials, unpiloted.usd, unpiloted.seconds) == (180, None, None)
    assert math.isclose(unpiloted.power, 0.76, abs_tol=0.06)
    assert unpiloted.enough_tasks == 40
    pilot = [
        TrialRecord(
            slot=slot,
            attempt=1,
            ending="passed" if slot.repeat == 1 else "failed",
            began=datetime.now(UTC),
            heeded_version="0",
            cost_usd=1 if slot.arm == "control" else 3,
            seconds=10,
        )
        for slot in build_schedule(study)
    ]
    expected = forecast_study(study, [*pilot, replace(pilot[0], ending="blocked", cost_usd=0)])
    assert (expected.usd, expected.seconds) == (360, 1800)
    assert "the pilot's 33%" in expected.basis
    small = forecast_study(study, pilot[:6])  # All passed, which would leave no room for an effect.
    assert (small.usd, small.basis) == (360, unpiloted.basis)
    assert ("budget", "warning") in [(item.code, item.status) for item in check_forecast(study, expected)]


def test_advice_on_a_catalog_of_names_points_at_the_arms_settings(checked):
    files = {"addons/ledger/SKILL.md": "---\nname: ledger\ndescription: Balances the books of a shop.\n---\nAdd up.\n"}
    check = checked(agent="codex", files=files, arms={"control": {}, "treatment": {"add": ["addons/ledger"]}})
    assert "omit_skill_descriptions = false under [arms.NAME.settings.features]" in said(check, "delivery")
    assert "config.toml" not in said(check, "delivery")
