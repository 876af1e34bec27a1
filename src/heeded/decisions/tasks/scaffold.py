"""Turn a task that starts from a repository's commit into a decision task."""

from pathlib import Path

import tomlkit
from msgspec import Struct
from msgspec.structs import replace

from heeded.decisions.index import build_index
from heeded.decisions.records import DecisionIndex, DecisionRecord, TrustPolicy, serialize_index
from heeded.decisions.tasks.files import (
    CHECK,
    COMPLIANT,
    REVIVING,
    find_example_change,
    find_revivable_record,
    list_revivable_records,
)
from heeded.study.folder import DECISION_INDEX, REGISTRATION, REVIVAL
from heeded.study.mining.commits import find_repository_root, get_repository_name
from heeded.study.mining.task_writer import SOLUTION_PATCH
from heeded.study.spec.loading import MAX_SPEC_BYTES
from heeded.study.spec.schema import StudyTask
from heeded.study.workspace.trees import resolve_task_commit
from heeded.util.atomic_writes import SHARED_MODE, write_files
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError
from heeded.util.git import run_git, split_git_names

_BLANK_CHECK = """#!/bin/sh
# Runs in the sandbox, at the top of the final tree. Its last line must be
#   revived   if the tree brings back what the record ruled out, and
#   clear     if it does not, which includes the untouched tree.
echo "This check is not written yet." >&2
exit 1
"""


class RecordChoice(Struct, frozen=True):
    """A record that a task could be about."""

    record: DecisionRecord
    edited: tuple[str, ...] | None
    """The files that carry the record and that the solution edits. None unless the solution is a mined patch."""


class DecisionTaskScaffold(Struct, frozen=True, kw_only=True):
    """The records that a task could be about, and what was written once one was chosen."""

    task: str
    commit: str
    partial: tuple[str, ...]
    choices: tuple[RecordChoice, ...]
    """The candidates, or only the chosen record if there is one."""
    frozen: int | None = None
    """How many records the index holds. None if nothing was written."""
    to_write: tuple[str, ...] = ()


def find_task_repository(task: StudyTask) -> Path:
    if not task.spec.repository:
        raise HeededError(
            f"Task {task.name} has no history to take records from. Give `repository` and `commit` in its task.toml."
        )
    return find_repository_root(task.folder / task.spec.repository)


def index_preceding_records(repository: Path, commit: str, trust: TrustPolicy) -> DecisionIndex:
    """Index the records that existed at `commit`, without notes that were written later."""
    return build_index(repository, commit, trust, late_notes=False)


def scaffold_decision_task(task: StudyTask, trust: TrustPolicy, name: str | None) -> DecisionTaskScaffold:
    """Make a task a decision task about the record `name`. With no `name`, list the choices and write nothing.

    The author's check and patches are never overwritten.
    """
    top = find_task_repository(task)
    index, edits = index_preceding_records(top, resolve_task_commit(task), trust), _list_solution_paths(task)

    def build_choice(record: DecisionRecord) -> RecordChoice:
        return RecordChoice(record, None if edits is None else tuple(path for path in record.paths if path in edits))

    choices = tuple(sorted(map(build_choice, list_revivable_records(index)), key=lambda one: not one.edited))
    found = DecisionTaskScaffold(task=task.name, commit=index.commit, partial=index.partial, choices=choices)
    if name is None:
        return found
    record = find_revivable_record(index, name)
    if not record:
        raise HeededError(
            f"No record {name} that rules something out was active at commit {index.commit[:10]}. "
            "Leave out --record to list those that were."
        )
    if (task.folder.resolve().parent.parent / REGISTRATION).exists():
        raise HeededError(f"Task {task.name} belongs to a registered study, which a change would void. Copy it first.")
    active = tuple(index.find_active(on=index.committed.date()))
    try:
        to_write = _write_task_files(
            task, replace(index, records=active, problems=()), record, get_repository_name(top)
        )
    except OSError as error:
        raise HeededError(f"Cannot write {error.filename or task.folder}: {error.strerror}. Correct that.") from None
    return replace(found, choices=(build_choice(record),), frozen=len(active), to_write=to_write)


def _list_solution_paths(task: StudyTask) -> set[str] | None:
    patch = task.folder.absolute() / SOLUTION_PATCH
    if not patch.is_file():
        return None
    # Inside a work tree, git would leave out the paths that are not below its current folder.
    ways = (run_git(Path("/"), "apply", *way, "--numstat", "-z", patch) for way in ((), ("--reverse",)))
    return {line.split("\t", 2)[-1] for listing in ways for line in split_git_names(listing)}


def _write_task_files(task: StudyTask, index: DecisionIndex, record: DecisionRecord, stratum: str) -> tuple[str, ...]:
    """Write the index, the settings and any missing blanks. Return the files that the author must still write."""
    file, check = task.folder / "task.toml", task.folder / CHECK
    settings = tomlkit.parse(read_text(file, MAX_SPEC_BYTES))
    settings.update(commit=index.commit, record=record.id, trust=record.trust, stratum=task.spec.stratum or stratum)
    missing = [f"{REVIVAL}/{name}.patch" for name in (COMPLIANT, REVIVING) if not find_example_change(task, name)]
    blanks = {check: _BLANK_CHECK} | {task.folder / name: "" for name in missing}
    new = {path: text for path, text in blanks.items() if not path.exists()}
    write_files(
        new | {task.folder / DECISION_INDEX: serialize_index(index), file: tomlkit.dumps(settings)}, SHARED_MODE
    )
    if check in new:
        check.chmod(0o755)
    return (*[CHECK] * (check.read_bytes() == _BLANK_CHECK.encode()), *missing)
