"""Traps 12 and 13: tasks whose result says nothing of the work."""

import pytest
from support.studies import FAIL, TEST, WORD
from support.study_commands import UNPROVEN

pytestmark = pytest.mark.system


def test_trap_12_a_task_that_passes_untouched_is_refused(bench):
    tasks = {
        "done": {"workspace/answer.txt": f"{WORD}\n", **UNPROVEN},
        "masked": {"tests/test.sh": f"#!/bin/sh\n{TEST}\necho finished\n", **UNPROVEN},
        "rewarded": {"tests/test.sh": f"#!/bin/sh\necho 1 > /logs/verifier/reward.txt\n{TEST}\n", **UNPROVEN},
        "sound": UNPROVEN,
    }
    bench.write(tasks=tasks)
    assert set(bench.refused()) == {("untouched", name) for name in ("done", "masked", "rewarded")}


def test_trap_13_an_impossible_task_and_a_blind_verifier_are_refused(bench):
    tasks = {
        "impossible": {"tests/test.sh": f"#!/bin/sh\n{TEST} && test -f unmentioned.txt\n"},
        "blind": {"tests/test.sh": "#!/bin/sh\ntest -s answer.txt\n", "bad/guess.sh": FAIL, **UNPROVEN},
        "sound": {"bad/guess.sh": FAIL},
    }
    bench.write(tasks=tasks)
    assert set(bench.refused()) == {("solution", "impossible"), ("bad_patch", "blind")}


def test_trap_13_a_flaky_verifier_is_refused(bench):
    runs = bench.folder / "runs"  # Without walls the runs can count themselves, so the flake is certain.
    flaky = f"#!/bin/sh\n{TEST} && echo >> {runs} && test $(wc -l < {runs}) -ne 3\n"
    bench.write(tasks={"t1": {"tests/test.sh": flaky}}, backend="plain")
    failures = bench.refused()
    assert set(failures) == {("solution", "t1")}
    assert "flaky" in failures["solution", "t1"]
