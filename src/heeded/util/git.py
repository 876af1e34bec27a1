"""Running git.

`run_git` uses none of the user's settings, so that its result is the same on every machine. `run_git_with_environment`
is the runner beneath it, for a caller that must see a repository as the user does.
"""

import os
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import IO, NamedTuple

from heeded.util.bounded_reads import read_stream
from heeded.util.errors import HeededError
from heeded.util.prerequisites import require_git

NEUTRAL_TIME = 1_704_110_400
"""The time of every commit that `run_git` makes."""

_ISOLATED_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "Developer" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "developer@example.com" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_DATE": f"{NEUTRAL_TIME} +0000" for role in ("AUTHOR", "COMMITTER")},
}

_READING_ENVIRONMENT = {**_ISOLATED_ENVIRONMENT, "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
"""A partial clone would otherwise fetch what it lacks, through whatever program its settings name."""
_MAX_READ_BYTES = 32 * 2**20


class GitError(HeededError):
    """A git command failed. `reason` is the first line of its error message."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class GitOutput(NamedTuple):
    stdout: bytes
    stderr: bytes


def run_git(folder: Path, *arguments: str | Path, names: Iterable[str] = (), **variables: str | Path) -> bytes:
    """Run git in `folder` without the user's settings, and return its output.

    `names` go to its input, each ended by a NUL.
    """
    stdin = b"".join(os.fsencode(name) + b"\0" for name in names)
    return run_git_with_environment(folder, arguments, stdin, {**_ISOLATED_ENVIRONMENT, **variables}).stdout


def run_git_with_environment(
    folder: Path,
    arguments: Sequence[str | Path],
    stdin: bytes,
    environment: Mapping[str, str | Path],
    max_bytes: int = sys.maxsize,
) -> GitOutput:
    """Run git in `folder` with exactly these variables.

    Raise `GitError` if it fails, and `SizeLimitError` as soon as its output exceeds `max_bytes`.
    """
    argv: list[str | Path] = [require_git("A study"), "-C", folder, *arguments]
    pipe, errors = subprocess.PIPE, bytearray()
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, env=environment) as git:
        assert git.stdin and git.stdout and git.stderr
        # Git stops at any pipe that is full, so all three are served at once.
        threads = Thread(target=_send, args=(git.stdin, stdin)), Thread(target=_receive, args=(git.stderr, errors))
        for thread in threads:
            thread.start()
        try:
            output = read_stream(git.stdout, max_bytes)
        except BaseException:
            git.kill()
            raise
        finally:
            for thread in threads:
                thread.join()
    # Status 1 without an error message only means that nothing matched.
    if git.returncode not in (0, 1) or (git.returncode and errors):
        reason = errors.decode(errors="replace").strip().partition("\n")[0]
        raise GitError(f"git failed in {folder}: {reason}. Correct that, then try again.", reason)
    return GitOutput(output, bytes(errors))


def read_git(folder: Path, *arguments: str) -> bytes:
    """Return the output of a command that only reads a repository, or nothing if git fails or is not installed."""
    try:
        return run_git_with_environment(folder, arguments, b"", _READING_ENVIRONMENT, _MAX_READ_BYTES).stdout
    except (HeededError, OSError):
        return b""


class GitObject(NamedTuple):
    kind: str
    data: bytes | None
    """None if it is over the reader's limit."""


class GitObjectReader:
    """Reads any number of a repository's objects through one git process, which starts when it is first needed."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._git: subprocess.Popen[bytes] | None = None

    def read(self, name: str) -> GitObject | None:
        """Return an object such as `COMMIT:PATH`, or None if it is missing or git cannot be used."""
        if not name.isprintable():
            return None
        try:
            return self._request(name)
        except (HeededError, OSError, ValueError):
            self.close()
            return None

    def _request(self, name: str) -> GitObject | None:
        if not self._git:
            argv: list[str | Path] = [
                require_git("History"),
                "-C",
                self._folder,
                "cat-file",
                "--batch",
                "--follow-symlinks",
            ]
            pipe = subprocess.PIPE
            self._git = subprocess.Popen(
                argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=_READING_ENVIRONMENT
            )
        assert self._git.stdin and self._git.stdout
        self._git.stdin.write(os.fsencode(name) + b"\n")
        self._git.stdin.flush()
        *words, last = self._git.stdout.readline().split()
        if not last.isdigit():
            return None
        kind, size = words[-1].decode(), int(last)
        if size > self._max_bytes:
            self.close()
            return GitObject(kind, None)
        data = self._git.stdout.read(size + 1)[:-1]
        # A link that leads nowhere has a header of two words.
        return GitObject(kind, data) if len(words) == 2 else None

    def close(self) -> None:
        git, self._git = self._git, None
        if git:
            git.kill()
            with suppress(OSError), git:
                pass


def split_git_names(output: bytes) -> list[str]:
    """Split the output of a command that was given `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def _send(pipe: IO[bytes], data: bytes) -> None:
    with suppress(OSError), pipe:  # A git that fails does not read its input.
        pipe.write(data)


def _receive(pipe: IO[bytes], data: bytearray) -> None:
    data.extend(pipe.read())
