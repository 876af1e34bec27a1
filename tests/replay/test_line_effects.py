"""The labels of many lines from one design, against planted chances."""

import random
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.planted_files import ANYWAY, IGNORED, NEEDED, Chances, PlantedFile, judge_lines
from support.replays import PlantedReplayer

from heeded.improvement.line_labels import LineTest, label_lines
from heeded.improvement.line_trials import FileTrials
from heeded.stats.line_effects import LineEvidence


def label(file, most_calls=1000):
    def leave_out(lines):
        return "\n".join(order for line, order in file.orders.items() if line not in lines)

    replayer, tests = PlantedReplayer(file.answer, file.seed), [LineTest([line], file.moments) for line in file.orders]
    label_lines(
        tests, FileTrials(file.build_subject(Path()), replayer, judge_lines, most_calls), leave_out, most_calls, 0
    )
    return [test.label for test in tests], replayer.plans


@pytest.mark.parametrize(("at_once", "most_calls"), [(1, 76), (12, 14)])
def test_eight_sessions_label_twelve_lines_with_at_most_two_texts_at_a_moment(at_once, most_calls):
    labels, plans = label(PlantedFile([NEEDED, ANYWAY, IGNORED] * 4, 8, at_once))
    assert labels == ["needed", "done_anyway", "ignored"] * 4
    assert len(plans) <= most_calls
    assert max(Counter(plan.moment.id for plan in plans).values()) == 2


def test_noisy_lines_are_labelled_in_half_the_calls_of_thirteen_pairs_each():
    chances = [Chances(0.9, 0.2), Chances(0.95, 0.95), Chances(0.25, 0.15)] * 4
    runs = [label(PlantedFile(chances, 30, spread=0.5, undecided=0.1, seed=seed)) for seed in range(5)]
    truth = ["needed", "done_anyway", "ignored"] * 4
    assert sum(given == right for labels, _ in runs for given, right in zip(labels, truth, strict=True)) >= 55
    assert sum(len(plans) for _, plans in runs) / 5 <= 12 * 13


@pytest.mark.parametrize(
    ("false_label", "rate"), [("needed", 0.5), ("needed", 0.7), ("done_anyway", 0.6), ("ignored", 0.8)]
)
def test_looking_after_every_session_keeps_a_false_label_rare(false_label, rate):
    rng, wrong = random.Random(1), 0
    for _ in range(300):
        evidence = LineEvidence()
        while evidence.sessions < 24 and evidence.decide_label() == "untested":
            wanted = evidence.choose_arms(was_mostly_broken=False)
            arms = (True, False) if wanted == "both" else (wanted == "with",)
            evidence.add_session({arm: rng.random() < rate for arm in arms})
        wrong += evidence.decide_label() == false_label
    assert wrong <= 18


def test_each_pair_of_files_splits_the_open_lines_at_random():
    file = PlantedFile([NEEDED] * 12, 8, at_once=12)
    texts = defaultdict(list)
    for plan in label(file)[1]:
        texts[plan.moment.id].append({line for line, order in file.orders.items() if order in plan.arm.content.text})
    assert all(first ^ second == set(file.orders) and first and second for first, second in texts.values())
    assert len({frozenset(first) for first, _ in texts.values()}) == len(texts) > 1


def test_later_moments_where_the_model_copies_itself_are_not_used():
    file = PlantedFile([NEEDED], 8)
    for moment in list(file.moments):
        later = replace(moment.answer, line=9, context_tokens=1)
        file.moments += [replace(moment, answer=replace(later, line=line), first_for=()) for line in (8, 9)]
    answer = file.answer
    file.answer = lambda moment, arm, rng: answer(moment, arm, rng) if moment.first_for else '{"3": "yes"}'
    labels, plans = label(file)
    assert labels == ["needed"]
    assert all(plan.moment.first_for for plan in plans)


def test_what_history_recorded_is_no_evidence():
    file = PlantedFile([ANYWAY], 8)
    file.moments = [replace(moment, label="broken", lines={3: False}) for moment in file.moments]
    assert label(file)[0] == ["done_anyway"]


def test_short_broken_moments_get_no_more_than_their_share():
    file = PlantedFile([ANYWAY], 60)
    file.moments[:6] = [
        replace(each, lines={3: False}, answer=replace(each.answer, context_tokens=9)) for each in file.moments[:6]
    ]
    file.answer = lambda moment, arm, rng: '{"3": "yes"}' if moment.lines[3] else '{"3": "no"}'
    labels, plans = label(file)
    assert labels == ["done_anyway"]
    assert 0 < sum(not plan.moment.lines[3] for plan in plans) <= 0.2 * len(plans)


@pytest.mark.parametrize("share", [1, 0.6])
def test_answers_that_settle_nothing_without_a_line_are_neither_broken_nor_kept(share):
    file = PlantedFile([ANYWAY], 30)
    file.answer = lambda moment, arm, rng: '{"3": "yes"}' if arm.content.text or rng.random() > share else "{}"
    assert label(file)[0] == ["untested"]


def test_few_calls_finish_some_lines_instead_of_starting_all():
    labels, plans = label(PlantedFile([NEEDED] * 12, 8), most_calls=25)
    assert (labels.count("needed"), len(plans)) == (4, 24)
