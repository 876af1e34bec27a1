"""Prepares a fresh workspace and home for one launch: the task's files and set-up, an arm's add-ons, one commit."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from heeded.sandbox.backend import HOME, WORKSPACE, PinnedExecutable, SandboxMount
from heeded.sandbox.executables import add_interpreter
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.workspace import arms
from heeded.study.workspace.addons import get_installed_name
from heeded.study.workspace.extension import StudyExtension, TrialFolders
from heeded.study.workspace.records import ArmContrast, PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime, wrap_user_program
from heeded.study.workspace.setup_step import apply_setup
from heeded.study.workspace.trees import (
    create_git_folder,
    export_tree,
    iter_tree_files,
)
from heeded.util.git import run_git, split_git_names


def prepare_workspace(
    study: Study,
    task: StudyTask,
    arm: str | None,
    runtime: StudyRuntime,
    scratch: Path,
    extensions: Sequence[StudyExtension] | None = None,
) -> PreparedWorkspace:
    """Prepare a workspace and a home for a task in an arm. If `arm` is None, no add-ons are installed.

    The agent can read the path of `scratch` in /proc, so its name must not reveal anything. A trial passes its own
    `extensions`, and any other caller gets new ones.
    """
    scratch.mkdir(parents=True, exist_ok=True)
    top = Path(tempfile.mkdtemp(dir=scratch)).resolve()
    workspace, home, record = top / "workspace", create_home(top), top / "record"
    own = export_tree(task, workspace)
    apply_setup(study, task, runtime, own, workspace, home)
    create_git_folder(record / ".git")
    _save_ignore_files(workspace, own, record)
    contrast, placed = ArmContrast(), []
    if arm is not None:
        contrast = arms.compute_contrast(study, arm, task)
        seen_workspace = runtime.backend.locate_mount(SandboxMount(workspace, WORKSPACE))
        seen_home = runtime.backend.locate_mount(SandboxMount(home, HOME))
        placed = arms.install_arm(study, arm, workspace, home, seen_home)
        contrast = arms.resolve_contrast_imports(study, contrast, workspace, home)
        folders = TrialFolders(workspace, home, seen_workspace, seen_home)
        for extension in runtime.create_extensions(study) if extensions is None else extensions:
            placed += extension.prepare(task, arm, folders)
    installed = {str(path.relative_to(workspace)) for path in placed if path.is_relative_to(workspace)}
    present = set(iter_tree_files(workspace))
    tracked = present.intersection(own) | {name for name in present if is_below(name, installed)}
    tracked.update(drop_ignored_files(record, present - tracked))
    return PreparedWorkspace(
        task=task,
        workspace=workspace,
        home=home,
        record=record,
        commit=_create_initial_commit(workspace, record, tracked),
        contrast=contrast,
        placed=tuple(path for path in placed if path.exists()),
        tracked=frozenset(tracked),
        sizes={name: os.lstat(workspace / name).st_size for name in tracked},
        reserved=frozenset(installed | _list_reserved_paths(study)),
        programs=_copy_arm_tools(study, study.arm(arm).tools, runtime, top / "bin") if arm is not None else (),
        variables=study.arm(arm).variables if arm is not None else {},
    )


def create_home(parent: Path) -> Path:
    """Create the agent's home. It starts empty, so that none of the user's own add-ons or settings reach a trial."""
    home = parent / "home"
    home.mkdir()
    return home


def is_below(name: str, tops: frozenset[str] | set[str]) -> bool:
    """Return whether the path `name` is one of `tops` or lies inside one."""
    while name and name not in tops:
        name = name.rpartition("/")[0]
    return bool(name)


def drop_ignored_files(record: Path, names: set[str]) -> set[str]:
    """Return the names that the task's original ignore files do not ignore, whatever the agent did to those files."""
    if not names:
        return names
    # The prefix keeps a name that starts with a colon from being read as a pattern.
    ignored = run_git(record, "check-ignore", "--no-index", "--stdin", "-z", names=(f"./{name}" for name in names))
    return names - {name.removeprefix("./") for name in split_git_names(ignored)}


def _save_ignore_files(workspace: Path, own: Sequence[str], record: Path) -> None:
    for name in own:
        file = workspace / name
        if file.name == ".gitignore" and file.is_file() and not file.is_symlink():
            (record / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, record / name)


def _create_initial_commit(workspace: Path, record: Path, names: Iterable[str]) -> str:
    own = record / ".git"
    run_git(workspace, "update-index", "--add", "-z", "--stdin", names=sorted(names), GIT_DIR=own, GIT_WORK_TREE=".")
    tree = run_git(record, "write-tree").decode().strip()
    commit = run_git(record, "commit-tree", "-m", "Initial commit", tree).decode()
    (own / "refs/heads").mkdir()
    (own / "refs/heads/main").write_text(commit, encoding="utf-8")
    shutil.copytree(own, workspace / ".git")
    return commit.strip()


def _list_reserved_paths(study: Study) -> set[str]:
    """List the add-on paths that are reserved in every arm.

    An edit to an instruction file must not count as work in one arm and as metadata in another.
    """
    specs, agent = study.spec.arms.values(), arms.get_study_agent(study)
    entries = (*study.spec.common, *(entry for spec in specs for entry in (*spec.add, spec.placebo) if entry))
    sources = (study.root / entry for entry in entries)
    names = {get_installed_name(source) for source in sources if agent is None or source.suffix.lower() == ".md"}
    return names | {name for spec in specs for name in spec.remove if name.lower().endswith(".md")}


def _copy_arm_tools(
    study: Study, entries: Sequence[str], runtime: StudyRuntime, folder: Path
) -> tuple[PinnedExecutable, ...]:
    """Copy an arm's tools. Mounting the originals would reveal the study's folder in /proc."""
    programs = []
    for entry in entries:
        folder.mkdir(exist_ok=True)
        copy = Path(shutil.copyfile(study.root / entry, folder / Path(entry).name))
        copy.chmod(0o755)
        programs += add_interpreter(wrap_user_program(copy), runtime.variables, runtime.data)
    return tuple(programs)
