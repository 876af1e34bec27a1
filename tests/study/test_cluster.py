"""A real scheduler and two workers, in a network namespace with only loopback. No worker sees the study's folder."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import tomlkit
from msgspec.structs import replace
from support.command import EXECUTABLE, Heeded
from support.live import eventually
from support.made_up_studies import empty_check
from support.real_agents import bubblewrap_program
from support.studies import FAIL, GUIDANCE, PASS, TEST, make_study, reacting_steps, tiny_agent, write_files

from heeded.sandbox.script import parse_script
from heeded.sandbox.scripted_model import ScriptedModelServer
from heeded.study.folder import TRIGGER_PLAN
from heeded.study.kinds.trigger.rates import UseDetector
from heeded.study.ledger.dataset import read_dataset, verify_study
from heeded.study.ledger.lifecycle import amend_study, register_study
from heeded.study.runner.cluster import worker as worker_side
from heeded.study.runner.cluster.transport import StudyPackage, WorkOrder, pack_study, unpack_study
from heeded.study.spec.schema import build_schedule
from heeded.study.trial.execution import run_trial
from heeded.study.trial.recording import TrialJob, TrialPolicy
from heeded.util.git import run_git

DASK = Path(sys.executable).with_name("dask")
LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
ADDRESS = "tcp://127.0.0.1:8786"
KEY = "made-up-key-for-workers"


def test_a_worker_gets_the_graders_script(tmp_path):
    script = '[[step]]\nsay = "PASS"\n'
    study = make_study(tmp_path / "study", grader={"script": "judge.toml"}, files={"judge.toml": script})
    arrived = unpack_study(pack_study(StudyPackage(study, run_trial, {})), tmp_path / "worker").study
    assert (arrived.root / arrived.spec.grader.script).read_text() == script
    assert (arrived.tasks[0].folder / "solution/solve.sh").is_file()


def test_a_worker_gets_all_that_makes_a_trial_a_trigger_trial(tmp_path):
    study = make_study(tmp_path / "study", tasks=1)
    shutil.rmtree(study.tasks[0].folder / "tests")
    spec, task = replace(study.spec, sources=(TRIGGER_PLAN,)), replace(study.tasks[0], has_verifier=False)
    study = replace(study, spec=spec, tasks=(task,))
    arrived = unpack_study(pack_study(StudyPackage(study, run_trial, {})), tmp_path / "worker")
    assert (arrived.study.spec.kind, arrived.study.tasks[0].has_verifier) == ("trigger", False)
    assert arrived.run_trial is run_trial

    detector = UseDetector(agent="codex", name="pdf", parts=(("skill", "pdf"),))
    policy = TrialPolicy(is_answered=detector.is_answered, max_consecutive_provider_errors=3, flags_delivery=False)
    order = WorkOrder("run", "attempt", "1", TrialJob(study, build_schedule(study)[0], 1, policy=policy))
    sent = pickle.loads(pickle.dumps(order)).job.policy
    assert (sent.is_answered.__self__, sent.max_consecutive_provider_errors) == (detector, 3)


def test_a_worker_deletes_the_study_of_a_run_that_went_quiet(tmp_path, monkeypatch):
    (copy := tmp_path / "copy").mkdir()
    monkeypatch.setattr(worker_side, "_IDLE_SECONDS", 0)
    monkeypatch.setitem(worker_side._UNPACKED, "run", worker_side._UnpackedStudy(copy, None, None))
    with worker_side._keep_unpacked("run"):
        with worker_side._keep_unpacked("run"):
            pass
        eventually(lambda: worker_side._ACTIVE_TRIALS["run"] == 1)
        assert copy.exists()
    eventually(lambda: not copy.exists())


@pytest.mark.system
def test_a_study_outlives_a_killed_worker_and_keeps_to_its_budget(tmp_path):
    variables = {"PATH": os.defpath, "HOME": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[1])}
    argv = [bubblewrap_program(), "--dev-bind", "/", "/", "--unshare-net", sys.executable, "-P", __file__, tmp_path]
    with (tmp_path / "log").open("wb") as log:
        process = subprocess.Popen(argv, env=variables, stdout=subprocess.PIPE, stderr=log, start_new_session=True)
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, (tmp_path / "log").read_text()
    stopped, finished = map(json.loads, output.splitlines())
    assert (stopped["stop"]["code"], stopped["spend"]["calls"]) == ("budget", 6)
    root = tmp_path / "home/project/study"
    dataset = read_dataset(root)
    (lost,) = [trial for trial in dataset.attempts if trial.cause == "worker_lost"]
    assert lost.calls == 1 and lost.usage.output and lost.slot.number in dataset.counted
    assert sum(trial.calls or 0 for trial in dataset.attempts) == finished["spend"]["calls"]
    results = sorted((trial.slot.arm, trial.ending) for trial in dataset.counted.values())
    assert results == [("control", "failed")] * 2 + [("treatment", "passed")] * 2
    assert dataset.phase == "sealed" and not verify_study(root).faults
    assert not any(KEY.encode() in path.read_bytes() for path in root.rglob("*") if path.is_file())


def worker(heeded, name):
    (home := heeded.folder / name).mkdir()
    blind = [bubblewrap_program(), "--dev-bind", "/", "/", "--tmpfs", heeded.home, "--die-with-parent"]
    argv = [*blind, DASK, "worker", ADDRESS, "--no-nanny", "--nthreads", "1", "--local-directory", home, *LOCAL]
    return subprocess.Popen(
        argv, env={"PATH": os.defpath, "HOME": str(home), "MADE_UP_KEY": KEY}, cwd=home, stdout=sys.stderr
    )


NEEDS_AN_EXTENSION = {"tests/graders.json": "{}", "tests/test.sh": f'test -s "$HEEDED_ACCOUNT" && {TEST}\n'}
"""A task that passes only on a worker which was given the graders."""


def from_repository(folder):
    """A task whose verifier needs a file of the commit."""
    write_files(folder, {"kept.txt": "From the commit.\n"})
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=A", "-c", "user.email=a@example.org", "commit", "-m", "One"],
    ):
        run_git(folder, *words)
    settings = f'repository = "{folder}"\ncommit = "HEAD"\n'
    return {"workspace/README.md": None, "task.toml": settings, "tests/test.sh": f"test -s kept.txt && {TEST}\n"}


def play(folder):
    heeded, root = Heeded(folder), folder / "home/project/study"
    subprocess.Popen([DASK, "scheduler", *LOCAL], env=heeded.env, cwd=folder, stdout=sys.stderr)
    workers = [worker(heeded, name) for name in ("one", "two")]
    (gate := folder / "gate").mkdir()
    (rules := heeded.home / "AGENTS.md").write_text(GUIDANCE)
    hold = f"; until [ -e {gate}/open ]; do sleep 0.05; done"
    steps = reacting_steps(told=PASS + hold, untold=FAIL + hold)
    with ScriptedModelServer(parse_script(tomlkit.dumps({"step": steps})), None) as model:
        study = make_study(
            root,
            tasks={"t1": NEEDS_AN_EXTENSION, "t2": from_repository(heeded.home / "repository")},
            agent=tiny_agent() | {"mounts": [str(gate)]},
            model={"upstream": model.url, "key_env": "MADE_UP_KEY"},
            arms={"control": {}, "treatment": {"add": [str(rules)]}},
            budget={"calls": 6},
        )
        register_study(study, empty_check(study, heeded.env))
        argv = [EXECUTABLE, "study", "run", root, "--cluster", ADDRESS, "--json"]
        run = subprocess.Popen(argv, env=heeded.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        while sum(b'"completed"' in log.read_bytes() for log in root.glob(".under-way/*/gateway.jsonl")) < 2:
            assert run.poll() is None, run.communicate()
            time.sleep(0.05)
        workers[0].kill()
        workers[0].wait()
        time.sleep(0.2)
        (gate / "open").touch()
        output, errors = run.communicate()
        assert run.returncode == 1 and b"Traceback" not in errors, errors
        print(json.dumps(json.loads(output)["outcome"]))
        amend_study(root, "More funds.", {"calls": 20})
        print(json.dumps(heeded.json("study", "run", "study", "--cluster", ADDRESS)["outcome"]))


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
    signal.alarm(180)  # Nothing is left behind, even if pytest is killed.
    play(Path(sys.argv[1]))
