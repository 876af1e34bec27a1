"""The view as a study's report uses it: registered, or void."""

import msgspec
import pytest
from support.trials import passes, plan, table

from heeded.cli.output import print_document
from heeded.reports.analysis.results import build_analysis_document, build_analysis_view
from heeded.stats.records import AnalysisPlan, TrialData

PLAN = AnalysisPlan(metric="success", control="off", min_effect=0.1, treatments=("on",))
TRIALS = TrialData(
    task=[f"t{row // 4}" for row in range(40)],
    arm=["off", "on"] * 20,
    metrics={"success": [0.0, 1.0] * 20},
    ending=["failed", "passed"] * 19 + ["failed", "blocked"],
)


def test_a_registered_answer_is_not_exploratory(capsys: pytest.CaptureFixture[str]) -> None:
    print_document(build_analysis_document(build_analysis_view(TRIALS, PLAN, registered=True)))
    text = capsys.readouterr().out
    assert text.startswith("Helps: on tasks like these, success is 100 points higher")
    assert "xploratory" not in text
    assert "1 of 20 in 'on' (1 blocked)" in text


@pytest.mark.parametrize("trials", [TRIALS, TrialData(task=[], arm=[], metrics={})])
def test_a_void_answer_gives_its_reasons_and_no_result(trials: TrialData, capsys: pytest.CaptureFixture[str]) -> None:
    view = build_analysis_view(trials, PLAN, registered=True, void_reasons=["The rows were edited."])
    answer = msgspec.to_builtins(view)
    assert (answer["verdict"], answer["estimate"], answer["interval"]) == ("void", None, None)
    assert sum(arm["trials"] for arm in answer["arms"].values()) == len(trials.task)
    assert not any(arm[key] for arm in answer["arms"].values() for key in ("mean", "total", "passed", "wilson"))
    assert not any({"passed", "failed"} & set(arm["endings"]) for arm in answer["arms"].values())
    print_document(build_analysis_document(view))
    text = capsys.readouterr().out
    assert text.startswith("Void: 1 validity check failed, so no estimate is shown.\n  The rows were edited.")
    assert "%" not in text


def warnings(trials: TrialData, asked: AnalysisPlan) -> tuple[str | None, list[str]]:
    view = build_analysis_view(trials, asked)
    return view.verdict, [detail.topic for detail in view.comparisons[0].details if detail.warns]


@pytest.mark.parametrize(("hits", "topics"), [(0, ["next"]), (3, ["next"]), (1, [])])
def test_no_effect_on_tasks_that_cannot_show_one_comes_with_a_warning(hits: int, topics: list[str]) -> None:
    cells = [passes(hits, 3)] * 200
    assert warnings(table({"off": cells, "on": cells}), plan()) == ("no_effect", topics)


@pytest.mark.parametrize(("repeats", "topics"), [(2, []), (20, ["pooled"])])
def test_pooled_means_that_contradict_the_verdict_are_explained(repeats: int, topics: list[str]) -> None:
    off, on = [[2.0] * 2] * 5 + [[200.0] * 2], [[1.0] * 2] * 5 + [[100.0] * repeats]
    assert warnings(table({"off": off, "on": on}), plan(lower_is_better=True)) == ("helps", topics)
