"""Copilot CLI, beyond what the recordings hold. Their shapes are those of 1.0.102, unless a test says otherwise."""

import hashlib
import json
import random
import shutil

import pytest
from support import attempts, codes, install_skill, one, tokens
from support.copilot import Copilot, counted
from support.skills import BODY

from heeded.util.digests import skill_version

SCRIPT = "scripts/run.py"


def by_session(heeded):
    runs = heeded.runs()
    return lambda session: one(runs, session=session)


def import_hooks(heeded, *sessions):
    files = [str(each.write_hooks(heeded.folder / f"{each.session}.jsonl")) for each in sessions]
    heeded("import", *files, "--agent", "copilot-cli")


def test_either_signal_of_a_skill_is_one_activation_and_so_are_both(heeded):
    injected = Copilot("injected").prompt().ask_for("pdf")
    injected.event("user.message", source="skill-pdf", content=injected.wrapped("pdf", BODY))
    heeded.add(
        Copilot("both").prompt().load("pdf").reply(),
        Copilot("tool").prompt().ask_for("pdf").reply(),
        Copilot("event").prompt().invoked("pdf").reply(),
        injected.reply(),
    )
    run = by_session(heeded)
    for session in ("both", "tool", "event", "injected"):
        assert [run(session)[key] for key in ("addon", "trigger", "loaded", "status")] == ["pdf", "model", True, "ok"]
        assert run(session)["version"] == (None if session == "tool" else skill_version(BODY))
    assert {session["turns"] for session in heeded.sessions()} == {1}


@pytest.mark.parametrize("source", ["transcript", "hooks"])
def test_a_typed_skill_belongs_to_the_turn_that_it_begins(heeded, source):
    session = Copilot().prompt().reply().typed("pdf", "march.pdf").script("pdf").reply()
    heeded.add(session) if source == "transcript" else import_hooks(heeded, session)
    run = one(heeded.runs())
    assert (run["trigger"], run["turn"], run["status"], run["version"]) == ("user", 2, "ok", skill_version(BODY))
    assert b"march.pdf" not in b"".join(file.read_bytes() for file in heeded.data.glob("store.*"))


def test_loads_that_refer_to_an_earlier_text_or_come_with_a_custom_agent(heeded):
    again = Copilot("again").use("pdf").prompt().ask_for("pdf")
    reference = "sha256:" + hashlib.sha256(BODY.encode()).hexdigest()
    again.event("skill.invoked_ref", name="pdf", contentId=reference, trigger="agent-invoked").reply()
    unused = Copilot("unused").invoked("pdf", trigger="context-load").prompt().reply()
    used = Copilot("used").invoked("pdf", trigger="context-load").prompt().script("pdf").reply()
    heeded.add(again, unused, used)
    told = sorted((run["session"], run["trigger"], run["status"], run["version"]) for run in heeded.runs())
    version = skill_version(BODY)
    assert told == [("again", "model", "ok", version)] * 2 + [("used", None, "ok", version)]


def test_a_command_is_judged_by_how_it_really_ended(heeded):
    def started(name, text="<command started in background with shellId: 7>"):
        session = Copilot(name).prompt().load("pdf")
        return session.call("bash", {"command": f"python3 {session.folder('pdf')}/{SCRIPT}"}).result(text)

    polled = started("polled", "...\n<command with shellId: 7 is still running after 30 seconds. Use read_bash.>")
    polled.call("read_bash", {"shellId": "7"}).result("\n<shellId: 7 completed with exit code 4>")
    notified = started("notified")
    notified.event("system.notification", kind={"type": "shell_completed", "shellId": "7", "exitCode": 0})
    denied = Copilot("denied").prompt().load("pdf")
    denied.shell(f"python3 {denied.folder('pdf')}/{SCRIPT}", status="denied")
    sessions = polled, notified, denied, started("left"), started("older", "no\n<exited with exit code 2>")
    heeded.add(*(session.reply() for session in sessions))
    told = {run["session"]: (r["status"], r["exit_code"]) for run in heeded.runs() for r in run["resources"]}
    assert told == {
        "polled": ("failed", 4),
        "notified": ("ok", 0),
        "denied": ("denied", None),
        "left": ("unfinished", None),
        "older": ("failed", 2),
    }


def test_a_listed_folder_is_no_read_and_a_patch_is_an_artifact(heeded):
    session = Copilot().prompt().load("pdf")
    session.call("view", {"path": f"{session.folder('pdf')}/references"})
    session.result("guide.md", toolTelemetry={"properties": {"viewType": "directory"}})
    session.call("apply_patch", "*** Begin Patch\n*** Add File: out.txt\n+x\n*** End Patch").result("Added 1 file(s)")
    heeded.add(session.reply())
    import_hooks(heeded, session)
    run = one(heeded.runs())
    assert (attempts(run), [each["path"] for each in run["artifacts"]]) == ([], [f"{session.cwd}/out.txt"])


def test_only_the_user_begins_a_turn_and_only_a_record_ends_one_badly(heeded):
    steered = Copilot("steered").prompt().load("pdf").event("user.message", content="Faster.", delivery="steering")
    steered.event("user.message", content="Go on.", isAutopilotContinuation=True).reply()
    heeded.add(
        steered,
        Copilot("stopped").prompt().load("pdf").interrupt(),
        Copilot("refused").prompt().provider_error(),
        Copilot("killed").prompt().reply().event("assistant.turn_start"),
        Copilot("empty"),
    )
    assert {session["id"]: (session["turns"], session["ending"]) for session in heeded.sessions()} == {
        "steered": (1, "completed"),
        "stopped": (1, "interrupted"),
        "refused": (1, "provider_error"),
        "killed": (1, "open"),
    }


def test_tokens_count_once_with_compaction_and_from_the_totals_of_earlier_versions(heeded):
    def shut_down(session, usage):
        return session.event("session.shutdown", modelMetrics={"m": {"usage": counted(usage)}})

    itemised = Copilot("itemised").prompt().reply(usage=(10, 200, 30, 5))
    shut_down(itemised.event("session.compaction_complete", compactionTokensUsed=counted((1, 2, 3, 4))), (99, 0, 0, 9))
    older = shut_down(Copilot("older").prompt().reply(usage=()), (10, 20, 0, 5))
    shut_down(older.event("session.resume").prompt().reply(usage=()), (30, 50, 0, 9))
    heeded.add(itemised, older, Copilot("same-gateway").prompt().reply(), Copilot("none").prompt().reply(usage=()))
    told = {session["id"]: session["tokens"] and tokens([session]) for session in heeded.sessions()}
    assert told == {
        "itemised": (11, 202, 33, 9),
        "older": (30, 50, 0, 9),
        "same-gateway": (10, 200, 0, 5),
        "none": None,
    }


def test_its_folders_follow_its_variable_and_its_context_is_reported(heeded):
    session = Copilot().prompt().offer(described={"pdf": "Tom&apos;s forms."}).instructions("Use cents.").reply()
    failure = {"message": "Error: Hook command failed with code 3", "source": "/home/kim/.copilot/hooks/lint.json"}
    session.event("hook.end", hookType="agentStop", success=False, error=failure)
    session.event("hook.end", hookType="sessionEnd", success=True)
    session.write(heeded.home, "moved/session-state/copilot-1/events.jsonl")
    Copilot("made-by-the-model").prompt().write(heeded.home, "moved/session-state/copilot-1/files/events.jsonl")
    heeded.add(Copilot("in-the-default-folder").prompt())
    install_skill(heeded.home / "moved/skills", "maps")
    moved = {"COPILOT_HOME": str(heeded.home / "moved")}
    found = one(heeded.sessions(**moved))
    assert found["offered"] == ["pdf"]
    activity = [(each["kind"], each["name"], each["exit_code"]) for each in found["activity"]]
    assert activity == [("instructions", "custom instructions", None), ("hook", "lint.json", 3)]
    assert "maps" in heeded("report", **moved).stdout


def test_hooks_name_a_server_only_where_the_tool_splits_in_one_way(heeded):
    session = Copilot().prompt()
    for server, tool in [("stock", "lookup"), ("my-db", "run_query"), ("docs", "resolve-library-id")]:
        session.mcp(server, tool)
    import_hooks(heeded, session.reply())
    assert {run["addon"]: run["resources"][0]["path"] for run in heeded.runs()} == {
        "stock": "lookup",
        "my-db": "run_query",
    }


def test_hooks_in_snake_case_and_with_arguments_as_text(heeded):
    path = f"{Copilot().folder('pdf')}/notes.md"
    result = {"result_type": "success", "text_result_for_llm": "Notes."}
    snake = {"hook_event_name": "PostToolUse", "session_id": "snake", "timestamp": "2026-03-02T12:00:00Z"}
    text = {"sessionId": "text", "toolName": "view", "toolArgs": json.dumps({"path": path}), "error": "No such file"}
    file = heeded.folder / "hooks.jsonl"
    payloads = snake | {"tool_name": "Read", "tool_input": {"path": path}, "tool_result": result}, text
    file.write_text("\n".join(map(json.dumps, payloads)))
    heeded("import", str(file), "--agent", "copilot-cli")
    run = by_session(heeded)
    assert (attempts(run("snake")), run("snake")["loaded"]) == ([("notes.md", "read", "ok")], None)
    assert codes(run("text")["findings"])[0] == "missing_resource"


def test_random_sessions_give_the_same_runs_by_transcript_by_hooks_and_by_both(heeded):
    def told(command):
        return sorted(
            (r["session"], r["turn"], r["addon"], r["trigger"] or "", r["status"], attempts(r), codes(r["findings"]))
            for r in command.runs()
        )

    chance, sessions = random.Random(18), []
    for number in range(40):
        session = Copilot(f"s{number}")
        for _ in range(chance.randint(1, 3)):
            session.typed("pdf") if chance.random() < 0.3 else session.prompt()
            for _ in range(chance.randint(0, 5)):
                skill, step = chance.choice(["pdf", "maps"]), chance.randrange(4)
                if step == 3:
                    session.mcp("stock", "lookup", chance.choice(["ok", "failed"]))
                else:
                    session.script(skill, step - 1) if step else session.load(skill)
            chance.choice([session.reply, session.reply, session.interrupt, session.provider_error])()
        sessions.append(session)
    import_hooks(heeded, *sessions)
    by_hooks = told(heeded)
    heeded.add(*sessions)
    assert len(by_hooks) > 80
    assert by_hooks == told(heeded.from_nothing()) == told(heeded)


def test_a_killed_stream_finds_its_session_through_the_transcript(heeded, recordings):
    killed, clean = (recordings / "copilot-cli" / name for name in ("i-killed", "a-clean"))
    joined = heeded.folder / "two-runs.jsonl"
    joined.write_bytes((clean / "stdout.jsonl").read_bytes() + (killed / "stdout.jsonl").read_bytes())
    heeded("import", str(joined))
    assert sorted(run["status"] for run in heeded.runs()) == ["incomplete", "ok"]
    shutil.copytree(killed / "home", heeded.home, dirs_exist_ok=True, copy_function=shutil.copyfile)
    assert sorted(session["channels"] for session in heeded.sessions()) == [["stream"], ["transcript", "stream"]]


def test_spans_place_a_typed_skill_in_its_turn_and_a_custom_agent_in_the_main_actor(heeded):
    def pairs(values):
        return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]

    def span(name, own, parent, second, attributes, *events):
        times = {
            "startTimeUnixNano": (1_800_000_000 + second) * 10**9,
            "endTimeUnixNano": (1_800_000_004 + second) * 10**9,
        }
        given = pairs({"gen_ai.conversation.id": "s", "gen_ai.agent.name": "reviewer", **attributes})
        return {
            "name": name,
            "spanId": own * 16,
            "parentSpanId": parent * 16,
            "attributes": given,
            "events": events,
        } | times

    invoked = pairs({"gen_ai.skill.name": "pdf", "github.copilot.skill.invocation_trigger": "user-invoked"})
    typed = {"name": "github.copilot.skill.invoked", "timeUnixNano": 1_800_000_009 * 10**9, "attributes": invoked}
    script = {"gen_ai.tool.name": "bash", "gen_ai.skill.name": "pdf", "gen_ai.skill.resource.name": SCRIPT}
    spans = [
        span("execute_tool bash", "c", "b", 11, script | {"process.exit.code": "3"}),
        span("invoke_agent", "a", "", 0, {}),
        span("invoke_agent", "b", "", 10, {}, typed),
    ]
    resource = {"attributes": pairs({"service.name": "github-copilot"})}
    file = heeded.folder / "traces.json"
    file.write_text(json.dumps({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}))
    heeded("import", str(file))
    run = one(heeded.runs())
    assert (run["trigger"], run["turn"], run["actor"], run["broke_at"]) == ("user", 2, "main", "execution")
    assert (run["resources"][0]["exit_code"], run["resources"][0]["grade"]) == (3, "inferred")


def test_instruction_files_without_a_tag_are_found_in_the_main_prompt_only(heeded):
    prompt = "Be brief.\n<tools>\nbash\n</tools>\n{}\n<system_notifications>\nNone.\n</system_notifications>"
    session = Copilot().prompt().event("system.message", content=prompt.format("Count twice."))
    session.event("system.message", content=prompt.format("The subagent's own rules."), parentToolCallId="call")
    heeded.add(session.reply())
    assert [(each["kind"], each["chars"]) for each in one(heeded.sessions())["activity"]] == [("instructions", 12)]
