"""Each agent's rules and its parser, held against what its real CLI sends."""

import hashlib
import json
import subprocess

import pytest
from support.faulty_skills import FAULTY, install_faulty, marker
from support.real_agents import AGENTS, RealAgent

from heeded.addons.inventory import inventory
from heeded.addons.skill_file import read_skill
from heeded.addons.skill_validation import validate_skill
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.reports.skill_defects import predict_parse_results

IN_THE_HOME = """
    .claude/CLAUDE.md .claude/rules/a.md .codex/AGENTS.md .gemini/GEMINI.md .config/opencode/AGENTS.md
    .copilot/copilot-instructions.md .copilot/instructions/a.instructions.md
"""
IN_THE_PROJECT = """
    AGENTS.md AGENTS.override.md CLAUDE.md CLAUDE.local.md GEMINI.md .claude/CLAUDE.md .claude/rules/b/c.md
    .github/copilot-instructions.md .github/instructions/a.instructions.md api/AGENTS.md api/CLAUDE.md api/GEMINI.md
"""
FOLDERS = ".claude .agents .codex .gemini .github .copilot .opencode"


@pytest.mark.parametrize("name", AGENTS)
def test_what_is_expected_in_the_first_request_is_what_arrives(heeded, name):
    real, marks = RealAgent(name, heeded), {}
    subprocess.run(["git", "init", "-q", heeded.project], env={"PATH": "/usr/bin:/bin"}, check=True)

    def plant(path, text):
        marks[str(path)] = mark = f"mark-{len(marks)}-end"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("MARK", mark))

    for root, files in ((heeded.home, IN_THE_HOME), (heeded.project, IN_THE_PROJECT)):
        for file in files.split():
            plant(root / file, "MARK\n")
        for folder in FOLDERS.split():
            for header in ("name: MARK\ndescription: Sorts.", "name: MARK", "description: Sorts."):
                mark = f"mark-{len(marks)}-end"
                plant(root / folder / "skills" / mark / "SKILL.md", f"---\n{header}\n---\nSteps.\n")
    for file in ("CLAUDE.md", "GEMINI.md"):
        plant(heeded.project / f"docs/for-{file}", "MARK\n")
        with (heeded.project / file).open("a") as stream:
            stream.write(f"\n@docs/for-{file}\n")
    plant(heeded.project / ".claude/commands/ship.md", "---\ndescription: MARK\n---\nSteps.\n")
    faulty = heeded.home / (".claude/skills" if name == "claude-code" else ".agents/skills")
    install_faulty(faulty)
    (heeded.home / ".codex/config.toml").write_text("[features]\nomit_skill_descriptions = false\n")
    expected = {
        addon.path
        for addon in inventory(UserEnvironment(heeded.home, heeded.project, {}, False), [get_agent(name)])
        if not (reader := addon.readers[name]).on_demand and (not reader.rule or reader.rule.until_trusted)
    } & marks.keys()
    sent = repr(real.play('[[step]]\nsay = "Done."').conversation[0])
    # A listing of the project's folders is no offer.
    arrived = {path for path, mark in marks.items() if mark in sent.replace(f"───{mark}/", "")}
    assert (sorted(expected - arrived), sorted(arrived - expected)) == ([], [])
    found = {folder: validate_skill(read_skill(next((faulty / folder).iterdir()))) for folder in FAULTY}
    loading = {folder for folder in FAULTY if predict_parse_results(found[folder], [name])[name] == "loads"}
    assert {folder for folder in FAULTY if marker(folder) in sent} == loading


SOUND = "name: NAME\ndescription: MARK"
EXTRA_LINES = """
    color: '#ff0000' | disable-model-invocation: true | infer: false | disable: true | mode: primary | model: sonnet
"""
DEFINITIONS = [
    SOUND,
    "description: MARK",
    "name: MARK",
    f"{SOUND} Example: user: look",
    SOUND.replace("NAME", "Big NAME"),
    *(f"{SOUND}\n{line.strip()}" for line in EXTRA_LINES.split("|")),
]
TOOL_LISTS = [f"{SOUND}\ntools: {tools}" for tools in ("Read, Grep", "[Read, Grep]", "[read_file, mcp_Docs_find]")]
SOUND_TOML = 'name = "NAME"\ndescription = "MARK"\ndeveloper_instructions = "Go."\n'
TOML_DEFINITIONS = [
    SOUND_TOML,
    SOUND_TOML.partition("\n")[2],
    'name = "MARK"\ndeveloper_instructions = "Go."',
    SOUND_TOML.partition("developer")[0],
    *(SOUND_TOML + line for line in ('color = "red"', "maxTurns = 3", 'sandbox_mode = "read-only"')),
]


@pytest.mark.parametrize("name", AGENTS)
def test_the_subagents_that_are_expected_are_those_offered_and_by_the_same_names(heeded, name):
    real, marks = RealAgent(name, heeded), {}
    subprocess.run(["git", "init", "-q", heeded.project], env={"PATH": "/usr/bin:/bin"}, check=True)

    def plant(folder, text):
        number, is_toml = len(marks), ".codex" in folder.parts
        path = folder / f"file-{number}-end.{'toml' if is_toml else 'md'}"
        marks[str(path)] = f"mark-{number}-end"
        text = text.replace("NAME", f"name-{number}-end").replace("MARK", marks[str(path)])
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(text if is_toml else f"---\n{text}\n---\nGo.\n")
        return path, f"name-{number}-end"

    for root in (heeded.home, heeded.project):
        for folder in (*FOLDERS.split(), ".config/opencode"):
            # OpenCode does not start with another agent's list of tools.
            texts = TOML_DEFINITIONS if folder == ".codex" else DEFINITIONS + TOOL_LISTS * ("opencode" not in folder)
            for text in texts:
                plant(root / folder / "agents", text)
            plant(root / folder / "agents/team", texts[0])
    (kept, kept_name), (_, edited_name) = (plant(heeded.project / ".gemini/agents", SOUND) for _ in range(2))
    digests = dict.fromkeys((kept_name, edited_name), hashlib.sha256(kept.read_bytes()).hexdigest())
    (heeded.home / ".gemini/acknowledgments").mkdir()
    (heeded.home / ".gemini/acknowledgments/agents.json").write_text(json.dumps({str(heeded.project): digests}))
    sent = repr(real.play('[[step]]\nsay = "Done."').conversation[0])
    trusting = UserEnvironment(heeded.home, heeded.project, {"GEMINI_CLI_TRUST_WORKSPACE": "true"}, False)
    expected = {
        addon.path: addon.name
        for addon in inventory(trusting, [get_agent(name)], kinds=["subagent"])
        # The launch trusts the folder for Codex by an option.
        if not (rule := addon.readers[name].rule)
        or rule.delivery == "name_only"
        or (rule.until_trusted and name != "gemini-cli")
    }
    assert expected.keys() == {path for path, mark in marks.items() if mark in sent}
    assert expected and all(each in sent for each in expected.values())
