"""The matrix, and the scope that history and studies really give."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace
from support import Claude, Heeded, install_skill
from support.made_up_studies import RULES, by_arm, played
from support.studies import GUIDANCE

from heeded.claims.evidence import match_results_to_effect
from heeded.claims.judge import judge_claim
from heeded.claims.records import CLAIM_KINDS, ClaimedEffect, ClaimRuling, DeclaredClaim, is_claim_allowed, is_fragile
from heeded.store.database import open_store
from heeded.study.folder import LEDGER
from heeded.study.report.publishing import publish_study
from heeded.study.spec.records import StudyTreatment
from heeded.study.spec.schema import ScheduleSlot
from heeded.util.digests import compute_version
from heeded.util.errors import HeededError

DIRECTIONS = ("helps", "harms", "no_effect")


def harming(slot: ScheduleSlot) -> dict[str, Any]:
    return by_arm(slot) | {"ending": "passed" if slot.arm == "control" else "failed"}


def undecided(slot: ScheduleSlot) -> dict[str, Any]:
    return by_arm(slot) if slot.task in ("t1", "t2", "t3") else harming(slot)


def study(root: Path, *outcome: Any, **options: Any) -> Path:
    publish_study(played(root, *outcome, **options), {"HEEDED_DATA": str(root.parent / "data")})
    return root


def ruling(folder: Path, kind: str = "effect", addon: str = "AGENTS.md", **fields: Any) -> ClaimRuling:
    environment = fields.pop("environment", None)
    with open_store(folder / "data") as store:
        return judge_claim(store, DeclaredClaim("It helps.", kind, addon, **fields), environment)


def test_every_public_case_gets_its_answer(corpus: Path) -> None:
    files = (corpus / "public/claims").glob("*.jsonl")
    cases = [json.loads(line) for file in files for line in file.read_bytes().splitlines() if line.strip()]
    assert len(cases) == 138
    assert [
        c for c in cases if is_claim_allowed(c["causal_scope"], c["expected_claim_kind"]) != c["expected_allowed"]
    ] == []


def test_unknown_values_are_denied_and_fragile_means_the_only_kind_allowed(tmp_path: Path) -> None:
    assert not is_claim_allowed("anecdote", "descriptive")
    for scope in ("none", "source_assertion_only", "experimental_estimate", ""):
        assert not is_claim_allowed(scope, "causal")
        for kind in (*CLAIM_KINDS, "causal"):
            assert is_fragile(scope, kind) == (
                [each for each in CLAIM_KINDS if is_claim_allowed(scope, each)] == [kind]
            )
    study(tmp_path / "study")
    assert not any(ruling(tmp_path, **{name: "x"}).allowed for name in ("kind", "direction", "change", "tasks"))
    for wrong in ({"version": "zz"}, {"addon": " "}, {"kind": "descriptive", "direction": "helps"}):
        with pytest.raises(HeededError):
            ruling(tmp_path, **wrong)


@pytest.mark.parametrize(("outcome", "verdict", "words"), [(by_arm, "helps", "helped"), (harming, "harms", "harmed")])
def test_a_study_unlocks_its_own_direction_alone(tmp_path: Path, outcome: Any, verdict: str, words: str) -> None:
    study(tmp_path / "study", outcome)
    assert [way for way in DIRECTIONS if ruling(tmp_path, direction=way).allowed] == [verdict]
    bare = ruling(tmp_path)
    assert (bare.allowed, bare.direction_assumed) == (verdict == "helps", True)
    assert f"adding AGENTS.md (version abcdef) {words}: on tasks like these" in bare.strongest
    others = {
        "agent": "codex",
        "version": "9999",
        "metric": "cost_usd",
        "model": "m",
        "change": "removed",
        "addon": "x",
    }
    assert [
        name for name, value in others.items() if ruling(tmp_path, direction=verdict, **{name: value}).allowed
    ] == []
    assert ruling(tmp_path, direction=verdict, agent="command", version="ABCDEF", metric="success").allowed
    assert bare.studies[0].study in str(ruling(tmp_path, "source_attribution").source)


def test_a_verdict_on_fixed_tasks_or_on_removal_is_not_widened(tmp_path: Path) -> None:
    study(tmp_path / "a/study", decision={"scope": "fixed"}, repeats=4, tasks=3)
    assert [ruling(tmp_path / "a", tasks=tasks).allowed for tasks in ("general", "fixed")] == [False, True]
    study(tmp_path / "b/study", treatments={"control": [RULES]})
    assert not any(ruling(tmp_path / "b", direction=way).allowed for way in DIRECTIONS)
    assert ruling(tmp_path / "b", change="removed").allowed


def test_other_studies_are_never_left_out(tmp_path: Path) -> None:
    study(tmp_path / "one")
    study(tmp_path / "two", undecided)
    assert ruling(tmp_path).allowed
    assert ruling(tmp_path).strongest.endswith("Inconclusive: 1 other comparison.")
    study(tmp_path / "three", harming)
    assert not any(ruling(tmp_path, direction=way).allowed for way in DIRECTIONS)
    assert "disagree" in ruling(tmp_path).reason


@pytest.mark.parametrize(
    "options",
    [
        {"outcome": undecided},
        {"stop_after": 11},
        {"agent": "tiny"},
        {"treatments": {"treatment": [RULES, StudyTreatment(kind="skill", name="other", version="1")]}},
        {"grader": {"script": "grader.toml"}, "files": {"grader.toml": '[[step]]\nsay = "PASS"\n'}},
    ],
    ids=["inconclusive", "unfinished", "scripted", "confounded", "scripted grader"],
)
def test_a_study_without_a_verdict_of_its_own_unlocks_nothing(tmp_path: Path, options: dict[str, Any]) -> None:
    study(tmp_path / "study", **options)
    assert (ruling(tmp_path).scope, ruling(tmp_path, "source_attribution").allowed) == ("none", False)
    assert not any(ruling(tmp_path, direction=way).allowed for way in DIRECTIONS)


def swap(path: Path, old: bytes, new: bytes) -> object:
    assert old in path.read_bytes()
    return path.write_bytes(path.read_bytes().replace(old, new, 1))


def test_tampering_after_the_report_locks_the_claim_again(tmp_path: Path) -> None:
    root = study(tmp_path / "study", evidence={"diff.patch": b"a"})
    shutil.copytree(root, tmp_path / "sound")
    other = played(tmp_path / "other", evidence={"diff.patch": b"a"})
    harms: list[Callable[[], object]] = [
        lambda: swap(root / "trials/00001-1/trial.json", b'"0"', b'"1"'),
        lambda: swap(root / "trials/00001-1/diff.patch", b"a", b"b"),
        lambda: swap(root / "addons/AGENTS.md", b"House", b"Mouse"),
        lambda: swap((root / LEDGER), b"00001-1", b"00009-1"),
        lambda: (root / LEDGER).unlink(),
        lambda: shutil.rmtree(root / "trials/00002-1"),
        lambda: shutil.rmtree(root),
        lambda: (shutil.rmtree(root), shutil.copytree(other, root)),
    ]
    for number, harm in enumerate(harms):
        assert ruling(tmp_path).allowed
        harm()
        found = ruling(tmp_path)
        assert (found.allowed, found.scope, len(found.set_aside)) == (False, "none", 1), number
        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(tmp_path / "sound", root)


def test_the_command_follows_the_file_on_disk_and_an_invalidation(heeded: Heeded) -> None:
    root = study(heeded.folder / "study", treatments={"treatment": [replace(RULES, version=compute_version(GUIDANCE))]})
    claim = "claim", "It helps.", "--kind", "effect", "--addon", "AGENTS.md"
    (heeded.project / "AGENTS.md").write_text("Other rules.\n")
    assert "It studied version" in heeded(*claim, status=1).stdout
    (heeded.project / "AGENTS.md").write_text(GUIDANCE)
    assert heeded.json(*claim)["allowed"] is True
    heeded("study", "invalidate", str(root), "--reason", "The tests leaked")
    assert json.loads(heeded(*claim, "--json", status=1).stdout)["allowed"] is False


def test_an_attribution_needs_the_agents_own_label_for_that_version(heeded: Heeded) -> None:
    credited = Claude("one").prompt().load("pdf").assistant({"type": "text", "text": "Done."}, attributionSkill="pdf")
    path, _ = heeded.add(credited, Claude("two").use("sheets"))
    heeded("scan")
    found = ruling(heeded.folder, "source_attribution", "pdf")
    assert (found.allowed, found.scope) == (True, "source_assertion_only")
    assert found.source == f"claude-code, at {path}:{len(credited.rows)}"
    assert found.source in found.strongest
    assert not ruling(heeded.folder, "effect", "pdf").allowed
    assert not ruling(heeded.folder, "source_attribution", "sheets").allowed
    assert not ruling(heeded.folder, "source_attribution", "pdf", agent="codex").allowed
    (install_skill(heeded.home / ".claude/skills", "pdf") / "SKILL.md").write_text("Rewritten.\n")
    assert (
        "No source" in heeded("claim", "So it says", "--kind", "source_attribution", "--addon", "pdf", status=1).stdout
    )


def test_no_effect_is_an_effect_and_a_guardrails_harm_is_not_the_metrics(tmp_path: Path) -> None:
    study(tmp_path / "study", lambda slot: by_arm(slot) | {"ending": "passed"}, tasks=12, decision={"min_effect": 0.4})
    assert [way for way in DIRECTIONS if ruling(tmp_path, direction=way).allowed] == ["no_effect"]
    assert not ruling(tmp_path).allowed
    breach = replace(ruling(tmp_path).studies[0], verdict="harms")
    assert match_results_to_effect([breach], ClaimedEffect(direction="harms"))[1] is None
    assert "guardrail" in str(match_results_to_effect([breach], ClaimedEffect(direction="harms", metric="success"))[1])


def test_telemetry_alone_can_hold_an_attribution(heeded: Heeded, recordings: Path) -> None:
    heeded("import", *map(str, sorted((recordings / "claude-code/a3-otlp-protobuf/otlp").iterdir())))
    found = ruling(heeded.folder, "source_attribution", heeded.runs()[0]["addon"])
    assert (found.allowed, found.scope) == (True, "source_assertion_only")


def test_two_versions_on_disk_or_two_addons_of_one_name_need_a_choice(heeded: Heeded) -> None:
    skill = StudyTreatment(kind="skill", name="pdf", version="abcdef123456")
    study(heeded.folder / "one", treatments={"treatment": [skill]})
    for place in (heeded.home, heeded.project):
        install_skill(place / ".claude/skills", "pdf")
    (heeded.project / ".claude/skills/pdf/SKILL.md").write_text("Rewritten.\n")
    assert "Name one with --version" in heeded("claim", "Good", "--kind", "effect", "--addon", "pdf", status=1).stdout
    study(heeded.folder / "two", harming, treatments={"treatment": [replace(skill, kind="mcp")]})
    with pytest.raises(HeededError, match="--addon-kind"):
        ruling(heeded.folder, addon="pdf")
    assert [ruling(heeded.folder, addon="pdf", addon_kind=kind).allowed for kind in ("skill", "mcp")] == [True, False]
