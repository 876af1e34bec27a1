"""Generated set-ups of Claude Code, sound and damaged: `catalog` and `probe` must agree with the real CLI."""

import json
import re
import subprocess

import pytest
from support.planted import SEEDS, PlantedSetup
from support.real_agents import PROGRAMS, RealAgent, bubblewrap_program, installed_agent

from heeded.agents.claude_code.layout import LAYOUT
from heeded.agents.environment import UserEnvironment

pytestmark = pytest.mark.system

FAULT_CODES = ("wrong_shape", "dead_path")
MATCHERS = ["Bash", "*", "", "Edit|Bash", "Edit, Bash", "^Bash$"]
DEAD_MATCHERS = ["bash", "Bash(git *)", "Bash(git status)", "*Bash", "(?i)bash", 'tool == "Bash"', "mcp__db", "Shell"]
DAMAGED_HOOKS = {
    "flat": lambda handler: handler,
    "text": lambda handler: handler["command"],
    "one handler": lambda handler: {"hooks": handler},
    "no type": lambda handler: {"hooks": [{"command": handler["command"]}]},
    "unknown type": lambda handler: {"hooks": [handler | {"type": "shell"}]},
    "timeout as text": lambda handler: {"hooks": [handler | {"timeout": "30"}]},
    "timeout of zero": lambda handler: {"hooks": [handler | {"timeout": 0}]},
    "async as text": lambda handler: {"hooks": [handler | {"async": "true"}]},
    "matcher as list": lambda handler: {"matcher": ["Bash"], "hooks": [handler]},
    "null matcher": lambda handler: {"matcher": None, "hooks": [handler]},
    "two conditions": lambda handler: {"hooks": [handler | {"if": "Bash(git *)|Bash(ls *)"}]},
}
DAMAGED_SERVERS = {
    "args as text": lambda server: server | {"args": " ".join(server["args"])},
    "command as list": lambda server: {"command": [server["command"], *server["args"]]},
    "number in env": lambda server: server | {"env": {"PORT": 80}},
    "unknown type": lambda server: server | {"type": "local"},
    "remote type": lambda server: server | {"type": "http"},
    "timeout as text": lambda server: server | {"timeout": "5000"},
    "address without type": lambda server: {"url": "http://127.0.0.1:9/mcp"},
}
HARMLESS_SERVER_FIELDS = [{}, {"type": "stdio"}, {"disabled": True}, {"env": {"A": "${NOT_SET}"}}, {"note": 1}]
FATAL_SETTINGS = [
    {"model": None},
    {"cleanupPeriodDays": 0},
    {"statusLine": {"command": "date"}},
    {"includeCoAuthoredBy": "false"},
    {"permissions": {"allow": "Bash"}},
    {"permissions": {"defaultMode": "yolo"}},
    {"skillOverrides": {"pdf": False}},
]
HARMLESS_SETTINGS = [{}, {"effortLevel": "odd"}, {"env": {"A": 1}}, {"newerSetting": [1]}, {"attribution": False}]
SYNTAX = {
    "comment": lambda text: "// mine\n" + text,
    "trailing comma": lambda text: text[:-2] + ",\n}",
    "byte order mark": lambda text: "\ufeff" + text,
}
SUBAGENT_HEADERS = {
    None: "---\nname: {0}\ndescription: {0} text\n---\n",
    "colon in the description": "---\nname: {0}\ndescription: {0} text: use it often\n---\n",
    "no name": "---\ndescription: {0} text\n---\n",
    "colon in the name": "---\nname: team:{0}\ndescription: {0} text\n---\n",
    "late front matter": "\n---\nname: {0}\ndescription: {0} text\n---\n",
    "bare lines": "---\nname: {0}\ndescription: {0} text\n<example>\nuser: hello\n</example>\n---\n",
    "list as description": "---\nname: {0}\ndescription: [{0} text]\n---\n",
}
MANIFESTS = [
    {"author": "Ada"},
    {"version": 1},
    {"name": "two words"},
    {"skills": "./more"},
    {"skills": "more"},
    {"skills": ["./more/extra/SKILL.md"]},
    {"skills": ["./gone", "./more"]},
    {"commands": "./other"},
    {"commands": []},
    {"agents": "./agents"},
    {"agents": ["./gone.md"]},
    {"hooks": "./hooks/hooks.json"},
    {"hooks": "./hooks"},
    {"mcpServers": {"broken": {"url": "http://127.0.0.1:9"}}},
    {"dependencies": ["absent"]},
]
ENTRIES = [{"strict": False}, {"strict": False, "skills": ["./skills"]}, {"skills": ["./more"]}, {"tags": "one"}]


class ClaudeSetup(PlantedSetup):
    def __init__(self, heeded, seed):
        super().__init__(heeded, "claude-code", seed)
        self.user, self.own = self.home / ".claude", self.project / ".claude"
        self.managed = self.system / "etc/claude-code"
        self.enabled = {}

    def pick(self, options, chance):
        return self.random.choice(list(options)) if self.random.random() < chance else None

    def write_json(self, path, values, chance=0.2):
        damage = self.pick(SYNTAX, chance)
        self.write(path, SYNTAX[damage](json.dumps(values, indent=2)) if damage else values)

    def write_skill(self, folder, damage=None):
        mark = self.mark("skill", damage)
        self.write(folder / mark / "SKILL.md", f"---\nname: {mark}\ndescription: {mark} text\n---\nDo it.\n")
        return mark

    def write_command(self, folder, damage=None):
        mark = self.mark("skill", damage)
        return self.write(folder / f"{mark}.md", f"---\ndescription: {mark} text\n---\nDo it.\n")

    def write_subagent(self, folder, damage=None, header=None):
        mark = self.mark("subagent", damage or header)
        return self.write(folder / f"{mark}.md", SUBAGENT_HEADERS[header].format(mark) + "Review it.\n")

    def write_document(self, folder, damage=None, suffix=".md"):
        mark = self.mark("instructions", damage)
        return self.write(folder / f"{mark}{suffix}", f"{mark} text\n")

    def build_handler(self, damage=None):
        return {"type": "command", "command": str(self.write_hook(self.home / "scripts", damage))}

    def build_sound_hooks(self, damage=None):
        matcher = self.random.choice(MATCHERS)
        return {
            "SessionStart": [{"hooks": [self.build_handler(damage)]}],
            "PreToolUse": [{"matcher": matcher, "hooks": [self.build_handler(damage) | {"if": "Bash"}]}],
        }

    def build_hooks(self):
        hooks = self.build_sound_hooks()
        dead = self.random.choice(DEAD_MATCHERS)
        hooks["PostToolUse"] = [{"matcher": dead, "hooks": [self.build_handler(dead)]}]
        for event, chance in (("PreToolUse", 0.2), ("PostToolUse", 1), ("Stop", 1)):
            if damage := self.pick(DAMAGED_HOOKS, chance):
                hooks.setdefault(event, []).append(DAMAGED_HOOKS[damage](self.build_handler(damage)))
        if event := self.pick(["preToolUse", "BeforeTool", "Session_Start", "OnSave"], 0.5):
            hooks[event] = [{"hooks": [self.build_handler(event)]}]
        return hooks

    def build_server(self, damage=None):
        name, words = self.write_server(damage)
        server = {"command": words[0], "args": words[1:]}
        if damage in DAMAGED_SERVERS:
            return {name: DAMAGED_SERVERS[damage](server)}
        return {name: server | self.random.choice(HARMLESS_SERVER_FIELDS)}

    def build_servers(self):
        return self.build_server() | self.build_server(self.pick(DAMAGED_SERVERS, 1))

    def plant_texts(self, folder):
        self.write_skill(folder / "skills")
        self.write_command(folder / self.random.choice(["commands", "commands/git"]))
        self.write_subagent(folder / self.random.choice(["agents", "agents/team"]))
        self.write_subagent(folder / "agents", header=self.pick(SUBAGENT_HEADERS, 1))
        self.write_document(folder / self.random.choice(["rules", "rules/deep"]))

    def plant_links(self, folder):
        outside = self.home / "kept" / folder.parent.name
        for name, file in (
            ("rules", self.write_document(outside, "link")),
            ("agents", self.write_subagent(outside)),
            ("commands", self.write_command(outside)),
        ):
            (folder / name / file.name).symlink_to(file)

    def plant_misplaced(self, folder):
        options = {
            "hooks.json": lambda path: self.write(path, {"hooks": self.build_sound_hooks("misplaced")}),
            "hooks/hooks.json": lambda path: self.write(path, {"hooks": self.build_sound_hooks("misplaced")}),
            "mcp.json": lambda path: self.write(path, {"mcpServers": self.build_server("misplaced")}),
            ".mcp.json": lambda path: self.write(path, {"mcpServers": self.build_server("misplaced")}),
            "agent": lambda path: self.write_subagent(path, "misplaced"),
            "command": lambda path: self.write_command(path, "misplaced"),
            "rules": lambda path: self.write_document(path, "suffix", ".mdc"),
        }
        for name in self.random.sample(sorted(options), 2):
            options[name](folder / name)

    def plant_imports(self):
        lines = []
        for closer in self.random.sample(["", ".", ",", ":", ";", "!", "?", ")", "]", "}", "#part", "..."], 4):
            lines.append(f"See @docs/{self.write_document(self.project / 'docs').name}{closer} for more.")
        lines.append(f"@~/kept/{self.write_document(self.home / 'kept', 'external').name}")
        self.write(self.project / "CLAUDE.md", "\n\n".join(lines))
        self.write(self.user / "CLAUDE.md", f"@~/kept/{self.write_document(self.home / 'kept').name}\n")

    def plant_settings(self, path, more=(), chance=0.15):
        values = {"hooks": self.build_hooks(), **self.random.choice(HARMLESS_SETTINGS), **dict(more)}
        values |= self.pick(FATAL_SETTINGS, chance) or {}
        match self.pick(["top level", "misspelt", "servers", "servers"], 0.5):
            case "top level":
                values[self.random.choice(["Stop", "PreToolUse"])] = [{"hooks": [self.build_handler("top level")]}]
            case "misspelt":
                values["Hooks"] = {"Stop": [{"hooks": [self.build_handler("misspelt")]}]}
            case "servers" if not path.is_relative_to(self.managed):
                values["mcpServers"] = self.build_server("misplaced")
        self.write_json(path, values, chance)

    def plant_servers(self):
        table = self.pick(["servers", "mcp_servers", "bare"], 0.2)
        servers = self.build_server(table) if table else self.build_servers()
        self.write_json(self.project / ".mcp.json", servers if table == "bare" else {table or "mcpServers": servers})
        approved = self.random.random() < 0.5
        project = {"mcpServers": self.build_servers(), "hasClaudeMdExternalIncludesWarningShown": True}
        state = {"mcpServers": self.build_servers(), "hooks": self.build_sound_hooks("misplaced")}
        state["projects"] = {str(self.project): project | {"hasClaudeMdExternalIncludesApproved": approved}}
        self.write(self.home / ".claude.json", state)

    def write_plugin(self, folder, manifest, entry):
        self.write_skill(folder / "skills")
        self.write_command(folder / "commands")
        self.write_subagent(folder / "agents")
        if "more" in repr((manifest, entry)):
            manifest = json.loads(json.dumps(manifest).replace("extra", self.write_skill(folder / "more")))
        if self.random.random() < 0.3:
            mark = self.mark("skill", "no description")
            self.write(folder / f"commands/{mark}.md", f"{mark} text\n")
        if "./other" in manifest.values():
            self.write_command(folder / "other")
        hooks = {"hooks": self.build_hooks()} if self.random.random() < 0.3 else self.build_sound_hooks()
        is_whole = "hooks" in hooks or self.random.random() < 0.15
        self.write_json(folder / "hooks/hooks.json", hooks if is_whole else {"hooks": hooks}, 0.15)
        if self.random.random() < 0.5:
            servers = self.build_server()
            self.write_json(folder / ".mcp.json", self.random.choice([servers, {"mcpServers": servers}]))
        if self.random.random() < 0.3:
            self.write_command(folder / ".claude-plugin/commands", "misplaced")
        if folder.is_relative_to(self.home / "near") and self.random.random() < 0.3:
            skill, command = (
                self.write_skill(self.home / "kept", "link"),
                self.write_command(self.home / "kept", "link"),
            )
            (folder / "skills" / skill).symlink_to(self.home / "kept" / skill)
            (folder / "commands" / command.name).symlink_to(command)
        if "hooks" not in manifest and self.random.random() < 0.3:
            manifest = manifest | {"hooks": {"Stop": [{"hooks": [self.build_handler()]}]}}
        self.write_json(folder / ".claude-plugin/plugin.json", manifest, 0.1)

    def plant_marketplace(self, market, source):
        """Write a marketplace and its plugins. Return its record, and the records of the installed copies."""
        is_local = source["source"] == "directory"
        root = self.home / market if is_local else self.user / "plugins/marketplaces" / market
        entries, installs = [], {}
        for name in (f"{market}{index}" for index in range(4)):
            folder = root / name if is_local else self.user / "plugins/cache" / market / name / "1"
            entry = self.pick(ENTRIES, 0.3) or {}
            if name.endswith("3") and not is_local:
                listed = self.write_skill(folder / "skills")
                self.write_skill(folder / "skills", "left out")
                entry = {"source": "./", "strict": False, "skills": [f"./skills/{listed}"]}
            else:
                self.write_plugin(folder, {"name": name} | (self.pick(MANIFESTS, 0.7) or {}), entry)
            entries.append({"name": name, "source": f"./{name}"} | entry)
            if not is_local:
                installs[f"{name}@{market}"] = [{"scope": "user", "installPath": str(folder), "version": "1"}]
            self.enabled[f"{name}@{market}"] = True
        listing = {"name": market, "owner": {"name": "Ada"}, "plugins": entries}
        self.write_json(root / ".claude-plugin/marketplace.json", listing, 0.1)
        return {"source": source, "installLocation": str(root), "lastUpdated": "2026-01-01T00:00:00Z"}, installs

    def plant_plugins(self):
        local, _ = self.plant_marketplace("near", {"source": "directory", "path": str(self.home / "near")})
        remote, installs = self.plant_marketplace("far", {"source": "github", "repo": "example/far"})
        self.write(self.user / "plugins/known_marketplaces.json", {"near": local, "far": remote})
        self.write(self.user / "plugins/installed_plugins.json", {"version": 2, "plugins": installs})

    def find_name(self, kind):
        return self.random.choice([each.mark for each in self.planted if each.kind == kind and not each.damage])

    def plant_organisation(self):
        self.plant_texts(self.managed / ".claude")
        self.write(self.managed / "CLAUDE.md", f"@{self.write_document(self.managed).name}\n")
        limits = [
            {"allowManagedHooksOnly": True},
            {"deniedMcpServers": [{"serverName": self.find_name("mcp")}]},
            {"allowedMcpServers": [{"serverName": self.find_name("mcp")}]},
            {"strictPluginOnlyCustomization": [self.random.choice(["skills", "agents", "hooks", "mcp"])]},
        ]
        self.plant_settings(self.managed / "managed-settings.json", chance=0.1)
        self.write(self.managed / "managed-settings.d/10-limits.json", self.pick(limits, 0.6) or {})
        if self.random.random() < 0.2:
            self.write(self.managed / "managed-mcp.json", {"mcpServers": self.build_servers()})

    def plant_all(self, has_organisation, has_switches=True):
        for folder in (self.user, self.own):
            self.plant_texts(folder)
            self.plant_links(folder)
            self.plant_misplaced(folder)
        self.plant_imports()
        self.plant_servers()
        switches = [
            {"skillOverrides": {self.find_name("skill"): "off"}},
            {"permissions": {"deny": [f"Agent({self.find_name('subagent')})", f"mcp__{self.find_name('mcp')}"]}},
            {"disabledMcpjsonServers": [self.find_name("mcp")]},
            {"claudeMdExcludes": [f"**/{self.find_name('instructions')}.md"]},
        ]
        switches = switches if has_switches else [{}]
        if has_organisation:
            self.plant_organisation()
        self.plant_plugins()
        self.plant_settings(self.user / "settings.json", {"enabledPlugins": self.enabled}, chance=0.05)
        self.plant_settings(self.own / "settings.json", self.random.choice(switches))
        self.plant_settings(self.own / "settings.local.json", self.random.choice(switches))


@pytest.mark.parametrize("seed", SEEDS)
def test_catalog_and_probe_agree_with_the_cli(heeded, seed):
    setup = ClaudeSetup(heeded, seed)
    setup.plant_all(has_organisation=seed % 2 == 1)
    assert not (problems := setup.compare()), "\n".join(problems)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_the_repairs_bring_addons_back_and_lose_none(heeded, seed):
    setup = ClaudeSetup(heeded, seed)
    setup.plant_all(has_organisation=False, has_switches=False)
    before = setup.run_cli()
    heeded("fix", "--yes")
    assert before < setup.run_cli()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model": "haiku"},
        {"model": "claude-sonnet-4-5"},
        {"model": "claude-sonnet-4-5[1m]"},
        {"model": "opus", "env": {"ANTHROPIC_MODEL": "claude-opus-4-6"}},
        {"skillListingBudgetFraction": 0.004},
    ],
    ids=str,
)
def test_the_budget_is_the_size_of_a_full_catalog(heeded, settings):
    setup = ClaudeSetup(heeded, 0)
    setup.write(setup.user / "settings.json", settings)
    for index in range(40):
        setup.write(setup.own / f"skills/s{index}/SKILL.md", f"---\ndescription: {'word ' * 200}\n---\n")
    request = RealAgent("claude-code", heeded).play('[[step]]\nsay = "Done."').conversation[0]
    listing = re.search(r"Skill tool:\n\n((?:.+\n)+)", repr(request).replace("\\n", "\n"))[1]
    budget = LAYOUT.budget(UserEnvironment(heeded.home, heeded.project))
    assert len(listing) == pytest.approx(budget.catalog, abs=1_100)
    assert listing.count("word " * 199) == pytest.approx((budget.catalog - budget.reserved) // 1_010, abs=1)


def run_validator(heeded, folder):
    """Return whether `claude plugin validate` accepts a folder."""
    installed_agent("claude-code")
    system = [word for path in ("/usr", "/lib", "/lib64") for word in ("--ro-bind-try", path, path)]
    mounts = [*system, "--ro-bind", (PROGRAMS / "claude").resolve(), "/claude", "--bind", heeded.folder, heeded.folder]
    command = [bubblewrap_program(), "--unshare-all", "--proc", "/proc", "--dev", "/dev", *mounts, "/claude"]
    variables = {"HOME": str(heeded.home), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    done = subprocess.run(
        [*command, "plugin", "validate", "--json", folder], env=variables, capture_output=True, timeout=60
    )
    return json.loads(done.stdout)["success"]


def test_a_published_manifest_has_a_fault_where_the_validator_finds_one(heeded):
    setup, verdicts = ClaudeSetup(heeded, 0), {}
    for index, manifest in enumerate([{}, {"keywords": ["a"], "newer": 1}, *MANIFESTS]):
        folder = heeded.project / f"kit{index}"
        setup.write(folder / "more/extra/SKILL.md", "---\ndescription: Writes notes for a release.\n---\n")
        setup.write(folder / "other/ship.md", "---\ndescription: Ships it.\n---\n")
        setup.write(folder / "hooks/hooks.json", {"hooks": {}})
        setup.write(folder / ".claude-plugin/plugin.json", {"name": folder.name} | manifest)
        verdicts[str(folder)] = run_validator(heeded, folder)
    entries = heeded.json("catalog", ".", "--agent", "claude-code")
    faulty = [entry["path"] for entry in entries for each in entry["findings"] if each["code"] in FAULT_CODES]
    assert set(verdicts.values()) == {True, False}
    assert {folder: not any(f"{path}/".startswith(f"{folder}/") for path in faulty) for folder in verdicts} == verdicts
