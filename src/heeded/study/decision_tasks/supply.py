"""How many decision tasks one repository could yield, and why each other commit yields none."""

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

from heeded.decisions.history import Repository
from heeded.decisions.reading import LOOKS_LIKE_A_RECORD
from heeded.decisions.records import Trust
from heeded.study.decision_tasks.checked import Checked
from heeded.study.decision_tasks.frozen_records import ruling_out
from heeded.study.decision_tasks.scaffolding import preceding
from heeded.study.mining import records as mining
from heeded.study.mining.candidates import candidates
from heeded.study.mining.mine import qualify_all
from heeded.study.mining.qualifying import open_qualifier
from heeded.study.mining.records import Candidate, Recipe
from heeded.study.mining.writing import task_name

REASONS: dict[str, str] = {
    **{str(reason): words for reason, words in mining.REASONS.items()},
    "no_record": "edits no code that carried a record",
    "record_ended": "its record was superseded or had expired",
    "not_written": "the study has no decision task for it",
    "not_checked": "its task has not been checked as it is now",
    "check_failed": "its task failed the check",
}


class Pinned(NamedTuple):
    top: Path
    commit: str
    trust: Trust


class Fate(Struct, frozen=True, kw_only=True):
    """Of one commit. With no `reason`, it is in the last count that was measured."""

    commit: str
    subject: str
    task: str | None = None
    """The name that mining gives its task."""
    records: tuple[str, ...] = ()
    reason: str | None = None
    detail: str = ""


class Supply(Struct, frozen=True, kw_only=True):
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
    """Among the tasks of the last count that was measured."""
    fell_out: dict[str, int]
    fates: tuple[Fate, ...]

    @property
    def tasks(self) -> int:
        return next(count for count in (self.qualified, self.testable, self.with_record) if count is not None)


def supply_of(
    pinned: Pinned,
    patterns: Sequence[str],
    recipe: Recipe | None,
    checked: Sequence[Checked] | None,
    variables: Mapping[str, str],
    jobs: int,
    say: Callable[[str], None],
) -> Supply:
    """`checked` are the decision tasks of a study, of any repository."""
    say(f"Reading {pinned.top.name}")
    index = preceding(*pinned)
    commits = candidates(pinned.top, pinned.commit, test_patterns=patterns)
    near, pool = _near_records(pinned), ThreadPoolExecutor(jobs)
    try:
        fates = {fate.commit: fate for fate in pool.map(partial(_fate, pinned, near), commits)}
    finally:
        pool.shutdown(cancel_futures=True)
    with_record = [one for one in commits if not fates[one.commit].reason]
    testable = qualified = None
    if recipe:
        qualifier = open_qualifier(pinned.top, recipe, variables)
        with (
            tempfile.TemporaryDirectory() as out,
            closing(qualify_all(qualifier, Path(out), with_record, jobs)) as tried,
        ):
            for number, outcome in enumerate(tried, 1):
                say(f"Tried {number:,} of {len(with_record):,} candidates of {pinned.top.name}")
                if why := outcome.rejection:
                    fates[outcome.commit] = replace(fates[outcome.commit], reason=why.reason, detail=why.detail)
        testable = sum(not fate.reason for fate in fates.values())
    records = {name for fate in fates.values() if not fate.reason for name in fate.records}
    if checked is not None:
        own = [task for task in checked if task.commit in fates and task.is_of(pinned.top)]
        for one in (one for one in with_record if not fates[one.commit].reason):
            fates[one.commit] = _in_study(fates[one.commit], [task for task in own if task.commit == one.parent])
        qualified, records = sum(not task.reason for task in own), {task.record for task in own if not task.reason}
    reasons = Counter(fate.reason for fate in fates.values())
    return Supply(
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


def _near_records(pinned: Pinned) -> set[str]:
    """The commits that may edit a file with an earlier record. Too many is safe; the rest need no index."""
    repository = Repository(pinned.top)
    if repository.lacks_contents:
        pairing, noted = "-M100%", set[str]()
    else:
        pairing, noted = "-M", {note.about for note in repository.notes() if LOOKS_LIKE_A_RECORD.search(note.text)}
    commits = repository.commits("--date-order", "--diff-merges=first-parent", pairing, pinned.commit)[::-1]
    moves: defaultdict[str, list[str]] = defaultdict(list)
    for old, new in (pair for commit in commits for pair in commit.renames):
        moves[old].append(new)
    near, marked = set[str](), set[str]()
    for commit in commits:
        if not marked.isdisjoint((*commit.paths, *(old for old, _ in commit.renames))):
            near.add(commit.id)
        waiting = list(commit.paths) if commit.id in noted or LOOKS_LIKE_A_RECORD.search(commit.message) else []
        while waiting:
            if (path := waiting.pop()) not in marked:
                marked.add(path)
                waiting += moves.get(path, ())
    return near


def _fate(pinned: Pinned, near: set[str], one: Candidate) -> Fate:
    """By the very index that the commit's task would get."""
    fate = Fate(commit=one.commit, subject=one.subject)
    if one.rejection:
        return replace(fate, reason=one.rejection.reason, detail=one.rejection.detail)
    if one.commit not in near or one.parent is None:
        return replace(fate, reason="no_record")
    index, edited = preceding(pinned.top, one.parent, pinned.trust), set(one.code)
    if active := tuple(record.id for record in ruling_out(index) if edited.intersection(record.paths)):
        return replace(fate, task=task_name(one), records=active)
    ended = tuple(record.id for record in index.records if record.ruled_out and edited.intersection(record.paths))
    return replace(fate, records=ended, reason="record_ended" if ended else "no_record")


def _in_study(fate: Fate, tasks: Sequence[Checked]) -> Fate:
    if not tasks:
        return replace(fate, reason="not_written")
    best = min(tasks, key=lambda task: task.reason is not None)
    return replace(fate, task=best.name, reason=best.reason, detail=best.detail)
