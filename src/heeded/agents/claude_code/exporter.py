"""Where Claude Code sends its telemetry: variables, which its settings may set."""

from pathlib import Path

from heeded.agents.claude_code import config_folder
from heeded.agents.environment import Environment
from heeded.agents.exporter import ENDPOINT, Destination, Exporter, is_on
from heeded.agents.settings_files import Settings


def _destination(environment: Environment) -> Destination | None:
    project = environment.project / ".claude"
    files = [project / "settings.local.json", project / "settings.json", config_folder(environment) / "settings.json"]
    settings = Settings(*files)

    def variable(*names: str) -> tuple[str, Path | None]:
        for name in names:
            value, file = settings.find("env", name)
            if value := environment.variables.get(name) if value is None else value:
                return str(value), file
        return "", None

    url, file = variable("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", ENDPOINT)
    if not url or not is_on(variable("CLAUDE_CODE_ENABLE_TELEMETRY")[0]):
        return None
    protocol, _ = variable("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    needs = {
        "OTEL_LOGS_EXPORTER=otlp": "otlp" in variable("OTEL_LOGS_EXPORTER")[0],
        "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf": protocol.startswith("http/"),
        "OTEL_LOG_TOOL_DETAILS=1": is_on(variable("OTEL_LOG_TOOL_DETAILS")[0]),
    }
    return Destination(url, file, " and ".join(need for need, met in needs.items() if not met) or None)


EXPORTER: Exporter = _destination
