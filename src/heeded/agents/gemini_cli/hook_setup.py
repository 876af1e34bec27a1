"""heeded's hook in the user's settings."""

from heeded.agents.environment import Environment
from heeded.agents.gemini_cli import config_folder
from heeded.agents.json_hooks import JsonHooks
from heeded.agents.settings_files import Settings, items
from heeded.evidence.vocabulary import OWN_HOOK


def _switch(environment: Environment) -> str | None:
    files = [environment.project / ".gemini/settings.json", config_folder(environment) / "settings.json"]
    enabled, path = Settings(*files).find("hooksConfig", "enabled")
    if enabled is False:
        return f"hooksConfig.enabled in {path}"
    for path in files:
        if OWN_HOOK in items(Settings(path).get("hooksConfig", "disabled")):
            return f"hooksConfig.disabled in {path}"
    return None


# This agent counts its timeout in milliseconds.
SETUP = JsonHooks(home=config_folder, file="settings.json", fields={"name": OWN_HOOK, "timeout": 3000}, switch=_switch)
