"""Collect the evidence for a claim: the add-on and version that it is about, the agent's own attributions, and studies.

Each study is verified again from its files, whatever was true when its result was saved.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from heeded.addons.inventory import inventory, inventory_for_history
from heeded.agents.environment import UserEnvironment
from heeded.claims.records import ClaimedEffect, ExcludedStudy, SkillCredit
from heeded.model.addon import AddonId
from heeded.model.events import FeedProgress, Usage
from heeded.model.records import Locator, to_datetime
from heeded.reports.addons.summary import build_plugin_tallies, select_study_results
from heeded.reports.study_results import CitedStudyResult, load_study_results
from heeded.reports.tally import AddonTally, find_addons_by_name, label_addons, rank_by_nearness, tally_history
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters, RunColumns
from heeded.store.rows import ACTOR_EVENTS_DECODER
from heeded.store.sessions import load_session_events
from heeded.util.digests import shorten_version
from heeded.util.errors import HeededError


class ClaimSubject(NamedTuple):
    """The add-on and version that a claim is about."""

    addon: AddonTally
    agent: str | None
    versions: tuple[str, ...]
    """The version that was asked about, or else those in use. Empty if that is unknown."""
    results: list[CitedStudyResult]
    """The add-on's study results, for any agent and version."""

    @property
    def version(self) -> str | None:
        return self.versions[0] if len(self.versions) == 1 else None

    @property
    def title(self) -> str:
        return self.addon.name + (f" (version {shorten_version(self.version)})" if self.version else "")


def find_claim_subject(
    store: HistoryStore,
    environment: UserEnvironment | None,
    name: str,
    kind: str | None,
    agent: str | None,
    version: str | None,
) -> ClaimSubject | None:
    """Find the add-on and version that a claim is about. Return None if nothing is known about the add-on."""
    tallies = tally_history(
        store, HistoryFilters(agent=agent), inventory_for_history(environment) if environment else []
    )
    results = load_study_results(store, HistoryFilters())
    known = [addon for addon in tallies.addons.values() if addon.kind != "plugin"] + build_plugin_tallies(tallies)
    known += [
        AddonTally(AddonId(*key)) for key in sorted(results.keys() - {(addon.kind, addon.name) for addon in known})
    ]
    named: list[AddonTally] = []
    with suppress(HeededError):
        named = find_addons_by_name([addon for addon in known if kind in (None, addon.kind)], name, HistoryFilters())
    if not named:
        return None
    if environment:
        nearest = min(rank_by_nearness(each, environment) for each in named)
        named = [each for each in named if rank_by_nearness(each, environment) == nearest]
    if len(named) > 1:
        labels = label_addons([each.id for each in known])
        choices = " or ".join(f"--addon {labels[each.id]} --addon-kind {each.kind}" for each in named)
        raise HeededError(f"Several add-ons are named {name!r}. Choose one: {choices}")
    addon, own = named[0], select_study_results(results, named[0], known)
    on_disk, seen = _find_versions_on_disk(addon, environment, agent), _list_versions_in_history(addon)
    if version is None:
        return ClaimSubject(addon, agent, tuple(sorted(on_disk) or seen[:1]), own)
    return ClaimSubject(
        addon, agent, (_expand_version_prefix(version, {*on_disk, *seen, *(r.version for r in own if r.version)}),), own
    )


def _find_versions_on_disk(addon: AddonTally, environment: UserEnvironment | None, agent: str | None) -> set[str]:
    if addon.kind != "instructions" or environment is None:
        return {copy.addon.version for copy in addon.installed if copy.addon.version}
    files = (each for each in inventory(environment, kinds=["instructions"]) if each.name == addon.name)
    own = (file for file in files if addon.id.place in (None, file.place) and agent in (None, *file.readers))
    return {file.version for file in own if file.version}


def _list_versions_in_history(addon: AddonTally) -> list[str]:
    """List the versions seen, newest first. A plugin has none, since its runs carry the versions of its skills."""
    versions = [*(run.version for run in addon.runs), *(activity.version for _, activity in addon.activity)]
    return [] if addon.kind == "plugin" else [version for version in versions if version]


def _expand_version_prefix(given: str, known: set[str]) -> str:
    start = given.strip().lower()
    found = sorted(version for version in known if version.startswith(start))
    if not re.fullmatch("[0-9a-f]{4,64}", start) or len(found) > 1:
        raise HeededError(f"{given!r} names no single version. Give at least four digits of one that heeded why lists.")
    return found[0] if found else start


def iter_skill_credits(
    store: HistoryStore, runs: Sequence[RunColumns], wanted: Sequence[RunColumns]
) -> Iterator[SkillCredit]:
    """Yield the places where an agent itself attributes work to the skill in one of the `wanted` runs.

    `runs` are all the runs of one add-on, newest first. A credit goes to the latest run that had begun by then.
    """
    ids = {run.id for run in wanted}
    sessions: dict[tuple[str, str], list[RunColumns]] = {(r.agent, r.session): [] for r in wanted if r.kind == "skill"}
    for run in runs:
        sessions.get((run.agent, run.session), []).append(run)
    for (agent, session), session_runs in sessions.items():
        for path, _, _, record in load_session_events(store, agent, session):
            for event in ACTOR_EVENTS_DECODER.decode(record).events:
                if isinstance(event, Usage | FeedProgress) and event.skill and event.time is not None:
                    earlier = (run for run in session_runs if run.time is not None and run.time <= event.time)
                    owner = next((run for run in earlier if run.addon == event.skill), None)
                    if owner and owner.id in ids and (isinstance(event, Usage) or event.kind == "request"):
                        yield SkillCredit(owner.id, agent, Locator(path, event.line, to_datetime(event.time)))


DIRECTIONS = ("helps", "harms", "no_effect")
CHANGE_VERBS = {"added": "adding", "removed": "removing", "changed": "changing"}
TASK_SCOPES = ("general", "fixed")


class SortedStudyResults(NamedTuple):
    deciding: list[CitedStudyResult]
    set_aside: list[ExcludedStudy]
    inconclusive: int
    """How many of the excluded results are valid, and only lack a verdict."""


def sort_study_results(subject: ClaimSubject) -> SortedStudyResults:
    """Separate the study results that can decide a claim from those that are excluded."""
    deciding, aside, inconclusive, fault = [], [], 0, cache(_verify_study)
    for result in subject.results:
        reason = _check_agent_and_version(subject, result) or result.caveat or fault(result.folder, result.study)
        if not reason and not (result.grade and result.verdict in DIRECTIONS):
            reason = f"Its verdict is {result.verdict}, which shows neither an effect nor the lack of one."
            inconclusive += 1
        if reason:
            aside.append(ExcludedStudy(result.study, result.folder, reason))
        else:
            deciding.append(result)
    return SortedStudyResults(deciding, aside, inconclusive)


def _check_agent_and_version(subject: ClaimSubject, result: CitedStudyResult) -> str | None:
    if subject.agent not in (None, result.agent):
        return f"It studied the agent {result.agent}, not {subject.agent}."
    versions = " and ".join(shorten_version(version) for version in subject.versions)
    if len(subject.versions) > 1:
        return f"The versions {versions} are in use. Name one with --version."
    if subject.version not in (None, result.version):
        return f"It studied version {shorten_version(result.version)}, not {versions}."
    return None


def _verify_study(folder: str, study: str) -> str | None:
    from heeded.study.ledger.dataset import find_study_root, read_records, verify_records

    try:
        dataset, ledger = read_records(find_study_root(Path(folder)))
        verified = verify_records(dataset, ledger)
    except (HeededError, OSError):
        return "Its files cannot be verified. If it has moved, run heeded study report on its new folder."
    if verified.faults:
        return verified.faults[0]
    if not (dataset.registration and verified.id == study and dataset.is_sealed):
        return "Its folder does not hold the finished study that was reported."
    grader = dataset.registration.spec.grader
    if grader and grader.script:
        return "The grader was scripted, so the outcomes say nothing about the work."
    return None


def match_results_to_effect(
    results: Sequence[CitedStudyResult], effect: ClaimedEffect
) -> tuple[list[CitedStudyResult], str | None]:
    """Return the results that are relevant to the claimed effect, and the reason if they do not support it."""
    tests: list[tuple[Callable[[CitedStudyResult], bool], str]] = [
        (lambda r: r.direction == effect.change, f"No study is of {CHANGE_VERBS[effect.change]} it (--change)."),
        (lambda r: effect.metric in (None, r.metric), f"No study is decided by {effect.metric} (--metric)."),
        (lambda r: not effect.model or r.models == (effect.model,), f"No study is of the model {effect.model} alone."),
    ]
    found = list(results)
    for test, lack in tests:
        found = list(filter(test, found))
        if not found:
            return list(results), lack
    if len({result.verdict for result in found}) > 1:
        return found, "The studies disagree. Narrow the claim with --agent, --version, --metric or --studied-model."
    if found[0].verdict != effect.direction:
        return found, f"The study's verdict is {found[0].verdict}, and the claim's direction is {effect.direction}."
    if effect.metric and effect.direction == "harms" and not any(map(_is_worse, found)):
        return found, f"The harm is a breached guardrail, not a worse {effect.metric}."
    if effect.tasks == "general" and all(result.scope == "fixed" for result in found):
        return found, "The verdict holds for the study's own tasks only. Claim no more than that, with --tasks fixed."
    return found, None


def _is_worse(result: CitedStudyResult) -> bool:
    low, high = result.interval or (0, 0)
    return low > 0 if result.lower_is_better else high < 0
