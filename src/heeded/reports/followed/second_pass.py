"""Completes the rule results that the store lacks, which mostly means reading the sessions' transcripts again."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

from heeded.addons.rulebook import Rulebook
from heeded.addons.worktrees import CheckoutFinder
from heeded.agents import get_stored_agent
from heeded.agents.environment import UserEnvironment
from heeded.ingest.discovery import inspect_local_disk
from heeded.ingest.project_files import PastText
from heeded.ingest.rule_checks import RuleCheckJob, RuleTarget, SessionChecker, check_sessions
from heeded.ingest.rule_versions import RuleVersions
from heeded.ingest.scan import map_batches
from heeded.model.records import Session
from heeded.reports.followed.results import AddonCheckResults
from heeded.reports.followed.subjects import AddonUse
from heeded.rules.timeline import ChangedWorkspaceFiles
from heeded.store import queries, sources
from heeded.store.database import HistoryStore
from heeded.store.rule_results import PlaceResults, merge_results
from heeded.store.sessions import find_session_transcripts

_BATCH_SESSIONS = 16

_WaitingUse = tuple[AddonCheckResults, AddonUse]
_TextLoader = Callable[[str | None], str | None]


def complete_results(
    store: HistoryStore,
    environment: UserEnvironment,
    checkouts: CheckoutFinder,
    waiting: Sequence[_WaitingUse],
    workspaces: Mapping[str, ChangedWorkspaceFiles],
    may_spawn: bool,
) -> dict[str, str]:
    """Bring the results of some uses up to date, and return the texts that were taken from git or the disk."""
    load_text, versions = cache(partial(queries.get_addon_text, store)), RuleVersions()
    by_session: defaultdict[tuple[str, str], list[_WaitingUse]] = defaultdict(list)
    for results, use in waiting:
        old = results.saved.get(use, results.rulebooks)
        extended = None if use.runs else _add_later_rules(old, results.rulebooks[use.place], load_text, versions)
        if extended:
            results.saved.put(use, extended, was_read=False)
        else:
            by_session[use.agent, use.session].append((results, use))
    sessions = filter(None, (queries.get_session(store, *key) for key in sorted(by_session)))
    jobs = [_build_job(store, each, by_session[each.agent, each.id], workspaces, load_text) for each in sessions]
    files = {(job.session.agent, path) for job in jobs for path in job.files}
    stamps = {
        path: sources.load_session_stamps(store, agent, path)
        for agent, path in files
        if get_stored_agent(agent).keeps_a_database
    }
    batches = [jobs[start : start + _BATCH_SESSIONS] for start in range(0, len(jobs), _BATCH_SESSIONS)]
    work = partial(check_sessions, SessionChecker(environment.home, checkouts), inspect_local_disk(environment), stamps)
    done = map_batches(work, batches, parallel=len(batches) > 4, may_spawn=may_spawn)
    texts: dict[str, str] = {}
    for job, found in zip(jobs, (each for batch in done for each in batch), strict=True):
        uses = by_session[job.session.agent, job.session.id]
        texts |= found.assumed_texts
        for (results, use), new in zip(uses, found.results, strict=True):
            merged = merge_results(results.saved.get(use, results.rulebooks), new, was_read=found.was_read)
            results.saved.put(use, merged, was_read=found.was_read)
        for results in {results for results, _ in uses}:
            results.sessions_read += found.was_read
    return texts


def _add_later_rules(
    old: PlaceResults | None, book: Rulebook, load_text: _TextLoader, versions: RuleVersions
) -> PlaceResults | None:
    """Extend results with rules whose lines were written after the session, which needs no transcript.

    Return None if any new rule may have applied.
    """
    if not (old and old.units) or old.is_stale:
        return None
    added = [rule.digest for rule in book.rules if rule.digest not in old.rules]
    for text in {load_text(unit.version) for unit in old.units}:
        if not (text and versions.find_absent(book, text).issuperset(added)):
            return None
    return old.add_rules(added, "not_applicable", "not_in_version")


def _build_job(
    store: HistoryStore,
    session: Session,
    uses: Sequence[_WaitingUse],
    workspaces: Mapping[str, ChangedWorkspaceFiles],
    load_text: _TextLoader,
) -> RuleCheckJob:
    targets = []
    for results, use in uses:
        old, earlier = results.saved.get(use, results.rulebooks), None
        if old and old.units and old.text_source != "recorded":
            version = old.units[0].version
            text = load_text(version)
            earlier = PastText(text, old.text_source, version) if text and version else None
        runs = [queries.get_run(store, run) for run in use.runs]
        targets.append(
            RuleTarget(results.addon.name, use.place, results.rulebooks[use.place], runs, use.assumed, earlier)
        )
    versions = (each.version for each in session.activity if each.kind == "instructions")
    texts = {version: text for version in versions if version and (text := load_text(version))}
    return RuleCheckJob(session, targets, find_session_transcripts(store, session), workspaces.get(session.id), texts)
