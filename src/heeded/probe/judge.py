"""From add-ons and captured requests to deliveries. Pure, and the same for a probe as for a trial."""

from collections.abc import Sequence

import msgspec

from heeded.agents.agent import Agent
from heeded.agents.request import ListedSkill, RequestReader, Sent
from heeded.evidence.errors import HeededError
from heeded.evidence.probes import Arrival
from heeded.probe.hooks import judge_hooks
from heeded.probe.instructions import judge_instructions
from heeded.probe.servers import judge_servers
from heeded.probe.skills import judge_skills, read_catalog
from heeded.probe.subjects import RunFacts, Subject
from heeded.sandbox.conversation import Request, Tool


def reader_of(agent: Agent) -> RequestReader:
    reader: RequestReader | None = agent.part("request", "READER")
    if reader is None:
        raise HeededError(f"heeded cannot read the requests of {agent.title}. Name another agent.")
    return reader


def judge(
    reader: RequestReader, subjects: Sequence[Subject], requests: Sequence[Request], run_facts: RunFacts | None = None
) -> list[Arrival]:
    """One arrival for each subject, in order. `requests` are the conversation's, without those on the side.

    The first request shows what the model is offered unasked. Only a hook's context counts in later ones too.
    """
    if not requests:
        return [subject.arrival("unknown", "No request reached the model.") for subject in subjects]
    first, run_facts = requests[0], run_facts or RunFacts()
    sent = sent_in(first)

    def of(kind: str) -> list[Subject]:
        return [subject for subject in subjects if subject.kind == kind and not subject.fault]

    sizes = {_name(tool): _size(tool) for tool in first.tools if not _is_namespace(tool, first)}
    judged = {
        **judge_skills(reader, sent, of("skill")),
        **judge_instructions(reader, sent, of("instructions")),
        **judge_servers(reader, sent, sizes, of("mcp"), run_facts),
        **judge_hooks(reader, requests, of("hook"), run_facts),
    }
    arrivals, total = [], request_chars(first)
    for subject in subjects:
        why_not = f"Its file cannot be read: {subject.fault}." if subject.fault else "No request shows this kind."
        arrival = judged.get(subject) or subject.arrival("unknown", why_not)
        arrival.share = None if arrival.chars is None else round(arrival.chars / total, 5)
        if subject.needs_trust and arrival.delivery in ("full", "truncated", "name_only"):
            reason, arrival.fix = subject.reasons["absent"]
            arrival.reason = f"{arrival.reason} The probe trusted the folder. {reason}".strip()
        arrivals.append(arrival)
    return arrivals


def catalog_in(reader: RequestReader, subjects: Sequence[Subject], request: Request) -> list[ListedSkill] | None:
    """Every skill that the request lists, the agent's built-in ones too."""
    return read_catalog(reader, sent_in(request), [subject for subject in subjects if subject.kind == "skill"])


def sent_in(request: Request) -> Sent:
    def said(role: str) -> list[str]:
        return [message.text for message in request.messages if message.role == role]

    return Sent([request.system, *said("system")], said("user"), {_name(t): t.description for t in request.tools})


def request_chars(request: Request) -> int:
    messages = sum(len(text) for message in request.messages for text in message.texts)
    return max(1, len(request.system) + messages + sum(map(_size, request.tools)))


def _name(tool: Tool) -> str:
    return f"{tool.namespace.removesuffix('__')}__{tool.name}" if tool.namespace else tool.name


def _size(tool: Tool) -> int:
    return len(tool.name) + len(tool.description) + len(msgspec.json.encode(tool.parameters or {}))


def _is_namespace(tool: Tool, request: Request) -> bool:
    return tool.parameters is None and any(other.namespace == tool.name for other in request.tools)
