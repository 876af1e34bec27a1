"""A report's findings, whatever else it holds and however it was saved."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heeded.advisor.observers import hash_findings, parse_findings
from heeded.store.settings import ObserverSettings
from heeded.util.errors import HeededError

TWO = {("7", "open"), ("b.py", "fixed")}


def declared(**fields):
    return ObserverSettings(**{"report": "r", "identity": ("id",), "status": ("state",), "cadence": "daily"} | fields)


@pytest.mark.parametrize(
    "text",
    [
        '[{"id": 7, "state": "open", "age": 3}, {"id": "b.py", "state": "fixed"}]',
        '{"id": "b.py", "state": "FIXED"}\n\n{"ID": 7.0, "State": "open"}\n{"id": "7", "state": "open"}\n',
        '```json\n[{"id": 7, "state": "open"}, {"id": "b.py", "state": "fixed"}]\n```\n',
        "id,state,age\n7,open,3\nb.py,fixed,9\n",
        "Audit of 2026-03-01\n\nAge; State ;ID\n3;Open ;7\n;;\n9;fixed;b.py\n",
    ],
)
def test_every_form_gives_the_same_findings(text):
    assert parse_findings(text, "r", declared()) == TWO


def test_findings_and_fields_are_found_by_path():
    results = [{"rule": {"id": "E1"}, "at": [{"file": "a"}], "tags": ["y", "x"], "a.b": None}]
    observer = declared(findings="runs.0.results", identity=("rule.id", "at.0.file"), status=("tags", "a.b"))
    assert parse_findings(json.dumps({"runs": [{"results": results}]}), "r", observer) == {("E1", "a", "x\x1fy", "")}
    named = '{"found": {"7": {"state": "open"}, "b.py": {"state": "fixed"}}}'
    assert parse_findings(named, "r", declared(findings="found", identity=("$key",))) == TWO


@pytest.mark.parametrize(("name", "text"), [("r", "[]"), ("r", "id,state\n"), ("r.JSONL", "")])
def test_no_findings(name, text):
    assert parse_findings(text, name, declared()) == frozenset()


@pytest.mark.parametrize(
    ("text", "findings", "cause"),
    [
        ("", None, "is empty"),
        ("Traceback: secret", None, "no column 'id'"),
        ("id,ID,state\n1,2,secret", None, "more than one column 'id'"),
        ("id,state\n1,open\nsecret", None, "line 3 has too few cells"),
        ("id,state\n1,open,secret", None, "line 2. It has more cells"),
        ("id,state\n,secret", None, "line 2 has an empty identity"),
        ('{"id": 1, "state": "open"}\n{"id": "secret', None, "line 2 is no whole JSON object"),
        ('[{"id": "secret"}]', None, "item 1 has no field 'state'"),
        ('[{"id": 1, "state": {"secret": 4}}]', None, "more than values in 'state'"),
        ('{"error": "secret"}', "found", "no list at 'found'"),
        ('{"found": null}', "found", "no list at 'found'"),
        ('{"found": [{"id": 1', "found", "not one whole JSON document"),
    ],
)
def test_a_report_that_cannot_be_projected_names_the_cause_and_no_value(text, findings, cause):
    with pytest.raises(HeededError, match=cause) as raised:
        parse_findings(text, "r", declared(findings=findings))
    assert "secret" not in str(raised.value)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.text('ab,;"é', min_size=1), st.sampled_from(["open", "fixed"]), min_size=1), st.randoms())
def test_order_counters_and_format_change_nothing_and_any_status_does(states, random):
    def seen(states):
        rows = [{"id": key, "state": state, "seen": random.random()} for key, state in states.items()]
        random.shuffle(rows)
        table = io.StringIO()
        csv.writer(table).writerows([rows[0].keys(), *(row.values() for row in rows)])
        forms = json.dumps(rows), "\n".join(map(json.dumps, rows)), table.getvalue()
        return {hash_findings(parse_findings(text, "r", declared())) for text in forms}

    assert len(seen(states) | seen(states)) == 1
    assert not seen(states) & seen(states | {random.choice(list(states)): "muted"})
