"""Reading commits and notes from git. Nothing here writes to a repository or reaches a remote."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from msgspec import Struct

from heeded.evidence.bounded import in_units, read_stream
from heeded.evidence.errors import HeededError, PastLimit
from heeded.evidence.prerequisites import git_program

MOST_HISTORY_BYTES = 2**30
_ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_VARIABLES = {"LC_ALL": "C", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_NO_REPLACE_OBJECTS": "1"}
PLAIN_LOG = ("log", "-z", "--no-show-signature", "--no-notes", "--no-color", "--encoding=UTF-8")
_CHANGES = ("--name-status", "--root", "--no-relative", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
_FORMAT = "--format=@%ct %H %P%x00%an <%ae>%x00%B"
_LAST_SECOND = 253_402_214_400


class Commit(Struct, gc=False):
    id: str
    parents: list[str]
    time: int
    author: str
    message: str
    paths: list[str]
    renames: list[tuple[str, str]]
    deleted: list[str]


class Note(Struct, frozen=True):
    about: str
    text: str
    writer: Commit
    """The commit of the notes' own history that last changed it."""


def _bounded_run(argv: list[str], lines: bytes, variables: dict[str, str]) -> subprocess.CompletedProcess[bytes]:
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
        given.write(lines)
        given.seek(0)
        with subprocess.Popen(argv, stdin=given, stdout=subprocess.PIPE, stderr=errors, env=variables) as git:
            assert git.stdout
            try:
                output = read_stream(git.stdout, MOST_HISTORY_BYTES)
            except PastLimit:
                git.kill()
                raise HeededError(
                    f"The history is over {in_units(MOST_HISTORY_BYTES)} of messages and paths, which is the limit. "
                    "Read its newest part with: heeded decisions --max-commits N"
                ) from None
        errors.seek(0)
        return subprocess.CompletedProcess(argv, git.returncode, output, errors.read())


class Repository:
    def __init__(self, folder: Path) -> None:
        """`folder` may lie anywhere inside the repository."""
        self._program, self.top = git_program("Reading decision records"), folder
        self._variables = {name: value for name, value in os.environ.items() if name not in _ELSEWHERE} | _VARIABLES
        self.missed_renames = False
        self.top = (folder / self.text("rev-parse", "--show-cdup").rstrip("\n")).resolve()

    def run(self, *arguments: str, given: Iterable[str] = ()) -> bytes:
        lines = "".join(f"{line}\n" for line in given).encode()
        argv = [self._program, "-C", os.fspath(self.top), *arguments]
        done = _bounded_run(argv, lines, self._variables)
        # Status 1 with no complaint is an answer: there is no such thing.
        if done.returncode not in (0, 1) or (done.returncode and done.stderr):
            said = done.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
            is_none = said.startswith(("not a git repository", "cannot change to"))
            step = "Name a path inside a git repository." if is_none else "Correct that, then try again."
            raise HeededError(f"git cannot read {self.top}: {said.rstrip('.')}. {step}")
        self.missed_renames |= b"rename detection was skipped" in done.stderr
        return done.stdout

    def text(self, *arguments: str, given: Iterable[str] = ()) -> str:
        return self.run(*arguments, given=given).decode(errors="replace")

    def resolve(self, rev: str) -> str | None:
        return self.text("rev-parse", "--verify", "--quiet", "--end-of-options", f"{rev}^{{commit}}").strip() or None

    def git_path(self, name: str) -> Path:
        return self.top / os.fsdecode(self.run("rev-parse", "--git-path", name).rstrip(b"\n"))

    def cut_off(self) -> set[str]:
        """The commits whose parents a shallow clone lacks."""
        file = self.git_path("shallow")
        return set(file.read_text("utf-8").split()) if file.is_file() else set()

    @cached_property
    def lacks_contents(self) -> bool:
        """Whether it is a partial clone."""
        return bool(self.run("config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$"))

    def rename_option(self) -> str:
        """Without contents, git can pair only files that were moved unchanged."""
        return "-M100%" if self.lacks_contents else "-M"

    def commits(self, *options: str, given: Iterable[str] = ()) -> list[Commit]:
        """Children before their parents."""
        return list(_parsed(self.text(*PLAIN_LOG, *_CHANGES, _FORMAT, *options, "--", given=given)))

    def files_at(self, commit: str) -> set[str]:
        return set(self.text("ls-tree", "-r", "-z", "--name-only", commit).split("\0"))

    def renames_within(self, merges: Sequence[Commit]) -> dict[str, list[tuple[str, str]]]:
        """Those that no parent had made, as when git moves a new file into a folder that the other side renamed."""
        options = ("--no-walk", "--stdin", "--diff-merges=combined", "--combined-all-paths", "--format=@%H")
        log = self.text(*PLAIN_LOG, *_CHANGES, *options, self.rename_option(), "--", given=(one.id for one in merges))
        fields = iter(log.split("\0"))
        found: dict[str, list[tuple[str, str]]] = {}
        renames: list[tuple[str, str]] = []
        for field in fields:
            if (status := field.lstrip("\n")).startswith("@"):
                renames = found[status[1:]] = []
            elif status:  # A letter and a name for each parent, then the merge's own name.
                *earlier, name = islice(fields, len(status) + 1)
                renames += [(old, name) for old in dict.fromkeys(earlier) if old != name]
        return found

    def staged_renames(self) -> dict[str, str]:
        """The committed name of each file that `git mv` moved."""
        fields = self.text("diff-index", "--cached", "-z", "--name-status", "-M", "--diff-filter=R", "HEAD").split("\0")
        return dict(zip(fields[2::3], fields[1::3], strict=True))

    def notes(self) -> Iterator[Note]:
        """Of every ref under `refs/notes/`."""
        for ref in self.text("for-each-ref", "--format=%(objectname)", "refs/notes/").split():
            tree = self.text("ls-tree", "-r", ref).splitlines()
            rows = (re.fullmatch(r"\d+ blob (\w+)\t([0-9a-f/]{40,})", row) for row in tree)
            blobs = {row[2].replace("/", ""): row[1] for row in rows if row}
            # git moves notes into folders as they grow in number, which changes no note's writer.
            changes = self.commits("--topo-order", "-M100%", "--diff-merges=combined", ref)
            writers = {name: change for change in reversed(changes) for name in _written(change)}
            for about, text in zip(blobs, self._contents(blobs.values()), strict=True):
                if about in writers:
                    yield Note(about, text, writers[about])

    def _contents(self, blobs: Iterable[str]) -> Iterator[str]:
        data, at = self.run("cat-file", "--batch", given=blobs), 0
        while at < len(data):
            start = data.index(b"\n", at) + 1
            end = start + int(data[at:start].split()[2])
            yield data[start:end].decode(errors="replace")
            at = end + 1


def _written(change: Commit) -> set[str]:
    moved = {new for old, new in change.renames if old.replace("/", "") == new.replace("/", "")}
    return {path.replace("/", "") for path in change.paths if path not in moved}


def _parsed(log: str) -> Iterator[Commit]:
    """Fields are told apart by their position, so no message or file name can pass for another field."""
    fields, commit = iter(log.split("\0")), None
    for field in fields:
        status = field.lstrip("\n")
        if status[:1] == "@":
            time, own, *parents = status[1:].split(" ")
            seconds = min(int(time), _LAST_SECOND) if time.isdecimal() else 0
            commit = Commit(own, list(filter(None, parents)), seconds, next(fields), next(fields), [], [], [])
            yield commit
        elif status and commit:
            path = next(fields)
            if status[0] == "R" and status[1:].isdecimal():
                commit.renames.append((path, path := next(fields)))
            elif status == "D":
                commit.deleted.append(path)
            commit.paths.append(path)
