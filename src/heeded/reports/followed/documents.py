"""Build the documents of `heeded followed`: how each rule fared, and drafts of new rules."""

import shlex

from heeded.addons.rule_files import format_drafts_as_toml
from heeded.document import Document, TableCell
from heeded.document.formatting import escape_controls, format_minute
from heeded.reports.followed.rates import describe_unkept_counts
from heeded.reports.followed.report import CHECK_REASON_PHRASES, FollowedReport, RuleSummary
from heeded.reports.wording import format_locator, format_show_command
from heeded.rules.prose import ProseSentence, RuleDraft
from heeded.rules.records import RuleVerdictCounts
from heeded.util.digests import shorten_version
from heeded.util.text import pluralize

_MAX_LISTED = 3
_MAX_VERSIONS = 5
_MAX_SENTENCE_CHARS = 110
_COLUMNS = ("kept", "broken", "not applicable", "unobservable")


def build_followed_document(answer: FollowedReport, name: str, everything: bool) -> Document:
    document = Document()
    total, limit = answer.followed, None if everything else _MAX_LISTED
    command = f"heeded followed {shlex.quote(name)}"
    document.add_line((answer.name, "strong"), f"  {answer.kind}, {pluralize(len(answer.rules), 'rule')}")
    if total is None:
        where = f"Write them in {answer.rules_file}" if answer.rules_file else "Name a file of them with --rules"
        document.add_line("It has no rules, so whether it was followed is unknown.", indent=2)
        document.add_line(f"{where}, or draft some: ", (f"{command} --suggest", "command"), indent=2)
    elif not answer.units:
        document.add_line(f"The rules are valid, and there is no {answer.unit} to check yet.", indent=2)
    else:
        rate = f"{total.kept:,} of {pluralize(total.judged, answer.unit)}" if total.judged else "unknown"
        document.add_line(
            ("followed  ", "strong"), rate, (f"  {describe_unkept_counts(total)}  [{answer.grade}]", "muted"), indent=2
        )
        _add_rules(document, answer, limit)
    for warning in answer.warnings:
        document.add_gap()
        document.add_line((warning, "warning"), indent=2)
    if answer.drafts:
        document.add_heading("Drafts", (f"  they count once accepted: {command} --accept ID", "muted"))
        document.add_line(", ".join(answer.drafts), indent=2)
    if answer.unchecked and total:
        document.add_heading("Unchecked", (f"  no rule quotes {pluralize(len(answer.unchecked), 'sentence')}", "muted"))
        document.add_table(
            [[(f"line {s.line}", "muted"), _shorten_sentence(s.text)] for s in answer.unchecked[:limit]], shrink=1
        )
        _add_more_note(document, len(answer.unchecked), limit)
    return document


def _format_count_cells(counts: RuleVerdictCounts) -> list[TableCell]:
    rest = (f"{count:,}" for count in (counts.not_applicable, counts.unobservable))
    return [f"{counts.kept:,}", (f"{counts.broken:,}", "bad" if counts.broken else ""), *rest]


def _add_rules(document: Document, answer: FollowedReport, limit: int | None) -> None:
    several = len({rule.file for rule in answer.rules}) > 1
    rows: list[list[TableCell]] = []
    for rule in answer.rules:
        rows.append([f"{rule.id} ({rule.file})" if several else rule.id, *_format_count_cells(rule)])
        shows_versions = len(rule.versions) > 1 and (rule.broken or not limit)
        versions = list(rule.versions.items())[: limit and _MAX_VERSIONS] if shows_versions else []
        rows += ([(f"  version {shorten_version(v)}", "muted"), *_format_count_cells(counts)] for v, counts in versions)
    document.add_gap()
    document.add_table(rows, header=("rule", *_COLUMNS), right="lrrrr")
    for rule in answer.rules:
        if rule.broken or rule.unobservable or not rule.kept:
            _add_rule_details(document, answer, rule, limit)


def _add_rule_details(document: Document, answer: FollowedReport, rule: RuleSummary, limit: int | None) -> None:
    document.add_heading(rule.id, f"  {rule.rule}")
    checks = ((unit, unit.checks[rule.id]) for unit in answer.units if unit.place in rule.places)
    for unit, check in [each for each in checks if each[1].verdict == "broken"][:limit]:
        where = format_locator(check.evidence) if check.evidence else f"session {unit.session}"
        step = f"  {format_show_command(unit.run)}" if unit.run else ""
        reason = CHECK_REASON_PHRASES[check.reason or "done"]
        document.add_item(("broken ", "bad"), f"{format_minute(unit.time)}: {reason}.", (step, "command"))
        document.add_line((where, "muted"), indent=4)
    _add_more_note(document, rule.broken, limit)
    for reason, count in rule.reasons.items():
        if reason != "condition" or not rule.judged:
            document.add_line(
                (f"In {pluralize(count, answer.unit)}, {CHECK_REASON_PHRASES[reason]}.", "muted"), indent=2
            )


def _add_more_note(document: Document, total: int, limit: int | None) -> None:
    if limit:
        document.add_more_note(total - limit, "with --all")


def _shorten_sentence(text: str) -> str:
    return text if len(text) <= _MAX_SENTENCE_CHARS else f"{text[:_MAX_SENTENCE_CHARS]}…"


def build_drafts_document(name: str, source: str, drafts: list[RuleDraft], unchecked: list[ProseSentence]) -> Document:
    """Build the drafts as a file of rules. All else is in comments, so that the output is valid TOML."""
    lines = ["# No sentence gave a draft."]
    if drafts:
        lines = [
            f"# {pluralize(len(drafts), 'draft')}, guessed from the wording. A draft counts only once accepted:",
            f"#   heeded followed {escape_controls(shlex.quote(name))} --accept ID",
        ]
    lines.append(format_drafts_as_toml(drafts, source))
    if unchecked:
        lines.append(f"# Unchecked: {pluralize(len(unchecked), 'sentence')}.")
        lines += (f"#   {each.line}: {escape_controls(_shorten_sentence(each.text))}" for each in unchecked)
    return Document.from_verbatim("\n".join(lines))
