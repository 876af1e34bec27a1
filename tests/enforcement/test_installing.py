"""`heeded fix --enforce`: its preview, its edits, its examples, and the ways back."""

import json

import pytest
from support import Claude
from support.enforcing import LINES, RULES, TEXT, EnforcedProject
from support.hooks import tree

from heeded.addons.inventory import inventory
from heeded.agents import get_agent
from heeded.enforcement.timing import can_enforce
from heeded.fixes.enforcing.examples import find_example, list_matching_texts
from heeded.fixes.hooks import apply_hook_plans
from heeded.fixes.journal import apply_undo, load_journal, plan_undo
from heeded.ingest.hooks.installation import inspect_hook, plan_install
from heeded.rules.parsing import parse_rules
from heeded.rules.steps import compile_text_pattern
from heeded.util.errors import HeededError

SETTINGS = {
    ".claude/settings.json": '{\r\n\t"hooks": {"Stop": []}\r\n}',
    ".codex/config.toml": '# mine\nmodel = "x"',
    ".gemini/settings.json": '{\n  // mine\n  "theme": "dark"\n}\n',
    ".copilot/config.json": "{}",
    ".config/opencode/opencode.json": "{}",
}


@pytest.fixture
def project(tmp_path):
    made = EnforcedProject(tmp_path, "AGENTS.md")
    (made.top / "CLAUDE.md").write_text("@AGENTS.md\n")
    (made.top / "GEMINI.md").symlink_to("AGENTS.md")
    for name, text in SETTINGS.items():
        (made.home / name).parent.mkdir(parents=True)
        (made.home / name).write_bytes(text.encode())
    return made


def test_lines_share_one_hook_that_no_check_lists_and_undo_restores_every_byte(project):
    before, own = tree(project.home), tree(project.top)
    listed = [(addon.kind, addon.path) for addon in inventory(project.environment) if addon.kind != "settings"]
    line, changes, is_changed = project.enforce("stash")
    assert (len(line.rules[0].agents), len(changes), is_changed) == (5, 6, True)
    assert {proof.state for proof in line.proofs} == {"unproved"} and "not installed" in line.proofs[0].reason
    assert project.enforce("stash")[1:] == ([], False)
    assert project.enforce("lock")[1:] == ([], True)
    assert tree(project.top) == own
    addons = inventory(project.environment)
    assert [(addon.kind, addon.path) for addon in addons if addon.kind != "settings"] == listed
    assert not [reader.faults for addon in addons for reader in addon.readers.values() if reader.faults]
    assert len(load_journal(project.data)) == 2
    apply_undo(plan_undo(project.data), project.data)
    assert project.run("git stash") and not project.run("rm uv.lock")
    apply_undo(plan_undo(project.data), project.data)
    assert tree(project.home) == before


def test_stopping_the_last_line_takes_the_hook_out(project):
    before = tree(project.home)
    line, *_ = project.enforce("stash", "tests")
    assert "opencode" not in line.rules[0].agents and "OpenCode" in line.notes[0]
    project.stop("stash")
    assert list(json.loads((project.home / ".codex/hooks.json").read_text())["hooks"]) == ["Stop"]
    with pytest.raises(HeededError, match=r"AGENTS\.md:3"):
        project.stop("stash")
    project.file.write_text("")
    project.stop("tests")
    project.file.write_text(TEXT)
    assert tree(project.home) == before


@pytest.mark.parametrize("is_first", [True, False])
def test_uninstall_removes_it_beside_the_recording_hook(project, is_first):
    before, agents = tree(project.home), [get_agent("codex"), get_agent("claude-code")]

    def record():
        apply_hook_plans([plan_install(each, project.environment, project.data) for each in agents], project.data, "a")

    for step in (lambda: project.enforce("stash", "tests"), record)[:: 1 if is_first else -1]:
        step()
    assert {inspect_hook(each, project.environment, project.data).state for each in agents} == {"installed"}
    project.heeded("uninstall", "--yes")
    assert tree(project.home) == before and not project.data.exists()


def test_codex_still_trusts_a_hook_that_a_further_event_moves(project):
    codex = get_agent("codex")
    project.enforce("stash")
    apply_hook_plans([plan_install(codex, project.environment, project.data)], project.data, "heeded hooks install")
    project.enforce("tests")
    assert inspect_hook(codex, project.environment, project.data).state == "installed"
    assert project.enforce("stash")[1:] == ([], False)


def test_the_command_shows_the_history_first_and_changes_nothing_unasked(tmp_path):
    project = EnforcedProject(tmp_path)
    for name, command in (("kept", "git status"), ("broke", "git stash")):
        project.heeded.add(Claude(name, str(project.top)).instructions(TEXT).prompt().shell(command).reply())
    before = tree(project.home)
    shown = project.heeded("fix", "CLAUDE.md", "--enforce", "1", status=2).stdout
    assert -1 < shown.find("in 1 of 2 sessions") < shown.find("broke.jsonl:3") < shown.find("heeded-enforce.py")
    assert tree(project.home) == before
    (project.home / ".claude/settings.json").write_text('{"disableAllHooks": true}')
    done = project.heeded("fix", "CLAUDE.md", "--enforce", "1", "--yes", "--json", status=1)
    answer = json.loads(done.stdout)["enforced"]
    assert [each["session"] for each in answer["would_have_blocked"]] == ["broke"]
    assert "disableAllHooks" in answer["warnings"][0]


@pytest.mark.parametrize(
    ("rule", "offset", "agent", "message"),
    [
        ("red", 0, None, "only after the call"),
        ("red", 1, None, "unchecked"),
        ("red", 9, None, "gives no order"),
        ("tests", 0, "opencode", "end of a turn"),
        ("stash", 0, "qoder", "no hook"),
    ],
)
def test_what_cannot_be_enforced_is_refused_with_its_reason(project, rule, offset, agent, message):
    project.file.write_text(f"{TEXT}- Always be thoughtful.\n")
    before = tree(project.home)
    with pytest.raises(HeededError, match=message):
        project.enforce(rule, offset=offset, agent=agent)
    assert tree(project.home) == before


def test_every_enforceable_rule_but_an_mcp_call_has_an_example():
    rules = parse_rules(RULES, "rules")
    assert [rule.id for rule in rules if not can_enforce(rule)] == ["red"]
    examples = {rule.id: find_example(rule) for rule in rules if can_enforce(rule)}
    assert [name for name in LINES if not examples.get(name)] == ["drop", "red"]
    assert (examples["stash"].breaking.subject, examples["stash"].twin.subject) == ("git stash", "git status")
    assert [each.subject for each in examples["lint"].remedy] == ["make lint"]
    assert examples["place"].twin.subject.startswith("tests/")


@pytest.mark.parametrize(
    "pattern", [r"\bas any\b|:\s*any\b", r"\A(feat|fix)(\(.+\))?!?: ", r"(?i)co-\w+-by", r"[^\x00-\x7f]|é", r"^.{73,}"]
)
def test_a_text_is_made_up_for_a_pattern(pattern):
    assert any(map(compile_text_pattern(pattern).search, list_matching_texts(pattern)))
