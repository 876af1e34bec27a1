"""A `command` agent that calls several models, in real sandboxes against the test's own server."""

import json

import pytest
from support.study_commands import UNPROVEN, StudyFolder, mock_server

pytestmark = pytest.mark.system

PRICES = {"small": {"input": 1, "output": 2}, "large": {"input": 10, "output": 20}}
PROGRAM = """
import json, os, pathlib, sys, urllib.request
prompt, told = sys.stdin.read(), "".join(file.read_text() for file in pathlib.Path().glob("AGENTS.md"))
def ask(model, text=prompt, system="You code. " + told, history=()):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}, *history]
    body = json.dumps({"model": model, "messages": messages}).encode()
    return urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
def title(text="Give a title."):
    return ask("small", text, "You write titles.")
ONWARD = [{"role": "assistant", "content": "So."}, {"role": "user", "content": "More."}]
"""


@pytest.fixture
def planned(tmp_path):
    with mock_server() as (url, _):

        def plan(calls, tasks=None, **model):
            study, agent = StudyFolder(tmp_path), {"name": "command", "command": ["python3", "-Sc", PROGRAM + calls]}
            study.write(
                agent=agent,
                model={"upstream": url, **model},
                prices=PRICES,
                decision={"replacements": 0},
                tasks=tasks or {"t1": UNPROVEN},
            )
            return study

        yield plan


@pytest.mark.parametrize(
    ("calls", "model", "main_models"),
    [
        ("title(); ask('large')", {"name": "large"}, ["large"]),
        ("[title(prompt) for _ in range(14)]; ask('large'); title(prompt)", {"name": "large"}, ["large"]),
        ("ask('small'); ask('large')", {"name": "large"}, ["large"]),
        ("ask('small'); ask('large')", {}, ["large", "small"]),
        ("title(); ask('large')", {}, ["large", "small"]),
    ],
)
def test_trials_count_with_every_model_recorded_and_priced(planned, calls, model, main_models):
    study = planned(calls, **model)
    trials = study.played()
    assert [trial["cause"] for trial in trials] == [None, None]
    for trial in trials:
        costs = {name: use["usd"] / use["calls"] for name, use in trial["by_model"].items()}
        assert costs == pytest.approx({"small": 13e-6, "large": 130e-6})
        if model:
            assert json.loads((trial["folder"] / "request.json").read_text())["model"] == "large"
    assert study.report()["main_models"] == main_models


def test_a_helper_may_come_first_in_some_tasks_only(planned):
    tasks = {name: UNPROVEN | {"instruction.md": f"Do job {name}."} for name in "AB"}
    study = planned("'job B' in prompt and title(prompt); ask('large')", tasks, name="large")
    assert [trial["cause"] for trial in study.played()] == [None] * 4


def test_the_check_fails_if_the_named_model_is_never_asked_for(planned):
    assert "the agent asks for small" in planned("title(); ask('small')", name="large").said("check", status=1)


@pytest.mark.parametrize(
    "calls",
    [
        pytest.param("ask('small' if b'Go on.' in title() else 'large')", id="asked for only in the check"),
        pytest.param("title(); ask('large'); ask('small', history=ONWARD)", id="swapped out"),
        pytest.param("ask('small'); ask('large', history=ONWARD)", id="swapped in"),
    ],
)
def test_a_trial_that_does_without_the_named_model_or_swaps_it_does_not_count(planned, calls):
    assert [trial["cause"] for trial in planned(calls, name="large").played(status=None)] == ["wrong_model"] * 2
