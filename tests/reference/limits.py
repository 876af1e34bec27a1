"""Generate docs/reference/limits.md, with each value taken from the constant that enforces it.

`benchmarks/oversized` reads the page's tables, and names its cases by their first column.
"""

from typing import NamedTuple

from reference.markdown import format_page, format_table

from heeded.addons.discovery import MAX_FOLDERS
from heeded.addons.imports import MAX_IMPORTS
from heeded.addons.skill_file import MAX_CHARS as SKILL_MAX_CHARS
from heeded.addons.skill_file import MAX_FRONT_MATTER_CHARS as FRONT_MATTER_MAX_CHARS
from heeded.addons.skill_file import MAX_NESTING as FRONT_MATTER_MAX_NESTING
from heeded.addons.skill_file import MAX_VALUES
from heeded.addons.staging import MAX_BYTES as PROBE_COPY_MAX_BYTES
from heeded.addons.staging import MAX_DEPTH, MAX_FILES
from heeded.advisor.log import LARGEST_ARTIFACT_MIB, LONGEST_EVIDENCE, LONGEST_JUDGE
from heeded.advisor.observers import LARGEST_BYTES as OBSERVER_LARGEST_BYTES
from heeded.advisor.ranking import LONGEST_TEXT
from heeded.agents.hook_setup import _MAX_BYTES
from heeded.agents.jsonl import (
    MAX_DOCUMENT_BYTES,
    MAX_FILE_BYTES,
    MAX_LINE_BYTES,
    MAX_UNPACKED_LINES,
    USUAL_COMPRESSION_RATIO,
)
from heeded.agents.jsonl import MAX_UNPACKED_BYTES as PACKED_MAX_BYTES
from heeded.agents.settings_files import MAX_BYTES as AGENT_SETTINGS_MAX_BYTES
from heeded.claims.judge import LONGEST_CLAIM
from heeded.cli.study.run import _MAX_JOBS
from heeded.decisions.history import MAX_HISTORY_BYTES
from heeded.decisions.hook import _MAX_PAYLOAD_BYTES
from heeded.ingest.exchange.eval_cases import MAX_CASE_FILE_BYTES as CASES_MAX_BYTES
from heeded.ingest.exchange.eval_cases import MAX_CASES
from heeded.ingest.exchange.otlp_export import _ANSWER_BYTES
from heeded.ingest.exchange.snapshots import _MAX_MANIFEST_BYTES
from heeded.ingest.exchange.tables import LARGEST_BYTES as TABLE_LARGEST_BYTES
from heeded.ingest.exchange.tables import MAX_COLUMNS
from heeded.ingest.exchange.workbooks import MAX_CELLS
from heeded.ingest.feeds import MAX_BODY_BYTES, MAX_RECORDS, MAX_SPOOL_BYTES, MAX_SPOOL_FILES
from heeded.ingest.spool import LIMITS
from heeded.probe.baseline import _MAX_BYTES as BASELINE_MAX_BYTES
from heeded.rules.parsing import MAX_BYTES as RULES_FILE_MAX_BYTES
from heeded.rules.parsing import MAX_CHOICES, MAX_RULES
from heeded.rules.steps import MAX_STEP_CHARS
from heeded.sandbox.backend import LaunchLimits
from heeded.sandbox.gateway.relay import MAX_CALLS
from heeded.sandbox.http_server import _MAX_CONNECTIONS as GATEWAY_MAX_CONNECTIONS
from heeded.sandbox.http_server import MAX_MESSAGE_BYTES as GATEWAY_MAX_BYTES
from heeded.sandbox.script import _MAX_BYTES as SCRIPT_MAX_BYTES
from heeded.shell import (
    MAX_BRACE_WORDS,
    MAX_COMMAND_CHARS,
    MAX_EXPANDED_CHARS,
    MAX_PIPE_SIGNS,
    MAX_SCANNED_BYTES,
    MAX_STEPS,
)
from heeded.shell import MAX_NESTING as SHELL_MAX_NESTING
from heeded.stats.power import MAX_DRAWN_TRIALS
from heeded.stats.records import MAX_ARMS as ANALYSIS_MAX_ARMS
from heeded.stats.records import MAX_REPEATS
from heeded.stats.records import MAX_TASKS as POWER_MAX_TASKS
from heeded.store.settings import _LARGEST_BYTES, LONGEST_RETENTION_DAYS
from heeded.study.folder import MAX_RECORD_BYTES
from heeded.study.kinds.trigger.subject import _MAX_SKILL_BYTES as TRIGGER_SKILL_MAX_BYTES
from heeded.study.scaffold.addon_source import _MAX_ADDON_BYTES
from heeded.study.spec.loading import MAX_SPEC_BYTES as STUDY_MAX_BYTES
from heeded.study.spec.loading import MAX_TASKS as STUDY_MAX_TASKS
from heeded.study.spec.loading import MAX_TRIALS
from heeded.study.spec.schema import MAX_TEXT_BYTES
from heeded.study.spec.validation import MAX_ARMS as STUDY_MAX_ARMS
from heeded.study.spec.validation import MAX_DISTRACTORS
from heeded.study.trial.model_client import MAX_REPLY_BYTES
from heeded.study.trial.transcripts import MAX_BYTES as TRANSCRIPT_MAX_BYTES
from heeded.study.workspace.changes import MAX_BYTES as WORKSPACE_MAX_BYTES
from heeded.util.bounded_reads import MAX_FOLDER_BYTES, MAX_FOLDER_DEPTH, MAX_FOLDER_FILES, MAX_KEY_PARTS
from heeded.web.otlp import _BODY_SECONDS
from heeded.web.server import _MAX_CONNECTIONS as SERVER_MAX_CONNECTIONS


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
            [MAX_UNPACKED_LINES, format_size(PACKED_MAX_BYTES), USUAL_COMPRESSION_RATIO],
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
        Limit("Columns of a table", "{:,}", [MAX_COLUMNS]),
        Limit("Cells that a workbook spans", "{:,}", [MAX_CELLS]),
        Limit("A snapshot's manifest", "{}", [format_size(_MAX_MANIFEST_BYTES)]),
        Limit(
            "A git history, for decision records",
            "{} of messages and paths",
            [format_size(MAX_HISTORY_BYTES)],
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
        Limit("A dotted key in TOML", "{:,} parts", [MAX_KEY_PARTS], "Refused. In an agent's settings, a finding."),
        Limit(
            "A rules file",
            "{}, {:,} rules, {:,} steps in a list, {:,} characters a step",
            [format_size(RULES_FILE_MAX_BYTES), MAX_RULES, MAX_CHOICES, MAX_STEP_CHARS],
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
        Limit("A probe's baseline", "{}", [format_size(BASELINE_MAX_BYTES)]),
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
            [format_size(_MAX_PAYLOAD_BYTES)],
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
        Limit("Connections to `serve`", "{:,}", [SERVER_MAX_CONNECTIONS], "HTTP 503."),
        Limit(
            "A request's address and headers",
            "Some hundreds of kilobytes at most, set by uvicorn",
            [],
            "HTTP 400, or the connection ends.",
        ),
        Limit(
            "An MCP message", "{}", [format_size(MAX_LINE_BYTES)], "An error with no id. The next message is answered."
        ),
        Limit("A request to the gateway or the scripted model", "{}", [format_size(GATEWAY_MAX_BYTES)], "HTTP 413."),
        Limit(
            "One gateway",
            "{:,} connections, {:,} calls",
            [GATEWAY_MAX_CONNECTIONS, MAX_CALLS],
            "The call is rejected.",
            why_untested="That many calls take too long.",
        ),
        Limit(
            "A reply to `claim`, `explain` or a grader",
            "{}",
            [format_size(MAX_REPLY_BYTES)],
            "It counts as no answer.",
        ),
        Limit("A reply to `export --endpoint`", "{}", [format_size(_ANSWER_BYTES)], "The rest is not read."),
    ],
    "Studies and triggers": [
        Limit("`study.toml`, `task.toml`, `instruction.md`", "{}", [format_size(STUDY_MAX_BYTES)]),
        Limit("A model's script", "{}", [format_size(SCRIPT_MAX_BYTES)]),
        Limit("Tasks of a study", "{:,}", [STUDY_MAX_TASKS]),
        Limit("Arms of a study", "{:,}", [STUDY_MAX_ARMS]),
        Limit("Trials of a study, or of an arm of `triggers`", "{:,}", [MAX_TRIALS]),
        Limit("Generated skills in an arm", "{:,}", [MAX_DISTRACTORS]),
        Limit(
            "A task's or add-on's folder",
            "{}, {:,} files, {:,} folders deep",
            [format_size(MAX_FOLDER_BYTES), MAX_FOLDER_FILES, MAX_FOLDER_DEPTH],
            "Refused, as is a pipe, device or loop of links that a copy would follow.",
        ),
        Limit("An add-on's text, a task's script or patch", "{}", [format_size(MAX_TEXT_BYTES)]),
        Limit(
            "A study's ledger, registration or record of a trial",
            "{}",
            [format_size(MAX_RECORD_BYTES)],
            "Refused. Such a trial counts as missing.",
        ),
        Limit("An add-on for `study init`", "{}", [format_size(_MAX_ADDON_BYTES)]),
        Limit("Trigger cases", "{}, {:,} cases", [format_size(CASES_MAX_BYTES), MAX_CASES]),
        Limit("The skill that `triggers` measures", "{} of `SKILL.md`", [format_size(TRIGGER_SKILL_MAX_BYTES)]),
        Limit(
            "Output of a program in the sandbox",
            "{} a stream",
            [format_size(LaunchLimits().output_bytes)],
            "Only its start and end are saved.",
        ),
        Limit(
            "Memory and processes in the sandbox",
            "{}, {:,} processes",
            [format_size(LaunchLimits().memory_bytes), LaunchLimits().processes],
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
            [format_size(TRANSCRIPT_MAX_BYTES)],
            "None is saved, and the trial is flagged `no_transcript`.",
            why_untested="It needs an agent's CLI and too much disk.",
        ),
    ],
    "Numbers and text on the command line": [
        Limit(
            "`power --tasks`, `--repeats`, `--arms`",
            "{:,}, {:,}, {:,}",
            [POWER_MAX_TASKS, MAX_REPEATS, ANALYSIS_MAX_ARMS],
        ),
        Limit("Simulated trials an arm, for an amount", "{:,}", [MAX_DRAWN_TRIALS]),
        Limit("Arms in `analyze`", "{:,}", [ANALYSIS_MAX_ARMS]),
        Limit("`--jobs`", "{:,}", [_MAX_JOBS]),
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
