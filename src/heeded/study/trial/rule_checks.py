"""Holding a trial against the study's rules, with the reader and the judge that history has."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from heeded.agents.agent import Agent
from heeded.agents.environment import Environment
from heeded.catalog.rule_files import accepted, load_rules
from heeded.chain.actors import Strand
from heeded.evidence.errors import HeededError
from heeded.evidence.events import SKILL_FILE
from heeded.probe.rechecking import read_strands
from heeded.rules import rules_path
from heeded.rules.file import VERBS, Rule
from heeded.rules.judge import Judge, Scope
from heeded.rules.patterns import Roots
from heeded.rules.records import Check, overall
from heeded.rules.timeline import KeptCalls, Timeline, Workspace
from heeded.sandbox.backend import WORKSPACE
from heeded.study.ledger.entries import read_ledger
from heeded.study.ledger.trial_folders import entered_row
from heeded.study.plan.loading import load_study
from heeded.study.plan.rule_files import entries_of, files_beside, study_rules
from heeded.study.plan.study import Study
from heeded.study.records import Changes
from heeded.study.trial.transcripts import disk_of
from heeded.study.trigger_runs import is_trigger_run, played_in
from heeded.study.workspace.addons import addons_of
from heeded.study.workspace.arms import agent_of
from heeded.study.workspace.preparing import Prepared
from heeded.study.workspace.trees import files_below
from heeded.views.addons.rule_rates import places_of

if TYPE_CHECKING:
    from heeded.views.followed.answer import Subject


class Adherence(NamedTuple):
    rules: dict[str, Check]
    """Every rule of the study against the whole trial, whatever the arm has, so that arms can be compared."""
    own: Sequence[Check] | None
    """The rules of the arm's own treatments, from when each was loaded. None if they have no rules."""

    def followed(self, loaded: bool | None, otherwise: bool | None) -> bool | None:
        if self.own is None:
            return otherwise
        if not loaded:
            return loaded
        return {"kept": True, "broken": False}.get(overall(check.verdict for check in self.own))


def adherence(study: Study, arm: str, prepared: Prepared, changes: Changes, kept: Path) -> Adherence:
    """`kept` is the folder of the trial's transcript."""
    rules = list(study_rules(study.root, study.spec).values())
    if not rules:
        return Adherence({}, None)
    agent = agent_of(study)
    # New files that git ignores are not among the changes, and may be just what was to be produced.
    workspace = _workspace(changes, sorted(set(files_below(prepared.workspace)) - prepared.tracked))
    timeline = _timeline(agent, kept, workspace) if agent else None
    if timeline:
        [whole] = timeline.check(rules, [timeline.whole()], None)
    else:
        unseen = Scope(hidden=[verb for verb in VERBS if verb != "write"], why_hidden="no_transcript")
        actions, roots = workspace.actions(str(WORKSPACE)), Roots((str(WORKSPACE),))
        whole = {rule.id: Judge(rule, actions, roots, knows_changes=True).check(unseen) for rule in rules}
    own: list[Check] | None = None
    for skill, stated in _own_rules(study, arm, prepared):
        if skill and timeline:
            scopes = [scope for draft, scope in timeline.runs(skill) if draft.loads or draft.loaded_earlier]
            own = [*(own or ()), *(check for run in timeline.check(stated, scopes, skill) for check in run.values())]
        else:
            own = [*(own or ()), *(whole[rule.id] for rule in stated)]
    return Adherence({name: _portable(check, kept.parent) for name, check in whole.items()}, own)


def _portable(check: Check, folder: Path) -> Check:
    """A trial's folder moves, so its locators start there."""
    at = check.evidence
    return replace(check, evidence=at and replace(at, source=at.source.removeprefix(f"{folder}/")))


def _workspace(changes: Changes, new: Sequence[str] | None) -> Workspace:
    changed = [file.path for file in changes.files if file.change != "deleted"]
    changed += sorted(set(new or ()) - {*changed, *changes.metadata})
    return Workspace(changed, [file.path for file in changes.files if file.change == "deleted"], new is not None)


def _timeline(agent: Agent, kept: Path, workspace: Workspace) -> Timeline | None:
    """Of the session that began first. Any other is one that the agent's own commands started."""
    calls, by_session = KeptCalls(disk_of(kept)), defaultdict[str, list[Strand]](list)
    for strand in read_strands(agent, Environment(kept, kept, parents=False), calls):
        if strand.track.has_messages:
            if not agent.keeps_a_database:
                strand.track.events.sort(key=lambda event: event.line)
            by_session[strand.track.session].append(strand)
    first = min(by_session.values(), key=lambda own: min(each.track.started or 0 for each in own), default=None)
    return Timeline(first, calls, workspace=workspace) if first else None


def _own_rules(study: Study, arm: str, prepared: Prepared) -> Iterator[tuple[str | None, list[Rule]]]:
    """Each with its skill's name, if it is a skill's."""
    tested = {(each.kind, each.name) for each in prepared.treatments if not each.generated}
    for entry in (*study.spec.common, *study.arm(arm).add):
        for file in files_beside(study.root, [entry]):
            key = _owner(study, entry, file)
            if key in tested and (rules := accepted(load_rules(study.root / file))):
                yield key[1] if key[0] == "skill" else None, rules


def _owner(study: Study, entry: str, file: str) -> tuple[str, str]:
    """The kind and name of the add-on that a rules file lies beside."""
    keys = [each.key for each in addons_of(agent_of(study), study.root / entry)]
    return next((key for key in keys if key[1].endswith(f":{Path(file).parent.name}")), keys[0])


def in_study(path: Path, subject: "Subject", given: Path | None) -> tuple["Subject", dict[str, Workspace]]:
    """The subject with the study's rules for it, and what each session of a trial changed."""
    study, addon = load_study(path), subject.addon
    for entry in entries_of(study.spec)[1:]:
        for file in files_beside(study.root, [entry]):
            if _owner(study, entry, file) == (addon.kind, addon.name):
                text = (study.root / file).with_name(SKILL_FILE) if addon.kind == "skill" else study.root / entry
                rules = str(given or rules_path(str(text)))
                subject = subject._replace(file=str(text), rules=rules, files=dict.fromkeys(places_of(addon), rules))
    rows = (entered_row(study.root, entry) for entry in played_in(read_ledger(study.root)))
    trials = [row for row in rows if not isinstance(row, str)]
    if is_trigger_run(study.spec) and any(trial.cause == "trial_budget" for trial in trials):
        raise HeededError(
            f"Trials in {path} ended at the first use, too soon to keep or break a rule. "
            "Run heeded triggers with --whole-turns and a new --out."
        )
    return subject, {name: _workspace(t.changes, None) for t in trials if t.changes for name in t.sessions}
