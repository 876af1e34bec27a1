"""Codex."""

from pathlib import Path

from heeded.agents.agent import Ability, Agent, SkillRoot
from heeded.agents.environment import Environment, project_folders
from heeded.agents.plugin_cache import plugin_skill_roots
from heeded.evidence.vocabulary import Channel

_VERIFIED = ("0.177.3",)
_UNKNOWN_TYPED = "a typed $name that matches no skill"
_ABILITIES: dict[Channel, Ability] = {
    "transcript": Ability(
        blind_spots=("hook runs", "MCP servers that fail to connect", _UNKNOWN_TYPED), verified=_VERIFIED
    ),
    "stream": Ability(
        cannot_show=("offer",),
        may_miss=("activation", "instructions", "resources", "execution"),
        shows_every_load=False,
        blind_spots=(
            "prompts",
            "times",
            "typed skills",
            "the work of subagents",
            "working directories, and so a skill's script that was run from its own folder",
            "which of a fork's tokens are its parent's",
        ),
        verified=_VERIFIED,
    ),
    "hooks": Ability(
        cannot_show=("offer",),
        may_miss=("activation", "instructions"),
        shows_every_load=False,
        blind_spots=(
            "tokens",
            "exit codes",
            "whether an MCP call failed or was refused",
            "errors from the model's provider",
            "whether a typed $name was loaded",
        ),
        verified=_VERIFIED,
    ),
    "otlp": Ability(
        cannot_show=("offer",),
        may_miss=("activation", "instructions", "resources", "execution"),
        shows_every_load=False,
        blind_spots=(
            "the project's folder",
            "the version of a typed skill",
            "how a command ended that outlived its call",
            _UNKNOWN_TYPED,
            "what a killed agent had not yet sent",
        ),
        verified=_VERIFIED,
    ),
}


def config_folder(environment: Environment) -> Path:
    return environment.folder("CODEX_HOME", ".codex")


def _skill_roots(environment: Environment) -> list[SkillRoot]:
    config = config_folder(environment)
    projects = project_folders(environment, environment.repository_folders())
    return [
        *(
            SkillRoot(folder / name, "project", recursive=True)
            for folder in projects
            for name in (".agents/skills", ".codex/skills")
        ),
        SkillRoot(environment.home / ".agents/skills", "user", recursive=True),
        SkillRoot(config / "skills", "user", recursive=True),
        SkillRoot(config / "skills/.system", "built-in"),
        *plugin_skill_roots(config),
    ]


AGENT = Agent(
    name="codex",
    title="Codex",
    package=__name__,
    abilities=_ABILITIES,
    history_roots=lambda environment: [config_folder(environment) / name for name in ("sessions", "archived_sessions")],
    is_transcript=lambda path: path.endswith((".jsonl", ".jsonl.zst")),
    skill_roots=_skill_roots,
    names_skills_by_folder=False,
    delivery_fix="set omit_skill_descriptions = false under [features] in Codex's config.toml, or remove skills",
)
