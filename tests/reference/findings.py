"""Generate docs/reference/findings.md from the table in `heeded.reports.finding_table`."""

from collections.abc import Mapping

from reference.markdown import format_page, format_table

from heeded.reports.finding_table.addons import ADDON_FINDINGS, NEVER_CHOSEN_FINDINGS
from heeded.reports.finding_table.advisor import ADVISOR_FINDINGS
from heeded.reports.finding_table.history import AUDIT_FINDINGS, MISSED_TURN_FINDINGS, RUN_FINDINGS
from heeded.reports.finding_table.rows import FindingRow, make_sentence
from heeded.reports.finding_table.setup import SETUP_FINDINGS
from heeded.reports.finding_table.skill_files import SKILL_FILE_FINDINGS

_OPENING = """\
A finding has a code, a [stage and a grade](../observing.md#runs-and-stages), a severity (`error`, `warning` or `info`),
the source lines behind it, and a next step. The step that heeded prints names your own file or setting; this page gives
the general one. The checks of [a study](../study-validity.md#before-the-trials) have codes of their own.
"""
_RUNS = """\
## Of one run

`heeded show RUN` prints these. All but the last two are errors. An error becomes the add-on's, in the report and in
`heeded why`, while its run is among the last five. It is a warning there if it came once and a later run followed, and
`info` once it is [no longer urgent](../observing.md#what-needs-attention).
"""
_ADDONS = """\
## Of an add-on

These take many sessions, or the disk, to see. *History* stands for the report and `heeded why`, and *catalog* for
[`heeded catalog`](../troubleshooting.md#check-the-files). A meaning that starts with one of the two words applies
only there.
"""
_SETUP = """\
## Of a set-up

These come from the disk alone. The report shows them first, and `catalog`, `why` and `probe` give them too. Each is an
error if the agent drops other entries with it or does not start. Each is `info` if it is a guess, or if it holds only
for an agent that borrows another's file. [`heeded fix`](../fixing.md) repairs those that have one right answer.
"""
_NEVER_CHOSEN = """\
## Of a skill that the model has never chosen

`heeded why` adds these leads, any close `overlapping_description`, and the
[steps to proof](../guides/skill-never-fires.md). All are `info`.

For a name that no agent finds, `why` looks for a folder of that name anywhere in the project, and near the agents'
folders. It exits 2 if there is none.
"""
_SKILL_FILES = """\
## Of a skill's file

`heeded catalog` gives these, at a severity that depends on
[who refuses the skill](../troubleshooting.md#check-the-files). History gives `invalid_front_matter` too, and names the
others as the cause of `never_offered`, `not_delivered` or `description_lost`.
"""
_MISSED_TURNS = """\
## Of a missed turn

[`heeded missed`](../triggers.md#find-cases-in-your-history) gives these as a turn's `reasons`. Both are `inferred` and
`info`.
"""
_STORE = """\
## Of the store

[`heeded audit`](../data.md#audit-and-snapshot) gives these. The subject is the id of a run, a session or an outcome.
"""
_ADVISOR = """\
## Of the advisor's settings

[`heeded advisor review`](../advisor.md#review-on-a-schedule) gives these as notes. A note has no severity or grade,
and its `evidence` is the message.
"""
SECTIONS = {
    _RUNS: RUN_FINDINGS,
    _SETUP: SETUP_FINDINGS,
    _ADDONS: ADDON_FINDINGS,
    _NEVER_CHOSEN: NEVER_CHOSEN_FINDINGS,
    _SKILL_FILES: SKILL_FILE_FINDINGS,
    _MISSED_TURNS: MISSED_TURN_FINDINGS,
    _STORE: AUDIT_FINDINGS,
    _ADVISOR: ADVISOR_FINDINGS,
}

_PROBE = """\
## Of a probe

[A probe](../troubleshooting.md#probe-the-agent) gives each add-on a delivery, with a reason and a fix, in place of a
code. These fall short of `full`.
"""
SHORT_DELIVERIES = {
    "truncated": (
        "A skill's description, an instruction file or a hook's context was cut, at the line and byte given. "
        "Of a plugin, some part is absent.",
        "Shorten it, and put what matters first.",
    ),
    "name_only": (
        "A skill is listed without its description, an instruction file is named for the model to read, or a server's "
        "tools are deferred.",
        "For a skill, as for `description_dropped`. Otherwise the model must ask for the rest.",
    ),
    "absent": (
        "The request does not contain it, a hook did not fire at its event, or a hook or server failed by itself.",
        "The reason names the place, setting, winning copy or [mistake](#of-a-set-up) to change.",
    ),
    "unknown": (
        "A skill or file is there with other text, or in a wording that was not understood. A hook or server "
        "uses something that the sandbox lacks, which the reason names. A hook's event or condition was not triggered.",
        "Run a server's or hook's command by hand. For a wording, upgrade heeded.",
    ),
}


def build_page() -> str:
    parts = [part for opening, rows in SECTIONS.items() for part in (opening, _format_rows(rows))]
    deliveries = [[f"`{delivery}`", *texts] for delivery, texts in SHORT_DELIVERIES.items()]
    probe = format_table(["Delivery", "Meaning", "Fix"], deliveries)
    return format_page("Findings and their fixes", [_OPENING, *parts, _PROBE, probe])


def format_general_fix(row: FindingRow) -> str:
    return row.fix or make_sentence(row.next.rstrip("."))


def _format_rows(rows: Mapping[str, FindingRow]) -> str:
    if rows is RUN_FINDINGS:
        cells = [[f"`{code}`", row.stage or "any", row.meaning, format_general_fix(row)] for code, row in rows.items()]
        return format_table(["Code", "Stage", "Meaning", "Fix"], cells)
    cells = [[f"`{code}`", row.meaning, format_general_fix(row)] for code, row in rows.items()]
    return format_table(["Code", "Meaning", "Fix"], cells)
