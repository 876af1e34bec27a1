"""The closed sets of values that the code, its output and the docs share."""

from typing import Literal, get_args

AddonKind = Literal["skill", "instructions", "mcp", "hook", "plugin", "tool", "subagent", "marketplace", "settings"]
RunStage = Literal["request", "offer", "activation", "instructions", "resources", "execution", "artifacts", "outcome"]
StageStatus = Literal["seen", "failed", "absent", "unobservable", "not_needed"]
EvidenceGrade = Literal["observed", "derived", "inferred"]
FindingSeverity = Literal["error", "warning", "info"]
RunTrigger = Literal["model", "user"]
ListingDelivery = Literal["full", "truncated", "name_only"]
TurnEnding = Literal["completed", "interrupted", "provider_error", "open"]
RunStatus = Literal["ok", "failed", "incomplete", "unknown"]
ResourceAction = Literal["read", "executed", "called"]
AttemptStatus = Literal["ok", "failed", "denied", "unfinished"]
ResourceStatus = Literal["ok", "failed", "denied", "unfinished", "unknown"]
HookStatus = Literal["fired", "failed", "cancelled"]
UseProvenance = Literal[
    "explicit",
    "task_induced",
    "delegated",
    "file_directed",
    "memory_directed",
    "policy_named",
    "hook_directed",
    "hook_nudged",
    "skill_directed",
    "autonomous",
]
"""What led to the use of an add-on. A run gets the first value that applies."""
SourceChannel = Literal["transcript", "stream", "hooks", "otlp", "trace"]
"""The kind of a source, from the most detailed to the least.

A `stream` is an agent's headless output, and a `trace` is another product's export.
"""

CHANNELS: tuple[SourceChannel, ...] = get_args(SourceChannel)
PROVENANCES: tuple[UseProvenance, ...] = get_args(UseProvenance)
STAGES: tuple[RunStage, ...] = get_args(RunStage)
GRADES: tuple[EvidenceGrade, ...] = get_args(EvidenceGrade)
SEVERITIES: tuple[FindingSeverity, ...] = get_args(FindingSeverity)
DELIVERIES: tuple[ListingDelivery, ...] = get_args(ListingDelivery)

MAIN_ACTOR = ""
"""The id of a session's main actor. Subagents have the ids that their agent gave them."""

OWN_HOOK_SCRIPT = "heeded-hook.sh"
ENFORCING_HOOK_SCRIPT = "heeded-enforce.py"
OWN_HOOK_SCRIPTS = (OWN_HOOK_SCRIPT, ENFORCING_HOOK_SCRIPT)
"""The scripts of heeded's own hooks, which are not among the user's add-ons."""
ENFORCED_RULES_FILE = "enforced.json"
BLOCKED_NOTICE = "heeded blocked this call"
"""How the enforcing hook starts its reason, by which a transcript shows that the agent tried to break a rule."""
HELD_NOTICE = "heeded kept this turn from ending"
ORGANIC_PROVENANCES: frozenset[UseProvenance] = frozenset({"hook_nudged", "skill_directed", "autonomous"})

MIN_RECORD_TOKENS, MAX_RECORD_TOKENS = 150, 2400
"""The range of the token budget for one file's decision records, as a flag and in `study.toml`.

The minimum fits the heading and the notice of cut records. Above the maximum, agents cut a hook's text.
"""


def runs_own_hook(command: str) -> bool:
    return any(f"/{script}" in command for script in OWN_HOOK_SCRIPTS)
