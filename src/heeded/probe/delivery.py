"""Judges from captured requests how each add-on was delivered. It is pure, and the same for a probe as for a trial."""

from collections.abc import Sequence

import msgspec

from heeded.addons.kinds import KINDS
from heeded.addons.kinds.skill import read_catalog
from heeded.addons.recognition import CapturedRun, ProbeSubject, RunFacts
from heeded.agents.agent import Agent
from heeded.agents.request import FirstRequest, ListedSkill, RequestReader
from heeded.model.probe_records import AddonDelivery
from heeded.sandbox.api_formats.conversation import ApiRequest, ApiToolDefinition
from heeded.util.errors import HeededError


def get_request_reader(agent: Agent) -> RequestReader:
    reader: RequestReader | None = agent.part("launch", "REQUEST_READER")
    if reader is None:
        raise HeededError(f"heeded cannot read the requests of {agent.title}. Name another agent.")
    return reader


def judge_delivery(
    reader: RequestReader,
    subjects: Sequence[ProbeSubject],
    requests: Sequence[ApiRequest],
    run_facts: RunFacts | None = None,
) -> list[AddonDelivery]:
    """Return one delivery for each subject, in order. `requests` are those of the main conversation, without side
    requests.

    The first request shows what the model is offered without asking. Only a hook's context also counts in later ones.
    """
    if not requests:
        return [subject.build_delivery("unknown", "No request reached the model.") for subject in subjects]
    first = requests[0]
    sizes = {_format_tool_name(tool): _count_tool_chars(tool) for tool in first.tools if not _is_namespace(tool, first)}
    run = CapturedRun(
        reader, extract_sent_text(first), sizes, lambda: f"{first.text}\n{requests[-1].text}", run_facts or RunFacts()
    )
    judged: dict[ProbeSubject, AddonDelivery] = {}
    for kind, handler in KINDS.items():
        judged |= handler.judge([subject for subject in subjects if subject.kind == kind and not subject.fault], run)
    deliveries, total = [], count_request_chars(first)
    for subject in subjects:
        why_not = f"Its file cannot be read: {subject.fault}." if subject.fault else "No request shows this kind."
        judgement = judged.get(subject) or subject.build_delivery("unknown", why_not)
        judgement.share = None if judgement.chars is None else round(judgement.chars / total, 5)
        if subject.needs_trust and judgement.delivery in ("full", "truncated", "name_only"):
            reason, judgement.fix = subject.reasons["absent"]
            judgement.reason = f"{judgement.reason} The probe trusted the folder. {reason}".strip()
        deliveries.append(judgement)
    return deliveries


def read_request_catalog(
    reader: RequestReader, subjects: Sequence[ProbeSubject], request: ApiRequest
) -> list[ListedSkill] | None:
    """Return every skill that the request lists, including the agent's built-in ones."""
    return read_catalog(
        reader, extract_sent_text(request), [subject for subject in subjects if subject.kind == "skill"]
    )


def extract_sent_text(request: ApiRequest) -> FirstRequest:
    def list_texts(role: str) -> list[str]:
        return [message.text for message in request.messages if message.role == role]

    return FirstRequest(
        [request.system, *list_texts("system")],
        list_texts("user"),
        {_format_tool_name(t): t.description for t in request.tools},
    )


def count_request_chars(request: ApiRequest) -> int:
    messages = sum(len(text) for message in request.messages for text in message.texts)
    return max(1, len(request.system) + messages + sum(map(_count_tool_chars, request.tools)))


def _format_tool_name(tool: ApiToolDefinition) -> str:
    return f"{tool.namespace.removesuffix('__')}__{tool.name}" if tool.namespace else tool.name


def _count_tool_chars(tool: ApiToolDefinition) -> int:
    return len(tool.name) + len(tool.description) + len(msgspec.json.encode(tool.parameters or {}))


def _is_namespace(tool: ApiToolDefinition, request: ApiRequest) -> bool:
    return tool.parameters is None and any(other.namespace == tool.name for other in request.tools)
