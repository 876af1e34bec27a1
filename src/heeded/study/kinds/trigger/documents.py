"""Build the document of a trigger measurement: rates by agent and arm, and the cases that went wrong."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from heeded.document import Document, TableCell
from heeded.reports.wording import format_usd
from heeded.study.kinds.trigger.records import (
    EXPECTATIONS,
    TriggerAgentResult,
    TriggerArmResult,
    TriggerCaseResult,
    TriggerMeasurement,
    TriggerRate,
    TriggerRates,
)
from heeded.study.runner.spending import iter_spend_notes
from heeded.util.text import pluralize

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
