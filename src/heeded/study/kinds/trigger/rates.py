"""Detect the add-on's use in each trial, compute an arm's rates, compare them with the thresholds, and convert them for
skill-creator.

A use is a completed run that the history reader finds in the trial's transcript.
"""

import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from heeded.addons.kinds import KINDS
from heeded.agents import get_agent
from heeded.model.records import Run
from heeded.model.vocabulary import ORGANIC_PROVENANCES, AddonKind, UseProvenance
from heeded.stats.rates import compute_wilson_interval
from heeded.study.folder import TRANSCRIPT
from heeded.study.kinds.trigger.cases import TriggerCase
from heeded.study.kinds.trigger.records import (
    EXPECTATIONS,
    SPLITS,
    TriggerArmResult,
    TriggerCaseResult,
    TriggerGate,
    TriggerRate,
    TriggerRates,
    TriggerThresholds,
    VerifierResults,
)
from heeded.study.ledger.trial_folders import find_altered_files, locate_trial_folder
from heeded.study.spec.budget import count_total_tokens
from heeded.study.spec.records import VOIDING_FLAGS, TrialRecord
from heeded.study.spec.schema import ScheduleSlot
from heeded.study.trial.delivery import normalize_addon_key
from heeded.study.trial.transcripts import TrialTranscript, read_saved_transcript, save_transcript
from heeded.util.text import abbreviate_list, pluralize


class TrialUse(NamedTuple):
    """What one planned trial shows of the add-on's use."""

    case: TriggerCase
    lost: str | None = None
    """Why the trial is left out of every rate, if it is."""
    detail: str = ""
    organic: bool = False
    provenance: UseProvenance | None = None
    rival: str | None = None
    timed_out: bool = False
    passed: bool | None = None
    usd: float | None = None
    tokens: int | None = None


def compute_arm_rates(arm: TriggerArmResult, trials: Sequence[TrialUse]) -> TriggerArmResult:
    """Compute an arm's rates from its trials.

    An arm that lost most trials of one expectation gets no rate, since those left may be unlike those lost.
    """
    valid, lost = [one for one in trials if not one.lost], Counter(one.lost for one in trials if one.lost)
    arm = replace(arm, lost=dict(lost.most_common()))
    for expect in EXPECTATIONS:
        group = [one for one in trials if one.case.expect == expect]
        if 2 * len(gone := [one for one in group if one.lost]) > len(group):
            cause = Counter(one.lost for one in gone).most_common(1)[0][0]
            detail = next(one.detail for one in gone if one.lost == cause)
            reason = f"{len(gone):,} of {pluralize(len(group), f'`{expect}` trial')} did not count. {detail}".strip()
            status = "not_offered" if cause == "not_offered" else "invalid"
            return replace(arm, status=status, reason=reason, next="Fix the cause, then measure again.")
    late = sum(one.timed_out and not one.organic for one in valid)
    notes = [f"No use by the deadline, which counts as none: {pluralize(late, 'trial')}."] * bool(late)
    return replace(
        arm,
        **asdict(_compute_rates(valid)),
        splits={
            split: _compute_rates(group)
            for split in SPLITS
            if (group := [one for one in valid if one.case.split == split])
        },
        provenance=dict(Counter(one.provenance for one in valid if one.provenance).most_common()),
        cases=tuple(_iter_case_results(trials)),
        verified=tuple(_iter_verifier_results(valid)),
        notes=(*arm.notes, *notes),
    )


def _compute_rates(valid: Sequence[TrialUse]) -> TriggerRates:
    rates = {}
    for expect in EXPECTATIONS:
        group = [one for one in valid if one.case.expect == expect]
        used = sum(one.organic for one in group)
        rates[str(expect)] = TriggerRate(
            used, len(group), compute_wilson_interval(used, len(group)), _compute_general_interval(group)
        )
    return TriggerRates(**rates)


def _compute_general_interval(trials: Sequence[TrialUse]) -> tuple[float, float] | None:
    """Count each case once, with its share of uses. That allows for repeats of a prompt that always agree."""
    shares = [case.used / case.valid for case in _iter_case_results(trials)]
    return compute_wilson_interval(sum(shares), len(shares))


def _iter_case_results(trials: Sequence[TrialUse]) -> Iterator[TriggerCaseResult]:
    groups = defaultdict[str, list[TrialUse]](list)
    for one in trials:
        groups[one.case.id].append(one)
    for group in groups.values():
        case, valid = group[0].case, [one for one in group if not one.lost]
        misses = [one for one in valid if not one.organic]
        yield TriggerCaseResult(
            id=case.id,
            prompt=case.prompt,
            expect=case.expect,
            split=case.split or "tuning",
            used=len(valid) - len(misses),
            valid=len(valid),
            won_by=dict(Counter(one.rival for one in misses if one.rival and not one.provenance).most_common()),
            directed=dict(Counter(one.provenance for one in misses if one.provenance).most_common()),
        )


def _iter_verifier_results(valid: Sequence[TrialUse]) -> Iterator[VerifierResults]:
    for used in (True, False):
        group = [one for one in valid if one.passed is not None and bool(one.organic or one.provenance) == used]
        if group:
            yield VerifierResults(
                used=used,
                trials=len(group),
                passed=sum(bool(one.passed) for one in group),
                mean_usd=compute_known_mean([one.usd for one in group]),
                mean_tokens=compute_known_mean([one.tokens for one in group]),
            )


def compute_known_mean(amounts: Sequence[float | None]) -> float | None:
    """Return the mean, or None if there are no amounts or any is unknown."""
    known = [amount for amount in amounts if amount is not None]
    return statistics.fmean(known) if known and len(known) == len(amounts) else None


def judge_gate(
    thresholds: TriggerThresholds, arms: Sequence[TriggerArmResult], stopped_cases: int
) -> TriggerGate | None:
    """Compare the rates with the thresholds, if any. Every agent and arm must pass, on all the requested cases."""
    if thresholds.min_should is None and thresholds.max_should_not is None:
        return None
    failures = [f"The prompt lint stopped {pluralize(stopped_cases, 'case')}."] * bool(stopped_cases)
    for arm in arms:
        where = f"{arm.agent}, {arm.label}: " if len(arms) > 1 else ""
        failures += (where + failure for failure in _iter_gate_failures(thresholds, arm))
    return TriggerGate(thresholds=thresholds, passed=not failures, failures=tuple(failures))


def _iter_gate_failures(thresholds: TriggerThresholds, arm: TriggerArmResult) -> Iterator[str]:
    if arm.status != "measured":
        yield f"The status is {arm.status}."
        return
    unmeasured = [case.id for case in arm.cases if not case.valid]
    if unmeasured:
        yield f"No trial of {abbreviate_list(unmeasured)} counted."
    for name, rate, limit in (
        ("should", arm.should, thresholds.min_should),
        ("should_not", arm.should_not, thresholds.max_should_not),
    ):
        if limit is None:
            continue
        if rate is None or rate.interval is None:
            yield f"No `{name}` trial counted."
            continue
        on_interval = thresholds.on == "interval"
        low, high = rate.interval if on_interval else (rate.used / rate.valid,) * 2
        value, side = (low, "below") if name == "should" else (high, "above")
        if value < limit if name == "should" else value > limit:
            what = f"The interval of `{name}` reaches" if on_interval else f"`{name}` is"
            yield f"{what} {value:.1%}, {side} {limit:.1%}."


class SkillCreatorQuery(Struct, frozen=True):
    query: str
    should_trigger: bool
    trigger_rate: float
    triggers: int
    runs: int
    passed: bool = field(name="pass")


class SkillCreatorSummary(Struct, frozen=True):
    total: int
    passed: int
    failed: int


class SkillCreatorResults(Struct, frozen=True):
    """Trigger results in the form that skill-creator's own tools read."""

    skill_name: str
    description: str
    results: list[SkillCreatorQuery]
    summary: SkillCreatorSummary


def build_skill_creator_results(
    name: str, description: str, rows: Sequence[tuple[TriggerCase, int, int]], threshold: float = 0.5
) -> SkillCreatorResults:
    """Convert results for skill-creator. Each row is a case, its trials with a use, and its valid trials.

    The format has no `may` and no unknown, so such cases and those without a valid trial are left out.
    """
    counts: dict[tuple[str, bool], tuple[int, int]] = {}
    for case, used, valid in rows:
        if valid and case.expect != "may":
            key = case.prompt, case.expect == "should"
            uses, trials = counts.get(key, (0, 0))
            counts[key] = uses + used, trials + valid
    queries = [
        SkillCreatorQuery(query, should, used / valid, used, valid, (used / valid >= threshold) == should)
        for (query, should), (used, valid) in counts.items()
    ]
    passed = sum(query.passed for query in queries)
    return SkillCreatorResults(
        name, description, queries, SkillCreatorSummary(len(queries), passed, len(queries) - passed)
    )


class UseDetector(Struct, frozen=True, kw_only=True):
    """Recognises uses of one add-on in a trial's transcript."""

    agent: str
    name: str
    parts: tuple[tuple[AddonKind, str], ...]
    """Its skills, servers and tools, by every name that a transcript may give them."""
    hooks: tuple[str | None, ...] = ()
    """The versions of its hooks, if it has no other parts. A firing then counts as a use."""
    policy_arms: tuple[str, ...] = ()
    """The arms that test an instruction file which names the add-on."""
    whole_turns: tuple[str, ...] = ()
    """Cases whose trials do not end at the first use."""

    def read_trial(self, root: Path, trial: TrialRecord, case: TriggerCase, *, is_pilot: bool = False) -> TrialUse:
        """Read what a trial shows of the add-on's use, or why it does not count."""
        if not trial.counts:
            return TrialUse(case, trial.cause or trial.ending, trial.detail)
        flag = next((flag for flag in trial.marks if flag.code in VOIDING_FLAGS), None)
        if flag:
            return TrialUse(case, flag.code, flag.detail)
        folder = locate_trial_folder(root, trial.id, is_pilot)
        altered = find_altered_files(folder, trial)
        if altered:
            return TrialUse(case, "altered", f"{folder / altered[0]} is missing or was changed.")
        transcript = read_saved_transcript(get_agent(self.agent), folder / TRANSCRIPT)
        if transcript is None:
            return TrialUse(case, "no_transcript", "The agent left no transcript that heeded can read.")
        uses = self.find_uses(transcript)
        organic = [use for use in uses if self._is_organic(use, trial.slot.arm)]
        if not uses and not self._was_offered(trial):
            return TrialUse(case, "not_offered", f"{self.name} was not offered in the workspace of {case.id}.")
        if not organic and None in uses:
            return TrialUse(case, "provenance_unknown", "The transcript does not show what led to a use.")
        return TrialUse(
            case,
            organic=bool(organic),
            provenance=next(iter(organic or uses), None),
            rival=next(
                (
                    run.addon
                    for run in _sort_runs_by_time(transcript)
                    if is_completed(run) and not self._is_own_run(run)
                ),
                None,
            ),
            timed_out=trial.ending == "timed_out",
            passed=trial.ending == "passed" if case.verifier else None,
            usd=trial.cost_usd,
            tokens=count_total_tokens(trial.usage),
        )

    def find_uses(self, transcript: TrialTranscript) -> list[UseProvenance | None]:
        """Return the provenance of each completed use by any actor, subagents included."""
        if self.hooks:
            activity = (each for session in transcript.sessions for each in session.activity if each.kind == "hook")
            return ["autonomous" for each in activity if each.version in (None, *self.hooks)]
        return [run.provenance for run in _sort_runs_by_time(transcript) if self._is_own_run(run) and is_completed(run)]

    def is_answered(self, slot: ScheduleSlot, home: Path) -> bool:
        """Return whether a running trial can end, because it already shows an organic use."""
        return slot.task not in self.whole_turns and any(
            self._is_organic(use, slot.arm) for use in self._find_uses_so_far(home)
        )

    def shows_any_use(self, _: ScheduleSlot, home: Path) -> bool:
        return bool(self._find_uses_so_far(home))

    def _find_uses_so_far(self, home: Path) -> list[UseProvenance | None]:
        agent = get_agent(self.agent)
        with tempfile.TemporaryDirectory() as saved:
            try:
                save_transcript(agent, home, Path(saved))
            except OSError:
                return []  # The agent is at work, and may have moved a file.
            transcript = read_saved_transcript(agent, Path(saved))
        return self.find_uses(transcript) if transcript else []

    def _is_organic(self, use: UseProvenance | None, arm: str) -> bool:
        return use in ORGANIC_PROVENANCES or (use == "policy_named" and arm in self.policy_arms)

    def _is_own_run(self, run: Run) -> bool:
        return self._is_part(run.kind, run.addon) or (
            run.plugin is not None and self._is_part(run.kind, f"{run.plugin}:{run.addon}")
        )

    def _is_part(self, kind: AddonKind, name: str) -> bool:
        return normalize_addon_key(kind, name) in {normalize_addon_key(*part) for part in self.parts}

    def _was_offered(self, trial: TrialRecord) -> bool:
        """Return whether the trial offered the add-on.

        No request shows a hook or a tool, so the smoke test covers those.
        """
        if not any(KINDS[kind].is_chosen for kind, _ in self.parts):
            return True
        return any(self._is_part(each.kind, each.name) for each in trial.everything_loaded or ())


def is_completed(run: Run) -> bool:
    """Return whether a run counts as a use. A skill does once its instructions are loaded, even if its scripts fail."""
    if run.kind == "skill":
        return bool(run.loaded)
    return any(each.status in ("ok", "unknown") for each in run.resources)  # `tool | head` hides how it ended.


def _sort_runs_by_time(transcript: TrialTranscript) -> Sequence[Run]:
    return sorted(transcript.runs, key=lambda run: run.time.timestamp() if run.time else 0)
