"""The checks that cost nothing: each arm offers a working add-on, and no prompt points at that add-on."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from heeded.addons.kinds import KINDS
from heeded.model.probe_records import DELIVERY_RANK, AddonDelivery
from heeded.model.vocabulary import AddonKind
from heeded.study.checks.probing import ArmProbeResult, probe_arm
from heeded.study.checks.prompt_lint import LintTarget, describe_lint_hit, lint_prompt
from heeded.study.kinds.trigger.cases import TriggerCase
from heeded.study.kinds.trigger.records import StoppedCase, TriggerObstacle
from heeded.study.kinds.trigger.smoke import run_smoke_test
from heeded.study.kinds.trigger.subject import TriggerSubject
from heeded.study.spec.records import ArmProbe
from heeded.study.spec.schema import Study
from heeded.study.trial.delivery import normalize_addon_key
from heeded.study.trial.launch import WorkspaceAddon
from heeded.study.workspace.runtime import StudyRuntime

_PARTIAL_DELIVERY_TEXT = {"truncated": "with its description cut", "name_only": "by name only"}


class TriggerArmCheck(NamedTuple):
    """The result of one arm's free checks."""

    obstacle: TriggerObstacle | None
    probe: ArmProbe | None = None
    delivery: str | None = None
    notes: tuple[str, ...] = ()
    parts: tuple[tuple[AddonKind, str], ...] = ()
    hooks: tuple[str | None, ...] = ()
    tool_names: tuple[str, ...] = ()


def check_arm(study: Study, arm: str, runtime: StudyRuntime, subject: TriggerSubject) -> TriggerArmCheck:
    """Check with a probe that an arm offers the add-on, and with a smoke test that it works in the sandbox."""
    probed = probe_arm(study, study.tasks[0], arm, runtime)
    if probed.trouble or probed.request is None:
        step = f"See that the agent works by itself: heeded probe --agent {study.spec.agent.name}"
        return TriggerArmCheck(TriggerObstacle("invalid", f"The probe failed. {probed.trouble}", step))
    subject_arrivals = _find_subject_arrivals(probed, subject)
    chosen = [arrival for addon, arrival in subject_arrivals if KINDS[addon.subject.kind].is_chosen]
    # A server that lists nothing may only lack something in the sandbox, which the smoke test finds.
    known = [arrival for arrival in chosen if arrival.delivery != "unknown"]
    best = max(known, key=lambda arrival: DELIVERY_RANK[arrival.delivery], default=None)
    if subject.kind == "skill" and not subject_arrivals:
        return TriggerArmCheck(
            TriggerObstacle("not_offered", f"The agent does not find {subject.name}.", "heeded catalog"), None
        )
    if best and len(known) == len(chosen) and DELIVERY_RANK[best.delivery] < DELIVERY_RANK[study.arm(arm).delivery]:
        return TriggerArmCheck(_build_not_offered_obstacle(subject, best), delivery=best.delivery)
    tried = run_smoke_test(study, arm, runtime, subject)
    if not tried.ok:
        return TriggerArmCheck(TriggerObstacle("not_testable", tried.reason), delivery=best.delivery if best else None)
    parts: list[tuple[AddonKind, str]] = [
        (addon.subject.kind, name)
        for addon, _ in subject_arrivals
        if KINDS[addon.subject.kind].is_chosen
        for name in addon.names
    ]
    if subject.kind in ("skill", "mcp", "tool"):
        parts += [(subject.kind, name) for name in (subject.name, *subject.aliases)]
    request, how = probed.request, _PARTIAL_DELIVERY_TEXT.get(best.delivery) if best else None
    return TriggerArmCheck(
        None,
        ArmProbe(treatments=probed.treatments, arrivals=None, model=request.model, effort=request.effort),
        best.delivery if best else None,
        (f"{subject.name} is offered {how}. {best.reason}".strip(),) if best and how else (),
        tuple(sorted(set(parts))),
        () if parts else tuple(arrival.version for _, arrival in subject_arrivals) or (None,),
        tried.tool_names,
    )


def _find_subject_arrivals(
    probed: ArmProbeResult, subject: TriggerSubject
) -> Sequence[tuple[WorkspaceAddon, AddonDelivery]]:
    wanted = {normalize_addon_key(subject.kind, name) for name in (subject.name, *subject.aliases)}

    def is_own(addon: WorkspaceAddon) -> bool:
        if subject.kind == "plugin":
            return addon.plugin == subject.name
        if subject.kind == "hook":
            return addon.subject.kind == "hook"
        return any(normalize_addon_key(addon.subject.kind, name) in wanted for name in addon.names)

    return [pair for pair in zip(probed.on_disk, probed.arrivals, strict=True) if is_own(pair[0])]


def _build_not_offered_obstacle(subject: TriggerSubject, arrival: AddonDelivery) -> TriggerObstacle:
    what = f"{subject.name} never" if arrival.delivery == "absent" else "This arm's description never"
    return TriggerObstacle("not_offered", f"{what} reaches the model. {arrival.reason}".strip(), arrival.fix)


def lint_cases(
    cases: Sequence[TriggerCase], subject: TriggerSubject, descriptions: Sequence[str] = ()
) -> tuple[list[TriggerCase], list[StoppedCase]]:
    """Split cases into those to run and those whose prompt points at the add-on.

    `descriptions` are those that other arms give the add-on.
    """
    named = LintTarget(
        name=subject.name,
        aliases=tuple(subject.aliases),
        tools=tuple(subject.tool_names),
        description=subject.addon.description,
    )
    targets = [named, *(replace(named, description=text) for text in descriptions)]
    kept, stopped = [], []
    for case in cases:
        hits = lint_prompt(case.prompt, targets)
        if hits:
            stopped.append(StoppedCase(id=case.id, place=case.place, reason=describe_lint_hit(hits[0])))
        else:
            kept.append(case)
    return kept, stopped


def find_lint_obstacle(given: Sequence[TriggerCase], kept: Sequence[TriggerCase]) -> TriggerObstacle | None:
    """Return an obstacle if the lint rejected every case, or every `should` case."""
    gone = {case.expect for case in given} - {case.expect for case in kept}
    if kept and "should" not in gone:
        return None
    reason = f"The prompt lint stopped every {'`should` ' * bool(kept)}case, so nothing was spent."
    return TriggerObstacle("invalid", reason, "Reword the prompts as a user would who does not know of the add-on.")
