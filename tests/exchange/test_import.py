"""Importing agents' own files."""

import gzip
import json
import shutil

from support import Claude, Codex, one


def statuses(heeded, *args):
    return [file["status"] for file in heeded.json("import", *map(str, args))["files"]]


def test_a_file_is_imported_once_and_outlives_its_path(heeded, agent, tmp_path):
    transcript = agent().offer("pdf").use("pdf", exit_code=3)
    file = transcript.write(tmp_path / "inbox")
    assert "1 new session and 1 new run" in heeded("import", str(tmp_path / "inbox")).stdout
    before = heeded.history()
    assert one(before[0], addon="pdf", agent=agent.agent)["broke_at"] == "execution"

    copy = shutil.copy(file, tmp_path / "copy.jsonl")
    assert statuses(heeded, file, copy) == ["unchanged", "unchanged"]
    assert heeded.history() == before

    transcript.use("backup").write(tmp_path / "inbox")
    grown = shutil.copy(file, tmp_path / "grown.jsonl")
    assert statuses(heeded, grown, file) == ["imported", "unchanged"]
    file.unlink()
    runs = heeded.runs()
    assert sorted(run["addon"] for run in runs) == ["backup", "pdf"]
    assert one(runs, addon="pdf")["id"] == before[0][0]["id"]


def test_what_the_scan_finds_is_not_imported(heeded, tmp_path):
    (file,) = heeded.add(Claude().use("pdf"))
    before = heeded.history()
    assert statuses(heeded, file, shutil.copy(file, tmp_path)) == ["unchanged", "unchanged"]
    assert heeded.history() == before


def test_a_path_that_is_used_again_loses_nothing(heeded, tmp_path):
    for transcript in (Claude().use("pdf"), Claude("second").use("backup")):
        assert statuses(heeded, transcript.write(tmp_path, "latest.jsonl")) == ["imported"]
    assert sorted(run["addon"] for run in heeded.runs()) == ["backup", "pdf"]


def test_unusable_files_are_named_and_cost_only_themselves(heeded, tmp_path):
    inbox = tmp_path / "inbox"
    inbox.mkdir()
    files = {
        "notes.txt": (b"Milk, eggs.", "not a format that heeded reads"),
        "empty.json": (b"", "empty"),
        "cut.json.gz": (gzip.compress(b'{"resourceSpans": []}')[:-9], "damaged"),
        "cut.json": (b'{"resourceSpans": [{', "damaged OTLP"),
        "metrics.json": (b'{"resourceMetrics": []}', "no log records or spans"),
        "hooks.jsonl": (b'{"session_id": "s", "hook_event_name": "Stop"}\n', "add --agent NAME"),
        "deep.json": (b'{"calls": ' + b"[" * 100_000, "damaged"),
        "later.jsonl": (b'{"heeded.evidence": {"format": 2}}\n', "from a newer heeded"),
    }
    for name, (content, _) in files.items():
        (inbox / name).write_bytes(content)
    message = heeded("import", str(inbox), status=2).stderr
    for name, (_, reason) in files.items():
        assert any(f"/{name}: " in line and reason in line for line in message.splitlines()), name

    Codex().use("pdf").write(inbox)
    assert f"Skipped {len(files)} files" in heeded("import", str(inbox)).stdout
    assert "no file or folder" in heeded("import", "absent", status=2).stderr


def test_hook_payloads_need_the_agent(heeded, tmp_path):
    call = {"tool_name": "Skill", "tool_input": {"skill": "pdf"}, "tool_use_id": "call-1"}
    payloads = [
        {"hook_event_name": "UserPromptSubmit", "prompt": "Go."},
        {"hook_event_name": "PostToolUse", "tool_response": {"success": True}, **call},
        {"hook_event_name": "Stop"},
    ]
    lines = [json.dumps({"session_id": "s", "cwd": "/srv/shop", **payload}) for payload in payloads]
    file = tmp_path / "payloads.log"
    file.write_text("\r\n".join([lines[0], "", "{cut off", *lines[1:]]), encoding="utf-8-sig")
    result = one(heeded.json("import", str(file), "--agent", "claude-code")["files"])
    assert (result["channel"], result["unreadable_lines"]) == ("hooks", 1)
    assert one(heeded.runs(), addon="pdf")["status"] == "ok"


def test_published_trajectories_give_their_own_figures(heeded, corpus):
    folder = corpus / "public/home/harbor-jobs"
    steps = [step for file in folder.iterdir() for step in json.loads(file.read_text())["steps"]]
    heeded("import", str(folder))
    sessions = heeded.sessions()
    assert len(sessions) == 2
    assert sum(session["tool_calls"] for session in sessions) == sum(len(s.get("tool_calls", [])) for s in steps)
    for ours, theirs in (("input", "prompt_tokens"), ("output", "completion_tokens")):
        assert sum(s["tokens"][ours] for s in sessions) == sum(s.get("metrics", {}).get(theirs, 0) for s in steps)


def test_a_first_record_of_any_length_leaves_a_transcript_recognised(heeded, agent, tmp_path):
    file = agent().raw(type="summary", summary="word " * 100_000).use("pdf").write(tmp_path, "long.jsonl")
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(sorted(lines, key=lambda line: len(line) < 500_000)))
    assert statuses(heeded, file) == ["imported"]
    assert one(heeded.runs(), addon="pdf")["agent"] == agent.agent
