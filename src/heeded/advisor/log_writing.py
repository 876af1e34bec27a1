"""Writing to the advice log. Each function opens a transaction unless the caller has one."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from heeded.advisor.propensity import WEIGHTS, propensity, role_of
from heeded.advisor.records import Outcome
from heeded.evidence.bounded import file_digest
from heeded.evidence.errors import HeededError
from heeded.evidence.redaction import redact
from heeded.evidence.text import storable
from heeded.evidence.versions import digest
from heeded.store import advice
from heeded.store.advice import Basis, Entry, Origin, Role
from heeded.store.database import Store
from heeded.store.settings import read_settings

DEFAULT_JUDGE = "unnamed"
LONGEST_EVIDENCE = 2000
LONGEST_JUDGE = 100
LARGEST_ARTIFACT_MIB = 256

_SAME_QUESTION_SECONDS = 1800


def _writing(store: Store) -> AbstractContextManager[None]:
    return nullcontext() if store.db.in_transaction else store.writing()


def record_match(
    store: Store,
    text: str,
    project: str,
    surface: str | None,
    candidates: Mapping[str, Role],
    origin: Origin,
    now: datetime,
) -> str:
    """The match's id. `candidates` are in rank order. The same question and candidates, soon after, is one match."""
    time = now.timestamp()
    asked = digest(repr((text.split(), project, surface, origin, sorted(candidates))))
    with _writing(store):
        if earlier := advice.same_match(store, asked, time - _SAME_QUESTION_SECONDS, time):
            return earlier
        match = digest(f"{asked} {time}")
        empty = Entry(
            key=match,
            kind="match",
            match=match,
            time=time,
            project=project,
            surface=surface,
            origin=origin,
            asked=asked,
        )
        rows = [
            replace(empty, key=f"{match}:{rank}", addon=addon, role=role, rank=rank)
            for rank, (addon, role) in enumerate(candidates.items(), 1)
        ]
        advice.save(store, rows or [empty])
        for addon in candidates:
            advice.link_addon(store, addon, time)
    return match


def record_outcome(
    store: Store,
    match: str,
    addon: str,
    useful: bool,
    evidence: str,
    judge: str | None,
    artifact: Path | None,
    now: datetime,
    *,
    machine: bool = False,
    correcting: bool = False,
) -> Outcome:
    """Adds an entry, unless it repeats one exactly. `correcting` withdraws the judge's others on this candidate.

    `machine` is for what heeded saw by itself. No face lets its caller set it.
    """
    judge = " ".join(_checked(DEFAULT_JUDGE if judge is None else judge, "judge", LONGEST_JUDGE).casefold().split())
    evidence = redact(_checked(evidence, "evidence", LONGEST_EVIDENCE))
    basis: Basis = "artifact" if artifact else "machine" if machine else "self"
    fingerprint = _artifact_digest(artifact) if artifact else None
    role = role_of(read_settings(store.folder), addon)
    with _writing(store):
        rows = advice.of_match(store, storable(match).strip().lower())
        offer = _offer(rows, match, addon)
        entry = replace(
            offer,
            key=f"{offer.key}:{digest(repr((judge, basis, useful, evidence, fingerprint)))}",
            kind="feedback",
            time=now.timestamp(),
            role=role,
            judge=judge,
            basis=basis,
            useful=useful,
            evidence=evidence,
            artifact=storable(os.path.abspath(artifact)) if artifact else None,
            artifact_digest=fingerprint,
        )
        earlier = next((row for row in rows if row.key == entry.key), None)
        own = (row for row in rows if (row.kind, row.addon, row.judge) == ("feedback", addon, judge))
        withdrawn = [row for row in own if correcting and row is not earlier]
        advice.remove(store, withdrawn)
        status: Literal["recorded", "unchanged", "replaced"] = "replaced" if withdrawn else "recorded"
        if earlier and earlier.role == role and not withdrawn:
            entry, status = earlier, "unchanged"
        else:
            advice.save(store, [entry])
    rate = propensity(store, addon, role, now)
    opening = {"recorded": "Recorded", "unchanged": "Already recorded", "replaced": "Replaced this judge's feedback"}
    return Outcome(
        match=offer.match,
        addon=addon,
        role=role,
        useful=useful,
        judge=judge,
        basis=basis,
        time=datetime.fromtimestamp(entry.time, UTC),
        status=status,
        propensity=rate.value,
        summary=f"{opening[status]}: {addon} was {'' if useful else 'not '}useful (judge {judge}, basis {basis}, "
        f"weight at most {WEIGHTS[basis]:g}). Its propensity is {rate.value:.3f}.",
    )


def _offer(rows: Sequence[Entry], match: str, addon: str) -> Entry:
    offers = {row.addon: row for row in rows if row.kind == "match"}
    if not offers:
        raise HeededError(f"There is no match {match[:80]!r}. Find its id with: heeded advisor log")
    if addon not in offers:
        names = ", ".join(filter(None, offers))
        step = f"Name one of: {names}" if names else "It had none. Ask again with: heeded advisor ask TEXT"
        raise HeededError(f"{addon[:80]!r} was not a candidate of match {match}. {step}")
    return offers[addon]


def _checked(text: str, what: str, longest: int) -> str:
    if not text.strip():
        raise HeededError(f"The {what} is empty. Give it in a few words: --{what} TEXT")
    if len(text) > longest:
        raise HeededError(f"The {what} is longer than {longest:,} characters. Shorten it, then try again.")
    return storable(text.strip())


def _artifact_digest(path: Path) -> str:
    if not os.path.isfile(path) or not 0 < os.path.getsize(path) <= LARGEST_ARTIFACT_MIB * 2**20:
        raise HeededError(
            f"The artifact {path} must be a file that is not empty, of at most {LARGEST_ARTIFACT_MIB} MiB. "
            "Name the file that shows the result, or leave it out."
        )
    try:
        return file_digest(path)
    except OSError as error:
        raise HeededError(f"Cannot read {path}: {error.strerror}. Name an artifact that you may read.") from error
