"""Tables of trials, as people and their tools save them."""

import csv
import io
import json
import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest

from heeded.ingest.exchange import tables
from heeded.ingest.exchange.trial_rows import TrialReadOptions, TrialRows, read_trials
from heeded.util.errors import HeededError

Read = Callable[..., TrialRows]
CLEAN = "task,arm,score\nfix,off,0.25\nfix,on,1\nport,off,\nport,on,1200.5\n"


@pytest.fixture
def read(tmp_path: Path) -> Read:
    def read(text: str, **wanted: Any) -> TrialRows:
        (path := tmp_path / "rows.csv").write_bytes(text.encode())
        return read_trials([path], TrialReadOptions(**{"metric": "score"} | wanted))

    return read


def scores(rows: TrialRows) -> list[float | None]:
    return [None if math.isnan(value) else value for value in rows.trials.metrics[rows.metric]]


def column(cells: Sequence[str], separator: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["task", "arm", "score"], *(["t", "on", cell] for cell in cells)])
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1200.5", "1.200,50").replace("0.25", "0,25"),
        "Score by task, arm and day,,\n\n" + CLEAN.replace("fix,on", ",,\ntask,arm,score\nfix,on"),
        CLEAN.replace("task,arm,score", " TASK ,Arm,Score,"),
        CLEAN.replace(",", ", ").replace("1200.5", '"1,200.50"'),
        '{"task":"fix","arm":"off","score":0.25},\n{"Task":"fix","arm":"on","Score":true, }\n\n'
        '{"task":"port","arm":"off","score":NaN}\n{"task":"port","arm":"on","score":"1200.5"}',
        "```json\n// exported\n" + json.dumps(list(csv.DictReader(io.StringIO(CLEAN))), indent=1) + "\n```",
    ],
)
def test_another_spelling_equals_the_clean_file(read: Read, text: str) -> None:
    rows = read(text, control="OFF")
    assert (rows.trials.task, rows.trials.arm) == (["fix", "fix", "port", "port"], ["off", "on", "off", "on"])
    assert scores(rows) == [0.25, 1, None, 1200.5]
    assert (rows.control, rows.notes) == ("off", ())


def test_names_take_their_commonest_letter_case_in_any_order(read: Read) -> None:
    lines = ["a,On,1", "A,on,1", "a,on ,0", "a,OFF,0"]
    for order in (lines, lines[::-1]):
        rows = read("\n".join(["task,arm,score", *order]), control="off")
        assert (rows.arms, set(rows.trials.task), rows.control) == (("OFF", "on"), {"a"}, "OFF")
        assert "read as one arm" in rows.notes[1]


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["1", "0", "TRUE", "false", "Pass", "FAIL", "N/A", ""], ",", [1, 0, 1, 0, 1, 0, None, None]),
        (["1,234", "0,5"], ";", [1.234, 0.5]),
        (["1.234", "0,5"], ";", [1234, 0.5]),
        (["1,234", "1,234,567"], ",", [1234, 1234567]),
        (["1,5E-05", "2"], ";", [1.5e-5, 2]),
        (["1.234", "2"], ",", [1.234, 2]),
        (["$1.50", "($2.00)", "\u22121e-2"], ",", [1.5, -2, -0.01]),
        (["0,5", "0.25", "WAHR", "1:02:03"], ";", [0.5, 0.25, 1, 3723]),
        (["7%", "100 %", "0"], ",", [0.07, 1, 0]),
    ],
)
def test_cells_become_numbers(read: Read, cells: list[str], separator: str, values: list[float | None]) -> None:
    assert scores(read(column(cells, separator))) == values


@pytest.mark.parametrize(
    ("cell", "separator", "cause"),
    [
        ("maybe", ",", "is not a number. Write a number"),
        ("#DIV/0!", ",", "is not a number"),
        ("1_0", ",", "is not a number"),
        ("1.2.3", ",", "one decimal mark"),
        ("inf", ",", "infinite"),
        ("1e999", ",", "infinite"),
        ("1,234", ",", "decimals or a thousands separator. Save"),
        ("1,234", "\t", "decimals or a thousands separator"),
        ("1.234", ";", "decimals or a thousands separator"),
    ],
)
def test_a_doubtful_cell_is_named_with_its_line(read: Read, cell: str, separator: str, cause: str) -> None:
    with pytest.raises(HeededError) as error:
        read("Title\n" + column(["1", cell], separator))
    assert f"line 4, column 'score': {cell!r}" in str(error.value)
    assert cause in str(error.value)


@pytest.mark.parametrize(("cost", "value"), [("0,25", 1234), ("0.25", 1.234)])
def test_another_column_settles_the_decimal_mark(read: Read, cost: str, value: float) -> None:
    assert scores(read(f"task\tarm\tscore\tcost\n1.2\ton\t1.234\t{cost}\n")) == [value]


@pytest.mark.parametrize(
    ("text", "wanted", "message"),
    [
        (column(["0,5", "0.5", "1.234"]), {}, "'1.234' could have decimals"),
        (column(["$1", "2 €"]), {}, "mixes"),
        (column(["5%", "50"]), {}, "no percent sign"),
        (CLEAN, {"metric": "scores"}, "no column named 'scores'. The nearest is 'score'"),
        (CLEAN, {"metric": None}, "Name the one to compare with --metric"),
        (CLEAN, {"control": "none"}, "No row has the arm 'none'.*'off', 'on'"),
        (CLEAN.replace("fix,on", ",on"), {}, "line 3, column 'task' is empty"),
        (CLEAN.replace("0.25", "0,25"), {}, "line 2: It has more cells"),
        (CLEAN.replace("0.25", '"0.25'), {}, "line 2 as CSV"),
        ("task,arm,score,score\nt,on,1,0", {}, "two columns named 'score' differ"),
        ("task,arm,score\n", {}, "no trial rows"),
        ("", {}, "no trial rows"),
        ('{\n"runs": [1,\n]}', {}, "line [23] is not valid JSON"),
        ('["a", "b"]', {}, "item 1 is not a JSON object"),
        ("a," * 2_001 + "\nx", {}, "more than 2,000 columns"),
    ],
)
def test_bad_input_names_its_cause(read: Read, text: str, wanted: dict[str, Any], message: str) -> None:
    with pytest.raises(HeededError, match=message):
        read(text, **wanted)


def test_files_that_cannot_be_read(tmp_path: Path) -> None:
    (tmp_path / "wide.csv").write_text(CLEAN, encoding="utf-32")
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(tables.LARGEST_BYTES + 1)
    causes = {
        "wide.csv": "not text in UTF-8",
        "large.csv": "larger than 64 MiB",
        "absent": "Check the path",
        "": "no Harbor",
    }
    for name, cause in causes.items():
        with pytest.raises(HeededError, match=cause):
            read_trials([tmp_path / name], TrialReadOptions(metric="score"))


def test_a_table_names_no_control(read: Read) -> None:
    with pytest.raises(HeededError, match=r"'off', 'on'.*--control"):
        read(CLEAN).require_control()


def test_columns_are_mapped(read: Read) -> None:
    line = {"Case ID": 7, "variant": "b", "repo": "web", "ok": "pass", "usage": {"tokens": 90}, "usd": 0.5}
    mapping = {"task": "case_id", "arm": "variant", "stratum": "repo", "passed": "OK", "other_metrics": ("usd",)}
    trials = read(json.dumps(line), metric="usage.tokens", **mapping).trials
    assert (trials.task, trials.arm, trials.stratum, trials.passed) == (["7"], ["b"], ["web"], [1])
    assert trials.metrics == {"usage.tokens": [90], "usd": [0.5]}


@pytest.mark.parametrize(
    ("name", "fine", "spoiled", "wanted"),
    [
        ("Error", "", "rate limit", {"error": "error"}),
        ("error", "0.0", "1.0", {"error": "error"}),
        ("error", "FALSE", "TRUE", {"error": "error"}),
        ("status", "failed", "ERROR", {"error": "status"}),
        ("ending", "timed_out", "harness error", {}),
        ("crash", "none", "OOM", {"error": "crash"}),
    ],
)
def test_a_trial_that_is_declared_spoiled_is_not_scored(
    read: Read, name: str, fine: str, spoiled: str, wanted: dict[str, str]
) -> None:
    rows = read(f"task,arm,score,{name}\nt,on,0,{fine}\nt,on,0,{spoiled}\nt,on,crashed,{spoiled}", **wanted)
    assert scores(rows) == [0, None, None]
    assert rows.trials.ending == [None, "harness_error", "harness_error"]
    assert "2 errored trials" in rows.notes[0]


@pytest.mark.parametrize("name", ["error", "Exception", "status", "ending", "reason"])
@pytest.mark.parametrize("said", ["AssertionError: expected 3", "error", "Errored", "TRUE", "1", "rate limit"])
def test_a_column_that_explains_a_failure_leaves_it_scored(read: Read, name: str, said: str) -> None:
    objects = [{"task": "t", "arm": "on", "score": 1, name: ""}, {"task": "t", "arm": "on", "score": 0, name: said}]
    for text in (f"task,arm,score,{name}\nt,on,1,\nt,on,0,{said}", json.dumps(objects)):
        rows = read(text)
        assert (scores(rows), rows.trials.ending) == ([1, 0], None)


def test_beside_an_error_only_a_cell_without_a_measurement_is_unmeasured(read: Read) -> None:
    text = "task,arm,score,cost,error\nt,on,1,2,\nt,on,0,0,429\nt,on,crashed,,OOM"
    rows = read(text)
    assert (scores(rows), rows.trials.ending) == ([1, 0, None], [None, None, "harness_error"])
    assert "Scored 1 trial" in rows.notes[0]
    assert scores(read(text, metric="cost")) == [2, None, None]
    assert scores(read("task,arm,score,status\nt,on,0,blocked\nt,on,0,not_attempted")) == [0, None]


def test_a_column_named_error_may_be_a_measurement(read: Read) -> None:
    assert scores(read("task,arm,score,error\nt,on,1,0.3\nt,on,0,2")) == [1, 0]
    assert scores(read("task,arm,error\nt,on,1\nt,on,0", metric="Error")) == [1, 0]
    assert scores(read("task,arm,score,error\nt,on,0,wrong answer", error="")) == [0]


def test_totals_remarks_and_broken_lines_are_skipped_aloud(read: Read) -> None:
    rows = read(CLEAN.replace("port,off", "# second day\nport,off") + "Total,,1201.75\nExported by a script\n")
    assert scores(rows) == [0.25, 1, None, 1200.5]
    assert "1 row of totals" in rows.notes[0]
    assert "Skipped 2 rows" in rows.notes[1]
    rows = read('{"task":"t","arm":"on","score":1}\n{"task":"t","ar')
    assert scores(rows) == [1]
    assert "first at line 2" in rows.notes[0]


def test_several_files_make_one_table_and_none_counts_twice(tmp_path: Path) -> None:
    (one := tmp_path / "one.csv").write_text(CLEAN)
    (two := tmp_path / "two.jsonl").write_text('{"task":"FIX","arm":"ON","score":3}')
    rows = read_trials([one, two, one], TrialReadOptions(metric="score"))
    assert (scores(rows), rows.arms) == ([0.25, 1, None, 1200.5, 3], ("off", "on"))


@pytest.mark.parametrize("seed", range(4))
def test_numbers_in_any_locale_are_read_rightly_or_refused(read: Read, seed: int) -> None:
    chance = random.Random(seed)
    locales = [
        (",", ",", "."),
        (",", "", "."),
        ("\t", ",", "."),
        (";", ".", ","),
        (";", "\u00a0", ","),
        (";", "'", "."),
    ]
    refusals = []
    for _ in range(60):
        separator, thousands, mark = chance.choice(locales)
        places = chance.randrange(5)
        values = [round(chance.uniform(-1, 1) * 10 ** chance.randrange(8), places) for _ in range(3)]
        cells = [f"{value:,.{places}f}".translate(str.maketrans({",": thousands, ".": mark})) for value in values]
        try:
            assert scores(read(column(cells, separator))) == values
        except HeededError as error:
            refusals.append((places, "thousands separator" in str(error)))
    assert set(refusals) <= {(0, True), (3, True)}
