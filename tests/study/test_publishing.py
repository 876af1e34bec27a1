"""What `why`, `runs` and `study show` tell of a study."""

import shutil
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace
from support import Claude, Heeded
from support.made_up_studies import RULES, played
from support.studies import write_study

from heeded.reports.study_results import CitedStudyResult, load_study_results, summarise_helped
from heeded.store.database import open_store
from heeded.store.queries import HistoryFilters
from heeded.study.ledger.lifecycle import amend_study
from heeded.study.report.publishing import publish_study
from heeded.study.spec.records import StudyTreatment

ADD = {"add": ["addons/AGENTS.md"]}
OTHER = StudyTreatment(kind="skill", name="other", version="1")


def results(root: Path, *, again: bool = True) -> list[CitedStudyResult]:
    data = root.parent / "data"
    if again:
        publish_study(root, {"HEEDED_DATA": str(data)})
    with open_store(data) as store:
        return load_study_results(store, HistoryFilters()).get(("instructions", "AGENTS.md"), [])


def test_why_says_helped_until_the_study_is_invalidated(heeded: Heeded) -> None:
    root = played(heeded.folder / "study")
    heeded("study", "report", str(root))
    (addon,) = heeded.json("why", "AGENTS.md")
    assert (addon["helped"]["answer"], addon["sessions"]) == ("yes", 0)
    (study,) = addon["studies"]
    assert (study["grade"], study["direction"], study["version"]) == ("experimental", "added", RULES.version)
    told = heeded("why", "AGENTS.md").stdout
    assert "6 trials had it: offered in 6 of 6." in told
    assert "Its trials: heeded study report" in told
    heeded("study", "invalidate", str(root), "--reason", "The tests leaked")
    assert "No add-on named" in heeded("why", "AGENTS.md", status=2).stderr


@pytest.mark.parametrize(
    ("options", "caveat"),
    [
        ({"agent": "tiny"}, "scripted"),
        ({"treatments": {"treatment": [RULES, OTHER]}}, "also differ in other"),
        ({"arms": {"control": {}, "treatment": ADD | {"variables": {"MODE": "b"}}}}, "also differ in variables"),
    ],
)
def test_a_verdict_that_is_not_the_addons_own_gets_no_grade(
    tmp_path: Path, options: dict[str, Any], caveat: str
) -> None:
    (result,) = results(played(tmp_path / "study", **options))
    assert (result.verdict, result.grade, summarise_helped([result])) == ("helps", None, None)
    assert caveat in str(result.caveat)


@pytest.mark.parametrize(
    ("treatments", "answer"),
    [
        ({"control": [RULES]}, "removing it helped"),
        ({"control": [replace(RULES, version="0")], "treatment": [RULES]}, "changing it helped"),
        ({"control": [replace(RULES, version="0", generated="placebo")], "treatment": [RULES]}, "yes"),
    ],
)
def test_the_answer_follows_what_the_arm_did(tmp_path: Path, treatments: dict[str, Any], answer: str) -> None:
    found = summarise_helped(results(played(tmp_path / "study", treatments=treatments)))
    assert found and found.answer == answer


def test_an_unfinished_changed_or_void_study_has_no_grade(tmp_path: Path) -> None:
    assert results(played(tmp_path / "unfinished", stop_after=11)) == []
    root = played(tmp_path / "study")
    assert [each.grade for each in results(root)] == ["experimental"]
    amend_study(root, "A note", {})
    assert [each.grade for each in results(root, again=False)] == [None]
    assert [each.grade for each in results(root)] == ["experimental"]
    (root / "addons/AGENTS.md").write_text("Other rules.\n")
    assert results(root) == []


def test_another_version_and_studies_that_disagree_are_named(tmp_path: Path) -> None:
    found = summarise_helped(results(played(tmp_path / "one")), "999999999999")
    assert found and "for version abcdef, not the 999999 in use" in found.note
    shutil.copytree(tmp_path / "one", tmp_path / "copy")
    assert len(results(tmp_path / "copy")) == 1
    found = summarise_helped(
        results(played(tmp_path / "two", lambda s: {"ending": "passed" if s.arm == "control" else "failed"}))
    )
    assert found and found.answer == "it varies"


def test_a_study_in_an_excluded_folder_leaves_the_store_and_stays_out(heeded: Heeded) -> None:
    root = played(heeded.folder / "study")
    assert results(root)
    heeded("privacy", "exclude", str(root), "--yes")
    assert results(root, again=False) == results(root) == []


def test_trials_are_read_as_history_and_kept_apart_from_it(heeded: Heeded) -> None:
    root = played(heeded.folder / "study", tasks=1)
    first = Claude("first").prompt("Read the invoice").load("pdf").reply()
    first.write(root / "trials/00001-1/transcript")
    # The same ids in two trials are a repeat, not a fork.
    second = Claude("second")
    second.rows = [row | {"sessionId": "second"} for row in first.rows]
    second.write(root / "trials/00002-1/transcript")
    heeded.add(Claude("everyday").prompt("Read the letter").load("pdf").reply())
    heeded("study", "report", str(root))
    runs = heeded.runs("--study", str(root))
    assert sorted(Path(run["project"]).name for run in runs) == ["00001-1", "00002-1"]
    assert heeded.json("show", runs[0]["id"], "--study", str(root))["asked"] == "Read the invoice"
    assert [addon["runs"] for addon in heeded.json("why", "pdf", "--study", str(root))] == [2]
    assert [run["session"] for run in heeded.runs()] == ["everyday"]


def test_a_played_trial_is_shown_with_its_evidence_and_an_edit_is_noticed(heeded: Heeded) -> None:
    root = write_study(heeded.folder / "study", tasks=1)
    heeded("study", "register", str(root))
    heeded("study", "run", str(root))
    assert heeded.json("why", "AGENTS.md")[0]["helped"]["answer"] == "inconclusive"
    shown = heeded("study", "show", str(root), "1").stdout
    assert "answer.txt +1 -0" in shown
    assert "altered" not in shown
    (root / "trials/00001-1/diff.patch").write_text("\x1b[2Jnothing\n")
    shown = heeded("study", "show", str(root), "1").stdout
    assert "Missing or altered since the trial: diff.patch" in shown
    assert "\x1b" not in shown
