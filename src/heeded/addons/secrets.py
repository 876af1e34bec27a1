"""Removes the secrets from settings, while keeping what a server or a hook needs in order to start."""

import re
from typing import Any

from heeded.util.redaction import REDACTED, redact

_SECRET_NAME = re.compile(
    r"secret|token(?!s)|passw|passphrase|credential|auth(?!or(?!iz))|cookie|bearer"
    r"|(?:api|access|private|license)[_-]?key|(?:\A|[_-])(?:key|pat|pass|pwd|dsn)(?:\Z|[_-])",
    re.IGNORECASE,
)
_VARIABLES = ("env", "environment")
_HEADERS = ("headers", "http_headers")
_DROPPED = re.compile(r"oauth|auth|authProviderType|headersHelper|http_headers_helper|bearer_token")
_REFERENCE = re.compile(r"(?:Bearer )?(?:\$\{?\w+\}?|\{env:\w+\})")
_PLAIN = re.compile(
    r"(?:~|\.\.?|\$\{?\w+\}?)?/[\w .@:/-]*|\d{0,5}|true|false|yes|no|on|off|debug|info|warn(?:ing)?|error"
    r"|production|development|test|stdio|utf-?8",
    re.IGNORECASE,
)
_SWITCH = re.compile(r"\d{0,3}|true|false", re.IGNORECASE)
_CONSTANT = re.compile(r"""(\b(\w{1,80})(?:=["']?|["']? ?[=:] ?["']))([\w+/=-][\w.+/=-]{5,}+)(?=["';\s]|\Z)""")
_URL = re.compile(r"""(\w{2,20}://)(?:([^/\s@"']+)@)?([^/\s?#"']*)([^\s"']*)""")
_IN_A_URL = re.compile(r"(?<==)[^&#]+|(?<=/)(?=[\w=-]*\d)[\w=-]{20,}")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]{1,80})(=|: ?)(?!//)("[^"]*"|'[^']*'|(?:Bearer |Basic )?[^\s"';&]+)""")


def strip_secrets(value: Any, placeholder: str) -> Any:
    """Replace the secrets in a settings value with `placeholder`.

    An environment variable keeps its value only if that is a path, a switch or a reference, since a secret may have any
    name.
    """
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if not (_DROPPED.fullmatch(key) and _is_credential(item))}
        return {key: _strip_member(key, item, placeholder) for key, item in kept.items()}
    if isinstance(value, list):
        return [
            placeholder if _follows_secret_flag(before, item) else strip_secrets(item, placeholder)
            for before, item in zip([None, *value], value, strict=False)
        ]
    return _strip_text(value, placeholder) if isinstance(value, str) else value


def mask_value(value: Any, placeholder: str) -> Any:
    """Replace all that could be a secret in a value. Its shape and types stay, so a wrong type is still wrong."""
    if isinstance(value, dict):
        return {_strip_text(key, placeholder): mask_value(item, placeholder) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_value(item, placeholder) for item in value]
    if isinstance(value, str):
        return value if _SWITCH.fullmatch(value) else placeholder
    return value if not isinstance(value, int | float) or abs(value) < 1000 else type(value)(1000 if value > 0 else -1)


def strip_variable(name: str, text: str, placeholder: str) -> str:
    """Return an environment variable's value if it is a path or a switch, and otherwise `placeholder`."""
    return text if _is_harmless(_VARIABLES[0], name, text) else placeholder


def strip_constants(code: str, placeholder: str) -> str:
    """Replace the keys that a script or a module assigns to a name. The code still runs."""

    def replace_key(found: re.Match[str]) -> str:
        is_named = found[2].isupper() and _SECRET_NAME.search(found[2]) and not _PLAIN.fullmatch(found[3])
        return found[1] + placeholder if is_named or redact(found[3]) != found[3] else found[0]

    return _CONSTANT.sub(replace_key, code)


def _is_credential(item: Any) -> bool:
    """Return whether a value under a secret-like key is a credential.

    It is not if it defines a server, which may itself be called `auth`.
    """
    return bool(item) and not (isinstance(item, dict) and item.keys() & {"command", "url", "httpUrl"})


def _strip_member(key: str, item: Any, placeholder: str) -> Any:
    if key in _VARIABLES + _HEADERS and isinstance(item, dict) and _is_credential(item):
        return {
            name: value if _is_harmless(key, name, str(value)) else mask_value(value, placeholder)
            for name, value in item.items()
        }
    if isinstance(item, str) and _SECRET_NAME.search(key) and not key.endswith("_env_var"):
        return item if _REFERENCE.fullmatch(item) or item in ("on", "off", "allow", "ask", "deny") else placeholder
    return strip_secrets(item, placeholder)


def _is_harmless(table: str, name: str, text: str) -> bool:
    is_plain = table in _VARIABLES and not _SECRET_NAME.search(name) and _PLAIN.fullmatch(text)
    return bool(is_plain or _REFERENCE.fullmatch(text))


def _follows_secret_flag(before: Any, item: Any) -> bool:
    is_flag = isinstance(before, str) and re.fullmatch(r"--?[\w-]+", before) and _SECRET_NAME.search(before)
    return bool(is_flag) and isinstance(item, str) and not item.startswith("-") and not _REFERENCE.fullmatch(item)


def _strip_text(text: str, placeholder: str) -> str:
    def url(found: re.Match[str]) -> str:
        rest = found[4] if found[1] == "file://" else _IN_A_URL.sub(placeholder, found[4])
        return found[1] + (f"{placeholder}@" if found[2] else "") + found[3] + rest

    def assignment(found: re.Match[str]) -> str:
        is_secret = _SECRET_NAME.search(found[1]) and not found[3].lstrip('"').startswith("$")
        return found[1] + found[2] + placeholder if is_secret else found[0]

    return redact(_ASSIGNMENT.sub(assignment, _URL.sub(url, text))).replace(REDACTED, placeholder)
