"""`heeded decisions census`, on generated histories."""

import json
import random

import pytest
from msgspec.structs import replace
from support.decision_tasks import RULED_OUT, commit, decisions
from support.real_agents import bubblewrap_program

from heeded.decisions.records import TrustPolicy
from heeded.decisions.tasks import supply
from heeded.decisions.tasks.census import build_census
from heeded.stats.power import simulate_power
from heeded.stats.records import PowerAssumptions
from heeded.study.mining import qualification
from heeded.util.git import run_git


def change(repository, file, word, trailers="", test=None):
    files = {file: f"echo {word}\n", f"tests/test_{word}.sh": test or f"grep -q {word} {file}\n"}
    return commit(repository, files, trailers)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    shop = tmp_path_factory.mktemp("census") / "shop@home"
    commit(shop, {"prices.sh": "echo\n", "log.sh": "echo\n", "mail.sh": "echo\n"})
    made = {"own_record": change(shop, "prices.sh", "first", RULED_OUT), "elsewhere": change(shop, "mail.sh", "mail")}
    run_git(shop, "mv", "prices.sh", "rates.sh")
    commit(shop, {"README": "Moved.\n"})
    made["renamed"] = change(shop, "rates.sh", "second")
    made["idle_test"] = change(shop, "rates.sh", "third", test="true\n")
    commit(shop, {"log.sh": "echo plain\n"}, "Ruled-out: colour | unreadable\nExpires: 1960-01-01")
    made["expired"] = change(shop, "log.sh", "fourth")
    commit(shop, {"README": "Again.\n"}, "Supersedes: r-cache")
    made["superseded"] = change(shop, "rates.sh", "fifth")
    return shop, made


@pytest.mark.system
def test_each_commit_has_its_reason(history, tmp_path, monkeypatch):
    bubblewrap_program()
    monkeypatch.setattr(qualification, "_SPARE_SECONDS", 0)
    shop, made = history
    census = json.loads(decisions(tmp_path, "census", shop, "--test-command", "sh {tests}", "--json", status=1).stdout)
    [found] = census["repositories"]
    reasons = {fate["commit"]: fate["reason"] for fate in found["fates"]}
    assert {name: reasons[own] for name, own in made.items()} == {
        "own_record": "no_record",
        "elsewhere": "no_record",
        "renamed": None,
        "idle_test": "passes_before",
        "expired": "record_ended",
        "superseded": "record_ended",
    }
    assert [found[key] for key in ("records", "candidates", "with_record", "testable", "qualified")] == [
        2,
        6,
        2,
        1,
        None,
    ]
    assert sum(found["fell_out"].values()) + 1 == found["commits"] == 10
    assert (census["can_run"], census["tasks"], census["power"]) == (False, 1, None)


def test_a_pin_hides_what_came_later(history, tmp_path):
    shop, made = history
    said = " ".join(decisions(tmp_path, "census", f"{shop}@{made['renamed']}", status=1).stdout.split())
    assert f"shop@home@{made['renamed'][:10]} 1 5 3 1 unknown unknown" in said
    assert "The study cannot be run. Supply: 1 candidate with a record" in said


def test_bad_arguments_are_refused(history, tmp_path):
    shop = history[0]
    for arguments, said in (
        ([f"{shop}@nowhere"], "has no commit nowhere"),
        ([shop, f"{shop}@HEAD~1"], "named twice"),
        ([tmp_path / "gone@v1"], "There is no folder"),
        ([shop, "--baseline", "0.9"], "is not a rate"),
        ([shop, "--setup", "make"], "Give --test-command"),
    ):
        assert said in decisions(tmp_path, "census", *arguments, status=2).stderr


def supply_at_head(repository):
    pinned = supply.PinnedRepository(
        repository, run_git(repository, "rev-parse", "HEAD").decode().strip(), TrustPolicy()
    )
    return supply.count_task_supply(pinned, (), None, None, {}, 1, lambda _: None)


def test_only_qualified_tasks_can_be_enough(history):
    one, truth = supply_at_head(history[0]), PowerAssumptions(effect=0.4, min_effect=0.1, baseline=0.3)
    ceiling = build_census([replace(one, with_record=count) for count in (30, 0, 10)], truth, 3)
    assert (ceiling.can_run, ceiling.tasks, ceiling.assumptions.strata) == (None, 40, (30, 10))
    assert simulate_power(ceiling.assumptions, ceiling.needed, 3).power >= 0.8
    needed = build_census([one], truth, 3).needed
    assert [build_census([replace(one, qualified=n)], truth, 3).can_run for n in (needed - 1, needed)] == [False, True]


@pytest.mark.parametrize("seed", range(2))
def test_the_shortcut_loses_no_candidate(tmp_path, monkeypatch, seed):
    chance, shop, files = random.Random(seed), tmp_path / "shop", ["a.sh", "b.sh", "c.sh"]
    commit(shop, {name: f"echo {name}\n" for name in files})
    for step in range(12):
        if chance.random() < 0.3:
            run_git(shop, "mv", files.pop(chance.randrange(3)), moved := f"moved{step}.sh")
            files.append(moved)
        last = change(shop, chance.choice(files), f"w{step}", "Ruled-out: this | that" * (chance.random() < 0.2))
        if chance.random() < 0.1:
            run_git(shop, "notes", "add", "-m", "Ruled-out: noted | why", last)
    quick = supply_at_head(shop)
    monkeypatch.setattr(supply, "_find_commits_near_records", lambda _: {fate.commit for fate in quick.fates})
    assert quick.with_record and quick == supply_at_head(shop)
