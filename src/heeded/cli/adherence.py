"""`heeded missed` and `followed`: whether the agent loaded an add-on when it should have, and kept its rules."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from heeded.addons.rule_files import accept_drafts, load_rules
from heeded.cli.context import HistoryPlace, build_filter_options, complete_addon, open_history
from heeded.cli.options import json_option, limit_option, study_option
from heeded.cli.output import print_answer, print_document
from heeded.document import Document
from heeded.reports.filters import parse_filters
from heeded.reports.followed.report import (
    RuleSubject,
    build_drafts_document,
    build_followed_document,
    build_followed_report,
    mention_namesakes,
    read_subject_text,
    resolve_rule_subject,
)
from heeded.reports.missed import (
    build_missed_document,
    build_saving_document,
    convert_to_trigger_cases,
    find_missed_turns,
)
from heeded.rules.prose import ProseSentence, split_sentences
from heeded.util.errors import HeededError
from heeded.util.redaction import redact


@click.command("missed")
@click.argument("name", shell_complete=complete_addon)
@build_filter_options("addon", "status")
@click.option(
    "--save",
    metavar="[FILE]",
    is_flag=False,
    flag_value="trigger-cases.toml",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Show the prompts in full, and add those you pick to this file of trigger cases. By default "
    "trigger-cases.toml.",
)
@click.option("--pick", metavar="IDS", multiple=True, help="The ids to save, separated by commas, or `all`.")
@limit_option
@json_option
def missed_command(
    name: str, save: Path | None, pick: Sequence[str], limit: int, as_json: bool, **given: str | None
) -> None:
    """List the turns in which the skill NAME was offered and not loaded, but probably should have been."""
    if pick and not save:
        raise HeededError("--pick chooses what to save. Add --save FILE.")
    filters = parse_filters(**given)
    with open_history() as (place, store, _):
        answer = find_missed_turns(store, place.environment, filters, name)
    if not (save and answer.misses):
        print_answer(as_json, answer, lambda: build_missed_document(answer, limit, whole=False), place)
        return
    if not as_json:
        print_document(build_missed_document(answer, 0, whole=True), place)
    from heeded.cli.output_files import check_output
    from heeded.study.kinds.trigger.cases import add_cases

    check_output(save)
    picks = " ".join(pick or [_ask_which_to_save(as_json)]).replace(",", " ").lower().split()
    cases = convert_to_trigger_cases(answer.misses, [each for each in picks if each != "none"])
    saved = answer.saved = add_cases(save, cases)
    print_answer(as_json, answer, lambda: build_saving_document(answer.skill, saved, len(cases), save), place)


def _ask_which_to_save(as_json: bool) -> str:
    if as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise HeededError("Nothing is saved until you choose. Run it again with --pick ID,ID or --pick all.")
    return str(click.prompt("\nWhich to save (ids, all or none)", default="none"))


@click.command("followed")
@click.argument("name", shell_complete=complete_addon)
@click.option(
    "--rules",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Read the rules from this file instead of the one beside the add-on.",
)
@click.option("--suggest", is_flag=True, help="Print rules drafted from the add-on's text. Nothing is written.")
@click.option(
    "--accept", "ids", metavar="ID", multiple=True, help="Accept this draft as a rule, or `all` of them. Repeatable."
)
@click.option("--all", "everything", is_flag=True, help="List every version, violation and unchecked sentence.")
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
    """Check whether the agent kept the rules of the skill or instruction file NAME, which may also be a path.

    Rules are read from SKILL.rules.toml beside a SKILL.md, or from AGENTS.rules.toml beside an AGENTS.md.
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
            _suggest_or_accept_drafts(place, subject, read_subject_text(store, subject), name, ids, as_json)
            return
        answer = build_followed_report(
            store, place.environment, subject, keep=not rules, workspaces=workspaces, may_spawn=True
        )
    print_answer(as_json, answer, lambda: build_followed_document(answer, name, everything), place)


def _suggest_or_accept_drafts(
    place: HistoryPlace, subject: RuleSubject, text: str | None, name: str, ids: Sequence[str], as_json: bool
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
        note = f"Accepted {', '.join(chosen)} in {subject.rules}" if chosen else "No draft was waiting."
        print_answer(as_json, {"file": subject.rules, "accepted": chosen}, lambda: Document.from_line(note), place)
        return
    quoted = {each.rule.quote for each in drafts} | {redact(rule.stated.quote or "") for rule in existing}
    rest = [ProseSentence(each.line, each.text) for each in split_sentences(text) if each.text not in quoted]
    answer = {"file": subject.file, "rules_file": subject.rules, "drafts": drafts, "unchecked": rest}
    warnings = mention_namesakes(subject)
    print_answer(as_json, answer, lambda: build_drafts_document(name, source, drafts, rest, warnings))
