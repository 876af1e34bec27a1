"""The script's file, and the step that each request gets."""

import json
import random
import re
from pathlib import Path

import pytest
from support.model_calls import model_call

from heeded.agents import get_agent
from heeded.agents.launch import get_launcher
from heeded.sandbox.api_formats import API_FORMATS
from heeded.sandbox.script import load_script, parse_script
from heeded.sandbox.scripted_model import respond
from heeded.util.errors import HeededError

CLAUDE = get_launcher(get_agent("claude-code"))
BRANCHING = parse_script("""
[[step]]
when = { contains = "magic" }
skill = "pdf"
[[step]]
run = "sh {{skills}}/pdf/go.sh ${HOME}"
[[step]]
when = { result_contains = "broke" }
run = "again"
[[step]]
unless = { contains = "magic" }
say = "Without."
""")
STEPS = [
    ("magic", [], 1),
    ("magic", ["loaded"], 2),
    ("magic", ["broke", "fine"], None),
    ("magic", ["loaded", "broke"], 3),
    ("magic", ["loaded", "broke", "broke"], None),
    ("plain", [], 2),
    ("plain", ["fine"], 4),
    ("plain", ["broke", "fine"], 4),
    ("plain", ["magic"], None),  # Text that arrives late does not bring back a step that was passed.
]


def ask(script, api_format="anthropic", launch=CLAUDE, **conversation):
    return respond(script, launch, "POST", *model_call(api_format, **conversation))


def content(exchange):
    return json.loads(exchange.response.body)["content"]


@pytest.mark.parametrize("api_format", API_FORMATS)
def test_the_step_follows_from_the_request_in_any_order(api_format):
    for prompt, results, step in random.Random(1).choices(STEPS, k=60) + STEPS:
        assert ask(BRANCHING, api_format, prompt=prompt, results=results).step == step, (prompt, results)


@pytest.mark.parametrize(
    ("key", "true", "false"),
    [("model", "m", "n"), ("effort", "low", "high"), ("offers_tool", "shell", "she"), ("contains", "brief", "Next.")],
)
def test_each_condition_can_go_either_way(key, true, false):
    def step(value):
        script = f'step = [{{ say = "First." }}, {{ say = "Second.", when = {{ {key} = "{value}" }} }}]'
        return ask(parse_script(script), results=["one"]).step

    assert (step(true), step(false)) == (2, None)


def test_an_action_becomes_the_agents_tool_and_needs_a_known_agent():
    [call] = content(ask(BRANCHING))
    assert (call["name"], call["input"]) == ("Bash", {"command": "sh .claude/skills/pdf/go.sh ${HOME}"})
    assert call["id"] != content(ask(BRANCHING))[0]["id"]
    refused = ask(BRANCHING, launch=None).response
    assert (refused.status, b"Use `tool` instead" in refused.body) == (400, True)
    raw = parse_script('[[step]]\ntool = "mine"\ninput = { a = 1 }')
    assert content(ask(raw, launch=None))[0]["input"] == {"a": 1}


def test_an_agents_request_without_tools_is_on_the_side_but_another_programs_is_not():
    script = parse_script('side_reply = "A title"\n[[step]]\nsay = "Hello."')
    side, own = ask(script, tools=()), ask(script, launch=None, tools=())
    assert (side.side, side.step, content(side)[0]["text"]) == (True, None, "A title")
    assert (own.side, own.step, content(own)[0]["text"]) == (False, 1, "Hello.")


def test_a_side_reply_fits_the_schema_that_was_asked_for():
    fields = {"why": {"type": "STRING"}, "score": {"type": "INTEGER"}, "pick": {"enum": ["a", "b"]}}
    body = {"contents": [], "generationConfig": {"responseJsonSchema": {"properties": fields}}}
    answer = respond(BRANCHING, CLAUDE, "POST", "/v1beta/models/m:generateContent", json.dumps(body).encode())
    text = json.loads(answer.response.body)["candidates"][0]["content"]["parts"][0]["text"]
    assert json.loads(text) == {"why": "Scripted session", "score": 1, "pick": "a"}


def test_usage_grows_with_the_request_unless_it_is_given():
    def used(script, prompt):
        return json.loads(ask(parse_script(script), prompt=prompt).response.body)["usage"]["input_tokens"]

    assert used("", "x" * 4004) - used("", "xxxx") == 1000
    assert used('[[step]]\nsay = "Hi."\nusage = { input = 5 }', "x" * 4000) == 5


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        ('Say = "x"', "step 2: there is no key 'Say'. Use `say`."),
        ('say = "x"\nwhen = { contain = "y" }', "step 2, when: there is no key 'contain'. Use `contains`."),
        ('calls = [{ run = "x" }, { zzz = 1 }]', "step 2, calls 2: there is no key 'zzz'. Use one of: run, read"),
        ('run = "x"\nread = "y"', "step 2: Give only one of"),
        ('mcp = "count"', "SERVER/TOOL"),
        ('run = "x"\ninput = {}', "`input` goes with"),
        ('mcp = "a/b"\ninput = "x"', "go with `tool`"),
        ("calls = [{}]", "Each of `calls` needs"),
        ("delay = 1", "either `error`, or something to say"),
        ('say = "x"\nerror = { status = 500 }', "either `error`, or something to say"),
        ("error = { status = 200 }", "step 2, error.status: Expected `int` >= 400"),
        ("error = { status = 500, quota = true }", "status 429"),
        ('say = "x"\ndelay = nan', "step 2, delay"),
        ('say = "x"\nusage = { reasoning = 3 }', "includes `reasoning`"),
        ('say = "x"\nheaders = { a = "b\\nc: d" }', "one line"),
        ("say = x", "line 4"),
    ],
)
def test_a_mistake_names_its_place(step, complaint):
    with pytest.raises(HeededError, match=re.escape(complaint)):
        parse_script(f'[[step]]\nsay = "Fine."\n[[step]]\n{step}')


def test_a_file_as_people_save_it(tmp_path):
    path, text = tmp_path / "model.toml", '[[step]]\nsay = """é\nb"""\n'
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_script(path) == parse_script(text)
    refused = {"as UTF-8": text.encode("utf-16"), "limit": b"#" * 2**24, "`step`": b"[[steps]]", "empty": b"\n"}
    for complaint, data in refused.items():
        path.write_bytes(data)
        with pytest.raises(HeededError, match=complaint):
            load_script(path)
    with pytest.raises(HeededError, match="No such file"):
        load_script(tmp_path / "absent.toml")


def test_the_manuals_example_is_a_script():
    page = (Path(__file__).parents[2] / "docs/sandbox.md").read_text()
    script = parse_script(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert content(ask(script, prompt="pdf"))[-1]["input"] == {"skill": "pdf"}
