"""Mining one repository into one folder: in parallel, and from where an earlier run ended."""

import os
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

from heeded.evidence.errors import HeededError
from heeded.study.folder import AGENT_NEEDS, REGISTRATION, SPEC
from heeded.study.ledger.lifecycle import exclusive
from heeded.study.mining.candidates import MOST_FILES, candidates, sample
from heeded.study.mining.history import git_folder, is_shallow
from heeded.study.mining.qualifying import Qualifier, qualify
from heeded.study.mining.records import REASONS, Candidate, Funnel, Outcome, Reason, Recipe, Rejection
from heeded.study.mining.writing import task_name, write_task
from heeded.study.plan.digests import record_digest
from heeded.study.plan.loading import tasks_folder
from heeded.study.plan.tasks import INSTRUCTION, load_task, load_tasks
from heeded.study.workspace.trees import delete

JOURNAL = ".mined.jsonl"

_DRAFT = ".draft"
_NOT_REMEMBERED = ("not_prepared", "flagged", "answer_in_reach")
"""A set-up may fail for want of the network, flags reject only when asked to, and a mount can be cleaned."""


class Selection(Struct, frozen=True, kw_only=True):
    rev: str = "HEAD"
    seed: int = 1
    size: int | None = None
    most_files: int = MOST_FILES
    excluded: tuple[Path, ...] = ()
    """Studies, or folders of tasks. No task starts from a commit that one of theirs starts from."""


class _Entry(Struct, frozen=True):
    recipe: str
    outcome: Outcome


def mine(
    qualifier: Qualifier,
    folder: Path,
    selection: Selection,
    *,
    jobs: int = 1,
    retry: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> Funnel:
    """`retry` runs the rejected candidates again. A task that is in the folder is never written to."""
    patterns, used = qualifier.recipe.test_patterns, _starts_of(selection.excluded)
    commits = candidates(qualifier.repository, selection.rev, test_patterns=patterns, most_files=selection.most_files)
    pool = [one for one in commits if not one.rejection]
    chosen = sample((one for one in pool if one.parent not in used), selection.seed, selection.size)
    _refuse_misplaced(qualifier, folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with exclusive(folder):
            qualifier = replace(qualifier, stratum=qualifier.stratum if _takes_strata(folder) else None)
            found, unverified = _resume(qualifier, folder, chosen, retry)
            resumed = len(found)
            waiting = [one for one in chosen if one.commit not in found]
            progress(_progress_line(found, len(chosen)))
            with closing(qualify_all(qualifier, folder, waiting, jobs)) as outcomes:
                for outcome in outcomes:
                    found[outcome.commit] = outcome
                    progress(_progress_line(found, len(chosen)))
            if any(one.task and one.task not in unverified for one in found.values()):
                _leave_needs(folder, qualifier.recipe)
    except OSError as error:
        raise HeededError(f"Cannot write {error.filename or folder}: {error.strerror}. Correct that.") from None
    finally:
        progress("")
    every = tuple(found.get(one.commit) or _untried(one, used) for one in commits)
    counts = Counter[Reason](one.rejection.reason for one in every if one.rejection)
    return Funnel(
        repository=str(qualifier.repository),
        folder=str(folder),
        is_shallow=is_shallow(qualifier.repository),
        seed=selection.seed,
        commits=len(commits),
        candidates=len(pool),
        sampled=len(chosen),
        tasks=sum(bool(one.task) for one in every),
        rejected={reason: counts[reason] for reason in REASONS if counts[reason]},
        resumed=resumed - len(unverified),
        unverified=tuple(unverified),
        others=tuple(sorted({path.name for path in _tasks_in(folder)} - {one.task for one in every})),
        agent_settings=_agent_settings(qualifier.recipe),
        outcomes=every,
    )


def _refuse_misplaced(qualifier: Qualifier, folder: Path) -> None:
    if folder.resolve() == qualifier.repository or folder.resolve().is_relative_to(git_folder(qualifier.repository)):
        raise HeededError(f"{folder} is the repository's own folder. Name another for the tasks.")
    if (folder / SPEC).exists():
        raise HeededError(f"{folder} is a study. Name its folder of tasks: --out {folder / 'tasks'}")
    if (folder.resolve().parent / REGISTRATION).exists():
        raise HeededError(f"{folder} belongs to a registered study, which new tasks would void. Name another folder.")


def _starts_of(folders: Sequence[Path]) -> set[str | None]:
    return {task.spec.commit for folder in folders for task in load_tasks(tasks_folder(folder))} - {None}


def _takes_strata(folder: Path) -> bool:
    """A study's tasks all have a stratum, or none has."""
    return all(load_task(task).spec.stratum for task in _tasks_in(folder))


def _tasks_in(folder: Path) -> list[Path]:
    return [file.parent for file in folder.glob(f"[!.]*/{INSTRUCTION}")]


def _resume(
    qualifier: Qualifier, folder: Path, chosen: Sequence[Candidate], retry: bool
) -> tuple[dict[str, Outcome], list[str]]:
    known, found, unverified = _remembered(folder, qualifier.recipe), {}, []
    for one in chosen:
        outcome, name = known.get(one.commit), task_name(one)
        if (folder / name).exists():
            if not (outcome and outcome.task):
                outcome = Outcome(commit=one.commit, subject=one.subject, task=name)
                unverified.append(name)
        elif outcome and outcome.task and not (outcome.flags and qualifier.skips_flagged):
            delete(folder / _DRAFT)
            write_task(qualifier.repository, one, qualifier.recipe, folder / _DRAFT, qualifier.stratum)
            (folder / _DRAFT).rename(folder / name)
        elif not outcome or outcome.task or retry:
            continue
        found[one.commit] = outcome
    return found, unverified


def _remembered(folder: Path, recipe: Recipe) -> dict[str, Outcome]:
    known, wanted = {}, record_digest(recipe)
    for line in (folder / JOURNAL).read_bytes().splitlines() if (folder / JOURNAL).exists() else ():
        with suppress(ValueError, msgspec.DecodeError):  # A line that was cut off costs one more qualifying.
            if (entry := msgspec.json.decode(line, type=_Entry)).recipe == wanted:
                known[entry.outcome.commit] = entry.outcome
    return known


def qualify_all(
    qualifier: Qualifier, folder: Path, waiting: Sequence[Candidate], jobs: int
) -> Generator[Outcome, None, None]:
    """Only this thread keeps anything, so a run that Ctrl-C cut short is never taken for a rejection."""
    stop, recipe = Event(), record_digest(qualifier.recipe)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as drafts, ThreadPoolExecutor(jobs) as pool:
        try:
            futures = [pool.submit(qualify, qualifier, one, Path(drafts, one.commit), stop) for one in waiting]
            for future in as_completed(futures):
                outcome = future.result()
                if not outcome.rejection or outcome.rejection.reason not in _NOT_REMEMBERED:
                    with (folder / JOURNAL).open("ab") as journal:
                        journal.write(b"\n" + msgspec.json.encode(_Entry(recipe, outcome)))
                if outcome.task:
                    delete(folder / _DRAFT)
                    shutil.copytree(Path(drafts, outcome.commit), folder / _DRAFT)
                    (folder / _DRAFT).rename(folder / outcome.task)
                delete(Path(drafts, outcome.commit))
                yield outcome
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _progress_line(found: dict[str, Outcome], total: int) -> str:
    return f"Tried {len(found):,} of {total:,} candidates; {sum(bool(one.task) for one in found.values()):,} qualify"


def _untried(commit: Candidate, used: set[str | None]) -> Outcome:
    rejection = commit.rejection or Rejection("excluded" if commit.parent in used else "not_sampled")
    return Outcome(commit=commit.commit, subject=commit.subject, rejection=rejection)


def _leave_needs(folder: Path, recipe: Recipe) -> None:
    """For `heeded study init`."""
    if settings := _agent_settings(recipe):
        (folder / AGENT_NEEDS).write_bytes(os.fsencode(settings))
    else:
        delete(folder / AGENT_NEEDS)


def _agent_settings(recipe: Recipe) -> str:
    variables = tomlkit.inline_table()
    variables.update(recipe.variables)
    settings = {"mounts": list(recipe.mounts), "programs": list(recipe.programs), "variables": variables}
    return tomlkit.dumps({key: value for key, value in settings.items() if value})
