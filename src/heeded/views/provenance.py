"""What led to a run, in words."""

from collections import Counter
from collections.abc import Iterable

from heeded.evidence.counting import counted
from heeded.evidence.records import Run
from heeded.evidence.vocabulary import ORGANIC, PROVENANCES, Provenance

UNKNOWN = "unknown"

_WORDS: dict[Provenance, str] = {
    "explicit": "named in the prompt",
    "task_induced": "reading data that the prompt names",
    "delegated": "named in a subagent's task or definition",
    "file_directed": "named in a file that the agent read",
    "memory_directed": "named in memory or advice",
    "policy_named": "named in an instruction file",
    "hook_directed": "directed by a hook",
    "hook_nudged": "nudged by its own hook",
    "skill_directed": "named by another skill",
    "autonomous": "named by nothing on record",
}


def counts(provenances: Iterable[Provenance | None]) -> dict[str, int]:
    found = Counter(each or UNKNOWN for each in provenances)
    return {name: found[name] for name in (*PROVENANCES, UNKNOWN) if found[name]}


def unprompted(found: dict[str, int]) -> tuple[str, str]:
    """The share of runs that nothing directed, and what led to each kind."""
    unknown = found.get(UNKNOWN, 0)
    if not (known := sum(found.values()) - unknown):
        return UNKNOWN, "no source shows all that came before its runs"
    organic = sum(found.get(name, 0) for name in ORGANIC)
    notes = [f"{found[name]:,} {words}" for name, words in _WORDS.items() if name in found and name != "autonomous"]
    notes += [f"{unknown:,} more unknown"] if unknown else []
    return f"{organic:,} of {counted(known, 'run')}", ", ".join(notes) or "nothing on record named it"


def led_by(run: Run) -> str:
    if run.provenance is None:
        return "unknown: no source shows all that came before it"
    by = run.direction and run.direction.by
    return f"{run.provenance}, {_WORDS[run.provenance]}" + (f": {by}" if by else "")
