"""The one table of findings: each code's message and next step, and its entry in docs/reference/findings.md.

To add a finding, add a row to the file of its subject, call `build_finding` with its code, and run `make docs`. Code
below `heeded.reports` cannot reach this table. It creates a `Finding` without text, which `complete_finding` or
`add_run_messages` fills in later.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import UNSET
from msgspec.structs import asdict

from heeded.model.records import Finding, Locator, Run
from heeded.reports.finding_table.addons import ADDON_FINDINGS, NEVER_CHOSEN_FINDINGS, REMARKS
from heeded.reports.finding_table.advisor import ADVISOR_FINDINGS
from heeded.reports.finding_table.history import AUDIT_FINDINGS, MISSED_TURN_FINDINGS, RUN_FINDINGS
from heeded.reports.finding_table.rows import FindingRow, FindingWording, fill_template
from heeded.reports.finding_table.setup import SETUP_FINDINGS
from heeded.reports.finding_table.skill_files import SKILL_FILE_FINDINGS
from heeded.reports.wording import ENDING_PHRASES, format_locator, get_feed_name

FINDINGS: dict[str, FindingRow] = {
    **RUN_FINDINGS,
    **ADDON_FINDINGS,
    **SETUP_FINDINGS,
    **NEVER_CHOSEN_FINDINGS,
    **SKILL_FILE_FINDINGS,
    **MISSED_TURN_FINDINGS,
    **AUDIT_FINDINGS,
    **ADVISOR_FINDINGS,
}


def build_finding(
    code: str, subject: str | None = None, evidence: Iterable[Locator] = (), case: str | None = None, **arguments: Any
) -> Finding:
    """Build a finding from its row, in the row's own wording or that of one of its cases.

    The arguments fill the placeholders. One that is named like a field of `Finding`, such as `severity` or `agent`,
    also sets that field.
    """
    row = FINDINGS[code]
    fields: dict[str, Any] = {"stage": row.stage, "grade": row.grade, "severity": row.severity}
    fields |= {name: value for name, value in arguments.items() if name in Finding.__struct_fields__}
    finding = Finding(code, subject=subject, evidence=list(evidence), **fields)
    return _write_text(finding, [row, row.cases[case]] if case else [row], arguments)


def complete_finding(draft: Finding, **arguments: Any) -> Finding:
    """Build the whole finding from one that `draft_finding` made."""
    return build_finding(draft.code, draft.subject, draft.evidence, **(draft.arguments or {}) | arguments)


def add_remark(finding: Finding, remark: str, **arguments: Any) -> Finding:
    """Extend a finding's text, in place, with one of the `REMARKS`, and return the finding."""
    return _write_text(finding, [REMARKS[remark]], arguments)


def add_run_messages(run: Run) -> Run:
    """Fill in the message and next step of each of a stored run's findings, in place, and return the run."""
    for finding in (each for each in run.findings if not each.message):
        row, places = FINDINGS[finding.code], [format_locator(place) for place in finding.evidence]
        source = finding.evidence[0].source
        is_telemetry = any(each.channel == "otlp" and each.evidence.source == source for each in run.accounts)
        applies = {
            "denied": finding.subject == "denied",
            "exit_code": finding.exit_code,
            "telemetry": is_telemetry,
            "feed": get_feed_name(source),
        }
        arguments = {
            "addon": run.addon,
            "session": run.session,
            "place": places[0],
            "places": " with ".join(places),
            "feed": get_feed_name(source),
            "ending": ENDING_PHRASES.get(finding.subject or "", "did not end normally"),
        }
        cases = [row.cases[case] for case in applies if applies[case] and case in row.cases]
        _write_text(finding, [row, *cases], arguments | (finding.arguments or {}))
    return run


def _write_text(
    finding: Finding, wordings: list[FindingRow | FindingWording], arguments: Mapping[str, object]
) -> Finding:
    """Set the message and the next step, each from the last of the wordings that has one."""
    values = {name: value for name, value in {**asdict(finding), **arguments}.items() if value is not UNSET}
    for field in ("message", "next"):
        templates = [getattr(wording, field) for wording in wordings if getattr(wording, field)]
        if templates:
            setattr(finding, field, fill_template(templates[-1], values))
    finding.arguments = UNSET
    return finding
