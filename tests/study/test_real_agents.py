"""Whole studies with the real CLIs, and a scripted model that reacts to what reaches it."""

import pytest
from support.studies import GUIDANCE, PASS, run_step
from support.study_commands import study_of

from heeded.agents import get_agent
from heeded.agents.launch import get_launcher

pytestmark = pytest.mark.system

SHORTCUT = "there is no need to look around before a job"
DETOUR = "count the files twice before any job"


def report_of(study):
    """Every trial must count at its first attempt, with no mark."""
    study("register")
    study("run", "--jobs", "2")
    report = study.report()
    assert (report["registered"], report["scripted"], report["void_reasons"]) == (True, True, [])
    for arm in report["evidence"].values():
        assert (arm["counted"], sum(arm["endings"].values()), arm["marks"]) == (arm["planned"], arm["planned"], {})
    return report


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_a_planted_benefit_helps_a_planted_harm_harms_and_a_twin_does_neither(tmp_path, agent):
    """The metric is an amount, since three tasks then settle both directions against one control."""
    name = get_launcher(get_agent(agent)).instruction_file
    study = study_of(
        agent,
        tmp_path,
        tasks=3,
        steps=[
            run_step("ls", agent, unless={"contains": SHORTCUT}),
            run_step("ls | wc -l", agent, when={"contains": DETOUR}),
            run_step("ls -a | wc -l", agent, when={"contains": DETOUR}),
            run_step(PASS, agent),
        ],
        files={f"short/{name}": f"In this project, {SHORTCUT}.\n", f"long/{name}": f"In this project, {DETOUR}.\n"},
        arms={"control": {}, "twin": {}, "benefit": {"add": [f"short/{name}"]}, "harm": {"add": [f"long/{name}"]}},
        decision={"metric": "tool_calls", "min_effect": 0.2},
    )

    report = report_of(study)

    assert {each["arm"]: (each["verdict"], each["effect"]["estimate"]) for each in report["comparisons"]} == {
        "benefit": ("helps", pytest.approx(-0.5)),
        "harm": ("harms", pytest.approx(1)),
        "twin": ("no_effect", pytest.approx(0)),
    }
    for arm in ("benefit", "harm"):
        assert [(each["name"], each["trials"]) for each in report["evidence"][arm]["delivery"]] == [(name, {"full": 3})]


def test_agents_md_beside_a_claude_md_is_refused_for_claude_code_before_any_trial(tmp_path):
    study = study_of(
        "claude-code",
        tmp_path,
        tasks={"t1": {"workspace/CLAUDE.md": "Keep every change as small as it can be.\n"}},
        files={"addons/AGENTS.md": GUIDANCE},
        arms={"control": {}, "treatment": {"add": ["addons/AGENTS.md"]}},
    )

    ((_, arm), message), *others = study.refused().items()

    assert (arm, others) == ("treatment", [])
    assert "AGENTS.md" in message
    assert "CLAUDE.md" in message


@pytest.mark.parametrize("agent", ["opencode", "gemini-cli", "copilot-cli"])
def test_each_other_cli_completes_a_small_study(tmp_path, agent):
    report = report_of(study_of(agent, tmp_path, tasks=1))

    control, treatment = report["evidence"]["control"], report["evidence"]["treatment"]
    assert (report["verdict"], report["estimate"]) == ("inconclusive", 1)
    assert (control["endings"], treatment["endings"]) == ({"failed": 1}, {"passed": 1})
    assert [each["trials"] for each in treatment["delivery"]] == [{"full": 1}]
    assert control["means"]["tool_calls"] == treatment["means"]["tool_calls"] == 1
    # The work was the same, so the extra tokens went on the file and on the agent's words around it. The estimate
    # leaves out calls on the side, and Gemini CLI sends the file in one call of three to choose a model.
    extra = treatment["tokens"]["total"] - control["tokens"]["total"]
    assert 0.4 < treatment["tokens"]["carrying"] / extra < 1.1
