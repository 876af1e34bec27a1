import pytest
from support.real_agents import bubblewrap_program
from support.studies import write_files

from heeded.study.scaffold.templates import SAMPLE_TASKS
from heeded.study.scaffold.writer import write_scaffold
from heeded.study.spec.loading import load_study
from heeded.util.errors import HeededError

NO_AGENTS = {"PATH": ""}
ADDONS = {
    "pdf/SKILL.md": "---\nname: pdf\ndescription: Extracts text from invoices.\n---\nRun pdftotext.\n",
    'say "less".md': "Answer in short sentences, and never apologise.\n",
    "GEMINI.md": "Answer in short sentences.\n",
    "servers.json": '{"mcpServers": {"books": {"command": "books"}}}',
    "other.json": "{}",
    "empty.md": "",
}


@pytest.fixture
def own(tmp_path):
    write_files(tmp_path / "own", ADDONS)
    return tmp_path / "own"


def test_what_init_writes_reaches_a_report_and_invents_no_effect_for_the_users_addon(heeded, own):
    bubblewrap_program()
    written = heeded.json("study", "init", "s", "--addon", str(own / "pdf"), "--agent", "command")
    spec = heeded.project / "s/study.toml"
    spec.write_text(spec.read_text().replace("repeats = 2", "repeats = 1"))
    for step in (["check"], ["register"], ["run", "--jobs", "2"]):
        heeded("study", *step, "s")
    report = heeded.json("study", "report", "s")
    assert (written["addon"], written["trials"]) == ("addons/pdf", 24)
    assert report["verdict"] in ("inconclusive", "no_effect")
    assert report["estimate"] == 0


def test_the_demo_finds_its_planted_effect_says_so_and_leaves_no_data(heeded):
    bubblewrap_program()
    output = heeded("study", "demo").stdout
    assert "scripted" in output.splitlines()[0]
    assert "Helps: on tasks like these, success is 83.3 points higher" in output
    assert not heeded.data.exists()
    assert [path.name for path in heeded.project.iterdir()] == [".git"]


@pytest.mark.parametrize(
    ("agent", "addon", "copy"),
    [
        ("claude-code", None, "CLAUDE.md"),
        ("codex", 'say "less".md', "AGENTS.md"),
        ("gemini-cli", "pdf/SKILL.md", "pdf"),
        ("opencode", "servers.json", "servers.json"),
    ],
)
def test_the_addon_is_copied_under_a_name_that_the_agent_reads(tmp_path, own, agent, addon, copy):
    written = write_scaffold(tmp_path / "s", NO_AGENTS, addon=addon and own / addon, agent=agent)
    study = load_study(tmp_path / "s")
    assert (study.spec.agent.name, study.arm("treatment").add) == (agent, (f"addons/{copy}",))
    assert written.renamed_from == (addon if agent == "codex" else None)
    # Without the sample's house rules, only the prompt can make a task fair.
    assert (SAMPLE_TASKS["raise-version"].rule in study.task("raise-version").instruction) == bool(addon)


def test_the_comments_lead_to_a_real_model(tmp_path):
    write_scaffold(tmp_path, NO_AGENTS, agent="claude-code")
    lines = (tmp_path / "study.toml").read_text().splitlines()
    (tmp_path / "study.toml").write_text("\n".join(line.removeprefix("# ") for line in lines if "script" not in line))
    spec = load_study(tmp_path).spec
    assert (spec.model.script, spec.model.key_env, spec.budget.usd) == (None, "ANTHROPIC_API_KEY", 20)


def test_the_default_agent_is_an_installed_one_that_suits_the_addon(tmp_path, own):
    write_files(tmp_path / "bin", dict.fromkeys(("codex", "gemini", "node", "rg"), "#!/bin/sh\n"))
    installed = {"PATH": str(tmp_path / "bin")}
    assert write_scaffold(tmp_path / "a", NO_AGENTS).agent == "command"
    assert write_scaffold(tmp_path / "b", installed).agent == "codex"
    assert write_scaffold(tmp_path / "c", installed, addon=own / "GEMINI.md").agent == "gemini-cli"


@pytest.mark.parametrize(
    ("folder", "addon", "agent", "message"),
    [
        ("pdf", None, None, "overwrites nothing"),
        ("empty.md", None, None, "overwrites nothing"),
        ("empty.md/s", None, None, "Cannot write the study"),
        ("pdf/s", "pdf", None, "inside the add-on"),
        ("s", "gone", None, "does not exist"),
        ("s", "empty.md", None, "is empty"),
        ("s", "servers.json", None, "name a real agent"),
        ("s", "other.json", "codex", "defines no MCP server"),
    ],
)
def test_a_refusal_leaves_nothing_behind(own, folder, addon, agent, message):
    before = sorted(own.rglob("*"))
    with pytest.raises(HeededError, match=message):
        write_scaffold(own / folder, NO_AGENTS, addon=addon and own / addon, agent=agent)
    assert sorted(own.rglob("*")) == before
