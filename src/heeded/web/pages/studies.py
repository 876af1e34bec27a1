"""Studies, their trials, and trigger measurements."""

from msgspec import Struct

from heeded.evidence.errors import HeededError
from heeded.store.study_folders import KnownFolder, known_folder, known_folders
from heeded.study.pages.study_page import Listed, Visit, listed, visit
from heeded.study.pages.trial_page import TrialVisit, visit_trial
from heeded.study.trigger_runs import holds_measurement
from heeded.triggers.kept_results import MeasurementVisit, visit_measurement
from heeded.web.pages.page import Page, Question

_PER_PAGE = 20


class Studies(Struct, frozen=True, kw_only=True):
    studies: list[Listed]
    measurements: list[MeasurementVisit]
    gone: list[str]
    """Folders that were moved, deleted or emptied."""
    page: int
    pages: int


def _studies(question: Question) -> Studies:
    every, typed = known_folders(question.store), question.given.get("page", "1")
    gone = {each.path for each in every if not any(each.path.glob("*"))}
    present = [each for each in every if each.path not in gone]
    pages = max(1, -(-len(present) // _PER_PAGE))
    if typed not in map(str, range(1, pages + 1)):
        raise HeededError(f"There is no page {typed!r}. Choose one from 1 to {pages}.")
    shown = present[(int(typed) - 1) * _PER_PAGE :][:_PER_PAGE]
    measured = [each for each in shown if holds_measurement(each.path)]
    return Studies(
        studies=[listed(each) for each in shown if each not in measured],
        measurements=[visit_measurement(each) for each in measured],
        gone=[str(each.path) for each in every if each.path in gone],
        page=int(typed),
        pages=pages,
    )


def _known(question: Question) -> KnownFolder:
    known = known_folder(question.store, question.given["id"])
    if not known.path.is_dir():
        raise HeededError(f"{known.path} is gone. If it has moved: heeded serve --study DIR")
    return known


PAGES = [
    Page(
        "/studies",
        "Studies",
        "The studies and trigger measurements that heeded knows.",
        "studies.html",
        Studies,
        _studies,
        {"page": f"Which {_PER_PAGE} of them, from 1."},
        always_fresh=True,
    ),
    Page(
        "/studies/triggers/{id}",
        "Studies",
        "How often a model chose an add-on, with intervals.",
        "triggers.html",
        MeasurementVisit,
        lambda question: visit_measurement(_known(question)),
        always_fresh=True,
    ),
    Page(
        "/studies/{id}",
        "Studies",
        "A study's verdict and evidence, or its progress without any result while it runs.",
        "study.html",
        Visit,
        lambda question: visit(_known(question)),
        always_fresh=True,
    ),
    Page(
        "/studies/{id}/trials/{trial}",
        "Studies",
        "One trial of a study that has ended, with its redacted transcript and diff.",
        "trial.html",
        TrialVisit,
        lambda question: visit_trial(_known(question), question.given["trial"]),
        always_fresh=True,
    ),
]
