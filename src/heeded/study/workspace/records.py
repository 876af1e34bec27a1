"""A prepared workspace, and what its arm adds to it."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from heeded.sandbox.backend import PinnedExecutable
from heeded.study.spec.records import StudyTreatment
from heeded.study.spec.schema import StudyTask
from heeded.study.workspace.addons import StudyAddon


class ArmContrast(Struct, frozen=True):
    """How one arm's add-ons differ from those of the other arms."""

    present: tuple[StudyAddon, ...] = ()
    """Add-ons that this arm has, and that some other arm lacks or has in another version."""
    absent: tuple[StudyAddon, ...] = ()
    """Add-ons that other arms have, and that this one has in no version."""
    other_versions: tuple[StudyAddon, ...] = ()
    """For the control only: other arms' versions of the add-ons that it has."""


class DeclaredAddons(Struct, frozen=True):
    """What an arm adds that its transcript cannot show. These fill the fields of `DiskContext` with the same names."""

    tools: tuple[str, ...] = ()
    hooked: tuple[str, ...] = ()


class PreparedWorkspace(Struct, frozen=True, kw_only=True):
    """A workspace and a home that are ready for one launch."""

    task: StudyTask
    workspace: Path
    home: Path
    record: Path
    """A copy of the repository with the task's ignore files, which the agent never sees."""
    commit: str
    """The workspace's only commit.

    Some agents put its first digits in their requests, and it differs if the arms' files do.
    """
    contrast: ArmContrast = ArmContrast()
    placed: tuple[Path, ...] = ()
    tracked: frozenset[str] = frozenset()
    sizes: Mapping[str, int] = {}
    """The sizes of the tracked files before the agent starts."""
    reserved: frozenset[str] = frozenset()
    """Paths in the workspace that belong to add-ons, and not to the task."""
    programs: tuple[PinnedExecutable, ...] = ()
    variables: Mapping[str, str] = {}
    """`programs` and `variables` are the arm's own, in addition to the study's."""
    advice: str | None = None

    @property
    def prompt(self) -> str:
        return f"{self.task.instruction.rstrip()}\n\n{self.advice}" if self.advice else self.task.instruction

    @property
    def treatments(self) -> tuple[StudyTreatment, ...]:
        return tuple(dict.fromkeys(addon.treatment for addon in self.contrast.present))

    @property
    def absent(self) -> tuple[StudyTreatment, ...]:
        return tuple(dict.fromkeys(addon.treatment for addon in self.contrast.absent))
