"""Gemini CLI's chat files, of both kinds."""

import json
from datetime import UTC, datetime
from itertools import count

import pytest
from support import attempts, one, tokens
from support.imported_history import explained, write_lines

FOLDER = "/home/ana/site/.gemini/skills/charts"
CHATS = ".gemini/tmp/site/chats"
HEADER = {"sessionId": "s1", "projectHash": "ab", "startTime": "2026-09-01T10:00:00Z", "kind": "main"}
ACTIVATED = f"<instructions>\n    # Charts\n  </instructions>\n<available_resources>\n{FOLDER}/\n</available_resources>"
_numbers = count(1)


def message(kind, content, **fields):
    number = next(_numbers)
    time = datetime.fromtimestamp(1_790_000_000 + number, UTC).isoformat()
    return {"id": f"m{number}", "timestamp": time, "type": kind, "content": content, **fields}


def user(words="Plot the sales"):
    return message("user", [{"text": words}])


def reply(words="Plotted.", **fields):
    spent = {"input": 100, "output": 7, "cached": 20, "thoughts": 3}
    return message("gemini", words, model="g", tokens=spent, **fields)


def call(name, arguments, status="success", key=None, **response):
    row = reply("")
    result = [{"functionResponse": {"response": response}}]
    stored = {"id": key or row["id"], "name": name, "args": arguments, "status": status, "result": result}
    return row | {"toolCalls": [stored | {"timestamp": row["timestamp"]}]}


def skill(**fields):
    return call("activate_skill", {"name": "charts"}, output=ACTIVATED, **fields)


def script(status="success", **response):
    arguments = {"command": "python3 scripts/plot.py", "dir_path": FOLDER}
    return call("run_shell_command", arguments, status, **(response or {"output": "Output: drawn"}))


@pytest.fixture
def chat(tmp_path):
    return lambda *rows: explained(write_lines(tmp_path / CHATS / "session-1.jsonl", [HEADER, *rows]))


def test_the_older_file_is_read_and_quoted_and_its_converted_twin_counts_once(heeded):
    messages = [user(), skill(), script(output="Stdout: no\nExit Code: 2\nSignal: (none)"), reply()]
    old = heeded.home / "moved" / CHATS / "session-1.json"
    old.parent.mkdir(parents=True)
    old.write_text(json.dumps(HEADER | {"messages": [*messages, {"type": "gemini", "tokens": 5}]}, indent=2))
    heeded.env["GEMINI_CLI_HOME"] = str(heeded.home / "moved")
    run = one(heeded.runs(), broke_at="execution")
    shown = heeded("show", run["id"]).stdout
    assert "Plot the sales" in shown and "Plotted." in shown
    write_lines(old.with_suffix(".jsonl"), [HEADER, *messages, user(), reply()])
    runs, sessions = heeded.history()
    assert one(runs)["id"] == run["id"] and tokens([one(sessions, turns=2)]) == (320, 80, 0, 40)


def test_damage_and_unknown_records_are_counted_and_other_files_left_alone(heeded):
    rows = [HEADER, user(), "{broken", {"type": "hologram"}, {"$patch": {}}, skill(), reply()]
    write_lines(heeded.home / CHATS / "session-1.jsonl", rows)
    write_lines(heeded.home / CHATS / "session-2.jsonl", [HEADER | {"sessionId": "s2"}, user("<session_context>")])
    write_lines(heeded.home / CHATS / "../logs.json", ["[]"])
    assert one(heeded.runs())["status"] == "ok"
    health = one(heeded.report()["agents"], agent="gemini-cli", sessions=1, sources=2)
    assert (health["unreadable_lines"], health["unknown_records"]) == (1, {"hologram": 1})


@pytest.mark.parametrize(
    ("row", "status"),
    [
        (script(output="<untrusted_context>\nOutput: x\nExit Code: 3\n</untrusted_context>"), "failed"),
        (script(output="Output: a\nExit Code: 3\nwas only printed\nProcess Group PGID: 9"), "ok"),
        (script(output="Output: x\nSignal: 15\nProcess Group PGID: 9"), "unfinished"),
        (script(output="Command moved to background (PID: 9)."), "unfinished"),
        (script("error", error="Tool execution denied by policy."), "denied"),
        (script("error", error='Tool "run_shell_command" not found. Did you mean another?'), "denied"),
        (script("cancelled", error="[Operation Cancelled] Reason: User denied execution."), "denied"),
        (script("cancelled", error="[Operation Cancelled] Reason: User cancelled operation"), "unfinished"),
    ],
)
def test_how_a_script_ended(chat, row, status):
    assert attempts(one(chat(user(), skill(), row, reply())[0])) == [("scripts/plot.py", "executed", status)]


@pytest.mark.parametrize(
    ("last", "ending"),
    [
        (reply(), "completed"),
        (message("info", "Request cancelled."), "interrupted"),
        (message("error", "[API Error: overloaded]"), "provider_error"),
        (message("info", "Tip of the day"), "open"),
    ],
)
def test_how_a_turn_ended(chat, last, ending):
    assert one(chat(user(), skill(), last, user("/stats"))[1], turns=1)["ending"] == ending


def test_a_rewind_undoes_neither_work_nor_cost(chat):
    prompt = user()
    runs, sessions = chat(prompt, skill(), reply(), {"$rewindTo": prompt["id"]}, user(), reply())
    assert (len(runs), tokens(sessions)) == (1, (240, 60, 0, 30))


def test_history_that_compaction_writes_again_makes_no_turn(chat):
    before = [user(), skill()]
    thanks = message("gemini", [{"text": "Got it. Thanks for the additional context!"}])
    replayed = [user("A summary"), thanks, user(), message("gemini", "Plotted.")]
    runs, sessions = chat(*before, *replayed, {"$set": {"messages": before}}, script(), reply())
    assert one(runs, status="ok")["turn"] == 1
    assert tokens([one(sessions, turns=1, compactions=1)]) == (240, 60, 0, 30)


def test_a_typed_skill_belongs_to_the_prompt_that_follows(chat):
    first, typed = [user(), reply()], skill(key="activate_skill-1790000000000-9f")
    runs, _ = chat(*first, typed, user("Use the skill charts"), script(), reply())
    assert one(runs, trigger="user", turn=2)["status"] == "ok"
    assert one(chat(user(), skill(key="activate_skill-1790000000000-9f"), reply())[0])["trigger"] == "model"


def test_names_on_offer_and_instruction_files(heeded):
    context = (
        "<session_context>\n--- Context from: /p/GEMINI.md ---\nBe brief\n--- End of Context from: /p/GEMINI.md ---"
    )
    done = skill()
    listing = "Activates a specialized agent skill by name (Available: 'maps', 'charts'). Returns more."
    waiting = {"id": done["id"], "name": "activate_skill", "status": "scheduled", "description": listing}
    rows = [HEADER, user(context), user(), done | {"toolCalls": [waiting]}, done, reply()]
    write_lines(heeded.home / CHATS / "session-1.jsonl", rows)
    session = one(heeded.sessions(), offered=["charts", "maps"], turns=1)
    assert one(session["activity"])["name"] == "GEMINI.md" and tokens([session]) == (160, 40, 0, 20)
    assert one(heeded.report()["addons"], name="maps", name_only=0)["context_tokens"] is None


def test_a_subagent_counts_under_the_folder_of_its_parent(tmp_path):
    rows = [HEADER | {"kind": "subagent"}, user(), skill(), call("complete_task", {}, output="Done")]
    runs, _ = explained(write_lines(tmp_path / CHATS / "parent/s1.jsonl", rows))
    assert one(runs, session="parent", actor="subagent")["status"] == "ok"


def test_hook_context_is_measured_at_the_event_that_its_place_implies(heeded):
    first = message(
        "user", [{"text": "<hook_context>a</hook_context>\n\nPlot"}, {"text": "<hook_context>bb</hook_context>"}]
    )
    quoted = call("read_file", {"file_path": "notes.md"}, output="Write <hook_context>this</hook_context> there.")
    hooked = call("read_file", {"file_path": "notes.md"}, output="Notes.\n\n<hook_context>ccc</hook_context>")
    write_lines(heeded.home / CHATS / "session-1.jsonl", [HEADER, first, quoted, hooked, reply()])
    added = {each["name"]: each["chars"] for each in one(heeded.sessions())["activity"]}
    assert added == {"SessionStart hook": 1, "BeforeAgent hook": 2, "AfterTool hook": 3}
