"""`heeded improve` on an instruction file, against planted chances: its labels, their cost, and what it confirms."""

import sys
import tempfile
from pathlib import Path
from statistics import fmean

from measure import Row, report

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from support.planted_files import Chances, PlantedFile, judge_lines
from support.replays import PlantedReplayer

from heeded.improvement.line_labels import LineTest, label_lines
from heeded.improvement.line_trials import FileTrials
from heeded.stats.line_effects import DONE_ANYWAY_RATE, IGNORED_RATE
from heeded.stats.rates import compute_wilson_interval
from heeded.study.kinds.replay.comparison import compare_arms
from heeded.study.kinds.replay.records import Judgement
from heeded.study.kinds.replay.sampling import DEFAULT_MOMENTS, choose_moments
from heeded.study.kinds.replay.subject import build_arm

LABEL_RUNS, SEARCH_RUNS, SESSIONS = 40, 100, 40
KINDS = {"needed": Chances(0.9, 0.2), "done_anyway": Chances(0.95, 0.95), "ignored": Chances(0.25, 0.15)}
TRUTH = [*KINDS] * 4
NOISE = {"spread": 0.5, "undecided": 0.1}
SAME_ACCURACY = 0.02


def leave_out(file: PlantedFile, lines) -> str:
    return "".join(f"- {order}\n" for line, order in file.orders.items() if line not in lines)


def label_together(file: PlantedFile) -> tuple[list[str], int]:
    replayer, tests = PlantedReplayer(file.answer, file.seed), [LineTest([line], file.moments) for line in file.orders]
    trials = FileTrials(file.build_subject(Path()), replayer, judge_lines, 1000)
    label_lines(tests, trials, lambda lines: leave_out(file, lines), 1000, file.seed)
    return [test.label for test in tests], replayer.spending.calls


def label_in_turn(file: PlantedFile, moments: int) -> tuple[list[str], int]:
    """Compare the file with and without each line, and ask for the same evidence as the labels do."""
    replayer, subject, labels = PlantedReplayer(file.answer, file.seed), file.build_subject(Path()), []
    for line in file.orders:
        sample = choose_moments([each for each in file.moments if line in each.first_for], moments, file.seed)
        arms = build_arm(subject, "without", leave_out(file, [line])), build_arm(subject, "with")

        def judge(moment, reply, line=line):
            return Judgement(judge_lines(moment, reply).lines[line])

        result = compare_arms(replayer, judge, sample, *arms, 1, alpha=0.1)
        absent, present = (
            compute_wilson_interval(arm.yes, arm.yes + arm.no, 0.9) or (0, 1) for arm in result.arms.values()
        )
        claims = {
            "ignored": present[1] < IGNORED_RATE,
            "needed": result.verdict == "better",
            "done_anyway": absent[0] > DONE_ANYWAY_RATE,
        }
        labels.append(next((label for label, holds in claims.items() if holds), "untested"))
    return labels, replayer.spending.calls


def score(runs: list[tuple[list[str], int]]) -> tuple[float, float, float]:
    """Return the shares of right and of wrong labels, and the mean calls. `untested` is neither."""
    pairs = [pair for labels, _ in runs for pair in zip(labels, TRUTH, strict=True)]
    wrong = fmean(label not in (truth, "untested") for label, truth in pairs)
    return fmean(label == truth for label, truth in pairs), wrong, fmean(calls for _, calls in runs)


def measure_labels(what: str, at_once: int) -> list[Row]:
    chances = [KINDS[kind] for kind in TRUTH]
    files = [PlantedFile(chances, SESSIONS, at_once, seed=seed, **NOISE) for seed in range(LABEL_RUNS)]
    right, wrong, calls = score([label_together(file) for file in files])
    for moments in range(6, DEFAULT_MOMENTS + 1):
        peer_right, _, peer_calls = score([label_in_turn(file, moments) for file in files])
        if peer_right >= right - SAME_ACCURACY:
            break
    figures = f"{calls:.0f} calls, {right:.0%} right / {peer_calls:.0f} calls, {peer_right:.0%} right"
    return [
        Row(f"12 lines, {what}: calls / the fewest that are as accurate in turn", figures, calls / peer_calls, 0.5),
        Row("The same: calls / a default replay of each line", "", calls / (len(TRUTH) * 2 * DEFAULT_MOMENTS), 0.5),
        Row("The same: wrong labels", f"{1 - right - wrong:.0%} untested", 100 * wrong, 5, "%"),
    ]


def count_searches(folder: Path, chances: list[Chances], is_counted, **history) -> tuple[str, float]:
    files = [PlantedFile(chances, 30, seed=seed, **NOISE, **history) for seed in range(SEARCH_RUNS)]
    count = sum(bool(is_counted(file.improve(folder).details.lines)) for file in files)
    calls = fmean(file.replayer.spending.calls for file in files)
    return f"{count} of {SEARCH_RUNS} files, {calls:.0f} calls each", 100 * count / SEARCH_RUNS


def measure_proposals(folder: Path) -> list[Row]:
    def confirms(lines) -> bool:
        return any(line.rewording and line.rewording.is_confirmed for line in lines)

    def changes_first(lines) -> bool:
        return bool(lines[0].change)

    needed, anyway = KINDS["needed"], KINDS["done_anyway"]
    cases = [
        ("A useless rewrite is confirmed, of three lines'", [Chances(0.4, 0.4)] * 3, confirms, 6),
        ("A line that is worth 30 points is removed", [Chances(0.95, 0.65), anyway, anyway], changes_first, 6),
        ("A rewrite from 30% to 90% is proposed", [Chances(0.3, 0.2, 0.9), needed, anyway], changes_first, None),
        ("A line that is done anyway is removed", [anyway, anyway, needed], changes_first, None),
    ]
    return [Row(what, *count_searches(folder, chances, counts), target, "%") for what, chances, counts, target in cases]


def main() -> int:
    rows = (
        measure_labels("one at a moment", 1)
        + measure_labels("two at a moment", 2)
        + measure_labels("six at a moment", 6)
    )
    with tempfile.TemporaryDirectory() as folder:
        rows += measure_proposals(Path(folder))
    return report("Improving an instruction file", rows)


if __name__ == "__main__":
    sys.exit(main())
