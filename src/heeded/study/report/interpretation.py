"""Helps a reader interpret a verdict: warnings, limits, whether the predictions held, and whether an add-on is worth
its cost.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean

from msgspec.structs import replace

from heeded.reports.analysis.results import AnalysisView, ComparisonView
from heeded.reports.analysis.wording import describe_effect, format_verdict, quote_arm
from heeded.reports.wording import format_usd
from heeded.stats.analysis import analyze
from heeded.stats.records import ArmComparison, TrialData
from heeded.study.report.records import ArmEvidence, JudgedPrediction, WorthAnswer, WorthAssessment
from heeded.study.spec.budget import calls_real_model, format_extra_usage_note, format_unpriced_note
from heeded.study.spec.metrics import list_registered_metrics
from heeded.study.spec.records import VOIDING_FLAGS, StudyCheck, TrialRecord
from heeded.study.spec.schema import ArmSpec, PredictionSpec, StudySpec, is_scripted
from heeded.study.trial.metering import list_unpriced_models, merge_model_use
from heeded.util.text import join_with_and, pluralize

_FLAG_DESCRIPTIONS = {
    "usage_disagrees": "the transcript and the gateway disagree on usage",
    "no_transcript": "the agent left no transcript that heeded can read",
    "route_refused": "the gateway refused a request",
    "model_changed": "the main agent used another model than the check saw",
    "suspended": "the machine was suspended",
}
_LOAD_GAP = 0.25
"""The largest difference in mean load between arms that goes unreported, in running processes for each core."""


def iter_report_warnings(
    spec: StudySpec, trials: Sequence[TrialRecord], evidence: Mapping[str, ArmEvidence]
) -> Iterator[str]:
    """Yield what a reader must know along with the verdict."""
    if is_scripted(spec):
        yield "The model is scripted: this tests the set-up, and says nothing about a real model."
    verified = [trial.verification for trial in trials if trial.verification]
    if spec.grader and (inferred := sum(each.grade == "inferred" for each in verified)):
        judge = "a scripted grader" if spec.grader.script else f"the model {spec.grader.name}"
        yield f"Inferred: in {pluralize(inferred, 'trial')} the outcome rests on {judge}, which was not told the arm."
    ungraded = sum(bool(each.ungraded) for each in verified)
    if ungraded:
        yield f"In {pluralize(ungraded, 'trial')} checks that need a model were left out: the study has no [grader]."
    changed = Counter(trial.slot.arm for trial in trials if any(flag.code == "model_changed" for flag in trial.marks))
    if changed:
        where = ", ".join(f"{count:,} in {quote_arm(arm)}" for arm, count in sorted(changed.items()))
        yield f"The main agent changed its model in {pluralize(changed.total(), 'trial')}, which count: {where}."
    exposed = sum(trial.isolated is False for trial in trials)
    if exposed:
        yield f"Not isolated: in {pluralize(exposed, 'trial')} the agent could reach this machine's files and network."
    blind = [quote_arm(name) for name, arm in evidence.items() if _is_unobserved(arm)]
    if blind:
        yield f"Delivery is unobservable in {join_with_and(blind)}: nothing shows that the add-on reached a model."


def _is_unobserved(arm: ArmEvidence) -> bool:
    return any(each.trials and each.trials.keys() <= {"unobservable", "unknown"} for each in arm.delivery)


def iter_report_limits(
    spec: StudySpec, check: StudyCheck | None, trials: Sequence[TrialRecord], *, void: bool
) -> Iterator[str]:
    """Yield the limits of what the study can show. `trials` are those that count."""
    if check and check.forecast and (power := check.forecast.power) is not None and power < 0.8 and not void:
        yield f"When it was checked, the study had a {power:.0%} chance of finding the effect that it planned for."
    lacking = [item.subject or "" for item in (check.items if check else ()) if item.code == "not_honoured"]
    if lacking:
        yield f"{pluralize(len(lacking), 'task')} ran without something that it asks for: {join_with_and(lacking)}."
    marked: dict[str, list[str]] = {}
    for trial in trials:
        for code in {flag.code for flag in trial.marks} - VOIDING_FLAGS:
            marked.setdefault(code, []).append(trial.id)
    for name, ids in sorted(marked.items()):
        yield f"In {pluralize(len(ids), 'trial')} {_FLAG_DESCRIPTIONS.get(name, name)}: {join_with_and(ids)}."
    if spec.decision.timeouts == "censor" and not void and (late := sum(t.ending == "timed_out" for t in trials)):
        yield f"Timeouts are censored as registered, which leaves {pluralize(late, 'trial')} unscored."
    if not is_scripted(spec) and (unpriced := sum(trial.cost_usd is None and bool(trial.calls) for trial in trials)):
        yield (
            f"The cost of {pluralize(unpriced, 'trial')} is unknown: usage went unreported, or the model has no price."
        )
    yield from _describe_load_difference(trials)
    hosts = Counter(trial.machine.host for trial in trials if trial.machine)
    if len(hosts) > 1:
        yield f"The trials ran on {len(hosts):,} machines, so their durations may not compare."


def iter_spending_notes(spec: StudySpec, attempts: Sequence[TrialRecord]) -> Iterator[str]:
    """Yield notes on the spending of every attempt, since one that does not count was paid for too."""
    used = merge_model_use(part for trial in attempts for part in (trial.by_model, trial.grader_by_model))
    if calls_real_model(spec) and (unpriced := list_unpriced_models(used)):
        yield format_unpriced_note(unpriced)
    extra = sum(trial.extra_usage_calls for trial in attempts)
    if extra:
        yield format_extra_usage_note(extra)
    graded = [trial for trial in attempts if trial.grader_calls]
    if graded:
        known = [trial.grader_usd for trial in graded if trial.grader_usd is not None]
        cost = f"{'at least ' * (len(known) < len(graded))}{format_usd(sum(known))}" if known else "an unknown amount"
        calls = pluralize(sum(trial.grader_calls for trial in graded), "call")
        yield f"The grader's {calls} cost {cost}, on top of the agent's cost."


def _describe_load_difference(trials: Sequence[TrialRecord]) -> Iterator[str]:
    loads: dict[str, list[float]] = {}
    for trial in trials:
        machine = trial.machine
        if machine and machine.cores and machine.load_before is not None:
            loads.setdefault(trial.slot.arm, []).append(machine.load_before / machine.cores)
    means = {arm: fmean(values) for arm, values in sorted(loads.items())}
    if means and max(means.values()) - min(means.values()) > _LOAD_GAP:
        each = ", ".join(f"{load:.2f} in {quote_arm(arm)}" for arm, load in means.items())
        yield f"The machine's load for each core differed between the arms: {each}."


_ROUNDING = 1e-9


def judge_predictions(spec: StudySpec, table: TrialData, view: AnalysisView) -> Iterator[JudgedPrediction]:
    """Judge whether each registered prediction held. One that names no arm is judged for every treatment arm.

    Only the complete registered dataset can confirm or refute a prediction.
    """
    for prediction in spec.predictions:
        claims = prediction.verdict, prediction.at_least, prediction.at_most
        if claims == (None, None, None) or view.verdict == "void" or not view.registered:
            yield JudgedPrediction(text=prediction.text, arm=prediction.arm, held=None)
            continue
        name = prediction.metric or view.plan.metric
        relative = list_registered_metrics(spec)[name].type == "amount"
        among = " among passing trials" * relative
        for comparison in _compare_on_metric(name, spec, table, view):
            if prediction.arm in (None, comparison.arm):
                verdict = f"{format_verdict(comparison.verdict)}, " * bool(prediction.verdict)
                yield JudgedPrediction(
                    text=prediction.text,
                    arm=comparison.arm,
                    held=_is_confirmed(prediction, comparison),
                    seen=(
                        f"{verdict}{name}{among}: "
                        f"{describe_effect(comparison.effect, relative, among_passing=relative)}"
                    ),
                    verdict=comparison.verdict,
                    estimate=comparison.effect.estimate,
                )


def _compare_on_metric(name: str, spec: StudySpec, table: TrialData, view: AnalysisView) -> Sequence[ArmComparison]:
    if name == view.plan.metric:
        return view.comparisons
    metric = list_registered_metrics(spec)[name]
    lower = next((each.lower_is_better for each in view.plan.guardrails if each.metric == name), metric.lower_is_better)
    plan = replace(
        view.plan, metric=name, metric_type=metric.type, lower_is_better=lower, guardrails=(), cost_metrics=()
    )
    return analyze(table, plan, frozen=True).comparisons


def _is_confirmed(prediction: PredictionSpec, comparison: ArmComparison) -> bool | None:
    estimate = comparison.effect.estimate
    if estimate is None:
        return None
    return (
        prediction.verdict in (None, comparison.verdict)
        and (prediction.at_least is None or estimate >= prediction.at_least - _ROUNDING)
        and (prediction.at_most is None or estimate <= prediction.at_most + _ROUNDING)
    )


_UNITS: dict[str, Callable[[float], str]] = {"cost_usd": format_usd, "tokens": lambda value: f"{value:,.0f} tokens"}
_WITHOUT_ADDONS = {"add": (), "remove": (), "tools": (), "delivery": "full"}


def assess_worth(spec: StudySpec, view: AnalysisView, evidence: Mapping[str, ArmEvidence]) -> Iterator[WorthAssessment]:
    """Weigh the verdict against the cost, for each arm that differs from the control only by having add-ons.

    This applies only to a complete study whose metric is success.
    """
    plan, control = view.plan, evidence[view.plan.control]
    if not view.registered or plan.metric != "success" or plan.lower_is_better or control.delivery:
        return
    for comparison in view.comparisons:
        arm = evidence[comparison.arm]
        # A model that is free, or has no price, is weighed in tokens.
        unit = next((unit for unit in _UNITS if all(_get_mean_spending(each, unit) for each in (control, arm))), None)
        if not (unit and arm.delivery and _differ_only_in_addons(spec.arms[plan.control], spec.arms[comparison.arm])):
            continue
        format_cost, without, having = _UNITS[unit], _get_mean_spending(control, unit), _get_mean_spending(arm, unit)
        gain = comparison.effect.estimate or 0
        price = (having - without) / gain if comparison.verdict == "helps" and having > without else None
        answer, because = _decide_worth(comparison, unit, price)
        what = join_with_and([each.name for each in arm.delivery]) + f" in {quote_arm(comparison.arm)}" * (
            len(evidence) > 2
        )
        coverage = _note_coverage(unit, control, arm)
        costs = f"A trial takes {format_cost(having)} with it, and {format_cost(without)} without{coverage}."
        sentence = f"Is {what} worth its cost? {because}. {costs}"
        yield WorthAssessment(arm=comparison.arm, answer=answer, unit=unit, per_further_pass=price, sentence=sentence)


def _get_mean_spending(arm: ArmEvidence, unit: str) -> float:
    return spending.total if (spending := getattr(arm, unit)) else 0


def _note_coverage(unit: str, *arms: ArmEvidence) -> str:
    measured, scored = sum(getattr(arm, unit).measured for arm in arms), sum(a.passed.of for a in arms if a.passed)
    return f", in the {measured:,} of {scored:,} trials whose cost is known" * (measured < scored)


def _differ_only_in_addons(control: ArmSpec, arm: ArmSpec) -> bool:
    return replace(control, **_WITHOUT_ADDONS) == replace(arm, **_WITHOUT_ADDONS)


def _decide_worth(comparison: ComparisonView, unit: str, price: float | None) -> tuple[WorthAnswer, str]:
    match comparison.verdict:
        case "helps" if price:
            return "at_a_price", f"Yes, if one more passed task is worth about {_UNITS[unit](price)} to you"
        case "helps":
            return "yes", "Yes: more tasks pass, and a trial took no more"
        case "harms":
            is_breach = comparison.reason == "guardrail_breached"
            return "no", "No: it breaches a guardrail" if is_breach else "No: fewer tasks pass"
        case "no_effect":
            return _decide_worth_by_cost(comparison, unit)
        case _:
            return "unknown", "This study cannot tell"


def _decide_worth_by_cost(comparison: ComparisonView, unit: str) -> tuple[WorthAnswer, str]:
    effect = next((cost.effect for cost in comparison.costs if cost.metric == unit), None)
    same = "success is much the same"
    if not (effect and effect.interval) or effect.interval[0] <= 0 <= effect.interval[1]:
        return "unknown", f"Nothing speaks for it: {same}, and no saving is shown"
    change = f"the cost of a passing trial changes by {describe_effect(effect, True)}"
    return ("no", f"No: {same}, and {change}") if effect.interval[0] > 0 else ("yes", f"Yes: {same}, and {change}")
