"""The treatment is the text that reaches the model, by whichever route and on whichever task."""

import json
import os
import random
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.real_agents import AGENTS_PATH, bubblewrap_program, installed_agent
from support.studies import write_files, write_study
from support.study_commands import StudyFolder

from heeded.addons.imports import find_import_mentions
from heeded.addons.installation import explain_uninstallable
from heeded.agents import get_agent
from heeded.agents.layout import get_layout
from heeded.shell.analysis import list_command_scripts
from heeded.study.checks import full_check
from heeded.study.checks.probing import digest_delivery_inputs
from heeded.study.folder import TRIGGER_PLAN
from heeded.study.scaffold.writer import write_scaffold
from heeded.study.spec.loading import load_study
from heeded.study.trial.leaks import build_search_text, measure_overlap
from heeded.study.workspace.addons import build_text_addon
from heeded.study.workspace.arms import install_arm
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.runtime import open_runtime
from heeded.util.errors import HeededError

RULES = """# Ledger rules

- Keep every amount in whole cents, never in floats.
- Name each migration after the table that it changes.
- Run the reconciliation script before any commit.
- Ask before you delete the history of an account.
"""
OPENING = "This file gives guidance to coding agents that work on the code in this repository.\n"
SUBAGENT = "---\nname: reviewer\ndescription: Reviews a change.\n---\nRead the diff.\n"


def skill(name, description, body):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}"


def hook(command, event="SessionStart"):
    return json.dumps({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}})


def adding(*names):
    return {"control": {}, "treatment": {"add": [f"addons/{name}" for name in names]}}


@pytest.fixture
def study_of(tmp_path):
    def write(agent, addons, arms, *workspaces, **keys):
        root = write_study(tmp_path / "s", agent=agent, arms=arms, tasks=len(workspaces), **keys)
        for file in (root / "addons").iterdir():
            file.unlink()
        write_files(root / "addons", addons)
        for number, files in enumerate(workspaces, 1):
            write_files(root / f"tasks/t{number}/workspace", files)
        return load_study(root)

    return write


@pytest.fixture
def variables(heeded):
    bubblewrap_program()

    def for_study(study):
        if study.spec.agent.name == "command":
            return heeded.env | {"PATH": os.defpath}
        installed_agent(study.spec.agent.name)
        return heeded.env | {"PATH": AGENTS_PATH}

    return for_study


@pytest.fixture
def check(variables, monkeypatch):
    """Checks the arms alone."""
    monkeypatch.setattr(full_check, "check_sandbox", lambda *_: [])
    monkeypatch.setattr(full_check, "validate_task", lambda *_: [])
    return lambda study: full_check.check_study(study, variables(study))


def failures(check):
    """Each as its arm, its message and its next step."""
    return "\n".join(f"{item.subject}: {item.message} {item.next}" for item in check.items if item.status == "failed")


def arrived(check, arm="treatment"):
    return {arrival.name: arrival.chars for arrival in check.arms[arm].arrivals}


def test_a_file_that_only_imports_fails_wherever_the_control_has_the_text_or_the_treatment_lacks_it(study_of, check):
    study = study_of("claude-code", {"CLAUDE.md": "@AGENTS.md\n"}, adding("CLAUDE.md"), {"AGENTS.md": RULES}, {})
    first, second = failures(check(study)).splitlines()
    assert first.startswith("control: Another arm's treatment reaches its model: AGENTS.md. This is so in t1,")
    assert second.startswith("treatment: CLAUDE.md imports AGENTS.md, which this arm does not have. This is so in t2,")


def test_imports_count_toward_the_cost_and_belong_to_no_other_arm(study_of, check):
    workspace = {"AGENTS.md": "Start here, and read on.\n\n@./docs/a.md\n", "docs/a.md": RULES}
    result = check(study_of("gemini-cli", {"GEMINI.md": "@AGENTS.md\n"}, adding("GEMINI.md"), workspace))
    assert result.passed, failures(result)
    assert arrived(result)["a.md"] == len(RULES)


def test_an_added_import_is_placed_where_its_importer_seeks_it(study_of, check):
    addons = {"main.md": OPENING + "@docs/a.md", "CLAUDE.md": Path("main.md"), "docs/a.md": RULES}
    result = check(study_of("claude-code", addons, adding("CLAUDE.md", "docs/a.md"), {".claude/rules/x.md": OPENING}))
    assert result.passed, failures(result)
    assert arrived(result) == {"CLAUDE.md": len(addons["main.md"]), "a.md": len(RULES)}


def test_a_control_is_refused_whichever_of_its_files_carries_the_text(study_of, check):
    workspace = {
        ".claude/rules/now.md": RULES.replace("- ", "* ").replace("Ledger", "Our"),
        ".claude/rules/later.md": f"---\npaths: ['src/**']\n---\n{RULES}",
        ".claude/skills/money/SKILL.md": skill("money", "Handles the books of a shop.", RULES),
        ".claude/CLAUDE.md": RULES + "And be brief.\n",
    }
    (failure,) = failures(check(study_of("claude-code", {"CLAUDE.md": RULES}, adding("CLAUDE.md"), workspace))).split(
        "\n"
    )
    removal = json.loads(failure.partition("remove = ")[2].partition(" under")[0])
    assert set(removal) == {".claude/rules/now.md", ".claude/rules/later.md", "money", ".claude/CLAUDE.md"}


def test_removing_an_importer_leaves_its_text_and_a_task_without_it_compares_nothing(study_of, check):
    arms = {"control": {}, "bare": {"remove": ["CLAUDE.md"]}}
    said = failures(check(study_of("claude-code", {}, arms, {"CLAUDE.md": "@AGENTS.md", "AGENTS.md": RULES}, {})))
    assert "bare: Another arm's treatment reaches its model: AGENTS.md. This is so in t1," in said
    assert (
        "bare: The task has nothing that `remove` names, so this arm is the same as the control. This is so in t2"
        in said
    )


def test_a_fallback_that_only_the_control_reads_is_refused_though_both_arms_remove_a_file(study_of, check):
    removal = {"remove": ["./CLAUDE.md"]}
    arms = {"control": removal, "treatment": removal | {"add": ["addons/CLAUDE.md"]}}
    workspace = {"CLAUDE.md": RULES, "AGENTS.md": "An early draft, in other words.\n"}
    said = failures(check(study_of("claude-code", {"CLAUDE.md": RULES}, arms, workspace)))
    assert said.startswith("treatment: The arms differ by more than the treatment: AGENTS.md is full in the control")


@pytest.mark.system
def test_what_init_joins_arrives_whole_and_every_trial_carries_it(tmp_path):
    files = {"CLAUDE.md": "@AGENTS.md\n", "AGENTS.md": f"Contents of this file:\n{RULES * 20}"}
    write_files(tmp_path / "repo", files)
    study = StudyFolder(tmp_path)
    study.write(agent="claude-code")
    write_files(study.root / "tasks/t1/workspace", files)
    tasks, study.root = study.root / "tasks", tmp_path / "joined"
    options = "--tasks", tasks, "--script", tasks.with_name("model.toml"), "--agent", "claude-code", "--repeats", 1
    study("init", "--addon", *map(str, (tmp_path / "repo/CLAUDE.md", *options)))
    trials = {trial["arm"]: trial for trial in study.played()}
    assert not any(trial["codes"] for trial in trials.values())
    assert "whole cents" not in (trials["control"]["folder"] / "request.json").read_text()
    assert trials["treatment"]["carried_tokens"] > len(RULES) * 20 / 5


def test_a_file_that_arrives_through_a_link_is_priced(study_of, check):
    arms = {"control": {"remove": ["AGENTS.md"]}, "treatment": {}}
    result = check(study_of("claude-code", {}, arms, {"AGENTS.md": RULES, "CLAUDE.md": Path("AGENTS.md")}))
    assert result.passed, failures(result)
    assert sum(arrived(result).values()) == len(RULES)


def test_what_cannot_be_placed_is_refused_by_its_kind(study_of, check):
    addons = {"reviewer.md": SUBAGENT, "h.json": hook('"$CLAUDE_PROJECT_DIR"/bin/guard', "PreToolUse")}
    addons |= {"AGENTS.md": "@docs/a.md\n"}
    said = failures(
        check(study_of("codex", addons, adding("reviewer.md", "h.json", "AGENTS.md"), {"docs/a.md": RULES}))
    )
    assert "reviewer.md is a subagent's definition" in said
    assert "runs bin/guard, which this arm does not have" in said
    assert "AGENTS.md holds nothing but imports, which Codex does not follow" in said


STUB, EDITED = {"AGENTS.md": "Read on.\n@docs/a.md\n"}, {"AGENTS.md": RULES + "- Use tabs.\n"}
LINKED = {"k/SKILL.md": skill("k", "Handles the books.", "See ref.md."), "k/ref.md": Path("../gone.md")}


@pytest.mark.parametrize(
    ("agent", "addons", "workspaces", "said"),
    [
        ("tiny", {"AGENTS.md": RULES}, [{}, {}, {}, {"CLAUDE.md": OPENING + RULES.upper()}], "This is so in t4,"),
        ("tiny", {"AGENTS.md": RULES}, [{"../instruction.md": f"Fix it.\n{RULES}"}], "out of the tasks' prompts"),
        ("tiny", {"AGENTS.md": "Use uv."}, [{"../instruction.md": "Fix it. Use uv, always."}], ""),
        ("tiny", {"AGENTS.md": "Use uv only."}, [{"../instruction.md": "Go. Use uv only."}], "the tasks' prompts"),
        ("tiny", {"AGENTS.md": "@docs/a.md"}, [{"docs/a.md": RULES}], "docs/a.md never reaches the model"),
        (None, {"AGENTS.md": RULES}, [{}, {"CLAUDE.md": RULES}], "in its workspace: CLAUDE.md"),
        (None, STUB | {"docs/a.md": RULES}, [{}], 'Add "addons/docs/a.md" to `add`'),
        (None, STUB, [{"docs/a.md": RULES}, {}], "which only some tasks have. This is so in t2,"),
        (None, STUB, [{"docs/a.md": RULES}, {"docs/a.md": "Older."}], "differs from task to task"),
        (None, {"AGENTS.md": RULES}, [{"AGENTS.md": OPENING + RULES}], "holds all of the treatment"),
        (None, EDITED, [{"AGENTS.md": RULES}, {}], "holds most of the treatment"),
        (None, LINKED, [{}], "lacks ref.md"),
        ("tiny", EDITED, [{"AGENTS.md": RULES}, {"AGENTS.md": RULES}], ""),
        ("tiny", {"AGENTS.md": OPENING + "Use tabs."}, [{"CLAUDE.md": OPENING}], ""),
        ("tiny", {"AGENTS.md": RULES + "Ask @alice about `@x.md`."}, [{"x.md": "A."}, {"x.md": "B."}], ""),
    ],
)
def test_a_command_is_checked_on_every_task(study_of, check, agent, addons, workspaces, said):
    found = failures(check(study_of(agent, addons, adding(next(iter(addons)).partition("/")[0]), *workspaces)))
    assert said in found if said else not found


@pytest.mark.parametrize(
    ("control", "common", "workspace", "said"),
    [
        ({}, ["addons/AGENTS.md"], {}, "from `common` or from the task"),
        ({"add": ["addons/CLAUDE.md"]}, [], {}, "Another arm's treatment reaches its model"),
        ({"placebo": "addons/AGENTS.md"}, [], {"CLAUDE.md": RULES}, "Another arm's treatment reaches its model"),
        ({"add": ["addons/old/AGENTS.md"]}, [], {"CLAUDE.md": RULES.splitlines()[2]}, "reaches its model"),
        ({"add": ["addons/old/AGENTS.md"]}, [], {"CLAUDE.md": RULES.splitlines()[3]}, ""),
        ({"placebo": "addons/AGENTS.md"}, [], {}, ""),
    ],
)
def test_a_control_with_addons_of_its_own_may_share_all_but_what_is_new(
    study_of, check, control, common, workspace, said
):
    addons = {"AGENTS.md": RULES, "CLAUDE.md": RULES, "old/AGENTS.md": RULES.replace("whole cents", "pence")}
    arms = adding("AGENTS.md") | {"control": control}
    found = failures(check(study_of("tiny", addons, arms, workspace, common=common)))
    assert said in found if said else not found


def test_a_tasks_own_file_whose_only_import_is_gone_is_no_treatment(study_of, check):
    arms = {"control": {"remove": ["CLAUDE.md"]}, "treatment": {}}
    said = failures(check(study_of("tiny", {}, arms, {"CLAUDE.md": "@docs/gone.md\n"})))
    assert said.startswith("treatment: CLAUDE.md never reaches the model. It has nothing but an import of docs/gone.md")


def test_tasks_share_a_probe_only_where_no_route_differs(study_of, variables, tmp_path):
    usual = {"docs/a.md": RULES, "docs/b.md": "Be brief.\n"}
    others = [
        {"docs/a.md": RULES},
        usual | {"docs/b.md": "Older.\n"},
        usual | {"notes/any.txt": RULES.upper()},
        usual | {"../instruction.md": RULES},
        usual | {"../instruction.md": "Go by @docs/a.md."},
        usual | {"CLAUDE.local.md": Path("gone.md")},
        usual | {"bin/guard.sh": "true\n"},
    ]
    addons = {"CLAUDE.md": "@docs/a.md\n@docs/b.md\n", "h.json": hook("sh bin/guard.sh")}
    study = study_of("claude-code", addons, adding("CLAUDE.md", "h.json"), usual, usual | {"app.py": "x = 1"}, *others)
    runtime = open_runtime(study, variables(study))
    digests = [
        digest_delivery_inputs(study, runtime, prepare_workspace(study, task, None, runtime, tmp_path / "w"))
        for task in study.tasks
    ]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 1 + len(others)


def test_a_very_short_file_leaks_only_as_a_whole_sentence():
    addon = build_text_addon("instructions", "AGENTS.md", "Run the tests.\n")
    assert measure_overlap(addon, build_search_text(["Fix the bug. Run the tests."])) == "most"
    assert measure_overlap(addon, build_search_text(["If you run the tests, read their output."])) == "none"


@pytest.mark.parametrize("seed", range(20))
def test_a_copy_in_any_layout_is_a_leak_and_one_shared_line_is_none(seed):
    chance = random.Random(seed)
    words = ["".join(chance.choices("abcdefghé", k=chance.randrange(4, 8))) for _ in range(300)]
    lines = [" ".join(chance.sample(words, chance.randrange(5, 12))) + "." for _ in range(chance.randrange(4, 40))]
    addon = build_text_addon("instructions", "AGENTS.md", "".join(f"- {line}\n" for line in lines))
    copy = "".join(
        f"> * **{line.replace(' ', chance.choice([' ', chr(10)]))}**\r\n" for line in chance.sample(lines, len(lines))
    )
    assert measure_overlap(addon, build_search_text([copy])) == "most"
    assert measure_overlap(addon, build_search_text([chance.choice(lines)])) == "none"
    assert measure_overlap(addon, build_search_text([copy]), own=build_search_text([addon.text])) == "none"


@pytest.mark.parametrize(
    ("agent", "found"),
    [
        ("claude-code", "plain colon: bold"),
        ("gemini-cli", "plain colon: tilde comment indented"),
        ("copilot-cli", "plain colon: round comment indented"),
    ],
)
def test_imports_are_found_as_each_agent_finds_them(agent, found):
    text = "@plain @colon: **@bold** (@round) a@mail `@span` ``a @two b``\n```\n@fence\n```\n~~~\n@tilde\n~~~\n"
    text += "<!-- @comment -->\n\n    @indented\n"
    names = [mention.name for mention in find_import_mentions(text, get_layout(get_agent(agent)).import_syntax)]
    assert names == (found if agent == "gemini-cli" else found.replace(":", "")).split()


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ("${CLAUDE_PROJECT_DIR}/.claude/hooks/a.sh --fast", [".claude/hooks/a.sh"]),
        ("jq . | uv run b.py && ~/bin/c", ["b.py", "~/bin/c"]),
        ("echo 'run ./d.sh' > log/out.txt", []),
        ("cd tools && sh e.sh", ["tools/e.sh"]),
        ("node ../e.js", ["../e.js"]),
        ('cd "$ELSEWHERE" && sh e.sh', []),
        ("bash -c 'python3 -u $HOME/g.py'", ["~/g.py"]),
        ("if [ -f h.sh ]; then ./h.sh; fi", []),
        ("echo true > i.sh; sh i.sh", []),
        ("sh hooks/*.sh; npx @scope/name; node dist/server; python -m scripts.j", []),
        ("${CLAUDE_PLUGIN_ROOT}/f.sh; /usr/bin/true", []),
    ],
)
def test_only_scripts_that_a_command_starts_are_needed(command, scripts):
    assert list_command_scripts(command) == scripts


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        (".codex/agents/reviewer.toml", '[mcp_servers.docs]\ncommand = "true"', "subagent"),
        ("py.instructions.md", RULES, "rule file"),
        (".claude/output-styles/terse.md", "Be brief.", "output style"),
        (".claude/hooks/guard", "#!/bin/sh\n", "script"),
        (".claude/hooks/guard.js", "process.exit(2)\n", "script"),
        ("config.yaml", "model: small\n", "not a Markdown"),
        (".claude/settings.json", '{"model": "small"}', "defines no MCP server and no hook"),
    ],
)
def test_init_refuses_a_kind_that_it_cannot_place(tmp_path, name, text, kind):
    write_files(tmp_path / "repo", {name: text})
    with pytest.raises(HeededError, match=kind):
        write_scaffold(tmp_path / "s", {}, addon=tmp_path / "repo" / name, agent="claude-code")
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize("name", ["docs/rules/style.md", "agents/notes.txt", ".claude/agents/CLAUDE.md"])
def test_prose_is_instructions_outside_an_agents_folders_or_under_an_instruction_name(tmp_path, name):
    write_files(tmp_path, {name: RULES})
    assert explain_uninstallable(tmp_path / name, None) is None


@pytest.mark.parametrize(("agent", "name"), [("claude-code", "CLAUDE.md"), ("codex", "AGENTS.md")])
def test_init_joins_what_a_file_imports_and_takes_it_from_the_control(study_of, tmp_path, agent, name):
    files = {
        ".claude/CLAUDE.md": "See @../AGENTS.md: all. Ask @alice. @gone.md `@quoted.md`",
        ".claude/quoted.md": "No.",
    }
    files |= {"AGENTS.md": "@.claude/CLAUDE.md @README.md @~/mine.md", "README.md": RULES}
    write_files(tmp_path / "repo", files)
    write_files(tmp_path / "home", {"mine.md": OPENING})
    written = write_scaffold(
        tmp_path / "a", {"HOME": str(tmp_path / "home")}, addon=tmp_path / "repo/.claude/CLAUDE.md", agent=agent
    )
    text = (tmp_path / "a/addons" / name).read_text()
    assert RULES in text and OPENING in text and "No." not in text
    syntax = get_layout(get_agent("claude-code")).import_syntax
    assert [mention.name for mention in find_import_mentions(text, syntax)] == ["alice"]
    assert (len(written.imports), written.missing_imports) == (3, ("gone.md",))
    write_files(tmp_path / "repo", {"CLAUDE.md": "@AGENTS.md"})
    tasks = study_of(None, {}, {"a": {}, "b": {}}, {"AGENTS.md": "Older."}).root / "tasks"
    options = {"addon": tmp_path / "repo/CLAUDE.md", "agent": agent, "tasks": tasks}
    assert write_scaffold(tmp_path / "b", {}, **options).removed == ("./AGENTS.md",)


def test_init_refuses_a_file_whose_only_import_is_missing(tmp_path):
    write_files(tmp_path, {"CLAUDE.md": "@AGENTS.md\n"})
    with pytest.raises(HeededError, match="nothing but an import of AGENTS"):
        write_scaffold(tmp_path / "s", {}, addon=tmp_path / "CLAUDE.md", agent="claude-code")


def test_a_skill_keeps_what_its_relative_links_lead_to(tmp_path):
    shared = {"shared/main.md": skill("k", "Handles the books.", "See refs/a.md."), "shared/refs/a.md": RULES}
    write_files(tmp_path, shared | {"k/SKILL.md": Path("../shared/main.md"), "k/refs": Path("../shared/refs")})
    write_scaffold(tmp_path / "s", {}, addon=tmp_path / "k", agent="claude-code")
    install_arm(load_study(tmp_path / "s"), "treatment", tmp_path / "w", tmp_path / "h", tmp_path / "h")
    assert (tmp_path / "w/.claude/skills/k/refs/a.md").read_text() == RULES


@pytest.mark.parametrize(
    ("agent", "wiring", "own"),
    [
        ("claude-code", "CLAUDE.md", "AGENTS.md"),
        ("opencode", "AGENTS.md", "CLAUDE.md"),
        ("codex", "AGENTS.md", "AGENTS.override.md"),
    ],
)
def test_a_triggers_wiring_joins_the_file_that_the_agent_reads(study_of, tmp_path, agent, wiring, own):
    study = study_of(agent, {wiring: "Use it.\n"}, adding(wiring), {})
    study = replace(study, spec=replace(study.spec, sources=(TRIGGER_PLAN,)))
    write_files(tmp_path / "w", {own: RULES})
    install_arm(study, "treatment", tmp_path / "w", tmp_path / "h", tmp_path / "h")
    assert {file.name: file.read_text() for file in (tmp_path / "w").iterdir()} == {own: f"{RULES}\nUse it.\n"}
