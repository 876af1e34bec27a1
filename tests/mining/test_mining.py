"""`heeded study tasks` on generated repositories, in the real sandbox."""

import json
import os
import select
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from msgspec.structs import replace
from support import Heeded
from support.histories import History
from support.studies import shell_agent, write_study

from heeded.study.folder import AGENT_REQUIREMENTS
from heeded.study.mining.miner import JOURNAL_FILE, CommitSelection, mine_repository
from heeded.study.mining.qualification import build_qualification_context
from heeded.study.mining.records import MiningFunnel, MiningRecipe
from heeded.study.spec.loading import load_task
from heeded.util.bounded_reads import hash_file
from heeded.util.errors import HeededError

pytestmark = pytest.mark.system

EACH = 'for file in {tests}; do sh "$file" || exit 1; done'
GOOD = """Greet people by name when they give one (#12)

Ruled-out: a template engine | too heavy
Signed-off-by: A Developer <developer@example.com>
"""
ODD = "tests/test_it's $(odd) \udcff.sh"


class Mined(NamedTuple):
    heeded: Heeded
    history: History
    commits: dict[str, str]
    arguments: list[str]
    tasks: Path
    before: dict[str, object]
    funnel: dict[str, Any]

    def outcome(self, label: str) -> dict[str, Any]:
        return next(one for one in self.funnel["outcomes"] if one["commit"] == self.commits[label])


def snapshot(folder: Path) -> dict[str, object]:
    paths = (path for path in folder.rglob("*") if not path.is_symlink())
    return {str(path): (path.stat().st_mtime_ns, path.is_file() and hash_file(path)) for path in paths}


def write_history(history: History, coin: Path) -> dict[str, str]:
    """The flaky test draws its exit status from `coin`, a pipe, so that it is flaky in the same way every time."""
    steps = {
        "root": ("Start", {"greet.sh": "echo hello\n", "old.sh": "echo 1\n", "tests/test_old.sh": "sh old.sh\n"}),
        "good": (GOOD, {"greet.sh": 'echo hello "$1"\n', "tests/test_greet.sh": "sh greet.sh Ada | grep Ada\n"}),
        "passing": ("Tidy", {"old.sh": "echo  1\n", "tests/test_tidy.sh": "sh old.sh\n"}),
        "flaky": ("Toss", {"toss": "", "tests/test_toss.sh": f"test -e toss && exit $(head -c1 {coin})\n"}),
        "broken": ("Break", {"half": "", "tests/test_half.sh": "echo no such library; false\n"}),
        "rename": (
            "Call the counter count, and let it say two",
            {
                **dict.fromkeys(["old.sh", "tests/test_old.sh"]),
                "lib/count.sh": "#!/bin/sh\necho 2\n",
                ODD: "lib/count.sh | grep 2 && test ! -e old.sh && test ! -e tests/test_old.sh\n",
            },
        ),
        "binary": (
            "Logo",
            {
                "logo.png": bytes(range(256)),
                "notes.txt": b"caf\xe9\r\n",
                "tests/logo.bin": bytes(range(256)),
                "tests/link": Path("logo.bin"),
                "tests/test_logo.sh": "test -L tests/link && cmp logo.png tests/link && test $(wc -c <notes.txt) = 6\n",
            },
        ),
        "data": ("Data", {"greet.sh": 'echo hello  "$1"\n', "tests/names.json": "[]"}),
    }
    commits = {label: history.commit(*step) for label, step in steps.items()}
    history.git("notes", "add", "-m", "Warn: keep it short", commits["good"])
    history.git("checkout", "-q", "-b", "side", "HEAD^")
    history.commit("Side", {"side": ""})
    history.git("checkout", "-q", "main")
    history.git("merge", "-q", "--no-commit", "side")
    commits["merge"] = history.commit("Merge", {"more": "", "tests/test_more.sh": "test -e more\n"})
    (history.folder / "greet.sh").write_text("unsaved work\n")
    return commits


@pytest.fixture(scope="module")
def mined(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mined]:
    top = tmp_path_factory.mktemp("mining")
    (top / "chance").mkdir()
    os.mkfifo(coin := top / "chance/coin")
    with coin.open("r+b", buffering=0) as pipe:
        pipe.write(b"01")
        heeded, history, tasks = Heeded(top), History(top / "shop"), top / "study/tasks"
        commits, before = write_history(history, coin), snapshot(history.folder)
        arguments = ["study", "tasks", str(history.folder), "--out", str(tasks), "--test-command", EACH]
        arguments += ["--mount", str(coin.parent), "--runs", "2", "--jobs", "2", "--timeout", "60"]
        yield Mined(heeded, history, commits, arguments, tasks, before, heeded.json(*arguments))


def test_each_kind_of_commit_is_handled(mined: Mined) -> None:
    reasons = {label: (mined.outcome(label)["rejection"] or {}).get("reason") for label in mined.commits}
    assert reasons == {
        **dict.fromkeys(["good", "rename", "binary"]),
        "root": "no_parent",
        "passing": "passes_before",
        "flaky": "flaky",
        "broken": "fails_after",
        "data": "nothing_to_run",
        "merge": "merge",
    }
    assert "no such library" in mined.outcome("broken")["rejection"]["detail"]
    assert [mined.funnel[key] for key in ("commits", "candidates", "tasks")] == [10, 7, 3]
    assert sum(mined.funnel["rejected"].values()) == 7
    assert {path.name for path in mined.tasks.iterdir()} - {JOURNAL_FILE, AGENT_REQUIREMENTS} == {
        mined.outcome(label)["task"] for label in ("good", "rename", "binary")
    }
    assert snapshot(mined.history.folder) == mined.before


def test_a_task_starts_from_the_parent_and_tells_no_trailer(mined: Mined) -> None:
    task = load_task(mined.tasks / mined.outcome("good")["task"])
    assert task.instruction == "Make this change to the project.\n\nGreet people by name when they give one\n"
    assert (task.spec.commit, task.spec.stratum, task.ignored) == (mined.commits["root"], "shop", ())
    assert "test_greet" not in (task.folder / "solution/change.patch").read_text()
    assert mined.outcome("good")["flags"] == []
    assert [flag["code"] for flag in mined.outcome("binary")["flags"]] == ["thin", "unstated_names"]


def test_mined_tasks_pass_the_check_wherever_they_are_put(mined: Mined, tmp_path: Path) -> None:
    shutil.copytree(mined.tasks, write_study(tmp_path, tasks=0) / "tasks")
    items = mined.heeded.json("study", "check", str(tmp_path))["items"]
    proofs = [item["status"] for item in items if item["code"] in ("untouched", "solution", "answer_key")]
    assert proofs == ["ok"] * 9


def test_a_pilot_names_the_mined_tasks_that_every_arm_passes_or_fails(mined: Mined, tmp_path: Path) -> None:
    agent = shell_agent("""echo 'echo hello "$1"' > greet.sh""")
    root = write_study(tmp_path, tasks=0, agent=agent)
    names = [mined.outcome(label)["task"] for label in ("good", "binary")]
    for name in names:
        shutil.copytree(mined.tasks / name, root / "tasks" / name)
    said = " ".join(mined.heeded("study", "pilot", str(root), "--repeats", "1").stdout.split())
    assert f"Every arm always passed 1 of 2 tasks: {names[0]}." in said
    assert f"Every arm always failed 1 of 2 tasks: {names[1]}." in said


def test_a_second_run_tests_nothing_and_keeps_edits(mined: Mined, tmp_path: Path) -> None:
    tasks = Path(shutil.copytree(mined.tasks, tmp_path / "tasks"))
    (edited := tasks / mined.outcome("binary")["task"] / "instruction.md").write_text("Add the logo.\n")
    shutil.rmtree(lost := tasks / mined.outcome("good")["task"])
    with (tasks / JOURNAL_FILE).open("a") as journal:
        journal.write('\n{"recipe": "cut o')
    said = mined.heeded(*mined.arguments, "--out", str(tasks)).stdout
    assert "7 outcomes came from an earlier run" in said
    assert "-1    the tests are flaky" in said and "The message has 1 word," in said
    assert "mounts = [" in (mined.tasks / AGENT_REQUIREMENTS).read_text() and "heeded study init" in said
    assert edited.read_text() == "Add the logo.\n"
    assert (lost / "task.toml").read_text() == (mined.tasks / lost.name / "task.toml").read_text()


@pytest.fixture
def small(tmp_path: Path) -> History:
    history = History(tmp_path / "small")
    history.commit("Start", {"a": ""})
    history.commit("Add b", {"b": "", "tests/test_b.sh": "test -e b\n"})
    return history


def run(history: History, command: str = EACH, *, retry: bool = False, out: str = "out", **keys: Any) -> MiningFunnel:
    top = history.folder.parent
    selection, skips = keys.pop("selection", CommitSelection()), keys.pop("skips", False)
    variables = {"HOME": str(top / "home"), "HEEDED_DATA": str(top / "data"), "PATH": os.defpath}
    qualifier = build_qualification_context(
        history.folder, MiningRecipe(test_command=command, **{"runs": 2, **keys}), variables
    )
    return mine_repository(replace(qualifier, skips_flagged=skips), top / out, selection, retry=retry)


def test_a_rejection_holds_for_one_recipe_until_it_is_retried(small: History, tmp_path: Path) -> None:
    (tmp_path / "lib").mkdir()
    command, mounts = f"test -e {tmp_path}/lib/ready && {EACH}", (str(tmp_path / "lib"),)
    assert "fails_after" in run(small, command, mounts=mounts).rejected
    (tmp_path / "lib/ready").touch()
    assert run(small, command, mounts=mounts).tasks == 0
    assert "passes_before" in run(small, "true", mounts=mounts).rejected
    assert run(small, command, mounts=mounts, retry=True).tasks == 1
    assert len(run(small, "true").unverified) == 1
    (tmp_path / "study").mkdir()
    (tmp_path / "study/study.toml").write_text('tasks = "../out"')
    for earlier in ("out", "study"):
        assert "excluded" in run(small, out="next", selection=CommitSelection(excluded=(tmp_path / earlier,))).rejected


def test_limits_flags_and_copies_of_the_answer_reject(small: History) -> None:
    assert "over_limit" in run(small, "sleep 60", timeout=0.1).rejected
    assert "flagged" in run(small, skips=True).rejected
    small.commit("Add c", {"c": "a line that is long enough to be known again\n", "tests/test_c.sh": "test -e c\n"})
    patch = small.git("diff-tree", "-p", "--full-index", "HEAD^", "HEAD", "--", "c")
    small.git("reset", "-q", "--hard", "HEAD^")
    small.commit("Keep a draft", {"draft.patch": patch})
    small.commit("Add c", {"c": "a line that is long enough to be known again\n", "tests/test_c.sh": "test -e c\n"})
    assert run(small, selection=CommitSelection(rev="HEAD^..")).rejected == {"answer_in_reach": 1}


def test_tests_cannot_reach_the_repository_through_a_mount(small: History, tmp_path: Path) -> None:
    (tmp_path / "seen").touch()
    command = f"test -e {tmp_path}/seen && test ! -e {small.folder}/b && {EACH}"
    assert run(small, command, mounts=(str(tmp_path),)).tasks == 1


def test_a_mounted_copy_of_the_change_rejects_until_it_is_gone(small: History, tmp_path: Path) -> None:
    old, new = "a line that the parent has too\n", "the first line that the commit adds\nand the second one, as long\n"
    small.commit("Begin", {"src/shop/cart": old, ".venv/.gitkeep": ""})
    small.commit("Go on", {"src/shop/cart": old + new, "tests/test_cart.sh": "grep second src/shop/cart\n"})
    (copy := small.folder / ".venv/shop/cart").parent.mkdir()
    keys = {"mounts": (str(small.folder / ".venv"),), "selection": CommitSelection(rev="HEAD^..")}
    copy.write_text(old + new + "a later line\n")
    rejection = run(small, **keys).outcomes[0].rejection
    assert rejection and rejection.reason == "answer_in_reach" and str(copy) in rejection.detail
    copy.write_text(old)
    assert run(small, **keys).tasks == 1
    later = run(small, selection=CommitSelection(size=0))
    assert (later.tasks, [name[11:] for name in later.others]) == (0, ["go-on"])


def test_a_failure_names_what_the_verifier_never_got(small: History) -> None:
    (small.folder / "vendor").mkdir()
    small.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    small.commit("Vendor", {".gitignore": "*.gen\n"})
    (small.folder / "table.gen").touch()
    small.git("add", "-f", "table.gen")
    small.commit("Generate", {"c": "", "tests/test_table.sh": "test -e table.gen\n"})
    rejection = run(small, selection=CommitSelection(rev="HEAD^..")).outcomes[0].rejection
    assert rejection and rejection.detail.endswith("omits table.gen. Submodules are empty in a workspace: vendor.")


def test_odd_paths_beside_the_code_in_a_shallow_sha256_clone(tmp_path: Path) -> None:
    history = History(tmp_path / "origin")
    shutil.rmtree(history.folder / ".git")
    history.git("init", "-q", "--object-format=sha256")
    history.commit("Start", {})
    history.commit("Begin", {"lib": "a file, and then a folder\n"})
    (history.folder / "lib").unlink()
    history.commit("Split", {'lib/a\n"é"': "1\n", "link": Path("lib"), "lib/a_test.sh": "test -e link/a?*é*\n"})
    history.git("clone", "-q", "--depth=2", history.folder.as_uri(), str(tmp_path / "clone"))
    history.folder = tmp_path / "clone"
    funnel = run(history)
    assert (funnel.tasks, funnel.is_shallow, funnel.rejected) == (1, True, {"no_parent": 1})


def test_a_failed_set_up_is_named_and_not_remembered(small: History) -> None:
    for _ in range(2):
        funnel = run(small, setup="echo no index >&2; false")
        rejection = funnel.outcomes[0].rejection
        assert rejection and (rejection.reason, funnel.resumed) == ("not_prepared", 0)
        assert rejection.detail.endswith("no index. Correct --setup.")


def test_tasks_beside_others_without_a_stratum_get_none(small: History, tmp_path: Path) -> None:
    write_study(tmp_path / "study")
    name = run(small, out="study/tasks").outcomes[0].task
    assert name and load_task(tmp_path / "study/tasks" / name).spec.stratum is None


def test_ctrl_c_records_no_rejection(small: History, heeded: Heeded, tmp_path: Path) -> None:
    (tmp_path / "signs").mkdir()
    os.mkfifo(sign := tmp_path / "signs/begun")
    options = ["--test-command", f"echo > {sign}; sleep 100", "--mount", str(sign.parent), "--timeout", "100"]
    with heeded.start("study", "tasks", str(small.folder), "--out", str(tmp_path / "out"), *options) as process:
        with open(os.open(sign, os.O_RDWR), "rb") as pipe:
            assert select.select([pipe], [], [], 60)[0]
        os.killpg(process.pid, signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode and not list((tmp_path / "out").iterdir())


def test_bad_input_is_refused_with_its_cause(small: History, tmp_path: Path) -> None:
    write_study(tmp_path / "study", files={"registration.json": json.dumps({})})
    (tmp_path / "file").touch()
    cases: dict[str, dict[str, Any]] = {
        "is a study": {"out": "study"},
        "registered study": {"out": "study/tasks"},
        "own folder": {"out": "small/.git/tasks"},
        "Cannot write": {"out": "file"},
        "holds the answers": {"mounts": (str(small.folder),)},
        "tests holds the answers": {"mounts": (str(small.folder / "tests"),)},
        "bash cannot read the test command": {"command": 'sh "{tests}'},
        "{test_files} in the test command": {"command": "sh ${test} {tests} {test_files}"},
        "does not exist": {"mounts": (str(tmp_path / "none"),)},
    }
    for cause, keys in cases.items():
        with pytest.raises(HeededError, match=cause):
            run(small, **keys)
    with pytest.raises(HeededError, match="has no commits yet"):
        run(History(tmp_path / "new"))
    small.git("config", "remote.origin.promisor", "true")
    with pytest.raises(HeededError, match="partial clone"):
        run(small)


def test_mining_that_makes_no_task_exits_1_unless_it_only_counts(heeded, tmp_path):
    history = History(tmp_path / "repository")
    history.commit("Start", {"a.py": "1"})
    arguments = ("study", "tasks", str(history.folder), "--out", str(tmp_path / "tasks"), "--test-command", "nothing")
    assert "No task was made" in heeded(*arguments, status=1).stderr
    history.commit("Go on", {"a.py": "2", "tests/test_a.py": "2"})
    refused = heeded(*arguments, "--json", status=1)
    assert json.loads(refused.stdout)["tasks"] == 0 and "A program was not found" in refused.stderr
    assert heeded.json(*arguments, "--sample", "0")["candidates"] == 1


def test_a_commit_is_rejected_if_its_runner_is_the_fix_or_the_set_up_installs_the_answer(heeded, tmp_path):
    history, fixed = (
        History(tmp_path / "repository"),
        "echo the first line of the answer\necho the second line of the answer\n",
    )
    history.commit("Start", {"check.sh": "false\n", "answer.sh": ""})
    history.commit("Run the tests", {"check.sh": "for t in tests/*.sh; do sh $t || exit; done\n", "tests/a.sh": ""})
    history.commit("Answer", {"answer.sh": fixed, "tests/b.sh": "sh answer.sh | grep first"})
    options = ("--test-command", "sh check.sh", "--runs", "2", "--setup", f"echo '{fixed}' > ~/answer.sh", "--json")
    done = heeded("study", "tasks", str(history.folder), "--out", str(tmp_path / "tasks"), *options, status=1)
    assert json.loads(done.stdout)["rejected"] == {"no_parent": 1, "answer_in_reach": 1, "blind": 1}
