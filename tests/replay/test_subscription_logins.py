"""Calls under a made-up subscription, beside those of the real CLI run directly; and the questions of `improve`."""

import base64
import json
import os
import re
import ssl
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.hooks import tree
from support.real_agents import installed_agent
from support.replay_rig import MockUpstream, ReplayRig
from support.replays import build_moment

from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import HeadlessRunSpec, get_launcher
from heeded.improvement.asking import ModelAsker
from heeded.sandbox.api_formats import API_FORMATS
from heeded.sandbox.api_formats.conversation import ApiFailure, ApiReply, ReplyUsage
from heeded.sandbox.gateway import ModelGateway
from heeded.sandbox.gateway.upstream import STAND_IN_TOKEN
from heeded.sandbox.script import ScriptStep
from heeded.study.kinds.replay.routes import RouteOptions, route_moments
from heeded.study.trial.model_client import NoAnswerError

MODELS = {"claude-code": "claude-sonnet-4-5", "codex": "gpt-5"}
OF_THE_CONNECTION = ("accept-encoding", "connection", "content-length")
OF_THE_RUN = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{64}|\b\d{13}\b|\b\d{10}\.\d+")


class SubscriptionUpstream(MockUpstream):
    """Also answers Codex's question of which host serves the account, which it accepts only over TLS."""

    def __init__(self, folder):
        self.reply = "The draft."
        super().__init__(lambda request: self.reply)
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        commands = (
            f"{new} -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign && "
            f"{new} -subj /CN=mock -keyout key -out chain -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 "
            "-addext basicConstraints=CA:FALSE"
        )
        subprocess.run(commands, shell=True, cwd=folder, check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "chain", folder / "key")
        self.socket, self.origin = context.wrap_socket(self.socket, server_side=True), self.url.replace("p:", "ps:")
        self.paths = []

    def _handle_request(self, client):
        if client.command == "POST" and re.search("/(messages|responses)", client.path):
            self.paths.append(client.path)
            client.path = client.path.replace("/backend-api/codex", "/v1")
            return super()._handle_request(client)
        client.read_body()
        account = {
            "id": "account-7",
            "workspace_backend_origin": self.origin,
            "account_routing_override": "NO_CONSTRAINT",
        }
        status = 426 if "upgrade" in client.headers else 200 if client.path.endswith("accounts/check") else 404
        return client.send(status, {}, json.dumps({"accounts": [account]}).encode())


def log_in(agent, home, origin):
    """Write a subscription's login, and settings that lead to the mock. Return the token."""
    folder = home / (".codex" if agent == "codex" else ".claude")
    folder.mkdir(parents=True)
    if agent == "claude-code":
        token = "sk-ant-oat01-the-users-own"
        login = {"accessToken": token, "expiresAt": time.time() * 1000 + 10**7, "scopes": ["user:inference"]}
        (folder / ".credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
        (folder / "settings.json").write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": origin}}))
        return token
    account = {"chatgpt_account_id": "account-7", "chatgpt_plan_type": "plus"}
    claims = json.dumps({"exp": int(time.time()) + 10**5, "https://api.openai.com/auth": account}).encode()
    token = f"eyJhbGciOiJub25lIn0.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "renews", "account_id": "account-7"}
    (folder / "auth.json").write_text(json.dumps({"tokens": tokens, "last_refresh": time.strftime("%FT%TZ")}))
    (folder / "config.toml").write_text(
        f'openai_base_url = "{origin}/backend-api/codex"\nchatgpt_base_url = "{origin}/backend-api"\n'
        "analytics.enabled = false\nfeatures = { apps = false, enable_request_compression = false }\n"
    )
    return token


def find_route(agent, environment, **options):
    return route_moments(
        [build_moment(1, agent=agent)], RouteOptions(any_provider=True, **options), environment
    ).routes[agent]


def call_in_three_ways(agent):
    """Call through the gateway, ask a question, and run the CLI directly. This runs where there is only loopback."""
    with tempfile.TemporaryDirectory() as top, SubscriptionUpstream(Path(top)) as mock:
        authority = dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), f"{top}/ca.pem")
        os.environ.update(authority)
        launch, own, home = get_launcher(get_agent(agent)), Path(top, "own"), Path(top, "home")
        token, before = log_in(agent, own, mock.origin), tree(own)
        environment = replace(UserEnvironment.current(), home=own)
        route = find_route(agent, environment)

        def run(arguments, variables):
            variables = {"PATH": os.environ["PATH"], **authority, **variables}
            subprocess.run([launch.executable, *arguments], input=b"Hello.", env=variables, check=True, timeout=120)

        with ModelGateway(route.endpoint, launch, 0) as gateway:
            job = HeadlessRunSpec(
                home=home, workspace=Path.cwd(), base_url=gateway.url, key=STAND_IN_TOKEN, prompt="", subscription=True
            )
            invocation = launch.invocation(job)
            home.mkdir()
            invocation.write_files(home)
            run(invocation.arguments, invocation.variables)
        assert not any(isinstance(data, bytes) and token.encode() in data for _, data in tree(home).values())
        asker = ModelAsker(route, agent, None, environment)
        answer = asker.ask("Draft a description.")
        if agent == "codex":  # It would try a dozen times, and ask OpenAI for a new token.
            mock.reply = ScriptStep(error=ApiFailure(401, "The token was revoked."))
            with pytest.raises(NoAnswerError, match="start Codex once"):
                ModelAsker(route, agent, None, environment).ask("Draft another.")
            assert (len(mock.exchanges), mock.exchanges.pop().request.text.count("Draft another.")) == (3, 1)
            mock.reply = "The draft."
        assert tree(own) == before

        home.rename(Path(top, "used"))
        own.rename(home)
        variables = {name: value for name, value in invocation.variables.items() if value not in (job.key, gateway.url)}
        run([each for each in invocation.arguments if not each.startswith("--profile")], variables)
        return token, mock.paths, mock.exchanges, answer, asker.spending


def mask(exchange):
    headers = {name: value for name, value in exchange.headers.items() if name not in OF_THE_CONNECTION}
    body = json.loads(exchange.body)
    # Codex repeats the effort in an item for a provider that has no WebSocket, as the gateway has none.
    repeated = {"type": "configuration_update", "reasoning": {"effort": body.get("reasoning", {}).get("effort")}}
    body["input"] = [item for item in body.get("input", ()) if item != repeated]
    return json.loads(OF_THE_RUN.sub("0", json.dumps([headers, body])))


@pytest.mark.system
@pytest.mark.parametrize("agent", MODELS)
def test_a_subscriptions_calls_are_those_of_the_cli_itself(heeded, agent):
    installed_agent(agent)
    token, paths, (forwarded, asked, direct), answer, spent = ReplayRig(heeded).call(call_in_three_ways, agent)

    assert len(set(paths)) == 1
    assert mask(forwarded)[0] == mask(direct)[0]
    assert mask(forwarded)[1] == mask(direct)[1]
    assert direct.headers["authorization"] == asked.headers["authorization"] == f"Bearer {token}"
    assert asked.headers["user-agent"] == direct.headers["user-agent"]
    assert ("Draft a description." in asked.request.text, asked.request.tools) == (True, ())
    assert (answer.strip(), spent.calls, spent.tokens > 0) == ("The draft.", 1, True)


def ask_an_endpoint(agent, answer, tmp_path, model=None):
    with MockUpstream(answer) as mock:
        environment = UserEnvironment(tmp_path, tmp_path, {"K": "made-up-key"})
        route = find_route(agent, environment, upstream=mock.url, key_env="K")
        asker = ModelAsker(route, agent, model or MODELS[agent], environment)
        return asker.ask("Draft it."), asker.spending, mock.exchanges


def reply(request, *, stream):
    said = ApiReply("The draft.", (), ReplyUsage(input=1_000_000, output=100_000))
    return API_FORMATS["anthropic" if "claude" in request.model else "openai-responses"].reply(
        replace(request, stream=stream), said
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("agent", "path"), [("claude-code", "/v1/messages"), ("codex", "/v1/responses")])
def test_a_question_goes_to_an_endpoint_in_the_agents_format_and_is_counted(tmp_path, agent, path, stream):
    answer, spent, [sent] = ask_an_endpoint(agent, lambda request: reply(request, stream=stream), tmp_path)
    assert (answer, sent.path, sent.request.model) == ("The draft.", path, MODELS[agent])
    assert "Draft it." in sent.request.text
    assert (spent.calls, spent.tokens, spent.usd > 1) == (1, 1_100_000, True)


def test_an_unknown_price_is_not_zero_and_half_a_stream_is_no_answer(tmp_path):
    def stop_early(request):
        whole = reply(request, stream=True)
        return replace(whole, body=whole.body[: whole.body.index(b"event: response.completed")])

    assert ask_an_endpoint("codex", lambda request: "Yes.", tmp_path, "home-made")[1].usd is None
    with pytest.raises(NoAnswerError):
        ask_an_endpoint("codex", stop_early, tmp_path)
