"""What `TrialRunner` does for any kind of study, shown with a kind whose trials need no workspace and no agent."""

import random
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.made_up_studies import empty_check, trial_of
from support.studies import make_study

from heeded.study.ledger.dataset import read_dataset, verify_study
from heeded.study.runner.kind import StudyKind
from heeded.study.runner.records import RunOptions, RunOutcome
from heeded.study.runner.trial_runner import PilotPlan, TrialRunner
from heeded.study.spec.records import CheckItem
from heeded.study.spec.schema import GENERATED_KINDS, GeneratedKind, ScheduleSlot, StudyBudget, require_effect_study
from heeded.study.trial.recording import TrialPolicy, write_trial_record
from heeded.util.errors import HeededError


class MadeUpKind(StudyKind[RunOutcome]):
    """The slots in `failing` never count. `events` lists each attempt's slot, and "stage" when a stage has finished."""

    def __init__(self, failing=(), stages=(), max_fruitless_stops=None, items=()):
        self.failing, self.stages, self.items = failing, stages, items
        self.max_fruitless_stops, self.events, self.policies = max_fruitless_stops, [], set()

    def check(self, study, variables, *_):
        return replace(empty_check(study, variables), items=self.items)

    def get_trial_function(self):
        return self.run_trial

    def run_trial(self, job, runtime, out, meter, stop):
        self.events.append(job.slot)
        self.policies.add(job.policy.flags_delivery)
        fields = {"ending": "blocked", "cause": "quota"} if job.slot.number in self.failing else {"ending": "passed"}
        return write_trial_record(trial_of(job.slot, job.attempt, **fields), out)

    def build_policy(self, *, is_pilot):
        return TrialPolicy(flags_delivery=is_pilot)

    def iter_stages(self, run):
        for block in self.stages:
            yield block
            self.events.append("stage")
        yield from super().iter_stages(run)

    def summarize(self, study, variables, outcome):
        return outcome


def open_runner(folder: Path, kind: MadeUpKind) -> TrialRunner[RunOutcome]:
    """Return a runner of eight slots in four blocks."""
    study = make_study(folder / "study", tasks=4, backend="plain")
    return TrialRunner(study, kind, {"HOME": str(folder), "PATH": "/usr/bin:/bin"})


def run(folder: Path, kind: MadeUpKind) -> RunOutcome:
    runner = open_runner(folder, kind)
    runner.register()
    return runner.run(RunOptions())


def test_only_a_passing_check_registers_and_a_registered_plan_is_not_checked_again(tmp_path):
    kind = MadeUpKind(items=(CheckItem(code="task", status="failed", message="Broken."),))
    runner = open_runner(tmp_path, kind)
    registration, check = runner.register()
    assert (registration, check.passed, read_dataset(tmp_path / "study").phase) == (None, False, "draft")
    kind.items = ()
    registration, check = runner.register()
    assert registration.check == check
    assert runner.register() == (registration, None)


def test_a_spent_quota_ends_the_run_unless_the_kind_skips_failing_slots(tmp_path):
    strict = run(tmp_path / "strict", MadeUpKind(failing={2}))
    assert (strict.stop.code, strict.filled) == ("quota", 1)
    lenient = run(tmp_path / "lenient", MadeUpKind(failing={2}, max_fruitless_stops=3))
    dataset = read_dataset(tmp_path / "lenient/study")
    assert (lenient.stop, lenient.filled) == (None, 7)
    assert (dataset.phase, [slot.number for slot in dataset.open_slots]) == ("running", [2])


@pytest.mark.parametrize(("failing", "stop", "filled"), [({2, 3, 4}, "quota", 1), ({2, 3, 5, 6}, None, 4)])
def test_only_fruitless_stops_in_a_row_end_the_run_and_they_count_across_stages(tmp_path, failing, stop, filled):
    outcome = run(tmp_path, MadeUpKind(failing, stages=(1, 2), max_fruitless_stops=3))
    assert (outcome.stop and outcome.stop.code, outcome.filled) == (stop, filled)


@pytest.mark.parametrize("seed", range(8))
def test_stages_keep_their_order_and_a_resumed_run_fills_each_slot_once(tmp_path, seed):
    rng = random.Random(seed)
    boundary, failing = rng.randint(1, 3), set(rng.sample(range(1, 9), rng.randint(0, 6)))
    kind = MadeUpKind(failing, (boundary,), rng.choice([None, 1, 3]))
    runner = open_runner(tmp_path, kind)
    runner.register()
    outcome = runner.run(RunOptions(rng.randint(1, 4)))
    split = kind.events.index("stage") if "stage" in kind.events else len(kind.events)
    assert all(slot.block <= boundary for slot in kind.events[:split])
    assert all(slot.block > boundary for slot in kind.events[split + 1 :])
    assert outcome.stop or outcome.filled == 8 - len(failing)
    assert read_dataset(tmp_path / "study").is_sealed == (not failing)

    kind.failing = ()
    assert runner.run(RunOptions(2)).filled == 8
    dataset = read_dataset(tmp_path / "study")
    assert Counter(trial.slot.number for trial in dataset.attempts if trial.counts) == Counter(range(1, 9))
    assert dataset.is_sealed and verify_study(dataset.root).valid
    assert kind.policies == {False}


def test_pilots_are_numbered_on_and_recover_an_attempt_that_left_no_schedule(tmp_path):
    kind = MadeUpKind()
    runner = open_runner(tmp_path, kind)
    check = runner.register().check
    (tmp_path / "study/.under-way/pilot-00001-1").mkdir(parents=True)
    pilot = PilotPlan(check, StudyBudget(), lambda _: [ScheduleSlot(1, 0, "t1", "control", 1)])
    first, second = (runner.run_pilot(pilot, RunOptions())[1] for _ in range(2))
    assert [(trial.id, trial.cause) for trial in first] == [("00001-1", "interrupted"), ("00001-2", None)]
    assert [trial.id for trial in second] == ["00002-1"]
    assert (kind.policies, read_dataset(tmp_path / "study").attempts) == ({True}, ())


def test_a_new_kind_is_known_by_its_plan_file_and_is_never_taken_for_an_effect_study(tmp_path, monkeypatch):
    monkeypatch.setitem(GENERATED_KINDS, "survey", GeneratedKind("survey.json", "opinions", "Run heeded survey."))
    effect = make_study(tmp_path / "study", backend="plain").spec
    survey = replace(effect, sources=("survey.json",))
    assert (effect.kind, survey.kind) == ("effect", "survey")
    require_effect_study(tmp_path, effect)
    with pytest.raises(HeededError, match=r"measures opinions, and gives no verdict\. Run heeded survey\."):
        require_effect_study(tmp_path, survey)
