"""Every kind of table, saved as Excel saves it or with totals below, gives what the clean file gives."""

import io
import json
import math
import random
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import pytest

from heeded.advisor.observers import read_report
from heeded.ingest.exchange import tables
from heeded.ingest.exchange.tables import find_total_rows
from heeded.ingest.exchange.trial_rows import TrialReadOptions, read_trials
from heeded.ingest.outcomes import read_outcomes
from heeded.store.settings import ObserverSettings
from heeded.study.kinds.trigger.cases import read_cases
from heeded.util.errors import HeededError

SHEETS = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


class Xml(str):
    """A cell's attributes and content, written out."""


def packed(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def xlsx_cell(value, place):
    if isinstance(value, Xml):
        return f'<c r="{place}" {value}</c>'
    if isinstance(value, str):
        return f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>' if value else ""
    return f'<c r="{place}" t="{"b" if isinstance(value, bool) else "n"}"><v>{value + 0}</v></c>'


def xlsx(tabs, hidden=(), rows_below="", after=""):
    """Style 1 is a date, and 2 a percentage."""
    files, listed, related = {}, "", ""
    for number, (title, rows) in enumerate(tabs.items(), 1):
        cells = (
            "".join(xlsx_cell(value, f"{chr(65 + column)}{line}") for column, value in enumerate(row))
            for line, row in enumerate(rows, 1)
        )
        body = "".join(f'<row r="{line}">{row}</row>' for line, row in enumerate(cells, 1)) + rows_below
        files[f"xl/worksheets/{number}.xml"] = (
            f'<worksheet xmlns="{SHEETS}"><sheetData>{body}</sheetData>{after}</worksheet>'
        )
        state = "hidden" if title in hidden else "visible"
        listed += f'<sheet name="{title}" sheetId="{number}" state="{state}" r:id="r{number}"/>'
        related += f'<Relationship Id="r{number}" Type="{RELATIONS}/worksheet" Target="worksheets/{number}.xml"/>'
    main = f'<Relationship Id="r" Type="{RELATIONS}/officeDocument" Target="xl/workbook.xml"/>'
    styles = "".join(f'<xf numFmtId="{code}"/>' for code in (0, 14, 9))
    return packed(
        files
        | {
            "_rels/.rels": f"<Relationships>{main}</Relationships>",
            "xl/workbook.xml": f'<workbook xmlns="{SHEETS}" xmlns:r="{RELATIONS}"><sheets>{listed}</sheets></workbook>',
            "xl/_rels/workbook.xml.rels": f"<Relationships>{related}</Relationships>",
            "xl/styles.xml": f"<styleSheet><cellXfs>{styles}</cellXfs></styleSheet>",
        }
    )


def ods(rows):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{escape(value)}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    table = f'<table:table table:name="Data">{body}</table:table>'
    return packed(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": f"<office:spreadsheet>{table}</office:spreadsheet>",
        }
    )


def delimited(rows, separator=",", mark="."):
    spelled = ([cell if isinstance(cell, str) else str(cell).replace(".", mark) for cell in row] for row in rows)
    return "".join(separator.join(row) + "\r\n" for row in spelled)


def trials(path):
    found = read_trials([path], TrialReadOptions(metric="score")).trials
    return found.task, found.arm, [None if math.isnan(value) else value for value in found.metrics["score"]]


def outcomes(path):
    with path.open("rb") as file:
        found = [entry.outcome for entry in read_outcomes(file, "file")]
    return [(each.id, each.result, each.score, each.task) for each in found]


def findings(path):
    report = read_report(
        ObserverSettings(report="r", identity=("rule", "file"), status=("count",), cadence="daily"), path, 0
    )
    return report.count, report.findings


def cases(path):
    return [(case.id, case.prompt, case.expect) for case in read_cases(path, "plot").cases]


TABLES = {
    trials: (
        [["task", "arm", "score"], ["café", "off", 0.25], ["total", "on", 1], [7, "off", ""], [7, "on", 0.5]],
        ["Total", "", 1.75],
    ),
    outcomes: (
        [["token", "result", "score", "task"], ["a", "passed", 0.25, "Größe"], ["total", 0, 0.5, 7]],
        ["Total", 1, 0.75, ""],
    ),
    findings: ([["rule", "file", "count"], ["E1", "señor.py", 2], ["total", "b.py", 5.5]], ["TOTAL:", "", 7.5]),
    cases: ([["id", "prompt", "expect"], [1, "Plot “déjà vu” in €", "yes"], [2, "Total", "no"]], ["Total", 2, ""]),
}
FORMS = {
    "windows-1252": lambda rows, total: delimited(rows, ";", ",").encode("cp1252"),
    "unicode text": lambda rows, total: delimited(rows, "\t").encode("utf-16"),
    "pasted": lambda rows, total: f"```csv\n{delimited(rows)}```\n".encode(),
    "totals": lambda rows, total: delimited([*rows, total]).encode("utf-8-sig"),
    "xlsx": lambda rows, total: xlsx({"About": [["By the nightly job"]], "Data": [["Results"], [], *rows, total]}),
    "ods": lambda rows, total: ods(rows),
}


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (path := tmp_path / "table").write_bytes(data)
        return path

    return save


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("read", TABLES)
def test_a_saved_table_equals_the_clean_one(saved, read, form):
    rows, total = TABLES[read]
    clean = read(saved(delimited(rows).encode()))
    assert (clean[0] if read is findings else len(clean[0] if read is trials else clean)) == len(rows) - 1
    assert read(saved(FORMS[form](rows, total))) == clean


def test_the_binary_excel_format():
    assert trials(Path(__file__).with_name("trials.xls")) == (
        ["café", "café", "7"],
        ["off", "on", "on"],
        [0.25, 1, None],
    )


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["é", "naïve", "€5", "São", "½", "ÄÖÜ", "Müller\u2013Lüdenscheidt", "…", "¿Qué?", "œuvre"]),
        ("utf-8", ["é", "🙂🙂", "\x1b[31m\x07", "a\u200b", "日本語", "Ã©", "encoding=latin1 é"]),
        ("utf-16", ["a", "日本語"]),
    ],
)
def test_short_files_keep_their_letters(encoding, words):
    for text in (f"task,ok\n{word},1\n" for word in words):
        assert tables.parse_table_document(text.encode(encoding), "file") == text


@pytest.mark.parametrize(("encoding", "words"), [("cp1251", "Исправить ошибку"), ("cp949", "로그인 오류 수정")])
def test_another_scripts_code_page_is_refused_and_not_misread(encoding, words):
    with pytest.raises(HeededError, match="Save it as CSV in UTF-8"):
        tables.parse_table_document(("prompt,expect\n" + f"{words},yes\n" * 5).encode(encoding), "file")


def test_typed_cells_of_a_workbook(saved):
    date, share, error = Xml('s="1"><v>46023</v>'), Xml('s="2"><v>0.07</v>'), Xml('t="e"><v>#N/A</v>')
    rows = [[date, "on", share], ["", "off", True], [123456789012, "on", error], ["t", "on", 1.234], ["t", "on", "0,5"]]
    merged = '<mergeCells><mergeCell ref="A2:A3"/></mergeCells>'
    tasks, _, scores = trials(saved(xlsx({"Data": [["task", "arm", "score"], *rows]}, after=merged)))
    assert tasks[:3] == ["2026-01-01", "2026-01-01", "123456789012"]
    assert scores == [0.07, 1, None, 1.234, 0.5]


def test_two_sheets_that_both_fit_are_not_chosen_between(saved):
    tabs = {title: [["task", "arm", "score"], ["t", "on", score]] for title, score in (("May", 0), ("June", "x"))}
    with pytest.raises(HeededError, match="same columns on the sheets 'May', 'June'"):
        trials(saved(xlsx(tabs)))
    assert trials(saved(xlsx(tabs, hidden=["June"])))[2] == [0]
    with pytest.raises(HeededError, match="sheet 'June', row 2, column 'score': 'x' is not a number"):
        trials(saved(xlsx(tabs, hidden=["May"])))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (
            xlsx({"Data": [["task"]]}, rows_below='<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'),
            "5,000,000 cells",
        ),
        (
            xlsx({"Data": [["task"]]}, rows_below='<row r="1048576"><c r="E1048576"><v>1</v></c></row>'),
            "5,000,000 cells",
        ),
        (xlsx({"Data": [["task"]]})[:200], "damaged"),
        (packed({"word/document.xml": "<a/>"}), "no workbook"),
    ],
    ids=["past memory", "past the limit", "cut", "another archive"],
)
def test_an_unusable_workbook_names_its_cause(saved, data, cause):
    with pytest.raises(HeededError, match=cause):
        trials(saved(data))


@pytest.mark.parametrize(
    ("text", "totals"),
    [
        ("E1,a.py,2 | Total,,2", [1]),
        ("E1,a.py,2 | ,Grand Total,9 | Made on Monday", [1]),
        ("E1,a.py,2 | E2,b.py,3 | Total (2 rules),all,5 | Average,-,2.5", [2, 3]),
        ("Total,,5 | E1,a.py,2 | E2,b.py,3", [0]),
        ("E1,a,2 | E1,b,3 | E1 Total,,5 | E2,a,1 | Subtotal,,1 | Summe,,6", [2, 4, 5]),
        ("E1,2 | Total,2", [1]),
        ("Total,,0", [0]),
        ("E1,open | E2,fixed | Total,2", [2]),
        ("E1,open | Total: 1 finding", [1]),
        ("a,on,1 | a,off,1 | b,on,1 | b,off,0 | c,on,1 | c,off,1 | Total,on,3 | Total,off,2", [6, 7]),
        ("a,on,1 | b,on,0 | c,on,1 | Mean,on,0.67", [3]),
        ("a,on,1 | b,on,5 | c,on,6 | Total,on,12 | Median,on,5 | Std dev,on,2.6", [3, 4, 5]),
        ("a,on,1 | a,off,0 | a Total,,1 | b,on,1 | b,off,1 | b Total,,2", [2, 5]),
        ("a,on,1 | min,on,0 | max,on,1", []),
        ("E1,a.py,2 | total,b.py,2", []),
        ("E1,1 | E2,3 | total,2", []),
        ("E1,,2 | total,,7", []),
        ("E1,open | total,fixed", []),
        ("a,on,1 | total,on,", []),
        ("a,on,1 | a,off,0 | total,on,1 | total,off,0", []),
        ("a,on,0.4 | b,on,0.7 | mean,on,0.6", []),
    ],
)
def test_totals_are_told_from_rows_of_that_name(text, totals):
    assert sorted(find_total_rows([row.split(",") for row in text.split(" | ")])) == totals


def test_totals_among_json_objects(saved):
    for read in (trials, findings):
        (header, *rows), total = TABLES[read]
        files = (json.dumps([dict(zip(header, row, strict=True)) for row in each]) for each in (rows, [*rows, total]))
        clean, summed = (read(saved(text.encode())) for text in files)
        assert summed == clean


def test_a_task_named_like_a_total_is_kept_among_random_trials():
    chance = random.Random(0)
    for _ in range(300):
        tasks = [*"abcdef"[: chance.randint(1, 6)], chance.choice(["total", "Sum", "mean", "median", "count"])]
        chance.shuffle(tasks)
        repeats, value = chance.randint(1, 3), chance.choice([lambda: chance.randrange(2), chance.random])
        rows = [(task, arm, str(value())) for task in tasks for arm in ("off", "on") for _ in range(repeats)]
        assert not find_total_rows(rows)
