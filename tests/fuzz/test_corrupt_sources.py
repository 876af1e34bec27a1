"""Damaged sources cost only their damaged part."""

import json

import pytest
from agents import test_gemini_chats as gemini
from exchange import test_traces as traces
from support import Claude, feeds, one, opencode, tokens
from support.imported_history import explained, write_lines

TOO_DEEP = json.loads("[" * 600 + '"Plot"' + "]" * 600)
TRAJECTORY = {
    "schema_version": "ATIF-v1.7",
    "session_id": "trial",
    "steps": [
        {"source": "user", "message": "Go."},
        {"source": "agent", "tool_calls": [{"function_name": "Skill", "arguments": {"skill": "pdf"}}]},
    ],
}


def addons(*paths):
    return sorted(run["addon"] for run in explained(*paths)[0])


def test_a_call_that_lasted_longer_than_the_calendar_has_no_time(tmp_path):
    logs = [log | {"duration_ms": 2**48} for log in feeds.records(Claude().prompt().script("pdf").reply())]
    runs, _ = explained(write_lines(tmp_path / "logs", [feeds.request(logs)]))
    assert one(runs, addon="pdf")["time"] >= "2026-03-02"


def test_a_time_that_nanoseconds_cannot_hold_is_unknown(heeded):
    session = Claude().use("pdf")
    session.rows = [row | {"timestamp": "2999-12-31T23:59:59Z"} for row in session.rows]
    session.write(heeded.home)
    assert one(heeded.runs())["time"] is None
    assert json.loads(heeded("export", "otlp").stdout)["resourceSpans"]


def test_a_gemini_result_that_nests_too_deep_spares_the_other_messages(tmp_path):
    rows = [gemini.HEADER, gemini.user(), gemini.call("glob", {}, output=TOO_DEEP), gemini.skill(), gemini.reply()]
    assert addons(write_lines(tmp_path / gemini.CHATS / "session-1.jsonl", rows)) == ["charts"]


def test_an_opencode_prompt_that_nests_too_deep_spares_the_rest_of_its_session(tmp_path):
    database = opencode.Database(tmp_path / "opencode.db")
    database.turn(database.session("a"), prompt=TOO_DEEP)
    database.turn("a", opencode.skill())
    database.close()
    assert addons(database.path) == ["charts"]


def test_a_bad_message_in_a_gemini_update_spares_those_after_it(heeded):
    messages = [gemini.user(), gemini.reply() | {"tokens": 5}, gemini.skill(), gemini.reply()]
    write_lines(heeded.home / gemini.CHATS / "session-1.jsonl", [gemini.HEADER, {"$set": {"messages": messages}}])
    assert one(heeded.runs())["addon"] == "charts"
    assert one(heeded.report()["agents"], agent="gemini-cli")["unreadable_lines"] == 1


@pytest.mark.parametrize("start", [["{cut", "{cut"], ["7"], ["[]", "null", "{}"], ["cut}"]], ids=" ".join)
def test_bad_lines_at_the_start_of_a_trace_spare_the_rest(tmp_path, start):
    file = write_lines(tmp_path / "trace", [*start, *map(traces.langsmith, traces.FACTS)])
    assert addons(file) == ["invoices", "pdf", "stock"]


@pytest.mark.parametrize("damage", [{"subagent_trajectories": 7}, {"subagent_trajectories": [{"steps": True}]}])
def test_a_number_for_a_list_of_a_trajectory_counts_as_one_bad_line(heeded, damage):
    file = write_lines(heeded.home / "trials", [TRAJECTORY | damage, TRAJECTORY | {"session_id": "next"}])
    one(heeded.json("import", str(file))["files"], unreadable_lines=1, reason=None)
    assert len(heeded.runs()) == 2


def test_true_is_no_time(tmp_path):
    spans = [traces.langsmith(fact) | {"start_time": True, "end_time": True} for fact in traces.FACTS]
    runs, sessions = explained(write_lines(tmp_path / "trace", spans))
    assert len(runs) == 3 and one(sessions)["started"] is None


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
def test_a_number_that_is_none_spares_its_document(tmp_path, number):
    page = json.dumps({"runs": [traces.langsmith(fact) | {"total_cost": "?"} for fact in traces.FACTS]}, indent=1)
    (tmp_path / "trace").write_text(page.replace('"?"', number))
    assert addons(tmp_path / "trace") == ["invoices", "pdf", "stock"]


def test_an_exported_session_with_a_number_out_of_range_spares_the_others(heeded, tmp_path):
    Claude().use("pdf").write(heeded.home)
    whole = heeded("export", "bundle").stdout
    damaged = [json.loads(whole) for _ in range(2)]
    for name, parcel in zip("ab", damaged, strict=True):
        parcel["heeded.evidence"]["session"] = name
    damaged[0]["heeded.evidence"]["tracks"][0]["events"][-1][1] = 2**63
    damaged[1]["heeded.evidence"]["tracks"][0]["ended"] = 3e10
    assert addons(write_lines(tmp_path / "bundle", [*damaged, json.loads(whole)])) == ["pdf"]


def test_a_negative_count_of_tokens_is_none(tmp_path):
    spans = [traces.langsmith(fact) | {"completion_tokens": -7} for fact in traces.FACTS[:2]]
    steps = [step | {"metrics": {"prompt_tokens": 5, "completion_tokens": -7}} for step in TRAJECTORY["steps"]]
    assert tokens(explained(write_lines(tmp_path / "trace", spans))[1]) == (40, 60, 0, 0)
    assert tokens(explained(write_lines(tmp_path / "trial", [TRAJECTORY | {"steps": steps}]))[1]) == (5, 0, 0, 0)
