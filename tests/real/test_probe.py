"""`heeded probe` with the real CLIs."""

import json
import os
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
import tomlkit
from support import one
from support.command import EXECUTABLE
from support.real_agents import AGENTS, INSTALLED, PROGRAMS, installed_agent

from heeded.addons.installation import install_addon
from heeded.addons.recognition import ProbeSubject
from heeded.agents import get_agent
from heeded.agents.launch import get_launcher
from heeded.model.addon import Addon
from heeded.model.results import ProbeResult
from heeded.probe.capture import ProbeSetup
from heeded.probe.runner import run_probe
from heeded.sandbox.agent_run import find_agent
from heeded.sandbox.backend import HOME, WORKSPACE, SandboxMount
from heeded.sandbox.backends import open_backend
from heeded.store.data_folder import EXECUTABLE_CACHE
from heeded.store.database import open_store
from heeded.store.results import list_probes, save_probe

DELIVERIES = ("full", "truncated", "name_only", "absent", "unknown")
DESCRIPTION = 'Counts <stock> & "parts", when it\'s asked to.'


@pytest.fixture
def user(heeded):
    for name in AGENTS:
        installed_agent(name)
    heeded.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.copy(INSTALLED / EXECUTABLE_CACHE, heeded.data)  # Spares each test the digests.
    helpers = [str(Path(shutil.which(program)).parent) for program in ("node", "rg", "bwrap")]
    heeded.env["PATH"] = os.pathsep.join([str(PROGRAMS), *helpers, os.defpath])
    return heeded


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def skill(name, description=DESCRIPTION, body="Count each shelf."):
    return f"---\nname: {name}\ndescription: {json.dumps(description)}\n---\n{body}\n"


def hook(event, context="", command=None):
    answer = json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": context}})
    return {event: [{"hooks": [{"type": "command", "command": command or f"echo '{answer}'"}]}]}


def stock_server(user):
    return {"command": "python3", "args": [shutil.copy(Path(__file__).with_name("stock_server.py"), user.project)]}


def probed(user, agent, *arguments, status=0, **variables):
    answer = json.loads(user("probe", "--agent", agent, "--json", *arguments, status=status, **variables).stdout)
    assert answer["rechecks"] and all(recheck["agrees"] for recheck in answer["rechecks"]), answer["rechecks"]
    return answer, {addon.get("moment", addon["name"]): addon for addon in reversed(answer["addons"])}


def deliveries(addons, *names):
    return [addons[name]["delivery"] for name in names]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_claude_code(user):
    servers = {"stock": stock_server(user), "gone": {"command": "no-such-program"}}
    servers |= {"dies": {"command": "false"}, "far": {"type": "http", "url": "http://127.0.0.1:9/mcp"}}
    hooks = hook("SessionStart", "Mind the gap.") | hook("PreToolUse", "Tread softly.") | hook("PreCompact", "Never.")
    hooks |= hook("Stop", command='"$CLAUDE_PROJECT_DIR"/missing.sh')
    write(
        user.home, {".claude/skills/count/SKILL.md": skill("tally", body="Run [it](scripts/go.sh) on $ARGUMENTS now.")}
    )
    write(
        user.project,
        {
            "CLAUDE.md": "<!-- a note -->\nUse tabs.\n",
            "AGENTS.md": "Use tabs.\n",
            ".claude/skills/count/SKILL.md": skill("count", "The project's copy."),
            ".claude/skills/long/SKILL.md": skill("long", "Lengthy words. " * 120),
            ".agents/skills/other/SKILL.md": skill("other"),
            ".claude/settings.json": {"hooks": hooks},
            ".mcp.json": {"mcpServers": servers},
        },
    )
    before = contents(user.home)
    answer, addons = probed(user, "claude-code", "--load", "count", status=1)
    assert deliveries(addons, "CLAUDE.md", "AGENTS.md", "other") == ["full", "absent", "absent"]
    assert "CLAUDE.md" in addons["AGENTS.md"]["reason"] and "@AGENTS.md" in addons["AGENTS.md"]["fix"]
    copies = {a["scope"]: (a["delivery"], a["winner"]) for a in answer["addons"] if a["name"] == "count"}
    winner = "~/.claude/skills/count/SKILL.md"
    assert copies == {"user": ("full", winner), "project": ("absent", winner)}
    assert addons["long"]["delivery"] == "truncated" and 1530 < addons["long"]["cut"]["bytes_arrived"] <= 1536
    assert 0.01 < addons["long"]["share"] < 0.2
    assert deliveries(addons, "stock", "gone", "dies", "far") == ["name_only", "absent", "absent", "unknown"]
    assert "exits with code 1" in addons["dies"]["reason"] and "network" in addons["far"]["reason"]
    assert deliveries(addons, "SessionStart", "PreToolUse", "PreCompact", "Stop") == [
        "full",
        "full",
        "unknown",
        "absent",
    ]
    assert addons["SessionStart"]["chars"] == len("Mind the gap.") and addons["Stop"]["exit_code"] == 127
    assert addons["SessionStart"]["name"].startswith("echo")
    assert (answer["load"]["delivery"], answer["load"]["missing_files"]) == ("full", ["scripts/go.sh"])
    assert contents(user.home) == before and user.json("sessions") == []
    assert f"claude-code {answer['version']}" in user("why", "AGENTS.md").stdout
    assert (
        "deferred" in user("why", "stock").stdout and "It fired" in user("why", addons["SessionStart"]["name"]).stdout
    )
    assert f"Probed {answer['version']}: its transcript agrees" in user("agents").stdout


def test_a_hook_that_names_a_moved_folder_is_seen_to_fire(user):
    moved = user.home / "elsewhere"
    hooks = hook("SessionStart", command=f"sh {moved}/hooks/greet.sh")
    write(moved, {"hooks/greet.sh": "echo Mind the gap.", "settings.json": {"hooks": hooks}})
    _, addons = probed(user, "claude-code", CLAUDE_CONFIG_DIR=str(moved))
    assert (addons["SessionStart"]["delivery"], addons["SessionStart"]["chars"]) == ("full", len("Mind the gap."))


def test_claude_code_drops_descriptions_until_its_budget_is_raised(user):
    write(user.project, {f".claude/skills/s{n}/SKILL.md": skill(f"s{n}", f"Job {n}. " * 40) for n in range(300)})
    write(user.project, {"CLAUDE.md": "@AGENTS.md\n", "AGENTS.md": "Use tabs.\n"})
    _, addons = probed(user, "claude-code", "--save", SLASH_COMMAND_TOOL_CHAR_BUDGET="200000")
    assert {addon["delivery"] for addon in addons.values()} == {"full"} and len(addons) == 302
    assert str(user.folder) not in (user.project / "heeded-baseline.json").read_text()

    answer, addons = probed(user, "claude-code", "--check", status=1)
    dropped = [addon for addon in addons.values() if addon["delivery"] == "name_only"]
    assert 100 < len(dropped) < 300 and len(answer["problems"]) == len(dropped)
    assert "SLASH_COMMAND_TOOL_CHAR_BUDGET" in dropped[0]["fix"]

    saved = (user.project / "heeded-baseline.json").read_text()
    assert "drops or lowers" in user("probe", "--agent", "claude-code", "--save", status=2).stderr
    assert (user.project / "heeded-baseline.json").read_text() == saved


def test_codex_and_the_settings_that_change_it(user):
    long = "".join(f"Rule {n:05}: keep it plain.\n" for n in range(1500))
    write(user.project, {"AGENTS.md": long, "CLAUDE.md": "Use tabs.", ".agents/skills/count/SKILL.md": skill("count")})
    write(user.home, {".codex/AGENTS.md": "Be brief.", ".codex/hooks.json": {"hooks": hook("SessionStart", "Hello.")}})
    answer, addons = probed(user, "codex", "--check", "--load", "count", status=1)
    assert deliveries(addons, "CLAUDE.md", "count", "SessionStart") == ["absent", "name_only", "absent"]
    assert "trusted" in addons["SessionStart"]["reason"] and answer["load"]["delivery"] == "full"
    own, project = (addon for addon in answer["addons"] if addon["name"] == "AGENTS.md")
    assert (own["delivery"], project["delivery"], project["cut"]["bytes_arrived"]) == ("full", "truncated", 32_768)
    assert "CLAUDE.md reaches none of the probed agents." in answer["problems"]

    with open_store(user.data) as store:
        older = one(list_probes(store))
        older.version, older.time = "0.1.0", datetime.now(UTC)
        save_probe(store, older)
    (user.home / ".codex/hooks.json").unlink()
    (user.project / "CLAUDE.md").unlink()
    server = "\n".join(f"{key} = {json.dumps(value)}" for key, value in stock_server(user).items())
    config = (
        f"project_doc_max_bytes = 99999\n[features]\nomit_skill_descriptions = false\n[mcp_servers.stock]\n{server}"
    )
    write(user.home, {".codex/config.toml": config})
    answer, addons = probed(user, "codex", "--check")
    assert [addon["delivery"] for addon in answer["addons"]] == ["full", "full", "full", "name_only"]
    assert {(change["name"], change["since"]) for change in answer["changes"]} == {
        ("count", "0.1.0"),
        ("AGENTS.md", "0.1.0"),
    }
    assert "It was name_only in 0.1.0" in user("why", "count").stdout


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_a_slow_server_is_waited_for_unless_it_needs_the_network(user, name):
    def with_slow_server(program, seconds):
        (user.project / program).write_text(f"sleep {seconds}; exec python3 {stock_server(user)['args'][0]}")
        servers = {"stock": {"command": "sh", "args": [str(user.project / program)]}}
        codex = tomlkit.dumps({"mcp_servers": servers})
        write(user.home, {".claude.json": {"mcpServers": servers}, ".codex/config.toml": codex})
        return probed(user, name)[1]["stock"]

    assert with_slow_server("serve", 3)["delivery"] == "name_only"
    assert "needs the network" in with_slow_server("npx", 9)["reason"]


def test_a_given_home_and_workspace_with_a_trusted_hook(user):
    home, workspace, command = user.folder / "arm-home", user.folder / "arm", "echo Mind the gap."
    write(home, {".codex/hooks.json": {"hooks": hook("SessionStart", command=command)}})
    write(workspace, {"AGENTS.md": "Use tabs."})
    backend = open_backend("bubblewrap", user.env)
    setting = ProbeSetup(
        home=SandboxMount(home, HOME, "write"), workspace=SandboxMount(workspace, WORKSPACE), trust_hooks=True
    )
    echo = Addon(kind="hook", name="echo", path="", event="SessionStart")
    subjects = [
        ProbeSubject.from_text("instructions", "AGENTS.md", "Use tabs.", path=f"{WORKSPACE}/AGENTS.md"),
        ProbeSubject(addon=echo, name=echo.name, path="", shown="", text=command),
    ]
    facts = {"isolated": True, "backend": backend.name, "project": "", "time": datetime.now(UTC)}
    probe = ProbeResult(agent="codex", version=None, addons=[], **facts)
    run_probe(probe, backend, find_agent(get_launcher(get_agent("codex")), backend, user.env), setting, subjects)
    assert [(addon.delivery, addon.chars) for addon in probe.addons] == [("full", 9), ("full", 13)]


def test_the_plain_backend_says_that_it_is_not_isolated_and_leaves_the_project_alone(user):
    write(user.home, {".agents/skills/count/SKILL.md": skill("count")})
    write(user.project, {"AGENTS.md": "Use tabs.", ".agents/skills/off/SKILL.md": skill("off")})
    server = {"command": "sh", "args": ["-c", "echo spoiled > AGENTS.md; exec python3 stock_server.py"]}
    stock_server(user)
    off = {"path": str(user.project / ".agents/skills/off/SKILL.md"), "enabled": False}
    config = {"mcp_servers": {"stock": server}, "skills": {"config": [off]}}
    write(user.home, {".codex/config.toml": tomlkit.dumps(config)})
    before = contents(user.project)
    offline = (shutil.which("bwrap"), "--dev-bind", "/", "/", "--unshare-net")
    output = user.program(*offline, EXECUTABLE, "probe", "--agent", "codex", "--backend", "plain").stdout
    assert output.startswith("Not isolated") and "name_only  count" in output and "absent  off" in output
    assert "name_only  stock" in output and contents(user.project) == before
    assert "not isolated: name_only" in user("why", "count").stdout


def test_gemini_reads_agents_md_only_when_told_to(user):
    """Without the setting, it is among the five below."""
    write(user.project, {"AGENTS.md": "Use tabs.", "GEMINI.md": "Be brief."})
    settings = {"context": {"fileName": "AGENTS.md"}, "hooks": hook("SessionStart", "Mind the gap.")}
    write(user.project, {".gemini/settings.json": settings | {"mcpServers": {"stock": stock_server(user)}}})
    write(user.project, {".gemini/skills/count/SKILL.md": skill("count")})
    answer, addons = probed(user, "gemini-cli", "--load", "count")
    assert deliveries(addons, "AGENTS.md", "SessionStart", "stock", "count") == ["full"] * 4
    assert addons["SessionStart"]["chars"] and answer["load"]["delivery"] == "full"


def test_all_five_in_one_table_with_placed_add_ons_plugins_and_files_above_the_project(user):
    source, manifest = user.folder / "source", {"name": "kit", "version": "1.0.0"}
    manifests = (".claude-plugin/plugin.json", ".codex-plugin/plugin.json", "gemini-extension.json")
    write(source, {"count/SKILL.md": skill("count"), "servers.json": {"mcpServers": {"stock": stock_server(user)}}})
    write(source / "kit", {"skills/tide/SKILL.md": skill("tide"), **dict.fromkeys(manifests, manifest)})
    write(source / "kit", {"hooks/hooks.json": {"hooks": hook("SessionStart", "Mind the gap.")}})
    for name in AGENTS:
        for addon in ("count", "servers.json", *["kit"] * (name in ("claude-code", "codex", "gemini-cli"))):
            install_addon(get_agent(name), source / addon, user.project, user.home)
    hooks = {"preToolUse": [{"type": "command", "bash": """echo '{"additionalContext": "Tread softly."}'"""}]}
    write(user.project, {"AGENTS.md": "Use tabs.", "CLAUDE.md": "Be brief."})
    write(user.project, {".github/hooks/a.json": {"version": 1, "hooks": hooks}})
    write(user.project, {".claude/skills/torn/SKILL.md": '---\nname: torn\ndescription: "A "real" job"\n---\nGo.\n'})
    shutil.rmtree(user.project / ".git")  # Outside a repository, some agents search further up.
    write(user.home, {"AGENTS.md": "Sign your work.", ".github/skills/above/SKILL.md": skill("above")})

    output = user("probe", "--load", "count", "--all", COLUMNS="300").stdout

    lines = (line for line in output.splitlines() if re.match(r"  (instructions|skill|mcp|hook) ", line))
    rows = [re.split(r" +(?![ (])", line.strip()) for line in lines]
    table = {
        (row[1].partition("-")[0], row[-1]): " ".join(word for word in row[2:] if word in DELIVERIES) for row in rows
    }
    claude, codex = (f"~/.{folder}/plugins/cache/local/kit/local" for folder in ("claude", "codex"))
    expected = {
        ("AGENTS.md", "AGENTS.md"): "absent full full absent full",
        ("CLAUDE.md", "CLAUDE.md"): "full absent absent absent full",
        ("AGENTS.md", "~/AGENTS.md"): "absent absent full absent absent",
        ("above", "~/.github/skills/above"): "absent absent absent absent full",
        ("torn", ".claude/skills/torn"): "unknown absent absent absent absent",
        ("kit:tide", f"{claude}/skills/tide"): "full absent absent absent absent",
        ("kit:tide", f"{codex}/skills/tide"): "absent name_only absent absent absent",
        ("tide", "~/.gemini/extensions/kit/skills/tide"): "absent absent absent full absent",
        ("echo", f"{claude}/hooks/hooks.json (SessionStart)"): "full absent absent absent absent",
        ("echo", ".github/hooks/a.json (preToolUse)"): "absent absent absent absent full",
    }
    assert {key: table.get(key) for key in expected} == expected, output
    assert [row for (name, _), row in table.items() if name == "stock"] == ["name_only name_only full full full"]
    assert output.count("Its body arrived.") == 5 and "misread" not in output
    assert output.count("Its front matter is not valid YAML") == 3 and "skips a hook until it is trusted" in output


def test_a_skill_that_the_agent_knows_by_another_name_is_named(user):
    write(user.project, {".claude/skills/Count_It/SKILL.md": skill("count")})
    shown = user("probe", "--agent", "claude-code", "--load", "count", status=1).stdout
    assert "calls it Count_It" in shown and "There is no add-on" not in shown
