"""Feeding a parser damaged inputs. Anything but a result or a `HeededError`, in time, is a fault."""

import faulthandler
import os
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, Protocol
from unittest.mock import patch

import hypothesis
from click.testing import CliRunner
from hypothesis import strategies as st

import heeded
from heeded import HeededError
from heeded.cli import main

CAP_SECONDS = 3.0
"""Of processor time for one input, so that a busy machine makes no hang."""

_STUCK_SECONDS = 120
"""Code that is blocked, or that never returns to Python, hears no signal. The process then ends with its stack."""
_SOURCE = str(Path(heeded.__file__).parent)
_ANY_JSON = st.recursive(
    st.text(max_size=12) | st.integers() | st.floats() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=3,
)


class Input(NamedTuple):
    sample: Any
    data: bytes
    how: str = "unchanged"
    touched: frozenset[int] | None = None
    """The damaged rows, where every other row is whole and in its place."""


class Sample(Protocol):
    name: str
    """Its file's path below the home."""

    def whole(self) -> Input: ...

    def damaged(self, random: Random, novel: Any) -> Input:
        """`novel` is a value that no list of odd ones holds."""


class Target(NamedTuple):
    name: str
    samples: Callable[[], Sequence[Sample]]
    feed: Callable[[Input, Path], bool]
    """Gets an empty home. Says whether the parser accepted the input, or raises."""


class Fault(NamedTuple):
    input: Input
    details: str


@dataclass
class Outcome:
    accepted: int = 0
    refused: int = 0
    faulty: int = 0
    slowest: float = 0
    faults: dict[str, Fault] = field(default_factory=dict)
    """The smallest input for each kind of exception and the line that raised it."""

    @property
    def inputs(self) -> int:
        return self.accepted + self.refused + self.faulty


class Hang(BaseException):
    """No `except Exception` of the product can swallow it."""


def fuzz(target: Target, *, seed: int, examples: int, cap: float = CAP_SECONDS) -> Outcome:
    outcome, samples = Outcome(), target.samples()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(_ANY_JSON)
    def each(novel: Any) -> None:
        # Hypothesis favours small and repeated choices, and damage should fall evenly on every field.
        random = Random(f"{seed} {target.name} {outcome.inputs}")
        attempt(target, random.choice(samples).damaged(random, novel), home, outcome, cap)

    with empty_home() as home:
        target.feed(samples[0].whole(), home)  # Imports cost the first input more than the cap allows.
        each()
    return outcome


def attempt(target: Target, given: Input, home: Path, outcome: Outcome, cap: float = CAP_SECONDS) -> None:
    empty(home)
    began = time.process_time()
    try:
        with capped(cap):
            accepted = target.feed(given, home)
    except HeededError:
        outcome.refused += 1
    except (Exception, Hang) as error:
        outcome.faulty += 1
        known = outcome.faults.get(kind := _kind(error))
        if known is None or len(given.data) < len(known.input.data):
            outcome.faults[kind] = Fault(given, "".join(traceback.format_exception(error, limit=-8)))
    else:
        outcome.accepted += accepted
        outcome.refused += not accepted
    outcome.slowest = max(outcome.slowest, time.process_time() - began)


def _kind(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name != "_ring"]
    frame = next((frame for frame in reversed(frames) if frame.filename.startswith(_SOURCE)), frames[-1])
    return f"{type(error).__name__} at {'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}"


def _ring(*_: object) -> None:
    raise Hang


@contextmanager
def capped(seconds: float) -> Iterator[None]:
    earlier = signal.signal(signal.SIGPROF, _ring)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    faulthandler.dump_traceback_later(_STUCK_SECONDS, exit=True, file=sys.__stderr__)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGPROF, earlier)


@contextmanager
def empty_home() -> Iterator[Path]:
    """It is also the project, and the environment holds nothing else."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        variables = {"HOME": str(home), "HEEDED_DATA": str(home / ".data"), "COLUMNS": "120"}
        with patch.dict(os.environ, variables, clear=True), chdir(home):
            yield home


def empty(home: Path) -> None:
    for path in home.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def write(home: Path, name: str, data: bytes) -> Path:
    file = home / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
    return file


def command(*words: str) -> str:
    """The real command in this process, which is a hundred times as fast as in a new one."""
    result = CliRunner().invoke(main, words, standalone_mode=False)
    if result.exception and not isinstance(result.exception, SystemExit):
        # The command words faults of the disk and the store for its user, but no content should cause one.
        cause = result.exception.__cause__
        if cause and isinstance(cause.__cause__, sqlite3.Error):
            raise cause.__cause__
        raise cause if isinstance(cause, HeededError | OSError) else result.exception
    return result.stdout
