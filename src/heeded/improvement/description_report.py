"""The evidence of a search for a description, as a record and in words."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from heeded.document import Document, TableCell, TextStyle
from heeded.improvement.description_cases import DraftedCase
from heeded.improvement.records import Improvement
from heeded.study.kinds.replay.comparison import ReplayResult
from heeded.study.kinds.replay.documents import LABEL_WORDS, add_result, summarize_result
from heeded.study.kinds.replay.records import MomentLabel
from heeded.util.text import pluralize

_FEW_SESSIONS = 10
_DRAFTED_WORDS: dict[MomentLabel, str] = {**LABEL_WORDS, "missed": "should be chosen"}
_HEADLINES: dict[str, tuple[str, TextStyle]] = {
    "improved": ("Better", "strong good"),
    "void": ("Void", "strong bad"),
    "stopped": ("Stopped", "strong bad"),
}


class TunedDescription(Struct, frozen=True, kw_only=True):
    """What a description did in tuning. The best one's figures flatter it, since it was picked by them."""

    description: str
    is_current: bool
    chosen: int
    decided: int
    wrongly_chosen: int
    quiet: int
    """The decided trials at quiet moments."""
    taken_from: str | None
    """Whose turns it takes, which puts it out of the race."""


class DescriptionEvidence(Struct, kw_only=True):
    source: Literal["history", "drafted_prompts"]
    name_only_moments: int = 0
    """These were left out, since their catalog gave the add-on's name alone."""
    cases: list[DraftedCase] = []
    dropped_cases: int = 0
    tuning_sessions: int = 0
    tuning: list[TunedDescription] = []
    """The current description comes first."""
    dropped_drafts: dict[str, int] = {}
    problems: dict[str, int] = {}
    """The number of tuning trials that got no answer, by the reason."""
    best: str | None = None
    confirmation: ReplayResult | None = None
    taken_from: str | None = None
    """Whose held-out turns the best draft takes."""

    @property
    def is_quiet_checked(self) -> bool:
        quiet = self.confirmation and self.confirmation.quiet
        return bool(quiet and quiet.arms["changed"].rate is not None)


def summarize_tuning(evidence: DescriptionEvidence) -> str:
    """Say in one sentence why no draft went on to be confirmed."""
    current, *drafts = evidence.tuning
    figures = f"was chosen in {current.chosen:,} of {pluralize(current.decided, 'trial')} where it should be"
    greedy = sum(bool(each.taken_from) for each in drafts)
    if not current.decided:
        reason = "every answer with the current description was undecided"
    elif current.chosen == current.decided:
        reason = f"the current description already {figures}"
    elif not drafts:
        reason = f"the current description {figures}, and the model gave no new draft that could be used"
    else:
        reason = f"the current description {figures}, and {pluralize(len(drafts), 'draft')} did no better"
        reason += " without taking other turns" * bool(greedy)
    return f"Nothing better was found{' for drafted prompts' * bool(evidence.cases)}: {reason}."


def summarize_confirmation(evidence: DescriptionEvidence) -> str:
    result = evidence.confirmation
    assert result
    figures = summarize_result(result, "it was chosen", ("now", "with the new description"))
    place = pluralize(result.sessions, "held-out drafted prompt" if evidence.cases else "held-out session")
    figures = figures.replace("at these moments ", "").rstrip(".")
    if evidence.taken_from:
        return f"Nothing better was found: across {place} {figures}, but it takes turns from {evidence.taken_from}."
    if result.verdict != "better":
        return f"Nothing better was found: the best draft was not confirmed, since across {place} {figures}."
    return f"Across {place} {figures}{'; other turns were not checked' * (not evidence.is_quiet_checked)}."


def build_description_document(improvement: Improvement) -> Document:
    evidence: DescriptionEvidence = improvement.details
    document = Document()
    word, style = _HEADLINES.get(improvement.status, ("", ""))
    document.add_lead(*([(f"{word}. ", style)] if word else []), improvement.summary)
    if evidence.cases:
        _add_cases(document, evidence)
    if evidence.tuning:
        _add_tuning(document, evidence)
    if evidence.confirmation:
        document.add_heading(
            "Confirmation", ("  one fresh comparison; only held-out moments count towards the gain", "muted")
        )
        words = _DRAFTED_WORDS if evidence.cases else LABEL_WORDS
        add_result(document, evidence.confirmation, ("current", "best draft"), words)
    notes = list(_iter_caveats(evidence))
    if notes:
        document.add_gap()
    for note in notes:
        document.add_warning(note)
    return document


def _add_cases(document: Document, evidence: DescriptionEvidence) -> None:
    document.add_heading("Drafted prompts", ("  keep them as trigger cases with --save-cases FILE", "muted"))
    rows = [[case.expect, case.split, case.prompt] for case in evidence.cases]
    document.add_table(rows, header=("expect", "split", "prompt"), shrink=2)


def _add_tuning(document: Document, evidence: DescriptionEvidence) -> None:
    place = pluralize(evidence.tuning_sessions, "drafted prompt" if evidence.cases else "session")
    document.add_heading("Tuning", (f"  {place}; the weaker drafts drop out early", "muted"))
    rows: list[list[TableCell]] = []
    for each in evidence.tuning:
        note = "current" if each.is_current else "best" if each.description == evidence.best else "draft"
        quiet = f"{each.wrongly_chosen}/{each.quiet}" if each.quiet else "unknown"
        taken = f" (takes turns from {each.taken_from})" if each.taken_from else ""
        chosen = f"{each.chosen}/{each.decided}" if each.decided else "unknown"
        rows.append([note + taken, chosen, quiet, each.description or "(none)"])
    document.add_table(rows, header=("", "chosen", "wrongly", "description"), right="lrrl", shrink=3)


def _iter_caveats(evidence: DescriptionEvidence) -> Iterator[str]:
    if evidence.cases:
        yield "The evidence is from prompts that a model drafted, and not from your history. Check that they are fair."
    if evidence.name_only_moments:
        bare = pluralize(evidence.name_only_moments, "moment")
        yield f"At {bare} the catalog gave only its name, which no description can mend. See why with: heeded catalog"
    if evidence.dropped_cases:
        dropped = pluralize(evidence.dropped_cases, "drafted prompt")
        yield f"Left out for naming the add-on, or for another fault: {dropped}."
    for reason, count in evidence.dropped_drafts.items():
        yield f"Left out: {pluralize(count, 'draft')} ({reason})."
    for problem, count in evidence.problems.items():
        yield f"{pluralize(count, 'tuning trial')} gave no result: {problem.rstrip('.')}."
    result = evidence.confirmation
    if result and result.verdict == "inconclusive" and (result.estimate or 0) > 0 and result.sessions < _FEW_SESSIONS:
        yield "So few sessions confirm only a very large gain. Try again when there is more history."
    if result and result.verdict == "better" and not evidence.is_quiet_checked:
        yield "Whether it takes other turns was not checked, for want of a moment at which it should stay quiet."
