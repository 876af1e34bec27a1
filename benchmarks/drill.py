"""Kills, full disks, read-only folders and crowds, against the real command. Exits 1 on any fault.

It needs Linux, bubblewrap, and the right to make a user namespace, in which it mounts its small disks.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from drills import crowds, disks, kills
from drills.processes import adopt_orphans
from drills.receiving import Receiver
from drills.rounds import Row, table
from drills.storing import Import, Migration, Scan
from drills.studying import Study

WORKLOADS = {kind.name: kind for kind in (Scan, Import, Migration, Receiver, Study)}
PARTS = ("kills", "full", "read-only", "crowds")
_UNSHARE = ("unshare", "--map-root-user", "--mount")


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=200, help="in all, shared out over the kinds of work")
    parser.add_argument("--levels", type=int, default=6, help="of a full disk, for each kind of work")
    parser.add_argument("--work", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--small", action="store_true", help="smaller inputs, which are harder to hit")
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def drill(asked: argparse.Namespace, folder: Path) -> list[Row]:
    rows: dict[str, list[Row]] = {part: [] for part in PARTS}
    for number, name in enumerate(asked.work):
        work = WORKLOADS[name](folder, Random(f"{asked.seed} {name}"), small=asked.small)
        share = len(range(number, asked.kills, len(asked.work)))
        for part in asked.parts:
            print(f"{name}: {part}", file=sys.stderr)
            chance = Random(f"{asked.seed} {name} {part}")
            match part:
                case "kills":
                    rows[part].append(kills.killed(work, chance, share))
                case "full":
                    rows[part].append(disks.full(work, chance, asked.levels))
                case "read-only":
                    rows[part].append(disks.read_only(work))
                case "crowds":
                    rows[part] += crowds.crowded(work, chance)
    return [row for part in PARTS for row in rows[part]]


def main() -> int:
    asked = options()
    if {"full", "read-only"} & set(asked.parts) and not asked.in_namespace:
        if not shutil.which("unshare") or subprocess.run([*_UNSHARE, "true"]).returncode:
            print("No user namespace can be made here. To leave the disks out: --parts kills crowds", file=sys.stderr)
            return 2
        os.execvp("unshare", [*_UNSHARE, sys.executable, *sys.argv, "--in-namespace"])
    adopt_orphans()
    with tempfile.TemporaryDirectory() as folder:
        rows = drill(asked, Path(folder).resolve())
    print(table(rows))
    faults = [f"- {row.trouble}, {row.work}: {fault}" for row in rows for fault in row.faults]
    print(f"\nSeed {asked.seed}, faults: {len(faults)}", *faults, sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
