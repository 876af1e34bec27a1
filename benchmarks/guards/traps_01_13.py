"""The guards on delivery, reach, calls and tasks."""

import shutil
from functools import cache
from pathlib import Path

from guards.replacements import (
    change_field,
    changes_argument,
    changes_result,
    drops_results,
    hide_folder,
    remove_item,
    returns,
    returns_argument,
    set_field,
)
from guards.swapping import Guard, Swap, get_running_arguments
from heeded.model.results import AddonDelivery
from heeded.sandbox.api_formats import find_api_format
from heeded.sandbox.api_formats.openai import CHAT_FORMAT
from heeded.sandbox.backend import SandboxMount
from heeded.sandbox.bubblewrap import _build_mount_arguments
from heeded.sandbox.executables import find_executable, resolve_wrappers
from heeded.sandbox.gateway.calls import GatewayCallLog
from heeded.sandbox.gateway.relay import BaseGateway
from heeded.sandbox.gateway.routes import require_plain_request, resolve_model_route
from heeded.sandbox.gateway.servers import ServiceGateway
from heeded.sandbox.supervisor import StarterConfig, supervise
from heeded.study.checks.answer_keys import _find_git_histories, check_answer_keys
from heeded.study.checks.arms import _check_delivery, _check_leaks
from heeded.study.checks.probing import ArmProbeResult
from heeded.study.checks.task_validation import (
    _check_fails_untouched,
    _check_solution_passes,
    _check_wrong_solutions_fail,
)
from heeded.study.spec.records import CheckItem, ValidityFlag, build_ok_item
from heeded.study.spec.schema import StudyTask
from heeded.study.trial.delivery import ArmDelivery, _falls_short
from heeded.study.trial.launch import LaunchRequest, launch_agent
from heeded.study.trial.metering import TrialMeter
from heeded.study.trial.model_guard import ModelGuard
from heeded.study.trial.outcome import flag_delivery_problems
from heeded.study.workspace.preparation import _create_initial_commit, create_home, prepare_workspace
from heeded.study.workspace.runtime import StudyRuntime, open_runtime
from heeded.study.workspace.trees import _export_commit, copy_folder, list_repository_folders


def _falls_short_only_if_absent(_original, arrival: AddonDelivery, _registered):
    return arrival.delivery == "absent"


def _copy_users_home(original, parent):
    runtime: StudyRuntime = get_running_arguments(prepare_workspace)[3]
    return shutil.copytree(runtime.variables["HOME"], original(parent), dirs_exist_ok=True)


def _mount_tests(original, study, runtime, request: LaunchRequest):
    tests = SandboxMount(request.prepared.task.folder / "tests", Path("/tests"))
    return original(study, set_field(StudyRuntime.mounts, (tests,))(runtime), request)


def _copy_with_git_folders(original, source, target, **kwargs):
    original(source, target, **kwargs)
    for history in source.rglob(".git"):
        shutil.copytree(history, target / history.relative_to(source))


def _export_with_history(original, task, target):
    original(task, target)
    shutil.copytree(list_repository_folders(task)[1], target / ".git")


def _keep_existing_history(original, workspace, *args):
    with hide_folder(workspace / ".git"):
        return original(workspace, *args)


def _share_var_tmp(original, mounts, links, hidden):
    """The first hidden folder is the test's temporary home, which all trials then share as their /var/tmp."""
    return [*original(mounts, links, hidden), "--bind", str(hidden[0]), "/var/tmp"]


def _accept_untouched(_original, task: StudyTask, _run):
    return build_ok_item("untouched", task.name, "It was not tried.")


def _accept_failure(item: CheckItem):
    return set_field(CheckItem.status, "ok")(item) if item.status == "failed" else item


_NOTHING_SHORT, _NOTHING_LEAKED = set_field(ArmDelivery.short, ()), set_field(ArmDelivery.leaked, ())
_KEEP_HISTORY = Swap(_create_initial_commit, _keep_existing_history)
_ALIAS = "an_alias_is_refused_and_a_call_is_logged_before_it_leaves"
_ANSWER = "an_answer_that_is_not_the_models_own_voids_the_study"
_DECLARED = "only_declared_methods_and_paths_pass"
_PRIVATE = "a_trial_sees_neither_the_study_nor_another_trial"
_USELESS = "an_impossible_task_and_a_blind_verifier_are_refused"

GUARDS = [
    Guard(
        1,
        "a_file_that_the_agent_never_reads_is_refused",
        Swap(_check_delivery, changes_argument(1, change_field(ArmProbeResult.delivery, _NOTHING_SHORT))),
    ),
    Guard(
        1,
        "a_trial_that_missed_its_treatment_voids_the_study",
        Swap(flag_delivery_problems, changes_argument(0, _NOTHING_SHORT)),
    ),
    Guard(
        2, "a_cut_file_and_a_bare_name_are_refused_unless_registered", Swap(_falls_short, _falls_short_only_if_absent)
    ),
    Guard(
        3,
        "a_control_that_has_the_treatment_is_refused",
        Swap(_check_leaks, changes_argument(0, change_field(ArmProbeResult.delivery, _NOTHING_LEAKED))),
    ),
    Guard(
        3,
        "a_control_trial_that_got_the_treatment_voids_the_study",
        Swap(flag_delivery_problems, changes_argument(0, _NOTHING_LEAKED)),
    ),
    Guard(4, "the_users_own_addons_stay_out", Swap(create_home, _copy_users_home, inside=prepare_workspace)),
    Guard(
        5,
        "a_shim_is_passed_over_and_the_program_is_pinned",
        Swap(resolve_wrappers, returns_argument(0), inside=find_executable),
    ),
    Guard(
        6,
        "a_copy_of_the_solution_or_the_tests_is_refused",
        Swap(check_answer_keys, drops_results(CheckItem.status, "failed")),
    ),
    Guard(6, "the_agent_finds_neither_tests_nor_solution", Swap(launch_agent, _mount_tests)),
    Guard(7, "history_stays_behind", Swap(copy_folder, _copy_with_git_folders), _KEEP_HISTORY),
    Guard(7, "history_stays_behind", Swap(_export_commit, _export_with_history), _KEEP_HISTORY),
    Guard(7, "history_that_the_setup_step_brings_is_named", Swap(_find_git_histories, returns(()))),
    Guard(8, _PRIVATE, Swap(open_runtime, changes_result(set_field(StudyRuntime.hidden, ())))),
    Guard(8, _PRIVATE, Swap(_build_mount_arguments, _share_var_tmp)),
    # This test's agent is one request to the test's own server.
    Guard(
        9,
        "a_service_on_the_host_is_out_of_reach",
        Swap(supervise, changes_argument(0, change_field(StarterConfig.python, remove_item("--unshare-net")))),
    ),
    Guard(9, _DECLARED, Swap(ServiceGateway.is_allowed, returns(True))),
    Guard(
        9,
        _DECLARED,
        Swap(find_api_format, changes_result(lambda found: found or CHAT_FORMAT), inside=resolve_model_route),
    ),
    Guard(10, _ALIAS, Swap(require_plain_request, returns(None))),
    Guard(10, _ALIAS, Swap(GatewayCallLog.write, returns(None), inside=BaseGateway._try_admit)),
    Guard(
        11, "a_later_call_for_another_model_or_effort_is_not_forwarded", Swap(TrialMeter._check_model, returns(None))
    ),
    Guard(11, f"{_ANSWER}[model]", Swap(ModelGuard.flag_answers, drops_results(ValidityFlag.code, "wrong_model"))),
    Guard(11, f"{_ANSWER}[cache]", Swap(ModelGuard.flag_answers, drops_results(ValidityFlag.code, "cache_answered"))),
    Guard(
        11, f"{_ANSWER}[unnamed]", Swap(ModelGuard.flag_answers, drops_results(ValidityFlag.code, "no_call_evidence"))
    ),
    Guard(12, "a_task_that_passes_untouched_is_refused", Swap(_check_fails_untouched, _accept_untouched)),
    Guard(13, _USELESS, Swap(_check_solution_passes, changes_result(_accept_failure))),
    Guard(13, _USELESS, Swap(_check_wrong_solutions_fail, returns(()))),
    # The solution runs once, and that result stands for every repeat.
    Guard(13, "a_flaky_verifier_is_refused", Swap(_check_solution_passes, changes_argument(1, cache))),
]
