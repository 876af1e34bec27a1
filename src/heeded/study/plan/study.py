"""A study as loaded from its folder, and the order of its trials."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from heeded.study.plan.spec import ArmSpec, ModelSpec, StudySpec, TaskSpec

MOST_TEXT_BYTES = 64 * 2**20
"""Of an add-on's text, and of a task's script or patch."""


class Task(Struct, frozen=True, kw_only=True):
    """`folder` may hold `workspace/`, `tests/test.sh`, `solution/solve.sh`, and wrong solutions in `bad/`."""

    name: str
    folder: Path
    instruction: str
    spec: TaskSpec
    ignored: tuple[str, ...] = ()
    """What the task asks for and heeded cannot honour, such as a Dockerfile."""
    has_verifier: bool = True
    """Without one, a trial whose turn ends has passed."""


class Study(Struct, frozen=True, kw_only=True):
    root: Path
    spec: StudySpec
    tasks: tuple[Task, ...]
    is_answered: Callable[["Slot", Path], bool] | None = None
    """Asked before each later call of a trial, with the agent's home. From its first yes, no call is forwarded."""
    patience: int | None = None
    """After so many provider errors in a row, a trial's agent is kept from trying again."""
    marks_delivery: bool = True
    """False where the caller judges delivery trial by trial, so that an add-on which falls short voids nothing."""
    extends_instructions: bool = False
    """An arm's instruction file then goes after the text of a task's own, and not in its place."""

    @property
    def control(self) -> str:
        return self.spec.decision.control or ("control" if "control" in self.spec.arms else next(iter(self.spec.arms)))

    def arm(self, name: str) -> ArmSpec:
        return self.spec.arms[name]

    def task(self, name: str) -> Task:
        return next(task for task in self.tasks if task.name == name)

    def model_of(self, arm: str) -> str | None:
        return self.arm(arm).model or (self.spec.model or ModelSpec()).name

    def effort_of(self, arm: str) -> str | None:
        return self.arm(arm).effort or (self.spec.model or ModelSpec()).effort


class Slot(Struct, frozen=True, gc=False):
    """One place in the schedule. It is filled by the first attempt whose ending counts."""

    number: int
    block: int
    task: str
    arm: str
    repeat: int


def schedule(study: Study) -> list[Slot]:
    return [Slot(number, *rest) for number, rest in enumerate(_shuffled(study), 1)]


def _shuffled(study: Study) -> Iterator[tuple[int, str, str, int]]:
    """A block is one task in every arm, so that drift falls on the arms alike."""
    chance, block = random.Random(study.spec.seed), 0
    tasks, arms = sorted(task.name for task in study.tasks), sorted(study.spec.arms)
    for repeat in range(1, study.spec.repeats + 1):
        # Only `random()` is promised to give the same numbers in every Python.
        for task in sorted(tasks, key=lambda _: chance.random()):
            # Each order is played in all its rotations, so no arm goes first more often, and warms the others' cache.
            arms = [*arms[1:], arms[0]] if block % len(arms) else sorted(arms, key=lambda _: chance.random())
            block += 1
            for arm in arms:
                yield block, task, arm, repeat
