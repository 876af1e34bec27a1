"""The order of a batch of replays, and the forecast that rests on it."""

import random
from collections import Counter
from itertools import groupby

import pytest

from heeded.agents.resume import AddonContent, RecordedAnswer
from heeded.study.kinds.replay.forecast import forecast_replays
from heeded.study.kinds.replay.records import Moment, PlannedReplay, ReplayArm, ReplaySpending
from heeded.study.kinds.replay.schedule import schedule_replays


def plan(arm, session="a", line=2, tokens=100_000, model="claude-opus-4-5"):
    answer = RecordedAnswer(line=line, end_line=line, model=model, context_tokens=tokens)
    moment = Moment(agent="codex", session=session, source=session, project=None, turn=1, answer=answer, label="kept")
    return PlannedReplay(moment, ReplayArm(arm, AddonContent(kind="instructions", name="RULES.md", text=arm)))


@pytest.mark.parametrize("seed", range(20))
def test_sessions_are_together_moments_ascend_and_the_arms_share_every_prefix_of_the_schedule(seed):
    rng = random.Random(seed)
    arms = "xyz"[: rng.randint(2, 3)]
    moments = [(session, line) for session in "abcd" for line in rng.sample(range(1, 99), rng.randint(1, 3))]
    plans = [plan(arm, *moment) for moment in moments for _ in range(rng.randint(1, 3)) for arm in arms]
    rng.shuffle(plans)
    slots = schedule_replays(plans, 7)
    assert sorted(slots.values()) == list(range(len(plans)))
    assert [slot.number for slot in slots] == list(range(7, 7 + len(plans)))
    ordered = [plans[index] for index in slots.values()]
    sessions = [[each.moment.answer.line for each in own] for _, own in groupby(ordered, lambda p: p.moment.session)]
    assert len(sessions) == 4 and all(lines == sorted(lines) for lines in sessions)
    names = [each.arm.name for each in ordered]
    for sequence in (names, names[:: len(arms)]):  # All trials, and those that go first.
        for end in range(len(sequence)):
            counts = [Counter(sequence[:end])[arm] for arm in arms]
            assert max(counts) - min(counts) <= 1


# At $5 for a million tokens of input, $6.25 to write them to the cache, $0.50 to read them, and $25 for output.
@pytest.mark.parametrize(
    ("second", "usd"),
    [
        (plan("x"), 0.05),
        (plan("x", line=6, tokens=120_000), 0.05 + 0.125),
        (plan("y"), 0.625),
        (plan("x", "b"), 0.625),
        (plan("x", line=6, tokens=20_000), 0.125),
        (plan("x", line=90, tokens=120_000), 0.75),
    ],
    ids=["repeat", "later", "other arm", "other session", "after a compaction", "beyond the lookback"],
)
def test_the_forecast_counts_on_the_cache_only_for_the_same_prefix(second, usd):
    tokens = 101_000 + second.moment.answer.context_tokens
    expected = ReplaySpending(calls=2, tokens=tokens, usd=pytest.approx(0.625 + usd + 2 * 0.0125))
    assert forecast_replays([second, plan("x")]) == expected


def test_openai_charges_nothing_extra_for_its_cache_and_finds_a_far_prefix():
    plans = [plan("x", model="gpt-4.1"), plan("x", line=90, model="gpt-4.1")]
    assert forecast_replays(plans).usd == pytest.approx(0.2 + 0.05 + 2 * 0.004)


def test_what_the_forecast_cannot_know_is_not_zero():
    assert forecast_replays([plan("x"), plan("y", model="homemade")]) == ReplaySpending(
        calls=2, tokens=201_000, usd=None
    )
    assert forecast_replays([plan("x"), plan("y", tokens=0)]) == ReplaySpending(calls=2, tokens=None, usd=None)
    assert forecast_replays([]) == ReplaySpending(calls=0, tokens=0, usd=0)
