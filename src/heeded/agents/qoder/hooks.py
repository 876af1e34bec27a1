"""Read Qoder's hook payloads, and install heeded's hook in the user's settings.

Qoder documents the same payloads as Claude Code, for fewer events.
"""

from heeded.agents.claude_code import hooks
from heeded.agents.hook_setup import JsonHookInstaller, build_layered_switch
from heeded.agents.qoder import get_config_folder
from heeded.agents.readers import HookReader

READER = HookReader(
    read=hooks.READER.read,
    events=(
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUse",
        "PostToolUseFailure",
        "SubagentStart",
        "SubagentStop",
        "Stop",
        "StopFailure",
    ),
)


_SWITCH = build_layered_switch(".qoder", get_config_folder)
SETUP = JsonHookInstaller(home=get_config_folder, file="settings.json", fields={"timeout": 3}, switch=_SWITCH)
