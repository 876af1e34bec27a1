"""The guide as written, with the real Claude Code for its probe and its triggers."""

from datetime import date, timedelta

from support import Claude, install_skill
from support.guides import GUIDES, follow
from support.real_agents import AGENTS_PATH, installed_agent


def test_the_guide(heeded):
    installed_agent("claude-code")
    heeded.env["PATH"] = AGENTS_PATH
    text = "---\nname: changelog\ndescription: Helps with notes.\n---\n\nGroup the commits by their effect on users.\n"
    folder = install_skill(heeded.home / ".claude/skills", "changelog", text)
    (folder / "SKILL.md").rename(folder / "skill.md")
    heeded.add(*(Claude(f"before{n}").offer("init").prompt().reply() for n in range(3)))

    def work():
        later = (date.today() + timedelta(days=2)).isoformat()
        first, second = (Claude(name, day=later).offer(described={"changelog": "Helps with notes."}) for name in "ab")
        first.prompt("Group the commits since the last tag by their effect").reply().typed("changelog").reply()
        heeded.add(first, second.prompt().reply())

    follow((GUIDES / "skill-never-fires.md").read_text(), heeded, work=work)
