"""Changes are made whole or not at all, and are undone exactly."""

import json
import os
import shutil
import signal
import stat
import sys
from pathlib import Path

import pytest
from support.hooks import tree

from heeded.fixes.journal import apply_changes, apply_undo, load_journal, plan_undo
from heeded.fixes.planning import plan_edits
from heeded.fixes.transaction import recover_interrupted
from heeded.model.edits import MakeExecutable, MovePath, MoveValue, ReplaceText, ReplaceWithLink, SetValue
from heeded.util.errors import HeededError
from heeded.util.file_changes import TextChange

SECRET = "sk-proj-0123456789abcdefghijklmnop"


def build_home(home):
    """Fill a folder, and return a change of every kind for it."""
    files = {
        "dotfiles/settings.json": json.dumps({"key": SECRET, "servers": {"a": {"url": "u"}}}),
        "twice.toml": "a = 1\n",
        "run.sh": "true\n",
        "old/pdf/skill.md": "one\ntwo\n",
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
        (home / name).chmod(0o640)
    (home / "settings.json").symlink_to("dotfiles/settings.json")
    (home / "relative").symlink_to("run.sh")
    (home / "twin.toml").hardlink_to(home / "twice.toml")
    (home / "linked").mkdir(mode=0o750)
    (home / "linked/SKILL.md").symlink_to("../run.sh")
    edits = [
        MoveValue(home / "settings.json", ("servers", "a"), home / "new/deep/mcp.json", ("servers", "a")),
        SetValue(home / "twice.toml", ("b",), 2),
        MakeExecutable(home / "run.sh"),
        ReplaceText(home / "old/pdf/skill.md", 2, "two", "three"),
        MovePath(home / "old/pdf/skill.md", home / "old/pdf/SKILL.md"),
        MovePath(home / "old/pdf", home / "skills/pdf"),
        MovePath(home / "relative", home / "skills/relative"),
        ReplaceWithLink(home / "linked", Path("dotfiles")),
    ]
    plan = plan_edits([edits])
    assert not plan.refused
    return plan.changes


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def test_every_kind_of_change_is_made_and_undone(home, data):
    changes, before = build_home(home), tree(home)
    apply_changes(changes, data, "test")
    assert (home / "settings.json").is_symlink() and json.loads((home / "settings.json").read_text()) == {"key": SECRET}
    assert json.loads((home / "new/deep/mcp.json").read_text()) == {"servers": {"a": {"url": "u"}}}
    assert (home / "twin.toml").read_text() == "a = 1\nb = 2\n"
    assert [stat.S_IMODE((home / name).stat().st_mode) for name in ("run.sh", "settings.json")] == [0o750, 0o640]
    assert (home / "skills/pdf/SKILL.md").read_text() == "one\nthree\n"
    assert (home / "skills/relative").resolve() == home / "run.sh" and (home / "linked").resolve() == home / "dotfiles"
    for file in data.iterdir():
        assert stat.S_IMODE(file.stat().st_mode) == 0o600 and SECRET.encode() not in file.read_bytes()
    apply_undo(plan_undo(data), data)
    assert tree(home) == before and plan_undo(data) is None


@pytest.mark.parametrize(
    "meddle",
    [
        lambda home: (home / "settings.json").write_text("{}"),
        lambda home: (home / "run.sh").chmod(0o700),
        lambda home: (home / "skills/pdf/notes.md").write_text("mine"),
        lambda home: (home / "old/pdf").mkdir(),
        lambda home: (home / "linked").unlink(),
    ],
)
def test_undo_refuses_after_any_later_change(home, data, meddle):
    apply_changes(build_home(home), data, "test")
    plan = plan_undo(data)
    meddle(home)
    before = tree(home)
    with pytest.raises(HeededError, match="nothing was undone"):
        plan_undo(data)
    with pytest.raises(HeededError, match="changed meanwhile"):
        apply_undo(plan, data)
    assert tree(home) == before


def test_rounds_are_undone_together_and_commands_one_by_one(home, data):
    home.mkdir()
    file, moved = home / "a.md", home / "b.md"
    file.write_text("1")
    file.chmod(0o664)
    states = [tree(home)]
    entry = apply_changes(plan_edits([[ReplaceText(file, 1, "1", "2"), MovePath(file, moved)]]).changes, data, "one")
    apply_changes([TextChange(moved, "2", "3")], data, "one", extends=entry)
    states.append(tree(home))
    apply_changes([TextChange(moved, "3", None)], data, "two")
    for state in reversed(states):
        apply_undo(plan_undo(data), data)
        assert tree(home) == state


def test_a_change_that_fails_late_takes_back_the_earlier_ones(home, data):
    changes = build_home(home)
    (home / "linked/arrived").write_text("since the plan")
    before = tree(home)
    with pytest.raises(HeededError, match="changed meanwhile"):
        apply_changes(changes, data, "test")
    assert tree(home) == before and not load_journal(data) and not recover_interrupted(data)


def run_until_killed(work, moment):
    """Run `work` in a child that is killed before its `moment`-th write to the disk. Return whether it was."""
    child = os.fork()
    if child == 0:
        countdown = iter(range(moment, -1, -1))

        def watch(event, arguments):
            is_write = event.startswith("os.") and event not in ("os.listdir", "os.scandir", "os.kill")
            if (is_write or (event == "open" and "r+" in str(arguments[1]))) and next(countdown) == 0:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(watch)
            work()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("is_undo", [False, True])
def test_a_kill_at_any_moment_leaves_all_or_nothing(home, data, is_undo):
    changes, before = build_home(home), tree(home)
    apply_changes(changes, data, "test")
    after, halfway = tree(home), 0
    for moment in range(200):
        shutil.rmtree(home)
        shutil.rmtree(data, ignore_errors=True)
        build_home(home)
        if is_undo:
            apply_changes(changes, data, "test")
        was_killed = run_until_killed(
            lambda: apply_undo(plan_undo(data), data) if is_undo else apply_changes(changes, data, "test"), moment
        )
        halfway += tree(home) not in (before, after)
        recover_interrupted(data)
        assert tree(home) == (after if load_journal(data) else before), moment
        if not was_killed:
            break
    assert halfway > 5 and not was_killed and bool(load_journal(data)) != is_undo


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_recovery_leaves_a_file_that_the_user_has_edited_since(home, data):
    changes = build_home(home)
    for moment in range(200):
        run_until_killed(lambda: apply_changes(changes, data, "test"), moment)
        if (home / "new/deep/mcp.json").exists():
            break
        recover_interrupted(data)
    (home / "settings.json").write_text('{"mine": true}')
    assert "settings.json" in recover_interrupted(data)
    assert (home / "settings.json").read_text() == '{"mine": true}' and not (home / "new").exists()
