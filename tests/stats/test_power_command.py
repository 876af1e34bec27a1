import json
import random

import pytest
from click.testing import CliRunner

from heeded.cli import main
from heeded.ingest.exchange.trial_rows import TrialReadOptions
from heeded.reports.analysis.from_files import AnalysisOptions, analyze_files

STUDY = "--tasks 30 --repeats 3 --baseline 0.4 --effect 0.2 --min-effect 0.1"
ROWS = "task,arm,ok,usd\n" + "".join(
    f"{task},{arm},{(task + repeat) % 2},{(task + 1) * usd}\n"
    for task in range(2)
    for arm in ("off", "on")
    for repeat, usd in enumerate((1.5, 2.0, 2.5))
)


def run(arguments, *more, status=0):
    done = CliRunner().invoke(main, ["power", *arguments.split(), *map(str, more)], env={"OPENBLAS_NUM_THREADS": "1"})
    assert done.exit_code == status, done.output
    return done.output


def answer(arguments, *more):
    return json.loads(run(arguments, *more, "--json"))


def test_the_installed_command_gives_the_published_figures(heeded):
    found = heeded.json("power", *STUDY.split(), "--trial-cost", "0.5")
    assert found["power"] == pytest.approx(0.78, abs=0.06)
    assert (found["design"]["trials"], found["design"]["cost"]) == (180, 90)
    assert found["design"] in found["table"]
    assert found["cheapest"]["power"] >= 0.8
    assert all(cell["cost"] >= found["cheapest"]["cost"] for cell in found["table"] if cell["power"] >= 0.8)
    found = heeded.json("power", "--mean", "0.204", "--sd", "0.038", "--repeats", "10")
    assert found["detectable"] == pytest.approx(0.24, abs=0.005)


def test_the_bootstrap_gives_its_published_power_and_its_error_rate():
    found = answer(f"{STUDY} --method bootstrap --strata 4 --max-tasks 5")
    assert found["power"] == pytest.approx(0.78, abs=0.06)
    assert any("excludes zero" in note for note in found["notes"])


@pytest.mark.slow
def test_power_from_a_pilot_of_scores_is_how_often_analyze_finds_the_gain(tmp_path):
    chance = random.Random(0)

    def rows(tasks, repeats):
        means = {"off": 0.6, "on": 0.72}
        trials = [(task, arm) for task in range(tasks) for arm in means for _ in range(repeats)]
        lines = (
            f"t{task},{arm},{chance.betavariate(15 * means[arm], 15 * (1 - means[arm]))}\n" for task, arm in trials
        )
        (path := tmp_path / "rows.csv").write_text("task,arm,score\n" + "".join(lines))
        return path

    design = "--tasks 6 --repeats 2 --effect 0.12 --min-effect 0.05 --max-tasks 12"
    planned = answer(f"{design} --metric score --control off --pilot", rows(100, 10))
    assert planned["assumptions"]["score_sd"] == pytest.approx(0.122, abs=0.01)
    asked = TrialReadOptions(metric="score", control="off"), AnalysisOptions(min_effect=0.05)
    found = sum(analyze_files([rows(6, 2)], *asked).verdict == "helps" for _ in range(200)) / 200
    assert planned["power"] == pytest.approx(found, abs=0.1)
    assert answer(f"{design} --baseline 0.6 --sd 0.122")["power"] == pytest.approx(found, abs=0.1)
    assert answer(f"{design} --baseline 0.6")["power"] < found - 0.2


def test_fixed_tasks_stay_and_only_the_repeats_are_chosen():
    lines = run(f"{STUDY} --scope fixed --arms 3").splitlines()
    assert lines[0].startswith("Power is ") and "270 trials" in lines[0]
    assert lines[1].startswith("The cheapest design that reaches 80% is 30 tasks by ")
    assert [line.split()[0] for line in lines if line.startswith("  ")] == ["tasks", "30"]


def test_a_hopeless_effect_says_why():
    assert "does not exceed the minimum effect" in run(f"{STUDY} --effect 0.05 --max-tasks 10")
    assert run(f"{STUDY} --effect 0 --max-tasks 10").startswith("False alarms")


def test_a_pilot_gives_the_level_the_price_and_the_threshold(tmp_path):
    (rows := tmp_path / "rows.csv").write_text(ROWS)
    found = answer("--metric ok --control off --cost usd --effect 0.3 --min-effect 0.1 --scope fixed --pilot", rows)
    assert (found["assumptions"]["baseline"], found["design"]["cost"]) == (0.5, 36)
    threshold = "--metric usd --control off --repeats 5 --pilot"
    assert answer(threshold, rows)["detectable"] == answer("--mean 2 --sd 0.5 --repeats 10")["detectable"]
    rows.write_text(ROWS.replace("0,off,0,2.5", "0,off,0,"))
    assert "'off' is partial" in run(threshold, rows, status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "level is unknown"),
        ("--baseline 0.4", "--effect"),
        (f"{STUDY} --baseline 40", "a rate such as 0.4"),
        (f"{STUDY} --baseline 0.9", "from -0.9 to 0.1"),
        (f"{STUDY} --effect nan", "finite"),
        (f"{STUDY} --min-effect -1", "minimum effect"),
        (f"{STUDY} --tasks 1000000", "--tasks"),
        (f"{STUDY} --arms 1", "arms"),
        (f"{STUDY} --strata 31", "strata empty"),
        (f"{STUDY} --strata 2,x", "--strata"),
        (f"{STUDY} --effect-spread -1", "effect spread"),
        (f"{STUDY} --mean 1 --sd 1", "only one kind"),
        (f"{STUDY} --metric ok", "--pilot"),
        ("--mean 1 --repeats 10", "--sd"),
        ("--mean 0 --sd 1 --repeats 10", "--mean"),
        ("--mean 1 --sd 1", "--repeats"),
        ("--mean 1 --sd 1 --repeats 1", "2 or more"),
        ("--mean 1 --sd 1 --effect -20 --min-effect 0.1", "relative change"),
        ("--mean 1 --sd 1 --effect 1 --min-effect 0.1 --tasks 5000 --repeats 1000", "fewer tasks"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    assert cause in run(arguments, status=2)


def test_a_pilot_leaves_out_the_trials_that_its_error_column_marks(tmp_path):
    lines = [f"{task},off,{cells}\n" for task in "ab" for cells in ("1,", "0,", "0,quota", "0,quota")]
    (rows := tmp_path / "rows.csv").write_text("task,arm,ok,fault\n" + "".join(lines))
    asked = "--metric ok --effect 0.3 --min-effect 0.1 --scope fixed"
    found = (answer(f"{asked} {more} --pilot", rows) for more in ("", "--error fault"))
    assert [each["assumptions"]["baseline"] for each in found] == [0.25, 0.5]
