"""OpenCode: what its sources can show, and where its history and skills are. Read `transcript.py` first."""

import os
from pathlib import Path

from heeded.agents.agent import Ability, Agent, SkillRoot
from heeded.agents.environment import UserEnvironment, exclude_home

_VERIFIED_VERSIONS = ("1.19.5",)
_MCP = "which tools belong to an MCP server"
_INSTRUCTIONS = "the text of instruction files"


def get_config_folder(environment: UserEnvironment) -> Path:
    return environment.folder("XDG_CONFIG_HOME", ".config") / "opencode"


def _list_history_roots(environment: UserEnvironment) -> list[Path]:
    data = environment.folder("XDG_DATA_HOME", ".local/share") / "opencode"
    return [data / environment.variables.get("OPENCODE_DB", "")]


def _is_database(path: str) -> bool:
    """Return whether a path is an OpenCode database. Each release channel has its own file."""
    return os.path.basename(path).startswith("opencode") and path.endswith(".db")


def _list_skill_roots(environment: UserEnvironment) -> list[SkillRoot]:
    def is_off(*features: str) -> bool:
        return any(environment.variables.get(f"OPENCODE_DISABLE_{f}", "").lower() in ("1", "true") for f in features)

    borrowed = [] if is_off("EXTERNAL_SKILLS") else [".agents/skills"]
    if not is_off("EXTERNAL_SKILLS", "CLAUDE_CODE", "CLAUDE_CODE_SKILLS"):
        borrowed.append(".claude/skills")
    configs = [get_config_folder(environment), environment.home / ".opencode"]
    if environment.variables.get("OPENCODE_CONFIG_DIR"):
        configs.append(environment.folder("OPENCODE_CONFIG_DIR", ""))
    user = [config / name for config in configs for name in ("skills", "skill")]
    user += [environment.home / name for name in borrowed]
    own = [] if is_off("PROJECT_CONFIG") else [".opencode/skills", ".opencode/skill"]
    projects = exclude_home(environment, environment.list_searched_folders())
    return [
        *(SkillRoot(folder / name, "project", recursive=True) for folder in projects for name in own + borrowed),
        *(SkillRoot(path, "user", recursive=True) for path in user),
    ]


AGENT = Agent(
    name="opencode",
    title="OpenCode",
    package=__name__,
    abilities={
        "transcript": Ability(cannot_show=("offer",), blind_spots=(_INSTRUCTIONS, _MCP), verified=_VERIFIED_VERSIONS),
        "stream": Ability(
            cannot_show=("offer",),
            shows_every_load=False,
            blind_spots=("typed skills", "subagents", "calls that never finish", _INSTRUCTIONS, _MCP),
            verified=_VERIFIED_VERSIONS,
        ),
        "hooks": Ability(blind_spots=(_INSTRUCTIONS, _MCP), verified=_VERIFIED_VERSIONS),
        "otlp": Ability(
            cannot_show=("offer",),
            shows_every_load=False,
            blind_spots=(
                "typed skills",
                "calls that never finish",
                "spans that were still waiting when the agent exited",
                "whether a provider's error ended the turn",
                _INSTRUCTIONS,
                _MCP,
            ),
            verified=_VERIFIED_VERSIONS,
        ),
    },
    history_roots=_list_history_roots,
    is_transcript=_is_database,
    keeps_a_database=True,
    skill_roots=_list_skill_roots,
    names_skills_by_folder=False,
    built_in_skills=frozenset({"customize-opencode"}),
)
