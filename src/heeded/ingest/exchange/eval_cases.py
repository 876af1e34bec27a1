"""Read other tools' eval cases: trigger sets, the variants of `evals.json`, and Claude Code's plugin evals.

JSON cases come as a bare array, an object with a list of cases, or one case on each line. A plugin eval has a folder
for each case, with `prompt.md`, `case.yaml` or both, and its graders.
"""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, TypeVar
from unicodedata import normalize

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from heeded.addons.skill_file import parse_front_matter
from heeded.ingest.exchange.numbers import parse_pass_fail
from heeded.ingest.exchange.tables import normalize_column_name, strip_json_comments
from heeded.util.bounded_reads import MAX_FOLDER_DEPTH, read_text
from heeded.util.errors import HeededError
from heeded.util.text import format_spelling_hint
from heeded.util.walking import walk_folders

MAX_CASE_FILE_BYTES = 4 * 2**20
MAX_CASES = 10_000

CaseExpectation = Literal["should", "may", "should_not"]
CaseSplit = Literal["tuning", "held_out"]


class EvalGrader(Struct, frozen=True, kw_only=True):
    """A grader of an eval case.

    `options` holds all of its keys, with scalars as text, and the other fields are validated.
    """

    name: str
    type: str
    place: str
    weight: float = 1
    arm: str | None = None
    tool: str = ""
    input_match: str = ""
    min: int = 1
    max: int | None = None
    body: str = ""
    options: dict[str, Any] = {}


class EvalContext(Struct, frozen=True, kw_only=True):
    scaffold_script: str | None = None
    history_file: str | None = None
    add_dirs: tuple[str, ...] = ()


class EvalCase(Struct, frozen=True, kw_only=True):
    """An eval case as its file states it. Paths stay as written, and keys that heeded does not know stay in `extra`."""

    prompt: str
    place: str
    """The case's file and line, formatted for the start of a message."""
    folder: Path
    """The folder of that file."""
    id: str | None = None
    name: str | None = None
    expect: CaseExpectation | None = None
    expected_skill: str | UnsetType | None = UNSET
    """None marks a case in which no skill should load."""
    split: CaseSplit | None = None
    expected_output: str | None = None
    expectations: tuple[str | dict[str, Any], ...] = ()
    files: tuple[str, ...] = ()
    workspace: str | None = None
    verifier: str | None = None
    graders: tuple[EvalGrader, ...] = ()
    context: EvalContext = EvalContext()
    execution: dict[str, Any] = {}
    extra: dict[str, Any] = {}


class EvalSet(Struct, frozen=True):
    cases: tuple[EvalCase, ...]
    skill_name: str | None = None
    extra: dict[str, Any] = {}
    """What the file says beside its cases, such as `defaults`."""


def check_case_count(cases: int, path: Path) -> None:
    if cases > MAX_CASES:
        raise HeededError(f"{path} holds over {MAX_CASES:,} cases, which is the limit. Keep a sample of them.")


_FIELD_ALIASES = {
    "id": "id caseid evalid",
    "name": "name evalname",
    "prompt": "prompt query question",
    "expect": "expect shouldtrigger",
    "expected_skill": "expectedskill",
    "split": "split",
    "expected_output": "expectedoutput groundtruth",
    "expectations": "expectations assertions expectedbehavior",
    "files": "files",
    "workspace": "workspace",
    "verifier": "verifier",
}
_FIELDS = {name: field for field, names in _FIELD_ALIASES.items() for name in names.split()}
_EXPECT_WORDS = {
    **dict.fromkeys(("should", "shouldtrigger", "positive"), "should"),
    **dict.fromkeys(("may", "maybe", "either"), "may"),
    **dict.fromkeys(("shouldnot", "shouldnt", "shouldnottrigger", "negative"), "should_not"),
}
_SPLITS = {"tuning": "tuning", "train": "tuning", "heldout": "held_out", "holdout": "held_out", "test": "held_out"}
_UNUSABLE = re.compile("[\0\ud800-\udfff]")


@lru_cache(maxsize=256)
def find_case_field(key: str) -> str | None:
    """Return the field of a case that a key stands for, under any of the names that tools and people use."""
    return _FIELDS.get(normalize_column_name(key))


@lru_cache(maxsize=256)
def find_misspelled_key(key: str) -> str | None:
    """Return the key that this one is probably a typo of, among those whose loss would silently change what a case
    measures.
    """
    deciding = {
        normalize_column_name(name): name for name in ("should_trigger", "expected_skill", "workspace", "verifier")
    }
    deciding |= {"expect": "expect", "split": "split", "files": "files"}
    near = get_close_matches(normalize_column_name(key[:100]), deciding, 1, 0.87)
    return deciding[near[0]] if near else None


def build_case(
    pairs: Iterable[tuple[str, Any]], place: str, folder: Path, locate_key: Callable[[str], str] | None = None
) -> EvalCase:
    """Build a case from its keys and values. `locate_key` returns the line of a key, for formats that record it."""
    given: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    for key, value in pairs:
        field = find_case_field(key)
        try:
            if field is None:
                meant = find_misspelled_key(key)
                if meant:
                    raise ValueError(f"is no key of a case. Use `{meant}`")
                extra[key] = value
            elif field == "expectations":
                given[field] = (*given.get(field, ()), *_parse_expectations(value))
            elif value is None and field == "expected_skill":
                given[field] = None
            elif value is not None and not (isinstance(value, str) and not value.strip()):
                read = _FIELD_PARSERS[field](value)
                if given.setdefault(field, read) != read:
                    raise ValueError(f"gives the case's {field} a second time. Keep one of the two")
        except ValueError as error:
            raise HeededError(f"{locate_key(key) if locate_key else place}: `{key[:60]}` {error}.") from None
    if "prompt" not in given:
        raise HeededError(f"{place}: the case has no prompt. Give the request as `prompt` or `query`.")
    return EvalCase(place=place, folder=folder, extra=extra, **given)


def _parse_text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("takes text. Put it in quotation marks")
    if _UNUSABLE.search(value):
        raise ValueError("holds a NUL or half of a character. Remove it")
    return value.strip()


def _parse_label(value: Any) -> str:
    return str(value) if type(value) in (int, float) else _parse_text(value)


def _make_choice_parser(words: Mapping[str, str], advice: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        word = words.get(re.sub(r"(?<=\w)[\W_]+", "", normalize("NFKC", str(value)).strip().casefold()))
        if word is None:
            raise ValueError(f"cannot be {str(value)[:40]!r}. Use {advice}")
        return word

    return read


def _parse_expect(value: Any) -> str:
    should = parse_pass_fail(str(value))
    if should is not None:
        return "should" if should else "should_not"
    return _make_choice_parser(_EXPECT_WORDS, "should, may or should_not; or true or false")(value)


def _parse_paths(value: Any) -> tuple[str, ...]:
    names = re.split(r"[;|\n]", value) if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError('takes paths. Write it as ["data/sales.csv"]')
    return tuple(filter(None, map(_parse_text, names)))


def _parse_expectations(value: Any) -> list[str | dict[str, Any]]:
    listed = value if isinstance(value, list) else [value] if value else []
    return [each if isinstance(each, dict) else _parse_text(each) for each in listed]


_FIELD_PARSERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("prompt", "expected_skill", "workspace", "verifier"), _parse_text),
    "id": _parse_label,
    "name": _parse_label,
    "expect": _parse_expect,
    "split": _make_choice_parser(_SPLITS, "tuning or held_out"),
    "expected_output": str,
    "files": _parse_paths,
}


def resolve_case_input(case: EvalCase, name: str, root: Path) -> Path | None:
    """Return the path of an input file that a case names, or None if it does not exist.

    A path outside `root` is refused: inputs reach the model's provider, and the cases may have come with a stranger's
    skill.
    """
    try:
        paths = [(base / name.replace("\\", "/")).resolve() for base in (root, case.folder)]
        inside = [path for path in paths[:: 1 if name in case.files else -1] if path.is_relative_to(root)]
        if inside:
            return next((path for path in inside if path.exists()), None)
    except (OSError, RuntimeError, ValueError):
        raise HeededError(f"{case.place}: {name[:80]!r} is no usable path. Correct it.") from None
    raise HeededError(f"{case.place}: {name!r} lies outside {root}. Copy it there, and give its relative path.")


def choose_workspace_name(name: str, source: Path) -> str:
    relative = posixpath.normpath(name.replace("\\", "/"))
    return source.name if relative.split("/")[0] in ("", ".", "..") else relative


_CASE_LIST_KEYS = ("evals", "cases", "queries", "results")
_JSON_SEPARATORS = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


def read_json_cases(text: str, path: Path) -> EvalSet:
    text = strip_json_comments(text)
    try:
        items, around = _locate_json_cases(text)
    except json.JSONDecodeError as error:
        problem = f"this is not valid JSON ({error.msg.removesuffix(' at')})"
        raise HeededError(f"{path}, line {error.lineno}: {problem}. Correct it, then try again.") from None
    except (ValueError, RecursionError):
        raise HeededError(f"{path} nests too deeply or holds too long a number. Simplify it.") from None
    check_case_count(len(items), path)
    cases, line, counted = [], 1, 0
    for start, item in items:
        line, counted = line + text.count("\n", counted, start), start
        cases.append(_parse_json_case(item, f"{path}, line {line}", path.parent))
    name = around.pop("skill_name", None)
    return EvalSet(tuple(cases), name if isinstance(name, str) else None, around)


def _parse_json_case(item: Any, place: str, folder: Path) -> EvalCase:
    if not isinstance(item, dict):
        raise HeededError(f'{place}: a case is an object. Write it as {{"query": "...", "should_trigger": true}}.')
    case = build_case(item.items(), place, folder)
    # A task for the skill needs no label. In a trigger set, or where the label is empty, it was forgotten.
    wants_label = any(normalize_column_name(key) == "query" or find_case_field(key) == "expect" for key in item)
    if case.expect is None and wants_label and not any(find_case_field(key) == "expected_skill" for key in item):
        raise HeededError(f"{place}: the case does not say what to expect. Set `should_trigger` to true or false.")
    return case


def _locate_json_cases(text: str) -> tuple[list[tuple[int, Any]], dict[str, Any]]:
    """Return each case with its offset in the text, and the other keys of the enclosing object."""
    documents = list(_iter_json_values(text, 0, ends=""))
    if len(documents) != 1:
        return documents, {}
    start, whole = documents[0]
    if isinstance(whole, list):
        return list(_iter_json_values(text, start + 1)), {}
    if isinstance(whole, dict):
        members = list(_iter_json_values(text, start + 1))
        starts = {key: at for (_, key), (at, _) in zip(members[::2], members[1::2], strict=True)}
        lists = {normalize_column_name(key): key for key, value in whole.items() if isinstance(value, list)}
        key = next((lists[name] for name in _CASE_LIST_KEYS if name in lists), None)
        if key:
            del whole[key]
            return list(_iter_json_values(text, starts[key] + 1)), whole
    return documents, {}


def _iter_json_values(text: str, at: int, ends: str = "]}") -> Iterator[tuple[int, Any]]:
    """Yield each value, with its offset, from `at` to the end of its array or object.

    An object's keys count as values.
    """
    while gap := _JSON_SEPARATORS.match(text, at):
        if text[gap.end() : gap.end() + 1] in ("", *ends):
            return
        value, at = _DECODER.raw_decode(text, gap.end())
        yield gap.end(), value


CASE_FILES = ("case.yaml", "prompt.md")

_EXECUTION = ("model", "max_turns", "timeout_seconds", "allowed_tools", "append_system_prompt", "env")
_GRADERS = ("regex", "tool_used", "tool_order", "file_exists", "llm", "baseline")
_NO_CASES = ("results", "mocks", "node_modules")
_T = TypeVar("_T")


class _EvalCaseFile:
    """A YAML file, or a Markdown file with front matter. A file that is not there has no fields."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = read_text(path, MAX_CASE_FILE_BYTES) if path.exists() else ""
        is_yaml = path.suffix == ".yaml"
        fenced = "---\n" + re.sub(r"(?m)^---[ \t]*$", "", self._text) + "\n---\n"
        parsed = parse_front_matter(fenced if is_yaml else self._text)
        if parsed.fault:
            place = f"{path}, line {parsed.fault_line - is_yaml}"
            raise HeededError(f"{place}: this is not valid YAML ({parsed.fault}). Correct it, then try again.")
        self.fields, self.body = parsed.fields, "" if is_yaml else parsed.body.strip()

    def locate_key(self, key: str = "", after: str = "") -> str:
        """Return the file and line of the first `key` that follows the text `after`."""
        start = self._text.rfind("\n", 0, max(0, self._text.find(after))) + 1
        found = key and re.compile(rf"(?<![\w-]){re.escape(key)}:").search(self._text, start)
        line = self._text.count("\n", 0, found.start() if found else start) + 1
        return f"{self.path}, line {line}"

    def convert(self, value: Any, kind: type[_T], key: str, after: str = "") -> _T:
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$")
            key = re.sub(r"\W.*", "", path[1:]) if path.startswith(".") else key
            place = self.locate_key(key, after)
            raise HeededError(f"{place}: `{key}` cannot be read ({problem}). Correct it, then try again.") from None


def find_case_folders(folder: Path) -> list[Path]:
    """List the case folders below `folder`, which may be grouped in subfolders.

    A case's own subfolders are not searched.
    """
    found = []
    for parent in walk_folders(folder):
        is_case = any(
            entry.name == "graders" if os.path.isdir(entry) else entry.name in CASE_FILES for entry in parent.entries
        )
        if parent.depth > MAX_FOLDER_DEPTH:
            raise HeededError(f"{folder} nests over {MAX_FOLDER_DEPTH} folders deep, which is the limit. Flatten it.")
        if is_case:
            found.append(Path(parent.path))
            parent.subfolders.clear()
        parent.subfolders = [sub for sub in parent.subfolders if sub.name not in _NO_CASES and sub.name[0] != "."]
        check_case_count(len(found), folder)
    return found


def read_plugin_evals(folder: Path) -> EvalSet:
    return EvalSet(tuple(_read_plugin_case(each, folder) for each in find_case_folders(folder)))


def _read_plugin_case(folder: Path, top: Path) -> EvalCase:
    settings, prompt = (_EvalCaseFile(folder / name) for name in CASE_FILES)
    extra = dict(settings.fields)
    execution = dict(settings.convert(extra.pop("execution", None) or {}, dict[str, Any], "execution"))
    context = settings.convert(extra.pop("context", None) or {}, EvalContext, "context")
    listed = settings.convert(extra.pop("graders", None) or [], list[dict[str, Any]], "graders")
    for key, value in prompt.fields.items():
        (execution if key in _EXECUTION else extra)[key] = value
    fallback = execution.pop("prompt", None)
    place = (
        prompt.locate_key(after=prompt.body) if prompt.body or not settings.fields else settings.locate_key("prompt")
    )
    if not (prompt.body or fallback):
        raise HeededError(f"{place}: the case has no prompt. Write it in prompt.md, below the front matter.")
    graders = [_parse_grader(settings, options, f"name: {options.get('name')}") for options in listed]
    for file in map(_EvalCaseFile, sorted(folder.glob("graders/*.md"))):
        graders.append(_parse_grader(file, {"name": file.path.stem} | file.fields))
    given = {
        "id": "-".join(folder.relative_to(top).parts) or folder.resolve().name,
        "name": extra.pop("name", None) or folder.resolve().name,
        "prompt": prompt.body or fallback,
        "expected_output": extra.pop("expected_outcome", None),
    }
    case = build_case(given.items(), place, folder)
    return replace(case, graders=tuple(graders), context=context, execution=execution, extra=extra)


def _parse_grader(document: _EvalCaseFile, options: dict[str, Any], start: str = "") -> EvalGrader:
    place = document.locate_key("type", start)
    kind = options.get("type")
    if kind not in _GRADERS:
        problem = f"there is no grader {kind[:40]!r}" if isinstance(kind, str) else "the grader has no `type`"
        raise HeededError(
            f"{place}: {problem}. {format_spelling_hint(kind if isinstance(kind, str) else '', _GRADERS)}"
        )
    stated = {key: value for key, value in options.items() if value not in ("", "null", "~")}
    own = {"place": place, "body": document.body, "options": options}
    grader = document.convert({"name": kind} | stated | own, EvalGrader, "type", start)
    if grader.type == "tool_used" and not grader.tool:
        raise HeededError(f"{place}: the grader names no tool. Add one, as in `tool: Skill`.")
    return grader
