"""heeded's hook in `hooks.json`, and its trust in `config.toml`.

Codex silently skips a hook unless `config.toml` has the hook's digest under a key made of its file and position.
"""

import hashlib
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from heeded.agents.codex import config_folder
from heeded.agents.environment import Environment
from heeded.agents.hook_setup import Condition, Document, Hook, read_document, refused
from heeded.agents.json_hooks import Handler, JsonHooks
from heeded.agents.settings_files import dig, mapping
from heeded.evidence.bounded import shallow_toml

# Codex cuts longer timeouts of some events to 3 seconds, which would change their digests.
_HOOKS = JsonHooks(home=config_folder, file="hooks.json", fields={"timeout": 3})
_TABLE = re.compile(
    r"""(?:(?<=\n)\r?\n)?^\[hooks\.state\.(?P<key>"(?:[^"\\\n]|\\.)*"|'[^'\n]*')\][ \t]*\r?\n"""
    r"(?:[ \t]*(?:trusted_hash|enabled)[ \t]*=.*\n?)*",
    re.M,
)


class _CodexSetup:
    def folder(self, environment: Environment) -> Path:
        return config_folder(environment)

    def files(self, environment: Environment) -> list[Path]:
        # The keys must spell the folder as Codex does: it follows links only in CODEX_HOME.
        folder = config_folder(environment)
        folder = folder.resolve() if environment.variables.get("CODEX_HOME") else folder
        return [folder / "hooks.json", folder / "config.toml"]

    def added(self, documents: list[Document], hook: Hook) -> list[Document]:
        (hooks,) = _HOOKS.added(documents[:1], hook)
        trust = {_key(hooks, handler): _digest(handler.event, handler.value) for handler in _own(hooks)}
        text = _rekeyed(documents[1], dict.fromkeys(trust)) or ""
        newline = "\r\n" if "\r\n" in text else "\n"
        text += newline if text and not text.endswith("\n") else ""
        for key, digest in trust.items():
            gap = newline if text else ""
            text += f'{gap}[hooks.state.{_quoted(key)}]{newline}trusted_hash = "{digest}"{newline}'
        return [hooks, _checked(documents[1], text)]

    def removed(self, documents: list[Document], hook: Hook) -> list[Document]:
        before, config = documents
        (after,) = _HOOKS.removed([before], hook)
        own = _own(before)
        digests = [_digest(event, _HOOKS.handler(hook, event)) for event in hook.events]
        digests += [_digest(handler.event, handler.value) for handler in own]
        states = _states(config)
        moves: dict[str, str | None] = {key: None for key in states if states[key].get("trusted_hash") in digests}
        moves |= {_key(before, handler): None for handler in own}
        # The user's hooks behind heeded's move up, and would lose their trust if it stayed at the old position.
        others = (handler for handler in _HOOKS.handlers(before) if not handler.is_own)
        for old, new in zip(others, _HOOKS.handlers(after), strict=True):
            if old.place != new.place:
                moves.setdefault(_key(after, new), None)
                moves.setdefault(_key(before, old), _key(after, new))
        return [after, _checked(config, _rekeyed(config, moves))]

    def condition(self, documents: list[Document], hook: Hook) -> Condition:
        hooks, config = documents
        if (condition := _HOOKS.condition([hooks], hook)) != "installed":
            return condition
        states = _states(config)
        is_trusted = all(
            states.get(_key(hooks, handler), {}).get("trusted_hash") == _digest(handler.event, handler.value)
            for handler in _own(hooks)
        )
        return "installed" if is_trusted else "untrusted"

    def disabled_by(self, environment: Environment) -> str | None:
        hooks, config = map(read_document, self.files(environment))
        if dig(_parsed(config), "features", "hooks") is False:
            return f"hooks = false under [features] in {config.path}"
        states = _states(config)
        if any(states.get(_key(hooks, handler), {}).get("enabled") is False for handler in _own(hooks)):
            return f"enabled = false under [hooks.state] in {config.path}"
        return None


def _own(hooks: Document) -> list[Handler]:
    return [handler for handler in _HOOKS.handlers(hooks) if handler.is_own]


def _snake(event: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", event).lower()


def _key(hooks: Document, handler: Handler) -> str:
    return ":".join(map(str, (hooks.path, _snake(handler.event), *handler.place)))


def _digest(event: str, handler: dict[str, object]) -> str:
    identity = {"event_name": _snake(event), "hooks": [{"async": False, **handler}]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"


def _quoted(key: str) -> str:
    return json.dumps(key, ensure_ascii=False)


def _rekeyed(config: Document, moves: dict[str, str | None]) -> str | None:
    """Each of these keys' tables gets its new key, or goes. Comments around a table stay."""

    def moved(table: re.Match[str]) -> str:
        key = tomllib.loads(f"key = {table['key']}")["key"]
        if key not in moves:
            return table[0]
        return table[0].replace(table["key"], _quoted(new), 1) if (new := moves[key]) else ""

    _parsed(config)
    return config.text and _TABLE.sub(moved, config.text)


def _checked(config: Document, text: str | None) -> Document:
    """The edited file, once it is shown to parse and to hold every other setting as before."""

    def others(settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {"hooks": mapping(settings.get("hooks")) | {"state": None}}

    try:
        if others(_loaded(text)) == others(_parsed(config)):
            return Document(config.path, text)
    except tomllib.TOMLDecodeError:
        pass
    raise refused(config.path, 'heeded can edit the trust of hooks only as tables, such as [hooks.state."KEY"]')


def _loaded(text: str | None) -> dict[str, Any]:
    return tomllib.loads(shallow_toml((text or "").removeprefix("\ufeff")))


def _parsed(config: Document) -> dict[str, Any]:
    try:
        return _loaded(config.text)
    except (ValueError, RecursionError) as error:
        raise refused(config.path, f"it is not valid TOML ({error})") from error


def _states(config: Document) -> dict[str, dict[str, Any]]:
    states = mapping(dig(_parsed(config), "hooks", "state"))
    return {key: mapping(state) for key, state in states.items()}


SETUP = _CodexSetup()
