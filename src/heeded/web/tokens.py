"""Bearer tokens: one to send telemetry, another to read. Only their digests are kept."""

import hmac
import secrets
from pathlib import Path
from typing import Literal

from heeded.evidence.versions import token_digest
from heeded.evidence.whole_files import replace_whole

Purpose = Literal["ingest", "read"]


def make_token(data: Path, purpose: Purpose) -> str:
    """Replaces the earlier one at once, also for a running server."""
    token = f"heeded_{purpose}_{secrets.token_urlsafe(32)}"
    replace_whole(_digest_file(data, purpose), [token_digest(token).encode()])
    return token


def has_token(data: Path, purpose: Purpose) -> bool:
    return _digest_file(data, purpose).is_file()


def accepts(data: Path, purpose: Purpose, token: str) -> bool:
    try:
        return hmac.compare_digest(_digest_file(data, purpose).read_bytes(), token_digest(token).encode())
    except OSError:
        return False


def _digest_file(data: Path, purpose: Purpose) -> Path:
    return data / f"{purpose}-token.sha256"
