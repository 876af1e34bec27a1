"""Replays a sample of moments in two arms, and gives the verdict."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from heeded.agents.resume import ModelReply, ResumeError
from heeded.reports.wording import shorten_line
from heeded.stats.intervals import ALPHA, decide_verdict
from heeded.stats.moment_rates import MomentShares, compare_moment_rates
from heeded.study.kinds.replay.records import (
    AnswerJudge,
    AnswerOutcome,
    Moment,
    MomentLabel,
    PlannedReplay,
    ReplayArm,
    ReplayedAnswer,
    Replayer,
)
from heeded.study.kinds.replay.sampling import SampledMoment
from heeded.util.redaction import redact

ReplayVerdict = Literal["better", "worse", "same", "inconclusive", "void"]
ReplayRequirement = Literal["better", "same", "not-worse"]

MIN_CHANGE = 0.10
DOUBTFUL_LOSS = 0.25
"""A loss of this size is not ignored, even if too few sessions confirm it."""

_VERDICTS: dict[str, ReplayVerdict] = {"helps": "better", "harms": "worse", "no_effect": "same"}
_ARMS = ("current", "changed")
_DESCRIBED_CHARS = 160
_REDACTED_CHARS = 4000


class ArmOutcomes(Struct, frozen=True):
    yes: int
    no: int
    undecided: int
    rate: float | None
    """The share of `yes` among the decided trials, weighted as the history is."""


class ArmsCompared(Struct, kw_only=True):
    sessions: int
    arms: dict[str, ArmOutcomes]
    estimate: float | None
    interval: tuple[float, float] | None
    """Of the changed arm's rate less the current one's."""


class ReplayTrial(Struct, frozen=True, kw_only=True):
    arm: str
    outcome: AnswerOutcome
    lines: list[int]
    """The lines that it kept, or that it broke."""
    did: str
    """The model's answer in one redacted line."""


class ReplayedMoment(Struct, frozen=True, kw_only=True):
    id: str
    agent: str
    session: str
    turn: int
    label: MomentLabel
    exact: bool
    weight: float
    prompt: str
    trials: list[ReplayTrial]


class ReplayResult(ArmsCompared, kw_only=True):
    """The figures that it inherits leave out the quiet moments. A void result has no estimate."""

    verdict: ReplayVerdict
    moments: int
    calls: int
    quiet: ArmsCompared | None
    """The moments at which the add-on should not be chosen. Here a rise is a loss."""
    by_label: dict[MomentLabel, ArmsCompared]
    replayed: list[ReplayedMoment]
    problems: dict[str, int]
    """The number of moments that are missing from the result, or that voided it, by the reason."""
    stopped: str | None

    @property
    def quiet_rise(self) -> float:
        return (self.quiet and self.quiet.estimate) or 0

    @property
    def lost_to_undecided(self) -> float:
        """The share of answers that were `yes` and turned undecided. No rate shows an edit that stalls the work."""
        before, after = self.arms.values()
        total = before.yes + before.no + before.undecided
        return min(before.yes - after.yes, after.undecided - before.undecided) / total if total else 0

    def meets(self, requirement: ReplayRequirement) -> bool:
        """Return whether a gate passes. One that measured too little to fail does not."""
        if self.stopped or self.interval is None or self.lost_to_undecided >= DOUBTFUL_LOSS:
            return False
        if requirement == "not-worse":
            return self.verdict != "worse" and max(-(self.estimate or 0), self.quiet_rise) < DOUBTFUL_LOSS
        return self.verdict in ("better", requirement)


class _JudgedMoment(NamedTuple):
    sampled: SampledMoment
    trials: list[ReplayTrial]
    is_exact: bool

    def summarize(self) -> MomentShares:
        moment, weight = self.sampled
        yes, decided = self._compute_shares("yes"), self._compute_shares("yes", "no")
        return MomentShares(moment.session, weight, yes, decided, len(self.trials) // 2)

    def _compute_shares(self, *outcomes: AnswerOutcome) -> tuple[float, float]:
        first, second = ([each.outcome in outcomes for each in self.trials if each.arm == arm] for arm in _ARMS)
        return sum(first) / len(first), sum(second) / len(second)


def plan_comparison(
    sample: Sequence[SampledMoment], current: ReplayArm, changed: ReplayArm, repeats: float
) -> list[PlannedReplay]:
    """Plan the trials. With 1.5 repeats, every other moment gets two in each arm."""
    return [
        PlannedReplay(each.moment, arm)
        for index, each in enumerate(sample)
        for arm in (current, changed)
        for _ in range(round(index * repeats), round((index + 1) * repeats))
    ]


def compare_arms(
    replayer: Replayer,
    judge: AnswerJudge,
    sample: Sequence[SampledMoment],
    current: ReplayArm,
    changed: ReplayArm,
    repeats: float,
    alpha: float = ALPHA,
) -> ReplayResult:
    """Replay both arms afresh. What history recorded is never an arm, since the moments were chosen by it."""
    calls_before = replayer.spending.calls
    answers = replayer.run(plan_comparison(sample, current, changed, repeats))
    by_moment: defaultdict[str, list[ReplayedAnswer]] = defaultdict(list)
    for answer in answers:
        by_moment[answer.plan.moment.id].append(answer)
    judged, problems = list[_JudgedMoment](), Counter[str]()
    for each in sample:
        own = by_moment[each.moment.id]
        try:
            trials = [
                _judge_trial(_ARMS[answer.plan.arm is changed], judge, each.moment, answer.reply)
                for answer in own
                if answer.reply and not answer.is_void
            ]
        except ResumeError as error:
            problems[str(error)] += 1
            continue
        if {trial.arm for trial in trials} == {*_ARMS}:
            is_exact = each.moment.answer.is_exact and not any(answer.differs_from_record for answer in own)
            judged.append(_JudgedMoment(each, trials, is_exact))
        else:
            problems[next((answer.problem for answer in own if answer.problem), "it got no answer")] += 1
    is_void = any(answer.is_void for answer in answers)
    usable = [] if is_void else judged
    labels = sorted({each.sampled.moment.label for each in usable})
    by_label = {label: _compare([e for e in usable if e.sampled.moment.label == label], alpha)[0] for label in labels}
    loud = [each for each in usable if each.sampled.moment.label != "quiet"]
    (whole, verdict), quiet = _compare(loud, alpha), by_label.pop("quiet", None)
    return ReplayResult(
        **msgspec.structs.asdict(whole),
        verdict="void" if is_void else _apply_quiet_moments(verdict, quiet),
        moments=len(judged),
        calls=replayer.spending.calls - calls_before,
        quiet=quiet,
        by_label=by_label,
        replayed=[_describe_moment(each) for each in judged],
        problems=dict(problems.most_common()),
        stopped=replayer.stopped if any(answer.reply is None for answer in answers) else None,
    )


def _judge_trial(arm: str, judge: AnswerJudge, moment: Moment, reply: ModelReply) -> ReplayTrial:
    judged = judge(moment, reply)
    lines = [line for line, outcome in judged.lines.items() if line and outcome == judged.outcome != "undecided"]
    return ReplayTrial(arm=arm, outcome=judged.outcome, lines=lines, did=describe_reply(reply, moment))


def _compare(judged: Sequence[_JudgedMoment], alpha: float) -> tuple[ArmsCompared, ReplayVerdict]:
    shares = [each.summarize() for each in judged]
    (first, second), change = compare_moment_rates(shares, alpha)
    counts = Counter((trial.arm, trial.outcome) for each in judged for trial in each.trials)
    compared = ArmsCompared(
        sessions=len({each.session for each in shares}),
        arms={
            arm: ArmOutcomes(counts[arm, "yes"], counts[arm, "no"], counts[arm, "undecided"], rate)
            for arm, rate in zip(_ARMS, (first, second), strict=True)
        },
        estimate=None if first is None or second is None else second - first,
        interval=(float(change.low), float(change.high)) if change else None,
    )
    verdict = _VERDICTS.get(decide_verdict(change, MIN_CHANGE), "inconclusive") if change else "inconclusive"
    before, after = (sum(each.weight * (each.decided[arm] - each.yes[arm]) for each in shares) for arm in (0, 1))
    # A rate also falls when a `yes` turns undecided, and that is no break.
    return compared, "inconclusive" if verdict == "worse" and after <= before + 1e-9 else verdict


def _apply_quiet_moments(verdict: ReplayVerdict, quiet: ArmsCompared | None) -> ReplayVerdict:
    """Let an add-on that takes turns which are not its own count as worse, however often it loads in its own."""
    if quiet and quiet.interval and quiet.interval[0] > 0:
        return "worse"
    is_doubtful = quiet and (quiet.estimate or 0) >= DOUBTFUL_LOSS
    return "inconclusive" if is_doubtful and verdict != "worse" else verdict


def _describe_moment(judged: _JudgedMoment) -> ReplayedMoment:
    moment, weight = judged.sampled
    return ReplayedMoment(
        id=moment.id,
        agent=moment.agent,
        session=moment.session,
        turn=moment.turn,
        label=moment.label,
        exact=judged.is_exact,
        weight=weight,
        prompt=moment.prompt,
        trials=judged.trials,
    )


def describe_reply(reply: ModelReply, moment: Moment) -> str:
    """Put a reply in one redacted line: its calls, or else what it said."""
    calls = []
    for call in reply.calls:
        values = call.input.values() if isinstance(call.input, dict) else [call.input]
        texts = [each for each in values if isinstance(each, str)]
        # After a path comes what was written there.
        shown = (
            texts[:1] + texts[1:][-1:] if texts and not re.search(r"\s", texts[0]) and "/" in texts[0] else texts[:1]
        )
        calls.append(f"{call.name}: {' '.join(shown)}".rstrip(": "))
    text = "; ".join(calls).replace(f"{moment.project}/", "") or f"ended the turn: {reply.text}".rstrip(": ")
    return shorten_line(redact(text[:_REDACTED_CHARS]), _DESCRIBED_CHARS)
