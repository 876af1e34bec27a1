"""Checks a rule against a session: picks the calls that matter, evaluates the rule, and looks for excuses."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from heeded.model.calls import FileCall, ShellCall
from heeded.rules.agent_action import PlacedAction
from heeded.rules.commands import get_task_name
from heeded.rules.evaluation import RuleEvaluator, RuleScope
from heeded.rules.excuses import ExcuseFinder
from heeded.rules.matching import ACTION_VERBS, StepMatcher, is_about_added_text
from heeded.rules.parsing import ParsedRule, RuleRole
from heeded.rules.records import NO_CONDITION, RuleCheck
from heeded.rules.session_calls import SessionCalls, SessionEntry
from heeded.rules.steps import CHANGE_VERBS, RuleStep, compile_text_pattern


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
        self._written: dict[str, bytes | None] = {}
        self._entries: dict[tuple[str, str], list[SessionEntry]] = {}

    def check_all(
        self, rules: Sequence[ParsedRule], scopes: Sequence[RuleScope], governed: Mapping[str, Sequence[str]]
    ) -> list[list[RuleCheck]]:
        """Check each of an add-on's rules in each scope."""
        self.note_demands(rules)
        return [self.check(rule, scopes, governed.get(rule.id, ())) for rule in rules]

    def note_demands(self, rules: Sequence[ParsedRule]) -> None:
        """Note the tasks that the add-on asks for by name, since one of them does not stand in for another."""
        demanded = (step.command for rule in rules for step in rule.steps.get("must", ()) if step.command)
        self._matcher.demanded_tasks = set(map(get_task_name, demanded))

    def check(self, rule: ParsedRule, scopes: Sequence[RuleScope], governed: Sequence[str] = ()) -> list[RuleCheck]:
        """Check a rule in each scope. If it has `governed` patterns, work on other files cannot break it."""
        self._matcher.governed = governed
        is_complete = not (self._changes or any(scope.hidden for scope in scopes))
        if is_complete and self._lacks_trigger(rule):
            return [NO_CONDITION] * len(scopes)
        if "must" in rule.steps:
            return self._check_duty(rule, scopes)
        is_plain = rule.steps.keys() <= {"must_not", "applies"}
        if is_complete and is_plain and not any(map(self._may_match, rule.steps["must_not"])):
            checks = [RuleCheck("kept", None, scope.at) for scope in scopes]
        else:
            checks = self._evaluate(rule, scopes, ExcuseFinder(rule, self._calls, self._matcher))
        occasions = self._find_rule_occasions(rule)
        return [
            check if check.verdict != "kept" or occasions is None or scope.turn in occasions else NO_CONDITION
            for check, scope in zip(checks, scopes, strict=True)
        ]

    def _check_duty(self, rule: ParsedRule, scopes: Sequence[RuleScope]) -> list[RuleCheck]:
        excuses = ExcuseFinder(rule, self._calls, self._matcher)
        checks = self._evaluate(rule, scopes, excuses)
        for index, (check, scope) in enumerate(zip(checks, scopes, strict=True)):
            if check.verdict == "broken" and (reason := excuses.excuse_omission(scope.turn)):
                checks[index] = RuleCheck("unobservable", reason, check.evidence)
        return checks

    def _evaluate(self, rule: ParsedRule, scopes: Sequence[RuleScope], excuses: ExcuseFinder) -> list[RuleCheck]:
        def evaluate(widely: Sequence[RuleStep]) -> list[RuleCheck]:
            actions, knows = self._list_actions(rule, widely), self._knows_changes
            evaluator = RuleEvaluator(rule, actions, self._matcher, knows_changes=knows, excuse=excuses.excuse_action)
            return [evaluator.check(scope) for scope in scopes]

        checks = evaluate(())
        roles: tuple[RuleRole, ...] = ("must" if "must" in rule.steps else "before", "unless")
        helpful = [step for role in roles for step in rule.steps.get(role, ())]
        # Before an accusation stands, every call that could have done the step in another way is examined.
        is_accused = helpful and any(check.verdict == "broken" or check.reason == "similar" for check in checks)
        return evaluate(helpful) if is_accused else checks

    def _may_match(self, step: RuleStep) -> bool:
        """Return False if no call can match a step. One search of all that was written settles most rules on text."""
        entries = self._find_entries(step)
        if not (entries and step.has and is_about_added_text(step)):
            return bool(entries)
        if step.pattern not in self._written:
            actions = (each.action for entry in entries for each in self._calls.list_actions(entry))
            writes = [each for each in actions if each.verb in ("write", "unknown")]
            is_known = all(each.verb == "write" and (each.get_change() or each.get_written()) for each in writes)
            self._written[step.pattern] = b"\n".join(each.get_written() for each in writes) if is_known else None
        written = self._written[step.pattern]
        return written is None or bool(compile_text_pattern(step.has).search(written))

    def _lacks_trigger(self, rule: ParsedRule) -> bool:
        roles = ("when", "after", "before") if "must" in rule.steps else ("when", "after")
        return any(not any(map(self._find_entries, steps)) for role, steps in rule.steps.items() if role in roles)

    def _find_entries(self, step: RuleStep) -> list[SessionEntry]:
        """List the entries that may match a step, without the calls of file tools on other files."""
        key = "write" if step.verb in CHANGE_VERBS else step.verb, step.pattern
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

    def _find_rule_occasions(self, rule: ParsedRule) -> set[int | None] | None:
        """Return the turns that did the kind of thing that a prohibition is about, or None if every turn counts.

        None among the turns stands for the whole session.
        """
        stated, banned = rule.steps.get("applies"), rule.steps["must_not"]
        if not stated and not all(step.has_conditions for step in banned):
            return None
        turns = set[int | None]().union(
            *(self._find_occasions(step, is_whole=bool(stated)) for step in stated or banned)
        )
        return turns and turns | {None}

    def _find_occasions(self, step: RuleStep, *, is_whole: bool) -> set[int]:
        key = step.verb, step.description if is_whole and step.has_conditions else step.pattern, *self._matcher.governed
        if key not in self._occasions:
            step = step if is_whole else RuleStep(step.verb, step.pattern, step.command)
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
