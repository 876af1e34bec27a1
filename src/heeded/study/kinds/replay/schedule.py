"""Orders a batch of replays, and paces their calls, so that the provider's prompt cache is reused."""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import zip_longest
from threading import Lock

from heeded.study.kinds.replay.records import Moment, PlannedReplay
from heeded.study.spec.schema import ScheduleSlot


def identify_moment(moment: Moment) -> tuple[str, int]:
    return moment.source, moment.answer.line


def identify_prefix(plan: PlannedReplay) -> Hashable:
    """Return a value that is equal for plans whose requests begin alike: one session, with one edit and one model."""
    return plan.moment.source, plan.arm.content, get_planned_model(plan)


def get_planned_model(plan: PlannedReplay) -> str | None:
    return plan.arm.model or plan.moment.answer.model


def schedule_replays(plans: Sequence[PlannedReplay], first: int = 1) -> dict[ScheduleSlot, int]:
    """Return each plan's slot and index, in the order in which to run them, numbered from `first`.

    A session's moments are together and ascend, since each request begins with the one before. A block is one repeat of
    a moment in each of its arms. The arms take turns to go first, so that drift and a stop hit all of them alike.
    """
    slots: dict[ScheduleSlot, int] = {}
    for block, (repeat, indexes) in enumerate(_iter_blocks(plans)):
        turn = block % len(indexes)
        for index in [*indexes[turn:], *indexes[:turn]]:
            plan = plans[index]
            slots[ScheduleSlot(first + len(slots), block + 1, plan.moment.id, plan.arm.name, repeat)] = index
    return slots


def _iter_blocks(plans: Sequence[PlannedReplay]) -> Iterator[tuple[int, list[int]]]:
    sessions: dict[str, defaultdict[int, defaultdict[str, list[int]]]] = {}
    for index, plan in enumerate(plans):
        moments = sessions.setdefault(plan.moment.source, defaultdict(lambda: defaultdict(list)))
        moments[plan.moment.answer.line][plan.arm.name].append(index)
    for moments in sessions.values():
        for _, arms in sorted(moments.items()):
            for repeat, indexes in enumerate(zip_longest(*(arms[name] for name in sorted(arms))), 1):
                yield repeat, [index for index in indexes if index is not None]


class CallPacer:
    """Lets the running trials send their calls in the order of their slots. It is thread-safe.

    A provider caches a prompt only once its answer begins, so a call also waits for that of an earlier one with the
    same prefix.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._unsent: set[int] = set()
        self._unanswered: dict[int, Hashable] = {}
        self._not_before = 0.0

    def enter(self, slot: int, prefix: Hashable) -> None:
        with self._lock:
            self._unsent.add(slot)
            self._unanswered[slot] = prefix

    def may_send(self, slot: int) -> bool:
        with self._lock:
            prefix = self._unanswered.get(slot)
            earlier = (
                each in self._unsent or other == prefix for each, other in self._unanswered.items() if each < slot
            )
            return time.monotonic() >= self._not_before and not any(earlier)

    def mark_sent(self, slot: int) -> None:
        with self._lock:
            self._unsent.discard(slot)

    def leave(self, slot: int) -> None:
        """Note that the trial's answer has begun, or that none will come."""
        with self._lock:
            self._unsent.discard(slot)
            self._unanswered.pop(slot, None)

    def pause(self, seconds: float) -> None:
        """Hold back every call, after an error of the provider."""
        with self._lock:
            self._not_before = max(self._not_before, time.monotonic() + seconds)
