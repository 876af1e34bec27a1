"""The input of a run, the progress and outcome that it reports, and the document of how it ended."""

import threading
from collections.abc import Callable
from concurrent import futures
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from heeded.document import Document, TextSpan
from heeded.reports.wording import format_usd
from heeded.study.runner.spending import RunSpending, iter_spend_notes
from heeded.study.spec.budget import SharedMeter
from heeded.study.spec.records import TrialRecord
from heeded.study.spec.schema import StudyBudget
from heeded.study.trial.recording import TrialJob
from heeded.study.workspace.runtime import StudyRuntime
from heeded.util.text import pluralize

QuotaPolicy = Literal["stop", "wait"]
StopCode = Literal["interrupted", "budget", "budget_unknown", "extra_usage", "quota", "window", "trouble", "void"]
TrialFunction = Callable[[TrialJob, StudyRuntime, Path, SharedMeter, threading.Event], TrialRecord]
"""Runs one attempt, and writes its record and evidence to the folder. It ends early once the event is set."""
LocalTrialFunction = Callable[[TrialJob, Path, SharedMeter, threading.Event], TrialRecord]
"""The same for a function that already has whatever it needs of this machine."""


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


def build_outcome_document(outcome: RunOutcome, step: str | None = None) -> Document:
    document = Document()
    title: TextSpan = ("Stopped: ", "strong warning") if outcome.stop else ("Finished: ", "strong")
    document.add_line(title, ", ".join(format_progress_amounts(outcome)), ".")
    if outcome.uncounted:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in sorted(outcome.uncounted.items()))
        document.add_line(f"{pluralize(sum(outcome.uncounted.values()), 'attempt')} did not count: {causes}.", indent=2)
    if outcome.exhausted:
        document.add_line((f"{pluralize(outcome.exhausted, 'trial')} ran out of replacements.", "warning"), indent=2)
    for note in iter_spend_notes(outcome.spend, scripted=outcome.scripted):
        document.add_line(note, indent=2)
    if outcome.stop:
        document.add_line(outcome.stop.reason, indent=2)
    if step:
        document.add_step(step)
    return document


def format_progress_amounts(progress: RunProgress) -> list[str]:
    spend, parts = progress.spend, [f"{progress.filled:,} of {pluralize(progress.total, 'trial')}"]
    if spend.calls:
        parts.append(pluralize(spend.calls, "call"))
        parts += [] if spend.tokens is None else [pluralize(spend.tokens, "token")]
        cost = "cost unknown" if spend.usd is None else format_usd(spend.usd)
        parts.append("no cost (scripted model)" if progress.scripted else cost)
    return parts
