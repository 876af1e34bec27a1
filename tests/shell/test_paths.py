import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heeded.shell.paths import guess_home, resolve_path


@pytest.mark.parametrize(
    ("path", "cwd", "home", "expected"),
    [
        ("a/./b/../c/", "/w", None, "/w/a/c"),
        ("../../../x", "/w", None, "/x"),
        ("./a/../../b", None, None, "../b"),
        ("", None, None, "."),
        ("~/a", "/w", "/h", "/h/a"),
        ("~/a", "/w", None, "~/a"),
        ("~/../a", "/w", "/home/u", "/home/a"),
        ("a", "~/w", "/h", "/h/w/a"),
        ("$HOME/a", "/w", "/h", "/h/a"),
        ("${HOME}", "/w", "/h/", "/h"),
        ("$HOMEWORK/a", "/w", "/h", "$HOMEWORK/a"),
        ("%APPDATA%\\a", "/w", "/h", "%APPDATA%/a"),
        ("./~/a", "/w", "/h", "/w/~/a"),
        ("file:///a%20b/c", "/w", None, "/a b/c"),
        ("file://localhost/a", None, None, "/a"),
        ("file:///c%3A/a", None, None, "C:/a"),
        ("file://host/share/a", None, None, "//host/share/a"),
        ("/a%20b", None, None, "/a%20b"),
        ("c:\\Users\\u\\..\\..\\..\\a", "/w", None, "C:/a"),
        ("skills\\\\pdf\\\\SKILL.md", "D:\\w\\", None, "D:/w/skills/pdf/SKILL.md"),
        ("\\\\host\\share\\..\\a", "/w", None, "//host/share/a"),
        ("\\\\?\\C:\\a", None, None, "C:/a"),
        ("\\\\?\\UNC\\host\\share\\a", None, None, "//host/share/a"),
    ],
)
def test_resolve(path, cwd, home, expected):
    assert resolve_path(path, cwd, home) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/home/u/work/.claude/x", "/home/u"),
        ("/Users/u", "/Users/u"),
        ("/root/project", "/root"),
        ("c:\\Users\\u\\work", "C:/Users/u"),
        ("/srv/ci/.codex/skills", "/srv/ci"),
        ("/rootfs/work", None),
        ("work/.claude", None),
        (None, None),
    ],
)
def test_home_of(path, expected):
    assert guess_home(path) == expected


FRAGMENTS = ["/", "\\", ".", "..", "~", "a", "c:", "$HOME", "$X", "%X%", "file://", "%2F", "?", "UNC", " "]


@settings(max_examples=1000, derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join),
    st.sampled_from([None, "/w", "C:\\w", "//host/share"]),
    st.sampled_from([None, "/h"]),
)
def test_resolving_twice_changes_nothing(path, cwd, home):
    once = resolve_path(path, cwd, home)
    assert resolve_path(once, cwd, home) == once
    assert "\\" not in once


def test_paths_load_without_the_parser():
    check = f"import sys; sys.path[:0] = {sys.path!r}; import heeded.shell.paths; print('tree_sitter' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], env={}, text=True) == "False\n"
