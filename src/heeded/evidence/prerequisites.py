"""What some commands need beyond the base install: an extra, git, or a POSIX system."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from heeded.evidence.errors import HeededError

IS_POSIX = hasattr(os, "fork")
EXTRAS = {"mcp": ("mcp>=2.0,<3", "mcp.server.mcpserver"), "cluster": ("distributed>=2024.8", "distributed")}
"""Each extra's requirement, and a module that shows it to be met."""


def require_posix(what: str) -> None:
    if not IS_POSIX:
        raise HeededError(f"{what} needs Linux or another POSIX system. On Windows, run heeded inside WSL 2.")


def git_program(what: str) -> str:
    if not (program := shutil.which("git") or shutil.which("git", path=os.defpath)):
        raise HeededError(f"{what} needs git, which is not on PATH. Install it, then try again.")
    return program


def require_extra(extra: str, what: str) -> None:
    requirement, module = EXTRAS[extra]
    with suppress(ImportError):
        if find_spec(module):
            return
    raise HeededError(f'{what} needs the {extra} extra. Install it: {_installer()} "{requirement}"')


def _installer() -> str:
    """Adds a package to this very environment. heeded itself is never asked for: on PyPI the name is not ours."""
    home = Path(sys.prefix)
    if (home / "pipx_metadata.json").is_file():
        return f"pipx inject {home.name}"
    python = shlex.quote(sys.executable) if IS_POSIX else f'"{sys.executable}"'
    return f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
