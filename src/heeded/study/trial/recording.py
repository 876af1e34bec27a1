"""Builds and writes a trial's record, including the spending that its gateway logs show."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.sandbox.gateway import GatewayCall, read_calls
from heeded.study import folder
from heeded.study.spec.records import AgentPin, ArmProbe, CheckConditions, EndingCause, TrialRecord
from heeded.study.spec.schema import ScheduleSlot, Study, is_scripted
from heeded.study.trial.metering import select_forwarded_calls, sum_call_costs, sum_call_usage, sum_use_by_model
from heeded.util.atomic_writes import SHARED_MODE, replace_atomically
from heeded.util.bounded_reads import hash_file
from heeded.util.walking import iter_files

CUT_OFF_DETAILS: dict[EndingCause, str] = {
    "interrupted": "The trial was interrupted.",
    "worker_lost": "The worker that ran the trial was lost.",
}


class TrialPolicy(Struct, frozen=True, kw_only=True):
    """What a kind of study changes about its trials. It is pickled for a cluster's workers."""

    is_answered: Callable[[ScheduleSlot, Path], bool] | None = None
    """Called with the slot and the agent's home before each model call but the first. True ends the trial."""
    max_consecutive_provider_errors: int | None = None
    """After this many provider errors in a row, the agent's further calls are refused."""
    flags_delivery: bool = True
    """False if the kind judges delivery itself, so that an add-on that does not arrive voids nothing."""


class TrialJob(Struct, frozen=True):
    """Everything that is needed to run one attempt at a slot."""

    study: Study
    slot: ScheduleSlot
    attempt: int
    probe: ArmProbe | None = None
    pin: AgentPin | None = None
    seed: int | str = 0
    """Together with the trial's id, it seeds a script's `chance` and names the state of services."""
    conditions: CheckConditions | None = None
    policy: TrialPolicy = TrialPolicy()


def record_unfinished_trial(job: TrialJob, out: Path, cause: EndingCause) -> TrialRecord:
    """Write the record of an attempt that was cut off, with the spending that its gateway logs show."""
    out.mkdir(parents=True, exist_ok=True)
    calls, blank = read_logged_calls(out), build_blank_record(job)
    detail = CUT_OFF_DETAILS.get(cause, "The trial was cut off.")
    began = calls[0].began if calls else blank.began
    spent = compute_spend_fields(job, calls) | compute_grader_fields(job, out)
    return write_trial_record(replace(blank, cause=cause, detail=detail, began=began, **spent), out)


def build_blank_record(job: TrialJob) -> TrialRecord:
    now = datetime.now(UTC)
    return TrialRecord(
        slot=job.slot, attempt=job.attempt, ending="harness_error", began=now, heeded_version=_get_heeded_version()
    )


def compute_spend_fields(job: TrialJob, calls: Sequence[GatewayCall]) -> dict[str, Any]:
    """Compute the record's spending fields from the calls.

    A program that never used the gateway may have a model of its own, so its number of calls is unknown.
    """
    sent = select_forwarded_calls(calls)
    windows = [call.windows for call in sent if call.windows] or [()]
    return {
        "calls": len(sent) if calls else None,
        "models": tuple(sorted({name for call in sent if (name := call.model_answered or call.model)})),
        "usage": sum_call_usage(calls),
        "cost_usd": sum_call_costs(calls, job.study.spec.prices),
        "by_model": sum_use_by_model(calls, job.study.spec.prices),
        "extra_usage_calls": sum(call.extra_usage for call in sent),
        "scripted": is_scripted(job.study.spec),
        "windows_first": windows[0],
        "windows_last": windows[-1],
    }


def compute_grader_fields(job: TrialJob, out: Path) -> dict[str, Any]:
    asked, prices = select_forwarded_calls(read_logged_calls(out, folder.GRADER_LOG)), job.study.spec.prices
    return {
        "grader_calls": len(asked),
        "grader_usd": sum_call_costs(asked, prices),
        "grader_by_model": sum_use_by_model(asked, prices),
    }


def read_logged_calls(out: Path, name: str = folder.GATEWAY_LOG) -> list[GatewayCall]:
    log = out / name
    return read_calls(log) if log.is_file() else []


def write_trial_record(trial: TrialRecord, out: Path) -> TrialRecord:
    """Write `trial.json` atomically, with the digest of every other file in `out`."""
    record = out / folder.TRIAL
    paths = sorted(path for path in iter_files(out) if path != record)
    trial = replace(trial, files={path.relative_to(out).as_posix(): hash_file(path) for path in paths})
    replace_atomically(record, msgspec.json.format(msgspec.json.encode(trial)) + b"\n", SHARED_MODE)
    return trial


@cache
def _get_heeded_version() -> str:
    return version("heeded")
