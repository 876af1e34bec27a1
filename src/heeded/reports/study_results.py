"""Look up the study results for each add-on. Only these results may say that an add-on helped."""

import os
import shlex
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.model.results import PublishedStudy, StudyResult
from heeded.model.vocabulary import AddonKind
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.store.results import list_studies
from heeded.util.digests import shorten_version

_PAST_TENSE_VERDICTS = {
    "helps": "helped",
    "harms": "harmed",
    "no_effect": "had no effect",
    "inconclusive": "was inconclusive",
}
_ANSWERS_FOR_ADDING = {
    "helps": "yes",
    "harms": "no, it harmed",
    "no_effect": "no effect",
    "inconclusive": "inconclusive",
}


class CitedStudyResult(StudyResult, frozen=True, kw_only=True):
    """One result for an add-on, together with the study that it came from."""

    study: str
    folder: str
    time: datetime
    question: str
    agent: str
    agent_version: str | None
    models: tuple[str, ...]
    caveat: str | None
    """Why the result has no grade."""


StudyResultsByAddon = dict[tuple[AddonKind, str], list[CitedStudyResult]]


class HelpedAnswer(Struct, frozen=True):
    answer: str
    note: str


def load_study_results(store: HistoryStore, filters: HistoryFilters) -> StudyResultsByAddon:
    """Load each add-on's study results, newest first.

    Only the agent filter applies: a verdict has no project or period.
    """
    found: defaultdict[tuple[AddonKind, str], list[CitedStudyResult]] = defaultdict(list)
    for study in list_studies(store):
        if filters.agent in (None, study.agent):
            for result in study.results:
                found[result.kind, result.name].append(_cite_result(study, result))
    return dict(found)


def _cite_result(study: PublishedStudy, result: StudyResult) -> CitedStudyResult:
    caveat = _find_caveat(study, result)
    return CitedStudyResult(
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


def _find_caveat(study: PublishedStudy, result: StudyResult) -> str | None:
    if os.path.isfile(study.ledger) and os.path.getsize(study.ledger) != study.ledger_bytes:
        return f"The study has changed since. Bring this up to date: heeded study report {shlex.quote(study.folder)}"
    if study.scripted:
        return "The model was scripted, so this says nothing about a real one."
    if result.alongside:
        return f"The arms also differ in {', '.join(result.alongside)}, so the verdict is not this add-on's alone."
    return None


def summarise_helped(results: Sequence[CitedStudyResult], version: str | None = None) -> HelpedAnswer | None:
    """Answer whether the add-on helped, preferring results for `version`, the one in use.

    None without a graded verdict.
    """
    graded = [each for each in results if each.grade]
    graded = [each for each in graded if version and each.version == version] or graded
    if not graded:
        return None
    newest = graded[0]
    if len({_format_answer(each) for each in graded}) > 1:
        return HelpedAnswer("it varies", f"{len(graded):,} comparisons give different answers [experimental]")
    where = "tasks like the study's" if newest.scope == "general" else "the study's own tasks"
    note = f"by {newest.metric}, for the agent {newest.agent}, on {where}"
    if version and newest.version and newest.version != version:
        note += f"; for version {shorten_version(newest.version)}, not the {shorten_version(version)} in use"
    return HelpedAnswer(_format_answer(newest), f"{note} [experimental]")


def _format_answer(result: CitedStudyResult) -> str:
    """Phrase a verdict. The decision rule is not symmetric, so a verdict on removing an add-on is never inverted."""
    if result.direction == "added":
        return _ANSWERS_FOR_ADDING[result.verdict]
    return f"{'removing' if result.direction == 'removed' else 'changing'} it {_PAST_TENSE_VERDICTS[result.verdict]}"
