"""Seeded set-ups, sound and damaged, on which `catalog` and `probe` must agree with the real Codex."""

import json
import shlex

import pytest
import tomlkit
from support.fault_cases import run_cli
from support.planted import SEEDS, PlantedSetup

from heeded.agents.codex.hook_rules import compute_trust_hash, to_snake_case
from heeded.agents.environment import UserEnvironment

FATAL_SETTINGS = [
    "[mcp_servers.broken]\ncommand = ['python3', 'serve.py']",
    "[mcp_servers.broken]\nserverUrl = 'http://127.0.0.1:9'",
    "[mcp_servers.broken]\ncommand = 'python3'\nenabled = false\nenv = { PORT = 80 }",
    "[mcp_servers.broken\ncommand = 'python3'",
    "[agents.broken]\ndescription = 1",
    "[[hooks.PostCompact]]\nhooks = [{ command = 'true' }]",
    "[plugins.'broken@market']\nenabled = 'yes'",
]


class CodexSetup(PlantedSetup):
    def __init__(self, heeded, seed):
        super().__init__(heeded, "codex", seed)
        self.user, self.own, self.managed = self.home / ".codex", self.project / ".codex", self.system / "etc/codex"
        self.configs = {folder: {} for folder in (self.user, self.own, self.managed)}
        self.set(self.user, "features", "omit_skill_descriptions", False)
        self.set(self.user, "projects", str(self.project), "trust_level", "trusted")

    def set(self, folder, *keys_and_value):
        *above, key, value = keys_and_value
        table = self.configs[folder]
        for step in above:
            table = table.setdefault(step, {})
        return table.setdefault(key, value)

    def pick_folder(self):
        return self.random.choice(list(self.configs))

    def pick_damage(self, *damages):
        return self.random.choice(damages) if self.random.random() < 0.6 else None

    def save(self):
        for folder, values in self.configs.items():
            self.write(folder / "config.toml", tomlkit.dumps(values))

    def trust_hooks(self):
        """Trust each hook that Codex lists, under the digest that it gives, as a review with /hooks does."""
        calls = [("initialize", {"clientInfo": {"name": "test", "version": "1"}}), ("hooks/list", {})]
        lines = (
            json.dumps({"id": number, "method": name, "params": values}) for number, (name, values) in enumerate(calls)
        )
        # The server stops when its input ends, so that stays open until the answer is there.
        answer = """grep -s '^{"id":1,' /tmp/answers"""
        send = f"printf '%s\\n' {shlex.join(lines)}; until {answer} >/dev/null; do sleep 0.1; done"
        environment = UserEnvironment(self.home, self.project, system=self.system)
        result = run_cli("codex", environment, f"({send}) | codex app-server >/tmp/answers; {answer}")
        for hook in json.loads(result.stdout)["result"]["data"][0]["hooks"]:
            if not hook["isManaged"]:
                digests = zip(("trusted_hash", "trusted_content_hash"), hook["currentHash"].split("/"), strict=False)
                self.set(self.user, "hooks", "state", hook["key"], dict(digests))

    def write_skill(self, root, damage=None):
        mark = self.mark("skill", damage)
        return self.write(root / mark / "SKILL.md", f"---\nname: {mark}\ndescription: {mark} text\n---\nSteps.\n")

    def plant_skill(self):
        roots = [folder / "skills" for folder in (*self.configs, self.home / ".agents", self.project / ".agents")]
        root, damage = self.random.choice(roots), self.pick_damage("linked file", "off", "deep", "prompt")
        is_linked = damage == "linked file" or (not damage and self.random.random() < 0.3)
        if damage == "prompt":
            mark = self.mark("skill", damage)
            self.write(self.user / f"prompts/{mark}.md", f"---\ndescription: {mark} text\n---\nSteps.\n")
        elif is_linked:
            file = self.write_skill(self.home / "dotfiles", damage)
            link, target = (
                (root / file.parent.name / file.name, file) if damage else (root / file.parent.name, file.parent)
            )
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
        else:
            file = self.write_skill(
                root.joinpath(*"abcdef"[: 6 if damage == "deep" else self.random.randrange(6)]), damage
            )
            if damage == "off":
                self.set(self.user, "skills", "config", []).append({"name": file.parent.name, "enabled": False})

    def plant_instructions(self):
        folders = [self.user, self.project, self.own]
        files = [folder / "AGENTS.md" for folder in folders] + [folder / "AGENTS.override.md" for folder in folders[:2]]
        files += [self.user / "instructions.md", self.project / "TEAM.md"]
        self.set(self.random.choice([self.user, self.own]), "project_doc_fallback_filenames", ["TEAM.md"])
        for file in self.random.sample(files, 4):
            self.write_instructions(file)

    def build_server(self, damage=None):
        # The first request names a server that has started, and leaves its tools for later.
        mark, (command, *arguments) = self.write_server(damage)
        return f"{mark}tool", {"command": command, "args": arguments}

    def plant_server(self):
        damage = self.pick_damage(
            "mcpServers", "mcp-servers", "mcp.servers", "json", "off", "disabled", "name", "adjusted"
        )
        folder, (name, server) = self.pick_folder(), self.build_server(damage)
        if damage == "json":
            file = folder / self.random.choice(["mcp.json", "config.json"])
            earlier = json.loads(file.read_text())["mcpServers"] if file.exists() else {}
            self.write(file, {"mcpServers": earlier | {name: server}})
        elif damage == "adjusted":
            self.set(self.user, "mcp_servers", name, server)
            self.set(self.own, "mcp_servers", name, {"enabled": False})
        else:
            table = damage.split(".") if damage and damage.startswith("mcp") else ["mcp_servers"]
            server |= {"off": {"enabled": False}, "disabled": {"disabled": True}}.get(damage, {"type": "stdio"})
            self.set(folder, *table, f"my {name}" if damage == "name" else name, server)

    def build_hooks(self, scripts, file_damage=None):
        events = {}
        for _ in range(3):
            damage = self.pick_damage("event", "flat", "shell", "bash", "Bash(git*)", "^(?!Edit)", "prompt", "start")
            handler = {"type": "command", "command": str(self.write_hook(scripts, damage or file_damage))}
            event, matcher = self.random.choice(
                [("PreToolUse", "Bash|Edit"), ("PostToolUse", "^Ba"), ("SessionStart", "startup"), ("Stop", "any")]
            )
            if damage == "event":
                event = self.random.choice([to_snake_case(event), event.lower()])
            elif damage == "prompt":
                handler["type"] = "prompt"
            elif damage and damage != "flat":
                event, matcher = "SessionStart" if damage == "start" else "PreToolUse", damage
            events.setdefault(event, []).append(
                handler if damage == "flat" else {"matcher": matcher, "hooks": [handler]}
            )
        return events

    def write_hooks_file(self, path, damage):
        events = self.build_hooks(self.home / "scripts", damage)
        if damage in ("http", "timeout"):
            bad = {"type": "http"} if damage == "http" else {"type": "command", "command": "true", "timeout": "5"}
            events["PostCompact"] = [{"hooks": [bad]}]
        text = json.dumps(events if damage == "unwrapped" else {"hooks": events}, indent=2)
        changed = {"comment": f"// Ours\n{text}", "comma": f"{text[:-2]},\n}}", "version": f'{{"version": 1,{text[1:]}'}
        self.write(path, changed.get(damage, text))

    def plant_hooks(self, folder):
        damage = self.pick_damage("comment", "comma", "version", "unwrapped", "http", "timeout", "subfolder")
        self.write_hooks_file(folder / ("hooks/hooks.json" if damage == "subfolder" else "hooks.json"), damage)
        self.set(folder, "hooks", self.build_hooks(self.home / "scripts"))

    def plant_subagent(self):
        damage = self.pick_damage("name", "developer_instructions", "tools", "prompt", "markdown", "agent", "no file")
        folder, mark = self.pick_folder(), self.mark("subagent", damage)
        fields = {"name": mark, "description": f"{mark} text", "developer_instructions": "Review."}
        if damage == "markdown":
            self.write(folder / f"agents/{mark}.md", f"---\nname: {mark}\ndescription: {mark} text\n---\nReview.\n")
        elif damage == "no file" or (not damage and self.random.random() < 0.4):
            # A relative path stops Codex if the same file only adjusts a server.
            file = str(folder / f"roles/{mark}.toml") if folder == self.own else f"roles/{mark}.toml"
            self.set(folder, "agents", mark, {"description": f"{mark} text", "config_file": file})
            if not damage:
                self.write(folder / f"roles/{mark}.toml", 'model_reasoning_effort = "low"\n')
        else:
            fields.pop(damage, None)
            fields |= {"tools": {"tools": ["Read"]}, "prompt": {"prompt": "Review."}}.get(damage, {})
            self.write(folder / ("agent" if damage == "agent" else "agents") / f"{mark}.toml", tomlkit.dumps(fields))

    def plant_plugin(self, name):
        damage = self.pick_damage("comma", "keywords", "no manifest", "dead skills", "one skill", "unwrapped")
        folder = self.user / f"plugins/cache/market/{name}/1.10.0"
        self.set(self.user, "plugins", f"{name}@market", self.random.choice([{"enabled": True}, {}]))
        skills = [self.write_skill(folder / root, damage) for root in ("skills", "skills/group")]
        self.write_hooks_file(folder / "hooks/hooks.json", damage)
        servers = dict([self.build_server(damage)])
        self.write(folder / ".mcp.json", self.random.choice([servers, {"mcpServers": servers}]))
        fields = {
            "keywords": {"keywords": "one, two"},
            "dead skills": {"skills": "./gone"},
            "one skill": {"skills": [f"./skills/{skills[0].parent.name}"]},
        }
        text = json.dumps({"name": name, **fields.get(damage, {})})
        if damage != "no manifest":
            manifest = self.random.choice([".codex-plugin", ".claude-plugin"])
            self.write(folder / manifest / "plugin.json", f"{text[:-1]},}}" if damage == "comma" else text)
        self.write(folder.with_name("1.9.0") / ".codex-plugin/plugin.json", {"name": name})


def generate_setup(heeded, seed):
    setup = CodexSetup(heeded, seed)
    setup.plant_instructions()
    for plant, count in ((setup.plant_skill, 10), (setup.plant_server, 6), (setup.plant_subagent, 8)):
        for _ in range(count):
            plant()
    for folder in setup.configs:
        setup.plant_hooks(folder)
    for name in ("first", "second"):
        setup.plant_plugin(name)
    setup.save()
    setup.trust_hooks()
    setup.save()
    return setup


@pytest.mark.parametrize("seed", SEEDS)
def test_catalog_and_probe_agree_with_codex(heeded, seed):
    problems = generate_setup(heeded, seed).compare()
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_setting_that_stops_codex_is_reported_as_that(heeded, seed):
    setup = CodexSetup(heeded, seed)
    setup.plant_skill()
    setup.save()
    with (setup.pick_folder() / "config.toml").open("a") as config:
        config.write(f"\n{setup.random.choice(FATAL_SETTINGS)}\n")
    assert setup.compare() == []
    assert setup.run_cli() is None


@pytest.mark.parametrize("seed", SEEDS)
def test_codex_runs_exactly_the_hooks_that_are_said_to_be_trusted(heeded, seed):
    setup, events = CodexSetup(heeded, seed), {}
    for state in setup.random.sample(["trusted", "changed", "off", "new", "moved"] * 3, 15):
        handler = {"type": "command", "command": str(setup.write_hook(setup.home / "scripts", state))}
        handler |= setup.random.choice([{}, {"timeout": 9}, {"statusMessage": "Prüfung"}, {"commandWindows": "a.cmd"}])
        event, matcher = setup.random.choice(
            [("PreToolUse", "Bash"), ("PostToolUse", ""), ("Stop", "any"), ("SessionEnd", None)]
        )
        groups = events.setdefault(event, [])
        key = f"{setup.user}/hooks.json:{to_snake_case(event)}:{len(groups)}:{int(state == 'moved')}"
        digest = compute_trust_hash(event, handler | ({"command": "true"} if state == "changed" else {}), matcher)
        if state != "new":
            setup.set(setup.user, "hooks", "state", key, {"trusted_hash": digest, "enabled": state != "off"})
        groups.append({"hooks": [handler]} | ({} if matcher is None else {"matcher": matcher}))
    setup.write(setup.user / "hooks.json", {"hooks": events})
    setup.save()
    entries = [entry for entry in heeded.json("catalog", "--agent", "codex") if entry["kind"] == "hook"]
    predicted = {entry["name"].removesuffix(".sh") for entry in entries if not entry["agents"]["codex"]["reason"]}
    assert predicted == setup.run_cli() == {each.mark for each in setup.planted if each.damage == "trusted"}
