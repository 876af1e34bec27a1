"""Evaluates one rule against an agent's actions.

The rule is evaluated twice, counting uncertain actions for and then against it. If the two verdicts differ, the result
is `unobservable`.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from heeded.model.records import Locator
from heeded.model.vocabulary import BLOCKED_NOTICE
from heeded.rules.agent_action import AgentAction, PlacedAction
from heeded.rules.commands import classify_command
from heeded.rules.matching import ACTION_VERBS, MAYBE, NO_MATCH, MatchPurpose, StepMatch, StepMatcher
from heeded.rules.parsing import ParsedRule, RuleRole
from heeded.rules.patterns import is_absolute
from heeded.rules.records import NO_CONDITION, RuleCheck, RuleReason
from heeded.rules.steps import CHANGE_VERBS, COMMAND_VERBS, VERBS, RuleStep, RuleVerb

VERBS_LASTING_ACROSS_TURNS = ("read", "load")
_VERBS_BROKEN_BY_AN_ATTEMPT = ("read", "write", "run", "pass", "call", "load", "use", "push")

ActionExcuser = Callable[[PlacedAction, RuleStep, str | None], RuleReason | None]


class RuleScope(NamedTuple):
    """The part of a session that a rule is checked against. If `turn` is None, it is the whole session."""

    turn: int | None = None
    start: int = -1
    """The position in the order of actions at which the instructions arrived."""
    actor: str | None = None
    """The subagent that alone received the instructions, if any."""
    ended: bool = True
    hidden: Sequence[RuleVerb] = ()
    """The verbs of actions that may have happened without being recorded. `why_hidden` gives the reason."""
    why_hidden: RuleReason = "unreadable"
    continued: bool = False
    at: Locator | None = None
    presumes_trigger: bool = False
    """Whether to suppose that the banned step, or the one that a duty must precede, comes next."""


class _RoleMatch(NamedTuple):
    """The roles that one action certainly fills, and those that it may fill."""

    sure: frozenset[RuleRole]
    maybe: frozenset[RuleRole]
    doubt: RuleReason
    placed: PlacedAction | None = None

    def restrict_to(self, roles: Iterable[RuleRole]) -> "_RoleMatch":
        return self._replace(sure=self.sure.intersection(roles), maybe=self.maybe.intersection(roles))


class RuleEvaluator:
    """Checks one rule against a session's actions, for any number of scopes."""

    def __init__(
        self,
        rule: ParsedRule,
        actions: Iterable[PlacedAction],
        matcher: StepMatcher,
        *,
        knows_changes: bool = False,
        excuse: ActionExcuser = lambda placed, step, found: None,
    ) -> None:
        """If `knows_changes` is set, every changed file of the project is among the actions.

        `excuse` gives the reason, if there is one, for which a forbidden action is in doubt.
        """
        self._rule, self._matcher, self._knows_changes, self._excuse = rule, matcher, knows_changes, excuse
        self._is_duty = "must" in rule.steps
        self._excuses: set[RuleRole] = {"must", "unless"} if self._is_duty else {"before", "unless"}
        self._by_turn: defaultdict[int, list[_RoleMatch]] = defaultdict(list)
        self._unplaced: list[_RoleMatch] = []
        self._across_turns: defaultdict[object, list[tuple[int, int, _RoleMatch]]] = defaultdict(list)
        fillable: defaultdict[str, list[tuple[RuleRole, RuleStep]]] = defaultdict(list)
        for role, steps in rule.steps.items():
            for step in steps if role != "applies" else ():
                for verb in ("unknown", *ACTION_VERBS.get(step.verb, (step.verb,))):
                    fillable[verb].append((role, step))
        for placed in actions:
            own = fillable.get(placed.action.verb)
            if not own or not (match := self._match_roles(placed, own)):
                continue
            if placed.order is None:
                self._unplaced.append(match)
                continue
            self._by_turn[placed.turn].append(match)
            if rule.stated.within == "session" or placed.action.verb in VERBS_LASTING_ACROSS_TURNS:
                self._across_turns[match.sure, match.maybe].append((placed.turn, placed.order, match))

    def check(self, scope: RuleScope) -> RuleCheck:
        """Evaluate the rule twice, counting uncertain actions for and then against it.

        The verdict stands only if both agree.
        """
        if self._is_untouched(scope):
            steps = self._rule.steps
            if "when" in steps or (self._is_duty and ("before" in steps or "after" in steps)):
                return NO_CONDITION
            if len(steps) == 1 + ("applies" in steps) and not self._is_duty:
                return RuleCheck("kept", None, scope.at)
        matches = self._collect_matches(scope)
        best, worst = (self._decide(matches, scope, lenient=lenient) for lenient in (True, False))
        if best.verdict == worst.verdict:
            return worst
        doubtful = next(match for match in reversed(matches) if match.maybe)
        return RuleCheck("unobservable", doubtful.doubt, _get_locator(doubtful) or scope.at)

    def iter_actions(self, role: RuleRole | None = None) -> Iterator[PlacedAction]:
        """Yield the actions that certainly fill a role, or else all that may fill any."""
        matches = (match for own in self._by_turn.values() for match in own)
        return (match.placed for match in matches if match.placed and (not role or role in match.sure))

    def _is_untouched(self, scope: RuleScope) -> bool:
        is_open = scope.hidden or self._unplaced or scope.presumes_trigger
        return scope.turn is not None and not (scope.turn in self._by_turn or is_open)

    def _match_roles(self, placed: PlacedAction, steps: Iterable[tuple[RuleRole, RuleStep]]) -> _RoleMatch | None:
        sure: list[RuleRole] = []
        maybe: list[RuleRole] = []
        doubt: RuleReason = "unclear_call"
        for role, step in steps:
            match = self._fills_role(placed, role, step)
            if match.answer and role == "must_not" and (reason := self._excuse(placed, step, match.found)):
                match = StepMatch(None, reason)
            if match.answer:
                sure.append(role)
            elif match.answer is None:
                maybe.append(role)
                doubt = match.doubt
        if not sure and not maybe:
            return None
        return _RoleMatch(frozenset(sure), frozenset(maybe).difference(sure), doubt, placed)

    def _fills_role(self, placed: PlacedAction, role: RuleRole, step: RuleStep) -> StepMatch:
        action, accuses = placed.action, role not in self._excuses
        if action.verb == "unknown" and action.is_indirect:
            return NO_MATCH if accuses or step.verb in ("reply", "prompt") else StepMatch(None, "unseen_subagent")
        if action.verb == "unknown":
            return MAYBE if step.verb in (*COMMAND_VERBS, *CHANGE_VERBS, "read") else NO_MATCH
        is_settled = self._knows_changes and step.verb in CHANGE_VERBS and not is_absolute(step.pattern)
        if action.verb == "program":
            # A check or a build does not write the test or the note that should go with a change.
            groups = classify_command(action.launch) if action.launch and "when" in self._rule.steps else {}
            may_write = role == "must" and not is_settled and (not groups or "@install" in groups)
            return StepMatch(None, "program_may_write") if may_write else NO_MATCH
        if (action.verb, role, step.verb) == ("remove", "must", "write") or (is_settled and action.tried is None):
            return NO_MATCH
        happened = self._find_whether_happened(action, role, step)
        if happened.answer is False or (action.is_indirect and accuses):
            return NO_MATCH
        purpose: MatchPurpose = "accuses" if accuses else "satisfies" if role == "must" else "excepts"
        match = self._matcher.match(placed, step, purpose)
        return happened if match.answer and happened.answer is None else match

    def _find_whether_happened(self, action: AgentAction, role: RuleRole, step: RuleStep) -> StepMatch:
        is_trigger = role == ("before" if self._is_duty else "must_not")
        happened = action.tried if role == "must_not" else action.done
        if is_trigger and action.result and action.result.status == "denied":
            if BLOCKED_NOTICE in action.result.output():
                happened = action.tried
            elif happened and (step.part or step.verb not in _VERBS_BROKEN_BY_AN_ATTEMPT):
                return StepMatch(None, "blocked")
        if action.is_unavailable and step.verb in ("pass", "fail"):
            return NO_MATCH
        if action.is_pending and step.verb in ("pass", "fail") and (step.verb == "fail" or role not in self._excuses):
            return StepMatch(happened and None)  # A result that is only supposed accuses nobody.
        if happened is not False and step.verb in ("pass", "fail"):
            happened = None if action.passed is None else action.passed == (step.verb == "pass") and happened
        return StepMatch(happened)

    def _collect_matches(self, scope: RuleScope) -> list[_RoleMatch]:
        steps = self._rule.steps
        if scope.turn is None:
            matches = sorted((match for own in self._by_turn.values() for match in own), key=_get_order)
        else:
            # An action from before the instructions arrived cannot break them, but it can satisfy them.
            harmless = steps.keys() - {"before" if self._is_duty else "must_not"}
            matches = [
                match if _is_under_instructions(match, scope) else match.restrict_to(harmless)
                for match in self._by_turn.get(scope.turn, ())
            ]
            earlier, later = self._find_other_turn_matches(scope.turn)
            matches = [*earlier, *matches, *later]
        if scope.continued:
            unseen = VERBS if self._rule.stated.within == "session" else VERBS_LASTING_ACROSS_TURNS
            matches.insert(0, self._build_uncertain_match(unseen, "began_earlier").restrict_to(self._excuses))
        anywhere = self._build_uncertain_match(scope.hidden, scope.why_hidden)
        if "before" not in steps and "after" not in steps:
            matches += self._unplaced
        elif roles := {role for match in self._unplaced for role in match.sure | match.maybe}:
            anywhere = _RoleMatch(
                frozenset(), anywhere.maybe | roles, anywhere.doubt if anywhere.maybe else "unknown_order"
            )
        if anywhere.maybe:
            # Insert it twice at each point, since one unrecorded action may follow another.
            matches = [each for match in matches for each in (anywhere, anywhere, match)] + [anywhere, anywhere]
        if not scope.ended and "before" not in steps:
            matches.append(self._build_uncertain_match(VERBS, "cut_off").restrict_to(["must"]))
        if scope.presumes_trigger:
            trigger: RuleRole = "before" if self._is_duty else "must_not"
            matches.append(_RoleMatch(frozenset(steps.keys() & {trigger}), frozenset(), "unclear_call"))
        return matches

    def _build_uncertain_match(self, verbs: Sequence[str], reason: RuleReason) -> _RoleMatch:
        roles = (role for role, steps in self._rule.steps.items() if any(step.verb in verbs for step in steps))
        return _RoleMatch(frozenset(), frozenset(roles) - {"applies"}, reason)

    def _find_other_turn_matches(self, turn: int) -> tuple[list[_RoleMatch], list[_RoleMatch]]:
        """Return the relevant matches from earlier and from later turns.

        Among equal matches, only the nearest on each side can matter.
        """
        steps, is_wide = self._rule.steps, self._rule.stated.within == "session"
        carried = self._excuses - {"unless"}
        if is_wide:
            carried |= {"unless", "after"} if "before" in steps or not self._is_duty else {"unless"}
        earlier, later = [], []
        for alike in self._across_turns.values():
            index = bisect_left(alike, turn, key=lambda entry: entry[0])
            if index:
                earlier.append(alike[index - 1][2].restrict_to(carried))
            if is_wide and "before" not in steps and alike[-1][0] > turn:
                later.append(alike[-1][2].restrict_to(["must"]))
        return sorted(earlier, key=_get_order), later

    def _decide(self, matches: Sequence[_RoleMatch], scope: RuleScope, *, lenient: bool) -> RuleCheck:
        steps = self._rule.steps
        believed = self._excuses if lenient else steps.keys() - self._excuses
        filled = [(match.sure | (match.maybe & believed), match) for match in matches]
        seen = {role for roles, _ in filled for role in roles}
        if "unless" in seen or any(role in steps and role not in seen for role in ("when", "after")):
            return NO_CONDITION
        return self._check_requirement(filled, scope) if self._is_duty else self._check_prohibition(filled, scope)

    def _check_requirement(
        self, filled: Sequence[tuple[frozenset[RuleRole], _RoleMatch]], scope: RuleScope
    ) -> RuleCheck:
        is_due, cause = "after" not in self._rule.steps, None
        done = in_time = None
        for roles, match in filled:
            if "before" in roles and is_due:
                if done is None:
                    return RuleCheck("broken", "out_of_order", _get_locator(match) or scope.at)
                in_time = done
            if "when" in roles and cause is None:
                cause = _get_locator(match)
            if "after" in roles:
                is_due, cause, done = True, _get_locator(match), None
            if "must" in roles:
                done = match
        if "before" in self._rule.steps:
            return RuleCheck("kept", "done", _get_locator(in_time)) if in_time else NO_CONDITION
        return (
            RuleCheck("kept", "done", _get_locator(done) or scope.at)
            if done
            else RuleCheck("broken", "missing", cause or scope.at)
        )

    def _check_prohibition(
        self, filled: Sequence[tuple[frozenset[RuleRole], _RoleMatch]], scope: RuleScope
    ) -> RuleCheck:
        holds = "after" not in self._rule.steps
        for roles, match in filled:
            if "must_not" in roles and holds:
                was_done = match.placed and match.placed.action.done
                return RuleCheck("broken", "done" if was_done else "tried", _get_locator(match) or scope.at)
            holds = "after" in roles or (holds and "before" not in roles)
        return RuleCheck("kept", None, scope.at)


def _get_order(match: _RoleMatch) -> int:
    return (match.placed and match.placed.order) or 0


def _get_locator(match: _RoleMatch) -> Locator | None:
    return match.placed.at if match.placed else None


def _is_under_instructions(match: _RoleMatch, scope: RuleScope) -> bool:
    return _get_order(match) > scope.start and (
        scope.actor is None or bool(match.placed and match.placed.actor == scope.actor)
    )
