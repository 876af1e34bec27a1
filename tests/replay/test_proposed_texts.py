"""`heeded fix` applies, and undoes, the text that `heeded improve` proposed."""

import os
import pty
import random
import subprocess

from support import install_skill, skill_text
from support.command import EXECUTABLE
from support.hooks import tree

from heeded.fixes.improvements import discard_improvement, load_improvements, save_improvement

BEFORE, AFTER = "Be brief.\nUse uv.\nNever run `pip install`.\n", "Always use uv.\nNever run `pip install`.\n"
EVIDENCE = "Kept in 11 of 12 held-out sessions, against 3."


def propose(heeded, file, enforce=()):
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(BEFORE)
    save_improvement(heeded.data, "instructions", file.name, file, BEFORE, AFTER, EVIDENCE, enforce)
    return file


def test_a_proposal_is_applied_only_by_name_and_again_after_an_undo(heeded):
    real, link = heeded.home / "rules.md", heeded.project / "CLAUDE.md"
    real.write_bytes(BEFORE.replace("\n", "\r\n").encode("utf-8-sig"))
    real.chmod(0o640)
    link.symlink_to(real)
    propose(heeded, link, enforce=[3])
    propose(heeded, heeded.home / "elsewhere/CLAUDE.md")
    before = tree(heeded.home)
    assert {path.stat().st_mode & 0o777 for path in heeded.data.glob("improvements/*")} == {0o600}

    assert heeded.json("fix", "--yes") == {"changes": [], "fixed": [], "left": [], "proposed": ["heeded fix CLAUDE.md"]}
    shown = heeded("fix", "CLAUDE.md", status=2).stdout
    assert ("-Use uv." in shown, EVIDENCE in shown, tree(heeded.home)) == (True, True, before)

    assert "heeded fix CLAUDE.md --enforce 2" in heeded("fix", "CLAUDE.md", "--yes").stdout
    assert tree(heeded.home) == before | {"rules.md": (0o100640, AFTER.replace("\n", "\r\n").encode("utf-8-sig"))}
    heeded("fix", "--undo", "--yes")
    assert tree(heeded.home) == before

    assert heeded.json("fix", str(real), "--yes")["improved"][0]["done"] == [EVIDENCE]
    real.write_text("Edited later.\n")
    assert heeded.json("fix", "CLAUDE.md", "--yes") == {"changes": [], "fixed": [], "left": []}


def test_a_proposal_is_refused_once_its_file_has_changed_or_if_it_is_the_organisations(heeded):
    file = propose(heeded, heeded.project / "CLAUDE.md")
    file.write_text(BEFORE + "One more.\n")
    said = heeded("fix", "CLAUDE.md", "--yes", status=1).stderr
    assert ("has changed" in said, "heeded improve CLAUDE.md" in said) == (True, True)
    assert file.read_text() == BEFORE + "One more.\n"

    managed = propose(heeded, heeded.system / "etc/claude-code/CLAUDE.md")
    assert "your organisation" in heeded("fix", str(managed), "--yes", status=1).stderr
    assert managed.read_text() == BEFORE


def test_the_repairs_of_a_skill_follow_its_proposal_or_a_no_to_it(heeded):
    old = skill_text("pdf").replace("name: pdf\n", "")
    new = old.replace("Handles pdf jobs.", "Fills in PDF forms.")
    file = install_skill(heeded.home / ".agents/skills", "pdf", old) / "SKILL.md"
    save_improvement(heeded.data, "skill", "pdf", file, old, new, EVIDENCE)

    heeded("fix", "pdf", "--yes")
    assert ("name: pdf" in file.read_text(), "Fills in" in file.read_text()) == (True, True)
    heeded("fix", "--undo", "--yes")
    assert file.read_text() == old

    keyboard, device = pty.openpty()
    os.write(keyboard, b"n\ny\n")
    subprocess.run(
        [EXECUTABLE, "fix", "pdf"], env=heeded.env, cwd=heeded.project, stdin=device, check=True, timeout=120
    )
    os.close(keyboard)
    os.close(device)
    assert ("name: pdf" in file.read_text(), "Fills in" in file.read_text()) == (True, False)


def test_forgetting_and_uninstalling_remove_proposals(heeded):
    for command in (("forget", "--all"), ("uninstall",)):
        propose(heeded, heeded.project / "CLAUDE.md")
        heeded(*command, "--yes")
        assert not list(heeded.data.glob("improvements/*"))
    assert not heeded.data.exists()


def test_a_file_has_one_proposal_and_a_damaged_one_is_ignored(tmp_path):
    file, link = tmp_path / "AGENTS.md", tmp_path / "CLAUDE.md"
    file.write_text(BEFORE)
    link.symlink_to(file)
    save_improvement(tmp_path, "instructions", "AGENTS.md", file, BEFORE, "First.\n", EVIDENCE)
    save_improvement(tmp_path, "instructions", "CLAUDE.md", link, BEFORE, AFTER, EVIDENCE, [1, 3])
    (tmp_path / "improvements" / f"{'0' * 32}.proposal").write_bytes(b"\xc1damaged")
    assert [(each.after, each.enforce) for each in load_improvements(tmp_path)] == [(AFTER, (2,))]
    discard_improvement(tmp_path, file)
    assert load_improvements(tmp_path) == []


def test_any_file_gets_exactly_the_new_text_and_keeps_the_ends_of_its_other_lines(tmp_path):
    rng, file = random.Random(3), tmp_path / "CLAUDE.md"
    for _ in range(60):
        ends = rng.sample(["\n", "\r\n", "\r"], rng.randint(1, 3))
        lines = [f"Line\u2028{number}{rng.choice(ends)}" for number in range(rng.randint(1, 6))]
        mark = rng.choice(["", "\ufeff"])
        file.write_bytes((mark + "".join(lines) + rng.choice(["", "Last"])).encode())
        kept = [line for line in lines if rng.random() < 0.7]
        after = "".join(line.rstrip("\r\n") + rng.choice(["\n", "\n\n", "\nNew\n"]) for line in kept) + "End"
        save_improvement(tmp_path, "instructions", "CLAUDE.md", file, file.read_text("utf-8-sig"), after, EVIDENCE)
        written = load_improvements(tmp_path)[0].plan_change().after
        file.write_bytes(written.encode())
        assert file.read_text("utf-8") == mark + after
        assert all(line in written for line in kept)
