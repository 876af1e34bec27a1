"""The report, with what only a page has room for: the funnel, cost against use, and the trend."""

from heapq import nlargest

from msgspec import Struct

from heeded.agents import all_agents
from heeded.agents.environment import Environment
from heeded.catalog.skills import installed_skills
from heeded.evidence.vocabulary import AddonKind
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.views.addons.summary import Addon
from heeded.views.overview.funnel import Funnel, funnel
from heeded.views.overview.trend import Trend, trend
from heeded.views.report import Report, blind_spot_words, report
from heeded.views.tally import Tallies, Tally, tally

_MOST_COSTS = 7
_MOST_ADDONS = 40


class Cost(Struct):
    """It took about `tokens` in each of `sessions`, and was at work in `used` of them."""

    kind: AddonKind
    name: str
    tokens: int
    sessions: int
    used: int


class Overview(Struct, kw_only=True):
    report: Report
    more_addons: int
    """Those left off the report's list."""
    filtered: bool
    agents: dict[str, str]
    """The title of each agent that can be chosen."""
    broke: int
    funnel: Funnel
    costs: list[Cost]
    """The add-ons that took the most context over all sessions."""
    unused_share: float | None
    """Of the context that add-ons took, the part taken by those never used."""
    trend: Trend
    blind_spots: dict[str, str]


def overview(
    store: Store, environment: Environment, filters: Filters, tallies: Tallies | None = None, *, everything: bool
) -> Overview:
    tallies = tallies or tally(store, filters, installed_skills(environment))
    answer = report(store, environment, filters, tallies)
    addons = answer.addons
    answer.addons = addons[: None if everything else _MOST_ADDONS]
    runs = [run for addon in addons for run in tallies.of(addon.kind, addon.name).runs]
    spent = [(addon, total) for addon in addons if (total := _spent(addon, tallies.of(addon.kind, addon.name)))]
    unused = sum(total for addon, total in spent if not (addon.runs or addon.loaded or addon.fired))
    costliest = nlargest(_MOST_COSTS, spent, key=lambda each: each[1])
    costs = [_cost(addon, tallies.of(addon.kind, addon.name)) for addon, _ in costliest]
    return Overview(
        report=answer,
        more_addons=len(addons) - len(answer.addons),
        filtered=filters != Filters(),
        agents=agent_titles(),
        broke=sum(run.status == "failed" for run in runs),
        funnel=funnel(tallies, addons),
        costs=sorted(costs, key=lambda cost: -cost.tokens),
        unused_share=unused / sum(total for _, total in spent) if spent else None,
        trend=trend(runs),
        blind_spots={agent.title: blind_spot_words(agent) for agent in answer.agents if agent.sessions},
    )


def agent_titles() -> dict[str, str]:
    return {agent.name: agent.title for agent in all_agents()}


def _spent(addon: Addon, seen: Tally) -> int:
    if addon.built_in or not addon.context_tokens:
        return 0
    return addon.context_tokens * (addon.offered or len(_at_work(addon, seen)))


def _at_work(addon: Addon, seen: Tally) -> set[tuple[str, str]]:
    if addon.kind in ("instructions", "hook"):
        return {(session.agent, session.id) for session, _ in seen.activity}
    return {(run.agent, run.session) for run in seen.runs}


def _cost(addon: Addon, seen: Tally) -> Cost:
    used = _at_work(addon, seen)
    having = used | {(session.agent, session.id) for offered in seen.offers for session in offered.sessions}
    return Cost(addon.kind, addon.name, addon.context_tokens or 0, len(having), len(used))
