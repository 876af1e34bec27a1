"""`heeded why` names the true cause for each way that people break a skill, and its fix works."""

import json
from datetime import date, timedelta

import pytest
from support import Claude, Codex, install_skill, skill_text

from heeded.agents.environment import UserEnvironment
from heeded.ingest.scan import scan
from heeded.reports.addons.why import explain_addons_by_name
from heeded.reports.main_report import build_main_report
from heeded.store.database import open_store
from heeded.store.queries import HistoryFilters
from heeded.util.errors import HeededError

LATER = (date.today() + timedelta(days=2)).isoformat()
GOOD = skill_text("notes")


def ask(heeded, view, *args, agent=None):
    environment = UserEnvironment(heeded.home, heeded.project)
    with open_store(heeded.data) as store:
        scan(store, environment)
        return view(store, environment, HistoryFilters(agent=agent), *args)


def told(heeded, name="notes", agent=None):
    [answer] = ask(heeded, explain_addons_by_name, name, agent=agent)
    return " ".join(f"{each.severity} {each.code}: {each.message} Next: {each.next}" for each in answer.findings)


def write(heeded, files):
    for path, text in files.items():
        (heeded.home / path).parent.mkdir(parents=True, exist_ok=True)
        (heeded.home / path).write_text(text)


def with_field(line):
    return GOOD.replace("---\n\n", f"{line}\n---\n")


OWN = ".claude/skills/notes/SKILL.md"
OFF = json.dumps({"skillOverrides": {"notes": "off"}})
RIVAL = "---\nname: {}\ndescription: Drafts release changelogs from merged commits.\n---\n"


@pytest.mark.parametrize("offered", [(), ("notes",)], ids=["never offered", "offered before"])
@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({".claude/skills/notes/skill.md": GOOD}, "named skill.md"),
        ({OWN: "# Notes\n"}, "no front matter"),
        ({OWN: "\n" + GOOD}, "does not start on line 1"),
        ({OWN: GOOD.replace("Handles", '"a "b"')}, "Claude Code lists it with no description"),
        ({OWN: with_field("disable-model-invocation: true")}, "switched off by disable-model-invocation"),
        ({OWN: with_field('paths: "*.sql"')}, "until a matching file"),
        ({OWN: GOOD, ".claude/settings.json": OFF}, "skillOverrides sets it to off"),
        ({OWN: GOOD, f"project/{OWN}": skill_text("notes", "Newer.")}, "never sees the copy in"),
    ],
)
def test_a_cause_on_disk(heeded, files, cause, offered):
    write(heeded, files)
    heeded.add(Claude().offer("other", *offered).prompt().reply())
    assert cause in told(heeded)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({OWN: GOOD.replace("Handles notes jobs", "Helps")}, "thin_description"),
        ({OWN: RIVAL.format("notes"), ".claude/skills/log/SKILL.md": RIVAL.format("log")}, "compete with that of log"),
        ({OWN: GOOD.replace("Handles", "Tidies:")}, "info invalid_front_matter"),
    ],
)
def test_a_lead_for_a_skill_that_is_offered(heeded, files, cause):
    write(heeded, files)
    heeded.add(Claude(day=LATER).offer("notes").prompt().reply())
    assert cause in told(heeded)


def test_a_catalog_on_record_overrules_a_predicted_refusal(heeded):
    write(heeded, {".claude/skills/notes/skill.md": GOOD})
    heeded.add(Claude(day=LATER).offer("notes").prompt().reply())
    assert told(heeded) == ""


def test_a_skill_that_the_model_chose_is_quiet_and_one_that_it_did_not_has_steps(heeded):
    for name in ("notes", "idle"):
        install_skill(heeded.home / ".claude/skills", name)
    heeded.add(Claude().offer("notes", "idle").use("notes"), Codex().prompt().reply())
    chosen, idle = (
        ask(heeded, explain_addons_by_name, name)[0] for name in ("~/.claude/skills/notes/SKILL.md", "/idle")
    )
    assert (chosen.findings, chosen.steps) == ([], [])
    assert [step.command.split()[1] for step in idle.steps] == ["probe", "missed", "triggers", "improve"]


@pytest.mark.parametrize(
    "path",
    [
        ".claude/skill/notes/SKILL.md",
        ".claude/skills/notes.md",
        ".claude/skills/SKILL.md",
        ".claude/skills/notes/README.md",
        ".claude/skills/notes/SKILL.md.txt",
        ".claude/skills/notes/notes/SKILL.md",
        ".claude/skills/work/notes/SKILL.md",
    ],
)
def test_a_skill_of_the_wrong_form_is_listed_and_the_printed_command_installs_it(heeded, path):
    write(heeded, {path: GOOD})
    [entry] = [each for each in heeded.json("catalog") if each["name"] == "notes"]
    assert ("misplaced", "warning") in [(each["code"], each["severity"]) for each in entry["findings"]]
    assert told(heeded).startswith("warning misplaced") and "heeded fix notes" in told(heeded)
    heeded("fix", "notes", "--yes")
    assert (heeded.home / OWN).read_text() == GOOD
    assert "heeded probe --agent claude-code --load notes" in told(heeded, agent="claude-code")


@pytest.mark.parametrize(
    "path",
    [
        ".agents/skills/notes/SKILL.md",
        ".cursor/skills/notes/SKILL.md",
        "project/my skills/notes/SKILL.md",
        "project/.claude/notes/SKILL.md",
    ],
)
def test_the_command_for_a_skill_in_another_folder_installs_it(heeded, path):
    write(heeded, {path: GOOD})
    assert "Claude Code does not look for skills in" in told(heeded, agent="claude-code")
    [answer] = heeded.json("why", "notes", "--agent", "claude-code")
    heeded.program("sh", "-c", answer["findings"][0]["next"])
    assert "heeded probe --agent claude-code --load notes" in told(heeded, agent="claude-code")


def test_a_dangling_link_an_archive_and_a_name_that_is_not_the_folders(heeded):
    write(heeded, {".agents/skills/packed.skill": "PK", ".agents/skills/folder/SKILL.md": GOOD})
    (heeded.home / ".agents/skills/linked").symlink_to("gone")
    for name, cause in (("linked", "gone, which does not exist"), ("packed", "archive")):
        assert cause in told(heeded, name, "codex")
    assert [answer.name for answer in ask(heeded, explain_addons_by_name, "folder", agent="codex")] == ["notes"]


def test_what_is_set_aside_or_shared_among_skills_gets_no_warning(heeded):
    files = ["README.md", "notes.md", "archive/notes/SKILL.md", "shared/style.md", "pdf/parts/notes/SKILL.md"]
    write(heeded, {f".claude/skills/{name}": GOOD if "SKILL" in name else "Be brief." for name in files})
    write(heeded, {".claude/skills/pdf/SKILL.md": GOOD.replace("notes", "pdf")})
    entries = heeded.json("catalog", "--agent", "claude-code")
    assert {f["severity"] for entry in entries for f in entry["findings"] if f["code"] != "missing_reference"} == {
        "info"
    }


def test_a_skill_for_another_agent_or_under_another_name(heeded):
    write(heeded, {".gemini/skills/notes/SKILL.md": GOOD, ".claude/skills/folder/SKILL.md": skill_text("inner")})
    heeded.add(Claude().offer("folder").prompt().reply())
    assert told(heeded).startswith("info not_installed: Claude Code does not look for skills in")
    assert "Gemini CLI" not in told(heeded)
    assert "Claude Code calls it folder" in told(heeded, "inner")


def test_with_no_history_a_skill_is_meant_for_the_agent_whose_folder_holds_it(heeded):
    write(heeded, {".claude/skills/work/notes/SKILL.md": GOOD, ".claude/skills/folder/SKILL.md": skill_text("inner")})
    assert told(heeded).startswith("warning misplaced: Claude Code looks for skills only directly in")
    assert told(heeded, "inner").startswith("info other_name: Claude Code calls it folder")
    assert "calls it" not in told(heeded, "folder")


@pytest.mark.parametrize("file", ["settings.json", "settings.local.json"])
def test_the_fix_names_the_settings_file_that_holds_the_switch(heeded, file):
    write(
        heeded, {".claude/skills/notes/SKILL.md": GOOD, f"project/.claude/{file}": '{"skillOverrides":{"notes":"off"}}'}
    )
    assert f"skillOverrides in {file}" in told(heeded, agent="claude-code")


def test_with_no_history_the_report_still_names_a_broken_skill(heeded):
    write(heeded, {".claude/skills/notes/skill.md": GOOD})
    shown = heeded().stdout
    assert all(words in shown for words in ("No history was found", "rename it to SKILL.md", "heeded probe"))


@pytest.mark.parametrize("gone", ["switched off", "removed"])
def test_the_report_lets_go_of_an_unused_skill_that_is_gone(heeded, gone):
    heeded.add(*(Claude(f"s{n}").offer("notes").prompt().reply() for n in range(10)))
    heeded.add(Claude("elsewhere", cwd="/srv/other", day="2026-03-09").offer("other").prompt().reply())
    assert [item.code for item in ask(heeded, build_main_report).attention] == ["never_loaded"]
    if gone == "removed":
        heeded.add(Claude("after", day="2026-03-09").offer("other").prompt().reply())
    else:
        write(heeded, {OWN: GOOD, ".claude/settings.json": OFF})
    assert ask(heeded, build_main_report).attention == []


def test_triggers_takes_a_name_and_says_what_it_still_needs(heeded):
    write(heeded, {OWN: GOOD})
    assert "Did you mean notes?" in heeded("triggers", "note", status=2).stderr
    assert "prompt,expect" in heeded("triggers", "notes", status=2).stderr


def test_a_name_that_the_model_mistyped_leads_to_the_real_one(heeded):
    write(heeded, {OWN: GOOD})
    heeded.add(Claude().offer("notes").prompt().script("notez").reply())
    assert "close to notes. Next: heeded why notes" in told(heeded, "notez")


def test_a_file_or_server_that_no_session_shows_is_not_called_uninstalled(heeded):
    (heeded.project / "CLAUDE.md").write_text("Run the tests.")
    (heeded.project / ".mcp.json").write_text(json.dumps({"mcpServers": {"stock": {"command": "stock"}}}))
    for name, file in (("claude.md", "CLAUDE.md"), ("stock", ".mcp.json")):
        [answer] = ask(heeded, explain_addons_by_name, name)
        assert (answer.installed[0].path, answer.offered) == (str(heeded.project / file), None)
    with pytest.raises(HeededError, match="No add-on named"):
        ask(heeded, explain_addons_by_name, "AGENTS.md")
