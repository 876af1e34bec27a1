"""Checks what trials need from their environment: sandbox isolation, keys, a budget, prices and the user's tools."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from heeded.sandbox.backend import SandboxBackend
from heeded.sandbox.backends import NOT_ISOLATED
from heeded.sandbox.isolation_check import check_isolation
from heeded.study.spec.budget import (
    calls_real_model,
    compute_planned_budget,
    describe_budget,
    describe_limits,
    has_price,
)
from heeded.study.spec.records import ArmProbe, CheckItem, build_failed_item, build_ok_item, build_warning_item
from heeded.study.spec.schema import Study, StudyTask, build_schedule
from heeded.study.trial.access import find_access_problems
from heeded.study.workspace.runtime import StudyRuntime
from heeded.util.text import abbreviate_list

_RESOURCE_LIMITS = ("memory_limit", "process_limit", "output_limit")
"""These isolation tests protect the machine. A study is valid without them."""


def check_sandbox(backend: SandboxBackend, variables: Mapping[str, str]) -> list[CheckItem]:
    """Test sandbox isolation, and report each property that does not hold."""
    if not backend.isolated:
        message = f"{NOT_ISOLATED} An agent could read the tests and solutions."
        return [build_warning_item("sandbox", None, message, 'Set backend = "bubblewrap".')]
    tests = check_isolation(backend, variables).walls
    items = [
        (build_warning_item if test.name in _RESOURCE_LIMITS else build_failed_item)(
            "sandbox", None, f'The sandbox fails this isolation test: "{test.claim}"', "heeded sandbox check"
        )
        for test in tests
        if test.holds is False
    ]
    passed = sum(bool(test.holds) for test in tests)
    untried = f" {len(tests) - passed} could not be tried here." if passed < len(tests) else ""
    return items or [build_ok_item("sandbox", None, f"{passed} isolation tests pass.{untried}")]


def check_keys(study: Study, variables: Mapping[str, str]) -> Iterator[CheckItem]:
    """Fail on a key or a proxy that cannot be used. A missing key is a warning, since trials may run elsewhere."""
    yield from (
        build_failed_item("key", None, problem) for problem in dict.fromkeys(find_access_problems(study, variables))
    )
    models = (model for model in (study.spec.model, study.spec.grader) if model and not model.script)
    names = [*(model.key_env for model in models), *(s.key_env for s in study.spec.services.values())]
    for name in dict.fromkeys(filter(None, names)):
        if not variables.get(name, "").strip():
            yield build_warning_item("key", None, f"{name} is not set here.", "Set it wherever the trials will run.")


def check_prices(study: Study, arms: Mapping[str, ArmProbe]) -> Iterator[CheckItem]:
    """State the budget, and report each model without a price.

    That is a failure if the plan decides or limits by dollars.
    """
    spec = study.spec
    if calls_real_model(spec):
        budget = compute_planned_budget(spec, len(build_schedule(study)), (probe.model for probe in arms.values()))
        opening = "Trials, pilots and graders together stop at" if describe_limits(budget) else "The budget is"
        yield build_ok_item("budget", None, f"{opening} {describe_budget(budget)}.")
    is_limited = spec.budget.usd is not None or spec.budget.trial_usd is not None
    decides = "cost_usd" in (spec.decision.metric, *(each.metric for each in spec.decision.guardrails))
    so = "the budget in dollars cannot be enforced" if is_limited else "cost_usd cannot be measured"
    if spec.model is None and (is_limited or decides):
        message = f"There is no [model], so the agent's calls do not pass the gateway and {so} for them."
        yield (build_failed_item if decides else build_warning_item)(
            "price", None, message, "Add a [model], or leave money out of the plan."
        )
    is_real = bool(spec.model and not spec.model.script)
    asked = [arms[arm].model if arm in arms else study.get_model(arm) for arm in spec.arms]
    models = asked if spec.model and (is_real or is_limited or decides) else []
    graders = [spec.grader.name] if spec.grader and not spec.grader.script else []
    for model in dict.fromkeys(filter(None, (*models, *graders))):
        if has_price(model, spec.prices):
            continue
        step = f'Give its dollars for a million tokens as input and output under [prices."{model}"].'
        if model in models and (decides or (is_limited and is_real)):
            yield build_failed_item("price", None, f"The price of {model} is unknown, so {so}.", step)
        else:
            charge = "Its cost is not reported, and in ordinary use not counted against a budget in dollars."
            yield build_warning_item("price", None, f"The price of {model} is unknown. {charge}", step)


_MAX_LISTED_TOOLS = 100
_MISSING_TOOL_HINT = (
    "If a task needs it, then before you register, name it in `programs` under [agent], or its folder in `mounts`."
)


def check_missing_tools(runtime: StudyRuntime) -> Iterator[CheckItem]:
    """Yield one warning that lists, by reason, the tools on the user's `PATH` that trials will lack."""
    given = {program.name for program in runtime.programs} | {runtime.pin.name}
    if runtime.agent:
        given |= {program.name for program in (runtime.agent.executable, *runtime.agent.helpers)}
    by_reason = defaultdict[str, list[str]](list)
    for tool in runtime.backend.tools.missing:
        if tool.name not in given:
            by_reason[tool.reason].append(
                f"{tool.name} (trials get {tool.substitute})" if tool.substitute else tool.name
            )
    if by_reason:
        listed = " ".join(
            f"{abbreviate_list(names, _MAX_LISTED_TOOLS)}: {reason}." for reason, names in by_reason.items()
        )
        yield build_warning_item(
            "path", None, f"These tools on your PATH are not in the trials. {listed}", _MISSING_TOOL_HINT
        )


def check_called_tools(task: StudyTask, runtime: StudyRuntime) -> Iterator[CheckItem]:
    """Fail a task whose own scripts called a missing tool through `runtime`, since no trial on it would count."""
    for tool in runtime.backend.tools.missing:
        if tool.name in runtime.backend.missed:
            message = f"Its set-up, tests or solution call {tool.name}, which trials lack: it {tool.reason}."
            yield build_failed_item("missing_tool", task.name, message, _MISSING_TOOL_HINT)
