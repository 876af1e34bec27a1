"""A model that plays a script. It finds its place from each request, so many conversations can share one."""

import random
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from heeded.agents.launching import Launch, Offer, ToolUse
from heeded.evidence.errors import HeededError
from heeded.sandbox.conversation import Failure, Reply, Request, ToolCall, Usage
from heeded.sandbox.dialects import DIALECTS, dialect_at, wire
from heeded.sandbox.dialects.wire import Dialect, Response
from heeded.sandbox.script import Script, Step

_CHARACTERS_PER_TOKEN = 4


class Exchange(Struct, frozen=True):
    """One HTTP request and its answer. The request's headers, which hold the key, are not kept."""

    path: str
    body: bytes
    response: Response
    request: Request | None = None
    """None unless it was a readable call to the model."""
    side: bool = False
    """Whether the agent asked for its own purposes, such as a title."""
    step: int | None = None
    """The number of the step that answered, from 1."""


class Playback:
    """What one server adds to a script: the seed for `chance`, and the count for `times`."""

    def __init__(self, seed: int | str = 0) -> None:
        self._seed = seed
        self._played: Counter[int] = Counter()
        self._lock = threading.Lock()

    def takes(self, number: int, step: Step, *, answered: bool) -> bool:
        """`answered` is for a turn that already has its answer, which a passing failure cannot have given."""
        if step.chance < 1 and random.Random(f"{self._seed}/{number}").random() >= step.chance:
            return False
        if step.times is None:
            return True
        if answered:
            return False
        with self._lock:
            self._played[number] += 1
            return self._played[number] <= step.times


def respond(
    script: Script, launch: Launch | None, method: str, path: str, body: bytes, playback: Playback | None = None
) -> Exchange:
    """Answer one request. `launch` is that of the agent which sent it, or None for any other program."""
    dialect = dialect_at(path) if method == "POST" else None
    if dialect is None:
        missing = Failure(404, "The scripted model has no such route. Check the base URL.")
        return Exchange(path, body, DIALECTS[launch.dialect if launch else "openai-chat"].error(missing))
    if dialect.counts(path):
        return Exchange(path, body, wire.document({dialect.count_field: _tokens(len(body))}))
    request = None
    try:
        request = dialect.parse(path, body)
        # Every known agent offers tools in its conversation, and none when it asks on the side.
        side = launch is not None and not request.tools
        number = None if side else _step_number(script, request, playback or Playback())
        step = script.steps[number - 1] if number else Step(say=_stock_reply(script, request, side))
        return Exchange(path, body, _play(step, request, dialect, launch), request, side, number)
    except HeededError as error:
        return Exchange(path, body, dialect.error(Failure(400, str(error))), request)


def _step_number(script: Script, request: Request, playback: Playback) -> int | None:
    """Replay the conversation: each earlier answer took the next step that applied to what came before it."""
    answers = [index for index, message in enumerate(request.messages) if message.role == "assistant"]
    remaining = enumerate(script.steps, 1)
    for end in [*answers, len(request.messages)]:
        earlier = replace(request, messages=request.messages[:end])
        answered = end < len(request.messages)
        taken = (n for n, step in remaining if step.applies(earlier) and playback.takes(n, step, answered=answered))
        number = next(taken, None)
        if number is None:
            break
    return number


def _stock_reply(script: Script, request: Request, side: bool) -> str:
    text = script.side_reply if side else script.finally_say
    return wire.json_text(fitting(request.schema, text)) if request.schema else text


def fitting(schema: Any, text: str) -> Any:
    """A plain value that fits a JSON Schema. Given anything else, an agent would wait and ask again."""
    match schema:
        case {"enum": [first, *_]}:
            return first
        case {"properties": dict(properties)}:
            return {name: fitting(inner, text) for name, inner in properties.items()}
        case {"type": str(kind)}:
            return {"object": {}, "array": [], "boolean": False, "integer": 1, "number": 1}.get(kind.lower(), text)
    return text


def _play(step: Step, request: Request, dialect: Dialect, launch: Launch | None) -> Response:
    if step.error:
        response = dialect.error(step.error)
    else:
        uses = _tool_uses(step, request, launch)
        calls = tuple(ToolCall(wire.new_id(dialect.call_prefix), use.name, use.input, use.namespace) for use in uses)
        written = len(step.say) + sum(len(wire.json_text(call.input)) for call in calls)
        usage = step.usage or Usage(input=_tokens(len(request.text)), output=_tokens(written))
        response = dialect.reply(request, Reply(step.say, calls, usage))
    if step.drop:
        response = replace(response, body=_opening(response.body) if step.answers else b"", dropped=True)
    headers = {name.lower(): value for name, value in step.headers.items()}
    return replace(response, headers={**response.headers, **headers}, delay=step.delay)


def _opening(body: bytes) -> bytes:
    """The first event of a stream, or half of what has no second one: never enough to act on."""
    first, gap, rest = body.partition(b"\n\n")
    return first + gap if rest else body[: len(body) // 2]


def _tool_uses(step: Step, request: Request, launch: Launch | None) -> Iterator[ToolUse]:
    actions = (call.action(launch.skills_folder) if launch else call.action() for call in (step, *step.calls))
    for action in filter(None, actions):
        if isinstance(action, ToolUse):
            yield action
        elif launch:
            yield launch.tool_for(action, Offer({tool.name for tool in request.tools}, request.text))
        else:
            raise HeededError("`run`, `read`, `skill` and `mcp` need an agent that heeded knows. Use `tool` instead.")


def _tokens(characters: int) -> int:
    return -(-characters // _CHARACTERS_PER_TOKEN)
