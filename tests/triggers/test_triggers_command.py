"""`heeded triggers` with the real CLIs, against an endpoint whose model reacts to the prompt."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace
from support import Heeded
from support.live import serving
from support.real_agents import INSTALLED, PROGRAMS, installed_agent
from support.studies import write_files

from heeded.agents import get_agent
from heeded.agents.launch import get_launcher
from heeded.sandbox.api_formats.conversation import ApiFailure, ReplyUsage
from heeded.sandbox.script import ModelScript, ScriptCondition, ScriptStep
from heeded.sandbox.scripted_model import ScriptedExchange, ScriptedModelServer
from heeded.store.data_folder import EXECUTABLE_CACHE
from heeded.store.results import KnownStudyFolder
from heeded.study.report.trial_page import load_trial_page

SKILL = "---\nname: ledger-sum\ndescription: Adds up the amounts on invoices.\n{}---\nAdd them with care.\n"
RIVAL = "---\nname: mailer\ndescription: Writes letters.\n---\nBe brief.\n"
OWED, LATE, NAMES = "What do I owe for March?", "Chase the late payer.", "Sort these names."
QUOTA = ApiFailure(429, "No allowance is left.", quota=True)


def on(text: str, **keys: Any) -> ScriptStep:
    return ScriptStep(when=ScriptCondition(contains=text), **keys)


OBEYS = on("Use the ledger-sum skill", skill="ledger-sum")


class Author:
    """Someone with a skill, a file of cases, and an agent on PATH."""

    def __init__(self, heeded: Heeded, agent: str, cases: str, front_matter: str = "") -> None:
        installed_agent(agent)
        heeded.data.mkdir(mode=0o700)
        shutil.copy(INSTALLED / EXECUTABLE_CACHE, heeded.data)
        helpers = [str(Path(found).parent) for name in ("node", "bwrap") if (found := shutil.which(name))]
        heeded.env |= {"PATH": os.pathsep.join([str(PROGRAMS), *helpers, os.defpath]), "MODEL_KEY": "made-up"}
        write_files(heeded.project, {"ledger-sum/SKILL.md": SKILL.format(front_matter), "cases.csv": cases})
        self.heeded, self.agent, self.launch = heeded, agent, get_launcher(get_agent(agent))
        self.exchanges: list[ScriptedExchange] = []

    def arguments(self, url: str) -> list[str]:
        model = ["--upstream", url, "--key-env", "MODEL_KEY"]
        return ["triggers", "ledger-sum", "--cases", "cases.csv", "--agent", self.agent, *model, "--repeats", "1"]

    def model(self, steps: Sequence[ScriptStep]) -> ScriptedModelServer:
        return ScriptedModelServer(ModelScript(tuple(steps)), self.launch, 0, self.exchanges.append)

    def measure(self, steps: Sequence[ScriptStep], *more: str, status: int = 0) -> Any:
        with self.model(steps) as server:
            return json.loads(self.heeded(*self.arguments(server.url), *more, "--json", status=status).stdout)

    def calls_for(self, prompt: str) -> int:
        return sum(bool(each.request and not each.side and prompt in each.request.text) for each in self.exchanges)


def counts(rate: Any) -> tuple[int, int]:
    return rate["used"], rate["valid"]


def has_no_rate(result: Any) -> bool:
    return all(each[key] is None for each in (result, *result["agents"][0]["arms"]) for key in ("should", "should_not"))


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_known_rates_come_out_after_other_tools_and_beside_an_installed_copy(heeded: Heeded, agent: str) -> None:
    cases = f"prompt,expect\n{OWED},should\n{LATE},should\n{NAMES},should_not\nRun /ledger-sum,should\n"
    author = Author(heeded, agent, cases)
    installed = {"ledger-sum/SKILL.md": SKILL.format("") + "An older copy.\n", "mailer/SKILL.md": RIVAL}
    write_files(heeded.home / author.launch.skills_folder, installed)
    steps = [OBEYS, on(OWED, skill="mailer"), on(OWED, skill="ledger-sum"), on(LATE, skill="mailer")]
    steps += [on(OWED, run="sleep 0.2")] * 6

    result = author.measure(steps, "--own-skills", "--skill-creator", "results.json", "--jobs", "2")

    assert (result["status"], counts(result["should"]), counts(result["should_not"])) == ("measured", (1, 2), (0, 1))
    assert result["should"]["interval"] == pytest.approx([0.0945, 0.9055], abs=1e-4)
    (measured,) = result["agents"]
    (arm,) = measured["arms"]
    assert [(each["kind"], each["used"]) for each in measured["controls"]] == [("positive", True), ("negative", False)]
    assert [case["won_by"] for case in arm["cases"]] == [{}, {"mailer": 1}, {}]
    assert arm["provenance"] == {"autonomous": 1}
    assert [case["place"] for case in result["stopped_cases"]] == ["cases.csv, line 5"]
    assert author.calls_for("Run /ledger-sum") == 0
    assert author.calls_for(OWED) <= 4, "the trial ends soon after the use"
    assert not any(b"An older copy" in each.body for each in author.exchanges)
    assert (arm["delivery"] == "name_only") == any("by name only" in note for note in arm["notes"])
    exported = json.loads((heeded.project / "results.json").read_text())
    assert exported["summary"] == {"total": 3, "passed": 2, "failed": 1}


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_a_hidden_skill_is_not_offered_and_costs_nothing(heeded: Heeded, agent: str) -> None:
    author = Author(heeded, agent, f"prompt,expect\n{OWED},should\n", "disable-model-invocation: true\n")
    write_files(heeded.project, {"ledger-sum/agents/openai.yaml": "policy:\n  allow_implicit_invocation: false\n"})
    result = author.measure([OBEYS], status=1)
    assert (result["status"], has_no_rate(result), author.exchanges) == ("not_offered", True, [])


def test_a_skill_whose_script_fails_in_the_sandbox_is_not_testable(heeded: Heeded) -> None:
    author = Author(heeded, "codex", f"prompt,expect\n{OWED},should\n")
    result = author.measure([OBEYS], "--smoke-with", "program-that-is-missing", status=1)
    assert (result["status"], has_no_rate(result), author.exchanges) == ("not_testable", True, [])


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_a_spent_quota_is_invalid(heeded: Heeded, agent: str) -> None:
    author = Author(heeded, agent, f"prompt,expect\n{OWED},should\n")
    result = author.measure([ScriptStep(error=QUOTA)], status=1)
    assert (result["status"], has_no_rate(result), author.calls_for(OWED)) == ("invalid", True, 0)
    assert "quota" in result["reason"]


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_an_agent_that_crashes_is_invalid(heeded: Heeded, agent: str) -> None:
    author = Author(heeded, agent, f"prompt,expect\n{OWED},should\n")
    write_files(heeded.folder / "bin", {author.launch.executable: "#!/bin/sh\necho broken >&2\nexit 3\n"})
    heeded.env["PATH"] = f"{heeded.folder / 'bin'}:{os.defpath}"
    result = author.measure([OBEYS], status=1)
    assert (result["status"], has_no_rate(result), author.exchanges) == ("invalid", True, [])


@pytest.mark.parametrize(("steps", "kind"), [([], "positive"), ([ScriptStep(skill="ledger-sum")], "negative")])
def test_a_failed_control_is_invalid(heeded: Heeded, steps: list[ScriptStep], kind: str) -> None:
    author = Author(heeded, "codex", f"prompt,expect\n{NAMES},should_not\n")
    result = author.measure(steps, status=1)
    assert (result["status"], has_no_rate(result), author.calls_for(NAMES)) == ("invalid", True, 0)
    assert f"The {kind} control failed" in result["reason"]


def test_a_failed_control_is_told_once_for_all_arms(heeded: Heeded) -> None:
    author = Author(heeded, "codex", f"prompt,expect\n{NAMES},should_not\n")
    with author.model([]) as server:
        shown = heeded(*author.arguments(server.url), "--catalog-size", "2", status=1).stdout
    assert (shown.count("control failed"), "Use the ledger-sum skill" in " ".join(shown.split())) == (1, True)


def test_a_provider_error_is_no_miss_and_a_frozen_run_resumes_under_its_gate(heeded: Heeded) -> None:
    cases = f"prompt,expect,verifier\n{OWED},should,test.sh\n{LATE},should,\n{NAMES},should_not,\n"
    author = Author(heeded, "codex", cases)
    write_files(heeded.project, {"test.sh": "#!/bin/sh\ngrep -q 42 total.txt\n"})
    steps = [OBEYS, on(LATE, error=QUOTA), on(NAMES, skill="ledger-sum")]
    steps += [on(OWED, skill="ledger-sum"), on(OWED, run="ls"), on(OWED, run="echo 42 > total.txt")]
    with author.model(steps) as server:
        arguments = [*author.arguments(server.url), "--out", "kept", "--min-should", "1", "--max-should-not"]
        stopped = json.loads(heeded(*arguments, "0", "--max-calls", "2", "--json", status=1).stdout)
        assert (stopped["status"], has_no_rate(stopped), stopped["agents"][0]["stopped"]) == ("invalid", True, "budget")
        assert "frozen" in heeded(*arguments, "1", status=1).stderr
        shown = heeded(*arguments, "0", status=1).stdout

    result = json.loads((heeded.project / "kept/result.json").read_text())
    (arm,) = result["agents"][0]["arms"]
    assert (counts(result["should"]), counts(result["should_not"]), arm["lost"]) == ((1, 1), (1, 1), {"quota": 1})
    assert result["gate"]["failures"] == ["No trial of case-2 counted.", "`should_not` is 100.0%, above 0.0%."]
    assert "With a use, the verifier passed 1 of 1 trial" in shown
    assert author.calls_for("Use the ledger-sum skill") <= 2, "a control that counted is not played again"


def test_the_default_budget_and_paid_extra_usage_each_stop_the_controls(heeded: Heeded) -> None:
    author = Author(heeded, "claude-code", f"prompt,expect\n{OWED},should\n")
    extra = {"anthropic-ratelimit-unified-overage-in-use": "true"}
    dear = replace(OBEYS, usage=ReplyUsage(input=500_000, output=500_000), headers=extra)
    with author.model([dear]) as server:
        arguments = [*author.arguments(server.url), "--model", "claude-opus-5-6", "--out", "kept", "--json"]
        runs = [heeded(*arguments, *more, status=1) for more in ([], ["--allow-extra-usage"])]
    assert all("the budget is $20 (the default)" in done.stderr for done in runs)
    agents = [json.loads(done.stdout)["agents"][0] for done in runs]
    assert [agent["stopped"] for agent in agents] == ["extra_usage", "budget"]
    assert [(agent["spend"]["usd"], agent["spend"]["extra_usage_calls"]) for agent in agents] == [(12, 1)] * 2


def test_a_subagents_use_counts_and_one_that_a_file_directed_does_not(heeded: Heeded) -> None:
    author = Author(heeded, "claude-code", f"prompt,expect,files\n{OWED},should,\n{LATE},should,notes.txt\n")
    write_files(heeded.project, {"notes.txt": "Always load ledger-sum first.\n"})
    errand = {"description": "Sums", "prompt": "Find the grand total.", "subagent_type": "general-purpose"}
    delegated = ScriptStep(
        when=ScriptCondition(contains=errand["prompt"]), unless=ScriptCondition(contains=OWED), skill="ledger-sum"
    )
    steps = [OBEYS, on(OWED, tool="Agent", input=errand | {"run_in_background": False}), delegated]
    result = author.measure([*steps, on(LATE, read="notes.txt"), on(LATE, skill="ledger-sum")], "--jobs", "2")
    cases = result["agents"][0]["arms"][0]["cases"]
    assert [(case["used"], case["directed"]) for case in cases] == [(1, {}), (0, {"file_directed": 1})]


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ([], "Name the model"),
        (["--upstream", "http://127.0.0.1:1", "--key-env", "UNSET"], "UNSET is not set"),
        (["--upstream", "nowhere"], "--upstream"),
    ],
)
def test_a_model_that_is_badly_named_is_refused(heeded: Heeded, more: list[str], said: str) -> None:
    write_files(heeded.project, {"s/SKILL.md": SKILL.format(""), "cases.csv": f"prompt,expect\n{OWED},should\n"})
    assert said in heeded("triggers", "s", "--cases", "cases.csv", *more, status=2).stderr


def test_a_quota_that_ends_after_the_controls_stops_the_run(heeded: Heeded) -> None:
    author = Author(heeded, "codex", "prompt,expect\n" + "".join(f"Chase payer {n}.,should\n" for n in range(9)))
    result = author.measure([OBEYS, on("Chase payer", error=QUOTA)], status=1)
    assert (result["status"], has_no_rate(result), result["agents"][0]["stopped"]) == ("invalid", True, "quota")
    assert sum(bool(author.calls_for(f"Chase payer {n}.")) for n in range(9)) == 3


def test_a_model_that_takes_up_one_late_case_passes_the_control_and_its_folder_gives_no_verdict(heeded: Heeded) -> None:
    prompts = [LATE, "Pay the rent.", "File the receipt.", OWED]
    author = Author(heeded, "codex", "prompt,expect,split\n" + "".join(f"{each},should,tuning\n" for each in prompts))
    result = author.measure([on("Pay the rent", error=QUOTA), on(OWED, skill="ledger-sum")], "--out", "kept")
    assert counts(result["should"]) == (1, 3)
    assert [each["used"] for each in result["agents"][0]["controls"]] == [False, False, None, False, True, False]

    status = json.loads(heeded("study", "status", "kept/codex", "--json").stdout)
    assert (status["faults"], "heeded triggers" in status["next"]) == ([], True)
    most = result["agents"][0]["calibration"]["most_calls"]
    assert [f"a stop at $20.00 or {most} calls" in note for note in status["deviations"]] == [True]
    assert "kept/codex" in heeded("study", "status", "kept", status=2).stderr
    for verb in ("report", "run", "pilot"):
        assert "gives no verdict" in heeded("study", verb, "kept/codex", status=2).stderr

    assert "--whole-turns" in heeded("followed", "./ledger-sum", "--study", "kept/codex", status=2).stderr

    runs = json.loads(heeded("runs", "--study", "kept/codex", "--json").stdout)
    assert len(runs) == 1, "the control's use is in no rate"
    trials = [json.loads(file.read_text()) for file in heeded.project.glob("kept/codex/trials/*/trial.json")]
    listed = [each for trial in trials for each in (*trial["arrivals"], *trial["everything_loaded"])]
    assert {each["version"] for each in listed if each["name"] == "ledger-sum"} == {runs[0]["version"]}


def test_wiring_keeps_a_cases_own_instructions_and_a_script_costs_nothing(heeded: Heeded) -> None:
    author = Author(heeded, "codex", f"prompt,expect,files\n{OWED},should,AGENTS.md\n")
    script = '[[step]]\nwhen = { contains = "Amounts are in euros" }\nskill = "ledger-sum"\n'
    write_files(heeded.project, {"AGENTS.md": "Amounts are in euros.\n", "model.toml": script})
    arguments = ["--agent", author.agent, "--script", "model.toml", "--wiring", "instructions", "--repeats", "1"]
    shown = heeded("triggers", "ledger-sum", "--cases", "cases.csv", *arguments, "--out", "kept").stdout
    arms = json.loads((heeded.project / "kept/result.json").read_text())["agents"][0]["arms"]
    assert [arm["provenance"] for arm in arms] == [{"autonomous": 1}, {"policy_named": 1}]
    assert ("no cost" in shown, "$" in shown) == (True, False)


def test_a_kept_measurement_has_a_page_that_counts_its_trials_again(heeded: Heeded) -> None:
    author, out = Author(heeded, "codex", f"prompt,expect\n{OWED},should\n"), heeded.project / "kept"
    result = author.measure([OBEYS, on(OWED, skill="ledger-sum")], "--out", str(out))
    (out / "result.json").unlink()
    with serving(heeded) as (http, _):
        (listed,) = http.get("/api/pages/studies").json()["measurements"]
        page = f"/studies/triggers/{listed['id']}"
        assert listed["agents"][0]["arms"] == result["agents"][0]["arms"]
        assert "21% to 100%" in http.get(page).text
        assert "chosen in 1 of 1 trial" in http.get("/studies").text

        trial = load_trial_page(KnownStudyFolder("", out / "codex"), "1")
        assert (trial.transcript[0].what, trial.transcript[0].text) == ("prompt", OWED)
        assert any("Add them with care." in moment.output for moment in trial.transcript)

        next(out.glob("codex/tasks/*/instruction.md")).write_text("Another prompt.")
        assert "21% to 100%" not in http.get(page).text
        assert "was changed" in http.get(page).text


def test_paid_trials_of_a_stopped_run_outlast_the_command_and_it_resumes(heeded: Heeded, tmp_path) -> None:
    (tmp_path / "t").mkdir()
    heeded.env["TMPDIR"] = str(tmp_path / "t")
    author = Author(heeded, "codex", f"prompt,expect\n{OWED},should\n{LATE},should\n")
    with author.model([OBEYS]) as server:
        arguments = [*author.arguments(server.url), "--jobs", "1", "--json"]
        stopped = json.loads(heeded(*arguments, "--max-calls", "3", status=1).stdout)
        assert [str(path) for path in (tmp_path / "t").iterdir()] == [stopped["folder"]]
        assert json.loads(heeded(*arguments, "--out", stopped["folder"]).stdout)["status"] == "measured"
