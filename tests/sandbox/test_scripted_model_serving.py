"""Passing failures, chance, and `heeded model`."""

import json
import re
from itertools import takewhile
from pathlib import Path

import httpx
import pytest
from support.model_calls import model_call

from heeded.sandbox.script import parse_script
from heeded.sandbox.scripted_model import ScriptState, respond
from heeded.util.errors import HeededError


def step(script, playback, **conversation):
    return respond(script, None, "POST", *model_call("anthropic", **conversation), playback).step


def test_a_passing_failure_does_not_shift_later_steps():
    script = parse_script('step = [{tool = "a"}, {error = {status = 500}, times = 2}, {tool = "b"}, {say = "End."}]')
    playback = ScriptState()
    assert [step(script, playback, results=["r"] * turn) for turn in (0, 1, 1, 1, 2, 1)] == [1, 2, 2, 3, 4, 3]
    assert step(script, ScriptState(), results=["r", "r"]) == 4


def test_chance_follows_the_seed_and_holds_through_a_conversation():
    script = parse_script('step = [{tool = "a", chance = 0.3}, {tool = "b"}, {say = "End."}]')
    firsts = [step(script, ScriptState(seed)) for seed in range(1000)]
    assert 250 < firsts.count(1) < 350
    assert [step(script, ScriptState(seed), results=["r"]) - 1 for seed in range(1000)] == firsts


@pytest.mark.parametrize(
    "fields", ['say = "a", times = 1', 'say = "a", chance = 2', "drop = true, error = {status = 500}", "drop = false"]
)
def test_a_senseless_step_is_refused(fields):
    with pytest.raises(HeededError, match="step 1"):
        parse_script(f"step = [{{ {fields} }}]")


def test_the_command_serves_until_stopped_and_leaves_nothing(heeded):
    (heeded.project / "s.toml").write_text('[[step]]\nrun = "ls"\n')
    assert "Add --agent" in heeded("model", "s.toml", status=2).stderr
    assert "Use one of" in heeded("model", "s.toml", "--agent", "nobody", status=2).stderr
    with heeded.start("model", "s.toml", "--agent", "codex", "--json") as process:
        try:
            served = json.loads(b"".join(takewhile(lambda line: line != b"}\n", process.stdout)) + b"}")
            assert served["url"] in Path(served["home"], ".codex/heeded.config.toml").read_text()
            assert re.search(rf"HOME={served['home']} .*codex exec", served["command"], re.DOTALL)
            path, body = model_call("openai-responses", tools=["exec_command"])
            answer = httpx.post(served["url"] + path, content=body, trust_env=False).json()
            assert answer["output"][0]["arguments"] == '{"cmd":"ls"}'
        finally:
            process.terminate()
        assert (process.communicate()[1], process.returncode) == (b"step 1: 200\n", 0)
    assert not Path(served["home"]).exists()
