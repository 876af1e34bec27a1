"""Support for each coding agent, one folder per agent. Readers translate an agent's formats into events, and decide
nothing about runs.

Start with `agent.py`, which defines an agent, then read one folder's `__init__.py`. `Agent.part` loads the folder's
other modules by name:

- `transcript`, `stream`, `hooks` and `telemetry` each define a `READER` (see `readers.py`), which writes to a
  `SourceReading`.
- `hooks` also defines `SETUP` (see `hook_setup.py`), and `telemetry` defines `EXPORTER` (see `otlp.py`).
- `layout` defines `LAYOUT` and `PARSING` (see `layout.py`).
- `launch` defines `LAUNCH` (see `launch.py`) and `REQUEST_READER` (see `request.py`).

An agent that lacks a module or one of these constants lacks that feature.
"""

from functools import cache
from importlib import import_module

from msgspec.structs import replace

from heeded.agents.agent import Agent
from heeded.agents.entry_points import compute_code_checksum, load_added_agents
from heeded.util.errors import HeededError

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
