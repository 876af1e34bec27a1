"""Find the address and the credential that `codex exec` would use, and make a stand-in for a ChatGPT login."""

import base64
import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from heeded.agents.codex import SYSTEM_FOLDER, get_config_folder
from heeded.agents.environment import UserEnvironment, exclude_home
from heeded.agents.launch import VENDORS
from heeded.agents.login import USE_AN_ENDPOINT, AgentLogin, LoginFinder, refuse_project_variables, require_unexpired
from heeded.agents.settings_files import MAX_BYTES, LayeredSettings, as_dict, as_strings, load_required_settings
from heeded.util.bounded_reads import read_text_prefix
from heeded.util.errors import HeededError

_CHATGPT_URL = "https://chatgpt.com/backend-api"
_ACCOUNT_CLAIM = "https://api.openai.com/auth"
_KEY = "CODEX_API_KEY"
_OPENAI = {
    "requires_openai_auth": True,
    "env_http_headers": {"OpenAI-Organization": "OPENAI_ORGANIZATION", "OpenAI-Project": "OPENAI_PROJECT"},
}
_LOCAL_PORTS = {"ollama": 11434, "lmstudio": 1234}
_PLANS_WITHOUT_REGIONS = re.compile(r"free|go|plus|pro\w*|team|self_serve_business\w*")
_ASSIGNMENT = re.compile(r"""^\s*(?:export\s+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^\s#]\S*))""", re.MULTILINE)


def _load_config(environment: UserEnvironment) -> LayeredSettings:
    system = environment.system / SYSTEM_FOLDER
    paths = system / "managed_config.toml", get_config_folder(environment) / "config.toml", system / "config.toml"
    return LayeredSettings.from_values((load_required_settings(path), path) for path in paths)


def _read_variables(environment: UserEnvironment) -> dict[str, str]:
    """Return the variables as Codex sees them. The `.env` in its home wins over the shell, but for Codex's own."""
    variables = dict(environment.variables)
    with suppress(OSError):
        for name, *values in _ASSIGNMENT.findall(read_text_prefix(get_config_folder(environment) / ".env", MAX_BYTES)):
            variables |= {} if name.upper().startswith("CODEX_") else {name: "".join(values)}
    return {name: value.strip() for name, value in variables.items()}


def _load_providers(environment: UserEnvironment, config: LayeredSettings) -> dict[str, dict[str, Any]]:
    providers: dict[str, dict[str, Any]] = {}
    for table in reversed(config.get_all("model_providers")):
        for name, values in as_dict(table).items():
            providers[name] = providers.get(name, {}) | as_dict(values)
    for name, port in _LOCAL_PORTS.items():
        local = f"http://localhost:{environment.variables.get('CODEX_OSS_PORT') or port}/v1"
        providers.setdefault(name, {"base_url": environment.variables.get("CODEX_OSS_BASE_URL") or local})
    return providers | {"openai": _OPENAI | {"base_url": config.get("openai_base_url")}}


def _list_provider_urls(environment: UserEnvironment) -> dict[str, str]:
    profiles = sorted(get_config_folder(environment).glob("*.config.toml"))
    configs = [*map(LayeredSettings, profiles), LayeredSettings(get_config_folder(environment) / "config.toml")]
    with suppress(HeededError):
        configs.append(_load_config(environment))
    providers = (each for config in configs for each in _load_providers(environment, config).items())
    return {name: str(provider["base_url"]) for name, provider in providers if provider.get("base_url")}


def _find_login(environment: UserEnvironment) -> AgentLogin:
    for path in (
        each / ".codex/config.toml" for each in exclude_home(environment, environment.list_searched_folders())
    ):
        inherited = as_dict(LayeredSettings(path).get("shell_environment_policy", "set"))
        refuse_project_variables(environment, ("CODEX_HOME", "CODEX_OSS_BASE_URL", _KEY), inherited, path)
    config, variables = _load_config(environment), _read_variables(environment)
    name = str(config.get("model_provider") or "openai")
    provider = _load_providers(environment, config).get(name)
    if provider is None or provider.keys() & {"auth", "aws"}:
        raise HeededError(
            f"heeded cannot log in to Codex's provider {name}. For an endpoint that takes a key, {USE_AN_ENDPOINT}."
        )
    named = {header: variables.get(str(each)) for header, each in as_dict(provider.get("env_http_headers")).items()}
    headers = as_dict(provider.get("http_headers")) | {header: value for header, value in named.items() if value}
    login = AgentLogin(
        provider=name,
        url=str(provider.get("base_url") or f"{VENDORS['openai'].url}/v1"),
        source="the headers in Codex's config.toml" if headers else "no key",
        headers={header: str(value) for header, value in headers.items()},
        query={key: str(value) for key, value in as_dict(provider.get("query_params")).items()},
    )
    for variable in as_strings(provider.get("env_key")):
        if not variables.get(variable):
            raise HeededError(f"{variable} is not set, and Codex takes its key from it. Export it, then try again.")
        return replace(login, key=variables[variable], source=f"the key in {variable}")
    for token in as_strings(provider.get("experimental_bearer_token")):
        return replace(login, key=token, source="the key in Codex's config.toml")
    if not provider.get("requires_openai_auth"):
        return login
    if variables.get(_KEY):
        return replace(login, key=variables[_KEY], source=f"the key in {_KEY}")
    chatgpt_url = provider.get("base_url") or f"{str(config.get('chatgpt_base_url') or _CHATGPT_URL).rstrip('/')}/codex"
    return _add_saved_login(login, environment, config.get("cli_auth_credentials_store"), str(chatgpt_url))


def _add_saved_login(login: AgentLogin, environment: UserEnvironment, store: object, chatgpt_url: str) -> AgentLogin:
    saved = load_required_settings(get_config_folder(environment) / "auth.json")
    if store == "keyring" or (store == "auto" and not saved):
        raise HeededError(
            f"Codex keeps its login in the keyring, which heeded does not read. Instead, {USE_AN_ENDPOINT}."
        )
    key, tokens = saved.get("OPENAI_API_KEY"), as_dict(saved.get("tokens"))
    mode = saved.get("auth_mode") or ("apikey" if key else "chatgpt")
    if key and mode == "apikey":
        return replace(login, key=str(key), source="the API key that Codex saved")
    if mode != "chatgpt" or not tokens.get("access_token"):
        raise HeededError(f"Codex has no API key or ChatGPT login here. Run `codex login`, or {USE_AN_ENDPOINT}.")
    claims = _decode_claims(tokens["access_token"])
    require_unexpired("Codex", claims.get("exp"))
    account = as_dict(claims.get(_ACCOUNT_CLAIM)) | as_dict(_decode_claims(tokens.get("id_token")).get(_ACCOUNT_CLAIM))
    # Codex asks ChatGPT which host serves a workspace, and the gateway does not.
    is_regional = account.get("chatgpt_account_is_fedramp") or any(
        name.endswith("_residency") and value not in (None, "no_constraint") for name, value in account.items()
    )
    if is_regional or not _PLANS_WITHOUT_REGIONS.fullmatch(str(account.get("chatgpt_plan_type") or "free")):
        raise HeededError(
            "Your ChatGPT workspace may have to keep its data in one region, and heeded cannot find that region's "
            f"host. Use an API key: {USE_AN_ENDPOINT}."
        )
    account_id = tokens.get("account_id") or account.get("chatgpt_account_id")
    return replace(
        login,
        url=chatgpt_url,
        key=str(tokens["access_token"]),
        source="your ChatGPT subscription",
        is_subscription=True,
        headers={**login.headers, **({"chatgpt-account-id": str(account_id)} if account_id else {})},
    )


def _decode_claims(token: object) -> dict[str, Any]:
    with suppress(ValueError, IndexError):
        return as_dict(json.loads(base64.urlsafe_b64decode(str(token).split(".")[1] + "===")))
    return {}


def format_stand_in_login(token: str) -> str:
    """Return an `auth.json` that puts Codex into its ChatGPT mode, and holds nothing of the user's."""
    claims = {_ACCOUNT_CLAIM: {"chatgpt_account_id": "stand-in", "chatgpt_plan_type": "plus"}}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "unsigned"))
    identity = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    tokens = {"id_token": identity, "access_token": token, "refresh_token": "", "account_id": "stand-in"}
    return json.dumps({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": datetime.now(UTC).isoformat()})


LOGIN_FINDER = LoginFinder(
    vendor="openai", key_names="OPENAI|CODEX", list_provider_urls=_list_provider_urls, find_login=_find_login
)
