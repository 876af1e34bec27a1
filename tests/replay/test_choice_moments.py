"""The moments at which a skill, subagent or server was chosen, missed or left alone, their judge, and drafted ones."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace
from support import Claude, Codex
from support.replays import PlantedReplayer

from heeded.addons.inventory import inventory_for_history
from heeded.agents.environment import UserEnvironment
from heeded.agents.launch import AgentToolUse
from heeded.agents.resume import ModelReply
from heeded.document.markdown import render_markdown
from heeded.improvement.descriptions import DescriptionSearch
from heeded.improvement.records import ImprovementTools
from heeded.ingest.scan import scan
from heeded.reports.tally import tally_history
from heeded.store.database import open_store
from heeded.store.queries import HistoryFilters
from heeded.store.settings import change_setting
from heeded.study.kinds.replay import choice_moments
from heeded.study.kinds.replay.choice_judge import build_choice_judge
from heeded.study.kinds.replay.choice_moments import NOT_CHOSEN, TOO_OLD, find_choice_moments
from heeded.study.kinds.replay.reading import ONLY_SUBAGENTS, get_resumer
from heeded.study.kinds.replay.records import ReplaySubject
from heeded.study.kinds.replay.subject import ReplayHistory, resolve_subject
from heeded.study.kinds.trigger.cases import add_cases, read_cases
from heeded.util.errors import HeededError

BODY = (
    "# Plots\n\nDraw a histogram or a scatter plot with matplotlib.\nLabel the histogram. Save the matplotlib plot.\n"
)
CATALOG = {
    "plotter": "Helps with files",
    "diagrams": "Draw a flowchart or an architecture diagram with mermaid",
    "payroll": "Compute salaries and payslips",
}
PLOT, FLOW = "Give me a matplotlib histogram of the latencies", "I need a mermaid flowchart of the login"
PAY, OTHER = "Work out the salaries and payslips for March", "Rename the billing module and mend its imports"


@contextmanager
def open_history(heeded, *transcripts):
    heeded.add(*transcripts)
    for folder in (".claude/skills", ".agents/skills"):
        file = heeded.home / folder / "plotter/SKILL.md"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"---\nname: plotter\ndescription: Helps with files\n---\n{BODY}")
    environment, filters = UserEnvironment(heeded.home, heeded.project), HistoryFilters()
    with open_store(heeded.data) as store:
        scan(store, environment)
        yield ReplayHistory(
            store, tally_history(store, filters, inventory_for_history(environment)), environment, filters
        )


def find(heeded, *transcripts, subject=None, others=()):
    with open_history(heeded, *transcripts) as history:
        return find_choice_moments(history, subject or resolve_subject(history, "plotter"), others)


def list_labels(found):
    return {(each.session, each.turn): each.rival or each.label for each in found.moments}


def offering(name, agent=Claude):
    return agent(name).offer(described=CATALOG)


def test_each_label_is_found_and_nothing_after_the_skill_is_loaded(heeded, agent):
    found = find(
        heeded,
        offering("chosen", agent).prompt("Picture our churn").shell("ls").load("plotter").reply().prompt(PLOT).reply(),
        offering("missed", agent).prompt(OTHER).reply().prompt(PLOT).shell("ls").reply(),
        offering("far", agent).prompt(PAY).load("payroll").reply(),
        offering("near", agent).prompt(FLOW).shell("ls").load("diagrams").reply(),
        offering("both", agent).prompt("Sketch both views").load("diagrams").load("plotter").reply(),
        offering("typed", agent).typed("plotter").reply().prompt(OTHER).reply(),
        offering("named", agent).prompt("Use the plotter skill here").load("plotter").reply(),
        offering("small-talk", agent).prompt("Thanks, go on").reply(),
        agent("not-offered").offer("diagrams").prompt(FLOW).load("diagrams").reply().prompt(PLOT).reply(),
    )
    assert list_labels(found) == {
        ("chosen", 1): "chosen",
        ("both", 1): "chosen",
        ("missed", 1): "quiet",
        ("missed", 2): "missed",
        ("near", 1): "diagrams",
        ("far", 1): "payroll",
    }
    assert [each.rival for each in found.moments if each.rival] == ["diagrams", "payroll"]
    opens = {(each.session, each.turn): each.answer.opens_turn for each in found.moments}
    assert (opens["chosen", 1], opens["near", 1], opens["missed", 2]) == (False, False, True)
    assert found.left_out == {NOT_CHOSEN: 2}


def test_a_skill_that_never_fired_has_misses_by_its_body_and_by_a_rewrite(heeded):
    violin = "Could you do a seaborn violin figure of the latencies?"
    sessions = [
        offering("body").prompt(PLOT).reply(),
        offering("rewrite").prompt(violin).reply(),
        offering("rival").prompt(FLOW).load("diagrams").reply(),
    ]
    assert list_labels(find(heeded, *sessions)).get(("rewrite", 1)) != "missed"
    greedy = "Use for any seaborn violin figure, and any mermaid flowchart of a login"
    assert list_labels(find(heeded, others=[greedy])) == {
        ("body", 1): "missed",
        ("rewrite", 1): "missed",
        ("rival", 1): "diagrams",
    }


def test_a_rival_that_may_have_taken_its_turn_gives_no_quiet_moment(heeded):
    found = find(
        heeded,
        offering("by-words").prompt(PLOT).load("payroll").reply(),
        offering("corrected").prompt("Picture our churn").load("diagrams").interrupt().typed("plotter").reply(),
    )
    assert list_labels(found) == {("by-words", 1): "missed", ("corrected", 1): "missed"}


def test_an_ordered_use_is_no_choice(heeded):
    order = "Always use the plotter skill first."
    parent = offering("delegated").prompt("Go on").reply()
    found = find(
        heeded,
        offering("hook").hook("nudge.sh", output=order).prompt("Picture our churn").load("plotter").reply(),
        offering("command").typed("payroll", "for March").load("plotter").reply(),
        parent,
        parent.subagent("a1").prompt("Picture our churn").load("plotter").reply(),
    )
    assert not found.moments
    assert found.left_out == {NOT_CHOSEN: 2, ONLY_SUBAGENTS: 1}


def test_a_server_is_chosen_once_and_missed_by_what_it_was_used_for(heeded):
    ask = "Which sprint tickets are assigned to the backlog triage?"
    found = find(
        heeded,
        Claude("used").servers("tracker").prompt(ask).mcp("tracker", "lookup").reply().prompt(ask).reply(),
        Claude("alike").servers("tracker").prompt("List the sprint tickets assigned to backlog triage").reply(),
        Claude("other").servers("tracker", "wiki").prompt(PAY).mcp("wiki", "lookup").reply(),
        subject=ReplaySubject(kind="mcp", name="tracker", file=None, text=None),
    )
    assert list_labels(found) == {("used", 1): "chosen", ("alike", 1): "missed", ("other", 1): "wiki"}
    call = ModelReply(calls=(AgentToolUse("mcp__tracker__lookup", {}),))
    assert [found.judge(each, call).outcome for each in found.moments] == ["yes"] * 3


def test_a_subagent_is_chosen_and_judged(heeded):
    file = heeded.home / ".claude/agents/auditor.md"
    file.parent.mkdir(parents=True)
    file.write_text("---\nname: auditor\ndescription: Finds XSS and SQL injection vulnerabilities\n---\nAudit it.\n")
    used = Claude("used", cwd=str(heeded.project)).prompt("Is the login safe?")
    used.call("Agent", subagent_type="auditor", prompt="Look.").result("Fine.").reply()
    missed = Claude("missed", cwd=str(heeded.project)).prompt("Any XSS or SQL injection vulnerabilities?").reply()
    with open_history(heeded, used, missed) as history:
        found = find_choice_moments(history, resolve_subject(history, "auditor"))
    assert list_labels(found) == {("used", 1): "chosen", ("missed", 1): "missed"}
    replies = (ModelReply(calls=(AgentToolUse("Agent", {"subagent_type": name}),)) for name in ("auditor", "Explore"))
    assert [found.judge(found.moments[0], reply).outcome for reply in replies] == ["yes", "no"]


def test_only_the_newest_sessions_are_read(heeded, monkeypatch):
    monkeypatch.setattr(choice_moments, "MAX_SESSIONS", 2)
    days = (Claude(f"s{day}", day=f"2026-03-0{day}").offer(described=CATALOG) for day in range(1, 6))
    found = find(heeded, *(each.prompt(PLOT).reply() for each in days))
    assert ({each.session for each in found.moments}, found.left_out) == ({"s4", "s5"}, {TOO_OLD: 3})


def test_a_catalog_without_descriptions_is_noted(heeded):
    found = find(
        heeded,
        offering("full").prompt(PLOT).reply(),
        Claude("bare").offer(described={"plotter": ""}).prompt(PLOT).reply(),
    )
    assert {each.session: each.is_name_only for each in found.moments} == {"full": False, "bare": True}


def _skill(name):
    return AgentToolUse("Skill", {"skill": name})


def _command(text):
    return AgentToolUse("exec_command", {"cmd": text})


_TODO, _PLAN = AgentToolUse("TodoWrite", {"todos": []}), AgentToolUse("update_plan", {"plan": []})
_FOLDER = Codex().folder
_REPLIES = {
    Claude: [
        ([_skill("plotter")], "yes", ["plotter"]),
        ([_TODO, _skill("diagrams"), _skill("plotter")], "yes", ["diagrams", "plotter"]),
        ([_TODO, _skill("diagrams")], "no", ["diagrams"]),
        ([_skill("other:plotter")], "no", ["other:plotter"]),
        ([_TODO, AgentToolUse("ToolSearch", {"query": "plot"})], "undecided", []),
        ([_TODO, AgentToolUse("Bash", {"command": "echo plotter"})], "no", []),
        ([], "no", []),
    ],
    Codex: [
        ([_command(f"sed -n 1,200p {_FOLDER('plotter')}/SKILL.md")], "yes", ["plotter"]),
        ([_command(f"cat {_FOLDER('diagrams')}/SKILL.md")], "no", ["diagrams"]),
        ([_command(f"ls {_FOLDER('plotter')}")], "no", []),
        ([_PLAN], "undecided", []),
        ([AgentToolUse("tool_search", {"query": "plot"})], "undecided", []),
        ([AgentToolUse("exec", "await tools.update_plan({plan: []});")], "undecided", []),
        ([AgentToolUse("exec", 'await tools.update_plan({}); await tools.exec_command({cmd: "ls"});')], "no", []),
        ([], "no", []),
    ],
}


@pytest.mark.parametrize("builder", _REPLIES)
def test_the_judge_reads_only_the_reply_and_needs_only_a_cut_transcript(heeded, builder, tmp_path):
    session = offering("one", builder).prompt(PAY).load("payroll").reply().prompt("Picture our churn").load("plotter")
    with open_history(heeded, session.reply()) as history:
        subject = resolve_subject(history, "plotter")
        moment = find_choice_moments(history, subject).moments[0]
    saved = tmp_path / "saved.jsonl"
    saved.write_bytes(get_resumer(builder.agent).cut(heeded.home / session.path, moment.answer.line))
    (heeded.home / session.path).unlink()
    judge = build_choice_judge(subject, history.environment)
    for calls, outcome, chosen in _REPLIES[builder]:
        judged = judge(replace(moment, source=str(saved)), ModelReply("I will use the plotter skill.", tuple(calls)))
        assert (judged.outcome, list(judged.chosen)) == (outcome, chosen), calls


def test_with_too_little_history_drafted_prompts_are_replayed_beside_the_other_skills(heeded, tmp_path):
    rival = heeded.home / ".claude/skills/diagrams/SKILL.md"
    rival.parent.mkdir(parents=True)
    rival.write_text("---\nname: diagrams\ndescription: Draws flowcharts\n---\nUse mermaid.\n")
    with open_history(heeded, offering("only").prompt(PLOT).reply()) as history:
        subject = resolve_subject(history, "plotter")
        found = find_choice_moments(history, subject)
        search = DescriptionSearch(subject, found, history, 0)
        with pytest.raises(HeededError, match=r"by name only.*omit_skill_descriptions"):
            DescriptionSearch(subject, found, history, 0, agent="codex")
        change_setting(history.store.folder, "privacy", "excluded_projects", [str(heeded.project), Claude().cwd])
        assert not find_choice_moments(history, subject).moments
        with pytest.raises(HeededError, match="excluded project"):
            DescriptionSearch(subject, found, history, 0)
    cases = {"should": [f"Chart series {n}" for n in range(8)], "near_miss": [FLOW, OTHER, "Run plotter"]}
    answers, questions = [json.dumps(cases), "Charts any series of numbers.", ""], []

    def ask(question):
        questions.append(question)
        return answers.pop(0)

    def answer(moment, arm, rng):
        assert [each.name for each in moment.surroundings] == ["diagrams"]
        is_chosen = "Chart series" in Path(moment.source).read_text() and "series" in arm.content.description
        return ModelReply(calls=(_skill("plotter"),)) if is_chosen else "Done."

    better = search.run(ImprovementTools(replayer=PlantedReplayer(answer), ask=ask, agent="claude-code"))
    assert (better.status, better.details.source) == ("improved", "drafted_prompts")
    assert "Draws flowcharts" in questions[0]
    assert "Helps with files" not in questions[0]
    shown = render_markdown(search.build_document(better))
    assert "not from your history" in shown
    assert "Chart series 7" in shown
    add_cases(tmp_path / "cases.toml", better.cases)
    kept = read_cases(tmp_path / "cases.toml", "plotter").cases
    assert [each.expect for each in kept] == ["should"] * 8 + ["should_not"] * 2
    assert {each.split for each in kept if each.prompt in questions[1]} == {"tuning"}
    assert sum(each.split == "held_out" for each in kept) > 4

    answers[:] = [json.dumps({"should": ["Chart it"]})]
    stopped = search.run(ImprovementTools(replayer=PlantedReplayer(answer), ask=ask, agent="claude-code"))
    assert (stopped.status, "1 usable prompt" in stopped.summary) == ("stopped", True)
