"""Where reading stops at a limit, the answer says so. Real sizes meet no limit."""

import json

import pytest
from support import Claude, install_skill, one
from support.studies import make_study, write_files

from heeded.addons import discovery, imports
from heeded.addons.inventory import inventory
from heeded.addons.skill_file import MAX_CHARS, read_skill
from heeded.addons.skill_references import find_missing_references
from heeded.agents import get_agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import ImportSyntax
from heeded.ingest.exchange.eval_cases import find_case_folders
from heeded.study.checks.answer_keys import check_answer_keys
from heeded.study.trial import transcripts
from heeded.util.errors import HeededError


def plant(top, *names):
    write_files(top, dict.fromkeys(names, "Be brief.\n"))


def test_a_wide_and_deep_monorepo_is_searched_whole(heeded):
    for number in range(5_500):
        (heeded.project / f"packages/p{number}").mkdir(parents=True)
    meant = {"packages/p999/src/CLAUDE.md", "a/" * 30 + "AGENTS.md", "src/build/AGENTS.md", "tools/dist/GEMINI.md"}
    plant(heeded.project, *meant, "build/AGENTS.md", "packages/p1/dist/CLAUDE.md", "node_modules/x/CLAUDE.md")
    (heeded.project / ".gitignore").write_text("# build\n/build\ndist/\n!/tools/dist\n")
    assert {entry["path"] for entry in heeded.json("catalog")} == {str(heeded.project / name) for name in meant}


def test_a_project_past_the_limit_is_refused(heeded, monkeypatch):
    plant(heeded.project, "a/b/c/CLAUDE.md")
    monkeypatch.setattr(discovery, "MAX_FOLDERS", 3)
    with pytest.raises(HeededError, match="over 3 folders"):
        inventory(UserEnvironment(heeded.home, heeded.project))


def test_each_file_has_its_own_limit_of_imports_and_is_refused_past_it(heeded, monkeypatch):
    monkeypatch.setattr(imports, "MAX_IMPORTS", 2)
    environment, claude = UserEnvironment(heeded.home, heeded.project, parents=False), [get_agent("claude-code")]
    for folder in (heeded.project / "one", heeded.project / "two"):
        plant(folder, "a.md", "b.md", "c.md")
        (file := folder / "CLAUDE.md").write_text("@a.md @b.md\n")
    assert len(inventory(environment, claude)) == 6
    assert len(imports.follow_imports(file, file.read_text(), heeded.home, ImportSyntax(), 5)) == 2
    file.write_text("@a.md @b.md @c.md\n")
    with pytest.raises(HeededError, match="over 2 files"):
        inventory(environment, claude)
    with pytest.raises(HeededError, match="over 2 files"):
        imports.follow_imports(file, file.read_text(), heeded.home, ImportSyntax(), 5)


def test_a_deep_skill_is_listed_and_is_too_deep_only_for_codex(heeded):
    for name, depth in (("near", 6), ("far", 7)):
        install_skill(heeded.home / ".agents/skills" / ("group/" * (depth - 1)), name)
    entries = {entry["name"]: entry["agents"] for entry in heeded.json("catalog")}
    reaches = {(name, agent): entries[name][agent]["reaches"] for name in entries for agent in ("codex", "opencode")}
    assert [key for key, does in reaches.items() if not does] == [("far", "codex")]


def test_a_file_that_is_read_in_part_passes_no_check(heeded):
    install_skill(heeded.home / ".claude/skills", "pdf")
    for path in (heeded.home / ".claude/skills/pdf/SKILL.md", heeded.project / "CLAUDE.md"):
        with path.open("a") as file:
            file.write("x" * MAX_CHARS)
    entries = json.loads(heeded("catalog", "--check", "--json", status=1).stdout)
    assert {e["name"] for e in entries for f in e["findings"] if f["code"] == "read_in_part"} == {"pdf", "CLAUDE.md"}
    assert "too long" in heeded("followed", "CLAUDE.md", "--suggest", status=2).stderr


def test_the_search_for_answer_keys_names_what_it_left_out(tmp_path):
    (task,) = make_study(tmp_path, tasks=1).tasks
    (task.folder / "workspace").mkdir(exist_ok=True)
    (task.folder / "workspace/dump.sql").write_bytes(bytes(9 * 2**20))
    assert "dump.sql" in check_answer_keys(task, task.folder / "workspace", [])[0].message


def test_a_command_that_is_too_complex_to_judge_is_counted(heeded):
    session = Claude()
    heeded.add(session.prompt().load("pdf").shell(f"python3 {session.folder('pdf')}/a.py" + " | cat" * 3000).reply())
    assert one(heeded.report()["agents"], agent="claude-code")["unreadable_lines"] == 1


def test_references_are_found_anywhere_in_a_long_line(tmp_path):
    install_skill(tmp_path, "pdf")
    names = [f"references/part-{number}.md" for number in range(900)]
    line = "".join(f"Then read {name}. " for name in names) + f"![](data:{'A' * 9000}) " + "word " * 2000
    with (tmp_path / "pdf/SKILL.md").open("a") as file:
        file.write(f"\n{line}and run scripts/last.py\n")
    found = find_missing_references(read_skill(tmp_path / "pdf/SKILL.md"), tmp_path)
    assert [reference.path for reference in found][-901:] == [*names, "scripts/last.py"]


def test_eval_cases_are_found_in_deep_folders(tmp_path):
    (deep := tmp_path / ("group/" * 9) / "case/graders").mkdir(parents=True)
    assert find_case_folders(tmp_path) == [deep.parent]


def test_a_trial_keeps_all_of_its_transcripts_or_none(tmp_path, monkeypatch):
    agent, home = get_agent("claude-code"), tmp_path / "home"
    sizes = [Claude(name).use("pdf").write(home).stat().st_size for name in ("a", "b")]
    for room, sessions in ((sum(sizes), 2), (sum(sizes) - 1, 0)):
        monkeypatch.setattr(transcripts, "MAX_BYTES", room)
        transcripts.save_transcript(agent, home, kept := tmp_path / str(room))
        assert len(list(kept.rglob("*.jsonl"))) == sessions
    assert transcripts.read_saved_transcript(agent, kept) is None
