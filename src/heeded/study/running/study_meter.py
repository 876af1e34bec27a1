"""The whole study's budget, which every trial's gateway asks before it forwards a call."""

import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from heeded.sandbox.gateway import Call, read_calls
from heeded.study.plan.spec import Budget, Price
from heeded.study.trial.metering import all_tokens, cost_in, forwarded


class Spend(Struct, frozen=True):
    """None is unknown: an answer had no usage or no price, or there was no call to measure."""

    calls: int = 0
    tokens: int | None = None
    usd: float | None = None


class Shortfall(NamedTuple):
    key: str
    reason: str
    is_unknown: bool


class StudyMeter:
    """A call's price is known only at its end, so the calls under way can pass a limit on money or tokens."""

    def __init__(self, budget: Budget, prices: Mapping[str, Price], logs: Iterable[Path] = ()) -> None:
        """`logs` are the gateway's, of every attempt so far."""
        self.budget, self._prices, self._lock = budget, prices, threading.Lock()
        self._calls = 0
        self._sums: dict[str, float] = {}
        self._unknown: set[str] = set()
        for log in filter(Path.exists, logs):
            for call in forwarded(read_calls(log)):
                self._calls += 1
                self.settle(call)

    def admit(self, call: Call) -> str | None:
        with self._lock:
            if shortfall := self.shortfall():
                return shortfall.reason
            self._calls += 1
            return None

    def settle(self, call: Call) -> None:
        tokens = all_tokens(call.usage)
        if tokens is None and call.ending != "completed":
            return
        with self._lock:
            for key, amount in (("tokens", tokens), ("usd", cost_in([call], self._prices))):
                if amount is None:
                    self._unknown.add(key)
                else:
                    self._sums[key] = self._sums.get(key, 0) + amount

    def shortfall(self) -> Shortfall | None:
        budget = self.budget
        for key, limit, spent in (
            ("calls", budget.calls, self._calls),
            ("tokens", budget.tokens, self._sums.get("tokens", 0)),
            ("usd", budget.usd, self._sums.get("usd", 0)),
        ):
            if limit is not None and spent >= limit:
                return Shortfall(key, f"The study's budget is spent: {key} = {limit:,}.", False)
            if limit is not None and key in self._unknown:
                lacking = "its usage" if "tokens" in self._unknown else "its model's price"
                return Shortfall(key, f"The budget's {key} cannot be held: for one answer, {lacking} is unknown.", True)
        return None

    @property
    def spend(self) -> Spend:
        tokens, usd = (None if key in self._unknown else self._sums.get(key) for key in ("tokens", "usd"))
        return Spend(self._calls, None if tokens is None else round(tokens), usd)
