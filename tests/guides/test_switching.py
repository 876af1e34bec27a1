"""What can go, and switching it off and on."""

import json
from datetime import date, timedelta

from support import Claude, Codex, install_skill, one


def test_names_with_spaces_between_them_are_asked_for_commas(heeded):
    assert "commas" in heeded("catalog", "--agent", "codex", "--switch-off", "one", "two", status=2).stderr
    assert "is not a folder" in heeded("catalog", "two/SKILL.md", status=2).stderr


def test_evidence_plugins_and_servers(heeded):
    for name in ("old", "recent", "bare"):
        install_skill(heeded.home / ".claude/skills", name)
    install_skill(heeded.home / ".claude/plugins/cache/market/kit/1/skills", "part")
    (heeded.home / ".claude/settings.json").write_text(json.dumps({"enabledPlugins": {"kit@market": True}}))
    (heeded.project / ".mcp.json").write_text(json.dumps({"mcpServers": {"ledger": {"command": "true"}}}))
    for n in range(100):
        session = Claude(f"s{n}", day=(date(2026, 1, 1) + timedelta(days=n)).isoformat()).servers("ledger")
        heeded.add(
            session.offer("old", "away", "kit:part", *["recent"] * (n >= 90), described={"bare": ""}).prompt().reply()
        )
    found = {row["name"]: (row["strength"], row["can_switch"]) for row in heeded.json("catalog", "--unused")}
    assert found == {
        "old": ("strong", True),
        "recent": ("weak", True),
        "bare": ("weak", True),
        "kit": ("strong", False),
        "kit:part": ("strong", False),
        "ledger": ("strong", False),
    }
    shown = heeded("catalog", "--unused").stdout
    assert "takes every unused add-on, with kit" in shown
    assert shown.partition("not installed here")[2].split()[-1] == "away"
    assert "plugin" in heeded("catalog", "--agent", "claude-code", "--switch-off", "kit:part", "-y", status=2).stderr


def test_nothing_is_changed_unasked_or_in_settings_that_cannot_take_it(heeded):
    install_skill(heeded.home / ".agents/skills", "idle")
    heeded.add(*(Codex(f"s{n}").offer("idle").prompt().reply() for n in range(10)))
    config, off = heeded.home / ".codex/config.toml", ("catalog", "--agent", "codex", "--switch-off")
    assert "--yes" in heeded(*off, status=2).stderr
    assert "Did you mean idle?" in heeded(*off, "idle,idel", "-y", status=2).stderr
    assert not config.exists()
    config.write_text("model = \n")
    assert "left untouched" in heeded(*off, "-y", status=2).stderr
    config.write_text('model = "m"\n')
    undo = heeded.json(*off, "-y")["undo"]
    assert one(heeded.json("catalog", "--unused"))["standing"] == "switched_off"
    heeded(*undo.split()[1:], "-y")
    assert config.read_text() == 'model = "m"\n'
