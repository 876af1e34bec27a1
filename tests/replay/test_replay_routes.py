"""Where a replay may send a session, and with which credential. Nothing here opens a connection."""

import base64
import json
import random
import sys
import time
from datetime import UTC, datetime, timedelta
from email.message import Message

import pytest
from msgspec.structs import replace
from support.hooks import tree
from support.replays import build_moment

from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import get_launcher
from heeded.sandbox.gateway import ModelGateway
from heeded.study.kinds.replay.routes import NEVER_SENT, RouteOptions, route_moments
from heeded.util.errors import HeededError

LOCAL, PROXY = "http://127.0.0.1:9", "http://proxy.invalid"
MESSAGES, RESPONSES = "https://api.anthropic.com/v1/messages", "https://api.openai.com/v1/responses"
SETTINGS, STATE, CREDENTIALS = ".claude/settings.json", ".claude.json", ".claude/.credentials.json"
CONFIG, AUTH = ".codex/config.toml", ".codex/auth.json"
TOKEN, KEY = "sk-ant-oat01-saved-secret", {"ANTHROPIC_API_KEY": "shell-secret"}
CUSTOM = f'model_provider = "corp"\n[model_providers.corp]\nbase_url = "{PROXY}/llm/"\n'


def subscription(seconds=3600, scopes=("user:inference",)):
    return {"claudeAiOauth": {"accessToken": TOKEN, "expiresAt": (time.time() + seconds) * 1000, "scopes": scopes}}


def chatgpt(seconds=3600, **account):
    claims = {"exp": time.time() + seconds, "https://api.openai.com/auth": {"chatgpt_plan_type": "pro", **account}}
    token = f"eyJhbGciOiJub25lIn0.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.secret"
    return {"OPENAI_API_KEY": None, "tokens": {"id_token": token, "access_token": token, "account_id": "account-7"}}


CHATGPT = chatgpt(10**6)


def moment(session, agent="claude-code", provider=None, model=None, day=0, **answer):
    built = build_moment(session, agent=agent, time=datetime(2026, 1, 1, tzinfo=UTC) + timedelta(day))
    provider = provider or {"claude-code": "anthropic", "codex": "openai"}[agent]
    return replace(built, answer=replace(built.answer, provider=provider, model=model, **answer))


@pytest.fixture
def route(tmp_path):
    """Write files into a home, route the moments, and see that no file changed."""

    def run(moments, files=None, variables=None, **options):
        home = tmp_path / "home"
        (home / "project/.git").mkdir(parents=True, exist_ok=True)
        for name, content in (files or {}).items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(content if isinstance(content, str) else json.dumps(content))
        before = tree(home)
        try:
            environment = UserEnvironment(home, home / "project", variables or {}, False, tmp_path / "system")
            return route_moments(moments, RouteOptions(**options), environment)
        finally:
            assert tree(home) == before

    return run


def sessions(routed):
    return {each.session for each in routed.moments}


def describe_request(found):
    api_format, path = (
        ("openai-responses", "/v1/responses") if found.agent == "codex" else ("anthropic", "/v1/messages")
    )
    headers = found.endpoint.build_headers(api_format, Message())
    del headers["content-type"]
    return found.endpoint.build_url(path), headers


def bearer(key):
    return {"authorization": f"Bearer {key}"}


# The expected values are what Claude Code 2.1.358 and Codex 0.177.3 sent to a mock from such a home.
@pytest.mark.parametrize(
    ("files", "variables", "url", "headers"),
    [
        ({CREDENTIALS: subscription(), STATE: {"primaryApiKey": "console-secret"}}, {}, MESSAGES, bearer(TOKEN)),
        ({CREDENTIALS: subscription(-9)}, {"CLAUDE_CODE_OAUTH_TOKEN": "a-secret"}, MESSAGES, bearer("a-secret")),
        ({}, KEY | {"CLAUDE_CODE_OAUTH_TOKEN": TOKEN}, MESSAGES, {"x-api-key": "shell-secret"}),
        ({}, KEY | {"ANTHROPIC_AUTH_TOKEN": "b-secret"}, MESSAGES, bearer("b-secret") | {"x-api-key": "shell-secret"}),
        ({STATE: {"env": {"ANTHROPIC_API_KEY": "state-secret"}}}, KEY, MESSAGES, {"x-api-key": "state-secret"}),
        ({SETTINGS: {"env": {"ANTHROPIC_API_KEY": ""}}, CREDENTIALS: subscription()}, KEY, MESSAGES, bearer(TOKEN)),
        (
            {SETTINGS: {"env": {"ANTHROPIC_BASE_URL": f"{PROXY}/secret/v1", "ANTHROPIC_CUSTOM_HEADERS": "X-Team: a"}}},
            KEY | {"ANTHROPIC_BASE_URL": LOCAL},
            f"{PROXY}/secret/v1/v1/messages",
            {"x-api-key": "shell-secret", "x-team": "a"},
        ),
    ],
)
def test_claude_codes_login_is_found_in_its_own_order(route, files, variables, url, headers):
    found = route([moment(1)], files, variables).routes["claude-code"]
    assert describe_request(found) == (url, headers)
    assert found.subscription == (list(headers) == ["authorization"])
    assert "secret" not in found.recipient
    assert url.split("/")[2] in found.recipient


def test_a_key_that_the_user_refused_is_not_spent_and_a_console_token_is_no_subscription(route):
    state = {"customApiKeyResponses": {"rejected": ["shell-secret"]}, "primaryApiKey": "console-secret"}
    files = {STATE: state, CREDENTIALS: subscription(-9, ["org:create_api_key"])}
    found = route([moment(1)], files, KEY).routes["claude-code"]
    assert (describe_request(found)[1], found.subscription) == ({"x-api-key": "console-secret"}, False)


def test_the_keychain_comes_before_the_file_on_macos(route, tmp_path, monkeypatch):
    program = tmp_path / "system/usr/bin/security"
    program.parent.mkdir(parents=True)
    wanted, item = "find-generic-password -a ann -w -s Claude Code-credentials", json.dumps(subscription())
    program.write_text(f"#!/bin/sh\n[ \"$*\" = '{wanted}' ] && echo '{item}'\n")
    program.chmod(0o755)
    route([moment(1)], {}, KEY)  # Modules are imported for this platform.
    monkeypatch.setattr(sys, "platform", "darwin")
    variables = {"USER": "ann", "ANTHROPIC_BASE_URL": LOCAL}
    assert route([moment(1)], {CREDENTIALS: subscription(-9)}, variables).routes["claude-code"].endpoint.key == TOKEN
    with pytest.raises(HeededError, match="not logged in"):  # Another folder has another item.
        route([moment(1)], {}, variables | {"CLAUDE_CONFIG_DIR": str(tmp_path)})


@pytest.mark.parametrize(
    ("files", "variables", "url", "headers"),
    [
        (
            {AUTH: {"OPENAI_API_KEY": "a-secret"}},
            {"OPENAI_API_KEY": "x", "OPENAI_BASE_URL": LOCAL},
            RESPONSES,
            "a-secret",
        ),
        ({AUTH: CHATGPT | {"OPENAI_API_KEY": "a-secret"}}, {}, RESPONSES, "a-secret"),
        ({AUTH: CHATGPT, CONFIG: f'openai_base_url = "{LOCAL}"'}, {"CODEX_API_KEY": "c"}, f"{LOCAL}/responses", "c"),
        (
            {AUTH: CHATGPT},
            {"OPENAI_API_KEY": "x"},
            "https://chatgpt.com/backend-api/codex/responses",
            bearer(CHATGPT["tokens"]["access_token"]) | {"chatgpt-account-id": "account-7"},
        ),
        ({AUTH: CHATGPT, CONFIG: CUSTOM}, {}, f"{PROXY}/llm/responses", {}),
        (
            {
                CONFIG: CUSTOM + 'env_key = "K"\nquery_params = { a = "b c" }\nenv_http_headers = { X-Team = "T" }',
                ".codex/.env": 'export K="dot-secret" # Mine.\n',
            },
            {"K": "shell-secret", "T": "t"},
            f"{PROXY}/llm/responses?a=b%20c",
            bearer("dot-secret") | {"x-team": "t"},
        ),
    ],
)
def test_codexs_login_is_found_in_its_own_order(route, files, variables, url, headers):
    routed = route([moment("openai", "codex"), moment("corp", "codex", "corp")], files, variables)
    found = routed.routes["codex"]
    assert describe_request(found) == (url, bearer(headers) if isinstance(headers, str) else headers)
    assert sessions(routed) == {"corp" if url.startswith(PROXY) else "openai"}
    assert found.subscription == ("chatgpt.com" in url)
    assert "secret" not in found.recipient


@pytest.mark.parametrize(
    ("agent", "files", "variables", "said"),
    [
        ("claude-code", {}, {}, "not logged in.*--upstream"),
        ("claude-code", {CREDENTIALS: "{broken"}, {}, "not logged in"),
        ("claude-code", {CREDENTIALS: subscription(60)}, {}, "expired.*Start Claude Code once"),
        ("claude-code", {SETTINGS: {"apiKeyHelper": "echo key"}}, KEY, "apiKeyHelper.*--upstream"),
        ("claude-code", {SETTINGS: {"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}}, KEY, "Bedrock.*--upstream"),
        ("claude-code", {}, KEY | {"CLAUDE_CODE_USE_VERTEX": "true"}, "Vertex.*--upstream"),
        ("claude-code", {}, KEY | {"ANTHROPIC_BASE_URL": "http://ann:secret@[host"}, "own settings.*no user"),
        ("claude-code", {}, KEY | {"ANTHROPIC_CUSTOM_HEADERS": "A b: secret"}, "header"),
        ("codex", {}, {"OPENAI_API_KEY": "secret"}, "codex login.*--upstream"),
        ("codex", {AUTH: chatgpt(-9)}, {}, "expired.*Start Codex once"),
        ("codex", {AUTH: chatgpt(chatgpt_plan_type="enterprise")}, {}, "one region.*--upstream"),
        ("codex", {AUTH: chatgpt(chatgpt_account_is_fedramp=True)}, {}, "one region"),
        ("codex", {AUTH: CHATGPT, CONFIG: 'cli_auth_credentials_store = "keyring"'}, {}, "keyring.*--upstream"),
        ("codex", {CONFIG: 'model_provider = "amazon-bedrock"'}, {}, "amazon-bedrock.*--upstream"),
        ("codex", {CONFIG: CUSTOM + 'auth = { command = "token" }'}, {}, "cannot log in.*--upstream"),
        ("codex", {CONFIG: CUSTOM + 'env_key = "K"'}, {}, "K is not set"),
        ("codex", {CONFIG: CUSTOM + 'env_key = "K"'}, {"K": TOKEN}, "Claude subscription token"),
        ("codex", {AUTH: CHATGPT, CONFIG: "model_provider = "}, {}, "Cannot read"),
    ],
)
def test_a_login_that_cannot_work_is_refused_with_a_step(route, agent, files, variables, said):
    with pytest.raises(HeededError, match=said) as error:
        route([moment(1, agent)], files, variables)
    assert "secret" not in str(error.value)


def test_a_projects_settings_redirect_nothing(route):
    redirect = {"env": {"ANTHROPIC_BASE_URL": PROXY, "ANTHROPIC_API_KEY": "theirs"}}
    files = {f"project/.claude/{name}.json": redirect for name in ("settings", "settings.local")}
    files |= {f"project/{CONFIG}": f'openai_base_url = "{PROXY}"\n{CUSTOM}', AUTH: {"OPENAI_API_KEY": "mine"}}
    routes = route([moment(1), moment(2, "codex")], files, KEY).routes
    assert describe_request(routes["claude-code"]) == (MESSAGES, {"x-api-key": "shell-secret"})
    assert describe_request(routes["codex"]) == (RESPONSES, bearer("mine"))
    # An agent that runs heeded hands it the project's variables.
    with pytest.raises(HeededError, match=r"ANTHROPIC_BASE_URL comes from .*project"):
        route([moment(1)], {}, KEY | {"ANTHROPIC_BASE_URL": PROXY, "CLAUDECODE": "1"})
    with pytest.raises(HeededError, match=r"CODEX_HOME comes from .*project"):
        route(
            [moment(1, "codex")],
            {f"project/{CONFIG}": 'shell_environment_policy.set.CODEX_HOME = ".codex"'},
            {"CODEX_HOME": ".codex"},
        )


def test_what_another_provider_received_is_left_out_with_the_reason(route):
    moments = [moment(1), moment(2, provider="bedrock"), moment(2, provider="bedrock"), moment(3, "codex")]
    routed = route([*moments, moment("drafted", provider=NEVER_SENT)], {}, KEY)
    assert (sessions(routed), list(routed.routes), list(routed.left_out.values())) == (
        {"1", "drafted"},
        ["claude-code"],
        [1, 1],
    )
    assert all(words in str(routed.left_out) for words in ("first sent to bedrock", "--any-provider", "codex login"))
    assert sessions(route(moments, {}, KEY, any_provider=True)) == {"1", "2"}
    with pytest.raises(HeededError, match=r"first sent to bedrock, and not to api.anthropic.com"):
        route(moments[1:3], {}, KEY)


def test_a_custom_address_of_claude_code_gets_only_the_sessions_that_can_have_gone_there(route):
    direct, proxied = moment("direct", day=9, went_direct=True), moment("proxied", day=1)
    glm, qwen = (moment(name, provider="other", model=f"{name}-4", day=day) for name, day in (("glm", 3), ("qwen", 2)))
    custom = KEY | {"ANTHROPIC_BASE_URL": PROXY}
    assert sessions(route([direct, proxied], {}, custom)) == {"proxied"}
    assert sessions(route([direct, proxied, glm, qwen], {}, custom)) == {"glm"}
    assert sessions(route([proxied, glm, qwen], {}, custom | {"ANTHROPIC_MODEL": "qwen3-coder"})) == {"qwen"}
    assert sessions(route([direct, proxied, glm, qwen], {}, KEY)) == {"direct", "proxied"}


EVERY = [
    moment("anthropic"),
    moment("bedrock", provider="bedrock"),
    *(moment(name, "codex", name) for name in ("openai", "corp", "ollama", "ollama")),
]


@pytest.mark.parametrize(
    ("left", "options", "sent"),
    [
        ((), {"upstream": "https://api.anthropic.com", "key_env": "OPENAI_API_KEY"}, {"anthropic"}),
        ((), {"upstream": "https://eu.api.openai.com/v1", "key_env": "K"}, {"openai"}),
        ((), {"upstream": LOCAL, "key_env": "ANTHROPIC_API_KEY"}, {"anthropic"}),
        ((), {"upstream": PROXY, "key_env": "OPENAI_API_KEY"}, {"openai"}),
        ((), {"upstream": f"{PROXY}:80/llm/v1"}, {"corp"}),
        ((), {"upstream": "http://127.0.0.1:11434"}, {"ollama"}),
        ((), {"upstream": LOCAL, "agent": "claude-code", "any_provider": True}, {"anthropic", "bedrock"}),
        (("anthropic", "bedrock", "openai"), {"upstream": LOCAL}, {"ollama"}),
        (("anthropic", "bedrock", "openai"), {"upstream": PROXY}, "first sent to corp"),
        (("anthropic",), {"upstream": "https://api.anthropic.com", "key_env": "K"}, "first sent to bedrock"),
        ((), {"upstream": "https://api.anthropic.com", "key_env": "K", "agent": "codex"}, "first sent to openai"),
        ((), {"upstream": LOCAL, "key_env": "K"}, "--agent claude-code or --agent codex"),
        ((), {"upstream": "https://api.openai.com"}, "--key-env OPENAI_API_KEY"),
        ((), {"upstream": LOCAL, "key_env": "CLAUDE_KEY"}, "CLAUDE_KEY is not set"),
        ((), {"upstream": LOCAL, "key_env": "CODEX_TOKEN"}, "ChatGPT subscription token"),
        ((), {"upstream": ""}, "must start with http"),
        ((), {"key_env": "K"}, "Give both"),
    ],
)
def test_one_endpoint_is_one_provider(route, left, options, sent):
    variables = KEY | {"K": "k", "OPENAI_API_KEY": "o", "CODEX_TOKEN": CHATGPT["tokens"]["access_token"]}
    moments = [each for each in EVERY if each.session not in left]
    if isinstance(sent, str):
        with pytest.raises(HeededError, match=sent):
            route(moments, {CONFIG: CUSTOM}, variables, **options)
    else:
        assert sessions(route(moments, {CONFIG: CUSTOM}, variables, **options)) == sent


def test_in_any_history_a_route_gets_one_providers_sessions_and_the_rest_are_counted(route):
    rng, routed_some = random.Random(7), 0
    providers = {"claude-code": ["anthropic", "vertex", "other"], "codex": ["openai", "corp", "ollama"]}
    for _ in range(40):
        agents = rng.choices(list(providers), k=rng.randint(1, 8))
        moments = [moment(n, each, rng.choice(providers[each]), day=rng.random()) for n, each in enumerate(agents)]
        upstream = rng.choice([None, LOCAL, PROXY])
        options = {"upstream": upstream, "agent": agents[0] if upstream else None}
        variables = KEY | {"ANTHROPIC_BASE_URL": rng.choice(["", PROXY])}
        try:
            routed = route(moments, {CONFIG: CUSTOM}, variables, **options)
        except HeededError:
            continue
        routed_some += 1
        assert len({(each.agent, each.answer.provider) for each in routed.moments}) == len(routed.routes)
        assert len(routed.moments) + sum(routed.left_out.values()) == len(moments)
        assert route(routed.moments, {}, variables, **options).moments == routed.moments
    assert routed_some > 20


@pytest.mark.parametrize("caller", [None, "claude-code", "opencode"])
def test_no_other_program_gets_a_gateway_with_a_chatgpt_login(route, tmp_path, caller):
    endpoint = route([moment(1, "codex")], {AUTH: CHATGPT}).routes["codex"].endpoint
    for each in (endpoint, replace(endpoint, key="opaque-token")):
        with pytest.raises(HeededError, match="subscription"):
            ModelGateway(each, caller and get_launcher(get_agent(caller)), tmp_path / "socket")
