"""A study's results laid out to be looked at: plots, the grid of trials, validity and the ledger."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Literal

from msgspec import Struct

from heeded.evidence.counting import counted
from heeded.stats.rates import wilson
from heeded.study.ledger.entries import Entry, Ledger, read_ledger
from heeded.study.pages.validity import Validity, validity_of
from heeded.study.plan.study import Study
from heeded.study.records import CheckItem, Ending
from heeded.study.report.building import Material
from heeded.study.report.records import StudyReport
from heeded.study.report.sections import Section, sections, subject
from heeded.views.analysis import forest
from heeded.views.analysis.answer import forest_of
from heeded.views.analysis.arms import Table, arm_table
from heeded.views.wording import usd

_MOST_PLOTTED = 40


class Plot(forest.Forest, kw_only=True):
    arm: str

    def axis(self) -> forest.Axis:
        return forest.axis_of(self)

    def rows(self) -> Sequence[forest.Mark | forest.MiddleTasks]:
        return forest.task_rows(self, _MOST_PLOTTED)

    def sides(self) -> tuple[str, str]:
        return forest.sides(self)

    def change(self, value: float) -> str:
        return forest.change(value, self.relative)


class Cell(Struct, frozen=True, gc=False):
    trial: str | None
    ending: Ending | None
    """None for a slot that was never played, and in a void study for a trial that counts."""
    counts: bool = False


class GridRow(Struct, frozen=True):
    task: str
    arms: dict[str, list[Cell]]
    """Every attempt, by repeat."""


class CostPoint(Struct, frozen=True, kw_only=True):
    arm: str
    cost: float
    passed: int
    trials: int
    interval: tuple[float, float] | None


class Costs(Struct, frozen=True):
    """A mean trial of each arm, in a unit that is known for them all."""

    unit: Literal["usd", "tokens"]
    points: list[CostPoint]

    def words(self, cost: float) -> str:
        return usd(cost) if self.unit == "usd" else f"{cost:,.0f}"


class Step(Struct, frozen=True):
    """An entry of the ledger, or entries of one kind in a row."""

    event: str
    time: datetime
    text: str


class Board(Struct, frozen=True, kw_only=True):
    report: StudyReport
    subject: str
    pilot: bool
    graded: bool
    """The verdict is a registered one, of a real model."""
    arms: Table | None
    plots: list[Plot]
    grid: list[GridRow]
    costs: Costs | None
    validity: list[Validity]
    checked: list[CheckItem]
    """What the check found before the first trial."""
    sections: list[Section]
    ledger: list[Step]
    head: str | None


def board_of(material: Material, report: StudyReport) -> Board:
    dataset, ledger = material.dataset, read_ledger(material.dataset.root)
    trials = [each for each in material.attempts if each.counts] if material.pilot else list(dataset.counted.values())
    plan, grader = Study(root=dataset.root, spec=material.spec, tasks=()), material.spec.grader
    return Board(
        report=report,
        subject=subject(report),
        pilot=material.pilot,
        graded=report.registered and report.verdict != "void" and not (report.scripted or (grader and grader.script)),
        arms=arm_table(report.arms, report.metric_type) if report.arms else None,
        plots=list(_plots(report)),
        grid=_grid(material, report),
        costs=_costs(report),
        validity=list(validity_of(dataset, ledger, trials, all(map(plan.model_of, plan.spec.arms)))),
        checked=list(material.check.items if material.check else ()),
        sections=sections(report),
        ledger=steps_of(ledger),
        head=dataset.head,
    )


def _plots(report: StudyReport) -> Iterator[Plot]:
    for comparison in report.comparisons:
        if found := forest_of(report, comparison):
            yield Plot(**{name: getattr(found, name) for name in found.__struct_fields__}, arm=comparison.arm)


def _grid(material: Material, report: StudyReport) -> list[GridRow]:
    plan, void = material.dataset.registration, report.verdict == "void"
    played = {trial.slot for trial in material.attempts}
    cells = [
        (trial.slot, Cell(trial.id, None if void and trial.counts else trial.ending, trial.counts))
        for trial in material.attempts
    ]
    if plan and not material.pilot:
        cells += [(slot, Cell(None, None)) for slot in plan.schedule if slot not in played]
    rows: defaultdict[str, dict[str, list[Cell]]] = defaultdict(lambda: {arm: [] for arm in report.evidence})
    for slot, cell in sorted(cells, key=lambda pair: (pair[0].task, pair[0].repeat)):
        if slot.arm in report.evidence:
            rows[slot.task][slot.arm].append(cell)
    return [GridRow(task, arms) for task, arms in rows.items()]


def _costs(report: StudyReport) -> Costs | None:
    for unit, field in (("usd", "cost_usd"), ("tokens", "tokens")):
        points = [
            CostPoint(arm=name, cost=spent.total, passed=won.count, trials=won.of, interval=wilson(won.count, won.of))
            for name, arm in report.evidence.items()
            if (spent := getattr(arm, field)) and (won := arm.passed)
        ]
        if len(points) == len(report.evidence) and any(point.cost for point in points):
            return Costs("usd" if unit == "usd" else "tokens", points)
    return None


def steps_of(ledger: Ledger) -> list[Step]:
    """No step names an arm or an ending, so they can be shown while trials run."""
    steps = []
    for event, group in groupby(ledger.entries, key=lambda entry: entry.event):
        entries = list(group)
        if event in ("trial", "pilot"):
            steps.append(Step(event, entries[0].time, counted(len(entries), "attempt")))
        else:
            steps += [Step(event, entry.time, _said(entry)) for entry in entries]
    return steps


def _said(entry: Entry) -> str:
    return ": ".join(filter(None, (entry.trial and f"Trial {entry.trial}", entry.reason)))
