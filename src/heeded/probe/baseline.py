"""Compares a probe with that of another version of the agent, or with a baseline file."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from heeded.addons.kinds import KINDS
from heeded.addons.kinds.hook import upgrade_hook_names
from heeded.addons.skill_file import read_skill
from heeded.agents.environment import UserEnvironment
from heeded.model.events import SKILL_FILE
from heeded.model.results import DELIVERY_RANK, AddonDelivery, DeliveryChange, ProbedDelivery, ProbeResult
from heeded.reports.description_fit import check_description_fit
from heeded.util.bounded_reads import decode_text, format_size, read_stream
from heeded.util.errors import HeededError, SizeLimitError
from heeded.util.formats import BASELINE_FORMAT, check_format, read_format

_MAX_BYTES = 32 * 2**20


class _BaselineEntry(Struct, frozen=True, omit_defaults=True):
    kind: str
    name: str
    path: str
    scope: str
    delivery: ProbedDelivery
    command: str | None = None
    moment: str | UnsetType = UNSET

    @property
    def key(self) -> tuple[str, str, str, str]:
        """Equal to `AddonDelivery.key`."""
        return self.kind, self.moment or self.name, self.path, self.command or ""


class _AgentBaseline(Struct):
    version: str | None
    isolated: bool
    addons: list[_BaselineEntry]
    kinds: tuple[str, ...] = ("instructions", "skill", "mcp", "hook")
    """The kinds that the probe judged. The default is for a file from release 0.1."""


class ProbeBaseline(Struct, kw_only=True):
    """The deliveries that `heeded probe --save` recorded, by agent."""

    format: Literal[1] = 1
    agents: dict[str, _AgentBaseline]


def find_delivery_changes(earlier: Sequence[ProbeResult], probe: ProbeResult) -> list[DeliveryChange]:
    """List the deliveries that changed with the agent's version. `earlier` is newest first.

    An add-on that was edited in between is left out, since it says nothing about the agent.
    """
    if not earlier:
        return []
    last = earlier[0]
    if last.version == probe.version:
        now = {(a.kind, a.name, a.path, a.delivery) for a in probe.addons}
        upgrade_hook_names(last)
        return [change for change in last.changes if (change.kind, change.name, change.path, change.after) in now]
    before = {(addon.key, addon.entry_version or addon.version): addon.delivery for addon in last.addons}
    return [
        DeliveryChange(addon.kind, addon.name, addon.path, last.version or "an unknown version", was, addon.delivery)
        for addon in probe.addons
        if (was := before.get((addon.key, addon.entry_version or addon.version), "unknown")) != addon.delivery
        and "unknown" not in (was, addon.delivery)
    ]


def read_baseline(path: Path) -> ProbeBaseline:
    step = "Write one with: heeded probe --save"
    try:
        with path.open("rb") as file:  # It may be a pipe from git.
            text = decode_text(read_stream(file, _MAX_BYTES))
        check_format(path, read_format(text), BASELINE_FORMAT)
        return msgspec.json.decode(text, type=ProbeBaseline)
    except SizeLimitError:
        raise HeededError(
            f"{path} is larger than {format_size(_MAX_BYTES)}, the limit for a baseline. {step}"
        ) from None
    except OSError as error:
        raise HeededError(f"Cannot read the baseline {path}: {error.strerror}. {step}") from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise HeededError(f"{path} is not a baseline: {error}. Move it aside, or name another file.") from None


def build_baseline(probes: Sequence[ProbeResult], earlier: ProbeBaseline | None) -> ProbeBaseline:
    """Build a baseline from probes. Agents that were not probed keep their earlier entries."""
    kinds = tuple(kind for kind, handler in KINDS.items() if handler.is_probed)
    agents = dict(earlier.agents if earlier else {})
    for probe in probes:
        ordered = sorted(probe.addons, key=lambda addon: addon.key)
        entries = [_BaselineEntry(a.kind, a.name, a.path, a.scope, a.delivery, a.command, a.moment) for a in ordered]
        agents[probe.agent] = _AgentBaseline(probe.version, probe.isolated, entries, kinds)
    return ProbeBaseline(agents=dict(sorted(agents.items())))


def find_weakened_entries(earlier: ProbeBaseline, later: ProbeBaseline) -> list[str]:
    """Return the names of the add-ons that `later` lacks, or for which it expects a worse delivery."""
    names = []
    for agent, saved in earlier.agents.items():
        ranks = {entry.key: DELIVERY_RANK.get(entry.delivery, 0) for entry in later.agents[agent].addons}
        names += [
            entry.name for entry in saved.addons if ranks.get(entry.key, 0) < DELIVERY_RANK.get(entry.delivery, 0)
        ]
    return list(dict.fromkeys(names))


def encode_baseline(baseline: ProbeBaseline) -> bytes:
    return msgspec.json.format(msgspec.json.encode(baseline)) + b"\n"


def check_probes(probes: Sequence[ProbeResult], baseline: ProbeBaseline | None) -> None:
    """Add a problem to the probes for each add-on that reaches no agent, or whose delivery is worse than in the
    baseline.
    """
    copies: defaultdict[tuple[str, ...], list[tuple[ProbeResult, AddonDelivery]]] = defaultdict(list)
    for probe in probes:
        for addon in probe.addons:
            # Copies of one name, and of one text, are the same add-on put where each agent looks.
            same = addon.version or addon.path if addon.kind in ("instructions", "hook") else addon.name
            copies[addon.kind, same].append((probe, addon))
    for found in copies.values():
        if all(addon.delivery == "absent" and not addon.intended for _, addon in found):
            for probe, addon in found:
                saved = baseline.agents.get(probe.agent) if baseline else None
                problem = f"{_format_label(addon)} reaches none of the probed agents."
                if saved and addon.kind not in saved.kinds:
                    probe.notes.append(f"{problem} It counts once you save the baseline again: heeded probe --save")
                else:
                    probe.problems.append(problem)
    for probe in probes:
        if baseline and probe.agent in baseline.agents and not probe.error:
            _compare_with_baseline(probe, baseline.agents[probe.agent])
        elif baseline and not probe.error:
            probe.notes.append(f"The baseline has no entry for {probe.agent}. Add one with: heeded probe --save")


def check_descriptions(probes: Sequence[ProbeResult], environment: UserEnvironment) -> None:
    """Add a problem for each of the user's own skills whose description, though it arrives, does not fit its cases."""
    for probe in probes:
        for addon in probe.addons:
            if addon.kind != "skill" or addon.scope not in ("project", "user") or addon.delivery == "absent":
                continue
            path = environment.home / addon.path[2:] if addon.path[:2] == "~/" else environment.project / addon.path
            with suppress(OSError):
                findings = check_description_fit(addon.name, read_skill(path)) if path.name == SKILL_FILE else ()
                probe.problems += [f"{_format_label(addon)}: {f.message}" for f in findings if f.severity == "error"]


def _compare_with_baseline(probe: ProbeResult, saved: _AgentBaseline) -> None:
    now = {addon.key: addon.delivery for addon in probe.addons}
    # Which copy wins a name may change from run to run.
    best: dict[str, int] = {}
    for addon in probe.addons:
        if addon.kind == "skill" and addon.winner:
            best[addon.name] = max(best.get(addon.name, 0), DELIVERY_RANK.get(addon.delivery, 0))
    for entry in saved.addons:
        delivery, was = now.get(entry.key), DELIVERY_RANK.get(entry.delivery, 0)
        before = f"The baseline has it {entry.delivery} in {probe.agent} {saved.version or ''}".rstrip()
        if not was or (entry.kind == "skill" and best.get(entry.name, 0) >= was):
            continue
        if delivery is None and entry.scope == "project" and not os.path.isabs(entry.path) and entry.path[:1] != "~":
            probe.problems.append(f"{_format_label(entry)} is gone. {before}.")
        elif delivery == "unknown":
            probe.notes.append(f"{_format_label(entry)} could not be checked. {before}.")
        elif delivery and DELIVERY_RANK[delivery] < was:
            probe.problems.append(f"{_format_label(entry)} is {delivery}. {before}.")


def _format_label(addon: AddonDelivery | _BaselineEntry) -> str:
    return addon.path if addon.kind == "instructions" else f"The {addon.kind} {addon.name} ({addon.path})"
