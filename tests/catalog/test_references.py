"""Which paths in a SKILL.md are references."""

import random

import pytest
from support import install_skill, skill_text

from heeded.addons.skill_file import read_skill
from heeded.addons.skill_references import find_missing_references
from heeded.addons.skill_validation import validate_skill

REFERENCES = {
    "See [the guide](guide.md#forms).": "guide.md",
    'See [`a`](<docs/two words.md> "Title").': "docs/two words.md",
    "![chart](./img/a%20b.png)": "img/a b.png",
    "[guide]: docs/guide.md": "docs/guide.md",
    "Read references/api.md.": "references/api.md",
    "Before you write the report, read `references/style.md`.": "references/style.md",
    "To create a form, run `scripts/fill.py`": "scripts/fill.py",
    "详见 `references/api.md`。": "references/api.md",
    "Run `${CLAUDE_SKILL_DIR}/bin/go.sh`": "bin/go.sh",
    "```bash\npython3 -u scripts/go.py assets/in.csv > assets/out.csv\n```": "scripts/go.py",
    '```\nnode "<skill-root>/tool.mjs"\n```': "tool.mjs",
    "````md\n```\n[a](inner.md)\n```\n````\n[b](after.md)": "after.md",
}
NO_REFERENCES = [
    "Run scripts/run.py, and see [it](scripts/run.py) and [its folder](scripts/).",
    "[site](https://example.com/scripts/a.py) [top](#top) [mail](mailto:a@b.org) [host](example.com) [x](URL)",
    "Fetch https://example.com/assets/logo.png or /opt/scripts/a.sh or ~/scripts/a.sh or app/assets/a.css",
    "Use `references/<topic>.md`, `scripts/*.py`, `assets/{name}.png`, [a](path/to/a.md) or scripts/your_tool.py",
    "Keep helpers apart, e.g. `scripts/rotate.py`, and schemas such as references/schema.md",
    "A `scripts/rotate.py` script would help.",
    "Save the chart to `assets/chart.png`. Create `scripts/new.py`. Run it with -o assets/out.png",
    "Write links as `[title](page.md)`.",
    "```markdown\nSee [forms](forms.md), then\npython scripts/fill.py\n```",
    "<!--\n[old](old.md)\n-->",
    "Run `scripts/release.sh` of this project.",
]


def missing(tmp_path, body):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/release.sh").touch()
    folder = install_skill(tmp_path / "elsewhere", "pdf", skill_text("pdf", body))
    return find_missing_references(read_skill(folder / "SKILL.md"), tmp_path)


@pytest.mark.parametrize(("body", "path"), REFERENCES.items())
def test_a_missing_file_is_found_on_its_line(tmp_path, body, path):
    [found] = missing(tmp_path, body)
    offset = next(n for n, line in enumerate(body.split("\n")) if path[-6:] in line.replace("%20", " "))
    assert (found.path, found.line) == (path, 6 + offset)


@pytest.mark.parametrize("body", NO_REFERENCES)
def test_examples_outputs_addresses_and_placeholders_are_no_references(tmp_path, body):
    assert missing(tmp_path, body) == []


def test_any_text_gives_findings_on_lines_that_exist(tmp_path):
    pieces = [*"\n\n\n[]():'\"`#%\0 ", "---\n", "name: ", "description: ", "```", "scripts/a.py", "](a%00.md)", "é"]
    chance, file = random.Random(4), tmp_path / "SKILL.md"
    for _ in range(400):
        text = "---\n" + "".join(chance.choices(pieces, k=40))
        file.write_text(text, encoding="utf-8")
        skill = read_skill(file)
        lines = [finding.evidence[0].line for finding in validate_skill(skill)]
        lines += [reference.line for reference in find_missing_references(skill, tmp_path)]
        assert all(1 <= line <= text.count("\n") + 1 for line in lines), text
