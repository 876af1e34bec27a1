"""`heeded decisions PATH`."""

import json
import shutil
import subprocess

import pytest
from click.testing import CliRunner
from support.prerequisites import unavailable

from heeded.cli import main
from heeded.decisions.index import build_index
from heeded.decisions.records import TrustPolicy, load_index, serialize_index
from heeded.util.errors import HeededError

AUTHOR = "developer@example.com"
STRANGER = "--author=Stranger <stranger@example.com>"
BODY = "".join(f"line {number}\n" for number in range(20))


def message(name, *more):
    return "\n".join(("Change\n", f"Ruled-out: {name} | too slow", f"Record-Id: {name}", *more))


def run(*arguments, status=0):
    done = CliRunner().invoke(main, ["decisions", *arguments], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def listed(*arguments, field="trust"):
    return {record["id"]: record[field] for record in json.loads(run(*arguments, "--json").stdout)}


def test_records_apply_to_the_paths_of_their_commit(history, monkeypatch):
    history.commit(message("cache", "Limit: 5 MB", "Warn: \x1b[2Jslow"), {"src/a.py": "a", "src/ü b.py": "b"})
    plain = history.commit("Change\r\n\r\nruled-OUT : threads |\r\n  a race\r\n", {"src2/c.py": "c"})
    history.commit("Change\n\nRuled-out: prose\n\nIt is not the last paragraph.", {"src/a.py": "aa"})

    assert listed("src/a.py", field="ruled_out") == {"cache": ["cache | too slow"]}
    assert listed("src2", field="ruled_out") == {plain[:10]: ["threads | a race"]}
    assert list(listed()) == [plain[:10], "cache"]
    monkeypatch.chdir("src")
    assert listed(".") == listed("ü b.py") == listed(str(history.folder / "src/a.py")) == {"cache": "information"}
    shown = run("a.py")
    assert all(words in shown.stdout for words in ("not an order", "5 MB", "\\x1b[2Jslow"))
    assert "does not take for a trailer" in shown.stderr


def test_renames_are_followed_across_branches_and_from_either_name(history):
    history.commit(message("first"), {"a": BODY})
    history.git("branch", "side")
    history.commit("Move", {"a": None, "b": BODY + "more\n"})
    history.git("switch", "-q", "side")
    history.commit(message("aside"), {"a": "new\n" + BODY})
    history.git("switch", "-q", "main")
    history.git("merge", "-q", "side", "-m", message("merged"))
    assert set(listed("b")) == set(listed("a")) == {"first", "aside", "merged"}

    history.commit(message("namesake"), {"a": "another file"})
    history.git("mv", "b", "c")
    assert set(listed("a")) == {"namesake"}
    assert set(listed("c")) == {"first", "aside", "merged"}


def test_superseded_and_expired_records_are_not_active(history):
    history.commit(message("old"), {"a": "1"})
    unnamed = history.commit("Change\n\nLimit: one worker", {"a": "2"})
    history.commit(message("dated", "Expires: 2020-02-29"), {"a": "3"})
    history.commit(message("open", "Expires: when v2 ships"), {"a": "4"})
    history.commit(f"Change\n\nSupersedes: OLD, {unnamed[:7]} typo", {"elsewhere": "1"})

    assert list(listed("a")) == list(listed("a", "--on", "2020-03-01")) == ["open"]
    assert list(listed("a", "--on", "2020-02-29")) == ["open", "dated"]
    assert list(listed("a", "--all", field="state").values()) == ["active", "expired", "superseded", "superseded"]
    assert "old" in listed("a", "--at", "HEAD~1")
    assert "supersedes typo, which is no record" in run("a").stderr


def test_a_directive_is_active_authored_and_by_a_trusted_author(history):
    history.commit(message("order", "Provenance: authored"), {"a": "1"})
    history.commit(message("guess", "Provenance: reconstructed"), {"a": "2"})
    history.commit(message("lapsed", "Provenance: authored", "Expires: 2001-01-01"), {"a": "3"})
    (history.folder / "a").write_text("4")
    history.git("commit", "-qam", message("outside", "Provenance: authored", "Supersedes: order"), STRANGER)
    assert listed("a") == {"outside": "information", "guess": "information"}

    history.git("config", "heeded.trustedAuthor", AUTHOR.upper())
    history.git("commit", "-q", "--allow-empty", "-m", "Change\n\nRuled-out: tests\nRecord-Id: order", STRANGER)
    assert [name for name, trust in listed("a", "--all").items() if trust == "directive"] == ["order"]
    assert listed("a", field="ruled_out")["order"] == ["order | too slow"]
    assert "cannot supersede the directive order" in run("a").stderr
    assert listed("a", "--trusted-author", "Stranger")["outside"] == "directive"


@pytest.mark.system
def test_a_required_signature_must_be_a_trusted_authors(history, tmp_path):
    keygen = shutil.which("ssh-keygen") or unavailable("ssh-keygen is not installed")
    signers = tmp_path / "signers"
    history.git("config", "gpg.format", "ssh")
    history.git("config", "gpg.ssh.program", keygen)
    history.git("config", "gpg.ssh.allowedSignersFile", str(signers))
    history.commit(message("unsigned", "Provenance: authored"), {"a": "1"})
    for name, owner in (("signed", AUTHOR), ("forged", "stranger@example.com")):
        subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
        with signers.open("a") as file:
            file.write(f"{owner} {(tmp_path / f'{name}.pub').read_text()}")
        history.git("commit", "--allow-empty", f"-S{tmp_path / name}", "-m", message(name, "Provenance: authored"))

    assert set(listed("--trusted-author", AUTHOR).values()) == {"directive"}
    trust = listed("--trusted-author", AUTHOR, "--require-signature")
    assert trust == {"signed": "directive", "forged": "information", "unsigned": "information"}


def test_a_note_has_the_trust_of_its_own_writer(history):
    history.commit("Change", {"a": "1"})
    history.git("notes", "add", "-m", "\ufeffRuled-out: polling | load\nRecord-Id: noted\nProvenance: authored")
    history.git("notes", "append", "-m", "Warn: fragile\nRecord-Id: appended")
    stranger = ["git", "-c", "user.name=S", "-c", "user.email=s@example.com", "notes", "--ref=other", "add", "-m"]
    subprocess.run([*stranger, "Ruled-out: tests\nRecord-Id: planted\nProvenance: authored"], check=True)

    trust = listed("a", "--trusted-author", AUTHOR)
    assert trust == {"noted": "directive", "appended": "information", "planted": "information"}
    assert {record.id for record in build_index(history.folder, late_notes=False).records} == {"noted", "appended"}


@pytest.mark.parametrize(
    ("option", "reason", "names"),
    [("--depth=2", "shallow clone", ["3"]), ("--filter=blob:none", "partial clone", ["3", "1"])],
)
def test_an_incomplete_clone_says_so(history, tmp_path, option, reason, names):
    for name, file in (("1", "a"), ("2", "b"), ("3", "a")):
        history.commit(message(name), {file: name})
    history.git("config", "uploadpack.allowFilter", "true")
    history.git("clone", "-q", option, history.folder.as_uri(), str(tmp_path / "clone"))

    assert listed(str(tmp_path / "clone/a"), field="partial") == dict.fromkeys(names, True)
    assert reason in run(str(tmp_path / "clone/a"), "--json").stderr
    assert listed("a", field="partial") == {"3": False, "1": False}
    assert "Only the newest 2 commits" in run("a", "--max-commits", "2").stderr


def test_bad_input_is_named(history, tmp_path):
    assert "has no commit HEAD" in run("a", status=2).stderr
    history.commit(message("one"), {"a": "1"})
    (history.folder / "untracked").touch()
    assert listed("untracked") == {}
    assert "Check the path's spelling" in run("nowhere/b", status=2).stderr
    assert "inside a git repository" in run(str(tmp_path), status=2).stderr
    assert "has no commit --all" in run("a", "--at=--all", status=2).stderr


def test_a_frozen_index_holds_only_what_precedes_its_commit(history, tmp_path):
    start = history.commit(message("before", "Provenance: authored"), {"a": "1"})
    history.commit(message("after", "Supersedes: before"), {"a": "2"})
    (tmp_path / "index.json").write_text(serialize_index(build_index(history.folder, start, TrustPolicy((AUTHOR,)))))
    assert [(each.id, each.trust) for each in load_index(tmp_path / "index.json").find_active("a")] == [
        ("before", "directive")
    ]


def test_a_file_that_a_merge_moves_keeps_its_records(history):
    history.commit(message("base"), {"old/a": BODY, "kept": "1"})
    history.git("switch", "-qc", "side")
    history.commit(message("carried"), {"old/b": BODY.upper()})
    history.commit(message("by-hand"), {"c": BODY[::-1], "kept": "2"})
    history.git("switch", "-q", "main")
    history.commit("Move the folder", {"old/a": None, "new/a": BODY})
    history.git("-c", "merge.directoryRenames=true", "merge", "-q", "--no-commit", "side")
    history.commit("Merge", {"c": None, "@d": BODY[::-1]})
    history.commit("Move again", {"new/b": None, "last": BODY.upper()})

    assert listed(field="paths") == {"base": ["kept", "new/a"], "carried": ["last"], "by-hand": ["@d", "kept"]}


def test_a_path_that_is_written_again_keeps_its_records(history):
    history.commit(message("early"), {"a": BODY})
    history.commit("Delete", {"a": None})
    history.commit("Write anew", {"a": "other"})
    assert list(listed("a")) == ["early"]


@pytest.mark.parametrize(
    ("written", "left"),
    [
        ("adr 7", {"7", "a, b", "c"}),
        ("ADR 7, c", {"7", "a, b"}),
        ("a, b", {"ADR 7", "7", "c"}),
        ("7 c,", {"ADR 7", "a, b"}),
    ],
)
def test_a_superseded_name_may_hold_spaces_and_commas(history, written, left):
    for name in ("ADR 7", "7", "a, b", "c"):
        history.commit(message(name), {"a": name})
    history.commit(f"Change\n\nSupersedes: {written}", {"b": "1"})
    assert set(listed("a")) == left


def test_without_git_the_refusal_says_what_needs_it(history, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("os.defpath", str(tmp_path))
    with pytest.raises(HeededError, match="decision records needs git"):
        build_index(history.folder)
