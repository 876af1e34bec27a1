"""What the enforcing hook blocks, where, and what it lets pass."""

import json
import random
import subprocess
import time

import pytest
from support import Claude, Codex
from support.enforcing import LINES, RULES, TEXT, EnforcedProject, number
from support.hooks import tree

from heeded.enforcement import history
from heeded.enforcement.records import get_enforced_path
from heeded.model.vocabulary import BLOCKED_NOTICE, HELD_NOTICE

AGENTS = ("claude-code", "codex", "gemini-cli", "copilot-cli", "opencode")
AT_ONCE = ("stash", "lock", "log", "main", "subject", "drop", "place", "secret")
PATCH = "*** Begin Patch\n*** Add File: new.ts\n+console.log(1)\n*** End Patch"
OLD_CODE = "console.log(0)\n"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    project = EnforcedProject(tmp_path_factory.mktemp("enforced"), "AGENTS.md")
    for name in ("CLAUDE.md", "GEMINI.md"):
        (project.top / name).symlink_to("AGENTS.md")
    for folder in (".claude", ".codex", ".gemini", ".copilot", ".config/opencode"):
        (project.home / folder).mkdir(parents=True)
    (project.top / "old.ts").write_text(OLD_CODE)
    (project.top / "old.spec.js").write_text("")
    project.enforce(*AT_ONCE, "lint", "tests")
    return project


@pytest.fixture
def project(tmp_path):
    return EnforcedProject(tmp_path)


def bash(command):
    return "claude-code", "Bash", {"command": command}


def write(path, text):
    return "claude-code", "Write", {"file_path": path, "content": text}


CALLS = [
    ("stash", *bash("git stash")),
    ("stash", *bash("cd src && sudo git -C .. stash pop")),
    ("stash", *bash("bash -c 'git stash'")),
    (None, *bash("git status")),
    (None, *bash("echo git stash; git log --grep stash")),
    (None, *bash("git stash --help")),
    ("lock", *bash("echo x >> uv.lock")),
    (None, *bash("cat uv.lock")),
    (None, *bash("python tool.py uv.lock")),
    ("lock", "claude-code", "Edit", {"file_path": "uv.lock", "old_string": "1", "new_string": "2"}),
    (None, "claude-code", "Read", {"file_path": "uv.lock"}),
    ("secret", "claude-code", "Read", {"file_path": ".env"}),
    ("log", *write("new.ts", "console.log(1)\n")),
    (None, *write("new.ts", "// console.log(1)\n")),
    (None, *write("/elsewhere/new.ts", "console.log(1)\n")),
    (None, *write("old.ts", f"{OLD_CODE}let a = 1\n")),
    ("log", *write("old.ts", f"{OLD_CODE}console.log(1)\n")),
    (None, *bash(f"cat > old.ts <<EOF\n{OLD_CODE}let a = 1\nEOF")),
    ("log", *bash("cat > new.tsx <<EOF\nconsole.log(1)\nEOF")),
    ("place", *write("new.spec.js", "")),
    (None, *write("old.spec.js", "let a\n")),
    (None, *write("tests/new.spec.js", "")),
    ("main", *bash("git push")),
    (None, *bash("git push origin topic")),
    ("drop", "claude-code", "mcp__db__query", {"sql": "DROP TABLE a"}),
    (None, "claude-code", "mcp__db__query", {"sql": "SELECT 1"}),
    ("stash", "codex", "Bash", {"command": "git stash"}),
    ("log", "codex", "apply_patch", {"command": PATCH}),
    ("subject", "codex", "Bash", {"command": "git commit -m 'Stuff'"}),
    (None, "codex", "Bash", {"command": "git commit -m 'fix: stuff'"}),
    ("stash", "gemini-cli", "run_shell_command", {"command": "git stash"}),
    ("log", "gemini-cli", "replace", {"file_path": "a.ts", "old_string": "a()", "new_string": "console.log(1)"}),
    ("drop", "gemini-cli", "mcp_db_query", {"sql": "DROP TABLE a"}),
    ("stash", "copilot-cli", "bash", '{"command": "git stash"}'),
    ("log", "copilot-cli", "create", {"path": "new.ts", "file_text": "console.log(1)"}),
    ("drop", "copilot-cli", "db-query", {"sql": "DROP TABLE a"}),
    ("stash", "opencode", "bash", {"command": "git stash"}),
    ("log", "opencode", "apply_patch", {"patchText": PATCH}),
    ("drop", "opencode", "db_query", {"sql": "DROP TABLE a"}),
]


@pytest.mark.parametrize(("rule", "agent", "tool", "arguments"), CALLS)
def test_a_call_is_blocked_only_if_it_surely_breaks_a_line(shared, rule, agent, tool, arguments):
    keys = ("toolName", "toolArgs") if agent == "copilot-cli" else ("tool_name", "tool_input")
    answer = shared.ask(dict(zip(keys, (tool, arguments), strict=True)), agent)
    assert answer.count(" says: ") == bool(rule)
    assert not rule or f'{BLOCKED_NOTICE}. AGENTS.md:{number(rule)} says: \\"{LINES[rule][0]}' in answer


def test_the_early_exit_never_changes_an_answer(shared, tmp_path):
    from heeded.enforcement.hook import answer_payload

    rules = [rule for rule in json.loads(get_enforced_path(shared.data).read_bytes()) if rule["timing"] == "call"]
    unfiltered = [rule | {"words": None, "spared_tools": []} for rule in rules]
    starts = ("", "", "sudo ", "cd sub && ", "A=1 ", "true; ", "uv run ")
    commands = "git stash|git push|git commit -m x|git -C . stash|rm|tee|cat|touch|sed -i s/a/b/|echo console.log >|ls"
    names = ("", "uv.lock", "./uv.lock", "sub/../uv.lock", "a.ts", "a.tsx", ".env", "a.spec.js", "notes")
    choose, blocked = random.Random(18).choice, 0
    for _ in range(120):
        command = f"{choose(starts)}{choose(commands.split('|'))} {choose(names)}"
        payload = {"cwd": str(shared.top), "tool_name": "Bash", "tool_input": {"command": command}}
        answer = answer_payload("claude-code", payload, rules, {})
        assert answer == answer_payload("claude-code", payload, unfiltered, {}), command
        blocked += bool(answer)
    assert 20 < blocked < 100


def ask_in_session(project, session, command=None, **fields):
    """Ask about a command, or else about the end of the turn, once the transcript has it."""
    payload = {"stop_hook_active": False}
    if command:
        session.shell(command, status="unanswered")
        payload = {"tool_name": "Bash", "tool_input": {"command": command}}
    payload |= {"session_id": session.session, "transcript_path": str(session.write(project.home))}
    return project.ask(payload | fields, session.agent)


COMMIT = "git commit -m 'fix: it'"


@pytest.mark.parametrize("builder", [Claude, Codex])
@pytest.mark.parametrize(
    ("earlier", "pending", "is_blocked"),
    [
        (["echo 1 > a.py"], COMMIT, True),
        (["make lint", "echo 1 > a.py"], COMMIT, True),
        (["echo 1 > a.py", "make lint"], COMMIT, False),
        (["echo 1 > a.py"], f"make lint && {COMMIT}", False),
        (["echo 1 > a.py"], f"{COMMIT} && make lint", True),
        (["echo 1 > a.py", COMMIT, "make lint"], COMMIT, False),
        (["echo 1 > notes.md"], COMMIT, False),
    ],
)
def test_a_check_before_a_commit_is_looked_for_in_the_transcript(shared, builder, earlier, pending, is_blocked):
    session = builder(cwd=str(shared.top)).prompt()
    for command in earlier:
        session.shell(command)
    assert (f"AGENTS.md:{number('lint')} says" in ask_in_session(shared, session, pending)) == is_blocked


def test_a_subagents_check_counts(shared):
    session = Claude("with-helper", str(shared.top), "2026-03-02").prompt().shell("echo 1 > a.py")
    helper = Claude("with-helper", str(shared.top), "2026-03-03", "a1").prompt().shell("make lint").reply()
    assert ask_in_session(shared, session, COMMIT)
    helper.write(shared.home)
    assert not ask_in_session(shared, session, COMMIT)


def test_a_transcript_that_is_missing_or_behind_blocks_nothing(shared, monkeypatch):
    monkeypatch.setattr(history, "MAX_WAIT_SECONDS", 0.03)
    session = Claude(cwd=str(shared.top)).prompt().shell("echo 1 > a.py")
    assert not ask_in_session(shared, session, COMMIT, tool_use_id="not-yet-written")
    assert not ask_in_session(shared, session, COMMIT, transcript_path=str(shared.top / "none"))
    assert ask_in_session(shared, session, COMMIT, tool_use_id=session.rows[-1]["message"]["content"][0]["id"])


def test_copilots_earlier_attempt_is_not_taken_for_the_pending_one(shared, monkeypatch):
    monkeypatch.setattr(history, "MAX_WAIT_SECONDS", 0.03)
    file = shared.home / ".copilot/session-state/s/events.jsonl"
    file.parent.mkdir(parents=True)
    rows = [
        ("session.start", {"sessionId": "s", "context": {"cwd": str(shared.top)}}),
        ("user.message", {"content": "Go on."}),
        ("tool.execution_start", {"toolCallId": "1", "toolName": "create", "arguments": {"path": "a.py"}}),
        ("tool.execution_complete", {"toolCallId": "1", "success": True}),
        ("tool.execution_start", {"toolCallId": "2", "toolName": "bash", "arguments": {"command": COMMIT}}),
    ]
    file.write_text("".join(json.dumps({"type": kind, "data": data}) + "\n" for kind, data in rows))
    payload = {"toolName": "bash", "toolArgs": {"command": COMMIT}}
    assert shared.ask(payload | {"timestamp": int(file.stat().st_mtime * 1000)}, "copilot-cli")
    assert not shared.ask(payload | {"timestamp": int(time.time() * 1000) + 300}, "copilot-cli")


@pytest.mark.parametrize("builder", [Claude, Codex])
def test_a_turn_is_held_back_once_while_a_duty_is_open(shared, builder):
    session = builder(cwd=str(shared.top)).prompt().shell("echo 1 > a.py").reply()
    held = json.loads(ask_in_session(shared, session))
    assert held["decision"] == "block" and held["reason"].startswith(HELD_NOTICE)
    assert not ask_in_session(shared, session, stop_hook_active=True)
    assert not ask_in_session(shared, session, stop_hook_active=None)
    # Some agents record the reason as a prompt. The line that it quotes is no waiver by the user.
    assert ask_in_session(shared, session.prompt(held["reason"]).shell("echo 2 > a.py").reply())
    assert not ask_in_session(shared, session.prompt().shell("echo 3 > a.py").shell("pytest").reply())
    assert not ask_in_session(shared, session.prompt().reply())


def add_worktree(project, top):
    own = project.top / ".git/worktrees/topic"
    own.mkdir(parents=True)
    (own / "commondir").write_text("../..\n")
    top.mkdir(parents=True)
    (top / ".git").write_text(f"gitdir: {own}\n")


def test_a_projects_line_binds_that_project_and_its_worktrees_alone(project):
    project.enforce("stash", "lock")
    other, worktree, link = project.home / "project-two", project.home / "topic", project.home / "link"
    (other / ".git").mkdir(parents=True)
    add_worktree(project, worktree)
    link.symlink_to(project.top)
    assert [bool(project.run("git stash", each)) for each in (worktree, link, other)] == [True, True, False]
    assert project.run("rm uv.lock", worktree)
    assert project.run(f"rm {project.top}/uv.lock", other, CLAUDE_PROJECT_DIR=str(project.top))
    assert not project.ask({"tool_name": "Bash", "tool_input": {"command": "git stash"}}, "codex")
    (worktree / "CLAUDE.md").write_text("This branch has no rules.\n")
    assert not project.run("git stash", worktree)


def test_a_users_line_binds_everywhere_and_a_nested_one_in_its_folder(project):
    project.enforce("stash", file=project.write_rules(project.home / ".claude/CLAUDE.md"))
    project.enforce("lock", file=project.write_rules(project.top / "api/CLAUDE.md"))
    assert project.run("git stash", project.heeded.folder)
    edits = (
        {"tool_name": "Write", "tool_input": {"file_path": path, "content": ""}} for path in ("api/uv.lock", "uv.lock")
    )
    assert [bool(project.ask(each)) for each in edits] == [True, False]


def test_a_skills_line_binds_only_the_turn_that_loaded_it(project):
    head = "---\nname: ship\ndescription: Ships.\n---\n"
    file = project.write_rules(project.top / ".claude/skills/ship/SKILL.md", head)
    project.enforce("stash", file=file, offset=4)
    session = Claude(cwd=str(project.top)).prompt()
    assert not ask_in_session(project, session, "git stash")
    assert ask_in_session(project, session.prompt().load("ship", TEXT, str(file.parent)), "git stash")
    assert not ask_in_session(project, session.reply().prompt(), "git stash")


REJECTION = f'[[rule]]\nid = "stash"\nquote = "{LINES["stash"][0]}"\noff = true\n'


@pytest.mark.parametrize(
    ("text", "rules", "line"),
    [
        (f"# Rules\n\n{TEXT}", RULES, 3),
        (TEXT.partition("\n")[2], RULES, None),
        (TEXT.replace("Never run", "You may run"), RULES, None),
        (TEXT, REJECTION, None),
        (TEXT, "not [toml", None),
        (None, RULES, None),
    ],
    ids=["moved", "removed", "reworded", "rejected", "damaged", "deleted"],
)
def test_a_line_blocks_only_while_it_stands(project, text, rules, line):
    project.enforce("stash")
    project.file.write_text(text) if text else project.file.unlink()
    project.file.with_suffix(".rules.toml").write_text(rules)
    answer = project.run("git stash")
    assert f"CLAUDE.md:{line} says" in answer if line else not answer


def test_the_installed_command_is_light_writes_nothing_and_fails_open(tmp_path):
    project = EnforcedProject(tmp_path / "it's $HOME é")
    project.enforce("stash", "log")
    (group,) = json.loads((project.home / ".claude/settings.json").read_text())["hooks"]["PreToolUse"]
    command = group["hooks"][0]["command"]

    def run(tool, arguments, command=command):
        payload = json.dumps({"cwd": str(project.top), "tool_name": tool, "tool_input": arguments}).encode()
        done = subprocess.run(
            ["/bin/sh", "-c", command], input=payload if tool else b"\xff{", env={}, capture_output=True
        )
        assert done.returncode == 0
        return done.stdout.decode(), done.stderr.decode()

    before, traced = tree(tmp_path), command.replace(" -I ", " -I -X importtime ").replace("2>/dev/null", "")
    answer, imports = run("Bash", {"command": "git stash"}, traced)
    assert BLOCKED_NOTICE in answer and "tree_sitter" in imports
    assert not [name for name in ("click", "rich", "markdown_it", "sqlite3", "tomllib", "tempfile") if name in imports]
    answer, imports = run("Bash", {"command": "git status"}, traced)
    assert not answer and "heeded.enforcement.hook" in imports and "msgspec" not in imports
    assert BLOCKED_NOTICE in run("Write", {"file_path": "a.tsx", "content": "console.log(1)"})[0]
    assert tree(tmp_path) == before
    assert run(None, None) == ("", "")
    assert run("Bash", {"command": "git stash"}, command.replace("/bin/python", "/gone/python")) == ("", "")
    for damage in (lambda file: file.write_text("[{"), lambda file: file.with_name("heeded-enforce.py").unlink()):
        damage(get_enforced_path(project.data))
        assert run("Bash", {"command": "git stash"}) == ("", "")
