"""The quick cases of benchmarks/limits.py, and that its bench can say no."""

import sys

import pytest
from oversized.bench import Cap, Case
from oversized.running import CASES, play, report

PATIENT = Cap(seconds=300)
LIMIT = "heeded's `settings.toml`"


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in CASES if case.quick], ids=lambda case: f"{case.limit}: {case.fed}")
def test_an_input_past_its_limit_is_turned_away(case):
    assert play(case, PATIENT).fault is None


def test_an_input_that_is_not_refused_fails_the_run(capsys):
    accepted = play(Case(LIMIT, "nothing", lambda at: at.refuses("scan", saying="1 MiB"), True), PATIENT)
    assert report([accepted]) == 1
    assert f"**Fault.** {LIMIT}, fed nothing: it exited 0" in capsys.readouterr().out
    assert report([accepted._replace(fault=None)]) == 0


@pytest.mark.parametrize(
    ("code", "cap", "fault"),
    [
        ("import sys; sys.exit(2)", PATIENT, "it did not say '1 MiB'"),
        ("bytearray(2**28)", PATIENT._replace(memory_bytes=2**27), "MemoryError"),
        ("open('file', 'wb').write(bytes(2**21))", PATIENT._replace(file_bytes=2**20), "File too large"),
        ("import signal; signal.pause()", Cap(seconds=0.1), "past the cap on time"),
    ],
)
def test_the_caps_hold_and_a_refusal_must_name_its_limit(code, cap, fault):
    case = Case(LIMIT, "", lambda at: at.capped(sys.executable, "-S", "-c", code, statuses=(2,), saying="1 MiB"), True)
    assert fault in play(case, cap).fault
