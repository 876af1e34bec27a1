"""Decide which of an add-on's findings in history need no attention: old failures, and those of what is gone."""

import os
import time
from datetime import datetime
from typing import Literal

from heeded.agents.environment import UserEnvironment
from heeded.model.records import Finding, Session
from heeded.reports.tally import AddonTally, HistoryTally
from heeded.run_analysis.skill_folders import is_within, parse_plugin_name
from heeded.store.database import HistoryStore
from heeded.store.queries import list_external_sources

AddonDeparture = Literal["switched_off_since", "removed_since"]

_DAY = 24 * 3600
_LONG_PAST = 30 * _DAY
_SUCCESSES_THAT_SETTLE = ((3, _DAY), (1, 7 * _DAY))
"""A failure is over after this many later successes, the last of which came at least this much later."""
_HOSTED_SERVERS = ("claude_ai_", "claude_in_chrome", "codex_apps", "computer_use", "github_mcp_server")
"""How the names start of servers that come with an agent or its account, and are in no file."""
_EDITOR_SERVER = "ide"


def is_long_past(tallies: HistoryTally, addon: AddonTally, failure: Finding) -> bool:
    """Return whether a failure is old, or later successes have settled it.

    Its age alone is not enough. If no work followed, it is still the last that is known of the add-on.
    """
    if not isinstance(failure.time, datetime):
        return False
    failed = failure.time.timestamp()
    ended = next((session.ended.timestamp() for session in tallies.sessions if session.ended), failed)
    if ended - failed >= _DAY and max(ended, time.time()) - failed > _LONG_PAST:
        return True
    later = _list_successes_since_last_failure(addon)
    return any(len(later) >= count and later[0] - failed >= wait for count, wait in _SUCCESSES_THAT_SETTLE)


def _list_successes_since_last_failure(addon: AddonTally) -> list[float]:
    """List the times of the runs, or of a hook's sessions, that went well after the last that did not, newest first."""
    results = [(run.time, run.status == "failed") for run in addon.runs if run.status in ("ok", "failed")]
    if addon.kind == "hook":
        ends = {session.ended: False for session, _ in addon.activity}
        ends |= {session.ended: True for session, activity in addon.activity if activity.failed}
        results = [(end.timestamp(), has_failed) for end, has_failed in ends.items() if end]
    last = next((index for index, (_, has_failed) in enumerate(results) if has_failed), len(results))
    return [moment for moment, _ in results[:last] if moment]


def find_departure(
    store: HistoryStore, environment: UserEnvironment, tallies: HistoryTally, addon: AddonTally, agent: str
) -> AddonDeparture | None:
    """Return how an add-on has left an agent, if this disk shows that it has.

    The disk says nothing of an imported session, and of another project it shows only what all projects share.
    """
    last = _find_last_session(tallies, addon, agent)
    departure = last and _compare_with_disk(environment, tallies, addon, last)
    return departure if last and departure and not _is_imported(store, last) else None


def _compare_with_disk(
    environment: UserEnvironment, tallies: HistoryTally, addon: AddonTally, last: Session
) -> AddonDeparture | None:
    agent, is_here = last.agent, last.project == str(environment.project)
    copies = [copy for copy in addon.list_copies() if copy.agent == agent]
    if copies:
        is_off = all(copy.reader.is_withheld() and copy.reader.rule and copy.reader.rule.intended for copy in copies)
        is_same = is_here or all(copy.addon.scope != "project" for copy in copies)
        return "switched_off_since" if is_off and is_same else None
    if addon.is_built_in():
        return None
    if addon.kind == "skill" and addon.list_folders():
        return "removed_since" if _is_folder_deleted(environment, addon, last, is_here=is_here) else None
    is_missing = is_here and _would_be_listed(addon, agent, last)
    return "removed_since" if is_missing and not _may_be_defined_unseen(tallies, addon, agent, last) else None


def is_no_longer_offered(tallies: HistoryTally, addon: AddonTally, agent: str) -> bool:
    """Return whether the agent withholds every copy or, with none on this disk, left it out of a later session."""
    copies = [copy for copy in addon.list_copies() if copy.agent == agent]
    if copies:
        return all(copy.reader.is_withheld() for copy in copies)
    last = next((offered.sessions[0] for offered in addon.list_offers(agent)), None)
    return last is not None and tallies.latest.get((agent, last.project, addon.kind), last) is not last


def _find_last_session(tallies: HistoryTally, addon: AddonTally, agent: str) -> Session | None:
    ids = {run.session for run in addon.runs if run.agent == agent}
    ids |= {offered.sessions[0].id for offered in addon.list_offers(agent)}
    ids |= {session.id for session, _ in addon.activity if session.agent == agent}
    return next((session for session in tallies.sessions if session.id in ids and session.agent == agent), None)


def _is_imported(store: HistoryStore, session: Session) -> bool:
    return list_external_sources(store, session.agent).issuperset(session.sources)


def _is_folder_deleted(environment: UserEnvironment, skill: AddonTally, last: Session, *, is_here: bool) -> bool:
    """Return whether a skill once lay in this project or among the user's own, and no longer does."""
    if not (skill.offers or any(run.loaded for run in skill.runs)):  # A mistyped name was never there.
        return False

    def is_deleted(folder: str) -> bool:
        if os.path.lexists(folder):
            return False
        if is_within(folder, str(environment.project)):
            return is_here
        # An update moves a plugin's folder, and another project may be the only one that enables the plugin.
        is_of_another = not is_here and (parse_plugin_name(folder) or is_within(folder, last.project or ""))
        return folder.startswith(f"{environment.home}/.") and not is_of_another

    home = str(environment.home)
    return all(is_deleted(home + each[1:] if each.startswith("~/") else each) for each in skill.list_folders())


def _would_be_listed(addon: AddonTally, agent: str, last: Session) -> bool:
    """Return whether the add-on once came from a file that the inventory reads."""
    if addon.kind == "mcp":
        return addon.name != _EDITOR_SERVER and not addon.name.replace("-", "_").startswith(_HOSTED_SERVERS)
    if addon.kind == "hook":  # Without its command, history names a hook after its event.
        return all(activity.version for _, activity in addon.activity)
    if addon.kind not in ("skill", "subagent"):
        return False
    offers = addon.list_offers(agent)
    if not offers:
        return any(run.loaded for run in addon.runs)
    # What joins a session later comes from a subfolder, and those are not searched for a report.
    return offers[0].listing == next((each for each in last.listings if each.kind == addon.kind), None)


def _may_be_defined_unseen(tallies: HistoryTally, addon: AddonTally, agent: str, last: Session) -> bool:
    """Return whether a file may still define the add-on: an unreadable one, or one with a hook of another name.

    An agent may record a hook's status message in place of its command.
    """
    events = {(activity.place or "").partition(":")[0] for _, activity in addon.activity}
    for other in tallies.addons.values():
        for file in (each for each in other.on_disk if agent in each.readers and each.text is None):
            is_unread = file.fault or any(rule.code == "unreadable" for rule in file.readers[agent].faults)
            if is_unread and file.kind in (addon.kind, "settings", "plugin"):
                return True
            if file.event in events and not other.is_in_history() and not _has_changed_since(file.path, last):
                return True
    return False


def _has_changed_since(path: str, session: Session) -> bool:
    try:
        return session.ended is not None and os.path.getmtime(path) > session.ended.timestamp()
    except OSError:
        return False
