"""Carry out `heeded fix` from the plan to the proof, and describe what happened."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from heeded.addons.kinds import KINDS
from heeded.agents import get_agent
from heeded.document import Document, TextSpan
from heeded.fixes.improvements import ImprovementProposal, load_improvements, mark_applied
from heeded.fixes.journal import UndoPlan, apply_changes, apply_undo, plan_undo
from heeded.fixes.proof import FixedAddon, prove_improvement, prove_repairs
from heeded.fixes.repairs import Repair, RepairScope, choose_addons, plan_repairs, take_inventory
from heeded.fixes.safety import RepairChecker
from heeded.model.addon import Addon
from heeded.model.results import ProbedDelivery
from heeded.model.vocabulary import AddonKind
from heeded.reports.wording import format_addon_command, format_line_command, format_why_command
from heeded.util.errors import HeededError, RefusalError
from heeded.util.file_changes import FileChange, PathMove
from heeded.util.redaction import redact
from heeded.util.text import pluralize, to_storable_text

_MAX_ROUNDS = 8
_UNDO_COMMAND = "heeded fix --undo"

Approval = Callable[[Sequence[FileChange], Sequence[str], bool], bool]
"""Shows changes, with a line on what each is for, and returns whether the user accepts them.

The last argument says whether a refusal ends the command.
"""


class LeftProblem(Struct, frozen=True):
    """A problem that heeded left as it is."""

    kind: AddonKind
    name: str
    path: str
    message: str
    reason: str
    """Why heeded did not repair it."""
    next: str


class FixResult(Struct):
    changes: list[FileChange] = []
    fixed: list[FixedAddon] = []
    left: list[LeftProblem] = []
    improved: list[FixedAddon] = []
    """The add-ons that got the text which `heeded improve` proposed."""
    proposed: list[str] = []
    """The commands that would apply such a text."""
    is_declined: bool = False


def repair_addons(scope: RepairScope, name: str | None, data: Path, approve: Approval) -> FixResult:
    """Make the repairs in rounds, since one fault can hide another. Together they are one entry of the journal.

    A text that was proposed for the named add-on comes first, because a repair of its file would outdate it.
    """
    addons, result, made, entry = take_inventory(scope.environment), FixResult(), list[Repair](), None
    command, proposals = to_storable_text(f"heeded fix {name or ''}".strip()), load_improvements(data)
    chosen = [] if name is None else _choose_with_proposals(scope, addons, name, proposals)
    applied, refused = [], []
    for proposal, addon in chosen:
        try:
            change = _plan_improvement(scope, addons, proposal, addon)
        except ValueError as error:
            refused.append(_describe_refusal(scope, proposal, str(error)))
            continue
        if approve([change], [f"{proposal.name}: {proposal.evidence}"], False):
            entry = _apply_round([change], data, command, entry)
            mark_applied(data, proposal)
            result.changes.append(change)
            applied.append((proposal, addon))
            addons = take_inventory(scope.environment)
        else:
            result.is_declined = True
    plan = plan_repairs(scope, addons)
    for _ in range(_MAX_ROUNDS):
        purposes = [f"{each.addon.name}: {each.finding.message}" for each in plan.made if not each.is_side_effect]
        if not plan.changes or not approve(plan.changes, list(dict.fromkeys(purposes)), not result.changes):
            break
        entry = _apply_round(plan.changes, data, command, entry)
        result.changes += plan.changes
        made += plan.made
        scope.misplaced = None
        scope.moves += [change for change in plan.changes if isinstance(change, PathMove)]
        addons = take_inventory(scope.environment)
        plan = plan_repairs(scope, addons)
    left = [*plan.made, *plan.left]
    result.fixed = prove_repairs(scope, made, left, addons, data)
    if refused and not (result.changes or left):
        raise RefusalError(f"The text that was proposed is not applied: {refused[0].reason}. Next: {refused[0].next}")
    result.left = list(dict.fromkeys([*refused, *map(_describe_left, left)]))
    result.improved = [_describe_improved(scope, proposal, addon, data) for proposal, addon in applied]
    if name is None:
        waiting = (each for each in proposals if _find_addon(each, addons) and each.is_waiting)
        result.proposed = [format_addon_command("fix", _name_file(scope, each)) for each in waiting]
    return result


def _choose_with_proposals(
    scope: RepairScope, addons: list[Addon], name: str, proposals: Sequence[ImprovementProposal]
) -> list[tuple[ImprovementProposal, Addon]]:
    """Fill in the scope with the add-ons of this name or path, and return the proposals for their files."""
    environment = scope.environment
    typed = environment.home / name[2:] if name.startswith("~/") else environment.project / name
    paths = {os.path.realpath(path) for path in (typed, typed / "SKILL.md")}
    direct = [each for each in proposals if os.path.realpath(each.file) in paths]
    try:
        choose_addons(scope, addons, name)
    except HeededError:
        # Every project has a file called CLAUDE.md or AGENTS.md, so only a path tells which one is meant.
        direct = direct or [each for each in proposals if each.name == name and each.kind != "instructions"]
        if len(direct) != 1:
            raise
        scope.name, scope.chosen = name, list(filter(None, [_find_addon(direct[0], addons)]))
    chosen = direct or [each for each in proposals if _find_addon(each, scope.chosen)]
    pairs = [
        (each, _find_addon(each, addons) or Addon(kind=each.kind, name=each.name, path=str(each.file)))
        for each in chosen
    ]
    return [(each, addon) for each, addon in pairs if scope.agent is None or scope.agent in addon.readers]


def _find_addon(proposal: ImprovementProposal, addons: Sequence[Addon]) -> Addon | None:
    real = os.path.realpath(proposal.file)
    return next((each for each in addons if each.kind == proposal.kind and os.path.realpath(each.path) == real), None)


def _plan_improvement(
    scope: RepairScope, addons: Sequence[Addon], proposal: ImprovementProposal, addon: Addon
) -> FileChange:
    if owner := RepairChecker(scope.environment, addons).find_other_owner(addon, [proposal.file]):
        raise ValueError(owner)
    return proposal.plan_change()


def _name_file(scope: RepairScope, proposal: ImprovementProposal) -> str:
    file, project = proposal.file, scope.environment.project
    if proposal.kind != "instructions":
        return proposal.name
    return to_storable_text(file.relative_to(project) if file.is_relative_to(project) else file)


def _describe_refusal(scope: RepairScope, proposal: ImprovementProposal, reason: str) -> LeftProblem:
    step = format_addon_command("improve", _name_file(scope, proposal))
    step = "Get the right to edit it, then run this again." if proposal.is_waiting else step
    path, message = to_storable_text(proposal.file), "The text that was proposed is not applied."
    return LeftProblem(proposal.kind, proposal.name, path, message, to_storable_text(reason), step)


def _describe_improved(scope: RepairScope, proposal: ImprovementProposal, addon: Addon, data: Path) -> FixedAddon:
    improved = prove_improvement(scope, addon, proposal.evidence, data)
    for line in proposal.enforce:
        command = format_line_command("fix", _name_file(scope, proposal), "--enforce", str(line))
        improved.notes.append(f"No wording got line {line} kept. To enforce it, run: {command}")
    return improved


def _apply_round(changes: Sequence[FileChange], data: Path, command: str, entry: str | None) -> str | None:
    """Apply one round of repairs. If that fails, take back the earlier rounds too."""
    try:
        return apply_changes(changes, data, command, extends=entry)
    except HeededError as error:
        try:
            earlier = plan_undo(data) if entry else None
            if earlier and earlier.entry.id == entry:
                apply_undo(earlier, data)
        except HeededError:
            raise HeededError(f"The first repairs were made, and stay. {error}") from error
        raise


def _describe_left(repair: Repair) -> LeftProblem:
    addon, reason = repair.addon, redact(to_storable_text(repair.obstacle or "its repair was not made"))
    return LeftProblem(addon.kind, addon.name, addon.path, repair.finding.message, reason, repair.advice)


def build_fix_document(result: FixResult, name: str | None, *, unused: bool) -> Document:
    document = Document()
    if result.improved:
        document.add_line(
            (f"Applied {pluralize(len(result.improved), 'new text')}", "strong"), ", from the next session."
        )
    for addon in result.improved:
        _add_fixed_addon(document, addon, "full")
    if result.fixed:
        action = "Switched off" if unused else "Repaired"
        document.add_line((f"{action} {pluralize(len(result.fixed), 'add-on')}", "strong"), ", from the next session.")
    for addon in result.fixed:
        _add_fixed_addon(document, addon, "absent" if unused else "full")
    if result.left:
        if result.changes:
            document.add_gap()
        document.add_line(("Left as it is" if result.changes else "Nothing was changed", "strong"))
    for problem in result.left:
        document.add_line((problem.name, "strong"), f" ({KINDS[problem.kind].noun}): {problem.message}", indent=2)
        if problem.reason:
            document.add_line((f"Left to you, because {problem.reason}.", "muted"), indent=4)
        document.add_step(problem.next, indent=4)
    if result.changes:
        document.add_gap()
        if unused:
            document.add_step("heeded", (", after a few new sessions", "muted"), label="See the measured change: ")
        document.add_step(_UNDO_COMMAND, label="Undo: ")
    elif not result.left:
        what = "The history shows no unused add-on that is still on." if unused else "The disk shows nothing to repair."
        document.add_line(what)
        document.add_step("heeded catalog --unused" if unused else format_why_command(name) if name else "heeded probe")
    for command in result.proposed:
        document.add_step(command, label="A text from `heeded improve` is waiting: ")
    return document


def _add_fixed_addon(document: Document, addon: FixedAddon, wanted: ProbedDelivery) -> None:
    document.add_line((addon.name, "strong"), f" ({KINDS[addon.kind].noun})", indent=2)
    for note in addon.notes:
        document.add_line((note, "warning"), indent=4)
    unprobed = [proof.reason for proof in addon.probes if proof.delivery is None]
    for proof in (proof for proof in addon.probes if proof.delivery):
        seen: TextSpan = (str(proof.delivery).replace("_", " "), "good" if proof.delivery == wanted else "warning")
        document.add_line(f"Probe of {get_agent(proof.agent).title}: ", seen, f". {proof.reason}".rstrip(), indent=4)
    if unprobed:
        document.add_line((f"Not probed: {' '.join(dict.fromkeys(unprobed))}", "muted"), indent=4)


def build_undo_document(undone: UndoPlan | None) -> Document:
    if undone is None:
        return Document.from_line("There is nothing to undo.")
    document = Document.from_line(("Undid ", "strong"), (undone.entry.command, "command"), ". Its files are as before.")
    if undone.earlier:
        document.add_step(_UNDO_COMMAND, label=f"To go further back ({undone.earlier:,} more): ")
    return document
