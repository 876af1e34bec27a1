"""Which MCP servers have tools in a request."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from heeded.agents.request import RequestReader, Sent
from heeded.evidence.counting import counted
from heeded.evidence.probes import Arrival
from heeded.evidence.redaction import redact
from heeded.probe.subjects import RunFacts, Subject

_LONGEST_ERROR = 200


def judge_servers(
    reader: RequestReader, sent: Sent, tools: Mapping[str, int], servers: Sequence[Subject], run_facts: RunFacts
) -> dict[Subject, Arrival]:
    """`tools` holds the size of each definition in the request."""
    prefixes = {server: reader.tool_prefix(server.name) for server in servers}
    known = set(prefixes.values())
    own_tools = {name: chars for name, chars in tools.items() if name not in reader.built_in_tools}
    defined = _by_prefix({**own_tools, **reader.inner_tools(sent)}, known)
    deferred = _by_prefix(reader.deferred(sent), known)
    errors = reader.server_errors(sent, run_facts.output)
    judged = {}
    for server, prefix in prefixes.items():
        # A request does not say which definition of a name was started.
        winner = max((other for other in servers if prefixes[other] == prefix), key=lambda other: other.expected)
        sizes, named = defined[prefix], deferred[prefix]
        if server is not winner and server.expected:
            reason = f"The one in {winner.shown} has the same name."
            judged[server] = server.arrival("unknown", reason, fix="Rename or remove one of them.")
        elif server is not winner:
            judged[server] = server.short("absent", f"The one in {winner.shown} won the name.")
            judged[server].winner = winner.shown
        elif sizes:
            judged[server] = server.arrival(
                "full", f"It offers {counted(len(sizes), 'tool')}.", chars=sum(sizes + named)
            )
        elif named:
            seen = "Its tools are deferred: the model must search for their definitions."
            judged[server] = server.short("name_only", seen, chars=sum(named))
        else:
            judged[server] = _without_tools(server, errors.get(server.name), run_facts.isolated)
    return judged


def _by_prefix(tools: Mapping[str, int], prefixes: set[str]) -> defaultdict[str, list[int]]:
    """A tool belongs to the longest prefix, since one server's name may begin with another's."""
    sizes = defaultdict(list)
    for name, chars in tools.items():
        if prefix := max(filter(name.startswith, prefixes), key=len, default=None):
            sizes[prefix].append(chars)
    return sizes


def _without_tools(server: Subject, error: str | None, isolated: bool) -> Arrival:
    if not server.expected and error is None:
        return server.short("absent", "None of its tools is in the request.")
    if server.remote:
        lacking = "the network, which the sandbox does not have" if isolated else "the network, and maybe a sign-in"
        return server.arrival("unknown", f"It needs {lacking}.")
    failed = "It could not start" + " in the sandbox" * isolated
    if server.program_missing:
        fix = "Install the program, or correct the command."
        return server.arrival("absent", f"{failed}: its program is not installed.", fix=fix, chars=0)
    cause = f": {redact(error)[:_LONGEST_ERROR].rstrip('.')}" if error else ", took too long, or offers no tool"
    fix = "Run its command by hand. If it needs a credential or files outside the project, a probe cannot show it."
    return server.arrival("unknown", f"{failed}{cause}.", fix=fix)
