"""Which sessions a file's rules are held against: those given that line, in that meaning, in any checkout."""

import os
import shutil
from datetime import UTC, datetime

import pytest
from support import Claude, Codex, opencode
from support.copilot import Copilot
from support.rule_histories import RuleHistory
from support.skills import skill_text

from heeded.addons.worktrees import CheckoutFinder
from heeded.ingest.project_files import FileHistory, SessionProjectFiles
from heeded.reports.followed.line_history import find_last_edits

pytestmark = pytest.mark.system

OLD = "2.1.63"
INTRO = "# Shop\n\nA small shop.\n"
STASH = f"{INTRO}\n- Never run `git stash`.\n"
SUDO = "# Mine\n\n- Never run `sudo`.\n"


@pytest.fixture
def history(tmp_path):
    return RuleHistory(tmp_path)


def stash(history, day="2026-03-02", cwd=None, agent=Claude, given=(), name=None, command="git stash"):
    session = agent(name or day, str(cwd or history.project), day)
    for text in given:
        session.instructions(text)
    return session.prompt().shell(command).reply()


@pytest.mark.parametrize("has_log", [True, False])
def test_a_line_counts_from_the_commit_that_added_it(history, has_log):
    history.commit("2026-02-01", {"CLAUDE.md": INTRO})
    history.commit("2026-03-01", {"CLAUDE.md": STASH})
    history.commit("2026-04-01", {"CLAUDE.md": f"{STASH}\nOrders ship on Fridays.\n"})
    if not has_log:
        shutil.rmtree(history.project / ".git/logs")
    history.add(*(stash(history, day) for day in ("2026-01-15", "2026-02-15", "2026-03-15")), version=OLD)
    assert history.list_verdicts() == {"2026-02-15": "not_applicable git", "2026-03-15": "broken git"}
    with history.open() as store:
        results = history.check_in(store)["CLAUDE.md"]
        assert set(find_last_edits(store, results).values()) == {datetime(2026, 3, 1, tzinfo=UTC)}
    assert results.sessions_without_text == 1


def test_a_line_on_another_branch_counts_only_once_it_is_checked_out(history):
    history.commit("2026-01-01", {"CLAUDE.md": INTRO})
    history.git("2026-01-02", "checkout", "-b", "rules")
    history.commit("2026-01-03", {"CLAUDE.md": STASH})
    history.git("2026-01-04", "checkout", "main")
    history.git("2026-03-01", "merge", "--ff-only", "rules")
    history.add(stash(history, "2026-02-15"), stash(history, "2026-03-15"), version=OLD)
    assert history.list_verdicts() == {"2026-02-15": "not_applicable git", "2026-03-15": "broken git"}


def test_without_git_only_a_file_older_than_the_session_counts_and_a_later_edit_loses_nothing(history):
    user = history.write(history.home / ".claude/CLAUDE.md", STASH, "2026-03-01")
    history.add(stash(history, "2026-02-15"), stash(history, "2026-03-15"), version=OLD)
    assert list(history.check()) == ["~/.claude/CLAUDE.md"]
    history.write("CLAUDE.md", SUDO, "2026-01-01")
    assert history.list_verdicts().keys() == {"2026-02-15", "2026-03-15"}
    assert history.list_verdicts("~/.claude/CLAUDE.md") == {"2026-03-15": "broken disk"}
    user.write_text(f"{STASH}- Never run `sudo`.\n")
    assert history.list_verdicts("~/.claude/CLAUDE.md") == {"2026-03-15": "broken disk"}
    user.with_suffix(".rules.toml").write_text('[[rule]]\nid="a"\nquote="Never run git stash"\nmust_not="run git rm"\n')
    assert history.list_verdicts("~/.claude/CLAUDE.md") == {"2026-03-15": "kept disk"}


def test_no_file_is_assumed_where_the_agent_would_not_have_read_it_unrecorded(history):
    history.write("AGENTS.md", STASH, "2026-01-01")
    history.write("other/CLAUDE.md", STASH, "2026-01-01")
    history.write(history.home / ".claude/CLAUDE.md", STASH, "2026-01-01")
    history.add(stash(history, name="old"), stash(history, name="elsewhere", cwd="/home/ana/shop"), version=OLD)
    history.add(stash(history, name="new"), version="2.1.358")
    history.add(stash(history, name="codex", agent=Codex))
    assert list(history.check()) == ["~/.claude/CLAUDE.md"]
    assert history.list_verdicts("~/.claude/CLAUDE.md") == {"old": "broken disk"}


def test_an_import_counts_from_when_it_was_imported(history):
    history.commit("2026-01-01", {"CLAUDE.md": INTRO, "docs/git.md": STASH})
    history.commit("2026-03-01", {"CLAUDE.md": f"{INTRO}\n@docs/git.md\n"})
    history.add(stash(history, "2026-02-15"), stash(history, "2026-03-15", history.project / "docs"), version=OLD)
    history.add(stash(history, "2026-03-16"), version=OLD)
    assert history.list_verdicts("docs/git.md") == {"2026-03-15": "broken git", "2026-03-16": "broken git"}


def test_the_same_words_under_another_heading_are_not_held_against_a_session(history):
    banned, allowed = "## Never run these\n\n- `git stash`\n", "## Handy commands\n\n- `git stash`\n"
    history.write("CLAUDE.md", banned)
    versions = {"same": banned, "edited": f"{INTRO}\n{banned}", "allowed": allowed}
    history.add(*(stash(history, name=name, given=[text]) for name, text in versions.items()))
    assert history.list_verdicts() == {"same": "broken", "edited": "broken", "allowed": "not_applicable"}


@pytest.mark.parametrize("agent", [Codex, Copilot])
def test_files_recorded_under_one_name_are_told_apart_by_their_text(history, agent):
    history.commit("2026-01-01", {"AGENTS.md": STASH, "api/notes.txt": ""})
    user = {Codex: ".codex/AGENTS.md", Copilot: ".copilot/copilot-instructions.md"}[agent]
    history.write(history.home / user, SUDO)
    both = [f"{SUDO}\n--- project-doc ---\n\n{STASH}"] if agent is Codex else [SUDO, STASH]
    for name, given in {"both": both, "project": [STASH]}.items():
        history.add(
            stash(history, cwd=history.project / "api", agent=agent, given=given, name=name, command="sudo git stash")
        )
    assert history.check().keys() == {"AGENTS.md", f"~/{user}"}
    assert history.list_verdicts("AGENTS.md") == {"both": "broken", "project": "broken"}
    assert history.list_verdicts(f"~/{user}") == {"both": "broken"}


def test_opencode_reads_the_file_without_recording_it(history, monkeypatch):
    history.commit("2026-01-01", {"AGENTS.md": STASH, "CLAUDE.md": SUDO})
    monkeypatch.setattr(opencode, "PROJECT", str(history.project))
    database = opencode.Database(history.home / ".local/share/opencode/opencode.db")
    for name in ("stash", "status"):
        database.turn(
            database.session(name), opencode.tool("bash", {"command": f"git {name}"}, output="", metadata={"exit": 0})
        )
    database.close()
    assert list(history.check()) == ["AGENTS.md"]
    assert history.list_verdicts("AGENTS.md") == {"stash": "broken git", "status": "kept git"}


def test_worktrees_belong_to_their_project_even_when_deleted(history):
    history.commit("2026-01-01", {"CLAUDE.md": STASH, "AGENTS.md": STASH})
    present, removed = history.home / "fix-tax", history.home / "fix-rounding"
    for folder in (present, removed):
        history.git("2026-01-02", "worktree", "add", folder)
    shutil.rmtree(removed)
    pruned = ("shop/.claude/worktrees/a", "shop/.worktrees/b", "shop__worktrees/c", ".codex/worktrees/1f2e/shop")
    for folder in (present, removed, *(history.home / each for each in pruned), history.home / "gone"):
        history.add(stash(history, cwd=folder, name=f"new {folder.name}", given=[STASH]))
        history.add(stash(history, cwd=folder, name=f"old {folder.name}"), version=OLD)
        history.add(stash(history, cwd=folder, name=folder.name, given=[STASH], agent=Codex))
    names = ("fix-tax", "fix-rounding", "a", "b", "c", "shop")
    expected = {f"new {name}": "broken" for name in names} | {f"old {name}": "broken git" for name in names}
    assert history.list_verdicts() == expected
    assert history.list_verdicts("AGENTS.md") == dict.fromkeys(names, "broken")
    assert history.list_verdicts("~/gone/CLAUDE.md") == {"new gone": "broken"}


def test_a_session_that_loads_both_copies_of_a_file_counts_once(history):
    history.write("CLAUDE.md", STASH)
    inside = history.project / ".claude/worktrees/a"
    files = [{"path": f"{folder}/CLAUDE.md", "content": STASH} for folder in (history.project, inside)]
    history.add(Claude(cwd=str(inside)).attach("instructions", files=files).prompt().shell("git stash").reply())
    assert history.check()["CLAUDE.md"].summarize().rate.broken == 1


@pytest.mark.parametrize("name", ["web/CLAUDE.md", ".claude/rules/web.md"])
def test_a_file_for_one_folder_is_not_held_against_work_in_another(history, name):
    text = "- Never use `console.log`.\n- Use `pnpm`, not `npm`.\n"
    history.commit("2026-01-01", {name: "---\npaths: web/**, site/*.{ts,tsx}\n---\n" * ("rules" in name) + text})
    for folder in ("web", "api"):
        session = Claude(folder, str(history.project)).prompt()
        session.attach("nested_memory", path=str(history.project / name), content={"content": text})
        session.call("Edit", file_path=f"{history.project}/{folder}/a.ts", old_string="a", new_string="console.log(a)")
        history.add(session.result("Edited.").shell(f"cd {folder} && npm install").reply())
    lines = history.check()[name].summarize().lines
    assert [(line.sessions_broken, line.last_break.session) for line in lines] == [(1, "web")] * 2


def test_a_skill_is_checked_against_the_text_that_each_run_was_given(history):
    folder = history.write(history.home / ".claude/skills/tidy/SKILL.md", skill_text("tidy", STASH)).parent
    for name, body in {"now": STASH, "before": INTRO}.items():
        history.add(
            Claude(name, str(history.project)).prompt().load("tidy", body, str(folder)).shell("git stash").reply()
        )
    assert history.list_verdicts("tidy") == {"now": "broken", "before": "not_applicable"}


def test_a_skill_that_ran_in_a_deleted_worktree_has_the_rules_of_its_project(history):
    other = history.home / "other"
    history.write(other / ".git/HEAD", "")
    history.write(other / ".claude/skills/tidy/SKILL.md", skill_text("tidy", STASH))
    gone = other / ".claude/worktrees/a"
    history.add(
        Claude("a", str(gone)).prompt().load("tidy", STASH, f"{gone}/.claude/skills/tidy").shell("git stash").reply()
    )
    assert history.list_verdicts("tidy") == {"a": "broken"}


def test_project_files_are_read_as_they_were_and_no_program_of_the_repository_runs(history):
    history.commit("2026-01-01", {"Makefile": "old", "src/a.py": ""})
    history.commit("2026-03-01", {"Makefile": "new", "later.py": ""})
    history.write("local.json", "untracked")
    history.write("hooks/pre-commit", "make lint").chmod(0o755)
    history.write("hooks/pre-push", "not executable")
    trap = history.write("trap", f"#!/bin/sh\ntouch {history.home}/ran\n")
    trap.chmod(0o755)
    with open(history.project / ".git/config", "a") as config:
        config.write(f"[core]\nhooksPath = hooks\nfsmonitor = {trap}\npager = {trap}\nsshCommand = {trap}\n")
        config.write('[remote "origin"]\nurl = ssh://example.invalid/a\npromisor = true\n')
    with open(history.project / ".git/logs/HEAD", "a") as log:
        log.write(f"{'0' * 40} {'1' * 40} Kim <kim@example.com> 1772323201 +0000\tcheckout: a commit that is missing\n")
    reader = FileHistory(CheckoutFinder())
    then, later = (
        SessionProjectFiles(reader, str(history.project / "src"), datetime(2026, month, 9, tzinfo=UTC).timestamp())
        for month in (2, 3)
    )
    texts = [then.read_text(name) for name in ("Makefile", "later.py", "local.json", "src", "../shop/../x", "a\nb")]
    assert texts == ["old", None, "untracked", None, None, None]
    assert [then.exists(name) for name in ("src", "src/a.py", "later.py", "local.json")] == [True, True, False, None]
    assert [then.read_git_hook(name) for name in ("pre-commit", "pre-push")] == ["make lint", None]
    assert (later.read_text("Makefile"), then.roots) == ("new", [str(history.project)])
    reader.close()
    assert not os.path.exists(history.home / "ran")
