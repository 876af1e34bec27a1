"""Trials of the real CLIs that delegate, fall back or call a helper. They count, and every model is priced."""

import json

import pytest
from msgspec.structs import replace
from support.studies import PASS, run_step
from support.study_commands import UNPROVEN, study_of

from heeded.sandbox.gateway import servers as model_gateway

pytestmark = pytest.mark.system

ERRAND = "Look around the project"
TASK = {"contains": "word of the day into"}


def played(study, monkeypatch=None, rewrite=None):
    """Registers, and then runs with `rewrite` between the script and the agent."""
    study("register")
    respond = model_gateway.respond

    def rewritten(*arguments):
        exchange = respond(*arguments)
        return replace(exchange, response=replace(exchange.response, body=rewrite(exchange)))

    if rewrite:
        monkeypatch.setattr(model_gateway, "respond", rewritten)
    study("run", "--jobs", "2", status=None)
    return study.trials()


def assert_counted(trials, codes):
    assert [(trial["ending"], trial["codes"]) for trial in trials] == [("passed", codes)] * 2
    for trial in trials:
        costs = [use["usd"] for use in trial["by_model"].values()]
        assert len(costs) > 1 and all(costs) and trial["cost_usd"] == pytest.approx(sum(costs))


def test_claude_code_delegates_to_a_smaller_model(tmp_path):
    errand = {"description": "Look", "prompt": ERRAND, "subagent_type": "general-purpose", "model": "haiku"}
    steps = [{"tool": "Agent", "input": errand | {"run_in_background": False}, "when": TASK}]
    steps += [run_step(PASS, "claude-code", when=TASK)]
    study = study_of("claude-code", tmp_path, steps=steps, model={"name": "claude-opus-5-6"}, budget={"usd": 30})
    assert_counted(played(study), set())
    report = study.report()
    assert report["main_models"] == ["claude-opus-5-6"]
    assert [name.split("-")[1] for name in report["evidence"]["control"]["by_model"]] == ["haiku", "opus"]


def test_claude_code_falls_back_after_a_refusal(tmp_path, monkeypatch):
    def refuse(exchange):
        refusal = b'"refusal","stop_details":{"type":"refusal","category":"cyber"}'
        body = exchange.response.body
        return body.replace(b'"end_turn"', refusal) if exchange.request.model == first["model"] else body

    first = {"model": "claude-opus-5-6"}
    steps = [run_step(PASS, "claude-code", unless=first)] * 2
    study = study_of("claude-code", tmp_path, steps=steps, model={"name": first["model"]})
    assert_counted(played(study, monkeypatch, refuse), {"model_changed"})
    assert "The main agent changed its model in 2 trials" in " ".join(study.report()["warnings"])


def test_a_provider_that_swaps_the_main_agents_model_still_voids_the_study(tmp_path, monkeypatch):
    study = study_of("claude-code", tmp_path, tasks={"t1": UNPROVEN}, model={"name": "claude-opus-5-6"}, steps=[])
    trials = played(study, monkeypatch, lambda exchange: exchange.response.body.replace(b"opus-5-6", b"haiku-5-5"))
    assert "wrong_model" in trials[0]["codes"] and study.report()["verdict"] == "void"


def test_gemini_cli_searches_and_investigates_with_helper_models(tmp_path):
    main = {"model": "gemini-3.1-pro-preview"}
    steps = [
        {"tool": "google_web_search", "input": {"query": "weather"}, "when": main},
        {"tool": "invoke_agent", "input": {"agent_name": "codebase_investigator", "prompt": ERRAND}, "when": main},
        run_step(PASS, "gemini-cli", when=main),
    ]
    trials = played(study_of("gemini-cli", tmp_path, steps=steps, model={"name": main["model"]}, budget={"usd": 30}))
    assert_counted(trials, set())
    assert all(trial["by_model"]["gemini-3-flash-preview"]["calls"] > 1 for trial in trials)


def test_gemini_cli_routes_a_hard_prompt_to_its_larger_model(tmp_path, monkeypatch):
    def score_high(exchange):
        easy, hard = (json.dumps(f'complexity_score":{score}')[1:-1].encode() for score in (1, 95))
        return exchange.response.body.replace(easy, hard)

    trials = played(study_of("gemini-cli", tmp_path, steps=[run_step(PASS, "gemini-cli")]), monkeypatch, score_high)
    assert_counted(trials, {"model_changed"})
    assert all("pro" in trial["main_models"][0] for trial in trials)
