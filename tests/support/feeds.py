"""Hook payloads and OTLP records for the conversation that a Claude Code transcript holds, and ways to deliver them."""

import json
import os
from datetime import datetime
from itertools import count

from heeded.ingest import spool
from support.claude import Claude
from support.command import Heeded

_names = count()


def _steps(claude):
    """Each prompt, response and answered call, with its row."""
    calls = {}
    for row in claude.rows:
        content = row.get("message", {}).get("content")
        if isinstance(content, str):
            yield "prompt", row, content
        elif content and row["type"] == "assistant":
            calls[content[0].get("id")] = content[0]
            yield content[0]["type"], row, content[0]
        elif content and content[0]["type"] == "tool_result":
            yield "result", row, calls[content[0]["tool_use_id"]] | content[0]


def payloads(claude: Claude):
    """Each with the time at which its hook ran."""
    for kind, row, block in _steps(claude):
        fields = {"hook_event_name": "Stop"}
        if kind == "prompt":
            fields = {"hook_event_name": "UserPromptSubmit", "prompt_id": row["uuid"], "prompt": block}
        elif kind != "text":
            fields = {"tool_name": block["name"], "tool_input": block["input"], "tool_use_id": block["id"]}
            if kind == "tool_use":
                fields["hook_event_name"] = "PreToolUse"
            elif block["is_error"]:
                fields |= {"hook_event_name": "PostToolUseFailure", "error": block["content"]}
            else:
                fields |= {"hook_event_name": "PostToolUse", "tool_response": {"stdout": block["content"]}}
        time = datetime.fromisoformat(row["timestamp"]).timestamp()
        yield time, {"session_id": claude.session, "cwd": claude.cwd} | fields


def records(claude: Claude):
    for kind, row, block in _steps(claude):
        common = {"session.id": claude.session, "event.timestamp": row["timestamp"]}
        if kind == "prompt":
            yield common | {"event.name": "user_prompt", "prompt.id": row["uuid"]}
        elif kind == "result":
            if block["name"] == "Skill":
                yield common | {"event.name": "skill_activated", "skill.name": block["input"]["skill"]}
            call = {"tool_name": block["name"], "tool_use_id": block["id"], "tool_input": json.dumps(block["input"])}
            yield common | call | {"event.name": "tool_result", "success": not block["is_error"]}
        else:
            usage = row["message"]["usage"] | {"request_id": row["message"]["id"], "duration_ms": 100}
            yield common | usage | {"event.name": "api_request", "cache_read_tokens": usage["cache_read_input_tokens"]}
            if kind == "text":
                yield common | {"event.name": "assistant_response"}


def request(logs, service="claude-code"):
    def attributes(fields):
        kinds = {str: "stringValue", bool: "boolValue", int: "intValue"}
        return {"attributes": [{"key": key, "value": {kinds[type(value)]: value}} for key, value in fields.items()]}

    scope = {"logRecords": [attributes(log) for log in logs]}
    return {"resourceLogs": [{"resource": attributes({"service.name": service}), "scopeLogs": [scope]}]}


def drop_payload(heeded: Heeded, time, payload, agent="claude-code"):
    """As heeded's hook would have, at `time`."""
    folder = spool.get_hook_folder(heeded.data, agent)
    folder.mkdir(parents=True, exist_ok=True)
    content = f"{payload['hook_event_name']} \n{json.dumps(payload)}"
    file = folder / f"{next(_names):08}.{len(content)}"
    file.write_text(content)
    os.utime(file, (time, time))


def drop_request(heeded: Heeded, body):
    """As the receiver would have."""
    folder = spool.get_otlp_folder(heeded.data)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{next(_names):08}.logs.json").write_text(json.dumps(body))


def import_lines(heeded: Heeded, lines, *args):
    file = heeded.folder / f"lines-{next(_names)}.jsonl"
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    heeded("import", str(file), *args)
