"""Summarises what happened in each arm: delivery, use, endings, cost and the agent's behaviour."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from msgspec.structs import asdict, replace

from heeded.model.results import DELIVERY_RANK, AddonDelivery, TrialShare
from heeded.rules.records import RuleVerdictCounts
from heeded.study.report.records import (
    ArmEvidence,
    DecisionMeasures,
    FileDifference,
    MeanSpending,
    TotalSpending,
    TreatmentDelivery,
)
from heeded.study.runner.spending import list_attempt_use, sum_spending
from heeded.study.spec.metrics import METRICS, RULE_METRIC_PREFIX, is_scored
from heeded.study.spec.records import ArmProbe, TrialRecord
from heeded.study.spec.schema import StudySpec
from heeded.study.trial.metering import merge_model_use

TrialValueReader = Callable[[TrialRecord], float | None]

_MIN_GAP = 0.5
_MIN_TRIALS = 3
_MAX_FILES = 5
_BEHAVIOUR_MEASURES: dict[str, TrialValueReader] = {
    "files_changed": METRICS["files_changed"].read,
    "lines_added": lambda t: sum(file.added or 0 for file in t.changes.files) if t.changes else None,
    "lines_removed": lambda t: sum(file.removed or 0 for file in t.changes.files) if t.changes else None,
    **{name: METRICS[name].read for name in ("tool_calls", "calls", "seconds")},
}


def build_arm_evidence(
    attempts: Sequence[TrialRecord], probe: ArmProbe | None, spec: StudySpec, planned: int, *, void: bool
) -> ArmEvidence:
    """Summarise one arm's attempts. If the study is `void`, anything that would reveal the result is left out."""
    counted = [trial for trial in attempts if trial.counts]
    shown = [trial for trial in attempts if not (void and trial.counts)]
    evidence = ArmEvidence(
        planned=planned,
        counted=len(counted),
        delivery=_summarize_delivery(probe, counted) if probe else [],
        offered=_compute_share(trial.offered for trial in counted),
        loaded=_compute_share(trial.loaded for trial in counted),
        followed=_compute_share(trial.followed for trial in counted),
        endings=_count_by_name(trial.ending for trial in shown),
        causes=_count_by_name(trial.cause for trial in shown),
        marks=_count_by_name(code for trial in counted for code in {flag.code for flag in trial.marks}),
    )
    if void:
        return replace(evidence, followed=None) if spec.decision.metric.startswith(RULE_METRIC_PREFIX) else evidence
    scored = [trial for trial in counted if is_scored(trial, spec)]
    has_hook = any(spec.arms[trial.slot.arm].decisions for trial in counted[:1])
    bare = probe is not None and not probe.treatments and not has_hook
    return replace(
        evidence,
        passed=_compute_share(trial.ending == "passed" for trial in scored),
        rules={
            name: RuleVerdictCounts.from_verdicts(trial.rules[name].verdict for trial in scored if name in trial.rules)
            for name in dict.fromkeys(name for trial in scored for name in trial.rules)
        },
        decisions=_summarize_decisions(counted, spec),
        failure_classes=_count_by_name(get_failure_class(trial) for trial in counted),
        by_model=merge_model_use(trial.by_model for trial in scored),
        cost_usd=_compute_mean_spending(
            scored, METRICS["cost_usd"].read, lambda trial: 0 if bare else trial.carried_usd
        ),
        tokens=_compute_mean_spending(
            scored, METRICS["tokens"].read, lambda trial: 0 if bare else trial.carried_tokens
        ),
        means={name: _compute_mean(map(read, scored)) for name, read in _BEHAVIOUR_MEASURES.items()},
    )


def get_failure_class(trial: TrialRecord) -> str | None:
    if trial.ending != "failed":
        return None
    return (trial.verification and trial.verification.failure_class) or "unclassified"


def _summarize_decisions(trials: Sequence[TrialRecord], spec: StudySpec) -> DecisionMeasures | None:
    processes = [trial.decision for trial in trials if trial.decision]
    if not processes:
        return None
    judged = [trial.verification for trial in trials if trial.verification]
    missed = sum(bool(each.opportunity) and each.delivered is False for each in processes)
    return DecisionMeasures(
        opportunity=_compute_share(each.opportunity for each in processes),
        fired=_compute_share(each.fired for each in processes),
        delivered=_compute_share(each.delivered for each in processes),
        mentioned=_compute_share(each.mentioned for each in processes),
        revived=_compute_share(each.revived for each in judged),
        solved=_compute_share(each.solved for each in judged),
        missed=missed if spec.arms[trials[0].slot.arm].decisions else None,
    )


def _compute_share(flags: Iterable[bool | None]) -> TrialShare | None:
    seen = [flag for flag in flags if flag is not None]
    return TrialShare(sum(seen), len(seen)) if seen else None


def _count_by_name(names: Iterable[str | None]) -> dict[str, int]:
    return dict(sorted(Counter(filter(None, names)).items(), key=lambda item: (-item[1], item[0])))


def _compute_mean(values: Iterable[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None


def _summarize_delivery(probe: ArmProbe, counted: Sequence[TrialRecord]) -> list[TreatmentDelivery]:
    seen: list[list[str]] = [[] for _ in probe.treatments]
    for trial in counted:
        best = _find_best_deliveries(trial.arrivals)
        # A trial's requests do not show a hook, and its transcript may.
        fired = {each.version for each in trial.everything_loaded or () if each.kind == "hook" and each.used}
        for treatment, states in zip(probe.treatments, seen, strict=True):
            if treatment.kind == "hook" and treatment.version in fired:
                states.append("fired")
            else:
                unseen = "by_parts" if treatment.kind == "plugin" and trial.arrivals else "unobservable"
                states.append(best.get(treatment.key, unseen))
    probed = _find_best_deliveries(probe.arrivals)
    return [
        TreatmentDelivery(**asdict(treatment), probed=probed.get(treatment.key), trials=_count_by_name(states))
        for treatment, states in zip(probe.treatments, seen, strict=True)
    ]


def _find_best_deliveries(arrivals: Sequence[AddonDelivery] | None) -> dict[tuple[str, str], str]:
    """Return the best delivery that any copy of each add-on had."""
    best: dict[tuple[str, str], str] = {}
    for each in sorted(arrivals or (), key=lambda each: -DELIVERY_RANK.get(each.delivery, 0)):
        best.setdefault((each.kind, each.moment or each.name), each.delivery)
    return best


def _compute_mean_spending(
    scored: Sequence[TrialRecord], total_of: TrialValueReader, carried_by: TrialValueReader
) -> MeanSpending | None:
    """Compute the mean spending of a trial.

    The parts are given only if they cover the same trials as the total, so that they add up to it.
    """
    measured = [(total, carried_by(trial)) for trial in scored if (total := total_of(trial)) is not None]
    if not measured:
        return None
    total, parts = fmean(total for total, _ in measured), [part for _, part in measured]
    carrying = None if None in parts else _compute_mean(parts)
    work = None if carrying is None else total - carrying
    return MeanSpending(measured=len(measured), total=total, carrying=carrying, work=work)


def sum_attempt_spending(attempts: Sequence[TrialRecord]) -> TotalSpending:
    total = sum_spending(list_attempt_use(trial, with_grader=False) for trial in attempts)
    return TotalSpending(
        attempts=len(attempts),
        **total._asdict(),
        by_model=merge_model_use(trial.by_model for trial in attempts),
        grader_by_model=merge_model_use(trial.grader_by_model for trial in attempts),
        extra_usage_calls=sum(trial.extra_usage_calls for trial in attempts),
    )


def find_file_differences(attempts: Iterable[TrialRecord], control: str) -> list[FileDifference]:
    """Find the files that an arm changed much more or much less often than the control."""
    trials: Counter[tuple[str, str]] = Counter()
    changed: Counter[tuple[str, str]] = Counter()
    tasks: defaultdict[str, set[str]] = defaultdict(set)
    for trial in attempts:
        if trial.counts and trial.changes:
            trials[trial.slot.arm, trial.slot.task] += 1
            for file in trial.changes.files:
                changed[trial.slot.arm, file.path] += 1
                tasks[file.path].add(trial.slot.task)

    def share(arm: str, path: str) -> TrialShare:
        return TrialShare(changed[arm, path], sum(trials[arm, task] for task in tasks[path]))

    found = []
    for arm in sorted({arm for arm, _ in trials} - {control}):
        each = (FileDifference(arm=arm, path=p, in_control=share(control, p), in_arm=share(arm, p)) for p in tasks)
        apart = [difference for difference in each if _measure_gap(difference) >= _MIN_GAP]
        found += sorted(apart, key=lambda d: (-_measure_gap(d) * d.in_arm.of, d.path))[:_MAX_FILES]
    return found


def _measure_gap(difference: FileDifference) -> float:
    control, arm = difference.in_control, difference.in_arm
    return abs(arm.count / arm.of - control.count / control.of) if min(arm.of, control.of) >= _MIN_TRIALS else 0
