"""`heeded hooks`: what it changes in each agent, and that it comes out again without a trace."""

import json
import os
import pty
import shutil
import subprocess
import tomllib

import pytest
from support import Claude, Heeded
from support.command import EXECUTABLE
from support.hooks import claude_command, fire, tree

AGENTS = ["claude-code", "codex", "opencode", "gemini-cli", "copilot-cli", "qoder"]
MINE = {"hooks": [{"type": "command", "command": "notify-send done"}]}
SETTINGS = {
    ".claude/settings.json": "\ufeff"
    + json.dumps({"env": {"KEY": "sk-ant-" + "k3" * 20}, "hooks": {"Stop": [MINE]}}, indent=4),
    ".gemini/settings.json": '// Mine.\r\n{\r\n\t"hooks": { },\r\n\t"ui": {"theme": "é"} // Dark.\r\n}',
    ".qoder/settings.json": "",
    ".codex/hooks.json": json.dumps({"hooks": {"Stop": [MINE], "SessionStart": []}}),
    ".codex/config.toml": "# Mine.\nmodel   = 'x'\n\n[features] # Few.\nweb = true",
    ".copilot/hooks/mine.json": "{}",
}


def put(home, files):
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(text.encode() if isinstance(text, str) else text)


def install(heeded, *agents, **env):
    return heeded.json("hooks", "install", "--yes", *(f"--agent={agent}" for agent in agents), **env)


def states(heeded, **env):
    return {row["agent"]: row["state"] for row in heeded.json("hooks", "status", **env)}


@pytest.mark.parametrize("files", [{}, SETTINGS], ids=["empty home", "settings"])
def test_installing_twice_changes_nothing_and_removing_restores_every_byte(heeded, files):
    put(heeded.home, files)
    before = tree(heeded.home)
    first = install(heeded, *AGENTS)
    assert [(row["agent"], row["state"], row["changed"]) for row in first] == [(a, "installed", True) for a in AGENTS]
    installed = tree(heeded.home)
    assert not any(row["changed"] for row in install(heeded, *AGENTS))
    assert tree(heeded.home) == installed
    assert "k3k3" not in json.dumps(first) + str(tree(heeded.data))
    heeded("hooks", "remove", "--yes")
    assert tree(heeded.home) == before
    assert set(states(heeded).values()) == {"absent"}


def test_links_and_modes_stay(heeded):
    put(heeded.home, {"dotfiles/claude.json": "{}\n", "dotfiles/qoder.json": "{}\n", ".claude/x": "", ".qoder/x": ""})
    linked, twin = heeded.home / "dotfiles/claude.json", heeded.home / "dotfiles/qoder.json"
    linked.chmod(0o640)
    (heeded.home / ".claude/settings.json").symlink_to("../dotfiles/claude.json")
    (heeded.home / ".qoder/settings.json").hardlink_to(twin)
    before = tree(heeded.home)
    assert [row["agent"] for row in install(heeded)] == ["claude-code", "qoder"]
    assert "heeded-hook" in linked.read_text() and "heeded-hook" in twin.read_text()
    assert linked.stat().st_mode & 0o777 == 0o640
    heeded("hooks", "remove", "--yes")
    assert tree(heeded.home) == before


def test_edits_made_since_survive_a_removal(heeded):
    install(heeded, "claude-code")
    file = heeded.home / ".claude/settings.json"
    settings = json.loads(file.read_text())
    settings["hooks"]["Stop"][0]["hooks"] += MINE["hooks"]
    file.write_text(json.dumps(settings | {"model": "opus"}, indent=3))
    heeded("hooks", "remove", "--agent", "claude-code", "--yes")
    assert file.read_text() == json.dumps({"hooks": {"Stop": [MINE]}, "model": "opus"}, indent=3)


def test_a_codex_hook_added_behind_heededs_keeps_its_trust(heeded):
    install(heeded, "codex")
    hooks, config = heeded.home / ".codex/hooks.json", heeded.home / ".codex/config.toml"
    settings = json.loads(hooks.read_text())
    settings["hooks"]["Stop"].append(MINE)
    hooks.write_text(json.dumps(settings))
    config.write_text(f'{config.read_text()}# Mine.\n[hooks.state."{hooks}:stop:1:0"]\ntrusted_hash = "sha256:1"\n')
    heeded("hooks", "remove", "--agent", "codex", "--yes")
    assert tomllib.loads(config.read_text()) == {
        "hooks": {"state": {f"{hooks}:stop:0:0": {"trusted_hash": "sha256:1"}}}
    }
    assert config.read_text().startswith("# Mine.\n")


@pytest.mark.parametrize(
    ("agent", "name", "text", "cause"),
    [
        ("claude-code", ".claude/settings.json", '{"a": 1\n"b": 2}', "line 2"),
        ("claude-code", ".claude/settings.json", '{"hooks": []}', "not an object"),
        ("claude-code", ".claude/settings.json", "[" * 5000, "nested too deeply"),
        ("gemini-cli", ".gemini/settings.json", "{}".encode("utf-16"), "not UTF-8"),
        ("codex", ".codex/config.toml", "model = ", "not valid TOML"),
        ("codex", ".codex/config.toml", "hooks = { state = {} }", "only as tables"),
        ("opencode", ".config/opencode/plugins/heeded.js", "// Mine.", "did not write"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_edited_stops_the_whole_change(heeded, agent, name, text, cause):
    put(heeded.home, {name: text})
    before = tree(heeded.folder)
    said = heeded("hooks", "install", "--agent=qoder", f"--agent={agent}", "--yes", status=2).stderr
    assert cause in said and name in said
    assert tree(heeded.folder) == before


def test_without_a_terminal_it_shows_the_diff_and_wants_yes(heeded):
    before = tree(heeded.folder)
    done = heeded("hooks", "install", "--agent", "qoder", status=2)
    assert f"+++ {heeded.home}/.qoder/settings.json" in done.stdout and "--yes" in done.stderr
    assert tree(heeded.folder) == before


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 1)])
def test_on_a_terminal_it_asks(heeded, answer, status):
    keyboard, device = pty.openpty()
    os.write(keyboard, answer)
    argv = [EXECUTABLE, "hooks", "install", "--agent", "qoder"]
    done = subprocess.run(argv, env=heeded.env, cwd=heeded.project, stdin=device, capture_output=True, timeout=60)
    os.close(keyboard)
    os.close(device)
    assert (done.returncode, (heeded.home / ".qoder").exists()) == (status, status == 0)


def test_status_tells_why_a_hook_would_not_run_and_install_repairs_it(heeded):
    install(heeded, *AGENTS)
    plugin = heeded.home / ".config/opencode/plugins/heeded.js"
    plugin.write_text(plugin.read_text() + "// Older.\n")
    gemini = heeded.home / ".gemini/settings.json"
    gemini.write_text(json.dumps(json.loads(gemini.read_text()) | {"hooksConfig": {"enabled": False}}))
    put(heeded.project, {".claude/settings.local.json": '{"disableAllHooks": true}'})
    put(heeded.home, {".codex/config.toml": "", ".qoder/settings.json": "{"})
    expected = ["disabled", "untrusted", "outdated", "disabled", "installed", "unreadable"]
    assert states(heeded) == dict(zip(AGENTS, expected, strict=True))
    assert "disableAllHooks in ~/project/.claude/settings.local.json" in heeded("hooks", "status").stdout
    shutil.rmtree(heeded.data)
    assert states(heeded)["copilot-cli"] == "outdated"
    assert {row["state"] for row in install(heeded, "codex", "opencode", "copilot-cli")} == {"installed"}


def test_odd_characters_in_the_path_reach_the_spool(tmp_path):
    heeded = Heeded(tmp_path / "a b'c\"d $HOME `id` \\é")
    assert {row["state"] for row in install(heeded, "claude-code", "codex")} == {"installed"}
    assert "$HOME" not in claude_command(heeded)
    fire(claude_command(heeded), b"{}")
    assert heeded.json("hooks", "status", "--agent", "claude-code")[0]["waiting"] == 1


def test_heededs_hook_is_none_of_the_users_addons(heeded):
    install(heeded, "claude-code")
    own = claude_command(heeded)
    session = Claude().hook(own).hook("./greet.sh").prompt().reply()
    errors = ["Failed with non-blocking status code 1"]
    infos = [{"command": own}, {"command": "./lint.sh"}]
    heeded.add(session.row("system", subtype="stop_hook_summary", hookInfos=infos, hookErrors=errors))
    report = json.dumps(heeded.report())
    assert "greet.sh" in report and "lint.sh" in report
    assert "heeded-hook" not in report and "Stop hook" not in report


def test_nor_is_it_one_in_gemini_telemetry(heeded):
    install(heeded, "gemini-cli")
    groups = json.loads((heeded.home / ".gemini/settings.json").read_text())["hooks"]["AfterAgent"]

    def attributes(given):
        return {"attributes": [{"key": key, "value": {"stringValue": value}} for key, value in given.items()]}

    def log(event, **given):
        fields = {"event.name": f"gemini_cli.{event}", "session.id": "s1", **given}
        return {"timeUnixNano": "1780000000000000000", **attributes(fields)}

    names = (groups[0]["hooks"][0]["name"], "greet.sh")
    logs = [log("user_prompt", prompt_id="p1"), *(log("hook_call", hook_name=name) for name in names)]
    request = {"resource": attributes({"service.name": "gemini-cli"}), "scopeLogs": [{"logRecords": logs}]}
    put(heeded.data, {"spool/otlp/1.logs.json": json.dumps({"resourceLogs": [request]})})
    assert [addon["name"] for addon in heeded.report()["addons"]] == ["greet.sh"]


@pytest.mark.parametrize("ending", ["enabled = false\n", "[features]\nhooks = false\n"])
def test_codex_switches_are_seen_and_install_leaves_them(heeded, ending):
    install(heeded, "codex")
    config = heeded.home / ".codex/config.toml"
    config.write_text(config.read_text() + ending)
    assert [(row["state"], row["changed"]) for row in install(heeded, "codex")] == [("disabled", False)]
