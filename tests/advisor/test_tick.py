"""The tick over simulated days, and the real command."""

import json
import os
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from heeded.advisor.log import load_propensity, read_advice_log
from heeded.advisor.tick import run_tick
from heeded.agents.environment import UserEnvironment
from heeded.store import advice
from heeded.store.database import open_store

START = datetime(2026, 3, 1, tzinfo=UTC)
SURFACE = '[surfaces.nightly]\naddons = ["audit"]\n'


def observer(name="audit", cadence="hourly", status='["state"]'):
    return (
        f'[observers.{name}]\nreport = "~/{name}.json"\nidentity = ["id"]\nstatus = {status}\ncadence = "{cadence}"\n'
    )


class Cron:
    def __init__(self, heeded):
        self.heeded, self.environment = heeded, UserEnvironment(heeded.home, heeded.project)
        heeded.data.mkdir()
        self.declare(observer())

    def declare(self, text):
        (self.heeded.data / "settings.toml").write_text(text)

    def write(self, hour, findings, name="audit"):
        path, now = self.heeded.home / f"{name}.json", START + timedelta(hours=hour)
        rows = [{"id": key, "state": state, "seen": hour, "at": str(now)} for key, state in findings.items()]
        path.write_text(json.dumps(rows[::-1] if hour % 2 else rows))
        os.utime(path, (now.timestamp(), now.timestamp()))

    def tick(self, hour, budget=60):
        return run_tick(self.heeded.data, self.environment, START + timedelta(hours=hour), budget)

    def state(self, hour, findings=None):
        if findings is not None:
            self.write(hour, findings)
        return self.tick(hour).observers[0].state

    def entries(self, kind="feedback"):
        with open_store(self.heeded.data) as store:
            return list(advice.iter_entries(store, kind))


@pytest.fixture
def cron(heeded):
    return Cron(heeded)


@pytest.mark.parametrize("changed_at", [None, 12 * 24 + 13])
def test_thirty_days_of_counters_are_never_useful_and_one_change_is_useful_once(cron, changed_at):
    for hour in range(0, 30 * 24, 4):
        cron.state(hour, {"a": "open", "b": "fixed" if changed_at and hour >= changed_at else "open"})
    entries = cron.entries()
    assert len(entries) == len({entry.time // 86_400 for entry in entries}) == 30
    assert sum(entry.useful for entry in entries) == bool(changed_at)


def test_the_life_of_an_observer(cron):
    steps = [
        (0, {"a": "open"}, "baseline"),
        (30, None, "waiting"),
        (31, {"a": "open"}, "not_useful"),
        (32, {"a": "open", "b": "open"}, "held"),
        (33, {"a": "open"}, "held"),
        (34, {"a": "open"}, "held"),
        (48, None, "useful"),
        (80, None, "waiting"),
        (100, {}, "useful"),
        (130, {}, "not_useful"),
    ]
    assert [cron.state(hour, findings) for hour, findings, _ in steps] == [state for *_, state in steps]
    assert cron.entries()[-1].evidence == "Still no findings."


def test_entries_on_either_side_of_midnight_are_both_kept(cron):
    for hour, state in (1, "open"), (23.999, "fixed"), (24, "fixed"):
        cron.state(hour, {"a": state})
    assert [entry.useful for entry in cron.entries()] == [1, 0]


def test_a_broken_report_a_restored_copy_and_new_fields_are_no_change(cron):
    cron.state(5, {"a": "open"})
    (cron.heeded.home / "audit.json").write_text('[{"id": "a", ')
    assert cron.state(6) == "not_judged"
    cron.write(1, {"old": "open"})
    assert (cron.state(7), cron.entries()) == ("waiting", [])
    assert cron.state(8, {"a": "open"}) == "not_useful"
    cron.declare(observer(status="[]"))
    assert cron.state(40, {"a": "open"}) == "baseline"


def test_an_empty_file_of_lines_counts_once_it_has_settled(cron):
    cron.declare(observer().replace(".json", ".jsonl"))
    (path := cron.heeded.home / "audit.jsonl").touch()
    os.utime(path, (START.timestamp(), START.timestamp()))
    assert (cron.state(0), cron.state(1)) == ("not_judged", "baseline")


def test_the_tick_has_its_own_rate_and_no_part_in_the_comparison(cron):
    cron.declare(SURFACE + '[surfaces."nightly:triage"]\naddons = ["pdf"]\n' + observer())
    for hour in range(3):
        cron.write(hour, {str(hour): "private-value"})
        surfaces = cron.tick(hour).surfaces
    assert [set(each.candidates) for each in surfaces] == [{"audit"}, {"audit", "pdf"}]
    assert len({entry.match for entry in cron.entries("match") if entry.surface == "nightly:triage"}) == 1
    with open_store(cron.heeded.data) as store:
        now = START + timedelta(days=1)
        assert [load_propensity(store, "audit", role, now).value for role in ("observer", "worker")] == [0.615, 0.5]
        assert read_advice_log(store, now).comparison == []
        assert "private-value" not in "".join(store._db.iterdump())


def test_one_failure_costs_no_other_observer_and_cadences_give_the_ceiling(cron):
    home = cron.heeded.home
    cadences = {"gone": "weekly", "pipe": "2d", "huge": "30m", "audit": "daily"}
    cron.declare("".join(observer(*each) for each in cadences.items()))
    os.mkfifo(home / "pipe.json")
    (home / "huge.json").write_bytes(b" " * (8 * 2**20 + 1))
    cron.write(0, {})
    answer = cron.tick(100)
    assert [each.state for each in answer.observers] == ["not_judged"] * 3 + ["baseline"]
    for each, cause in zip(
        answer.observers, ("No such file", "not a regular file", "8 MiB", "4 days old"), strict=True
    ):
        assert cause in each.detail
    assert answer.most_feedback_a_day == pytest.approx(1 / 7 + 1 / 2 + 2, abs=1e-3)


def test_overlapping_ticks_make_one_entry(cron):
    cron.state(0, {})
    cron.write(1, {"a": "open"})
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(cron.state, [1] * 4)) == ["useful"] + ["waiting"] * 3


def test_a_locked_store_delays_a_judgement_and_loses_none(cron):
    cron.state(0, {})
    cron.write(1, {"a": "open"})
    with open_store(cron.heeded.data) as store, store.write_transaction():
        assert "locked" in cron.tick(1, budget=2).observers[0].detail
    assert cron.state(2) == "useful"


def test_the_budget_holds_when_the_store_cannot_even_be_opened(cron):
    with closing(sqlite3.connect(cron.heeded.data / "store.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        began = time.monotonic()
        answer = cron.heeded.json("advisor", "tick", "--budget", "0.3")
    assert "budget ran out" in answer["problem"]
    assert time.monotonic() - began < 30, "the store's own wait is a minute"


def test_a_report_in_an_excluded_project_is_not_read(cron):
    cron.declare('[privacy]\nexcluded_projects = ["/client"]\n' + observer().replace("~", "/client"))
    assert "excluded" in cron.tick(0).observers[0].detail


def test_the_kill_switch_writes_nothing(cron):
    cron.write(0, {})
    assert cron.heeded.json("advisor", "tick", HEEDED_TICK_OFF="1")["off"]
    (cron.heeded.data / "tick.off").touch()
    assert cron.tick(0).off
    assert sorted(os.listdir(cron.heeded.data)) == ["settings.toml", "tick.off"]


def test_bad_settings_and_an_unusable_store_exit_0_with_the_cause(cron):
    (cron.heeded.data / "store.sqlite").unlink(missing_ok=True)
    (cron.heeded.data / "store.sqlite").mkdir()
    assert "Cannot open" in cron.tick(0).problem
    cron.declare(observer(cadence="often"))
    assert "the cadence 'often'" in cron.heeded("advisor", "tick").stdout


def test_the_command_opens_no_socket_and_starts_no_process(cron):
    cron.declare(SURFACE + observer())
    cron.write(0, {"a": "open"})
    watched = """import sys
names = "socket.", "subprocess.", "os.exec", "os.fork", "os.posix_spawn", "os.spawn", "os.system"
sys.addaudithook(lambda event, _: event.startswith(names) and print(event, file=sys.stderr))
from heeded.cli import main
main(["advisor", "tick"])"""
    done = cron.heeded.program(sys.executable, "-c", watched)
    assert done.stderr == ""
    assert "at most 1 a day" in done.stdout
    assert "1 waiting for a new report" in done.stdout
