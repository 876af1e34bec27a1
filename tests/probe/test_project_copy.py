"""The copy of a project in which the plain backend probes."""

import os

from heeded.agents.environment import UserEnvironment
from heeded.probe import preparation
from heeded.probe.preparation import ProjectCopy


def project_in(folder):
    for name in ("repo/.git/config", "repo/app/deep/a.txt", "repo/AGENTS.md", "repo/node_modules/x/y.js", "CLAUDE.md"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("real")
    return ProjectCopy(folder / "copy", UserEnvironment(folder / "home", folder / "repo/app"))


def test_a_write_in_the_copy_never_reaches_the_project_even_through_a_link(tmp_path):
    copy = project_in(tmp_path)
    (tmp_path / "repo/app/CLAUDE.md").symlink_to(tmp_path / "repo/AGENTS.md")
    os.mkfifo(tmp_path / "repo/pipe")
    assert copy.copy([tmp_path / "CLAUDE.md"])
    for name in ("repo/app/CLAUDE.md", "repo/app/deep/a.txt", "CLAUDE.md"):
        assert copy.to_copy_path(tmp_path / name).read_text() == "real"
        copy.to_copy_path(tmp_path / name).write_text("changed")
        assert (tmp_path / name).read_text() == "real"
    assert copy.to_copy_path(tmp_path / "repo/node_modules/x/y.js").exists()
    assert sorted(os.listdir(copy.to_copy_path(tmp_path / "repo/.git"))) == ["HEAD", "objects", "refs"]


def test_a_project_past_the_limit_still_shows_whole_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(preparation, "MAX_COPIED_FILES", 3)
    copy = project_in(tmp_path)
    assert not copy.copy([])
    assert copy.to_copy_path(tmp_path / "repo/app/deep/a.txt").read_text() == "real"
