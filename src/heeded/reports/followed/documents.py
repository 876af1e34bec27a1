"""Lays out `heeded followed` for a terminal: every add-on, one file with a margin, or one line in detail."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from heeded.agents import get_stored_agent
from heeded.document import Document, TableCell, TextSpan, TextStyle
from heeded.document.formatting import escape_controls, format_day, format_minute
from heeded.model.records import Locator
from heeded.reports.followed.lines import STATES_WORST_FIRST, FollowedLine, GroupRate, LineBreak
from heeded.reports.followed.rates import describe_unkept_counts
from heeded.reports.followed.report import FollowedOverview, FollowedReport, GateResult
from heeded.reports.followed.wording import (
    RATES_CAVEAT,
    STATE_WORDS,
    describe_doubt,
    describe_interval,
    describe_rate_since_edit,
    describe_reading,
    describe_reason,
    describe_states,
    format_line_step,
    is_imported,
    iter_source_notes,
    list_distinct_breaks,
    list_telling_rates,
)
from heeded.reports.wording import format_line_command, format_locator, format_show_command, shorten_line
from heeded.rules.records import RuleVerdictCounts
from heeded.util.digests import shorten_version
from heeded.util.text import abbreviate_list, pluralize

CallExcerpts = Mapping[Locator, Sequence[str]]
"""The lines to print below each break that could be read from its transcript."""

MAX_BREAKS_SHOWN = 5
_MAX_ADDONS, _MAX_WORST_LINES = 10, 6
_MAX_UNFOLDED_LINES = 2
_MAX_LINE_CHARS, _MAX_QUOTE_CHARS = 400, 100
_RARE, _BLANKS = ("unobservable", "stale"), (("0", "muted"), ("unknown", "muted"))
"""The overview leaves out these columns while they hold only those cells, to fit a narrow terminal."""
_STATE_WIDTH = 14
_STYLES: dict[str, TextStyle] = {"broken": "strong bad", "kept": "good", "unobservable": "warning"}


def build_overview_document(answer: FollowedOverview, everything: bool) -> Document:
    document = Document()
    if not answer.addons:
        problem = f"No instruction file or skill was in use in {pluralize(answer.sessions, 'session')}."
        document.add_line(problem if answer.sessions else "No session was found.")
        document.add_line("To see how a file would be read, give its path: heeded followed FILE")
        return document
    count = pluralize(len(answer.addons), "file or skill").replace("file or skills", "files and skills")
    document.add_line((count, "strong"), f" in use in {pluralize(answer.sessions, 'session')}, worst first")
    document.add_gap()
    textless = [each.label for each in answer.addons if each.unchecked is None and not (each.rules or each.fault)]
    known = [each for each in answer.addons if each.label not in textless]
    shown = known[: None if everything else _MAX_ADDONS]
    header = (
        "add-on",
        "sessions kept",
        "lines broken",
        *(STATE_WORDS[state] for state in STATES_WORST_FIRST[1:]),
        "stale",
    )
    if shown:
        table: list[Sequence[TableCell]] = [header, *map(_format_overview_row, shown)]
        empty = {at for at, name in enumerate(header) if name in _RARE and all(row[at] in _BLANKS for row in table[1:])}
        names, *body = ([cell for at, cell in enumerate(row) if at not in empty] for row in table)
        document.add_table(body, header=list(map(str, names)), right="l" + "r" * 7)
    document.add_more_note(len(known) - len(shown), "with --all")
    if textless:
        listed = abbreviate_list(textless, len(textless) if everything else 3)
        document.add_line((f"Unknown, since their text is not on this machine: {listed}", "muted"), indent=2, hang=2)
    broken = [(report, line) for report in answer.addons for line in report.lines if line.broken]
    broken.sort(key=lambda pair: (-pair[1].broken, pair[1].kept))
    if broken:
        worst = broken[: None if everything else _MAX_WORST_LINES]
        document.add_heading("Broken most", ("  in how many of the sessions where the line applied", "muted"))
        rows: list[list[TableCell]] = [
            [f"{report.label}:{line.line}", (f"{line.broken:,} of {line.judged:,}", "bad"), _quote(line)]
            for report, line in worst
        ]
        document.add_table(rows, right="lr", shrink=2)
        document.add_more_note(len(broken) - len(worst), "with --all")
    for report in answer.addons:
        if report.fault:
            document.add_warning(report.fault)
    if known:
        document.add_gap()
        document.add_step(format_line_command("followed", known[0].label))
    return document


def _quote(line: FollowedLine) -> str:
    return shorten_line(line.text, _MAX_QUOTE_CHARS)


def _format_overview_row(report: FollowedReport) -> list[TableCell]:
    total, states = report.followed_sessions, report.states
    rate: TextSpan = f"{total.kept:,}/{total.judged:,}" if total and total.judged else ("unknown", "muted")
    counts: list[tuple[int, TextStyle]] = [(states[each], _STYLES.get(each, "")) for each in STATES_WORST_FIRST]
    counts.append((len({each.line for each in report.stale}), "warning"))
    cells: list[TableCell] = [(f"{count:,}", style if count else "muted") for count, style in counts]
    if not report.file:  # Nothing can be looked up, and a bundle names only the lines that have rules.
        unknown = 1 if any(line.text for line in report.lines) else 2
        cells[-unknown:] = [("unknown", "muted")] * unknown
    return [report.label, rate, *cells]


def build_followed_document(answer: FollowedReport, text: str | None, everything: bool) -> Document:
    """Print the add-on's redacted `text` with each line's result in the margin."""
    document = _build_header(answer)
    if answer.lines or answer.stale:
        document.add_gap()
        _add_margin(document, answer, text, everything)
    _add_unplaced_rules(document, answer, everything)
    rates = list_telling_rates(answer.rates)
    if rates:
        _add_rates(document, answer, rates)
    if everything and len(answer.versions) > 1:
        document.add_heading("Versions", (f"  newest first, in {answer.unit}s", "muted"))
        rows = ([(shorten_version(version), "id"), *_format_counts(own)] for version, own in answer.versions.items())
        document.add_table(rows, header=("", *_COUNT_COLUMNS), right="lrrrr")
    for warning in answer.warnings:
        document.add_gap()
        document.add_warning(warning)
    _add_next_steps(document, answer)
    return document


def _build_header(answer: FollowedReport) -> Document:
    document, total = Document(), answer.followed_sessions
    place = answer.file or (answer.place if answer.text_sources and not answer.sessions_imported else None)
    document.add_line((answer.name, "strong"), f"  {answer.kind}", (f"  {place}" if place else "", "muted"))
    rows: list[tuple[TextSpan, TableCell]] = []
    if answer.lines:
        stale = len({each.line for each in answer.stale})
        rows.append(
            (pluralize(len(answer.lines), "order"), describe_states(answer) + f"; {stale:,} stale" * bool(stale))
        )
    elif total is None:
        rows.append(
            ("orders", "unknown, since its text is not on record" if answer.unchecked is None else "none found")
        )
    if total and total.judged:
        rate = f"in {total.kept:,} of {pluralize(total.judged, 'session')}"
        rows.append(("followed", [rate, (f"  {describe_unkept_counts(total)}  [{answer.grade}]", "muted")]))
    else:
        why = "no line has a rule" if total is None else describe_unkept_counts(total) or f"no {answer.unit} to check"
        rows.append(("followed", ["unknown", (f"  {why}", "muted")]))
    document.add_figures(rows, 12)
    for note in iter_source_notes(answer):
        document.add_line((note, "muted"), indent=2)
    return document


def _add_margin(document: Document, answer: FollowedReport, text: str | None, everything: bool) -> None:
    starts, covering = defaultdict(list), defaultdict(list)
    for line in answer.lines:
        starts[line.line].append(line)
        for number in range(line.line, min(line.end_line, line.line + 100) + 1):
            covering[number].append(line)
    source = dict(enumerate(text.rstrip().split("\n"), 1)) if text else {}
    source = dict.fromkeys(starts, "") | source
    stale = defaultdict(list)
    for each in answer.stale:
        stale[each.line].append(each)
    marked = {number for number, lines in covering.items() if any(each.rules or each.rejected for each in lines)}
    shown = set(source) if everything else _choose_lines(source, marked | stale.keys())
    digits = len(str(max(source, default=0)))
    indent, folded, waiting = _STATE_WIDTH + digits + 3, list[int](), list[FollowedLine]()

    def add_fold() -> None:
        orders = sum(len(starts[number]) for number in folded)
        if any(source[number].strip() for number in folded):
            note = f"… {pluralize(len(folded), 'line')}" + f", {pluralize(orders, 'unchecked order')}" * bool(orders)
            document.add_line((note, "muted"), indent=2 + indent)
        folded.clear()

    for number in sorted(source):
        if number not in shown:
            folded.append(number)
            continue
        add_fold()
        state, style = _describe_margin(starts[number], is_stale=number in stale)
        words = source[number].rstrip().expandtabs(4)
        words = words[:_MAX_LINE_CHARS] + "…" * (len(words) > _MAX_LINE_CHARS)
        label = f"{state:<{_STATE_WIDTH}} {number:>{digits}}"
        document.add_figures([((label, style), (words, "" if number in marked else "muted"))], indent)
        for each in stale.get(number, ()):
            document.add_line((f"stale: {each.name}: {each.reason}", "warning"), indent=4 + indent, hang=2)
        waiting += starts[number]
        for line in [each for each in waiting if each.end_line <= number or not text]:
            waiting.remove(line)
            _add_line_notes(document, answer, line, 4 + indent, everything)
    add_fold()


def _choose_lines(source: Mapping[int, str], marked: set[int]) -> set[int]:
    """Choose the marked lines, the heading above each, and the short stretches between them."""
    shown, heading, is_code = set(marked), None, False
    for number, line in sorted(source.items()):
        is_code ^= line.lstrip().startswith(("```", "~~~"))
        heading = number if line.startswith("#") and not is_code else heading
        if number in marked and heading:
            shown.add(heading)
    edges = [0, *sorted(shown), max(source, default=0) + 1]
    for above, below in pairwise(edges):
        between = [number for number in range(above + 1, below) if source.get(number, "").strip()]
        if len(between) <= _MAX_UNFOLDED_LINES:
            shown.update(between)
    return shown


def _describe_margin(lines: Sequence[FollowedLine], *, is_stale: bool) -> tuple[str, TextStyle]:
    """Describe the worst of the orders that start on one line."""
    worst = min(lines, key=lambda each: (STATES_WORST_FIRST.index(each.state), -each.broken), default=None)
    if is_stale and not (worst and worst.judged):
        return "stale", "warning"
    if worst is None:
        return "", "muted"
    counts = f" {worst.broken or worst.kept:,}/{worst.judged:,}" if worst.judged else ""
    return STATE_WORDS[worst.state] + counts, _STYLES.get(worst.state, "muted")


def _add_line_notes(
    document: Document, answer: FollowedReport, line: FollowedLine, indent: int, everything: bool
) -> None:
    def add(*spans: TextSpan) -> None:
        document.add_line(*spans, indent=indent, hang=2)

    shares_line = sum(bool(each.rules) for each in answer.lines if each.line == line.line) > 1
    own = f"{line.selector} {_describe_margin([line], is_stale=False)[0]}, " if shares_line else ""
    for rule in (each for each in line.rules if each.reading):
        add((own + describe_reading(rule), "muted"))
    if line.rejected:
        add(("switched off in the rules file", "muted"))
    if doubt := describe_doubt(line):
        add((doubt, "muted"))
    if not line.broken:
        return
    if since := describe_rate_since_edit(line, answer.unit):
        add((since, "muted"))
    for found, what in list_distinct_breaks(line)[: None if everything else 1]:
        add((f"{format_minute(found.time)}: {what}", "bad"))
        _add_place(document, found, indent)
    document.add_step(format_line_step(answer, line, "line"), label="See: ", indent=indent)
    _add_enforcement(document, answer, line, indent)


def _add_enforcement(document: Document, answer: FollowedReport, line: FollowedLine, indent: int) -> None:
    if line.enforcement == "possible":
        document.add_step(format_line_step(answer, line, "enforce"), indent=indent)
    elif line.enforcement == "on":
        document.add_line(("A hook enforces it now.", "good"), indent=indent)


def _add_place(document: Document, found: LineBreak, indent: int) -> None:
    if found.evidence and not is_imported(found):  # A terminal can open the path only if it is not wrapped.
        document.add_verbatim(" " * indent + escape_controls(format_locator(found.evidence)))
        return
    turn = f", turn {found.turn}" if found.turn else ""
    place = f"{found.agent} session {found.session}{turn}" + ", from a bundle" * is_imported(found)
    document.add_line((place, "muted"), indent=indent)


_COUNT_COLUMNS = ("kept", "broken", "not applicable", "unobservable")


def _format_counts(counts: RuleVerdictCounts) -> list[TableCell]:
    rest = (f"{count:,}" for count in (counts.not_applicable, counts.unobservable))
    return [f"{counts.kept:,}", (f"{counts.broken:,}", "bad" if counts.broken else ""), *rest]


def _add_unplaced_rules(document: Document, answer: FollowedReport, everything: bool) -> None:
    rules = answer.unplaced_rules
    if not rules:
        return
    document.add_heading("Rules that quote no line of this text", (f"  in {answer.unit}s", "muted"))
    rows = ([rule.id, *_format_counts(rule), (rule.reading, "muted")] for rule in rules)
    document.add_table(rows, header=("rule", *_COUNT_COLUMNS, ""), right="lrrrr", shrink=5)
    for rule in rules:
        shown = rule.breaks[: None if everything else 3]
        for found in shown:
            _add_break(document, found, f"{describe_reason(found.reason)} ({rule.id})")
        document.add_more_note(len(rule.breaks) - len(shown), "with --all")
        for reason, count in rule.reasons.items():
            if reason != "condition":
                note = f"{rule.id}: in {pluralize(count, answer.unit)}, {describe_reason(reason)}."
                document.add_line((note, "muted"), indent=2)


def _add_break(document: Document, found: LineBreak, what: str) -> None:
    step = f"  {format_show_command(found.run)}" if found.run else ""
    document.add_item(("broken ", "bad"), f"{format_minute(found.time)}: {what}.", (step, "command"))
    _add_place(document, found, 4)


def _add_rates(document: Document, answer: FollowedReport, rates: Sequence[GroupRate]) -> None:
    document.add_heading("Rates")
    rows = []
    for rate in rates:
        judged = rate.kept + rate.broken
        share = f"{rate.kept / judged:.0%}"
        rows.append([rate.group, f"{rate.kept:,}/{judged:,}", share, describe_interval(rate), f"{rate.sessions:,}"])
    document.add_table(rows, header=("", f"{answer.unit}s kept", "", "interval", "sessions"), right="lrrrr")
    document.add_line((RATES_CAVEAT, "muted"), indent=2)


def _add_next_steps(document: Document, answer: FollowedReport) -> None:
    steps = []
    inferred = [line for line in answer.lines if line.grade == "inferred"]
    worst = max(inferred, key=lambda line: line.broken, default=None)
    if worst and answer.rules_file:
        steps.append((format_line_step(answer, worst, "reject"), f"if line {worst.line} was misread; any line works"))
        steps.append((format_line_step(answer, worst, "correct"), "write its rule out, to edit it"))
    if answer.drafts and answer.rules_file:
        count = pluralize(len(answer.drafts), "draft")
        accept = format_line_command("followed", answer.label, "--accept", ",".join(answer.drafts))
        steps.append((accept, f"let the {count} in the rules file count"))
    if answer.unchecked:
        purpose = f"have a model draft rules for the {pluralize(len(answer.unchecked), 'unchecked order')}"
        steps.append((format_line_command("followed", answer.label, "--with-model"), purpose))
    if answer.lines:
        document.add_gap()
        legend = "The margin counts the sessions in which a line applied. Readings are inferred, unless you wrote them."
        document.add_line((legend, "muted"))
    for command, purpose in steps:
        document.add_line((command, "command"), (f"  # {purpose}", "muted"), indent=2)


def build_line_document(answer: FollowedReport, excerpts: CallExcerpts, everything: bool) -> Document:
    """Show each of the report's lines in full: its rules, its breaks with their calls, and its rates."""
    document = Document()
    for line in answer.lines:
        if document.blocks:
            document.add_gap()
        document.add_line((f"{answer.label}:{line.line}", "strong"), f"  {line.text}", hang=2)
        counts = line.broken, line.kept, line.unobservable, line.not_applicable
        words = "broken", "kept", "unobservable", "not applicable"
        sessions = ", ".join(f"{count:,} {word}" for count, word in zip(counts, words, strict=True) if count)
        state = "switched off in the rules file" if line.rejected else STATE_WORDS[line.state]
        rows: list[tuple[TextSpan, TableCell]] = [("sessions", sessions) if sessions else ("result", state)]
        for rule in line.rules:
            rows.append(("rule", [describe_reading(rule), (f"  [{rule.grade}]", "muted")]))
            rows += [("", (rule.rule, "muted"))] if rule.rule != rule.reading else []
        rows += (("doubt", f"{describe_reason(why)} ({n:,})") for why, n in line.reasons.items() if why != "condition")
        rows += (("stale", (f"{each.name}: {each.reason}", "warning")) for each in line.stale)
        since = describe_rate_since_edit(line, answer.unit, always=True)
        rows += [("rate", since)] if since else [("edited", format_day(line.edited))] if line.edited else []
        document.add_figures(rows, 10)
        breaks = list_distinct_breaks(line)
        shown = breaks[: None if everything else MAX_BREAKS_SHOWN]
        for found, what in shown:
            document.add_gap()
            _add_break(document, found, what)
            parts = excerpts.get(found.evidence, ()) if found.evidence and not is_imported(found) else ()
            if parts and found.reason == "missing":
                document.add_line(("It was due after this:", "muted"), indent=4)
            for part in parts:
                document.add_line(("| ", "muted"), part, indent=4, hang=2)
        document.add_more_note(len(breaks) - len(shown), "with --all")
        if line.rates:
            _add_rates(document, answer, list_telling_rates(line.rates) or line.rates.by_model)
        document.add_gap()
        _add_enforcement(document, answer, line, 0)
        if line.line and any(get_stored_agent(found.agent).can_replay for found, _ in breaks):
            step = format_line_command("replay", answer.label, "--line", str(line.line), "--with", "NEW_FILE")
            document.add_step(step, label="To test a rewrite: ")
        if line.grade == "inferred" and answer.rules_file:
            document.add_step(format_line_step(answer, line, "reject"), label="If it was misread: ")
    return document


def build_gate_document(reports: Sequence[FollowedReport], gate: GateResult) -> Document:
    """List what `--check` found broken, each with its latest break, and then the result."""
    document = Document()
    for report in reports:
        for line in (each for each in report.lines if each.broken):
            where = f"  in {line.broken:,} of {pluralize(line.judged, 'session')}"
            document.add_line((f"{report.label}:{line.line}", "strong"), f"  {_quote(line)}", (where, "muted"))
            _add_break(document, *list_distinct_breaks(line)[0])
        for rule in (each for each in report.unplaced_rules if each.breaks):
            document.add_line((f"{report.label}: {rule.id}", "strong"), f"  {rule.reading}")
            _add_break(document, rule.breaks[0], describe_reason(rule.breaks[0].reason))
        for line in (each for each in report.lines if each.unobservable and not each.broken):
            document.add_line((f"{report.label}:{line.line}  {describe_doubt(line)}", "muted"), hang=2)
        if report.sessions_without_text:
            left_out = pluralize(report.sessions_without_text, "session")
            document.add_warning(f"{report.label} was not checked in {left_out}, since its text then is unknown.")
        for warning in filter(None, (report.fault, *report.warnings)):
            document.add_warning(warning)
    document.add_line((gate.message, "good" if gate.result == "passed" else "strong bad"))
    return document
