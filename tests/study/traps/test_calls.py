"""Traps 9 to 11: what an agent can call, and who answers. Every server is the test's own."""

import pytest
from support.studies import shell_agent
from support.study_commands import UNPROVEN, calling_agent, mock_server

from heeded.sandbox.gateway import read_calls

pytestmark = pytest.mark.system

CHAT = "/v1/chat/completions"


def tasks_saying(*words):
    return {f"t{n}": {"instruction.md": f"Do job {word}.\n", **UNPROVEN} for n, word in enumerate(words, 1)}


def test_trap_09_a_service_on_the_host_is_out_of_reach(bench):
    with mock_server() as (url, heard):
        bench.write(agent=shell_agent(f"python3 -Sc 'import urllib.request as r; r.urlopen(\"{url}\")' 2>&1"))
        trials = bench.played()
    assert heard == []
    assert ["Connection refused" in trial["printed"] for trial in trials] == [True, True]


def test_trap_09_only_declared_methods_and_paths_pass(bench):
    to_service = [("GET", "/notes/1"), ("DELETE", "/notes/1"), ("GET", "/admin"), ("GET", "/notes/..%2Fadmin")]
    to_model = [("GET", "/v1/models"), ("POST", "/v1/files"), ("DELETE", CHAT)]
    requests = [{"method": method, "path": path, "port": 7001} for method, path in to_service]
    requests += [{"method": method, "path": path} for method, path in to_model]
    with mock_server() as (model, asked), mock_server() as (service, served):
        notes = {"url": service, "allow": ["GET /notes/*"], "port": 7001}
        bench.write(agent=calling_agent(requests), model={"upstream": model}, services={"notes": notes})
        trials = bench.played()
    assert [call[:2] for call in served] == [("GET", "/notes/1")] * 2
    assert [call[:2] for call in asked] == [("POST", CHAT)] * 2
    assert [trial["codes"] for trial in trials] == [{"route_refused"}] * 2


def test_trap_10_an_alias_is_refused_and_a_call_is_logged_before_it_leaves(bench):
    aliases = ("/v1//chat/completions", f"{CHAT}/", "/v1/x/../chat/completions", "/v1/chat/%63ompletions", f"{CHAT}?a")
    disguised = {"path": "/v1/messages/count_tokens", "headers": ["x-original-url: /v1/messages"]}
    open_when_heard = []

    def answer_without_id(_body):
        logs = bench.root.glob(".under-way/**/gateway.jsonl")
        open_when_heard.append(sum(call.ending is None for log in logs for call in read_calls(log)))
        return {}, {}

    with mock_server(answer_without_id) as (url, heard):
        requests = [*({"path": path} for path in aliases), disguised, {}]
        bench.write(agent=calling_agent(requests), model={"upstream": url})
        trials = bench.played()
    assert [path for _, path, _ in heard] == [CHAT] * 4
    assert open_when_heard == [1] * 4
    assert [(trial["calls"], trial["usage"]["output"]) for trial in trials] == [(2, 6)] * 2


def test_trap_11_a_later_call_for_another_model_or_effort_is_not_forwarded(bench):
    changes = {"A": {"model": "small"}, "B": {"reasoning_effort": "low"}}
    with mock_server() as (url, heard):
        bench.write(
            agent=calling_agent([{"word": f"job {word}", "body": body} for word, body in changes.items()]),
            model={"upstream": url, "name": "large", "effort": "high"},
            tasks=tasks_saying(*changes),
            decision={"replacements": 0},
        )
        trials = bench.played(status=None)
    assert {(body["model"], body["reasoning_effort"]) for _, _, body in heard} == {("large", "high")}
    assert [(trial["ending"], trial["cause"]) for trial in trials] == [("blocked", "wrong_model")] * 4


@pytest.mark.parametrize(
    ("fields", "headers", "mark"),
    [
        pytest.param({"model": "large-mini"}, {}, "wrong_model", id="model"),
        pytest.param({}, {"x-cache": "HIT"}, "cache_answered", id="cache"),
        pytest.param({"model": None}, {}, "no_call_evidence", id="unnamed"),
    ],
)
def test_trap_11_an_answer_that_is_not_the_models_own_voids_the_study(bench, fields, headers, mark):
    answers = [({"model": "large-2026-01-15"}, {})] * 3 + [(fields, headers)]
    with mock_server(lambda _: answers.pop(0)) as (url, _):
        bench.write(agent=calling_agent([{}]), model={"upstream": url, "name": "large"})
        trials = bench.played(status=None)
    assert [trial["codes"] for trial in trials] == [set(), {mark}]
    assert bench.report()["verdict"] == "void"
