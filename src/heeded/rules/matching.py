"""Decides whether one action is what a step describes. None means that the transcript leaves doubt."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec.structs import replace

from heeded.model.calls import FileCall, ShellCall
from heeded.model.tool_names import normalize_tool_name
from heeded.rules.added_text import (
    ChangedText,
    TextTooLargeError,
    drop_inline_tests,
    is_code_path,
    is_docs_path,
    is_test_path,
)
from heeded.rules.agent_action import AgentAction, PlacedAction
from heeded.rules.commands import (
    CHECK_TASKS,
    INERT_OPTIONS,
    PACKAGE_MANAGERS,
    classify_command,
    get_task_name,
    is_inert,
    list_task_words,
)
from heeded.rules.patterns import PatternRoots, is_absolute, match_command, match_path, matches_wildcard
from heeded.rules.records import RuleReason
from heeded.rules.steps import CHANGE_VERBS, RuleStep, compile_text_pattern
from heeded.shell.launchers import ProgramLaunch
from heeded.shell.syntax import UNKNOWN_TEXT

if TYPE_CHECKING:
    from heeded.rules.session_calls import SessionCalls

MatchPurpose = Literal["accuses", "satisfies", "excepts"]
"""What a match would do to the agent. A duty is also satisfied, with doubt, by a command that does the same."""

ACTION_VERBS: dict[str, tuple[str, ...]] = {
    "write": ("write", "remove", "program"),
    "create": ("write", "program"),
    "edit": ("write", "program"),
    "delete": ("write", "remove"),
    "pass": ("run",),
    "fail": ("run",),
}
"""The verbs of the actions that can match a step, where they differ from the step's own."""

_PATH_GROUPS = {"@code": is_code_path, "@tests": is_test_path, "@docs": is_docs_path}
_TASK_VARIANTS = frozenset(("fix", "check", "ci", "all", "unit", "run", "write", "coverage", "staged", "changed"))
_ONLY_LOOK = frozenset(("git", "echo", "head", "tail", "grep", "rg", "sed", "cat", "ls"))
_ADDED_PARTS = ("added", "code", "comments", "strings", "uncommented")
_PARTS_OF_A_GATE = frozenset(("@tests", "@lint", "@types"))
_UNEXPANDED = re.compile(r"\A\$\{?\w+\}?\Z")
_TRAILER = re.compile(r"^[A-Za-z][\w-]*: .*", re.MULTILINE)


class StepMatch(NamedTuple):
    answer: bool | None
    doubt: RuleReason = "unclear_call"
    found: str | None = None
    """The text that made it match."""


NO_MATCH, MATCH, MAYBE = StepMatch(False), StepMatch(True), StepMatch(None)
_UNKNOWN_TEXT = StepMatch(None, "unknown_text")


def _from_answer(answer: bool | None) -> StepMatch:
    return MATCH if answer else MAYBE if answer is None else NO_MATCH


def is_about_added_text(step: RuleStep) -> bool:
    """Return whether a step can match only where its `has` pattern occurs in the text that was written."""
    return step.part in _ADDED_PARTS and step.has is not None and "\\A" not in step.has and "\\z" not in step.has


class StepMatcher:
    """Matches the actions of one session against steps."""

    def __init__(self, roots: PatternRoots, calls: "SessionCalls | None" = None) -> None:
        self.roots, self.calls = roots, calls
        self.demanded_tasks: set[str | None] = set()
        """The tasks that the add-on asks for by name. One of them does not stand in for another."""
        self.governed: Sequence[str] = ()
        """The patterns of the files that the current rule is about. There are none if it is about all."""
        self._tasks: dict[tuple[str, ...], list[ProgramLaunch]] = {}
        self._paths: dict[tuple[str, str], bool | None] = {}
        self._changes: dict[tuple[AgentAction, bool], ChangedText] = {}

    def match(self, placed: PlacedAction, step: RuleStep, purpose: MatchPurpose) -> StepMatch:
        result = self.match_action(placed, step, purpose)
        if result.answer is False or not step.has_conditions:
            return result
        if step.part:
            text = self._match_text(placed, step, purpose)
            if text.answer is False:
                return text
            result = text if result.answer else result
        for exception in step.exceptions:
            if placed.action.verb in ACTION_VERBS.get(exception.verb, (exception.verb,)):
                excepted = self.match(placed, exception, "excepts")
                if excepted.answer:
                    return NO_MATCH
                result = excepted if excepted.answer is None else result
        return result

    def match_action(self, placed: PlacedAction, step: RuleStep, purpose: MatchPurpose) -> StepMatch:
        """Match an action against a step without the step's conditions."""
        action, subject, pattern = placed.action, placed.action.subject or "", step.pattern
        if action.verb in ("read", "write", "remove"):
            return self._match_file(placed, step, purpose)
        if action.verb == "run" and action.launch:
            result = self._match_run(action, action.launch, step, purpose)
        elif action.verb == "commit" and pattern != "*":
            paths = self.calls.list_committed(placed) if self.calls else action.paths
            result = _from_answer(any(self.match_path(path, pattern) for path in paths))
        elif action.verb in ("push", "branch") and pattern != "*":
            name = self._find_branch(placed)
            result = MAYBE if name is None else _from_answer(matches_wildcard(name, pattern))
        elif action.verb == "call":  # Agents rewrite hyphens in the names of servers.
            subject, pattern = subject.replace("-", "_"), pattern.replace("-", "_")
            result = _from_answer(any(matches_wildcard(name, pattern) for name in (subject, *subject.rsplit(".", 1))))
        elif action.verb == "load":
            result = _from_answer(any(matches_wildcard(name, pattern) for name in (subject, subject.split(":")[-1])))
        else:
            result = _from_answer(matches_wildcard(subject.lower(), normalize_tool_name(pattern).lower()))
        is_about_project = action.launch and action.launch.program in (*PACKAGE_MANAGERS, "git", "gh")
        if result.answer and purpose == "accuses" and is_about_project and self.roots.is_outside(action.cwd):
            return StepMatch(None, "elsewhere")
        is_local = action.verb == "run" and action.launch and action.launch.program not in ("git", "gh")
        if result.answer and purpose == "accuses" and is_local and not self._is_governed(f"{action.cwd}/file"):
            return StepMatch(None, "elsewhere")
        return result

    def _match_file(self, placed: PlacedAction, step: RuleStep, purpose: MatchPurpose) -> StepMatch:
        action, path = placed.action, placed.action.subject or ""
        named = self.match_path(path, step.pattern)
        if named is None and isinstance(action.call, FileCall) and is_absolute(path):
            return NO_MATCH  # It is no folder that could hold what the pattern names.
        if named is False or step.verb not in CHANGE_VERBS:
            return _from_answer(named)
        if (
            purpose == "accuses"
            and step.pattern[0] in "*@"
            and (self.roots.is_outside(path) or not self._is_governed(path))
        ):
            return NO_MATCH
        if step.verb == "write":
            return _from_answer(named)
        change = action.get_change()
        is_deletion = action.verb == "remove" or bool(change and change.kind == "deleted")
        if is_deletion or step.verb == "delete":
            return _from_answer(is_deletion and step.verb == "delete" and named)
        is_new = self.calls.is_new_file(placed) if self.calls else None
        return MAYBE if is_new is None else _from_answer(is_new == (step.verb == "create") and named)

    def _is_governed(self, path: str) -> bool:
        return not self.governed or any(self.match_path(path, each.lstrip("/")) for each in self.governed)

    def match_path(self, path: str, pattern: str) -> bool | None:
        if (path, pattern) not in self._paths:
            if pattern in _PATH_GROUPS:
                answer: bool | None = _PATH_GROUPS[pattern](self.roots.find_relative(path) or path)
            else:
                answer = match_path(
                    path if is_absolute(pattern) else self.roots.move_to_project(path), pattern, self.roots
                )
            self._paths[path, pattern] = answer
        return self._paths[path, pattern]

    def _match_run(
        self, action: AgentAction, launch: ProgramLaunch, step: RuleStep, purpose: MatchPurpose
    ) -> StepMatch:
        wanted = step.command
        if is_inert(launch) and purpose != "excepts" and not (wanted and INERT_OPTIONS.intersection(wanted.arguments)):
            return NO_MATCH
        if wanted is None:
            is_any = step.pattern == "@command"
            answer = action.leads if is_any else classify_command(launch).get(step.pattern, False)
            return _from_answer(answer if purpose != "accuses" else bool(answer))
        script = action.subject and self.roots.move_to_project(action.subject)
        answer = match_command(launch, script, wanted, self.roots)
        if answer is False and purpose == "satisfies" and self._does_the_same(action, launch, wanted):
            return StepMatch(None, "similar")
        return _from_answer(answer)

    def _does_the_same(self, action: AgentAction, launch: ProgramLaunch, wanted: ProgramLaunch) -> bool:
        """Return whether a command may do what another would, through another wrapper, runner or name."""
        if launch.program in _ONLY_LOOK:
            return False
        bare = replace(wanted, wrappers=[])
        if wanted.wrappers and wanted.program and match_command(launch, action.subject, bare, self.roots) is not False:
            return True
        task, own = get_task_name(wanted), get_task_name(launch)
        if task and own and (own == task or (own.startswith(task) and own[len(task) + 1 :] in _TASK_VARIANTS)):
            return True
        needed = {group for group, is_sure in classify_command(wanted).items() if is_sure} - {"@install"}
        groups = classify_command(launch)
        if (task or wanted.script) and not own:  # The tool that the task stands for, run directly.
            inner = self._expand_task(wanted)
            if any(match_command(launch, action.subject, _drop_arguments(each), self.roots) for each in inner):
                parts = {group for each in inner for group, is_sure in classify_command(each).items() if is_sure}
                return len(parts) < 2 or all(map(self._was_group_run, parts & _PARTS_OF_A_GATE))
            return not (inner or (wanted.script and launch.script)) and any(map(groups.get, needed))
        if not own or own in self.demanded_tasks or (self.calls and self.calls.is_known_task(launch)):
            return False
        # A task whose text is unknown may run the wanted tool. Only a general one may stand for another task.
        is_general = CHECK_TASKS.issuperset(list_task_words(launch))
        return any(group in groups if is_general else groups.get(group) and not task for group in needed)

    def _expand_task(self, task: ProgramLaunch) -> list[ProgramLaunch]:
        """List all that one of the project's tasks runs."""
        key = task.program, *task.arguments
        if key not in self._tasks:
            is_known = self.calls and self.calls.is_known_task(task)
            found = self.calls.iter_with_scripts(AgentAction("run", launch=task)) if self.calls and is_known else ()
            self._tasks[key] = [each.launch for each in found if each.launch][1:]
        return self._tasks[key]

    def _was_group_run(self, group: str) -> bool:
        """Return whether the session ran a command of a group. One part of a task does not stand for the whole."""
        calls = self.calls
        entries = calls.find_entries(RuleStep("run", group)) if calls else ()
        launches = (each.action.launch for entry in entries if calls for each in calls.list_actions(entry))
        return any(classify_command(each).get(group) for each in launches if each)

    def _find_branch(self, placed: PlacedAction) -> str | None:
        action = placed.action
        return action.subject or (self.calls.find_branch(placed) if self.calls and action.verb != "branch" else None)

    def _match_text(self, placed: PlacedAction, step: RuleStep, purpose: MatchPurpose) -> StepMatch:
        action = placed.action
        if step.verb in CHANGE_VERBS and step.part not in ("path", "name"):
            try:
                return self._match_change(placed, step, purpose)
            except TextTooLargeError:
                return _UNKNOWN_TEXT
        if action.amends and step.part != "branch" and not (action.texts.get("body") or action.texts.get("title")):
            return _UNKNOWN_TEXT if action.text_file else NO_MATCH
        text = self._get_part(placed, step)
        if text is None:
            return _UNKNOWN_TEXT
        found = compile_text_pattern(step.has).search(text) if step.has else None
        if step.lacks and compile_text_pattern(step.lacks).search(text):
            return NO_MATCH
        is_partial = step.part not in ("arguments", "line") and (UNKNOWN_TEXT in text or bool(_UNEXPANDED.match(text)))
        if step.has and not found:
            return _UNKNOWN_TEXT if is_partial else NO_MATCH
        return _UNKNOWN_TEXT if is_partial and step.lacks else StepMatch(True, found=found[0] if found else text)

    def _get_part(self, placed: PlacedAction, step: RuleStep) -> str | None:
        action, part = placed.action, step.part
        if action.verb in ("read", "write", "remove"):
            path = action.subject or ""
            return path.rpartition("/")[2] if part == "name" else self.roots.find_relative(path) or path
        if part in ("branch", "name"):
            return self._find_branch(placed)
        if action.verb == "run" and action.launch:
            if part == "arguments":
                return " ".join([*action.launch.wrappers, action.launch.program, *action.launch.arguments])
            if part == "line":
                return action.call.command_line if isinstance(action.call, ShellCall) else None
            if part == "folder":
                return self.roots.find_relative(action.cwd) if action.cwd else None
            return action.result.output() if action.result else None
        if action.verb not in ("commit", "pr"):
            return action.text() if action.text else None
        body = action.texts.get("body")
        if action.text_file and self.calls:
            body = self.calls.find_written_text(placed, action.text_file)
        if action.verb == "pr":
            title = action.texts.get("title")
            whole = (title or body) and f"{title or UNKNOWN_TEXT}\n\n{body or UNKNOWN_TEXT}"
            return title if part == "title" else body if part == "body" else whole
        if body is None:
            return None
        message = f"{body.strip()}\n\n{action.texts.get('trailers', '')}".strip()
        subject, _, rest = message.partition("\n")
        parts = {"subject": subject, "body": rest.strip(), "trailers": "\n".join(_TRAILER.findall(rest))}
        return parts.get(part or "", message)

    def _match_change(self, placed: PlacedAction, step: RuleStep, purpose: MatchPurpose) -> StepMatch:
        action, part = placed.action, step.part or "added"
        has, lacks = (compile_text_pattern(each) if each else None for each in (step.has, step.lacks))
        change = action.get_change()
        if action.verb == "remove" or (change and change.kind == "deleted"):
            return NO_MATCH
        is_on_record = change or isinstance(action.call, ShellCall)  # A command can add only text that it holds.
        if (
            has
            and is_on_record
            and purpose == "accuses"
            and is_about_added_text(step)
            and not has.search(action.get_written())
        ):
            return NO_MATCH
        spares_tests = any(each.pattern == "@tests" for each in step.exceptions)
        text = self.get_changed_text(placed, spares_tests=spares_tests)
        if text is None or (part == "file" and text.get_file() is None):
            return _UNKNOWN_TEXT
        found = text.find_added(has, part, count_rewritten=purpose != "accuses") if has else None
        if (has and found is None) or (lacks and lacks.search(text.get_part(part))):
            return NO_MATCH
        if part != "file" and text.may_carry_old_text:
            return _UNKNOWN_TEXT
        return StepMatch(True, found=found)

    def get_changed_text(self, placed: PlacedAction, *, spares_tests: bool = False) -> ChangedText | None:
        action, path = placed.action, placed.action.subject or ""
        key = action, spares_tests and path.endswith(".rs")
        if key not in self._changes and (change := action.get_change()):
            needs_earlier = change.text is not None and change.original is None and change.kind != "created"
            earlier = self.calls.find_earlier_text(placed) if self.calls and needs_earlier else None
            self._changes[key] = ChangedText(path, drop_inline_tests(path, change) if key[1] else change, earlier)
        return self._changes.get(key)


def _drop_arguments(launch: ProgramLaunch) -> ProgramLaunch:
    """Keep a command's program and its subcommand."""
    first = [word for word in launch.arguments[:1] if word.isalpha() or word in (launch.script, launch.module)]
    return replace(launch, wrappers=[], arguments=first)
