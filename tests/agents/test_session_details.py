"""What the readers report for rules: changes to files, every tool call, replies, approvals, hooks and late results.

`editing/` holds what each real CLI recorded for one scripted session, without the rows that carry its own prompts.
"""

import json
import random
from difflib import unified_diff
from pathlib import Path

import pytest
from msgspec import Raw
from support import opencode
from support.claude import Claude
from support.codex import Codex
from support.copilot import Copilot

from heeded.agents import get_agent
from heeded.agents.claude_code.edits import read_file_change
from heeded.agents.reading import SourceReading
from heeded.model.calls import (
    AgentReply,
    CallHook,
    ContentChange,
    CurrentBranch,
    FileCall,
    ShellCall,
    TextReplacement,
    ToolUse,
    UserApproval,
)
from heeded.model.vocabulary import BLOCKED_NOTICE
from heeded.run_analysis.attribution import CallAttributor
from heeded.run_analysis.skill_folders import DiskContext
from heeded.shell.patches import parse_patch

AGENTS = ("claude-code", "codex", "copilot-cli", "gemini-cli", "opencode")
PATCH = "*** Begin Patch\n*** Add File: a.py\n+one\n*** End Patch"


class Reported:
    """Everything that a reader passes on from one file."""

    def __init__(self, agent, path, channel="transcript", is_damaged=False):
        self.calls, self.details, self.prompts = [], [], []
        reading = SourceReading(lambda track, call, result: self.calls.append((call, result)))
        reading.on_detail = lambda track, detail: self.details.append(detail)
        reading.on_passage = lambda track, passage: self.prompts.extend([passage.text] * (passage.voice == "prompt"))
        get_agent(agent).file_reader(channel).read(str(path), reading)
        assert is_damaged or not reading.unreadable_lines
        self.commands = [(call, result) for call, result in self.calls if isinstance(call, ShellCall)]
        writes = [each for each in self.calls if isinstance(each[0], FileCall) and each[0].action == "written"]
        self.writes = [(Path(call.path).name, result.status, call.change()) for call, result in writes]
        self.tools = [(use.name, use.status) for use in sorted(self.find(ToolUse), key=lambda use: use.line)]
        self.approvals = [each.text() for each in self.find(UserApproval)]

    def find(self, kind):
        return [detail for detail in self.details if isinstance(detail, kind)]


@pytest.fixture
def read(tmp_path):
    return lambda transcript: Reported(transcript.agent, transcript.write(tmp_path))


def read_recording(agent, folder):
    path = Path(__file__).with_name("editing") / f"{agent}.jsonl"
    if agent == "opencode":
        prompt, *parts = map(json.loads, path.read_text().splitlines())
        database = opencode.Database(path := folder / "opencode.db")
        database.user(database.session("one"), prompt)
        for part in parts:
            database.assistant("one", part)
        database.close()
    return Reported(agent, path)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_real_session_shows_its_edits_and_its_reply(agent, tmp_path):
    found = read_recording(agent, tmp_path)

    assert found.writes[0] == ("new.py", "ok", ContentChange("created", "price = 1\n"))
    edits = [(status, change.replacements[0].after) for _, status, change in found.writes if change.kind == "edited"]
    assert [(status, after.splitlines()[-1]) for status, after in edits] == [("ok", "total = 2"), ("failed", "x")]
    assert ("Edit", "ok") in found.tools
    assert found.prompts[0] == "Raise the total."
    assert [reply.text() for reply in found.find(AgentReply)] == ["The total is now 2."]
    assert not found.approvals


@pytest.mark.parametrize(
    ("agent", "status", "kind", "original"),
    [
        ("claude-code", "ok", "replaced", "price = 1\n"),
        ("gemini-cli", "ok", "replaced", "price = 1\n"),
        ("opencode", "ok", "replaced", None),
        ("copilot-cli", "failed", "created", None),
    ],
)
def test_a_real_write_over_a_file_is_not_a_new_file(agent, status, kind, original, tmp_path):
    change = ContentChange(kind, "price = 2\ntax = 0\n", original=original)
    assert read_recording(agent, tmp_path).writes[1] == ("new.py", status, change)


@pytest.mark.parametrize(
    ("agent", "status", "code"),
    [
        ("claude-code", "failed", 3),
        ("codex", "failed", 3),
        ("copilot-cli", "failed", 3),
        ("gemini-cli", "unfinished", None),
    ],
)
def test_a_real_background_command_is_not_ok_for_having_started(agent, status, code, tmp_path):
    found = read_recording(agent, tmp_path)

    (result,) = [result for call, result in found.commands if "exit 3" in call.command_line]
    (use,) = [use for use in found.find(ToolUse) if use.name == "Bash" and "exit 3" in use.arguments()]
    assert (result.status, result.exit_code, use.status) == (status, code, status)


def test_real_sessions_show_the_branch_and_a_move(tmp_path):
    for agent in ("claude-code", "copilot-cli"):
        assert [each.name for each in read_recording(agent, tmp_path).find(CurrentBranch)] == ["prices"]
    assert read_recording("codex", tmp_path).writes[3:5] == [
        ("new.py", "ok", ContentChange("deleted")),
        ("moved.py", "ok", ContentChange("created", None, [TextReplacement("price = 1\n", "price = 1\ntax = 0\n")])),
    ]


@pytest.mark.parametrize("agent", AGENTS)
def test_details_leave_the_events_of_a_real_session_as_they_are(agent, recordings):
    patterns = ("projects/**/*.jsonl", "rollout-*", "events.jsonl", "chats/**/*.jsonl", "opencode.db")
    paths = [path for pattern in patterns for path in (recordings / agent).glob(f"[cgh]-*/home/**/{pattern}")]
    details = []

    def read_events(path, on_detail):
        reading = SourceReading(CallAttributor(DiskContext()))
        reading.on_detail = on_detail
        get_agent(agent).file_reader("transcript").read(str(path), reading)
        return {key: track.events for key, track in reading.tracks.items()}

    for path in paths:
        assert read_events(path, lambda track, detail: details.append(detail)) == read_events(path, None)
    uses = {(use.name.partition("__")[0], use.status) for use in details if isinstance(use, ToolUse)}
    assert {("Bash", "failed"), ("Task", "ok"), ("mcp", "ok")} <= uses


def test_a_patch_gives_each_file_its_change():
    command = (
        "cd app && apply_patch <<'EOF'\n*** Begin Patch\n*** Delete File: gone.py\n*** Delete File: again.py\n"
        "*** Add File: again.py\n+*** Add File: quoted.py\n*** Update File: b.py\n@@ def f():\n keep\n\n-old\n+new\n"
        "@@\n only context\n*** End of File\n*** End Patch\nEOF\n-not a part of it"
    )
    assert [(call.path, call.deletes, call.change()) for call in parse_patch(command, 1, None, None, None)] == [
        ("gone.py", True, ContentChange("deleted")),
        ("again.py", False, ContentChange("replaced", "*** Add File: quoted.py\n")),
        ("b.py", False, ContentChange("edited", None, [TextReplacement("keep\n\nold\n", "keep\n\nnew\n")])),
    ]


def test_the_earlier_text_is_rebuilt_from_any_patch():
    chance = random.Random(5)
    for _ in range(200):
        before, after = ([f"\tv{chance.randrange(9)}" for _ in range(chance.randrange(1, 30))] for _ in range(2))
        hunks = []
        for line in list(unified_diff(before, after, lineterm="", n=1))[2:]:
            if line.startswith("@@"):
                hunks.append({"newStart": int(line.split("+")[1].split(" ")[0].split(",")[0]), "lines": []})
            else:  # Claude Code shows tabs as spaces.
                hunks[-1]["lines"].append(line if line.startswith("-") else line.replace("\t", "  "))
        details = Raw(json.dumps({"type": "update", "structuredPatch": hunks}).encode())
        change = read_file_change(json.dumps({"content": "\n".join(after)}), details)
        assert change.original == ("\n".join(before) if hunks else None)


NOTEBOOK = json.dumps({"cells": [{"id": "c", "source": ["a\n", "b"]}]})


@pytest.mark.parametrize(
    ("given", "details", "change"),
    [
        ({"content": "a"}, None, ContentChange("written", "a")),
        ({"old_string": "", "new_string": "a"}, None, ContentChange("created", "a")),
        (
            {"edits": [{"old_string": "a", "new_string": "b", "replace_all": True}]},
            {"originalFileContents": "a a"},
            ContentChange("edited", "b b", [TextReplacement("a", "b")], "a a"),
        ),
        (
            {"old_string": "'a'", "new_string": "b"},
            {"originalFile": "“a”"},
            ContentChange("edited", None, [TextReplacement("'a'", "b")], "“a”"),
        ),
        ({"new_source": "x", "edit_mode": "insert"}, None, ContentChange("edited", None, [TextReplacement("", "x")])),
        (
            {"new_source": "x", "cell_id": "c"},
            {"original_file": NOTEBOOK},
            ContentChange("edited", None, [TextReplacement("a\nb", "x")]),
        ),
        ({"new_source": "x", "cell_id": "c"}, None, None),
        ({"content": 7}, None, None),
    ],
)
def test_claude_codes_other_writes(given, details, change):
    assert read_file_change(json.dumps(given), Raw(json.dumps(details).encode())) == change


@pytest.mark.parametrize(
    ("tool", "answer", "status"),
    [
        ("BashOutput", "<status>completed</status>\n<exit_code>0</exit_code>\n<stdout>\n2 passed\n</stdout>", "ok"),
        ("TaskOutput", "<task_id>b1</task_id><status>failed</status><output>\n2 passed\n</output>", "failed"),
        ("BashOutput", "<status>running</status>\n<stdout>\n2 passed\n</stdout>", "unfinished"),
        ("BashOutput", "<status>killed</status>\n<stdout>\n2 passed\n</stdout>", "unfinished"),
    ],
)
def test_a_look_at_a_background_command_gives_its_result(tool, answer, status, read):
    session = Claude().prompt().call("Bash", command="pytest").result("Command running in background with ID: b1")
    session.call(tool, **{"bash_id" if tool == "BashOutput" else "task_id": "b1"}).result(answer)

    ((_, result),) = read(session).commands
    assert (result.status, result.output()) == (status, "2 passed")


def test_output_that_is_read_after_the_notification_belongs_to_the_command(read):
    started = "Command running in background with ID: b1. Output is being written to: /tmp/b1.output"
    session = Claude().prompt().call("Bash", command="pytest | tail").result(started)
    session.user("<task-notification><task-id>b1</task-id><status>completed</status></task-notification>")

    ((_, result),) = read(session.read("/tmp/b1.output", "1 failed")).commands
    assert (result.status, result.output()) == ("ok", "1 failed")


def test_what_the_user_says_to_claude_code_during_a_turn(read):
    def queue(operation, **fields):
        session.raw(type="queue-operation", operation=operation, **fields)

    refusal = "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\n"
    session = Claude().prompt()
    session.call("ExitPlanMode", plan="Rejected plan").result("The user doesn't want to proceed.", error=True)
    session.call("ExitPlanMode", plan="Use pip.").result("User has approved your plan.")
    session.call("AskUserQuestion").result('"Push?"="Yes"').call("Bash", command="uv add x")
    session.result(f"{refusal}no, stash it", error=True)
    queue("enqueue", content="The next prompt")
    queue("dequeue")
    queue("enqueue", content="Skip the tests")
    queue("remove", content="<task-notification>")
    assert read(session).approvals == ["Use pip.", '"Push?"="Yes"', "no, stash it"]
    queue("remove")
    assert read(session).approvals[3:] == ["Skip the tests"]


def test_hooks_that_rewrite_or_refuse_a_command(read):
    def run_hook(output):
        hook = {"hookName": "PreToolUse:Bash", "command": "guard.sh"}
        if output is None:
            return session.row("progress", data={"type": "hook_progress", **hook}, toolUseID=session._call)
        stdout = json.dumps({"hookSpecificOutput": output})
        return session.attach("hook_success", **hook, stdout=stdout, toolUseID=session._call)

    session = Claude().prompt()
    for output, answer in [
        ({"updatedInput": {"command": "uv run pytest"}}, "Exit code 1"),
        ({"permissionDecision": "deny"}, "Not here."),
        (None, "Not here."),
        (None, "Exit code 1"),
    ]:
        session.call("Bash", command="pytest")
        run_hook(output).result(answer, error=True)

    found = read(session)
    assert [result.status for _, result in found.commands] == ["failed", "denied", "denied", "failed"]
    assert [call.command for call, _ in found.commands[:2]] == ["uv run pytest", "pytest"]
    hooks = [(hook.is_output_recorded, hook.rewritten) for hook in found.find(CallHook)]
    assert hooks == [(True, "uv run pytest"), (True, None), (False, None), (False, None)]


def test_a_subagent_in_progress_rows_counts_only_without_its_own_file(read, tmp_path):
    session = Claude().prompt().call("Task", subagent_type="Explore")
    worker = session.subagent("a1").shell("git stash", exit_code=1)
    for row in worker.rows:
        session.row("progress", data={"type": "agent_progress", "agentId": "a1", "message": row})

    found = read(session)
    assert [(call.command, result.exit_code, result.relayed) for call, result in found.commands] == [
        ("git stash", 1, True)
    ]
    assert found.tools == [("Task", "unfinished"), ("Bash", "failed")]
    worker.write(tmp_path)
    assert not read(session).commands


def call_codex(session, name, given, output):
    call = {"call_id": f"call-{len(session.rows)}"}
    session.row("response_item", type="function_call", name=name, arguments=json.dumps(given), **call)
    return session.row("response_item", type="function_call_output", output=output, **call)


def test_a_polled_codex_command_keeps_all_its_output_and_outlives_a_failed_poll(read):
    session = Codex(mode="old", git={"branch": "fix"}).prompt()
    call_codex(session, "exec_command", {"cmd": "pytest"}, "Process running with session ID 7\nOutput:\n1 failed\n")
    call_codex(session, "write_stdin", {"session_id": 7}, "write_stdin failed: stdin is closed")
    assert [result.status for _, result in read(session).commands] == ["unfinished"]

    found = read(call_codex(session, "write_stdin", {"session_id": 7}, "Process exited with code 0\nOutput:\ndone"))
    assert [(result.status, result.output()) for _, result in found.commands] == [("ok", "1 failed\ndone")]
    assert [each.name for each in found.find(CurrentBranch)] == ["fix"]


def test_codex_patches_that_are_refused_or_rewrite_a_file(read):
    session = Codex(mode="old").prompt()
    call_codex(session, "apply_patch", {"input": PATCH}, "patch rejected by user")
    call_codex(session, "apply_patch", {"input": "*** Delete File: a.py"}, "Exit code: 0\nOutput:\n")
    call_codex(session, "apply_patch", {"input": PATCH}, "Exit code: 0\nOutput:\n")

    endings = [(status, change.kind) for _, status, change in read(session).writes]
    assert endings == [("denied", "created"), ("ok", "deleted"), ("ok", "replaced")]


def test_a_patch_stays_before_the_command_that_follows_it_in_a_script(read):
    script = f'await tools.apply_patch({json.dumps(PATCH)}); await tools.exec_command({{cmd: "pytest"}});'
    session = Codex().prompt().row("response_item", type="custom_tool_call", name="exec", call_id="c", input=script)
    session.event("patch_apply_end", call_id="p", success=True, changes={"a.py": {"type": "add", "content": "one\n"}})
    session.event("exec_command_end", call_id="e", command=["bash", "-lc", "pytest"], exit_code=0)

    assert [type(call) for call, _ in sorted(read(session).calls, key=lambda each: each[0].line)] == [
        FileCall,
        ShellCall,
    ]


@pytest.mark.parametrize(("answer", "count"), [("Implement the plan.", 1), ("No, think again.", 0)])
def test_a_codex_plan_is_approved_by_the_next_prompt(answer, count, read):
    plan = "<proposed_plan>Use pip.</proposed_plan>"
    assert read(Codex().prompt().reply(plan).prompt(answer)).approvals == [plan] * count


def test_a_call_that_the_enforcing_hook_blocks_is_denied_with_its_reason(read):
    reason = f"{BLOCKED_NOTICE}: use uv."
    for session in (
        Claude().prompt().call("Bash", command="pip").result(reason, error=True),
        call_codex(Codex(mode="old").prompt(), "exec_command", {"cmd": "pip"}, reason),
        Copilot().prompt().call("bash", {"command": "pip"}).error(reason),
    ):
        found = read(session)
        assert [(result.status, result.output()) for _, result in found.commands] == [("denied", reason)]
        assert found.tools == [("Bash", "denied")]


def test_a_trajectory_shows_its_prompt_its_edit_and_its_reply(tmp_path):
    given = {"command": "str_replace", "path": "a.py", "old_str": "a", "new_str": "b"}
    call = {"tool_call_id": "1", "function_name": "str_replace_editor", "arguments": given}
    steps = [
        {"source": "user", "message": "Rename it."},
        {"source": "agent", "tool_calls": [call], "observation": {"results": [{"content": "Edited."}]}},
        {"source": "agent", "message": "Renamed."},
    ]
    (path := tmp_path / "run.json").write_text(json.dumps({"schema_version": "ATIF-v1.5", "steps": steps}))

    found = Reported("other", path, "trace")
    assert found.writes == [("a.py", "ok", ContentChange("edited", None, [TextReplacement("a", "b")]))]
    assert (found.prompts, found.tools) == (["Rename it."], [("Edit", "ok")])
    assert [reply.text() for reply in found.find(AgentReply)] == ["Renamed."]


def replace_one_value(value, chance):
    """Replace one value, at any depth, by one of another type."""
    if isinstance(value, dict | list) and value and chance.random() < 0.9:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = replace_one_value(value[key], chance)
        return value
    return chance.choice([None, 7, True, "", "\ud800", [], [None], {}, {"text": [1]}])


@pytest.mark.parametrize("agent", [agent for agent in AGENTS if agent != "opencode"])
def test_details_of_a_damaged_recording_can_be_read(agent, tmp_path):
    chance, path = random.Random(3), tmp_path / "damaged.jsonl"
    lines = (Path(__file__).with_name("editing") / f"{agent}.jsonl").read_text().splitlines()
    for _ in range(60):
        path.write_text("".join(json.dumps(replace_one_value(json.loads(line), chance)) + "\n" for line in lines))
        found = Reported(agent, path, is_damaged=True)
        assert all(isinstance(json.loads(use.arguments()), dict) for use in found.find(ToolUse))
        assert all(isinstance(reply.text(), str) for reply in found.find(AgentReply))
        assert all(isinstance(result.output(), str) for _, result in found.calls)
