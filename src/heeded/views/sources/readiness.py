"""What a comparison of agents could rest on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from heeded.evidence.counting import counted
from heeded.store import outcomes, queries
from heeded.store.database import Store
from heeded.store.queries import Filters

LevelName = Literal["presence", "description", "confirmation"]

_TO_DESCRIBE, _TO_CONFIRM, _MOST_IMBALANCE = 5, 20, 3
_CAVEAT = (
    f"The thresholds ({_TO_DESCRIBE} and {_TO_CONFIRM} runs each, at most {_MOST_IMBALANCE}x imbalance) are "
    "conventions, not a power calculation. No level shows that an agent or an add-on caused a difference."
)


class Sample(Struct):
    """A run counts as `failed` if it broke or a verifier failed it, and as `verified` if its verifiers agree."""

    agent: str
    runs: int = 0
    failed: int = 0
    verified: int = 0


class Level(Struct):
    """A level is `met` only with those before it. `lacking` holds its own needs."""

    name: LevelName
    met: bool
    lacking: list[str]


class Readiness(Struct):
    supports: LevelName | None
    agents: list[Sample]
    shared_versions: list[str]
    levels: list[Level]
    caveat: str = _CAVEAT


def readiness(store: Store, filters: Filters, agents: Sequence[str] = ()) -> Readiness:
    """Without `agents`, of all those that have a session."""
    names = agents or [session.agent for session in queries.sessions(store, filters)]
    samples = {name: Sample(name) for name in sorted(names)}
    versions: dict[str, set[str]] = {name: set() for name in samples}
    results = defaultdict(set)
    for outcome in outcomes.all_outcomes(store):
        if outcome.attempt:
            results[outcome.attempt].add(outcome.result)
    for run in queries.runs(store, filters):
        if sample := samples.get(run.agent):
            verdicts = results.get(run.attempt or "", set())
            sample.runs += 1
            sample.failed += run.status == "failed" or verdicts == {"failed"}
            sample.verified += len(verdicts) == 1
            if run.version:
                versions[run.agent].add(f"{run.addon} {run.version}")
    shared = sorted(set.intersection(*versions.values())) if len(versions) > 1 else []
    each = list(samples.values())
    needs: dict[LevelName, list[str]] = {
        "presence": list(_for_presence(each)),
        "description": list(_for_description(each, shared)),
        "confirmation": list(_for_confirmation(each)),
    }
    met = list(takewhile(lambda name: not needs[name], needs))
    levels = [Level(name, name in met, lacking) for name, lacking in needs.items()]
    return Readiness(met[-1] if met else None, each, shared, levels)


def _for_presence(samples: list[Sample]) -> Iterator[str]:
    if len(samples) < 2:
        yield "a second agent" if samples else "two agents"
    yield from _short_of(samples, 1)


def _for_description(samples: list[Sample], shared: list[str]) -> Iterator[str]:
    yield from _short_of(samples, _TO_DESCRIBE)
    if with_runs := sorted((sample for sample in samples if sample.runs), key=lambda sample: sample.runs):
        least, most = with_runs[0], with_runs[-1]
        if most.runs > _MOST_IMBALANCE * least.runs:
            yield f"balance: {most.agent} has {most.runs:,} runs to the {least.runs:,} of {least.agent}"
    if not shared:
        yield "an add-on version that every agent ran"


def _for_confirmation(samples: list[Sample]) -> Iterator[str]:
    yield from _short_of(samples, _TO_CONFIRM)
    if names := [sample.agent for sample in samples if not sample.failed]:
        yield f"a failure from {', '.join(names)}"
    if names := [sample.agent for sample in samples if not sample.verified]:
        yield f"a verified outcome for {', '.join(names)}"


def _short_of(samples: list[Sample], least: int) -> Iterator[str]:
    if short := [f"{counted(least - s.runs, 'more run')} of {s.agent}" for s in samples if s.runs < least]:
        yield ", ".join(short)
