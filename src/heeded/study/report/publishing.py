"""Save a study in the store: its location, so that the web view lists it, and its verdict, where `heeded why` finds it.

The verdict of a study that is no longer valid is withdrawn.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from heeded.model.results import AddonChange, PublishedStudy, StudyResult
from heeded.model.vocabulary import AddonKind
from heeded.store.database import find_data_folder, open_store
from heeded.store.results import save_study, save_study_folder, withdraw_study
from heeded.study.folder import LEDGER, is_trigger_folder
from heeded.study.ledger.dataset import StudyDataset, find_study_root, read_dataset, read_registration
from heeded.study.ledger.entries import read_ledger
from heeded.study.spec.records import StudyRegistration, StudyTreatment
from heeded.util.errors import HeededError
from heeded.util.text import to_storable_text


def add_study_folder(path: Path, data: Path) -> None:
    """Save the location of a study or a trigger measurement in the store in the data folder `data`."""
    root = (path if is_trigger_folder(path) else find_study_root(path)).resolve()
    _save_location(root, data)


def remember_study_folder(root: Path, variables: Mapping[str, str]) -> None:
    """Save the study's location in the store if possible. A problem with the store must not stop a study."""
    with suppress(HeededError):
        _save_location(root.resolve(), find_data_folder(variables))


def _save_location(root: Path, data: Path) -> None:
    registration, _ = read_registration(read_ledger(root))
    with open_store(data) as store, store.write_transaction():
        if not save_study_folder(store, to_storable_text(str(root)), registration.id if registration else None):
            raise HeededError(f"{root} lies in an excluded project. Move it, or see: heeded privacy")


if TYPE_CHECKING:
    from heeded.reports.analysis.results import ComparisonView
    from heeded.study.report.records import StudyReport

_ARM_SETTINGS = ("model", "effort", "variables", "settings", "distractors", "decisions", "advisor")


def publish_study(root: Path, variables: Mapping[str, str]) -> None:
    """Publish the verdict of a sealed, valid study. For any other study, withdraw what was published."""
    dataset, report = read_dataset(root), None
    has_verdict = dataset.registration and dataset.registration.spec.kind == "effect"
    if has_verdict and dataset.is_sealed and dataset.attempts and not dataset.faults:
        from heeded.study.report.builder import assemble_report, collect_report_input

        report = assemble_report(collect_report_input(dataset))
    publish_report(dataset, report, variables)


def publish_report(dataset: StudyDataset, report: "StudyReport | None", variables: Mapping[str, str]) -> None:
    """Do the work of `publish_study` with a report that is already built."""
    root, registration = dataset.root.resolve(), dataset.registration
    with open_store(find_data_folder(variables)) as store, store.write_transaction():
        save_study_folder(store, to_storable_text(str(root)), registration.id if registration else None)
        if registration and report and report.registered and report.verdict != "void":
            save_study(store, _build_published_study(root, dataset, registration, report))
        else:
            withdraw_study(store, to_storable_text(str(root)), registration.id if registration else None)


def _build_published_study(
    root: Path, dataset: StudyDataset, registration: StudyRegistration, report: "StudyReport"
) -> PublishedStudy:
    return PublishedStudy(
        id=registration.id,
        folder=to_storable_text(str(root)),
        ledger=to_storable_text(str(root / LEDGER)),
        ledger_bytes=(root / LEDGER).stat().st_size,
        time=max((trial.began for trial in dataset.attempts), default=datetime.now(UTC)),
        question=report.question,
        agent=report.agent,
        agent_version=report.pin.version if report.pin else None,
        models=tuple(report.main_models),
        scripted=_is_scripted(registration, report),
        results=tuple(each for arm in report.comparisons for each in _iter_addon_results(registration, report, arm)),
    )


def _is_scripted(registration: StudyRegistration, report: "StudyReport") -> bool:
    grader = registration.spec.grader
    return report.scripted or bool(grader and grader.script)


def _iter_addon_results(
    registration: StudyRegistration, report: "StudyReport", comparison: "ComparisonView"
) -> Iterator[StudyResult]:
    control, arm, specs = report.plan.control, comparison.arm, registration.spec.arms
    before, after = (_collect_addon_versions(report.evidence[name].delivery) for name in (control, arm))
    differing = [key for key in before | after if before.get(key, "absent") != after.get(key, "absent")]
    settings = [name for name in _ARM_SETTINGS if getattr(specs[control], name) != getattr(specs[arm], name)]
    for key in differing:
        direction: AddonChange = "removed" if key not in after else "changed" if key in before else "added"
        holder = report.evidence[control if direction == "removed" else arm]
        alongside = *(name for kind, name in differing if (kind, name) != key), *settings
        yield StudyResult(
            kind=key[0],
            name=key[1],
            version=(before | after)[key],
            control_version=before.get(key),
            direction=direction,
            alongside=alongside,
            arm=arm,
            control=control,
            verdict=comparison.verdict,
            grade=None if _is_scripted(registration, report) or alongside else "experimental",
            sentence=comparison.sentence,
            metric=report.plan.metric,
            lower_is_better=report.plan.lower_is_better,
            scope=comparison.effect.scope,
            estimate=comparison.effect.estimate,
            interval=comparison.effect.interval,
            trials=holder.counted,
            offered=holder.offered,
            loaded=holder.loaded,
            followed=holder.followed,
        )


def _collect_addon_versions(treatments: Sequence[StudyTreatment]) -> dict[tuple[AddonKind, str], str | None]:
    """Return the version of each add-on. Generated ones are left out, so a placebo counts as the add-on's absence."""
    return {(each.kind, each.name): each.version for each in treatments if not each.generated}
