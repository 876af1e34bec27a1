"""The smoke check, with the real CLIs."""

import pytest
from msgspec.structs import replace
from support.arm_studies import ADDONS, SKILL, arm_study, write_addons
from support.studies import write_files

from heeded.study.kinds.trigger.arms import TriggerVariants
from heeded.study.kinds.trigger.checks import run_smoke_test
from heeded.study.kinds.trigger.subject import identify_subject

pytestmark = pytest.mark.system


def smoked(top, agent, kind, wiring=None, files=None, example=None):
    write_addons(top)
    write_files(top, files or {})
    subject = replace(identify_subject(top / ADDONS[kind]), example=example)
    study, runtime = arm_study(top, agent, subject, TriggerVariants(wirings=(wiring,) if wiring else ()))
    return run_smoke_test(study, wiring or "base", runtime, subject)


@pytest.mark.parametrize(
    ("agent", "kind", "wiring"),
    [
        ("claude-code", "plugin", "hook"),
        ("claude-code", "hook", None),
        ("codex", "skill", "hook"),
        ("codex", "mcp", "instructions"),
        ("codex", "tool", None),
        ("copilot-cli", "skill", "hook"),
    ],
)
def test_a_sound_addon_passes(tmp_path, agent, kind, wiring):
    found = smoked(tmp_path, agent, kind, wiring)
    assert found.ok, found.reason
    assert found.tool_names == (("count",) if kind == "mcp" else ())


@pytest.mark.parametrize(
    ("kind", "files", "example", "words"),
    [
        ("tool", {"bin/tally": "#!/bin/sh\nexec abacus\n"}, None, "abacus: not found"),
        ("mcp", {"shop/server.py": "import warehouse_db"}, None, "No module named 'warehouse_db'"),
        ("hook", {"shop/.claude/greet.sh": "exit 7"}, None, "exited 7"),
        (
            "skill",
            {"ledger/SKILL.md": SKILL.replace("name:", "disable-model-invocation: true\nname:")},
            None,
            "/ledger",
        ),
        ("skill", {}, "sh {{skills}}/ledger/scripts/sum.sh", "fails in the sandbox"),
    ],
)
def test_a_broken_addon_fails_with_the_cause(tmp_path, kind, files, example, words):
    found = smoked(tmp_path, "claude-code", kind, files=files, example=example)
    assert (found.ok, words in found.reason) == (False, True), found.reason


def test_a_nudge_that_does_not_arrive_fails(tmp_path):
    found = smoked(tmp_path, "codex", "skill", "instructions", {"study/task/workspace/AGENTS.override.md": "Be kind."})
    assert (found.ok, "AGENTS.md did not reach the model" in found.reason) == (False, True), found.reason
