"""How an agent reaches its model on this machine: the address and the credential that the agent itself would use.

An agent defines `LOGIN_FINDER` in its `login.py`. Only the settings of the user and the organisation count, because a
project's could send a session or a key anywhere. Nothing is written, and no token is renewed.
"""

from collections.abc import Callable, Mapping

from msgspec import Struct

from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import VendorName

USE_AN_ENDPOINT = "give --upstream URL --key-env VAR"


class AgentLogin(Struct, frozen=True, kw_only=True):
    url: str
    key: str | None = None
    source: str = ""
    """Where the key came from, in words that complete "with ..."."""
    bearer: bool = False
    is_subscription: bool = False
    headers: Mapping[str, str] = {}
    query: Mapping[str, str] = {}

    def __repr__(self) -> str:
        return f"AgentLogin({self.source!r})"


class LoginFinder(Struct, frozen=True, kw_only=True):
    vendor: VendorName
    find_provider: Callable[[UserEnvironment], str]
    """Returns the provider that a new session would go to, named as in `RecordedAnswer.provider`."""
    list_provider_urls: Callable[[UserEnvironment], dict[str, str]]
    """Returns the address that the user has configured for each provider."""
    find_login: Callable[[UserEnvironment, str], AgentLogin]
    """Returns the login for a provider, or raises `HeededError`."""
