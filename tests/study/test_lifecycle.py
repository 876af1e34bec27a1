"""The ledger, the steps of a study, and what makes its data not the registered data."""

import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import pytest
from support import Heeded
from support.made_up_studies import by_arm, played
from support.studies import make_study, write_files, write_study, write_task

from heeded.sandbox.gateway import GatewayTokens
from heeded.study.ledger import entries as ledger
from heeded.study.ledger import lifecycle
from heeded.study.ledger import trial_folders as evidence
from heeded.study.ledger.dataset import read_dataset, verify_study
from heeded.study.ledger.entries import read_ledger
from heeded.study.ledger.lifecycle import amend_study, invalidate_study, reclassify_trial
from heeded.study.report.builder import build_study_report
from heeded.study.runner.status import read_status
from heeded.study.spec.digests import digest_plan
from heeded.study.spec.loading import load_study
from heeded.study.spec.records import AgentPin, CheckItem, StudyCheck, TrialRecord, ValidityFlag, VerificationResult
from heeded.study.spec.schema import ScheduleSlot, Study, build_schedule
from heeded.util.bounded_reads import hash_file
from heeded.util.errors import HeededError, RefusalError

PIN = AgentPin(name="command", version="1.0", digest="a" * 64, path="/bin/sh")


def check_of(study: Study, *items: CheckItem) -> StudyCheck:
    return StudyCheck(time=datetime.now(UTC), digests=digest_plan(study), items=items, agent=PIN, arms={})


def registered(root: Path, **options: Any) -> Study:
    study = make_study(root, **options)
    lifecycle.register_study(study, check_of(study))
    return study


def staged(study: Study, slot: ScheduleSlot, attempt: int = 1, ending: Any = "passed", **fields: Any) -> Path:
    folder = study.root / ".under-way" / f"{slot.number}-{attempt}"
    write_files(folder, {"diff.patch": "+a line\n", "transcript/session.jsonl": "{}\n"})
    files = {name: hash_file(folder / name) for name in ("diff.patch", "transcript/session.jsonl")}
    fields |= {"began": datetime.now(UTC), "heeded_version": "0", "files": files}
    (folder / "trial.json").write_bytes(
        msgspec.json.encode(TrialRecord(slot=slot, attempt=attempt, ending=ending, **fields))
    )
    return folder


def play(study: Study, ending: Callable[[ScheduleSlot], str] = lambda _: "passed") -> Study:
    with lifecycle.open_run(study, PIN) as running:
        for slot in running.dataset.open_slots:
            running.accept(staged(study, slot, ending=ending(slot), cost_usd=0.25, calls=2))
        running.seal()
    return study


def attempt(study: Study, *args: Any, **fields: Any) -> None:
    with lifecycle.open_run(study, PIN) as running:
        running.accept(staged(study, build_schedule(study)[0], *args, **fields))


def extend(path: Path, text: str = "\n# more\n") -> None:
    path.write_text(path.read_text() + text)


@pytest.fixture(scope="module")
def original(tmp_path_factory: pytest.TempPathFactory) -> Path:
    options = {"sources": ["paper.md"], "files": {"paper.md": "A claim.\n"}, "agent": "tiny"}
    study = registered(tmp_path_factory.mktemp("sealed"), **options)
    return play(study, lambda slot: "failed" if slot.arm == "control" else "passed").root


@pytest.fixture
def sealed(original: Path, tmp_path: Path) -> Path:
    return Path(shutil.copytree(original, tmp_path / "copy"))


def test_a_study_takes_one_step_at_a_time(tmp_path: Path) -> None:
    study = make_study(tmp_path)
    with pytest.raises(HeededError, match="not registered"), lifecycle.open_run(study, PIN):
        pass
    failed = check_of(study, CheckItem(code="task", status="failed", message="No."))
    with pytest.raises(RefusalError, match="check failed"):
        lifecycle.register_study(study, failed)
    lifecycle.record_check(study, check := check_of(study))
    assert read_status(tmp_path).phase == "checked"
    extend(tmp_path / "addons/AGENTS.md")
    assert read_status(tmp_path).phase == "draft"
    with pytest.raises(RefusalError, match="changed after its check"):
        lifecycle.register_study(study, check)
    first = lifecycle.register_study(study, check_of(study))
    assert lifecycle.register_study(study, check_of(study)) == first
    lifecycle.record_check(study, failed)
    with lifecycle.open_run(study, PIN) as running:
        with pytest.raises(RefusalError, match="left to run"):
            running.seal()
        with pytest.raises(HeededError, match="Another heeded"), lifecycle.open_run(study, PIN):
            pass
    lifecycle.mark_reported(tmp_path)
    play(play(study))
    lifecycle.mark_reported(tmp_path)
    lifecycle.mark_reported(tmp_path)
    steps = ["checked", "checked", "registered", "running", *["trial"] * 4, "sealed", "reported"]
    assert [entry.event for entry in read_ledger(tmp_path).entries] == steps


def test_a_missing_file_is_not_frozen(tmp_path: Path) -> None:
    study = make_study(tmp_path)
    (tmp_path / "addons/AGENTS.md").unlink()
    with pytest.raises(RefusalError, match="cannot be frozen: addon:addons/AGENTS"):
        lifecycle.register_study(study, check_of(study))


def test_a_copy_verifies_despite_litter(sealed: Path) -> None:
    write_files(sealed, {"tasks/t1/tests/__pycache__/a.pyc": "", "trials/.DS_Store": "", "notes.md": "Mine."})
    found = verify_study(sealed, read_ledger(sealed).entries[2].previous)
    assert (found.valid, found.trials, found.files) == (True, 4, 12)
    assert not verify_study(sealed, "f" * 12).valid


def _drop_line(root: Path, index: int) -> None:
    lines = (root / "ledger.jsonl").read_bytes().splitlines(keepends=True)
    del lines[index]
    (root / "ledger.jsonl").write_bytes(b"".join(lines))


FAULTS: dict[str, Callable[[Path], object]] = {
    "study.toml was changed": lambda root: extend(root / "study.toml"),
    "add-on addons/AGENTS.md was changed": lambda root: extend(root / "addons/AGENTS.md"),
    "add-on addons/AGENTS.md was removed": lambda root: (root / "addons/AGENTS.md").unlink(),
    "source paper.md was changed": lambda root: extend(root / "paper.md"),
    "script was changed": lambda root: extend(root / "model.toml"),
    "task t1 was changed": lambda root: extend(root / "tasks/t1/tests/test.sh"),
    "task t2 was removed": lambda root: shutil.rmtree(root / "tasks/t2"),
    "task t3 was added": lambda root: shutil.copytree(root / "tasks/t1", root / "tasks/t3"),
    "cannot be loaded": lambda root: (root / "tasks/t1/instruction.md").unlink(),
    "registration.json was altered": lambda root: extend(root / "registration.json", " "),
    "registration.json is missing": lambda root: (root / "registration.json").unlink(),
    "does not hold: 00001-2": lambda root: shutil.copytree(root / "trials/00001-1", root / "trials/00001-2"),
    "missing: 00002-1": lambda root: shutil.rmtree(root / "trials/00002-1"),
    "altered: 00003-1": lambda root: extend(root / "trials/00003-1/trial.json", " "),
    "altered: 00004-1": lambda root: (root / "trials/00004-1/trial.json").write_text("[1"),
    "entry 4 does not follow": lambda root: _drop_line(root, 3),
    "entries from its end": lambda root: _drop_line(root, -1),
    "has lost entries": lambda root: (root / "ledger.jsonl").unlink(),
    "ledger.head is missing": lambda root: (root / "ledger.head").unlink(),
    "Reason: The key leaked.": lambda root: invalidate_study(root, "The key leaked"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_departure_is_named(sealed: Path, fault: str) -> None:
    FAULTS[fault](sealed)
    [found] = read_dataset(sealed).faults
    assert fault in found
    assert verify_study(sealed).faults == (found,)


def test_verify_reads_all_evidence(sealed: Path) -> None:
    extend(sealed / "trials/00001-1/diff.patch")
    shutil.rmtree(sealed / "trials/00002-1/transcript")
    write_files(sealed, {"trials/00003-1/more.log": ""})
    ends = ["diff.patch was changed.", "transcript/session.jsonl is missing.", "more.log was added."]
    assert [fault.split(": ")[1] for fault in verify_study(sealed).faults] == ends


def test_any_changed_byte_of_the_ledger_is_noticed(sealed: Path) -> None:
    chance, whole = random.Random(1), (sealed / "ledger.jsonl").read_bytes()
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        (sealed / "ledger.jsonl").write_bytes(damaged)
        assert read_ledger(sealed).fault
    with pytest.raises(RefusalError, match="ledger"):
        amend_study(sealed, "A note", {})


@pytest.mark.parametrize("tail", [b"", b'\n{"digest":"ab'])
def test_an_entry_cut_short_by_a_crash_is_dropped(sealed: Path, tail: bytes) -> None:
    (sealed / "ledger.jsonl").write_bytes((sealed / "ledger.jsonl").read_bytes().rstrip() + tail)
    amend_study(sealed, "After the crash", {})
    assert verify_study(sealed).valid
    assert len([json.loads(line) for line in (sealed / "ledger.jsonl").read_text().splitlines()]) == 9


@pytest.mark.parametrize(
    ("module", "step", "kept"),
    [(evidence, "_sync_tree", 0), (ledger, "replace_atomically", 1), (evidence, "_move_into_place", 1)],
)
def test_a_kill_at_any_step_of_accepting_doubles_nothing(tmp_path: Path, module: Any, step: str, kept: int) -> None:
    study = registered(tmp_path)

    def die() -> None:
        with lifecycle.open_run(study, PIN) as running:
            setattr(module, step, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
            running.accept(staged(study, build_schedule(study)[0], detail="before the kill"))

    child = multiprocessing.get_context("fork").Process(target=die)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert (len(read_dataset(tmp_path).counted), verify_study(tmp_path).faults) == (kept, ())
    attempts = read_dataset(play(study).root).attempts
    assert (len(attempts), sum(trial.detail == "before the kill" for trial in attempts)) == (4, kept)
    assert len(list((tmp_path / "trials").iterdir())) == 4


def test_evidence_is_written_once_and_only_for_the_schedule(tmp_path: Path) -> None:
    study = registered(tmp_path)
    attempt(study, 1, "blocked", detail="first")
    with pytest.raises(RefusalError, match="written once"):
        attempt(study, 1)
    attempt(study, 2)
    with pytest.raises(RefusalError, match="is extra"):
        attempt(study, 3)
    with lifecycle.open_run(study, PIN) as running, pytest.raises(RefusalError, match="does not belong to this study"):
        running.accept(staged(study, ScheduleSlot(2, 1, "t1", "other", 1)))
    assert [trial.detail for trial in read_dataset(tmp_path).attempts] == ["first", ""]


@pytest.mark.parametrize("moment", ["before", "during"])
def test_a_changed_plan_invalidates_for_good(tmp_path: Path, moment: str) -> None:
    study, addon = registered(tmp_path), tmp_path / "addons/AGENTS.md"
    text = addon.read_text()
    if moment == "before":
        extend(addon)
    with pytest.raises(RefusalError, match=r"AGENTS\.md was changed"), lifecycle.open_run(study, PIN) as running:
        extend(addon)
        running.accept(staged(study, build_schedule(study)[0]))
    addon.write_text(text)
    with pytest.raises(RefusalError, match="final"):
        play(study)
    dataset = read_dataset(tmp_path)
    assert (dataset.phase, len(dataset.attempts)) == ("invalidated", moment == "during")


def test_invalidating_stops_a_run_under_way(tmp_path: Path) -> None:
    study = registered(tmp_path)
    with lifecycle.open_run(study, PIN) as running, pytest.raises(RefusalError, match="Reason: First"):
        assert [invalidate_study(tmp_path, reason) for reason in ("First", "Second")] == ["First", "First"]
        running.accept(staged(study, build_schedule(study)[0]))


def test_a_plan_cannot_follow_its_trials(sealed: Path) -> None:
    extend(sealed / "study.toml")
    with pytest.raises(RefusalError, match="registered once"):
        lifecycle.find_existing_registration(load_study(sealed))
    for name in ("ledger.jsonl", "ledger.head", "registration.json"):
        (sealed / name).unlink()
    with pytest.raises(RefusalError, match="before its trials"):
        lifecycle.find_existing_registration(load_study(sealed))


def test_another_agent_version_is_refused_and_the_study_stays_valid(tmp_path: Path) -> None:
    study = registered(tmp_path)
    newer = msgspec.structs.replace(PIN, digest="b" * 64, version="1.1")
    with pytest.raises(RefusalError, match=r"1\.0 .* is 1\.1"), lifecycle.open_run(study, newer):
        pass
    assert verify_study(play(study).root).valid


def test_digests_cover_a_branch_a_linked_folder_and_the_agents_script(tmp_path: Path) -> None:
    def commit(text: str) -> None:
        write_files(tmp_path, {"repo/a.txt": text})
        for line in ("init -qb main", "add .", "-c user.name=a -c user.email=a@example.com commit -qm a"):
            subprocess.run(["git", *line.split()], cwd=tmp_path / "repo", env={"PATH": os.defpath}, check=True)

    commit("one")
    own = {"workspace/README.md": None, "task.toml": 'repository = "../../../repo"\ncommit = "main"\n'}
    agent = {"name": "command", "command": ["python3", "-u", "agent.py"]}
    root = write_study(tmp_path / "s", tasks={"a": own, "b": {}}, agent=agent, files={"agent.py": "", "lib/x": ""})
    (root / "tasks/b/tests/lib").symlink_to("../../../lib")
    (root / "tasks/b/tests/loop").symlink_to(".")
    before = digest_plan(load_study(root))
    commit("two")
    write_files(root, {"agent.py": "pass", "lib/x": "x"})
    changed = {key for key, digest in digest_plan(load_study(root)).items() if digest != before[key]}
    assert changed == {"task:a", "task:b", "program:agent.py"}


def test_replacements_run_out_but_pauses_use_none(tmp_path: Path) -> None:
    study = registered(tmp_path, decision={"replacements": 1})
    for number, cause in enumerate(["interrupted", "quota", "study_budget", "provider_error", "permission"], 1):
        assert len(read_dataset(tmp_path).open_slots) == 4
        attempt(study, number, "blocked", cause=cause)
    dataset = read_dataset(play(study).root)
    assert (dataset.phase, [slot.number for slot in dataset.exhausted], len(dataset.counted)) == ("sealed", [1], 3)


def test_a_mark_voids_only_on_a_trial_that_counts(tmp_path: Path) -> None:
    study, marks = (
        registered(tmp_path),
        (ValidityFlag("not_delivered", "It never arrived"), ValidityFlag("suspended", "Slept")),
    )
    attempt(study, 1, "harness_error", marks=marks)
    assert not read_dataset(tmp_path).faults
    attempt(study, 2, "failed", marks=marks)
    assert read_dataset(tmp_path).faults == ["Trials marked not_delivered: 00001-2. It never arrived."]
    with pytest.raises(RefusalError, match="cannot give a verdict"):
        play(study)


def test_an_amendment_only_raises_a_budget(tmp_path: Path) -> None:
    study = registered(tmp_path, budget={"usd": 5, "calls": 10})
    with lifecycle.open_run(study, PIN) as running:
        assert amend_study(tmp_path, "Dearer", {"calls": 2000}).text == "Budget raised, calls from 10 to 2,000: Dearer."
        assert (running.budget.calls, running.budget.usd) == (2000, 5)
    for budget in ({"calls": 1999}, {"usd": 5}, {"tokens": 10**9}, {"usd": float("nan")}):
        with pytest.raises(HeededError, match=r"only raise|finite"):
            amend_study(tmp_path, "Why not", budget)
    with pytest.raises(HeededError, match="empty"):
        amend_study(tmp_path, " ", {})
    with pytest.raises(RefusalError, match="sealed"):
        amend_study(play(study).root, "Late", {"usd": 9})
    assert (len(read_dataset(tmp_path).deviations), verify_study(tmp_path).valid) == (1, True)


def test_reclassifying_never_alters_a_measurement(tmp_path: Path) -> None:
    study = registered(tmp_path)
    attempt(study, 1, "failed", verification=VerificationResult(passed=False))
    record = (tmp_path / "trials/00001-1/trial.json").read_bytes()
    assert reclassify_trial(tmp_path, "1", "blocked", "Disk full").was == "failed"
    with pytest.raises(RefusalError, match="measured as failed"):
        reclassify_trial(tmp_path, "1", "passed", "By a detour")
    attempt(study, 2, "blocked", verification=VerificationResult(passed=False))
    refused: Any = [("1-1", "failed", "later attempt"), ("1", "passed", "no verifier"), ("9", "failed", "no trial")]
    for typed, ending, why in refused:
        with pytest.raises(HeededError, match=why):
            reclassify_trial(tmp_path, typed, ending, "Because")
    reclassify_trial(tmp_path, "00001-2", "failed", "The agent's own doing")
    assert read_dataset(play(study).root).counted[1].id == "00001-2"
    assert "after the seal" in reclassify_trial(tmp_path, "2", "harness_error", "Late").text
    dataset = read_dataset(tmp_path)
    assert (dataset.open_slots, len(dataset.exhausted), dataset.faults) == ((), 1, [])
    assert (tmp_path / "trials/00001-1/trial.json").read_bytes() == record


def test_pilot_trials_never_count(tmp_path: Path) -> None:
    study = make_study(tmp_path)
    evidence.accept_pilot_trial(tmp_path, staged(study, build_schedule(study)[0]))
    lifecycle.register_study(study, check_of(study))
    assert (len(evidence.read_pilot_trials(tmp_path)), read_dataset(tmp_path).attempts) == (1, ())
    extend(tmp_path / "pilot/00001-1/trial.json")
    assert verify_study(tmp_path).faults == ("The record of pilot trial 00001-1 is altered.",)


def test_a_successor_bars_tasks_and_rows_by_digest(sealed: Path, tmp_path: Path) -> None:
    study = registered(tmp_path / "second", predecessor={"study": "../copy"})
    with lifecycle.open_run(study, PIN) as running, pytest.raises(RefusalError, match="does not belong to this study"):
        assert running.registration.predecessor == verify_study(sealed).id
        running.accept(Path(shutil.copytree(sealed / "trials/00001-1", study.root / ".under-way/old")))
    root = write_study(tmp_path / "third", tasks={"new": {}}, predecessor={"study": "../second", "bar_tasks": True})
    shutil.copytree(sealed / "tasks/t1", root / "tasks/renamed")
    with pytest.raises(RefusalError, match=r"barred: renamed\."):
        lifecycle.register_study(third := load_study(root), check_of(third))
    shutil.rmtree(root / "tasks/renamed")
    barred = lifecycle.register_study(third := load_study(root), check_of(third)).barred
    assert hash_file(sealed / "trials/00001-1/trial.json") in barred
    with pytest.raises(HeededError, match="cannot be a predecessor"):
        registered(tmp_path / "fourth", predecessor={"study": "../third/tasks"})


def test_status_is_the_same_whatever_the_results(sealed: Path, tmp_path: Path) -> None:
    other = play(registered(tmp_path / "other", agent="tiny"), lambda _: "timed_out").root
    one, two = (msgspec.to_builtins(read_status(root)) for root in (sealed, other))
    assert {key for key in one if one[key] != two[key]} == {"id", "registered", "head", "next"}
    spent = {"usd": 1.0, "tokens": None, "calls": 8, "unpriced": 0, "extra_usage_calls": 0, "tokens_unmeasured": 4}
    assert (one["done"], one["spent"]) == (4, spent)


def test_status_and_report_agree_on_tokens_that_were_only_partly_measured(heeded: Heeded, tmp_path: Path) -> None:
    usages = {1: GatewayTokens(input=70), 2: GatewayTokens()}
    whole = GatewayTokens(input=10, cache_read=3, output=2)
    root = played(tmp_path / "s", lambda slot: by_arm(slot) | {"usage": usages.get(slot.number, whole)}, tasks=2)
    for spent in (read_status(root).spent, build_study_report(root).spent):
        assert (spent.tokens, spent.tokens_unmeasured) == (30, 2)
    assert "at least 30 tokens" in heeded("study", "status", str(root)).stdout
    root = played(tmp_path / "whole", lambda slot: by_arm(slot) | {"usage": whole}, tasks=2)
    assert "; 60 tokens" in heeded("study", "status", str(root)).stdout


def test_the_commands(heeded: Heeded, sealed: Path) -> None:
    assert heeded.json("study", "verify", str(sealed))["valid"]
    heeded("study", "amend", str(sealed), "--note", "A \x1b[31m note")
    heeded("study", "reclassify", str(sealed), "1", "BLOCKED", "--reason", "Disk full")
    heeded("study", "invalidate", str(sealed), "--reason", "The key leaked")
    shown = heeded("study", "status", str(sealed)).stdout
    assert all(text in shown for text in ("3 of 4 done, 1 left empty", "Disk full", "The key leaked", "\\x1b"))
    assert "The key leaked" in heeded("study", "verify", str(sealed), status=1).stdout
    assert "final" in heeded("study", "amend", str(sealed), "--note", "More", status=1).stderr


def test_register_runs_the_check_first(heeded: Heeded, tmp_path: Path) -> None:
    root = write_study(tmp_path / "study", tasks={"t1": {"tests/test.sh": "#!/bin/sh\ntrue\n"}}, backend="plain")
    assert not json.loads(heeded("study", "register", str(root), "--json", status=1).stdout)["registered"]
    assert not (root / "registration.json").exists()
    write_task(root / "tasks/t1")
    first = heeded.json("study", "register", str(root))
    assert verify_study(root, first["head"]).valid
    assert f"registered already, as {first['id']}" in heeded("study", "register", str(root)).stdout
