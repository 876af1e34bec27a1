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
from guards.swapping import Guard, Swap
from heeded.evidence.probes import Arrival
from heeded.sandbox.backend import Mount
from heeded.sandbox.bubblewrap import _file_arguments
from heeded.sandbox.executables import find_executable
from heeded.sandbox.gateway.calls import CallLog
from heeded.sandbox.gateway.relay import Relay
from heeded.sandbox.gateway.routes import Refused, Route, model_route, require_plain
from heeded.sandbox.gateway.service import Service, ServiceGateway
from heeded.sandbox.shims import behind
from heeded.sandbox.supervising import Start, supervise
from heeded.study.checking.answer_keys import _histories, look_for_keys
from heeded.study.checking.arm_checks import _delivery, _leaks
from heeded.study.checking.items import ok
from heeded.study.checking.probing import Probed
from heeded.study.checking.task_proofs import _fails_untouched, _fails_when_wrong, _passes_solved
from heeded.study.plan.study import Task
from heeded.study.records import CheckItem, Mark
from heeded.study.trial.delivery import Delivery, _falls_short
from heeded.study.trial.launching import launch
from heeded.study.trial.metering import TrialMeter
from heeded.study.trial.model_guard import ModelGuard
from heeded.study.trial.validity_marks import delivery_marks
from heeded.study.workspace.preparing import Prepared, _commit
from heeded.study.workspace.runtime import Runtime, open_runtime
from heeded.study.workspace.setup_step import apply_setup
from heeded.study.workspace.trees import _export_commit, copy_folder, repository_folders


def _falls_short_only_if_absent(_original, arrival: Arrival, _registered):
    return arrival.delivery == "absent"


def _copy_users_home(original, study, task, runtime: Runtime, names, workspace, home):
    shutil.copytree(runtime.variables["HOME"], home, dirs_exist_ok=True)
    return original(study, task, runtime, names, workspace, home)


def _mount_tests(original, study, arm, runtime, prepared: Prepared, *args, **kwargs):
    with_tests = set_field(Runtime.mounts, (Mount(prepared.task.folder / "tests", Path("/tests")),))
    return original(study, arm, with_tests(runtime), prepared, *args, **kwargs)


def _copy_with_git_folders(original, source, target, **kwargs):
    original(source, target, **kwargs)
    for history in source.rglob(".git"):
        shutil.copytree(history, target / history.relative_to(source))


def _export_with_history(original, task, target):
    original(task, target)
    shutil.copytree(repository_folders(task)[1], target / ".git")


def _keep_existing_history(original, workspace, *args):
    with hide_folder(workspace / ".git"):
        return original(workspace, *args)


def _share_var_tmp(original, mounts, links, hidden):
    """The first hidden folder is the test's temporary home, which all trials then share as their /var/tmp."""
    return [*original(mounts, links, hidden), "--bind", str(hidden[0]), "/var/tmp"]


def _route_unknown_paths(original, method, target, dialects):
    try:
        return original(method, target, dialects)
    except Refused as refusal:
        if (method, refusal.status) != ("POST", 404):
            raise
        return Route("openai-chat", "generate", target)


def _accept_untouched(_original, task: Task, _run):
    return ok("untouched", task.name, "It was not tried.")


def _accept_failure(item: CheckItem):
    return set_field(CheckItem.status, "ok")(item) if item.status == "failed" else item


_NOTHING_SHORT, _NOTHING_LEAKED = set_field(Delivery.short, ()), set_field(Delivery.leaked, ())
_ALLOW_EVERYTHING = set_field(Service.allow, [f"{method} /**" for method in ("GET", "POST", "PUT", "PATCH", "DELETE")])
_KEEP_HISTORY = Swap(_commit, _keep_existing_history)
_ALIAS = "an_alias_is_refused_and_a_call_is_logged_before_it_leaves"
_ANSWER = "an_answer_that_is_not_the_models_own_voids_the_study"
_DECLARED = "only_declared_methods_and_paths_pass"
_PRIVATE = "a_trial_sees_neither_the_study_nor_another_trial"
_USELESS = "an_impossible_task_and_a_blind_verifier_are_refused"

GUARDS = [
    Guard(
        1,
        "a_file_that_the_agent_never_reads_is_refused",
        Swap(_delivery, changes_argument(1, change_field(Probed.delivery, _NOTHING_SHORT))),
    ),
    Guard(
        1,
        "a_trial_that_missed_its_treatment_voids_the_study",
        Swap(delivery_marks, changes_argument(0, _NOTHING_SHORT)),
    ),
    Guard(
        2, "a_cut_file_and_a_bare_name_are_refused_unless_registered", Swap(_falls_short, _falls_short_only_if_absent)
    ),
    Guard(
        3,
        "a_control_that_has_the_treatment_is_refused",
        Swap(_leaks, changes_argument(0, change_field(Probed.delivery, _NOTHING_LEAKED))),
    ),
    Guard(
        3,
        "a_control_trial_that_got_the_treatment_voids_the_study",
        Swap(delivery_marks, changes_argument(0, _NOTHING_LEAKED)),
    ),
    Guard(4, "the_users_own_addons_stay_out", Swap(apply_setup, _copy_users_home)),
    Guard(
        5, "a_shim_is_passed_over_and_the_program_is_pinned", Swap(behind, returns_argument(0), inside=find_executable)
    ),
    Guard(
        6,
        "a_copy_of_the_solution_or_the_tests_is_refused",
        Swap(look_for_keys, drops_results(CheckItem.status, "failed")),
    ),
    Guard(6, "the_agent_finds_neither_tests_nor_solution", Swap(launch, _mount_tests)),
    Guard(7, "history_stays_behind", Swap(copy_folder, _copy_with_git_folders), _KEEP_HISTORY),
    Guard(7, "history_stays_behind", Swap(_export_commit, _export_with_history), _KEEP_HISTORY),
    Guard(7, "history_that_the_setup_step_brings_is_named", Swap(_histories, returns(()))),
    Guard(8, _PRIVATE, Swap(open_runtime, changes_result(set_field(Runtime.hidden, ())))),
    Guard(8, _PRIVATE, Swap(_file_arguments, _share_var_tmp)),
    # This test's agent is one request to the test's own server.
    Guard(
        9,
        "a_service_on_the_host_is_out_of_reach",
        Swap(supervise, changes_argument(0, change_field(Start.python, remove_item("--unshare-net")))),
    ),
    Guard(9, _DECLARED, Swap(ServiceGateway.__init__, changes_argument(1, _ALLOW_EVERYTHING))),
    Guard(9, _DECLARED, Swap(model_route, _route_unknown_paths)),
    Guard(10, _ALIAS, Swap(require_plain, returns(None))),
    Guard(10, _ALIAS, Swap(CallLog.write, returns(None), inside=Relay._let_in)),
    Guard(
        11, "a_later_call_for_another_model_or_effort_is_not_forwarded", Swap(TrialMeter._wrong_model, returns(None))
    ),
    Guard(11, f"{_ANSWER}[model]", Swap(ModelGuard.marks, drops_results(Mark.code, "wrong_model"))),
    Guard(11, f"{_ANSWER}[cache]", Swap(ModelGuard.marks, drops_results(Mark.code, "cache_answered"))),
    Guard(11, f"{_ANSWER}[unnamed]", Swap(ModelGuard.marks, drops_results(Mark.code, "no_call_evidence"))),
    Guard(12, "a_task_that_passes_untouched_is_refused", Swap(_fails_untouched, _accept_untouched)),
    Guard(13, _USELESS, Swap(_passes_solved, changes_result(_accept_failure))),
    Guard(13, _USELESS, Swap(_fails_when_wrong, returns(()))),
    # The solution runs once, and that result stands for every repeat.
    Guard(13, "a_flaky_verifier_is_refused", Swap(_passes_solved, changes_argument(1, cache))),
]
