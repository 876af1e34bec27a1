"""What led to a use, judged from transcripts."""

import json
import random

import pytest
from support import Claude, Codex
from support.copilot import Copilot
from support.imported_history import explained
from support.opencode import Database, skill, tool
from support.transcript import RECORDED_HOME, RECORDED_PROJECT

from heeded.model.vocabulary import PROVENANCES
from heeded.run_analysis import attribution, provenance
from heeded.run_analysis.provenance import match_names

POINTER = "For plots, use the charts skill."
MEMORY = f"{RECORDED_HOME}/.claude/projects/atlas/memory/plots.md"


@pytest.fixture(params=[Claude, Codex, Copilot], ids=lambda builder: builder.agent)
def agent(request):
    return request.param


@pytest.fixture
def runs_of(tmp_path):
    def read(*transcripts, addon="charts"):
        runs, _ = explained(*(each.write(tmp_path) for each in transcripts))
        return [run for run in runs if run["addon"] == addon]

    return read


@pytest.fixture
def led(runs_of):
    return lambda *transcripts, **which: [run["provenance"] for run in runs_of(*transcripts, **which)]


def begun(agent):
    return agent().offer("charts", "reports")


def test_autonomous_though_the_catalog_lists_it_and_a_later_prompt_names_it(agent, led):
    assert led(begun(agent).use("charts").prompt(POINTER).reply()) == ["autonomous"]


@pytest.mark.parametrize(("prompt", "grade"), [(POINTER, "derived"), ("Draw two charts, please.", "inferred")])
def test_explicit_when_the_prompt_names_it(agent, runs_of, prompt, grade):
    (run,) = runs_of(begun(agent).prompt(prompt).load("charts").reply())
    assert (run["provenance"], run["direction"]["grade"]) == ("explicit", grade)
    assert run["direction"]["evidence"]["line"] == run["stages"][0]["evidence"]["line"]


def test_a_typed_skill_stays_explicit_in_later_turns(agent, led):
    assert led(begun(agent).typed("charts").reply().prompt().script("charts").reply()) == ["explicit"] * 2


def test_an_everyday_word_in_an_earlier_prompt_or_a_file_directs_nothing(agent, led):
    history = begun(agent).prompt("I like charts.").shell("cat notes.md", output="The charts are late.").reply()
    assert led(history.use("charts")) == ["autonomous"]


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("get_issue", "OPS-12", "task_induced"),
        ("get_issue", "OPS-123", "autonomous"),
        ("end", "OPS-12", "autonomous"),
    ],
)
def test_task_induced_when_a_call_fetches_what_the_prompt_names(led, name, given, expected):
    history = Claude().prompt("Mend what OPS-12 reports.").mcp("tracker", name, text=given).reply()
    assert led(history, addon="tracker") == [expected]


def test_task_induced_when_the_named_file_lies_in_the_skill(agent, led):
    history = begun(agent)
    file = f"{history.folder('charts')}/assets/sales.csv"
    assert led(history.prompt(f"Add up {file}.").shell(f"cat {file}", output="1,2").reply()) == ["task_induced"]


@pytest.mark.parametrize("builder", [Claude, Codex])
@pytest.mark.parametrize(("task", "expected"), [(POINTER, "delegated"), ("Plot the sales.", "autonomous")])
def test_a_subagent_is_judged_on_its_own_context(led, builder, task, expected):
    main = begun(builder).prompt(POINTER).reply()
    assert led(main, main.subagent("helper").prompt(task).load("charts").reply()) == [expected]


def test_delegated_by_a_definition(led):
    worker = Claude().subagent("helper").attach("prompt_snapshot", systemPrompt=[POINTER])
    assert led(Claude().prompt().reply(), worker.use("charts")) == ["delegated"]


def test_unknown_when_the_task_is_encrypted(led):
    main = begun(Codex).prompt().reply()
    sealed = [{"type": "encrypted_content", "encrypted_content": "gAAAAB" + "x7_" * 40}]
    worker = main.subagent("helper").row("response_item", type="agent_message", content=sealed)
    assert led(main, worker.load("charts").reply()) == [None]


def test_file_directed_with_the_file_and_the_line(agent, runs_of):
    history = begun(agent).prompt().shell("cat docs/how.md", output=POINTER)
    last = len(history.rows)
    (run,) = runs_of(history.load("charts").reply())
    assert (run["provenance"], run["direction"]["by"]) == ("file_directed", f"{RECORDED_PROJECT}/docs/how.md")
    assert last - 2 <= run["direction"]["evidence"]["line"] <= last


def test_a_file_that_the_prompt_attaches_directs(led):
    content = {"type": "text", "file": {"filePath": "/docs/how.md", "content": POINTER}}
    history = begun(Claude).prompt("Do as @how.md says.").attach("file", filename="/docs/how.md", content=content)
    assert led(history.load("charts").reply()) == ["file_directed"]


def test_output_that_is_no_file_directs_nothing(agent, led):
    history = begun(agent).prompt().shell("git log | head", output=POINTER)
    assert led(history.load("charts").reply()) == ["autonomous"]


def test_memory_directed_by_a_memory_file_or_the_advisor(led):
    assert led(Claude("a").prompt().read(MEMORY, POINTER).load("charts").reply()) == ["memory_directed"]
    assert led(Claude("b").prompt().mcp("heeded", "ask", text=POINTER).load("charts").reply()) == ["memory_directed"]
    assert led(Claude("c").attach("nested_memory", path=MEMORY, content=POINTER).use("charts")) == ["memory_directed"]


def test_policy_named(agent, led):
    assert led(begun(agent).instructions(POINTER).use("charts")) == ["policy_named"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python3 .claude/hooks/router.py", "hook_directed"),
        (f"echo '{POINTER}'", "hook_directed"),
        ("sh ~/.claude/skills/charts/hooks/hint.sh", "hook_nudged"),
        ("charts hint", "hook_nudged"),
    ],
)
def test_a_hook_directs_unless_it_is_the_add_ons_own(led, command, expected):
    assert led(Claude().hook(command, output=POINTER).use("charts")) == [expected]


def test_hook_directed_when_a_hook_blocks_with_advice_or_rewrites_the_call(led):
    blocked = Claude("a").prompt().call("Bash", command="gnuplot")
    blocked.result(f"PreToolUse:Bash hook error: [guard.sh]: {POINTER}", error=True)
    assert led(blocked.load("charts").reply()) == ["hook_directed"]
    history = Claude("b").prompt().call("Bash", command="gnuplot")
    call = history.rows[-1]["message"]["content"][0]["id"]
    printed = {"hookSpecificOutput": {"updatedInput": {"command": f"sh {history.folder('charts')}/scripts/run.sh"}}}
    history.attach("hook_success", hookName="PreToolUse:Bash", toolUseID=call, command="g", stdout=json.dumps(printed))
    assert led(history.result("done").reply()) == ["hook_directed"]


def test_skill_directed(agent, runs_of):
    (run,) = runs_of(begun(agent).prompt().load("reports", body=POINTER).load("charts").reply())
    assert (run["provenance"], run["direction"]["by"]) == ("skill_directed", "reports")


def test_its_own_text_and_output_never_direct_it(agent, led):
    history = begun(agent).prompt().load("charts", body=POINTER)
    history.shell(f"cat {history.folder('charts')}/references/more.md", output=POINTER).reply()
    assert led(history.use("charts")) == ["autonomous"] * 2


def test_compaction_drops_files_and_keeps_instructions(led):
    history = Claude().instructions(POINTER).prompt().read("how.md", POINTER).reply()
    assert led(history.row("system", subtype="compact_boundary").use("charts")) == ["policy_named"]


def test_unknown_when_the_context_began_before_the_source(led):
    assert led(Claude().user("A summary.", isCompactSummary=True).use("charts")) == [None]


@pytest.mark.parametrize(("prompt", "expected"), [("Plot the sales.", None), (POINTER, "explicit")])
def test_never_autonomous_where_instruction_files_are_not_recorded(led, prompt, expected):
    history = Claude().prompt(prompt).load("charts").reply()
    history.rows = [row | {"version": "2.0.42"} for row in history.rows]
    assert led(history) == [expected]


def test_a_long_source_keeps_the_causes_of_its_early_uses(led, monkeypatch):
    monkeypatch.setattr(attribution, "_MAX_OUTPUTS", 4)
    history = Claude().prompt().read("how.md", POINTER).load("charts").reply().prompt()
    for number in range(9):
        history.read(f"{number}.md")
    assert led(history.reply().use("charts")) == ["file_directed", "autonomous"]


def test_a_partial_read_directs_in_a_database(tmp_path):
    database = Database(tmp_path / "opencode.db")
    database.session("one")
    database.turn("one", tool("read", {"filePath": "how.md"}, output=f"1: {POINTER}\n\n(Showing lines 1-1)"), skill())
    database.close()
    assert [run["provenance"] for run in explained(tmp_path / "opencode.db")[0]] == ["file_directed"]


@pytest.mark.parametrize("seed", range(8))
def test_the_first_that_fits_wins_in_any_order(led, seed):
    steps = {
        "file_directed": lambda history: history.read("how.md", POINTER),
        "memory_directed": lambda history: history.read(MEMORY, POINTER),
        "policy_named": lambda history: history.instructions(POINTER),
        "hook_directed": lambda history: history.hook("router", output=POINTER),
        "hook_nudged": lambda history: history.hook("charts hint", output=POINTER),
        "skill_directed": lambda history: history.load("reports", body=POINTER),
    }
    chance, history = random.Random(seed), Claude().prompt()
    order, cut = chance.sample(list(steps), len(steps)), chance.randrange(5)
    for name in order[:cut]:
        steps[name](history)
    history.load("charts")
    for name in order[cut:]:
        steps[name](history)
    assert led(history.reply()) == [min(order[:cut], key=PROVENANCES.index, default="autonomous")]


@pytest.mark.parametrize(
    ("expected", "texts"),
    [
        (
            "marked",
            ["/pdf a", "try $pdf.", "`pdf`", "**pdf** skill", "skill: pdf", "x/pdf/skill.md", "mcp__pdf__a"],
        ),
        ("bare", ["make a pdf.", "pdf, please"]),
        (None, ["a.pdf", "*.pdf", "pdfs", "pdf-backup", "old-pdf", "docs/pdf/a.md", "src/pdf", "pdf.js"]),
    ],
)
def test_how_a_text_names_an_add_on(expected, texts):
    assert [match_names(text, ["pdf"]) for text in texts] == [expected] * len(texts)


def test_show_and_why_tell_it_and_the_store_holds_no_content(heeded):
    heeded.add(
        Claude("a").prompt().read("how.md", f"Quokka. {POINTER}").load("charts").reply(), Claude("b").use("charts")
    )
    run = next(run for run in heeded.runs() if run["session"] == "a")
    assert "Provenance: file_directed, named in a file that the agent read" in heeded("show", run["id"]).stdout
    assert heeded.json("why", "charts")[0]["provenances"] == {"file_directed": 1, "autonomous": 1}
    assert "organic 1 of 2 runs 1 named in a file" in " ".join(heeded("why", "charts").stdout.split())
    assert not any(b"quokka" in file.read_bytes().lower() for file in heeded.data.rglob("*") if file.is_file())


def test_a_tool_gets_runs_once_it_is_declared(heeded):
    history = Codex().prompt().shell("which shrink; echo shrink").reply()
    history.prompt().shell("cd src && env A=1 shrink a.png", exit_code=3).reply()
    heeded.add(history.prompt("Run `shrink` again.").shell("/opt/bin/shrink a.png").reply())
    assert heeded.runs() == []
    (heeded.data / "settings.toml").write_text('[addons]\ntools = ["shrink"]\n')
    told = [(r["kind"], r["turn"], r["status"], r["resources"][0]["exit_code"], r["provenance"]) for r in heeded.runs()]
    assert sorted(told) == [("tool", 2, "failed", 3, "autonomous"), ("tool", 3, "ok", 0, "explicit")]
    (heeded.data / "settings.toml").write_text('[addons]\ntools = ["shrink -q"]\n')
    assert "a program's name alone" in heeded("runs", status=2).stderr


def test_a_long_session_searches_each_passage_a_few_times(led, monkeypatch):
    searched = []
    monkeypatch.setattr(attribution, "_MAX_OUTPUTS", 4)
    monkeypatch.setattr(
        provenance, "match_names", lambda text, names: searched.append(text) or match_names(text, names)
    )
    session = Claude().offer("charts")
    for turn in range(200):
        session.prompt(POINTER if turn == 150 else f"Do part {turn}.").read("a.md").load("charts").reply()
    assert [each == "explicit" for each in led(session)].count(True) == 50
    assert len(searched) < 5 * 200
