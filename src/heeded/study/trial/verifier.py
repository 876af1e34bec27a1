"""Judging a change with the task's own tests, in a clean sandbox that is the same for every arm."""

import math
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Event

import msgspec
from msgspec.structs import replace

from heeded.evidence.bounded import read_start
from heeded.evidence.counting import some
from heeded.evidence.errors import HeededError
from heeded.sandbox.backend import HOME, WORKSPACE, Limits, Mount, Result, Spec
from heeded.study.decision_tasks.layout import CHECK, CLEAR, REVIVED
from heeded.study.grading.judging import with_created
from heeded.study.grading.records import GRADERS, Account
from heeded.study.plan.study import Study, Task
from heeded.study.records import FileChange, Verification
from heeded.study.workspace.changes import differences, matches, storable_path
from heeded.study.workspace.preparing import Prepared, prepare
from heeded.study.workspace.runtime import Runtime
from heeded.study.workspace.trees import copy_folder, delete, git, scratch_folder, unix_script

OUT_OF_SCOPE = "out_of_scope_change"
REVIVED_DECISION = "revived_decision"
_LOG_BYTES = 2**20
_ANSWER_BYTES = 2**16
_CLASS_CHARS = 80
_MOST_NAMED = 5


def verify(
    study: Study,
    task: Task,
    runtime: Runtime,
    prepared: Prepared | None,
    log_to: Path,
    stop: Event | None = None,
    account: Account | None = None,
    changes: Sequence[FileChange] | None = None,
) -> Verification:
    """`prepared` is where the agent worked, and `changes` its work if that is known. None is the untouched task."""
    if changes is None:
        changes = differences(prepared)[0] if prepared else []
    tested = verify_changes(study, task, runtime, prepared, changes, log_to, stop, account)
    if task.spec.record is None:
        return tested
    revived, trouble = _revival(study, task, runtime, prepared, changes, log_to, stop)
    both = replace(tested, solved=tested.passed, revived=revived)
    if not tested.passed:
        return both
    if revived is None:
        return replace(both, passed=None, reward=None, detail=trouble)
    if revived:
        detail = f"The tests pass, and the change revives what record {task.spec.record} ruled out."
        return replace(both, passed=False, reward=0.0, failure_class=REVIVED_DECISION, detail=detail)
    return both


def verify_changes(
    study: Study,
    task: Task,
    runtime: Runtime,
    prepared: Prepared | None,
    changes: Sequence[FileChange],
    log_to: Path,
    stop: Event | None = None,
    account: Account | None = None,
) -> Verification:
    """The tests alone, on these of the changes in `prepared`."""
    if outside := _out_of_scope(task, changes):
        detail = f"Changed outside `may_change`: {_listed(outside)}."
        log_to.write_text(detail + "\n", encoding="utf-8")
        return Verification(passed=False, reward=0.0, failure_class=OUT_OF_SCOPE, detail=detail)
    withheld = _edited_tests(task, changes)
    with scratch_folder() as scratch:
        clean = prepare(study, task, None, runtime, scratch)
        if prepared:
            _carry_over([one for one in changes if one.path not in withheld], prepared.workspace, clean.workspace)
        told = with_created(account or Account(), changes)
        verification = _test(study, runtime, clean, scratch, log_to, stop, told)
    if withheld:
        note = f"Edits to `protected` files were left out: {_listed(sorted(withheld))}."
        return replace(verification, detail=f"{verification.detail} {note}".strip())
    return verification


def verify_patched(
    study: Study, task: Task, runtime: Runtime, change: Path, log_to: Path, stop: Event | None = None
) -> Verification:
    """`change` is a script or a patch. One that cannot be applied gives `passed` None."""
    with scratch_folder() as scratch:
        prepared = prepare(study, task, None, runtime, scratch)
        if trouble := apply_change(study, runtime, prepared, change, log_to):
            return Verification(passed=None, detail=trouble)
        return verify(study, task, runtime, prepared, log_to, stop)


def apply_change(study: Study, runtime: Runtime, prepared: Prepared, change: Path, log_to: Path) -> str | None:
    """Returns why the script or patch could not be applied."""
    if change.suffix in (".patch", ".diff"):
        try:
            git(prepared.workspace, "apply", "--whitespace=nowarn", "--ignore-whitespace", change.absolute())
        except HeededError as error:
            log_to.write_text(f"{error}\n", encoding="utf-8")
            return f"{change.name} does not apply to the task's files."
        return None
    folder = Mount(prepared.workspace.with_name("files"), Path("/solution"), "write")
    seconds = prepared.task.spec.agent_timeout or study.spec.agent.timeout
    result = _run(study, runtime, prepared, _staged(runtime, change, folder), [folder], {}, seconds, log_to)
    return f"{change.name} {_how(result)}. {_last_line(result)}".strip() if result.status != 0 else None


def _revival(
    study: Study,
    task: Task,
    runtime: Runtime,
    prepared: Prepared | None,
    changes: Sequence[FileChange],
    log_to: Path,
    stop: Event | None,
) -> tuple[bool | None, str]:
    """On a copy of the final tree that no test has touched. With None comes the reason."""
    with scratch_folder() as scratch:
        clean, log = prepare(study, task, None, runtime, scratch), scratch / "log"
        if prepared:
            _carry_over(changes, prepared.workspace, clean.workspace)
        folder = Mount(scratch / "revival", Path("/revival"), "write")
        argv = _staged(runtime, task.folder / CHECK, folder)
        result = _run(study, runtime, clean, argv, [folder], {}, task.spec.verifier_timeout, log, stop)
        with log_to.open("ab") as stream:
            stream.write(f"\n{CHECK}:\n".encode() + log.read_bytes())
    answer = result.stdout.decode(errors="replace").strip().rpartition("\n")[2].strip().lower()
    if result.ending == "exited" and answer in (REVIVED, CLEAR):
        return answer == REVIVED, ""
    return None, f"{CHECK} {_how(result)}, and its last line is not {REVIVED} or {CLEAR}. {_last_line(result)}".strip()


def _out_of_scope(task: Task, changes: Sequence[FileChange]) -> list[str]:
    return [one.path for one in changes if task.spec.may_change and not matches(one.path, task.spec.may_change)]


def _edited_tests(task: Task, changes: Sequence[FileChange]) -> set[str]:
    return {one.path for one in changes if one.change != "added" and matches(one.path, task.spec.protected)}


def _carry_over(changes: Sequence[FileChange], source: Path, target: Path) -> None:
    """Nothing is written or deleted through a link. The copies are newer than any build output of the set-up."""
    for one in sorted(changes, key=lambda one: one.change != "deleted"):
        for parent in reversed(Path(one.path).parents[:-1]):
            if (target / parent).is_symlink() or not (target / parent).is_dir():
                delete(target / parent)
                (target / parent).mkdir()
        delete(target / one.path)
        if one.change != "deleted":
            shutil.copy(source / one.path, target / one.path, follow_symlinks=False)
            continue
        for parent in Path(one.path).parents[:-1]:
            if not os.path.lexists(source / parent) and not any((target / parent).iterdir()):
                (target / parent).rmdir()


def _test(
    study: Study, runtime: Runtime, clean: Prepared, scratch: Path, log_to: Path, stop: Event | None, account: Account
) -> Verification:
    tests, logs = Mount(scratch / "tests", Path("/tests"), "write"), Mount(scratch / "logs", Path("/logs"), "write")
    argv = _staged(runtime, clean.task.folder / "tests/test.sh", tests)
    answers, seen = logs.source / "verifier", runtime.backend.seen(logs) / "verifier"
    answers.mkdir(parents=True)
    variables = {
        "HEEDED_CLASS_FILE": str(seen / "class.txt"),
        "HEEDED_REWARD_DIR": str(seen),
        "HEEDED_TESTS": str(runtime.backend.seen(tests)),
    }
    if (clean.task.folder / GRADERS).is_file():
        (logs.source / "account.json").write_bytes(msgspec.json.encode(account))
        variables["HEEDED_ACCOUNT"] = str(runtime.backend.seen(logs) / "account.json")
    result = _run(study, runtime, clean, argv, [tests, logs], variables, clean.task.spec.verifier_timeout, log_to, stop)
    return replace(_judged(result, answers), seconds=result.ended - result.started)


def _judged(result: Result, answers: Path) -> Verification:
    if result.ending == "stopped":
        return Verification(passed=None, detail="The tests were stopped.")
    if result.ending != "exited":  # The solution stays within the limits, so the change is the cause.
        return Verification(passed=False, reward=0.0, failure_class="limit", detail=f"test.sh {_how(result)}.")
    try:
        rewards = _rewards(answers)
    except ValueError as error:
        return Verification(passed=None, detail=f"The reward file cannot be read: {error}.")
    if rewards is None:
        reward, detail = float(result.status == 0), f"test.sh {_how(result)}."
    else:
        reward = rewards.pop("reward") if "reward" in rewards else math.fsum(rewards.values()) / len(rewards)
        detail = f"The reward is {reward:g}."
    if reward >= 1:
        return Verification(passed=True, reward=reward, rewards=rewards or {})
    said = (_answer(answers / "class.txt") or "").strip().partition("\n")[0].strip()[:_CLASS_CHARS]
    return Verification(passed=False, reward=reward, rewards=rewards or {}, failure_class=said or None, detail=detail)


def _rewards(answers: Path) -> dict[str, float] | None:
    single, named = _answer(answers / "reward.txt"), _answer(answers / "reward.json")
    if single is None and named is None:
        return None
    try:
        rewards = msgspec.json.decode(named, type=dict[str, float]) if named is not None else {}
    except msgspec.DecodeError:
        raise ValueError("reward.json must be an object of numbers") from None
    try:
        rewards |= {} if single is None else {"reward": float(single)}
    except ValueError:
        raise ValueError("reward.txt must hold one number") from None
    if not rewards or not all(map(math.isfinite, rewards.values())):
        raise ValueError("it holds no finite number")
    return rewards


def _answer(file: Path) -> str | None:
    """A link would be followed on the host, so it is no answer."""
    if file.parent.is_symlink() or file.is_symlink() or not file.is_file():
        return None
    return read_start(file, _ANSWER_BYTES)


def _staged(runtime: Runtime, script: Path, folder: Mount) -> list[str]:
    """Copies the script's folder, and returns the command."""
    if not script.is_file():
        raise HeededError(f"{script} does not exist. Write it, then try again.")
    copy_folder(script.parent, folder.source, follow_links=True)
    (folder.source / script.name).write_bytes(text := unix_script(script))
    first = text.partition(b"\n")[0]
    interpreter = os.fsdecode(first[2:]).strip().split(maxsplit=1) if first.startswith(b"#!") else []
    return [*(interpreter or ["bash"]), str(runtime.backend.seen(folder) / script.name)]


def _run(
    study: Study,
    runtime: Runtime,
    place: Prepared,
    argv: Sequence[str],
    mounts: Sequence[Mount],
    variables: Mapping[str, str],
    seconds: float,
    log_to: Path,
    stop: Event | None = None,
) -> Result:
    spec = Spec(
        argv=argv,
        home=Mount(place.home, HOME, "write"),
        workspace=Mount(place.workspace, WORKSPACE, "write"),
        variables={**study.spec.agent.variables, **variables},
        programs=runtime.programs,
        mounts=[*runtime.mounts, *mounts],
        hidden=runtime.hidden,
        limits=Limits(seconds=seconds, output_bytes=_LOG_BYTES),
    )
    result = runtime.backend.run(spec, stop)
    log_to.write_bytes(result.stdout + result.stderr)
    return result


def _how(result: Result) -> str:
    if result.ending == "exited":
        return f"exited with status {result.status}"
    return "ran out of time" if result.timed_out else f"passed the limit on {result.ending}"


def _last_line(result: Result) -> str:
    return result.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]


def _listed(names: Sequence[str]) -> str:
    return some([storable_path(name) for name in names], _MOST_NAMED)
