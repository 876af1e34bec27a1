"""The loop that plays a schedule, with real sandboxes and a scripted model."""

import json
import os
import signal
import threading
import time

import pytest
from support.made_up_studies import empty_check
from support.real_agents import bubblewrap_program
from support.studies import PASS, make_study, run_step, shell_agent, write_study

from heeded.study.kinds.effect import run_pilot, run_study
from heeded.study.ledger import lifecycle
from heeded.study.ledger.dataset import read_dataset
from heeded.study.ledger.lifecycle import amend_study
from heeded.study.ledger.trial_folders import read_pilot_trials
from heeded.study.runner.records import RunOptions
from heeded.util.errors import HeededError


@pytest.fixture
def registered(heeded):
    bubblewrap_program()

    def make(**options):
        study = make_study(heeded.project / "study", **options)
        lifecycle.register_study(study, empty_check(study, heeded.env))
        return study

    return make


def endings(study):
    return [(trial.id, trial.cause or trial.ending) for trial in read_dataset(study.root).attempts]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def window(used, resets):
    prefix = "anthropic-ratelimit-unified-5h"
    return {f"{prefix}-utilization": str(used), f"{prefix}-reset": str(resets)}


def test_a_run_follows_the_schedule_and_shows_no_result(heeded, registered):
    study = registered()
    done = heeded("study", "run", "study")
    dataset = read_dataset(study.root)
    assert [trial.slot for trial in dataset.attempts] == list(dataset.registration.schedule)
    assert {(trial.slot.arm, trial.ending) for trial in dataset.attempts} == {
        ("control", "failed"),
        ("treatment", "passed"),
    }
    assert dataset.phase == "sealed" and not dataset.faults
    assert "4 of 4 trials" in done.stdout
    assert not any(word in done.stdout + done.stderr for word in ("passed", "failed", "control", "treatment"))
    assert run_study(study, heeded.env).filled == 4
    assert read_dataset(study.root).attempts == dataset.attempts


def test_the_budget_holds_across_jobs_and_runs_until_it_is_raised(heeded, registered):
    study = registered(agent="tiny", tasks=1, budget={"calls": 3})
    for _ in range(2):
        outcome = run_study(study, heeded.env, RunOptions(jobs=2))
        assert (outcome.stop.code, outcome.spend.calls) == ("budget", 3)
        assert sum(trial.calls for trial in read_dataset(study.root).attempts) == 3
    amend_study(study.root, "More funds.", {"calls": 10})
    assert run_study(study, heeded.env, RunOptions(jobs=2)).stop is None
    assert len(read_dataset(study.root).counted) == 2


def test_a_raised_budget_for_each_trial_reaches_the_trials(heeded, registered):
    study = registered(agent="tiny", tasks=1, budget={"trial_calls": 1})
    amend_study(study.root, "One call is too few.", {"trial_calls": 2})
    assert run_study(study, heeded.env, RunOptions(jobs=2)).spend.calls == 4


def test_a_quota_stops_the_run_and_says_how_to_resume(heeded, registered):
    refusal = {"error": {"status": 429, "quota": True}, "headers": {"retry-after": "7200"}}
    study = registered(agent="tiny", steps=[refusal], decision={"replacements": 0})
    said = heeded("study", "run", "study", status=1).stdout
    assert "resume after" in said and "heeded study run study" in said
    assert run_study(study, heeded.env).stop.code == "quota"
    assert endings(study) == [("00001-1", "quota"), ("00001-2", "quota")]


def test_waiting_on_a_quota_tries_the_same_slot_again(heeded, registered):
    study = registered(agent="tiny", steps=[{"error": {"status": 429, "quota": True}, "headers": {"retry-after": "1"}}])
    stop, waits = threading.Event(), set()

    def watch(progress):
        waits.add(progress.until)
        if len(waits - {None}) == 2:
            stop.set()

    assert (
        run_study(study, heeded.env, RunOptions(on_quota="wait", progress=watch, stop=stop)).stop.code == "interrupted"
    )
    first, second = read_dataset(study.root).attempts
    assert second.id == "00001-2" and second.began >= min(waits - {None}) > first.began


def test_an_outage_stops_the_run_before_it_uses_up_a_slot(heeded, registered):
    study = registered(agent="tiny", steps=[{"error": {"status": 500}}])
    assert run_study(study, heeded.env).stop.code == "trouble"
    assert [id for id, _ in endings(study)] == ["00001-1", "00001-2", "00002-1", "00002-2"]
    assert not read_dataset(study.root).exhausted


def test_replacements_end_at_the_registered_limit(heeded, registered):
    study = registered(agent="tiny", tasks=1, steps=[{"error": {"status": 500}}], decision={"replacements": 1})
    outcome = run_study(study, heeded.env, RunOptions(jobs=2))
    dataset = read_dataset(study.root)
    assert (outcome.stop, outcome.exhausted, len(dataset.exhausted), len(dataset.attempts)) == (None, 2, 2, 4)


def test_a_voiding_mark_stops_the_spending(heeded, registered):
    study = registered(agent="tiny", steps=[run_step(PASS, headers={"x-cache": "HIT"})])
    assert run_study(study, heeded.env).stop.code == "void"
    assert len(endings(study)) == 1


def test_a_missing_key_is_refused_before_any_trial(heeded, registered):
    study = registered(agent="tiny", model={"upstream": "http://127.0.0.1:9", "key_env": "MADE_UP_KEY"})
    with pytest.raises(HeededError, match="MADE_UP_KEY"):
        run_study(study, heeded.env)
    assert not endings(study)


def test_no_trial_starts_that_the_pilot_says_would_not_fit_a_window(heeded, registered):
    resets = int(time.time()) + 3600
    steps = [run_step(PASS, headers=window(0.5, resets)), {"say": "Done.", "headers": window(0.8, resets)}]
    study = registered(agent="tiny", tasks=1, steps=steps)
    pilot = run_pilot(study, heeded.env, empty_check(study, heeded.env), repeats=1, tasks=None, options=RunOptions())
    assert pilot.windows == {"5h": pytest.approx(0.3)}
    stop = run_study(study, heeded.env).stop
    assert (stop.code, stop.until.timestamp(), endings(study)) == ("window", resets, [])
    assert run_study(study, heeded.env, RunOptions(forget_usage=True)).filled == 1


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_resumes_with_nothing_lost_or_doubled(heeded, registered, number, status):
    (gate := heeded.folder / "gate").mkdir()
    line = f"if [ -e AGENTS.md ]; then until [ -e {gate}/open ]; do sleep 0.05; done; fi; {PASS}"
    study = registered(agent=shell_agent(line) | {"mounts": [str(gate)]}, tasks=1)
    with heeded.start("study", "run", "study", "--jobs", "2") as process:
        wait_for(lambda: list(study.root.glob("trials/*")) or process.poll() is not None)
        os.killpg(process.pid, number)
        assert process.wait(60) == status
    kept = {path: path.read_bytes() for path in study.root.glob("trials/*/*") if path.is_file()}
    (gate / "open").touch()
    assert run_study(study, heeded.env).uncounted == {"interrupted": 1}
    dataset = read_dataset(study.root)
    assert (len(dataset.attempts), len(dataset.counted), dataset.faults, dataset.phase) == (3, 2, [], "sealed")
    assert kept and all(path.read_bytes() == data for path, data in kept.items())


def test_a_trial_that_ended_just_before_a_crash_is_kept(heeded, registered, monkeypatch):
    study = registered(tasks=1)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(lifecycle.RunningStudy, "accept", lambda *_: 1 / 0)
        run_study(study, heeded.env)
    assert not endings(study)
    run_study(study, heeded.env)
    assert [id for id, _ in endings(study)] == ["00001-1", "00002-1"]


def test_a_pilot_flags_tasks_that_tell_nothing_and_never_counts(heeded):
    bubblewrap_program()
    easy = {"tests/test.sh": "#!/bin/sh\ntest -s answer.txt\n"}
    hard = {"tests/test.sh": "#!/bin/sh\ntest -e other\n", "solution/solve.sh": "#!/bin/sh\ntouch other\n"}
    root = write_study(heeded.project / "study", tasks={"easy": easy, "hard": hard, "telling": {}})
    pilot = heeded.json("study", "pilot", "study", "--repeats", "1", "--jobs", "2")["pilot"]
    assert (pilot["always_passed"], pilot["always_failed"]) == (["easy"], ["hard"])
    assert len(read_pilot_trials(root)) == 6 and not read_dataset(root).attempts


def test_a_pilot_spends_nothing_on_a_study_that_fails_its_check(heeded):
    bubblewrap_program()
    root = write_study(heeded.project / "study", tasks={"free": {"tests/test.sh": "#!/bin/sh\ntrue\n"}})
    assert not json.loads(heeded("study", "pilot", "study", "--json", status=1).stdout)["finished"]
    assert not read_pilot_trials(root)


@pytest.mark.parametrize("address", ["", "foo://127.0.0.1:1"])
def test_a_malformed_cluster_address_plays_nothing_here(heeded, registered, address):
    study = registered()
    with pytest.raises(HeededError, match="No scheduler answers"):
        run_study(study, heeded.env, RunOptions(cluster=address))
    assert not endings(study)


def test_a_scripted_model_is_never_said_to_have_cost_dollars(registered, heeded):
    study = registered(agent="tiny", tasks=1, prices={"scripted": {"input": 900, "output": 900}})
    ran = heeded("study", "run", str(study.root))
    status = heeded("study", "status", str(study.root)).stdout
    assert all(trial.cost_usd for trial in read_dataset(study.root).attempts)
    assert "$" not in ran.stdout + ran.stderr + status
    assert all("no cost (scripted model)" in " ".join(text.split()) for text in (ran.stdout, status))
