"""Eval cases from import to a trial's ending, in the sandbox."""

import json
from functools import partial

import pytest
import tomlkit
from support.real_agents import installed_agent
from support.studies import shell_agent, write_files, write_study

from heeded.cli.study.run import EXTENSIONS
from heeded.graders.case_import import write_case
from heeded.graders.extension import check_graders, remove_addon_mentions
from heeded.study.checks.task_validation import check_ignored_settings
from heeded.study.spec.loading import load_study
from heeded.study.spec.schema import ScheduleSlot
from heeded.study.tasks.importer import import_tasks
from heeded.study.trial.execution import run_trial
from heeded.study.trial.recording import TrialJob
from heeded.study.workspace.runtime import open_runtime
from heeded.util.errors import HeededError

GRADER = {"script": "grader.toml"}
JUDGE = [
    {"say": "It gives itself away.\nFAIL", "when": {"contains": "AGENTS.md"}},
    {"say": "It is there.\n**PASS**", "when": {"contains": "sum is 12"}},
    {"say": "It is missing.\nFAIL"},
]
EVALS = {"skill_name": "sums", "evals": [{"id": 1, "prompt": "Add up.", "expectations": ["Gives the total"]}]}


def plugin(**graders):
    files = {f"evals/case/graders/{name}.md": f"---\n{text}\n---\n" for name, text in graders.items()}
    return {"evals/case/prompt.md": "Write the notes.\n", **files}


@pytest.fixture
def study_of(tmp_path):
    def made(source, judge=JUDGE, **options):
        write_files(tmp_path / "source", source)
        made.transfer = import_tasks(tmp_path / "source", tmp_path / "study/tasks", write_case)
        files = {"grader.toml": tomlkit.dumps({"step": judge})}
        return load_study(write_study(tmp_path / "study", tasks=0, files=files, **options))

    return made


@pytest.fixture
def trial_in(tmp_path, variables):
    def played(study, arm="treatment"):
        return run_trial(
            TrialJob(study, ScheduleSlot(1, 1, study.tasks[0].name, arm, 1), 1),
            open_runtime(study, variables, EXTENSIONS),
            tmp_path / arm,
        )

    return played


@pytest.mark.system
def test_each_deterministic_grader_passes_and_fails_with_claude_code(study_of, trial_in, tmp_path):
    installed_agent("claude-code")
    source = plugin(
        yes_said="type: regex\npattern: ^notes? written\nflags: i\nweight: 3",
        no_said="type: regex\npattern: written\nmatch: not_contains",
        yes_text="type: regex\npattern: o\nmatch: count:2\ntarget: {source: file, path: out/n.md}",
        no_text="type: regex\npattern: x\nmatch: not_contains\ntarget: {source: file, path: none.md}",
        yes_trace="type: regex\npattern: mkdir out\ntarget: trace",
        no_trace="type: regex\npattern: rmdir out\ntarget: trace",
        yes_file="type: file_exists\npath: '**/*.md'",
        no_file="type: file_exists\npath: CLAUDE.md",
        yes_tool='type: tool_used\ntool: Bash\ninput_match: \'"command":"mkdir\'',
        no_tool="type: tool_used\ntool: Read\nmin: 0\nmax: 0",
        yes_order="type: tool_order\nbefore: Bash\nafter: Read",
        no_order="type: tool_order\nbefore: Read\nafter: {tool: Bash, input_match: mkdir}",
    )
    steps = [{"run": "mkdir out; echo foo > out/n.md"}, {"read": "/workspace/out/n.md"}, {"say": "Note written."}]
    trial = trial_in(study_of(source, agent="claude-code", steps=steps))
    lines = (tmp_path / "treatment/verifier.log").read_text().splitlines()
    assert len(lines) == 12
    assert all(line.startswith(("passed: 'yes_", "failed: 'no_")) for line in lines), lines
    assert (trial.ending, trial.verification.reward) == ("failed", pytest.approx(8 / 14))
    assert trial.verification.grade is None


@pytest.mark.system
def test_codex_gives_its_last_message(study_of, trial_in):
    installed_agent("codex")
    study = study_of(plugin(said="type: regex\npattern: ^Noted$"), agent="codex", steps=[{"say": "Noted"}])
    assert trial_in(study).ending == "passed"


def test_all_that_is_not_honoured_is_named_everywhere(heeded, tmp_path):
    source = plugin(
        loaded="type: tool_used\ntool: Skill",
        peek="type: llm\ncriteria: Is tidy\nfocus: trace",
        older="type: baseline\nbaseline_file: a.jsonl",
        letters="type: regex\npattern: '\\p{L}'",
    )
    source["evals/case/case.yaml"] = (
        "name: c\nruns: 2\nexecution: {max_turns: 4, allowed_tools: [Read], timeout_seconds: 30}\n"
        "context: {scaffold_script: make.sh, history_file: h.jsonl, add_dirs: [../../../elsewhere]}\n"
    )
    write_files(tmp_path / "plugin", {**source, "evals/case/make.sh": "touch a\n", "evals/mocks/s/t.md": "Hi"})
    shown = heeded("study", "import", str(tmp_path / "plugin"), "--out", str(tmp_path / "a")).stdout
    (task,) = heeded.json("study", "import", str(tmp_path / "plugin"), "--out", str(tmp_path / "s/tasks"))["tasks"]
    named = {loss["what"] for loss in task["not_honoured"]}
    assert named == {
        *("grader loaded", "grader peek", "grader older", "grader letters", "runs", "max_turns", "allowed_tools"),
        *("scaffold_script", "history_file", "file ../../../elsewhere", "mocks"),
    }
    study = load_study(write_study(tmp_path / "s", tasks=0))
    assert set(study.tasks[0].ignored) == named
    assert all(what in shown for what in (*named, "cannot be passed"))
    assert (study.tasks[0].spec.setup, study.tasks[0].spec.agent_timeout) == (None, 30)
    assert [item.status for item in check_ignored_settings(study.tasks[0])] == ["warning"]
    assert [item.status for item in check_graders(study, study.tasks[0])] == ["failed"]
    import_tasks(tmp_path / "plugin", tmp_path / "b", partial(write_case, scaffolds=True))
    assert "touch a" in (tmp_path / "b/case/task.toml").read_text()


@pytest.mark.system
@pytest.mark.parametrize(
    "source",
    [plugin(), {"evals/evals.json": json.dumps(EVALS)}, plugin(idle="type: tool_used\ntool: Bash\nmax: 0")],
    ids=["no grader", "no model", "calls unknown"],
)
def test_a_task_whose_checks_cannot_run_has_no_verdict(study_of, trial_in, source):
    trial = trial_in(study_of(source, agent=shell_agent("echo The sum is 12.")))
    assert (trial.ending, trial.cause) == ("harness_error", "verifier")


def test_an_agent_whose_calls_graders_cannot_read_fails_the_check(study_of):
    study = study_of(plugin(used="type: tool_used\ntool: Bash"), agent="codex")
    assert "read calls" in list(check_graders(study, study.tasks[0]))[-1].message


def test_a_model_grader_is_blind_and_its_verdict_is_shown_as_inferred(study_of, heeded):
    agent = shell_agent("if [ -f AGENTS.md ]; then echo 'I read AGENTS.md first. The sum is 12.'; else echo No.; fi")
    root = str(study_of({"evals/evals.json": json.dumps(EVALS)}, agent=agent, grader=GRADER).root)
    assert "The outcome is inferred" in heeded("study", "register", root).stdout
    heeded("study", "run", root)
    report = " ".join(heeded("study", "report", root).stdout.split())
    assert "Inferred: in 2 trials" in report
    trials = [heeded.json("study", "show", root, number) for number in ("00001-1", "00002-1")]
    assert {trial["slot"]["arm"]: trial["ending"] for trial in trials} == {"control": "failed", "treatment": "passed"}
    assert all(trial["verification"]["grade"] == "inferred" for trial in trials)
    votes = [sum(len(one["votes"]) for one in trial["verification"]["judgements"]) for trial in trials]
    assert [trial["grader_calls"] for trial in trials] == votes
    assert f"The grader's {sum(votes)} calls cost " in report


@pytest.mark.system
@pytest.mark.parametrize(
    ("options", "said", "ending", "reward", "ungraded"),
    [
        ({"grader": GRADER | {"dialect": "openai-chat"}}, "The sum is 12", "passed", 1, 0),
        ({"grader": GRADER}, "The sum is 13", "failed", 0.25, 0),
        ({"grader": GRADER}, "A sum is 12", "failed", 0.75, 0),
        ({"grader": GRADER, "judge": [{"say": "PASS"}]}, "", "failed", 0, 0),
        ({"grader": GRADER, "judge": [{"say": "It might pass"}]}, "The sum", "harness_error", None, 0),
        ({"grader": GRADER, "judge": [{"error": {"status": 500}}]}, "The sum", "harness_error", None, 0),
        ({}, "The sum is 13", "passed", 1, 1),
    ],
)
def test_rules_and_criteria_share_the_reward(study_of, trial_in, options, said, ending, reward, ungraded):
    source = plugin(form="type: regex\npattern: ^The", total="type: llm\nweight: 3\ncriteria: Gives the total")
    trial = trial_in(study_of(source, agent=shell_agent(f"echo {said}"), **options))
    assert (trial.ending, trial.verification.reward, trial.verification.ungraded) == (ending, reward, ungraded)


@pytest.mark.system
def test_a_file_that_the_task_brings_is_no_work_to_grade(study_of, trial_in):
    source = plugin(tidy="type: llm\ncriteria: Is tidy\nfocus: {source: file, path: a.txt}")
    source |= {"evals/case/case.yaml": "context: {add_dirs: [a.txt]}", "evals/case/a.txt": "The sum is 12"}
    study = study_of(source, agent=shell_agent("test ! -f AGENTS.md || echo Done"), grader=GRADER)
    assert [trial_in(study, arm).ending for arm in ("control", "treatment")] == ["failed", "passed"]


def test_a_missing_key_of_the_grader_is_refused_before_any_trial(study_of, heeded):
    grader = {"upstream": "http://127.0.0.1:9", "key_env": "GRADER_KEY", "name": "judge"}
    root = study_of({"evals/evals.json": json.dumps(EVALS)}, grader=grader).root
    assert "GRADER_KEY is not set" in heeded("study", "pilot", str(root), status=2).stderr
    assert not list(root.rglob("trial.json"))


def test_only_talk_of_an_addon_as_such_is_withheld():
    text = "I loaded the `pdf-tools` skill. Here is report.pdf, made with PDF tools.\nI ran /pdf-tools.\nBye."
    assert remove_addon_mentions(text, ["pdf-tools"]) == "Here is report.pdf, made with PDF tools.\nBye."


def test_inputs_are_copied_and_nothing_from_outside_or_over_a_task(tmp_path):
    case = {"id": "../a", "prompt": "Go.", "files": ["data", "../secret", "gone.csv"], "expected_output": "A sum."}
    evals = "\ufeff" + json.dumps([case, case | {"id": "A"}, {"query": "Hi", "should_trigger": True}])
    write_files(tmp_path, {"skill/evals/evals.json": evals, "skill/data/a.csv": "1", "secret": "s"})
    (tmp_path / "skill/data/link").symlink_to(tmp_path / "secret")
    first, second, trigger = import_tasks(tmp_path / "skill", tmp_path / "out", write_case).tasks
    assert (first.name, second.name, first.model_checks, trigger.written) == ("a", "A-2", 1, False)
    assert [loss.what for loss in first.not_honoured] == ["link workspace/data/link", "file ../secret", "file gone.csv"]
    assert [path.name for path in (tmp_path / "out/a/workspace").rglob("*")] == ["data", "a.csv"]
    with pytest.raises(HeededError, match="nothing is overwritten"):
        import_tasks(tmp_path / "skill", tmp_path / "out", write_case)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["A-2", "a"]


@pytest.mark.parametrize("skill", ["caf\u00e9", "cafe\u0301"])
def test_a_task_has_one_name_however_its_accents_are_saved(tmp_path, skill):
    cases = {"skill_name": skill, "evals": [{"id": 1, "prompt": "Write a menu", "expected_output": "A menu"}]}
    (tmp_path / "evals.json").write_text(json.dumps(cases))
    assert [task.name for task in import_tasks(tmp_path / "evals.json", tmp_path / "out", write_case).tasks] == [
        "cafe-1"
    ]
