"""Instruction files with a misspelt name, an import that leads nowhere, or patterns that match no file."""

import pytest

from heeded.addons.inventory import inventory
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.model.edits import MovePath, ReplaceText


def find_faults(tmp_path, files, agent="claude-code", **options):
    project = tmp_path / "shop"
    for name, text in {".git/HEAD": "", **files}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    found = inventory(
        UserEnvironment(tmp_path, project, parents=False), [get_agent(agent)], kinds=["instructions"], **options
    )
    return [fault for addon in found for fault in addon.readers[agent].faults]


@pytest.mark.parametrize(
    ("agent", "name", "right"),
    [
        ("claude-code", "claude.md", "CLAUDE.md"),
        ("claude-code", ".claude/Claude.MD", ".claude/CLAUDE.md"),
        ("codex", "agents.md", "AGENTS.md"),
        ("gemini-cli", "Gemini.md", "GEMINI.md"),
        ("copilot-cli", ".github/copilot_instructions.md", ".github/copilot-instructions.md"),
    ],
)
def test_a_misspelt_name_is_renamed(tmp_path, agent, name, right):
    (fault,) = find_faults(tmp_path, {name: "Be brief."}, agent)
    assert (fault.code, fault.repair) == (
        "wrong_case",
        (MovePath(tmp_path / "shop" / name, tmp_path / "shop" / right),),
    )
    assert not find_faults(tmp_path, {right: "Be brief."}, agent)


@pytest.mark.parametrize(
    "text",
    [
        "See @docs/style.md and @docs",
        "Ask @alice, write to a@b.md, or install @types/node and @scope/pkg.js",
        "`@docs/gone.md`\n```\n@docs/gone.md\n```",
        "Import with @path/to/file.md or @<name>.md",
    ],
)
def test_what_is_no_dead_import_is_quiet(tmp_path, text):
    assert not find_faults(tmp_path, {"CLAUDE.md": text, "docs/style.md": "Be brief."})


@pytest.mark.parametrize(
    ("file", "written", "right"),
    [
        ("CLAUDE.md", "docs/gone.md", None),
        ("CLAUDE.md", "./setup.cfg", None),
        ("CLAUDE.md", "docs/Style.md", "docs/style.md"),
        (".claude/CLAUDE.md", "docs/style.md", "../docs/style.md"),
    ],
)
def test_a_dead_import_is_repaired_only_where_one_file_was_meant(tmp_path, file, written, right):
    (fault,) = find_faults(tmp_path, {file: f"# Shop\n\nSee @{written}\n", "docs/style.md": "Be brief."})
    assert (fault.code, fault.line, fault.delivery, fault.is_guess) == ("dead_path", 3, "full", False)
    assert fault.repair == ((ReplaceText(tmp_path / "shop" / file, 3, f"@{written}", f"@{right}"),) if right else ())


def test_a_missing_personal_file_is_a_guess(tmp_path):
    assert [fault.is_guess for fault in find_faults(tmp_path, {"CLAUDE.md": "@~/.claude/shop.md"})] == [True]


def test_an_import_past_the_agents_depth_is_named(tmp_path):
    chain = {f"{number}.md": f"@{number + 1}.md" for number in range(1, 5)}
    (fault,) = find_faults(tmp_path, {"CLAUDE.md": "@1.md", **chain, "5.md": "Be brief."})
    assert "5.md is not followed" in fault.reason


@pytest.mark.parametrize(
    ("patterns", "matches"),
    [
        ('"src/**/*.ts"', True),
        ('"*.ts"', True),
        ('"src/api"', True),
        ('"src/**/*.{js,ts}"', True),
        ('"docs/**, src/**"', True),
        ('["lib/**", "./src/api/*"]', True),
        ('"' + "{a,b}" * 30 + '"', True),
        ('"src/**/*.py"', False),
        ('"src/*.ts"', False),
        ('["lib/**", "api/**/*.ts"]', False),
    ],
)
def test_path_patterns(tmp_path, patterns, matches):
    files = {".claude/rules/api.md": f"---\npaths: {patterns}\n---\nBe brief.", "src/api/orders.ts": ""}
    assert [(each.code, each.line) for each in find_faults(tmp_path, files)] == [("dead_path_rule", 2)] * (not matches)


def test_a_quick_inventory_gives_up_in_silence_on_a_large_tree(tmp_path):
    files = {".claude/rules/api.md": '---\npaths: "**/*.py"\n---\nBe brief.'} | {f"d{n}/a.ts": "" for n in range(400)}
    assert (len(find_faults(tmp_path, files, subfolders=False)), len(find_faults(tmp_path, files))) == (0, 1)


def test_patterns_for_what_git_ignores_are_only_a_guess(tmp_path):
    files = {".claude/rules/plans.md": '---\npaths: "**/.plans/draft/**"\n---\nBe brief.'}
    assert [fault.is_guess for fault in find_faults(tmp_path, files)] == [False]
    assert [fault.is_guess for fault in find_faults(tmp_path, {".gitignore": ".plans/\n"})] == [True]
