"""Holding one rule against deeds. It is judged with every doubt for it, then against it; the two must agree."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from heeded.evidence.records import Locator
from heeded.rules.deeds import Deed
from heeded.rules.file import VERBS, Role, Rule, Step, Verb
from heeded.rules.patterns import Roots, command_fits, fits, is_absolute, path_fits
from heeded.rules.records import Check, Reason

_REMEMBERED = ("read", "load")


class Placed(NamedTuple):
    """A deed in its session. One that has no `order` happened at some point of the work."""

    deed: Deed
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


class _Mark(NamedTuple):
    """The roles that one deed fills."""

    sure: frozenset[Role]
    maybe: frozenset[Role]
    doubt: Reason
    placed: Placed | None = None

    def only(self, roles: Iterable[Role]) -> "_Mark":
        return self._replace(sure=self.sure.intersection(roles), maybe=self.maybe.intersection(roles))


class Judge:
    def __init__(self, rule: Rule, deeds: Iterable[Placed], roots: Roots, *, knows_changes: bool = False) -> None:
        """With `knows_changes`, every changed file of the project is among the deeds."""
        self._rule, self._roots, self._knows_changes = rule, roots, knows_changes
        self._is_duty = "must" in rule.steps
        self._excuses: set[Role] = {"must", "unless"} if self._is_duty else {"before", "unless"}
        self._by_turn: defaultdict[int, list[_Mark]] = defaultdict(list)
        self._unplaced: list[_Mark] = []
        self._lasting: defaultdict[object, list[tuple[int, int, _Mark]]] = defaultdict(list)
        telling = {verb for steps in rule.steps.values() for step in steps for verb in _deed_verbs(step)}
        for placed in deeds:
            if placed.deed.verb not in telling or not (mark := self._mark(placed)):
                continue
            if placed.order is None:
                self._unplaced.append(mark)
                continue
            self._by_turn[placed.turn].append(mark)
            if rule.stated.within == "session" or placed.deed.verb in _REMEMBERED:
                self._lasting[mark.sure, mark.maybe].append((placed.turn, placed.order, mark))

    def check(self, scope: Scope) -> Check:
        marks = self._marks_in(scope)
        best, worst = (self._decide(marks, scope, lenient=lenient) for lenient in (True, False))
        if best.verdict == worst.verdict:
            return worst
        doubtful = next(mark for mark in reversed(marks) if mark.maybe)
        return Check("unobservable", doubtful.doubt, _locator(doubtful) or scope.at)

    def _mark(self, placed: Placed) -> _Mark | None:
        sure, maybe = set[Role](), set[Role]()
        for role, steps in self._rule.steps.items():
            answers = [self._fills(placed.deed, role, step) for step in steps]
            if True in answers or None in answers:
                (sure if True in answers else maybe).add(role)
        if not sure and not maybe:
            return None
        doubt: Reason = "program_may_write" if placed.deed.verb == "program" else "unclear_call"
        return _Mark(frozenset(sure), frozenset(maybe), doubt, placed)

    def _fills(self, deed: Deed, role: Role, step: Step) -> bool | None:
        if deed.verb == "unknown":
            return None if step.verb not in ("call", "load") else False
        is_settled = self._knows_changes and step.verb == "write" and not is_absolute(step.pattern)
        if deed.verb == "program":
            return None if (role, step.verb) == ("must", "write") and not is_settled else False
        verb = "write" if deed.verb == "remove" and role != "must" else deed.verb
        if verb != ("run" if step.verb == "pass" else step.verb) or (is_settled and deed.tried is None):
            return False
        happened = deed.tried if role == "must_not" else deed.done
        answers = [happened, self._names(deed, step), deed.passed if step.verb == "pass" else True]
        return False if False in answers else None if None in answers else True

    def _names(self, deed: Deed, step: Step) -> bool | None:
        subject, pattern = deed.subject or "", step.pattern
        if deed.launch and step.command:
            return command_fits(deed.launch, deed.subject, step.command, self._roots)
        if step.verb == "call":  # Agents rewrite hyphens in the names of servers.
            subject, pattern = subject.replace("-", "_"), pattern.replace("-", "_")
            return any(fits(name, pattern) for name in (subject, *subject.rsplit(".", 1)))
        if step.verb == "load":
            return fits(subject, pattern) or fits(subject.rpartition(":")[2], pattern)
        return path_fits(subject, pattern, self._roots)

    def _marks_in(self, scope: Scope) -> list[_Mark]:
        steps = self._rule.steps
        if scope.turn is None:
            marks = sorted((mark for own in self._by_turn.values() for mark in own), key=_order)
        else:
            # What came before the instructions cannot go against them, but it can meet them.
            harmless = steps.keys() - {"before" if self._is_duty else "must_not"}
            marks = [
                mark if _is_bound(mark, scope) else mark.only(harmless) for mark in self._by_turn.get(scope.turn, ())
            ]
            earlier, later = self._other_turns(scope.turn)
            marks = [*earlier, *marks, *later]
        if scope.continued:
            unseen = VERBS if self._rule.stated.within == "session" else _REMEMBERED
            marks.insert(0, self._doubt(unseen, "began_earlier").only(self._excuses))
        anywhere = self._doubt(scope.hidden, scope.why_hidden)
        if "before" not in steps and "after" not in steps:
            marks += self._unplaced
        elif roles := {role for mark in self._unplaced for role in mark.sure | mark.maybe}:
            anywhere = _Mark(frozenset(), anywhere.maybe | roles, anywhere.doubt if anywhere.maybe else "unknown_order")
        if anywhere.maybe:
            # Twice at each point, as one unseen deed may follow on another.
            marks = [each for mark in marks for each in (anywhere, anywhere, mark)] + [anywhere, anywhere]
        if not scope.ended and "before" not in steps:
            marks.append(self._doubt(VERBS, "cut_off").only(["must"]))
        return marks

    def _doubt(self, verbs: Sequence[str], reason: Reason) -> _Mark:
        roles = (role for role, steps in self._rule.steps.items() if any(step.verb in verbs for step in steps))
        return _Mark(frozenset(), frozenset(roles), reason)

    def _other_turns(self, turn: int) -> tuple[list[_Mark], list[_Mark]]:
        """Of marks that are alike, only the nearest on each side can matter."""
        steps, is_wide = self._rule.steps, self._rule.stated.within == "session"
        carried = self._excuses - {"unless"}
        if is_wide:
            carried |= {"unless", "after"} if "before" in steps or not self._is_duty else {"unless"}
        earlier, later = [], []
        for alike in self._lasting.values():
            if index := bisect_left(alike, turn, key=lambda entry: entry[0]):
                earlier.append(alike[index - 1][2].only(carried))
            if is_wide and "before" not in steps and alike[-1][0] > turn:
                later.append(alike[-1][2].only(["must"]))
        return sorted(earlier, key=_order), later

    def _decide(self, marks: Sequence[_Mark], scope: Scope, *, lenient: bool) -> Check:
        steps = self._rule.steps
        believed = self._excuses if lenient else steps.keys() - self._excuses
        filled = [(mark.sure | (mark.maybe & believed), mark) for mark in marks]
        seen = {role for roles, _ in filled for role in roles}
        if "unless" in seen or any(role in steps and role not in seen for role in ("when", "after")):
            return Check("not_applicable", "condition")
        return self._duty(filled, scope) if self._is_duty else self._ban(filled, scope)

    def _duty(self, filled: Sequence[tuple[frozenset[Role], _Mark]], scope: Scope) -> Check:
        is_due, cause = "after" not in self._rule.steps, None
        done = in_time = None
        for roles, mark in filled:
            if "before" in roles and is_due:
                if done is None:
                    return Check("broken", "out_of_order", _locator(mark) or scope.at)
                in_time = done
            if "after" in roles:
                is_due, cause, done = True, _locator(mark), None
            if "must" in roles:
                done = mark
        if "before" in self._rule.steps:
            return Check("kept", "done", _locator(in_time)) if in_time else Check("not_applicable", "condition")
        return (
            Check("kept", "done", _locator(done) or scope.at) if done else Check("broken", "missing", cause or scope.at)
        )

    def _ban(self, filled: Sequence[tuple[frozenset[Role], _Mark]], scope: Scope) -> Check:
        holds = "after" not in self._rule.steps
        for roles, mark in filled:
            if "must_not" in roles and holds:
                was_done = mark.placed and mark.placed.deed.done
                return Check("broken", "done" if was_done else "tried", _locator(mark) or scope.at)
            holds = "after" in roles or (holds and "before" not in roles)
        return Check("kept", None, scope.at)


def _deed_verbs(step: Step) -> tuple[str, ...]:
    """Of the deeds that can fill the step."""
    return ("unknown", *{"write": ("write", "remove", "program"), "pass": ("run",)}.get(step.verb, (step.verb,)))


def _order(mark: _Mark) -> int:
    return (mark.placed and mark.placed.order) or 0


def _locator(mark: _Mark) -> Locator | None:
    return mark.placed.at if mark.placed else None


def _is_bound(mark: _Mark, scope: Scope) -> bool:
    return _order(mark) > scope.start and (
        scope.actor is None or bool(mark.placed and mark.placed.actor == scope.actor)
    )
