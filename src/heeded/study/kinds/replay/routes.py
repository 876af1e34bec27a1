"""Decides where each moment may be sent, and with which credential."""

from collections.abc import Sequence

from msgspec import Struct

from heeded.agents.environment import UserEnvironment
from heeded.sandbox.gateway import ModelEndpoint
from heeded.study.kinds.replay.records import Moment


class RouteOptions(Struct, frozen=True):
    upstream: str | None = None
    key_env: str | None = None
    agent: str | None = None
    any_provider: bool = False
    """Also send a session to a provider that did not first receive it."""


class ReplayRoute(Struct, frozen=True, kw_only=True):
    """How one agent's requests reach a model."""

    agent: str
    endpoint: ModelEndpoint
    recipient: str
    """Who gets the requests and under which credential, in words that hold no secret."""
    subscription: bool = False
    """Whether the key is a subscription's token. The CLI must then run in that mode, and only gets a stand-in."""
    is_own_login: bool = False
    """Whether this is the agent's own route, and not one from `--upstream`."""


class RoutedMoments(Struct, frozen=True):
    moments: list[Moment]
    routes: dict[str, ReplayRoute]
    """By the agent's name."""
    left_out: dict[str, int] = {}
    """As in `FoundMoments`."""


def route_moments(moments: Sequence[Moment], options: RouteOptions, environment: UserEnvironment) -> RoutedMoments:
    key = environment.variables.get(options.key_env or "")
    endpoint = ModelEndpoint(options.upstream or "", key)
    routes = {each.agent: ReplayRoute(agent=each.agent, endpoint=endpoint, recipient=endpoint.url) for each in moments}
    return RoutedMoments(list(moments), routes)
