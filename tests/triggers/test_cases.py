"""Reading cases in each format, and writing skill-creator's results."""

import csv
import io
import json
import random

import msgspec
import pytest

from heeded.ingest.exchange.eval_cases import read_json_cases, read_plugin_evals
from heeded.study.kinds.trigger.cases import TriggerCase, add_cases, read_cases
from heeded.study.kinds.trigger.rates import build_skill_creator_results
from heeded.util.errors import HeededError

TWO = [("Plot it", "should"), ("Mend it", "should_not")]
TOML = '[[case]]\nprompt = "Plot it"\nexpect = "should"\n'


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder / next(iter(files))


def labels(path, addon="charts"):
    return [(case.prompt, case.expect) for case in read_cases(path, addon).cases]


def grader(**options):
    return "---\n" + "".join(f"{key}: {value}\n" for key, value in ({"type": "tool_used"} | options).items()) + "---\n"


def test_every_published_file_loads_whole(corpus):
    files = sorted(corpus.glob("public/evals/*/*.json"))
    assert files
    for file in files:
        whole = json.loads(file.read_text())
        given = whole["evals"] if isinstance(whole, dict) else whole
        expected = [
            (each.get("prompt") or each["query"], "should" if each.get("should_trigger", True) else "should_not")
            for each in given
        ]
        assert labels(file, file.parent.name) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '[{"query": "Plot it", "should_trigger": true}, {"query": "Mend it", "should_trigger": "False"}]'),
        ("a.jsonl", '{"query": "Plot it", "should_trigger": 1}\n\n{"query": "Mend it", "shouldTrigger": 0}\n'),
        ("a.json", '{"evals": [{"prompt": "Plot it"}, {"prompt": "Mend it", "expected_skill": null}]}'),
        ("a.json", '[{"prompt":"Plot it","expected_skill":"kit:charts"}, {"prompt":"Mend it","expected_skill":"x"}]'),
        ("a.json", '{"version": "1", "cases": [{"question": "Plot it"}, {"question": "Mend it", "expect": "no"}]}'),
        ("a.toml", TOML + '[[case]]\nprompt = "Mend it"\nexpect = "Should not"\n'),
        ("a.csv", "prompt,expect\nPlot it,should\nMend it,should_not\n"),
        ("a.csv", "```csv\nprompt,expect\nPlot it,\uff59\uff45\uff53\n# Later\nMend it,no\n```\n"),
        ("a.CSV", "\ufeffMy cases\r\n\r\nShould Trigger;Query;Owner\r\nTRUE;Plot it;me\r\n;;\r\nno; Mend it ;me\r\n"),
    ],
)
def test_each_format_gives_the_same_cases(tmp_path, name, text):
    assert labels(write(tmp_path, {name: text})) == TWO


@pytest.mark.parametrize(
    ("name", "text", "line", "words"),
    [
        ("a.json", '[\n{"query": "a", "should_trigger": true},\n{"query": "b"}]', 3, "what to expect"),
        ("a.json", '{"evals": [\n{"prompt": "a"},\n\n{"prompt": " "}]}', 4, "no prompt"),
        ("a.json", '[\n{"prompt": "a", "should_triger": false}]', 2, "Use `should_trigger`"),
        ("a.json", '[\n{"prompt": "a"}\n{"prompt": "b"}]', 3, "not valid JSON"),
        ("a.json", '[\n"a"]', 2, "is an object"),
        ("a.json", '[\n{"prompt": 4}]', 2, "takes text"),
        ("a.json", '[\n{"prompt": "a\\ud800"}]', 2, "half of a character"),
        ("a.json", '[{"id": 1, "prompt": "a"},\n{"id": "1", "prompt": "b"}]', 2, "also that of"),
        ("a.json", '[\n{"prompt": "a", "files": ["../../key"]}]', 2, "lies outside"),
        ("a.toml", TOML + '[[case]]\nprompt = "b"\nexpect = "shuld"\n', 6, "cannot be 'shuld'"),
        ("a.toml", TOML + 'splt = "tuning"\n', 4, "Use `split`"),
        ("a.toml", TOML + '[[case]]\nprompt = "b"\n', 4, "what to expect"),
        ("a.toml", TOML + 'verifier = "none.sh"\n', 1, "neither a script"),
        ("a.toml", TOML + 'workspace = "none"\n', 1, "is no folder"),
        ("a.toml", '[case]\nprompt = "a"\n', 1, "[[case]]"),
        ("a.csv", 'prompt,expect\n"a\nb",yes\nc,perhaps\n', 4, "cannot be 'perhaps'"),
        ("a.csv", "prompt,expect\nPlot it, then mend it,yes\n", 2, "quotation marks"),
        ("a.csv", "prompt,expect\na,yes\na,no\n", 3, "should_not here"),
        ("a.csv", "prompt,expect,split\na,yes,tuning\na,yes,held-out\n", 3, "held_out here"),
        ("a.csv", "prompt\na\n", 1, "`expect`"),
        ("a/prompt.md", "---\nruns: 2\ntags: a: b\n---\nHello", 3, "not valid YAML"),
        ("a/case.yaml", "name: a\nexecution:\n  prompt: Hi\ngraders:\n  - name: g\n    type: regx\n", 6, "`regex`"),
        ("a/case.yaml", "execution:\n  prompt: Hi\ngraders:\n  - name: g\n    type: llm\n    min: few\n", 6, "`min`"),
        ("a/case.yaml", "name: a\n", 1, "no prompt"),
    ],
)
def test_a_bad_case_names_its_file_and_line(tmp_path, name, text, line, words):
    path = write(tmp_path, {name: text})
    with pytest.raises(HeededError) as refusal:
        read_cases(path, "charts")
    assert str(refusal.value).startswith(f"{path}, line {line}")
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[]", "no cases"),
        ("[" * 100_000, "too deeply"),
        (json.dumps([{}] * 10_001), "limit"),
        (" " * 5_000_000, "limit"),
    ],
    ids=["empty", "deep", "many", "large"],
)
def test_an_unusable_file_is_refused(tmp_path, text, words):
    with pytest.raises(HeededError, match=words):
        read_cases(write(tmp_path, {"a.json": text}), "charts")


def test_inputs_are_found_in_the_skill_and_missing_ones_are_told(tmp_path):
    case = {"id": "../x y", "prompt": "Plot it", "files": ["evals/in/a.csv", "in\\b.csv", "gone.csv"]}
    files = {"SKILL.md": "", "evals/in/a.csv": "", "evals/in/b.csv": ""}
    write(tmp_path, {"evals/evals.json": json.dumps({"skill_name": "maps", "evals": [case]})} | files)
    found = read_cases(tmp_path, "charts")
    assert (found.cases[0].id, found.cases[0].lacks) == ("x-y", ("gone.csv",))
    assert found.cases[0].files == {
        "evals/in/a.csv": tmp_path / "evals/in/a.csv",
        "in/b.csv": tmp_path / "evals/in/b.csv",
    }
    assert "'maps'" in found.notes[0]
    assert "x-y (gone.csv)" in found.notes[-1]


def test_a_link_cannot_lead_an_input_out_of_the_skill(tmp_path):
    path = write(tmp_path, {"skill/a.toml": TOML + 'files = ["data"]\n', "private": "key"})
    (tmp_path / "skill/data").symlink_to(tmp_path / "private")
    with pytest.raises(HeededError, match="lies outside"):
        read_cases(path, "charts")


def test_a_plain_case_has_a_split_a_workspace_and_a_verifier(tmp_path):
    text = TOML + 'split = "held out"\nworkspace = "start"\nverifier = "check.sh"\n' + TOML + TOML
    found = read_cases(write(tmp_path, {"a.toml": text, "start/a": "", "check.sh": ""}), "charts")
    case = found.cases[0]
    assert (case.split, case.workspace, case.verifier) == ("held_out", tmp_path / "start", tmp_path / "check.sh")
    assert [each.id for each in found.cases] == ["case-1", "case-2", "case-3"]
    assert len(found.notes) == 1
    assert "repeated in 1 case" in found.notes[0]


@pytest.mark.parametrize(
    ("options", "for_skill", "for_plugin"),
    [
        ({"tool": "Skill", "input_match": r"""'"skill"\s*:\s*"(?:[\w-]+:)?charts"'"""}, "should", "should"),
        ({"tool": "Skill", "input_match": r"\bcharts\b", "min": 0, "max": 0}, "should_not", "may"),
        ({"tool": "Skill", "min": 0, "max": 0}, "should_not", "should_not"),
        ({"tool": "Skill"}, "may", "should"),
        ({"tool": "Skill", "input_match": "charts|charts-pro"}, "may", "should"),
        ({"tool": "Skill", "input_match": "kit:charts-pro"}, "may", "should"),
        ({"tool": "Skill", "input_match": "charts", "min": 0}, "may", "may"),
        ({"tool": "Skill", "input_match": "(a+)+$"}, "may", "may"),
        ({"tool": "mcp__plugin_kit_db__query"}, "may", "should"),
        ({"tool": "Bash", "input_match": "charts", "min": 0, "max": 0}, "may", "may"),
        ({"type": "llm"}, "may", "may"),
    ],
)
def test_graders_say_what_a_plugin_eval_expects(tmp_path, options, for_skill, for_plugin):
    plugin = {".claude-plugin/plugin.json": '{"name": "kit"}', "skills/charts/SKILL.md": ""}
    case = {"evals/a/prompt.md": "Plot it", "evals/a/graders/g.md": grader(**options)}
    write(tmp_path, plugin | case | {"skills/charts-pro/SKILL.md": ""})
    assert labels(tmp_path / "evals") == [("Plot it", for_skill)]
    assert labels(tmp_path, "kit") == [("Plot it", for_plugin)]


def test_a_plugin_eval_is_read_whole(tmp_path):
    settings = """schema_version: "1.1"
name: first
execution: {prompt: Lost, max_turns: 4, model: small}
context: {add_dirs: [data], scaffold_script: make.sh}
graders:
  - {name: order, type: tool_order, before: Read, after: {tool: Write}, weight: 2}
"""
    files = {"case.yaml": settings, "prompt.md": "---\nmax_turns: 9\ntags: [a]\n---\n\nPlot it\n", "data/prompt.md": ""}
    files["graders/tone.md"] = grader(type="llm") + "It is polite."
    write(tmp_path / "group/a", files)
    write(tmp_path, {"results/1/prompt.md": "No case"})
    (case,) = read_plugin_evals(tmp_path).cases
    assert (case.id, case.name, case.prompt, case.extra["tags"]) == ("group-a", "first", "Plot it", ["a"])
    assert case.place.endswith("prompt.md, line 6")
    assert case.execution == {"max_turns": "9", "model": "small"}
    assert [(g.name, g.weight, g.body) for g in case.graders] == [("order", 2, ""), ("tone", 1, "It is polite.")]
    assert case.graders[0].options["after"] == {"tool": "Write"}
    (trigger,) = read_cases(tmp_path, "charts").cases
    assert (trigger.files, trigger.lacks) == ({"data": tmp_path / "group/a/data"}, ("make.sh",))


def test_a_dialect_is_read_whole(tmp_path):
    case = {"question": "Plot it", "ground_truth": "A plot", "expected_behavior": ["Reads"], "expected_script": "p.py"}
    found = read_json_cases(json.dumps({"defaults": {"timeout": 9}, "cases": [case]}), tmp_path / "evals.json")
    (read,) = found.cases
    assert (read.expected_output, read.expectations, read.extra) == ("A plot", ("Reads",), {"expected_script": "p.py"})
    assert found.extra == {"defaults": {"timeout": 9}}


def test_any_prompt_survives_each_format(tmp_path):
    chance = random.Random(7)
    signs = [*"ab ,;|\"'\\#[]{}=\n\t\x1b\x7fé図\u2028", '"""', "//", "```"]
    prompts = [f"{n}{''.join(chance.choices(signs, k=12))}." for n in range(150)]
    add_cases(tmp_path / "a.toml", [{"id": str(n), "prompt": p, "expect": "may"} for n, p in enumerate(prompts)])
    sheet = io.StringIO()
    csv.writer(sheet).writerows([("prompt", "expect"), *((prompt, "may") for prompt in prompts)])
    listed = json.dumps([{"query": prompt, "expect": "may"} for prompt in prompts], indent=1, ensure_ascii=False)
    write(tmp_path, {"a.csv": sheet.getvalue(), "a.json": listed})
    for name in ("a.toml", "a.csv", "a.json"):
        assert labels(tmp_path / name) == [(prompt, "may") for prompt in prompts]


def test_a_damaged_file_loads_or_is_refused_by_name(tmp_path):
    chance = random.Random(11)
    samples = {
        "a.json": '{"evals": [{"id": 1, "prompt": "a", "files": ["b"], "assertions": ["c"], "expect": true}]}',
        "a.toml": TOML + 'files = ["b"]\n',
        "a/case.yaml": "execution:\n  prompt: a\ncontext: {add_dirs: [b]}\ngraders:\n- {type: tool_used, tool: A}\n",
    }
    refused = 0
    for name, text in [*samples.items()] * 120:
        at = chance.randrange(len(text))
        damaged = text[:at] + chance.choice(["", *'[]{}",:\n0']) + text[at + chance.randrange(6) :]
        try:
            assert read_cases(write(tmp_path, {name: damaged}), "charts").cases
        except HeededError as error:
            assert str(tmp_path) in str(error)
            refused += 1
    assert refused > 100


def test_results_follow_skill_creator_and_leave_out_what_it_cannot_say():
    rows = [
        ("a", "should", 1, 1),
        ("a", "should", 1, 3),
        ("b", "should_not", 1, 2),
        ("c", "may", 1, 1),
        ("d", "should", 0, 0),
    ]
    written = build_skill_creator_results(
        "charts", "Draws.", [(TriggerCase(p, p, expect), used, valid) for p, expect, used, valid in rows]
    )
    assert msgspec.to_builtins(written) == {
        "skill_name": "charts",
        "description": "Draws.",
        "results": [
            {"query": "a", "should_trigger": True, "trigger_rate": 0.5, "triggers": 2, "runs": 4, "pass": True},
            {"query": "b", "should_trigger": False, "trigger_rate": 0.5, "triggers": 1, "runs": 2, "pass": False},
        ],
        "summary": {"total": 2, "passed": 1, "failed": 1},
    }
