"""The first table of docs/agents.md says what the agents' folders declare."""

from pathlib import Path

from heeded.agents import OTHER, list_agents
from heeded.agents.environment import UserEnvironment

PAGE = Path(__file__).parents[2] / "docs/agents.md"
AGENTS = [agent for agent in list_agents() if agent.package.startswith("heeded.") and agent.name != OTHER]


def table(first_headers):
    lines = PAGE.read_text().partition(f"| {' | '.join(first_headers)} |")[2].partition("\n\n")[0].splitlines()
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


def test_the_page_names_each_folder_the_variable_that_moves_it_and_the_checked_versions():
    rows = table(["Agent", "Name"])
    assert [row[1] for row in rows] == [f"`{agent.name}`" for agent in AGENTS]
    for agent, (_, _, folders, variable, checked) in zip(AGENTS, rows, strict=True):
        usual = agent.history_roots(UserEnvironment(Path("~"), Path("/project")))
        assert folders == ", ".join(f"`{root.as_posix()}`" for root in usual)
        moved = agent.history_roots(UserEnvironment(Path("~"), Path("/project"), {variable.strip("`"): "/moved"}))
        assert all(root.is_relative_to("/moved") for root in moved)
        versions = {version for ability in agent.abilities.values() for version in ability.verified}
        assert checked.partition(";")[0] == (", ".join(sorted(versions)) or "No live session")
