"""Build the documents of a new decision task, and of the census of possible ones."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from heeded.decisions.tasks.scaffold import DecisionTaskScaffold, RecordChoice
from heeded.decisions.tasks.supply import REASONS, CommitSupplyResult, DecisionTaskSupply
from heeded.document import Document, TableCell, TextSpan
from heeded.document.formatting import format_number
from heeded.stats.records import TARGET_POWER
from heeded.study.folder import DECISION_INDEX
from heeded.study.mining.commits import get_repository_name
from heeded.util.text import abbreviate_list, pluralize

if TYPE_CHECKING:
    from heeded.decisions.tasks.census import DecisionCensus

_MAX_CHOICES = 20
_MAX_COMMITS = 10
_COUNTS = ("records", "commits", "candidates", "with_record", "testable", "qualified")
_NOUNS = {"with_record": "candidate with a record", "testable": "testable candidate", "qualified": "qualified task"}
_MAX_NAMED = 5


def build_scaffold_document(found: DecisionTaskScaffold, folder: Path) -> Document:
    document = Document()
    if found.frozen is None:
        records = pluralize(len(found.choices), "record")
        document.add_line((records, "strong"), f" ruled something out at commit {found.commit[:10]}.")
    else:
        document.add_line(
            (found.task, "strong"),
            f" is a decision task, with {pluralize(found.frozen, 'record')} in {DECISION_INDEX}.",
        )
    for choice in found.choices[:_MAX_CHOICES]:
        _add_choice(document, choice)
    document.add_gap()
    if len(found.choices) > _MAX_CHOICES:
        document.add_line(f"To see the other {len(found.choices) - _MAX_CHOICES:,}, add --json.")
    for reason in found.partial:
        document.add_line(("The records are partial. ", "warning"), reason)
    document.add_step(_suggest_task_step(found, folder))
    return document


def _add_choice(document: Document, choice: RecordChoice) -> None:
    record = choice.record
    document.add_heading(
        record.id, (f"  {record.trust}" + f": {record.why_information}" * bool(record.why_information), "muted")
    )
    for text in record.ruled_out:
        document.add_item(f"Ruled out: {text}")
    document.add_item(f"On: {abbreviate_list(choice.edited or record.paths, _MAX_NAMED) or 'no known file'}")
    if choice.edited == ():
        document.add_line(
            ("The solution edits no file that carries it, so the check would refuse it.", "warning"), indent=2
        )


def _suggest_task_step(found: DecisionTaskScaffold, folder: Path) -> str:
    if all(choice.edited == () for choice in found.choices):
        return "Choose another task or record. `heeded decisions census REPO` names the commits that suit."
    if found.frozen is None:
        return f"heeded decisions task {shlex.quote(str(folder))} --record ID"
    return f"Write {', '.join(found.to_write)}. Then: " * bool(found.to_write) + "heeded study check DIR"


def build_census_document(census: "DecisionCensus", in_full: bool) -> Document:
    document = Document()
    rows: list[list[TableCell]] = [
        [_format_repository_label(one), *(format_number(getattr(one, count)) for count in _COUNTS)]
        for one in census.repositories
    ]
    header = ["repository", *(count.replace("_", " a ") for count in _COUNTS)]
    document.add_table(rows, header=header, right="l" + "r" * len(_COUNTS))
    for supply in census.repositories:
        _add_supply(document, supply, in_full)
    assumptions, distinct = census.assumptions, sum(one.distinct_records for one in census.repositories)
    verdict = {True: "The study can be run.", False: "The study cannot be run.", None: "There may be enough tasks."}
    needed = pluralize(census.needed, "task") if census.needed else "more tasks than heeded searched"
    noun, _, rest = _NOUNS[census.counted].partition(" with")
    supply_text = pluralize(census.tasks, noun) + f" with{rest}" * bool(rest)
    power = "" if census.power is None else f", for {census.power:.0%} power"
    document.add_heading(verdict[census.can_run])
    document.add_item(f"Supply: {supply_text}, on {pluralize(distinct, 'distinct record')}{power}.")
    rise = f"a rise of {assumptions.effect * 100:g} points from {assumptions.baseline:.0%}"
    design = f"{rise}, with {pluralize(census.repeats, 'repeat')}"
    document.add_item(f"Needed: {needed}, for {TARGET_POWER:.0%} power to find {design}.")
    document.add_step(_suggest_census_step(census))
    return document


def _format_repository_label(supply: DecisionTaskSupply) -> str:
    return f"{get_repository_name(Path(supply.repository))}@{supply.commit[:10]}"


def _add_supply(document: Document, supply: DecisionTaskSupply, in_full: bool) -> None:
    document.add_heading(_format_repository_label(supply))
    for reason in supply.partial:
        document.add_item(("The count is partial. ", "warning"), reason)
    document.add_table(
        [[f"-{count:,}", REASONS[reason]] for reason, count in supply.fell_out.items()], right="r", shrink=1
    )
    shown = [fate for fate in supply.fates if in_full or fate.task]
    for fate in shown if in_full else shown[:_MAX_COMMITS]:
        document.add_item(*_format_commit(fate))
    if not in_full:
        document.add_more_note(len(shown) - _MAX_COMMITS, "with --all")


def _format_commit(fate: CommitSupplyResult) -> list[TextSpan]:
    why = f"  [{REASONS[fate.reason]}] {fate.detail}".rstrip() if fate.reason else ""
    records = f"  {', '.join(fate.records)}" * bool(fate.records)
    return [fate.task or f"{fate.commit[:10]} {fate.subject[:100]}", (records, "id"), (why, "warning")]


def _suggest_census_step(census: "DecisionCensus") -> str:
    if census.can_run:
        return "heeded study register DIR"
    if census.can_run is None:
        return "That count is a ceiling. Write the tasks with `heeded decisions task`, then count them with --study."
    if any({"not_written", "not_checked", "check_failed"} & one.fell_out.keys() for one in census.repositories):
        return "Write or correct the tasks above, run `heeded study check DIR`, and count again."
    return "Add repositories or repeats, or settle for finding only a larger --effect."
