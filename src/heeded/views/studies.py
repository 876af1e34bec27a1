"""What studies say of an add-on. Nothing else may say that it helped."""

import os
import shlex
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.evidence.studies import PublishedStudy, StudyResult
from heeded.evidence.versions import short_version
from heeded.evidence.vocabulary import AddonKind
from heeded.store.database import Store
from heeded.store.queries import Filters
from heeded.store.studies import studies

_PAST = {"helps": "helped", "harms": "harmed", "no_effect": "had no effect", "inconclusive": "was inconclusive"}
_ADDED = {"helps": "yes", "harms": "no, it harmed", "no_effect": "no effect", "inconclusive": "inconclusive"}


class Studied(StudyResult, frozen=True, kw_only=True):
    study: str
    folder: str
    time: datetime
    question: str
    agent: str
    agent_version: str | None
    models: tuple[str, ...]
    caveat: str | None
    """Why it has no grade."""


Results = dict[tuple[AddonKind, str], list[Studied]]


class Helped(Struct, frozen=True):
    answer: str
    note: str


def studied(store: Store, filters: Filters) -> Results:
    """Newest first. Of the filters only the agent applies: a verdict belongs to no project or period."""
    found: defaultdict[tuple[AddonKind, str], list[Studied]] = defaultdict(list)
    for study in studies(store):
        if filters.agent in (None, study.agent):
            for result in study.results:
                found[result.kind, result.name].append(_cited(study, result))
    return dict(found)


def _cited(study: PublishedStudy, result: StudyResult) -> Studied:
    caveat = _caveat(study, result)
    return Studied(
        **asdict(replace(result, grade=None) if caveat else result),
        study=study.id,
        folder=study.folder,
        time=study.time,
        question=study.question,
        agent=study.agent,
        agent_version=study.agent_version,
        models=study.models,
        caveat=caveat,
    )


def _caveat(study: PublishedStudy, result: StudyResult) -> str | None:
    if os.path.isfile(study.ledger) and os.path.getsize(study.ledger) != study.ledger_bytes:
        return f"The study has changed since. Bring this up to date: heeded study report {shlex.quote(study.folder)}"
    if study.scripted:
        return "The model was scripted, so this says nothing about a real one."
    if result.alongside:
        return f"The arms also differ in {', '.join(result.alongside)}, so the verdict is not this add-on's alone."
    return None


def helped(results: Sequence[Studied], version: str | None = None) -> Helped | None:
    """None without a graded verdict. `version` is the one in use."""
    graded = [each for each in results if each.grade]
    graded = [each for each in graded if version and each.version == version] or graded
    if not graded:
        return None
    newest = graded[0]
    if len({_answer(each) for each in graded}) > 1:
        return Helped("it varies", f"{len(graded):,} comparisons give different answers [experimental]")
    where = "tasks like the study's" if newest.scope == "general" else "the study's own tasks"
    note = f"by {newest.metric}, for the agent {newest.agent}, on {where}"
    if version and newest.version and newest.version != version:
        note += f"; for version {short_version(newest.version)}, not the {short_version(version)} in use"
    return Helped(_answer(newest), f"{note} [experimental]")


def _answer(result: Studied) -> str:
    """The verdict's rule is not symmetric, so one about taking an add-on away is never turned round."""
    if result.direction == "added":
        return _ADDED[result.verdict]
    return f"{'removing' if result.direction == 'removed' else 'changing'} it {_PAST[result.verdict]}"
