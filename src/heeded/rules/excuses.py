"""Finds the reasons for which an apparent break may be none: the user asked for it, a hook did the step or changed
the command, the right tool was missing, or the agent took it back.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from heeded.rules.agent_action import ActionVerb, AgentAction, PlacedAction
from heeded.rules.commands import classify_command, get_tool_name, shows_own_output
from heeded.rules.matching import StepMatcher
from heeded.rules.parsing import ParsedRule
from heeded.rules.prefilter import list_command_words, list_group_words, list_literal_words, split_words
from heeded.rules.records import RuleReason
from heeded.rules.session_calls import SessionCalls
from heeded.rules.steps import CHANGE_VERBS, COMMAND_VERBS, RuleStep, compile_text_pattern
from heeded.util.text import split_names

_REFUSING = r"(?:\b(?:never|not|no|without|avoid|stop|skip|instead of|dont)|n['\u2019]t)\b"
_ENDS_IN_REFUSAL = re.compile(rf"{_REFUSING}[^.,;!?\n]{{0,30}}\Z")
_WAIVER = re.compile(rf"{_REFUSING}([^.;!?\n]{{0,50}})")
_COMMON_WORDS = split_names("install build start commit push check branch clean reset update global origin")
_GIT_REQUESTS = {"commit": ["commit"], "push": ["push"], "branch": ["branch"], "pr": ["pr", "pull request"]}
_GIT_HOOKS: dict[ActionVerb, str] = {"commit": "pre-commit", "push": "pre-push"}
_HOOK_OUTPUT = re.compile(r"husky|lint-staged|lefthook|pre-commit|pre-push|\.{5}(?:Passed|Failed)|^\$ \w|^> \S+@", re.M)
_AGENT_SETTINGS = (".claude/settings.json", ".claude/settings.local.json", ".codex/hooks.json", ".gemini/settings.json")
_HOOK_COMMAND = re.compile(r'"command"\s*:\s*"((?:[^"\\]|\\.)*+)"')
_HOOK_SCRIPT = re.compile(r"(?<![\w.-])(?:\.\w+|scripts|hooks|bin|tools)/[\w./-]{1,200}")


class ExcuseFinder:
    """Looks for the excuses for one rule in one session."""

    def __init__(self, rule: ParsedRule, calls: SessionCalls, matcher: StepMatcher) -> None:
        self._rule, self._calls, self._matcher = rule, calls, matcher

    def excuse_action(self, placed: PlacedAction, step: RuleStep, found: str | None) -> RuleReason | None:
        """Return why an action that a rule forbids is not held against the agent. `found` is the offending text."""
        if self._was_asked(placed, list(self._iter_requests(placed, step, found))):
            return "asked"
        if step.verb in COMMAND_VERBS:
            allowed = [each for each in (*step.exceptions, *self._rule.steps.get("applies", ())) if each.command]
            if self._may_be_rewritten(placed.action, step, allowed):
                return "rewritten"
            return "unavailable" if self._was_unavailable(placed, allowed) else None
        return "undone" if self._was_undone(placed, step) else None

    def excuse_omission(self, turn: int | None) -> RuleReason | None:
        """Return why a duty that was not met in a turn is not held against the agent."""
        steps = self._rule.steps["must"]
        words = self._words
        for prompt in self._calls.list_prompts():
            if prompt.action.text and (turn is None or prompt.turn <= turn):
                waived = _WAIVER.findall(prompt.action.text().lower())
                if any(not words.isdisjoint(split_words(each)) for each in waived if _is_instruction(each)):
                    return "asked"
        commands = [step for step in steps if step.verb in COMMAND_VERBS]
        return "hook" if commands and (self._has_agent_hook or self._has_git_hook(commands, turn)) else None

    def _iter_requests(self, placed: PlacedAction, step: RuleStep, found: str | None) -> Iterator[Sequence[str]]:
        """Yield the ways in which a user could have asked for an action. Each is a set of phrases."""
        action, subject = placed.action, placed.action.subject or ""
        if found and len(found) < 300 and (len(found) > 5 or not found.isalpha()) and step.part != "branch":
            yield [found.strip()]
        if action.verb == "run" and action.launch and step.command:
            name = get_tool_name(action.launch)
            if step.exceptions or step.part:
                yield from [[" ".join([name, *action.launch.arguments])]] * (len(action.launch.arguments) > 1)
                return
            yield [step.pattern.replace("*", "").strip() if step.command.arguments else f"use {step.pattern}"]
            yield [" ".join([*action.launch.wrappers, name, *action.launch.arguments[:1]])] * (name != "git")
            words = list_literal_words(" ".join(step.command.arguments))
            yield [word for word in words if len(word) > 4 and word not in _COMMON_WORDS]
        elif action.verb in _GIT_REQUESTS:
            named = [found or ""] if step.part == "branch" else list_literal_words(step.pattern)
            if step.part in (None, "branch") and not step.exceptions:
                yield from ([word, *named] for word in _GIT_REQUESTS[action.verb])
            yield [subject] * (action.verb == "branch")
        elif step.part in (None, "path", "name") and action.verb != "run":
            yield [subject.rpartition("/")[2]]

    def _was_asked(self, placed: PlacedAction, requests: Sequence[Sequence[str]]) -> bool:
        for prompt in self._calls.list_prompts():
            if prompt.action.text and (prompt.order or 0) < (placed.order or 0):
                text = prompt.action.text().lower()
                if any(each and all(_asks_for(text, phrase.lower()) for phrase in each) for each in requests):
                    return True
        return False

    def _may_be_rewritten(self, action: AgentAction, step: RuleStep, allowed: Sequence[RuleStep]) -> bool:
        """Return whether a hook whose output is not on record may have turned the command into an allowed one."""
        others = {word for each in allowed for word in list_command_words(each)} - set(list_command_words(step))
        hooks = self._calls.hooks.get(action.call.id or "", ()) if action.call and others else ()
        texts = (self._add_script(hook.command) for hook in hooks if not hook.is_output_recorded)
        if all({*others, "rewrite", "updatedinput"}.isdisjoint(split_words(text)) for text in texts):
            return False
        return not (action.launch and action.result and shows_own_output(action.launch, action.result.output()))

    def _was_unavailable(self, placed: PlacedAction, allowed: Sequence[RuleStep]) -> bool:
        """Return whether the agent had already tried the allowed way, and found it missing."""
        for step in allowed:
            for entry in self._calls.find_entries(step):
                for each in self._calls.list_actions(entry) if entry.order <= (placed.order or 0) else ():
                    tried, launch = each.action, placed.action.launch
                    is_relevant = tried.done is False or (
                        tried.launch and launch and tried.launch.program == launch.program
                    )
                    if tried.is_unavailable and is_relevant and self._matcher.match(each, step, "excepts").answer:
                        return True
        return False

    def _was_undone(self, placed: PlacedAction, step: RuleStep) -> bool:
        """Return whether the agent itself corrected a text, or removed a file that it had made, in the same turn."""
        action = placed.action
        if action.verb in ("commit", "pr") and step.part not in (None, "branch"):
            later = self._calls.list_git_actions(action.verb, "amend edit update")
            return any(
                each.action.amends and each.action.texts.get("body") and _follows(each, placed) for each in later
            )
        if step.verb not in CHANGE_VERBS or not (step.part or step.verb == "create") or not action.subject:
            return False
        for each in self._calls.list_file_history(action.subject):
            if _follows(each, placed) and each.action.verb != "read":
                change = each.action.get_change()
                if each.action.verb == "remove" or (change and change.kind == "deleted"):
                    return True
                text = self._matcher.get_changed_text(each) if step.part not in (None, "path", "name") else None
                pattern = compile_text_pattern(step.has or step.lacks or "")
                if text and text.find_added(pattern, "removed" if step.has else "added") is not None:
                    return True
        return False

    def _has_git_hook(self, steps: Sequence[RuleStep], turn: int | None) -> bool:
        """Return whether a git hook that ran in this turn or later may have done one of the steps."""
        calls, since = self._calls, 0 if turn is None or "before" in self._rule.steps else turn
        is_due_at_commit = {step.verb for step in self._rule.steps.get("before", ())} == {"commit"}
        for verb, hook in _GIT_HOOKS.items():
            tried = [] if is_due_at_commit and verb == "push" else calls.list_git_actions(verb, verb)
            if not any(each.turn >= since and _ran_hooks(each.action) for each in tried):
                continue
            lines = calls.tasks.list_git_hook_commands(hook) if calls.tasks else []
            planned = (run for line in lines for run in calls.plan_line(line, calls.folder))
            started = (PlacedAction(each) for run in planned for each in calls.iter_with_scripts(run))
            answers = (self._matcher.match(each, step, "satisfies").answer for each in started for step in steps)
            if any(answer is not False for answer in answers):
                return True
            # Without the hook's text, its output must show that there is one.
            outputs = (each.action.result.output() for each in tried if each.action.result and not lines)
            is_check = any(step.command is None or classify_command(step.command) for step in steps)
            if is_check and any(map(_HOOK_OUTPUT.search, outputs)):
                return True
        return False

    @cached_property
    def _words(self) -> set[str]:
        return {word for step in self._rule.steps["must"] for word in _list_step_words(step)}

    @cached_property
    def _has_agent_hook(self) -> bool:
        project = self._calls.project
        settings = (project.read_text(path) or "" for path in _AGENT_SETTINGS) if project else ()
        configured = [each for text in settings for each in _HOOK_COMMAND.findall(text.partition('"hooks"')[2])]
        texts = map(self._add_script, {*configured, *self._calls.fired_hooks})
        return any(not self._words.isdisjoint(split_words(text)) for text in texts)

    def _add_script(self, command: str) -> str:
        """Return a hook's command, followed by the text of the project's script that it names."""
        found, project = _HOOK_SCRIPT.search(command), self._calls.project
        script = project.read_text(found[0]) if found and project else None
        return f"{command}\n{script or ''}"


def _list_step_words(step: RuleStep) -> set[str]:
    """List the words by which a person or a hook's command would name a step."""
    if step.verb not in COMMAND_VERBS:
        return {word for word in list_literal_words(step.pattern.rpartition("/")[2]) if len(word) > 3} or {step.verb}
    groups = [group for group, is_sure in classify_command(step.command).items() if is_sure] if step.command else None
    words = {word for group in ([step.pattern] if groups is None else groups) for word in list_group_words(group)}
    words |= {"testing"} if "test" in words else set()
    return (words | set(list_command_words(step)[-1:])) - {
        "fix",
        "style",
        "type",
        "spec",
        "specs",
        "add",
        "i",
        "commit",
    }


def _is_instruction(waived: str) -> bool:
    """Return whether the words after "no" or "don't" speak of doing something, unlike "the tests do not pass"."""
    words = split_words(waived)
    return len(words) <= 3 or not {"run", "running", "need", "bother", "worry", "update", "read"}.isdisjoint(words[:3])


def _asks_for(text: str, phrase: str) -> bool:
    start = text.find(phrase) if phrase else -1
    while start >= 0:
        is_inside_word = phrase[0].isalnum() and text[start - 1 : start].isalnum()
        is_inside_word = is_inside_word or (len(phrase) < 4 and text[start + len(phrase) :][:1].isalnum())
        if not is_inside_word and not _ENDS_IN_REFUSAL.search(text, max(0, start - 45), start):
            return True
        start = text.find(phrase, start + 1)
    return False


def _follows(later: PlacedAction, first: PlacedAction) -> bool:
    return later.turn == first.turn and (later.order or 0) > (first.order or 0)


def _ran_hooks(action: AgentAction) -> bool:
    return action.done is not False and {"--no-verify", "-n"}.isdisjoint(
        action.launch.arguments if action.launch else ()
    )
