"""Subagent definitions in history: their offers, their runs and what they spent."""

import random

import pytest
from support import Claude, Codex, codes, one
from support.copilot import Copilot

SPENT = (300, 40, 5, 70)
TOKENS = {"input": 300, "cache_read": 40, "cache_write": 5, "output": 70}


def listing(session, *names, built_in=("Explore",), **fields):
    types = [*names, *built_in]
    lines = [f"- {name}: Checks things. (Tools: Read)" for name in types]
    return session.attach(
        "agent_listing_delta", addedTypes=types, addedLines=lines, builtInTypes=list(built_in), **fields
    )


def delegate(session, name, worker, text="All is well."):
    return session.call("Agent", subagent_type=name).result(text, toolUseResult={"agentId": worker})


def test_a_definition_is_offered_and_run_and_the_agents_own_is_neither(heeded):
    main = listing(Claude().prompt(), "auditor", "kit:clerk", built_in=("Explore", "scout"))
    delegate(delegate(main, "kit:clerk", "w1"), "scout", "w2").reply()
    heeded.add(main, *(main.subagent(name).prompt().reply(usage=SPENT) for name in ("w1", "w2")))

    run = one(heeded.runs())

    told = [run[field] for field in ("kind", "addon", "plugin", "trigger", "actor", "loaded", "status", "tokens")]
    assert told == ["subagent", "kit:clerk", "kit", "model", "subagent", True, "ok", TOKENS]
    assert one(run["stages"], stage="offer")["state"] == "seen"
    assert "spent 345 input and 70 output tokens" in heeded("show", run["id"]).stdout


def test_a_definition_may_replace_a_built_in_one_and_a_later_listing_may_remove_it(heeded):
    main = delegate(listing(Claude().prompt(), "Explore", built_in=()), "Explore", "w1").reply().prompt()
    listing(main, built_in=(), removedTypes=["Explore"], isInitial=False)
    heeded.add(main.call("Agent", subagent_type="Explore").result("Agent type 'Explore' not found.", True).reply())
    first, second = sorted(heeded.runs(), key=lambda run: run["turn"])
    assert (first["status"], first["tokens"]) == ("ok", None), "the worker's file is missing"
    assert (second["broke_at"], codes(second["findings"])) == ("activation", ["unknown_subagent"])
    assert one(second["stages"], stage="offer")["state"] == "absent"


def test_a_mention_makes_the_user_the_trigger_for_that_turn_only(heeded):
    main = delegate(Claude().prompt().attach("agent_mention", agentType="auditor"), "auditor", "w1").reply()
    heeded.add(delegate(main.prompt(), "auditor", "w2").reply())
    assert {run["turn"]: run["trigger"] for run in heeded.runs()} == {1: "user", 2: "model"}


@pytest.mark.parametrize(
    ("ending", "status"), [("reply", "ok"), ("prompt", "incomplete"), ("provider_error", "incomplete")]
)
def test_a_background_subagent_ends_as_its_worker_does(heeded, ending, status):
    main = delegate(Claude().prompt(), "auditor", "w1", "Async agent launched successfully.").reply()
    heeded.add(main, getattr(main.subagent("w1").prompt(), ending)())
    run = one(heeded.runs())
    assert (run["loaded"], run["status"]) == (True, status)


@pytest.mark.parametrize(
    ("error", "started", "expected"),
    [
        ("Permission to use Agent has been denied.", False, ("activation", "subagent_denied", False)),
        ("Prompt is too long", True, ("execution", "subagent_failed", True)),
    ],
)
def test_a_failed_call_broke_where_it_got_to(heeded, error, started, expected):
    main = Claude().prompt().call("Task", subagent_type="auditor")
    if started:
        (file,) = heeded.add(main.subagent("w1").prompt().reply(usage=SPENT))
        file.with_suffix(".meta.json").write_text(f'{{"agentType": "auditor", "toolUseId": "{main._call}"}}')
    heeded.add(main.result(error, True).reply())
    run = one(heeded.runs())
    assert (run["broke_at"], *codes(run["findings"]), run["loaded"]) == expected
    assert run["tokens"] == (TOKENS if started else None)


def test_a_codex_worker_is_found_by_its_role_and_counts_without_its_caller(heeded):
    main, gone = Codex("called").prompt(), Codex("gone")
    main.row(
        "response_item", type="function_call", name="spawn_agent", call_id="c", arguments='{"agent_type":"auditor"}'
    )
    main.row("response_item", type="function_call_output", call_id="c", output='{"task_name":"a"}').reply()
    workers = [main.subagent("w1"), gone.subagent("w2")]
    for worker in workers:
        worker.rows[0]["payload"] |= {"agent_role": "auditor", "timestamp": main.rows[-1]["timestamp"]}
    heeded.add(main, *(worker.prompt().reply(usage=SPENT) for worker in workers))
    runs = {run["session"]: (run["addon"], run["trigger"], run["tokens"]) for run in heeded.runs()}
    assert runs == {"called": ("auditor", "model", TOKENS), "gone": ("auditor", None, TOKENS)}


def test_an_earlier_copilot_names_a_worker_after_its_call(heeded):
    session = Copilot().prompt().call("task", {"agent_type": "auditor"})
    session.event("subagent.started", toolCallId=session._call)
    session.event("assistant.message", content="Fine.", parentToolCallId=session._call, outputTokens=9)
    heeded.add(session.result("Fine.").call("task", {"agent_type": "explore"}).result("Seen.").reply())
    run = one(heeded.runs())
    assert (run["addon"], run["status"], one(heeded.sessions())["subagents"]) == ("auditor", "ok", 1)


def test_each_workers_tokens_count_once_however_often_it_is_resumed_or_copied(heeded):
    chance, main, owners = random.Random(3), Claude(), {}
    for _ in range(8):
        main.prompt()
        for number in chance.choices(range(9), k=3):
            owners[number] = ("auditor", "clerk", "Explore")[number % 3]
            delegate(main, owners[number], f"w{number}")
        main.reply()
    workers = [main.subagent(f"w{number}").prompt().reply(usage=(1, 0, 0, 2**number)) for number in owners]
    heeded.add(main, main.fork("copy").prompt().reply(), *workers)
    runs = heeded.runs()
    for name in ("auditor", "clerk"):
        spent = sum(run["tokens"]["output"] for run in runs if run["addon"] == name and run["tokens"])
        assert spent == sum(2**number for number in owners if owners[number] == name) > 0
