"""Read trigger cases: each is a prompt, and whether the add-on should be used for it.

They come from TOML, a table, or the evals of another tool. Cases can also be appended to a TOML file.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from heeded.ingest.exchange.case_files import (
    CASE_TABLES,
    ExpectationResolver,
    choose_case_source,
    find_case_root,
    read_eval_set,
    read_toml_cases,
)
from heeded.ingest.exchange.eval_cases import (
    MAX_CASE_FILE_BYTES,
    CaseExpectation,
    CaseSplit,
    EvalCase,
    choose_workspace_name,
    resolve_case_input,
)
from heeded.util.atomic_writes import SHARED_MODE, FileTransaction
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError
from heeded.util.text import pluralize
from heeded.util.toml_file import TomlFile

_HELD_OUT_SHARE = 0.4
_MAX_ID_CHARS = 60
_MAX_LISTED = 3


def add_cases(path: Path, cases: Sequence[dict[str, str]]) -> int:
    """Append to a TOML file the cases whose id and prompt are new to it, and return how many that is."""
    if path.suffix.lower() != ".toml":
        raise HeededError(f"Cases are saved as TOML. Give a name such as {path.with_name('trigger-cases.toml')}.")
    text = read_text(path, MAX_CASE_FILE_BYTES) if path.exists() else ""
    earlier = read_toml_cases(text, path).cases
    table = next(iter(TomlFile(text, path).values), CASE_TABLES[0])
    known = {each for case in earlier for each in (case.id, " ".join(case.prompt.split()))}
    blocks = []
    for case in cases:
        marks = {case["id"], " ".join(case["prompt"].split())}
        if known.isdisjoint(marks):
            blocks.append(
                f"[[{table}]]\n" + "".join(f"{key} = {_format_toml_string(value)}\n" for key, value in case.items())
            )
            known |= marks
    if blocks:
        addition = "\n" * bool(text) + "\n" * bool(text and not text.endswith("\n")) + "\n".join(blocks)
        if len((text + addition).encode()) > MAX_CASE_FILE_BYTES:
            raise HeededError(
                f"{path} would grow past {MAX_CASE_FILE_BYTES >> 20} MiB. Pick fewer, or save to another file."
            )
        read_toml_cases(text + addition, path)
        with FileTransaction(SHARED_MODE) as drafts:
            drafts.add(path, [path.read_bytes() if path.exists() else b"", addition.encode()])
            drafts.commit()
    return len(blocks)


def _format_toml_string(value: str) -> str:
    """Format a TOML string. A JSON string is one, except that TOML needs the delete character escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


class TriggerCase(Struct, frozen=True):
    """A prompt, and whether the add-on should be used for it."""

    id: str
    """Unique in its file, and safe as a folder's name."""
    prompt: str
    expect: CaseExpectation
    split: CaseSplit | None = None
    files: dict[str, Path] = {}
    """Each file or folder to copy into the workspace, by its relative path there. All of them exist."""
    workspace: Path | None = None
    """A folder whose content the trial starts from."""
    verifier: Path | None = None
    """A script, or a folder that holds `test.sh`."""
    place: str = ""
    """Its file and line, for the start of a message."""
    lacks: tuple[str, ...] = ()
    """The missing files and skipped set-up that its author meant the trial to have."""


class CaseFile(Struct, frozen=True):
    cases: tuple[TriggerCase, ...]
    notes: tuple[str, ...] = ()


def read_cases(path: Path, addon_name: str) -> CaseFile:
    """Read a file of cases, or a folder of plugin evals."""
    path = choose_case_source(path)
    found = read_eval_set(path)
    if not found.cases:
        raise HeededError(f"{path} holds no cases. Add one, with its prompt and what to expect.")
    root = find_case_root(path)
    expectations = ExpectationResolver(addon_name, root, found.skill_name)
    cases = tuple(
        _build_case(each, number, expectations.resolve(each), root) for number, each in enumerate(found.cases, 1)
    )
    _check_ids(cases)
    return CaseFile(
        cases, (*expectations.iter_notes(), *_check_repeated_prompts(cases), *_iter_missing_input_notes(cases))
    )


def _build_case(given: EvalCase, number: int, expect: CaseExpectation, root: Path) -> TriggerCase:
    inputs = {name: resolve_case_input(given, name, root) for name in (*given.files, *given.context.add_dirs)}
    unapplied = (given.context.scaffold_script, given.context.history_file)
    workspace, verifier = (name and resolve_case_input(given, name, root) for name in (given.workspace, given.verifier))
    if given.workspace and not (workspace and workspace.is_dir()):
        raise HeededError(f"{given.place}: the workspace {given.workspace!r} is no folder. Correct the path.")
    if given.verifier and not (verifier and (verifier.is_file() or (verifier / "test.sh").is_file())):
        problem = f"the verifier {given.verifier!r} is neither a script nor a folder with test.sh"
        raise HeededError(f"{given.place}: {problem}. Correct the path.")
    label = re.sub(r"[^\w.-]+", "-", given.id or given.name or "")[:_MAX_ID_CHARS].strip("._-")
    return TriggerCase(
        id=label or f"case-{number}",
        prompt=given.prompt,
        expect=expect,
        split=given.split,
        files={choose_workspace_name(name, source): source for name, source in inputs.items() if source},
        workspace=workspace or None,
        verifier=verifier or None,
        place=given.place,
        lacks=(*(name for name, source in inputs.items() if not source), *filter(None, unapplied)),
    )


def _check_ids(cases: Sequence[TriggerCase]) -> None:
    first: dict[str, TriggerCase] = {}
    for case in cases:
        twin = first.setdefault(case.id.casefold(), case)
        if twin is not case:
            raise HeededError(f"{case.place}: the id {case.id!r} is also that of {twin.place}. Give it another.")


def _check_repeated_prompts(cases: Sequence[TriggerCase]) -> Iterator[str]:
    """Yield a note on repeated prompts. Raise an error if two copies disagree on their expectation or split."""
    first: dict[object, TriggerCase] = {}
    repeats = []
    for case in cases:
        twin = first.setdefault((" ".join(case.prompt.split()), case.workspace, *case.files, *case.lacks), case)
        if twin.expect != case.expect or {twin.split, case.split} == {"tuning", "held_out"}:
            here, there = (case.expect, twin.expect) if twin.expect != case.expect else (case.split, twin.split)
            problem = f"this prompt is {here} here, and {there} in {twin.place}"
            raise HeededError(f"{case.place}: {problem}. Keep one of the two.")
        repeats += [case.place] * (twin is not case)
    if repeats:
        problem = f"An earlier prompt is repeated in {pluralize(len(repeats), 'case')}"
        yield f"{problem}, and so weighs more: {_format_first_items(repeats)}."


def _iter_missing_input_notes(cases: Sequence[TriggerCase]) -> Iterator[str]:
    lacking = [f"{case.id} ({', '.join(case.lacks)})" for case in cases if case.lacks]
    if lacking:
        problem = f"{pluralize(len(lacking), 'case')} will run without a missing file, or a set-up that heeded skips"
        yield f"{problem}, which may change what the model chooses: {_format_first_items(lacking)}."


def _format_first_items(items: Sequence[str]) -> str:
    more = len(items) - _MAX_LISTED
    return "; ".join(items[:_MAX_LISTED]) + f"; and {more:,} more" * (more > 0)


def assign_splits(cases: Sequence[TriggerCase]) -> list[TriggerCase]:
    """Give every case a split. If the file gives any case one, the rest are for tuning; otherwise all are drawn."""
    is_chosen = any(case.split for case in cases)
    return [replace(case, split=case.split or ("tuning" if is_chosen else _draw_split(case.prompt))) for case in cases]


def _draw_split(prompt: str) -> CaseSplit:
    """Draw a split from the prompt alone, so that no edit elsewhere in the file moves a case to the other split."""
    draw = hashlib.sha256(" ".join(prompt.casefold().split()).encode(errors="replace")).digest()
    return "held_out" if int.from_bytes(draw[:4]) < _HELD_OUT_SHARE * 2**32 else "tuning"
