"""Holding the rates against the user's thresholds. Pure."""

from collections.abc import Iterator, Sequence

from heeded.evidence.counting import counted, some
from heeded.triggers.records import ArmResult, Gate, Thresholds


def judge_gate(thresholds: Thresholds, arms: Sequence[ArmResult], stopped_cases: int) -> Gate | None:
    """Every agent and arm must pass, on all the cases that were asked for."""
    if thresholds.min_should is None and thresholds.max_should_not is None:
        return None
    failures = [f"The prompt lint stopped {counted(stopped_cases, 'case')}."] * bool(stopped_cases)
    for arm in arms:
        where = f"{arm.agent}, {arm.label}: " if len(arms) > 1 else ""
        failures += (where + failure for failure in _failures(thresholds, arm))
    return Gate(thresholds=thresholds, passed=not failures, failures=tuple(failures))


def _failures(thresholds: Thresholds, arm: ArmResult) -> Iterator[str]:
    if arm.status != "measured":
        yield f"The status is {arm.status}."
        return
    if unmeasured := [case.id for case in arm.cases if not case.valid]:
        yield f"No trial of {some(unmeasured)} counted."
    for name, rate, limit in (
        ("should", arm.should, thresholds.min_should),
        ("should_not", arm.should_not, thresholds.max_should_not),
    ):
        if limit is None:
            continue
        if rate is None or rate.interval is None:
            yield f"No `{name}` trial counted."
            continue
        on_interval = thresholds.on == "interval"
        low, high = rate.interval if on_interval else (rate.used / rate.valid,) * 2
        value, side = (low, "below") if name == "should" else (high, "above")
        if value < limit if name == "should" else value > limit:
            what = f"The interval of `{name}` reaches" if on_interval else f"`{name}` is"
            yield f"{what} {value:.1%}, {side} {limit:.1%}."
