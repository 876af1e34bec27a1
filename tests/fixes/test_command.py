"""`heeded fix`, as a user runs it."""

import json
import os
import pty
import subprocess
import tomllib

import pytest
import yaml
from support import Claude, Codex, install_skill, one, skill_text
from support.command import EXECUTABLE
from support.hooks import tree
from support.real_agents import AGENTS_PATH, installed_agent

from heeded.addons.inventory import inventory
from heeded.addons.skill_file import read_skill
from heeded.agents.environment import UserEnvironment
from heeded.fixes.planning import plan_edits
from heeded.fixes.repairs import RepairScope
from heeded.fixes.safety import RepairChecker
from heeded.fixes.session import repair_addons
from heeded.fixes.skill_repairs import list_defect_edits
from heeded.model.edits import MovePath, MoveValue, SetValue
from heeded.reports.tally import HistoryTally
from heeded.util.digests import hash_text
from heeded.util.errors import HeededError
from heeded.util.file_changes import TextChange

SECRET = "ghp_0123456789abcdefghijklmnopqrstuvwxyz"


def write(path, content, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent=2) + "\n").encode())
    path.chmod(mode)
    return path


def group(command, **fields):
    return [{**fields, "hooks": [{"type": "command", "command": command}]}]


def list_problems(heeded):
    entries = heeded.json("catalog", "--agent", "claude-code")
    return [each["message"] for entry in entries for each in entry["findings"] if each["severity"] != "info"]


def test_one_run_finishes_a_hook_with_several_faults_and_one_undo_restores_it(heeded):
    script = write(heeded.project / ".claude/hooks/guard.sh", "#!/bin/sh\n")
    flat = {"matcher": "bash", "type": "command", "command": str(script)}
    write(heeded.project / ".claude/hooks.json", {"hooks": {"preToolUse": [flat]}})
    real = write(heeded.home / "dotfiles/claude.json", '{\r\n\t"model": "opus",\r\n}\r\n', 0o640)
    (heeded.project / ".claude/settings.json").symlink_to(real)
    before = tree(heeded.home)

    answer = heeded.json("fix", "--yes")

    assert json.loads(real.read_text()) == {
        "model": "opus",
        "hooks": {"PreToolUse": group(str(script), matcher="Bash")},
    }
    assert real.read_bytes().startswith(b'{\r\n\t"model": "opus",\r\n\t"hooks": {\r\n\t\t"')
    assert os.access(script, os.X_OK) and not list_problems(heeded) and not answer["left"]
    hook = one([addon for addon in answer["fixed"] if addon["kind"] == "hook"])
    assert hook["probes"] == [{"agent": "claude-code", "delivery": None, "reason": "Claude Code is not installed."}]
    assert "nothing to repair" in heeded("fix").stdout
    heeded("fix", "--undo", "--yes")
    assert tree(heeded.home) == before
    assert "nothing to undo" in heeded("fix", "--undo").stdout


def test_it_shows_a_diff_without_secrets_and_changes_nothing_unasked(heeded):
    server = {"command": "true", "args": ["\x9b31m[bold]"], "env": {"GITHUB_TOKEN": SECRET}}
    write(heeded.home / ".claude/settings.json", json.dumps({"mcpServers": {"ledger": server}}, ensure_ascii=False))
    before = tree(heeded.home)
    done = heeded("fix", status=2)
    assert '+  "mcpServers"' in done.stdout and "[bold]" in done.stdout and "--yes" in done.stderr
    assert SECRET not in done.stdout and "\x9b" not in done.stdout and tree(heeded.home) == before
    assert SECRET not in heeded("fix", "ledger", "--yes", "--json").stdout
    assert json.loads((heeded.home / ".claude.json").read_text()) == {"mcpServers": {"ledger": server}}
    write(heeded.home / ".claude.json", {})
    assert ".claude.json changed after" in heeded("fix", "--undo", "--yes", status=1).stderr


def test_a_name_takes_that_addon_and_the_entry_that_it_fails_with(heeded):
    greet, guard = (write(heeded.project / name, "#!/bin/sh\n", 0o755) for name in ("greet.sh", "guard.sh"))
    hooks = {"SessionStart": group(str(greet)), "PreToolUse": [{"type": "command", "command": str(guard)}]}
    file = write(heeded.project / ".claude/settings.json", {"hooks": hooks})
    other = write(heeded.project / ".claude/skills/pdf/skill.md", skill_text("pdf"))
    assert "Did you mean greet.sh" in heeded("fix", "gret.sh", "--yes", status=2).stderr
    heeded("fix", "greet.sh", "--yes")
    assert json.loads(file.read_text())["hooks"] == {**hooks, "PreToolUse": group(str(guard))} and other.exists()


def test_what_has_several_answers_is_left_with_its_choices(heeded):
    write(heeded.project / ".claude/settings.json", {"hooks": {"OnSave": group("true")}})
    write(heeded.home / ".claude/settings.json", {"mcpServers": {"ledger": {"command": "true"}}})
    write(heeded.home / ".claude.json", {"mcpServers": {"ledger": {"command": "false"}}})
    before = tree(heeded.home)
    shown = " ".join(heeded("fix", "--yes").stdout.split())
    assert "no single right answer" in shown and "PreToolUse" in shown and "already has another value" in shown
    assert tree(heeded.home) == before


def test_an_organisations_file_is_never_edited(heeded):
    file = write(heeded.system / "etc/claude-code/managed-settings.json", {"hooks": {"stop": group("true")}})
    before = file.read_bytes()
    assert "your organisation" in one(heeded.json("fix", "--yes")["left"])["reason"]
    assert file.read_bytes() == before


def test_a_move_for_one_agent_is_made_only_if_the_others_keep_the_addon(heeded):
    folder = install_skill(heeded.project / ".claude/skills/team", "pdf")
    environment = UserEnvironment(heeded.home, heeded.project)
    addons = inventory(environment)
    skill, away = one([addon for addon in addons if addon.name == "pdf"]), heeded.project / ".qoder/skills/pdf"
    assert "would lose it" in RepairChecker(environment, addons).find_objection(
        skill, ["qoder"], [MovePath(folder, away)]
    )
    heeded("fix", "--yes")
    reached = one([entry["agents"] for entry in heeded.json("catalog") if entry["name"] == "pdf"])
    assert reached["claude-code"]["reaches"] and reached["opencode"]["reaches"]


def test_an_edit_for_one_agent_is_not_made_if_another_would_reject_it(heeded):
    file = write(heeded.project / ".claude/settings.json", {"hooks": {"Stop": group("true")}})
    environment = UserEnvironment(heeded.home, heeded.project)
    addons = inventory(environment)
    hook, checker = one([addon for addon in addons if addon.kind == "hook"]), RepairChecker(environment, addons)
    for edit, is_harmful in (
        (SetValue(file, ("hooks", "Stop", 0, "hooks", 0, "timeout"), 5), False),
        (MoveValue(file, ("hooks", "Stop"), file, ("hooks", "agentStop")), True),
        (MoveValue(file, ("hooks", "Stop"), heeded.project / ".github/hooks/own.json", ("hooks", "Stop")), True),
    ):
        assert ("Claude Code" in (checker.find_objection(hook, ["copilot-cli"], [edit]) or "")) == is_harmful


def test_a_published_plugin_is_repaired_and_a_cached_one_says_that_an_update_undoes_it(heeded):
    cached = heeded.home / ".claude/plugins/cache/shop/kit/1"
    write(heeded.home / ".claude/settings.json", {"enabledPlugins": {"kit@shop": True}})
    market = {"name": "ours", "owner": {"name": "us"}, "plugins": [{"name": "mine", "source": "./plugins/mine"}]}
    write(heeded.project / ".claude-plugin/marketplace.json", market)
    for folder, name in ((cached, "kit"), (heeded.project / "plugins/mine", "mine")):
        write(folder / ".claude-plugin/plugin.json", {"name": name})
        write(folder / "hooks/hooks.json", {"hooks": {"Stop": group(f"${{CLAUDE_PLUGIN_ROOT}}/{name}.sh")}})
        write(folder / f"{name}.sh", "#!/bin/sh\n")
    fixed = {addon["name"]: addon for addon in heeded.json("fix", "--yes")["fixed"]}
    assert os.access(cached / "kit.sh", os.X_OK) and os.access(heeded.project / "plugins/mine/mine.sh", os.X_OK)
    assert "update will undo" in one(fixed["kit.sh"]["notes"]) and not fixed["mine.sh"]["notes"]
    assert "not installed here" in fixed["mine.sh"]["probes"][0]["reason"]


def test_a_skill_with_every_repairable_defect_and_a_misplaced_one(heeded):
    text = "\ufeff---\r\ndescription: Use when: a PDF comes\r\nhint: [file] [page]\r\n---\r\nBody: stays\r\n"
    write(heeded.home / ".agents/skills/pdf/skill.md", text)
    install_skill(heeded.project / "tools", "stray")
    heeded("fix", "pdf", "--yes")
    assert (heeded.home / ".agents/skills/pdf/SKILL.md").read_bytes() == (
        b'---\r\nname: pdf\r\ndescription: "Use when: a PDF comes"\r\nhint: "[file] [page]"\r\n---\r\nBody: stays\r\n'
    )
    heeded("fix", "stray", "--agent", "claude-code", "--yes")
    assert os.readlink(heeded.project / ".claude/skills/stray") == "../../tools/stray"


@pytest.mark.parametrize(
    "value", ["a: b", 'say "x": it\'s \\n', "ends in a colon:", "first: line\n  second line", "[a] b", "`x` runs"]
)
def test_quoting_keeps_what_the_value_said(tmp_path, value):
    file = write(tmp_path / "pdf/SKILL.md", f"---\nname: pdf\ndescription: {value}\ntools: [a, b]\n---\n")
    after = one(plan_edits([list_defect_edits(read_skill(file), "unquoted_colon")]).changes).after
    expected = {"name": "pdf", "description": " ".join(value.split()), "tools": ["a", "b"]}
    assert next(yaml.safe_load_all(after)) == expected


def test_a_full_disk_changes_nothing(heeded):
    write(heeded.project / ".claude/skills/pdf/skill.md", skill_text("pdf"))
    write(heeded.home / ".claude/settings.json", {"mcpServers": {"ledger": {"command": "true"}}})
    write(heeded.home / ".claude.json", {"notes": "x" * 300_000})
    heeded("scan")
    before = tree(heeded.home)
    limited = ("sh", "-c", 'ulimit -f 400; exec "$@"', "sh", EXECUTABLE)
    assert "Free some space" in heeded.program(*limited, "fix", "--yes", status=2).stderr
    assert tree(heeded.home) == before


@pytest.mark.system
def test_the_probe_proves_a_repair_with_the_real_agent(heeded):
    installed_agent("claude-code")
    write(heeded.project / ".claude/skills/pdf/skill.md", skill_text("pdf"))
    write(heeded.project / ".claude/settings.json", {"hooks": {"sessionStart": group("echo hello")}})
    fixed = heeded.json("fix", "--agent", "claude-code", "--yes", PATH=AGENTS_PATH)["fixed"]
    assert {addon["kind"]: one(addon["probes"])["delivery"] for addon in fixed} == {"skill": "full", "hook": "full"}


def test_unused_switches_off_every_kind_but_nothing_in_use(heeded):
    for name in ("idle", "busy", "spare"):
        install_skill(heeded.home / ".claude/skills", name)
    install_skill(heeded.home / ".claude/plugins/cache/shop/kit/1/skills", "part")
    write(heeded.home / ".claude/plugins/cache/shop/kit/1/.claude-plugin/plugin.json", {"name": "kit"})
    settings = write(heeded.home / ".claude/settings.json", {"enabledPlugins": {"kit@shop": True}})
    write(heeded.project / ".mcp.json", {"mcpServers": {"ledger": {"command": "true"}}})
    offers = ("idle", "busy", "spare", "kit:part")
    heeded.add(*(Claude(f"s{n}").servers("ledger").offer(*offers).prompt().reply() for n in range(10)))
    heeded.add(Claude("used").offer(*offers).use("busy"))
    before = tree(heeded.home)
    assert "in use" in one(heeded.json("fix", "busy", "--unused", "--yes")["left"])["next"]
    assert one(heeded.json("fix", "spare", "--unused", "--yes")["fixed"])["name"] == "spare"
    assert {addon["name"] for addon in heeded.json("fix", "--unused", "--yes")["fixed"]} == {"idle", "kit", "ledger"}
    assert json.loads(settings.read_text()) == {
        "enabledPlugins": {"kit@shop": False},
        "skillOverrides": {"spare": "off", "idle": "off"},
    }
    write(settings, json.loads(settings.read_text()) | {"model": "opus"})
    heeded("catalog", "--agent", "claude-code", "--switch-on", "--yes")
    assert json.loads(settings.read_text()) == {"enabledPlugins": {"kit@shop": True}, "model": "opus"}
    assert tree(heeded.home).keys() == before.keys()


def test_switching_and_hook_installation_are_in_the_same_journal(heeded):
    install_skill(heeded.home / ".agents/skills", "idle")
    write(heeded.home / ".codex/config.toml", "# mine\n")
    states, script = [], heeded.data / "hooks/heeded-hook.sh"
    for command in (("catalog", "--switch-off", "idle"), ("hooks", "install"), ("hooks", "remove")):
        states.append((tree(heeded.home), script.exists()))
        heeded(*command, "--agent", "codex", "--yes")
    for state in reversed(states):
        heeded("fix", "--undo", "--yes")
        assert (tree(heeded.home), script.exists()) == state


@pytest.mark.parametrize("text", ['{"model": "opus",}', '{ // mine\n"model": "opus"}'])
def test_no_hook_or_switch_is_put_into_a_file_that_the_agent_rejects(heeded, text):
    file = write(heeded.home / ".claude/settings.json", text)
    done = heeded("hooks", "install", "--agent", "claude-code", "--yes", status=2)
    assert "ignores all of settings.json" in done.stderr and file.read_text() == text
    install_skill(heeded.home / ".claude/skills", "idle")
    assert "no effect" in heeded("catalog", "--agent", "claude-code", "--switch-off", "idle", "-y", status=2).stderr
    write(file, "{}")
    heeded("hooks", "install", "--agent", "claude-code", "--yes")
    write(file, file.read_text().rstrip()[:-1] + ",}")
    assert "trailing comma" in one(heeded.json("hooks", "status", "--agent", "claude-code"))["problem"]


def test_a_switch_that_release_0_1_added_is_taken_out_exactly(heeded):
    for name in ("idle", "mine"):
        install_skill(heeded.home / ".agents/skills", name)
    heeded.add(Codex().offer("idle").prompt().reply())
    block = '\n[[skills.config]]\nname = "{}"\nenabled = false\n'.format
    file = write(heeded.home / ".codex/config.toml", block("idle"))
    entry = [["skills", "config"], {"name": "idle", "enabled": False}, True]
    mend = {"applies_to": hash_text(""), "start": 0, "end": 0, "text": None}
    write(heeded.data / "switch-receipts.json", {str(file): {"mend": mend, "created_folders": [], "entries": [entry]}})
    heeded("catalog", "--agent", "codex", "--switch-on", "--yes")
    assert not file.exists()
    write(file, block("mine"))
    heeded("catalog", "--agent", "codex", "--switch-on", "--yes")
    assert tomllib.loads(file.read_text())["skills"]["config"] == [{"name": "mine", "enabled": False}]


def test_a_switch_that_another_file_overrules_is_reported_as_failed(heeded):
    install_skill(heeded.home / ".claude/skills", "idle")
    write(heeded.project / ".claude/settings.json", {"skillOverrides": {"idle": "on"}})
    heeded.add(*(Claude(f"s{n}").offer("idle").prompt().reply() for n in range(10)))
    assert "still shows it as offered" in heeded("fix", "--unused", "--yes", status=1).stdout


@pytest.fixture
def two_rounds(heeded):
    """A lone file, whose missing name shows only once it has been moved to the returned path."""
    write(heeded.home / ".agents/skills/pdf.md", "---\ndescription: Reads PDFs.\n---\n")
    return heeded.home / ".agents/skills/pdf/SKILL.md"


def test_a_later_round_that_fails_takes_back_the_first(heeded, two_rounds):
    def approve(changes, purposes, is_first):
        if not is_first:
            changes.append(TextChange(heeded.home / "gone.json", "{}", "[]"))
        return True

    before, scope = tree(heeded.home), RepairScope(UserEnvironment(heeded.home, heeded.project), HistoryTally([]), None)
    with pytest.raises(HeededError, match="changed meanwhile"):
        repair_addons(scope, None, heeded.data, approve)
    assert tree(heeded.home) == before


@pytest.mark.parametrize(("answers", "status", "said"), [("n\n", 1, "Nothing was"), ("y\nn\n", 0, "was not made")])
def test_on_a_terminal_each_round_is_asked_for(heeded, two_rounds, answers, status, said):
    keyboard, device = pty.openpty()
    os.write(keyboard, answers.encode())
    done = subprocess.run(
        [EXECUTABLE, "fix"],
        env=heeded.env,
        cwd=heeded.project,
        stdin=device,
        capture_output=True,
        text=True,
        timeout=120,
    )
    os.close(keyboard)
    os.close(device)
    assert (done.returncode, said in done.stderr, two_rounds.exists()) == (status, True, answers.startswith("y"))
    assert not two_rounds.exists() or "name:" not in two_rounds.read_text()
