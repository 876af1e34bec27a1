"""Detect a completed use of the add-on in a trial, from the runs that the history reader finds in its transcript."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from heeded.addons.kinds import KINDS
from heeded.agents import get_agent
from heeded.model.records import Run
from heeded.model.vocabulary import ORGANIC_PROVENANCES, AddonKind, UseProvenance
from heeded.study.folder import TRANSCRIPT
from heeded.study.kinds.trigger.cases import TriggerCase
from heeded.study.kinds.trigger.rates import TrialUse
from heeded.study.ledger.trial_folders import find_altered_files, locate_trial_folder
from heeded.study.spec.budget import count_total_tokens
from heeded.study.spec.records import VOIDING_FLAGS, TrialRecord
from heeded.study.spec.schema import ScheduleSlot
from heeded.study.trial.delivery import normalize_addon_key
from heeded.study.trial.transcripts import TrialTranscript, read_saved_transcript, save_transcript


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
