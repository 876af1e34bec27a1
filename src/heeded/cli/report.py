"""`heeded report`: the default command, which lists what needs attention and every add-on."""

from pathlib import Path
from typing import Any

import click

from heeded.cli.confirmation import replace_option
from heeded.cli.context import HistoryPlace, filter_options, json_option, open_history
from heeded.cli.output import TableCell, TerminalScreen, print_json
from heeded.document.formatting import format_day, format_period
from heeded.reports.addons.summary import AddonSummary
from heeded.reports.filters import parse_filters
from heeded.reports.main_report import AgentSummary, MainReport, build_main_report, describe_blind_spots
from heeded.reports.wording import CHARS_PER_TOKEN
from heeded.store.database import HistoryStore
from heeded.store.queries import HistoryFilters
from heeded.util.errors import HeededError
from heeded.util.text import pluralize

_MAX_ATTENTION_ITEMS = 4
_MAX_ADDONS = 12
_MAX_DETAILS = 3
_NO_CONTENT_NOTE = "no prompt, tool output or home path"
_NOT_APPLICABLE = ("-", "dim")
_COMMANDS_WITHOUT_HISTORY = (
    ("heeded why NAME", "what keeps one from the model"),
    ("heeded catalog", "what is wrong with any, and what they cost"),
    ("heeded probe", "what your agents really send"),
)


@click.command("report")
@filter_options
@click.option("--all", "everything", is_flag=True, help="List every finding and add-on, not only one screen.")
@click.option("--or-demo", is_flag=True, help="Show the demo if there is no history.")
@click.option("--html", metavar="FILE", type=click.Path(path_type=Path), help="Write it as one self-contained page.")
@click.option("--content", is_flag=True, help="With --html, add diffs and the requests of missed uses, redacted.")
@replace_option
@json_option
def report_command(
    everything: bool, or_demo: bool, html: Path | None, content: bool, yes: bool, as_json: bool, **given: Any
) -> None:
    """What needs attention, each add-on's figures, and what each agent cannot show."""
    filters = parse_filters(**given)
    if content and not html:
        raise HeededError("--content applies only to an HTML page. Add --html FILE, or leave it out.")

    def build_answer(place: HistoryPlace, store: HistoryStore, html: Path | None) -> MainReport:
        if html:
            from heeded.cli.output_files import seal_markup, write_outputs
            from heeded.reports.html_report import build_html_report
            from heeded.web.standalone import render_standalone_page

            page, homes = build_html_report(store, place.environment, filters, everything=everything, content=content)
            write_outputs(
                [(html, seal_markup(render_standalone_page("report_file.html", page, place.environment.home, homes)))],
                yes,
            )
            if not as_json:  # JSON lists every add-on, which the page's report may not.
                return page.overview.report
        return build_main_report(store, place.environment, filters)

    with open_history() as (place, store, scanned):
        answer = build_answer(place, store, None if or_demo and not scanned.sessions else html)
    if or_demo and not scanned.sessions:
        from heeded.cli.demo import open_demo_place

        click.echo("No history was found, so here is the demo.", err=True)
        with open_demo_place() as demo, open_history(demo) as (place, store, _):
            answer = build_answer(place, store, html)
    if as_json:
        print_json(answer)
    elif html:
        holds = "redacted requests and diffs, so read it before you share it" if content else _NO_CONTENT_NOTE
        place.make_screen().print_line(f"Wrote {html}, on {pluralize(answer.sessions, 'session')}. It holds {holds}.")
    elif answer.sessions:
        _print_report(place.make_screen(), answer, everything)
    else:
        _print_empty_report(place, answer, filtered=bool(scanned.sessions) and filters != HistoryFilters())


def _print_empty_report(place: HistoryPlace, answer: MainReport, *, filtered: bool) -> None:
    screen = place.make_screen()
    if filtered:
        screen.print_line("No session matches these filters. Leave one out, or list them all: heeded sessions")
        return
    screen.print_line("No history was found. These folders were searched:")
    screen.print_table([[agent.title, ", ".join(agent.roots)] for agent in answer.agents if agent.roots], shrink=1)
    for agent in answer.agents:
        _print_source_errors(screen, agent, everything=True)
    skills = sum(addon.kind == "skill" and not addon.built_in for addon in answer.addons)
    if skills:
        if answer.attention:
            _print_attention(screen, answer, None)
        screen.print_heading(f"{pluralize(skills, 'skill')} installed", ("  these need no history", "dim"))
        screen.print_table(
            [[(command, "cyan"), (purpose, "dim")] for command, purpose in _COMMANDS_WITHOUT_HISTORY], shrink=1
        )
        screen.print_line()
    screen.print_line("Use an agent and come back, or see what heeded can show: ", ("heeded demo", "cyan"))


def _print_report(screen: TerminalScreen, answer: MainReport, everything: bool) -> None:
    agents = [agent for agent in answer.agents if agent.sessions]
    shares = ", ".join(f"{agent.title} {agent.sessions:,}" for agent in agents)
    days = f", {format_period(answer.since, answer.until)}" if answer.since else ""
    screen.print_line(
        (pluralize(answer.sessions, "session"), "bold"), f" ({shares}), {pluralize(answer.runs, 'run')}{days}"
    )
    _print_attention(screen, answer, None if everything else _MAX_ATTENTION_ITEMS)
    _print_addons(screen, answer.addons, None if everything else _MAX_ADDONS)
    screen.print_heading("What the sources cannot show")
    for agent in answer.agents:
        if agent.sessions:
            _print_blind_spots(screen, agent)
        _print_source_errors(screen, agent, everything)


def _print_attention(screen: TerminalScreen, answer: MainReport, limit: int | None) -> None:
    screen.print_heading("Needs attention" if answer.attention else "Nothing needs attention")
    shown = answer.attention[:limit]
    for position, item in enumerate(shown, 1):
        screen.print_finding(position, item.severity, item.message, item.grade, item.next)
    hidden = len(answer.attention) - len(shown)
    if hidden:
        screen.print_line((screen.adapt_commands(f"and {hidden} more: heeded --all"), "dim"), indent=2)


def _print_addons(screen: TerminalScreen, addons: list[AddonSummary], limit: int | None) -> None:
    if not addons:
        screen.print_heading("No add-on appears in these sessions")
        return
    screen.print_heading(
        "Add-ons", (screen.adapt_commands("  for one, also if it is missing here: heeded why NAME"), "dim")
    )
    header: tuple[str, ...] = ("name", "kind", "offered", "loaded", "broke", "~tokens", "last used")
    rows = [_format_addon_row(addon) for addon in addons[:limit]]
    if any(addon.followed for addon in addons[:limit]):
        header = (*header, "followed")
        for row, addon in zip(rows, addons, strict=False):
            row.append(_format_followed_cell(addon))
    studied = any(addon.helped for addon in addons[:limit])
    if studied:
        for row, addon in zip(rows, addons, strict=False):
            row.append(addon.helped.answer if addon.helped else ("unknown", "dim"))
    screen.print_table(rows, header=(*header, *["helped"] * studied), right="llrrrr")
    rest = addons[limit:] if limit else []
    if rest:
        unused = sum(not (addon.runs or addon.loaded or addon.fired) for addon in rest)
        screen.print_line(
            (screen.adapt_commands(f"and {len(rest):,} more, {unused:,} of them never used: heeded --all"), "dim"),
            indent=2,
        )
    legend = (
        "offered: in sessions that show a catalog. "
        f"~tokens: per session, estimated at {CHARS_PER_TOKEN} characters a token."
    )
    screen.print_line((legend, "dim"), indent=2)
    for fault in (addon.followed.fault for addon in addons if addon.followed and addon.followed.fault):
        screen.print_line((fault, "yellow"), indent=2, hang=2)


def _format_followed_cell(addon: AddonSummary) -> TableCell:
    rate = addon.followed
    if rate and rate.judged:
        return f"{rate.kept:,}/{rate.judged:,}", "red" if rate.broken else ""
    return ("unknown", "dim") if addon.kind in ("skill", "instructions") else _NOT_APPLICABLE


def _format_addon_row(addon: AddonSummary) -> list[TableCell]:
    offered: TableCell = _NOT_APPLICABLE
    no_attempts = ("unknown", "dim") if addon.unknown else _NOT_APPLICABLE
    attempts = addon.attempts
    if addon.kind == "instructions":
        loaded = f"{addon.loaded:,}/{addon.sessions:,} sess."
    elif addon.kind == "hook":
        loaded = f"{addon.fired:,} fired"
    else:
        offered = ("unknown", "dim") if addon.offered is None else f"{addon.offered:,}/{addon.sessions:,}"
        loaded = pluralize(addon.loaded or 0, "run")
    return [
        addon.name,
        ("built-in" if addon.built_in else addon.kind, "dim"),
        offered,
        loaded,
        (f"{addon.broke:,}/{attempts:,}", "red" if addon.broke else "") if attempts else no_attempts,
        ("unknown", "dim") if addon.context_tokens is None else f"{addon.context_tokens:,}",
        format_day(addon.last_used) if addon.last_used else ("unknown" if addon.was_used else "never", "dim"),
    ]


def _print_blind_spots(screen: TerminalScreen, agent: AgentSummary) -> None:
    origins = {f"from {', '.join(agent.roots)}": agent.sessions_from_roots}
    origins["from imports or live sources"] = agent.sessions - agent.sessions_from_roots
    where = f" ({'; '.join(pluralize(count, 'session') + ' ' + origin for origin, count in origins.items() if count)})"
    screen.print_line(agent.title, (where, "dim"), f": {describe_blind_spots(agent)}.", indent=2, hang=2)


def _print_source_errors(screen: TerminalScreen, agent: AgentSummary, everything: bool) -> None:
    most = None if everything else _MAX_DETAILS
    if agent.unknown_records:
        kinds = [f"{kind} ({count:,})" for kind, count in agent.unknown_records.items()]
        listed = ", ".join(kinds[:most]) + (", …" if kinds[:most] != kinds else "")
        total = pluralize(sum(agent.unknown_records.values()), "record")
        screen.print_line((f"{agent.title}: passed over {total} of unknown types: {listed}", "dim"), indent=2, hang=2)
    if agent.unreadable_lines:
        screen.print_line(
            (f"{agent.title}: skipped {pluralize(agent.unreadable_lines, 'unreadable line')}", "yellow"), indent=2
        )
    for source in agent.troubled_sources[:most]:
        fault = f"{source.source}: {source.error}" if source.error else f"{source.source}:{source.line}"
        screen.print_line((fault, "yellow" if source.error else "dim"), indent=4)
