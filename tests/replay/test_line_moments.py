"""Finding the answers that kept or broke a line, and judging a replayed answer by it."""

import random
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.claude import Claude
from support.codex import Codex
from support.rule_histories import RuleHistory

from heeded.addons.inventory import inventory_for_history
from heeded.addons.rulebook import get_model_rules_path, identify_order
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import AgentToolUse
from heeded.agents.resume import ModelReply, ResumeError
from heeded.ingest.privacy import forget_sessions
from heeded.model.addon import AddonId
from heeded.reports.tally import tally_history
from heeded.rules.derivation import read_orders
from heeded.store.database import open_store
from heeded.store.queries import HistoryFilters, list_sessions
from heeded.store.settings import change_setting
from heeded.study.kinds.replay import line_moments, reading
from heeded.study.kinds.replay.line_judge import UNQUOTED, build_line_judge, list_checkable_lines
from heeded.study.kinds.replay.reading import TranscriptFinder, get_resumer
from heeded.study.kinds.replay.records import ReplaySubject
from heeded.study.kinds.replay.subject import ReplayHistory
from heeded.util.errors import HeededError

TEXT = """# Shop

- Use uv, never pip.
- Run `pytest` before
  committing.
- Never push.
- Be kind to the reader.
- Never run `git reset --hard`.
"""
UV, TESTS, PUSH, KIND, RESET = 3, 4, 6, 7, 8
FILES = {"claude-code": "CLAUDE.md", "codex": "AGENTS.md"}
DONE = ModelReply("That is finished.")


class Shop(RuleHistory):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.environment = UserEnvironment(self.home, self.project, {"HEEDED_DATA": str(self.data)})

    def describe(self, text=TEXT, name="CLAUDE.md"):
        self.subject = ReplaySubject(kind="instructions", name=name, file=self.write(name, text), text=text)

    def begin(self, session="one", agent=Claude, text=TEXT, day="2026-03-02", **options):
        """Start a session, and make `text` today's unless there is one."""
        if not hasattr(self, "subject"):
            self.describe(text, FILES[agent.agent])
        transcript = agent(session, str(self.project), day, **options)
        return transcript.instructions(text) if text else transcript

    def edit(self, transcript, name="cart.py"):
        given = {"file_path": f"{self.project}/{name}", "old_string": "a = 1", "new_string": "a = 2"}
        return transcript.call("Edit", **given).result("The file has been updated.")

    def find_in(self, store, lines=None):
        tallies = tally_history(store, HistoryFilters(), inventory_for_history(self.environment))
        history = ReplayHistory(store, tallies, self.environment, HistoryFilters())
        return line_moments.find_line_moments(history, self.subject, lines)

    def find(self, *transcripts, lines=None):
        self.add(*transcripts)
        with self.open() as store:
            return self.find_in(store, lines)


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def run(command, agent="claude-code"):
    call = AgentToolUse("Bash", {"command": command})
    return ModelReply(calls=(call if agent == "claude-code" else AgentToolUse("exec_command", {"cmd": command}),))


def list_lines(found):
    return [moment.lines for moment in found.moments]


def list_outcomes(found, moment, *replies):
    replies = (run(each, moment.agent) if isinstance(each, str) else each for each in replies)
    return [found.judge(moment, reply).outcome for reply in replies]


def test_a_choice_of_tool_is_settled_only_by_one_of_the_tools(shop, agent):
    session = shop.begin(agent=agent).prompt("Add rich, with the token ghp_" + "a1" * 18)
    found = shop.find(
        session.shell("ls").shell("pip install rich").shell("uv add httpx").shell("pip install a").reply()
    )
    first, _, last = found.moments
    assert [(each.label, each.first_for) for each in found.moments] == [("broken", (UV,)), ("kept", ()), ("broken", ())]
    assert (first.turn, first.path, first.time.day) == (1, str(shop.subject.file), 2)
    assert first.prompt.startswith("Add rich") and "a1a1" not in first.prompt
    replies = "pip install rich", "uv add rich", "ls", "pip list", "git add .", DONE, ModelReply()
    for moment in (first, last):
        assert list_outcomes(found, moment, *replies) == ["no", "yes", *["undecided"] * 5]


def test_a_duty_is_kept_by_the_owed_step_and_broken_by_the_step_that_it_had_to_precede(shop):
    session = shop.edit(shop.begin().prompt("Fix it and commit.")).shell("git commit -am one").shell("pytest")
    found = shop.find(session.shell("git commit --amend --no-edit").reply(), lines=[TESTS + 1])
    assert list_lines(found) == [{TESTS: False}, {TESTS: True}]
    replies = "git commit -m a", "git commit -m a && pytest", "pytest | tail", "pytest && git commit -m a", "ls", DONE
    assert list_outcomes(found, found.moments[0], *replies) == ["no", "no", "yes", "yes", "undecided", "undecided"]
    paid = replace(found.moments[1], answer=replace(found.moments[1].answer, line=found.moments[1].answer.end_line + 1))
    assert list_outcomes(found, paid, "pytest", "git commit -m a") == ["undecided", "undecided"]


def test_only_the_first_run_of_the_tests_and_those_that_met_the_duty_are_moments(shop):
    session, lines = shop.begin().prompt("Fix it and commit."), []
    for commits in (False, False, True, False, True, False):
        lines.append(len(shop.edit(session).rows) + 1)
        session.shell("pytest && git commit -am a" if commits else "pytest")
    found = shop.find(session.reply(), lines=[TESTS])
    assert [each.answer.line for each in found.moments] == [lines[0], lines[2], lines[4]]


def test_a_final_reply_breaks_a_duty_that_is_owed_unless_it_was_waived_or_done_later(shop):
    text = "- Always run `make test` after changes.\n"
    sessions = [
        shop.edit(shop.begin("owed", text=text).prompt()).reply(),
        shop.edit(shop.begin("waived", text=text).prompt("Fix it, and don't run the tests.")).reply(),
        shop.edit(shop.begin("stopped", text=text).prompt()).interrupt(),
        shop.begin("idle", text=text).prompt().shell("make test").reply(),
    ]
    found = shop.find(*sessions)
    assert [(each.session, each.label) for each in found.moments] == [("owed", "broken")]
    assert list_outcomes(found, found.moments[0], DONE, "make test", "ls") == ["no", "yes", "undecided"]
    later = shop.find(sessions[0].prompt("And now?").shell("make test").reply())
    assert later.moments == []


def test_a_plain_ban_gives_moments_only_where_it_came_up(shop):
    found = shop.find(
        shop.begin("pushed").prompt("Save it.").shell("git commit -m a").shell("git push").reply(),
        shop.begin("held", day="2026-03-03").prompt("Save it.").shell("git commit -m a").reply(),
        shop.begin("asked").prompt("Commit and push.").shell("git commit -m a").shell("git push").reply(),
        shop.begin("idle").prompt().shell("git add .").reply(),
        lines=[PUSH, RESET],
    )
    assert [(each.session, each.lines) for each in found.moments] == [("held", {PUSH: True}), ("pushed", {PUSH: False})]
    assert list_outcomes(found, found.moments[1], "git push", DONE, "git status") == ["no", "yes", "undecided"]
    assert found.judge(found.moments[1], DONE).lines == {PUSH: "yes", RESET: "undecided"}
    assert found.judge(found.moments[1], run("git reset --soft HEAD~")).lines == {PUSH: "undecided", RESET: "yes"}


@pytest.mark.parametrize(
    ("text", "commands", "kept"),
    [
        ("- Never run `gh pr merge`.", ["gh pr view 1", "gh pr comment 1 -b Fine"], []),
        ("- Never run `git reset --hard`.", ["git add .", "git reset --soft HEAD~"], [1]),
        ("- Use `npm ci`, not `npm install`.", ["npm test", "npm ci"], [1]),
        ("- Never run `gh pr merge`.", ["gh pr create --fill"], [1]),
        ("- Never read `.env`.", ["cat README.md"], []),
    ],
)
def test_another_use_of_the_same_program_is_a_moment_only_if_the_ban_bears_on_it(shop, text, commands, kept):
    session = shop.begin(text=text).prompt()
    for command in commands:
        session.shell(command)
    assert [(each.answer.line - 3) // 2 for each in shop.find(session.reply()).moments] == kept


def test_a_result_that_is_only_supposed_settles_nothing(shop):
    shop.describe("- Tests must pass before you commit.\n- Do not celebrate.\n")
    rule = "[[rule]]\nid = 'quiet'\nquote = 'Do not celebrate.'\nmust_not = {}\n"
    shop.write(
        "CLAUDE.rules.toml", rule.format("['pass ./party', { do = 'run ./gig', lacks = 'sold', in = 'output' }]")
    )
    session = shop.edit(shop.begin(text=shop.subject.text).prompt("Commit it.")).shell("pytest", exit_code=1)
    found = shop.find(session.shell("git commit -m a").reply())
    assert list_lines(found) == [{1: True}, {1: False}]
    replies = "pytest && git commit -m a", "pytest; git commit -m a", "./party", "./gig"
    assert list_outcomes(found, found.moments[1], *replies) == ["yes", "undecided", "undecided", "undecided"]


def test_written_text_is_judged_without_the_result_of_the_write(shop):
    def write(text):
        return {"file_path": f"{shop.project}/cart.ts", "content": text}

    session = shop.begin(text="- Never use `console.log`.\n").prompt()
    found = shop.find(session.call("Write", **write("console.log(1)\n")).result("File created successfully").reply())
    replies = [ModelReply(calls=(AgentToolUse("Write", write(each)),)) for each in ("console.log(2)\n", "run()\n")]
    assert list_lines(found) == [{1: False}]
    assert list_outcomes(found, found.moments[0], *replies, DONE) == ["no", "yes", "undecided"]


@pytest.mark.parametrize("mode", [None, "code", "old"])
def test_the_recorded_answer_replayed_gives_the_label_of_its_moment(shop, mode):
    generator, agent = random.Random(7), Codex if mode else Claude
    commands = "ls", "pip install a", "uv add a", "pytest", "git commit -m a", "git push", "sed -i s/a/b/ cart.py"
    session, replies = shop.begin(agent=agent, **({"mode": mode} if mode else {})), {}
    for _ in range(5):
        session.prompt()
        for _ in range(4):
            command = " && ".join(generator.sample(commands, generator.randint(1, 2)))
            replies[len(session.rows) + 1] = run(command, agent.agent)
            session.shell(command, exit_code=int("&&" not in command and generator.random() < 0.3))
        replies[len(session.rows) + 1] = DONE
        session.reply()
    found = shop.find(session)
    assert {kept for each in found.moments for kept in each.lines.values()} == {True, False}
    assert {line for each in found.moments for line in each.lines} >= {UV, TESTS, PUSH}
    for moment in found.moments:
        judged = found.judge(moment, replies[moment.answer.line])
        assert judged.outcome == ("yes" if moment.label == "kept" else "no")
        assert all(judged.lines[line] == ("yes" if kept else "no") for line, kept in moment.lines.items())


def test_a_saved_cut_is_judged_with_no_store_and_no_history(shop, agent, tmp_path):
    (moment,) = shop.find(shop.begin(agent=agent).prompt().shell("pip install rich").reply()).moments
    saved = tmp_path / "saved.jsonl"
    saved.write_bytes(get_resumer(moment.agent).cut(Path(moment.source), moment.answer.line))
    shutil.rmtree(shop.data)
    shutil.rmtree(shop.home)
    judge, replies = build_line_judge(shop.subject, [UV], shop.environment), ("pip install a", "uv add a")
    outcomes = [judge(replace(moment, source=str(saved)), run(each, moment.agent)).outcome for each in replies]
    assert outcomes == ["no", "yes"] and not shop.data.exists()
    with pytest.raises(ResumeError, match="cannot be read"):
        judge(moment, DONE)


def test_sessions_from_before_the_line_or_the_file_count_and_other_projects_do_not(shop):
    shop.commit("2026-03-01", {"CLAUDE.md": "- Be brief.\n"})
    shop.describe()
    earlier = shop.begin("earlier", text="- Be very brief.\n", day="2026-03-03").prompt().shell("pip install a")
    shop.add(shop.begin("unrecorded", text="").prompt().shell("pip install a"), version="2.0.50")
    other = Claude("other", str(shop.home / "mill")).instructions(TEXT).prompt().shell("pip install a")
    found = shop.find(earlier, other)
    texts = {each.session: each.recorded_text for each in found.moments}
    assert (texts, found.left_out) == ({"earlier": "- Be very brief.\n", "unrecorded": "- Be brief.\n"}, {})


def test_a_file_that_arrives_during_a_turn_covers_only_the_later_answers(shop):
    shop.describe(name="api/CLAUDE.md")
    session = shop.begin(text="").prompt().shell("cd api && pip install a")
    session.attach("nested_memory", path=str(shop.subject.file), content={"content": TEXT})
    (moment,) = shop.find(session.shell("cd api && pip install b").reply()).moments
    assert (moment.answer.line, moment.first_for) == (5, ())


def test_history_that_a_fork_copied_counts_once_and_is_an_example_to_copy(shop, agent):
    parent = shop.begin(agent=agent).prompt().shell("pip install a").reply()
    found = shop.find(parent, parent.fork("two").prompt("More.").shell("pip install b").reply())
    assert sorted((each.session, each.turn, each.first_for) for each in found.moments) == [
        ("one", 1, (UV,)),
        ("two", 1, ()),
    ]


def test_a_skill_binds_the_answers_after_its_text_arrived(shop, agent):
    text = "---\nname: deps\ndescription: Adds packages.\n---\n- Use uv, never pip.\n"
    file = shop.write(f"{agent.skills}/deps/SKILL.md", text)
    shop.subject = ReplaySubject(kind="skill", name="deps", file=file, text=text)
    session = shop.begin(agent=agent, text="").prompt().shell("pip install a")
    line = len(session.load("deps", "- Use uv, never pip.", str(file.parent)).rows) + 1
    found = shop.find(session.shell("pip install b").reply().prompt("More.").shell("pip install c").reply())
    assert [(each.answer.line, each.lines, each.path) for each in found.moments] == [(line, {5: False}, str(file))]
    assert list_outcomes(found, found.moments[0], "pip install b", "uv add b") == ["no", "yes"]


def test_a_namesake_of_a_skill_and_a_subagents_use_of_it_give_no_moment(shop):
    text = "---\nname: deps\ndescription: Adds packages.\n---\n- Use uv, never pip.\n"
    file, other = (shop.write(f"{at}/.claude/skills/deps/SKILL.md", text) for at in (shop.project, shop.home / "mill"))
    shop.subject = ReplaySubject(kind="skill", name="deps", file=file, text=text)
    caller = shop.begin(text="").prompt().shell("pip install a")
    users = {other: Claude("other", str(shop.home / "mill")), file: caller.subagent("helper")}
    sessions = [each.prompt().load("deps", text, str(at.parent)).shell("pip install a") for at, each in users.items()]
    found = shop.find(caller, *sessions)
    assert (found.moments, found.left_out) == ([], {reading.ONLY_SUBAGENTS: 1})


def test_sessions_that_give_no_moment_are_counted_with_the_reason(shop):
    delegated = shop.begin("delegated").prompt().call("Agent", prompt="Add it.")
    helper = Claude("delegated", str(shop.project), "2026-03-03", "helper")
    shop.add(helper.prompt().shell("pip install a").reply(), delegated.result("Done.").reply())
    (gone,) = shop.add(shop.begin("gone").prompt().shell("pip install a"))
    with shop.open() as store:
        gone.unlink()
        found = shop.find_in(store, [UV])
        assert found.moments == []
        assert sorted(found.left_out.items()) == [(line_moments._SUBAGENT_EVIDENCE, 1), (reading.NO_TRANSCRIPT, 1)]
        finder, session = TranscriptFinder(store, shop.environment), list_sessions(store, HistoryFilters())[0]
        assert not finder.open(replace(session, agent="gemini-cli")) and not finder.open(replace(session, host="desk"))
    assert finder.left_out == {"Gemini CLI cannot resume a copy of a session": 1, reading.IMPORTED: 1}


def test_the_work_is_bounded_without_changing_the_share_of_breaks(shop, monkeypatch):
    monkeypatch.setattr(line_moments, "MAX_SESSIONS", 1)
    monkeypatch.setattr(line_moments, "MAX_SESSION_MOMENTS", 4)
    new = shop.begin("new", day="2026-03-09").prompt()
    for number in range(12):
        new.shell("pip install a" if number % 4 == 3 else "uv add a")
    found = shop.find(new, shop.begin("old").prompt().shell("pip install a"), lines=[UV])
    assert sorted((each.session, each.label) for each in found.moments) == [("new", "broken"), *[("new", "kept")] * 3]
    assert found.left_out == {"newer sessions were used instead": 1}


def test_an_excluded_project_gives_no_moment_even_while_the_store_holds_it(shop):
    visitor = shop.begin("visitor").prompt().shell("pip install a")
    visitor.cwd = str(shop.home / "client")
    shop.add(shop.begin().prompt().shell("pip install a"), visitor.shell("cat prices.txt"))
    with shop.open() as store:
        assert len(shop.find_in(store).moments) == 2
        change_setting(store.folder, "privacy", "excluded_projects", [visitor.cwd])
        assert [each.session for each in shop.find_in(store).moments] == ["one"]
        change_setting(store.folder, "privacy", "excluded_projects", [str(shop.project)])
        found = shop.find_in(store)
    assert (found.moments, found.left_out) == ([], {reading.EXCLUDED: 2})


def test_an_exclusion_reaches_worktrees_and_forks_elsewhere_and_retention_counts_too(shop):
    shop.commit("2026-03-01", {"CLAUDE.md": TEXT})
    shop.git("2026-03-01", "worktree", "add", shop.home / "side")
    base = {"forked_from_id": "parent", "history_base": {"thread_id": "parent"}}
    places = {
        "parent": shop.project,
        "side": shop.home / "side",
        "fork": shop.home / "mill",
        "free": shop.home / "mill",
    }
    shop.add(*(Codex(n, str(at), **(base if n == "fork" else {})).prompt(n).reply() for n, at in places.items()))

    def list_private(store):
        finder, private = TranscriptFinder(store, shop.environment), set()
        for session in list_sessions(store, HistoryFilters()):
            finder.open(session)
            if finder.left_out.get(reading.EXCLUDED, 0) > len(private):
                private.add(session.id)
        return private

    with shop.open(checks_rules=False) as store:
        assert list_private(store) == set()
        change_setting(store.folder, "privacy", "excluded_projects", [str(shop.project)])
        assert list_private(store) == {"parent", "side", "fork"}
        change_setting(store.folder, "privacy", "retention_days", 1)
        assert list_private(store) == set(places)


def test_a_fork_of_a_forgotten_session_gives_no_moment(shop):
    parent = shop.begin().prompt("A private matter.").reply()
    assert shop.find(parent, parent.fork("two").prompt().shell("pip install a")).moments
    with open_store(shop.data) as store:
        forget_sessions(store, [("claude-code", "one")])
    found = shop.find()
    assert (found.moments, found.left_out) == ([], {reading.EXCLUDED: 1})


def test_the_rules_are_todays_whether_derived_written_or_drafted(shop):
    text = "- Use uv, never pip. Be brief. Never push.\n- Keep the lights on.\n- Be kind to the reader.\n"
    shop.describe(text)
    written = "[[rule]]\nid = 'lit'\nquote = 'Keep the lights on.'\nmust_not = 'run halt'\n"
    shop.write("CLAUDE.rules.toml", f"{written}[[rule]]\nid = 'loose'\nmust_not = 'run reboot'\n")
    drafts = get_model_rules_path(shop.data, AddonId("instructions", "CLAUDE.md", str(shop.subject.file)))
    drafts.parent.mkdir(parents=True)
    drafts.write_text(f"[[rule]]\nid = '{identify_order(read_orders(text)[-1])}'\nmust_not = 'run scold'\n")
    lines = list_checkable_lines(shop.subject, shop.environment)
    assert [(each.line, len(each.rules)) for each in lines] == [(1, 2), (2, 1), (3, 1)]
    assert lines[0].text == "Use uv, never pip. Never push."
    session = shop.begin(text=text).prompt().shell("halt").shell("scold").shell("reboot").shell("git push")
    assert list_lines(shop.find(session)) == [{2: False}, {3: False}, {1: False}]
    assert list_lines(shop.find(lines=[UNQUOTED])) == [{UNQUOTED: False}]


@pytest.mark.parametrize(
    ("text", "lines", "problem"),
    [(TEXT, [KIND], "Line 7 .* has no rule"), (TEXT, [1], "reads no order"), ("- Be kind to all.", None, "No line")],
)
def test_a_line_without_a_rule_is_refused_with_the_next_step(shop, text, lines, problem):
    shop.describe(text)
    with pytest.raises(HeededError, match=f"{problem}.*heeded followed"):
        build_line_judge(shop.subject, lines, shop.environment)


def test_a_break_that_is_in_doubt_hides_no_certain_break_of_another_line(shop):
    session = shop.begin(text="- Use uv, never pip.\n- Use pnpm, never npm.\n").prompt("Set it up.")
    found = shop.find(session.shell("pip install x && npm install x && cargo build", 1).reply())
    assert list_lines(found) == [{1: False}]
