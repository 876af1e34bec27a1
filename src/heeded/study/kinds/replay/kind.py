"""A batch of replays as a kind of study: how each attempt ended, what is tried again, and what stops the run."""

import time
from collections.abc import Hashable, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from threading import Event, Lock

from msgspec.structs import replace

from heeded.agents.resume import ModelReply, RestoredRequest, ResumeError
from heeded.sandbox.gateway import GatewayCall
from heeded.sandbox.gateway.relay import AdmissionDecision, AdmissionPending, flag_repeated_response
from heeded.study import folder
from heeded.study.kinds.replay.records import PlannedReplay, ReplayedAnswer
from heeded.study.kinds.replay.schedule import (
    CallPacer,
    get_planned_model,
    identify_moment,
    identify_prefix,
    schedule_replays,
)
from heeded.study.kinds.replay.trial import PlayedReplay, ReplayAgent, ReplayHooks, play_replay
from heeded.study.runner.kind import StudyKind
from heeded.study.runner.records import RunOutcome, RunStop
from heeded.study.spec.budget import SharedMeter
from heeded.study.spec.records import StudyCheck, TrialRecord
from heeded.study.spec.schema import Study
from heeded.study.trial.execution import is_disk_full_error
from heeded.study.trial.model_guard import is_same_model
from heeded.study.trial.outcome import TrialOutcome, describe_failed_call
from heeded.study.trial.recording import TrialJob, build_blank_record, compute_spend_fields, write_trial_record
from heeded.study.workspace.runtime import StudyExtensions
from heeded.util.errors import HeededError
from heeded.util.redaction import redact

_INTERRUPTED = TrialOutcome("harness_error", "interrupted", "The trial was interrupted.")
_MAX_PAUSE_SECONDS = 60
"""A provider that asks for a longer wait is treated as out of quota."""
_REJECTED_REQUEST = (400, 413, 422)
_CACHED_CUTS = 2


class ReplayMemory:
    """What the checks of one batch must know of the earlier ones."""

    def __init__(self) -> None:
        self.fingerprints: dict[Hashable, str] = {}
        self.response_ids: set[str] = set()
        self.pacer = CallPacer()
        self.slots = 0


class ReplayKind(StudyKind[RunStop | None]):
    """One batch. Its replies stay in memory, so the trials' folders hold nothing of a session."""

    def __init__(self, plans: Sequence[PlannedReplay], agents: Mapping[str, ReplayAgent], memory: ReplayMemory) -> None:
        self._plans, self._agents, self._memory = plans, agents, memory
        self.slots = schedule_replays(plans, memory.slots + 1)
        memory.slots += len(plans)
        self._names_model = any(plan.arm.model for plan in plans)
        self._lock, self._cut_lock = Lock(), Lock()
        self._cut = lru_cache(_CACHED_CUTS)(lambda agent, source, line: agents[agent].resumer.cut(Path(source), line))
        self._results: dict[int, ModelReply | str] = {}
        """Each plan's reply, or what went wrong in its last attempt, by its index."""
        self._dropped: dict[tuple[str, int], str] = {}
        """Why a moment's other trials are spared."""
        self._voided: dict[tuple[str, int], str] = {}
        self._differing: set[tuple[str, int]] = set()
        self._over_budget: set[str] = set()
        """The ids of the calls that the meter refused."""
        self.stop: RunStop | None = None

    def check(self, study: Study, variables: Mapping[str, str], extensions: StudyExtensions) -> StudyCheck:
        """Check nothing ahead. Each trial's own request is checked before it is paid for."""
        return StudyCheck(time=datetime.now(UTC), digests={}, items=(), agent=None, arms={})

    def find_stop(self, trial: TrialRecord) -> RunStop | None:
        return self.stop

    def summarize(self, study: Study, variables: Mapping[str, str], outcome: RunOutcome) -> RunStop | None:
        return self.stop or outcome.stop

    def list_answers(self, unplayed: str) -> list[ReplayedAnswer]:
        """Return an answer for each plan. `unplayed` is the problem of those that no trial reached."""
        answers = []
        for index, plan in enumerate(self._plans):
            void, result = self._voided.get(identify_moment(plan.moment)), self._results.get(index, unplayed)
            if void:
                answers.append(ReplayedAnswer(plan, None, void, is_void=True))
            elif isinstance(result, str):
                answers.append(ReplayedAnswer(plan, None, result))
            else:
                differs = identify_moment(plan.moment) in self._differing
                answers.append(ReplayedAnswer(plan, result, differs_from_record=differs))
        return answers

    def run_trial(self, job: TrialJob, out: Path, meter: SharedMeter, halt: Event) -> TrialRecord:
        """Run one attempt, and write its record. Only a full disk is raised."""
        index, record, began = self.slots[job.slot], build_blank_record(job), time.monotonic()
        plan, pacer, played = self._plans[index], self._memory.pacer, PlayedReplay()
        pacer.enter(job.slot.number, identify_prefix(plan))
        try:
            if not self._find_reason_to_spare(plan):
                played = self._play(job, plan, out, meter, halt)
            ended = self._decide_ending(job, plan, played, halt)
        except HeededError as error:
            ended = self._handle_failed_start(job, plan, str(error))
        except Exception as error:
            if is_disk_full_error(error):
                raise
            ended = self._drop_moment(plan, _describe_error(error))
        finally:
            pacer.leave(job.slot.number)
        if played.reply or ended.cause not in ("interrupted", "study_budget"):
            self._results[index] = played.reply or redact(ended.detail)
        record = replace(
            record,
            ending=ended.ending,
            cause=ended.cause,
            detail=redact(ended.detail),
            isolated=False,
            agent_seconds=played.cli_seconds,
            seconds=time.monotonic() - began,
            retry_after=played.call.retry_after if played.call else None,
            **compute_spend_fields(job, [played.call] if played.call else []),
        )
        return write_trial_record(record, out)

    def _play(self, job: TrialJob, plan: PlannedReplay, out: Path, meter: SharedMeter, halt: Event) -> PlayedReplay:
        slot, pacer, moment, may_send = job.slot.number, self._memory.pacer, plan.moment, False

        def admit(call: GatewayCall) -> AdmissionDecision:
            nonlocal may_send
            # The meter serves calls in turn, so one that it has told to wait must keep asking, or it blocks the rest.
            may_send = may_send or pacer.may_send(slot)
            reason = self._find_reason_to_spare(plan) or (_INTERRUPTED.detail if halt.is_set() else None)
            decision = reason or (meter.admit(call) if may_send else AdmissionPending.WAIT)
            if decision is None:
                pacer.mark_sent(slot)
            elif isinstance(decision, str) and not reason:
                self._over_budget.add(call.id)
            return decision

        with self._cut_lock:
            transcript = self._cut(moment.agent, *identify_moment(moment))
        hooks = ReplayHooks(partial(self._compare_request, plan), admit, partial(pacer.leave, slot), meter.settle)
        return play_replay(plan, transcript, self._agents[moment.agent], hooks, out / folder.GATEWAY_LOG, halt)

    def _find_reason_to_spare(self, plan: PlannedReplay) -> str | None:
        return self.stop.reason if self.stop else self._dropped.get(identify_moment(plan.moment))

    def _drop_moment(self, plan: PlannedReplay, problem: str) -> TrialOutcome:
        """Spare the moment's other trials. The attempt fills its slot, since another would end in the same way."""
        return TrialOutcome("failed", "agent", self._dropped.setdefault(identify_moment(plan.moment), problem))

    def _compare_request(self, plan: PlannedReplay, request: RestoredRequest) -> None:
        content, fingerprint = plan.arm.content, request.fingerprint
        if request.differs_from_record:
            self._differing.add(identify_moment(plan.moment))
        key = identify_moment(plan.moment), get_planned_model(plan), content.kind, content.name
        if self._memory.fingerprints.setdefault(key, fingerprint) != fingerprint:
            title = self._agents[plan.moment.agent].title
            step = f"Leave its session out with --since, and report this with your version of {title}."
            self._void(plan, f"Two requests at the moment {plan.moment.id} differed by more than the edit.", step)

    def _void(self, plan: PlannedReplay, problem: str, step: str) -> None:
        with self._lock:
            self._voided.setdefault(identify_moment(plan.moment), problem)
            if self.stop is None or self.stop.code != "void":
                self.stop = RunStop("void", f"{problem} {step}")

    def _decide_ending(self, job: TrialJob, plan: PlannedReplay, played: PlayedReplay, halt: Event) -> TrialOutcome:
        call = played.call
        if call and call.ending == "completed":
            self._check_answer(plan, call)
            return TrialOutcome("passed" if played.reply else "failed", None, played.problem)
        if call and call.ending not in ("refused", "abandoned"):
            return self._handle_provider_error(job, plan, call)
        dropped = self._dropped.get(identify_moment(plan.moment))
        if dropped:
            return self._drop_moment(plan, dropped)
        if halt.is_set() or self.stop:
            return _INTERRUPTED
        if call and call.id in self._over_budget:
            return TrialOutcome("blocked", "study_budget", call.message or "")
        if call:
            return self._drop_moment(plan, call.message or "The gateway refused the request.")
        return self._handle_failed_start(job, plan, played.problem)

    def _handle_failed_start(self, job: TrialJob, plan: PlannedReplay, problem: str) -> TrialOutcome:
        """Try once more, since a CLI may fail by chance, as when another program takes its port."""
        return TrialOutcome("not_attempted", "agent", problem) if job.attempt == 1 else self._drop_moment(plan, problem)

    def _check_answer(self, plan: PlannedReplay, call: GatewayCall) -> None:
        with self._lock:
            signs = flag_repeated_response(call, self._memory.response_ids).cache_signs
        if signs:
            problem = f"A cache seems to have answered in place of the model: {', '.join(signs)}."
            self._void(plan, problem, "Switch off the response cache of your proxy, then replay again.")
        asked, answered = call.model, call.model_answered
        if self._names_model and asked and answered and not is_same_model(asked, answered):
            self._void(
                plan, f"{answered} answered a call for {asked}.", "Name a model that the provider serves itself."
            )

    def _handle_provider_error(self, job: TrialJob, plan: PlannedReplay, call: GatewayCall) -> TrialOutcome:
        _, detail = describe_failed_call(call)
        wait = 2 ** (job.attempt - 1) if call.retry_after is None else call.retry_after
        if call.ending == "quota" or wait > _MAX_PAUSE_SECONDS:
            return TrialOutcome("blocked", "quota", detail)
        step = _suggest_lasting_fix(call, self._agents[plan.moment.agent])
        if step:
            with self._lock:
                self.stop = self.stop or RunStop("trouble", f"{redact(detail).rstrip('.')}. {step}")
        elif call.status in _REJECTED_REQUEST:
            return self._drop_moment(plan, detail)
        else:
            # In a study the CLI waits before it asks again. Here it has been ended.
            self._memory.pacer.pause(wait)
        return TrialOutcome("blocked", "provider_error", detail)


def _suggest_lasting_fix(call: GatewayCall, agent: ReplayAgent) -> str | None:
    """Return the next step after an error that every further call would meet, or None for any other error."""
    status = call.status or 0
    is_named = bool(call.model and call.model in (call.message or ""))
    if status in (404, 410) or call.error_code == "model_not_found" or (is_named and status in (400, 403)):
        address = "" if agent.route.is_own_login else " Also check the address after --upstream."
        return (
            f"It may not serve {call.model}, or no longer. Name a current model with --model, "
            f"or leave out older sessions with --since.{address}"
        )
    if status in (401, 403):
        own = f"Start {agent.title} to renew its login, or give a key with --upstream and --key-env."
        return own if agent.route.is_own_login else "Check the key in the variable that --key-env names."
    return "heeded follows no redirect. Give the final address with --upstream." if 300 <= status < 400 else None


def _describe_error(error: Exception) -> str:
    if isinstance(error, ResumeError):
        return str(error)
    if isinstance(error, OSError):
        return f"A file could not be read or written: {error.strerror}."
    return f"heeded could not resume the session ({type(error).__name__})."  # The error's text may quote the session.
