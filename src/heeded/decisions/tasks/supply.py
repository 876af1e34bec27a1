"""Count the decision tasks that one repository could yield, and record why each other commit yields none."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from heeded.decisions.history import DecisionRepository
from heeded.decisions.parsing import LOOKS_LIKE_A_RECORD
from heeded.decisions.records import TrustPolicy
from heeded.decisions.tasks.files import list_revivable_records
from heeded.decisions.tasks.scaffold import find_task_repository, index_preceding_records
from heeded.study.ledger.dataset import load_last_check
from heeded.study.mining import records as mining
from heeded.study.mining.commits import find_git_folder, list_commits
from heeded.study.mining.miner import qualify_all
from heeded.study.mining.qualification import build_qualification_context
from heeded.study.mining.records import CandidateCommit, MiningRecipe
from heeded.study.mining.task_writer import build_task_name
from heeded.study.spec.digests import digest_shared_artifacts, digest_task
from heeded.study.spec.records import StudyCheck
from heeded.study.spec.schema import Study, StudyTask
from heeded.study.workspace.trees import resolve_task_commit

_REQUIRED_CHECK_CODES = frozenset({"untouched", "record", "record_path", "record_delivery", "revival"})


class CheckedDecisionTask(Struct, frozen=True, kw_only=True):
    """A study's decision task, and whether it qualified in the last check."""

    name: str
    history: Path
    commit: str
    record: str
    reason: str | None = None
    """Why it does not qualify."""
    detail: str = ""

    def belongs_to(self, top: Path) -> bool:
        return self.history == find_git_folder(top)


def list_checked_tasks(study: Study) -> list[CheckedDecisionTask]:
    """List a study's decision tasks, each judged by the study's last check if that still applies."""
    check = load_last_check(study.root)
    if check and not digest_shared_artifacts(study.root, study.spec).items() <= check.digests.items():
        check = None
    return [_judge_task(task, task.spec.record, check) for task in study.tasks if task.spec.record]


def _judge_task(task: StudyTask, record: str, check: StudyCheck | None) -> CheckedDecisionTask:
    found = CheckedDecisionTask(
        name=task.name,
        history=find_git_folder(find_task_repository(task)),
        commit=resolve_task_commit(task),
        record=record,
    )
    if check is None or check.digests.get(f"task:{task.name}") != digest_task(task):
        return replace(found, reason="not_checked")
    items = [item for item in check.items if item.subject == task.name]
    problem = next((item for item in items if item.status == "failed"), None)
    if problem:
        return replace(found, reason="check_failed", detail=problem.message)
    if not _REQUIRED_CHECK_CODES.issubset(item.code for item in items):
        return replace(found, reason="not_checked", detail="No arm has `decisions`, so delivery was not tried.")
    return found


REASONS: dict[str, str] = {
    **{str(reason): text for reason, text in mining.REJECTION_REASONS.items()},
    "no_record": "edits no code that carried a record",
    "record_ended": "its record was superseded or had expired",
    "not_written": "the study has no decision task for it",
    "not_checked": "its task has not been checked as it is now",
    "check_failed": "its task failed the check",
}


class PinnedRepository(NamedTuple):
    top: Path
    commit: str
    trust: TrustPolicy


class CommitSupplyResult(Struct, frozen=True, kw_only=True):
    """Whether one commit yields a decision task. With no `reason`, it passed the last stage that was measured."""

    commit: str
    subject: str
    task: str | None = None
    """The name that mining gives its task."""
    records: tuple[str, ...] = ()
    reason: str | None = None
    detail: str = ""


class DecisionTaskSupply(Struct, frozen=True, kw_only=True):
    """How many of a repository's commits pass each stage on the way to a decision task."""

    repository: str
    commit: str
    partial: tuple[str, ...]
    commits: int
    records: int
    candidates: int
    with_record: int
    testable: int | None
    qualified: int | None
    distinct_records: int
    """The number of different records among the tasks that passed the last stage that was measured."""
    fell_out: dict[str, int]
    fates: tuple[CommitSupplyResult, ...]

    @property
    def tasks(self) -> int:
        return next(count for count in (self.qualified, self.testable, self.with_record) if count is not None)


def count_task_supply(
    pinned: PinnedRepository,
    patterns: Sequence[str],
    recipe: MiningRecipe | None,
    checked: Sequence[CheckedDecisionTask] | None,
    variables: Mapping[str, str],
    jobs: int,
    progress: Callable[[str], None],
) -> DecisionTaskSupply:
    """Count the decision tasks that a repository could yield. `checked` are a study's tasks, of any repository."""
    progress(f"Reading {pinned.top.name}")
    index = index_preceding_records(*pinned)
    commits = list_commits(pinned.top, pinned.commit, test_patterns=patterns)
    near, pool = _find_commits_near_records(pinned), ThreadPoolExecutor(jobs)
    try:
        fates = {fate.commit: fate for fate in pool.map(partial(_judge_commit, pinned, near), commits)}
    finally:
        pool.shutdown(cancel_futures=True)
    with_record = [one for one in commits if not fates[one.commit].reason]
    testable = qualified = None
    if recipe:
        qualifier = build_qualification_context(pinned.top, recipe, variables)
        with (
            tempfile.TemporaryDirectory() as out,
            closing(qualify_all(qualifier, Path(out), with_record, jobs)) as tried,
        ):
            for number, outcome in enumerate(tried, 1):
                progress(f"Tried {number:,} of {len(with_record):,} candidates of {pinned.top.name}")
                why = outcome.rejection
                if why:
                    fates[outcome.commit] = replace(fates[outcome.commit], reason=why.reason, detail=why.detail)
        testable = sum(not fate.reason for fate in fates.values())
    records = {name for fate in fates.values() if not fate.reason for name in fate.records}
    if checked is not None:
        repository_tasks = [task for task in checked if task.commit in fates and task.belongs_to(pinned.top)]
        for one in (one for one in with_record if not fates[one.commit].reason):
            fates[one.commit] = _match_study_task(
                fates[one.commit], [task for task in repository_tasks if task.commit == one.parent]
            )
        qualified = sum(not task.reason for task in repository_tasks)
        records = {task.record for task in repository_tasks if not task.reason}
    reasons = Counter(fate.reason for fate in fates.values())
    return DecisionTaskSupply(
        repository=str(pinned.top),
        commit=pinned.commit,
        partial=index.partial,
        commits=len(commits),
        records=sum(bool(record.ruled_out) for record in index.records),
        candidates=sum(not one.rejection for one in commits),
        with_record=len(with_record),
        testable=testable,
        qualified=qualified,
        distinct_records=len(records),
        fell_out={reason: reasons[reason] for reason in REASONS if reasons[reason]},
        fates=tuple(fates.values()),
    )


def _find_commits_near_records(pinned: PinnedRepository) -> set[str]:
    """Find the commits that may edit a file with an earlier record, since no other commit needs an index.

    Finding too many is safe.
    """
    repository = DecisionRepository(pinned.top)
    notes = () if repository.is_partial_clone else repository.iter_notes()
    noted = {note.about for note in notes if LOOKS_LIKE_A_RECORD.search(note.text)}
    pairing = repository.choose_rename_option()
    commits = repository.read_commits("--date-order", "--diff-merges=first-parent", pairing, pinned.commit)[::-1]
    moves: defaultdict[str, list[str]] = defaultdict(list)
    for old, new in (pair for commit in commits for pair in commit.renames):
        moves[old].append(new)
    near, marked = set[str](), set[str]()
    for commit in commits:
        if not marked.isdisjoint((*commit.paths, *(old for old, _ in commit.renames))):
            near.add(commit.id)
        waiting = list(commit.paths) if commit.id in noted or LOOKS_LIKE_A_RECORD.search(commit.message) else []
        while waiting:
            path = waiting.pop()
            if path not in marked:
                marked.add(path)
                waiting += moves.get(path, ())
    return near


def _judge_commit(pinned: PinnedRepository, near: set[str], one: CandidateCommit) -> CommitSupplyResult:
    """Decide whether a commit could be a decision task, using the same index that its task would get."""
    fate = CommitSupplyResult(commit=one.commit, subject=one.subject)
    if one.rejection:
        return replace(fate, reason=one.rejection.reason, detail=one.rejection.detail)
    if one.commit not in near or one.parent is None:
        return replace(fate, reason="no_record")
    index, edited = index_preceding_records(pinned.top, one.parent, pinned.trust), set(one.code)
    active = tuple(record.id for record in list_revivable_records(index) if edited.intersection(record.paths))
    if active:
        return replace(fate, task=build_task_name(one), records=active)
    ended = tuple(record.id for record in index.records if record.ruled_out and edited.intersection(record.paths))
    return replace(fate, records=ended, reason="record_ended" if ended else "no_record")


def _match_study_task(fate: CommitSupplyResult, tasks: Sequence[CheckedDecisionTask]) -> CommitSupplyResult:
    if not tasks:
        return replace(fate, reason="not_written")
    best = min(tasks, key=lambda task: task.reason is not None)
    return replace(fate, task=best.name, reason=best.reason, detail=best.detail)
