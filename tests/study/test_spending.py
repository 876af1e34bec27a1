"""Budgets, prices and paid extra usage through the commands, with real sandboxes. Every server is the test's own."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.studies import PASS, shell_agent
from support.study_commands import UNPROVEN, StudyFolder, calling_agent, mock_server

from heeded.sandbox.gateway import ModelEndpoint, ModelGateway, read_calls

pytestmark = pytest.mark.system

PRICES = {"m": {"input": 5, "output": 25}}
DOLLAR = {"usage": {"prompt_tokens": 100_000, "completion_tokens": 20_000}}
EXTRA = {"anthropic-ratelimit-unified-overage-in-use": "true"}


@pytest.fixture
def study(tmp_path):
    return StudyFolder(tmp_path)


def run(study, *options, verb="run", status=0):
    done = study(verb, "--json", *options, status=status)
    answer = json.loads(done.stdout)
    return answer.get("pilot", answer)["outcome"] | {"next": answer["next"], "stderr": done.stderr}


def test_jobs_stay_under_the_ceiling_and_a_resume_spends_nothing_more(study):
    steps = [{"delay": 0.3, "say": "Done.", "usage": {"input": 100_000, "output": 20_000}}]
    study.write(agent="tiny", steps=steps, repeats=4, model={"name": "m"}, prices=PRICES, budget={"usd": 3.5})
    study("register")
    for _ in range(2):
        outcome = run(study, "--jobs", "6", status=1)
        assert (outcome["stop"]["code"], outcome["spend"]["usd"]) == ("budget", 3)
    assert len(study.trials()) == 3, "no trial starts that the budget cannot pay for"


def test_with_plenty_of_budget_the_first_calls_of_all_jobs_are_under_way_at_once(study):
    together = threading.Barrier(4, timeout=60)

    def answer(_):
        together.wait()
        return {}, {}

    with mock_server(answer, server_class=ThreadingHTTPServer) as (url, _):
        model = {"upstream": url, "name": "m"}
        study.write(agent=calling_agent([]), repeats=2, model=model, prices=PRICES, budget={"usd": 50})
        study("register")
        assert run(study, "--jobs", "4")["uncounted"] == {}


@pytest.mark.parametrize("key", ["usd", "trial_usd"])
def test_calls_at_once_inside_one_trial_stay_under_the_ceiling(study, key):
    line = "python3 -Sc \"$0\" '[]' <<E &\nGo.\nE\n"
    agent = {"name": "command", "command": ["sh", "-c", line * 6 + "wait", calling_agent([])["command"][2]]}
    with mock_server(lambda _: (DOLLAR, {}), server_class=ThreadingHTTPServer) as (url, _):
        study.write(agent=agent, model={"upstream": url, "name": "m"}, prices=PRICES, budget={key: 2.5})
        assert {trial["cost_usd"] for trial in study.played(status=None)} == {2}


def test_the_default_budget_is_stated_covers_the_pilot_and_can_be_raised(study):
    six_dollars = {"usage": {"prompt_tokens": 700_000, "completion_tokens": 100_000}}
    with mock_server(lambda _: (six_dollars, {})) as (url, heard):
        study.write(agent=calling_agent([]), model={"upstream": url, "name": "m"}, prices=PRICES)
        assert "stop at $20 (the default)" in study.said("register")
        assert "$20 (the default)" in run(study, "--repeats", "1", verb="pilot")["stderr"]
        stopped = run(study, status=1)
        assert (stopped["spend"]["usd"], stopped["spend"]["charged_usd"], len(heard)) == (6, 18, 3)
        assert "Used so far: $12.00" in stopped["stderr"]
        assert "study amend" in stopped["next"] and "$18.00 of $20.00" in study.said("status")
        assert "usd from 20 to 30" in study.said("amend", "--usd", "30", "--reason", "Dearer than thought.")
        assert run(study)["spend"]["charged_usd"] == 24


def test_a_keyless_local_model_with_no_price_has_no_default_budget(study):
    with mock_server(lambda _: (DOLLAR, {})) as (url, heard):
        study.write(agent=calling_agent([{}] * 9), model={"upstream": url, "name": "home-made"})
        assert "taken to be free" in study.said("register")
        outcome = run(study)
    assert (len(heard), outcome["spend"]["usd"], outcome["spend"]["charged_usd"]) == (20, None, 0)
    assert "taken to be free" in outcome["stderr"]


def test_any_other_model_with_no_price_has_a_default_in_calls_that_can_be_raised(study):
    study.env["MODEL_KEY"] = "made-up"
    with mock_server(lambda _: (DOLLAR, {})) as (url, heard):
        model = {"upstream": url, "name": "home-made", "key_env": "MODEL_KEY"}
        study.write(agent=calling_agent([{}] * 200), model=model)
        assert "$20 (the default) or 400 calls" in study.said("register")
        stopped = run(study, status=1)
        assert (len(heard), stopped["spend"]["charged_usd"]) == (400, 0)
        assert "400 calls" in stopped["stderr"] and "--calls N" in stopped["next"]
        assert "calls from 400 to 700" in study.said("amend", "--calls", "700", "--reason", "Long trials.")
        assert run(study)["stop"] is None


def test_a_rehearsal_with_a_script_does_not_use_up_the_real_budget(study):
    study.write(agent="tiny", steps=[{"say": "Done."}], model={"name": "m"}, budget={"calls": 2})
    study("pilot", "--repeats", "1")
    with mock_server() as (url, _):
        study.write(agent="tiny", model={"upstream": url, "name": "m"}, budget={"calls": 2})
        assert len(study.played()) == 2


def test_the_grader_spends_the_same_budget_and_a_refusal_is_no_verdict(study):
    graders = json.dumps({"criteria": [{"name": "kind", "text": "Is kind.", "reads": "last_message"}]})
    task = {**UNPROVEN, "tests/graders.json": graders}
    verdict = {"choices": [{"message": {"content": "PASS"}, "finish_reason": "stop"}], **DOLLAR}
    with mock_server(lambda _: (verdict, {})) as (url, heard):
        grader = {"upstream": url, "name": "m", "dialect": "openai-chat"}
        agent = shell_agent(f"{PASS}; echo Hello.")
        study.write(agent=agent, tasks={"t1": task}, grader=grader, prices=PRICES, budget={"usd": 3})
        study("register")
        for _ in range(2):
            assert (run(study, status=1)["spend"]["usd"], len(heard)) == (3, 3)
    assert [(trial["cause"], trial["grader_usd"]) for trial in study.trials()] == [(None, 2), ("study_budget", 1)]


def test_a_helper_without_a_price_is_named_and_the_study_goes_on(study):
    helper = {"body": {"model": "home-made", "messages": [{"role": "user", "content": "Write a title."}]}}
    with mock_server(lambda body: (DOLLAR if body["model"] == "home-made" else {}, {})) as (url, _):
        model, budget = {"upstream": url, "name": "m"}, {"usd": 1, "trial_usd": 0.5}
        study.write(agent=calling_agent([helper, {}]), model=model, prices=PRICES, budget=budget)
        study("register")
        assert "No price is known for home-made" in study.said("run")
    report = study.report()
    costs = {name: use["usd"] for name, use in report["spent"]["by_model"].items()}
    assert costs == {"home-made": None, "m": pytest.approx(4 * 110e-6)}
    assert (report["spent"]["usd"], report["main_models"], len(study.trials())) == (None, ["m"], 2)
    assert "Of that, home-made: 2 calls, 240,000 tokens, cost unknown" in study.said("report")


@pytest.mark.parametrize("verb", ["run", "pilot"])
def test_paid_extra_usage_stops_the_run_unless_it_is_allowed(study, verb):
    spent = {"anthropic-ratelimit-unified-5h-status": "rejected"} if verb == "run" else {}
    with mock_server(lambda _: ({}, EXTRA | spent)) as (url, heard):
        study.write(agent=calling_agent([{}]), model={"upstream": url, "name": "m"})
        study("register")
        stopped = run(study, verb=verb, status=1)
        assert (stopped["stop"]["code"], stopped["filled"], len(heard)) == ("extra_usage", 0, 1)
        assert "--allow-extra-usage" in stopped["next"]
        said = study.said(verb, "--allow-extra-usage")
    for text in (said, study.said("status"), study.said("report")):
        assert f"the provider billed {len(heard)} calls" in text


def test_the_input_of_a_call_is_on_record_before_its_answer_ends(tmp_path):
    """What `kill -9` would leave."""
    import httpx

    usage = {"input_tokens": 3, "cache_creation_input_tokens": 900, "speed": "fast"}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 800}
    seen = threading.Event()

    class Stalling(BaseHTTPRequestHandler):
        def do_POST(self):
            start = json.dumps({"type": "message_start", "message": {"usage": usage}})
            self.wfile.write(f"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\ndata: {start}\n\n".encode())
            seen.wait(60)

    with ThreadingHTTPServer(("127.0.0.1", 0), Stalling) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with (
            ModelGateway(
                ModelEndpoint(f"http://127.0.0.1:{server.server_port}"), None, 0, log=tmp_path / "log"
            ) as gateway,
            httpx.stream("POST", f"{gateway.url}/v1/messages", json={"model": "m"}, trust_env=False) as answer,
        ):
            next(answer.iter_raw())
            (call,) = read_calls(tmp_path / "log")
            seen.set()
    assert (call.ending, call.usage.cache_write, call.usage.cache_write_1h) == (None, 900, 800)
    assert call.tier == {"speed": "fast"}
