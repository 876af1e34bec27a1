"""Claude Code sessions that were launched with an attempt token."""

import json
import os
import subprocess
from datetime import datetime

from heeded.ingest.spool import get_hook_folder
from heeded.util.digests import hash_text
from support.claude import Claude
from support.command import Heeded


def payloads(session: Claude) -> list[tuple[float, dict]]:
    """What the hooks would get for the session's prompts, calls and replies, each with its time."""
    found = []
    for row in session.rows:
        content = row.get("message", {}).get("content")
        if isinstance(content, str):
            fields = {"hook_event_name": "UserPromptSubmit", "prompt_id": row["uuid"], "prompt": content}
        elif row["type"] == "assistant" and (block := content[0])["type"] == "tool_use":
            fields = {"hook_event_name": "PreToolUse", "tool_name": block["name"], "tool_input": block["input"]}
            fields["tool_use_id"] = block["id"]
        elif row["type"] == "assistant":
            fields = {"hook_event_name": "Stop"}
        else:
            continue
        time = datetime.fromisoformat(row["timestamp"]).timestamp()
        found.append((time, {"session_id": session.session, "cwd": session.cwd, **fields}))
    return found


def spool(heeded: Heeded, session: Claude, *tokens: str) -> None:
    """Leaves the payloads as the hook does. Each turn has the next token, and the last one serves for the rest."""
    folder, turn = get_hook_folder(heeded.data, session.agent), -1
    folder.mkdir(parents=True, exist_ok=True)
    for number, (time, payload) in enumerate(payloads(session)):
        turn += "prompt" in payload
        token = tokens[min(turn, len(tokens) - 1)] if tokens else ""
        file = folder / hash_text(f"{session.session} {number}")
        file.write_text(f"{payload['hook_event_name']} {token}\n{json.dumps(payload)}")
        os.utime(file, (time, time))


def launched(heeded: Heeded, session: Claude, *tokens: str) -> None:
    heeded.add(session)
    spool(heeded, session, *tokens)


def stored_bytes(heeded: Heeded) -> bytes:
    """Of every file in the data folder but the settings. Opening one here would drop this process's SQLite locks."""
    files = (file for file in heeded.data.rglob("*") if file.is_file() and file.name != "settings.toml")
    return subprocess.run(["cat", *files], env=heeded.env, capture_output=True, check=True).stdout
