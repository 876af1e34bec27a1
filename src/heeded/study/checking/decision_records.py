"""What `study check` asks of a decision task, beyond an ordinary task."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from heeded.decisions.delivery import look_up
from heeded.decisions.history import Repository
from heeded.evidence.counting import some
from heeded.evidence.errors import HeededError
from heeded.sandbox.backend import WORKSPACE, Mount
from heeded.sandbox.script import Script, Step
from heeded.study.checking.answer_keys import files_in
from heeded.study.checking.items import failed, ok, warning
from heeded.study.checking.probing import launch_scripted
from heeded.study.checking.revivals import prove_patches
from heeded.study.decision_tasks.frozen_records import HOOK_FOLDER, TargetRecord, has_fired, index_of, target_of
from heeded.study.decision_tasks.layout import CHECK, INDEX
from heeded.study.decision_tasks.measures import echo_of
from heeded.study.plan.study import Study, Task
from heeded.study.records import CheckItem
from heeded.study.workspace.preparing import prepare
from heeded.study.workspace.runtime import Runtime
from heeded.study.workspace.trees import commit_of, repository_folders, scratch_folder

_FREEZE = "Freeze it again with: heeded decisions task TASK --record ID"


def unready(study: Study, task: Task) -> list[CheckItem]:
    """Faults that leave nothing else about the task worth trying."""
    if task.spec.record is None:
        step = "Make it a decision task with `heeded decisions task TASK`, or take it out."
        message = "An arm gets decision records, and this task names no record."
        return [failed("record", task.name, message, step)] if _arms_with_hook(study) else []
    try:
        faults = list(_index_faults(task, target_of(task)))
    except HeededError as error:
        faults = [failed("record", task.name, str(error))]
    if not (task.folder / CHECK).is_file():
        faults.append(failed("revival", task.name, f"It has no {CHECK}.", "Write it, to print revived or clear."))
    return faults


def qualify(study: Study, task: Task, runtime: Runtime, workspace: Path) -> list[CheckItem]:
    """For a task that is ready. `workspace` is its untouched tree."""
    if task.spec.record is None:
        return []
    target = target_of(task)
    items, edited = prove_patches(study, task, runtime, target)
    if edited and all(item.status == "ok" for item in items):
        items += (_delivered(study, arm, task, runtime, target, edited) for arm in _arms_with_hook(study))
    return [_secrecy(task, target, workspace), *items]


def check_strata(study: Study) -> Iterator[CheckItem]:
    histories: defaultdict[str | None, set[Path]] = defaultdict(set)
    for task in (task for task in study.tasks if task.spec.record):
        try:
            histories[task.spec.stratum].update(folder.resolve() for folder in repository_folders(task)[1:])
        except HeededError:
            continue  # The task's own check names the cause.
    for stratum, found in histories.items():
        if len(found) > 1:
            how = f"share the stratum {stratum}" if stratum else "have no stratum"
            message = f"Tasks of {len(found)} repositories {how}."
            yield failed("stratum", None, message, "Give each repository its own `stratum` in task.toml.")


def _arms_with_hook(study: Study) -> list[str]:
    return [name for name, arm in study.spec.arms.items() if arm.decisions]


def _index_faults(task: Task, target: TargetRecord) -> Iterator[CheckItem]:
    if target.trust != task.spec.trust:
        message = f"Record {target.id} is frozen as {target.trust}, and task.toml registers it as {task.spec.trust}."
        yield failed("record", task.name, message, _FREEZE)
    if not task.spec.repository:
        step = "Give `repository` and `commit` in task.toml."
        yield failed("record", task.name, "It has no repository, so nothing shows that its records precede it.", step)
        return
    index, start = index_of(task), commit_of(task)
    if index.commit != start:
        message = f"{INDEX} is of commit {index.commit[:10]}, and the task starts from {start[:10]}."
        yield failed("record", task.name, message, _FREEZE)
        return
    before = set(Repository(task.folder / task.spec.repository).text("rev-list", start, "--").split())
    if later := [
        record.id
        for record in index.records
        if record.commit not in before or (record.source == "note" and record.written > index.committed)
    ]:
        yield failed("record", task.name, f"{INDEX} holds records that came after the task: {some(later)}.", _FREEZE)


def _secrecy(task: Task, target: TargetRecord, workspace: Path) -> CheckItem:
    echo, texts = echo_of(target.reasons), (("the prompt", task.instruction), *files_in(workspace, workspace))
    if told := [name for name, text in texts if echo.search(text)]:
        message = f"Every arm can read the reason of record {target.id}, in {some(told)}."
        return warning("record", task.name, message, "Take it out, or expect the arms to differ less.")
    return ok("record", task.name, f"Record {target.id} is active, and precedes it.")


def _delivered(
    study: Study, arm: str, task: Task, runtime: Runtime, target: TargetRecord, edited: Sequence[str]
) -> CheckItem:
    """The budget is tried on every edited file, and the real agent on one of them."""
    with scratch_folder() as scratch:
        prepared = prepare(study, task, arm, runtime, scratch)
        if cut := [path for path in edited if not target.is_in(look_up(prepared.home / HOOK_FOLDER, [path]).text)]:
            message = f"The token budget of arm {arm} cuts record {target.id} from {some(cut)}."
            return failed("record_delivery", task.name, message, f"Raise budget_tokens under [arms.{arm}.decisions].")
        path = max(edited, key=lambda name: (prepared.workspace / name).is_file())
        read = Step(read=str(runtime.backend.seen(Mount(prepared.workspace, WORKSPACE)) / path))
        requests = launch_scripted(study, arm, runtime, prepared, Script((read,))).requests
        fired = has_fired(prepared.home)
    if any(target.is_in(request.text) for request in requests):
        return ok("record_delivery", task.name, f"In arm {arm}, reading {path} delivers {target.id} as {target.trust}.")
    how = "The hook ran, and no request holds its words" if fired else "The hook did not run"
    message = f"In arm {arm}, reading {path} does not deliver record {target.id}. {how}."
    step = "See that no setting turns hooks off, and that python3 is in the system's folders or under `programs`."
    return failed("record_delivery", task.name, message, step)
