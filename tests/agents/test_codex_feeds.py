"""Codex's hooks, telemetry and headless output, each as the only source."""

import json

from support import attempts, one, tokens
from support.feeds import drop_request, import_lines, request

from heeded.agents.other.parsing import open_decompressed
from heeded.util.digests import hash_text

SKILL = "/home/kim/.agents/skills/pdf"


def hook(event, session="s", **fields):
    return {"session_id": session, "cwd": "/home/kim/atlas", "turn_id": session, "hook_event_name": event} | fields


def log(name, second, thread="s", **fields):
    time = f"2026-03-02T12:00:{second:02}Z"
    return {"conversation.id": thread, "event.name": f"codex.{name}", "event.timestamp": time} | fields


def ran(second, command, code, thread="s"):
    call = {"tool_name": "exec_command", "call_id": str(second), "arguments": json.dumps({"cmd": command})}
    return log(
        "tool_result", second, thread, **call, success="true", output=f"Process exited with code {code}\nOutput:\n"
    )


def test_a_dollar_word_is_a_skill_if_it_opens_the_prompt_or_its_files_are_used(heeded):
    read = {"tool_name": "Bash", "tool_input": {"command": f"cat {SKILL}/notes.md"}, "tool_use_id": "c"}
    lines = [
        hook("UserPromptSubmit", "opens", prompt="$csv tidy this"),
        hook("UserPromptSubmit", "used", prompt="Use $pdf, with $walnut set."),
        hook("PostToolUse", "used", **read),
        hook("UserPromptSubmit", "shell", prompt="$HOME is unset, and so is $walnut"),
        hook("UserPromptSubmit", "php", prompt="$walnut = 5; fails"),
    ]
    import_lines(heeded, lines, "--agent", "codex")
    runs = heeded.runs()
    assert sorted((run["addon"], run["trigger"], run["loaded"], run["stages"][2]["grade"]) for run in runs) == [
        ("csv", "user", None, "inferred"),
        ("pdf", "user", None, "inferred"),
    ]
    assert not any(b"walnut" in file.read_bytes() for file in heeded.data.rglob("*") if file.is_file())
    assert one(one(heeded.report()["agents"], agent="codex")["blind_spots"], what="tokens")["sessions"] == 4
    exported = heeded.folder / "bundle"
    heeded("export", "bundle", "--out", str(exported))
    with open_decompressed(str(exported)) as bundle:
        content = bundle.read().decode()
    assert (hash_text("pdf") in content, hash_text("walnut") in content) == (True, False)


def test_an_mcp_call_without_an_answer_failed_if_the_turn_ended(heeded):
    call = {"tool_name": "mcp__stock__count", "tool_use_id": "c"}
    stories = {"ended": ["Stop"], "cut": ["Interrupt"], "answered": ["PostToolUse", "Stop"]}
    events = [(name, event) for name, rest in stories.items() for event in ("UserPromptSubmit", "PreToolUse", *rest)]
    import_lines(heeded, [hook(event, name, **call) for name, event in events], "--agent", "codex")
    assert {run["session"]: one(run["resources"])["status"] for run in heeded.runs()} == {
        "ended": "failed",
        "cut": "unfinished",
        "answered": "ok",
    }


def test_telemetry_gives_the_exit_code_the_skills_name_and_the_subagents_place(heeded):
    reached = log("skill_invocation", 3, "child", **{"skill.name": "pdf-tools", "skill.invocation_type": "implicit"})
    work = [reached, ran(4, f"cat {SKILL}/SKILL.md", 0, "child"), ran(5, f"{SKILL}/run.sh", 3, "child")]
    spawn = {"event.name": "codex.agent_communication", "kind": "spawn", "sender_thread_id": "s"}
    for logs in (work, [log("user_prompt", 1), spawn | {"receiver_thread_id": "child"}]):
        drop_request(heeded, request(logs, "codex_exec"))
        heeded("scan")

    run = one(heeded.runs(), session="s", actor="subagent", addon="pdf-tools", broke_at="execution")
    assert one(run["resources"])["exit_code"] == 3
    assert one(heeded.sessions())["subagents"] == 1


def test_streams_of_a_resumed_thread_count_their_running_total_once(heeded):
    def stream(command, output_tokens):
        item = {"id": "item_0", "type": "command_execution", "command": f"/bin/bash -lc '{command}'"}
        return [
            {"type": "thread.started", "thread_id": "s"},
            {"type": "turn.started"},
            {"type": "item.started", "item": item | {"status": "in_progress"}},
            {"type": "item.completed", "item": item | {"status": "completed", "exit_code": 0}},
            {"type": "turn.completed", "usage": {"input_tokens": 9, "output_tokens": output_tokens}},
        ]

    import_lines(heeded, stream(f"cat {SKILL}/SKILL.md", 10))
    import_lines(heeded, stream(f"{SKILL}/run.sh", 25))
    assert sorted(map(attempts, heeded.runs())) == [[], [("run.sh", "executed", "ok")]]
    assert tokens(heeded.sessions()) == (9, 0, 0, 25)
