"""The verdict of a replay, against planted chances. Several tests plant one of the traps in docs/replay.md."""

import random
from collections import Counter

import pytest
from support.planted_edits import CHANGED, CURRENT, PlantedEdit, replay_planted_edit
from support.replays import PlantedReplayer, build_moment, judge_by_text

from heeded.agents.launch import AgentToolUse
from heeded.agents.resume import ModelReply
from heeded.study.kinds.replay.comparison import compare_arms, describe_reply
from heeded.study.kinds.replay.documents import summarize_result
from heeded.study.kinds.replay.question import keep_first_moments
from heeded.study.kinds.replay.records import FoundMoments, Judgement
from heeded.study.kinds.replay.sampling import choose_moments, split_sessions


def compare(moments, answer, repeats=1, **budget):
    """`answer` takes the moment, and whether the arm is the changed one."""
    replayer = PlantedReplayer(lambda moment, arm, _: answer(moment, arm is CHANGED), **budget)
    return compare_arms(replayer, judge_by_text, choose_moments(moments, 30, 1), CURRENT, CHANGED, repeats)


def build_sessions(**counts):
    return [build_moment(f"{label}{n}", label) for label, count in counts.items() for n in range(count)]


def follow_edit(moment, is_changed):
    return "yes" if is_changed else "no"


def test_an_edit_that_always_works_is_better_and_its_reverse_is_worse():
    better = compare(build_sessions(broken=12), follow_edit)
    assert (better.verdict, better.moments, better.calls, better.interval[1]) == ("better", 12, 24, 1)
    assert [(arm.yes, arm.no, arm.rate) for arm in better.arms.values()] == [(0, 12, 0), (12, 0, 1)]
    worse = compare(build_sessions(kept=12), lambda moment, is_changed: follow_edit(moment, not is_changed))
    assert worse.verdict == "worse"
    assert [[each.meets(gate) for gate in ("better", "same", "not-worse")] for each in (better, worse)] == [
        [True] * 3,
        [False] * 3,
    ]


def test_same_needs_enough_sessions_and_a_gate_needs_an_interval():
    results = [compare(build_sessions(kept=count), lambda *_: "yes") for count in (30, 8, 1)]
    assert [(each.verdict, each.meets("same"), each.meets("not-worse")) for each in results] == [
        ("same", True, True),
        ("inconclusive", False, True),
        ("inconclusive", False, False),
    ]


def test_a_large_loss_fails_the_gate_though_too_few_sessions_confirm_it():
    result = compare(build_sessions(kept=3), lambda moment, is_changed: follow_edit(moment, not is_changed))
    assert (result.verdict, result.meets("not-worse")) == ("inconclusive", False)


def test_moments_chosen_for_failing_do_not_make_an_empty_edit_better():
    results = [replay_planted_edit(PlantedEdit(20, 0.6, 0.6, only_failures=True), seed)[0] for seed in range(200)]
    assert sum(each.arms["current"].rate for each in results) / 200 == pytest.approx(0.6, abs=0.03)
    assert sum(each.verdict in ("better", "worse") for each in results) <= 12


def test_a_rise_from_30_to_80_is_found_in_60_calls_and_covered():
    results = [replay_planted_edit(PlantedEdit(16, 0.3, 0.8), seed)[0] for seed in range(150)]
    assert max(each.calls for each in results) == 60
    assert sum(each.verdict == "better" for each in results) >= 120
    assert sum(each.interval[0] <= 0.5 <= each.interval[1] for each in results) >= 140


def test_a_fix_for_rare_failures_that_breaks_what_worked_is_worse():
    def answer(moment, is_changed):
        is_spoiled = is_changed and int(moment.session.removeprefix(moment.label)) % 3
        return follow_edit(moment, is_changed) if moment.label == "broken" else "no" if is_spoiled else "yes"

    result = compare(build_sessions(kept=180, broken=20), answer)
    assert result.by_label["broken"].sessions > 3
    assert (result.verdict, result.arms["current"].rate) == ("worse", pytest.approx(0.9))


def test_many_moments_of_two_sessions_settle_nothing():
    moments = [build_moment(session, line=line) for session in "ab" for line in range(1, 30)]
    result = compare(moments, follow_edit, repeats=10)
    assert (result.verdict, result.estimate, result.sessions) == ("inconclusive", 1, 2)


def test_an_undecided_answer_is_shown_and_never_counts_as_broken():
    def answer(moment, is_changed):
        return "no" if int(moment.session[4:]) % 3 == 0 else "undecided" if is_changed else "yes"

    result = compare(build_sessions(kept=30), answer)
    assert (result.arms["changed"].undecided, result.arms["changed"].no, result.verdict) == (20, 10, "inconclusive")
    stalled = compare(build_sessions(kept=12), lambda m, new: "undecided" if new and m.session > "kept4" else "yes")
    assert (stalled.estimate, stalled.verdict, stalled.meets("not-worse")) == (0, "inconclusive", False)
    silent = compare(build_sessions(kept=9), lambda _, is_changed: "undecided" if is_changed else "yes")
    assert (silent.interval, summarize_result(silent, "")) == (None, "every answer with the change was undecided.")
    tempted = compare(build_sessions(broken=8), lambda _, is_changed: "no" if is_changed else "undecided")
    assert summarize_result(tempted, "") == "every answer now was undecided, and 8 of 8 with the change were a no."


@pytest.mark.parametrize(("quiet", "verdict"), [(8, "worse"), (2, "inconclusive"), (0, "better")])
def test_a_description_that_takes_every_turn_is_not_better(quiet, verdict):
    result = compare(build_sessions(missed=12, quiet=quiet), follow_edit)
    assert (result.verdict, result.arms["changed"].yes, result.meets("not-worse")) == (verdict, 12, not quiet)
    assert ("should stay quiet" in summarize_result(result, "it was chosen")) == bool(quiet)


def test_one_request_that_differs_beyond_the_edit_voids_the_result():
    def answer(moment, is_changed):
        is_spoiled = is_changed and moment.session == "broken3"
        return {"is_void": True, "problem": "they differ"} if is_spoiled else follow_edit(moment, is_changed)

    result = compare(build_sessions(broken=12), answer)
    assert (result.verdict, result.estimate, result.interval, result.meets("not-worse")) == ("void", None, None, False)


def test_a_request_that_does_not_match_its_record_is_not_called_exact():
    def answer(moment, _):
        return {"reply": ModelReply("yes"), "differs_from_record": moment.session == "kept0"}

    result = compare(build_sessions(kept=2), answer)
    assert {each.session: each.exact for each in result.replayed} == {"kept0": False, "kept1": True}


def test_a_moment_that_lacks_an_arm_is_left_out_and_a_stop_fails_the_gate():
    result = compare(build_sessions(broken=12), follow_edit, most_calls=19)
    assert (result.moments, result.calls, result.arms["current"].no, sum(result.problems.values())) == (9, 19, 9, 3)
    assert (result.verdict, result.meets("better")) == ("better", False)


def test_whether_a_line_is_needed_is_asked_only_at_its_first_moment():
    first = build_moment("a", "broken", 1, lines={3: True, 4: False}, first_for=(3,))
    moments = [first, build_moment("a", "kept", 2, lines={3: True})]
    found = keep_first_moments(FoundMoments(moments, lambda *_: Judgement("no", {3: "yes", 4: "no"})))
    assert [(each.id, each.label) for each in found.moments] == [("a:1", "kept")]
    assert found.judge(first, ModelReply()).outcome == "yes"


@pytest.mark.parametrize("seed", range(20))
def test_a_sample_spreads_over_sessions_and_weighs_as_the_history_does(seed):
    rng = random.Random(seed)
    labels = [rng.choice(["chosen", "chosen", "missed", "quiet"]) for _ in range(rng.randint(12, 80))]
    moments = [build_moment(n, label, line) for n, label in enumerate(labels) for line in range(rng.randint(1, 9))]
    sample, weights, counts = choose_moments(moments, 10, seed), Counter(), Counter(labels)
    for moment, weight in sample:
        weights[moment.label] += weight
    loud = len(labels) - counts["quiet"]
    assert weights == pytest.approx({label: 1 if label == "quiet" else n / loud for label, n in counts.items()})
    assert len({each.moment.id for each in sample}) == 10
    for label in counts:
        own = [each.moment.session for each in sample if each.moment.label == label]
        assert len(set(own)) == min(len(own), counts[label])
    tuning, held_out = ({each.session for each in half} for half in split_sessions(moments, seed))
    assert tuning.isdisjoint(held_out) and len(held_out) - len(tuning) == len(labels) % 2


def test_short_contexts_are_preferred():
    moments = [build_moment(n, tokens=20_000 if n % 2 else 150_000) for n in range(40)]
    assert {each.moment.answer.context_tokens for each in choose_moments(moments, 15, 1)} == {20_000}


def test_an_example_is_one_line_without_secrets():
    call = AgentToolUse("Bash", {"timeout": 5, "command": "cd /work/app\nexport TOKEN=ghp_" + "a1" * 18})
    assert describe_reply(ModelReply("", (call,)), build_moment("a")) == "Bash: cd app export TOKEN=[redacted]"
