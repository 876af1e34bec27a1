"""The definition of an agent: what its sources can show, and where its history and skills are on disk.

This also covers the plugin cache that Claude Code and Codex lay out alike, as `plugins/cache/MARKET/PLUGIN/VERSION`.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from heeded.agents.environment import UserEnvironment
from heeded.model.addon import AddonScope
from heeded.model.vocabulary import STAGES, AddonKind, RunStage, SourceChannel

if TYPE_CHECKING:
    from heeded.agents.readers import FileReader, HookReader, TelemetryReader


class SkillRoot(Struct, frozen=True):
    """A folder whose subfolders the agent offers as skills."""

    path: Path
    scope: AddonScope
    plugin: str | None = None
    recursive: bool = False


class Ability(Struct, frozen=True, kw_only=True):
    """What one kind of source (transcript, stream, hooks, ...) can show for an agent."""

    cannot_show: tuple[RunStage, ...] = ()
    may_miss: tuple[RunStage, ...] = ()
    """Stages that the source shows only sometimes, so that their absence proves nothing."""
    shows_every_load: bool = True
    """False if a skill can be loaded without the source recording it, so that a missing load proves nothing."""
    blind_spots: tuple[str, ...] = ()
    """Phrases that complete the sentence "It does not record ..."."""
    verified: tuple[str, ...] = ()
    """The agent versions whose real output the reader was checked against.

    If empty, the other fields are assumptions.
    """

    @property
    def shows(self) -> tuple[RunStage, ...]:
        return tuple(stage for stage in STAGES if stage not in self.cannot_show)


class Agent(Struct, frozen=True, kw_only=True):
    """A coding agent that heeded can read.

    The modules of `package` are imported on demand, so a report with no new history imports no reader.
    """

    name: str
    title: str
    package: str
    abilities: Mapping[SourceChannel, Ability]
    history_roots: Callable[[UserEnvironment], list[Path]]
    """Returns the folders that are searched, at any depth, for transcripts."""
    is_transcript: Callable[[str], bool]
    """Returns whether a path below those folders is a transcript."""
    keeps_a_database: bool = False
    """Whether the history is in SQLite files.

    Each lies directly in a root or is itself a root, and changes appear in its `-wal` file.
    """
    skill_roots: Callable[[UserEnvironment], list[SkillRoot]]
    names_skills_by_folder: bool
    labels_instructions_by_folder: bool = False
    """Whether its history gives the working folder for instructions, in place of the file that they came from."""
    joins_instructions: bool = False
    """Whether its history holds the text of all instruction files under one name."""
    list_unrecorded_instructions: Callable[[str | None], tuple[str, ...]] = lambda version: ()
    """Returns patterns for the instruction files that a version of the agent reads without recording them."""
    list_unrecorded_kinds: Callable[[str | None], tuple[AddonKind, ...]] = lambda version: ()
    """Returns the kinds of add-on whose catalog, tools or opening text a version may send without recording them."""
    appends_context: bool = False
    """Whether instructions and listings are messages, which a compaction drops and its history shows each time."""
    logs_usage_after_calls: bool = False
    """Whether its history gives a response's usage only after the calls that the response made."""
    built_in_skills: frozenset[str] = frozenset()
    delivery_fix: str = ""
    """What to do when this agent drops descriptions from its catalog."""

    def part(self, module: str, name: str) -> Any:
        """Return the constant `name` from one of the package's modules, or None if the agent does not provide it.

        A reader module that exists must define `READER`. Every other constant is optional.
        """
        path = f"{self.package}.{module}"
        if not find_spec(path):
            return None
        imported = import_module(path)
        return imported.READER if name == "READER" else getattr(imported, name, None)

    @property
    def can_replay(self) -> bool:
        return bool(find_spec(f"{self.package}.resume"))

    def file_reader(self, channel: SourceChannel) -> "FileReader | None":
        reader: FileReader | None = None if channel in ("hooks", "otlp") else self.part(channel, "READER")
        return reader

    def hook_reader(self) -> "HookReader | None":
        reader: HookReader | None = self.part("hooks", "READER")
        return reader

    def telemetry_reader(self) -> "TelemetryReader | None":
        reader: TelemetryReader | None = self.part("telemetry", "READER")
        return reader


def find_plugin_skill_roots(config_folder: Path) -> list[SkillRoot]:
    """Return the `skills` folder of the newest version of each cached plugin."""
    folders = ((folder / "skills", folder.parent.name) for folder in find_newest_plugins(config_folder).values())
    return [SkillRoot(skills, "plugin", plugin) for skills, plugin in folders if skills.is_dir()]


def find_newest_plugins(config_folder: Path) -> dict[str, Path]:
    """Return the folder of each plugin's most recently unpacked version, keyed by `PLUGIN@MARKET`."""
    versions = [path for path in config_folder.glob("plugins/cache/*/*/*") if path.is_dir()]
    versions.sort(key=lambda path: path.stat().st_mtime)
    return {f"{path.parent.name}@{path.parents[1].name}": path for path in versions}
