"""`heeded catalog`: check every add-on on disk."""

import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

import click

from heeded.agents import list_agent_names
from heeded.cli.context import get_current_place, json_option, open_history
from heeded.cli.output import SEVERITY_STYLES, TableCell, TerminalScreen, print_json, print_json_list
from heeded.document.formatting import format_number
from heeded.model.vocabulary import SEVERITIES
from heeded.reports.catalog.entries import UNINSTALLED_SCOPE, CatalogEntry, CatalogFinding
from heeded.reports.catalog.report import (
    COST_LEGEND,
    AgentContextCost,
    CatalogReport,
    build_catalog,
    list_catalog_findings,
    list_nonzero_costs,
)
from heeded.util.errors import HeededError
from heeded.util.text import abbreviate_list, pluralize

EntryWithFinding = tuple[CatalogEntry, CatalogFinding]

_MAX_FINDING_GROUPS = 5
_NOUNS = {"instructions": "instruction file", "mcp": "MCP server"}
_ALL = "*"
_EMPTY_CELL = ("-", "dim")


@click.command("catalog")
@click.argument("folder", required=False, type=click.Path(path_type=Path))
@click.option(
    "--agent", type=click.Choice(list_agent_names(), case_sensitive=False), help="Judge for this agent alone."
)
@click.option("--all", "everything", is_flag=True, help="List every add-on and finding, not only one screen.")
@click.option("--cost", "only_cost", is_flag=True, help="Only each agent's context cost, budget and saving.")
@click.option("--unused", is_flag=True, help="Rank what each agent could do without, by cost, with the evidence.")
@click.option(
    "--switch-off",
    metavar="[NAMES]",
    is_flag=False,
    flag_value=_ALL,
    help="In the settings of --agent: these skills, with commas between them, or all that can go.",
)
@click.option(
    "--switch-on",
    metavar="[NAMES]",
    is_flag=False,
    flag_value=_ALL,
    help="Switch these on, or all that heeded switched off.",
)
@click.option("--yes", "-y", is_flag=True, help="Switch without asking.")
@click.option("--check", is_flag=True, help="Exit 1 if there is an error. The history is not read.")
@click.option("--strict", is_flag=True, help="Like --check, and warnings count too.")
@json_option
def catalog_command(
    folder: Path | None,
    agent: str | None,
    everything: bool,
    only_cost: bool,
    unused: bool,
    switch_off: str | None,
    switch_on: str | None,
    yes: bool,
    check: bool,
    strict: bool,
    as_json: bool,
) -> None:
    """Check every add-on on disk, with no agent needed.

    It covers your home and this project. FOLDER narrows it to a project, a skill, or any tree of skills.
    """
    place = get_current_place()
    failing = SEVERITIES[: 2 if strict else int(check)]
    switching = switch_on if switch_off is None else switch_off
    if sum((switch_off is not None, switch_on is not None, bool(failing) or only_cost, unused and not switching)) > 1:
        raise HeededError("--unused, --switch-off and --switch-on cannot be combined with other modes. Give one.")
    if switching is not None and (folder or not agent or not switching.strip(", ")):
        raise HeededError(
            "Name one agent, no folder, and skills with commas: heeded catalog --agent codex --switch-off pdf,xlsx"
        )
    if folder:
        folder = Path(
            os.path.abspath(folder.parent if folder.name.lower() == "skill.md" and folder.is_file() else folder)
        )
        if not folder.is_dir():
            raise HeededError(f"{folder} is not a folder. Name a project, a skill, or a folder that holds skills.")
    if failing:
        answer = build_catalog(place.environment, folder, agent, None)
        if folder and not answer.entries:
            raise HeededError(f"No add-on was found in {folder}. Name a folder with a SKILL.md somewhere below it.")
    else:
        with open_history(place) as (_, store, _):
            answer = build_catalog(place.environment, folder, agent, store)
    if switching and agent:
        from heeded.cli.catalog_unused import switch_skills

        names = "" if switching == _ALL else switching
        switch_skills(place, answer, agent, names, off=switch_on is None, yes=yes, as_json=as_json)
    elif unused:
        _print_unused_answer(place.make_screen(), answer, agent, as_json)
    elif as_json and only_cost:
        print_json(answer.costs)
    elif as_json:
        print_json_list(answer.entries)
    elif not answer.entries:
        where = folder or "your home or this project"
        place.make_screen().print_line(
            f"No add-on was found in {where}. To check a tree of skills: heeded catalog FOLDER"
        )
    elif only_cost:
        _print_costs(place.make_screen(), answer, everything=True)
    else:
        _print_catalog(place.make_screen(), answer, everything, failing, f"{place.environment.project}{os.sep}")
    if any(finding.severity in failing for entry in answer.entries for finding in entry.findings):
        sys.exit(1)


def _print_unused_answer(screen: TerminalScreen, answer: CatalogReport, agent: str | None, as_json: bool) -> None:
    from heeded.cli.catalog_unused import print_unused

    having = {usage.agent for usage in answer.usages}
    costs = [cost for cost in answer.costs if cost.agent in having and (cost.sessions or agent)]
    if as_json:
        print_json_list(usage for usage in answer.usages if any(cost.agent == usage.agent for cost in costs))
    elif costs:
        print_unused(screen, answer, costs)
    elif having:
        screen.print_line(
            "No session on record shows a catalog, so use is unknown. For the cost: heeded catalog --cost"
        )
    else:
        screen.print_line("No skill or MCP server is installed here. To check a tree of skills: heeded catalog FOLDER")
    if answer.unused_elsewhere and not as_json:
        screen.print_heading("Never used, and not installed here", ("  removed since, or another project's", "dim"))
        screen.print_line(", ".join(answer.unused_elsewhere), indent=2)


def _print_catalog(
    screen: TerminalScreen, answer: CatalogReport, everything: bool, failing: tuple[str, ...], here: str
) -> None:
    items = list_catalog_findings(answer)
    counts = Counter(finding.severity for _, finding in items)
    found = f"{pluralize(counts['error'], 'error')}, {pluralize(counts['warning'], 'warning')}"
    screen.print_line(
        (pluralize(len(answer.entries), "add-on"), "bold"), f": {found}, {pluralize(counts['info'], 'note')}"
    )
    scopes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for entry in answer.entries:
        scopes["not installed" if entry.scope == UNINSTALLED_SCOPE else entry.scope][
            _NOUNS.get(entry.kind, entry.kind)
        ] += 1
    screen.print_table(
        [[scope, ", ".join(pluralize(n, k) for k, n in kinds.items())] for scope, kinds in scopes.items()], shrink=1
    )
    if everything:
        screen.print_heading("Add-ons")
        header = ("name", "kind", "scope", "valid", "runs", "reaches", "path")
        screen.print_table(
            [_format_entry_row(entry, here) for entry in answer.entries], header=header, right="llllr", shrink=6
        )
    listed = items if everything else [item for item in items if item[1].severity != "info"]
    screen.print_heading(("Findings" if everything else "Needs attention") if listed else "Nothing needs attention")
    groups: defaultdict[object, list[EntryWithFinding]] = defaultdict(list)
    for index, (entry, finding) in enumerate(listed):
        stands_alone = everything or finding.severity in failing
        groups[index if stands_alone else (finding.severity, finding.code)].append((entry, finding))
    shown = list(groups.values())[: None if everything or failing else _MAX_FINDING_GROUPS]
    for position, group in enumerate(shown, 1):
        _print_finding_group(screen, position, group, here)
    rest = len(items) - len(shown)
    if rest:
        screen.print_line(
            (f"For {pluralize(rest, 'more finding')}, and the list of add-ons, add --all", "dim"), indent=2
        )
    _print_costs(screen, answer, everything)


def _print_finding_group(screen: TerminalScreen, position: int, group: list[EntryWithFinding], here: str) -> None:
    entry, finding = group[0]
    place = f"{entry.path.removeprefix(here)}:{finding.evidence[0].line}"
    message = f"{entry.name}: {finding.message.replace(f' {here}', ' ')}"
    label = (f"{position}. ", SEVERITY_STYLES[finding.severity])
    screen.print_line(label, message, (f"  [{finding.severity}, {finding.grade}]", "dim"), indent=2, hang=3)
    screen.print_line(("Next: ", "dim"), (finding.next, "cyan"), (f"  {place}", "dim"), indent=5, hang=6)
    others = list(dict.fromkeys(other.name for other, _ in group if other.name != entry.name))
    if others:
        screen.print_line((f"Likewise: {abbreviate_list(others)}", "dim"), indent=5, hang=6)


def _format_entry_row(entry: CatalogEntry, here: str) -> list[TableCell]:
    reached = [agent for agent, reading in entry.agents.items() if reading.reaches]
    return [
        entry.name,
        (entry.kind, "dim"),
        entry.scope,
        _EMPTY_CELL if entry.valid is None else "yes" if entry.valid else ("no", "yellow"),
        _EMPTY_CELL if entry.runs is None else f"{entry.runs:,}",
        _EMPTY_CELL if entry.scope == UNINSTALLED_SCOPE else ", ".join(reached) or ("none", "yellow"),
        (entry.path.removeprefix(here), "dim"),
    ]


def _print_costs(screen: TerminalScreen, answer: CatalogReport, everything: bool) -> None:
    costs = list_nonzero_costs(answer)
    if not costs:
        return
    loose = any(entry.scope == UNINSTALLED_SCOPE for entry in answer.entries)
    if not (everything or loose):  # Agents that the user does not run read these folders too.
        costs = [cost for cost in costs if cost.sessions] or costs
    screen.print_heading(f"Context in each session{', if all were installed' if loose else ''}")
    header = ("agent", "skills", "catalog", "of budget", "instructions", "removing unused saves")
    screen.print_table([_format_cost_row(cost) for cost in costs], header=header, right="lrrrr")
    screen.print_line((f"{COST_LEGEND} To see what really arrives: heeded probe", "dim"), indent=2)
    if any(cost.unused for cost in costs):
        screen.print_line(("What can go: ", "dim"), ("heeded catalog --unused", "cyan"), indent=2)


def _format_cost_row(cost: AgentContextCost) -> list[TableCell]:
    share = cost.catalog_chars / cost.budget_chars if cost.budget_chars else None
    return [
        [cost.title, (" (names only)" * cost.names_only, "dim")],
        format_number(cost.skills),
        format_number(cost.catalog_tokens),
        ("unknown", "dim") if share is None else (f"{share:.0%}", "yellow" if share > 1 else ""),
        format_number(cost.instruction_tokens),
        ("unknown", "dim") if cost.unused is None else f"{cost.unused_tokens:,} ({pluralize(cost.unused, 'add-on')})",
    ]
