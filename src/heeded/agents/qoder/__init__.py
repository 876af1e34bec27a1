"""Qoder CLI, from its documents. It speaks Claude Code's dialect, and no live session has been read."""

from pathlib import Path

from heeded.agents.agent import Ability, Agent, SkillRoot
from heeded.agents.environment import Environment, project_folders

_BUILT_IN = """
    agent-creator batch debug deep-research hook-config loop mcp-config quest run run-skill-generator sdk
    security-scan simplify skill-creator verify workflow-authoring
"""


def config_folder(environment: Environment) -> Path:
    return environment.folder("QODER_CONFIG_DIR", ".qoder")


def _skill_roots(environment: Environment) -> list[SkillRoot]:
    projects = project_folders(environment, environment.repository_folders())
    return [
        *(SkillRoot(folder / ".qoder/skills", "project") for folder in projects),
        SkillRoot(config_folder(environment) / "skills", "user"),
    ]


AGENT = Agent(
    name="qoder",
    title="Qoder",
    package=__name__,
    abilities={
        "transcript": Ability(blind_spots=("tokens, in some sessions",)),
        "stream": Ability(
            cannot_show=("offer",),
            may_miss=("activation", "instructions"),
            shows_every_load=False,
            blind_spots=("prompts", "a skill that the user typed", "instruction files"),
        ),
        "hooks": Ability(
            cannot_show=("offer",),
            may_miss=("activation",),
            shows_every_load=False,
            blind_spots=("tokens", "a skill that the user typed", "a skill's version"),
        ),
    },
    history_roots=lambda environment: [config_folder(environment) / "projects"],
    is_transcript=lambda path: path.endswith(".jsonl"),
    skill_roots=_skill_roots,
    names_skills_by_folder=False,
    built_in_skills=frozenset(_BUILT_IN.split()),
)
