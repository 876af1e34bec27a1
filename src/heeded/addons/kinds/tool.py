"""Command-line tools. No agent lists them, so heeded knows only those that the user declares."""

import os
import shutil

from heeded.addons.kinds.handler import KindHandler
from heeded.agents.environment import UserEnvironment
from heeded.model.addon import Addon
from heeded.util.text import to_storable_text


class ToolKind(KindHandler):
    noun = "tool"
    is_studied = True
    verb = "called"
    shown_by = "runs"


def build_declared_tool(name: str, environment: UserEnvironment) -> Addon:
    """Build the add-on for a declared tool. Its path is empty if the program is not on the `PATH`."""
    program = shutil.which(name, path=environment.variables.get("PATH", os.defpath))
    return Addon(kind="tool", name=name, path=to_storable_text(program or ""), scope="user")
