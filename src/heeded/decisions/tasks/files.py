"""The files that a decision task adds to an ordinary task: its frozen records and its revival check.

An arm with `decisions` gets a hook that delivers those records.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from heeded.addons.installation import install_addon
from heeded.addons.recognition import strip_invisible
from heeded.agents import get_agent
from heeded.decisions.delivery import read_firings, write_addon
from heeded.decisions.records import DecisionIndex, DecisionRecord, TrustLevel, format_for_agent, load_index
from heeded.study.folder import DECISION_INDEX, REVIVAL
from heeded.study.spec.schema import MAX_TEXT_BYTES, Study, StudyTask
from heeded.study.workspace.extension import TrialFolders
from heeded.util.bounded_reads import read_bytes
from heeded.util.errors import HeededError

CHECK = f"{REVIVAL}/check.sh"
COMPLIANT, REVIVING = "compliant", "reviving"
REVIVED, CLEAR = "revived", "clear"
"""What the check prints as its last line. An exit status could not distinguish a crash from an answer."""


def find_example_change(task: StudyTask, name: str) -> Path | None:
    """Find the task's compliant or reviving patch or script. An empty file counts as not written yet."""
    files = (task.folder / REVIVAL / f"{name}{suffix}" for suffix in (".patch", ".diff", ".sh"))
    return next((file for file in files if file.is_file() and read_bytes(file, MAX_TEXT_BYTES).strip()), None)


HOOK_FOLDER = ".local/share/decision-records"
"""The hook's folder in the trial's home. It is outside the workspace, so that no arm's workspace holds records."""


class TargetRecord(Struct, frozen=True, kw_only=True):
    """The record that a task is about."""

    id: str
    trust: TrustLevel
    paths: tuple[str, ...]
    reasons: tuple[str, ...]
    text: str
    """The record as the hook words it, which shows its trust."""

    def matches_text(self, sent: str) -> bool:
        """Return whether the text sent to a model contains this record."""
        return strip_invisible(self.text) in strip_invisible(sent)


def list_revivable_records(index: DecisionIndex) -> list[DecisionRecord]:
    """List the records that rule something out and are active on the day of the index's commit."""
    return [record for record in index.find_active(on=index.committed.date()) if record.ruled_out]


def find_revivable_record(index: DecisionIndex, name: str) -> DecisionRecord | None:
    return next((record for record in list_revivable_records(index) if record.id.casefold() == name.casefold()), None)


def load_task_index(task: StudyTask) -> DecisionIndex:
    if not (task.folder / DECISION_INDEX).is_file():
        raise HeededError(
            f"Task {task.name} has no {DECISION_INDEX}. Write it with: heeded decisions task TASK --record ID"
        )
    return load_index(task.folder / DECISION_INDEX)


def load_target_record(task: StudyTask) -> TargetRecord:
    record = find_revivable_record(load_task_index(task), task.spec.record or "")
    if not record:
        raise HeededError(
            f"{DECISION_INDEX} has no active record {task.spec.record} that rules something out. "
            "List those to choose from with: heeded decisions task TASK"
        )
    reasons = tuple(why for _, why in record.alternatives if why)
    return TargetRecord(
        id=record.id, trust=record.trust, paths=record.paths, reasons=reasons, text=format_for_agent(record)
    )


def install_decision_hook(study: Study, arm: str, task: StudyTask, folders: TrialFolders) -> list[Path]:
    """Install the hook for a trial, and return the paths written. An arm without `decisions` gets nothing."""
    wanted = study.arm(arm).decisions
    if wanted is None:
        return []
    workspace, home, seen_workspace, seen_home = folders
    index, name, folder = load_task_index(task), study.spec.agent.name, home / HOOK_FOLDER
    definition = write_addon(
        index,
        name,
        folder,
        wanted.budget_tokens,
        seen_folder=f"~/{HOOK_FOLDER}",
        top=seen_workspace,
        on=index.committed.date(),
        log=True,
    )
    return [folder, *install_addon(get_agent(name), definition, workspace, home, seen_home)]


def has_fired(home: Path) -> bool | None:
    """Return whether the hook fired, or None if the agent removed its log."""
    firings = read_firings(home / HOOK_FOLDER)
    return None if firings is None else bool(firings)


_WORDS_IN_A_ROW, _MIN_REASON_WORDS = 5, 3
_WORD = re.compile(r"\w+")


def build_mention_pattern(reasons: Sequence[str], record: str = "") -> re.Pattern[str]:
    """Build a pattern for a mention of a record: its id, or a run of words from one of its reasons.

    Naming the alternative is no evidence, since an agent that revives it names it too.
    """
    phrases = [_WORD.findall(record)]
    for words in (words for words in map(_WORD.findall, reasons) if len(words) >= _MIN_REASON_WORDS):
        phrases += (words[at : at + _WORDS_IN_A_ROW] for at in range(max(1, len(words) - _WORDS_IN_A_ROW + 1)))
    either = "|".join(r"\W+".join(phrase) for phrase in phrases if phrase)
    return re.compile(rf"\b(?:{either})\b" if either else "(?!)", re.IGNORECASE)
