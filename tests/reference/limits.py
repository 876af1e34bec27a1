"""Generate docs/reference/limits.md, with each value taken from the constant that enforces it.

`benchmarks/oversized` reads the page's tables, and names its cases by their first column.
"""

from typing import NamedTuple

from reference.markdown import format_page, format_table

from heeded.advisor.asking import LONGEST_TEXT
from heeded.advisor.log_writing import LARGEST_ARTIFACT_MIB, LONGEST_EVIDENCE, LONGEST_JUDGE
from heeded.advisor.observers import LARGEST_BYTES as OBSERVER_LARGEST_BYTES
from heeded.agents.hook_setup import _MAX_BYTES
from heeded.agents.jsonl import MAX_DOCUMENT_BYTES, MAX_FILE_BYTES, MAX_LINE_BYTES
from heeded.agents.packed import MOST_BYTES as PACKED_MOST_BYTES
from heeded.agents.packed import MOST_LINES, USUAL_RATIO
from heeded.agents.settings_files import MAX_BYTES as AGENT_SETTINGS_MAX_BYTES
from heeded.catalog.copying import MAX_BYTES as PROBE_COPY_MAX_BYTES
from heeded.catalog.copying import MAX_DEPTH, MAX_FILES
from heeded.catalog.front_matter import MAX_CHARS as FRONT_MATTER_MAX_CHARS
from heeded.catalog.front_matter import MAX_NESTING as FRONT_MATTER_MAX_NESTING
from heeded.catalog.front_matter import MAX_VALUES
from heeded.catalog.imports import MAX_IMPORTS
from heeded.catalog.skill_tree import MAX_FOLDERS
from heeded.catalog.skills import MAX_CHARS as SKILL_MAX_CHARS
from heeded.claims.judging import LONGEST_CLAIM
from heeded.cli.study.run import _MOST_JOBS
from heeded.collect.receiver import MAX_BODY_BYTES, MAX_RECORDS, MAX_SPOOL_BYTES, MAX_SPOOL_FILES
from heeded.collect.spool import LIMITS
from heeded.decisions.history import MOST_HISTORY_BYTES
from heeded.decisions.hook import _MOST_PAYLOAD_BYTES
from heeded.evidence.bounded import MOST_FOLDER_BYTES, MOST_FOLDER_DEPTH, MOST_FOLDER_FILES, MOST_KEY_PARTS
from heeded.exchange.eval_cases.records import MOST_BYTES as CASES_MOST_BYTES
from heeded.exchange.eval_cases.records import MOST_CASES
from heeded.exchange.sending import _ANSWER_BYTES
from heeded.exchange.sheets import LARGEST_BYTES as TABLE_LARGEST_BYTES
from heeded.exchange.sheets import MOST_COLUMNS
from heeded.exchange.snapshots import _MOST_MANIFEST_BYTES
from heeded.exchange.workbooks import MOST_CELLS
from heeded.probe.comparing import _MOST_BYTES as BASELINE_MOST_BYTES
from heeded.rules.file import LONGEST_STEP, MOST_CHOICES, MOST_RULES
from heeded.rules.file import MOST_BYTES as RULES_FILE_MOST_BYTES
from heeded.sandbox.backend import Limits
from heeded.sandbox.gateway.relay import MOST_CALLS
from heeded.sandbox.listening import _MOST_CONNECTIONS as GATEWAY_MOST_CONNECTIONS
from heeded.sandbox.listening import MOST_BYTES as GATEWAY_MOST_BYTES
from heeded.sandbox.script import _MOST_BYTES as SCRIPT_MOST_BYTES
from heeded.shell.limits import (
    MAX_BRACE_WORDS,
    MAX_COMMAND_CHARS,
    MAX_EXPANDED_CHARS,
    MAX_PIPE_SIGNS,
    MAX_SCANNED_BYTES,
    MAX_STEPS,
)
from heeded.shell.limits import MAX_NESTING as SHELL_MAX_NESTING
from heeded.stats.power import MOST_AMOUNTS
from heeded.stats.power_records import MOST_REPEATS
from heeded.stats.power_records import MOST_TASKS as POWER_MOST_TASKS
from heeded.stats.records import MOST_ARMS as ANALYSIS_MOST_ARMS
from heeded.store.settings import _LARGEST_BYTES, LONGEST_RETENTION_DAYS
from heeded.study.folder import MOST_RECORD_BYTES
from heeded.study.model_client import MOST_REPLY_BYTES
from heeded.study.plan.loading import MOST_TRIALS
from heeded.study.plan.spec_faults import MOST_ARMS as STUDY_MOST_ARMS
from heeded.study.plan.spec_faults import MOST_DISTRACTORS
from heeded.study.plan.study import MOST_TEXT_BYTES
from heeded.study.plan.tasks import MOST_BYTES as STUDY_MOST_BYTES
from heeded.study.plan.tasks import MOST_TASKS as STUDY_MOST_TASKS
from heeded.study.scaffold.writing import _MOST_ADDON_BYTES
from heeded.study.trial.transcripts import MOST_BYTES as TRANSCRIPT_MOST_BYTES
from heeded.study.workspace.changes import MAX_BYTES as WORKSPACE_MAX_BYTES
from heeded.triggers.subject import _MOST_BYTES as TRIGGER_SKILL_MOST_BYTES
from heeded.web.otlp import _BODY_SECONDS
from heeded.web.server import _MOST_CONNECTIONS as SERVER_MOST_CONNECTIONS


class Limit(NamedTuple):
    name: str
    template: str
    values: list[int | str]
    effect: str = "Refused."
    why_untested: str | None = None


def format_size(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size % (1 << shift) == 0:
            return f"{size >> shift:,} {unit}"
    return f"{size:,} bytes"


AREAS = {
    "History and imports": [
        Limit(
            "A transcript or imported file",
            "{}",
            [format_size(MAX_FILE_BYTES)],
            "Skipped and reported. OpenCode's database has no limit in a scan.",
        ),
        Limit("One line of it", "{}", [format_size(MAX_LINE_BYTES)], "Skipped and counted as unreadable."),
        Limit("A file that is one document", "{}", [format_size(MAX_DOCUMENT_BYTES)], "Skipped and reported."),
        Limit(
            "A gzip or zstd file",
            "{:,} lines, and {} or {:,} times its size, whichever is more",
            [MOST_LINES, format_size(PACKED_MOST_BYTES), USUAL_RATIO],
            "Skipped and reported. Unpack it yourself.",
        ),
        Limit(
            "Nesting of JSON",
            "About a thousand levels, set by Python",
            [],
            "The line, row or file counts as unreadable.",
        ),
        Limit("A pipe, a device or a loop of links in a folder", "Never read", [], "Skipped."),
        Limit("A table of trial rows or outcomes", "{}", [format_size(TABLE_LARGEST_BYTES)]),
        Limit("Columns of a table", "{:,}", [MOST_COLUMNS]),
        Limit("Cells that a workbook spans", "{:,}", [MOST_CELLS]),
        Limit("A snapshot's manifest", "{}", [format_size(_MOST_MANIFEST_BYTES)]),
        Limit(
            "A git history, for decision records",
            "{} of messages and paths",
            [format_size(MOST_HISTORY_BYTES)],
            "Refused. `decisions --max-commits` reads the newest part.",
        ),
    ],
    "Recorded command lines": [
        Limit("A command's length", "{:,} characters", [MAX_COMMAND_CHARS], "Not analyzed, and counted as unreadable."),
        Limit("Its nesting", "{:,} levels", [SHELL_MAX_NESTING], "Not analyzed, and counted as unreadable."),
        Limit("Its commands", "{:,}", [MAX_STEPS], "Not analyzed, and counted as unreadable."),
        Limit("Its pipe signs", "{:,}", [MAX_PIPE_SIGNS], "Not analyzed, and counted as unreadable."),
        Limit(
            "Its words, once expanded",
            "{:,} characters",
            [MAX_EXPANDED_CHARS],
            "Not analyzed, and counted as unreadable.",
        ),
        Limit(
            "Text that its parser scans, with repeats",
            "{:,} bytes",
            [MAX_SCANNED_BYTES],
            "Not analyzed, and counted as unreadable.",
        ),
        Limit("Words from one brace expansion", "{:,}", [MAX_BRACE_WORDS], "The rest are left out."),
    ],
    "Add-ons and settings": [
        Limit(
            "A skill's or instruction file's text",
            "{:,} characters",
            [SKILL_MAX_CHARS],
            "The rest is not read. `catalog` has an error, `probe` says `unknown`, and `followed` refuses.",
        ),
        Limit(
            "Front matter",
            "{:,} characters, {:,} levels",
            [FRONT_MATTER_MAX_CHARS, FRONT_MATTER_MAX_NESTING],
            "A finding. Fields are recovered line by line.",
        ),
        Limit(
            "YAML aliases", "{:,} values, once expanded", [MAX_VALUES], "A finding. Fields are recovered line by line."
        ),
        Limit(
            "An agent's settings", "{}", [format_size(AGENT_SETTINGS_MAX_BYTES)], "A finding. The file counts as empty."
        ),
        Limit("Settings that `hooks install` edits", "{}", [format_size(_MAX_BYTES)], "Refused, and left untouched."),
        Limit("heeded's `settings.toml`", "{}", [format_size(_LARGEST_BYTES)]),
        Limit("A dotted key in TOML", "{:,} parts", [MOST_KEY_PARTS], "Refused. In an agent's settings, a finding."),
        Limit(
            "A rules file",
            "{}, {:,} rules, {:,} steps in a list, {:,} characters a step",
            [format_size(RULES_FILE_MOST_BYTES), MOST_RULES, MOST_CHOICES, LONGEST_STEP],
        ),
        Limit("Imports of one instruction file", "{:,}", [MAX_IMPORTS]),
        Limit(
            "Folders of a project, or below `catalog FOLDER`",
            "{:,}",
            [MAX_FOLDERS],
            why_untested="Making that many folders takes too long.",
        ),
        Limit(
            "A set-up that a probe copies",
            "{:,} files, {}, {:,} folders deep",
            [MAX_FILES, format_size(PROBE_COPY_MAX_BYTES), MAX_DEPTH],
            "The rest is left out, and named.",
            why_untested="It needs an agent's CLI.",
        ),
        Limit("A probe's baseline", "{}", [format_size(BASELINE_MOST_BYTES)]),
    ],
    "Hooks, servers and models": [
        Limit(
            "A hook payload", "{}", [format_size(LIMITS["payload_bytes"])], "Dropped and counted. The agent goes on."
        ),
        Limit(
            "An agent's payloads that wait for a scan",
            "{:,}, each counted once for every {}",
            [LIMITS["units"], format_size(LIMITS["unit_bytes"])],
            "Dropped and counted.",
        ),
        Limit(
            "A payload for the decisions hook",
            "{}",
            [format_size(_MOST_PAYLOAD_BYTES)],
            "No records are shown. The agent goes on.",
        ),
        Limit("An OTLP body, packed or unpacked", "{}", [format_size(MAX_BODY_BYTES)], "HTTP 413."),
        Limit("Records in an OTLP request", "{:,}", [MAX_RECORDS], "HTTP 413."),
        Limit(
            "OTLP requests that wait for a scan",
            "{}, {:,} requests",
            [format_size(MAX_SPOOL_BYTES), MAX_SPOOL_FILES],
            "HTTP 503, with `Retry-After`.",
        ),
        Limit(
            "Time to send an OTLP body",
            "{:,} s",
            [_BODY_SECONDS],
            "HTTP 408.",
            why_untested="It equals the time cap of a test case.",
        ),
        Limit("Connections to `serve`", "{:,}", [SERVER_MOST_CONNECTIONS], "HTTP 503."),
        Limit(
            "A request's address and headers",
            "Some hundreds of kilobytes at most, set by uvicorn",
            [],
            "HTTP 400, or the connection ends.",
        ),
        Limit(
            "An MCP message", "{}", [format_size(MAX_LINE_BYTES)], "An error with no id. The next message is answered."
        ),
        Limit("A request to the gateway or the scripted model", "{}", [format_size(GATEWAY_MOST_BYTES)], "HTTP 413."),
        Limit(
            "One gateway",
            "{:,} connections, {:,} calls",
            [GATEWAY_MOST_CONNECTIONS, MOST_CALLS],
            "The call is rejected.",
            why_untested="That many calls take too long.",
        ),
        Limit(
            "A reply to `claim`, `explain` or a grader",
            "{}",
            [format_size(MOST_REPLY_BYTES)],
            "It counts as no answer.",
        ),
        Limit("A reply to `export --endpoint`", "{}", [format_size(_ANSWER_BYTES)], "The rest is not read."),
    ],
    "Studies and triggers": [
        Limit("`study.toml`, `task.toml`, `instruction.md`", "{}", [format_size(STUDY_MOST_BYTES)]),
        Limit("A model's script", "{}", [format_size(SCRIPT_MOST_BYTES)]),
        Limit("Tasks of a study", "{:,}", [STUDY_MOST_TASKS]),
        Limit("Arms of a study", "{:,}", [STUDY_MOST_ARMS]),
        Limit("Trials of a study, or of an arm of `triggers`", "{:,}", [MOST_TRIALS]),
        Limit("Generated skills in an arm", "{:,}", [MOST_DISTRACTORS]),
        Limit(
            "A task's or add-on's folder",
            "{}, {:,} files, {:,} folders deep",
            [format_size(MOST_FOLDER_BYTES), MOST_FOLDER_FILES, MOST_FOLDER_DEPTH],
            "Refused, as is a pipe, device or loop of links that a copy would follow.",
        ),
        Limit("An add-on's text, a task's script or patch", "{}", [format_size(MOST_TEXT_BYTES)]),
        Limit(
            "A study's ledger, registration or record of a trial",
            "{}",
            [format_size(MOST_RECORD_BYTES)],
            "Refused. Such a trial counts as missing.",
        ),
        Limit("An add-on for `study init`", "{}", [format_size(_MOST_ADDON_BYTES)]),
        Limit("Trigger cases", "{}, {:,} cases", [format_size(CASES_MOST_BYTES), MOST_CASES]),
        Limit("The skill that `triggers` measures", "{} of `SKILL.md`", [format_size(TRIGGER_SKILL_MOST_BYTES)]),
        Limit(
            "Output of a program in the sandbox",
            "{} a stream",
            [format_size(Limits().output_bytes)],
            "Only its start and end are saved.",
        ),
        Limit(
            "Memory and processes in the sandbox",
            "{}, {:,} processes",
            [format_size(Limits().memory_bytes), Limits().processes],
            "The launch ends as `memory` or `processes`.",
            why_untested="They exceed the caps of a test case. `heeded sandbox check` tests smaller values.",
        ),
        Limit(
            "What a trial adds to its workspace",
            "{}",
            [format_size(WORKSPACE_MAX_BYTES)],
            "The attempt ends in an error, and does not count.",
        ),
        Limit(
            "Transcripts of a trial",
            "{}",
            [format_size(TRANSCRIPT_MOST_BYTES)],
            "None is saved, and the trial is flagged `no_transcript`.",
            why_untested="It needs an agent's CLI and too much disk.",
        ),
    ],
    "Numbers and text on the command line": [
        Limit(
            "`power --tasks`, `--repeats`, `--arms`",
            "{:,}, {:,}, {:,}",
            [POWER_MOST_TASKS, MOST_REPEATS, ANALYSIS_MOST_ARMS],
        ),
        Limit("Simulated trials an arm, for an amount", "{:,}", [MOST_AMOUNTS]),
        Limit("Arms in `analyze`", "{:,}", [ANALYSIS_MOST_ARMS]),
        Limit("`--jobs`", "{:,}", [_MOST_JOBS]),
        Limit("`privacy retain`", "{:,} days", [LONGEST_RETENTION_DAYS]),
        Limit("The text of `claim`", "{:,} characters", [LONGEST_CLAIM]),
        Limit("The text of `advisor ask`", "{:,} characters", [LONGEST_TEXT]),
        Limit(
            "`advisor outcome --evidence`, `--judge`, `--artifact`",
            "{:,} characters, {:,} characters, {}",
            [LONGEST_EVIDENCE, LONGEST_JUDGE, format_size(LARGEST_ARTIFACT_MIB << 20)],
        ),
        Limit("An observer's report", "{}", [format_size(OBSERVER_LARGEST_BYTES)], "Skipped and reported."),
        Limit(
            "Any other number", "What the option can mean", [], "Refused, unless harmless: a huge `--limit` means all."
        ),
    ],
}

_OPENING = """\
**Refused** means exit status 2, with a message that names the limit; `study check` may report a failure instead. In a
scan or an import, a file or line that exceeds a limit does not affect the others. `python benchmarks/limits.py`
[tests each limit](../measurements.md#crashes-and-bad-input) against the real command, except those marked †.
"""
_UNLIMITED = """\
## What has no limit

- The number of transcripts, sessions and imported files, and the size of heeded's data folder.
- The folder depth of a skill or instruction file. Codex itself looks only 6 folders deep for skills.
- Memory for a document within its limit. Parsed JSON, TOML or YAML can take tens of times its size.
- The rate of requests to `serve`, beyond the limits on connections and waiting requests.
- The wait for the writer of a pipe that you pass to `analyze`, `outcome import` or `probe --check`.
- A trial's ignored files, its files outside the workspace, and the depth of its folders.
- What git needs to read a repository, and what your cluster's workers send back.
"""


def build_page() -> str:
    parts = [_OPENING]
    for area, limits in AREAS.items():
        parts += [f"## {area}", format_table(["Input", "Limit", "Past it"], map(_format_row, limits))]
    reasons = [[each.name, each.why_untested] for limits in AREAS.values() for each in limits if each.why_untested]
    parts += [_UNLIMITED, "## Why the limits marked † are not tested", format_table(["Limit", "Why"], reasons)]
    return format_page("Limits", parts)


def _format_row(limit: Limit) -> list[str]:
    name = f"{limit.name} †" if limit.why_untested else limit.name
    return [name, limit.template.format(*limit.values), limit.effect]
