"""Moments without transcripts, and a replayer whose model has planted chances, for simulations."""

import random

from heeded.agents.resume import ModelReply, RecordedAnswer
from heeded.study.kinds.replay.records import Judgement, Moment, ReplayedAnswer, ReplaySpending, ReplaySubject

SUBJECT = ReplaySubject(kind="instructions", name="CLAUDE.md", file=None, text="Use uv, never pip.\n")


def build_moment(session, label="broken", line=1, tokens=20_000, **fields):
    answer = RecordedAnswer(line=line, end_line=line, context_tokens=tokens, provider="anthropic", is_exact=True)
    fields = {"agent": "claude-code", "source": "", "project": "/work", "turn": 1, **fields}
    return Moment(session=str(session), answer=answer, label=label, **fields)


def judge_by_text(moment, reply):
    """Judge a reply whose text is its outcome."""
    return Judgement(reply.text)


class PlantedReplayer:
    """`answer(moment, arm, rng)` gives the model's reply or its text, or a whole `ReplayedAnswer`'s further fields."""

    def __init__(self, answer, seed=0, most_calls=None):
        self._answer, self._rng, self._most = answer, random.Random(seed), most_calls
        self.plans, self.stopped = [], None

    @property
    def spending(self):
        return ReplaySpending(calls=len(self.plans), tokens=sum(p.moment.answer.context_tokens for p in self.plans))

    def run(self, plans):
        return [self._run_one(plan) for plan in plans]

    def _run_one(self, plan):
        if len(self.plans) == self._most:
            self.stopped = "The budget is spent."
            return ReplayedAnswer(plan, None, self.stopped)
        self.plans.append(plan)
        given = self._answer(plan.moment, plan.arm, self._rng)
        if isinstance(given, dict):
            return ReplayedAnswer(plan, **{"reply": None, **given})
        return ReplayedAnswer(plan, ModelReply(given) if isinstance(given, str) else given)
