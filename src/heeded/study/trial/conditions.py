"""Runs a trial under the conditions that its study was checked with, as far as this machine allows.

A trial that lacked one of the user's tools does not count, since the agent would fail through no fault of its own.
"""

from functools import cache
from pathlib import Path

from msgspec.structs import replace

from heeded.agents.launch import ApiFormatName, find_host_vendor
from heeded.sandbox.gateway import ModelEndpoint
from heeded.sandbox.gateway.upstream import UpstreamConnectionError
from heeded.study.spec.records import (
    CheckConditions,
)
from heeded.study.trial.access import resolve_study_upstream
from heeded.study.trial.outcome import (
    TrialOutcome,
)
from heeded.study.trial.recording import (
    TrialJob,
    read_logged_calls,
)
from heeded.study.workspace.runtime import StudyRuntime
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
