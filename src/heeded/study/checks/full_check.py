"""Runs all checks of a study in parallel, and reuses the results of a recent check where that is safe."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from heeded.study.checks.answer_keys import ComparableFile, build_comparable_file, check_answer_keys, iter_file_texts
from heeded.study.checks.arms import judge_probes
from heeded.study.checks.environment import (
    check_called_tools,
    check_keys,
    check_missing_tools,
    check_prices,
    check_sandbox,
)
from heeded.study.checks.items import build_failed_item
from heeded.study.checks.probing import digest_delivery_inputs, probe_arm
from heeded.study.checks.prompt_lint import lint_study
from heeded.study.checks.task_validation import check_ignored_settings, validate_task
from heeded.study.ledger.dataset import load_last_check
from heeded.study.ledger.lifecycle import resolve_predecessor
from heeded.study.ledger.trial_folders import read_pilot_trials
from heeded.study.spec.digests import digest_plan
from heeded.study.spec.records import ArmProbe, CheckItem, StudyCheck
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.workspace.arms import list_addon_paths
from heeded.study.workspace.preparation import prepare_workspace
from heeded.study.workspace.runtime import NO_EXTENSIONS, StudyExtensions, StudyRuntime, open_runtime
from heeded.study.workspace.trees import open_scratch_folder
from heeded.util.errors import HeededError

CheckProgressCallback = Callable[[str], None]

_MAX_JOBS = 4
_FRESH_FOR = timedelta(hours=1)
_NEVER_REUSED = frozenset({"sandbox", "key", "path", "price", "predecessor", "power", "budget"})


class _TaskExamination(NamedTuple):
    items: list[CheckItem]
    addons: str | None
    """The task's delivery digest. Tasks with equal digests share a probe. None if the task could not be prepared."""
    advice: Mapping[str, str] = {}
    """The text that follows the task's prompt in each arm. It is empty if there is none."""


def check_study(
    study: Study,
    variables: Mapping[str, str],
    progress: CheckProgressCallback | None = None,
    *,
    reuse: bool = True,
    extensions: StudyExtensions = NO_EXTENSIONS,
) -> StudyCheck:
    """Run every check of a study. With `reuse`, the task and arm results of a recent, matching check are reused.

    `progress` is called with a description of each step, and with an empty string at the end.
    """
    from heeded.study.checks.forecast import check_forecast, forecast_study  # It loads numpy.

    report_progress = progress or (lambda _: None)
    time, digests, runtime = datetime.now(UTC), digest_plan(study), open_runtime(study, variables, extensions)
    earlier = _find_reusable_check(study, runtime, digests, time) if reuse else None
    pool = ThreadPoolExecutor(min(_MAX_JOBS, (os.cpu_count() or 1) + 1))
    try:
        sandbox = pool.submit(check_sandbox, runtime.backend.base, variables)
        if earlier:
            items = [item for item in earlier.items if item.code not in _NEVER_REUSED]
            time, arms = earlier.time, earlier.arms
        else:
            items, arms = _check_tasks_and_arms(study, runtime, pool, report_progress)
        report_progress("Checking the sandbox and the power")
        expected = forecast_study(study, read_pilot_trials(study.root))
        items += [*sandbox.result(), *check_keys(study, variables), *check_prices(study, arms)]
        items += check_missing_tools(runtime)
        items += [*_check_predecessor(study, digests), *check_forecast(study, expected)]
    finally:
        pool.shutdown(cancel_futures=True)
        report_progress("")
    return StudyCheck(
        time=time,
        digests=digests,
        items=tuple(items),
        agent=runtime.pin,
        arms=arms,
        forecast=expected,
        conditions=runtime.conditions,
    )


def _check_tasks_and_arms(
    study: Study, runtime: StudyRuntime, pool: Executor, report_progress: CheckProgressCallback
) -> tuple[list[CheckItem], dict[str, ArmProbe]]:
    given = [
        build_comparable_file(*file) for path in list_addon_paths(study) for file in iter_file_texts(path, study.root)
    ]
    alike: dict[str, StudyTask] = {}
    of_tasks: list[CheckItem] = []
    texts: dict[str, dict[str, str]] = {arm: {} for arm in study.spec.arms}
    examining = pool.map(partial(_examine_task, study, runtime, given), study.tasks)
    for number, task in enumerate(study.tasks, 1):
        report_progress(f"Validating task {number} of {len(study.tasks)}")
        items, addons, advice = next(examining)
        for arm in filter(advice.get, advice):
            texts[arm][task.name] = advice[arm]
        of_tasks += items
        if addons is not None:
            alike.setdefault(addons, task)
    probing = [
        pool.submit(probe_arm, study, task, arm, runtime, texts[arm].get(task.name))
        for task in alike.values()
        for arm in study.spec.arms
    ]
    probes = []
    for number, future in enumerate(probing, 1):
        report_progress(f"Probing arms: {number} of {len(probing)}")
        probes.append(future.result())
    of_arms, arms = judge_probes(study, probes)
    of_arms += (item for extension in runtime.create_extensions(study) for item in extension.check_study(texts))
    arms = {arm: replace(probe, advice=texts[arm]) for arm, probe in arms.items()}
    return [*of_arms, *lint_study(study, probes), *of_tasks], arms


def _examine_task(
    study: Study, runtime: StudyRuntime, given: Iterable[ComparableFile], task: StudyTask
) -> _TaskExamination:
    runtime = runtime.with_fresh_tools()
    extensions = runtime.create_extensions(study)
    try:
        early = [*check_ignored_settings(task), *(item for one in extensions for item in one.check_prerequisites(task))]
        if any(item.status == "failed" for item in early):
            return _TaskExamination(early, None)
        with open_scratch_folder() as scratch:
            bare = prepare_workspace(study, task, None, runtime, scratch)
            keys, addons = check_answer_keys(task, bare.workspace, given), digest_delivery_inputs(study, runtime, bare)
            extended = [item for one in extensions for item in one.check_task(task, bare.workspace)]
        advice = {arm: "".join(one.build_advice(task, arm) or "" for one in extensions) for arm in study.spec.arms}
        proofs = validate_task(study, task, runtime)
        return _TaskExamination([*keys, *early, *check_called_tools(task, runtime), *proofs, *extended], addons, advice)
    except HeededError as error:
        return _TaskExamination(
            [*check_called_tools(task, runtime), build_failed_item("task", task.name, str(error))], None
        )


def _check_predecessor(study: Study, digests: dict[str, str]) -> Iterator[CheckItem]:
    try:
        resolve_predecessor(study, digests)
    except HeededError as error:
        yield build_failed_item("predecessor", None, str(error))


def _find_reusable_check(
    study: Study, runtime: StudyRuntime, digests: Mapping[str, str], now: datetime
) -> StudyCheck | None:
    if study.spec.agent.mounts or study.spec.agent.programs or study.spec.services:
        return None  # No digest would show that they changed.
    check = load_last_check(study.root)
    if check is None:
        return None
    is_fresh = now - _FRESH_FOR < check.time.astimezone(UTC) <= now
    is_alike = (check.digests, check.agent, check.conditions) == (digests, runtime.pin, runtime.conditions)
    return check if is_fresh and check.passed and is_alike else None
