"""Build the document of the isolation check."""

from heeded.document import Document, TextSpan
from heeded.sandbox.backends import NOT_ISOLATED
from heeded.sandbox.isolation_check import IsolationReport
from heeded.sandbox.supervisor import SAMPLE_SECONDS

_CHECK_LABELS: dict[bool | None, TextSpan] = {
    True: ("ok", "good"),
    False: ("FAILS", "strong bad"),
    None: ("unproven", "warning"),
}


def build_isolation_document(answer: IsolationReport) -> Document:
    document = Document()
    receipt, passed = answer.receipt, sum(check.holds is True for check in answer.walls)
    backend = f"{receipt.backend} {receipt.backend_version or 'backend'}"
    document.add_line((f"{passed} of {len(answer.walls)} checks pass", "strong"), f" with {backend}.")
    document.add_gap()
    document.add_table([[_CHECK_LABELS[check.holds], check.claim] for check in answer.walls], shrink=1)
    document.add_gap()
    if not receipt.isolated:
        document.add_line((NOT_ISOLATED, "warning"))
        return document
    sampled = f"Memory and processes are measured every {SAMPLE_SECONDS * 1000:.0f} ms, so a burst can pass a limit."
    capped = "also caps threads" if receipt.process_bound == "kernel" else "sets no cap of its own for this user"
    document.add_line((f"{sampled} The kernel {capped}.", "muted"))
    if any(check.holds is None for check in answer.walls):
        document.add_line(("Next: ", "muted"), "No canary could be planted for an unproven check. Make HOME writable.")
    if any(check.holds is False for check in answer.walls):
        document.add_line(
            ("Next: ", "muted"), "Run no agent here. Check that `bwrap` on PATH is the system's own bubblewrap."
        )
    return document
