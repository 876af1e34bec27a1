"""Prepare a fresh workspace and home for one launch: the task's files and set-up, an arm's add-ons, one commit.

The set-up step runs once, with network access. Its result is cached in the data folder and copied from there.
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from heeded.addons.source_kinds import detect_source_kind
from heeded.sandbox.backend import (
    HOME,
    WORKSPACE,
    LaunchLimits,
    LaunchSpec,
    PinnedExecutable,
    SandboxMount,
    describe_ending,
)
from heeded.sandbox.executables import add_interpreter
from heeded.store.data_folder import TASK_SETUPS_FOLDER
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.workspace import arms
from heeded.study.workspace.addons import get_installed_name
from heeded.study.workspace.extension import StudyExtension, TrialFolders
from heeded.study.workspace.records import ArmContrast, PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime, wrap_user_program
from heeded.study.workspace.trees import (
    create_git_folder,
    delete_path,
    export_tree,
    iter_tree_files,
    open_scratch_folder,
)
from heeded.util.bounded_reads import hash_file
from heeded.util.errors import HeededError
from heeded.util.git import run_git, split_git_names

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_INDEXES = ("pip_index_url", "uv_index_url", "uv_default_index", "npm_config_registry")
_NETWORK_VARIABLES = (*_PROXIES, *_INDEXES, "uv_native_tls", "uv_system_certs", "node_use_system_ca")
_CERTIFICATES = (
    *("ssl_cert_file", "ssl_cert_dir", "requests_ca_bundle", "curl_ca_bundle", "pip_cert", "node_extra_ca_certs"),
    *("npm_config_cafile", "git_ssl_cainfo", "cargo_http_cainfo", "nix_ssl_cert_file"),
)
_CERTIFICATE = re.compile(rb"-----BEGIN (?:TRUSTED )?CERTIFICATE-----[^-]*-----END (?:TRUSTED )?CERTIFICATE-----")
_HASHED_NAME = "[0-9a-f]" * 8 + ".[0-9]*"
_SHOWN_CHARS = 600


def apply_setup(
    study: Study, task: StudyTask, runtime: StudyRuntime, names: Sequence[str], workspace: Path, home: Path
) -> None:
    """Replace `workspace` and `home` with the result of the task's set-up step, running it first if it is not cached.

    `names` are the exported files that `workspace` holds.
    """
    if not task.spec.setup:
        return
    import fcntl  # Not on Windows, which only reads studies.

    cached = runtime.data / TASK_SETUPS_FOLDER / _compute_setup_key(study, task, runtime, names, workspace)
    if not cached.is_dir():
        runtime.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        cached.parent.mkdir(exist_ok=True)
        with cached.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not cached.is_dir():
                _cache_setup_result(study, task, runtime, workspace, cached)
    for name, folder in (("workspace", workspace), ("home", home)):
        delete_path(folder)
        shutil.copytree(cached / name, folder, symlinks=True)


def _compute_setup_key(
    study: Study, task: StudyTask, runtime: StudyRuntime, names: Sequence[str], workspace: Path
) -> str:
    """Digest everything that the step's result depends on, as plain values that no change to a class can alter."""
    mounts = tuple((str(mount.source), str(mount.target), mount.mode) for mount in runtime.mounts)
    programs = [(program.name, program.digest) for program in runtime.programs]
    given = (task.spec.setup, runtime.backend.name, sorted(study.spec.agent.variables.items()), programs, mounts)
    key = hashlib.sha256(ascii(given).encode())
    for name in names:
        file = workspace / name
        content = os.readlink(file) if file.is_symlink() else hash_file(file)
        key.update(ascii((name, file.lstat().st_mode, content)).encode())
    return key.hexdigest()


def _cache_setup_result(study: Study, task: StudyTask, runtime: StudyRuntime, tree: Path, cached: Path) -> None:
    """Run the step in a temporary folder and move its result to `cached`, so that a kill caches nothing."""
    with open_scratch_folder() as scratch:
        _run_setup_step(study, task, runtime, tree, scratch / "result")
        draft = cached.with_suffix(".draft")
        delete_path(draft)
        try:
            shutil.move(scratch / "result", draft)  # Between disks this is a copy, which can be cut off.
            draft.rename(cached)
        finally:
            with suppress(OSError):
                delete_path(draft)


def _copy_certificates(runtime: StudyRuntime, mount: SandboxMount) -> dict[str, str]:
    """Copy the CA certificates that the user's variables name, without any private key.

    Returns the variables' new values.
    """
    mount.source.mkdir()
    values = {}
    for name, value in runtime.variables.items():
        if name.lower() not in _CERTIFICATES:
            continue
        if os.path.isfile(value):
            copies = {Path(name): Path(value)}
        else:
            folders = filter(None, value.split(os.pathsep))
            copies = {Path(name, file.name): file for folder in folders for file in Path(folder).glob(_HASHED_NAME)}
        for place, file in copies.items():
            if os.access(file, os.R_OK):
                (mount.source / place).parent.mkdir(exist_ok=True)
                (mount.source / place).write_bytes(b"\n".join([*_CERTIFICATE.findall(file.read_bytes()), b""]))
                values[name] = str(runtime.backend.locate_mount(mount) / name)
    return values


def _run_setup_step(study: Study, task: StudyTask, runtime: StudyRuntime, tree: Path, draft: Path) -> None:
    shutil.copytree(tree, draft / "workspace", symlinks=True)
    (draft / "home").mkdir()
    routes = {name: value for name, value in runtime.variables.items() if name.lower() in _NETWORK_VARIABLES}
    certificates = SandboxMount(draft.with_name("certificates"), Path("/run/certificates"))
    routes |= _copy_certificates(runtime, certificates)
    spec = LaunchSpec(
        argv=["bash", "-ec", task.spec.setup or ""],
        home=SandboxMount(draft / "home", HOME, "write"),
        workspace=SandboxMount(draft / "workspace", WORKSPACE, "write"),
        variables={**routes, **study.spec.agent.variables},
        programs=runtime.programs,
        mounts=[*runtime.mounts, certificates],
        hidden=runtime.hidden,
        limits=LaunchLimits(seconds=task.spec.setup_timeout),
        network="host",
    )
    result = runtime.backend.run(spec)
    list(iter_tree_files(draft))  # Leaves only what can be copied and deleted.
    if result.status != 0:
        how = describe_ending(result.ending, result.status)
        tail = " ".join((result.stderr or result.stdout).decode(errors="replace").split())[-_SHOWN_CHARS:]
        raise HeededError(
            f"The set-up step of task {task.name} {how}{f': {tail}' if tail else ''}. Correct `setup` in its task.toml."
        )
    delete_path(draft / "workspace/.git")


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
    sources = (study.root / e for e in entries if agent is None or not detect_source_kind(study.root / e))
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
