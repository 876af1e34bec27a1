"""Mine one repository into a folder of tasks, and show how many commits became tasks and why the others did not.

Candidates are qualified in parallel, and a run resumes where an earlier one ended.
"""

import os
import shlex
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from pathlib import Path
from threading import Event

import msgspec
import tomlkit
from msgspec import Struct
from msgspec.structs import replace

from heeded.document import Document, TableCell, TextSpan
from heeded.study.folder import AGENT_REQUIREMENTS, REGISTRATION, SPEC
from heeded.study.ledger.lifecycle import lock_study_folder
from heeded.study.mining.commits import MAX_CHANGED_FILES, find_git_folder, is_shallow, list_commits, sample_candidates
from heeded.study.mining.qualification import QualificationContext, qualify_candidate
from heeded.study.mining.records import (
    REJECTION_REASONS,
    CandidateCommit,
    CommitOutcome,
    CommitRejection,
    MiningFunnel,
    MiningRecipe,
    RejectionReason,
)
from heeded.study.mining.task_writer import build_task_name, write_task
from heeded.study.spec.digests import digest_record
from heeded.study.spec.loading import INSTRUCTION, load_task, load_tasks, resolve_tasks_folder
from heeded.study.tasks.transfer import suggest_init_command
from heeded.study.workspace.trees import delete_path
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list, pluralize

JOURNAL_FILE = ".mined.jsonl"

_DRAFT_FOLDER = ".draft"
_UNJOURNALED_REASONS = ("not_prepared", "flagged", "answer_in_reach")
"""Rejections that may not recur: set-up can fail for lack of a network, flags reject only on request, and a mount can
be cleaned.
"""


class CommitSelection(Struct, frozen=True, kw_only=True):
    """Which commits to consider, and how to sample them."""

    rev: str = "HEAD"
    seed: int = 1
    size: int | None = None
    max_files: int = MAX_CHANGED_FILES
    excluded: tuple[Path, ...] = ()
    """Studies, or folders of tasks. No new task starts from a commit that one of their tasks starts from."""


class _MiningJournalEntry(Struct, frozen=True):
    recipe: str
    outcome: CommitOutcome


def mine_repository(
    qualifier: QualificationContext,
    folder: Path,
    selection: CommitSelection,
    *,
    jobs: int = 1,
    retry: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> MiningFunnel:
    """Qualify the selected commits, and write those that pass as tasks in `folder`.

    `retry` runs previously rejected candidates again. A task that is already in the folder is never modified.
    """
    patterns, used = qualifier.recipe.test_patterns, _collect_start_commits(selection.excluded)
    commits = list_commits(qualifier.repository, selection.rev, test_patterns=patterns, max_files=selection.max_files)
    pool = [one for one in commits if not one.rejection]
    chosen = sample_candidates((one for one in pool if one.parent not in used), selection.seed, selection.size)
    _validate_output_folder(qualifier, folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with lock_study_folder(folder):
            qualifier = replace(qualifier, stratum=qualifier.stratum if _accepts_stratum(folder) else None)
            found, unverified = _resume_earlier_run(qualifier, folder, chosen, retry)
            resumed = len(found)
            waiting = [one for one in chosen if one.commit not in found]
            progress(_format_progress(found, len(chosen)))
            with closing(qualify_all(qualifier, folder, waiting, jobs)) as outcomes:
                for outcome in outcomes:
                    found[outcome.commit] = outcome
                    progress(_format_progress(found, len(chosen)))
            if any(one.task and one.task not in unverified for one in found.values()):
                _write_agent_needs(folder, qualifier.recipe)
    except OSError as error:
        raise HeededError(f"Cannot write {error.filename or folder}: {error.strerror}. Correct that.") from None
    finally:
        progress("")
    every = tuple(found.get(one.commit) or _build_untried_outcome(one, used) for one in commits)
    counts = Counter[RejectionReason](one.rejection.reason for one in every if one.rejection)
    return MiningFunnel(
        repository=str(qualifier.repository),
        folder=str(folder),
        is_shallow=is_shallow(qualifier.repository),
        seed=selection.seed,
        commits=len(commits),
        candidates=len(pool),
        sampled=len(chosen),
        tasks=sum(bool(one.task) for one in every),
        rejected={reason: counts[reason] for reason in REJECTION_REASONS if counts[reason]},
        resumed=resumed - len(unverified),
        unverified=tuple(unverified),
        others=tuple(sorted({path.name for path in _list_task_folders(folder)} - {one.task for one in every})),
        agent_settings=_format_agent_settings(qualifier.recipe),
        outcomes=every,
    )


def _validate_output_folder(qualifier: QualificationContext, folder: Path) -> None:
    if folder.resolve() == qualifier.repository or folder.resolve().is_relative_to(
        find_git_folder(qualifier.repository)
    ):
        raise HeededError(f"{folder} is the repository's own folder. Name another for the tasks.")
    if (folder / SPEC).exists():
        raise HeededError(f"{folder} is a study. Name its folder of tasks: --out {folder / 'tasks'}")
    if (folder.resolve().parent / REGISTRATION).exists():
        raise HeededError(f"{folder} belongs to a registered study, which new tasks would void. Name another folder.")


def _collect_start_commits(folders: Sequence[Path]) -> set[str | None]:
    return {task.spec.commit for folder in folders for task in load_tasks(resolve_tasks_folder(folder))} - {None}


def _accepts_stratum(folder: Path) -> bool:
    """Return whether new tasks may have a stratum. In a study, either every task has one or none does."""
    return all(load_task(task).spec.stratum for task in _list_task_folders(folder))


def _list_task_folders(folder: Path) -> list[Path]:
    return [file.parent for file in folder.glob(f"[!.]*/{INSTRUCTION}")]


def _resume_earlier_run(
    qualifier: QualificationContext, folder: Path, chosen: Sequence[CandidateCommit], retry: bool
) -> tuple[dict[str, CommitOutcome], list[str]]:
    """Return the outcomes that need no new run, and the names of existing tasks with no record of qualifying.

    A task that qualified earlier but is missing from the folder is written again.
    """
    known, found, unverified = _load_journal(folder, qualifier.recipe), {}, []
    for one in chosen:
        outcome, name = known.get(one.commit), build_task_name(one)
        if (folder / name).exists():
            if not (outcome and outcome.task):
                outcome = CommitOutcome(commit=one.commit, subject=one.subject, task=name)
                unverified.append(name)
        elif outcome and outcome.task and not (outcome.flags and qualifier.skips_flagged):
            delete_path(folder / _DRAFT_FOLDER)
            write_task(qualifier.repository, one, qualifier.recipe, folder / _DRAFT_FOLDER, qualifier.stratum)
            (folder / _DRAFT_FOLDER).rename(folder / name)
        elif not outcome or outcome.task or retry:
            continue
        found[one.commit] = outcome
    return found, unverified


def _load_journal(folder: Path, recipe: MiningRecipe) -> dict[str, CommitOutcome]:
    known, wanted = {}, digest_record(recipe)
    for line in (folder / JOURNAL_FILE).read_bytes().splitlines() if (folder / JOURNAL_FILE).exists() else ():
        with suppress(ValueError, msgspec.DecodeError):  # A truncated line only means qualifying it again.
            entry = msgspec.json.decode(line, type=_MiningJournalEntry)
            if entry.recipe == wanted:
                known[entry.outcome.commit] = entry.outcome
    return known


def qualify_all(
    qualifier: QualificationContext, folder: Path, waiting: Sequence[CandidateCommit], jobs: int
) -> Generator[CommitOutcome, None, None]:
    """Qualify candidates in parallel, saving and yielding each outcome as it finishes.

    Only the calling thread saves results, so a test run cut short by Ctrl-C is never recorded as a rejection.
    """
    stop, recipe = Event(), digest_record(qualifier.recipe)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as drafts, ThreadPoolExecutor(jobs) as pool:
        try:
            futures = [
                pool.submit(qualify_candidate, qualifier, one, Path(drafts, one.commit), stop) for one in waiting
            ]
            for future in as_completed(futures):
                outcome = future.result()
                if not outcome.rejection or outcome.rejection.reason not in _UNJOURNALED_REASONS:
                    with (folder / JOURNAL_FILE).open("ab") as journal:
                        journal.write(b"\n" + msgspec.json.encode(_MiningJournalEntry(recipe, outcome)))
                if outcome.task:
                    delete_path(folder / _DRAFT_FOLDER)
                    shutil.copytree(Path(drafts, outcome.commit), folder / _DRAFT_FOLDER)
                    (folder / _DRAFT_FOLDER).rename(folder / outcome.task)
                delete_path(Path(drafts, outcome.commit))
                yield outcome
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _format_progress(found: dict[str, CommitOutcome], total: int) -> str:
    return f"Tried {len(found):,} of {total:,} candidates; {sum(bool(one.task) for one in found.values()):,} qualify"


def _build_untried_outcome(commit: CandidateCommit, used: set[str | None]) -> CommitOutcome:
    rejection = commit.rejection or CommitRejection("excluded" if commit.parent in used else "not_sampled")
    return CommitOutcome(commit=commit.commit, subject=commit.subject, rejection=rejection)


def _write_agent_needs(folder: Path, recipe: MiningRecipe) -> None:
    """Save the `[agent]` settings that the tasks need, for `heeded study init` to read."""
    settings = _format_agent_settings(recipe)
    if settings:
        (folder / AGENT_REQUIREMENTS).write_bytes(os.fsencode(settings))
    else:
        delete_path(folder / AGENT_REQUIREMENTS)


def _format_agent_settings(recipe: MiningRecipe) -> str:
    variables = tomlkit.inline_table()
    variables.update(recipe.variables)
    settings = {"mounts": list(recipe.mounts), "programs": list(recipe.programs), "variables": variables}
    return tomlkit.dumps({key: value for key, value in settings.items() if value})


_REASON_ORDER = list(REJECTION_REASONS)
_SAMPLING, _QUALIFYING = _REASON_ORDER.index("excluded"), _REASON_ORDER.index("nothing_to_run")
_MAX_COMMITS = 10
_MAX_NAMED = 5


def build_mining_document(funnel: MiningFunnel, in_full: bool) -> Document:
    document = Document()
    _add_funnel(document, funnel)
    _add_commits(document, funnel, in_full)
    _add_next_steps(document, funnel)
    return document


def _add_funnel(document: Document, funnel: MiningFunnel) -> None:
    def format_stage(count: int, noun: str, rest: str, reasons: list[RejectionReason]) -> list[list[TableCell]]:
        rows: list[list[TableCell]] = [[(f"{count:,}", "strong"), [(noun + "s" * (count != 1), "strong"), rest]]]
        for reason in filter(funnel.rejected.get, reasons):
            rows.append([(f"-{funnel.rejected[reason]:,}", "muted"), f"  {REJECTION_REASONS[reason]}"])
        return rows

    rows = format_stage(funnel.commits, "commit", f" in {funnel.repository}", _REASON_ORDER[:_SAMPLING])
    if funnel.sampled < funnel.candidates:
        rows += format_stage(funnel.candidates, "candidate", "", _REASON_ORDER[_SAMPLING:_QUALIFYING])
        rows += format_stage(funnel.sampled, "candidate", f" tried, by seed {funnel.seed}", _REASON_ORDER[_QUALIFYING:])
    else:
        rows += format_stage(funnel.candidates, "candidate", "", _REASON_ORDER[_QUALIFYING:])
    document.add_table([*rows, *format_stage(funnel.tasks, "task", f" in {funnel.folder}", [])], right="r", shrink=1)
    resumed = f"{pluralize(funnel.resumed, 'outcome')} came from an earlier run. --retry runs its rejections again."
    unverified, others = (abbreviate_list(names, _MAX_NAMED) for names in (funnel.unverified, funnel.others))
    notes = {
        "The clone is shallow, so older commits are missing. `git fetch --unshallow` gets them.": funnel.is_shallow,
        resumed: funnel.resumed,
        f"Mined with other settings, and left untried: {unverified}.": funnel.unverified,
        f"Also in the folder, and not of this selection: {others}.": funnel.others,
    }
    for note in filter(notes.get, notes):
        document.add_gap()
        document.add_line(note)


def _add_commits(document: Document, funnel: MiningFunnel, in_full: bool) -> None:
    shown = _REASON_ORDER if in_full else _REASON_ORDER[_QUALIFYING:]
    rejected = [one for one in funnel.outcomes if one.rejection and one.rejection.reason in shown]
    flagged = [one for one in funnel.outcomes if one.task and one.flags]
    sound = [one for one in funnel.outcomes if one.task and not one.flags and in_full]
    for title, outcomes in (("Rejected", rejected), ("Instructions to rewrite", flagged), ("Unflagged tasks", sound)):
        if outcomes:
            document.add_heading(title)
        for outcome in outcomes if in_full else outcomes[:_MAX_COMMITS]:
            _add_commit(document, outcome)
        if not in_full:
            document.add_more_note(len(outcomes) - _MAX_COMMITS, "with --all")


def _add_commit(document: Document, outcome: CommitOutcome) -> None:
    rejection = outcome.rejection
    if rejection:
        why: TextSpan = (f"  [{REJECTION_REASONS[rejection.reason]}]", "warning")
        document.add_item((outcome.commit[:10], "muted"), f" {outcome.subject[:100]}", why)
    else:
        document.add_line(outcome.task or "", indent=2)
    for detail in filter(None, [rejection.detail] if rejection else [flag.detail for flag in outcome.flags]):
        document.add_line((detail, "muted"), indent=4)


def _add_next_steps(document: Document, funnel: MiningFunnel) -> None:
    document.add_gap()
    if funnel.tasks and funnel.agent_settings and (Path(funnel.folder).parent / SPEC).exists():
        document.add_line("The study needs this under [agent] in its study.toml:")
        for line in funnel.agent_settings.splitlines():
            document.add_line(line, indent=2)
        document.add_gap()
    document.add_step(suggest_step_after_mining(funnel))


def suggest_step_after_mining(funnel: MiningFunnel) -> str:
    folder = Path(funnel.folder)
    if funnel.tasks and (folder.parent / SPEC).exists():
        return f"Read each instruction.md, then: heeded study check {shlex.quote(str(folder.parent))}"
    if funnel.tasks:
        return f"Read each instruction.md, then: {suggest_init_command(folder, Path(funnel.repository))}"
    if not funnel.candidates:
        return "If the tests have unusual names, give them with --tests PATTERN. --all lists every commit."
    if "not_sampled" in funnel.rejected and not funnel.sampled:
        return "Try a few candidates first, with --sample 8."
    if any(one.rejection and "exited with status 127" in one.rejection.detail for one in funnel.outcomes):
        return "A program was not found. Check its spelling, and give it with --venv, --program, --mount or --setup."
    if "answer_in_reach" in funnel.rejected:
        return "Take away the copies that are named above, then run the same command."
    if "over_limit" in funnel.rejected and "fails_after" not in funnel.rejected:
        return "Run fewer tests, with {tests} in the command, or raise --timeout."
    if "fails_after" in funnel.rejected or "not_prepared" in funnel.rejected:
        return "Tests see no network and none of your files. Give them --venv, --setup, --mount or --program."
    if "passes_before" in funnel.rejected:
        return "Check that the command runs the commit's tests on the workspace's code, and not on an installed copy."
    return "Try more commits, with --sample or --rev."
