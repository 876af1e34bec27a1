"""Checks for what some commands need beyond the base install: an optional extra, git, or a POSIX system."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from heeded.util.errors import HeededError

IS_POSIX = hasattr(os, "fork")
EXTRAS = {"mcp": ("mcp>=2.0,<3", "mcp.server.mcpserver"), "cluster": ("distributed>=2024.8", "distributed")}
"""For each optional extra: its requirement, and a module that is importable once it is installed."""


def require_posix(what: str) -> None:
    if not IS_POSIX:
        raise HeededError(f"{what} needs Linux or another POSIX system. On Windows, run heeded inside WSL 2.")


def require_git(what: str) -> str:
    """Return the path of git, or raise a `HeededError` that says that `what` needs it."""
    program = shutil.which("git") or shutil.which("git", path=os.defpath)
    if not program:
        raise HeededError(f"{what} needs git, which is not on PATH. Install it, then try again.")
    return program


def require_extra(extra: str, what: str) -> None:
    requirement, module = EXTRAS[extra]
    with suppress(ImportError):
        if find_spec(module):
            return
    raise HeededError(f'{what} needs the {extra} extra. Install it: {_format_install_command()} "{requirement}"')


def _format_install_command() -> str:
    """Return the command that adds a package to this Python environment.

    Callers name the dependency and never heeded itself, because that name on PyPI is not ours.

    uv does not record a package that is added to a tool in this way, so reinstalling the tool drops it.
    """
    home = Path(sys.prefix)
    if (home / "pipx_metadata.json").is_file():
        return f"pipx inject {home.name}"
    python = shlex.quote(sys.executable) if IS_POSIX else f'"{sys.executable}"'
    return f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
