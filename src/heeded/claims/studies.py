"""Which studies count for a claim. Each is verified from its files now, whatever was true when it was stored."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from heeded.claims.records import Effect, SetAside
from heeded.claims.subject import Subject
from heeded.evidence.errors import HeededError
from heeded.evidence.versions import short_version
from heeded.views.studies import Studied

DIRECTIONS = ("helps", "harms", "no_effect")
CHANGES = {"added": "adding", "removed": "removing", "changed": "changing"}
TASKS = ("general", "fixed")


class Sifted(NamedTuple):
    deciding: list[Studied]
    set_aside: list[SetAside]
    inconclusive: int
    """How many of those set aside are sound, and only lack a verdict."""


def sift(subject: Subject) -> Sifted:
    deciding, aside, inconclusive, fault = [], [], 0, cache(_study_fault)
    for result in subject.results:
        reason = _other_agent_or_version(subject, result) or result.caveat or fault(result.folder, result.study)
        if not reason and not (result.grade and result.verdict in DIRECTIONS):
            reason = f"Its verdict is {result.verdict}, which shows neither an effect nor the lack of one."
            inconclusive += 1
        if reason:
            aside.append(SetAside(result.study, result.folder, reason))
        else:
            deciding.append(result)
    return Sifted(deciding, aside, inconclusive)


def _other_agent_or_version(subject: Subject, result: Studied) -> str | None:
    if subject.agent not in (None, result.agent):
        return f"It studied the agent {result.agent}, not {subject.agent}."
    versions = " and ".join(short_version(version) for version in subject.versions)
    if len(subject.versions) > 1:
        return f"The versions {versions} are in use. Name one with --version."
    if subject.version not in (None, result.version):
        return f"It studied version {short_version(result.version)}, not {versions}."
    return None


def _study_fault(folder: str, study: str) -> str | None:
    from heeded.study.ledger.dataset import read_records, study_root
    from heeded.study.ledger.integrity import verify_records

    try:
        dataset, ledger = read_records(study_root(Path(folder)))
        verified = verify_records(dataset, ledger)
    except (HeededError, OSError):
        return "Its files cannot be verified. If it has moved, run heeded study report on its new folder."
    if verified.faults:
        return verified.faults[0]
    if not (dataset.registration and verified.id == study and dataset.is_sealed):
        return "Its folder does not hold the finished study that was reported."
    if (grader := dataset.registration.spec.grader) and grader.script:
        return "The grader was scripted, so the outcomes say nothing about the work."
    return None


def matching(results: Sequence[Studied], effect: Effect) -> tuple[list[Studied], str | None]:
    """The results that speak to the claim, and why they do not support it."""
    tests: list[tuple[Callable[[Studied], bool], str]] = [
        (lambda r: r.direction == effect.change, f"No study is of {CHANGES[effect.change]} it (--change)."),
        (lambda r: effect.metric in (None, r.metric), f"No study is decided by {effect.metric} (--metric)."),
        (lambda r: not effect.model or r.models == (effect.model,), f"No study is of the model {effect.model} alone."),
    ]
    found = list(results)
    for test, lack in tests:
        if not (found := list(filter(test, found))):
            return list(results), lack
    if len({result.verdict for result in found}) > 1:
        return found, "The studies disagree. Narrow the claim with --agent, --version, --metric or --studied-model."
    if found[0].verdict != effect.direction:
        return found, f"The study's verdict is {found[0].verdict}, and the claim's direction is {effect.direction}."
    if effect.metric and effect.direction == "harms" and not any(map(_is_worse, found)):
        return found, f"The harm is a breached guardrail, not a worse {effect.metric}."
    if effect.tasks == "general" and all(result.scope == "fixed" for result in found):
        return found, "The verdict holds for the study's own tasks only. Claim no more than that, with --tasks fixed."
    return found, None


def _is_worse(result: Studied) -> bool:
    low, high = result.interval or (0, 0)
    return low > 0 if result.lower_is_better else high < 0
