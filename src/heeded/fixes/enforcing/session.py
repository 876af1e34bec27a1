"""Carry out `heeded fix --enforce` from the line to the proof, and describe what happened."""

import os
import shlex
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from heeded.agents import get_agent, list_agent_names
from heeded.agents.environment import UserEnvironment
from heeded.document import Document, TextStyle
from heeded.document.formatting import format_minute
from heeded.enforcement.installation import EnforcementPlan, get_installer, plan_enforcement
from heeded.enforcement.judging import find_current_line
from heeded.enforcement.records import EnforcedRule, EnforcementTiming, load_enforced_rules
from heeded.fixes.enforcing.freezing import FrozenLine, find_line_rules, freeze_line, normalize_file
from heeded.fixes.enforcing.proof import HookProof, prove_rules
from heeded.fixes.journal import apply_changes
from heeded.model.records import Locator
from heeded.reports.followed.checks import check_addons
from heeded.reports.followed.lookup import resolve_rule_subject
from heeded.reports.followed.results import AddonCheckResults
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.util.atomic_writes import remove_if_empty
from heeded.util.errors import HeededError
from heeded.util.file_changes import FileChange
from heeded.util.prerequisites import require_posix
from heeded.util.text import pluralize, to_storable_text

_SHOWN_BREAKS = 5
_EFFECTS: dict[EnforcementTiming, str] = {
    "call": "blocks the call",
    "history": "reads the transcript, and blocks the call",
    "turn_end": "holds back the end of the turn, once",
}
_PROOF_STYLES: dict[str, TextStyle] = {"proved": "good", "failed": "warning", "unproved": "muted"}

Confirmation = Callable[[Sequence[FileChange]], None]
"""Shows changes, and returns only if the user accepts them."""


class PastBreak(Struct):
    """A turn or a run in which the hook would have stepped in."""

    agent: str
    session: str
    time: datetime | None
    evidence: Locator | None


class RuleReading(Struct):
    id: str
    reading: str
    timing: EnforcementTiming
    agents: list[str]


class EnforcedLine(Struct, kw_only=True):
    file: str
    line: int
    text: str
    project: str | None
    """The project that it binds, with its worktrees. Null if it binds every project."""
    rules: list[RuleReading]
    checked_sessions: int
    would_have_blocked: list[PastBreak]
    """Newest first."""
    notes: list[str]
    proofs: list[HookProof] = []
    warnings: list[str] = []
    """The settings that keep an agent from running the hook."""

    @property
    def has_failed(self) -> bool:
        return bool(self.warnings) or any(proof.state == "failed" for proof in self.proofs)


class PreparedLine(NamedTuple):
    described: EnforcedLine
    rules: list[EnforcedRule]
    label: str


def prepare_line(
    store: HistoryStore, environment: UserEnvironment, name: str, line: int, agent: str | None
) -> PreparedLine:
    """Freeze the rules of a line, and find what they would have blocked. Nothing is changed yet."""
    require_posix("Enforcing a line")
    subject = resolve_rule_subject(store, environment, HistoryFilters(), name)
    subject = subject._replace(label=shlex.quote(subject.label))
    if subject.file is None:
        raise HeededError(f"{name} is not on this machine any more. See what is: heeded catalog")
    if any(to_storable_text(path) != str(path) for path in (subject.file, store.folder)):
        raise HeededError("A hook cannot name a path that is not UTF-8. Rename the folder, then try again.")
    (results,) = check_addons(store, environment, [subject.addon], subject.options)
    if results.fault:
        raise HeededError(results.fault)
    active = find_line_rules(results.rulebook, line, subject.label)
    in_use = {use.agent for use in results.uses}
    frozen = freeze_line(subject, results.rulebook, active, environment, store.folder, agent, in_use)
    return PreparedLine(_describe_line(frozen, results), frozen.rules, subject.label)


def _describe_line(frozen: FrozenLine, results: AddonCheckResults) -> EnforcedLine:
    first, breaks, sessions = frozen.rules[0], [], set()
    for unit in results.list_units():
        # Another project's skill of this name has rules of its own.
        digests = {rule.id: rule.digest for rule in results.rulebooks[unit.place].rules}
        own = {rule.digest for rule in frozen.rules if unit.agent in rule.agents}
        checks = [check for name, check in unit.checks.items() if digests[name] in own]
        sessions |= {(unit.agent, unit.session) for _ in checks}
        broken = [check for check in checks if check.verdict == "broken"]
        breaks += [PastBreak(unit.agent, unit.session, unit.time, check.evidence) for check in broken[:1]]
    return EnforcedLine(
        file=first.file,
        line=first.line,
        text=" ".join(dict.fromkeys(rule.text for rule in frozen.rules)),
        project=first.top and os.path.join(first.top, first.folder).rstrip("/"),
        rules=[RuleReading(rule.stated.id, rule.reading, rule.timing, rule.agents) for rule in frozen.rules],
        checked_sessions=len(sessions),
        would_have_blocked=breaks,
        notes=frozen.notes,
    )


def enforce_line(
    prepared: PreparedLine, environment: UserEnvironment, data: Path, confirm: Confirmation
) -> tuple[EnforcedLine, list[FileChange], bool]:
    """Install the hook for a line, and prove it. Also return the edits, and whether anything was changed."""
    earlier = load_enforced_rules(data)
    rules = {(rule.file, rule.digest): rule for rule in earlier}
    for rule in prepared.rules:
        known = rules.get((rule.file, rule.digest))
        agents = {*rule.agents, *(known.agents if known else ())}
        rules[rule.file, rule.digest] = replace(rule, agents=[name for name in list_agent_names() if name in agents])
    agents_now = list(dict.fromkeys(agent for rule in prepared.rules for agent in rule.agents))
    plan = plan_enforcement(list(rules.values()), agents_now, environment, data)
    command = f"heeded fix {prepared.label} --enforce {prepared.described.line}"
    is_changed = _apply_plan(plan, data, command, confirm)
    switches = (
        (agent, get_installer(agent).find_disabling_setting(environment)) for agent in map(get_agent, agents_now)
    )
    described = replace(
        prepared.described,
        proofs=prove_rules(prepared.rules, environment, data),
        warnings=[
            f"{agent.title} will not run the hook, because of {why}. Change that." for agent, why in switches if why
        ],
    )
    return described, [*plan.edits], is_changed


def stop_enforcing(
    name: str, line: int, agent: str | None, environment: UserEnvironment, data: Path, confirm: Confirmation
) -> tuple[list[EnforcedRule], list[FileChange]]:
    """Take a line's rules out of the hook, and the hook out of each agent that no longer needs it.

    The line may be gone from its file. It then goes by the number that it had.
    """
    rules = load_enforced_rules(data)
    path = normalize_file(os.path.abspath(environment.project / os.path.expanduser(name)))
    named = [rule for rule in rules if path in (rule.file, os.path.dirname(rule.file))]
    named = named or [rule for rule in rules if rule.name == name and not os.path.isfile(path)]
    chosen = [rule for rule in named if _find_line(rule) == line and agent in (None, *rule.agents)]
    if not chosen or len({rule.file for rule in chosen}) > 1:
        listed = ", ".join(dict.fromkeys(f"{rule.file}:{_find_line(rule)}" for rule in rules))
        step = f"Give the path and the line of one of these: {listed}" if rules else "No line is."
        raise HeededError(f"Line {line} of {name} is not one that is enforced. {step}")
    freed = list(dict.fromkeys(each for rule in chosen for each in rule.agents if agent in (None, each)))
    kept = [replace(r, agents=[each for each in r.agents if each not in freed]) if r in chosen else r for r in rules]
    plan = plan_enforcement([rule for rule in kept if rule.agents], freed, environment, data)
    _apply_plan(plan, data, f"heeded fix {shlex.quote(name)} --stop-enforcing {line}", confirm)
    return chosen, [*plan.edits]


def _find_line(rule: EnforcedRule) -> int:
    try:
        return find_current_line(rule, rule.top or "") or rule.line
    except HeededError:
        return rule.line


def _apply_plan(plan: EnforcementPlan, data: Path, command: str, confirm: Confirmation) -> bool:
    def is_current(path: Path, text: str | None) -> bool:
        return (path.read_bytes() if path.is_file() else None) == (text and text.encode())

    if not plan.edits and all(is_current(*each) for each in plan.own.items()):
        return False
    confirm(plan.edits)
    apply_changes(plan.edits, data, to_storable_text(command), plan.own)
    remove_if_empty(*plan.emptied)
    return True


def build_preview_document(line: EnforcedLine, label: str) -> Document:
    document = Document.from_line((f"{line.file}:{line.line}", "strong"), f' "{line.text}"')
    for rule in line.rules:
        document.add_line(f"Read as: {rule.reading.rstrip('.')}. The hook {_EFFECTS[rule.timing]}.", indent=2)
    titles = ", ".join(dict.fromkeys(get_agent(name).title for rule in line.rules for name in rule.agents))
    where = f"{line.project} and its worktrees" if line.project else "every project"
    document.add_line(f"It binds {titles}, in {where}", indent=2)
    for note in line.notes:
        document.add_line((f"Not enforced: {note}", "warning"), indent=2)
    document.add_gap()
    breaks, checked = line.would_have_blocked, pluralize(line.checked_sessions, "session")
    if not line.checked_sessions:
        document.add_line("No session on record had this file, so it is unknown what the hook would have blocked.")
    elif not breaks:
        document.add_line(f"In your history ({checked}), it would have blocked nothing.")
    else:
        count = len({(each.agent, each.session) for each in breaks})
        turns = pluralize(len(breaks), "turn")
        document.add_line(
            ("In your history, it would have blocked", "strong"), f" in {turns}, in {count:,} of {checked}:"
        )
    for each in breaks[:_SHOWN_BREAKS]:
        source = f"  {each.evidence.source}:{each.evidence.line}" if each.evidence else ""
        document.add_line(f"{format_minute(each.time)}  {each.agent}  {each.session[:8]}", (source, "muted"), indent=2)
    if breaks:
        document.add_step(f"heeded followed {label} --line {line.line}", label="To read them: ", indent=2)
    document.add_gap()
    return document


def build_enforced_document(line: EnforcedLine, label: str, *, is_changed: bool) -> Document:
    document = Document()
    if line.has_failed:
        document.add_line(("The hook is installed, but it does not work everywhere.", "warning"))
    elif is_changed:
        document.add_line(("Enforced", "strong"), ", from the next session.")
    else:
        document.add_line("It is already enforced.")
    for proof in line.proofs:
        verdict = proof.state, _PROOF_STYLES[proof.state]
        document.add_line(f"{get_agent(proof.agent).title}: ", verdict, f". {proof.reason}", indent=2, hang=2)
    for warning in line.warnings:
        document.add_line((warning, "warning"), indent=2)
    document.add_gap()
    if is_changed:
        document.add_step("heeded fix --undo", label="Undo: ")
    document.add_step(f"heeded fix {label} --stop-enforcing {line.line}", label="To end it later: ")
    return document
