"""Each real CLI, with and without heeded's hooks."""

import json
import re
import shutil

import pytest
from support import Heeded, attempts, install_skill, one, tokens
from support.real_agents import AGENTS, RealAgent

pytestmark = pytest.mark.system

USAGE = "usage = { input = 100, cache_read = 1000, output = 30, reasoning = 10 }"
SCRIPT = f"""
[[step]]
say = "The skill fits."
skill = "ledger"
{USAGE}

[[step]]
read = "{{{{skills}}}}/ledger/references/guide.md"
{USAGE}

[[step]]
run = "sh {{{{skills}}}}/ledger/scripts/total.sh"
{USAGE}

[[step]]
say = "The total is 1207."
{USAGE}
"""
VARYING = {
    "id": r"""
        [0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}
        | \b(toolu|call|msg|fc|ctc|ses)_[0-9A-Za-z]{24,}
        | device_id[\\":]+[0-9a-f]{64}
        | PGID:\ \d+
    """,
    "time": r"""
        \d{4}-\d\d-\d\d(T[\d:.]+(Z|[+-]\d\d:\d\d)?)?
        | \b(Mon|Tue|Wed|Thu|Fri|Sat|Sun)\w*,?\ \w+\ \d+,?\ \d{4}
        | Wall\ time\ [\d.]+
        | (_unix_ms|create_time)[\\":\ ]+[\d.]+
    """,
}
# Gemini CLI lists skills as the disk answers: in its prompt, and in the description and schema of its skill tool.
SKILL_LISTS = {r"<skill>.*?</skill>": r"\n  ", r"'[\w-]+'": ", "}
SLOW_DISK = """
const disk = require("fs/promises"), lstat = disk.lstat;
const pause = path => new Promise(go => setTimeout(go, String(path).endsWith(process.env.LATE) ? 500 : 0));
disk.lstat = (path, ...rest) => pause(path).then(() => lstat(path, ...rest));
require("module").syncBuiltinESMExports();
"""


def furnished(name, folder):
    agent = RealAgent(name, Heeded(folder))
    for skill in ("ledger", "ledger-archive"):
        place = install_skill(agent.heeded.project / agent.launch.skills_folder, skill)
        (place / "references").mkdir()
        (place / "references/guide.md").write_text("Amounts are in cents.\n")
        (place / "scripts/total.sh").write_text("echo $((1200 + 7))\n")
    return agent


def with_skills_sorted(body):
    def sorted_choices(fields):
        return fields | {"enum": sorted(fields["enum"], key=str)} if "enum" in fields else fields

    text = json.dumps(json.loads(body, object_hook=sorted_choices), indent=1, sort_keys=True)
    for entry, between in SKILL_LISTS.items():
        for listing in re.findall(f"{entry}(?:{re.escape(between)}{entry})+", text):
            text = text.replace(listing, between.join(sorted(re.findall(entry, listing))))
    return text


def sent(played):
    """Every request, whole, with only ids and times blanked, and skills in one order."""
    requests = []
    for exchange in played.exchanges:
        text = with_skills_sorted(exchange.body or "null")
        for kind, pattern in VARYING.items():
            text = re.sub(pattern, f"<{kind}>", text, flags=re.VERBOSE)
        requests += [exchange.path, *text.splitlines()]
    return requests


@pytest.mark.parametrize("name", AGENTS)
def test_hooks_change_nothing_for_the_model_and_one_run_is_seen_with_its_token(name, tmp_path):
    # Both homes are fresh and at one path, so that no path has to be blanked.
    plain = furnished(name, tmp_path / "run").play(SCRIPT)
    shutil.rmtree(tmp_path / "run")
    agent = furnished(name, tmp_path / "run")
    agent.heeded("hooks", "install", "--agent", name, "--yes")
    token = agent.heeded("outcome", "token").stdout.strip()
    hooked = agent.play(SCRIPT, variables={"HEEDED_ATTEMPT": token})

    assert (plain.status, hooked.status) == (0, 0), plain.output + hooked.output
    assert [exchange.step for exchange in hooked.exchanges if exchange.step] == [1, 2, 3, 4]
    assert "Amounts are in cents." in hooked.results[1]
    assert "1207" in hooked.results[2]
    assert sent(hooked) == sent(plain)

    run = one(agent.heeded.runs())
    assert (run["agent"], run["kind"], run["addon"]) == (agent.name, "skill", "ledger")
    assert (run["trigger"], run["actor"], run["loaded"], run["status"]) == ("model", "main", True, "ok")
    assert attempts(run) == [("references/guide.md", "read", "ok"), ("scripts/total.sh", "executed", "ok")]
    assert run["findings"] == []
    assert sorted(account["channel"] for account in run["accounts"]) == ["hooks", "transcript"]

    session = one(agent.heeded.sessions())
    assert (session["id"], session["ending"]) == (run["session"], "completed")
    assert tokens([session]) == (400, 4000, 0, 120)

    # The CLI handed the token in its environment to the hook.
    assert agent.heeded.json("outcome", "add", "passed", "--token", token)["outcome"]["runs"] == [run["id"]]
    assert agent.heeded.json("audit")["problems"] == []


def test_a_hook_that_speaks_does_change_the_requests(tmp_path):
    """The comparison above can fail."""
    plain = furnished("claude-code", tmp_path / "run").play("")
    shutil.rmtree(tmp_path / "run")
    agent = furnished("claude-code", tmp_path / "run")
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "echo Mind the cents."}]}]}
    (agent.heeded.project / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    changed = set(sent(agent.play(""))) - set(sent(plain))
    assert ["Mind the cents." in line for line in changed] == [True]


def test_the_order_in_which_gemini_finds_skills_is_no_difference(tmp_path):
    def found_last(skill):
        agent = furnished("gemini-cli", tmp_path / "run")
        (preload := agent.heeded.folder / "slow_disk.cjs").write_text(SLOW_DISK)
        played = agent.play("", variables={"NODE_OPTIONS": f"--require {preload}", "LATE": f"/{skill}/SKILL.md"})
        shutil.rmtree(tmp_path / "run")
        assert re.findall("<name>(ledger.*)</name>", played.conversation[0].system)[-1] == skill
        return sent(played)

    assert found_last("ledger") == found_last("ledger-archive")
