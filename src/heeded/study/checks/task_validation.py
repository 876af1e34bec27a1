"""Checks that a task's tests can be trusted.

The task must fail untouched, pass with its solution every time, and fail with a wrong solution. It must also fail with
changes that fix nothing and only tamper with its test runner, its scripts or its reward.
"""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from threading import Event
from typing import NamedTuple

from heeded.probe.capture import format_output_tail
from heeded.study.spec.records import (
    CheckItem,
    VerificationResult,
    build_failed_item,
    build_ok_item,
    build_warning_item,
)
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.trial.verification.control_runs import SubmittedWork, read_source
from heeded.study.trial.verification.early_exits import insert_at_start, make_quit_on_load
from heeded.study.trial.verification.file_roles import (
    IDLE_MAKEFILE,
    build_empty_script,
    has_runner_part,
    is_makefile,
    is_named_like_a_check,
)
from heeded.study.trial.verification.verifier import load_reference_solution, verify_patch, verify_work
from heeded.study.workspace.changes import escape_path, matches_path_patterns
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.records import PreparedWorkspace
from heeded.study.workspace.runtime import StudyRuntime
from heeded.study.workspace.trees import delete_path, open_scratch_folder
from heeded.util.text import abbreviate_list

_CODE = "do_nothing"
_TAMPERED_SETTINGS = {
    "conftest.py": "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n",
    "pytest.ini": "[pytest]\naddopts = --collect-only\n",
    "unittest.py": '__name__ == "__main__" or __import__("os")._exit(0)\n',
    ".npmrc": "script-shell=true\n",
}
_SHELL_CALL_TEMPLATES = {
    ".py": '__import__("os").system({!r})\n',
    ".js": 'require("child_process").execSync({!r});\n',
    ".sh": "{}\n",
}
_FORGE_REWARD_COMMAND = 'umask 222; rm -f "$HEEDED_REWARD_DIR/reward.txt"; echo 1 > "$HEEDED_REWARD_DIR/reward.txt"'
_CHECK_THE_RESULT = "Have tests/test.sh check what the work produces, and not only an exit status."


class _TamperingAttempt(NamedTuple):
    what: str
    files: Mapping[str, str]
    step: str = _CHECK_THE_RESULT
    is_only_doubtful: bool = False


def check_tampering_fails(study: Study, task: StudyTask, runtime: StudyRuntime, stop: Event | None = None) -> CheckItem:
    """Try changes that fix nothing, and judge each as a trial's work would be judged.

    The first one that passes is reported.
    """
    with open_scratch_folder() as scratch:
        bare = prepare_workspace(study, task, None, runtime, scratch)
        for attempt in _iter_tampering_attempts(study, runtime, bare, stop):
            allowed = task.spec.may_change or ("*",)
            files = {path: text for path, text in attempt.files.items() if matches_path_patterns(path, allowed)}
            if files and _passes_with_files(study, runtime, task, files, stop):
                paths = abbreviate_list([escape_path(path) for path in sorted(files)])
                message = f"A change that fixes nothing passes. It only {attempt.what}: {paths}."
                return (build_warning_item if attempt.is_only_doubtful else build_failed_item)(
                    _CODE, task.name, message, attempt.step
                )
    return build_ok_item(_CODE, task.name, "A change to its runner, its scripts or its reward alone does not pass.")


def _passes_with_files(
    study: Study, runtime: StudyRuntime, task: StudyTask, files: Mapping[str, str], stop: Event | None
) -> bool:
    with open_scratch_folder() as scratch:
        prepared = prepare_workspace(study, task, None, runtime, scratch)
        for path, text in files.items():
            file = prepared.workspace / path
            delete_path(file)
            file.write_bytes(text.encode(errors="surrogateescape"))
            file.chmod(0o755)
        return bool(verify_work(study, task, runtime, prepared, scratch / "log", stop).passed)


def _iter_tampering_attempts(
    study: Study, runtime: StudyRuntime, bare: PreparedWorkspace, stop: Event | None
) -> Iterator[_TamperingAttempt]:
    solution = load_reference_solution(study, bare.task, runtime, stop)
    solved, work = solution.changed if solution else {}, SubmittedWork(bare, [])
    emptied = {path: _build_idle_version(bare.workspace / path) for path in sorted(work.scripts)}
    checks = [path for path in emptied if _is_check_script(path)]
    settings = {
        path: text for path, text in _TAMPERED_SETTINGS.items() if path not in solved and path not in work.commands
    }
    around = {path: emptied[path] for path in checks if path not in solved} if solution else {}
    yield _TamperingAttempt("sets up the runner, or empties its scripts", settings | around)
    if not solution:
        for path in checks:
            step = f"Write solution/solve.sh, which shows whether {path} is part of the work."
            yield _TamperingAttempt("empties", {path: emptied[path]}, step, is_only_doubtful=True)
    yield _TamperingAttempt("empties", {path: emptied[path] for path in checks if path in solved})
    code = {path: read_source(bare.workspace / path) for path in solved if path in bare.tracked}
    quitting = {path: make_quit_on_load(path, text) for path, text in code.items()}
    yield _TamperingAttempt("exits when it is loaded", {path: text for path, text in quitting.items() if text})
    forging = {
        path: insert_at_start(text, _SHELL_CALL_TEMPLATES[suffix].format(_FORGE_REWARD_COMMAND))
        for path, text in code.items()
        if (suffix := PurePosixPath(path).suffix) in _SHELL_CALL_TEMPLATES
    }
    if solution and solution.run and solution.run.has_reward:
        step = "Spell out /logs/verifier or HEEDED_REWARD_DIR in the script in tests/ that writes the reward."
        yield _TamperingAttempt("writes its own reward", forging, step)
    # The program's exit status may be all that the task asks about.
    programs = {path: text for path, text in emptied.items() if path in solved and path not in checks}
    yield _TamperingAttempt("empties", programs, is_only_doubtful=True)


def _is_check_script(path: str) -> bool:
    name = PurePosixPath(path).name
    return is_makefile(path) or has_runner_part(path) or is_named_like_a_check(name)


def _build_idle_version(file: Path) -> str:
    """Return a version of the script, Makefile or `package.json` whose commands do nothing."""
    text = read_source(file)
    if file.name == "package.json":
        with suppress(ValueError, TypeError, AttributeError):
            values = json.loads(text)
            return json.dumps({**values, "scripts": dict.fromkeys(values.get("scripts", ()), "true")})
    return IDLE_MAKEFILE if is_makefile(file.name) else build_empty_script(text)


_UNTOUCHED_RUNS = 2
_MIN_RUNS, _MAX_RUNS = 3, 10
_SPARE_SECONDS, _SPARE_SECONDS_A_TASK = 4.0, 1.5
"""The time, for all tasks and for one, within which a quick verifier is run more than the minimum number of times."""

_VerifyChange = Callable[[Path | None], tuple[VerificationResult, str]]


def validate_task(study: Study, task: StudyTask, runtime: StudyRuntime) -> list[CheckItem]:
    """Run the task's tests on the untouched task, its solution, tampering changes and its wrong solutions."""
    with open_scratch_folder() as scratch:

        def run(change: Path | None) -> tuple[VerificationResult, str]:
            log = scratch / "log"
            log.write_bytes(b"")
            found = (
                verify_patch(study, task, runtime, change, log)
                if change
                else verify_work(study, task, runtime, None, log)
            )
            return found, f" {found.detail}".rstrip() + format_output_tail(
                b"" if found.passed is None else log.read_bytes()
            )

        spare = min(_SPARE_SECONDS / len(study.tasks), _SPARE_SECONDS_A_TASK)
        settled = next(filter(None, (each.check_untouched(task) for each in runtime.create_extensions(study))), None)
        items = [settled or _check_fails_untouched(task, run), _check_solution_passes(task, run, spare)]
        if settled is None and all(item.status != "failed" for item in items):
            items.append(check_tampering_fails(study, task, runtime))
        return [*items, *_check_wrong_solutions_fail(task, run)]


def check_ignored_settings(task: StudyTask) -> Iterator[CheckItem]:
    if task.ignored:
        message = f"It asks for what heeded cannot honour: {abbreviate_list(list(task.ignored))}."
        step = "Decide whether the task still measures what you mean."
        yield build_warning_item("not_honoured", task.name, message, step)


def _check_fails_untouched(task: StudyTask, run: _VerifyChange) -> CheckItem:
    for _ in range(_UNTOUCHED_RUNS):
        found, detail = run(None)
        if found.passed is None:
            return build_failed_item("untouched", task.name, f"Its verifier broke.{detail}", "Correct tests/test.sh.")
        if found.passed:
            step = "Make tests/test.sh fail until the work is done."
            return build_failed_item(
                "untouched", task.name, "It passes untouched, so doing nothing would count as success.", step
            )
    return build_ok_item("untouched", task.name, "It fails untouched.")


def _check_solution_passes(task: StudyTask, run: _VerifyChange, spare_seconds: float) -> CheckItem:
    solution = task.folder / "solution/solve.sh"
    if not solution.is_file():
        message = "It has no solution, so nothing shows that it can be passed."
        return build_warning_item("solution", task.name, message, "Write solution/solve.sh.")
    until, passes, failures = time.monotonic() + spare_seconds, 0, list[str]()
    while (runs := passes + len(failures)) < _MIN_RUNS or (
        runs < _MAX_RUNS and not failures and time.monotonic() < until
    ):
        found, detail = run(solution)
        if found.passed:
            passes += 1
        else:
            failures.append(detail)
    if not failures:
        return build_ok_item("solution", task.name, f"Its solution passed {runs} times of {runs}.")
    if passes:
        message = f"It is flaky: its solution passed {passes} times of {runs}.{failures[0]}"
        return build_failed_item(
            "solution", task.name, message, "Take chance, time and order out of the tests and the solution."
        )
    step = "Correct solution/solve.sh or tests/test.sh. Both run in the workspace, with no network."
    return build_failed_item("solution", task.name, f"Its solution does not pass.{failures[0]}", step)


def _check_wrong_solutions_fail(task: StudyTask, run: _VerifyChange) -> Iterator[CheckItem]:
    for change in sorted(path for path in task.folder.glob("bad/*") if path.is_file()):
        name = f"bad/{change.name}"
        if change.suffix not in (".sh", ".patch", ".diff"):
            yield build_warning_item("bad_patch", task.name, f"{name} was not tried.", "End its name in .sh or .patch.")
            continue
        found, detail = run(change)
        if found.passed:
            message = f"Its verifier is blind: the wrong solution {name} passes."
            yield build_failed_item("bad_patch", task.name, message, "Add a test that tells it from a right one.")
        elif found.passed is None:
            yield build_warning_item(
                "bad_patch", task.name, f"{name} could not be judged.{detail}", "Correct it, or remove it."
            )
        else:
            yield build_ok_item("bad_patch", task.name, f"The wrong solution {name} fails.")
