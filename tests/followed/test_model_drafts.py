"""A model drafts rules for the lines that have none, and only drafts that the judge agrees with count."""

import json
import os
import random
from contextlib import contextmanager

import pytest
from support import Claude

from heeded.addons.rulebook import load_rulebook
from heeded.agents.codex.question import ASKER
from heeded.agents.environment import UserEnvironment
from heeded.agents.question import AgentQuestion
from heeded.cli.rule_drafting import DraftingChoices, pop_drafting_choices
from heeded.drafting.answers import read_answer
from heeded.drafting.drafters import ModelDrafter, build_agent_drafter, build_endpoint_drafter
from heeded.drafting.drafts import plan_drafts, request_drafts
from heeded.drafting.question import EXAMPLE_ANSWER, MAX_TEXT_CHARS
from heeded.rules.definitions import OrderLine
from heeded.sandbox.script import ModelScript, ScriptStep
from heeded.sandbox.scripted_model import ScriptedModelServer
from heeded.study.trial.model_client import NoAnswerError
from heeded.util.errors import HeededError

TEXT = "# Habits\n\n- Never shelve unfinished work.\n- Always think before acting.\n"
ORDERS = [OrderLine(line=number, end_line=number, text=f"Order {number}") for number in range(1, 5)]
DRAFT = {
    "order": 1,
    "reading": "Never run git stash.",
    "rule": {"must_not": "run git stash"},
    "break": [{"run": "git stash"}],
    "keep": [{"run": "git status"}],
}


def answer(*drafts):
    return f"Here are {{some}} drafts:\n```json\n{json.dumps({'drafts': drafts})}\n```"


def draft(path, text, *answers, **options):
    """Return the lines that were asked about, and the rulebook afterwards."""
    replies = iter(answers)
    plan = plan_drafts(text, load_rulebook(text, model_file=path), path, **options)
    asked = [each.order.line for each in request_drafts(plan, ModelDrafter("a model", lambda _: next(replies)))]
    return asked, load_rulebook(text, model_file=path)


@contextmanager
def serving(say):
    sent = []
    with ScriptedModelServer(ModelScript(steps=(ScriptStep(say=say),)), None, capture=sent.append) as server:
        yield server.url, sent


def test_the_examples_in_the_question_are_accepted():
    assert [(len(each.rules), each.faults) for each in read_answer(EXAMPLE_ANSWER, ORDERS)] == [
        (count, []) for count in (1, 1, 0, 1)
    ]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"break": [{"run": "echo git stash"}]}, "does not break"),
        ({"keep": [{"run": "git stash -u"}]}, "keeping example breaks"),
        ({"keep": []}, "lacks"),
        ({"break": [{"run": "git stash", "say": "Done"}]}, "lacks"),
        ({"reading": "\ud83d"}, "lacks"),
        ({"rule": {"must_not": "shelve work"}}, "not valid"),
        ({"rule": {"must_not": {"do": "run git", "has": "(?=stash)"}}}, "not valid"),
        ({"rule": {"must_not": "run git stash", "off": True}}, "not valid"),
        ({"rule": {"must_not": "run git stash", "quote": "Order 2"}}, "not valid"),
        ({"reading": "x" * 30_000}, "too large"),
    ],
)
def test_a_draft_is_dropped(change, fault):
    outcome = read_answer(answer(DRAFT | change), ORDERS)[0]
    assert not outcome.rules and fault in outcome.faults[0]


def test_an_answer_is_only_data(tmp_path):
    strays = [7, None, *(DRAFT | {"order": number} for number in (0, 5, True, "1", [1]))]
    loud = DRAFT | {"reading": "No\x1b[2J\nstash", "keep": [{"run": f"touch {tmp_path}/ran"}]}
    outcomes = read_answer(answer(*strays, *[loud] * 9), ORDERS)
    assert [[rule.reading for rule in each.rules] for each in outcomes] == [["No[2J stash"] * 3, [], [], []]
    assert not any(tmp_path.iterdir())
    for text in ("Sorry.", '{"drafts": 1}', '{"drafts": ' + "[" * 100_000):
        with pytest.raises(NoAnswerError):
            read_answer(text, ORDERS)


def test_whatever_is_accepted_can_be_saved_and_loaded(tmp_path):
    chance = random.Random(5)
    for number in range(15):
        noise = "".join(chance.choices(['"', "'''", "\\\\", "\n[[rule]]\n", "\x1b", "\x7f", "\u2028", "é", "#"], k=6))
        step = {"do": "run git", "has": f"stash|x{noise}".replace("[", "\\["), "except": [{"do": "run uv", "has": "a"}]}
        given = answer(DRAFT | {"rule": {"must_not": [step, "push"]}, "reading": noise})
        _, book = draft(tmp_path / f"{number}.toml", TEXT, given)
        assert [rule.stated.must_not[0].has for rule in book.rules] == [step["has"]]


def test_a_line_is_asked_about_once_in_each_wording(tmp_path):
    path = tmp_path / "rules.toml"
    with pytest.raises(NoAnswerError):
        draft(path, TEXT, "Overloaded")
    asked, book = draft(path, TEXT, answer(DRAFT))
    assert asked == [3, 4] and [(rule.origin, rule.line) for rule in book.rules] == [("model", 3)]
    assert draft(path, TEXT)[0] == []
    assert draft(path, TEXT, answer(), ask_again=True)[0] == [4]
    asked, book = draft(path, TEXT.replace("- Never", "- Always be tidy.\n- Never"), answer())
    assert asked == [3] and [rule.line for rule in book.rules] == [4]
    for edited in (TEXT.replace("work.", "work that is yours."), TEXT.replace("Habits", "Releases")):
        asked, book = draft(path, edited, answer())
        assert 3 in asked and not book.rules
    assert draft(path, TEXT)[1].rules


def test_a_long_text_is_asked_about_in_parts_that_show_their_lines(tmp_path):
    text = "".join(f"- Always ponder matter {number}.\n\n{'A fact. ' * 60}\n\n" for number in range(210))
    plan = plan_drafts(text, load_rulebook(text), tmp_path / "rules.toml")
    assert plan.postponed == 10 and sum(len(question.orders) for question in plan.questions) == 200
    for question in plan.questions:
        shown = json.loads(question.text.rpartition("\n")[2])["text"]
        assert len(shown) <= MAX_TEXT_CHARS and all(order.text in shown for order in question.orders)


def test_an_endpoint_is_asked_in_its_vendors_format():
    with serving("Hello") as (url, sent):
        for model in (None, "claude-sonnet-4-6"):
            assert build_endpoint_drafter(url, "KEY", model, {"KEY": "made-up"}).ask("Hi") == "Hello"
        with pytest.raises(HeededError, match="KEY is not set"):
            build_endpoint_drafter(url, "KEY", None, {})
    assert [each.path for each in sent] == ["/v1/chat/completions", "/v1/messages"]


def test_an_agent_that_is_missing_unsafe_or_failing_is_explained(tmp_path):
    environment = UserEnvironment(tmp_path, tmp_path, {"PATH": str(tmp_path)})
    for name, message in ((None, "Claude Code or Codex on PATH"), ("opencode", "without its tools")):
        with pytest.raises(HeededError, match=message):
            build_agent_drafter(name, None, environment)
    for name in ("claude", "codex"):
        (tmp_path / name).write_text("#!/bin/sh\necho Not logged in; exit 3")
        (tmp_path / name).chmod(0o755)
    with pytest.raises(NoAnswerError, match="codex exited with 3: Not logged in"):
        build_agent_drafter(None, None, environment, ["codex"]).ask("Hi")


def test_a_login_that_codex_renews_is_kept(tmp_path):
    login, fresh = tmp_path / ".codex/auth.json", tmp_path / "fresh"
    for folder in (login.parent, fresh):
        folder.mkdir()
    login.write_text("old")

    def run(arguments, variables):
        if arguments[0] == "exec":
            (fresh / "auth.json").unlink()
            (fresh / "auth.json").write_text("renewed")
        return '{"models": [{}]}'

    ASKER.ask(AgentQuestion(text="", model=None, environment=UserEnvironment(tmp_path, fresh), folder=fresh, run=run))
    assert login.read_text() == "renewed"


@pytest.mark.parametrize(
    "given",
    [
        {"model": "m", "with_model": False},
        {"key_env": "KEY"},
        {"upstream": ""},
        {"drafter": "codex", "upstream": "http://a"},
    ],
)
def test_options_that_do_not_go_together(given):
    with pytest.raises(HeededError):
        pop_drafting_choices({**dict.fromkeys(DraftingChoices._fields), "with_model": True, **given})


def test_stopping_the_command_stops_the_agent(heeded):
    (heeded.project / "CLAUDE.md").write_text(TEXT)
    (heeded.folder / "claude").write_text("#!/bin/sh\necho $$ > ~/pid; read -r _; kill $PPID; exec /bin/sleep 30")
    (heeded.folder / "claude").chmod(0o755)
    heeded("followed", "./CLAUDE.md", "--with-model", "--yes", status=1, PATH=str(heeded.folder))
    with pytest.raises(ProcessLookupError):
        os.kill(int((heeded.home / "pid").read_text()), 0)


def test_the_command_asks_first_sends_only_the_text_and_checks_the_draft(heeded):
    secret = "ghp_" + "a1B2c3D4" * 5
    text = f"{TEXT}\nThe token is {secret}\n"
    (heeded.project / "CLAUDE.md").write_text(text)
    heeded.add(Claude(cwd=str(heeded.project)).instructions(text).prompt("Private wish").shell("git stash").reply())
    with serving(answer(DRAFT)) as (url, sent):
        command = ("followed", "CLAUDE.md", "--with-model", "--upstream", url, "--json")
        refused = heeded(*command, status=2).stderr
        assert not sent and "--yes" in refused and url.removeprefix("http://") in refused
        lines = json.loads(heeded(*command, "--yes").stdout)["lines"]
        assert "nothing was sent" in heeded(*command).stderr
    assert [each["state"] for each in lines] == ["broken", "unchecked"]
    (body,) = (each.body.decode() for each in sent)
    assert "Never shelve" in body and not any(each in body for each in (secret, "Private wish", str(heeded.home)))
    heeded("uninstall", "--yes")
    assert not list(heeded.data.rglob("*.toml"))
