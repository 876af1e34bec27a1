"""Ways in which readers of these files have counted tokens twice, or not at all."""

import json

import pytest
from support import Claude, Codex, attempts, one, tokens
from support.copilot import Copilot, counted

SMALL, LARGE = (7, 300, 0, 40), (11, 5000, 0, 90)
BOTH = (18, 5300, 0, 130)


def test_a_streamed_message_counts_once_at_its_last_size_and_keeps_every_call(heeded):
    session = Claude().prompt()
    for tool, output in [("first", 9), ("second", 9), ("third", 159)]:
        block = {"type": "tool_use", "id": tool, "name": f"mcp__ledger__{tool}", "input": {}}
        session.assistant(block, (3, 70, 20, output), message="msg_streamed", requestId="req_streamed")
    for tool in ("first", "second", "third"):
        session.result("fine", call=tool)
    heeded.add(session)
    runs, sessions = heeded.history()
    assert tokens(sessions) == (3, 70, 20, 159)
    assert attempts(one(runs)) == [(tool, "called", "ok") for tool in ("first", "second", "third")]


def test_a_message_with_no_request_id_counts_once(heeded):
    session = Claude().prompt()
    for text in ("One.", "Two.", "Three."):
        session.assistant({"type": "text", "text": text}, SMALL, message="msg_gateway")
    heeded.add(session.prompt().reply(usage=LARGE))
    assert tokens(heeded.sessions()) == BOTH


def test_a_repeated_codex_counter_adds_nothing_but_two_equal_requests_both_count(heeded):
    heeded.add(Codex(mode="old").prompt().reply(usage=SMALL).counter(SMALL, moved=False).prompt().reply(usage=SMALL))
    assert tokens(heeded.sessions()) == (14, 600, 0, 80)


def test_unrelated_sessions_with_equal_figures_both_count(heeded, agent):
    heeded.add(agent("a").prompt().reply(usage=SMALL), agent("b").prompt().reply(usage=SMALL))
    assert tokens(heeded.sessions()) == (14, 600, 0, 80)


@pytest.mark.parametrize("restamp", [False, True], ids=["times kept", "times rewritten"])
def test_what_a_codex_fork_replays_counts_for_the_parent(heeded, restamp):
    parent = Codex("parent", mode="old").typed("pdf").reply(usage=SMALL)
    fork = parent.fork("a-fork", restamp=restamp).prompt("Try it another way.").reply(usage=LARGE)
    heeded.add(parent, fork, parent.fork("an-empty-fork", restamp=restamp))
    runs, sessions = heeded.history()
    assert tokens([one(sessions, id="parent")]) == SMALL
    assert tokens([one(sessions, id="a-fork")]) == LARGE
    assert tokens(sessions) == BOTH
    assert one(runs)["session"] == "parent"


def test_what_a_claude_code_fork_copies_counts_for_the_original(heeded):
    original = Claude("original").typed("pdf").reply(usage=SMALL)
    heeded.add(original, original.fork("a-fork").prompt().reply(usage=LARGE))
    runs, sessions = heeded.history()
    assert tokens([one(sessions, id="original")]) == SMALL
    assert tokens([one(sessions, id="a-fork")]) == LARGE
    assert one(runs)["session"] == "original"


def test_a_codex_response_recorded_in_two_ways_counts_once_in_either_order(heeded):
    heeded.add(Codex().prompt().record(SMALL).counter(SMALL).counter(LARGE).record(LARGE))
    assert tokens(heeded.sessions()) == BOTH


def test_nested_subagent_files_are_read(heeded):
    parent = Claude().prompt().reply(usage=SMALL)
    nested = parent.subagent("a2").prompt().reply(usage=LARGE)
    heeded.add(parent, parent.subagent("a1").prompt().reply(usage=SMALL))
    nested.write(heeded.home, nested.path.replace("/subagents/", "/subagents/workflows/w1/"))
    session = one(heeded.sessions())
    assert tokens([session]) == (25, 5600, 0, 170)
    assert session["subagents"] == 2


def test_subagents_are_no_sessions(heeded, agent):
    parent = agent().prompt().reply(usage=SMALL)
    heeded.add(parent, parent.subagent("helper").typed("pdf").reply(usage=LARGE))
    runs, sessions = heeded.history()
    assert one(sessions)["id"] == parent.session
    assert tokens(sessions) == BOTH
    assert (one(runs)["session"], one(runs)["actor"]) == (parent.session, "subagent")


def test_a_subagent_without_its_parent_counts_under_the_parent(heeded, agent):
    heeded.add(agent("gone").subagent("helper").prompt().reply(usage=LARGE))
    assert tokens([one(heeded.sessions(), id="gone")]) == LARGE


def test_an_advisors_call_is_added_once_and_the_replys_own_steps_are_not(heeded):
    steps = [
        {"type": "message", "input_tokens": 7, "output_tokens": 40},
        {"type": "advisor_message", "model": "claude-advisor", "input_tokens": 11, "output_tokens": 90},
    ]
    session = Claude().prompt()
    for text in ("One.", "Two."):
        session.assistant({"type": "text", "text": text}, SMALL, message="msg_advised")
        session.rows[-1]["message"]["usage"]["iterations"] = steps
    heeded.add(session)
    sessions = heeded.sessions()
    assert (tokens(sessions), one(sessions)["models"]) == ((18, 300, 0, 130), ["claude-advisor", "claude-scripted"])


def test_copilot_replies_that_no_total_includes_give_their_output(heeded):
    session = Copilot().prompt().event("assistant.message", content="One.", outputTokens=40)
    session.event("session.shutdown", modelMetrics={"m": {"usage": counted(SMALL)}})
    heeded.add(session.prompt().event("assistant.message", content="Two.", outputTokens=90))
    assert tokens(heeded.sessions()) == (7, 300, 0, 130)


@pytest.mark.parametrize("service", ["github-copilot", "some-other-agent"])
@pytest.mark.parametrize("spelling", ["cache_creation", "cache_write"])
def test_both_spellings_of_written_tokens_in_telemetry(heeded, service, spelling):
    def listed(values):
        kinds = {str: "stringValue", int: "intValue"}
        return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in values.items()]

    counts = {"input_tokens": 100, f"{spelling}.input_tokens": 60, "output_tokens": 5}
    about = {"gen_ai.operation.name": "chat", "gen_ai.conversation.id": "s"}
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "chat m", "startTimeUnixNano": str(179 * 10**16)}
    span["attributes"] = listed(about | {f"gen_ai.usage.{name}": count for name, count in counts.items()})
    export = {"resource": {"attributes": listed({"service.name": service})}, "scopeSpans": [{"spans": [span]}]}
    (heeded.folder / "spans.json").write_text(json.dumps({"resourceSpans": [export]}))
    heeded("import", str(heeded.folder / "spans.json"))
    assert tokens(heeded.sessions()) == (40, 0, 60, 5)


def test_bookkeeping_records_are_known(heeded):
    claude = Claude().prompt().raw(type="bridge-session").raw(type="file-history-delta").reply()
    heeded.add(claude, Codex().prompt().event("sub_agent_activity").reply())
    assert [agent["unknown_records"] for agent in heeded.report()["agents"] if agent["sessions"]] == [{}, {}]
