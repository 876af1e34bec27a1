"""The search for a description, against a model with planted chances."""

import json
import random

import pytest
from msgspec.structs import replace
from support.planted_descriptions import CURRENT, NO_HISTORY, SKILL, TEXT, PlantedSearch, build_history
from support.replays import PlantedReplayer, build_moment

from heeded.addons.skill_file import parse_front_matter
from heeded.document.markdown import render_markdown
from heeded.improvement.description_cases import read_cases
from heeded.improvement.description_drafts import read_drafts, select_drafts, write_description
from heeded.improvement.description_race import DEFAULT_CALLS, plan_search
from heeded.improvement.descriptions import DescriptionSearch
from heeded.study.kinds.replay.records import FoundMoments
from heeded.study.trial.model_client import NoAnswerError
from heeded.util.errors import HeededError

GOOD, GREEDY, THIEF, IDLE = (f"The {word} draft" for word in ("good", "greedy", "thieving", "idle"))
NEVER = (0, 0, 0)
SECRET = "sk-" + "a1b2c3d4" * 4


def list_held_out_trials(planted, moments):
    held_out = plan_search(moments, 0).held_out_sessions
    return [each for each in planted.replayer.plans if each.moment.session in held_out]


def test_the_best_honest_draft_is_confirmed_on_sessions_that_the_model_never_saw():
    moments = build_history()
    planted = PlantedSearch(
        {CURRENT: NEVER, GREEDY: (1, 1, 1), THIEF: (1, 1, 0), IDLE: NEVER, GOOD: (1, 0, 0)}, moments
    )
    found = planted.run()
    assert (found.status, found.text) == ("improved", TEXT.replace(CURRENT, json.dumps(GOOD)))
    trials = list_held_out_trials(planted, moments)
    assert {each.arm.content.description for each in trials} == {CURRENT, GOOD}
    assert trials == planted.replayer.plans[-len(trials) :]
    assert "request <missed-" in planted.questions[0]
    assert not any(each.moment.prompt in question for each in trials for question in planted.questions)
    shown = render_markdown(planted.search.build_document(found))
    assert "takes turns from rival" in shown
    assert "0% of the time now, and 100% with the new description" in shown
    assert "not checked" not in shown


def test_a_second_round_starts_from_the_leaders_failures():
    idle = {f"Idle draft number {number}": NEVER for number in range(3)}
    planted = PlantedSearch({CURRENT: NEVER, "The halfway draft": (0.5, 0, 0), **idle, GOOD: (1, 0, 0)})
    assert planted.run().details.best == GOOD
    material = json.loads(planted.questions[1].rpartition("\n")[2])
    assert (material["description"], material["already_tried"]) == ("The halfway draft", list(idle))


@pytest.mark.parametrize(
    ("chances", "questions", "reason"),
    [
        ({CURRENT: NEVER, IDLE: NEVER}, 2, "1 draft did no better."),
        ({CURRENT: NEVER, GREEDY: (1, 1, 1)}, 2, "without taking other turns"),
        ({CURRENT: NEVER}, 1, "no new draft"),
        ({CURRENT: (1, 0, 0), GOOD: (1, 0, 0)}, 0, "already was chosen in 11 of 11 trials"),
    ],
)
def test_no_held_out_call_is_spent_unless_a_draft_leads(chances, questions, reason):
    moments = build_history()
    planted = PlantedSearch(chances, moments)
    found = planted.run()
    assert (found.status, found.text, len(planted.questions)) == ("nothing_better", None, questions)
    assert reason in found.summary
    assert not list_held_out_trials(planted, moments)


@pytest.mark.parametrize(("rivals", "unrelated"), [(1, 0), (0, 1), (1, 20)])
def test_one_quiet_moment_is_enough_to_stop_a_greedy_draft(rivals, unrelated):
    chances = {CURRENT: NEVER, GREEDY: (1, 1, not rivals)}
    for seed in range(3):
        found = PlantedSearch(chances, build_history(8, 0, rivals, unrelated), seed).run()
        assert (found.status, found.details.confirmation) == ("nothing_better", None)


def test_a_draft_that_takes_one_held_out_turn_is_not_proposed():
    moments = build_history()
    victim = next(each.moment for each in plan_search(moments, 0).held_out if each.moment.rival)
    planted = PlantedSearch({CURRENT: NEVER, GOOD: (1, 0, 0)}, moments)
    planted.replayer = PlantedReplayer(
        lambda moment, arm, rng: "yes" if moment is victim and arm.name == "draft" else planted.answer(moment, arm, rng)
    )
    found = planted.run()
    assert (found.details.confirmation.verdict, found.status, found.text) == ("better", "nothing_better", None)
    assert f"takes turns from {victim.rival}" in found.summary


def test_without_quiet_moments_it_says_what_was_not_checked():
    planted = PlantedSearch({CURRENT: NEVER, GOOD: (1, 0, 0)}, build_history(8, 0, 0, 0))
    found = planted.run()
    assert found.status == "improved"
    assert "not checked" in found.summary


def test_a_useless_rewrite_is_seldom_confirmed_and_a_better_one_usually():
    def count_confirmed(chance, spread, runs):
        chances = {CURRENT: (0.3, 0.03, 0.03), **{f"Draft number {n}": (chance, 0.03, 0.03) for n in range(4)}}
        return sum(PlantedSearch(chances, None, seed, spread).run().status == "improved" for seed in range(runs))

    assert count_confirmed(0.3, 0.3, 34) <= 2
    assert count_confirmed(0.8, 0, 12) >= 9


@pytest.mark.parametrize("seed", range(12))
def test_it_stays_within_the_budget_and_the_moments_that_were_agreed(seed):
    rng = random.Random(seed)
    labels = ["missed", "chosen", "quiet", "quiet"]
    moments = [
        build_moment(rng.randrange(30), label, line, rival=rng.choice([None, "a", "b"]) if label == "quiet" else None)
        for line, label in enumerate(rng.choices(labels, k=rng.randrange(30, 90)))
    ]
    drafts = {f"Draft number {n}": (rng.random(), rng.random() / 4, rng.random() / 4) for n in range(6)}
    planted, most = PlantedSearch({CURRENT: (0.2, 0.1, 0.1), **drafts}, moments, seed), rng.randrange(30, 200)
    forecast = planted.search.forecast_plans()
    planted.run(most)
    assert 0 < len(planted.replayer.plans) <= min(most, len(forecast))
    assert len(forecast) <= DEFAULT_CALLS
    assert len(planted.questions) <= planted.search.questions
    assert {each.moment.id for each in planted.replayer.plans} <= {each.moment.id for each in forecast}


def test_trouble_proposes_nothing():
    def run(answer=None, limit=None, most_calls=None, ask=None):
        planted = PlantedSearch({CURRENT: NEVER, GOOD: (1, 0, 0)})
        planted.replayer, planted.ask = PlantedReplayer(answer or planted.answer, 0, limit), ask or planted.ask
        found = planted.run(most_calls)
        assert found.text is None
        assert found.summary.split()[-1] in render_markdown(planted.search.build_document(found))
        return found.status, len(planted.replayer.plans)

    def refuse(question):
        raise NoAnswerError("the provider refused")

    assert run(most_calls=10) == ("stopped", 0)
    assert run(limit=20) == ("stopped", 20)
    assert run(limit=90) == ("stopped", 90)
    assert run(ask=refuse) == ("stopped", 15)
    assert run(lambda *_: {"problem": "the CLI did not start"}) == ("stopped", 15)
    assert run(lambda _, arm, rng: "no" if arm.name == "current" else {"is_void": True})[0] == "void"


def test_prompts_go_only_to_their_own_agents_provider_and_bare_catalogs_are_left_out():
    moments = [replace(each, agent="codex") for each in build_history()]
    bare = [build_moment(f"bare-{number}", "missed", is_name_only=True) for number in range(9)]
    planted = PlantedSearch({CURRENT: NEVER, GOOD: (1, 0, 0)}, moments + bare)
    found = planted.run()
    assert "request <" not in planted.questions[0]
    assert not any(each.moment.is_name_only for each in planted.replayer.plans)
    assert "At 9 moments the catalog gave only its name" in render_markdown(planted.search.build_document(found))


@pytest.mark.parametrize(
    ("header", "message"), [("disable-model-invocation: true", "never sees"), ("tools: [a, b", "cannot be written")]
)
def test_a_file_that_no_description_can_help_is_refused(header, message):
    with pytest.raises(HeededError, match=message):
        DescriptionSearch(
            replace(SKILL, text=TEXT.replace("license: MIT", header)), FoundMoments([], None), NO_HISTORY, 0
        )


ONE, TWO = "Draws charts: bars, lines [and more].", "Use it to plot data."


@pytest.mark.parametrize(
    "answer",
    [
        json.dumps({"descriptions": [ONE, TWO]}),
        "Here you are:\n```json\n"
        + json.dumps([{"why": "short", "description": ONE}, {"text": TWO}], indent=1)
        + "\n```",
        f"Sure. <drafts><description id='1'>{ONE}</description>\n<description>\n{TWO}\n</description></drafts>",
        f"First:\n```\n{ONE}\n```\nSecond:\n```yaml\ndescription: {TWO}\n```",
        f'Two ideas:\n\n1. "{ONE}"\n2. **Draft 2:** {TWO}\n\nTell me which you like.',
    ],
)
def test_drafts_are_read_in_any_usual_form(answer):
    assert read_drafts(answer) == [ONE, TWO]


def test_plain_text_is_one_draft_and_broken_json_is_none():
    assert read_drafts(f"My suggestion:\n\n{ONE}\n{TWO}\n") == [f"{ONE} {TWO}"]
    assert read_drafts('{"descriptions": ["Draws charts and') == read_drafts('{"descriptions": []}') == []
    assert select_drafts(read_drafts("[" * 5000), SKILL, [])[0] == []


def test_drafts_that_must_not_go_into_the_file_are_dropped():
    request = "Please chart the churn of Acme Corp for the board meeting"
    bad = ["word " * 300, "Yes", f"Plots with the key {SECRET}", "Plots <b>any</b> data", f"Use for: {request.upper()}"]
    kept, faults = select_drafts([*bad, "Use to chart the churn of a company"], SKILL, [request])
    assert kept == ["Use to chart the churn of a company"]
    assert list(faults.values()) == [1] * 5


@pytest.mark.parametrize(
    "old",
    ["description: a: b\n", "description: >-\n  one\n\n  two\n", '"description": "one\n  two"\n', "", "description:\n"],
)
def test_only_the_description_changes_in_the_file(old):
    rng, above, below = (
        random.Random(old),
        "---\nname: plotter\n",
        "# why\nmetadata:\n  description: inner\n---\nBody\n",
    )
    for _ in range(20):
        draft = (
            "Plots" + "".join(rng.choices(["'", '"', ": ", " #", "\\", "é", "😀", "---", "{", "\\1", " "], k=8)) + "."
        )
        written = write_description(replace(SKILL, text=above + old + below), draft)
        assert parse_front_matter(written).fields["description"] == draft
        assert written.replace(f"description: {json.dumps(draft, ensure_ascii=False)}\n", "") == above + below


def test_a_toml_subagent_keeps_its_other_lines():
    text = '# Mine\ndescription = "Old"\ndeveloper_instructions = "Audit."\n'
    subject = replace(SKILL, kind="subagent", file=SKILL.file.with_suffix(".toml"), text=text)
    assert write_description(subject, "Finds flaws") == text.replace("Old", "Finds flaws")
    assert write_description(replace(subject, text='[agents.a]\ndescription = "Old"\n'), "Finds flaws") is None


def test_drafted_cases_are_linted():
    should = ["Chart my sales", "chart my  SALES", "Use plotter on this", "Use the right skill", "/clear", "Either way"]
    cases, dropped = read_cases(json.dumps({"should": should, "near_miss": ["Fix the plot hole", "Either way"]}), SKILL)
    assert [(each.prompt, each.expect) for each in cases] == [
        ("Chart my sales", "should"),
        ("Fix the plot hole", "should_not"),
    ]
    assert dropped == 4
    listed = [
        {"query": "Chart my sales", "should_trigger": True},
        {"prompt": "Fix the plot hole", "expect": "near-miss"},
    ]
    assert read_cases(f"Cases:\n{json.dumps(listed)}", SKILL)[0] == cases
