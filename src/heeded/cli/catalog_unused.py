"""`heeded catalog --unused`, `--switch-off` and `--switch-on`. Only these modes import this module."""

import shlex
from collections.abc import Sequence

from heeded.agents import get_agent, get_stored_agent
from heeded.cli.confirmation import confirm_plans, describe_plan
from heeded.cli.context import HistoryPlace
from heeded.cli.output import TableCell, TerminalScreen, print_json
from heeded.document.formatting import format_number
from heeded.fixes.skill_switches import apply_switching, plan_switching
from heeded.ingest.hooks.installation import HookPlan
from heeded.reports.addons.findings import UNUSED_AFTER_SESSIONS
from heeded.reports.catalog.report import AgentContextCost, CatalogReport
from heeded.reports.catalog.unused import STRENGTH_LEGEND, AddonUsage, UsageStatus
from heeded.reports.wording import CHARS_PER_TOKEN
from heeded.util.atomic_writes import check_writable
from heeded.util.text import pluralize

_TABLE_HEADINGS: dict[UsageStatus, str] = {"unused": "Never used", "typed_only": "Only typed by you"}
_LIST_HEADINGS: dict[UsageStatus, str] = {
    "too_new": f"Too new to judge, in under {UNUSED_AFTER_SESSIONS} sessions",
    "not_offered": "Not offered, so at no cost; see heeded why NAME",
    "switched_off": "Switched off or hidden from the model, so at no cost",
    "used": "In use",
}


def print_unused(screen: TerminalScreen, answer: CatalogReport, costs: Sequence[AgentContextCost]) -> None:
    for index, cost in enumerate(costs):
        if index:
            screen.print_line()
        _print_agent_usage(screen, cost, [usage for usage in answer.usages if usage.agent == cost.agent])
    screen.print_line()
    screen.print_line((f"~tokens: in each session, at {CHARS_PER_TOKEN} characters a token.", "dim"))
    screen.print_line((f"evidence: {STRENGTH_LEGEND}. A skill for a rare job looks unused too.", "dim"))


def _print_agent_usage(screen: TerminalScreen, cost: AgentContextCost, usages: list[AddonUsage]) -> None:
    sessions = pluralize(cost.sessions, "session")
    screen.print_line((cost.title, "bold"), f"  {_format_total(usages)} in all; {sessions} with a catalog on record")
    for standing, label in _TABLE_HEADINGS.items():
        group = [usage for usage in usages if usage.standing == standing]
        if group:
            screen.print_heading(label, f"  {_format_total(group)}")
            header = ("name", "~tokens", "offered", "days", "evidence", "")
            screen.print_table([_format_usage_row(usage) for usage in group], header=header, right="lrrr", shrink=5)
    screen.print_line()
    for standing, label in _LIST_HEADINGS.items():
        names = [usage.name for usage in usages if usage.standing == standing]
        if names:
            screen.print_line((f"{label} ({len(names):,}): ", "bold"), ", ".join(names), hang=2)
    going = [usage for usage in usages if usage.can_switch]
    if going:
        typed = "; those that you type stay yours to type" * any(usage.standing == "typed_only" for usage in going)
        step = f"heeded catalog --agent {cost.agent} --switch-off"
        screen.print_line(("Next: ", "dim"), (step, "cyan"), (f"  takes {_format_total(going)}{typed}", "dim"), hang=6)
        if cost.budget_chars and cost.catalog_chars > cost.budget_chars:
            screen.print_line(
                ("The catalog is over its budget, so freed room first goes to other descriptions.", "dim")
            )
    for plugin in dict.fromkeys(usage.plugin for usage in usages if usage.plugin):
        parts = [usage for usage in usages if usage.plugin == plugin and usage.chars != 0]
        if parts and all(usage.standing == "unused" for usage in parts):
            step = f"disable the plugin {plugin} in {cost.title}, unless you need its hooks or subagents"
            screen.print_line(("Next: ", "dim"), (step, "cyan"), (f"  takes {_format_total(parts)}", "dim"), hang=6)


def _format_total(usages: Sequence[AddonUsage]) -> str:
    noun = "skill" if all(usage.kind == "skill" for usage in usages) else "add-on"
    more = " or more" * any(usage.tokens is None for usage in usages)
    return f"{pluralize(len(usages), noun)}, ~{pluralize(sum(usage.tokens or 0 for usage in usages), 'token')}{more}"


def _format_usage_row(usage: AddonUsage) -> list[TableCell]:
    notes = [f"an MCP server, defined in {usage.path}"] * (usage.kind == "mcp" and not usage.plugin) + usage.notes
    strength = usage.strength or "", "yellow" if usage.strength == "weak" else ""
    return [
        usage.name,
        format_number(usage.tokens),
        format_number(usage.offered),
        format_number(usage.days),
        strength,
        "; ".join(notes),
    ]


def switch_skills(
    place: HistoryPlace,
    answer: CatalogReport,
    agent_name: str,
    skill_names: str,
    *,
    off: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Switch skills off or on in one agent's settings, once the user has confirmed, and print how to undo it."""
    agent, names = get_agent(agent_name), [each.strip() for each in skill_names.split(",") if each.strip()]
    usages = [usage for usage in answer.usages if usage.agent == agent.name]
    switching = plan_switching(agent, place.environment, place.data, usages, names, off=off)
    edits, changed, left = switching.edits, switching.changed, [usage.name for usage in switching.left]
    plan = HookPlan(agent, edits[0].path if edits else place.environment.home, edits, None)
    for edit in edits:
        check_writable(edit.path)
    if edits:
        confirm_plans([plan], [], yes, as_json)
        apply_switching(switching, place.data)
    listed = shlex.quote(",".join(dict.fromkeys(usage.name for usage in changed)))
    undo = f"heeded catalog --agent {agent.name} --switch-{'on' if off else 'off'} {listed}" if changed else None
    if as_json:
        print_json({**describe_plan(plan), "skills": [usage.name for usage in changed], "left_off": left, "undo": undo})
        return
    screen = place.make_screen()
    _print_switch_result(screen, agent.name, changed, undo, off=off)
    if left:
        step = f"heeded catalog --agent {agent.name} --switch-on {shlex.quote(','.join(left))}"
        screen.print_line(
            f"Left off {pluralize(len(left), 'skill')} that heeded has no record of switching: ", (step, "cyan")
        )


def _print_switch_result(
    screen: TerminalScreen, agent: str, changed: list[AddonUsage], undo: str | None, *, off: bool
) -> None:
    title = get_stored_agent(agent).title
    if not undo:
        step = f"heeded catalog --agent {agent} --unused"
        screen.print_line(f"There is nothing to switch {'off' if off else 'on'} for {title}. See each skill: {step}")
        return
    what = f"off {_format_total(changed)}" if off else f"on {pluralize(len(changed), 'skill')}"
    screen.print_line((f"Switched {what}", "bold"), f", from {title}'s next session. No skill's file was touched.")
    screen.print_line(("Measure: ", "dim"), (f"heeded probe --agent {agent}", "cyan"))
    screen.print_line(("Undo: ", "dim"), (undo, "cyan"))
