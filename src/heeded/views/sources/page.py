"""Where the evidence comes from: each source's health, what it cannot show, and what may be stored."""

from msgspec import Struct

from heeded.agents import OTHER
from heeded.agents.environment import Environment
from heeded.evidence.vocabulary import STAGES, Stage
from heeded.store.database import Store
from heeded.views.privacy import PrivacyState, privacy_state
from heeded.views.sources.agents import AgentAbilities, abilities, recheck_step
from heeded.views.sources.doctor import Health, health
from heeded.views.sources.status import Status, status


class Sources(Struct, kw_only=True):
    health: Health
    status: Status
    stages: tuple[Stage, ...]
    agents: list[AgentAbilities]
    """Those with the most sessions first."""
    rechecks: dict[str, str]
    """For each agent with unseen versions, how to check them."""
    privacy: PrivacyState


def sources(store: Store, environment: Environment) -> Sources:
    agents = abilities(store)
    return Sources(
        health=health(store, environment),
        status=status(store),
        stages=STAGES,
        agents=sorted(agents, key=lambda each: -each.sessions),
        rechecks={
            each.agent: recheck_step(each.agent) for each in agents if each.unseen_versions and each.agent != OTHER
        },
        privacy=privacy_state(store, 0),
    )
