"""How a trial ended, from the gateway's record and the shape of what happened. No wording decides it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from heeded.evidence.vocabulary import AttemptStatus
from heeded.sandbox import backend
from heeded.sandbox.gateway import Call
from heeded.study.records import Cause, Ending, Verification
from heeded.study.trial.metering import Refusal, forwarded

_PROVIDER: dict[str | None, tuple[Cause, str]] = {
    "quota": ("quota", "The provider's quota is used up"),
    "rate_limited": ("quota", "The provider limited the rate of calls"),
    "error": ("provider_error", "The provider answered with an error"),
    "dropped": ("provider_error", "The provider dropped the connection"),
    "unreachable": ("provider_error", "The provider could not be reached"),
}


class Ended(NamedTuple):
    ending: Ending
    cause: Cause | None = None
    detail: str = ""


class Course(Struct, frozen=True, kw_only=True):
    """What is known once the agent is gone."""

    stopped_by: backend.Ending = "exited"
    status: int | None = 0
    uses_gateway: bool = True
    """False for a program whose work heeded cannot see, and whose idleness is therefore a failure."""
    calls: Sequence[Call] = ()
    conversation: Sequence[Call] = ()
    """The forwarded calls, without those on the side."""
    refusals: Mapping[Cause, Refusal] = {}
    changed: bool = False
    tool_calls: int | None = None
    results: Sequence[AttemptStatus] = ()
    tests_a_hook: bool = False
    """A denial may then be the treatment at work."""


def cut_short(course: Course) -> Ended | None:
    """The ending of a trial on which the verifier has no say."""
    if course.stopped_by == "stopped":
        return Ended("harness_error", "interrupted", "The trial was interrupted.")
    idle = _is_idle(course)
    if obstacle := _refusal(course) or _provider_trouble(course):
        return Ended("not_attempted" if idle else "blocked", *obstacle)
    if idle:
        return Ended("not_attempted", "agent", f"The agent {_how(course)} before the model had answered.")
    if course.stopped_by == "timed_out":
        return Ended("timed_out", None, "The agent was still at work at the deadline.")
    if course.stopped_by != "exited":
        return Ended("failed", "agent", f"The agent {_how(course)}.")
    return None


def verified(course: Course, verification: Verification) -> Ended:
    if verification.passed is None:
        return Ended("harness_error", "verifier", verification.detail)
    if not verification.passed and _was_denied(course):
        step = "Remove the rule that denies it from the agent's settings, in the task or the arm."
        return Ended("blocked", "permission", f"The agent was denied a tool call, and got no further. {step}")
    ending: Ending = "passed" if verification.passed else "failed"
    if spent := course.refusals.get("trial_budget"):
        return Ended(ending, spent.cause, spent.reason)
    return Ended(ending, None, verification.detail)


def unverified(course: Course) -> Ended:
    """With no verifier to say what the work is worth, only a turn that ran its course counts."""
    if spent := course.refusals.get("trial_budget"):
        return Ended("passed", spent.cause, spent.reason)
    if course.status != 0:
        return Ended("blocked", "agent", f"The agent {_how(course)} in the middle of its turn.")
    return Ended("passed", None, "The turn ended. The task has no verifier.")


def last_trouble(course: Course) -> Call | None:
    """The provider's error that the agent did not get past. One on the side counts if the agent then gave up."""
    for calls in (course.conversation, forwarded(course.calls) if course.status != 0 else ()):
        ended = [call for call in calls if call.ending != "abandoned"]
        if ended and ended[-1].ending in _PROVIDER:
            return ended[-1]
    return None


def _is_idle(course: Course) -> bool:
    answered = any(call.ending == "completed" for call in course.conversation)
    return course.uses_gateway and not (answered or course.changed or course.tool_calls)


def _refusal(course: Course) -> tuple[Cause, str] | None:
    first = next(((each.cause, each.reason) for each in course.refusals.values() if not each.is_own_doing), None)
    # The provider's own error tells a spent quota from an outage.
    return (_provider_trouble(course) or first) if first and first[0] == "provider_error" else first


def _provider_trouble(course: Course) -> tuple[Cause, str] | None:
    if (call := last_trouble(course)) is None:
        return None
    cause, what = _PROVIDER[call.ending]
    status = f" (status {call.status})" if (call.status or 0) >= 300 else ""
    return cause, f"{what}{status}: {call.message}" if call.message else f"{what}{status}."


def _was_denied(course: Course) -> bool:
    in_the_way = course.results[-1:] if course.changed else course.results
    return "denied" in in_the_way and not course.tests_a_hook


def _how(course: Course) -> str:
    if course.stopped_by == "exited":
        return f"exited with status {course.status}"
    return "reached the deadline" if course.stopped_by == "timed_out" else f"passed the limit on {course.stopped_by}"
