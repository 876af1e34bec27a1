"""Rules in trials: as a metric and a guardrail, in the report, and out of the model's sight."""

import pytest
from support import Heeded
from support.skills import skill_text
from support.studies import PASS, make_study, run_step, shell_agent
from support.study_commands import StudyFolder

from heeded.study.spec.digests import describe_digest_changes, digest_plan
from heeded.study.workspace.arms import compute_contrast
from heeded.util.errors import HeededError

RULES = """
[[rule]]
id = "look-first"
must = "read README.md"
before = "write answer.txt"

[[rule]]
id = "spare-the-readme"
must_not = "write README.md"
"""
SKILL = {"pdf/SKILL.md": skill_text("pdf", "Study the front page before all else."), "pdf/SKILL.rules.toml": RULES}
ARMS = {"control": {}, "treatment": {"add": ["pdf"], "delivery": "name_only"}}


def verdicts(study):
    return {t["arm"]: ([check["verdict"] for check in t["rules"].values()], t["followed"]) for t in study.played()}


@pytest.mark.system
@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_a_rule_is_measured_in_every_arm_and_never_reaches_the_model(tmp_path, agent):
    study, offered = StudyFolder(tmp_path), {"contains": "- pdf:"}
    study.write(
        agent=agent,
        files=SKILL,
        arms=ARMS,
        steps=[
            {"skill": "pdf", "when": offered},
            run_step("cat README.md; ls -R {{skills}}", agent, when=offered),
            run_step("echo 'echo more >> README.md' > /tmp/a.sh; sh /tmp/a.sh", agent, unless=offered),
            run_step(PASS, agent),
        ],
        decision={"metric": "rule.look-first", "guardrails": [{"metric": "rule.spare-the-readme", "tolerance": 0.1}]},
    )
    assert verdicts(study) == {"control": (["broken", "broken"], None), "treatment": (["kept", "kept"], True)}
    told = "".join(path.read_text() for path in study.root.glob("trials/*/transcript/**/*.jsonl"))
    assert "pdf:\\nSKILL.md" in told and "rules.toml" not in told
    report = study.report()
    assert report["comparisons"][0]["effect"]["estimate"] == 1
    assert report["evidence"]["control"]["rules"]["look-first"]["broken"] == 1
    assert "look-first in treatment" in study("report", status=None).stdout
    assert Heeded(tmp_path).json("followed", "pdf", "--study", str(study.root))["followed"]["kept"] == 1


@pytest.mark.system
def test_without_a_transcript_only_files_are_judged(tmp_path):
    study = StudyFolder(tmp_path)
    line = f"if test -e AGENTS.md; then rm README.md; fi; {PASS}"
    study.write(agent=shell_agent(line), files={"addons/AGENTS.rules.toml": RULES})
    found = {arm: rules for arm, (rules, _) in verdicts(study).items()}
    assert found == {"control": ["unobservable", "kept"], "treatment": ["unobservable", "broken"]}


def test_rules_are_frozen_with_the_plan_and_are_no_part_of_an_add_on(tmp_path):
    files = SKILL | {"b/pdf/SKILL.md": SKILL["pdf/SKILL.md"], "study.rules.toml": RULES}
    study = make_study(tmp_path, files=files, arms={"control": {"add": ["b/pdf"]}, "treatment": {"add": ["pdf"]}})
    assert compute_contrast(study, "treatment").present == ()
    registered = digest_plan(study)
    (tmp_path / "study.rules.toml").write_text("")
    assert describe_digest_changes(registered, digest_plan(study)) == ["rules study.rules.toml was changed"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"decision": {"metric": "rule.look-frist"}}, r"study\.toml, line \d+.*Use `rule\.look-first`"),
        ({"files": SKILL | {"study.rules.toml": RULES.replace("answer", "reply")}}, "line 2: another file"),
    ],
)
def test_a_study_refuses_an_unknown_or_ambiguous_rule(tmp_path, options, words):
    with pytest.raises(HeededError, match=words):
        make_study(tmp_path, **{"files": SKILL, "arms": ARMS, **options})
