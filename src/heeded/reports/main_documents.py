"""Build the document of the main report: what needs attention, every add-on, and the sources' blind spots."""

from pathlib import Path

from heeded.addons.kinds import KINDS
from heeded.document import Document, TableCell, TextSpan
from heeded.document.formatting import format_day, format_period
from heeded.reports.addons.summary import AddonSummary
from heeded.reports.main_report import AgentSummary, MainReport, describe_blind_spots
from heeded.reports.wording import CHARS_PER_TOKEN
from heeded.util.text import pluralize

_MAX_ATTENTION_ITEMS = 4
_MAX_ADDONS = 12
_MAX_DETAILS = 3
_NO_CONTENT_NOTE = "no prompt, tool output or home path"
_NOT_APPLICABLE: TextSpan = ("-", "muted")
_COMMANDS_WITHOUT_HISTORY = (
    ("heeded why NAME", "what keeps one from the model"),
    ("heeded catalog", "what is wrong with any, and what they cost"),
    ("heeded probe", "what your agents really send"),
)


def build_report_document(answer: MainReport, everything: bool) -> Document:
    document = Document()
    agents = [agent for agent in answer.agents if agent.sessions]
    shares = ", ".join(f"{agent.title} {agent.sessions:,}" for agent in agents)
    days = f", {format_period(answer.since, answer.until)}" if answer.since else ""
    document.add_line(
        (pluralize(answer.sessions, "session"), "strong"), f" ({shares}), {pluralize(answer.runs, 'run')}{days}"
    )
    _add_attention(document, answer, None if everything else _MAX_ATTENTION_ITEMS)
    _add_addons(document, answer.addons, None if everything else _MAX_ADDONS)
    document.add_heading("What the sources cannot show")
    for agent in answer.agents:
        if agent.sessions:
            _add_blind_spots(document, agent)
        _add_source_errors(document, agent, everything)
    return document


def build_empty_report_document(answer: MainReport, *, filtered: bool) -> Document:
    document = Document()
    if filtered:
        document.add_line("No session matches these filters. Leave one out, or list them all: heeded sessions")
        return document
    document.add_line("No history was found. These folders were searched:")
    document.add_table([[agent.title, ", ".join(agent.roots)] for agent in answer.agents if agent.roots], shrink=1)
    for agent in answer.agents:
        _add_source_errors(document, agent, everything=True)
    skills = sum(addon.kind == "skill" and not addon.built_in for addon in answer.addons)
    if skills:
        if answer.attention:
            _add_attention(document, answer, None)
        document.add_heading(f"{pluralize(skills, 'skill')} installed", ("  these need no history", "muted"))
        document.add_table(
            [[(command, "command"), (purpose, "muted")] for command, purpose in _COMMANDS_WITHOUT_HISTORY], shrink=1
        )
        document.add_gap()
    document.add_line("Use an agent and come back, or see what heeded can show: ", ("heeded demo", "command"))
    return document


def build_written_page_document(answer: MainReport, page: Path, *, content: bool) -> Document:
    """Say that the report was written as a page, and what private text it contains."""
    contents = "redacted requests and diffs, so read it before you share it" if content else _NO_CONTENT_NOTE
    return Document.from_line(f"Wrote {page}, on {pluralize(answer.sessions, 'session')}. It holds {contents}.")


def _add_attention(document: Document, answer: MainReport, limit: int | None) -> None:
    document.add_heading("Needs attention" if answer.attention else "Nothing needs attention")
    shown = answer.attention[:limit]
    document.add_findings(shown)
    hidden = len(answer.attention) - len(shown)
    if hidden:
        document.add_line((f"and {hidden} more: heeded --all", "hint"), indent=2)


def _add_addons(document: Document, addons: list[AddonSummary], limit: int | None) -> None:
    if not addons:
        document.add_heading("No add-on appears in these sessions")
        return
    document.add_heading("Add-ons", ("  for one, also if it is missing here: heeded why NAME", "hint"))
    header: tuple[str, ...] = ("name", "kind", "offered", "loaded", "broke", "~tokens", "last used")
    rows = [_format_addon_row(addon) for addon in addons[:limit]]
    if any(addon.followed for addon in addons[:limit]):
        header = (*header, "followed")
        for row, addon in zip(rows, addons, strict=False):
            row.append(_format_followed_cell(addon))
    studied = any(addon.helped for addon in addons[:limit])
    if studied:
        for row, addon in zip(rows, addons, strict=False):
            row.append(addon.helped.answer if addon.helped else ("unknown", "muted"))
    document.add_table(rows, header=(*header, *["helped"] * studied), right="llrrrr")
    rest = addons[limit:] if limit else []
    if rest:
        unused = sum(not (addon.runs or addon.loaded or addon.fired) for addon in rest)
        document.add_line((f"and {len(rest):,} more, {unused:,} of them never used: heeded --all", "hint"), indent=2)
    legend = (
        "offered: in sessions that show a catalog. "
        f"~tokens: per session, estimated at {CHARS_PER_TOKEN} characters a token."
    )
    document.add_line((legend, "muted"), indent=2)
    for fault in (addon.followed.fault for addon in addons if addon.followed and addon.followed.fault):
        document.add_warning(fault)


def _format_followed_cell(addon: AddonSummary) -> TableCell:
    rate = addon.followed
    if rate and rate.judged:
        return f"{rate.kept:,}/{rate.judged:,}", "bad" if rate.broken else ""
    return ("unknown", "muted") if KINDS[addon.kind].rule_unit else _NOT_APPLICABLE


def _format_addon_row(addon: AddonSummary) -> list[TableCell]:
    offered: TableCell = _NOT_APPLICABLE
    no_attempts: TextSpan = ("unknown", "muted") if addon.unknown else _NOT_APPLICABLE
    attempts = addon.attempts
    if addon.kind == "instructions":
        loaded = f"{addon.loaded:,}/{addon.sessions:,} sess."
    elif addon.kind == "hook":
        loaded = f"{addon.fired:,} fired"
    else:
        offered = ("unknown", "muted") if addon.offered is None else f"{addon.offered:,}/{addon.sessions:,}"
        loaded = pluralize(addon.loaded or 0, "run")
    return [
        addon.label,
        ("built-in" if addon.built_in else addon.kind, "muted"),
        offered,
        loaded,
        (f"{addon.broke:,}/{attempts:,}", "bad" if addon.broke else "") if attempts else no_attempts,
        ("unknown", "muted") if addon.context_tokens is None else f"{addon.context_tokens:,}",
        format_day(addon.last_used) if addon.last_used else ("unknown" if addon.was_used else "never", "muted"),
    ]


def _add_blind_spots(document: Document, agent: AgentSummary) -> None:
    origins = {f"from {', '.join(agent.roots)}": agent.sessions_from_roots}
    origins["from imports or live sources"] = agent.sessions - agent.sessions_from_roots
    where = f" ({'; '.join(pluralize(count, 'session') + ' ' + origin for origin, count in origins.items() if count)})"
    document.add_item(agent.title, (where, "muted"), f": {describe_blind_spots(agent)}.")


def _add_source_errors(document: Document, agent: AgentSummary, everything: bool) -> None:
    most = None if everything else _MAX_DETAILS
    if agent.unknown_records:
        kinds = [f"{kind} ({count:,})" for kind, count in agent.unknown_records.items()]
        listed = ", ".join(kinds[:most]) + (", …" if kinds[:most] != kinds else "")
        total = pluralize(sum(agent.unknown_records.values()), "record")
        document.add_item((f"{agent.title}: passed over {total} of unknown types: {listed}", "muted"))
    if agent.unreadable_lines:
        document.add_line(
            (f"{agent.title}: skipped {pluralize(agent.unreadable_lines, 'unreadable line')}", "warning"), indent=2
        )
    for source in agent.troubled_sources[:most]:
        fault = f"{source.source}: {source.error}" if source.error else f"{source.source}:{source.line}"
        document.add_line((fault, "warning" if source.error else "muted"), indent=4)
