"""Support for each coding agent, one folder per agent. Readers translate an agent's formats into events, and decide
nothing about runs.

Start with `agent.py`, which defines an agent, then read one folder's `__init__.py`. `Agent.part` loads the folder's
other modules by name:

- `transcript`, `stream`, `hooks` and `telemetry` each define a `READER` (see `readers.py`), which writes to a
  `SourceReading`. What they share is in the folder's `parsing`.
- `hooks` also defines `SETUP` (see `hook_setup.py`), and `telemetry` defines `EXPORTER` (see `otlp.py`).
- `blocking` defines `BLOCKER` (see `blocking.py`), and `hooks` then also defines `ENFORCING_SETUP`.
- `layout` defines `LAYOUT` and `PARSING` (see `layout.py`).
- `launch` defines `LAUNCH` (see `launch.py`) and `REQUEST_READER` (see `request.py`).
- `question` defines `ASKER` (see `question.py`).

An agent that lacks a module or one of these constants lacks that feature.

This module finds agents by name, including those that other packages add through entry points. A broken added agent
causes a warning and does not affect the others.
"""

import os
import re
import sys
import zlib
from collections.abc import Callable, Container
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from heeded.agents.agent import Agent
from heeded.util.errors import HeededError
from heeded.util.walking import list_tree

ENTRY_POINT_GROUP = "heeded.agents"

_AGENT_NAME = re.compile(r"[a-z][a-z0-9-]*")
_CAUGHT_ERRORS = (Exception, SystemExit)


def load_added_agents(taken: Container[str]) -> dict[str, Agent]:
    """Load the agents that installed packages declare.

    One whose name is in `taken`, or that fails to load, is skipped with a warning.
    """
    agents: dict[str, Agent] = {}
    for folder in _find_declaring_packages():
        # This import is slower than the search, so it runs only if such a package is installed.
        from importlib.metadata import Distribution

        points = _guard_errors(
            os.path.basename(folder), lambda f: Distribution.at(f).entry_points.select(group=ENTRY_POINT_GROUP), ()
        )
        for point in points(folder):
            if point.name in taken or point.name in agents:
                _warn(point.name, "another agent has this name")
            elif agent := _guard_errors(point.name, _load_entry_point, None)(point):
                agents[point.name] = agent
    return agents


def compute_code_checksum(agent: Agent) -> str:
    """Return a checksum of the Python files in the agent's package, which changes with an upgrade or an edit."""
    checksum = 0
    for folder in getattr(sys.modules.get(agent.package), "__path__", ()):
        for file in list_tree(Path(folder), ".py"):
            with suppress(OSError):
                checksum = zlib.crc32(file.read_bytes(), checksum)
    return f"{checksum:08x}"


def _find_declaring_packages() -> list[str]:
    """Find the metadata folders that declare the entry point group.

    If a package is installed twice, the first on the path wins.
    """
    found: dict[str, str] = {}
    for root in sys.path:
        with suppress(OSError):
            for name in sorted(os.listdir(root or ".")):
                if name.endswith((".dist-info", ".egg-info")):
                    with suppress(OSError), open(os.path.join(root, name, "entry_points.txt"), "rb") as file:
                        if f"[{ENTRY_POINT_GROUP}]".encode() in file.read():
                            found.setdefault(re.split(r"[-.]", name.lower())[0], os.path.join(root, name))
    return list(found.values())


def _load_entry_point(point: Any) -> Agent:
    agent = point.load()
    if not isinstance(agent, Agent):
        raise TypeError(f"{point.value} is not an Agent")
    if agent.name != point.name or not _AGENT_NAME.fullmatch(agent.name):
        raise ValueError("the agent and its entry point need the same name, of lowercase letters, digits and hyphens")
    guards: dict[str, Any] = {
        "history_roots": _guard_errors(agent.name, lambda environment: list(agent.history_roots(environment)), []),
        "skill_roots": _guard_errors(agent.name, lambda environment: list(agent.skill_roots(environment)), []),
        "is_transcript": _guard_errors(agent.name, agent.is_transcript, False),
    }
    return _GuardedAgent(**asdict(agent) | guards)


class _GuardedAgent(Agent, frozen=True, kw_only=True):
    """An added agent, whose errors become warnings."""

    def part(self, module: str, name: str) -> Any:
        """Load a constant as `Agent.part` does, turning errors into warnings.

        A reader's `recognises` and `claims` are guarded too, because they are called for every imported file and OTLP
        resource, whichever agent produced it.
        """
        part = _guard_errors(self.name, super().part, None)(module, name)
        questions = (question for question in ("recognises", "claims") if hasattr(part, question))
        guards = {question: _guard_errors(self.name, getattr(part, question), False) for question in questions}
        return replace(part, **guards) if guards else part


def _guard_errors(name: str, function: Callable[..., Any], fallback: Any) -> Callable[..., Any]:
    """Wrap `function` so that an error logs a warning about the agent `name` and returns `fallback`."""

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except _CAUGHT_ERRORS as error:
            _warn(name, repr(error)[:200])
            return fallback

    return call


@cache
def _warn(name: str, reason: str) -> None:
    import logging

    message = "Warning: the added agent %r does not work: %s. Upgrade or uninstall its package."
    logging.getLogger("heeded").warning(message, name, reason)


OTHER = "other"
"""The name for any agent that heeded knows only through another product's trace."""

_BUILT_IN_PACKAGES = {
    "claude-code": "heeded.agents.claude_code",
    "codex": "heeded.agents.codex",
    "opencode": "heeded.agents.opencode",
    "gemini-cli": "heeded.agents.gemini_cli",
    "copilot-cli": "heeded.agents.copilot_cli",
    "qoder": "heeded.agents.qoder",
    OTHER: "heeded.agents.other",
}


@cache
def _get_added_agents() -> dict[str, Agent]:
    return load_added_agents(taken=_BUILT_IN_PACKAGES)


def list_agent_names() -> list[str]:
    return [*(name for name in _BUILT_IN_PACKAGES if name != OTHER), *_get_added_agents(), OTHER]


@cache
def get_agent(name: str) -> Agent:
    if name in _BUILT_IN_PACKAGES:
        agent: Agent = import_module(_BUILT_IN_PACKAGES[name]).AGENT
        return agent
    if name not in _get_added_agents():
        raise HeededError(f"There is no agent named {name!r}. Use one of: {', '.join(list_agent_names())}.")
    return _get_added_agents()[name]


def get_stored_agent(name: str) -> Agent:
    """Return the agent of a stored session, or a generic stand-in if its package has since been removed."""
    return get_agent(name) if name in list_agent_names() else replace(get_agent(OTHER), name=name, title=name)


@cache
def get_reader_version(name: str) -> str | None:
    """Return a checksum of an added agent's code, or None for a built-in agent.

    The built-in readers share one version, `ANALYSIS_VERSION`.
    """
    return None if name in _BUILT_IN_PACKAGES else compute_code_checksum(get_agent(name))


def list_agents() -> list[Agent]:
    return [get_agent(name) for name in list_agent_names()]
