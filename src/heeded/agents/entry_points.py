"""Agents that other packages add. Whatever is wrong with one costs a warning, and only that agent."""

import os
import re
import sys
import zlib
from collections.abc import Callable, Container
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from heeded.agents.agent import Agent

GROUP = "heeded.agents"

_NAME = re.compile(r"[a-z][a-z0-9-]*")
_FAULTS = (Exception, SystemExit)


def added_agents(taken: Container[str]) -> dict[str, Agent]:
    agents: dict[str, Agent] = {}
    for folder in _declaring_packages():
        # This import takes longer than the search, so only those who have such a package pay for it.
        from importlib.metadata import Distribution

        points = _guarded(os.path.basename(folder), lambda f: Distribution.at(f).entry_points.select(group=GROUP), ())
        for point in points(folder):
            if point.name in taken or point.name in agents:
                _warn(point.name, "another agent has this name")
            elif agent := _guarded(point.name, _loaded, None)(point):
                agents[point.name] = agent
    return agents


def code_checksum(agent: Agent) -> str:
    """Of the Python files in its package, so that it changes with an upgrade and with an edit alike."""
    checksum = 0
    for folder in getattr(sys.modules.get(agent.package), "__path__", ()):
        for file in sorted(Path(folder).rglob("*.py")):
            with suppress(OSError):
                checksum = zlib.crc32(file.read_bytes(), checksum)
    return f"{checksum:08x}"


def _declaring_packages() -> list[str]:
    """The metadata folders that name the group. Of two installations of a package, the first on the path counts."""
    found: dict[str, str] = {}
    for root in sys.path:
        with suppress(OSError):
            for name in sorted(os.listdir(root or ".")):
                if name.endswith((".dist-info", ".egg-info")):
                    with suppress(OSError), open(os.path.join(root, name, "entry_points.txt"), "rb") as file:
                        if f"[{GROUP}]".encode() in file.read():
                            found.setdefault(re.split(r"[-.]", name.lower())[0], os.path.join(root, name))
    return list(found.values())


def _loaded(point: Any) -> Agent:
    agent = point.load()
    if not isinstance(agent, Agent):
        raise TypeError(f"{point.value} is not an Agent")
    if agent.name != point.name or not _NAME.fullmatch(agent.name):
        raise ValueError("the agent and its entry point need one name, of small letters, digits and hyphens")
    guards: dict[str, Any] = {
        "history_roots": _guarded(agent.name, lambda environment: list(agent.history_roots(environment)), []),
        "skill_roots": _guarded(agent.name, lambda environment: list(agent.skill_roots(environment)), []),
        "is_transcript": _guarded(agent.name, agent.is_transcript, False),
    }
    return _Added(**asdict(agent) | guards)


class _Added(Agent, frozen=True, kw_only=True):
    def part(self, module: str, name: str) -> Any:
        """Every agent is asked about every imported file and OTLP resource, so those questions are guarded too."""
        part = _guarded(self.name, super().part, None)(module, name)
        questions = (question for question in ("recognises", "claims") if hasattr(part, question))
        guards = {question: _guarded(self.name, getattr(part, question), False) for question in questions}
        return replace(part, **guards) if guards else part


def _guarded(name: str, function: Callable[..., Any], fallback: Any) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except _FAULTS as fault:
            _warn(name, repr(fault)[:200])
            return fallback

    return call


@cache
def _warn(name: str, reason: str) -> None:
    import logging

    message = "Warning: the added agent %r does not work: %s. Upgrade or uninstall its package."
    logging.getLogger("heeded").warning(message, name, reason)
