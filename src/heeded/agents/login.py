"""How an agent reaches its model on this machine: the address and the credential that the agent itself would use.

An agent defines `LOGIN_FINDER` in its `login.py`. Only the settings of the user and the organisation count, because a
project's could send a session or a key anywhere. Nothing is written, and no token is renewed: that would make the
agent's own copy invalid.
"""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import VendorName
from heeded.util.errors import HeededError

USE_AN_ENDPOINT = "give --upstream URL --key-env VAR"
OTHER_PROVIDER = "other"
"""Stands for a provider that neither the transcript nor the settings name."""

_RENEWAL_SECONDS = 300


class AgentLogin(Struct, frozen=True, kw_only=True):
    provider: str
    """As `name_provider` gives it."""
    url: str
    key: str | None = None
    source: str = "no key"
    """Where the key came from, in words that complete "with ..."."""
    bearer: bool = False
    is_subscription: bool = False
    headers: Mapping[str, str] = {}
    query: Mapping[str, str] = {}

    def __repr__(self) -> str:
        return f"AgentLogin({self.source!r})"


class LoginFinder(Struct, frozen=True, kw_only=True):
    vendor: VendorName
    key_names: str
    """A pattern for the names of variables that hold a key for this agent's API."""
    list_provider_urls: Callable[[UserEnvironment], dict[str, str]]
    """Returns the address that the user has configured for each provider."""
    find_login: Callable[[UserEnvironment], AgentLogin]
    """Returns the login that a new session would use, or raises `HeededError`."""


def name_provider(provider: str, model: str | None) -> str:
    """Tell unnamed providers apart by the family of their models, such as `glm` or `qwen`."""
    family = re.match(r"[a-z]+", (model or "").lower()) if provider == OTHER_PROVIDER else None
    return f"the provider of {family[0]} models" if family else provider


def require_unexpired(title: str, expires: object, units_a_second: int = 1) -> None:
    """Raise if a token has expired, or is about to."""
    if isinstance(expires, int | float) and expires < (time.time() + _RENEWAL_SECONDS) * units_a_second:
        raise HeededError(
            f"{title}'s login has expired, and renewing it here would sign {title} out. "
            f"Start {title} once and send it a message, then try again."
        )


def refuse_project_variables(
    environment: UserEnvironment, names: Iterable[str], values: Mapping[str, object], file: Path
) -> None:
    """Raise if a variable has the value that a project's settings give to the commands that the agent runs."""
    for name in names:
        if name in values and environment.variables.get(name) == str(values[name]):
            raise HeededError(
                f"{name} comes from {file}, and a project may not choose where your sessions or keys go. "
                f"Run heeded outside the agent, or {USE_AN_ENDPOINT}."
            )
