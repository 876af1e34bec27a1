"""MCP servers, which are entries in a settings file. In a request, a server is its tools."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from heeded.addons.discovery import (
    AgentScan,
    DiscoveredAddon,
    add_move,
    build_defined_addon,
    claim_faults,
    format_command,
    locate_plugin_parts,
    read_settings_file,
)
from heeded.addons.kinds.handler import KindHandler
from heeded.addons.program_checks import check_server_command
from heeded.addons.recognition import CapturedRun, ProbeSubject, RunFacts
from heeded.agents.agent import Agent
from heeded.agents.environment import UserEnvironment
from heeded.agents.layout import (
    AddonLocation,
    AgentLayout,
    DeliveryBudget,
    PluginLocation,
    build_disabled_rule,
    get_layout,
)
from heeded.agents.request import FirstRequest, RequestReader
from heeded.agents.settings_files import as_dict, as_strings, load_required_settings
from heeded.agents.settings_review import get_table
from heeded.model.addon import Addon, DeliveryRule
from heeded.model.results import AddonDelivery
from heeded.util.redaction import redact
from heeded.util.text import pluralize, to_storable_text

if TYPE_CHECKING:
    from heeded.addons.installation import InstallTarget


SERVER_TABLES = ("mcpServers", "mcp_servers", "mcp")

_MAX_ERROR_CHARS = 200
_FETCHERS = frozenset({"npx", "uvx", "bunx", "pnpx", "dlx", "pipx", "docker", "podman", "mcp-remote"})


class ServerKind(KindHandler):
    noun = "MCP server"
    is_studied = True
    verb = "called"
    shown_by = "runs"
    is_settings_entry = True
    is_probed = True
    is_chosen = True

    def discover(self, scan: AgentScan) -> Iterator[DiscoveredAddon]:
        for location in scan.layout.servers(scan.environment) if scan.layout else ():
            yield from discover_servers(scan, location)

    def discover_in_plugin(
        self, scan: AgentScan, layout: AgentLayout, plugin: PluginLocation
    ) -> Iterator[DiscoveredAddon]:
        for location in locate_plugin_parts(plugin, "mcpServers", ".mcp.json"):
            yield from discover_servers(scan, location, layout.plugin_server)

    def normalize_name(self, name: str) -> str:
        # History has the name as part of a tool's name, in which agents replace punctuation.
        return re.sub(r"\W", "_", name)

    def has_one_winner(self, layout: AgentLayout | None) -> bool:
        return True

    def find_faults(self, scan: AgentScan, found: DiscoveredAddon) -> Iterable[DeliveryRule]:
        return check_server_command(scan, found)

    def explain_unread(self, agent: Agent, addon: Addon) -> DeliveryRule:
        rule, layout = super().explain_unread(agent, addon), get_layout(agent)
        return replace(rule, fix=f"define it in {layout.places.servers[0]}") if layout else rule

    def install(self, source: Path, target: "InstallTarget") -> list[Path]:
        values, (file, key) = load_required_settings(source), target.places.servers
        servers = {
            name: server if table == key != "mcpServers" else target.places.server(as_dict(server))
            for table in SERVER_TABLES
            for name, server in as_dict(values.get(table)).items()
        }
        return [target.merge(file, {key: servers})] if servers else []

    def complete_subject(
        self, subject: ProbeSubject, agent: Agent, environment: UserEnvironment, budget: DeliveryBudget
    ) -> ProbeSubject:
        words = _split_command(subject.addon.command or "")
        remote = subject.addon.transport != "stdio" or not _FETCHERS.isdisjoint(map(os.path.basename, words[:4]))
        return replace(subject, remote=remote)

    def judge(self, subjects: Sequence[ProbeSubject], run: CapturedRun) -> dict[ProbeSubject, AddonDelivery]:
        return _judge_servers(run.reader, run.first, run.tool_chars, subjects, run.facts)

    def remove_entry(self, addon: Addon, settings: dict[str, Any]) -> None:
        for table in SERVER_TABLES:
            as_dict(settings.get(table)).pop(addon.name, None)


def discover_servers(
    scan: AgentScan, location: AddonLocation, plugin_format: str = "{name}"
) -> Iterator[DiscoveredAddon]:
    """Find the servers in one settings file. `plugin_format` gives the name of a plugin's server."""
    review = read_settings_file(scan, location)
    # A plugin's file may list its servers with no key around them.
    is_bare = location.plugin and location.path.name == ".mcp.json" and "mcpServers" not in review.written
    table = () if is_bare and location.keys == ("mcpServers",) else location.keys
    for name, server in get_table(review.written, table).items():
        keys = (*table, name)
        # An entry with no command, address or fault of its own only adjusts a server that another file defines.
        is_faulty = any(rule.keys[: len(keys)] == keys for rule in review.list_rules(keys))
        if isinstance(server, dict) and (_detect_transport(server) or is_faulty):
            addon = build_defined_addon(
                "mcp",
                plugin_format.format(plugin=location.plugin, name=name) if location.plugin else name,
                location,
                keys=keys,
                description=to_storable_text("".join(as_strings(server.get("description")))),
                command=format_command(server),
                transport=_detect_transport(server),
            )
            is_off = scan.layout and any(server.get(key) is off for key, off in scan.layout.server_switches.items())
            rule = build_disabled_rule(f"its entry in {location.path.name}") if is_off else add_move(location, name)
            faults = claim_faults(scan, location, review, keys)
            yield DiscoveredAddon(
                addon=addon,
                identity=(location.path, keys),
                fields=server,
                rule=rule,
                faults=faults,
                plugin_root=location.plugin_root,
            )


def _detect_transport(server: Mapping[str, Any]) -> str | None:
    if server.get("command"):
        return "stdio"
    has_address = any(server.get(key) for key in ("url", "httpUrl", "serverUrl"))
    return "sse" if server.get("type") == "sse" else "http" if has_address else None


def _split_command(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return []


def _judge_servers(
    reader: RequestReader,
    sent: FirstRequest,
    tools: Mapping[str, int],
    servers: Sequence[ProbeSubject],
    run_facts: RunFacts,
) -> dict[ProbeSubject, AddonDelivery]:
    """Judge each server by its tools in the request. `tools` holds the size of each tool definition."""
    prefixes = {server: reader.tool_prefix(server.name) for server in servers}
    known = set(prefixes.values())
    own_tools = {name: chars for name, chars in tools.items() if name not in reader.built_in_tools}
    defined = _group_by_prefix({**own_tools, **reader.inner_tools(sent)}, known)
    deferred = _group_by_prefix(reader.deferred(sent), known)
    errors = reader.server_errors(sent, run_facts.output)
    judged = {}
    for server, prefix in prefixes.items():
        # A request does not say which definition of a name was started.
        winner = max((other for other in servers if prefixes[other] == prefix), key=lambda other: other.expected)
        sizes, named = defined[prefix], deferred[prefix]
        if server is not winner and server.expected:
            reason = f"The one in {winner.shown} has the same name."
            judged[server] = server.build_delivery("unknown", reason, fix="Rename or remove one of them.")
        elif server is not winner:
            judged[server] = server.build_explained_delivery("absent", f"The one in {winner.shown} won the name.")
            judged[server].winner = winner.shown
        elif sizes:
            judged[server] = server.build_delivery(
                "full", f"It offers {pluralize(len(sizes), 'tool')}.", chars=sum(sizes + named)
            )
        elif named:
            seen = "Its tools are deferred: the model must search for their definitions."
            judged[server] = server.build_explained_delivery("name_only", seen, chars=sum(named))
        else:
            judged[server] = _judge_server_without_tools(server, errors.get(server.name), run_facts)
    return judged


def _group_by_prefix(tools: Mapping[str, int], prefixes: set[str]) -> defaultdict[str, list[int]]:
    """Group tool sizes by server prefix.

    A tool belongs to the longest prefix, since one server's name may begin with another's.
    """
    sizes = defaultdict(list)
    for name, chars in tools.items():
        prefix = max(filter(name.startswith, prefixes), key=len, default=None)
        if prefix:
            sizes[prefix].append(chars)
    return sizes


def _judge_server_without_tools(server: ProbeSubject, error: str | None, run_facts: RunFacts) -> AddonDelivery:
    if server.fault_code or (not server.expected and error is None):
        return server.build_explained_delivery("absent", "None of its tools is in the request.")
    if server.remote:
        lacking = ", which the sandbox does not have" if run_facts.isolated else ", and maybe a sign-in"
        return server.build_delivery("unknown", f"It needs the network{lacking}.")
    alone = run_facts.run_server(server)
    if alone and alone.tools is None and alone.exit_code is not None:
        failure = f"It exits with code {alone.exit_code} before it lists its tools"
        return server.build_failed_delivery(failure, alone.errors, run_facts, exit_code=alone.exit_code)
    if alone and alone.tools == 0 and server.lacks is None:
        return server.build_delivery("absent", "It starts, and offers no tool.", fix="Check its arguments.", chars=0)
    if alone and alone.tools and error is None and "absent" in server.reasons:
        return server.build_explained_delivery("absent", "")
    started = "It lists tools when started by itself, but none is in the request"
    seen = started if alone and alone.tools else "None of its tools is in the request"
    cause = f": {redact(error)[:_MAX_ERROR_CHARS].rstrip('.')}" if error else ""
    fix = "See its state in the agent's own list of servers. It may start too slowly, or wait for a credential."
    doubt = "" if alone and alone.tools else server.describe_doubt()
    return server.build_delivery("unknown", f"{seen}{cause}.{doubt}", fix=fix)
