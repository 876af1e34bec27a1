"""Runs a task's scripts in the sandbox, and applies a change to a clean workspace."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Event

from heeded.sandbox.backend import (
    HOME,
    WORKSPACE,
    LaunchLimits,
    LaunchSpec,
    SandboxMount,
    SandboxResult,
    describe_ending,
)
from heeded.study.spec.records import FileChange
from heeded.study.spec.schema import Study
from heeded.study.trial.verification.control_runs import FileReplacements
from heeded.study.workspace.records import PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime
from heeded.study.workspace.trees import copy_folder, delete_path, read_unix_script
from heeded.util.errors import HeededError
from heeded.util.git import run_git

_LOG_BYTES = 2**20


def apply_change(
    study: Study, runtime: StudyRuntime, prepared: PreparedWorkspace, change: Path, log_to: Path
) -> str | None:
    """Apply a script or a patch to the workspace. Returns why it could not be applied, or None on success."""
    if change.suffix in (".patch", ".diff"):
        try:
            run_git(prepared.workspace, "apply", "--whitespace=nowarn", "--ignore-whitespace", change.absolute())
        except HeededError as error:
            log_to.write_text(f"{error}\n", encoding="utf-8")
            return f"{change.name} does not apply to the task's files."
        return None
    folder = SandboxMount(prepared.workspace.with_name("files"), Path("/solution"), "write")
    seconds = prepared.task.spec.agent_timeout or study.spec.agent.timeout
    stage_script(change, folder)
    result = run_in_sandbox(
        study, runtime, prepared, build_script_command(runtime, folder, change.name), [folder], {}, seconds, log_to
    )
    return (
        f"{change.name} {describe_ending(result.ending, result.status)}. {get_last_error_line(result)}".strip()
        if result.status != 0
        else None
    )


def copy_changes(changes: Sequence[FileChange], source: Path, target: Path, replacements: FileReplacements) -> None:
    """Copy the changes from `source` to `target`. Nothing is written or deleted through a link.

    The copies are newer than any build output of the set-up step.
    """
    for one in sorted(changes, key=lambda one: one.change != "deleted"):
        if one.path in replacements and replacements[one.path] is None:
            continue
        for parent in reversed(Path(one.path).parents[:-1]):
            if (target / parent).is_symlink() or not (target / parent).is_dir():
                delete_path(target / parent)
                (target / parent).mkdir()
        delete_path(target / one.path)
        text = replacements.get(one.path)
        if text is not None:
            (target / one.path).write_bytes(text.encode(errors="surrogateescape"))
            (target / one.path).chmod(0o755)
            continue
        if one.change != "deleted":
            shutil.copy(source / one.path, target / one.path, follow_symlinks=False)
            continue
        for parent in Path(one.path).parents[:-1]:
            if not os.path.lexists(source / parent) and not any((target / parent).iterdir()):
                (target / parent).rmdir()


def stage_script(script: Path, folder: SandboxMount) -> None:
    """Copy the script's folder to where the sandbox will show it."""
    if not script.is_file():
        raise HeededError(f"{script} does not exist. Write it, then try again.")
    copy_folder(script.parent, folder.source, follow_links=True)
    (folder.source / script.name).write_bytes(read_unix_script(script))


def build_script_command(runtime: StudyRuntime, folder: SandboxMount, name: str) -> list[str]:
    first = (folder.source / name).read_bytes().partition(b"\n")[0]
    interpreter = os.fsdecode(first[2:]).strip().split(maxsplit=1) if first.startswith(b"#!") else []
    return [*(interpreter or ["bash"]), str(runtime.backend.locate_mount(folder) / name)]


def run_in_sandbox(
    study: Study,
    runtime: StudyRuntime,
    place: PreparedWorkspace,
    argv: Sequence[str],
    mounts: Sequence[SandboxMount],
    variables: Mapping[str, str],
    seconds: float,
    log_to: Path | None,
    stop: Event | None = None,
) -> SandboxResult:
    spec = LaunchSpec(
        argv=argv,
        home=SandboxMount(place.home, HOME, "write"),
        workspace=SandboxMount(place.workspace, WORKSPACE, "write"),
        variables={**study.spec.agent.variables, **variables},
        programs=runtime.programs,
        mounts=[*runtime.mounts, *mounts],
        hidden=runtime.hidden,
        limits=LaunchLimits(seconds=seconds, output_bytes=_LOG_BYTES),
    )
    result = runtime.backend.run(spec, stop)
    if log_to:
        log_to.write_bytes(result.stdout + result.stderr)
    return result


def get_last_error_line(result: SandboxResult) -> str:
    return result.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
