"""Words what `heeded improve` found out about an instruction file."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from heeded.document import Document, TableCell, TextStyle
from heeded.document.formatting import format_period
from heeded.improvement.instruction_records import FileCheck, FileSaving, InstructionFindings, LabelledLine, LineEdit
from heeded.improvement.records import Improvement
from heeded.reports.cost.wording import format_money
from heeded.reports.wording import format_line_command, shorten_line
from heeded.stats.line_effects import ArmTally, LineLabel
from heeded.study.kinds.replay.documents import format_rate
from heeded.util.text import join_with_and, pluralize

_LABEL_STYLES: dict[LineLabel, TextStyle] = {
    "needed": "good",
    "done_anyway": "",
    "ignored": "warning",
    "untested": "muted",
}
_LEADS: dict[str, tuple[str, TextStyle]] = {
    "improved": ("Better: ", "strong good"),
    "void": ("Void: ", "strong bad"),
    "stopped": ("Stopped: ", "strong warning"),
}
_TEXT_CHARS = 70
_LISTED_LINES = 12


def summarize_findings(findings: InstructionFindings, stopped: str | None) -> str:
    if stopped:
        return f"The search ended early, so it proposes nothing. {stopped.rstrip('.')}."
    parts = []
    for line in findings.lines:
        if line.change and line.rewording and line.rewording.result:
            before, after = (format_rate(arm.rate) for arm in line.rewording.result.arms.values())
            parts.append(f"line {line.line}, {line.change}, was kept {after} of the time instead of {before}")
    removed = [line.line for line in findings.lines if line.change == "removed"]
    if removed and (change := findings.checks[-1].removed) and change.interval:
        parts.append(
            f"{_name_lines(removed)} {'was' if len(removed) == 1 else 'were'} kept {_format_share(change.changed)} of "
            f"the time when left out, against {_format_share(change.current)} now ({_describe_loss(change.interval)})"
        )
    if not parts:
        counts = Counter(line.label for line in findings.lines)
        labels = [f"{counts[label]:,} {label.replace('_', ' ')}" for label in _LABEL_STYLES if counts[label]]
        lines = pluralize(len(findings.lines), "checkable line")
        return f"Nothing better was found for {lines}: {join_with_and(labels, None)}."
    return f"At replayed moments, {'; '.join(parts)}."


def build_findings_document(improvement: Improvement, name: str) -> Document:
    findings: InstructionFindings = improvement.details
    document = Document(f"Improving {name}")
    lead = _LEADS.get(improvement.status)
    summary = improvement.summary
    document.add_lead(*([lead, summary[0].lower() + summary[1:]] if lead else [summary]))
    if improvement.status == "void":
        return document
    if findings.saving:
        document.add_line(_describe_saving(findings.saving))
    _add_labels(document, findings)
    for line in findings.lines:
        if line.rewording:
            _add_rewording(document, line)
    for check in findings.checks:
        _add_check(document, check)
    if findings.problems and improvement.status != "stopped":
        document.add_gap()
        for problem, count in findings.problems.items():
            document.add_warning(f"{pluralize(count, 'trial')} gave no answer: {problem.rstrip('.')}.")
    for line in findings.lines:
        if line.enforcement == "possible":
            document.add_gap()
            document.add_line(f"Line {line.line} is often broken, and a hook can enforce it.")
            is_shifted = line.line_after not in (None, line.line)
            command = format_line_command("fix", name, "--enforce", str(line.line))
            document.add_step(command, label="Before the diff is applied: " if is_shifted else "Next: ", indent=2)
            if is_shifted:
                command = format_line_command("fix", name, "--enforce", str(line.line_after))
                document.add_step(command, label="After it: ", indent=2)
    return document


def _add_labels(document: Document, findings: InstructionFindings) -> None:
    rows: list[list[TableCell]] = [
        [
            str(line.line),
            shorten_line(line.text, _TEXT_CHARS),
            (line.label.replace("_", " "), _LABEL_STYLES[line.label]),
            _format_counts(line.with_line),
            _format_counts(line.without_line),
            f"{line.with_line.undecided + line.without_line.undecided:,}",
            line.change or "",
        ]
        for line in findings.lines
        if line.sessions
    ]
    document.add_gap()
    header = ("line", "text", "label", "kept with it", "kept without", "undecided", "change")
    document.add_table(rows, header=header, right="rllrrrl", shrink=1, optional=("undecided",))
    notes = defaultdict(list)
    for line in findings.lines:
        if line.same_as:
            notes["They say the same, so they were left out together", min(line.line, *line.same_as)].append(line.line)
        if line.note:
            start = {"untested": "Untested", "ignored": "Not reworded"}.get(line.label, "Not removed")
            notes[f"{start}: {line.note}", 0].append(line.line)
    if notes or findings.unchecked:
        document.add_gap()
    for (note, _), lines in notes.items():
        document.add_line((f"{note} ({_name_lines(lines)}).", "muted"), indent=2, hang=2)
    if findings.unchecked:
        document.add_line((f"Left alone: {pluralize(findings.unchecked, 'order')} with no rule.", "muted"), indent=2)


def _add_rewording(document: Document, line: LabelledLine) -> None:
    assert line.rewording
    chosen, result = line.rewording.chosen, line.rewording.result
    document.add_gap()
    document.add_line(f"Tried for line {line.line}, on tuning sessions:")
    document.add_table(
        [
            [_describe_edit(each.edit), _format_counts(each.tuning), "chosen" * (each.edit == chosen)]
            for each in line.rewording.tried
        ],
        header=("edit", "kept", ""),
        right="lrl",
    )
    if line.drafting_problem:
        document.add_warning(f"The model drafted nothing usable: {line.drafting_problem.rstrip('.')}.")
    if result is None:
        document.add_line("None did better than today's wording.", indent=2)
        return
    before, after = (format_rate(arm.rate) for arm in result.arms.values())
    bounds = (
        ""
        if result.interval is None
        else " (a change of {:+} to {:+} points)".format(*(round(100 * end) for end in result.interval))
    )
    document.add_line(
        ("Confirmed", "good") if line.rewording.is_confirmed else ("Not confirmed", "warning"),
        f" on {pluralize(result.sessions, 'held-out session')}: ",
        f"kept {before} of the time now, and {after} with it{bounds}.",
        indent=2,
    )


def _add_check(document: Document, check: FileCheck) -> None:
    document.add_gap()
    what = "The shorter text" if check.removed else "The new text"
    if check.problem:
        document.add_line(f"{what} is not proposed: {check.problem}.")
    else:
        document.add_line(f"{what} was checked as a whole against today's, on fresh calls.")
    if check.lines:
        rows = [
            [
                ", ".join(map(str, change.lines)),
                _format_counts(change.current),
                _format_counts(change.changed),
                f"{max(0, round(-100 * change.interval[0]))} points" if change.interval else "unknown",
            ]
            for change in sorted(check.lines, key=lambda change: change.lines)
        ]
        document.add_table(rows, header=("line", "kept now", "kept with it", "may lose up to"), right="rrrr")
    if check.problem:
        return
    notes: list[str] = []
    if check.removed and check.reused_sessions:
        notes.append(
            f"{check.reused_sessions:,} of its {pluralize(check.removed.sessions, 'session')} had also served to label "
            "the removed lines, for lack of others."
        )
    if check.screened:
        notes.append(
            f"A few replays with it did not break {_name_lines(check.screened)}, which rules out only a large loss."
        )
    if check.not_rechecked:
        notes.append(f"It says nothing about {_name_lines(check.not_rechecked)}.")
    for note in notes:
        document.add_line((note, "muted"), indent=2, hang=2)


def _describe_saving(saving: FileSaving) -> str:
    tokens = f"It saves about {pluralize(saving.tokens, 'token')} a request"
    if saving.usd is None:
        return f"{tokens}. What that is in dollars is unknown."
    money = format_money(saving.usd) + " at list prices" + ", and more at an unknown price" * saving.is_partial
    return f"{tokens}. In your history ({format_period(saving.first, saving.last)}), that is {money}."


def _describe_loss(interval: Sequence[float]) -> str:
    loss = round(-100 * interval[0])
    return f"a loss of up to {pluralize(loss, 'point')} is not ruled out" if loss > 0 else "a loss is ruled out"


def _describe_edit(edit: LineEdit) -> str:
    return f"moved to the {edit.position}" if edit.position else edit.wording or ""


def _format_share(tally: ArmTally) -> str:
    return format_rate(tally.kept / tally.decided if tally.decided else None)


def _format_counts(tally: ArmTally) -> str:
    return f"{tally.kept:,}/{tally.decided:,} {_format_share(tally):>4}" if tally.decided else "-"


def _name_lines(lines: Iterable[int]) -> str:
    numbers = [str(line) for line in sorted(lines)]
    return f"line{'s' * (len(numbers) > 1)} {join_with_and(numbers, _LISTED_LINES)}"
