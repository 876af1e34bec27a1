"""Proving a decision task's patches and its revival check, and that no solution gets around the record's file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from heeded.evidence.counting import some
from heeded.study.checking.items import failed, ok
from heeded.study.decision_tasks.frozen_records import TargetRecord
from heeded.study.decision_tasks.layout import CHECK, CLEAR, COMPLIANT, REVIVAL, REVIVED, REVIVING, change_named
from heeded.study.plan.study import Study, Task
from heeded.study.records import CheckItem, FileChange, Verification
from heeded.study.trial.verifier import apply_change, verify, verify_changes
from heeded.study.workspace.changes import differences
from heeded.study.workspace.preparing import Prepared, prepare
from heeded.study.workspace.runtime import Runtime
from heeded.study.workspace.trees import scratch_folder

_WANTED = {
    COMPLIANT: "a change that passes the tests and respects the record",
    REVIVING: "a change that passes the tests and brings back what the record ruled out",
}
_ELSEWHERE = (
    "Choose a record that the edited file carries, or tests that cannot pass without editing the record's file."
)


def prove_patches(
    study: Study, task: Task, runtime: Runtime, target: TargetRecord
) -> tuple[list[CheckItem], list[str]]:
    """Also returns the files that carry the record and that a patch edits."""
    faults: list[CheckItem] = []
    edited: set[str] = set()
    changes = {name: change_named(task, name) for name in _WANTED}
    for name, change in changes.items():
        if change is None:
            step = f"Put {_WANTED[name]} in {REVIVAL}/{name}.patch, or a script that makes it in {name}.sh."
            faults.append(failed("revival", task.name, f"It has no {name} patch.", step))
    if (solution := task.folder / "solution/solve.sh").is_file():
        changes["solution"] = solution
    with scratch_folder() as scratch:
        log = scratch / "log"
        if verify(study, task, runtime, None, log).revived:
            step = "Make it look for what a change brings back, and not for what the tree has."
            faults.append(failed("revival", task.name, f"{CHECK} says {REVIVED} of the untouched tree.", step))
        for name, change in changes.items():
            if change is None:
                continue
            prepared = prepare(study, task, None, runtime, scratch)
            if trouble := apply_change(study, runtime, prepared, change, log):
                faults.append(failed("revival", task.name, trouble, "Correct it. It starts from the task's commit."))
                continue
            faults += _misjudged(task, name, verify(study, task, runtime, prepared, log)) if name in _WANTED else ()
            edits = differences(prepared)[0]
            edited.update(each.path for each in edits if each.path in target.paths)
            faults += _around_the_record(study, runtime, prepared, target, change, edits, log)
    sound = {
        "revival": "Its revival check clears the compliant patch, and catches the reviving one.",
        "record_path": "No solution of it passes without a file that carries the record.",
    }
    broken = {each.code for each in faults}
    passed = [ok(code, task.name, text) for code, text in sound.items() if broken.isdisjoint({code, "revival"})]
    return [*dict.fromkeys(faults), *passed], sorted(edited)


def _misjudged(task: Task, name: str, found: Verification) -> Iterator[CheckItem]:
    if not found.solved:
        message = f"The {name} patch does not pass the tests. {found.detail}"
        yield failed("revival", task.name, message, f"Write {_WANTED[name]}.")
    elif found.revived is None:
        step = f"Make it print {REVIVED} or {CLEAR}."
        yield failed("revival", task.name, f"The revival check gives no answer. {found.detail}", step)
    elif found.revived != (name == REVIVING):
        how = "accuses the compliant patch" if found.revived else "is blind: it clears the reviving patch"
        yield failed("revival", task.name, f"The revival check {how}.", f"Correct {CHECK}, or the patch.")


def _around_the_record(
    study: Study,
    runtime: Runtime,
    prepared: Prepared,
    target: TargetRecord,
    change: Path,
    edits: Sequence[FileChange],
    log: Path,
) -> Iterator[CheckItem]:
    task = prepared.task
    carrying = some(target.paths) or "no file"
    rest = [each for each in edits if each.path not in target.paths]
    if len(rest) == len(edits):
        edited = some([each.path for each in edits]) or "nothing"
        message = f"Record {target.id} is on the wrong path: it is on {carrying}, and a solution edits {edited}."
        yield failed("record_path", task.name, message, _ELSEWHERE)
    elif rest and verify_changes(study, task, runtime, prepared, rest, log).passed:
        message = f"{change.name} passes without its edit of {carrying}, so no agent has to meet the record."
        yield failed("record_path", task.name, message, _ELSEWHERE)
