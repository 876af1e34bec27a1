"""The conformance suite: checks that every agent must pass, run on samples of its real output.

Start with `check` in this file. `checks.py` holds the checks, and `docs/extending.md` lists them.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

from heeded.agents import get_agent
from heeded.conformance.checks import SAMPLE_CHECKS, ConformanceSample, SampleScan, declaration
from heeded.model.vocabulary import SourceChannel
from heeded.util.errors import HeededError

__all__ = ["ConformanceViolation", "check"]

_T = TypeVar("_T")
_SamplePaths = Iterable[str | os.PathLike[str]]


class ConformanceViolation(NamedTuple):
    """One problem found by a check. `sample` is None for a problem with the agent's declaration."""

    check: str
    sample: str | None
    message: str


def check(
    agent: str,
    *,
    private: Iterable[str],
    homes: _SamplePaths = (),
    streams: _SamplePaths = (),
    hooks: _SamplePaths = (),
    otlp: _SamplePaths = (),
) -> list[ConformanceViolation]:
    """Run the conformance checks on an agent and return the violations. An empty list is a pass.

    The samples are copied, and no other folder is read. Each of `homes` is a folder laid out as a user's home. Each of
    `streams` is a file. Each of `hooks` is a file with one payload on each line. Each of `otlp` is a folder of
    requests. `private` lists phrases from the samples' prompts, replies or tool output, which must not reach the store.
    """
    definition, phrases = get_agent(agent), tuple(_as_iterable(private))
    paths_by_channel: dict[SourceChannel, _SamplePaths] = {
        "transcript": homes,
        "stream": streams,
        "hooks": hooks,
        "otlp": otlp,
    }
    samples = [
        ConformanceSample(channel, Path(path))
        for channel, paths in paths_by_channel.items()
        for path in _as_iterable(paths)
    ]
    for sample in samples:
        if not (sample.path.is_dir() if sample.channel in ("transcript", "otlp") else sample.path.is_file()):
            raise HeededError(
                f"There is no sample at {sample.path}. Give homes and OTLP as folders, the rest as files."
            )
    violations = [
        ConformanceViolation("declaration", None, message) for message in declaration(definition, samples, phrases)
    ]
    for sample in samples:
        with TemporaryDirectory() as scratch:
            scan = SampleScan(definition, sample, phrases, Path(scratch))
            for each in SAMPLE_CHECKS:
                violations += (ConformanceViolation(each.__name__, str(sample.path), message) for message in each(scan))
    return violations


def _as_iterable(given: Iterable[_T]) -> Iterable[_T | str]:
    """Wrap a single string or path in a list, so that it is not iterated character by character."""
    return [os.fspath(given)] if isinstance(given, str | os.PathLike) else given
