"""Properties of the edit to a JSON settings file, over random layouts."""

import json
import random
from pathlib import Path

from heeded.agents import settings_files
from heeded.agents.claude_code.hooks import SETUP
from heeded.agents.hook_setup import HookInstallSpec, SettingsDocument
from heeded.ingest.hooks.installation import UndoPatch

HOOK = HookInstallSpec(
    "claude-code", ("Stop", "PreToolUse"), Path("/data/hooks/heeded-hook.sh"), Path("/data/spool"), {}
)
GAPS = ["", "", " ", "\n  ", "\r\n\t", " // note, ] }\n", '/* note "x": [ */']
MINE = {"hooks": [{"type": "command", "command": "curl http://localhost/* // ]"}]}


def written(value, chance):
    def gap():
        return chance.choice(GAPS)

    if isinstance(value, dict):
        ends, items = "{}", [f"{json.dumps(key)}{gap()}:{gap()}{written(item, chance)}" for key, item in value.items()]
    elif isinstance(value, list):
        ends, items = "[]", [written(item, chance) for item in value]
    else:
        return json.dumps(value)
    comma = "," if items and chance.random() < 0.2 else ""
    return ends[0] + ",".join(gap() + item + gap() for item in items) + comma + gap() + ends[1]


def settings(chance):
    hooks = {event: [MINE] * chance.randrange(3) for event in chance.sample(["Stop", "PreToolUse", "Other"], k=2)}
    parts = [("hooks", chance.choice([{}, hooks, hooks])), ("model", "é"), ("list", [1, None, {}])]
    return dict(chance.sample(parts, k=chance.randrange(4)))


def edited(step, text):
    return step([SettingsDocument(Path("settings.json"), text)], HOOK)[0].text


def with_hook(value):
    hooks = dict(value.get("hooks", {}))
    for event in HOOK.events:
        hooks[event] = [*hooks.get(event, []), {"hooks": [SETUP.build_handler(HOOK, event)]}]
    return value | {"hooks": hooks}


def test_adding_changes_only_the_hooks_and_undoing_is_exact():
    for seed in range(400):
        chance = random.Random(seed)
        value = settings(chance)
        text = written(value, chance)
        added = edited(SETUP.add_hook, text)
        assert settings_files.parse_jsonc(added).value == with_hook(value), seed
        remaining = iter(added)
        assert all(character in remaining for character in text), seed
        undone = edited(SETUP.remove_hook, added)
        assert "heeded" not in undone and UndoPatch.from_texts(undone, text).apply_patch(undone) == text, seed


def test_strict_json_stays_strict_wherever_the_hook_was_moved():
    for seed in range(200):
        chance = random.Random(seed)
        value, indent = settings(chance), chance.choice([None, 2, "\t"])
        moved = json.loads(edited(SETUP.add_hook, json.dumps(value, indent=indent)))
        for groups in moved["hooks"].values():
            chance.shuffle(groups)
        left = json.loads(edited(SETUP.remove_hook, json.dumps(moved, indent=indent, sort_keys=True)))
        hooks = {name: groups for name, groups in value.pop("hooks", {}).items() if groups or name not in HOOK.events}
        assert left == value | ({"hooks": hooks} if hooks else {}), seed


def test_removing_from_any_layout_keeps_the_rest():
    for seed in range(300):
        chance = random.Random(seed)
        value = settings(chance)
        left = edited(SETUP.remove_hook, written(with_hook(value), chance))
        assert "heeded" not in left and left.count("curl") == json.dumps(value).count("curl"), seed
        assert settings_files.parse_jsonc(left).value | {"hooks": 0} == value | {"hooks": 0}, seed
