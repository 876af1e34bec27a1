"""Find a file of cases in any of its formats, read it, and work out what each case expects of an add-on."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import UNSET

from heeded.ingest.exchange.eval_cases import (
    CASE_FILES,
    MAX_CASE_FILE_BYTES,
    CaseExpectation,
    EvalCase,
    EvalGrader,
    EvalSet,
    build_case,
    check_case_count,
    find_case_field,
    find_case_folders,
    read_json_cases,
    read_plugin_evals,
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
from heeded.util.bounded_reads import read_text, read_user_file
from heeded.util.errors import HeededError
from heeded.util.text import format_spelling_hint, pluralize
from heeded.util.toml_file import TomlFile

_USUAL_FILES = ("trigger-cases.toml", "trigger-evals.json", "evals.json")
_CASE_FILE_NAME = re.compile(r".*(?:case|eval|trigger).*\.(?:toml|jsonl?|csv)", re.IGNORECASE)
_CASE_KEYS = ("prompt", "expect", "id", "split", "files", "workspace", "verifier", "note")
CASE_TABLES = ("case", "cases")


def read_toml_cases(text: str, path: Path) -> EvalSet:
    file = TomlFile(text, path)
    cases: list[EvalCase] = []
    for table, entries in file.values.items():
        is_list = isinstance(entries, list) and all(isinstance(each, dict) for each in entries)
        if table.lower() not in CASE_TABLES or not is_list:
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


class ExpectationResolver:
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


def choose_case_source(path: Path) -> Path:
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


def read_eval_set(path: Path) -> EvalSet:
    if path.is_dir():
        return read_plugin_evals(path)
    document, suffix = parse_table_document(read_user_file(path, MAX_CASE_FILE_BYTES), str(path)), path.suffix.lower()
    if isinstance(document, str) and suffix == ".toml":
        return read_toml_cases(document, path)
    if isinstance(document, str) and (suffix in (".json", ".jsonl") or is_json(document)):
        return read_json_cases(document, path)
    return _read_table_cases(document, path)


def find_case_root(path: Path) -> Path:
    """Find the skill or plugin that holds the cases, or else the parent of `evals/`, or else their own folder."""
    folder = (path if path.is_dir() else path.parent).resolve()
    above = [folder, *folder.parents][:4]
    owners = (each for each in above if (each / "SKILL.md").is_file() or (each / ".claude-plugin").is_dir())
    return next(owners, folder.parent if folder.name == "evals" else folder)


def list_own_requests(folder: Path, name: str) -> list[EvalCase]:
    """List the cases that should load a skill, from its folder, its `evals/`, and the evals of its plugin.

    A file that cannot be read as cases is passed over, since it may be a fixture.
    """
    requests: dict[str, EvalCase] = {}
    for source, is_own in _iter_case_sources(folder):
        with suppress(HeededError, OSError):
            found = read_eval_set(source)
            expectations = ExpectationResolver(name, find_case_root(source), found.skill_name if is_own else None)
            for case in found.cases:
                # A plugin's case is about this skill only if it says so.
                is_addressed = is_own or (not case.expect and bool(case.graders or case.expected_skill))
                if is_addressed and expectations.resolve(case) == "should":
                    requests.setdefault(case.prompt, case)
    return list(requests.values())


def _iter_case_sources(skill: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each file or folder that may hold cases for a skill, and whether it lies in the skill's own folder."""
    plugin = skill.parent.parent
    for owner in (skill, plugin) if (plugin / ".claude-plugin").is_dir() else (skill,):
        for folder in (owner, owner / "evals"):
            with suppress(HeededError, OSError):
                files = [folder / name for name in sorted(filter(_CASE_FILE_NAME.fullmatch, os.listdir(folder)))]
                yield from ((file, owner == skill) for file in files if file.is_file())
                if folder != owner and find_case_folders(folder):
                    yield folder, owner == skill
