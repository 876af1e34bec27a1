"""Where Claude Code and Codex both unpack plugins: `plugins/cache/MARKET/PLUGIN/VERSION`."""

from pathlib import Path

from heeded.agents.agent import SkillRoot


def plugin_skill_roots(config_folder: Path) -> list[SkillRoot]:
    folders = ((folder / "skills", folder.parent.name) for folder in newest_plugins(config_folder).values())
    return [SkillRoot(skills, "plugin", plugin) for skills, plugin in folders if skills.is_dir()]


def newest_plugins(config_folder: Path) -> dict[str, Path]:
    """The folder of each plugin's most recently unpacked version, by `PLUGIN@MARKET`."""
    versions = [path for path in config_folder.glob("plugins/cache/*/*/*") if path.is_dir()]
    versions.sort(key=lambda path: path.stat().st_mtime)
    return {f"{path.parent.name}@{path.parents[1].name}": path for path in versions}
