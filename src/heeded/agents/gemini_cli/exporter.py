"""Where Gemini CLI sends its telemetry: its `telemetry` settings, which variables override."""

from pathlib import Path

from heeded.agents.environment import Environment
from heeded.agents.exporter import ENDPOINT, Destination, Exporter, is_on
from heeded.agents.gemini_cli import config_folder
from heeded.agents.settings_files import Settings


def _destination(environment: Environment) -> Destination | None:
    settings = Settings(environment.project / ".gemini/settings.json", config_folder(environment) / "settings.json")

    def value(key: str, *variables: str) -> tuple[object, Path | None]:
        named = next(filter(None, map(environment.variables.get, variables)), None)
        return (named, None) if named else settings.find("telemetry", key)

    url, file = value("otlpEndpoint", "GEMINI_TELEMETRY_OTLP_ENDPOINT", ENDPOINT)
    if not url or not is_on(value("enabled", "GEMINI_TELEMETRY_ENABLED")[0]):
        return None
    is_http = value("otlpProtocol", "GEMINI_TELEMETRY_OTLP_PROTOCOL")[0] == "http"
    return Destination(str(url), file, None if is_http else '"otlpProtocol": "http"')


EXPORTER: Exporter = _destination
