"""`heeded study report` on a registered study of 2,000 trials, from start to exit."""

import random
import sys
import tempfile
from pathlib import Path
from typing import Any

from measure import HEEDED, Command, Row, ratio, report, side_by_side

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.made_up_studies import by_arm, played

from heeded.sandbox.gateway.calls import GatewayTokens
from heeded.study.spec.records import FileChange, LoadedAddon, VerificationResult, WorkspaceChanges
from heeded.study.spec.schema import ScheduleSlot

TASKS, REPEATS = 200, 5
_KILOBYTES = {
    "transcript/projects/workspace/session.jsonl": 200,
    "request.json": 80,
    "gateway.jsonl": 12,
    "diff.patch": 4,
    "receipt.json": 4,
    "verifier.log": 2,
    "stdout.txt": 2,
    "stderr.txt": 0,
}
_FLOOR = """
import hashlib, json, numpy, pathlib
for folder in pathlib.Path("study/trials").iterdir():
    for name in json.loads((folder / "trial.json").read_bytes())["files"]:
        hashlib.sha256((folder / name).read_bytes())
"""
_CHANCE = random.Random(0)


def outcome(slot: ScheduleSlot) -> dict[str, Any]:
    passed = _CHANCE.random() < 0.4 + 0.1 * (slot.arm != "control")
    return by_arm(slot) | {
        "ending": "passed" if passed else "failed",
        "verification": VerificationResult(passed=passed, reward=float(passed)),
        "cost_usd": _CHANCE.lognormvariate(-2, 0.5),
        "usage": GatewayTokens(_CHANCE.randrange(10**4), 10**5, 10**4, _CHANCE.randrange(10**4)),
        "tool_calls": _CHANCE.randrange(1, 40),
        "changes": WorkspaceChanges(
            tuple(FileChange(f"src/{n}.py", "modified", 9, 3) for n in _CHANCE.sample(range(500), 6))
        ),
        "everything_loaded": tuple(LoadedAddon("skill", f"skill-{n}", "a" * 12, False) for n in range(30)),
    }


def main() -> int:
    forms = {"terminal": [], "JSON": ["--json"], "Markdown": ["--markdown"], "CSV": ["--csv"]}
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        evidence = {name: _CHANCE.randbytes(1000 * size) for name, size in _KILOBYTES.items()}
        played(home / "study", outcome, tasks=TASKS, repeats=REPEATS, evidence=evidence)
        commands = [Command([HEEDED, "study", "report", "study", *flags], home) for flags in forms.values()]
        floor, *costs = side_by_side(Command([sys.executable, "-c", _FLOOR], home), *commands, rounds=2)
    rows = [Row(form, "", cost.seconds * 1000, 5000, " ms") for form, cost in zip(forms, costs, strict=True)]
    rows.append(ratio("terminal / importing NumPy, parsing each record and digesting its files", costs[0], floor, 4))
    return report("The report of a study of 2,000 trials, with 0.6 GB of evidence", rows)


if __name__ == "__main__":
    sys.exit(main())
