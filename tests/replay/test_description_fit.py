"""The check that a description still fits its skill's cases or body."""

import json

import pytest

from heeded.addons.skill_file import read_skill
from heeded.reports.description_fit import check_description_fit

HEALTHY, BAKING = "Plots figures as bar, line or pie graphs.", "Bakes bread. Use when the user wants to create a loaf."
PROMPTS = ["Create charts of revenue, as a bar graph", "Plot weekly signups in two charts", "I want pie charts"]
NEGATIVE = "Bake a loaf of bread"
LABELLED = [*((prompt, True) for prompt in PROMPTS), (NEGATIVE, False)]
GRADER = "---\ntype: tool_used\ntool: Skill\ninput_match: {}\n---\n"
FORMATS = {
    "toml": {
        "skills/charts/trigger-cases.toml": "".join(
            f'[[case]]\nprompt = "{prompt}"\nexpect = {json.dumps(label)}\n' for prompt, label in LABELLED
        )
    },
    "csv": {"skills/charts/cases.csv": "prompt,expect\n" + "".join(f'"{p}",{label}\n' for p, label in LABELLED)},
    "trigger set, beside a broken file": {
        "skills/charts/evals/trigger-evals.json": json.dumps([{"query": p, "should_trigger": s} for p, s in LABELLED]),
        "skills/charts/evals/evals.json": "{",
    },
    "evals": {"skills/charts/evals/evals.json": json.dumps({"evals": [{"prompt": prompt} for prompt in PROMPTS]})},
    "the plugin's evals": {
        ".claude-plugin/plugin.json": "{}",
        "skills/oven/SKILL.md": "",
        **{f"evals/{n}/prompt.md": prompt for n, (prompt, _) in enumerate(LABELLED)},
        **{f"evals/{n}/graders/g.md": GRADER.format("charts" if s else "oven") for n, (_, s) in enumerate(LABELLED)},
    },
}
BODY = """Read the spreadsheet and pick the columns. Choose bars for categories, lines for trends, scatter plots for
correlation and histograms for distributions. Label both axes with units, start the vertical scale at zero, keep the
palette readable for colourblind viewers, place the legend outside, cite the dataset below and export a sharp image."""


def write(root, description, files=(), body="Steps."):
    files = {**dict(files), "skills/charts/SKILL.md": f"---\nname: charts\ndescription: {description}\n---\n{body}\n"}
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(files[name])


def check(root, *arguments, **options):
    write(root, *arguments, **options)
    return [
        (f.severity, f.message) for f in check_description_fit("charts", read_skill(root / "skills/charts/SKILL.md"))
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_a_description_that_left_its_cases_is_an_error_though_the_name_fits(tmp_path, name):
    assert check(tmp_path, HEALTHY, FORMATS[name]) == []
    ((severity, message),) = check(tmp_path, BAKING, FORMATS[name])
    assert severity == "error" and "with 0 of the 3" in message


@pytest.mark.parametrize(("description", "body"), [("Draws charts.", "Steps."), (HEALTHY, BODY)])
def test_cases_in_other_words_give_only_a_note_if_the_name_or_the_body_agrees(tmp_path, description, body):
    files = {"skills/charts/cases.csv": "prompt,expect\nShow how sales moved over the year,should\n"}
    assert [severity for severity, _ in check(tmp_path, description, files, body)] == ["info"]


@pytest.mark.parametrize(
    ("description", "body", "severities"),
    [(BAKING, BODY, ["warning"]), (HEALTHY, BODY, []), (BAKING, "Run draw.py.", []), ("把数据画成图表", BODY, [])],
)
def test_without_cases_the_body_is_asked(tmp_path, description, body, severities):
    assert [severity for severity, _ in check(tmp_path, description, body=body)] == severities


def test_the_lenient_gate_fails_too(heeded):
    write(heeded.project, BAKING, FORMATS["toml"])
    (entry,) = heeded.json("catalog", "skills", "--check", status=1)
    assert [(each["code"], each["evidence"][0]["line"]) for each in entry["findings"]] == [("unfitting_description", 3)]
