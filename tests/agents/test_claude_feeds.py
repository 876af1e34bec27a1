"""Claude Code's hooks, telemetry and headless output, each as the only source."""

import json

import pytest
from support import Claude, Codex, attempts, one, tokens
from support.feeds import drop_payload, drop_request, import_lines, request

from heeded.agents import get_agent

SKILL = "/home/kim/atlas/.claude/skills/pdf"


def hook(event, **fields):
    return {"session_id": "s", "cwd": "/home/kim/atlas", "prompt_id": "p1", "hook_event_name": event} | fields


def call(name, number, **given):
    return {"tool_name": name, "tool_input": given, "tool_use_id": f"toolu_{number}"}


def log(name, second, **fields):
    return {"session.id": "s", "event.name": name, "event.timestamp": f"2026-03-02T12:00:{second:02}Z"} | fields


def test_a_command_keeps_its_starting_folder_across_scans_and_leaves_no_content(heeded):
    bash = call("Bash", 1, command="cd .claude/skills/pdf && python3 scripts/run.py walnut")
    typed = hook("UserPromptExpansion", command_name="pdf", prompt="/pdf walnut")
    for time, payload in enumerate([typed, hook("UserPromptSubmit"), hook("PreToolUse", **bash)], 1000):
        drop_payload(heeded, time, payload)
    assert attempts(one(heeded.runs())) == [("scripts/run.py", "executed", "unfinished")]

    drop_payload(heeded, 1004, hook("PostToolUse", **bash, cwd=SKILL, tool_response={"stdout": "walnut"}))
    drop_payload(heeded, 1005, hook("Stop"))
    run = one(heeded.runs(), trigger="user", status="ok")
    assert attempts(run) == [("scripts/run.py", "executed", "ok")]
    assert one(heeded.sessions())["turns"] == 1
    assert not any(b"walnut" in file.read_bytes() for file in heeded.data.rglob("*") if file.is_file())


def test_a_batch_tells_of_refusals_and_unknown_skills(heeded):
    denied = call("Bash", 1, command=f"{SKILL}/scripts/run.py") | {"tool_response": "This command requires approval"}
    unknown = call("Skill", 2, skill="qr") | {"tool_response": "<tool_use_error>Unknown skill: qr</tool_use_error>"}
    lines = [
        hook("UserPromptSubmit"),
        hook("PreToolUse", **denied),
        hook("PostToolBatch", tool_calls=[denied, unknown]),
    ]
    import_lines(heeded, [*lines, ["no payload"], hook("SubagentStop", agent_id="summary")], "--agent", "claude-code")
    runs = heeded.runs()
    assert attempts(one(runs, addon="pdf")) == [("scripts/run.py", "executed", "denied")]
    assert one(runs, addon="qr", loaded=False)["findings"][0]["code"] == "unknown_skill"
    assert one(heeded.sessions())["subagents"] == 0


@pytest.mark.parametrize(("source", "loaded"), [("startup", False), ("resume", None)])
def test_hooks_miss_a_load_only_if_they_missed_the_start(heeded, source, loaded):
    read = call("Read", 1, file_path=f"{SKILL}/notes.md")
    lines = [hook("SessionStart", source=source), hook("UserPromptSubmit"), hook("PostToolUse", **read)]
    import_lines(heeded, lines, "--agent", "claude-code")
    assert one(heeded.runs())["loaded"] is loaded


def test_a_typed_skill_that_runs_in_a_subagent_is_one_run(heeded):
    read = call("Read", 1, file_path=f"{SKILL}/notes.md")
    lines = [hook("UserPromptExpansion", command_name="pdf"), hook("SubagentStart", agent_id="a1")]
    import_lines(heeded, [*lines, hook("PostToolUse", agent_id="a1", **read)], "--agent", "claude-code")
    assert one(heeded.runs(), trigger="user", actor="subagent", loaded=True)["addon"] == "pdf"


def test_a_withheld_name_comes_from_a_request_that_arrives_apart(heeded):
    withheld = {"skill.name": "custom_skill", "invocation_trigger": "user-slash"}
    drop_request(heeded, request([log("user_prompt", 1), log("skill_activated", 2, **withheld)]))
    assert heeded.runs() == []

    answer = log("api_request", 5, duration_ms=2000, input_tokens="7", output_tokens=2, **{"skill.name": "pdf"})
    drop_request(heeded, request([answer, log("api_request", 6, input_tokens="many"), log("assistant_response", 5)]))
    assert one(heeded.runs(), trigger="user", status="ok")["addon"] == "pdf"
    assert tokens(heeded.sessions()) == (7, 0, 0, 2)


def test_telemetry_blames_a_script_only_if_nothing_else_could_have_failed(heeded):
    def failed(second, command):
        given = json.dumps({"command": command})
        return log("tool_result", second, tool_name="Bash", tool_use_id=str(second), tool_input=given, success="false")

    logs = [failed(1, f"cd {SKILL} && python3 sole.py 2>&1"), failed(2, f"cat in.txt && python3 {SKILL}/second.py")]
    drop_request(heeded, request(logs))
    resources = one(heeded.runs())["resources"]
    assert [r["path"] for r in resources if r["status"] == "failed"] == ["sole.py"]


def test_a_reply_beside_a_tool_call_does_not_end_the_turn(heeded):
    early = log("tool_decision", 3, tool_name="Grep", tool_use_id="t", decision="accept")
    logs = [log("user_prompt", 1), early, log("api_request", 4, duration_ms=2000), log("assistant_response", 4)]
    drop_request(heeded, request(logs))
    assert one(heeded.sessions())["ending"] == "open"


def test_a_stream_follows_the_shell_and_takes_tokens_from_its_result(heeded):
    claude = Claude().load("pdf", folder=SKILL).shell("cd .claude/skills/pdf").shell("python3 scripts/run.py", 3)
    init = {"type": "system", "subtype": "init", "cwd": claude.cwd, "claude_code_version": "2.1.358"}
    messages = [{"type": row["type"], "message": row["message"]} for row in claude.rows]
    result = {"type": "result", "subtype": "success", "is_error": True, "usage": {"output_tokens": 77}}
    import_lines(heeded, [line | {"session_id": "s"} for line in (init, *messages, result)])

    run = one(heeded.runs(), agent="claude-code", loaded=True, ending="provider_error")
    assert attempts(run) == [("scripts/run.py", "executed", "failed")]
    assert tokens(heeded.sessions()) == (0, 0, 0, 77)


def test_a_file_is_known_by_its_records_and_not_by_what_they_quote():
    claude, codex = Claude().use("pdf"), Codex().use("pdf")
    init = {"type": "system", "subtype": "init", "session_id": "s"}
    files = {
        ("claude-code", "transcript"): claude.rows,
        ("codex", "transcript"): codex.rows,
        ("claude-code", "stream"): [init],
        ("codex", "stream"): [{"type": "thread.started", "thread_id": "t"}],
        None: [hook("PostToolUse", tool_response=[*claude.rows, *codex.rows]), init | {"qodercli_version": "1"}],
    }
    readers = {key: get_agent(key[0]).file_reader(key[1]) for key in files if key}
    for owner, rows in files.items():
        head = "".join(json.dumps(row) + "\r\n" for row in rows).encode("utf-8-sig")
        assert [key for key, reader in readers.items() if reader.recognises("x.jsonl", head)] == [owner] * bool(owner)
