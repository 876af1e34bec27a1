"""One folder per agent. Each translates its dialect into events, and decides nothing about runs.

Start with `agent.py`, which says what an agent is, and then with a folder's `__init__.py`. Its other modules load by
their names, and each fills in a record from this level:

- `transcript`, `stream`, `hooks` and `telemetry` hold a reader (`readers.py`), which writes to a `Reading`.
- `layout`, `request`, `hook_setup`, `exporter` and `skill_parsing` follow the module of the same name here.
- `launch` follows `launching.py`.
"""

from functools import cache
from importlib import import_module

from msgspec.structs import replace

from heeded.agents.agent import Agent
from heeded.agents.entry_points import added_agents, code_checksum
from heeded.evidence.errors import HeededError

OTHER = "other"
"""Stands for any agent that heeded knows only through another product's trace."""

_MODULES = {
    "claude-code": "heeded.agents.claude_code",
    "codex": "heeded.agents.codex",
    "opencode": "heeded.agents.opencode",
    "gemini-cli": "heeded.agents.gemini_cli",
    "copilot-cli": "heeded.agents.copilot_cli",
    "qoder": "heeded.agents.qoder",
    OTHER: "heeded.agents.other",
}


@cache
def _added() -> dict[str, Agent]:
    return added_agents(taken=_MODULES)


def agent_names() -> list[str]:
    return [*(name for name in _MODULES if name != OTHER), *_added(), OTHER]


@cache
def agent_named(name: str) -> Agent:
    if name in _MODULES:
        agent: Agent = import_module(_MODULES[name]).AGENT
        return agent
    if name not in _added():
        raise HeededError(f"There is no agent named {name!r}. Use one of: {', '.join(agent_names())}.")
    return _added()[name]


def stored_agent(name: str) -> Agent:
    """The agent of a stored session, whose package may have been removed since."""
    return agent_named(name) if name in agent_names() else replace(agent_named(OTHER), name=name, title=name)


@cache
def reader_version(name: str) -> str | None:
    """Only of an added agent. The built-in readers have one version together: `RULES` in `collect/scan.py`."""
    return None if name in _MODULES else code_checksum(agent_named(name))


def all_agents() -> list[Agent]:
    return [agent_named(name) for name in agent_names()]
