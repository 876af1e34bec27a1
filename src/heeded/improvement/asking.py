"""Puts drafting questions to the provider that gets the replays, since a question quotes the user's prompts."""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import HeadlessRunSpec, find_host_vendor, get_launcher
from heeded.drafting.drafters import EXPECTED_TOKENS, MAX_SECONDS, build_agent_drafter
from heeded.sandbox.gateway import GatewayCall, ModelGateway
from heeded.sandbox.gateway.upstream import STAND_IN_TOKEN
from heeded.study.kinds.replay.records import ReplaySpending
from heeded.study.kinds.replay.routes import ReplayRoute
from heeded.study.spec.budget import compute_call_cost, count_total_tokens
from heeded.study.trial.model_client import NoAnswerError, connect_model

_MAX_ATTEMPTS = 3
_KEPT_VARIABLES = ("PATH", "LANG", "LC_ALL", "TMPDIR")


class ModelAsker:
    """Asks one model through a gateway, which holds the key and counts the calls."""

    def __init__(self, route: ReplayRoute, agent: str, model: str | None, environment: UserEnvironment) -> None:
        self._route, self._agent, self._model, self._environment = route, agent, model, environment
        self._launch, self._calls = get_launcher(get_agent(agent)), list[GatewayCall]()
        self._earlier = 0
        # Only the CLI may use a subscription, and only it knows the default model.
        needs_model = route.is_own_login or find_host_vendor(route.endpoint.url)
        self._uses_cli = route.subscription or bool(needs_model and not model)
        if self._uses_cli:
            build_agent_drafter(agent, model, environment)  # It raises now if the CLI is missing.
        self.recipient = f"{model or 'the model'} at {route.recipient}"

    def ask(self, text: str) -> str:
        """Return the answer, or raise `NoAnswerError`."""
        self._earlier = len(self._calls)
        try:
            return self._ask_through_cli(text) if self._uses_cli else self._ask_endpoint(text)
        except NoAnswerError:
            if self._route.is_own_login and any(call.status == 401 for call in self._list_attempts()):
                title = get_agent(self._agent).title
                raise NoAnswerError(f"the provider refused {title}'s login, so start {title} once") from None
            raise

    def _list_attempts(self) -> list[GatewayCall]:
        return [call for call in self._calls[self._earlier :] if call.kind == "generate" and call.ending != "refused"]

    def _admit(self, call: GatewayCall) -> str | None:
        """Stop a CLI that would go on trying for minutes."""
        attempts = self._list_attempts()
        if len(attempts) >= _MAX_ATTEMPTS or any(each.status == 401 for each in attempts):
            return f"The provider gave no answer (HTTP {attempts[-1].status})."
        return None

    def _ask_endpoint(self, text: str) -> str:
        with connect_model(
            self._route.endpoint,
            self._launch.api_format,
            self._model,
            MAX_SECONDS,
            settle=self._calls.append,
            expected_tokens=EXPECTED_TOKENS,
        ) as send:
            return send(text)

    def _ask_through_cli(self, text: str) -> str:
        """Ask in a fresh home with a stand-in for the key, so that the CLI cannot renew or change the user's login."""
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            ModelGateway(
                self._route.endpoint, self._launch, 0, admit=self._admit, settle=self._calls.append
            ) as gateway,
        ):
            home, subscription = Path(folder), self._route.subscription
            key = STAND_IN_TOKEN if subscription else "made-up-key"
            invocation = self._launch.invocation(
                HeadlessRunSpec(
                    home=home, workspace=home, base_url=gateway.url, key=key, prompt="", subscription=subscription
                )
            )
            invocation.write_files(home)
            kept = {name: value for name, value in self._environment.variables.items() if name in _KEPT_VARIABLES}
            fresh = replace(self._environment, home=home, project=home, variables=kept | invocation.variables)
            return build_agent_drafter(self._agent, self._model, fresh).ask(text)

    @property
    def spending(self) -> ReplaySpending:
        sent = [
            call for call in self._calls if call.kind == "generate" and call.ending not in ("refused", "unreachable")
        ]
        billed = [call for call in sent if (call.status or 200) < 300]
        tokens = [count_total_tokens(call.usage) for call in billed]
        costs = [None if None in tokens else compute_call_cost(call, call.usage, {}) for call in billed]
        return ReplaySpending(
            calls=len(sent),
            tokens=None if None in tokens else sum(filter(None, tokens)),
            usd=None if None in costs else sum(filter(None, costs)),
        )
