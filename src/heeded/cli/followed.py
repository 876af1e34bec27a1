"""`heeded followed`: whether the rules of a skill or instruction file were kept, and drafting such rules."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from heeded.addons.rule_files import accept_drafts, format_drafts_as_toml, load_rules
from heeded.cli.context import build_filter_options, complete_addon, json_option, open_history, study_option
from heeded.cli.output import TableCell, TerminalScreen, print_json
from heeded.document.formatting import escape_controls, format_minute
from heeded.reports.filters import parse_filters
from heeded.reports.followed.rates import describe_unkept_counts
from heeded.reports.followed.report import (
    CHECK_REASON_PHRASES,
    FollowedReport,
    RuleSubject,
    RuleSummary,
    build_followed_report,
    read_subject_text,
    resolve_rule_subject,
)
from heeded.reports.wording import format_locator, format_show_command
from heeded.rules.prose import ProseSentence, split_sentences
from heeded.rules.records import RuleVerdictCounts
from heeded.util.digests import shorten_version
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import pluralize

_MAX_LISTED = 3
_MAX_VERSIONS = 5
_MAX_SENTENCE_CHARS = 110
_COLUMNS = ("kept", "broken", "not applicable", "unobservable")


@click.command("followed")
@click.argument("name", shell_complete=complete_addon)
@click.option(
    "--rules",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Use this file of rules, not the one beside its text.",
)
@click.option("--suggest", is_flag=True, help="Print draft rules from its text. Nothing is written.")
@click.option("--accept", "ids", metavar="ID", multiple=True, help="Make this draft a rule, or `all`. Repeatable.")
@click.option("--all", "everything", is_flag=True, help="List every version, break and unchecked sentence.")
@build_filter_options("addon")
@study_option
@json_option
def followed_command(
    name: str,
    rules: Path | None,
    suggest: bool,
    ids: Sequence[str],
    everything: bool,
    study: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Whether the rules of the skill or instruction file NAME were kept.

    They are in SKILL.rules.toml beside a SKILL.md, and in AGENTS.rules.toml beside an AGENTS.md.
    NAME may also be a path.
    """
    filters = parse_filters(**given)
    with open_history(study=study) as (place, store, _):
        # A study's history has no project for a relative path to start from.
        named = os.path.abspath(name) if study and "/" in name and os.path.exists(name) else name
        subject = resolve_rule_subject(store, place.environment, filters, named, rules)
        if filters.status:
            subject.addon.runs = [run for run in subject.addon.runs if run.status == filters.status]
        workspaces: dict[str, Any] = {}
        if study:
            from heeded.study.trial.rule_checks import load_study_subject

            subject, workspaces = load_study_subject(study, subject, rules)
        if suggest or ids:
            _suggest_or_accept_drafts(
                place.make_screen(), subject, read_subject_text(store, subject), name, ids, as_json
            )
            return
        answer = build_followed_report(
            store, place.environment, subject, keep=not rules, workspaces=workspaces, may_spawn=True
        )
    if as_json:
        print_json(answer)
    else:
        _print_following(
            place.make_screen(), answer, f"heeded followed {shlex.quote(name)}", None if everything else _MAX_LISTED
        )


def _suggest_or_accept_drafts(
    screen: TerminalScreen, subject: RuleSubject, text: str | None, name: str, ids: Sequence[str], as_json: bool
) -> None:
    from heeded.ingest.data_files import check_not_own
    from heeded.rules.prose import suggest_rules

    if text is None:
        raise HeededError(f"The text of {name} is neither on this machine nor in the history. Give its path instead.")
    text = redact(text)
    existing = load_rules(subject.rules) if subject.rules and os.path.exists(subject.rules) else []
    drafts, source = suggest_rules(text, existing), subject.file or name
    if ids:
        if not subject.rules:
            raise HeededError(f"{name} is not on this machine, so its rules have no place. Name one with --rules.")
        check_not_own(Path(subject.rules), os.environ)
        chosen = accept_drafts(
            Path(subject.rules), [each for given in ids for each in given.split(",")], drafts, source
        )
        if as_json:
            print_json({"file": subject.rules, "accepted": chosen})
        else:
            screen.print_line(f"Accepted {', '.join(chosen)} in {subject.rules}" if chosen else "No draft was waiting.")
        return
    quoted = {each.rule.quote for each in drafts} | {redact(rule.stated.quote or "") for rule in existing}
    rest = [ProseSentence(each.line, each.text) for each in split_sentences(text) if each.text not in quoted]
    if as_json:
        print_json({"file": subject.file, "rules_file": subject.rules, "drafts": drafts, "unchecked": rest})
        return
    notes = [f"{pluralize(len(drafts), 'draft')}, guessed from the wording. A draft counts only once accepted:"]
    notes = [*notes, f"  heeded followed {shlex.quote(name)} --accept ID"] if drafts else ["No sentence gave a draft."]
    left = [
        f"Unchecked: {pluralize(len(rest), 'sentence')}.",
        *(f"  {s.line}: {_shorten_sentence(s.text)}" for s in rest),
    ] * bool(rest)
    lines = (
        *(f"# {note}" for note in notes),
        *format_drafts_as_toml(drafts, source).split("\n"),
        *(f"# {note}" for note in left),
    )
    click.echo("\n".join(map(escape_controls, lines)))


def _shorten_sentence(text: str) -> str:
    return text if len(text) <= _MAX_SENTENCE_CHARS else f"{text[:_MAX_SENTENCE_CHARS]}…"


def _print_following(screen: TerminalScreen, answer: FollowedReport, command: str, limit: int | None) -> None:
    total = answer.followed
    screen.print_line((answer.name, "bold"), f"  {answer.kind}, {pluralize(len(answer.rules), 'rule')}")
    if total is None:
        where = f"Write them in {answer.rules_file}" if answer.rules_file else "Name a file of them with --rules"
        screen.print_line("It has no rules, so whether it was followed is unknown.", indent=2)
        screen.print_line(f"{where}, or draft some: ", (f"{command} --suggest", "cyan"), indent=2)
    elif not answer.units:
        screen.print_line(f"The rules are valid, and there is no {answer.unit} to check yet.", indent=2)
    else:
        rate = f"{total.kept:,} of {pluralize(total.judged, answer.unit)}" if total.judged else "unknown"
        screen.print_line(
            ("followed  ", "bold"), rate, (f"  {describe_unkept_counts(total)}  [{answer.grade}]", "dim"), indent=2
        )
        _print_rules(screen, answer, limit)
    for warning in answer.warnings:
        screen.print_line()
        screen.print_line((warning, "yellow"), indent=2)
    if answer.drafts:
        screen.print_heading("Drafts", (f"  they count once accepted: {command} --accept ID", "dim"))
        screen.print_line(", ".join(answer.drafts), indent=2)
    if answer.unchecked and total:
        screen.print_heading("Unchecked", (f"  no rule quotes {pluralize(len(answer.unchecked), 'sentence')}", "dim"))
        screen.print_table(
            [[(f"line {s.line}", "dim"), _shorten_sentence(s.text)] for s in answer.unchecked[:limit]], shrink=1
        )
        _print_more_note(screen, len(answer.unchecked), limit)


def _format_count_cells(counts: RuleVerdictCounts) -> list[TableCell]:
    rest = (f"{count:,}" for count in (counts.not_applicable, counts.unobservable))
    return [f"{counts.kept:,}", (f"{counts.broken:,}", "red" if counts.broken else ""), *rest]


def _print_rules(screen: TerminalScreen, answer: FollowedReport, limit: int | None) -> None:
    several = len({rule.file for rule in answer.rules}) > 1
    rows: list[list[TableCell]] = []
    for rule in answer.rules:
        rows.append([f"{rule.id} ({rule.file})" if several else rule.id, *_format_count_cells(rule)])
        shows_versions = len(rule.versions) > 1 and (rule.broken or not limit)
        versions = list(rule.versions.items())[: limit and _MAX_VERSIONS] if shows_versions else []
        rows += ([(f"  version {shorten_version(v)}", "dim"), *_format_count_cells(counts)] for v, counts in versions)
    screen.print_line()
    screen.print_table(rows, header=("rule", *_COLUMNS), right="lrrrr")
    for rule in answer.rules:
        if rule.broken or rule.unobservable or not rule.kept:
            _print_rule_details(screen, answer, rule, limit)


def _print_rule_details(screen: TerminalScreen, answer: FollowedReport, rule: RuleSummary, limit: int | None) -> None:
    screen.print_heading(rule.id, f"  {rule.rule}")
    checks = ((unit, unit.checks[rule.id]) for unit in answer.units if unit.place in rule.places)
    for unit, check in [each for each in checks if each[1].verdict == "broken"][:limit]:
        where = format_locator(check.evidence) if check.evidence else f"session {unit.session}"
        step = screen.adapt_commands(f"  {format_show_command(unit.run)}") if unit.run else ""
        reason = CHECK_REASON_PHRASES[check.reason or "done"]
        screen.print_line(
            ("broken ", "red"), f"{format_minute(unit.time)}: {reason}.", (step, "cyan"), indent=2, hang=2
        )
        screen.print_line((where, "dim"), indent=4)
    _print_more_note(screen, rule.broken, limit)
    for reason, count in rule.reasons.items():
        if reason != "condition" or not rule.judged:
            screen.print_line((f"In {pluralize(count, answer.unit)}, {CHECK_REASON_PHRASES[reason]}.", "dim"), indent=2)


def _print_more_note(screen: TerminalScreen, total: int, limit: int | None) -> None:
    if limit:
        screen.print_more_note(total - limit, "with --all")
