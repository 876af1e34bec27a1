"""The checks that every agent passes, run on samples of its real output. `docs/extending.md` lists them.

`checks.py` holds the checks, and `sample_scan.py` puts a sample through the real scan for them.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

from heeded.agents import agent_named
from heeded.conformance.checks import OF_A_SAMPLE, declaration
from heeded.conformance.sample_scan import Sample, SampleScan
from heeded.evidence.errors import HeededError
from heeded.evidence.vocabulary import Channel

__all__ = ["Violation", "check"]

_T = TypeVar("_T")
_Paths = Iterable[str | os.PathLike[str]]


class Violation(NamedTuple):
    check: str
    sample: str | None
    message: str


def check(
    agent: str,
    *,
    private: Iterable[str],
    homes: _Paths = (),
    streams: _Paths = (),
    hooks: _Paths = (),
    otlp: _Paths = (),
) -> list[Violation]:
    """An empty list is a pass. The samples are copied, and no other folder is read.

    Each of `homes` is laid out as a user's home. A stream is a file, and so is a sample of hooks, with one payload
    on each line. A sample of OTLP is a folder of requests. `private` gives words from the samples' prompts, replies
    or tool output, which must not reach the store.
    """
    known, phrases = agent_named(agent), tuple(_each(private))
    given: dict[Channel, _Paths] = {"transcript": homes, "stream": streams, "hooks": hooks, "otlp": otlp}
    samples = [Sample(channel, Path(path)) for channel, paths in given.items() for path in _each(paths)]
    for sample in samples:
        if not (sample.path.is_dir() if sample.channel in ("transcript", "otlp") else sample.path.is_file()):
            raise HeededError(
                f"There is no sample at {sample.path}. Give homes and OTLP as folders, the rest as files."
            )
    violations = [Violation("declaration", None, message) for message in declaration(known, samples, phrases)]
    for sample in samples:
        with TemporaryDirectory() as scratch:
            scan = SampleScan(known, sample, phrases, Path(scratch))
            for each in OF_A_SAMPLE:
                violations += (Violation(each.__name__, str(sample.path), message) for message in each(scan))
    return violations


def _each(given: Iterable[_T]) -> Iterable[_T | str]:
    """One text or path in place of a list is one item, and not its letters."""
    return [os.fspath(given)] if isinstance(given, str | os.PathLike) else given
