"""Everything that a package needs to add an agent to heeded. `docs/extending.md` shows how."""

from heeded.agents.agent import Ability, Agent, SkillRoot
from heeded.agents.environment import UserEnvironment
from heeded.agents.formats import Described, catalog_of
from heeded.agents.jsonl import read_rows, seconds
from heeded.agents.readers import FileReader, HookPayload, HookReader, TelemetryReader, TelemetrySignal
from heeded.agents.reading import SourceReading
from heeded.model.calls import FileCall, Result, ShellCall
from heeded.model.events import Activation, ActorEvents, InstructionsLoaded, Loaded, McpCall, Prompt, TurnEnd, Usage
from heeded.util.digests import compute_version, skill_version

__all__ = [
    "Ability",
    "Activation",
    "ActorEvents",
    "Agent",
    "Described",
    "FileCall",
    "FileReader",
    "HookPayload",
    "HookReader",
    "InstructionsLoaded",
    "Loaded",
    "McpCall",
    "Prompt",
    "Result",
    "ShellCall",
    "SkillRoot",
    "SourceReading",
    "TelemetryReader",
    "TelemetrySignal",
    "TurnEnd",
    "Usage",
    "UserEnvironment",
    "catalog_of",
    "compute_version",
    "read_rows",
    "seconds",
    "skill_version",
]
