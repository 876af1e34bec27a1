"""Random sound and damaged set-ups: what the real Copilot CLI takes from each, against `catalog` and `probe`."""

import json

import pytest
from support.planted import SEEDS, PlantedSetup

SOUND_HOOKS = [
    ("sessionStart", {}),
    ("SessionStart", {}),
    ("userPromptSubmitted", {"timeoutSec": 20}),
    ("preToolUse", {"matcher": "bash"}),
    ("PreToolUse", {"matcher": "Edit|Bash"}),
    ("PostToolUse", {"matcher": "*"}),
    ("Stop", {"matcher": ""}),
]
DAMAGED_HOOKS = [
    ("userPromptSubmit", {}),
    ("BeforeTool", {}),
    ("preToolUse", {"matcher": "Bash"}),
    ("postToolUse", {"matcher": "*"}),
    ("PreToolUse", {"matcher": "Bash(git status)"}),
    ("PostToolUse", {"matcher": ""}),
    ("sessionStart", {"type": "shell"}),
    ("sessionStart", {"timeoutSec": "20"}),
    ("sessionStart", {"timeoutSec": 0}),
    ("agentStop", {"env": {"LEVEL": 1}}),
]
SERVER_FIELDS = [{}, {"type": "stdio"}, {"type": "local", "tools": ["*"]}, {"enabled": False}]
DAMAGED_SERVER_FIELDS = [{"tools": "*"}, {"tools": []}, {"env": {"PORT": 1}}, {"type": "http"}, {"disabled": True}]
SUBAGENT_LINES = {
    "": None,
    "tools: read, edit": None,
    "color: red": None,
    "skills: one": "skills as a text",
    "mcp-servers: [docs]": "servers as a list",
    "disable-model-invocation: true": "only typed",
}
SPECIFICATION = "https://agent-plugins.org/schemas/1.0.0"


class CopilotSetup(PlantedSetup):
    def __init__(self, heeded, seed):
        super().__init__(heeded, "copilot-cli", seed)
        self.user, self.own, self.choose = self.home / ".copilot", self.project / ".github", self.random.choice
        self.settings = {}
        self.unlisted = []
        """The parts of a plugin that is switched off. `catalog` gives the cause once, for the plugin."""

    def build_hooks(self, count, damage=None, flawed=0.5):
        table = {}
        for _ in range(count):
            is_flawed = self.random.random() < flawed
            event, fields = self.choose(DAMAGED_HOOKS if is_flawed else SOUND_HOOKS)
            script = self.write_hook(self.user / "scripts", f"{event} {fields} {damage}" if is_flawed else damage)
            entry = {self.choose(["bash", "command"]): str(script), **fields}
            if self.choose([True, False]):
                entry = {key: entry.pop(key) for key in ("matcher",) if key in entry} | {"hooks": [entry]}
            table.setdefault(event, []).append(entry)
        return table

    def build_servers(self, count, damage=None):
        table = {}
        for _ in range(count):
            fields = self.choose(SERVER_FIELDS + DAMAGED_SERVER_FIELDS)
            name, words = self.write_server(damage if fields in SERVER_FIELDS else f"{fields} {damage}")
            table[name] = {"command": words[0], "args": words[1:], **fields}
        return table

    def write_json(self, path, build):
        """Write the values that `build` returns for a random syntax, which only some of the files may have."""
        syntax = self.choose([None, None, None, None, "a comment", "a trailing comma", "a byte order mark"])
        start = {"a comment": "// Ours.\n", "a byte order mark": "\ufeff"}.get(syntax, "")
        self.write(path, start + json.dumps(build(syntax))[:-1] + "," * (syntax == "a trailing comma") + "}")

    def write_definition(self, kind, folder, name, damage=None, line=""):
        mark = self.mark(kind, damage)
        text = f"---\nname: {mark}\ndescription: {mark} text\n{line}\n---\nGo.\n"
        self.write(folder / name.format(mark), text)
        return mark

    def plant_definitions(self):
        for folder in (self.user, self.own, self.project / ".claude"):
            self.write_definition("skill", folder, self.choose(["skills/{}/SKILL.md", "skills/team/{}/SKILL.md"]))
            for line in self.random.sample(sorted(SUBAGENT_LINES), 2):
                name = self.choose(["agents/{}.agent.md", "agents/team/{}.md"])
                self.write_definition("subagent", folder, name, SUBAGENT_LINES[line], line)
        self.write(self.own / "skills/outer/SKILL.md", "---\nname: outer\ndescription: Holds another.\n---\nGo.\n")
        self.write_definition("skill", self.own, "skills/outer/{}/SKILL.md", "inside another")
        self.write_definition("subagent", self.project, ".copilot/agents/{}.agent.md", "misplaced")
        self.write_definition("skill", self.project, ".claude/commands/{}.md")
        self.write_definition("skill", self.project, ".claude/commands/team/{}.md", "in a subfolder")
        self.write_definition("skill", self.home / "more", "{}/SKILL.md")
        self.write_definition("subagent", self.project / "team", "{}.md")
        self.settings |= {
            "skillDirectories": [str(self.home / "more")],
            "disabledSkills": [self.write_definition("skill", self.user, "skills/{}/SKILL.md", "disabled")],
            "subagents": {"disabledSubagents": [self.write_definition("subagent", self.user, "agents/{}.md", "off")]},
        }

    def plant_instructions(self):
        sound = """
            .copilot/copilot-instructions.md .copilot/instructions/team/a.instructions.md project/GEMINI.md
            project/.github/copilot-instructions.md project/.github/instructions/a.instructions.md project/claude.md
            project/.claude/rules/a.md
        """
        misplaced = """
            .copilot/AGENTS.md .copilot/instructions/b.md project/copilot-instructions.md
            project/.github/b.instructions.md project/.github/instructions/c-instructions.md
        """
        for names, damage in ((sound, None), (misplaced, "misplaced")):
            for name in self.random.sample(names.split(), 4):
                self.write_instructions(self.home / name, damage)
        main = self.write_instructions(self.project / "AGENTS.md")
        self.write_instructions(self.project / "docs/style.md")
        main.write_text(main.read_text() + "See @docs/style.md.\n")
        linked = self.own / "instructions/shared"
        linked.parent.mkdir(parents=True, exist_ok=True)
        (self.project / "shared").mkdir()
        linked.symlink_to(self.project / "shared")
        self.write_instructions(linked / "d.instructions.md", "behind a link")

    def plant_plugin(self, name):
        """Plant a plugin in the local marketplace, and return its entry there."""
        root, form = self.home / "market" / name, self.choose(["usual", "named", "specified", "disabled"])
        first = len(self.planted)
        manifest = {"name": name} | {
            "named": {"skills": ["./extra", "./gone"], "hooks": "hooks/hooks.json"},
            "specified": {"$schema": f"{SPECIFICATION}/plugin.schema.json"},
        }.get(form, {})
        place = "" if form == "specified" else self.choose(["", ".plugin", ".github/plugin"])
        self.write(root / place / "plugin.json", manifest)
        damage = None if form == "usual" else form
        self.write_definition("skill", root, "skills/{}/SKILL.md", damage)
        self.write_definition("subagent", root, "agents/{}.md", damage)
        self.write_definition("skill", root, "commands/{}.md", damage)
        self.write(root / "hooks/hooks.json", {"hooks": self.build_hooks(2, flawed=0.2)})
        if form == "named":
            self.write_definition("skill", root, "extra/{}/SKILL.md")
        if form == "specified":
            self.write_definition("subagent", root, "com.github.copilot/agents/{}.md")
        else:
            self.write(root / ".mcp.json", self.build_servers(1, damage))
        self.settings.setdefault("enabledPlugins", {})[f"{name}@market"] = form != "disabled"
        if form == "disabled":
            self.unlisted += [part.mark for part in self.planted[first:]]
        return {"name": name, "source": f"./{name}"}

    def plant_marketplace(self):
        folder, entries = self.home / "market", [self.plant_plugin(name) for name in ("one", "two")]
        self.write(
            folder / ".github/plugin/marketplace.json", {"name": "market", "owner": {"name": "Us"}, "plugins": entries}
        )
        self.settings["extraKnownMarketplaces"] = {"market": {"source": {"source": "directory", "path": str(folder)}}}

    def plant_hooks_and_servers(self):
        for path in (self.own / "hooks/a.json", self.own / "hooks/team/b.json", self.user / "hooks/a.json"):
            version = self.choose([{}, {"version": 1}, {"version": 1}, {"version": 2}])
            self.write_json(path, lambda syntax, version=version: version | {"hooks": self.build_hooks(4, syntax)})
        self.write(self.own / "hooks/bare.json", self.build_hooks(1, "no key around them", flawed=0))
        self.write(self.choose([self.own, self.user]) / "hooks.json", {"hooks": self.build_hooks(1, "misplaced")})
        script = self.write_hook(self.user / "scripts")
        policy = {"version": 1, "hooks": {"sessionStart": [{"type": "command", "bash": str(script)}]}}
        self.write(self.system / "etc/github-copilot/policy.d/a.json", policy).chmod(self.choose([0o644, 0o666]))
        for path in (self.own / "copilot/settings.local.json", self.project / ".claude/settings.json"):
            self.write_json(path, lambda syntax: {"hooks": self.build_hooks(2, flawed=0.2)})
        self.write(self.own / "copilot/settings.json", {"agentDirectories": ["team"]})
        key = self.choose(["mcpServers", "mcpServers", "mcpServers", "servers"])
        self.write_json(self.user / "mcp-config.json", lambda syntax: {key: self.build_servers(3)})
        for path in self.random.sample([self.project / ".mcp.json", self.own / "mcp.json"], self.choose([1, 2])):
            self.write_json(path, lambda syntax: {"mcpServers": self.build_servers(2, syntax)})
        self.write(self.project / ".copilot/mcp-config.json", {"mcpServers": self.build_servers(1, "misplaced")})
        self.settings |= {"hooks": self.build_hooks(2, flawed=0), **self.choose([{}] * 5 + [{"beep": "true"}])}
        self.write_json(self.user / "settings.json", lambda syntax: self.settings)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_heeded_agrees_with_copilot_cli(heeded, seed):
    setup = CopilotSetup(heeded, seed)
    setup.plant_definitions()
    setup.plant_instructions()
    setup.plant_marketplace()
    setup.plant_hooks_and_servers()
    problems = [each for each in setup.compare() if not ("no cause" in each and each.split()[1] in setup.unlisted)]
    assert not problems, "\n".join(problems)
