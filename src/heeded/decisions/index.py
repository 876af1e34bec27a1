"""Build the index of a history's decision records, decide which are trusted and which are superseded, and build the
documents that show them.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from heeded.decisions.history import PLAIN_LOG, DecisionRepository, GitCommit, GitNote, RenameTracker
from heeded.decisions.parsing import LOOKS_LIKE_A_RECORD, SHORT_COMMIT_CHARS, parse_note_records, parse_record
from heeded.decisions.records import DecisionIndex, DecisionRecord, TrustPolicy
from heeded.document import Document, TextSpan
from heeded.document.formatting import format_day
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list, pluralize


def load_trust_policy(folder: Path) -> TrustPolicy:
    """Load the policy from git's settings. A tracked file would let any commit declare its own author trusted."""
    repository = DecisionRepository(folder)
    authors = repository.run_text("config", "--get-all", "heeded.trustedAuthor").splitlines()
    signed = repository.run_text("config", "--type=bool", "--get", "heeded.requireSignature").strip() == "true"
    return TrustPolicy(tuple(authors), signed)


def _find_distrust_reasons(
    repository: DecisionRepository, trust: TrustPolicy, writers: Iterable[GitCommit]
) -> dict[str, str | None]:
    """Map each commit to the reason that it is not trusted, or to None if it is."""
    trusted = {" ".join(author.casefold().split()) for author in trust.authors} - {""}
    stranger = "its author is not a trusted one" if trusted else "no author is configured as trusted"
    found = {commit.id: None if _is_trusted_identity(commit.author, trusted) else stranger for commit in writers}
    if trust.signed and (claimed := [commit for commit, doubt in found.items() if doubt is None]):
        if trust.signers and not Path(trust.signers).is_file():
            raise HeededError(f"{trust.signers} is no file. Name an SSH allowed-signers file.")
        found |= dict.fromkeys(claimed, "it has no verified signature")
        setting = ("-c", f"gpg.ssh.allowedSignersFile={Path(trust.signers).absolute()}") if trust.signers else ()
        rows = repository.run_text(
            *setting, *PLAIN_LOG, "--no-walk", "--stdin", "--format=%H %G? %GS", stdin_lines=claimed
        )
        for commit, status, signer in (row.split(" ", 2) for row in rows.split("\0") if row):
            if status == "G":
                found[commit] = None if _is_trusted_identity(signer, trusted) else "its signer is not a trusted author"
    return found


def _is_trusted_identity(identity: str, trusted: set[str]) -> bool:
    whole = " ".join(identity.casefold().split())
    name, _, address = whole.removesuffix(">").rpartition("<")
    # A name that holds an @ is ignored, since anyone can put an address there. A signer may be a bare address.
    spellings = {whole, address, f"<{address}>", "" if "@" in name else name.strip()}
    return not trusted.isdisjoint(spellings) or any(entry.endswith(f" <{whole}>") for entry in trusted)


_MIN_HASH_CHARS = 7


class _RecordResolver:
    """Decides which records are directives, which restate another, and which were superseded.

    It takes records oldest first, each with the reason, if any, to distrust its writer. Only a trusted writer can end a
    directive.
    """

    def __init__(self, written: Iterable[tuple[DecisionRecord, str | None]]) -> None:
        self.problems: list[str] = []
        self._records: dict[str, DecisionRecord] = {}
        self._superseding: list[tuple[DecisionRecord, bool]] = []
        self._by_commit: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for record, doubt in written:
            self._add(record, doubt)
        # The newest goes first, so that it wins where two records supersede each other.
        for record, is_trusted in reversed(self._superseding):
            for name in (name for written in record.supersedes for name in self._split_names(written)):
                self._supersede(name, record, is_trusted)

    def list_newest_first(self) -> tuple[DecisionRecord, ...]:
        return tuple(each for each in reversed(self._records.values()) if _get_content(each) != ((), (), ()))

    def _add(self, record: DecisionRecord, distrust: str | None) -> None:
        why = distrust or (None if record.provenance == "authored" else "it lacks `Provenance: authored`")
        record = replace(record, trust="information" if why else "directive", why_information=why)
        earlier = self._records.get(record.id.casefold())
        if earlier:
            is_named = record.id != record.commit[:SHORT_COMMIT_CHARS]
            is_barred = bool(distrust) and earlier.trust == "directive"
            is_copy = (_get_content(earlier), earlier.supersedes) == (_get_content(record), record.supersedes)
            if is_copy and (is_barred or (earlier.commit == record.commit and why and not is_named)):
                return
            if is_barred or not (is_named or is_copy):
                record = replace(record, id=self._find_free_id(record.commit[:SHORT_COMMIT_CHARS]))
            else:
                del self._records[record.id.casefold()]
                record = replace(record, paths=tuple(sorted({*earlier.paths, *record.paths})))
        self._records[record.id.casefold()] = record
        self._by_commit[record.commit[:_MIN_HASH_CHARS]].append((record.commit, record.id.casefold()))
        if record.supersedes:
            self._superseding.append((record, distrust is None))

    def _find_free_id(self, stem: str) -> str:
        name, number = stem, 1
        while name in self._records:
            name = f"{stem}-{(number := number + 1)}"
        return name

    def _supersede(self, name: str, by: DecisionRecord, is_trusted: bool) -> None:
        own, keys = by.id.casefold(), self._find_keys(name.casefold())
        if not keys:
            self.problems.append(f"{by.id} supersedes {name}, which is no record in this history.")
        for key in keys:
            old = self._records[key]
            if key == own or old.state != "active" or self._records[own].superseded_by == old.id:
                continue
            if old.trust == "directive" and not is_trusted:
                self.problems.append(f"{by.id} cannot supersede the directive {old.id}: {by.why_information}.")
                continue
            self._records[key] = replace(
                old, state="superseded", superseded_by=by.id, trust="information", why_information="it was superseded"
            )

    def _split_names(self, written: str) -> list[str]:
        """Split a `Supersedes` value at commas or spaces, unless the whole of it names a record."""
        if self._find_keys(written.casefold()):
            return [written]
        if "," in written:
            return [name for part in written.split(",") for name in self._split_names(part.strip())]
        return written.split()

    def _find_keys(self, name: str) -> list[str]:
        if name in self._records:
            return [name]
        return [key for commit, key in self._by_commit.get(name[:_MIN_HASH_CHARS], ()) if commit.startswith(name)]


def _get_content(record: DecisionRecord) -> tuple[tuple[str, ...], ...]:
    return record.ruled_out, record.limits, record.warnings


_SHALLOW_CLONE = (
    "This is a shallow clone: older records are missing, and those of its oldest commits have no known paths. "
    "Run: git fetch --unshallow"
)
_PARTIAL_CLONE = (
    "This is a partial clone: a file that was renamed and edited at once is not followed, and notes are not read. "
    "Clone it without --filter."
)
_MISSED_RENAMES = "A commit moved too many files for git to pair them all. Run: git config diff.renameLimit 0"


def build_index(
    repo: Path,
    rev: str = "HEAD",
    trust: TrustPolicy | None = None,
    *,
    late_notes: bool = True,
    max_commits: int | None = None,
) -> DecisionIndex:
    """Index the records of `rev` and its ancestors. Without `late_notes`, notes written after `rev` are left out."""
    repository = DecisionRepository(repo)
    tip = repository.resolve(rev)
    if not tip:
        raise HeededError(f"{repository.top} has no commit {rev}. Fetch or make it, or name another.")
    cut_off, renames = repository.find_shallow_commits(), repository.choose_rename_option()
    limit = [f"--max-count={max_commits}"] if max_commits else []
    commits = repository.read_commits("--date-order", "--diff-merges=off", renames, *limit, tip)[::-1]
    notes: dict[str, list[GitNote]] = defaultdict(list)
    for note in () if repository.is_partial_clone else repository.iter_notes():
        if late_notes or note.writer.time <= commits[-1].time:
            notes[note.about].append(note)
    problems: list[str] = []
    found = list(_iter_records(commits, notes, problems))
    paths = {commit.id: [] if commit.id in cut_off else commit.paths for _, commit, _ in found}
    merges = {commit.id for _, commit, _ in found if len(commit.parents) > 1}
    if merges:
        merged = repository.read_commits(
            "--no-walk", "--stdin", "--diff-merges=first-parent", renames, stdin_lines=merges
        )
        paths |= {commit.id: commit.paths for commit in merged}
    names = _find_current_paths(repository, commits, paths)
    distrust = _find_distrust_reasons(repository, trust or TrustPolicy(), (writer for _, _, writer in found))
    resolver = _RecordResolver((replace(record, paths=names[on.id]), distrust[by.id]) for record, on, by in found)
    known = {commit.id for commit in commits}
    reasons = {
        _SHALLOW_CLONE: not cut_off.isdisjoint(known),
        _PARTIAL_CLONE: repository.is_partial_clone,
        _MISSED_RENAMES: repository.missed_renames,
        f"Only the newest {len(commits):,} commits were read. Raise the limit.": not known.issuperset(
            commits[0].parents
        ),
    }
    return DecisionIndex(
        commit=tip,
        committed=datetime.fromtimestamp(commits[-1].time, UTC),
        commits=len(commits),
        records=resolver.list_newest_first(),
        partial=tuple(reason for reason, holds in reasons.items() if holds),
        problems=(*resolver.problems, *reversed(problems)),
    )


def _find_current_paths(
    repository: DecisionRepository, commits: Sequence[GitCommit], paths: dict[str, list[str]]
) -> dict[str, tuple[str, ...]]:
    """Map each commit to the names that its paths have at the newest commit.

    Finding renames in merges is slow, so it is done only if a file is gone though no other commit deleted it.
    """

    def follow_renames() -> dict[str, tuple[str, ...]]:
        renames = RenameTracker(commits)
        return {commit: tuple(sorted({renames.follow(commit, path) for path in own})) for commit, own in paths.items()}

    names, merges = follow_renames(), [commit for commit in commits if len(commit.parents) > 1]
    undeleted = set().union(*names.values()).difference(path for commit in commits for path in commit.deleted)
    if not (merges and undeleted - repository.list_files(commits[-1].id)):
        return names
    within = repository.find_merge_renames(merges)
    for merge in merges:
        merge.renames = within.get(merge.id, [])
    return follow_renames()


def _iter_records(
    commits: Sequence[GitCommit], notes: dict[str, list[GitNote]], problems: list[str]
) -> Iterator[tuple[DecisionRecord, GitCommit, GitCommit]]:
    """Yield each record, with the commit that it is about and the commit that wrote it."""
    for commit in commits:
        if LOOKS_LIKE_A_RECORD.search(commit.message):
            record = parse_record(commit.message, commit.id, commit)
            if record:
                yield record, commit, commit
            elif "\nruled-out:" in commit.message.lower():
                short_id = commit.id[:SHORT_COMMIT_CHARS]
                problems.append(f"Commit {short_id} has a Ruled-out line that git does not take for a trailer.")
        for note in notes.get(commit.id, ()):
            yield from (
                (record, commit, note.writer) for record in parse_note_records(note.text, commit.id, note.writer)
            )


def build_records_document(
    index: DecisionIndex, name: str, records: list[DecisionRecord], ended: int, everything: bool
) -> Document:
    """List the `records` of the path `name`. `ended` counts the superseded and expired ones that were left out."""
    document = Document()
    title = f"{pluralize(len(records), 'record' if everything else 'active record')} for {name or 'the repository'}"
    document.add_line(
        (title, "strong"), f", from {pluralize(index.commits, 'commit')}{' (partial)' * bool(index.partial)}."
    )
    for record in records:
        _add_record(document, record, name)
    if ended:
        document.add_gap()
        document.add_line(f"To see {pluralize(ended, 'superseded or expired record')}, add --all.")
    if not index.records:
        document.add_line(
            "To record a decision: ", ("git commit --trailer 'Ruled-out: alternative | reason'", "command")
        )
    return document


def _add_record(document: Document, record: DecisionRecord, name: str) -> None:
    why = f"superseded by {record.superseded_by}" if record.superseded_by else record.why_information
    standing: TextSpan = (f"information, not an order: {why}", "muted") if why else ("directive", "good")
    document.add_heading(record.id, "  ", standing)
    rows = [("Ruled out", f"{what} | {why}" if why else what) for what, why in record.alternatives]
    rows += [*(("Limit", text) for text in record.limits), *(("Warning", text) for text in record.warnings)]
    rows += [("Expires", str(when)) for when in (record.expires, record.expires_when) if when]
    if record.paths != (name,):
        rows.append(("Paths", abbreviate_list(record.paths) or "none known"))
    source = "a note on" if record.source == "note" else "commit"
    rows.append(
        ("From", f"{source} {record.commit[:SHORT_COMMIT_CHARS]}, {record.author}, {format_day(record.written)}")
    )
    document.add_figures(rows, 11)


def build_hook_document(index: DecisionIndex, budget: int, places: dict[str, Path]) -> Document:
    document = Document()
    active = index.find_active()
    directives = sum(record.trust == "directive" for record in active)
    counts = f"{pluralize(len(active), 'active record')}, with {pluralize(directives, 'directive')}"
    document.add_line(f"The hook holds {counts}, and adds at most {budget:,} tokens to a call. It follows new commits.")
    document.add_line(
        f"Do not commit its entry, which names a path of this clone: {', '.join(map(str, places.values()))}"
    )
    if "codex" in places:
        document.add_line(("Codex skips a hook until you trust it. Review it with /hooks in Codex.", "warning"))
    if not shutil.which("python3"):
        document.add_line(("The hook runs on python3, which is not on PATH. Install it.", "warning"))
    for reason in index.partial:
        document.add_line((reason, "warning"))
    if active and not directives:
        document.add_line(
            "A directive needs a trusted author: ", ("git config --add heeded.trustedAuthor ADDRESS", "command")
        )
    return document
