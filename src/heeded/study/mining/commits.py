"""Read a repository's history, and choose the commits that could become tasks.

Git is only used in ways that cannot write to the repository. Candidates are chosen by their paths and messages alone:
no test is run and no file is read.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from msgspec.structs import replace

from heeded.study.mining.records import CandidateCommit, CommitRejection
from heeded.study.spec.schema import TaskSpec
from heeded.study.workspace.changes import matches_path_patterns
from heeded.util.errors import HeededError
from heeded.util.git import run_git, split_git_names

SUBMODULE_MODE = "160000"

_READ_ONLY_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "none",  # A partial clone would fetch what it lacks.
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
}


def read_git(repository: Path, *arguments: str) -> bytes:
    """Run a git command that reads the repository, with fetching disabled, and return its output."""
    return run_git(repository, *arguments, names=(), **_READ_ONLY_VARIABLES)


def find_repository_root(folder: Path) -> Path:
    """Return the root of the work tree that contains `folder`, or the repository itself if it is bare."""
    if not folder.is_dir():
        raise HeededError(f"There is no folder {folder}. Clone the repository, and give its path.")
    try:
        is_work_tree = _query_rev_parse(folder, "--is-inside-work-tree")
    except HeededError as error:
        if "not a git repository" not in str(error):
            raise
        raise HeededError(f"{folder} is not a git repository. Name a clone, which has the history.") from None
    top = read_git(folder, "rev-parse", "--show-toplevel" if is_work_tree else "--absolute-git-dir")
    return Path(os.fsdecode(top.removesuffix(b"\n")))


def get_repository_name(top: Path) -> str:
    return top.name.removesuffix(".git") or top.parent.name


def find_git_folder(top: Path) -> Path:
    return (top / os.fsdecode(read_git(top, "rev-parse", "--git-common-dir").removesuffix(b"\n"))).resolve()


def is_shallow(top: Path) -> bool:
    return _query_rev_parse(top, "--is-shallow-repository")


def is_partial_clone(top: Path) -> bool:
    return bool(read_git(top, "config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$"))


def iter_tree(top: Path, commit: str, paths: Sequence[str] = ()) -> Iterator[tuple[str, str, str]]:
    """Yield the mode, object id and path of each file at or below `paths` in a commit, or of every file if no path is
    given.
    """
    for entry in split_git_names(read_git(top, "ls-tree", "-rz", commit, "--", *paths)):
        about, _, path = entry.partition("\t")
        mode, _, blob = about.split()
        yield mode, blob, path


def read_commit_diff(top: Path, candidate: CandidateCommit, paths: Sequence[str], *options: str) -> bytes:
    return read_git(top, "diff-tree", "-p", "-M", *options, f"{candidate.commit}^", candidate.commit, "--", *paths)


def list_added_lines(patch: bytes) -> list[str]:
    return re.findall(r"^\+(?!\+\+ )(.*)", patch.decode(errors="replace"), re.MULTILINE)


def _query_rev_parse(folder: Path, question: str) -> bool:
    return read_git(folder, "rev-parse", question).strip() == b"true"


_CLASS_NAMED_SUFFIXES = ("java", "kt", "cs", "php", "swift", "scala", "groovy", "cpp")
_TEST_NAMES = (
    *("test_*", "*_test.*", "*_tests.*", "*.test.*", "*.spec.*", "*_spec.rb", "*-test.*", "test.*", "tests.*"),
    *(f"*{word}.{suffix}" for word in ("Test", "Tests") for suffix in _CLASS_NAMED_SUFFIXES),
    *("*.t", "*.bats", "*_unittest.*", "*_SUITE.erl", "*_spec.lua", "*_spec.js", "*.cy.*", "*.e2e-spec.*", "*.feature"),
)
_TEST_DATA_FOLDERS = ("testdata", "test-data", "__fixtures__", "__snapshots__", "__mocks__")
# A test helper that is classified as code would end up in the solution, where no agent could guess it.
_TEST_FOLDERS = (
    *("*Tests", "**/src/*Test", "**/src/testFixtures", "testsuite", "unittests", "/t", "e2e", "cypress"),
    *("**/spec/**/*.rb", "**/spec/fixtures", "**/spec/support", "**/spec/helpers", "step_definitions"),
)
TEST_PATTERNS = tuple(dict.fromkeys((*TaskSpec().protected, *_TEST_NAMES, *_TEST_FOLDERS, *_TEST_DATA_FOLDERS)))
_CI_PATTERNS = ("/.github", "/.gitlab-ci.yml", "/.circleci", "/.travis.yml")
_DOCUMENTATION_PATTERNS = (
    *("*.md", "*.rst", "*.adoc", "/docs", "/doc", "/changelog.d", ".gitignore", ".mailmap"),
    *(f"/{name}*" for name in ("README", "CHANGE", "NEWS", "HISTORY", "LICENSE", "AUTHORS", "CONTRIBUTORS")),
)
_TEST_HELPERS = (
    "conftest.py",
    "__init__.py",
    "fixtures",
    "spec_helper.*",
    "test_helper.rb",
    "test_helper.exs",
    *_TEST_DATA_FOLDERS,
)
_DATA_SUFFIXES = frozenset(
    ".json .jsonl .toml .yaml .yml .xml .html .csv .tsv .txt .md .rst .ini .cfg .snap .golden .out .log .bin .dat "  # noqa: SIM905
    ".png .jpg .gif .svg .pdf .zip .gz".split()
)


def classify_path(path: str, test_patterns: Sequence[str] = ()) -> Literal["code", "tests", "other"]:
    """Classify a path as code, tests or other (documentation and CI), by its name alone."""
    if matches_path_patterns(path, _CI_PATTERNS):
        return "other"
    if matches_path_patterns(path, test_patterns or TEST_PATTERNS):
        return "tests"
    return "other" if matches_path_patterns(path, _DOCUMENTATION_PATTERNS) else "code"


def select_runnable_tests(tests: Iterable[str]) -> list[str]:
    """Select the files to pass to a test runner: those named like tests or, failing that, all that are neither data nor
    helpers.
    """
    sources = [path for path in tests if PurePosixPath(path).suffix.lower() not in _DATA_SUFFIXES]
    sources = [path for path in sources if not matches_path_patterns(path, _TEST_HELPERS)]
    return [path for path in sources if matches_path_patterns(PurePosixPath(path).name, _TEST_NAMES)] or sources


MAX_CHANGED_FILES = 50

_ABSENT_MODE = "000000"
_REVERT = re.compile(r"^This reverts commit [0-9a-f]{7}", re.MULTILINE)
_LOG_ARGUMENTS = (
    *("log", "-z", "--raw", "--no-abbrev", "--topo-order", "--format=%H %ct %P%x00%B%x00%(trailers)"),
    # The repository's own settings must not shape the output.
    *("--no-renames", "--no-notes", "--no-show-signature", "--no-color", "--no-relative", "--encoding=UTF-8"),
    *("--ignore-submodules=none", f"-O{os.devnull}"),
)


class _CommitFileChange(NamedTuple):
    old_mode: str
    mode: str
    old_blob: str
    blob: str
    path: str


def list_commits(
    repository: Path, rev: str = "HEAD", *, test_patterns: Sequence[str] = (), max_files: int = MAX_CHANGED_FILES
) -> list[CandidateCommit]:
    """List every commit of `rev`, which may be a range, newest first. Those with no `rejection` are the candidates."""
    top = find_repository_root(repository)
    try:
        log = read_git(top, *_LOG_ARGUMENTS, "--end-of-options", rev, "--")
    except HeededError as error:
        if not re.search("bad revision|bad object|Invalid .*(range|expression)|must come before", str(error)):
            raise
        if not read_git(top, "rev-list", "--all", "--max-count=1"):
            raise HeededError(f"{top} has no commits yet. Name a repository that has a history.") from None
        raise HeededError(f"{top} has no commits at {rev!r}. Name a branch, a tag or a range with --rev.") from None
    found: list[CandidateCommit] = []
    first_with: dict[tuple[_CommitFileChange, ...], str] = {}
    for commit, parents, changes in reversed(list(_parse_log(log))):
        kinds = {change.path: classify_path(change.path, test_patterns) for change in changes}
        code, tests, other = (tuple(p for p in kinds if kinds[p] == kind) for kind in ("code", "tests", "other"))
        removed = tuple(change.path for change in changes if change.mode == _ABSENT_MODE)
        commit = replace(commit, code=code, tests=tests, other=other, removed=removed)
        rejection = _find_rejection(commit, parents, changes, max_files)
        if not rejection:
            work = tuple(change for change in changes if kinds[change.path] != "other")
            first = first_with.setdefault(work, commit.commit)
            if first != commit.commit:
                rejection = CommitRejection("duplicate", f"{first[:10]} makes the same change.")
        found.append(replace(commit, rejection=rejection))
    return found[::-1]


def sample_candidates(pool: Iterable[CandidateCommit], seed: int, size: int | None = None) -> list[CandidateCommit]:
    """Draw a sample. The order depends only on the seed and the commit hashes, so a larger sample contains every
    smaller one.
    """
    return sorted(pool, key=lambda one: hashlib.sha256(f"{seed} {one.commit}".encode()).digest())[:size]


def _parse_log(log: bytes) -> Iterator[tuple[CandidateCommit, int, list[_CommitFileChange]]]:
    fields = iter(log.split(b"\0"))
    head = next(fields)
    while head:
        commit, time, *parents = head.decode().split()
        message, trailers = (field.decode(errors="replace") for field in islice(fields, 2))
        changes = []
        while (head := next(fields).lstrip(b"\n")).startswith(b":"):
            old_mode, mode, old_blob, blob, _ = head[1:].decode().split()
            changes.append(_CommitFileChange(old_mode, mode, old_blob, blob, os.fsdecode(next(fields))))
        found = CandidateCommit(
            commit=commit,
            parent=parents[0] if parents else None,
            time=int(time),
            subject=message.strip().partition("\n")[0].strip(),
            message=clean_message(message, trailers),
        )
        yield found, len(parents), changes


def _find_rejection(
    commit: CandidateCommit, parents: int, changes: Sequence[_CommitFileChange], max_files: int
) -> CommitRejection | None:
    if parents != 1:
        return CommitRejection("merge" if parents else "no_parent")
    if set(commit.tests) <= set(commit.removed):
        return CommitRejection("no_tests")
    if not commit.code:
        return CommitRejection("no_code")
    if any(SUBMODULE_MODE in (change.old_mode, change.mode) for change in changes):
        return CommitRejection("submodule")
    if len(changes) > max_files:
        return CommitRejection("too_large", f"It changes {len(changes):,} files, and --max-files is {max_files:,}.")
    if _has_only_renames([change for change in changes if change.path in commit.code]):
        return CommitRejection("only_renames")
    return CommitRejection("revert") if _REVERT.search(commit.message) else None


def _has_only_renames(changes: Sequence[_CommitFileChange]) -> bool:
    gone = sorted(change.old_blob for change in changes if change.mode == _ABSENT_MODE)
    come = sorted(change.blob for change in changes if change.old_mode == _ABSENT_MODE)
    return gone == come and len(gone) + len(come) == len(changes)


_TRAILER_KEYS = (
    r"[\w-]+-by|change-id|reviewed-on|git-svn-id|ruled-out|limit|warn|record-id|supersedes|expires|provenance"
)
_STRAY_TRAILER = re.compile(rf"\n([ \t]*)(?:{_TRAILER_KEYS})[ \t]*:.*(?:\n\1[ \t]+\S.*)*", re.IGNORECASE)
"""Matches trailers where git does not look for them, as left by a squash or by a paragraph added later."""
_POINTERS = re.compile(r"^\(cherry picked from commit \w+\)$|[ \t]\(#\d+\)$|\[(?:skip ci|ci skip)\]", re.MULTILINE)


def clean_message(message: str, trailers: str) -> str:
    """Remove trailers, pull request numbers, and cherry-pick and skip-CI notes from a commit message.

    `trailers` is the trailer block that git finds in the message.
    """
    before, found, after = message.rpartition(trailers.strip()) if trailers.strip() else ("", "", message)
    text = (before + after if found else message).replace("\r\n", "\n").strip()
    text = _POINTERS.sub("", _STRAY_TRAILER.sub("", text))
    return re.sub(r"\n\s*\n", "\n\n", text).strip()
