"""Decides which of a trial's model calls may be forwarded, and adds up their usage and cost."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from heeded.sandbox.gateway import GatewayCall, GatewayTokens
from heeded.sandbox.gateway.relay import AdmissionDecision, AdmissionPending
from heeded.study.spec.budget import (
    UNPRICED_CALLS_PER_TRIAL,
    SharedMeter,
    compute_call_cost,
    count_input_tokens,
    count_total_tokens,
    has_price,
)
from heeded.study.spec.records import EndingCause, ModelUse
from heeded.study.spec.schema import ModelPrice, StudyBudget
from heeded.study.trial.allowance import AllowanceLimits, BudgetCharge, SpendingAllowance, count_reported_tokens
from heeded.study.trial.model_guard import ModelGuard, RequiredModel


class CallRefusal(NamedTuple):
    cause: EndingCause
    reason: str
    is_own_doing: bool = False
    """Whether the trial used up its own allowance, which is a result and not an accident."""


class TrialMeter:
    """Enforces one trial's model and budget as the gateway's `admit` and `settle` callbacks, which never run at the
    same time.
    """

    def __init__(
        self,
        required: RequiredModel,
        budget: StudyBudget,
        prices: Mapping[str, ModelPrice],
        study_meter: SharedMeter | None,
        is_answered: Callable[[], bool] | None = None,
        max_consecutive_provider_errors: int | None = None,
    ) -> None:
        self._is_answered = is_answered
        self._max_consecutive_provider_errors = max_consecutive_provider_errors
        self._errors = 0
        self.guard, self._study_meter = ModelGuard(required), study_meter
        limits = AllowanceLimits(budget.trial_calls, budget.trial_tokens, budget.trial_usd)
        spares_helpers = limits.usd is not None and required.model and has_price(required.model, prices)
        self._allowance = SpendingAllowance(limits, prices, UNPRICED_CALLS_PER_TRIAL if spares_helpers else 0)
        self.refusals: dict[EndingCause, CallRefusal] = {}
        self.seconds_held = 0.0
        """How long the trial had no call in progress because it was waiting for the study's budget."""
        self._held_since: float | None = None
        self._open: set[str] = set()
        self._waiting: set[str] = set()
        self._lacks_usage = False

    def admit(self, call: GatewayCall) -> AdmissionDecision:
        refusal = self._check_provider_errors() or self._check_model(call) or self._check_trial_budget(call)
        if not refusal and self._allowance.must_wait(call):
            return AdmissionPending.WAIT
        if not refusal and self._study_meter:
            admission = self._study_meter.admit(call)
            if admission is AdmissionPending.WAIT:
                self._waiting.add(call.id)
                self._update_waiting_time()
                return admission
            self._waiting.discard(call.id)
            refusal = CallRefusal("study_budget", admission) if admission else None
        if refusal:
            self.refusals.setdefault(refusal.cause, refusal)
            return refusal.reason
        self._open.add(call.id)
        self._allowance.reserve(call)
        self._update_waiting_time()
        return None

    def settle(self, call: GatewayCall) -> None:
        if self._study_meter and call.id in self._open | self._waiting:
            self._study_meter.settle(call)
        if call.id in self._open:
            self.guard.settle(call)
            self._allowance.settle(call)
            self._lacks_usage |= call.ending == "completed" and count_total_tokens(call.usage) is None
            if self.guard.required.is_conversation(call) and call.ending != "abandoned":
                self._errors = 0 if call.ending == "completed" else self._errors + 1
        self._open.discard(call.id)
        self._waiting.discard(call.id)
        self._update_waiting_time()

    def finish(self) -> None:
        """Record a refusal if the agent only ever called models other than the named one.

        Call it after the agent has ended.
        """
        was_stopped = any(not refusal.is_own_doing for refusal in self.refusals.values())
        if not was_stopped and (reason := self.guard.describe_missing_model()):
            self.refusals["wrong_model"] = CallRefusal("wrong_model", reason)

    def _update_waiting_time(self) -> None:
        now = time.monotonic()
        if self._held_since is not None:
            self.seconds_held += now - self._held_since
        self._held_since = now if self._waiting and not self._open else None

    def _check_provider_errors(self) -> CallRefusal | None:
        if self._max_consecutive_provider_errors and self._errors >= self._max_consecutive_provider_errors:
            return CallRefusal("trial_budget", f"The provider failed {self._errors} times in a row.", is_own_doing=True)
        return None

    def _check_model(self, call: GatewayCall) -> CallRefusal | None:
        objection = self.guard.check_call(call)
        return CallRefusal(*objection) if objection else None

    def _check_trial_budget(self, call: GatewayCall) -> CallRefusal | None:
        allowance = self._allowance
        if allowance.calls and self._is_answered and self._is_answered():
            return CallRefusal("trial_budget", "The trial's question is answered.", is_own_doing=True)
        limits = allowance.limits
        if self._lacks_usage and (limits.tokens, limits.usd) != (None, None):
            setting = "trial_usd" if limits.tokens is None else "trial_tokens"
            step = "Use an endpoint that reports usage, or limit calls instead."
            return CallRefusal("trial_budget", f"What a call used is unknown, so {setting} cannot be enforced. {step}")
        key = allowance.find_exceeded_limit(allowance.estimate_charge(call))
        if key is None:
            return None
        limit = f"trial_{key} = {getattr(limits, key):,}"
        if not allowance.calls:
            return CallRefusal("trial_budget", f"The agent's first request alone would pass {limit}. Raise it.")
        how = (
            "The trial reached"
            if allowance.find_exceeded_limit(BudgetCharge())
            else "The trial's next call would likely pass"
        )
        return CallRefusal("trial_budget", f"{how} {limit}.{allowance.describe_excess(key)}", is_own_doing=True)


def select_forwarded_calls(calls: Sequence[GatewayCall]) -> list[GatewayCall]:
    """Return the generation calls that the gateway did not refuse."""
    return [call for call in calls if call.kind == "generate" and call.ending != "refused"]


def sum_call_usage(calls: Sequence[GatewayCall]) -> GatewayTokens:
    return sum_usage([_get_billed_usage(call) for call in select_forwarded_calls(calls) if _is_billed(call)])


def sum_usage(usages: Sequence[GatewayTokens]) -> GatewayTokens:
    """Add up usage. The sum is unknown if any part is, since a partial sum would be mistaken for the whole."""
    if any(count_total_tokens(usage) is None for usage in usages):
        return GatewayTokens()
    columns = ([getattr(usage, name) for usage in usages] for name in GatewayTokens.__struct_fields__)
    return GatewayTokens(*(sum(filter(None, each)) if any(n is not None for n in each) else None for each in columns))


def sum_call_costs(calls: Sequence[GatewayCall], prices: Mapping[str, ModelPrice]) -> float | None:
    billed = [call for call in select_forwarded_calls(calls) if _is_billed(call)]
    return _sum_if_known([_price_usage(_get_billed_usage(call), call, prices) for call in billed]) if billed else None


def sum_use_by_model(calls: Sequence[GatewayCall], prices: Mapping[str, ModelPrice]) -> dict[str, ModelUse]:
    """Sum the billed calls, by the model that answered."""
    return merge_model_use(
        {get_call_model(call): ModelUse(1, sum_call_usage([call]), sum_call_costs([call], prices))}
        for call in select_forwarded_calls(calls)
        if _is_billed(call)
    )


def merge_model_use(parts: Iterable[Mapping[str, ModelUse]]) -> dict[str, ModelUse]:
    by_model: defaultdict[str, list[ModelUse]] = defaultdict(list)
    for part in parts:
        for model, use in part.items():
            by_model[model].append(use)
    return {
        model: ModelUse(
            sum(use.calls for use in uses),
            sum_usage([use.usage for use in uses]),
            _sum_if_known([use.usd for use in uses]),
        )
        for model, uses in sorted(by_model.items())
    }


def list_unpriced_models(by_model: Mapping[str, ModelUse]) -> list[str]:
    return [model for model, use in by_model.items() if use.usd is None and count_total_tokens(use.usage)]


def get_call_model(call: GatewayCall) -> str:
    return call.model_answered or call.model or "unknown"


def estimate_carrying_cost(
    share: float, calls: Sequence[GatewayCall], prices: Mapping[str, ModelPrice]
) -> tuple[float | None, float | None]:
    """Estimate the tokens and dollars spent on a text that is repeated in every request, and makes up `share` of the
    first.
    """
    answered = [call for call in calls if call.ending == "completed"]
    sizes = [size for call in answered if (size := count_input_tokens(call.usage))]
    if not answered or len(sizes) < len(answered):
        return None, None
    parts = [min(share * sizes[0], size) for size in sizes]
    costs = [_price_usage(replace(call.usage, output=0), replace(call, web_searches=0), prices) for call in answered]
    shares = [cost and cost * part / size for cost, part, size in zip(costs, parts, sizes, strict=True)]
    return round(sum(parts), 1), _sum_if_known(shares)


def _is_billed(call: GatewayCall) -> bool:
    return call.ending == "completed" or count_reported_tokens(call.usage) > 0


def _get_billed_usage(call: GatewayCall) -> GatewayTokens:
    """Return a call's billed usage. A call that broke off counts with what it had reported by then."""
    usage = call.usage
    return usage if call.ending == "completed" else replace(usage, input=usage.input or 0, output=usage.output or 0)


def _price_usage(usage: GatewayTokens, call: GatewayCall, prices: Mapping[str, ModelPrice]) -> float | None:
    return None if count_total_tokens(usage) is None else compute_call_cost(call, usage, prices)


def _sum_if_known(amounts: Sequence[float | None]) -> float | None:
    return None if None in amounts else sum(filter(None, amounts))
