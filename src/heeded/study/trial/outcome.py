"""Decides how a trial ended, and which validity flags it gets.

The ending comes from the gateway's log and other observed facts, never from what the agent says. `VOIDING_FLAGS` lists
the flags that void a verdict.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from heeded.model.vocabulary import AttemptStatus
from heeded.sandbox import backend
from heeded.sandbox.backend import describe_ending
from heeded.sandbox.gateway import GatewayCall
from heeded.study.spec.budget import count_total_tokens
from heeded.study.spec.records import AgentPin, EndingCause, TrialEnding, ValidityFlag, VerificationResult
from heeded.study.spec.schema import Study
from heeded.study.trial.delivery import ArmDelivery
from heeded.study.trial.launch import AgentLaunchRecord
from heeded.study.trial.metering import CallRefusal, select_forwarded_calls, sum_call_usage
from heeded.study.trial.transcripts import TrialTranscript
from heeded.study.workspace.runtime import StudyRuntime, digest_current_agent
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_PROVIDER_ERRORS: dict[str | None, tuple[EndingCause, str]] = {
    "quota": ("quota", "The provider's quota is used up"),
    "rate_limited": ("quota", "The provider limited the rate of calls"),
    "error": ("provider_error", "The provider answered with an error"),
    "dropped": ("provider_error", "The provider dropped the connection"),
    "unreachable": ("provider_error", "The provider could not be reached"),
}
_TOO_LONG = re.compile(
    r"context_length_exceeded|request_too_large|prompt is too long|exceeds the maximum number of tokens allowed"
)
"""Matches OpenAI's and Anthropic's error codes.

For a full context, Anthropic and Google give only a message, which is matched too.
"""


class TrialOutcome(NamedTuple):
    ending: TrialEnding
    cause: EndingCause | None = None
    detail: str = ""


class TrialFacts(Struct, frozen=True, kw_only=True):
    """What is known about a trial once the agent's process has ended."""

    stopped_by: backend.LaunchEnding = "exited"
    status: int | None = 0
    uses_gateway: bool = True
    """False for a program whose work heeded cannot see. If such a program does nothing, that counts as a failure."""
    calls: Sequence[GatewayCall] = ()
    conversation: Sequence[GatewayCall] = ()
    """The forwarded calls, without side calls such as those for titles."""
    refusals: Mapping[EndingCause, CallRefusal] = {}
    changed: bool = False
    tool_calls: int | None = None
    results: Sequence[AttemptStatus] = ()
    tests_a_hook: bool = False
    """If True, a denied tool call may be the treatment at work."""
    was_held_back: bool = False
    """Whether waiting for room in the study's budget took a substantial part of the trial's time."""


def find_early_ending(facts: TrialFacts) -> TrialOutcome | None:
    """Return the ending of a trial that was cut short, or None if the verifier should decide it."""
    if facts.stopped_by == "stopped":
        return TrialOutcome("harness_error", "interrupted", "The trial was interrupted.")
    idle = _is_idle(facts)
    obstacle = _find_blocking_refusal(facts) or _describe_provider_error(facts)
    if obstacle:
        return TrialOutcome("not_attempted" if idle else "blocked", *obstacle)
    if facts.stopped_by == "timed_out" and facts.was_held_back:
        return TrialOutcome(
            "blocked", "study_budget", "The trial ran out of time after waiting for room in the budget."
        )
    if idle:
        return TrialOutcome(
            "not_attempted",
            "agent",
            f"The agent {describe_ending(facts.stopped_by, facts.status)} before the model had answered.",
        )
    if facts.stopped_by == "timed_out":
        return TrialOutcome("timed_out", None, "The agent was still at work at the deadline.")
    if facts.stopped_by != "exited":
        return TrialOutcome("failed", "agent", f"The agent {describe_ending(facts.stopped_by, facts.status)}.")
    return None


def decide_verified_ending(facts: TrialFacts, verification: VerificationResult) -> TrialOutcome:
    if verification.passed is None:
        return TrialOutcome("harness_error", "verifier", verification.detail)
    if not verification.passed and _was_denied(facts):
        step = "Remove the rule that denies it from the agent's settings, in the task or the arm."
        return TrialOutcome("blocked", "permission", f"The agent was denied a tool call, and got no further. {step}")
    ending: TrialEnding = "passed" if verification.passed else "failed"
    spent = facts.refusals.get("trial_budget")
    if spent:
        return TrialOutcome(ending, spent.cause, spent.reason)
    return TrialOutcome(ending, None, verification.detail)


def decide_unverified_ending(facts: TrialFacts) -> TrialOutcome:
    """Decide the ending of a task with no verifier. Nothing can judge the work, so only a completed turn counts."""
    spent = facts.refusals.get("trial_budget")
    if spent:
        return TrialOutcome("passed", spent.cause, spent.reason)
    if facts.status != 0:
        return TrialOutcome(
            "blocked",
            "agent",
            f"The agent {describe_ending(facts.stopped_by, facts.status)} in the middle of its turn.",
        )
    return TrialOutcome("passed", None, "The turn ended. The task has no verifier.")


def find_last_provider_error(facts: TrialFacts) -> GatewayCall | None:
    """Find the provider's error from which the agent did not recover.

    An error in a side call counts if the agent then gave up.
    """
    for calls in (facts.conversation, select_forwarded_calls(facts.calls) if facts.status != 0 else ()):
        ended = [call for call in calls if call.ending != "abandoned"]
        if ended and ended[-1].ending in _PROVIDER_ERRORS:
            return ended[-1]
    return None


def _is_idle(facts: TrialFacts) -> bool:
    answered = any(call.ending == "completed" for call in facts.conversation)
    return facts.uses_gateway and not (answered or facts.changed or facts.tool_calls)


def _find_blocking_refusal(facts: TrialFacts) -> tuple[EndingCause, str] | None:
    first = next(((each.cause, each.reason) for each in facts.refusals.values() if not each.is_own_doing), None)
    # The provider's own error distinguishes a spent quota from an outage.
    return (_describe_provider_error(facts) or first) if first and first[0] == "provider_error" else first


def _describe_provider_error(facts: TrialFacts) -> tuple[EndingCause, str] | None:
    call = find_last_provider_error(facts)
    if call is None or _has_outgrown_context(call, facts):
        return None
    return describe_failed_call(call)


def describe_failed_call(call: GatewayCall) -> tuple[EndingCause, str]:
    """Return the cause and the description of an error of the provider."""
    cause, what = _PROVIDER_ERRORS[call.ending]
    status = f" (status {call.status})" if (call.status or 0) >= 300 else ""
    return cause, f"{what}{status}: {call.message}" if call.message else f"{what}{status}."


def _has_outgrown_context(call: GatewayCall, facts: TrialFacts) -> bool:
    """Return whether the conversation outgrew the model's context.

    That is the trial's own result. Running it again would favour the arm that fills the context.
    """
    is_too_long = call.status == 413 or _TOO_LONG.search(f"{call.error_code} {call.message}")
    return bool(is_too_long) and any(each.ending == "completed" for each in facts.conversation)


def _was_denied(facts: TrialFacts) -> bool:
    in_the_way = facts.results[-1:] if facts.changed else facts.results
    return "denied" in in_the_way and not facts.tests_a_hook


_USAGE_TOLERANCE = 0.02
_MIN_SUSPEND_SECONDS = 2


def flag_delivery_problems(delivery: ArmDelivery) -> Iterator[ValidityFlag]:
    for arrival in delivery.short:
        how = arrival.delivery.replace("_", " ")
        yield ValidityFlag(
            "not_delivered", f"{arrival.name} did not arrive as registered ({how}). {arrival.reason}".strip()
        )
    for arrival in delivery.leaked:
        yield ValidityFlag("contaminated", f"{arrival.name} reached the model, and belongs to another arm.")


def flag_changed_agent(study: Study, registered: AgentPin | None, runtime: StudyRuntime) -> Iterator[ValidityFlag]:
    """Flag a trial whose agent is not the pinned build.

    The program is digested after each trial, since it may update during a run.
    """
    if registered and (runtime.pin.digest != registered.digest or not _is_agent_unchanged(study, runtime)):
        yield ValidityFlag("agent_changed", f"The program of {registered.name} is not the one that was pinned.")


def flag_transcript_problems(
    transcript: TrialTranscript | None, launched: AgentLaunchRecord, conversation: Sequence[GatewayCall]
) -> Iterator[ValidityFlag]:
    if transcript is None:
        if any(call.ending == "completed" for call in conversation):
            yield ValidityFlag("no_transcript", "The agent left no transcript that heeded can read.")
    elif launched.result.ending == "exited" and transcript.usage:
        # A transcript may omit helpers' calls and refusals. That of a killed agent may omit its last answer.
        kept = [call for call in conversation if call.ending == "completed" and call.stop_reason != "refusal"]
        least = count_total_tokens(sum_call_usage(kept))
        most, reported = count_total_tokens(sum_call_usage(launched.calls)), count_total_tokens(transcript.usage) or 0
        if least is not None and most is not None and not _is_within_tolerance(reported, least, most):
            yield ValidityFlag(
                "usage_disagrees", f"The transcript counts {reported:,} tokens, and the gateway {most:,}."
            )


def flag_missing_evidence(facts: TrialFacts, delivery: ArmDelivery, is_known_agent: bool) -> Iterator[ValidityFlag]:
    answered = any(call.ending == "completed" for call in facts.conversation)
    if facts.uses_gateway and not answered and (facts.changed or facts.tool_calls):
        yield ValidityFlag("no_call_evidence", "The agent did work, and the gateway saw no answer of the model.")
    elif is_known_agent and answered and delivery.arrivals is None:
        yield ValidityFlag("no_call_evidence", "heeded cannot read the agent's requests, so delivery is not confirmed.")


def flag_refused_routes(calls: Sequence[GatewayCall]) -> Iterator[ValidityFlag]:
    refused = [call for call in calls if call.ending == "refused" and call.kind is None]
    if refused:
        what = f"{pluralize(len(refused), 'request')} outside its routes, such as {refused[0].method} {refused[0].path}"
        yield ValidityFlag("route_refused", f"The gateway refused {what}.")


def flag_suspension(seconds: float | None) -> Iterator[ValidityFlag]:
    if seconds and seconds >= _MIN_SUSPEND_SECONDS:
        yield ValidityFlag("suspended", f"The machine was suspended for {seconds:,.0f} s.")


def _is_within_tolerance(reported: int, least: int, most: int) -> bool:
    return least * (1 - _USAGE_TOLERANCE) <= reported <= most * (1 + _USAGE_TOLERANCE)


def _is_agent_unchanged(study: Study, runtime: StudyRuntime) -> bool:
    try:
        return digest_current_agent(study, runtime) == runtime.pin.digest
    except HeededError:
        return False
