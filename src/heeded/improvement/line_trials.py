"""Replays texts of an instruction file for one search, and ends the search at a void trial or a spent budget."""

from collections import Counter
from collections.abc import Collection, Sequence

from heeded.agents.resume import ModelReply, ResumeError
from heeded.improvement.records import SearchStoppedError, VoidTrialError
from heeded.study.kinds.replay.records import (
    AnswerJudge,
    Judgement,
    Moment,
    PlannedReplay,
    ReplayArm,
    ReplayedAnswer,
    Replayer,
    ReplaySpending,
    ReplaySubject,
)
from heeded.study.kinds.replay.subject import build_arm


class FileTrials:
    """A `Replayer` whose batches are whole and sound, or else raise."""

    def __init__(self, subject: ReplaySubject, replayer: Replayer, judge: AnswerJudge, most_calls: int) -> None:
        self._subject, self._replayer, self._judge = subject, replayer, judge
        self.calls_left = most_calls
        self.problems = Counter[str]()
        """The number of trials that gave no answer, by the reason."""
        self._arms = {subject.text: build_arm(subject, "current")}

    @property
    def spending(self) -> ReplaySpending:
        return self._replayer.spending

    @property
    def stopped(self) -> str | None:
        return self._replayer.stopped

    def get_arm(self, text: str) -> ReplayArm:
        if text not in self._arms:
            self._arms[text] = build_arm(self._subject, f"text-{len(self._arms)}", text)
        return self._arms[text]

    def run(self, plans: Sequence[PlannedReplay]) -> list[ReplayedAnswer]:
        self.calls_left -= len(plans)
        answers = self._replayer.run(plans) if plans else []
        if void := next((answer for answer in answers if answer.is_void), None):
            raise VoidTrialError(void.problem)
        if self.stopped and any(answer.reply is None for answer in answers):
            raise SearchStoppedError(self.stopped)
        self.problems.update(answer.problem for answer in answers if answer.reply is None)
        return answers

    def judge(self, moment: Moment, reply: ModelReply) -> Judgement:
        try:
            return self._judge(moment, reply)
        except ResumeError as error:
            self.problems[str(error)] += 1
            return Judgement("undecided")

    def judge_texts(self, trials: Sequence[tuple[Moment, str]]) -> list[Judgement | None]:
        """Replay each moment with its text, in one batch. A trial that gave no answer has no judgement."""
        answers = self.run([PlannedReplay(moment, self.get_arm(text)) for moment, text in trials])
        return [self.judge(answer.plan.moment, answer.reply) if answer.reply else None for answer in answers]


def read_kept(judgement: Judgement, lines: Collection[int]) -> bool | None:
    """Return whether an answer kept these lines, or None if it settled none of them."""
    outcomes = {judgement.lines.get(line) for line in lines}
    return False if "no" in outcomes else True if "yes" in outcomes else None
