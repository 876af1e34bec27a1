"""Create and check bearer tokens: one to send telemetry, another to read. Only their digests are saved.

Where the system cannot distinguish the owner's connections from other users', a third token identifies the owner. That
one is saved in a private file, so that heeded can print it again.
"""

import hmac
import platform
import secrets
from pathlib import Path
from typing import Literal

from heeded.sandbox.socket_owner import find_kernel_check
from heeded.store.data_folder import OWNER_TOKEN, TOKEN_DIGESTS
from heeded.util.atomic_writes import replace_atomically
from heeded.util.digests import hash_token

TokenPurpose = Literal["ingest", "read"]


def make_token(data: Path, purpose: TokenPurpose) -> str:
    """Create a token. It replaces the earlier one at once, also for a running server."""
    token = f"heeded_{purpose}_{secrets.token_urlsafe(32)}"
    replace_atomically(_get_digest_path(data, purpose), hash_token(token).encode())
    return token


def has_token(data: Path, purpose: TokenPurpose) -> bool:
    return _get_digest_path(data, purpose).is_file()


def is_valid_token(data: Path, purpose: TokenPurpose, token: str) -> bool:
    try:
        return hmac.compare_digest(_get_digest_path(data, purpose).read_bytes(), hash_token(token).encode())
    except OSError:
        return False


def needs_owner_token() -> bool:
    """Return whether the owner must use a token: without a kernel check, or under WSL, where the browser runs in
    Windows.
    """
    return find_kernel_check() is None or "microsoft" in platform.release().lower()


def ensure_owner_token(data: Path) -> None:
    """Create the owner's token unless it exists, so that exporters are set up only once.

    The caller holds the server's claim.
    """
    if not read_owner_token(data):
        replace_atomically(data / OWNER_TOKEN, f"heeded_owner_{secrets.token_urlsafe(32)}".encode())


def read_owner_token(data: Path) -> str | None:
    try:
        return (data / OWNER_TOKEN).read_text("ascii", "replace").strip() or None
    except OSError:
        return None


def is_owner_token(data: Path, token: str) -> bool:
    kept = read_owner_token(data)
    return kept is not None and hmac.compare_digest(hash_token(kept), hash_token(token))


def _get_digest_path(data: Path, purpose: TokenPurpose) -> Path:
    return data / TOKEN_DIGESTS[purpose]
