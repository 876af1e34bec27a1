"""Build the document of mining: how many commits became tasks, and why the others did not."""

import shlex
from pathlib import Path

from heeded.document import Document, TableCell, TextSpan
from heeded.study.folder import SPEC
from heeded.study.mining.records import REJECTION_REASONS, CommitOutcome, MiningFunnel, RejectionReason
from heeded.study.tasks.documents import suggest_init_command
from heeded.util.text import abbreviate_list, pluralize

_REASON_ORDER = list(REJECTION_REASONS)
_SAMPLING, _QUALIFYING = _REASON_ORDER.index("excluded"), _REASON_ORDER.index("nothing_to_run")
_MAX_COMMITS = 10
_MAX_NAMED = 5


def build_mining_document(funnel: MiningFunnel, in_full: bool) -> Document:
    document = Document()
    _add_funnel(document, funnel)
    _add_commits(document, funnel, in_full)
    _add_next_steps(document, funnel)
    return document


def _add_funnel(document: Document, funnel: MiningFunnel) -> None:
    def format_stage(count: int, noun: str, rest: str, reasons: list[RejectionReason]) -> list[list[TableCell]]:
        rows: list[list[TableCell]] = [[(f"{count:,}", "strong"), [(noun + "s" * (count != 1), "strong"), rest]]]
        for reason in filter(funnel.rejected.get, reasons):
            rows.append([(f"-{funnel.rejected[reason]:,}", "muted"), f"  {REJECTION_REASONS[reason]}"])
        return rows

    rows = format_stage(funnel.commits, "commit", f" in {funnel.repository}", _REASON_ORDER[:_SAMPLING])
    if funnel.sampled < funnel.candidates:
        rows += format_stage(funnel.candidates, "candidate", "", _REASON_ORDER[_SAMPLING:_QUALIFYING])
        rows += format_stage(funnel.sampled, "candidate", f" tried, by seed {funnel.seed}", _REASON_ORDER[_QUALIFYING:])
    else:
        rows += format_stage(funnel.candidates, "candidate", "", _REASON_ORDER[_QUALIFYING:])
    document.add_table([*rows, *format_stage(funnel.tasks, "task", f" in {funnel.folder}", [])], right="r", shrink=1)
    resumed = f"{pluralize(funnel.resumed, 'outcome')} came from an earlier run. --retry runs its rejections again."
    unverified, others = (abbreviate_list(names, _MAX_NAMED) for names in (funnel.unverified, funnel.others))
    notes = {
        "The clone is shallow, so older commits are missing. `git fetch --unshallow` gets them.": funnel.is_shallow,
        resumed: funnel.resumed,
        f"Mined with other settings, and left untried: {unverified}.": funnel.unverified,
        f"Also in the folder, and not of this selection: {others}.": funnel.others,
    }
    for note in filter(notes.get, notes):
        document.add_gap()
        document.add_line(note)


def _add_commits(document: Document, funnel: MiningFunnel, in_full: bool) -> None:
    shown = _REASON_ORDER if in_full else _REASON_ORDER[_QUALIFYING:]
    rejected = [one for one in funnel.outcomes if one.rejection and one.rejection.reason in shown]
    flagged = [one for one in funnel.outcomes if one.task and one.flags]
    sound = [one for one in funnel.outcomes if one.task and not one.flags and in_full]
    for title, outcomes in (("Rejected", rejected), ("Instructions to rewrite", flagged), ("Unflagged tasks", sound)):
        if outcomes:
            document.add_heading(title)
        for outcome in outcomes if in_full else outcomes[:_MAX_COMMITS]:
            _add_commit(document, outcome)
        if not in_full:
            document.add_more_note(len(outcomes) - _MAX_COMMITS, "with --all")


def _add_commit(document: Document, outcome: CommitOutcome) -> None:
    rejection = outcome.rejection
    if rejection:
        why: TextSpan = (f"  [{REJECTION_REASONS[rejection.reason]}]", "warning")
        document.add_item((outcome.commit[:10], "muted"), f" {outcome.subject[:100]}", why)
    else:
        document.add_line(outcome.task or "", indent=2)
    for detail in filter(None, [rejection.detail] if rejection else [flag.detail for flag in outcome.flags]):
        document.add_line((detail, "muted"), indent=4)


def _add_next_steps(document: Document, funnel: MiningFunnel) -> None:
    document.add_gap()
    if funnel.tasks and funnel.agent_settings and (Path(funnel.folder).parent / SPEC).exists():
        document.add_line("The study needs this under [agent] in its study.toml:")
        for line in funnel.agent_settings.splitlines():
            document.add_line(line, indent=2)
        document.add_gap()
    document.add_step(suggest_step_after_mining(funnel))


def suggest_step_after_mining(funnel: MiningFunnel) -> str:
    folder = Path(funnel.folder)
    if funnel.tasks and (folder.parent / SPEC).exists():
        return f"Read each instruction.md, then: heeded study check {shlex.quote(str(folder.parent))}"
    if funnel.tasks:
        return f"Read each instruction.md, then: {suggest_init_command(folder, Path(funnel.repository))}"
    if not funnel.candidates:
        return "If the tests have unusual names, give them with --tests PATTERN. --all lists every commit."
    if "not_sampled" in funnel.rejected and not funnel.sampled:
        return "Try a few candidates first, with --sample 8."
    if any(one.rejection and "exited with status 127" in one.rejection.detail for one in funnel.outcomes):
        return "A program was not found. Check its spelling, and give it with --venv, --program, --mount or --setup."
    if "answer_in_reach" in funnel.rejected:
        return "Take away the copies that are named above, then run the same command."
    if "over_limit" in funnel.rejected and "fails_after" not in funnel.rejected:
        return "Run fewer tests, with {tests} in the command, or raise --timeout."
    if "fails_after" in funnel.rejected or "not_prepared" in funnel.rejected:
        return "Tests see no network and none of your files. Give them --venv, --setup, --mount or --program."
    if "passes_before" in funnel.rejected:
        return "Check that the command runs the commit's tests on the workspace's code, and not on an installed copy."
    return "Try more commits, with --sample or --rev."
