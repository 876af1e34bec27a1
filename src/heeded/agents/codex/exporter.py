"""Where Codex sends its telemetry: the `[otel]` table of its settings."""

from heeded.agents.codex import config_folder
from heeded.agents.environment import Environment
from heeded.agents.exporter import Destination, Exporter
from heeded.agents.settings_files import load


def _destination(environment: Environment) -> Destination | None:
    file = config_folder(environment) / "config.toml"
    try:
        exporters = load(file)["otel"]["exporter"]
        if "otlp-grpc" in exporters:
            return Destination(str(exporters["otlp-grpc"]["endpoint"]), file, "otlp-http in place of otlp-grpc")
        url = str(exporters["otlp-http"]["endpoint"])
    except (ValueError, LookupError, TypeError):
        return None
    return Destination(url, file, None if url.endswith("/v1/logs") else "/v1/logs at the end of the endpoint")


EXPORTER: Exporter = _destination
