"""Holds the code to the promises in public/. Run as a program, it appends the new ones, and never removes a line."""

import re
from collections.abc import Iterable
from pathlib import Path

from compatibility.surface import SURFACES

PUBLIC = Path(__file__).with_name("public")
_RANGE = re.compile(r"(whole )?numbers from (\S+) to (\S+)")


def listed(file: Path) -> list[str]:
    return file.read_text(encoding="utf-8").splitlines() if file.exists() else []


def broken(promised: Iterable[str], present: Iterable[str]) -> list[str]:
    now = dict(map(_parts, present))
    return [line for line in promised if not _is_kept(*_parts(line), now)]


def unlisted(promised: Iterable[str], present: Iterable[str]) -> list[str]:
    known = set(promised)
    return [line for line in dict.fromkeys(present) if line not in known]


def append(file: Path, present: Iterable[str]) -> list[str]:
    new = unlisted(listed(file), present)
    with file.open("a", encoding="utf-8") as end:
        end.writelines(f"{line}\n" for line in new)
    return new


def _parts(line: str) -> tuple[str, str]:
    subject, _, detail = line.partition(": ")
    return subject, detail


def _is_kept(subject: str, promised: str, now: dict[str, str]) -> bool:
    """Whatever a program could do under the promise, it still can."""
    if subject not in now:
        return False
    present = now[subject]
    before, after = promised.split(", "), present.split(", ")
    if subject.endswith(" requires"):
        return set(after) <= {*before, "nothing"}
    if subject.endswith(" in order"):
        return after[: len(before)] == before
    if (old := _RANGE.fullmatch(promised)) and (new := _RANGE.fullmatch(present)):
        return bool(old[1] or not new[1]) and float(new[2]) <= float(old[2]) and float(old[3]) <= float(new[3])
    return set(before) <= set(after) or (present == "any text" and promised != "nothing")


if __name__ == "__main__":
    for name, surface in SURFACES.items():
        for line in append(PUBLIC / f"{name}.txt", surface()):
            print(f"{name}.txt: {line}")
