"""GitHub Copilot CLI."""

import os
from pathlib import Path

from heeded.agents.agent import Ability, Agent, SkillRoot
from heeded.agents.environment import Environment, project_folders
from heeded.evidence.vocabulary import Channel

_VERIFIED = ("1.0.102",)
_ABILITIES: dict[Channel, Ability] = {
    "transcript": Ability(
        blind_spots=(
            "the paths of instruction files",
            "which MCP servers were offered",
            "hooks that succeed silently",
        ),
        verified=_VERIFIED,
    ),
    "stream": Ability(
        may_miss=("activation",),
        shows_every_load=False,
        blind_spots=("tokens", "a skill's version", "instruction files", "the session's id, if the run is killed"),
        verified=_VERIFIED,
    ),
    "hooks": Ability(
        cannot_show=("offer",),
        blind_spots=(
            "tokens",
            "the result of a refused call or of a background command",
            "the version of a skill that the model chose",
            "the server of an MCP tool whose name splits in more than one way",
        ),
        verified=_VERIFIED,
    ),
    "otlp": Ability(
        cannot_show=("offer", "artifacts"),
        may_miss=("activation", "resources"),
        shows_every_load=False,
        blind_spots=(
            "the last seconds of a killed run",
            "a direct read of SKILL.md, a read of a missing file, or a read by the shell",
            "a script's own exit code within a longer command",
            "the names of MCP servers and tools",
        ),
        verified=_VERIFIED,
    ),
}


def config_folder(environment: Environment) -> Path:
    return environment.folder("COPILOT_HOME", ".copilot")


def _skill_roots(environment: Environment) -> list[SkillRoot]:
    config, variables = config_folder(environment), environment.variables
    searched = environment.searched_folders(up_to_home=True)
    projects = project_folders(environment, searched)
    shared = [] if variables.get("COPILOT_HOME") else [environment.home / ".agents/skills"]
    shared += [environment.home / ".github/skills"] if environment.home in searched else []
    named = [environment.project / path.strip() for path in variables.get("COPILOT_SKILLS_DIRS", "").split(",") if path]
    plugins = sorted(config.glob("installed-plugins/*/*/skills"))
    return [
        *(SkillRoot(p / own / "skills", "project") for p in projects for own in (".github", ".agents", ".claude")),
        *(SkillRoot(path, "user") for path in (config / "skills", *shared, *named)),
        # A plugin's skills are listed under their own names, with no prefix.
        *(SkillRoot(path, "plugin") for path in plugins),
    ]


def _is_transcript(path: str) -> bool:
    """Early versions kept `ID.jsonl` in the root. A session's folder also holds files that the model made."""
    *_, above, folder, name = ["", "", *path.split(os.sep)]
    return (above, name) == ("session-state", "events.jsonl") or (folder == "session-state" and name.endswith(".jsonl"))


AGENT = Agent(
    name="copilot-cli",
    title="Copilot CLI",
    package=__name__,
    abilities=_ABILITIES,
    history_roots=lambda environment: [config_folder(environment) / "session-state"],
    is_transcript=_is_transcript,
    skill_roots=_skill_roots,
    names_skills_by_folder=False,
    built_in_skills=frozenset(("customize-cloud-agent", "discover-resources", "github-pr-media")),
)
