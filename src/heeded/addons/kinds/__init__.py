"""One module for each kind of add-on. Start with `handler`, which lists what a kind can be asked."""

from heeded.addons.kinds.handler import KindHandler
from heeded.addons.kinds.hook import HookKind
from heeded.addons.kinds.instructions import InstructionsKind
from heeded.addons.kinds.mcp import ServerKind
from heeded.addons.kinds.plugin import MarketplaceKind, PluginKind
from heeded.addons.kinds.settings import SettingsKind
from heeded.addons.kinds.skill import SkillKind
from heeded.addons.kinds.subagent import SubagentKind
from heeded.addons.kinds.tool import ToolKind
from heeded.model.vocabulary import AddonKind

KINDS: dict[AddonKind, KindHandler] = {
    "instructions": InstructionsKind(),
    "skill": SkillKind(),
    "subagent": SubagentKind(),
    "mcp": ServerKind(),
    "hook": HookKind(),
    "plugin": PluginKind(),
    "marketplace": MarketplaceKind(),
    "tool": ToolKind(),
    "settings": SettingsKind(),
}
"""The handler of each kind, in the order in which reports list the kinds."""

KIND_RANKS: dict[str, int] = {kind: rank for rank, kind in enumerate(KINDS)}
