"""The free checks of one arm: that the add-on is offered, and that it works in the sandbox."""

from collections.abc import Sequence
from typing import NamedTuple

from heeded.evidence.probes import RANK, Arrival
from heeded.evidence.vocabulary import AddonKind
from heeded.study.checking.probing import Probed, probe_arm
from heeded.study.plan.study import Study
from heeded.study.records import ArmProbe
from heeded.study.trial.addons_on_disk import OnDisk
from heeded.study.trial.uptake import key_of
from heeded.study.workspace.runtime import Runtime
from heeded.triggers.records import Obstacle
from heeded.triggers.smoke import smoke
from heeded.triggers.subject import Subject

_HOW = {"truncated": "with its description cut", "name_only": "by name only"}


class ArmCheck(NamedTuple):
    obstacle: Obstacle | None
    probe: ArmProbe | None = None
    delivery: str | None = None
    notes: tuple[str, ...] = ()
    parts: tuple[tuple[AddonKind, str], ...] = ()
    hooks: tuple[str | None, ...] = ()
    tool_names: tuple[str, ...] = ()


def check_arm(study: Study, arm: str, runtime: Runtime, subject: Subject) -> ArmCheck:
    probed = probe_arm(study, study.tasks[0], arm, runtime)
    if probed.trouble or probed.request is None:
        step = f"See that the agent works by itself: heeded probe --agent {study.spec.agent.name}"
        return ArmCheck(Obstacle("invalid", f"The probe failed. {probed.trouble}", step))
    own = _own(probed, subject)
    chosen = [arrival for addon, arrival in own if addon.subject.kind in ("skill", "mcp")]
    # A server that lists nothing may only lack something in the sandbox, which the smoke check tells.
    known = [arrival for arrival in chosen if arrival.delivery != "unknown"]
    best = max(known, key=lambda arrival: RANK[arrival.delivery], default=None)
    if subject.kind == "skill" and not own:
        return ArmCheck(Obstacle("not_offered", f"The agent does not find {subject.name}.", "heeded catalog"), None)
    if best and len(known) == len(chosen) and RANK[best.delivery] < RANK[study.arm(arm).delivery]:
        return ArmCheck(_not_offered(subject, best), delivery=best.delivery)
    tried = smoke(study, arm, runtime, subject)
    if not tried.ok:
        return ArmCheck(Obstacle("not_testable", tried.reason), delivery=best.delivery if best else None)
    parts: list[tuple[AddonKind, str]] = [
        (addon.subject.kind, name) for addon, _ in own if addon.subject.kind in ("skill", "mcp") for name in addon.names
    ]
    if subject.kind in ("skill", "mcp", "tool"):
        parts += [(subject.kind, name) for name in (subject.name, *subject.aliases)]
    request, how = probed.request, _HOW.get(best.delivery) if best else None
    return ArmCheck(
        None,
        ArmProbe(treatments=probed.treatments, arrivals=None, model=request.model, effort=request.effort),
        best.delivery if best else None,
        (f"{subject.name} is offered {how}. {best.reason}".strip(),) if best and how else (),
        tuple(sorted(set(parts))),
        () if parts else tuple(arrival.version for _, arrival in own) or (None,),
        tried.tool_names,
    )


def _own(probed: Probed, subject: Subject) -> Sequence[tuple[OnDisk, Arrival]]:
    wanted = {key_of(subject.kind, name) for name in (subject.name, *subject.aliases)}

    def is_own(addon: OnDisk) -> bool:
        if subject.kind == "plugin":
            return addon.plugin == subject.name
        if subject.kind == "hook":
            return addon.subject.kind == "hook"
        return any(key_of(addon.subject.kind, name) in wanted for name in addon.names)

    return [pair for pair in zip(probed.on_disk, probed.arrivals, strict=True) if is_own(pair[0])]


def _not_offered(subject: Subject, arrival: Arrival) -> Obstacle:
    what = f"{subject.name} never" if arrival.delivery == "absent" else "This arm's description never"
    return Obstacle("not_offered", f"{what} reaches the model. {arrival.reason}".strip(), arrival.fix)
