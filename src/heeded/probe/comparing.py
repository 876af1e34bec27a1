"""Holding a probe against another version's, or against a baseline file."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from heeded.evidence.bounded import as_text, in_units, read_stream
from heeded.evidence.errors import HeededError, PastLimit
from heeded.evidence.formats import BASELINE_FORMAT, check_format, read_format
from heeded.evidence.probes import RANK, Arrival, Change, Probe, ProbedDelivery

_MOST_BYTES = 32 * 2**20


class _Entry(Struct, frozen=True, omit_defaults=True):
    kind: str
    name: str
    path: str
    scope: str
    delivery: ProbedDelivery
    command: str | None = None


class _Saved(Struct):
    version: str | None
    isolated: bool
    addons: list[_Entry]


class Baseline(Struct, kw_only=True):
    format: Literal[1] = 1
    agents: dict[str, _Saved]


def changes_since(earlier: Sequence[Probe], probe: Probe) -> list[Change]:
    """`earlier` is newest first. An add-on that was edited meanwhile says nothing about the agent."""
    if not earlier:
        return []
    last = earlier[0]
    if last.version == probe.version:
        now = {(a.kind, a.name, a.path, a.delivery) for a in probe.addons}
        return [change for change in last.changes if (change.kind, change.name, change.path, change.after) in now]
    before = {(addon.key, addon.entry_version or addon.version): addon.delivery for addon in last.addons}
    return [
        Change(addon.kind, addon.name, addon.path, last.version or "an unknown version", was, addon.delivery)
        for addon in probe.addons
        if (was := before.get((addon.key, addon.entry_version or addon.version), "unknown")) != addon.delivery
        and "unknown" not in (was, addon.delivery)
    ]


def read_baseline(path: Path) -> Baseline:
    step = "Write one with: heeded probe --save"
    try:
        with path.open("rb") as file:  # It may be a pipe from git.
            text = as_text(read_stream(file, _MOST_BYTES))
        check_format(path, read_format(text), BASELINE_FORMAT)
        return msgspec.json.decode(text, type=Baseline)
    except PastLimit:
        raise HeededError(f"{path} is larger than {in_units(_MOST_BYTES)}, the limit for a baseline. {step}") from None
    except OSError as error:
        raise HeededError(f"Cannot read the baseline {path}: {error.strerror}. {step}") from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise HeededError(f"{path} is not a baseline: {error}. Move it aside, or name another file.") from None


def next_baseline(probes: Sequence[Probe], earlier: Baseline | None) -> Baseline:
    """Agents that were not probed keep their entries."""
    agents = dict(earlier.agents if earlier else {})
    for probe in probes:
        ordered = sorted(probe.addons, key=lambda addon: addon.key)
        entries = [_Entry(a.kind, a.name, a.path, a.scope, a.delivery, a.command) for a in ordered]
        agents[probe.agent] = _Saved(probe.version, probe.isolated, entries)
    return Baseline(agents=dict(sorted(agents.items())))


def weakened_entries(earlier: Baseline, later: Baseline) -> list[str]:
    """Names the add-ons that `later` lacks, or expects less of."""
    names = []
    for agent, saved in earlier.agents.items():
        ranks = {replace(e, delivery="full"): RANK.get(e.delivery, 0) for e in later.agents[agent].addons}
        names += [e.name for e in saved.addons if ranks.get(replace(e, delivery="full"), 0) < RANK.get(e.delivery, 0)]
    return list(dict.fromkeys(names))


def baseline_bytes(baseline: Baseline) -> bytes:
    return msgspec.json.format(msgspec.json.encode(baseline)) + b"\n"


def check(probes: Sequence[Probe], baseline: Baseline | None) -> None:
    """Adds each problem to the probes that show it."""
    copies: defaultdict[tuple[str, ...], list[tuple[Probe, Arrival]]] = defaultdict(list)
    for probe in probes:
        for addon in probe.addons:
            # Copies of a skill or a server, and of one text, are the same add-on put where each agent looks.
            same = addon.name if addon.kind in ("skill", "mcp") else addon.version or addon.path
            copies[addon.kind, same].append((probe, addon))
    for found in copies.values():
        if all(addon.delivery == "absent" and not addon.intended for _, addon in found):
            for probe, addon in found:
                probe.problems.append(f"{_label(addon)} reaches none of the probed agents.")
    for probe in probes:
        if baseline and probe.agent in baseline.agents and not probe.error:
            _hold_against(probe, baseline.agents[probe.agent])
        elif baseline and not probe.error:
            probe.notes.append(f"The baseline has no entry for {probe.agent}. Add one with: heeded probe --save")


def _hold_against(probe: Probe, saved: _Saved) -> None:
    now = {addon.key: addon.delivery for addon in probe.addons}
    # Which copy wins a name may change from run to run.
    best: dict[str, int] = {}
    for addon in probe.addons:
        if addon.kind == "skill" and addon.winner:
            best[addon.name] = max(best.get(addon.name, 0), RANK.get(addon.delivery, 0))
    for entry in saved.addons:
        delivery, was = now.get((entry.kind, entry.name, entry.path, entry.command or "")), RANK.get(entry.delivery, 0)
        before = f"The baseline has it {entry.delivery} in {probe.agent} {saved.version or ''}".rstrip()
        if not was or (entry.kind == "skill" and best.get(entry.name, 0) >= was):
            continue
        if delivery is None and entry.scope == "project" and not os.path.isabs(entry.path) and entry.path[:1] != "~":
            probe.problems.append(f"{_label(entry)} is gone. {before}.")
        elif delivery == "unknown":
            probe.notes.append(f"{_label(entry)} could not be checked. {before}.")
        elif delivery and RANK[delivery] < was:
            probe.problems.append(f"{_label(entry)} is {delivery}. {before}.")


def _label(addon: Arrival | _Entry) -> str:
    return addon.path if addon.kind == "instructions" else f"The {addon.kind} {addon.name} ({addon.path})"
