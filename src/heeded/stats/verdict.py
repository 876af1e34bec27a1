"""The decision rule that turns an interval into a verdict, for one dataset or many at once."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

from heeded.stats.intervals import IntervalEstimate
from heeded.stats.records import AnalysisPlan, EffectVerdict

_ROUNDING = 1e-9
"""Tolerance for rounding, so that nine more passes in ninety reach a minimum effect of 0.1."""


def decide_verdicts(found: IntervalEstimate, min_effect: float, lower_is_better: bool = False) -> NDArray[np.str_]:
    """Return the metric's own verdict for each dataset. `void` and a breached guardrail take precedence over it."""
    value, low, high = _orient_higher_is_better(found, lower_is_better)
    reach = min_effect + _ROUNDING
    return np.select(
        [(low >= -reach) & (high <= reach), high < -_ROUNDING, (low > _ROUNDING) & (value >= min_effect - _ROUNDING)],
        ["no_effect", "harms", "helps"],
        "inconclusive",
    )


def decide_verdict(found: IntervalEstimate, min_effect: float, lower_is_better: bool = False) -> EffectVerdict:
    return cast(EffectVerdict, str(decide_verdicts(found, min_effect, lower_is_better)))


def decide_planned_verdict(found: IntervalEstimate, plan: AnalysisPlan) -> EffectVerdict:
    """Judge one estimate by a plan. If the better direction is unknown, a change neither helps nor harms."""
    verdict = decide_verdict(found, plan.min_effect, plan.lower_is_better)
    return verdict if plan.direction_known or verdict == "no_effect" else "inconclusive"


def exceeds_tolerance(found: IntervalEstimate, tolerance: float, lower_is_better: bool) -> bool:
    return bool(_orient_higher_is_better(found, lower_is_better).value < -tolerance - _ROUNDING)


def is_breached(found: IntervalEstimate, tolerance: float, lower_is_better: bool) -> bool:
    on_bad_side = bool(_orient_higher_is_better(found, lower_is_better).high < -_ROUNDING)
    return on_bad_side and exceeds_tolerance(found, tolerance, lower_is_better)


def excludes_zero(found: IntervalEstimate) -> bool:
    return bool(found.low > _ROUNDING or found.high < -_ROUNDING)


def _orient_higher_is_better(found: IntervalEstimate, lower_is_better: bool) -> IntervalEstimate:
    return IntervalEstimate(-found.value, -found.high, -found.low) if lower_is_better else found
