"""Runs a task's set-up step once, with network access.

Its result is cached in the data folder and copied from there.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from heeded.sandbox.backend import HOME, WORKSPACE, LaunchLimits, LaunchSpec, SandboxMount, describe_ending
from heeded.store.file_names import TASK_SETUPS_FOLDER
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.workspace.runtime import StudyRuntime
from heeded.study.workspace.trees import (
    delete_path,
    iter_tree_files,
    open_scratch_folder,
)
from heeded.util.bounded_reads import hash_file
from heeded.util.errors import HeededError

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
