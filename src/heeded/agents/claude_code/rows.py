"""The fields that heeded reads from a row of a Claude Code transcript. `Raw` fields are decoded only when needed."""

from typing import Any

from msgspec import Raw, Struct

from heeded.agents.jsonl import NULL, BoundedCount, ExitCode
from heeded.util.text import split_names


class ClaudeTokenUsage(Struct, gc=False):
    input_tokens: BoundedCount | None = 0
    cache_read_input_tokens: BoundedCount | None = 0
    cache_creation_input_tokens: BoundedCount | None = 0
    output_tokens: BoundedCount | None = 0


class ClaudeContentBlock(Struct, gc=False):
    type: str = ""
    text: Raw = NULL
    id: str | None = None
    name: str = ""
    input: Raw = NULL
    tool_use_id: str | None = None
    content: Raw = NULL
    is_error: bool | None = None


class ClaudeMessage(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: str | list[ClaudeContentBlock] | None = None
    stop_reason: str | None = None
    usage: ClaudeTokenUsage | None = None


class ClaudeProgressData(Struct, gc=False, rename="camel"):
    type: str = ""
    hook_event: str = ""
    hook_name: str = ""
    command: str = ""


class ClaudeHookInfo(Struct, rename="camel"):
    command: str = ""
    blocking_error: str = ""


class _ClaudeOrigin(Struct, gc=False):
    kind: str | None = None


class ClaudeRow(Struct, gc=False, rename="camel"):
    """One line of a transcript."""

    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    request_session_id: str | None = None
    forked_from: Raw = NULL
    agent_id: str | None = None
    timestamp: str | float | None = None
    cwd: str | None = None
    version: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    attribution_skill: Any = None
    origin: _ClaudeOrigin | str | None = None
    message: ClaudeMessage | None = None
    attachment: Raw = NULL
    data: ClaudeProgressData | None = None
    shape: Raw = NULL
    content: Raw = NULL
    tool_denial_kind: str | None = None
    tool_call_ended: str | None = None
    hook_infos: list[ClaudeHookInfo] | None = None
    hook_errors: list[Any] | None = None
    failed_hook_error_indexes: list[int] | None = None
    toolUseID: str | None = None
    sourceToolUseID: str | None = None


class ClaudeToolInput(Struct):
    command: str | None = None
    run_in_background: bool | str | None = None
    file_path: str | None = None
    notebook_path: str | None = None
    offset: Any = None
    limit: Any = None
    skill: str | None = None
    args: str | None = None


class ClaudeAttachedFile(Struct):
    path: str = ""
    name: str | None = None
    content: str = ""


class ClaudeModelResponse(Struct, rename="camel"):
    request_id: str | None = None
    usage: ClaudeTokenUsage | None = None


class ClaudeAttachmentType(Struct, gc=False):
    """Only the type of an attachment, which decides whether the rest is decoded."""

    type: str = ""


class ClaudePromptSnapshot(Struct, rename="camel"):
    system_prompt: Any = None


class _ClaudeInputRewrite(Struct, rename="camel"):
    updated_input: ClaudeToolInput | None = None


class ClaudeHookOutput(Struct, rename="camel"):
    hook_specific_output: _ClaudeInputRewrite | None = None


class ClaudeAttachment(Struct, rename="camel"):
    """An attachment of a type that heeded reads.

    Other types are not decoded, because they use these field names for other shapes.
    """

    type: str
    content: Any = None
    path: str = ""
    filename: str = ""
    names: list[str] | None = None
    is_initial: bool = True
    files: list[ClaudeAttachedFile] = []
    skills: list[ClaudeAttachedFile] = []
    added_names: list[str] = []
    added_blocks: list[str] = []
    failed_mcp_servers: list[str | ClaudeAttachedFile] = []
    needs_auth_mcp_servers: list[str | ClaudeAttachedFile] = []
    command_name: str = ""
    came: ClaudeModelResponse | None = None
    prompt: Any = None
    hook_name: str = ""
    hook_event: str = ""
    command: str = ""
    stdout: str | None = None
    exit_code: ExitCode | None = None
    blocking_error: ClaudeHookInfo | str | None = None
    toolUseID: str | None = None


class _ClaudeToolDefinition(Struct):
    name: str = ""
    description: str = ""
    input_schema: Raw = NULL


class ClaudeRequestShape(Struct):
    tools: list[_ClaudeToolDefinition] = []


IGNORED_TYPES = split_names("""
    agent-color agent-name agent-setting ai-title api-request api-request-blob api-request-route atis-latch
    attribution-snapshot call-started content-replacement cost-state custom-title file-history-snapshot last-prompt
    mode permission-mode pr-link queue-operation summary tag tools-used worktree-state
""")
KNOWN_TYPES = IGNORED_TYPES | split_names("api-request-shape assistant attachment progress system user")
IGNORED_SUBTYPES = split_names("api_error away_summary informational microcompact_boundary turn_duration")
IGNORED_ATTACHMENTS = split_names("""
    agent_listing_delta auto_mode command_permissions compact_file_reference companion_intro date date_change
    deferred_tools_record diagnostics directory dynamic_skill edited_text_file environment hook_system_message
    model opened_file_in_ide plan_file_reference plan_mode plan_mode_exit prompt_snapshot remote_session_change
    selected_lines_in_ide session_context task_reminder todo_reminder
""")
