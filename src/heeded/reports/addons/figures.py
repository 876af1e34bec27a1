"""Format the figures of `heeded why` as rows, for the terminal and the web."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from heeded.addons.kinds import KINDS
from heeded.reports.addons.why import AddonExplanation
from heeded.reports.followed.rates import describe_unkept_counts
from heeded.reports.wording import (
    TRIGGER_PHRASES,
    describe_organic_runs,
    format_addon_command,
)
from heeded.util.text import pluralize


def format_addon_figures(addon: AddonExplanation, study: Path | None = None) -> list[tuple[str, str, str]]:
    """Format an add-on's figures as rows of label, figure and note."""
    return [*_iter_usage_rows(addon), *_iter_followed_rows(addon), _format_helped_row(addon, study)]


def _iter_usage_rows(addon: AddonExplanation) -> Iterator[tuple[str, str, str]]:
    sessions = pluralize(addon.sessions, "session")
    kind = KINDS[addon.kind]
    if kind.shown_by is None:
        yield "used", "unknown", f"heeded does not read history for a {kind.noun}"
    elif addon.loaded is None and addon.fired is None:
        probe = "; to see whether it arrives: heeded probe" if kind.is_probed else ""
        yield kind.verb, "unknown", f"no session on record names it{probe}"
    elif addon.kind == "instructions":
        yield "loaded", f"{addon.loaded:,} of {sessions}", f"in force for {pluralize(addon.turns or 0, 'turn')}"
    elif addon.kind == "hook":
        yield "fired", pluralize(addon.fired or 0, "time"), "as far as the sources record it"
        yield "broke", f"{addon.broke:,} of {addon.fired:,}", f"{addon.cancelled:,} cancelled" * bool(addon.cancelled)
    else:
        yield from _iter_offered_rows(addon, sessions)
        yield from _iter_run_rows(addon)
    if addon.context_tokens is not None:
        more = f"; about {addon.load_tokens:,} more when loaded" if addon.load_tokens else ""
        yield "context", f"~{pluralize(addon.context_tokens, 'token')}", f"per session, estimated{more}"
    elif addon.load_tokens:
        yield "context", f"~{pluralize(addon.load_tokens, 'token')}", "when loaded, estimated"
    if addon.skills:
        yield "owns", pluralize(len(addon.skills), "skill"), ", ".join(addon.skills)


def _iter_followed_rows(addon: AddonExplanation) -> Iterator[tuple[str, str, str]]:
    rate = addon.followed
    if rate:
        total = pluralize(rate.judged, KINDS[addon.kind].rule_unit or "run")
        notes = describe_unkept_counts(rate), rate.fault, format_addon_command("followed", addon.label)
        yield "followed", f"{rate.kept:,} of {total}" if rate.judged else "unknown", "; ".join(filter(None, notes))


def _format_helped_row(addon: AddonExplanation, study: Path | None) -> tuple[str, str, str]:
    if study:
        return "helped", "see the report", f"heeded study report {shlex.quote(str(study))}"
    if addon.helped:
        return "helped", addon.helped.answer, addon.helped.note
    return "helped", "unknown", "no study below settles that" if addon.studies else "history cannot show that"


def _iter_offered_rows(addon: AddonExplanation, sessions: str) -> Iterator[tuple[str, str, str]]:
    if addon.offered is None:
        yield "offered", "unknown", "no source shows it"
        return
    notes = [f"{count:,} {how}" for count, how in ((addon.name_only, "by name only"), (addon.cut, "cut")) if count]
    if len(addon.by_agent) > 1:
        notes.append(", ".join(f"{share.agent} {share.offered:,}/{share.sessions:,}" for share in addon.by_agent))
    yield "offered", f"{addon.offered:,} of {sessions}", "; ".join(notes) or "among those that show a catalog"


def _iter_run_rows(addon: AddonExplanation) -> Iterator[tuple[str, str, str]]:
    notes = [f"{addon.triggers[key]:,} {words}" for key, words in TRIGGER_PHRASES.items() if key in addon.triggers]
    if addon.typed_as_command:
        notes.append(f"typed as a plain command in {pluralize(addon.typed_as_command, 'session')}")
    yield KINDS[addon.kind].verb, pluralize(addon.loaded or 0, "run"), ", ".join(notes)
    if addon.runs:
        yield "organic", *describe_organic_runs(addon.provenances)
        notes = [f"{count:,} at {stage}" for stage, count in addon.broke_at.items()]
        notes += [f"{addon.incomplete:,} {'more ' * bool(addon.broke)}did not finish"] if addon.incomplete else []
        known = addon.attempts
        if addon.unknown:
            notes.append(f"{addon.unknown:,} {'more ' * bool(known)}with an unknown result")
        yield "broke", f"{addon.broke:,} of {pluralize(known, 'run')}" if known else "unknown", ", ".join(notes)
