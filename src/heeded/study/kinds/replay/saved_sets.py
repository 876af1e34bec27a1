"""Saves moments in a folder as a regression set, which can be replayed without the history that they came from."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.agents.resume import ResumeError
from heeded.model.vocabulary import AddonKind
from heeded.study.kinds.replay.question import ReplayCriterion
from heeded.study.kinds.replay.reading import cut_moment
from heeded.study.kinds.replay.records import Moment, ReplaySubject
from heeded.study.kinds.replay.sampling import SampledMoment
from heeded.util.atomic_writes import write_files
from heeded.util.bounded_reads import read_bytes
from heeded.util.digests import hash_text
from heeded.util.errors import HeededError
from heeded.util.formats import MOMENTS_FORMAT, check_format, read_format
from heeded.util.redaction import redact

INDEX = "moments.json"

_MAX_INDEX_BYTES = 256 * 2**20
_SEALED_FIELDS = ("signature", "encrypted_content", "data")
"""The provider verifies or decodes these, and their random letters can look like a key."""


class SavedSet(Struct, frozen=True, kw_only=True):
    """A file format, with the records that it holds. Each moment's `source` is the name of a file beside it."""

    format: int = MOMENTS_FORMAT
    kind: AddonKind
    name: str
    criterion: ReplayCriterion
    """It is frozen with the moments, so that a later edit cannot weaken its own test."""
    moments: list[Moment]
    weights: list[float]


def check_set_folder(folder: Path) -> None:
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise HeededError(f"{folder} is not an empty folder. Give --save a new one.")


def save_set(folder: Path, subject: ReplaySubject, criterion: ReplayCriterion, sample: Sequence[SampledMoment]) -> None:
    """Write each moment's conversation, with secrets redacted, and the index."""
    files, moments = dict[Path, str | None](), []
    for moment, _ in sample:
        try:
            cut = cut_moment(moment.agent, moment.source, moment.answer.line)
            rows = [json.loads(line) for line in cut.splitlines() if line.strip()]
        except (ResumeError, ValueError) as error:
            raise HeededError(f"The moment {moment.id} cannot be saved: {error}. Leave it out with --pick.") from None
        safe, name = _redact_values(rows), f"{hash_text(moment.id)}.jsonl"
        files[folder / name] = "".join(f"{json.dumps(row, separators=(',', ':'))}\n" for row in safe)
        # A fork's copy holds its parent's lines too, so it can be longer than the line that it was cut at.
        line = max(moment.answer.line, len(rows) + 1)
        answer = replace(moment.answer, line=line, is_exact=moment.answer.is_exact and safe == rows)
        moments.append(replace(moment, source=name, answer=answer))
    weights = [each.weight for each in sample]
    saved = SavedSet(kind=subject.kind, name=subject.name, criterion=criterion, moments=moments, weights=weights)
    files[folder / INDEX] = json.dumps(_redact_values(msgspec.json.decode(msgspec.json.encode(saved))), indent=1) + "\n"
    write_files(files)


def _redact_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: each if key in _SEALED_FIELDS and isinstance(each, str) else _redact_values(each)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [_redact_values(each) for each in value]
    return redact(value) if isinstance(value, str) else value


def load_set(folder: Path, subject: ReplaySubject) -> tuple[ReplayCriterion, list[SampledMoment]]:
    index = folder if folder.name == INDEX else folder / INDEX
    try:
        data = read_bytes(index, _MAX_INDEX_BYTES).removeprefix(b"\xef\xbb\xbf")
        check_format(index, read_format(data), MOMENTS_FORMAT)
        saved = msgspec.json.decode(data, type=SavedSet)
        sample = [SampledMoment(*pair) for pair in zip(saved.moments, saved.weights, strict=True)]
    except (OSError, ValueError, msgspec.DecodeError, RecursionError):
        raise HeededError(f"{folder} holds no readable {INDEX}. Give --set a folder that --save wrote.") from None
    if (saved.kind, saved.name) != (subject.kind, subject.name):
        raise HeededError(f"{folder} holds moments of {saved.name}, not of {subject.name}. Name that add-on.")
    for moment, weight in sample:
        # A set may come from someone else, and must not make heeded send another file of this machine.
        file = index.parent / moment.source
        if file.resolve().parent != index.parent.resolve() or not file.is_file() or not 0 < weight <= 1:
            raise HeededError(f"The moment {moment.id} in {folder} is missing or damaged. Restore it, or save again.")
    return saved.criterion, [
        SampledMoment(replace(moment, source=str(index.parent.resolve() / moment.source)), weight)
        for moment, weight in sample
    ]
