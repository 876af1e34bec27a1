"""What must hold after any trouble. Each oracle returns its faults, in words."""

import re
import shutil
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from drills.processes import Ended

Facts = Counter[tuple[object, ...]]

_STEP = re.compile(r"(?:^|[.;:,] |\n)(?:Next: |(?:Check|Free|Set|Wait|Run|Retry|Try|Use|Resume|Make) )[^\n]*\Z")


def differences(expected: Facts, found: Facts) -> list[str]:
    extra = found - expected
    kinds = {
        "lost": list(expected - found),
        "doubled": [fact for fact in extra if fact in expected],
        "unexpected": [fact for fact in extra if fact not in expected],
    }
    return [f"{len(facts)} {kind}, such as {facts[0]!r:.160}" for kind, facts in kinds.items() if facts]


def broken_promises(promised: Facts, found: Facts) -> list[str]:
    """More may have been added since."""
    return differences(promised, Counter({fact: found[fact] for fact in promised}))


def unsound(data: Path, *, set_aside: int = 0) -> list[str]:
    """A copy is checked, so that recovering from the trouble is left to heeded."""
    faults = []
    if (count := len(list(data.glob("store.damaged-*.sqlite")))) != set_aside:
        faults.append(f"{count} stores were set aside, not {set_aside}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("store.sqlite", "store.sqlite-wal", "store.sqlite-journal"):
            if (data / name).exists():
                shutil.copyfile(data / name, Path(scratch, name))
        try:
            with closing(sqlite3.connect(Path(scratch, "store.sqlite"))) as db:
                db.execute("PRAGMA synchronous = OFF")
                if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()) != ("ok",):
                    faults.append(f"integrity_check: {verdict[0]}")
                if stray := db.execute("PRAGMA foreign_key_check").fetchone():
                    faults.append(f"foreign_key_check: {stray}")
        except sqlite3.DatabaseError as error:
            faults.append(f"integrity_check: {error}")
    return faults


def badly_told(ended: Ended, *, killed: bool = False) -> list[str]:
    said = ended.errors.strip()
    if "Traceback" in said:
        return [f"a traceback: {said[-600:]}"]
    if killed or ended.status == 0:
        return []
    if ended.status not in (1, 2):
        return [f"exit status {ended.status}: {said[-300:]}"]
    return [] if _STEP.search(said) else [f"an error that ends in no next step: {said[-300:]}"]
