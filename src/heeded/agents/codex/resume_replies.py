"""Write the rows that Codex would have recorded for a first prompt, or for a reply whose calls all succeeded."""

import json
import re
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime

from heeded.agents.codex.parsing import SHELL_TOOLS, find_literal_commands, find_literal_patch
from heeded.agents.codex.resume_rollouts import JsonObject
from heeded.agents.formats import split_mcp_tool
from heeded.agents.jsonl import BAD_RECORD_ERRORS, OBJECT_DECODER, decode
from heeded.agents.launch import AgentToolUse
from heeded.agents.resume import ModelReply

_REPLY_CALL = "call_replayed_{}_{}"
_MCP_CALL = re.compile(r"""tools(?:\.|\[["'])(mcp__\w+)["'\]]*\(\s*""")
_PATCH_SECTION = re.compile(
    r"^\*\*\* (Add|Update|Delete) File: (.+)\n(?:\*\*\* Move to: (.+)\n)?((?:(?!\*\*\* \w+ (?:File:|Patch)).*\n)*)",
    re.MULTILINE,
)


def begin(prompt: str, project: str) -> bytes:
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    meta = {"id": str(uuid.uuid4()), "timestamp": now, "cwd": project, "originator": "codex_exec", "source": "exec"}
    message = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": prompt}]}
    rows = [
        {"type": "session_meta", "payload": meta},
        {"type": "response_item", "payload": message},
        {"type": "event_msg", "payload": {"type": "user_message", "message": prompt}},
    ]
    return b"".join(json.dumps({"timestamp": now} | row).encode() + b"\n" for row in rows)


def append_reply(transcript: bytes, reply: ModelReply) -> bytes:
    last = _find_last_row(transcript)
    stamp = {"timestamp": last["timestamp"]} if "timestamp" in last else {}
    calls = {_REPLY_CALL.format(len(transcript), index): call for index, call in enumerate(reply.calls)}
    items = [
        *([_build_message(reply)] if reply.text or not calls else []),
        *(_build_call(key, call) for key, call in calls.items()),
    ]
    rows = [{"type": "response_item", "payload": item} for item in items]
    for key, call in calls.items():
        rows += _build_results(key, call)
    if not calls:
        rows.append({"type": "event_msg", "payload": {"type": "task_complete", "last_agent_message": reply.text}})
    return transcript + b"".join(json.dumps(stamp | row).encode() + b"\n" for row in rows)


def _find_last_row(transcript: bytes) -> JsonObject:
    try:
        return decode(OBJECT_DECODER, transcript[transcript.rfind(b"\n", 0, -1) + 1 :])
    except BAD_RECORD_ERRORS:
        return {}


def _build_message(reply: ModelReply) -> JsonObject:
    content, phase = [{"type": "output_text", "text": reply.text}], "commentary" if reply.calls else "final_answer"
    return {"type": "message", "role": "assistant", "content": content, "phase": phase}


def _build_call(key: str, call: AgentToolUse) -> JsonObject:
    if call.name in ("web_search", "local_shell"):
        return {"type": f"{call.name}_call", "call_id": key, "status": "completed", "action": call.input}
    if call.name == "tool_search":
        return {"type": "tool_search_call", "call_id": key, "execution": "client", "arguments": call.input}
    named = {"call_id": key, "name": call.name, **({"namespace": call.namespace} if call.namespace else {})}
    if isinstance(call.input, str):
        return {"type": "custom_tool_call", **named, "input": call.input}
    return {"type": "function_call", **named, "arguments": json.dumps(call.input)}


def _build_results(key: str, call: AgentToolUse) -> Iterator[JsonObject]:
    if call.name in ("web_search", "tool_search"):
        return
    if call.name == "exec" and isinstance(call.input, str):
        for index, item in enumerate(_list_script_items(call.input)):
            yield {"type": "event_msg", "payload": {"type": "item_completed", "item": {"id": f"{key}-{index}", **item}}}
        output = "Script completed\nWall time 0.0 seconds\nOutput:\n"
    elif call.name in SHELL_TOOLS or call.name == "apply_patch":
        output = "Exit code: 0\nWall time: 0 seconds\nOutput:\n"
    else:
        output = "{}"
    kind = "custom_tool_call_output" if isinstance(call.input, str) else "function_call_output"
    yield {"type": "response_item", "payload": {"type": kind, "call_id": key, "output": output}}


def _list_script_items(script: str) -> Iterator[JsonObject]:
    """Yield an item for each call that a code-mode script spells out. What it would compute is not known."""
    patch = find_literal_patch(script)
    middle = script.find("*** Begin Patch") if patch and "tools.apply_patch" in script else 0
    yield from _list_command_items(script[:middle])
    if patch and middle:
        yield {"type": "FileChange", "status": "completed", "changes": dict(_list_changes(patch))}
    yield from _list_command_items(script[middle:])
    for call in _MCP_CALL.finditer(script):
        server, tool = split_mcp_tool(call[1])
        try:
            arguments = json.JSONDecoder().raw_decode(script, call.end())[0]
        except BAD_RECORD_ERRORS:
            arguments = None
        yield {"type": "McpToolCall", "status": "completed", "server": server, "tool": tool, "arguments": arguments}


def _list_command_items(script: str) -> Iterator[JsonObject]:
    for command, _ in find_literal_commands(script):
        yield {"type": "CommandExecution", "status": "completed", "command": ["bash", "-lc", command], "exit_code": 0}


def _list_changes(patch: str) -> Iterator[tuple[str, JsonObject]]:
    for verb, path, target, body in _PATCH_SECTION.findall(patch + "\n"):
        if verb == "Add":
            content = "".join(f"{line[1:]}\n" for line in body.split("\n") if line.startswith("+"))
            yield path.strip(), {"type": "add", "content": content}
        elif verb == "Update":
            yield path.strip(), {"type": "update", "unified_diff": f"@@\n{body}", "move_path": target.strip() or None}
        else:
            yield path.strip(), {"type": "delete"}
