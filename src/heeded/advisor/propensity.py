"""How useful an add-on was said to be. It orders advice, and is no measure of an effect."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from heeded.advisor.records import Propensity
from heeded.evidence.counting import counted
from heeded.store import advice
from heeded.store.advice import Basis, Role
from heeded.store.database import Store
from heeded.store.settings import Settings

WINDOW = timedelta(days=90)
FLOOR = 0.05
WEIGHTS: dict[Basis, float] = {"artifact": 1, "machine": 0.6, "self": 0.25}

_SAID = {"artifact": "with an artifact", "machine": "machine-observed", "self": "self-reported"}


def role_of(settings: Settings, addon: str) -> Role:
    return "observer" if addon in settings.observers else "worker"


def propensity_from(groups: Iterable[tuple[Basis, int, int]]) -> float:
    """A group is one judge's entries of one basis. It shares one weight, so repeating oneself adds nothing."""
    useful = total = 0.0
    for basis, favourable, entries in groups:
        useful += WEIGHTS[basis] * favourable / entries
        total += WEIGHTS[basis]
    return round(max(FLOOR, (useful + 1) / (total + 2)), 3)


def propensity(store: Store, addon: str, role: Role, now: datetime) -> Propensity:
    groups = advice.feedback_groups(store, addon, role, (now - WINDOW).timestamp(), now.timestamp())
    entries, useful = sum(group[2] for group in groups), sum(group[1] for group in groups)
    if not entries:
        return Propensity(propensity_from(()), 0, f"prior-only: no feedback in {WINDOW.days} days")
    bases = " or ".join(words for basis, words in _SAID.items() if any(group[0] == basis for group in groups))
    unit = "report" if role == "observer" else "use"
    return Propensity(
        propensity_from(groups), entries, f"useful in {useful:,} of {counted(entries, f'judged {unit}')}, {bases}"
    )
