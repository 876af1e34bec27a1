"""Harbor's tasks in and out, judged by the real verifier and by Harbor's own model of task.toml."""

import json
import sys
from pathlib import Path

import pytest
from support import unavailable
from support.studies import PASS, TEST, write_files, write_study

from heeded.cli.study.run import EXTENSIONS
from heeded.graders.case_import import export_graders, write_case
from heeded.study.checks.task_validation import validate_task
from heeded.study.spec.loading import load_study
from heeded.study.tasks.harbor_export import export_tasks
from heeded.study.tasks.importer import import_tasks
from heeded.study.trial.verification.verifier import verify_patch, verify_work
from heeded.study.workspace.runtime import open_runtime

pytestmark = pytest.mark.system

HARBOR = Path(__file__).parents[2] / ".cache/harbor"
TASK = {
    "instruction.md": "Count the lines of /app/data/in.txt into /app/n.\n",
    "task.toml": 'setup = "true"\n[verifier]\ntimeout_sec = 20\n[environment]\ncpus = 2\n',
    "environment/Dockerfile": (
        "FROM ubuntu\r\nWORKDIR /app\r\nRUN apt-get update \\\r\n && true\r\n"
        "COPY in.txt data/\r\nCOPY in.txt /etc/\r\nRUN <<END\r\nCOPY in.txt .\r\nEND\r\n"
    ),
    "environment/in.txt": "a\nb\n",
    "solution/solve.sh": "wc -l < /app/data/in.txt > /app/n\n",
    "tests/test.sh": "grep -qx 2 /app/n; echo $(($? == 0)) > /logs/verifier/reward.txt\r\n",
}


@pytest.fixture
def imported(tmp_path, variables):
    def made(source):
        transfer = import_tasks(source, tmp_path / "in/tasks", write_case)
        study = load_study(write_study(tmp_path / "in", tasks=0))
        return transfer, study, study.tasks[0], open_runtime(study, variables, EXTENSIONS)

    return made


def test_a_harbor_task_is_proved_and_its_environment_is_named(imported, tmp_path):
    write_files(tmp_path / "set/count", TASK)
    write_files(tmp_path / "set/steps", TASK | {"task.toml": '[[steps]]\nname = "a"\n'})
    transfer, study, task, runtime = imported(tmp_path / "set")
    assert [item.status for item in validate_task(study, task, runtime)] == ["ok", "ok", "ok"]
    assert [each.written for each in transfer.tasks] == [True, False]
    assert (task.spec.setup, task.spec.verifier_timeout) == (None, 20)
    assert [path.name for path in (task.folder / "workspace").rglob("*")] == ["data", "in.txt"]
    steps = ("FROM ubuntu", "RUN apt-get update && true", "COPY in.txt /etc/")
    assert {"setup", "environment.cpus", *(f"Dockerfile {step}" for step in steps)} <= set(task.ignored)


@pytest.mark.parametrize(
    ("script", "passed"),
    [("true", None), (None, None), ("cd /logs/verifier; echo 1 >reward.txt; echo '{\"a\": 0}' >reward.json", False)],
)
def test_harbors_rules_for_rewards_hold(imported, tmp_path, script, passed):
    write_files(tmp_path / "one", TASK | {"tests/test.sh": script})
    _, study, task, runtime = imported(tmp_path / "one")
    assert verify_work(study, task, runtime, None, tmp_path / "log").passed is passed


def test_an_exported_task_judges_as_the_original_does(imported, heeded, tmp_path):
    own = {
        "task.toml": 'may_change = ["*"]\n',
        "workspace/tests/it's.sh": f"{TEST}\n",
        "tests/test.sh": 'test -d "$HEEDED_TESTS" && sh tests/it*.sh\n',
    }
    root = write_study(tmp_path / "out", tasks={"word": own})
    (moved,) = heeded.json("study", "export", str(root), "--out", str(tmp_path / "harbor"))["tasks"]
    assert "may_change" in [loss["what"] for loss in moved["not_honoured"]]
    assert "- may_change: " in (tmp_path / "harbor/word/not-honoured.md").read_text()
    _, study, task, runtime = imported(tmp_path / "harbor")
    for change, passed in ((PASS, True), ("true", False), ("echo true > tests/it\\'s.sh", False)):
        write_files(tmp_path, {"change/it.sh": change})
        assert verify_patch(study, task, runtime, tmp_path / "change/it.sh", tmp_path / "log").passed is passed


def test_harbor_reads_the_exported_settings(heeded, tmp_path):
    if not (HARBOR / "toml").is_dir():
        unavailable("Harbor's validator is missing; delete .cache/harbor, then run: make test-prerequisites")
    root = write_study(tmp_path / "s", tasks={"é a..b": {"task.toml": 'verifier_timeout = 7\nsetup = "make"\n'}})
    (moved,) = export_tasks(root, tmp_path / "harbor", export_graders).tasks
    script = (
        "import sys; from harbor.models.task.config import TaskConfig\n"
        "c = TaskConfig.model_validate_toml(open(sys.argv[1]).read())\n"
        "print(c.task.name, c.agent.timeout_sec, c.verifier.timeout_sec)"
    )
    folder = tmp_path / "harbor" / moved.name
    read = heeded.program(sys.executable, "-c", script, folder / "task.toml", PYTHONPATH=str(HARBOR)).stdout
    assert read.split() == ["heeded/e-a-b", "900.0", "7.0"]
    assert (folder / "environment/setup.sh").read_text() == "make\n"


def test_only_graders_of_files_can_be_exported(heeded, tmp_path):
    graders = {"files": "type: file_exists\npath: '*.md'", "words": "type: regex\npattern: a"}
    for name, grader in graders.items():
        write_files(tmp_path / "p/evals" / name, {"prompt.md": "Go.", "graders/g.md": f"---\n{grader}\n---\n"})
    import_tasks(tmp_path / "p", tmp_path / "tasks", write_case)
    write_files(tmp_path, {"tasks/files/workspace/old.md": "", "home/project/old.md": ""})
    assert [each.written for each in export_tasks(tmp_path / "tasks", tmp_path / "h", export_graders).tasks] == [
        True,
        False,
    ]
    for name, reward in (("new.txt", 0), ("new.md", 1)):
        (heeded.project / name).touch()
        heeded.program(tmp_path / "h/files/tests/test.sh", HEEDED_REWARD_DIR=str(tmp_path / "logs"))
        assert json.loads((tmp_path / "logs/reward.txt").read_text()) == reward
    refused = heeded("study", "export", str(tmp_path / "tasks/words"), "--out", str(tmp_path / "w"), status=2)
    assert "Not written" in refused.stdout
