"""Infers from a metric's name its type and which direction is better. Importing this loads no numeric library."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from heeded.stats.records import MetricType

BetterDirection = Literal["higher", "lower"]

_SPENDING_WORDS = """
    cost usd eur gbp dollar euro cent price spend spent spending expense bill billed charge fee token tok time runtime
    walltime wall duration latency elapsed delay wait ttft second sec ms millis millisecond minute hour turn step call
    request attempt iteration memory cpu byte kb mb gb
"""
_FAILURE_WORDS = """
    error err errored fail failed failing failure bug defect crash crashed timeout timedout timed retry retries retried
    violation violated regression regressed mistake hallucination hallucinated broken broke breakage exception warning
    wrong incorrect invalid bad loss penalty refusal refused flaky flake miss missed toxic toxicity vulnerability
    vulnerabilities leak leaked reverted rework unresolved unsolved unsafe unsuccessful incomplete blocked aborted
    rejected denied stuck stalled slow late risk harm harmful cheated oom exceeded overrun mae mse rmse wer perplexity
    brier over gave abandoned
"""
_SUCCESS_WORDS = """
    success successful succeeded pass passed passing ok score reward accuracy acc correct correctness resolved solved
    quality rating grade judge rubric precision recall f1 auc bleu rouge ndcg similarity faithfulness relevance
    helpfulness adherence compliance coverage throughput win
"""
_NEGATIONS = "no not non never without"
_REVERSALS = """
    free saved saving fixed found caught detected avoided prevented handled recovered reduced reduction within under on
    left remaining efficiency cache cached zero
"""
_SHARES = "rate ratio share fraction percent pct probability"
_RUN_TOGETHER = {"cost": "cost", "usd": "usd", "token": "token", "latenc": "latency", "error": "error", "fail": "fail"}


class _MetricNameHints(NamedTuple):
    spending: bool
    failure: bool
    success: bool
    share: bool
    reversed: bool
    """Another word may reverse the meaning, as in `not_passed`, `error_free` or `tokens_per_second`."""


def _split_name(name: str) -> set[str]:
    words = set(re.findall(r"f1|[a-z]+", name))
    singular = {word.removesuffix(ending) for word in words if len(word) > 3 for ending in ("s", "es")}
    return words | singular | {word for stem, word in _RUN_TOGETHER.items() if stem in name}


def _parse_hints(name: str) -> _MetricNameHints:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()
    spaced = re.sub(r"[$€£¥]", " cost ", re.sub(r"[ (](?:s|mins?)\)?$", " time", spaced))
    measured, _, divisor = re.sub(r"\b(?:per|to|until)\b", "/", spaced).partition("/")
    words = _split_name(measured)

    def has(vocabulary: str) -> bool:
        return not words.isdisjoint(vocabulary.split())

    per_time_or_money = not _split_name(divisor).isdisjoint(
        ("s", "sec", "second", "ms", "min", "minute", "hour", "usd", "dollar")
    )
    unwanted = has(_SPENDING_WORDS) or has(_FAILURE_WORDS)
    is_reversed = has(_NEGATIONS) or (unwanted and (has(_REVERSALS) or per_time_or_money))
    return _MetricNameHints(has(_SPENDING_WORDS), has(_FAILURE_WORDS), has(_SUCCESS_WORDS), has(_SHARES), is_reversed)


def is_cost_name(name: str) -> bool:
    """Return whether a column is named as money, time or another resource."""
    hints = _parse_hints(name)
    return hints.spending and not (hints.success or hints.failure or hints.share)


def is_success_name(name: str) -> bool:
    """Return whether a column is named as a success or a score."""
    return _parse_hints(name).success


def infer_metric_type(name: str, values: Iterable[float], stated: BetterDirection | None = None) -> MetricType:
    """Infer a metric's type.

    Values of 0 and 1 are a rate, and so are other values from 0 to 1 if the name or the direction marks them as scores.
    """
    measured = {value for value in values if value == value}
    if measured <= {0, 1}:
        return "rate"
    hints = _parse_hints(name)
    is_score = hints.share or hints.success or (stated == "higher" and not hints.spending)
    return "rate" if is_score and min(measured) >= 0 and max(measured) <= 1 else "amount"


def infer_better_direction(name: str, metric_type: MetricType) -> BetterDirection | None:
    """Infer from its name which direction of a metric is better, or return None if the name does not settle it.

    A rate with a neutral name counts passes. An amount with a neutral name could be a cost or a gain.
    """
    hints = _parse_hints(name)
    if hints.reversed or (hints.failure and hints.success):
        return None
    if hints.failure:
        return "lower"
    if hints.spending:
        # A rate is not money or time: `first_attempt_success` is a pass, and `tool_call` could be anything.
        if metric_type == "rate":
            return "higher" if hints.success else None
        return None if hints.success else "lower"
    return "higher" if hints.success or metric_type == "rate" else None
