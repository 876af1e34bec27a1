"""Preparing a workspace and its arms, with real git and bubblewrap."""

import hashlib
import json
import os
import random
import subprocess
import sys
import tomllib
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.studies import GUIDANCE, make_study, write_files
from support.workspaces import runtime_for

from heeded.addons.skill_file import parse_front_matter
from heeded.ingest.data_files import delete_own_files
from heeded.sandbox.backend import HOME, WORKSPACE, LaunchSpec, SandboxMount
from heeded.store.data_folder import TASK_SETUPS_FOLDER
from heeded.study.workspace import addons, arms
from heeded.study.workspace.preparation import _compute_setup_key, prepare_workspace
from heeded.study.workspace.runtime import wrap_user_program
from heeded.study.workspace.trees import iter_tree_files
from heeded.util.errors import HeededError
from heeded.util.git import run_git

pytestmark = pytest.mark.system

SKILL = "---\nname: tidy\ndescription: Tidies imports. Use for any Python file.\n---\n\nSort them.\n"
SERVERS = json.dumps({"mcpServers": {"docs": {"command": "docs-server"}, "maps": {"command": "maps-server"}}})


def prepared_for(tmp_path, arm, agent=None, **options):
    """Placing needs only the agent's layout, so its CLI is not looked for."""
    runtime = runtime_for(make_study(tmp_path / "any", tasks=1), tmp_path)
    study = make_study(tmp_path / "s", agent=agent, **options)
    return study, prepare_workspace(study, study.tasks[0], arm, runtime, tmp_path / "scratch")


def names(treatments):
    return [(one.kind, one.name) for one in treatments]


def treatments_of(study, arm):
    return dict.fromkeys(addon.treatment for addon in arms.compute_contrast(study, arm).present)


def output_of(runtime, prepared, argv):
    places = {"home": SandboxMount(prepared.home, HOME), "workspace": SandboxMount(prepared.workspace, WORKSPACE)}
    programs = [*runtime.programs, *prepared.programs]
    result = runtime.backend.run(
        LaunchSpec(argv=argv, programs=programs, mounts=runtime.mounts, hidden=runtime.hidden, **places)
    )
    return (result.stdout + result.stderr).decode()


def test_a_repository_gives_one_commit_with_nothing_of_its_past(tmp_path):
    origin = tmp_path / "origin"
    files = {".gitattributes": "kept.txt export-ignore\n", ".gitignore": "*.log\n", "kept.txt": "x\n", "a.log": "y\n"}
    write_files(origin, {**files, "key.txt": "the answer\n"})
    run_git(origin, "init", "-q")
    for step in (("add", "-f", "."), ("commit", "-m", "Solve"), ("rm", "key.txt"), ("commit", "-m", "Drop")):
        run_git(origin, *step)
    settings = f'repository = "{origin}"\ncommit = "{run_git(origin, "rev-parse", "HEAD").decode().strip()}"\n'
    write_files(origin, {"kept.txt": "not committed\n"})
    study, prepared = prepared_for(
        tmp_path, "treatment", tasks={"t": {"workspace/README.md": None, "task.toml": settings}}
    )
    assert run_git(prepared.workspace, "log", "--all", "--format=%an %s") == b"Developer Initial commit\n"
    assert b"the answer" not in run_git(prepared.workspace, "cat-file", "--batch-all-objects", "--batch")
    assert run_git(prepared.workspace, "status", "--porcelain") == b""
    assert prepared.tracked == set(iter_tree_files(prepared.workspace)) == {*files, "AGENTS.md"}
    assert (prepared.workspace / "kept.txt").read_text() == "x\n"
    runtime = runtime_for(study, tmp_path)
    assert {origin, study.root} <= set(runtime.hidden)
    task = replace(study.tasks[0], spec=replace(study.tasks[0].spec, commit="0" * 40))
    with pytest.raises(HeededError, match="has no commit 0000"):
        prepare_workspace(study, task, None, runtime, tmp_path / "scratch")


def test_a_workspace_folder_loses_its_history_and_always_gives_the_same_commit(tmp_path):
    study, first = prepared_for(tmp_path, "control", tasks={"t": {"workspace/lib/.git/old": "the answer"}})
    again = prepare_workspace(study, study.tasks[0], "control", runtime_for(study, tmp_path), tmp_path / "scratch")
    assert not (first.workspace / "lib/.git").exists()
    assert first.commit == again.commit and first.workspace != again.workspace


def test_the_setup_step_runs_once_until_the_task_changes(tmp_path):
    setup = "setup = 'mkdir build; head -c 9 /dev/urandom | base64 | tee build/id ~/id > made.txt'\n"
    study = make_study(tmp_path / "s", tasks={"t": {"task.toml": setup, "workspace/.gitignore": "build/\n"}})
    runtime = runtime_for(study, tmp_path)

    def made(arm):
        prepared = prepare_workspace(study, study.tasks[0], arm, runtime, tmp_path / "scratch")
        assert "made.txt" in prepared.tracked and "build/id" not in prepared.tracked
        assert (prepared.home / "id").read_text() == (prepared.workspace / "build/id").read_text()
        return (prepared.home / "id").read_text()

    with ThreadPoolExecutor(3) as pool:
        [first] = set(pool.map(made, ["control", "treatment", None]))
    assert json.loads((runtime.data / "launches.log").read_text())["network"] == "host"
    write_files(study.tasks[0].folder, {"workspace/README.md": "Changed.\n"})
    assert made(None) != first
    delete_own_files(runtime.data)
    assert not (runtime.data / TASK_SETUPS_FOLDER).exists()


def test_a_failed_setup_step_says_why_and_is_not_kept(tmp_path):
    with pytest.raises(HeededError, match=r"task t exited with status 3: no such package\. Correct `setup`"):
        prepared_for(tmp_path, None, tasks={"t": {"task.toml": "setup = 'echo no such package >&2; exit 3'\n"}})
    assert [path.suffix for path in (tmp_path / "data" / TASK_SETUPS_FOLDER).iterdir()] == [".lock"]


def test_an_arm_removes_by_name_and_the_others_hold_the_treatment(tmp_path):
    own = {"workspace/.claude/skills/tidy/SKILL.md": SKILL, "workspace/CLAUDE.md": "Be brief.\n"}
    study, prepared = prepared_for(
        tmp_path,
        "bare",
        "claude-code",
        tasks={"t": own},
        files={"addons/servers.json": SERVERS},
        common=["addons/servers.json"],
        arms={"control": {}, "bare": {"remove": ["tidy", "docs", "CLAUDE.md"]}},
    )
    assert prepared.tracked == {"README.md", ".mcp.json"}
    assert list(json.loads((prepared.workspace / ".mcp.json").read_text())["mcpServers"]) == ["maps"]
    expected = [("instructions", "CLAUDE.md"), ("mcp", "docs"), ("skill", "tidy")]
    assert sorted(names(treatments_of(study, "control"))) == sorted(names(prepared.absent)) == expected
    assert prepared.treatments == ()
    assert (study.tasks[0].folder / "workspace/CLAUDE.md").exists()


@pytest.mark.parametrize("name", ["nothing", "../tests", "."])
def test_removing_what_no_task_has_is_refused(tmp_path, name):
    with pytest.raises(HeededError, match="neither `common` nor any task"):
        prepared_for(tmp_path, "bare", arms={"control": {}, "bare": {"remove": [name]}})


def test_nothing_is_removed_through_a_link(tmp_path):
    write_files(tmp_path / "outside", {"NOTES.md": "Mine.\n"})
    study = make_study(tmp_path / "s", arms={"control": {}, "bare": {"remove": ["docs/NOTES.md"]}})
    (study.tasks[0].folder / "workspace/docs").symlink_to(tmp_path / "outside")
    with pytest.raises(HeededError, match="leads out"):
        prepare_workspace(study, study.tasks[0], "bare", runtime_for(study, tmp_path), tmp_path / "scratch")
    assert (tmp_path / "outside/NOTES.md").exists()


def test_versions_that_differ_in_the_description_alone_are_treatments(tmp_path):
    files = {"old/tidy/SKILL.md": SKILL, "new/tidy/SKILL.md": SKILL.replace("any", "every")}
    both = {name: {"add": [f"{name}/tidy", "addons/AGENTS.md"]} for name in ("old", "new")}
    study = make_study(tmp_path, files=files, arms=both)
    assert names(treatments_of(study, "old")) == names(treatments_of(study, "new")) == [("skill", "tidy")]
    assert arms.compute_contrast(study, "old").absent == ()
    assert arms.list_addon_paths(study) == [study.root / name for name in ("old/tidy", "addons/AGENTS.md", "new/tidy")]


def test_a_plugin_brings_its_skills_and_no_path_tells_of_a_study(tmp_path):
    files = {"kit/.claude-plugin/plugin.json": '{"name": "kit"}', "kit/skills/tidy/SKILL.md": SKILL}
    _, prepared = prepared_for(tmp_path, "b", "claude-code", files=files, arms={"a": {}, "b": {"add": ["kit"]}})
    assert names(prepared.treatments) == [("plugin", "kit"), ("skill", "kit:tidy")]
    assert not [name for name in iter_tree_files(prepared.home) if "study" in name + (prepared.home / name).read_text()]


def test_a_plugin_is_removed_whole_by_the_name_in_its_manifest(tmp_path):
    files = {"v2/.claude-plugin/plugin.json": '{"name": "kit"}', "v2/skills/tidy/SKILL.md": SKILL}
    options = {"files": files, "common": ["v2"], "arms": {"a": {}, "b": {"remove": ["kit"]}}}
    _, prepared = prepared_for(tmp_path, "b", "claude-code", **options)
    assert names(prepared.absent) == [("plugin", "kit"), ("skill", "kit:tidy")]
    assert list(iter_tree_files(prepared.home)) == []


def test_settings_distractors_and_a_placebo_go_where_the_agent_looks(tmp_path):
    arm = {"settings": {"model_verbosity": "low"}, "distractors": 3, "placebo": "addons/AGENTS.md"}
    _, prepared = prepared_for(tmp_path, "b", "codex", arms={"a": {}, "b": arm})
    assert tomllib.loads((prepared.home / ".codex/config.toml").read_text()) == arm["settings"]
    assert [one.generated for one in prepared.treatments] == ["placebo", *["distractor"] * 3]
    assert set(os.listdir(prepared.workspace / ".agents/skills")) == {one.name for one in prepared.treatments[1:]}
    placebo = (prepared.workspace / "AGENTS.md").read_text()
    assert len(placebo) == len(GUIDANCE) and "word" not in placebo


def test_a_placebo_needs_text(tmp_path):
    with pytest.raises(HeededError, match="no text for a placebo"):
        prepared_for(tmp_path, "b", "codex", files={"m.json": SERVERS}, arms={"a": {}, "b": {"placebo": "m.json"}})


def test_generated_text_keeps_its_lengths_and_names():
    chance = random.Random(5)
    for seed in range(40):
        body = "".join(chance.choices("ab é\n", k=chance.randrange(300)))
        text = f"---\nname: tidy\ndescription: {'d' * chance.randrange(1, 200)}\n---\n{body}"
        placebo = addons.generate_placebo_skill(text, "tidy", seed)
        old, new = parse_front_matter(text), parse_front_matter(placebo)
        assert len(placebo) == len(text) and new.fault is None
        assert len(new.get_text("description")) == len(old.get_text("description"))
    many = addons.generate_distractor_skills(1200, 1)
    assert len(many) == 1200 and list(addons.generate_distractor_skills(7, 1)) == list(many)[:7]


def test_a_tool_is_on_the_path_of_its_arm_and_no_mount_names_the_study(tmp_path):
    files = {"bin/shout": '#!/bin/sh\nexec echo loud "$@"\n'}
    study, prepared = prepared_for(tmp_path, "b", files=files, arms={"a": {}, "b": {"tools": ["bin/shout"]}})
    said = output_of(runtime_for(study, tmp_path), prepared, ["sh", "-c", "shout x; cat /proc/self/mountinfo"])
    assert said.startswith("loud x\n") and f"{tmp_path.name}/s/" not in said
    assert names(prepared.treatments) == [("tool", "shout")]


def test_a_command_is_found_behind_its_shim_and_its_script_is_pinned(tmp_path):
    python = os.path.realpath(sys.executable)
    write_files(tmp_path / "bin", {"python3": f'#!/bin/sh\necho shim\nexec {python} "$@"\n'})
    agent = {"name": "command", "command": ["python3", "agent.py"]}
    study, prepared = prepared_for(tmp_path, None, files={"agent.py": "print('mine')\n"})
    study = make_study(study.root, agent=agent)
    runtime = runtime_for(study, tmp_path)
    assert (runtime.pin.path, runtime.pin.shim) == (python, str(tmp_path / "bin/python3"))
    assert subprocess.check_output([runtime.pin.shim, "-c", ""], env={}) == b"shim\n"
    assert output_of(runtime, prepared, runtime.command) == "mine\n"
    write_files(study.root, {"agent.py": "print('other')\n"})
    assert runtime_for(study, tmp_path).pin != runtime.pin


def test_a_tasks_files_are_never_mounted(tmp_path):
    agent = {"name": "command", "command": ["sh", "tasks/t1/solution/solve.sh"]}
    assert runtime_for(make_study(tmp_path / "s", agent=agent), tmp_path).mounts == ()
    with pytest.raises(HeededError, match="would show a task's files"):
        runtime_for(make_study(tmp_path / "s", agent={**agent, "mounts": ["tasks/t1/tests"]}), tmp_path)


def test_a_tool_and_an_agents_script_are_digested_in_parts(tmp_path):
    (script := tmp_path / "large.sh").write_bytes(content := b"#" * 2**23)
    study = make_study(tmp_path / "s", tasks=1, agent={"name": "command", "command": ["sh", str(script)]})
    tracemalloc.start()
    try:
        runtime, tool = runtime_for(study, tmp_path), wrap_user_program(script)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(content) / 2
    assert tool.digest == sha256(content).hexdigest()
    assert runtime.pin.digest == sha256(runtime.programs[0].digest.encode() + content).hexdigest()


@pytest.mark.system
def test_the_key_of_a_cached_setup_is_made_of_plain_values(tmp_path):
    study = make_study(tmp_path / "study", tasks={"t1": {"task.toml": 'setup = "true"'}})
    mounts = (SandboxMount(Path("/from"), Path("/to")),)
    runtime = replace(runtime_for(study, tmp_path), programs=(), mounts=mounts)
    encoded = b"('true', 'bubblewrap', [], [], (('/from', '/to', 'read'),))"
    assert _compute_setup_key(study, study.tasks[0], runtime, [], tmp_path) == hashlib.sha256(encoded).hexdigest()
