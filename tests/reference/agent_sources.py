"""Generate docs/reference/agent-sources.md from the abilities that the built-in agents declare."""

from reference.markdown import format_page, format_table

from heeded.agents import OTHER, list_agents

_OPENING = """\
A source shows every [stage](../observing.md#runs-and-stages) that its row does not name. Where it shows a stage only
at times, that stage's absence proves nothing. Where it does not show every load, using a skill's files without a
recorded load does not fail the run. `heeded agents` prints the same, with your own sessions counted.
"""
_HEADERS = ["Agent", "Source", "Cannot show", "Shows only at times", "Every load", "Does not record"]


def build_page() -> str:
    rows = [
        [
            agent.title,
            source,
            ", ".join(ability.cannot_show),
            ", ".join(ability.may_miss),
            "yes" if ability.shows_every_load else "no",
            "; ".join(ability.blind_spots).replace("$", r"\$"),
        ]
        for agent in list_agents()
        if agent.package.startswith("heeded.") and agent.name != OTHER
        for source, ability in agent.abilities.items()
    ]
    return format_page("What each agent's sources can show", [_OPENING, format_table(_HEADERS, rows)])
