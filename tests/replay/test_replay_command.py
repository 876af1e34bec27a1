"""`heeded replay` and `heeded improve` from end to end: recorded sessions, the real CLIs, and a scripted provider."""

import json
import shutil
import subprocess

import pytest
from support.command import Heeded
from support.replay_rig import ReplayRig, clone_session

from heeded.sandbox.script import ScriptStep

pytestmark = pytest.mark.slow

FILES = {"claude-code": "CLAUDE.md", "codex": "AGENTS.md"}
TEXT = "# Shop\n\n- Prices are in euros.\n- Use uv, never pip.\n"
FIRMER = TEXT.replace("Use uv", "IMPORTANT: use uv")
SECRET = "ghp_" + "a1" * 18


def follow_firm_orders(request):
    return ScriptStep(run="uv add rich; touch ran" if "IMPORTANT: use uv" in request.text else "pip install rich")


def record_history(folder, agent, sessions):
    rig = ReplayRig(Heeded(folder), follow_firm_orders)
    (rig.heeded.project / FILES[agent]).write_text(TEXT)
    (rig.heeded.project / "new.md").write_text(FIRMER)
    script = '[[step]]\nrun = "pip install --no-index rich"'
    clone_session(rig.record(agent, script, f"Add rich. My token is {SECRET}"), sessions - 1)
    return rig


def read_files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return record_history(tmp_path_factory.mktemp("replay"), "claude-code", 5)


@pytest.fixture
def rig(recorded):
    recorded.exchanges.clear()
    return recorded


@pytest.mark.parametrize("agent", FILES)
def test_a_firmer_line_is_better_and_nothing_of_the_users_changes(agent, tmp_path):
    rig = record_history(tmp_path, agent, 5)
    before, options = read_files(rig.heeded.home), ("--line", "4", "--with", "new.md", "--repeats", "1")
    found = rig.json("replay", FILES[agent], *options, "--require", "better", "--yes", *rig.route)
    assert (found["verdict"], found["moments"], found["calls"], len(rig.exchanges)) == ("better", 5, 10, 10)
    assert [(arm["yes"], arm["no"], arm["undecided"]) for arm in found["arms"].values()] == [(0, 5, 0), (5, 0, 0)]
    assert all(each["exact"] for each in found["replayed"]) and SECRET not in json.dumps(found)
    assert read_files(rig.heeded.home) == before
    assert len(rig.heeded.sessions()) == 5


def test_nothing_is_sent_without_consent_and_the_plan_names_the_recipient_and_the_cost(rig):
    asked = rig("replay", "CLAUDE.md", "--with", "new.md", *rig.route, status=2).stderr
    assert all(part in asked for part in ("127.0.0.1", "5 moments of 5 Claude Code sessions", "30 model calls", "$"))
    planned = rig.json("replay", "CLAUDE.md", "--without", "--dry-run", "--max-calls", "7", *rig.route)
    assert (planned["moments"], planned["expected"]["calls"], rig.exchanges) == (3, 6, [])


def test_a_saved_set_gates_a_revision_on_a_machine_with_no_history(rig, tmp_path):
    other = ReplayRig(Heeded(tmp_path), follow_firm_orders)
    project = other.heeded.project
    assert "Add rich" in rig("replay", "CLAUDE.md", "--save", project / "set", status=2).stdout
    assert not (project / "set").exists()
    rig("replay", "CLAUDE.md", "--save", project / "set", "--pick", "1,2")
    assert not any(SECRET.encode() in data for data in read_files(project / "set").values())
    (project / "CLAUDE.md").write_text(FIRMER)
    for words in ("init -q", "add CLAUDE.md", "-c user.name=t -c user.email=t@example.com commit -qm t"):
        subprocess.run(["git", *words.split()], cwd=project, env=other.env, check=True)
    (project / "CLAUDE.md").write_text("# Shop\n")
    gate = "replay", "CLAUDE.md", "--set", "set", "--against", "HEAD", "--require", "not-worse", "--repeats", "1"
    shown = " ".join(other(*gate, "--yes", *other.route, status=1).stdout.split())
    assert "was kept 100% of the time at HEAD, and 0% in the working copy" in shown
    assert "Bash: pip install rich" in shown and "Failed: --require not-worse" in shown

    other.heeded("privacy", "exclude", str(rig.heeded.project), "--yes")
    assert "excluded project" in other.heeded(*gate, status=2).stderr

    index = json.loads((project / "set/moments.json").read_text())
    shutil.move(project / "set" / index["moments"][0]["source"], project / "private.jsonl")
    index["moments"][0]["source"] = "../private.jsonl"
    (project / "set/moments.json").write_text(json.dumps(index))
    assert "missing or damaged" in other.heeded(*gate, status=2).stderr


def test_another_model_is_the_only_change(rig):
    options = "--model", "claude-haiku-4-5", "--moments", "1", "--repeats", "1"
    found = rig.json("replay", "CLAUDE.md", *options, "--yes", *rig.route)
    models = {each.request.model for each in rig.exchanges}
    assert (found["verdict"], found["interval"], len(models)) == ("inconclusive", None, 2)
    assert "claude-haiku-4-5" in models


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "nothing to compare"),
        (("--with", "new.md", "--without"), "one change"),
        (("--with", "gone.md"), "cannot be read"),
        (("--against", "nowhere"), "no revision"),
        (("--without", "--key-env", "KEY"), "--upstream"),
        (("--without", "--set", "."), "no readable moments.json"),
        (("--save", "."), "not an empty folder"),
        (("--without", "--agent", "codex"), "No session"),
        (("--without", "--agent", "gemini-cli"), "cannot replay sessions of Gemini CLI"),
    ],
)
def test_a_question_that_cannot_be_asked_ends_in_a_clear_error(rig, options, message):
    assert message in rig.heeded("replay", "CLAUDE.md", *options, status=2).stderr


def test_an_add_on_that_only_another_agent_reads_is_refused_before_any_call(heeded):
    skill = heeded.project / ".opencode/skills/tidy/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: tidy\ndescription: Formats code.\n---\nRun the formatter.\n")
    assert "cannot replay sessions of OpenCode" in heeded("improve", str(skill), "--yes", status=2).stderr


def test_improve_finds_a_description_for_a_skill_that_never_fired_and_fix_applies_and_undoes_it(tmp_path):
    good, greedy = "Draws histograms and other plots of numbers.", "Use this for absolutely everything."

    def choose_by_description(request):
        if not request.tools:
            return json.dumps({"descriptions": [greedy, good]})
        is_chosen = greedy in request.text or (good in request.text and "latencies" in request.text)
        return ScriptStep(skill="plotter") if is_chosen else "Done."

    rig = ReplayRig(Heeded(tmp_path), choose_by_description)
    skill, config = rig.heeded.project / ".agents/skills/plotter/SKILL.md", rig.heeded.home / ".codex/config.toml"
    before = "---\nname: plotter\ndescription: Helps with files\n---\nDraw a histogram with matplotlib, and label it.\n"
    for path, text in ((skill, before), (config, "[features]\nomit_skill_descriptions = false\n")):
        path.parent.mkdir(parents=True)
        path.write_text(text)
    clone_session(rig.record("codex", '[[step]]\nsay = "No."', "Give me a matplotlib histogram of the latencies"), 7)
    clone_session(rig.record("codex", '[[step]]\nsay = "No."', "Rename the billing module to invoices"), 1)
    found = rig.json("improve", "plotter", "--yes", "--max-calls", "44", *rig.route)
    assert (found["status"], found["calls"], skill.read_text()) == ("improved", len(rig.exchanges), before)
    assert good in found["diff"] and found["calls"] <= 44
    rig.heeded("fix", "plotter", "--yes")
    assert good in skill.read_text()
    rig.heeded("fix", "--undo", "--yes")
    assert skill.read_text() == before
