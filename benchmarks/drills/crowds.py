"""Eight commands at once."""

import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path
from random import Random

from drills import oracles
from drills.oracles import Facts
from drills.processes import Command, Ended, orphans
from drills.receiving import Receiver
from drills.rounds import Round, Row, Work
from drills.storing import HISTORY, Migration, facts_in

_CROWD = 8
_TROUBLE = "Eight at once"
_NOTICE = "is set aside as"


def crowded(work: Work, chance: Random) -> list[Row]:
    if isinstance(work, Receiver):
        return [_senders(work)]
    if isinstance(work, Migration):
        return [_mixed(work, chance, store) for store in ("an old", "no", "a damaged")]
    return [_same(work)]


def _all_ended(row: Row, commands: list[Command]) -> list[Ended]:
    """A command hit the others if it was running when the last one had started."""
    row.tries, row.hits = len(commands), sum(command.is_running() for command in commands)
    ended = [command.wait() for command in commands]
    row.faults += [fault for each in ended for fault in oracles.badly_told(each)]
    row.faults += [f"an orphan: {line}" for line in orphans()]
    return ended


def _same(work: Work) -> Row:
    """A study is played by one command at a time, and may refuse the others."""
    row = Row(_TROUBLE, work.name)
    played = Round(work, row, "afterwards")
    ended = _all_ended(row, [work.start() for _ in range(_CROWD)])
    row.faults += [f"refused: {each.errors}" for each in ended if each.status and "is running" not in each.errors]
    played.after_trouble(min(ended))
    played.rerun()
    return row


def _senders(work: Receiver) -> Row:
    row = Row(_TROUBLE, "senders to one receiver", tries=_CROWD)
    played, usual = Round(work, row, "afterwards"), work.senders
    work.senders = _CROWD
    command = work.start()
    row.hits = work.sending()
    ended = work.finish(command)
    work.senders = usual
    row.faults += [f"refused: {ended.errors}"] * bool(ended.status)
    played.after_trouble(ended)
    return row


def _mixed(work: Migration, chance: Random, store: str) -> Row:
    row, data = Row(_TROUBLE, f"mixed commands on {store} store"), work.place / "data"
    work.reset()
    tokens = [work.must("outcome", "token") for _ in range(3)]
    shutil.rmtree(data)
    if store != "no":
        data.mkdir(mode=0o700)
        shutil.copy(work.inputs / "first-format.sqlite", data / "store.sqlite")
    if store == "a damaged":
        work.must("scan")
        _spoil(data / "store.sqlite", chance)
    lines = [("scan",), ("scan",), ("runs", "--json"), ("sessions", "--json"), ("report", "--json")]
    lines += [("outcome", "add", "passed", "--token", token, "--verifier", f"v{n}") for n, token in enumerate(tokens)]
    chance.shuffle(lines)
    ended = _all_ended(row, [work.heeded(*line) for line in lines])
    row.faults += [f"refused: {each.errors}" for each in ended if each.status]
    if (told := sum(each.errors.count(_NOTICE) for each in ended)) != (store == "a damaged"):
        row.faults.append(f"the setting aside was told {told} times")
    row.faults += oracles.unsound(data, set_aside=store == "a damaged")
    acknowledged: Facts = Counter((f"v{number}",) for number in range(len(tokens)))
    found = facts_in(data, (*HISTORY, "SELECT verifier FROM outcomes"))
    row.faults += oracles.differences(work.history + acknowledged, found)
    return row


def _spoil(store: Path, chance: Random) -> None:
    """The table of sources, which every scan reads."""
    with closing(sqlite3.connect(store)) as db:
        (size,) = db.execute("PRAGMA page_size").fetchone()
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'sources'").fetchone()
    with store.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" + chance.randbytes(size - 1))
