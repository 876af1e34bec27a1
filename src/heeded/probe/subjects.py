"""The inputs for judging delivery: each add-on on disk as one agent should see it, and the facts of the agent's run."""

import os
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from heeded.addons.addon import Addon
from heeded.addons.inventory import find_delivery_rule, get_catalog_budget
from heeded.addons.skill_file import parse_front_matter, read_skill
from heeded.addons.skill_validation import validate_skill
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import DeliveryBudget
from heeded.model.probe_records import AddonDelivery, ProbedDelivery, TruncationPoint
from heeded.model.vocabulary import AddonKind
from heeded.reports.probe_table import KINDS, make_path_shortener
from heeded.reports.skill_defects import find_worst_parse_problem
from heeded.util.digests import compute_version


class ProbeSubject(Struct, frozen=True, kw_only=True, eq=False):
    """One add-on, as one agent is expected to see it."""

    kind: AddonKind
    name: str
    path: str
    """The path at which the agent could see it."""
    shown: str
    scope: str = "project"
    text: str = ""
    """A skill's description, a file's text, or the command of a hook or a server."""
    real_path: str | None = None
    """`path` with its links resolved."""
    body: str = ""
    source: str = ""
    """A skill's file on this machine."""
    command: str | None = None
    """A hook's command, as it is shown."""
    fault: str | None = None
    """Why its file could not be read."""
    looked_for: bool = True
    intended: bool = False
    on_demand: bool = False
    """The agent reads it once it works on certain files."""
    needs_trust: bool = False
    more: str = ""
    """Text that the agent may append to a skill's description."""
    expected: bool = True
    """Whether the agent's documented rules say that it is read.

    This only breaks ties between add-ons that match a request equally well.
    """
    reasons: Mapping[ProbedDelivery, tuple[str, str | None]] = {}
    """The documented reason and fix for each kind of incomplete delivery."""
    remote: bool = False
    """A server that needs the network."""
    program_missing: bool = False
    """A server whose program is not on this machine at all."""
    event: str = ""
    matcher: str = ""

    @property
    def real(self) -> str:
        return self.real_path or self.path

    @property
    def wordings(self) -> tuple[str, ...]:
        return (self.text, f"{self.text}{self.more}") if self.more else (self.text,)

    def build_delivery(self, delivery: ProbedDelivery, reason: str = "", **fields: Any) -> AddonDelivery:
        is_skill = self.kind == "skill"
        return AddonDelivery(
            kind=self.kind,
            name=self.name,
            delivery=delivery,
            reason=reason,
            path=self.shown,
            scope=self.scope,
            version=compute_version(self.body if is_skill else self.text),
            entry_version=compute_version(self.text) if is_skill else None,
            command=self.command,
            looked_for=self.looked_for,
            intended=self.intended and delivery != "full",
            **fields,
        )

    def build_explained_delivery(
        self, delivery: ProbedDelivery, seen: str, fix: str | None = None, **fields: Any
    ) -> AddonDelivery:
        """Build a delivery whose reason is what was observed, followed by the documented reason if there is one."""
        reason, documented_fix = self.reasons.get(delivery, ("", None))
        if delivery == "absent":
            seen, fields = "" if reason else seen, {"chars": 0, **fields}
        return self.build_delivery(delivery, f"{seen} {reason}".strip(), fix=documented_fix or fix, **fields)


class RecordedFiring(NamedTuple):
    """One run of a hook's command. If it has no exit code, it had not finished when the agent did."""

    command: str
    event: str | None
    exit_code: int | None
    output: str


class RunFacts(Struct, frozen=True, kw_only=True):
    """What one run of the agent showed besides its requests."""

    output: str = ""
    firings: Sequence[RecordedFiring] | None = None
    """None if hooks were not recorded."""
    ran_command: bool = False
    finished: bool = True
    isolated: bool = True


def locate_truncation(text: str, offset: int) -> TruncationPoint:
    return TruncationPoint(text.count("\n", 0, offset) + 1, _count_bytes(text[:offset]), _count_bytes(text))


def format_truncation(cut: TruncationPoint) -> str:
    return f"in line {cut.line:,}, after {cut.bytes_arrived:,} of {cut.bytes_in_all:,} bytes"


def _count_bytes(text: str) -> int:
    return len(text.encode(errors="replace"))


DeliveryReasons = dict[ProbedDelivery, tuple[str, str | None]]

_FETCHERS = frozenset({"npx", "uvx", "bunx", "pnpx", "dlx", "pipx", "docker", "podman", "mcp-remote"})
_ON_DEMAND = "It loads only once the agent works on the files that it is for."


def select_addons_to_probe(addons: Sequence[Addon], agents: Sequence[Agent]) -> list[Addon]:
    """Select all of the project's add-ons, and those of the user's that one of the agents looks for.

    Plugins and built-in add-ons are left out.
    """
    return [
        addon
        for addon in addons
        if addon.kind != "plugin"
        and addon.scope != "built-in"
        and (addon.scope == "project" or any(agent.name in addon.readers for agent in agents))
    ]


def build_subjects(
    agent: Agent, addons: Sequence[Addon], environment: UserEnvironment, seen: Callable[[str], str] = str
) -> list[ProbeSubject]:
    """Build the subjects for one agent. `seen` maps a path on this machine to the path at which the agent finds it."""
    limits, portable = get_catalog_budget(agent, environment), make_path_shortener(environment)
    own = sorted((a for a in addons if agent.name in a.readers), key=lambda a: a.readers[agent.name].precedence)
    own.sort(key=lambda addon: KINDS.index(addon.kind))
    # Each agent has its own file of servers, so another's entry of the same name is the same server.
    servers = {addon.name for addon in own if addon.kind == "mcp"}
    others = [a for a in addons if agent.name not in a.readers and not (a.kind == "mcp" and a.name in servers)]
    return [_build_subject(agent, addon, environment, limits, seen, portable) for addon in (*own, *others)]


def _build_subject(
    agent: Agent,
    addon: Addon,
    environment: UserEnvironment,
    limits: DeliveryBudget,
    seen: Callable[[str], str],
    portable: Callable[[str], str],
) -> ProbeSubject:
    reader, rule = addon.readers.get(agent.name), find_delivery_rule(agent, addon)
    path, on_demand = reader.path if reader else addon.path, bool(reader and reader.on_demand)
    reasons = _explain_budget_limits(agent, limits) if addon.kind == "skill" and addon.description else {}
    if on_demand:
        reasons["absent"] = reasons["name_only"] = _ON_DEMAND, None
    if rule:
        reasons[rule.delivery] = _format_sentence(_shorten_paths(rule.reason, environment)), _format_sentence(rule.fix)
    misread = _explain_parse_problems(agent, addon) if reader and not (rule and rule.intended) else {}
    is_skipped = "absent" in misread or bool(rule and rule.delivery == "absent" and not rule.until_trusted)
    subject = ProbeSubject(
        kind=addon.kind,
        name=reader.name if reader else addon.name,
        path=seen(path),
        real_path=seen(os.path.realpath(path)),
        shown=portable(addon.path),
        scope=addon.scope,
        text=addon.command or addon.text or "",
        expected=bool(reader) and not on_demand and not is_skipped,
        looked_for=bool(reader),
        intended=rule.intended if rule else on_demand,
        on_demand=on_demand and not is_skipped,
        needs_trust=bool(rule and rule.until_trusted),
        fault=addon.fault if addon.text is None else None,
        reasons=reasons | misread,
    )
    if addon.kind == "skill":
        header = parse_front_matter(addon.text or "")
        more = f" - {when}" if (when := header.get_text("when_to_use")) else ""
        return replace(subject, text=addon.description, more=more, body=header.body, source=path)
    if addon.kind == "mcp":
        words = _split_command(addon.command or "")
        remote = addon.transport != "stdio" or not _FETCHERS.isdisjoint(map(os.path.basename, words[:4]))
        return replace(
            subject, remote=remote, program_missing=bool(words) and _is_program_missing(words[0], environment)
        )
    if addon.kind == "hook":
        command = subject.text if addon.transport == "command" else ""
        label = _shorten_paths(subject.text, environment)
        return replace(subject, text=command, command=label, event=addon.event or "", matcher=addon.matcher or "")
    return subject


def _explain_parse_problems(agent: Agent, addon: Addon) -> DeliveryReasons:
    path = Path(addon.path)
    if addon.kind != "skill" or path.name.upper() != "SKILL.MD" or addon.text is None:
        return {}
    found = find_worst_parse_problem(validate_skill(read_skill(path)), agent.name)
    if not found:
        return {}
    parsed, finding = found
    reason = finding.message, _format_sentence(finding.next)
    return {"absent": reason} if parsed == "refused" else {"full": reason, "name_only": reason, "unknown": reason}


def _explain_budget_limits(agent: Agent, limits: DeliveryBudget) -> DeliveryReasons:
    fix = _format_sentence(limits.fix) if limits.fix else None
    reasons: DeliveryReasons = {}
    if limits.catalog:
        over = f"{agent.title} has room for about {limits.catalog:,} characters of catalog."
        reasons["name_only"] = f"{agent.title} lists skills by name only." if limits.names_only else over, fix
    if limits.catalog and limits.description:
        room = f"{limits.description:,} characters for one and about {limits.catalog:,} for all"
        reasons["truncated"] = f"{agent.title} has room for {room}.", "Shorten it, and put what matters first."
    return reasons


def _shorten_paths(text: str, environment: UserEnvironment) -> str:
    return text.replace(f"{environment.project}/", "").replace(f"{environment.home}/", "~/")


def _format_sentence(clause: str) -> str:
    """Turn a clause into a sentence. If it starts with the name of a setting, that keeps its letter case."""
    first = clause.partition(" ")[0]
    return f"{clause[:1].upper() + clause[1:] if first.isalpha() and first.islower() else clause}."


def _split_command(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return []


def _is_program_missing(program: str, environment: UserEnvironment) -> bool:
    if any(sign in program for sign in "$~{") or ("/" in program and not os.path.isabs(program)):
        return False
    return not shutil.which(program, path=environment.variables.get("PATH", os.defpath))
