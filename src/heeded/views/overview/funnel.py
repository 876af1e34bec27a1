"""How far add-ons got: offered, loaded, followed, helped."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from heeded.views.addons.summary import Addon
from heeded.views.tally import Tallies

Answer = Literal["yes", "no", "unknown", "exempt"]

_STEPS = {
    "offered": ("in no catalog seen", "no catalog seen"),
    "loaded": ("never loaded", "no source shows it"),
    "followed": ("broke a rule", "no rule was checked"),
    "helped": ("did not help", "no study settles it"),
}
_HELPED: dict[str, Answer] = {"yes": "yes", "no, it harmed": "no", "no effect": "no"}


class Step(Struct, kw_only=True):
    """Counts of add-ons. One that stopped at an earlier step is in none of them."""

    name: str
    yes: int
    no: int
    unknown: int
    exempt: int
    """Servers and tools, which have no rules to follow."""
    no_means: str
    unknown_means: str


class Funnel(Struct):
    addons: int
    """Hooks and built-in skills are left out."""
    steps: list[Step]


def funnel(tallies: Tallies, addons: Sequence[Addon]) -> Funnel:
    own = [addon for addon in addons if addon.kind != "hook" and not addon.built_in]
    seen = Counter(each for addon in own for each in _answers(tallies, addon).items())
    steps = [
        Step(
            name=name,
            yes=seen[name, "yes"],
            no=seen[name, "no"],
            unknown=seen[name, "unknown"],
            exempt=seen[name, "exempt"],
            no_means=no,
            unknown_means=unknown,
        )
        for name, (no, unknown) in _STEPS.items()
    ]
    return Funnel(len(own), steps)


def _answers(tallies: Tallies, addon: Addon) -> dict[str, Answer]:
    offered = addon.loaded if addon.kind == "instructions" else addon.offered
    answers: dict[str, Answer] = {"offered": "unknown" if offered is None else "yes" if offered else "no"}
    # A skill that is never offered can still be typed.
    if addon.loaded:
        answers["loaded"] = "yes"
    elif offered != 0:
        has_history = any(session.agent in addon.agents for session in tallies.sessions)
        is_unseen = any(run.loaded is None for run in tallies.of(addon.kind, addon.name).runs)
        answers["loaded"] = "no" if has_history and not is_unseen else "unknown"
    goes_on = answers.get("loaded", "no") != "no"
    if goes_on and addon.kind in ("skill", "instructions"):
        rate = addon.followed
        answers["followed"] = "unknown" if not (rate and rate.judged) else "no" if rate.broken else "yes"
    elif goes_on:
        answers["followed"] = "exempt"
    if goes_on or addon.helped:
        answers["helped"] = _HELPED.get(addon.helped.answer, "unknown") if addon.helped else "unknown"
    return answers
