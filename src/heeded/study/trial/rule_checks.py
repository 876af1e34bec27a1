"""Checks a trial against the study's rules, with the same reader and judge that are used for history."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from heeded.addons.rule_files import filter_accepted_rules, load_rules
from heeded.agents.agent import Agent
from heeded.model.events import SKILL_FILE
from heeded.rules import get_rules_path
from heeded.rules.evaluation import RuleEvaluator, RuleScope
from heeded.rules.matching import StepMatcher
from heeded.rules.parsing import ParsedRule
from heeded.rules.patterns import PatternRoots
from heeded.rules.recording import CallRecorder
from heeded.rules.records import RuleCheck, combine_verdicts
from heeded.rules.steps import VERBS
from heeded.rules.timeline import ChangedWorkspaceFiles, SessionTimeline
from heeded.run_analysis.actors import SourceActorEvents
from heeded.sandbox.backend import WORKSPACE
from heeded.study.ledger.entries import read_ledger
from heeded.study.ledger.trial_folders import list_attempt_entries, read_entered_trial
from heeded.study.spec.loading import load_study
from heeded.study.spec.records import WorkspaceChanges
from heeded.study.spec.rule_files import find_rule_files, list_rule_owners, load_study_rules
from heeded.study.spec.schema import Study
from heeded.study.trial.transcripts import load_transcript_disk, read_saved_actors
from heeded.study.workspace.addons import load_addons
from heeded.study.workspace.arms import get_study_agent
from heeded.study.workspace.records import PreparedWorkspace
from heeded.study.workspace.trees import iter_tree_files
from heeded.util.errors import HeededError

if TYPE_CHECKING:
    from heeded.reports.followed.lookup import RuleSubject


class RuleAdherence(NamedTuple):
    rules: dict[str, RuleCheck]
    """The result of every rule of the study over the whole trial.

    Every arm is checked, so that the arms can be compared.
    """
    own: Sequence[RuleCheck] | None
    """The results of the rules of the arm's own treatments, from when each was loaded. None if they have no rules."""

    def was_followed(self, loaded: bool | None, otherwise: bool | None) -> bool | None:
        """Return whether the treatments' rules were kept, or `otherwise` if they have no rules."""
        if self.own is None:
            return otherwise
        if not loaded:
            return loaded
        return {"kept": True, "broken": False}.get(combine_verdicts(check.verdict for check in self.own))


def check_trial_rules(
    study: Study, arm: str, prepared: PreparedWorkspace, changes: WorkspaceChanges, transcript_folder: Path
) -> RuleAdherence:
    """Check a trial's transcript and changes against the study's rules."""
    rules = list(load_study_rules(study.root, study.spec).values())
    if not rules:
        return RuleAdherence({}, None)
    agent = get_study_agent(study)
    # New files that git ignores are not among the changes, and may be just what was to be produced.
    workspace = _build_rule_workspace(changes, sorted(set(iter_tree_files(prepared.workspace)) - prepared.tracked))
    timeline = _build_timeline(agent, transcript_folder, workspace) if agent else None
    if timeline:
        [whole] = timeline.check(rules, [timeline.build_session_scope()], None)
    else:
        unseen = RuleScope(hidden=[verb for verb in VERBS if verb != "write"], why_hidden="no_transcript")
        actions, roots = workspace.list_actions(str(WORKSPACE)), PatternRoots((str(WORKSPACE),))
        whole = {
            rule.id: RuleEvaluator(rule, actions, StepMatcher(roots), knows_changes=True).check(unseen)
            for rule in rules
        }
    own: list[RuleCheck] | None = None
    for skill, stated in _iter_treatment_rules(study, arm, prepared):
        if skill and timeline:
            scopes = [scope for draft, scope in timeline.iter_skill_runs(skill) if draft.loads or draft.loaded_earlier]
            own = [*(own or ()), *(check for run in timeline.check(stated, scopes, skill) for check in run.values())]
        else:
            own = [*(own or ()), *(whole[rule.id] for rule in stated)]
    return RuleAdherence(
        {name: _make_locator_relative(check, transcript_folder.parent) for name, check in whole.items()}, own
    )


def _make_locator_relative(check: RuleCheck, folder: Path) -> RuleCheck:
    """Make the check's locator relative to the trial's folder, which will be moved."""
    at = check.evidence
    return replace(check, evidence=at and replace(at, source=at.source.removeprefix(f"{folder}/")))


def _build_rule_workspace(changes: WorkspaceChanges, new: Sequence[str] | None) -> ChangedWorkspaceFiles:
    changed = [file.path for file in changes.files if file.change != "deleted"]
    changed += sorted(set(new or ()) - {*changed, *changes.metadata})
    return ChangedWorkspaceFiles(
        changed, [file.path for file in changes.files if file.change == "deleted"], new is not None
    )


def _build_timeline(agent: Agent, transcript_folder: Path, workspace: ChangedWorkspaceFiles) -> SessionTimeline | None:
    """Build the timeline of the session that began first. Any other session was started by the agent's own commands."""
    calls = CallRecorder(load_transcript_disk(transcript_folder))
    by_session = defaultdict[str, list[SourceActorEvents]](list)
    for actor in read_saved_actors(agent, transcript_folder, calls):
        if actor.track.has_messages:
            if not agent.keeps_a_database:
                actor.track.events.sort(key=lambda event: event.line)
            by_session[actor.track.session].append(actor)
    first = min(by_session.values(), key=lambda own: min(each.track.started or 0 for each in own), default=None)
    return SessionTimeline(first, calls, workspace=workspace) if first else None


def _iter_treatment_rules(
    study: Study, arm: str, prepared: PreparedWorkspace
) -> Iterator[tuple[str | None, list[ParsedRule]]]:
    """Yield the rules of each of the arm's treatments, with the skill's name if the treatment is a skill."""
    tested = {(each.kind, each.name) for each in prepared.treatments if not each.generated}
    for entry in (*study.spec.common, *study.arm(arm).add):
        for file in find_rule_files(study.root, [entry]):
            key = _find_rule_owner(study, entry, file)
            if key in tested and (rules := filter_accepted_rules(load_rules(study.root / file))):
                yield key[1] if key[0] == "skill" else None, rules


def _find_rule_owner(study: Study, entry: str, file: str) -> tuple[str, str]:
    """Return the kind and name of the add-on that a rule file belongs to."""
    keys = [each.key for each in load_addons(get_study_agent(study), study.root / entry)]
    return next((key for key in keys if key[1].endswith(f":{Path(file).parent.name}")), keys[0])


def load_study_subject(path: Path, subject: "RuleSubject", given: Path | None) -> "RuleSubject":
    """Return the subject with the study's rules for it, and what each session of the study's trials changed."""
    study, addon = load_study(path), subject.addon
    for entry in list_rule_owners(study.spec)[1:]:
        for file in find_rule_files(study.root, [entry]):
            if _find_rule_owner(study, entry, file) == (addon.kind, addon.name):
                text = (study.root / file).with_name(SKILL_FILE) if addon.kind == "skill" else study.root / entry
                rules = str(given or get_rules_path(str(text)))
                options = subject.options._replace(rules=Path(rules), text_file=str(text))
                subject = subject._replace(file=str(text), rules=rules, options=options)
    rows = (read_entered_trial(study.root, entry) for entry in list_attempt_entries(read_ledger(study.root)))
    trials = [row for row in rows if not isinstance(row, str)]
    if study.spec.kind == "trigger" and any(trial.cause == "trial_budget" for trial in trials):
        raise HeededError(
            f"Trials in {path} ended at the first use, too soon to keep or break a rule. "
            "Run heeded triggers with --whole-turns and a new --out."
        )
    workspaces = {name: _build_rule_workspace(t.changes, None) for t in trials if t.changes for name in t.sessions}
    return subject._replace(options=subject.options._replace(workspaces=workspaces))
