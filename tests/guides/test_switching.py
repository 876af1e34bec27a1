"""What can go, and switching it off and on."""

import json
import tomllib
from datetime import date, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Claude, Codex, install_skill, one

from heeded.addons.inventory import inventory_for_history
from heeded.addons.skill_switches import add_switch, has_switch, remove_switch
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import SkillSwitch, get_layout

NAMES = st.lists(st.text(st.characters(codec="utf-8"), min_size=1, max_size=6), min_size=1, max_size=3, unique=True)
JSON = ('{\n  "a": 1\n}\n', '\ufeff{\r\n\t// kept\r\n\t"skills": {"x": [1]},\r\n}', '{"skills": {"off": ["mine"]}}')
TOML = ("", "# kept\r\na = 1\r\n", "\ufeff[features]\nb = true", '[[skills.config]]\nname = "mine"\nenabled = true\n')


def toml_switch(name):
    return SkillSwitch(Path("c.toml"), ("skills", "config"), {"name": name, "enabled": False}, in_list=True)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(NAMES, st.sampled_from(JSON + TOML), st.booleans(), st.randoms(use_true_random=False))
def test_switching_on_again_restores_every_byte(names, original, in_list, random):
    def switch(name):
        if original in TOML:
            return toml_switch(name)
        return SkillSwitch(
            Path("s.json"), *((("skills", "off"), name, True) if in_list else (("by", "name", name), "off"))
        )

    text, switches = original, [switch(name) for name in names if name != "mine"]
    for each in switches:
        text = add_switch(text, each)
    assert all(has_switch(text, each) and add_switch(text, each) == text for each in switches)
    for each in random.sample(switches, len(switches)):
        text = remove_switch(text, each)
    assert text == original


def test_toml_that_is_inline_or_was_edited_since_keeps_its_meaning():
    inline, switch = 'skills.config = [{ name = "mine", enabled = true }]\n', toml_switch("pdf")
    assert len(tomllib.loads(text := add_switch(inline, switch))["skills"]["config"]) == 2
    assert tomllib.loads(remove_switch(text, switch)) == tomllib.loads(inline)
    later = add_switch("a = 1\n", switch) + "\n[features]\nb = 2\n"
    assert tomllib.loads(remove_switch(later, switch)) == {"a": 1, "features": {"b": 2}}


@pytest.mark.parametrize("name", ["claude-code", "codex", "opencode", "gemini-cli", "copilot-cli"])
def test_each_agents_rules_read_its_own_switch(heeded, name):
    environment, layout = UserEnvironment(heeded.home, heeded.project), get_layout(get_agent(name))
    for skill in ("gone", "stays"):
        install_skill(heeded.project / layout.places.skills, skill)
    switch = layout.switch(environment, "gone", str(heeded.project / layout.places.skills / "gone/SKILL.md"), True)
    switch.file.parent.mkdir(parents=True, exist_ok=True)
    switch.file.write_text(add_switch("", switch))
    own = [each.readers[name] for each in inventory_for_history(environment) if name in each.readers]
    assert {skill.name: skill.is_withheld() for skill in own} == {"gone": True, "stays": False}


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
        "kit:part": ("strong", False),
        "ledger": ("strong", False),
    }
    shown = heeded("catalog", "--unused").stdout
    assert "disable the plugin kit" in shown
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
