"""A few seeded inputs for every parser, and proof that the harness tells each kind of fault."""

import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from fuzz.harness import Target, empty_home, fuzz
from fuzz.mutations import Text
from fuzz.table import print_table
from fuzz.targets import TARGETS
from heeded import HeededError
from heeded.agents.copilot_cli import transcript
from heeded.rules.parsing import parse_rules

COPILOT = next(target for target in TARGETS if target.name.startswith("copilot"))


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_damaged_inputs_give_a_result_or_a_refusal(target):
    outcome = fuzz(target, seed=1, examples=8, cap=20)
    assert not outcome.faults, "\n".join(f"{given.how}\n{details}" for given, details in outcome.faults.values())
    assert outcome.inputs == 8
    with empty_home() as home:
        assert target.feed(target.samples()[0].whole(), home)


def planted(feed, **options):
    sample = Text("note.txt", "name: a\n")
    target = Target("planted", lambda: [sample], lambda given, home: given == sample.whole() or feed(given.data))
    return target, fuzz(target, seed=1, **options)


def test_a_crash_is_told_once_with_its_input_and_a_refusal_is_no_fault(capsys, monkeypatch, tmp_path):
    def feed(data):
        if len(data) % 2:
            raise HeededError("No.")
        return data[len(data)]

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    target, outcome = planted(feed, examples=20)
    assert outcome.refused and outcome.faulty > 1 and len(outcome.faults) == 1
    assert print_table([(target, outcome)]) == 1
    out, err = capsys.readouterr()
    assert f"| planted | 20 | 0 | {outcome.refused} | {outcome.faulty} |" in out and "IndexError" in err
    assert Path(re.search("Input: (.*)", err)[1]).read_bytes() == next(iter(outcome.faults.values())).input.data


def test_a_hang_is_told_although_the_parser_catches_every_exception():
    def feed(data):
        try:
            return re.match("(a+)+b", "a" * 60)
        except Exception:
            return False

    _, outcome = planted(feed, examples=1, cap=0.05)
    assert [kind.split()[0] for kind in outcome.faults] == ["Hang"]


@pytest.mark.parametrize(("spoil", "kind"), [(lambda _: {}["a"], "KeyError"), (lambda r: r.tracks.clear(), "LostRuns")])
def test_a_bad_line_that_costs_its_file_is_told_although_the_scan_goes_on(monkeypatch, spoil, kind):
    read = transcript.READER.read

    def gives_up(path, reading):
        read(path, reading)
        if reading.unreadable_lines:
            spoil(reading)

    monkeypatch.setattr(transcript, "READER", replace(transcript.READER, read=gives_up))
    built = COPILOT.samples()[:1]
    outcome = fuzz(COPILOT._replace(samples=lambda: built), seed=1, examples=25, cap=20)
    assert kind in [each.split()[0] for each in outcome.faults]


def test_a_number_that_python_cannot_print_is_refused_with_its_line():
    with pytest.raises(HeededError, match="rules, line 3, rule 1, within: this number has over 300 digits"):
        parse_rules("[[rule]]\nid = 'a'\nwithin = 0x" + "f" * 5000, "rules")
