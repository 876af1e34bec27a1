"""The same targets under atheris, which changes bytes and keeps the inputs that reach new code.

atheris gets only samples under 8 KiB, and sees no coverage inside msgspec, libyaml or tree-sitter.
"""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from fuzz.harness import CAP_SECONDS, Input, Outcome, Target, attempt, empty, empty_home
from fuzz.table import print_table

_MAX_BYTES = 8192
_SLOWDOWN = 5
"""Of code that records its coverage."""


def fuzz_guided(targets: Sequence[Target], *, seed: int, seconds: float) -> None:
    """Ends the process, as libFuzzer never returns. An input's first byte picks the sample that it stands in for."""
    import atheris

    small = [(target, each) for target in targets for each in target.samples() if len(each.whole().data) < _MAX_BYTES]
    outcomes = {target: Outcome() for target, _ in small[:256]}
    stack = ExitStack()
    home, corpus = stack.enter_context(empty_home()), Path(stack.enter_context(TemporaryDirectory()))
    for number, (target, sample) in enumerate(small[:256]):
        (corpus / str(number)).write_bytes(bytes([number]) + sample.whole().data)
        empty(home)
        target.feed(sample.whole(), home)
    end = time.monotonic() + seconds

    def each(data: bytes) -> None:
        if time.monotonic() > end or not small:
            stack.close()
            os._exit(print_table(outcomes.items()))
        target, sample = small[int.from_bytes(data[:1]) % len(small)]
        attempt(target, Input(sample, data[1:], "as bytes"), home, outcomes[target], CAP_SECONDS * _SLOWDOWN)

    atheris.Setup(["fuzz", str(corpus), f"-seed={seed}", f"-max_len={_MAX_BYTES}", "-verbosity=0"], each)
    atheris.Fuzz()
