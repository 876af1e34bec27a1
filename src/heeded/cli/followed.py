"""`heeded followed`: which lines of instruction files and skills the agent kept, and edits to their readings."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from heeded.addons.rulebook import Rulebook
from heeded.cli.context import HistoryPlace, build_filter_options, complete_addon, open_history
from heeded.cli.options import combine_options, json_option, study_option
from heeded.cli.output import print_answer
from heeded.cli.rule_drafting import DraftingChoices, draft_rules, drafting_options, pop_drafting_choices
from heeded.document import Document
from heeded.reports.filters import parse_filters
from heeded.reports.followed import documents
from heeded.reports.followed.checks import CheckOptions
from heeded.reports.followed.lookup import RuleSubject, mention_namesakes, resolve_rule_subject
from heeded.reports.followed.report import (
    FollowedOverview,
    FollowedReport,
    UncheckedOrder,
    build_followed_overview,
    build_followed_report,
    judge_gate,
    keep_line,
)
from heeded.reports.followed.subjects import load_addon_rulebook, read_current_text
from heeded.reports.followed.wording import list_distinct_breaks
from heeded.store.database import HistoryStore
from heeded.util.errors import HeededError
from heeded.util.redaction import redact

_GATE_STATUSES = {"passed": 0, "broken": 1, "unchecked": 2}
_ROLES = {
    "must": "a step that the line demands, such as 'run make test'",
    "must_not": "a step that the line forbids, such as 'run pip install'",
    "before": "the step by which it is due, such as 'commit'",
    "after": "the step that makes it due, such as 'write src/**'",
    "when": "a step without which the rule does not apply",
    "unless": "a step with which the rule does not apply",
}
_step_options = combine_options(
    *(
        click.option(f"--{role.replace('_', '-')}", metavar="STEP", multiple=True, help=f"With --correct, {meaning}.")
        for role, meaning in _ROLES.items()
    ),
    click.option("--within", type=click.Choice(["turn", "session"]), help="With --correct, where a step may be found."),
)


@click.command("followed")
@click.argument("name", required=False, shell_complete=complete_addon)
@click.option("--line", type=click.IntRange(1), metavar="N", help="Show one line, with the calls that broke it.")
@click.option("--all", "everything", is_flag=True, help="Show every add-on, line, break and version.")
@click.option("--check", is_flag=True, help="Exit 1 if a rule was broken, and 2 if nothing could be checked.")
@click.option("--session", metavar="ID", help="Only the session whose id starts with this, or this project's `last`.")
@click.option("--reject", metavar="LINE", help="Reject the reading of this line, which leaves it unchecked.")
@click.option("--correct", metavar="LINE", help="Write a rule for this line: the given steps, or its reading to edit.")
@_step_options
@click.option(
    "--rules",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Read the rules from this file instead of the one beside the add-on.",
)
@click.option("--suggest", is_flag=True, help="Print the readings as a rules file. Nothing is written.")
@click.option(
    "--accept", "ids", metavar="ID", multiple=True, help="Accept this draft as a rule, or `all` of them. Repeatable."
)
@drafting_options
@build_filter_options("addon")
@study_option
@json_option
def followed_command(
    name: str | None,
    line: int | None,
    everything: bool,
    check: bool,
    session: str | None,
    reject: str | None,
    correct: str | None,
    within: str | None,
    rules: Path | None,
    suggest: bool,
    ids: Sequence[str],
    study: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Show which lines of the skill or instruction file NAME the agent kept and broke. NAME may also be a path.

    Without NAME, it covers every one in use, worst first. Rules are read from the text itself. Those in
    SKILL.rules.toml beside a SKILL.md, or in AGENTS.rules.toml beside an AGENTS.md, take their place.
    """
    drafting, steps = pop_drafting_choices(given), {role: given.pop(role) for role in _ROLES}
    edits = {"--reject": reject is not None, "--correct": correct is not None, "--suggest or --accept": suggest or ids}
    _validate_options(name, edits, {"--line": line, "--check": check, "--with-model": drafting}, rules or study)
    if correct is None and (within or any(steps.values())):
        raise HeededError("Steps state the rule of one line. Add --correct LINE.")
    filters = parse_filters(**given)
    with open_history(study=study) as (place, store, _):
        if name is None:
            overview = build_followed_overview(store, place.environment, filters, session, CheckOptions(may_spawn=True))
            if check:
                _exit_with_gate(place, overview, overview.addons, overview.sessions, as_json)
            print_answer(as_json, overview, lambda: documents.build_overview_document(overview, everything), place)
            return
        # A study's history has no project for a relative path to start from.
        named = os.path.abspath(name) if study and "/" in name and os.path.exists(name) else name
        subject = resolve_rule_subject(store, place.environment, filters, named, rules, session)
        if study:
            from heeded.study.trial.rule_checks import load_study_subject

            subject = load_study_subject(study, subject, rules)
        if reject is not None or correct is not None:
            _change_reading(place, store, subject, reject, correct, steps, within, as_json)
            return
        if suggest or ids:
            _suggest_or_accept_drafts(place, store, subject, ids, as_json)
            return
        if drafting:
            _draft_with_model(place, store, subject, drafting)
        subject = subject._replace(options=subject.options._replace(may_spawn=True))
        answer = build_followed_report(store, place.environment, subject)
        if line:
            keep_line(answer, line)
        if check:
            _exit_with_gate(place, answer, [answer], subject.sessions, as_json)
        print_answer(as_json, answer, lambda: _build_document(store, subject, answer, bool(line), everything), place)


def _validate_options(name: str | None, edits: dict[str, Any], views: dict[str, Any], other_rules: Path | None) -> None:
    editing, viewing = ([option for option, value in each.items() if value] for each in (edits, views))
    if editing and len(both := editing + viewing) > 1:
        raise HeededError(f"{both[0]} and {both[1]} do not go together. Run one after the other.")
    needy = [*editing, *(each for each in viewing if each != "--check"), *["--rules or --study"] * bool(other_rules)]
    if needy and name is None:
        raise HeededError(f"With {needy[0]}, name one skill or instruction file. List them with: heeded followed")


def _build_document(
    store: HistoryStore, subject: RuleSubject, answer: FollowedReport, in_detail: bool, everything: bool
) -> Document:
    if in_detail:
        from heeded.reports.followed.excerpts import read_excerpts

        most = None if everything else documents.MAX_BREAKS_SHOWN
        shown = (found for line in answer.lines for found, _ in list_distinct_breaks(line)[:most])
        excerpts = read_excerpts(store, (found.evidence for found in shown))
        return documents.build_line_document(answer, excerpts, everything)
    has_text = subject.file or any(line.text for line in answer.lines)
    text = read_current_text(store, subject.addon, subject.file) if has_text else None
    return documents.build_followed_document(answer, text and redact(text), everything)


def _exit_with_gate(
    place: HistoryPlace,
    answer: FollowedReport | FollowedOverview,
    reports: Sequence[FollowedReport],
    sessions: int,
    as_json: bool,
) -> None:
    gate = answer.check = judge_gate(reports, sessions)
    print_answer(as_json, answer, lambda: documents.build_gate_document(reports, gate), place)
    sys.exit(_GATE_STATUSES[gate.result])


def _load_text_and_rules(store: HistoryStore, subject: RuleSubject) -> tuple[str, Rulebook]:
    text = read_current_text(store, subject.addon, subject.file)
    if text is None:
        raise HeededError(f"The text of {subject.label} is neither on this machine nor in the history. Give its path.")
    rules = Path(subject.rules) if subject.rules and os.path.exists(subject.rules) else None
    return text, load_addon_rulebook(store, subject.addon, rules, text_file=subject.file)


def _get_writable_rules_file(subject: RuleSubject) -> Path:
    from heeded.ingest.data_files import check_not_own

    if not subject.rules:
        raise HeededError(f"{subject.label} is not on this machine, so its rules have no place. Name one with --rules.")
    check_not_own(Path(subject.rules), os.environ)
    return Path(subject.rules)


def _change_reading(
    place: HistoryPlace,
    store: HistoryStore,
    subject: RuleSubject,
    reject: str | None,
    correct: str | None,
    steps: dict[str, Sequence[str]],
    within: str | None,
    as_json: bool,
) -> None:
    from heeded.reports.followed.editing import build_change_document, correct_reading, reject_reading

    (_, book), file = _load_text_and_rules(store, subject), _get_writable_rules_file(subject)
    if reject is not None:
        change = reject_reading(book, file, subject.label, reject)
    else:
        change = correct_reading(book, file, subject.label, correct or "", steps, within)
    print_answer(as_json, change, lambda: build_change_document(change, subject.label), place)


def _suggest_or_accept_drafts(
    place: HistoryPlace, store: HistoryStore, subject: RuleSubject, ids: Sequence[str], as_json: bool
) -> None:
    from heeded.addons.rule_files import accept_drafts
    from heeded.reports.followed.editing import build_drafts_document, list_drafts

    _, book = _load_text_and_rules(store, subject)
    drafts, source, rest = list_drafts(book), subject.file or subject.label, book.list_unchecked()
    if ids:
        wanted = [each for given in ids for each in given.split(",")]
        chosen = accept_drafts(_get_writable_rules_file(subject), wanted, drafts, source)
        note = f"Accepted {', '.join(chosen)} in {subject.rules}" if chosen else "No draft was waiting."
        print_answer(as_json, {"file": subject.rules, "accepted": chosen}, lambda: Document.from_line(note), place)
        return
    unchecked = [UncheckedOrder(order.line, order.text) for order in rest]
    answer = {"file": subject.file, "rules_file": subject.rules, "drafts": drafts, "unchecked": unchecked}
    warnings = mention_namesakes(subject)
    print_answer(as_json, answer, lambda: build_drafts_document(subject.label, source, drafts, rest, warnings))


def _draft_with_model(place: HistoryPlace, store: HistoryStore, subject: RuleSubject, choices: DraftingChoices) -> None:
    addon, (text, book) = subject.addon, _load_text_and_rules(store, subject)
    agents = dict.fromkeys((*addon.list_agents(), *(session.agent for session, _ in addon.assumed)))
    draft_rules(choices, place, addon.id, text, book, list(agents))
