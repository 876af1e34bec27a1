"""Lists, copies, deletes and exports trees of files."""

import codecs
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from heeded.addons.staging import create_empty_repository
from heeded.study.spec.schema import MAX_TEXT_BYTES, StudyTask
from heeded.util.bounded_reads import check_folder, read_bytes
from heeded.util.errors import HeededError, SizeLimitError
from heeded.util.git import NEUTRAL_TIME, run_git
from heeded.util.walking import walk_folders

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
_MAX_NESTED_PATH_CHARS = 400
"""The longest path below a tree's top. A folder that lies deeper is moved up before it is deleted."""
_SHA256_DIGITS = 64
_SHA256_CONFIG = "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectFormat = sha256\n"
_NO_CONVERSION_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding !eol !diff\n"
_VERSION_CONTROL_FOLDERS = (".git", ".hg", ".svn", ".jj", ".sl", ".bzr")
_GIT_FOLDER_SPELLINGS = frozenset(f".{g}{i}{t}" for g in "gG" for i in "iI" for t in "tT")
_CACHES = (
    *("__pycache__/", "*.py[co]", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".coverage"),
    *("*.egg-info/", ".tox/", ".venv/", "node_modules/", ".DS_Store"),
)


def create_git_folder(git_folder: Path) -> None:
    create_empty_repository(git_folder)
    (git_folder / "config").write_text(_CONFIG, encoding="utf-8")
    (git_folder / "info").mkdir()
    (git_folder / "info/attributes").write_text(_NO_CONVERSION_ATTRIBUTES, encoding="utf-8")
    (git_folder / "info/exclude").write_text("\n".join(_CACHES) + "\n", encoding="utf-8")


def iter_tree_files(top: Path) -> Iterator[str]:
    """Yield the path below `top` of each file and link outside any `.git`. No link is followed.

    Use it only on trees that heeded made, because it changes them: it makes unreadable entries readable, and deletes
    pipes and sockets.
    """
    _grant_permissions(str(top), stat.S_IRWXU)
    for folder in walk_folders(top, skip=_GIT_FOLDER_SPELLINGS, strict=True):
        for entry in folder.entries:
            if entry.is_symlink():
                yield folder.prefix + entry.name
            elif entry.is_dir():
                _grant_permissions(entry.path, stat.S_IRWXU)
            elif entry.is_file():
                _grant_permissions(entry.path, stat.S_IRUSR)
                yield folder.prefix + entry.name
            else:
                os.unlink(entry)


def _grant_permissions(path: str, rights: int) -> None:
    mode = os.stat(path).st_mode
    if mode & rights != rights:
        os.chmod(path, mode | rights)


def delete_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        _delete_tree(str(path))
    else:
        path.unlink(missing_ok=True)


def _delete_tree(top: str) -> None:
    """Delete a tree without recursion.

    An agent can nest folders deeper than `shutil.rmtree` can recurse, or than a path can be long.
    """
    _grant_permissions(top, stat.S_IRWXU)
    roots, emptied = [top], []
    while roots:
        for folder in walk_folders(roots.pop(), strict=True):
            emptied.append(folder.path)
            for entry in folder.entries:
                if entry.is_dir(follow_symlinks=False):
                    _grant_permissions(entry.path, stat.S_IRWXU)
                else:
                    os.unlink(entry)
            for entry in [entry for entry in folder.subfolders if len(entry.path) - len(top) > _MAX_NESTED_PATH_CHARS]:
                folder.subfolders.remove(entry)
                roots.append(os.path.join(top, secrets.token_hex(8)))
                os.rename(entry, roots[-1])
    for path in reversed(emptied):
        os.rmdir(path)


@contextmanager
def open_scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder that an agent, a task's script or its tests can write to, and delete it afterwards."""
    folder = Path(tempfile.mkdtemp())
    try:
        yield folder
    finally:
        with suppress(OSError):
            delete_path(folder)


def read_unix_script(script: Path) -> bytes:
    """Read a script without the byte order mark and line endings that Windows may have saved it with."""
    text = read_bytes(script, MAX_TEXT_BYTES).removeprefix(codecs.BOM_UTF8)
    return text.replace(b"\r\n", b"\n") if text.partition(b"\n")[0].endswith(b"\r") else text


def copy_folder(source: Path, target: Path, *, follow_links: bool = False) -> None:
    """Copy a folder without version history and Python's caches. The copy is writable even if the source is not."""
    left_out = (*_VERSION_CONTROL_FOLDERS, "__pycache__")
    try:
        check_folder(source, left_out, follow_links=follow_links)
        ignore = shutil.ignore_patterns(*left_out)
        shutil.copytree(source, target, not follow_links, ignore, _copy_writable, dirs_exist_ok=True)
    except SizeLimitError as error:
        raise HeededError(f"{error}. Remove what the task does not need.") from None
    except OSError as error:
        cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error.strerror
        raise HeededError(f"Cannot copy {source}: {cause}. Correct that, then try again.") from None
    for folder in walk_folders(target):
        _grant_permissions(folder.path, stat.S_IRWXU)


def _copy_writable(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    os.chmod(target, 0o755 if os.stat(source).st_mode & stat.S_IXUSR else 0o644)


def export_tree(task: StudyTask, target: Path) -> list[str]:
    """Copy the task's files to `target` without any of their history, and return their names."""
    target.mkdir(parents=True, exist_ok=True)
    if task.spec.repository:
        _export_commit(task, target.absolute())
    elif (task.folder / "workspace").is_dir():
        copy_folder(task.folder / "workspace", target)
    names = sorted(iter_tree_files(target))
    for name in names:  # File times would tell which file the task's author touched last.
        os.utime(target / name, (NEUTRAL_TIME, NEUTRAL_TIME), follow_symlinks=False)
    return names


def list_repository_folders(task: StudyTask) -> list[Path]:
    """Return the task's repository and its git folder, which is elsewhere for a linked work tree.

    Empty if there is none.
    """
    if not task.spec.repository or not (repository := task.folder / task.spec.repository).is_dir():
        return []
    return [repository, _find_git_folder(repository.resolve())]


@cache
def _find_git_folder(repository: Path) -> Path:
    return repository / os.fsdecode(run_git(repository, "rev-parse", "--git-common-dir").rstrip(b"\n"))


def resolve_task_commit(task: StudyTask) -> str:
    folders = list_repository_folders(task)
    if not folders:
        raise HeededError(
            f"The repository of task {task.name}, {task.spec.repository}, is no folder. "
            "Clone it, and give its path in task.toml."
        )
    wanted = task.spec.commit or "HEAD"
    found = run_git(folders[0], "rev-parse", "--verify", "--quiet", "--end-of-options", f"{wanted}^{{commit}}")
    if not found:
        raise HeededError(f"{folders[0]} has no commit {wanted}. Fetch it, or correct task.toml of task {task.name}.")
    return found.decode().strip()


def _export_commit(task: StudyTask, target: Path) -> None:
    """Check out the task's commit.

    `git archive` is not used, because it drops and rewrites files as the repository's attributes say.
    """
    commit = resolve_task_commit(task)
    with tempfile.TemporaryDirectory() as own:
        create_git_folder(Path(own))
        if len(commit) == _SHA256_DIGITS:
            Path(own, "config").write_text(_CONFIG + _SHA256_CONFIG, encoding="utf-8")
        objects = list_repository_folders(task)[1] / "objects"
        run_git(
            target, "read-tree", "--reset", "-u", commit, GIT_DIR=own, GIT_WORK_TREE=".", GIT_OBJECT_DIRECTORY=objects
        )
