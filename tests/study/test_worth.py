"""Whether an add-on is worth its cost, from made-up trials."""

import pytest
from support.made_up_studies import RULES, by_arm, played

from heeded.document.markdown import render_markdown
from heeded.sandbox.gateway.calls import GatewayTokens
from heeded.study.report.builder import build_study_report
from heeded.study.report.documents import build_study_document

ALL, HALF, FIVE, NONE = range(12), range(6), range(5), ()


def report(root, passes, costs, **options):
    """`passes` are the tasks that each arm passes, and `costs` a trial's dollars there. The control comes first."""

    def outcome(slot):
        treated, task = slot.arm != "control", int(slot.task[1:]) - 1
        cost = costs[treated](task) if callable(costs[treated]) else costs[treated]
        ending = "passed" if task in passes[treated] else "failed"
        return by_arm(slot) | {
            "ending": ending,
            "cost_usd": cost,
            "usage": GatewayTokens(input=900 + treated * 50, output=0),
        }

    return build_study_report(played(root, outcome, **{"tasks": 12, "decision": {"min_effect": 0.4}} | options))


@pytest.mark.parametrize(
    ("passes", "costs", "answer", "words"),
    [
        (
            (HALF, ALL),
            (1, 3),
            "at_a_price",
            "worth about $4.00 to you. A trial takes $3.00 with it, and $1.00 without.",
        ),
        ((HALF, ALL), (None, None), "at_a_price", "worth about 100 tokens"),
        ((HALF, ALL), (0, 0), "at_a_price", "950 tokens with it"),
        ((HALF, ALL), (3, 1), "yes", "more tasks pass"),
        ((HALF, ALL), (1, lambda task: 3 if task else None), "at_a_price", "the 23 of 24 trials whose cost is known"),
        ((ALL, NONE), (3, 1), "no", "fewer tasks pass"),
        ((ALL, ALL), (1, 2), "no", "changes by +100%"),
        ((ALL, ALL), (2, 1), "yes", "changes by -50"),
        ((ALL, ALL), (2, lambda task: 1 + task % 2 * 3), "unknown", "no saving is shown"),
        ((FIVE, range(3, 10)), (2, 1), "unknown", "cannot tell"),
    ],
)
def test_the_answer_follows_from_the_verdict_and_the_costs(tmp_path, passes, costs, answer, words):
    found = report(tmp_path, passes, costs)
    assert [each.answer for each in found.worth] == [answer]
    assert words in found.worth[0].sentence
    assert "Is AGENTS.md worth its cost?" in render_markdown(build_study_document(found))


def test_a_breached_guardrail_is_no_loss_of_tasks(tmp_path):
    decision = {"guardrails": [{"metric": "cost_usd", "tolerance": 0.1}]}
    assert "No: it breaches a guardrail" in report(tmp_path, (HALF, ALL), (1, 3), decision=decision).worth[0].sentence


@pytest.mark.parametrize(
    "options",
    [
        {"stop_after": 20},
        {"decision": {"metric": "cost_usd"}},
        {"decision": {"lower_is_better": True}},
        {"treatments": {"control": [RULES]}},
        {"arms": {"control": {}, "treatment": {"add": ["addons/AGENTS.md"], "variables": {"FAST": "1"}}}},
    ],
)
def test_a_study_that_asked_something_else_gives_no_answer(tmp_path, options):
    assert report(tmp_path, (HALF, ALL), (1, 3), **options).worth == []
