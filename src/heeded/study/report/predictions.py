"""Whether the registered predictions held."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from heeded.stats.analysis import analyze
from heeded.stats.records import Comparison, Trials
from heeded.study.plan.metrics import registered_metrics
from heeded.study.plan.spec import Prediction, StudySpec
from heeded.study.report.records import Judged
from heeded.views.analysis.answer import AnalysisView
from heeded.views.analysis.wording import effect_words, verdict_words

_ROUNDING = 1e-9


def judged_predictions(spec: StudySpec, table: Trials, view: AnalysisView) -> Iterator[Judged]:
    """One that names no arm is judged for each. Only the whole registered dataset can bear one out."""
    for prediction in spec.predictions:
        claims = prediction.verdict, prediction.at_least, prediction.at_most
        if claims == (None, None, None) or view.verdict == "void" or not view.registered:
            yield Judged(text=prediction.text, arm=prediction.arm, held=None)
            continue
        name = prediction.metric or view.plan.metric
        relative = registered_metrics(spec)[name].type == "amount"
        among = " among passing trials" * relative
        for comparison in _comparisons(name, spec, table, view):
            if prediction.arm in (None, comparison.arm):
                verdict = f"{verdict_words(comparison.verdict)}, " * bool(prediction.verdict)
                yield Judged(
                    text=prediction.text,
                    arm=comparison.arm,
                    held=_held(prediction, comparison),
                    seen=f"{verdict}{name}{among}: {effect_words(comparison.effect, relative, among_passing=relative)}",
                    verdict=comparison.verdict,
                    estimate=comparison.effect.estimate,
                )


def _comparisons(name: str, spec: StudySpec, table: Trials, view: AnalysisView) -> Sequence[Comparison]:
    if name == view.plan.metric:
        return view.comparisons
    metric = registered_metrics(spec)[name]
    lower = next((each.lower_is_better for each in view.plan.guardrails if each.metric == name), metric.lower_is_better)
    plan = replace(
        view.plan, metric=name, metric_type=metric.type, lower_is_better=lower, guardrails=(), cost_metrics=()
    )
    return analyze(table, plan, frozen=True).comparisons


def _held(prediction: Prediction, comparison: Comparison) -> bool | None:
    if (estimate := comparison.effect.estimate) is None:
        return None
    return (
        prediction.verdict in (None, comparison.verdict)
        and (prediction.at_least is None or estimate >= prediction.at_least - _ROUNDING)
        and (prediction.at_most is None or estimate <= prediction.at_most + _ROUNDING)
    )
