"""Keep the better texts that `heeded improve` finds, one for each file, and turn them into changes for `heeded fix`.

A proposal stays after it is applied, outside the journal. So it waits again once an undo has restored its file.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.agents.hook_setup import read_text_to_edit
from heeded.fixes.transaction import decode_record, encode_record
from heeded.model.vocabulary import AddonKind
from heeded.store.data_folder import IMPROVEMENTS_FOLDER
from heeded.util.atomic_writes import explain_write_errors, find_read_only, replace_atomically
from heeded.util.digests import hash_bytes
from heeded.util.file_changes import TextChange
from heeded.util.redaction import redact
from heeded.util.text import to_storable_text

_BOM = "\ufeff"
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")


class ImprovementProposal(Struct, frozen=True, kw_only=True):
    kind: AddonKind
    name: str
    file: Path
    before: str
    after: str
    """Both texts have LF line ends and no byte order mark."""
    evidence: str
    enforce: tuple[int, ...] = ()
    """The lines of `after` that a hook could enforce."""
    was_applied: bool = False

    @property
    def is_waiting(self) -> bool:
        """Whether the file has the text that was tested against."""
        with suppress(ValueError):
            text = read_text_to_edit(self.file)
            return text is not None and _normalize(text) == self.before
        return False

    def plan_change(self) -> TextChange:
        """Return the change to the file, in its own line ends. A `ValueError` says why there can be none."""
        text = read_text_to_edit(self.file)
        if text is None or _normalize(text) != self.before:
            raise ValueError(f"{self.file} has changed since it was tested")
        if nearest := find_read_only(self.file):
            raise ValueError(f"{nearest} is read-only")
        return TextChange(self.file, text, _restore_form(text, self.after))

    def is_done(self) -> bool:
        """Whether nothing is left to say about it: it was applied, by heeded or by hand, and not undone."""
        with suppress(ValueError):
            if _normalize(read_text_to_edit(self.file) or "") == self.after:
                return True
        return self.was_applied and not self.is_waiting


def save_improvement(
    data_folder: Path,
    kind: AddonKind,
    name: str,
    file: Path,
    before: str,
    after: str,
    evidence: str,
    enforce: Sequence[int] = (),
) -> None:
    """Save a proposal in place of any earlier one for the file. `enforce` counts the lines of `before`."""
    before, after = _normalize(before), _normalize(to_storable_text(after))
    proposal = ImprovementProposal(
        kind=kind,
        name=to_storable_text(name),
        file=file.absolute(),
        before=before,
        after=after,
        evidence=redact(to_storable_text(evidence)),
        enforce=tuple(_follow_lines(before, after, enforce)),
    )
    _write_proposal(data_folder, proposal)


def discard_improvement(data_folder: Path, file: Path) -> None:
    _get_path(data_folder, file).unlink(missing_ok=True)


def mark_applied(data_folder: Path, proposal: ImprovementProposal) -> None:
    _write_proposal(data_folder, replace(proposal, was_applied=True))


def load_improvements(data_folder: Path) -> list[ImprovementProposal]:
    """Load the proposals that are still open. A damaged one is left out, so that it stops no repair."""
    proposals: list[ImprovementProposal] = []
    for path in sorted((data_folder / IMPROVEMENTS_FOLDER).glob("*.proposal")):
        with suppress(OSError, ValueError, TypeError, msgspec.DecodeError):
            proposals.append(decode_record(path.read_bytes(), ImprovementProposal))
    return [each for each in proposals if not each.is_done()]


def _get_path(data_folder: Path, file: Path) -> Path:
    return data_folder / IMPROVEMENTS_FOLDER / f"{hash_bytes(os.fsencode(os.path.realpath(file)))}.proposal"


def _write_proposal(data_folder: Path, proposal: ImprovementProposal) -> None:
    path = _get_path(data_folder, proposal.file)
    with explain_write_errors(path):
        for folder in (data_folder, path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_atomically(path, encode_record(proposal), durable=True)


def _normalize(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text.removeprefix(_BOM))


def _match_lines(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """Return the position in `old` of each line of `new` that is unchanged."""
    blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    return {block.b + step: block.a + step for block in blocks for step in range(block.size)}


def _restore_form(original: str, text: str) -> str:
    """Give a text the original's byte order mark, and each line the end that it had there, or else the commonest."""
    old, ends = zip(*_LINE.findall(original.removeprefix(_BOM)), strict=True)
    usual, new = max(("\n", "\r\n", "\r"), key=ends.count), text.split("\n")
    kept, written = _match_lines(old, new), _BOM if original.startswith(_BOM) else ""
    for index, line in enumerate(new[:-1]):
        end = (ends[kept[index]] if index in kept else "") or usual
        # A lone CR and the LF of an empty line would read as one line end.
        written += line + ("\r" if not line and written.endswith("\r") and end == "\n" else end)
    return written + new[-1]


def _follow_lines(before: str, after: str, numbers: Sequence[int]) -> Iterator[int]:
    """Yield the new number of each line that is still there."""
    old, new = before.split("\n"), after.split("\n")
    moved = {source + 1: target + 1 for target, source in _match_lines(old, new).items()}
    for number in numbers:
        if number in moved:
            yield moved[number]
        elif 0 < number <= len(old) and new.count(old[number - 1]) == 1:
            yield new.index(old[number - 1]) + 1
