"""Qoder CLI. It uses Claude Code's formats, so its readers wrap Claude Code's; read `transcript.py` first.

This support is based on Qoder's documentation. No live session has been read.
"""

from pathlib import Path

from heeded.agents.agent import Ability, Agent, SkillRoot
from heeded.agents.environment import UserEnvironment, exclude_home

_BUILT_IN_SKILLS = """
    agent-creator batch debug deep-research hook-config loop mcp-config quest run run-skill-generator sdk
    security-scan simplify skill-creator verify workflow-authoring
"""


def get_config_folder(environment: UserEnvironment) -> Path:
    return environment.folder("QODER_CONFIG_DIR", ".qoder")


def _list_skill_roots(environment: UserEnvironment) -> list[SkillRoot]:
    projects = exclude_home(environment, environment.list_repository_folders())
    return [
        *(SkillRoot(folder / ".qoder/skills", "project") for folder in projects),
        SkillRoot(get_config_folder(environment) / "skills", "user"),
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
    history_roots=lambda environment: [get_config_folder(environment) / "projects"],
    is_transcript=lambda path: path.endswith(".jsonl"),
    skill_roots=_list_skill_roots,
    names_skills_by_folder=False,
    built_in_skills=frozenset(_BUILT_IN_SKILLS.split()),
)
