"""How many labelled breaks `heeded followed` finds with no rules file, and how many kept lines it calls broken."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from inputs import CORPUS
from measure import HEEDED, Row, report

TOTAL = re.compile(r"all: found (\d+) of (\d+) breaks; false in (\d+) of (\d+) kept")


def score(name: str, folders: list[Path]) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        # The scorer passes on no variable, and this one keeps the machine's own settings out.
        wrapper = Path(scratch, "heeded")
        wrapper.write_text(f'#!/bin/sh\nHEEDED_SYSTEM_ROOT={os.devnull} exec "{HEEDED}" "$@"\n')
        wrapper.chmod(0o700)
        command = [sys.executable, CORPUS / "tools/check_rules.py", "--heeded", wrapper, *folders]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not (total := TOTAL.search(done.stdout)):
        sys.exit(f"The scorer gave no result. Set HEEDED_CORPUS to the corpus's folder.\n{done.stderr[-2000:]}")
    found, breaks, wrong, kept = map(int, total.groups())
    return [
        Row(f"{name}: breaks missed", f"found {found} of {breaks}", 100 - 100 * found / breaks, 35, "%"),
        Row(f"{name}: kept, but called broken", f"{wrong} of {kept}", 100 * wrong / kept, 1, "%"),
    ]


def main() -> int:
    histories = sorted(each for each in (CORPUS / "public/histories").glob("*") if each.is_dir())
    rows = [*score("Files", [CORPUS / "public/rules"]), *score("Histories", histories)]
    return report("Rules derived from instruction files", rows)


if __name__ == "__main__":
    sys.exit(main())
