"""`heeded study init` on tasks that the user already has."""

import shlex
import venv
from pathlib import Path

import pytest
from support.histories import History
from support.real_agents import bubblewrap_program
from support.studies import GUIDANCE, write_files, write_task

from heeded.study.mining.mounts import add_venv
from heeded.study.mining.records import MiningRecipe
from heeded.study.scaffold.writer import write_scaffold
from heeded.study.spec.loading import load_study
from heeded.study.spec.schema import ModelSpec
from heeded.study.tasks.transfer import suggest_init_command
from heeded.study.workspace.arms import compute_contrast, install_arm
from heeded.study.workspace.trees import export_tree, iter_tree_files
from heeded.util.errors import HeededError

LOCAL = "http://127.0.0.1:9"
VARIABLES = {"PATH": "", "ANTHROPIC_BASE_URL": LOCAL, "OPENAI_BASE_URL": LOCAL}
SKILL = {".claude/skills/pdf/SKILL.md": "---\nname: pdf\ndescription: Reads invoices.\n---\nRun pdftotext.\n"}


def written(tmp_path, files, addon, agent="claude-code", **options):
    """Of two tasks, only the second starts from a commit that has `files`."""
    history = History(tmp_path / "repo")
    for name, added in (("a", {"app.sh": "true\n"}), ("b", files)):
        keys = f'repository = "{history.folder}"\ncommit = "{history.commit(name, added)}"\n'
        write_task(tmp_path / "s/tasks" / name, {"workspace/README.md": None, "task.toml": keys})
    return write_scaffold(tmp_path / "s", VARIABLES, addon=history.folder / addon, agent=agent, **options)


@pytest.mark.parametrize(
    ("files", "addon", "agent", "kept", "added"),
    [
        (
            {"CLAUDE.md": GUIDANCE, "lib/CLAUDE.md": "Local."},
            "CLAUDE.md",
            "claude-code",
            ["lib/CLAUDE.md"],
            "CLAUDE.md",
        ),
        ({"AGENTS.md": GUIDANCE, "CLAUDE.md": Path("AGENTS.md")}, "CLAUDE.md", "claude-code", [], "CLAUDE.md"),
        ({"AGENTS.md": GUIDANCE, "CLAUDE.md": "@AGENTS.md\n"}, "CLAUDE.md", "claude-code", [], "CLAUDE.md"),
        ({"CLAUDE.md": GUIDANCE, "AGENTS.md": "Older."}, "CLAUDE.md", "codex", [], "AGENTS.md"),
        ({"AGENTS.md": GUIDANCE, "CLAUDE.md": "Older."}, "AGENTS.md", "opencode", [], "AGENTS.md"),
        ({"CLAUDE.md": GUIDANCE, "AGENTS.md": "Older."}, "CLAUDE.md", "claude-code", [], "CLAUDE.md"),
        ({"AGENTS.md": GUIDANCE, "CLAUDE.md": "Other."}, "AGENTS.md", "codex", ["CLAUDE.md"], "AGENTS.md"),
        ({".claude/CLAUDE.md": GUIDANCE}, ".claude/CLAUDE.md", "claude-code", [], "CLAUDE.md"),
        (SKILL | {"CLAUDE.md": GUIDANCE}, ".claude/skills/pdf", "claude-code", ["CLAUDE.md"], next(iter(SKILL))),
    ],
)
def test_the_arms_differ_by_the_addon_alone_wherever_the_repository_keeps_it(
    tmp_path, files, addon, agent, kept, added
):
    written(tmp_path, files, addon, agent)
    study = load_study(tmp_path / "s")
    for arm, own in (("control", []), ("treatment", [added])):
        export_tree(study.task("b"), tmp_path / arm)
        install_arm(study, arm, tmp_path / arm, tmp_path / f"{arm}-home", Path("/home/agent"))
        assert sorted(iter_tree_files(tmp_path / arm)) == sorted(["app.sh", *kept, *own])
        assert len(compute_contrast(study, arm).present) == len(own)


@pytest.mark.parametrize(
    ("asked", "model"),
    [
        (None, ModelSpec(upstream=LOCAL, key_env="ANTHROPIC_API_KEY")),
        (ModelSpec(name="m", key_env="MINE"), ModelSpec(upstream=LOCAL, key_env="MINE", name="m")),
        (ModelSpec(upstream=f"{LOCAL}/other"), ModelSpec(upstream=f"{LOCAL}/other")),
    ],
)
def test_the_model_is_real_and_the_vendors_key_goes_to_no_other_address(tmp_path, asked, model):
    written(tmp_path, {"CLAUDE.md": GUIDANCE}, "CLAUDE.md", model=asked, usd=7, repeats=5)
    spec = load_study(tmp_path / "s").spec
    assert (spec.model, spec.budget.usd, spec.repeats) == (model, 7, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": ModelSpec(key_env="sk-made-up")}, "name of the variable"),
        ({"model": ModelSpec(upstream="nowhere")}, "model.upstream"),
        ({"model": ModelSpec(script="gone.toml")}, "gone.toml"),
        ({"usd": float("nan")}, "not a valid limit"),
        ({"agent": "command"}, "--model"),
        ({"addon": None}, "--addon"),
        ({"tasks": "gone"}, "already there"),
        ({"tasks": "."}, "among its own tasks"),
    ],
)
def test_a_refusal_leaves_the_tasks_as_they_were_and_repeats_no_key(tmp_path, options, message):
    write_task(tmp_path / "s/tasks/a")
    write_files(tmp_path, {"CLAUDE.md": GUIDANCE})
    options = {"addon": tmp_path / "CLAUDE.md", "agent": "codex"} | options
    options |= {"tasks": tmp_path / options["tasks"]} if "tasks" in options else {}
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(HeededError, match=message) as refusal:
        write_scaffold(tmp_path / "s", VARIABLES, **options)
    assert "sk-made-up" not in str(refusal.value)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("out", ["tasks", "new study/tasks", "../mined"])
def test_the_step_after_mining_works_wherever_the_tasks_went(heeded, monkeypatch, out):
    monkeypatch.chdir(heeded.project)
    write_files(heeded.project, {"AGENTS.md": GUIDANCE, "model.toml": '[[step]]\nsay = "No."\n'})
    write_task(Path(out, "a"))
    step = shlex.split(suggest_init_command(Path(out), heeded.project))
    study = load_study(Path(heeded.json(*step[1:], "--script", "model.toml")["folder"]))
    assert [task.folder.resolve() for task in study.tasks] == [Path(out, "a").resolve()]
    assert (study.root / study.spec.model.script).read_text() == '[[step]]\nsay = "No."\n'


def test_a_virtual_environment_serves_mining_and_reaches_the_study(heeded):
    bubblewrap_program()
    history, test = History(heeded.home / "repo"), "import app, helper\nassert app.PRICE == helper.PRICE\n"
    history.commit("Start", {"src/app.py": "PRICE = 1\n", "AGENTS.md": GUIDANCE, ".gitignore": ".venv\n"})
    history.commit("Raise the price to that of the list", {"src/app.py": "PRICE = 2\n", "test_app.py": test})
    venv.create(history.folder / ".venv", symlinks=True)
    packages = next(history.folder.glob(".venv/lib/*/site-packages"))
    write_files(packages, {"helper.py": "PRICE = 2\n", "app.py": "PRICE = 3\n"})
    mining = "../repo", "--out", "s/tasks", "--runs", "2", "--test-command", "python {tests}", "--venv", "../repo/.venv"
    assert heeded.json("study", "tasks", *mining)["tasks"] == 1
    heeded("study", "init", "s", "--addon", "../repo/AGENTS.md", "--agent", "codex", "--upstream", LOCAL)
    agent = load_study(heeded.project / "s").spec.agent
    assert agent.mounts[0] == str(history.folder / ".venv")
    assert agent.variables["PATH"].startswith(agent.mounts[0])


def test_a_link_on_the_way_to_python_shows_nothing_around_it(tmp_path):
    write_files(tmp_path, {"v/pyvenv.cfg": "", "py/bin/python3": "", "py/lib/python3.12/os.py": ""})
    for link, target in (("home/bin/python3", "py/bin/python3"), ("v/bin/python", "home/bin/python3")):
        (tmp_path / link).parent.mkdir(parents=True)
        (tmp_path / link).symlink_to(tmp_path / target)
    recipe = add_venv(MiningRecipe(test_command="true", variables={"PYTHONPATH": "lib"}), tmp_path / "v")
    assert recipe.mounts == tuple(str(tmp_path / name) for name in ("v", "home/bin/python3", "py"))
    assert recipe.variables["PYTHONPATH"] == "lib"
    with pytest.raises(HeededError, match="virtual environment"):
        add_venv(recipe, tmp_path / "py")
