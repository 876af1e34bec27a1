"""The fields that heeded reads from a row of a Codex rollout (its transcript).

`Raw` fields are decoded only when needed.
"""

from typing import Any

from msgspec import Raw, Struct, field

from heeded.agents.jsonl import NULL, BoundedCount, ExitCode
from heeded.util.text import split_names


class CodexTokenUsage(Struct, frozen=True, gc=False):
    input_tokens: BoundedCount = 0
    cached_input_tokens: BoundedCount = 0
    cache_write_input_tokens: BoundedCount = 0
    output_tokens: BoundedCount = 0


class CodexTokenInfo(Struct, gc=False):
    total_token_usage: CodexTokenUsage | None = None
    last_token_usage: CodexTokenUsage | None = None


class CodexContentLabels(Struct, gc=False):
    content_item_kinds: list[str] | None = None


class CodexItem(Struct, gc=False):
    """A completed piece of work. Older rollouts put the same fields directly in an event."""

    type: str = ""
    id: str | None = None
    call_id: str | None = None
    command: list[str] | str | None = None
    cwd: str | None = None
    status: Raw = NULL
    exit_code: ExitCode | None = None
    aggregated_output: Raw = NULL
    server: str | None = None
    tool: str | None = None
    invocation: Raw = NULL
    arguments: Raw = NULL
    result: Raw = NULL
    error: Raw = NULL
    changes: Raw = NULL


class CodexRowPayload(CodexItem, gc=False):
    """The payload of a row, with the fields of every row type together."""

    item: CodexItem | None = None
    turn_id: str | None = None
    model: str | None = None
    role: str | None = None
    phase: str | None = None
    content: Raw = NULL
    message: Raw = NULL
    last_agent_message: Raw = NULL
    labels: CodexContentLabels | None = field(default=None, name="internal_chat_message_metadata_passthrough")
    name: str | None = None
    namespace: str | None = None
    input: Raw = NULL
    action: Raw = NULL
    output: Raw = NULL
    info: CodexTokenInfo | None = None
    usage: CodexTokenUsage | None = None
    response_id: str | None = None
    # The remaining fields occur only in `session_meta`.
    session_id: str | int | None = None
    timestamp: str | None = None
    cli_version: str | None = None
    source: Raw = NULL
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    history_mode: str | None = None
    history_base: Raw = NULL
    subagent_history_start_ordinal: int | None = None


class CodexRow(Struct, gc=False):
    """One line of a rollout."""

    type: str = ""
    timestamp: str | float | None = None
    ordinal: int | None = None
    payload: CodexRowPayload | None = None


class CodexContentPart(Struct, gc=False):
    text: str = ""


class CodexToolArguments(Struct):
    cmd: str | None = None
    command: list[str] | str | None = None
    workdir: str | None = None
    shell: str | None = None
    session_id: Any = None
    input: str | None = None
    path: str | None = None
    file_path: str | None = None


IGNORED_TYPES = split_names("inter_agent_communication_metadata world_state")
KNOWN_TYPES = IGNORED_TYPES | split_names(
    "compacted event_msg response_item session_meta token_usage_record turn_context"
)
IGNORED_ITEMS = split_names("additional_tools compaction ghost_snapshot reasoning tool_search_output")
IGNORED_EVENTS = split_names("""
    agent_reasoning agent_reasoning_raw_content collab_agent_interaction_end collab_agent_spawn_end collab_close_end
    collab_waiting_end context_compacted entered_review_mode exited_review_mode patch_apply_end thread_name_updated
    thread_rolled_back thread_settings_applied view_image_tool_call web_search_end
""")
