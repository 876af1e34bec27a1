"""Digests of text. An add-on's version is the digest of the text that was delivered to the model."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

FRONT_MATTER = re.compile(r"\A\ufeff?\s*---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)

_bodies: ContextVar[dict[str, str] | None] = ContextVar("bodies", default=None)


def _compute_sha256(data: bytes) -> str:
    import hashlib  # It loads OpenSSL, which a hook that digests nothing should not wait for.

    return hashlib.sha256(data).hexdigest()


def hash_text(text: str) -> str:
    """Return the first 12 hexadecimal digits of a text's SHA-256 digest."""
    return _compute_sha256(text.encode(errors="replace"))[:12]


def hash_bytes(data: bytes) -> str:
    """Return 32 hexadecimal digits of a digest, enough for the key of a cache."""
    return _compute_sha256(data)[:32]


def hash_token(token: str) -> str:
    """Return the full SHA-256 digest of a token, ignoring surrounding whitespace."""
    return _compute_sha256(token.strip().encode(errors="replace"))


def compute_version(text: str) -> str:
    """Return the version of a text.

    Agents trim text and convert line ends as they deliver it, so neither changes the version.
    """
    return hash_text(text.replace("\r\n", "\n").strip())


def skill_version(text: str) -> str:
    """Return the version of a skill.

    It covers only the body, because some agents deliver the front matter and some do not.
    """
    body = FRONT_MATTER.sub("", text, count=1)
    version = compute_version(body)
    bodies = _bodies.get()
    if bodies is not None:
        bodies[version] = body
    return version


@contextmanager
def capture_skill_bodies() -> Iterator[dict[str, str]]:
    """Collect, by version, every body that `skill_version` sees inside the block.

    This gives the exact text, whatever an agent wrapped it in.
    """
    bodies: dict[str, str] = {}
    token = _bodies.set(bodies)
    try:
        yield bodies
    finally:
        _bodies.reset(token)


def shorten_version(version: str | None) -> str:
    """Return the short form of a version, which is shown in output and which a user may type."""
    return version[:6] if version and version != "unknown" else "unknown"
