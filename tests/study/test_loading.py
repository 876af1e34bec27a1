import re
from pathlib import Path

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st
from support.studies import make_study, write_study, write_task

from heeded.study.spec import schema as specs
from heeded.study.spec.loading import load_study, load_task
from heeded.util.errors import HeededError
from heeded.util.toml_file import TomlFile

PLAIN = """\
question = "Does it help?"

[agent]
name = "command"
command = ["true"]

[arms.control]
[arms.treatment]
add = ["addons/AGENTS.md"]
"""
MODEL = '[model]\nupstream = "http://127.0.0.1:9"\n'
SERVICE = '[services.notes]\nurl = "http://127.0.0.1:9/{{state}}"\nallow = ["GET /*"]\nport = 8100\n'
HARBOR = """\
schema_version = "1.1"
stratum = "shop"

[task]
name = "shop/totals"

[metadata]
anything = { at = "all" }

[verifier]
timeout_sec = 120.0

[agent]
timeout_sec = 45

[environment]
build_timeout_sec = 600.0
docker_image = "python:3.12"
gpus = 0
allow_internet = true
mcp_servers = []
"""


def refusal(root: Path, text: str) -> str:
    write_study(root, files={"study.toml": text})
    with pytest.raises(HeededError) as raised:
        load_study(root)
    return str(raised.value).removeprefix(f"{root}/")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("repeat = 2\n" + PLAIN, "line 1: there is no key 'repeat'. Use `repeats`."),
        (PLAIN + "Ad = []", "line 10, arms.treatment: there is no key 'Ad'. Use `add`."),
        (PLAIN + "[decison]\nmetric = 'success'", "line 10: there is no key 'decison'. Use `decision`."),
        (PLAIN + "[decision]\nmin-effect = 0.1", "line 11, decision: there is no key 'min-effect'. Use `min_effect`."),
        (PLAIN + "seed = 2", "line 10, arms.treatment: there is no key 'seed'. Move it above the first [table]."),
        (PLAIN + "min_effect = 0.2", "Move it under [decision]"),
        (PLAIN + "[budget]\nzzz = 1", "line 11, budget: there is no key 'zzz'. Use one of: usd, tokens"),
        (PLAIN + "[[predictions]]\ntext = 'a'\n[[predictions]]\ntxt = 'b'", "line 13, predictions 2: there is no key"),
        (PLAIN + "[decision]\nguardrails = [\n{metric='calls', tolerance=1},\n{metrik='x'}]", "line 13, decision.guar"),
        (PLAIN + "[prices.'m-1.5']\ninput = 1", "line 10, prices.m-1.5: it lacks `output`."),
        (PLAIN + "delivery = 'name-only'", "line 10, arms.treatment.delivery: 'name-only' is not allowed. Use `name_o"),
        (PLAIN + "tools = 'x'", "line 10, arms.treatment.tools: this takes a list in [brackets], not text in quotes."),
        (PLAIN + "x = ", "not valid TOML"),
        (PLAIN + "model = \u201cm\u201d", "line 10, column 9). That is a left double quotation mark."),
        (PLAIN + "model =\u00a0'm'", "a no-break space"),
        ("# Nothing yet.", "it is empty"),
        ("repeats = 0\n" + PLAIN, "line 1, repeats: 0 is out of range."),
        ("repeats = 10000000000\n" + PLAIN, "the limit is 99,999"),
        ("tasks = 'jobs'\n" + PLAIN, "holds no task folder"),
        ("common = ['.']\n" + PLAIN, "holds the study itself"),
        ("sources = ['paper.pdf']\n" + PLAIN, "paper.pdf does not exist"),
        (PLAIN.replace("AGENTS", "agents"), "line 9, arms.treatment.add 1: addons/agents.md does not exist. Use `addo"),
        (PLAIN.replace("AGENTS", "\\u0000"), "U+0000"),
        (PLAIN.replace('"command"', '"Claude"'), "line 4, agent.name: heeded cannot start 'Claude'. Use `claude-code`"),
        (PLAIN.replace('"command"', '"qoder"'), "cannot start 'qoder'"),
        (PLAIN.replace('"command"', '"codex"'), "line 5, agent.command: heeded starts codex itself."),
        (PLAIN.replace('["true"]', "[]"), "needs a program"),
        (PLAIN.replace('"command"\ncommand = ["true"]', '"codex"'), "codex needs a model"),
        (PLAIN.replace("[agent]", "[agent]\ntimeout = nan"), "line 4, agent.timeout: nan is not a valid limit"),
        (PLAIN.replace("[arms.control]", ""), "compares 2 to 50 arms"),
        (PLAIN + "[arms.'a/b']", "line 10, arms.a/b: an arm's name"),
        (PLAIN + "placebo = 'gone.md'", "gone.md does not exist"),
        (PLAIN + "distractors = -1", "from 0 to 2000"),
        (PLAIN + "variables = { 'A=B' = 'c' }", "a variable's name"),
        (PLAIN + "settings = { a = 1 }", "no settings file"),
        (PLAIN + "model = 'other'", "the study has no [model]"),
        (PLAIN + "[model]\nname = 'm'", "line 10, model: it names no model"),
        (PLAIN + "[model]\nupstream = 'api.example.com'", "line 11, model.upstream: The URL must start"),
        (PLAIN + "[model]\nscript = 'addons/AGENTS.md'", "AGENTS.md is not valid TOML"),
        (PLAIN + "[decision]\nmetric = 'cost'", "there is no metric 'cost'. Use `cost_usd`."),
        (PLAIN + "[decision]\nmin_effect = 10", "For 10%, write 0.1."),
        (PLAIN + "[decision]\nmetric = 'tokens'\nmin_effect = 15", "For 15%, write 0.15."),
        (PLAIN + "[decision]\ncontrol = 'Control'", "there is no arm 'Control'. Use `control`."),
        (PLAIN + "[[decision.guardrails]]\nmetric = 'token'\ntolerance = 0", "line 11, decision.guardrails 1, metric"),
        (PLAIN + "[[predictions]]\ntext = 'a'\narm = 'treat'", "Use `treatment`."),
        (PLAIN + "[[predictions]]\ntext = 'a'\nat_least = 1\nat_most = 0", "Swap them."),
        (PLAIN + "[budget]\nusd = -1", "line 11, budget.usd"),
        (PLAIN + "[prices.m]\ninput = -1\noutput = 1", "line 11, prices.m.input"),
        (PLAIN + SERVICE + SERVICE.replace("notes", "mail"), "line 17, services.mail.port: the service notes has"),
        (PLAIN + SERVICE.replace("8100", "80"), "from 1024 to 65535"),
        (PLAIN + SERVICE.replace('"GET /*"', ""), "nothing is allowed"),
        (PLAIN + SERVICE.replace("http://", ""), "services.notes.url"),
        ("#" * 2**21, "larger than 1 MiB"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named(tmp_path, text, message):
    assert message in refusal(tmp_path, text)


def test_a_key_written_in_place_of_its_variable_is_not_repeated(tmp_path):
    message = refusal(tmp_path, PLAIN + MODEL + 'key_env = "sk-made-up-0123"')
    assert "line 12, model.key_env" in message
    assert "0123" not in message


def test_the_command_names_the_line_and_the_nearest_key(heeded, tmp_path):
    root = write_study(tmp_path / "s", files={"study.toml": PLAIN + "[decision]\nmetrc = 'success'"})
    stderr = heeded("study", "check", str(root), status=2).stderr
    assert "line 11" in stderr
    assert "`metric`" in stderr


def test_files_as_people_save_them(tmp_path):
    clean = make_study(tmp_path, files={"study.toml": PLAIN + MODEL + SERVICE, "tasks/.git/HEAD": "", "tasks/x.md": ""})
    for path in (tmp_path / "study.toml", tmp_path / "tasks/t1/instruction.md"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_study(tmp_path) == load_study(tmp_path / "study.toml") == clean
    assert [task.name for task in clean.tasks] == ["t1", "t2"]
    (tmp_path / "study.toml").write_text(PLAIN, encoding="utf-16")
    with pytest.raises(HeededError, match="Save it as UTF-8"):
        load_study(tmp_path)


@pytest.mark.parametrize(("path", "message"), [("gone", "no folder"), ("", "no study.toml"), ("a.txt", "not a study")])
def test_what_is_no_study(tmp_path, path, message):
    (tmp_path / "a.txt").touch()
    with pytest.raises(HeededError, match=message):
        load_study(tmp_path / path)


def test_strata_are_given_for_all_tasks_or_none(tmp_path):
    with pytest.raises(HeededError, match="b has none"):
        make_study(tmp_path, tasks={"a": {"task.toml": "stratum = 'x'"}, "b": {}})


def test_a_harbor_task_keeps_its_timeouts_and_lists_what_is_ignored(tmp_path):
    task = load_task(write_task(tmp_path, {"task.toml": HARBOR, "environment/Dockerfile": "FROM scratch"}))
    assert task.spec == specs.TaskSpec(stratum="shop", agent_timeout=45, verifier_timeout=120)
    assert task.ignored == ("environment.docker_image", "environment.allow_internet", "environment/Dockerfile")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"instruction.md": None}, "has no instruction.md"),
        ({"instruction.md": " \n"}, "is empty"),
        ({"instruction.md": "D\0o\0"}, "Save it as UTF-8"),
        ({"task.toml": "\nset_up = 'make'"}, "line 2: there is no key 'set_up'. Use `setup`."),
        ({"task.toml": "[verifer]"}, "Use `verifier`."),
        ({"task.toml": HARBOR + "setup = 'make'"}, "line 22, environment: there is no key 'setup'. Move it above"),
        ({"task.toml": "[agent]\ntimeout_sec = 0"}, "line 2, agent.timeout_sec: 0 is not a valid time limit"),
        ({"task.toml": "verifier_timeout = -1"}, "not a valid time limit"),
        ({"task.toml": 'setup = "\\u0000"'}, "U+0000"),
        ({"task.toml": "agent = 3"}, "this takes a table"),
        ({"task.toml": "[[steps]]"}, "in one step"),
        ({"task.toml": "repository = '..'"}, "Add `commit`"),
        ({"task.toml": "commit = 'abc'"}, "Add `repository`"),
        ({"task.toml": "repository = '..'\ncommit = 'abc'"}, "also has a workspace/"),
    ],
)
def test_a_mistake_in_a_task_is_named(tmp_path, files, message):
    with pytest.raises(HeededError, match=re.escape(message)):
        load_task(write_task(tmp_path, files))


_TEXT = st.text("ab.#=[]{},'\"\\\n é", max_size=6)
_VALUES = st.recursive(
    _TEXT | st.booleans() | st.floats(allow_nan=False) | st.datetimes(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.dictionaries(_TEXT, _VALUES, max_size=4), _TEXT)
def test_a_key_is_found_on_its_line_whatever_comes_before(values, text):
    before = f"{tomlkit.dumps({'long': tomlkit.string(text, multiline=True), 'rest': values})}\n# [last]\n"
    file = TomlFile(before + "[[last]]\n[[last]]\n'x y'.z = 1\n", "file")
    assert file.find_line(("last", 1, "x y", "z")) == before.count("\n") + 3
