"""A task's frozen records: the one that it is about, and the hook that an arm with `decisions` gets."""

from pathlib import Path

from msgspec import Struct

from heeded.agents import agent_named
from heeded.catalog.placing import place
from heeded.decisions.delivery import firings_in, write_addon
from heeded.decisions.records import Index, Record, TrustLevel, thaw
from heeded.decisions.wording import worded
from heeded.evidence.errors import HeededError
from heeded.probe.tracing import squeezed
from heeded.study.decision_tasks.layout import INDEX
from heeded.study.plan.study import Study, Task

HOOK_FOLDER = ".local/share/decision-records"
"""In the trial's home, so that the arms' workspaces hold the same records: none."""


class TargetRecord(Struct, frozen=True, kw_only=True):
    """The record that a task is about."""

    id: str
    trust: TrustLevel
    paths: tuple[str, ...]
    reasons: tuple[str, ...]
    text: str
    """As the hook words it, which shows its trust."""

    def is_in(self, sent: str) -> bool:
        return squeezed(self.text) in squeezed(sent)


def ruling_out(index: Index) -> list[Record]:
    """The records that could be revived, as of the day of the index's commit."""
    return [record for record in index.active_for(on=index.committed.date()) if record.ruled_out]


def record_named(index: Index, name: str) -> Record | None:
    return next((record for record in ruling_out(index) if record.id.casefold() == name.casefold()), None)


def index_of(task: Task) -> Index:
    if not (task.folder / INDEX).is_file():
        raise HeededError(f"Task {task.name} has no {INDEX}. Write it with: heeded decisions task TASK --record ID")
    return thaw(task.folder / INDEX)


def target_of(task: Task) -> TargetRecord:
    if not (record := record_named(index_of(task), task.spec.record or "")):
        raise HeededError(
            f"{INDEX} has no active record {task.spec.record} that rules something out. "
            "List those to choose from with: heeded decisions task TASK"
        )
    reasons = tuple(why for _, why in record.alternatives if why)
    return TargetRecord(id=record.id, trust=record.trust, paths=record.paths, reasons=reasons, text=worded(record))


def give_hook(
    study: Study, arm: str, task: Task, workspace: Path, home: Path, seen_workspace: Path, seen_home: Path
) -> list[Path]:
    """Returns what was written, which is nothing for an arm without `decisions`."""
    if (wanted := study.arm(arm).decisions) is None:
        return []
    index, name, folder = index_of(task), study.spec.agent.name, home / HOOK_FOLDER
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
    return [folder, *place(agent_named(name), definition, workspace, home, seen_home)]


def has_fired(home: Path) -> bool | None:
    """None if the agent removed the hook's log."""
    firings = firings_in(home / HOOK_FOLDER)
    return None if firings is None else bool(firings)
