"""Guards in how a trial is scored, and between the trials and the verdict."""

import shutil

import numpy as np

from guards.replacements import (
    change_field,
    changes_argument,
    changes_result,
    hide_folder,
    remove_item,
    returns,
    returns_argument,
    set_field,
)
from guards.swapping import Guard, Swap, get_running_arguments
from heeded.evidence.errors import Refusal
from heeded.sandbox.gateway.meter import _believable
from heeded.sandbox.gauge import Gauge
from heeded.sandbox.supervising import Start, supervise
from heeded.stats.verdict import verdicts
from heeded.study.checking.giveaways import _of_hit
from heeded.study.folder import TRIALS
from heeded.study.ledger.dataset import _evidence_faults, _row_faults, plan_changes
from heeded.study.ledger.entries import Ledger
from heeded.study.ledger.lifecycle import _hold_to_agent, _hold_to_plan, registered_already
from heeded.study.ledger.trial_folders import take_in, trial_folder
from heeded.study.plan.metrics import trials_of
from heeded.study.plan.study import Slot, Study, _shuffled
from heeded.study.records import CheckItem, Machine, Trial
from heeded.study.report.building import Material
from heeded.study.trial.controls import find_doubt
from heeded.study.trial.endings import Ended, _is_idle, _provider_trouble, _was_denied, cut_short
from heeded.study.trial.launching import _with_neutral_sources
from heeded.study.trial.metering import _total
from heeded.study.trial.playing import _Playing
from heeded.study.trial.recording import write_record
from heeded.study.trial.transcripts import keep_transcript, read_kept
from heeded.study.trial.verifier import _edited_tests, _test, _Tests, verify_changes
from heeded.study.workspace.changes import _is_metadata, differences
from heeded.study.workspace.preparing import Prepared, not_ignored, prepare


def _choose_agents_workspace(clean):
    tests: _Tests = get_running_arguments(_Tests._run_once)[0]
    return tests.prepared or clean


def _overlook_trials(original, study: Study):
    with hide_folder(study.root / TRIALS):
        return original(study)


def _is_whole_unless_pilot(_original, material: Material):
    return not material.pilot


def _name_task_after_block(slot: Slot):
    return set_field(Slot.task, str(slot.block))(slot)


def _make_each_block_a_task(trials):
    return list(map(change_field(Trial.slot, _name_task_after_block), trials))


def _call_harm_inconclusive(found):
    return np.where(found == "harms", "inconclusive", found)


def _sort_by_arm(places):
    return sorted(places, key=lambda place: place[2])


def _ignore_timeout(ended: Ended | None):
    return None if ended and ended.ending == "timed_out" else ended


def _name_folder_after_arm(original, study, task, arm, runtime, scratch):
    return original(study, task, arm, runtime, scratch / (arm or ""))


def _choose_agents_home(_kept):
    prepared: Prepared = get_running_arguments(_Playing._transcript)[1]
    return prepared.home


def _overwrite_when_refused(original, ledger: Ledger, folder, trial: Trial, *args, **kwargs):
    try:
        original(ledger, folder, trial, *args, **kwargs)
    except Refusal:
        accepted = trial_folder(ledger.root, trial.id)
        shutil.rmtree(accepted)
        folder.rename(accepted)


_NO_TROUBLE = Swap(_provider_trouble, returns(None))
_BLOCKS = "arms_take_turns_in_blocks_and_the_load_is_recorded"
_NAMES = "nothing_that_the_agent_can_see_names_the_study_or_its_arm"
_USAGE = "unreported_usage_is_unknown_and_never_free"
_VERIFIER = "stale_output_edited_tests_and_the_addon_do_not_sway_the_verifier"

GUARDS = [
    Guard(14, "a_spent_quota_is_no_failure", _NO_TROUBLE, Swap(_is_idle, returns(False))),
    Guard(14, "a_dropped_connection_blocks_and_talk_of_a_quota_does_not", _NO_TROUBLE),
    Guard(15, "a_denied_command_blocks_the_trial", Swap(_was_denied, returns(False))),
    Guard(16, "the_addon_and_the_agents_metadata_are_not_its_change", Swap(_is_metadata, returns(False))),
    Guard(
        17, _VERIFIER, Swap(_edited_tests, returns(frozenset()), inside=verify_changes), Swap(find_doubt, returns(None))
    ),
    Guard(17, _VERIFIER, Swap(not_ignored, returns_argument(1), inside=differences)),
    Guard(17, _VERIFIER, Swap(_test, changes_argument(2, _choose_agents_workspace), inside=_Tests._run_once)),
    Guard(18, _USAGE, Swap(_total, changes_argument(0, remove_item(None)))),
    Guard(18, _USAGE, Swap(_believable, returns_argument(0))),
    Guard(19, "a_plan_changed_after_the_trials_gets_no_verdict", Swap(plan_changes, returns(()))),
    Guard(19, "a_run_that_meets_a_changed_plan_invalidates_it_for_good", Swap(_hold_to_plan, returns(None))),
    Guard(19, "a_plan_cannot_be_registered_over_its_trials", Swap(registered_already, _overlook_trials)),
    Guard(20, "an_extra_or_a_missing_trial_gets_no_verdict", Swap(_row_faults, returns([]))),
    Guard(20, "a_study_that_stopped_early_passes_no_gate", Swap(Material.is_whole, _is_whole_unless_pilot)),
    Guard(
        21,
        "repeats_of_one_lucky_task_say_nothing_of_tasks_in_general",
        Swap(trials_of, changes_argument(0, _make_each_block_a_task)),
    ),
    Guard(22, "clearly_worse_is_harms", Swap(verdicts, changes_result(_call_harm_inconclusive))),
    Guard(23, _BLOCKS, Swap(_shuffled, changes_result(_sort_by_arm))),
    Guard(
        23,
        _BLOCKS,
        Swap(write_record, changes_argument(0, change_field(Trial.machine, set_field(Machine.load_before, None)))),
    ),
    Guard(23, "an_updated_agent_plays_no_trial", Swap(_hold_to_agent, returns(None))),
    Guard(
        24,
        "an_answer_that_is_only_there_at_the_deadline_is_a_timeout",
        Swap(cut_short, changes_result(_ignore_timeout)),
    ),
    Guard(
        24,
        "no_child_outlives_its_trial",
        Swap(supervise, changes_argument(0, change_field(Start.python, remove_item("--die-with-parent")))),
        Swap(Gauge.wait_until_empty, returns(None)),
    ),
    Guard(
        25,
        "a_prompt_that_names_the_arm_is_refused",
        Swap(_of_hit, changes_result(set_field(CheckItem.status, "warning"))),
    ),
    Guard(25, _NAMES, Swap(prepare, _name_folder_after_arm)),
    Guard(25, _NAMES, Swap(_with_neutral_sources, returns_argument(0))),
    Guard(
        26,
        "the_transcript_is_kept_and_its_loss_voids_the_report",
        Swap(keep_transcript, returns(None)),
        Swap(read_kept, changes_argument(1, _choose_agents_home), inside=_Playing._transcript),
    ),
    Guard(26, "an_attempt_that_is_collected_again_overwrites_nothing", Swap(take_in, _overwrite_when_refused)),
    Guard(26, "any_edit_to_counted_evidence_voids_the_report_until_it_is_undone", Swap(_evidence_faults, returns([]))),
]
