"""No command deletes or replaces anything unasked, and undoing takes out only what heeded put there."""

import json
import os
import pty
import subprocess
from datetime import date

import pytest
from support import Claude, Codex, install_skill
from support.command import EXECUTABLE
from support.hooks import tree

from heeded.ingest.data_files import check_not_own
from heeded.util.errors import HeededError

ROWS = "task,arm,ok\n" + "".join(f"t{n},off,{n % 2}\nt{n},on,1\n" for n in range(8))
PLOT = ("analyze", "rows.csv", "--metric", "ok", "--control", "off", "--plot")


def answering(heeded, answer, *args):
    """The exit status of a command that is answered at a terminal."""
    keyboard, device = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    done = subprocess.run([EXECUTABLE, *args], env=heeded.env, cwd=heeded.project, stdin=device, capture_output=True)
    os.close(keyboard)
    os.close(device)
    return done.returncode


@pytest.mark.parametrize(
    ("command", "name", "redraws"),
    [(("export", "csv", "--out"), "a.csv", False), (("report", "--html"), "a.html", True), (PLOT, "a.svg", True)],
)
def test_an_output_replaces_a_users_file_only_when_told_to(heeded, command, name, redraws):
    heeded.add(Claude("one").use("pdf"))
    (heeded.project / "rows.csv").write_text(ROWS)
    (file := heeded.project / name).touch()
    heeded(*command, name)
    first = file.read_text()
    heeded("export", "jsonl", "--out", name, status=2)
    heeded.add(Claude("two").use("pdf"))
    (heeded.project / "rows.csv").write_text(ROWS + "t9,off,0\nt9,on,0\n")
    heeded(*command, name, status=0 if redraws else 2)
    assert (file.read_text() != first) == redraws

    file.write_text(edited := "My note. " + file.read_text())
    before = tree(heeded.project)
    assert answering(heeded, "n", *command, name) == 1
    assert tree(heeded.project) == before
    heeded(*command, name, "--yes")
    assert file.read_text() not in (edited, first)


def test_a_folder_of_trajectories_is_written_whole_or_not_at_all(heeded):
    heeded.add(Claude("one").use("pdf"), Claude("two").use("pdf"))
    (folder := heeded.project / "out").mkdir()
    (folder / "claude-code-one.json").write_text("Mine.")
    assert "claude-code-one.json" in heeded("export", "atif", "--out", "out", status=2).stderr
    assert os.listdir(folder) == ["claude-code-one.json"]
    assert answering(heeded, "y", "export", "atif", "--out", "out") == 0
    heeded.add(Claude("three").use("pdf"))
    heeded("export", "atif", "--out", "out")
    assert len(os.listdir(folder)) == 3


def test_standard_output_gets_the_export_alone_and_keeps_what_it_had(heeded):
    heeded.add(Claude().use("pdf"))
    (log := heeded.project / "log").write_text("Earlier.\n")
    piped = heeded.program(
        "sh", "-c", '"$@" >> log && "$@" | cat', "sh", EXECUTABLE, "export", "csv", "-o", "/dev/stdout"
    )
    assert log.read_text() == "Earlier.\n" + piped.stdout.replace("\r\n", "\n")
    assert len(piped.stdout.splitlines()) == 2


def test_heededs_own_files_are_no_target_by_any_name(heeded):
    heeded.add(Claude().use("pdf"))
    heeded("scan")
    store, here = heeded.data / "store.sqlite", heeded.project
    os.symlink(store, here / "soft.csv")
    os.link(store, here / "hard.html")
    os.symlink(heeded.data, here / "folder")
    assert "own data" in heeded("export", "csv", "--out", "soft.csv", "--yes", status=2).stderr
    assert "own data" in heeded("demo", "report", "--html", "hard.html", "--yes", status=2).stderr
    for name in ("store.sqlite-wal", "settings.toml", "spool/otlp/x.json", "hooks/receipts.json"):
        for variables in (heeded.env, {"HEEDED_DATA": str(here / "another")}):
            with pytest.raises(HeededError, match="own data"):
                check_not_own(here / "folder" / name, variables)
    heeded("export", "csv", "--out", "folder/runs.csv")
    assert len(heeded.runs()) == 1


def test_excluding_asks_only_where_something_is_stored(heeded):
    heeded.add(Claude("one", "/srv/client").use("pdf"))
    heeded("scan")
    heeded("privacy", "exclude", "/srv/other")
    settings = (heeded.data / "settings.toml").read_text()
    assert "1 session" in heeded("privacy", "exclude", "/srv", status=2).stderr
    assert ((heeded.data / "settings.toml").read_text(), len(heeded.sessions())) == (settings, 1)
    assert heeded.json("privacy", "exclude", "/srv", "--yes")["removed"] == 1


@pytest.mark.parametrize("edit", ['excluded_projects = ["/srv/client"]', "retention_days = 9"])
def test_a_hand_edit_deletes_only_what_can_be_read_again_until_it_is_agreed_to(heeded, edit):
    old, new = Claude("old", "/srv/client", "2026-01-05"), Claude("new", "/srv/app", date.today().isoformat())
    transcript, _ = heeded.add(old.use("pdf"), new.use("pdf"))
    heeded("scan")
    (settings := heeded.data / "settings.toml").write_text(f"[privacy]\n{edit}\n")
    assert len(heeded.sessions()) == 1
    settings.write_text("")
    assert len(heeded.sessions()) == 2

    transcript.unlink()
    settings.write_text(f"[privacy]\n{edit}\n")
    assert "heeded privacy apply" in heeded("scan", status=2).stderr
    assert "1 session" in heeded("privacy", "exclude", "/unrelated", status=2).stderr
    settings.write_text("")
    assert len(heeded.sessions()) == 2
    settings.write_text(f"[privacy]\n{edit}\n")
    assert heeded.json("privacy", "apply", "--yes")["sessions"] == 1


@pytest.mark.parametrize(
    ("agent", "file", "text"),
    [
        ("claude-code", ".claude/settings.json", '{"skillOverrides": {"mine": "off"}}\n'),
        ("claude-code", ".claude/settings.json", '{\n  "skillOverrides": {},\n  "model": "m"\n}'),
        ("codex", ".codex/config.toml", '[[skills.config]]\nname = "mine"\nenabled = false\n'),
        ("gemini-cli", ".gemini/settings.json", None),
    ],
)
def test_switching_on_restores_the_home_and_leaves_the_users_switches(heeded, agent, file, text):
    for name in ("mine", "one", "two"):
        install_skill(heeded.home / (".claude/skills" if agent == "claude-code" else ".agents/skills"), name)
    if text:
        (heeded.home / file).parent.mkdir(exist_ok=True)
        (heeded.home / file).write_text(text)
    before, catalog = tree(heeded.home), ("catalog", "--agent", agent, "--yes")
    heeded(*catalog, "--switch-off", "one")
    heeded(*catalog, "--switch-off", "two")
    heeded(*catalog, "--switch-on", "one")
    answer = heeded.json(*catalog, "--switch-on")
    assert (answer["skills"], answer["left_off"]) == (["two"], ["mine"] * ("mine" in (text or "")))
    assert tree(heeded.home) == before


def test_switching_on_keeps_what_the_user_added_since(heeded):
    for name in ("mine", "idle"):
        install_skill(heeded.home / ".claude/skills", name)
    catalog, file = ("catalog", "--agent", "claude-code", "--yes"), heeded.home / ".claude/settings.json"
    heeded(*catalog, "--switch-off", "idle")
    file.write_text(json.dumps({"skillOverrides": {"idle": "off", "mine": "off"}, "model": "m"}))
    assert "--switch-on mine" in heeded(*catalog, "--switch-on").stdout
    assert json.loads(file.read_text()) == {"skillOverrides": {"mine": "off"}, "model": "m"}
    heeded(*catalog, "--switch-on", "mine")
    assert json.loads(file.read_text()) == {"model": "m"}


def test_hooks_go_into_every_agent_or_none(heeded):
    heeded.add(Claude().use("pdf"), Codex().use("pdf"))
    heeded("scan")
    (heeded.home / ".codex/config.toml").write_text(f"# {'x' * 300_000}\n")
    before = tree(heeded.home)
    limited = ("sh", "-c", 'ulimit -f 400; exec "$@"', "sh", EXECUTABLE)
    assert "config.toml" in heeded.program(*limited, "hooks", "install", "--yes", status=2).stderr
    assert tree(heeded.home) == before


def test_the_decision_hook_leaves_empty_settings_and_folders_that_were_there(heeded):
    git = ("git", "-c", "user.name=A", "-c", "user.email=a@example.com")
    heeded.program(*git, "init")
    heeded.program(*git, "commit", "--allow-empty", "-m", "Begin")
    for folder in (".claude", ".codex", ".github"):
        (heeded.project / folder).mkdir()
    (heeded.project / ".claude/settings.local.json").write_text('{"hooks": {}}\n')
    before = tree(heeded.project)
    heeded("decisions", "hook", "--agent=claude-code", "--agent=codex", "--agent=copilot-cli", "--yes")
    heeded("decisions", "hook", "--remove", "--yes")
    assert tree(heeded.project) == before


def test_installing_the_skill_leaves_a_link_in_its_place(heeded):
    (link := heeded.project / ".claude/skills/heeded").parent.mkdir(parents=True)
    link.symlink_to("../../not-checked-out")
    heeded("skill", "--install", "claude-code", status=2)
    assert link.is_symlink()


def test_triggers_asks_about_its_results_before_any_trial(heeded):
    install_skill(heeded.project, "pdf")
    (heeded.project / "out").mkdir()
    files = {"cases.csv": "prompt,expect\nFill in my form,should\n", "model.toml": '[[step]]\nsay = "Done."\n'}
    for name, text in (files | {"mine.json": "[1]", "out/result.json": "[2]"}).items():
        (heeded.project / name).write_text(text)
    before, command = tree(heeded.project), ("triggers", "./pdf", "--cases", "cases.csv", "--script", "model.toml")
    assert "This replaces mine.json" in heeded(*command, "--skill-creator", "mine.json", status=2).stderr
    assert "result.json" in heeded(*command, "--out", "out", status=2).stderr
    assert tree(heeded.project) == before
