"""Random sound and damaged set-ups: what the real Gemini CLI takes from each, against `catalog` and `probe`."""

import hashlib
import json
from pathlib import Path

import pytest
from support.planted import SEEDS, PlantedSetup

SOUND_HOOKS = [
    ("SessionStart", {}),
    ("SessionStart", {"matcher": "startup"}),
    ("BeforeAgent", {"matcher": "anything"}),
    ("BeforeTool", {"matcher": "run_shell_command"}),
    ("AfterTool", {"matcher": "*"}),
    ("AfterTool", {"matcher": "write_file|run_shell_command"}),
]
DAMAGED_HOOKS = [
    ("PreToolUse", {}),
    ("beforeTool", {}),
    ("SessionStart", {"matcher": "startup|resume"}),
    ("BeforeTool", {"matcher": "Bash"}),
    ("BeforeTool", {"matcher": "run_shell_command(git status)"}),
    ("AfterTool", {"matcher": "run_shell_command("}),
]
SUBAGENT_LINES = {
    "": None,
    "tools: [read_file, mcp_docs_find]": None,
    "max_turns: 5": None,
    "tools: [Read]": "another agent's tool",
    "tools: [read_files]": "a misspelt tool",
    "tools: read_file, glob": "tools as a text",
    "color: red": "an unknown key",
    "max_turns: 0": "no turns",
}


class GeminiSetup(PlantedSetup):
    def __init__(self, heeded, seed):
        super().__init__(heeded, "gemini-cli", seed)
        self.user, self.own = self.home / ".gemini", self.project / ".gemini"
        self.settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
        self.choose = self.random.choice
        self.unlisted = []
        """The parts of an extension that is switched off. `catalog` gives the cause once, for the extension."""

    def build_hooks(self, count, damage=None):
        table = {}
        for _ in range(count):
            flaw = self.choose([None, None, "event or matcher", "event or matcher", "flat", "no type"])
            event, group = self.choose(DAMAGED_HOOKS if flaw == "event or matcher" else SOUND_HOOKS)
            script = self.write_hook(self.user / "hooks", damage or (flaw and f"{flaw}: {event} {group}"))
            handler = {"command": str(script), "timeout": 20000} | ({} if flaw == "no type" else {"type": "command"})
            table.setdefault(event, []).append(group | (handler if flaw == "flat" else {"hooks": [handler]}))
        return table

    def build_servers(self, count, damage=None):
        table = {}
        for _ in range(count):
            flaws = [None, None, "list", "text args", "misspelt", "disabled", "excluded"]
            flaw = None if damage == "misplaced" else self.choose(flaws)
            name, words = self.write_server(damage or flaw)
            sound = {"command": words[0], "args": words[1:]}
            table[name] = {
                "list": {"command": words},
                # Started with no arguments, Python waits until the timeout.
                "text args": sound | {"args": " ".join(words[1:]), "timeout": 1000},
                "misspelt": {"Command": words[0], "args": words[1:]},
                "disabled": sound | {"disabled": True},
            }.get(flaw, sound)
            if flaw == "excluded":
                self.settings.setdefault("mcp", {"excluded": []})["excluded"].append(name)
        return table

    def write_definition(self, kind, path, damage=None, line=""):
        mark = self.mark(kind, damage)
        text = f"---\nname: {mark}\ndescription: {mark} text\n{line}\n---\nGo.\n"
        return mark, self.write(Path(str(path).replace("{}", mark)), text)

    def plant_parts(self, folder, damage=None):
        """Plant skills, subagents and commands, and return the subagents' digests by name."""
        flaw = self.choose([None, "disabled"])
        name, _ = self.write_definition("skill", folder / "skills/{}/SKILL.md", damage or flaw)
        if flaw:
            self.settings.setdefault("skills", {"disabled": []})["disabled"].append(name.upper())
        digests = {}
        for line in self.random.sample(sorted(SUBAGENT_LINES), 3):
            name, file = self.write_definition(
                "subagent", folder / "agents/{}.md", damage or SUBAGENT_LINES[line], line
            )
            digests[name] = hashlib.sha256(file.read_bytes()).hexdigest()
        mark = self.mark("skill", "only typed")
        self.write(folder / f"commands/team/{mark}.toml", f'description = "{mark} text"\nprompt = "Go."\n')
        return digests

    def plant_files(self):
        self.plant_parts(self.user)
        self.write(self.user / "acknowledgments/agents.json", {str(self.project): self.plant_parts(self.own)})
        _, file = self.write_definition("subagent", self.user / "kept/{}.md", "a link")
        (self.user / "agents" / file.name).symlink_to(file)
        self.write_definition("subagent", self.user / "agents/team/{}.md", "too deep")
        name, _ = self.write_definition("subagent", self.user / "agents/{}.md", "switched off")
        self.settings["agents"] = {"overrides": {name: {"enabled": False}}}
        self.write_instructions(self.user / "GEMINI.md")
        self.write_instructions(self.own / "GEMINI.md", "misplaced")
        main = self.write_instructions(self.project / "GEMINI.md")
        self.write_instructions(self.project / "docs/style.md")
        main.write_text(main.read_text() + "@docs/style.md\n")
        if self.choose([True, False]):
            self.settings["context"] = {"fileName": self.choose(["TEAM.md", ["TEAM.md"]])}
            self.write_instructions(self.project / "TEAM.md")

    def plant_extension(self, name, damage):
        folder, first = self.user / "extensions" / name, len(self.planted)
        if self.choose([True, False]):
            self.write(folder / ".gemini-extension-install.json", {"type": "link", "source": str(self.home / name)})
            folder = self.home / name
        manifest = {"name": name, "version": "1.0.0", "mcpServers": self.build_servers(1, damage)}
        manifest |= {"no version": {"version": ""}, "bad name": {"name": f"{name}_x"}}.get(damage, {})
        self.write(folder / "gemini-extension.json", "// Ours.\n" * (damage == "comment") + json.dumps(manifest))
        if damage == "disabled":
            self.write(self.user / "extensions/extension-enablement.json", {name: {"overrides": [f"!{self.home}/*"]}})
        self.write(folder / "hooks/hooks.json", {"hooks": self.build_hooks(2, damage)})
        self.write_instructions(folder / "GEMINI.md", damage)
        self.plant_parts(folder, damage)
        if damage == "disabled":
            self.unlisted += [part.mark for part in self.planted[first:]]

    def plant_settings(self):
        system = self.system / "etc/gemini-cli" / self.choose(["settings.json", "system-defaults.json"])
        mode = self.choose([0o644, 0o644, 0o666])
        self.write(system, {"hooks": self.build_hooks(3, "writable" if mode == 0o666 else None)}).chmod(mode)
        project = {"hooks": self.build_hooks(5), "mcpServers": self.build_servers(3)}
        project[self.choose(["mcp_servers", "servers"])] = self.build_servers(1, "misplaced")
        self.write(self.own / "settings.json", "// Comments are allowed.\n" + json.dumps(project))
        self.write(self.own / "hooks.json", {"hooks": self.build_hooks(1, "misplaced")})
        self.write(self.user / "mcp.json", {"mcpServers": self.build_servers(1, "misplaced")})
        lone = {"hooks": [{"type": "command", "command": str(self.write_hook(self.user / "hooks"))}]}
        user = {"hooks": self.build_hooks(4) | {"AfterAgent": lone}, "mcpServers": self.build_servers(2)}
        self.write(self.user / "settings.json", user | self.settings)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_heeded_agrees_with_gemini_cli(heeded, seed):
    setup = GeminiSetup(heeded, seed)
    setup.plant_files()
    setup.plant_extension("sound", None)
    setup.plant_extension("other", setup.choose(["no version", "bad name", "comment", "disabled"]))
    setup.plant_settings()
    problems = [each for each in setup.compare() if not ("no cause" in each and each.split()[1] in setup.unlisted)]
    assert not problems, "\n".join(problems)


FATAL = {
    "a trailing comma": {"project/.gemini/settings.json": '{"hooks": {},}'},
    "a byte order mark": {"project/.gemini/settings.json": "\ufeff{}"},
    "a list": {"project/.gemini/settings.json": "[]"},
    "two extensions of one name": {
        f".gemini/extensions/{folder}/gemini-extension.json": {"name": "kit", "version": "1"} for folder in "ab"
    },
}


@pytest.mark.parametrize("damage", {sorted(FATAL)[seed % len(FATAL)]: None for seed in SEEDS})
def test_heeded_says_when_gemini_cli_does_not_start(heeded, damage):
    setup = GeminiSetup(heeded, 0)
    for name, content in FATAL[damage].items():
        setup.write(setup.home / name, content)
    findings = [each for entry in heeded.json("catalog", "--agent", "gemini-cli") for each in entry["findings"]]
    assert setup.run_cli() is None
    assert any("does not start" in finding["message"] for finding in findings)
