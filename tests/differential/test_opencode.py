"""Seeded set-ups, sound and damaged, on which `catalog` and `probe` must agree with the real OpenCode."""

import json

import pytest
from support.planted import SEEDS, PlantedSetup

FATAL_FILES = [
    ("opencode.json", {"mcp": {"broken": {"command": "python3", "args": ["serve.py"]}}}),
    ("opencode.json", {"mcp": {"broken": {"type": "local", "command": ["python3"], "environment": {"PORT": 80}}}}),
    ("opencode.json", {"instructions": "RULES.md"}),
    ("opencode.json", {"permissions": {"bash": "ask"}}),
    ("opencode.json", {"agent": {"broken": {"prompt": "{file:./gone.txt}"}}}),
    ("opencode.json", {"command": {"broken": {"description": "Ships."}}}),
    ("opencode.json", '{"mcp": {}'),
    ("agents/broken.md", "---\ndescription: Reviews.\ntools: Read, Grep\n---\nReview.\n"),
    ("agents/broken.md", "---\ndescription: Reviews.\nmode: primary\ncolor: blue\n---\nReview.\n"),
    ("agent/broken.md", "---\ndescription: Reviews.\ncolor: #ff5733\n---\nReview.\n"),
    ("commands/broken.md", "---\ndescription: [name]\n---\nShip.\n"),
]


class OpenCodeSetup(PlantedSetup):
    def __init__(self, heeded, seed):
        super().__init__(heeded, "opencode", seed)
        self.user, self.own = self.home / ".config/opencode", self.project / ".opencode"
        folders = (self.user, self.own, self.project, self.system / "etc/opencode")
        self.files = [folder / self.random.choice(["opencode.json", "opencode.jsonc"]) for folder in folders]
        self.configs = {file: {} for file in self.files}

    def set(self, file, *keys_and_value):
        *above, key, value = keys_and_value
        table = self.configs.setdefault(file, {})
        for step in above:
            table = table.setdefault(step, {})
        return table.setdefault(key, value)

    def pick_file(self):
        return self.random.choice(self.files)

    def pick_folder(self):
        return self.random.choice([self.user, self.own, self.home / ".opencode"])

    def pick_damage(self, *damages):
        return self.random.choice(damages) if self.random.random() < 0.6 else None

    def save(self):
        for file, values in self.configs.items():
            text = json.dumps({"$schema": "https://opencode.ai/config.json", **values}, indent=2)
            self.write(file, self.random.choice([text, f"// Ours\n{text[:-2]},\n}}"]))

    def plant_skill(self):
        damage = self.pick_damage("denied", "no name", "command", "command entry")
        mark, listed = self.mark("skill", damage), self.project / "team/skills"
        name = "" if damage == "no name" else f"name: {mark}\n"
        text = f"---\n{name}description: {mark} text\n---\nSteps.\n"
        borrowed = [top / folder / "skills" for top in (self.home, self.project) for folder in (".claude", ".agents")]
        root = self.random.choice(
            [self.pick_folder() / "skills", self.pick_folder() / "skill/group", listed, *borrowed]
        )
        if damage == "command":
            self.write(self.pick_folder() / f"commands/git/{mark}.md", text)
        elif damage == "command entry":
            self.set(self.pick_file(), "command", mark, {"description": f"{mark} text", "template": "Steps."})
        else:
            (root / mark).mkdir(parents=True)
            is_linked = self.random.random() < 0.3
            file = self.write((self.home / "dotfiles" if is_linked else root) / mark / "SKILL.md", text)
            if is_linked:
                (root / mark / "SKILL.md").symlink_to(file)
            if root == listed:
                self.set(self.files[2], "skills", "paths", ["team/skills"])
        if damage == "denied":
            self.set(self.pick_file(), "permission", "skill", f"{mark}*", "deny")

    def plant_instructions(self):
        files = [folder / "AGENTS.md" for folder in (self.user, self.own, self.project)]
        for file in self.random.sample([*files, self.project / "CLAUDE.md", self.home / ".claude/CLAUDE.md"], 3):
            self.write_instructions(file)
        self.write_instructions(self.project / "docs/rules/style.md")
        pattern = self.random.choice(["docs/rules/style.md", "docs/**/*.md", "~/project/docs/rules/*.md"])
        self.set(self.pick_file(), "instructions", [pattern])

    def plant_server(self):
        damage = self.pick_damage("mcpServers", "own file", "foreign", "off", "disabled", "adjusted", "no tools")
        file, (name, words) = self.pick_file(), self.write_server(damage)
        server, foreign = {"type": "local", "command": words}, {"command": words[0], "args": words[1:]}
        if damage in ("mcpServers", "own file"):
            self.set(file if damage == "mcpServers" else self.own / "mcp.json", "mcpServers", name, foreign)
        elif damage == "adjusted":
            self.set(self.files[0], "mcp", name, server)
            self.set(self.random.choice(self.files[1:]), "mcp", name, {"enabled": False})
        else:
            changes = {
                "foreign": foreign | {"enabled": True},
                "off": {"enabled": False},
                "disabled": {"disabled": True},
            }
            table = ["mcp", "servers"] if not damage and self.random.random() < 0.3 else ["mcp"]
            self.set(file, *table, name, server | changes.get(damage, {}))
        if damage == "no tools":
            self.set(self.pick_file(), "tools", f"{name}_*", False)

    def plant_subagent(self):
        damage = self.pick_damage("off", "off elsewhere", "denied")
        mark = self.mark("subagent", damage)
        fields = {"description": f"{mark} text", "mode": self.random.choice(["subagent", "all"]), "temperature": 0.2}
        fields |= {"color": "#FF5733", "tools": {"write": False}, "disable": damage == "off"}
        if not damage and self.random.random() < 0.4:
            self.set(self.pick_file(), "agent", mark, fields)
        else:
            header = "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items())
            folder = self.pick_folder() / self.random.choice(["agents", "agent", "agents/team"])
            self.write(folder / f"{mark}.md", f"---\nname: {mark}\n{header}---\nReview.\n")
        if damage == "off elsewhere":
            self.set(self.files[3], "agent", mark, "disable", True)
        elif damage == "denied":
            self.set(self.pick_file(), "permission", "task", mark, "deny")


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_catalog_and_probe_agree_with_opencode(heeded, seed):
    setup = OpenCodeSetup(heeded, seed)
    setup.plant_instructions()
    for plant, count in ((setup.plant_skill, 12), (setup.plant_server, 6), (setup.plant_subagent, 8)):
        for _ in range(count):
            plant()
    setup.save()
    problems = setup.compare()
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_file_that_stops_opencode_is_reported_as_that(heeded, seed):
    setup, (name, content) = OpenCodeSetup(heeded, seed), FATAL_FILES[seed % len(FATAL_FILES)]
    setup.write(setup.random.choice([setup.user, setup.own]) / name, content)
    findings = [finding for entry in heeded.json("catalog", "--agent", "opencode") for finding in entry["findings"]]
    assert any("OpenCode does not start" in finding["message"] for finding in findings)
    assert setup.run_cli() is None
