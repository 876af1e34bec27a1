"""One trial's calls: what may be forwarded, what it used, and whether the registered model answered."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from heeded.sandbox.gateway import Call, Tokens
from heeded.study.plan.prices import cost_of
from heeded.study.plan.spec import Budget, Price
from heeded.study.records import Cause, Mark

_ALIAS = re.compile(r"(?:@(?!\d{8}$).*|[:-]latest|\[\w+\])$")
_SNAPSHOT = re.compile(r"[-@](?:\d{8}|\d{4}-\d\d-\d\d|\d\d-\d\d|0\d\d|[01]\d[0-3]\d)$")


class SharedMeter(Protocol):
    """The whole study's budget. It sees the calls for an answer that the trial's own limits let through."""

    def admit(self, call: Call) -> str | None:
        """None, or the reason to refuse the call."""

    def settle(self, call: Call) -> object:
        """Once for each call that it admitted."""


class CallRefusal(NamedTuple):
    cause: Cause
    reason: str
    is_own_doing: bool = False
    """The trial used up its allowance, which is a result and no accident."""


class RequiredModel(NamedTuple):
    """What each call must ask for. Without a model, the first call sets it."""

    model: str | None
    effort: str | None
    has_side_calls: bool
    """A known agent asks for titles and summaries without tools, often of a smaller model."""

    def covers(self, call: Call) -> bool:
        return call.kind == "generate" and bool(call.offers_tools or not self.has_side_calls)


class TrialMeter:
    """The gateway's `admit` and `settle`, which never run at the same time."""

    def __init__(
        self,
        required: RequiredModel,
        budget: Budget,
        prices: Mapping[str, Price],
        study_meter: SharedMeter | None,
        is_answered: Callable[[], bool] | None = None,
        patience: int | None = None,
    ) -> None:
        self._is_answered, self._patience, self._errors = is_answered, patience, 0
        self.required, self._budget, self._prices, self._study_meter = required, budget, prices, study_meter
        self.refusals: dict[Cause, CallRefusal] = {}
        self._open: set[str] = set()
        self._calls = 0
        self._tokens: float | None = 0
        self._usd: float | None = 0

    def admit(self, call: Call) -> str | None:
        refusal = self._out_of_patience() or self._wrong_model(call)
        refusal = refusal or self._over_trial_budget() or self._over_study_budget(call)
        if refusal:
            self.refusals.setdefault(refusal.cause, refusal)
            return refusal.reason
        self._open.add(call.id)
        self._calls += 1
        return None

    def settle(self, call: Call) -> None:
        if call.id not in self._open:
            return
        self._open.remove(call.id)
        if self.required.covers(call) and call.ending != "abandoned":
            self._errors = 0 if call.ending == "completed" else self._errors + 1
        if _is_billed(call):
            self._tokens = _total([self._tokens, all_tokens(call.usage)])
            self._usd = _total([self._usd, cost_in([call], self._prices)])
        if self._study_meter:
            self._study_meter.settle(call)

    def _out_of_patience(self) -> CallRefusal | None:
        if self._patience and self._errors >= self._patience:
            return CallRefusal("trial_budget", f"The provider failed {self._errors} times in a row.", is_own_doing=True)
        return None

    def _wrong_model(self, call: Call) -> CallRefusal | None:
        if not self.required.covers(call):
            return None
        self.required = required = self.required._replace(model=self.required.model or call.model)
        if call.model != required.model:
            asked, due = call.model, required.model
        elif required.effort and call.effort != required.effort:
            asked, due = f"the effort {call.effort}" if call.effort else "no effort", required.effort
        else:
            return None
        if self._errors:
            return CallRefusal("provider_error", f"The provider failed, and the agent fell back on {asked}.")
        return CallRefusal(
            "wrong_model", f"The agent asked for {asked}, not {due}. Set it to use only the registered one."
        )

    def _over_trial_budget(self) -> CallRefusal | None:
        if self._calls and self._is_answered and self._is_answered():
            return CallRefusal("trial_budget", "The trial's question is answered.", is_own_doing=True)
        budget = self._budget
        for key, limit, spent in (
            ("trial_calls", budget.trial_calls, self._calls),
            ("trial_tokens", budget.trial_tokens, self._tokens),
            ("trial_usd", budget.trial_usd, self._usd),
        ):
            if limit is not None and spent is None:
                step = "Use an endpoint that reports usage, give each model's price, or limit calls instead."
                return CallRefusal("trial_budget", f"What a call used is unknown, so {key} cannot be held. {step}")
            if limit is not None and spent is not None and spent >= limit:
                return CallRefusal("trial_budget", f"The trial reached {key} = {limit:,}.", is_own_doing=True)
        return None

    def _over_study_budget(self, call: Call) -> CallRefusal | None:
        reason = self._study_meter.admit(call) if self._study_meter else None
        return None if reason is None else CallRefusal("study_budget", reason)


def forwarded(calls: Sequence[Call]) -> list[Call]:
    return [call for call in calls if call.kind == "generate" and call.ending != "refused"]


def all_tokens(usage: Tokens) -> int | None:
    """A provider without a cache reports none, but one that hides input or output leaves the total unknown."""
    return None if usage.output is None or (read := input_tokens(usage)) is None else read + usage.output


def input_tokens(usage: Tokens) -> int | None:
    return None if usage.input is None else usage.input + (usage.cache_read or 0) + (usage.cache_write or 0)


def usage_in(calls: Sequence[Call]) -> Tokens:
    """Unknown if any answer left its usage out, since a part of the sum would pass for the whole."""
    usages = [call.usage for call in forwarded(calls) if _is_billed(call)]
    if any(all_tokens(usage) is None for usage in usages):
        return Tokens()
    columns = ([getattr(usage, name) for usage in usages] for name in Tokens.__struct_fields__)
    return Tokens(*(sum(filter(None, each)) if any(n is not None for n in each) else None for each in columns))


def cost_in(calls: Sequence[Call], prices: Mapping[str, Price]) -> float | None:
    billed = [call for call in forwarded(calls) if _is_billed(call)]
    return _total([_cost(call.usage, call, prices) for call in billed]) if billed else None


def carried(share: float, calls: Sequence[Call], prices: Mapping[str, Price]) -> tuple[float | None, float | None]:
    """Tokens and dollars for text that is `share` of the first of a conversation's requests, and is in each."""
    answered = [call for call in calls if call.ending == "completed"]
    sizes = [size for call in answered if (size := input_tokens(call.usage))]
    if not answered or len(sizes) < len(answered):
        return None, None
    parts = [min(share * sizes[0], size) for size in sizes]
    costs = [_cost(Tokens(c.usage.input, c.usage.cache_read, c.usage.cache_write, 0), c, prices) for c in answered]
    shares = [cost and cost * part / size for cost, part, size in zip(costs, parts, sizes, strict=True)]
    return round(sum(parts), 1), _total(shares)


def call_marks(calls: Sequence[Call], required: RequiredModel, named: bool) -> Iterator[Mark]:
    """An answer is held to a model's name only if the study `named` one."""
    answered = [call for call in forwarded(calls) if call.ending == "completed"]
    if signs := sorted({sign for call in answered for sign in call.cache_signs}):
        yield Mark("cache_answered", f"A cache seems to have answered in place of the model: {', '.join(signs)}.")
    own = [call for call in answered if required.covers(call)] if named else []
    if any(not call.model_answered for call in own):
        yield Mark("no_call_evidence", "An answer does not say which model gave it.")
    if difference := next(filter(None, map(_answered_otherwise, own)), None):
        yield Mark("wrong_model", difference)


def same_model(asked: str, answered: str) -> bool:
    """Providers answer with a vendor's prefix, or with the dated snapshot behind an alias."""
    one, other = (_ALIAS.sub("", name.lower().rpartition("/")[2]) for name in (asked, answered))
    return one in (other, _SNAPSHOT.sub("", other)) or _SNAPSHOT.sub("", one) == other


def _answered_otherwise(call: Call) -> str | None:
    if call.model and call.model_answered and not same_model(call.model, call.model_answered):
        return f"{call.model_answered} answered a call for {call.model}."
    if call.effort and call.effort_answered not in (None, call.effort):
        return f"A call for the effort {call.effort} was answered with {call.effort_answered}."
    return None


def _is_billed(call: Call) -> bool:
    return call.ending == "completed" or all_tokens(call.usage) is not None


def _cost(usage: Tokens, call: Call, prices: Mapping[str, Price]) -> float | None:
    if all_tokens(usage) is None:
        return None
    cost = cost_of(usage, call.model, prices)
    return cost_of(usage, call.model_answered, prices) if cost is None else cost


def _total(amounts: Sequence[float | None]) -> float | None:
    return None if None in amounts else sum(filter(None, amounts))
