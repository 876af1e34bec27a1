"""The thresholds and results of a trigger measurement, and the document that shows them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.document import Document, TableCell
from heeded.ingest.exchange.eval_cases import CaseExpectation, CaseSplit
from heeded.model.vocabulary import AddonKind, UseProvenance
from heeded.reports.wording import format_usd
from heeded.study.runner.spending import RunSpending, iter_spend_notes
from heeded.util.formats import TRIGGER_FORMAT
from heeded.util.text import pluralize

TriggerStatus = Literal["measured", "not_offered", "not_testable", "invalid"]

EXPECTATIONS: tuple[CaseExpectation, ...] = ("should", "may", "should_not")
SPLITS: tuple[CaseSplit, ...] = ("tuning", "held_out")


class TriggerThresholds(Struct, frozen=True, kw_only=True):
    min_should: float | None = None
    max_should_not: float | None = None
    on: Literal["estimate", "interval"] = "estimate"
    """With `interval`, the whole interval must clear a threshold."""


class TriggerObstacle(Struct, frozen=True):
    """The reason that an arm has no rate, and what to do about it."""

    status: TriggerStatus
    reason: str
    next: str | None = None


class StoppedCase(Struct, frozen=True, kw_only=True):
    """A case that the prompt lint rejected."""

    id: str
    place: str
    reason: str


class TriggerRate(Struct, frozen=True):
    """The number of trials with an organic use, among those that count."""

    used: int
    valid: int
    interval: tuple[float, float] | None
    """The interval for exactly these cases, with trials as the sample."""
    general_interval: tuple[float, float] | None = None
    """The interval for prompts like these. Cases are the sample, so repeats do not narrow it."""


class TriggerRates(Struct, frozen=True, kw_only=True):
    should: TriggerRate | None = None
    may: TriggerRate | None = None
    should_not: TriggerRate | None = None


class TriggerCaseResult(Struct, frozen=True, kw_only=True):
    id: str
    prompt: str
    expect: CaseExpectation
    split: CaseSplit
    used: int
    valid: int
    won_by: dict[str, int]
    """Counts of the other add-on that the model used first, in trials with no use of this one."""
    directed: dict[UseProvenance, int]
    """Trials whose only uses were not organic."""


class VerifierResults(Struct, frozen=True, kw_only=True):
    """The verifier's results in the trials with, or without, a use.

    The model chose which group each trial is in, so a difference between them is not an effect.
    """

    used: bool
    trials: int
    passed: int
    mean_usd: float | None
    mean_tokens: float | None


class TriggerControl(Struct, frozen=True, kw_only=True):
    kind: Literal["positive", "negative"]
    prompt: str
    used: bool | None
    """None if the trial did not count."""


class TriggerCalibration(Struct, frozen=True, kw_only=True):
    """The forecast from the first trials, and the limits that apply to the rest."""

    trials: int
    expected_usd: float | None
    expected_tokens: int | None
    """Like `expected_usd`, this is for the whole schedule."""
    most_calls: int | None
    most_tokens: int | None
    most_usd: float | None


class TriggerArmResult(TriggerRates, frozen=True, kw_only=True):
    agent: str
    arm: str
    label: str
    status: TriggerStatus
    reason: str | None = None
    next: str | None = None
    delivery: str | None = None
    """How the add-on's entry reached the model in the probe."""
    splits: dict[CaseSplit, TriggerRates] = {}
    provenance: dict[UseProvenance, int] = {}
    """Counts of the trials with a use, by the provenance of the first organic use, or else of the first use."""
    lost: dict[str, int] = {}
    """Counts of the planned trials that are left out of every rate, by cause."""
    cases: tuple[TriggerCaseResult, ...] = ()
    verified: tuple[VerifierResults, ...] = ()
    notes: tuple[str, ...] = ()

    def apply_obstacle(self, obstacle: TriggerObstacle | None) -> "TriggerArmResult":
        return replace(self, **asdict(obstacle)) if obstacle else self


class TriggerAgentResult(Struct, frozen=True, kw_only=True):
    agent: str
    version: str | None = None
    arms: tuple[TriggerArmResult, ...]
    controls: tuple[TriggerControl, ...] = ()
    calibration: TriggerCalibration | None = None
    spend: RunSpending = RunSpending()
    scripted: bool = False
    """Whether the model was scripted. If so, dollars are only what a real model would have cost."""
    registration: str | None = None
    stopped: str | None = None
    """The code of the stop, if the run ended while trials were left."""


class TriggerGate(Struct, frozen=True, kw_only=True):
    thresholds: TriggerThresholds
    passed: bool
    failures: tuple[str, ...]


class TriggerMeasurement(TriggerRates, frozen=True, kw_only=True):
    """The result of a trigger measurement.

    Its own status and rates are those of the first agent's first arm. Nothing is pooled.
    """

    status: TriggerStatus
    reason: str | None
    next: str | None
    addon: str
    kind: AddonKind
    agents: tuple[TriggerAgentResult, ...]
    stopped_cases: tuple[StoppedCase, ...]
    gate: TriggerGate | None
    notes: tuple[str, ...]
    folder: str | None = None
    format: int = TRIGGER_FORMAT

    @property
    def arms(self) -> list[TriggerArmResult]:
        return [arm for agent in self.agents for arm in agent.arms]


_MAX_CASES = 15
_PROMPT_CHARS = 70


def build_trigger_document(result: TriggerMeasurement) -> Document:
    document = Document()
    document.add_line((result.addon, "strong"), f"  {result.kind}: how often the model chose it unprompted")
    for agent in result.agents:
        for arms in _group_arms(agent.arms):
            label = "every arm" if 1 < len(arms) == len(agent.arms) else "; ".join(arm.label for arm in arms)
            document.add_heading(" ".join(filter(None, (agent.agent, agent.version))), (f"  {label}", "muted"))
            _add_arm(document, arms[0], scripted=agent.scripted)
        if agent.spend.calls:
            document.add_gap()
            document.add_line((_format_spend(agent), "muted"), indent=2)
            for note in iter_spend_notes(agent.spend, scripted=agent.scripted):
                document.add_line((note, "warning"), indent=2)
    if result.stopped_cases:
        document.add_heading(f"The prompt lint stopped {pluralize(len(result.stopped_cases), 'case')}")
        for case in result.stopped_cases[:_MAX_CASES]:
            document.add_item(f"{case.place}: {case.reason}")
        document.add_line(("Next: ", "muted"), "reword them, or run them anyway with --no-lint.", indent=2)
    gate = result.gate
    if gate:
        document.add_heading("Gate: ", ("passed", "good") if gate.passed else ("failed", "strong bad"))
        for failure in gate.failures:
            document.add_line(failure, indent=2)
    notes = [*result.notes, *([f"The trials are in {result.folder}"] if result.folder else [])]
    if notes:
        document.add_gap()
        for note in notes:
            document.add_line((note, "muted"))
    return document


def _group_arms(arms: Sequence[TriggerArmResult]) -> Iterable[list[TriggerArmResult]]:
    """Group the arms that met the same obstacle, so that it is printed once."""
    groups: dict[object, list[TriggerArmResult]] = {}
    for arm in arms:
        groups.setdefault(arm.arm if arm.status == "measured" else (arm.status, arm.reason), []).append(arm)
    return groups.values()


def _add_arm(document: Document, arm: TriggerArmResult, *, scripted: bool) -> None:
    if arm.status != "measured":
        document.add_item((arm.status, "strong warning"), f"  {arm.reason}")
        if arm.next:
            document.add_step(arm.next, indent=2)
        return
    splits = arm.splits if len(arm.splits) > 1 else {}
    header = ["", "used", "rate", "95% interval", *(split.replace("_", "-") for split in splits)]
    document.add_table(list(_iter_rate_rows(arm, list(splits.values()))), header=header, right=" rr")
    general = list(_iter_general_intervals(arm))
    if general:
        document.add_item(f"For other prompts like these, where a case counts once: {'; '.join(general)}.")
    if set(arm.provenance) - {"autonomous"}:
        document.add_item(f"Uses by provenance: {_format_counts(arm.provenance)}.")
    if arm.lost:
        lost = f"{pluralize(sum(arm.lost.values()), 'trial')} did not count: {_format_counts(arm.lost)}."
        document.add_warning(lost)
    for side in arm.verified:
        cost = "cost unknown" if side.mean_usd is None else f"{format_usd(side.mean_usd)} each"
        cost = "at no cost" if scripted else cost
        passed = f"the verifier passed {side.passed:,} of {pluralize(side.trials, 'trial')}"
        document.add_line(f"{'With' if side.used else 'Without'} a use, {passed}, {cost}.", indent=2)
    for note in arm.notes:
        document.add_item(note)
    wrong = [row for case in arm.cases if (row := _format_wrong_case(case))]
    if wrong:
        document.add_gap()
        document.add_table(wrong[:_MAX_CASES], shrink=3)
        document.add_more_note(len(wrong) - _MAX_CASES, "with --json")


def _iter_rate_rows(arm: TriggerArmResult, splits: list[TriggerRates]) -> Iterator[list[TableCell]]:
    for expect in EXPECTATIONS:
        rate: TriggerRate | None = getattr(arm, expect)
        if rate and rate.interval:
            parts = (getattr(split, expect) for split in splits)
            interval = "{:.0%} to {:.0%}".format(*rate.interval)
            counts = (f"{part.used:,} of {part.valid:,}" if part.valid else "-" for part in parts)
            yield [expect, f"{rate.used:,} of {rate.valid:,}", f"{rate.used / rate.valid:.0%}", interval, *counts]


def _iter_general_intervals(arm: TriggerArmResult) -> Iterator[str]:
    for expect in EXPECTATIONS:
        rate: TriggerRate | None = getattr(arm, expect)
        if rate and rate.general_interval and rate.general_interval != rate.interval:
            yield "{} {:.0%} to {:.0%}".format(expect, *rate.general_interval)


def _format_wrong_case(case: TriggerCaseResult) -> list[TableCell] | None:
    """Format the row of a case with a missed or unwanted use. Return None if it had neither."""
    times = {"should": case.valid - case.used, "should_not": case.used}.get(case.expect)
    if not times:
        return None
    prompt = " ".join(case.prompt.split())
    why = [f"went to {_format_counts(case.won_by)}"] * bool(case.won_by and case.expect == "should")
    why += [f"directed: {_format_counts(case.directed)}"] * bool(case.directed)
    return [
        ("missed" if case.expect == "should" else "unwanted", "warning"),
        f"{times:,} of {case.valid:,}",
        case.id + " (held out)" * (case.split == "held_out"),
        prompt if len(prompt) <= _PROMPT_CHARS else prompt[: _PROMPT_CHARS - 3] + "...",
        "; ".join(why),
    ]


def _format_counts(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _format_spend(agent: TriggerAgentResult) -> str:
    spend = agent.spend
    parts = [pluralize(spend.calls, "call"), *([] if spend.tokens is None else [pluralize(spend.tokens, "token")])]
    if agent.scripted:
        return f"The model is scripted, so this says nothing about a real one: {', '.join(parts)}, no cost."
    return f"Spent: {', '.join(parts)}, " + ("cost unknown." if spend.usd is None else f"{format_usd(spend.usd)}.")
