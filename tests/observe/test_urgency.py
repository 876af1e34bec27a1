"""What the report does not call urgent: an ordinary failed call, a failure long past, and an add-on that is gone."""

import json
import random
from datetime import date, timedelta

import pytest
from support import Claude, install_skill, one
from support.studies import write_files

from heeded.addons.inventory import inventory
from heeded.agents.environment import UserEnvironment
from heeded.ingest.scan import scan
from heeded.reports.addons.findings import diagnose_addon
from heeded.reports.tally import tally_history
from heeded.store.database import open_store
from heeded.store.queries import HistoryFilters

GUARD = "sh .claude/guard.sh"


def days_ago(days):
    return (date.today() - timedelta(days=days)).isoformat()


def hook_settings(command):
    return json.dumps({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": command}]}]}})


@pytest.fixture
def diagnose(tmp_path):
    """Write sessions and files, and return the findings in history as `(name, code): finding`."""

    def run(*sessions, files=None):
        write_files(run.project, {".git/HEAD": "", **(files or {})})
        for session in sessions:
            session.write(run.home)
        environment = UserEnvironment(run.home, run.project, parents=False)
        with open_store(tmp_path / "data") as store:
            scan(store, environment)
            tallies = tally_history(store, HistoryFilters(), inventory(environment, disabled_plugins=True))
            addons = [addon for addon in tallies.addons.values() if addon.is_in_history()]
            return {(a.name, f.code): f for a in addons for f in diagnose_addon(store, tallies, a, environment)}

    run.home, run.project = tmp_path / "home", tmp_path / "home/project"
    return run


def urgent(findings):
    return {key for key, finding in findings.items() if finding.severity != "info"}


def test_a_failed_call_is_urgent_only_if_no_recent_call_of_that_server_worked(diagnose):
    rng, sessions, expected = random.Random(17), [], set()
    for number in range(30):
        server, session = f"server{number}", Claude(f"s{number}", day=days_ago(2))
        turns = [rng.choices(["ok", "failed", "failed"], k=rng.randint(1, 2)) for _ in range(rng.randint(1, 8))]
        for turn in turns:
            session.prompt()
            for index, status in enumerate(turn):
                session.mcp(server, f"tool{index}", status)
            session.reply()
        sessions.append(session)
        expected |= set() if any("ok" in turn for turn in turns[-5:]) else {(server, "mcp_call_failed")}
    findings = diagnose(*sessions)
    assert urgent(findings) == expected
    assert 0 < len(expected) < len(findings)


@pytest.mark.parametrize(
    ("failed", "successes", "other_work", "is_urgent"),
    [
        pytest.param(3, [], [], True, id="a few days ago"),
        pytest.param(20, [], [1], True, id="weeks ago, and not tried since"),
        pytest.param(45, [], [40], False, id="over a month before today"),
        pytest.param(400, [], [], True, id="the last work on record"),
        pytest.param(3, [2], [], True, id="one success the next day"),
        pytest.param(4, [3, 2, 1], [], False, id="three successes"),
        pytest.param(20, [2], [], False, id="a success weeks later"),
    ],
)
def test_a_failure_is_past_by_its_age_or_by_later_successes(diagnose, failed, successes, other_work, is_urgent):
    findings = diagnose(
        Claude("bad", day=days_ago(failed)).hook(GUARD, "non_blocking_error").use("pdf", exit_code=1),
        *(Claude(f"good{days}", day=days_ago(days)).hook(GUARD).use("pdf") for days in successes),
        *(Claude(f"other{days}", day=days_ago(days)).prompt().reply() for days in other_work),
    )
    assert findings.keys() == {("pdf", "script_failed"), ("guard.sh", "hook_failed")}
    assert urgent(findings) == (findings.keys() if is_urgent else set())


def fail_everything(cwd, skills):
    session = Claude(cwd=str(cwd), day=days_ago(2)).servers(failed=("weather", "claude_ai_Mail"))
    session.hook(GUARD, "non_blocking_error").prompt().load("pdf", folder=f"{skills}/pdf")
    return session.shell(f"python3 {skills}/pdf/scripts/run.py", 1).reply()


EVERYTHING = {"weather", "claude_ai_Mail", "guard.sh", "pdf"}
INSTALLED = {
    ".claude/settings.json": hook_settings(GUARD),
    ".claude/guard.sh": "exit 1\n",
    ".mcp.json": json.dumps({"mcpServers": {"weather": {"command": "true"}}}),
    ".claude/skills/pdf/SKILL.md": "---\nname: pdf\ndescription: Reads PDF files.\n---\nSteps.\n",
}
SWITCHED_OFF = {"disableAllHooks": True, "disabledMcpjsonServers": ["weather"], "skillOverrides": {"pdf": "off"}}


@pytest.mark.parametrize(
    ("files", "left", "said"),
    [
        pytest.param(INSTALLED, EVERYTHING, "", id="still installed"),
        pytest.param({".claude/settings.json": hook_settings("true")}, {"claude_ai_Mail"}, "no longer", id="removed"),
        pytest.param(
            INSTALLED | {".claude/settings.local.json": json.dumps(SWITCHED_OFF)},
            {"claude_ai_Mail"},
            "switched off since",
            id="switched off",
        ),
        pytest.param(INSTALLED | {".mcp.json": "{", ".claude/settings.json": "{"}, EVERYTHING, "", id="unreadable"),
    ],
)
def test_what_this_project_no_longer_has_is_not_urgent(diagnose, files, left, said):
    findings = diagnose(fail_everything(diagnose.project, diagnose.project / ".claude/skills"), files=files)
    assert {name for name, _ in urgent(findings)} == left
    assert said in findings["guard.sh", "hook_failed"].message


def test_another_projects_addons_are_not_called_removed(diagnose):
    other = diagnose.home / "other"
    assert {name for name, _ in urgent(diagnose(fail_everything(other, other / ".claude/skills")))} == EVERYTHING


def test_the_users_own_skill_is_seen_to_be_removed_from_any_project(diagnose):
    session = fail_everything(diagnose.home / "other", diagnose.home / ".claude/skills")
    assert {name for name, _ in urgent(diagnose(session))} == EVERYTHING - {"pdf"}
    install_skill(diagnose.home / ".claude/skills", "pdf")
    assert ("pdf", "script_failed") in urgent(diagnose(session))


def test_an_imported_history_says_nothing_of_this_disk(heeded):
    session = fail_everything(heeded.project, heeded.project / ".claude/skills")
    heeded("import", str(session.write(heeded.folder / "elsewhere")))
    assert {name for item in heeded.report()["attention"] for name in item["addons"]} == EVERYTHING
    heeded.add(session)
    assert one(heeded.from_nothing().report()["attention"])["addons"] == ["claude_ai_Mail"]
