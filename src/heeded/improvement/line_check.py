"""Compares a whole new text of an instruction file with today's, on fresh calls, before it is proposed."""

from collections.abc import Collection, Mapping, Sequence
from random import Random

from heeded.improvement.instruction_records import FileCheck, RateChange
from heeded.improvement.line_labels import LineTest
from heeded.improvement.line_trials import FileTrials, read_kept
from heeded.stats.line_effects import ArmTally
from heeded.stats.moment_rates import MomentShares, compare_moment_rates
from heeded.study.kinds.replay.comparison import DOUBTFUL_LOSS
from heeded.study.kinds.replay.records import Judgement, Moment

MIN_CHECK_SESSIONS = 8
"""With fewer, even a flawless result does not rule out `_SMALL_HISTORY_LOSS`."""
SCREEN_CALLS = 2
EDIT_CHECK_SESSIONS = 4

_ALPHA = 0.1
"""Only one end of each interval decides, and that holds with 95% confidence."""
_SMALL_HISTORY = 12
_SMALL_HISTORY_LOSS = 1 / 3
_ENOUGH_SESSIONS = 24
_SESSIONS_FOR_A_LINE = 5
_FOLLOW_UP_SESSIONS = 6

CheckSample = dict[LineTest, list[Moment]]


def list_moments(sample: Mapping[LineTest, Sequence[Moment]]) -> list[Moment]:
    return list({moment.id: moment for own in sample.values() for moment in own}.values())


def plan_removals(tests: Sequence[LineTest], most_calls: int, seed: int) -> CheckSample:
    """Choose the moments on which to confirm removals, for as many of the tests as the calls allow."""
    random = Random(seed)
    lots = {moment.session: random.random() for test in tests for moment in test.moments}
    for size in range(len(tests), 0, -1):
        best: CheckSample = {}
        for count in range(_SESSIONS_FOR_A_LINE, _ENOUGH_SESSIONS + 1):
            sample: CheckSample = {}
            for test in tests[:size]:
                sample[test] = _pick_held_out(test, count, list_moments(sample), lots)
            if 2 * len(list_moments(sample)) > most_calls:
                break
            best = sample
            if count >= MIN_CHECK_SESSIONS and _count_sessions(list_moments(best)) >= _ENOUGH_SESSIONS:
                break
        # A sample that is small for lack of calls must not get the allowance of a small history.
        available = _count_sessions([moment for test in tests[:size] for moment in test.moments])
        if _count_sessions(list_moments(best)) >= max(MIN_CHECK_SESSIONS, min(available, _SMALL_HISTORY)):
            return best
    return {}


def _pick_held_out(test: LineTest, count: int, chosen: Sequence[Moment], lots: Mapping[str, float]) -> list[Moment]:
    """Pick moments whose sessions did not label the line, and others only to fill a small sample.

    A moment that is already chosen comes first, as it is free, and then one from a session that is not.
    """
    taken, sessions = {each.id for each in chosen}, {each.session for each in chosen}
    return test.pick_moments(
        min(count, max(_SMALL_HISTORY, len(test.moments) - len(test.replayed))),
        lambda each: (
            each.session in test.replayed,
            each.id not in taken,
            each.session in sessions,
            lots[each.session],
        ),
    )


def check_file(
    trials: FileTrials,
    texts: tuple[str, str],
    tests: Sequence[LineTest],
    removed: CheckSample,
    edited: Collection[LineTest],
) -> FileCheck:
    """Check the second text against the first.

    The `removed` lines must be shown not to lose much, the `edited` ones must still gain, and no other line may
    get clearly worse.
    """
    answers = _PairedAnswers(trials, texts)
    taken = {moment.id for moment in list_moments(removed)}
    required = removed | {
        test: test.pick_moments(EDIT_CHECK_SESSIONS, lambda each: each.id not in taken) for test in edited
    }
    if 2 * len(list_moments(required)) > trials.calls_left:
        return FileCheck(problem="too few calls were left to check it as a whole")
    answers.replay(list_moments(required))
    check = FileCheck(
        removed=answers.compare(removed) if removed else None,
        reused_sessions=_count_sessions(
            [moment for test, own in removed.items() for moment in own if moment.session in test.replayed]
        ),
    )
    problems = [_judge_removals(check.removed)] if check.removed else []
    unseen = []
    for test in tests:
        moments = required.get(test) or [each for each in test.moments if each.id in answers.judgements]
        if test in required or len(moments) >= EDIT_CHECK_SESSIONS:
            check.lines.append(answers.compare({test: moments}))
            problems.append(_judge_line(check.lines[-1], is_removed=test in removed, is_edited=test in edited))
        else:
            unseen.append(test)
    check.problem = next(filter(None, problems), "")
    if not check.problem:
        _screen_lines(check, unseen, answers)
    return check


class _PairedAnswers:
    def __init__(self, trials: FileTrials, texts: tuple[str, str]) -> None:
        self.trials, self.texts = trials, texts
        self.judgements: dict[str, tuple[Judgement, Judgement]] = {}

    def replay(self, moments: Sequence[Moment]) -> None:
        fresh = [moment for moment in moments if moment.id not in self.judgements]
        judged = self.trials.judge_texts([(moment, text) for moment in fresh for text in self.texts])
        for moment, current, changed in zip(fresh, judged[::2], judged[1::2], strict=True):
            if current and changed:
                self.judgements[moment.id] = current, changed

    def compare(self, sample: CheckSample) -> RateChange:
        moments = [moment for moment in list_moments(sample) if moment.id in self.judgements]
        tallies, shares = (ArmTally(), ArmTally()), []
        for moment in moments:
            lines = [line for test, own in sample.items() if moment in own for line in test.lines]
            first, second = (read_kept(each, lines) for each in self.judgements[moment.id])
            tallies[0].add(first)
            tallies[1].add(second)
            weight = 1 / sum(each.session == moment.session for each in moments)
            yes, decided = (bool(first), bool(second)), (first is not None, second is not None)
            shares.append(MomentShares(moment.session, weight, yes, decided))
        (before, after), change = compare_moment_rates(shares, _ALPHA)
        return RateChange(
            lines=sorted(line for test in sample for line in test.lines),
            sessions=_count_sessions(moments),
            current=tallies[0],
            changed=tallies[1],
            estimate=None if before is None or after is None else after - before,
            interval=(float(change.low), float(change.high)) if change else None,
        )


def _screen_lines(check: FileCheck, tests: Sequence[LineTest], answers: _PairedAnswers) -> None:
    """Replay only the new text for the lines that it leaves alone, and compare in full where that breaks one."""
    trials, sample = answers.trials, CheckSample()
    for test in sorted(tests, key=lambda test: test.label != "needed"):
        now = test.evidence.with_line
        taken = {moment.id for moment in list_moments(sample)}
        kept = [moment for moment in test.moments if not test.was_broken(moment)]
        own = sorted(kept, key=lambda each: (each.id not in taken, each.answer.context_tokens))[:SCREEN_CALLS]
        is_affordable = len(list_moments(sample | {test: own})) <= trials.calls_left
        if own and is_affordable and test.label != "ignored" and now.kept > now.broken:
            sample[test] = own
    moments = list_moments(sample)
    judgements = trials.judge_texts([(moment, answers.texts[1]) for moment in moments])
    by_moment = {moment.id: each for moment, each in zip(moments, judgements, strict=True)}
    for test in tests:
        seen = {read_kept(each, test.lines) for moment in sample.get(test, []) if (each := by_moment[moment.id])}
        if False not in seen:
            (check.screened if True in seen else check.not_rechecked).extend(test.lines)
        elif not check.problem:
            check.problem = _follow_up(check, test, answers, is_always_broken=True not in seen)


def _follow_up(check: FileCheck, test: LineTest, answers: _PairedAnswers, *, is_always_broken: bool) -> str:
    count = min(_FOLLOW_UP_SESSIONS, answers.trials.calls_left // 2)
    if min(count, len(test.moments)) < EDIT_CHECK_SESSIONS:
        check.not_rechecked.extend(test.lines)
        return f"line {test.lines[0]} was broken with it, and could not be cleared" * is_always_broken
    moments = test.pick_moments(count, lambda each: each.answer.context_tokens)
    answers.replay(moments)
    check.lines.append(answers.compare({test: moments}))
    return _judge_line(check.lines[-1])


def _judge_removals(change: RateChange) -> str:
    if change.interval is None:
        return "too few answers settled the removed lines"
    allowed = DOUBTFUL_LOSS if change.sessions >= _SMALL_HISTORY else _SMALL_HISTORY_LOSS
    loss = -change.interval[0]
    return f"it may lose up to {round(100 * loss)} points on the removed lines" * (loss > allowed)


def _judge_line(change: RateChange, *, is_removed: bool = False, is_edited: bool = False) -> str:
    line, before, after = change.lines[0], change.current, change.changed
    if change.interval and change.interval[1] < 0 and after.broken > before.broken:
        return f"line {line} got clearly worse"
    if is_removed and not after.decided:
        return f"no answer settled line {line}"
    # Other lines could hide one line's loss in the interval of them all. An answer that turns undecided is no proof.
    if is_removed and before.kept - after.kept > max(1, DOUBTFUL_LOSS * before.kept):
        return f"line {line} was kept {after.kept} times without it, and {before.kept} times with it"
    return f"line {line} was no longer kept more often" * (is_edited and after.kept <= before.kept)


def _count_sessions(moments: Sequence[Moment]) -> int:
    return len({moment.session for moment in moments})
