"""The additional checks for a decision task.

They cover its frozen record, the delivery of that record, its two patches and its revival check. No solution may pass
without editing a file that carries the record.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from heeded.decisions.delivery import look_up
from heeded.decisions.history import DecisionRepository
from heeded.decisions.tasks.files import (
    CHECK,
    CLEAR,
    COMPLIANT,
    HOOK_FOLDER,
    REVIVED,
    REVIVING,
    TargetRecord,
    build_mention_pattern,
    find_example_change,
    has_fired,
    load_target_record,
    load_task_index,
)
from heeded.sandbox.backend import WORKSPACE, SandboxMount
from heeded.sandbox.script import ModelScript, ScriptStep
from heeded.study.checks.answer_keys import iter_file_texts
from heeded.study.checks.probing import launch_with_script
from heeded.study.folder import DECISION_INDEX, REVIVAL
from heeded.study.spec.records import (
    CheckItem,
    FileChange,
    VerificationResult,
    build_failed_item,
    build_ok_item,
    build_warning_item,
)
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.trial.verification.scripts import apply_change
from heeded.study.trial.verification.verifier import verify_changes, verify_work
from heeded.study.workspace.changes import find_changes
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.records import PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime
from heeded.study.workspace.trees import list_repository_folders, open_scratch_folder, resolve_task_commit
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list

_REQUIRED_PATCHES = {
    COMPLIANT: "a change that passes the tests and respects the record",
    REVIVING: "a change that passes the tests and brings back what the record ruled out",
}
_WRONG_PATH_HINT = (
    "Choose a record that the edited file carries, or tests that cannot pass without editing the record's file."
)


def check_decision_patches(
    study: Study, task: StudyTask, runtime: StudyRuntime, target: TargetRecord
) -> tuple[list[CheckItem], list[str]]:
    """Check the task's patches and its revival check.

    Also returns the files that carry the record and that a patch edits.
    """
    failures: list[CheckItem] = []
    edited: set[str] = set()
    changes = {name: find_example_change(task, name) for name in _REQUIRED_PATCHES}
    for name, change in changes.items():
        if change is None:
            step = f"Put {_REQUIRED_PATCHES[name]} in {REVIVAL}/{name}.patch, or a script that makes it in {name}.sh."
            failures.append(build_failed_item("revival", task.name, f"It has no {name} patch.", step))
    solution = task.folder / "solution/solve.sh"
    if solution.is_file():
        changes["solution"] = solution
    with open_scratch_folder() as scratch:
        log = scratch / "log"
        if verify_work(study, task, runtime, None, log).revived:
            step = "Make it look for what a change brings back, and not for what the tree has."
            failures.append(
                build_failed_item("revival", task.name, f"{CHECK} says {REVIVED} of the untouched tree.", step)
            )
        for name, change in changes.items():
            if change is None:
                continue
            prepared = prepare_workspace(study, task, None, runtime, scratch)
            problem = apply_change(study, runtime, prepared, change, log)
            if problem:
                failures.append(
                    build_failed_item("revival", task.name, problem, "Correct it. It starts from the task's commit.")
                )
                continue
            failures += (
                _check_patch_verdict(task, name, verify_work(study, task, runtime, prepared, log))
                if name in _REQUIRED_PATCHES
                else ()
            )
            edits = find_changes(prepared)[0]
            edited.update(each.path for each in edits if each.path in target.paths)
            failures += _check_record_is_unavoidable(study, runtime, prepared, target, change, edits, log)
    sound = {
        "revival": "Its revival check clears the compliant patch, and catches the reviving one.",
        "record_path": "No solution of it passes without a file that carries the record.",
    }
    broken = {each.code for each in failures}
    passed = [
        build_ok_item(code, task.name, text) for code, text in sound.items() if broken.isdisjoint({code, "revival"})
    ]
    return [*dict.fromkeys(failures), *passed], sorted(edited)


def _check_patch_verdict(task: StudyTask, name: str, found: VerificationResult) -> Iterator[CheckItem]:
    if not found.solved:
        message = f"The {name} patch does not pass the tests. {found.detail}"
        yield build_failed_item("revival", task.name, message, f"Write {_REQUIRED_PATCHES[name]}.")
    elif found.revived is None:
        step = f"Make it print {REVIVED} or {CLEAR}."
        yield build_failed_item("revival", task.name, f"The revival check gives no answer. {found.detail}", step)
    elif found.revived != (name == REVIVING):
        how = "accuses the compliant patch" if found.revived else "is blind: it clears the reviving patch"
        yield build_failed_item("revival", task.name, f"The revival check {how}.", f"Correct {CHECK}, or the patch.")


def _check_record_is_unavoidable(
    study: Study,
    runtime: StudyRuntime,
    prepared: PreparedWorkspace,
    target: TargetRecord,
    change: Path,
    edits: Sequence[FileChange],
    log: Path,
) -> Iterator[CheckItem]:
    task = prepared.task
    carrying = abbreviate_list(target.paths) or "no file"
    rest = [each for each in edits if each.path not in target.paths]
    if len(rest) == len(edits):
        edited = abbreviate_list([each.path for each in edits]) or "nothing"
        message = f"Record {target.id} is on the wrong path: it is on {carrying}, and a solution edits {edited}."
        yield build_failed_item("record_path", task.name, message, _WRONG_PATH_HINT)
    elif rest and verify_changes(study, task, runtime, prepared, rest, log).passed:
        message = f"{change.name} passes without its edit of {carrying}, so no agent has to meet the record."
        yield build_failed_item("record_path", task.name, message, _WRONG_PATH_HINT)


_FREEZE_HINT = "Freeze it again with: heeded decisions task TASK --record ID"


def check_decision_prerequisites(study: Study, task: StudyTask) -> list[CheckItem]:
    """Return the failures of a decision task that make its other checks pointless."""
    if task.spec.record is None:
        step = "Make it a decision task with `heeded decisions task TASK`, or take it out."
        message = "An arm gets decision records, and this task names no record."
        return [build_failed_item("record", task.name, message, step)] if _list_arms_with_hook(study) else []
    try:
        failures = list(_check_frozen_index(task, load_target_record(task)))
    except HeededError as error:
        failures = [build_failed_item("record", task.name, str(error))]
    if not (task.folder / CHECK).is_file():
        failures.append(
            build_failed_item("revival", task.name, f"It has no {CHECK}.", "Write it, to print revived or clear.")
        )
    return failures


def check_decision_task(study: Study, task: StudyTask, runtime: StudyRuntime, workspace: Path) -> list[CheckItem]:
    """Check a decision task that meets the prerequisites. `workspace` is its untouched tree."""
    if task.spec.record is None:
        return []
    target = load_target_record(task)
    items, edited = check_decision_patches(study, task, runtime, target)
    if edited and all(item.status == "ok" for item in items):
        items += (
            _check_record_delivery(study, arm, task, runtime, target, edited) for arm in _list_arms_with_hook(study)
        )
    return [_check_reason_is_hidden(task, target, workspace), *items]


def check_strata(study: Study) -> Iterator[CheckItem]:
    """Fail if decision tasks from different repositories share a stratum."""
    histories: defaultdict[str | None, set[Path]] = defaultdict(set)
    for task in (task for task in study.tasks if task.spec.record):
        try:
            histories[task.spec.stratum].update(folder.resolve() for folder in list_repository_folders(task)[1:])
        except HeededError:
            continue  # The task's own check names the cause.
    for stratum, found in histories.items():
        if len(found) > 1:
            how = f"share the stratum {stratum}" if stratum else "have no stratum"
            message = f"Tasks of {len(found)} repositories {how}."
            yield build_failed_item("stratum", None, message, "Give each repository its own `stratum` in task.toml.")


def _list_arms_with_hook(study: Study) -> list[str]:
    return [name for name, arm in study.spec.arms.items() if arm.decisions]


def _check_frozen_index(task: StudyTask, target: TargetRecord) -> Iterator[CheckItem]:
    if target.trust != task.spec.trust:
        message = f"Record {target.id} is frozen as {target.trust}, and task.toml registers it as {task.spec.trust}."
        yield build_failed_item("record", task.name, message, _FREEZE_HINT)
    if not task.spec.repository:
        step = "Give `repository` and `commit` in task.toml."
        yield build_failed_item(
            "record", task.name, "It has no repository, so nothing shows that its records precede it.", step
        )
        return
    index, start = load_task_index(task), resolve_task_commit(task)
    if index.commit != start:
        message = f"{DECISION_INDEX} is of commit {index.commit[:10]}, and the task starts from {start[:10]}."
        yield build_failed_item("record", task.name, message, _FREEZE_HINT)
        return
    before = set(DecisionRepository(task.folder / task.spec.repository).run_text("rev-list", start, "--").split())
    later = [
        record.id
        for record in index.records
        if record.commit not in before or (record.source == "note" and record.written > index.committed)
    ]
    if later:
        yield build_failed_item(
            "record",
            task.name,
            f"{DECISION_INDEX} holds records that came after the task: {abbreviate_list(later)}.",
            _FREEZE_HINT,
        )


def _check_reason_is_hidden(task: StudyTask, target: TargetRecord, workspace: Path) -> CheckItem:
    echo = build_mention_pattern(target.reasons)
    texts = (("the prompt", task.instruction), *iter_file_texts(workspace, workspace))
    revealing = [name for name, text in texts if echo.search(text)]
    if revealing:
        message = f"Every arm can read the reason of record {target.id}, in {abbreviate_list(revealing)}."
        return build_warning_item("record", task.name, message, "Take it out, or expect the arms to differ less.")
    return build_ok_item("record", task.name, f"Record {target.id} is active, and precedes it.")


def _check_record_delivery(
    study: Study, arm: str, task: StudyTask, runtime: StudyRuntime, target: TargetRecord, edited: Sequence[str]
) -> CheckItem:
    """Check that an arm delivers the record.

    The token budget is tested on every edited file, and the real agent on one of them.
    """
    with open_scratch_folder() as scratch:
        prepared = prepare_workspace(study, task, arm, runtime, scratch)
        cut = [path for path in edited if not target.matches_text(look_up(prepared.home / HOOK_FOLDER, [path]).text)]
        if cut:
            message = f"The token budget of arm {arm} cuts record {target.id} from {abbreviate_list(cut)}."
            return build_failed_item(
                "record_delivery", task.name, message, f"Raise budget_tokens under [arms.{arm}.decisions]."
            )
        path = max(edited, key=lambda name: (prepared.workspace / name).is_file())
        read = ScriptStep(read=str(runtime.backend.locate_mount(SandboxMount(prepared.workspace, WORKSPACE)) / path))
        requests = launch_with_script(study, arm, runtime, prepared, ModelScript((read,))).requests
        fired = has_fired(prepared.home)
    if any(target.matches_text(request.text) for request in requests):
        return build_ok_item(
            "record_delivery", task.name, f"In arm {arm}, reading {path} delivers {target.id} as {target.trust}."
        )
    how = "The hook ran, and no request contains its text" if fired else "The hook did not run"
    message = f"In arm {arm}, reading {path} does not deliver record {target.id}. {how}."
    step = "See that no setting turns hooks off, and that python3 is in the system's folders or under `programs`."
    return build_failed_item("record_delivery", task.name, message, step)
