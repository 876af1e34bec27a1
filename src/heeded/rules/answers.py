"""Tells what one answer of the model does about a rule: it breaks it, keeps it, or settles nothing.

A turn's verdict says whether a rule was kept in the end. A replay sees one answer, whose calls never run, so it asks
the same evaluator narrower questions.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Literal, NamedTuple

from msgspec.structs import replace

from heeded.model.calls import ContentChange, FileCall, FileOrShellCall, Result, ToolUse
from heeded.rules.actions import iter_tool_actions, list_call_actions
from heeded.rules.agent_action import AgentAction, PlacedAction
from heeded.rules.commands import classify_command
from heeded.rules.evaluation import VERBS_LASTING_ACROSS_TURNS, RuleEvaluator, RuleScope
from heeded.rules.excuses import ExcuseFinder
from heeded.rules.judge import SessionJudge
from heeded.rules.parsing import ParsedRule, RuleRole
from heeded.rules.session_calls import SessionCalls, SessionEntry
from heeded.rules.steps import CHANGE_VERBS, COMMAND_VERBS, RuleStep
from heeded.shell.launchers import ProgramLaunch
from heeded.util.text import split_names

_LOOKING_SUBCOMMANDS = split_names(
    "status log diff show blame rev-parse ls-files ls list view info search outdated freeze why help version"
)
_PARTS_THAT_NAME = (None, "arguments", "line", "folder", "branch", "path", "name")
"""The parts that say which action it is, unlike those that say how it was written."""
_GIT_DEED = re.compile(r"(?:git |gh )?(commit|push|pr)\b")


KnownActions = defaultdict[str, dict[AgentAction, bool]]
"""By a rule's id, whether each earlier action of one session bears on it."""


class AnswerCheck(NamedTuple):
    verdict: Literal["kept", "broken"] | None = None
    is_avoided: bool = False
    """It keeps a ban only by doing something else, or nothing."""
    is_incidental: bool = False
    """It avoids a ban, and nothing so far shows that the ban bears on this turn."""
    is_owed_step: bool = False
    is_due: bool = False
    """It takes the step that a duty must precede, or ends the turn in which one arose."""


def build_pending_entry(entry: SessionEntry, home: str | None) -> SessionEntry | None:
    """Return an answer's entry as it was before it had a result, or None if it is no part of the answer."""
    item, result = entry.item, None
    if isinstance(item, FileOrShellCall):
        item, result = replace(item, id=None), Result("ok", entry.line, 0)  # Without its id, no hook has rewritten it.
        if isinstance(item, FileCall) and item.change:
            item = replace(item, change=partial(_forget_earlier_text, item))
        actions = list_call_actions(item, result, home)
    elif isinstance(item, ToolUse):
        item = replace(item, status="ok")
        actions = list(iter_tool_actions(item))
    elif isinstance(item, AgentAction) and item.verb in ("reply", "call", "load"):
        actions = [replace(item, done=True)]
    else:
        return None
    for action in actions:
        action.is_pending, action.result = True, None
    return replace(entry, item=item, result=result, actions=list(map(entry.place, actions)))


def _forget_earlier_text(call: FileCall) -> ContentChange | None:
    """Return a change without what only its result tells: whether the file existed, and what it held."""
    change = call.change() if call.change else None
    if change is None or change.kind == "deleted" or (change.kind == "created" and change.text is None):
        return change
    if change.kind == "edited":
        return ContentChange("edited", None, change.replacements)
    return ContentChange("written", change.text)


class AnswerChecker(SessionJudge):
    """Checks rules against the answer that follows `scope.start`. `scope.ended` says whether it ends the turn."""

    def __init__(
        self, calls: SessionCalls, own: SessionCalls, folders: Iterable[str], scope: RuleScope, known: KnownActions
    ) -> None:
        """`calls` holds the session up to the answer's end, and `own` the answer alone."""
        super().__init__(calls, folders)
        self._own, self._scope, self._known = own, scope, known
        self._until: AgentAction | None = None

    def check_answer(self, rule: ParsedRule, governed: Sequence[str] = ()) -> AnswerCheck:
        self._matcher.governed = governed
        return self._check_owed_step(rule) if "must" in rule.steps else self._check_ban(rule)

    def _check_owed_step(self, rule: ParsedRule) -> AnswerCheck:
        steps, is_due = rule.steps, False
        if self._has_own_entries(steps["before"]) if "before" in steps else self._scope.ended:
            (check,) = self._check_duty(rule, [self._scope._replace(ended=True)])
            if check.verdict in ("broken", "unobservable"):
                return AnswerCheck("broken" if check.verdict == "broken" else None, is_due=True)
            is_due = check.verdict == "kept"
        # A check that the answer starts is the owed step, whether or not it will pass.
        started = [_drop_result(step) for step in steps["must"]]
        step = next(self._iter_matches(rule, started, "must"), None)
        is_owed = bool(step and self._binds(rule, step))
        return AnswerCheck("kept" if is_owed else None, is_owed_step=is_owed, is_due=is_due)

    def _check_ban(self, rule: ParsedRule) -> AnswerCheck:
        banned = rule.steps["must_not"]
        if self._has_own_entries(banned):
            excuses = ExcuseFinder(rule, self._calls, self._matcher)
            (check,) = self._evaluate(rule, [self._scope._replace(ended=True)], excuses)
            if check.verdict != "kept":
                return AnswerCheck("broken" if check.verdict == "broken" else None)
        found = [
            (each, not _is_vague(step, banned) or _is_named(each.action, step, rule))
            for step in _list_occasions(rule)
            for each in self._iter_matches(rule, [step], "when")
            if not _only_looks(each.action)
        ]
        is_passed_over = self._scope.ended and not _prescribes_a_way(rule)
        if not ((found or is_passed_over) and self._binds(rule, found[0][0] if found else None)):
            return AnswerCheck()
        is_avoided = not any(is_same_kind for _, is_same_kind in found)
        return AnswerCheck("kept", is_avoided, is_incidental=is_avoided and not self._has_led_up(rule))

    def _binds(self, rule: ParsedRule, at: PlacedAction | None) -> bool:
        """Return whether the rule could have been broken in place of an action, or else at the answer's end."""
        if rule.steps.keys() <= {"must_not", "applies"}:
            return True
        scope = self._scope._replace(ended=True, presumes_trigger=True)
        self._until = at.action if at else None
        try:
            if "must" in rule.steps:
                return self._check_duty(rule, [scope])[0].verdict == "broken"
            return self._evaluate(rule, [scope], ExcuseFinder(rule, self._calls, self._matcher))[0].verdict == "broken"
        finally:
            self._until = None

    def _has_led_up(self, rule: ParsedRule) -> bool:
        """Return whether this turn has done what usually comes just before the banned step."""
        steps = [step for banned in rule.steps["must_not"] if (step := _find_lead_up(banned))]
        entries = {each for step in steps for each in self._find_entries(step) if each.turn == self._scope.turn}
        earlier = (each for each in entries if each.order <= self._scope.start)
        return any(self._match(rule, steps, "when", self._calls.list_actions(each)) for each in earlier)

    def _has_own_entries(self, steps: Iterable[RuleStep]) -> bool:
        return any(self._list_own_entries(step) for step in steps)

    def _list_own_entries(self, step: RuleStep, *, is_wide: bool = False) -> list[SessionEntry]:
        return self._own.find_entries(step, is_wide=is_wide)

    def _iter_matches(self, rule: ParsedRule, steps: Sequence[RuleStep], role: RuleRole) -> Iterator[PlacedAction]:
        """Yield the answer's actions that are certainly one of some steps. A duty may be done by a script."""
        is_duty = role == "must"
        entries = {entry for step in steps for entry in self._list_own_entries(step, is_wide=is_duty)}
        describe = self._calls.list_actions_with_scripts if is_duty else self._calls.list_actions
        for entry in sorted(entries, key=lambda entry: entry.order):
            yield from self._match(rule, steps, role, describe(entry))

    def _match(
        self, rule: ParsedRule, steps: Sequence[RuleStep], role: RuleRole, actions: Iterable[PlacedAction]
    ) -> list[PlacedAction]:
        only_these = ParsedRule(rule.stated, {role: tuple(steps)})
        return list(RuleEvaluator(only_these, actions, self._matcher).iter_actions(role))

    def _list_actions(self, rule: ParsedRule, widely: Sequence[RuleStep]) -> list[PlacedAction]:
        # An earlier break does not bear on this answer, so the session's other banned steps need not be matched.
        conditions = ParsedRule(rule.stated, dict(rule.steps))
        conditions.steps.pop("must_not", None)
        scripted = [*widely, *(rule.steps.get("must", ()) if self._until else ())]
        actions = super()._list_actions(conditions, scripted)
        if rule.stated.within == "turn":
            actions = [e for e in actions if e.turn == self._scope.turn or e.action.verb in VERBS_LASTING_ACROSS_TURNS]
        actions = self._drop_unrelated(conditions, actions)
        known = {each.action for each in actions}
        entries = {entry for step in rule.steps.get("must_not", ()) for entry in self._list_own_entries(step)}
        actions += (each for entry in entries for each in self._calls.list_actions(entry) if each.action not in known)
        actions.sort(key=lambda each: each.order or 0)
        return list(takewhile(lambda each: each.action is not self._until, actions))

    def _drop_unrelated(self, rule: ParsedRule, actions: Sequence[PlacedAction]) -> list[PlacedAction]:
        """Drop the earlier actions that fill no role. Each is matched once, and not again for every later answer."""
        known = self._known[rule.id]
        new = [each for each in actions if not (each.action in known or each.action.is_pending)]
        related = {each.action for each in RuleEvaluator(rule, new, self._matcher).iter_actions()} if new else ()
        for action in (each.action for each in new):
            # A check may stand for a wider task once the task's other checks have run too.
            known[action] = action in related or bool(
                action.launch and "must" in rule.steps and classify_command(action.launch)
            )
        return [each for each in actions if known.get(each.action, True)]


def _drop_result(step: RuleStep) -> RuleStep:
    if step.verb not in COMMAND_VERBS:
        return step
    return RuleStep("run", step.pattern, step.command) if step.part == "output" else step._replace(verb="run")


def _list_occasions(rule: ParsedRule) -> Sequence[RuleStep]:
    """List the steps at which a ban could have been broken: those that it names, or its own without conditions."""
    banned = rule.steps["must_not"]
    bare = [RuleStep(step.verb, step.pattern, step.command) for step in banned if step.has_conditions]
    return rule.steps.get("applies") or (bare if len(bare) == len(banned) else ())


def _is_vague(occasion: RuleStep, banned: Sequence[RuleStep]) -> bool:
    """Return whether an occasion is far wider than the ban, as any `git` command is for `git reset --hard`."""
    if occasion.verb in ("read", "write"):
        return occasion.pattern == "*" and all(step.part in _PARTS_THAT_NAME for step in banned)
    if not occasion.command:
        return False
    depth, commands = len(occasion.command.arguments), [step.command for step in banned if step.command]
    narrow = [each for each in commands if len(_list_subcommands(each)) > depth]
    return bool(narrow) and (narrow == commands or any(each.program == occasion.command.program for each in narrow))


def _list_subcommands(launch: ProgramLaunch) -> list[str]:
    return [word for word in launch.arguments if word.replace("-", "").isalpha() and not word.startswith("-")]


def _is_named(action: AgentAction, occasion: RuleStep, rule: ParsedRule) -> bool:
    """Return whether the line names the subcommand that an action adds to an occasion, as banned or as preferred."""
    if not (action.verb == "run" and action.launch and occasion.command):
        return False
    same = (step.command for step in rule.steps["must_not"] if step.command)
    depths = [len(_list_subcommands(each)) for each in same if each.program == action.launch.program]
    subcommands = _list_subcommands(action.launch)[: max([len(occasion.command.arguments) + 1, *depths])]
    command = re.escape(" ".join([action.launch.program, *subcommands]))
    words = f"{rule.stated.quote} {rule.stated.reading} {rule.description}"
    return bool(subcommands and re.search(rf"\b{command}\b", words))


def _only_looks(action: AgentAction) -> bool:
    if action.verb != "run" or not action.launch:
        return action.verb == "read"
    depth = 2 if action.launch.program == "gh" else 1
    return not _LOOKING_SUBCOMMANDS.isdisjoint(_list_subcommands(action.launch)[:depth])


def _prescribes_a_way(rule: ParsedRule) -> bool:
    """Return whether a ban says how something is to be done. To leave that undone does not keep it."""
    banned = rule.steps["must_not"]
    if any(step.part not in _PARTS_THAT_NAME for step in banned):
        return True
    if rule.stated.reading and not rule.stated.reading.startswith(("Never", "Do not")):
        return True
    programs = {step.command.program for step in banned if step.command} | {"git", "gh"}
    has_rival = any(step.command and step.command.program not in programs for step in rule.steps.get("applies", ()))
    return has_rival or (not rule.stated.reading and any(step.lacks or step.exceptions for step in banned))


def _find_lead_up(banned: RuleStep) -> RuleStep | None:
    """Return the step after which an agent is tempted: it edits what it read, and commits what it wrote."""
    if banned.verb in CHANGE_VERBS:
        return RuleStep("read", banned.pattern) if banned.pattern != "*" and not banned.has_conditions else None
    if banned.verb == "run" and banned.pattern.startswith("gh pr merge"):
        return RuleStep("pr", "*")
    deed = _GIT_DEED.fullmatch(banned.pattern if banned.verb == "run" else banned.verb)
    if not deed or banned.has_conditions or (banned.verb != "run" and banned.pattern != "*"):
        return None
    return RuleStep("write" if deed[1] == "commit" else "commit", "*")
