"""Judges which MCP servers have tools in a request."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from heeded.agents.request import FirstRequest, RequestReader
from heeded.model.probe_records import AddonDelivery
from heeded.probe.subjects import ProbeSubject, RunFacts
from heeded.util.redaction import redact
from heeded.util.text import pluralize

_MAX_ERROR_CHARS = 200


def judge_servers(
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
            judged[server] = _judge_server_without_tools(server, errors.get(server.name), run_facts.isolated)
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


def _judge_server_without_tools(server: ProbeSubject, error: str | None, isolated: bool) -> AddonDelivery:
    if not server.expected and error is None:
        return server.build_explained_delivery("absent", "None of its tools is in the request.")
    if server.remote:
        lacking = "the network, which the sandbox does not have" if isolated else "the network, and maybe a sign-in"
        return server.build_delivery("unknown", f"It needs {lacking}.")
    failed = "It could not start" + " in the sandbox" * isolated
    if server.program_missing:
        fix = "Install the program, or correct the command."
        return server.build_delivery("absent", f"{failed}: its program is not installed.", fix=fix, chars=0)
    cause = f": {redact(error)[:_MAX_ERROR_CHARS].rstrip('.')}" if error else ", took too long, or offers no tool"
    fix = "Run its command by hand. If it needs a credential or files outside the project, a probe cannot show it."
    return server.build_delivery("unknown", f"{failed}{cause}.", fix=fix)
