"""100,000 trial rows: reading them, analysing them, and `heeded analyze` from start to exit."""

import csv
import io
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from measure import HEEDED, Command, Cost, Row, ratio, report, side_by_side

from heeded.ingest.exchange.trial_rows import TrialReadOptions, read_trials
from heeded.stats.analysis import analyze
from heeded.stats.records import AnalysisPlan, TrialData

ROWS = 100_000
SPLITS = [(1, 2, 1), (2, 2, 1), (100, 2, 1), (1000, 2, 4), (50_000, 2, 1), (50_000, 2, 20_000), (100, 10, 1)]
"""Tasks, arms and strata."""
_FLOOR = "import csv, numpy; list(csv.reader(open('usual.csv')))"


def reading() -> int:
    chance = random.Random(0)
    header = ["task", "arm", "passed", "tokens", "cost"]
    trials = [
        [f"task-{row // 6}", f"arm-{row % 2}", chance.randrange(2), chance.randrange(10**6), round(chance.random(), 6)]
        for row in range(ROWS)
    ]
    plain = "\n".join(",".join(map(str, cells)) for cells in [header, *trials])
    texts = {
        "CSV": plain,
        "Semicolons and decimal commas": plain.replace(",", ";").replace(".", ","),
        "JSON Lines": "\n".join(json.dumps(dict(zip(header, cells, strict=True))) for cells in trials),
    }
    baseline = timed(lambda: list(csv.DictReader(plain.splitlines())))
    wanted = TrialReadOptions(metric="cost", other_metrics=("tokens",), passed="passed")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in texts.items():
            (path := Path(scratch, "rows")).write_text(text)
            rows.append(ratio(f"{name} / `csv.DictReader`", timed(partial(read_trials, [path], wanted)), baseline, 6))
    return report("Reading 100,000 trial rows", rows)


def trials(tasks: int, arms: int, strata: int) -> TrialData:
    chance, row = np.random.default_rng(0), np.arange(ROWS)
    task = row // arms % tasks
    passes = np.where(chance.random(ROWS) < 0.01, np.nan, chance.random(ROWS) < 0.5)
    return TrialData(
        task=[f"task-{number}" for number in task],
        arm=[f"arm-{number}" for number in row % arms],
        stratum=[f"repo-{number}" for number in task % strata] if strata > 1 else None,
        metrics={"passed": passes.tolist(), "cost": chance.lognormal(0, 0.5, ROWS).tolist()},
    )


def timed(work: Callable[[], object]) -> Cost:
    def once() -> float:
        began = time.process_time()
        work()
        return time.process_time() - began

    return Cost(min(once(), once()), 0, "")


def analysing() -> int:
    text = "task,arm,passed,cost\n" + "task-1,arm-1,1,0.1301\n" * ROWS
    baseline = timed(lambda: list(csv.DictReader(io.StringIO(text))))
    rows = []
    for tasks, arms, strata in SPLITS:
        table = trials(tasks, arms, strata)
        plans = (
            AnalysisPlan(
                metric=metric, control="arm-0", min_effect=0.1, cost_metrics=("cost",), scope=scope, method=method
            )
            for metric in table.metrics
            for scope, method in (("general", "t"), ("fixed", "t"), ("general", "bootstrap"))
        )
        slowest = max(timed(partial(analyze, table, plan)) for plan in plans)
        rows.append(ratio(f"Tasks {tasks:,}, arms {arms}, strata {strata:,} / `csv.DictReader`", slowest, baseline, 10))
    return report("Analysis of 100,000 rows, the slowest metric, scope and method", rows)


def write_rows(path: Path, tasks: int) -> None:
    chance = random.Random(1)
    rows = [
        {
            "task": f"task-{row // 2 % tasks}",
            "arm": ("off", "on")[row % 2],
            "success": int(chance.random() < 0.4 + 0.1 * (row % 2)),
            "cost": round(chance.lognormvariate(0, 0.5), 6),
        }
        for row in range(ROWS)
    ]
    lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
    path.write_text("\n".join(lines if path.suffix == ".csv" else map(json.dumps, rows)))


def whole_command() -> int:
    files = {"usual.csv": 1000, "usual.jsonl": 1000, "wide.csv": ROWS // 2, "one.csv": 1}
    cases = {
        "1,000 tasks, CSV": "usual.csv --metric success",
        "1,000 tasks, JSON Lines, with a cost and a plot": "usual.jsonl --metric success --cost cost --plot plot.svg",
        "50,000 tasks, all in the JSON": "wide.csv --metric success --json",
        "one task's median cost": "one.csv --metric cost",
    }
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        for name, tasks in files.items():
            write_rows(home / name, tasks)
        commands = [Command([HEEDED, "analyze", *case.split(), "--control", "off"], home) for case in cases.values()]
        floor, *costs = side_by_side(Command([sys.executable, "-c", _FLOOR], home), *commands, rounds=3)
    rows = [
        Row(f"100,000 rows: {what}", f"{cost.megabytes:.0f} MB", cost.seconds * 1000, 3000, " ms")
        for what, cost in zip(cases, costs, strict=True)
    ]
    rows.append(ratio("1,000 tasks / importing NumPy and parsing the CSV", costs[0], floor, 4))
    return report("Analysis", rows)


if __name__ == "__main__":
    # The command goes first: a child's peak memory starts from its parent's.
    sys.exit(max(whole_command(), reading(), analysing()))
