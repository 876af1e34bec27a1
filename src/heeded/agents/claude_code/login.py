"""Find the address and the credential that Claude Code would use, in its own order of precedence."""

import hashlib
import json
import subprocess
import sys
import unicodedata
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from heeded.agents.claude_code import TITLE, get_config_folder
from heeded.agents.claude_code.launch import LAUNCH
from heeded.agents.claude_code.settings import get_state_file, list_settings_files
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import VENDORS, find_host_vendor
from heeded.agents.layout import load_accepted_settings
from heeded.agents.login import (
    OTHER_PROVIDER,
    USE_AN_ENDPOINT,
    AgentLogin,
    LoginFinder,
    name_provider,
    refuse_project_variables,
    require_unexpired,
)
from heeded.agents.settings_files import LayeredSettings, as_dict, as_strings, get_nested
from heeded.util.errors import HeededError

_URL, _KEY = VENDORS["anthropic"].url_env, VENDORS["anthropic"].key_env
_BEARER, _TOKEN, _HEADERS = "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"
_MODEL_VARIABLES = ("ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL", "ANTHROPIC_DEFAULT_SONNET_MODEL")
_CLAUDE_NAMES = ("claude", "opus", "sonnet", "haiku", "default", "best")
_KEYCHAIN_SECONDS = 60  # macOS may ask the user first.
_REMEMBERED_KEY_CHARS = 20


def _load_settings(environment: UserEnvironment) -> LayeredSettings:
    return load_accepted_settings(file for file in list_settings_files(environment) if file.scope != "project")


def _read_variables(environment: UserEnvironment) -> dict[str, str]:
    """Return the variables as Claude Code sees them. Its settings win over the shell, also with an empty value."""
    tables = [*_load_settings(environment).get_all("env"), LayeredSettings(get_state_file(environment)).get("env")]
    written = {name: value for table in reversed(tables) for name, value in as_dict(table).items()}
    return {name: str(value).strip() for name, value in {**environment.variables, **written}.items()}


def _refuse_inherited_variables(environment: UserEnvironment) -> None:
    names = (_URL, _KEY, _BEARER, _TOKEN, _HEADERS, "CLAUDE_CONFIG_DIR")
    # The command may have left the folder in which the session began.
    for folder in environment.list_project_and_parents() if "CLAUDECODE" in environment.variables else ():
        for path in (folder / name for name in LAUNCH.variable_files if folder != environment.home):
            refuse_project_variables(environment, names, as_dict(LayeredSettings(path).get("env")), path)


def _list_provider_urls(environment: UserEnvironment) -> dict[str, str]:
    variables = _read_variables(environment)
    url = variables.get(_URL) or VENDORS["anthropic"].url
    with suppress(ValueError):
        if find_host_vendor(url) == "anthropic":
            return {"anthropic": url}
    models = as_strings([*map(variables.get, _MODEL_VARIABLES), _load_settings(environment).get("model")])
    foreign = (model for model in models if not any(name in model.lower() for name in _CLAUDE_NAMES))
    return {name_provider(OTHER_PROVIDER, next(foreign, None)): url}


def _find_login(environment: UserEnvironment) -> AgentLogin:
    _refuse_inherited_variables(environment)
    variables, state = _read_variables(environment), LayeredSettings(get_state_file(environment))
    for name in LAUNCH.rerouting_variables:
        if variables.get(name, "").lower() in ("1", "true", "yes", "on"):
            raise HeededError(
                f"{name} is set, and heeded has no route to Bedrock, Vertex AI or the like. "
                f"For a proxy in front of it that speaks Anthropic's API, {USE_AN_ENDPOINT}."
            )
    if _load_settings(environment).get("apiKeyHelper"):
        raise HeededError(
            f"{TITLE} gets its key from apiKeyHelper, which heeded does not run. "
            f"Put the key in a variable, and {USE_AN_ENDPOINT}."
        )
    [(provider, url)] = _list_provider_urls(environment).items()
    pairs = (line.partition(":") for line in variables.get(_HEADERS, "").splitlines())
    headers = {name.strip(): value.strip() for name, colon, value in pairs if colon}
    login, key = AgentLogin(provider=provider, url=url, headers=headers), variables.get(_KEY, "")
    # The user has told Claude Code not to spend this key.
    if key[-_REMEMBERED_KEY_CHARS:] in state.collect_strings("customApiKeyResponses", "rejected"):
        key = ""
    if bearer := variables.get(_BEARER):
        headers = headers | ({"x-api-key": key} if key else {})
        return replace(login, key=bearer, source=f"the key in {_BEARER}", bearer=True, headers=headers)
    if key:
        return replace(login, key=key, source=f"the key in {_KEY}")
    if token := variables.get(_TOKEN):
        return replace(login, key=token, source=f"the subscription token in {_TOKEN}", is_subscription=True)
    account = _load_account(environment)
    # A Console login has a token too, which may not call a model.
    if as_strings(account.get("accessToken")) and "user:inference" in as_strings(account.get("scopes")):
        require_unexpired(TITLE, account.get("expiresAt"), 1000)
        return replace(login, key=str(account["accessToken"]), source="your Claude subscription", is_subscription=True)
    if saved := _read_keychain(environment, "") or state.get("primaryApiKey"):
        return replace(login, key=str(saved), source=f"the Console key that {TITLE} saved")
    if headers and provider != "anthropic":
        return replace(login, source=f"the headers in {_HEADERS}")
    raise HeededError(f"{TITLE} is not logged in here. Start it and log in, or {USE_AN_ENDPOINT}.")


def _load_account(environment: UserEnvironment) -> dict[str, Any]:
    with suppress(ValueError):
        return as_dict(get_nested(json.loads(_read_keychain(environment, "-credentials")), "claudeAiOauth"))
    return as_dict(LayeredSettings(get_config_folder(environment) / ".credentials.json").get("claudeAiOauth"))


def _read_keychain(environment: UserEnvironment, suffix: str) -> str:
    """Read one of Claude Code's items in the macOS keychain. Return an empty text if there is none."""
    if sys.platform != "darwin":
        return ""
    service, variables = f"{TITLE}{suffix}", environment.variables
    if folder := variables.get("CLAUDE_CONFIG_DIR"):
        service += "-" + hashlib.sha256(unicodedata.normalize("NFC", folder).encode(errors="replace")).hexdigest()[:8]
    account = ["-a", variables["USER"]] if variables.get("USER") else []
    command = [environment.system / "usr/bin/security", "find-generic-password", *account, "-w", "-s", service]
    try:
        text = subprocess.run(
            command,
            env={"HOME": str(environment.home)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_KEYCHAIN_SECONDS,
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.SubprocessError):
        return ""
    with suppress(ValueError):  # An item that is not plain ASCII is printed in hexadecimal.
        return bytes.fromhex(text).decode()
    return text.strip()


LOGIN_FINDER = LoginFinder(
    vendor="anthropic", key_names="ANTHROPIC|CLAUDE", list_provider_urls=_list_provider_urls, find_login=_find_login
)
