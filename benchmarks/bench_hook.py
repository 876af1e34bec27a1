"""What the installed hook adds to one event, beside the least that any hook costs."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import HEEDED, Row, report

ROUNDS = 400
TARGET_MILLISECONDS = 3
# Payload bytes, payloads that already wait, and whether the target applies.
CASES = ((2_000, 0, True), (2_000, 10_000, True), (30_000, 0, True), (100_000, 0, False))


def milliseconds(command: str, payload: bytes, env: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run(["/bin/sh", "-c", command], input=payload, env=env, check=True)
    return (time.perf_counter() - began) * 1000


def measured(size: int, waiting: int, has_target: bool) -> Row:
    with tempfile.TemporaryDirectory() as home:
        env = {"HEEDED_SYSTEM_ROOT": os.devnull, "HOME": home, "HEEDED_DATA": f"{home}/data", "PATH": os.defpath}
        install = [HEEDED, "hooks", "install", "--agent", "claude-code", "--yes"]
        subprocess.run(install, env=env, cwd=home, check=True, capture_output=True)
        groups = json.loads(Path(home, ".claude/settings.json").read_text())["hooks"].values()
        hook = next(iter(groups))[0]["hooks"][0]["command"]
        spool = Path(home, "data/spool/hooks/claude-code")
        for index in range(waiting):
            (spool / f"earlier-{index}").touch()
        payload = json.dumps({"tool_response": "x" * size}).encode()
        pairs = [[milliseconds(each, payload, env) for each in (hook, "cat >/dev/null")] for _ in range(ROUNDS)]
        if len(list(spool.glob("[!.]*"))) != waiting + ROUNDS:
            sys.exit("The hook did not keep every payload.")
    ours, floor = (statistics.quantiles(times, n=20)[-1] for times in zip(*pairs, strict=True))
    what = f"Added at p95 over `sh -c 'cat >/dev/null'`: {size // 1000} kB, {waiting:,} waiting"
    target = TARGET_MILLISECONDS * 1000 if has_target else None
    return Row(what, f"{ours:.2f} ms - {floor:.2f} ms", (ours - floor) * 1000, target, " µs")


if __name__ == "__main__":
    sys.exit(report("Hook", [measured(*case) for case in CASES]))
