"""What the trials need around them: walls, keys, and prices where money is limited."""

from collections.abc import Iterator, Mapping

from heeded.sandbox.backend import Backend
from heeded.sandbox.backends import NOT_ISOLATED
from heeded.sandbox.walls import check_walls
from heeded.study.checking.items import failed, ok, warning
from heeded.study.plan import prices
from heeded.study.plan.study import Study
from heeded.study.records import ArmProbe, CheckItem

_LIMITS = ("memory_limit", "process_limit", "output_limit")
"""These protect the machine. A study is valid without them."""


def check_sandbox(backend: Backend, variables: Mapping[str, str]) -> list[CheckItem]:
    if not backend.isolated:
        message = f"{NOT_ISOLATED} An agent could read the tests and solutions."
        return [warning("sandbox", None, message, 'Set backend = "bubblewrap".')]
    walls = check_walls(backend, variables).walls
    items = [
        (warning if wall.name in _LIMITS else failed)(
            "sandbox", None, f'This does not hold in the sandbox: "{wall.claim}"', "heeded sandbox check"
        )
        for wall in walls
        if wall.holds is False
    ]
    held = sum(bool(wall.holds) for wall in walls)
    untried = f" {len(walls) - held} could not be tried here." if held < len(walls) else ""
    return items or [ok("sandbox", None, f"{held} walls hold.{untried}")]


def check_keys(study: Study, variables: Mapping[str, str]) -> Iterator[CheckItem]:
    """Only a warning, since the trials may run elsewhere."""
    models = (model for model in (study.spec.model, study.spec.grader) if model and not model.script)
    names = [*(model.key_env for model in models), *(s.key_env for s in study.spec.services.values())]
    for name in dict.fromkeys(filter(None, names)):
        if not variables.get(name, "").strip():
            yield warning("key", None, f"{name} is not set here.", "Set it wherever the trials will run.")


def check_prices(study: Study, arms: Mapping[str, ArmProbe]) -> Iterator[CheckItem]:
    spec = study.spec
    is_limited = spec.budget.usd is not None or spec.budget.trial_usd is not None
    decides = "cost_usd" in (spec.decision.metric, *(each.metric for each in spec.decision.guardrails))
    if not (is_limited or decides):
        return
    so = "the budget in dollars cannot be enforced" if is_limited else "cost_usd cannot be measured"
    if spec.model is None:
        message = f"There is no [model], so no call passes the gateway and {so}."
        yield (failed if decides else warning)("price", None, message, "Add a [model], or leave money out of the plan.")
        return
    models = (arms[arm].model if arm in arms else study.model_of(arm) for arm in spec.arms)
    for model in dict.fromkeys(filter(None, models)):
        if prices.price_of(model, spec.prices) is None:
            step = f'Give its dollars for a million tokens as input and output under [prices."{model}"].'
            is_free = spec.model.script and not decides
            yield (warning if is_free else failed)("price", None, f"The price of {model} is unknown, so {so}.", step)
