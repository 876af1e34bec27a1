"""The walk over folders agrees with the standard library's, and ends whatever the links do."""

import os
import random
from pathlib import Path

import pytest

from heeded.util.walking import iter_files, list_tree, walk_folders


def make_tree(top: Path, seed: int) -> None:
    chance, folders, paths = random.Random(seed), [top], [top, top / "missing"]
    for _ in range(60):
        path = chance.choice(folders) / chance.choice(["a", "a.md", "a-b", "B", ".hidden", "é", "z.md"])
        if os.path.lexists(path):
            continue
        kind = chance.choice(["folder", "folder", "file", "link"])
        if kind == "folder":
            path.mkdir()
            folders.append(path)
        elif kind == "file":
            path.touch()
        else:
            path.symlink_to(chance.choice([*paths, path]))
        paths.append(path)


@pytest.mark.parametrize("seed", range(20))
def test_a_walk_finds_what_the_standard_library_finds(tmp_path, seed):
    make_tree(tmp_path, seed)
    everything, files = [], []
    for folder, below, names in os.walk(tmp_path):
        below.sort()
        everything += [Path(folder, name) for name in below + names]
        files += filter(os.path.isfile, (Path(folder, name) for name in sorted(names)))
    assert list_tree(tmp_path) == sorted(everything)
    assert list_tree(tmp_path, ".md") == sorted(path for path in everything if path.name.endswith(".md"))
    assert list(iter_files(tmp_path)) == files


@pytest.mark.parametrize("seed", range(20))
def test_a_folder_is_visited_once_and_by_its_own_path(tmp_path, seed):
    make_tree(tmp_path, seed)
    visited = set()
    walked = [folder.path for folder in walk_folders(tmp_path, follow_links=True, visited=visited)]
    assert walked == [folder.path for folder in walk_folders(tmp_path)]
    assert list(walk_folders(tmp_path, visited=visited)) == []


def test_links_are_followed_only_on_request_and_never_round_a_loop(tmp_path):
    (tmp_path / "top").mkdir()
    (tmp_path / "outside").mkdir()
    (tmp_path / "top/link").symlink_to(tmp_path / "outside")
    (tmp_path / "outside/back").symlink_to(tmp_path / "top")
    assert [folder.prefix for folder in walk_folders(tmp_path / "top")] == [""]
    _, linked = walk_folders(tmp_path / "top", follow_links=True)
    assert (linked.prefix, linked.depth, linked.real_paths[-1]) == ("link/", 1, str((tmp_path / "outside").resolve()))
    assert linked.is_loop(linked.entries[0])


def test_skipped_names_and_removed_subfolders_are_not_entered(tmp_path):
    for name in ("kept/skipped/inner", "removed/inner"):
        (tmp_path / name).mkdir(parents=True)
    seen = {}
    for folder in walk_folders(tmp_path, skip={"skipped"}):
        seen[folder.prefix] = [entry.name for entry in folder.entries]
        folder.subfolders = [entry for entry in folder.subfolders if entry.name != "removed"]
    assert seen == {"": ["kept", "removed"], "kept/": []}


def test_only_a_strict_walk_fails_on_a_folder_that_cannot_be_listed(tmp_path):
    assert list(walk_folders(tmp_path / "missing")) == []
    with pytest.raises(FileNotFoundError):
        list(walk_folders(tmp_path / "missing", strict=True))
