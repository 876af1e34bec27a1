"""Any agent that heeded knows only through ATIF, GenAI telemetry or another product's export.

`trace.py` reads files and `telemetry.py` reads OTLP; start with either.
"""

from heeded.agents.agent import Ability, Agent

_ANY_TRACE = Ability(
    cannot_show=("offer",),
    shows_every_load=False,
    blind_spots=("the catalog", "a skill that the user typed", "a tool's arguments, unless the producer keeps content"),
)

AGENT = Agent(
    name="other",
    title="Other agents",
    package=__name__,
    abilities={"otlp": _ANY_TRACE, "trace": _ANY_TRACE},
    history_roots=lambda environment: [],
    is_transcript=lambda path: False,
    skill_roots=lambda environment: [],
    names_skills_by_folder=False,
)
