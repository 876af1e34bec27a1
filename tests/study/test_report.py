"""A study's verdict, the evidence behind it, and the forms that it takes."""

import csv
import io
import math
import random
import re
from pathlib import Path
from typing import Any

import msgspec
import pytest
from support import Heeded
from support.made_up_studies import Fields, by_arm, played, trial_of
from support.studies import make_study

from heeded.document.markdown import render_markdown
from heeded.model.results import AddonDelivery, TrialShare
from heeded.reports.wording import format_usd
from heeded.sandbox.gateway.calls import GatewayTokens
from heeded.study.ledger import trial_folders as evidence
from heeded.study.ledger.lifecycle import amend_study, reclassify_trial
from heeded.study.report.builder import build_study_report, explain_unmet_requirement
from heeded.study.report.documents import build_report_sections, build_study_document
from heeded.study.report.trial_details import load_trial_details
from heeded.study.spec.metrics import build_trial_table
from heeded.study.spec.records import (
    FileChange,
    LoadedAddon,
    StudyTreatment,
    TrialMachine,
    ValidityFlag,
    VerificationResult,
    WorkspaceChanges,
)
from heeded.study.spec.schema import DecisionRuleSpec, ScheduleSlot, StudySpec, build_schedule
from heeded.util.errors import HeededError

SLOT = ScheduleSlot(1, 1, "t1", "control", 1)
BLOCKED = {"ending": "blocked", "cause": "provider_error"}


def told(root: Path) -> str:
    return "\n".join(line for section in build_report_sections(build_study_report(root)) for line in section.lines)


def costly(slot: ScheduleSlot) -> Fields:
    """Every trial passes. The treatment costs 0.10 more, of which 0.03 is its own text, and writes notes."""
    more, wobble = slot.arm == "treatment", int(slot.task[1:]) / 1000
    files = FileChange("app.py", "modified", 4, 2), *[FileChange("NOTES.md", "added", 10, 0)] * more
    return by_arm(slot) | {
        "ending": "passed",
        "cost_usd": 0.2 + 0.1 * more + wobble,
        "carried_usd": 0.03 if more else None,
        "usage": GatewayTokens(input=1000 + 500 * more, cache_read=100, output=50),
        "carried_tokens": 200 if more else None,
        "changes": WorkspaceChanges(files),
        "loaded": int(slot.task[1:]) <= 4 if more else None,
    }


@pytest.fixture(scope="module")
def helpful(tmp_path_factory: pytest.TempPathFactory) -> Path:
    def outcome(slot: ScheduleSlot) -> list[Fields]:
        failure = (
            {"verification": VerificationResult(passed=False, failure_class="build")} if slot.arm == "control" else {}
        )
        return [*[BLOCKED | {"cost_usd": 0.5}] * (slot.number == 1), by_arm(slot) | failure]

    return played(tmp_path_factory.mktemp("helpful") / "study", outcome)


def test_the_json_keeps_the_contract_and_the_csv_gives_the_same_estimate(heeded: Heeded, helpful: Path) -> None:
    report = heeded.json("study", "report", str(helpful), "--require", "helps")
    assert (report["verdict"], report["estimate"], report["scope"]) == ("helps", pytest.approx(1), "general")
    assert report["registered"] is True
    assert {name: (arm["trials"], arm["measured"]) for name, arm in report["arms"].items()} == {
        "control": (6, 6),
        "treatment": (6, 6),
    }
    (rows := heeded.folder / "rows.csv").write_text(heeded("study", "report", str(helpful), "--csv").stdout)
    again = heeded.json("analyze", str(rows), "--metric", "success", "--control", "control")
    assert (again["estimate"], again["interval"]) == (report["estimate"], report["interval"])


@pytest.mark.parametrize(("has_fired", "words"), [(True, "fired in 1 trial"), (False, "was unobservable in 1 trial")])
def test_a_plugin_is_told_by_its_parts_and_a_hook_by_its_firing(tmp_path: Path, has_fired: bool, words: str) -> None:
    parts = [
        StudyTreatment(kind="plugin", name="kit", version="1"),
        StudyTreatment(kind="hook", name="Stop", version="2"),
    ]
    unseen = AddonDelivery(kind="hook", name="Stop", delivery="unknown", path="hooks.json", scope="plugin")
    fields = {
        "ending": "passed",
        "arrivals": (unseen,),
        "everything_loaded": (LoadedAddon("hook", "Stop", "2", True),) * has_fired,
    }
    root = played(tmp_path, lambda _: fields, treatments={"treatment": parts}, tasks=1)
    assert f"Stop (hook, version 2) {words}" in told(root)
    assert "kit (plugin, version 1) was judged by its parts" in told(root)
    assert any("unobservable" in line for line in build_study_report(root).warnings) != has_fired


def test_money_has_its_sign_wherever_it_is_told(tmp_path: Path) -> None:
    text = render_markdown(build_study_document(build_study_report(played(tmp_path, costly, tasks=2))))
    assert re.search(r"with failures paid for: \\?\$0\.\d+ in", text)
    assert [format_usd(value) for value in (0, 1e-6, 0.0123, 1234.5)] == ["$0", "<$0.0001", "$0.0123", "$1,234.50"]


def test_the_gate_prints_the_report_and_exits_with_1(heeded: Heeded, helpful: Path) -> None:
    done = heeded("study", "report", str(helpful), "--require", "no_effect", status=1)
    assert done.stdout.startswith("Helps: ")
    assert "Failures in 'control': 6 build." in done.stdout
    assert "unobservable" not in done.stdout
    assert done.stderr == "Required: no effect. The verdict is: helps for 'treatment'.\n"


def test_a_replaced_attempt_is_visible_and_paid_for_but_in_no_rate(helpful: Path) -> None:
    report = build_study_report(helpful)
    assert sum(arm.endings.get("blocked", 0) for arm in report.evidence.values()) == 1
    assert [arm.passed for arm in report.evidence.values()] == [TrialShare(0, 6), TrialShare(6, 6)]
    assert "All 13 attempts took at least $0.5000." in told(helpful)
    assert report.evidence["treatment"].cost_usd is None
    first, second = load_trial_details(helpful, "1-1"), load_trial_details(helpful, "1")
    assert (first.in_dataset, second.in_dataset, second.other_attempts) == (False, True, ["00001-1"])
    with pytest.raises(HeededError, match="no trial '99'"):
        load_trial_details(helpful, "99")


def test_cost_is_split_into_carrying_and_work_and_conduct_is_compared(tmp_path: Path) -> None:
    root = played(tmp_path, costly, decision={"metric": "cost_usd"})
    report = build_study_report(root)
    arm = report.evidence["treatment"]
    assert report.verdict == "harms"
    assert (arm.offered, arm.loaded, arm.followed) == (TrialShare(6, 6), TrialShare(4, 6), None)
    assert arm.tokens and (arm.tokens.total, arm.tokens.carrying, arm.tokens.work) == (1650, 200, 1450)
    assert (arm.means["lines_added"], arm.means["tool_calls"]) == (14, None)
    assert "$0.1000 more than in the control: about $0.0300 more for carrying the add-on, and $0.0700 more" in told(
        root
    )
    assert [(each.path, each.in_control, each.in_arm) for each in report.files] == [
        ("NOTES.md", TrialShare(0, 6), TrialShare(6, 6))
    ]


def test_predictions_can_hold_fail_or_go_unjudged(tmp_path: Path) -> None:
    predictions = [
        {"text": "dearer", "metric": "cost_usd", "at_least": 0.4, "at_most": 0.6},
        {"text": "much dearer", "metric": "cost_usd", "at_least": 0.6},
        {"text": "hardly dearer", "metric": "cost_usd", "at_most": 0.1},
        {"text": "better", "verdict": "helps"},
        {"text": "busier", "metric": "tool_calls", "at_least": 0.1},
        {"text": "tidier"},
    ]
    report = build_study_report(played(tmp_path, costly, predictions=predictions))
    assert [each.held for each in report.predictions] == [True, False, False, False, None, None]


def test_an_unfinished_study_is_exploratory_and_passes_no_gate(tmp_path: Path) -> None:
    report = build_study_report(played(tmp_path, stop_after=10, predictions=[{"text": "better", "verdict": "helps"}]))
    assert (report.verdict, report.registered, report.exploratory) == ("helps", False, True)
    assert "(exploratory)" in report.sentence
    assert "2 trials to go" in report.warnings[0]
    assert report.predictions[0].held is None
    assert explain_unmet_requirement(report, ["helps"]) == "Required: helps. An exploratory result is no verdict."


def test_a_draft_is_told_by_its_pilot_or_says_what_to_do(tmp_path: Path) -> None:
    study = make_study(tmp_path)
    with pytest.raises(HeededError, match="Next: heeded study register"):
        build_study_report(tmp_path)
    for slot in build_schedule(study):
        (folder := tmp_path / ".under-way" / str(slot.number)).mkdir(parents=True)
        (folder / "trial.json").write_bytes(msgspec.json.encode(trial_of(slot, **by_arm(slot))))
        evidence.accept_pilot_trial(tmp_path, folder)
    report = build_study_report(tmp_path)
    assert (report.estimate, report.registered) == (1, False)
    assert "pilot" in report.warnings[0]


def test_a_void_report_gives_no_result_away(tmp_path: Path) -> None:
    def outcome(slot: ScheduleSlot) -> Fields:
        return costly(slot) | {"marks": (ValidityFlag("not_delivered", "It was absent."),) * (slot.number == 3)}

    report = build_study_report(played(tmp_path, outcome, predictions=[{"text": "better", "verdict": "helps"}]))
    assert (report.verdict, report.estimate, report.files, report.predictions[0].held) == ("void", None, [], None)
    assert all(not (arm.passed or arm.endings or arm.cost_usd or arm.means) for arm in report.evidence.values())
    assert "00003-1" in render_markdown(build_study_document(report))
    assert "passed" not in render_markdown(build_study_document(report))
    assert explain_unmet_requirement(report, ["helps"]) == "Required: helps. The study is void."


def test_with_several_arms_the_gate_holds_each_or_the_one_named(tmp_path: Path) -> None:
    arms = {"control": {}, "same": {}, "treatment": {"add": ["addons/AGENTS.md"]}}
    root = played(tmp_path, lambda s: {"ending": "passed" if s.arm == "treatment" else "failed"}, arms=arms)
    report = build_study_report(root)
    assert "for 'same'" in str(explain_unmet_requirement(report, ["helps"]))
    assert explain_unmet_requirement(report, ["helps"], ["treatment"]) is None
    with pytest.raises(HeededError, match="not a treatment arm"):
        explain_unmet_requirement(report, ["helps"], ["control"])


def test_what_weakens_a_verdict_is_said_with_it(tmp_path: Path, helpful: Path) -> None:
    def outcome(slot: ScheduleSlot) -> Fields | list[Fields]:
        load = 4.0 * (slot.arm == "control")
        machine = TrialMachine(host="h", cores=2, load_before=load, load_after=load, suspended_seconds=0)
        fields = {"ending": "passed", "isolated": False, "machine": machine, "calls": 1}
        return [BLOCKED] if slot.number == 2 else fields | {"marks": (ValidityFlag("usage_disagrees", ""),)}

    root = played(tmp_path, outcome, agent="tiny", decision={"replacements": 0})
    amend_study(root, "The provider was slow", {})
    reclassify_trial(root, "1", "harness_error", "The test was wrong")
    report = build_study_report(root)
    said = " ".join(report.warnings)
    for words in ("scripted", "Not isolated", "unobservable in 'treatment'", "never got an ending", "changed class"):
        assert words in said
    for words in ("disagree on usage", "load for each core", "The test was wrong"):
        assert words in told(root)
    assert "cost of 10 trials is unknown" not in told(root)  # A scripted model costs nothing.
    assert sum(arm.unmeasured for arm in report.arms.values()) == 2
    assert (build_study_report(helpful).warnings, build_study_report(helpful).limits) == ([], [])


@pytest.mark.parametrize(
    ("metric", "fields", "verdict", "words"),
    [
        ("cost_usd", {"cost_usd": 0.0}, "inconclusive", "cost_usd is zero"),
        ("cost_usd", {}, "inconclusive", "no task has a measured"),
        ("reward", {"verification": VerificationResult(passed=True, reward=7)}, "void", "outside 0 to 1"),
        ("success", {"verification": VerificationResult(passed=True, reward=7)}, "inconclusive", "the same"),
    ],
)
def test_data_that_allow_no_estimate_still_get_a_report(
    tmp_path: Path, metric: str, fields: Fields, verdict: str, words: str
) -> None:
    report = build_study_report(
        played(tmp_path, lambda _: {"ending": "passed"} | fields, tasks=2, decision={"metric": metric})
    )
    assert report.verdict == verdict
    assert words in " ".join((report.sentence, *report.void_reasons))


def test_names_stay_text_in_markdown_and_in_a_spreadsheet(heeded: Heeded) -> None:
    question = "Is <b>[this](https://example.org)</b>\n# good | bad?"
    root = played(heeded.folder / "study", tasks={"=1+1": {}, "a|b": {}}, question=question)
    page = render_markdown(build_study_document(build_study_report(root)))
    assert page.startswith("# Is \\<b\\>\\[this\\](https\\://example.org)\\</b\\> \\# good \\| bad?\n")
    assert "| a\\|b |" in page
    rows = csv.DictReader(io.StringIO(heeded("study", "report", str(root), "--csv").stdout))
    assert {(row["task"], row["cost_usd"]) for row in rows} == {("'=1+1", ""), ("a|b", "")}


@pytest.mark.parametrize(("timeouts", "score"), [("fail", [0.0]), ("censor", [])])
def test_a_timeout_fails_unless_it_is_censored(timeouts: Any, score: list[float]) -> None:
    late = trial_of(SLOT, ending="timed_out", verification=VerificationResult(passed=True, reward=1))
    table = build_trial_table([late], StudySpec(decision=DecisionRuleSpec(timeouts=timeouts)), {})
    for name in ("success", "reward"):
        assert [value for value in table.metrics[name] if not math.isnan(value)] == score


@pytest.mark.parametrize("seed", range(3))
def test_the_counts_agree_with_the_trials_whatever_they_are(tmp_path: Path, seed: int) -> None:
    chance, passes = random.Random(seed), {"control": 0, "treatment": 0}

    def outcome(slot: ScheduleSlot) -> list[Fields]:
        ending = chance.choice(["passed", "failed", "timed_out"])
        passes[slot.arm] += ending == "passed"
        return [*[BLOCKED] * chance.randrange(2), {"ending": ending, "cost_usd": chance.choice([None, 0.0, 0.4])}]

    report = build_study_report(played(tmp_path, outcome, tasks=3, repeats=2))
    assert {name: arm.passed for name, arm in report.evidence.items()} == {
        n: TrialShare(p, 6) for n, p in passes.items()
    }
    assert report.estimate == pytest.approx((passes["treatment"] - passes["control"]) / 6)
    assert sum(sum(arm.endings.values()) for arm in report.evidence.values()) == report.spent.attempts
    assert "nan" not in render_markdown(build_study_document(report))
