"""SIGKILL at random moments of the work. Only the command's own process gets it."""

import time
from random import Random

from drills.rounds import Round, Row, Work

_TRIES_FOR_A_HIT = 4


def killed(work: Work, chance: Random, kills: int) -> Row:
    """A kill that came too late is judged like any other, and does not count toward `kills`."""
    row, seconds = Row("SIGKILL", work.name), work.seconds
    while row.hits < kills and row.tries < _TRIES_FOR_A_HIT * kills + 10:
        played, left = Round(work, row, f"from kill {row.tries + 1}"), 1.0
        for _ in range(min(work.kills_in_a_row, kills - row.hits)):
            share = chance.uniform(0, left)
            left -= share
            command = work.start()
            if command.until(work.is_under_way):
                time.sleep(share * seconds)
            hit = command.kill_and_ask(work.is_under_way)
            row.tries, row.hits = row.tries + 1, row.hits + hit
            played.after_trouble(work.finish(command), killed=True)
            # The machine's load changes, and with it the length of the work.
            seconds *= 1.02 if hit else 0.85
            if not hit:
                break
        played.rerun()
    if row.hits < kills:
        row.faults.append(f"only {row.hits} of {kills} kills landed while the work was under way")
    return row
