"""What `heeded improve` proposes for an instruction file, and what it refuses to."""

import json

import msgspec
import pytest
from support.claude import Claude
from support.planted_files import ANYWAY, HELPED, IGNORED, NEEDED, ORDERS, Chances, PlantedFile
from support.rule_histories import RuleHistory

from heeded.addons.rulebook_cache import RulebookCache
from heeded.agents.environment import UserEnvironment
from heeded.cost.sizes import measure_text
from heeded.document.markdown import render_markdown
from heeded.improvement.line_saving import FilePrice
from heeded.improvement.line_text import InstructionText
from heeded.improvement.line_wording import list_edits, read_drafts
from heeded.reports.cost.book import CostBook
from heeded.reports.tally import tally_history
from heeded.store.queries import HistoryFilters
from heeded.study.kinds.replay.line_judge import list_checkable_lines
from heeded.study.kinds.replay.records import ReplaySubject
from heeded.study.kinds.replay.subject import ReplayHistory
from heeded.study.trial.model_client import NoAnswerError


def read_file(folder, text):
    subject = ReplaySubject(kind="instructions", name="CLAUDE.md", file=folder / "CLAUDE.md", text=text)
    orders = list_checkable_lines(subject, UserEnvironment(folder, folder, {"HEEDED_DATA": str(folder)}))
    return InstructionText(subject, orders, RulebookCache(folder))


def test_a_small_history_gives_labels_one_confirmed_text_and_a_line_to_enforce(tmp_path):
    file = PlantedFile([ANYWAY, NEEDED, HELPED, IGNORED, ANYWAY], 8)
    found = file.improve(tmp_path)
    record = msgspec.to_builtins(found.details)
    assert [(each["line"], each["label"], each["change"]) for each in record["lines"]] == [
        (3, "done_anyway", "removed"),
        (4, "needed", None),
        (5, "ignored", "reworded"),
        (6, "ignored", None),
        (7, "done_anyway", "removed"),
    ]
    assert found.text == f"# Rules\n\n- {ORDERS[1]}\n- **IMPORTANT:** {ORDERS[2]}\n- {ORDERS[3]}\n"
    checked = {
        line for plan in file.replayer.plans if plan.arm.content.text == found.text for line in plan.moment.lines
    }
    assert checked == {3, 4, 5, 7}
    assert (found.enforce, found.details.lines[3].line_after) == ((6,), 5)
    assert found.details.saving.tokens > 0
    assert found.details.saving.usd is None
    shown = render_markdown(file.search.build_document(found))
    for words in ("is not ruled out", "dollars is unknown", "also served to label", "--enforce 6", "--enforce 5"):
        assert words in shown


def test_confirmations_use_sessions_that_did_not_choose_the_edit(tmp_path):
    file = PlantedFile([ANYWAY, HELPED], 30)
    found = file.improve(tmp_path)
    rewording, moved = found.details.lines[1].rewording, f"# Rules\n\n{ORDERS[1]}"
    tuning = {plan.moment.session for plan in file.replayer.plans if plan.arm.content.text.startswith(moved)}
    assert tuning
    assert tuning.isdisjoint(each.session for each in rewording.result.replayed)
    assert (found.status, found.details.checks[0].reused_sessions) == ("improved", 0)


def test_a_rewrite_that_only_suits_its_tuning_sessions_is_not_proposed(tmp_path):
    file, tuned = PlantedFile([IGNORED], 12), set()

    def answer(moment, arm, rng):
        is_firm = "IMPORTANT" in arm.content.text
        tuned.update([moment.session] * (is_firm and len(tuned) < 4))
        return json.dumps({3: "yes" if is_firm and moment.session in tuned else "no"})

    file.answer = answer
    found = file.improve(tmp_path)
    assert found.details.lines[0].rewording.chosen
    assert (found.status, found.text, found.enforce) == ("nothing_better", None, (3,))


def test_a_draft_or_another_place_can_win(tmp_path):
    draft = "You must run `make test` before committing."
    file = PlantedFile([IGNORED, NEEDED, IGNORED], 9)
    chance = file.get_chance
    file.get_chance = lambda line, text: {3: draft in text, 5: text.startswith(f"# Rules\n\n{ORDERS[2]}")}.get(
        line, chance(line, text)
    )
    found = file.improve(tmp_path, ask=lambda question: f"Here you go:\n1. {draft}")
    assert [line.change for line in found.details.lines] == ["reworded", None, "moved"]
    assert draft in found.text


@pytest.mark.parametrize("holds", [NEEDED, ANYWAY])
def test_of_two_lines_that_say_the_same_one_stays(tmp_path, holds):
    orders = ["Use uv, never pip.", "Always use `uv` instead of `pip`."]
    file = PlantedFile([holds] * 2, 10, at_once=2, orders=orders)
    file.get_chance = lambda line, text: holds.present if "uv" in text else holds.absent
    found = file.improve(tmp_path)
    assert [line.same_as for line in found.details.lines] == [[4], [3]]
    assert [line.label for line in found.details.lines] == ["needed" if holds is NEEDED else "done_anyway"] * 2
    assert (found.text or file.text).count("uv") == (2 if holds is NEEDED else 1)


@pytest.mark.parametrize(
    ("harmed", "problem"), [(3, "it may lose up to"), (5, "line 5 got clearly worse")], ids=["removed", "untouched"]
)
def test_a_shorter_text_that_fails_as_a_whole_is_not_proposed(tmp_path, harmed, problem):
    file, steps = PlantedFile([ANYWAY, ANYWAY, NEEDED], 12), []
    chance = file.get_chance
    file.get_chance = lambda line, text: (
        0 if line == harmed and len(steps) > 1 and text != file.text else chance(line, text)
    )
    found = file.improve(tmp_path, notify=steps.append)
    assert (found.status, found.text) == ("nothing_better", None)
    assert problem in found.details.checks[0].problem
    assert not any(line.change for line in found.details.lines)


def test_a_failed_removal_leaves_the_confirmed_rewording(tmp_path):
    file = PlantedFile([ANYWAY, HELPED], 12)
    chance = file.get_chance
    file.get_chance = lambda line, text: (
        0 if "IMPORTANT" in text and ORDERS[0] not in text and line == 3 else chance(line, text)
    )
    found = file.improve(tmp_path)
    assert found.text == file.text.replace(ORDERS[1], f"**IMPORTANT:** {ORDERS[1]}")
    assert found.details.saving is None


@pytest.mark.parametrize(
    ("sessions", "label", "note"), [(2, "untested", "only 2 sessions"), (7, "done_anyway", "too few sessions")]
)
def test_too_few_sessions_remove_nothing_and_say_so(tmp_path, sessions, label, note):
    found = PlantedFile([ANYWAY], sessions).improve(tmp_path)
    assert (found.status, found.details.lines[0].label) == ("nothing_better", label)
    assert note in found.details.lines[0].note


def test_one_void_trial_voids_the_labels_too(tmp_path):
    file = PlantedFile([ANYWAY, NEEDED], 10)
    answer = file.answer
    file.answer = lambda *given: {"is_void": True} if len(file.replayer.plans) == 20 else answer(*given)
    found = file.improve(tmp_path)
    assert (found.status, found.text) == ("void", None)
    assert {line.label for line in found.details.lines} == {"untested"}


def test_a_spent_budget_keeps_the_labels_and_proposes_nothing(tmp_path):
    found = PlantedFile([ANYWAY, NEEDED], 10).improve(tmp_path, stop_after=20)
    assert (found.status, found.text) == ("stopped", None)
    assert [line.label for line in found.details.lines] == ["done_anyway", "needed"]


def test_a_model_that_never_answers_is_not_nothing_better(tmp_path):
    file = PlantedFile([ANYWAY], 10)
    file.answer = lambda *given: {"problem": "The key was refused."}
    found = file.improve(tmp_path)
    assert found.status == "stopped"
    assert "The key was refused" in found.summary


@pytest.mark.parametrize(("sessions", "most_calls"), [(7, None), (12, 0), (12, 45), (20, 110), (120, None)])
def test_the_search_stays_within_what_it_announced(tmp_path, sessions, most_calls):
    chances = [Chances(0.2, 0.2, 0.9), Chances(0.97, 0.97), Chances(0.9, 0.1), Chances(0.3, 0.1, 1)]
    file, asked = PlantedFile(chances, sessions, undecided=0.1, seed=sessions), []
    file.improve(tmp_path, ask=lambda question: asked.append(question) or "", most_calls=most_calls)
    announced = file.search.forecast_plans()
    assert len(file.replayer.plans) <= min(len(announced), 200 if most_calls is None else most_calls)
    assert {plan.moment.session for plan in file.replayer.plans} <= {plan.moment.session for plan in announced}
    assert len(asked) <= file.search.questions


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Use pnpm, not npm.", ""),
        ("Use conventional commits.", ""),
        ("Use `pathlib` for paths.", "never came up"),
        ("Never force-push.", "never came up"),
        ("Never commit secrets.", "never came up"),
        ("Never edit files in `dist/`.", "never came up"),
        ("Never run `git reset --hard`.", "never came up"),
        ("Run `make test` before committing, and keep functions short.", "not checked"),
        ("Run `make test` before committing. The server listens on 8080.", "not checked"),
        ("Run `make test` before committing.\n  - It needs a database.", "not checked"),
        ("Use pnpm 10, not npm.", "not checked"),
        ("All commit messages and PR titles MUST follow conventional commit format.", "several orders"),
    ],
)
def test_bans_and_lines_with_unchecked_content_stay(tmp_path, text, reason):
    given = read_file(tmp_path, f"# Rules\n\n- {text}\n").explain_staying(3)
    assert reason in given
    assert bool(given) == bool(reason)


def test_lines_that_overlap_in_part_are_tested_apart(tmp_path):
    file = read_file(tmp_path, f"- {ORDERS[0]}\n- {ORDERS[1]}\n- Run `make test` and `make lint` before pushing.\n")
    assert file.group_twins([1, 2, 3]) == [[1], [2], [3]]
    assert [file.overlap(1, 2), file.overlap(1, 3)] == [False, True]


@pytest.mark.parametrize(
    "answer",
    [
        '["A b.", "C d."]',
        'See [1]:\n```json\n{"drafts": [{"text": "A b."}, "C d."]}\n```',
        '1. "A b."\n\n- C d.\n- C d.',
    ],
)
def test_drafts_are_read_leniently(answer):
    assert read_drafts(answer) == ["A b.", "C d."]


def test_a_draft_must_give_the_same_order_and_bring_in_nothing(tmp_path):
    good = "You must run `make test` before committing."
    bad = [
        "Run `make test` before pushing.",
        "Consider `make test`.",
        f"{good} Never force-push.",
        f"{good} See @~/notes.md",
    ]
    file = read_file(tmp_path, f"{ORDERS[0]}\n")
    wordings = [edit.wording for edit in list_edits(file, 1, lambda question: json.dumps([*bad, good])) if edit.wording]
    assert wordings == [f"**IMPORTANT:** {ORDERS[0]}", good]


def test_without_drafts_the_plain_firmer_form_is_still_tried(tmp_path):
    def refuse(question):
        raise NoAnswerError("It was overloaded.")

    file = PlantedFile([HELPED], 6)
    found = file.improve(tmp_path, ask=refuse)
    assert found.status == "improved"
    assert "drafted nothing usable: It was overloaded" in render_markdown(file.search.build_document(found))


def test_the_saving_is_priced_by_the_size_that_the_file_had_then(tmp_path):
    home, filters = RuleHistory(tmp_path), HistoryFilters()
    then, today, shorter = ("".join(f"- {order}\n" for order in ORDERS[:count]) for count in (12, 4, 3))
    session = Claude("a", str(home.project)).instructions(then).prompt().reply()
    session.rows[-1]["message"]["model"] = "claude-sonnet-4-5"
    home.add(session)
    with home.open(checks_rules=False) as store:
        history = ReplayHistory(store, tally_history(store, filters, []), home.environment, filters)
        [(addon, cost)] = CostBook(store, home.environment, history.tallies, filters).tally().addons.items()
        price = FilePrice(history, addon, today)
    share = (measure_text(today) - measure_text(shorter)) / measure_text(then)
    assert cost.usd > 0
    assert price.estimate_saving(shorter).usd == pytest.approx(cost.usd * share, rel=0.02)
    assert price.estimate_saving(then) is None
