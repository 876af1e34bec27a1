"""Ask the judge whether a call that is about to be made, or the end of a turn, breaks an enforced rule."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import msgspec

from heeded.addons.worktrees import Checkout, CheckoutFinder, is_below
from heeded.agents import get_agent
from heeded.agents.blocking import PENDING_CALL, CallBlocker, HookQuestion
from heeded.enforcement.records import MAX_TEXT_BYTES, EnforcedRule, compute_checksum
from heeded.enforcement.timing import get_breaking_steps
from heeded.model.calls import ContentChange, FileCall, FileOrShellCall, Result, ToolUse
from heeded.model.tool_names import normalize_tool_name
from heeded.model.vocabulary import BLOCKED_NOTICE, HELD_NOTICE
from heeded.rules.parsing import ParsedRule, parse_rule
from heeded.rules.single_turn import judge_calls

if TYPE_CHECKING:
    from heeded.enforcement.history import SessionSoFar

_MAX_REASONS = 5
_MAX_QUOTE_CHARS = 600


def judge_payload(
    agent: str,
    payload: dict[str, Any],
    bound: Sequence[tuple[dict[str, Any], str]],
    folders: Sequence[str],
    variables: Mapping[str, str],
) -> dict[str, Any] | None:
    """Return the agent's refusal if a rule is broken. `bound` has each rule with the checkout in which it binds."""
    blocker: CallBlocker = import_module(f"{get_agent(agent).package}.blocking").BLOCKER
    pending = _PendingStep(agent, blocker, _read_question(payload), folders, variables)
    reasons = []
    for frozen, top in bound:
        with suppress(Exception):  # A rule that cannot be judged must not switch off the others.
            rule = msgspec.convert(frozen, EnforcedRule)
            if pending.breaks(rule, top) and (line := find_current_line(rule, top)):
                reasons.append(_explain(rule, top, line))
    if not reasons:
        return None
    listed = " ".join(list(dict.fromkeys(reasons))[:_MAX_REASONS])
    if pending.asked.tool:
        return blocker.refuse_call(f"{BLOCKED_NOTICE}. {listed} Do it in a way that keeps the rule, or ask the user.")
    return blocker.refuse_end(f"{HELD_NOTICE}. {listed} Do that now, or tell the user why you cannot.")


def _read_question(payload: dict[str, Any]) -> HookQuestion:
    server, milliseconds = payload.get("mcp_context"), payload.get("timestamp")
    return HookQuestion(
        session=payload.get("session_id") or payload.get("sessionId") or "",
        cwd=payload["cwd"],
        tool=payload["tool_name"],
        arguments=payload["tool_input"],
        call=payload.get("tool_use_id"),
        time=milliseconds / 1000 if isinstance(milliseconds, int) else None,
        transcript=payload.get("transcript_path") or payload.get("transcriptPath"),
        server_tool=(server["server_name"], server["tool_name"]) if server else None,
    )


def _explain(rule: EnforcedRule, top: str, line: int) -> str:
    file = rule.move_to(top, rule.file).removeprefix(f"{top}/")
    return f'{file}:{line} says: "{rule.text[:_MAX_QUOTE_CHARS]}" It is read as: {rule.reading.rstrip(".")}.'


def find_current_line(rule: EnforcedRule, top: str) -> int | None:
    """Return the line that a rule stands for now, or None if that was removed, reworded or rejected.

    A worktree's own copy of a file counts. Where it has none, as of a file that git ignores, the project's does.
    """
    frozen = rule.file, rule.rules_file, rule.model_file
    paths = [moved if os.path.exists(moved := rule.move_to(top, path)) else path for path in frozen]
    if list(map(compute_checksum, paths)) == rule.checksums:
        return rule.line
    from pathlib import Path

    from heeded.addons.rulebook import load_rulebook
    from heeded.addons.rulebook_cache import find_rules_file, read_rule_text

    text, rules_file = read_rule_text(paths[0]), find_rules_file(paths[0]) or find_rules_file(rule.file)
    book = load_rulebook(text, rule.kind, rules_file=rules_file, model_file=Path(rule.model_file))
    return next((each.line for each in book.rules if each.digest == rule.digest), None)


class _PendingStep:
    """What the agent is about to do: a tool call, or else to end its turn."""

    def __init__(
        self,
        agent: str,
        blocker: CallBlocker,
        asked: HookQuestion,
        folders: Sequence[str],
        variables: Mapping[str, str],
    ) -> None:
        self.asked, self._agent, self._blocker = asked, agent, blocker
        self._folders, self._variables = folders, variables

    def breaks(self, rule: EnforcedRule, top: str) -> bool:
        folder = os.path.normpath(os.path.join(top, rule.folder))
        if rule.folder and not any(is_below(os.path.normpath(place), folder) for place in self._list_places()):
            return False
        parsed, file = parse_rule(rule.stated), rule.move_to(top, rule.file)
        if self.asked.tool:
            # A file may lie above several repositories.
            project = self._checkout.top if self._checkout and is_below(self._checkout.top, top) else top
            # Before a transcript is read, the call must be one at which the rule can be broken at all.
            ban = ParsedRule(parsed.stated, {"must_not": get_breaking_steps(parsed)})
            check = judge_calls(
                ban,
                [(call, Result("ok", exit_code=0)) for call in self._calls],
                project,
                project=_ProjectOnDisk(project),
                folders=[folder, os.path.dirname(file)],
                home=self._variables.get("HOME"),
                branch=self._branch,
            )
            if check.verdict != "broken" or (rule.timing == "call" and not rule.needs_load):
                return check.verdict == "broken"
        return self._session.is_broken(parsed, rule, file)

    def _list_places(self) -> list[str]:
        files = (os.path.join(self.asked.cwd, call.path) for call in self._calls if isinstance(call, FileCall))
        return [*self._folders, *files]

    @cached_property
    def _calls(self) -> list[FileOrShellCall | ToolUse]:
        asked = self.asked
        if not asked.tool:
            return []
        calls = self._blocker.parse_calls(asked)
        for call in calls:
            if isinstance(call, FileCall) and call.change:
                call.change = partial(_compare_with_disk, call.change(), os.path.join(asked.cwd, call.path))
        served = asked.server_tool or (None if calls else self._blocker.split_server_tool(asked.tool))
        name = "mcp__{}__{}".format(*served) if served else normalize_tool_name(asked.tool)
        given = asked.arguments
        arguments = partial(str, given) if isinstance(given, str) else partial(json.dumps, given, ensure_ascii=False)
        return [*calls, ToolUse(0, None, PENDING_CALL, name, arguments, "ok")]

    @cached_property
    def _checkout(self) -> Checkout | None:
        return CheckoutFinder().find(self.asked.cwd)

    @cached_property
    def _branch(self) -> str | None:
        checkout = self._checkout
        head = _read_text(f"{checkout.git_folder}/HEAD") if checkout and checkout.git_folder else None
        return (head or "").partition("ref: refs/heads/")[2].strip() or None

    @cached_property
    def _session(self) -> "SessionSoFar":
        from heeded.enforcement.history import SessionSoFar

        return SessionSoFar(self._agent, self._blocker, self.asked, self._calls, self._branch, self._variables)


def _compare_with_disk(change: ContentChange | None, path: str) -> ContentChange | None:
    """Complete a whole-file write with what it replaces, so that only the text that it adds counts."""
    if change is None or change.text is None or change.kind not in ("written", "created", "replaced"):
        return change
    if not os.path.lexists(path):
        return ContentChange("created", change.text)
    return ContentChange("replaced", change.text, original=_read_text(path))


class _ProjectOnDisk:
    """The `ProjectFiles` of a checkout as it is now, for the judging of one call."""

    def __init__(self, top: str) -> None:
        self.roots = [top]

    def read_text(self, path: str) -> str | None:
        return _read_text(os.path.join(self.roots[0], path))

    def exists(self, path: str) -> bool:
        return os.path.lexists(os.path.join(self.roots[0], path))

    def read_git_hook(self, name: str) -> None:
        """Return nothing: a git hook can only do a duty, and a duty is judged with the transcript."""


def _read_text(path: str) -> str | None:
    with suppress(OSError, ValueError):
        if os.path.isfile(path) and os.path.getsize(path) <= MAX_TEXT_BYTES:
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read()
    return None
