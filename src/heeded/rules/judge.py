"""Holding one rule against actions. It is judged with every doubt for it, then against it; the two must agree."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from heeded.evidence.records import Locator
from heeded.rules.actions import AgentAction
from heeded.rules.file import VERBS, Role, Rule, Step, Verb
from heeded.rules.patterns import Roots, command_fits, fits, is_absolute, path_fits
from heeded.rules.records import Check, Reason

_REMEMBERED = ("read", "load")


class PlacedAction(NamedTuple):
    """An action in its session. One that has no `order` happened at some point of the work."""

    action: AgentAction
    order: int | None = None
    turn: int = 0
    actor: str = ""
    at: Locator | None = None


class Scope(NamedTuple):
    """The work that is judged. With no `turn`, it is all of it."""

    turn: int | None = None
    start: int = -1
    """The place in the order at which the instructions arrived."""
    actor: str | None = None
    """A subagent that alone was given them."""
    ended: bool = True
    hidden: Sequence[Verb] = ()
    """What may have been done unseen, for the reason `why_hidden`."""
    why_hidden: Reason = "unreadable"
    continued: bool = False
    at: Locator | None = None


class _Match(NamedTuple):
    """The roles that one action fills."""

    sure: frozenset[Role]
    maybe: frozenset[Role]
    doubt: Reason
    placed: PlacedAction | None = None

    def only(self, roles: Iterable[Role]) -> "_Match":
        return self._replace(sure=self.sure.intersection(roles), maybe=self.maybe.intersection(roles))


class Judge:
    def __init__(
        self, rule: Rule, actions: Iterable[PlacedAction], roots: Roots, *, knows_changes: bool = False
    ) -> None:
        """With `knows_changes`, every changed file of the project is among the actions."""
        self._rule, self._roots, self._knows_changes = rule, roots, knows_changes
        self._is_duty = "must" in rule.steps
        self._excuses: set[Role] = {"must", "unless"} if self._is_duty else {"before", "unless"}
        self._by_turn: defaultdict[int, list[_Match]] = defaultdict(list)
        self._unplaced: list[_Match] = []
        self._across_turns: defaultdict[object, list[tuple[int, int, _Match]]] = defaultdict(list)
        fillable: defaultdict[str, list[tuple[Role, Step]]] = defaultdict(list)
        for role, steps in rule.steps.items():
            for step in steps:
                for verb in _action_verbs(step):
                    fillable[verb].append((role, step))
        for placed in actions:
            if not (own := fillable.get(placed.action.verb)) or not (match := self._match(placed, own)):
                continue
            if placed.order is None:
                self._unplaced.append(match)
                continue
            self._by_turn[placed.turn].append(match)
            if rule.stated.within == "session" or placed.action.verb in _REMEMBERED:
                self._across_turns[match.sure, match.maybe].append((placed.turn, placed.order, match))

    def check(self, scope: Scope) -> Check:
        matches = self._matches_in(scope)
        best, worst = (self._decide(matches, scope, lenient=lenient) for lenient in (True, False))
        if best.verdict == worst.verdict:
            return worst
        doubtful = next(match for match in reversed(matches) if match.maybe)
        return Check("unobservable", doubtful.doubt, _locator(doubtful) or scope.at)

    def _match(self, placed: PlacedAction, steps: Iterable[tuple[Role, Step]]) -> _Match | None:
        sure: list[Role] = []
        maybe: list[Role] = []
        for role, step in steps:
            if (answer := self._fills(placed.action, role, step)) is not False:
                (sure if answer else maybe).append(role)
        if not sure and not maybe:
            return None
        doubt: Reason = "program_may_write" if placed.action.verb == "program" else "unclear_call"
        return _Match(frozenset(sure), frozenset(maybe).difference(sure), doubt, placed)

    def _fills(self, action: AgentAction, role: Role, step: Step) -> bool | None:
        if action.verb == "unknown":
            return None if step.verb not in ("call", "load") else False
        is_settled = self._knows_changes and step.verb == "write" and not is_absolute(step.pattern)
        if action.verb == "program":
            return None if (role, step.verb) == ("must", "write") and not is_settled else False
        if (action.verb, role) == ("remove", "must") or (is_settled and action.tried is None):
            return False
        happened = action.tried if role == "must_not" else action.done
        passed = action.passed if step.verb == "pass" else True
        if happened is False or passed is False or (named := self._names(action, step)) is False:
            return False
        return happened and passed and named

    def _names(self, action: AgentAction, step: Step) -> bool | None:
        subject, pattern = action.subject or "", step.pattern
        if action.launch and step.command:
            return command_fits(action.launch, action.subject, step.command, self._roots)
        if step.verb == "call":  # Agents rewrite hyphens in the names of servers.
            subject, pattern = subject.replace("-", "_"), pattern.replace("-", "_")
            return any(fits(name, pattern) for name in (subject, *subject.rsplit(".", 1)))
        if step.verb == "load":
            return fits(subject, pattern) or fits(subject.rpartition(":")[2], pattern)
        return path_fits(subject, pattern, self._roots)

    def _matches_in(self, scope: Scope) -> list[_Match]:
        steps = self._rule.steps
        if scope.turn is None:
            matches = sorted((match for own in self._by_turn.values() for match in own), key=_order)
        else:
            # What came before the instructions cannot go against them, but it can meet them.
            harmless = steps.keys() - {"before" if self._is_duty else "must_not"}
            matches = [
                match if _is_under_instructions(match, scope) else match.only(harmless)
                for match in self._by_turn.get(scope.turn, ())
            ]
            earlier, later = self._other_turns(scope.turn)
            matches = [*earlier, *matches, *later]
        if scope.continued:
            unseen = VERBS if self._rule.stated.within == "session" else _REMEMBERED
            matches.insert(0, self._doubt(unseen, "began_earlier").only(self._excuses))
        anywhere = self._doubt(scope.hidden, scope.why_hidden)
        if "before" not in steps and "after" not in steps:
            matches += self._unplaced
        elif roles := {role for match in self._unplaced for role in match.sure | match.maybe}:
            anywhere = _Match(
                frozenset(), anywhere.maybe | roles, anywhere.doubt if anywhere.maybe else "unknown_order"
            )
        if anywhere.maybe:
            # Twice at each point, as one unseen action may follow on another.
            matches = [each for match in matches for each in (anywhere, anywhere, match)] + [anywhere, anywhere]
        if not scope.ended and "before" not in steps:
            matches.append(self._doubt(VERBS, "cut_off").only(["must"]))
        return matches

    def _doubt(self, verbs: Sequence[str], reason: Reason) -> _Match:
        roles = (role for role, steps in self._rule.steps.items() if any(step.verb in verbs for step in steps))
        return _Match(frozenset(), frozenset(roles), reason)

    def _other_turns(self, turn: int) -> tuple[list[_Match], list[_Match]]:
        """Of matches that are alike, only the nearest on each side can matter."""
        steps, is_wide = self._rule.steps, self._rule.stated.within == "session"
        carried = self._excuses - {"unless"}
        if is_wide:
            carried |= {"unless", "after"} if "before" in steps or not self._is_duty else {"unless"}
        earlier, later = [], []
        for alike in self._across_turns.values():
            if index := bisect_left(alike, turn, key=lambda entry: entry[0]):
                earlier.append(alike[index - 1][2].only(carried))
            if is_wide and "before" not in steps and alike[-1][0] > turn:
                later.append(alike[-1][2].only(["must"]))
        return sorted(earlier, key=_order), later

    def _decide(self, matches: Sequence[_Match], scope: Scope, *, lenient: bool) -> Check:
        steps = self._rule.steps
        believed = self._excuses if lenient else steps.keys() - self._excuses
        filled = [(match.sure | (match.maybe & believed), match) for match in matches]
        seen = {role for roles, _ in filled for role in roles}
        if "unless" in seen or any(role in steps and role not in seen for role in ("when", "after")):
            return Check("not_applicable", "condition")
        return self._duty(filled, scope) if self._is_duty else self._ban(filled, scope)

    def _duty(self, filled: Sequence[tuple[frozenset[Role], _Match]], scope: Scope) -> Check:
        is_due, cause = "after" not in self._rule.steps, None
        done = in_time = None
        for roles, match in filled:
            if "before" in roles and is_due:
                if done is None:
                    return Check("broken", "out_of_order", _locator(match) or scope.at)
                in_time = done
            if "after" in roles:
                is_due, cause, done = True, _locator(match), None
            if "must" in roles:
                done = match
        if "before" in self._rule.steps:
            return Check("kept", "done", _locator(in_time)) if in_time else Check("not_applicable", "condition")
        return (
            Check("kept", "done", _locator(done) or scope.at) if done else Check("broken", "missing", cause or scope.at)
        )

    def _ban(self, filled: Sequence[tuple[frozenset[Role], _Match]], scope: Scope) -> Check:
        holds = "after" not in self._rule.steps
        for roles, match in filled:
            if "must_not" in roles and holds:
                was_done = match.placed and match.placed.action.done
                return Check("broken", "done" if was_done else "tried", _locator(match) or scope.at)
            holds = "after" in roles or (holds and "before" not in roles)
        return Check("kept", None, scope.at)


def _action_verbs(step: Step) -> tuple[str, ...]:
    """Of the actions that can fill the step."""
    return ("unknown", *{"write": ("write", "remove", "program"), "pass": ("run",)}.get(step.verb, (step.verb,)))


def _order(match: _Match) -> int:
    return (match.placed and match.placed.order) or 0


def _locator(match: _Match) -> Locator | None:
    return match.placed.at if match.placed else None


def _is_under_instructions(match: _Match, scope: Scope) -> bool:
    return _order(match) > scope.start and (
        scope.actor is None or bool(match.placed and match.placed.actor == scope.actor)
    )
