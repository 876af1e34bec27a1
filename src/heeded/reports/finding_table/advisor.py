"""The rows for the notes of `heeded advisor review`, in the order in which it lists them."""

from heeded.reports.finding_table.rows import FindingRow, FindingWording

MAX_SURFACE_ADDONS = 8

ADVISOR_FINDINGS = {
    "stopped": FindingRow(
        None,
        "derived",
        "info",
        message="It ran in {ran:,} of {sessions:# session} until {day:%Y-%m-%d}, and in none of the {since:,} since in "
        "those projects.",
        next="{subject:why}",
        meaning="A regularly used add-on has not run for 14 days, or an observer is overdue.",
        fix="Ask `heeded why NAME`. For an observer, check that it and the tick still run.",
        title="Add-ons that stopped firing",
        cases={
            "observer": FindingWording(
                "{lateness} Only reports that a tick could read count.",
                "Check that both the observer and the tick still run: heeded advisor tick",
            )
        },
    ),
    "template": FindingRow(
        None,
        "derived",
        "info",
        message="Its name holds {template}.",
        next="Fill it in where the name is written.",
        meaning="A surface's name has an unfilled template.",
        title="Surfaces with an unfilled template",
    ),
    "unconsulted": FindingRow(
        None,
        "derived",
        "info",
        message="No person or agent asked on it or below it in {days} days.",
        next="Remove it, or call from there: heeded advisor ask TEXT --surface {subject:quote}",
        meaning="Nobody asks on a surface or below it.",
        fix="Remove it, or call `heeded advisor ask` from there.",
        title="Surfaces that nobody consults",
        cases={
            "only_ticks": FindingWording(
                "No person or agent asked on it or below it in {days} days. The tick's own consultations do not count."
            )
        },
    ),
    "crowded": FindingRow(
        None,
        "derived",
        "info",
        message="It holds {count:,} add-ons, {inherited:,} of them inherited.",
        next="Move some to narrower surfaces, or unbind them.",
        meaning=f"A surface has over {MAX_SURFACE_ADDONS} add-ons.",
        title=f"Surfaces that hold more than {MAX_SURFACE_ADDONS} add-ons",
    ),
    "unreachable": FindingRow(
        None,
        "derived",
        "info",
        message="No surface binds it or has a text that finds it, and none advised it in {days} days.",
        next="Add it to a surface's `addons`, if it belongs to one.",
        meaning="No surface leads to the add-on.",
        title="Add-ons that no surface can offer",
    ),
    "bind": FindingRow(
        None,
        "derived",
        "info",
        message="Advised there {advised:# time}, and used or called useful in {adopted:,}.",
        next="Add it to the surface's `addons`.",
        meaning="The add-on is often used at this surface.",
        title="Proposed: bind",
    ),
    "unbind": FindingRow(
        None,
        "derived",
        "info",
        message="Never used, in {count:,} matches after which an agent was at work.",
        next="Remove it from the surface's `addons`.",
        meaning="A bound add-on is unused, not useful, not installed, or shown to harm.",
        title="Proposed: unbind",
        cases={
            "harmful": FindingWording("Study {study}: {result} [experimental]"),
            "not_useful": FindingWording(
                "Judged not useful in all {count:,} matches with feedback. Propensity {propensity:.3f}."
            ),
            "not_installed": FindingWording("No skill, MCP server or declared tool in this project has this name."),
        },
    ),
    "study": FindingRow(
        None,
        "derived",
        "info",
        message="Used or called useful after {count:,} consultations, and no study grades this version.",
        next="heeded study init DIR --addon PATH",
        meaning="The add-on is used often enough to deserve a study.",
        fix="Start one: `heeded study init DIR --addon PATH`.",
        title="Proposed: study",
    ),
}
