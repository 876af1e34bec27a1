"""Tracks what a run may still spend: the whole study's budget, and a subscription's usage windows.

The gateway of every trial and grader asks the study's meter before it forwards a call. The windows decide whether
another trial can start.
"""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import chain, repeat
from typing import Literal, NamedTuple

from msgspec import Struct

from heeded.reports.wording import format_usd
from heeded.sandbox.gateway import GatewayCall
from heeded.sandbox.gateway.calls import RateLimitWindow
from heeded.sandbox.gateway.relay import AdmissionDecision, AdmissionPending
from heeded.study import folder
from heeded.study.spec.budget import (
    DefaultBudget,
    build_planned_call,
    count_total_tokens,
    format_extra_usage_note,
    format_unpriced_note,
)
from heeded.study.spec.records import ModelUse, TrialRecord
from heeded.study.spec.schema import ModelPrice, Study, StudyBudget
from heeded.study.trial.metering import (
    AllowanceLimits,
    BudgetCharge,
    LimitKey,
    SpendingAllowance,
    list_unpriced_models,
    merge_model_use,
    select_forwarded_calls,
    sum_usage,
    sum_use_by_model,
)
from heeded.study.trial.recording import read_logged_calls


class SpendingSum(NamedTuple):
    """What is known of some spending, and how many of its parts are not. None if no part was measured."""

    usd: float | None
    usd_unmeasured: int
    tokens: int | None
    tokens_unmeasured: int


def sum_spending(parts: Iterable[Sequence[ModelUse]]) -> SpendingSum:
    """Add up spending, for the meter, the status and the report. A part is unmeasured if any use in it is."""
    costs: list[list[float | None]] = []
    sizes: list[list[int | None]] = []
    for uses in parts:
        costs.append([use.usd for use in uses])
        sizes.append([count_total_tokens(use.usage) for use in uses])
    usd = [cost for part in costs for cost in part if cost is not None]
    tokens = [size for part in sizes for size in part if size is not None]
    return SpendingSum(
        usd=sum(usd) if usd else None,
        usd_unmeasured=sum(None in part for part in costs),
        tokens=sum(tokens) if tokens else None,
        tokens_unmeasured=sum(None in part for part in sizes),
    )


def list_attempt_use(trial: TrialRecord, *, with_grader: bool) -> list[ModelUse]:
    """Return what an attempt's agent used, and optionally its grader, as one part for `sum_spending`."""
    uses = [ModelUse(trial.calls or 0, trial.usage, trial.cost_usd)]
    if with_grader and (trial.grader_calls or trial.grader_usd is not None):
        usage = sum_usage([use.usage for use in trial.grader_by_model.values()])
        uses.append(ModelUse(trial.grader_calls, usage, trial.grader_usd))
    return uses


class RunSpending(Struct, frozen=True):
    """The spending of a study's trials or of its pilots, including their graders.

    None means unknown: an answer had no usage or no price, or nothing was measured.
    """

    calls: int = 0
    tokens: int | None = None
    usd: float | None = None
    charged_calls: int = 0
    charged_tokens: int = 0
    charged_usd: float = 0
    """What counts against the budget: trials and pilots together, with estimates for what is unknown."""
    extra_usage_calls: int = 0
    by_model: dict[str, ModelUse] = {}


class BudgetShortfall(NamedTuple):
    code: Literal["budget", "budget_unknown", "extra_usage"]
    reason: str
    key: LimitKey | None = None


class StudyMeter:
    """Enforces the whole study's budget. It is thread-safe.

    `earlier` are the calls on record. Those from `since` onwards belong to this run, and can stop it. `others` count
    against the budget but are left out of the other sums: they are a study's pilots, or a pilot's study.
    """

    def __init__(
        self,
        budget: StudyBudget,
        prices: Mapping[str, ModelPrice],
        earlier: Iterable[GatewayCall] = (),
        *,
        others: Iterable[GatewayCall] = (),
        allow_extra_usage: bool = False,
        since: datetime | None = None,
        exempt_calls: float = 0,
    ) -> None:
        self.budget, self._prices, self._allow_extra_usage = budget, prices, allow_extra_usage
        self._allowance = SpendingAllowance(_extract_study_limits(budget), prices, exempt_calls)
        self._lock = threading.RLock()
        self._waiting: dict[str, None] = {}
        self._refused: BudgetShortfall | None = None
        self._halted: BudgetShortfall | None = None
        self._by_model: dict[str, ModelUse] = {}
        self._extra_usage_calls = 0
        self._other_calls = 0
        for call, is_own in _order_broken_calls_last(chain(zip(earlier, repeat(True)), zip(others, repeat(False)))):
            self._count_call(call, is_own=is_own, is_of_this_run=bool(since and call.began >= since))

    def amend(self, budget: StudyBudget) -> None:
        with self._lock:
            if budget != self.budget:
                self.budget, self._allowance.limits, self._refused = budget, _extract_study_limits(budget), None

    def admit(self, call: GatewayCall) -> AdmissionDecision:
        with self._lock:
            shortfall = self._halted or self._check_budget(self._allowance.estimate_charge(call))
            # Calls take turns, so that small ones cannot keep a large one out.
            if not shortfall and (next(iter(self._waiting), call.id) != call.id or self._allowance.must_wait(call)):
                self._waiting[call.id] = None
                return AdmissionPending.WAIT
            self._waiting.pop(call.id, None)
            if shortfall:
                self._refused = shortfall
                return shortfall.reason
            self._allowance.reserve(call)
            return None

    def settle(self, call: GatewayCall) -> None:
        with self._lock:
            self._waiting.pop(call.id, None)
            if call.ending != "refused":
                self._count_call(call, is_own=True, is_of_this_run=True)
            else:
                self._allowance.cancel(call)

    def find_shortfall(self) -> BudgetShortfall | None:
        """Return why no further trial may start, or None."""
        with self._lock:
            largest = self._allowance.find_largest_charge() or BudgetCharge()
            return self._halted or self._check_budget(BudgetCharge()) or self._refused or self._check_budget(largest)

    def has_room_for(self, trials: int, model: str | None) -> bool:
        """Return whether this many trials could each have a call in progress, so that none would spend its time limit
        waiting.
        """
        with self._lock:
            each = self._allowance.find_largest_reservation()
            if each is None and model:
                each = self._allowance.compute_reservation(build_planned_call(model))
            return each is None or self._allowance.fits([each.multiply(trials)])

    @property
    def spend(self) -> RunSpending:
        with self._lock:
            total = sum_spending([list(self._by_model.values())])
            return RunSpending(
                calls=self._allowance.calls - self._other_calls,
                charged_calls=self._allowance.calls,
                tokens=None if total.tokens_unmeasured else total.tokens,
                usd=None if total.usd_unmeasured else total.usd,
                charged_tokens=self._allowance.charged.tokens,
                charged_usd=self._allowance.charged.usd,
                extra_usage_calls=self._extra_usage_calls,
                by_model=self._by_model,
            )

    def _count_call(self, call: GatewayCall, *, is_own: bool, is_of_this_run: bool) -> None:
        self._allowance.settle(call)
        if is_own:
            self._by_model = merge_model_use([self._by_model, sum_use_by_model([call], self._prices)])
            self._extra_usage_calls += call.extra_usage
        else:
            self._other_calls += 1
        if is_of_this_run and not self._halted:
            self._halted = self._find_reason_to_halt(call)

    def _find_reason_to_halt(self, call: GatewayCall) -> BudgetShortfall | None:
        if call.extra_usage and not self._allow_extra_usage:
            return BudgetShortfall(
                "extra_usage", "The subscription is used up, and the provider bills for extra usage."
            )
        budget = self.budget
        if (
            call.ending == "completed"
            and count_total_tokens(call.usage) is None
            and not isinstance(budget, DefaultBudget)
        ):
            key: LimitKey = "usd" if budget.tokens is None else "tokens"
            if getattr(budget, key) is not None:
                reason = f"The budget's {key} cannot be enforced: the usage of an answer from {call.model} is unknown."
                return BudgetShortfall("budget_unknown", reason, key)
        return None

    def _check_budget(self, likely: BudgetCharge) -> BudgetShortfall | None:
        key = self._allowance.find_exceeded_limit(likely)
        if key is None:
            return None
        limit = f"{key} = {getattr(self.budget, key):,.15g}"
        if self._allowance.find_exceeded_limit(BudgetCharge()):
            return BudgetShortfall(
                "budget", f"The study's budget is spent: {limit}.{self._allowance.describe_excess(key)}", key
            )
        size = f"${likely.usd:,.3g}" if key == "usd" else f"{likely.tokens:,} tokens"
        return BudgetShortfall("budget", f"The study's budget, {limit}, has no room for a call of about {size}.", key)


def iter_spend_notes(spend: RunSpending, *, scripted: bool) -> Iterator[str]:
    """Yield notes on what the totals alone would hide."""
    if spend.extra_usage_calls:
        yield format_extra_usage_note(spend.extra_usage_calls)
    if scripted:
        return
    unpriced = list_unpriced_models(spend.by_model)
    if unpriced:
        yield format_unpriced_note(unpriced)
    if spend.charged_usd > (spend.usd or 0) * (1 + 1e-6):
        yield f"The budget is charged {format_usd(spend.charged_usd)}: trials, pilots and estimates of unknown costs."


def iter_recorded_calls(study: Study, *, of_pilots: bool) -> Iterator[GatewayCall]:
    """Read every forwarded call of the study's pilots or trials, with those of graders and of killed attempts."""
    ended = (study.root / (folder.PILOT if of_pilots else folder.TRIALS)).glob("*/")
    killed = (study.root / folder.IN_PROGRESS).glob("pilot-*/" if of_pilots else "[0-9]*/")
    for attempt in sorted([*ended, *killed]):
        for name, model in ((folder.GATEWAY_LOG, study.spec.model), (folder.GRADER_LOG, study.spec.grader)):
            # A rehearsal with a script does not count against the real model that took its place.
            counts_scripts = bool(model and model.script)
            calls = select_forwarded_calls(read_logged_calls(attempt, name))
            yield from (call for call in calls if counts_scripts or not call.scripted)


def read_total_spending(study: Study) -> RunSpending:
    """Add up what a study and its pilots have spent together."""
    calls = (call for of_pilots in (True, False) for call in iter_recorded_calls(study, of_pilots=of_pilots))
    return StudyMeter(StudyBudget(), study.spec.prices, calls).spend


def _order_broken_calls_last(calls: Iterable[tuple[GatewayCall, bool]]) -> Iterator[tuple[GatewayCall, bool]]:
    """Yield completed calls first, because the size of a broken call is estimated from them."""
    broken = []
    for each in calls:
        if each[0].ending == "completed":
            yield each
        else:
            broken.append(each)
    yield from broken


def _extract_study_limits(budget: StudyBudget) -> AllowanceLimits:
    return AllowanceLimits(budget.calls, budget.tokens, budget.usd)


_SAME_PERIOD = timedelta(minutes=2)  # A reset that is reported as a countdown moves a little with each answer.
_BACK_TO_BACK = timedelta(seconds=30)
_MAX_SAMPLES = 1000
_ROUNDING = 1e-9


class RunWait(NamedTuple):
    """A reason to wait before starting another trial."""

    reason: str
    until: datetime | None
    """None if the provider did not say."""


class UsageWindowTracker:
    """Tracks the latest reading of each usage window, and how much of it each trial took."""

    def __init__(self, trials: Iterable[TrialRecord] = ()) -> None:
        self._latest: dict[str, RateLimitWindow] = {}
        self._taken: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_MAX_SAMPLES))
        self._last_end: datetime | None = None
        for trial in sorted(trials, key=_compute_end_time):
            self.record_trial(trial)

    def record_trial(self, trial: TrialRecord) -> None:
        before = {window.name: window for window in trial.windows_first}
        # A trial's first reading already holds its first call. The trial just before it has the true start.
        if self._last_end and timedelta(seconds=-1) <= trial.began - self._last_end <= _BACK_TO_BACK:
            before |= {
                w.name: self._latest[w.name] for w in trial.windows_last if _is_same_period(self._latest.get(w.name), w)
            }
        for window in trial.windows_last:
            first, latest = before.get(window.name), self._latest.get(window.name)
            if (
                trial.counts
                and first
                and _is_same_period(first, window)
                and first.used is not None
                and window.used is not None
            ):
                self._taken[window.name].append(max(0, window.used - first.used))
            self._latest[window.name] = latest if latest and _is_ahead(latest, window) else window
        self._last_end = _compute_end_time(trial)

    def estimate_trial_shares(self) -> dict[str, float]:
        """Return the 90th percentile, by nearest rank, of the share of each window that one trial takes."""
        return {name: sorted(taken)[math.ceil(0.9 * len(taken)) - 1] for name, taken in self._taken.items()}

    def forget_readings(self) -> None:
        self._latest.clear()

    def find_shortage(self, piloted: dict[str, float], running: int, now: datetime) -> RunWait | None:
        """Return the wait for a window that has no room for another trial, or None.

        Running trials keep their share reserved. If the pilot gave no estimate, the trials so far provide one.
        """
        expected = self.estimate_trial_shares() | piloted
        short = [
            RunWait(_describe_window(window, expected.get(window.name, 0)), window.resets)
            for window in self._latest.values()
            if not (window.resets and window.resets <= now)
            and not _has_room(window, expected.get(window.name, 0) * (running + 1))
        ]
        return max(short, key=lambda wait: wait.until or now, default=None)


def compute_quota_wait(trial: TrialRecord) -> RunWait:
    resets = [window.resets for window in trial.windows_last if window.spent and window.resets]
    if trial.retry_after is not None:
        resets.append(
            _compute_end_time(trial) + timedelta(seconds=min(trial.retry_after, timedelta(days=366).total_seconds()))
        )
    return RunWait(trial.detail, max(resets, default=None))


def _has_room(window: RateLimitWindow, needed: float) -> bool:
    return not window.spent and (window.used or 0) + needed <= 1 + _ROUNDING


def _describe_window(window: RateLimitWindow, expected: float) -> str:
    if window.spent or window.used is None:
        return f"The {window.name} usage window is spent."
    return f"The {window.name} usage window is {window.used:.0%} used, and a trial may take {expected:.1%} of it."


def _is_same_period(one: RateLimitWindow | None, other: RateLimitWindow) -> bool:
    if one is None:
        return False
    if one.resets and other.resets:
        return abs(one.resets - other.resets) <= _SAME_PERIOD
    return one.resets == other.resets


def _is_ahead(latest: RateLimitWindow, window: RateLimitWindow) -> bool:
    """Return whether `latest` is newer than `window`.

    A trial with a slow verifier ends with a reading that other trials have overtaken.
    """
    if not (latest.resets and window.resets):
        return False
    return (latest.used or 0) > (window.used or 0) if _is_same_period(latest, window) else latest.resets > window.resets


def _compute_end_time(trial: TrialRecord) -> datetime:
    return trial.began + timedelta(seconds=trial.seconds or 0)
