"""Real Claude Code, with a scripted model."""

import json
import os
import shutil

from support import one
from support.real_agents import INSTALLED, PROGRAMS, RealAgent, installed_agent

from heeded.store.data_folder import EXECUTABLE_CACHE

SCRIPT = """
[[step]]
skill = "heeded"

[[step]]
mcp = "heeded/why"
input = { name = "heeded" }
delay = 2  # Claude Code writes its transcript a moment late, and a scripted model can answer sooner.

[[step]]
mcp = "heeded/claim"
input = { text = "It helps.", kind = "effect", direction = "helps", addon = "heeded", addon_kind = "skill" }
"""


def test_it_loads_the_skill_and_calls_the_server(heeded):
    agent = RealAgent("claude-code", heeded)
    heeded("skill", "--install", "claude-code")
    (heeded.home / ".claude.json").write_text(heeded("mcp", "--json").stdout)

    played = agent.play(SCRIPT)

    assert "Null means unknown. Never report it as zero." in played.conversation[-1].text
    why, claim = (json.JSONDecoder().raw_decode(text)[0] for text in played.results[1:])
    loaded = {addon["kind"]: addon["loaded"] for addon in why["answer"]}
    assert (loaded["skill"], why["cut"]) == (1, [])  # The server has read the very session that calls it.
    assert claim["answer"]["allowed"] is False


def test_the_probe_sees_the_skill_arrive_in_full(heeded):
    installed_agent("claude-code")
    heeded("skill", "--install", "claude-code")
    heeded.data.mkdir(mode=0o700, exist_ok=True)
    shutil.copy(INSTALLED / EXECUTABLE_CACHE, heeded.data)
    addon = one(heeded.json("probe", "--agent", "claude-code", PATH=f"{PROGRAMS}:{os.environ['PATH']}")["addons"])
    assert (addon["name"], addon["delivery"]) == ("heeded", "full")
