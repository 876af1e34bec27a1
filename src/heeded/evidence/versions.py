"""An add-on's version is the digest of the text that was delivered."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

FRONT_MATTER = re.compile(r"\A\ufeff?\s*---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)

_bodies: ContextVar[dict[str, str] | None] = ContextVar("bodies", default=None)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def token_digest(token: str) -> str:
    return hashlib.sha256(token.strip().encode(errors="replace")).hexdigest()


def version_of(text: str) -> str:
    """Agents trim text and convert line ends on the way, and neither makes a new version."""
    return digest(text.replace("\r\n", "\n").strip())


def skill_version(text: str) -> str:
    """Some agents deliver the front matter and some do not, so the version covers the body alone."""
    body = FRONT_MATTER.sub("", text, count=1)
    version = version_of(body)
    if (bodies := _bodies.get()) is not None:
        bodies[version] = body
    return version


@contextmanager
def digested_bodies() -> Iterator[dict[str, str]]:
    """Collects each body that gets a version meanwhile: the very text, whichever agent's wrapping it came in."""
    bodies: dict[str, str] = {}
    token = _bodies.set(bodies)
    try:
        yield bodies
    finally:
        _bodies.reset(token)


def short_version(version: str | None) -> str:
    """As it is shown, and as a user may type it."""
    return version[:6] if version and version != "unknown" else "unknown"
