"""A real small disk that fills, or is mounted read-only. It holds the data folder, the study and temporary files."""

import math
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

from drills.rounds import Round, Row, Work

_PAGE = 4096


@contextmanager
def _small_disk(place: Path) -> Iterator[None]:
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "drill", place], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", place], check=True)


def _fill(ballast: Path, leave: int) -> None:
    with ballast.open("ab") as file:
        while (spare := shutil.disk_usage(ballast).free - leave) >= _PAGE:
            with suppress(OSError):  # The command took some of that room meanwhile.
                os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, spare)


def full(work: Work, chance: Random, levels: int) -> Row:
    """No room at all first. Then, by turns, the disk fills under way, or is short of room from the start."""
    row, ballast = Row("Full disk", work.name), work.place / "ballast"
    with _small_disk(work.place):
        for level in range(levels):
            if under_way := level % 2:
                leave, moment = chance.choice((0, _PAGE)), chance.uniform(0, 0.7)
                label = f"filled to {leave} bytes at {moment:.0%} of the work"
            else:
                leave = level and int(2 ** chance.uniform(15, math.log2(max(work.growth, 2**17))))
                label = f"{leave} bytes free"
            played = Round(work, row, label)
            if not under_way:
                _fill(ballast, leave)
            command = work.start()
            if under_way:
                command.until(work.is_under_way)
                time.sleep(moment * work.seconds)
                _fill(ballast, leave)
            ended = work.finish(command)
            ballast.unlink()
            row.tries, row.hits = row.tries + 1, row.hits + bool(ended.status)
            played.after_trouble(ended)
            played.rerun()
    return _required_to_hit(row)


def read_only(work: Work) -> Row:
    row = Row("Read-only folder", work.name, tries=1)
    with _small_disk(work.place):
        played = Round(work, row, "mounted read-only")
        subprocess.run(["mount", "-o", "remount,bind,ro", work.place], check=True)
        ended = work.finish(work.start())
        subprocess.run(["mount", "-o", "remount,bind,rw", work.place], check=True)
        row.hits = int(bool(ended.status))
        played.after_trouble(ended)
        played.rerun()
    return _required_to_hit(row)


def _required_to_hit(row: Row) -> Row:
    if row.tries and not row.hits:
        row.faults.append("no command met the trouble")
    return row
