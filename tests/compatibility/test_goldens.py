"""Every reading command still gives the JSON that `goldens/` holds."""

import pytest
from compatibility.golden_commands import SCENARIOS
from compatibility.golden_files import GOLDENS, collect_answers, describe_changes, read_answers


@pytest.mark.system
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_answers_equal_the_goldens(scenario, tmp_path):
    golden = read_answers(GOLDENS / scenario)
    assert golden
    if changes := describe_changes(golden, collect_answers(scenario, tmp_path)):
        step = f"{len(changes)} of {len(golden)} answers changed. If that is intended, run: make goldens"
        pytest.fail("\n\n".join([step, *changes[:4]]), pytrace=False)


def test_a_changed_a_lost_and_a_new_answer_each_give_a_short_diff():
    golden = {"same.txt": "1\n", "changed.txt": "a\nb\n", "lost.txt": "x\n" * 500}
    changed, lost, new = describe_changes(golden, {"same.txt": "1\n", "changed.txt": "a\nc\n", "new.txt": "y\n"})
    assert changed.endswith("\n-b\n+c") and new.endswith("\n+y")
    assert lost.startswith("--- lost.txt") and lost.endswith("... 489 more lines")
