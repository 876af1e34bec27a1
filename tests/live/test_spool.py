"""The hook and its spool: private, bounded, wiped, and harmless whatever goes wrong."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import attempts, unavailable
from support.hooks import claude_command, fire, tree

from heeded.ingest import spool
from heeded.store.database import open_store
from heeded.util.digests import hash_token

PROMPT = {"session_id": "s1", "cwd": "/shop", "hook_event_name": "UserPromptSubmit", "prompt": "a \\n %s zebra é"}
PAYLOAD = json.dumps(PROMPT, ensure_ascii=False).encode()
LARGE = b"x" * 300_000


@pytest.fixture
def hook(heeded):
    heeded("hooks", "install", "--agent", "claude-code", "--yes")
    return claude_command(heeded)


def folder(heeded, agent="claude-code"):
    return spool.get_hook_folder(heeded.data, agent)


def backlog(heeded, agent="claude-code"):
    return spool.measure_backlog(heeded.data, agent)[:2]


def leave_room(heeded, units, agent="claude-code"):
    (folder(heeded, agent) / ".used").write_bytes(b" " * (spool.LIMITS["units"] - units))


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


@pytest.mark.parametrize("shell", ["/bin/sh", "bash --posix"])
def test_a_payload_waits_privately_and_is_wiped_once_read(heeded, hook, shell):
    fire(hook.replace("/bin/sh", shell), PAYLOAD, HEEDED_ATTEMPT="token-1\nmore", LANG="C.UTF-8")
    (file,) = spool.list_waiting_files(heeded.data)
    assert spool.read_spooled_payload(file.path) == ("claude-code", "UserPromptSubmit", hash_token("token-1"), PAYLOAD)
    assert not any(mode & 0o077 for mode, _ in tree(heeded.data).values())
    assert [session["id"] for session in heeded.sessions()] == ["s1"]
    kept = str(tree(heeded.data))
    assert backlog(heeded) == (0, 0) and "zebra" not in kept and "token-1" not in kept


@pytest.mark.parametrize("shell", ["/bin/sh", "bash --posix"])
def test_the_bound_holds_for_hooks_at_once_and_a_scan_makes_room(heeded, hook, shell):
    hook = hook.replace("/bin/sh", shell)
    leave_room(heeded, 10)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fire, [hook] * 30, [PAYLOAD] * 30))
    assert backlog(heeded) == (10, 20)
    assert "20 payloads did not fit" in heeded("hooks", "status").stdout
    heeded("scan")
    fire(hook, PAYLOAD)
    assert backlog(heeded) == (1, 20)


def test_size_counts_toward_the_bound_and_an_overflow_alone_brings_a_reset(heeded, hook):
    heeded("scan")
    leave_room(heeded, 50)
    fire(hook, LARGE)
    assert backlog(heeded) == (0, 1)
    heeded("scan")
    fire(hook, LARGE)
    fire(hook, b"x" * 2 * spool.LIMITS["payload_bytes"])
    assert backlog(heeded) == (1, 2)


def test_a_file_still_being_written_is_left_and_a_torn_one_is_counted(heeded, hook):
    fire(hook, PAYLOAD)
    file = Path(spool.list_waiting_files(heeded.data)[0].path)
    os.truncate(file, 30)
    heeded("scan")
    assert backlog(heeded) == (1, 0)
    os.utime(file, (1, 1))
    assert heeded.sessions() == [] and backlog(heeded) == (0, 1)


def test_a_deleted_spool_comes_back_and_a_deleted_data_folder_does_not(heeded, hook):
    shutil.rmtree(heeded.data / "spool")
    fire(hook, PAYLOAD, PATH="/nowhere")
    assert backlog(heeded) == (1, 0)
    shutil.rmtree(heeded.data)
    fire(hook, LARGE)
    assert not heeded.data.exists()


def test_a_full_disk_changes_nothing_for_the_agent(heeded, hook):
    small = (
        program("bwrap"),
        "--unshare-net",
        "--dev-bind",
        "/",
        "/",
        "--size",
        "8192",
        "--tmpfs",
        str(folder(heeded)),
    )
    fire(hook, LARGE, (*small, "/bin/sh"))
    fire(f"cat /dev/zero >{folder(heeded)}/filler 2>/dev/null; {hook}", LARGE, (*small, "/bin/sh"))


PLUGIN_DRIVER = """
import fs from "node:fs"
const callbacks = await (await import(process.argv[1])).Heeded()
for (const { hook, input, output } of JSON.parse(fs.readFileSync(0))) await callbacks[hook]?.(input, output)
"""


def call_plugin(heeded, *calls):
    plugin = shutil.copy(heeded.home / ".config/opencode/plugins/heeded.js", heeded.folder / "plugin.mjs")
    argv = [program("node"), "--input-type=module", "-e", PLUGIN_DRIVER, plugin]
    given = json.dumps(calls).encode()
    done = subprocess.run(argv, input=given, env={"HEEDED_ATTEMPT": "token-2"}, capture_output=True, timeout=60)
    assert (done.stdout, done.stderr, done.returncode) == (b"", b"", 0)


def event(kind, **properties):
    return {"hook": "event", "input": {"event": {"type": kind, "properties": properties}}}


def test_the_opencode_plugin_keeps_order_and_bound_and_never_throws(heeded):
    heeded("hooks", "install", "--agent", "opencode", "--yes")
    compactions = [event("session.compacted", sessionID=f"é{number}") for number in range(14)]
    leave_room(heeded, 12, "opencode")
    call_plugin(heeded, event("file.watcher.updated"), {"hook": "event", "input": None}, *compactions)
    kept = [
        spool.read_spooled_payload(file.path) for file in spool.list_waiting_files(heeded.data) if not file.is_overflow
    ]
    assert [json.loads(each.body) for each in kept] == compactions[:12]
    assert {each.attempt for each in kept} == {hash_token("token-2")}
    assert backlog(heeded, "opencode") == (12, 2)
    shutil.rmtree(heeded.data)
    call_plugin(heeded, *compactions)
    assert not heeded.data.exists()


def test_the_opencode_plugin_leaves_out_nothing_that_the_reader_needs(heeded, recordings):
    files = sorted(recordings.glob("opencode/*/hooks.jsonl"))
    lines = [line for file in files for line in file.read_bytes().split(b"\n") if line]
    unfiltered = heeded.from_nothing()
    folder(unfiltered, "opencode").mkdir(parents=True)
    for number, line in enumerate(lines):
        (folder(unfiltered, "opencode") / f"{number:06}").write_bytes(b"\n" + line)
    heeded("hooks", "install", "--agent", "opencode", "--yes")
    call_plugin(heeded, *map(json.loads, lines))
    assert 0 < backlog(heeded, "opencode")[0] < len(lines) / 2

    def facts(each):
        runs, sessions = each.history()
        fields = ("session", "addon", "trigger", "actor", "loaded", "status", "broke_at")
        return (
            sorted(str([*map(run.get, fields), attempts(run)]) for run in runs),
            {session["id"]: (session["ending"], session["offered"], session["tokens"]) for session in sessions},
        )

    expected = facts(unfiltered)
    assert all(expected) and facts(heeded) == expected


def spooled(heeded):
    return b"".join(Path(file.path).read_bytes() for file in spool.list_waiting_files(heeded.data))


def play(heeded, session, cwd, source="startup"):
    start = {"session_id": session, "cwd": cwd, "hook_event_name": "SessionStart", "source": source}
    fire(claude_command(heeded, "SessionStart"), json.dumps(start, ensure_ascii=False).encode())
    prompt = PROMPT | {"session_id": session, "cwd": "/elsewhere", "prompt": f"words of {session} " * 9000}
    fire(claude_command(heeded), json.dumps(prompt).encode())
    return f"words of {session}".encode() in spooled(heeded)


def test_an_excluded_or_forgotten_session_leaves_no_content_in_the_spool(heeded, hook):
    secret = "/srv/é [a] $b"
    heeded("privacy", "exclude", secret)
    assert not play(heeded, "in", secret) and not play(heeded, "below", f"{secret}/src")
    assert play(heeded, "beside", f"{secret}2") and play(heeded, "visiting", "/srv")
    assert play(heeded, "visiting", secret, "compact") and b"compact" in spooled(heeded)
    heeded("forget", "beside", "--yes")
    assert not play(heeded, "beside", "/shop")
    assert [session["id"] for session in heeded.sessions()] == ["visiting"]
    assert heeded.json("hooks", "status", "--agent", "claude-code")[0]["state"] == "installed"
    heeded("privacy", "include", secret)
    assert (play(heeded, "in", secret), play(heeded, "beside", "/shop")) == (True, False)


@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini-cli", "copilot-cli"])
def test_recorded_payloads_of_an_excluded_project_are_dropped(heeded, recordings, agent):
    heeded("privacy", "exclude", "/home/dev/shop")
    heeded("hooks", "install", "--agent", "claude-code", "--yes")
    first, *rest = min(recordings.glob(f"{agent}/a*/hooks.jsonl")).read_bytes().splitlines()
    for event, payload in (("SessionStart", first), *(("Later", payload) for payload in rest)):
        fire(f"sh {heeded.data}/hooks/heeded-hook.sh {agent} {event}", payload)
    [stub] = spool.list_waiting_files(heeded.data)
    assert set(json.loads(spool.read_spooled_payload(stub.path).body)) == {"hook_event_name", "session_id", "cwd"}
    assert heeded.sessions() == []
    with open_store(heeded.data) as store:
        assert store._db.execute("SELECT count(*) FROM barred").fetchone() == (1,), "its telemetry stays out too"
