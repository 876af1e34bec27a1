"""Finds the sessions and the add-on that `heeded followed` is asked about."""

import os
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from heeded.addons.inventory import inventory_for_history
from heeded.addons.kinds import KINDS
from heeded.addons.kinds.instructions import identify_instruction_file
from heeded.addons.rulebook_cache import find_rules_file
from heeded.agents.environment import UserEnvironment
from heeded.model.addon import AddonId
from heeded.model.events import SKILL_FILE
from heeded.model.records import Session
from heeded.reports.followed.checks import CheckOptions
from heeded.reports.followed.findings import label_for_commands, map_addons_in_use
from heeded.reports.followed.subjects import find_text_file, keep_sessions
from heeded.reports.tally import AddonTally, HistoryTally, find_addons_by_name, rank_by_nearness, tally_history
from heeded.rules import get_rules_path
from heeded.run_analysis.skill_folders import is_within
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list

LAST_SESSION = "last"


class RuleSubject(NamedTuple):
    """The add-on whose rules are checked, with its text file and its rules file."""

    addon: AddonTally
    label: str
    """What names it in a suggested command."""
    file: str | None
    """The path of its text on this machine."""
    rules: str | None
    """The path of its rules file, which may not exist yet."""
    sessions: int = 0
    """How many sessions the question covers, whether or not they used it."""
    options: CheckOptions = CheckOptions()
    namesakes: Sequence[str] = ()
    """The labels of the other instruction files in the history that have the name which the user gave."""
    imports: Sequence[str] = ()
    """The labels of the files that it imports with `@path`. Each has lines and results of its own."""


def tally_sessions(
    store: HistoryStore, environment: UserEnvironment, filters: HistoryFilters, session: str | None = None
) -> HistoryTally:
    """Gather the history within the filters. `session` is the start of an id, or `last` for this project's newest."""
    tallies = tally_history(store, filters, inventory_for_history(environment))
    chosen = _find_session(tallies, environment, filters, session) if session is not None else None
    if chosen:
        tallies.sessions = [chosen]
        tallies.addons = {key: keep_sessions(each, {(chosen.agent, chosen.id)}) for key, each in tallies.addons.items()}
    for addon in tallies.addons.values() if filters.status else ():
        addon.runs = [run for run in addon.runs if run.status == filters.status]
    return tallies


def _find_session(tallies: HistoryTally, environment: UserEnvironment, filters: HistoryFilters, given: str) -> Session:
    if given == LAST_SESSION:
        here = tallies.checkouts.to_main(str(environment.list_repository_folders()[-1]))
        for each in tallies.sessions:
            if filters.project or (each.project and is_within(tallies.checkouts.to_main(each.project), here)):
                return each
        raise HeededError("No session of this project is on record. Choose one for --session from: heeded sessions")
    found = [each for each in tallies.sessions if given and each.id.startswith(given)]
    found = [each for each in found if each.id == given] or found
    if len(found) != 1:
        problem = f"{len(found):,} sessions have" if found else "No session within the filters has"
        raise HeededError(f"{problem} an id that starts with {given!r}. Take a whole id from: heeded sessions --json")
    return found[0]


def resolve_rule_subject(
    store: HistoryStore,
    environment: UserEnvironment,
    filters: HistoryFilters,
    name: str,
    rules: Path | None = None,
    session: str | None = None,
) -> RuleSubject:
    """Find the add-on to check. `name` may also be the path of a skill or an instruction file."""
    tallies = tally_sessions(store, environment, filters, session)
    used = map_addons_in_use(store, environment, tallies)
    known = tallies.addons | used
    path = Path(os.path.abspath(environment.project / os.path.expanduser(name)))
    file = str(path / SKILL_FILE if os.path.isdir(path) else path)
    is_path = "/" in name and os.path.isfile(file)
    if is_path or (os.path.isfile(path) and not any(each.name == name for each in known.values())):
        subject = build_rule_subject(_find_by_path(known, used, tallies, file), name, rules, file)
        return subject._replace(
            sessions=len(tallies.sessions),
            options=subject.options._replace(text_file=file),
            imports=_label_imports(file, known, environment),
        )
    found = find_addons_by_name(list(known.values()), name, filters)
    kind = next((each.kind for each in found if KINDS[each.kind].rule_unit), None)
    if kind is None:
        raise HeededError(
            f"Rules are for skills and instruction files, and {found[0].name} is of the kind {found[0].kind}. "
            "State a rule about it beside the instruction file that asks for its use."
        )
    addon, *others = sorted(
        (each for each in found if each.kind == kind),
        key=lambda each: (
            rank_by_nearness(each, environment) + (not each.id.place),
            not find_rules_file(each.id.place),
            not find_text_file(each),
            each.id not in used,
        ),
    )
    if rules:  # One rules file, given for a name, is checked against every file of that name.
        activity = [seen for each in (addon, *others) for seen in each.activity]
        addon = replace(addon, activity=activity, assumed=[seen for each in (addon, *others) for seen in each.assumed])
        return build_rule_subject(addon, name, rules)._replace(sessions=len(tallies.sessions))
    labels = label_for_commands(known, environment)
    namesakes = [labels[each.id] for each in others if each.id in used]
    if addon.id not in used and addon.id.place:  # It may be in use under another name, through a link.
        addon = next(iter(_list_linked(known, used, addon.id, addon.id.place)), addon)
    imports = _label_imports(addon.id.place, known, environment)
    subject = build_rule_subject(addon, name)
    return subject._replace(sessions=len(tallies.sessions), namesakes=namesakes, imports=imports)


def _label_imports(file: str | None, known: dict[AddonId, AddonTally], environment: UserEnvironment) -> list[str]:
    keys = [key for key, addon in known.items() if file and any(each.imported_by == file for each in addon.on_disk)]
    labels = label_for_commands(known, environment) if keys else {}
    return [labels[key] for key in keys]


def _list_linked(
    known: dict[AddonId, AddonTally], used: Collection[AddonId], key: AddonId, file: str
) -> list[AddonTally]:
    """List the other add-ons in use that are this file. Agents often read one under several names, through links."""
    real = os.path.realpath(file)
    return [known[each] for each in used if each != key and each.place and os.path.realpath(each.place) == real]


def _find_by_path(
    known: dict[AddonId, AddonTally], used: Collection[AddonId], tallies: HistoryTally, file: str
) -> AddonTally:
    if os.path.basename(file) == SKILL_FILE:
        installed = (each for each in known.values() if any(skill.path == file for skill in each.installed))
        key = AddonId("skill", Path(file).parent.name)
        return next(installed, None) or known.get(key) or AddonTally(key)
    key = identify_instruction_file(file, tallies.checkouts)
    addon = known.get(key) or AddonTally(key)
    for other in _list_linked(known, used, key, file):
        counted = {(session.agent, session.id) for session, _ in (*addon.activity, *addon.assumed)}
        rest = keep_sessions(other, {(each.agent, each.id) for each in tallies.sessions} - counted)
        addon = replace(
            addon,
            activity=[*addon.activity, *rest.activity],
            assumed=[*addon.assumed, *rest.assumed],
            imported=[*addon.imported, *rest.imported],
        )
    return addon


def build_rule_subject(
    addon: AddonTally, label: str, rules: Path | None = None, file: str | None = None
) -> RuleSubject:
    file = file or find_text_file(addon)
    beside = find_rules_file(file or addon.id.place) or (file and get_rules_path(_follow_sibling_link(file)))
    options = CheckOptions(rules=rules, keep=not rules)
    return RuleSubject(addon, label, file, str(rules) if rules else beside, options=options)


def _follow_sibling_link(file: str) -> str:
    """Return the target of a link within its folder. Rules that are kept beside the target count under both names."""
    folder, (real_folder, name) = os.path.dirname(file), os.path.split(os.path.realpath(file))
    return os.path.join(folder, name) if real_folder == os.path.realpath(folder) else file


def mention_imports(subject: RuleSubject) -> list[str]:
    """Return a warning if some of the lines that the agent reads with this file are in other files."""
    if not subject.imports:
        return []
    return [
        f"{subject.label} imports {abbreviate_list([*subject.imports])}, whose lines are not counted here. "
        f"See them with: heeded followed {shlex.quote(subject.imports[0])}"
    ]


def mention_namesakes(subject: RuleSubject) -> list[str]:
    """Return a warning if the name that the user gave fits other instruction files too."""
    if not subject.namesakes:
        return []
    return [
        f"This is about {subject.file or subject.addon.id.place} alone. "
        f"Your history also has {abbreviate_list([*subject.namesakes])}. "
        f"To check one of those: heeded followed {shlex.quote(subject.namesakes[0])}"
    ]
