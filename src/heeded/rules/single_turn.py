"""Checks a rule against calls that come from no transcript: a call that is about to be made, or a made-up example."""

from collections.abc import Sequence

from heeded.model.calls import CurrentBranch, FileOrShellCall, Result, ToolUse
from heeded.rules.agent_action import AgentAction
from heeded.rules.evaluation import RuleScope
from heeded.rules.judge import SessionJudge
from heeded.rules.parsing import ParsedRule
from heeded.rules.project import ProjectFiles
from heeded.rules.records import RuleCheck
from heeded.rules.session_calls import SessionCalls, SessionEntry
from heeded.shell.paths import guess_home


def judge_calls(
    rule: ParsedRule,
    calls: Sequence[tuple[FileOrShellCall | ToolUse, Result]],
    project_folder: str,
    reply: str | None = None,
    *,
    project: ProjectFiles | None = None,
    folders: Sequence[str] = (),
    home: str | None = None,
    branch: str | None = None,
) -> RuleCheck:
    """Check a rule against one completed turn. `folders` are further roots of its patterns, such as the add-on's."""
    items: list[tuple[FileOrShellCall | ToolUse | AgentAction, Result]] = list(calls)
    if reply is not None:
        items.append((AgentAction("reply", text=lambda: reply), Result("ok")))
    entries = [SessionEntry(item, result, order, 1) for order, (item, result) in enumerate(items)]
    if branch:
        entries.insert(0, SessionEntry(CurrentBranch(0, None, branch), None, -1, 1))
    session = SessionCalls(entries, project_folder, home or guess_home(project_folder), project)
    return SessionJudge(session, folders).check(rule, [RuleScope()])[0]
