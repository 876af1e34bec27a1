"""Text that several reports share: the messages of a run's findings, what led to a run, and suggested commands."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

from heeded.model.records import Finding, Locator, Run
from heeded.model.vocabulary import ORGANIC_PROVENANCES, PROVENANCES, UseProvenance
from heeded.util.text import pluralize

SHORTEN_DESCRIPTION = "shorten it, and say first when to use the skill"
TRIGGER_PHRASES = {"user": "typed by you", "model": "chosen by the model", "none": "already in the context"}
ACTION_VERBS = {"read": "read", "executed": "ran", "called": "called"}
DELIVERY_PHRASES = {"full": "in full", "truncated": "cut", "name_only": "by name only"}
CHARS_PER_TOKEN = 4
SHORT_ID = 8

_FEEDS = {"hooks": "the hook feed", "otlp": "the OTLP feed"}

ENDING_PHRASES = {
    "completed": "ended in a reply",
    "interrupted": "was interrupted",
    "provider_error": "ended in an error from the model's provider",
    "open": "has no recorded end",
}


def format_usd(value: float) -> str:
    """Format dollars, with four decimals below $1, since whole cents would round most trials to zero."""
    if not value:
        return "$0"
    return f"${value:,.2f}" if value >= 1 else f"${value:.4f}" if value >= 5e-5 else "<$0.0001"


def shorten_line(text: str, most: int) -> str:
    """Collapse the text to one line of at most `most` characters, plus an ellipsis if it was cut."""
    words = " ".join(text.split())
    return words[:most] + "…" * (len(words) > most)


def estimate_tokens(chars: float) -> int:
    return round(chars / CHARS_PER_TOKEN)


def format_show_command(run_id: str) -> str:
    return f"heeded show {run_id[:SHORT_ID]}"


def format_why_command(name: str) -> str:
    return format_addon_command("why", name)


def format_addon_command(command: str, name: str) -> str:
    return f"heeded {command} {'-- ' if name.startswith('-') else ''}{shlex.quote(name)}"


def format_probe_command(skill: str, agent: str) -> str:
    return f"heeded probe --agent {agent} --load {shlex.quote(skill)}"


def describe_overlap(rival: str, shared: Sequence[str]) -> tuple[str, str]:
    """Return the message and the fix of an `overlapping_description` finding."""
    message = f"Its description may compete with that of {rival}: both speak of {', '.join(shared)}."
    return message, "say in each description what sets it apart, or merge the two"


def describe_finding(finding: Finding) -> str:
    """Describe a run's finding as a clause, with no capital letter or full stop."""
    subject = finding.subject
    match finding.code:
        case "unknown_skill":
            return "the agent knew no skill by that name"
        case "activation_failed":
            return "loading it was denied" if subject == "denied" else "loading it failed"
        case "instructions_not_loaded":
            return f"{subject} was used without loading SKILL.md"
        case "missing_resource":
            return f"{subject} was not found"
        case "read_failed":
            return f"{subject} could not be read"
        case "script_failed":
            return f"{subject} exited {finding.exit_code}" if finding.exit_code else f"{subject} failed"
        case "script_denied":
            return f"running {subject} was denied"
        case "mcp_call_failed":
            return f"the call to {subject} failed"
        case "mcp_call_denied":
            return f"the call to {subject} was denied"
        case "sources_disagree":
            return f"its sources disagree on {subject}"
        case _:
            return f"the turn {ENDING_PHRASES.get(subject or '', 'did not end normally')}"


def _suggest_next_step(finding: Finding, run: Run) -> str:
    match finding.code:
        case "unknown_skill":
            return f"check the name, and where it is installed: {format_why_command(run.addon)}"
        case "activation_failed":
            return "allow the skill in the agent's permissions, and check that its SKILL.md can be read"
        case "instructions_not_loaded":
            return f"make its description say when to load it, or type its name: {format_why_command(run.addon)}"
        case "missing_resource":
            return f"add {finding.subject} to the skill's folder, or correct the path in SKILL.md"
        case "read_failed":
            return f"check that the agent may read {finding.subject}"
        case "script_failed":
            return _suggest_where_to_read("the script's output", finding, run)
        case "script_denied" | "mcp_call_denied":
            return f"allow {finding.subject} in the agent's permissions, if it should run"
        case "mcp_call_failed":
            return _suggest_where_to_read("the server's answer", finding, run)
        case "sources_disagree":
            places = " with ".join(map(format_locator, finding.evidence))
            return f"compare {places}; the verdict follows the first"
        case _:
            return f"resume session {run.session}, or ask again"


def get_feed_name(source: str) -> str | None:
    """Return the name of the live feed that a source refers to, or None if the source is a file."""
    return _FEEDS.get(source.partition(":")[0])


def format_locator(locator: Locator) -> str:
    feed = get_feed_name(locator.source)
    return f"record {locator.line} of {feed}" if feed else f"{locator.source}:{locator.line}"


def _suggest_where_to_read(what: str, finding: Finding, run: Run) -> str:
    source, elsewhere = finding.evidence[0].source, f"look for {what} in the agent's session {run.session}"
    feed = get_feed_name(source)
    if feed:
        return f"{elsewhere}; heeded keeps no content from {feed}"
    if any(account.channel == "otlp" and account.evidence.source == source for account in run.accounts):
        return f"{elsewhere}, or at {format_locator(finding.evidence[0])} if its telemetry holds output"
    return f"read {what} at {format_locator(finding.evidence[0])}"


def make_sentence(clause: str, *, opens_with: str | None = None) -> str:
    """Capitalise a clause and add a full stop. If it starts with the path or name `opens_with`, its case is kept."""
    keeps_case = opens_with and clause.startswith(opens_with)
    return f"{clause if keeps_case else clause[:1].upper() + clause[1:]}."


def add_finding_messages(run: Run) -> Run:
    """Fill in the message and next step of each of the run's findings, in place, and return the run."""
    for finding in run.findings:
        finding.message = make_sentence(describe_finding(finding), opens_with=finding.subject)
        finding.next = _suggest_next_step(finding, run)
    return run


def format_run_verdict(run: Run) -> str:
    if run.broke_at:
        return f"failed at {run.broke_at}"
    return "result unknown" if run.result_unknown else run.status


def rewrite_commands(program: str, text: str) -> str:
    """Replace `heeded` with `program`, such as `heeded demo`, in the suggested commands that read history."""
    return re.sub(r"\bheeded(?= (?:show|why|runs|sessions|--))", program, text)


UNKNOWN_PROVENANCE = "unknown"

_PROVENANCE_PHRASES: dict[UseProvenance, str] = {
    "explicit": "named in the prompt",
    "task_induced": "reading data that the prompt names",
    "delegated": "named in a subagent's task or definition",
    "file_directed": "named in a file that the agent read",
    "memory_directed": "named in memory or advice",
    "policy_named": "named in an instruction file",
    "hook_directed": "directed by a hook",
    "hook_nudged": "nudged by its own hook",
    "skill_directed": "named by another skill",
    "autonomous": "named by nothing on record",
}


def count_provenances(provenances: Iterable[UseProvenance | None]) -> dict[str, int]:
    found = Counter(each or UNKNOWN_PROVENANCE for each in provenances)
    return {name: found[name] for name in (*PROVENANCES, UNKNOWN_PROVENANCE) if found[name]}


def describe_organic_runs(found: dict[str, int]) -> tuple[str, str]:
    """Describe how many runs nothing directed, with a note on what led to each kind of run."""
    unknown = found.get(UNKNOWN_PROVENANCE, 0)
    known = sum(found.values()) - unknown
    if not known:
        return UNKNOWN_PROVENANCE, "no source shows all that came before its runs"
    organic = sum(found.get(name, 0) for name in ORGANIC_PROVENANCES)
    notes = [
        f"{found[name]:,} {words}"
        for name, words in _PROVENANCE_PHRASES.items()
        if name in found and name != "autonomous"
    ]
    notes += [f"{unknown:,} more unknown"] if unknown else []
    return f"{organic:,} of {pluralize(known, 'run')}", ", ".join(notes) or "nothing on record named it"


def describe_provenance(run: Run) -> str:
    if run.provenance is None:
        return "unknown: no source shows all that came before it"
    by = run.direction and run.direction.by
    return f"{run.provenance}, {_PROVENANCE_PHRASES[run.provenance]}" + (f": {by}" if by else "")
