"""Report a study's progress and spending, and build the document of `heeded study status`.

It is blind to results: nothing here separates passes from failures, or one arm from another.
"""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from heeded.document import Document
from heeded.document.formatting import format_minute
from heeded.reports.wording import format_usd
from heeded.study.ledger.dataset import (
    SUCCESSOR_HINT,
    StudyDataset,
    StudyDeviation,
    find_study_root,
    load_last_check,
    read_records,
)
from heeded.study.ledger.trial_folders import read_pilot_trials
from heeded.study.runner.spending import list_attempt_use, sum_spending
from heeded.study.spec.budget import compute_planned_budget, describe_limits, format_extra_usage_note
from heeded.study.spec.digests import digest_plan
from heeded.study.spec.records import StudyPhase, TrialRecord
from heeded.study.spec.schema import GENERATED_KINDS, StudyBudget, build_schedule, is_scripted
from heeded.util.text import pluralize

_NEXT_COMMAND = {"draft": "check", "checked": "register", "registered": "run", "running": "run"}


class SpendingSoFar(Struct, frozen=True, kw_only=True):
    """The spending of all attempts, pilots and graders. A field is None if no attempt measured it."""

    usd: float | None
    tokens: int | None
    calls: int | None
    unpriced: int
    """The number of attempts whose cost is unknown."""
    extra_usage_calls: int = 0
    tokens_unmeasured: int = 0
    """The number of attempts whose tokens are unknown. If there are any, `tokens` is a lower bound."""


class StudyStatus(Struct, frozen=True, kw_only=True):
    phase: StudyPhase
    question: str
    id: str | None
    registered: datetime | None
    predecessor: str | None
    planned: int | None
    done: int
    left: int | None
    exhausted: int
    uncounted: dict[str, int]
    """The number of attempts that do not count, by ending."""
    pilot: int
    spent: SpendingSoFar
    scripted: bool
    """If True, the dollars in `spent` are only what a real model would have cost."""
    budget: StudyBudget
    deviations: tuple[str, ...]
    faults: tuple[str, ...]
    head: str | None
    next: str


def read_status(root: Path) -> StudyStatus:
    dataset, ledger = read_records(find_study_root(root))
    phase, question, budget, planned = dataset.phase, "", dataset.budget, None
    scripted = False
    plan = dataset.registration
    if plan:
        question, planned, scripted = plan.spec.question, len(plan.schedule), is_scripted(plan.spec)
    elif not dataset.faults:
        from heeded.study.spec.loading import load_study

        study = load_study(dataset.root)
        question, planned = study.spec.question, len(build_schedule(study))
        scripted = is_scripted(study.spec)
        check = load_last_check(dataset.root)
        if check is None or check.digests != digest_plan(study):
            phase, check = "draft", None
        budget = compute_planned_budget(
            study.spec, planned, (probe.model for probe in check.arms.values()) if check else ()
        )
    pilot = [trial for trial in read_pilot_trials(dataset.root) if scripted or not trial.scripted]
    return StudyStatus(
        phase=phase,
        question=question,
        id=plan.id if plan else None,
        registered=plan.time if plan else None,
        predecessor=plan.predecessor if plan else None,
        planned=planned,
        done=len(dataset.counted),
        left=len(dataset.open_slots) if plan else planned,
        exhausted=len(dataset.exhausted),
        uncounted=dict(Counter(trial.ending for trial in dataset.attempts if not trial.counts)),
        pilot=len(ledger.find_entries("pilot")),
        spent=_sum_spending((*pilot, *dataset.attempts)),
        scripted=scripted,
        budget=budget,
        deviations=tuple(map(_describe_without_result, dataset.deviations)),
        faults=tuple(dataset.faults),
        head=dataset.head,
        next=_suggest_next_step(dataset, phase),
    )


def format_money_spent(found: StudyStatus) -> str:
    spent, limit = found.spent, found.budget.usd
    money = "unknown cost" if spent.usd is None else "at least " * bool(spent.unpriced) + format_usd(spent.usd)
    return money + ("" if limit is None else f" of {format_usd(limit)}")


def _describe_without_result(deviation: StudyDeviation) -> str:
    return f"Trial {deviation.trial} reclassified: {deviation.reason}" if deviation.trial else deviation.text


def _sum_spending(trials: Sequence[TrialRecord]) -> SpendingSoFar:
    total = sum_spending(list_attempt_use(trial, with_grader=True) for trial in trials)
    calls = [
        (trial.calls or 0) + trial.grader_calls for trial in trials if trial.calls is not None or trial.grader_calls
    ]
    return SpendingSoFar(
        usd=total.usd,
        tokens=total.tokens,
        calls=sum(calls) if calls else None,
        unpriced=total.usd_unmeasured,
        extra_usage_calls=sum(trial.extra_usage_calls for trial in trials),
        tokens_unmeasured=total.tokens_unmeasured,
    )


def _suggest_next_step(dataset: StudyDataset, phase: StudyPhase) -> str:
    if phase == "invalidated":
        return f"To ask again, {SUCCESSOR_HINT}"
    if dataset.faults:
        return f"Fix what is listed, or {SUCCESSOR_HINT}"
    if dataset.registration and dataset.registration.spec.kind in GENERATED_KINDS:
        return GENERATED_KINDS[dataset.registration.spec.kind].run_hint
    return f"heeded study {_NEXT_COMMAND.get(phase, 'report')} {shlex.quote(str(dataset.root))}"


_LABEL_WIDTH = 14


def build_study_status_document(found: StudyStatus) -> Document:
    document = Document()
    if found.question:
        document.add_line((found.question, "strong"))
    rows = _iter_status_rows(found)
    document.add_figures((((label, "bad" if label == "void" else "muted"), text) for label, text in rows), _LABEL_WIDTH)
    document.add_step(found.next)
    return document


def _iter_status_rows(found: StudyStatus) -> Iterator[tuple[str, str]]:
    yield "phase", found.phase
    if found.id:
        successor = f", as a successor of {found.predecessor}" if found.predecessor else ""
        yield "registration", f"{found.id} on {format_minute(found.registered)}{successor}"
        empty = f", {found.exhausted:,} left empty" if found.exhausted else ""
        yield "trials", f"{found.done:,} of {found.planned:,} done{empty}"
    elif found.planned is not None:
        yield "trials", f"{found.planned:,} planned"
    if found.uncounted:
        yield "not counted", ", ".join(f"{count:,} {ending}" for ending, count in sorted(found.uncounted.items()))
    if found.pilot:
        yield "pilot", pluralize(found.pilot, "trial")
    if found.done or found.uncounted or found.pilot:
        yield "spent", "; ".join(_iter_spending(found))
    elif limits := describe_limits(found.budget):
        yield "budget", limits
    if found.spent.extra_usage_calls:
        yield "extra usage", format_extra_usage_note(found.spent.extra_usage_calls)
    yield from (("deviation", text) for text in found.deviations)
    yield from (("void", text) for text in found.faults)


def _iter_spending(found: StudyStatus) -> Iterator[str]:
    spent, budget = found.spent, found.budget
    yield "no cost (scripted model)" if found.scripted else format_money_spent(found)
    for used, limit, unit in ((spent.tokens, budget.tokens, "token"), (spent.calls, budget.calls, "call")):
        if used is not None:
            at_least = "at least " if unit == "token" and spent.tokens_unmeasured else ""
            yield at_least + pluralize(used, unit) + ("" if limit is None else f" of {limit:,}")
