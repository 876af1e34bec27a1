"""Read commits and notes from git, and follow paths through renames.

Nothing here writes to a repository or contacts a remote.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from heeded.decisions.records import DecisionIndex
from heeded.util.bounded_reads import format_size
from heeded.util.errors import HeededError, SizeLimitError
from heeded.util.git import GitError, run_git_with_environment
from heeded.util.prerequisites import require_git

MAX_HISTORY_BYTES = 2**30
_REPOSITORY_OVERRIDES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_GIT_VARIABLES = {"LC_ALL": "C", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_NO_REPLACE_OBJECTS": "1"}
PLAIN_LOG = ("log", "-z", "--no-show-signature", "--no-notes", "--no-color", "--encoding=UTF-8")
_CHANGE_OPTIONS = (
    "--name-status",
    "--root",
    "--no-relative",
    "--no-ext-diff",
    "--no-textconv",
    "--ignore-submodules=none",
)
_FORMAT = "--format=@%ct %H %P%x00%an <%ae>%x00%B"
_MAX_TIMESTAMP = 253_402_214_400


class GitCommit(Struct, gc=False):
    id: str
    parents: list[str]
    time: int
    author: str
    message: str
    paths: list[str]
    renames: list[tuple[str, str]]
    deleted: list[str]


class GitNote(Struct, frozen=True):
    about: str
    text: str
    writer: GitCommit
    """The commit, in the history of the notes' own ref, that last changed this note."""


class DecisionRepository:
    """Reads what decision records need from one git repository."""

    def __init__(self, folder: Path) -> None:
        """Open the repository. `folder` may lie anywhere inside it."""
        require_git("Reading decision records")
        self.top = folder
        self._variables = {
            name: value for name, value in os.environ.items() if name not in _REPOSITORY_OVERRIDES
        } | _GIT_VARIABLES
        self.missed_renames = False
        self.top = (folder / self.run_text("rev-parse", "--show-cdup").rstrip("\n")).resolve()

    def run(self, *arguments: str, stdin_lines: Iterable[str] = ()) -> bytes:
        """Run git with `stdin_lines` as its input, and return its output."""
        lines = "".join(f"{line}\n" for line in stdin_lines).encode()
        try:
            done = run_git_with_environment(self.top, arguments, lines, self._variables, MAX_HISTORY_BYTES)
        except SizeLimitError:
            raise HeededError(
                f"The history is over {format_size(MAX_HISTORY_BYTES)} of messages and paths, which is the limit. "
                "Read its newest part with: heeded decisions --max-commits N"
            ) from None
        except GitError as error:
            message = error.reason.removeprefix("fatal: ")
            is_none = message.startswith(("not a git repository", "cannot change to"))
            step = "Name a path inside a git repository." if is_none else "Correct that, then try again."
            raise HeededError(f"git cannot read {self.top}: {message.rstrip('.')}. {step}") from None
        self.missed_renames |= b"rename detection was skipped" in done.stderr
        return done.stdout

    def run_text(self, *arguments: str, stdin_lines: Iterable[str] = ()) -> str:
        return self.run(*arguments, stdin_lines=stdin_lines).decode(errors="replace")

    def resolve(self, rev: str) -> str | None:
        return (
            self.run_text("rev-parse", "--verify", "--quiet", "--end-of-options", f"{rev}^{{commit}}").strip() or None
        )

    def find_git_path(self, name: str) -> Path:
        return self.top / os.fsdecode(self.run("rev-parse", "--git-path", name).rstrip(b"\n"))

    def find_shallow_commits(self) -> set[str]:
        """Find the commits whose parents a shallow clone lacks."""
        file = self.find_git_path("shallow")
        return set(file.read_text("utf-8").split()) if file.is_file() else set()

    @cached_property
    def is_partial_clone(self) -> bool:
        """Whether the clone was made with a filter, and so may lack the contents of files."""
        return bool(self.run("config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$"))

    def choose_rename_option(self) -> str:
        """Choose git's option for renames. A partial clone can detect only files that were moved unchanged."""
        return "-M100%" if self.is_partial_clone else "-M"

    def read_commits(self, *options: str, stdin_lines: Iterable[str] = ()) -> list[GitCommit]:
        """Read the commits that `git log` gives with these options, children before their parents."""
        return list(
            _parse_log(self.run_text(*PLAIN_LOG, *_CHANGE_OPTIONS, _FORMAT, *options, "--", stdin_lines=stdin_lines))
        )

    def list_files(self, commit: str) -> set[str]:
        return set(self.run_text("ls-tree", "-r", "-z", "--name-only", commit).split("\0"))

    def find_merge_renames(self, merges: Sequence[GitCommit]) -> dict[str, list[tuple[str, str]]]:
        """Find the renames that each merge made itself, and that no parent had made.

        One example is git moving a new file into a folder that the other side renamed.
        """
        options = ("--no-walk", "--stdin", "--diff-merges=combined", "--combined-all-paths", "--format=@%H")
        log = self.run_text(
            *PLAIN_LOG,
            *_CHANGE_OPTIONS,
            *options,
            self.choose_rename_option(),
            "--",
            stdin_lines=(one.id for one in merges),
        )
        fields = iter(log.split("\0"))
        found: dict[str, list[tuple[str, str]]] = {}
        renames: list[tuple[str, str]] = []
        for field in fields:
            status = field.lstrip("\n")
            if status.startswith("@"):
                renames = found[status[1:]] = []
            elif status:  # A letter and a name for each parent, then the merge's own name.
                *earlier, name = islice(fields, len(status) + 1)
                renames += [(old, name) for old in dict.fromkeys(earlier) if old != name]
        return found

    def find_staged_renames(self) -> dict[str, str]:
        """Map each file that `git mv` has moved to its committed name."""
        fields = self.run_text("diff-index", "--cached", "-z", "--name-status", "-M", "--diff-filter=R", "HEAD").split(
            "\0"
        )
        return dict(zip(fields[2::3], fields[1::3], strict=True))

    def iter_notes(self) -> Iterator[GitNote]:
        """Yield the notes of every ref under `refs/notes/`."""
        for ref in self.run_text("for-each-ref", "--format=%(objectname)", "refs/notes/").split():
            tree = self.run_text("ls-tree", "-r", ref).splitlines()
            rows = (re.fullmatch(r"\d+ blob (\w+)\t([0-9a-f/]{40,})", row) for row in tree)
            blobs = {row[2].replace("/", ""): row[1] for row in rows if row}
            # git moves notes into folders as they grow in number, which changes no note's writer.
            changes = self.read_commits("--topo-order", "-M100%", "--diff-merges=combined", ref)
            writers = {name: change for change in reversed(changes) for name in _find_changed_notes(change)}
            for about, text in zip(blobs, self._read_blobs(blobs.values()), strict=True):
                if about in writers:
                    yield GitNote(about, text, writers[about])

    def _read_blobs(self, blobs: Iterable[str]) -> Iterator[str]:
        data, at = self.run("cat-file", "--batch", stdin_lines=blobs), 0
        while at < len(data):
            start = data.index(b"\n", at) + 1
            end = start + int(data[at:start].split()[2])
            yield data[start:end].decode(errors="replace")
            at = end + 1


def _find_changed_notes(change: GitCommit) -> set[str]:
    moved = {new for old, new in change.renames if old.replace("/", "") == new.replace("/", "")}
    return {path.replace("/", "") for path in change.paths if path not in moved}


def _parse_log(log: str) -> Iterator[GitCommit]:
    """Parse `git log` output. Fields are identified by position, so no message or file name can pass for another."""
    fields, commit = iter(log.split("\0")), None
    for field in fields:
        status = field.lstrip("\n")
        if status[:1] == "@":
            time, own, *parents = status[1:].split(" ")
            seconds = min(int(time), _MAX_TIMESTAMP) if time.isdecimal() else 0
            commit = GitCommit(own, list(filter(None, parents)), seconds, next(fields), next(fields), [], [], [])
            yield commit
        elif status and commit:
            path = next(fields)
            if status[0] == "R" and status[1:].isdecimal():
                commit.renames.append((path, path := next(fields)))
            elif status == "D":
                commit.deleted.append(path)
            commit.paths.append(path)


class RenameTracker:
    """Finds what a file of an earlier commit is called at the newest one, across branches.

    A rename applies to a commit's file unless that commit or one of its ancestors made the rename.
    """

    def __init__(self, oldest_first: Sequence[GitCommit]) -> None:
        self._behind: dict[str, int] = {}  # One bit for each renaming commit.
        self._moves: dict[str, list[tuple[int, int, str]]] = defaultdict(list)
        bit = 1
        for commit in oldest_first:
            behind = 0
            for parent in commit.parents:
                inherited = self._behind.get(parent, 0)
                behind = behind | inherited if behind else inherited
            if commit.renames:
                behind |= bit
                for old, new in commit.renames:
                    self._moves[old].append((bit, behind, new))
                bit <<= 1
            self._behind[commit.id] = behind

    def follow(self, commit: str, path: str) -> str:
        behind = self._behind[commit]
        while move := next((move for move in self._moves.get(path, ()) if not move[0] & behind), None):
            behind, path = behind | move[1], move[2]
        return path


class RepositoryPath(NamedTuple):
    """A path within a repository."""

    top: Path
    name: str
    """The path relative to the repository's top. It is empty for the top itself."""

    def resolve_name(self, index: DecisionIndex) -> str:
        """Return the name that `index` knows this path by. A path that never existed is refused.

        A staged rename is followed back, and a committed one forward.
        """
        name = os.fsencode(self.name).decode(errors="replace")
        if not name or index.find_all(name):
            return name
        repository, literal = DecisionRepository(self.top), f":(literal){self.name}"
        if repository.run("ls-tree", index.commit, "--", literal):
            return name
        earlier = repository.find_staged_renames().get(name)
        if earlier:
            return earlier
        if os.path.lexists(self.top / self.name):
            return name
        last = repository.run_text(*PLAIN_LOG, "--no-follow", "-1", "--format=%H", index.commit, "--", literal)
        if not last:
            if index.partial:
                return name
            raise HeededError(f"{self.name} is neither in {self.top} nor in its history. Check the path's spelling.")
        change = repository.read_commits(
            "-1", "--diff-merges=off", repository.choose_rename_option(), last.rstrip("\0")
        )[0]
        moved = dict(change.renames).get(name)
        return RepositoryPath(self.top, moved).resolve_name(index) if moved else name


def locate_in_repository(path: Path) -> RepositoryPath:
    """Find the repository of a path as a user typed it. The path need not exist.

    A link stands for its target, unless that lies outside the link's repository.
    """
    written = Path(os.path.realpath(path.parent), path.name) if path.is_symlink() else Path(os.path.realpath(path))
    folder = next(each for each in (written, *written.parents) if each.is_dir() and not each.is_symlink())
    target = Path(os.path.realpath(path))
    try:
        top = DecisionRepository(folder).top
    except HeededError:
        if target == written:
            raise
        return locate_in_repository(target)
    return RepositoryPath(top, "/".join((target if target.is_relative_to(top) else written).relative_to(top).parts))
