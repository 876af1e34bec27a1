"""Build the report of `heeded followed`: results by rule and by version, unchecked sentences, and drafts of rules."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from heeded.addons.inventory import inventory_for_history
from heeded.addons.kinds import KINDS
from heeded.addons.kinds.instructions import identify_instruction_file
from heeded.addons.rule_files import format_drafts_as_toml
from heeded.addons.skill_file import PARTIAL_READ_NOTE, is_truncated, read_addon_text
from heeded.agents.environment import UserEnvironment
from heeded.document import Document, TableCell
from heeded.document.formatting import escape_controls, format_minute
from heeded.model.addon import AddonId
from heeded.model.events import SKILL_FILE
from heeded.model.vocabulary import AddonKind, EvidenceGrade
from heeded.reports.followed.checks import RulesFilesByPlace, check_addon_rules
from heeded.reports.followed.rates import (
    count_combined_results,
    describe_unkept_counts,
    find_installed_rules_file,
    find_rules_files,
    list_addon_places,
)
from heeded.reports.tally import AddonTally, find_addons_by_name, label_addons, rank_by_nearness, tally_history
from heeded.reports.wording import format_locator, format_show_command
from heeded.rules import get_rules_path
from heeded.rules.parsing import ParsedRule
from heeded.rules.prose import ProseSentence, RuleDraft, find_rules_with_missing_quotes, find_unchecked_sentences
from heeded.rules.records import CheckedUnit, RuleReason, RuleVerdictCounts
from heeded.store import queries
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.store.sessions import save_checks
from heeded.util.digests import shorten_version
from heeded.util.errors import HeededError
from heeded.util.redaction import redact
from heeded.util.text import abbreviate_list, pluralize

if TYPE_CHECKING:
    from heeded.rules.timeline import ChangedWorkspaceFiles

CHECK_REASON_PHRASES: dict[RuleReason, str] = {
    "done": "it was done",
    "tried": "it was tried",
    "missing": "it was not done",
    "out_of_order": "it had not been done by this point",
    "condition": "its condition did not arise",
    "not_loaded": "the skill's instructions were not loaded",
    "not_in_version": "that version's text lacks the rule's quote",
    "no_transcript": "there is no transcript here to read",
    "unreadable": "a part of the transcript cannot be read",
    "cut_off": "the turn did not come to its end",
    "began_earlier": "the conversation began before its transcript",
    "unclear_call": "a call may or may not have done it",
    "program_may_write": "a program may have written the file",
    "unknown_order": "it is not known when the file changed",
}


class RuleSubject(NamedTuple):
    """The add-on whose rules are checked, with its text file and its rules files."""

    addon: AddonTally
    file: str | None
    """The path of its text on this machine."""
    rules: str | None
    """The path of its rules file, which may not exist yet."""
    files: RulesFilesByPlace
    namesakes: Sequence[str] = ()
    """The labels of the other instruction files in the history that have the name which the user gave."""


class RuleSummary(RuleVerdictCounts, kw_only=True):
    """The results of one rule, in total and by version."""

    id: str
    rule: str
    quote: str | None
    file: str
    line: int | None
    places: list[str | None]
    """The skill folders or instruction files that the rule was checked for."""
    reasons: dict[RuleReason, int]
    """Counts of why checks were not applicable or unobservable."""
    versions: dict[str, RuleVerdictCounts]


class FollowedReport(Struct, kw_only=True):
    kind: AddonKind
    name: str
    place: str | None
    unit: Literal["run", "turn"]
    grade: EvidenceGrade = "derived"
    file: str | None
    rules_file: str | None
    followed: RuleVerdictCounts | None
    """The combined result of all rules. Null if there is no accepted rule."""
    versions: dict[str, RuleVerdictCounts]
    """The combined result by version, newest first."""
    rules: list[RuleSummary]
    drafts: list[str]
    unchecked: list[ProseSentence] | None
    warnings: list[str]
    sessions_read: int
    units: list[CheckedUnit]


def resolve_rule_subject(
    store: HistoryStore, environment: UserEnvironment, filters: HistoryFilters, name: str, rules: Path | None
) -> RuleSubject:
    """Find the add-on to check. `name` may also be the path of a skill or an instruction file."""
    known = dict(tally_history(store, filters, inventory_for_history(environment)).addons)
    path = Path(os.path.abspath(environment.project / os.path.expanduser(name)))
    file: str | None = str(path / SKILL_FILE if os.path.isdir(path) else path)
    is_path = "/" in name and os.path.isfile(file or "")
    if is_path or (os.path.isfile(path) and not any(each.name == name for each in known.values())):
        text = Path(file or "")
        key = AddonId("skill", text.parent.name) if text.name == SKILL_FILE else identify_instruction_file(str(text))
        addon = next((each for each in known.values() if any(skill.path == file for skill in each.installed)), None)
        addon = addon or known.get(key) or AddonTally(key)
        places = list_addon_places(addon)
        files = dict.fromkeys(places, get_rules_path(str(text))) if os.path.exists(get_rules_path(str(text))) else {}
        return _apply_rules_override(addon, file, places, files, rules)
    found = find_addons_by_name(list(known.values()), name, filters)
    kind = next((each.kind for each in found if KINDS[each.kind].rule_unit), None)
    if kind is None:
        raise HeededError(
            f"Rules are for skills and instruction files, and {found[0].name} is of the kind {found[0].kind}. "
            "State a rule about it beside the instruction file that asks for its use."
        )
    addon, *others = sorted(
        (each for each in found if each.kind == kind),
        key=lambda each: (rank_by_nearness(each, environment), not find_rules_files(each), not each.activity),
    )
    if rules:  # One rules file, given for a name, is checked against every file of that name.
        activity = [seen for each in (addon, *others) for seen in each.activity]
        return build_rule_subject(replace(addon, activity=activity), rules)
    labels = label_addons(known)
    namesakes = [labels[each.id] for each in others if each.activity]
    return build_rule_subject(addon)._replace(namesakes=namesakes)


def build_rule_subject(addon: AddonTally, rules: Path | None = None) -> RuleSubject:
    files = find_rules_files(addon)
    file = _find_text_file(addon, {*files.values(), find_installed_rules_file(addon)})
    return _apply_rules_override(addon, file, list_addon_places(addon), files, rules)


def _apply_rules_override(
    addon: AddonTally, file: str | None, places: list[str | None], files: RulesFilesByPlace, rules: Path | None
) -> RuleSubject:
    if rules:
        return RuleSubject(addon, file, str(rules), dict.fromkeys(places, str(rules)))
    return RuleSubject(addon, file, get_rules_path(file) if file else next(iter(files.values()), None), files)


def _find_text_file(addon: AddonTally, with_rules: set[str | None]) -> str | None:
    """Find the add-on's text: an instruction file's own place, else the first copy with rules, else the first copy."""
    if addon.id.place and os.path.isabs(addon.id.place) and os.path.isfile(addon.id.place):
        return addon.id.place
    used = (f"{place}/{SKILL_FILE}" if addon.kind == "skill" else place for place in list_addon_places(addon) if place)
    files = [
        file
        for file in (*(skill.path for skill in addon.installed), *used)
        if os.path.isabs(file) and os.path.isfile(file)
    ]
    return next((file for file in files if get_rules_path(file) in with_rules), files[0] if files else None)


def read_subject_text(store: HistoryStore, subject: RuleSubject) -> str | None:
    """Read the add-on's file, or else the latest text that an agent was given.

    Text from the file may contain secrets.
    """
    if subject.file and os.access(subject.file, os.R_OK):
        text = read_addon_text(Path(subject.file))
        if is_truncated(text):
            raise HeededError(f"{subject.file} is too long to judge. {PARTIAL_READ_NOTE} Shorten it.")
        return text
    versions = *(run.version for run in subject.addon.runs), *(each.version for _, each in subject.addon.activity)
    return next(filter(None, (queries.get_addon_text(store, version) for version in dict.fromkeys(versions))), None)


def build_followed_report(
    store: HistoryStore,
    environment: UserEnvironment,
    subject: RuleSubject,
    *,
    keep: bool,
    workspaces: Mapping[str, "ChangedWorkspaceFiles"] = {},
    may_spawn: bool = False,
) -> FollowedReport:
    """Check the add-on's rules and summarise the results. With `keep`, the results are saved for reuse."""
    addon, rules_file = subject.addon, subject.rules
    # The add-on's own file is read even if no run uses it, so that its mistakes are reported.
    files = (
        {**subject.files, "": rules_file} if rules_file and (os.path.exists(rules_file) or not keep) else subject.files
    )
    results = check_addon_rules(store, environment, addon, files, workspaces, may_spawn=may_spawn)
    if keep:
        save_checks(store, results.fresh)
    text, written = read_subject_text(store, subject), results.rules.get(rules_file or "", [])
    rules = [
        _summarise_rule(rule, file, [unit for unit in results.units if files[unit.place] == file])
        for file, stated in results.rules.items()
        for rule in stated
        if not rule.stated.draft
    ]
    by_version = _group_by_version(results.units)
    return FollowedReport(
        kind=addon.kind,
        name=addon.name,
        place=addon.id.place,
        unit=KINDS[addon.kind].rule_unit or "turn",
        file=subject.file,
        rules_file=rules_file,
        followed=count_combined_results(results.units) if rules else None,
        versions={version: count_combined_results(units) for version, units in by_version.items()},
        rules=rules,
        drafts=[rule.id for rule in written if rule.stated.draft],
        unchecked=None if text is None else find_unchecked_sentences(redact(text), written),
        warnings=[*(_list_warnings(subject, text, written) if rules else ()), *mention_namesakes(subject)],
        sessions_read=results.sessions_read,
        units=results.units,
    )


def _group_by_version(units: Sequence[CheckedUnit]) -> dict[str, list[CheckedUnit]]:
    found = defaultdict(list)
    for unit in units:
        found[unit.version or "unknown"].append(unit)
    return found


def _summarise_rule(rule: ParsedRule, file: str, units: Sequence[CheckedUnit]) -> RuleSummary:
    checks = [unit.checks[rule.id] for unit in units]
    unjudged = (check.reason for check in checks if check.reason and check.verdict not in ("kept", "broken"))
    return RuleSummary(
        **asdict(RuleVerdictCounts.from_verdicts(check.verdict for check in checks)),
        id=rule.id,
        rule=redact(rule.description),
        quote=rule.stated.quote and redact(rule.stated.quote),
        file=file,
        line=rule.line,
        places=list(dict.fromkeys(unit.place for unit in units)),
        reasons=dict(Counter(unjudged).most_common()),
        versions={
            v: RuleVerdictCounts.from_verdicts(unit.checks[rule.id].verdict for unit in own)
            for v, own in _group_by_version(units).items()
        },
    )


def mention_namesakes(subject: RuleSubject) -> list[str]:
    """Return a warning if the name that the user gave fits other instruction files too."""
    if not subject.namesakes:
        return []
    return [
        f"This is about {subject.file or subject.addon.id.place} alone. "
        f"Your history also has {abbreviate_list([*subject.namesakes])}. "
        f"To check one of those: heeded followed {shlex.quote(subject.namesakes[0])}"
    ]


def _list_warnings(subject: RuleSubject, text: str | None, rules: Sequence[ParsedRule]) -> list[str]:
    found = [
        f"The quote of {rule.id} is not in the add-on's text. Copy the sentence as it stands, or remove the rule."
        for rule in (find_rules_with_missing_quotes(text, rules) if text else ())
        if not rule.stated.draft
    ]
    others = [place for place in list_addon_places(subject.addon) if place not in subject.files]
    if others:
        found.append(
            f"{pluralize(len(others), 'other place')} of that name had no rules and went unchecked. "
            f"To check them all with one file: heeded followed {shlex.quote(subject.addon.name)} --rules FILE"
        )
    return found


_MAX_LISTED = 3
_MAX_VERSIONS = 5
_MAX_SENTENCE_CHARS = 110
_COLUMNS = ("kept", "broken", "not applicable", "unobservable")


def build_followed_document(answer: FollowedReport, name: str, everything: bool) -> Document:
    document = Document()
    total, limit = answer.followed, None if everything else _MAX_LISTED
    command = f"heeded followed {shlex.quote(name)}"
    facts = f"  {answer.kind}, {pluralize(len(answer.rules), 'rule')}"
    place = answer.place and (answer.file or answer.place)
    document.add_line((answer.name, "strong"), facts, (f"  {place}" if place else "", "muted"))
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


def build_drafts_document(
    name: str, source: str, drafts: list[RuleDraft], unchecked: list[ProseSentence], warnings: list[str]
) -> Document:
    """Build the drafts as a file of rules. All else is in comments, so that the output is valid TOML."""
    lines = ["# No sentence gave a draft."]
    if drafts:
        lines = [
            f"# {pluralize(len(drafts), 'draft')}, guessed from the wording. A draft counts only once accepted:",
            f"#   heeded followed {escape_controls(shlex.quote(name))} --accept ID",
        ]
    lines += (f"# {escape_controls(warning)}" for warning in warnings)
    lines.append(format_drafts_as_toml(drafts, source))
    if unchecked:
        lines.append(f"# Unchecked: {pluralize(len(unchecked), 'sentence')}.")
        lines += (f"#   {each.line}: {escape_controls(_shorten_sentence(each.text))}" for each in unchecked)
    return Document.from_verbatim("\n".join(lines))
