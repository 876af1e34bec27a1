"""Detect the format of a file or folder of trials from its content, and load it as a table.

In Harbor's job folders, each job, and each agent configuration within a job, is an arm. skill-creator and Claude Code's
plugin evals both write 0 for what they did not measure.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from heeded.agents.jsonl import seconds
from heeded.agents.settings_files import get_nested
from heeded.ingest.exchange.tables import (
    LARGEST_BYTES,
    TOO_MANY_CELLS,
    TableDocument,
    is_json,
    normalize_column_name,
    parse_json_items,
    read_sheet,
    read_table_document,
    strip_json_comments,
    try_parse_json,
)
from heeded.ingest.exchange.trial_rows.table import (
    RawTrialTable,
    build_table_from_objects,
    is_environment_error,
    quote_cell,
)
from heeded.util.bounded_reads import read_text
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_HARBOR_USAGE_KEYS = ("n_input_tokens", "n_cache_tokens", "n_output_tokens", "cost_usd")
_CONTROL_NAME = re.compile(r"(?<![a-z])(baseline|control|without)(?![a-z])", re.IGNORECASE)


class _HarborArmConfig(NamedTuple):
    job: str
    agent: str
    model: str
    addons: str
    settings: str


class _HarborTrial(NamedTuple):
    folder: Path
    result: Any
    config: Any
    setup: _HarborArmConfig


def _read_json_file(path: Path) -> Any:
    try:
        return try_parse_json(read_text(path, LARGEST_BYTES))
    except HeededError:
        return None


def _is_harbor_trial(folder: Path) -> bool:
    return bool(
        get_nested(_read_json_file(folder / "result.json"), "task_name")
        or get_nested(_read_json_file(folder / "config.json"), "task")
    )


def _list_subfolders(parent: Path) -> list[Path]:
    return sorted(path for path in parent.iterdir() if path.is_dir())


def find_harbor_jobs(folder: Path) -> list[Path]:
    """Return the folder itself if it is a job, or else the jobs directly inside it."""
    inside = _list_subfolders(folder)
    return (
        [folder]
        if any(map(_is_harbor_trial, inside))
        else [job for job in inside if any(map(_is_harbor_trial, _list_subfolders(job)))]
    )


def read_harbor_jobs(given: list[Path]) -> RawTrialTable:
    jobs = list({job.resolve(): job for job in given}.values())
    names = [job.resolve().name for job in jobs]
    if len({name.casefold() for name in names}) < len(names):
        names = list(map(str, jobs))
    trials: list[_HarborTrial] = []
    notes = []
    for job, name in zip(jobs, names, strict=True):
        found = [trial for folder in _list_subfolders(job) if (trial := _read_harbor_trial(folder, name))]
        planned = get_nested(_read_json_file(job / "result.json"), "n_total_trials")
        if isinstance(planned, int) and planned > len(found):
            notes.append(f"{job}: {len(found):,} of {planned:,} planned trials are there; no others are counted.")
        trials += found
    arms = _name_harbor_arms({trial.setup for trial in trials})
    tasks = {_get_task_key(trial): task for trial in trials if (task := get_nested(trial.result, "task_name"))}
    rows = [_build_harbor_row(trial, tasks) | {"arm": arms[trial.setup]} for trial in trials]
    table = build_table_from_objects(
        ", ".join(map(str, jobs)), rows, lambda row: str(trials[row].folder / "result.json")
    )
    rewards = {key for trial in trials for key in _get_rewards(trial.result)}
    table.metric = "reward" if "reward" in rewards else rewards.pop() if len(rewards) == 1 else None
    bare = [arm for setup, arm in arms.items() if not setup.addons]
    controls = bare if len(bare) == 1 else [arm for arm in arms.values() if _CONTROL_NAME.search(arm)]
    table.control = controls[0] if len(controls) == 1 else None
    limited = sum(bool(_list_exceptions(t.result)) and not row["error"] for t, row in zip(trials, rows, strict=True))
    if limited:
        notes.append(
            f"The verifier's reward stands for {pluralize(limited, 'trial')} that ended in an error of the agent's own."
        )
    table.notes, table.has_own_error_column = notes, True
    return table


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _read_harbor_trial(folder: Path, job: str) -> _HarborTrial | None:
    result = _read_json_file(folder / "result.json")
    config = get_nested(result, "config") or _read_json_file(folder / "config.json")
    if not (get_nested(result, "task_name") or get_nested(config, "task")):
        return None
    agent = get_nested(config, "agent")
    addons = [PurePath(str(skill)).name for skill in _as_list(get_nested(agent, "skills"))]
    addons += [str(get_nested(server, "name")) for server in _as_list(get_nested(agent, "mcp_servers"))]
    # Settings may hold keys, so an arm's name shows only their digest.
    settings = json.dumps([get_nested(agent, key) or None for key in ("skills", "kwargs", "env")], sort_keys=True)
    setup = _HarborArmConfig(
        job,
        str(
            get_nested(agent, "name")
            or get_nested(agent, "import_path")
            or get_nested(result, "agent_info", "name")
            or ""
        ),
        str(get_nested(agent, "model_name") or get_nested(result, "agent_info", "model_info", "name") or ""),
        "+".join(sorted(addons)),
        hashlib.sha256(settings.encode()).hexdigest()[:6],
    )
    return _HarborTrial(folder, result, config, setup)


def _name_harbor_arms(setups: set[_HarborArmConfig]) -> dict[_HarborArmConfig, str]:
    """Name each arm with only the parts that it needs to differ from the others."""
    several_jobs = len({setup.job for setup in setups}) > 1
    names = {}
    for setup in setups:
        parts = [setup.job] if several_jobs else []
        alike = [other for other in setups if other.job == setup.job]
        for position, part in enumerate(setup):
            same = [other for other in alike if other[position] == part]
            if len(same) < len(alike):
                parts.append(part or f"no-{_HarborArmConfig._fields[position]}")
                alike = same
        names[setup] = "/".join(parts) or setup.job
    return names


def _get_task_key(trial: _HarborTrial) -> str:
    return str(get_nested(trial.config, "task", "name") or get_nested(trial.config, "task", "path"))


def _get_rewards(result: Any) -> dict[str, Any]:
    return rewards if isinstance(rewards := get_nested(result, "verifier_result", "rewards"), dict) else {}


def _list_result_parts(result: Any) -> list[Any]:
    return [result, *_as_list(get_nested(result, "step_results"))]


def _list_exceptions(result: Any) -> list[str]:
    raised = [get_nested(part, "exception_info") for part in _list_result_parts(result)]
    return [str(get_nested(each, "exception_type") or "exception") for each in raised if each]


def _find_harbor_error(result: Any) -> str | None:
    if result is None:
        return "no readable result.json"
    foreign = [name for name in _list_exceptions(result) if is_environment_error(name)]
    if foreign:
        return foreign[0]
    if _get_rewards(result) and get_nested(result, "reward_valid") is not False:
        return None
    return next(iter(_list_exceptions(result)), "no valid reward")


def _build_harbor_row(trial: _HarborTrial, tasks: dict[str, Any]) -> dict[str, Any]:
    result = trial.result
    parts = [result] if get_nested(result, "agent_result") else _list_result_parts(result)
    usage: dict[str, float | None] = {}
    for key in _HARBOR_USAGE_KEYS:
        amounts = [amount for part in parts if isinstance(amount := get_nested(part, "agent_result", key), int | float)]
        usage[key] = sum(amounts) if amounts else None
    sent, received = usage["n_input_tokens"], usage["n_output_tokens"]
    times = [get_nested(result, "agent_execution", key) for key in ("started_at", "finished_at")]
    start, end = (seconds(time) if isinstance(time, str) else None for time in times)
    return {
        **usage,
        "tokens": None if sent is None or received is None else sent + received,
        "agent_seconds": None if start is None or end is None else end - start,
        **_get_rewards(result),
        "task": get_nested(result, "task_name")
        or tasks.get(_get_task_key(trial))
        or PurePath(_get_task_key(trial)).name,
        "trial_id": get_nested(result, "id"),
        "source": get_nested(result, "source") or get_nested(trial.config, "task", "source"),
        "error": _find_harbor_error(result),
    }


def read_eval_results(document: dict[str, Any], name: str) -> RawTrialTable | None:
    """Read the results of skill-creator or of a plugin eval. Return None if the document is neither."""
    runs, cases = document.get("runs"), document.get("cases")
    if isinstance(runs, list) and ("run_summary" in document or any(get_nested(run, "configuration") for run in runs)):
        return _read_benchmark(runs, name)
    if isinstance(cases, list) and ("schemaVersion" in document or any(get_nested(case, "arms") for case in cases)):
        return _read_plugin_eval(document, name)
    return None


def _read_benchmark(runs: list[Any], name: str) -> RawTrialTable:
    titles = {str(get_nested(run, "eval_id")): str(title) for run in runs if (title := get_nested(run, "eval_name"))}
    if len({title.casefold() for title in titles.values()}) < len(titles):
        titles = {}
    rows = []
    for run in runs:
        result = _get_benchmark_result(run)
        number = get_nested(run, "eval_id")
        graded = result.get("pass_rate") is not None and result.get("total") != 0
        rows.append(
            result
            | {key: result[key] or None for key in ("time_seconds", "tokens") if key in result}
            | {
                "task": get_nested(run, "eval_name") if number is None else titles.get(str(number), f"eval-{number}"),
                "arm": get_nested(run, "configuration"),
                "repeat": get_nested(run, "run_number"),
                # Its own `passed` counts expectations, and `errors` counts tool errors within a run that was graded.
                "passed": result.get("pass_rate") == 1,
                "expectations_passed": result.get("passed"),
                "error": None if graded else "not graded",
            }
        )
    if not any(row.get("tool_calls") for row in rows):
        rows = [row | {"tool_calls": None} for row in rows]
    table = build_table_from_objects(name, rows, lambda row: f"{name}, run {row + 1}")
    table.metric, table.has_own_error_column = "pass_rate", True
    table.control = next((arm for arm in ("without_skill", "old_skill") if any(r["arm"] == arm for r in rows)), None)
    return table


def _get_benchmark_result(run: Any) -> dict[str, Any]:
    """Return a run's figures.

    Agents also write this file themselves, with the figures in the run, or with counts and no rate.
    """
    result = next((dict(part) for part in (get_nested(run, "result"), run) if isinstance(part, dict)), {})
    passed, total = result.get("passed"), result.get("total")
    if "pass_rate" not in result and isinstance(passed, int) and isinstance(total, int) and 0 <= passed <= total:
        result["pass_rate"] = passed / total if total else None
    return result


def _read_plugin_eval(document: dict[str, Any], name: str) -> RawTrialTable:
    version = document.get("schemaVersion", 1)
    if version != 1:
        raise HeededError(f"{name} has schemaVersion {quote_cell(version)}; heeded reads 1. Give its runs as CSV.")
    rows, places = [], []
    limited = 0
    for case in document["cases"]:
        for arm, runs in (arms if isinstance(arms := get_nested(case, "arms"), dict) else {}).items():
            for number, run in enumerate(runs if isinstance(runs, list) else [], 1):
                fields = run if isinstance(run, dict) else {}
                error = _find_plugin_error(fields)
                limited += bool(fields.get("error") and not error)
                measures = {key: value for key, value in fields.items() if not isinstance(value, list | dict)}
                rows.append(measures | {"task": get_nested(case, "name"), "arm": arm, "error": error})
                places.append(
                    f"{name}, case {quote_cell(get_nested(case, 'name'))}, arm {quote_cell(arm)}, run {number}"
                )
    table = build_table_from_objects(name, rows, places.__getitem__)
    table.metric, table.control, table.has_own_error_column = "score", "without", True
    if limited:
        table.notes.append(
            f"{name}: the grades stand for {pluralize(limited, 'run')} that ended in an error of the agent's own."
        )
    if document.get("partial"):
        reason = quote_cell(document.get("partialReason") or "no reason given")
        table.notes.append(f"{name}: the eval stopped early ({reason}), so runs that never started are not counted.")
    return table


def _find_plugin_error(run: dict[str, Any]) -> str | None:
    if run.get("aborted"):
        return "aborted"
    if run.get("skippedPaidGraders"):
        return "paid graders skipped"
    error = run.get("error")
    if not error:
        return "API error" if run.get("endedOnApiError") else None
    graded = run.get("graders") and not run.get("endedOnApiError")
    return None if graded and not is_environment_error(str(error)) else str(error)


_RESULT_FILES = ("benchmark.json", "aggregate-result.json")


def load_tables(paths: list[Path], wanted: list[str]) -> list[RawTrialTable]:
    """Load a table from each path.

    Harbor jobs form one table, since their arms are named by what distinguishes them.
    """
    found = []
    jobs = []
    try:
        for path in paths:
            folder = path.parent if path.name == "result.json" and path.is_file() else path
            if folder.is_dir() and (inside := find_harbor_jobs(folder)):
                jobs += inside
            else:
                found.append(_load_file(_find_result_file(path) if path.is_dir() else path, wanted))
        return [*found, read_harbor_jobs(jobs)] if jobs else found
    except OSError as error:
        raise HeededError(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from error


def _find_result_file(folder: Path) -> Path:
    for depth in ("", "*/", "results/*/", "evals/results/*/"):
        files = sorted(file for name in _RESULT_FILES for file in folder.glob(depth + name) if file.is_file())
        if files:
            if len(files) > 1:
                raise HeededError(f"{folder} holds {len(files)} sets of results. Name one, such as {files[-1]}.")
            return files[0]
    raise HeededError(f"{folder} holds no Harbor trial, {' or '.join(_RESULT_FILES)}. Name a file of trial rows.")


def _load_file(path: Path, wanted: list[str]) -> RawTrialTable:
    with path.open("rb") as file:
        document = read_table_document(file, str(path))
    if isinstance(document, str) and is_json(document):
        table = _load_json(document, str(path))
    else:
        table = _load_sheet(document, str(path), wanted)
    if not table.size:
        raise HeededError(f"{path} has no trial rows. Give a row for each trial, with its task, arm and metric.")
    return table


def _load_json(text: str, name: str) -> RawTrialTable:
    text = strip_json_comments(text)
    unit, items = parse_json_items(text)
    numbers, objects, bad = [], [], []
    for number, item in items:
        if isinstance(item, dict):
            numbers.append(number)
            objects.append(item)
        else:
            bad.append(number)
    if len(bad) > len(objects):
        _check_syntax(text, name)
        raise HeededError(f"{name}, {unit} {bad[0]} is not a JSON object. Give one object for each trial.")
    if len(objects) == 1 and (foreign := read_eval_results(objects[0], name)):
        return foreign
    table = build_table_from_objects(name, objects, lambda row: f"{name}, {unit} {numbers[row]}")
    if bad:
        table.notes.append(f"{name}: skipped {pluralize(len(bad), unit)} of broken JSON, first at {unit} {bad[0]}.")
    return table


def _check_syntax(text: str, name: str) -> None:
    with suppress(ValueError, RecursionError):
        try:
            json.loads(text)
        except json.JSONDecodeError as error:
            raise HeededError(
                f"{name}, line {error.lineno} is not valid JSON: {error.msg}. Correct that line."
            ) from error


def _load_sheet(document: TableDocument, name: str, wanted: list[str]) -> RawTrialTable:
    keys = set(map(normalize_column_name, wanted))

    def fit(cells: Sequence[str]) -> int:
        return len(keys.intersection(map(normalize_column_name, cells))) if len(cells) > 1 else 0

    sheet = read_sheet(document, name, fit)
    if max(map(len, sheet.rows), default=0) > len(sheet.header):
        for row, cells in enumerate(sheet.rows):
            if sheet.has_extra_cells(cells):
                raise HeededError(f"{name}, {sheet.describe_row(row)}: {TOO_MANY_CELLS}")
    return RawTrialTable(
        name,
        sheet.header,
        sheet.get_column,
        lambda row: f"{name}, {sheet.describe_row(row)}",
        len(sheet.rows),
        sheet.separator,
        notes=sheet.notes,
    )
