"""Whether an add-on is worth its cost: the verdict on success, set against what its trials cost."""

from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from heeded.study.plan.spec import ArmSpec, StudySpec
from heeded.study.report.records import ArmEvidence, Worth, WorthAnswer
from heeded.views.analysis.answer import AnalysisView, ComparisonView
from heeded.views.analysis.wording import effect_words, named, quoted
from heeded.views.wording import usd

_UNITS: dict[str, Callable[[float], str]] = {"cost_usd": usd, "tokens": lambda value: f"{value:,.0f} tokens"}
_ADDONS_ASIDE = {"add": (), "remove": (), "tools": (), "delivery": "full"}


def worth_of(spec: StudySpec, view: AnalysisView, evidence: Mapping[str, ArmEvidence]) -> Iterator[Worth]:
    """Of each arm that differs from the control only by having add-ons, in a whole study that success decides."""
    plan, control = view.plan, evidence[view.plan.control]
    if not view.registered or plan.metric != "success" or plan.lower_is_better or control.delivery:
        return
    for comparison in view.comparisons:
        arm = evidence[comparison.arm]
        # A model that is free, or has no price, is weighed in tokens.
        unit = next((unit for unit in _UNITS if all(_spent(each, unit) for each in (control, arm))), None)
        if not (unit and arm.delivery and _are_alike(spec.arms[plan.control], spec.arms[comparison.arm])):
            continue
        word, without, having = _UNITS[unit], _spent(control, unit), _spent(arm, unit)
        gain = comparison.effect.estimate or 0
        price = (having - without) / gain if comparison.verdict == "helps" and having > without else None
        answer, because = _answer(comparison, unit, price)
        what = named([each.name for each in arm.delivery]) + f" in {quoted(comparison.arm)}" * (len(evidence) > 2)
        costs = f"A trial takes {word(having)} with it, and {word(without)} without{_partly(unit, control, arm)}."
        sentence = f"Is {what} worth its cost? {because}. {costs}"
        yield Worth(arm=comparison.arm, answer=answer, unit=unit, per_further_pass=price, sentence=sentence)


def _spent(arm: ArmEvidence, unit: str) -> float:
    return spending.total if (spending := getattr(arm, unit)) else 0


def _partly(unit: str, *arms: ArmEvidence) -> str:
    measured, scored = sum(getattr(arm, unit).measured for arm in arms), sum(a.passed.of for a in arms if a.passed)
    return f", in the {measured:,} of {scored:,} trials whose cost is known" * (measured < scored)


def _are_alike(control: ArmSpec, arm: ArmSpec) -> bool:
    return replace(control, **_ADDONS_ASIDE) == replace(arm, **_ADDONS_ASIDE)


def _answer(comparison: ComparisonView, unit: str, price: float | None) -> tuple[WorthAnswer, str]:
    match comparison.verdict:
        case "helps" if price:
            return "at_a_price", f"Yes, if one more passed task is worth about {_UNITS[unit](price)} to you"
        case "helps":
            return "yes", "Yes: more tasks pass, and a trial took no more"
        case "harms":
            is_breach = comparison.reason == "guardrail_breached"
            return "no", "No: it breaches a guardrail" if is_breach else "No: fewer tasks pass"
        case "no_effect":
            return _by_cost_alone(comparison, unit)
        case _:
            return "unknown", "This study cannot tell"


def _by_cost_alone(comparison: ComparisonView, unit: str) -> tuple[WorthAnswer, str]:
    effect = next((cost.effect for cost in comparison.costs if cost.metric == unit), None)
    same = "success is much the same"
    if not (effect and effect.interval) or effect.interval[0] <= 0 <= effect.interval[1]:
        return "unknown", f"Nothing speaks for it: {same}, and no saving is shown"
    change = f"the cost of a passing trial changes by {effect_words(effect, True)}"
    return ("no", f"No: {same}, and {change}") if effect.interval[0] > 0 else ("yes", f"Yes: {same}, and {change}")
