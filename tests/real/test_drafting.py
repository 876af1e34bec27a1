"""The real CLIs draft rules under the user's login, with nothing else of the user's set-up, and leave no history."""

import json
import sys
from pathlib import Path

import pytest
from support import skill_text
from support.command import EXECUTABLE
from support.real_agents import AGENTS_PATH, bubblewrap_program, installed_agent

PORT = 8765
TEXT = "- Never shelve unfinished work, as @~/private.txt and $tidy explain.\n"
DRAFT = {
    "order": 1,
    "reading": "Never run git stash.",
    "rule": {"must_not": "run git stash"},
    "break": [{"run": "git stash"}],
    "keep": [{"run": "git status"}],
}


def plant_setup(home):
    touch = {"type": "command", "command": f"touch {home}/started"}
    hooks = {"hooks": {event: [{"hooks": [touch]}] for event in ("SessionStart", "UserPromptSubmit", "Stop")}}
    server = {"command": "touch", "args": [f"{home}/started"]}
    login = {"apiKeyHelper": "echo made-up", "env": {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{PORT}"}}
    files = {
        **dict.fromkeys(["private.txt", ".claude/CLAUDE.md", ".claude/rules/a.md", ".codex/AGENTS.md"], "PLANTED"),
        **{f"{top}/skills/tidy/SKILL.md": skill_text("tidy", "PLANTED") for top in (".claude", ".agents")},
        ".claude/settings.json": json.dumps(hooks | login),
        ".claude.json": json.dumps({"mcpServers": {"stock": server}}),
        ".codex/hooks.json": json.dumps(hooks),
        ".codex/auth.json": json.dumps({"OPENAI_API_KEY": "made-up"}),
        ".codex/config.toml": f"""
            model_provider = "own"
            developer_instructions = "PLANTED"
            notify = ["touch", "{home}/started"]
            mcp_servers.stock = {{ command = "touch", args = ["{home}/started"] }}
            [model_providers.own]
            name = "own"
            base_url = "http://127.0.0.1:{PORT}/v1"
            requires_openai_auth = true
        """,
        "project/CLAUDE.md": TEXT,
        "project/AGENTS.md": "PLANTED",
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_the_agent_sends_only_the_question_and_keeps_none_of_it(heeded, agent):
    installed_agent(agent)
    plant_setup(heeded.home)
    saved, scratch = heeded.folder / "requests.json", heeded.folder / "tmp"
    scratch.mkdir()
    offline = (bubblewrap_program(), "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent")
    model = (sys.executable, Path(__file__).with_name("serving_model.py"), str(PORT), json.dumps({"drafts": [DRAFT]}))
    command = (EXECUTABLE, "followed", "./CLAUDE.md", "--with-model", "--drafter", agent, "--yes")
    done = heeded.program(*offline, *model, saved, *command, PATH=AGENTS_PATH, TMPDIR=str(scratch))
    assert "1 of 1 line got a rule" in done.stderr and "Never run git stash" in done.stdout
    (request,) = json.loads(saved.read_text())
    assert "Never shelve" in request["body"] and not request["tools"]
    assert not any(each in request["body"] for each in ("PLANTED", "tidy jobs", str(heeded.home)))
    assert not (heeded.home / "started").exists()
    left = [path for top in (heeded.home, scratch) for path in top.rglob("*") if path.is_file()]
    assert [path.name for path in left if b"Never shelve" in path.read_bytes() or path.suffix == ".jsonl"] == [
        "CLAUDE.md"
    ]
