"""From commits to candidates, and from messages to instructions."""

import random
import shlex
from pathlib import Path

import pytest
from support.histories import History

from heeded.study.mining.commits import classify_path, is_shallow, list_commits, sample_candidates
from heeded.study.mining.records import CandidateCommit, MiningRecipe
from heeded.study.mining.task_writer import build_test_command, find_message_flags, write_task
from heeded.util.errors import HeededError


def made_up(commit: str = "0", tests: tuple[str, ...] = ()) -> CandidateCommit:
    return CandidateCommit(commit=commit, parent="0", time=0, subject="", message="", tests=tests)


def test_each_commit_has_its_reason_whatever_the_repository_configures(tmp_path: Path) -> None:
    history = History(tmp_path / "shop")
    change, undone = {"a.py": "2", "test_a.py": "2"}, {"a.py": "1", "test_a.py": "1"}
    steps = [
        ("no_parent", "Start", undone),
        (None, "Change", change),
        ("revert", "Revert\n\nThis reverts commit 0123abcd.", undone),
        ("duplicate", "Again", change),
        ("no_tests", "", {}),
        ("no_code", ":Document", {"README.md": "", ".github/workflows/test.yml": "", "test_b.py": ""}),
        ("no_tests", "Drop", {"a.py": "3", "test_b.py": None}),
        ("only_renames", "Move", {"a.py": None, "lib/a.py": "3", "test_a.py": "3"}),
        ("too_large", "Grow", dict.fromkeys(["b", "c", "d", "e", "test_c.py"], "")),
    ]
    for _, message, files in steps:
        history.commit(message, files)
    (history.folder / "vendor").mkdir()
    history.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    history.commit("Vendor", {"test_a.py": "4"})
    settings = ("diff.relative=true", "color.ui=always", "diff.ignoreSubmodules=all", "i18n.logOutputEncoding=UTF-16")
    for setting in (*settings, "diff.renames=copies", "log.showSignature=true"):
        history.git("config", *setting.split("="))
    found = list_commits(history.folder / "lib", max_files=4)[::-1]
    assert [one.rejection and one.rejection.reason for one in found] == [step[0] for step in steps] + ["submodule"]
    history.git("clone", "-q", "--bare", "--depth=2", history.folder.as_uri(), str(bare := tmp_path / "bare.git"))
    assert [one.rejection and one.rejection.reason for one in list_commits(bare)] == ["submodule", "no_parent"]
    assert is_shallow(bare) and not is_shallow(history.folder)
    for rev in ("none", "none..main", "--output=x", "f" * 40):
        with pytest.raises(HeededError, match="has no commits at"):
            list_commits(history.folder, rev)
    with pytest.raises(HeededError, match="is not a git repository"):
        list_commits(tmp_path)


def test_no_trailer_reaches_an_instruction_and_all_prose_does(tmp_path: Path) -> None:
    chance, history, wanted = random.Random(8), History(tmp_path / "shop"), []
    known = ["Ruled-out: secret | why", "warn : secret\n  secret", "Co-authored-by: secret", "Record-Id:secret"]
    for _ in range(20):
        prose = ["Limit: ten a page", *chance.sample(["Note: it is slow.\nSo cache it.", "* Café\n  two", "Why."], 2)]
        parts = [part + f"\n\n{chance.choice(known)}" * chance.randrange(2) for part in prose]
        last = "\n".join(chance.sample([*known, "Ticket: secret"], chance.randint(1, 4)))
        history.commit(("\n\n".join([*parts, last]) + "\n").replace("\n", chance.choice(["\n", "\r\n"])), {})
        wanted.append("\n\n".join(prose))
    assert [one.message for one in list_commits(history.folder)][::-1] == wanted


def test_a_sample_rests_on_the_seed_alone() -> None:
    chance = random.Random(3)
    pool = [made_up(f"{chance.getrandbits(160):040x}") for _ in range(40)]
    for seed in range(20):
        size = chance.randrange(5, 40)
        assert (
            sample_candidates(chance.sample(pool, 40), seed, size)
            == sample_candidates(pool, seed)[:size]
            != sample_candidates(pool, seed + 1, size)
        )


def test_paths_are_told_apart() -> None:
    kinds = {
        "tests": "tests/a.md a/b_test.go a/b.spec.tsx spec/a_spec.rb src/test/A.java A.Tests/B.cs app/tests.py t/a.t",
        "code": "src/contest.py latest.js spec/api.yaml src/docs/render.py requirements.txt Latest.java",
        "other": "README.txt docs/conf.py CHANGES .github/workflows/test.yml a/b.md",
    }
    kinds["tests"] += (
        " spec/spec_helper.rb gem/spec/factories/users.rb spec/fixtures/a.json app/src/androidTest/Robot.kt t/lib/A.pm"
        " ShopTests/Stub.swift net/url_unittest.cc cypress/support/a.js src/__fixtures__/a.js features/pay.feature"
    )
    kinds["code"] += " src/Latest/a.kt lib/t/a.pm lib/spec.rb src/testing/api.py Contests.java features/pay.ts"
    for kind, paths in kinds.items():
        assert [path for path in paths.split() if classify_path(path) != kind] == []
    assert (classify_path("checks/a.py", ["checks"]), classify_path("test/a.py", ["checks"])) == ("tests", "code")


def test_the_command_gets_the_test_files_as_words() -> None:
    named = made_up(tests=("a b/test_$x.py", "-_test.py", "tests/conftest.py", "tests/util.py", "tests/test_a.json"))
    words = shlex.split(build_test_command(named, "run {tests} ${tests} {test_dirs}") or "")
    assert words == ["run", "a b/test_$x.py", "./-_test.py", "${tests}", ".", "./a b"]
    assert build_test_command(made_up(tests=("tests/cli.rs", "tests/a.txt")), "run {tests}") == "run tests/cli.rs"
    assert [build_test_command(made_up(tests=("tests/a.txt",)), text) for text in ("run {tests}", "run")] == [
        None,
        "run",
    ]


@pytest.mark.parametrize(
    ("message", "line", "flags"),
    [
        ("Fix #12, see https://example.com/a/b/c/d/e", "x = 1", ["thin"]),
        ("空の入力を渡すと例外になる問題を修正する", "x = 1", []),
        ("The mean is wrong: use `sum(xs)/len(xs)` there", "    return sum(xs) / len(xs)", ["gives_away"]),
        ("Subtraction is meant, so simply write return a - b", "    return a - b", ["gives_away"]),
        ("Add def mean(xs, weights): for the weighted mean", "def mean(xs, weights):", []),
        ("Round halves (up) so that totals match", "# Round halves (up) so that totals match", []),
        ("An empty list should raise ValueError(reason) at once", "    total = sum(xs)", []),
    ],
)
def test_doubts_about_a_message(message: str, line: str, flags: list[str]) -> None:
    assert [flag.code for flag in find_message_flags(message, [line])] == flags


def test_only_names_that_nobody_could_guess_are_flagged(tmp_path: Path) -> None:
    history = History(tmp_path / "shop")
    history.commit("Start", {"a.py": "def known(): pass\n"})
    code = "".join(f"def {name}(x): pass\n" for name in ("known", "stated", "secret", "inner"))
    history.commit("Add `stated`, which does what is wanted", {"a.py": code, "test_a.py": "known(stated(secret()))"})
    (flag,) = write_task(
        history.folder, list_commits(history.folder)[0], MiningRecipe(test_command="x"), tmp_path / "t", None
    )
    assert flag.detail.endswith("does not give: secret.")
