"""A session's calls in order. A command is parsed only when a rule may be about it, and then only once."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from heeded.model.calls import CallHook, CurrentBranch, FileCall, Result, ShellCall, ToolUse
from heeded.rules.actions import find_tool_verbs, iter_tool_actions, list_call_actions
from heeded.rules.agent_action import ActionVerb, AgentAction, PlacedAction
from heeded.rules.commands import find_contained_launch
from heeded.rules.patterns import PatternRoots
from heeded.rules.prefilter import WordTest, build_git_test, build_wide_test, build_word_test, collect_command_words
from heeded.rules.project import ProjectFiles
from heeded.rules.steps import CHANGE_VERBS, RuleStep
from heeded.shell.launchers import ProgramLaunch

if TYPE_CHECKING:
    from heeded.rules.project_tasks import ProjectTasks

_KIND_BY_VERB: dict[str, str] = {"use": "ToolUse", **dict.fromkeys(CHANGE_VERBS, "written")}
_MAX_SCRIPT_DEPTH = 3
_MAX_SCRIPT_LINES = 50
_LINE_NUMBER = re.compile(r"^ *\d+[\t\u2192]", re.MULTILINE)


class SessionEntry(Struct, eq=False):
    """A call with its result, or an action that needs no parsing, and where it is in the session."""

    item: ShellCall | FileCall | ToolUse | CurrentBranch | AgentAction
    result: Result | None
    order: int
    turn: int
    actor: str = ""
    source: str = ""
    line: int = 0
    time: float | None = None
    actions: list[PlacedAction] | None = None
    words: tuple[str, set[str]] | None = None
    """A command's text in lower case, and its words."""

    def place(self, action: AgentAction) -> PlacedAction:
        return PlacedAction(action, self.order, self.turn, self.actor, self.source, self.line, self.time)


class SessionCalls:
    """Finds the actions that a step may match, and answers what an action alone does not show."""

    def __init__(
        self,
        entries: Sequence[SessionEntry],
        folder: str | None,
        home: str | None,
        project: ProjectFiles | None = None,
        *,
        hooks: Mapping[str, Sequence[CallHook]] = {},
        fired_hooks: Sequence[str] = (),
    ) -> None:
        """`hooks` holds those that ran before each call, by its id. `fired_hooks` names all that ran at other times."""
        self.folder, self.home, self.project, self.hooks, self.fired_hooks = folder, home, project, hooks, fired_hooks
        self._kinds: defaultdict[str, list[SessionEntry]] = defaultdict(list)
        for entry in entries:
            item = entry.item
            kind = item.action if type(item) is FileCall else item.verb if type(item) is AgentAction else None
            self._kinds[kind or type(item).__name__].append(entry)
            for verb in find_tool_verbs(item.name) if type(item) is ToolUse else ():
                self._kinds[verb].append(entry)
        self._passing: dict[WordTest, list[SessionEntry]] = {}
        self.expanded: dict[SessionEntry, list[PlacedAction]] = {}
        self._git_actions: dict[tuple[str, str], list[PlacedAction]] = {}
        self._by_name: dict[str, list[PlacedAction]] = {}

    @cached_property
    def tasks(self) -> "ProjectTasks | None":
        from heeded.rules.project_tasks import ProjectTasks

        return ProjectTasks(self.project) if self.project else None

    def share_scripts(self, other: "SessionCalls") -> None:
        """Reuse what other calls of the same session have found out about the project's scripts."""
        self.tasks, self.expanded = other.tasks, other.expanded

    def build_roots(self, folders: Iterable[str | None]) -> PatternRoots:
        """Return the roots of patterns: the project, its worktrees, and these further `folders`."""
        made = [each.action.subject for each in self.list_git_actions("worktree", "worktree")]
        known = self.project.roots if self.project else ()
        checkouts = tuple(dict.fromkeys(filter(None, [*(known or [self.folder or ""]), *made])))
        every = dict.fromkeys(filter(None, [self.folder, *checkouts, *folders]))
        return PatternRoots(tuple(every), self.home, checkouts)

    def find_entries(self, step: RuleStep, *, is_wide: bool = False) -> list[SessionEntry]:
        """List the entries that may match a step. If `is_wide`, add those that may do it in some other way."""
        found = list(self._kinds[_KIND_BY_VERB.get(step.verb, step.verb)])
        found += self._kinds["unknown"] if is_wide else ()
        for test in (build_word_test(step), build_wide_test(step) if is_wide else None):
            found += self._filter_commands(test) if test is not None else ()
        return found

    def list_actions(self, entry: SessionEntry) -> list[PlacedAction]:
        if entry.actions is None:
            entry.actions = [entry.place(action) for action in self._describe(entry)]
        return entry.actions

    def list_actions_with_scripts(self, entry: SessionEntry) -> list[PlacedAction]:
        """List an entry's actions, each followed by what the project's script that it names runs."""
        if entry not in self.expanded:
            actions = (found for each in self.list_actions(entry) for found in self.iter_with_scripts(each.action))
            self.expanded[entry] = [entry.place(action) for action in actions]
        return self.expanded[entry]

    def iter_with_scripts(self, action: AgentAction, depth: int = 0) -> Iterator[AgentAction]:
        yield action
        if action.verb != "run" or not action.launch or action.done is False or depth == _MAX_SCRIPT_DEPTH:
            return
        folder = (self._roots.find_relative(action.cwd) if action.cwd else "") or ""
        lines = self.tasks.expand(action.launch, folder) if self.tasks else None
        inner = [each for line in (lines or ())[:_MAX_SCRIPT_LINES] for each in self.plan_line(line, action.cwd)]
        if not lines and (contained := find_contained_launch(action.launch)):
            inner = [AgentAction("run", launch=contained, cwd=action.cwd)]
        for each in inner[:_MAX_SCRIPT_LINES]:
            each.is_indirect, each.passed = True, action.passed or None
            each.done = action.done if action.passed or len(inner) == 1 else None
            yield from self.iter_with_scripts(each, depth + 1)

    def is_known_task(self, launch: ProgramLaunch) -> bool:
        return bool(self.tasks and self.tasks.expand(launch, ""))

    def plan_line(self, line: str, cwd: str | None) -> list[AgentAction]:
        """List the programs that a command line of the project starts when it succeeds."""
        actions = list_call_actions(ShellCall(0, None, None, cwd, line), Result("ok", exit_code=0), self.home)
        return [action for action in actions if action.verb == "run"]

    def list_git_actions(self, verb: ActionVerb, words: str) -> list[PlacedAction]:
        """List the actions with a verb, among the commands that have one of the `words`."""
        if (verb, words) not in self._git_actions:
            entries = self._filter_commands(build_git_test(frozenset(words.split())))
            actions = (each for entry in entries for each in self.list_actions(entry))
            self._git_actions[verb, words] = [each for each in actions if each.action.verb == verb]
        return self._git_actions[verb, words]

    def list_prompts(self) -> list[PlacedAction]:
        return [each for entry in self._kinds["prompt"] for each in self.list_actions(entry)]

    def list_file_history(self, path: str) -> list[PlacedAction]:
        """List the session's reads, writes and removals of a file, in order."""
        name = path.rpartition("/")[2]
        if name not in self._by_name:
            entries = [*self._files.get(name, ()), *self._filter_commands(WordTest(texts=(name.lower(),)))]
            actions = (each for entry in sorted(entries, key=lambda e: e.order) for each in self.list_actions(entry))
            self._by_name[name] = [each for each in actions if each.action.verb in ("read", "write", "remove")]
        return [each for each in self._by_name[name] if each.action.subject == path and each.action.done]

    def split_file_history(self, placed: PlacedAction, path: str) -> tuple[list[AgentAction], list[AgentAction]]:
        """Return what was done to a file before an action, and after it."""
        history = self.list_file_history(path)
        index = next((at for at, each in enumerate(history) if each.action is placed.action), None)
        if index is None:
            index = sum((each.order or 0) <= (placed.order or 0) for each in history)
            return [each.action for each in history[:index]], [each.action for each in history[index:]]
        return [each.action for each in history[:index]], [each.action for each in history[index + 1 :]]

    def is_new_file(self, placed: PlacedAction) -> bool | None:
        """Return whether a write made its file."""
        action, path = placed.action, placed.action.subject or ""
        change = action.get_change()
        if change and change.kind != "written" and not (isinstance(action.call, ShellCall) and change.kind == "edited"):
            return change.kind == "created"
        if (change and change.kind == "edited") or action.done is None:
            return False
        earlier, _ = self.split_file_history(placed, path)
        if earlier:
            return earlier[-1].verb == "remove"
        relative = self._roots.find_relative(path)
        existed = self.project.exists(relative) if self.project and relative else None
        if existed is None and action.is_pending and isinstance(action.call, FileCall):
            return True  # Its result would have told. A model reads a file before it replaces it.
        return None if existed is None else not existed

    def find_earlier_text(self, placed: PlacedAction) -> str | None:
        """Return text that holds all that a file had before a write, or None if that is unknown."""
        if self.is_new_file(placed):
            return ""
        path = placed.action.subject or ""
        relative = self._roots.find_relative(path)
        earlier, _ = self.split_file_history(placed, path)
        text = self.project.read_text(relative) if self.project and relative else None
        return _replay_text(text, earlier)

    def find_written_text(self, placed: PlacedAction, path: str) -> str | None:
        """Return the text that the session had put in a file before an action."""
        earlier, _ = self.split_file_history(placed, path)
        change = earlier[-1].get_change() if earlier else None
        return change.text if change else None

    def find_branch(self, placed: PlacedAction) -> str | None:
        """Return the branch that was checked out where a git command ran, or None if that is unknown."""
        order, place = placed.order or 0, self._find_checkout(placed.action.cwd)
        known: list[tuple[int, str | None]] = [
            (entry.order, entry.item.name)
            for entry in self._kinds["CurrentBranch"]
            if isinstance(entry.item, CurrentBranch) and place == self._find_checkout(self.folder)
        ]
        shown = (each for each in self.list_git_actions("commit", "commit") if each.action.subject)
        for each in (*shown, *self.list_git_actions("switch", "checkout switch branch")):
            is_earlier = (each.order or 0) < order or (each.order == order and self._precedes(each, placed))
            if is_earlier and each.action.done is not False and self._find_checkout(each.action.cwd) == place:
                known.append((each.order or 0, each.action.subject if each.action.done else None))
        return max(reversed([each for each in known if each[0] <= order]), key=lambda e: e[0], default=(0, None))[1]

    def list_committed(self, placed: PlacedAction) -> list[str]:
        """List the paths that a commit named, or that were staged by name since the commit before it."""
        order = placed.order or 0
        commits = (each.order or 0 for each in self.list_git_actions("commit", "commit") if each.action.done)
        last = max((each for each in commits if each < order), default=-1)
        staged = (each.action for each in self.list_git_actions("stage", "add") if last < (each.order or 0) <= order)
        return [*placed.action.paths, *(each.subject for each in staged if each.subject and each.done)]

    def _precedes(self, first: PlacedAction, second: PlacedAction) -> bool:
        entry = next(each for each in self._kinds["ShellCall"] if each.order == first.order)
        actions = (each.action for each in self.list_actions(entry))
        return next(each for each in actions if each is first.action or each is second.action) is not second.action

    def _find_checkout(self, cwd: str | None) -> str | None:
        relative = self._roots.find_relative(cwd) if cwd else None
        return cwd if cwd is None or relative is None else cwd.removesuffix(relative).rstrip("/")

    @cached_property
    def _roots(self) -> PatternRoots:
        return self.build_roots(())

    @cached_property
    def _files(self) -> dict[str, list[SessionEntry]]:
        found = defaultdict(list)
        for entry in (*self._kinds["read"], *self._kinds["written"]):
            if isinstance(entry.item, FileCall):
                found[entry.item.path.replace("\\", "/").rpartition("/")[2]].append(entry)
        return found

    @cached_property
    def _commands(self) -> tuple[list[tuple[SessionEntry, str, set[str]]], set[str]]:
        """Each command with its text in lower case and its words, and the words of them all."""
        commands = [(entry, *_read_words(entry)) for entry in self._kinds["ShellCall"]]
        return commands, set().union(*(words for *_, words in commands))

    def _filter_commands(self, test: WordTest) -> list[SessionEntry]:
        if test not in self._passing:
            commands, every = self._commands
            found = [] if any(map(every.isdisjoint, test.words)) else commands
            for text in test.texts:
                found = [each for each in found if text in each[1]]
            for choices in test.words:
                found = [each for each in found if not choices.isdisjoint(each[2])]
            self._passing[test] = [each[0] for each in found]
        return self._passing[test]

    def _describe(self, entry: SessionEntry) -> list[AgentAction]:
        item = entry.item
        if isinstance(item, AgentAction):
            return [item]
        if isinstance(item, ToolUse):
            return list(iter_tool_actions(item))
        if isinstance(item, CurrentBranch) or entry.result is None:
            return []
        for hook in self.hooks.get(item.id or "", ()):
            if hook.rewritten and isinstance(item, ShellCall):
                item = msgspec.structs.replace(item, command=hook.rewritten)
        return list_call_actions(item, entry.result, self.home)


def _read_words(entry: SessionEntry) -> tuple[str, set[str]]:
    if entry.words is None:
        line = _get_line(entry)
        entry.words = line.lower(), collect_command_words(line)
    return entry.words


def _get_line(entry: SessionEntry) -> str:
    command = entry.item.command if isinstance(entry.item, ShellCall) else ""
    is_shell = not isinstance(command, str) and len(command) == 3 and command[1] in ("-c", "-lc")
    return command if isinstance(command, str) else command[2] if is_shell else " ".join(command)


def _replay_text(text: str | None, actions: Sequence[AgentAction]) -> str | None:
    """Follow a file's text through reads and writes. Removed text stays in, which can only excuse the agent."""
    for action in actions:
        if isinstance(action.call, FileCall) and action.call.whole and action.result:
            text = _LINE_NUMBER.sub("", action.result.output()) or text
        elif made := action.get_change():
            added = "\n".join(each.after for each in made.replacements)
            text = made.text if made.text is not None else None if text is None else f"{text}\n{added}"
    return text
