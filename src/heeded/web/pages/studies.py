"""The pages of studies, their trials, and trigger measurements."""

from msgspec import Struct

from heeded.store.results import KnownStudyFolder, get_study_folder, list_study_folders
from heeded.study.folder import is_trigger_folder
from heeded.study.kinds.trigger.saved_results import SavedTriggerMeasurement, load_saved_measurement
from heeded.study.report.study_page import StudyListRow, StudyPage, build_study_list_row, load_study_page
from heeded.study.report.trial_page import TrialPage, load_trial_page
from heeded.util.errors import HeededError
from heeded.web.pages import PageQuery, PageSpec

_PER_PAGE = 20


class StudyListPage(Struct, frozen=True, kw_only=True):
    studies: list[StudyListRow]
    measurements: list[SavedTriggerMeasurement]
    gone: list[str]
    """Folders that were moved, deleted or emptied."""
    page: int
    pages: int


def _answer_study_list(question: PageQuery) -> StudyListPage:
    every, typed = list_study_folders(question.store), question.given.get("page", "1")
    gone = {each.path for each in every if not any(each.path.glob("*"))}
    present = [each for each in every if each.path not in gone]
    pages = max(1, -(-len(present) // _PER_PAGE))
    if typed not in map(str, range(1, pages + 1)):
        raise HeededError(f"There is no page {typed!r}. Choose one from 1 to {pages}.")
    shown = present[(int(typed) - 1) * _PER_PAGE :][:_PER_PAGE]
    measured = [each for each in shown if is_trigger_folder(each.path)]
    return StudyListPage(
        studies=[build_study_list_row(each) for each in shown if each not in measured],
        measurements=[load_saved_measurement(each) for each in measured],
        gone=[str(each.path) for each in every if each.path in gone],
        page=int(typed),
        pages=pages,
    )


def _find_study_folder(question: PageQuery) -> KnownStudyFolder:
    known = get_study_folder(question.store, question.given["id"])
    if not known.path.is_dir():
        raise HeededError(f"{known.path} is gone. If it has moved: heeded serve --study DIR")
    return known


PAGES = [
    PageSpec(
        "/studies",
        "Studies",
        "The studies and trigger measurements that heeded knows.",
        "studies.html",
        StudyListPage,
        _answer_study_list,
        {"page": f"Which {_PER_PAGE} of them, from 1."},
        always_fresh=True,
    ),
    PageSpec(
        "/studies/triggers/{id}",
        "Studies",
        "How often a model chose an add-on, with intervals.",
        "triggers.html",
        SavedTriggerMeasurement,
        lambda question: load_saved_measurement(_find_study_folder(question)),
        always_fresh=True,
    ),
    PageSpec(
        "/studies/{id}",
        "Studies",
        "A study's verdict and evidence, or its progress without any result while it runs.",
        "study.html",
        StudyPage,
        lambda question: load_study_page(_find_study_folder(question)),
        always_fresh=True,
    ),
    PageSpec(
        "/studies/{id}/trials/{trial}",
        "Studies",
        "One trial of a study that has ended, with its redacted transcript and diff.",
        "trial.html",
        TrialPage,
        lambda question: load_trial_page(_find_study_folder(question), question.given["trial"]),
        always_fresh=True,
    ),
]
