"""One pass over a history, to an index of its records."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from heeded.decisions.history import Commit, Note, Repository
from heeded.decisions.lifecycle import Lifecycle
from heeded.decisions.reading import LOOKS_LIKE_A_RECORD, SHORT_ID, record_in, records_in_note
from heeded.decisions.records import Index, Record, Trust
from heeded.decisions.renames import Renames
from heeded.decisions.trust import doubts
from heeded.evidence.errors import HeededError

_SHALLOW = (
    "This is a shallow clone: older records are missing, and those of its oldest commits have no known paths. "
    "Run: git fetch --unshallow"
)
_NO_CONTENTS = (
    "This is a partial clone: a file that was renamed and edited at once is not followed, and notes are not read. "
    "Clone it without --filter."
)
_MISSED_RENAMES = "A commit moved too many files for git to pair them all. Run: git config diff.renameLimit 0"


def build_index(
    repo: Path,
    rev: str = "HEAD",
    trust: Trust | None = None,
    *,
    late_notes: bool = True,
    most_commits: int | None = None,
) -> Index:
    """The records of `rev` and its ancestors. Without `late_notes`, notes written after `rev` are left out."""
    repository = Repository(repo)
    if not (tip := repository.resolve(rev)):
        raise HeededError(f"{repository.top} has no commit {rev}. Fetch or make it, or name another.")
    cut_off, renames = repository.cut_off(), repository.rename_option()
    limit = [f"--max-count={most_commits}"] if most_commits else []
    commits = repository.commits("--date-order", "--diff-merges=off", renames, *limit, tip)[::-1]
    notes: dict[str, list[Note]] = defaultdict(list)
    for note in () if repository.lacks_contents else repository.notes():
        if late_notes or note.writer.time <= commits[-1].time:
            notes[note.about].append(note)
    problems: list[str] = []
    found = list(_found(commits, notes, problems))
    paths = {commit.id: [] if commit.id in cut_off else commit.paths for _, commit, _ in found}
    if merges := {commit.id for _, commit, _ in found if len(commit.parents) > 1}:
        merged = repository.commits("--no-walk", "--stdin", "--diff-merges=first-parent", renames, given=merges)
        paths |= {commit.id: commit.paths for commit in merged}
    names = _names_now(repository, commits, paths)
    doubt = doubts(repository, trust or Trust(), (writer for _, _, writer in found))
    lifecycle = Lifecycle((replace(record, paths=names[on.id]), doubt[by.id]) for record, on, by in found)
    known = {commit.id for commit in commits}
    reasons = {
        _SHALLOW: not cut_off.isdisjoint(known),
        _NO_CONTENTS: repository.lacks_contents,
        _MISSED_RENAMES: repository.missed_renames,
        f"Only the newest {len(commits):,} commits were read. Raise the limit.": not known.issuperset(
            commits[0].parents
        ),
    }
    return Index(
        commit=tip,
        committed=datetime.fromtimestamp(commits[-1].time, UTC),
        commits=len(commits),
        records=lifecycle.newest_first(),
        partial=tuple(reason for reason, holds in reasons.items() if holds),
        problems=(*lifecycle.problems, *reversed(problems)),
    )


def _names_now(
    repository: Repository, commits: Sequence[Commit], paths: dict[str, list[str]]
) -> dict[str, tuple[str, ...]]:
    """Comparing merges is slow, so it is done only for a file that is gone though no other commit deleted it."""

    def followed() -> dict[str, tuple[str, ...]]:
        renames = Renames(commits)
        return {commit: tuple(sorted({renames.follow(commit, path) for path in own})) for commit, own in paths.items()}

    names, merges = followed(), [commit for commit in commits if len(commit.parents) > 1]
    undeleted = set().union(*names.values()).difference(path for commit in commits for path in commit.deleted)
    if not (merges and undeleted - repository.files_at(commits[-1].id)):
        return names
    within = repository.renames_within(merges)
    for merge in merges:
        merge.renames = within.get(merge.id, [])
    return followed()


def _found(
    commits: Sequence[Commit], notes: dict[str, list[Note]], problems: list[str]
) -> Iterator[tuple[Record, Commit, Commit]]:
    """Each record, the commit that it is about, and the commit that wrote it."""
    for commit in commits:
        if LOOKS_LIKE_A_RECORD.search(commit.message):
            if record := record_in(commit.message, commit.id, commit):
                yield record, commit, commit
            elif "\nruled-out:" in commit.message.lower():
                problems.append(
                    f"Commit {commit.id[:SHORT_ID]} has a Ruled-out line that git does not take for a trailer."
                )
        for note in notes.get(commit.id, ()):
            yield from ((record, commit, note.writer) for record in records_in_note(note.text, commit.id, note.writer))
