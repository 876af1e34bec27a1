"""Read trigger cases: each is a prompt, and whether the add-on should be used for it.

They come from TOML, a table, or the evals of another tool. Cases can also be appended to a TOML file.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec import UNSET, Struct
from msgspec.structs import replace

from heeded.ingest.exchange.eval_cases import (
    CASE_FILES,
    MAX_CASE_FILE_BYTES,
    CaseExpectation,
    CaseSplit,
    EvalCase,
    EvalGrader,
    EvalSet,
    build_case,
    check_case_count,
    choose_workspace_name,
    find_case_field,
    find_case_folders,
    read_json_cases,
    read_plugin_evals,
    resolve_case_input,
)
from heeded.ingest.exchange.tables import (
    TOO_MANY_CELLS,
    TableDocument,
    is_json,
    normalize_column_name,
    parse_table_document,
    read_sheet,
    try_parse_json,
)
from heeded.util.atomic_writes import SHARED_MODE, FileTransaction
from heeded.util.bounded_reads import read_text, read_user_file
from heeded.util.errors import HeededError
from heeded.util.text import format_spelling_hint, pluralize
from heeded.util.toml_file import TomlFile

_CASE_KEYS = ("prompt", "expect", "id", "split", "files", "workspace", "verifier", "note")
_CASE_TABLES = ("case", "cases")


def _read_toml_cases(text: str, path: Path) -> EvalSet:
    file = TomlFile(text, path)
    cases: list[EvalCase] = []
    for table, entries in file.values.items():
        is_list = isinstance(entries, list) and all(isinstance(each, dict) for each in entries)
        if table.lower() not in _CASE_TABLES or not is_list:
            raise file.build_error((table,), "this is no list of cases. Begin each case with the line [[case]].")
        check_case_count(len(cases) + len(entries), path)
        for index, entry in enumerate(entries):
            stray = next((key for key in entry if not find_case_field(key) and key.lower() != "note"), None)
            if stray:
                raise file.build_error(
                    (table, index, stray), f"there is no key {stray!r}. {format_spelling_hint(stray, _CASE_KEYS)}", ()
                )
            place = partial(_format_toml_location, file, path, table, index)
            cases.append(_require_expectation(build_case(entry.items(), place(), path.parent, place)))
    return EvalSet(tuple(cases))


def _format_toml_location(file: TomlFile, path: Path, *key: str | int) -> str:
    return f"{path}, line {file.find_line(key)}"


def _read_table_cases(document: TableDocument, path: Path) -> EvalSet:
    sheet = read_sheet(document, str(path), lambda cells: len({_match_column(cell) for cell in cells} - {None}))
    header = [_match_column(cell) or cell for cell in sheet.header]
    lacking = [name for name in ("prompt", "expect") if name not in header]
    if lacking:
        problem = f"{path}, {sheet.unit} 1: no header names the column `{'` or `'.join(lacking)}`"
        raise HeededError(f"{problem}. Begin with the line prompt,expect, or give a .toml or .json file.")
    check_case_count(len(sheet.rows), path)
    cases = []
    for row, cells in enumerate(sheet.rows):
        place = f"{path}, {sheet.describe_row(row)}"
        if sheet.has_extra_cells(cells):
            raise HeededError(f"{place}: {TOO_MANY_CELLS}")
        if cells[0].startswith("#") and not "".join(cells[1:]).strip():
            continue
        cases.append(_require_expectation(build_case(zip(header, cells, strict=False), place, path.parent)))
    return EvalSet(tuple(cases))


def _match_column(title: str) -> str | None:
    return "expect" if normalize_column_name(title) in ("expected", "expectation") else find_case_field(title)


def _require_expectation(case: EvalCase) -> EvalCase:
    if case.expect is None:
        problem = "the case does not say what to expect"
        raise HeededError(f"{case.place}: {problem}. Set `expect` to should, may or should_not.")
    return case


def add_cases(path: Path, cases: Sequence[dict[str, str]]) -> int:
    """Append to a TOML file the cases whose id and prompt are new to it, and return how many that is."""
    if path.suffix.lower() != ".toml":
        raise HeededError(f"Cases are saved as TOML. Give a name such as {path.with_name('trigger-cases.toml')}.")
    text = read_text(path, MAX_CASE_FILE_BYTES) if path.exists() else ""
    earlier = _read_toml_cases(text, path).cases
    table = next(iter(TomlFile(text, path).values), _CASE_TABLES[0])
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
        _read_toml_cases(text + addition, path)
        with FileTransaction(SHARED_MODE) as drafts:
            drafts.add(path, [path.read_bytes() if path.exists() else b"", addition.encode()])
            drafts.commit()
    return len(blocks)


def _format_toml_string(value: str) -> str:
    """Format a TOML string. A JSON string is one, except that TOML needs the delete character escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


class _ExpectationResolver:
    """Works out what a case expects of the add-on, also where it was written for another tool."""

    def __init__(self, addon: str, root: Path, written_for: str | None) -> None:
        self._addon, self._written_for = addon, written_for
        self._name = _normalize_name(addon)
        self._siblings = {file.parent.name.casefold() for file in root.glob("skills/*/SKILL.md")}
        is_plugin = (root / ".claude-plugin").is_dir() and self._name not in self._siblings
        owns_them = self._siblings and is_plugin and _has_plugin_name(root, self._name)
        self._skills = self._siblings if owns_them else {self._name}
        self._assumed: Counter[CaseExpectation] = Counter()

    def resolve(self, case: EvalCase) -> CaseExpectation:
        if case.expect:
            return case.expect
        if case.expected_skill is not UNSET:
            wanted = case.expected_skill and _normalize_name(case.expected_skill)
            ours = {self._name, *self._skills, _normalize_name(self._written_for or self._name)}
            return "should" if wanted in ours else "should_not"
        implied = {self._infer_from_grader(grader) for grader in case.graders if grader.type == "tool_used"}
        for expect in ("should", "should_not", "may"):
            if expect in implied:
                return expect
        assumed: CaseExpectation = "may" if case.graders else "should"
        self._assumed[assumed] += 1
        return assumed

    def iter_notes(self) -> Iterator[str]:
        if self._written_for and _normalize_name(self._written_for) not in {self._name, *self._skills}:
            yield f"The cases were written for {self._written_for!r}, and are used here for {self._addon!r}."
        count = self._assumed["should"]
        if count:
            yield f"Taken as `should`, for want of a label: {pluralize(count, 'case')}."
        count = self._assumed["may"]
        if count:
            yield f"Taken as `may`, since no tool_used grader settles it for {self._addon}: {pluralize(count, 'case')}."

    def _infer_from_grader(self, grader: EvalGrader) -> CaseExpectation | None:
        """Infer the expectation from a `tool_used` grader.

        Its pattern is only searched for names. It is never run, since it is JavaScript and might not terminate.
        """
        words = set(
            re.findall(r"\w[\w-]*", re.sub(r"\\[a-zA-Z]", " ", grader.input_match).replace("\\", "").casefold())
        )
        required = grader.min > 0 and grader.max != 0
        if grader.tool != "Skill":
            server = grader.tool.casefold().split("__")[1:2] if grader.tool.startswith("mcp__") else []
            serves = any(re.fullmatch(rf"(plugin_(.+_)?)?{re.escape(self._name)}(?(1)(_.+)?)", s) for s in server)
            # That one tool or command is forbidden says nothing about the add-on's others.
            return "should" if required and (serves or (grader.tool == "Bash" and self._name in words)) else None
        named = words & (self._siblings | self._skills) if grader.input_match else self._siblings | self._skills
        if not named and self._name in words:
            named = self._skills
        if grader.max == 0:
            return "should_not" if named >= self._skills else None
        if not named & self._skills:
            return None
        return "should" if required and named <= self._skills else "may"


def _normalize_name(name: str) -> str:
    return name.rpartition(":")[2].strip().casefold()


def _has_plugin_name(plugin: Path, name: str) -> bool:
    manifest = plugin / ".claude-plugin" / "plugin.json"
    stated = try_parse_json(read_text(manifest, MAX_CASE_FILE_BYTES)) if manifest.is_file() else None
    return name in (plugin.name.casefold(), isinstance(stated, dict) and str(stated.get("name")).casefold())


_HELD_OUT_SHARE = 0.4
_USUAL_FILES = ("trigger-cases.toml", "trigger-evals.json", "evals.json")
_MAX_ID_CHARS = 60
_MAX_LISTED = 3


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
    path = _choose_case_source(path)
    found = _read_eval_set(path)
    if not found.cases:
        raise HeededError(f"{path} holds no cases. Add one, with its prompt and what to expect.")
    root = _find_case_root(path)
    expectations = _ExpectationResolver(addon_name, root, found.skill_name)
    cases = tuple(
        _build_case(each, number, expectations.resolve(each), root) for number, each in enumerate(found.cases, 1)
    )
    _check_ids(cases)
    return CaseFile(
        cases, (*expectations.iter_notes(), *_check_repeated_prompts(cases), *_iter_missing_input_notes(cases))
    )


def _choose_case_source(path: Path) -> Path:
    if not path.is_dir():
        return path.parent if path.name in CASE_FILES and path.exists() else path
    folder = path / "evals" if (path / "evals").is_dir() else path
    files = [each / name for each in dict.fromkeys((path, folder)) for name in _USUAL_FILES if (each / name).is_file()]
    options = files + [folder] * bool(find_case_folders(folder))
    if len(options) > 1 and folder in options[-1:] and folder == path:
        return folder
    if len(options) > 1:
        raise HeededError(f"{path} holds several sets of cases. Name one: {' or '.join(map(str, options))}.")
    return options[0] if options else path


def _read_eval_set(path: Path) -> EvalSet:
    if path.is_dir():
        return read_plugin_evals(path)
    document, suffix = parse_table_document(read_user_file(path, MAX_CASE_FILE_BYTES), str(path)), path.suffix.lower()
    if isinstance(document, str) and suffix == ".toml":
        return _read_toml_cases(document, path)
    if isinstance(document, str) and (suffix in (".json", ".jsonl") or is_json(document)):
        return read_json_cases(document, path)
    return _read_table_cases(document, path)


def _find_case_root(path: Path) -> Path:
    """Find the skill or plugin that holds the cases, or else the parent of `evals/`, or else their own folder."""
    folder = (path if path.is_dir() else path.parent).resolve()
    above = [folder, *folder.parents][:4]
    owners = (each for each in above if (each / "SKILL.md").is_file() or (each / ".claude-plugin").is_dir())
    return next(owners, folder.parent if folder.name == "evals" else folder)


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
