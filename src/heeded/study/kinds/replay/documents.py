"""Words the result of a replay."""

from collections.abc import Iterator, Mapping, Sequence

from heeded.document import Document, TableCell, TextSpan, TextStyle
from heeded.reports.wording import SHORT_ID, format_usd, shorten_line
from heeded.study.kinds.replay.comparison import (
    DOUBTFUL_LOSS,
    ArmOutcomes,
    ArmsCompared,
    ReplayedMoment,
    ReplayResult,
    ReplayVerdict,
)
from heeded.study.kinds.replay.records import MomentLabel, ReplaySpending
from heeded.study.kinds.replay.sampling import SampledMoment
from heeded.util.text import abbreviate_list, pluralize

_STYLES: dict[ReplayVerdict, TextStyle] = {"better": "strong good", "worse": "strong bad", "void": "strong bad"}
_OUTCOME_STYLES: dict[str, TextStyle] = {"yes": "good", "no": "bad", "undecided": "muted"}
LABEL_WORDS: dict[MomentLabel, str] = {
    "kept": "was kept",
    "broken": "was broken",
    "chosen": "was chosen",
    "missed": "was probably missed",
    "quiet": "should stay quiet",
}
_EXAMPLES = 3
_PROMPT_CHARS = 90


def format_rate(rate: float | None) -> str:
    return "unknown" if rate is None else f"{rate:.0%}"


def format_change(compared: ArmsCompared) -> str:
    """Format the change with its interval, such as "+50 points, 95% interval +21 to +79"."""
    if compared.estimate is None:
        return "unknown"
    points = f"{round(100 * compared.estimate):+} points"
    if compared.interval is None:
        return f"{points}, too few sessions for an interval"
    low, high = (f"{round(100 * end):+}" for end in compared.interval)
    return f"{points}, 95% interval {low} to {high}"


def format_spending(spending: ReplaySpending) -> str:
    amounts = [pluralize(spending.calls, "model call")]
    amounts += [pluralize(spending.tokens, "token")] if spending.tokens else []
    price = "at an unknown price" if spending.usd is None else f"{format_usd(spending.usd)} at list prices"
    return ", ".join([*amounts, price] if spending.calls else amounts)


def summarize_result(result: ReplayResult, event: str, names: tuple[str, str] = ("now", "with the change")) -> str:
    """Answer in one sentence, without the verdict. `event` is what a `yes` means, such as "line 4 was kept"."""
    if result.verdict == "void":
        return "the trials cannot be trusted, so there is no estimate."
    if not result.moments:
        return "no moment got an answer in both arms."
    if not result.by_label:
        return f"no moment was replayed at which it should be chosen, only {pluralize(result.moments, 'quiet one')}."
    before, after = (each.rate for each in result.arms.values())
    if before is None or after is None:
        which = "in both arms" if before is None and after is None else names[before is not None]
        other = list(result.arms.values())[before is None]
        rest = f", and {other.no:,} of {other.yes + other.no + other.undecided:,} {names[before is None]} were a no"
        return f"every answer {which} was undecided{rest * bool(other.no)}."
    sentence = (
        f"at these moments {event} {format_rate(before)} of the time {names[0]}, and {format_rate(after)} {names[1]} "
        f"({format_change(result)})"
    )
    if result.quiet and (result.quiet_rise >= DOUBTFUL_LOSS or (result.quiet.interval or (0, 0))[0] > 0):
        rates = " to ".join(format_rate(each.rate) for each in result.quiet.arms.values())
        sentence += f", but where it should stay quiet it went from {rates}"
    return f"{sentence}."


def add_verdict(document: Document, result: ReplayResult, summary: str) -> None:
    document.add_lead((f"{result.verdict.capitalize()}: ", _STYLES.get(result.verdict, "strong")), summary)


def add_result(
    document: Document,
    result: ReplayResult,
    names: tuple[str, str] = ("current", "changed"),
    words: Mapping[MomentLabel, str] = LABEL_WORDS,
    *,
    has_many_lines: bool = True,
) -> None:
    """Add the counts of each arm, examples of what the model did, and what the result leaves out."""
    groups = dict(result.by_label)
    if result.quiet:
        groups["quiet"] = result.quiet
    if groups:
        document.add_gap()
        rows = [
            [words[label] if not index else "", f"{own.sessions:,}" * (not index), name, *_format_counts(arm)]
            for label, own in groups.items()
            for index, (name, arm) in enumerate(zip(names, own.arms.values(), strict=True))
        ]
        header = ("where it", "sessions", "arm", "yes", "no", "undecided", "rate")
        document.add_table(rows, header=header, right="lrlrrrr")
    for moment in sorted(result.replayed, key=_rank_example)[:_EXAMPLES]:
        document.add_gap()
        place = f"{moment.session[:SHORT_ID]}, turn {moment.turn}, {words[moment.label]}: "
        document.add_line((place, "muted"), shorten_line(moment.prompt, _PROMPT_CHARS), indent=2, hang=2)
        for arm, name in zip(result.arms, names, strict=True):
            own = [each for each in moment.trials if each.arm == arm]
            trial = max(own, key=lambda one: sum(each.outcome == one.outcome for each in own))
            style = "" if moment.label == "quiet" else _OUTCOME_STYLES[trial.outcome]
            lead = f"{name:{max(map(len, names))}}  "
            by = f"  (line {abbreviate_list([*map(str, trial.lines)])})" if trial.lines and has_many_lines else ""
            spans: list[TextSpan] = [lead, (f"{trial.outcome:9}", style), f"  {trial.did}", (by, "muted")]
            document.add_line(*spans, indent=4, hang=len(lead) + 11)
    notes = list(_iter_caveats(result))
    if notes:
        document.add_gap()
    for note in notes:
        document.add_warning(note)


def _format_counts(arm: ArmOutcomes) -> list[TableCell]:
    return [f"{arm.yes:,}", f"{arm.no:,}", f"{arm.undecided:,}", format_rate(arm.rate)]


def _rank_example(moment: ReplayedMoment) -> tuple[bool, bool]:
    """Put first the moments at which the arms differ, and then those that were decided."""
    seen = {arm: sorted(t.outcome for t in moment.trials if t.arm == arm) for arm in {t.arm for t in moment.trials}}
    first, second = seen.values()
    return first == second, "undecided" in first + second


def _iter_caveats(result: ReplayResult) -> Iterator[str]:
    if result.lost_to_undecided >= DOUBTFUL_LOSS:
        yield "Far more answers settled nothing after the change, which the rates do not show. Read the examples."
    rebuilt = sum(not each.exact for each in result.replayed)
    if rebuilt:
        yield (
            f"{rebuilt:,} of {pluralize(result.moments, 'moment')} had to be rebuilt: today's CLI and add-ons supplied "
            "the parts of the request that the transcript lacks."
        )
    for problem, count in result.problems.items():
        if not (result.stopped and problem in result.stopped):
            yield f"{pluralize(count, 'moment')} gave no result: {problem.rstrip('.')}."
    if result.stopped:
        yield result.stopped


def build_moments_document(sample: Sequence[SampledMoment]) -> Document:
    document = Document()
    rows: list[list[TableCell]] = [
        [
            str(number),
            (moment.session[:SHORT_ID], "id"),
            str(moment.turn),
            moment.label,
            "exact" if moment.answer.is_exact else "rebuilt",
            f"{moment.answer.context_tokens:,}",
            shorten_line(moment.prompt, _PROMPT_CHARS),
        ]
        for number, (moment, _) in enumerate(sample, 1)
    ]
    header = ("", "session", "turn", "was", "request", "tokens", "prompt")
    document.add_table(rows, header=header, right="rlrllr", shrink=6)
    return document


def iter_left_out_notes(left_out: Mapping[str, int]) -> Iterator[str]:
    for reason, count in left_out.items():
        yield f"{pluralize(count, 'session')} {'was' if count == 1 else 'were'} left out: {reason.rstrip('.')}."
