"""Read a study's trials from its ledger, verify them against the registration, and show the result. Nothing is written.

Every reason why the trials are not the registered data is collected in the dataset's `faults`.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.document import Document
from heeded.study.folder import CHECK, LEDGER, REGISTRATION, SPEC, TRIAL, TRIALS, TRIGGER_PLAN, read_record_bytes
from heeded.study.ledger.entries import LedgerEntry, StudyLedger
from heeded.study.ledger.trial_folders import find_altered_files, find_entry_folder, read_entered_trial
from heeded.study.spec import digests
from heeded.study.spec.budget import compute_planned_budget
from heeded.study.spec.digests import digest_listing, iter_file_digests
from heeded.study.spec.records import VOIDING_FLAGS, StudyCheck, StudyPhase, StudyRegistration, TrialEnding, TrialRecord
from heeded.study.spec.schema import ScheduleSlot, StudyBudget
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list, pluralize

SUCCESSOR_HINT = "copy study.toml, the tasks and the add-ons to a new folder, and name this one under [predecessor]."

_PAUSE_CAUSES = frozenset({"interrupted", "study_budget", "quota"})
MAX_LISTED = 5


class StudyDeviation(Struct, frozen=True, kw_only=True):
    """A recorded departure from the registered plan."""

    kind: Literal["budget", "note", "reclassification", "look"]
    time: datetime
    text: str
    """One sentence that describes it and gives the reason."""
    reason: str
    after_seal: bool
    trial: str | None = None
    was: TrialEnding | None = None
    ending: TrialEnding | None = None


class StudyDataset(Struct, frozen=True, kw_only=True):
    """A study's state and trials, as read from its ledger."""

    root: Path
    phase: StudyPhase
    head: str | None
    """The digest of the ledger's last entry."""
    registration: StudyRegistration | None = None
    budget: StudyBudget = StudyBudget()
    """The budget after all amendments."""
    attempts: tuple[TrialRecord, ...] = ()
    """Every attempt in the ledger's order, with reclassifications applied."""
    counted: dict[int, TrialRecord] = {}
    """The attempt that fills each slot, by slot number."""
    open_slots: tuple[ScheduleSlot, ...] = ()
    exhausted: tuple[ScheduleSlot, ...] = ()
    """Slots that stay empty, because they ran out of replacements or were emptied by a reclassification after the seal.
    """
    deviations: tuple[StudyDeviation, ...] = ()
    faults: list[str] = []
    """The reasons why the verdict is void."""

    @property
    def reclassified(self) -> tuple[StudyDeviation, ...]:
        return tuple(each for each in self.deviations if each.kind == "reclassification")

    @property
    def is_sealed(self) -> bool:
        return self.phase in ("sealed", "reported")


def find_study_root(path: Path) -> Path:
    """Return the study's folder, given the folder or its `study.toml`. Raises if it holds no study."""
    root = path.parent if path.name == SPEC else path
    if not any((root / name).is_file() for name in (SPEC, LEDGER, REGISTRATION)):
        inner = sorted(str(plan.parent) for plan in root.glob(f"*/{TRIGGER_PLAN}"))
        if inner:
            raise HeededError(f"{root} holds one folder for each agent. Name one: {abbreviate_list(inner, MAX_LISTED)}")
        raise HeededError(f"{root} holds no study. To write one: heeded study init {root}")
    return root


def uses_replacement(trial: TrialRecord) -> bool:
    """Return whether the attempt uses up one of its slot's replacements.

    An attempt that was cut off by a pause of the whole study does not, since the pause says nothing about the slot.
    """
    return not trial.counts and trial.cause not in _PAUSE_CAUSES


def read_dataset(root: Path) -> StudyDataset:
    """Read everything that a verdict rests on: the records, and the evidence files of each trial that counts."""
    dataset, ledger = read_records(find_study_root(root))
    return replace(dataset, faults=dataset.faults + _check_evidence_files(dataset, ledger))


def read_records(root: Path, *, with_plan: bool = True) -> tuple[StudyDataset, StudyLedger]:
    """Read and verify the ledger, the registration and the trial records, without checking the trials' evidence files.

    With `with_plan`, also compare the plan's files with their registered digests.
    """
    with StudyLedger(root).lock_for_reading() as ledger:
        present = _list_trial_folders(root)
        rows = [(entry, read_entered_trial(root, entry)) for entry in ledger.find_entries("trial")]
    registration, fault = read_registration(ledger)
    faults = [text for text in (_describe_invalidation(ledger), ledger.fault or fault) if text]
    if not ledger.fault:
        faults += _check_trial_records(rows, present, registration) + _check_seal(ledger)
    dataset = StudyDataset(root=root, phase=ledger.phase, head=ledger.head, registration=registration, faults=faults)
    if registration is None:
        return dataset, ledger
    is_sealed = bool(ledger.find_last("sealed"))
    if with_plan and ledger.phase != "invalidated" and (changes := find_plan_changes(root, registration, is_sealed)):
        faults.append(describe_plan_changes(changes))
    trials = {trial.id: trial for _, trial in rows if isinstance(trial, TrialRecord)}
    deviations = (*_summarize_early_looks(ledger), *_apply_deviations(ledger, registration, trials))
    counted, unfilled, exhausted = _assign_trials_to_slots(registration, trials.values(), is_sealed=is_sealed)
    faults += describe_voiding_flags(counted.values())
    filled = replace(dataset, attempts=tuple(trials.values()), counted=counted, open_slots=unfilled)
    return replace(
        filled, exhausted=exhausted, deviations=deviations, budget=compute_amended_budget(registration, ledger)
    ), ledger


def read_registration(ledger: StudyLedger) -> tuple[StudyRegistration | None, str | None]:
    """Return the registration, or the reason why it cannot be trusted. Both are None if the study is not registered."""
    entry = ledger.find_last("registered")
    if entry is None:
        return None, None
    try:
        data = read_record_bytes(ledger.root / REGISTRATION)
    except FileNotFoundError:
        return None, f"{REGISTRATION} is missing."
    if digests.digest_bytes(data) != entry.digest:
        return None, f"{REGISTRATION} was altered."
    try:
        return msgspec.json.decode(data, type=StudyRegistration), None
    except msgspec.DecodeError as error:
        raise HeededError(f"This heeded cannot read {ledger.root / REGISTRATION}: {error}. Upgrade heeded.") from None


def find_plan_changes(root: Path, registration: StudyRegistration, is_sealed: bool = False) -> list[str]:
    """Describe each artifact of the plan that changed after registration."""
    from heeded.study.ledger.frozen_copies import digest_sealed_plan
    from heeded.study.spec.loading import load_study

    try:
        now = digest_sealed_plan(root, registration.spec) if is_sealed else digests.digest_plan(load_study(root))
        return digests.describe_digest_changes(registration.digests, now)
    except HeededError as error:
        now = digests.digest_shared_artifacts(root, registration.spec)
        shared = digests.describe_digest_changes(
            {key: registration.digests.get(key, digests.MISSING) for key in now}, now
        )
        return shared or [f"it cannot be loaded ({str(error).rstrip('.')})"]


def describe_plan_changes(changes: Sequence[str]) -> str:
    return f"The plan changed after registration: {abbreviate_list(changes, MAX_LISTED)}."


def compute_amended_budget(registration: StudyRegistration, ledger: StudyLedger) -> StudyBudget:
    raised = {key: value for entry in ledger.find_entries("amended") for key, value in (entry.budget or {}).items()}
    return replace(_compute_registered_budget(registration), **raised)


def _compute_registered_budget(registration: StudyRegistration) -> StudyBudget:
    asked = (probe.model for probe in registration.check.arms.values())
    return compute_planned_budget(registration.spec, len(registration.schedule), asked)


def digest_trial_entries(ledger: StudyLedger) -> str:
    """Digest the ids and record digests of all trials in the ledger. The seal stores this value."""
    return digests.digest_listing((entry.trial or "", entry.digest or "") for entry in ledger.find_entries("trial"))


def _list_trial_folders(root: Path) -> set[str]:
    names = os.listdir(root / TRIALS) if (root / TRIALS).is_dir() else ()
    return {name for name in names if (root / TRIALS / name).is_dir()}


def _describe_invalidation(ledger: StudyLedger) -> str | None:
    entry = ledger.find_last("invalidated")
    return f"The study was invalidated. Reason: {_format_sentence(entry.reason)}" if entry else None


def _check_trial_records(
    rows: Sequence[tuple[LedgerEntry, TrialRecord | str]], present: set[str], plan: StudyRegistration | None
) -> list[str]:
    barred = frozenset(plan.barred if plan else ())
    kinds = {
        "that the ledger does not hold": sorted(present - {entry.trial for entry, _ in rows}),
        "that are missing": [str(entry.trial) for entry, row in rows if row == "missing"],
        "whose record was altered": [str(entry.trial) for entry, row in rows if row == "altered"],
        "that belong to a predecessor": [str(entry.trial) for entry, _ in rows if entry.digest in barred],
        "that the schedule does not hold": [
            row.id for _, row in rows if plan and isinstance(row, TrialRecord) and not is_scheduled(plan, row.slot)
        ],
    }
    return [f"Trials {what}: {abbreviate_list(ids, MAX_LISTED)}." for what, ids in kinds.items() if ids]


def is_scheduled(registration: StudyRegistration, slot: ScheduleSlot) -> bool:
    return registration.schedule[slot.number - 1 : slot.number] == (slot,)


def _check_evidence_files(dataset: StudyDataset, ledger: StudyLedger) -> list[str]:
    entries = {entry.trial: entry for entry in ledger.find_entries("trial")}
    altered = [
        f"{trial.id}/{name}"
        for trial in dataset.counted.values()
        for name in find_altered_files(find_entry_folder(dataset.root, entries[trial.id]), trial)
    ]
    listed = abbreviate_list(altered, MAX_LISTED)
    return [f"Evidence in {TRIALS}/ is missing or was altered: {listed}."] if altered else []


def _check_seal(ledger: StudyLedger) -> list[str]:
    seal = ledger.find_last("sealed")
    return (
        ["The trials are not those that were sealed."] if seal and seal.digest != digest_trial_entries(ledger) else []
    )


def describe_voiding_flags(trials: Iterable[TrialRecord]) -> list[str]:
    """Return one sentence for each kind of voiding validity flag on these trials."""
    marked: dict[str, dict[str, str]] = defaultdict(dict)
    for trial in trials:
        for flag in trial.marks:
            if flag.code in VOIDING_FLAGS:
                marked[flag.code][trial.id] = flag.detail
    return [_describe_flagged_trials(code, details) for code, details in marked.items()]


def _describe_flagged_trials(code: str, details: dict[str, str]) -> str:
    first = _format_sentence(next(iter(details.values())))
    return f"Trials marked {code}: {abbreviate_list(list(details), MAX_LISTED)}. {first}".strip()


def _summarize_early_looks(ledger: StudyLedger) -> Iterator[StudyDeviation]:
    """Yield one deviation for all early looks at the results, since a script may look after every trial."""
    looks = ledger.find_entries("looked")
    if looks:
        attempts = [entry.event for entry in ledger.find_entries("trial", "looked")].index("looked")
        often = f", {len(looks):,} times, first" if len(looks) > 1 else ","
        text = f"Results were looked at before the end{often} after {attempts:,} attempt{'s' * (attempts != 1)}."
        yield StudyDeviation(kind="look", time=looks[0].time, text=text, reason="", after_seal=False)


def _apply_deviations(
    ledger: StudyLedger, registration: StudyRegistration, trials: dict[str, TrialRecord]
) -> Iterator[StudyDeviation]:
    """Yield the amendments and reclassifications, and apply each reclassification to `trials`."""
    limits, after_seal = msgspec.structs.asdict(_compute_registered_budget(registration)), False
    for entry in ledger.find_entries("amended", "reclassified", "sealed"):
        after_seal |= entry.event == "sealed"
        reason = _format_sentence(entry.reason)
        note = StudyDeviation(
            kind="note", time=entry.time, text=f"Note: {reason}", reason=reason, after_seal=after_seal
        )
        if entry.budget:
            # A default limit depends on the price list, and so may be gone after an upgrade.
            before = {key: "the default" if limits[key] is None else f"{limits[key]:,.15g}" for key in entry.budget}
            steps = ", ".join(f"{key} from {before[key]} to {value:,.15g}" for key, value in entry.budget.items())
            limits |= entry.budget
            yield replace(note, kind="budget", text=f"Budget raised, {steps}: {reason}")
        elif entry.event == "amended":
            yield note
        elif entry.ending and (trial := trials.get(entry.trial or "")):
            trials[trial.id] = replace(trial, ending=entry.ending)
            when = " after the seal" if after_seal else ""
            text = f"Trial {trial.id} reclassified{when}, from {trial.ending} to {entry.ending}: {reason}"
            yield replace(
                note, kind="reclassification", text=text, trial=trial.id, was=trial.ending, ending=entry.ending
            )


def _assign_trials_to_slots(
    registration: StudyRegistration, trials: Iterable[TrialRecord], *, is_sealed: bool
) -> tuple[dict[int, TrialRecord], tuple[ScheduleSlot, ...], tuple[ScheduleSlot, ...]]:
    """Return the first counting attempt of each slot, the slots that are still open, and the exhausted slots."""
    first: dict[int, TrialRecord] = {}
    spent: dict[int, int] = defaultdict(int)
    for trial in trials:
        if trial.counts:
            first.setdefault(trial.slot.number, trial)
        spent[trial.slot.number] += uses_replacement(trial)
    unfilled: list[ScheduleSlot] = []
    exhausted: list[ScheduleSlot] = []
    for slot in registration.schedule:
        if slot.number not in first:
            is_over = is_sealed or spent[slot.number] > registration.spec.decision.replacements
            (exhausted if is_over else unfilled).append(slot)
    return dict(sorted(first.items())), tuple(unfilled), tuple(exhausted)


def _format_sentence(text: str | None) -> str:
    text = " ".join((text or "").split())
    return text if not text or text.endswith((".", "!", "?")) else f"{text}."


def load_last_check(root: Path) -> StudyCheck | None:
    """Load what `heeded study check` last wrote, or None if it cannot be read. The plan may have changed since."""
    try:
        return msgspec.json.decode(read_record_bytes(root / CHECK), type=StudyCheck)
    except (OSError, ValueError, msgspec.DecodeError):
        return None


class IntegrityReport(Struct, frozen=True, kw_only=True):
    """The result of recomputing every digest of a study."""

    valid: bool
    phase: StudyPhase
    id: str | None
    entries: int
    artifacts: int
    trials: int
    """The number of attempts, including the pilot's."""
    files: int
    head: str | None
    faults: tuple[str, ...]


def verify_study(path: Path, published: str | None = None) -> IntegrityReport:
    """Recompute every digest of a study from its files.

    `published` is the digest of a ledger entry, or a prefix of it, that was recorded somewhere else. The ledger must
    contain it.
    """
    return verify_records(*read_records(find_study_root(path)), published)


def verify_records(dataset: StudyDataset, ledger: StudyLedger, published: str | None = None) -> IntegrityReport:
    """Do the work of `verify_study` on records that are already loaded."""
    root = dataset.root
    if not dataset.registration and not dataset.faults:
        raise HeededError(f"The study is not registered, so no digests are frozen. First: heeded study register {root}")
    faults, files = [*dataset.faults, *_check_published_digest(ledger, published)], 0
    entries = ledger.find_entries("pilot", "trial")
    for entry in entries:
        row = read_entered_trial(root, entry)
        if isinstance(row, TrialRecord):
            found = dict(iter_file_digests(find_entry_folder(root, entry)))
            files += len(found)
            if digest_listing(found.items()) != entry.evidence:
                faults.append(
                    f"The evidence of {_describe_entry(entry)} was altered: {_describe_altered_files(row, found)}."
                )
        elif entry.event == "pilot":
            faults.append(f"The record of {_describe_entry(entry)} is {row}.")
    return IntegrityReport(
        valid=not faults,
        phase=dataset.phase,
        id=dataset.registration.id if dataset.registration else None,
        entries=len(ledger.entries),
        artifacts=len(dataset.registration.digests) if dataset.registration else 0,
        trials=len(entries),
        files=files,
        head=dataset.head,
        faults=tuple(faults),
    )


def _check_published_digest(ledger: StudyLedger, published: str | None) -> Iterator[str]:
    chain = filter(None, (*(entry.previous for entry in ledger.entries), ledger.head))
    if published and not any(digest.startswith(published) for digest in chain):
        yield f"No entry of the ledger has the digest {published}."


def _describe_entry(entry: LedgerEntry) -> str:
    return f"{'pilot ' if entry.event == 'pilot' else ''}trial {entry.trial}"


def _describe_altered_files(trial: TrialRecord, found: dict[str, str]) -> str:
    names = sorted(name for name in trial.files | found if name != TRIAL and trial.files.get(name) != found.get(name))
    states = ("is missing" if n not in found else "was changed" if n in trial.files else "was added" for n in names)
    altered = [f"{name} {state}" for name, state in zip(names, states, strict=True)]
    return abbreviate_list(altered, MAX_LISTED) or "its files differ"


_MAX_PROBLEMS = 20


def build_integrity_document(found: IntegrityReport) -> Document:
    document = Document()
    if found.valid:
        document.add_line(
            ("Verified. ", "strong good"), f"Study {found.id} is {found.phase}, and its files match its ledger."
        )
        evidence = f"{pluralize(found.files, 'file')} of {pluralize(found.trials, 'trial')}"
        document.add_line(
            f"{found.entries:,} ledger entries, {pluralize(found.artifacts, 'plan digest')}, {evidence}", indent=2
        )
        document.add_line(("Last entry: ", "muted"), found.head or "", indent=2)
        return document
    document.add_line(("The study does not verify.", "strong bad"))
    for fault in found.faults[:_MAX_PROBLEMS]:
        document.add_item(fault)
    document.add_more_note(len(found.faults) - _MAX_PROBLEMS, "with --json")
    opening = "To ask again," if found.phase == "invalidated" else "Fix what is listed, or"
    document.add_line(("Next: ", "muted"), f"{opening} {SUCCESSOR_HINT}", hang=6)
    return document


def build_invalidation_document(reason: str) -> Document:
    document = Document()
    document.add_line(f"The study is invalidated, which is final. Reason: {reason}")
    document.add_line(f"To ask again, {SUCCESSOR_HINT}")
    return document
