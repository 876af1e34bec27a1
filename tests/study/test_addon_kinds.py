"""Every kind of add-on can be an arm: `init` recognises it, the check sees it arrive, and trials record its use."""

import json
import shutil

import pytest
from support.studies import PASS, run_step, write_files, write_task
from support.study_commands import UNPROVEN, study_of

from heeded.addons.installation import list_addons_once_installed
from heeded.agents import get_agent
from heeded.study.scaffold.writer import write_scaffold
from heeded.study.spec.loading import load_study
from heeded.study.workspace.arms import compute_contrast, install_arm
from heeded.util.errors import HeededError

RULE = "Every query in this folder names its columns, and never selects a star."
ERRAND = "Look over the quarter's entries."


def describe(name, text):
    return f"---\nname: {name}\ndescription: {text}\n---\nWork through the {name} list from its first line.\n"


def list_plugins(*plugins):
    return json.dumps({"name": "market", "owner": {"name": "Shop"}, "plugins": plugins})


_HOOK = {"type": "command", "command": 'sh "$CLAUDE_PROJECT_DIR"/.claude/hooks/greet.sh'}
REPOSITORY = {
    ".claude/agents/auditor.md": describe("auditor", "Audits the entries of a ledger."),
    ".claude/commands/books/close.md": "Close the books for the month, and list what is still open.\n",
    ".claude/rules/sql.md": f"---\npaths: ['db/**/*.sql']\n---\n{RULE}\n",
    ".claude/settings.json": json.dumps({"hooks": {"SessionStart": [{"hooks": [_HOOK]}]}}),
    ".claude/hooks/greet.sh": "echo The shop opens at nine.\n",
    ".codex/agents/clerk.toml": 'name = "clerk"\ndescription = "Files papers."\ndeveloper_instructions = "File."\n',
    ".github/instructions/py.instructions.md": "---\napplyTo: '**/*.py'\n---\nKeep amounts in whole cents.\n",
    "market/.claude-plugin/marketplace.json": list_plugins(
        {"name": "tax", "source": "./", "strict": False, "skills": ["./skills/vat"]},
        {"name": "till", "source": "./plugins/cash"},
        {"name": "far", "source": {"source": "github", "repo": "shop/far"}},
    ),
    "market/skills/vat/SKILL.md": describe("vat", "Works out the tax on a sale."),
    "market/skills/wages/SKILL.md": describe("wages", "Pays the staff."),
    "market/plugins/cash/agents/teller.md": describe("teller", "Counts the money in the till."),
}


@pytest.fixture
def init(tmp_path):
    """Write a study of one add-on of the repository, with one task that has these files."""
    write_files(tmp_path / "repo", REPOSITORY)

    def write(addon, agent="claude-code", name="s", files=None):
        write_task(tmp_path / name / "tasks/t1", {f"workspace/{path}": text for path, text in (files or {}).items()})
        write_scaffold(tmp_path / name, {"HOME": str(tmp_path / "user")}, addon=tmp_path / "repo" / addon, agent=agent)
        return load_study(tmp_path / name)

    return write


def list_treatments(study):
    return {addon.key for addon in compute_contrast(study, "treatment").present}


@pytest.mark.parametrize(
    ("agent", "addon", "treatments"),
    [
        ("claude-code", ".claude/agents/auditor.md", {("subagent", "auditor")}),
        ("claude-code", ".claude/commands/books/close.md", {("skill", "books:close")}),
        ("claude-code", ".claude/rules/sql.md", {("instructions", "sql.md")}),
        ("claude-code", "market#tax", {("plugin", "tax"), ("skill", "tax:vat")}),
        ("claude-code", "market/plugins/cash", {("plugin", "till"), ("subagent", "till:teller")}),
        ("codex", ".codex/agents/clerk.toml", {("subagent", "clerk")}),
        ("gemini-cli", ".claude/agents/auditor.md", {("subagent", "auditor")}),
        ("copilot-cli", ".github/instructions/py.instructions.md", {("instructions", "py.instructions.md")}),
    ],
)
def test_init_keeps_an_addons_kind_and_name(init, agent, addon, treatments):
    assert list_treatments(init(addon, agent)) == treatments


@pytest.mark.parametrize(
    ("agent", "addon", "said"),
    [
        ("codex", ".claude/agents/auditor.md", "a subagent's definition, which Codex does not"),
        ("codex", ".claude/commands/books/close.md", "a slash command, which Codex does not"),
        ("gemini-cli", ".claude/rules/sql.md", "a rule file, which Gemini CLI does not"),
        ("command", ".claude/agents/auditor.md", "only a real agent"),
        ("claude-code", "market", "holds tax, till. Name one"),
        ("claude-code", "market#far", "holds tax, till. Name one"),
    ],
)
def test_init_refuses_what_the_agent_would_not_read(init, tmp_path, agent, addon, said):
    with pytest.raises(HeededError, match=said):
        init(addon, agent)
    assert not (tmp_path / "s/study.toml").exists()


@pytest.mark.parametrize(
    "addon", [".claude/agents/auditor.md", ".claude/commands/books/close.md", ".claude/rules/sql.md"]
)
def test_the_tasks_own_copy_goes_from_both_arms(init, tmp_path, addon):
    study = init(addon, files={addon: REPOSITORY[addon], addon.rpartition("/")[2]: "Notes.\n"})
    assert [arm.remove for arm in study.spec.arms.values()] == [(f"./{addon}",)] * 2
    assert len(list_treatments(study)) == 1


def test_a_hooks_script_comes_with_it_and_counts_as_its_content(init, tmp_path):
    study = init(".claude/settings.json")
    for arm in study.spec.arms:
        install_arm(study, arm, tmp_path / arm, tmp_path / "home", tmp_path / "home")
    assert [(tmp_path / arm / ".claude/hooks/greet.sh").exists() for arm in study.spec.arms] == [False, True]
    (before,) = compute_contrast(study, "treatment").present
    write_files(study.root, {"addons/files/.claude/hooks/greet.sh": "echo Closed.\n"})
    (after,) = compute_contrast(study, "treatment").present
    assert (before.key, before.content != after.content) == (("hook", "SessionStart"), True)


def test_a_whole_marketplace_installs_each_of_its_local_plugins(init, tmp_path):
    found = list_addons_once_installed(get_agent("claude-code"), tmp_path / "repo/market")
    assert {addon.name for addon in found} == {"tax", "tax:vat", "till", "till:teller"}


@pytest.mark.system
def test_each_kind_reaches_claude_code_in_its_own_arm_and_its_use_is_recorded(init, tmp_path):
    sources = ".claude/agents/auditor.md", ".claude/commands/books/close.md", ".claude/rules/sql.md"
    added = []
    for number, addon in enumerate((*sources, ".claude/settings.json", "market#tax")):
        made = init(addon, name=f"made{number}")
        shutil.copytree(made.root / "addons", tmp_path / "bench/lab/s/addons", dirs_exist_ok=True)
        added += made.arm("treatment").add
    in_task = {"contains": "word of the day"}
    errand = {"description": "Audit", "prompt": ERRAND, "subagent_type": "auditor", "run_in_background": False}
    study = study_of(
        "claude-code",
        tmp_path / "bench",
        tasks={"t1": UNPROVEN | {"workspace/db/sales.sql": "SELECT 1;\n"}},
        steps=[
            {"tool": "Agent", "input": errand, "when": {"contains": "Audits the entries"}},
            {"skill": "books:close", "when": {"contains": "Close the books"}},
            {"read": "/workspace/db/sales.sql", "when": {"contains": "Close the books"}},
            run_step(PASS, "claude-code", when=in_task),
        ],
        arms={"control": {}, "used": {"add": added}, "idle": {"add": [added[2], "addons/teller.md"]}},
        files={"addons/teller.md": REPOSITORY["market/plugins/cash/agents/teller.md"]},
    )

    items = json.loads(study("register", "--json").stdout)["check"]["items"]
    study("run", "--jobs", "2")

    (arrived,) = (
        item for item in items if (item["code"], item["subject"], item["status"]) == ("delivery", "idle", "ok")
    )
    assert arrived["message"] == "sql.md, teller reached the model in full."
    trials = {trial["arm"]: trial for trial in study.trials()}
    assert {arm: (trial["ending"], trial["codes"]) for arm, trial in trials.items()} == dict.fromkeys(
        ("control", "used", "idle"), ("passed", set())
    )
    own = {"auditor", "books:close", "sql.md", "greet.sh", "tax:vat", "teller"}
    used = {
        arm: {each["name"]: each["used"] for each in trial["everything_loaded"] if each["name"] in own}
        for arm, trial in trials.items()
    }
    assert used == {
        "control": {},
        "used": {"auditor": True, "books:close": True, "sql.md": True, "greet.sh": True, "tax:vat": False},
        "idle": {"teller": False},
    }
    assert [trials[arm]["loaded"] for arm in ("used", "idle")] == [True, False]


@pytest.mark.system
def test_a_path_rule_that_matches_no_file_of_the_task_fails_the_check(tmp_path):
    study = study_of(
        "claude-code",
        tmp_path,
        tasks={"t1": UNPROVEN},
        files={"addons/rules/sql.md": REPOSITORY[".claude/rules/sql.md"]},
        arms={"control": {}, "treatment": {"add": ["addons/rules/sql.md"]}},
    )
    assert "sql.md never reaches the model" in study.refused()["delivery", "treatment"]
