"""Harbor jobs, skill-creator benchmarks and plugin evals as trial rows."""

import json
import math
import random
from pathlib import Path
from typing import Any

import pytest

from heeded.ingest.exchange.trial_rows import TrialReadOptions, TrialRows, read_trials
from heeded.util.errors import HeededError


def write(path: Path, document: Any) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1))
    return path


def values(rows: TrialRows, metric: str) -> list[float | None]:
    return [None if math.isnan(value) else value for value in rows.trials.metrics[metric]]


def benchmark() -> dict[str, Any]:
    results = [
        ("with_skill", {"result": {"pass_rate": 1.0, "passed": 4, "total": 4, "tokens": 900, "errors": 2}}),
        ("with_skill", {"passed": 1, "total": 2, "tokens": 0}),
        ("without_skill", {"result": {"pass_rate": 0.0, "passed": 0, "total": 4, "tokens": 700}}),
        ("without_skill", {"result": {"pass_rate": 0.0, "passed": 0, "total": 0, "tokens": 5}}),
    ]
    return {"runs": [{"eval_id": 0, "eval_name": "forms", "configuration": arm} | run for arm, run in results]}


def plugin_eval() -> dict[str, Any]:
    graded = {"score": 0.5, "passed": False, "costUsd": 0.1, "error": None, "graders": [{"passed": True}]}
    spoiled = [{"error": "429 rate limit", "score": 0}, {"skippedPaidGraders": True}, {"aborted": {"tool": "deploy"}}]
    arms = {"with": [graded, graded | {"error": "timed out after 300s"}], "without": [graded | way for way in spoiled]}
    return {"schemaVersion": 1, "partial": True, "partialReason": "cost", "cases": [{"name": "greet", "arms": arms}]}


def trial(reward: float | None, exception: str | None = None, **agent: Any) -> dict[str, Any]:
    return {
        "task_name": "sort",
        "config": {"task": {"path": "tasks/sort"}, "agent": {"name": "codex"} | agent},
        "agent_result": {"n_input_tokens": 100, "n_cache_tokens": 60, "n_output_tokens": 20, "cost_usd": None},
        "agent_execution": {"started_at": "2026-01-01T00:00:00Z", "finished_at": "2026-01-01T00:01:30Z"},
        "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
        "exception_info": exception and {"exception_type": exception},
    }


def test_skill_creator_zeros_that_were_never_measured(tmp_path: Path) -> None:
    write(tmp_path / "iteration-1/benchmark.json", benchmark())
    rows = read_trials([tmp_path], TrialReadOptions(other_metrics=("tokens",), passed="passed"))
    assert (rows.metric, rows.metric_type, rows.control) == ("pass_rate", "rate", "without_skill")
    assert values(rows, "pass_rate") == [1, 0.5, 0, None]
    assert values(rows, "tokens") == [900, None, 700, None]
    assert rows.trials.task == ["forms"] * 4
    assert list(rows.trials.passed or ())[:3] == [1, 0, 0]
    assert read_trials([tmp_path], TrialReadOptions(metric="tokens")).metric_type is None


def test_several_sets_of_results_are_not_pooled_unasked(tmp_path: Path) -> None:
    for iteration in ("iteration-1", "iteration-2"):
        write(tmp_path / iteration / "benchmark.json", benchmark())
    with pytest.raises(HeededError, match="2 sets of results"):
        read_trials([tmp_path], TrialReadOptions())


def test_plugin_eval_keeps_grades_only_of_runs_that_had_their_chance(tmp_path: Path) -> None:
    write(tmp_path / "evals/results/monday/aggregate-result.json", plugin_eval())
    rows = read_trials([tmp_path], TrialReadOptions(other_metrics=("cost_usd",)))
    assert (rows.metric_type, rows.control, rows.arms) == ("rate", "without", ("with", "without"))
    assert values(rows, "score") == [0.5, 0.5, None, None, None]
    assert values(rows, "cost_usd") == [0.1, 0.1, None, None, None]
    for said in ("1 run that ended in an error", "stopped early ('cost')", "3 errored trials", "'429 rate limit' (1)"):
        assert said in " ".join(rows.notes)


def test_a_later_plugin_eval_schema_is_refused(tmp_path: Path) -> None:
    with pytest.raises(HeededError, match="schemaVersion '2'"):
        read_trials([write(tmp_path / "out.json", plugin_eval() | {"schemaVersion": 2})], TrialReadOptions())


def test_a_harbor_job_with_and_without_a_skill(tmp_path: Path) -> None:
    skill = {"skills": ["skills/pdf"]}
    results = [trial(1, **skill), trial(0, "AgentTimeoutError", **skill), trial(0, "ApiRateLimitError"), trial(None)]
    for number, result in enumerate(results):
        write(tmp_path / f"job/sort__{number}/result.json", result)
    write(tmp_path / "job/sort__4/config.json", trial(None)["config"])
    summary = write(tmp_path / "job/result.json", {"n_total_trials": 6})
    for path in (tmp_path, summary.parent, summary):
        rows = read_trials([path], TrialReadOptions(other_metrics=("tokens", "agent_seconds", "cost_usd")))
        assert (rows.trials.arm, rows.control) == (["pdf"] * 2 + ["no-addons"] * 3, "no-addons")
        assert (rows.trials.task, values(rows, "reward")) == (["sort"] * 5, [1, 0, None, None, None])
        assert [values(rows, metric)[0] for metric in ("tokens", "agent_seconds", "cost_usd")] == [120, 90, None]
        assert "5 of 6 planned" in rows.notes[0]


@pytest.mark.parametrize(
    ("error", "score"),
    [
        *((own, 0) for own in ("NonZeroAgentExitCodeError", "ContextWindowExceededError", "exited with status 1")),
        *((other, None) for other in ("UnknownApiError", "APIConnectionError", "CancelledError", "529 overloaded")),
    ],
)
def test_a_graded_failure_stands_unless_the_environment_caused_it(
    tmp_path: Path, error: str, score: int | None
) -> None:
    write(tmp_path / "job/a/result.json", trial(0, error))
    run = {"score": 0, "error": error, "graders": [{"passed": False}]}
    evals = write(tmp_path / "out.json", {"cases": [{"name": "greet", "arms": {"with": [run]}}]})
    for path in (tmp_path / "job", evals):
        rows = read_trials([path], TrialReadOptions())
        assert values(rows, rows.metric) == [score]


def test_each_harbor_job_is_an_arm_and_settings_stay_out_of_its_name(tmp_path: Path) -> None:
    write(tmp_path / "baseline/a/result.json", trial(0))
    for key in ("secret-one", "secret-two"):
        write(tmp_path / f"tuned/{key}/result.json", trial(1, env={"KEY": key}))
    rows = read_trials([tmp_path / "baseline", tmp_path / "tuned"], TrialReadOptions())
    assert (len(rows.arms), rows.control) == (3, "baseline")
    assert "secret" not in repr(rows)


def damaged(value: Any, chance: random.Random) -> Any:
    if chance.random() < 0.06:
        return chance.choice([None, "", "x", "\ud800", 3, 10**400, True, [], [1], {}, {"a": {}}, math.inf])
    if isinstance(value, dict):
        return {key: damaged(inner, chance) for key, inner in value.items()}
    return [damaged(inner, chance) for inner in value] if isinstance(value, list) else value


@pytest.mark.parametrize("document", [benchmark(), plugin_eval(), trial(1, skills=["pdf"])])
def test_a_damaged_document_gives_even_columns_or_a_message(tmp_path: Path, document: dict[str, Any]) -> None:
    chance = random.Random(5)
    read = 0
    for _ in range(150):
        path = write(
            tmp_path / "a" / ("result.json" if "task_name" in document else "b.json"), damaged(document, chance)
        )
        try:
            rows = read_trials([tmp_path if "task_name" in document else path], TrialReadOptions())
        except HeededError:
            continue
        assert len(rows.trials.task) == len(rows.trials.arm) == len(values(rows, rows.metric)) > 0
        read += 1
    assert read > 30
