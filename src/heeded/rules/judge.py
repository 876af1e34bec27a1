"""Checks a rule against a session: picks the calls that matter, evaluates the rule, and looks for excuses."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from heeded.model.calls import FileCall, ShellCall
from heeded.rules.agent_action import PlacedAction
from heeded.rules.commands import get_task_name
from heeded.rules.evaluation import NOT_APPLICABLE, RuleEvaluator, RuleScope
from heeded.rules.excuses import ExcuseFinder
from heeded.rules.matching import ACTION_VERBS, StepMatcher
from heeded.rules.parsing import ParsedRule
from heeded.rules.records import RuleCheck
from heeded.rules.session_calls import SessionCalls, SessionEntry
from heeded.rules.steps import CHANGE_VERBS, RuleStep


class SessionJudge:
    """Checks the rules of one add-on in one session.

    `changes` are files that changed at an unknown point. If `knows_changes` is set, no other file changed.
    """

    def __init__(
        self,
        calls: SessionCalls,
        folders: Iterable[str | None] = (),
        changes: Sequence[PlacedAction] = (),
        *,
        knows_changes: bool = False,
    ) -> None:
        self._calls, self._changes, self._knows_changes = calls, changes, knows_changes
        self._matcher = StepMatcher(calls.build_roots(folders), calls)
        self._occasions: dict[tuple[str, ...], set[int]] = {}
        self._entries: dict[tuple[str, str], list[SessionEntry]] = {}

    def check_all(
        self, rules: Sequence[ParsedRule], scopes: Sequence[RuleScope], governed: Mapping[str, Sequence[str]]
    ) -> list[list[RuleCheck]]:
        """Check each of an add-on's rules in each scope."""
        demanded = (step.command for rule in rules for step in rule.steps.get("must", ()) if step.command)
        self._matcher.demanded_tasks = set(map(get_task_name, demanded))
        return [self.check(rule, scopes, governed.get(rule.id, ())) for rule in rules]

    def check(self, rule: ParsedRule, scopes: Sequence[RuleScope], governed: Sequence[str] = ()) -> list[RuleCheck]:
        """Check a rule in each scope. If it has `governed` patterns, work on other files cannot break it."""
        self._matcher.governed = governed
        is_duty, excuses = "must" in rule.steps, ExcuseFinder(rule, self._calls, self._matcher)
        if not (self._changes or any(scope.hidden for scope in scopes)) and self._lacks_trigger(rule):
            return [NOT_APPLICABLE] * len(scopes)
        evaluate = partial(RuleEvaluator, rule, matcher=self._matcher, knows_changes=self._knows_changes)
        evaluator = evaluate(self._list_actions(rule, ()), excuse=excuses.excuse_action)
        checks = [evaluator.check(scope) for scope in scopes]
        helpful = [step for role in ("must" if is_duty else "before", "unless") for step in rule.steps.get(role, ())]
        if helpful and any(check.verdict == "broken" or check.reason == "similar" for check in checks):
            # Before an accusation stands, every call that could have done the step in another way is examined.
            evaluator = evaluate(self._list_actions(rule, helpful), excuse=excuses.excuse_action)
            checks = [evaluator.check(scope) for scope in scopes]
        for index, (check, scope) in enumerate(zip(checks, scopes, strict=True)):
            if is_duty and check.verdict == "broken" and (reason := excuses.excuse_omission(scope.turn)):
                checks[index] = RuleCheck("unobservable", reason, check.evidence)
            elif not is_duty and check.verdict == "kept" and not self._has_occasion(rule, scope.turn):
                checks[index] = NOT_APPLICABLE
        return checks

    def _lacks_trigger(self, rule: ParsedRule) -> bool:
        roles = ("when", "after", "before") if "must" in rule.steps else ("when", "after")
        return any(not any(map(self._find_entries, steps)) for role, steps in rule.steps.items() if role in roles)

    def _find_entries(self, step: RuleStep) -> list[SessionEntry]:
        """List the entries that may match a step, without the calls of file tools on other files."""
        if step.verb not in (*CHANGE_VERBS, "read"):
            return self._calls.find_entries(step)
        key = "read" if step.verb == "read" else "write", step.pattern
        if key not in self._entries:
            self._entries[key] = [
                entry
                for entry in self._calls.find_entries(step)
                if type(entry.item) is not FileCall
                or self._matcher.match_path(self._calls.list_actions(entry)[0].action.subject or "", key[1])
                is not False
            ]
        return self._entries[key]

    def _list_actions(self, rule: ParsedRule, widely: Sequence[RuleStep]) -> list[PlacedAction]:
        steps = (step for role, own in rule.steps.items() if role != "applies" for step in own)
        entries = {entry for step in steps for entry in self._find_entries(step)}
        wide = {entry for step in widely for entry in self._calls.find_entries(step, is_wide=True)}
        runs_scripts = any(step.verb in ("run", "pass") for step in widely)
        describe: Callable[[SessionEntry], list[PlacedAction]] = (
            self._calls.list_actions_with_scripts if runs_scripts else self._calls.list_actions
        )
        found = [each for entry in sorted(entries | wide, key=lambda entry: entry.order) for each in describe(entry)]
        return [*found, *self._changes]

    def _has_occasion(self, rule: ParsedRule, turn: int | None) -> bool:
        """Return whether a turn did something of the kind that a prohibition is about."""
        stated, banned = rule.steps.get("applies"), rule.steps["must_not"]
        if not stated and not all(step.has_conditions for step in banned):
            return True
        turns = (self._find_occasions(step, is_whole=bool(stated)) for step in stated or banned)
        return any(bool(each) if turn is None else turn in each for each in turns)

    def _find_occasions(self, step: RuleStep, *, is_whole: bool) -> set[int]:
        step = step if is_whole else RuleStep(step.verb, step.pattern, step.command)
        key = step.description, *self._matcher.governed
        if key not in self._occasions:
            turns = self._occasions[key] = set()
            verbs = ACTION_VERBS.get(step.verb, (step.verb,))
            for entry in sorted(self._find_entries(step), key=_estimate_work):
                actions = () if entry.turn in turns else self._calls.list_actions(entry)
                fitting = (each for each in actions if each.action.verb in verbs and each.action.done)
                if any(self._matcher.match(each, step, "accuses").answer for each in fitting):
                    turns.add(entry.turn)
        return self._occasions[key]


def _estimate_work(entry: SessionEntry) -> int:
    return len(entry.item.command_line) if entry.actions is None and isinstance(entry.item, ShellCall) else 0
