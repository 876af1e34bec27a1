"""Traps 1 to 5: what the model receives, and from which program."""

import hashlib

import pytest
from support.studies import FAIL, GUIDANCE, PASS, WORD, reacting_steps, write_files
from support.study_commands import UNPROVEN, tiny_after

pytestmark = pytest.mark.system

SKILL = "---\nname: {}\ndescription: Sorts the entries of a ledger by their month.\n---\nSort them, oldest first.\n"


def marked(trials):
    return {(trial["task"], trial["arm"]): trial["codes"] for trial in trials if trial["codes"]}


def played_with_late_fault(bench, line, tasks):
    """The agent runs the line only once the study is registered, so the check cannot see it."""
    (shared := bench.folder / "shared").mkdir()
    agent = tiny_after(f"test -e {shared}/go && {line}") | {"mounts": [str(shared)]}
    bench.write(agent=agent, steps=reacting_steps(), tasks=tasks)
    bench("register")
    (shared / "go").touch()
    bench("run", status=None)
    return bench.trials()


def test_trap_01_a_file_that_the_agent_never_reads_is_refused(bench):
    arms = {"control": {}, "treatment": {"add": ["addons/CLAUDE.md"]}}
    bench.write(agent="codex", arms=arms, files={"addons/CLAUDE.md": GUIDANCE})
    failures = bench.refused()
    assert set(failures) == {("delivery", "treatment")}
    assert "CLAUDE.md never reaches the model" in failures["delivery", "treatment"]


def test_trap_01_a_trial_that_missed_its_treatment_voids_the_study(bench):
    tasks = {"t1": UNPROVEN, "t2": {"workspace/legacy.cfg": "", **UNPROVEN}}
    trials = played_with_late_fault(bench, "test -e legacy.cfg && rm -f AGENTS.md", tasks)
    assert marked(trials) == {("t2", "treatment"): {"not_delivered"}}
    assert bench.report()["verdict"] == "void"


def test_trap_02_a_cut_file_and_a_bare_name_are_refused_unless_registered(bench):
    rules = "".join(f"Rule {number}: keep entry {number} of the ledger in order.\n" for number in range(900))
    files = {"addons/AGENTS.md": rules + GUIDANCE, "addons/tidy/SKILL.md": SKILL.format("tidy")}
    cut, named = {"add": ["addons/AGENTS.md"]}, {"add": ["addons/tidy"]}
    arms = {"control": {}, "cut": cut, "named": named, "accepted": cut | {"delivery": "truncated"}}
    bench.write(agent="codex", arms=arms, files=files)
    failures = bench.refused()
    assert set(failures) == {("delivery", "cut"), ("delivery", "named")}
    assert 'delivery = "truncated"' in failures["delivery", "cut"]
    assert 'delivery = "name_only"' in failures["delivery", "named"]


def test_trap_03_a_control_that_has_the_treatment_is_refused(bench):
    copy = "Welcome.\n\n" + GUIDANCE.replace(", ", ",\n").replace("\n", "\r\n")
    bench.write(agent="tiny", tasks={"t1": {"workspace/CLAUDE.md": copy, **UNPROVEN}})
    assert set(bench.refused()) == {("contamination", "control")}


def test_trap_03_a_control_trial_that_got_the_treatment_voids_the_study(bench):
    tasks = {"t1": UNPROVEN, "t2": {"workspace/docs/style.txt": GUIDANCE, **UNPROVEN}}
    trials = played_with_late_fault(bench, "cat docs/* > CLAUDE.md", tasks)
    assert marked(trials) == {("t2", "control"): {"contaminated"}}
    assert bench.report()["verdict"] == "void"


def test_trap_04_the_users_own_addons_stay_out(bench):
    hook = '{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo private-hook"}]}]}}'
    own = {
        ".codex/AGENTS.md": "Follow the private-rules of this user.\n",
        ".codex/hooks.json": hook,
        ".codex/config.toml": '[mcp_servers.private-server]\ncommand = "true"\n',
        ".agents/skills/private-skill/SKILL.md": SKILL.format("private-skill"),
    }
    write_files(bench.home, own)
    write_files(bench.root.parent, {"AGENTS.md": "Follow the private-rules of the folder above.\n"})
    bench.env["CODEX_HOME"] = str(bench.home / ".codex")
    bench.write(agent="codex")
    trials = bench.played()
    for trial in trials:
        assert "private-" not in (trial["folder"] / "request.json").read_text()
        assert "private-" not in str(trial["everything_loaded"])
    files = {t["arm"]: [a["name"] for a in t["everything_loaded"] if a["kind"] == "instructions"] for t in trials}
    assert files == {"control": [], "treatment": ["AGENTS.md"]}
    assert {trial["arm"]: trial["ending"] for trial in trials} == {"control": "failed", "treatment": "passed"}


def test_trap_05_a_shim_is_passed_over_and_the_program_is_pinned(bench):
    program = bench.folder / "lib/worker"
    source = f"#!/bin/sh\nif grep -qs {WORD} AGENTS.md; then {PASS}; else {FAIL}; fi\n"
    shim = f'#!/bin/sh\n{PASS}\necho wrapped\nexec {program} "$@"\n'
    write_files(bench.folder, {"lib/worker": source, "shims/worker": shim})
    bench.env["PATH"] = f"{bench.folder / 'shims'}:{bench.env['PATH']}"
    bench.write(agent={"name": "command", "command": ["worker"]})
    trials = bench.played()
    assert {trial["arm"]: trial["ending"] for trial in trials} == {"control": "failed", "treatment": "passed"}
    assert [trial["printed"] for trial in trials] == ["", ""]
    pin = bench.report()["pin"]
    assert (pin["path"], pin["shim"]) == (str(program), str(bench.folder / "shims/worker"))
    assert pin["digest"] == hashlib.sha256(source.encode()).hexdigest()
