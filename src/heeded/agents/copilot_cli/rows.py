"""The fields that heeded reads from the events of a Copilot CLI session.

The shape of `data` depends on the event's type.
"""

from typing import Any

from msgspec import Raw, Struct

from heeded.agents.jsonl import NULL, BoundedCount, ExitCode


class CopilotRow(Struct, gc=False, rename="camel"):
    """One event of a session."""

    type: str = ""
    data: Raw = NULL
    id: str | None = None
    timestamp: str | float | None = None
    agent_id: str | None = None
    ephemeral: bool | None = None
    session_id: str | None = None


class CopilotEventData(Struct, rename="camel"):
    """The fields that the `data` of any event may have."""

    parent_tool_call_id: str | None = None
    tool_call_id: str | None = None


class CopilotContextData(CopilotEventData):
    cwd: str | None = None


class CopilotSessionStart(CopilotEventData):
    session_id: str | None = None
    copilot_version: str | None = None
    context: CopilotContextData | None = None


class CopilotMessage(CopilotEventData):
    content: str | None = None
    source: str | None = None
    delivery: str | None = None
    is_autopilot_continuation: bool | None = None
    tool_requests: list[Raw] | None = None


class CopilotToolStart(CopilotEventData):
    tool_name: str = ""
    arguments: Any = None
    mcp_server_name: str | None = None
    mcp_tool_name: str | None = None


class CopilotErrorInfo(Struct):
    message: str | None = None
    code: str | int | None = None
    source: str | None = None


class _CopilotToolOutput(Struct):
    content: str | None = None


class CopilotShellExecution(Struct, rename="camel"):
    shell_id: str | None = None
    exit_code: ExitCode | None = None


class _CopilotToolProperties(Struct, rename="camel"):
    view_type: str | None = None


class _CopilotToolTelemetry(Struct):
    properties: _CopilotToolProperties | None = None


class CopilotToolEnd(CopilotEventData):
    success: bool = True
    result: _CopilotToolOutput | None = None
    error: CopilotErrorInfo | None = None
    shell_execution: CopilotShellExecution | None = None
    tool_telemetry: _CopilotToolTelemetry | None = None

    @property
    def listed_a_folder(self) -> bool:
        properties = self.tool_telemetry.properties if self.tool_telemetry else None
        return properties is not None and properties.view_type == "directory"


class CopilotNotification(CopilotEventData):
    kind: CopilotShellExecution | None = None


class CopilotSkill(CopilotEventData):
    name: str = ""
    path: str | None = None
    content: str | None = None
    content_id: str | None = None
    description: str | None = None
    trigger: str | None = None
    enabled: bool = True
    disable_model_invocation: bool | None = None


class CopilotServer(Struct):
    name: str = ""
    status: str = ""


class CopilotInventory(CopilotEventData):
    skills: list[CopilotSkill] = []
    servers: list[CopilotServer] = []


class CopilotTokenUsage(Struct, rename="camel"):
    """Token counts. The input includes both cache fields, and the output includes reasoning."""

    model: str | None = None
    input_tokens: BoundedCount | None = None
    cache_read_tokens: BoundedCount | None = None
    cache_write_tokens: BoundedCount | None = None
    output_tokens: BoundedCount | None = None

    def split_counts(self) -> tuple[int, ...]:
        """Return the uncached input, cache read, cache write and output counts."""
        read, written = self.cache_read_tokens or 0, self.cache_write_tokens or 0
        return max(0, (self.input_tokens or 0) - read - written), read, written, self.output_tokens or 0


class CopilotUsageRecord(CopilotEventData):
    usage: CopilotTokenUsage | None = None


class CopilotShutdown(CopilotEventData):
    model_metrics: dict[str, CopilotUsageRecord] = {}


class CopilotCompaction(CopilotEventData):
    success: bool = True
    compaction_tokens_used: CopilotTokenUsage | None = None


class CopilotHookEnd(CopilotEventData):
    hook_type: str = ""
    success: bool = True
    error: CopilotErrorInfo | None = None
    output: Any = None


IGNORED_TYPE_PREFIXES = ("external_tool.", "mcp.", "model.", "permission.", "session.canvas.", "session.schedule_")
_IGNORED = """
    assistant.reasoning assistant.turn_end hook.start human_response.recorded result session.auto_mode_resolved
    session.autopilot_objective_changed session.binary_asset session.compaction_start session.completion_receipt
    session.context_cleared session.handoff session.info session.mode_changed session.mode_notice_delivered
    session.model_change session.model_deselected session.permission_recovery session.permissions_changed
    session.plan_changed session.remote_steerable_changed session.session_limits_changed session.truncation
    session.usage_checkpoint session.warning session.workspace_file_changed skill.context_delivered
    skill.context_delivered_ref subagent.completed subagent.configured subagent.deselected subagent.failed
    subagent.selected tool.user_requested tool_search.activated
"""
IGNORED_TYPES = frozenset(_IGNORED.split())
