"""Histories in which an edit's true effect is known, replayed against planted chances."""

import random
from typing import NamedTuple

from heeded.study.kinds.replay.comparison import compare_arms
from heeded.study.kinds.replay.sampling import DEFAULT_MOMENTS, choose_moments, choose_repeats
from heeded.study.kinds.replay.subject import build_arm
from support.replays import SUBJECT, PlantedReplayer, build_moment, judge_by_text

CURRENT, CHANGED = build_arm(SUBJECT, "current"), build_arm(SUBJECT, "changed")
TASK_CALLS, FIRST_TOKENS, TOKENS_PER_CALL = 20, 20_000, 2_000
"""The shape of a session, and of a study's trial: its calls, the first one's context, and what each adds."""


class PlantedEdit(NamedTuple):
    sessions: int
    before: float
    after: float
    moments: int = 1
    """The most in one session."""
    likeness: float | None = None
    """How alike the sessions' chances are, as the concentration of a beta distribution. None makes them equal."""
    undecided: float = 0
    only_failures: bool = False
    """Leave out the moments that were kept, as a user who picks the failures would."""


def replay_planted_edit(edit, seed, most=DEFAULT_MOMENTS, repeats=None):
    """Draw a history from the chances before the edit, and replay it. Returns the result and the tokens sent."""
    rng, moments, chances = random.Random(seed), [], {}

    def draw_chance(mean):
        return rng.betavariate(mean * edit.likeness, (1 - mean) * edit.likeness) if edit.likeness else mean

    while len({each.session for each in moments}) < edit.sessions:
        session, before = str(len(chances)), draw_chance(edit.before)
        chances[session] = before, before if edit.after == edit.before else draw_chance(edit.after)
        for call in rng.sample(range(TASK_CALLS), rng.randint(1, edit.moments)):
            label = "kept" if rng.random() < before else "broken"
            if label == "broken" or not edit.only_failures:
                moments.append(build_moment(session, label, call + 1, FIRST_TOKENS + TOKENS_PER_CALL * call))

    def answer(moment, arm, chance):
        if chance.random() < edit.undecided:
            return "undecided"
        return "yes" if chance.random() < chances[moment.session][arm is CHANGED] else "no"

    sample, replayer = choose_moments(moments, most, seed), PlantedReplayer(answer, rng.random())
    result = compare_arms(replayer, judge_by_text, sample, CURRENT, CHANGED, repeats or choose_repeats(len(sample)))
    return result, replayer.spending.tokens
