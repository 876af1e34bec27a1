"""The input of a run, and the progress and outcome that it reports."""

import threading
from collections.abc import Callable
from concurrent import futures
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from heeded.study.runner.spending import RunSpending
from heeded.study.spec.budget import SharedMeter
from heeded.study.spec.records import TrialRecord
from heeded.study.spec.schema import StudyBudget
from heeded.study.trial.recording import TrialJob
from heeded.study.workspace.runtime import StudyRuntime

QuotaPolicy = Literal["stop", "wait"]
StopCode = Literal["interrupted", "budget", "budget_unknown", "extra_usage", "quota", "window", "trouble", "void"]
TrialFunction = Callable[[TrialJob, StudyRuntime, Path, SharedMeter, threading.Event], TrialRecord]
"""Runs one attempt, and writes its record and evidence to the folder. It ends early once the event is set."""


class RunStop(Struct, frozen=True):
    """Why a run stopped."""

    code: StopCode
    reason: str
    until: datetime | None = None
    trial: str | None = None
    budget_key: str | None = None


class RunProgress(Struct, frozen=True, kw_only=True):
    """The progress of a run. It holds no results, so that watching a run cannot influence the decision to continue."""

    total: int
    filled: int
    running: int
    uncounted: dict[str, int]
    """Attempts that the environment spoiled, by cause."""
    exhausted: int
    spend: RunSpending
    scripted: bool
    """If True, the dollars in `spend` are only what a real model would have cost."""
    seconds_left: float | None
    waiting: str | None = None
    until: datetime | None = None


class RunOutcome(RunProgress, frozen=True, kw_only=True):
    stop: RunStop | None
    """None if no slot is left to run."""


class RunOptions(NamedTuple):
    jobs: int | None = None
    """How many trials run at once. By default one, or one for each thread of the cluster."""
    cluster: str | None = None
    on_quota: QuotaPolicy = "stop"
    progress: Callable[[RunProgress], object] | None = None
    stop: threading.Event | None = None
    forget_usage: bool = False
    allow_extra_usage: bool = False
    announce: Callable[[StudyBudget, RunSpending], object] | None = None
    """Called with the budget and the spending so far, before a real model is called."""


class TrialExecutor(Protocol):
    """Runs trials, on this machine or on a cluster."""

    def get_capacity(self) -> int:
        """Return how many trials can run at once."""

    def start(self, job: TrialJob, out: Path) -> futures.Future[TrialRecord]: ...
