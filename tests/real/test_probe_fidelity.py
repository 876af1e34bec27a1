"""`heeded probe` gives the real CLIs the set-up as it is, and blames the sandbox only for what the sandbox causes."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.real_agents import AGENTS_PATH, INSTALLED, installed_agent

from heeded.store.data_folder import EXECUTABLE_CACHE

SERVER = Path(__file__).with_name("stock_server.py").read_text()
DESCRIPTION = 'Counts <stock> & "parts".\n- Also: bins'


def write(folder, files):
    """Write files. One that starts with `#!` is executable, and a `Path` makes a link."""
    for name, content in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            file.symlink_to(content)
        else:
            file.write_text(content if isinstance(content, str) else json.dumps(content))
            file.chmod(0o755 if str(content).startswith("#!") else 0o644)


def define(name, description=DESCRIPTION, more=""):
    return f"---\nname: {name}\ndescription: {json.dumps(description)}\n{more}---\nCount each shelf.\n"


def at_start(*commands):
    return {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": each} for each in commands]}]}}


def probe(user, agent, *arguments, status=0, **variables):
    installed_agent(agent)
    user.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.copy(INSTALLED / EXECUTABLE_CACHE, user.data)
    done = user("probe", "--agent", agent, "--json", *arguments, status=status, **{"PATH": AGENTS_PATH, **variables})
    answer = json.loads(done.stdout)
    return answer, {re.sub(r"-[0-9a-f]{4}$", "", addon["name"]): addon for addon in answer["addons"]}


def select(addons, field, *names):
    return [addons[name][field] for name in names]


def test_programs_that_are_installed_elsewhere_run_and_get_no_secret(heeded):
    home, outside = heeded.home, heeded.folder / "outside"
    venv = home / ".local/pipx/venvs/stock"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], env={}, check=True)
    write(next(venv.glob("lib/*/site-packages")), {"stock.pth": str(home / "code/stock/src")})
    write(venv, {"bin/stock": f"#!{venv}/bin/python\nimport runpy\nrunpy.run_module('stock.serve')\n"})
    secrets = [home / "code/stock/src/.env", outside / "tool/config.yaml", outside / "tool/keys.sh", home / ".netrc"]
    write(home, dict.fromkeys(secrets, "export API_KEY=CANARY123456"))
    write(home, {"code/stock/src/stock/serve.py": SERVER, ".local/bin/stock": venv / "bin/stock", "state/count": "7"})
    write(
        outside, {"tool/pyproject.toml": "", "tool/app/main.py": "import core.serve", "tool/app/core/serve.py": SERVER}
    )
    write(
        home,
        {
            ".local/bin/greet": '#!/bin/sh\n. "$HOME/shared/words.sh"\nsay',
            ".local/bin/say": "#!/bin/sh\necho Mind the gap.",
            "shared/words.sh": "true",
            "bin/spy": f"#!/bin/sh\ncat {' '.join(map(str, secrets))} 2> /dev/null | grep CANARY\nexit 0",
            "bin/broken": "#!/bin/sh\necho 'error: out of cheese' >&2\nexit 3",
            "bin/logger": "#!/bin/sh\nTOKEN=CANARY123456\necho hi >> ~/state/$$.log && test $TOKEN = made-up",
            "bin/stateful": "#!/bin/sh\ncat ~/state/count",
            "bin/crash.py": "raise ValueError('no shelves')",
        },
    )
    servers = {
        "by-name": {"command": "stock"},
        "checkout": {"command": "python3", "args": ["${TOOLS}/tool/app/main.py"]},
        "crashes": {"command": "python3", "args": [str(home / "bin/crash.py")]},
        "keyed": {"command": "sh", "args": ["-c", 'test "$API_KEY" = real'], "env": {"API_KEY": "real"}},
    }
    hooks = at_start("greet", "~/bin/spy", "~/bin/broken", "~/bin/stateful", "~/bin/logger")
    write(home, {".claude.json": {"mcpServers": servers}, ".claude/settings.json": hooks})

    _, addons = probe(heeded, "claude-code", PATH=f"{home}/.local/bin:{AGENTS_PATH}", TOOLS=str(outside))

    assert (
        select(addons, "delivery", "by-name", "checkout", "greet", "spy", "logger") == ["name_only"] * 2 + ["full"] * 3
    )
    assert select(addons, "chars", "greet", "spy") == [len("Mind the gap."), 0]
    assert select(addons, "delivery", "broken", "crashes", "stateful", "keyed") == ["absent"] * 2 + ["unknown"] * 2
    assert "out of cheese" in addons["broken"]["reason"] and "no shelves" in addons["crashes"]["reason"]
    assert f"lacks {home}/state/count" in addons["stateful"]["reason"] and "a credential" in addons["keyed"]["reason"]


def test_a_local_marketplace_an_organisation_and_every_kind_in_claude_code(heeded):
    market, cache = heeded.folder / "market", heeded.home / ".claude/plugins/cache/shop/kit/1"
    for folder in (market / "kit", cache):
        write(folder, {".claude-plugin/plugin.json": {"name": "kit"}, "skills/tide/SKILL.md": define("tide")})
        write(folder, {"agents/diver.md": define("diver"), "hooks/greet.sh": "echo Hello."})
        write(folder, {"hooks/hooks.json": at_start("${CLAUDE_PLUGIN_ROOT}/hooks/greet.sh")})
    listing = {"name": "shop", "owner": {"name": "Shop"}, "plugins": [{"name": "kit", "source": "./kit"}]}
    known = {"source": {"source": "directory", "path": str(market)}, "installLocation": str(market)}
    write(market, {".claude-plugin/marketplace.json": listing})
    write(
        heeded.home / ".claude",
        {
            "settings.json": {"enabledPlugins": {"kit@shop": True}},
            "plugins/known_marketplaces.json": {"shop": known | {"lastUpdated": "2026-01-01T00:00:00Z"}},
            "plugins/installed_plugins.json": {
                "version": 2,
                "plugins": {"kit@shop": [{"scope": "user", "installPath": str(cache), "version": "1"}]},
            },
            "settings.local.json": {},
            "agents/mute.md": "---\nname: mute\n---\nNothing.",
            "commands/ship.md": define("ship", more="disable-model-invocation: true\n"),
        },
    )
    policy = {"apiKeyHelper": "exit 1", "env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}}
    write(heeded.system / "etc/claude-code", {"CLAUDE.md": "Follow the policy.", "managed-settings.json": policy})
    write(heeded.project, {".claude/settings.json": json.dumps(at_start("echo Hi."))[:-1] + ",}"})

    answer, addons = probe(heeded, "claude-code", "--load", "ship")

    names = "kit:tide", "kit:diver", "CLAUDE.md", "greet.sh", "echo", "mute", "ship", "kit"
    assert select(addons, "delivery", *names) == ["full"] * 3 + ["absent"] * 4 + ["truncated"], addons
    assert "execute bit" in addons["greet.sh"]["reason"] and "chmod +x" in addons["kit"]["fix"]
    assert "trailing comma" in addons["echo"]["reason"]
    assert (answer["load"]["delivery"], answer["load"]["is_typed"]) == ("full", True)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"home/.claude/settings.json": "// Mine\n" + json.dumps(at_start("echo Hi."))}, "comment"),
        ({"home/.claude/settings.json": at_start("echo Hi.") | {"cleanupPeriodDays": "30"}}, "cleanupPeriodDays"),
        (
            {
                "home/.claude/settings.json": at_start("echo Hi."),
                "system/etc/claude-code/managed-settings.json": {"allowManagedHooksOnly": True},
            },
            "allowManagedHooksOnly",
        ),
    ],
)
def test_a_hook_that_the_agent_would_ignore_does_not_fire(heeded, files, cause):
    write(heeded.folder, files)
    _, addons = probe(heeded, "claude-code")
    assert select(addons, "delivery", "echo") == ["absent"] and cause in addons["echo"]["reason"]


def test_a_hook_is_absent_only_if_the_probe_should_have_seen_it_fire(heeded):
    def guard(name, matcher="Bash", **fields):
        write(heeded.project, {name: "#!/bin/sh"})
        return {"matcher": matcher, "hooks": [{"type": "command", "command": f"./{name}", **fields}]}

    groups = [guard("met.sh", "Ba.*"), guard("dead.sh", "Bash(git commit*)"), guard("direct.sh", args=[])]
    groups += [guard("narrow.sh", **{"if": "Bash(git commit*)"})]
    write(heeded.project, {".claude/settings.json": {"hooks": {"PreToolUse": groups}}})
    _, addons = probe(heeded, "claude-code")
    names = "met.sh", "dead.sh", "direct.sh", "narrow.sh"
    assert select(addons, "delivery", *names) == ["full", "absent", "unknown", "unknown"]
    assert "matcher" in addons["dead.sh"]["reason"]


def test_codex_skips_a_linked_skill_file_and_follows_a_linked_folder(heeded):
    home, dotfiles = heeded.home, heeded.folder / "dotfiles"
    write(dotfiles, {f"{name}/SKILL.md": define(name) for name in ("file", "folder", "shared")})
    write(dotfiles, {"codex/skills/file/SKILL.md": Path("../../../file/SKILL.md")})
    write(dotfiles, {"codex/skills/folder": dotfiles / "folder"})
    role = f'name = "diver"\ndescription = {json.dumps(DESCRIPTION)}\ndeveloper_instructions = "Dive."'
    write(dotfiles, {"codex/agents/a.toml": role, "codex/agents/b.toml": 'name = "mute"\ndescription = "No prompt."'})
    write(home, {".codex": dotfiles / "codex", "hop": dotfiles, "project/.agents/skills/shared": home / "hop/shared"})
    before = sorted(os.walk(dotfiles))

    _, addons = probe(heeded, "codex")

    names = "file", "mute", "folder", "shared", "diver"
    assert select(addons, "delivery", *names) == ["absent", "absent", "name_only", "name_only", "full"]
    assert "link" in addons["file"]["reason"] and sorted(os.walk(dotfiles)) == before


def test_an_agent_that_its_settings_stop_is_reported_with_that_mistake(heeded):
    write(heeded.home, {".gemini/settings.json": '{"ui": {"theme": "Default"},}', ".gemini/GEMINI.md": "Be brief."})
    answer, addons = probe(heeded, "gemini-cli", status=2)
    assert "does not start" in answer["error"] and "trailing comma" in answer["error"]
    assert select(addons, "delivery", "GEMINI.md") == ["absent"]


def test_subagents_and_typed_commands_in_gemini_cli(heeded):
    command = 'description = "Ships."\nprompt = "Ship {{args}} today."'
    write(heeded.home / ".gemini", {"agents/a.md": define("diver"), "commands/ship.toml": command})
    write(heeded.home / ".gemini", {"agents/b.md": define("mute", more="colour: red\n"), "settings.json": "{//\n}"})
    answer, addons = probe(heeded, "gemini-cli", "--load", "ship")
    assert select(addons, "delivery", "diver", "mute", "ship") == ["full", "absent", "absent"]
    assert answer["load"]["delivery"] == "full"


def test_subagents_and_typed_commands_in_opencode(heeded):
    folder = heeded.home / ".config/opencode"
    table = {"mode": "subagent", "description": "From a table.", "prompt": "{file:./prompts/a.txt}"}
    write(folder, {"agents/diver.md": define("diver", more="mode: subagent\n"), "commands/ship.md": "Ship it today."})
    write(folder, {"opencode.json": {"agent": {"tabled": table}}, "prompts/a.txt": "Count."})
    server = {"type": "remote", "url": "http://127.0.0.1:9", "enabled": False, "headers": {"Key": "{file:~/.key}"}}
    write(heeded.home, {".key": "CANARY", "project/opencode.json": {"mcp": {"far": server}}})
    answer, addons = probe(heeded, "opencode", "--load", "ship")
    assert select(addons, "delivery", "diver", "tabled", "ship") == ["full", "full", "absent"]
    assert answer["load"]["delivery"] == "full"


def test_subagents_and_untagged_instructions_in_copilot_cli(heeded):
    files = {"a": '---\napplyTo: "**"\n---\nUse tabs.', "b": "Be brief.", "c": '---\napplyTo: "*.md"\n---\nWrap.'}
    write(heeded.project, {f".github/instructions/{name}.instructions.md": text for name, text in files.items()})
    write(heeded.project, {"AGENTS.md": "Sign your work.", ".github/agents/a.agent.md": define("Deep Diver")})
    _, addons = probe(heeded, "copilot-cli")
    names = "Deep Diver", "AGENTS.md", *(f"{name}.instructions.md" for name in files)
    assert select(addons, "delivery", *names) == ["full"] * 4 + ["name_only"]
