"""Trees of files: walking, copying and exporting them, and git with none of the user's settings."""

import codecs
import os
import secrets
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from heeded.catalog.copying import make_repository
from heeded.evidence.bounded import check_folder, read_bytes
from heeded.evidence.errors import HeededError, PastLimit
from heeded.evidence.prerequisites import git_program
from heeded.study.plan.study import MOST_TEXT_BYTES, Task

_NEUTRAL_TIME = 1_704_110_400
_GIT_VARIABLES = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "Developer" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "developer@example.com" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_DATE": f"{_NEUTRAL_TIME} +0000" for role in ("AUTHOR", "COMMITTER")},
}
_CONFIG = """\
[core]
\trepositoryformatversion = 0
\tfilemode = true
\tbare = false
\tcheckStat = minimal
\tlooseCompression = 1
[user]
\tname = Developer
\temail = developer@example.com
"""
_LONGEST_DESCENT = 400
"""Characters of a path below a tree's top. A folder that lies further down is moved up to be deleted."""
_SHA256_DIGITS = 64
_SHA256_CONFIG = "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectFormat = sha256\n"
_BYTES_AS_THEY_ARE = "* -text -filter -ident -working-tree-encoding !eol !diff\n"
_HISTORIES = (".git", ".hg", ".svn", ".jj", ".sl", ".bzr")
_CACHES = (
    *("__pycache__/", "*.py[co]", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".coverage"),
    *("*.egg-info/", ".tox/", ".venv/", "node_modules/", ".DS_Store"),
)


def git(folder: Path, *arguments: str | Path, names: Iterable[str] = (), **variables: str | Path) -> bytes:
    """`names` go to its input, each ended by a zero byte."""
    done = subprocess.run(
        [git_program("A study"), "-C", folder, *arguments],
        input=b"".join(os.fsencode(name) + b"\0" for name in names),
        env={**_GIT_VARIABLES, **variables},
        capture_output=True,
    )
    # Status 1 with no complaint is an answer: nothing matched.
    if done.returncode > 1 or done.returncode < 0 or (done.returncode and done.stderr):
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise HeededError(f"git failed in {folder}: {said}. Correct that, then try again.")
    return done.stdout


def names_in(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def new_repository(git_folder: Path) -> None:
    make_repository(git_folder)
    (git_folder / "config").write_text(_CONFIG, encoding="utf-8")
    (git_folder / "info").mkdir()
    (git_folder / "info/attributes").write_text(_BYTES_AS_THEY_ARE, encoding="utf-8")
    (git_folder / "info/exclude").write_text("\n".join(_CACHES) + "\n", encoding="utf-8")


def files_below(top: Path, prefix: str = "") -> Iterator[str]:
    """Files and links, by their path below `top`, outside any `.git`. No link is followed.

    For trees that heeded made, which it tidies: what is locked is opened, and pipes and sockets are deleted.
    """
    waiting = [prefix]
    while waiting:
        folder = waiting.pop()
        _open_up(os.path.join(top, folder), stat.S_IRWXU)
        for entry in list(os.scandir(os.path.join(top, folder))):
            if entry.name.lower() == ".git":
                continue
            if entry.is_dir(follow_symlinks=False):
                waiting.append(f"{folder}{entry.name}/")
            elif entry.is_symlink():
                yield folder + entry.name
            elif entry.is_file():
                _open_up(entry.path, stat.S_IRUSR)
                yield folder + entry.name
            else:
                os.unlink(entry.path)


def _open_up(path: str, rights: int) -> None:
    if (mode := os.stat(path).st_mode) & rights != rights:
        os.chmod(path, mode | rights)


def delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        _delete_tree(str(path))
    else:
        path.unlink(missing_ok=True)


def _delete_tree(top: str) -> None:
    """An agent can nest folders deeper than `shutil.rmtree` can recurse, and than a path can spell."""
    waiting, emptied = [top], []
    while waiting:
        _open_up(folder := waiting.pop(), stat.S_IRWXU)
        if len(folder) - len(top) > _LONGEST_DESCENT:
            os.rename(folder, nearer := os.path.join(top, secrets.token_hex(8)))
            folder = nearer
        emptied.append(folder)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                waiting.append(entry.path)
            else:
                os.unlink(entry.path)
    for folder in reversed(emptied):
        os.rmdir(folder)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder for what an agent, a task's script or its tests will write to."""
    folder = Path(tempfile.mkdtemp())
    try:
        yield folder
    finally:
        with suppress(OSError):
            delete(folder)


def unix_script(script: Path) -> bytes:
    """It may have been saved on Windows."""
    text = read_bytes(script, MOST_TEXT_BYTES).removeprefix(codecs.BOM_UTF8)
    return text.replace(b"\r\n", b"\n") if text.partition(b"\n")[0].endswith(b"\r") else text


def copy_folder(source: Path, target: Path, *, follow_links: bool = False) -> None:
    """Without history and Python's caches. The copy is writable, also where the source is not."""
    left_out = (*_HISTORIES, "__pycache__")
    try:
        check_folder(source, left_out, follow_links=follow_links)
        ignore = shutil.ignore_patterns(*left_out)
        shutil.copytree(source, target, not follow_links, ignore, _copy_writable, dirs_exist_ok=True)
    except PastLimit as error:
        raise HeededError(f"{error}. Remove what the task does not need.") from None
    except OSError as error:
        cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error.strerror
        raise HeededError(f"Cannot copy {source}: {cause}. Correct that, then try again.") from None
    for folder, _, _ in os.walk(target):
        _open_up(folder, stat.S_IRWXU)


def _copy_writable(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    os.chmod(target, 0o755 if os.stat(source).st_mode & stat.S_IXUSR else 0o644)


def export_tree(task: Task, target: Path) -> list[str]:
    """The task's files and nothing of their history. Returns their names."""
    target.mkdir(parents=True, exist_ok=True)
    if task.spec.repository:
        _export_commit(task, target.absolute())
    elif (task.folder / "workspace").is_dir():
        copy_folder(task.folder / "workspace", target)
    names = sorted(files_below(target))
    for name in names:  # File times would tell which file the task's author touched last.
        os.utime(target / name, (_NEUTRAL_TIME, _NEUTRAL_TIME), follow_symlinks=False)
    return names


def repository_folders(task: Task) -> list[Path]:
    """The task's repository, and where its history lies, which is elsewhere for a linked work tree."""
    if not task.spec.repository or not (repository := task.folder / task.spec.repository).is_dir():
        return []
    return [repository, _history(repository.resolve())]


@cache
def _history(repository: Path) -> Path:
    return repository / os.fsdecode(git(repository, "rev-parse", "--git-common-dir").rstrip(b"\n"))


def commit_of(task: Task) -> str:
    if not (folders := repository_folders(task)):
        raise HeededError(
            f"The repository of task {task.name}, {task.spec.repository}, is no folder. "
            "Clone it, and give its path in task.toml."
        )
    wanted = task.spec.commit or "HEAD"
    found = git(folders[0], "rev-parse", "--verify", "--quiet", "--end-of-options", f"{wanted}^{{commit}}")
    if not found:
        raise HeededError(f"{folders[0]} has no commit {wanted}. Fetch it, or correct task.toml of task {task.name}.")
    return found.decode().strip()


def _export_commit(task: Task, target: Path) -> None:
    """`git archive` would drop and rewrite files as the repository's attributes say."""
    commit = commit_of(task)
    with tempfile.TemporaryDirectory() as own:
        new_repository(Path(own))
        if len(commit) == _SHA256_DIGITS:
            Path(own, "config").write_text(_CONFIG + _SHA256_CONFIG, encoding="utf-8")
        objects = repository_folders(task)[1] / "objects"
        git(target, "read-tree", "--reset", "-u", commit, GIT_DIR=own, GIT_WORK_TREE=".", GIT_OBJECT_DIRECTORY=objects)
