"""What heeded says that OpenCode rejects or ignores, case by case. The real CLI confirms which cases stop it."""

import json
import random

import pytest
from support.fault_cases import apply_repairs, list_faults, list_readers, run_cli, summarize_faults, write_setup
from support.planted import SEEDS

from heeded.model.edits import SetValue

CONFIG, USER_CONFIG = "project/opencode.json", ".config/opencode/opencode.json"
OWN, LOCAL = "project/.opencode", {"type": "local", "command": ["sh"]}
SKILL = "---\nname: notes\ndescription: Writes notes.\n---\nSteps.\n"


def build_server(**fields):
    return {CONFIG: {"mcp": {"db": fields}}}


def build_agent(header, folder="agents"):
    return {f"{OWN}/{folder}/critic.md": f"---\n{header}\n---\nReview.\n"}


# Each answer lists the codes of the faults. "!" marks one that stops OpenCode, and "+" one that has a repair.
CASES = [
    (
        {CONFIG: '\ufeff{/* Ours */ "theme": "x", "model": "a/b", "our_own": 1, "mcp": {"db": {"enabled": false},},}'},
        "",
    ),
    ({CONFIG: '{"mcp": {"db": {"type": "remote", "url": "{env:URL}", "enabled": {env:ON}}}}'}, ""),
    ({CONFIG: {"mcp": {"servers": {"db": LOCAL}, "timeout": {"startup": 5}}, "skills": ["."], "agents": {}}}, ""),
    ({CONFIG: {"plugin": ["kit", ["other", {}]], "plugins": [], "permission": {"bash": {"git *": "ask"}}}}, ""),
    ({CONFIG: {"agent": {"explore": {"model": "a/b"}, "build": {"tools": {"write": False}}}}}, ""),
    (build_server(**LOCAL, disabled=False, timeout={"catalog": 5, "execution": 5}), ""),
    ({CONFIG: '{"mcp": {}'}, "unreadable!"),
    ({USER_CONFIG: {"mcp": None}}, "wrong_shape!"),
    ({"../system/etc/opencode/opencode.json": {"mcp": []}}, "wrong_shape!"),
    (build_server(command="sh", args=["-v"], env={"A": "b"}), "wrong_shape!+"),
    (build_server(command="sh", env={"A": "${B}"}), "wrong_shape!"),
    (build_server(type="http", url="http://127.0.0.1:9"), "wrong_shape!+"),
    (build_server(type="local", command="sh", enabled=True), "wrong_shape+"),
    (build_server(type="remote"), "wrong_shape!"),
    (build_server(**LOCAL, timeout="500"), "wrong_shape!+"),
    (build_server(**LOCAL, env={"A": "b"}), "unknown_key+"),
    (build_server(**LOCAL, args=["-v"]), "unknown_key+"),
    ({CONFIG: {"mcpServers": {"db": {"command": "sh"}, "web": {"url": "http://127.0.0.1:9"}}}}, "misplaced+"),
    ({CONFIG: {"mcpServers": {"db": {"command": "sh", "alwaysAllow": ["ask"]}}}}, "misplaced"),
    ({"project/.opencode.json": {"mcp": {"db": LOCAL}}}, "misplaced+"),
    ({f"{OWN}/config.json": {"mcp": {"db": LOCAL}}}, "misplaced+"),
    ({".config/opencode/config.json": {"mcp": {"db": LOCAL}}, "project/.mcp.json": {"mcpServers": {"a": LOCAL}}}, ""),
    ({CONFIG: {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}}}, "misplaced"),
    ({CONFIG: {"plugins": ["kit"]}}, "unknown_key+"),
    ({CONFIG: {"instruction": ["*.md"]}}, "unknown_key+"),
    ({CONFIG: {"instructions": "*.md"}}, "wrong_shape!+"),
    ({CONFIG: {"permissions": {"bash": "ask"}}}, "wrong_shape!+"),
    ({CONFIG: {"permission": {"bash": True}}}, "wrong_shape!"),
    ({CONFIG: {"command": {"ship": {"prompt": "Ship."}}}}, "wrong_shape!"),
    ({CONFIG: {"agent": {"critic": {"tools": ["read"]}}}}, "wrong_shape!"),
    ({CONFIG: {"agent": {"critic": {"prompt": "{file:./gone.txt}"}}}}, "dead_path!"),
    ({CONFIG: {"agent": {"critic": {"prompt": "{file:./a.txt}"}}}, "project/a.txt": "Review."}, ""),
    (
        {f"{OWN}/opencode.json": {"agent": {"critic": {"prompt": "{file:a.txt}"}}}, "project/a.txt": "Go."},
        "dead_path!+",
    ),
    ({CONFIG: {"instructions": ["gone.md"], "skills": {"paths": ["gone"]}}}, "dead_path dead_path"),
    ({USER_CONFIG: {"instructions": ["CONTRIBUTING.md"]}, CONFIG: {"instructions": ["rules/*.md"]}}, ""),
    ({USER_CONFIG: {"instructions": ["style.md"]}, ".config/opencode/style.md": "Be brief."}, "dead_path"),
    ({CONFIG: {"plugin": ["./gone.js"]}}, "dead_path"),
    ({f"{OWN}/plugins/guard.mjs": ""}, "misplaced"),
    ({f"{OWN}/plugins/guard/index.ts": ""}, "misplaced"),
    ({f"{OWN}/plugins/lib/index.ts": "", f"{OWN}/plugins/guard.ts": 'import "./lib"'}, ""),
    ({f"{OWN}/AGENTS.md": "Be brief."}, "misplaced+"),
    ({f"{OWN}/AGENTS.md": "Be brief.", CONFIG: {"instructions": [".opencode/AGENTS.md"]}}, ""),
    (build_agent('description: ""\ntemperature: 0.2\nsteps: 5\ncolor: "#FF5733"\ntools:\n  write: false'), ""),
    (build_agent("description: Use when: asked\ntools:\n  write: false\npermission:\n  bash: ask"), ""),
    (build_agent("description: Reviews.\ntools: Read, Grep"), "wrong_shape!"),
    (build_agent("description: Reviews.\nmode: primary\ncolor: blue"), "wrong_shape!"),
    (build_agent("description: Reviews.\ncolor: #FF5733"), "wrong_shape!+"),
    (build_agent("description:"), "wrong_shape!"),
    (build_agent("description: Reviews.\ndisable: yes"), "wrong_shape!"),
    (build_agent("description: Ships.\nallowed-tools: Bash\nsubtask: true", "commands"), ""),
    (build_agent("description: [name]", "command"), "wrong_shape!"),
    ({f"{OWN}/skills/notes.md": SKILL.replace("---\nSteps", "subtask: maybe\n---\nSteps")}, "misplaced+"),
    ({CONFIG: {"skills": {"paths": ["a"]}}, "project/a/SKILL.md": SKILL, "project/a/more.md": SKILL}, ""),
]


@pytest.mark.parametrize(("files", "answer"), CASES)
def test_faults(tmp_path, files, answer):
    assert summarize_faults("opencode", write_setup(tmp_path, files)) == answer


@pytest.mark.parametrize("files", [files for files, answer in CASES if answer.endswith("+")])
def test_a_repair_clears_its_fault(tmp_path, files):
    environment = write_setup(tmp_path, files)
    apply_repairs("opencode", environment)
    assert summarize_faults("opencode", environment) == ""


@pytest.mark.system
@pytest.mark.parametrize("seed", SEEDS)
def test_the_real_cli_stops_at_exactly_the_faults_that_are_said_to_stop_it(tmp_path, seed):
    """Each launch takes seconds, so each seed takes one case, and enough seeds take all."""
    files, answer = CASES[seed * 23 % len(CASES)]
    variables = {"ON": "true", "URL": "http://127.0.0.1:9", "OPENCODE_DISABLE_MODELS_FETCH": "1"}
    result = run_cli("opencode", write_setup(tmp_path, files), "opencode debug config --pure", **variables)
    assert (result.status != 0) == ("!" in answer), (files, result.stderr)


def test_a_server_in_another_agents_format_is_converted(tmp_path):
    (fault,) = list_faults(
        "opencode", write_setup(tmp_path, build_server(type="stdio", command="sh", args=["-v"], env={"A": "b"}))
    )
    converted = {"type": "local", "command": ["sh", "-v"], "environment": {"A": "b"}}
    assert fault.repair == (SetValue(tmp_path / "home" / CONFIG, ("mcp", "db"), converted),)


@pytest.mark.parametrize(
    ("config", "withheld"),
    [
        ({}, ""),
        ({"permission": "deny"}, "critic db notes"),
        ({"permission": {"*": "deny", "skill": "allow", "db_ask": "ask"}}, "critic"),
        ({"permission": {"skill": {"*": "deny", "no*": "allow"}, "task": {"cri*": "deny"}}}, "critic"),
        ({"tools": {"skill": False, "db*": False}}, "db notes"),
        ({"tools": {"db*": False}, "agent": {"build": {"tools": {"db*": True}}}}, ""),
        ({"agent": {"critic": {"disable": True}}, "mcp": {"db": {"enabled": False}}}, "critic db"),
    ],
)
def test_settings_in_one_file_switch_off_what_another_defines(tmp_path, config, withheld):
    files = {USER_CONFIG: {"mcp": {"db": LOCAL}}, f"{OWN}/skills/notes/SKILL.md": SKILL, CONFIG: config}
    readers = list_readers("opencode", write_setup(tmp_path, files | build_agent("description: Reviews.")))
    assert {addon.name for addon, reader in readers if reader.is_withheld()} == set(withheld.split())
    assert all(reader.rule.intended for _, reader in readers if reader.rule)


def test_commands_are_listed_by_the_names_that_the_user_types(tmp_path):
    files = {f"{OWN}/commands/git/ship.md": "Ship.", CONFIG: {"command": {"test": {"template": "Test."}}}}
    readers = list_readers("opencode", write_setup(tmp_path, files))
    assert [(addon.name, reader.rule.intended) for addon, reader in readers] == [("git/ship", True), ("test", True)]


def test_a_subagent_without_a_description_is_only_named(tmp_path):
    ((_, reader),) = list_readers("opencode", write_setup(tmp_path, build_agent("mode: subagent")))
    assert reader.rule.delivery == "name_only"


def test_a_project_file_that_is_not_read_stops_nothing(tmp_path):
    files = build_server(command="sh") | build_agent("tools: Read")
    assert summarize_faults("opencode", write_setup(tmp_path, files, OPENCODE_DISABLE_PROJECT_CONFIG="1")) == ""


@pytest.mark.parametrize("seed", range(20))
def test_values_of_any_shape_give_faults_and_no_exception(tmp_path, seed):
    chance = random.Random(seed)
    words = "mcp mcpServers servers agent agents command skills paths plugin instructions permission tools hooks build"
    keys = f"{words} type url args env enabled mode color template default_agent description".split()

    def build(depth):
        if depth and chance.random() < 0.8:
            items = {key: build(depth - 1) for key in chance.sample(keys, 5)}
            return items if chance.random() < 0.75 else list(items.values())
        return chance.choice([None, True, 2.5, "", "local", "deny", "./a", "~/", "[", "{file:\0}", "x" * 300])

    files = {name: {key: build(3) for key in chance.sample(keys, 12)} for name in (CONFIG, USER_CONFIG)}
    files |= build_agent("\n".join(f"{key}: {json.dumps(build(2))}" for key in chance.sample(keys, 6)))
    assert summarize_faults("opencode", write_setup(tmp_path, files))
