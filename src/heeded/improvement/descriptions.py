"""Searches for a better description of a skill or subagent.

The user's model drafts from the tuning sessions, the drafts compete there, and the best one is confirmed once on
held-out sessions. With too little history, the moments are prompts that the model drafts from the add-on's body.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import Literal

from msgspec import to_builtins
from msgspec.structs import replace

from heeded.addons.inventory import get_catalog_budget
from heeded.addons.skill_file import parse_front_matter
from heeded.agents import get_agent, list_agent_names
from heeded.document import Document
from heeded.improvement.description_cases import (
    build_blank_moment,
    build_cases_question,
    list_placeholder_moments,
    read_cases,
    write_case_moment,
)
from heeded.improvement.description_drafts import build_question, read_drafts, select_drafts, write_description
from heeded.improvement.description_race import (
    FIRST_DRAFTS,
    LATER_DRAFTS,
    DescriptionRace,
    SearchPlan,
    plan_search,
)
from heeded.improvement.description_report import (
    DescriptionEvidence,
    TunedDescription,
    build_description_document,
    summarize_confirmation,
    summarize_tuning,
)
from heeded.improvement.records import Improvement, ImprovementTools, SearchStoppedError, VoidTrialError
from heeded.reports.wording import format_addon_command
from heeded.study.kinds.replay.choice_moments import list_rivals
from heeded.study.kinds.replay.comparison import ReplayResult, compare_arms, plan_comparison
from heeded.study.kinds.replay.reading import TranscriptFinder, get_resumer
from heeded.study.kinds.replay.records import FoundMoments, Moment, PlannedReplay, ReplayArm, ReplaySubject
from heeded.study.kinds.replay.subject import ReplayHistory, add_surroundings, build_arm
from heeded.study.trial.model_client import NoAnswerError
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import pluralize

_ROUNDS = (FIRST_DRAFTS, LATER_DRAFTS)
_SHOWN_RIVALS = 8


class DescriptionSearch:
    """Building one spends nothing. `agent` and `model` are for drafted prompts, since history has its own."""

    def __init__(
        self,
        subject: ReplaySubject,
        found: FoundMoments,
        history: ReplayHistory,
        seed: int,
        agent: str | None = None,
        model: str | None = None,
    ) -> None:
        _check_subject(subject)
        self._subject, self._seed, self._judge = subject, seed, found.judge
        self._current = subject.description or ""
        self._build_arm = cache(self._build_described_arm)
        # An empty description is listed as a bare name too, but a new one would arrive.
        self._moments = [each for each in found.moments if not (each.is_name_only and self._current)]
        self._name_only = len(found.moments) - len(self._moments)
        self._blank = None
        if not plan_search(self._moments, seed).is_workable:
            self._blank = _prepare_blank_moment(subject, history, agent, model)
            self._moments = list_placeholder_moments(self._blank)
        rivals = (each for each in list_rivals(history, subject) if each.description)
        self._rivals = {each.tally.name: each.description for each in islice(rivals, _SHOWN_RIVALS)}
        self.uses_drafted_cases = self._blank is not None
        self.questions = len(_ROUNDS) + self.uses_drafted_cases

    def forecast_plans(self) -> list[PlannedReplay]:
        """List as many replays as the search may run, at the moments that it would use."""
        plan, current = plan_search(self._moments, self._seed), self._build_arm(self._current)
        drafts = [self._build_arm(f"Draft {number}.") for number in range(sum(_ROUNDS))]
        tuning = (PlannedReplay(moment, arm) for arm in (current, *drafts) for moment in plan.slots)
        quiet = cycle(PlannedReplay(e.moment, drafts[0]) for e in plan.held_out if e.moment.label == "quiet")
        confirmation = plan_comparison(plan.held_out, current, drafts[0], plan.repeats)
        return [*islice(tuning, plan.tuning_calls), *confirmation, *islice(quiet, plan.recheck_calls)]

    def run(self, tools: ImprovementTools) -> Improvement:
        evidence = DescriptionEvidence(
            source="drafted_prompts" if self._blank else "history", name_only_moments=self._name_only
        )
        status: Literal["improved", "nothing_better", "void", "stopped"]
        best = None
        try:
            with tempfile.TemporaryDirectory(prefix="heeded-cases-") as folder:
                self._plan(self._moments, tools)  # A budget that is too small is refused before any question.
                moments = self._draft_moments(tools, evidence, Path(folder)) if self._blank else self._moments
                best = self._search(self._plan(moments, tools), tools, evidence)
            status = "improved" if best else "nothing_better"
            summary = (summarize_confirmation if evidence.confirmation else summarize_tuning)(evidence)
        except VoidTrialError as error:
            status, summary = "void", f"The trials cannot be trusted, so nothing is proposed: {str(error).rstrip('.')}."
        except NoAnswerError as error:
            status, summary = "stopped", f"The model drafted nothing: {error}. Try again, or name another with --model."
        except SearchStoppedError as error:
            status, summary = "stopped", str(error)
        text = write_description(self._subject, best) if best else None
        cases = [to_builtins(case) for case in evidence.cases]
        return Improvement(status=status, summary=summary, text=text, cases=cases, details=evidence)

    def build_document(self, improvement: Improvement) -> Document:
        return build_description_document(improvement)

    def _build_described_arm(self, description: str) -> ReplayArm:
        if description == self._current:
            return build_arm(self._subject, "current")
        return build_arm(self._subject, "draft", write_description(self._subject, description))

    def _plan(self, moments: Sequence[Moment], tools: ImprovementTools) -> SearchPlan:
        plan = plan_search(moments, self._seed, tools.most_calls)
        if not plan.is_workable:
            allowed = pluralize(tools.most_calls or 0, "replay")
            raise SearchStoppedError(f"The budget allows {allowed}, too few to confirm a rewrite. Raise it.")
        return plan

    def _draft_moments(self, tools: ImprovementTools, evidence: DescriptionEvidence, folder: Path) -> list[Moment]:
        assert self._blank
        tools.notify("History has too few sessions to hold some out, so the model drafts prompts from the body.")
        answer = tools.ask(build_cases_question(self._subject, self._rivals))
        cases, evidence.dropped_cases = read_cases(answer, self._subject)
        moments = [write_case_moment(case, self._blank, folder) for case in cases]
        plan = plan_search(moments, self._seed)
        evidence.cases = [replace(e, split="held_out") if e.id in plan.held_out_sessions else e for e in cases]
        if not plan.is_workable:
            usable = pluralize(sum(case.expect == "should" for case in cases), "usable prompt")
            step = format_addon_command("triggers", self._subject.name)
            raise SearchStoppedError(
                f"The model drafted {usable} for {self._subject.name}, too few to test a description. "
                f"Try another --model, or write cases for: {step}"
            )
        return moments

    def _search(self, plan: SearchPlan, tools: ImprovementTools, evidence: DescriptionEvidence) -> str | None:
        """Return the description that was confirmed, if any was."""
        race = DescriptionRace(tools.replayer, self._judge, plan, self._current, self._build_arm)
        try:
            leader = self._tune(race, plan, tools, evidence)
        finally:
            evidence.tuning_sessions = len({each.session for each in plan.slots})
            evidence.tuning = [self._describe(race, text) for text in race.outcomes if race.outcomes[text]]
            evidence.problems = dict(race.problems)
        if leader is None:
            return None
        evidence.best = leader
        tools.notify(f"Confirming the best draft at {pluralize(len(plan.held_out), 'held-out moment')}.")
        arms = self._build_arm(self._current), self._build_arm(leader)
        result = evidence.confirmation = compare_arms(tools.replayer, self._judge, plan.held_out, *arms, plan.repeats)
        if result.verdict == "void":
            raise VoidTrialError(next(iter(result.problems), ""))
        _check_answered(result.stopped, Counter(result.problems), bool(result.by_label))
        if result.verdict != "better":
            return None
        taken = race.find_taken(leader, _list_quiet_changes(plan, result), plan.recheck_calls)
        _check_answered(tools.replayer.stopped if taken else None, race.problems, has_answers=True)
        evidence.taken_from = _name_owner(taken)
        return None if taken else leader

    def _tune(
        self, race: DescriptionRace, plan: SearchPlan, tools: ImprovementTools, evidence: DescriptionEvidence
    ) -> str | None:
        """Return the best draft of those that lead the current description, if any does."""
        tools.notify(f"Replaying the current description at {pluralize(len({e.id for e in plan.slots}), 'moment')}.")
        race.replay_current()
        _check_answered(tools.replayer.stopped, race.problems, bool(race.outcomes[self._current]))
        leader, dropped = None, Counter[str]()
        for most in _ROUNDS:
            base, count = leader or self._current, race.count_affordable_drafts(most)
            chosen, decided = race.count(base, quiet=False)
            if chosen == decided or not count:
                break
            shown = race.gather_evidence(base, tools.agent)
            try:
                answer = tools.ask(build_question(self._subject, base, shown, self._rivals, count))
            except NoAnswerError:
                if leader:
                    break
                raise
            new = [draft for draft in read_drafts(answer) if draft not in race.outcomes]
            drafts, faults = select_drafts(new, self._subject, [each.prompt for each in plan.slots])
            dropped |= faults
            evidence.dropped_drafts = dict(dropped)
            if not drafts:
                break
            tools.notify(f"Replaying {pluralize(len(drafts[:count]), 'draft')}.")
            ahead = [each for each in race.race(drafts[:count]) if race.compute_gain(each) > 0]
            _check_answered(tools.replayer.stopped, race.problems, any(race.outcomes[each] for each in drafts[:count]))
            leader = max(filter(None, [leader, *ahead]), key=race.rank, default=None)
        return leader

    def _describe(self, race: DescriptionRace, text: str) -> TunedDescription:
        (chosen, decided), (wrong, quiet) = race.count(text, quiet=False), race.count(text, quiet=True)
        taken = race.taken.get(text)
        return TunedDescription(
            description=redact(text),
            is_current=text == self._current,
            chosen=chosen,
            decided=decided,
            wrongly_chosen=wrong,
            quiet=quiet,
            taken_from=_name_owner(taken),
        )


def _check_subject(subject: ReplaySubject) -> None:
    if parse_front_matter(subject.text or "").is_true("disable-model-invocation"):
        raise HeededError(
            f"{subject.name} sets disable-model-invocation, so the model never sees its description. "
            "Remove that line first, if the model should choose it."
        )
    if write_description(subject, "A description.") is None:
        raise HeededError(
            f"A new description cannot be written into {subject.file} without changing more than that. "
            f"See what is wrong with: {format_addon_command('why', subject.name)}"
        )


def _prepare_blank_moment(
    subject: ReplaySubject, history: ReplayHistory, agent: str | None, model: str | None
) -> Moment:
    """Choose the agent for drafted prompts: the given one, or of those that have the add-on, the one used most."""
    file, privacy = os.path.realpath(subject.file or ""), TranscriptFinder(history.store, history.environment)
    if any(map(privacy.is_excluded, (str(history.environment.project), os.path.dirname(file)))):
        raise HeededError("Drafted prompts would send the add-ons of an excluded project. See: heeded privacy")
    on_disk = (addon for tally in history.tallies.addons.values() for addon in tally.on_disk)
    copies = (addon for addon in on_disk if addon.kind == subject.kind and os.path.realpath(addon.path) == file)
    paths = {name: reader.path for addon in copies for name, reader in addon.readers.items()}
    able = [name for name in list_agent_names() if getattr(get_resumer(name), "begin", None)]
    budgets = {name: get_catalog_budget(get_agent(name), history.environment) for name in able}
    bare = {name for name, budget in budgets.items() if budget.names_only and subject.kind == "skill"}
    likeliest = max(able, key=lambda each: (each in paths, each not in bare, history.tallies.in_use[each]))
    name = get_agent(agent).name if agent else likeliest
    if name not in able:
        raise HeededError(f"{get_agent(name).title} cannot be replayed. Give --agent {' or '.join(able)}.")
    if name in bare:
        problem = f"{get_agent(name).title} lists skills by name only, so no description reaches its model"
        raise HeededError(f"{problem}. To change that, {budgets[name].fix}.")
    blank = build_blank_moment(name, model, history.environment.project, paths.get(name) or str(subject.file))
    return add_surroundings([blank], subject, history)[0]


def _check_answered(stopped: str | None, problems: Counter[str], has_answers: bool) -> None:
    if stopped:
        raise SearchStoppedError(f"The search was cut short, so nothing is proposed. {stopped}")
    if not has_answers:
        reason = next((problem for problem, _ in problems.most_common()), "none got an answer").rstrip(".")
        raise SearchStoppedError(f"No moment could be replayed: {reason}. Fix the cause, and try again.")


def _list_quiet_changes(plan: SearchPlan, result: ReplayResult) -> list[tuple[Moment, int]]:
    moments = {each.moment.id: each.moment for each in plan.held_out}
    return [
        (moments[each.id], sum(1 if t.arm == "changed" else -1 for t in each.trials if t.outcome == "yes"))
        for each in result.replayed
        if each.label == "quiet"
    ]


def _name_owner(taken: Moment | None) -> str | None:
    return (taken.rival or "unrelated requests") if taken else None
