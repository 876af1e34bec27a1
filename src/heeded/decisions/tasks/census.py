"""Compare the supply of decision tasks with the number that a study needs. Importing this module loads numpy."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from heeded.decisions.tasks.supply import DecisionTaskSupply
from heeded.stats.power import DesignSearch, simulate_power
from heeded.stats.records import MAX_TASKS, TARGET_POWER, DesignPrices, PowerAssumptions


class DecisionCensus(Struct, frozen=True, kw_only=True):
    """The supply of decision tasks, compared with what a study needs."""

    can_run: bool | None
    """None if only an upper bound was counted, and it is high enough."""
    counted: Literal["with_record", "testable", "qualified"]
    tasks: int
    needed: int | None
    """None if no number of tasks that was searched reaches the target power."""
    power: float | None
    """The power with the tasks counted. None for fewer than two."""
    repeats: int
    assumptions: PowerAssumptions
    repositories: tuple[DecisionTaskSupply, ...]


def build_census(supplies: Sequence[DecisionTaskSupply], assumptions: PowerAssumptions, repeats: int) -> DecisionCensus:
    assumptions = replace(assumptions, strata=tuple(min(one.tasks, MAX_TASKS) for one in supplies if one.tasks) or (1,))
    tasks = sum(one.tasks for one in supplies)
    design = DesignSearch(assumptions, DesignPrices()).find_fewest_tasks(repeats)
    power = (
        simulate_power(assumptions, min(tasks, MAX_TASKS), repeats).power if tasks >= assumptions.min_tasks else None
    )
    is_enough = tasks >= design.tasks if design else (power or 0) >= TARGET_POWER
    is_qualified, is_tested = supplies[0].qualified is not None, supplies[0].testable is not None
    return DecisionCensus(
        can_run=None if is_enough and not is_qualified else is_enough,
        counted="qualified" if is_qualified else "testable" if is_tested else "with_record",
        tasks=tasks,
        needed=design.tasks if design else None,
        power=power,
        repeats=repeats,
        assumptions=assumptions,
        repositories=tuple(supplies),
    )
