from collections import Counter
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from heeded.study.spec.schema import ArmSpec, Study, StudySpec, StudyTask, TaskSpec, build_schedule


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 6), st.integers(2, 5), st.integers(1, 4), st.integers(0, 1000))
def test_every_arm_plays_every_task_and_takes_each_place_as_often(tasks, arms, repeats, seed):
    spec = StudySpec(repeats=repeats, seed=seed, arms={f"a{n}": ArmSpec() for n in range(arms)})
    listed = tuple(StudyTask(name=f"t{n}", folder=Path(), instruction="", spec=TaskSpec()) for n in range(tasks))
    slots = build_schedule(Study(root=Path(), spec=spec, tasks=listed))
    assert len({(slot.task, slot.arm, slot.repeat) for slot in slots}) == len(slots) == tasks * arms * repeats
    for place in range(arms):
        times = Counter(slot.arm for slot in slots[place::arms])
        assert max(times.values()) - min(times[arm] for arm in spec.arms) <= 1
