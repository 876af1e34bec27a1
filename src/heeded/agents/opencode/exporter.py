"""Where OpenCode sends its telemetry: one variable, and a setting that adds the spans of tool calls."""

from heeded.agents.environment import Environment
from heeded.agents.exporter import ENDPOINT, Destination, Exporter
from heeded.agents.opencode import config_folder
from heeded.agents.settings_files import Settings


def _destination(environment: Environment) -> Destination | None:
    url = environment.variables.get(ENDPOINT)
    if not url:
        return None
    folders = [*environment.repository_folders(), config_folder(environment)]
    files = [folder / name for folder in folders for name in ("opencode.jsonc", "opencode.json")]
    is_on = Settings(*files).get("experimental", "openTelemetry") is True
    return Destination(url, None, None if is_on else '"experimental": {"openTelemetry": true} in opencode.json')


EXPORTER: Exporter = _destination
