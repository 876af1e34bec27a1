"""Decides where each moment may be sent, and with which credential. Start at `route_moments`.

By default a moment goes only to the provider that received its request when it was recorded.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from urllib.parse import quote, urlencode

from msgspec import Struct

from heeded.agents import get_agent, list_agents
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import VENDORS, find_host_vendor, get_launcher
from heeded.agents.login import OTHER_PROVIDER, USE_AN_ENDPOINT, LoginFinder, name_provider
from heeded.sandbox.gateway import ModelEndpoint
from heeded.sandbox.gateway.upstream import UpstreamClient, refuse_subscription, split_url, uses_subscription
from heeded.study.kinds.replay.records import Moment
from heeded.study.trial.access import read_api_key
from heeded.util.errors import HeededError
from heeded.util.http_values import is_loopback_host
from heeded.util.redaction import redact
from heeded.util.text import join_with_and

NEVER_SENT = "(none)"
"""The provider of a moment that was drafted, not recorded. It holds nothing of a session, so any route takes it."""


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
    """Keep the moments that may be sent, and find their agents' routes. Raise if there are moments and none may."""
    if options.key_env and options.upstream is None:
        raise HeededError("--key-env names the key for --upstream. Give both, or neither to use the agent's own login.")
    if not moments:
        return RoutedMoments([], {})
    only = options.agent if options.upstream is None else _choose_agent(moments, options, environment)
    routes: dict[str, ReplayRoute] = {}
    allowed: set[int] = set()
    reasons: dict[tuple[str, str], str] = {}
    errors: list[HeededError] = []
    for agent, _ in Counter(moment.agent for moment in moments).most_common():
        own = [moment for moment in moments if moment.agent == agent]
        if only not in (None, agent):
            reason = f"from {get_agent(agent).title}, which needs a run of its own with --agent {agent}"
            reasons |= {(agent, moment.session): reason for moment in own}
            continue
        try:
            route, accepted = _route_agent(own, options, environment)
        except HeededError as error:
            errors.append(error)
            reasons |= {(agent, moment.session): str(error).rstrip(".") for moment in own}
            continue
        passed = own if options.any_provider else accepted
        allowed |= set(map(id, passed))
        routes |= {agent: route} if passed else {}
        for moment in own:
            reasons[agent, moment.session] = (
                f"first sent to {redact(_name_provider(moment)) or 'an unknown provider'}, and not to "
                f"{split_url(route.endpoint.url).netloc} (--any-provider allows that)"
            )
    kept = [moment for moment in moments if id(moment) in allowed]
    sent = {(moment.agent, moment.session) for moment in kept}
    left_out = dict(Counter(reason for session, reason in reasons.items() if session not in sent).most_common())
    if not kept and errors:
        raise errors[0]
    if not kept:
        raise HeededError(
            f"No session may be sent, because each is {', or '.join(left_out)}. "
            f"To reach the provider that first received them, {USE_AN_ENDPOINT}."
        )
    return RoutedMoments(kept, routes, left_out)


def _route_agent(
    moments: Sequence[Moment], options: RouteOptions, environment: UserEnvironment
) -> tuple[ReplayRoute, list[Moment]]:
    """Return one agent's route, and those of its moments that the route's provider first received."""
    agent = get_agent(moments[0].agent)
    finder: LoginFinder | None = agent.part("login", "LOGIN_FINDER")
    if finder is None:
        raise HeededError(f"heeded cannot find where {agent.title} sends its sessions. Choose another with --agent.")
    recorded = [moment for moment in moments if moment.answer.provider != NEVER_SENT]
    if options.upstream is None:
        route, provider = _find_own_route(agent.name, finder, environment)
        accepted = _select_configured(recorded, [provider], route.endpoint.url)
    else:
        route = _build_named_route(agent.name, options.upstream, options.key_env, environment)
        accepted = _select_for_url(recorded, options.upstream, finder, environment)
    return route, [*accepted, *(moment for moment in moments if moment.answer.provider == NEVER_SENT)]


def _find_own_route(agent: str, finder: LoginFinder, environment: UserEnvironment) -> tuple[ReplayRoute, str]:
    login, launch = finder.find_login(environment), get_launcher(get_agent(agent))
    is_subscription = login.is_subscription or uses_subscription(launch, login.key)
    try:
        endpoint = ModelEndpoint(
            login.url,
            login.key,
            login.bearer or is_subscription,
            headers=tuple(login.headers.items()),
            query=urlencode(login.query, quote_via=quote),
            is_agent_base=True,
            subscriber=launch.executable if is_subscription else None,
        )
        route = _build_route(agent, endpoint, login.source, is_own_login=True)
    except HeededError as error:
        raise HeededError(f"heeded cannot use {get_agent(agent).title}'s own settings. {error}") from None
    return route, login.provider


def _build_named_route(agent: str, url: str, key_env: str | None, environment: UserEnvironment) -> ReplayRoute:
    launch, key = get_launcher(get_agent(agent)), read_api_key(key_env, environment.variables, "the model")
    if (vendor := find_host_vendor(url)) and not key:
        raise HeededError(f"This endpoint needs a key. Name its variable, as in --key-env {VENDORS[vendor].key_env}.")
    subscriber = launch.executable if uses_subscription(launch, key) else None
    endpoint = ModelEndpoint(url, key, bearer=(key_env or "").endswith("_AUTH_TOKEN"), subscriber=subscriber)
    source = f"the {'subscription token' if subscriber else 'key'} in {key_env}" if key else "no key"
    return _build_route(agent, endpoint, source, is_own_login=False)


def _build_route(agent: str, endpoint: ModelEndpoint, source: str, *, is_own_login: bool) -> ReplayRoute:
    if not endpoint.subscriber:
        refuse_subscription(endpoint.secret or "", source[0].upper() + source[1:], get_agent(agent).title)
    endpoint.refuse_unsupported()
    UpstreamClient(endpoint.url).close()  # It raises if a proxy or certificate setting is unusable.
    # A path can hold a key, so only the host is shown.
    recipient = redact(f"{split_url(endpoint.url).netloc}, with {source}")
    return ReplayRoute(
        agent=agent,
        endpoint=endpoint,
        recipient=recipient,
        subscription=bool(endpoint.subscriber),
        is_own_login=is_own_login,
    )


def _choose_agent(moments: Sequence[Moment], options: RouteOptions, environment: UserEnvironment) -> str:
    """Choose the one agent whose sessions go to `--upstream`."""
    url = split_url(options.upstream or "").geturl()
    if options.agent:
        return options.agent
    finders: dict[str, LoginFinder] = {
        agent.name: finder for agent in list_agents() if (finder := agent.part("login", "LOGIN_FINDER"))
    }
    present = sorted({moment.agent for moment in moments})
    for shown in (
        [name for name, finder in finders.items() if finder.vendor == find_host_vendor(url)],
        [name for name, finder in finders.items() if re.search(finder.key_names, options.key_env or "", re.I)],
        [name for name, finder in finders.items() if name in present and _list_providers_at(url, finder, environment)],
        present,
    ):
        if len(shown) == 1:
            return shown[0]
    raise HeededError(
        f"The moments are from {join_with_and([get_agent(name).title for name in present])}, and one endpoint gets "
        f"only one agent's sessions. Choose with {' or '.join(f'--agent {name}' for name in present)}."
    )


def _select_for_url(
    moments: Sequence[Moment], url: str, finder: LoginFinder, environment: UserEnvironment
) -> list[Moment]:
    if vendor := find_host_vendor(url):
        at_vendor = _list_providers_at(url, finder, environment) if vendor == finder.vendor else []
        return _select(moments, [vendor, *at_vendor])
    commonest = [name for name, _ in Counter(map(_name_provider, moments)).most_common(1)]
    return (
        _select_configured(moments, _list_providers_at(url, finder, environment), url)
        or _select(moments, [finder.vendor])  # The user has named a proxy.
        or _select(moments, commonest if _is_loopback(url) else [])
    )


def _select_configured(moments: Sequence[Moment], providers: Collection[str], url: str) -> list[Moment]:
    """Select the moments of the providers that the settings put at `url`.

    Where the settings name none, it is that of the newest session which could have gone there.
    """
    if OTHER_PROVIDER not in providers:
        return _select(moments, providers)
    possible = [
        moment
        for moment in moments
        if moment.answer.provider in (*VENDORS, OTHER_PROVIDER) and (_is_loopback(url) or not moment.answer.went_direct)
    ]
    newest = max(possible, key=lambda moment: moment.time.timestamp() if moment.time else 0, default=None)
    return _select(possible, [_name_provider(newest)]) if newest else []


def _select(moments: Sequence[Moment], providers: Collection[str]) -> list[Moment]:
    return [moment for moment in moments if _name_provider(moment) in providers]


def _name_provider(moment: Moment) -> str:
    return name_provider(moment.answer.provider, moment.answer.model)


def _list_providers_at(url: str, finder: LoginFinder, environment: UserEnvironment) -> list[str]:
    wanted = _normalize_url(url)
    return [name for name, each in finder.list_provider_urls(environment).items() if _normalize_url(each) == wanted]


def _normalize_url(url: str) -> tuple[str, int, str] | None:
    with suppress(HeededError):
        parts = split_url(url)
        host = "localhost" if _is_loopback(url) else str(parts.hostname)
        return host, parts.port or (443 if parts.scheme == "https" else 80), parts.path.rstrip("/").removesuffix("/v1")
    return None


def _is_loopback(url: str) -> bool:
    return is_loopback_host(split_url(url).hostname or "")
