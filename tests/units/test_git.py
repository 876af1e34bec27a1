"""The git runner serves all of git's pipes, and tells a failure from an empty answer."""

import pytest

from heeded.util.errors import SizeLimitError
from heeded.util.git import GitError, run_git, run_git_with_environment, split_git_names


@pytest.fixture
def repository(tmp_path):
    run_git(tmp_path, "init", "-q")
    (tmp_path / ".gitignore").write_text("*.log\n")
    return tmp_path


def test_input_and_output_may_both_exceed_a_pipe(repository):
    names = [f"{number}.log" for number in range(30_000)]
    assert split_git_names(run_git(repository, "check-ignore", "--stdin", "-z", names=names)) == names


def test_no_match_is_an_empty_answer(repository):
    assert run_git(repository, "check-ignore", "notes.txt") == b""


def test_a_failure_gives_its_reason_even_with_input_unread(tmp_path):
    with pytest.raises(GitError) as caught:
        run_git(tmp_path / "missing", "status", names=["name"] * 100_000)
    assert caught.value.reason.startswith("fatal: cannot change to")


def test_output_over_the_limit_ends_git(repository):
    with pytest.raises(SizeLimitError):
        run_git_with_environment(repository, ["check-ignore", "--stdin"], b"a.log\n" * 10**6, {}, max_bytes=1024)
