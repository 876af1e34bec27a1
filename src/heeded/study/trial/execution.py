"""Run one trial, from a fresh workspace to its record, and call its extensions on the way.

It runs under the conditions that its study was checked with, as far as this machine allows. A trial that lacked one of
the user's tools, or met a full disk, does not count, since the agent would fail through no fault of its own.
"""

import errno
import os
import re
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from threading import Event
from typing import Any

from msgspec.structs import replace

from heeded.agents import get_agent
from heeded.agents.launch import ApiFormatName, find_host_vendor
from heeded.sandbox.backend import encode_receipt
from heeded.sandbox.gateway import CapturedRequest, ModelEndpoint
from heeded.sandbox.gateway.upstream import UpstreamConnectionError
from heeded.sandbox.temp_folders import find_persistent_parent
from heeded.study import folder
from heeded.study.spec.budget import SharedMeter
from heeded.study.spec.records import (
    CheckConditions,
    EndingCause,
    FileChange,
    TrialMachine,
    TrialRecord,
    format_trial_id,
)
from heeded.study.spec.schema import COMMAND_AGENT
from heeded.study.trial.access import resolve_study_upstream
from heeded.study.trial.delivery import judge_arm_delivery, list_loaded_addons, measure_uptake
from heeded.study.trial.launch import AgentLaunchRecord, LaunchRequest, launch_agent
from heeded.study.trial.metering import TrialMeter, estimate_carrying_cost, get_call_model, select_forwarded_calls
from heeded.study.trial.model_client import OverBudgetError
from heeded.study.trial.model_guard import RequiredModel
from heeded.study.trial.outcome import (
    TrialFacts,
    TrialOutcome,
    decide_unverified_ending,
    decide_verified_ending,
    find_early_ending,
    find_last_provider_error,
    flag_changed_agent,
    flag_delivery_problems,
    flag_missing_evidence,
    flag_refused_routes,
    flag_suspension,
    flag_transcript_problems,
)
from heeded.study.trial.recording import (
    CUT_OFF_DETAILS,
    TrialJob,
    build_blank_record,
    compute_grader_fields,
    compute_spend_fields,
    read_logged_calls,
    write_trial_record,
)
from heeded.study.trial.rule_checks import check_trial_rules
from heeded.study.trial.transcripts import TrialTranscript, read_saved_transcript, save_declared_addons, save_transcript
from heeded.study.trial.verification.verifier import verify_work
from heeded.study.workspace.arms import list_declared_addons
from heeded.study.workspace.changes import build_changes_record, find_changes
from heeded.study.workspace.extension import FinishedLaunch
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.records import PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime
from heeded.study.workspace.trees import open_scratch_folder
from heeded.util.digests import hash_text
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import abbreviate_list


def apply_check_conditions(job: TrialJob, runtime: StudyRuntime) -> tuple[TrialJob, StudyRuntime]:
    """Adjust the job and the runtime to the conditions that the study was checked with.

    The returned runtime records the missing tools that this trial calls.
    """
    if job.probe is None:  # No check is known.
        return job, runtime.with_fresh_tools()
    # A check by release 0.1 has no conditions: it used no tools from PATH, one API format an agent, and an API key.
    checked, arm = job.conditions or CheckConditions(), job.slot.arm
    planned = checked.dialects.get(arm, runtime.agent.launch.api_format if runtime.agent else None)
    api_format = planned and _choose_served_api_format(job, runtime, planned)
    dialects = {arm: api_format} if api_format else {}
    runtime = replace(runtime.with_fresh_tools(checked.tools), dialects=dialects)
    if (api_format, runtime.subscription) == (planned, checked.subscription):
        return job, runtime
    # The agent's defaults differ in this other mode, so it is given the model that was checked by name.
    spec, model = job.study.spec, job.study.get_model(arm) or job.probe.model
    arms = {**spec.arms, arm: replace(spec.arms[arm], model=model)}
    study = replace(job.study, spec=replace(spec, arms=arms))
    return replace(job, study=study, probe=replace(job.probe, effort=None)), runtime


def _choose_served_api_format(job: TrialJob, runtime: StudyRuntime, planned: ApiFormatName) -> ApiFormatName:
    """Fall back on Chat Completions if a proxy or a local server has a vendor's model but not the vendor's API."""
    if runtime.agent is None or planned == runtime.agent.launch.api_format:
        return planned
    upstream = resolve_study_upstream(job.study, runtime.variables)
    if not isinstance(upstream, ModelEndpoint) or find_host_vendor(upstream.url):
        return planned
    try:
        is_served = _is_served(upstream, planned, job.study.get_model(job.slot.arm) or "")
    except UpstreamConnectionError:
        return planned
    return planned if is_served else runtime.agent.launch.api_format


_is_served = cache(ModelEndpoint.supports_format)


def block_on_missing_tools(ended: TrialOutcome, runtime: StudyRuntime, out: Path) -> TrialOutcome:
    """Keep a trial from counting if it called a tool that the user has and the trial lacked.

    This also applies to a pass. Running only the failures again would raise the pass rate of an arm that calls the tool
    more often.
    """
    if not runtime.backend.missed or ended.ending not in ("passed", "failed", "timed_out"):
        return ended
    # Before it first asks its model, a known agent may look for programs that it can do without.
    calls = read_logged_calls(out) if runtime.agent else []
    since = calls[0].began.timestamp() if calls else 0
    names = sorted(name for name, time in runtime.backend.missed.items() if time >= since)
    if not names:
        return ended
    step = "`heeded study check` says why. Adding it changes the plan, so a registered study then needs a successor."
    return TrialOutcome(
        "blocked", "missing_tool", f"It called {abbreviate_list(names)}, which you have and a trial lacks. {step}"
    )


MIN_FREE_BYTES = 2**20

_seen_full: dict[int, float] = {}
"""When each device was last seen full.

A trial that ends frees its workspace, which would hide the full disk from concurrent trials.
"""


class DiskFullError(HeededError):
    pass


def is_disk_full_error(error: Exception) -> bool:
    return isinstance(error, DiskFullError) or (
        isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    )


@contextmanager
def require_disk_space(*folders: Path) -> Iterator[None]:
    """Raise if any folder's disk is full on entry or on exit, or another trial found it full in between."""
    began = time.monotonic()
    _check_disk_space(folders, began)
    try:
        yield
    finally:
        _check_disk_space(folders, began)


def _check_disk_space(folders: tuple[Path, ...], since: float) -> None:
    for path in folders:
        usage, device = shutil.disk_usage(path), path.stat().st_dev
        if usage.total and usage.free < MIN_FREE_BYTES:  # Some network disks report no size.
            _seen_full[device] = time.monotonic()
        if device in _seen_full and _seen_full[device] >= since:
            raise DiskFullError(
                f"The disk that holds {find_persistent_parent(path)} is full, so the trials under way do not count. "
                "Free some space, then run the command again."
            )


_ROUTER = re.compile(r"auto\b.*|opusplan", re.IGNORECASE)
"""Names that ask an agent to choose between models."""
_MAX_BUDGET_WAIT_SHARE = 0.05


def run_trial(
    job: TrialJob, runtime: StudyRuntime, out: Path, study_meter: SharedMeter | None = None, stop: Event | None = None
) -> TrialRecord:
    """Run one trial, and write its record and evidence to `out`.

    An error in the trial becomes its ending. Only a full disk, or an error in writing to `out`, is raised.
    """
    out.mkdir(parents=True, exist_ok=True)
    job, runtime = apply_check_conditions(job, runtime)
    execution = _TrialExecution(job, runtime, out, stop)
    began, asleep, load = time.monotonic(), _read_seconds_suspended(), _read_load_average()
    try:
        with open_scratch_folder() as scratch, require_disk_space(out, scratch):
            ended = execution.run(scratch.resolve(), study_meter)
        ended = block_on_missing_tools(ended, runtime, out)
    except Exception as error:
        if is_disk_full_error(error):
            raise
        message = str(error) if isinstance(error, HeededError) else f"{type(error).__name__}: {error}"
        ended = TrialOutcome("harness_error", "interrupted" if stop and stop.is_set() else execution.stage, message)
        execution.update_record(**compute_spend_fields(job, read_logged_calls(out)), **compute_grader_fields(job, out))
    slept = None if asleep is None else round(max(0, (_read_seconds_suspended() or 0) - asleep), 1)
    execution.update_record(
        ending=ended.ending,
        cause=ended.cause,
        detail=redact(ended.detail),
        marks=(*execution.trial.marks, *flag_suspension(slept)),
        machine=TrialMachine(
            host=socket.gethostname(),
            cores=os.cpu_count(),
            load_before=load,
            load_after=_read_load_average(),
            suspended_seconds=slept,
        ),
        seconds=time.monotonic() - began,
    )
    return write_trial_record(execution.trial, out)


class _TrialExecution:
    """One trial in progress.

    Its record is filled in step by step, so that an error keeps what was measured before it.
    """

    def __init__(self, job: TrialJob, runtime: StudyRuntime, out: Path, stop: Event | None) -> None:
        self._job, self._runtime, self._out, self._stop = job, runtime, out, stop
        self._study, self._arm, self._task = job.study, job.slot.arm, job.study.task(job.slot.task)
        self.trial = replace(build_blank_record(job), agent=runtime.pin, isolated=runtime.backend.isolated)
        self.stage: EndingCause = "setup"
        self._extensions = runtime.create_extensions(job.study)

    def update_record(self, **fields: Any) -> None:
        self.trial = replace(self.trial, **fields)

    def run(self, scratch: Path, study_meter: SharedMeter | None) -> TrialOutcome:
        """Prepare the workspace, launch the agent, measure and verify its work, and return how the trial ended."""
        study, runtime = self._study, self._runtime
        prepared = prepare_workspace(study, self._task, self._arm, runtime, scratch, self._extensions)
        if self._job.probe:
            prepared = replace(prepared, advice=self._job.probe.advice.get(self._task.name))
        policy = self._job.policy
        answered = partial(policy.is_answered, self._job.slot, prepared.home) if policy.is_answered else None
        required = _determine_required_model(self._job, prepared.prompt)
        meter = TrialMeter(
            required,
            study.spec.budget,
            study.spec.prices,
            study_meter,
            answered,
            policy.max_consecutive_provider_errors,
        )
        with require_disk_space(scratch):
            launched = self._launch(prepared, meter)
        self.stage = "verifier"
        facts, work = self._measure(prepared, launched, meter)
        finished = FinishedLaunch(prepared, launched.result.stdout, self._out, study_meter)
        for extension in self._extensions:
            self.trial = extension.measure(finished, self.trial)
        ended = find_early_ending(facts)
        if ended:
            provider_error = find_last_provider_error(facts)
            self.update_record(retry_after=provider_error and provider_error.retry_after)
            return ended
        if not self._task.has_verifier:
            return decide_unverified_ending(facts)
        log = self._out / folder.VERIFIER_LOG
        try:
            verification = verify_work(study, self._task, runtime, prepared, log, self._stop, self._extensions, work)
        except OverBudgetError as refusal:
            return TrialOutcome("blocked", "study_budget", f"The grader was not asked. {refusal}")
        finally:
            self.update_record(**compute_grader_fields(self._job, self._out))
        if self._stop and self._stop.is_set() and not verification.passed:
            return TrialOutcome("harness_error", "interrupted", CUT_OFF_DETAILS["interrupted"])
        self.update_record(verification=verification, metrics=dict(verification.rewards))
        return decide_verified_ending(facts, verification)

    def _launch(self, prepared: PreparedWorkspace, meter: TrialMeter) -> AgentLaunchRecord:
        job, out = self._job, self._out
        seed = f"{job.seed}/{format_trial_id(job.slot.number, job.attempt)}"
        request = LaunchRequest(
            arm=self._arm,
            prepared=prepared,
            prompt=prepared.prompt,
            upstream=resolve_study_upstream(self._study, self._runtime.variables),
            timeout=self._task.spec.agent_timeout,
            log=out / folder.GATEWAY_LOG,
            admit=meter.admit,
            settle=meter.settle,
            seed=seed,
            state=hash_text(f"{seed}/{self.trial.began}"),
            stop=self._stop,
            watch_hooks=False,
            on_request=partial(self._on_request, meter),
        )
        launched = launch_agent(self._study, self._runtime, request)
        result = launched.result
        meter.finish()
        main = (call for call in meter.guard.select_main_calls(launched.calls) if call.ending == "completed")
        self.update_record(
            exit_status=result.status,
            agent_seconds=max(0, result.ended - result.started - meter.seconds_held),
            main_models=tuple(sorted(set(map(get_call_model, main)))),
            **compute_spend_fields(job, launched.calls),
        )
        (out / folder.RECEIPT).write_bytes(encode_receipt(result.receipt))
        (out / folder.STDOUT).write_bytes(result.stdout)
        (out / folder.STDERR).write_bytes(result.stderr)
        if launched.captured:
            (out / folder.FIRST_REQUEST).write_bytes(launched.captured[0].body)
        return launched

    def _on_request(self, meter: TrialMeter, captured: CapturedRequest) -> None:
        meter.guard.observe_request(captured.call, captured.request)
        for extension in self._extensions:
            extension.on_request(captured)

    def _measure(
        self, prepared: PreparedWorkspace, launched: AgentLaunchRecord, meter: TrialMeter
    ) -> tuple[TrialFacts, list[FileChange]]:
        study, job, runtime = self._study, self._job, self._runtime
        transcript = self._collect_transcript(prepared)
        conversation = [
            call for call in select_forwarded_calls(launched.calls) if meter.guard.required.is_conversation(call)
        ]
        main = list(filter(meter.guard.is_main, conversation))
        delivery = judge_arm_delivery(study, self._arm, runtime, prepared, launched)
        work, metadata = find_changes(prepared, self._out / folder.DIFF)
        changes = build_changes_record(work, metadata)
        asked = any(call.kind == "generate" for call in launched.calls)
        facts = TrialFacts(
            stopped_by=launched.result.ending,
            status=launched.result.status,
            uses_gateway=bool(runtime.agent or asked or (job.probe and job.probe.model)),
            calls=launched.calls,
            conversation=conversation,
            refusals=meter.refusals,
            changed=bool(changes.files),
            tool_calls=transcript.tool_calls if transcript else None,
            results=transcript.results if transcript else (),
            tests_a_hook=any(treatment.kind in ("hook", "plugin") for treatment in prepared.treatments),
            was_held_back=meter.seconds_held
            > _MAX_BUDGET_WAIT_SHARE * (launched.result.ended - launched.result.started),
        )
        offered, loaded, followed = measure_uptake(delivery, transcript)
        rule_results = check_trial_rules(study, self._arm, prepared, changes, self._out / folder.TRANSCRIPT)
        share = delivery.share and delivery.share + (job.probe.framing if job.probe else 0)
        carrying = conversation[conversation.index(main[0]) :] if main else conversation
        tokens, usd = (None, None) if share is None else estimate_carrying_cost(share, carrying, study.spec.prices)
        marks = (
            *(flag_delivery_problems(delivery) if job.policy.flags_delivery else ()),
            *meter.guard.flag_answers(launched.calls, named=bool(study.get_model(self._arm))),
            *flag_missing_evidence(facts, delivery, is_known_agent=bool(runtime.agent)),
            *flag_changed_agent(study, job.pin, runtime),
            *(flag_transcript_problems(transcript, launched, main) if runtime.agent else ()),
            *flag_refused_routes([*launched.calls, *launched.service_calls]),
        )
        self.update_record(
            marks=marks,
            changes=changes,
            tool_calls=facts.tool_calls,
            transcript_usage=transcript.usage if transcript else None,
            sessions=tuple(session.id for session in transcript.sessions) if transcript else (),
            arrivals=delivery.arrivals,
            offered=offered,
            loaded=loaded,
            followed=rule_results.was_followed(loaded, followed),
            rules=rule_results.rules,
            carried_tokens=tokens,
            carried_usd=usd,
            everything_loaded=list_loaded_addons(delivery, transcript),
        )
        return facts, work

    def _collect_transcript(self, prepared: PreparedWorkspace) -> TrialTranscript | None:
        if not self._runtime.agent:
            return None
        agent, transcript_folder = get_agent(self._study.spec.agent.name), self._out / folder.TRANSCRIPT
        save_transcript(agent, prepared.home, transcript_folder)
        save_declared_addons(transcript_folder, list_declared_addons(self._study, self._arm))
        return read_saved_transcript(agent, transcript_folder)


def _determine_required_model(job: TrialJob, prompt: str) -> RequiredModel:
    """Determine which model the main agent must ask for.

    A known agent may expand an alias, as its probe showed. Any other program must ask for exactly the name given.
    """
    named = job.study.get_model(job.slot.arm), job.study.get_effort(job.slot.arm)
    probed = (job.probe.model, job.probe.effort) if job.probe else (None, None)
    if job.study.spec.agent.name == COMMAND_AGENT:
        return RequiredModel(
            named[0] or probed[0],
            named[1] or probed[1],
            has_side_calls=False,
            agent_chooses=not named[0],
            helper_first=bool(job.probe and job.probe.helper_first),
            prompt=prompt,
        )
    agent_chooses = not named[0] or bool(_ROUTER.fullmatch(named[0]))
    return RequiredModel(probed[0], probed[1] or named[1], has_side_calls=True, agent_chooses=agent_chooses)


def _read_load_average() -> float | None:
    return round(os.getloadavg()[0], 2) if hasattr(os, "getloadavg") else None


def _read_seconds_suspended() -> float | None:
    """Return how long the machine has been suspended since boot.

    The boot clock runs during a suspend, and the monotonic clock does not.
    """
    return time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic() if hasattr(time, "CLOCK_BOOTTIME") else None
