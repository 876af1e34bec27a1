"""The seam between a study and its extensions."""

import json
import pickle
from itertools import combinations

import pytest
from msgspec.structs import replace
from support.real_agents import bubblewrap_program
from support.studies import make_study

from heeded.cli.study.run import EXTENSIONS
from heeded.study.checks.full_check import check_study
from heeded.study.spec.schema import ScheduleSlot
from heeded.study.trial.execution import run_trial
from heeded.study.trial.recording import TrialJob
from heeded.study.workspace.extension import StudyExtension
from heeded.study.workspace.runtime import open_runtime, select_extensions
from heeded.util.errors import HeededError

GRADED = {"t1": {"tests/graders.json": "{}"}}
USES = [
    ("decisions", {"agent": "codex", "arms": {"control": {}, "on": {"decisions": {}}}}),
    ("decisions", {"tasks": {"t1": {"task.toml": 'record = "a1"'}}}),
    ("advisor", {"arms": {"control": {}, "on": {"advisor": {}}}}),
    ("graders", {"tasks": GRADED}),
]


@pytest.mark.parametrize(("needed", "options"), USES)
def test_a_study_gets_the_extension_it_needs_or_is_refused(tmp_path, needed, options):
    study = make_study(tmp_path / "study", **options)
    for names in (names for size in range(4) for names in combinations(EXTENSIONS, size)):
        given = {name: EXTENSIONS[name] for name in names}
        if needed in names:
            assert select_extensions(study, given) == {needed: EXTENSIONS[needed]}
            continue
        with pytest.raises(HeededError, match=f"not given: {needed}\\."):
            open_runtime(study, {"HOME": str(tmp_path)}, given)
        with pytest.raises(HeededError, match=f"not given: {needed}\\."):
            check_study(study, {"HOME": str(tmp_path)}, extensions=given)


def test_an_ordinary_study_needs_none(tmp_path):
    assert select_extensions(make_study(tmp_path), EXTENSIONS) == {}


def test_the_extensions_can_be_sent_to_a_worker():
    assert pickle.loads(pickle.dumps(EXTENSIONS)) == EXTENSIONS


class PlantedExtension(StudyExtension):
    """Leaves a trace of each hook in the trial's record."""

    def __init__(self, study, runtime):
        self.requests = 0

    def prepare(self, task, arm, folders):
        (folders.workspace / "AGENTS.md").write_text("The planted rule.\n")
        return [folders.workspace / "AGENTS.md"]

    def on_request(self, captured):
        self.requests += "The planted rule." in captured.request.text

    def measure(self, launch, record):
        return replace(record, carried_tokens=self.requests)

    def build_test_inputs(self, task, changes):
        return {"count.json": json.dumps(self.requests).encode()}

    def judge(self, work, tested):
        return replace(tested, passed=False, failure_class=f"overruled {tested.reward}")


@pytest.mark.system
def test_each_trial_calls_the_hooks_of_an_instance_of_its_own(tmp_path):
    task = {**GRADED["t1"], "tests/test.sh": '#!/bin/sh\ngrep -qx 2 "$HEEDED_COUNT" && test -f answer.txt\n'}
    study = make_study(tmp_path / "study", agent="tiny", tasks={"t1": task | {"solution/solve.sh": None}})
    variables = {"HOME": str(tmp_path / "home"), "PATH": f"{bubblewrap_program().parent}:/usr/bin:/bin"}
    runtime = open_runtime(study, variables, {"graders": PlantedExtension})
    for attempt in (1, 2):
        job = TrialJob(study, ScheduleSlot(1, 1, "t1", "control", 1), attempt)
        trial = run_trial(job, runtime, tmp_path / str(attempt))
        assert (trial.ending, trial.verification.failure_class) == ("failed", "overruled 1.0")
        assert trial.carried_tokens == trial.calls == 2
        assert [file.path for file in trial.changes.files] == ["answer.txt"]
