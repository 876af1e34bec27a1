"""The rows for mistakes in a set-up. The agent that rejects or ignores something supplies the reason and the fix."""

from heeded.model.vocabulary import FindingSeverity
from heeded.reports.finding_table.rows import FindingRow


def _build_row(severity: FindingSeverity, meaning: str, fix: str) -> FindingRow:
    return FindingRow("offer", "derived", severity, "{reason:statement}", "{fix}", meaning, fix)


SETUP_FINDINGS = {
    "unreadable": _build_row(
        "error",
        "The file cannot be read or parsed. Some agents reject a comment or a trailing comma in JSON.",
        "Correct the cited line, or check the file's permissions.",
    ),
    "wrong_shape": _build_row(
        "error",
        "An entry lacks a field, or has a value of the wrong type. The message says what else fails with it.",
        "Write it as the message says.",
    ),
    "unknown_key": _build_row("warning", "The agent does not know a key of the file.", "Rename or remove the key."),
    "unknown_event": _build_row(
        "warning", "A hook is listed under an event that the agent lacks.", "Rename the event."
    ),
    "dead_matcher": _build_row(
        "warning",
        "A hook's matcher meets no name with which the agent compares it. Only `info` if it may name a tool that "
        "heeded does not know.",
        "Write the tool's name as the agent spells it.",
    ),
    "missing_program": _build_row(
        "error",
        "The program or script of a hook or MCP server does not exist. Only `info` for a common program that the "
        "agent may find on another `PATH`.",
        "Install it, or correct the command.",
    ),
    "not_executable": _build_row(
        "error", "A hook or MCP server runs a file that lacks the execute bit.", "Run `chmod +x` on the file."
    ),
    "misplaced": _build_row(
        "warning", "It is in a file, table or folder that the agent does not read.", "Move it to the named place."
    ),
    "wrong_case": _build_row(
        "warning", "A file's or folder's name differs in letter case from the one that the agent reads.", "Rename it."
    ),
    "dead_path": _build_row(
        "warning", "An import, or a path in a manifest or setting, leads nowhere.", "Correct the path, or remove it."
    ),
    "skipped_link": _build_row(
        "warning", "It is a link that the agent does not follow.", "Link its folder instead, or copy the file."
    ),
    "dead_path_rule": _build_row(
        "warning", "It loads only for files that match its patterns, and no file does.", "Correct the patterns."
    ),
    "not_listed": _build_row(
        "warning", "A manifest or a marketplace leaves it out of the list that the agent reads.", "Add it to that list."
    ),
}
